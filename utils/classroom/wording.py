"""Parts of sentences that summaries, pages and refusals share."""

import difflib
from collections.abc import Iterable, Sequence


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[str], most: int = 4) -> str:
    *rest, last = (
        names if len(names) <= most else [*names[: most - 1], f"{len(names) - most + 1:,} more"]
    )
    return f"{', '.join(rest)} and {last}" if rest else last


def nearest(typed: str, known: Iterable[str]) -> str:
    spellings = {name.casefold(): name for name in known}
    return spellings[difflib.get_close_matches(typed.casefold(), spellings, n=1, cutoff=0)[0]]
