"""The instructor's page: what the class got wrong, and what needs a look."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from html import escape
from pathlib import PurePosixPath
from statistics import median
from urllib.parse import quote

from utils.checker.answers import FATAL
from utils.checker.catalogue import exercises_of, questions_of
from utils.checker.question import OTHER, UNREADABLE, Posed, spelled
from utils.checker.verdict import GREEN, GREY, NOT_STARTED, PASSED, RED, WRONG
from utils.classroom.grading.assignment import Assignment
from utils.classroom.grading.copying import Pair
from utils.classroom.grading.pages.markup import (
    breakable,
    file_table,
    folded_table,
    lesson_title,
    prose,
    sign,
    table,
    tags,
    whole_page,
)
from utils.classroom.grading.pages.pairs import pairs_section
from utils.classroom.grading.reports import Row
from utils.classroom.grading.scoring import plain, rounded
from utils.classroom.grading.submissions import Fate
from utils.classroom.wording import count, listed

_COMMONEST = 15
_SHADES = {PASSED: GREEN, WRONG: RED, NOT_STARTED: f"{GREY}55"}


def class_page(
    rows: Sequence[Row],
    strays: Sequence[Fate],
    assignment: Assignment,
    pairs: Sequence[Pair],
    notes: Sequence[str],
    checks: Sequence[str],
) -> str:
    totals = [row.score.total for row in rows]
    body = [
        f"<p>{count(len(rows), 'student')}. The median is <b>{median_of(rows, assignment)}</b>, "
        f"the lowest {plain(min(totals))} and the highest {plain(max(totals))}.</p>",
        *(f"<p>{prose(note)}</p>" for note in notes),
        *(f'<p class="doubt"><b>Check:</b> {prose(check)}</p>' for check in checks),
        "<h2>The commonest mistakes</h2>",
        _mistakes(rows, assignment),
        _steps(rows, assignment),
        *_pass_rates(rows, assignment),
        *_questions(rows, assignment),
        "<h2>Students</h2>",
        _students(rows, assignment),
        *pairs_section(pairs),
    ]
    if strays:
        body += ["<h2>Files that are no student's</h2>", file_table(strays)]
    title = f"{assignment.title}: the" if assignment.title else "The"
    return whole_page(f"{title} class's results", body)


def median_of(rows: Sequence[Row], assignment: Assignment) -> str:
    middle = rounded(median(row.score.total for row in rows))
    return f"{plain(middle)} of {plain(assignment.maximum)}"


def _mistakes(rows: Sequence[Row], assignment: Assignment) -> str:
    counts = Counter(key for row in rows for key in row.mistakes if assignment.covers(key[0]))
    told = {key: text for row in rows for key, text in row.mistakes.items()}
    if not counts:
        return "<p>The checker named no mistakes.</p>"
    tallies = [
        (n, id, escape(mistake), prose(told[id, mistake]))
        for (id, mistake), n in counts.most_common()
    ]
    return _tallied("mistake", "What they were told", tallies)


def _steps(rows: Sequence[Row], assignment: Assignment) -> str:
    """Group the mistakes that have no name by the first step of the reference that is missed."""
    faulty = defaultdict(list)
    for row in rows:
        for key, line in row.steps.items():
            if assignment.covers(key[0]):
                faulty[key].append(line)
    tallies = []
    for (id, step), found in sorted(faulty.items(), key=lambda pair: -len(pair[1])):
        where = f"at <code>{escape(step)}</code>" if step else "in the result"
        commonest = Counter(filter(None, found)).most_common(3)
        shown = "<br>".join(f"<code>{escape(line)}</code>" for line, _ in commonest)
        tallies.append((len(found), id, where, shown))
    table = _tallied("step", "Some of the lines pointed at", tallies)
    return f"<h2>Other mistakes, by where they begin</h2>{table}" if tallies else ""


def _tallied(noun: str, heading: str, tallies: Sequence[tuple[int, str, str, str]]) -> str:
    """Tabulate (students, exercise, markup under it, markup beside it), folding the rarer rows."""
    lines = [
        f'<td class="number">{n}</td><td class="tight"><code>{id}</code><br>'
        f'<small>{under}</small></td><td class="remarks">{beside}</td>'
        for n, id, under, beside in tallies
    ]
    head = (
        f'<th class="number">Students</th><th>Exercise and {noun}</th>'
        f'<th class="remarks">{heading}</th>'
    )
    rare = lines[_COMMONEST:]
    return table([head, *lines[:_COMMONEST]]) + folded_table(count(len(rare), f"more {noun}"), rare)


def _pass_rates(rows: Sequence[Row], assignment: Assignment) -> list[str]:
    lines = []
    signs = "".join(f'<th class="number" style="padding-top:1em">{sign(s)}</th>' for s in _SHADES)
    for lesson in assignment.lessons:
        exercises = [e for e in exercises_of(lesson, challenges=True) if assignment.covers(e.id)]
        lines += [f'<th colspan="3">{lesson_title(lesson)}</th>{signs}'] * bool(exercises)
        for exercise in exercises:
            id = exercise.id
            counts = Counter(
                row.statuses[id]
                for row in rows
                if id not in row.submission.lacking or row.statuses[id] == PASSED
            )
            bar = "".join(
                f'<span style="flex:{counts[status]};background:{colour}"></span>'
                for status, colour in _SHADES.items()
            )
            about = ", ".join(["challenge"] * exercise.challenge + _worth(id, assignment))
            label = f' <small class="whole">{about}</small>' * bool(about)
            rate = f"{counts[PASSED] / counts.total():.0%}" if counts else ""
            lines.append(
                f'<td class="tight"><code>{id}</code>{label}</td>'
                f'<td class="number">{rate}</td>'
                f'<td class="share"><div class="bar">{bar}</div></td>'
                + "".join(f'<td class="number">{counts[status]}</td>' for status in _SHADES)
            )
    legend = (
        f"<p>{sign(PASSED)} passed &emsp;{sign(WRONG)} wrong &emsp;"
        f'<span class="whole">{sign(NOT_STARTED)} not started, or not handed in</span></p>'
    )
    return ["<h2>Pass rates</h2>", legend, table(lines)] if lines else []


def _worth(id: str, assignment: Assignment) -> list[str]:
    if not assignment.path or id not in assignment.points:
        return []
    return [f"{plain(assignment.points[id])} point{'s' * (assignment.points[id] != 1)}"]


def _questions(rows: Sequence[Row], assignment: Assignment) -> list[str]:
    """Show how the class answered each question that anybody did."""
    body = []
    for lesson in assignment.lessons:
        tables = [_answers(rows, q.posed(), assignment) for q in questions_of(lesson)]
        if answered := [table for table in tables if table]:
            summary = f"{lesson_title(lesson)}: {count(len(answered), 'question')}"
            body.append(f"<details><summary>{summary}</summary>{''.join(answered)}</details>")
    return ["<h2>Questions</h2>", *body] if body else []


def _answers(rows: Sequence[Row], posed: Posed, assignment: Assignment) -> str:
    id = posed.question.id
    if not (counts := Counter(row.replies[id] for row in rows if id in row.replies)):
        return ""
    labels = {
        option.mistake: f"{value}. {posed.choices[value]}"
        if isinstance(value, str)
        else spelled(value)
        for option, value in posed.values.items()
    }
    rest = {OTHER: f"Another {posed.kind}", UNREADABLE: "Could not be read"}
    lines = []
    for mistake, label in (labels | {key: rest[key] for key in rest if counts[key]}).items():
        bar = f'<span style="width:{counts[mistake] / counts.total():.0%};'
        bar += f'background:{RED if mistake else GREEN}"></span>'
        tag = f"<small>{mistake}</small>" * (mistake in labels) if mistake else sign(PASSED)
        lines.append(
            f'<td>{prose(label)} {tag}</td><td class="share"><div class="bar">{bar}</div></td>'
            f'<td class="number">{counts[mistake]}</td>'
        )
    facts = ["a prediction"] * posed.question.prediction + _worth(id, assignment)
    about = ", ".join(
        [f"<code>{id}</code>", *facts, f"answered by {counts.total()} of {len(rows)}"]
    )
    heading = f'<p class="question"><b>{prose(posed.text)}</b><br><small>{about}</small></p>'
    return heading + table(lines)


def _students(rows: Sequence[Row], assignment: Assignment) -> str:
    lines = ['<th>Student</th><th class="number">Mark</th><th class="remarks">To look at</th>']
    for row in rows:
        submission, score = row.submission, row.score
        remarks = [
            f"<small>{escape(PurePosixPath(fate.path).name)}:</small> {prose(fate.what)}"
            for fate in submission.fates
            if fate.look
        ]
        if len(remarks) > 3:
            remarks[2:] = [f"Their page tells of {len(remarks) - 2} more files."]
        if stopped := [
            id for id, mistake in row.mistakes if mistake in FATAL and assignment.covers(id)
        ]:
            remarks.append(prose(f"Crashed or met a limit in `{'`, `'.join(stopped)}`."))
        if submission.old:
            old = listed([name for name in assignment.lessons if name in submission.old], 99)
            lacking = [f"`{id}`" for id in assignment.points if id not in score.earned]
            without = f", so is marked without {listed(lacking)}" if lacking else ""
            remarks.append(prose(f"Has an old edition of {old}{without}."))
        remarks += [f"{score.why}."] * bool(score.why)
        if not submission.notebooks:
            remarks.insert(0, "<b>Nothing could be marked.</b>")
        out_of = f" <small>of {plain(score.out_of)}</small>" * (score.out_of != assignment.maximum)
        lines.append(
            f'<td class="name"><a href="feedback/{quote(row.page)}">'
            f"{breakable(submission.student.name)}</a>{tags(submission)}</td>"
            f'<td class="number">{plain(score.total)}{out_of}</td>'
            f'<td class="remarks">{"<br>".join(remarks)}</td>'
        )
    return table(lines)
