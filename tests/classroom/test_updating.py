"""`course update` on whole workspaces. test_merging.py has what becomes of each cell."""

import json
import os
import shutil
import zipfile

import pytest
from typer.testing import CliRunner

from tests.helpers.editions import (
    MISPRINT,
    make_old,
    new_cell,
    read,
    texts,
    type_into,
)
from tests.helpers.notebooks import ROOT, run
from utils.checker.manifest import manifest_of
from utils.classroom import updating
from utils.classroom.editions import STAMP, as_bytes, handed_out, handout, is_old, text_of
from utils.classroom.notebooks import as_text, lesson_notebook
from utils.classroom.updating import BACKUPS, update_notice, update_workspace
from utils.classroom.workspace import make_workspace
from utils.cli import app

RELEASED = ROOT / "tests" / "fixtures" / "lesson_0.1.0.ipynb"
LESSON = manifest_of("6.3")
ANSWER = """\
def softmax(x, dim=-1):  # à moi
    e = (x - x.amax(dim, keepdim=True)).exp()
    return e / e.sum(dim, keepdim=True)"""


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    few = [*map(manifest_of, ["6.1", "6.2", "6.3", "vision"])]  # which are quicker to report on
    monkeypatch.setattr("utils.checker.manifest._known", few)
    make_workspace(folder := tmp_path / "mes leçons", solutions=False)
    return folder


@pytest.fixture
def old(workspace):
    """The path of a lesson that has an update waiting, and an answer in it."""
    type_into(path := make_old(workspace, "6.3"), "def softmax", ANSWER)
    return path


def course(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


def state(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return {p.relative_to(folder): (p.read_bytes(), p.stat().st_mtime_ns) for p in files}


def is_updated(path):
    return MISPRINT not in texts(path) and ANSWER in texts(path)


def test_an_update_is_mentioned_made_once_and_then_no_longer_mentioned(workspace, old):
    before = state(workspace)
    told = f"There is an update to 6.3. `course update '{workspace.as_posix()}'` brings it in"
    assert told in course("start", workspace, "--no-open") and told in course("progress", workspace)
    assert state(workspace) == before

    assert f"{old.name}: 2 cells updated, 1 of yours kept." in course("update", workspace)
    (backup,) = (workspace / BACKUPS).glob("*/*")
    assert is_updated(old) and backup.read_bytes() == before[old.relative_to(workspace)][0]
    assert not any("solution" in text for text in texts(old))
    after = state(workspace)
    assert "It is up to date." in course("update", workspace) and state(workspace) == after
    assert "update" not in course("start", workspace, "--no-open").partition("\n")[2]


def test_the_notice_loads_nothing_slow(workspace, old):
    done = run(workspace, "utils.cli", "start", "--no-open", PYTHONPROFILEIMPORTTIME="1")
    assert "There is an update to 6.3. `course update` brings" in done.stdout
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded and not loaded & {"torch", "IPython", "nbformat"}


def test_no_command_takes_a_backup_for_work(workspace, old, tmp_path):
    from utils.classroom.grading.files import list_files
    from utils.classroom.progress import report

    update_workspace(workspace)
    assert "softmax                  done" in report(workspace)
    old.unlink()
    assert f"{old.name}: 0 of" in report(workspace) and "Note:" not in report(workspace)
    assert not [*(workspace / BACKUPS).rglob("*.ipynb")]
    handed_in = tmp_path / shutil.make_archive(tmp_path / "work", "zip", workspace)
    assert any(BACKUPS in name for name in zipfile.ZipFile(handed_in).namelist())
    for export in (workspace, handed_in):
        files = list_files(export, tmp_path, tmp_path / "marks")
        lessons = {file.notebook.lesson for file in files if file.notebook}
        assert "6.2" in lessons and "6.3" not in lessons
        assert all(file.clutter for file in files if BACKUPS in file.parts)


def test_killed_at_any_write_it_loses_nothing_and_the_next_run_finishes(tmp_path):
    def notebooks(folder):
        return {path.name: path.read_bytes() for path in folder.glob("*.ipynb")}

    done = run(ROOT, "tests.helpers.killed_updates", tmp_path)
    assert done.returncode == 0, done.stderr
    before, after = notebooks(tmp_path / "before"), notebooks(tmp_path / "after")
    assert b"mine" in after["one.ipynb"] and b"Corrected" in after["one.ipynb"]
    trials, seen = [*tmp_path.glob("killed-*")], set()
    for folder in trials:
        left = notebooks(folder)
        assert left["one.ipynb"] in (before["one.ipynb"], after["one.ipynb"])
        assert left.get("two.ipynb") in (None, after["two.ipynb"])
        if is_new := left["one.ipynb"] == after["one.ipynb"]:
            backups = [path.read_bytes() for path in folder.glob(f"{BACKUPS}/*/*.bak")]
            assert backups == [before["one.ipynb"]]
        seen.add((is_new, "two.ipynb" in left))
        again = folder.with_name(folder.name.replace("killed", "again"))
        assert notebooks(again) == after and not [*again.glob(".*.ipynb.*")]
    assert len(seen) == 3 and len(trials) > 30


def test_a_save_in_the_middle_of_an_update_is_not_overwritten(workspace, old, monkeypatch):
    def save_too(path, content, write=updating.write_whole):
        write(path, content)
        if path.suffix == ".updated":
            type_into(old, "def attention", "# typed just now")

    with monkeypatch.context() as patch:
        patch.setattr(updating, "write_whole", save_too)
        with pytest.raises(OSError, match="was saved meanwhile.*update again"):
            course("update", workspace)
    course("update", workspace)
    assert is_updated(old) and "# typed just now" in texts(old)


def test_with_no_room_for_a_backup_nothing_is_changed(workspace, old):
    (workspace / BACKUPS).write_text("a file of mine")
    before = state(workspace)
    with pytest.raises(OSError, match=f"{old.name} is not updated"):
        course("update", workspace)
    assert state(workspace) == before


def test_a_notebook_that_cannot_be_added_hides_none_that_was_updated(workspace, old):
    shutil.rmtree(workspace / "labs")
    (workspace / "labs").write_text("a file of mine")
    outcome = update_workspace(workspace)
    assert is_updated(old) and old.name in str(outcome) and BACKUPS in str(outcome)
    assert "labs/vision.ipynb is not added" in outcome.failures[0]


def test_a_notebook_over_the_limit_is_not_read(workspace, old):
    os.truncate(old, 50_000_001)
    (failure,) = update_workspace(workspace).failures
    assert old.name in failure and "limit of 50 MB" in failure


@pytest.mark.parametrize("name", ["mine.ipynb", "labs/6.3.ipynb", "week 3/a/attention.ipynb"])
def test_a_renamed_or_moved_lesson_is_updated_where_it_lies(workspace, old, name):
    (moved := workspace / name).parent.mkdir(parents=True, exist_ok=True)
    old.rename(moved)
    update_workspace(workspace)
    assert is_updated(moved) and not old.exists()


def test_of_two_copies_the_same_one_counts_afterwards(workspace, old):
    from utils.checker.folder import Folder

    os.utime(spare := shutil.copy(old, workspace / "z.ipynb"), (1e9, 1e9))
    old.chmod(0o600)
    mode = old.stat().st_mode
    update_workspace(workspace)
    assert is_updated(spare) and Folder(workspace).paths["6.3"] == old
    assert old.stat().st_mode == mode


def test_what_is_not_this_workspaces_lesson_is_left_alone(workspace, old):
    scratch = read(old) | {"cells": read(old)["cells"][:4]}
    (workspace / "scratch.ipynb").write_bytes(as_bytes(scratch))
    make_workspace(workspace / "a friend's", solutions=False)
    make_old(workspace / "a friend's", "6.3")
    for folder in ("env", ".ipynb_checkpoints"):
        (workspace / folder).mkdir()
        shutil.copy(old, workspace / folder)
    (workspace / "env" / "pyvenv.cfg").touch()
    (workspace / "solutions").mkdir()
    shutil.copy(old, workspace / "solutions")  # which must not turn into the solved copy
    before = state(workspace)
    update_workspace(workspace)
    after = state(workspace)
    assert [path.name for path in before if before[path] != after[path]] == [old.name]


@pytest.mark.parametrize(
    "content",
    [b"", b'{"cells": [{"cell_type": "co', b"[]", b'{"cells": [1]}', b"\xff\xfe{", b"[" * 10**5]
    + [b'{"cells": [{"cell_type": "code", "source": null}]}', b'{"cells": [], "metadata": 1}'],
    ids=lambda content: repr(content[:14]),
)
def test_an_unreadable_lesson_is_left_and_named_and_stops_no_other(workspace, old, content):
    (damaged := workspace / manifest_of("6.1").path).write_bytes(content)
    assert "6.3" in update_notice(workspace)
    with pytest.raises(OSError, match=f"{damaged.name} cannot be read.*`course progress`"):
        course("update", workspace)
    assert damaged.read_bytes() == content and is_updated(old)


def test_a_missing_notebook_is_added_unless_a_checkpoint_may_hold_its_work(workspace):
    lab, lesson = (workspace / manifest_of(name).path for name in ("vision", "6.3"))
    (workspace / ".ipynb_checkpoints").mkdir()
    lesson.rename(workspace / f".ipynb_checkpoints/{lesson.stem}-checkpoint.ipynb")
    lab.unlink()
    said = course("update", workspace)
    assert "labs/vision.ipynb is added." in said and f"{lesson.name} is missing" in said
    assert lab.exists() and not lesson.exists() and not (workspace / "solutions").exists()


def test_a_folder_that_is_no_workspace_is_refused(workspace, old, tmp_path):
    for folder in (tmp_path, tmp_path / "nowhere"):
        with pytest.raises(FileNotFoundError, match="There are no lessons in"):
            update_workspace(folder)
    with pytest.raises(ValueError, match="course's own notebooks"):
        update_workspace(ROOT / "lessons")
    assert [*tmp_path.iterdir()] == [workspace] and not is_updated(old)


def test_a_solved_copy_gets_the_new_outputs_and_keeps_a_readers_note(tmp_path):
    make_workspace(tmp_path)
    notebook = read(path := tmp_path / "solutions" / LESSON.path)
    fresh = json.loads(json.dumps(notebook["cells"]))
    notebook["metadata"][STAMP]["cells"] += " gone:0"
    for cell in notebook["cells"]:
        cell.get("outputs", []).clear()
    notebook["cells"].append(note := new_cell("Why?", "markdown"))
    path.write_bytes(as_bytes(notebook))
    update_workspace(tmp_path)
    assert read(path)["cells"] == [*fresh, note]


def test_a_solved_copy_in_a_lessons_place_keeps_its_solutions(tmp_path):
    make_workspace(tmp_path)
    path = shutil.copy(tmp_path / "solutions" / LESSON.path, tmp_path / LESSON.path)
    before = path.read_bytes()
    assert not update_notice(tmp_path) and not update_workspace(tmp_path).changed
    assert path.read_bytes() == before


def as_saved_by(editor, notebook):
    cells = notebook["cells"]
    if editor == "one that drops ids":
        cells = [{k: v for k, v in cell.items() if k != "id"} for cell in cells]
    if editor == "one that keeps ids in metadata":
        cells = [cell | {"metadata": {"id": cell.pop("id")}} for cell in cells]
    if editor == "Notepad":
        cells = [cell | {"source": text_of(cell).replace("\n", "\r\n")} for cell in cells]
    content = as_bytes(notebook | {"cells": cells, "nbformat_minor": 0})
    return b"\xef\xbb\xbf" * (editor == "Notepad") + content


@pytest.mark.parametrize(
    "editor", ["JupyterLab", "one that drops ids", "one that keeps ids in metadata", "Notepad"]
)
def test_a_released_lesson_becomes_the_present_one_with_its_answer(tmp_path, editor):
    path = shutil.copy(RELEASED, tmp_path / LESSON.path)
    type_into(path, "def softmax", ANSWER)
    path.write_bytes(as_saved_by(editor, read(path)))
    assert "update to 6.3." in update_notice(tmp_path)
    update_workspace(tmp_path)
    fresh = [text_of(cell) for cell in handout(LESSON)["cells"]]
    now = [text.replace("\r", "") for text in texts(path) if "Course update" not in text]
    assert now == [ANSWER if text.startswith("def softmax") else text for text in fresh]
    assert not update_notice(tmp_path)


def test_a_lesson_of_an_unknown_edition_with_no_stamp_is_updated_by_its_ids(workspace):
    notebook = read(path := make_old(workspace, "6.3"))
    del notebook["metadata"][STAMP], notebook["cells"][5]
    path.write_bytes(as_bytes(notebook))
    update_workspace(workspace)
    assert texts(path) == [text_of(cell) for cell in handout(LESSON, graded=True)["cells"]]


def test_a_notebook_is_marked_on_what_it_was_handed_out_with(workspace, old):
    def asked(notebook):
        code = [text_of(cell) for cell in notebook["cells"] if cell["cell_type"] == "code"]
        return "6.3", code, notebook["metadata"]

    present, released = handout(LESSON), read(RELEASED)
    every = handed_out(*asked(present))
    assert not is_old(*asked(present)) and not is_old(*asked(present | {"metadata": {}}))
    assert is_old(*asked(released)) and is_old(*asked(read(old)))
    set_then = {text.split('"')[1] for text in texts(RELEASED) if text.startswith("check(")}
    assert handed_out(*asked(released)) == set_then <= every
    assert handed_out(*asked(released | {"cells": released["cells"][:-20]})) == set_then
    shortened = read(old)
    shortened["metadata"][STAMP]["ids"] = "softmax"
    assert handed_out(*asked(shortened)) == set_then


def test_an_instructor_ships_a_correction_without_the_solutions(tmp_path):
    def write_lab(word):
        (lab / "exercises.py").write_text(f"HINT = {word!r}")
        (lab / "source.py").write_text(
            f"# %% [markdown]\n# Return the {word}.\n\n# %%\ndef f(x):\n    ### BEGIN SOLUTION\n"
            '    return secret\n    ### END SOLUTION\n\n# %%\ncheck("f", f)\n'
        )
        built = as_text(lesson_notebook(lab / "source.py", "../../solutions/labs/energy.ipynb"))
        (lab / "lessons/labs/energy.ipynb").write_text(built)

    def command(*arguments):
        done = run(tmp_path, "utils.cli", *arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    ((lab := tmp_path / "my-labs" / "energy") / "lessons" / "labs").mkdir(parents=True)
    (lab / "notebook.toml").write_text('name="energy"\ntitle="E"\nkind="lab"\norder=500')
    write_lab("sum")
    command("start", "handout", "--no-open", "--no-solutions", "--notebooks", "my-labs")
    path = shutil.copytree(tmp_path / "handout", tmp_path / "student") / "labs" / "energy.ipynb"
    type_into(path, "def f", "def f(x): return x")
    write_lab("mean")
    command("update", "handout", "--notebooks", "my-labs")
    command("update", "student", "--notebooks", "handout/.notebooks")
    assert texts(path)[:2] == ["Return the mean.", "def f(x): return x"]
    assert "mean" in (tmp_path / "student/.notebooks/energy/exercises.py").read_text()
    before = state(tmp_path / "student")
    assert not any(b"return secret" in content for content, _ in before.values())
    assert "up to date" in command("update", "student", "--notebooks", "handout/.notebooks")
    assert state(tmp_path / "student") == before
