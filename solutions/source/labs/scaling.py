# %% [markdown] slide="A large model is trained | In this lab"
r"""
# Lab: spending compute

A large model is trained once, because nobody can afford to train it twice. So its size must be
chosen, and its loss foreseen, from runs that are far smaller. In this lab you do that on a laptop:
you train small models, find a law in their losses, predict a larger run, and then make it.

**You will be able to**

- count the arithmetic that a training run needs;
- find the best size for a budget, and forecast the loss at a larger one;
- say how far such a forecast can be trusted;
- build a mixture of experts, and keep its experts in work;
- share one batch among several processes.

The lab follows lesson 6.6, and takes two sittings of about 90 minutes. The first computes for about
two minutes, and the second for one. Everything runs on the CPU.
"""

# %%
from utils import ask, begin_lesson, check

my = begin_lesson("scaling", globals())

# %% tags=["parameters"]
quick = False  # True shrinks the long runs, for automatic tests

# %%
from dataclasses import replace

import numpy as np
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from utils.block import FeedForward
from utils.course.from_scratch.baselines import ngram_loss
from utils.course.rewards.pictures import Progress
from utils.course.scaling import diagrams, family, pictures, processes, widgets
from utils.model import Config, DecoderOnly

SEED = 0
texts = family.split(my.shakespeare()[: 60_000 if quick else None])

# %% [markdown] slide="Seconds depend + So we count | A FLOP is | Send one token + Each weight is multiplied | The backward pass has + One finds | > So training costs + Call those weights | Write matrix_weights + Count only"
r"""
# First sitting: the law

## What does a run cost?

Seconds depend on the machine. So we count arithmetic, which is called **compute**. A **FLOP** is one
floating-point operation, such as a multiplication or an addition, and a GFLOP is a billion of them.

Nearly all of a Transformer's are in its matrix products. Send one token through a linear layer with
3 inputs and 5 outputs. Each weight is multiplied by one input, and the result is added to a total:
two operations for each of 15 weights, or 30.

The backward pass has two such products to make. One finds the gradient of the weights, and the
other the gradient of the layer's input, to hand to the layer below. So training costs 6 FLOPs for
each weight and token, where merely reading costs 2. Call those weights $N$, and the tokens that a
run reads $D$:

$$C \approx 6ND$$

### Exercise 1: the weights that do the work

Write `matrix_weights(config)`, which returns $N$ for a `DecoderOnly(config)`, as a whole number.
Count only the weights in matrices that a token is *multiplied* by: no biases, no gains, and nothing
that is merely looked up. A config has `vocab_size`, `context`, `d_model`, `n_heads`, `n_layers`
and `d_hidden`.
"""


# %%
def matrix_weights(config):
    ### BEGIN SOLUTION
    attention = 4 * config.d_model**2
    feed_forward = 2 * config.d_model * config.d_hidden
    head = config.d_model * config.vocab_size
    return config.n_layers * (attention + feed_forward) + head
    ### END SOLUTION


# %%
check("matrix_weights", matrix_weights)

# %%
ask("scaling_hours")

# %% [markdown] slide="That rule misses | Write training_flops + Count the matrix"
r"""
### Exercise 2: all of the arithmetic

That rule misses the products that have no weights in them: attention makes its scores from queries and
keys, and then uses them to average the values.

Write `training_flops(config, n_tokens)`, the cost of training on that many tokens, in windows that
fill the context. Count the matrix products only, forward and backward. Every query is scored
against every key of its window, even those that the mask then hides. You may call your earlier
answers, here and throughout the lab.
"""


# %%
def training_flops(config, n_tokens):
    ### BEGIN SOLUTION
    scoring = averaging = config.context * config.d_model
    products = matrix_weights(config) + config.n_layers * (scoring + averaging)
    return 6 * products * n_tokens
    ### END SOLUTION


# %%
check("training_flops", training_flops)

# %% [markdown] slide="> PyTorch can count"
r"""
PyTorch can count for itself, by watching each product as it is made. We ask for its plain attention,
because the counter cannot see into the CPU's fused one, and would say nothing of the gap.
"""

# %%
count_weights, count_flops = my.use("matrix_weights", "training_flops")

examples = {
    "width 8, context 32": family.config(8),
    "the lessons' model": Config(),
    "with a context of 512": Config(context=512),
}
print(f"{'FLOPs a token':<24}{'6N':>10}{'yours':>12}{'PyTorch':>12}")
for name, config in examples.items():
    model, ids = DecoderOnly(config), torch.zeros(1, config.context, dtype=torch.long)
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model(ids).sum().backward()
    counted = counter.get_total_flops() // config.context
    rough, exact = 6 * count_weights(config), count_flops(config, 1)
    print(f"{name:<24}{rough:>10,.0f}{exact:>12,.0f}{counted:>12,}")

# %% [markdown] slide="< Your count is exact + The rule of | Suppose that + A wider model + Which width | To find out + Ours have one | > We hold out + Every choice is + The test text"
r"""
Your count is exact. The rule of $6N$ is near it only while the context is short beside the width, as it is for
many large models. For our narrowest models it is well short, so we use your count.

## One budget, many sizes

Suppose that you may spend a fixed amount of compute, your **budget**. A wider model can learn more,
but each token costs more, so it reads fewer. Which width should you buy?

To find out, we need a **family**: models that differ in one thing. Ours have one block, the rotary
positions of 6.3 (you need no details) and a context of 32, and differ in width. The feed-forward
network and the number of heads grow with it. They all train much as in 6.6, on 16 windows a step. A
model four times as wide gets half the peak learning rate, and the schedule is stretched over each
run's own length. We cannot just read a long run's loss part of the way through, because its rate is
still high there.

We hold out two texts, each dealt in short passages from all through the lessons' training text. Every
choice is made on the **development** text. The **test** text stays unread until our forecast is made.
"""

# %%
for name in ("training", "development", "test"):
    print(f"{name:<12}{len(getattr(texts, name)):>8,} characters")

# %%
ask("scaling_which_size")

# %% [markdown] slide=""
r"""
We try four budgets, each four times the last, with five widths at each. This is the long run of the
lab, and each result is shown as it comes.
"""


# %% tags=["varies"]
def spend(budget, config):
    """Return a model of this config that has been trained for as long as the budget allows."""
    steps = int(budget // count_flops(config, family.STEP))
    model = family.new_model(config, SEED)
    family.train(model, texts.training, 2 if quick else steps)
    return model, steps


WIDTHS = {
    2e9: (4, 8, 12, 16, 24),
    8e9: (8, 12, 16, 24, 32),
    32e9: (16, 24, 32, 48, 64),
    128e9: (24, 32, 48, 64, 96),
}
runs = {}
for budget, widths in WIDTHS.items():
    progress, losses, notes = Progress(f"{budget / 1e9:g} GFLOP", len(widths)), [], []
    for width in widths:
        model, steps = spend(budget, family.config(width))
        losses.append(family.loss(model, texts.development))
        notes.append(f"width {width:>2}: {steps:>5,} steps, loss {losses[-1]:.3f}")
        progress.show(len(losses), "\n".join(notes))
    runs[budget] = [count_weights(family.config(width)) for width in widths], losses

# %% tags=["varies"]
pictures.valleys(runs)

# %% tags=["claim"]
if not quick:
    assert all(min(losses[0], losses[-1]) > min(losses) + 0.01 for _, losses in runs.values())

# %% [markdown] slide="< Each curve is a valley | On the left | On the right | The size at the bottom + So there is no | Write best_size + Fit a parabola"
r"""
Each curve is a valley. On the left, a model is too small to keep what it reads. On the right, it
runs out of steps before it has used its weights. The size at the bottom is **compute-optimal**, and
it moves to the right as the budget grows. So there is no best size, only a best size for a budget.

Both sides matter. A curve with only one side would say that the best size lies somewhere beyond the
last one tried, and nothing more.

The lowest *run* is a poor guide to the bottom. Our widths are far apart, and every run has its luck,
which is worth a hundredth of a nat or two. A smooth curve through all five does better on both counts.

### Exercise 3: the best size for a budget

Write `best_size(sizes, losses)`, for two lists of three or more numbers, in any order. Fit a parabola
to the loss against the *logarithm* of the size. Return `(size, loss)` at the parabola's lowest point
between the smallest and the largest size tried, which may be one of those two.

`np.polyfit(x, y, degree)` finds the polynomial with the least sum of squared misses, and returns its
coefficients, highest power first. `np.polyval(coefficients, x)` gives its height at `x`.
"""


# %%
def best_size(sizes, losses):
    ### BEGIN SOLUTION
    x = np.log(sizes)
    parabola = np.polyfit(x, losses, 2)
    a, b, _ = parabola
    turn = np.clip(-b / (2 * a), x.min(), x.max())
    candidates = np.array([x.min(), x.max(), turn])
    heights = np.polyval(parabola, candidates)
    return np.exp(candidates[heights.argmin()]), heights.min()
    ### END SOLUTION


# %%
check("best_size", best_size)

# %% tags=["varies"]
find_bottom = my.use("best_size")

budgets = list(runs)
bottoms = [tuple(map(float, find_bottom(*runs[budget]))) for budget in budgets]
best_sizes, best_losses = map(list, zip(*bottoms, strict=True))
for budget, (size, loss) in zip(budgets, bottoms, strict=True):
    print(f"{budget / 1e9:4.0f} GFLOP: best with {size:6,.0f} weights, for a loss of {loss:.3f}")

# %% tags=["claim"]
if not quick:
    assert all(
        runs[b][0][0] < size < runs[b][0][-1] for b, size in zip(runs, best_sizes, strict=True)
    )
    assert 1.6 < (best_sizes[-1] / best_sizes[0]) ** (1 / 3) < 2.8

# %% [markdown] slide="Each time that | That is the mark | Write fit_power_law + Return (a, b)"
r"""
## A power law

Each time that the budget is multiplied by four, the best size is, very roughly, doubled.
That is the mark of a **power law**, $y = a x^b$: multiply $x$ by a fixed factor, and $y$ is
multiplied by another, wherever you start. If four times the budget gave exactly twice the size, the
**exponent** $b$ would be $\frac12$. A negative exponent describes something that shrinks.

### Exercise 4: fit the law

Write `fit_power_law(xs, ys)`, for two lists of positive numbers. Return `(a, b)` for the law whose
*logarithm* has the least sum of squared misses from the logarithms of `ys`. A miss by a tenth then
counts the same at every scale.
"""


# %%
def fit_power_law(xs, ys):
    ### BEGIN SOLUTION
    log_x, log_y = np.log(xs), np.log(ys)  # in which the law is a straight line
    slope, intercept = np.polyfit(log_x, log_y, 1)
    return np.exp(intercept), slope
    ### END SOLUTION


# %%
check("fit_power_law", fit_power_law)

# %% tags=["varies"]
fit = my.use("fit_power_law")

size_exponent = fit(budgets, best_sizes)[1]
print(f"the best size grows as the budget to the power {size_exponent:.2f}")

# %% tags=["claim"]
assert quick or 0.35 < size_exponent < 0.7

# %%
ask("scaling_tokens_grow")

# %% [markdown] slide="A shrinking power law | So we let | > It is the height | < Four points cannot + We fix the floor | Write forecast + Return (size, loss)"
r"""
The loss needs one more thought. A shrinking power law is on its way to 0, but a text is partly
unpredictable, and no model can do better than the text's own entropy. So we let the loss have a
**floor**, $E$, also called the irreducible loss. It is the height above the floor that follows a
power law, and the whole is a **scaling law**:

$$L(C) = E + a\,C^{\,b}$$

Four points cannot settle three numbers, as you will see. We fix the floor at $E = 1$ nat, and fit only
$a$ and $b$. That is a guess, which these points neither confirm nor rule out.

### Exercise 5: the forecast

Write `forecast(budgets, sizes, losses, floor, budget)`. The three lists hold each budget that was
tried, with its best size and its best loss. Return `(size, loss)` as the two laws expect them at the
new `budget`. The law of the size has no floor.
"""


# %%
def forecast(budgets, sizes, losses, floor, budget):
    ### BEGIN SOLUTION
    size_scale, size_exponent = fit_power_law(budgets, sizes)
    excess = [loss - floor for loss in losses]
    loss_scale, loss_exponent = fit_power_law(budgets, excess)
    size = size_scale * budget**size_exponent
    return size, floor + loss_scale * budget**loss_exponent
    ### END SOLUTION


# %%
check("forecast", forecast)

# %% [markdown] facts="0.05" slide="> We now plan + We call it + Three duller"
r"""
## Predict, and then run

We now plan a run with four times the largest budget, and write down what we expect of it. We call
it a success if your law is within 0.05 nats. Three duller forecasts are written down beside it, so
that none can be adjusted afterwards.
"""

# %% tags=["varies"]
predict = my.use("forecast")

FLOOR, LARGER = 1.0, 4 * max(budgets)


def law(budget, floor=FLOOR):
    return tuple(map(float, predict(budgets, best_sizes, best_losses, floor, budget)))


wanted, expected = law(LARGER)
candidates = [family.config(width) for width in range(8, 257, 8)]
planned = min(candidates, key=lambda config: abs(np.log(count_weights(config) / wanted)))
forecasts = {
    "your law": expected,
    "a law with no floor": law(LARGER, floor=0.0)[1],
    "the usual drop again": best_losses[-1] + np.diff(best_losses).mean(),
    "no gain at all": best_losses[-1],
}
print(f"{LARGER / 1e9:g} GFLOP calls for {wanted:,.0f} weights: a width of {planned.d_model}\n")
for name, loss in forecasts.items():
    print(f"{name:<22}{loss:.3f}")

# %%
ask("scaling_without_a_floor")

# %% tags=["varies"]
larger, steps = spend(LARGER, planned)
measured = family.loss(larger, texts.test)

print(f"after {steps:,} steps, the loss on the test text is {measured:.3f}\n")
for name, loss in forecasts.items():
    print(f"{name:<22}{loss:.3f}, off by {loss - measured:+.3f}")

# %% tags=["varies"]
pictures.laws(budgets, bottoms, law, LARGER, measured)

# %% tags=["claim"]
if not quick:
    assert abs(forecasts["your law"] - measured) < 0.05
    assert forecasts["the usual drop again"] < forecasts["a law with no floor"] < measured - 0.01
    assert forecasts["no gain at all"] > measured + 0.05
    assert 1.5 < steps * family.STEP / len(texts.training) < 3

# %% [markdown] facts="0.03" slide="< Your law is within + The rivals | > A law is + Here is the same"
r"""
Your law is within 0.05 nats, for a budget that it never saw, on a text that it never read. The
rivals that ignore the floor promise too much, and the one that expects nothing promises too little.
But the floor gains only a few hundredths here, which is little more than one run's luck.
One run is a thin test, so we repeated the whole sitting with `SEED` at 1, 2 and 3. The law was within
0.03 each time, and each time a little too hopeful.

## How far can it be trusted?

A law is about one family, one recipe and one text. Here is the same model on the lessons' validation
text, which comes mostly from other plays, with the 5-gram of 6.6 beside it.
"""

# %% tags=["varies"]
on_each, known = {}, texts.training.tolist()
for name in ("development", "test", "validation"):
    on_each[name] = family.loss(larger, getattr(texts, name))
    print(f"{name:<12} {on_each[name]:.3f}, for a forecast of {expected:.3f}")
counting = ngram_loss(known, texts.test.tolist(), 5, 65)
print(f"\nthe 5-gram, on the test text: {counting:.3f}")

# %% tags=["claim"]
if not quick:
    assert on_each["validation"] > expected + 0.08
    assert abs(on_each["development"] - measured) < 0.04 and counting < measured

# %% [markdown] slide="< On other plays + And the 5-gram | > Now take the law"
r"""
On other plays the forecast fails. And the 5-gram is still ahead: a law says what a family will do,
and not whether that family is a good one.

Now take the law further than we can afford to follow it.
"""

# %% tags=["varies"]
widgets.explore_law(predict, budgets, best_sizes, best_losses, FLOOR, len(texts.training))

# %% tags=["claim"]
if not quick:
    for floor in (0.0, 0.5, 1.0):
        assert all(abs(law(b, floor)[1] - best_losses[i]) < 0.04 for i, b in enumerate(budgets))
    assert law(1e6 * max(budgets))[1] - law(1e6 * max(budgets), 0.0)[1] > 0.25

# %% [markdown] facts="1.4 0.73 0.5 200" slide="< Every floor from + Yet a million | > The best known | An earlier study | The gap was later | Last, compute-optimal + A model that will"
r"""
Move the floor. Every floor from 0 to 1 passes within 0.04 nats of all four points, so the points
cannot choose among them. Yet a million times further on, those laws are over a quarter of a nat
apart. Look, too, at how many times the text would be read. Our larger run already read its text about twice, and far beyond that
it would be learning the text by heart, which no run that we fitted ever did. Long before then, one
block and 32 characters of context would hold it back.

The best known study of this kind is by Hoffmann and others, and is called after its model,
Chinchilla. One of its three methods is the one that you have just used.

| | Here | Chinchilla |
| --- | --- | --- |
| Budgets fitted | 4, up to about $10^{11}$ FLOPs | 9, up to $3 \times 10^{21}$ |
| The family | One block, on characters | Wider and deeper together, on subwords |
| The best size grows as | Very roughly $C^{0.5}$ | About $C^{0.5}$ |
| The forecast reached | 4 times further | About 200 times further |
| The larger run | Tens of thousands of weights | 70 billion weights, on 1.4 trillion tokens |

Do not make much of the likeness in the exponent. An earlier study, by Kaplan and others, found 0.73,
and so advised far larger models on far less text. The gap was later traced to details: the head was
left out of the count, the warm-up was too long for short runs, and the optimizer was not tuned for
each size. The published laws were that sensitive, and ours rests on twenty runs.

Last, compute-optimal means cheapest to *train*. A model that will be used a great deal is often made
smaller on purpose, and trained for longer, because every token that it ever writes costs $2N$ FLOPs. The
valleys are flat near their bottoms, so that costs little.
"""

# %% [markdown] facts="0.73 0.27" slide="# More weights for the same arithmetic | So far, every weight | A mixture of experts + A small linear"
r"""
# Second sitting: experts, and several processes

If you have restarted the kernel, run the first three code cells of this notebook, and go on from
here. Nothing of the first sitting is needed but your saved answers.

## More weights for the same arithmetic

So far, every weight has worked on every token, and such a model is called **dense**. That is what
ties its cost to its size. But does the weight that knows what follows `q` have to be consulted about
a comma?

A **mixture of experts** replaces a block's feed-forward network with several, the **experts**. A
small linear layer, the **router**, gives each token a score for each expert, and the token visits
only the best $k$. Their results are mixed by a softmax over those $k$ scores: here, scores of 2 and
1 give *mixing weights* of 0.73 and 0.27.
"""

# %%
diagrams.experts()

# %% [markdown] slide="Write route + Return (weights, experts)"
r"""
### Exercise 6: routing

Write `route(scores, k)`. `scores` is `(tokens, experts)`, and has no ties. Return
`(weights, experts)`, both `(tokens, k)`, with each token's best expert first. `experts` holds their
numbers, counted from 0. Gradients must flow through the mixing weights. `topk` will help.
"""


# %%
def route(scores, k):
    ### BEGIN SOLUTION
    best, experts = scores.topk(k, dim=1)
    return best.softmax(dim=1), experts
    ### END SOLUTION


# %%
check("route", route)

# %%
ask("experts_only_one")

# %% [markdown] slide="Write the module | forward takes | An expert must"
r"""
### Exercise 7: the layer

Write the module `MixtureOfExperts(experts, d_model, k)`. It is handed a list of modules, each of
which maps `(rows, d_model)` to the same shape, even when there are no rows. Keep them as
`self.experts`, with their weights among your module's parameters, and make `self.router`, a linear
layer with no bias.

`forward` takes `(batch, time, d_model)`, and returns each token's mix of its experts' results, in
the same shape. It also leaves the router's scores in `self.scores`, as `(batch * time, experts)`,
for a loss that comes next. An expert must read only the tokens that chose it, or nothing is saved.
Give it all of those in one call, since a loop over tokens would be far too slow.
`torch.where(mask)` returns the rows and the columns at which a mask is true.
"""


# %%
class MixtureOfExperts(nn.Module):
    def __init__(self, experts, d_model, k):
        super().__init__()
        ### BEGIN SOLUTION
        self.experts = nn.ModuleList(experts)
        self.router = nn.Linear(d_model, len(experts), bias=False)
        self.k = k
        ### END SOLUTION

    def forward(self, x):
        ### BEGIN SOLUTION
        tokens = x.flatten(0, 1)
        self.scores = self.router(tokens)
        weights, chosen = route(self.scores, self.k)
        mixed = torch.zeros_like(tokens)
        for number, expert in enumerate(self.experts):
            rows, places = torch.where(chosen == number)
            weighted = weights[rows, places, None] * expert(tokens[rows])
            mixed = mixed.index_add(0, rows, weighted)
        return mixed.view(x.shape)
        ### END SOLUTION


# %%
check("mixture_of_experts", MixtureOfExperts)

# %% [markdown] facts="0.7 0.3 1.4" slide="An expert's load | But a load is + What does have one | So the balancing loss | Write balancing_loss + Return the loss"
r"""
## Keeping the experts in work

An expert's **load** is the number of times that it is chosen, over the number that an even share
would give it. We would like every load to be near 1. An idle expert is memory wasted, and in a large
model, whose experts live on different machines, everyone waits for the busiest.

But a load is a count, and a count has no gradient. What does have one is the router's **chance** for
an expert: the softmax over *all* of a token's scores, averaged over the tokens. So the **balancing
loss** charges each expert's chance at a price, which is its load, and adds up the charges. The
router can lower it by moving chance from the busy experts to the idle ones.

Say that there are two experts, that $k$ is 1, and that every token chooses the first. The loads are 2
and 0. If the chances are 0.7 and 0.3, the loss is 1.4. With even loads it is 1, whatever the chances.

### Exercise 8: the balancing loss

Write `balancing_loss(scores, k)`, for scores of shape `(tokens, experts)`. All $k$ of a token's
choices count alike towards the loads. Return the loss as a tensor with no axes.
"""


# %%
def balancing_loss(scores, k):
    ### BEGIN SOLUTION
    n_tokens, n_experts = scores.shape
    _, chosen = route(scores, k)
    counts = chosen.flatten().bincount(minlength=n_experts)
    loads = counts / (n_tokens * k / n_experts)
    chances = scores.softmax(dim=1).mean(dim=0)
    return (loads * chances).sum()
    ### END SOLUTION


# %%
check("balancing_loss", balancing_loss)

# %% [markdown] slide="We give each block + Each is half"
r"""
We give each block eight experts, of which a token visits two. Each is half as wide as the network
that they replace, so a token costs what it did, apart from the router. The balancing loss is added to
your next-token loss of 6.6, with a small factor, `balance`.
"""

# %%
next_token_loss = my.use("next_token_loss")

# %%
Mixture, choose, imbalance = my.use("mixture_of_experts", "route", "balancing_loss")
EXPERTS, K = 8, 2


def train_experts(config, steps, balance, haste=1, learn_routes=True):
    """Return the model, and its experts' shares of the choices: (steps, blocks, experts)."""
    model, layers, shares = family.new_model(config, SEED), [], []
    for block in model.stack.blocks:
        experts = [FeedForward(config.d_model, config.d_hidden // K) for _ in range(EXPERTS)]
        block.feed_forward = Mixture(experts, config.d_model, K)
        block.feed_forward.router.requires_grad_(learn_routes)
        layers.append(block.feed_forward)

    def backward(batch):
        loss = next_token_loss(model, batch)
        (loss + balance * sum(imbalance(layer.scores, K) for layer in layers)).backward()
        chosen = [choose(layer.scores, K)[1].flatten() for layer in layers]
        shares.append(torch.stack([c.bincount(minlength=EXPERTS) / len(c) for c in chosen]))

    family.train(model, texts.training, 2 if quick else steps, backward, haste)
    return model, torch.stack(shares)


# %% [markdown] slide="Is the extra loss + So we provoke"
r"""
Is the extra loss needed? In a model of one block, at our usual rate, we saw only mild unevenness
without it. So we provoke trouble, with three blocks and four times the learning rate.
"""

# %%
ask("experts_left_alone")

# %% tags=["varies"]
deep = replace(family.config(32), n_layers=3)
shares = {
    name: train_experts(deep, 120, balance, haste=4)[1]
    for name, balance in {"left alone": 0.0, "balanced": 0.05}.items()
}
busiest = {}
for name, run in shares.items():
    at_the_end = run[-20:].mean(dim=0)
    busiest[name] = at_the_end.topk(2).values.sum(dim=1).mean().item()
    print(
        f"{name:<11} a block's two busiest experts get {busiest[name]:.0%} of the choices, ", end=""
    )
    print(f"and the idlest of all gets {at_the_end.min():.1%}")
pictures.shares(shares)

# %% tags=["claim"]
if not quick:
    assert busiest["balanced"] < 0.45 and busiest["left alone"] > busiest["balanced"] + 0.1
    assert shares["left alone"][-20:].mean(dim=0).min() < 0.03

# %% [markdown] slide="< Even shares would + Left alone + This is collapse | > We return to + Each model gets"
r"""
Even shares would give two experts a quarter of the choices. Left alone, two take far more, and some
get next to nothing. This is **collapse**. At this rate training is unstable, and one jolt can send
every token to the same two experts within a few steps. What keeps them there is that only a chosen
expert is trained: one that is passed over gets no gradient, and is slow to win a place back. Your loss
keeps the shares much nearer to even.

## Is it worth it?

We return to one block and the usual rate, at a budget of 32 GFLOP, and take a width from the bottom of
that valley. Each model gets as many steps as your count allows, with the router charged for. Two dull rivals
stand beside the experts. One has as many weights, and uses them all. The other has experts, but a router
that is left as it was drawn, at random.
"""

# %% tags=["varies"]
count_flops = my.use("training_flops")

BUDGET, small = 32e9, family.config(24)
wide = replace(small, d_hidden=small.d_hidden // K * EXPERTS)
rivals, equal, progress = {}, {}, Progress("Models", 4)
for name, config in {"dense": small, "dense, as many weights": wide}.items():
    steps = int(BUDGET // count_flops(config, family.STEP))
    rivals[name] = family.new_model(config, SEED), steps
    family.train(rivals[name][0], texts.training, 2 if quick else steps)
    progress.show(len(rivals), name)

routing = 6 * small.d_model * EXPERTS * family.STEP
steps = int(BUDGET // (count_flops(small, family.STEP) + routing))
for name, balance, learn in [("experts", 0.02, True), ("experts, random router", 0.0, False)]:
    rivals[name] = train_experts(small, steps, balance, learn_routes=learn)[0], steps
    progress.show(len(rivals), name)

for name, (model, steps) in rivals.items():
    equal[name], size = family.loss(model, texts.test), sum(w.numel() for w in model.parameters())
    print(f"{name:<24}{size:>7,} parameters, {steps:>5,} steps, test loss {equal[name]:.3f}")

# %% tags=["claim"]
if not quick:
    assert equal["dense"] - 0.15 < equal["experts"] < equal["dense"]
    assert equal["experts"] < equal["dense, as many weights"] - 0.05
    assert abs(equal["experts"] - equal["experts, random router"]) < 0.06

# %% [markdown] slide="< The experts beat + The same weights | The random router | Equal arithmetic is | > What have"
r"""
The experts beat the dense model, by some hundredths of a nat, as they did on three other seeds. The
same weights in one dense network do clearly worse, because they leave so few steps. So the gain comes
from having weights without paying for them at every token.

The random router is about as good, so this does not show that learning the routes helps. It is fixed,
but the vectors that it reads are learned, and even
an arbitrary rule lets each expert keep to its own kind of token. Equal arithmetic is also not equal
time: you will have waited longer for the experts, since eight small products and the sorting of tokens
cost more than one large product. The idea pays when each expert is large. Mixtral, with the same two
of eight, holds 47 billion weights and uses 13 billion for a token.

What have our experts specialised in?
"""

# %% tags=["varies"]
routed = {name: rivals[name][0] for name in ("experts", "experts, random router")}
widgets.explore_routes(routed, texts.tokenizer, choose, K)

# %% [markdown] slide="< Follow one character | A large model's batch | So a batch can | Gradient accumulation | accumulate(model + It should leave | The version below + Mend it"
r"""
Follow one character, such as `h` or `t`, through the text, and see whether it always keeps its experts,
or its neighbours change them. Try capitals and punctuation. Do not look for an expert on kings:
the choice is made afresh for each token, and only has to lower the loss.

## One batch in pieces

A large model's batch may hold millions of tokens, and all that the forward pass computes for them must
be kept until the backward pass. That fits in no machine. But the loss is a mean over targets, and the
gradient of a sum is the sum of the gradients. So a batch can be cut up, and its pieces dealt with one
after another, or side by side.

**Gradient accumulation** does them one after another. As you saw in 6.6, `backward()` adds to the
gradients that are there, and it also frees that piece's memory. The optimizer steps once, at the end.

### Exercise 9: find the bug

`accumulate(model, batches)` is given a list of batches of windows, which may differ in how many
windows they hold and in how long those are. It should leave in the model the gradient of the mean loss
over all their targets. The version below passed its author's test, which cut a batch in half. Mend it.
"""


# %%
def accumulate(model, batches):
    model.zero_grad()
    ### BEGIN SOLUTION
    ### BUG: for batch in batches:
    ### BUG:     loss = next_token_loss(model, batch)
    ### BUG:     (loss / len(batches)).backward()
    total = sum(batch[:, 1:].numel() for batch in batches)
    for batch in batches:
        loss = next_token_loss(model, batch)
        (loss * batch[:, 1:].numel() / total).backward()
    ### END SOLUTION


# %%
check("accumulate", accumulate)

# %% [markdown] slide="> We cut 16"
r"""
We cut 16 windows into pieces of 1, 3 and 12, and measure how far a gradient lies from that of the whole
batch, as a share of its length.
"""

# %%
in_pieces = my.use("accumulate")

batch = texts.training[: 16 * 33].view(16, 33)
pieces = batch.split([1, 3, 12])


def gradient_after(work):
    model = family.new_model(family.config(16), seed=0)
    work(model)
    return torch.cat([weight.grad.flatten() for weight in model.parameters()])


def distance(gradient):
    whole = gradient_after(lambda model: next_token_loss(model, batch).backward())
    return f"{(gradient - whole).norm() / whole.norm():.1%}"


alone = [gradient_after(lambda model, p=p: next_token_loss(model, p).backward()) for p in pieces]
print("each piece alone:", ", ".join(map(distance, alone)))
print("their plain mean:", distance(sum(alone) / 3))
print("accumulated:     ", distance(gradient_after(lambda model: in_pieces(model, pieces))))

# %% [markdown] slide="< The plain mean + Nothing crashes | Data parallelism does + Several processes | The processes are numbered | They need only + When each calls"
r"""
The plain mean lets one window count as much as twelve. Nothing crashes, and the loss still falls, so
this bug is easily overlooked wherever texts differ in length.

## Data parallelism

Accumulation saves memory, and no time. **Data parallelism** does the same sum side by side. Several
processes, usually one for each GPU, each hold a whole copy of the model, and each reads its own piece
of the batch. The processes are numbered from 0, and a process's number is its **rank**.

They need only one way to talk. When each calls **all-reduce** on a tensor, each waits for the others,
and then finds its tensor replaced by the sum of them all.
"""

# %%
diagrams.shared_step()

# %% [markdown] slide="Write share_gradients + Every process runs | Afterwards"
r"""
### Exercise 10: share the gradients

Write `share_gradients(model, n_targets, all_reduce)`. Every process runs it, just after `backward()`
on the mean loss over its own `n_targets` targets, so every parameter has a `.grad`. The pieces may be
unequal, and a process knows nothing of the others but what `all_reduce(tensor)` tells it. That works
in place, and returns nothing.

Afterwards, each process's `.grad`s must hold the gradient of the mean loss over everyone's targets.
"""


# %%
def share_gradients(model, n_targets, all_reduce):
    ### BEGIN SOLUTION
    total = torch.tensor(float(n_targets))
    all_reduce(total)
    for weight in model.parameters():
        weight.grad *= n_targets / total
        all_reduce(weight.grad)
    ### END SOLUTION


# %%
check("share_gradients", share_gradients)

# %% [markdown] slide="> First by hand"
r"""
First by hand, inside this kernel: `rehearse` plays each of three processes in turn, and does their sums.
"""

# %%
share = my.use("share_gradients")


def one_process(rank, all_reduce):
    def work(model):
        next_token_loss(model, pieces[rank]).backward()
        share(model, pieces[rank][:, 1:].numel(), all_reduce)

    return gradient_after(work)


for rank, gradient in enumerate(processes.rehearse(one_process, 3)):
    print(f"process {rank}: {distance(gradient)} from the whole batch's gradient")

# %%
ask("parallel_when_to_clip")

# %% [markdown] slide="> PyTorch's launcher + All use one seed"
r"""
Now for real. PyTorch's launcher, **torchrun**, starts several copies of one script, and tells each its
rank and where to meet the others. Ours meet on this machine, through gloo, PyTorch's library for sums
between CPUs. All use one seed, so they start from the same weights and draw the same batches, and each
keeps its own rows.

**Save this notebook first.** The processes cannot see this kernel, so they read your answer from the
file. They take some seconds to start, and while they run they listen on a port that has no password,
so keep your firewall on if you share a network with strangers.
"""

# %% tags=["varies"]
SCRIPT = """
import torch.distributed as dist
from utils import begin_lesson
from utils.course.scaling import family
from utils.training import next_token_loss

my = begin_lesson("scaling", globals())
share, texts = my.use("share_gradients"), family.split(my.shakespeare()[:60_000])
dist.init_process_group("gloo")
rank, model = dist.get_rank(), family.new_model(family.config(16), seed=0)

def backward(batch):
    own = batch[rank :: dist.get_world_size()]
    next_token_loss(model, own).backward()
    share(model, own[:, 1:].numel(), dist.all_reduce)

family.train(model, texts.training, 50, backward)
print(f"process {rank}: loss {family.loss(model, texts.development):.4f}")
dist.destroy_process_group()
"""
print(said := processes.torchrun(SCRIPT, processes=2))

# %% [markdown] slide="> Is that the loss"
r"""
Is that the loss of one process that reads whole batches? And would half of each batch, with no sharing,
have done just as well?
"""

# %% tags=["varies"]
short, single = family.split(my.shakespeare()[:60_000]), {}
for name, every in {"one process, whole batches": 1, "one process, half of each": 2}.items():
    model = family.new_model(family.config(16), seed=0)

    def backward(batch, model=model, every=every):
        next_token_loss(model, batch[::every]).backward()

    family.train(model, short.training, 50, backward)
    single[name] = family.loss(model, short.development)
    print(f"{name}: loss {single[name]:.4f}")

# %% tags=["claim"]
first, second = (
    float(line.split()[-1]) for line in said.splitlines() if line.startswith("process")
)
whole, half = single.values()
assert first == second and abs(first - whole) < 0.002 and half > whole + 0.01

# %% [markdown] facts="29500" slide="< Both processes end + They have done | Do not expect + Each step | PyTorch's DistributedDataParallel | > The course's own trainer + In a terminal | A run costs about | Those sizes and | Experts loosen | And since a gradient"
r"""
Both processes end with the model that one would have trained, to within rounding. They have done the
same sum in another order. Try `processes=3`, whose shares of 16 windows are unequal.

Do not expect so small a model to train any faster in this way. Each step
sends as many numbers as the model has weights, however few tokens it read, so sharing pays when each
process has plenty to read. PyTorch's `DistributedDataParallel` wraps a model and does this job for you.
It sends gradients in large bundles, and starts while the backward pass is still running. But it takes
the plain mean over the processes, so unequal shares are still yours to weigh. The course's own trainer
uses it. In a terminal:

```
torchrun --nproc-per-node 2 --master-port 29500 -m utils train --preset sprint --out m.safetensors
```

The course's `docs/distributed.md` has the commands for two machines. On a Mac, add `--device cpu`. On
Windows, torchrun often stops with a message about libuv, so run that command under WSL. Our own
cell avoids the trouble, by starting the processes itself on Windows. We have tried only Linux. If that cell
fails on your machine, you lose little: the rehearsal has shown the same sum.

## Key terms

| Term | Meaning |
| --- | --- |
| Compute | The arithmetic that a run spends, in FLOPs: about $6ND$ |
| Compute-optimal | Of the size that reaches the lowest loss for a budget |
| Scaling law | A power law that is fitted to small runs, to forecast a larger one |
| Irreducible loss | The floor that a scaling law nears and never passes |
| Mixture of experts | Many feed-forward networks, of which each token uses a few |
| Router | The linear layer that chooses a token's experts |
| Balancing loss | A charge on the router for favouring busy experts |
| Gradient accumulation | Adding up the gradients of a batch's pieces, before one step |
| Data parallelism | The same sum, with a process for each piece |
| All-reduce | Giving every process the sum of a tensor from each |

## Recap

A run costs about $6ND$, so a budget is a trade between weights and tokens, and each budget has a best
size. Those sizes and their losses follow laws that are simple enough to forecast from, a little way,
for one family on one text. Experts loosen the tie between size and cost, if the router is kept fair.
And since a gradient is a sum, a budget can be spent on many machines at once.

## Further reading

- Kaplan and others, [Scaling Laws for Neural Language Models](https://arxiv.org/abs/2001.08361) (2020).
- Hoffmann and others, [Training Compute-Optimal Large Language Models](https://arxiv.org/abs/2203.15556) (2022): Chinchilla.
- Porian and others, [Resolving Discrepancies in Compute-Optimal Scaling of Language Models](https://arxiv.org/abs/2406.19146) (2024): why those two disagree.
- Shazeer and others, [Outrageously Large Neural Networks](https://arxiv.org/abs/1701.06538) (2017): experts, and their collapse.
- Fedus and others, [Switch Transformers](https://arxiv.org/abs/2101.03961) (2021): the balancing loss, for one expert a token.
- Jiang and others, [Mixtral of Experts](https://arxiv.org/abs/2401.04088) (2024).
"""
