"""A verdict, and the card on which verdicts, hints and notices are shown."""

import html
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

PASSED, WRONG, NOT_STARTED = "passed", "wrong", "not started"
PREDICTED = "predicted"  # a prediction that has been made, rightly or not
GREEN, RED, GREY, BLUE = "#009E73", "#D55E00", "#8a8a8a", "#0072B2"
# A line of code: its number, and what is before, in and after a mark.
Row = tuple[int, str, str, str]
_LOOKS = {
    PASSED: ("✓ Passed", GREEN),
    WRONG: ("✗ Not yet", RED),
    NOT_STARTED: ("○ Not started", GREY),
    PREDICTED: ("● Prediction made", BLUE),
}
_BLOCK = (
    '<pre style="margin:.5em 0 0;white-space:pre-wrap;background:none;font-size:.92em">{}</pre>'
)
_MARK = '<mark style="color:inherit;background:{0}40;border-bottom:2px solid {0}">{1}</mark>'


def with_code_tags(escaped: str) -> str:
    """Turn the `backticks` of text that is HTML already into tags."""
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escaped)


@dataclass(frozen=True, repr=False)
class Card:
    """A title, prose in which `backticks` mark code, and preformatted detail."""

    title: str
    text: str
    detail: str = ""
    colour: str = BLUE
    code: tuple[Row, ...] = ()

    def __repr__(self) -> str:
        code = []
        for number, before, marked, after in self.code:
            code += [f"{number:>3} | {before}{marked}{after}"]
            code += [f"    | {' ' * len(before)}{'^' * len(marked)}"] * bool(marked)
        return "\n".join(part for part in (self.title, self.text, *code, self.detail) if part)

    def _repr_html_(self) -> str:
        # The text takes the theme's colour, and the tint is translucent, so both themes work.
        text = with_code_tags(html.escape(self.text))
        rows = (
            f'<span style="opacity:.55;user-select:none">{number:>3}  </span>{html.escape(before)}'
            + _MARK.format(self.colour, html.escape(marked)) * bool(marked)
            + html.escape(after)
            for number, before, marked, after in self.code
        )
        blocks = "".join(
            map(_BLOCK.format, filter(None, ["\n".join(rows), html.escape(self.detail)]))
        )
        return (
            '<div class="tex2jax_ignore mathjax_ignore" style="max-width:52em;padding:.5em .9em;'
            f'border-left:4px solid {self.colour};background:{self.colour}14">'
            f"<strong>{html.escape(self.title)}</strong>"
            f'<div style="white-space:pre-line">{text}</div>{blocks}</div>'
        )


@dataclass(frozen=True)
class Finding:
    """What the tutor adds to the verdict on a wrong answer."""

    text: str = ""
    lines: tuple[str, ...] = ()
    code: tuple[Row, ...] = ()
    step: str = ""  # the first of the reference's named values that the answer never computes
    mended: str = ""  # the learner's code with the edits that make it pass, shown only as a hint
    source: str = ""  # the kind of evidence that gave the lines

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Finding":
        """Take what a grading worker reports, to which a student's code may have done anything."""
        given = cls(**fields)
        rows = tuple((int(number), str(a), str(b), str(c)) for number, a, b, c in given.code)
        return cls(str(given.text), tuple(map(str, given.lines)), rows, str(given.step))


@dataclass(frozen=True, repr=False)
class Verdict:
    """What `check` or `ask` found. `mistake` is a stable id, or None if we can name none."""

    exercise: str
    status: str
    diagnosis: str
    mistake: str | None = None
    evidence: str = ""
    tutor: Callable[[], Finding] = field(default=Finding, compare=False)  # asked only when needed

    @property
    def lines(self) -> tuple[str, ...]:
        """The learner's own lines to look at, stripped: none, one or two, likeliest first."""
        return self.tutor().lines

    @property
    def passed(self) -> bool:
        return self.status in (PASSED, PREDICTED)

    @property
    def message(self) -> str:
        return repr(self._card())

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return self.message

    def _repr_html_(self) -> str:
        return self._card()._repr_html_()

    def _card(self) -> Card:
        finding = self.tutor()
        # Lines are marked in a planted bug only once the learner has worked on it.
        heading, colour = _LOOKS[WRONG if finding.lines else self.status]
        text = "\n".join(filter(None, [self.diagnosis, finding.text]))
        return Card(f"{heading}: {self.exercise}", text, self.evidence, colour, finding.code)
