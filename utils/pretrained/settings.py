"""Reading a published config.json, and refusing what the course's blocks would get wrong."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from utils.attention import MultiHeadAttention
from utils.block import Block, FeedForward, LayerNorm
from utils.model import Config

MAX_FILE_BYTES = 100_000_000  # of each file but the weights
MAX_SIZE, MAX_BLOCKS = 2**24, 256


def _gelu_new(x: Tensor) -> Tensor:
    """GPT-2's approximation to GELU, written out as transformers rounds it.

    PyTorch's fused version differs in the last bit, which GPT-2 magnifies to 0.002 in a logit.
    """
    if x.shape[-2] == 1:  # a step of generation, where one call is much cheaper than eight
        return F.gelu(x, approximate="tanh")
    return 0.5 * x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x.pow(3))).tanh())


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_new": _gelu_new,
    "gelu_pytorch_tanh": partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
    "silu": F.silu,
}
# Options that change the arithmetic of any family, and must be absent or switched off.
_UNSUPPORTED = (
    "add_cross_attention",
    "attention_chunk_size",
    "auto_map",
    "is_encoder_decoder",
    "layer_types",
    "pruned_heads",
    "quantization_config",
    "sliding_window",
)


@dataclass(frozen=True)
class PublishedConfig(Config):
    """A published model's sizes. They describe it, but only its family's file can rebuild it."""

    published_as: str = ""  # the family: "gpt2", "bert" or "llama"
    end_ids: tuple[int, ...] = ()  # the tokens at which it stops writing
    # What config.json and generation_config.json said, to be written out again with the model.
    options: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)
    generation: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)

    def __post_init__(self) -> None:
        """`Settings` has checked each value, and knows more activations than the lessons do."""

    def plain_block(self, eps: float) -> Block:
        """Return the lessons' block, with this model's activation and its norms' `eps`."""
        attention = MultiHeadAttention(self.d_model, self.n_heads)
        feed_forward = FeedForward(self.d_model, self.d_hidden, ACTIVATIONS[self.activation])
        norm1, norm2 = LayerNorm(self.d_model, eps), LayerNorm(self.d_model, eps)
        return Block(attention, feed_forward, norm1, norm2, pre_norm=self.pre_norm)


def read_file(path: Path) -> str:
    """Return the text of one of a model's files, with its accents in whichever form they have."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise damaged(path, f"it is over the limit of {MAX_FILE_BYTES // 10**6} MB")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise damaged(path, "it is not UTF-8") from None
    if not text:
        raise damaged(path, "it is empty")
    return text


def read_json(path: Path | None) -> dict[str, Any]:
    """Return the options in a file, or none if there is no file."""
    if path is None:
        return {}
    try:
        options = json.loads(read_file(path))
    except json.JSONDecodeError as error:
        raise damaged(path, f"its JSON breaks at line {error.lineno}", "mend that, or ") from None
    except RecursionError:
        options = None
    if not isinstance(options, dict):
        raise damaged(path)
    return options


def damaged(path: Path, cause: str = "", sooner: str = "") -> ValueError:
    with path.open("rb") as file:
        if file.read(23) == b"version https://git-lfs":
            return ValueError(f"{path} only points to the real file: run `git lfs pull` there.")
    # Deleting a link in the hub's cache would only have it linked to the same bytes again.
    culprit = path.resolve() if path.is_symlink() else "it"
    return ValueError(
        f"{path} is truncated or damaged{cause and f' ({cause})'}: "
        f"{sooner}delete {culprit}, and fetch or copy it again."
    )


class Settings:
    """A model's options. Each default given to a method is the one that transformers assumes."""

    def __init__(self, name: str, options: dict[str, Any]) -> None:
        self.name, self.options = name, options

    def refuse(self, key: str, supported: str) -> ValueError:
        return ValueError(
            f"{self.name} has {key} = {json.dumps(self.options.get(key))[:80]}, which the course "
            f"does not support: choose a model with {supported}."
        )

    def refuse_variants(self) -> None:
        for key in _UNSUPPORTED:
            if self.options.get(key):
                raise self.refuse(key, "no such option")

    def choice(self, key: str, *allowed: Any) -> Any:
        """Return an option that must be one of `allowed`, the first of which is its default."""
        value = self.options.get(key, allowed[0])
        if value not in allowed:
            listed = dict.fromkeys(map(json.dumps, allowed))
            raise self.refuse(key, " or ".join(listed))
        return value

    def size(self, key: str, default: int, divides: int = 0, most: int = MAX_SIZE) -> int:
        value = default if self.options.get(key) is None else self.options[key]
        if type(value) is not int or not 1 <= value <= most or divides % value:
            raise self.refuse(
                key, f"a divisor of {divides}" if divides else f"a whole number from 1 to {most:,}"
            )
        return value

    def blocks(self, key: str, default: int) -> int:
        """Return the number of blocks, each of which takes time to make even while it is empty."""
        return self.size(key, default, most=MAX_BLOCKS)

    def number(self, key: str, default: float) -> float:
        value = self.options.get(key, default)
        if type(value) not in (int, float) or not 0 < value < 1e38:
            raise self.refuse(key, "a number above 0 that float32 can hold")
        return value

    def tokens(self, key: str, default: int | None) -> tuple[int, ...]:
        """Return an option that names no token, one or several."""
        value = self.options.get(key, default)
        ids = value if isinstance(value, list) else [] if value is None else [value]
        if any(type(i) is not int for i in ids):
            raise self.refuse(key, "token ids there")
        return tuple(ids)
