"""A notebook as a chapter: the learner's cells, with the outputs that the solved copy stores."""

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise, takewhile

import nbformat
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from utils.checker.catalogue import find_exercise, find_question
from utils.checker.manifest import Manifest
from utils.classroom.book.markdown import relinked, split_at_headings
from utils.classroom.book.outputs import Figure, Shown, read_outputs
from utils.classroom.book.plumbing import only_draws, readable_code, readable_prose
from utils.classroom.book.questions import in_html, question_markup
from utils.classroom.book.site import COPIED, Sources
from utils.classroom.editions import id_for
from utils.classroom.wording import count

HEADING, PROSE, CODE, EXERCISE = "heading", "prose", "code", "exercise"
QUESTION, PREDICTION, FRAME = "question", "prediction", "frame"  # a frame is the book's own markup
_BEGIN, _END = "### BEGIN SOLUTION", "### END SOLUTION"
_STEPS = ("A nudge", "The approach", "Nearly the code")


@dataclass
class Piece:
    kind: str
    text: str  # Python for CODE, and otherwise Markdown
    id: str = ""  # of an exercise or a question, or the label by which prose is linked to
    shown: Shown = field(default_factory=Shown)


@dataclass
class Chapter:
    manifest: Manifest
    pieces: list[Piece]

    @property
    def page(self) -> str:
        return self.manifest.path.with_suffix(".html").as_posix()

    @property
    def title(self) -> str:
        return self.manifest.heading

    @property
    def figures(self) -> list[Figure]:
        return [figure for piece in self.pieces for figure in piece.shown.figures]

    @property
    def tally(self) -> str:
        kinds = [piece.kind for piece in self.pieces]
        counts = {
            "exercise": kinds.count(EXERCISE),
            "question": kinds.count(QUESTION) + kinds.count(PREDICTION),
            "widget": sum(piece.shown.is_widget for piece in self.pieces),
        }
        return " · ".join(count(n, what) for what, n in counts.items() if n)

    def prose_under(self, heading: str) -> str:
        """Return the prose that follows a heading at once. `heading` may be only its start."""
        pairs = pairwise(self.pieces)
        return next(
            (b.text for a, b in pairs if a.text.startswith(heading) and b.kind == PROSE), ""
        )

    def files(self) -> Sources:
        """Return the notebook for myst-nb to render, and its pictures."""
        root = "../" * (len(self.manifest.path.parts) - 1)
        pieces = _with_results_folded(_with_setting_up_folded(self.pieces))
        cells = [_cell(piece, root) for piece in pieces if piece.text or piece.shown.items]
        cells[0].source = f"{self.pieces[0].text}\n\n{self._byline()}"
        notebook = new_notebook(cells=cells, metadata={"language_info": {"name": "python"}})
        pictures: Sources = {f"{COPIED}/{figure.path}": figure.png for figure in self.figures}
        return {self.manifest.path.as_posix(): nbformat.writes(notebook), **pictures}

    def _byline(self) -> str:
        return (
            f'<div class="byline"><span>{self.tally}</span><span>To run it, open '
            f"<code>{html.escape(self.manifest.path.as_posix())}</code></span></div>"
        )


def read_chapter(manifest: Manifest, solutions: bool) -> Chapter:
    lesson, solved = (nbformat.read(path, 4) for path in (manifest.lesson, manifest.solution))
    pieces = list(
        _pieces(lesson.cells, {cell.id: cell for cell in solved.cells}, manifest, solutions)
    )
    if not pieces or pieces[0].kind != HEADING:
        pieces.insert(0, Piece(HEADING, f"# {manifest.title}"))
    for place, piece in enumerate(pieces):
        if piece.kind == PROSE:
            piece.id = f"in-{manifest.name}-{place}"
    return Chapter(manifest, pieces)


def _pieces(
    cells: list[NotebookNode], solved: dict[str, NotebookNode], manifest: Manifest, solutions: bool
) -> Iterator[Piece]:
    asked = {
        cell.id: match[1] for cell in cells if (match := re.match(r'ask\("(\w+)"', cell.source))
    }
    wordings = set(map(id_for, asked.values()))
    opening = next((cell for cell in cells if cell.cell_type == "code"), None)
    for place, cell in enumerate(cells):
        if cell.cell_type != "code":
            if cell.id in solved and cell.id not in wordings:  # "Stuck?" is in the lesson alone
                text = relinked(readable_prose(cell.source), _as_sphinx_spells_it)
                for part in split_at_headings(text):
                    yield Piece(HEADING if re.match("#+ ", part) else PROSE, part)
        elif cell.id not in solved:
            raise ValueError(f"The two copies of {manifest.path} differ: run `course build`.")
        elif id := asked.get(cell.id):
            posed = find_question(id).posed()
            kind = PREDICTION if posed.question.prediction else QUESTION
            yield Piece(kind, question_markup(posed, solutions), id)
        elif _BEGIN in solved[cell.id].source:
            checks = (re.match(r'check\("(\w+)"', later.source) for later in cells[place:])
            id = next((check[1] for check in checks if check), "")
            answer = _folded_answer(id, solved[cell.id].source) if solutions else []
            yield Piece(EXERCISE, _exercise(cell.source, answer), id)
        elif cell is not opening:
            code = readable_code(cell.source, manifest.name)
            yield Piece(CODE, code, shown=read_outputs(solved[cell.id].outputs))


def _as_sphinx_spells_it(target: str) -> str:
    """Jupyter's anchors keep a heading's capitals."""
    path, mark, anchor = target.partition("#")
    return path + mark + re.sub(r"[^\w-]", "", anchor.lower())


def _exercise(stub: str, answer: list[str]) -> str:
    is_blank = stub.strip() == "# YOUR CODE HERE"
    task = [] if is_blank else ['<p class="lead-in">Your turn</p>', _listing(stub)]
    return (
        "\n\n".join(['<div class="exercise">', *task, *answer, "</div>"]) if task or answer else ""
    )


def _folded_answer(id: str, code: str) -> list[str]:
    """Return the hints and the solution, with the lines that are the learner's marked."""
    lines: list[str] = []
    marked, inside = [], False
    for line in code.split("\n"):
        if line.strip() in (_BEGIN, _END):
            inside = line.strip() == _BEGIN
        else:
            lines.append(line)
            marked += [len(lines)] * inside
    listing = _listing("\n".join(lines).rstrip(), marked if len(marked) < len(lines) else [])
    hints = zip(_STEPS, find_exercise(id).hints, strict=True) if id else ()
    return [
        *(_fold("hint", f"Hint: {step.lower()}", _hint(words)) for step, words in hints),
        _fold("solution", "Solution", listing),
    ]


def _hint(words: str) -> str:
    return "".join(f"<p>{in_html(line)}</p>" for line in words.split("\n") if line.strip())


def _listing(code: str, marked: list[int] | None = None) -> str:
    marked = [number for number in marked or () if number <= code.count("\n") + 1]
    option = f":emphasize-lines: {','.join(map(str, marked))}\n" if marked else ""
    return f"`````{{code-block}} python\n{option}\n{code}\n`````"


def _fold(kind: str, summary: str, content: str) -> str:
    return f'<details class="{kind}"><summary>{summary}</summary>\n\n{content}\n\n</details>'


def _with_setting_up_folded(pieces: list[Piece]) -> list[Piece]:
    """Gather the silent cells that open a notebook into one closed fold."""
    start = next((n for n, piece in enumerate(pieces) if piece.kind == CODE), len(pieces))
    silent = [*takewhile(lambda p: p.kind == CODE and not p.shown.items, pieces[start:])]
    rest = pieces[start + len(silent) :]
    code = "\n\n".join(piece.text for piece in silent)
    used = "\n".join(piece.text for piece in pieces if piece.kind == CODE)
    if len(re.findall(r"\bquick\b", used)) == 1:
        code = re.sub(r"^quick = .*\n*", "", code, flags=re.M)
    if re.search(r"\bmy\.", used):
        code = f"# `my` is the course's helper, which fetches data and your answers.\n{code}"
    fold = _fold("setting-up", "Imports and settings", _listing(code)) if code else ""
    return [*pieces[:start], Piece(FRAME, fold), *rest]


def _with_results_folded(pieces: list[Piece]) -> Iterator[Piece]:
    """Fold away each prediction's result: the next outputs, and the prose that reads them."""
    waiting: list[str] = []
    place = 0
    while place < len(pieces):
        piece = pieces[place]
        if waiting and piece.shown.items:
            result = _result(pieces[place:])
            summary = "<summary>The result <small>Predict first, or open it now</small></summary>"
            yield Piece(FRAME, f'<details class="result" data-of="{" ".join(waiting)}">{summary}')
            yield from [*result, Piece(FRAME, "</details>")]
            waiting, place = [], place + len(result)
        else:
            waiting, place = waiting + [piece.id] * (piece.kind == PREDICTION), place + 1
            yield piece


def _result(pieces: list[Piece]) -> list[Piece]:
    """Return the start of these, up to a second paragraph: a single one may only lead on."""
    result: list[Piece] = []
    paragraphs = 0
    for piece in takewhile(lambda piece: piece.kind in (CODE, PROSE), pieces):
        if piece.kind == CODE and paragraphs > 1:
            break
        paragraphs += len(piece.text.split("\n\n")) if piece.kind == PROSE else 0
        result.append(piece)
    return result


def _cell(piece: Piece, root: str) -> NotebookNode:
    if piece.kind == CODE:
        tags = ["remove-input"] if only_draws(piece.text) or not piece.text else []
        return new_code_cell(piece.text, outputs=piece.shown.outputs(root), metadata={"tags": tags})
    if piece.kind == HEADING and piece.text.startswith("# "):  # a page has only one title
        return new_markdown_cell(f"{{.sitting}}\n#{piece.text}")
    return new_markdown_cell(f"({piece.id})=\n" * (piece.kind == PROSE) + piece.text)
