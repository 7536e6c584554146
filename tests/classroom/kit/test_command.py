"""`course kit` as a whole, on one notebook."""

import sys

import pytest

from utils.checker.manifest import manifest_of
from utils.classroom import kit
from utils.classroom.kit import canvas, outline
from utils.cli import app


@pytest.fixture(autouse=True)
def one_quick_notebook(monkeypatch):
    monkeypatch.setattr(kit, "manifests", lambda: {"vision": manifest_of("vision")})
    real = outline.outline
    monkeypatch.setattr(outline, "outline", lambda manifest, blocks: real(manifest, blocks[:4]))


def course_kit(*arguments):
    app(["kit", *map(str, arguments)], standalone_mode=False)


def files_in(folder):
    return {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("[!.]*.*")}


def test_it_writes_each_part_and_never_replaces_an_edited_deck(tmp_path, capsys):
    out = tmp_path / "new" / "my kït"
    course_kit("--out", out, "--source", "https://me:secret@example.org/course")
    assert files_in(out).keys() == {
        "slides/labs/vision.pptx",
        "quizzes/moodle/vision.xml",
        "quizzes/canvas/vision.zip",
        "quizzes/canvas/vision_predictions.zip",
        "colab/labs/vision.ipynb",
    }
    said = capsys.readouterr().out
    assert "git+https://example.org/course" in said and "secret" not in said
    assert b"secret" not in files_in(out)["colab/labs/vision.ipynb"]

    (out / "slides" / "labs" / "vision.pptx").write_text("an evening's work")
    before = files_in(out)
    with pytest.raises(FileExistsError, match="vision.pptx"):
        course_kit("--out", out)
    assert files_in(out) == before


def test_with_no_remote_the_summary_says_that_the_source_is_blank(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(kit, "course_root", lambda: tmp_path)
    course_kit("--out", tmp_path)
    assert "BLANK" in capsys.readouterr().out
    assert b"FILL IN" in files_in(tmp_path)["colab/labs/vision.ipynb"]


def test_an_interrupted_run_leaves_nothing(tmp_path, monkeypatch):
    def interrupt(bank):
        raise KeyboardInterrupt

    monkeypatch.setattr(canvas, "canvas_zip", interrupt)
    with pytest.raises(KeyboardInterrupt):
        kit.make_kit(tmp_path / "kit")
    assert not list(tmp_path.iterdir())


def test_without_the_extra_it_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pptx", None)
    with pytest.raises(ValueError, match=r"pip install .?transformer-course\[kit\]"):
        course_kit("--out", tmp_path / "kit")
