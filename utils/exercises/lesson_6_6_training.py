"""Exercises of lesson 6.6: training."""

import math
import re
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from utils.exercises.exercise import Answer, Case, Exercise, Fault, Mistake
from utils.training import get_batch, learning_rate, next_token_loss


def _windows(
    tokens: Tensor, batch_size: int, context: int, first: int = 0, spare: int = 0
) -> Tensor:
    starts = torch.randint(first, len(tokens) - context - spare, (batch_size,))
    return torch.stack([tokens[start : start + context + 1] for start in starts])


_OVERRUN = (
    "window_past_end",
    "Some of your windows run off the end of the text. A window takes `context + 1` tokens: what "
    "is the last place at which one can start?",
)


def _run_batches(answer: Answer, tokens: Tensor, batch_size: int, context: int) -> Any:
    """Sum up many random batches by what does not depend on the draws."""
    try:
        batches = [answer(tokens, batch_size, context) for _ in range(40)]
    except (IndexError, RuntimeError, ValueError) as error:
        if not re.search("out of bounds|equal size|expected sequence of length", str(error)):
            raise
        raise Fault(*_OVERRUN) from None
    if len({getattr(batch, "shape", None) for batch in batches}) > 1:
        raise Fault(*_OVERRUN)
    if not all(isinstance(batch, Tensor) and batch.ndim == 2 for batch in batches):
        return batches[0]
    if (shape := tuple(batches[0].shape)) != (batch_size, context + 1):
        if shape == (batch_size, context):
            raise Fault(
                "window_without_target",
                "Your windows hold `context` tokens, so the last of them has nothing to predict. "
                "How many tokens do `context` inputs and their targets take?",
            )
        raise Fault(
            "wrong_shape",
            f"Your batch has the shape {shape}, and should have {(batch_size, context + 1)}. "
            "Which axis runs over the windows?",
        )
    rows = torch.cat(batches)
    if rows.dtype != tokens.dtype:
        raise Fault("wrong_dtype", f"Ids must stay integers, and yours are {rows.dtype}. Why?")
    if not torch.isin(rows, tokens).all():
        raise Fault(
            "places_not_tokens",
            "Your batch holds numbers that are not in `tokens`. Are they the places, not yet "
            "looked up?",
        )
    if (rows.diff() != 1).any():
        raise Fault(
            "window_not_contiguous",
            "The tokens of a row were not neighbours in the text. How many random numbers does one "
            "window need?",
        )
    if len(tokens) > context + 1 and batch_size > 1 and all((b == b[0]).all() for b in batches):
        raise Fault(
            "one_start_for_all",
            "Every row of a batch is the same window. How many starting places do you draw?",
        )
    if len(tokens) > context + 1 and all(torch.equal(batch, batches[0]) for batch in batches):
        raise Fault(
            "same_batch_every_time",
            "Every call gives the same batch, so most of the text would never be seen. Are the "
            "starts random, and is a seed set inside the function?",
        )
    return ((rows[:, 0].unique() - tokens[0]).tolist(),)


GET_BATCH = Exercise(
    id="get_batch",
    reference=get_batch,
    run=_run_batches,
    results=("places at which windows started, over 40 batches",),
    cases=lambda: [
        Case("room for four windows", tokens=torch.arange(10, 16), batch_size=4, context=2),
        Case("a batch of one", tokens=torch.arange(20, 27), batch_size=1, context=5),
        Case("a longer text", tokens=torch.arange(30, 42), batch_size=7, context=3),
        Case("room for one window", tokens=torch.arange(50, 59), batch_size=2, context=8),
    ],
    hints=(
        "With 6 tokens and a context of 2, at which places can a window start?",
        "Draw `batch_size` starts with `torch.randint`, whose upper bound is left out. Cut a slice "
        "at each, and stack them.",
        "`starts = torch.randint(len(tokens) - context, (batch_size,))`; each row is "
        "`tokens[start : start + context + 1]`.",
    ),
    mistakes=[
        Mistake(
            "last_window_never_drawn",
            "The last window of the text is never drawn. Does `torch.randint` include its upper "
            "bound?",
            partial(_windows, spare=1),
        ),
        Mistake(
            "first_window_never_drawn",
            "The first window of the text is never drawn. What is the lowest start?",
            partial(_windows, first=1),
        ),
    ],
)


def _toy_logits(table: Tensor, ids: Tensor) -> Tensor:
    """A causal stand-in for a model: logits from each token, its position and its past."""
    own = table[ids]
    return own + own.cumsum(dim=1).sin() + torch.arange(ids.shape[1])[:, None] * table[0] * 0.3


def _run_loss(answer: Answer, tokens: Tensor, weights: Tensor) -> Any:
    class Model(nn.Module):
        def forward(self, ids: Tensor) -> Tensor:
            return _toy_logits(weights, ids)

    return answer(Model(), tokens)


def _loss(
    model: Answer,
    tokens: Tensor,
    inputs: slice = slice(None, -1),
    targets: slice = slice(1, None),
    before: Answer = lambda logits: logits,
    total: Answer = Tensor.mean,
) -> Tensor:
    logits, wanted = before(model(tokens[:, inputs])), tokens[:, targets]
    return total(F.cross_entropy(logits.mT, wanted, reduction="none"))


def _loss_cases() -> list[Case]:
    def case(about: str, vocabulary: int, tokens: Any, spread: float = 1) -> Case:
        weights = torch.randn(vocabulary, vocabulary) * spread
        kind = {"extreme": spread > 1, "familiar": vocabulary == 65}
        return Case(about, **kind, tokens=torch.as_tensor(tokens), weights=weights)

    return [
        case("one text of four tokens", 5, [[0, 3, 1, 4]]),
        case("one prediction", 6, [[4, 2]]),
        case(
            "as many positions as there are tokens in the vocabulary",
            4,
            [[1, 0, 3, 2, 2], [3, 1, 1, 0, 2]],
        ),
        case("a batch", 7, torch.randint(7, (3, 6))),
        case("a confident model", 8, torch.randint(8, (2, 5)), spread=100),
        case("the lesson's vocabulary", 65, torch.randint(65, (2, 9))),
    ]


NEXT_TOKEN_LOSS = Exercise(
    id="next_token_loss",
    reference=next_token_loss,
    run=_run_loss,
    cases=_loss_cases,
    gradients=True,
    hints=(
        "Both the inputs and the targets are slices of `tokens`. Look at the diagram.",
        "The model reads all but the last token, and the targets are all but the first. "
        "`F.cross_entropy` wants logits (N, vocabulary) and targets (N,).",
        "`F.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())`",
    ),
    mistakes=[
        Mistake(
            "targets_not_shifted",
            "Each position is asked for the token that it has just read, which teaches a model to "
            "copy. Which token should it predict?",
            partial(_loss, targets=slice(None, -1)),
            partial(_loss, inputs=slice(None), targets=slice(None)),
            partial(_loss, inputs=slice(1, None)),
        ),
        Mistake(
            "targets_shifted_twice",
            "Each position is asked for the token two places ahead. Is there a shift in the "
            "slices, and another one later?",
            partial(_loss, inputs=slice(None, -2), targets=slice(2, None)),
        ),
        Mistake(
            "targets_shifted_backwards",
            "Each position is asked for the token before it, which it can already see. Which "
            "slice is the input, and which the target?",
            partial(_loss, inputs=slice(1, None), targets=slice(None, -1)),
            partial(_loss, inputs=slice(None), targets=slice(None, -1), before=lambda x: x[:, 1:]),
        ),
        Mistake(
            "logits_misaligned",
            "You drop the first position's logits, so each of the others is asked for the token "
            "that it has just read. Which position has no target?",
            partial(_loss, inputs=slice(None), before=lambda logits: logits[:, 1:]),
        ),
        Mistake(
            "softmax_before_cross_entropy",
            "The softmax is applied twice, which flattens the predictions and stalls training. "
            "What does `F.cross_entropy` expect to be given?",
            partial(_loss, before=lambda logits: logits.softmax(dim=-1)),
        ),
        Mistake(
            "sum_not_mean",
            "Your loss grows with the number of predictions, so it cannot be compared between "
            "batches. Is it averaged over both the texts and the positions?",
            partial(_loss, total=Tensor.sum),
            partial(_loss, total=lambda losses: losses.sum(1).mean()),
            partial(_loss, total=lambda losses: losses.sum(0).mean()),
        ),
        Mistake(
            "last_position_only",
            "Only the last position counts, which throws most of each pass away. How many "
            "predictions does one window make?",
            partial(_loss, total=lambda losses: losses[:, -1].mean()),
        ),
        Mistake(
            "class_axis_misplaced",
            "Your softmax runs over time. `F.cross_entropy` takes axis 1 as the classes: which "
            "axis of the logits is the vocabulary, and does your reshaping keep it whole?",
            partial(_loss, before=lambda logits: logits.mT),
            partial(_loss, before=lambda logits: logits.reshape(logits.mT.shape).mT),
            lambda model, tokens: (
                -(model(tokens[:, :-1]).log_softmax(1).gather(-1, tokens[:, 1:, None]).mean())
            ),
        ),
        Mistake(
            "bits_not_nats",
            "Your loss is 1.44 times too large, which makes it bits. Which logarithm gives nats?",
            lambda model, tokens: next_token_loss(model, tokens) / math.log(2),
        ),
        Mistake(
            "wrong_sign",
            "The size is right, but your loss is negative, so training would make the model worse. "
            "What is the sign of the log of a probability?",
            lambda model, tokens: -next_token_loss(model, tokens),
        ),
        Mistake(
            "log_of_softmax",
            "You are right until the model is confidently wrong: then a probability rounds to 0, "
            "and its log is infinite. Which function takes the log and the softmax in one step?",
            lambda model, tokens: (
                -(model(tokens[:, :-1]).softmax(-1).gather(-1, tokens[:, 1:, None]).log().mean())
            ),
        ),
        Mistake(
            "token_zero_skipped",
            "Targets with id 0 are left out, as padding might be. There is no padding here: which "
            "character is id 0?",
            lambda model, tokens: F.cross_entropy(
                model(tokens[:, :-1]).mT, tokens[:, 1:], ignore_index=0
            ),
        ),
    ],
)


def _schedule(step: int, peak: float, warmup: int, total: int, flaw: str = "") -> float:
    if flaw == "empty warm-up" and step <= warmup:
        return peak * step / warmup
    if step < warmup:
        return peak * {"from one": (step + 1) / warmup, "flat": 1}.get(flaw, step / warmup)
    if step >= total and (flaw != "rises" or total == warmup):
        return 0.0
    done = {
        "step / total": step / total,
        "late end": (step - warmup) / total,
        "early start": step / max(total - warmup, 1),
    }.get(flaw, (step - warmup) / max(total - warmup, 1))
    wave = math.cos(math.pi * done)
    shapes = {"line": 1 - done, "bare cosine": wave, "not halved": 1 + wave}
    return peak * shapes.get(flaw, (1 + wave) / 2)


def _dividing_first(step: int, peak: float, warmup: int, total: int, clamp: bool) -> float:
    if step < warmup:
        return peak * step / warmup
    done = (step - warmup) / (total - warmup)
    return peak * (1 + math.cos(math.pi * (min(done, 1) if clamp else done))) / 2


def _clamped(step: int, peak: float, warmup: int, total: int, span: Answer) -> float:
    if step < warmup:
        return peak * step / warmup
    return peak * (1 + math.cos(math.pi * min(span(step, warmup, total), 1))) / 2


LEARNING_RATE = Exercise(
    id="learning_rate",
    reference=learning_rate,
    cases=lambda: [
        Case(about, step=step, peak=peak, warmup=warmup, total=total)
        for about, step, peak, warmup, total in [
            ("a step in the warm-up", 1, 1.0, 4, 10),
            ("the first step", 0, 0.5, 4, 12),
            ("the end of the warm-up", 4, 1.0, 4, 10),
            ("a step in the decay", 6, 1.0, 4, 10),
            ("the last step of the warm-up", 29, 0.003, 30, 200),
            ("a late step", 170, 0.003, 30, 200),
            ("the end", 10, 1.0, 4, 10),
            ("a step past the end", 14, 1.0, 4, 10),
            ("a step far past the end", 370, 0.02, 30, 200),
            ("no warm-up", 0, 1.0, 0, 20),
            ("a warm-up as long as the run", 9, 1.0, 12, 12),
            ("the end of a run that is all warm-up", 12, 1.0, 12, 12),
        ]
    ],
    hints=(
        "There are three stretches: the warm-up, the decay, and everything after the end.",
        "Deal with `step >= total` first and the warm-up next, and no division can be by zero. In "
        "the decay, work out how much of it is done, from 0 to 1.",
        "`done = (step - warmup) / (total - warmup)`; the rate is "
        "`peak * (1 + math.cos(math.pi * done)) / 2`.",
    ),
    mistakes=[
        Mistake(
            "warmup_not_subtracted",
            "Your decay does not run from exactly the end of the warm-up to exactly the end of the "
            "run. How many steps of the decay have passed, and how many does it have in all?",
            *(partial(_schedule, flaw=f) for f in ("step / total", "late end", "early start")),
            partial(_clamped, span=lambda step, warmup, total: (step - warmup) / total),
            partial(_clamped, span=lambda step, warmup, total: step / (total - warmup)),
        ),
        Mistake(
            "zero_length_decay",
            "When the warm-up is as long as the run, the decay has no steps, and you still enter "
            "it. What can you test before you divide by its length?",
            partial(_dividing_first, clamp=True),
            partial(
                _clamped, span=lambda step, warmup, total: (step - warmup) / max(total - warmup, 1)
            ),
        ),
        Mistake(
            "cosine_rises_again",
            "After the last step your rate climbs again, as a cosine does. What should it be from "
            "`total` onwards?",
            partial(_schedule, flaw="rises"),
            partial(_dividing_first, clamp=False),
            lambda step, peak, warmup, total: (
                peak if step == warmup else _dividing_first(step, peak, warmup, total, False)
            ),
        ),
        Mistake(
            "zero_length_warmup",
            "With no warm-up, step 0 still enters the warm-up, and divides by its length. Does the "
            "step numbered `warmup` belong to it?",
            partial(_schedule, flaw="empty warm-up"),
            lambda step, peak, warmup, total: (
                0.0 if step >= total else _schedule(step, peak, warmup, total, "empty warm-up")
            ),
        ),
        Mistake(
            "warmup_off_by_one",
            "Your warm-up is one step ahead. That is a common variant, but what does the task give "
            "at step 0?",
            partial(_schedule, flaw="from one"),
        ),
        Mistake(
            "no_warmup",
            "Your rate starts at its peak. What should it do before step `warmup`?",
            partial(_schedule, flaw="flat"),
        ),
        Mistake(
            "linear_decay",
            "Your rate falls in a straight line. That trains well too, but which curve does the "
            "task ask for?",
            partial(_schedule, flaw="line"),
        ),
        Mistake(
            "cosine_not_rescaled",
            "A cosine runs from 1 to -1, and the rate should run from `peak` to 0. What must you "
            "add, and what must you divide by?",
            partial(_schedule, flaw="bare cosine"),
            partial(_schedule, flaw="not halved"),
        ),
    ],
)


class _Descent:
    """Plain gradient descent. Unlike torch.optim's, it takes no seconds to import."""

    def __init__(self, *groups: list[Tensor]) -> None:
        self.param_groups: list[dict[str, Any]] = [{"params": g, "lr": 0.7} for g in groups]

    def zero_grad(self, set_to_none: bool = True) -> None:
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.grad = None

    def step(self) -> None:
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    parameter.data -= group["lr"] * parameter.grad


def _step(model: Any, optimizer: Any, tokens: Tensor, lr: float, order: str = "rzbcs") -> Any:
    loss = next_token_loss(model, tokens)
    actions = {
        "r": lambda: [group.update(lr=lr) for group in optimizer.param_groups],
        "1": lambda: optimizer.param_groups[0].update(lr=lr),
        "z": optimizer.zero_grad,
        "b": loss.backward,
        "c": lambda: nn.utils.clip_grad_norm_(model.parameters(), 1.0),
        "v": lambda: nn.utils.clip_grad_value_(model.parameters(), 1.0),
        "e": lambda: [nn.utils.clip_grad_norm_(p, 1.0) for p in model.parameters()],
        "s": optimizer.step,
    }
    for action in order:
        actions[action]()
    return loss.item()


def _run_steps(answer: Answer, batches: Tensor, rates: list[float], weights: Tensor) -> Any:
    model = nn.Sequential(nn.Embedding(*weights.shape), nn.Linear(*reversed(weights.shape)))
    table, matrix, bias = model.parameters()
    table.data, matrix.data, bias.data = weights.clone(), weights.flip(0), weights[:, 0].clone()
    optimizer = _Descent([table], [matrix, bias])
    losses = [answer(model, optimizer, batch, lr) for batch, lr in zip(batches, rates, strict=True)]
    if losses[0] is None:
        return None
    if isinstance(losses[0], Tensor) and losses[0].requires_grad:
        raise Fault(
            "loss_keeps_graph",
            "You return the loss as a tensor that is still tied to its graph, so a list of losses "
            "would hold on to every step's. What turns it into a Python number?",
        )
    return losses, nn.utils.parameters_to_vector(model.parameters()).detach()


def _steps(*orders: str) -> list[Answer]:
    return [partial(_step, order=order) for order in orders]


TRAIN_STEP = Exercise(
    id="train_step",
    reference=lambda model, optimizer, tokens, lr: _step(model, optimizer, tokens, lr),
    run=_run_steps,
    results=("losses returned", "weights afterwards"),
    cases=lambda: [
        Case(
            about,
            batches=torch.randint(5, (len(rates), 2, 4)),
            rates=rates,
            weights=torch.randn(5, 3) * spread,
        )
        for about, rates, spread in [
            ("one step of a tiny model", [0.5], 0.3),
            ("three steps", [0.5, 0.2, 0.9], 0.3),
            ("three steps with large gradients", [0.3, 0.6, 0.1], 4.0),
        ]
    ],
    hints=(
        "There are six things to do. For each, ask what must already have happened.",
        "Set the rate, compute the loss, clear the old gradients, compute the new ones, clip them, "
        "and step.",
        '`for group in optimizer.param_groups: group["lr"] = lr`; `optimizer.zero_grad()`; '
        "`loss.backward()`; clip; `optimizer.step()`; `return loss.item()`.",
    ),
    mistakes=[
        Mistake(
            "no_zero_grad",
            "Your first step is right, and the later ones are not. `backward` adds to the "
            "gradients that are already there: who clears them?",
            *_steps("rbcs"),
        ),
        Mistake(
            "weights_unchanged",
            "The weights never move. Do `backward` and `step` both run, in that order, with no "
            "`zero_grad` between them?",
            *_steps("rzb"),
        ),
        Mistake(
            "gradient_not_clipped",
            "You are right until the gradients are large. Are they clipped, after `backward` has "
            "made them and before `step` uses them?",
            *_steps("rzbs"),
        ),
        Mistake(
            "clipped_piecemeal",
            "You clip each number or each tensor on its own, which changes the direction of the "
            "step. Which function rescales all the gradients together?",
            *_steps("rzbvs", "rzbes"),
        ),
        Mistake(
            "rate_not_set",
            "The optimizer does not step at the rate `lr`. Is it set in every one of "
            "`optimizer.param_groups`, and before the step?",
            *_steps("zbcs", "zbcsr", "1zbcs"),
        ),
    ],
)
