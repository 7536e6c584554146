"""`course export`, and the program that it writes, as a learner runs them."""

import math
import re
import shlex
import subprocess
import sys
import unicodedata
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pytest

from tests.helpers.notebooks import solved_workspace
from tests.helpers.programs import (
    TINY,
    assert_it_is_the_lessons_model,
    exported,
    loaded,
    packages_of,
)
from utils import cli
from utils.classroom.workspace import make_workspace
from utils.course import exporting
from utils.data.practice import PRACTICE_TEXT

TEXT = "Le café du roi, and the king's 👑.\n" * 12
# Run as `python -c ALONE program arguments`.
ALONE = """\
import runpy, sys
sys.modules.update(utils=None, jaxtyping=None, safetensors=None, IPython=None)
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")"""


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return exported(solved_workspace(tmp_path_factory.mktemp("solved")))


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run a main function in this process. Return what it printed, or how it gave up."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)  # typer replaces it
    monkeypatch.setattr(exporting, "_unfit_to_train", lambda answers: {})
    Path("text.txt").write_bytes(TEXT.encode())

    def run(main, arguments):
        monkeypatch.setattr(sys, "argv", ["program", *shlex.split(arguments)])
        try:
            main()
        except SystemExit as ending:
            if ending.code:
                assert not capsys.readouterr().out and "\n" not in ending.code
                return f"Refused: {ending.code}"
        return capsys.readouterr().out

    return run


@pytest.fixture
def my_gpt(program, command):
    return lambda arguments: command(
        lambda: exec(program.text, {"__name__": "__main__"}), arguments
    )


def bigram_loss(known, unseen):
    pairs, firsts, size = Counter(pairwise(known)), Counter(known), len(set(known + unseen))
    chances = [(pairs[a, b] + 0.1) / (firsts[a] + 0.1 * size) for a, b in pairwise(unseen)]
    return -sum(map(math.log, chances)) / len(chances)


def test_it_learns_more_than_a_bigram_where_the_course_cannot_be_imported(program, tmp_path):
    (tmp_path / "my_gpt.py").write_text(program.text, encoding="utf-8")
    sizes = "--steps 300 --context 8 --width 48 --layers 1 --batch-size 32 --tokens 80"
    arguments = ["my_gpt.py", PRACTICE_TEXT, *sizes.split(), "--prompt", "KING"]
    done = subprocess.run(
        [sys.executable, "-I", "-c", ALONE, *arguments],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    result, sample = done.stdout.split("\n\n", 1)
    text = PRACTICE_TEXT.read_text("utf-8")
    cut = len(text) * 9 // 10
    assert float(re.search(r"loss (\S+)", result)[1]) < bigram_loss(text[:cut], text[cut:]) - 0.1
    assert sample.startswith("KING") and len(sample) == len("KING\n") + 80


def test_a_solved_workspace_owes_nothing_to_the_reference(program):
    assert "reference" not in program.text.lower() and not program.unfinished
    assert packages_of(program) - sys.stdlib_module_names == {"torch"}
    assert re.fullmatch(r"All \d+ parts are yours.\nIt needs only PyTorch.", program.summary)
    assert_it_is_the_lessons_model(program)


def test_it_has_help(my_gpt):
    assert all(word in my_gpt("--help") for word in ("text file", "--steps", "--top-p", "--save"))


@pytest.mark.parametrize("tokens", ["", "--merges 20"])
def test_a_saved_model_writes_what_it_wrote_before(my_gpt, tokens):
    first = my_gpt(f"text.txt {TINY} {tokens} --save m.json --prompt café --temperature 0")
    again = my_gpt("--load m.json --prompt café --temperature 0 --tokens 12")
    assert again.startswith("café") and first.endswith(f"\n\n{again}")


def test_a_full_disk_leaves_no_part_of_a_saved_model(program, tmp_path, monkeypatch):
    def fill(path, text):
        path.write_bytes(text[:99].encode())
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_text", fill)
    own = loaded(program)
    with pytest.raises(SystemExit, match="m.json cannot be written .No space"):
        own.save_model(tmp_path / "m.json", own.make_model(own.Config()), own.Characters("ab"))
    assert not [*tmp_path.iterdir()]


def test_the_narrowest_top_k_and_top_p_are_greedy(my_gpt):
    greedy = my_gpt(f"text.txt {TINY} --temperature 0")
    assert my_gpt(f"text.txt {TINY} --top-k 1") == greedy != my_gpt(f"text.txt {TINY} --top-k 999")
    assert my_gpt(f"text.txt {TINY} --top-p 0.001") == greedy


def test_a_text_as_windows_or_a_mac_saves_it_gives_the_same_result(my_gpt):
    saved = unicodedata.normalize("NFD", TEXT).replace("\n", "\r\n")
    Path("other.txt").write_bytes(saved.encode("utf-8-sig"))
    assert my_gpt(f"other.txt {TINY}") == my_gpt(f"text.txt {TINY}")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("nothing.txt", "nothing.txt cannot be used"),
        (".", "cannot be used"),
        ("empty.txt", "has 0 tokens: use a text of 641 or more"),
        ("empty.txt --merges 5", "has 0 tokens"),
        ("utf-16.txt", "not UTF-8"),
        ("cp1252.txt", "not UTF-8"),
        (f"text.txt {TINY} --prompt Act1", "has no '1', 'A'"),
        ("text.txt --steps 0", "--steps must lie between 1 and"),
        ("text.txt --temperature nan", "--temperature must lie"),
        ("text.txt --top-p 0", "--top-p must lie"),
        ("text.txt --heads 5", "--heads 5 does not divide --width 64"),
        ("text.txt --save text.txt", "exists already"),
        ("text.txt --save no/folder.json", "cannot be written"),
        ("--load text.txt", "made by --save"),
    ],
)
def test_bad_input_gets_one_sentence(my_gpt, arguments, words):
    Path("empty.txt").touch()
    for encoding in ("utf-16", "cp1252"):
        Path(f"{encoding}.txt").write_bytes(TEXT.encode(encoding, "ignore"))
    assert re.match(f"Refused: .*{words}", my_gpt(arguments))
    assert Path("text.txt").read_bytes() == TEXT.encode()


def test_the_command_writes_the_program_and_never_overwrites_it(command, program, monkeypatch):
    monkeypatch.setattr(exporting, "export", {Path("my wörk"): program}.get)
    said = command(cli.main, "export 'my wörk' --out my_gpt.py")
    assert program.summary in said and "python my_gpt.py" in said
    assert Path("my_gpt.py").read_text("utf-8") == program.text
    Path("my_gpt.py").write_text("# changed")
    assert "already exists" in command(cli.main, "export 'my wörk' --out my_gpt.py")
    assert Path("my_gpt.py").read_text() == "# changed"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (". --out my_gpt.py", "There are no lessons in"),
        ("nowhere --out my_gpt.py", "There are no lessons in nowhere"),
        ("text.txt --out my_gpt.py", "There are no lessons in text.txt"),
        (". --out my_gpt.txt", "must end in .py"),
        (". --out no/my_gpt.py", "There is no folder no"),
        (". --out math.py", "would hide"),
    ],
)
def test_the_command_refuses_in_one_sentence(command, arguments, words):
    assert re.match(f"Refused: .*{words}", command(cli.main, f"export {arguments}"))
    assert [path.name for path in Path().iterdir()] == ["text.txt"]


def test_a_graded_class_is_not_handed_the_solutions(command):
    make_workspace(Path("class"), solutions=False)
    assert re.match(
        "Refused: .*graded.*`encode`", command(cli.main, "export class --out my_gpt.py")
    )
    assert not Path("my_gpt.py").exists()
