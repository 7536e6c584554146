"""Copy a function or class so that some of its global names mean something else.

This is how an answer can run on the reference in place of an unfinished earlier answer, while the
names in the learner's notebook stay exactly as the learner left them.
"""

import dis
import inspect
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from types import CellType, CodeType, FunctionType
from typing import Any


def namespace_of(answer: Any) -> dict[str, Any]:
    """Return the globals in which a function, or a class's methods, were defined."""
    if isinstance(answer, partial):
        return namespace_of(answer.func)
    members = vars(answer).values() if isinstance(answer, type) else [answer]
    functions = [inspect.unwrap(member) for member in members if isinstance(member, FunctionType)]
    return getattr(functions[0], "__globals__", {}) if functions else {}


def global_names(answer: Any, stop_at: Mapping[str, Any] | None = None) -> set[str]:
    """Return the global names that `answer` and its helpers read, not looking into `stop_at`."""
    linker = Linker(namespace_of(answer), stop_at or {})
    linker.copy(answer)
    return linker.read


def relink(answer: Any, replacements: Mapping[str, Any]) -> Any:
    """Return a copy of `answer`, and of the helpers beside it, that sees `replacements`."""
    return Linker(namespace_of(answer), replacements).copy(answer) if replacements else answer


class Linker:
    """Copies what a namespace defines into new `globals`, and notes the names that it reads."""

    def __init__(self, namespace: dict[str, Any], replacements: Mapping[str, Any]) -> None:
        self.namespace, self.replacements = namespace, replacements
        self.globals = {**namespace, **replacements}
        self.read: set[str] = set()
        self.copies: dict[int, Any] = {}

    def copy(self, value: Any) -> Any:
        if id(value) in self.copies:
            return self.copies[id(value)]
        if isinstance(value, staticmethod | classmethod):
            return type(value)(self.copy(value.__func__))
        if isinstance(value, partial):
            keywords = {name: self.copy(item) for name, item in value.keywords.items()}
            return partial(self.copy(value.func), *map(self.copy, value.args), **keywords)
        if isinstance(value, FunctionType | type) and namespace_of(value) is self.namespace:
            return self._class(value) if isinstance(value, type) else self._function(value)
        return value

    def _class(self, original: type) -> type:
        members = {n: v for n, v in vars(original).items() if n not in ("__dict__", "__weakref__")}
        bases = tuple(map(self.copy, original.__bases__))
        self.copies[id(original)] = copy = type(original)(original.__name__, bases, members)
        for name, member in members.items():
            if (method := self.copy(member)) is not member:
                setattr(copy, name, method)
        return copy

    def _function(self, original: FunctionType) -> FunctionType:
        own = original.__globals__ is self.namespace  # if not, it is a decorator's wrapper
        cells = tuple(CellType() for _ in original.__closure__ or ())
        self.copies[id(original)] = copy = FunctionType(
            original.__code__, self.globals if own else original.__globals__, closure=cells
        )
        copy.__kwdefaults__ = original.__kwdefaults__
        copy.__defaults__ = tuple(map(self.copy, original.__defaults__ or ())) or None
        vars(copy).update(vars(original))
        if wrapped := vars(original).get("__wrapped__"):  # by which `namespace_of` goes
            vars(copy)["__wrapped__"] = self.copy(wrapped)
        # Closures hold the function that a decorator wraps, and the class that super() means.
        for cell, source in zip(cells, original.__closure__ or (), strict=True):
            with suppress(ValueError):  # an empty cell
                cell.cell_contents = self.copy(source.cell_contents)
        for name in loaded_globals(original.__code__) if own else ():
            self.read.add(name)
            if name in self.namespace and name not in self.replacements:
                self.globals[name] = self.copy(self.namespace[name])
        return copy


def loaded_globals(code: CodeType) -> Iterator[str]:
    yield from (op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from loaded_globals(constant)
