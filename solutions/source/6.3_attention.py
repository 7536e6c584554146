# %% [markdown]
r"""
# 6.3 Attention

At the end of lesson 6.2, each token had a vector that said what it is and where it stands, and
nothing about its neighbours. The `e` of `the` and the `e` of `dead` differ only by position. This
lesson builds the one step of a Transformer in which tokens hear from each other.

**You will be able to**

- work out attention by hand, and write it for batches of any shape;
- say why the scores are divided by $\sqrt{d_k}$, and what a mask must do;
- build multi-head attention that matches PyTorch's on the same weights;
- read the attention maps of a trained model.

The core takes about 90 minutes. Rotary positions take 30 more, and so does the challenge.
"""

# %%
from utils import ask, begin_lesson, check

my = begin_lesson("6.3", globals())

# %% tags=["parameters"]
quick = False  # True shrinks the long runs, for automatic tests

# %%
import math
import timeit

import torch
import torch.nn.functional as F
from torch import nn

from utils.attention import attention as reference_attention
from utils.checkpoints import SHAKESPEARE_MODEL, load_checkpoint
from utils.course.attention import diagrams, widgets
from utils.course.stock import copy_from_stock, randomise
from utils.viz import plots

torch.set_printoptions(precision=2, sci_mode=False)

# %% [markdown] slide="What is the simplest + It could take | Here are three tokens + We call these"
r"""
## From an average to a weighted average

What is the simplest way for a token to learn about the others? It could take their average. Here
are three tokens, each with a vector of two numbers. We call these vectors the **values**: they are
what a token has to hand over.
"""

# %%
values = torch.tensor([[10.0, 0.0], [0.0, 10.0], [5.0, 5.0]])
equal_weights = torch.full((3, 3), 1 / 3)
equal_weights @ values

# %% [markdown] slide="With equal weights | Suppose that each token + They should not | # Softmax | > It is easier + The softmax, which | < The exponential | Write softmax + It must work"
r"""
We wrote the average as a matrix product, because that form is about to do more. Row $i$ of the
left-hand matrix holds the **weights** with which token $i$ reads tokens 0, 1 and 2. (These
attention weights are worked out afresh for each text. They are not parameters.) With equal weights,
everybody learns the same thing and it is not much: three different tokens went in, and three copies
of one vector came out.

Suppose that each token could choose its own weights. They should not be negative, and each row
should add up to 1, so that the result is still an average and stays the same size however long the
text is. It is easier for a network to produce unconstrained numbers, which we call **scores**, and
to convert them afterwards. The softmax, which turned logits into probabilities in 6.1, does that:

$$\text{softmax}(s)_j = \frac{e^{s_j}}{\sum_m e^{s_m}}$$

The exponential makes everything positive, and the division makes the total 1. For the scores
$(2, 0, 1)$, the first gets $e^2$ times the weight of the second: only differences between scores
matter. Add the same number to all of them and it cancels between top and bottom.

That fact is needed in practice. A 32-bit float cannot hold $e^{89}$, so a softmax written straight
from the formula returns NaN as soon as a score gets that high. The cure is to shift the scores
first, and your task is to choose by how much.

### Exercise 1: a stable softmax

Write `softmax(x, dim=-1)` for a tensor of any shape. The result has the shape of `x` and adds up to
1 along `dim`. It must work for scores in the thousands, positive or negative, and a score of `-inf`
must get a weight of 0. Along `dim`, at least one score is always finite. Do not use PyTorch's
softmax. `sum`, `mean`, `amin` and `amax` (the minimum and maximum) each work along one axis and
remove it, unless you pass `keepdim=True`.
"""


# %%
def softmax(x, dim=-1):
    """Turn scores into weights that add up to 1 along `dim`."""
    ### BEGIN SOLUTION
    # With each row's largest score moved to 0, no power exceeds 1 and their sum is at least 1.
    powers = (x - x.amax(dim, keepdim=True)).exp()
    return powers / powers.sum(dim, keepdim=True)
    ### END SOLUTION


# %%
check("softmax", softmax)

# %% [markdown] slide="Where should the scores + They cannot | So each token + Its query | The score that token | # One query, on paper | Take one query | The recipe is"
r"""
## Queries, keys and values

Where should the scores come from? They cannot be a fixed table, because whom a token needs depends
on the text. A pronoun needs a noun, wherever that noun happens to be.

So each token makes two more vectors. Its **query** describes what it is looking for, and its
**key** describes what it can be found by. The score that token $i$ gives token $j$ is the dot
product of $i$'s query with $j$'s key, which is large when the two point the same way. It resembles
a Python dictionary, except that every key matches a little and the result is a blend of all the
values.

Take one query and three keys, each of $d_k = 4$ numbers. The recipe is: take the three dot
products, divide them by $\sqrt{d_k} = 2$ (we come to the reason shortly), apply the softmax, and
average the values by those weights.
"""

# %%
ask("weight_on_paper")

# %%
to_weights = my.use("softmax")

query, keys = [2, 0, 0, 2], [[1, 0, 0, 1], [0, 1, 1, 0], [1, 1, 0, 0]]
scores = [sum(a * b for a, b in zip(query, key, strict=True)) for key in keys]
scaled = [score / 2 for score in scores]
weights = to_weights(torch.tensor(scaled))
print("scores ", scores)
print("scaled ", scaled)
print("weights", weights)
print("output ", weights[0] * values[0] + weights[1] * values[1] + weights[2] * values[2])

# %% [markdown] slide="< The first key + The second is at | # Attention | > Stack the queries + Then one product | < The scores have"
r"""
The first key points exactly the way of the query, and gets 0.67 of the weight. The second is at
right angles to it and still gets 0.09, since an exponential is never zero. The output leans towards
the first value, $(10, 0)$.

Every token does this at once. Stack the queries as the rows of a matrix $Q$, and likewise the keys
in $K$ and the values in $V$. Write $K^\top$ for $K$ *transposed*, with its rows and columns
swapped. Then one product, $QK^\top$, holds every score, and the whole of **attention** is

$$\text{attention}(Q, K, V) = \text{softmax}\!\left(\frac{QK^\top}{\sqrt{d_k}}\right) V$$

The scores have a row for each query and a column for each key, and the softmax runs along each row.
There is one value for each key, but its length, $d_v$, need not be $d_k$.
"""

# %%
diagrams.attention_head()

# %% [markdown] slide="# Hiding a key | A mask is | A hidden key | Write attention + With no mask, nothing"
r"""
The diagram has two things that the formula leaves out. One is the making of $Q$, $K$ and $V$, on
the left, which we come to soon. The other is masking. A **mask** is a grid of booleans, shaped like
the scores, in which True means that this query may attend to this key. A hidden key must get a
weight of exactly 0 while the row still adds up to 1, and there is one score that achieves both:
$-\infty$, put in place before the softmax.

### Exercise 2: attention

Write `attention(q, k, v, mask=None)`, returning the pair `(output, weights)`.

| Tensor | Shape |
| --- | --- |
| `q` | `(..., queries, d_k)` |
| `k` | `(..., keys, d_k)` |
| `v` | `(..., keys, d_v)` |
| `mask` | boolean, and broadcasts to `(..., queries, keys)` |
| `output` | `(..., queries, d_v)` |
| `weights` | `(..., queries, keys)` |

The dots stand for any number of leading axes, or none; `@` treats them as a batch. To *broadcast*
is to repeat an axis that is missing, or of length 1, until it fits. With no mask, nothing is
hidden. Every query is allowed at least one key, and scores may be in the thousands, of either sign.

`x.transpose(i, j)` swaps two axes, and `x.masked_fill(where, number)` returns a copy of `x` with
`number` wherever `where` is True. Use your `softmax` or `F.softmax`, but not PyTorch's attention.
"""


# %%
def attention(q, k, v, mask=None):
    """Return each query's weighted average of the values, and the weights."""
    ### BEGIN SOLUTION
    scores = q @ k.transpose(-2, -1) / math.sqrt(q.shape[-1])
    if mask is not None:
        scores = scores.masked_fill(~mask, -math.inf)
    weights = softmax(scores, dim=-1)
    return weights @ v, weights
    ### END SOLUTION


# %%
check("attention", attention)

# %% [markdown] slide="Can so little | Here is a toy + The vectors are made | The word apple"
r"""
## One word, two meanings

Can so little arithmetic give a word its meaning in context? Here is a toy. The vectors are made up
for the purpose, with three features that we can name: *fruit*, *technology* and *grammar*. The word
`apple` has equal parts of the first two. We use each word's vector as its query, key and value
alike, so words attend to words that resemble them. As a baseline, we take the plain average too.
"""

# %%
attend = my.use("attention")

toy = {  # fruit, technology, grammar
    "apple": [1.5, 1.5, 0.0],
    "ripe": [3.0, 0.0, 0.0],
    "phone": [0.0, 3.0, 0.0],
    "a": [0.0, 0.0, 2.0],
    "an": [0.0, 0.0, 2.0],
    "and": [0.0, 0.0, 2.0],
}
for phrase in ["a ripe apple", "an apple phone"]:
    x = torch.tensor([toy[word] for word in phrase.split()])
    output, _ = attend(x, x, x)
    print(f"apple in {phrase!r:16} -> {output[phrase.split().index('apple')]}")
    print(f"{'the plain average':>25} -> {x.mean(dim=0)}")

# %% [markdown] slide="< The same vector went + Beside ripe + What attention adds"
r"""
The same vector went in both times. Beside `ripe` it came out three times as much fruit as
technology, and beside `phone`, as Apple the company, the reverse. The plain average has that ratio
too, so any mixing at all would have told the two apart. What attention adds is the choosing. The
article, which is a third of the average, was nearly ignored, and in a long text most words are as
beside the point as that.

The widget lays out one query's whole sum, a column for each step, with the weights and the output
from your `attention`. Its mask is your causal one from 6.1. You can type any of the words in `toy`,
or add words to it and run both cells again.
"""

# %%
causal_mask = my.use("causal_mask")
widgets.step_by_step(attend, causal_mask, toy)

# %% [markdown] slide="< The query is apple + Follow the row | # Projections | Resemblance is | So a real model + It learns three | When all three | The variance of some | Suppose that the entries | Variances add"
r"""
The query is `apple`. Follow the row of `phone` from left to right. It scores as well as `ripe`
does, but it comes later, so the mask makes its score $-\infty$, and $e^{-\infty} = 0$. Untick the
mask: now the two pull equally, and `apple` is left undecided. Untick the scaling as well, and the
little words lose almost all the weight that they had, because the gaps between the scores have
grown. Last, put the mask back and move the query to the first word. Why does it come out exactly as
it went in?

Resemblance is a poor guide in general: a verb needs its subject, not another verb. So a real model
does not use a token's vector $x$ directly. It learns three linear layers, called **projections**,
and takes $q = xW_Q$, $k = xW_K$ and $v = xW_V$, each plus a bias. Training then decides what tokens
ask, what they advertise, and what they hand over. When all three come from the same sequence, we
call it **self-attention**.

## Why divide by $\sqrt{d_k}$?

The **variance** of some numbers is their mean squared distance from their mean. Its root, the
**standard deviation**, is their typical spread. Suppose that the entries of a query and a key are
independent, with mean 0 and variance 1, as a simple picture of an untrained model. Their dot
product is a sum of $d_k$ terms, each of variance 1. Variances add, so the score has variance $d_k$
and a standard deviation of $\sqrt{d_k}$.
"""

# %%
ask("unscaled_favourite")

# %%
torch.manual_seed(0)
widths, largest = [4, 16, 64, 256], {"unscaled": [], "divided by √d_k": []}
print("d_k   spread of scores   largest weight: unscaled   scaled")
for d_k in widths:
    raw = (torch.randn(500, 1, d_k) @ torch.randn(500, d_k, 32)).squeeze(1)
    plain, scaled = (to_weights(s).amax(-1).mean().item() for s in (raw, raw / math.sqrt(d_k)))
    largest["unscaled"].append(plain)
    largest["divided by √d_k"].append(scaled)
    print(f"{d_k:3}   {raw.std():16.1f}   {plain:24.2f}   {scaled:6.2f}")

caption = "Without scaling, longer queries and keys push the softmax towards a single winner."
plots.curves(widths, {"": largest}, "d_k", "largest weight in a row", caption, log="x")

# %% [markdown] slide="< The spread doubles + Scaled, d | A softmax with one | The slope of a weight | The model would begin | You wrote the causal | Texts in a batch"
r"""
The spread doubles each time $d_k$ is quadrupled, as promised. Unscaled, the favourite takes about
nine tenths of the weight at $d_k = 256$, and it is a favourite by pure chance, since nothing has
been learned. Scaled, $d_k$ makes no difference.

A softmax with one weight near 1 is **saturated**, and it learns slowly. The slope of a weight $w$
with respect to its own score is $w(1 - w)$, which vanishes as $w$ nears 0 or 1. The model would
begin with strong opinions and almost no gradient with which to change them. It can still sharpen
its attention later, by growing $W_Q$ and $W_K$.

## Masks

You wrote the **causal mask** in 6.1: each position sees itself and its past. Here it is at work on
equal scores, so that the staircase is easy to see. Beside it is the other mask that models need.
Texts in a batch must have one length, so the short ones are filled up with a padding token, and a
**padding mask** hides those keys from every query.
"""

# %%
words = ["long", "live", "the", "king", "<pad>"]
blank = torch.zeros(5, 4)
not_padding = torch.tensor([word != "<pad>" for word in words])  # one row, which broadcasts
masks = {"causal": causal_mask(5), "padding": not_padding}
maps = {name: attend(blank, blank, blank, mask)[1] for name, mask in masks.items()}
plots.attention_maps(maps, words, words, "Who sees whom. Every row adds up to 1.")

# %% [markdown]
r"""
On the left, `long` can read only itself, `live` splits its attention in two, and so on down the
stairs. On the right, one *column* is empty. The padding token's own row is still computed, and that
is harmless, since nobody reads the result. To apply both masks, combine them with `&`.

### Exercise 3: find the bug

`causal_average(scores, values)` takes ready-made scores `(time, time)` and values `(time, d)`. Each
position should get the softmax-weighted average of its own value and the earlier ones, with no
scaling. No future score, however large, may affect it. The version below gives the future a weight
of 0, and looks right. Yet the future still changes its results, and a model trained with it could
cheat. Run the check to see a symptom, and mend the function.
"""


# %%
def causal_average(scores, values):
    """Average each position's past, itself included, by the softmax of its scores."""
    allowed = torch.ones_like(scores, dtype=torch.bool).tril()
    ### BEGIN SOLUTION
    ### BUG: weights = scores.softmax(dim=-1).masked_fill(~allowed, 0.0)
    weights = scores.masked_fill(~allowed, -math.inf).softmax(dim=-1)
    ### END SOLUTION
    return weights @ values


# %%
check("causal_average", causal_average)

# %% [markdown] slide=""
r"""
With equal scores, this is a running mean of our three values. It should stay so however much the
tokens would like to look ahead.
"""

# %%
average_the_past = my.use("causal_average")

scores = torch.zeros(3, 3)
print(average_the_past(scores, values))
tempted = scores + torch.full((3, 3), 1000.0).triu(1)  # every future score is now huge
same = torch.allclose(average_the_past(tempted, values), average_the_past(scores, values))
print("the same with huge scores for the future:", same)

# %% [markdown] slide="One set of weights + But to guess | The remedy is + Each is called | The heads share out + Ours is 64 | After attention"
r"""
## Several heads

One set of weights gives one average. But to guess the next character, a token may want to know both
what the previous character was and where the current word began, and one average would blur the two
together. The remedy is to run several attentions side by side. Each is called a **head**. (The name
has nothing to do with the head that makes the logits.)

The heads share out the model's width, which we call `d_model`. Ours is 64, so each of four heads
works with 16 features. That number, `d_head`, is both its $d_k$ and its $d_v$. We still make
queries with one projection from 64 to 64, and then cut its result into four runs of 16; keys and
values likewise. After attention the four results are laid side by side again, and a fourth linear
layer, the **output projection**, mixes them.
"""

# %%
diagrams.several_heads()

# %% [markdown]
r"""
Your `attention` accepts any leading axes, so no loop over heads is needed. If the heads are an axis
in front of time, they are treated as more texts in the batch. Getting them there takes care.
`reshape` can cut an axis in two or join neighbouring axes, but it leaves the numbers in the order
in which they print. To move one axis past another, you need `transpose`.

### Exercise 4: split the heads

Write `split_heads(x, n_heads)`, from `(batch, time, d)` to `(batch, heads, time, d / heads)`. Each
head takes a contiguous run of features: with 6 features and 2 heads, head 0 gets features 0, 1 and
2 of every token. `n_heads` always divides `d`, and a size must be an integer: `d // n_heads`.
"""


# %%
def split_heads(x, n_heads):
    """(batch, time, d) -> (batch, heads, time, d / heads)"""
    ### BEGIN SOLUTION
    batch, time, d = x.shape
    return x.reshape(batch, time, n_heads, d // n_heads).transpose(1, 2)
    ### END SOLUTION


# %%
check("split_heads", split_heads)

# %% [markdown]
r"""
### Exercise 5: merge the heads

Write the inverse, `merge_heads(x)`, from `(batch, heads, time, d_head)` to
`(batch, time, heads * d_head)`. Each token gets head 0's features first, then head 1's, and so on.
"""


# %%
def merge_heads(x):
    """(batch, heads, time, d_head) -> (batch, time, heads * d_head)"""
    ### BEGIN SOLUTION
    batch, heads, time, d_head = x.shape
    return x.transpose(1, 2).reshape(batch, time, heads * d_head)
    ### END SOLUTION


# %%
check("merge_heads", merge_heads)

# %% [markdown] slide="# Cross-attention | A translator writing | It makes its queries | That is cross-attention"
r"""
Before we wrap this in a module, notice that nothing requires the queries and the keys to come from
the same text. A translator writing French needs to consult the English. It makes its queries from
the French so far, and its keys and values from the English tokens' vectors, which we call the
**memory**. That is **cross-attention**: the same function, with a rectangle of scores in place of a
square.

### Exercise 6: multi-head attention

Complete the module. The constructor makes four `nn.Linear(d_model, d_model)` layers, with biases,
named `self.query`, `self.key`, `self.value` and `self.output`. Keep to those names, because weights
will be copied in and out by name.

`forward` takes `x` of shape `(batch, time, d_model)` and returns one tensor of that shape. Queries
come from `x`. Keys and values come from `memory`, of shape `(batch, keys, d_model)`, or from `x` if
`memory` is None. The mask already broadcasts to `(batch, heads, time, keys)`. Call your own
`split_heads`, `attention` and `merge_heads`. Of the pair that `attention` returns, you need only
the output.
"""


# %%
class MultiHeadAttention(nn.Module):
    def __init__(self, d_model, n_heads):
        super().__init__()
        self.n_heads = n_heads
        ### BEGIN SOLUTION
        self.query = nn.Linear(d_model, d_model)
        self.key = nn.Linear(d_model, d_model)
        self.value = nn.Linear(d_model, d_model)
        self.output = nn.Linear(d_model, d_model)
        ### END SOLUTION

    def forward(self, x, mask=None, memory=None):
        ### BEGIN SOLUTION
        memory = x if memory is None else memory
        q = split_heads(self.query(x), self.n_heads)
        k = split_heads(self.key(memory), self.n_heads)
        v = split_heads(self.value(memory), self.n_heads)
        heads, _ = attention(q, k, v, mask)
        return self.output(merge_heads(heads))
        ### END SOLUTION


# %%
check("multi_head_attention", MultiHeadAttention)

# %% [markdown] slide="# The cost of heads"
r"""
Is this really what PyTorch's `nn.MultiheadAttention` computes? We give the stock layer random
weights, copy them into yours, and compare the two on self-attention and on cross-attention with 7
queries and 10 keys. The stock layer reads True as "blocked", so it gets `~mask`. (PyTorch's other
attention, `scaled_dot_product_attention`, reads True as "allowed", as we do.)
"""

# %%
Attention = my.use("multi_head_attention")

stock = randomise(nn.MultiheadAttention(64, 4, batch_first=True), std=0.1)
yours = copy_from_stock(Attention(64, 4), stock)
x, memory, mask = torch.randn(2, 7, 64), torch.randn(2, 10, 64), causal_mask(7)

expected, _ = stock(x, x, x, attn_mask=~mask)
print("self-attention agrees: ", torch.allclose(yours(x, mask=mask), expected, atol=1e-5))
expected, _ = stock(x, memory, memory)
print("cross-attention agrees:", torch.allclose(yours(x, memory=memory), expected, atol=1e-5))
print("shape with 7 queries and 10 keys:", tuple(expected.shape))

# %%
ask("cost_of_heads")

# %%
for n_heads in (1, 4, 16):
    print(f"n_heads={n_heads}: {sum(p.numel() for p in Attention(64, n_heads).parameters()):,}")

# %% [markdown]
r"""
More heads cost no parameters. There are four $d \times d$ matrices and four biases however they are
cut up: $4d^2 + 4d$, which is 16,640. Nor do more heads make it faster, since the number of
multiplications is the same. What you choose is between a few detailed comparisons and many coarse
ones.

## Does attention see order?

Nothing in the formula mentions where a token stands. So what happens if we shuffle the input? A
function whose outputs are merely shuffled in the same way is called **permutation-equivariant**.
"""

# %%
ask("shuffled_under_a_mask")

# %%
order = torch.tensor([3, 0, 6, 1, 5, 2, 4])
for name, mask in {"no mask": None, "causal mask": causal_mask(7)}.items():
    shuffled_after = yours(x, mask=mask)[:, order]
    shuffled_before = yours(x[:, order], mask=mask)
    print(f"{name}: same outputs = {torch.allclose(shuffled_before, shuffled_after, atol=1e-5)}")

# %% [markdown] slide="< Without a mask + Attention treats"
r"""
Without a mask, each token finds the same keys and values as before, wherever they stand. Attention
treats a text as a bag of tokens, which is why 6.2 added positions to the vectors themselves. The
causal mask breaks the symmetry, because a shuffle changes who is in whose past. Even so, a single
attention sees only *which* tokens are in a query's past. As in 6.2, it takes a second round to
learn anything of their order.

Try it with words. Each gets a random vector, and the sentence goes through your multi-head
attention twice, as typed and shuffled. The positions are your sinusoids from 6.2.
"""

# %%
sinusoidal_positions = my.use("sinusoidal_positions")
widgets.shuffled(yours, causal_mask, sinusoidal_positions(10, 64))

# %% [markdown] slide="< Attention cannot tell + Add positions"
r"""
Follow a line across, and you find the same numbers at both ends, whichever shuffle you choose.
Attention cannot tell who gave the book to whom. Add positions, and every output changes, even that
of a word which stayed where it was, since the words that it reads have moved. Then try the mask
alone, and look for a shuffle in which some word's change is still zero. The same words come before
it in both sentences, in whatever order.

## The price

Every query meets every key, and that has a cost in space and in time.
"""

# %%
ask("space_for_weights")

# %% [markdown] slide=""
r"""
Let us measure both. We use the reference, in case your own version has loops in it.
"""

# %%
lengths = [128, 256, 512] if quick else [256, 512, 1024, 2048]
for n in lengths:
    blank = torch.zeros(4, n, 16)  # four heads
    print(
        f"{n:5,} tokens: the weights take {reference_attention(blank, blank, blank)[1].nbytes / 2**20:3.0f} MiB"
    )

# %% tags=["varies"]
seconds = []
for n in lengths:
    q = torch.randn(4, n, 16)
    seconds.append(min(timeit.repeat(lambda q=q: reference_attention(q, q, q), number=1, repeat=5)))

log_n, log_t = torch.tensor(lengths).log(), torch.tensor(seconds).log()
slope = torch.cov(torch.stack([log_n, log_t]))[0, 1] / log_n.var()
caption = f"Time for one attention with four heads. The fitted slope is {slope:.1f}."
series = {"attention": torch.tensor(seconds) * 1000}
plots.curves(lengths, {"": series}, "tokens", "milliseconds", caption, log="xy")

# %% tags=["claim"]
assert slope > 1  # faster than in line with the length, however busy the machine

# %% [markdown] slide="< The space follows | < On these logarithmic + The time's slope | The space can be saved + PyTorch's scaled | We call it fused | It does the same | > The course's trained model"
r"""
The space follows the square of the length exactly. On these logarithmic axes, a square is a line of
slope 2. The time's slope depends on your machine, and it can exceed 2 once the scores outgrow the
processor's own small, fast store. And all of this is for one text in one block.

The space can be saved. PyTorch's `scaled_dot_product_attention` can work through the keys a few at
a time, without ever holding all the weights. We call it **fused attention**, and the course's
reference model uses it. It does the same arithmetic, so the time is still quadratic.

## Inside a trained model

The course's trained model has three blocks, also called **layers**, each with four heads. We count
both from 0. Let us run a line through it, and hand each layer's queries, keys and values to your
`attention`. (`norm1` first brings each vector to a standard size, as 6.4 explains.)
"""

# %%
split = my.use("split_heads")
model, tokenizer = load_checkpoint(SHAKESPEARE_MODEL)


@torch.no_grad()
def weights_of(text):
    """Return the trained model's attention weights: (layers, heads, time, time)."""
    x, mask = model.embedding(torch.tensor([tokenizer.encode(text)])), causal_mask(len(text))
    found = []
    for block in model.stack.blocks:
        projections = block.attention.query, block.attention.key, block.attention.value
        q, k, v = (split(project(block.norm1(x)), 4) for project in projections)
        found.append(attend(q, k, v, mask)[1][0])
        x = block(x, mask=mask)
    return torch.stack(found)


widgets.heads(weights_of, tokenizer.symbols, model.config.context)

# %% [markdown] slide="< The large map's | < Read a map by rows"
r"""
Read a map by rows: the row's character is looking, and the dark squares are where it looks. The
large map's outlined row is drawn again at the top, as arcs over the text. The upper right triangle
is always empty, because of the mask.

A stripe just below the diagonal is a head that reads the previous character. Find one among the
small maps, choose it, and drag the query along the line. Then type a line of your own, or nonsense.
Does the stripe care what the text says? Let us measure that habit on a longer text.
"""

# %%
seen = weights_of("Now is the winter of our discontent\nMade glorious summer by this")
on_previous = seen.diagonal(offset=-1, dim1=-2, dim2=-1).mean(dim=-1)
print("mean weight on the previous character (a row for each layer, a column for each head)")
print(on_previous)
even = 1 / torch.arange(2, seen.shape[-1] + 1)  # a baseline: equal weights on the whole past
print(f"a head with no preference would have {even.mean():.2f}")

# %% tags=["claim"]
assert weights_of("to be or not to be, that is")[1, 2, 22].argmax() == 20
assert seen[0, 2].diagonal(offset=-2).mean() > 0.8

# %% [markdown] facts="100" slide="Head 1 of layer 0 | Nobody asked + The model was trained | Be careful | The previous-character + What it wants | Most recent models | Think of two features | A dot product depends + The positions themselves | > A vector of d + Pair i | < With d = 4"
r"""
Head 1 of layer 0 puts 0.96 of its weight on the previous character, where a head with no preference
would put 0.06. Its neighbour, head 2, puts almost none there, and in the widget its stripe lies one
step lower: it reads the character before that.

The later layers are less mechanical. Their maps change with the text, and several have upright
streaks, where a run of characters all look back at the same one. At the widget's first setting,
the `a` of `that` reads the first letter of its word.

Nobody asked for this. The model was trained only to predict the next character, and knowing the
last two is a great help with that. Be careful with such pictures all the same: they show where a
head reads, and not what it reads there or whether later layers make use of it.

## Going further: rotary positions

The previous-character head had to learn, from a table of absolute positions, that 7 comes just
before 8, and separately that 41 comes just before 42. What it wants is the *distance* between two
tokens. Most recent models supply that directly, with **rotary positions** (RoPE).

Think of two features of a query as a point $(a, b)$ in a plane, and turn it about the origin by an
angle $m\theta$, where $m$ is the token's position and $\theta$ is a fixed step. Turn the key of the
token at position $n$ by $n\theta$. A dot product depends on two lengths and on the angle between
them, and that angle has changed by $(m - n)\theta$. The positions themselves have dropped out, and
only their difference is left.

A vector of $d$ features has $d/2$ such pairs, and each turns at its own speed, the same speeds as
the sinusoids of 6.2. Pair $i$, which is features $2i$ and $2i + 1$, turns at position $m$ through

$$\phi = \frac{m}{10000^{2i/d}}, \qquad (a, b) \to (a\cos\phi - b\sin\phi,\; a\sin\phi + b\cos\phi)$$

Angles are in radians. With $d = 4$, at position 1, the vector $(1, 0, 1, 0)$ becomes
$(\cos 1, \sin 1, \cos \frac{1}{100}, \sin \frac{1}{100})$.

### Exercise 7: rotate

Write `rope(x, positions)`. `x` has the shape `(..., time, d)` with `d` even, and `positions` holds
one integer for each token, `(time,)`. They need not start at 0. Return a new tensor of the same
shape, with each rotated pair where it came from.
"""


# %%
def rope(x, positions):
    """Turn each adjacent pair of features by an angle that grows with the token's position."""
    ### BEGIN SOLUTION
    d = x.shape[-1]
    angles = positions[:, None] / 10_000 ** (torch.arange(0, d, 2, device=x.device) / d)
    cos, sin = angles.cos(), angles.sin()
    a, b = x[..., 0::2], x[..., 1::2]
    return torch.stack([a * cos - b * sin, a * sin + b * cos], dim=-1).flatten(-2)
    ### END SOLUTION


# %%
check("rope", rope)

# %%
ask("same_rotary_score")

# %%
rotate = my.use("rope")

torch.manual_seed(0)
q, k = torch.randn(2, 1, 16)
waves = sinusoidal_positions(64, 16)
print("query at  key at  score, rotated  with sinusoids added")
for m, n in [(3, 1), (1, 3), (6, 2), (10, 8), (50, 48)]:
    rotated = rotate(q, torch.tensor([m])) @ rotate(k, torch.tensor([n])).T
    added = (q + waves[m]) @ (k + waves[n]).T
    print(f"{m:8}{n:8}{rotated.item():16.2f}{added.item():22.2f}")

# %% [markdown]
r"""
A key two places back gets the same score anywhere in the text, and a key two places ahead gets
another. Adding sinusoids does not achieve that, because each position's vector is then also
multiplied by the other token's. A model with rotary positions adds nothing to its embeddings. It
rotates inside every attention layer, after the heads are split.

### Exercise 8: attention with rotary positions

Write `rotary_attention(q, k, v, positions)`: unmasked self-attention whose scores depend on the
distance between tokens. The shapes are those of `attention`, with `time` queries and as many keys.
Call your `rope` and `attention`, and return the output alone. Which of `q`, `k` and `v` to rotate
is for you to decide: adding the same number to every position must leave the output as it was.
"""


# %%
def rotary_attention(q, k, v, positions):
    """Return the output of self-attention with rotary positions."""
    ### BEGIN SOLUTION
    # The rotations cancel in the dot product. Values enter none, so they are left alone.
    output, _ = attention(rope(q, positions), rope(k, positions), v)
    return output
    ### END SOLUTION


# %%
check("rotary_attention", rotary_attention)

# %%
attend_by_distance = my.use("rotary_attention")

q, k, v = torch.randn(3, 7, 16)
at_the_start = attend_by_distance(q, k, v, torch.arange(7))
for name, positions in {"moved on by 40": torch.arange(7) + 40, "shuffled": order}.items():
    same = torch.allclose(attend_by_distance(q, k, v, positions), at_the_start, atol=1e-3)
    print(f"positions {name}: same outputs = {same}")

# %% [markdown]
r"""
That is just what we wanted of positions: the order of the tokens matters, and where the passage
begins does not.

## Key terms

| Term | Meaning |
| --- | --- |
| Query, key, value | What a token looks for, what it is found by, and what it hands over |
| Score | The dot product of a query and a key, which we then divide by $\sqrt{d_k}$ |
| Weights | The softmax of one query's scores |
| Mask | Booleans that say which keys each query may see |
| Head | One attention, on its own share of the features |
| Self-attention, cross-attention | Keys and values from the same sequence, or from a memory |
| Rotary positions | Turning queries and keys so that scores depend on distance |

## Recap

Attention is a weighted average whose weights the tokens work out for themselves, by comparing
queries with keys. Scaling keeps the softmax able to learn, masks act on the scores before it, and
heads let a token ask several questions at no cost in parameters. The price is a score for every
pair of tokens.
"""

# %%
ask("attentions_output_shape")

# %%
ask("hidden_with_a_zero")

# %%
ask("twice_the_heads")

# %%
ask("first_tokens_output")

# %% [markdown] slide="So far, training + Now you choose + A text has + A good guess + Build one head | Write copying_head"
r"""
## Challenge: a head that copies

So far, training has chosen the queries and the keys. Now you choose them. A text has mentioned
`Prospero`, and now says `Pros`. A good guess is to look back for an earlier `Pros`, and copy what
came *next*. Build one head of attention that does this, with no parameters at all.

Write `copying_head(ids, vocab_size, span, sharpness)`. `ids` has the shape `(batch, time)`. Like
`attention`, it returns `(output, weights)`, here `float32` tensors of the shapes
`(batch, time, vocab_size)` and `(batch, time, time)`.

- Position `i` may attend to any position `j` up to and including itself.
- To score `j`, compare the text that ends at `i` with the text that ends *just before* `j`: token
  `i` with token `j - 1`, token `i - 1` with token `j - 2`, and so on, for `span` comparisons in
  all. Each equal pair is a match, whether or not the others are. `span` is at least 1, and may be
  longer than the text: a place before the start matches nothing.
- The score is `sharpness` times the number of matches, with no other scaling, and the weights are
  the softmax of the scores.
- Each position's value is the one-hot vector of its own token. So the output is a probability for
  each token that might come next.

For `[[5, 7, 5]]` with a span of 1, the last position has one match with position 1 and none with
the others, so it leans towards token 7. Loops over positions will pass, but try to loop only over
the span. Find queries and keys whose dot product counts the matches, and let your `attention` and
`causal_mask` do the rest.
"""


# %%
### BEGIN SOLUTION
def delayed(x, steps):
    """Give each position the vector from `steps` earlier, or zeros if there is none."""
    return F.pad(x, (0, 0, steps, 0))[:, : x.shape[1]]


def copying_head(ids, vocab_size, span, sharpness):
    """Return a guess at each next token, copied from earlier in the text, and the weights."""
    v = F.one_hot(ids, vocab_size).float()
    delays = [delayed(v, steps) for steps in range(span + 1)]
    q = torch.cat(delays[:-1], dim=-1)  # "my text ends like this"
    k = torch.cat(delays[1:], dim=-1)  # "I come after this"
    q = q * sharpness * math.sqrt(q.shape[-1])  # `attention` will divide by the root again
    return attention(q, k, v, causal_mask(ids.shape[1]))


### END SOLUTION

# %%
check("copying_head")

# %%
copy_ahead = my.use("copying_head")

line = "Prospero, Prospe"
_, weights = copy_ahead(torch.tensor([tokenizer.encode(line)]), 65, 3, 5.0)
caption = "The second time round, each letter of the name looks at the letter that followed it."
plots.attention_maps({"": weights[0]}, line, line, caption)

# %% [markdown] slide="> Now a test"
r"""
Until something repeats, the weights are even. The lower stripe is the one that we wanted: at the
last `e`, the head reads the `r` that came next before. The upper stripe is a false lead. `ro` comes
twice within the name, and the head bets that `sp` will follow again. It keeps to that bet for two
more steps, since one match of three still beats none.

Now a test that no knowledge of English can pass: 32 random characters, and then the same 32 again.
"""

# %%
torch.manual_seed(0)
twice = torch.randint(65, (20, 32)).repeat(1, 2)
guesses = {"copying head": copy_ahead(twice, 65, 3, 5.0)[0], "trained model": model(twice)}

print(f"{'':<14}{'first time':>11}{'second time':>13}   (chance is {1 / 65:.0%})")
for name, guess in guesses.items():
    right = (guess[:, :-1].argmax(dim=-1) == twice[:, 1:]).float()
    print(f"{name:<14}{right[:, :31].mean():11.0%}{right[:, 32:].mean():13.0%}")

# %% [markdown] slide="< Your head continues + The trained model stays + Larger models"
r"""
Your head continues a text that nobody has ever seen, nearly without a slip. The trained model stays
near chance: its short training has not found this trick. Larger models do find it, and such a head
is called an **induction head**. It takes them two layers, since some earlier head must first bring
each position the tokens before it, as the stripes of our layer 0 do. In the
[pretrained models lab](labs/pretrained_models.ipynb), you will hunt for one in GPT-2.

## Further reading

- Bahdanau, Cho and Bengio, [Neural Machine Translation by Jointly Learning to Align and Translate](https://arxiv.org/abs/1409.0473) (2014): attention before Transformers.
- Vaswani and others, [Attention Is All You Need](https://arxiv.org/abs/1706.03762) (2017), the part of section 3 headed "Attention".
- Su and others, [RoFormer](https://arxiv.org/abs/2104.09864) (2021): rotary positions.
- Olsson and others, [In-context Learning and Induction Heads](https://arxiv.org/abs/2209.11895) (2022): heads that copy.
- Dao and others, [FlashAttention](https://arxiv.org/abs/2205.14135) (2022): fused attention.

Save this notebook, so that later lessons can use your answers. Attention moves information between
tokens, but does little with it. [6.4 The Transformer block](6.4_transformer_block.ipynb) adds the
part that does, and what it takes to stack the two deep.
"""
