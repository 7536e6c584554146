"""From verdicts to points: whose terms are whose, what lateness costs, and the mark that counts."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Decimal

from utils.classroom.grading.assignment import (
    ENDLESS_EXTENSION,
    HUNDRED,
    ZERO,
    Assignment,
    Late,
    Terms,
)
from utils.classroom.grading.names import Student, folded
from utils.classroom.grading.submissions import Submission
from utils.classroom.wording import count, listed, nearest


@dataclass(frozen=True)
class Score:
    earned: dict[str, Decimal]  # for each id that counts for this student
    out_of: Decimal
    adjustment: Decimal = ZERO
    why: str = ""  # the adjustment's reason, or why lateness cost nothing
    note: str = ""

    @property
    def total(self) -> Decimal:
        return sum(self.earned.values(), self.adjustment)


def score(
    assignment: Assignment, submission: Submission, terms: Terms, passed: Collection[str]
) -> Score:
    """Leave out what the student's notebook was handed out without, unless they passed it."""
    points = {
        id: worth
        for id, worth in assignment.points.items()
        if id in passed or id not in submission.lacking
    }
    earned = {id: worth * (id in passed) for id, worth in points.items()}
    total, out_of = sum(earned.values(), ZERO), sum(points.values(), ZERO)
    if terms.mark is not None:
        why = "The instructor set this mark"
        return Score(earned, assignment.maximum, terms.mark - total, why, terms.note)
    percent, why = _penalty(assignment.late, submission, terms) or (ZERO, "")
    return Score(earned, out_of, -min(rounded(total * percent / HUNDRED), total), why, terms.note)


def terms_by_student(
    assignment: Assignment, names: Iterable[tuple[str, Student]]
) -> dict[Student, Terms]:
    """Find each student that the file names, given every name by which each is known."""
    known, spellings = defaultdict(set), []
    for name, student in names:
        for spelling in filter(None, (name, student.id)):
            known[folded(spelling)].add(student)
            spellings.append(spelling)
    found: dict[Student, Terms] = {}
    for who, terms in assignment.students.items():
        match sorted(known[folded(who)]):
            case [student] if student not in found:
                found[student] = terms
                continue
            case [student]:
                cause = f"it names {student.name} twice. Put the two entries together."
            case []:
                cause = (
                    f"no student has the name or id {who!r}. Did you mean "
                    f"{nearest(who, spellings)!r}? One who handed in nothing is known only from "
                    "--gradebook."
                )
            case several:
                ids = listed([f"{student.name} (id {student.id or 'none'})" for student in several])
                cause = f"{who!r} fits {ids}. Name one alone, by id or by name."
        raise ValueError(f"{assignment.path} cannot be used: {cause}")
    return found


def require_days(
    assignment: Assignment, submissions: Iterable[Submission], terms: dict[Student, Terms]
) -> None:
    """Refuse to guess how late somebody was, where the penalty depends on it."""
    unknown = [
        submission.student.name
        for submission in submissions
        if (own := terms.get(submission.student, Terms())).mark is None
        if _penalty(assignment.late, submission, own) is None
    ]
    if unknown:
        raise ValueError(
            f"The penalty in {assignment.path} depends on how late {listed(unknown, most=30)} "
            "handed in, which the course system's files do not say: give each a `days_late`, or "
            "`extension = true`."
        )


def rounded(number: Decimal) -> Decimal:
    return number.quantize(Decimal("0.01"), ROUND_HALF_UP)


def plain(number: Decimal) -> str:
    """Write 7.50 as 7.5, and 10.0 as 10."""
    return f"{(number + ZERO).normalize():f}"


def _penalty(late: Late | None, submission: Submission, terms: Terms) -> tuple[Decimal, str] | None:
    """Return the per cent that is lost and why, or None if that depends on unknown days."""
    days = submission.days_late if terms.days_late is None else terms.days_late
    if not late or days == 0:
        return ZERO, ""
    if terms.extension == ENDLESS_EXTENSION or (days is not None and days <= terms.extension):
        return ZERO, "Late, but within the extension"
    if days is None:
        percent = min(late.percent, late.at_most)
        is_flat = not (late.percent_a_day or terms.extension)
        return (percent, f"Late: {plain(percent)}% off") if is_flat else None
    over = math.ceil(days - terms.extension)
    percent = min(late.percent + late.percent_a_day * over, late.at_most)
    when = "past the extension" if terms.extension else "late"
    return percent, f"{count(over, 'day')} {when}: {plain(percent)}% off"
