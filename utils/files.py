"""Writing a file so that a crash cannot leave half of it."""

import os
from pathlib import Path


def write_whole(path: Path, content: bytes) -> None:
    """Write under another name, then rename: `path` holds either the old content or the new."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise type(error)(
            f"{path} cannot be written ({error.strerror}): choose another place."
        ) from None
    finally:
        if partial.exists():
            partial.unlink()
