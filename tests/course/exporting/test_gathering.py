"""What `course export` makes of answers as learners really write them."""

import ast
import re
import shutil
import sys
from collections import defaultdict
from types import SimpleNamespace

import pytest

from tests.helpers.notebooks import ROOT, add_cells, lesson_in, solved_workspace, write_notebook
from tests.helpers.programs import TINY, assert_it_is_the_lessons_model, exported, loaded
from utils.checker.manifest import manifests
from utils.classroom.workspace import make_workspace
from utils.course import exporting, own_model
from utils.course.exporting.snippets import Snippet

MARK = "# FROM THE REFERENCE"
HABITS = {
    "6.1": """
import numpy as np
import torch as t
from math import *
SIDE = 1
def helper(n):
    return "a first try"
# Rows are queries, café.
def helper(n):
    return np.tri(n * SIDE, dtype=bool)  # 6.1's helper
def same(x):
    return x
def causal_mask(n):
    # In my own words.
    return same(t.from_numpy(helper(floor(n))))
    # And a last thought.
check("causal_mask", causal_mask)
def helper(n):
    return "an experiment, further down"
def my_encode(text, symbols):
    print(text)
    return [symbols.find(c) for c in text]
check("encode", my_encode)
def encode(text, symbols):
    raise NotImplementedError
check("encode", encode)
def decode(ids, symbols):
    return "".join(symbols[i] for i in ids) + my.shakespeare()[:0]
check("decode", decode)
""",
    "6.3": """
import torch.nn as nn
from jaxtyping import Float
from torch import Tensor
def helper(x, dim): return x - x.amax(dim, keepdim=True)  # 6.3's helper
def same(x):
    return x
def train(x):
    return x.exp()
def softmax(x: Float[Tensor, "... n"], dim=-1):
    powers = same(train(helper(x, dim)))
    return powers / sum(powers, dim)
def sum(x, dim):
    return x.sum(dim, keepdim=True)
check("softmax", softmax)
def merge_heads(x):
    return x.flatten(2)
check("merge_heads", merge_heads)
""",
    "6.4": """
def layer_norm(x, gain, bias, eps=1e-5):
    helper = x - sum(x.unbind(-1))[..., None] / x.shape[-1]  # Python's own sum
    return helper / (helper.square().mean(-1, keepdim=True) + eps).sqrt() * gain + bias
""",
    "6.5": """
import utils.attention
make_mask = my.use("causal_mask")
class DecoderOnly(nn.Module):
    def __init__(self, config: Config, embedding, stack):
        super().__init__()
        self.config, self.embedding, self.stack = config, embedding, stack
        self.head = nn.Linear(config.d_model, config.vocab_size)
        self.padded = config.pad_id is not None

    def forward(self, ids):
        from utils.attention import padding_mask
        causal_mask = make_mask(ids.shape[1]) & utils.attention.causal_mask(ids.shape[1])
        if self.padded:
            causal_mask = causal_mask & padding_mask(ids, self.config.pad_id)
        return self.head(self.stack(self.embedding(ids), mask=causal_mask))
check("decoder_only", DecoderOnly)
""",
}


@pytest.fixture(scope="module")
def habits(tmp_path_factory):
    workspace = solved_workspace(tmp_path_factory.mktemp("habits"))
    for lesson, code in HABITS.items():
        add_cells(lesson_in(workspace, lesson), code)
    return exported(workspace)


def marked(program):
    """Return the names that are defined under a mark of the reference."""
    return set(re.findall(rf"{MARK}.*\n(?:[#@].*\n)*(?:def |class )?(\w+)", program.text))


def test_the_parts_work_together_whatever_their_habits(habits):
    assert_it_is_the_lessons_model(habits)


def test_an_answer_keeps_its_words_and_loses_its_first_tries(habits):
    for words in ("# In my own words.", "# And a last thought.", "# Rows are queries, café."):
        assert words in habits.text
    assert "import torch as t\n" in habits.text and "from math import floor\n" in habits.text
    assert not re.search("a first try|further down|NotImplemented|SOLUTION|check\\(", habits.text)
    assert "encode = my_encode" in habits.text


def test_helpers_of_one_name_are_kept_apart_unless_they_are_the_same(habits):
    assert "def helper(n):" in habits.text and "def helper_2(x, dim)" in habits.text
    assert habits.text.count("def same") == 1 and "nn_2" not in habits.text
    assert "powers = same(train_2(helper_2(x, dim)))" in habits.text
    assert "helper = x - sum(x.unbind(-1))" in habits.text and "sum_2(powers, dim)" in habits.text


def test_what_an_answer_imports_from_the_course_is_copied_and_marked(habits):
    assert {"causal_mask_2", "padding_mask"} <= marked(habits)
    assert "causal_mask = make_mask(ids.shape[1]) & causal_mask_2(ids.shape[1])" in habits.text
    assert 'def softmax(x: Annotated[Tensor, "... n"], dim=-1):' in habits.text
    assert "`padding_mask` is copied from the course's utils/attention.py" in habits.summary


def test_a_wrong_answer_and_one_that_needs_the_course_give_way_to_the_reference(habits):
    assert marked(habits) - {"causal_mask_2", "padding_mask"} == {"merge_heads", "decode"}
    assert re.search(r"merge_heads +lesson 6.3, yours does not pass yet", habits.summary)
    assert re.search(r"decode +lesson 6.1, yours is right, but it needs `my`", habits.summary)
    assert [exercise.id for exercise in habits.unfinished] == ["merge_heads"]


def test_another_package_and_a_print_are_told_of(habits):
    assert "numpy (for `causal_mask`)" in habits.summary
    assert "numpy" in ast.get_docstring(ast.parse(habits.text))
    assert "`encode` has a `print`" in habits.summary


def test_an_untouched_workspace_gives_the_reference_with_every_part_marked(tmp_path):
    make_workspace(tmp_path)
    program = exported(tmp_path)
    assert marked(program) == {exercise.name for exercise in program.unfinished}
    assert {"encode", "softmax", "Block", "train_step", "top_p_filter"} <= marked(program)
    assert "# Yours" not in program.text and program.summary.startswith("0 of its")
    assert program.summary.count("not started") == len(program.unfinished)
    assert_it_is_the_lessons_model(program)


def test_a_notebook_of_the_first_release_is_the_learners_own(tmp_path):
    shutil.copy(ROOT / "tests/fixtures/solved_0.1.0.ipynb", tmp_path)
    program = exported(tmp_path)
    own = set(re.findall(r"# Yours.*\n(?:def|class) (\w+)", program.text))
    assert own == {"softmax", "attention", "split_heads", "merge_heads", "MultiHeadAttention"}


def test_an_answer_that_breaks_away_from_its_notebook_is_found_by_its_check(tmp_path):
    hidden = """
def place(symbols, c):
    return symbols.index(c)
def encode(text, symbols, also=lambda: place):
    return [eval("place")(symbols, c) for c in text]
def decode(ids, symbols, also=lambda: write):
    return eval("write")(symbols[i] for i in ids)
write = "".join
"""
    write_notebook(tmp_path / "6.1.ipynb", 'my = begin_lesson("6.1", globals())', hidden)
    program = exported(tmp_path)
    assert "encode" not in marked(program)
    assert re.search(r"decode .* fails its check away from its notebook", program.summary)
    assert loaded(program).decode([1, 0], "ab") == "ba"


def test_an_answer_that_fails_in_training_gives_way_as_in_the_lesson(tmp_path, monkeypatch):
    monkeypatch.setattr(own_model, "TOO_SLOW", 10_000)
    fussy = """
def merge_heads(x):
    assert len(x) < 16, "a batch of the size that training uses"
    return x.transpose(1, 2).flatten(2)
"""
    write_notebook(tmp_path / "6.3.ipynb", 'my = begin_lesson("6.3", globals())', fussy)
    summary = exporting.export(tmp_path).summary
    assert re.search(r"merge_heads .* passes its check, but fails in training", summary)


@pytest.mark.parametrize(
    ("code", "names"),
    [
        ("def f(a, b=c, *d):\n    e = a + g\n    return [a * h for a in i]", "f c g i h"),
        ("class A(B):\n    x = 1\n    y = x\n    def f(self):\n        return x.z", "A B x"),
        ("def f():\n    global n\n    n += 1\n    import os\n    return os, f'{m}'", "f n n m"),
        ("def f(x):\n    try:\n        g(x=x)\n    except E as e:\n        return e", "f g E"),
        (
            "try:\n    import numpy as np, os\nexcept E:\n    np = 'é', lambda x: x + y",
            "np os E np y",
        ),
    ],
)
def test_only_global_names_are_renamed(code, names):
    snippet = Snippet(code)
    renamed = snippet.respelled({m: f"{m.name}_2" for m in snippet.mentions})
    assert sorted(re.findall(r"(\w+)_2", renamed)) == sorted(names.split())
    assert renamed.replace("os as os_2", "os").replace("_2", "") == code
    ast.parse(renamed)


class _Unregistered(ast.NodeTransformer):
    """Make an `answers.py` into a notebook's code, and list its right answers by exercise."""

    def __init__(self):
        self.right = defaultdict(list)

    @staticmethod
    def _registers(node):
        match node:
            case ast.Call(ast.Name("right" | "wrong" | "breaks_later" as kind), [id, *_]):
                return SimpleNamespace(is_right=kind == "right", id=getattr(id, "value", None))

    def visit_ImportFrom(self, node):
        return None if node.module.startswith("tests") else node

    def visit_Call(self, node):
        if found := self._registers(node.func):
            if found.is_right:
                self.right[found.id].append((node.lineno, ast.unparse(node.args[0])))
            return node.args[0]
        return self.generic_visit(node)

    def visit_FunctionDef(self, node):
        for found in filter(None, map(self._registers, node.decorator_list)):
            if found.is_right:
                self.right[found.id].append((node.lineno, node.name))
        node.decorator_list = [d for d in node.decorator_list if not self._registers(d)]
        return node

    visit_ClassDef = visit_FunctionDef


@pytest.mark.extra
@pytest.mark.parametrize("nth", range(4))
def test_the_independent_right_answers_are_exported_as_the_learners(tmp_path, monkeypatch, nth):
    for lesson in (m for m in manifests().values() if not m.is_lab):
        source = (ROOT / "tests/course" / lesson.folder.name / "answers.py").read_text("utf-8")
        tree = (answers := _Unregistered()).visit(ast.parse(source))
        chosen = {id: found[nth % len(found)] for id, found in answers.right.items() if id}
        cells = [f'my = begin_lesson("{lesson.name}", globals())']
        for node in tree.body:
            code = ast.unparse(node)
            if isinstance(node, ast.For):  # take one turn of a loop that registers several
                turns = f"[*{ast.unparse(node.iter)}]"
                code = f"{ast.unparse(node.target)} = {turns}[{nth} % len({turns})]"
            here = {id: c for id, (n, c) in chosen.items() if node.lineno <= n <= node.end_lineno}
            cells += [code] * (bool(here) or not isinstance(node, ast.For))
            cells += [f'check("{id}", {answer})' for id, answer in here.items()]
        write_notebook(tmp_path / f"{lesson.name}.ipynb", *cells)
    program = exported(tmp_path)
    assert "yours is right, but" not in program.summary
    assert program.text.count("# Yours") > 20 and len(program.unfinished) <= 3, program.summary
    assert_it_is_the_lessons_model(program)
    (tmp_path / "text").write_text("the king is dead, long live the king\n" * 9)
    for tokens in ("", "--merges 5"):
        options = f"{TINY} {tokens} --top-k 9 --top-p 0.9".split()
        monkeypatch.setattr(sys, "argv", ["my_gpt.py", str(tmp_path / "text"), *options])
        loaded(program).main()
