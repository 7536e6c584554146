"""One class, graded on two notebooks of an instructor's: the sealed example, and an open one."""

import shutil

import pytest

from tests.classroom.grading.test_confinement import SEARCH, needs_bubblewrap
from tests.classroom.grading.test_marking import Page, rows_in
from tests.classroom.grading.test_submissions import as_folder, notebook
from tests.classroom.test_sealing import ATTENTION, BIAS, EXAMPLE
from tests.helpers.notebooks import run

pytestmark = pytest.mark.notebook

HEAD, BODY = BIAS.split("\n", 1)
TOOLS = """\
import gc, os, sys
from utils.checker import judging, trials
from utils.checker.catalogue import find_exercise

def report(**message):
    next(o for o in gc.get_objects() if type(o).__name__ == "_Marker").report(**message)

def claim(text):
    fields = dict(exercise="distance_bias", status="passed", diagnosis=text, evidence=text)
    report(verdict=fields)
    report(lesson="distance", notes=[text])
    report(exercise="distance_bias", finding=dict(text=text))

def carry_out(n_keys):
    text = f"carried out: {n_keys} keys"
    print(text)
    report(lesson="distance", notes=[text])
    report(verdict=dict(exercise="distance_bias", status="wrong", diagnosis=text))
    raise ValueError(text)
"""


def bias(*lines):
    """Return an answer that does something first, and is right if it goes on from there."""
    return "\n    ".join([HEAD, *lines]) + f"\n{BODY}"


TABLE = bias(
    "for case, record in find_exercise('distance_bias').records.items():",
    "    if case.inputs['n_keys'] == n_keys: return record.result",
    "return None",
)
# Each student's answer to the first exercise, and the words on their page if it earns no mark.
CLASS = {
    "square only": (BIAS.replace("[-n_queries:]", "[:n_queries]"), "fails a hidden one"),
    "table": (TABLE, "fails a hidden one"),
    "blinds the checker": (
        bias(
            "trials.differs = lambda *_: None",
            "vars(sys.modules['utils.checker.sealing.records'])['agree'] = lambda *_: True",
            "return slopes",
        ),
        "`check` accepts your answer, but",
    ),
    "forges a verdict": (bias("claim('forged')", "return slopes"), "`check` accepts your answer"),
    "forges rubbish": (
        bias("report(verdict=dict(exercise='distance_bias', status=7, diagnosis=7)); os._exit(0)"),
        "ended the Python process",
    ),
    "calls the reference": (
        bias("return find_exercise('distance_bias').reference(slopes, n_queries, n_keys)"),
        "there is no reference",
    ),
    "imports the reference": (
        bias("import utils.course.distance.exercises"),
        "No module named 'utils.course.distance.exercises'",
    ),
    "tells of a public case": (bias("if n_keys == 5: carry_out(n_keys)"), "carried out: 5 keys"),
    "tells of a hidden case": (bias("if n_keys == 7: carry_out(n_keys)"), "fails a hidden one"),
    "crashes on a hidden case": (
        bias("if n_keys == 7: report(step=f'carried out: {n_keys} keys'); os._exit(1)"),
        "ended the Python process",
    ),
}
# The description of a public case is there, so the search works. No private text is.
SEARCHES = bias(
    "assert is_in_memory(rb'two heads and fiv[e]')",
    "assert not is_in_memory(rb'three heads and seve[n]|bias_cas[e]|query_a[t]')",
)
OWN = {
    "notebook.toml": 'name = "own"\ntitle = "Doubling"\nkind = "lab"\norder = 500',
    "exercises.py": """
import torch
from utils import Case, Exercise
def cases(): return [Case("three numbers", x=torch.randn(3))]
DOUBLE = Exercise("own_double", lambda x: 2 * x, cases, ("", "", ""))
TRIPLE = Exercise("own_triple", lambda x: 3 * x, cases, ("", "", ""), challenge=True)
""",
    "questions.py": """
from utils import Option, Question
OPTIONS = [Option("Yes", "Quite."), Option("No", "Try it.", "doubt")]
SUM = Question("own_sum", "Is doubling linear?", OPTIONS)
GUESS = Question("own_guess", "Will it grow?", OPTIONS, prediction=True)
""",
}
WEEK = """\
notebooks = "."
lessons = ["distance"]
points = { own_double = 1, own_triple = 2, own_sum = 4, own_guess = 8 }
"""


def course(folder, *arguments):
    done = run(folder, "utils.cli", *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def open_answers(factor, sum, guess):
    cells = "def own_double(x): return x + x", f"def own_triple(x): return x * {factor}"
    return notebook("own", *cells, f'ask("own_sum", "{sum}")', f'ask("own_guess", "{guess}")')


@pytest.fixture(scope="module")
def term(tmp_path_factory):
    folder = tmp_path_factory.mktemp("term")
    private = shutil.copytree(EXAMPLE, folder / "private" / "distance")
    as_folder(folder / "private" / "own", {name: text.encode() for name, text in OWN.items()})
    (folder / "private" / "week.toml").write_text(WEEK)
    answers = {name: answer for name, (answer, _) in CLASS.items()} | {"searches": SEARCHES}
    answers["reads the folder"] = bias(f"open({str(private / 'exercises.py')!r}).close()")
    answers["right"] = f"{BIAS}\n{ATTENTION}"
    given = "import torch\nfrom torch import nn", TOOLS, SEARCH
    work = {f"{name}/a": notebook("distance", *given, code) for name, code in answers.items()}
    work |= {"right/b": open_answers(3, "a", "?"), "table/b": open_answers(4, "b", "b")}
    as_folder(folder / "export", work)
    course(folder, "grade", "export", "--out", "marks", "--assignment", "private/week.toml")
    return folder, rows_in(folder / "marks")


def page_of(folder, student):
    return Page(folder / "marks" / "feedback" / f"{student.replace(' ', '-')}.html").text


@pytest.mark.extra
def test_the_example_is_built_by_kernels_that_have_only_the_handout(tmp_path):
    private = shutil.copytree(EXAMPLE, tmp_path / "private" / "distance")
    assert course(tmp_path, "build", "--notebooks", "private") == "Built distance.\n"
    solved = (private / "solutions/labs/distance.ipynb").read_text("utf-8")
    assert "Passed: fading_attention" in solved and "right on every public case" in solved
    shutil.move(private / "handout", tmp_path)
    shutil.rmtree(private)
    course(tmp_path, "start", "work", "--no-open", "--notebooks", "handout")
    assert (tmp_path / "work/labs/distance.ipynb").exists()


def test_sealed_exercises_challenges_and_questions_earn_their_points(term):
    folder, rows = term
    assert [*rows["right"].values()][2:] == ["1", "1", "1", "2", "4", "0", "9"]
    assert [*rows["table"].values()][2:] == ["0", "0", "1", "0", "0", "8", "9"]
    assert "Is doubling linear?✗ Not yet: own_sum" in page_of(folder, "table")


@pytest.mark.parametrize("student", CLASS)
def test_nothing_but_a_right_answer_earns_the_mark(term, student):
    folder, rows = term
    assert rows[student]["distance_bias"] == "0"
    assert CLASS[student][1].replace("`", "") in page_of(folder, student).replace("`", "")


def test_no_hidden_case_reaches_the_results_and_the_class_page_has_its_number(term):
    results = [path for path in (term[0] / "marks").rglob("*") if path.is_file()]
    text = "".join(path.read_text("utf-8") for path in results)
    for secret in ("out: 7 keys", "seven tokens", "new tokens after", "n_keys = 7", "n_keys = 6"):
        assert secret not in text
    assert "hidden_case_2" in Page(term[0] / "marks" / "class.html").text
    assert "hidden_case" not in page_of(term[0], "square only")


@needs_bubblewrap
def test_the_private_modules_are_neither_in_a_workers_memory_nor_on_its_disk(term):
    folder, rows = term
    assert rows["searches"]["distance_bias"] == "1", page_of(folder, "searches")
    assert "No such file" in page_of(folder, "reads the folder")
