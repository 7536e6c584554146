# %% [markdown] facts="548 353" slide=""
r"""
# Lab: making it fast

Your processor can do tens of billions of multiplications a second. So why does a small model write
only a few dozen tokens in that time? In this lab you find out what it is waiting for, and then write
the ideas that answer it.

**You will be able to**

- say whether memory or arithmetic limits a pass, on your own machine;
- size a cache, and compute attention without its grid of scores;
- round a model to 8 or 4 bits, and measure the harm;
- write several tokens in one pass, with no change in their distribution.

The lab follows lesson 6.6, and takes two sittings of about 90 minutes. The first downloads 548 MB,
and the second 353 MB. Everything runs on the CPU. Counts will match ours, but **times are your own**:
close busy programs, and run a timed cell twice before you believe it.
"""

# %%
from utils import ask, begin_lesson, check

my = begin_lesson("inference", globals())

# %% tags=["parameters"]
quick = False  # True shrinks the long runs, for automatic tests

# %%
import math
import time
import timeit
from functools import partial
from types import SimpleNamespace

import torch
import torch.nn.functional as F

from utils import generate, load_pretrained
from utils.attention import attention, causal_mask
from utils.course.inference import diagrams, drafting, pictures, texts, widgets
from utils.course.inference.meter import Meter
from utils.inference.cache import CachedDecoder

# %% [markdown] slide="> Our model is"
r"""
Our model is the smallest GPT-2, a published decoder of the lessons' design, with twelve blocks. We
time things by the best of a few tries, since other programs can only slow them down.
"""

# %% tags=["varies"]
gpt2, tokenizer = load_pretrained("openai-community/gpt2")
gpt2.requires_grad_(False)


def seconds_for(action, *arguments):
    return min(timeit.repeat(partial(action, *arguments), number=1, repeat=1 if quick else 3))


def weights_in(model):
    """Count the weights of every linear layer, the head included."""
    return sum(part.weight.numel() for part in model.modules() if isinstance(part, torch.nn.Linear))


# %% [markdown] slide="Even with the cache | For each token, a weight | > How many"
r"""
# First sitting: where the time and the memory go

## Two speed limits

Even with the cache of 6.6, a new token goes through every matrix of the model. For each token, a
weight is used in one multiplication and one addition: two **operations**. But first it must be
fetched from the computer's memory, because the processor's own store has room for only a small part
of the model. How many weights, and how many bytes, is that?
"""

# %%
n_weights = weights_in(gpt2)
print(f"{n_weights:,} weights, of 4 bytes each: {4 * n_weights / 1e6:.0f} MB")

# %% [markdown] slide="> So a machine has + Its bandwidth + Its peak"
r"""
So a machine has two limits. Its **bandwidth** is the bytes that it can fetch in a second. Its
**peak** is the operations that it can do in a second. We measure the first on a huge matrix whose
every number is used once, and the second on a product that uses each a thousand times.
"""

# %% tags=["varies"]
huge, square = torch.ones(8192, 8192), torch.randn(1024, 1024)
bandwidth = huge.nbytes / min(seconds_for(torch.sum, huge), seconds_for(torch.mv, huge, huge[0]))
peak = 2 * 1024**3 / seconds_for(torch.mm, square, square)
del huge
print(f"bandwidth: {bandwidth / 1e9:.0f} billion bytes a second")
print(f"peak:      {peak / 1e9:.0f} billion operations a second")
print(f"in the time that one byte takes to arrive: {peak / bandwidth:.1f} operations")

# %% [markdown] slide="The operations that a computation | One token does | Write least_seconds + Return the least"
r"""
The operations that a computation does for each byte that it fetches are its **arithmetic
intensity**. One token does two for every four bytes, which is an intensity of a half. If that is
below the last number that you printed, the processor stands waiting.

### Exercise 1: the fastest possible pass

Write `least_seconds(n_weights, bytes_each, tokens, bandwidth, peak)`. Return the least time that one
pass over `tokens` tokens can take. Count only the weights and their operations. The processor can
work on some weights while others arrive, and a weight that has arrived serves every token of the pass.
"""


# %%
def least_seconds(n_weights, bytes_each, tokens, bandwidth, peak):
    ### BEGIN SOLUTION
    fetching = n_weights * bytes_each / bandwidth
    arithmetic = 2 * n_weights * tokens / peak
    return max(fetching, arithmetic)
    ### END SOLUTION


# %%
check("least_seconds", least_seconds)

# %% [markdown] slide="A prompt is known + That phase | Writing, or decode | But a server"
r"""
## Reading, writing and batches

A prompt is known in advance, so all its tokens can share one pass. That phase is called **prefill**.
Writing, or **decode**, needs a pass for each token, since each depends on the last. But a server can
widen those passes too, by writing the next token of many people's texts as one batch. We time both
kinds of wide pass. Each text of the batch has 128 tokens in its cache already.
"""

# %%
ask("inference_wide_pass")

# %% tags=["varies"]
at_best = my.use("least_seconds")


def one_pass(decoder, ids, past):
    decoder.truncate(past)
    decoder(ids)


widths = [1, 4] if quick else [1, 2, 4, 8, 16, 32, 64, 128]
ids, decoder = torch.arange(128)[None], CachedDecoder(gpt2, capacity=129)
prefill = {n: seconds_for(one_pass, decoder, ids[:, :n], 0) for n in widths}
one_pass(decoder, ids, 0)
batched = {}
for n in widths[:-1]:
    decoder.select(torch.zeros(n, dtype=torch.long))  # n copies of the text
    batched[n] = seconds_for(one_pass, decoder, ids[0, :n, None], 128)
del decoder

roof = {n: at_best(n_weights, 4, n, bandwidth, peak) for n in range(1, widths[-1] + 1)}
for n in (1, widths[-2]):
    print(f"a pass of {n:2}: {1000 * prefill[n]:4.0f} ms, and at best {1000 * roof[n]:4.0f} ms")
pictures.roofline(roof, {"one prompt": prefill, "a token each of many texts": batched}, 4)

# %% [markdown] slide="< At the right + That is why a | < This plot is called + Start at the left | The batch probably + Its texts share | In grouped-query | With a sliding | Write cache_bytes + Each layer"
r"""
This plot is called a **roofline**. Start at the left, where one token is written at a time. If that
point is near your roof, better code cannot help much: only fetching fewer bytes can, or getting more
tokens from each fetch. At the right, the same model handles many more tokens a second. That is why a
prompt can be read sooner than a much shorter reply is written.

Now find where your points lie furthest below the roof. Even one token may fall short, since a pass
also spends time in Python and on small steps that the roof leaves out. But on many processors the
widest gap is at 2 to 16 tokens, because the library has one routine for a single row and one for
large matrices, and neither suits a few rows. Remember your dip for the second sitting. (The roof is
a measurement too, so a point may poke through it.)

## What the cache costs

The batch probably lies below the prompt in your plot. Its texts share the weights, but each has its
own cache, and every pass fetches all of those as well.

Large models shrink the cache in two ways. In **grouped-query attention**, several query heads share
one head of keys and values. With a **sliding window**, a token attends only to the latest few
thousand, so older ones can be dropped. A model is usually trained with them since, as 6.6 showed,
merely dropping entries changes what it computes.

### Exercise 2: the cache's bytes

Write `cache_bytes(layers, kv_heads, d_head, lengths, bytes_each, window=None)`, which returns an int.
Each layer has `kv_heads` heads of keys and values, of `d_head` features each, and one number takes
`bytes_each` bytes. `lengths` lists the tokens in each text, and nothing is padded. With a `window`, a
text keeps at most that many.
"""


# %%
def cache_bytes(layers, kv_heads, d_head, lengths, bytes_each, window=None):
    ### BEGIN SOLUTION
    if window is not None:
        lengths = [min(length, window) for length in lengths]
    one_token = 2 * layers * kv_heads * d_head * bytes_each
    return one_token * sum(lengths)
    ### END SOLUTION


# %%
check("cache_bytes", cache_bytes)

# %%
ask("inference_grouped_cache")

# %%
size_of_cache = my.use("cache_bytes")
for name, lengths in {"one token": [1], "the batch of 64": [128] * 64}.items():
    print(f"GPT-2's cache for {name}: {size_of_cache(12, 12, 64, lengths, 4):,} bytes")

# %% tags=["claim"]
assert size_of_cache(12, 12, 64, [128] * 64, 4) > 4 * n_weights

# %% [markdown] slide="< Our widest batch | > Here is your function"
r"""
Our widest batch fetched more cache than weights. Here is your function at the sizes of the first Mistral
7B, which has both savings: 32 layers, 32 query heads that share 8, and two bytes a number.
"""

# %%
widgets.explore_cache(size_of_cache)

# %% [markdown] facts="0.135 1.135 21.35 18.8 4,096" slide="< The weights are paid | Attention has a second + While it reads | For each query we carry | < When a higher score | Write running_softmax + Return the new state"
r"""
The weights are paid for once, and the cache for every token of every text, so it is the cache that
limits a server's batch. Add texts until even the smallest cache passes the weights. Then shorten them:
below 4,096 tokens, the window saves nothing.

## A softmax in instalments

Attention has a second appetite. While it reads a prompt, it holds a score for every pair of tokens.
Could we use a few scores, throw them away, and go on? The obstacle is the softmax, which divides by a
total that is known only at the end, and subtracts a largest score that may be still to come.

So divide last, and correct as you go. For each query we carry a state of three things: the **top**
score so far, the **total** of $e^{\text{score} - \text{top}}$, and the **weighted** sum of the values,
by those same exponentials. This is a **running softmax**.

| Next score | Its value | Top | Total | Weighted |
| --- | --- | --- | --- | --- |
| At the start | | $-\infty$ | 0 | 0 |
| 1 | 10 | 1 | 1 | 10 |
| 3 | 20 | 3 | 0.135 + 1 | 0.135 × 10 + 20 |

When a higher score arrives, all that we carry was measured against the wrong top, and one factor
mends it: here $e^{1-3} = 0.135$. The output is 21.35 / 1.135 = 18.8, just as if we had seen both
scores at once.

### Exercise 3: the running softmax

Write `running_softmax(state, scores, values)`, which takes in several keys at once. `state` is
`(top, total, weighted)`: the first two are `(..., queries, 1)`, and the last is `(..., queries, d_v)`.
`scores` is `(..., queries, keys)`, and `values` is `(..., keys, d_v)`. Return the new state, and leave
the old one unchanged. A masked score is $-\infty$, but a query's very first score never is.
"""


# %%
def running_softmax(state, scores, values):
    ### BEGIN SOLUTION
    top, total, weighted = state
    new_top = torch.maximum(top, scores.amax(dim=-1, keepdim=True))
    shrink = (top - new_top).exp()
    weights = (scores - new_top).exp()
    total = shrink * total + weights.sum(dim=-1, keepdim=True)
    weighted = shrink * weighted + weights @ values
    return new_top, total, weighted
    ### END SOLUTION


# %%
check("running_softmax", running_softmax)

# %% [markdown] slide="> Now cut the grid + This is the idea"
r"""
## Attention in tiles

Now cut the grid of scores into square **tiles**, and compute each only when it is needed. This is
the idea of **FlashAttention**, and of the fused attention that 6.3 mentioned.
"""

# %%
diagrams.attention_in_tiles()

# %% [markdown] slide="Write tiled_attention + Work on at most"
r"""
### Exercise 4: tiled attention

Write `tiled_attention(q, k, v, tile)`, which returns the output of causal attention, with scores
scaled as usual. `q` and `k` are `(..., time, d_k)`, and `v` is `(..., time, d_v)`. Work on at most
`tile` queries and `tile` keys at a time. `tile` need not divide `time`. Use your `running_softmax`,
and skip the tiles that are wholly masked. The check watches every tensor that you make. One as
large as `q` or the output is fine, but none may be `time` by `time`, so the mask must come in tiles
too.
"""


# %%
def tiled_attention(q, k, v, tile):
    ### BEGIN SOLUTION
    places, outputs = torch.arange(q.shape[-2]), []
    for start in range(0, len(places), tile):
        rows = slice(start, start + tile)
        queries = q[..., rows, :] / math.sqrt(q.shape[-1])
        zeros = torch.zeros_like(queries[..., :1])
        state = (zeros - math.inf, zeros, torch.zeros_like(v[..., rows, :]))
        for first in range(0, start + tile, tile):
            columns = slice(first, first + tile)
            scores = queries @ k[..., columns, :].transpose(-2, -1)
            if first == start:  # only the tile on the diagonal holds any of the future
                scores = scores.masked_fill(places[columns] > places[rows, None], -math.inf)
            state = running_softmax(state, scores, v[..., columns, :])
        _, total, weighted = state
        outputs.append(weighted / total)
    return torch.cat(outputs, dim=-2)
    ### END SOLUTION


# %%
check("tiled_attention", tiled_attention)

# %%
ask("inference_tiles_doubled")

# %% tags=["varies"]
in_tiles = my.use("tiled_attention")

ways = {
    "with the whole grid": lambda q, k, v: attention(q, k, v, causal_mask(q.shape[-2]))[0],
    "in your tiles": lambda q, k, v: in_tiles(q, k, v, 256),
    "fused by PyTorch": partial(F.scaled_dot_product_attention, is_causal=True),
}
lengths = [256, 512] if quick else [512, 1024, 2048, 4096]
torch.manual_seed(0)
inputs = [torch.randn(3, 1, 2, n, 64) for n in lengths]  # q, k and v, each with two heads
seconds = {name: [seconds_for(way, *qkv) for qkv in inputs] for name, way in ways.items()}

largest, outputs = {"with the whole grid": [], "in your tiles": []}, {}
for name, sizes in largest.items():
    for qkv in inputs:
        with Meter() as meter:  # notes the size of every tensor that is made
            outputs[name] = ways[name](*qkv)
        sizes.append(meter.largest)
print("the same output:", torch.allclose(*outputs.values(), atol=1e-5))
pictures.tile_costs(lengths, largest, seconds)

# %% tags=["claim"]
assert torch.allclose(*outputs.values(), atol=1e-5)
assert largest["with the whole grid"] == [2 * n * n for n in lengths]
assert quick or largest["in your tiles"][1:] == [2 * n * 64 for n in lengths[1:]]

# %% [markdown] slide="< Nothing was approximated + The grid grows | < The time still"
r"""
Nothing was approximated: the outputs agree. The grid grows with the square of the length. Your
largest tensor is soon just the output, which grows in line with it, and at 4,096 tokens is 64 times
smaller than the grid.

The time still grows with the square, since every visible score is still computed. If your tiles are
the faster, skipping the masked ones explains a factor of two at most. Much of the rest is the
roofline again: a tile stays in the processor's own store, while the grid travels to memory and back at every
step. FlashAttention makes that saving on a GPU, as one compiled routine.
"""

# %% [markdown] facts="127 1.27 0.01 0.5 0.018 0.02 0.002" slide="The first sitting left | Quantisation stores | Write quantise_rows + A row's scale"
r"""
# Second sitting: fewer bytes, and fewer passes

If you have restarted the kernel, run the first four code cells of this notebook, and go on from here.

## Rounding the weights

The first sitting left two ways to write faster: fetch fewer bytes, or get more tokens from each fetch.
**Quantisation** stores each weight as a small whole number, its **code**, and lets many weights share
one **scale**. With a scale of 0.01, the weights 1.27, −0.5 and 0.018 become the codes 127, −50 and 2,
of one byte each. Multiplying by the scale restores them, and the last comes back as 0.02. No error is
over half of the scale.

### Exercise 5: eight bits

Write `quantise_rows(weight)`, for a matrix `(rows, columns)`. Return `(codes, scales)`: codes of that
shape and of dtype `torch.int8`, and float scales of shape `(rows, 1)`. A row's scale is its largest
magnitude over 127, and codes are rounded to the nearest. A row of zeros gets zeros for both. Use no
Python loop, here or in the next exercise.
"""


# %%
def quantise_rows(weight):
    ### BEGIN SOLUTION
    scales = weight.abs().amax(dim=1, keepdim=True) / 127
    steps = (weight / scales).nan_to_num()  # a row of zeros gives 0 / 0
    return steps.round().to(torch.int8), scales
    ### END SOLUTION


# %%
check("quantise_rows", quantise_rows)

# %% [markdown] facts="0.5 0.18 1.0 0.29 0.1 112" slide="Four bits give only | So we cut | Write quantise_groups + Return (packed"
r"""
Four bits give only 16 levels, and none may be wasted. So we cut the matrix into small **groups**, and
spread each group's levels evenly from its lowest weight, code 0, to its highest, code 15. The group
−0.5, 0.18, 1.0, −0.29 has a low of −0.5, a scale of 0.1, and the codes 0, 7, 15, 2.

Memory comes in bytes, so codes are **packed** in pairs: the first, plus 16 times the second. Ours
become the bytes 112 and 47, and a code is restored as low + code × scale.

### Exercise 6: four bits

Write `quantise_groups(weight, size)`. Read the matrix row by row, and cut it into groups of `size`
weights. `size` is even, and divides their number. Return `(packed, scales, lows)`: the first is
`(groups, size / 2)`, of dtype `torch.uint8`, and the others are `(groups, 1)`. Round to the nearest
level. A group of equal weights gets a scale and codes of 0.
"""


# %%
def quantise_groups(weight, size):
    ### BEGIN SOLUTION
    groups = weight.reshape(-1, size)
    lows = groups.amin(dim=1, keepdim=True)
    scales = (groups.amax(dim=1, keepdim=True) - lows) / 15
    steps = ((groups - lows) / scales).nan_to_num()
    codes = steps.round().to(torch.uint8)
    packed = codes[:, 0::2] + 16 * codes[:, 1::2]
    return packed, scales, lows
    ### END SOLUTION


# %%
check("quantise_groups", quantise_groups)

# %% [markdown] slide="> Here is one of"
r"""
To judge a rounding, we store a matrix with your functions, count the bytes, and restore it. Scales and
lows are kept in two bytes each. Here is one of GPT-2's feed-forward matrices, treated so.
"""

# %%
to_8_bits, to_4_bits = my.use("quantise_rows", "quantise_groups")


def through_8_bits(weight, size):
    codes, scales = to_8_bits(weight.reshape(-1, size))
    scales = scales.half()
    return (codes * scales.float()).reshape(weight.shape), codes.nbytes + scales.nbytes


def through_4_bits(weight, size):
    packed, scales, lows = to_4_bits(weight, size)
    scales, lows = scales.half(), lows.half()
    codes = torch.stack([packed % 16, packed // 16], dim=-1).flatten(1)
    restored = codes * scales.float() + lows.float()
    return restored.reshape(weight.shape), packed.nbytes + scales.nbytes + lows.nbytes


through = {8: through_8_bits, 4: through_4_bits}
matrix = gpt2.stack.blocks[3].feed_forward.contract.weight
widgets.explore_rounding(matrix, through)

# %% tags=["claim"]
assert matrix.abs().max() > 180 * matrix.std()
assert matrix[matrix.abs().amax(dim=1).argmax()].std() > 5 * matrix.std()

# %% [markdown] slide="< One weight here + Such an outlier | > We round every matrix"
r"""
One weight here is over 180 times the matrix's standard deviation, in a row that is large throughout.
Such an **outlier** stretches the scale, so that the rest of its row falls on just a few levels. Give
each 64 weights their own scale, and move to another stretch: a large weight now harms only its own
group. Then watch the bits a weight as the groups shrink further.

## Loss against size

What matters is the model's predictions. We round every matrix in the blocks, with one scale for the
whole matrix, for each row, or for each group of 64, and measure the loss on a page that GPT-2 cannot
have seen. The token table, which is also the head, stays as it is.

Another way to save memory is a smaller model. So our rival is DistilGPT2, which has half of the blocks.
"""

# %%
ask("inference_same_bytes")

# %% tags=["varies"]
small, _ = load_pretrained("distilbert/distilgpt2")
small.requires_grad_(False)
page = torch.tensor([tokenizer.encode(texts.PROSE)[: 8 if quick else None]])


def matrices(model):
    return {name: w for name, w in model.named_parameters() if "blocks" in name and w.ndim == 2}


def surprises(model, changed):
    """Return the surprise at each token of the page, with `changed` in place of those weights."""
    logits = torch.func.functional_call(model, changed, page)
    return F.cross_entropy(logits[0, :-1], page[0, 1:], reduction="none")


exact = surprises(gpt2, {})
megabytes = sum(weight.nbytes for weight in matrices(gpt2).values()) / 1e6
print(f"float32: {megabytes:.0f} MB, and a loss of {exact.mean():.2f} on {len(exact)} tokens")


# %% tags=["varies"]
def try_rounding(name, model, bits, shared):
    changed, n_bytes = {}, 0
    for place, weight in matrices(model).items():
        size = {"matrix": weight.numel(), "row": weight.shape[1], "group": 64}[shared]
        changed[place], stored = through[bits](weight, size)
        n_bytes += stored
    rise = surprises(model, changed) - exact
    label = f"{name}, {bits} bits by {shared}"
    print(f"{label:<27}{n_bytes / 1e6:3.0f} MB, loss rises by {rise.mean():+.3f}")
    return n_bytes / 1e6, rise.mean().item(), rise.std().item() / math.sqrt(len(rise))


rounded = {
    (bits, shared): try_rounding("GPT-2", gpt2, bits, shared)
    for bits in (8, 4)
    for shared in (["row"] if quick else ["matrix", "row", "group"])
}
rival = try_rounding("DistilGPT2", small, 8, "row")
pictures.loss_against_size(rounded, rival)

# %% tags=["claim"]
if not quick:
    rise = {kind: result[1] for kind, result in rounded.items()}
    assert max(abs(rise[8, "row"]), abs(rise[8, "group"])) < 0.01 < rise[8, "matrix"]
    assert rise[4, "matrix"] > rise[4, "row"] > 3 and 0 < rise[4, "group"] < 0.1
    assert rival[1] > 3 * rise[4, "group"] and rounded[4, "group"][0] < megabytes / 7

# %% [markdown] slide="< At 8 bits | < At 4 bits + Groups cost | > Are the outliers"
r"""
At 8 bits, a scale for each row is enough: a quarter of the bytes, for under 0.01 nats. At 4 bits,
rows wreck the model. Groups cost half a bit more, and bring the rise under 0.1 nats, at a seventh of
the blocks' size. The smaller model takes a little less room, but falls several times as far behind.
This is one
page and one model, so trust the large gaps and not the small ones.

Are the outliers really to blame, and could we just drop them? Call a weight an outlier if its size is
over five standard deviations of its matrix. As a control, we drop as many ordinary weights.
"""


# %% tags=["varies"]
def spared(weight, outlying):
    """Round by rows to 4 bits, but keep the outliers aside, exactly."""
    return torch.where(outlying, weight, through[4](weight * ~outlying, weight.shape[1])[0])


treatments = {
    "4 bits by row, outliers kept aside": spared,
    "float32, outliers set to 0": lambda weight, outlying: weight * ~outlying,
    "float32, as many others set to 0": lambda w, outlying: w * ~outlying.roll((1, 1), (0, 1)),
}
outliers = {place: weight.abs() > 5 * weight.std() for place, weight in matrices(gpt2).items()}
share = sum(m.count_nonzero() for m in outliers.values()) / sum(map(torch.numel, outliers.values()))
print(f"{share:.2%} of the weights are outliers")
harm = []
for name, treat in list(treatments.items())[: 1 if quick else None]:
    changed = {place: treat(weight, outliers[place]) for place, weight in matrices(gpt2).items()}
    harm.append((surprises(gpt2, changed) - exact).mean().item())
    print(f"{name:<36}loss rises by {harm[-1]:+.3f}")
    del changed

# %% tags=["claim"]
assert share < 1 / 2000
assert quick or (harm[0] < rise[4, "row"] / 5 and harm[1] > 3 and abs(harm[2]) < 0.05)

# %% [markdown] slide="< Fewer than one weight + Yet they cannot | > And is a rounded"
r"""
Fewer than one weight in two thousand causes most of the damage. Yet they cannot be dropped: without
them the model is ruined, with no rounding at all. A good format must hold them, and keep them from
coarsening the rest.

And is a rounded matrix faster? We time one token through the largest, the head.
"""

# %% tags=["varies"]
head, x = gpt2.head.weight, torch.randn(gpt2.config.d_model)
codes, scales = to_8_bits(head)
products = {"float32": lambda: head @ x, "8 bits, restored first": lambda: (codes * scales) @ x}
for name, product in products.items():
    print(f"{name:<24}{1000 * seconds_for(product):5.1f} ms")

# %% [markdown] slide="< Expect it to be + The saving is real | Checking a text | In speculative decoding"
r"""
Expect it to be much slower. We fetch the codes, write the whole float matrix out to memory, and fetch
that too. The saving is real only if a few codes at a time are restored inside the processor, and used
at once, as your tiles were. That takes a compiled routine, and we try one at the end.

## Guess, then check

Checking a text takes one pass, where writing it takes many. In **speculative decoding**, something
cheap, the **drafter**, guesses the next few tokens. The model reads the whole **draft** in one pass,
and keeps as much as it agrees with.
"""

# %%
diagrams.drafting_round()

# %% [markdown] facts="0.5 0.3 0.2 0.6 0.1 0.7" slide="> But what does a model + Say that the model | < The rule is to + It replaces + So every token | Write accept_draft + Return token if"
r"""
A greedy model agrees if the drafted token is its likeliest. But what does a model that *samples* agree
with? Say that the model's chances are $p$, and that the draft was drawn from the drafter's, $q$.

| Token | $p$ | $q$ | Share of its drafts that are kept | Drafted and kept | Still owed |
| --- | --- | --- | --- | --- | --- |
| A | 0.5 | 0.3 | All | 0.3 | 0.2 |
| B | 0.3 | 0.6 | Half | 0.3 | 0 |
| C | 0.2 | 0.1 | All | 0.1 | 0.1 |

The rule is to keep as many drafted tokens as we can without giving any more than $p$. It replaces the
rest by a draw in proportion to what each token is still owed. Both $p$ and $q$ add up to 1, so the chance
of a replacement, here 0.3, always equals the total that is owed. So every token ends up with exactly
$p$, however bad the drafter is.

### Exercise 7: keep it or replace it

Write `accept_draft(token, p, q, dice)`. `token` is an int that was drawn from `q`, and `p` and `q` are
`(vocabulary,)`. Return `token` if `dice.coin()`, a random number from 0 up to 1, is strictly below the
share that is kept. Otherwise return a replacement. `dice.draw(weights)` draws a token in proportion to
a vector of weights, which need not add up to 1.
"""


# %%
def accept_draft(token, p, q, dice):
    ### BEGIN SOLUTION
    if dice.coin() < p[token] / q[token]:
        return token
    still_owed = (p - q).clamp(min=0)
    return dice.draw(still_owed)
    ### END SOLUTION


# %%
check("accept_draft", accept_draft)

# %%
ask("inference_kept_share")

# %% [markdown] slide="> We try the table's + Beside your rule"
r"""
We try the table's case 20,000 times. Beside your rule runs a tempting short cut, which takes its
replacements straight from $p$. To get it, we hand your function dice that ignore its weights.
"""

# %% tags=["varies"]
accept = my.use("accept_draft")

p, q, dice = torch.tensor([0.5, 0.3, 0.2]), torch.tensor([0.3, 0.6, 0.1]), drafting.Dice(seed=0)
lazy_dice = SimpleNamespace(coin=dice.coin, draw=lambda weights: dice.draw(p))
drafted = [dice.draw(q) for _ in range(200 if quick else 20_000)]
written = {
    "the drafts": drafted,
    "your rule": [accept(token, p, q, dice) for token in drafted],
    "the short cut": [accept(token, p, q, lazy_dice) for token in drafted],
}
shares = {
    name: F.one_hot(torch.tensor(ids), 3).float().mean(dim=0) for name, ids in written.items()
}
pictures.token_shares(shares, p)

# %% tags=["claim"]
assert (
    quick or (shares["your rule"] - p).abs().max() < 0.015 < 0.07 < shares["the short cut"][1] - 0.3
)

# %% [markdown] slide="< Your rule turns + The short cut | Write speculate + Each round asks + It judges"
r"""
Your rule turns the drafter's shares into the model's. The short cut writes B too often, since B had its
full share before any replacement. Text written so would look fine: only counting shows the fault.

### Exercise 8: the speculative loop

Write `speculate(reader, propose, prompt, n_tokens, dice)`. Return a new list: the list `prompt`, and
exactly `n_tokens` more. `reader` is the model with its cache. It has read some of the prompt, perhaps
none, and never the last token.

| Call | Gives |
| --- | --- |
| `propose(text)` | A draft, as a list that may be empty, and a list with the $q$ of each of its tokens |
| `reader.length` | How many tokens it has read |
| `reader.read(tokens)` | One pass over a list of further tokens. The result is `(len(tokens), vocabulary)`: the $p$ for what follows each. |
| `reader.truncate(length)` | Nothing. It forgets all but its first `length` tokens. |

Each round asks for one draft, and makes one pass. It judges the draft's tokens in order, by your
`accept_draft`, and ends at the first replacement, which always differs from the drafted token. If
there is none, the pass has already paid for one more token, so draw that with `dice.draw`. The
reader must forget the tokens that were turned down, and read no kept token twice. Let the last
round run over, and cut the text afterwards.
"""


# %%
def speculate(reader, propose, prompt, n_tokens, dice):
    ### BEGIN SOLUTION
    text, end = list(prompt), len(prompt) + n_tokens
    while len(text) < end:
        draft, guesses = propose(text)
        unread = text[reader.length :]
        chances = reader.read(unread + draft)[len(unread) - 1 :]
        for i, token in enumerate(draft):
            text.append(accept_draft(token, chances[i], guesses[i], dice))
            if text[-1] != token:
                break
        else:  # the whole draft was kept
            text.append(dice.draw(chances[-1]))
        reader.truncate(len(text) - 1)
    return text[:end]
    ### END SOLUTION


# %%
check("speculate", speculate)

# %% [markdown] slide="> Does the promise hold + The gap is"
r"""
Does the promise hold for whole texts? Take a toy model, a table over three tokens, for which the exact
chance of each of the 27 texts of three tokens is known. Another table drafts. The **gap** is the share
of the samples that would have to move to match the exact chances. Luck alone leaves some, so plain
sampling is the baseline.
"""

# %% tags=["varies"]
write = my.use("speculate")

torch.manual_seed(0)
table, other = torch.randn(2, 3, 3, 3).softmax(dim=-1)  # [a, b, c]: the chance of c after a and b
truth = torch.einsum("a,ab,abc->abc", table[0, 0], table[0], table)  # after the prompt [0, 0]


def gap(writer, draft_length, samples=50 if quick else 4000):
    counts, dice = torch.zeros(3, 3, 3), drafting.Dice(seed=0)
    for _ in range(samples):
        propose = drafting.by_model(drafting.TableReader(other), draft_length, dice)
        counts[tuple(write(drafting.TableReader(writer), propose, [0, 0], 3, dice)[2:])] += 1
    return (counts / samples - truth).abs().sum().item() / 2


gaps = {"plain sampling": gap(table, 0), "with drafts": gap(table, 2), "the drafter": gap(other, 0)}
for name, value in gaps.items():
    print(f"{name:<16}{value:6.1%}")

# %% tags=["claim"]
assert quick or max(gaps["plain sampling"], gaps["with drafts"]) < 0.05 < 0.3 < gaps["the drafter"]

# %% [markdown] slide="< With drafts, your loop | The cheapest drafter + Texts repeat | look_up(text + The version below + But none"
r"""
With drafts, your loop is as near to the truth as luck allows, though the drafter alone is far from it.

## Who should draft?

The cheapest drafter is no model at all. Texts repeat their names and phrases, and a reply often quotes
its prompt, so we can **look up** what followed the same words last time. Such a drafter has no doubts:
its $q$ is 1 for its guess.

### Exercise 9: find the bug

`look_up(text, count)` should find the latest earlier copy of the text's last three tokens, which may
overlap them, and return the `count` tokens that followed it, or as many as there are. The version below
never crashes, and every text that is written with it is right. But none is ever written sooner. Mend it.
"""


# %%
def look_up(text, count):
    """Return a draft of up to `count` tokens, which is empty if there is nothing to copy."""
    ### BEGIN SOLUTION
    ### BUG: starts = range(len(text) - 2)
    starts = range(len(text) - 3)
    ### END SOLUTION
    for start in reversed(starts):
        if text[start : start + 3] == text[-3:]:
            return text[start + 3 : start + 3 + count]
    return []


# %%
check("look_up", look_up)

# %% [markdown] slide="GPT-2 now writes + One is a letter + The other"
r"""
GPT-2 now writes 60 tokens with your loop, on two prompts. One is a letter that has much to copy, written
greedily. The other opens a story, sampled at a temperature of 0.8. DistilGPT2 drafts four tokens a
round, and look-up as many as eight. The clock starts once the prompt has been read.
"""

# %%
ask("inference_which_drafter")

# %% tags=["varies"]
write, find = my.use("speculate", "look_up")
N_TOKENS = 3 if quick else 60


def run(prompt, temperature, drafter):
    reader, dice = drafting.Reader(gpt2, prompt, temperature), drafting.Dice(seed=0)
    helper = drafting.Reader(small, prompt if drafter == "DistilGPT2" else [], temperature)
    drafters = {
        "none": drafting.no_drafts,
        "DistilGPT2": drafting.by_model(helper, 4, dice),
        "look-up": drafting.by_look_up(find, 8, tokenizer.vocab_size),
    }
    propose, began = drafting.Recorder(drafters[drafter]), time.perf_counter()
    text = write(reader, propose, prompt, N_TOKENS, dice)
    fetched = 4 * (reader.passes * weights_in(gpt2) + helper.passes * weights_in(small))
    return widgets.Run(text, propose.drafts, reader.passes, fetched, time.perf_counter() - began)


letter, story = tokenizer.encode(texts.LETTER), tokenizer.encode(texts.STORY)
runs = {}
for drafter in ("none", "DistilGPT2", "look-up"):
    runs["letter", drafter] = run(letter, 0, drafter)
    runs["story", drafter] = run(story, 0.8, drafter)
pictures.run_table(runs)

# %%
greedy = generate(gpt2, [letter], N_TOKENS, temperature=0)[0]
same = all(result.text == greedy for (prompt, _), result in runs.items() if prompt == "letter")
print("all three letters are the one that `generate` writes:", same)

# %% tags=["claim"]
assert same and 0.64 < weights_in(small) / weights_in(gpt2) < 0.68
if not quick:
    cost = {kind: result.fetched / runs["letter", "none"].fetched for kind, result in runs.items()}
    assert max(runs["letter", drafter].passes for drafter in ("DistilGPT2", "look-up")) <= 60 / 3
    assert 0.8 < cost["letter", "DistilGPT2"] < 1 < cost["story", "DistilGPT2"]
    assert cost["letter", "look-up"] < 1 / 3 and cost["story", "look-up"] > 0.8

# %% [markdown] slide="< On the letter + But DistilGPT2 | < The speed-up is"
r"""
Read the counts first. On the letter, both drafters get at least three tokens from each pass of GPT-2.
But DistilGPT2 costs two thirds as much as the model that it serves, so it saves few bytes there, and on
the story it adds to them. In practice, a draft model is usually a tenth of the size, or less. Look-up
fetches no weights. It cuts the letter's bytes to under a third, and saves little or nothing on the story.

Now the clock. The speed-up is the tokens a pass, divided by how much longer a round takes than a plain
one. If bytes were everything, a round of look-up would take no longer. But it is a pass of up to nine
tokens, in the dip of your roofline, so expect less than the bytes promise, and DistilGPT2 may well be
slower than no drafts. On a large GPU, whose roof slopes for a hundred tokens or more, such a pass is
nearly free. Last, the story with look-up is almost the plain run over again, so the distance of
its speed-up from 1 shows how far to trust your clock.
"""

# %% tags=["varies"]
widgets.explore_drafts(runs, tokenizer)

# %% [markdown] slide="< Find where | > The course's own engine"
r"""
Find where look-up makes its first draft, once three tokens match, and where GPT-2 turns one down. Peter
ordered tables, and is told about chairs: that is GPT-2's own mistake, faithfully kept. Then see how
often DistilGPT2 is turned down in the story. Sampled stories may differ between drafters, since they use
the dice differently: it is their distribution that is the same.

## Both together

The course's own engine has both ideas, with compiled routines that multiply by the codes directly. Here
it writes the letter, and this time the clock includes the prompt.
"""

# %% tags=["varies"]
in_8_bits, _ = load_pretrained("openai-community/gpt2", bits=8)
engines = {"float32": (gpt2, False), "8 bits": (in_8_bits, False), "and drafts": (in_8_bits, True)}
for name, (model, drafts) in engines.items():
    began = time.perf_counter()
    generate(model, [letter], N_TOKENS, temperature=0, drafts=drafts)
    print(f"{name:<12}{N_TOKENS / (time.perf_counter() - began):5.0f} tokens a second")

# %% [markdown]
r"""
Do not expect a quarter of the bytes to make it four times as fast. Reading the prompt, restoring the codes
and all the small steps between the products have not shrunk. Remove one limit, and you meet the next.
Try `bits=4` too. From a terminal, `course chat --bits 8 --drafts` talks to a model in this way.

## Key terms

| Term | Meaning |
| --- | --- |
| Arithmetic intensity | Operations for each byte that is fetched |
| Roofline | The most speed that bandwidth and peak allow, at each intensity |
| Prefill, decode | Reading a prompt in one pass; writing a token a pass |
| Sliding window | Attention to the latest tokens alone |
| Running softmax | A softmax in instalments, corrected whenever its top score rises |
| FlashAttention | Exact attention in tiles, with no grid of scores |
| Quantisation | Weights as small codes, with shared scales |
| Outlier | A weight so large that it coarsens those that share its scale |
| Speculative decoding | Checking a cheap draft in one pass, with no change in the distribution |

## Recap

Writing one token fetches every weight to use it once, so memory sets the pace. Batches and drafts get
more tokens from a fetch, rounding makes the fetch smaller, and tiles keep the scores from travelling at
all. Of these, only rounding changes what the model would say. Counting told you what each could gain,
and only the clock told you what it did.

## Further reading

- Pope and others, [Efficiently Scaling Transformer Inference](https://arxiv.org/abs/2211.05102) (2022).
- Jiang and others, [Mistral 7B](https://arxiv.org/abs/2310.06825) (2023).
- Milakov and Gimelshein, [Online normalizer calculation for softmax](https://arxiv.org/abs/1805.02867) (2018).
- Dao and others, [FlashAttention](https://arxiv.org/abs/2205.14135) (2022).
- Dettmers and Zettlemoyer, [The case for 4-bit precision](https://arxiv.org/abs/2212.09720) (2022).
- Leviathan, Kalman and Matias, [Fast Inference from Transformers via Speculative Decoding](https://arxiv.org/abs/2211.17192) (2022).
"""
