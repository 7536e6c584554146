"""Set the course up in .venv, then open it or test it. Only the first run has to install.

python start.py [DIR] [--no-open]       open JupyterLab on your own copy of the lessons
python start.py test [--all] [ARGS]     run the tests; ARGS go to pytest

--all adds the labs, the hub models (a download of 1.6 GB), the browser and the wheel.
"""

import hashlib
import importlib.util
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import venv
from pathlib import Path

# This comes before any annotation is evaluated, and the whole file keeps to the syntax of 3.6.
if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit(
        f"Python {platform.python_version()} is too old: the course needs 3.11 or later. Get a "
        "newer one from python.org or with `conda env create -f environment.yml`, or use Colab."
    )

ROOT = Path(__file__).resolve().parent
WINDOWS = sys.platform == "win32"
VENV = ROOT / ".venv"
SCRIPTS = VENV / ("Scripts" if WINDOWS else "bin")
PYTHON = SCRIPTS / ("python.exe" if WINDOWS else "python")
LOCATION = VENV / "location.stamp"
PIP = [str(PYTHON), "-m", "pip", "--disable-pip-version-check"]
COURSE = [str(PYTHON), "-m", "utils.cli"]
CPU_INDEX = "https://download.pytorch.org/whl/cpu"


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def environment() -> dict[str, str]:
    """Return the variables that activating .venv would give."""
    path = os.pathsep.join([str(SCRIPTS), os.environ.get("PATH", os.defpath)])
    variables = dict(os.environ, PATH=path, VIRTUAL_ENV=str(VENV))
    data = variables.get("COURSE_DATA_DIR")
    if data:  # commands run in ROOT, wherever the user is
        variables["COURSE_DATA_DIR"] = str(Path(data).expanduser().absolute())
    return variables


def succeeds(command: list[str]) -> bool:
    return subprocess.run(command, cwd=ROOT, env=environment(), stdout=sys.stderr).returncode == 0


def output_of(command: list[str]) -> str:
    """Return all that a command prints, which is nothing if it cannot even start."""
    try:
        done = subprocess.run(command, cwd=ROOT, env=environment(), capture_output=True)
    except OSError:
        return ""
    return (done.stdout + done.stderr).decode(errors="replace")


def require_torch_wheels() -> None:
    if platform.system() == "Darwin" and platform.machine() == "x86_64":
        sys.exit(
            "PyTorch is no longer published for Intel Macs (or an Intel Python on Apple silicon): "
            "use `conda env create -f environment.yml`, or Colab."
        )
    if sys.maxsize < 2**32:
        sys.exit("PyTorch needs a 64-bit Python: get one from python.org or conda, or use Colab.")


def venv_works() -> bool:
    """Say whether .venv has a recent Python with pip, and is still where it was made."""
    if LOCATION.exists() and LOCATION.read_bytes() != bytes(VENV):
        return False  # its scripts, and its link to the course, point to the old place
    found = re.search(r"\(python 3\.(\d+)\)", output_of([*PIP, "--version"]))
    if found is None or int(found[1]) < 11:
        return False
    # Trying another Python is the way out of a failed install, and .venv must not undo that.
    failed = LOCATION.exists() and not (VENV / "requirements.stamp").exists()
    return not failed or int(found[1]) == sys.version_info[1]


def make_venv() -> None:
    if importlib.util.find_spec("ensurepip") is None:
        sys.exit(
            "This Python lacks ensurepip, so it cannot make a virtual environment: on Debian or "
            f"Ubuntu, run `sudo apt install python3.{sys.version_info[1]}-venv` and try again."
        )
    names = {path.name.lower() for path in VENV.glob("*") if path.suffix != ".stamp"}
    usual = {"bin", "scripts", "include", "lib", "lib64", "etc", "share", ".gitignore"}
    if "pyvenv.cfg" not in names and names - usual:
        sys.exit(f"{VENV} is not a virtual environment: move it away and try again.")
    say(f"Making a virtual environment in {VENV}.")
    venv.create(VENV, clear=True, symlinks=not WINDOWS, with_pip=True)


def installed(pattern: str) -> list[Path]:
    """Return what matches `pattern` among the packages of .venv."""
    return [
        *VENV.glob(f"lib/*/site-packages/{pattern}"),
        *VENV.glob(f"Lib/site-packages/{pattern}"),
    ]


def forget_unfinished_packages() -> None:
    """Keep pip from taking a half-unpacked package for a whole one. It adds INSTALLER last."""
    for record in installed("*.dist-info"):
        if not (record / "INSTALLER").exists():
            shutil.rmtree(record)


def protect_accents() -> None:
    """Respell pip's link to the course in ASCII: Python 3.11 reads it in the locale's encoding."""
    if not str(ROOT).isascii():
        for link in installed("*transformer_course.pth"):
            link.write_bytes(f"import sys; sys.path.append({str(ROOT)!a})\n".encode())


def wants_cpu_torch() -> bool:
    """Say whether pip would fetch gigabytes of CUDA that this machine cannot use."""
    has_driver = shutil.which("nvidia-smi") or Path("/proc/driver/nvidia/version").exists()
    if platform.system() != "Linux" or has_driver:
        return False
    settings = output_of([*PIP, "config", "list"])  # its files and the PIP_ variables alike
    return not re.search(r"\.(index-url|extra-index-url|find-links)='[^']", settings)


def install(name: str) -> None:
    """Install a requirements file, unless its present contents have been installed in full."""
    requirements = (ROOT / name).read_bytes()
    digest = hashlib.sha256(requirements + (ROOT / "pyproject.toml").read_bytes()).digest()
    stamp = (VENV / name).with_suffix(".stamp")
    if stamp.exists() and stamp.read_bytes() == digest:
        return
    say(f"Installing {name}, which can take a few minutes.")
    stamp.unlink(missing_ok=True)
    forget_unfinished_packages()
    torch = re.search(r"^torch==\S+", requirements.decode(), re.MULTILINE)
    if torch and wants_cpu_torch():
        source = ["--index-url", CPU_INDEX, "--retries", "1", "--timeout", "15"]
        if not succeeds([*PIP, "install", "--no-deps", torch[0], *source]):
            say("PyTorch's CPU build is out of reach, so the larger default build will be used.")
    if not succeeds([*PIP, "install", "-r", name]):
        sys.exit(
            f"pip could not install {name}, for the reason above: put that right and run this "
            "again, or use `conda env create -f environment.yml` or Colab. If it found no torch "
            f"for Python {platform.python_version()}, run this with the Python release before."
        )
    protect_accents()
    stamp.write_bytes(digest)


def hand_over(command: list[str], variables: dict[str, str]) -> None:
    """End in `command`, which gets Ctrl-C for itself and decides the exit status."""
    os.chdir(ROOT)
    if WINDOWS:  # where exec would give the prompt back while the command still runs
        signal.signal(signal.SIGINT, lambda *_: None)
        sys.exit(subprocess.run(command, env=variables).returncode)
    os.execve(command[0], command, variables)


def fetch_for_tests(models: bool) -> dict[str, str]:
    """Download what the tests need, and return the variables with which they then run offline."""
    command = [*COURSE, "data", *(["--models"] if models else [])]
    offline = dict(environment(), COURSE_OFFLINE="1")
    if not succeeds(command):
        say("Going on without all the data: tests that need a missing file will be skipped.")
        if models and os.environ.get("COURSE_TEST_NO_SKIPS"):
            # That turns a skip into a failure, unless the hub refuses the model on a second try.
            refused = re.findall(r"The hub refuses (\S+)", output_of(command))
            offline["COURSE_TEST_REFUSED"] = " ".join(refused)
    return offline


def start(arguments: list[str]) -> None:
    require_torch_wheels()
    if not venv_works():
        make_venv()
    if not LOCATION.exists():
        LOCATION.write_bytes(bytes(VENV))
    install("requirements.txt")
    if arguments[:1] == ["test"]:
        install("requirements-test.txt")
        offline = fetch_for_tests(models="--all" in arguments)
        hand_over([str(PYTHON), "-m", "pytest", *arguments[1:]], offline)
    else:
        if Path.cwd() != ROOT:  # a DIR that the user names starts from where the user is
            arguments = [a if a.startswith("-") else str(Path(a).absolute()) for a in arguments]
        variables = environment()
        if platform.system() == "Darwin":
            # iCloud hides the files in .venv, and Python skips pip's link to the course if hidden.
            variables["PYTHONPATH"] = str(ROOT)
        hand_over([*COURSE, "start", *arguments], variables)


def main(arguments: list[str]) -> None:
    if arguments[:1] in (["-h"], ["--help"]):
        print(__doc__, end="")
        return
    try:
        start(arguments)
    except KeyboardInterrupt:
        say("\nStopped. Run the same command again to go on from here.")
        sys.exit(130)
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        sys.exit(f"The set-up failed ({error}): put that right and run this again.")


if __name__ == "__main__":
    main(sys.argv[1:])
