"""A private copy of a learner's answer and its helpers, into which edited code can be put."""

import ast
import copy
import inspect
import linecache
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import compress
from types import CodeType, FunctionType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from utils.checker.diagnosis.guard import GUARD, Guard, GuardedNumPy, guarded, reaches_outside
from utils.checker.diagnosis.syntax import Node, Swaps, but, mapped, statement, statements_of
from utils.checker.relinking import Linker, namespace_of

# What an edit may name, even if the notebook has not imported it.
LENT = "__lent_"  # goes before such a name, so that a missing import is still missed
LIBRARIES = {"torch": torch, "F": torch.nn.functional, "nn": nn, "math": math}


@dataclass(frozen=True, eq=False)
class Draft:
    """One version of the learner's functions, in the order of `Program.functions`."""

    trees: tuple[Node, ...]

    @cached_property
    def parents(self) -> dict[Node, Node]:
        nodes = (node for tree in self.trees for node in ast.walk(tree))
        return {child: node for node in nodes for child in ast.iter_child_nodes(node)}

    def above(self, node: Node) -> Iterator[Node]:
        """Yield `node`, and then each node that holds it."""
        while node:
            yield node
            node = self.parents.get(node)

    def index_of(self, node: Node) -> int:
        return self.trees.index([*self.above(node)][-1])

    def edited(self, swaps: Swaps) -> "Draft":
        touched = {outer for node in swaps for outer in self.above(node)}

        def swap(node: Node) -> Any:
            return swaps[node] if node in swaps else mapped(node, swap) if node in touched else node

        return Draft(tuple(map(swap, self.trees)))


class Program:
    """Made when the answer is checked, so that what the learner does afterwards is not seen."""

    def __init__(self, answer: Any) -> None:
        linker = Linker(namespace_of(answer), {})
        self.answer, self.globals, self._read = linker.copy(answer), linker.globals, linker.read
        copies = [f for f in linker.copies.values() if isinstance(f, FunctionType)]
        self.functions = [f for f in copies if f.__globals__ is self.globals]
        self.lines = [linecache.getlines(f.__code__.co_filename) for f in self.functions]
        self.guard, self.editable = Guard(), False
        self._installed: dict[FunctionType, Node] = {}

    def open(self, supplied: Mapping[str, Node]) -> Draft | None:
        """Return the code as written, or None if it has no source. Guard it if it may be edited.

        A helper that stands as in `supplied`, the lesson's own definitions, is left out.
        """
        for name in self._read & self.globals.keys():
            if isinstance(self.globals[name], list | dict | set | Tensor | nn.Module):
                with suppress(RuntimeError, TypeError):
                    self.globals[name] = copy.deepcopy(self.globals[name])
        trees = [
            _tree_of(f.__code__, "".join(s))
            for f, s in zip(self.functions, self.lines, strict=True)
        ]
        if not trees or None in trees:
            return None
        is_harmless = not any(reaches_outside(tree, self.globals) for tree in trees)
        own = self._learners_own(trees, supplied)
        self.functions = [*compress(self.functions, own)]
        self.lines = [*compress(self.lines, own)]
        draft = Draft(tuple(compress(trees, own)))
        if is_harmless:
            self.globals |= {GUARD: self.guard} | {LENT + n: v for n, v in LIBRARIES.items()}
            self.globals |= {
                n: GuardedNumPy(self.guard) for n, v in self.globals.items() if v is np
            }
            self.editable = self.install(draft)
        return draft

    def _learners_own(self, trees: list[Node], supplied: Mapping[str, Node]) -> list[bool]:
        """Say of each function whether the answer reaches it except through a supplied helper."""
        unchanged = {n: self.globals.get(n) for n in self._read & supplied.keys()}
        for function, tree in zip(self.functions, trees, strict=True):
            name = function.__code__.co_qualname.partition(".")[0]
            if name in unchanged and not _spelling(tree) <= _spelling(_bare(supplied[name])):
                del unchanged[name]
        linker = Linker(self.globals, unchanged)
        linker.copy(self.answer)
        return [id(function) in linker.copies for function in self.functions]

    def install(self, draft: Draft) -> bool:
        """Make `answer` run this draft, and say whether it compiles."""
        for function, tree in zip(self.functions, draft.trees, strict=True):
            if self._installed.get(function) is not tree:
                try:
                    made = _compiled(guarded(tree), function)
                    function.__code__ = made.__code__
                except Exception:  # a syntax error, or a default value that cannot be made
                    return False
                function.__defaults__, function.__kwdefaults__ = (
                    made.__defaults__,
                    made.__kwdefaults__,
                )
                self._installed[function] = tree
        return True

    def statements(self, draft: Draft) -> list[Node]:
        """Return every statement, the functions' own `def` lines among them."""
        return [node for tree in draft.trees for node in (tree, *statements_of(tree))]


def _compiled(tree: Node, like: FunctionType) -> FunctionType:
    """Return a function whose code can take the place of the code of `like`, closure and all."""
    free = like.__code__.co_freevars
    if free:
        tree = but(tree, body=[statement(f"nonlocal {', '.join(free)}", tree), *tree.body])
    maker = statement(f"def maker({', '.join(free)}): pass", tree)
    # Under a name of its own, or a function that calls itself would gain a closure.
    maker.body = [but(tree, name="made"), statement("return made", tree)]
    space: dict[str, Any] = {}
    exec(
        compile(ast.Module([maker], []), like.__code__.co_filename, "exec"), like.__globals__, space
    )
    return space["maker"](*(None for _ in free))


def _tree_of(code: CodeType, text: str) -> Node | None:
    """Return a function's definition, bare of decorators and annotations. A lambda becomes one."""
    try:
        nodes = _definitions(text)
    except (SyntaxError, ValueError):  # elsewhere in the cell, so read this definition alone
        block = "".join(inspect.getblock(text.splitlines(True)[code.co_firstlineno - 1 :]))
        lead = "\n" * (code.co_firstlineno - 1)
        try:
            nodes = _definitions("if 1:" + lead + block if block[:1].isspace() else lead + block)
        except (SyntaxError, ValueError):
            return None
    spans = {(line, column) for line, _, column, end in code.co_positions() if end}
    for node in nodes:
        first = min(n.lineno for n in [node, *getattr(node, "decorator_list", [])])
        if first != code.co_firstlineno or getattr(node, "name", "<lambda>") != code.co_name:
            continue
        if isinstance(node, ast.Lambda):
            if (node.body.lineno, node.body.col_offset) not in spans:
                continue
            body = [statement("return _0", node.body, node.body)]
            node = but(statement("def answer(): pass", node), args=node.args, body=body)
        if _spells(node, code):
            return _bare(but(node, decorator_list=[]))
    return None


def _spells(node: Node, code: CodeType) -> bool:
    """Say whether this is still the code's source, as it is not once its file has been edited."""
    words = {value for n in ast.walk(node) for _, value in ast.iter_fields(n) if type(value) is str}
    return all(name in words or not name.isidentifier() for name in code.co_names)


def _spelling(definition: Node) -> set[str]:
    return {ast.dump(line) for line in statements_of(definition)}


def _bare(node: Node) -> Node:
    """Return a fresh copy with no annotations, which are slow to evaluate."""
    if isinstance(node, ast.AnnAssign) and node.value:
        return ast.copy_location(ast.Assign([_bare(node.target)], _bare(node.value)), node)
    node = mapped(node, _bare) if node._fields else node
    for field in {"annotation", "returns"} & set(node._fields):
        if not isinstance(node, ast.AnnAssign):
            setattr(node, field, None)
    return node


@lru_cache(maxsize=16)
def _definitions(text: str) -> list[Node]:
    return [n for n in ast.walk(ast.parse(text)) if isinstance(n, ast.FunctionDef | ast.Lambda)]


def tree_of(function: FunctionType) -> Node | None:
    """Return the definition of one of the course's own functions."""
    code = function.__code__
    return _tree_of(code, "".join(linecache.getlines(code.co_filename)))
