"""Answers to the lab on inference, written apart from its references."""

import math

import torch
import torch.nn.functional as F

from tests.helpers.answers import right, wrong

# The fastest pass


@right("least_seconds")
def by_the_roof(n, size, tokens, bandwidth, peak):
    intensity = 2 * tokens / size
    return 2 * n * tokens / min(peak, intensity * bandwidth)


@right("least_seconds")
def weight_by_weight(n, size, tokens, bandwidth, peak):
    return n * sorted([size / bandwidth, (tokens + tokens) / peak])[-1]


@wrong("least_seconds", "fetched_for_each_token")
def token_by_token(n, size, tokens, bandwidth, peak):
    return tokens * by_the_roof(n, size, 1, bandwidth, peak)


@wrong("least_seconds", "times_added")
def one_after_the_other(n, size, tokens, bandwidth, peak):
    return n * (size / bandwidth + 2 * tokens / peak)


# The cache


@right("cache_bytes")
def text_by_text(layers, heads, d, lengths, size, window=None):
    total = 0
    for length in lengths:
        keys = heads * d * (window if window and length > window else length)
        total += layers * (keys + keys) * size
    return total


@right("cache_bytes")
def by_shapes(layers, heads, d, lengths, size, window=None):
    return size * sum(math.prod((layers, 2, heads, min(n, window or n), d)) for n in lengths)


@wrong("cache_bytes", "keys_alone")
def half(*arguments):
    return by_shapes(*arguments) // 2


@wrong("cache_bytes", "one_window_for_all")
def as_one_text(layers, heads, d, lengths, size, window=None):
    return by_shapes(layers, heads, d, [sum(lengths)], size, window)


# The running softmax


@right("running_softmax")
def old_state_as_one_key(state, scores, values):
    top, total, weighted = state
    both = torch.cat([top, scores], -1)
    best = both.max(-1, keepdim=True).values
    old, new = torch.exp(both - best).split([1, scores.shape[-1]], -1)
    return [best, old * total + new.sum(-1, True), old * weighted + torch.matmul(new, values)]


@right("running_softmax")
def feature_by_feature(state, scores, values, forget=False, mend=True):
    best = scores.amax(-1, True)
    best = best if forget else torch.where(best > state[0], best, state[0])
    factor, e = torch.exp(state[0] - best) if mend else 1, torch.exp(scores - best)
    mixed = (e[..., None] * values[..., None, :, :]).sum(-2)
    return best, state[1] * factor + e.sum(-1)[..., None], state[2] * factor + mixed


@wrong("running_softmax", "old_sums_not_shrunk")
def merely_adds(*arguments):
    return feature_by_feature(*arguments, mend=False)


@wrong("running_softmax", "top_forgotten")
def by_the_latest_top(*arguments):
    return feature_by_feature(*arguments, forget=True)


# Attention in tiles


def visible(i, j, rows, columns):
    return torch.ones(rows, columns, dtype=torch.bool).tril(i - j)


@right("tiled_attention")
def every_tile(q, k, v, tile, mask=visible, scale=-0.5, top=-math.inf):
    output = torch.empty_like(v)
    for i in range(0, q.shape[-2], tile):
        some = q[..., i : i + tile, :]
        shape = (*some.shape[:-1], 1)
        state = torch.full(shape, top), torch.zeros(shape), torch.zeros(shape)
        for j in range(0, k.shape[-2], tile):
            scores = some @ k[..., j : j + tile, :].mT * q.shape[-1] ** scale
            scores = torch.where(mask(i, j, *scores.shape[-2:]), scores, -math.inf)
            state = feature_by_feature(state, scores, v[..., j : j + tile, :])
        output[..., i : i + tile, :] = state[2] / state[1]
    return output


@right("tiled_attention")
def keys_outermost(q, k, v, tile):
    qs, ks, vs = (x.split(tile, -2) for x in (q, k, v))
    states = [(x[..., :1] * 0 - math.inf, x[..., :1] * 0, x * 0) for x in vs]
    for j in range(len(ks)):
        for i in range(j, len(qs)):
            scores = torch.einsum("...qd,...kd->...qk", qs[i], ks[j]) / math.sqrt(k.shape[-1])
            if i == j:
                scores = scores + torch.full(scores.shape[-2:], -math.inf).triu(1)
            states[i] = old_state_as_one_key(states[i], scores, vs[j])
    return torch.cat([weighted / total for _, total, weighted in states], -2)


@wrong("tiled_attention", "triangle_in_every_tile")
def one_triangle(*arguments):
    return every_tile(*arguments, mask=lambda i, j, *shape: visible(0, 0, *shape) & (j <= i))


@wrong("tiled_attention", "diagonal_not_masked")
def whole_tiles(*arguments):
    return every_tile(*arguments, mask=lambda i, j, *shape: torch.full(shape, j <= i))


@wrong("tiled_attention", "top_starts_at_zero")
def from_a_state_of_zeros(*arguments):
    return every_tile(*arguments, top=0.0)


@wrong("tiled_attention", "not_scaled")
def bare_products(*arguments):
    return every_tile(*arguments, scale=0)


@wrong("tiled_attention", "large_tensor")
def slices_of_a_whole_mask(q, k, v, tile):
    whole = visible(0, 0, q.shape[-2], q.shape[-2])
    return every_tile(q, k, v, tile, lambda i, j, *_: whole[i : i + tile, j : j + tile])


@wrong("tiled_attention", "large_tensor")
def in_strips(q, k, v, tile):
    strips = []
    for i, some in enumerate(q.split(tile, -2)):
        scores = some @ k.mT / math.sqrt(k.shape[-1])
        scores = scores.masked_fill(~visible(i * tile, 0, *scores.shape[-2:]), -math.inf)
        strips.append(scores.softmax(-1) @ v)
    return torch.cat(strips, -2)


@wrong("tiled_attention", "calls_builtin")
def fused(q, k, v, tile):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


# Eight bits


@right("quantise_rows")
def by_the_inverse(weight):
    largest = weight.abs().max(1).values[:, None]
    return torch.round(127 * weight / largest).nan_to_num(0).char(), largest / 127


@right("quantise_rows")
def with_a_floor_on_the_scale(weight):
    scales = (weight.norm(math.inf, dim=1, keepdim=True) / 127).clamp(min=1e-12)
    return torch.floor(weight / scales + 0.5).clamp(-127, 127).type(torch.int8), scales


@wrong("quantise_rows", "truncated")
def only_cast(weight):
    scales = with_a_floor_on_the_scale(weight)[1]
    return (weight / scales).char(), scales


@wrong("quantise_rows", "largest_signed")
def without_magnitudes(weight):
    scales = weight.max(1, keepdim=True).values / 127
    return (weight / scales).nan_to_num(0).round().char(), scales


@wrong("quantise_rows", "python_loop")
def row_by_row(weight):
    return tuple(map(torch.cat, zip(*map(by_the_inverse, weight.split(1)), strict=True)))


# Four bits


@right("quantise_groups")
def by_shifting(weight, size, steps=15, order=(0, 1)):
    groups = weight.flatten().unflatten(0, (-1, size))
    low, high = groups.aminmax(dim=1, keepdim=True)
    codes = (steps * (groups - low) / (high - low)).nan_to_num(0).round().clamp(0, 15).byte()
    pairs = codes.unflatten(1, (-1, 2))
    return pairs[..., order[0]] | pairs[..., order[1]] << 4, (high - low) / steps, low


@right("quantise_groups")
def by_the_nearest_level(weight, size):
    groups = weight.contiguous().view(-1, size)
    low = groups.min(1, keepdim=True).values
    scale = (groups - low).max(1, keepdim=True).values / 15
    levels = low + scale * torch.arange(16)
    codes = (groups[:, :, None] - levels[:, None]).abs().argmin(-1)
    return (codes.view(len(codes), -1, 2) * torch.tensor([1, 16])).sum(-1).byte(), scale, low


@wrong("quantise_groups", "sixteen_steps")
def a_step_for_each_level(weight, size):
    return by_shifting(weight, size, steps=16)


@wrong("quantise_groups", "pair_swapped")
def first_on_top(weight, size):
    return by_shifting(weight, size, order=(1, 0))


@wrong("quantise_groups", "python_loop")
def group_by_group(weight, size):
    results = [by_shifting(group, size) for group in weight.flatten().split(size)]
    return tuple(map(torch.cat, zip(*results, strict=True)))


# The rule


@right("accept_draft")
def by_the_overlap(token, p, q, dice):
    overlap = torch.minimum(p, q)
    kept = dice.coin() * q[token] < overlap[token]
    return token if kept else dice.draw((p - overlap) / (1 - overlap.sum()))


@right("accept_draft")
def with_no_needless_coin(token, p, q, dice):
    if p[token] >= q[token] or dice.coin() < float(p[token] / q[token]):
        return token
    return dice.draw(F.relu(p - q))


@wrong("accept_draft", "redrawn_from_the_model")
def draws_again(token, p, q, dice):
    return token if dice.coin() * q[token] < p[token] else dice.draw(p)


@wrong("accept_draft", "redrawn_from_the_model")
def owed_either_way(token, p, q, dice):
    return token if dice.coin() * q[token] < p[token] else dice.draw(abs(q - p))


@wrong("accept_draft", "drafter_ignored")
def by_the_models_chance(token, p, q, dice):
    return token if dice.coin() < p[token] else dice.draw(F.relu(p - q))


@wrong("accept_draft", "impossible_weights")
def owes_less_than_nothing(token, p, q, dice):
    return token if dice.coin() * q[token] < p[token] else dice.draw(p - q)


# The loop


@right("speculate")
def rewinds_first(reader, propose, prompt, n_tokens, dice, keep=lambda text: len(text) - 1):
    new = []
    while len(new) < n_tokens:
        text = prompt + new
        draft, qs = propose(text)
        reader.truncate(min(reader.length, keep(text)))
        *ps, after = reader.read((text + draft)[reader.length :])[-1 - len(draft) :]
        judged = [by_the_overlap(*each, dice) for each in zip(draft, ps, qs, strict=True)]
        wrong_at = [i for i in range(len(draft)) if judged[i] != draft[i]]
        new += judged[: wrong_at[0] + 1] if wrong_at else [*judged, dice.draw(after)]
    return prompt + new[:n_tokens]


@right("speculate")
def by_recursion(reader, propose, prompt, n_tokens, dice, stop=True, bonus=True):
    if n_tokens <= 0:
        return prompt[: len(prompt) + n_tokens]
    draft, qs = propose(prompt)
    start = reader.length
    rows, new = reader.read(prompt[start:] + draft), []
    while len(new) < len(draft) and (new == draft[: len(new)] or not stop):
        p = rows[len(prompt) + len(new) - 1 - start]
        new.append(with_no_needless_coin(draft[len(new)], p, qs[len(new)], dice))
    if new[-1:] == draft[len(new) - 1 : len(new)] and (bonus or not draft):
        new.append(dice.draw(rows[-1]))
    reader.truncate(len(prompt) + len(new) - 1)
    return by_recursion(reader, propose, prompt + new, n_tokens - len(new), dice, stop, bonus)


@wrong("speculate", "not_rewound")
def never_forgets(*arguments):
    return rewinds_first(*arguments, keep=len)


@wrong("speculate", "reads_again")
def starts_afresh(*arguments):
    return rewinds_first(*arguments, keep=lambda text: 0)


@wrong("speculate", "not_rewound")
def judges_every_token(*arguments):
    return by_recursion(*arguments, stop=False)


@wrong("speculate", "no_extra_token")
def wastes_the_last_row(*arguments):
    return by_recursion(*arguments, bonus=False)


# Looking up


def copies(text):
    return [end for end in range(3, len(text)) if text[end - 3 : end] == text[-3:]]


@right("look_up")
def last_of_all_copies(text, count):
    return text[max(copies(text), default=len(text)) :][:count]


@right("look_up")
def by_a_table(text, count):
    after = {tuple(text[i - 3 : i]): text[i : i + count] for i in range(3, len(text))}
    return after.get(tuple(text[-3:]), [])


@wrong("look_up", "earliest_copy")
def first_of_all_copies(text, count):
    return text[min(copies(text), default=len(text)) :][:count]
