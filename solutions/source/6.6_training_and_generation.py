# %% [markdown]
r"""
# 6.6 Training and generation

Your model has every part that it needs, and knows nothing. In this lesson you train it on
Shakespeare, and then make it write.

**You will be able to**

- turn a text into batches, and a model's predictions into a loss;
- write a training loop, and judge its result against simple baselines;
- recognise two ways in which a low loss can mislead;
- steer generation with temperature, top-k and top-p;
- speed it up with a key-value cache;
- going further, say what makes a tuned recipe learn so much faster;
- take your model home, as one program.

There are two sittings of about 90 minutes each, and the challenge takes 30 more. The first sitting
saves your trained model to a file, and the second starts from that file. The training itself takes
about two minutes. Save the earlier notebooks before you begin, because your parts are read from
them.
"""

# %%
from utils import ask, begin_lesson, check

my = begin_lesson("6.6", globals())

# %% tags=["parameters"]
quick = False  # True shrinks the long runs, for automatic tests

# %%
import math
import timeit
from collections import Counter
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

from utils import generate, generate_text, load_checkpoint
from utils.checkpoints import SHAKESPEARE_MODEL
from utils.course.keeping import keep_model, reopen_model
from utils.course.training import diagrams, widgets
from utils.devices import pick_device
from utils.inference.cache import CachedDecoder
from utils.model import Config, DecoderOnly, EncoderOnly
from utils.training import validation_loss
from utils.translation import TRANSLATOR_MODEL, source_ids
from utils.viz import plots
from utils.viz.live import LiveTraining

device = pick_device()  # a GPU if one works, and otherwise the CPU
shipped, tokenizer = load_checkpoint(SHAKESPEARE_MODEL)  # the trained model of the earlier lessons
MY_MODEL = Path("my_shakespeare.safetensors")

# %% [markdown] slide="Nobody has to label | At every place | As in 6.2 + The model never trains"
r"""
# First sitting: training

## The text is its own answer sheet

Nobody has to label the data for a language model. At every place in the corpus, the right answer is
the character that comes next. As in 6.2 we hold out the last tenth, which in training is called the
**validation** text. The model never trains on it, so it tells us how the model does on text that it
has not seen.
"""

# %%
text = my.shakespeare()
tokens = torch.tensor(tokenizer.encode(text))
cut = len(tokens) * 9 // 10
train_tokens, validation_tokens = tokens[:cut], tokens[cut:]
print(f"{len(train_tokens):,} characters to train on, {len(validation_tokens):,} to validate on")

# %% [markdown] slide="The model reads 64 | A window holds | All but its last"
r"""
The model reads 64 tokens at a time, so we train on **windows** cut from random places. A window
holds one token more than the context. All but its last token are the inputs, and all but its first
are the **targets**, the tokens to be predicted.
"""

# %%
diagrams.teacher_forcing()

# %% [markdown] slide="Each position predicts + That is called teacher | It means that"
r"""
Each position predicts from the *true* text before it, whatever the model would have guessed there.
That is called **teacher forcing**. It means that no prediction has to wait for another, so we have
a choice of two ways to compute them.
"""

# %%
ask("one_pass_or_many")

# %%
inputs = train_tokens[None, :64]


@torch.no_grad()
def in_one_pass():
    return shipped(inputs)


@torch.no_grad()
def prefix_by_prefix():
    return torch.stack([shipped(inputs[:, :n])[:, -1] for n in range(1, 65)], dim=1)


print("the same logits:", torch.allclose(in_one_pass(), prefix_by_prefix(), atol=1e-3))

# %% tags=["varies"]
fast, slow = (min(timeit.repeat(f, number=1, repeat=5)) for f in (in_one_pass, prefix_by_prefix))
print(f"one pass takes {fast * 1000:.1f} ms, and is {slow / fast:.0f} times as fast")

# %% tags=["claim"]
assert slow > 2 * fast

# %% [markdown]
r"""
The results are the same, because the mask gives each position its own prefix and no more. And one
pass is many times faster. This is the advantage over recurrent networks that made very large models
practical.

### Exercise 1: batches

Write `get_batch(tokens, batch_size, context)`. `tokens` is a long one-dimensional tensor of ids.
Return a tensor of shape `(batch_size, context + 1)`, each row of which is a run of consecutive
tokens. Draw each row's start at random, independently, from all the places where a whole window
fits, including the first and the last. Do not set a seed. `torch.randint(high, (n,))` draws `n`
whole numbers from 0 to `high - 1`, and `torch.stack` makes a list of rows into one tensor.
"""


# %%
def get_batch(tokens, batch_size, context):
    """Return random windows of `context + 1` tokens."""
    ### BEGIN SOLUTION
    starts = torch.randint(len(tokens) - context, (batch_size,))
    return torch.stack([tokens[start : start + context + 1] for start in starts])
    ### END SOLUTION


# %%
check("get_batch", get_batch)

# %% [markdown] slide="> The loss is the + Its usual name | < If the model gives + It has done as well + That number of options"
r"""
## The loss

In 6.1 we called $-\ln p$ the surprise of an outcome. The **loss** is the model's average surprise
at the targets. Its usual name is **cross-entropy**:

$$\text{loss} = -\frac{1}{N}\sum_{t=1}^{N} \ln p(\text{target}_t \mid \text{the tokens before it})$$

If the model gives one target a probability of $\frac12$ and the next $\frac18$, the loss is
$(\ln 2 + \ln 8)/2 = \ln 4$. It has done as well as if it had been choosing among four equal options
each time. That number of options, $e^{\text{loss}}$, is the **perplexity**. Since the surprise
grows without limit as $p$ nears zero, the loss punishes nothing so much as being sure and wrong.

`F.cross_entropy(logits, targets)` takes logits of shape `(N, vocabulary)` and integer targets
`(N,)`. It applies the softmax itself, and returns the mean. It has no axis for time, so all the
predictions of a batch must be laid out along the first.

### Exercise 2: the next-token loss

Write `next_token_loss(model, tokens)`. `tokens` is a batch of windows, `(batch, time + 1)`, and
`model` maps ids `(batch, time)` to logits `(batch, time, vocabulary)`. A whole window may not fit
in its context. Return the mean loss in nats over every position of every window, as a tensor that
`backward()` can be called on.

The loss must stay finite when the model is very sure and wrong. The target's probability then
rounds to 0, so taking a softmax and then its log gives infinity. `F.cross_entropy` and
`log_softmax` do the two in one step, which avoids that, and you may use either.
"""


# %%
def next_token_loss(model, tokens):
    """Return the mean surprise, in nats, of each token given those before it."""
    ### BEGIN SOLUTION
    inputs, targets = tokens[:, :-1], tokens[:, 1:]
    return F.cross_entropy(model(inputs).flatten(0, 1), targets.flatten())
    ### END SOLUTION


# %%
check("next_token_loss", next_token_loss)

# %% [markdown] slide="# Before any training"
r"""
It is worth working out the starting loss before any training run, because a value far from it
reveals a bug before any time is spent.
"""

# %%
ask("untrained_loss")

# %%
loss_of = my.use("next_token_loss")

torch.manual_seed(0)
first_loss = loss_of(DecoderOnly(Config()), validation_tokens[: 32 * 64].reshape(32, 64)).item()
print(f"untrained: loss {first_loss:.2f}, perplexity {math.exp(first_loss):.0f}")
print(f"uniform:   loss {math.log(65):.2f}, perplexity 65")

# %% [markdown] slide="< It is a little above + Random preferences | A loss means little | An n-gram model | A unigram model + A bigram model | Counts alone + So we smooth"
r"""
It is a little above $\ln 65$, or 4.17. Random preferences are slightly worse than none.

## What counts as good?

A loss means little until we know what simpler methods achieve. An **n-gram model** predicts a
character from its *history*, the $n - 1$ characters before it, by counting what followed that
history in the training text. A **unigram** model has no history, and knows only how common each
character is. A **bigram** model has one character of it.

Counts alone would give a probability of zero to anything unseen, and so an infinite loss. So we
**smooth** them. To each history's real counts we add eight imaginary ones, shared out as a history
one character shorter would predict. A common history hardly notices them, and one that was never
seen falls back on the shorter one.
"""

# %%
known, unseen = text[:cut], text[cut:]
counts = Counter(known[i : i + n] for n in range(1, 6) for i in range(len(known) - n + 1))
counts[""] = len(known)


def ngram_loss(n):
    """Return the validation loss of a smoothed n-gram model."""
    surprise = 0.0
    for end in range(n, len(unseen) + 1):
        p = 1 / 65
        for length in range(1, n + 1):  # from no history up to n - 1 characters of it
            gram = unseen[end - length : end]
            p = (counts[gram] + 8 * p) / (counts[gram[:-1]] + 8)
        surprise -= math.log(p)
    return surprise / (len(unseen) - n + 1)


baselines = {"uniform": math.log(65), "unigram": ngram_loss(1)}
baselines |= {"bigram": ngram_loss(2), "5-gram": ngram_loss(5)}
for name, loss in baselines.items():
    print(f"{name:<8} loss {loss:.2f}, perplexity {math.exp(loss):.1f}")

# %% [markdown] slide="< One character of history + Four characters bring | Training repeats | The optimizer decides + We use AdamW | The W is | # How AdamW sizes a move | For each weight it + One is of + The other is of | The move is the first | # Clipping | Clipping guards | If all the gradients"
r"""
Knowing which characters are common brings the loss to 3.35. One character of history brings it to
2.49, so a model that gets no lower has gained nothing from attention. Four characters bring it to
1.66, with a few seconds of counting. That is a serious rival. Counting is hard to beat on short
histories, and its weakness lies further out: most long histories never occur in the training text,
and a table of counts cannot tell that two of them are alike.

## The training step

Training repeats one step: compute the loss on a batch, find its gradient with `backward()`, and
move every weight a little way downhill. Three refinements make that work well for Transformers.

The **optimizer** decides the move. We use **AdamW**. For each weight it keeps two running averages.
One is of the gradient, and smooths out the noise between batches. The other is of the gradient's
square, and its root is the gradient's usual size. The move is the first divided by that size, times
the learning rate, so every weight moves by a similar amount whether its gradient is large or tiny.
The setting `betas` says how long the two averages remember. The W is **weight decay**, which
shrinks every weight slightly at each step.

**Clipping** guards against the odd batch with a huge gradient. If all the gradients together, taken
as one vector, are longer than 1, they are scaled down to that length.
"""

# %%
ask("clipped_gradient")

# %% [markdown] slide="# The schedule | The schedule changes | It warms up | Then it decays | Write learning_rate | The rate climbs + From there it"
r"""
The **schedule** changes the learning rate as we go. It warms up, as in 6.4. Pre-norm can do without
that, but it is a cheap precaution at a rate as high as ours. Then it decays, because large steps
make fast progress but keep jumping over the bottom of the valley, and small ones let the model
settle.

### Exercise 3: the schedule

Write `learning_rate(step, peak, warmup, total)`, where `step`, `warmup` and `total` are whole
numbers and `0 <= warmup <= total`. Steps count from 0.

The rate climbs in a straight line, from 0 at step 0 to `peak` at step `warmup`. From there it
follows half a wave of a cosine, from its crest down to its trough, moved and scaled so that it
begins at `peak` and reaches 0 at step `total`. At `total` and beyond it is 0, whatever `warmup` is.
For a peak of 1, a warm-up of 4 and a total of 10:

| Step | 0 | 1 | 4 | 6 | 7 | 10 | 14 |
| --- | --- | --- | --- | --- | --- | --- | --- |
| Rate | 0 | ¼ | 1 | ¾ | ½ | 0 | 0 |

It must work with no warm-up, and with a warm-up as long as the run. These are plain numbers, so use
`math.cos`.
"""


# %%
def learning_rate(step, peak, warmup, total):
    """Return the rate for this step: up in a line, then down along a cosine."""
    ### BEGIN SOLUTION
    if step >= total:
        return 0.0
    if step < warmup:
        return peak * step / warmup
    done = (step - warmup) / (total - warmup)
    return peak * (1 + math.cos(math.pi * done)) / 2
    ### END SOLUTION


# %%
check("learning_rate", learning_rate)

# %%
rate_at = my.use("learning_rate")

rates = [rate_at(step, 0.015, 320, 1600) for step in range(1600)]
caption = "Our schedule: a fifth of the run to warm up, and the rest to come down."
plots.curves(range(1600), {"": {"rate": rates}}, "step", "learning rate", caption)

# %% [markdown]
r"""
### Exercise 4: one training step

Write `train_step(model, optimizer, tokens, lr)`. It updates the model once, on the batch `tokens`,
at the learning rate `lr`, with the gradients clipped to a length of 1. It returns the loss from
before the update, as a Python float. Your `next_token_loss` gives the loss.

You have met `backward`, and an optimizer's `zero_grad` and `step`. Remember that `backward` *adds*
to whatever gradients are there. Two pieces may be new. Each dictionary in the list
`optimizer.param_groups` holds a learning rate under `"lr"`, and all must be set. And
`nn.utils.clip_grad_norm_(parameters, length)` clips the gradients of those parameters, in place.
The order of all these is for you to work out.
"""


# %%
def train_step(model, optimizer, tokens, lr):
    """Update the model on one batch, and return the loss."""
    ### BEGIN SOLUTION
    for group in optimizer.param_groups:
        group["lr"] = lr
    loss = next_token_loss(model, tokens)
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    return loss.item()
    ### END SOLUTION


# %%
check("train_step", train_step)

# %% [markdown] slide=""
r"""
`my.training_parts` hands over your `get_batch` and `train_step`. It first tries them in one real
step, and if an answer is right but far too slow to train with, it uses the reference there and
tells you.

The loop around them is short. It is a generator, which pauses at `yield` so that we can look at
the model: a few times early on, when it changes fastest, and after each eighth of the run.
(`fused=True` is only for speed.)
"""

# %%
draw_batch, take_step = my.training_parts(train_tokens, device)


def training(model, tokens, steps, peak=0.015):
    """Train `model`, yielding the losses so far at each pause."""
    losses = []
    model.losses, model.planned = losses, steps  # to tell later whether the run finished
    pauses = {1, 30, 100} | {math.ceil(steps * eighths / 8) for eighths in range(1, 9)}
    optimizer = torch.optim.AdamW(
        model.parameters(), betas=(0.8, 0.99), weight_decay=0.1, fused=True
    )
    for step in range(steps):
        batch = draw_batch(tokens, 24, model.config.context).to(device)
        losses.append(take_step(model, optimizer, batch, rate_at(step, peak, steps // 5, steps)))
        if len(losses) in pauses:
            yield losses


# %% [markdown] slide=""
r"""
## Train your own model

`my.model` assembles the decoder exactly as you did in 6.5, from your saved answers. The table shows
whose each part is. These too are tried in one step first, because attention written with loops
would turn minutes into hours.
"""

# %%
torch.manual_seed(0)
model = my.model(Config(), device)
first_weights = {name: weight.clone() for name, weight in model.state_dict().items()}
print(f"{sum(p.numel() for p in model.parameters()):,} parameters")

# %% [markdown] slide=""
r"""
We take 1,600 steps, each on 24 windows. On average, that shows the model each character of the
training text two or three times. A sample of its writing is shown beside the curve as it learns.
"""

# %%
ask("learned_first")

# %% tags=["varies"]
steps = 8 if quick else 1600
live = LiveTraining(steps, levels=baselines)
held_out = validation_tokens[: 1000 if quick else None]
glimpse = torch.cat(held_out.split(512)[::8])  # an eighth of it is enough for the plot

model.load_state_dict(first_weights)  # so that a second run of this cell starts afresh
for losses in training(model, train_tokens, steps):
    sample = generate_text(
        model, tokenizer, "ROMEO:\n", 10 if quick else 160, temperature=0.8, seed=0
    )
    live.update(losses, validation_loss(model, glimpse, 64), sample)

final_loss = validation_loss(model, held_out, 64)
print(f"loss on the whole validation text {final_loss:.3f}, perplexity {math.exp(final_loss):.1f}")
print(f"loss on the last training batches {sum(losses[-50:]) / len(losses[-50:]):.3f}")

# %% tags=["claim"]
if not quick:
    assert baselines["5-gram"] - 0.05 < final_loss <= 1.70
    assert sum(losses[-50:]) / 50 < final_loss

# %% [markdown] slide="< Spaces and common | < So two minutes + The difference is in | A checkpoint is"
r"""
Spaces and common letters come first, then short words and the layout of a play, then longer words
and the speakers' names. Grammar barely arrives. The validation loss ends at 1.70 or a little below.
The exact figure differs from one processor to another, as rounding errors build up over the run.
The training loss is lower, partly because the model has seen that text, and partly because the
validation text comes mostly from plays that it has not read.

So two minutes of training leave the bigram far behind, and bring us about level with the 5-gram.
That is worth knowing before you admire the samples. The difference is in where each can go from
here: counting soon stops gaining from a longer history, and a Transformer keeps improving as it is
made larger and trained for longer.

Let us keep the result. A **checkpoint** is a file with the weights, the sizes and the tokenizer:
all that is needed to use the model again. `keep_model` writes one, and replaces nothing. If you
train again, the model with the lower validation loss has the name `my_shakespeare.safetensors`,
and the other is kept beside it under a numbered name.
"""

# %% tags=["varies"]
keep_model(MY_MODEL, model, tokenizer, held_out)

# %% [markdown] facts="0.978" slide="# What has training changed? | > In 6.1, the last + What has training"
r"""
In 6.1, the last vectors of `good lord` and `evil lord` drifted apart a little as they passed
through the untrained blocks, to a cosine of 0.978. What has training made of that path?
"""

# %% tags=["varies"]
causal_mask = my.use("causal_mask")

x = model.embedding(
    torch.tensor([tokenizer.encode("good lord"), tokenizer.encode("evil lord")]).to(device)
)
cosines = [F.cosine_similarity(*x[:, -1], dim=0).item()]
for block in model.stack.blocks:
    x = block(x, mask=causal_mask(9).to(device))
    cosines.append(F.cosine_similarity(*x[:, -1], dim=0).item())
print("before and after each block:", "  ".join(f"{cosine:.3f}" for cosine in cosines))

# %% tags=["claim"]
if not quick:
    assert cosines[0] > 0.9999 > cosines[-1] > 0.9

# %% [markdown] slide="< The cosine stays + The vector's only job | # How much context is used?"
r"""
The cosine stays above 0.9, and you may well find the two closer than they were without training.
Did you expect it to drive them far apart? The vector's only job is to predict the next character,
and much the same things follow `lord` whichever kind he is. A model keeps only the context that
lowers its loss.

We can measure how much context that is. We pick targets all through the validation text, and show
the model only the last `n` characters before each.
"""

# %%
ask("history_used")

# %% tags=["varies"]
passages = validation_tokens.unfold(0, 33, 5000 if quick else 100).to(device)  # 32 and a target


@torch.no_grad()
def loss_given(model, n):
    """Return the loss on the passages' last characters, from the n characters before them."""
    return F.cross_entropy(model(passages[:, -n - 1 : -1])[:, -1], passages[:, -1]).item()


shown = [1, 2, 4, 8, 16, 32]
by_history = [loss_given(model, n) for n in shown]
caption = "Your model's loss on the same targets, as it is shown more of the text before them."
plots.curves(shown, {"": {"loss": by_history}}, "characters shown", "loss (nats)", caption, log="x")

# %% tags=["claim"]
if not quick:
    assert by_history[0] - by_history[2] > 0.75 * (by_history[0] - by_history[-1])
    assert by_history[-1] < by_history[2] and abs(by_history[0] - baselines["bigram"]) < 0.2

# %% [markdown] slide="< So far your model | Take the mask away + We train a small | It is a decoder in all"
r"""
With one character it does about as well as the bigram. Over three quarters of the fall from there
is over by four characters, which is all that the 5-gram sees. The rest of the window helps, but
only a little. So far your model has mostly learned to spell, and that is why a table of counts can
keep up with it.

## Two ways to go wrong

**Take the mask away.** We train a small encoder-only model (6.5) to predict the next character. It
is a decoder in all but the causal mask.
"""

# %%
ask("without_the_mask")

# %% tags=["varies"]
torch.manual_seed(0)
cheat = EncoderOnly(Config(context=16, n_layers=1)).to(device)
for _ in training(cheat, train_tokens, 8 if quick else 400):
    pass  # no need to look along the way
cheat_loss = validation_loss(cheat, validation_tokens[:20_000], 16)
last_loss = loss_given(cheat, 16)

print(f"validation loss {cheat_loss:.2f}, but {last_loss:.2f} at a window's last position\n")
print(widgets.sample_text(cheat, tokenizer, "ROMEO:\nWhat light", 120))

# %% tags=["claim"]
if not quick:
    assert cheat_loss < 0.4 and last_loss > baselines["bigram"] - 0.2

# %% [markdown] slide="< Yet it writes + It has learned + When a loss looks | > Give it too little + Now the mask"
r"""
In a few seconds its loss is below 0.4, far better than your model's, and on the validation text
too. Yet it writes nonsense. It has learned to read each target from the next position. Only the
last position has no next one to read. There it does about as well as the bigram, and that is the
position that writing uses. When a loss looks too good, look for a leak, and always read some
samples.

**Give it too little text.** Now the mask is back, but we train on only 3,000 characters.
"""

# %% tags=["varies"]
torch.manual_seed(0)
crammer = DecoderOnly(Config(context=32, n_layers=2)).to(device)
scrap, curves, at = train_tokens[:3000], {"its 3,000 characters": [], "validation": []}, []
for so_far in training(crammer, scrap, 8 if quick else 320):
    at.append(len(so_far))
    for curve, part in zip(curves.values(), (scrap, validation_tokens[:3000]), strict=True):
        curve.append(validation_loss(crammer, part, 32))

caption = "Overfitting: better and better on the training text, and worse on everything else."
plots.curves(at, {"": curves}, "step", "loss (nats a character)", caption)

# %% tags=["claim"]
if not quick:
    assert curves["its 3,000 characters"][-1] < 1
    assert curves["validation"][-1] > min(curves["validation"]) + 0.3

# %% [markdown] slide="The training loss falls | The model is learning | More text is | The training loss alone"
r"""
The training loss falls below 1 while the validation loss stalls and then climbs. The model is
learning its scrap by heart, which is **overfitting**. More text is the best cure, and dropout,
weight decay and stopping early all help. The training loss alone would never have told you.

Two questions close this sitting. Both are about reading a loss.
"""

# %%
ask("starts_at_forty")

# %%
ask("loss_a_character")

# %% [markdown] slide=""
r"""
# Second sitting: generation

If you have restarted the kernel, run the first three code cells of this notebook and then go on
from here. There is no need to train again: the next cell reopens your checkpoint, and says how far
its training got. A checkpoint holds weights and no code, so from here on **your weights run in the
reference's parts**, which have the same names and compute the same thing.
"""

# %% tags=["varies"]
writer, _ = reopen_model(MY_MODEL, stand_in=SHAKESPEARE_MODEL)
attention, causal_mask = my.use("attention", "causal_mask")

# %% [markdown] slide="Writing cannot use | The model predicts one + A model that is fed | The position table has"
r"""
## The loop

Writing cannot use teacher forcing, because there is no true text to read. The model predicts one
token, we choose one, and the choice becomes part of the next input. A model that is fed its own
output in this way is **autoregressive**.

There is one complication. The position table has 64 rows, so when the text outgrows the context we
show the model only its most recent tokens. It forgets the rest completely.

### Exercise 5: the generation loop

Write `generate_tokens(model, ids, n_tokens, context, pick)`. `ids` holds prompts, `(batch, time)`,
possibly longer than the context. At each of `n_tokens` steps, run the model on the last `context`
tokens, or on all of them if there are fewer. Give the last position's logits,
`(batch, vocabulary)`, to the function `pick`, which returns the chosen ids, `(batch, 1)`. Return
the whole prompts followed by the new tokens, `(batch, time + n_tokens)`.
"""


# %%
@torch.no_grad()  # nothing is being trained, so PyTorch need not record the steps
def generate_tokens(model, ids, n_tokens, context, pick):
    """Return `ids` with `n_tokens` more tokens, each chosen by `pick`."""
    ### BEGIN SOLUTION
    for _ in range(n_tokens):
        logits = model(ids[:, -context:])[:, -1]
        ids = torch.cat([ids, pick(logits)], dim=1)
    return ids
    ### END SOLUTION


# %%
check("generate_tokens", generate_tokens)

# %% [markdown] slide="# Greedy writing"
r"""
The obvious `pick` is the greedy one of 6.5: always take the likeliest character. We try it on the
course's own weights, so that everyone sees the same thing.
"""

# %%
ask("greedy_writing")

# %%
run_loop = my.use("generate_tokens")


@torch.no_grad()
def write(model, pick, n_tokens=200, prompt="ROMEO:\n"):
    torch.manual_seed(0)
    ids = run_loop(model, torch.tensor([tokenizer.encode(prompt)]), n_tokens, 64, pick)
    return tokenizer.decode(ids[0])


print(write(shipped, lambda logits: logits.argmax(dim=-1, keepdim=True)))

# %% [markdown] slide="< It goes round + Real text is full | Pure sampling + The many unlikely | The temperature T | As T nears | Top-k keeps"
r"""
It goes round in circles. Each choice is the safest available, the safest continuation of a common
phrase is another common phrase, and once the model is shown 64 characters that it has been shown
before, it must repeat all that followed them. Greedy decoding suits translation, where the source
pins the answer down. Real text is full of mild surprises, and to imitate it we must **sample**:
draw each token at random, by its probability.

## Temperature and top-k

Pure sampling has the opposite fault. The many unlikely characters add up to a real chance, and one
bad draw can derail a word. Two controls lie between the extremes.

The **temperature** $T$ divides the logits before the softmax, so that we draw from
$\text{softmax}(\text{logits}/T)$. Take two tokens with odds of 3 to 1. At $T = \frac12$ their
logits are twice as far apart, and the odds become 9 to 1. At $T = 2$ they become $\sqrt3$ to 1. As
$T$ nears 0, sampling becomes greedy.

**Top-k** keeps only the $k$ likeliest tokens, by setting the other logits to $-\infty$.

### Exercise 6: find the bug

`sampling_probabilities(logits, temperature, k)` should return the distribution to draw from,
`(batch, vocabulary)`, after top-k and the temperature. There are no ties, and `k` is at most the
size of the vocabulary. It must work at every temperature from 0.1 to 3. At 0.1 the logits grow
tenfold, which is enough to overflow a plain `exp`. With the version below, the temperature makes no
difference at all. Mend it.
"""


# %%
def sampling_probabilities(logits, temperature, k):
    """Return the probabilities of the k likeliest tokens at this temperature, and 0 elsewhere."""
    kth_best = logits.topk(k, dim=-1).values[:, -1:]
    kept = logits.masked_fill(logits < kth_best, -math.inf)
    ### BEGIN SOLUTION
    ### BUG: chances = kept.softmax(dim=-1) / temperature
    ### BUG: return chances / chances.sum(dim=-1, keepdim=True)
    return (kept / temperature).softmax(dim=-1)
    ### END SOLUTION


# %%
check("sampling_probabilities", sampling_probabilities)

# %%
ask("odds_at_a_temperature")

# %% tags=["varies"]
temper = my.use("sampling_probabilities")

for t in (0.4, 0.8, 2.0):
    sample = write(writer, lambda logits, t=t: torch.multinomial(temper(logits, t, 65), 1), 150)
    print(f"--- temperature {t}\n{sample}\n")

# %% [markdown] slide="< At a low temperature + At a high one | No single k | Top-p, also + Sort the tokens | With probabilities of + The third token"
r"""
That is your model writing. At a low temperature it keeps mostly to common words, and has little to
say. At a high one it invents words and loses the shape of the verse. Somewhere a little below 1
usually reads best.

## Top-p

No single $k$ suits every moment. In the middle of a name one character is right, and at the start
of a word twenty are reasonable. **Top-p**, also called nucleus sampling, lets the model's own
confidence decide. Sort the tokens from the likeliest down, and keep just enough of them for their
probabilities to reach $p$.

With probabilities of 50%, 30%, 15% and 5%, and $p$ at 90%, the running totals are 50, 80 and 95.
The third token is the one that reaches $p$, so three are kept.

### Exercise 7: top-p

Write `top_p_filter(logits, p)`, for logits `(batch, vocabulary)` and `p` above 0 and at most 1. In
each row, keep the likeliest tokens up to *and including* the one whose running total reaches `p`,
so the best token always stays. Return a new tensor in which the kept logits are unchanged and in
their original places, and the rest are `-inf`. No two logits are equal, and no running total is
exactly `p`, except at 1.

Three methods will help. `ranked, order = x.sort(dim=-1, descending=True)` gives the sorted values
and the place that each came from. `x.cumsum(dim=-1)` returns running totals. And if `y` is in
sorted order, `y.scatter(-1, order, y)` returns it with each entry back in its original place.
"""


# %%
def top_p_filter(logits, p):
    """Return `logits` with -inf for every token outside the top p of its row."""
    ### BEGIN SOLUTION
    ranked, order = logits.softmax(dim=-1).sort(dim=-1, descending=True)
    reached_before = ranked.cumsum(dim=-1) - ranked >= p
    drop = reached_before.scatter(-1, order, reached_before)  # back in the vocabulary's order
    return logits.masked_fill(drop, -math.inf)
    ### END SOLUTION


# %%
check("top_p_filter", top_p_filter)

# %%
nucleus = my.use("top_p_filter")

for prompt in ["KING RICHAR", "ROMEO:\nI will not "]:
    logits = shipped(torch.tensor([tokenizer.encode(prompt)]))[:, -1].detach()
    kept = nucleus(logits, 0.9)[0].softmax(dim=-1).nonzero().flatten()
    print(f"after {prompt!r}, top-p at 0.9 keeps {len(kept)}: {tokenizer.decode(kept)!r}")

# %% [markdown] slide="< The same setting"
r"""
The same setting keeps one character where the model is sure, and many where it is not.

### All three together

The controls apply in order: temperature, then top-k, then top-p. Below, your two functions work on
your model's prediction. The table follows the probabilities through each stage, and the texts are
drawn in the same way, character by character.
"""

# %%
ask("heat_with_one_token")

# %% tags=["varies"]
widgets.explore_sampling(writer, tokenizer, temper, nucleus)

# %% tags=["claim"]


def shaded(*setting):
    sampler = widgets.Sampler(temper, nucleus, *setting)
    ids, logits = widgets.sample(writer, tokenizer.encode("ROMEO:\nI will not "), sampler, seed=0)
    return (logits.softmax(dim=-1).gather(-1, ids[..., None]) < widgets.UNLIKELY).sum()


if not quick:
    assert shaded(2, 5, 1) < shaded(2, 65, 1) / 2 and shaded(2, 5, 1) < shaded(2, 65, 0.9)

# %% [markdown] slide="< Temperature changes the odds | Our loop is + To write one more | Under the causal mask | What does the new + Only their keys | So we keep those"
r"""
Set top-k to 1, and the five texts become the same, whatever the temperature. Temperature
changes the odds but never the order, so the one survivor is always the greedy choice.

Now set top-k to 65 and top-p to 1, so that nothing is cut, and raise the temperature to 2. The bar
marked `rest` swells, and the texts fill with shaded characters, which the model itself thought
unlikely. Bring top-k down to 5, and most of them go. Top-p is less help at this heat, because it
trusts probabilities that the temperature has already flattened. Last, return to a temperature of 1,
with top-k at 65 and top-p at 0.9, and type a prompt a letter at a time. Watch the number of
characters kept rise between words and fall inside them.

## The key-value cache

Our loop is wasteful. To write one more token it runs the model on the whole text so far, and throws
away every position's result but the last. Under the causal mask a token never sees what comes after
it, so the earlier tokens' vectors come out exactly as they did one step ago.

What does the new token need from them? Only their keys and values, in each layer. So we keep those
in a **cache**, and run the model on the new token alone. It adds its own key and value, and its one
query attends to all of them.
"""

# %%
diagrams.cache()

# %% [markdown] slide="Without a cache, a step + Added up over | With a cache the step | Write cached_attention + Each new token attends"
r"""
Without a cache, a step on a text of $t$ tokens has $t$ queries and $t$ keys, which make $t^2$
scores. Added up over the $n$ steps of a whole text, that grows as $n^3$. With a cache the step has
one query and $t$ scores, and the total grows as $n^2$.

Several tokens may arrive together, as a prompt does. Each must then be kept from seeing the ones
after it. With 2 tokens in the cache and 3 new ones, the mask is the *bottom* three rows of a 5 × 5
causal mask.

### Exercise 8: one cached step

Write `cached_attention(q, k, v, cache, rotate=None)`. `q`, `k` and `v` belong to the new tokens:
`(batch, heads, new, d)`. `cache` is a pair `(keys, values)` for the earlier tokens,
`(batch, heads, past, d)`, and `past` may be 0. Each new token attends to itself and to every token
before it, cached or new. You may call `attention` and `causal_mask`.

Return `output, (keys, values)`. The output has the shape of `q`, and the new cache holds the old
tokens followed by the new ones.

For a model with rotary positions, `rotate(x, positions)` is given: it stamps vectors with their
positions, like `rope` in 6.3, and `positions` is a tensor with one integer for each new token. In
that case apply it first to the new queries and keys, which stand at positions `past`, `past + 1`
and so on. The cache keeps keys as they are after rotation.
"""


# %%
def cached_attention(q, k, v, cache, rotate=None):
    """Attend from the new tokens to everything so far. Return the output and the new cache."""
    ### BEGIN SOLUTION
    old_k, old_v = cache
    past, new = old_k.shape[-2], q.shape[-2]
    if rotate is not None:
        positions = torch.arange(past, past + new)
        q, k = rotate(q, positions), rotate(k, positions)
    k, v = torch.cat([old_k, k], dim=-2), torch.cat([old_v, v], dim=-2)
    mask = torch.ones(new, past + new, dtype=torch.bool).tril(diagonal=past)
    output, _ = attention(q, k, v, mask)
    return output, (k, v)
    ### END SOLUTION


# %%
check("cached_attention", cached_attention)

# %% [markdown] slide="> A cache is only + We give your step"
r"""
A cache is only a saving, so it must change nothing. We give your step a prompt of three tokens and
then three more, one at a time, and hold the outputs against one masked pass over all six.
"""

# %%
attend_next = my.use("cached_attention")

torch.manual_seed(0)
q, k, v = torch.randn(3, 1, 4, 6, 16)  # each is (batch, heads, time, d)
cache, outputs = (k[:, :, :0], v[:, :, :0]), []
for new in [slice(0, 3), slice(3, 4), slice(4, 5), slice(5, 6)]:
    output, cache = attend_next(q[:, :, new], k[:, :, new], v[:, :, new], cache)
    outputs.append(output)
    print(f"{output.shape[2]} new, and now {cache[0].shape[2]} in the cache")

all_at_once, _ = attention(q, k, v, causal_mask(6))
print("the same outputs:", torch.allclose(torch.cat(outputs, dim=2), all_at_once, atol=1e-5))

# %% [markdown] slide=""
r"""
A whole model needs such a cache for every layer. Building that is this lesson's challenge. Until
then we use the reference's `generate`, on your weights.
"""

# %%
prompt = torch.tensor([tokenizer.encode("ROMEO:\n")])
cached, uncached = (generate(writer, prompt, 50, seed=0, use_cache=use) for use in (True, False))
print("the same tokens:", torch.equal(cached, uncached))

# %% [markdown] slide=""
r"""
A context of 64 is too short to show a trend, so we time it on an untrained model with a longer one.
"""

# %%
ask("time_with_a_cache")

# %% tags=["varies"]
roomy = DecoderOnly(Config(context=512, d_model=128, d_hidden=512)).eval()
lengths = [5, 10] if quick else [30, 60, 120, 240]
seconds = {
    name: [
        timeit.timeit(lambda n=n, use=use: generate(roomy, prompt, n, use_cache=use), number=1)
        for n in lengths
    ]
    for name, use in {"without a cache": False, "with a cache": True}.items()
}
speed_up = seconds["without a cache"][-1] / seconds["with a cache"][-1]
caption = f"For {lengths[-1]} tokens, the cache makes writing {speed_up:.1f} times as fast."
plots.curves(lengths, {"": seconds}, "tokens written", "seconds", caption)

# %% tags=["claim"]
assert quick or speed_up > 1

# %% [markdown] slide="# A cache for cross-attention | > An encoder-decoder has + Its memory never"
r"""
At these lengths attention is a small part of the work, so with the cache each token costs about the
same, and the line is nearly straight. Without it, each costs more than the last.

An encoder-decoder has a second thing to keep. Its memory never changes, so neither do the keys and
values that cross-attention projects from it. We feed the translator of 6.5 a French sentence a
token at a time, with a hook that collects these keys whenever layer 0 makes them. `CachedDecoder`
is the reference's cache, and is given only the new token.
"""

# %%
translator, bpe = load_checkpoint(TRANSLATOR_MODEL)
memory, memory_mask = translator.encode(torch.tensor([source_ids(bpe, "A black dog runs.")]))
french = torch.tensor([[bpe.start_id, *bpe.encode(" Un chien noir court.")]])

made = []
key_layer = translator.decoder.blocks[0].cross_attention.key
key_layer.register_forward_hook(lambda layer, args, keys: made.append(keys))

for n in range(1, french.shape[1] + 1):
    translator.decode(french[:, :n], memory, memory_mask)
alike = all(torch.allclose(keys, made[0]) for keys in made)
print(f"projections without a cache: {len(made)}, all with the same result: {alike}")

made.clear()
decode_next = CachedDecoder(translator, french.shape[1], memory, memory_mask)
for token in french.split(1, dim=1):
    decode_next(token)
print(f"projections with a cache:    {len(made)}")

# %% tags=["claim"]
assert alike and len(made) == 1

# %% [markdown] slide="< The loop of 6.5 + The cache makes | # Past the context | What if the text | We could drop"
r"""
The loop of 6.5 made the same keys again at every step. The cache makes them once for the whole
sentence, and the values likewise.

What if the text outgrows the context? We could drop the oldest entry and carry on, which is called
a *rolling* cache. To see whether that changes anything, we hold the entries that would remain
against those that the model computes for the new window. We take the keys of layer 1, the second
block.
"""

# %%
ask("rolling_cache")


# %%
def layer_1_keys(ids):
    first, second = shipped.stack.blocks[:2]
    x = first(shipped.embedding(ids), mask=causal_mask(64))
    return second.attention.key(second.norm1(x))


passage = torch.tensor(
    [tokenizer.encode("Now is the winter of our discontent\nMade glorious summer by this sun")]
)
kept, fresh = layer_1_keys(passage[:, :64])[:, 1:], layer_1_keys(passage[:, 1:65])[:, :-1]
unchanged = torch.isclose(kept, fresh, atol=1e-2).all(dim=-1).sum()
print(f"{unchanged} of the {kept.shape[1]} kept keys equal freshly computed ones")

# %% tags=["claim"]
assert unchanged == 0

# %% [markdown] slide="< Every token has moved + A rolling cache | Our model trained for | With another recipe | Two of its ideas"
r"""
Not one is the same. Every token has moved to a new position, and has lost a token from its past. A
rolling cache computes something other than what this model was trained on, so past the context
`generate` crops the text and recomputes, as your loop does.

## Going further: the tuned recipe

Our model trained for some two minutes, only to draw level with a table of counts. With another
recipe we can do better in about ten seconds. Two of its ideas are new to you: one changes the step,
and the other changes the model. To try them we need the text again, and two answers from the first
sitting. If time is short, skip to the challenge.
"""

# %%
from utils.ngrams import NgramConfig, make_decoder, ngram_rows
from utils.training.muon import Muon, orthogonalise
from utils.training.recipes import RECIPES

tokens = torch.tensor(tokenizer.encode(my.shakespeare()))
train_tokens, validation_tokens = tokens.tensor_split([len(tokens) * 9 // 10])
draw_batch, loss_of = my.use("get_batch", "next_token_loss")

# %% [markdown] slide="# A better step | AdamW treats | But a matrix acts | A 64 × 64"
r"""
**The first is a better step.** AdamW treats a matrix as a heap of separate numbers. But a matrix
acts on vectors, and it stretches those that point in some directions more than others. A 64 × 64
matrix has 64 such directions, at right angles to each other, and the amounts by which it stretches
them are its **singular values**. The gradient of a matrix is a matrix of the same shape, so it has
singular values too.
"""

# %%
ask("gradient_directions")

# %% tags=["varies"]
torch.manual_seed(0)
fresh = DecoderOnly(Config())
loss_of(fresh, draw_batch(train_tokens, 24, 64)).backward()
gradient = fresh.stack.blocks[1].attention.value.weight.grad

steps_by = {"the gradient": gradient, "Muon's step": orthogonalise(gradient[None])[0]}
strengths = {name: torch.linalg.svdvals(step) for name, step in steps_by.items()}
strengths = {name: values / values[0] for name, values in strengths.items()}
caption = "The singular values for one matrix of a fresh model, each as a share of the largest."
plots.curves(range(1, 65), {"": strengths}, "direction, strongest first", "strength", caption)

# %% tags=["claim"]
assert strengths["the gradient"][9] < 0.1 and strengths["Muon's step"][19] > 0.5

# %% [markdown] slide="A step along this | The Muon optimizer + So each step | # Tables that spell | The 5-gram showed | So we give the embedding | > Five characters can + We hash them"
r"""
One towers over the rest. A step along this gradient teaches the matrix one thing, and whatever the
batch had to say in the other directions is drowned out. The **Muon** optimizer keeps the directions
and evens out their strengths, which `orthogonalise` does with a handful of matrix products. So each
step teaches dozens of things at once. Muon is for the matrices inside the blocks, and AdamW keeps
the rest.

**The second is to stop making the blocks spell.** The 5-gram showed how much can be had by looking
up the last few characters. Our model has to rebuild that knowledge out of attention and
feed-forward networks, and a short run is spent on little else. So we give the embedding more
tables: one for the last two characters together, one for the last three, and so on. Their rows are
learned, and are added to the token's own vector.

Five characters can be chosen in over a billion ways, which is too many rows. We **hash** them
instead: a fixed piece of arithmetic scrambles the characters into a row number below the table's
size. Unrelated n-grams will sometimes share a row, but seldom in all the tables at once.
"""

# %%
print("the last      2     3     4     5 characters")
for phrase in ["the king", "a viking", "they sing"]:
    rows = ngram_rows(torch.tensor([tokenizer.encode(phrase)]), longest=5, rows=8192)[0, -1]
    print(f"{phrase:>9}", *(f"{row:5}" for row in rows.tolist()))

# %% [markdown] slide="< The three phrases + Two of them | # The tuned recipe"
r"""
The three phrases share their rows for `ng` and `ing`. Two of them share `king` too, and none shares
all four. Unlike the 5-gram's counts, the rows are vectors, which the blocks go on to combine with
everything further back.

The other changes need no new idea. The model shrinks, so that more steps fit into the time. It uses
the rotary positions of 6.3. There is no warm-up: the rate is held for a while, and then falls to
zero in a straight line. The next cell's other numbers are tuned settings, and you need not follow
them.
"""


# %%
def tuned_loss(model, steps=4 if quick else 300):
    """Train `model` by the tuned recipe, and return its validation loss."""
    groups = [
        {"params": model.embedding.parameters(), "lr": 0.1},  # a row is seldom used, so it hurries
        {"params": model.head.weight, "lr": 0.005},
        {"params": [p for p in model.parameters() if p.ndim == 1], "lr": 0.01},
    ]
    adamw = torch.optim.AdamW(groups, betas=(0.8, 0.99), eps=1e-10, weight_decay=0, fused=True)
    matrices = [p for p in model.stack.parameters() if p.ndim == 2]
    optimizers = [adamw, Muon(matrices, lr=0.03, momentum=0.85, steps=4)] if matrices else [adamw]
    peaks = [(group, group["lr"]) for optimizer in optimizers for group in optimizer.param_groups]
    for step in range(steps):
        for group, peak in peaks:
            group["lr"] = peak * min(1, (1 - step / steps) / 0.7)
        model.zero_grad()
        loss_of(model, draw_batch(train_tokens, 24, 64).to(device)).backward()
        for optimizer in optimizers:
            optimizer.step()
    return validation_loss(model, validation_tokens[: 1000 if quick else None], 64)


# %% tags=["varies"]
sizes = {"n_layers": 2, "n_heads": 2, "d_hidden": 128, "longest_ngram": 5, "ngram_rows": 8192}
tuned_config = NgramConfig(positions="rotary", **sizes)

torch.manual_seed(0)
with_blocks = tuned_loss(make_decoder(tuned_config).to(device))
print(f"validation loss {with_blocks:.3f}")

# %% tags=["claim"]
assert quick or with_blocks < 1.65

# %% [markdown] slide="< Below 1.65"
r"""
Below 1.65, in a fifth of the steps, and ahead of the 5-gram at last. But we have changed the model
as well as its training, so we should ask which part of it deserves the credit.
"""

# %%
ask("tables_without_blocks")

# %% tags=["varies"]
torch.manual_seed(0)
tables_alone = make_decoder(tuned_config).to(device)
tables_alone.stack.blocks = nn.ModuleList()
without_blocks = tuned_loss(tables_alone)
print(f"validation loss {without_blocks:.3f} with no blocks, and {with_blocks:.3f} with two")

# %% tags=["claim"]
assert quick or with_blocks < without_blocks < min(1.70, with_blocks + 0.1)

# %% [markdown] facts="2.27 2.06 1.96 1.94 1.90 1.88 1.64" slide="< With no attention + In so short a run | Seeds differ | And the cleverest | Most of the gain"
r"""
With no attention at all it gets below 1.70, which is as good as the model that you trained for two
minutes. The two blocks take off less than 0.1 more. **In so short a run, the tuned model is mostly
a learned table of n-grams**, with a small Transformer to correct it.

What does each of the other changes buy? To find out, we made them one at a time, and gave every
version the same eight seconds on two cores. A change that slows each step therefore has to earn
that time back. Each figure is the middle one of three seeds.

| Each row adds to those above it | Validation loss after 8 seconds |
| --- | --- |
| The first sitting's recipe, cut short | 2.27 |
| A smaller model: two blocks, two heads, a narrower feed-forward network | 2.06 |
| Rotary positions | 1.96 |
| Muon, and a rate of its own for each other part | 1.94 |
| No warm-up, and a straight fall | 1.90 |
| Reading every window once before any twice (our cell leaves this out) | 1.88 |
| The n-gram tables | 1.64 |

Seeds differ by a few hundredths, and by more in the first row, so the three smallest gains are no
larger than the noise. And the cleverest idea is not the most valuable. Muon's better steps are also
slower ones, and in so short a run it does little more than break even. Most of the gain is in
choosing a model to suit the time that you have, and in handing it what it would otherwise have to
learn: where its neighbours are, and how words are spelt.

The command `course train` has ready-made recipes, or *presets*. `sprint` is this one, with slightly
fewer steps. Two larger ones add weight decay, and drop the n-gram tables' rows at random during
training, since they read the text often enough to overfit. They also have a *token shift*, which adds
to each token's vector a learned share of the one before it. Let us count what they are made of.
"""

# %%
for name in ["sprint", "standard", "long"]:
    preset = make_decoder(RECIPES[name].config)
    total, in_tables = sum(p.numel() for p in preset.parameters()), preset.embedding.ngrams.numel()
    print(f"{name:<8} {total:,} parameters, of which {in_tables / total:.0%} are n-gram tables")

# %% [markdown] facts="1.53 1.50 1.45 1.47 256" slide="< The n-gram tables are + But the losses below | Counting, with more | And our settings | Your cached_attention is + Now make | Write generate_with_cache + It gives pick"
r"""
**The n-gram tables are 94% to 97% of these presets' parameters.** They cost little time,
because each token reads only a few of their rows. But the losses below belong to a Transformer with
large tables, except for `plain`, which is much like `standard` without them.

| Model | Time on two cores | Validation loss |
| --- | --- | --- |
| Counting: a 7-gram with Kneser-Ney smoothing | 2 seconds | 1.53 |
| `plain` | Under 2 minutes | 1.53 |
| `standard` | Under 2 minutes | 1.50 |
| `long`, with a context of 256 | Under 3 minutes | 1.45 |

Look at the first row before you celebrate. Counting, with more careful smoothing than ours, still
beats every model that you have trained today, and it takes far longer to pass it by training. Given
that time, the tables earn only 0.03. `long` also passes the 1.47 that the well-known nanoGPT project
reports on this text, though that is for a Transformer with no tables. And our settings began as
`sprint`'s, which were chosen by their loss on this same validation text. That flatters them a little.

## Challenge: write with a cache

Your `cached_attention` is one step of one layer. Now make a whole model write with it.

Write `generate_with_cache(model, ids, n_tokens, pick)`. It gives `pick` the same logits, and
returns the same ids, as `generate_tokens(model, ids, n_tokens, model.config.context, pick)`. The
difference is in the work done:

- While the text so far has at most `context` tokens, **no token goes through a block twice**. The
  first step reads the whole prompt, and each later step reads one token.
- Once the text is longer than the context, the cache is no use. From then on, call the model on the
  last `context` tokens at each step.

For the cached steps you cannot call the model, or its blocks, because they keep nothing. Call the
layers inside them. `model` is the decoder of 6.5, on the CPU, with learned positions and pre-norm
blocks, and these are its parts:

| In | You will find |
| --- | --- |
| `model.config` | `context`, `d_model` and `n_heads` |
| `model.embedding` | The two tables of 6.2, `tokens` and `positions` |
| Each of `model.stack.blocks` | `norm1`, `attention`, `norm2` and `feed_forward` |
| A block's `attention` | The linear layers `query`, `key`, `value` and `output` |
| After the blocks | `model.stack.final_norm` and `model.head` |

You may call `cached_attention`, and the two functions that the next cell fetches from 6.3. Expect
about 20 lines.
"""

# %%
split_heads, merge_heads = my.use("split_heads", "merge_heads")


# %%
### BEGIN SOLUTION
def generate_with_cache(model, ids, n_tokens, pick):
    """Return `ids` with `n_tokens` more, reading each token once while the text fits."""
    config, blocks = model.config, model.stack.blocks
    empty = torch.zeros(len(ids), config.n_heads, 0, config.d_model // config.n_heads)
    caches, past = [(empty, empty)] * len(blocks), 0
    for _ in range(n_tokens):
        if ids.shape[1] > config.context:  # every token has moved, so no cached key is right
            logits = model(ids[:, -config.context :])
        else:
            places = torch.arange(past, ids.shape[1])
            x = model.embedding.tokens(ids[:, past:]) + model.embedding.positions(places)
            for i, block in enumerate(blocks):
                layers = block.attention.query, block.attention.key, block.attention.value
                normed = block.norm1(x)
                q, k, v = (split_heads(layer(normed), config.n_heads) for layer in layers)
                heads, caches[i] = cached_attention(q, k, v, caches[i])
                x = x + block.attention.output(merge_heads(heads))
                x = x + block.feed_forward(block.norm2(x))
            logits, past = model.head(model.stack.final_norm(x)), ids.shape[1]
        ids = torch.cat([ids, pick(logits[:, -1])], dim=1)
    return ids


### END SOLUTION

# %%
check("generate_with_cache")

# %% [markdown] slide="> Now your two loops + Each writes 16"
r"""
Now your two loops can race. Both use your model's weights, and draw with your temperature and
top-p. Each writes 16 speeches at once, as far as the end of the context, and a hook counts the
tokens that pass through the first block.
"""

# %% tags=["varies"]
run_cached = my.use("generate_with_cache")


def draw(logits):
    return torch.multinomial(nucleus(temper(logits, 0.8, 65).log(), 0.95).softmax(dim=-1), 1)


prompts, read = torch.tensor([tokenizer.encode("JULIET:\n")] * 16), []
loops = {
    "without a cache": lambda: run_loop(writer, prompts, 56, 64, draw),
    "with your cache": lambda: run_cached(writer, prompts, 56, draw),
}
counted = writer.stack.blocks[0].feed_forward
with torch.no_grad(), counted.register_forward_hook(lambda _, x, y: read.append(y.shape[1])):
    for name, loop in loops.items():
        read.clear()
        took = timeit.timeit(loop, number=1)
        print(f"{name}: {sum(read):5,} tokens read for each speech, in {took:.2f} seconds")

# %% tags=["claim"]
assert sum(read) == 63 and sum(range(8, 64)) == 1988

# %% [markdown]
r"""
The plain loop reads 1,988 tokens to write a speech of 64, and the cached one reads 63. The time
falls by less than that, because in a model this small much of a step is the fixed cost of calling
each layer.

Let us give your model the last word, through your cache and on past the end of its context.
"""

# %% tags=["varies"]
torch.manual_seed(1)
with torch.no_grad():
    print(tokenizer.decode(run_cached(writer, prompts[:1], 20 if quick else 300, draw)[0]))

# %% [markdown] slide="> Your answers lie + One command | < my_gpt.py holds | > The course's own commands"
r"""
## Take it home

Your answers lie in six notebooks, among the experiments. One command gathers them into a single
program. Save this notebook, open a terminal (File → New → Terminal), and run:

```
course export . --out my_gpt.py
python my_gpt.py my_text.txt --prompt "The"
```

`my_gpt.py` holds your tokenizers, attention, block, model, training step and sampling as you wrote
them, comments and all. It needs PyTorch and nothing from this course, so it is yours to read,
change and run anywhere. Where an exercise is unfinished the reference stands in, and both the file
and the command say so.

The second line trains it as in the first sitting, and prints a sample. For `my_text.txt`, name any
UTF-8 text file of your own. A megabyte or more works best, since a long run learns a short text by
heart. `python my_gpt.py --help` lists the sizes and settings that you can change, and says how to
keep the trained weights.

The course's own commands can also run the model that you trained today, or train a tuned preset on
your text:

```
course generate --model my_shakespeare.safetensors --prompt "ROMEO:"
course train --preset sprint --text my_text.txt --out my_text.safetensors
course generate --model my_text.safetensors --prompt "The"
```

## Key terms

| Term | Meaning |
| --- | --- |
| Teacher forcing | Training each position on the true text before it |
| Cross-entropy, perplexity | The average surprise at the targets, and its exponential |
| Validation text | Text that is kept out of training, to measure on |
| Baseline | A simple method whose loss shows what a result is worth, such as an n-gram model |
| AdamW, clipping, schedule | How a step is sized, limited, and varied over the run |
| Overfitting | Improving on the training text at the cost of other text |
| Temperature, top-k, top-p | Ways to sharpen or trim the distribution before drawing from it |
| Key-value cache | The earlier tokens' keys and values, kept so that each token is processed once |
| Muon | An optimizer that evens out the directions of each matrix's step |
| Hashed n-gram tables | Learned vectors for the last few tokens taken together |

## Recap

Training lowers the model's surprise at the next token, at every position of a window at once. A
loss is only meaningful on unseen text, beside a baseline, and with the future hidden. Generation
feeds the model its own choices. How those are made matters a great deal, and a cache makes them
cheap. The largest language models are first trained in this same way, with more of everything.
"""

# %%
ask("setting_that_is_greedy")

# %%
ask("no_queries_cached")

# %%
ask("cached_scores")

# %% [markdown]
r"""
## Further reading

- Loshchilov and Hutter, [Decoupled Weight Decay Regularization](https://arxiv.org/abs/1711.05101) (2017): AdamW.
- Holtzman and others, [The Curious Case of Neural Text Degeneration](https://arxiv.org/abs/1904.09751) (2019): why greedy text repeats, and top-p.
- Kaplan and others, [Scaling Laws for Neural Language Models](https://arxiv.org/abs/2001.08361) (2020): what more of everything buys.
- Jordan and others, [Muon](https://kellerjordan.github.io/posts/muon/) (2024): the optimizer.

You have built a Transformer and taught it to write. `course progress .` in a terminal shows any
exercises that are left, and `utils/attention.py`, `block.py` and `model.py` should now read like
your own code. The labs are optional, and each needs only these six lessons. Choose a path:

| To | Take |
| --- | --- |
| Meet the other families | [Translation](labs/translation.ipynb), [Vision](labs/vision.ipynb), [Pretrained models](labs/pretrained_models.ipynb) |
| Build a modern model from a blank page | [From scratch](labs/from_scratch.ipynb) |
| Turn a model into an assistant | [Fine-tuning](labs/fine_tuning.ipynb), [Rewards](labs/rewards.ipynb) |
| Make it fast, and make it large | [Inference](labs/inference.ipynb), [Scaling](labs/scaling.ipynb) |
"""
