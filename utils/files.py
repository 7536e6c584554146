"""Finding files, and writing or moving them so that a failure cannot leave half."""

import errno
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

MAX_NOTEBOOK_BYTES = 50_000_000


def course_root() -> Path:
    """Return the folder that holds lessons/ and solutions/: the wheel's own, or the checkout."""
    package = Path(__file__).resolve().parent
    return package / "notebooks" if (package / "notebooks").is_dir() else package.parent


def typed_path(typed: str | os.PathLike[str]) -> Path:
    """Read a leading ~ as the home folder, which Python and Windows' shells leave undone."""
    return Path(os.path.expanduser(typed))  # noqa: PTH111 (Path's raises on an unknown ~name)


def notebooks_in(folder: Path) -> list[Path]:
    """Return the lessons and labs of a workspace, of lessons/ or of solutions/."""
    found = [*folder.glob("[!.]*.ipynb"), *folder.glob("labs/[!.]*.ipynb")]
    return sorted(path for path in found if path.is_file())


def write_whole(path: Path, content: bytes) -> None:
    """Write under another name, then rename: `path` holds either the old content or the new."""
    with written_whole(path) as partial:
        partial.write_bytes(content)


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Give the name of a hidden file to write, which becomes `path` if all goes well."""
    partial = path.parent / f".{path.name}.partial"
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        _rename(partial, path)
    except OSError as error:
        raise type(error)(
            f"{path} cannot be written ({error.strerror}): choose another place."
        ) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def is_full(error: Exception) -> bool:
    """Say whether there was no room to write, which is no fault of the file being read."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def move_all(moves: Sequence[tuple[Path, Path]]) -> None:
    """Move each source to its target, in order. After an error or Ctrl-C, all are back."""
    try:
        for source, target in moves:
            source.replace(target)
    except BaseException:
        for source, target in reversed(moves):
            if not os.path.lexists(source):  # else that move never took place
                target.replace(source)
        raise


def _rename(old: Path, new: Path) -> Path:
    # Windows refuses while a virus scanner, a sync client or a reader has either file open.
    for pause in (0.05, 0.2, 0.75, 2):
        with suppress(PermissionError):
            return old.replace(new)
        time.sleep(pause)
    return old.replace(new)
