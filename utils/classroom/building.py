"""`course build`: keep lessons/ and solutions/ in step with their sources."""

import hashlib
import json
import os
import re
import subprocess
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, CellTimeoutError
from nbformat import NotebookNode
from tqdm import tqdm

from utils.checker.manifest import KEPT, Manifest, manifests
from utils.checker.sealing.checksums import Files
from utils.classroom.delivery import scratch_folder
from utils.classroom.editions import OFFER
from utils.classroom.handouts import handout_folder, has_current_cases, make_handout, mirror
from utils.classroom.notebooks import as_text, lesson_notebook, solution_notebook
from utils.classroom.quotes import unsupported_numbers
from utils.classroom.workspace import keep_for_kernels
from utils.data.downloads import fetch, files_of
from utils.files import write_whole

CELL_SECONDS = 900
WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"


def find_notebooks(names: list[str]) -> list[Manifest]:
    """Return the notebooks with these names, or whose files start so, or else all of them."""
    every = manifests().values()
    found = set() if names else set(every)
    for name in names:
        stem = re.sub(r"\.(py|ipynb)$", "", Path(name).name)
        named = [n for n in every if stem in (n.name, n.folder.name) or n.file.startswith(stem)]
        if not named:
            choices = ", ".join(notebook.file for notebook in every)
            raise ValueError(f"There is no notebook {stem!r}: choose from {choices}.")
        found.update(named)
    return [notebook for notebook in every if notebook in found]


def build(notebooks: list[Manifest], again: bool = False) -> list[str]:
    """Regenerate those that are stale, or run all `again`. A change of prose executes nothing."""
    built = []
    for notebook in notebooks:
        if _is_current(notebook) and not again:
            continue
        again_here = again or (notebook.sealed and not has_current_cases(notebook))
        solved = None if again_here else _with_stored_outputs(notebook)
        handout = _handout(notebook, afresh=not solved) if notebook.sealed else {}
        solved = solved or _execute(notebook, handout)
        # Written before the prose is checked, so that the author can read the new outputs.
        for path, text in _texts(notebook, solved).items():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(path, text.encode())
        if handout:
            mirror(handout, handout_folder(notebook))
        _require_held_numbers(notebook, solved)
        built.append(notebook.file)
    return built


def require_current(notebooks: list[Manifest]) -> None:
    """Raise, without executing anything, if a notebook is stale or its prose has drifted."""
    if stale := [notebook.file for notebook in notebooks if not _is_current(notebook)]:
        raise ValueError(f"Out of date: {', '.join(stale)}. Run `course build`.")
    for notebook in notebooks:
        _require_held_numbers(notebook, nbformat.read(notebook.solution, as_version=4))


def _texts(notebook: Manifest, solved: NotebookNode) -> dict[Path, str]:
    return {notebook.solution: as_text(solved), notebook.lesson: as_text(_blank(notebook))}


def _blank(notebook: Manifest) -> NotebookNode:
    link = "../" * len(notebook.path.parts) + f"solutions/{notebook.path.as_posix()}"
    lesson = lesson_notebook(notebook.source, link)
    for cell in lesson.cells if notebook.sealed else ():
        cell.source = OFFER.sub("", cell.source)
    return lesson


def _handout(notebook: Manifest, afresh: bool) -> Files:
    """Return a sealed notebook's handout, once it is seen to keep the secret and to be fair."""
    from utils.classroom import sealing  # here: it loads PyTorch

    solved, blank = solution_notebook(notebook.source), _blank(notebook)
    sealing.require_secrecy(notebook, solved, blank)
    files = make_handout(notebook, as_text(blank).encode(), afresh)
    if afresh:
        sealing.require_a_fair_mark(notebook, solved, blank)
    return files


def _is_current(notebook: Manifest) -> bool:
    if notebook.handout:
        raise ValueError(f"{notebook.folder} is a handout: build the private folder instead.")
    if not notebook.source.exists():
        raise FileNotFoundError(
            f"There is no {notebook.source}: write it."
            if notebook.is_outside or notebook.source.parent.is_dir()
            else "An installed package has no sources, so `course build` needs a checkout, or "
            "--notebooks with a folder of your own."
        )
    if not (solved := _with_stored_outputs(notebook)):
        return False
    texts = _texts(notebook, solved)
    if notebook.sealed:
        texts[handout_folder(notebook) / "lessons" / notebook.path] = texts[notebook.lesson]
    is_whole = not notebook.sealed or has_current_cases(notebook)
    return is_whole and all(_holds(*pair) for pair in texts.items())


def _with_stored_outputs(notebook: Manifest) -> NotebookNode | None:
    """Return the solution with its stored outputs, or None if it must be run again."""
    fresh = solution_notebook(notebook.source)
    try:
        stored = nbformat.read(notebook.solution, as_version=4)
    except (FileNotFoundError, ValueError):  # a merge can leave one that is not JSON
        return None
    if not _fingerprint(fresh) == _fingerprint(stored) == stored.metadata.get("executed_code"):
        return None
    for cell, old in zip(_code_cells(fresh), _code_cells(stored), strict=True):
        cell.outputs, cell.execution_count = old.outputs, old.execution_count
    fresh.metadata["executed_code"] = _fingerprint(fresh)
    return fresh


def _require_held_numbers(notebook: Manifest, solved: NotebookNode) -> None:
    if loose := unsupported_numbers(notebook.source, solved):
        raise ValueError(
            f"The prose of {notebook.file} quotes {', '.join(loose)}, which its run does not show: "
            "correct the prose, assert a claim, or list the number under `facts`."
        )


def _require_own_ids(notebook: Manifest) -> None:
    from utils.checker.catalogue import exercises_of, questions_of  # here: it loads PyTorch

    def ids(name: str) -> set[str]:
        return {e.id for e in exercises_of(name, True)} | {q.id for q in questions_of(name)}

    for other in manifests().keys() - {notebook.name}:
        if taken := ids(notebook.name) & ids(other):
            raise ValueError(
                f"{other} has the id {min(taken)!r} already: in {notebook.folder}, "
                "choose another id."
            )


def _execute(notebook: Manifest, handout: Files) -> NotebookNode:
    from utils.classroom.sealing import require_no_stray_secret  # here: it loads PyTorch

    for name in files_of(notebook.data):
        # Fail now, so that outputs made from practice data are never stored.
        fetch(name)
    _require_own_ids(notebook)
    solved = solution_notebook(notebook.source)
    require_no_stray_secret(notebook, solved)
    metadata = solved.metadata.copy()
    _run(notebook, solved, handout, notebook.file)
    if handout:  # with no reference to stand in, a cell may work only for those who have passed
        _run(notebook, _blank(notebook), handout, f"{notebook.file}, as students get it,")
    for cell in _code_cells(solved):
        for output in cell.outputs:
            # A view dies with its kernel, and its id is random. The picture after it stays.
            output.get("data", {}).pop(WIDGET_VIEW, None)
    solved.metadata = metadata | {"executed_code": _fingerprint(solved)}
    return nbformat.from_dict(solved)


def _run(notebook: Manifest, copy: NotebookNode, handout: Files, label: str) -> None:
    """Give a copy of the notebook its outputs, in a workspace of its own."""
    with (
        scratch_folder("build") as scratch,
        tqdm(total=len(copy.cells), desc=notebook.file, unit="cell", mininterval=2) as bar,
    ):
        # Later lessons read their earlier answers from the solutions beside them.
        for other in (other for other in manifests().values() if not other.sealed):
            # A wheel has the solutions, and not their sources.
            text = as_text(solution_notebook(other.source)) if other.source.exists() else None
            (scratch / other.solution.name).write_bytes(
                text.encode() if text else other.solution.read_bytes()
            )
            keep_for_kernels(other, scratch)
        if handout:
            mirror(handout, scratch / KEPT / notebook.folder.name)
        client = NotebookClient(
            copy,
            timeout=CELL_SECONDS,
            # By default, output that is four seconds late is dropped, and the run goes on.
            iopub_timeout=CELL_SECONDS,
            raise_on_iopub_timeout=True,
            record_timing=False,
            coalesce_streams=True,
            store_widget_state=False,
            resources={"metadata": {"path": str(scratch)}},
        )
        try:
            # On Ctrl-C, `client.execute` would fail an assertion, and the kernel logs a traceback.
            variables = os.environ | {"COURSE_DEVICE": "cpu"}
            with client.setup_kernel(env=variables, stderr=subprocess.DEVNULL):
                for index, cell in enumerate(copy.cells):
                    bar.update()
                    client.execute_cell(cell, index, client.code_cells_executed + 1)
        except (CellExecutionError, CellTimeoutError, RuntimeError) as error:
            # RuntimeError means that no kernel could be started.
            plain = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
            raise ValueError(f"{label} failed. {plain}") from None


def _code_cells(notebook: NotebookNode) -> list[NotebookNode]:
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def _fingerprint(notebook: NotebookNode) -> str:
    code = json.dumps([cell.source for cell in _code_cells(notebook)])
    return hashlib.sha256(code.encode()).hexdigest()[:16]


def _holds(path: Path, text: str) -> bool:
    return path.exists() and path.read_text(encoding="utf-8") == text
