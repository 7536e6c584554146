"""Find pairs of students whose answers are worth reading side by side. It changes no mark."""

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from utils.classroom.grading.copying.traits import COMMENT, MISTAKE, Answer, answers_in, published
from utils.classroom.grading.copying.weighing import Census, Likeness, Traits
from utils.classroom.wording import listed

PUBLISHED = "The published solution"
_DESCRIBED = 3  # answers, in a pair's evidence


@dataclass(frozen=True, eq=False)
class Work:
    """What one student or one group handed in."""

    name: str
    notebooks: Mapping[str, Path] = field(default_factory=dict)  # each lesson's code cells
    wrong: Mapping[str, str] = field(default_factory=dict)  # the mistake, if it has a name
    fixed: Mapping[str, Answer] = field(default_factory=dict)  # in place of notebooks

    def answers(self) -> dict[str, Answer]:
        """Read them afresh each time, so that a large class's code is never all in memory."""
        answers = dict(self.fixed)
        for lesson, path in self.notebooks.items():
            answers |= answers_in(lesson, json.loads(path.read_bytes()))
        return answers


@dataclass(frozen=True)
class Pair:
    first: Work
    second: Work
    likenesses: list[Likeness]  # the weightiest first

    @property
    def evidence(self) -> str:
        told = [f"{each.exercise}: {described(each)}" for each in self.likenesses[:_DESCRIBED]]
        rest = [each.exercise for each in self.likenesses[_DESCRIBED:]]
        return ". ".join(told + [f"Also alike: {listed(rest, 8)}"] if rest else told) + "."


def similar_pairs(
    works: Sequence[Work], lessons: Sequence[str], covers: Callable[[str], bool]
) -> list[Pair]:
    """Compare the exercises that `covers` accepts. Return the pairs, the most telling first."""
    solved, references = dict[str, Answer](), dict[str, Answer]()
    for lesson in lessons:
        for answers, more in zip((solved, references), published(lesson), strict=True):
            answers |= more
    everyone = [*works, Work(PUBLISHED, fixed=solved), Work(PUBLISHED, fixed=references)]
    traits = [_traits(work, covers) for work in everyone]
    matches = Census(traits[: len(works)], traits[len(works) :]).matches()
    return [Pair(everyone[m.first], everyone[m.second], m.likenesses) for m in matches]


def described(likeness: Likeness) -> str:
    comments = sum(trait[0] == COMMENT for trait in likeness.traits)
    mistakes = [trait[1:] for trait in likeness.traits if trait[0] == MISTAKE]
    counts = {"step": len(likeness.traits) - comments - len(mistakes), "comment": comments}
    parts = [f"{n} {noun}s" if n > 1 else noun for noun, n in counts.items() if n]
    parts += [f"mistake ({mistake})" if mistake else "failure" for mistake in mistakes]
    others = {0: "no other student has", 1: "1 other student has"}
    who = others.get(likeness.others, f"{likeness.others} other students have")
    return f"the same {listed(parts)}, which {who}"


def _traits(work: Work, covers: Callable[[str], bool]) -> Traits:
    traits, comments = {}, set[str]()
    for id, answer in work.answers().items():
        # A comment that somebody puts in every answer is one habit, and so is weighed once.
        if covers(id) and (own := answer.traits.keys() - comments):
            comments |= {trait for trait in own if trait[0] == COMMENT}
            own |= {MISTAKE + work.wrong[id]} if id in work.wrong else set()
            traits[id] = frozenset(map(sys.intern, own))
    return traits
