"""Where the book goes: over nothing but an earlier book, and whole or not at all."""

import errno
import itertools
import shutil
import sys
from pathlib import Path

import pytest
from sphinx.errors import ExtensionError

from utils import cli
from utils.classroom import book
from utils.classroom.book import contents, site
from utils.classroom.delivery import deliver

RECORD = ".book.json"


def write(folder, **files):
    for name, text in files.items():
        path = folder / name.replace("__", "/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    return folder


def held(folder):
    return {
        p.relative_to(folder).as_posix(): p.is_file() and p.read_bytes() for p in folder.rglob("*")
    }


def publish(out, **files):
    deliver(lambda scratch: write(scratch / "made", **files), out, "book")


@pytest.fixture
def out(tmp_path):
    publish(tmp_path / "out", index="one", labs__answers="secret")
    return tmp_path / "out"


def test_a_new_book_leaves_nothing_of_an_earlier_one(out, monkeypatch):
    write(out, **{".DS_Store": "", ".book.partial__new__index": "of a run that was killed"})
    monkeypatch.chdir(out)
    publish(Path(), index="two")
    assert held(Path()).keys() == {"index", RECORD} and Path("index").read_bytes() == b"two"


@pytest.mark.parametrize("name", ["CNAME", "labs/notes", ".git/HEAD", "index", RECORD])
def test_a_folder_with_anything_added_or_changed_is_refused(out, name):
    before = held(write(out, **{name: "mine"}))
    with pytest.raises(FileExistsError, match="not as `course book` wrote it"):
        publish(out, index="two")
    assert held(out) == before


def test_a_file_and_a_place_that_cannot_be_written_are_refused(tmp_path):
    write(tmp_path, notes="mine")
    (tmp_path / "kept" / "empty").mkdir(parents=True)
    for out, cause in {
        "notes": "is a file",
        "notes/a": "cannot be written",
        "kept": "empty",
    }.items():
        with pytest.raises(OSError, match=cause):
            publish(tmp_path / out, index="two")
    assert held(tmp_path) == {"notes": b"mine", "kept": False, "kept/empty": False}


@pytest.mark.parametrize("step", range(6))
def test_at_any_move_ctrl_c_leaves_the_earlier_book_and_a_kill_lets_the_next_in(
    out, tmp_path, monkeypatch, step
):
    before, replace, moves = held(out), Path.replace, itertools.count()

    def interrupted(path, target):
        replace(path, target)
        if next(moves) == step:
            shutil.copytree(out, tmp_path / "killed")
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        publish(out, index="two", docs__page="new")
    assert held(out) == before
    publish(tmp_path / "killed", index="three")
    assert held(tmp_path / "killed").keys() == {"index", RECORD}


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.ENOENT])
def test_a_full_disk_is_blamed_on_the_folder_and_a_missing_source_is_not(out, code):
    def failing(scratch):
        write(scratch, index="half")
        raise OSError(code, "the cause")

    before = held(out)
    with pytest.raises(OSError, match="the cause") as raised:
        deliver(failing, out, "book")
    assert ("another --out" in str(raised.value)) == (code == errno.ENOSPC) and held(out) == before


def test_a_disk_that_fills_under_one_of_sphinxs_extensions_is_told_plainly(tmp_path, monkeypatch):
    def build(*_):
        raise ExtensionError("A handler failed") from OSError(errno.ENOSPC, "No space left")

    monkeypatch.setattr(site, "Sphinx", build)
    with pytest.raises(OSError, match="book cannot be written .*No space left"):
        deliver(lambda scratch: site.render({}, scratch), tmp_path, "book")


def test_an_interrupted_build_leaves_no_folder(tmp_path, monkeypatch):
    def interrupted(sources, scratch):
        write(scratch, site__index="half")
        raise KeyboardInterrupt

    monkeypatch.setattr(contents, "gather", lambda *_: {})
    monkeypatch.setattr(site, "render", interrupted)
    with pytest.raises(KeyboardInterrupt):
        book.make_book(tmp_path / "new" / "book")
    assert not held(tmp_path)


def test_the_flag_reaches_the_pages_and_a_missing_manual_is_reported(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(contents, "gather", lambda _, solutions: {"index": str(solutions)})
    monkeypatch.setattr(site, "render", lambda sources, scratch: write(scratch / "s", **sources))
    cli.app(["book", "--out", str(tmp_path), "--no-solutions"], standalone_mode=False)
    said = capsys.readouterr()
    assert held(tmp_path)["index"] == b"False"
    assert "no solutions" in said.out and "run this in a clone" in said.err


def test_without_the_extra_the_command_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "myst_nb", None)
    with pytest.raises(ValueError, match=r"pip install .?transformer-course\[book\]"):
        cli.app(["book", "--out", str(tmp_path / "book")], standalone_mode=False)
    assert not held(tmp_path)
