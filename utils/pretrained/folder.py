"""Putting a model's files into a folder: all of them or none, and touching no others."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from utils.files import move_all
from utils.pretrained.hub import CHAT_TEMPLATE, CONFIG, WEIGHTS
from utils.pretrained.settings import read_json

# Files of an earlier model's that transformers would prefer to what the new ones say.
_OVERRULING = (CHAT_TEMPLATE, "special_tokens_map.json", "added_tokens.json")


def write_folder(
    folder: Path, texts: dict[str, str], weights: dict[str, Tensor], overwrite: bool
) -> None:
    """Write the files out of sight, and then move them in. `overwrite` gives up an older model."""
    _require_usable(folder, [*texts, WEIGHTS, *_OVERRULING])
    if _holds_a_model(folder) and not overwrite:
        raise FileExistsError(
            f"{folder} holds a model already: choose another folder, or add overwrite=True."
        )
    # On the folder's own disk, where a move copies nothing.
    beside, name = (folder, "model") if folder.exists() else (folder.parent, folder.name)
    scratch = beside / f".{name}.partial"
    try:
        shutil.rmtree(scratch, ignore_errors=True)  # of a save that was killed
        _write(new := scratch / "new", texts, weights)
        if folder.exists():
            _exchange(folder, new, scratch / "old")
        else:
            new.rename(folder)
    except (OSError, SafetensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise OSError(f"{folder} cannot be written ({cause}): choose another place.") from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _require_usable(folder: Path, names: list[str]) -> None:
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file: give the name of a folder.")
    for path in (folder / name for name in names):
        # The hub's cache is made of links, and must go on holding what the hub published.
        if path.is_symlink() or path.is_dir() or (path.exists() and not _holds_a_model(folder)):
            raise FileExistsError(
                f"{folder} has a {path.name} that is not part of a model saved there, and would "
                "be lost: choose another folder."
            )


def _holds_a_model(folder: Path) -> bool:
    with suppress(OSError, ValueError):
        return "model_type" in read_json(folder / CONFIG) and (folder / WEIGHTS).is_file()
    return False


def _write(new: Path, texts: dict[str, str], weights: dict[str, Tensor]) -> None:
    new.mkdir(parents=True)
    for name, text in texts.items():
        (new / name).write_bytes(text.encode())
    save_file(weights, new / WEIGHTS, {"format": "pt"})
    shutil.copymode(new / CONFIG, new / WEIGHTS)  # safetensors lets only the owner read it
    for path in new.iterdir():
        with path.open("rb+") as file:
            os.fsync(file.fileno())


def _exchange(folder: Path, new: Path, old: Path) -> None:
    """Replace the model in `folder`. After an error or Ctrl-C, every file is back where it was."""
    stale = [name for name in _OVERRULING if (folder / name).exists()]
    texts = [path.name for path in new.iterdir() if path.name != WEIGHTS]
    if not stale and all(_same(folder / name, new / name) for name in texts):
        (new / WEIGHTS).replace(folder / WEIGHTS)  # one step, which not even a kill can halve
        return
    # config.json leaves first and arrives last, so that nothing can open a mixture of two models.
    names = [WEIGHTS, *sorted(texts, key=CONFIG.__eq__)]
    moves = [(folder / n, old / n) for n in [*names[::-1], *stale] if (folder / n).exists()]
    moves += [(new / name, folder / name) for name in names]
    old.mkdir()
    move_all(moves)


def _same(old: Path, new: Path) -> bool:
    return old.exists() and old.read_bytes() == new.read_bytes()
