"""Share an export's files out among students, and choose the notebook that counts for a lesson."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from utils.classroom.grading.files import (
    File,
    Notebook,
    Parts,
    answers_digest,
    escapes,
    is_hidden,
)
from utils.classroom.grading.names import Label, Student, copy_number, label_of, owner_in, stem
from utils.classroom.workspace import course_root
from utils.exercises.loader import code_cells
from utils.files import notebooks_in

# Folders of a workspace or of a clone, which are no student's name.
_WORKSPACE = {"labs", "solutions", "lessons", "my-work"}
_SAME_TIME = 2.0  # seconds: a zip keeps no finer times, and unpacking gives all files nearly one


@dataclass(frozen=True)
class Fate:
    """What became of a file. The instructor is asked to `look` where marks may be at stake."""

    path: str
    what: str
    look: bool = False
    counted: bool = False


@dataclass
class Submission:
    student: Student
    late: bool = False
    notebooks: dict[str, Path] = field(default_factory=dict)  # each lesson's code cells
    begun: set[str] = field(default_factory=set)  # those that are not as they were handed out
    fates: list[Fate] = field(default_factory=list)


@dataclass(eq=False)
class _Version:
    file: File
    notebook: Notebook
    upload: int

    @property
    def begun(self) -> bool:
        return self.notebook.answers not in _blank_lessons().values()


@cache
def _blank_lessons() -> dict[str, str]:
    """Return the title of each lesson as it is handed out, and the digest of its stubs."""
    paths = notebooks_in(course_root() / "lessons")
    return {path.stem: answers_digest(code_cells(path)) for path in paths}


# The first of these that tells versions apart decides: why one wins, its score, and what is a tie.
_RULES: list[tuple[str, Callable[[_Version], float], float]] = [
    ("it has been worked on", lambda v: v.begun, 0),
    ("it holds most of the exercises", lambda v: not v.notebook.is_scrap, 0),
    ("it was uploaded later", lambda v: v.upload, 0),
    ("Canvas numbers it as later", lambda v: copy_number(v.file.parts[-1]) if v.upload else 0, 0),
    ("it was saved later", lambda v: v.notebook.saved, _SAME_TIME),
    (
        "the times do not tell them apart, and its name marks it as the later copy",
        lambda v: copy_number(v.file.parts[-1]),
        0,
    ),
    (
        "the times do not tell them apart, and it has fewer exercises left unwritten",
        lambda v: -v.notebook.stubs,
        0,
    ),
]


def share_out(
    files: list[File], export: str, lessons: Sequence[str]
) -> tuple[list[Submission], list[Fate]]:
    """Return each student's submission, and the files that are nobody's.

    `export` is the name of the folder or zip, in case all of it is one student's.
    """
    level, whole = _level_of_students(files, stem(export))
    owned: dict[Student, list[tuple[File, Label]]] = defaultdict(list)
    strays = []
    for file in files:
        if file.parts[: len(level)] == level and (label := _label(file, len(level), whole)):
            owned[label.student].append((file, label))
        elif file.notebook:
            strays.append(
                Fate(file.path, "It lies in a workspace's folder, not a student's.", True)
            )
        else:
            strays.append(Fate(file.path, file.why_not, look=not file.clutter))
    students = sorted(owned, key=lambda student: (student.name.casefold(), student))
    return [
        _submission(student, owned[student], len(level), lessons) for student in students
    ], strays


def _level_of_students(files: list[File], name: str) -> tuple[Parts, Student | None]:
    """Go down through wrapping folders. Return where the students are, or whose it all is."""
    level: Parts = ()
    files = [file for file in files if not escapes(file.parts[:1])]
    while True:
        depth = len(level)
        files = [f for f in files if f.parts[:depth] == level and f.parts[depth:]]
        files = [f for f in files if not is_hidden(f.parts[: depth + 1])]
        if any(label_of(file.parts[depth]) for file in files):
            return level, None
        # A stray README beside the wrapping folder must not make that folder a student.
        files = [f for f in files if not (f.clutter and len(f.parts) == depth + 1)]
        folders = {f.parts[depth] for f in files if len(f.parts) > depth + 1} - _WORKSPACE
        if len(folders) == 1 and all(len(f.parts) > depth + 1 for f in files):
            level, name = (*level, *folders), stem(*folders)
        else:
            return level, Student(name) if _is_one_students(files, depth) else None


def _is_one_students(files: list[File], depth: int) -> bool:
    """Tell a student's own folder from a class's. Two students would share a lesson."""
    loose = [file for file in files if len(file.parts) == depth + 1]
    named = [file for file in loose if owner_in(file.parts[-1], list(_blank_lessons()))]
    inside = [file for file in files if len(file.parts) > depth + 1 and not file.clutter]
    folders = {file.parts[depth] for file in inside} - _WORKSPACE
    if not any(file.notebook for file in files) or len(folders) > 1:
        return False
    if not depth:  # what the instructor named is a class, unless it is plainly a workspace
        return not (named or folders) and _most_copies(loose) <= 1
    if folders and len(named) == len(loose):
        return False
    return _most_copies(named) <= 1 and _most_copies(loose) <= 2


def _most_copies(files: list[File]) -> int:
    return max(Counter(f.notebook.lesson for f in files if f.notebook).values(), default=0)


def _label(file: File, depth: int, whole: Student | None) -> Label | None:
    if escapes(file.parts[:1]) or len(file.parts) == depth:
        return None
    if whole:
        return Label(whole)
    name = file.parts[depth]
    if is_hidden((name,)) or name in ("", *_WORKSPACE):
        return None
    if label := label_of(name):
        return label
    if len(file.parts) > depth + 1 and name == stem(name):
        return Label(Student(name))
    if file.clutter and len(file.parts) == depth + 1:
        return None
    return Label(Student(owner_in(name, list(_blank_lessons())) or stem(name)))


def _submission(
    student: Student, files: list[tuple[File, Label]], depth: int, lessons: Sequence[str]
) -> Submission:
    submission = Submission(student, late=any(label.late for _, label in files))
    versions: dict[str, list[_Version]] = defaultdict(list)
    has_own = any(file.notebook and not _among_solutions(file, depth) for file, _ in files)
    has_work = any(file.notebook and file.notebook.lesson in lessons for file, _ in files)
    for file, label in files:
        if not (notebook := file.notebook):
            look = not file.clutter or not (has_work or is_hidden(file.parts))
            submission.fates.append(Fate(file.path, file.why_not, look))
        elif _among_solutions(file, depth) and (notebook.has_markers or has_own):
            why = "It lies among the course's own solutions, which earn no marks."
            submission.fates.append(Fate(file.path, why, look=not notebook.has_markers))
        elif notebook.lesson not in lessons:
            why = f"It is lesson {notebook.lesson}, which was not marked this time."
            submission.fates.append(Fate(file.path, why, look=not has_work))
        else:
            versions[notebook.lesson].append(_Version(file, notebook, label.upload))
    for lesson, candidates in sorted(versions.items()):
        best, losers = _choose(candidates)
        submission.notebooks[lesson] = best.notebook.cells
        what = f"It was marked as lesson {lesson}."
        if best.begun:
            submission.begun.add(lesson)
        else:
            what += " Its exercises are as they were handed out: was it saved?"
        if best.notebook.has_markers:
            what += " It holds `### BEGIN SOLUTION`, as the published solutions do."
        submission.fates.append(Fate(best.file.path, what, best.notebook.has_markers, counted=True))
        for loser, why in losers:
            if loser.notebook.digest == best.notebook.digest:
                fate = Fate(loser.file.path, f"It has the same code as {best.file.path}.")
            else:
                what = (
                    f"It is another version of {lesson}. {best.file.path} counted, because {why}."
                )
                fate = Fate(loser.file.path, what, look=True)
            submission.fates.append(fate)
    submission.fates.sort(key=lambda fate: fate.path)
    return submission


def _among_solutions(file: File, depth: int) -> bool:
    """A workspace holds solutions/, and a clone holds a solved notebook for its tests too."""
    folders = [stem(part).casefold() for part in file.parts[depth:-1]]
    return "solutions" in folders or folders[-2:] == ["tests", "fixtures"]


def _choose(versions: list[_Version]) -> tuple[_Version, list[tuple[_Version, str]]]:
    """Return the version that counts, and each other one with the reason."""
    losers = []
    for why, score, tie in _RULES:
        enough = max(map(score, versions)) - tie
        losers += [(version, why) for version in versions if score(version) < enough]
        versions = [version for version in versions if score(version) >= enough]
    *rest, best = sorted(versions, key=lambda version: stem(version.file.path))
    why = "nothing tells which is later, and its name comes last"
    return best, [*losers, *((version, why) for version in rest)]
