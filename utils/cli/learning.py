"""The commands with which a learner begins: start, progress, update and data."""

import os
import sys
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from utils.cli.options import Notebooks, Workspace, sentence


def start(
    folder: Workspace = None,
    no_open: Annotated[bool, Option("--no-open", help="Only make the workspace.")] = False,
    no_solutions: Annotated[
        bool, Option("--no-solutions", help="Leave the solutions out, for a graded class.")
    ] = False,
    notebooks: Notebooks = None,
) -> None:
    """Make or top up your workspace, and open it in JupyterLab. No file is overwritten."""
    from utils.classroom.workspace import make_workspace, open_workspace

    folder = _workspace(folder, notebooks)
    is_new = not folder.exists()
    added = make_workspace(folder, solutions=not no_solutions)
    news = f"{len(added)} notebooks added"
    if not is_new and 0 < len(added) <= 3:  # so that a blank lesson is not taken for lost work
        news = "added a fresh " + ", ".join(path.relative_to(folder).as_posix() for path in added)
    print(f"Your workspace is {folder} ({news}).", flush=True)
    mention_update = partial(_mention_update, folder)
    served = os.environ.get("JUPYTER_SERVER_ROOT")  # set in JupyterLab's terminals
    if served and Path(served).resolve() == folder.resolve():
        print("It is already open in this JupyterLab.", file=sys.stderr)
    elif no_open:
        print("To open it, run the same command without --no-open.", file=sys.stderr)
    else:
        raise typer.Exit(open_workspace(folder, meanwhile=mention_update))
    if not is_new:
        mention_update()


def progress(folder: Workspace = None, notebooks: Notebooks = None) -> None:
    """Show which of your saved answers are done, wrong or not started."""
    from utils.classroom.progress import report

    folder = _workspace(folder, notebooks)
    print(f"Your workspace is {folder}.\n\n{report(folder)}")
    _mention_update(folder)


def _workspace(named: Path | None, notebooks: Path | None) -> Path:
    """Find the workspace, and make known the instructor's notebooks: those named, then its own."""
    from utils.checker.manifest import add_notebooks, add_notebooks_kept_in
    from utils.classroom.workspace import find_workspace

    folder = find_workspace(named)
    add_notebooks(notebooks)
    add_notebooks_kept_in(folder)
    return folder


def _mention_update(workspace: Path) -> None:
    from utils.classroom.updating import update_notice

    if notice := update_notice(workspace):
        print(notice, flush=True)


def update(folder: Workspace = None, notebooks: Notebooks = None) -> None:
    """Bring the course's corrections into your workspace. All that you typed is kept."""
    from utils.classroom.updating import update_workspace

    folder = _workspace(folder, notebooks)
    outcome = update_workspace(folder)
    print(f"Your workspace is {folder}.\n\n{outcome}", flush=True)
    if outcome.failures:
        raise OSError("\n".join(outcome.failures))


def data(
    models: Annotated[
        bool, Option("--models", help="Also fetch the pretrained models (2.1 GB).")
    ] = False,
) -> None:
    """Download and verify every data set, ahead of a class."""
    from tqdm import tqdm

    from utils.data.downloads import ADVICE, SHA256, data_dir, fetch

    with tqdm(SHA256, unit="file", leave=False) as names:
        failures = _failures(fetch, names)
    if not failures:
        print(f"All {len(SHA256)} data files are in {data_dir()}, and their checksums are right.")
    elif any(ADVICE in failure for failure in failures):
        # Every failure ends in the same advice, so give it once, at the end.
        failures = [*(failure.removesuffix(f" {ADVICE}") for failure in failures), ADVICE]
    if models:
        from utils.checker.manifest import manifests
        from utils.pretrained import MODELS, fetch_model

        wanted = dict.fromkeys(chain(MODELS, *(m.models for m in manifests().values())))
        if not (absent := _failures(fetch_model, wanted)):
            print(f"All {len(wanted)} pretrained models are in the Hugging Face cache.")
        failures += absent
    if failures:
        raise OSError("\n".join(failures))


def _failures(fetch: Callable[[str], object], names: Iterable[str]) -> list[str]:
    """Try every name for as long as the host answers, and return what went wrong."""
    from utils.data.downloads import HostUnreachable

    failures = []
    for name in names:
        try:
            fetch(name)
        except (ValueError, OSError) as error:
            failures.append(sentence(error))
            if isinstance(error, HostUnreachable):
                break
    return failures


COMMANDS = (start, progress, update, data)
