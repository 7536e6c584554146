"""How much likelier a likeness is if one answer was copied than if both were written alone.

A weight is the logarithm of that ratio, so the weights of separate pieces of evidence add up.
The constants were tuned with benchmarks/copying.py, on other seeds than its defaults.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations, pairwise
from operator import and_

from utils.classroom.grading.copying.traits import COMMENT, MISTAKE

Traits = dict[str, frozenset[str]]  # one person's, by exercise

_MARGIN = 2.0  # a pair must outweigh the luckiest of that many honest pairs by this much
_A_SYMBOL, _A_LETTER = 0.14, 0.4  # the weight of length, in a step or a comment that two have
_WRONG = 1.4  # times as much, in a wrong answer: there are more ways to be wrong
_UNCHANGED = 0.85  # the share of copied answers that keep every step
_REWRITTEN = 0.05  # and that keep none
_COMMON_COMMENT = 6.0  # taken off a comment's weight, since people say short things alike
_SMALL = 4  # students. In a class of this size little is rare, and length has half its weight.
_LONG = 40  # symbols, in a published answer whose steps can count
_RARE = 12  # students. A trait that more have does not make each two of them candidates.
_PARTNERS = 8  # candidates for each student


@dataclass(frozen=True)
class Likeness:
    exercise: str
    weight: float
    traits: frozenset[str]
    others: int  # how many other students have all of these traits


@dataclass(frozen=True)
class Match:
    first: int
    second: int  # a student's place in the class or, counting on from its end, a publication's
    weight: float
    likenesses: list[Likeness]  # the weightiest first


class Census:
    """Who has each trait. Students are the bits of an integer, so that `&` finds who has all."""

    def __init__(self, students: Sequence[Traits], publications: Sequence[Traits]) -> None:
        self.students, self.publications = students, publications
        self.answered = Counter(id for traits in students for id in traits)
        self.holders: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
        self.speakers: dict[str, int] = defaultdict(int)  # who has each word in some comment
        for number, traits in enumerate(students):
            for id, own in traits.items():
                for trait in own:
                    self.holders[id][trait] |= 1 << number
                    for word in trait[1:].split() if trait[0] == COMMENT else ():
                        self.speakers[word] |= 1 << number

    def matches(self) -> list[Match]:
        """Return the pairs that chance does not explain, the weightiest first."""
        size, found = len(self.students), []
        for first, second in self._candidates():
            match = self._match(first, second, self.students[second])
            found += [match] * (match.weight > math.log(math.comb(size, 2)) + _MARGIN)
        for first in range(size):
            matches = [self._match(first, *each) for each in enumerate(self.publications, size)]
            best = max(matches, key=lambda match: match.weight)
            found += [best] * (best.weight > math.log(size) + _MARGIN)
        return sorted(found, key=lambda match: -match.weight)

    def _candidates(self) -> list[tuple[int, int]]:
        """Give each student a few partners who share rare things. All pairs would be too many."""
        groups: dict[tuple[str, object], list[int]] = defaultdict(list)
        for number, traits in enumerate(self.students):
            for id, own in traits.items():
                for key in (frozenset(t for t in own if t[0] != COMMENT), *sorted(own)):
                    groups[id, key].append(number)
        nearness: list[dict[int, float]] = [defaultdict(float) for _ in self.students]
        for (_, common), group in groups.items():
            is_rare = len(group) <= _RARE
            if is_rare or isinstance(common, frozenset):  # a large ring is found as a chain
                rarity = math.log((len(self.students) + 1) / len(group))
                for first, second in combinations(group, 2) if is_rare else pairwise(group):
                    nearness[first][second] += rarity
                    nearness[second][first] += rarity
        pairs = {
            (min(first, second), max(first, second))
            for first, near in enumerate(nearness)
            for second in sorted(near, key=near.__getitem__)[-_PARTNERS:]
        }
        return sorted(pairs)

    def _match(self, first: int, second: int, theirs: Traits) -> Match:
        likenesses = list(self._likenesses(self.students[first], theirs, second))
        weights = [likeness.weight for likeness in likenesses]
        # Anything from one answer to all of them may have been copied.
        shares = (1 / (len(weights) + 1), 0.25, 0.5, 0.95)
        totals = [sum(_mixed(share, weight) for weight in weights) for share in shares]
        weight = max(totals) - math.log(len(shares))
        likenesses = sorted(
            (each for each in likenesses if each.weight > 1), key=lambda e: -e.weight
        )
        return Match(first, second, weight if likenesses else -math.inf, likenesses)

    def _likenesses(self, mine: Traits, theirs: Traits, second: int) -> Iterator[Likeness]:
        is_published = second >= len(self.students)
        for id, own in mine.items():
            if id not in theirs:
                continue
            shared, differing = own & theirs[id], own ^ theirs[id]
            comments = {trait for trait in shared if trait[0] == COMMENT}
            steps = shared - comments
            if is_published:
                is_telling = sum(_length(t) for t in theirs[id] if t[0] != COMMENT) >= _LONG
            else:  # what both may have from a publication is no link between the two
                public = [p[id] for p in self.publications if id in p]
                comments = comments.difference(*public)
                is_telling = not (steps and any(steps <= traits for traits in public))
            weight = sum(self._of_comment(id, comment, is_published) for comment in comments)
            if is_telling:
                changed = sum(trait[0] != COMMENT for trait in differing)
                weight += self._of_steps(id, steps, changed, is_published)
            elif not comments:
                continue
            traits = frozenset(comments | steps if is_telling else comments)
            others = self._holding(id, traits) - 2 + is_published if weight > 0 else 0
            yield Likeness(id, weight, traits, others)

    def _of_steps(self, id: str, shared: frozenset[str], changed: int, is_published: bool) -> float:
        if not shared:
            return math.log(_REWRITTEN)
        # The steps of one answer go together, so they are as rare as the having of them all.
        weight = self._rarity(id, shared, is_published)
        count = len(shared) + (changed + 1) // 2
        ways = count * math.comb(count, len(shared))
        weight += math.log(1 - _UNCHANGED) - math.log(ways) if changed else math.log(_UNCHANGED)
        # A class cannot show anything to be rarer than one in its size, but length can.
        length = sum(_length(step) / self._beside(id, step, is_published) ** 2 for step in shared)
        is_wrong = any(trait[0] == MISTAKE for trait in shared)
        trust = self.answered[id] / (self.answered[id] + _SMALL)
        weight += _A_SYMBOL * length * trust * (_WRONG if is_wrong else 1)
        return max(weight, math.log(_REWRITTEN))

    def _of_comment(self, id: str, comment: str, is_published: bool) -> float:
        beside = self._beside(id, comment, is_published)
        if is_published:  # nobody writes a long one by chance, however many have pasted it
            beside = 1 if beside <= (self.answered[id] + 1) / 2 else beside
        # Words that others put in their comments too are the likelier to meet by chance.
        writers = self.holders[id][comment]
        letters = sum(
            (len(word) + 1) / math.sqrt(1 + (self.speakers[word] & ~writers).bit_count())
            for word in comment[1:].split()
        )
        length = _A_LETTER * letters / beside
        return max(0, self._rarity(id, {comment}, is_published) + length - _COMMON_COMMENT)

    def _rarity(self, id: str, traits: set[str] | frozenset[str], is_published: bool) -> float:
        """Go by the rest of the class, with half a student added so that no chance is zero."""
        pair = 2 - is_published
        return math.log((self.answered[id] - pair + 0.5) / (self._holding(id, traits) - pair + 0.5))

    def _beside(self, id: str, trait: str, is_published: bool) -> int:
        """Count those who have a trait, beside whoever had it first."""
        return self.holders[id][trait].bit_count() - 1 + is_published

    def _holding(self, id: str, traits: set[str] | frozenset[str]) -> int:
        return reduce(and_, map(self.holders[id].__getitem__, traits)).bit_count()


def _length(step: str) -> int:
    return step.count(" ") + 1


def _mixed(share: float, weight: float) -> float:
    """Return an answer's weight if only this share of answers is copied."""
    return math.log(1 - share + share * math.exp(min(weight, 100)))
