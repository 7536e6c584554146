"""What users stored with a release opens whole. docs/development.md says what each fixture is."""

import csv
import json
import re
import shutil
from pathlib import Path

import pytest
import torch

from tests.helpers.editions import texts
from tests.helpers.notebooks import run
from tests.helpers.pretrained import command  # noqa: F401
from tests.helpers.reference import assert_close
from utils import load_pretrained
from utils.checker.answers import Answers
from utils.checker.asking import saved_replies
from utils.checker.catalogue import find_exercise
from utils.checker.folder import Folder
from utils.checker.loader import code_cells
from utils.classroom.grading import grade_class
from utils.classroom.updating import update_workspace

FIXTURES = Path(__file__).parent / "fixtures"


def each(pattern):
    paths = sorted(FIXTURES.glob(pattern))
    assert paths
    return pytest.mark.parametrize("stored", paths, ids=lambda path: path.stem)


@pytest.fixture
def unpacked(stored, tmp_path, monkeypatch):
    shutil.unpack_archive(stored, tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def ids_in(path, call):
    return re.findall(rf'^{call}\(\s*"(\w+)"', "\n".join(code_cells(path)), re.M)


def total_in(marks):
    with Path(marks, "grades.csv").open(encoding="utf-8-sig") as file:
        (row,) = csv.DictReader(file)
    return float(row["total"])


@each("solved_*.ipynb")
def test_a_solved_notebook_earns_every_point(stored, tmp_path):
    ids = {*ids_in(stored, "check"), *ids_in(stored, "ask")}
    assert len(ids) >= 8
    (assignment := tmp_path / "a.toml").write_text("[points]\n" + "".join(f"{i}=1\n" for i in ids))
    (student := tmp_path / "class" / "student").mkdir(parents=True)
    shutil.copy(stored, student)
    grade_class(student.parent, tmp_path / "marks", [], assignment_file=assignment)
    assert total_in(tmp_path / "marks") == len(ids)


@each("workspace_*.zip")
@pytest.mark.parametrize("is_updated", [False, pytest.param(True, marks=pytest.mark.extra)])
def test_a_workspace_keeps_every_answer(unpacked, is_updated):
    paths = Folder(unpacked).paths
    exercises = [id for path in paths.values() for id in ids_in(path, "check")]
    assert len(paths) >= 14 and len(exercises) >= 118
    if is_updated:
        typed = {text for text in texts(paths["6.3"]) if text.startswith("def copying_head")}
        update_workspace(unpacked)
        assert typed and typed <= set(texts(paths["6.3"]))
        assert (unpacked / "solutions").is_dir()
    answers = Answers(Folder(unpacked))
    assert [id for id in exercises if not answers.part(find_exercise(id)).verdict.passed] == []
    for lesson in (name for name in paths if name.startswith("6.")):
        replies = saved_replies(lesson, code_cells(paths[lesson]))
        assert all(replies[id].passed for id in ids_in(paths[lesson], "ask"))


@pytest.mark.extra
@each("sealed_*.zip")
def test_a_sealed_handout_checks_a_students_answers_and_its_folder_marks_them(unpacked):
    def course(*arguments):
        done = run(unpacked, "utils", *arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    course("start", "work", "--no-open", "--no-solutions", "--notebooks", "handout")
    shutil.copy("class/student/distance.ipynb", "work/labs")
    assert "labs/distance.ipynb: 2 of 2 done" in course("progress", "work")
    course("grade", "class", "--out", "marks", "--notebooks", "private", "--lesson", "distance")
    assert total_in("marks") == 2


@each("tuned_*.zip")
@pytest.mark.parametrize("folder", ["finished", "stopped"])
def test_a_tuned_model_gives_the_logits_that_it_gave(unpacked, command, folder):  # noqa: F811
    if folder == "stopped":
        options = "--model", "base", "--data", "examples.jsonl", "--steps", 8, "--rank", 2
        status, _, notices = command("finetune", *options, "--out", folder, "--resume")
        assert status == 0, notices
    model, tokenizer = load_pretrained(folder)
    then = json.loads(Path("then.json").read_bytes())
    logits = model(torch.tensor([tokenizer.encode(tokenizer.chat(then["question"]))]))
    assert_close(logits[0, -1], torch.tensor(then["last_logits"]), tolerance=1e-3)
