"""Cells run out of order."""

import os
import runpy
from pathlib import Path

import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook

from utils.classroom import cell_order
from utils.classroom.cell_order import line_to_run
from utils.classroom.workspace import course_root
from utils.exercises.loader import code_cells

LESSON = course_root() / "lessons/6.3_attention.ipynb"
STARTUP = str(Path(cell_order.__file__).with_name("kernel_startup.py"))


@pytest.mark.parametrize(
    ("name", "failed", "line"),
    [
        ("x", "print(x, y)", "for x in range(3):"),
        ("x", "x  # the learner's own cell", "x = 1"),
        ("y", "print(x, y)", "*_, y = x, x"),
        ("local", "print(x, y)", None),
        ("later", "print(x, y)", None),
    ],
)
def test_the_nearest_line_above_that_binds_the_name_is_found(name, failed, line):
    cells = ["x = 1", "%magic", "for x in range(3):\n    *_, y = x, x", "def f():\n    local = 1"]
    assert line_to_run(name, failed, [*cells, "print(x, y)", "x = later = 2"]) == line


@pytest.mark.notebook
@pytest.mark.parametrize("in_jupyterlab", [True, False])
def test_a_late_cell_in_a_fresh_kernel_leads_to_the_cells_that_it_needs(tmp_path, in_jupyterlab):
    late = 'check("softmax", softmax)'
    cells = map(new_code_cell, [late, code_cells(LESSON)[0], late])
    variables = {"PYTHONSTARTUP": STARTUP, "JPY_SESSION_NAME": str(LESSON)} if in_jupyterlab else {}
    client = NotebookClient(new_notebook(cells=list(cells)), timeout=600, allow_errors=True)
    before, _, after = (
        [output.data["text/plain"] for output in cell.outputs if output.output_type != "error"]
        for cell in client.execute(cwd=tmp_path, env=os.environ | variables).cells
    )
    assert ["with the line `from utils import" in card for card in before] == [True] * in_jupyterlab
    assert ["with the line `def softmax(" in card for card in after] == [True]


def test_a_notebook_that_is_no_lesson_and_a_plain_python_are_left_alone(tmp_path):
    (scratch := tmp_path / "Untitled.ipynb").write_text('{"cells": []}')
    assert cell_order._cells_as_handed_out({"__session__": str(scratch)}) == []
    assert cell_order._cells_as_handed_out({}) == []
    assert [name for name in runpy.run_path(STARTUP) if not name.startswith("__")] == []
