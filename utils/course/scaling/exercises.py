"""The exercises of the first sitting: counting arithmetic, and fitting the law."""

from typing import Any

import numpy as np

from utils.checker.editing import Edit
from utils.checker.exercise import Case, Exercise, Mistake, call
from utils.course.scaling import references
from utils.model import Config

_CONFIGS = {
    "one block of width 2, with 3 hidden features and 5 tokens": Config(5, 7, 2, 1, 1, 3),
    "three blocks with two heads": Config(11, 5, 8, 2, 3, 20, positions="rotary"),
    "the lessons' model": Config(),
}

MATRIX_WEIGHTS = Exercise(
    id="matrix_weights",
    reference=references.matrix_weights,
    cases=lambda: [Case(about, config=config) for about, config in _CONFIGS.items()],
    hints=(
        "List the linear layers that a token passes through, with the two sizes of each.",
        "Attention has four square ones, and the feed-forward network two. The head comes once.",
        "A block has `4 * d * d + 2 * d * config.d_hidden`, where `d` is `config.d_model`.",
    ),
    mistakes=[
        Mistake(
            "head_left_out",
            "You have the blocks, and nothing else. In a small model one more matrix is a large "
            "part of the work: what turns the last vector into logits?",
            Edit(" + config.d_model * config.vocab_size", ""),
        ),
        Mistake(
            "table_counted",
            "You count the vocabulary's rows twice, as if the token table were multiplied like "
            "the head. How much arithmetic does it take to look up a row?",
            Edit("+ config.d_model *", "+ 2 * config.d_model *"),
        ),
    ],
)

TRAINING_FLOPS = Exercise(
    id="training_flops",
    reference=references.training_flops,
    cases=lambda: [
        Case(about, config=config, n_tokens=windows * config.context)
        for windows, (about, config) in enumerate(_CONFIGS.items(), start=1)
    ],
    hints=(
        "Follow one token through one block's attention. How many numbers is its query "
        "multiplied by, over all the heads? And its attention weights?",
        "It meets `context` keys and `context` values, each `d_model` long once the heads are "
        "put together. Every such multiplication costs what one by a weight does.",
        "Add `n_layers * 2 * context * d_model` to `matrix_weights(config)`, and then use 6ND.",
    ),
    mistakes=[
        Mistake(
            "weights_alone",
            "That is 6ND, which stays the same however long the context is. Which two products "
            "in a block have no weights in them?",
            Edit(" + attending", ""),
        ),
        Mistake(
            "half_of_attention",
            "You have half of attention's own arithmetic. The masked scores are computed too, "
            "and once there are scores, what is done with the values?",
            Edit("n_layers * 2 *", "n_layers *"),
        ),
        Mistake(
            "attention_forward_only",
            "Attention's own products are counted for the forward pass alone. Both of their "
            "factors need a gradient: what does that cost?",
            Edit("+ attending)", "+ attending / 3)"),
        ),
    ],
)


def _run_fit(answer: Any, **inputs: Any) -> Any:
    # Stop at the line that makes a NaN. Handed one, LAPACK complains straight to the terminal.
    with np.errstate(all="raise", under="ignore"):
        return call(answer, **inputs)


BEST_SIZE = Exercise(
    id="best_size",
    reference=references.best_size,
    run=_run_fit,
    results=("size", "loss"),
    tolerance=1e-3,
    cases=lambda: [
        Case("a level valley", sizes=[10, 100, 1000], losses=[3.0, 2.0, 3.0]),
        Case("a bottom between two runs", sizes=[10, 100, 1000], losses=[2.5, 2.0, 4.0]),
        Case(
            "five runs in no order",
            sizes=[4112, 452, 8472, 1288, 2508],
            losses=[2.37, 2.61, 2.5, 2.36, 2.38],
        ),
        Case("losses that only fall", sizes=[20, 40, 80, 160], losses=[3.0, 2.7, 2.55, 2.35]),
        Case("losses that only rise", sizes=[80, 20, 160, 40], losses=[2.7, 2.35, 3.0, 2.55]),
        Case("a hill, lower on the left", sizes=[10, 100, 1000], losses=[2.0, 3.0, 2.5]),
        Case("a hill, lower on the right", sizes=[10, 100, 1000], losses=[2.5, 3.0, 2.0]),
    ],
    hints=(
        "Work in the logarithm of the size throughout, and undo it at the end.",
        "The parabola `a * x**2 + b * x + c` turns at `-b / (2 * a)`. That may be outside the "
        "sizes tried, or be its top.",
        "There are three candidates: the two ends, and the turn clipped to lie between them. "
        "Take the one at which `np.polyval` is least.",
    ),
    mistakes=[
        Mistake(
            "bottom_not_seen",
            "Right for a valley. But the parabola may turn outside the sizes that were tried, or "
            "at its top. Where, among those sizes, is it lowest then?",
            Edit("np.clip(-parabola[1] / (2 * parabola[0]), x.min(), x.max())", "0")
            + Edit("turn, key", "-parabola[1] / (2 * parabola[0]), key"),
            Edit("np.clip(-parabola[1] / (2 * parabola[0]), x.min(), x.max())", "0")
            + Edit("best = min(", "best = -parabola[1] / (2 * parabola[0]); min("),
        ),
        Mistake(
            "best_run",
            "That is the best of the runs, with all its luck. Where is the fitted curve lowest?",
            lambda sizes, losses: (float(sizes[losses.index(min(losses))]), min(losses)),
        ),
    ],
)

_BUDGETS = [2e9, 8e9, 32e9, 128e9]

FIT_POWER_LAW = Exercise(
    id="fit_power_law",
    reference=references.fit_power_law,
    run=_run_fit,
    results=("scale", "exponent"),
    tolerance=1e-3,
    cases=lambda: [
        Case("three times the square", xs=[1, 2, 4], ys=[3, 12, 48]),
        Case("points that lie off any line", xs=[1.0, 3.0, 4.0, 20.0], ys=[9.0, 3.0, 5.0, 0.5]),
        Case("budgets and losses", xs=_BUDGETS, ys=[1.4, 1.1, 1.0, 0.8]),
    ],
    hints=(
        "Take the logarithm of both sides of the law. What kind of curve is left?",
        "Fit a line to the logarithms. Its slope is one of your two numbers, and its height at 0 "
        "is the logarithm of the other.",
        "`slope, intercept = np.polyfit(np.log(xs), np.log(ys), 1)`",
    ),
    mistakes=[
        Mistake(
            "scale_left_as_logarithm",
            "Your exponent is right. Your scale is the line's height at 0, which is still a "
            "logarithm: how do you undo that?",
            Edit("np.exp(intercept)", "intercept"),
        ),
    ],
)


def _forecasting(about: str, floor: float, budget: float) -> Case:
    sizes, losses = [1700.0, 4400.0, 9000.0, 23000.0], [2.4, 2.1, 2.0, 1.8]
    return Case(about, budgets=_BUDGETS, sizes=sizes, losses=losses, floor=floor, budget=budget)


FORECAST = Exercise(
    id="forecast",
    reference=references.forecast,
    run=_run_fit,
    results=("size", "loss"),
    tolerance=1e-3,
    cases=lambda: [
        Case("two budgets", budgets=[1, 4], sizes=[10, 20], losses=[5.0, 3.0], floor=1, budget=16),
        _forecasting("no floor", 0.0, 512e9),
        _forecasting("a high floor, and a far budget", 1.5, 3e17),
    ],
    hints=(
        "There are two laws, each fitted against the budgets. Only one has a floor.",
        "What follows a power law is each loss's height above the floor.",
        "Fit `[loss - floor for loss in losses]`, work out `a * budget**b`, and add the floor.",
    ),
    mistakes=[
        Mistake(
            "floor_not_restored",
            "Your loss is too low by just the floor. What did the law that you fitted predict?",
            Edit("floor + loss_scale", "loss_scale"),
        ),
        Mistake(
            "floor_not_removed",
            "Your law is fitted to the losses themselves. Which quantity is meant to shrink "
            "towards 0?",
            Edit("loss - floor for", "loss for"),
            Edit("loss - floor for", "loss for") + Edit("floor + loss_scale", "loss_scale"),
        ),
    ],
)
