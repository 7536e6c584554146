"""`course progress`: the state of a workspace's saved answers."""

import shlex
import textwrap
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from utils.checker.answers import Answers
from utils.checker.asking import saved_replies
from utils.checker.catalogue import exercises_of, questions_of
from utils.checker.folder import Folder
from utils.checker.loader import code_cells, lesson_of
from utils.checker.manifest import manifests
from utils.checker.verdict import NOT_STARTED, PASSED, PREDICTED, WRONG, Verdict
from utils.classroom.wording import count

_LABELS = {PASSED: "done", WRONG: "wrong", NOT_STARTED: "not started"}
_CHOICES = """\
you have finished the lessons, so the choice is yours.
  Take your model home:        course export --out my_gpt.py
  Train on a text of your own: course train --text FILE --out MODEL
  Go on to a lab:              open any notebook in the folder labs"""


def report(workspace: Path) -> str:
    """Check every saved answer, and return a table with what to do next. Nothing is trained."""
    folder, names = Folder(workspace), {n: m.path.as_posix() for n, m in manifests().items()}
    if not folder.paths and not any((workspace / name).exists() for name in names.values()):
        advice = (
            f"There are no lessons in {workspace}: name your workspace (from inside it, "
            "`course progress .`), or make one with `course start`."
        )
        raise FileNotFoundError(" ".join([*folder.notes, advice]))
    answers = Answers(folder)
    lines: list[str] = []
    steps: list[str] = []
    done, total = Counter[str](), Counter[str]()  # of the lessons' exercises, and of the labs'
    for lesson, manifest in manifests().items():
        exercises = exercises_of(lesson)
        total[manifest.kind] += len(exercises)
        if lesson not in folder.paths:
            advice = _way_back(workspace, names[lesson], lesson)
            lines += [f"{names[lesson]}: 0 of {len(exercises)} done", f"  {advice}", ""]
            if not manifest.is_lab or (workspace / names[lesson]).exists():
                steps.append(f"get {names[lesson]} back.\n{advice}")
            continue
        verdicts = [answers.part(exercise).verdict for exercise in exercises]
        challenges, replies = _beside_the_mark(lesson, folder.paths[lesson], answers)
        file = folder.paths[lesson].relative_to(workspace).as_posix()
        if manifest.is_lab and all(
            verdict.status == NOT_STARTED for verdict in [*verdicts, *challenges, *replies]
        ):
            lines.append(f"{file}: not started")
            continue
        passed = sum(verdict.passed for verdict in verdicts)
        lines += [""] * any(lines[-1:])
        lines.append(f"{file}: {passed} of {len(verdicts)} done")
        lines += [f"  {verdict.exercise:<24} {_state(verdict)}" for verdict in verdicts]
        if manifest.sealed:
            lines.append(
                "  These are sealed: grading adds hidden cases, which were not tried here."
            )
        lines += [f"  Challenge, {verdict.exercise}: {_state(verdict)}" for verdict in challenges]
        lines += [*_of_questions(lesson, replies), ""]
        if not steps:  # only the first is shown, and a diagnosis takes time
            steps += [_step(file, v) for v in [v for v in verdicts if not v.passed][:1]]
        done[manifest.kind] += passed
    lines += [""] * any(lines[-1:]) + [f"Note: {note}" for note in folder.notes]
    lines += [f"{done[kind]} of {n} exercises done in the {kind}s." for kind, n in total.items()]
    return "\n".join([*lines, f"Next: {[*steps, _CHOICES][0]}"])


def _state(verdict: Verdict) -> str:
    named = f" ({verdict.mistake})" if verdict.status == WRONG and verdict.mistake else ""
    return _LABELS[verdict.status] + named


def _beside_the_mark(
    lesson: str, path: Path, answers: Answers
) -> tuple[list[Verdict], list[Verdict]]:
    """Return the verdicts on the challenges and the questions that this copy of a lesson has."""
    cells = code_cells(path)
    code = "\n".join(cells)
    challenges = [
        answers.part(e).verdict
        for e in exercises_of(lesson, challenges=True)
        if e.challenge and (e.id in code or e.name in code)
    ]
    return challenges, [reply for id, reply in saved_replies(lesson, cells).items() if id in code]


def _of_questions(lesson: str, replies: list[Verdict]) -> Iterator[str]:
    predictions = {question.id for question in questions_of(lesson) if question.prediction}
    made = [reply.status == PREDICTED for reply in replies if reply.exercise in predictions]
    right = [reply.status == PASSED for reply in replies if reply.exercise not in predictions]
    for marks, what, how in [(made, "prediction", "made"), (right, "question", "right")]:
        if marks:
            yield f"  {sum(marks)} of {count(len(marks), what)} {how}"
    yield from (f"    {r.exercise:<22} {_state(r)}" for r in replies if r.status == WRONG)


def _step(file: str, verdict: Verdict) -> str:
    if verdict.status == WRONG:
        diagnosis = textwrap.fill(verdict.diagnosis, 88)
        lines = "".join(f"\nLook at this line: {line}" for line in verdict.lines[:1])
        return f"mend {verdict.exercise} in {file}, and save it.\n{diagnosis}{lines}"
    return f"write {verdict.exercise} in {file}, and save it."


def _lesson_in(path: Path) -> str | None:
    try:
        return lesson_of(code_cells(path))
    except (ValueError, OSError):
        return None


def _way_back(workspace: Path, name: str, lesson: str) -> str:
    """Say how to replace a lesson that is missing or damaged, keeping what is left of it."""
    path = workspace / name
    checkpoint = path.parent / ".ipynb_checkpoints" / f"{path.stem}-checkpoint.ipynb"
    if _lesson_in(checkpoint) == lesson:
        # Do not advise a fresh lesson: its first save would overwrite the checkpoint.
        remedy = f"copy JupyterLab's last checkpoint, {checkpoint}, to {path}."
    else:
        remedy = (
            f"run `course start {shlex.quote(workspace.as_posix())} --no-open` for a fresh one."
        )
    if not path.exists():
        return f"It is missing: put it back, or {remedy}"
    return (
        "It cannot be read as this lesson. Move it out of the workspace (a text editor may still "
        f"show your answers in it), then {remedy}"
    )
