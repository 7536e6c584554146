"""What several commands share: their options, and how an error is put."""

import errno
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from utils.files import typed_path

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


def sentence(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        # The operating system's own errors name no remedy, so add one.
        return f"{error.filename} cannot be used ({error.strerror}): check it, or use another."
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "The disk is full: make room, and run the command again."
    return str(error)
