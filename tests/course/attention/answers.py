"""Answers to the exercises of lesson 6.3."""

import itertools
import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from tests.helpers.answers import breaks_later, right, wrong
from utils.attention import attention as reference_attention
from utils.positions import rope as reference_rope

D_K = 16  # a size left lying in the notebook

# softmax


def shares(powers, dim):
    return powers / powers.sum(dim).unsqueeze(dim)


@right("softmax")
def softmax_in_float64(x, dim=-1):
    wide = x.double()
    return shares(torch.exp(wide - wide.max(dim, keepdim=True)[0].detach()), dim).to(x.dtype)


right("softmax")(lambda x, dim=-1: (x - x.logsumexp(dim, keepdim=True)).exp())
right("softmax")(lambda x, dim=-1: shares(math.e ** (x - x.amax(dim, True)), dim))


@wrong("softmax", "no_keepdim")
def softmax_without_keepdim(x, dim=-1):
    powers = torch.exp(x - x.max(dim).values)
    return powers / powers.sum(dim)


@wrong("softmax", "no_keepdim")
def softmax_with_one_keepdim(x, dim=-1):
    powers = torch.exp(x - x.amax(dim, keepdim=True))
    return powers / powers.sum(dim)


@wrong("softmax", "changes_argument")
def softmax_shifting_in_place(x, dim=-1):
    x -= x.amax(dim, keepdim=True)
    return shares(x.exp(), dim)


@wrong("softmax", "breaks_backward")
def softmax_dividing_in_place(x, dim=-1):
    powers = (x - x.amax(dim, keepdim=True)).exp()
    powers /= powers.sum(dim, keepdim=True)
    return powers


for mistake, answer in [
    ("exp_overflow", lambda x, dim=-1: shares(x.exp(), dim)),
    ("exp_overflow", lambda x, dim=-1: shares(x.double().exp(), dim).float()),
    ("global_maximum", lambda x, dim=-1: shares((x - x.max()).exp(), dim)),
    ("dim_ignored", lambda x, dim=-1: softmax_in_float64(x, -1)),
    ("normalised_over_everything", lambda x, dim=-1: softmax_in_float64(x.flatten()).view_as(x)),
    ("wrong_default_dim", lambda x, dim=0: softmax_in_float64(x, dim)),
    ("wrong_default_dim", lambda x, dim=1: softmax_in_float64(x, dim)),
    ("calls_builtin", lambda x, dim=-1: nn.Softmax(dim)(x)),
    ("calls_builtin", lambda x, dim=-1: x.log_softmax(dim).exp()),
    ("calls_builtin", lambda x, dim=-1: torch.special.softmax(x, dim)),
    ("gradient_cut", lambda x, dim=-1: softmax_in_float64(x.detach(), dim)),
    ("wrong_dtype", lambda x, dim=-1: softmax_in_float64(x.double(), dim)),
    (None, lambda x, dim=-1: shares((x - x.max(dim, keepdim=True)).exp(), dim)),
    (None, lambda x, dim=-1: shares(x.clamp(-80, 80).exp(), dim)),
    ("wrong_shift", lambda x, dim=-1: shares((x - x.mean(dim, keepdim=True)).exp(), dim)),
    ("global_maximum", lambda x, dim=-1: shares((x - x.amax(-1, keepdim=True)).exp(), dim)),
]:
    wrong("softmax", mistake)(answer)

# attention: a step at a time, so that any step can be written another way


def dot(q, k):
    return torch.einsum("...id,...jd->...ij", q, k)


def hide_with(number):
    return lambda scores, mask: torch.where(mask, scores, number)


def attending(
    product=dot,
    divisor=lambda q, k, v: k.size(-1) ** 0.5,
    hide=hide_with(-torch.inf),  # noqa: B008
    normalise=lambda scores: F.softmax(scores, dim=-1),
    after=lambda weights, mask: weights,
    result=lambda output, weights, scores: (output, weights),
):
    def attention(q, k, v, mask=None):
        scores = product(q, k) / divisor(q, k, v)
        weights = normalise(scores if mask is None else hide(scores, mask))
        weights = weights if mask is None else after(weights, mask)
        return result(torch.matmul(weights, v), weights, scores)

    return attention


def thrown_away(scores, mask):
    scores.masked_fill(~mask, -math.inf)
    return scores


def hide_zeros(scores, mask):
    return scores.masked_fill(scores * mask == 0, -math.inf)


def keep(scores, mask):
    return scores


attend = attending()
RIGHT_ATTENTIONS = [
    attend,
    attending(hide=lambda s, mask: s.masked_fill_(mask == 0, -1e9)),
    attending(hide=lambda s, mask: s.masked_fill(~mask, torch.finfo(s.dtype).min)),
    attending(hide=lambda s, mask: s + mask.float().log(), normalise=softmax_in_float64),
    attending(hide=lambda s, mask: s - 1e9 * ~mask),
    attending(hide=hide_with(-1e4), normalise=lambda s: (s - s.logsumexp(-1, True)).exp()),
    attending(lambda q, k: (q * q.shape[-1] ** -0.5) @ k.mT, divisor=lambda q, k, v: 1),
    attending(divisor=lambda q, k, v: torch.tensor(float(q.shape[-1])).sqrt()),
    attending(divisor=lambda q, k, v: np.sqrt(q.shape[-1])),
]


@right("attention")
def attention_in_float64(q, k, v, mask=None):
    print(q.shape, k.shape, v.shape)
    output, weights = attend(q.double(), k.double(), v.double(), mask)
    return output.to(q.dtype), weights.to(q.dtype)


@right("attention")
def attention_a_query_at_a_time(q, k, v, mask=None):
    weights = torch.zeros(*q.shape[:-1], k.shape[-2])
    allowed = torch.ones_like(weights).bool() if mask is None else mask.expand_as(weights)
    for place in itertools.product(*map(range, q.shape[:-1])):
        seen = allowed[place]
        scores = k[place[:-1]][seen] @ q[place] / math.sqrt(q.shape[-1])
        weights[place][seen] = scores.softmax(0)
    return weights @ v, weights


SCALING_SLIPS = [
    ("no_scaling", attending(divisor=lambda q, k, v: 1)),
    ("divided_by_d", attending(divisor=lambda q, k, v: q.size(-1))),
    ("multiplied_by_sqrt_d", attending(divisor=lambda q, k, v: q.size(-1) ** -0.5)),
    ("scaled_by_wrong_dimension", attending(divisor=lambda q, k, v: k.size(-2) ** 0.5)),
]
SLIPS = [
    *SCALING_SLIPS,
    ("softmax_over_queries", attending(normalise=nn.Softmax(dim=-2))),
    ("no_softmax", attending(normalise=lambda s: s)),
    ("queries_keys_swapped", attending(product=lambda q, k: k @ q.mT)),
    ("exp_overflow", attending(normalise=lambda s: shares(s.exp(), -1))),
    ("mask_inverted", attending(hide=lambda s, mask: s.masked_fill(mask, -math.inf))),
    ("mask_inverted", attending(hide=lambda s, mask: s.masked_fill(mask, -1e9))),
    ("mask_filled_with_zero", attending(hide=lambda s, mask: s * mask)),
    ("mask_filled_with_zero", attending(hide=hide_with(-1e-9))),
    ("mask_filled_with_infinity", attending(hide=hide_with(float("inf")))),
    ("mask_as_condition", attending(hide=lambda s, m: s.masked_fill(~m, -1e9) if m else s)),
    ("mask_ignored", attending(hide=thrown_away)),
    ("mask_after_softmax", attending(hide=keep, after=torch.mul)),
    ("mask_renormalised", attending(hide=keep, after=lambda w, mask: shares(w * mask, -1))),
    ("mask_fill_too_high", attending(hide=hide_with(-100.0))),
    ("mask_wrong_axis", attending(hide=lambda s, m: s.masked_fill(~m.unsqueeze(1), -math.inf))),
    ("softmax_wrong_axis", attending(normalise=nn.Softmax(dim=1))),
    ("mask_transposed", attending(hide=lambda s, m: s.masked_fill(~m.transpose(-1, -2), -1e9))),
    ("gradient_cut", attending(normalise=lambda s: s.softmax(-1).detach())),
    ("not_repeatable", attending(normalise=lambda s: F.dropout(s.softmax(-1), 0.1))),
    (None, attending(divisor=lambda q, k, v: 1, hide=hide_with(0.0))),
    (None, attending(normalise=torch.sigmoid)),
]

for answer in RIGHT_ATTENTIONS:
    right("attention")(answer)
for mistake, answer in [
    *SLIPS,
    ("scaled_by_wrong_dimension", attending(divisor=lambda q, k, v: v.size(-1) ** 0.5)),
    ("scaled_by_wrong_dimension", attending(divisor=lambda q, k, v: len(k) ** 0.5)),
    ("scaled_by_wrong_dimension", attending(divisor=lambda q, k, v: q.shape[1] ** 0.5)),
    ("hard_coded_size", attending(divisor=lambda q, k, v: math.sqrt(D_K))),
    ("hard_coded_size", attending(divisor=lambda q, k, v: 2)),
    ("transposed_whole_batch", attending(product=lambda q, k: q @ k.T)),
    ("transposed_whole_batch", attending(product=lambda q, k: q @ k.t())),
    ("transposed_fixed_axes", attending(product=lambda q, k: q @ k.transpose(1, 2))),
    ("transposed_fixed_axes", attending(product=lambda q, k: q @ k.permute(0, 1, 3, 2))),
    ("mask_wrong_axis", attending(hide=lambda s, m: s.masked_fill(~m[..., None], -math.inf))),
    ("mask_assumed_causal", attending(hide=lambda s, m: s + torch.full_like(s, -1e9).triu(1))),
    ("scores_returned_as_weights", attending(result=lambda o, w, s: (o, s))),
    ("weights_not_returned", attending(result=lambda o, w, s: o)),
    ("results_swapped", attending(result=lambda o, w, s: (w, o))),
    ("returns_nothing", attending(result=lambda o, w, s: None)),
    ("wrong_dtype", lambda q, k, v, mask=None: attend(q.double(), k.double(), v.double(), mask)),
    ("wrong_shape", attending(result=lambda o, w, s: (o.squeeze(), w.squeeze()))),
    ("gradient_cut", attending(product=lambda q, k: dot(q, torch.tensor(k.tolist())))),
    ("changes_argument", attending(lambda q, k: dot(q.div_(q.size(-1) ** 0.5), k), lambda *_: 1)),
    ("calls_builtin", reference_attention),
    ("calls_builtin", lambda q, k, v, mask=None: reference_attention(q, k, v, mask)),
    (
        "calls_builtin",
        lambda q, k, v, mask=None: (
            F.scaled_dot_product_attention(q, k, v, mask),
            attend(q, k, v, mask)[1],
        ),
    ),
    (None, attending(hide=lambda s, mask: s + mask)),
    (None, attending(divisor=lambda q, k, v: int(q.size(-1) ** 0.5))),
    (None, attending(divisor=lambda q, k, v: torch.sqrt(q.size(-1)))),
    ("zero_scores_hidden", attending(hide=hide_zeros)),
    ("wrong_shape", lambda q, k, v, mask=None: attend(q, k, k, mask)),
]:
    wrong("attention", mistake)(answer)


@wrong("attention", "raise_left_in")
def attention_above_the_raise(q, k, v, mask=None):
    attend(q, k, v, mask)
    raise NotImplementedError


# causal_average


def averaging(hide, diagonal=0):
    def causal_average(scores, values):
        allowed = torch.ones(len(scores), len(scores)).tril(diagonal) == 1
        return hide(scores, allowed).softmax(dim=1) @ values

    return causal_average


@right("causal_average")
def average_each_prefix(scores, values):
    return torch.stack([row[:n].softmax(0) @ values[:n] for n, row in enumerate(scores, 1)])


right("causal_average")(averaging(hide_with(-1e9)))
for mistake, answer in [
    ("not_started", lambda scores, values: scores.softmax(-1).tril() @ values),
    ("mask_filled_with_zero", lambda scores, values: scores.tril().softmax(-1) @ values),
    ("mask_ignored", averaging(thrown_away)),
    ("mask_inverted", averaging(lambda s, allowed: s.masked_fill(allowed, -math.inf))),
    ("mask_leaks_next", averaging(hide_with(-math.inf), diagonal=1)),
    ("mask_transposed", averaging(lambda s, allowed: s.masked_fill(~allowed.T, -math.inf))),
    ("mask_fill_too_high", averaging(hide_with(-999.0))),
    ("zero_scores_hidden", averaging(hide_zeros)),
    ("softmax_over_queries", lambda s, v: (s + torch.ones_like(s).tril().log()).softmax(0) @ v),
    ("exp_overflow", lambda scores, values: shares(scores.exp().tril(), 1) @ values),
    ("mask_filled_with_infinity", averaging(hide_with(math.inf))),
    ("mask_after_softmax", lambda s, v: (s.softmax(1) + torch.ones_like(s).tril().log()) @ v),
    ("mask_hides_self", averaging(hide_with(-math.inf), diagonal=-1)),
    ("changes_argument", averaging(lambda s, allowed: s.masked_fill_(~allowed, -math.inf))),
    # Renormalising is right on paper, but a large future score leaves 0 / 0.
    ("mask_renormalised", lambda scores, values: shares(scores.softmax(-1).tril(), -1) @ values),
    (None, lambda scores, values: average_each_prefix(scores / 2, values)),
]:
    wrong("causal_average", mistake)(answer)

# split_heads and merge_heads


@right("split_heads")
def split(x, n_heads):
    return torch.stack(x.chunk(n_heads, dim=-1), dim=1)


@right("merge_heads")
def merge(x):
    return torch.cat(x.unbind(1), dim=-1)


def split_flat(x, n):
    return x.reshape(len(x), n, x.size(1), -1)


def merge_flat(x):
    return x.contiguous().view(len(x), x.size(2), -1)


def deal(x, n):
    return torch.stack([x[..., head::n] for head in range(n)], 1)


def gather_dealt(x):
    return torch.stack(x.unbind(1), -1).flatten(2)


right("split_heads")(lambda x, n: torch.einsum("bthd->bhtd", x.unflatten(2, (n, -1))))
right("split_heads")(lambda x, n: x.view(*x.shape[:2], n, -1).permute(0, 2, 1, 3).contiguous())
for mistake, answer in [
    ("split_without_transpose", split_flat),
    ("steps_swapped", lambda x, n: x.transpose(1, 2).reshape(len(x), n, x.size(1), -1)),
    ("heads_dealt_in_turn", deal),
    ("heads_after_time", lambda x, n: x.view(*x.shape[:2], n, -1)),
    ("hard_coded_size", lambda x, n: split(x, 4)),
    ("hard_coded_size", lambda x, n: x.view(*x.shape[:2], n, D_K).transpose(1, 2)),
    ("hard_coded_size", lambda x, n: x.reshape(*x.shape[:2], 8, -1).transpose(1, 2)),
    ("wrong_shape", lambda x, n: torch.stack(x.chunk(n, dim=-1))),
    ("wrong_type", lambda x, n: x.chunk(n, dim=-1)),
    ("gradient_cut", lambda x, n: torch.tensor(split(x, n).tolist())),
    (None, lambda x, n: x.view(*x.shape[:2], n, x.size(2) / n).transpose(1, 2)),
    (None, lambda x, n: split(x, n).flip(1)),
]:
    wrong("split_heads", mistake)(answer)

right("merge_heads")(lambda x: x.movedim(1, 2).contiguous().view(len(x), x.size(2), -1))
for mistake, answer in [
    ("merged_without_transpose", merge_flat),
    ("steps_swapped", lambda x: x.reshape(len(x), -1, x.size(2)).transpose(1, 2)),
    ("heads_dealt_in_turn", gather_dealt),
    ("view_after_transpose", lambda x: x.permute(0, 2, 1, 3).view(len(x), x.size(2), -1)),
    ("hard_coded_size", lambda x: x.transpose(1, 2).reshape(len(x), x.size(2), 64)),
    ("wrong_shape", lambda x: x.transpose(1, 2)),
    ("gradient_cut", lambda x: merge(x).detach()),
    (None, lambda x: x.mT.reshape(len(x), x.size(2), -1)),
]:
    wrong("merge_heads", mistake)(answer)

# multi_head_attention


def project(m, x, memory):
    return m.query(x), m.key(memory), m.value(memory)


def multi_head(attend=attend, split=split, merge=merge, project=project, finish=None, bias=True):
    class MultiHeadAttention(nn.Module):
        def __init__(self, d_model, n_heads):
            super().__init__()
            self.n_heads = n_heads
            for name in ("output", "value", "key", "query"):
                setattr(self, name, nn.Linear(d_model, d_model, bias=bias))

        def forward(self, x, mask=None, memory=None):
            q, k, v = project(self, x, x if memory is None else memory)
            heads, _ = attend(*(split(t, self.n_heads) for t in (q, k, v)), mask)
            return finish(self, merge(heads)) if finish else self.output(merge(heads))

    return MultiHeadAttention


@wrong("multi_head_attention", "keys_reshaped_with_query_length")
class OneLength(multi_head()):
    def forward(self, x, mask=None, memory=None):
        batch, time, d = x.shape
        q, k, v = (
            t.view(batch, time, self.n_heads, d // self.n_heads).transpose(1, 2)
            for t in project(self, x, x if memory is None else memory)
        )
        return self.output(merge(attend(q, k, v, mask)[0]))


@wrong("multi_head_attention", "plain_list")
class LayersInAList(nn.Module):
    def __init__(self, d_model, n_heads):
        super().__init__()
        self.n_heads = n_heads
        self.layers = [nn.Linear(d_model, d_model) for _ in range(4)]

    def forward(self, x, mask=None, memory=None):
        sources = [x] + [x if memory is None else memory] * 2
        q, k, v = (split(self.layers[i](t), self.n_heads) for i, t in enumerate(sources))
        return self.layers[3](merge(attend(q, k, v, mask)[0]))


def fused(q, k, v, mask):
    return F.scaled_dot_product_attention(q, k, v, mask), None


for answer in [*RIGHT_ATTENTIONS[:3], attention_in_float64, attention_a_query_at_a_time, fused]:
    right("multi_head_attention")(multi_head(answer))
for mistake, answer in SLIPS:
    wrong("multi_head_attention", mistake)(multi_head(answer))
for mistake, parts in [
    ("no_output_projection", {"finish": lambda m, x: x}),
    ("split_without_transpose", {"split": split_flat}),
    ("split_without_transpose", {"split": split_flat, "merge": merge_flat}),
    ("merged_without_transpose", {"merge": merge_flat}),
    ("heads_dealt_in_turn", {"split": deal, "merge": gather_dealt}),
    ("heads_not_split", {"split": lambda x, n: x[:, None]}),
    ("one_projection_for_all", {"project": lambda m, x, y: map(m.query, (x, y, y))}),
    ("memory_unused", {"project": lambda m, x, y: project(m, x, x)}),
    ("queries_from_memory", {"project": lambda m, x, y: project(m, y, x)}),
    ("values_from_x", {"project": lambda m, x, y: (m.query(x), m.key(y), m.value(x))}),
    (
        "scaled_by_wrong_dimension",
        {"attend": attending(divisor=lambda q, k, v: math.sqrt(q.size(1) * q.size(3)))},
    ),
    ("hard_coded_size", {"split": lambda x, n: split(x, 4)}),
    ("hard_coded_size", {"attend": attending(divisor=lambda q, k, v: D_K**0.5)}),
    ("wrong_type", {"finish": lambda m, x: (m.output(x), None)}),
    (None, {"finish": lambda m, x: m.output(x).relu()}),
    (None, {"attend": lambda *inputs: (attend(*inputs), None)}),  # the pair is never unpacked
    (None, {"project": lambda m, x, y: (m.query(x), m.value(y), m.key(y))}),
]:
    wrong("multi_head_attention", mistake)(multi_head(**parts))

# rope


def turn(a, b, cos, sin):
    return a * cos - b * sin, b * cos + a * sin


def neighbours(x):
    return x.unflatten(-1, (-1, 2)).unbind(-1)


def weave(pair):
    return torch.stack(pair, -1).flatten(-2)


def halves(x):
    return x.chunk(2, -1)


def join(pair):
    return torch.cat(pair, -1)


def rotating(speed=lambda i, d: 1e4 ** (-2 * i / d), read=neighbours, turn=turn, write=weave):
    def rope(x, positions):
        d = x.size(-1)
        angles = torch.outer(positions.float(), torch.tensor([speed(i, d) for i in range(d // 2)]))
        return write(turn(*read(x), angles.cos(), angles.sin()))

    return rope


rotate = right("rope")(rotating())


@right("rope")
def rope_with_complex_numbers(x, positions):
    speeds = 1 / 10000 ** (torch.arange(0, x.size(-1), 2).double() / x.size(-1))
    turned = torch.complex(*neighbours(x.double())) * torch.exp(1j * positions[:, None] * speeds)
    return torch.view_as_real(turned).flatten(-2).type_as(x)


def rope_in_loops(source, target):
    def rope(x, positions):
        out, d = target(x), x.size(-1)
        for (t, m), i in itertools.product(enumerate(positions.tolist()), range(0, d, 2)):
            cos, sin = math.cos(m / 10000 ** (i / d)), math.sin(m / 10000 ** (i / d))
            a, b = source(x, out)[..., t, i], source(x, out)[..., t, i + 1]
            out[..., t, i] = a * cos - b * sin
            out[..., t, i + 1] = a * sin + b * cos
        return out

    return rope


right("rope")(rope_in_loops(lambda x, out: x, torch.empty_like))
for mistake, answer in [
    ("split_half_layout", rotating(read=halves, write=join)),
    ("layouts_mixed", rotating(write=join)),
    ("layouts_mixed", rotating(read=halves)),
    ("not_a_rotation", rotating(turn=lambda a, b, c, s: (a * c + b * s, a * s + b * c))),
    ("not_a_rotation", rotating(turn=lambda a, b, c, s: (a * c - b * s, a * s - b * c))),
    ("rotated_backwards", rotating(turn=lambda a, b, c, s: turn(a, b, c, -s))),
    ("positions_ignored", lambda x, positions: rotate(x, torch.arange(len(positions)))),
    ("one_frequency", rotating(lambda i, d: 1.0)),
    ("one_frequency", rotating(lambda i, d: 1e4 ** (-2 / d))),
    ("exponent_doubled", rotating(lambda i, d: 1e4 ** (-4 * i / d))),
    ("exponent_halved", rotating(lambda i, d: 1e4 ** (-i / d))),
    ("exponent_sign", rotating(lambda i, d: 1e4 ** (2 * i / d))),
    ("wrong_base", rotating(lambda i, d: 1000 ** (-2 * i / d))),
    ("positions_from_one", lambda x, positions: rotate(x, 1 + positions)),
    ("pair_overwritten", rope_in_loops(lambda x, out: out, torch.clone)),
    ("changes_argument", lambda x, positions: x.copy_(rotate(x, positions))),
    ("gradient_cut", lambda x, positions: rotate(x.data, positions)),
    ("wrong_dtype", lambda x, positions: rotate(x.double(), positions)),
    ("wrong_shape", rotating(write=lambda pair: torch.stack(pair, -1))),
    ("hard_coded_size", rotating(lambda i, d: 1e4 ** (-2 * i / D_K))),
    ("calls_builtin", lambda x, positions: reference_rope(x, positions)),
    (
        "positions_ignored",
        lambda x, positions: rotate(x, positions[0] + torch.arange(len(positions))),
    ),
    (None, lambda x, positions: rotate(x, positions % 64)),
    (None, rotating(read=lambda x: (x[:, 0::2], x[:, 1::2]))),
    (None, rotating(lambda i, d: 1e4 ** (-i / d), read=halves, write=join)),
]:
    wrong("rope", mistake)(answer)

# rotary_attention


def rotary(rotated="qk", attend=attend, rope=rotate):
    def rotary_attention(q, k, v, positions):
        given = {"q": q, "k": k, "v": v}
        return attend(*(rope(x, positions) if n in rotated else x for n, x in given.items()))[0]

    return rotary_attention


right("rotary_attention")(rotary())
right("rotary_attention")(rotary(attend=attention_in_float64, rope=rope_with_complex_numbers))
right("rotary_attention")(rotary(rope=lambda x, positions: rotate(x, positions - positions[0])))
for mistake, answer in [
    ("values_rotated", rotary("qkv")),
    ("one_side_rotated", rotary("q")),
    ("one_side_rotated", rotary("k")),
    ("nothing_rotated", rotary("")),
    ("positions_ignored", rotary(rope=lambda x, _: rotate(x, torch.arange(x.size(-2))))),
    ("split_half_layout", rotary(rope=rotating(read=halves, write=join))),
    ("wrong_type", lambda q, k, v, p: attend(rotate(q, p), rotate(k, p), v)),
    *((mistake, rotary(attend=slip)) for mistake, slip in SCALING_SLIPS),
    (None, rotary("qv")),
    (None, lambda q, k, v, p: attend(rotate(q, p), rotate(q, p), v)[0]),
]:
    wrong("rotary_attention", mistake)(answer)


@breaks_later("multi_head_attention", None)
class MemoryBeforeMask(nn.Module):
    def __init__(self, d_model, n_heads):
        super().__init__()
        self.n_heads = n_heads
        self.query, self.key, self.value, self.output = (
            nn.Linear(d_model, d_model) for _ in "qkvo"
        )

    def forward(self, x, memory=None, mask=None):
        memory = x if memory is None else memory
        made = self.query(x), self.key(memory), self.value(memory)
        q, k, v = (t.unflatten(-1, (self.n_heads, -1)).transpose(1, 2) for t in made)
        return self.output(F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2))


# copying_head


def copy_by_loops(ids, size, span, sharpness, before=1, causal=True, wrap=False, filler=None):
    batch, time = ids.shape
    scores = torch.full((batch, time, time), -math.inf)
    for b, row in enumerate(ids.tolist()):
        for i, j in itertools.product(range(time), repeat=2):
            pairs = [(i - n, j - before - n) for n in range(span)]
            matches = sum(
                row[x % time] == row[y % time] for x, y in pairs if wrap or min(x, y) >= 0
            )
            if filler is not None:
                matches = sum(
                    len({row[x] if x >= 0 else filler for x in pair}) == 1 for pair in pairs
                )
            if j <= i or not causal:
                scores[b, i, j] = sharpness * matches
    weights = scores.softmax(-1)
    return weights @ torch.eye(size)[ids], weights


right("copying_head")(lambda *given: copy_by_loops(*given))


@right("copying_head")
def copy_by_shifting_a_grid(ids, size, span, sharpness):
    time = ids.shape[1]
    same = (ids[:, :, None] == ids[:, None, :]).float()
    matches = sum(F.pad(same, (n + 1, 0, n, 0))[:, :time, :time] for n in range(span))
    weights = (sharpness * matches + torch.full((time, time), -math.inf).triu(1)).softmax(-1)
    return weights @ F.one_hot(ids, size).float(), weights


for mistake, answer in [
    ("keys_not_delayed", lambda *given: copy_by_loops(*given, before=0)),
    ("reads_the_future", lambda *given: copy_by_loops(*given, causal=False)),
    ("delay_wraps_round", lambda *given: copy_by_loops(*given, wrap=True)),
    ("delay_fills_with_a_token", lambda *given: copy_by_loops(*given, filler=0)),
    ("scaling_left_in", lambda ids, n, span, s: copy_by_loops(ids, n, span, s / (n * span) ** 0.5)),
    ("wrong_type", lambda *given: copy_by_loops(*given)[0]),
    (None, lambda ids, size, span, sharpness: copy_by_loops(ids, size, 1, sharpness)),
]:
    wrong("copying_head", mistake)(answer)
