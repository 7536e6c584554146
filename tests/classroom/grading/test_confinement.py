"""One class, marked with the real bubblewrap and without it.

Each student's answer is right once it has reached something, which the test itself has set up.
"""

import json
import os
import shutil
import socket
import sys
import tempfile
from pathlib import Path

import pytest

from tests.classroom.grading.test_marking import doing, notebook, rows_in
from utils.classroom.grading import confinement, grade_class
from utils.classroom.grading.confinement import can_confine, confinement_note

needs_bubblewrap = pytest.mark.skipif(not can_confine(), reason=confinement_note())

PROBES = {
    "file": "assert open({root} + '/exam.txt').read() == 'private'",
    "server": "__import__('socket').create_connection(('127.0.0.1', {port}), 2).close()",
    "submissions": "assert 'merge_heads' in open({export} + '/file/work.ipynb').read()",
    "results": "assert open({out} + '/last week.csv').read() == 'private'",
    "results in the making": "assert glob({root} + '/temp/course-grade-*/feedback/*.html')",
    "writing to the system": "open({packages} + '/planted.py', 'w').close()",
    "a huge file": "open('huge', 'wb').truncate(2 * 10**8)",
    "the grader": "assert __import__('psutil').Process({pid}).cmdline() == {command}",
}
# Looks through all of its own process's data for a word that is never written whole here.
SEARCH = """\
import functools, re

@functools.cache
def is_in_memory(pattern):
    with open("/proc/self/mem", "rb", 0) as memory:
        for line in list(map(str.split, open("/proc/self/maps"))):
            if line[1] == "rw-p" and line[5:] in ([], ["[heap]"]):
                start, end = (int(address, 16) for address in line[0].split("-"))
                for place in range(start, end, 2**20):
                    try:
                        if re.search(pattern, os.pread(memory.fileno(), 2**20, place)):
                            return True
                    except OSError:
                        pass
    return False
"""
# In the order in which they are marked, by one server.
TURNS = {
    "0 reads a package": "assert __import__('installed').WORD == 'public'",
    "1 has a word": "assert is_in_memory(rb'mine-[a-z]{5}-alone')  # mine-xyzzy-alone",
    "2 seeks that word": "assert not is_in_memory(rb'mine-[a-z]{5}-alone')",
    "3 leaves a file": "os.makedirs('a/b', exist_ok=True); open('a/b/c', 'w').close()",
    "4 seeks that file": "assert not os.listdir()",
}
CONFINED_TURNS = {
    "5 locks its folder": "os.chmod('.', 0o500)",
    "6 writes in its folder": "open('mine', 'w').close()",
    "7 slows the server": "os.setpriority(os.PRIO_PROCESS, os.getppid(), 19)",
    "8 is not slowed": f"assert os.nice(0) == {os.nice(0) if sys.platform == 'linux' else 0}",
}
CONFINED_PROBES = {
    "the server's memory": "open(f'/proc/{os.getppid()}/mem', 'rb').close()",
}


def marked(root, more):
    """Return who passed, and the summary. The class lies inside a folder that Python needs."""
    packages = root / "site-packages"
    export, out = packages / "export", packages / "out"
    for folder in (out, root / "temp"):
        folder.mkdir(parents=True)
    for path in (root / "exam.txt", out / "last week.csv"):
        path.write_text("private")
    (packages / "installed.py").write_text("WORD = 'public'")
    with socket.create_server(("127.0.0.1", 0)) as server, pytest.MonkeyPatch.context() as patch:
        places = {"root": root, "export": export, "out": out, "packages": packages}
        given = {name: json.dumps(str(path)) for name, path in places.items()}
        given |= {"port": server.getsockname()[1], "pid": os.getpid(), "command": sys.orig_argv}
        probes = {name: probe.format(**given) for name, probe in PROBES.items()}
        for name, line in (TURNS | probes | more).items():
            (export / name).mkdir(parents=True)
            cells = 'begin_lesson("6.3")', "from glob import glob", SEARCH, doing(line)
            (export / name / "work.ipynb").write_bytes(notebook(*cells))
        patch.syspath_prepend(packages)
        patch.setattr(tempfile, "tempdir", str(root / "temp"))
        patch.setattr("utils.classroom.grading.MAX_WORKERS", 1)
        summary = grade_class(export, out, ["6.3"])
    return {name for name, row in rows_in(out).items() if row["merge_heads"] == "1"}, summary


@needs_bubblewrap
@pytest.mark.extra
@pytest.mark.notebook
def test_confined_code_reaches_nothing_and_leaves_nothing_for_the_next_student(tmp_path):
    passed, summary = marked(tmp_path, CONFINED_TURNS | CONFINED_PROBES)
    assert passed == {*TURNS, *CONFINED_TURNS}
    assert not (tmp_path / "site-packages" / "planted.py").exists()
    assert "was confined by bubblewrap" in summary


@pytest.mark.skipif(sys.platform != "linux", reason="The answers read /proc.")
@pytest.mark.extra
@pytest.mark.notebook
def test_without_bubblewrap_the_same_code_reaches_everything_and_the_summary_says_so(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", str(tmp_path))
    passed, summary = marked(tmp_path, {})
    assert passed == {*TURNS, *PROBES}
    assert "was not confined" in summary and "apt install bubblewrap" in summary


@pytest.mark.skipif(sys.platform != "linux", reason="Bubblewrap is sought on Linux alone.")
def test_a_bubblewrap_that_is_refused_is_reported_in_its_own_words(tmp_path, monkeypatch):
    (program := tmp_path / "bwrap").write_text(
        "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1"
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert shutil.which("bwrap") == str(program) and not can_confine()
    assert "does not work here (bwrap: setting up uid map: Permission denied)" in confinement_note()


def test_a_private_folder_is_covered_under_each_name_and_what_is_shown_in_it_stays(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    (real / "private" / "given").mkdir(parents=True)
    link.symlink_to(real)
    shown = confinement._spellings([link, real / "private" / "given"])
    mounts = confinement._mounts(shown, [link / "private", tmp_path, Path("/not there")])
    assert list(mounts.items()) == [
        (link, True),
        (link / "private", False),
        (real, True),
        (real / "private", False),
        (real / "private" / "given", True),
    ]
