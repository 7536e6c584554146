"""Set the course up in .venv, then open it or test it. Only the first run has to install.

python start.py [DIR] [--no-open]       open JupyterLab on your own copy of the lessons
python start.py COMMAND [ARGS]          run `course COMMAND`, such as progress or train
python start.py test [--all] [ARGS]     run the tests; ARGS go to pytest

--no-open only sets up: it makes your copy of the lessons, and starts no JupyterLab.
--all adds the labs, the hub models (a download of 2.1 GB), the browser, JupyterHub and the wheel.
--notebook SUBJECT tests one folder of utils/course alone.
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
import sysconfig
import threading
import venv
from pathlib import Path

# This comes before any annotation is evaluated, and the whole file keeps to the syntax of 3.6.
if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit(
        f"Python {platform.python_version()} is too old: the course needs 3.11 to 3.14. Get "
        "one from python.org or with `conda env create -f environment.yml`, or use Colab."
    )

ROOT = Path(__file__).resolve().parent
WINDOWS = sys.platform == "win32"
VENV = ROOT / ".venv"
SCRIPTS = VENV / ("Scripts" if WINDOWS else "bin")
PYTHON = SCRIPTS / ("python.exe" if WINDOWS else "python")
LOCATION = VENV / "location.stamp"
FINISHED = VENV / "requirements.stamp"
PIP = [str(PYTHON), "-m", "pip", "--disable-pip-version-check"]
# -P, because a utils.py in the user's folder must not shadow the course.
COURSE = [str(PYTHON), "-P", "-m", "utils.cli"]
COMMANDS = [
    *("start", "progress", "update", "data", "export"),
    *("train", "finetune", "generate", "chat", "translate"),
    *("build", "grade", "book", "kit"),
]
IN_PARALLEL = ["-n", "logical", "--maxprocesses", "4", "--dist", "worksteal"]
TORCH_INDEX = "https://download.pytorch.org/whl/"
CONDA_OR_COLAB = "use `conda env create -f environment.yml`, or Colab."
# What Windows' 260 characters leave for ROOT, once the pinned PyTorch's deepest file has its share.
LONGEST_ROOT = 66


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def environment() -> dict[str, str]:
    """Return the variables that activating .venv would give."""
    path = os.pathsep.join([str(SCRIPTS), os.environ.get("PATH", os.defpath)])
    variables = dict(os.environ, PATH=path, VIRTUAL_ENV=str(VENV))
    data = variables.get("COURSE_DATA_DIR")
    if data:  # the tests and the lessons each run in a folder of their own
        variables["COURSE_DATA_DIR"] = str(Path(data).expanduser().absolute())
    if platform.system() == "Darwin":
        # iCloud hides the files in .venv, and Python skips pip's link to the course if hidden.
        variables["PYTHONPATH"] = str(ROOT)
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


def allows_long_paths() -> bool:
    key = r"HKLM\SYSTEM\CurrentControlSet\Control\FileSystem"
    return "0x1" in output_of(["reg", "query", key, "/v", "LongPathsEnabled"])


def require_torch_wheels() -> None:
    """Stop, before anything is downloaded, where the pinned PyTorch cannot be installed."""
    mac = platform.system() == "Darwin"
    obstacles = [
        (
            mac and platform.machine() == "x86_64",
            "PyTorch is no longer published for Intel Macs (or an Intel Python on Apple silicon): "
            + CONDA_OR_COLAB,
        ),
        (
            mac and re.match(r"1[1-3]\.", platform.mac_ver()[0]),
            f"The course's PyTorch needs macOS 14 or later: update macOS, or {CONDA_OR_COLAB}",
        ),
        (
            sysconfig.get_platform() == "win-arm64",
            "pip has no PyTorch for an ARM Python on Windows: run this with the 64-bit (x64) "
            "Python from python.org, which Windows 11 emulates, or use Colab.",
        ),
        (
            sys.maxsize < 2**32,
            "PyTorch needs a 64-bit Python: get one from python.org or conda, or use Colab.",
        ),
        (
            sys.version_info >= (3, 15),
            f"Python {platform.python_version()} is too new for the course's PyTorch: run this "
            f"with Python 3.11 to 3.14, or {CONDA_OR_COLAB}",
        ),
        (
            WINDOWS and len(str(ROOT)) > LONGEST_ROOT and not allows_long_paths(),
            f"{ROOT} is too long a path for PyTorch's files on Windows: move the course to one of "
            f"at most {LONGEST_ROOT} characters, such as C:\\course, or turn on long paths.",
        ),
    ]
    for met, message in obstacles:
        if met:
            sys.exit(message)


def venv_works() -> bool:
    """Say whether .venv has a recent Python with pip, and is still where it was made."""
    if LOCATION.exists() and LOCATION.read_bytes() != bytes(VENV):
        return False  # its scripts, and its link to the course, point to the old place
    found = re.search(r"\(python 3\.(\d+)\)", output_of([*PIP, "--version"]))
    if found is None or int(found[1]) < 11:
        return False
    # Trying another Python is the way out of a failed install, and .venv must not undo that.
    failed = LOCATION.exists() and not FINISHED.exists()
    return not failed or int(found[1]) == sys.version_info[1]


def make_venv() -> None:
    if importlib.util.find_spec("ensurepip") is None:
        sys.exit(
            "This Python lacks ensurepip, so it cannot make a virtual environment: on Debian or "
            f"Ubuntu, run `sudo apt install python3.{sys.version_info[1]}-venv` and try again."
        )
    names = {path.name.lower() for path in VENV.glob("*") if path.suffix != ".stamp"}
    usual = {"bin", "scripts", "include", "lib", "lib64", "etc", "share", ".gitignore"}
    usual |= {"requirements.log", "requirements-test.log"}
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


def has_nvidia_driver() -> bool:
    return bool(shutil.which("nvidia-smi")) or Path("/proc/driver/nvidia/version").exists()


def wants_cpu_torch() -> bool:
    """Say whether pip would fetch gigabytes of CUDA that this machine cannot use."""
    if platform.system() != "Linux" or has_nvidia_driver():
        return False
    settings = output_of([*PIP, "config", "list"])  # its files and the PIP_ variables alike
    return not re.search(r"\.(index-url|extra-index-url|find-links)='[^']", settings)


def succeeds_quietly(step: str, command: list[str], log: Path) -> bool:
    """Show one line, which gains a dot every few seconds, and add the command's output to `log`."""
    ended = threading.Event()

    def show_life() -> None:
        while not ended.wait(5):
            print(".", end="", file=sys.stderr, flush=True)

    print(f"  {step}...", end="", file=sys.stderr, flush=True)
    threading.Thread(target=show_life, daemon=True).start()
    try:
        with log.open("ab") as file:
            done = subprocess.run(command, cwd=ROOT, env=environment(), stdout=file, stderr=file)
    finally:
        ended.set()
    say(" failed." if done.returncode else " done.")
    return done.returncode == 0


def give_up(log: Path, message: str) -> None:
    lines = [line for line in log.read_text(errors="replace").splitlines() if line.strip()]
    say("\n".join(["", *(f"    {line[:300]}" for line in lines[-12:]), ""]))
    sys.exit(f"{message} The whole log is in {log}.")


def try_torch(pin: str, log: Path) -> None:
    """Stop if PyTorch does not import, and say so if it cannot use this machine's NVIDIA GPU."""
    script = "import torch; print('CUDA works:', torch.cuda.is_available())"
    if not succeeds_quietly("Trying PyTorch", [str(PYTHON), "-c", script], log):
        remedy = "put that right"
        if WINDOWS:
            remedy = (
                "install the Visual C++ runtime (https://aka.ms/vs/17/release/vc_redist.x64.exe)"
            )
        give_up(log, f"PyTorch does not import, for the reason above: {remedy} and run this again.")
    if has_nvidia_driver() and b"CUDA works: False" in log.read_bytes():
        # pip's own choice has no CUDA on Windows, and on Linux has CUDA 13, which needs driver 580.
        driver = output_of(["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"])
        found = re.match(r"\d+", driver)
        build = "cu130" if found and int(found[0]) >= 580 else "cu126"
        say(
            "This PyTorch cannot use your NVIDIA GPU. The lessons need only the CPU, but for a "
            f"build that suits your driver (some gigabytes), run this in {ROOT}:\n"
            f"  {PYTHON.relative_to(ROOT)} -m pip install {pin}+{build} "
            f"--index-url {TORCH_INDEX}{build}"
        )


def install(name: str) -> None:
    """Install a requirements file, unless its present contents have been installed in full."""
    requirements = (ROOT / name).read_bytes()
    digest = hashlib.sha256(requirements + (ROOT / "pyproject.toml").read_bytes()).digest()
    stamp = (VENV / name).with_suffix(".stamp")
    if stamp.exists() and stamp.read_bytes() == digest:
        return
    log = stamp.with_suffix(".log")
    say(f"Installing {name}, which can take a few minutes. The log is {log}.")
    stamp.unlink(missing_ok=True)
    log.write_bytes(b"")
    forget_unfinished_packages()
    torch = re.search(r"^torch==\S+", requirements.decode(), re.MULTILINE)
    if torch and wants_cpu_torch():
        source = ["--index-url", TORCH_INDEX + "cpu", "--retries", "1", "--timeout", "15"]
        command = [*PIP, "install", "--no-deps", torch[0], *source]
        if not succeeds_quietly("Fetching PyTorch's CPU build", command, log):
            say("  The CPU build is out of reach, so the larger default build will be used.")
    if not succeeds_quietly("Fetching the packages", [*PIP, "install", "-r", name], log):
        give_up(
            log,
            f"pip could not install {name}, for the reason above: put that right and run this "
            f"again, or {CONDA_OR_COLAB}",
        )
    if torch:
        try_torch(torch[0], log)
    protect_accents()
    stamp.write_bytes(digest)


def hand_over(command: list[str], variables: dict[str, str]) -> None:
    """End in `command`, which gets Ctrl-C for itself and decides the exit status."""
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


def run_course(arguments: list[str]) -> None:
    """End in the `course` command that the arguments name, or else in `course start`."""
    if not arguments or arguments[0] not in COMMANDS:
        arguments = ["start", *arguments]
    elif any(Path(arguments[0]).glob("6.*.ipynb")):
        name = arguments[0]
        say(f"Running `course {name}`. For the workspace of that name, write ./{name} instead.")
    hand_over([*COURSE, *arguments], dict(environment(), COURSE_WORKSPACE=str(ROOT / "my-work")))


def start(arguments: list[str]) -> None:
    usable = venv_works()
    if not (usable and FINISHED.exists()):  # a finished .venv serves whichever Python runs this
        require_torch_wheels()
    if not usable:
        make_venv()
    if not LOCATION.exists():
        LOCATION.write_bytes(bytes(VENV))
    install("requirements.txt")
    if arguments[:1] == ["test"]:
        install("requirements-test.txt")
        offline = fetch_for_tests(models="--all" in arguments)
        os.chdir(ROOT)
        hand_over([str(PYTHON), "-m", "pytest", *IN_PARALLEL, *arguments[1:]], offline)
    else:
        run_course(arguments)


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
