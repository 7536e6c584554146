"""Edited code cannot hang or kill the process that runs it."""

import ast

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from utils.checker.diagnosis.guard import GUARD, Guard, GuardedNumPy, Overrun, guarded


def run(code):
    guard = Guard()
    guard.most, names = 5000, {GUARD: guard, "torch": torch, "F": F, "np": GuardedNumPy(guard)}
    tree = guarded(ast.parse("def f():\n" + "".join(f"    {line}\n" for line in code.split("\n"))))
    exec(compile(tree, "<edited>", "exec"), names)
    with guard:
        return names["f"]()


@pytest.mark.parametrize(
    "code",
    [
        "while True: pass",
        "while True:\n try: pass\n except BaseException: pass",
        "rows = [0]\nfor row in rows: rows.append(row)",
        "rows = [0]\nfor _ in range(99): rows.extend(rows)",
        "row = (0,) * 9\nfor _ in range(9): row = (row,) * 9\nreturn len(row)",
        "text = 'a'\nfor _ in range(99): text += text",
        "n = 3\nfor _ in range(99): n *= n",
        "n = 10_000\nreturn n ** n ** n",
        "n = 10 ** 9\nreturn pow(n, n)",
        "n = 10 ** 12\nreturn 1 << n",
        "n = 10 ** 10\nreturn [0] * n",
        "return sum(range(10 ** 12))",
        "return [i for i in iter(int, 1)]",
        "return torch.zeros(100_000, 100_000)",
        "return torch.eye(100_000)",
        "return torch.arange(0, 1e11)",
        "x = torch.ones(100_000)\nreturn x[:, None] + x",
        "x = torch.ones(100_000)\nreturn torch.outer(x, x)",
        "x = torch.ones(100_000, 1)\nreturn x @ x.T",
        "return torch.ones(1000).repeat(1000, 1000)",
        "return F.one_hot(torch.tensor([10 ** 10]))",
        "x = torch.ones(9)\nfor _ in range(99): x = torch.cat([x, x])",
        "rows = []\nrows.append(rows)\nreturn torch.tensor(rows)",
        "while True:\n try: F.one_hot(torch.tensor([-9 ** 9]))\n except RuntimeError: pass",
        "while True:\n try: torch.arange(torch.nan)\n except RuntimeError: pass",
        "return np.zeros((100_000, 100_000))",
        "return np.tri(100_000)",
        "return np.random.randn(10 ** 10)",
        "return np.arange(3).repeat(10 ** 10)",
        "x = np.ones(100_000)\nreturn np.outer(x, x)",
        "x = np.ones(100_000)\nreturn x[:, None] + x",
        "x = np.ones(9)\nfor _ in range(99): x = np.concatenate([x, x])",
    ],
)
def test_what_would_never_end_or_never_fit_is_stopped(code):
    with pytest.raises(Overrun):
        run(code)


@pytest.mark.parametrize(
    "code",
    [
        "return 12 * 96 * 12_288 ** 2 + 2 ** -1",
        "x = y = torch.ones(2)\nx *= 3\nreturn y.tolist()",
        "rows = [[0] * 2 for _ in range(2)]\nrows[0][1] += 3\nreturn rows",
        "i = 0\nwhile i < 9: i += 2\nreturn pow(i, 2)",
        "return (torch.arange(0, 1, 0.25)[:, None] * torch.eye(4)).sum().item()",
        "x = np.tri(3, dtype=np.int64).repeat(2, axis=0)\nreturn (np.log1p(x) + x.max()).tolist()",
    ],
)
def test_ordinary_code_gives_what_it_gives_unguarded(code):
    exec(
        "def f():\n" + "".join(f"    {line}\n" for line in code.split("\n")),
        names := {"torch": torch, "np": np},
    )
    assert run(code) == names["f"]()


def test_code_that_is_stopped_inside_no_grad_leaves_gradients_on():
    with pytest.raises(Overrun):
        run("with torch.no_grad():\n while True: pass")
    assert torch.is_grad_enabled()
