"""`course grade`: mark a class's notebooks with the checks that learners see."""

import os
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from pathlib import Path
from queue import SimpleQueue
from statistics import median

import psutil
from tqdm import tqdm

from utils.classroom.grading.files import list_files
from utils.classroom.grading.pages import class_page, count, student_page
from utils.classroom.grading.reports import Row, page_names, write_grades
from utils.classroom.grading.submissions import Fate, Submission, share_out
from utils.classroom.grading.supervisor import Limits, Supervisor
from utils.exercises.catalogue import LESSONS, exercises_of
from utils.files import write_whole

FEEDBACK, CLASS_PAGE, GRADES = "feedback", "class.html", "grades.csv"
MAX_WORKERS = 8


def grade_class(
    submissions: Path, out: Path, lessons: list[str], limits: Limits | None = None
) -> str:
    """Write grades.csv, class.html and a page for each student into `out`, and return a summary.

    With no `lessons`, the six lessons are marked, and any lab that somebody has worked on.
    """
    for lesson in lessons:
        exercises_of(lesson)
    if not submissions.exists():
        raise FileNotFoundError(f"There is no {submissions}: name the exported folder or zip.")
    _require_room(out)
    with tempfile.TemporaryDirectory(prefix="course-grade-", ignore_cleanup_errors=True) as folder:
        work = Path(folder)  # results wait here, so that a run which is broken off leaves none
        files = list_files(submissions, work, skip=out)
        export = submissions.resolve().name
        chosen = lessons or _usual_lessons(share_out(files, export, list(LESSONS))[0])
        lessons = [lesson for lesson in LESSONS if lesson in chosen]
        students, strays = share_out(files, export, lessons)
        if not students:
            raise ValueError(
                f"There are no submissions in {submissions}: it should hold a folder, a zip or a "
                "notebook for each student."
            )
        rows = _mark(students, lessons, work, limits or Limits())
        _write(work / CLASS_PAGE, class_page(rows, strays, lessons))
        write_grades(work / GRADES, rows, lessons)
        (out / FEEDBACK).mkdir()
        for name in [*(Path(FEEDBACK, row.page) for row in rows), Path(CLASS_PAGE), Path(GRADES)]:
            write_whole(out / name, (work / name).read_bytes())
    return _summary(rows, strays, lessons, out)


def _usual_lessons(students: list[Submission]) -> list[str]:
    """A whole workspace holds every lab, so an untouched one does not count as set work."""
    begun = {lesson for student in students for lesson in student.begun}
    return [lesson for lesson in LESSONS if lesson[0].isdigit() or lesson in begun]


def _require_room(out: Path) -> None:
    if taken := [name for name in (GRADES, CLASS_PAGE, FEEDBACK) if os.path.lexists(out / name)]:
        raise FileExistsError(
            f"{out} already holds results ({', '.join(taken)}): "
            "choose another --out, or move them away."
        )
    try:
        out.mkdir(parents=True, exist_ok=True)
        # Not `tempfile`, which on Windows keeps trying new names in a folder that refuses them.
        (out / FEEDBACK).mkdir()
        (out / FEEDBACK).rmdir()
    except OSError as error:
        raise type(error)(
            f"No results can be written in {out} ({error.strerror}): choose another --out."
        ) from None


def _mark(students: list[Submission], lessons: list[str], work: Path, limits: Limits) -> list[Row]:
    """Mark a student on each core, and write each page as soon as its marks are in."""
    (feedback := work / FEEDBACK).mkdir()
    stop, waiting = threading.Event(), SimpleQueue[int]()
    pages, rows = page_names([student.student for student in students]), {}
    workers = min(_cores(), MAX_WORKERS, len(students))
    workers = max(1, min(workers, psutil.virtual_memory().available // limits.memory))
    for index in [*range(len(students)), *[-1] * workers]:
        waiting.put(index)

    def take_turns() -> None:
        with closing(Supervisor(work, limits, stop)) as supervisor:
            for index in iter(waiting.get, -1):
                student = students[index]
                marks = supervisor.mark(student.notebooks, lessons)
                _write(feedback / pages[index], student_page(student, marks, lessons))
                rows[index] = Row.of(student, pages[index], marks)
                bar.update()

    with (
        tqdm(total=len(students), desc="Marking", unit="student", leave=False) as bar,
        ThreadPoolExecutor(workers) as pool,
    ):
        try:
            for future in as_completed([pool.submit(take_turns) for _ in range(workers)]):
                future.result()
        finally:
            stop.set()
    return [rows[index] for index in range(len(students))]


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _write(path: Path, page: str) -> None:
    path.write_text(page, encoding="utf-8", errors="backslashreplace")  # for half a character


def _summary(rows: list[Row], strays: list[Fate], lessons: list[str], out: Path) -> str:
    fates = [*strays, *(fate for row in rows for fate in row.submission.fates)]
    lines = [
        f"Marked {count(len(rows), 'student')} on {', '.join(lessons)}. "
        f"The median is {median(row.total for row in rows):g} of {len(rows[0].statuses)}."
    ]
    if empty := sum(not row.submission.notebooks for row in rows):
        lines.append(f"Nothing could be marked for {count(empty, 'student')}.")
    if doubtful := sum(fate.look for fate in fates):
        lines.append(f"The class page lists {count(doubtful, 'file')} for you to look at.")
    return "\n".join(
        [
            *lines,
            f"Marks:      {out / GRADES}",
            f"The class:  {out / CLASS_PAGE}",
            f"Feedback:   {out / FEEDBACK}",
        ]
    )
