"""Decide, for each exercise, between the learner's answer and the reference."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from utils.exercises.catalogue import all_exercises, exercises_of
from utils.exercises.exercise import Answer, Exercise
from utils.exercises.judging import judge
from utils.exercises.loader import (
    USES_KEY,
    Saved,
    code_cells,
    is_scrap,
    lesson_of,
    load_answers,
)
from utils.exercises.relinking import global_names, namespace_of, relink
from utils.exercises.verdict import NOT_STARTED, WRONG, Verdict
from utils.files import notebooks_in

CASE_SECONDS = 2.0  # for a saved answer, which nobody is there to interrupt
# An answer with one of these mistakes is not run a second time. Only grading survives the last two.
FATAL = ENDLESS, CRASHED, OUT_OF_MEMORY = "endless_loop", "crashed", "out_of_memory"

# What `use` has handed to notebooks, by id(). A name bound to one is looked up afresh.
handed_out: dict[int, Answer] = {}


@dataclass
class Part:
    """What will run for an exercise, and why."""

    exercise: Exercise
    value: Answer
    verdict: Verdict
    why_not_own: str | None
    uses: list["Part"]

    def with_uses(self) -> list["Part"]:
        """Return the parts that this one runs, then itself."""
        return [*(inner for part in self.uses for inner in part.with_uses()), self]


def parts_that_run(chosen: Iterable[Part]) -> list[Part]:
    """Return these parts and all that they run, each once, in the order of the course."""
    parts = {part.exercise: part for outer in chosen for part in outer.with_uses()}
    return [parts[exercise] for exercise in all_exercises() if exercise in parts]


class Answers:
    """One look at a learner's answers. Make another to see later changes.

    `notebook(lesson)` gives a lesson's definitions, and `limit` is the seconds allowed a case.
    An exercise with a verdict in `settled` is not judged, and the reference stands in for it.
    """

    def __init__(
        self,
        notebook: Callable[[str], Saved],
        limit: float | None = CASE_SECONDS,
        settled: Iterable[Verdict] = (),
    ) -> None:
        self.notebook, self.limit = notebook, limit
        self.settled = {verdict.exercise: verdict for verdict in settled}
        self.refused: dict[str, str] = {}
        self._verdicts: dict[tuple[Exercise, int], Verdict] = {}
        self._parts: dict[Exercise, Part] = {}

    def refusing(self, refused: Mapping[str, str]) -> "Answers":
        """Return the same answers, less some right ones, each refused for the reason given."""
        other = Answers(self.notebook, self.limit, self.settled.values())
        other.refused, other._verdicts = dict(refused), self._verdicts
        return other

    def part(self, exercise: Exercise) -> Part:
        """Return the learner's answer if it passes, and otherwise the reference."""
        if exercise not in self._parts:
            self._parts[exercise] = self._choose(exercise)
        return self._parts[exercise]

    def try_answer(self, exercise: Exercise, answer: Any) -> Part:
        """Judge an answer on its own merits, with the reference for earlier ones that fail."""
        linked, uses = self._link(exercise, answer)
        if (key := (exercise, id(answer))) not in self._verdicts:
            self._verdicts[key] = judge(exercise, linked, self.limit)
        verdict = self._verdicts[key]
        stood_in = [part for part in uses if not part.verdict.passed]
        if stood_in and verdict.status == WRONG and verdict.mistake != ENDLESS:
            # The learner may have given an earlier answer other arguments, and be right with those.
            fatal = any(part.verdict.mistake in FATAL for part in parts_that_run(uses))
            if not fatal and (as_written := judge(exercise, answer, self.limit)).passed:
                return Part(exercise, answer, as_written, None, [])
        if stood_in and verdict.status != NOT_STARTED:
            names = ", ".join(f"`{part.exercise.name}`" for part in stood_in)
            note = f"\nThe reference stood in for {names}, which you have not yet passed."
            verdict = replace(verdict, diagnosis=verdict.diagnosis + note)
        return Part(exercise, linked, verdict, None, uses)

    def _choose(self, exercise: Exercise) -> Part:
        saved = self.notebook(all_exercises()[exercise])
        if exercise.id in self.settled:
            verdict = self.settled[exercise.id]
        elif exercise.name in saved.namespace:
            own = self.try_answer(exercise, saved.namespace[exercise.name])
            verdict = own.verdict
            if verdict.passed and exercise.id not in self.refused:
                return own
            if verdict.status == WRONG:
                for name in sorted(global_names(own.value) - namespace_of(own.value).keys()):
                    if problem := saved.problems.get(name):
                        note = f"\nYour answer needs `{name}`, which is missing: {problem}."
                        verdict = replace(verdict, diagnosis=verdict.diagnosis + note)
        elif problem := saved.problems.get(exercise.name):
            verdict = Verdict(exercise.id, WRONG, f"Your answer could not be read: {problem}.")
        else:
            missing = f"No definition of `{exercise.name}` was found."
            verdict = Verdict(exercise.id, NOT_STARTED, missing, "not_started")
        reasons = {NOT_STARTED: "not started", WRONG: "yours does not pass yet"}
        why = reasons.get(verdict.status) or self.refused.get(exercise.id)
        reference, uses = self._link(exercise, exercise.reference)
        return Part(exercise, reference, verdict, why, uses)

    def _link(self, exercise: Exercise, answer: Any) -> tuple[Any, list[Part]]:
        """Point the earlier exercises' names, as `answer` sees them, at the chosen parts."""
        namespace, lessons = namespace_of(answer), all_exercises()
        before = list(lessons)[: list(lessons).index(exercise)]
        earlier: dict[str, Exercise] = {}
        for other in before:
            # In another lesson's notebook, the same name may be a helper of the learner's own.
            if (
                answer is exercise.reference
                or lessons[other] == lessons[exercise]
                or id(namespace.get(other.name)) in handed_out
                or other.name not in namespace
            ):
                earlier[other.name] = other
        earlier |= {name: e for name, e in namespace.get(USES_KEY, {}).items() if e in before}
        read = global_names(answer, stop_at=earlier)
        parts = {name: self.part(other) for name, other in earlier.items() if name in read}
        uses = list({part.exercise: part for part in parts.values()}.values())
        return relink(answer, {name: part.value for name, part in parts.items()}), uses


class _Copy(NamedTuple):
    """A saved lesson. Of two, the one that sorts first counts."""

    is_scrap: bool
    age: float
    path: Path
    lesson: str
    cells: list[str]


class Folder:
    """The lessons saved in a workspace. Nothing is read until it is first needed.

    Where a lesson is there twice, the copy saved last counts, unless it is a scratch notebook with
    few of the exercises. `notes` tells of that, and of any file that could not be read.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._saved: dict[str, Saved] = {}

    @property
    def paths(self) -> dict[str, Path]:
        return {lesson: copy.path for lesson, copy in self._contents[0].items()}

    @property
    def notes(self) -> list[str]:
        return self._contents[1]

    def __call__(self, lesson: str) -> Saved:
        if lesson not in self._saved:
            copy = self._contents[0].get(lesson)
            names = [exercise.name for exercise in exercises_of(lesson)]
            self._saved[lesson] = load_answers(copy.cells if copy else [], names, lesson)
        return self._saved[lesson]

    @cached_property
    def _contents(self) -> tuple[dict[str, _Copy], list[str]]:
        copies, notes = [], []
        for path in notebooks_in(self._folder):
            try:
                cells = code_cells(path)
            except (ValueError, OSError) as error:
                notes.append(str(error))
                continue
            if lesson := lesson_of(cells):
                age = -path.stat().st_mtime
                copies.append(_Copy(is_scrap(lesson, cells), age, path, lesson, cells))
        chosen: dict[str, _Copy] = {}
        for copy in sorted(copies):
            if (used := chosen.setdefault(copy.lesson, copy)) is not copy:
                kind = "only a part" if copy.is_scrap > used.is_scrap else "an older copy"
                notes.append(f"{copy.path.name} is {kind} of {used.path.name}, and is not used.")
        return chosen, notes
