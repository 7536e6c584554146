"""One student's page. It names nobody else, so that it can be handed back."""

from collections.abc import Iterator, Sequence
from html import escape

from utils.checker.catalogue import exercises_of, find_question, questions_of
from utils.checker.manifest import manifest_of
from utils.checker.verdict import NOT_STARTED, Verdict
from utils.classroom.grading.assignment import ZERO, Assignment
from utils.classroom.grading.pages.markup import (
    file_table,
    lesson_title,
    prose,
    sign,
    tags,
    whole_page,
)
from utils.classroom.grading.scoring import Score, plain
from utils.classroom.grading.submissions import Submission
from utils.classroom.grading.supervisor import Marks
from utils.classroom.wording import count, listed


def student_page(submission: Submission, marks: Marks, assignment: Assignment, score: Score) -> str:
    title = f"{escape(assignment.title)}: " * bool(assignment.title)
    unit = "points" if assignment.path else "exercises passed"
    mark = f"<b>{plain(score.total)} of {plain(score.out_of)}</b>"
    body = [f"<p>{title}{mark} {unit}.{tags(submission)}</p>"]
    if score.why:
        earned = f" The answers earned {plain(score.total - score.adjustment)}."
        body.append(f"<p>{score.why}.{earned * bool(score.adjustment)}</p>")
    if score.note:
        body.append(f'<p class="note">{prose(score.note)}</p>')
    for lesson in assignment.lessons:
        body += _lesson(lesson, submission, marks, assignment, score)
    files = file_table(submission.fates) if submission.fates else "<p>None.</p>"
    return whole_page(submission.student.name, [*body, "<h2>Files handed in</h2>", files])


def _lesson(
    lesson: str, submission: Submission, marks: Marks, assignment: Assignment, score: Score
) -> Iterator[str]:
    judged = marks.verdicts | marks.challenges
    answers = [judged[exercise.id] for exercise in exercises_of(lesson, challenges=True)]
    replies = [marks.replies[question.id] for question in questions_of(lesson)]
    assigned = [verdict for verdict in answers + replies if verdict.exercise in assignment.points]
    counted = {v.exercise: v for v in assigned if v.exercise in score.earned}
    earned, most = (
        plain(sum((points[id] for id in counted), ZERO))
        for points in (score.earned, assignment.points)
    )
    title = escape(manifest_of(lesson).title)
    yield f"<h2>{lesson_title(lesson)} <span>· {title} · {earned}&nbsp;of&nbsp;{most}</span></h2>"
    if lesson not in submission.notebooks:
        yield "<p>No notebook for this lesson could be marked: see the files below.</p>"
        return
    items = []
    for id, verdict in counted.items():
        points = f" <small>{plain(score.earned[id])} of {plain(assignment.points[id])}</small>"
        items.append(
            f"<li>{sign(verdict.status)} <code>{id}</code>{points * bool(assignment.path)}</li>"
        )
    yield f'<ul class="marks">{"".join(items)}</ul>'
    if lacking := [f"`{v.exercise}`" for v in assigned if v.exercise not in counted]:
        said = f"Your notebook is an earlier edition, and is marked without {listed(lacking, 99)}."
        yield f"<p>{prose(said)}</p>"
    yield from (f"<p>{prose(note)}</p>" for note in marks.notes.get(lesson, []))
    yield from (_card(verdict, marks) for verdict in counted.values() if not verdict.passed)
    if tried := [v for v in _begun(answers) if v.exercise not in counted]:
        yield _unfolding(f"{count(len(tried), 'more answer')}, outside the mark", tried, marks)
    # The card of a question that lost points is in view already.
    if rest := [v for v in _begun(replies) if v.passed or v.exercise not in counted]:
        summary = f"{len(_begun(replies))} of {count(len(replies), 'question')} answered"
        yield _unfolding(summary, rest, marks)


def _begun(verdicts: Sequence[Verdict]) -> list[Verdict]:
    return [verdict for verdict in verdicts if verdict.status != NOT_STARTED]


def _unfolding(summary: str, verdicts: Sequence[Verdict], marks: Marks) -> str:
    cards = "".join(_card(verdict, marks) for verdict in verdicts)
    return f"<details><summary>{summary}</summary>{cards}</details>"


def _card(verdict: Verdict, marks: Marks) -> str:
    card = f'<div class="card">{verdict._repr_html_()}</div>'
    if verdict.exercise not in marks.replies:
        return card
    return f'<p class="question">{prose(find_question(verdict.exercise).posed().text)}</p>{card}'
