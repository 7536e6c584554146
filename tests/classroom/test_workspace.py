"""`course start` and `course progress`."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tests.helpers.notebooks import add_cells, lesson_in, solved_workspace
from utils import hint
from utils.checker.catalogue import all_exercises, exercises_of
from utils.checker.manifest import manifest_of, manifests
from utils.classroom.progress import report
from utils.classroom.workspace import course_root, find_workspace, make_workspace
from utils.cli import app

SOLUTION = re.compile(r"\bsolutions?\b|\bsolved (notebook|cop)", re.I)


@pytest.fixture(autouse=True)
def outside_jupyterlab(monkeypatch):
    for name in ("COURSE_WORKSPACE", "JUPYTER_SERVER_ROOT"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def few_lessons(monkeypatch):
    """A report on the whole course takes seconds."""
    monkeypatch.setattr("utils.checker.manifest._known", [*map(manifest_of, ["6.1", "6.2", "6.3"])])


def total():
    return sum(len(exercises_of(name)) for name, m in manifests().items() if not m.is_lab)


def course(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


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
    from tests.helpers.browser import open_lesson

    elsewhere = {"ServerApp": {"root_dir": str(tmp_path)}}  # as many users have set it
    (tmp_path / "jupyter_server_config.json").write_text(json.dumps(elsewhere))
    monkeypatch.setenv("JUPYTER_CONFIG_PATH", str(tmp_path))
    with open_lesson(tmp_path / "mes leçons", "6.3_attention.ipynb", tmp_path / "home") as page:
        cell = page.locator(".jp-CodeCell", has_text='check("softmax"')
        cell.locator(".cm-content").press("Control+Enter")
        assert "from utils import" in cell.locator(".tex2jax_ignore").inner_text()


@pytest.mark.extra
@pytest.mark.skipif(os.name == "nt", reason="The terminal's shell is PowerShell.")
def test_jupyterlab_starts_quietly_with_no_news_and_its_terminal_finds_course(
    tmp_path, monkeypatch
):
    from tornado.ioloop import IOLoop
    from tornado.websocket import websocket_connect

    from tests.helpers.browser import jupyterlab

    def ask(route, data=None):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return json.load(opener.open(f"{url}{route}?token={token}", data))

    async def type_in_terminal():
        name = ask("api/terminals", b"{}")["name"]
        shell = await websocket_connect(f"ws{url[4:]}terminals/websocket/{name}?token={token}")
        await shell.write_message(json.dumps(["stdin", "course start; echo ended=$?\r"]))
        said = ""
        while not re.search(r"ended=\d", said):
            said += str(json.loads(await shell.read_message())[1])
        shell.close()
        return said

    monkeypatch.setenv("PATH", os.defpath)
    monkeypatch.setenv("SHELL", "/bin/sh")
    with jupyterlab(tmp_path / "work", tmp_path / "home") as (url, token):
        assert "already open" in IOLoop(make_current=False).run_sync(type_in_terminal, timeout=600)
        settings = ask("lab/api/settings/@jupyterlab/apputils-extension:notification")
        assert settings["schema"]["properties"]["fetchNews"]["default"] == "false"
    said = (tmp_path / "home/server.log").read_text(encoding="utf-8")
    assert f"{url}lab/tree/6.1_architecture.ipynb?token=" in said and len(said.splitlines()) < 8


def test_a_jupyterlab_that_fails_shows_why_and_names_its_log(tmp_path):
    (tmp_path / "jupyterlab.py").write_text("raise SystemExit('No port is free.')")
    done = subprocess.run(
        [sys.executable, "-m", "utils.cli", "start", tmp_path / "work"],
        env=os.environ | {"PYTHONPATH": str(tmp_path), "TMPDIR": str(tmp_path)},
        capture_output=True,
        encoding="utf-8",
    )
    (log,) = tmp_path.glob("jupyterlab-*.log")
    assert done.returncode == 1 and "No port is free." in done.stderr and log.name in done.stderr


@pytest.mark.parametrize("inside", [".", "labs", "solutions", "solutions/labs", "notes/week 1"])
@pytest.mark.parametrize("lacking", ["nothing", "6.*", "labs/*", "solutions/*.ipynb"])
def test_inside_a_workspace_the_commands_mean_it(tmp_path, monkeypatch, inside, lacking):
    make_workspace(tmp_path)
    (tmp_path / inside).mkdir(parents=True, exist_ok=True)
    before = contents(tmp_path)
    for notebook in tmp_path.glob(lacking):
        notebook.unlink()
    monkeypatch.chdir(tmp_path / inside)
    assert find_workspace() == tmp_path
    if "notes" not in inside:
        assert find_workspace(Path()).resolve() == tmp_path
    course("start", "--no-open")
    assert contents(tmp_path) == before


def test_a_graded_workspace_with_one_lesson_left_is_still_found(tmp_path, monkeypatch):
    for notebook in make_workspace(tmp_path, solutions=False)[1:]:
        notebook.unlink()
    monkeypatch.chdir(tmp_path)
    assert find_workspace() == tmp_path


def test_progress_among_the_solutions_reports_the_learners_own_stubs(tmp_path, monkeypatch):
    make_workspace(tmp_path)
    monkeypatch.chdir(tmp_path / "solutions")
    text = course("progress")
    assert len(re.findall(r"^  \w+ +not started$", text, re.M)) == total()
    assert len(re.findall(r"^  Challenge, \w+: not started$", text, re.M)) == 6
    assert "\nlabs/vision.ipynb: not started\nlabs/" in text
    assert text.endswith("Next: write encode in 6.1_architecture.ipynb, and save it.\n")


def test_a_folder_of_stray_downloads_is_no_workspace(tmp_path, monkeypatch):
    (tmp_path / "solutions").mkdir()
    for lesson in (course_root() / "lessons").glob("*.ipynb"):
        shutil.copy(lesson, tmp_path)
    shutil.copy(lesson, tmp_path / "solutions")
    before = contents(tmp_path)
    monkeypatch.chdir(tmp_path)
    course("start", "--no-open")
    shutil.rmtree(tmp_path / "my-work")
    assert contents(tmp_path) == before
    monkeypatch.setenv("COURSE_WORKSPACE", str(tmp_path / "clone/my-work"))
    assert find_workspace() == tmp_path / "clone/my-work"


@pytest.mark.parametrize("inside", [".", "lessons", "lessons/labs", "solutions", "solutions/labs"])
def test_a_clones_own_notebooks_are_no_workspace(tmp_path, monkeypatch, inside):
    make_workspace(tmp_path)  # which, being further up, does not count
    clone = tmp_path / "clone"
    for name in ("lessons", "solutions"):
        shutil.copytree(course_root() / name, clone / name)
    monkeypatch.chdir(clone / inside)
    assert find_workspace() == clone / "my-work"
    if inside != ".":
        with pytest.raises(ValueError, match="course's own notebooks"):
            course("start", ".", "--no-open")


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
    offers = [f'Stuck? Run `hint("{e.id}")` in a new cell.' for e in all_exercises()]
    assert sorted(changed) == sorted(offers)


def test_no_hint_or_diagnosis_points_to_a_solution(monkeypatch):
    # Or the third hint would have the tutor mend each wrong answer that other tests have checked.
    monkeypatch.setattr("utils.checker.hints.last_verdict", {})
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


def test_progress_names_the_one_wrong_answer_and_what_to_do(tmp_path):
    wrong = "def split_heads(x, n):\n    return x.reshape(len(x), n, x.shape[1], -1)"
    checked = 'check("split_heads", split_heads)'
    add_cells(lesson_in(solved_workspace(tmp_path), "6.3"), wrong, checked)
    text = course("progress", tmp_path)
    assert f"{total() - 1} of {total()} exercises done" in text
    assert re.search(r"split_heads +wrong \(split_without_transpose\)", text)
    assert "Next: mend split_heads in 6.3_attention.ipynb" in text
    assert not list(tmp_path.glob("*.safetensors"))


def test_after_the_lessons_a_lab_is_a_choice_until_it_is_begun(tmp_path, monkeypatch):
    few = [*map(manifest_of, ["6.1", "vision", "scaling"])]
    monkeypatch.setattr("utils.checker.manifest._known", few)
    make_workspace(tmp_path)
    shutil.copy(lesson_in(tmp_path / "solutions", "6.1"), tmp_path)
    (tmp_path / "labs/scaling.ipynb").unlink()
    text = report(tmp_path)
    assert re.search(r"\n  (\d) of \1 predictions made\n  (\d) of \2 questions right\n", text)
    assert f"\n{total()} of {total()} exercises done in the lessons.\n0 of " in text
    assert "Next: you have finished the lessons" in text and "course export" in text

    first = exercises_of("vision")[0]
    add_cells(tmp_path / "labs/vision.ipynb", f"def {first.name}(*_):\n    return 0")
    assert f"Next: mend {first.id} in labs/vision.ipynb" in report(tmp_path)


def workspace_with_6_2_solved(folder):
    make_workspace(folder)
    return Path(shutil.copy(lesson_in(folder / "solutions", "6.2"), folder))


def test_a_renamed_lesson_gets_a_fresh_copy_and_its_work_still_counts(tmp_path, few_lessons):
    lesson = workspace_with_6_2_solved(tmp_path)
    os.utime(lesson.rename(tmp_path / "6.2_old.ipynb"), (1e9, 1e9))
    assert f"added a fresh {lesson.name}" in course("start", tmp_path, "--no-open")
    assert "6.2_old.ipynb: 7 of 7 done" in report(tmp_path)


@pytest.mark.parametrize("checkpoint", [False, True])
@pytest.mark.parametrize("damaged", [False, True])
def test_a_lost_lesson_stays_in_the_total_and_the_advice_brings_it_back(
    tmp_path, few_lessons, damaged, checkpoint
):
    folder = tmp_path / "my wörk"
    lesson = workspace_with_6_2_solved(folder)
    lesson_in(folder, "6.1").unlink()  # so that each loss is seen to get its own advice
    if checkpoint:
        (folder / ".ipynb_checkpoints").mkdir()
        shutil.copy(lesson, folder / f".ipynb_checkpoints/{lesson.stem}-checkpoint.ipynb")
    lesson.write_bytes(lesson.read_bytes()[:5000]) if damaged else lesson.unlink()
    text = report(folder)
    assert (
        f"\n0 of {total()} exercises done in the lessons.\nNext: get 6.1_architecture.ipynb back"
        in text
    )
    advice = text.partition(f"{lesson.name}: 0 of 7 done\n")[2].splitlines()[0]
    if "Move it out" in advice:
        lesson.rename(tmp_path / lesson.name)
    if checkpoint:
        shutil.copy(*re.search(r"checkpoint, (.+), to (.+)\.", advice).groups())
    else:
        course(*shlex.split(re.search(r"`course (.+)`", advice)[1]))
    text = report(folder)
    assert f"{lesson.name}: {7 * checkpoint} of 7 done\n" in text and "Note:" not in text
    assert ("It is missing" in text) == checkpoint  # `course start` also brings 6.1 back


def test_progress_without_a_workspace_says_what_to_run(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"`course progress \.`.*`course start`"):
        report(tmp_path / "nowhere")
