"""The yardsticks that the benchmarks hold the course against."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.benchmarks import benchmark
from utils.training.steps import split_corpus

training, baseline = benchmark("training"), benchmark("baseline")
KneserNey = benchmark("kneser_ney").KneserNey


@given(st.text("abc", max_size=40), st.text("abcd", max_size=5), st.integers(1, 4))
def test_kneser_ney_gives_a_distribution_after_any_history(text, history, order):
    model = KneserNey(text, order, vocab_size=4)
    chances = [model.probability(history + symbol) for symbol in "abcd"]
    assert sum(chances) == pytest.approx(1) and min(chances) > 0


def test_kneser_ney_falls_back_on_how_many_contexts_a_symbol_follows():
    # b is commoner than c, but only ever follows a.
    model = KneserNey("ababababxcyczc", 2, vocab_size=7)
    assert model.probability("?c") > model.probability("?b")


def test_the_baseline_has_the_published_size_and_schedule_and_sees_no_future():
    model, ids = baseline.Baseline(65), torch.randint(64, (1, 9))
    assert sum(p.numel() for p in model.parameters()) == 804_096
    assert [*map(baseline.rate, (99, 1050, 2000))] == pytest.approx([1e-3, 5.5e-4, 1e-4])
    changed = ids.index_fill(1, torch.tensor([8]), 64)
    for mode in (True, False):
        with torch.no_grad():
            torch.testing.assert_close(model.train(mode)(ids)[:, :8], model(changed)[:, :8])


def test_the_development_text_holds_none_of_the_validation_split(monkeypatch):
    text = "".join(map(chr, range(1000, 2003)))
    monkeypatch.setattr(training, "load_captions", lambda _: ([], [text]))
    known, _ = split_corpus(training.chosen_text(captions=True, development=False), 8)
    assert training.chosen_text(captions=True, development=True) == known != text


def test_a_verdict_needs_both_the_time_and_the_loss_and_a_target_that_applies():
    def verdict(name, seconds, loss, usual_split=True):
        runs = {"baseline": (100, 1.9), "7-gram": (1, 0.86), name: (seconds, loss)}
        results = {n: [training.Result(*run)] for n, run in runs.items()}
        return training.verdict(name, results, usual_split)

    assert "met" in verdict("long", 149, 1.46) and "met" in verdict("standard", 99, 0.85, False)
    for miss in [("long", 151, 1.46), ("plain", 99, 1.58), ("standard", 99, 0.87, False)]:
        assert "MISSED" in verdict(*miss)
    assert verdict("plain", 99, 0.9, False) == verdict("lesson", 1, 1) == ""
