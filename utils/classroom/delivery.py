"""Put what a command made in its --out: all or none, and over nothing but its earlier output."""

import errno
import hashlib
import json
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from utils.files import is_full, move_all

_RECORD = ".{}.json"  # each file that the command wrote, with its digest
_STAGE = ".{}.partial"
_LITTER = (".DS_Store", "Thumbs.db")  # what a file browser leaves wherever it looks


def deliver(make: Callable[[Path], Path], out: Path, command: str) -> None:
    """Give `out` new contents: those of the folder that `make` makes in a scratch folder."""
    _require_nothing_to_lose(out, command)
    with stage_in(out, command) as stage:
        made, name = make(stage), _RECORD.format(command)
        record = {name: _digest(path) for name, path in _files_in(made, command)}
        (made / name).write_text(json.dumps(record, indent=0, sort_keys=True), encoding="utf-8")
        _require_nothing_to_lose(out, command)  # again, in case something was put there meanwhile
        (old := stage / "replaced").mkdir()
        # The folder itself stays, since it may be a link, a mount or a shell's working folder.
        # A record leaves last and comes first, so that it lists whatever a kill may leave there.
        leaving = sorted({*out.iterdir()} - {stage}, key=lambda path: path.name == name)
        coming = sorted(made.iterdir(), key=lambda path: path.name != name)
        move_all([*((p, old / p.name) for p in leaving), *((p, out / p.name) for p in coming)])


@contextmanager
def stage_in(out: Path, command: str) -> Iterator[Path]:
    """Yield a scratch folder inside `out`. Afterwards remove it, and any folder made in vain."""
    stage = out / _STAGE.format(command)
    missing = [path for path in (out, *out.parents) if not path.exists()]
    try:
        shutil.rmtree(stage, ignore_errors=True)  # of a run that was killed
        stage.mkdir(parents=True)
        yield stage
    except OSError as error:
        if error.errno in (None, errno.ENOENT):  # a refusal, or a file that was to be read
            raise
        raise OSError(
            f"The {command} cannot be written in {out} ({error.strerror}): choose another --out."
        ) from None
    finally:
        shutil.rmtree(stage, ignore_errors=True)
        with suppress(OSError):
            for path in missing:
                path.rmdir()


@contextmanager
def scratch_folder(command: str) -> Iterator[Path]:
    """Yield a folder in the system's temporary one, which is named if it fills up."""
    try:
        with tempfile.TemporaryDirectory(
            prefix=f"course-{command}-", ignore_cleanup_errors=True
        ) as path:
            yield Path(path)
    except OSError as error:
        if not is_full(error):
            raise
        raise OSError(
            f"The temporary folder {tempfile.gettempdir()} is full: make room there, or name "
            "another in the variable TMPDIR."
        ) from None


def _require_nothing_to_lose(out: Path, command: str) -> None:
    if out.exists() and not out.is_dir():
        raise FileExistsError(f"{out} is a file: choose a new or empty folder as --out.")
    record = {}
    with suppress(OSError, ValueError, TypeError):
        record = dict(json.loads((out / _RECORD.format(command)).read_bytes()))
    for name, path in _files_in(out, command):
        if name not in record or record[name] != _digest(path):
            raise FileExistsError(
                f"{out} holds {name}, which is not as `course {command}` wrote it: "
                "move that away, or choose a new or empty folder as --out."
            )


def _files_in(folder: Path, command: str) -> Iterator[tuple[str, Path]]:
    """Yield each file, link and empty folder, with its name from `folder`."""
    ours = _RECORD.format(command), _STAGE.format(command)
    for path in folder.rglob("*"):
        name = path.relative_to(folder)
        if name.parts[0] in ours or path.name in _LITTER:
            continue
        if path.is_symlink() or not path.is_dir() or not any(path.iterdir()):
            yield name.as_posix(), path


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16] if path.is_file() else ""
