"""A gradebook of either system: who is in it, and how their marks and pages go back."""

import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

from utils.classroom.grading.gradebooks.sheet import Line, Sheet, number_in
from utils.classroom.grading.names import Student
from utils.classroom.grading.reports import Row
from utils.classroom.grading.scoring import plain, rounded
from utils.classroom.grading.submissions import Submission
from utils.classroom.wording import listed

_NAMES_SHOWN = 200


@dataclass
class Entry:
    """A student's row."""

    student: Student
    line: Line
    maximum: Decimal
    closed: str = ""  # why the mark may not be changed
    days_late: int | None = 0  # as in `Submission`


@dataclass
class Gradebook:
    system: str
    sheet: Sheet
    column: int  # of the marks
    entries: list[Entry]
    page_name: Callable[[Submission], str | None]  # under which the system hands a page back
    decimal_comma: bool
    tells_lateness: bool = False
    warnings: list[str] = field(default_factory=list)
    matched: dict[str, Submission] = field(default_factory=dict)  # by id

    def match(self, submissions: Sequence[Submission]) -> None:
        """Go by the id alone, and only where this same system gave it to one submission."""
        ours = [submission for submission in submissions if submission.system == self.system]
        counts, ids = Counter(map(_id, ours)), {entry.student.id for entry in self.entries}
        self.matched = {_id(s): s for s in ours if counts[_id(s)] == 1 and _id(s) in ids}
        if not self.matched:
            cause = (
                "No submission has an id that is in the gradebook: are both from the same "
                "assignment, and is anonymous marking off?"
                if ours
                else f"The gradebook is {self.system}'s, but the submissions do not have the names "
                f"that {self.system} gives them, which hold the ids: give its download as it came."
            )
            raise ValueError(cause)
        for entry in self.entries:
            if entry.days_late != 0 and entry.student.id in self.matched:
                self.matched[entry.student.id].days_late = entry.days_late

    def names(self) -> Iterator[tuple[str, Student]]:
        """Yield each name in the gradebook, with the student as the submissions know them."""
        for entry in self.entries:
            submission = self.matched.get(entry.student.id)
            yield entry.student.name, submission.student if submission else entry.student

    def enrol(self, student: Student) -> Submission:
        """Return an empty submission, for a student who handed in nothing but is given a mark."""
        self.matched[student.id] = Submission(student, system=self.system)
        return self.matched[student.id]

    def fill(self, rows: Sequence[Row]) -> tuple[str, list[str]]:
        """Put in the marks. Return what was done, and what the instructor should check."""
        scores = {row.submission.student: row.score for row in rows}
        left: dict[str, list[str]] = {}
        filled, replaced = [], []
        for entry in self.entries:
            submission = self.matched.get(entry.student.id)
            score = scores[submission.student] if submission else None
            if entry.closed or not score or not score.out_of:
                why = "had none of this work in their notebook" if score else "handed in nothing"
                left.setdefault(entry.closed or why, []).append(entry.student.name)
                continue
            mark = min(rounded(score.total * entry.maximum / score.out_of), entry.maximum)
            if (before := entry.line[self.column]) and number_in(before) != mark:
                replaced.append(f"{entry.student.name} ({before})")
            number = f"{mark:f}".replace(".", "," if self.decimal_comma else ".")
            self.sheet.put(entry.line, self.column, number)
            filled.append(entry)
        known = {submission.student for submission in self.matched.values()}
        strangers = [
            student.name + f" (id {student.id})" * bool(student.id)
            for student in scores
            if student not in known
        ]
        lists = {"These match no row of the gradebook, so enter their marks by hand": strangers}
        lists |= {f"The marks of those who {why} are left as they were": left[why] for why in left}
        lists["These marks were in the gradebook, and are replaced"] = replaced
        checks = [f"{what}: {listed(who, _NAMES_SHOWN)}." for what, who in lists.items() if who]
        if self.sheet.above:
            checks.append(f"{self.system} needs the titles first: delete the lines above them.")
        done = (
            f"Filled in {len(filled)} of {len(self.entries)} marks for {self.system}, under "
            f"{self.sheet.titles[self.column]!r}, out of {plain(self.entries[0].maximum)}."
        )
        return done, [*checks, *self.warnings]

    def pack(self, path: Path, rows: Sequence[Row], pages: Path) -> None:
        known = {submission.student for submission in self.matched.values()}
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for row in rows:
                if row.submission.student in known and (name := self.page_name(row.submission)):
                    archive.write(pages / row.page, name)


def has_decimal_comma(cells: Sequence[str]) -> bool:
    return any(re.fullmatch(r"[\d. ]+,\d+", cell) for cell in cells)


def _id(submission: Submission) -> str:
    return submission.student.id.lstrip("0")
