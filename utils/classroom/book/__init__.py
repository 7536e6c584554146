"""`course book`: the notebooks and the docs as a static site. docs/book.md says what is in it."""

import sys
from functools import partial
from pathlib import Path

from utils.checker.manifest import manifests
from utils.classroom.delivery import deliver
from utils.files import course_root


def make_book(out: Path, solutions: bool = True) -> str:
    """Write the site in `out`, and return a summary. `out` changes only if all goes well."""
    deliver(partial(_site, solutions), out, "book")
    edition = "" if solutions else ", with no solutions or answers"
    return f"Wrote the book of {len(manifests())} notebooks{edition}. Open {out / 'index.html'}."


def _site(solutions: bool, scratch: Path) -> Path:
    print("Reading the notebooks and the docs.", file=sys.stderr)
    from utils.classroom.book import contents, manual, site  # here: they load PyTorch and Sphinx

    sources = contents.gather(course_root(), solutions)
    if manual.README not in sources:
        print(
            "An installed package has no docs, so this book will have only the notebooks, the map "
            "and the glossary. For the whole book, run this in a clone.",
            file=sys.stderr,
        )
    print("Writing the pages.", file=sys.stderr)
    return site.render(sources, scratch)
