"""The course as a package, installed away from its checkout."""

import json
import os
import shlex
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest
import typer

from tests.helpers.notebooks import ROOT, add_cells, lesson_in, papermill, run
from tests.helpers.talkers import saved_llama
from utils.cli import app

pytestmark = pytest.mark.extra

# The dependencies and the build tool are the ones that run these tests, so nothing is downloaded.
LOCALLY = "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"


@pytest.fixture(autouse=True)
def nothing_of_the_checkout(monkeypatch, tmp_path):
    for name in ("PYTHONPATH", "COURSE_WORKSPACE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("COURSE_DATA_DIR", str(tmp_path / "no data"))


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    done = run(folder, "pip", "wheel", *LOCALLY, ROOT)
    assert done.returncode == 0, done.stderr
    (path,) = folder.glob("*.whl")
    return path


@pytest.fixture
def git_url(tmp_path):
    """A repository of the files as they stand, whether or not they have been committed here."""
    repository = tmp_path / "repository"
    for name in ("utils", "lessons", "solutions"):
        shutil.copytree(ROOT / name, repository / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore", ".gitattributes"):
        shutil.copy(ROOT / name, repository)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "The course"]):
        subprocess.run([*git, *command], cwd=repository, check=True, capture_output=True)
    return f"git+{repository.as_uri()}"


def install(source, home):
    """Install `source` in a new environment at `home`, and return its Python."""
    venv.create(home, symlinks=sys.platform != "win32")
    paths = sysconfig.get_paths("venv", vars={"base": str(home)})
    # A plain path lends its packages but not its .pth files, one of which leads to the checkout.
    lent = [f"import sys; sys.path.append({path!a})\n" for path in site.getsitepackages()]
    Path(paths["purelib"], "lent.pth").write_text("".join(lent))
    python = shutil.which("python", path=paths["scripts"])
    done = run(home, "pip", "install", *LOCALLY, "--ignore-installed", source, python=python)
    assert done.returncode == 0, done.stderr
    return python


def notebooks_in(folder):
    found = [*folder.glob("*.ipynb"), *folder.glob("labs/*.ipynb")]
    return {path.relative_to(folder).as_posix() for path in found}


def test_the_wheel_holds_the_whole_course_and_nothing_else(wheel):
    code = [
        p
        for kind in ("*.py", "*.py.in", "*.toml", "*.json", "assets/*")
        for p in ROOT.glob(f"utils/**/{kind}")
    ]
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    assert {name for name in names if ".dist-info/" not in name} == {
        *(path.relative_to(ROOT).as_posix() for path in code),
        *(f"utils/notebooks/lessons/{name}" for name in notebooks_in(ROOT / "lessons")),
        *(f"utils/notebooks/solutions/{name}" for name in notebooks_in(ROOT / "solutions")),
    }
    assert any(name.endswith(".dist-info/licenses/LICENSE") for name in names)


@pytest.mark.notebook
def test_a_course_from_a_git_url_makes_a_workspace_that_runs(git_url, tmp_path):
    home, workspace = tmp_path.resolve() / "environment", tmp_path / "my-work"
    python = install(git_url, home)
    course = shutil.which("course", path=Path(python).parent)
    subprocess.run([course, "start", "--no-open"], cwd=tmp_path, check=True)
    assert notebooks_in(workspace) == notebooks_in(ROOT / "lessons")
    assert notebooks_in(workspace / "solutions") == notebooks_in(ROOT / "solutions")

    notebook = lesson_in(workspace, "6.5")
    add_cells(notebook, "import utils; print('Imported', utils.__file__)")
    done, shown = papermill(notebook, python)
    assert done.returncode == 0, done.failure
    assert f"Imported {home}" in shown


@pytest.fixture
def course(wheel, tmp_path, monkeypatch):
    """Run a command of the installed wheel, and return all that it printed."""
    python = install(wheel, tmp_path / "environment")
    monkeypatch.chdir(tmp_path)

    def run_command(line, only=(), status=0):
        run_command.tried.add(line.split()[0])
        print(json.dumps([shlex.split(line), only]), file=server.stdin, flush=True)
        ending = int(server.stdout.readline())
        said = "".join(Path(name).read_text("utf-8") for name in ("out", "err"))
        assert ending == status and "Traceback" not in said, said
        return said

    run_command.python, run_command.tried = python, set()
    command = [python, "-P", ROOT / "tests/helpers/forked_commands.py"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as server:
        yield run_command


@pytest.mark.notebook
@pytest.mark.skipif(not hasattr(os, "fork"), reason="The commands are forked from one process.")
def test_every_command_runs_from_a_wheel(course):
    use_as_a_learner(course)
    use_the_models(course)
    use_as_an_instructor(course)
    assert course.tried == typer.main.get_command(app).commands.keys()

    as_torchrun_starts_it = run(".", "utils", "update", python=course.python)
    assert "It is up to date." in as_torchrun_starts_it.stdout
    advice = "pip", "install", "--dry-run", "--no-index", "transformer-course[book,gguf,kit]"
    done = run(".", *advice, python=course.python)
    assert done.returncode == 0 and "does not provide" not in done.stderr, done.stderr


def use_as_a_learner(course):
    course("start --no-open")
    shutil.copy(lesson_in(Path("my-work/solutions"), "6.2"), "my-work")
    assert "6.2_tokens_and_embeddings.ipynb: 7 of 7 done" in course("progress")
    lesson_in(Path("my-work"), "6.3").unlink()
    assert "6.3_attention.ipynb is added." in course("update")
    assert "COURSE_OFFLINE forbids" in course("data", status=1)
    course("export --out my_gpt.py")
    assert "# Yours, from lesson 6.2." in Path("my_gpt.py").read_text("utf-8")


def use_the_models(course):
    Path("text.txt").write_text("the king is dead, long live the king\n" * 30)
    course("train --preset lesson --steps 2 --text text.txt --out m.safetensors")
    assert course("generate --model m.safetensors --prompt king --tokens 5").startswith("king")
    assert course("generate --prompt ROMEO --tokens 5").startswith("ROMEO")
    assert "chien" in course("translate 'A dog runs.'")

    saved_llama(Path("base"))
    Path("pairs.csv").write_text("prompt,completion\n" + "".join(f"{n},{-n}\n" for n in range(20)))
    course("finetune --model base --data pairs.csv --steps 1 --out tuned")
    Path("in").write_text("Hello\n")
    assert "cut at --tokens 2" in course("chat --model tuned --tokens 2 --temperature 0")
    course("export tuned --out tuned.gguf")
    assert Path("tuned.gguf").read_bytes().startswith(b"GGUF")


def use_as_an_instructor(course):
    assert "needs a checkout" in course("build", status=1)
    private = shutil.copytree(ROOT / "docs/examples/distance", Path("private/distance"))
    course("build --notebooks private")
    course("start class --no-open --no-solutions --notebooks private/distance/handout")
    for folder, work in {"Ada_1": private / "solutions", "Ben_2": Path("class")}.items():
        (place := Path(f"export/{folder}_assignsubmission_file")).mkdir(parents=True)
        shutil.copy(work / "labs/distance.ipynb", place)
    Path("week.toml").write_text('notebooks = "private"\n[points]\ndistance_bias = 2\n')
    sheet = (
        "Identifier,Full name,Grade,Maximum Grade\nParticipant 1,Ada,{},10\nParticipant 2,Ben,{},10"
    )
    Path("sheet.csv").write_text(sheet.format("", ""))
    course("grade export --out marks --assignment week.toml --gradebook sheet.csv")
    assert Path("marks/upload.csv").read_text() == sheet.format("10.00", "0.00")

    course("kit --out kit", only=["6.1"])
    assert len([*Path("kit").glob("*/**/6.1_architecture.*")]) == 4
    assert "has no docs" in course("book --out book")
    assert all(Path("book", page).exists() for page in ("index.html", "labs/vision.html"))
