"""`course progress`: the state of a workspace's saved answers."""

import textwrap
from pathlib import Path

from utils.exercises.answers import Answers, Folder
from utils.exercises.catalogue import LESSONS, exercises_of
from utils.exercises.verdict import NOT_STARTED, PASSED, WRONG, Verdict

_LABELS = {PASSED: "done", WRONG: "wrong", NOT_STARTED: "not started"}


def report(workspace: Path) -> str:
    """Check every saved answer, and return a table with what to do next. Nothing is trained."""
    folder = Folder(workspace)
    if not folder.paths:
        advice = (
            f"There are no lessons in {workspace}: name your workspace (from inside it, "
            "`course progress .`), or make one with `course start`."
        )
        raise FileNotFoundError(" ".join([*folder.notes, advice]))
    answers = Answers(folder)
    lines: list[str] = []
    everything: list[tuple[str, Verdict]] = []
    for lesson in LESSONS:
        if lesson not in folder.paths:
            lines += [f"{lesson}: no readable notebook (`course start` adds a missing one)", ""]
            continue
        verdicts = [answers.part(exercise).verdict for exercise in exercises_of(lesson)]
        file = folder.paths[lesson].relative_to(workspace).as_posix()
        lines.append(f"{file}: {sum(v.passed for v in verdicts)} of {len(verdicts)} done")
        for verdict in verdicts:
            named = f" ({verdict.mistake})" if verdict.status == WRONG and verdict.mistake else ""
            lines.append(f"  {verdict.exercise:<24} {_LABELS[verdict.status]}{named}")
        lines.append("")
        everything += [(file, verdict) for verdict in verdicts]
    lines += [f"Note: {note}" for note in folder.notes]
    lines.append(f"{sum(v.passed for _, v in everything)} of {len(everything)} exercises done.")
    return "\n".join([*lines, _next_step(everything)])


def _next_step(everything: list[tuple[str, Verdict]]) -> str:
    for file, verdict in everything:
        if verdict.status == WRONG:
            diagnosis = textwrap.fill(verdict.diagnosis, 88)
            return f"Next: mend {verdict.exercise} in {file}, and save it.\n{diagnosis}"
        if verdict.status == NOT_STARTED:
            return f"Next: write {verdict.exercise} in {file}, and save it."
    return "Next: train on a text of your own, with `course train --text FILE --out MODEL`."
