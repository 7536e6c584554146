"""`course start` and `course progress`."""

import json
import re
import shutil

import pytest
from notebook_helpers import add_cells, lesson_in, solved_workspace
from typer.testing import CliRunner

from utils import hint
from utils.classroom.progress import report
from utils.classroom.workspace import course_root, make_workspace
from utils.cli import app
from utils.exercises.catalogue import all_exercises

TOTAL = len(all_exercises())
SOLUTION = re.compile(r"\bsolutions?\b|\bsolved (notebook|cop)", re.I)


def test_start_tops_up_and_never_overwrites(tmp_path):
    folder = tmp_path / "mes leçons"
    assert CliRunner().invoke(app, ["start", str(folder), "--no-open"]).exit_code == 0
    mine, lost = lesson_in(folder, "6.1"), lesson_in(folder, "6.2")
    mine.write_text("my answers")
    lost.unlink()
    assert make_workspace(folder) == [lost]
    assert mine.read_text() == "my answers"


@pytest.mark.parametrize("name", ["file", "file/work"])
def test_a_workspace_that_cannot_be_made_is_refused(tmp_path, name):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(OSError, match="No workspace can be made .* name another folder"):
        make_workspace(tmp_path / name)
    assert (tmp_path / "file").read_text() == "mine"


@pytest.mark.extra
@pytest.mark.notebook
@pytest.mark.skipif(not shutil.which("chromium"), reason="There is no `chromium` on the PATH.")
def test_jupyterlab_opens_the_workspace_and_a_fresh_kernel_says_what_to_run(tmp_path, monkeypatch):
    from browser_helpers import open_lesson

    elsewhere = {"ServerApp": {"root_dir": str(tmp_path)}}  # as many users have set it
    (tmp_path / "jupyter_server_config.json").write_text(json.dumps(elsewhere))
    monkeypatch.setenv("JUPYTER_CONFIG_PATH", str(tmp_path))
    with open_lesson(tmp_path / "mes leçons", "6.3_attention.ipynb", tmp_path / "home") as page:
        cell = page.locator(".jp-CodeCell", has_text='check("softmax"')
        cell.locator(".cm-content").press("Control+Enter")
        assert "from utils import" in cell.locator(".tex2jax_ignore").inner_text()


@pytest.mark.parametrize("solutions", [True, False])
def test_links_in_a_workspace_lead_somewhere(tmp_path, solutions):
    for notebook in make_workspace(tmp_path, solutions):
        for link in re.findall(r"\]\(([^):#]+\.ipynb)", notebook.read_text(encoding="utf-8")):
            assert (notebook.parent / link).is_file(), (notebook.name, link)


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def test_a_graded_workspace_differs_only_in_having_no_trace_of_solutions(tmp_path):
    arguments = ["start", str(tmp_path / "graded"), "--no-open", "--no-solutions"]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    graded, usual = contents(tmp_path / "graded"), contents(course_root() / "lessons")
    assert b"`utils` package remains readable" in graded.pop("GRADED.txt")
    assert graded.keys() == {name for name in usual if re.fullmatch(r"(labs/)?[^/]+\.ipynb", name)}
    changed = []
    for name, content in graded.items():
        assert not SOLUTION.search(content.decode()), name
        cells = zip(json.loads(content)["cells"], json.loads(usual[name])["cells"], strict=True)
        changed += ["".join(cell["source"]) for cell, original in cells if cell != original]
    assert sorted(changed) == sorted(f'Stuck? Run `hint("{e.id}")`.' for e in all_exercises())


def test_no_hint_or_diagnosis_points_to_a_solution():
    for exercise in all_exercises():
        said = [repr(hint(exercise.id, step)) for step in (1, 2, 3)]
        said += [mistake.message for mistake in exercise.mistakes]
        assert not SOLUTION.search("\n".join(said)), exercise.id


@pytest.mark.parametrize("solutions", [True, False])
def test_a_graded_workspace_is_topped_up_without_solutions(tmp_path, solutions):
    lessons = make_workspace(tmp_path, solutions=False)
    before = contents(tmp_path)
    for lesson in lessons:
        lesson.unlink()
    assert make_workspace(tmp_path, solutions) == lessons
    assert contents(tmp_path) == before


@pytest.mark.parametrize("left", ["solutions", "links"])
def test_a_workspace_with_solutions_cannot_pass_for_a_graded_one(tmp_path, left):
    for notebook in make_workspace(tmp_path):
        if ("solutions" in notebook.relative_to(tmp_path).parts) != (left == "solutions"):
            notebook.unlink()
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match="name a new folder"):
        make_workspace(tmp_path, solutions=False)
    assert contents(tmp_path) == before


def test_every_stub_is_not_started(tmp_path):
    make_workspace(tmp_path)
    text = report(tmp_path)
    assert text.count(" not started\n") == TOTAL
    assert text.endswith("Next: write encode in 6.1_architecture.ipynb, and save it.")


def test_progress_names_the_one_wrong_answer_and_what_to_do(tmp_path):
    wrong = "def split_heads(x, n):\n    return x.reshape(len(x), n, x.shape[1], -1)"
    add_cells(lesson_in(solved_workspace(tmp_path), "6.3"), wrong)
    text = CliRunner().invoke(app, ["progress", str(tmp_path)]).output
    assert f"{TOTAL - 1} of {TOTAL} exercises done" in text
    assert re.search(r"split_heads +wrong \(split_without_transpose\)", text)
    assert "Next: mend split_heads in 6.3_attention.ipynb" in text
    assert not list(tmp_path.glob("*.safetensors"))


def test_progress_without_a_workspace_says_what_to_run(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"`course progress \.`.*`course start`"):
        report(tmp_path / "nowhere")
