"""Show a learner what went in, what came out, and what was expected."""

import linecache
import reprlib
import sys
import traceback
from dataclasses import is_dataclass
from types import FrameType
from typing import Any

from torch import Tensor, nn

from utils.checker.comparing import Difference, tensors_in
from utils.checker.exercise import Case, Fault
from utils.checker.running import Outcome

_LIBRARIES = {"utils", "torch", "numpy", *sys.stdlib_module_names}
_BRIEF = reprlib.Repr()
_BRIEF.maxlist = _BRIEF.maxtuple = _BRIEF.maxdict = 16
_BRIEF.maxstring = _BRIEF.maxother = 80
# Words from errors that say little to a beginner, and what they usually mean.
_USUAL_CAUSES = {
    "torch.return_types.": "Given an axis, `max`, `min`, `sort` and `topk` return a pair: the "
    "values, and where they were found. Which of the two do you need?",
    "Boolean value of Tensor": "`if`, `and`, `or` and `not` need a single True or False, and were "
    "given a whole tensor. Did you mean `is None`, or one of `&`, `|` and `~`?",
    "builtin_function_or_method": "A method was used as if it were its result. Are its round "
    "brackets missing?",
    "'NoneType'": "Something here is None. Is it an argument that may be left out, or the result "
    "of a function that returns nothing, as one that works in place does?",
    "before Module.__init__()": "A module must call `super().__init__()` before it stores a layer.",
    "view size is not compatible": "`view` needs a tensor whose numbers lie in order in memory, "
    "as those of a transposed or sliced one may not. `reshape` takes any.",
}


def evidence(case: Case, outcome: Outcome, found: Difference | None) -> str:
    """Describe one failing case in a few lines."""
    # A module's random parameters would tell the learner nothing.
    shown = {n: v for n, v in case.inputs.items() if not (isinstance(v, dict) and tensors_in(v))}

    lines = [f"With {case.about}:", *(f"  {n} = {describe(v)}" for n, v in shown.items())]
    if outcome.error and not isinstance(outcome.error, Fault):
        lines += _error_lines(outcome.error)
    elif found:
        lines += _difference_lines(found)
    if outcome.printed.strip():
        lines += ["Your code printed:", *(f"  {line}" for line in outcome.printed.splitlines()[:8])]
    return "\n".join(lines)


def describe(value: Any) -> str:
    """Spell a value in one line: in full if it is small, by its shape if not."""
    if isinstance(value, Tensor):
        if not _is_small(value):
            return f"a tensor of shape {tuple(value.shape)}"
        return _numbers(value.tolist()) + (
            f", shape {tuple(value.shape)}" if value.ndim > 1 else ""
        )
    if isinstance(value, tuple | list) and tensors_in(value):
        spelt = "(" + "; ".join(map(describe, value[:4])) + ")"
        is_nested = any(isinstance(item, tuple | list) for item in value)
        return f"a list of {len(value)}" if is_nested and len(spelt) > 200 else spelt
    if type(value) is list and len(value) <= 16 and set(map(type, value)) == {float}:
        return _numbers(value)
    if type(value) is dict and len(value) <= 16:  # reprlib would sort it, and order can matter
        return "{" + ", ".join(f"{describe(k)}: {describe(v)}" for k, v in value.items()) + "}"
    if isinstance(value, nn.Module):
        return f"a {type(value).__name__} module"
    if callable(value):
        return "a function"
    if is_dataclass(value):  # a configuration, whose sizes are the case
        return repr(value)[:300]
    return _numbers(value) if isinstance(value, float) else _BRIEF.repr(value)


def explain(error: BaseException | None) -> str:
    """Say that an answer crashed, and why if the error is a well-known one."""
    causes = [cause for words, cause in _USUAL_CAUSES.items() if words in str(error)]
    return " ".join(["Your code stopped with an error.", *causes[:1]])


def learners_frames(error: BaseException | None) -> list[tuple[FrameType, int]]:
    """Return the frames of the learner's own code, outermost first, each with its line number."""
    return [
        (frame, line)
        for frame, line in traceback.walk_tb(error.__traceback__ if error else None)
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _LIBRARIES
    ]


def _is_small(tensor: Tensor) -> bool:
    """Say whether a tensor can be read as nested lists, which is harder with more axes."""
    return tensor.numel() <= (24 if tensor.ndim < 4 else 6)


def _numbers(value: Any) -> str:
    if isinstance(value, list):
        return "[" + ", ".join(map(_numbers, value)) + "]"
    return f"{value:z.5g}" if isinstance(value, float) else str(value)


def _difference_lines(found: Difference) -> list[str]:
    got, expected = describe(found.got), describe(found.expected)
    where = found.where
    if found.kind == "shape":
        where = f"shape of the {where}"
        got, expected = str(tuple(found.got.shape)), str(tuple(found.expected.shape))
    elif found.kind == "dtype":
        where, got, expected = f"dtype of the {where}", found.got.dtype, found.expected.dtype
    elif found.kind == "type":
        got = f"{got} ({type(found.got).__name__})"
        expected = f"{expected} ({type(found.expected).__name__})"
    elif found.index and not _is_small(found.expected):
        where = f"{where} at {list(found.index)}"
        got, expected = describe(found.got[found.index]), describe(found.expected[found.index])
    return [f"The {where}:", f"  yours:    {got}", f"  expected: {expected}"]


def _error_lines(error: BaseException) -> list[str]:
    lines = []
    for frame, number in learners_frames(error)[-1:]:
        source = linecache.getline(frame.f_code.co_filename, number).strip()
        lines += [f"In {frame.f_code.co_name}, line {number}:", f"  {source}"]
        tensors = {name: v for name, v in frame.f_locals.items() if isinstance(v, Tensor)}
        if tensors:
            shapes = ", ".join(f"{name} {tuple(v.shape)}" for name, v in tensors.items())
            lines.append(f"Shapes at that line: {shapes}")
    return [*lines, f"{type(error).__name__}: {str(error)[:400]}".removesuffix(": ")]
