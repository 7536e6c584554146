"""`course start` and `course progress`."""

import re

import pytest
from notebook_helpers import add_cells, lesson_in, solved_workspace
from typer.testing import CliRunner

from utils.classroom.progress import report
from utils.classroom.workspace import make_workspace
from utils.cli import app
from utils.exercises.catalogue import all_exercises

TOTAL = len(all_exercises())


def test_start_tops_up_and_never_overwrites(tmp_path):
    folder = tmp_path / "mes leçons"
    assert CliRunner().invoke(app, ["start", str(folder), "--no-open"]).exit_code == 0
    mine, lost = lesson_in(folder, "6.1"), lesson_in(folder, "6.2")
    mine.write_text("my answers")
    lost.unlink()
    assert make_workspace(folder) == [lost]
    assert mine.read_text() == "my answers"


def test_links_in_a_workspace_lead_somewhere(tmp_path):
    for notebook in make_workspace(tmp_path):
        for link in re.findall(r"\]\(([^):#]+\.ipynb)", notebook.read_text(encoding="utf-8")):
            assert (notebook.parent / link).is_file(), (notebook.name, link)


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
    with pytest.raises(FileNotFoundError, match="course start"):
        report(tmp_path / "nowhere")
