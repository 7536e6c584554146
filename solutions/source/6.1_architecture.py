# %% [markdown]
r"""
# 6.1 The architecture

A language model does one small thing. Given the start of a text, it says how likely each possible
continuation is. Everything else, from finishing a sonnet to answering a question, comes from doing
that again and again. The **Transformer** is the design of neural network that most such models use.

Over six lessons you will build one and train it on Shakespeare, on an ordinary laptop. In this
first lesson we put the whole model together from PyTorch's ready-made layers, and watch a text pass
through it. The later lessons replace those layers, one at a time, with your own.

**You will be able to**

- name the stages of a Transformer, and give the shape of the tensor at each;
- read a model's output as probabilities, and make it write;
- say where its parameters are;
- tell the three families of Transformer apart by their masks.

It takes about 90 minutes, and a challenge at the end takes 30 more if you want it. You need Python,
and to have trained some small network in PyTorch before.

**How the exercises work.** Run each cell in turn with Shift+Enter. An exercise is a function with a
gap in it. Fill the gap, run the cell, and run the `check` below it, which tells you what is wrong
if anything is. For a hint, add a cell with the + in the toolbar, and run there the `hint(...)` that
is written under the check. Each run tells you a little more.

You can skip any exercise. Later cells fetch your function with `my.use`, under a new name, and get
the course's own version, the **reference**, until yours passes. Save the notebook when you finish,
because later lessons read your answers from it.

The next three cells only set things up. Run them, and there is no need to read them.
"""

# %%
from utils import ask, begin_lesson, check

my = begin_lesson("6.1", globals())

# %% tags=["parameters"]
quick = False  # True shrinks the long runs, for automatic tests

# %%
import math

import torch
import torch.nn.functional as F
from torch import nn

from utils.checkpoints import SHAKESPEARE_MODEL, load_checkpoint
from utils.course.architecture import baselines, diagrams, widgets
from utils.viz import plots

# %% [markdown] slide="> Our text is + A body of text"
r"""
## Text as numbers

Our text is *Tiny Shakespeare*, about a megabyte of scenes from the plays. A body of text used for
training is called a **corpus**.
"""

# %%
text = my.shakespeare()
symbols = "".join(sorted(set(text)))
print(f"{len(text):,} characters, of {len(symbols)} kinds: {symbols!r}\n")
print(text[:147])

# %% [markdown] slide="< The 1,115,394 | A network cannot | A piece of text | For us a token"
r"""
The 1,115,394 characters are of only 65 kinds, counting the space and the line end. (The only digit
is `3`.) A network cannot take characters, so we number them. A piece of text that the model treats
as a unit is a **token**, the list of all possible tokens is the **vocabulary**, and a token's place
in that list is its **id**. For us a token is one character. Lesson 6.2 looks at other choices.

### Exercise 1: encode

Write `encode(text, symbols)`. It returns a list with the id of each character of `text`: its index
in the string `symbols`, counting from 0. Every character of the text is in `symbols`.
"""


# %%
def encode(text, symbols):
    """Return the list of ids of the characters of `text`."""
    ### BEGIN SOLUTION
    return [symbols.index(character) for character in text]
    ### END SOLUTION


# %%
check("encode", encode)

# %% [markdown]
r"""
### Exercise 2: decode

Write the reverse. `decode(ids, symbols)` takes a list of ids and returns one string.
"""


# %%
def decode(ids, symbols):
    """Return the text that `ids` stands for."""
    ### BEGIN SOLUTION
    return "".join(symbols[i] for i in ids)
    ### END SOLUTION


# %%
check("decode", decode)

# %%
to_ids, to_text = my.use("encode", "decode")


def as_batch(text):
    """Return a batch that holds one text: a tensor of ids of shape (1, time)."""
    return torch.tensor([to_ids(text, symbols)])


print(to_ids("First Citizen", symbols))
print(to_text([18, 47, 56, 57, 58], symbols))

# %% [markdown] slide=""
r"""
The letter `i` is 47 all three times. The number itself means nothing: `j` is 48, and is no more
like `i` than `z` is. What a character is like is something that the model must learn.

## The whole model

Here is the road from ids to a prediction. Shapes are written as `(batch, time, ...)`, where *batch*
counts the texts that are processed together and *time* counts the tokens of each.
"""

# %%
diagrams.pipeline()

# %% [markdown] slide="# The way in | First, each id + That row is | The token's position | The position table + That limit | # The blocks | Then come three | In attention | In the feed-forward | Attention is the only | # The way out | A norm rescales | Then a linear layer | These raw scores"
r"""
First, each id picks a row from a table of learned numbers. That row is the token's **embedding**, a
vector of 64 numbers, and 64 is our model's **width**. The token's *position* in the text (0, 1, 2
and so on) picks a row from a second table, and the two vectors are added. The position table
happens to have 64 rows, so the model can read at most 64 tokens at a time. That limit is its
**context**.

Then come three **blocks**, alike in form but each with its own **weights**, the numbers that
training adjusts. A block has two steps. In **attention**, each token gathers information from other
tokens: it looks at them, or *attends* to them. In the **feed-forward network**, each token works on
its own vector, alone. Attention is the only place in the whole model where tokens meet.

A **norm** rescales a vector so that its numbers are neither huge nor tiny. There is one before each
step of a block, which the diagram leaves out, and a final one after the blocks. Then a linear
layer, the **head**, turns each vector into 65 scores, one for each character that might come next.
These raw scores are the **logits**. The diagram's last step, which we come to shortly, turns them
into probabilities.

PyTorch has all of this in stock. It calls a block a `TransformerEncoderLayer`.
"""


# %%
class StockModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.tok_emb = nn.Embedding(65, 64)  # a row for each character
        self.pos_emb = nn.Embedding(64, 64)  # a row for each position
        block = nn.TransformerEncoderLayer(
            64, 4, 256, dropout=0.0, activation="gelu", batch_first=True, norm_first=True
        )
        self.blocks = nn.TransformerEncoder(block, num_layers=3, enable_nested_tensor=False)
        self.ln_f = nn.LayerNorm(64)  # the final norm
        self.head = nn.Linear(64, 65)

    def embed(self, ids):
        return self.tok_emb(ids) + self.pos_emb(torch.arange(ids.shape[1]))

    def forward(self, ids):
        mask = nn.Transformer.generate_square_subsequent_mask(ids.shape[1])
        return self.head(self.ln_f(self.blocks(self.embed(ids), mask=mask)))


torch.manual_seed(0)
model = StockModel().eval().requires_grad_(False)  # we only look at it today

# %% [markdown] slide="# A prompt goes through"
r"""
Take the block's arguments on trust for now. The 4 is how many attentions run side by side (6.3),
and 256 is the width inside the feed-forward network (6.4). Without `batch_first`, stock layers
expect time to be the first axis. `TransformerEncoder` copies the one block, so our three start out
equal, and only training would set them apart. The **mask** in `forward` stops each token from
looking at later ones, and we return to it below.

A text that we give to a model is a **prompt**, and we are about to send one through. But first, a
question for you.

**How the questions work.** Under each question is a cell that calls `ask`. Type your answer in
place of the `?`, between the quotes, and run the cell. You get a reply to your own answer, so a wrong
one is useful too: the reply tells you where to look. Try as often as you like. If you are stuck,
`hint` takes a question's name as well, as in `hint("out_of_the_head")`, and gives the answer.
"""

# %%
ask("out_of_the_head")

# %%
prompt = "First Citizen:\nBefore we proceed"
ids = as_batch(prompt)
print(f"{'ids':<12}{tuple(ids.shape)}")

x = model.embed(ids)
print(f"{'embeddings':<12}{tuple(x.shape)}")
for number, block in enumerate(model.blocks.layers):
    x = block(x, src_mask=nn.Transformer.generate_square_subsequent_mask(32))
    print(f"{f'block {number}':<12}{tuple(x.shape)}")

logits = model.head(model.ln_f(x))
print(f"{'logits':<12}{tuple(logits.shape)}")

# %% [markdown] slide="< A block returns + And the head gives + One pass through | Before 2017 | A recurrent network | Everything that it knows"
r"""
A block returns the shape that it was given, which is why any number of them can be stacked. And the
head gives 32 sets of logits, not one. Position 0 predicts what follows `F`, position 1 what follows
`Fi`, and so on. One pass through the model makes a prediction at every position, so in training a
text of 64 tokens supplies 64 examples for the price of one.

### Why not read one token at a time?

Before 2017, most language models were **recurrent**. A recurrent network reads from left to right
and carries a single vector, its state, which it updates at each token. Everything that it knows of
the past must be in that vector.
"""

# %%
diagrams.recurrence_and_attention()

# %% [markdown] slide="# Three costs of recurrence | To affect a word | The state has one | And the fiftieth | # What attention changes | Attention removes | It has a price + Every token is compared | Logits can be | The softmax turns"
r"""
That has three costs. To affect a word fifty places later, a word must survive fifty updates of the
state, and in training the gradient must survive the same trip backwards. The state has one size,
however much there is to remember. And the fiftieth step cannot start until the forty-ninth is done,
which wastes hardware that is built to do thousands of things at once.

Attention removes all three: any token reads any earlier one in a single step, every token's vector
stays available, and all positions are computed together. It has a price of its own. Every token is
compared with every other, so a text twice as long costs attention four times as much.

## Reading the output

Logits can be any numbers. The **softmax** turns them into probabilities: it raises $e$ to the power
of each, and divides by the total, so that they are positive and add up to 1.

### Exercise 3: find the bug

`next_probabilities(model, ids)` should return, for each text of a batch, the probabilities of the
character that follows the *whole* text: a tensor of shape `(batch, vocabulary)`. The version below
runs, and returns good-looking probabilities of the right shape. They answer the wrong question.
Mend it.
"""


# %%
def next_probabilities(model, ids):
    """Return the probability of each possible next token, for each text in `ids`."""
    logits = model(ids)  # (batch, time, vocabulary)
    ### BEGIN SOLUTION
    ### BUG: return logits[:, 0].softmax(dim=-1)
    return logits[:, -1].softmax(dim=-1)
    ### END SOLUTION


# %%
check("next_probabilities", next_probabilities)

# %% [markdown] slide="# Untrained and trained"
r"""
Our model's weights are still random. For comparison we load one of the same design that has been
trained on the corpus for a minute or two, as yours will be in 6.6.

The next question is a **prediction**: you say what you expect, and then run the experiment. It is
never marked wrong, so guess freely. A result that surprises you is one that you will remember.
"""

# %%
ask("untrained_favourite")

# %%
predict = my.use("next_probabilities")
trained, _ = load_checkpoint(SHAKESPEARE_MODEL)
trained.requires_grad_(False)

guesses = {"untrained": predict(model, ids)[0], "trained": predict(trained, ids)[0]}
for name, p in guesses.items():
    top = p.topk(5)
    pairs = zip(top.indices, top.values, strict=True)
    print(f"{name:<10}", "  ".join(f"{symbols[i]!r} {chance:.3f}" for i, chance in pairs))

# %% [markdown] slide="< The untrained model favours + The trained one | # Surprise and entropy | > Call + The entropy | < With the natural + A fair coin"
r"""
The untrained model favours `i`, at 0.065, for no reason but its random weights. The trained one
knows that the word `proceed` has either just ended or needs an ending, as in `proceeds` or
`proceeding`.

We can put a number on how undecided a model is. Call $-\ln p$ the **surprise** of an outcome that
had probability $p$. A certain outcome carries none, and a rare one carries a lot. The **entropy**
of a distribution is its average surprise, with each outcome weighted by its probability:

$$H = -\sum_i p_i \ln p_i$$

With the natural logarithm, its unit is the **nat**. A fair coin has
$-(\frac12 \ln \frac12 + \frac12 \ln \frac12) = \ln 2$ nats, and in general $n$ equal chances have
$\ln n$, the most that $n$ outcomes can have.

### Exercise 4: entropy

Write `entropy(p)`. `p` is a one-dimensional tensor of probabilities that add up to 1. Return the
entropy in nats, as a number or a tensor with no axes. Some probabilities may be exactly 0, and
those add nothing to the sum.
"""


# %%
def entropy(p):
    """Return the entropy, in nats, of the distribution `p`."""
    ### BEGIN SOLUTION
    possible = p[p > 0]  # 0 * log(0) would be NaN
    return -(possible * possible.log()).sum()
    ### END SOLUTION


# %%
check("entropy", entropy)

# %%
uncertainty = my.use("entropy")

print(f"65 equal chances  {math.log(65):.3f} nats")
for name, p in guesses.items():
    print(f"{name:<17} {uncertainty(p):.3f} nats")

# %% [markdown]
r"""
At 4.024 nats against a ceiling of 4.174, the untrained model is barely different from a 65-sided
die. That is the right place to start, since it knows nothing.

### Follow a text of your own

The next cell is a **widget**, a picture with controls. It runs your `encode`, `next_probabilities`
and `entropy` on whatever you type, and follows one position down through both models. If you solve
an exercise later, run its `my.use` cell and the widget again. In a reopened notebook you will find
a still picture, until you run the cells again.
"""

# %%
widgets.follow_a_text(model, trained, symbols, to_ids, predict, uncertainty)

# %% tags=["claim"]
for sure, letter in {"the q": "u", "my good lor": "d", "ROMEO:": "\n"}.items():
    assert predict(trained, as_batch(sure))[0, symbols.index(letter)] > 0.95
assert uncertainty(predict(trained, as_batch("my good "))[0]) > 3

# %% [markdown] slide="< The untrained blocks hardly | < The untrained bars | > To make a model write"
r"""
Read down the two columns. The untrained blocks hardly disturb the vector, while the trained ones
rework it. The long orange stretch in the trained logits is the capital letters, ruled out straight
after a small one.

Type `my good lord` and drag the position along it. After `good␣` almost any word could begin, and
the entropy is over 3 nats. After `lor`, the `d` gets more than 0.95. The untrained bars stay low
throughout. Can you find other texts that make the trained model as sure? Try ending on a `q`, or on
`ROMEO:`.

### Writing

To make a model write, we draw one character at random by its probabilities, add it to the text, and
ask again. The loop is five lines long.
"""


# %%
def write(model, prompt, length):
    ids = as_batch(prompt)
    for _ in range(length):
        p = predict(model, ids[:, -64:])  # the model can read only its context
        ids = torch.cat([ids, torch.multinomial(p, num_samples=1)], dim=1)
    return to_text(ids[0].tolist(), symbols)


torch.manual_seed(0)
print(write(model, "ROMEO:\n", 100))
print("-" * 60)
print(write(trained, "ROMEO:\n", 250))

# %% [markdown] slide="< The same design | # A baseline | > Before we admire + Such a rival + Here is one"
r"""
The same design and the same loop, with different weights. Anything looks good beside noise, though.
Before we admire a result, we should ask how far something dull would get. Such a rival is called a
**baseline**. Here is one with no blocks and no training: a **bigram** table, which counts how often
each character follows each other one.
"""

# %%
corpus = as_batch(text[:200_000])[0]

torch.manual_seed(0)
print(write(baselines.Bigram(corpus, 65), "ROMEO:\n", 200))

# %% [markdown] slide="< What the Transformer | A model's weights | PyTorch keeps"
r"""
Counting alone gives spaces, line ends and syllables that you can pronounce. What the Transformer
adds is whatever needs more than one character of memory: words of some length, and a speaker's name
before a speech. It is no poet, but it picked those up from nothing but guessing the next character.
Try a prompt of your own, made of the 65 symbols.

## Where the parameters are

A model's weights are also called its **parameters**. PyTorch keeps them in tensors with dotted
names, such as `blocks.layers.0.linear1.weight`, and `model.named_parameters()` yields each name
with its tensor.

### Exercise 5: count parameters by part

Write `count_parameters(model, part)`. It returns how many numbers there are in all the parameters
whose name contains the string `part`, anywhere in it, whether or not they are being trained. The
empty string is in every name, so it counts the whole model. A tensor's `numel()` says how many
numbers it holds.
"""


# %%
def count_parameters(model, part):
    """Return the total size of the parameters that have `part` in their name."""
    ### BEGIN SOLUTION
    return sum(weight.numel() for name, weight in model.named_parameters() if part in name)
    ### END SOLUTION


# %%
check("count_parameters", count_parameters)

# %%
ask("attentions_share")

# %%
count = my.use("count_parameters")

total = count(model, "")
print(f"{total:,} parameters in all")
for name, part in {"attention": "self_attn", "feed-forward": "linear"}.items():  # PyTorch's names
    print(f"{name}: {count(model, part):,} ({count(model, part) / total:.1%})")

# %% [markdown]
r"""
Less than a third. Of 162,561 parameters, attention has 49,920 (30.7%) and the feed-forward networks
have 99,264 (61.1%). That ratio of one to two is set by the design of the block, so it holds in
GPT-3 too, a language model a million times larger than ours. See for yourself: the widget makes a
model of any size, and your function counts it. Drag a slider, or type a number beside it and press
Enter.
"""

# %%
widgets.parameters(count)

# %% tags=["claim"]
gpt2 = widgets.hollow_model(width=768, depth=12, context=1024, vocabulary=50_257)
assert round((count(gpt2, "") - count(gpt2, "head")) / 1e6) == 124

# %% [markdown] slide="< Double the blocks + Double the width | If position 5 | A mask is | In this course | The mask that hides"
r"""
Double the blocks, and attention and the feed-forward networks double. Double the width instead and
they nearly quadruple, because their weights are tables that grow both ways. A longer context
enlarges only the embedding. Now go back to our small model, and give it a vocabulary of 50,257
tokens: the embedding and the head become nearly all of it.

That is the vocabulary of GPT-2, a language model of 2019. Set the width to 768, the blocks to 12
and the context to 1,024, and you have the smallest GPT-2. It has no separate head, but reuses its
token table for that job (6.5). Subtract the head, and 124 million parameters remain.

## Who may look at whom

If position 5 is to predict the token at position 6, it must not be allowed to look at it. A mask is
a grid with a row for each token that looks and a column for each token that is looked at. In this
course **True means "may attend"**. The mask that hides the future is called **causal**.

### Exercise 6: the causal mask

Write `causal_mask(n)`. It returns a tensor of shape `(n, n)` and dtype `torch.bool`, in which entry
`[i, j]` is True when position `i` may attend to position `j`. A position may attend to itself and
to every earlier one. Build it yourself, without the stock function that our model calls.
"""


# %%
def causal_mask(n):
    """Return the (n, n) mask that lets each position see itself and its past."""
    ### BEGIN SOLUTION
    return torch.ones(n, n, dtype=torch.bool).tril()
    ### END SOLUTION


# %%
check("causal_mask", causal_mask)

# %% [markdown] slide="PyTorch's stock layers use + So whenever | Forgetting that"
r"""
PyTorch's stock layers use the opposite convention, and read True as "blocked". So whenever we hand
one of them a mask of ours, we flip it with `~`. Forgetting that is a classic bug, and it raises no
error: the results are simply wrong, or NaN ("not a number").

Let us test what the mask does, on `the king is dead` and `the king is deaf`.
"""

# %%
ask("last_letters_reach")

# %%
make_mask = my.use("causal_mask")

for name, mask in {"no mask": None, "causal mask": ~make_mask(16)}.items():
    dead, deaf = (
        model.head(model.ln_f(model.blocks(model.embed(as_batch(line)), mask=mask)))
        for line in ("the king is dead", "the king is deaf")
    )
    print(f"{name}: the logits at position 0 differ by up to {(dead - deaf)[0, 0].abs().max():.4f}")

# %% [markdown] slide="< Without a mask + With the mask | # Three families | > They are different"
r"""
Without a mask, the last letter reaches all the way back and moves the first position's logits by
0.0954. With the mask, the difference is exactly zero.

Neither is wrong. They are different kinds of model, and the mask is nearly all that separates the
three **families** of Transformer. Here they are, with whole words as tokens. The triangles are your
mask. Slide from the first word to the last. Which word sees the same in the top two families?
"""

# %%
widgets.families(make_mask)

# %% [markdown] slide="An encoder, such + It suits | A decoder, such | An encoder-decoder, such + The encoder reads | The decoder writes + That is cross"
r"""
An **encoder**, such as the model BERT, lets every token see every other. It suits tasks in which
the whole text is given, such as classifying or searching.

A **decoder**, such as GPT, uses the causal triangle, and is trained to predict the next token. Only
its last word sees the whole text, as every word of an encoder does. Our model is a decoder, despite
the name of the PyTorch class that it is made from. (Neither word has anything to do with your
`encode` and `decode`.)

An **encoder-decoder**, such as T5 or the original Transformer, has one of each. The encoder reads a
*source* text, say in English. The decoder writes a *target* text, say in French, and it has an
extra attention step that looks from the target into the source. That is **cross-attention**, and
its grid is a rectangle. Shorten the translation in the widget, and it loses rows but no columns:
even the first word of the target sees all of the source.
"""

# %%
ask("translators_outputs")

# %%
ask("which_outputs_move")

# %%
torch.manual_seed(0)
translator = nn.Transformer(64, 4, 2, 2, 256, dropout=0.0, batch_first=True).eval()
source, target = torch.randn(1, 10, 64), torch.randn(1, 7, 64)  # as if already embedded


def with_new_last_token(x):
    return torch.cat([x[:, :-1], torch.randn(1, 1, 64)], dim=1)


before = translator(source, target, tgt_mask=~make_mask(7))
print("output shape:", tuple(before.shape))
for side, inputs in {
    "source": (with_new_last_token(source), target),
    "target": (source, with_new_last_token(target)),
}.items():
    moved = (translator(*inputs, tgt_mask=~make_mask(7)) - before)[0].abs().amax(dim=-1) > 1e-5
    print(f"a new last {side} token changes positions", moved.nonzero().flatten().tolist())

# %% [markdown] slide="< There is one output + All seven | An encoder cannot | So we blank | For the blank"
r"""
There is one output for each target token. All seven depend on the end of the source, through the
rectangle, and only the last depends on the end of the target, because of the triangle.

### Filling in a blank

An encoder cannot learn by predicting the next token, since it could simply look. So we blank a
token out, and train it to say what was there. A few seconds are enough to try that, on snippets of
five characters. For the blank we borrow `$`, which the corpus uses only once.
"""


# %%
class Encoder(StockModel):
    def forward(self, ids):
        return self.head(self.ln_f(self.blocks(self.embed(ids))))  # no mask


snippets = corpus.reshape(-1, 5)
seen, unseen = snippets[:-2000], snippets[-2000:]
blank = symbols.index("$")

torch.manual_seed(0)
encoder = Encoder()
optimizer = torch.optim.Adam(encoder.parameters(), lr=0.005)
for _ in range(2 if quick else 160):
    batch = seen[torch.randint(len(seen), (128,))]
    hidden = torch.arange(5) == torch.randint(5, (128, 1))  # True at one place in each snippet
    loss = F.cross_entropy(encoder(torch.where(hidden, blank, batch))[hidden], batch[hidden])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

# %% [markdown] slide=""
r"""
We test it on snippets that it has not seen, beside two baselines. One always guesses a space, the
commonest character. The other is a table of which character most often stands between two others.
"""

# %%
ask("easier_blank")

# %%
ask("encoder_as_writer")

# %% tags=["varies"]
right = {}
for name, place in {"a blank in the middle": 2, "a blank at the end": 4}.items():
    blanked = torch.where(torch.arange(5) == place, blank, unseen)
    right[name] = encoder(blanked)[:, place].argmax(dim=-1) == unseen[:, place]
right["the next character"] = predict(encoder, unseen[:, :4]).argmax(dim=-1) == unseen[:, 4]
right["always guessing a space"] = unseen[:, 4] == symbols.index(" ")
between = baselines.commonest_between(seen.flatten(), 65)
right["the middle, by the table"] = between[unseen[:, 1], unseen[:, 3]] == unseen[:, 2]

for name, hits in right.items():
    print(f"{name:<25}{hits.float().mean():4.0%} right")

# %% tags=["claim"]
if not quick:
    assert text.count("$") == 1
    middle, end, following, space, table = (hits.float().mean() for hits in right.values())
    assert middle > 1 / 3 > end > space + 0.05 > following
    assert table > middle - 0.03

# %% [markdown] slide="< With neighbours + The table does | A block does not + Each of its two | So it helps + These lanes"
r"""
With neighbours on both sides, it restores more than a third of the blanks. The table does as well
or better, so these few seconds of training have taught it nothing deep. But they do show what kind
of model it is. Read as a decoder, it does about as badly as always guessing a space, or worse,
because nothing has trained a position to speak for the one after it.

We could make it write by putting a blank at the end again and again, but there it has nothing on
the right to read, and does worse than in the middle. A real encoder trains on long texts, where
hardly any blank comes last. In the
[pretrained models lab](labs/pretrained_models.ipynb#BERT-fills-in-a-gap), BERT fills in whole
words.

## The residual stream

A block does not replace a token's vector. Each of its two steps computes a correction and *adds*
it: `x = x + attention(x)`, then `x = x + feed_forward(x)`, leaving out the norms. So it helps to
picture each token as having a lane that runs the length of the model, which the steps read from and
write to. These lanes are the **residual stream**.
"""

# %%
diagrams.residual_stream()

# %% [markdown] slide="To compare two | > We can watch + good lord and"
r"""
We can watch earlier words seep into a lane. `good lord` and `evil lord` end in the same character
at the same position, so their last vectors start out identical. To compare two vectors we use the
**cosine** of the angle between them, which is 1 when they point the same way, −1 when they point
opposite ways, and 0 when they are at right angles, as unrelated vectors nearly are.
"""

# %%
x = model.embed(torch.cat([as_batch("good lord"), as_batch("evil lord")]))
print(f"before the blocks  {F.cosine_similarity(x[0, -1], x[1, -1], dim=0):.3f}")
for number, block in enumerate(model.blocks.layers):
    x = block(x, src_mask=~make_mask(9))
    print(f"after block {number}      {F.cosine_similarity(x[0, -1], x[1, -1], dim=0):.3f}")

# %% [markdown] slide="< Each block mixes"
r"""
The cosine goes 1.000, 0.997, 0.989, 0.978. Each block mixes in a little more of the first word, and
yet the vector remains mostly what it was, because untrained blocks add only a little. Their weights
are random, so the drift means nothing so far. It shows that there is a path for training to use. We
repeat the experiment on your trained model in 6.6.

## What has changed since 2017

Surprisingly little. Put the first Transformer beside a large model of today and you would recognise
every part.

| | 2017 | Our model | Many recent models | Lesson |
| --- | --- | --- | --- | --- |
| Family | encoder-decoder | decoder | decoder | 6.5 |
| Positions | fixed waves, added | a learned table, added | rotations, inside attention | 6.2, 6.3 |
| The norm comes | after each step | before each step | before each step | 6.4 |
| Feed-forward activation | ReLU | GELU | gated | 6.4 |

The last column says where each is explained. Some of the changes cost nothing at all. Moving the
norm, for instance, leaves the block exactly the same size.
"""

# %%
for name, norm_first in {"norm before": True, "norm after": False}.items():
    layer = nn.TransformerEncoderLayer(64, 4, 256, norm_first=norm_first)
    print(f"{name}: {count(layer, ''):,} parameters")

# %% [markdown] slide="The blocks take | To give them"
r"""
Both have 49,984 parameters. In 6.4 you will see that they train very differently.

## Not only text

Look at this lesson's first diagram again. Only its two ends know about characters. The blocks take
a sequence of vectors, and do not care where those came from. To give them a picture, we cut it into
small squares, called **patches**, and treat each patch as a token.

### Exercise 7: cut an image into patches

Write `patchify(images, size)`, from `(batch, height, width)` to `(batch, patches, size * size)`.
The height and the width are multiples of `size`, and need not be equal. Patches come in reading
order, left to right and then top to bottom, and so do the pixels within a patch. With `size=2`:

```
0 1 2 3    becomes    [0, 1, 4, 5]
4 5 6 7               [2, 3, 6, 7]
```

Loops and slices will do, with `torch.stack` to join the patches. It can also be done with two calls
to `reshape` and one to `transpose`, which swaps two axes.
"""


# %%
def patchify(images, size):
    """(batch, height, width) -> (batch, patches, size * size)"""
    ### BEGIN SOLUTION
    batch, height, width = images.shape
    grid = images.reshape(batch, height // size, size, width // size, size)
    grid = grid.transpose(2, 3)  # (batch, patch row, patch column, size, size)
    return grid.reshape(batch, -1, size * size)
    ### END SOLUTION


# %%
check("patchify", patchify)

# %%
cut = my.use("patchify")

image = my.picture()
patches = cut(image[None], 7)[0]
tokens = nn.Linear(49, 64)(patches)[None]  # takes the place of the token table
print("image        ", tuple(image.shape))
print("as a grid    ", tuple(patches.reshape(4, 4, 7, 7).shape))
print("as a sequence", tuple(patches.shape))
print("embedded     ", tuple(tokens.shape))
print("after a block", tuple(model.blocks.layers[0](tokens).shape))
plots.image_patches(image, patches, "A picture of a boot becomes a sequence of 16 tokens.")

# %% [markdown] slide="< A linear layer turns | Add position vectors | Sound can be | And since all"
r"""
A linear layer turns each patch's 49 pixels into a vector of our width, and the block that read
Shakespeare takes the boot without complaint. Add position vectors, stack some blocks with no mask,
and that is a Vision Transformer. Sound can be cut into short slices in the same way. And since all
of these end as vectors of one width, patches and words can sit in the same sequence and attend to
each other, which is how many models that discuss pictures work.

## The road ahead
"""

# %%
diagrams.module_map()

# %% [markdown]
r"""
## Key terms

| Term | Meaning |
| --- | --- |
| Token, vocabulary, id | A unit of text, the list of all such units, and a place in that list |
| Embedding | A learned vector for a token or a position |
| Width, context | The length of each token's vector, and the most tokens that a model reads at once |
| Block | Attention between tokens, then a feed-forward network on each |
| Logits | The head's raw scores, which the softmax turns into probabilities |
| Entropy | Average surprise, in nats |
| Baseline | A dull rival, such as a bigram table, that a result must beat to mean anything |
| Causal mask | The rule that a position sees only itself and its past |
| Encoder, decoder | A stack of blocks without the causal mask, and one with it |
| Residual stream | Each token's vector on its way through the model, to which every step adds |

## Recap

A Transformer embeds tokens and their positions, refines the vectors with a stack of blocks, and
scores every possible next token at every position. Writing is that, in a loop. The mask decides
whether the stack is an encoder or a decoder.
"""

# %%
ask("predictions_in_a_pass")

# %%
ask("without_attention")

# %%
ask("trained_without_a_mask")

# %%
ask("twice_the_context")

# %% [markdown] slide="Our decoder never + After the k + Yet it can + Put a character | Write fill_blanks + So fill_blanks"
r"""
## Challenge: a decoder fills in blanks

Each lesson ends with a challenge: an empty cell, and a description of what your code should do. The
plan is yours, and so are any helper functions. It is checked like an exercise and has hints like
one. No later lesson depends on it, so you can also come back to it another day.

Our decoder never looks to the right. After `the k` it can only guess, even if we know that the text
goes on with `ng`. Yet it can make use of that. Put a character in the blank, and let the model read
on: after a wrong one, the `ng` will surprise it.

Write `fill_blanks(model, text, symbols)`, which returns the string `text` with each `_` replaced by
one of the `symbols`. So `fill_blanks(trained, "the k_ng", symbols)` should give `"the king"`.

- A text's **total surprise** is the sum of $-\ln p$ over its characters from the second on, where
  $p$ is the probability that the model gives that character after the ones before it.
- Fill the blanks one at a time, from the left. For each, try every symbol, and keep the one that
  gives the lowest total surprise. The text to score runs from the very start, with earlier blanks
  as you filled them, and stops just before the next blank, or at the end if there is none.
- `model` takes ids `(batch, time)` and returns logits. The text fits in its context and does not
  begin with a blank, `_` is not among the symbols, and there are no ties. A text with no blank
  comes back as it is.

You may call your `encode`, with the `symbols` that you are given. The check tries other alphabets,
so `as_batch` will not do. One pass predicts at every position, and for every text of a batch, and
`table[rows, columns]` picks an entry for each pair from two lists of indices. Running the model once
for each character will pass too, but makes the cell after the check slow.
"""


# %%
### BEGIN SOLUTION
def total_surprise(model, ids):
    """Return one number for each text of the batch `ids`."""
    log_p = model(ids[:, :-1]).log_softmax(dim=-1)
    # Position i speaks of the character at i + 1.
    return -log_p.gather(2, ids[:, 1:, None]).sum(dim=(1, 2))


def fill_blanks(model, text, symbols):
    """Return `text` with each `_` replaced by the symbol that surprises `model` least."""
    settled, *stretches = text.split("_")
    for stretch in stretches:
        trials = [settled + symbol + stretch for symbol in symbols]
        ids = torch.tensor([encode(trial, symbols) for trial in trials])
        settled = trials[total_surprise(model, ids).argmin()]
    return settled


### END SOLUTION

# %%
check("fill_blanks")

# %% [markdown] slide="> Let us try it on + The baseline is"
r"""
Let us try it on a famous line, and then fairly: on 100 snippets from the last tenth of the corpus,
which the model was not trained on. The baseline is the same model, with the right side cut off.
"""

# %%
fill = my.use("fill_blanks")
print(fill(trained, "To b_ or n_t to be, th_t is the qu_stion", symbols))

tests = [text[-1000 * n :][:9] for n in range(1, 3 if quick else 101)]
for name, end in {"the left side alone": 5, "both sides": 9}.items():
    restored = sum(fill(trained, f"{s[:4]}_{s[5:end]}", symbols) == s[:end] for s in tests)
    print(f"{name}: {restored} of {len(tests)} right")

# %% [markdown]
r"""
Four more characters take it from about half right to more than four in five, with no new training.
The price is 65 trial texts for each blank, where an encoder needs one pass for all of them. Large
models are often given multiple-choice tests in much this way: each answer is put in its place, and
the least surprising wins.

## Further reading

- Vaswani and others, [Attention Is All You Need](https://arxiv.org/abs/1706.03762) (2017): the Transformer.
- Devlin and others, [BERT](https://arxiv.org/abs/1810.04805) (2018): the encoder family.
- Dosovitskiy and others, [An Image is Worth 16x16 Words](https://arxiv.org/abs/2010.11929) (2020): patches as tokens.
- Elhage and others, [A Mathematical Framework for Transformer Circuits](https://transformer-circuits.pub/2021/framework/index.html) (2021): the residual stream.

Save this notebook, then go on to
[6.2 Tokens, embeddings and positions](6.2_tokens_and_embeddings.ipynb), where you build the way in.
"""
