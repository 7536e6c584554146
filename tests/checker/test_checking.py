"""What a verdict shows, and what checking leaves alone."""

import math
import random

import numpy as np
import pytest
import torch

from utils import check, hint
from utils.checker.catalogue import all_exercises, find_exercise
from utils.checker.evidence import describe
from utils.checker.judging import judge


def attention(q, k, v, mask=None):
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    weights = (scores if mask is None else scores.masked_fill(~mask, -1e9)).softmax(-1)
    return weights @ v, weights


def test_the_catalogue_is_well_formed():
    exercises = list(all_exercises())
    assert (
        len({e.id for e in exercises}) == len({e.name for e in exercises}) == len(exercises) >= 36
    )
    assert len({mistake.id for e in exercises for mistake in e.mistakes}) >= 100
    for exercise in exercises:
        assert len({mistake.id for mistake in exercise.mistakes}) == len(exercise.mistakes)
        assert len(set(exercise.hints)) == 3


def test_an_exception_is_shown_at_the_learners_line_with_its_shapes():
    def split_heads(x, n_heads):
        doubled = torch.cat([x, x])
        return doubled @ doubled

    message = check("split_heads", split_heads).message
    assert "In split_heads, line" in message and "return doubled @ doubled" in message
    assert "x (1, 3, 4), doubled (2, 3, 4)" in message and "RuntimeError" in message


def test_an_unknown_mistake_is_shown_on_the_smallest_input():
    verdict = check("causal_mask", lambda n: torch.eye(n, dtype=torch.bool))
    assert (verdict.passed, verdict.mistake) == (False, None)
    assert "n = 2" in verdict.message
    assert "yours:    [[True, False], [False, True]]" in verdict.message
    assert "expected: [[True, False], [True, True]]" in verdict.message


def test_printing_is_quiet_unless_it_helps(capsys):
    verdict = check("causal_mask", lambda n: print("n is", n))
    assert "Your code printed:\n  n is 1" in verdict.message
    assert capsys.readouterr().out == ""


def test_markup_stays_text_on_the_card():
    def entropy(p):
        raise ValueError("<script>alert(1)</script>")

    card = check("entropy", entropy)._repr_html_()
    assert "<script>" not in card and "&lt;script&gt;" in card


def test_random_states_are_left_alone():
    def noisy(*inputs):
        torch.manual_seed(random.randrange(99) + np.random.randint(9))
        return attention(*inputs)

    def draws(interruption):
        torch.manual_seed(5), random.seed(5), np.random.seed(5)
        interruption()
        return torch.rand(1).item(), random.random(), np.random.rand()

    assert draws(lambda: check("attention", noisy)) == draws(lambda: None)


def test_the_learners_settings_do_not_change_a_verdict():
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode():
            assert check("attention", attention).passed
            assert torch.is_inference_mode_enabled()
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_interrupt_stops_a_check():
    def interrupted(n):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        check("causal_mask", interrupted)


def test_a_time_limit_ends_a_loop_that_catches_exceptions():
    def stubborn(n):
        while True:
            try:
                torch.ones(n) / 0
            except Exception:
                continue

    assert judge(find_exercise("causal_mask"), stubborn, limit=0.05).mistake == "endless_loop"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("atention", "attention"),
        ("MultiHeadAttention", "multi_head_attention"),
        ("top_p", "top_p_filter"),
    ],
)
def test_an_unknown_id_suggests_the_nearest(typed, meant):
    for ask in (lambda: check(typed, attention), lambda: hint(typed)):
        with pytest.raises(ValueError, match=f"Did you mean '{meant}'"):
            ask()


def test_hints_go_in_three_steps():
    hints = find_exercise("rope").hints
    shown = [hint("rope", 1), hint("rope"), hint("rope"), hint("rope")]
    assert [hints[step] in card.text for step, card in zip((0, 1, 2, 2), shown, strict=True)] == [
        True
    ] * 4
    with pytest.raises(ValueError, match="1, 2 and 3"):
        hint("rope", 4)


def test_the_evidence_shows_an_argument_called_weights_but_not_a_modules_parameters():
    assert "\n  weights = [[" in check("induction_score", lambda weights, period: None).message
    assert "weights =" not in check("feed_forward", lambda *sizes: None).evidence


def test_a_dictionary_is_shown_in_its_own_order():
    assert describe({(98, 99): 256, (97, 98): 257}) == "{(98, 99): 256, (97, 98): 257}"


def test_a_named_mistake_is_shown_on_a_case_that_shows_it():
    verdict = check("causal_mask", lambda n: torch.ones(n, n).triu())
    assert verdict.mistake and "n = 2" in verdict.evidence
    verdict = check("decode", lambda ids, symbols: [symbols[i] for i in ids])
    assert verdict.mistake and "[]" not in verdict.evidence


class NoSuper(torch.nn.Module):
    def __init__(self, *sizes):
        self.expand = torch.nn.Linear(*sizes[:2])


@pytest.mark.parametrize(
    ("exercise", "answer", "cause"),
    [
        ("causal_mask", lambda n: torch.ones(n, 2) - torch.ones(n, 2).max(-1), "return a pair"),
        ("causal_mask", lambda n: torch.ones(n, 2) or None, "a single True or False"),
        ("causal_mask", lambda n: torch.ones(n, n).tril.bool(), "round brackets"),
        ("causal_mask", lambda n: torch.ones(2, 3).T.view(-1), "`reshape` takes any"),
        ("causal_mask", lambda n: torch.ones([n, n].sort()[0]), "works in place"),
        ("feed_forward", NoSuper, "super().__init__()"),
    ],
)
def test_an_error_that_beginners_often_meet_is_explained(exercise, answer, cause):
    assert cause in check(exercise, answer).diagnosis


def test_one_layer_under_four_names_is_not_called_missing():
    class Shared(torch.nn.Module):
        def __init__(self, d_model, n_heads):
            super().__init__()
            self.query = self.key = self.value = self.output = torch.nn.Linear(d_model, d_model)

    assert "under a second name" in check("multi_head_attention", Shared).diagnosis


def test_a_returned_method_is_told_of_its_brackets():
    assert "round brackets" in check("causal_mask", lambda n: torch.ones(n, n).tril().bool).message


@pytest.mark.parametrize(("ending", "mistake"), [("", None), ("while True: pass", "endless_loop")])
def test_a_slow_import_is_not_an_endless_loop_unless_it_is(ending, mistake, tmp_path, monkeypatch):
    name = f"slow_library_{len(ending)}"
    (tmp_path / f"{name}.py").write_text(
        f"import time\nfor _ in range(40): time.sleep(0.01)\n{ending}"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("utils.checker.isolation.IMPORT_SECONDS", 0.1 if ending else 20)

    def causal_mask(n):
        __import__(name)
        return torch.ones(n, n, dtype=torch.bool).tril()

    assert judge(find_exercise("causal_mask"), causal_mask, 0.3).mistake == mistake


def test_work_below_the_stubs_raise_is_not_called_not_started():
    def lookup(table, ids):
        raise NotImplementedError
        # the answer
        return table[ids]

    class Stack(torch.nn.Module):
        def __init__(self, blocks, final_norm):
            super().__init__()
            raise NotImplementedError
            self.blocks = torch.nn.ModuleList(blocks)

    assert check("lookup", lookup).mistake == check("stack", Stack).mistake == "raise_left_in"


def test_a_zero_is_shown_without_a_sign():
    assert describe(-0.0) == "0"
