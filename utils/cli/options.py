"""What several commands share: their options, their extras, and how an error is put."""

import os
import shlex
import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from utils.files import is_full, typed_path

File = partial(Option, metavar="FILE", parser=typed_path)
Workspace = Annotated[
    Path | None,
    Argument(
        metavar="[DIR]",
        parser=typed_path,
        help="Your copy of the lessons. Left out: the one that you are in, or else my-work.",
    ),
]
Notebooks = Annotated[
    Path | None,
    File(metavar="DIR", help="An instructor's own notebook's folder, or a folder of them."),
]
Device = Annotated[str | None, Option(help="cpu, cuda or mps.")]


def require_extra(extra: str, *modules: str) -> None:
    """Raise unless an extra's modules are here, with the line that adds them to this Python."""
    if not all(map(find_spec, modules)):
        join = subprocess.list2cmdline if os.name == "nt" else shlex.join
        line = join([sys.executable, "-m", "pip", "install", f"transformer-course[{extra}]"])
        raise ValueError(
            f"This needs the `{extra}` extra, which a learner's install leaves out. "
            f"To add it, run: {line}"
        )


def sentence(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        # The operating system's own errors name no remedy, so add one.
        return f"{error.filename} cannot be used ({error.strerror}): check it, or use another."
    if is_full(error):
        return "The disk is full: make room, and run the command again."
    return str(error)
