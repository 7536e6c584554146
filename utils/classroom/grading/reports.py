"""The marks of a class, as a table and as a spreadsheet."""

import csv
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from utils.checker.verdict import NOT_STARTED, WRONG
from utils.classroom.grading.assignment import Assignment
from utils.classroom.grading.copying import Work
from utils.classroom.grading.names import Student, words
from utils.classroom.grading.scoring import Score, plain
from utils.classroom.grading.submissions import Submission
from utils.classroom.grading.supervisor import Marks
from utils.classroom.wording import listed

_DEVICES = re.compile(r"con|prn|aux|nul|(com|lpt)\w", re.IGNORECASE)  # no file on Windows


@dataclass
class Row:
    """All that is kept of a student once their page is written."""

    submission: Submission
    page: str
    score: Score
    statuses: dict[str, str]  # of exercises and challenges
    mistakes: dict[tuple[str, str], str]  # (exercise, mistake): what the student was told
    steps: dict[tuple[str, str], str]  # for other mistakes, (exercise, step): the line at fault
    replies: dict[str, str | None]  # for each question answered, its mistake

    @classmethod
    def of(cls, submission: Submission, page: str, marks: Marks, score: Score) -> "Row":
        verdicts = marks.verdicts | marks.challenges
        statuses = {id: verdict.status for id, verdict in verdicts.items()}
        mistakes = {
            (id, verdict.mistake): verdict.diagnosis.partition("\n")[0]
            for id, verdict in verdicts.items()
            if verdict.status == WRONG and verdict.mistake
        }
        steps = {
            (id, verdict.tutor().step): "".join(verdict.lines[:1])
            for id, verdict in verdicts.items()
            if verdict.status == WRONG and not verdict.mistake
        }
        replies = {id: v.mistake for id, v in marks.replies.items() if v.status != NOT_STARTED}
        return cls(submission, page, score, statuses, mistakes, steps, replies)


def works_of(rows: Sequence[Row]) -> list[Work]:
    """Return what is compared for copying. A group's members have the same files, and are one."""
    namesakes, groups = Counter(row.submission.student.name for row in rows), defaultdict(list)
    for row in rows:
        if files := tuple(fate.path for fate in row.submission.fates if fate.counted):
            groups[files].append(row)
    works = []
    for group in groups.values():
        students, row = [row.submission.student for row in group], group[0]
        names = [s.name + f" (id {s.id})" * (namesakes[s.name] > 1) for s in students]
        wrong = {id: "" for id, status in row.statuses.items() if status == WRONG}
        works.append(Work(listed(names), row.submission.notebooks, wrong | dict([*row.mistakes])))
    return works


def page_names(students: Sequence[Student]) -> list[str]:
    """Return a file name for each student that is safe and distinct on every platform."""
    names, taken = [], set()
    for student in students:
        id = "" if student.id == student.name else student.id
        text = unicodedata.normalize("NFC", f"{student.name[:50]} {id[:20]}")
        whole = "-".join(words(text, joiners="_")).encode()
        name = base = whole[:220].decode(errors="ignore") or "student"  # the limit is 255 bytes
        number = 1
        while name.casefold() in taken or _DEVICES.fullmatch(name):
            name = f"{base}-{(number := number + 1)}"
        taken.add(name.casefold())
        names.append(f"{name}.html")
    return names


def write_grades(path: Path, rows: Sequence[Row], assignment: Assignment) -> None:
    """Each row adds up to its total. A column that would say nothing is left out."""
    last = ["adjustment"] * bool(assignment.late or assignment.students) + ["total"]
    if assignment.path and any(row.score.out_of != assignment.maximum for row in rows):
        last.append("out_of")
    lines = []
    for row in rows:
        student, earned = row.submission.student, row.score.earned
        numbers = [*map(earned.get, assignment.points), *(getattr(row.score, c) for c in last)]
        lines.append([student.name, student.id, *numbers])
    write_table(path, ["student", "id", *assignment.points, *last], lines)


def write_table(path: Path, titles: Sequence[str], lines: Iterable[Sequence[object]]) -> None:
    # Without the byte-order mark, Excel reads UTF-8 in the machine's own code page.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        csv.writer(file).writerow(titles)
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows(map(_as_cell, line) for line in lines)


def _as_cell(value: object) -> object:
    if isinstance(value, Decimal):
        return Decimal(plain(value))
    return _as_text(value) if isinstance(value, str) else value


def _as_text(name: str) -> str:
    """Keep a name on one line, and stop a spreadsheet from reading it as a formula."""
    name = re.sub(r"[\x00-\x1f]", " ", name).strip()
    return f"'{name}" if name.startswith(tuple("=+-@＝＋－＠")) else name
