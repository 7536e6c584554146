"""Read a learner's answers out of a saved notebook, without running the lesson's experiments.

Only imports, definitions and simple assignments are run, and of those only the ones that some
answer needs. Each runs on its own, so that one which fails costs no other.
"""

import ast
import builtins
import json
import linecache
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from IPython.core.inputtransformer2 import TransformerManager

from utils.exercises.catalogue import LESSONS, exercises_of
from utils.exercises.isolation import captured, isolated, time_limit
from utils.exercises.running import FAILURES

MAX_NOTEBOOK_BYTES = 50_000_000
_IMPORT_SECONDS, _STATEMENT_SECONDS = 20.0, 2.0
# A simple assignment may call Python's built-ins, the learner's own helpers, and these packages.
_HARMLESS = {"math", "torch", "numpy", "functools", "operator", "collections", "typing", "re"}
_NOT_HARMLESS = {"open", "input", "exec", "eval", "exit", "quit", "breakpoint"}
_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)
_IMPORTS = (ast.Import, ast.ImportFrom)


@dataclass
class Saved:
    """The answers of one notebook. `problems` says why a name could not be defined."""

    namespace: dict[str, Any] = field(default_factory=lambda: {"__name__": "__main__"})
    problems: dict[str, str] = field(default_factory=dict)


@dataclass
class _Statement:
    node: ast.stmt
    filename: str
    binds: set[str]
    reads: set[str]


def code_cells(path: Path) -> list[str]:
    """Return the source of each code cell."""
    if path.stat().st_size > MAX_NOTEBOOK_BYTES:
        raise ValueError(f"{path.name} is over the limit of 50 MB: clear its outputs and save it.")
    try:
        # Not nbformat, which takes seconds to import and objects to the ids of copied cells.
        cells = json.loads(path.read_text(encoding="utf-8-sig"))["cells"]
        return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    except (ValueError, KeyError, TypeError):
        raise ValueError(
            f"{path.name} is not a readable notebook: open it in JupyterLab and save it again."
        ) from None


def lesson_of(cells: Iterable[str]) -> str | None:
    """Recognise a lesson by its content: its first cell, or else the answers that it defines."""
    code = "\n".join(cells)
    if (call := re.search(r"""begin_lesson\(\s*["']([\w.]+)""", code)) and call[1] in LESSONS:
        return call[1]
    defined = set(re.findall(r"^(?:def|class) (\w+)", code, re.MULTILINE))
    votes = {lesson: sum(e.name in defined for e in exercises_of(lesson)) for lesson in LESSONS}
    best = max(votes, key=votes.__getitem__)
    return best if votes[best] > len(exercises_of(best)) / 2 else None


def load_answers(cells: list[str], names: Iterable[str], label: str) -> Saved:
    """Define `names` as the cells would. The last definition of a name wins."""
    saved = Saved()
    statements = list(_statements(cells, label))
    wanted = set(names)
    needed = _needed([s for s in statements if isinstance(s, _Statement)], wanted)
    with isolated(), captured():
        for statement in statements:
            if isinstance(statement, tuple):
                _forget(saved, *statement)
            elif statement.binds & needed or "*" in statement.binds:
                _run(statement, saved, wanted)
    return saved


def _statements(cells: list[str], label: str) -> Iterator[_Statement | tuple[set[str], str]]:
    """Yield the statements that bind a name or, for code that does not parse, names and why."""
    for number, cell in enumerate(cells, 1):
        filename = f"<{label}, code cell {number}>"
        # The body of a timed or captured cell is ordinary code; other magics become calls.
        cell = re.sub(r"\A\s*%%(time|capture)\b.*", "", cell)
        try:
            pieces = [(source := TransformerManager().transform_cell(cell), 0)]
            ast.parse(source)
        except (SyntaxError, ValueError):
            source, pieces = cell, _top_level_pieces(cell)
        linecache.cache[filename] = (len(source), None, source.splitlines(True), filename)
        for piece, offset in pieces:
            try:
                body = ast.parse("\n" * offset + piece).body
            except (SyntaxError, ValueError) as error:
                names = re.findall(r"\A(?:@.*\n)*(?:def |class )?(\w+)", piece)
                if re.match(r"@|def |class |\w+\s*=", piece):
                    yield set(names), f"code cell {number} has a syntax error: {error}"
                continue
            for node in body:
                if binds := _binds(node):
                    reads = {n.id for n in ast.walk(node) if isinstance(n, ast.Name)}
                    yield _Statement(node, filename, binds, _free(node, reads))


def _top_level_pieces(cell: str) -> list[tuple[str, int]]:
    """Cut a cell that does not parse at its unindented lines. Return each piece and its line."""
    pieces: list[tuple[str, int]] = []
    for number, line in enumerate(cell.splitlines(True)):
        decorated = pieces and pieces[-1][0].splitlines()[-1].startswith("@")
        if not pieces or (re.match(r"[\w@%!]", line) and not decorated):
            pieces.append((line, number))
        else:
            pieces[-1] = (pieces[-1][0] + line, pieces[-1][1])
    return pieces


def _binds(node: ast.stmt) -> set[str]:
    if isinstance(node, _DEFINITIONS):
        return {node.name}
    if isinstance(node, _IMPORTS):
        return {(alias.asname or alias.name).partition(".")[0] for alias in node.names}
    if isinstance(node, ast.Try) and all(isinstance(inner, _IMPORTS) for inner in node.body):
        return set().union(*map(_binds, node.body))
    if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign):
        # `Block.forward = forward` and `TABLE[0] = 1` count as part of defining that name.
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        return {n.id for target in targets for n in ast.walk(target) if isinstance(n, ast.Name)}
    return set()


def _free(node: ast.stmt, names: set[str]) -> set[str]:
    """Return the names that a statement takes from the notebook, leaving out its own locals."""
    try:
        codes = [compile(ast.Module([node], []), "", "exec")]
    except SyntaxError:
        return set()
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, type(code))]
    return names & {name for code in codes for name in code.co_names}


def _needed(statements: list[_Statement], wanted: set[str]) -> set[str]:
    needed = set(wanted)
    while more := {n for s in statements if s.binds & needed for n in s.reads} - needed:
        needed |= more
    return needed


def _run(statement: _Statement, saved: Saved, answers: set[str]) -> None:
    node = statement.node
    is_import = isinstance(node, (*_IMPORTS, ast.Try))
    if not (is_import or isinstance(node, _DEFINITIONS) or _is_simple(node, saved, answers)):
        return
    try:
        with time_limit(_IMPORT_SECONDS if is_import else _STATEMENT_SECONDS):
            exec(compile(ast.Module([node], []), statement.filename, "exec"), saved.namespace)
    except FAILURES as error:
        if isinstance(node, _DEFINITIONS):
            _forget(saved, statement.binds, f"defining it raised {type(error).__name__}: {error}")


def _is_simple(node: ast.AST, saved: Saved, answers: set[str]) -> bool:
    """Say whether an assignment calls nothing that might be one of the lesson's experiments."""
    if isinstance(node, ast.Lambda):
        return True
    if isinstance(node, ast.Call):
        root: ast.AST = node.func
        while isinstance(root, ast.Attribute | ast.Subscript):
            root = root.value
        if isinstance(root, ast.Name) and not _is_harmless(root.id, saved, answers):
            return False
    return all(_is_simple(child, saved, answers) for child in ast.iter_child_nodes(node))


def _is_harmless(name: str, saved: Saved, answers: set[str]) -> bool:
    if name not in saved.namespace:
        return hasattr(builtins, name) and name not in _NOT_HARMLESS
    value = saved.namespace[name]
    module = getattr(value, "__module__", None) or getattr(value, "__name__", "")
    if module == "__main__":  # a helper may make an answer or a constant, but must not train
        return name not in answers and "backward" not in _mentions(value)
    return str(module).partition(".")[0].lstrip("_") in _HARMLESS


def _mentions(helper: Any) -> tuple[str, ...]:
    return getattr(getattr(helper, "__code__", None), "co_names", ())


def _forget(saved: Saved, names: set[str], why: str) -> None:
    """Drop earlier definitions too, since it is the last one that counts."""
    for name in names:
        saved.namespace.pop(name, None)
        saved.problems[name] = why
