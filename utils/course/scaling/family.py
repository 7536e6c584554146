"""The small models of the lab on scaling: their text, their sizes and their one recipe."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from utils.attention import MultiHeadAttention
from utils.model import Config, DecoderOnly
from utils.tokenizers import CharTokenizer
from utils.training.recipes import quick_rope
from utils.training.steps import (
    Corpus,
    Windows,
    get_batch,
    learning_rate,
    next_token_loss,
    split_corpus,
    validation_loss,
)

CONTEXT, WINDOWS = 32, 16
STEP = WINDOWS * CONTEXT  # the tokens of one step
PASSAGE, ROUND = 128, 20


@dataclass(frozen=True)
class Texts:
    """The first three are dealt from the lessons' training text, and the last is their own."""

    training: Corpus
    development: Corpus
    test: Corpus
    validation: Corpus
    tokenizer: CharTokenizer


def split(text: str) -> Texts:
    """Of every `ROUND` passages, hold out one for development and one for the test.

    Dealing them makes the two equally hard, as two long stretches of different plays are not.
    """
    tokenizer = CharTokenizer(text)
    known, validation = split_corpus(torch.tensor(tokenizer.encode(text)), CONTEXT)
    rounds = known.unfold(0, ROUND * PASSAGE, ROUND * PASSAGE)
    parts = rounds.split([(ROUND - 2) * PASSAGE, PASSAGE, PASSAGE], dim=1)
    training, development, test = (part.flatten() for part in parts)
    return Texts(training, development, test, validation, tokenizer)


def config(width: int) -> Config:
    """Return the family's member of this width, which is 4, 12 or a multiple of 8."""
    return Config(
        context=CONTEXT,
        d_model=width,
        n_heads=max(2, width // 8),
        n_layers=1,
        d_hidden=4 * width,
        positions="rotary",
    )


def new_model(sizes: Config, seed: int) -> DecoderOnly:
    """Return an untrained model. The seed also decides the batches that follow."""
    torch.manual_seed(seed)
    model = DecoderOnly(sizes)
    for part in model.modules():
        if isinstance(part, MultiHeadAttention):
            part.rotate = (
                quick_rope  # so small a model's step is mostly overhead: this saves a fifth
            )
    return model


def train(
    model: DecoderOnly,
    tokens: Corpus,
    steps: int,
    backward: Callable[[Windows], object] | None = None,
    haste: float = 1,
) -> None:
    """Train by the family's recipe, at `haste` times its learning rate.

    `backward(batch)`, if given, finds each step's gradients in place of the ordinary loss.
    """
    peak = haste * 0.2 / model.config.d_model**0.5
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.8, 0.99), fused=True)
    for step in range(1, steps + 1):
        optimizer.param_groups[0]["lr"] = learning_rate(step, peak, steps / 10, steps + 1)
        batch = get_batch(tokens, WINDOWS, CONTEXT)
        optimizer.zero_grad()
        if backward:
            backward(batch)
        else:
            next_token_loss(model, batch).backward()
        optimizer.step()


def loss(model: DecoderOnly, tokens: Corpus) -> float:
    """Return the loss on the whole of a text, in nats a character."""
    return validation_loss(model, tokens, CONTEXT)
