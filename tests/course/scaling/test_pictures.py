"""The widgets and plots of the lab on scaling."""

import pytest
import torch

from tests.course.scaling.explorers import WIDGETS
from tests.course.scaling.uses import BUDGETS, LOSSES, SIZES
from tests.helpers.widgets import check_result, check_the_ends, drawn, watch_labels, written
from utils.course.scaling import pictures, references, widgets


@pytest.mark.parametrize("name", WIDGETS)
def test_a_widget_draws_at_its_ends(name, monkeypatch):
    watch_labels(monkeypatch)
    check_the_ends(WIDGETS[name](lambda own: own))


def test_the_law_widget_follows_a_law_that_is_exact():
    budgets, sizes, losses = [6e8, 6e10], [1e3, 1e4], [3.0, 2.0]  # the excess halves
    explorer = widgets.explore_law(references.forecast, budgets, sizes, losses, 1.0, 100_000)
    said = drawn(explorer, beyond=2).alt
    for part in ("0.000 nats", "100 × the budget: 1.50", "100,000 weights", "6ND: 100."):
        assert part in said
    assert "1.33 nats" in drawn(explorer, floor=0.0, beyond=2).alt


def test_each_character_is_shared_between_two_experts():
    labels = written(WIDGETS["explore_routes"](lambda own: own), text="thee")
    weights = [int(label) for label in labels if label.isdigit()]
    assert len(weights) == 8 and sum(weights) == pytest.approx(400, abs=4)


def test_the_plots_are_not_clipped():
    def law(budget):
        return references.forecast(BUDGETS, SIZES, LOSSES, 1.0, budget)

    valleys = pictures.valleys({budget: (SIZES, [2.2, 2.0, 2.1, 2.3]) for budget in BUDGETS})
    assert "8 GFLOP, 2.00 at 4,100 weights" in valleys.alt
    check_result(valleys)
    check_result(pictures.laws(BUDGETS, list(zip(SIZES, LOSSES, strict=True)), law, 512e9, 1.7))
    check_result(pictures.shares(dict.fromkeys("ab", torch.randn(9, 3, 8).softmax(-1))))
