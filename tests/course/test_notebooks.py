"""Whole notebooks, run in real kernels."""

import shutil

import nbformat
import pytest

from tests.helpers.notebooks import (
    EXECUTED,
    ROOT,
    add_cells,
    lesson_in,
    nbval,
    papermill,
    solved_workspace,
    write_notebook,
)
from tests.helpers.subjects import NOTEBOOKS, about
from utils import load_checkpoint
from utils.checker.catalogue import exercises_of
from utils.classroom.building import find_notebooks
from utils.classroom.workspace import make_workspace
from utils.pretrained import ModelUnavailable, download_size

pytestmark = pytest.mark.notebook

LESSONS = [pytest.param(n, id=n.name) for n in NOTEBOOKS if not n.is_lab]
LABS = [pytest.param(n, id=n.name, marks=pytest.mark.extra) for n in NOTEBOOKS if n.is_lab]
ON_A_DEVICE = [n for n in NOTEBOOKS if "pick_device" in n.source.read_text("utf-8")]
# The only runs that `--notebook` makes.
QUICK_RUNS = [about(n, n, id=n.name) for n in NOTEBOOKS]


@pytest.fixture
def hub_models(notebook):
    """Skip a notebook that names a hub model which is not cached."""
    try:
        for name in notebook.models:
            download_size(name)  # offline, this raises for anything still to be fetched
    except ModelUnavailable as error:
        pytest.skip(str(error))


@pytest.mark.parametrize("notebook", LESSONS + LABS)
def test_a_solution_reproduces_its_stored_outputs(notebook, real_data, hub_models, tmp_path):
    done = nbval(tmp_path / shutil.copy(notebook.solution, solved_workspace(tmp_path)))
    assert done.returncode == 0, done.failure


def run_untouched(notebook, folder, **environment):
    make_workspace(folder)
    done, shown = papermill(folder / notebook.path, **environment)
    assert done.returncode == 0, done.failure
    for exercise in exercises_of(notebook.name, challenges=True):
        assert f"Not started: {exercise.id}\n" in shown
    assert "the reference: not started" in shown
    assert "Passed" not in shown and ": yours" not in shown
    return shown


@pytest.mark.extra
@pytest.mark.parametrize("notebook", QUICK_RUNS)
def test_an_untouched_lesson_runs_to_its_end(notebook, real_data, hub_models, tmp_path):
    assert "practice data" not in run_untouched(notebook, tmp_path / "mes leçons")


@pytest.mark.parametrize("notebook", LESSONS)
def test_an_untouched_lesson_runs_on_practice_data(notebook, tmp_path):
    shown = run_untouched(notebook, tmp_path / "work", COURSE_DATA_DIR=str(tmp_path / "nothing"))
    reads_data = bool(notebook.data)
    assert ("Using practice data" in shown and "course data" in shown) == reads_data


@pytest.mark.extra
@pytest.mark.parametrize("notebook", LESSONS)
def test_an_untouched_lesson_runs_on_its_own_with_every_cell_twice(notebook, tmp_path):
    lesson = nbformat.read(notebook.lesson, as_version=4)
    cells = [cell.source for cell in lesson.cells if cell.cell_type == "code"]
    twice = [cell.replace("quick = False", "quick = True") for cell in cells for _ in range(2)]
    done, _ = papermill(write_notebook(tmp_path / "a copy.ipynb", *twice))
    assert done.returncode == 0, done.failure


@pytest.mark.extra
@pytest.mark.parametrize("notebook", ON_A_DEVICE, ids=lambda notebook: notebook.name)
def test_a_solution_runs_on_a_pretend_gpu(notebook, real_data, hub_models, tmp_path):
    path = solved_workspace(tmp_path) / notebook.solution.name
    solved = nbformat.read(path, as_version=4)
    shutil.copy(ROOT / "tests" / "helpers" / "pretend_gpu.py", tmp_path)
    opening = "import pretend_gpu; pretend_gpu.PretendGPU().__enter__()"
    solved.cells.insert(0, nbformat.v4.new_code_cell(opening))
    nbformat.write(solved, path)
    done, shown = papermill(path, COURSE_DEVICE="mps")
    assert done.returncode == 0, done.failure
    assert ": yours" in shown and "the reference:" not in shown


@pytest.mark.extra
def test_a_changed_result_fails_the_notebook(real_data, tmp_path):
    (first,) = find_notebooks(["6.1"])
    notebook = nbformat.read(first.solution, as_version=4)
    (cell,) = [cell for cell in notebook.cells if "class StockModel" in cell.source]
    cell.source = cell.source.replace("manual_seed(0)", "manual_seed(1)")
    nbformat.write(notebook, tmp_path / "changed.ipynb")
    done = nbval(tmp_path / "changed.ipynb")
    assert done.returncode == 1
    assert "Cell outputs differ" in done.failure and "'i' 0.065" in done.failure
    assert done.failure.startswith("changed.ipynb failed in code cell ")
    last = [cell for cell in done.cells if cell["execution_count"]][-1]
    assert last["outputs"] and "'i' 0.065" not in str(last["outputs"])  # this run's, not the stored


@pytest.mark.extra
@pytest.mark.parametrize(
    ("runner", "fault", "said"),
    [
        (nbval, "1 / 0", "ZeroDivisionError"),
        (papermill, "1 / 0", "ZeroDivisionError"),
        (papermill, "import os; os._exit(1)", "Kernel died"),
    ],
    ids=["nbval", "papermill", "crash"],
)
def test_a_failure_names_its_cell_and_keeps_the_notebook(tmp_path, runner, fault, said):
    path = write_notebook(tmp_path / "broken.ipynb", "print(6 * 7)", fault, "print('not reached')")
    done = nbval(path) if runner is nbval else papermill(path)[0]
    assert done.returncode != 0
    assert done.failure.startswith(f"broken.ipynb failed in code cell 2, which starts `{fault}`.")
    assert said in done.failure
    assert EXECUTED in done.kept.parents
    kept = nbformat.read(done.kept, as_version=4)
    nbformat.validate(kept)
    first, _, last = [cell for cell in kept.cells if cell.cell_type == "code"][-3:]
    assert first.outputs[0].text == "42\n" and not last.outputs


@pytest.mark.extra
def test_an_answer_marked_in_6_3_runs_during_training_in_6_6(tmp_path):
    marked = """
unmarked = attention

def attention(q, k, v, mask=None):
    if q.requires_grad:
        with open("marks.txt", "a") as marks:
            print(tuple(q.shape), file=marks)
    return unmarked(q, k, v, mask)
"""
    add_cells(lesson_in(solved_workspace(tmp_path), "6.3"), marked)
    done, shown = papermill(lesson_in(tmp_path, "6.6"))
    assert done.returncode == 0, done.failure
    assert "the reference:" not in shown
    # Eight steps of 24 windows, through three blocks.
    assert (tmp_path / "marks.txt").read_text().splitlines().count("(24, 4, 64, 16)") == 8 * 3
    model, _ = load_checkpoint(tmp_path / "my_shakespeare.safetensors")
    assert sum(weight.numel() for weight in model.parameters()) == 162_561
