"""The lab's files: a learner's own text coming in, and a place for their model going out."""

import os
import sys
from itertools import count
from pathlib import Path

from utils.data.text import read_text
from utils.files import typed_path

SHORTEST, LONGEST = 20_000, 1_500_000  # characters


def own_text(path: str | os.PathLike[str]) -> str:
    """Return a text that is long enough to learn from, cut to what the lab has time for."""
    text = read_text(typed_path(path))
    if len(text) < SHORTEST:
        raise ValueError(
            f"{path} has {len(text):,} characters, and this lab needs {SHORTEST:,}: use a longer "
            "text, or join several."
        )
    if len(text) > LONGEST:
        print(f"Using the first {LONGEST:,} of its {len(text):,} characters.", file=sys.stderr)
    return text[:LONGEST]


def unused_folder(name: str) -> Path:
    """Return `name`, or else the first of `name_2`, `name_3` and so on that is free."""
    paths = (Path(name if n == 1 else f"{name}_{n}") for n in count(1))
    return next(path for path in paths if not os.path.lexists(path))
