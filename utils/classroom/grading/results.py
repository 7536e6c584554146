"""Where results go. They wait in a scratch folder, so that a run that is broken off leaves none."""

import errno
import os
import shutil
from pathlib import Path

from utils.classroom.delivery import stage_in
from utils.files import move_all

FEEDBACK, CLASS_PAGE, GRADES, SIMILAR = "feedback", "class.html", "grades.csv", "similar.csv"
UPLOAD, FEEDBACK_ZIP = "upload.csv", "feedback.zip"
_FILES = (CLASS_PAGE, SIMILAR, UPLOAD, FEEDBACK_ZIP, GRADES)
_SPARE_BYTES = 5_000_000  # in the scratch folder: several times what the workers' logs take


def require_spare_room(work: Path) -> None:
    """A worker with no room for its log would look like an answer that crashed."""
    if shutil.disk_usage(work).free < _SPARE_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def require_room(out: Path) -> None:
    if taken := [name for name in (*_FILES, FEEDBACK) if os.path.lexists(out / name)]:
        raise FileExistsError(
            f"{out} already holds results ({', '.join(taken)}): "
            "choose another --out, or move them away."
        )
    with stage_in(out, "results") as stage:
        write_page(stage / "trial", "A full disk may still take an empty folder.")


def deliver(work: Path, out: Path) -> None:
    """Copy the results that were made in `work`. They get their names only when all are there."""
    require_room(out)  # again, in case something was put there meanwhile
    files = [work / name for name in _FILES if (work / name).exists()]
    with stage_in(out, "results") as stage:
        (stage / FEEDBACK).mkdir()
        for path in [*(work / FEEDBACK).iterdir(), *files]:
            shutil.copyfile(path, stage / path.relative_to(work))
        move_all([(path, out / path.name) for path in stage.iterdir()])


def write_page(path: Path, page: str) -> None:
    path.write_text(page, encoding="utf-8", errors="backslashreplace")  # for half a character
