"""Bring a new edition into one notebook, keeping every cell that its learner added or changed.

A cell of the learner's is never edited, and never stops being code. docs/updates.md has the rules.
"""

import ast
import dis
import re
import textwrap
from collections import defaultdict
from dataclasses import dataclass, field

from utils.checker.statements import Statement
from utils.classroom.editions import STAMP, Cell, Edition, Notebook, digest, id_for, id_of, text_of
from utils.classroom.matching import Piece, Saved, Slot, match

NOTE = "Course update"
_BOTH = (
    "You and the course have both changed the next cell. Your version comes first, and the "
    "course's new one, which the lesson goes on from, follows it. You may move your changes into "
    "that, and then delete your version and this note."
)
_DROPPED = (
    "The next cell is kept because you had changed it. The course has since dropped or rewritten "
    "it, so delete it, and this note, if you no longer need it."
)
_QUOTED = (
    "Your answer is kept as you wrote it. The cell that it started from has changed, and is now "
    "handed out like this. Compare the two, and then delete this note."
)
_SUPPLIED = f"# {NOTE}: these lines are kept here because a cell of yours needs them."


@dataclass
class Merged:
    notebook: Notebook
    changes: int  # the cells that came in, were corrected or went
    kept: int  # the cells that the learner added or changed
    remarks: list[str]  # one for each place that the learner should look at


@dataclass(eq=False)
class _Entry:
    """A cell in its new place. One that is not `live` is left out, but for its `needed` lines."""

    piece: Piece
    id: str = ""  # the slot's, if it stands for a cell of the new edition
    is_own: bool = False
    live: bool = True
    needed: dict[Statement, set[str]] = field(default_factory=dict)


def merge(notebook: Notebook, old: Edition, handout: Notebook, new: Edition) -> Merged:
    """Return `notebook`, which began as `old`, brought up to `handout`, whose edition is `new`."""
    saved, slots = match(notebook["cells"], old, handout["cells"], new)
    shipped_tags = {"parameters", "varies", "claim", "nbval-ignore-output"}
    for cell in saved:  # a tag or a pasted picture is the learner's work too
        tags = map(str, cell.cell.get("metadata", {}).get("tags") or [])
        cell.is_own |= bool(cell.cell.get("attachments") or {*tags} - shipped_tags)
    weaver = _Weaver(saved, slots, new.is_solved)
    weaver.weave()
    _supply(weaver.entries)
    metadata = handout["metadata"] | notebook["metadata"] | {STAMP: new.stamp}
    minor = notebook.get("nbformat_minor")
    merged = notebook | {"cells": _cells(weaver.entries, slots), "metadata": metadata}
    # Cells have ids from version 4.5.
    merged |= {"nbformat": 4, "nbformat_minor": max(minor, 5) if isinstance(minor, int) else 5}
    kept = sum(cell.is_own and not _is_note(cell.cell) for cell in saved)
    return Merged(merged, weaver.changes, kept, [*weaver.remarks, *_clashes(weaver.entries, slots)])


class _Weaver:
    """Lays out the new edition's cells in their order, with the learner's among them."""

    def __init__(self, saved: list[Saved], slots: list[Slot], solved: bool) -> None:
        self.saved, self.slots, self.solved = saved, slots, solved
        self.answered = {name for cell in saved if cell.is_own for name in cell.binds}
        self.entries: list[_Entry] = []
        self.remarks: list[str] = []
        self.changes = 0

    def weave(self) -> None:
        around = self._around()
        for place in range(-1, len(self.slots) + 1):
            for cell in around[place]:
                self._add_saved(cell)
            slot = self.slots[place] if place in range(len(self.slots)) else None
            # A cell that is neither fresh nor taken is one that the learner has deleted.
            if slot and slot.is_fresh and not slot.taken:
                self.changes += 1
                if slot.answers & self.answered:
                    self._quote(slot, slot)
                else:
                    self.entries.append(_Entry(slot, id_of(slot.cell)))

    def _around(self) -> dict[int, list[Saved]]:
        """Give each slot its cell, and the cells beside it that have no place in the course."""
        around: dict[int, list[Saved]] = defaultdict(list)
        above, loose = -1, list[Saved]()
        for cell in [*self.saved, Saved({}, slot=len(self.slots), in_order=True)]:
            if cell.slot is None or not cell.in_order:
                loose.append(cell)
                continue
            # They stay under the cell above, unless that has gone or they are an answer's helpers.
            gone = (n for n, other in enumerate(loose) if other.slot is None and not other.is_own)
            is_answer = bool(cell.cell and self.slots[cell.slot].answers)
            cut = 0 if is_answer else next(gone, len(loose))
            around[above] += loose[:cut]
            around[cell.slot] += [*loose[cut:], cell] if cell.cell else loose[cut:]
            above, loose = cell.slot, []
        return around

    def _add_saved(self, cell: Saved) -> None:
        if cell.slot is None:
            if cell.is_own and cell.origin is not None:
                self._note(_DROPPED, "your version is kept, though the course's has gone", cell)
            self.changes += not cell.is_own
            self.entries.append(_Entry(cell, is_own=cell.is_own, live=cell.is_own))
            return
        slot = self.slots[cell.slot]
        id = id_of(slot.cell)
        if self.solved and not cell.is_own:  # its outputs are the course's, and are renewed too
            self.changes += digest(cell.cell) != digest(slot.cell)
            self.entries += [_Entry(cell, live=False), _Entry(slot, id)]
        elif not slot.is_fresh or digest(cell.cell) == digest(slot.cell):
            self.entries.append(_Entry(cell, id, cell.is_own))
        else:
            self.changes += 1
            if not cell.is_own:
                self.entries += [_Entry(cell, live=False), _Entry(slot, id)]
            elif slot.answers or slot.asks:
                self._quote(slot, cell)
                self.entries.append(_Entry(cell, id, is_own=True))
            else:
                # The course's version runs last, because the cells below are written for it.
                self._note(_BOTH, "you both changed this cell, and both versions are kept", cell)
                self.entries += [_Entry(cell, is_own=True), _Entry(slot, id)]

    def _quote(self, slot: Slot, about: Piece) -> None:
        """Show a new stub as prose: as code, it would replace the answer each time that it ran."""
        code = text_of(slot.cell)
        fence = "```" + max(re.findall("`+", code), default="")
        quoted = f"{_QUOTED}\n\n{fence}python\n{code}\n{fence}"
        self._note(quoted, "your answer is kept, and the new stub is quoted above it", about)
        self.entries.append(_Entry(slot, live=False))

    def _note(self, text: str, remark: str, about: Piece) -> None:
        if self.entries and _is_note(self.entries[-1].piece.cell):
            self.entries.pop()  # an earlier update's note on this cell, which is now out of date
        source = textwrap.indent(f"**{NOTE}.** {text}", "> ", lambda _: True)
        cell = {"cell_type": "markdown", "metadata": {}, "source": source.splitlines(True)}
        self.entries.append(_Entry(Piece(cell | {"id": _note_id(cell)})))
        start = text_of(about.cell).strip().partition("\n")[0]
        self.remarks.append(f"`{start[:40]}{'…' * (len(start) > 40)}`: {remark}.")


def _note_id(cell: Cell) -> str:
    return f"note-{digest(cell)}"


def _is_note(cell: Cell) -> bool:
    """Say whether an update wrote this cell, and the learner has not changed it since."""
    return id_of(cell).startswith(_note_id(cell)) and not cell.get("metadata", {}).get("tags")


def _supply(entries: list[_Entry]) -> None:
    """Mark the lines of left-out cells without which a name would be unknown where it is used."""
    wanted = [
        (place, name, entry.is_own)
        for place, entry in enumerate(entries)
        if entry.live
        for name in sorted(_reads(*entry.piece.statements) - entry.piece.binds)
    ]
    bound_at = defaultdict(list)
    for place, entry in enumerate(entries):
        for name in entry.piece.binds:
            bound_at[name].append((place, entry))
    imported = {name for e in entries for s in e.piece.statements for name in s.imports}
    for place, name, by_learner in wanted:
        binders = [
            (n, entry)
            for n, entry in bound_at[name]
            # The course's own cells need nothing from an earlier edition.
            if entry.live or by_learner or type(entry.piece) is Slot
        ]
        # A function may use a name that is bound further down.
        binders = [binder for binder in binders if binder[0] <= place] or binders[::-1]
        if not binders or any(entry.live for _, entry in binders):
            continue
        place, entry = binders[-1]
        for statement in entry.piece.statements:
            made = statement.binds | statement.changes | (statement.calls_methods_of - imported)
            if name in made and name not in entry.needed.setdefault(statement, set()):
                entry.needed[statement].add(name)
                wanted += [(place, read, by_learner) for read in sorted(_reads(statement))]


def _reads(*statements: Statement) -> set[str]:
    """Narrow `Statement.reads`, which counts the argument in `self.size = size` too."""
    codes = [compile(ast.Module([s.node], []), "", "exec") for s in statements if s.reads]
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, type(code))]
    steps = (step for code in codes for step in dis.get_instructions(code))
    return {step.argval for step in steps if step.opname in ("LOAD_NAME", "LOAD_GLOBAL")}


def _clashes(entries: list[_Entry], slots: list[Slot]) -> list[str]:
    """Tell of a helper and a name of the course's, where one is bound above a use of the other."""
    answers = {name for slot in slots for name in slot.answers}
    holder: dict[str, bool] = {}  # whether it was the learner who last bound each name
    contested, found = set[str](), set[str]()
    for entry in (entry for entry in entries if entry.live):
        piece, is_own = entry.piece, entry.is_own
        if is_own or isinstance(piece, Slot):
            used = _reads(*piece.statements) - piece.binds
            found |= {name for name in used & contested if holder[name] != is_own}
            names = {n for s in piece.statements for n in s.defines} if is_own else piece.binds
            # A cell that stands for one of the course's is meant to bind the course's names.
            for name in () if is_own and entry.id else names - answers:
                contested |= {name} if holder.get(name, is_own) != is_own else set()
                holder[name] = is_own
    return [f"The course now uses the name `{name}` too: rename yours." for name in sorted(found)]


def _cells(entries: list[_Entry], slots: list[Slot]) -> list[Cell]:
    """Return the cells, each with an id of its own. Only a slot's cell has the slot's id."""
    cells, used = [], {id_of(slot.cell) for slot in slots}
    for entry in entries:
        if entry.live or entry.needed:
            cell = entry.piece.cell if entry.live else _needed_lines(entry)
            id = id_of(cell) if re.fullmatch(r"[\w-]{1,64}", id_of(cell), re.ASCII) else ""
            while not entry.id and (not id or id in used):
                id = f"{_note_id(cell)}-" * _is_note(cell) + id_for(f"{id} {digest(cell)}")
            used.add(id := entry.id or id)
            cells.append(cell | {"id": id})
    return cells


def _needed_lines(entry: _Entry) -> Cell:
    lines = [_SUPPLIED]
    for statement in entry.piece.statements:
        if names := entry.needed.get(statement):
            if isinstance(node := statement.node, ast.Import | ast.ImportFrom):
                node.names = [a for a in node.names if (a.asname or a.name).split(".")[0] in names]
            lines.append(ast.unparse(node))
    source = "\n".join(lines).splitlines(True)
    return {
        "cell_type": "code",
        "execution_count": None,
        "metadata": {},
        "outputs": [],
        "source": source,
    }
