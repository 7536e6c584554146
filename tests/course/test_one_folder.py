"""`pytest --notebook SUBJECT`, which tests one notebook's folder alone."""

import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests import conftest
from tests.helpers.notebooks import ROOT, run
from utils.checker.catalogue import exercises_of

COLLECT = """\
import sys, pytest
code = pytest.main(["--collect-only", "-q", "-p", "no:cacheprovider", "--notebook", "vision"])
print(*sys.modules, file=sys.stderr)
sys.exit(code)"""


@pytest.mark.parametrize("asked", ["attention", "6.3"])
def test_a_notebook_is_named_by_its_folder_or_as_its_manifest_names_it(asked):
    config = SimpleNamespace(option=SimpleNamespace(notebook=asked))
    conftest.pytest_configure(config)
    assert config.option.notebook == "attention"


@pytest.mark.extra
def test_an_unknown_notebook_is_refused_with_the_choices():
    done = run(ROOT, "pytest", "--notebook", "atention")
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert re.search(r"no notebook 'atention': choose from .*attention \(6\.3\)", done.stderr)


@pytest.mark.extra
def test_a_lab_gets_its_own_tests_its_share_of_the_others_and_one_quick_run():
    command = [sys.executable, "-c", COLLECT]
    env = os.environ | {"PYTEST_XDIST_WORKER": "gw0", "PYTEST_ADDOPTS": ""}  # the longest first
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout
    tests = re.findall(r"^tests/(\S+)\.py::(\w+)\[?([^\]\n]*)", done.stdout, re.M)

    files = {file for file, _, _ in tests}
    shared = "answers", "generated", "mutations", "notebooks", "promise", "widgets"
    assert files >= {"course/vision/test_widgets", *(f"course/test_{name}" for name in shared)}
    own = {"vision", *(exercise.id for exercise in exercises_of("vision"))}
    assert {id.split("-")[0] for file, _, id in tests if "/vision/" not in file} == own
    runs = [name for file, name, _ in tests if file == "course/test_notebooks"]
    assert runs == ["test_an_untouched_lesson_runs_to_its_end"] == [tests[0][1]]

    modules = set(done.stderr.split())
    imported = {name for name in modules if re.match(r"tests\..*test_", name)}
    chosen = {".".join(Path("tests", file).parts) for file in files}
    assert imported - chosen <= {"tests.course.test_diagrams"}  # the lab may have none
    assert imported >= chosen and not modules & {"transformers", "playwright"}
