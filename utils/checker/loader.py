"""Read a saved notebook's code, and recognise which lesson it is."""

import ast
import hashlib
import json
import re
from collections.abc import Iterable
from pathlib import Path

from utils.checker.catalogue import all_exercises, exercises_of
from utils.checker.manifest import manifests
from utils.checker.statements import statements_in
from utils.files import MAX_NOTEBOOK_BYTES


def code_cells(path: Path) -> list[str]:
    """Return the source of each code cell."""
    with path.open("rb") as file:
        return cells_in(file.read(min(path.stat().st_size, MAX_NOTEBOOK_BYTES) + 1), path.name)


def cells_in(content: bytes, name: str) -> list[str]:
    """Return the source of each code cell, given the content of the file called `name`."""
    if len(content) > MAX_NOTEBOOK_BYTES:
        raise ValueError(f"{name} is over the limit of 50 MB: clear its outputs and save it.")
    try:
        # Not nbformat, which takes seconds to import and objects to the ids of copied cells.
        cells = json.loads(content.decode("utf-8-sig"))["cells"]
        return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise ValueError(
            f"{name} is not a readable notebook: open it in JupyterLab and save it again."
        ) from None


def lesson_of(cells: Iterable[str]) -> str | None:
    """Recognise a lesson by its content: its first cell, or else the answers that it defines."""
    code, known = "\n".join(cells), manifests()
    opened = [n for n in re.findall(r"""begin_lesson\(\s*["']([\w.-]+)""", code) if n in known]
    if len(set(opened)) == 1:
        return opened[0]
    best = max(opened or known, key=lambda lesson: _share_defined(lesson, [code]))
    return best if opened or not is_scrap(best, [code]) else None


def is_scrap(lesson: str, cells: Iterable[str]) -> bool:
    """Say whether cells define at most half of a lesson's exercises, as a scratch notebook does."""
    return _share_defined(lesson, cells) <= 0.5


def work_digest(cells: list[str]) -> str:
    """Digest a notebook's answers, blind to spacing, comments, docstrings and all other cells."""
    names = {exercise.name for exercise in all_exercises()}
    mention = re.compile(rf"\b(?:def|class) +(?:{'|'.join(names)})\b|\b(?:{'|'.join(names)}) *=")
    answers = set()
    for statement in statements_in(filter(mention.search, cells), "digest"):
        if statement.binds & names and not statement.uses:
            for node in ast.walk(statement.node):
                if isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node):
                    del node.body[0]
            answers.add(ast.dump(statement.node))
    return hashlib.sha256(json.dumps(sorted(answers)).encode()).hexdigest()


def _share_defined(lesson: str, cells: Iterable[str]) -> float:
    defined = set(re.findall(r"^\s*(?:def|class) (\w+)", "\n".join(cells), re.MULTILINE))
    return sum(e.name in defined for e in exercises_of(lesson)) / max(len(exercises_of(lesson)), 1)
