"""A model, its configuration and its tokenizer in one safetensors file. Nothing is pickled."""

import json
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from utils.files import write_whole
from utils.model import Config, EncoderDecoder, EncoderOnly
from utils.ngrams import NgramConfig, ShiftedNgramConfig, make_decoder
from utils.token_shift import ShiftConfig
from utils.tokenizers import BPETokenizer, CharTokenizer, Tokenizer

FORMAT = "transformer-course"
VERSION = 3  # 2 is the same but never has a token shift, and 1 has no n-gram tables either
FAMILIES: dict[str, Callable[[Config], nn.Module]] = {
    "decoder-only": make_decoder,
    "encoder-only": EncoderOnly,
    "encoder-decoder": EncoderDecoder,
}
CONFIGS: tuple[type[Config], ...] = (Config, NgramConfig, ShiftConfig, ShiftedNgramConfig)
ASSETS = Path(__file__).parent / "assets"
SHAKESPEARE_MODEL = ASSETS / "shakespeare.safetensors"


@dataclass
class Checkpoint:
    """All that a file holds. `run` records `course train`; `optimizer` is kept until it ends.

    `notebook` records training done in a lesson, which cannot be resumed.
    """

    model: Any
    tokenizer: Tokenizer
    run: dict[str, Any]
    optimizer: dict[str, Tensor]
    notebook: dict[str, Any] = field(default_factory=dict)


def save_checkpoint(
    path: str | os.PathLike[str], model: nn.Module, tokenizer: Tokenizer, *, half: bool = False
) -> None:
    """Write `model` to `path`, replacing any file there. `half` halves the size and precision.

    A model made of a learner's own parts is saved too, and reopens as the reference.
    """
    write_checkpoint(Path(path), Checkpoint(model, tokenizer, {}, {}), half)


def load_checkpoint(path: str | os.PathLike[str], family: str | None = None) -> tuple[Any, Any]:
    """Return the model, on the CPU and in eval mode, and its tokenizer.

    With a `family`, such as "decoder-only", a model of another family is refused.
    """
    checkpoint = read_checkpoint(Path(path), family)
    return checkpoint.model, checkpoint.tokenizer


def write_checkpoint(path: Path, checkpoint: Checkpoint, half: bool = False) -> None:
    model = getattr(checkpoint.model, "_orig_mod", checkpoint.model)  # unwrap torch.compile
    # A part that was compiled on its own has a wrapper too.
    own = {
        n.replace("_orig_mod.", ""): w for n, w in model.named_parameters(remove_duplicate=False)
    }
    family = _family(model)
    reference = _empty_model(family, model.config)
    # A weight with several names, as in a tied head, is kept under the one that the reference uses.
    kept = {own.get(name): name for name, _ in reference.named_parameters()}
    weights = {kept.get(weight, name): weight for name, weight in own.items()}
    _require_same_weights(weights, reference)
    tensors = {
        f"model.{name}": weight.detach().to("cpu", torch.float16 if half else torch.float32)
        for name, weight in weights.items()
    } | {f"optimizer.{name}": state.cpu() for name, state in checkpoint.optimizer.items()}
    header = {
        "version": VERSION,
        "family": family,
        "config": asdict(model.config),
        "tokenizer": _describe_tokenizer(checkpoint.tokenizer),
        "run": {"notebook": checkpoint.notebook} if checkpoint.notebook else checkpoint.run,
    }
    tensors = {name: tensor.contiguous() for name, tensor in tensors.items()}
    write_whole(path, safetensors.torch.save(tensors, {FORMAT: json.dumps(header)}))


def read_checkpoint(path: Path, family: str | None = None) -> Checkpoint:
    metadata, tensors = _read_safetensors(path)
    if FORMAT not in metadata:
        raise ValueError(
            f"{path} is a safetensors file from another program, not a checkpoint of this course: "
            "make one with `course train`, or for a pretrained model, name its folder."
        )
    try:
        header = json.loads(metadata[FORMAT])
        newer = header["version"] > VERSION
        checkpoint = None if newer else _assemble(header, tensors)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged ({error}): restore it or train it again.") from None
    if checkpoint is None:
        raise ValueError(
            f"{path} is in a newer format (version {header['version']}) than this course reads "
            f"(version {VERSION}): update the course."
        )
    if family not in (None, header["family"]):
        raise ValueError(
            f"{path} holds the wrong kind of model: it is {header['family']}, "
            f"and this needs one that is {family}."
        )
    return checkpoint


def _read_safetensors(path: Path) -> tuple[dict[str, str], dict[str, Tensor]]:
    if not path.is_file():
        raise FileNotFoundError(f"There is no checkpoint file at {path}: check the path.")
    with path.open("rb") as raw:  # safetensors would call a file that may not be read absent
        opening = raw.read(9)[8:]  # eight bytes of length, then a JSON header
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            names = file.keys() if FORMAT in metadata else []  # another program's may be huge
            # Copies, so that no mapping keeps the file from being replaced on Windows.
            return metadata, {name: file.get_tensor(name).clone() for name in names}
    except safetensors.SafetensorError:
        if opening in (b"{", b""):
            problem = "is truncated or damaged: copy it again, or train it again"
        else:
            problem = "is not a checkpoint of this course, which saves safetensors files"
        raise ValueError(f"{path} {problem}.") from None


def _assemble(header: dict[str, Any], tensors: dict[str, Tensor]) -> Checkpoint:
    def section(prefix: str) -> dict[str, Tensor]:
        return {n.removeprefix(prefix): t for n, t in tensors.items() if n.startswith(prefix)}

    saved = dict(header["config"])
    kind = next((k for k in CONFIGS if saved.keys() <= {f.name for f in fields(k)}), Config)
    model = _empty_model(header["family"], kind(**saved))
    weights = section("model.")
    _require_same_weights(weights, model)
    model.load_state_dict(weights, strict=False)  # a tied head is stored as the token table
    described = header["tokenizer"]
    tokenizer: Tokenizer = (
        BPETokenizer(described["merges"])
        if described["kind"] == "bpe"
        else CharTokenizer(described["symbols"])
    )
    run = dict(header["run"])
    notebook = run.pop("notebook", {})
    return Checkpoint(model.eval(), tokenizer, run, section("optimizer."), notebook)


def _describe_tokenizer(tokenizer: Tokenizer) -> dict[str, Any]:
    if isinstance(tokenizer, BPETokenizer):
        return {"kind": "bpe", "merges": list(tokenizer.merges)}
    if not hasattr(tokenizer, "symbols"):
        raise ValueError("Only a CharTokenizer or a BPETokenizer can be saved with a model.")
    return {"kind": "characters", "symbols": tokenizer.symbols}


def _family(model: nn.Module) -> str:
    if not isinstance(getattr(model, "config", None), Config):
        raise ValueError("Only a model with a `config` from utils.model can be saved.")
    if getattr(model.config, "published_as", ""):
        raise ValueError("A pretrained model cannot be saved as a checkpoint: use save_pretrained.")
    if isinstance(model, EncoderOnly):
        return "encoder-only"
    # By attribute, because a learner's classes do not inherit from the reference's.
    return "encoder-decoder" if hasattr(model, "encoder") else "decoder-only"


def _empty_model(family: str, config: Config) -> nn.Module:
    with torch.random.fork_rng(devices=[]):  # its initial weights are thrown away
        return FAMILIES[family](config)


def _require_same_weights(weights: dict[str, Tensor], model: nn.Module) -> None:
    found = {(name, weight.shape) for name, weight in weights.items()}
    needed = {(name, weight.shape) for name, weight in model.named_parameters()}
    if odd := sorted(found ^ needed):
        raise ValueError(f"The weights do not fit the model's config, starting with {odd[0][0]}.")
