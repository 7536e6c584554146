"""Writing text with a language model, one token at a time (lesson 6.6)."""

import math
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from utils.cache import CachedDecoder, can_cache
from utils.model import EncoderDecoder, EncoderOnly, Ids
from utils.tokenizers import CharTokenizer, Tokenizer

Scores = Float[Tensor, "batch vocabulary"]


def top_k_filter(logits: Scores, k: int) -> Scores:
    """Keep the k highest logits of each row and set the rest to -inf."""
    best = logits.topk(min(k, logits.shape[-1]), dim=-1)
    return torch.full_like(logits, -math.inf).scatter(-1, best.indices, best.values)


def top_p_filter(logits: Scores, p: float) -> Scores:
    """Keep the likeliest tokens, up to and including the one whose running total reaches p."""
    if p >= 1:  # rounding could otherwise reach 1 before the last token
        return logits.clone()
    ranked, order = logits.softmax(dim=-1).sort(dim=-1, descending=True, stable=True)
    too_late = ranked.cumsum(dim=-1) - ranked >= p
    too_late[..., 0] = False
    return logits.masked_fill(too_late.scatter(-1, order, too_late), -math.inf)


def next_token_probabilities(
    logits: Scores, temperature: float = 1.0, top_k: int | None = None, top_p: float | None = None
) -> Scores:
    """Return the distribution to sample from: temperature first, then top-k, then top-p."""
    _check_sampling(temperature, top_k, top_p)
    if temperature < torch.finfo(logits.dtype).tiny:  # 0, or too small to divide by
        return torch.zeros_like(logits).scatter(-1, logits.argmax(dim=-1, keepdim=True), 1.0)
    # With the best logit at 0, a small temperature cannot overflow.
    logits = (logits - logits.amax(dim=-1, keepdim=True)) / temperature
    if top_k is not None:
        logits = top_k_filter(logits, top_k)
    if top_p is not None:
        logits = top_p_filter(logits, top_p)
    return logits.softmax(dim=-1)


def generate(
    model: nn.Module,
    ids: Ids,
    max_new_tokens: int = 200,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    *,
    seed: int | None = None,
    use_cache: bool = True,
) -> Ids:
    """Return each prompt in `ids` followed by `max_new_tokens` new tokens.

    Temperature 0 is greedy. With a `seed`, PyTorch's own random state is left alone. The cache
    serves models of reference parts; any other model is run on its whole window at each step.
    """
    new = _new_tokens(model, ids, max_new_tokens, temperature, top_k, top_p, seed, use_cache)
    return torch.cat([ids, *(token.to(ids.device) for token in new)], dim=1)


def stream_text(
    model: Any,
    tokenizer: Tokenizer,
    prompt: str,
    max_new_tokens: int = 200,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    *,
    seed: int | None = None,
) -> Iterator[str]:
    """Yield the prompt, then its continuation as it is written. No prompt means a new line."""
    prompt = unicodedata.normalize("NFC", prompt.replace("\r\n", "\n"))
    opening = "\n"
    if isinstance(tokenizer, CharTokenizer) and opening not in tokenizer.symbols:
        opening = tokenizer.symbols[0]
    ids = torch.tensor([tokenizer.encode(prompt or opening)])
    _check_request(model, ids, max_new_tokens, temperature, top_k, top_p)
    if tokenizer.vocab_size > model.config.vocab_size:
        raise ValueError(
            f"The tokenizer has {tokenizer.vocab_size} tokens and the model only "
            f"{model.config.vocab_size}: use the tokenizer that the model was trained with."
        )
    yield prompt
    pending: list[int] = []
    for token in _new_tokens(model, ids, max_new_tokens, temperature, top_k, top_p, seed, True):
        pending.append(int(token))
        # A byte-level token may end inside a character: wait for the rest.
        if not (text := tokenizer.decode(pending)).endswith("\ufffd"):
            yield text
            pending = []
    yield tokenizer.decode(pending)


def generate_text(
    model: nn.Module, tokenizer: Tokenizer, prompt: str, max_new_tokens: int = 200, **sampling: Any
) -> str:
    """Return the prompt and its continuation. Takes `temperature`, `top_k`, `top_p` and `seed`."""
    return "".join(stream_text(model, tokenizer, prompt, max_new_tokens, **sampling))


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Switch dropout off for a while, then restore the model's mode."""
    was_training = model.training
    model.eval()
    try:
        yield
    finally:
        model.train(was_training)


@torch.no_grad()
def _new_tokens(
    model: Any,
    ids: Ids,
    count: int,
    temperature: float,
    top_k: int | None,
    top_p: float | None,
    seed: int | None,
    use_cache: bool,
) -> Iterator[Int[Tensor, "batch 1"]]:
    _check_request(model, ids, count, temperature, top_k, top_p)
    context, device = model.config.context, next(model.parameters()).device
    random = None if seed is None else torch.Generator().manual_seed(seed)
    window = unread = ids[:, -context:].to(device)
    cached = None
    if use_cache and can_cache(model):
        cached = CachedDecoder(model, capacity=min(context, window.shape[1] + count))
    with evaluating(model):
        for _ in range(count):
            # Once the window slides, every token has a new position and a shorter past. The
            # cache also has no way to hide padding.
            if cached and (cached.length == context or _has_padding(model, unread)):
                cached = None
            logits = (cached(unread) if cached else model(window))[:, -1].float()
            if not logits.amax().isfinite():
                raise ValueError(
                    "The model's logits are NaN or infinite, as after training that diverged: "
                    "train it again with a lower learning rate."
                )
            chances = next_token_probabilities(logits, temperature, top_k, top_p)
            if temperature == 0:
                unread = chances.argmax(dim=-1, keepdim=True)
            else:  # drawn on the CPU, so that a seed means the same on every device
                unread = torch.multinomial(chances.cpu(), 1, generator=random).to(device)
            window = torch.cat([window, unread], dim=1)[:, -context:]
            yield unread


def _has_padding(model: Any, ids: Ids) -> bool:
    return model.config.pad_id is not None and bool((ids == model.config.pad_id).any())


def _check_request(
    model: nn.Module,
    ids: Ids,
    count: int,
    temperature: float,
    top_k: int | None,
    top_p: float | None,
) -> None:
    if isinstance(model, EncoderDecoder | EncoderOnly):
        raise ValueError(
            f"Only a decoder-only model can continue a text, and this is an {type(model).__name__}."
        )
    if ids.ndim != 2 or ids.numel() == 0:
        raise ValueError(
            f"ids must have the shape (batch, time) with at least one token, not {tuple(ids.shape)}"
            ": for an empty prompt, start from a newline."
        )
    if count < 0:
        raise ValueError(f"The number of new tokens must be 0 or more, not {count}.")
    _check_sampling(temperature, top_k, top_p)


def _check_sampling(temperature: float, top_k: int | None, top_p: float | None) -> None:
    if not 0 <= temperature < math.inf:
        raise ValueError(f"The temperature must be 0 or more, and finite, not {temperature}.")
    if top_k is not None and top_k < 1:
        raise ValueError(f"Top-k must be 1 or more, not {top_k}.")
    if top_p is not None and not 0 < top_p <= 1:
        raise ValueError(f"Top-p must lie in (0, 1], above 0 and at most 1, not {top_p}.")
