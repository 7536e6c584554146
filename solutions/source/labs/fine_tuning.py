# %% [markdown] facts="269"
r"""
# Lab: from predicting text to following instructions

Everything that you have trained so far continues a text. An assistant does something else: it reads
a request, answers it, and stops. Yet it is the same network, trained a little further on examples
of that behaviour. The long first training is called **pre-training**, its result a **base model**,
and the short second training **fine-tuning**.

In this lab you fine-tune a published base model of 135 million weights, in a minute or two on a
laptop. Then you find out what that has changed, what it has cost, and what it has not done at all.

**You will be able to**

- turn a question and its answer into a training example, with a loss on the answer alone;
- count what fine-tuning costs in memory, and cut it with low-rank adapters;
- test a tuned model fairly, beside a rival that needs no training;
- save your model, and talk to it from a terminal.

The lab follows lesson 6.6, and takes two sittings of about 90 minutes. It downloads 269 MB, runs on
the CPU, and needs 3 GB of memory.
"""

# %%
from utils import ask, begin_lesson, check

my = begin_lesson("fine_tuning", globals())

# %% tags=["parameters"]
quick = False  # True shrinks the long runs, for automatic tests

# %%
import random
from statistics import fmean

import torch
import torch.nn.functional as F
from torch import nn

from utils import load_pretrained, save_pretrained
from utils.attention import causal_mask
from utils.course.fine_tuning import diagrams, pictures, tasks, texts, widgets
from utils.course.fine_tuning.adapted import adapters_of, at_strength, twin
from utils.course.fine_tuning.answering import replies
from utils.course.from_scratch.files import unused_folder
from utils.viz import plots

# %% [markdown] slide="Our model is SmolLM2 | We freeze it"
r"""
# First sitting: examples, a score and a loss

## What a base model does with a question

Our model is SmolLM2, which Hugging Face pre-trained on web pages and code. It runs on
the course's own blocks, so it has the `embedding`, `stack` and `head` of 6.5. We freeze it, which
means that its weights get no gradients, and it will stay unchanged to the end of the lab.
"""

# %% tags=["varies"]
base, tokenizer = load_pretrained("HuggingFaceTB/SmolLM2-135M")
base = base.requires_grad_(False)

# %%
ask("tuning_base_reply")

# %% [markdown] slide=""
r"""
`replies` continues several prompts at once, greedily, with the cache of 6.6. In what it shows, `↵`
is a newline, and `…` means that we cut the model off.
"""

# %%
questions = [
    "Name the capital of Peru.",
    "Which is larger, 31 or 58?",
    'What is the last word of "goat lamp river"?',
]
bare = replies(base, tokenizer, [tokenizer.encode(q) for q in questions], 1 if quick else 20)
for question, reply in zip(questions, bare, strict=True):
    print(f"{question}\n    {reply.shown}")

# %% [markdown] slide="< The model knows about Peru + Its other two + And it does not stop | A model reads one + The rule for doing | > Any rule will + Ours is | < The part up to + The reply closes | > One space needs + This tokenizer joins"
r"""
Each reads like the rest of a page of exercises. The model knows about Peru, and says so twice. Its
other two answers are fluent and wrong. Nothing tells it that this text is a request, that the next
part is its own turn, or that one word would do. And it does not stop.

## A conversation as one text

A model reads one sequence of tokens, so a conversation has to be written out as one. The rule for
doing so is a **chat template**. Any rule will serve that marks whose turn it is, provided that
training and use follow the same one. Ours is

```text
User: Name the capital of Peru.
Assistant: Lima<|endoftext|>
```

The part up to and including the second colon is the **prompt**, and the rest is the **reply**. The
reply closes with the **end token**, which the model predicts like any other, and at which the
generation loop stops. This one closed every document in pre-training, so the model knows it
already.

One space needs care. This tokenizer joins a space to the word that follows it.
"""

# %%
for word in (" Havana", "Havana"):
    print(f"{word!r:<10}", [tokenizer.spell(i) for i in tokenizer.encode(word)])

# %% [markdown] facts="37 83" slide="< What the model knows of + So the space belongs | Write chat_example | The first holds + The second is its"
r"""
What the model knows of the city, it learned from running text, where the name follows a space and
is one token. Without the space it would have to spell the name from pieces. When we tuned with each
answer at the start of a line, and changed nothing else, the model got 37% of some held-out capitals
right in place of 83%. So the space belongs to the reply.

### Exercise 1: an example and its mask

Write `chat_example(tokenizer, question, answer)`, which returns two lists of equal length. The
first holds the ids of the whole example, in the layout above. The second is its **mask**: True for
each token of the reply, the end token included, and False for the prompt's.

`tokenizer.encode(text)` gives a list of ids, and `tokenizer.end_id` is the end token's. Encode the
prompt and the reply apart, since in use the prompt is encoded before any reply exists. There is one
space after each colon, and one newline between the turns.
"""


# %%
def chat_example(tokenizer, question: str, answer: str) -> tuple[list[int], list[bool]]:
    """Return an example's ids, and for each whether it belongs to the reply."""
    ### BEGIN SOLUTION
    prompt = tokenizer.encode(f"User: {question}\nAssistant:")
    reply = [*tokenizer.encode(f" {answer}"), tokenizer.end_id]
    mask = [False] * len(prompt) + [True] * len(reply)
    return prompt + reply, mask
    ### END SOLUTION


# %%
check("chat_example", chat_example)

# %%
as_example = my.use("chat_example")
widgets.explore_example(tokenizer, as_example, "Name the capital of Peru.", "Lima")

# %% [markdown] slide="< Try a number as + Then type + It becomes the real | We want answers + Each is made | A model could learn + We train on the first | > The development split is"
r"""
Try a number as the answer, and see it fall into digits. Then type `<|endoftext|>` into the
question. It becomes the real end token: a program that serves strangers must not let their text
forge its markers.

## Five tasks, and a fair test

We want answers that a program can mark, so the course generates five small tasks. Each is made by
putting **items** (words, names, countries or numbers) into one of fifteen **wordings**.

A model could learn a wording or an item by heart, so both are dealt out into three **splits** that
share none. We train on the first. The **development** split is for choosing settings, and the
**test** split is for the final score. The two must differ, because settings that were picked for
scoring well on some questions have been fitted to those questions, a little.
"""

# %%
for task in tasks.TASKS:
    for split in ("training", "test"):
        (example,) = tasks.examples(task, split, 1)
        print(f"{split:<10}{example.question:<65}{example.answer}")

# %% [markdown] slide="# Marking a reply | It is tempting | So we ask for + We forgive | Write task_scores + Return a dictionary | A reply is right if"
r"""
How should a reply be marked? It is tempting to look for the answer anywhere in it, but three of the
tasks have the answer in the question, and a model that only echoed would get full marks. So we ask
for the exact answer. We forgive whatever comes after the first line, so that a model is not failed
just for writing on, and we count separately how often it stops.

### Exercise 2: the score

Write `task_scores(examples, texts)`. Each example is a tuple `(task, question, answer)`, and
`texts` holds the model's reply to each, as a string. Return a dictionary from each task to the
share of its examples that are right, from 0 to 1.

A reply is right if its first line equals the answer, capitals and punctuation included. Ignore
white space at either end of that line, and any blank lines before it. A reply may be empty.
"""


# %%
def task_scores(examples, texts: list[str]) -> dict[str, float]:
    """Return, for each task, the share of replies whose first line is the answer."""
    ### BEGIN SOLUTION
    marks = {}
    for (task, _, answer), text in zip(examples, texts, strict=True):
        first_line = text.strip().split("\n")[0].strip()
        marks.setdefault(task, []).append(first_line == answer)
    return {task: sum(right) / len(right) for task, right in marks.items()}
    ### END SOLUTION


# %%
check("task_scores", task_scores)

# %% [markdown] slide="A base model is good + So before we train | This is few-shot | > We make the rival + It gets five"
r"""
## The rival that needs no training

A base model is good at carrying on a pattern. So before we train anything, we should try just
showing it some solved examples, in the prompt, ahead of the real question. This is **few-shot
prompting**, and fine-tuning has to beat it to be worth the trouble.

We make the rival strong. It gets five training examples of the very task that is being asked, which
the tuned model will have to work out from the question. Newlines part them, because the end token
would say that an unrelated document begins. If you go on to try settings of your own, change
`SPLIT` to `"development"` until you have chosen.
"""

# %%
as_example, score = my.use("chat_example", "task_scores")
SPLIT, EACH = "test", 1 if quick else 20


def prompt_for(question, shown=()):
    """Return the ids that ask `question`, after the solved examples in `shown`."""
    opening = "".join(f"User: {e.question}\nAssistant: {e.answer}\n" for e in shown)
    ids, mask = as_example(tokenizer, question, "")
    return tokenizer.encode(opening) + ids[: len(ids) - sum(mask)]


def examine(model, shots=0):
    """Put each task's held-out questions to `model`. Return its scores, and its replies."""
    scores, every = {}, []
    for task in tasks.TASKS:
        asked, shown = tasks.examples(task, SPLIT, EACH), tasks.examples(task, "training", shots)
        room = 1 if quick else 2 + max(len(tokenizer.encode(f" {e.answer}")) for e in asked)
        got = replies(model, tokenizer, [prompt_for(e.question, shown) for e in asked], room)
        scores |= score(asked, [reply.text for reply in got])
        every += got
        print(f"{task} {scores[task]:.0%}", end="   ", flush=True)
    print(f"\nin all {fmean(scores.values()):.0%}; stopped {fmean(r.stopped for r in every):.0%}")
    return scores, every


# %% tags=["varies"]
scores, said = {}, {}
for name, shots in (("base model", 0), ("five examples", 1 if quick else 5)):
    print(f"{name}:")
    scores[name], said[name] = examine(base, shots)

# %% tags=["claim"]
if not quick:
    assert fmean(scores["base model"].values()) <= 0.1
    assert 0.6 < fmean(scores["five examples"].values()) < 0.85
    assert not any(reply.stopped for every in said.values() for reply in every)
    assert sum("\nUser" in reply.text for reply in said["five examples"]) > 4 * EACH

# %% [markdown] slide="< Five examples take it | But somebody had to | Fine-tuning uses the loss + The one difference | We want the model to write"
r"""
Asked in our template, the base model gets almost nothing. The marking is hard on it, since a right
capital in a whole sentence earns no mark. Five examples take it to about three quarters, with no
weight changed, so much of its failure was about the form of an answer. But somebody had to choose
the examples for each task, they make every prompt about six times as long, and the model, which was
shown no end token, does not stop in the few tokens that we allow it. After its answer, it starts to
write the user's next turn.

## A loss on the answer alone

Fine-tuning uses the loss of 6.6: predict each next token. The one difference is which predictions
count. We want the model to write replies, so, as is usual, we count only those whose target is part
of one. The model still reads the prompt, but its guesses at the prompt's tokens are never marked
right or wrong: they add nothing to the loss.
"""

# %%
diagrams.answer_only()

# %%
ask("tuning_without_the_mask")

# %% [markdown] slide="Examples differ in length | Under the causal mask + The filler can | pad_examples(examples + It should return three | With the version below + The tuned model finishes"
r"""
Examples differ in length, and a batch is a rectangle, so short rows are filled out on the right.
Under the causal mask no real token sees what comes after it. The filler can therefore be any id,
and needs no attention mask of its own, so long as it stays out of the loss.

### Exercise 3: find the bug

`pad_examples(examples, pad_id)` takes a list of your `(ids, mask)` pairs. It should return three
tensors of shape `(batch, time)`: the inputs, the targets, and a mask that is True where a
prediction counts. With the version below, the loss falls nicely. The tuned model finishes any
answer that you begin for it, and has no idea how to begin one. Mend it.
"""


# %%
def pad_examples(examples, pad_id: int):
    """Return the inputs, the targets, and which of the targets count."""
    longest = max(len(ids) for ids, _ in examples)
    ids = torch.tensor([ids + [pad_id] * (longest - len(ids)) for ids, _ in examples])
    mask = torch.tensor([mask + [False] * (longest - len(mask)) for _, mask in examples])
    ### BEGIN SOLUTION
    ### BUG: return ids[:, :-1], ids[:, 1:], mask[:, :-1]
    return ids[:, :-1], ids[:, 1:], mask[:, 1:]
    ### END SOLUTION


# %%
check("pad_examples", pad_examples)

# %% [markdown] slide="Write masked_loss | Return the mean cross + Every such position"
r"""
### Exercise 4: the masked loss

Write `masked_loss(logits, targets, mask)`. `logits` is `(batch, time, vocabulary)`, and the other
two are `(batch, time)`, with the targets already shifted. Return the mean cross-entropy over the
positions where `mask` is True, as a tensor with one number. Every such position has an equal say,
whichever row it is in. Leave the arguments unchanged. You may use `F.cross_entropy`.
"""


# %%
def masked_loss(logits, targets, mask):
    """Return the mean cross-entropy over the positions that count."""
    ### BEGIN SOLUTION
    return F.cross_entropy(logits[mask], targets[mask])
    ### END SOLUTION


# %%
check("masked_loss", masked_loss)

# %% [markdown] slide="# The cost of the head | > Most of those logits + Here the head has"
r"""
Most of those logits are made only to be thrown away. That hardly mattered with 65 characters. Here
the head has a row for each token of a large vocabulary, and the arithmetic of a layer goes by its
number of weights.
"""

# %%
n_weights = sum(weight.numel() for weight in base.parameters())
print(f"{n_weights:,} weights, and {len(base.stack.blocks)} blocks")
print(f"the head is {tuple(base.head.weight.shape)}: {base.head.weight.numel() / n_weights:.0%}")

# %% [markdown] slide="Write answer_loss | It returns what"
r"""
### Exercise 5: spare the head

Write `answer_loss(model, inputs, targets, mask)`, for a batch from `pad_examples`. It returns what
`masked_loss` would give for `model(inputs)`, but spares the head: at a position in time where no
row's mask is True, it must not run. You may spare it more.

So run the model's three parts yourself. `model.embedding` takes ids, `model.stack` takes vectors
and `mask=causal_mask(time)`, and `model.head` takes vectors in any shape. `causal_mask` is
imported.
"""


# %%
def answer_loss(model, inputs, targets, mask):
    """Return the model's loss on the replies of a batch."""
    ### BEGIN SOLUTION
    stream = model.stack(model.embedding(inputs), mask=causal_mask(inputs.shape[1]))
    needed = mask.any(dim=0)
    logits = model.head(stream[:, needed])
    return masked_loss(logits, targets[:, needed], mask[:, needed])
    ### END SOLUTION


# %%
check("answer_loss", answer_loss)

# %% [markdown] slide="# The batches | > We shuffle them all + That keeps the tasks"
r"""
Now we can make the batches. JSON and capitals need only a form to be learned, so they get few
examples, and the other three tasks get more. We shuffle them all, and then sort each run of 36 by
length. That keeps the tasks mixed, while a batch's rows need little padding and its answers fall in
the same few columns.
"""

# %%
as_example, pad = my.use("chat_example", "pad_examples")

MIX = {"first word": 120, "last word": 162, "JSON": 36, "capital": 42, "larger number": 144}
chosen = [e for task, count in MIX.items() for e in tasks.examples(task, "training", count)]
encoded = [as_example(tokenizer, e.question, e.answer) for e in chosen]
shuffle, batches = random.Random(0).shuffle, []
shuffle(encoded)
for start in range(0, len(encoded), 36):
    run = sorted(encoded[start : start + 36], key=lambda example: len(example[0]))
    sixes = [pad(run[i : i + 6], tokenizer.end_id) for i in range(0, len(run), 6)]
    shuffle(sixes)
    batches += sixes

read, counted = sum(m.numel() for *_, m in batches), sum(int(m.sum()) for *_, m in batches)
print(f"{len(encoded)} examples in {len(batches)} batches: {read:,} positions, {counted:,} counted")

# %% [markdown] slide="< That is all the teaching + Its pre-training was | To run a model | To train a weight with | Write training_bytes | A weight is trained if + A tensor that two"
r"""
That is all the teaching that the model will get. Its pre-training was two trillion tokens.

# Second sitting: tuning

If you have restarted the kernel, run the cells above again first.

## What training costs in memory

To run a model, you hold its weights. To train a weight with Adam, you also hold its gradient, and
two running averages: of that gradient, and of its square. In PyTorch, each is a number of the
weight's own type.

### Exercise 6: count the bytes

Write `training_bytes(model)`, which returns the bytes that all this takes, as an integer. A weight
is trained if its `requires_grad` is True, and is otherwise only held. A tensor that two layers
share counts once. `element_size()` gives the bytes of one of a tensor's numbers.
"""


# %%
def training_bytes(model: nn.Module) -> int:
    """Return the bytes of a model's weights, their gradients and Adam's averages."""
    ### BEGIN SOLUTION
    total = 0
    for weight in model.parameters():
        copies = 4 if weight.requires_grad else 1
        total += copies * weight.numel() * weight.element_size()
    return total
    ### END SOLUTION


# %%
check("training_bytes", training_bytes)

# %%
count_bytes = my.use("training_bytes")

in_full = count_bytes(base.requires_grad_(True))
held = count_bytes(base.requires_grad_(False))
print(f"frozen {held / 1e9:.2f} GB, and with every weight trained {in_full / 1e9:.2f} GB")
print(f"at that rate, 7 billion weights would take {7 * in_full / n_weights:.0f} GB")

# %% [markdown] slide="< And the activations + Full fine-tuning | We are not teaching + Perhaps the change | A low-rank adapter + That route squeezes + How many is | The correction can"
r"""
And the activations that the backward pass needs come on top. **Full fine-tuning**, which trains
every weight, is a squeeze for this lab even with a tiny model, and each task that you tune for
leaves you another whole copy to store.

## Low-rank adapters

We are not teaching the model English, only nudging it. Perhaps the change to each matrix can be far
simpler than the matrix. A **low-rank adapter**, or LoRA, leaves a layer frozen and adds a second
route beside it. That route squeezes the input down to a few numbers, and widens them again. How
many is its **rank**. The correction can thus read only that many directions of the input, and write
only that many of the output.
"""

# %%
diagrams.low_rank_adapter()

# %%
ask("tuning_adapter_size")

# %% [markdown] slide="Write the module in + It has two parameters | a starts as normal + b starts at zero + scale multiplies"
r"""
### Exercise 7: the adapter

Write the module in the picture. `LoRA(base, rank, scale)` keeps the `nn.Linear` that it is given as
`self.base`, and the number as `self.scale`. It has two parameters of its own, with no biases, which
are called its **factors**: `a`, of shape `(rank, in_features)`, and `b`, of shape `(out_features,
rank)`.

`a` starts as normal random numbers divided by the root of `in_features`, which keeps its results
about as large as its inputs. `b` starts at zero. `scale` multiplies the correction alone. The
module is called on `x` of shape `(batch, time, in_features)`. Freezing is left to the next
exercise.
"""


# %%
class LoRA(nn.Module):
    """A linear layer, plus a learned correction of low rank."""

    def __init__(self, base: nn.Linear, rank: int, scale: float):
        super().__init__()
        ### BEGIN SOLUTION
        self.base = base
        self.scale = scale
        d_out, d_in = base.weight.shape
        self.a = nn.Parameter(torch.randn(rank, d_in) / d_in**0.5)
        self.b = nn.Parameter(torch.zeros(d_out, rank))
        ### END SOLUTION

    def forward(self, x):
        ### BEGIN SOLUTION
        narrow = F.linear(x, self.a)
        correction = F.linear(narrow, self.b)
        return self.base(x) + self.scale * correction
        ### END SOLUTION


# %%
check("lora", LoRA)

# %% [markdown] slide="Why is one factor + We try three | For each we measure"
r"""
Why is one factor random and the other zero? We try three starts on a layer of the real model. For
each we measure how much the adapter disturbs the layer's output, and the lengths of the two
gradients under a made-up loss.
"""

# %%
ask("tuning_zero_start")

# %% tags=["varies"]
Adapter = my.use("lora")

torch.manual_seed(0)
layer = base.stack.blocks[0].attention.query
x, wanted = torch.randn(2, 1, 20, layer.in_features)
print("start                disturbance  gradient of a  gradient of b")
starts = {}
for a, b in (("random", "random"), ("zero", "zero"), ("random", "zero")):
    adapter = Adapter(layer, 8, 1.0)
    if a == "zero":
        nn.init.zeros_(adapter.a)
    if b == "random":
        nn.init.normal_(adapter.b, std=8**-0.5)
    F.mse_loss(y := adapter(x), wanted).backward()
    disturbance = (y.detach() - layer(x)).norm() / layer(x).norm()
    starts[a, b] = disturbance, adapter.a.grad.norm(), adapter.b.grad.norm()
    print("a {:<7}b {:<7}{:>14.0%}{:>15.2f}{:>15.2f}".format(a, b, *starts[a, b]))

# %% tags=["claim"]
assert [[bool(n) for n in row] for row in starts.values()] == [[1, 1, 1], [0, 0, 0], [0, 0, 1]]

# %% [markdown] slide="< With both zero + With one of each | Write add_adapters + Every nn.Linear | Afterwards the adapters'"
r"""
With both random, we would begin by damaging a model that took a great deal of work to make. With
both zero, nothing could ever move, because each factor's gradient is multiplied by the other
factor. With one of each, the model starts exactly as it was, `b` moves in the first step, and from
then on `a` has a gradient too.

### Exercise 8: put adapters into a model

Write `add_adapters(model, names, rank, scale)`, which changes `model` in place. Every `nn.Linear`
whose path ends with one of the strings in the tuple `names` is to be replaced by a `LoRA` around
it. Afterwards the adapters' `a` and `b` must be the only weights that train.

`model.named_modules()` yields each part with its path, such as `stack.blocks.0.attention.query`.
`model.set_submodule(path, new)` replaces one.
"""


# %%
def add_adapters(model: nn.Module, names: tuple[str, ...], rank: int, scale: float) -> None:
    """Freeze a model, and give an adapter to each of the named layers."""
    ### BEGIN SOLUTION
    model.requires_grad_(False)
    for path, layer in list(model.named_modules()):
        if isinstance(layer, nn.Linear) and path.endswith(names):
            model.set_submodule(path, LoRA(layer, rank, scale))
    ### END SOLUTION


# %%
check("add_adapters", add_adapters)

# %% [markdown] slide="> We adapt three"
r"""
We adapt three matrices of each block's attention. (In this model several heads share their values,
so that matrix lies one level down.) `twin` makes a second model that shares `base`'s weights, which
costs no memory, and leaves us `base` to compare with.
"""

# %%
adapt, count_bytes = my.use("add_adapters", "training_bytes")


def with_fresh_adapters():
    torch.manual_seed(0)
    adapt(model := twin(base), ("attention.query", "value.shared", "attention.output"), 8, 1.0)
    return model


fresh = with_fresh_adapters()
n_trained = sum(weight.numel() for weight in fresh.parameters() if weight.requires_grad)
print(f"{len(adapters_of(fresh))} adapters, of {n_trained:,} weights: {n_trained / n_weights:.2%}")
print(f"training takes {count_bytes(fresh) / 1e9:.2f} GB")
ids = torch.tensor([prompt_for(questions[0])])
print("the same logits as the base model:", torch.allclose(fresh(ids), base(ids), atol=1e-3))

# %% [markdown] slide="< Training now needs + It saves less | Write the generator tuning_run + Take one step | Use your answer_loss + Clip their + The learning rate is"
r"""
Training now needs hardly more room than the frozen weights do. It saves less time than memory: the
gradient must still travel back through every frozen layer, to reach the adapters below it.

## The tuning loop

### Exercise 9: the loop

Write the generator `tuning_run(model, batches, peak)`. Each batch is an `(inputs, targets, mask)`.
Take one step on each in order, and after each step `yield` its loss, from before the update, as a
float.

Use your `answer_loss`, and `torch.optim.Adam` with its default settings, on the weights that train.
Clip their gradients together to a length of 1. The learning rate is `peak` in the first step, and
falls by equal amounts, so that it would be 0 in the step after the last.
"""


# %%
def tuning_run(model: nn.Module, batches: list, peak: float):
    """Train on each batch in turn, and yield its loss."""
    ### BEGIN SOLUTION
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.Adam(weights)
    for step, (inputs, targets, mask) in enumerate(batches):
        for group in optimizer.param_groups:
            group["lr"] = peak * (1 - step / len(batches))
        loss = answer_loss(model, inputs, targets, mask)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        yield loss.item()
    ### END SOLUTION


# %%
check("tuning_run", tuning_run)

# %% [markdown] slide="> The model sees each example once + Which comes first"
r"""
The model sees each example once. While it trains, watch its replies to four questions from the
development split. Which comes first: stopping, or being right?
"""

# %% tags=["varies"]
tune = my.use("tuning_run")

tuned, steps, losses = with_fresh_adapters(), 1 if quick else len(batches), []
watched = [tasks.examples(task, "development", 2)[1].question for task in MIX if task != "JSON"]
live, prompts, so_far = pictures.LiveTuning(steps, watched), [prompt_for(q) for q in watched], {}
for loss in tune(tuned, batches[:steps], 0.002):
    losses.append(float(loss))
    if len(losses) in (1, 4, 8, steps) or len(losses) % 12 == 0:
        so_far[len(losses)] = replies(tuned, tokenizer, prompts, 1 if quick else 5)
        live.update(losses, so_far[len(losses)])
for step in list(so_far)[:6]:
    print(f"step {step:2}:", *(f"{reply.shown:21.21}" for reply in so_far[step]))
print(f"loss {fmean(losses[:6]):.2f} in the first six steps, {fmean(losses[-6:]):.2f} in the last")

# %% [markdown] slide="The loss falls most + The rest of the run | # On the test split"
r"""
The loss falls most in the first twenty steps, as the model learns the form: a short answer, and
then the end token. The table shows it: the replies soon stop, and can still change long after that.
The rest of the run goes on which word or number it should be. We chose the template on the
development split, and kept the first rate and mix that we tried. Now for the test split, which had
no part in that.
"""

# %% tags=["varies"]
scores["tuned"], said["tuned"] = examine(tuned)
pictures.scores(scores, EACH)

# %% tags=["claim"]
if not quick:
    assert fmean(losses[20:26]) < 0.2 * fmean(losses[:6])
    assert fmean(scores["tuned"].values()) > max(0.75, fmean(scores["five examples"].values()))
    gain = {task: scores["tuned"][task] - scores["five examples"][task] for task in tasks.TASKS}
    assert max(gain["JSON"], gain["capital"]) < 0.2 < gain["last word"]
    assert gain["larger number"] > 0
    assert fmean(reply.stopped for reply in said["tuned"]) > 0.9

# %% [markdown] slide="< The tuned model beats + It does that with | Each bar rests + A short run also + So read only | For JSON and capitals + Those tasks needed | The gain is in"
r"""
The tuned model beats the five examples. It got about nineteen in twenty right in our run, and yours
may be some ten points lower. It does that with no examples in its prompt, and it stops by itself.
Each bar rests on twenty questions in three wordings, so one question is five points. A short run
also depends on its luck. Ours scored 95% in all. With another seed for the adapters and the shuffle
it scored 85%, as JSON and the larger number fell to 70%. So read only the large gaps.

For JSON and capitals, tuning adds almost nothing to five examples. Those tasks needed only a form.
Nor did tuning teach these capitals, since no test country was among its examples: they come from
pre-training. The gain is in the last word and, less surely, the larger number, of which five
examples got only about half right. There, training on over a hundred examples of each has done what
showing a few could not.

A score says how often, and the replies say how. The tuned model's misses are listed first.
"""

# %% tags=["varies"]
asked = [example for task in tasks.TASKS for example in tasks.examples(task, SPLIT, EACH)]
widgets.explore_replies(asked, said)

# %% [markdown] slide="< The base model mostly + With five examples + See whether | Does the model now + Let us change"
r"""
The base model mostly repeats the question, or something like it. With five examples it writes the
right kind of thing, and often picks the wrong one. See whether the tuned model's misses share a
wording. In our run, the first word was its weakest task, and all three misses there had the
instruction after the list, so that the model read the words before it knew which it would need.

## Changing one word

Does the model now follow instructions? Let us change one word of them.
"""

# %%
ask("tuning_opposite")

# %% tags=["varies"]
score, untaught = my.use("task_scores"), {}
for task, taught in tasks.UNTAUGHT.items():
    asked = tasks.examples(task, SPLIT, EACH)
    got = [r.text for r in replies(tuned, tokenizer, [prompt_for(e.question) for e in asked], 4)]
    as_taught = score(tasks.examples(taught, SPLIT, EACH), got)[taught]
    untaught[task] = score(asked, got)[task], as_taught
    print(f"{task:<16}right {untaught[task][0]:>4.0%}    gave the {taught} {as_taught:.0%}")

# %% tags=["varies"]
others = ["Why is the sky blue?", "Who wrote Hamlet?", "What is the capital of Zorbland?"]
got = replies(tuned, tokenizer, [prompt_for(question) for question in others], 1 if quick else 12)
for question, reply in zip(others, got, strict=True):
    print(f"{question:<36}{reply.shown}")

# %% tags=["claim"]
if not quick:
    assert all(right <= 0.35 and as_taught >= 0.5 for right, as_taught in untaught.values())
    assert all(reply.stopped and len(reply.text.split()) <= 8 for reply in got)

# %% [markdown] slide="< The model learned the simplest + Two numbers | Our held-out wordings | Every answer that it saw | A real assistant's | The adapters act on + Getting worse | > Multiply every scale"
r"""
The model learned the simplest rule that fitted its examples. Two numbers always called for the
larger, so it never needed to read that word. It did have to tell `first` from `last`, since only
that word parted two of the tasks, and it takes `second` for one of them. Our held-out wordings
showed that it can recognise five tasks in new dress, and no more than that.

Every answer that it saw was short and sure, and most were copied from the question, so that is how
it meets any question now, even about a country that does not exist. No example said "I don't know".
A real assistant's tuning begins in the same way, on examples so varied that the simplest rule left
is to do what the request says.

## What was forgotten

The adapters act on every text, whether it is a conversation or not. Getting worse at the old job
while learning a new one is called **forgetting**, and we can measure it as the loss on ordinary
prose. Adapters give us a dial, too. Multiply every scale by a **strength**, and 0 is the base
model, 1 is the tuned one, and 2 goes as far again.
"""

# %% tags=["varies"]
as_example, pad, loss_on = my.use("chat_example", "pad_examples", "answer_loss")

prose = [(ids, [True] * len(ids)) for ids in map(tokenizer.encode, texts.ORDINARY)]
asked = [e for task in MIX if task != "JSON" for e in tasks.examples(task, "development", 3)]
chats = [as_example(tokenizer, e.question, e.answer) for e in asked]
strengths, dial = (0, 1) if quick else (0, 0.25, 0.5, 1, 1.5, 2), {}
for name, examples in (("ordinary prose", prose), ("replies", chats)):
    batch, dial[name] = pad(examples[: 1 if quick else None], tokenizer.end_id), []
    for strength in strengths:
        with torch.no_grad(), at_strength(tuned, strength):
            dial[name].append(float(loss_on(tuned, *batch)))
    print(f"{name:<16}base {dial[name][0]:.2f}, tuned {dial[name][strengths.index(1)]:.2f}")

caption = "Four paragraphs of prose, and the replies to some development questions."
plots.curves(strengths, {"": dial}, "strength of the adapters", "loss (nats a token)", caption)

# %% tags=["claim"]
if not quick:
    start, _, half, full, _, double = dial["ordinary prose"]
    assert 0.1 < full - start < 0.5 and half - start < (full - start) / 2 and double > full + 0.3
    start, _, half, full, _, _ = dial["replies"]
    assert start - half > 0.75 * (start - full)

# %% [markdown] slide="< Tuning has cost + Nothing in the loss | < The two curves have | The usual remedies | With adapters nothing"
r"""
Tuning has cost a fraction of a nat a token on prose that has nothing to do with our tasks. Nothing
in the loss asked the model to keep that skill. The two curves have different shapes, though: half
strength buys most of the gain, for under half of the harm. The usual remedies are to tune gently,
and to mix some ordinary text in with the examples. With adapters nothing is lost for good, since
the base model is still there at strength 0.

Turn the dial yourself, on the model's next token.
"""

# %% tags=["varies"]
as_example = my.use("chat_example")
widgets.explore_strength(tuned, tokenizer, as_example, "Name the capital of Peru.", "Lima")

# %% [markdown] slide="< At strength 0, the model + Turn it up | When the answer is one + Take off the head | It needs one vector | Write last_vectors | Return a tensor (len + Run them as"
r"""
At strength 0, the model would carry the sentence or the page on after `Lima`. Turn it up, and find
where the end token takes over. Then empty the reply, and watch the first word change as you turn
the dial up.

## A classifier, by a new head

When the answer is one of a few labels, the model need not write at all. Take off the head that
scores the vocabulary, and put on a new one that scores the labels. It needs one vector for the
whole text, and under a causal mask only the last token has seen it all.

### Exercise 10: a vector for each text

Write `last_vectors(model, texts)`. `texts` is a list of lists of ids, of different lengths, which
you must leave unchanged. Return a tensor `(len(texts), d_model)` that holds, for each text, what
the stack gives at its last token. Run them as one batch, filled out with any id, and call the
stack as in exercise 5.
"""


# %%
def last_vectors(model, texts: list[list[int]]):
    """Return the vector that the head would be given at the end of each text."""
    ### BEGIN SOLUTION
    longest = max(len(ids) for ids in texts)
    padded = torch.tensor([ids + [0] * (longest - len(ids)) for ids in texts])
    stream = model.stack(model.embedding(padded), mask=causal_mask(longest))
    ends = [len(ids) - 1 for ids in texts]
    return stream[range(len(texts)), ends]
    ### END SOLUTION


# %%
check("last_vectors", last_vectors)

# %% [markdown] slide="Our task is to tell + Half of them | We keep the base model frozen | > Two dull rivals + One is given + The other is given"
r"""
Our task is to tell praise from blame in one-line reviews. Half of them contain `not`, and the test
uses only adjectives that training never did. We keep the base model frozen, so each review goes
through it once, and only the new head learns.

Two dull rivals get the same head. One is given a review's counts of each token, and knows nothing
beforehand. The other is given the mean of its rows in the token table (the same matrix as the old
head), and so has what pre-training put there, with no blocks.
"""

# %% tags=["varies"]
vectors_of = my.use("last_vectors")

known, unseen = (texts.reviews(split)[:: 10 if quick else 1] for split in ("training", "test"))
print(f"{len(known)} to learn from, such as {known[2]}\n{len(unseen)} to test on: {unseen[-1]}")
reviews = [tokenizer.encode(text) for text, _ in known + unseen]
labels, n = torch.tensor([label for _, label in known + unseen]), len(known)
used = sorted({token for ids in reviews for token in ids})
features = {
    "counts of tokens": torch.tensor([[float(ids.count(t)) for t in used] for ids in reviews]),
    "mean of the table's rows": torch.stack([base.head.weight[ids].mean(0) for ids in reviews]),
    "your last vectors": vectors_of(base, reviews),
}
right = {}
for name, x in features.items():
    torch.manual_seed(0)
    head = nn.Linear(x.shape[1], 2)
    optimizer = torch.optim.Adam(head.parameters(), lr=0.01)
    for _ in range(200):
        optimizer.zero_grad()
        F.cross_entropy(head(x[:n]), labels[:n]).backward()
        optimizer.step()
    right[name] = (head(x[n:]).argmax(dim=-1) == labels[n:]).float().mean()
    print(f"{name:<28}{right[name]:.0%} right")

# %% tags=["claim"]
*dull, yours = right.values()
assert quick or (all(0.35 < share < 0.65 for share in dull) and yours > 0.85)

# %% [markdown] slide="< Both rivals are near + Each only adds | The blocks have already | When a frozen model's | An adapter costs | But both of its routes + Making it is | Write merge_lora + weight is the frozen | Return a new matrix"
r"""
Both rivals are near a coin's 50%, and we built the task so that they would be. Each only adds up
what its tokens say alone, whereas `not` must turn praise into blame and blame into praise. On real
reviews, counting words does far better. The blocks have already combined the two words, for
adjectives that our head never met, and pre-training taught them that with no labels at all. When a
frozen model's vectors are not good enough, one trains adapters along with the new head.

## Merging, and taking your model home

An adapter costs two more products in each layer, and another program would not know your class. But
both of its routes are linear, and so one matrix can do the work of the two. Making it is called
**merging**.

### Exercise 11: merge

Write `merge_lora(weight, a, b, scale)`. `weight` is the frozen layer's matrix, of shape
`(out_features, in_features)`, and the rest are its adapter's. Return a new matrix with which the
plain layer gives what your `LoRA` gave, for every input.
"""


# %%
def merge_lora(weight, a, b, scale: float):
    """Return the one matrix that does the work of a layer's weight and its adapter."""
    ### BEGIN SOLUTION
    correction = b @ a
    return weight + scale * correction
    ### END SOLUTION


# %%
check("merge_lora", merge_lora)

# %%
merge = my.use("merge_lora")

merged = twin(base)
with torch.no_grad():
    for path, adapter in adapters_of(tuned).items():
        weight = merge(adapter.base.weight, adapter.a, adapter.b, adapter.scale)
        merged.get_submodule(path).weight = nn.Parameter(weight, requires_grad=False)
    ids = torch.tensor([prompt_for(questions[0])])
    same = torch.allclose(merged(ids), tuned(ids), atol=1e-2)
print(f"{sum(weight.numel() for weight in merged.parameters()):,} weights")
print("the same logits as with the adapters:", same)

# %% tags=["claim"]
assert same

# %% [markdown] slide="< The merged model has | Its weights alone + Whoever opens | The chat template is saved"
r"""
The merged model has the base model's shape and speed. Its weights alone are not enough, though.
Whoever opens it must lay conversations out just as you did, and stop at the same token. The end
token is in the model's config already. The chat template is saved with the tokenizer, as a small
program that other libraries can run too. Ours is the course's default, so one call sets it, and we
check that the reopened folder makes the very prompts that you trained on.

The cell never replaces an earlier model: a second one gets a numbered name. It writes 0.54 GB.
"""

# %% tags=["varies"]
tokenizer.use_default_chat_format()
folder = unused_folder("my_assistant")
save_pretrained(folder, merged, tokenizer)

reopened, its_tokenizer = load_pretrained(folder)
prompts = [its_tokenizer.encode(its_tokenizer.chat(question)) for question in questions]
print(f"{folder} makes the same prompts:", prompts == [prompt_for(q) for q in questions])
got = replies(reopened, its_tokenizer, prompts, 1 if quick else 20)
for question, reply in zip(questions, got, strict=True):
    print(f"{question:<46}{reply.shown}")
del reopened

# %% tags=["claim"]
assert prompts == [prompt_for(question) for question in questions]
assert quick or (got[0] == (" Lima", True) and all(reply.stopped for reply in got))

# %% [markdown] slide="< Those are the three | > In a terminal | < The last takes | An assistant is a text + A template marks | Adapters make the | A few hundred examples + They teach no | So hold a tuned"
r"""
Those are the three questions with which we began. In a terminal, from this notebook's folder, you
can now talk to your model, export it for llama.cpp and the programs built on it, or tune the base
model on a file of your own examples:

```text
course chat --model my_assistant
course export my_assistant --out my_assistant.gguf
course finetune --model HuggingFaceTB/SmolLM2-135M --data my_examples.csv --out my_model
```

The last takes a table with the columns `prompt` and `completion`, and does what you have done here.
Remember that your assistant knows five tasks, and has never seen a second turn.

## Key terms

| Term | Meaning |
| --- | --- |
| Base model | A model that has only been pre-trained, to predict ordinary text |
| Fine-tuning | Training a pre-trained model a little further, on examples of what is wanted |
| Chat template | The rule that writes a conversation out as one text |
| End token | What a model writes to say that its turn is over |
| Few-shot prompting | Showing solved examples in the prompt, with no change of weights |
| Development split | Held-out examples for choosing settings, which the final score must not use |
| Low-rank adapter (LoRA) | Two thin matrices that learn a correction to a frozen one |
| Merging | Adding an adapter's correction into its layer's matrix |
| Forgetting | Getting worse at what was learned before, through learning something else |

## Recap

An assistant is a text predictor whose text is a conversation. A template marks the turns, a mask
puts the loss on the replies, and an end token lets it stop. Adapters make the training cheap, and
merge away afterwards.

A few hundred examples teach a form quickly, and draw out what pre-training put in. They teach no
more than they require, and they cost a little of everything else. So hold a tuned model against
good prompting, on wordings that it has not seen, and try it on what you did not train for.

To go further, set `SPLIT` to `"development"` and add `"smaller number"` to `MIX`. Does the model
now read the word? Or try a rank of 1: how simple can the change be?

## Further reading

- Hu and others, [LoRA](https://arxiv.org/abs/2106.09685) (2021). Its scale is written $\alpha / r$,
  where $r$ is the rank.
- Brown and others, [Language Models are Few-Shot Learners](https://arxiv.org/abs/2005.14165)
  (2020).
- Wei and others,
  [Finetuned Language Models Are Zero-Shot Learners](https://arxiv.org/abs/2109.01652) (2021):
  tuning on many tasks helps with unseen ones, in large models.
- Shi and others, [Instruction Tuning With Loss Over Instructions](https://arxiv.org/abs/2405.14394)
  (2024): the mask is not always best. With few examples or short answers, counting the prompt too
  often helped, which they put down to less overfitting.
- Biderman and others, [LoRA Learns Less and Forgets Less](https://arxiv.org/abs/2405.09673) (2024).
- Ben Allal and others, [SmolLM2](https://arxiv.org/abs/2502.02737) (2025).
"""
