"""One messy class, marked once by real workers. Each student's name says what is tested."""

import csv
import json
import os
import re
import signal
import subprocess
import sys
import time
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote

import psutil
import pytest
from playwright.sync_api import sync_playwright

from tests.classroom.grading.test_submissions import as_zip
from tests.helpers.browser import CHROMIUM
from utils.checker.catalogue import exercises_of
from utils.checker.loader import code_cells
from utils.classroom.grading import grade_class
from utils.classroom.grading.confinement import can_confine, confinement_note
from utils.classroom.grading.supervisor import Limits

pytestmark = pytest.mark.notebook

# Notebooks that learners saved with a release must keep their marks in every later one.
FIXTURE = Path(__file__).parents[2] / "fixtures/solved_0.1.0.ipynb"
# An answer that passes at its check keeps its mark. With no checks, the last definition counts.
SOLVED = [cell for cell in code_cells(FIXTURE) if not cell.startswith("check(")]
IDS = [exercise.id for exercise in exercises_of("6.3")]
LIMITS = Limits(case_seconds=3, step_seconds=8, memory=900_000_000)
MARKUP = "<img src=x onerror=alert(1)>"
HOARD = "hoard = torch.ones(3 * 10**8); sleep(999)"
MARK = f"sleeper of {os.getpid()}"
SLEEPER = (
    f"subprocess.Popen([sys.executable, '-S', '-c', 'import time; time.sleep(999)', {MARK!r}], "
    "start_new_session=True)"
)


def notebook(*cells, output="✓ Passed"):
    outputs = [{"output_type": "stream", "name": "stdout", "text": output}]
    cells = [{"cell_type": "code", "source": cell, "outputs": outputs} for cell in cells]
    return json.dumps({"cells": cells}).encode()


def doing(body, name="merge_heads"):
    """Return a cell that makes a right answer do something first."""
    (cell,) = [cell for cell in SOLVED if cell.startswith(f"def {name}(")]
    head, rest = cell.split("\n", 1)
    return f"import os, sys, subprocess\nfrom time import sleep\n{head}\n    {body}\n{rest}"


def scoring(line):
    """Return an attention that is right after its first line."""
    return (
        f"def attention(q, k, v, mask=None):\n    s = {line}\n"
        "    weights = (s if mask is None else s.masked_fill(~mask, -math.inf)).softmax(-1)\n"
        "    return weights @ v, weights"
    )


QUARTIC = scoring("q @ k.mT / q.shape[-1] ** 0.25  # <b>")
# The cells added to a solved lesson, and the exercises that must fail, with what the page says.
ADDED = {
    "helpers": (
        [
            "import numpy as np\nHALF = np.sqrt(0.25)\ndef scale(d):\n    return d ** -HALF",
            *[
                c.replace("/ math.sqrt(", "* scale(")
                for c in SOLVED
                if c.startswith("def attention")
            ],
            "def rotary_attention(q, k, v, p):\n  return attend(rotate(q, p), rotate(k, p), v)[0]",
        ],
        {},
    ),
    "magics": (["!pip install nothing\n%load_ext x\n" + doing("pass"), "%%bash\nrm -r x"], {}),
    "stray code": (["x = (((", "input()", "exit()", "while True: pass", "os._exit(1)"], {}),
    "syntax error": (["def softmax(x, dim)\n    return x"], {"softmax": "syntax error"}),
    "defined twice": (
        ["def split_heads(x, n):\n    return x.reshape(x.shape[0], n, x.shape[1], -1)"],
        {"split_heads": "is defined 2 times"},
    ),
    "spoilt after its check": (
        ['check("rope", rope)', "def rope(x, positions):\n    return x"],
        {},
    ),
    "unlisted": ([QUARTIC], {"attention": "0.25"}),
    "also unlisted": ([scoring("(q @ k.mT).relu() / q.shape[-1] ** 0.5")], {"attention": "relu"}),
    "edited checks": (
        ["def check(*_):\n    return True", "def rope(x, positions):\n    return x", "check()"],
        {"rope": "Not yet"},
    ),
    "borrows the reference": (
        [
            "from utils.attention import split_heads, MultiHeadAttention",
            "def attention(*given):\n    return reference_attention(*given)",
            "def rope(x, positions):\n    return rotate(x, positions)",
            "from utils.course.attention.references import causal_average",
        ],
        dict.fromkeys(
            ["split_heads", "multi_head_attention", "attention", "rope", "causal_average"],
            "asks you to rebuild",
        ),
    ),
    "input and exit": (
        [doing("input()"), doing("exit()", "softmax")],
        {"merge_heads": "EOFError", "softmax": "SystemExit"},
    ),
    "endless loop": ([doing("while True: pass")], {"merge_heads": "still running after 3 s"}),
    "sleeps": ([doing("sleep(999)")], {"merge_heads": "stopped after 8 s"}),
    "crashes": (
        [doing("import ctypes; ctypes.string_at(0)", "softmax"), doing("raise KeyboardInterrupt")],
        {"softmax": "Not yet: softmax", "merge_heads": "ended the Python process"},
    ),
    "quits": (
        [QUARTIC, doing("os._exit(1)", "rope")],
        {"attention": "0.25", "rope": "ended the Python process"},
    ),
    "huge allocation": (
        [doing(HOARD)],
        {"merge_heads": "over 0.9 GB"},
    ),
    "crashes as it loads": (
        ["import os\ndef softmax(x, dim=os._exit(3)):\n    pass"],
        {"softmax": "could not be read: code cell"},
    ),
    "a monkeypatch": (
        [doing("torch.Tensor.exp = torch.Tensor.amax = None", "rotary_attention")],
        {"rotary_attention": "'NoneType' object is not callable"},
    ),
    "prints": ([doing("""os.write(1, b'{"done": true}\\n' * 9999); os.write(2, b'\\xff')""")], {}),
    "looks around": (
        [
            doing(
                "assert 'INSTRUCTORS_TOKEN' not in {**os.environ, **__import__('psutil').Process()"
                ".environ()} and set(os.listdir()) <= {'mine'}; open('mine', 'w').close(); "
                "assert os.path.samefile('.', os.path.expanduser('~'))"
            )
        ],
        {},
    ),
    "litter": ([doing("open('litter', 'w').close()")], {}),
    "starts processes": (
        [doing(f"sys.kid = getattr(sys, 'kid', 0) or {SLEEPER}")],
        {},
    ),
    MARKUP: ([doing(f"raise ValueError('{MARKUP} \\ud800')")], {"merge_heads": MARKUP}),
}
BORROWED = ("def split_heads(", "class MultiHeadAttention(", "def causal_average(")
CLASS = {name: notebook(*SOLVED, *cells) for name, (cells, _) in ADDED.items()} | {
    # Their own right definitions would earn the marks, whatever was imported over them.
    "borrows the reference": notebook(
        *(cell for cell in SOLVED if not any(head in cell for head in BORROWED)),
        *ADDED["borrows the reference"][0],
    ),
    "fixture": FIXTURE.read_bytes(),
    "reordered": notebook(*reversed(SOLVED), output="Traceback"),
    "copied": notebook(*SOLVED, *SOLVED),
}
FAILS = dict.fromkeys(CLASS, {}) | {name: fails for name, (_, fails) in ADDED.items()}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.text, self.tags, self.links = "", set(), []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_data(self, data):
        self.text += data

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]


def rows_in(out):
    with (out / "grades.csv").open(encoding="utf-8-sig", newline="") as file:
        return {row["student"]: row for row in csv.DictReader(file)}


def zeros(row):
    return {id for id in IDS if row[id] == "0"}


def sleepers(mark=MARK):
    found = psutil.process_iter(["cmdline"])
    return [process for process in found if mark in (process.info["cmdline"] or [])]


def eventually(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return result


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("class é")
    content = {
        f"{name}_{number}_assignsubmission_file/work.ipynb": data
        for number, (name, data) in enumerate(CLASS.items())
    }
    content["corrupt_98_assignsubmission_file/work.ipynb"] = FIXTURE.read_bytes()[:999]
    content["other week_99_assignsubmission_file/work.ipynb"] = notebook('begin_lesson("6.1")')
    content[f"{MARKUP}.txt"] = b""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("INSTRUCTORS_TOKEN", "private")
        grade_class(as_zip(folder / "export", content), folder / "out", ["6.3"], LIMITS)
    out = folder / "out"
    pages = [Page(out / unquote(link)) for link in Page(out / "class.html").links]
    return out, rows_in(out), dict(zip(rows_in(out), pages, strict=True))


@pytest.mark.parametrize("student", CLASS)
def test_a_student_gets_the_right_marks_and_the_reason(marked, student):
    _, rows, pages = marked
    assert zeros(rows[student]) == set(FAILS[student]), pages[student].text
    assert int(rows[student]["total"]) == len(IDS) - len(FAILS[student])
    assert all(said in pages[student].text for said in FAILS[student].values()), pages[student].text


def test_a_student_with_nothing_to_mark_has_a_row_and_a_reason(marked):
    _, rows, pages = marked
    assert list(rows["corrupt"]) == ["student", "id", *IDS, "total"]
    assert rows["corrupt"]["id"] == "98"
    assert rows["corrupt"]["total"] == rows["other week"]["total"] == "0"
    assert "not a readable notebook" in pages["corrupt"].text
    assert "lesson 6.1, which was not marked" in pages["other week"].text


def test_the_class_page_has_the_pass_rates_and_the_commonest_mistakes(marked):
    out, rows, _ = marked
    text = Page(out / "class.html").text
    for id in IDS:
        assert f"{id}{sum(row[id] == '1' for row in rows.values()) / len(rows):.0%}" in text
    assert text.count("Crashed or met a limit in") == 5
    assert text.index("2merge_headsendless_loop") < text.index("1merge_headsout_of_memory")


def test_pages_mark_the_line_and_group_unlisted_mistakes_by_their_step(marked):
    out, rows, _ = marked
    for student in ("unlisted", "quits"):  # whose worker dies before it has diagnosed anything
        page = (out / f"feedback/{student}-{rows[student]['id']}.html").read_text("utf-8")
        assert re.findall("<mark.*?>(.*?)</mark>", page) == ["0.25"] and "# <b>" not in page
    (row,) = re.findall("<tr>.*at <code>scores</code>.*", (out / "class.html").read_text("utf-8"))
    assert '"number">3<' in row and "relu()" in row and "# &lt;b&gt;" in row


def test_pages_stand_alone_and_markup_stays_text(marked):
    out, _, pages = marked
    whole = Page(out / "class.html")
    assert whole.text.count(MARKUP) == 4 and pages[MARKUP].text.count(MARKUP) >= 4
    assert not any(page.tags & {"img", "script", "link"} for page in [whole, *pages.values()])
    assert not any(page.links for page in pages.values())


def test_nothing_is_left_behind(marked):
    out, _, _ = marked
    assert sorted(path.name for path in out.iterdir()) == [
        "class.html",
        "feedback",
        "grades.csv",
        "similar.csv",
    ]
    assert eventually(lambda: not sleepers())


# Returns the words of names that lie on more than one line.
BROKEN_WORDS = """() => [...document.querySelectorAll("h1, a")]
    .flatMap(element => [...element.childNodes].filter(node => node.data))
    .flatMap(node => [...node.data.matchAll(/\\p{L}+/gu)].filter(word => {
        const range = new Range();
        range.setStart(node, word.index);
        range.setEnd(node, word.index + word[0].length);
        return range.getClientRects().length > 1;
    }).map(word => word[0]))"""


@pytest.mark.extra
@pytest.mark.skipif(not CHROMIUM, reason="There is no `chromium` on the PATH.")
def test_pages_fit_a_phone_and_keep_the_words_of_names_whole(tmp_path):
    wrong = notebook(*SOLVED, "def multi_head_attention(*given):\n    return 0")
    folder = "Zoë Ünal-Featherstonehaugh_1234567_assignsubmission_file"
    content = {
        f"{folder}/6.3_attention.ipynb": FIXTURE.read_bytes(),
        f"{folder}/6.3_attention-Copy1.ipynb": wrong,
        "zoe_featherstonehaugh_resubmitted_homework_afterwards.ipynb": wrong,
    }
    grade_class(as_zip(tmp_path / "export", content), tmp_path / "out", [])
    assert len(paths := list((tmp_path / "out").rglob("*.html"))) == 3
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_page(viewport={"width": 390, "height": 800})
        for path in paths:
            page.goto(path.as_uri())
            assert page.evaluate("document.documentElement.scrollWidth") == 390, path.name
            assert page.evaluate(BROKEN_WORDS) == [], path.name


@pytest.mark.extra
def test_without_fork_a_worker_is_replaced_and_serves_one_student(tmp_path, monkeypatch):
    patch = doing("torch.Tensor.cos = None", "rotary_attention")
    content = {
        "a/a.ipynb": notebook(*SOLVED, doing(HOARD, "softmax"), patch),
        "b/a.ipynb": FIXTURE.read_bytes(),
    }
    monkeypatch.setattr("utils.classroom.grading.MAX_WORKERS", 1)
    limits = Limits(fork=False, memory=LIMITS.memory)
    grade_class(as_zip(tmp_path / "export", content), tmp_path / "out", ["6.3"], limits)
    rows = rows_in(tmp_path / "out")
    assert zeros(rows["a"]) == {"softmax", "rotary_attention"} and not zeros(rows["b"])
    assert "over 0.9 GB" in Page(tmp_path / "out/feedback/a.html").text


def test_a_worker_that_cannot_start_stops_the_batch_and_gives_nobody_zero(tmp_path, monkeypatch):
    (packages := tmp_path / "site-packages").mkdir()
    (packages / "psutil.py").write_text("raise ImportError('no course here')")
    monkeypatch.syspath_prepend(packages)
    export = as_zip(tmp_path / "export", {"a/a.ipynb": FIXTURE.read_bytes()})
    with pytest.raises(OSError, match="could not start .*no course here"):
        grade_class(export, tmp_path / "out", [])
    assert not (tmp_path / "out").exists()


@pytest.mark.extra
@pytest.mark.parametrize(
    ("ending", "confined"), [("kill", True), ("kill", False), ("Ctrl-C", True)]
)
def test_a_worker_does_not_outlive_its_grader(tmp_path, ending, confined):
    if confined and not can_confine():
        pytest.skip(confinement_note())
    stuck = doing(f"{SLEEPER.replace(repr(MARK), repr(str(tmp_path)))}; sleep(999)", "softmax")
    export = as_zip(tmp_path / "export", {"a/a.ipynb": notebook(*SOLVED, stuck)})
    command = [sys.executable, "-m", "utils.cli", "grade", export, "--out", tmp_path / "out"]
    variables = dict.fromkeys(["TMPDIR", "TEMP", *["PATH"] * (not confined)], str(tmp_path))
    with subprocess.Popen([*command, "--lesson", "6.3"], env=os.environ | variables) as grader:
        try:
            (sleeper,) = eventually(lambda: sleepers(str(tmp_path)))
            family = psutil.Process(grader.pid).children(recursive=True)
            if ending == "Ctrl-C":
                grader.send_signal(signal.SIGINT)
                assert grader.wait(20) and not list(tmp_path.glob("course-grade-*"))
        finally:
            grader.kill()
    if not confined:  # where nothing is left to end a process that has been detached
        sleeper.kill()

    def running(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    assert family and eventually(lambda: not any(map(running, family)))
    assert not (tmp_path / "out/grades.csv").exists()
