"""What both kinds of page are made of."""

import re
from collections.abc import Iterable, Sequence
from html import escape

from utils.checker.manifest import manifest_of
from utils.checker.verdict import (
    BLUE,
    GREEN,
    GREY,
    NOT_STARTED,
    PASSED,
    PREDICTED,
    RED,
    WRONG,
    with_code_tags,
)
from utils.classroom.grading.submissions import Fate, Submission
from utils.classroom.wording import count

_LOOKS = {PASSED: ("✓", GREEN), WRONG: ("✗", RED), NOT_STARTED: ("○", GREY), PREDICTED: ("●", BLUE)}
_STYLE = """
:root { color-scheme: light dark }
body { font: 16px/1.5 system-ui, sans-serif; max-width: 54em; margin: 2em auto; padding: 0 1em;
  overflow-wrap: break-word }
h1 { margin-bottom: 0 } h2 { margin: 1.6em 0 .4em }
h1 + p { margin-top: .2em } small, h2 span { opacity: .7; font-weight: normal }
code, pre { font-family: ui-monospace, Consolas, monospace; font-size: .92em }
table { border-collapse: collapse; width: 100% }
th, td { text-align: left; vertical-align: top; padding: .25em 1em .25em 0;
  border-bottom: 1px solid #8883 }
th, .tight { white-space: nowrap } .number { text-align: right; white-space: nowrap; width: 1% }
th[colspan] { padding-top: 1em } .path { width: 45% } .name { width: 30% } .share { width: 50% }
.path, .remarks { overflow-wrap: anywhere } .name a { display: inline-block; max-width: 15em }
.doubt { padding: .5em .9em; border-left: 4px solid #c77700; background: #c7770014 }
.note { padding: .5em .9em; border-left: 4px solid #8886; white-space: pre-line }
.question { margin: 1.6em 0 .3em; white-space: pre-line } .question b { font-weight: 600 }
.question + table .share { width: 35% } .whole { display: inline-block }
.sides { display: grid; grid-template-columns: 1fr 1fr; gap: 0 1em } .sides > div { min-width: 0 }
.sides pre { margin: 0 0 .5em; padding: .4em 0; background: #8881; font-size: .8em }
.sides pre > * { display: block; margin: 0; padding: 0 1ch 0 calc(var(--indent, 0) * 1ch + 3ch);
  text-indent: -2ch; white-space: pre-wrap; overflow-wrap: anywhere }
.sides mark { color: inherit; background: #e69f0033 }
.marks { list-style: none; padding: 0; display: flex; flex-wrap: wrap; gap: .1em 1.4em }
.card { margin: .8em 0 } summary { cursor: pointer; margin-top: .8em }
.bar { display: flex; height: .9em; margin-top: .3em; min-width: 8em; print-color-adjust: exact }
@media (max-width: 40em) {  /* a row's last cell goes under the others */
  tr { display: flex; flex-wrap: wrap; column-gap: .6em; padding: .3em 0;
    border-bottom: 1px solid #8883 }
  h1 { font-size: 1.5em } table, tbody { display: block }
  th, td, .name { flex: 1; width: auto; min-width: 0; padding: 0; border: 0; white-space: normal }
  .number { flex: none; width: auto; min-width: 1.4em } .tight { white-space: normal }
  .path, .remarks, .share { flex: 0 0 100% } .share { order: 1 } .name a { display: inline }
  .card pre { white-space: pre !important; font-size: .8em !important; overflow-x: auto }
  .sides { display: block } .question + table .share { flex: 0 0 100% }
  th.remarks { display: none } .bar { height: .5em; margin: 0 0 .2em }
}
"""


def file_table(fates: Sequence[Fate]) -> str:
    shown: list[str] = []
    folded: list[str] = []
    for fate in fates:
        (shown if fate.counted or fate.look or len(fates) <= 8 else folded).append(
            f'<td class="path"><code>{breakable(fate.path)}</code></td>'
            f'<td class="remarks">{prose(fate.what)}</td>'
        )
    return table(shown) + folded_table(f"{count(len(folded), 'other file')}, not marked", folded)


def folded_table(summary: str, lines: Sequence[str]) -> str:
    return f"<details><summary>{summary}</summary>{table(lines)}</details>" if lines else ""


def table(lines: Iterable[str]) -> str:
    return "<table>\n" + "".join(f"<tr>{line}</tr>\n" for line in lines) + "</table>"


def tags(submission: Submission) -> str:
    student = submission.student
    tags = [f"id {escape(student.id)}"] if student.id not in ("", student.name) else []
    tags += ["late"] if submission.late else []
    return f' <small class="tight">{", ".join(tags)}</small>' if tags else ""


def sign(status: str) -> str:
    sign, colour = _LOOKS[status]
    return f'<b style="color:{colour}" role="img" aria-label="{status}">{sign}</b>'


def lesson_title(lesson: str) -> str:
    return f"Lesson {lesson}" if manifest_of(lesson).kind == "lesson" else f"The {lesson} lab"


def breakable(text: str) -> str:
    """Let a long name or path go on to the next line between its words."""
    return re.sub(r"(?<=[_/])(?=[^\W_])", "<wbr>", escape(text))


def prose(text: str) -> str:
    return with_code_tags(breakable(text))


def whole_page(title: str, body: Sequence[str]) -> str:
    return "\n".join(
        [
            '<!doctype html>\n<html lang="en-GB">\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            '<meta http-equiv="Content-Security-Policy" '
            "content=\"default-src 'none'; style-src 'unsafe-inline'\">",
            f"<title>{escape(title)}</title>\n<style>{_STYLE}</style>\n<h1>{breakable(title)}</h1>",
            *body,
            "</html>\n",
        ]
    )
