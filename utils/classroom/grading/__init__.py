"""`course grade`: mark a class's notebooks with the checks that learners see."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue

from tqdm import tqdm

from utils.checker.catalogue import exercises_of
from utils.checker.manifest import manifests
from utils.classroom.delivery import scratch_folder
from utils.classroom.grading import results
from utils.classroom.grading.assignment import Assignment, Terms, read_assignment
from utils.classroom.grading.confinement import confinement_note
from utils.classroom.grading.copying import similar_pairs
from utils.classroom.grading.doubts import doubts_about
from utils.classroom.grading.files import list_files
from utils.classroom.grading.gradebooks import read_gradebook
from utils.classroom.grading.gradebooks.book import Gradebook
from utils.classroom.grading.layouts import Reading, read_layout
from utils.classroom.grading.memory import free_memory
from utils.classroom.grading.names import Student
from utils.classroom.grading.pages.student import student_page
from utils.classroom.grading.pages.whole_class import class_page, median_of
from utils.classroom.grading.reports import Row, page_names, works_of, write_grades, write_table
from utils.classroom.grading.scoring import require_days, score, terms_by_student
from utils.classroom.grading.submissions import Fate, Submission, share_out
from utils.classroom.grading.supervisor import Limits, Supervisor
from utils.classroom.wording import count, listed

MAX_WORKERS = 8
_DOUBTS_SHOWN = 5


def grade_class(
    submissions: Path,
    out: Path,
    lessons: list[str],
    limits: Limits | None = None,
    assignment_file: Path | None = None,
    gradebook_file: Path | None = None,
) -> str:
    """Write the marks and the pages into `out`, and return a summary. See docs/grading.md.

    With no `lessons` and no assignment, the six lessons are marked, and any lab that somebody has
    worked on. All that can be refused is refused before any student's code runs.
    """
    given = read_assignment(assignment_file) if assignment_file else None
    _require_lessons(lessons, given)
    book = read_gradebook(gradebook_file, given.title if given else "") if gradebook_file else None
    if not submissions.exists():
        raise FileNotFoundError(f"There is no {submissions}: name the exported folder or zip.")
    results.require_room(out)
    private = filter(None, [submissions, out, assignment_file, gradebook_file])
    limits = replace(limits or Limits(), private=tuple(private))
    with scratch_folder("grade") as work:
        reading = read_layout(list_files(submissions, work, skip=out), submissions.resolve().name)
        if not reading.students:
            raise ValueError(
                f"There are no submissions in {submissions}: it should hold a folder, a zip or a "
                "notebook for each student."
            )
        doubts, labs = doubts_about(reading), {} if lessons or given else _labs_begun(reading)
        chosen = lessons or [*(name for name, m in manifests().items() if not m.is_lab), *labs]
        assignment = given or Assignment.of_lessons([n for n in manifests() if n in chosen])
        names = listed([student.name for student in reading.students])
        notes = [f"{reading.layout}: {names}.", *(_lab_note(*pair) for pair in labs.items())]
        students, strays = share_out(reading, assignment.lessons)
        terms = _terms(assignment, students, book)
        checks = _unseen_lateness(assignment, students, book)
        rows = _mark(students, assignment, terms, work, limits)
        notes.append(confinement_note())
        write_grades(work / results.GRADES, rows, assignment)
        pairs = similar_pairs(works_of(rows), assignment.lessons, assignment.covers)
        lines = [(pair.first.name, pair.second.name, pair.evidence) for pair in pairs]
        write_table(work / results.SIMILAR, ["student_a", "student_b", "evidence"], lines)
        if book:
            done, warnings = book.fill(rows)
            notes, checks = [*notes, done], [*checks, *warnings]
            (work / results.UPLOAD).write_bytes(book.sheet.content())
            book.pack(work / results.FEEDBACK_ZIP, rows, work / results.FEEDBACK)
        page = class_page(rows, strays, assignment, pairs, notes, [*doubts, *checks])
        results.write_page(work / results.CLASS_PAGE, page)
        results.deliver(work, out)
    findings = _findings(rows, strays, assignment, len(pairs))
    return "\n".join([*notes, *findings, *_checks(doubts, checks), *_places(out)])


def _require_lessons(lessons: list[str], assignment: Assignment | None) -> None:
    for lesson in lessons:
        exercises_of(lesson)
    if lessons and assignment and set(lessons) != set(assignment.lessons):
        raise ValueError(
            f"{assignment.path} gives points in {listed(assignment.lessons, 99)}, and that decides "
            "what is marked: leave out --lesson."
        )


def _labs_begun(reading: Reading) -> dict[str, list[str]]:
    """Return who has worked on each lab. A workspace holds them all, so holding one is no sign."""
    labs = [name for name, manifest in manifests().items() if manifest.is_lab]
    students = share_out(reading, labs)[0]
    begun = {lab: [s.student.name for s in students if lab in s.begun] for lab in labs}
    return {lab: names for lab, names in begun.items() if names}


def _lab_note(lab: str, names: list[str]) -> str:
    return (
        f"The {lab} lab adds {count(len(exercises_of(lab)), 'exercise')} for everyone, because "
        f"{listed(names, most=10)} worked on it. To leave it out, name the lessons with --lesson."
    )


def _terms(
    assignment: Assignment, students: list[Submission], book: Gradebook | None
) -> dict[Student, Terms]:
    """Find whom the assignment names. One who is given a mark with no work joins `students`."""
    names = [(submission.student.name, submission.student) for submission in students]
    present = {student for _, student in names}
    if book:
        book.match(students)
        names += book.names()
    terms = terms_by_student(assignment, names)
    require_days(assignment, students, terms)
    for student, own in terms.items():
        if book and student not in present and own.mark is not None:
            students.append(book.enrol(student))
    return terms


def _unseen_lateness(
    assignment: Assignment, students: list[Submission], book: Gradebook | None
) -> list[str]:
    is_told = (book and book.tells_lateness) or any(s.system == "Canvas" for s in students)
    is_typed = any(terms.days_late is not None for terms in assignment.students.values())
    if not assignment.late or is_told or is_typed:
        return []
    return [
        "Nobody has lost points for being late, because these files do not say who was. Give "
        "those students a `days_late`, or add Moodle's worksheet in English with --gradebook."
    ]


def _mark(
    students: list[Submission],
    assignment: Assignment,
    terms: dict[Student, Terms],
    work: Path,
    limits: Limits,
) -> list[Row]:
    """Mark a student on each core, and write each page as soon as its marks are in."""
    results.require_spare_room(work)
    (feedback := work / results.FEEDBACK).mkdir()
    lessons = assignment.lessons
    stop, waiting = threading.Event(), SimpleQueue[int]()
    pages, rows = page_names([student.student for student in students]), {}
    workers = min(_cores(), MAX_WORKERS, len(students))
    workers = max(1, min(workers, free_memory() // limits.memory))
    for index in [*range(len(students)), *[-1] * workers]:
        waiting.put(index)

    def take_turns() -> None:
        with closing(Supervisor(work, limits, stop)) as supervisor:
            for index in iter(waiting.get, -1):
                student = students[index]
                marks = supervisor.mark(student.notebooks, lessons)
                results.require_spare_room(work)
                verdicts = marks.verdicts | marks.challenges | marks.replies
                passed = {id for id, verdict in verdicts.items() if verdict.passed}
                result = score(assignment, student, terms.get(student.student, Terms()), passed)
                page = student_page(student, marks, assignment, result)
                results.write_page(feedback / pages[index], page)
                rows[index] = Row.of(student, pages[index], marks, result)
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


def _findings(rows: list[Row], strays: list[Fate], assignment: Assignment, pairs: int) -> list[str]:
    fates = [*strays, *(fate for row in rows for fate in row.submission.fates)]
    lines = [
        f"Marked {count(len(rows), 'student')} on {', '.join(assignment.lessons)}. "
        f"The median is {median_of(rows, assignment)}."
    ]
    if empty := sum(not row.submission.notebooks for row in rows):
        lines.append(f"Nothing could be marked for {count(empty, 'student')}.")
    if old := sum(bool(row.submission.old) for row in rows):
        lines.append(f"The class page names {count(old, 'student')} with an old notebook.")
    if pairs:
        lines.append(f"The class page and {results.SIMILAR} list {count(pairs, 'pair')} as alike.")
    if doubtful := sum(fate.look for fate in fates):
        lines.append(f"The class page lists {count(doubtful, 'file')} for you to look at.")
    return lines


def _checks(doubts: list[str], others: list[str]) -> list[str]:
    lines = [f"Check: {doubt}" for doubt in doubts[:_DOUBTS_SHOWN]]
    if more := doubts[_DOUBTS_SHOWN:]:
        lines.append(f"The class page has {count(len(more), 'more doubt')} about who is who.")
    return [*lines, *(f"Check: {check}" for check in others)]


def _places(out: Path) -> list[str]:
    places = {
        "Marks:": results.GRADES,
        "The class:": results.CLASS_PAGE,
        "Feedback:": results.FEEDBACK,
        "To upload:": results.UPLOAD,
        "Hand back:": results.FEEDBACK_ZIP,
    }
    return [f"{label:<12}{out / name}" for label, name in places.items() if (out / name).exists()]
