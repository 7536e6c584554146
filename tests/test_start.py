"""start.py, run from a copy against a stand-in for venv, pip and the course."""

import ast
import importlib.metadata
import importlib.util
import os
import re
import runpy
import shutil
import signal
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from utils.classroom.workspace import make_workspace
from utils.cli import app

ROOT = Path(__file__).parent.parent
FILES = ["start.py", "pyproject.toml", "requirements.txt", "requirements-test.txt"]


class Machine:
    """A Linux machine with no GPU, which records commands in place of running them."""

    def __init__(self, root, monkeypatch):
        self.root, self.monkeypatch = root, monkeypatch
        self.system, self.processor, self.driver = "Linux", "x86_64", False
        self.pip_settings, self.complaint = "", ""
        self.macos, self.built_for = "14.0", "linux-x86_64"
        self.replies = {"LongPathsEnabled": "REG_DWORD 0x1"}  # part of a command -> what it prints
        self.failures = {}  # a word of a command -> its exit status, or an exception

    def start(self, *arguments, windows=False):
        """Run start.py, and return its exit status or message."""
        self.commands, self.venvs_made = [], 0
        spec = importlib.util.spec_from_file_location("start", self.root / "start.py")
        start = self.module = importlib.util.module_from_spec(spec)
        with self.monkeypatch.context() as patch:
            patch.setattr(sys, "platform", "win32" if windows else "linux")
            spec.loader.exec_module(start)
        with self.monkeypatch.context() as patch:
            exists = Path.exists
            patch.setattr(Path, "exists", lambda p: "nvidia" not in p.parts and exists(p))
            patch.setattr(shutil, "which", lambda _: self.driver)
            patch.setattr(start.platform, "mac_ver", lambda: (self.macos, (), self.processor))
            patch.setattr(start.sysconfig, "get_platform", lambda: self.built_for)
            patch.setattr(start.platform, "system", lambda: self.system)
            patch.setattr(start.platform, "machine", lambda: self.processor)
            patch.setattr(start.venv, "create", self._create)
            patch.setattr(subprocess, "run", self._run)
            patch.setattr(os, "execve", self._exec)
            patch.setattr(signal, "signal", lambda *_: None)
            patch.chdir(Path.cwd())
            with pytest.raises(SystemExit) as ending:
                start.main(list(arguments))
        return ending.value.code

    @property
    def installs(self):
        commands = [command.words for command in self.commands if "install" in command.words]
        return [" ".join(words[words.index("install") + 1 :]) for words in commands]

    def _create(self, folder, clear, symlinks, with_pip):
        if clear and folder.exists():
            shutil.rmtree(folder)
        self.venvs_made += 1
        self.module.SCRIPTS.mkdir(parents=True)
        (folder / "pyvenv.cfg").touch()
        version = f"pip 25.0 from here (python 3.{sys.version_info[1]})"
        self.module.PYTHON.write_text(version if with_pip else "")

    def _run(self, words, env, cwd=None, stdout=None, **_):
        is_python = words[0] == str(self.module.PYTHON)
        version = Path(words[0]).read_text() if is_python else ""  # raises if Python is missing
        self.commands.append(SimpleNamespace(words=words, env=env, cwd=cwd or Path.cwd()))
        status = next((self.failures[word] for word in words if word in self.failures), 0)
        if isinstance(status, BaseException):
            raise status
        replies = {"config": self.pip_settings} | self.replies
        output = next((replies[part] for part in replies if part in " ".join(words[1:])), version)
        complaint = self.complaint if status else ""
        if stdout not in (None, sys.stderr):
            stdout.write(f"{output}\n{complaint}\n".encode())
        return subprocess.CompletedProcess(words, status, output.encode(), complaint.encode())

    def _exec(self, _, words, env):
        sys.exit(self._run(words, env).returncode)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    root = tmp_path.resolve() / "my cóurse"
    root.mkdir()
    for name in FILES:
        shutil.copy(ROOT / name, root)
    monkeypatch.chdir(root)
    monkeypatch.delenv("COURSE_TEST_NO_SKIPS", raising=False)
    machine = Machine(root, monkeypatch)
    machine.pip_settings = "global.find-links='/wheels'"
    return machine


@pytest.mark.parametrize(
    ("windows", "python"), [(False, "bin/python"), (True, "Scripts/python.exe")]
)
def test_first_run_installs_and_opens_and_second_only_opens(machine, windows, python):
    python = machine.root / ".venv" / python
    for venvs_made, installs in [(1, ["-r requirements.txt"]), (0, [])]:
        assert machine.start("class", "--no-open", windows=windows) == 0
        assert (machine.venvs_made, machine.installs) == (venvs_made, installs)
        last = machine.commands[-1]
        assert last.words == [str(python), "-P", "-m", "utils.cli", "start", "class", "--no-open"]
        assert last.env["PATH"].split(os.pathsep)[0] == str(python.parent)


def test_from_another_folder_the_users_paths_keep_their_meaning(machine, monkeypatch):
    here = machine.root.parent
    monkeypatch.chdir(here)
    monkeypatch.setenv("COURSE_DATA_DIR", "data")
    assert machine.start("class", "--no-open") == 0
    *setting_up, course = machine.commands
    assert {command.cwd for command in setting_up} == {machine.root}
    assert (course.cwd, course.words[-2:]) == (here, ["class", "--no-open"])
    assert course.env["COURSE_DATA_DIR"] == str(here / "data")
    assert course.env["COURSE_WORKSPACE"] == str(machine.root / "my-work")
    machine.start("test")
    assert machine.commands[-1].cwd == machine.root


@pytest.mark.parametrize("name", typer.main.get_command(app).commands)
def test_every_command_of_the_course_is_run_as_typed(machine, name):
    assert machine.start(name, "--prompt", "ROMEO:") == 0
    assert machine.commands[-1].words[3:] == ["utils.cli", name, "--prompt", "ROMEO:"]


def test_a_workspace_with_a_commands_name_can_still_be_opened(machine, capsys):
    make_workspace(machine.root / "progress")
    machine.start("progress")
    assert machine.commands[-1].words[3:] == ["utils.cli", "progress"]
    assert "write ./progress instead" in capsys.readouterr().err
    machine.start("./progress")
    assert machine.commands[-1].words[3:] == ["utils.cli", "start", "./progress"]


@pytest.mark.parametrize("status", [0, 1])
def test_pips_output_goes_to_a_log_whose_end_is_shown_on_failure(machine, capsys, status):
    machine.replies["install"] = "Collecting a package\n" * 580
    machine.failures, machine.complaint = {"install": status}, "ERROR: No space left on device"
    ending, said = machine.start(), capsys.readouterr().err
    log = machine.root / ".venv/requirements.log"
    assert log.read_text().count("Collecting") == 580 and str(log) in said
    assert len(said.splitlines()) < (20 if status else 6)
    assert ("No space left" in said) == (str(log) in str(ending)) == bool(status)


@pytest.mark.parametrize("windows", [False, True])
def test_a_torch_that_does_not_import_stops_every_start(machine, capsys, windows):
    machine.failures, machine.complaint = {"-c": 1}, "OSError: Error loading c10.dll"
    for _ in range(2):
        ending = machine.start(windows=windows)
        assert "does not import" in ending and ("Visual C++" in ending) == windows
        assert "c10.dll" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("driver", "works", "build"),
    [("580.65", False, "cu130"), ("575.57", False, "cu126"), ("580.65", True, ""), ("", False, "")],
)
def test_a_gpu_that_torch_cannot_use_gets_the_command_for_its_build(
    machine, capsys, driver, works, build
):
    machine.driver = bool(driver)
    machine.replies |= {"import torch": f"CUDA works: {works}", "driver_version": driver}
    assert machine.start() == 0
    advised = re.findall(
        r"install torch==[\d.]+\+(\w+) --index-url \S+/\1", capsys.readouterr().err
    )
    assert "".join(advised) == build


@pytest.mark.parametrize("windows", [False, True])
@pytest.mark.parametrize("data_status", [0, 1])
def test_test_tries_the_data_then_runs_pytest_offline(
    machine, monkeypatch, capsys, data_status, windows
):
    monkeypatch.delenv("COURSE_OFFLINE", raising=False)
    machine.failures = {"data": data_status, "pytest": 5}
    assert machine.start("test", "--all", "-k", "a or b", windows=windows) == 5
    assert machine.installs == ["-r requirements.txt", "-r requirements-test.txt"]
    data, tests = machine.commands[-2:]
    assert data.words[2:] == ["-m", "utils.cli", "data", "--models"]
    assert "COURSE_OFFLINE" not in data.env
    assert tests.words[1:4] == ["-m", "pytest", "-n"]
    assert tests.words[-3:] == ["--all", "-k", "a or b"]  # last, so that a user's -n 0 wins
    assert tests.env["COURSE_OFFLINE"] == "1"
    assert ("will be skipped" in capsys.readouterr().err) == bool(data_status)
    machine.start("test", windows=windows)
    assert machine.installs == [] and machine.commands[-2].words[-1] == "data"


NEEDS_MODELS = """
import pytest

@pytest.mark.parametrize("reason", {reasons!r}, ids=["refused", "absent"])
def test_model(reason):
    pytest.skip(reason)
"""


@pytest.mark.extra
def test_in_ci_only_a_model_that_the_hub_refuses_may_be_skipped(machine, monkeypatch, tmp_path):
    import huggingface_hub

    from utils.pretrained import ModelUnavailable, download_size

    def complaint(name):
        with pytest.raises(ModelUnavailable) as error:
            download_size(name)
        return str(error.value)

    def hub(url, **_):
        response = SimpleNamespace(
            status_code=403 if "refused" in url else 503, headers={}, request=None
        )
        raise huggingface_hub.errors.HfHubHTTPError("", response=response)

    names = ["owner/refused", "owner/absent"]
    skips = NEEDS_MODELS.format(reasons=[complaint(name) for name in names])
    (tmp_path / "test_models.py").write_text(skips, encoding="utf-8")
    shutil.copy(ROOT / "tests/conftest.py", tmp_path)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", hub)
    monkeypatch.delenv("COURSE_OFFLINE")
    monkeypatch.setenv("COURSE_TEST_NO_SKIPS", "1")
    machine.failures, machine.complaint = {"data": 1}, "\n".join(map(complaint, names))
    machine.start("test", "--all")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-ra", "test_models.py"],
        cwd=tmp_path,
        env=machine.commands[-1].env,
        capture_output=True,
    )
    assert b"1 failed, 1 skipped" in done.stdout
    assert b"FAILED test_models.py::test_model[absent]" in done.stdout
    assert b"the hub refuses owner/refused" in done.stdout


@pytest.mark.parametrize("name", ["requirements.txt", "pyproject.toml"])
def test_changed_requirements_are_installed(machine, name):
    machine.start()
    with (machine.root / name).open("a") as file:
        file.write("# changed\n")
    machine.start()
    assert (machine.venvs_made, machine.installs) == (0, ["-r requirements.txt"])


@pytest.mark.parametrize(
    ("failure", "ending"), [(1, "pip could not install"), (KeyboardInterrupt(), "130")]
)
def test_an_install_that_broke_off_is_finished(machine, failure, ending):
    machine.failures = {"install": failure}
    assert ending in str(machine.start())
    assert "utils.cli" not in machine.commands[-1].words
    packages = machine.root / ".venv/lib/python3.11/site-packages"
    for file in ["whole-1.dist-info/INSTALLER", "half-1.dist-info/METADATA"]:
        (packages / file).parent.mkdir(parents=True)
        (packages / file).touch()
    machine.failures = {}
    assert machine.start() == 0
    assert (machine.venvs_made, machine.installs) == (0, ["-r requirements.txt"])
    assert [path.name for path in packages.iterdir()] == ["whole-1.dist-info"]


def test_a_checkout_with_accents_is_found_under_any_locale(machine):
    machine.start()
    link = machine.root / ".venv/Lib/site-packages/_editable_impl_transformer_course.pth"
    link.parent.mkdir(parents=True)
    link.write_bytes(str(machine.root).encode())  # as pip leaves it
    machine.start("test")
    script = "import site, sys; site.addsitedir(sys.argv[1]); print(ascii(sys.path[-1]))"
    done = subprocess.run(
        [sys.executable, "-S", "-c", script, link.parent],
        env=os.environ | {"LC_ALL": "C"},
        capture_output=True,
    )
    assert done.stdout.decode().strip() == ascii(str(machine.root)), done.stderr


@pytest.mark.parametrize("system", ["Darwin", "Linux"])
def test_on_a_mac_the_lessons_find_the_course_without_pips_link(machine, monkeypatch, system):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    machine.system, machine.processor = system, "arm64"
    machine.start()
    expected = str(machine.root) if system == "Darwin" else None
    assert machine.commands[-1].env.get("PYTHONPATH") == expected


def test_undoing_a_change_whose_install_broke_off_installs_again(machine):
    machine.start()
    (machine.root / "requirements.txt").write_text("numpy==1.0\n")
    machine.failures = {"install": 1}
    machine.start()
    shutil.copy(ROOT / "requirements.txt", machine.root)
    machine.failures = {}
    machine.start()
    assert machine.installs == ["-r requirements.txt"]


@pytest.mark.parametrize("damage", ["moved", "no python", "no pip", "old python", "barely begun"])
def test_a_venv_that_cannot_be_used_is_made_again(machine, monkeypatch, damage):
    machine.start()
    python = machine.module.PYTHON
    if damage == "moved":
        monkeypatch.chdir(machine.root.parent)
        machine.root = machine.root.rename(machine.root.with_name("elsewhere"))
    elif damage in ("no pip", "old python"):
        python.write_text("" if damage == "no pip" else "pip 25.0 from here (python 3.9)")
    else:
        python.unlink()
        if damage == "barely begun":
            (machine.root / ".venv/pyvenv.cfg").unlink()
    assert machine.start() == 0
    assert (machine.venvs_made, machine.installs) == (1, ["-r requirements.txt"])


@pytest.mark.parametrize("failed", [True, False])
def test_another_python_takes_over_only_after_a_failed_install(machine, failed):
    machine.failures = {"install": int(failed)}
    assert ("pip could not install" in str(machine.start())) == failed
    machine.module.PYTHON.write_text("pip 25.0 from here (python 3.99)")
    machine.failures = {}
    assert machine.start() == 0
    assert machine.venvs_made == failed


def test_a_working_venv_of_the_users_own_is_kept(machine):
    machine.start()
    machine.module.PYTHON.write_text("pip 25.0 from here (python 3.99)")
    for stamp in machine.root.glob(".venv/*.stamp"):
        stamp.unlink()
    machine.start()
    assert (machine.venvs_made, machine.installs) == (0, ["-r requirements.txt"])


def test_a_folder_that_is_no_venv_is_never_cleared(machine):
    notes = machine.root / ".venv/notes.txt"
    notes.parent.mkdir()
    notes.write_text("mine")
    assert "move it away" in machine.start()
    assert notes.read_text() == "mine"


@pytest.mark.parametrize(
    ("system", "driver", "settings", "cpu_build"),
    [
        ("Linux", False, "", True),
        ("Linux", False, "global.timeout='60'\n:env:.extra-index-url=''", True),
        ("Linux", True, "", False),
        ("Linux", False, "global.index-url='https://mirror.invalid'", False),
        ("Linux", False, "install.extra-index-url='https://mirror.invalid'", False),
        ("Linux", False, ":env:.find-links='/wheels'", False),
        ("Darwin", False, "", False),
        ("Windows", False, "", False),
    ],
)
def test_when_the_cpu_build_is_chosen(machine, system, driver, settings, cpu_build):
    machine.system, machine.driver, machine.pip_settings = system, driver, settings
    machine.processor = "arm64"
    machine.start("test")
    cpu = rf"--no-deps torch==[\d.]+ --index-url {machine.module.TORCH_INDEX}cpu .*"
    assert [bool(re.fullmatch(cpu, install)) for install in machine.installs] == (
        [True] * cpu_build + [False, False]
    )


def test_the_default_build_stands_in_for_a_cpu_build_out_of_reach(machine, capsys):
    machine.pip_settings, machine.failures = "", {"--index-url": 1}
    assert machine.start() == 0
    assert machine.installs[1:] == ["-r requirements.txt"]
    assert "default build" in capsys.readouterr().err


@pytest.mark.parametrize("obstacle", ["Intel Macs", "macOS 14", "ARM", "64-bit", "too new"])
def test_a_platform_without_torch_is_refused_before_anything_is_made(
    machine, monkeypatch, obstacle
):
    if obstacle == "Intel Macs":
        machine.system = "Darwin"
    elif obstacle == "macOS 14":
        machine.system, machine.processor, machine.macos = "Darwin", "arm64", "13.7"
    elif obstacle == "ARM":
        machine.built_for = "win-arm64"
    elif obstacle == "64-bit":
        monkeypatch.setattr(sys, "maxsize", 2**31 - 1)
    else:
        monkeypatch.setattr(sys, "version_info", (3, 15, 0))
    assert re.search(f"{obstacle}.*Colab", machine.start())
    assert not machine.venvs_made


def test_a_finished_venv_outlives_an_upgrade_of_python(machine, monkeypatch):
    machine.start()
    monkeypatch.setattr(sys, "version_info", (3, 15, 0))
    assert machine.start() == 0


@pytest.mark.parametrize("long_paths", [0, 1])
def test_too_deep_a_folder_is_refused_on_windows_without_long_paths(machine, long_paths):
    deep = machine.root / ("x" * 66)
    deep.mkdir()
    for name in FILES:
        shutil.copy(ROOT / name, deep)
    machine.root, machine.replies = deep, {"LongPathsEnabled": f"REG_DWORD 0x{long_paths}"}
    assert ("too long a path" in str(machine.start(windows=True))) != long_paths
    assert machine.venvs_made == long_paths


def test_the_longest_folder_allowed_leaves_room_for_torchs_deepest_file():
    files = [
        re.sub(r"\+\w+\.dist", ".dist", str(file)) for file in importlib.metadata.files("torch")
    ]
    deepest = r"\.venv\Lib\site-packages" + "/" + max(files, key=len)
    assert runpy.run_path(str(ROOT / "start.py"))["LONGEST_ROOT"] + len(deepest) < 260


def test_missing_ensurepip_names_the_package_that_has_it(machine, monkeypatch):
    monkeypatch.setitem(sys.modules, "ensurepip", None)
    assert f"apt install python3.{sys.version_info.minor}-venv" in machine.start()


def test_an_error_of_the_system_is_one_sentence(machine):
    machine.failures = {"install": OSError("No space left on device")}
    assert "No space left on device" in machine.start()


def test_an_old_python_gets_as_far_as_the_message(monkeypatch):
    ast.parse((ROOT / "start.py").read_text(encoding="utf-8"), feature_version=(3, 6))
    monkeypatch.setattr(sys, "version_info", (3, 10, 0))
    with pytest.raises(SystemExit, match="too old.*3.11.*conda.*Colab"):
        runpy.run_path(str(ROOT / "start.py"))


def test_help_needs_only_the_standard_library_and_installs_nothing(machine):
    done = subprocess.run([sys.executable, "-IS", "start.py", "--help"], capture_output=True)
    assert done.returncode == 0 and b"start.py test" in done.stdout
    assert not (machine.root / ".venv").exists()


def test_every_dependency_is_pinned_within_its_range():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    ranges = {r.name: r.specifier for r in map(Requirement, project["dependencies"])}
    *lines, last = (ROOT / "requirements.txt").read_text(encoding="utf-8").splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    assert last == "-e ."
    assert pins.keys() == ranges.keys()
    assert [name for name, version in pins.items() if version not in ranges[name]] == []


def brought_by(requirements):
    """Return the name of each distribution that installing these would bring."""
    found, waiting = set(), [*map(Requirement, requirements)]
    for requirement in waiting:
        if (name := canonicalize_name(requirement.name)) not in found:
            found.add(name)
            needs = map(Requirement, importlib.metadata.requires(name) or [])
            waiting += [r for r in needs if not r.marker or r.marker.evaluate({"extra": ""})]
    return found


def test_the_package_imports_only_what_it_declares():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = project["optional-dependencies"]
    brought = {name: brought_by(project["dependencies"] + extras[name]) for name in extras}
    brought[None] = brought_by(project["dependencies"])
    providers = importlib.metadata.packages_distributions()
    for path in ROOT.glob("utils/**/*.py"):
        extra = next((e for e in extras if e in (path.parent.name, path.stem.split("_")[0])), None)
        imported = set(re.findall(r"^ *(?:from|import) (\w+)", path.read_text("utf-8"), re.M))
        for module in imported & providers.keys() - {"utils", "google", *sys.stdlib_module_names}:
            assert brought[extra] & {*map(canonicalize_name, providers[module])}, (path, module)


@pytest.mark.parametrize(("name", "in_conda"), [("torch", "pytorch"), ("jupyterlab", "jupyterlab")])
def test_conda_gets_what_pip_cannot_on_an_intel_mac_and_pip_will_not_replace_it(name, in_conda):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    [wanted] = [r for r in map(Requirement, project["dependencies"]) if r.name == name]
    listed = (ROOT / "environment.yml").read_text(encoding="utf-8")
    assert f"- {in_conda}{wanted.specifier} " in listed
