"""Recipes for a model of text: the lesson's own, and the tuned ones that close lesson 6.6."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np
import torch
from jaxtyping import Complex, Int
from torch import Tensor

from utils.attention import Heads, MultiHeadAttention
from utils.model import Config, DecoderOnly
from utils.ngrams import NgramConfig, ShiftedNgramConfig, make_decoder
from utils.positions import rope
from utils.token_shift import ShiftConfig
from utils.tokenizers import BPETokenizer
from utils.training.corpus import in_byte_pairs, in_characters
from utils.training.muon import Muon
from utils.training.shares import WHOLE, Share
from utils.training.steps import (
    Corpus,
    Windows,
    get_batch,
    learning_rate,
    next_token_loss,
    validation_loss,
)
from utils.training.trainer import Job

# A run takes at least this many steps, however short the text.
FEWEST_STEPS = 8
NEVER = -30.0  # the head's first bias for the special tokens, which no text holds


@dataclass(frozen=True)
class TextRecipe:
    """Lesson 6.6's way to train. A tuned recipe overrides these methods."""

    config: Config
    steps: int
    batch_size: int

    clip = True
    passes = 40  # roughly how many readings of a short text still help

    def job(self, text: str, device: torch.device, vocab: int | None = None) -> Job:
        """Return a fresh model and all that trains it: on characters, or on `vocab` byte pairs."""
        context = self.config.context
        tokens = in_byte_pairs(text, context, vocab) if vocab else in_characters(text, context)
        tokenizer = tokens.tokenizer
        model = self.model(tokenizer.vocab_size)
        if isinstance(tokenizer, BPETokenizer):
            model.head.bias.data[tokenizer.pad_id :] = NEVER
        model.to(device)
        batch = self.batches(tokens.training)
        enough = self.passes * len(tokens.training) // (self.batch_size * context)
        # Longer tokens get through a text in fewer steps, and more readings would overfit.
        as_many_readings = round(self.steps / max(1, tokens.characters_per_token))

        def batch_loss(step: int, share: Share = WHOLE) -> Tensor:
            return share.loss(model, partial(next_token_loss, model), batch(step).to(device))

        return Job(
            model,
            tokenizer,
            self.optimizers(model),
            batch_loss,
            schedule=self.schedule,
            validate=lambda: validation_loss(model, tokens.validation, context),
            data_sha256=hashlib.sha256(text.encode()).hexdigest(),
            clip=self.clip,
            enough_steps=max(FEWEST_STEPS, enough),
            usual_steps=min(self.steps, max(enough, as_many_readings)),
            bytes_per_token=tokens.bytes_per_token,
            characters_per_token=tokens.characters_per_token,
        )

    def model(self, vocab_size: int) -> DecoderOnly:
        return make_decoder(replace(self.config, vocab_size=vocab_size))

    def optimizers(self, model: DecoderOnly) -> list[torch.optim.Optimizer]:
        weights = model.parameters()
        return [torch.optim.AdamW(weights, 1.5e-2, (0.8, 0.99), weight_decay=0.1, fused=True)]

    def schedule(self, done: float) -> float:
        return learning_rate(done, peak=1, warmup=0.2, total=1)

    def batches(self, tokens: Corpus) -> Callable[[int], Windows]:
        return lambda step: get_batch(tokens, self.batch_size, self.config.context)


@dataclass(frozen=True)
class Tuned(TextRecipe):
    """Muon for the blocks' matrices, and AdamW with a rate of its own for each other part."""

    matrix_decay: float = 0.0
    ngram_decay: float = 0.0
    matrix_rate: float = 0.03
    whole_every: int = 1  # the steps between cut each window in four, which spares attention
    longest_in_pairs: int | None = None  # with byte pairs, longer n-grams are learned by heart

    clip = False  # neither optimizer's step grows with the gradient
    passes = 2

    def job(self, text: str, device: torch.device, vocab: int | None = None) -> Job:
        if vocab and self.longest_in_pairs and isinstance(self.config, NgramConfig):
            config = replace(self.config, longest_ngram=self.longest_in_pairs)
            return replace(self, config=config, longest_in_pairs=None).job(text, device, vocab)
        return super().job(text, device, vocab)

    def model(self, vocab_size: int) -> DecoderOnly:
        model = super().model(vocab_size)
        for module in model.modules():
            if isinstance(module, MultiHeadAttention) and module.rotate:
                module.rotate = quick_rope
        return model

    def optimizers(self, model: DecoderOnly) -> list[torch.optim.Optimizer]:
        matrices = [p for p in model.stack.parameters() if p.ndim == 2]
        others: list[dict] = [
            {"params": p, "lr": 0.1, "weight_decay": self.ngram_decay * (p.ndim == 3)}
            for p in model.embedding.parameters()
        ]
        others.append({"params": model.head.weight, "lr": 0.005})
        others.append({"params": [p for p in model.parameters() if p.ndim == 1], "lr": 0.01})
        return [
            Muon(matrices, self.matrix_rate, 0.85, self.matrix_decay, steps=4),
            # A rare n-gram's gradient is tiny, so epsilon must be smaller still.
            torch.optim.AdamW(others, betas=(0.8, 0.99), eps=1e-10, weight_decay=0, fused=True),
        ]

    def schedule(self, done: float) -> float:
        """Hold the rate, with no warm-up, and then take it to zero in a line."""
        return min(1, (1 - done) / 0.7)

    def batches(self, tokens: Corpus) -> Callable[[int], Windows]:
        """Read the whole text once before any of it twice, cut in new places for each pass."""
        context, seed = self.config.context, torch.initial_seed()
        per_pass = len(tokens) // context - 1

        @lru_cache(1)
        def starts(nth_pass: int) -> np.ndarray:
            random = torch.Generator().manual_seed((seed + 1_000_003 * nth_pass) % 2**32)
            shift = torch.randint(context, (), generator=random)
            return (torch.randperm(per_pass, generator=random) * context + shift).numpy()

        def batch(step: int) -> Windows:
            wanted = range(step * self.batch_size, (step + 1) * self.batch_size)
            firsts = torch.tensor([starts(i // per_pass)[i % per_pass] for i in wanted])
            windows = tokens[firsts[:, None] + torch.arange(context + 1)].long()
            if (step + 1) % self.whole_every:
                return windows.unfold(1, context // 4 + 1, context // 4).flatten(0, 1)
            return windows

        return batch


def quick_rope(x: Heads, positions: Int[Tensor, " time"]) -> Heads:
    """Return `rope(x, positions)` in one pass over `x`: a turn is a product of complex numbers."""
    if x.device.type != "cpu" or x.dtype != torch.float32:
        # GPUs and half precision support complex numbers only in part.
        return rope(x, positions)
    pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * _turns(x.shape[-1], *positions.tolist())).flatten(-2)


@lru_cache(maxsize=8)
@torch.inference_mode(False)  # or a table first made while writing could not be trained through
def _turns(d_head: int, *positions: int) -> Complex[Tensor, "time pairs"]:
    """Return where `rope` takes the pair (1, 0), at each position and speed."""
    ones = torch.tensor([1.0, 0.0], dtype=torch.float32).repeat(len(positions), d_head // 2)
    return torch.view_as_complex(rope(ones, torch.tensor(positions)).unflatten(-1, (-1, 2)))


_rotary = partial(NgramConfig, positions="rotary", ngram_rows=8192)
_LARGER: dict = {"positions": "rotary", "d_model": 96, "n_heads": 3, "d_hidden": 288}
_with_both = partial(ShiftedNgramConfig, **_LARGER, ngram_rows=16384)

# The more often a run reads the text, the more decay and dropout it needs.
RECIPES = {
    "sprint": Tuned(
        _rotary(n_layers=2, n_heads=2, d_hidden=128, longest_ngram=5), steps=240, batch_size=24
    ),
    "plain": Tuned(
        ShiftConfig(**_LARGER),
        steps=1750,
        batch_size=24,
        matrix_decay=0.1,
        matrix_rate=0.025,
    ),
    "standard": Tuned(
        _with_both(activation="relu", longest_ngram=6, ngram_dropout=0.15),
        steps=1200,
        batch_size=32,
        matrix_decay=0.07,
        ngram_decay=0.06,
        longest_in_pairs=2,
    ),
    "long": Tuned(
        _with_both(context=256, ngram_dropout=0.3),
        steps=1800,
        batch_size=8,
        matrix_decay=0.13,
        ngram_decay=0.06,
        longest_in_pairs=2,
        matrix_rate=0.025,
        whole_every=4,
    ),
    "lesson": TextRecipe(Config(), steps=1600, batch_size=24),
}
# What a preset used to be, oldest first. A run records its recipe's place in this order and goes
# on with it, so add a recipe here before changing it above, and never change one that is here.
EARLIER_RECIPES = {
    "standard": [
        Tuned(
            _rotary(d_model=96, n_heads=3, d_hidden=288, ngram_rows=16384, ngram_dropout=0.2),
            steps=1150,
            batch_size=32,
            matrix_decay=0.07,
            ngram_decay=0.04,
        )
    ],
    "long": [
        Tuned(
            _rotary(context=256, d_model=128, n_layers=4, d_hidden=384, ngram_dropout=0.3),
            steps=1600,
            batch_size=12,
            matrix_decay=0.17,
            ngram_decay=0.07,
        )
    ],
}
