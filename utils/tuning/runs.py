"""The record of a fine-tuning run, and the folder that holds it from its first step to its last."""

import json
import os
import shutil
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from utils.files import write_whole
from utils.pretrained import hub, save_pretrained
from utils.training.trainer import resumable
from utils.tuning.peft_format import write_adapter

STATE = "unfinished.safetensors"  # the adapters, the optimizer and the record, until the end
RECORD = "finetune.json"  # written last, so it marks a finished run
VERSION = 1
_MODEL_FILES = (hub.CONFIG, hub.GENERATION, hub.TOKENIZER, hub.TOKENIZER_CONFIG, hub.WEIGHTS)


@dataclass
class Run:
    """A run's settings, how far it has come and what it found. It lasts `steps` or `seconds`."""

    model: str
    rank: int
    seed: int
    steps: int | None
    seconds: float | None
    model_sha256: str = ""
    data_sha256: str = ""
    step: int = 0
    elapsed: float = 0.0
    trained_on: int = 0  # examples
    held_out_lines: list[int] = field(default_factory=list)
    # On the held-out examples: a `Score`'s fields, and as `written`, the first few answers.
    before: dict[str, Any] = field(default_factory=dict)
    after: dict[str, Any] = field(default_factory=dict)
    shown: list[dict[str, Any]] = field(default_factory=list)  # the examples that those answer
    version: int = VERSION

    def progress(self) -> float:
        """Return the share of the run that is done."""
        return min(
            1, self.elapsed / self.seconds if self.seconds else self.step / (self.steps or 1)
        )


def require_free(out: Path) -> None:
    """Refuse a place that holds something, or in which no folder can be made."""
    if (out / STATE).exists() and not (out / RECORD).exists():
        raise FileExistsError(
            f"{out} holds an unfinished run: add --resume, or choose another --out."
        )
    is_empty = out.is_dir() and all(path.name.startswith(".") for path in out.iterdir())
    if (out.exists() or out.is_symlink()) and not is_empty:
        raise FileExistsError(f"{out} already exists: give --out the name of a new folder.")
    nearest = _nearest(out)
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise PermissionError(
            f"{out} cannot be made, because {nearest} is a file or is read-only: "
            "choose another --out."
        )


def require_room(out: Path, size: int) -> None:
    """Refuse a disk that could not take the merged weights, before time is spent on them."""
    # What a kill during the last save has left is about to be replaced.
    taken = sum(path.stat().st_size for path in out.rglob("*") if path.is_file())
    if (free := shutil.disk_usage(_nearest(out)).free + taken) < size:
        raise OSError(
            f"The model will take {size / 1e6:,.0f} MB, and the disk of {out} has "
            f"{free / 1e6:,.0f} MB free: make room, or choose another --out."
        )


def read_run(out: Path) -> tuple[Run, dict[str, Tensor]]:
    """Return the run in `out` and, unless it has finished, its tensors."""
    path = out / RECORD if (out / RECORD).is_file() else out / STATE
    if not path.is_file():
        raise FileNotFoundError(
            f"{out} holds no run to resume: check --out, or leave --resume out."
        )
    content, tensors = path.read_bytes(), {}
    try:
        if path.name == STATE:
            tensors = safetensors.torch.load(content)
            with safe_open(path, framework="pt") as file:
                content = file.metadata()["run"]
        record = json.loads(content)
        if record["version"] <= VERSION:
            return Run(**record), tensors
    except (SafetensorError, KeyError, TypeError, ValueError):
        raise ValueError(
            f"{path} is truncated or damaged: restore it, or start again with another --out."
        ) from None
    raise ValueError(f"{path} is in a newer format than this course reads: update the course.")


def save_state(out: Path, run: Run, model: Any, tensors: dict[str, Tensor]) -> None:
    """Keep all that resuming needs, in one file, and then the adapter as it stands."""
    tensors = {name: tensor.detach().cpu() for name, tensor in tensors.items()}
    with resumable(out, out / STATE):
        out.mkdir(parents=True, exist_ok=True)
        write_whole(out / STATE, safetensors.torch.save(tensors, {"run": json.dumps(asdict(run))}))
        write_adapter(out / "adapter", model, run.model)


def save_finished(out: Path, run: Run, merged: Any, tokenizer: Any) -> None:
    """Add the merged model and the record, and drop the state that only resuming needed."""
    with resumable(out, out / STATE):
        # A kill during an earlier try may have left some of the model's files.
        for name in _MODEL_FILES:
            (out / name).unlink(missing_ok=True)
        save_pretrained(out, merged, tokenizer)
        record = json.dumps(asdict(run), indent=2, ensure_ascii=False) + "\n"
        write_whole(out / RECORD, record.encode(errors="backslashreplace"))
        (out / STATE).unlink()


def _nearest(path: Path) -> Path:
    return next(place for place in (path, *path.absolute().parents) if place.exists())
