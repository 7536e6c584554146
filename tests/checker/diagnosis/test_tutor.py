"""What a learner is told of a wrong answer that is on no list."""

import linecache
import re
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from utils import Case, Exercise, check, hint
from utils.checker.catalogue import find_exercise
from utils.checker.diagnosis import tutor
from utils.checker.diagnosis.program import Program
from utils.checker.judging import judge
from utils.checker.loader import code_cells
from utils.checker.manifest import manifest_of
from utils.checker.relinking import relink
from utils.checker.trials import trials_of

_cells = count()


def cell(code, name, with_source=True, **names):
    """Run code as a notebook's cell is run, and return what it defines."""
    filename = f"<cell {next(_cells)}>"
    if with_source:
        linecache.cache[filename] = len(code), None, code.splitlines(True), filename
    names |= {"__name__": "__main__", "torch": torch, "nn": nn, "F": F}
    exec(compile(code, filename, "exec"), names)
    return names[name]


def unlisted(id, code, **options):
    exercise = replace(find_exercise(id), mistakes=())
    return judge(exercise, cell(code, exercise.name, **options))


ATTENTION = """\
def attention(q, k, v, mask=None):
    raw = q @ k.transpose(-2, -1) / q.shape[-1] ** 0.5
    if mask is not None:
        raw = raw.masked_fill(~mask, -torch.inf)
    shares = raw.softmax(dim=-1)
    return shares @ v, shares
"""
SLIPS = [
    ("-1) / q", "-1) * q", 2),
    (" / q.shape[-1] ** 0.5", "", 2),
    ("/ q.shape[-1]", "/ k.shape[-2]", 2),
    ("transpose", "transpoes", 2),
    ("~mask", "mask", 4),
    ("raw = raw.masked", "raw.masked", 4),
    ("-torch.inf", "0", 4),
    ("dim=-1", "dim=-2", 5),
    ("shares @ v", "raw @ v", 6),
]


@settings(max_examples=12)
@given(st.sampled_from(SLIPS), st.sampled_from(["raw", "s", "größe"]), st.booleans())
def test_a_slip_is_found_whatever_the_names_and_the_comments(slip, name, commented):
    old, new, number = slip
    code = ATTENTION.replace(old, new).replace("raw", name)
    faulty = code.splitlines()[number - 1].strip()
    verdict = unlisted("attention", ("# é\n\n" if commented else "") + code)
    assert verdict.lines[0] == faulty and len(verdict.lines) <= 2
    assert f"line {number + 2 * commented}" in verdict.message


def test_two_faults_get_a_line_each():
    verdict = unlisted("attention", ATTENTION.replace("** 0.5", "** 2").replace("=-1", "=-2"))
    assert [line.split()[0] for line in verdict.lines] == ["raw", "shares"]


def test_two_known_mistakes_are_both_explained():
    code = ATTENTION.replace(" ** 0.5", "").replace(".masked_fill(~mask, -torch.inf)", "")
    verdict = check("attention", cell(code, "attention", with_source=False))
    assert verdict.mistake is None and verdict.lines == ()
    assert "divided by d_k itself" in verdict.message and "mask changes nothing" in verdict.message


def test_the_card_marks_the_span_as_text_and_keeps_the_mended_code_for_a_last_hint():
    code = ATTENTION.replace("dim=-1)", "dim=-2)  # <script>")
    verdict = check("attention", cell(code, "attention"))
    card = verdict._repr_html_()
    assert re.findall("<mark.*?>(.*?)</mark>", card) == ["-2"] and "<script>" not in card
    assert "dim=-1" not in verdict.message and "dim=-1" not in repr(hint("attention", 3))
    assert 'hint("attention", 4)' in repr(hint("attention", 3))
    assert check("attention", cell(hint("attention", 4).detail, "attention")).passed
    with pytest.raises(ValueError, match="steps 1, 2 and 3"):
        hint("attention", 4)


def test_a_fault_in_a_helper_or_a_method_is_found():
    code = """\
def widen(module, x):
    return module.activation(module.expand(-x))

class FeedForward(nn.Module):
    def __init__(self, d_model, d_hidden, activation=F.gelu):
        super().__init__()
        self.expand, self.contract = nn.Linear(d_model, d_hidden), nn.Linear(d_hidden, d_model)
        self.activation = activation

    def forward(self, x):
        return self.contract(widen(self, x))
"""
    assert "expand(-x)" in " ".join(unlisted("feed_forward", code).lines)
    in_a_method = code.replace("(-x)", "(x)").replace("(self, x))", "(self, x)) + x")
    assert unlisted("feed_forward", in_a_method).lines[0].startswith("return self.contract")


def test_a_missing_step_is_marked_where_its_value_is_made_and_where_it_is_used():
    code = """\
def layer_norm(x, gain, bias, eps=1e-5):
    centred = x - x.mean(-1, keepdim=True)
    spread = centred.square().mean(-1, keepdim=True) + eps
    return centred / spread * gain + bias
"""
    assert {line.split()[0] for line in unlisted("layer_norm", code).lines} == {"spread", "return"}


def test_an_edit_that_goes_round_the_learners_work_does_not_end_the_search():
    code = """\
def split_heads(x, n_heads):
    size = x.shape[2] // n_heads
    heads = []
    for h in range(n_heads):
        start = h
        heads.append(x[:, :, start : start + size])
    return torch.stack(heads, dim=1)
"""
    assert unlisted("split_heads", code).lines[0] == "start = h"


def test_an_answer_in_numpy_is_mended_too():
    code = "def entropy(p):\n    q = p.numpy()[p > 0]\n    bits = np.log2(q)\n    return -q @ bits"
    verdict = unlisted("entropy", code, np=np)
    assert verdict.lines[0] == "bits = np.log2(q)" and "np.log(q)" in verdict.tutor().mended


def test_a_list_that_holds_itself_does_not_kill_the_kernel(monkeypatch):
    monkeypatch.setattr(tutor, "FUNCTION_WORK", 3000)
    code = "def encode(text, symbols):\n    ids = []\n    ids.append(ids)\n    return ids"
    assert "holds itself" in unlisted("encode", code).message


def test_an_exercise_needs_only_its_reference_cases_and_hints():
    def reference(x):
        return x.square().mean(dim=-1)

    energy = Exercise("energy", reference, lambda: [Case("rows", x=torch.randn(3, 4))], ("",) * 3)
    code = "def energy(x):\n    squares = x * x\n    return squares.sum(-1)"
    verdict = judge(energy, cell(code, "energy"))
    assert verdict.lines[0] == "return squares.sum(-1)"
    assert "is 4 times the right one" in verdict.message


def test_with_no_source_the_results_are_still_described():
    code = ATTENTION.replace(
        "    if mask is not None:\n        raw = raw.masked_fill(~mask, -torch.inf)\n", ""
    )
    verdict = unlisted("attention", code, with_source=False)
    assert verdict.lines == () and "never reads `mask`" in verdict.message
    assert "passes the cases with no `mask`" in verdict.message
    assert verdict.tutor().step == "scores"


def test_a_layer_that_is_never_called_is_named():
    code = """\
class FeedForward(nn.Module):
    def __init__(self, d_model, d_hidden, activation=F.gelu):
        super().__init__()
        self.expand, self.contract = nn.Linear(d_model, d_hidden), nn.Linear(d_hidden, d_model)
        self.activation = activation

    def forward(self, x):
        return self.activation(self.expand(x))
"""
    assert (
        "`self.contract` is never called"
        in unlisted("feed_forward", code, with_source=False).message
    )


def test_a_planted_bug_is_not_given_away_until_the_learner_has_worked_on_it():
    (given,) = [c for c in code_cells(manifest_of("6.3").lesson) if "def causal_average" in c]
    names = {"causal_mask": find_exercise("causal_mask").reference}
    untouched = check("causal_average", cell(given, "causal_average", **names))
    assert untouched.mistake == "not_started" and untouched.lines == ()
    code = "def causal_average(s, v):\n    w = s.softmax(-1).tril()\n    return w @ v"
    attempt = check("causal_average", cell(code, "causal_average"))
    assert attempt.mistake == "not_started" and attempt.lines
    assert "Not started" in untouched.message and "Not yet" in attempt.message


def test_passing_does_not_wait_for_the_diagnosis_which_is_made_once(monkeypatch):
    made, locate = [], tutor._Tutor.locate
    monkeypatch.setattr(tutor._Tutor, "locate", lambda *given: made.append(locate(*given)))
    verdict = check("attention", cell(ATTENTION.replace("=-1", "=-2"), "attention"))
    assert not verdict.passed and verdict.mistake and not made
    assert verdict.lines and verdict.message and len(made) == 1


def test_the_same_answer_gets_the_same_words_however_long_it_takes(monkeypatch):
    code = ATTENTION.replace("raw.softmax(dim=-1)", "raw.exp() / raw.exp().sum()")
    first = unlisted("attention", code).message
    ticks = count()
    monkeypatch.setattr("time.monotonic", lambda: next(ticks) * 1e-4)
    assert unlisted("attention", code).message == first


def test_the_learners_globals_and_random_state_are_left_alone():
    code = "def encode(t, s):\n    calls.append(1)\n    return [s.index(c) + 2 for c in t]"
    answer = cell(code, "encode", calls=(calls := []))
    verdict, names, state = check("encode", answer), dict(answer.__globals__), torch.get_rng_state()
    count_after_judging, code_after_judging = len(calls), answer.__code__
    assert verdict.lines and len(calls) == count_after_judging
    assert answer.__globals__ == names and answer.__code__ is code_after_judging
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    "touch",
    [
        "open(path, 'a').write('x')",
        "import os; os.utime(path)",
        "path.touch()",
        "note()",
        "np.savetxt(path, [1])",
    ],
)
def test_an_answer_that_touches_files_is_never_edited(tmp_path, monkeypatch, touch):
    monkeypatch.setattr(tutor, "inquire", lambda *given: searches.append(given))
    searches = []
    (path := tmp_path / "notes").touch()
    code = f"def note():\n    open(path)\n\ndef encode(text, symbols):\n    {touch}\n    return [2]"
    assert check("encode", cell(code, "encode", path=path, np=np)).message and not searches


def test_a_difference_that_looks_like_rounding_is_not_the_example():
    def reference(x):
        return x

    cases = [Case("one", x=torch.tensor([1.0])), Case("three", x=torch.tensor([0.5, 1.0, 9.0]))]
    exercise = Exercise("same", reference, lambda: cases, ("",) * 3)
    assert "With three" in judge(exercise, lambda x: x + 0.001 * x**3).evidence


@pytest.mark.parametrize(
    "result",
    ["x * torch.nan", "x * torch.inf", "x * 1j", "x > 0", "x.to('cpu').numpy()", "iter(x)", "None"],
)
def test_a_result_of_any_kind_still_gets_its_card(result, monkeypatch):
    monkeypatch.setattr(tutor, "FUNCTION_WORK", 3000)
    verdict = unlisted("softmax", f"def softmax(x, dim=-1):\n    return {result}")
    assert verdict.lines == (f"return {result}",) and "Not yet" in verdict._repr_html_()


def test_a_layer_with_no_bias_is_not_said_to_be_missing():
    code = """\
class MultiHeadAttention(nn.Module):
    def __init__(self, d, n_heads):
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(d, d) for _ in range(3))
        self.output = nn.Linear(d, d, bias=False)
"""
    verdict = check("multi_head_attention", cell(code, "MultiHeadAttention", with_source=False))
    assert verdict.mistake == "wrong_parameters" and "`output.bias`" in verdict.diagnosis


def test_a_fixed_mask_outside_training_is_not_said_to_spoil_training():
    def dropout(x, p, training):
        generator = None if training else torch.Generator().manual_seed(0)
        return x * (torch.rand(x.shape, generator=generator) >= p) / (1 - p)

    verdict = check("dropout", dropout)
    assert not verdict.passed and verdict.mistake != "dropout_never_changes"


def test_a_decorated_answer_that_calls_an_earlier_one_is_shown_its_line():
    faulty = "return ones(n, n).triu() > 0"
    answer = cell(f"@torch.no_grad()\ndef causal_mask(n):\n    {faulty}", "causal_mask")
    linked = relink(answer, {"ones": torch.ones})
    assert judge(find_exercise("causal_mask"), linked).lines == (faulty,)


@pytest.mark.parametrize("is_changed", [False, True])
def test_a_helper_that_came_with_the_lesson_is_suspected_only_once_it_is_changed(is_changed):
    cells = code_cells(manifest_of("6.1").lesson)
    helper = re.search(r"def as_batch.*?\n\n", "\n".join(cells), re.S)[0]
    faulty = "return as_batch(text)[0].tolist()[::-1]"
    if is_changed:
        helper, faulty = helper.replace("(text, symbols)", "(text[::-1], symbols)"), faulty[:-6]
    code = f"{helper}\ndef to_ids(text, symbols):\n    return [symbols.index(c) for c in text]"
    answer = cell(f"{code}\ndef encode(text, _):\n    {faulty}", "encode", symbols="ab")
    cases = [Case("a text", text="aab", symbols="ab"), Case("another", text="ba", symbols="ab")]
    exercise = replace(find_exercise("encode"), cases=lambda: cases, mistakes=())
    program = Program(answer)
    tutor.diagnose(exercise, program, [*trials_of(exercise, answer, None)], None)
    searched = {function.__name__ for function in program.functions}
    assert searched == ({"encode", "as_batch", "to_ids"} if is_changed else {"encode"})
