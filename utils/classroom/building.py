"""`course build`: keep lessons/ and solutions/ in step with their sources."""

import hashlib
import json
import os
import re
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, CellTimeoutError
from nbformat import NotebookNode
from tqdm import tqdm

from utils.classroom.notebooks import as_text, lesson_notebook, solution_notebook
from utils.classroom.quotes import unsupported_numbers
from utils.classroom.workspace import course_root
from utils.data import SHA256, fetch
from utils.files import write_whole

CELL_SECONDS = 900
WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"


class Notebook:
    """A source, and the two notebooks made from it."""

    def __init__(self, root: Path, source: Path) -> None:
        relative = source.relative_to(root / "solutions" / "source").with_suffix(".ipynb")
        self.root, self.name, self.source = root, relative.stem, source
        self.lesson, self.solution = root / "lessons" / relative, root / "solutions" / relative
        self.solution_link = "../" * len(relative.parts) + f"solutions/{relative.as_posix()}"

    def lesson_text(self) -> str:
        return as_text(lesson_notebook(self.source, self.solution_link))

    def with_stored_outputs(self) -> NotebookNode | None:
        """Return the solution with its stored outputs, or None if it must be run again."""
        fresh = solution_notebook(self.source)
        try:
            stored = nbformat.read(self.solution, as_version=4)
        except (FileNotFoundError, ValueError):  # a merge can leave one that is not JSON
            return None
        if not _fingerprint(fresh) == _fingerprint(stored) == stored.metadata.get("executed_code"):
            return None
        for cell, old in zip(_code_cells(fresh), _code_cells(stored), strict=True):
            cell.outputs, cell.execution_count = old.outputs, old.execution_count
        fresh.metadata["executed_code"] = _fingerprint(fresh)
        return fresh

    def is_current(self) -> bool:
        solved = self.with_stored_outputs()
        return (
            solved is not None
            and _holds(self.solution, as_text(solved))
            and _holds(self.lesson, self.lesson_text())
        )

    def require_held_numbers(self, solved: NotebookNode) -> None:
        if loose := unsupported_numbers(self.source, solved):
            raise ValueError(
                f"The prose of {self.name} quotes {', '.join(loose)}, which its run does not show: "
                "correct the prose, assert a claim, or list the number under `facts`."
            )


def find_notebooks(names: list[str], root: Path | None = None) -> list[Notebook]:
    """Return the notebooks whose names start with any of `names`, or all of them."""
    root = root or course_root()
    found = [Notebook(root, path) for path in sorted(root.glob("solutions/source/**/[!._]*.py"))]
    found = [notebook for notebook in found if not notebook.name.endswith("-checkpoint")]
    if not found:
        raise FileNotFoundError("There are no sources here: `course build` needs a checkout.")
    stems = tuple(re.sub(r"\.(py|ipynb)$", "", Path(name).name) for name in names)
    for stem in stems:
        if not any(notebook.name.startswith(stem) for notebook in found):
            choices = ", ".join(notebook.name for notebook in found)
            raise ValueError(f"There is no notebook {stem!r}: choose from {choices}.")
    return [notebook for notebook in found if not stems or notebook.name.startswith(stems)]


def build(names: list[str], root: Path | None = None) -> list[str]:
    """Regenerate what is named or stale. A change of prose alone executes nothing."""
    built = []
    for notebook in find_notebooks(names, root):
        if not names and notebook.is_current():
            continue
        solved = (None if names else notebook.with_stored_outputs()) or _execute(notebook)
        # Written before the prose is checked, so that the author can read the new outputs.
        texts = {notebook.solution: as_text(solved), notebook.lesson: notebook.lesson_text()}
        for path, text in texts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(path, text.encode())
        notebook.require_held_numbers(solved)
        built.append(notebook.name)
    return built


def require_current(names: list[str], root: Path | None = None) -> None:
    """Raise, without executing anything, if a notebook is stale or its prose has drifted."""
    notebooks = find_notebooks(names, root)
    if stale := [notebook.name for notebook in notebooks if not notebook.is_current()]:
        raise ValueError(f"Out of date: {', '.join(stale)}. Run `course build`.")
    for notebook in notebooks:
        notebook.require_held_numbers(nbformat.read(notebook.solution, as_version=4))


def _execute(notebook: Notebook) -> NotebookNode:
    for name in SHA256:
        fetch(name)  # stored outputs come from the real data, or from none
    solved = solution_notebook(notebook.source)
    metadata = solved.metadata.copy()
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        tqdm(total=len(solved.cells), desc=notebook.name, unit="cell", mininterval=2) as bar,
    ):
        # Later lessons read their earlier answers from the solutions beside them.
        for other in find_notebooks([], notebook.root):
            Path(scratch, other.solution.name).write_text(
                as_text(solution_notebook(other.source)), encoding="utf-8"
            )
        client = NotebookClient(
            solved,
            timeout=CELL_SECONDS,
            # By default, output that is four seconds late is dropped, and the run goes on.
            iopub_timeout=CELL_SECONDS,
            raise_on_iopub_timeout=True,
            record_timing=False,
            coalesce_streams=True,
            store_widget_state=False,
            resources={"metadata": {"path": scratch}},
            on_cell_start=lambda **_: bar.update(),
        )
        try:
            client.execute(env=os.environ | {"COURSE_DEVICE": "cpu"})
        except (CellExecutionError, CellTimeoutError, RuntimeError) as error:  # or no kernel
            plain = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
            raise ValueError(f"{notebook.name} failed. {plain}") from None
    for cell in _code_cells(solved):
        for output in cell.outputs:
            # A view dies with its kernel, and its id is random. The picture after it stays.
            output.get("data", {}).pop(WIDGET_VIEW, None)
    solved.metadata = metadata | {"executed_code": _fingerprint(solved)}
    return nbformat.from_dict(solved)


def _code_cells(notebook: NotebookNode) -> list[NotebookNode]:
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def _fingerprint(notebook: NotebookNode) -> str:
    code = json.dumps([cell.source for cell in _code_cells(notebook)])
    return hashlib.sha256(code.encode()).hexdigest()[:16]


def _holds(path: Path, text: str) -> bool:
    return path.exists() and path.read_text(encoding="utf-8") == text
