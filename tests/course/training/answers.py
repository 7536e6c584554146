"""Answers to the exercises of lesson 6.6."""

import math
import random

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from tests.helpers.answers import breaks_later, right, wrong
from utils.attention import attention, causal_mask
from utils.inference import generation
from utils.training import steps as training

# get_batch


def batches(draw, extra=1):
    """`draw(places, n)` picks n starts, where a window fits in `places` places."""
    return lambda tokens, batch_size, context: torch.stack(
        [tokens[i : i + context + extra] for i in draw(len(tokens) - context, batch_size)]
    )


def anywhere(places, n):
    return torch.randint(places, (n,))


def after_seeding(places, n):
    torch.manual_seed(1337)
    return anywhere(places, n)


get_batch = right("get_batch")(batches(anywhere))
right("get_batch")(batches(lambda places, n: [random.randrange(places) for _ in range(n)]))
right("get_batch")(batches(lambda places, n: np.random.default_rng().integers(places, size=n)))
right("get_batch")(lambda t, n, c: t.unfold(0, c + 1, 1)[anywhere(len(t) - c, n)])

for mistake, draw in [
    ("last_window_never_drawn", lambda places, n: anywhere(places - 1, n)),
    ("first_window_never_drawn", lambda places, n: torch.randint(1, places, (n,))),
    ("window_past_end", lambda places, n: anywhere(places + 1, n)),
    ("window_past_end", lambda places, n: [random.randint(0, places) for _ in range(n)]),
    ("one_start_for_all", lambda places, n: [random.randrange(places)] * n),
    ("same_batch_every_time", after_seeding),
    ("same_batch_every_time", lambda places, n: [i % places for i in range(n)]),
    ("hard_coded_size", lambda places, n: anywhere(places, 24)),
    (None, lambda places, n: anywhere(max(1, places // 2), n)),
    ("one_start_for_all", lambda places, n: (torch.arange(n) + random.randrange(places)) % places),
    ("starts_uneven", lambda places, n: anywhere(places + 3, n).clamp(max=places - 1)),
]:
    wrong("get_batch", mistake)(batches(draw))

for mistake, answer in [
    ("window_without_target", batches(anywhere, extra=0)),
    ("places_not_tokens", lambda t, n, c: anywhere(len(t) - c, n)[:, None] + torch.arange(c + 1)),
    ("window_not_contiguous", lambda t, n, c: t[torch.randint(len(t), (n, c + 1))]),
    ("window_past_end", lambda t, n, c: t[anywhere(len(t), n)[:, None] + torch.arange(c + 1)]),
    (
        "window_not_contiguous",
        lambda t, n, c: t[anywhere(len(t) - c, n), None] + torch.arange(c + 1),
    ),
    ("wrong_shape", lambda *given: get_batch(*given).T),
    ("wrong_dtype", lambda *given: get_batch(*given).float()),
    ("wrong_type", lambda *given: list(get_batch(*given))),
    ("calls_builtin", lambda *given: training.get_batch(*given)),
]:
    wrong("get_batch", mistake)(answer)

# next_token_loss


def entropy(logits, targets, **options):
    return F.cross_entropy(logits.reshape(-1, logits.size(-1)), targets.reshape(-1), **options)


def loss_from(measure):
    return lambda model, tokens: measure(model(tokens[:, :-1]), tokens[:, 1:])


def at(values, targets):
    return values.gather(-1, targets[..., None])[..., 0]


next_token_loss = right("next_token_loss")(loss_from(entropy))
for measure in [
    lambda z, y: F.cross_entropy(z.transpose(1, 2), y),
    lambda z, y: (z.double().logsumexp(-1) - at(z, y)).mean().float(),
    lambda z, y: sum(F.cross_entropy(a, b) for a, b in zip(z, y, strict=True)) / len(y),
    lambda z, y: -(F.one_hot(y, z.shape[-1]) * z.log_softmax(-1)).sum(-1).mean(),
    lambda z, y: entropy(z.log_softmax(-1), y),
]:
    right("next_token_loss")(loss_from(measure))

for mistake, measure in [
    ("targets_shifted_twice", lambda z, y: entropy(z[:, :-1], y[:, 1:])),
    ("softmax_before_cross_entropy", lambda z, y: entropy(z.softmax(-1), y)),
    ("sum_not_mean", lambda z, y: entropy(z, y, reduction="sum")),
    ("sum_not_mean", lambda z, y: entropy(z, y, reduction="sum") / len(y)),
    ("sum_not_mean", lambda z, y: sum(map(F.cross_entropy, z, y))),
    ("last_position_only", lambda z, y: F.cross_entropy(z[:, -1], y[:, -1])),
    ("class_axis_misplaced", lambda z, y: F.cross_entropy(z, y)),
    ("class_axis_misplaced", lambda z, y: F.cross_entropy(z.reshape(len(z), -1, z.shape[1]), y)),
    ("class_axis_misplaced", lambda z, y: -at(z.log_softmax(1), y).mean()),
    ("bits_not_nats", lambda z, y: entropy(z, y) / math.log(2)),
    ("bits_not_nats", lambda z, y: -at(z.softmax(-1), y).log2().mean()),
    ("wrong_sign", lambda z, y: at(z.log_softmax(-1), y).mean()),
    ("log_of_softmax", lambda z, y: -at(z.softmax(-1), y).log().mean()),
    ("log_of_softmax", lambda z, y: -(at(z.softmax(-1), y) + 1e-9).log().mean()),
    ("token_zero_skipped", lambda z, y: entropy(z, y, ignore_index=0)),
    ("gradient_cut", lambda z, y: entropy(z, y).item()),
    ("gradient_cut", lambda z, y: torch.tensor(entropy(z, y).item(), requires_grad=True)),
    ("hard_coded_size", lambda z, y: F.cross_entropy(z.view(-1, 65), y.flatten())),
    ("log_softmax_missing", lambda z, y: F.nll_loss(z.transpose(1, 2), y)),
    ("perplexity_returned", lambda z, y: torch.exp(entropy(z, y))),
    ("divided_by_token_count", lambda z, y: entropy(z, y) * y.size(1) / (y.size(1) + 1)),
    ("wrong_shape", lambda z, y: entropy(z, y, reduction="none")),
    ("returns_nothing", lambda z, y: print(entropy(z, y))),
    (None, lambda z, y: entropy(z, y, label_smoothing=0.01)),
    (None, lambda z, y: entropy(z, y.T)),
    (None, lambda z, y: F.cross_entropy(z[0], y[0])),
    (None, lambda z, y: entropy(z.softmax(-1), y, reduction="sum")),
]:
    wrong("next_token_loss", mistake)(loss_from(measure))

for mistake, answer in [
    ("targets_not_shifted", lambda model, t: entropy(model(t[:, :-1]), t[:, :-1])),
    ("targets_not_shifted", lambda model, t: entropy(model(t), t)),
    ("targets_shifted_twice", lambda model, t: entropy(model(t[:, :-2]), t[:, 2:])),
    ("targets_shifted_backwards", lambda model, t: entropy(model(t[:, 1:]), t[:, :-1])),
    ("targets_shifted_backwards", lambda model, t: entropy(model(t), t.roll(1, 1))),
    ("window_exceeds_context", lambda model, t: entropy(model(t)[:, :-1], t[:, 1:])),
    ("sum_not_mean", lambda model, t: entropy(model(t)[:, :-1], t[:, 1:], reduction="sum")),
    ("shifted_along_batch", lambda model, t: entropy(model(t[:-1]), t[1:])),
    ("logits_misaligned", lambda model, t: entropy(model(t)[:, 1:], t[:, 1:])),
    ("calls_builtin", lambda model, t: training.next_token_loss(model, t)),
]:
    wrong("next_token_loss", mistake)(answer)

# learning_rate


def cosine(peak, done):
    return peak * 0.5 * (1 + math.cos(math.pi * done))


def schedule(
    rise=lambda step, warmup: step / warmup,
    done=lambda step, warmup, total: (step - warmup) / (total - warmup),
    fall=cosine,
):
    def learning_rate(step, peak, warmup, total):
        if step < warmup:
            return peak * rise(step, warmup)
        return fall(peak, done(step, warmup, total)) if step < total else 0

    return learning_rate


rate = right("learning_rate")(schedule())
right("learning_rate")(schedule(fall=lambda peak, done: peak * np.cos(np.pi * done / 2) ** 2))

for mistake, answer in [
    ("warmup_not_subtracted", schedule(done=lambda s, w, t: s / t)),
    ("warmup_not_subtracted", schedule(done=lambda s, w, t: (s - w) / t)),
    ("warmup_not_subtracted", schedule(done=lambda s, w, t: s / (t - w))),
    ("warmup_off_by_one", schedule(rise=lambda s, w: (s + 1) / w)),
    ("warmup_off_by_one", schedule(rise=lambda s, w: (s + 1) / (w + 1))),
    ("no_warmup", schedule(rise=lambda s, w: 1)),
    ("no_warmup", lambda s, p, w, t: rate(s, p, 0, t)),
    ("linear_decay", schedule(fall=lambda peak, done: peak * (1 - done))),
    ("cosine_not_rescaled", schedule(fall=lambda peak, done: peak * math.cos(math.pi * done))),
    ("cosine_not_rescaled", schedule(fall=lambda peak, done: 2 * cosine(peak, done))),
    ("cosine_not_rescaled", schedule(fall=lambda p, f: p * (1 + math.cos(math.pi * f) / 2))),
    (
        "zero_length_decay",
        lambda s, p, w, t: p * s / w if s < w else cosine(p, min(1, (s - w) / (t - w))),
    ),
    (
        "zero_length_decay",
        lambda s, p, w, t: p * s / w if s < w else cosine(p, min(1, (s - w) / max(1, t - w))),
    ),
    ("cosine_rises_again", lambda s, p, w, t: p * s / w if s < w else cosine(p, (s - w) / (t - w))),
    (
        "cosine_rises_again",
        lambda s, p, w, t: p * s / w if s < w else cosine(p, (s - w) / max(1, t - w)),
    ),
    ("zero_length_warmup", lambda s, p, w, t: p * s / w if s <= w and s < t else rate(s, p, w, t)),
    ("zero_length_warmup", lambda s, p, w, t: p * s / w if s <= w else rate(s, p, w, t)),
    ("returns_nothing", lambda s, p, w, t: rate(s, p, w, t) if s < t else None),
    ("calls_builtin", lambda *given: training.learning_rate(*given)),
    ("cosine_without_pi", schedule(fall=lambda peak, done: cosine(peak, done / math.pi))),
    (None, schedule(done=lambda s, w, t: (s - w) / (t - w + 1))),
    (None, lambda *given: max(rate(*given), 1e-6)),
]:
    wrong("learning_rate", mistake)(answer)

# train_step


def in_steps(plan, report=lambda loss: loss.item()):
    def train_step(model, optimizer, tokens, lr):
        loss, weights = next_token_loss(model, tokens), list(model.parameters())
        actions = {
            "rate": lambda: [group.update(lr=lr) for group in optimizer.param_groups],
            "first_rate": lambda: optimizer.param_groups[0].update(lr=lr),
            "attribute": lambda: setattr(optimizer, "lr", lr),
            "zero": optimizer.zero_grad,
            "zero_model": model.zero_grad,
            "back": loss.backward,
            "clip": lambda: nn.utils.clip_grad_norm_(weights, 1.0),
            "clip_at_5": lambda: nn.utils.clip_grad_norm_(weights, 5.0),
            "clip_values": lambda: nn.utils.clip_grad_value_(weights, 1.0),
            "clip_each": lambda: [nn.utils.clip_grad_norm_(weight, 1.0) for weight in weights],
            "step": optimizer.step,
        }
        for action in plan.removesuffix("measure").split():
            actions[action]()
        return report(next_token_loss(model, tokens) if plan.endswith("measure") else loss)

    return train_step


USUAL = "rate zero back clip step"
right("train_step")(in_steps(USUAL))
right("train_step")(in_steps("back clip rate step zero_model", lambda loss: float(loss.detach())))
for mistake, plans in {
    "no_zero_grad": ["rate back clip step"],
    "weights_unchanged": ["rate back zero clip step", "rate zero back clip", "rate zero step back"],
    "gradient_not_clipped": [
        "rate zero back step",
        "rate zero clip back step",
        "rate zero back step clip",
    ],
    "clipped_piecemeal": ["rate zero back clip_values step", "rate zero back clip_each step"],
    "rate_not_set": [
        "zero back clip step",
        "zero back clip step rate",
        "first_rate zero back clip step",
        "attribute zero back clip step",
    ],
    None: ["rate zero back clip_at_5 step", "back step", f"{USUAL} step"],
    "loss_after_update": [f"{USUAL} measure"],
}.items():
    for plan in plans:
        wrong("train_step", mistake)(in_steps(plan))
wrong("train_step", "loss_keeps_graph")(in_steps(USUAL, lambda loss: loss))
wrong("train_step", "wrong_type")(in_steps(USUAL, lambda loss: loss.detach()))
wrong("train_step", "wrong_type")(in_steps(USUAL, lambda loss: loss.item))
wrong("train_step", "returns_nothing")(in_steps(USUAL, lambda loss: None))


@right("train_step")
def step_with_a_closure(model, optimizer, tokens, lr):
    torch.optim.lr_scheduler.LambdaLR(optimizer, lambda _: 1)
    for group in optimizer.param_groups:
        group["lr"] = lr
    return optimizer.step(lambda: in_steps("zero back clip")(model, optimizer, tokens, lr))


@right("train_step")
def clip_by_hand(model, optimizer, tokens, lr):
    loss = in_steps("rate zero back")(model, optimizer, tokens, lr)
    norm = math.sqrt(sum(weight.grad.double().square().sum() for weight in model.parameters()))
    for weight in model.parameters():
        weight.grad /= max(norm, 1)
    optimizer.step()
    return loss


@breaks_later("train_step", "optimizer_unused")
def step_with_an_optimizer_of_its_own(model, optimizer, tokens, lr):
    return in_steps(USUAL)(model, torch.optim.SGD(model.parameters()), tokens, lr)


# generate_tokens


def loop(
    window=lambda ids, prompt, context: ids[:, -context:],
    choose=lambda logits, pick: pick(logits[:, -1]),
    result=lambda ids, prompt: ids,
):
    @torch.no_grad()
    def generate_tokens(model, ids, n_tokens, context, pick):
        prompt = ids
        for _ in range(n_tokens):
            ids = torch.cat((ids, choose(model(window(ids, prompt, context)), pick)), 1)
        return result(ids, prompt)

    return generate_tokens


generate_tokens = right("generate_tokens")(loop())


@right("generate_tokens")
def into_a_buffer(model, ids, n_tokens, context, pick):
    text = F.pad(ids, (0, n_tokens))
    for t in range(ids.shape[1], text.shape[1]):
        text[:, t : t + 1] = pick(model(text[:, max(0, t - context) : t])[:, -1, :])
    return text


@wrong("generate_tokens", "text_cropped")
def crops_the_text(model, ids, n_tokens, context, pick):
    for _ in range(n_tokens):
        ids = ids[:, -context:]
        ids = torch.cat([ids, pick(model(ids)[:, -1])], dim=1)
    return ids


for mistake, answer in [
    ("context_not_cropped", loop(lambda ids, prompt, context: ids)),
    ("context_not_cropped", loop(lambda ids, prompt, context: ids[-context:])),
    ("context_not_cropped", loop(lambda ids, prompt, context: ids[:, -context - 1 :])),
    ("oldest_tokens_kept", loop(lambda ids, prompt, context: ids[:, :context])),
    ("window_too_short", loop(lambda ids, prompt, context: ids[:, -1:])),
    ("window_too_short", loop(lambda ids, prompt, context: ids[:, -context + 1 :])),
    ("window_too_short", loop(lambda ids, prompt, context: ids[:, ids.shape[1] - context :])),
    ("new_tokens_not_fed", loop(lambda ids, prompt, context: prompt[:, -context:])),
    ("first_position_read", loop(choose=lambda logits, pick: pick(logits[:, 0]))),
    ("pick_ignored", loop(choose=lambda logits, pick: logits[:, -1:].argmax(-1))),
    ("softmax_before_pick", loop(choose=lambda logits, pick: pick(logits[:, -1].softmax(-1)))),
    ("prompt_dropped", loop(result=lambda ids, prompt: ids[:, prompt.shape[1] :])),
    ("wrong_shape", lambda model, ids, n, *rest: generate_tokens(model, ids, n + 1, *rest)),
]:
    wrong("generate_tokens", mistake)(answer)

# sampling_probabilities


def best(logits, k, rest=-math.inf):
    values, places = logits.topk(min(k, logits.shape[-1]))
    return torch.full_like(logits, rest).scatter(-1, places, values)


def shares(x):
    return x / x.sum(-1, keepdim=True)


right("sampling_probabilities")(lambda z, t, k: (best(z, k) / t).softmax(-1))
right("sampling_probabilities")(lambda z, t, k: shares(best((z / t).softmax(-1), k, 0.0)))
right("sampling_probabilities")(lambda z, t, k: (best(z, k, -1e9) / t).softmax(-1))
right("sampling_probabilities")(
    lambda z, t, k: shares(best(z, k).double().softmax(-1) ** (1 / t)).float()
)
for mistake, answer in [
    ("not_started", lambda z, t, k: shares(best(z, k).softmax(-1) / t)),
    ("temperature_after_softmax", lambda z, t, k: best(z, k).softmax(-1) / t),
    ("temperature_after_softmax", lambda z, t, k: (best(z, k).softmax(-1) / t).softmax(-1)),
    ("temperature_multiplies", lambda z, t, k: best(z * t, k).softmax(-1)),
    ("one_too_many_kept", lambda z, t, k: best(z / t, k + 1).softmax(-1)),
    ("dropped_logits_zero", lambda z, t, k: best(z / t, k, 0.0).softmax(-1)),
    (
        "cut_off_not_scaled",
        lambda z, t, k: (z / t).where(z / t >= z.topk(k)[0][:, -1:], -math.inf).softmax(-1),
    ),
    ("top_k_ignored", lambda z, t, k: F.softmax(z / t, dim=1)),
    ("changes_argument", lambda z, t, k: best(z.div_(t), k).softmax(-1)),
    ("not_renormalised", lambda z, t, k: best((z / t).softmax(-1), k, 0.0)),
    (None, lambda z, t, k: best(z / t, k).softmax(0)),
]:
    wrong("sampling_probabilities", mistake)(answer)


@breaks_later("sampling_probabilities", "exp_overflow")
def plain_exp(logits, temperature, k):
    return shares((best(logits, k) / temperature).exp())


@wrong("sampling_probabilities", "exp_overflow")
def exp_below_the_batchs_maximum(logits, temperature, k):
    scaled = best(logits, k) / temperature
    return shares((scaled - scaled.max()).exp())


# top_p_filter


def nucleus(bug=None):
    def top_p_filter(logits, p):
        ranked, order = torch.sort(logits, descending=bug != "ascending")
        totals = (ranked if bug == "logits summed" else ranked.softmax(-1)).cumsum(-1)
        remove = totals > p if bug == "strict" else totals >= p
        if bug not in ("no shift", "guard only"):
            for _ in range(2 if bug == "two shifts" else 1):
                remove[:, 1:] = remove[:, :-1].clone()
        if bug == "row guard":
            remove[0] = False
        elif bug not in ("no shift", "no guard"):
            remove[:, 0] = False
        filler = 0.0 if bug == "zero" else -math.inf
        if bug == "left sorted":
            return ranked.masked_fill(remove, filler)
        if bug == "gathered":
            return ranked.masked_fill(remove, filler).gather(1, order)
        if bug == "one row":
            return logits.index_fill(1, order[remove], filler)
        remove = remove if bug == "sorted mask" else remove.scatter(1, order, remove)
        if bug == "in place":
            return logits.masked_fill_(remove, filler)
        kept = logits.masked_fill(remove, filler)
        return {"softmax": kept.softmax(-1), "log": kept.log_softmax(-1)}.get(bug, kept)

    return top_p_filter


right("top_p_filter")(nucleus())
right("top_p_filter")(nucleus("strict"))


@right("top_p_filter")
def top_p_row_by_row(logits, p):
    result = torch.full_like(logits, -math.inf)
    for row, chances in enumerate(logits.softmax(-1).tolist()):
        total = 0.0
        for token in sorted(range(len(chances)), key=chances.__getitem__, reverse=True):
            result[row, token] = logits[row, token]
            total += chances[token]
            if total >= p:
                break
    return result


@right("top_p_filter")
def top_p_without_sorting(logits, p):
    ahead = (logits[:, None, :] > logits[:, :, None]).double()
    before = torch.einsum("bij,bj->bi", ahead, logits.double().softmax(-1))
    return torch.where(before < p, logits, float("-inf"))


@right("top_p_filter")
def top_p_from_the_tail(logits, p):
    rising, order = logits.sort()
    remove = rising.softmax(-1).cumsum(-1) <= 1 - p
    remove[..., -1] = False
    return logits.masked_fill(remove.scatter(1, order, remove), torch.finfo(logits.dtype).min)


def by_rank(keep):
    """`keep(rank, n)` says who stays, where n running totals fall short of p."""

    def top_p_filter(logits, p):
        totals = logits.softmax(-1).sort(descending=True)[0].cumsum(-1)
        rank = logits.argsort(descending=True).argsort()
        return logits.where(keep(rank, (totals < p).sum(-1, keepdim=True)), -math.inf)

    return top_p_filter


right("top_p_filter")(by_rank(lambda rank, n: rank <= n))
for mistake, keep in [
    ("crossing_token_dropped", lambda rank, n: rank < n.clamp(min=1)),
    ("one_too_many_kept", lambda rank, n: rank <= n + 1),
    ("mask_inverted", lambda rank, n: rank > n),
    (None, lambda rank, n: rank <= n.clamp(max=100)),
    (None, lambda rank, n: rank <= n.max()),
]:
    wrong("top_p_filter", mistake)(by_rank(keep))

for mistake, bugs in {
    "crossing_token_dropped": ["no shift", "guard only"],
    "sort_not_undone": ["left sorted", "sorted mask", "gathered"],
    "guard_on_batch_axis": ["row guard"],
    "one_too_many_kept": ["two shifts"],
    "dropped_logits_zero": ["zero"],
    "logits_summed": ["logits summed"],
    "sorted_ascending": ["ascending"],
    "probabilities_returned": ["softmax", "log"],
    "changes_argument": ["in place"],
    "best_token_dropped": ["no guard"],
    "rows_filtered_alike": ["one row"],
}.items():
    for bug in bugs:
        wrong("top_p_filter", mistake)(nucleus(bug))
wrong("top_p_filter", "calls_builtin")(lambda logits, p: generation.top_p_filter(logits, p))

# cached_attention


@right("cached_attention")
def cached_attention(q, k, v, cache, rotate=None):
    past, new = cache[0].shape[2], q.shape[2]
    if rotate is not None:
        positions = torch.arange(past, past + new)
        q, k = rotate(q, positions), rotate(k, positions)
    keys, values = torch.cat([cache[0], k], dim=2), torch.cat([cache[1], v], dim=2)
    return attention(q, keys, values, causal_mask(past + new)[past:])[0], (keys, values)


@right("cached_attention")
def token_by_token(q, k, v, cache, rotate=None):
    keys, values = cache
    output, first = torch.empty_like(q), keys.size(2)
    for query, key, value in zip(q.split(1, 2), k.split(1, 2), v.split(1, 2), strict=True):
        if rotate:
            query, key = (rotate(x, torch.tensor([keys.size(2)])) for x in (query, key))
        keys, values = torch.cat([keys, key], 2), torch.cat([values, value], 2)
        output[:, :, [keys.size(2) - first - 1]] = F.scaled_dot_product_attention(
            query, keys, values
        )
    return output, (keys, values)


def cached(bug=None):
    def cached_attention(q, k, v, cache, rotate=None):
        past, new, d = cache[0].shape[2], q.shape[2], q.shape[3]
        if rotate is None or bug == "no rotation":

            def rotate(x, positions):
                return x

        first = {"from 0": 0, "one late": past + 1, "one early": past - 1}.get(bug, past)
        here = torch.arange(new) + first
        q = q if bug == "raw queries" else rotate(q, here)
        fresh = (
            k if bug in ("raw keys", "all rotated") else rotate(k, here),
            rotate(v, here) if bug == "values rotated" else v,
        )
        pairs = zip(*((fresh, cache) if bug == "new first" else (cache, fresh)), strict=True)
        keys, values = joined = [torch.cat(pair, dim=-2) for pair in pairs]
        if bug in ("twice", "all rotated"):
            keys = joined[0] = rotate(keys, torch.arange(past + new))
        if bug == "no past":
            (keys, values), past = fresh, 0
        shift = {"corner": 0, "peeks": past + 1, "strict": past - 1, "open": 99}.get(bug, past)
        mask = torch.ones(new, past + new).tril(shift).bool() | (bug == "prompt only" and past > 0)
        mask = {"square": causal_mask(new), "big square": causal_mask(past + new)}.get(bug, mask)
        scale = {"raw": 1, "by d": d, "times": d**-0.5, "by keys": (past + new) ** 0.5}
        scores = torch.einsum("bhqd,bhkd->bhqk", q / scale.get(bug, d**0.5), keys)
        weights = scores.masked_fill(~mask, -1e9).softmax(-1)
        output = (weights @ values, weights) if bug == "pair" else weights @ values
        if bug == "three results":
            return output, keys, values
        rolled = [x[:, :, new:] for x in joined]
        return output, {"old": cache, "new": fresh, "rolls": rolled}.get(bug, joined)

    return cached_attention


right("cached_attention")(cached())
for mistake, bugs in {
    "causal_mask_from_corner": ["corner"],
    "square_mask_on_chunk": ["square", "big square"],
    "chunk_not_masked": ["open", "prompt only"],
    "mask_off_by_one": ["peeks", "strict"],
    "wrong_position_offset": ["from 0", "one late", "one early"],
    "keys_rotated_twice": ["twice", "all rotated"],
    "keys_not_rotated": ["raw keys"],
    "one_side_rotated": ["raw queries"],
    "values_rotated": ["values rotated"],
    "rotation_ignored": ["no rotation"],
    "stale_cache": ["old", "new", "rolls"],
    "cache_unused": ["no past"],
    "cache_out_of_order": ["new first"],
    "wrong_type": ["pair", "three results"],
    "no_scaling": ["raw"],
    "divided_by_d": ["by d"],
    "multiplied_by_sqrt_d": ["times"],
    "scaled_by_wrong_dimension": ["by keys"],
}.items():
    for bug in bugs:
        wrong("cached_attention", mistake)(cached(bug))
wrong("cached_attention", "wrong_type")(lambda *given, **kw: cached_attention(*given, **kw)[0])
wrong("cached_attention", "returns_nothing")(lambda *given: None)


# generate_with_cache


@right("generate_with_cache")
@torch.no_grad()
def one_token_at_a_time(model, ids, n_tokens, pick):
    """Reads even the prompt token by token, and the last token too, so it needs no mask."""
    limit, n_heads = model.config.context, model.config.n_heads
    keys, values = ({block: [] for block in model.stack.blocks} for _ in "kv")

    def read(place):
        x = model.embedding.tokens.weight[ids[:, place]] + model.embedding.positions.weight[place]
        for block in model.stack.blocks:
            h, layers = block.norm1(x), block.attention
            keys[block].append(layers.key(h).view(len(x), n_heads, -1))
            values[block].append(layers.value(h).view(len(x), n_heads, -1))
            q = layers.query(h).view(len(x), n_heads, 1, -1)
            k, v = torch.stack(keys[block], 2), torch.stack(values[block], 2)
            x = x + layers.output(F.scaled_dot_product_attention(q, k, v).flatten(1))
            x = x + block.feed_forward(block.norm2(x))
        return model.head(model.stack.final_norm(x))

    for place in range(ids.shape[1] if ids.shape[1] <= limit else 0):
        logits = read(place)
    for _ in range(n_tokens):
        if ids.shape[1] > limit:
            logits = model(ids[:, -limit:])[:, -1]
        ids = torch.hstack([ids, pick(logits)])
        if ids.shape[1] <= limit:
            logits = read(ids.shape[1] - 1)
    return ids


def writer(bug=None):
    def generate_with_cache(model, ids, n_tokens, pick):
        heads, context, kept, unread = model.config.n_heads, model.config.context, {}, ids
        for _ in range(n_tokens):
            if ids.size(1) > context - (bug == "stops early") or bug == "never cached":
                logits = model(ids[:, :context] if bug == "keeps the start" else ids[:, -context:])
            else:
                x = model.embedding(unread, 0 if bug == "from 0" else ids.size(1) - unread.size(1))
                for n, block in enumerate(model.stack.blocks):
                    a, h = block.attention, block.norm1(x)
                    q, k, v = (
                        f(h).unflatten(2, (heads, -1)).swapaxes(1, 2)
                        for f in (a.query, a.key, a.value)
                    )
                    slot = 0 if bug == "one cache" and unread is not ids else n
                    old = kept.get(slot, (k[:, :, :0], v[:, :, :0]))
                    mixed, cache = cached_attention(q, k, v, old)
                    kept[slot] = old if bug == "forgets" else cache
                    x = x * (bug != "no residual") + a.output(mixed.swapaxes(1, 2).flatten(2))
                    x = x + block.feed_forward(block.norm2(x))
                logits = model.head(x if bug == "no final norm" else model.stack.final_norm(x))
            unread = pick(logits[:, 0 if bug == "first position" else -1])
            ids = torch.cat((ids, unread), 1)
        return ids

    return generate_with_cache


right("generate_with_cache")(writer())
for bug, mistake in {
    "from 0": "positions_restart",
    "forgets": "cache_not_kept",
    "never cached": "tokens_read_again",
    "stops early": "cache_dropped_early",
    "one cache": "cache_not_kept",
    "no final norm": "layer_skipped",
    "no residual": "layer_given_wrong_input",
    "first position": "wrong_position_read",
    "keeps the start": "wrong_past_the_context",
}.items():
    wrong("generate_with_cache", mistake)(writer(bug))
wrong("generate_with_cache", "calls_builtin")(
    lambda model, ids, n_tokens, pick: generation.generate(model, ids, n_tokens)
)
