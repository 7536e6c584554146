"""The class page's section on copying: each pair's most telling answers, side by side."""

from collections.abc import Iterator, Sequence
from html import escape

from utils.classroom.grading.copying import PUBLISHED, Pair, described
from utils.classroom.grading.copying.traits import Answer
from utils.classroom.grading.pages.markup import breakable
from utils.classroom.wording import count

_PAIRS, _ANSWERS, _LINES = 40, 3, 60  # the most that are shown of each


def pairs_section(pairs: Sequence[Pair]) -> Iterator[str]:
    yield "<h2>Answers that are alike</h2>"
    if not pairs:
        yield "<p>No two students' answers are more alike than chance would make them.</p>"
        return
    yield (
        "<p>These are more alike than the rest of the class would suggest, the most telling first. "
        "That changes no mark, and proves nothing: working together or a common source can explain "
        "it. Marked lines are the same but for names and spacing.</p>"
    )
    for with_published in (False, True):
        kind = [pair for pair in pairs if (pair.second.name == PUBLISHED) == with_published]
        yield from map(_pair, kind[:_PAIRS])
        if rest := kind[_PAIRS:]:
            yield f"<p><code>similar.csv</code> has {count(len(rest), 'more such pair')}.</p>"


def _pair(pair: Pair) -> str:
    sides = [(work.name, work.answers()) for work in (pair.first, pair.second)]
    body = []
    for likeness in pair.likenesses[:_ANSWERS]:
        columns = "".join(
            f"<div><small>{breakable(name)}</small>"
            f"{_listing(answers[likeness.exercise], likeness.traits)}</div>"
            for name, answers in sides
        )
        body.append(
            f"<p><code>{likeness.exercise}</code>: {escape(described(likeness))}.</p>"
            f'<div class="sides">{columns}</div>'
        )
    if rest := [f"<code>{likeness.exercise}</code>" for likeness in pair.likenesses[_ANSWERS:]]:
        body.append(f"<p>Also alike: {', '.join(rest)}.</p>")
    second = pair.second.name.lower() if pair.second.name == PUBLISHED else pair.second.name
    return (
        f"<details><summary>{breakable(pair.first.name)} and {breakable(second)} "
        f"<small>{count(len(pair.likenesses), 'answer')}</small></summary>{''.join(body)}</details>"
    )


def _listing(answer: Answer, traits: frozenset[str]) -> str:
    marked = {number for trait in traits for number in answer.traits.get(trait, ())}
    lines = []
    for number, line in enumerate(answer.lines):
        # The indent is a margin, so that a long line goes on under its own start.
        tag, indent = "mark" if number in marked else "span", len(line) - len(line.lstrip())
        lines += [f'<{tag} style="--indent:{indent}">{escape(line.lstrip())}</{tag}>'] * bool(line)
    return f"<pre>{''.join(lines[:_LINES])}{'<span>…</span>' * (len(lines) > _LINES)}</pre>"
