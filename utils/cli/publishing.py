"""The commands that publish the course in another form."""

from pathlib import Path
from typing import Annotated

from typer import Option

from utils.cli.options import File, require_extra


def book(
    out: Annotated[Path, File(metavar="DIR", help="A new or empty folder, or an earlier book's.")],
    no_solutions: Annotated[
        bool, Option("--no-solutions", help="Leave out the solutions and the questions' answers.")
    ] = False,
) -> None:
    """Make a static site of the notebooks and the docs, to read in a browser."""
    require_extra("book", "sphinx", "myst_nb", "sphinx_book_theme", "sphinx-mathjax-offline")
    from utils.classroom.book import make_book

    print(make_book(out, solutions=not no_solutions))


def kit(
    out: Annotated[Path, File(metavar="DIR", help="A new or empty folder, or an unedited kit's.")],
    source: Annotated[
        str | None,
        Option(
            metavar="URL",
            help="Where Colab installs the course from. Left out: this checkout's remote.",
        ),
    ] = None,
) -> None:
    """Make slides, quizzes for Moodle and Canvas, and Colab notebooks (for instructors)."""
    require_extra("kit", "pptx", "text2qti", "latex2mathml")
    from utils.classroom.kit import make_kit

    print(make_kit(out, source))


COMMANDS = (book, kit)
