"""Making workspaces, editing their notebooks, and running them as an instructor's CI would."""

import os
import subprocess
import sys
from functools import cache

import nbformat

from utils.classroom.building import find_notebooks
from utils.classroom.notebooks import as_text, solution_notebook

CELL_SECONDS, NOTEBOOK_SECONDS = 900, 1500


@cache
def _solved():
    return {n.solution.name: as_text(solution_notebook(n.source)) for n in find_notebooks([])}


def solved_workspace(folder):
    """Fill `folder` with the notebooks of a learner who has every answer right."""
    for name, text in _solved().items():
        (folder / name).write_text(text, encoding="utf-8")
    return folder


def lesson_in(folder, lesson):
    (path,) = folder.glob(f"{lesson}*.ipynb")
    return path


def add_cells(path, *sources):
    notebook = nbformat.read(path, as_version=4)
    notebook.cells += [nbformat.v4.new_code_cell(source) for source in sources]
    nbformat.write(notebook, path)


def write_notebook(path, *sources):
    nbformat.write(nbformat.v4.new_notebook(), path)
    add_cells(path, *sources)
    return path


def run(folder, *arguments, **environment):
    return subprocess.run(
        [sys.executable, "-P", "-m", *map(str, arguments)],
        cwd=folder,
        env=os.environ | {"PYTHONUTF8": "1"} | environment,
        capture_output=True,
        encoding="utf-8",
        timeout=NOTEBOOK_SECONDS,
    )


def nbval(path):
    options = "--nbval", "--nbval-current-env", f"--nbval-cell-timeout={CELL_SECONDS}"
    return run(path.parent, "pytest", "-x", "-q", "-p", "no:cacheprovider", *options, path.name)


def papermill(path, **environment):
    """Run all of a notebook with its long runs shrunk. Return the process and the text shown."""
    out = path.with_suffix(".executed")
    options = (
        "-k",
        "python3",
        "-l",
        "python",
        "--cwd",
        path.parent,
        "--execution-timeout",
        CELL_SECONDS,
    )
    parameters = "-y", "quick: true", "--no-progress-bar"
    done = run(path.parent, "papermill", path, out, *options, *parameters, **environment)
    cells = nbformat.read(out, as_version=4).cells
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    texts = [o.get("text") or o.get("evalue") or o["data"]["text/plain"] for o in outputs]
    return done, "\n".join(texts)
