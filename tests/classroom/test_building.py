"""The builder, which keeps the generated notebooks true."""

import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from tests.helpers.notebooks import cells, nbval
from utils.checker.manifest import Manifest
from utils.classroom import building
from utils.classroom.building import build, find_notebooks, require_current
from utils.classroom.notebooks import read_source


@pytest.mark.parametrize(
    ("file", "code", "said"),
    [
        ("other.py", "", "not installed in this kernel"),
        ("utils.py", "def helper(): ...", "utils.py) is not the course's"),
        ("utils.py", "import torch", "incomplete (No module named 'torch')"),
    ],
)
def test_the_first_cell_says_why_it_cannot_import_the_course(tmp_path, file, code, said):
    source = read_source(find_notebooks(["6.1"])[0].source)
    opening = next(cell.source for cell in source if cell.cell_type == "code")
    (tmp_path / file).write_text(code)
    bare = [sys.executable, "-E", "-S", "-c", opening]  # a Python with no packages
    done = subprocess.run(bare, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode and said in done.stderr.splitlines()[-1]


SOURCE = """\
# %% [markdown]
# An eighth is 0.125.

# %%
def eighth():
    ### BEGIN SOLUTION
    return 1 / 8
    ### END SOLUTION

# %% tags=["claim"]
print(eighth())
"""


@pytest.fixture
def toy(tmp_path, monkeypatch):
    (tmp_path / "source.py").write_text(SOURCE)
    toy = [Manifest(tmp_path, "toy", "A toy", "lesson", 99, "toy", exercises=())]
    monkeypatch.setattr("utils.checker.manifest._known", list(toy))
    return toy


@pytest.fixture
def source(toy):
    return toy[0].source


def edit(path: Path, old, new):
    path.write_text(path.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")


@pytest.mark.notebook
def test_building_executes_only_changed_code_and_catches_drift(toy, source, tmp_path, monkeypatch):
    assert build(toy) == ["toy"]
    assert build(toy) == []
    (stub,) = cells(tmp_path / "lessons" / "toy.ipynb", "code")
    assert stub.source.endswith("raise NotImplementedError")

    with monkeypatch.context() as patch:
        patch.setattr(building, "_execute", None)
        for path in (source, tmp_path / "lessons" / "toy.ipynb"):
            edit(path, "eighth is", "eighth really is" if path == source else "")
            edit(path, "YOUR CODE", "MY CODE")
            with pytest.raises(ValueError, match="Out of date: toy"):
                require_current(toy)
            assert build(toy) == ["toy"]

    edit(source, "1 / 8", "1 / 16")
    with pytest.raises(ValueError, match=r"quotes 0\.125, which its run does not show"):
        build(toy)
    with pytest.raises(ValueError, match=r"quotes 0\.125"):
        require_current(toy)

    edit(source, "1 / 16", "1 / 8")
    edit(source, '"claim"', '"varies"')  # an output that nbval ignores holds nothing
    with pytest.raises(ValueError, match=r"quotes 0\.125"):
        build(toy)


@pytest.mark.notebook
def test_a_widget_is_stored_as_its_still_alone_and_compares_under_nbval(toy, source, tmp_path):
    source.write_text(
        "# %%\nfrom ipywidgets import IntSlider\nfrom utils.viz.explorer import Explorer\n"
        'Explorer(lambda n: f"<b>{n * n}</b>", n=IntSlider(7))\n'
    )
    build(toy)
    solution = tmp_path / "solutions" / "toy.ipynb"
    assert "vnd.jupyter.widget" not in solution.read_text(encoding="utf-8")
    (cell,) = cells(solution, "code")
    assert "<b>49</b>" in cell.outputs[-1].data["text/html"]
    done = nbval(solution)
    assert done.returncode == 0, done.stdout


@pytest.mark.extra
@pytest.mark.notebook
@pytest.mark.skipif(os.name == "nt", reason="A cell cannot send Ctrl-C there.")
def test_ctrl_c_ends_a_build_quietly_and_writes_nothing(source, tmp_path):
    source.write_text("# %%\nimport os, time\nos.kill(os.getppid(), 2)\ntime.sleep(600)")
    (tmp_path / "notebook.toml").write_text(
        'name="a"\ntitle="A"\nkind="lab"\norder=9\nexercises=[]'
    )
    done = subprocess.run(
        [sys.executable, "-m", "utils.cli", "build", "--notebooks", tmp_path],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        capture_output=True,
    )
    assert done.returncode == 130 and b"Traceback" not in done.stderr
    assert not [*tmp_path.rglob("*.ipynb")]


def test_a_solution_that_a_merge_has_broken_is_stale(toy, source, tmp_path):
    (tmp_path / "solutions").mkdir()
    (tmp_path / "solutions" / "toy.ipynb").write_text("<<<<<<< HEAD")
    with pytest.raises(ValueError, match="Out of date: toy"):
        require_current(toy)


def test_windows_line_ends_make_nothing_stale(tmp_path):
    (notebook,) = find_notebooks(["6.1"])
    moved = replace(notebook, folder=tmp_path)
    for part in ("source", "lesson", "solution"):
        (copy := getattr(moved, part)).parent.mkdir(exist_ok=True)
        copy.write_text(getattr(notebook, part).read_text("utf-8"), "utf-8", newline="\r\n")
    require_current([moved])


def test_an_unmatched_marker_is_refused(source):
    edit(source, "### END SOLUTION", "### END SOLUTON")
    with pytest.raises(ValueError, match="unmatched marker"):
        read_source(source)


def test_an_unknown_name_lists_the_notebooks():
    with pytest.raises(ValueError, match="no notebook '7.1'.*6.1_architecture"):
        find_notebooks(["7.1"])
