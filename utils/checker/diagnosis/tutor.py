"""Weigh the evidence about a wrong answer, and say only what it shows."""

import ast
import time
from contextlib import suppress
from dataclasses import replace
from functools import cache
from inspect import isfunction
from typing import Any

from utils.checker.catalogue import all_exercises
from utils.checker.diagnosis import description
from utils.checker.diagnosis.bench import Bench
from utils.checker.diagnosis.inquiry import inquire
from utils.checker.diagnosis.known import known_pair
from utils.checker.diagnosis.locating import Reading, step_missed
from utils.checker.diagnosis.pointing import point
from utils.checker.diagnosis.program import Draft, Program
from utils.checker.diagnosis.syntax import Node, names_read, statements_of, words_of
from utils.checker.diagnosis.trace import functions_of
from utils.checker.diagnosis.weighing import Evidence
from utils.checker.exercise import Exercise
from utils.checker.isolation import OutOfTime, isolated, on_the_cpu, time_limit
from utils.checker.loader import code_cells
from utils.checker.manifest import manifest_of
from utils.checker.statements import statements_in
from utils.checker.trials import Trial
from utils.checker.verdict import Finding

# In tensor operations, or their worth in other work. Each try of a module costs far more.
FUNCTION_WORK, MODULE_WORK = 140_000, 300_000
_BACKSTOP = 20.0  # seconds
_PAIRS = 120


def diagnose(
    exercise: Exercise, program: Program, trials: list[Trial], mistake: str | None
) -> Finding:
    """Return what can be said of a wrong answer, beyond the `mistake` that it was given."""
    is_planted = mistake == "not_started"
    is_named = is_planted or any(known.id == mistake for known in exercise.mistakes)
    tutor = _Tutor(Bench(exercise, program, trials, time.monotonic() + _BACKSTOP))
    # A learner's values can be of any kind. If one defeats the tutor, the verdict must still show.
    with isolated(), on_the_cpu(), suppress(Exception, OutOfTime), time_limit(_BACKSTOP + 2):
        lesson = next((name for e, name in all_exercises().items() if e.id == exercise.id), None)
        given = _handed_out(lesson) if lesson else {}
        tasks = {e.name for e in all_exercises()}
        draft = program.open({name: node for name, node in given.items() if name not in tasks})
        if is_planted and (not draft or _is_as(given.get(exercise.name), draft)):
            return Finding()  # to find that bug is the exercise
        tutor.observe(draft, is_named)
        if draft:
            tutor.locate(draft)
    return replace(tutor.finding, text="\n".join(filter(None, [tutor.seen, tutor.finding.text])))


@cache
def _handed_out(lesson: str) -> dict[str, Node]:
    """Return the functions and classes that a learner's notebook comes with."""
    path, kinds = manifest_of(lesson).lesson, ast.FunctionDef | ast.ClassDef
    given = [*statements_in(code_cells(path) if path.exists() else [], "lesson")]
    return {s.node.name: s.node for s in given[::-1] if isinstance(s.node, kinds)}


def _is_as(planted: Node | None, draft: Draft) -> bool:
    return not planted or _wording(planted) >= _wording(*draft.trees)


def _wording(*definitions: Node) -> set[tuple[str, ...]]:
    """Return what some code does, blind to its names and to added prints."""
    lines = (line for tree in definitions for line in statements_of(tree))
    return {words_of(line) for line in lines if "print" not in names_read(line)}


class _Tutor:
    """`finding` holds the best that is known so far, in case time runs out."""

    def __init__(self, bench: Bench) -> None:
        self.bench, self.program = bench, bench.program
        self.seen, self.finding = "", Finding()

    def observe(self, draft: Draft | None, is_named: bool) -> None:
        """Gather what needs no source."""
        bench, exercise = self.bench, self.bench.exercise
        trace, reference = bench.traces(draft)[0], bench.references[0]
        self.finding = Finding(step=step_missed(trace, reference))
        if is_named:
            return
        if pair := known_pair(exercise, bench.trials, _PAIRS):
            opening = "It acts like two known mistakes at once. Each, if made alone, is told:"
            self.seen = "\n".join([opening, *(f"• {mistake.message}" for mistake in pair)])
            return
        if isfunction(self.program.answer):
            twins: list[tuple[Any, Any]] = [(self.program.answer, exercise.reference)]
        else:
            theirs = {f.__name__: f for f in functions_of(exercise.reference)}
            twins = [(f, theirs.get(f.__name__)) for f in self.program.functions]
        said = [
            description.layer_calls(trace, reference),
            *(description.unread_argument(own, other) for own, other in twins if isfunction(other)),
            description.how_it_differs(bench.trials),
            description.when_it_fails(bench.trials),
        ]
        self.seen = " ".join([*filter(None, said)][:2])

    def locate(self, draft: Draft) -> None:
        work = MODULE_WORK if isinstance(self.bench.exercise.reference, type) else FUNCTION_WORK
        reading = Reading(self.bench, draft)
        for evidence in inquire(reading, work) if self.program.editable else [Evidence(reading)]:
            self.finding = replace(point(evidence), step=self.finding.step)
