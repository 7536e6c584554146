# %% [markdown]
r"""
# 6.4 The Transformer block

Attention lets tokens hear from each other, but what it returns is only an average of values.
Something has to work on what was heard. And once we stack many such layers, something has to keep
the whole tower trainable. This lesson adds those pieces: the feed-forward network, residual
connections and normalisation. With attention, they make a block.

For each piece we ask the same question: what goes wrong without it?

**You will be able to**

- build the feed-forward network and LayerNorm, and say why each is there;
- show by measurement what residual connections do for gradients;
- wire a block with its norms before or after, and compare the two by training them;
- match PyTorch's own block on the same weights.

The core takes about 90 minutes, including a training run of a minute or so. The two modern parts
take 20 more, and so does the challenge.
"""

# %%
from utils import ask, begin_lesson, check

my = begin_lesson("6.4", globals())

# %% tags=["parameters"]
quick = False  # True shrinks the long runs, for automatic tests

# %%
import math

import torch
import torch.nn.functional as F
from torch import nn

from utils import model as reference
from utils.course.block import diagrams
from utils.course.block.widgets import explore_activations, explore_depth
from utils.course.block.wired import WiredBlock
from utils.course.stock import copy_from_stock, randomise
from utils.tokenizers import CharTokenizer
from utils.training import get_batch, next_token_loss
from utils.viz import plots

torch.set_printoptions(precision=2, sci_mode=False)

# %% [markdown] facts="512 2,048" slide="After attention + The useful conclusion | A weighted sum + It takes a nonlinear | > A linear layer expands | < In 2017 the widths + Ours are 64 + The numbers in the wide + Every token goes"
r"""
## The feed-forward network

After attention, a token's vector might hold "I am an `h`" and "the character before me is a `t`".
The useful conclusion, "an `e` is likely next", follows from the two *together*. A weighted sum
cannot express that, because each clue adds the same amount whether or not the other is there. It
takes a nonlinear function.

The **feed-forward network** is about the plainest such function. A linear layer expands the vector
to four times its width, a nonlinear **activation** is applied to each number, and a second linear
layer contracts it again:

$$\text{FFN}(x) = \text{activation}(xW_1 + b_1)\,W_2 + b_2$$

In 2017 the widths were 512 → 2,048 → 512. Ours are 64 → 256 → 64. The numbers in the wide middle
are the **hidden units**. Every token goes through the same network, separately.
"""

# %%
ask("collapsed_layer_size")

# %%
torch.manual_seed(0)
first, second = nn.Linear(64, 256), nn.Linear(256, 64)
one_matrix = second.weight @ first.weight
one_bias = second(first.bias)
print(
    f"two layers: {sum(p.numel() for p in nn.Sequential(first, second).parameters()):,} parameters"
)
print(f"one layer:   {one_matrix.numel() + one_bias.numel():,} parameters")

x = torch.randn(10, 64)
in_one_layer = x @ one_matrix.T + one_bias
for name, between in {"without": nn.Identity(), "with": nn.GELU()}.items():
    same = torch.allclose(nn.Sequential(first, between, second)(x), in_one_layer, atol=1e-5)
    print(f"{name} an activation, one layer does the same job: {same}")

# %% [markdown] slide="< Two matrices + Without the activation | # Activations | The 2017 activation | With inputs that are | GPT, BERT"
r"""
Two matrices in a row are one matrix. Without the activation, the 33,088 parameters can do nothing
that 4,160 could not.

The 2017 activation was **ReLU**, which takes a unit's input $z$ to $\max(0, z)$. It turns each of
the 256 hidden units into a detector: the unit's weights in $W_1$ describe a pattern, the unit stays
at zero unless the token's vector matches it well enough, and its weights in $W_2$ say what to write
when it does. With inputs that are 0 or 1, $\text{ReLU}(a + b - 1)$ is exactly "$a$ and $b$".

GPT, BERT and our own model use **GELU**, which rounds off the corner, so that a unit which is just
switched off still has a slope to learn from.

### Exercise 1: the feed-forward network

Complete the module. The constructor makes two `nn.Linear` layers with biases: `self.expand`, from
`d_model` to `d_hidden`, and `self.contract`, back again. `forward` takes `(batch, time, d_model)`
and returns the network's result, of the same shape. Its activation is `self.activation`.
"""


# %%
class FeedForward(nn.Module):
    def __init__(self, d_model, d_hidden, activation=F.gelu):
        super().__init__()
        self.activation = activation
        ### BEGIN SOLUTION
        self.expand = nn.Linear(d_model, d_hidden)
        self.contract = nn.Linear(d_hidden, d_model)
        ### END SOLUTION

    def forward(self, x):
        ### BEGIN SOLUTION
        return self.contract(self.activation(self.expand(x)))
        ### END SOLUTION


# %%
check("feed_forward", FeedForward)

# %% [markdown] slide="# What can such a network do?"
r"""
What can such a network do? We shrink yours until it can be drawn: one number in, a few hidden
units, and one number out. The units are set to switch on at evenly spaced inputs, and the second
layer gets the weights that best follow a wave. The widget offers two more activations: SiLU, a
close cousin of GELU, and tanh, which older networks used.
"""

# %%
ask("wave_without_activation")

# %%
Network = my.use("feed_forward")
explore_activations(Network)

# %% [markdown] slide="< No number is enough + With ReLU each | If one such network | Gradients are worked out | A residual connection + The slope of that"
r"""
No number is enough: a sum of straight lines is a straight line. With ReLU each unit adds one corner
(the first is at the left edge), and enough corners can follow any smooth curve. GELU does the same
with rounded corners.

Now move `z`, and watch the left-hand graph under each activation. The slope decides how much a unit
can learn from that input. Just below zero, ReLU has none and GELU still has some. Far above zero
both have a slope of about 1, while that of tanh has faded away on both sides.

## Residual connections

If one such network helps, why not chain a dozen, as the layers of a deeper one? Training changes a
weight according to its **gradient**: how much the model's error would change if the weight did.
Gradients are worked out backwards from the output, and each layer on the way multiplies them by its
own slope.

A **residual connection**, or *skip*, adds a layer's input to its output: $x + f(x)$ in place of
$f(x)$. The slope of that is $1 + f'(x)$, so the gradient always has a way back that multiplies it
by 1.

Let us measure what that is worth. We call the output of a chain its top, and the input its bottom.
The size of a gradient is its length, which PyTorch calls `norm()`. (That is not the layer of the
same name.)
"""

# %%
ask("gradient_without_skips")

# %%


def gradient_by_depth(layers, skip):
    """Return the size of the gradient at the input and after each layer, given 1 at the top."""
    stream = [torch.randn(1, 32, 64, requires_grad=True)]
    for layer in layers:
        stream.append(stream[-1] + layer(stream[-1]) if skip else layer(stream[-1]))
    at_top = F.normalize(torch.randn(32 * 64), dim=0).reshape(1, 32, 64)
    return torch.stack([g.norm() for g in torch.autograd.grad(stream[-1], stream, at_top)])


# %%
panels = {}
for scale in (1, 2, 3):
    torch.manual_seed(0)
    layers = nn.ModuleList(Network(64, 256) for _ in range(12))
    for weight in layers.parameters():
        weight.data *= scale
    skips, none = gradient_by_depth(layers, True), gradient_by_depth(layers, False)
    panels[f"starting weights × {scale}"] = {"with skips": skips, "without": none}
    print(f"weights × {scale}: at the bottom, {skips[0]:.0e} with skips and {none[0]:.0e} without")

caption = "In each panel the gradient starts at the top, on the right, and travels left."
plots.curves(range(13), panels, "layers from the bottom", "gradient size", caption, log="y")

# %% tags=["claim"]
usual, doubled, tripled = panels.values()
assert usual["without"][0] < 1e-9 and 1 / 7 < usual["without"][0] ** (1 / 12) < 1 / 5
assert 0.03 < doubled["without"][0] < 0.3 and 1000 < tripled["without"][0] < 20_000
assert 1 < usual["with skips"][0] < 2 and tripled["with skips"][0] > 1000
assert all(panel["with skips"].min() > 0.99 for panel in panels.values())

# %% [markdown] slide="< With PyTorch's usual + That is a vanishing | Twelve factors | Skips remove + With them | They do nothing | As more layers | So we bring | LayerNorm takes | > It then multiplies | < The tiny constant"
r"""
With PyTorch's usual starting weights and no skips, each layer passes back about a sixth of what it
gets, and less than a billionth reaches the bottom. That is a **vanishing gradient**. But depth
alone does not cause it. With the weights doubled, about a tenth arrives, and with them tripled it
*explodes* into the thousands. Twelve factors are multiplied together, so a plain chain works only
if its weights have just the right size. Careful starting weights can arrange that, but it is a
knife-edge, and the deeper the chain, the finer the edge.

Skips remove one side of the danger. With them, the gradient shrinks in none of the panels, so small
starting weights are safe, and nothing has to be tuned. They do nothing about weights that are too
large: in the right-hand panel both lines explode. That is a job for the next piece.

There is a second way to see what skips do. With a skip, a layer that outputs nothing leaves its
input alone, so a deep stack starts out close to doing no harm, and each layer only has to learn a
correction. This is the residual stream of 6.1. We call attention and the feed-forward network the
block's two **sublayers**, and each has a skip around it.

## LayerNorm

Adding has a side effect. As more layers write into the stream, and as training changes what they
write, the size of its vectors drifts. Sublayers care about that. You saw in 6.3 what large scores
do to a softmax. So we bring each vector to a standard size before a sublayer reads it. This is the
norm of 6.1.

**LayerNorm** takes the $d$ features of one token, subtracts their mean $\mu$, and divides by their
standard deviation, the root of the variance $\sigma^2$. That is called **standardising** them. It
then multiplies by a learned **gain** $g$ and adds a learned **bias** $b$, each with one number for
each feature, so that the model can choose another scale where it wants one:

$$\text{LayerNorm}(x) = \frac{x - \mu}{\sqrt{\sigma^2 + \epsilon}} \cdot g + b, \qquad
\sigma^2 = \frac{1}{d}\sum_i (x_i - \mu)^2$$

For $x = (1, 2, 6)$ the mean is 3, which leaves $(-2, -1, 3)$. The variance is $(4 + 1 + 9)/3$, so
we divide by $\sqrt{14/3}$, a little over 2. The vector $(10, 20, 60)$ would give the same result:
only the pattern survives. The tiny constant $\epsilon$ is there for a vector whose features are all
equal, where we would otherwise divide by zero.

### Exercise 2: LayerNorm

Write `layer_norm(x, gain, bias, eps=1e-5)`. `x` has the shape `(..., d)`, and `gain` and `bias`
have the shape `(d,)`. Each token's features lie along the last axis. The variance divides by $d$,
and `eps` is inside the root. Do not use PyTorch's norms.
"""


# %%
def layer_norm(x, gain, bias, eps=1e-5):
    """Standardise each token's features, then apply the gain and the bias."""
    ### BEGIN SOLUTION
    centred = x - x.mean(dim=-1, keepdim=True)
    variance = centred.square().mean(dim=-1, keepdim=True)
    return centred / torch.sqrt(variance + eps) * gain + bias
    ### END SOLUTION


# %%
check("layer_norm", layer_norm)

# %% [markdown] slide=""
r"""
To be trained, the gain and the bias must live in a module. They start at 1 and 0, so that a fresh
norm only standardises.
"""

# %%
normalise = my.use("layer_norm")


class LayerNorm(nn.Module):
    def __init__(self, d_model):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(d_model))
        self.bias = nn.Parameter(torch.zeros(d_model))

    def forward(self, x):
        return normalise(x, self.gain, self.bias)


LayerNorm(3)(torch.tensor([[1.0, 2.0, 6.0], [10.0, 20.0, 60.0]])).detach()

# %% [markdown] slide="Many networks for images | It standardises each"
r"""
### Why not BatchNorm?

Many networks for images use **BatchNorm**, which has the same formula on the other axes. It
standardises each *feature*, using its mean and variance over all the tokens of the batch.
"""

# %%
ask("batch_norm_reach")

# %%
torch.manual_seed(0)
x = torch.randn(2, 5, 64)  # two texts of five tokens
edited = x.clone()
edited[0, -1] = torch.randn(64)

norms = {
    "LayerNorm": LayerNorm(64),
    "BatchNorm": lambda x: nn.BatchNorm1d(64)(x.flatten(0, 1)).reshape(x.shape),
}
for name, norm in norms.items():
    changed = (norm(edited) - norm(x)).abs().amax(dim=-1) > 1e-6
    print(f"{name}: the tokens that changed, by text: {changed.int().tolist()}")

# %%
diagrams.norm_axes()

# %% [markdown] slide="< LayerNorm changes + BatchNorm changes | A model with many + Dropout makes | During training | The survivors | When the model is put"
r"""
LayerNorm changes the one token. BatchNorm changes all ten, including the *earlier* tokens of the
same text: the future has leaked into the past, behind the causal mask's back. Padding would enter
its statistics too, and when we generate one token at a time there is hardly a batch to take
statistics from, so it has to behave differently in training and in use. LayerNorm has none of these
troubles, because it never looks beyond one token.

## Dropout

A model with many parameters and little data can learn its training text by heart. **Dropout** makes
that harder. During training it sets each number to zero with probability $p$, afresh each time, so
that the model cannot rely on any one of them. The survivors are divided by $1 - p$, which keeps the
average as it was. When the model is put to use, dropout does nothing at all. In PyTorch,
`model.train()` and `model.eval()` switch between *training mode* and *eval mode*.

### Exercise 3: find the bug

`dropout(x, p, training)` should behave as just described, for `p` from 0 up to but not including 1.
`training` is True in training mode and False in eval mode. A model that used the version below
would train well, and then give a different answer each time that it was asked the same question.
Mend it, without PyTorch's dropout.
"""


# %%
def dropout(x, p, training):
    """In training, zero each number with probability p and rescale the rest."""
    ### BEGIN SOLUTION
    ### BUG: kept = torch.rand_like(x) >= p
    ### BUG: return x * kept / (1 - p)
    if not training:
        return x
    kept = torch.rand_like(x) >= p
    return x * kept / (1 - p)
    ### END SOLUTION


# %%
check("dropout", dropout)

# %%
drop = my.use("dropout")

torch.manual_seed(0)
ones = torch.ones(10_000, 8)
dropped = drop(ones, 0.25, True)
print("three rows in training:", dropped[:3], sep="\n")
print("the average of all rows:", dropped.mean(dim=0), sep="\n")
print("a row in eval mode:", drop(ones, 0.25, False)[0], sep="\n")

# %% [markdown] facts="0.1"
r"""
Each row loses different numbers, yet on average the next layer sees what it will see in eval mode.

The 2017 model applied dropout with $p = 0.1$ to each sublayer's output, just before adding it to
the stream. PyTorch's stock layers default to the same rate, so remember `eval()` when you compare
against them. Our Shakespeare model has far fewer parameters than its corpus has characters, and
trains briefly, so we leave dropout out of it.

## Wiring the block

We have two sublayers, two skips and two norms. One choice remains: where the norms go. The 2017
paper put them on the stream itself, which is now called **post-norm**. GPT-2 moved them onto the
branches that lead to the sublayers, which is **pre-norm**.

Read each diagram from the bottom up. At a dot, the same tensor goes both ways. At a ring, two
tensors are added.
"""

# %%
diagrams.block_orders()

# %% [markdown]
r"""
### Exercise 4: the pre-norm block

Turn the left-hand diagram into `pre_norm_block(x, attend, feed_forward, norm1, norm2)`, which is
given what goes in at the bottom, and returns what comes out at the top. All the arguments but `x`
are functions that take one tensor and return one of the same shape. So `attend` is a whole
self-attention layer, like your `MultiHeadAttention`, and returns no weights. Do not change `x` in
place: `x += ...` would overwrite the caller's tensor, whereas `x = x + ...` makes a new one.
"""


# %%
def pre_norm_block(x, attend, feed_forward, norm1, norm2):
    """Return the stream after one block whose norms are on the branches."""
    ### BEGIN SOLUTION
    x = x + attend(norm1(x))
    return x + feed_forward(norm2(x))
    ### END SOLUTION


# %%
check("pre_norm_block", pre_norm_block)

# %% [markdown]
r"""
### Exercise 5: the post-norm block

Write its twin from the right-hand diagram, with the same arguments.
"""


# %%
def post_norm_block(x, attend, feed_forward, norm1, norm2):
    """Return the stream after one block whose norms are on the stream."""
    ### BEGIN SOLUTION
    x = norm1(x + attend(x))
    return norm2(x + feed_forward(x))
    ### END SOLUTION


# %%
check("post_norm_block", post_norm_block)

# %% [markdown] slide="# Twelve blocks deep"
r"""
In your code, the difference looks like a matter of brackets. To see what it does, we put random
vectors through a stack of your blocks, with fresh feed-forward networks for both sublayers. After
each block we take three measurements: the size of the stream, which is the root of the mean square
of its features; the size of the gradient, given 1 at the top; and the *likeness* to the input,
which is the cosine between a vector and what it was at the bottom.

The grey lines always show pre-norm, and the coloured ones show your choice, at first post-norm. The
slider `strength` multiplies whatever a sublayer writes, as larger weights would.
"""

# %%
ask("loud_sublayers")

# %%
pre, post = my.use("pre_norm_block", "post_norm_block")
explore_depth(Network, normalise, pre, post)

# %% tags=["claim"]
from utils.course.block.widgets import stack_tracer

traced = stack_tracer(Network, normalise, pre, post)
assert traced(12, True, "pre-norm", 1).size == sorted(traced(12, True, "pre-norm", 1).size)
assert all(abs(size - 1) < 0.01 for size in traced(12, True, "post-norm", 1).size[1:])
assert traced(12, True, "post-norm", 4).likeness[-1] < 0.1
assert traced(12, True, "pre-norm", 4).likeness[-1] > 0.2
assert traced(12, True, "none", 4).size[-1] > 1000
assert traced(12, False, "none", 4).gradient[0] < 0.01
assert traced(12, False, "none", 6).gradient[0] > 100
for order in ("pre-norm", "post-norm"):
    bare = traced(12, False, order, 4)
    assert 0.1 < bare.gradient[0] < 10 and abs(bare.likeness[1]) < 0.1

# %% [markdown] slide="< At a strength of 4 | With pre-norm, the stream | It grows | With post-norm the stream | The loss is the | We measure it on | > A loss means little + One knows only + The other, a bigram"
r"""
With pre-norm, the stream is a pure sum: the embedding, plus whatever each sublayer wrote. It grows,
which is why a pre-norm model needs one **final norm** after its last block, the `ln_f` of 6.1. In
return, the path along the skips is never touched. With post-norm the stream stays the same size,
but the path from the bottom to the top of 12 blocks now runs through 24 norms. Whenever a sublayer
writes something large, the next norm scales everything down, including all that came before. At a
strength of 4, the likeness at the top is above 0.2 with pre-norm, and below 0.1 with post-norm.

Stay at that strength, and take the pieces away. Set `norms` to `none`, and the stream grows more
than a thousandfold. Untick `skips` as well, and you are on the knife-edge: the gradient vanishes at
a strength of 4, and explodes at 6. Now put the norms back, still without skips. They keep the sizes
in hand, but after a single block there is no likeness to the input left. So a block has both.

## Which one trains?

That is a question for an experiment. Lesson 6.6 explains training properly. A few ideas are enough
to read the result.

The **loss** is the model's average surprise at the true next character, in nats, so lower is
better. We measure it on passages from the last tenth of the corpus, which is **held out**: no model
trains on it. A loss means little until we know what can be had with no network at all, so we start
with two tables of counts. One knows only how common each character is. The other, a **bigram**,
knows how often each character follows each other one.
"""

# %%
text = my.shakespeare()
tokens = torch.tensor(CharTokenizer(text).encode(text))
known, unseen = tokens.tensor_split([len(tokens) * 9 // 10])
torch.manual_seed(0)
held_out = get_batch(unseen, 1000, 8)  # passages of 8 characters, each with the one that follows
current, following = held_out[:, :-1], held_out[:, 1:]

pairs = torch.bincount(65 * known[:-1] + known[1:], minlength=65 * 65).reshape(65, 65)
pairs += 1  # so that no pair is impossible
chances = {
    "frequencies only": (pairs.sum(dim=0) / pairs.sum())[following],
    "bigram": (pairs / pairs.sum(dim=1, keepdim=True))[current, following],
}
levels = {name: -chance.log().mean().item() for name, chance in chances.items()}
for name, loss in {"blind guessing": math.log(65), **levels}.items():
    print(f"{name:<17} {loss:.2f}")

# %% [markdown] slide="< These two levels + At 3.35 + At 2.48 | The learning rate sets | A warm-up starts"
r"""
These two levels tell us what a model has learned. At 3.35, the **frequency line**, its input is not
getting through to its output. At 2.48 it is using the current character. To get clearly below that,
it must be hearing from earlier ones, which is what blocks are for.

The **learning rate** sets how far the weights move at each step of training. Ours is deliberately
high, and falls to zero over the second half of a run. A **warm-up** starts the rate near zero and
raises it over the first steps, so that the first, least informed updates are small ones.

The models are narrow, with a width of 32, and read eight characters. Your two functions wire their
blocks, and the other parts are the reference's, for speed. You need not follow the next cell yet:
you will write its pieces in 6.5 and 6.6.
"""

# %%
steps, seeds = (4, [0]) if quick else (240, [0, 1, 2])
config = reference.Config(context=8, d_model=32)


def train(new_block, depth, warmup, seed):
    """Return a short run's loss at each step, and then its loss on the held-out passages."""
    torch.manual_seed(seed)
    stack = reference.Stack([new_block() for _ in range(depth)], nn.LayerNorm(32))
    model = reference.DecoderOnly(config, stack=stack)
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.8, 0.99), fused=True)
    losses = []
    for step in range(steps):
        rising, falling = (step + 1) / max(warmup, 1), 2 * (1 - step / steps)
        optimizer.param_groups[0]["lr"] = 0.01 * min(rising, 1, falling)
        loss = next_token_loss(model, get_batch(known, 40, 8))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    with torch.no_grad():
        return [*losses, next_token_loss(model.eval(), held_out).item()]


# %% [markdown] slide="One run can be luck | > First come two + One has no blocks + The other has a single"
r"""
One run can be luck, so each setting gets three **seeds**: three different draws of the starting
weights and the batches. (`WiredBlock`, below, holds a block's parts and calls your function on
them.) First come two models that a deep stack must be measured against. One has no blocks at all,
so that its embedding goes straight to the final norm and the head. The other has a single block.
"""

# %% tags=["varies"]
final = {}


def experiment(name, new_block, depth, warmup=0):
    """Train once for each seed. Print the held-out losses, and return the smoothed curves."""
    losses = torch.tensor([train(new_block, depth, warmup, seed) for seed in seeds])
    final[name] = ends = losses[:, -1]
    print(f"{name:<22} held-out loss {ends.mean():.2f}, from {ends.min():.2f} to {ends.max():.2f}")
    return F.avg_pool1d(losses[:, :-1], min(10, steps), stride=1)


def sublayers():
    return reference.MultiHeadAttention(32, 2), reference.FeedForward(32, 128)


def wired_by(wiring):
    """Return a function that makes fresh blocks of this order."""
    return lambda: WiredBlock(wiring, *sublayers(), nn.LayerNorm(32), nn.LayerNorm(32))


for name, depth in {"no blocks": 0, "one pre-norm block": 1}.items():
    experiment(name, wired_by(pre), depth)

# %% tags=["claim"]
if not quick:
    assert abs(final["no blocks"].mean() - levels["bigram"]) < 0.1
    assert final["one pre-norm block"].mean() < levels["bigram"] - 0.1

# %% [markdown]
r"""
With no blocks, the model is a bigram in disguise, and scores within 0.1 of the counted one. One
block is enough to do clearly better. Now for stacks of eight, whose twelve runs take about a
minute.
"""

# %%
ask("stacks_that_train")

# %% tags=["varies"]
runs = {"no warm-up": {}, "warm-up": {}}
for schedule, warmup in {"no warm-up": 0, "warm-up": 120}.items():
    for order, wiring in {"pre-norm": pre, "post-norm": post}.items():
        runs[schedule][order] = experiment(f"{order}, {schedule}", wired_by(wiring), 8, warmup)

caption = "Training loss of eight blocks, averaged over ten steps, with a line for each seed."
smoothed_steps = range(min(10, steps), steps + 1)
plots.curves(smoothed_steps, runs, "step", "loss (nats a character)", caption, levels=levels)

# %% tags=["claim"]
if not quick:
    to_beat = min(levels["bigram"], final["no blocks"].min())
    for ends in (final["pre-norm, no warm-up"], final["pre-norm, warm-up"]):
        assert ends.max() < to_beat - 0.1 and ends.max() - ends.min() < 0.1
        assert abs(ends.mean() - final["one pre-norm block"].mean()) < 0.1
    assert abs(final["post-norm, no warm-up"].median() - levels["frequencies only"]) < 0.1
    assert final["post-norm, warm-up"].median() < to_beat - 0.05

# %% [markdown] slide="< Pre-norm beats | < Post-norm without a warm-up + With a warm-up, the very | # What it does not show | Eight pre-norm blocks + Depth pays | What we have measured | Nor does it show + It is fragile | Our block will be | Then any attention"
r"""
Pre-norm beats both the bigram and the model with no blocks by more than 0.1, on every seed, with a
warm-up or without. That is more than the spread between its seeds, so it is not luck.

Post-norm without a warm-up typically settles on the frequency line. Its eight blocks are far worse
than none: they destroy the input. The widget suggests why. If the first large updates make the
sublayers write too much, as a high `strength` did, the norms squeeze the input out. With a warm-up,
the very same model learns, and a typical run beats both baselines too. Is the gap that remains
between the two orders wider than the spread between seeds? Ask that before you trust any small
difference.

Notice what the experiment does *not* show. Eight pre-norm blocks end within 0.1 of a single one. In
a run of seconds, on eight characters, there is little for the other seven to learn. Depth pays with
more text and longer training. What we have measured is whether a deep stack can be trained at all.

Nor does it show that post-norm is bad. The 2017 model and BERT both use it, each with a warm-up of
thousands of steps. It is fragile when deep, and we chose a depth and a rate that show this. Run
`experiment("post-norm, two blocks", wired_by(post), 2);` in a new cell, and see whether a shallow
stack needs the warm-up. When a run costs a fortune, forgiveness is worth a lot, and most large
models are pre-norm.

## The block as a module

Our block will be *handed* its four parts, and will not make them itself. Then any attention, any
norm and any feed-forward network can be plugged in: yours, the reference's, or the variants at the
end of this lesson.

### Exercise 6: the block

Write `forward`, in the pre-norm order, with `self.norm1` for attention and `self.norm2` for the
feed-forward network. The attention is a module like yours from 6.3: for an input `h`,
`self.attention(h, mask=mask)` returns one tensor. Pass the mask on as it comes, even if it is None.
"""


# %%
class Block(nn.Module):
    def __init__(self, attention, feed_forward, norm1, norm2):
        super().__init__()
        self.attention, self.feed_forward = attention, feed_forward
        self.norm1, self.norm2 = norm1, norm2

    def forward(self, x, mask=None):
        ### BEGIN SOLUTION
        x = x + self.attention(self.norm1(x), mask=mask)
        return x + self.feed_forward(self.norm2(x))
        ### END SOLUTION


# %%
check("block", Block)

# %% [markdown] slide="> We assemble a block"
r"""
Now for the test that matters. We assemble a block from your attention of 6.3 and today's parts, and
load it with the weights of PyTorch's `TransformerEncoderLayer`, the layer that we used as a black
box in 6.1. We randomise every parameter first. Fresh norms are all alike, so a block that mixed up
its two norms would otherwise pass.
"""

# %%
YourBlock, Attention, causal_mask = my.use("block", "multi_head_attention", "causal_mask")

stock = nn.TransformerEncoderLayer(
    64, 4, 256, dropout=0.0, activation="gelu", batch_first=True, norm_first=True
)
yours = YourBlock(Attention(64, 4), Network(64, 256), LayerNorm(64), LayerNorm(64))
copy_from_stock(yours, randomise(stock, std=0.1))

x, mask = torch.randn(2, 10, 64, requires_grad=True), causal_mask(10)
outputs = yours(x, mask=mask), stock(x, src_mask=~mask)
gradients = [torch.autograd.grad(output.square().sum(), x)[0] for output in outputs]
print(f"{sum(p.numel() for p in yours.parameters()):,} parameters")
print("the outputs agree:  ", torch.allclose(*outputs, atol=1e-5))
print("the gradients agree:", torch.allclose(*gradients, atol=1e-4))

# %% [markdown] slide="< The same 49,984 + There is nothing | Many recent models | RMSNorm is | It divides a token's"
r"""
The same 49,984 parameters, the same outputs and the same gradients. There is nothing in that layer
that you have not now written.

## Going further: two modern parts

Many recent models, such as the Llama family, keep this block and swap two of its parts.

**RMSNorm** is LayerNorm without the centring and without the bias. It divides a token's features by
their *root mean square*, and then applies a gain. For $(1, 2, 6)$ the squares average $41/3$, so we
divide by a little under 4. Its inventors found that controlling the size is what matters, and this
does so with less arithmetic.

### Exercise 7: RMSNorm

Write `rms_norm(x, gain, eps=1e-5)`, over the last axis, with the shapes of `layer_norm`. As in
LayerNorm's formula, `eps` is added inside the root. Do not use PyTorch's.
"""


# %%
def rms_norm(x, gain, eps=1e-5):
    """Scale each token's features to a root mean square of 1, then apply the gain."""
    ### BEGIN SOLUTION
    return x / torch.sqrt(x.square().mean(dim=-1, keepdim=True) + eps) * gain
    ### END SOLUTION


# %%
check("rms_norm", rms_norm)

# %%
rescale = my.use("rms_norm")


class RMSNorm(nn.Module):
    def __init__(self, d_model):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(d_model))

    def forward(self, x):
        return rescale(x, self.gain)


vectors = torch.tensor([[1.0, 2.0, 6.0], [10.0, 20.0, 60.0], [11.0, 12.0, 16.0]])
for norm in (LayerNorm(3), RMSNorm(3)):
    print(type(norm).__name__, norm(vectors).detach(), sep="\n")

# %% [markdown] slide="A gated feed-forward | The result of one | So one matrix | With SiLU"
r"""
Neither norm notices that the second vector is ten times the first. The third is the first plus ten,
and only LayerNorm takes that away.

A **gated feed-forward network** has two expanding layers side by side. The result of one goes
through the activation and is then multiplied, number by number, with the result of the other. So
one matrix decides *whether* a unit speaks and another decides *what* it says. With SiLU as the
activation, this is called SwiGLU. There are now three matrices, so the hidden width is usually cut
to two thirds to keep the size the same.

Because the block is handed its parts, it takes the new network and your RMSNorm as they are.
"""


# %%
class GatedFeedForward(nn.Module):
    def __init__(self, d_model, d_hidden):
        super().__init__()
        self.gate = nn.Linear(d_model, d_hidden)
        self.expand = nn.Linear(d_model, d_hidden)
        self.contract = nn.Linear(d_hidden, d_model)

    def forward(self, x):
        return self.contract(F.silu(self.gate(x)) * self.expand(x))


gated = GatedFeedForward(64, 256 * 2 // 3)
modern = YourBlock(Attention(64, 4), gated, RMSNorm(64), RMSNorm(64))
print(f"{sum(p.numel() for p in modern.parameters()):,} parameters")
print("output shape:", tuple(modern(x, mask=mask).shape))

# %% [markdown] slide="We blamed + If it is true | In the empty cell + It is a post-norm"
r"""
With 49,812 parameters against 49,984, it is almost the same size as before, and it returns the same
shape, so it can take the old block's place in any stack.

## Challenge: rescue the post-norm stack

We blamed post-norm's failure on sublayers that write too much, too early. So far that is only a
story. If it is true, then a post-norm block whose sublayers *start silent*, and must learn to speak
up, should need no warm-up. Build that block, and we will find out.

In the empty cell, write a module `QuietBlock(attention, d_model, d_hidden, p)`, which is called as
`block(x, mask=None)`. It is a post-norm block, with dropout and with *volumes*.

- **Its parts.** It keeps the attention that it is handed as `self.attention`, and passes the mask
  on to it. It makes the rest: `self.feed_forward` is a `FeedForward` with the default activation,
  and `self.norm1` and `self.norm2` are this lesson's `LayerNorm`.
- **Dropout.** As in 2017, each sublayer's result goes through dropout at the rate `p`, before it
  joins the stream. Use your `dropout` or PyTorch's. Every module has `self.training`, which says
  what mode it is in.
- **Volumes.** Before it joins the stream, that result is also multiplied, feature by feature, by a
  learned vector of `d_model` numbers that starts as zeros. Attention's is `self.volume1`, and the
  feed-forward network's is `self.volume2`.
"""


# %%
### BEGIN SOLUTION
class QuietBlock(nn.Module):
    def __init__(self, attention, d_model, d_hidden, p):
        super().__init__()
        self.attention = attention
        self.feed_forward = FeedForward(d_model, d_hidden)
        self.norm1, self.norm2 = LayerNorm(d_model), LayerNorm(d_model)
        self.volume1 = nn.Parameter(torch.zeros(d_model))
        self.volume2 = nn.Parameter(torch.zeros(d_model))
        self.p = p

    def forward(self, x, mask=None):
        heard = dropout(self.attention(x, mask=mask), self.p, self.training)
        x = self.norm1(x + self.volume1 * heard)
        worked = dropout(self.feed_forward(x), self.p, self.training)
        return self.norm2(x + self.volume2 * worked)


### END SOLUTION

# %%
check("quiet_block")

# %% [markdown] slide="> We train eight"
r"""
We train eight of them in the setting that failed: the same rate, and no warm-up. Dropout stays at
zero, so that the volumes are the only change to the design. One seed will do, because the gap that
we hope to close is many times the spread between seeds.
"""

# %%
Quiet = my.use("quiet_block")


def fresh_quiet_block():
    return Quiet(reference.MultiHeadAttention(32, 2), 32, 128, 0.0)


# %% tags=["varies"]
*losses, quiet_loss = train(fresh_quiet_block, depth=8, warmup=0, seed=0)
print(f"held-out loss {quiet_loss:.2f}, against {final['post-norm, no warm-up'][0]:.2f} before")
print(f"pre-norm, on the same seed: {final['pre-norm, no warm-up'][0]:.2f}")

quiet = F.avg_pool1d(torch.tensor([losses]), min(10, steps), stride=1)
both = {"": {"quiet post-norm": quiet, "post-norm": runs["no warm-up"]["post-norm"]}}
caption = "Eight post-norm blocks and no warm-up: one seed with volumes, and three without."
bigram = {"bigram": levels["bigram"]}
plots.curves(smoothed_steps, both, "step", "loss (nats a character)", caption, levels=bigram)

# %% tags=["claim"]
if not quick:
    assert quiet_loss < to_beat - 0.1
    assert abs(quiet_loss - final["pre-norm, no warm-up"].mean()) < 0.1

# %% [markdown]
r"""
The story has passed its test: the stack now learns about as well as pre-norm. The volumes can grow
only a little at each step, so in effect every sublayer warms itself up. Nor have they merely stayed
silent, for then the loss would have stopped near the bigram's, as it did with no blocks. Volumes
that start at or near zero are used in some very deep Transformers, under the names ReZero and
LayerScale.

## Key terms

| Term | Meaning |
| --- | --- |
| Feed-forward network | Expand, activate and contract, for each token alone |
| Sublayer | Attention or the feed-forward network, as a step of a block |
| Residual connection, skip | Adding a sublayer's input to its output |
| LayerNorm | Standardising one token's features, then a learned gain and bias |
| Pre-norm, post-norm | The norm on the sublayer's input, or on the sum |
| Dropout | Zeroing random numbers, in training only |
| Held out | Kept from training, in order to measure a model on it |
| Bigram | A model that predicts from the current token alone |
| Warm-up | Raising the learning rate gradually at the start |

## Recap

A block gathers with attention and computes with a feed-forward network. Skips keep the gradient
from vanishing without any tuning, and norms keep each sublayer's input at a steady size. With the
norms off the main path, a deep stack trains without special care.
"""

# %%
ask("parts_that_mix_tokens")

# %%
ask("silent_sublayers")

# %%
ask("stuck_at_the_bigram")

# %%
ask("dropout_survivor")

# %% [markdown]
r"""
## Further reading

- He and others, [Deep Residual Learning for Image Recognition](https://arxiv.org/abs/1512.03385) (2015): skips.
- Ba, Kiros and Hinton, [Layer Normalization](https://arxiv.org/abs/1607.06450) (2016).
- Xiong and others, [On Layer Normalization in the Transformer Architecture](https://arxiv.org/abs/2002.04745) (2020): why post-norm needs a warm-up.
- Bachlechner and others, [ReZero is All You Need](https://arxiv.org/abs/2003.04887) (2020): sublayers that start silent.
- Zhang and Sennrich, [Root Mean Square Layer Normalization](https://arxiv.org/abs/1910.07467) (2019).
- Shazeer, [GLU Variants Improve Transformer](https://arxiv.org/abs/2002.05202) (2020): gating.

Save this notebook. In [6.5 The full architecture](6.5_full_architecture.ipynb), your blocks become
whole models.
"""
