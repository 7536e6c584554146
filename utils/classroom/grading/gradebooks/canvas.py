"""Canvas's gradebook export: a row a student, and a column `Title (id)` for each assignment."""

import re

from utils.classroom.grading.gradebooks.book import Entry, Gradebook, has_decimal_comma
from utils.classroom.grading.gradebooks.sheet import AGAIN, Sheet, maximum_in
from utils.classroom.grading.names import Student, folded
from utils.classroom.grading.submissions import Submission
from utils.classroom.wording import nearest

_ASSIGNMENT = re.compile(r"(.+?)\s*\(\d+\)", re.DOTALL)
_CLOSED = {"EX": "are excused", "N/A": "cannot be given a mark for it"}


def made(sheet: Sheet) -> bool:
    """Canvas writes these words in English, whatever the site's language."""
    cells = [*sheet.titles, *(row[0] for row in sheet.rows[:3])]
    return bool({"sis login id", "points possible"} & set(map(folded, cells)))


def read(sheet: Sheet, title: str) -> Gradebook:
    column, id = _column_of(sheet, title), sheet.column("ID")
    if id is None:
        raise ValueError(f"it has no column 'ID'. {AGAIN}")
    # Sorting in a spreadsheet may have moved this row.
    points = [row for row in sheet.rows if "points possible" in folded(" ".join(row.fields))]
    if not points:
        raise ValueError(f"it has no row 'Points Possible'. {AGAIN}")
    sheet.require_whole(points[0])
    maximum, entries = maximum_in(points[0], column), []
    names = [sheet.column(title) for title in ("Student", "LastName", "FirstName")]
    for row in sheet.rows:
        if not row[id] or row[id] == sheet.titles[id]:
            continue
        sheet.require_whole(row)
        if not (whole := re.fullmatch(r"0*(\d+)(?:[.,]00?)?", row[id])):
            raise ValueError(
                f"the ID on line {row.number} is {row[id]!r}, which is no whole number: a "
                f"spreadsheet may have rewritten it. {AGAIN}"
            )
        name = ", ".join(row[name] for name in names if name is not None) or whole[1]
        closed = _CLOSED.get(row[column].upper(), "")
        entries.append(Entry(Student(name, whole[1]), row, maximum, closed))
    comma = has_decimal_comma([row[column] for row in sheet.rows])
    book = Gradebook("Canvas", sheet, column, entries, _page_name, comma, tells_lateness=True)
    if sheet.separator == "\t" or not sheet.is_utf8:
        book.warnings.append(
            "Canvas takes UTF-8 with commas or semicolons, which the gradebook was not saved as: "
            "save the file to upload as CSV UTF-8."
        )
    return book


def _column_of(sheet: Sheet, title: str) -> int:
    titles = {
        column: found[1]
        for column, text in enumerate(sheet.titles)
        if (found := _ASSIGNMENT.fullmatch(text))
    }
    if not titles:
        raise ValueError("it has no assignment's column. Publish the assignment, and export again.")
    if not title and len(titles) == 1:
        return min(titles)
    if not title:
        raise ValueError(
            "Canvas has a column for each assignment, and nothing says which to fill. Give "
            f"--assignment a file with a `title`, such as {titles[max(titles)]!r}."
        )
    fitting = [c for c in titles if folded(title) in (folded(titles[c]), folded(sheet.titles[c]))]
    if len(fitting) > 1:
        whole = " or ".join(repr(sheet.titles[column]) for column in fitting)
        raise ValueError(f"several assignments are called {title!r}. Make the `title` {whole}.")
    if not fitting:
        encoding = "" if sheet.is_utf8 else " Its accents cannot be read: save it as CSV UTF-8."
        raise ValueError(
            f"it has no assignment called {title!r}. Did you mean "
            f"{nearest(title, titles.values())!r}?{encoding}"
        )
    return fitting[0]


def _page_name(submission: Submission) -> str | None:
    """Canvas takes the first two numbers between underscores for the student and their upload."""
    name = re.sub(r"(?<![^_])\d+(?:_|$)", "", submission.student.name) or "student"
    start = f"{name}{'_LATE' * submission.late}_{submission.student.id}"
    return f"{start}_{submission.upload}_feedback.html" if submission.upload else None
