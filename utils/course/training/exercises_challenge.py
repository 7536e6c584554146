"""The challenge of lesson 6.6: a whole model that writes with a cache."""

import re
from collections import Counter
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from utils.block import LayerNorm
from utils.checker.exercise import Answer, Case, Exercise, Fault
from utils.checker.modules import random_weights
from utils.course.training.references import generate_with_cache
from utils.inference.cache import CachedDecoder
from utils.inference.generation import generate
from utils.model import Config, DecoderOnly


class _Watcher:
    """A model with hooks, and a `pick` that holds each step against the model's own forward."""

    def __init__(self, model: DecoderOnly, prompts: Tensor) -> None:
        self.model, self.text, self.step = model, prompts.clone(), 0
        self.read: Counter[str] = Counter()  # how many tokens each layer has been given
        self.given: dict[str, Tensor] = {}  # each layer's latest input
        for name, layer in model.named_modules():
            if isinstance(layer, nn.Linear | LayerNorm):
                layer.register_forward_hook(partial(self._note, name))

    def _note(self, name: str, layer: nn.Module, inputs: tuple[Tensor, ...], _: Tensor) -> None:
        for x in inputs:
            self.given[name] = x.detach().clone()
            # An answer may call a norm once for each of the query, the key and the value.
            self.read[name] += x.shape[:-1].numel() * isinstance(layer, nn.Linear)

    def pick(self, logits: Tensor) -> Tensor:
        config, self.step = self.model.config, self.step + 1
        if logits.shape != (len(self.text), config.vocab_size):
            raise ValueError("`pick` needs one position's logits: (batch, vocabulary).")
        read, given = self.read.copy(), self.given
        self.given = {}
        if not _close(logits, self.model(self.text[:, -config.context :])[:, -1]):
            raise self._where_it_parts(given)
        self.read, self.given = read, {}
        fits = self.text.shape[1] <= config.context
        if fits and max(read.values(), default=0) > self.text.numel():
            if self.text.shape[1] == config.context and self.step > 2:
                raise Fault(
                    "cache_dropped_early",
                    "Your cache serves until the text has exactly `context` tokens, here "
                    f"{config.context}, and then you read them again. Does that text still fit?",
                )
            raise Fault(
                "tokens_read_again",
                "Your logits are right, but tokens go through the blocks more than once. When "
                "their keys and values are cached, which tokens must a step still run?",
            )
        chosen = logits.topk(2).indices[:, 1:]  # not the best, which an answer might take unasked
        self.text = torch.cat([self.text, chosen], dim=1)
        return chosen

    def _where_it_parts(self, given: dict[str, Tensor]) -> Fault:
        """Name the first layer to which the answer gave something other than the model does."""
        wrong = f"The logits that `pick` gets at step {self.step} are not the model's own."
        if self.text.shape[1] > self.model.config.context:
            advice = "The text has outgrown the context here. Which tokens should the model read?"
            return Fault("wrong_past_the_context", f"{wrong} {advice}")
        for n, (name, x) in enumerate(self.given.items()):
            layer = "`model." + re.sub(r"\.(\d+)", r"[\1]", name) + "`"
            if name not in given:
                return Fault("layer_skipped", f"{wrong} {layer} is never called. Where is it due?")
            if _close(_newest(given[name], x), x[:, -1]):
                continue
            if self.step > 1 and n == 0:
                advice = "The new token's embedding is wrong. At which position does it stand?"
                return Fault("positions_restart", f"{wrong} {advice}")
            if self.step > 1 and name.endswith("attention.output"):
                return Fault(
                    "cache_not_kept",
                    f"{wrong} The prompt was read rightly, but now {layer} receives other numbers "
                    "than in a pass with no cache. Does each block keep a cache of its own, and "
                    "is it replaced at every step?",
                )
            advice = f"The first layer to receive wrong numbers is {layer}. What feeds it?"
            return Fault("layer_given_wrong_input", f"{wrong} {advice}")
        advice = "Every layer gets the right input. Which position's logits predict the next token?"
        return Fault("wrong_position_read", f"{wrong} {advice}")


def _newest(x: Tensor, like: Tensor) -> Tensor:
    """Return each text's last vector, whether or not `x` has an axis for time."""
    return x.reshape(len(like), -1, like.shape[-1])[:, -1] if len(x) == len(like) else x


def _close(got: Tensor, expected: Tensor) -> bool:
    return got.shape == expected.shape and torch.allclose(got.float(), expected, 1e-3, 1e-3)


def _run(answer: Answer, ids: Tensor, n_tokens: int, model: DecoderOnly) -> Any:
    return answer(model, ids, n_tokens, _Watcher(model, ids).pick)


def _case(about: str, batch: int, time: int, n_tokens: int, *sizes: int) -> Case:
    context, d_model, n_heads, n_layers = sizes
    model = DecoderOnly(Config(7, context, d_model, n_heads, n_layers, d_hidden=5))
    model.load_state_dict(random_weights(model))
    return Case(about, ids=torch.randint(7, (batch, time)), n_tokens=n_tokens, model=model.eval())


GENERATE_WITH_CACHE = Exercise(
    id="generate_with_cache",
    challenge=True,
    reference=generate_with_cache,
    run=_run,
    cases=lambda: [
        _case("one block, and one new token", 1, 2, 1, 8, 4, 2, 1),
        _case("one block, and three new tokens", 1, 2, 3, 8, 4, 2, 1),
        _case("three blocks and a batch", 2, 5, 4, 11, 12, 3, 3),
        _case("a prompt of one token, and a text that fills the context", 3, 1, 5, 6, 8, 2, 2),
        _case("a text whose last step reads a full context", 2, 3, 4, 6, 4, 1, 2),
        _case("a text that outgrows the context", 2, 3, 5, 4, 6, 3, 2),
        _case("a prompt longer than the context", 1, 9, 2, 5, 4, 2, 2),
        _case("no new tokens", 2, 3, 0, 5, 4, 2, 1),
    ],
    shortcuts=[generate, CachedDecoder.__init__],
    hints=(
        "Start from `generate_tokens`, and write the model's forward pass out in place of "
        "`model(...)`. When that gives the right logits, let it read only the unread tokens.",
        "Keep a list with a cache for each block, at first of length 0 in time, and the number of "
        "tokens read so far. That number says where the unread ids begin, and what their "
        "positions are.",
        "For block `i`: split `query`, `key` and `value` of `block.norm1(x)` into heads; "
        "`heads, caches[i] = cached_attention(q, k, v, caches[i])`; "
        "`x = x + block.attention.output(merge_heads(heads))`; then the feed-forward half.",
    ),
)
