"""An IPython extension: after a NameError in a lesson, point to the cell that must run first."""

import dis
from contextlib import suppress
from pathlib import Path
from typing import Any

from IPython import get_ipython
from IPython.core.interactiveshell import ExecutionResult, InteractiveShell
from IPython.display import display

from utils.classroom.workspace import course_root
from utils.exercises.verdict import Card
from utils.files import notebooks_in


def load_ipython_extension(shell: InteractiveShell) -> None:
    shell.events.register("post_run_cell", _after_cell)


def _after_cell(result: ExecutionResult | None) -> None:
    if result and result.info and isinstance(error := result.error_in_exec, NameError):
        cells = _cells_as_handed_out(get_ipython().user_ns)
        if line := line_to_run(error.name, result.info.raw_cell, cells):
            text = (
                f"`{error.name}` comes from the cell with the line `{line}`. Run that cell first, "
                "or choose Run > Run All Above Selected Cell."
            )
            display(Card("Another cell must run first", text))


def line_to_run(name: str | None, failed: str, cells: list[str]) -> str | None:
    """Return the nearest line above the cell that `failed` which binds `name`, if there is one.

    A cell that the learner has added or changed has no known place, and gets the first such line.
    """
    for cell in reversed(cells[: cells.index(failed)]) if failed in cells else cells:
        with suppress(SyntaxError):  # a learner may be working in lessons/ itself
            for step in dis.get_instructions(compile(cell, "<cell>", "exec")):
                if step.opname == "STORE_NAME" and step.argval == name and step.positions:
                    return cell.splitlines()[(step.positions.lineno or 1) - 1].strip()
    return None


def _cells_as_handed_out(namespace: dict[str, Any]) -> list[str]:
    """Return the code of the lesson that this kernel runs, which is none for another notebook."""
    # These load PyTorch, which a kernel must not wait for as it starts.
    from utils.exercises.checker import LESSON_KEY
    from utils.exercises.loader import code_cells, lesson_of

    lesson = getattr(namespace.get(LESSON_KEY), "name", None)
    with suppress(ValueError, OSError):  # until the first cell has run, only the file can tell
        lesson = lesson or lesson_of(code_cells(Path(namespace.get("__session__", ""))))
    lessons = map(code_cells, notebooks_in(course_root() / "lessons") if lesson else [])
    return next((cells for cells in lessons if lesson_of(cells) == lesson), [])
