"""Exercises of lesson 6.3: attention."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

import utils.attention as reference
from utils.attention import causal_mask, merge_heads, split_heads
from utils.exercises.attending import (
    BATCHING,
    FILLS,
    MASKING,
    SCALING,
    WEIGHING,
    attention_mistakes,
    faulty_attention,
)
from utils.exercises.exercise import Answer, Case, Exercise, Mistake
from utils.exercises.modules import forward_with, random_weights
from utils.positions import rope

# The references below call earlier exercises by their names. Where one stands in for a missing
# answer, those names lead to the learner's own answers, which therefore still run.


def softmax(x: Tensor, dim: int = -1) -> Tensor:
    return x.softmax(dim)


def attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    weights = softmax(scores if mask is None else scores.masked_fill(~mask, -math.inf), -1)
    return weights @ v, weights


class MultiHeadAttention(reference.MultiHeadAttention):
    def forward(self, x: Tensor, mask: Tensor | None = None, memory: Tensor | None = None) -> Any:
        memory = x if memory is None else memory
        inputs = self.query(x), self.key(memory), self.value(memory)
        q, k, v = (split_heads(projected, self.n_heads) for projected in inputs)
        return self.output(merge_heads(attention(q, k, v, mask)[0]))


def rotary_attention(q: Tensor, k: Tensor, v: Tensor, positions: Tensor) -> Tensor:
    return attention(rope(q, positions), rope(k, positions), v)[0]


def _shares(x: Tensor, dim: int = -1, shift: Any = Tensor.amax, keepdim: bool = True) -> Tensor:
    powers = (x - shift(x, dim, keepdim)).exp()
    return powers / powers.sum(dim, keepdim)


SOFTMAX = Exercise(
    id="softmax",
    reference=softmax,
    cases=lambda: [
        Case("three scores", x=torch.tensor([2.0, 0.0, 1.0])),
        Case("one score", x=torch.tensor([[3.0]])),
        Case("a square of scores", x=torch.tensor([[1.0, 2.0], [4.0, 0.0]])),
        Case("the first axis", x=torch.randn(2, 3), dim=0),
        Case("a middle axis", x=torch.randn(2, 3, 4), dim=1),
        Case("four axes", x=torch.randn(2, 3, 4, 5)),
        Case("a hidden score", x=torch.tensor([[1.0, -math.inf, 0.0]])),
        Case("large scores", extreme=True, x=torch.tensor([1000.0, 999.0, 0.0])),
        Case("rows far apart", extreme=True, x=torch.tensor([[500.0, 501.0], [-502.0, -500.0]])),
        Case(
            "columns far apart",
            extreme=True,
            x=torch.tensor([[500.0, -502.0], [501.0, -500.0], [499.0, -503.0]]),
            dim=0,
        ),
    ],
    gradients=True,
    shortcuts=["softmax", "log_softmax", "softmin", "safe_softmax"],
    hints=(
        "Exponentiate, then divide by the total. What does `torch.tensor(1000.0).exp()` give?",
        "Subtract the largest score along `dim` first. Keep that axis, with length 1, in both the "
        "maximum and the sum, so that they broadcast.",
        "`powers = (x - x.amax(dim, keepdim=True)).exp()`, then divide by their sum along `dim`.",
    ),
    mistakes=[
        Mistake(
            "exp_overflow",
            "You are right until the scores are large: then `exp` overflows to inf, and inf / inf "
            "is NaN. What can you subtract from a row without changing its softmax?",
            partial(_shares, shift=lambda *_: 0),
            partial(_shares, shift=Tensor.mean),
            partial(_shares, shift=Tensor.amin),
        ),
        Mistake(
            "global_maximum",
            "A row far below the others becomes 0 / 0, because you subtract a maximum that is not "
            "its own. Along which axis should the maximum be taken?",
            partial(_shares, shift=lambda x, *_: x.max()),
            partial(_shares, shift=lambda x, *_: x.amax(-1, keepdim=True)),
        ),
        Mistake(
            "dim_ignored",
            "Your shares add up to 1 along the same axis whatever `dim` says. Where is it used?",
            lambda x, dim=-1: x.softmax(-1),
            lambda x, dim=-1: x.softmax(0),
        ),
        Mistake(
            "no_keepdim",
            "A maximum or a sum has lost its axis, so broadcasting lines it up with the wrong one. "
            "Which argument keeps that axis, with length 1?",
            partial(_shares, keepdim=False),
            partial(_shares, keepdim=False, shift=lambda x, dim, _: x.amax(dim, True)),
            partial(_shares, shift=lambda x, dim, _: x.amax(dim)),
        ),
        Mistake(
            "normalised_over_everything",
            "Your whole tensor adds up to 1, where each row should. Along which axis is your sum?",
            lambda x, dim=-1: x.flatten().softmax(0).reshape(x.shape),
            lambda x, dim=-1: (e := (x - x.amax(dim, True)).exp()) / e.sum(),
        ),
        Mistake(
            "wrong_default_dim",
            "You are right when `dim` is given. Which axis should be used when it is not?",
            lambda x, dim=0: x.softmax(dim),
            lambda x, dim=1: x.softmax(dim),
        ),
    ],
)


def _some_hidden(*shape: int) -> Tensor:
    """Return a mask whose every row allows at least one key and hides at least one."""
    ranks = torch.rand(shape).argsort(dim=-1)
    return ranks < torch.randint(1, shape[-1], (*shape[:-1], 1))


def _attention_cases() -> list[Case]:
    def case(about: str, *sizes: int, mask: Tensor | None = None, spread: float = 1) -> Case:
        *lead, queries, keys, d_k, d_v = sizes
        q, k = torch.randn(*lead, queries, d_k) * spread, torch.randn(*lead, keys, d_k) * spread
        masks = {} if mask is None else {"mask": mask}
        v = torch.randn(*lead, keys, d_v)
        return Case(about, extreme=spread > 1, q=q, k=k, v=v, **masks)

    paper: dict[str, Any] = {
        "q": torch.tensor([[1.0, 0.0], [1.0, 2.0]]),
        "k": torch.tensor([[2.0, 0.0], [0.0, 1.0]]),
        "v": torch.tensor([[10.0], [20.0]]),
    }
    padding = torch.tensor([[True] * 4 + [False] * 2, [False] + [True] * 5])[:, None, None, :]
    return [
        Case("two tokens", **paper),
        Case("two tokens and a causal mask", **paper, mask=causal_mask(2)),
        case("one query and one key, in a batch of one", 1, 1, 1, 5, 6),
        case("one query", 2, 1, 4, 3, 5),
        case("more keys than queries", 3, 5, 4, 2),
        case("a mask over the keys alone", 3, 4, 5, 2, mask=torch.tensor([True, False] * 2)),
        case("a batch with more queries than keys", 2, 5, 3, 6, 4),
        case("a batch whose sizes are all equal", 3, 3, 3, 3, 3, mask=_some_hidden(3, 3, 3)),
        case("a causal mask for a whole batch", 2, 4, 4, 5, 3, mask=causal_mask(4)),
        case("a mask for each text", 2, 3, 5, 4, 6, mask=_some_hidden(2, 3, 5)),
        case("heads and a padding mask", 2, 3, 4, 6, 5, 7, mask=padding),
        case("three leading axes", 2, 1, 3, 4, 5, 7, 6, mask=_some_hidden(4, 5)),
        case("large scores", 2, 3, 4, 8, 5, spread=12),
        case("large scores and a mask", 2, 4, 5, 8, 3, mask=_some_hidden(4, 5), spread=12),
    ]


def _scores_for_weights(q: Tensor, k: Tensor, v: Tensor, mask: Any = None, **fault: Any) -> Any:
    scores = faulty_attention(q, k, v, mask, normalise=lambda scores: scores, **fault)[1]
    return attention(q, k, v, mask)[0], scores


def _own_mask(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Any:
    causal = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool).tril()
    return attention(q, k, v, None if mask is None else causal)


ATTENTION = Exercise(
    id="attention",
    reference=attention,
    results=("output", "weights"),
    cases=_attention_cases,
    gradients=True,
    shortcuts=[reference.attention, "scaled_dot_product_attention", "multi_head_attention_forward"],
    hints=(
        "Follow the diagram, and write down each shape. The scores are (..., queries, keys).",
        "Multiply `q` by `k` with its last two axes swapped, and divide by √d_k. Put -inf where "
        "the mask is False. Take the softmax over the keys, and use it to average `v`.",
        "`scores = q @ k.transpose(-2, -1) / math.sqrt(q.shape[-1])`; if there is a mask, "
        "`scores = scores.masked_fill(~mask, -math.inf)`; return `weights @ v, weights`.",
    ),
    mistakes=[
        *attention_mistakes(lambda attend: attend, SCALING + WEIGHING + BATCHING + MASKING),
        Mistake(
            "scores_returned_as_weights",
            "Your output is right, but the second result holds the scores, from before the "
            "softmax. Which tensor's rows add up to 1?",
            *(partial(_scores_for_weights, fill=fill) for fill in FILLS),
            partial(_scores_for_weights, fill=torch.finfo().min),
            partial(_scores_for_weights, remask=lambda mask: None),
            partial(_scores_for_weights, remask=lambda mask: None, divisor=lambda *_: 1),
        ),
        Mistake(
            "weights_not_returned",
            "Your output is right, but it comes alone. What else does the task ask you to return?",
            lambda *inputs: attention(*inputs)[0],
        ),
        Mistake(
            "results_swapped",
            "Both results are right, in the wrong order. Which does the task put first?",
            lambda *inputs: attention(*inputs)[::-1],
        ),
        Mistake(
            "mask_assumed_causal",
            "You hide the future whatever the mask says, but a mask may also hide padding. Can you "
            "use the mask that you are given?",
            _own_mask,
        ),
    ],
)


def _causal_average(scores: Tensor, values: Tensor, diagonal: int = 0, **fault: Any) -> Tensor:
    mask = torch.ones_like(scores, dtype=torch.bool).tril(diagonal)
    given = {"product": lambda *_: scores, "divisor": lambda *_: 1}
    return faulty_attention(scores, scores, values, mask, **given, **fault)[0]


_BY_ID = {id: message for id, message, _ in MASKING}

CAUSAL_AVERAGE = Exercise(
    id="causal_average",
    reference=lambda scores, values: _causal_average(scores, values),
    planted=partial(_causal_average, late_fill=0.0),
    cases=lambda: [
        Case("equal scores", scores=torch.zeros(2, 2), values=torch.tensor([[10.0], [20.0]])),
        Case("one token", scores=torch.randn(1, 1), values=torch.randn(1, 3)),
        Case("five tokens", scores=torch.randn(5, 5), values=torch.randn(5, 3)),
        Case(
            "a high score in the future",
            scores=torch.randn(4, 4).triu(1).abs() * 9,
            values=torch.randn(4, 2),
        ),
    ],
    gradients=True,
    hints=(
        "Add up each row of `weights`. Then ask what the first row's total depends on.",
        "The softmax divides by a sum that includes the future. The mask must act before that.",
        "Fill the hidden scores with `-math.inf`, and take the softmax last.",
    ),
    mistakes=[
        Mistake(
            "mask_filled_with_zero",
            _BY_ID["mask_filled_with_zero"],
            partial(_causal_average, fill=0.0),
        ),
        Mistake("mask_ignored", _BY_ID["mask_ignored"], partial(_causal_average, diagonal=99)),
        Mistake(
            "mask_inverted",
            _BY_ID["mask_inverted"],
            *(partial(_causal_average, remask=torch.logical_not, fill=fill) for fill in FILLS),
        ),
        Mistake(
            "mask_leaks_next",
            "Each position now sees one step ahead. Where should each row's last True be?",
            partial(_causal_average, diagonal=1),
        ),
    ],
)


def _split_plainly(x: Tensor, n_heads: int) -> Tensor:
    return x.reshape(len(x), n_heads, x.shape[1], -1)


def _split_in_turn(x: Tensor, n_heads: int) -> Tensor:
    return x.unflatten(-1, (-1, n_heads)).permute(0, 3, 1, 2)


def _merge_plainly(x: Tensor) -> Tensor:
    return x.reshape(len(x), x.shape[2], -1)


def _merge_in_turn(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).flatten(2)


_SPLIT_PLAINLY = (
    "The shape is right, but each head holds pieces of the wrong tokens: `reshape` alone never "
    "reorders numbers. Once the last axis is cut in two, which axes must change places?"
)
_MERGED_PLAINLY = (
    "The shape is right, but each token's vector is made of one head's results for several tokens. "
    "Which two axes must be neighbours before they are joined?"
)
_IN_TURN = (
    "You deal features to the heads in turn, like cards. That is a sound convention, but this "
    "course's weights, like PyTorch's, give each head a contiguous run, and would be misread. In "
    "the last axis, which should change slowly: the head, or the feature within it?"
)

SPLIT_HEADS = Exercise(
    id="split_heads",
    reference=split_heads,
    cases=lambda: [
        Case("three tokens", x=torch.arange(12.0).reshape(1, 3, 4), n_heads=2),
        Case("one token", x=torch.randn(3, 1, 8), n_heads=2),
        Case("one head", x=torch.randn(2, 3, 5), n_heads=1),
        Case("one feature for each head", x=torch.randn(2, 5, 3), n_heads=3),
        Case("every size different", x=torch.randn(2, 5, 21), n_heads=3),
        Case("a tensor that is not contiguous", x=torch.randn(7, 2, 15).transpose(0, 1), n_heads=5),
        Case("the lesson's sizes", familiar=True, x=torch.randn(2, 8, 64), n_heads=4),
    ],
    gradients=True,
    hints=(
        "It takes two steps. One cuts an axis in two, and the other moves an axis.",
        "Cut the last axis into (heads, d_head), leaving batch and time alone. Then swap time and "
        "heads.",
        "`x.reshape(batch, time, n_heads, -1)`, then a `transpose`.",
    ),
    mistakes=[
        Mistake("split_without_transpose", _SPLIT_PLAINLY, _split_plainly),
        Mistake("heads_dealt_in_turn", _IN_TURN, _split_in_turn),
        Mistake(
            "heads_after_time",
            "The features are cut correctly, but time still comes before heads. Attention works "
            "on the last two axes: which two should those be?",
            lambda x, n_heads: x.unflatten(-1, (n_heads, -1)),
        ),
    ],
)

MERGE_HEADS = Exercise(
    id="merge_heads",
    reference=merge_heads,
    cases=lambda: [
        Case("two heads and three tokens", x=torch.arange(12.0).reshape(1, 2, 3, 2)),
        Case("one token", x=torch.randn(3, 2, 1, 4)),
        Case("one head", x=torch.randn(2, 1, 3, 5)),
        Case("every size different", x=torch.randn(2, 3, 5, 7)),
        Case("five heads", x=torch.randn(3, 5, 4, 2)),
        Case("the lesson's sizes", familiar=True, x=torch.randn(2, 4, 8, 16)),
    ],
    gradients=True,
    hints=(
        "Undo the two steps of `split_heads`, the last one first.",
        "Swap heads and time back, then join the last two axes. After a transpose, `view` refuses "
        "and `reshape` works.",
        "`x.transpose(1, 2)`, then `.reshape(batch, time, -1)`.",
    ),
    mistakes=[
        Mistake("merged_without_transpose", _MERGED_PLAINLY, _merge_plainly),
        Mistake("heads_dealt_in_turn", _IN_TURN, _merge_in_turn),
        Mistake(
            "view_after_transpose",
            "Your axes are right, but `view` cannot join axes that a transpose has left apart in "
            "memory. Which method copies when it has to?",
            lambda x: x.transpose(1, 2).view(len(x), x.shape[2], -1),
        ),
    ],
)


def _heads(
    attend: Answer = attention,
    split: Answer = split_heads,
    merge: Answer = merge_heads,
    flaw: str = "",
) -> type[nn.Module]:
    class Faulty(reference.MultiHeadAttention):
        def __init__(self, d_model: int, n_heads: int) -> None:
            super().__init__(d_model, n_heads)
            if flaw == "no output layer":
                del self.output

        def forward(self, x: Tensor, mask: Any = None, memory: Any = None) -> Tensor:
            memory = x if memory is None or flaw == "memory unused" else memory
            asker, source = (memory, x) if flaw == "memory asks" else (x, memory)
            key = self.query if flaw == "one projection" else self.key
            value = self.query if flaw == "one projection" else self.value
            q, k, v = self.query(asker), key(source), value(x if flaw == "own values" else source)
            if flaw == "one length":
                k, v = k.reshape(x.shape), v.reshape(x.shape)
            q, k, v = (split(projected, self.n_heads) for projected in (q, k, v))
            merged = merge(attend(q, k, v, mask)[0])
            return merged if flaw == "output unused" else self.output(merged)

    return Faulty


def _heads_cases() -> list[Case]:
    def case(about: str, batch: int, time: int, d_model: int, n_heads: int, **more: Any) -> Case:
        weights = random_weights(MultiHeadAttention(d_model, n_heads))
        x = torch.randn(batch, time, d_model)
        sizes = {"d_model": d_model, "n_heads": n_heads}
        return Case(about, familiar=d_model == 64, **sizes, x=x, **more, weights=weights)

    padding = torch.tensor([[True] * 5 + [False] * 2, [True] * 6 + [False]])[:, None, None, :]
    return [
        case("three tokens", 1, 3, 4, 2),
        case("one token", 3, 1, 8, 2),
        case("one head", 2, 3, 5, 1),
        case("a causal mask", 2, 5, 12, 3, mask=causal_mask(5)),
        case("a memory as long as x", 3, 4, 10, 2, memory=torch.randn(3, 4, 10)),
        case("a longer, padded memory", 2, 4, 15, 3, mask=padding, memory=torch.randn(2, 7, 15)),
        case("large scores", 2, 3, 8, 2, memory=torch.randn(2, 5, 8) * 150, extreme=True),
        case("the lesson's sizes", 2, 8, 64, 4, mask=causal_mask(8)),
    ]


def _run_heads(
    answer: Answer, d_model: int, n_heads: int, x: Any, weights: Any, **more: Any
) -> Any:
    return forward_with(answer(d_model, n_heads), weights, x, **more)


MULTI_HEAD_ATTENTION = Exercise(
    id="multi_head_attention",
    name="MultiHeadAttention",
    reference=MultiHeadAttention,
    run=_run_heads,
    cases=_heads_cases,
    gradients=True,
    shortcuts=[reference.MultiHeadAttention, nn.MultiheadAttention, "multi_head_attention_forward"],
    hints=(
        "You have every piece already. Follow the diagram: project, split, attend, merge, project.",
        "Queries come from `x`. Keys and values come from `memory`, which is `x` itself when it is "
        "None. `attention` returns two things, and you need the first.",
        "`q = split_heads(self.query(x), self.n_heads)`, and likewise `k` and `v` from the memory; "
        "then `heads, _ = attention(q, k, v, mask)`; return `self.output(merge_heads(heads))`.",
    ),
    mistakes=[
        Mistake(
            "no_output_projection",
            "Your heads are laid side by side and returned, so nothing ever mixes their findings. "
            "What is the fourth linear layer, `self.output`, for?",
            _heads(flaw="no output layer"),
            _heads(flaw="output unused"),
        ),
        Mistake(
            "split_without_transpose",
            _SPLIT_PLAINLY,
            _heads(split=_split_plainly),
            _heads(split=_split_plainly, merge=_merge_plainly),
        ),
        Mistake("merged_without_transpose", _MERGED_PLAINLY, _heads(merge=_merge_plainly)),
        Mistake(
            "heads_dealt_in_turn", _IN_TURN, _heads(split=_split_in_turn, merge=_merge_in_turn)
        ),
        Mistake(
            "heads_not_split",
            "You attend once with the whole width, however many heads there should be. Where is "
            "`self.n_heads` used?",
            _heads(split=lambda x, n_heads: x[:, None]),
        ),
        Mistake(
            "one_projection_for_all",
            "Queries, keys and values all go through `self.query`. Which layer is each one's own?",
            _heads(flaw="one projection"),
        ),
        Mistake(
            "memory_unused",
            "Self-attention is right, but a `memory` changes nothing. When there is one, where "
            "should the keys and values come from?",
            _heads(flaw="memory unused"),
        ),
        Mistake(
            "queries_from_memory",
            "With a `memory`, your queries come from it, and keys and values from `x`. The result "
            "has a row for each query: which sequence is being updated?",
            _heads(flaw="memory asks"),
        ),
        Mistake(
            "values_from_x",
            "With a `memory`, your keys come from it but your values from `x`. Whose value should "
            "a matching key hand over?",
            _heads(flaw="own values"),
        ),
        Mistake(
            "keys_reshaped_with_query_length",
            "You are right until the `memory` has another length than `x`. Which length do you use "
            "when you cut the keys and values into heads?",
            _heads(flaw="one length"),
        ),
        *attention_mistakes(_heads, SCALING + WEIGHING + MASKING),
    ],
)


def _rope(
    x: Tensor,
    positions: Tensor,
    base: float = 10_000,
    *,
    power: float = 1,
    signs: tuple[int, int] = (-1, 1),
    reads: str = "pairs",
    writes: str = "pairs",
    speeds: str = "",
) -> Tensor:
    d = x.shape[-1]
    angles = positions[:, None] * base ** (-power * torch.arange(0, d, 2) / d)
    # Each feature has an angle of its own when the speeds are laid out for the other layout.
    first = second = angles
    if speeds == "halves":
        first, second = (angles.repeat(1, 2)[:, i::2] for i in (0, 1))
    elif speeds == "pairs":
        first, second = angles.repeat_interleave(2, dim=1).chunk(2, dim=1)
    a, b = (x[..., 0::2], x[..., 1::2]) if reads == "pairs" else x.chunk(2, dim=-1)
    turned = [
        a * first.cos() + signs[0] * b * first.sin(),
        signs[1] * a * second.sin() + b * second.cos(),
    ]
    return torch.stack(turned, dim=-1).flatten(-2) if writes == "pairs" else torch.cat(turned, -1)


def _rope_overwriting(x: Tensor, positions: Tensor) -> Tensor:
    half_done = x.clone()
    half_done[..., 0::2] = rope(x, positions)[..., 0::2]
    half_done[..., 1::2] = rope(half_done, positions)[..., 1::2]
    return half_done


ROPE = Exercise(
    id="rope",
    reference=rope,
    cases=lambda: [
        Case("one pair", x=torch.tensor([[1.0, 2.0]]), positions=torch.tensor([1])),
        Case("two pairs", x=torch.tensor([[1.0, 2.0, 3.0, 4.0]]), positions=torch.tensor([3])),
        Case("positions from 0", x=torch.randn(3, 6), positions=torch.arange(3)),
        Case("a batch, far along", x=torch.randn(2, 3, 8), positions=torch.arange(97, 100)),
        Case(
            "heads, out of order", x=torch.randn(2, 3, 4, 10), positions=torch.tensor([7, 0, 30, 2])
        ),
        Case(
            "the lesson's sizes",
            familiar=True,
            x=torch.randn(2, 4, 8, 16),
            positions=torch.arange(5, 13),
        ),
    ],
    gradients=True,
    hints=(
        "The angles are those of the sinusoidal table: a row for each position and a column for "
        "each pair.",
        "`x[..., 0::2]` holds every a and `x[..., 1::2]` every b. Compute the two rotated halves, "
        "then weave them together again.",
        "`torch.stack([a * cos - b * sin, a * sin + b * cos], dim=-1).flatten(-2)` does the "
        "weaving.",
    ),
    mistakes=[
        Mistake(
            "split_half_layout",
            "You pair feature i with feature i + d/2. That is a sound convention, which Llama's "
            "weights on the Hugging Face hub use, but weights work with one layout only, and this "
            "course pairs neighbours. How do you take every second feature?",
            partial(_rope, reads="halves", writes="halves"),
        ),
        Mistake(
            "layouts_mixed",
            "Part of your code pairs neighbouring features, and part pairs the first half with the "
            "second. Do the pairs that you read, their angles, and the places where you write them "
            "all follow one layout?",
            partial(_rope, writes="halves"),
            partial(_rope, reads="halves"),
            partial(_rope, speeds="halves"),
            partial(_rope, reads="halves", writes="halves", speeds="pairs"),
        ),
        Mistake(
            "not_a_rotation",
            "Your vectors change length, so this is no rotation: one sign is wrong. Exactly one of "
            "the four products is subtracted. Which?",
            partial(_rope, signs=(1, 1)),
            partial(_rope, signs=(-1, -1)),
            lambda x, p: (
                _rope(x, p, signs=(-1, -1)) * torch.tensor([1, -1]).repeat(x.shape[-1] // 2)
            ),
        ),
        Mistake(
            "rotated_backwards",
            "Your pairs turn by the right angle, the wrong way round. Where should (1, 0) go after "
            "a small turn?",
            partial(_rope, signs=(1, -1)),
        ),
        Mistake(
            "positions_ignored",
            "You number the tokens from 0 whatever `positions` says. During generation a lone new "
            "token may stand at position 40: where should the angles come from?",
            lambda x, positions: rope(x, torch.arange(x.shape[-2])),
        ),
        Mistake(
            "one_frequency",
            "All your pairs turn at the same speed, so positions a full turn apart look alike. "
            "How should the speed depend on the pair?",
            partial(_rope, power=0),
            lambda x, positions: _rope(x, positions / 10_000, power=0),
            lambda x, positions: _rope(x, positions / 10_000 ** (2 / x.shape[-1]), power=0),
        ),
        Mistake(
            "exponent_doubled",
            "Your first pair is right, and the later ones turn too slowly: the exponent is twice "
            "what it should be. Is your index i, or is it 2i already?",
            partial(_rope, power=2),
        ),
        Mistake(
            "exponent_halved",
            "Your first pair is right, and the later ones turn too fast: the exponent is half what "
            "it should be. Does your index count pairs, or features?",
            partial(_rope, power=0.5),
        ),
        Mistake(
            "positions_from_one",
            "Every token is turned one position too far. What should happen at position 0?",
            lambda x, positions: rope(x, positions + 1),
        ),
        Mistake(
            "pair_overwritten",
            "The first of each pair is right, but the second is computed from the new a. A slice "
            "is a view: have you written over a before b has used it?",
            _rope_overwriting,
        ),
    ],
)


def _rotating(which: str, attend: Answer = attention) -> Answer:
    def rotary(q: Tensor, k: Tensor, v: Tensor, positions: Tensor) -> Tensor:
        named = zip("qkv", (q, k, v), strict=True)
        return attend(*(rope(x, positions) if name in which else x for name, x in named))[0]

    return rotary


def _rotary_case(about: str, positions: list[int], *lead: int, d_k: int, d_v: int) -> Case:
    q, k, v = (torch.randn(*lead, len(positions), d) for d in (d_k, d_k, d_v))
    return Case(about, q=q, k=k, v=v, positions=torch.tensor(positions))


ROTARY_ATTENTION = Exercise(
    id="rotary_attention",
    reference=rotary_attention,
    cases=lambda: [
        _rotary_case("two tokens", [0, 1], d_k=2, d_v=2),
        _rotary_case("one token", [5], 1, d_k=6, d_v=4),
        _rotary_case("heads, and gaps between positions", [3, 4, 9, 11, 20], 2, 3, d_k=8, d_v=4),
        _rotary_case("values wider than the keys", [2, 3, 4], 2, d_k=4, d_v=6),
    ],
    gradients=True,
    hints=(
        "Positions should change who attends to whom. Should they change what is handed over?",
        "A score depends on distance only if both sides of the dot product are rotated.",
        "Call `attention` on `rope(q, positions)`, `rope(k, positions)` and one unchanged tensor, "
        "and return its first result.",
    ),
    mistakes=[
        Mistake(
            "values_rotated",
            "The values are rotated too, so the output changes when the whole text moves along. "
            "Rotations cancel in a dot product: do the values ever enter one?",
            _rotating("qkv"),
        ),
        Mistake(
            "one_side_rotated",
            "Only one side of the dot product is rotated, so a score depends on where a token is, "
            "and not on how far apart the two are. What must turn with it?",
            _rotating("q"),
            _rotating("k"),
        ),
        Mistake(
            "nothing_rotated",
            "This is plain attention. `rope` returns a new tensor: is its result used?",
            _rotating(""),
        ),
        Mistake(
            "positions_ignored",
            "You number the tokens 0, 1, 2 whatever `positions` says. What should `rope` be given?",
            lambda q, k, v, positions: rotary_attention(q, k, v, torch.arange(len(positions))),
        ),
        *attention_mistakes(partial(_rotating, "qk"), SCALING),
    ],
)
