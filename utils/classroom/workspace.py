"""The learner's own copy of the lessons."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from utils.files import notebooks_in, write_whole

FIRST_LESSON = "6.1_architecture.ipynb"
# The file by which a workspace remembers --no-solutions.
GRADED = "GRADED.txt"
_GRADED_NOTE = b"""\
This workspace is for a graded class. While this file is here, `course start` adds only lessons.

The checks and the hints work as usual. The reference in the `utils` package remains readable,
as does the rest of the course: your instructor decides what you may consult.
"""
_OFFER = re.compile(rb", or read \[the solution\]\(.*\)")


def course_root() -> Path:
    """Return the folder that holds lessons/ and solutions/: the wheel's own, or the checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "notebooks" if (package / "notebooks").is_dir() else package.parent


def make_workspace(folder: Path, solutions: bool = True) -> list[Path]:
    """Copy in the notebooks that `folder` lacks, and return them.

    A workspace that was once made without solutions stays without them.
    """
    root, added = course_root(), []
    if not (root / "lessons").is_dir():
        raise FileNotFoundError("The lessons are not installed: run `python start.py` in a clone.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise type(error)(
            f"No workspace can be made at {folder} ({error.strerror}): name another folder."
        ) from None
    if not solutions:
        _mark_as_graded(folder)
    graded = (folder / GRADED).exists()
    homes = {"lessons": folder} | ({} if graded else {"solutions": folder / "solutions"})
    for origin, home in homes.items():
        for notebook in notebooks_in(root / origin):
            copy = home / notebook.relative_to(root / origin)
            if not os.path.lexists(copy):
                # In a workspace the solutions lie inside the lessons' folder, not beside it.
                content = notebook.read_bytes().replace(b"../solutions/", b"solutions/")
                copy.parent.mkdir(parents=True, exist_ok=True)
                write_whole(copy, _OFFER.sub(b"", content) if graded else content)
                added.append(copy)
    return added


def _mark_as_graded(folder: Path) -> None:
    if notebooks_in(folder / "solutions") or any(
        _OFFER.search(path.read_bytes()) for path in notebooks_in(folder)
    ):
        raise FileExistsError(
            f"{folder} already holds solutions or links to them, and nothing is ever deleted: "
            "name a new folder for --no-solutions."
        )
    if not (folder / GRADED).exists():
        write_whole(folder / GRADED, _GRADED_NOTE)


def open_workspace(folder: Path) -> int:
    """Run JupyterLab on the first lesson until it is shut down, and return its exit status."""
    # -P, because a learner's file in the folder must not shadow a library.
    command = [sys.executable, "-P", "-m", "jupyterlab"]
    # The user's own Jupyter settings may name another folder to open.
    command += ["--ServerApp.root_dir=.", f"--LabApp.default_url=/lab/tree/{FIRST_LESSON}"]
    variables = dict(os.environ, PYTHONSTARTUP=str(Path(__file__).with_name("kernel_startup.py")))
    with subprocess.Popen(command, cwd=folder, env=variables) as lab:
        signal.signal(signal.SIGTERM, lambda *_: lab.terminate())
        while True:
            try:
                return lab.wait()
            except KeyboardInterrupt:
                continue  # JupyterLab has had the Ctrl-C too, and asks whether to stop
