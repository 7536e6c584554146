"""The handout of the example in docs/examples: what it holds, and what building it refuses."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from IPython.core.interactiveshell import InteractiveShell

from tests.helpers.notebooks import ROOT
from utils import hint
from utils.checker import catalogue
from utils.checker import manifest as manifest_module
from utils.checker.catalogue import exercises_of
from utils.checker.loader import code_cells
from utils.checker.manifest import add_notebooks, add_notebooks_kept_in
from utils.classroom import building
from utils.classroom.editions import handed_out
from utils.classroom.grading.exams import opened
from utils.classroom.handouts import files_in, handout_folder
from utils.classroom.updating import update_workspace
from utils.classroom.workspace import make_workspace

EXAMPLE = ROOT / "docs" / "examples" / "distance"
BIAS = """\
def distance_bias(slopes, n_queries, n_keys):
    back = torch.arange(n_keys)[-n_queries:].view(-1, 1) - torch.arange(n_keys)
    return torch.stack([(-slope * back).where(back >= 0, -torch.inf) for slope in slopes])
"""
ATTENTION = """\
class FadingAttention(nn.Module):
    def __init__(self, n_heads):
        super().__init__()
        self.slopes = nn.Parameter(torch.ones(n_heads))

    def forward(self, q, k, v):
        s = torch.einsum("bhqd,bhkd->bhqk", q, k) / q.size(-1) ** 0.5
        return (s + distance_bias(self.slopes, q.size(2), k.size(2))).softmax(3) @ v
"""


@pytest.fixture
def know(monkeypatch):
    """Make one folder known, as a new process that was given it would."""
    shipped = list(manifest_module._known)

    def forget():
        for name in [name for name in sys.modules if name.startswith("utils.course.distance")]:
            del sys.modules[name]
        catalogue._defined_in.cache_clear()
        monkeypatch.setattr(manifest_module, "_known", list(shipped))

    def only(folder):
        forget()
        return add_notebooks(folder)[0]

    monkeypatch.setattr(building, "_run", lambda *_: None)  # test_sealed_class runs the kernels
    yield only
    forget()


@pytest.fixture
def private(tmp_path):
    return shutil.copytree(EXAMPLE, tmp_path / "private" / "distance")


@pytest.fixture
def given(know, private, tmp_path):
    """The manifest of the handout, in a process that knows nothing else of the notebook."""
    building.build([manifest := know(private)])
    return know(shutil.copytree(handout_folder(manifest), tmp_path / "given" / "distance"))


def change(path, old, new):
    text = path.read_text("utf-8")
    assert old in text
    path.write_text(text.replace(old, new), "utf-8")


def test_a_workspace_gets_the_handout_and_loses_what_it_had_before_sealing(know, private, tmp_path):
    (private / "notes.py").write_text("SECRET = 1")
    change(private / "notebook.toml", "sealed", "# SECRET\nsealed")
    kept = tmp_path / "work" / ".notebooks" / "distance"
    (kept / "__pycache__").mkdir(parents=True)
    for stale in ("exercises.py", "__pycache__/exercises.cpython-311.pyc"):
        shutil.copy(private / "exercises.py", kept / stale)
    building.build([know(private)])
    added = make_workspace(tmp_path / "work")
    assert [path.parent.name for path in added if path.stem == "distance"] == ["labs"]
    held = {path.relative_to(kept).as_posix() for path in kept.rglob("*") if path.is_file()}
    assert held == {"notebook.toml", "cases.json", "running.py", "lessons/labs/distance.ipynb"}
    text = b"".join(files_in(kept).values()).decode()
    assert "a batch with three heads" in text
    for secret in ("SECRET", "behind =", "query_at", "products =", "seven tokens", "solutions/"):
        assert secret not in text


def test_an_update_brings_new_cases_and_never_the_solutions(know, private, tmp_path):
    building.build([manifest := know(private)])
    make_workspace(work := tmp_path / "work")
    planted = shutil.copy(work / manifest.path, work / "solutions" / manifest.path)
    change(planted, '"of": "distance"', '"of": "solutions/distance"')
    change(private / "exercises.py", "and five tokens", "and 5 tokens")
    building.build([know(private)])
    assert update_workspace(work).changed and not update_workspace(work).changed
    assert b"and 5 tokens" in (work / ".notebooks" / "distance" / "cases.json").read_bytes()
    assert b"query_at" not in planted.read_bytes()


def test_a_handout_never_replaces_the_private_folder(know, private, tmp_path):
    building.build([know(private)])
    (tmp_path / "work").mkdir()
    (tmp_path / "work" / ".notebooks").symlink_to(private.parent)
    with pytest.raises(FileExistsError, match="a notebook's own folder"):
        make_workspace(tmp_path / "work")
    assert (private / "exercises.py").exists()


def test_a_handout_is_stale_once_a_module_or_its_own_cases_change(know, private, tmp_path):
    building.build([manifest := know(private)])
    building.require_current([manifest])
    change(private / "source.py", "A third way", "Another way")
    assert building.build([manifest]) and not building.build([manifest])
    assert b"Another way" in files_in(handout_folder(manifest))[Path("lessons", manifest.path)]
    for path in (handout_folder(manifest) / "cases.json", private / "exercises.py"):
        change(path, "and five tokens", "and 5 tokens")
        with pytest.raises(ValueError, match="missing or out of date: run `course build"):
            make_workspace(tmp_path / "work")
        assert not (tmp_path / "work").exists() and building.build([manifest])


REFUSALS = {
    "not sealed": ("notebook.toml", 'sealed = true\npublic = ["running"]', "", "add `sealed ="),
    "sealed in quotes": ("notebook.toml", "true", '"yes"', "`sealed` to be true or false"),
    "public alone": ("notebook.toml", "true", "false", "only for a notebook with `sealed"),
    "a file's name": ("notebook.toml", '"running"', '"running.py"', "with no `.py`"),
    "no such module": ("notebook.toml", '"running"', '"runing"', "There is no .*runing.py"),
    "public answers": ("notebook.toml", '"running"', '"exercises"', "exercises.py holds the"),
    "a private run": ("notebook.toml", '"running"', "", "Students need the `run` of fading"),
    "a private import": (
        "running.py",
        "    n_heads =",
        "    from .exercises import bias_case\n    n_heads =",
        "is handed out, and imports exercises.py",
    ),
    "a public reference": (
        "exercises.py",
        "reference=distance_bias",
        "reference=run_module",
        "`reference` of distance_bias is in utils.course.distance.running",
    ),
    "no markers": ("source.py", " ### ", " # ", "notebook passes distance_bias as it is"),
    "a solution in a hint": (
        "exercises.py",
        "Scale the scores first,",
        "`products = q @ k.transpose(-2, -1) * q.shape[-1] ** -0.5\\nweights = torch.softmax("
        "products + distance_bias(self.slopes, *products.shape[-2:]), -1)\\nweights @ v`",
        "is also in a hint for fading_attention",
    ),
    "the reference in the prose": (
        "source.py",
        "# The steep head",
        "# positions = torch.arange(n_keys)\n# behind = positions[n_keys - n_queries :, None] - "
        "positions\n# (-slopes[:, None, None] * behind).masked_fill(behind < 0, -math.inf)\n# ",
        "is also in the student's notebook",
    ),
    "a wrong solution": ("source.py", "-slopes.view", "slopes.view", "fails its check"),
    "a solution that fails a hidden case": (
        "source.py",
        "n_keys - n_queries, n_keys",
        "n_queries",
        "With two new tokens after four old ones, the solution to distance_bias",
    ),
}


@pytest.mark.parametrize(("file", "old", "new", "said"), REFUSALS.values(), ids=REFUSALS)
def test_building_refuses_and_writes_no_handout(know, private, file, old, new, said):
    change(private / file, old, new)
    with pytest.raises((ValueError, OSError), match=said):
        building.build([know(private)])
    assert not (private / "handout").exists() and not (private / "lessons").exists()


def test_another_notebook_cannot_use_a_sealed_answer(know, private, tmp_path):
    know(private)
    (later := tmp_path / "distance_later").mkdir()
    (later / "notebook.toml").write_text('name = "later"\ntitle = ""\nkind = "lab"\norder = 520')
    (later / "exercises.py").touch()
    (later / "source.py").write_text('# %%\nbias = my.use("distance_bias")')
    with pytest.raises(ValueError, match="later uses distance_bias, which is sealed"):
        building.build(add_notebooks(later))


def test_a_handout_is_neither_built_nor_graded_from(given):
    with pytest.raises(ValueError, match="is a handout: build the private folder"):
        building.build([given])
    with pytest.raises(ValueError, match="has no hidden cases: give --notebooks the private"):
        opened(given)


def test_an_edited_stamp_excuses_no_sealed_exercise(given):
    stamp = {"of": "distance", "cells": "a:b", "ids": "distance_bias", "notebooks": "distance"}
    assert "fading_attention" in handed_out("distance", [], {"course_edition": stamp})


LESSON = "lessons/labs/distance.ipynb"
CHANGED = "has been cut short or changed.*get the handout again"
DAMAGE = {
    "empty": ("cases.json", lambda text: "", CHANGED),
    "one digit": ("cases.json", lambda text: text.replace("[0.5]", "[0.6]", 1), CHANGED),
    "huge": ("cases.json", lambda text: text + " " * 50_000_000, "over the limit of 50 MB"),
    "lost": ("running.py", None, "is missing: get the handout again"),
    "half a module": ("running.py", lambda text: text.partition("def ")[0], CHANGED),
    "half a notebook": (LESSON, lambda text: text[:999], CHANGED),
    "worked in": (LESSON, lambda text: text.replace("raise NotImplementedError", "1"), CHANGED),
    "half a manifest": ("notebook.toml", lambda text: text.partition("sealed")[0], CHANGED),
    "no checksums": ("notebook.toml", lambda text: text.partition("checksums")[0], "is cut short"),
}


def test_a_damaged_handout_gets_into_no_workspace_and_a_good_one_mends_it(know, given, tmp_path):
    make_workspace(work := tmp_path / "work")
    good = files_in(kept := work / ".notebooks" / "distance")
    for name, (file, damage, said) in DAMAGE.items():
        bad = shutil.copytree(given.folder, tmp_path / name / "distance")
        text = (bad / file).read_text("utf-8")
        (bad / file).write_text(damage(text), "utf-8") if damage else (bad / file).unlink()
        for command in (make_workspace, update_workspace, lambda _: exercises_of("distance")):
            with pytest.raises(ValueError, match=f"{Path(file).name} .*{said}"):
                know(bad)
                command(work)
        assert files_in(kept) == good
        shutil.copytree(bad, kept, dirs_exist_ok=True)
        know(given.folder)
        add_notebooks_kept_in(work)
        make_workspace(work)
        assert files_in(kept) == good


def test_a_handout_of_a_later_format_says_so_whatever_else_it_holds(know, given):
    change(given.folder / "notebook.toml", "handout = 1", "new_key = true\nhandout = 2")
    with pytest.raises(ValueError, match="a handout of format 2.*update the course"):
        know(given.folder)


def test_a_renamed_handout_is_told_its_name(know, given, tmp_path):
    know(given.folder.rename(given.folder.with_name("distance (1)")))
    with pytest.raises(ValueError, match="has been renamed: call it distance again"):
        make_workspace(tmp_path / "work")


def test_a_handout_that_git_or_an_editor_has_saved_is_read_without_its_litter(given, tmp_path):
    path, names = given.folder / "cases.json", files_in(given.folder).keys()
    path.write_text(json.dumps(json.loads(path.read_text()), indent=2))
    for path in (given.folder / name for name in names):
        path.write_text(path.read_text("utf-8"), "utf-8-sig", newline="\r\n")
    (given.folder / "lecture.mp4").touch()
    assert [e.id for e in exercises_of("distance")] == ["distance_bias", "fading_attention"]
    make_workspace(tmp_path / "work")
    assert files_in(tmp_path / "work" / ".notebooks" / "distance").keys() == names


@pytest.fixture
def run(given, tmp_path, monkeypatch, capsys):
    """Run the untouched handout in a shell. Return a function that runs one more cell."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    shell = InteractiveShell.instance()

    def run_cell(code, succeeds=True):
        assert shell.run_cell(code, store_history=True).success is succeeds
        return capsys.readouterr().out

    run_cell.untouched = [run_cell(cell) for cell in code_cells(given.lesson)]
    yield run_cell
    InteractiveShell.clear_instance()


def test_cells_that_need_an_unwritten_answer_are_skipped_until_it_passes(run, given):
    skipped = [shown for shown in run.untouched if "This cell was skipped" in shown]
    assert len(skipped) == 3 and "no reference to stand in" in skipped[0]
    assert "It needs `shares`, from a cell above that was waiting for `distance_bias`" in skipped[1]
    assert "NameError" in run("misspelt", succeeds=False)
    run(BIAS)
    (use,) = [cell for cell in code_cells(given.lesson) if cell.startswith("bias_of")]
    assert "yours" in run(use) and "0.86" in run("shares[0, -1, -1].item()")


def test_a_student_gets_verdicts_and_hints_from_the_public_cases_alone(run):
    def card(cell, id):
        return run(f'{cell}\ncheck("{id}")')

    assert "Not started: distance_bias" in "".join(run.untouched)
    assert "uses `distance_bias`, which does not pass yet" in card(ATTENTION, "fading_attention")
    wrong = card(BIAS.replace("-slope *", "-2 * slope *"), "distance_bias")
    assert "With one head and three tokens" in wrong and "expected: [[[0, -inf" in wrong
    assert "a pass here may not earn the mark" in card(BIAS, "distance_bias")
    assert "Passed: fading_attention" in card(ATTENTION, "fading_attention")
    for old, new, said in [
        ("@ v", "@ v * 3", "your result is 3 times the right one"),
        ("bias(self.slopes", "bias(self.slopes.detach()", "the gradient does not flow"),
        ("torch.ones(n_heads)", "torch.ones(n_heads, 1)", "has a `slopes` of shape"),
        ("s = torch", "nn.functional.scaled_dot_product_attention(q, k, v); s = torch", "rebuild"),
    ]:
        assert said in card(ATTENTION.replace(old, new), "fading_attention")
    assert "finish with `masked_fill`" in hint("distance_bias", 3).text
