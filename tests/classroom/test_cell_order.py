"""Cells run out of order."""

import os
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook

from tests.helpers.notebooks import write_notebook
from utils.checker.loader import code_cells
from utils.classroom import cell_order
from utils.classroom.cell_order import cells_to_run
from utils.classroom.notebooks import lesson_notebook
from utils.classroom.workspace import course_root

LESSON = course_root() / "lessons/6.3_attention.ipynb"
STARTUP = str(Path(cell_order.__file__).with_name("kernel_startup.py"))


@pytest.mark.parametrize(
    ("name", "failed", "lines"),
    [
        ("x", "print(x, y)", {2: "for x in range(3):"}),
        ("x", "print(x, y, 1)", {2: "for x in range(3):"}),
        ("x", "x  # the learner's own cell", {0: "x = 1"}),
        ("y", "print(x, y)", {2: "*_, y = x, x"}),
        ("local", "print(x, y)", {}),
        ("later", "print(x, y)", {}),
    ],
)
def test_the_nearest_line_above_that_binds_the_name_is_found(name, failed, lines):
    cells = ["x = 1", "%magic", "for x in range(3):\n    *_, y = x, x", "def f(:\n    local = 1"]
    assert cells_to_run(name, failed, [*cells, "print(x, y)", "x = later = 2"]) == lines


@pytest.mark.parametrize(
    ("defined", "needed"), [((), [0, 1, 2, 4, 5, 6]), ({"torch", "rate", "title"}, [2, 4, 5])]
)
def test_cells_are_followed_through_what_they_read_and_change(defined, needed):
    cells = [
        "import torch",
        "rate = 0.1",
        "def make():\n    return torch.nn.Linear(2, 2)",
        "torch.manual_seed(0)\nunused = 1",
        "model = make()\n%who",
        "model.fit(rate)",
        "title = 'needed further down'",
        "print(model)",
        "print(title)",
    ]
    assert list(cells_to_run("model", "print(model)", cells, defined)) == needed


def handed_out(name):
    notebook = lesson_notebook(course_root() / f"solutions/source/{name}.py", "")
    return [cell.source for cell in notebook.cells if cell.cell_type == "code"]


@pytest.mark.parametrize(
    ("name", "count"), [("6.6_training_and_generation", 3), ("labs/translation", 6)]
)
def test_a_second_sitting_needs_the_opening_cells_and_saving_needs_the_training(name, count):
    cells = handed_out(name)
    reopening, saving, training = (
        next(cell for cell in cells if code in cell)
        for code in ("reopen_model(", "keep_model(", "model.planned")
    )
    lines = cells_to_run("reopen_model", reopening, cells)
    assert list(lines) == list(range(count))
    card = repr(cell_order._card("reopen_model", lines))
    assert f"the first {count} code cells" in card and "Run All" not in card
    assert cells.index(training) in cells_to_run("keep_model", saving, cells)


def test_the_learners_own_copy_is_asked_before_the_one_handed_out(tmp_path):
    own = ['my = begin_lesson("6.3", globals())', "mine = 1"]
    path = write_notebook(tmp_path / "renamed.ipynb", *own)
    assert list(cell_order._copies_of_the_lesson({"__session__": str(path)})) == [
        own,
        code_cells(LESSON),
    ]


@pytest.mark.notebook
def test_a_late_cell_in_a_fresh_kernel_leads_to_the_cells_that_it_needs(tmp_path):
    late, opening = 'check("softmax", softmax)', code_cells(LESSON)[0]
    # Afterwards the kernel is like one that `course start` did not set up.
    forget = (
        "from utils.classroom import cell_order\n"
        "get_ipython().events.unregister('post_run_cell', cell_order._after_cell)\n"
        "get_ipython().extension_manager.loaded.remove(cell_order.__name__)\n"
        "del __session__\n%reset -f"
    )
    cells = [*map(new_code_cell, [late, opening, late, forget, late, opening, late])]
    variables = {"PYTHONSTARTUP": STARTUP, "JPY_SESSION_NAME": str(LESSON)}
    client = NotebookClient(new_notebook(cells=cells), timeout=600, allow_errors=True)
    before, after, elsewhere_before, elsewhere_after = (
        [output.data["text/plain"] for output in cell.outputs if output.output_type != "error"]
        for cell in client.execute(cwd=tmp_path, env=os.environ | variables).cells[::2]
    )
    assert ["`from utils import" in card for card in before] == [True] and not elsewhere_before
    assert ["`def softmax(" in card for card in after + elsewhere_after] == [True, True]


def test_a_notebook_that_is_no_lesson_and_a_plain_python_are_left_alone(tmp_path):
    (scratch := tmp_path / "Untitled.ipynb").write_text('{"cells": []}')
    assert list(cell_order._copies_of_the_lesson({"__session__": str(scratch)})) == []
    assert list(cell_order._copies_of_the_lesson({})) == []
    assert [name for name in runpy.run_path(STARTUP) if not name.startswith("__")] == []


def test_a_letter_without_quotes_gets_a_card(monkeypatch):
    monkeypatch.setattr(cell_order, "display", (cards := []).append)
    monkeypatch.setattr(cell_order, "get_ipython", lambda: SimpleNamespace(user_ns={}))
    info = SimpleNamespace(raw_cell='ask("some_id", b)\n')
    cell_order._after_cell(SimpleNamespace(info=info, error_in_exec=NameError(name="b")))
    assert '`ask("some_id", "b")`' in repr(*cards)
