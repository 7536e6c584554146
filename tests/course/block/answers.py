"""Answers to the exercises of lesson 6.4."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from tests.helpers.answers import breaks_later, right, wrong
from utils import block as reference
from utils.attention import causal_mask

D_MODEL = 64  # a size left lying in the notebook

# feed_forward


def network(compute, hidden=lambda d_model, d_hidden: d_hidden, bias=True):
    class FeedForward(nn.Module):
        def __init__(self, d_model, d_hidden, activation=F.gelu):
            super().__init__()
            self.activation = activation
            self.contract = nn.Linear(hidden(d_model, d_hidden), d_model, bias=bias)
            self.expand = nn.Linear(d_model, hidden(d_model, d_hidden), bias=bias)

        forward = compute

    return FeedForward


def expand_and_contract(self, x):
    return self.contract(self.activation(self.expand(x)))


def by_einsum(self, x):
    hidden = torch.einsum("btd,hd->bth", x, self.expand.weight) + self.expand.bias
    hidden = self.activation(hidden)
    return torch.einsum("bth,dh->btd", hidden, self.contract.weight) + self.contract.bias


def text_by_text(self, x):
    return torch.stack([expand_and_contract(self, text) for text in x])


for compute in (expand_and_contract, by_einsum, text_by_text):
    right("feed_forward")(network(compute))

for mistake, compute in [
    ("no_nonlinearity", lambda s, x: s.contract(s.expand(x))),
    ("activation_misplaced", lambda s, x: s.activation(s.contract(s.expand(x)))),
    ("activation_misplaced", lambda s, x: s.contract(s.expand(s.activation(x)))),
    ("activation_misplaced", lambda s, x: s.activation(expand_and_contract(s, x))),
    ("activation_fixed", lambda s, x: s.contract(F.gelu(s.expand(x)))),
    ("activation_fixed", lambda s, x: s.contract(s.expand(x).clamp(min=0))),
    ("skip_inside_sublayer", lambda s, x: expand_and_contract(s, x) + x),
    ("gradient_cut", lambda s, x: s.contract(s.activation(s.expand(x)).detach())),
    ("not_repeatable", lambda s, x: F.dropout(expand_and_contract(s, x), 0.1)),
    ("wrong_shape", lambda s, x: s.activation(s.expand(x))),
    ("returns_nothing", lambda s, x: None),
    ("not_repeatable", lambda s, x: F.dropout(expand_and_contract(s, x), 0.1, s.training)),
    (None, lambda s, x: x + s.contract(s.expand(x))),
]:
    wrong("feed_forward", mistake)(network(compute))

wrong("feed_forward", "hard_coded_size")(network(expand_and_contract, lambda d, _: 4 * d))
wrong("feed_forward", "hard_coded_size")(network(expand_and_contract, lambda *_: 256))
wrong("feed_forward", "wrong_parameters")(network(expand_and_contract, bias=False))
wrong("feed_forward", "calls_builtin")(reference.FeedForward)


def raise_below_the_work(self, x):
    hidden = self.activation(self.expand(x))
    raise NotImplementedError
    return self.contract(hidden)


wrong("feed_forward", "raise_left_in")(network(raise_below_the_work))


@wrong("feed_forward", "raise_left_in")
class RaiseBelowTheLayers(nn.Module):
    def __init__(self, d_model, d_hidden, activation=F.gelu):
        super().__init__()
        self.activation = activation
        self.expand = nn.Linear(d_model, d_hidden)
        self.contract = nn.Linear(d_hidden, d_model)
        raise NotImplementedError

    forward = expand_and_contract


# layer_norm


def mean(x):
    return x.mean(-1, keepdim=True)


def var(x):
    return x.var(-1, keepdim=True, unbiased=False)


@right("layer_norm")
def layer_norm(x, gain, bias, eps=1e-5):
    return (x - mean(x)) / torch.sqrt(var(x) + eps) * gain + bias


@right("layer_norm")
def layer_norm_in_float64(x, gain, bias, eps=1e-5):
    variance, centre = torch.var_mean(x.double(), dim=-1, correction=0, keepdim=True)
    print("variance", variance.shape)
    return torch.addcmul(bias, (x - centre) * (variance + eps).rsqrt(), gain).to(x.dtype)


@right("layer_norm")
def layer_norm_token_by_token(x, gain, bias, eps=1e-5):
    rows = []
    for row in x.reshape(-1, len(gain)):
        row = row - sum(row) / len(row)
        rows.append(gain * row / (torch.einsum("d,d", row, row) / len(row) + eps) ** 0.5 + bias)
    return torch.stack(rows).view_as(x)


def norm_from(standardise):
    return lambda x, gain, bias, eps=1e-5: gain * standardise(x, eps) + bias


def over(axes):
    return lambda x, eps: (
        (x - x.mean(axes, True)) / (x.var(axes, unbiased=False, keepdim=True) + eps).sqrt()
    )


def standard(x, eps):
    return (x - mean(x)) / (var(x) + eps).sqrt()


right("layer_norm")(
    norm_from(lambda x, eps: (x - mean(x)) / (x.std(-1, False, True) ** 2 + eps).sqrt())
)

right("layer_norm")(
    norm_from(lambda x, eps: (x - mean(x)) * (mean(x * x) - mean(x) ** 2 + eps).rsqrt())
)
right("layer_norm")(
    norm_from(
        lambda x, eps: (x - mean(x)) / (x.var(-1, True, True) * (1 - 1 / x.size(-1)) + eps).sqrt()
    )
)

for mistake, standardise in [
    ("unbiased_variance", lambda x, eps: (x - mean(x)) / (x.var(-1, keepdim=True) + eps) ** 0.5),
    ("eps_outside_root", lambda x, eps: (x - mean(x)) / (x.std(-1, False, True) + eps)),
    ("eps_outside_root", lambda x, eps: (x - mean(x)) / (var(x).sqrt() + eps)),
    ("std_plus_eps", lambda x, eps: (x - mean(x)) / (x.std(-1, keepdim=True) + eps)),
    ("eps_missing", lambda x, eps: (x - mean(x)) / var(x).sqrt()),
    ("eps_ignored", lambda x, eps: standard(x, 1e-5)),
    ("eps_ignored", lambda x, eps: standard(x, 1e-6)),
    ("wrong_axis", over(0)),
    ("wrong_axis", over(1)),
    ("wrong_axis", over(2)),
    ("wrong_axis", over(-2)),
    ("wrong_axis", lambda x, eps: over(tuple(range(1, x.ndim)))(x, eps)),
    ("wrong_axis", lambda x, eps: over(tuple(range(x.ndim - 1)))(x, eps)),
    ("wrong_axis", over((-2, -1))),
    ("wrong_axis", lambda x, eps: (x - x.mean()) / (x.var(unbiased=False) + eps).sqrt()),
    ("no_keepdim", lambda x, eps: (x - x.mean(-1)) / (x.var(-1, False) + eps).sqrt()),
    ("no_keepdim", lambda x, eps: (x - mean(x)) / (x.var(-1, False) + eps).sqrt()),
    ("divided_by_variance", lambda x, eps: (x - mean(x)) / (var(x) + eps)),
    ("sum_not_mean", lambda x, eps: (c := x - mean(x)) / ((c**2).sum(-1, True) + eps).sqrt()),
    ("mean_not_subtracted", lambda x, eps: x / (var(x) + eps).sqrt()),
    ("mean_not_subtracted", lambda x, eps: x / (mean(x * x) + eps).sqrt()),
    ("gradient_cut", lambda x, eps: (x - mean(x)) / (var(x).detach() + eps).sqrt()),
    ("gradient_cut", lambda x, eps: (x - mean(x).detach()) / (var(x) + eps).sqrt()),
    ("gradient_cut", lambda x, eps: (x - mean(x)) / np.sqrt(var(x).detach().numpy() + eps)),
    ("changes_argument", lambda x, eps: x.sub_(mean(x)) / (var(x) + eps).sqrt()),
    ("wrong_dtype", lambda x, eps: standard(x.double(), eps)),
    ("hard_coded_size", lambda x, eps: standard(x.view(-1, D_MODEL), eps).view_as(x)),
    ("hard_coded_size", lambda x, eps: (x - x.sum(-1, True) / D_MODEL) / (var(x) + eps).sqrt()),
    ("calls_builtin", lambda x, eps: F.layer_norm(x, x.shape[-1:], eps=eps)),
    ("calls_builtin", lambda x, eps: F.rms_norm(x - mean(x), x.shape[-1:], eps=eps)),
    ("breaks_backward", lambda x, eps: (c := x - mean(x)).div_((mean(c**2) + eps).sqrt())),
    ("calls_builtin", lambda x, eps: nn.LayerNorm(x.shape[-1], eps)(x)),
    (None, lambda x, eps: (x - mean(x)) / var(x).clamp(min=eps).sqrt()),
    (None, lambda x, eps: (x - mean(x)) / (var(x) + eps**2).sqrt()),
    (None, lambda x, eps: (x - mean(x)) / (x.var(-1, keepdim=True) + eps)),
    (None, lambda x, eps: standard(x, eps).clamp(-3, 3)),
]:
    wrong("layer_norm", mistake)(norm_from(standardise))

for mistake, answer in [
    ("gain_or_bias_ignored", lambda x, g, b, eps=1e-5: standard(x, eps)),
    ("gain_or_bias_ignored", lambda x, g, b, eps=1e-5: standard(x, eps) * g),
    ("gain_or_bias_ignored", lambda x, g, b, eps=1e-5: standard(x, eps) + b),
    ("gain_and_bias_misapplied", lambda x, g, b, eps=1e-5: (standard(x, eps) + b) * g),
    ("gain_and_bias_misapplied", lambda x, g, b, eps=1e-5: standard(x, eps) * b + g),
    ("gain_and_bias_misapplied", lambda x, g, b, eps=1e-5: standard(x * g + b, eps)),
    ("gain_and_bias_misapplied", lambda x, g, b, eps=1e-5: standard(x, eps) / g + b),
    ("gradient_cut", lambda x, g, b, eps=1e-5: standard(x, eps) * g.data + b.data),
    ("calls_builtin", lambda x, g, b, eps=1e-5: reference.layer_norm(x, g, b, eps)),
    ("returns_nothing", lambda x, g, b, eps=1e-5: print(layer_norm(x, g, b, eps))),
    (None, lambda x, g, b, eps=1e-6: layer_norm(x, g, b, eps)),
]:
    wrong("layer_norm", mistake)(answer)

# dropout


@right("dropout")
def dropout(x, p, training):
    if not training:
        return x
    kept = torch.rand_like(x) >= p
    return x * kept / (1 - p)


@right("dropout")
def dropout_by_bernoulli(x, p, training):
    p = p * training
    return torch.where(torch.bernoulli(torch.full_like(x, p)).bool(), 0.0, x / (1 - p))


right("dropout")(lambda x, p, on: x * (torch.rand(x.shape) < 1 - p) / (1 - p) if on else x.clone())


@wrong("dropout", "not_started")
def dropout_untouched(x, p, training):
    kept = torch.rand_like(x) >= p
    return x * kept / (1 - p)


for mistake, answer in [
    ("dropout_not_rescaled", lambda x, p, on: x * (torch.rand_like(x) > p) if on else x),
    ("dropout_not_rescaled", lambda x, p, on: x * (torch.rand_like(x) > p) if on else x * (1 - p)),
    ("dropout_keeps_p", lambda x, p, on: x * (torch.rand_like(x) < p) / (1 - p) if on else x),
    ("dropout_modes_swapped", lambda x, p, on: dropout(x, p, not on)),
    ("dropout_never_on", lambda x, p, on: x),
    ("dropout_shared", lambda x, p, on: x * (torch.rand(x.shape[-1]) >= p) / (1 - p) if on else x),
    ("dropout_shared", lambda x, p, on: x * (torch.rand(()) >= p) / (1 - p) if on else x),
    ("calls_builtin", lambda x, p, on: F.dropout(x, p, on)),
    ("returns_nothing", lambda x, p, on: dropout(x, p, on) if on else None),
    ("gradient_cut", lambda x, p, on: dropout(x.detach(), p, on) if on else x),
    ("changes_argument", lambda x, p, on: x.copy_(dropout(x, p, on))),
    ("dropout_rescaled_in_eval", lambda x, p, on: dropout(x, p, on) if on else x / (1 - p)),
    ("wrong_shape", lambda x, p, on: x[torch.rand_like(x) >= p] / (1 - p) if on else x),
    (None, lambda x, p, on: dropout(x, 0.1, on)),
]:
    wrong("dropout", mistake)(answer)


@wrong("dropout", "dropout_never_changes")
def dropout_with_a_fixed_seed(x, p, training):
    torch.manual_seed(0)
    return dropout(x, p, training)


# pre_norm_block, post_norm_block and block


def pre(x, f, norm):
    return x + f(norm(x))


def post(x, f, norm):
    return norm(x + f(x))


def twice(first, second=None):
    second = second or first
    return lambda x, attend, ff, norm1, norm2: second(first(x, attend, norm1), ff, norm2)


def skip_after_norm(x, f, norm):
    x = norm(x)
    return x + f(x)


def same(x):
    return x


def miswired(step):
    """The mistakes that are spelt alike in either order of the norms."""
    good = twice(step)
    return [
        ("one_norm_used_twice", lambda x, a, f, n1, n2: good(x, a, f, n1, n1)),
        ("one_norm_used_twice", lambda x, a, f, n1, n2: good(x, a, f, n2, n2)),
        ("norms_swapped", lambda x, a, f, n1, n2: good(x, a, f, n2, n1)),
        ("norm_left_out", lambda x, a, f, n1, n2: good(x, a, f, n1, same)),
        ("norm_left_out", lambda x, a, f, n1, n2: good(x, a, f, same, same)),
        ("sublayers_swapped", lambda x, a, f, n1, n2: good(x, f, a, n2, n1)),
        ("sublayers_swapped", lambda x, a, f, n1, n2: good(x, f, a, n1, n2)),
        ("attention_indexed", lambda x, a, f, n1, n2: good(x, lambda h: a(h)[0], f, n1, n2)),
        ("norm_order_confused", twice(lambda x, f, norm: x + norm(f(x)))),
        ("gradient_cut", lambda x, a, f, n1, n2: good(x, lambda h: a(h).detach(), f, n1, n2)),
        ("returns_nothing", lambda x, a, f, n1, n2: None),
        (None, lambda x, a, f, n1, n2: good(x, f, a, n1, n1)),
    ]


def added_in_place(x, attend, feed_forward, norm1, norm2):
    x += attend(norm1(x))
    x += feed_forward(norm2(x))
    return x


def in_a_loop(x, attend, feed_forward, norm1, norm2):
    for sublayer, norm in zip((attend, feed_forward), (norm1, norm2), strict=True):
        x = torch.add(sublayer(norm(x)), x)
    return x


def as_one_sum(x, attend, feed_forward, norm1, norm2):
    return x + attend(norm1(x)) + feed_forward(norm2(x + attend(norm1(x))))


RIGHT_PRE = [twice(pre), in_a_loop, as_one_sum]
WRONG_PRE = [
    *miswired(pre),
    ("skip_from_normalised", twice(skip_after_norm)),
    ("skip_from_normalised", twice(pre, skip_after_norm)),
    ("skip_from_normalised", twice(skip_after_norm, pre)),
    ("norm_order_confused", twice(post)),
    ("norm_order_confused", twice(pre, post)),
    ("skip_left_out", twice(lambda x, f, norm: f(norm(x)))),
    ("skip_left_out", twice(pre, lambda x, f, norm: f(norm(x)))),
    ("skip_left_out", twice(lambda x, f, norm: f(norm(x)), pre)),
    ("second_skip_from_input", lambda x, a, f, n1, n2: x + f(n2(x + a(n1(x))))),
    ("second_sublayer_fed_input", lambda x, a, f, n1, n2: x + a(n1(x)) + f(n2(x))),
    ("gradient_cut", twice(lambda x, f, norm: x.detach() + f(norm(x)))),
    ("changes_argument", added_in_place),
    ("skip_left_out", lambda x, a, f, n1, n2: x + f(n2(a(n1(x))))),
    (None, twice(lambda x, f, norm: x + f(norm(norm(x))))),
    (None, lambda x, a, f, n1, n2: x + a(n1(x)) + f(n2(a(n1(x))))),
]


def as_module(wiring, mask_for=lambda x, mask: mask):
    class Block(nn.Module):
        def __init__(self, attention, feed_forward, norm1, norm2):
            super().__init__()
            self.attention, self.feed_forward = attention, feed_forward
            self.norm1, self.norm2 = norm1, norm2

        def forward(self, x, mask=None):
            def attend(h):
                return self.attention(h, mask=mask_for(x, mask))

            return wiring(x, attend, self.feed_forward, self.norm1, self.norm2)

    return Block


for wiring in RIGHT_PRE:
    right("pre_norm_block")(wiring)
    right("block")(as_module(wiring))
for mistake, wiring in WRONG_PRE:
    wrong("pre_norm_block", mistake)(wiring)
    wrong("block", mistake)(as_module(wiring))

for mistake, mask_for in [
    ("mask_not_passed", lambda x, mask: None),
    ("mask_assumed_causal", lambda x, mask: causal_mask(x.shape[1])),
    ("mask_assumed_causal", lambda x, mask: causal_mask(x.shape[1]) if mask is None else mask),
    ("mask_inverted", lambda x, mask: None if mask is None else ~mask),
    ("mask_inverted", lambda x, mask: ~mask),
    ("mask_assumed_causal", lambda x, mask: None if mask is None else causal_mask(x.shape[1])),
]:
    wrong("block", mistake)(as_module(in_a_loop, mask_for))
wrong("block", "calls_builtin")(reference.Block)

right("post_norm_block")(twice(post))


@right("post_norm_block")
def post_norm_block(x, attend, feed_forward, norm1, norm2):
    x = norm1(attend(x) + x)
    print(x.shape)
    return norm2(feed_forward(x) + x)


for mistake, wiring in [
    *miswired(post),
    ("norm_order_confused", twice(pre)),
    ("norm_order_confused", twice(post, pre)),
    ("skip_left_out", twice(lambda x, f, norm: norm(f(x)))),
    ("skip_left_out", twice(post, lambda x, f, norm: norm(f(x)))),
    ("second_skip_from_input", lambda x, a, f, n1, n2: n2(x + f(n1(x + a(x))))),
    ("second_sublayer_fed_input", lambda x, a, f, n1, n2: n2(n1(x + a(x)) + f(x))),
    ("second_skip_before_norm", lambda x, a, f, n1, n2: n2(x + a(x) + f(n1(x + a(x))))),
    ("changes_argument", twice(lambda x, f, norm: norm(x.add_(f(x))))),
]:
    wrong("post_norm_block", mistake)(wiring)

# rms_norm

right("rms_norm")(lambda x, gain, eps=1e-5: x / torch.sqrt(mean(x**2) + eps) * gain)


@right("rms_norm")
def rms_norm_by_length(x, gain, eps=1e-5):
    length = torch.linalg.vector_norm(x.double(), dim=-1, keepdim=True)
    return (gain * x * (length**2 / x.shape[-1] + eps) ** -0.5).type_as(x)


def divided_by(size):
    return lambda x, gain, eps=1e-5: gain * x / size(x, eps)


for mistake, size in [
    ("mean_subtracted", lambda x, eps: (var(x) + eps).sqrt()),
    ("mean_subtracted", lambda x, eps: (x.var(-1, keepdim=True) + eps).sqrt()),
    ("sum_not_mean", lambda x, eps: ((x * x).sum(-1, True) + eps).sqrt()),
    ("sum_not_mean", lambda x, eps: x.norm(dim=-1, keepdim=True) + eps),
    ("no_root", lambda x, eps: mean(x * x) + eps),
    ("eps_outside_root", lambda x, eps: mean(x * x).sqrt() + eps),
    ("eps_missing", lambda x, eps: mean(x * x).sqrt()),
    ("eps_ignored", lambda x, eps: (mean(x * x) + 1e-5).sqrt()),
    ("no_keepdim", lambda x, eps: ((x * x).mean(-1) + eps).sqrt()),
    ("wrong_axis", lambda x, eps: ((x * x).mean() + eps).sqrt()),
    ("wrong_axis", lambda x, eps: ((x * x).mean(1, True) + eps).sqrt()),
    ("gradient_cut", lambda x, eps: (mean(x.data**2) + eps).sqrt()),
    ("squared_after_mean", lambda x, eps: (mean(x) ** 2 + eps).sqrt()),
    (None, lambda x, eps: (mean(x ^ 2) + eps).sqrt()),
]:
    wrong("rms_norm", mistake)(divided_by(size))

wrong("rms_norm", "mean_subtracted")(lambda x, gain, eps=1e-5: standard(x, eps) * gain)
wrong("rms_norm", "gain_ignored")(lambda x, gain, eps=1e-5: x * (mean(x * x) + eps).rsqrt())
wrong("rms_norm", "calls_builtin")(lambda x, gain, eps=1e-5: F.rms_norm(x, gain.shape, gain, eps))


# Modules that compute the right thing, and differ in what they keep or reach into.


@right("feed_forward")
class NetworkThatAlsoListsItsLayers(nn.Module):
    def __init__(self, d_model, d_hidden, activation=F.gelu):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(d_model, d_hidden), nn.Linear(d_hidden, d_model))
        self.activation, (self.expand, self.contract) = activation, self.layers

    def forward(self, x):
        return self.layers[1](self.activation(self.layers[0](x)))


@breaks_later("block", None)
class BlockThatReachesIntoItsNorm(reference.Block):
    def forward(self, x, mask=None):
        x = x + self.attention(self.norm1(x), mask)
        normed = F.layer_norm(x, x.shape[-1:], self.norm2.gain, self.norm2.bias)
        return x + self.feed_forward(normed)


# quiet_block


def quiet_block(step, start=torch.zeros, learned=nn.Parameter):
    class QuietBlock(nn.Module):
        def __init__(self, attention, d_model, d_hidden, p):
            super().__init__()
            self.volume1, self.volume2 = learned(start(d_model)), learned(start(d_model))
            self.norm1, self.norm2 = reference.LayerNorm(d_model), reference.LayerNorm(d_model)
            self.feed_forward = reference.FeedForward(d_model, d_hidden)
            self.attention, self.drop = attention, nn.Dropout(p)

        def forward(self, x, mask=None):
            x = step(self, x, lambda h: self.attention(h, mask), self.volume1, self.norm1)
            return step(self, x, self.feed_forward, self.volume2, self.norm2)

    return QuietBlock


def quiet_step(s, x, f, volume, norm):
    return norm(x + s.drop(f(x)) * volume)


def drop_after_the_volume(s, x, f, volume, norm):
    written = volume * f(x)
    if s.training:
        written = written * torch.bernoulli(torch.full_like(x, 1 - s.drop.p)) / (1 - s.drop.p)
    return norm(written + x)


right("quiet_block")(quiet_block(quiet_step))
right("quiet_block")(quiet_block(drop_after_the_volume))
wrong("quiet_block", "not_silent_at_first")(quiet_block(quiet_step, start=torch.ones))
wrong("quiet_block", "volume_not_learned")(quiet_block(quiet_step, learned=lambda zeros: zeros))

for mistake, step in [
    ("volume_on_the_stream", lambda s, x, f, v, n: n(v * (x + s.drop(f(x))))),
    ("dropout_never_on", lambda s, x, f, v, n: n(x + v * f(x))),
    ("dropout_in_eval_mode", lambda s, x, f, v, n: n(x + v * F.dropout(f(x), s.drop.p))),
    ("norms_come_first", lambda s, x, f, v, n: x + v * s.drop(f(n(x)))),
    (None, lambda s, x, f, v, n: n(s.drop(x + v * f(x)))),
    (None, lambda s, x, f, v, n: n(x + v * f(s.drop(x)))),
    (
        None,
        lambda s, x, f, v, n: n(x + v * (f if f is s.feed_forward else lambda h: s.drop(f(h)))(x)),
    ),
]:
    wrong("quiet_block", mistake)(quiet_block(step))
