"""Assemble the lessons' decoder from a learner's parts, leaving out any that cannot train."""

import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from utils.block import LayerNorm
from utils.exercises.answers import Answers, Part
from utils.exercises.catalogue import all_exercises, find_exercise
from utils.exercises.isolation import OutOfTime, captured, isolated, time_limit
from utils.exercises.running import FAILURES
from utils.model import Config, DecoderOnly
from utils.training import next_token_loss

PIECES = (
    "input_embedding",
    "multi_head_attention",
    "feed_forward",
    "layer_norm",
    "block",
    "stack",
    "decoder_only",
)
TOO_SLOW = 5  # times the reference's training step
TRIAL_BATCH = 16


class OwnNorm(LayerNorm):
    """The reference's gain and bias, around a given `layer_norm` function."""

    def __init__(self, d_model: int, layer_norm: Callable[..., Tensor]) -> None:
        super().__init__(d_model)
        self.layer_norm = layer_norm

    def forward(self, x: Tensor) -> Tensor:
        return self.layer_norm(x, self.gain, self.bias, self.eps)


def own_model(answers: Answers, config: Config, device: torch.device) -> tuple[Any, list[Part]]:
    """Return a fresh model, and every part that runs in it."""
    sizes = ("vocab_size", "context", "d_model", "n_heads", "n_layers", "d_hidden")
    if config != Config(**{size: getattr(config, size) for size in sizes}):
        raise ValueError(
            "Your parts make the model of the lessons, so only its sizes can change: "
            "for other choices, use utils.model.DecoderOnly."
        )
    usual = min(_step_seconds(lambda: DecoderOnly(config), device, None) for _ in range(2))

    def objection(refused: dict[str, str]) -> str | None:
        chosen = _pieces(answers.refusing(refused))
        return _objection(lambda: _assemble(chosen, config), device, usual)

    refused: dict[str, str] = {}
    if objection(refused):
        # Start from the reference alone, and let each answer back in if the model still trains.
        parts = _running(_pieces(answers))
        refused = {part.exercise.id: "" for part in parts if not part.why_not_own}
        for name in list(refused):
            del refused[name]
            if reason := objection(refused):
                refused[name] = reason
    chosen = _pieces(answers.refusing(refused))
    return _assemble(chosen, config).to(device), _running(chosen)


def _pieces(answers: Answers) -> dict[str, Part]:
    return {name: answers.part(find_exercise(name)) for name in PIECES}


def _running(pieces: dict[str, Part]) -> list[Part]:
    parts = {part.exercise: part for piece in pieces.values() for part in piece.with_uses()}
    return [parts[exercise] for exercise in all_exercises() if exercise in parts]


def _assemble(pieces: dict[str, Part], config: Config) -> nn.Module:
    make, d = {name: part.value for name, part in pieces.items()}, config.d_model
    embedding = make["input_embedding"](config.vocab_size, config.context, d)
    blocks = [
        make["block"](
            make["multi_head_attention"](d, config.n_heads),
            make["feed_forward"](d, config.d_hidden),
            OwnNorm(d, make["layer_norm"]),
            OwnNorm(d, make["layer_norm"]),
        )
        for _ in range(config.n_layers)
    ]
    stack = make["stack"](blocks, OwnNorm(d, make["layer_norm"]))
    return make["decoder_only"](config, embedding, stack)


def _objection(build: Callable[[], nn.Module], device: torch.device, usual: float) -> str | None:
    allowed = TOO_SLOW * usual
    slow = f"yours is right, but makes training over {TOO_SLOW} times slower (a Python loop?)"
    try:
        # A busy moment must not cost a learner their part, so one quick step in three will do.
        if any(_step_seconds(build, device, allowed + 1) < allowed for _ in range(3)):
            return None
    except OutOfTime:
        return slow
    except FAILURES as error:
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0][:120]}"
        return f"yours passes its check, but fails in training on the {device.type} ({cause})"
    return slow


def _step_seconds(build: Callable[[], Any], device: torch.device, limit: float | None) -> float:
    with isolated(), captured(), time_limit(limit):
        model = build().to(device)
        config = model.config
        tokens = torch.randint(config.vocab_size, (TRIAL_BATCH, config.context + 1)).to(device)
        began = time.perf_counter()
        next_token_loss(model, tokens).backward()
        next(model.parameters()).grad.cpu()  # waits for a GPU to finish
        return time.perf_counter() - began
