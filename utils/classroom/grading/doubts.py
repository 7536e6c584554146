"""Where a reading may have made two students of one, or one of two. It changes no row."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from utils.classroom.grading.files import Parts
from utils.classroom.grading.layouts import WORKSPACE, Owned, Reading
from utils.classroom.grading.names import Student, bare, owner_in, words
from utils.classroom.wording import listed

_APART = "give each a folder of their own, under their own name"
_TOGETHER = "If so, put the files in one folder."


def doubts_about(reading: Reading) -> list[str]:
    """Return a sentence for each doubt. Raise if nothing tells a class from a single student."""
    guessed = {
        student: [owned for owned in files if _is_work(owned)]
        for student, files in reading.students.items()
        if not any(owned.label.sure for owned in files)
    }
    doubts = [
        f"{listed(names)} were taken for one student. If they are not, {_APART}."
        for names in reading.joined
    ]
    for student, notebooks in guessed.items():
        doubts += _merged(student, notebooks, alone=len(reading.students) == 1)
    return [*doubts, *_split(reading, guessed)]


def _is_work(owned: Owned) -> bool:
    """A workspace also holds the solutions, and lessons as they were handed out."""
    return bool(owned.file.notebook and owned.file.notebook.begun and not owned.among_solutions)


def _merged(student: Student, notebooks: list[Owned], alone: bool) -> Iterator[str]:
    """Yield a doubt if a row may hold several students. One student keeps their notebooks in one
    folder, and each lesson under one name."""
    folders = {_folder(owned): owned for owned in notebooks}
    lessons: dict[str, dict[str, Owned]] = defaultdict(dict)
    for owned in notebooks:
        if notebook := owned.file.notebook:
            lessons[notebook.lesson][_title(owned)] = owned
    titles = {title for held in lessons.values() for title in held}
    rivals = next((held for held in lessons.values() if len(held) > 1), None)
    if rivals and alone and student.id:
        raise ValueError(
            f"It is not clear whose files these are: {_paths(rivals.values())} are one lesson, "
            f"and may be several students' or all from {student.name}, id {student.id}. Put each "
            "student's files in a folder of their own, under their name."
        )
    if rivals or len(folders) > 1:
        yield (
            f"{student.name} may be several students, going by "
            f"{_paths((rivals or folders).values())}. If so, {_APART}, side by side."
        )
    elif alone and (len(titles) > 1 or len(notebooks) > len(lessons)):
        yield f"All of it was taken for {student.name}'s. If it is a class's, {_APART}."


def _folder(owned: Owned) -> Parts:
    """Return where a notebook lies in its student's folder or zip, the course's own names aside."""
    return tuple(part for part in owned.parts[1:-1] if part not in WORKSPACE and owner_in(part))


def _title(owned: Owned) -> str:
    """Return what a notebook's name says, beside the student, the lesson and the copy."""
    name = owned.parts[-1] if owned.parts[1:] else owned.label.chosen
    return bare(owner_in(re.sub(r" ?\(\d+\)", "", name)))


def _paths(notebooks: Iterable[Owned]) -> str:
    return listed(["/".join(owned.parts) for owned in notebooks])


def _plain(name: str) -> list[str]:
    """Return a name's words without their capitals and accents."""
    return words(re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name.casefold())))


@dataclass
class _Row:
    student: Student
    sure: bool
    runs: str  # of letters or of digits, each between spaces
    own: set[str]  # words that not everyone has
    letters: frozenset[str]  # words that are no number
    lessons: set[str]

    def may_be(self, other: "_Row", numbered: bool) -> bool:
        """In a class that is `numbered`, nothing but numbers tells any two names apart."""
        if self.sure and other.sure:
            return False
        within = self.runs in other.runs or other.runs in self.runs  # `ada`, `ada2`, `ada_final`
        run_together = self.runs.replace(" ", "") == other.runs.replace(" ", "")
        same_words = not numbered and (self.letters == other.letters or run_together)
        apart = bool(self.lessons and other.lessons) and not self.lessons & other.lessons
        return within or same_words or (apart and bool(self.own & other.own))


def _split(reading: Reading, guessed: dict[Student, list[Owned]]) -> Iterator[str]:
    """Yield a doubt for each set of rows that may be one student's."""
    names = {student: _plain(student.name) for student in reading.students}
    common = set.intersection(*map(set, names.values()))
    rows = []
    for student, files in reading.students.items():
        if student in guessed and not student.id and not bare(owner_in(student.name)):
            yield f"{student.name} names no student. Put it in the folder of whoever wrote it."
            continue
        runs = " ".join(["", *re.findall(r"\d+|[^\d ]+", " ".join(names[student])), ""])
        own = set(names[student]) - common
        letters = frozenset(word for word in names[student] if not word.isdigit())
        lessons = {owned.file.notebook.lesson for owned in files if owned.file.notebook}
        rows.append(_Row(student, student not in guessed, runs, own, letters, lessons))
    held = [row.lessons for row in rows if row.lessons]
    if (
        len(held) > 1
        and sum(map(len, held)) == len(set.union(*held))
        and len(guessed) == len(names)
    ):
        everyone = listed([row.student.name for row in rows if row.lessons])
        yield f"{everyone} have no lesson in common, so they may be one student. {_TOGETHER}"
        return
    numbered = len({row.letters for row in rows}) == 1
    while rows:
        alike = [rows.pop(0)]
        for row in alike:
            # The list grows inside this loop, until it holds everyone who is like one of its
            # members.
            alike += (found := [other for other in rows if row.may_be(other, numbered)])
            rows = [other for other in rows if other not in found]
        if len(alike) > 1:
            shown = listed([_shown(row.student) for row in alike])
            yield f"{shown} each have a row, but may be one student. {_TOGETHER}"


def _shown(student: Student) -> str:
    return student.name + ("" if student.id in ("", student.name) else f" (id {student.id})")
