"""Limits on edited code, which nobody wrote and which may loop or grow without end.

Work is counted, not timed, so that a slow machine reaches the same diagnosis as a quick one.
"""

import ast
import inspect
import math
import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain, islice, zip_longest
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from utils.checker.diagnosis.syntax import Node, but, filled, mapped, statement
from utils.checker.isolation import OutOfTime

GUARD = "__guard__"  # the name by which guarded code reaches its `Guard`
_MOST_NUMBERS = 3_000_000  # in one tensor
_MOST_ITEMS = 200_000  # in one list, text or range
_ARRAYS = Tensor, np.ndarray
_DEEPEST = 8  # lists inside lists
_MOST_BITS = 256  # in one integer
_OPERATORS = {ast.Mult: "mul", ast.Pow: "pow", ast.LShift: "lshift"}
_OPERATORS |= {ast.Add: "add", ast.Sub: "sub", ast.Div: "truediv", ast.MatMult: "matmul"}
# Parts of the names of the operations whose integer arguments multiply the size of their result.
_GROWING = (
    *("zeros", "ones", "empty", "full", "rand", "range", "eye", "space", "repeat", "expand"),
    *("tile", "pad", "one_hot", "bincount", "indices", "broadcast_to", "multinomial", "normal"),
    *("identity", "resize"),
)
# NumPy is not among these: it is guarded only when it is reached through a global name, as `np` is.
_HARMLESS = {
    *("abc", "bisect", "builtins", "collections", "copy", "dataclasses", "einops", "functools"),
    *("heapq", "itertools", "jaxtyping", "math", "operator", "random", "re", "string"),
    *("torch", "typing", "utils"),
}
_OUTWARD = {
    *("open", "input", "exec", "eval", "exit", "quit", "breakpoint", "__import__", "globals"),
    *("save", "load", "hub", "tofile", "distributed", "multiprocessing", "get_ipython"),
    *("save_checkpoint", "keep_model", "fetch", "load_pretrained"),
}
_NUMPYS_OUTWARD = (
    "load",
    "save",
    "file",
    "txt",
    "memmap",
    "lib",
    "f2py",
    "regex",
    "set_",
    "seterr",
)


class Overrun(OutOfTime):
    """Edited code has done too much work, or asked for too much memory."""


def reaches_outside(tree: Node, namespace: dict[str, Any]) -> bool:
    """Say whether a function may touch a file, a process or the network, or evade the guard."""
    packages = set()
    for node in ast.walk(tree):
        match node:
            case ast.Name(name) if name in _OUTWARD:
                return True
            case ast.Attribute(_, name) if name in _OUTWARD - {"eval"}:
                return True
            case ast.Attribute(ast.Name(owner), name) if namespace.get(owner) is np:
                if any(part in name for part in _NUMPYS_OUTWARD):
                    return True
            case ast.Name(name) if name in namespace:
                if namespace[name] is not np:
                    packages.add(_package_of(namespace[name], namespace))
            case ast.Import(aliases):
                packages |= {alias.name.partition(".")[0] for alias in aliases}
            case ast.ImportFrom(module):
                packages.add(str(module).partition(".")[0])
    return not {name.lstrip("_") for name in packages} <= _HARMLESS


def _package_of(value: Any, namespace: dict[str, Any]) -> str:
    if inspect.ismodule(value):
        return value.__name__.partition(".")[0]
    module = getattr(value, "__module__", None) or type(value).__module__
    return "builtins" if module == namespace.get("__name__") else module.partition(".")[0]


def guarded(node: Node) -> Node:
    """Return a tree in which loops and arithmetic go through the guard."""
    if not node._fields:
        return node
    if not hasattr(node, "guarded"):  # kept, because an edit leaves most of a tree as it was
        node.guarded = _with_guard(mapped(node, guarded))
    return node.guarded


def _with_guard(node: Node) -> Node:
    match node:
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return filled(f"{GUARD}.apply('{_OPERATORS[type(op)]}', _0, _1)", node, left, right)
        case ast.AugAssign(ast.Name(name), op, value) if type(op) in _OPERATORS:
            call = f"{GUARD}.apply('i{_OPERATORS[type(op)]}', {name}, _0)"
            return statement(f"{name} = {call}", node, value)
        case ast.Call(ast.Name("range" | "pow" as name)):
            return but(node, func=filled(f"{GUARD}.{name}", node))
        case ast.Call(ast.Attribute(_, "repeat" | "resize") as method):
            return but(node, func=filled(f"{GUARD}.sized(_0)", method, method))
        case ast.While(test):
            return but(node, test=filled(f"{GUARD}.tick() and _0", test, test))
        case ast.For(iter=items) | ast.comprehension(iter=items):
            return but(node, iter=filled(f"{GUARD}.each(_0)", items, items))
        case ast.Assign(value=value) | ast.Return(value) if value:
            return but(node, value=filled(f"{GUARD}.see(_0)", value, value))
    return node


class Guard(TorchFunctionMode):
    """Counts the work of guarded code, and stops it once `work` passes `most`."""

    def __init__(self) -> None:
        super().__init__()
        self.work, self.most = 0.0, math.inf
        self.seen: list[Any] = []  # what the code has assigned or returned, up to a limit
        self.injected: Callable[[], Any] = lambda: None

    def __enter__(self) -> "Guard":
        self._had_gradients = torch.is_grad_enabled()
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        # Code that is stopped inside `no_grad` is also stopped from leaving it.
        torch.set_grad_enabled(self._had_gradients)

    def see(self, value: Any) -> Any:
        if len(self.seen) < 24:
            self.seen.append(value)
        return value

    def tick(self, depth: int = 1) -> bool:
        self._spend(0.4)
        # Whatever doubles in each round is caught here, while it is still small.
        for value in sys._getframe(depth).f_locals.values():
            if isinstance(value, list | str | bytes | tuple) and _length(value) > _MOST_ITEMS:
                raise Overrun
            if isinstance(value, np.ndarray) and value.size > _MOST_ITEMS:
                raise Overrun
        return True

    def each(self, items: Iterable[Any]) -> Iterator[Any]:
        return (item for item in items if self.tick(depth=2))

    def range(self, *bounds: int) -> range:
        if len(numbers := range(*bounds)) > _MOST_ITEMS:
            raise Overrun
        return numbers

    def pow(self, a: Any, b: Any) -> Any:
        return self.apply("pow", a, b)

    def apply(self, name: str, a: Any, b: Any) -> Any:
        kind = name.removeprefix("i")
        if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
            self._allow(kind, [a, b], _MOST_ITEMS)
        if isinstance(a, int) and isinstance(b, int):
            sizes = {"mul": a.bit_length() + b.bit_length(), "pow": (abs(a) - 1).bit_length() * b}
            if (sizes | {"lshift": b}).get(kind, 0) > _MOST_BITS:
                raise Overrun
        for items, times in ((a, b), (b, a)) if kind == "mul" else ():
            is_repeated = isinstance(items, list | str | bytes | tuple) and type(times) is int
            if is_repeated and len(items) * times > _MOST_ITEMS:
                raise Overrun
        return getattr(operator, name)(a, b)

    def sized(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return a function or method of NumPy's, to be judged as PyTorch's operations are."""
        owner = getattr(function, "__self__", None)

        def run(*args: Any, **kwargs: Any) -> Any:
            self._allow(function.__name__, [owner, *args, *kwargs.values()], _MOST_ITEMS)
            return function(*args, **kwargs)

        return function if isinstance(owner, Tensor) else run

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name != "__get__":  # such as `x.shape`
            self._allow(name, [*args, *kwargs.values()], _MOST_NUMBERS)
        return func(*args, **kwargs)

    def _allow(self, name: str, arguments: list[Any], most: int) -> None:
        if not (size := abs(_foreseen_size(name, arguments))) <= most:  # NaN is refused too
            raise Overrun
        self._spend(1 + size / 5000)

    def _spend(self, work: float) -> None:
        self.work += work
        if self.work > self.most:
            raise Overrun


class GuardedNumPy:
    """Stands in for NumPy, whose operations PyTorch's modes do not see."""

    def __init__(self, guard: Guard, module: Any = np) -> None:
        self._guard, self._module = guard, module

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._module, name)
        if inspect.ismodule(found):
            return GuardedNumPy(self._guard, found)
        is_function = callable(found) and not isinstance(found, type | np.ufunc)
        return self._guard.sized(found) if is_function else found


def _length(items: Any) -> float:
    """Guess how many items there are at all depths, by the last at each.

    A tuple of copies of itself takes no memory, but nothing can interrupt hashing or comparing it.
    """
    length = len(items)
    for _ in range(4 * _DEEPEST):
        if not (items and isinstance(items := items[-1], (list, tuple))):
            return length
        length *= max(len(items), 1)
    return math.inf


def _foreseen_size(name: str, arguments: list[Any]) -> float:
    """Return about the most numbers that an operation on these arguments can give."""
    flat = _flattened(arguments)
    shapes = [x.shape[::-1] for x in flat if isinstance(x, _ARRAYS)]
    size: float = math.prod(map(max, zip_longest(*shapes, fillvalue=1)))
    if name == "cat" or "concat" in name or "stack" in name:
        return size * len(shapes)
    if name in ("outer", "kron", "cartesian_prod", "meshgrid"):
        return math.prod(map(math.prod, shapes))
    if _grows(name):
        counts = [max(abs(x), 1) for x in flat if isinstance(x, int)]
        if name in (
            "one_hot",
            "bincount",
            "repeat_interleave",
            "repeat",
        ):  # whose tensors hold sizes too
            counts += [abs(int(x.max())) + 1 for x in flat if _holds_integers(x)][-1:]
        if name in ("arange", "range"):
            ends = [abs(float(x)) for x in flat if isinstance(x, int | float | Tensor)]
            return max(ends, default=0) / min([1, *filter(None, ends[2:])])
        is_square = name in ("eye", "identity", "tri", "pad") and len(counts) == 1
        return size * math.prod(counts) ** (1 + is_square)
    return size


@cache
def _grows(name: str) -> bool:
    return name == "tri" or any(part in name for part in _GROWING)


def _flattened(values: list[Any]) -> list[Any]:
    """Return what nested lists hold. A list that holds itself would crash PyTorch."""
    for _ in range(_DEEPEST):
        if not [value for value in values if isinstance(value, (list, tuple))]:
            return values
        nested = (v if isinstance(v, list | tuple) else [v] for v in values)
        if len(values := list(islice(chain.from_iterable(nested), _MOST_ITEMS))) == _MOST_ITEMS:
            break
    raise Overrun


def _holds_integers(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.size > 0 and value.dtype.kind in "iu"
    return isinstance(value, Tensor) and value.numel() > 0 and not value.is_floating_point()
