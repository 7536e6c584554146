"""The references of the lab on scaling, against PyTorch and against laws that are known."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from tests.course.scaling.uses import with_experts
from tests.helpers.benchmarks import benchmark
from tests.helpers.reference import assert_close
from tests.helpers.uses import TEXT, TOKENS
from utils import check
from utils.course.scaling import family, references
from utils.course.scaling.exercises_batches import gradient_of
from utils.course.scaling.processes import rehearse
from utils.model import Config, DecoderOnly
from utils.training import next_token_loss

small = st.integers(1, 4)


def counted(model, windows):
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model(torch.randint(3, (windows, model.config.context))).sum().backward()
    return counter.get_total_flops()


@given(small, small, small, small, small, small)
def test_the_count_is_pytorchs(context, pairs, heads, layers, hidden, windows):
    config = Config(7, context + 1, 2 * pairs * heads, heads, layers, hidden, positions="rotary")
    expected = references.training_flops(config, windows * config.context)
    assert counted(DecoderOnly(config), windows) == expected


def test_two_experts_of_half_the_width_cost_only_their_router_more():
    dense = Config(**vars(family.config(8)) | {"d_hidden": 2 * 4})
    routing = 6 * 8 * 8 * family.STEP
    cost = counted(with_experts(references.MixtureOfExperts), family.WINDOWS)
    assert cost == references.training_flops(dense, family.STEP) + routing


@given(st.floats(0.2, 0.5), st.floats(0, 2))
def test_valleys_and_a_forecast_recover_a_known_surface(power, floor):
    """With loss = floor + N^-p + D^-p and C = 6ND, the best N is the root of C / 6."""

    def loss(size, budget):
        return floor + size**-power + (budget / 6 / size) ** -power

    budgets, bottoms = [1e8, 1e9, 1e10], []
    for budget in budgets:
        sizes = [math.sqrt(budget / 6) * step for step in (0.5, 0.8, 1.1, 1.5, 2.2)]
        bottoms.append(references.best_size(sizes, [loss(size, budget) for size in sizes]))
    size, expected = references.forecast(budgets, *zip(*bottoms, strict=True), floor, 6e12)
    assert size == pytest.approx(1e6, rel=0.01)
    assert expected - floor == pytest.approx(loss(1e6, 6e12) - floor, rel=0.01)


def test_the_balancing_loss_has_the_worked_value_and_pushes_from_the_busy_expert():
    scores = torch.tensor([[0.8, 0.2], [0.6, 0.4]]).log().requires_grad_()
    (loss := references.balancing_loss(scores, 1)).backward()
    assert loss.item() == pytest.approx(1.4) and (scores.grad * torch.tensor([1, -1]) > 0).all()
    assert references.balancing_loss(torch.eye(4) * torch.rand(4), 1).item() == pytest.approx(1)


@given(st.lists(small, min_size=1, max_size=3))
def test_pieces_in_turn_and_side_by_side_give_the_whole_batchs_gradient(rows):
    batch = TOKENS[: 5 * sum(rows)].view(-1, 5)
    pieces = batch.split(rows)

    def after(pieces, share=lambda model: None):
        model = family.new_model(family.config(4), seed=0)
        references.accumulate(model, pieces)
        share(model)
        return gradient_of(model)

    def one_process(rank, all_reduce):
        n_targets = 4 * rows[rank]
        return after([pieces[rank]], lambda m: references.share_gradients(m, n_targets, all_reduce))

    next_token_loss(whole := family.new_model(family.config(4), seed=0), batch).backward()
    for gradient in [after(pieces), *rehearse(one_process, len(rows))]:
        assert_close(gradient, gradient_of(whole))


@pytest.mark.parametrize(("width", "time"), [(4, 32), (12, 1), (24, 7)])
def test_a_member_of_the_family_is_the_reference_with_the_same_seed(width, time):
    quick = family.new_model(family.config(width), seed=5)
    torch.manual_seed(5)
    plain, batch = DecoderOnly(family.config(width)), TOKENS[: 2 * time + 2].view(2, -1)
    for model in (quick, plain):
        next_token_loss(model, batch).backward()
    assert_close(quick(batch[:, 1:]), plain(batch[:, 1:]))
    assert_close(gradient_of(quick), gradient_of(plain))


def test_the_four_texts_share_no_place():
    texts = family.split("".join(map(chr, range(10_000))))  # each character names its place
    parts = [texts.training, texts.development, texts.test, texts.validation]
    assert [len(part) for part in parts] == [3 * 18 * 128, 3 * 128, 3 * 128, 1000]
    assert len(torch.cat(parts).unique()) == sum(map(len, parts))


def test_the_recipe_learns_and_a_seed_repeats_it():
    texts, losses = family.split(TEXT), []
    for _ in range(2):
        family.train(model := family.new_model(family.config(12), seed=3), texts.training, 25)
        losses.append(family.loss(model, texts.test))
    assert losses[0] == losses[1] < 2


def test_the_benchmark_finds_its_figures_and_the_second_sitting_stands_alone(
    real_data, monkeypatch, tmp_path
):
    monkeypatch.chdir(tmp_path)
    figures, failed = benchmark("scaling").law_and_experts(seed=7, quick=True)
    miss = figures["Its forecast"] - figures["Its loss on the test text"]
    assert not failed and figures["Miss on the test text: your law"] == miss
    opening, _, second = (cells := benchmark("lab_cells")).sittings("scaling")
    end = next(i for i, cell in enumerate(second) if "SCRIPT" in cell.source)
    assert len(cells.run(opening + second[:end], seed=7, quick=True)[0]["equal"]) == 4


def test_a_fit_of_what_has_no_logarithm_stops_there_and_nothing_is_printed(capfd):
    def of_the_differences(xs, ys):
        slope, height = np.polyfit(np.log(np.array(xs) - 2), np.log(ys), 1)
        return np.exp(height), slope

    assert "encountered in log" in check("fit_power_law", of_the_differences).message
    assert capfd.readouterr() == ("", "")


def test_a_case_shows_every_size_of_its_model():
    shown = check("training_flops", lambda config, n_tokens: 0).evidence
    assert "context=7, d_model=2, n_heads=1, n_layers=1, d_hidden=3" in shown
