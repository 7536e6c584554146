"""Answers to the lab on scaling, written apart from its references."""

import math
import statistics

import torch
import torch.nn.functional as F
from torch import nn

from tests.helpers.answers import right, wrong
from utils.model import DecoderOnly

# Counting


@right("matrix_weights")
def from_a_real_model(config):
    layers = [m for m in DecoderOnly(config).modules() if isinstance(m, nn.Linear)]
    return sum(layer.weight.numel() for layer in layers)


@right("matrix_weights")
def by_rows(c):
    return c.d_model * (c.vocab_size + c.n_layers * (4 * c.d_model + 2 * c.d_hidden))


wrong("matrix_weights", "head_left_out")(lambda c: by_rows(c) - c.d_model * c.vocab_size)
wrong("matrix_weights", "table_counted")(lambda c: by_rows(c) + c.d_model * c.vocab_size)


@right("training_flops")
def head_by_head(c, n_tokens, products=2, passes=3):
    a_window = c.n_layers * c.n_heads * products * 2 * c.context**2 * (c.d_model // c.n_heads)
    return 6 * by_rows(c) * n_tokens + passes * a_window * n_tokens // c.context


@right("training_flops")
def in_floats(c, n_tokens):
    return n_tokens * (6.0 * by_rows(c) + 12.0 * c.n_layers * c.context * c.d_model)


wrong("training_flops", "weights_alone")(lambda c, n: 6 * by_rows(c) * n)
wrong("training_flops", "half_of_attention")(lambda c, n: head_by_head(c, n, products=1))
wrong("training_flops", "attention_forward_only")(lambda c, n: head_by_head(c, n, passes=1))

# The law


def parabola_through(sizes, losses):
    x, y = (torch.tensor(values, dtype=torch.float64) for values in (sizes, losses))
    powers = torch.linalg.vander(x.log2(), N=3)
    c, b, a = torch.linalg.solve(powers.T @ powers, powers.T @ y).tolist()
    return a, b, lambda size: a * math.log2(size) ** 2 + b * math.log2(size) + c


@right("best_size")
def by_cases(sizes, losses):
    a, b, height = parabola_through(sizes, losses)
    if a > 0 and math.log2(min(sizes)) < -b / (2 * a) < math.log2(max(sizes)):
        size = 2 ** (-b / (2 * a))
    else:
        size = min(min(sizes), max(sizes), key=height)
    return size, height(size)


@right("best_size")
def by_narrowing(sizes, losses):
    height, low, high = parabola_through(sizes, losses)[2], min(sizes), max(sizes)
    for _ in range(4):
        grid = torch.linspace(low, high, 50, dtype=torch.float64)
        best = min(range(50), key=lambda i: height(grid[i]))
        low, high = grid[max(best - 1, 0)], grid[min(best + 1, 49)]
    return low, height(low)


@wrong("best_size", "bottom_not_seen")
def beyond_the_ends(sizes, losses):
    a, b, height = parabola_through(sizes, losses)
    size = min(min(sizes), max(sizes), 2 ** (-b / (2 * a)), key=height)
    return size, height(size)


@wrong("best_size", "bottom_not_seen")
def wherever_it_turns(sizes, losses):
    a, b, height = parabola_through(sizes, losses)
    return 2 ** (-b / (2 * a)), height(2 ** (-b / (2 * a)))


wrong("best_size", "best_run")(lambda s, losses: min(zip(losses, s, strict=True))[::-1])


@right("fit_power_law")
def by_regression(xs, ys):
    line = statistics.linear_regression([*map(math.log10, xs)], [*map(math.log10, ys)])
    return 10**line.intercept, line.slope


@right("fit_power_law")
def by_covariance(xs, ys):
    x, y = torch.tensor(xs).float().log(), torch.tensor(ys).float().log()
    b = ((x - x.mean()) * (y - y.mean())).sum() / (x - x.mean()).square().sum()
    return (y.mean() - b * x.mean()).exp(), b


@wrong("fit_power_law", "scale_left_as_logarithm")
def the_line_itself(xs, ys):
    return statistics.linear_regression([*map(math.log, xs)], [*map(math.log, ys)])[::-1]


def extended(budgets, values, budget):
    a, b = by_regression(budgets, values)
    return a * budget**b


@right("forecast")
def each_extended(budgets, sizes, losses, floor, budget):
    above = [loss - floor for loss in losses]
    return extended(budgets, sizes, budget), extended(budgets, above, budget) + floor


@right("forecast")
def in_units_of_the_new_budget(budgets, sizes, losses, floor, budget):
    ratios = [old / budget for old in budgets]
    above = [loss - floor for loss in losses]
    return by_covariance(ratios, sizes)[0], by_covariance(ratios, above)[0] + floor


@wrong("forecast", "floor_not_restored")
def the_excess(budgets, sizes, losses, floor, budget):
    return each_extended(budgets, sizes, [loss - floor for loss in losses], 0, budget)


@wrong("forecast", "floor_not_removed")
def towards_zero(budgets, sizes, losses, floor, budget):
    return each_extended(budgets, sizes, losses, 0, budget)


# Experts


@right("route")
def by_sorting(scores, k):
    experts = scores.argsort(dim=1, descending=True)[:, :k]
    return F.softmax(scores.gather(1, experts), dim=1), experts


@right("route")
def by_renormalising(scores, k):
    chances, experts = scores.softmax(1).topk(k)
    return chances / chances.sum(1, keepdim=True), experts


wrong("route", "softmax_over_all")(lambda scores, k: tuple(scores.softmax(1).topk(k)))


@right("mixture_of_experts")
class ByMasks(nn.Module):
    def __init__(self, experts, d_model, k):
        super().__init__()
        self.k, self.router = k, nn.Linear(d_model, len(experts), bias=False)
        self.experts = nn.ModuleList(experts)

    def forward(self, x):
        rows = x.reshape(-1, x.shape[-1])
        self.scores = self.router(rows)
        weights, chosen = by_sorting(self.scores, self.k)
        gates = torch.zeros_like(self.scores).scatter(1, chosen, weights)
        return self.mix(rows, gates, chosen).reshape(x.shape)

    def mix(self, rows, gates, chosen):
        out = torch.zeros_like(rows)
        for e, expert in enumerate(self.experts):
            if (mine := (chosen == e).any(1)).any():
                out[mine] = self.merge(out[mine], gates[mine, e : e + 1], expert(rows[mine]))
        return out

    def merge(self, so_far, gate, result):
        return so_far + gate * result


@right("mixture_of_experts")
class BySorting(ByMasks):
    def mix(self, rows, gates, chosen):
        order = chosen.flatten().argsort()
        queues = rows[order // self.k].split(chosen.flatten().bincount().tolist())
        done = torch.cat([e(queue) for e, queue in zip(self.experts, queues, strict=False)])
        by_token = done[order.argsort()].unflatten(0, chosen.shape)
        return (gates.gather(1, chosen)[..., None] * by_token).sum(1)


@wrong("mixture_of_experts", "every_expert_runs")
class Dense(ByMasks):
    def mix(self, rows, gates, chosen):
        return sum(gates[:, e, None] * expert(rows) for e, expert in enumerate(self.experts))


@wrong("mixture_of_experts", "scores_not_kept")
class Detached(ByMasks):
    def mix(self, *given):
        self.scores = self.scores.detach()
        return super().mix(*given)


@wrong("mixture_of_experts", "last_expert_wins")
class Overwriting(ByMasks):
    def merge(self, so_far, gate, result):
        return gate * result


@wrong("mixture_of_experts", "experts_unweighted")
class Unweighted(ByMasks):
    def merge(self, so_far, gate, result):
        return so_far + result


@right("balancing_loss")
def by_one_hots(scores, k):
    shares = F.one_hot(scores.topk(k).indices, scores.shape[1]).float().mean(dim=(0, 1))
    return scores.shape[1] * shares @ scores.softmax(1).mean(0)


@right("balancing_loss")
def choice_by_choice(scores, k):
    return scores.shape[1] * scores.softmax(1).mean(0)[by_sorting(scores, k)[1]].mean()


wrong("balancing_loss", "loads_ignore_k")(lambda scores, k: k * by_one_hots(scores, k))
wrong("balancing_loss", "first_choices_only")(lambda scores, k: by_one_hots(scores, 1))

# A batch in pieces


def surprises(model, batch):
    return F.cross_entropy(model(batch[:, :-1]).mT, batch[:, 1:], reduction="none")


@right("accumulate")
def dividing_at_the_end(model, batches):
    model.zero_grad()
    for batch in batches:
        surprises(model, batch).sum().backward()
    for weight in model.parameters():
        weight.grad /= sum(batch.numel() - len(batch) for batch in batches)


@right("accumulate")
def weighing(model, batches, count=lambda rows, length: rows * (length - 1)):
    model.zero_grad()
    counts = [count(*batch.shape) for batch in batches]
    for batch, n in zip(batches, counts, strict=True):
        surprises(model, batch).mean().backward(torch.tensor(n / sum(counts)))


wrong("accumulate", "not_started")(lambda m, b: weighing(m, b, lambda rows, length: 1))
wrong("accumulate", "weighted_by_windows")(lambda m, b: weighing(m, b, lambda rows, length: rows))
wrong("accumulate", "weighted_by_tokens")(lambda m, b: weighing(m, b, lambda rows, n: rows * n))


@wrong("accumulate", "all_held_at_once")
def one_backward(model, batches):
    model.zero_grad()
    torch.cat([surprises(model, batch).flatten() for batch in batches]).mean().backward()


@right("share_gradients")
def in_one_message(model, n_targets, all_reduce):
    weights = list(model.parameters())
    message = n_targets * torch.cat([*(w.grad.flatten() for w in weights), torch.ones(1)])
    all_reduce(message)
    parts = (message[:-1] / message[-1]).split([w.numel() for w in weights])
    for weight, part in zip(weights, parts, strict=True):
        weight.grad = part.view_as(weight)


@right("share_gradients")
def counting_last(model, n_targets, all_reduce):
    for weight in model.parameters():
        all_reduce(weight.grad.mul_(n_targets))
    all_reduce(total := torch.tensor([n_targets]))
    for weight in model.parameters():
        weight.grad.div_(total.item())


@wrong("share_gradients", "gradients_summed")
def only_the_sum(model, n_targets, all_reduce):
    for weight in model.parameters():
        all_reduce(weight.grad)


wrong("share_gradients", "processes_count_equally")(lambda m, n, f: in_one_message(m, 1, f))


@wrong("share_gradients", "weighed_after_the_sum")
def too_late(model, n_targets, all_reduce):
    only_the_sum(model, n_targets, all_reduce)
    all_reduce(total := torch.tensor(n_targets))
    for weight in model.parameters():
        weight.grad *= n_targets / total
