# %% [markdown]
r"""
# 6.5 The full architecture

You have built an embedding, attention and a block. This lesson puts them together, twice. First
comes the decoder of 6.1, this time from your own parts. Then comes the original Transformer of
2017, an encoder and a decoder joined by cross-attention, and we follow it through a real
translation.

**You will be able to**

- assemble a decoder-only model, watch its prediction form, and work out its size on paper;
- explain weight tying, and what it asks of the starting weights;
- say which mask goes where in an encoder-decoder, and build one;
- trace a sentence from English to French, one token at a time.

It takes about 90 minutes, and the challenge 20 more. Your answers are read from the earlier
notebooks in this folder, so save those first. Where one is missing or does not pass, the reference
takes its place, and a table says so.
"""

# %%
from utils import ask, begin_lesson, check

my = begin_lesson("6.5", globals())

# %% tags=["parameters"]
quick = False  # True shrinks the long runs, for automatic tests

# %%
import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import nn

from utils import model as reference
from utils.checkpoints import SHAKESPEARE_MODEL, load_checkpoint
from utils.course.block.wired import WiredBlock
from utils.course.full_model import diagrams, pictures
from utils.course.full_model.widgets import explore_layers, explore_translation
from utils.course.own_model import OwnNorm
from utils.course.stock import copy_from_stock, randomise
from utils.model import Config
from utils.translation import TRANSLATOR_MODEL, source_ids
from utils.viz import plots

# %%
causal_mask, InputEmbedding, MultiHeadAttention, FeedForward, layer_norm, Block = my.use(
    "causal_mask", "input_embedding", "multi_head_attention", "feed_forward", "layer_norm", "block"
)

# %% [markdown] slide="A stack is some | It takes vectors + That makes it | The blocks are alike"
r"""
## The stack

A **stack** is some blocks in a row, followed by the final norm that a pre-norm stream needs. It
takes vectors and returns vectors, and knows nothing of tokens. That makes it the one piece that all
three families share.

The blocks are alike in form, but each has its own weights. Whatever else a block needs, such as a
mask, is the same for all of them, so the stack just passes it on. In Python, `**shared` in a
signature collects any named arguments, and `**shared` in a call hands them over.

### Exercise 1: the stack

Complete the module. The constructor is given a list of blocks. Keep them as `self.blocks`, in such
a way that PyTorch finds their parameters: a plain list hides them, and `nn.ModuleList` does not.
`forward` runs the blocks in order, calling each as `block(x, **shared)`, and applies
`self.final_norm` to the last one's result.
"""


# %%
class Stack(nn.Module):
    def __init__(self, blocks, final_norm):
        super().__init__()
        self.final_norm = final_norm
        ### BEGIN SOLUTION
        self.blocks = nn.ModuleList(blocks)
        ### END SOLUTION

    def forward(self, x, **shared):
        ### BEGIN SOLUTION
        for block in self.blocks:
            x = block(x, **shared)
        return self.final_norm(x)
        ### END SOLUTION


# %%
check("stack", Stack)

# %% [markdown] slide="A decoder with no + Its stack leaves | To predict a token | The head returns logits"
r"""
## The decoder-only model

A decoder with no encoder beside it, like ours, is called **decoder-only**. Its stack leaves one
vector at each position. To predict a token from it is a classification problem, with one class for
each token of the vocabulary, and the **head** is an ordinary linear classifier. It has a row of
weights for each token, and that token's logit is the dot product of its row with the vector, plus a
bias. The model predicts `e` by making the vector point along the row for `e`.

The head returns logits, and no softmax follows it inside the model. The loss applies its own, and
so does the loop that writes.

From here on, a model's sizes travel together in a `Config`, whose defaults describe our model.
"""

# %%
config = Config()
for size in ("vocab_size", "context", "d_model", "n_heads", "n_layers", "d_hidden"):
    print(f"config.{size:<10} = {getattr(config, size)}")

# %% [markdown]
r"""
### Exercise 2: the decoder-only model

Complete the module, which is handed its embedding and its stack. The constructor makes `self.head`,
an `nn.Linear` with a bias, from `config.d_model` to `config.vocab_size`. `forward` takes ids
`(batch, time)` and returns logits `(batch, time, vocabulary)`.

Call the stack as `self.stack(x, mask=...)`, with a `causal_mask` that fits this text, which may be
shorter than the context. Move the mask with `.to(ids.device)`, so that the model will work on a GPU
too.
"""


# %%
class DecoderOnly(nn.Module):
    def __init__(self, config, embedding, stack):
        super().__init__()
        self.config, self.embedding, self.stack = config, embedding, stack
        ### BEGIN SOLUTION
        self.head = nn.Linear(config.d_model, config.vocab_size)
        ### END SOLUTION

    def forward(self, ids):
        ### BEGIN SOLUTION
        mask = causal_mask(ids.shape[1]).to(ids.device)
        return self.head(self.stack(self.embedding(ids), mask=mask))
        ### END SOLUTION


# %%
check("decoder_only", DecoderOnly)

# %% [markdown] slide=""
r"""
Now we assemble it. `OwnNorm` does the job of the little `LayerNorm` module in 6.4: it holds a gain
and a bias for your `layer_norm`.
"""

# %%
YourStack, YourDecoder = my.use("stack", "decoder_only")


def norm():
    return OwnNorm(64, layer_norm)


def layer_parts(activation=F.gelu):
    """Return a fresh attention, feed-forward network and two norms."""
    return MultiHeadAttention(64, 4), FeedForward(64, 256, activation), norm(), norm()


def fresh_decoder():
    stack = YourStack([Block(*layer_parts()) for _ in range(3)], norm())
    return YourDecoder(config, InputEmbedding(65, 64, 64), stack)


model = fresh_decoder()
print(f"{sum(p.numel() for p in model.parameters()):,} parameters")

# %% [markdown] slide="# The same model as in 6.1?"
r"""
That is the 162,561 of lesson 6.1. The same count does not prove the same model, so let us remake
6.1's stock layers from the same seed, and hold the two against each other.
"""

# %%
ask("same_weights")

# %%
torch.manual_seed(0)
tok_emb, pos_emb = nn.Embedding(65, 64), nn.Embedding(64, 64)
layer = nn.TransformerEncoderLayer(64, 4, 256, 0.0, "gelu", batch_first=True, norm_first=True)
blocks = nn.TransformerEncoder(layer, 3, norm=nn.LayerNorm(64), enable_nested_tensor=False)
head = nn.Linear(64, 65)

copy_from_stock(model.embedding.tokens, tok_emb)
copy_from_stock(model.embedding.positions, pos_emb)
copy_from_stock(model.stack, blocks)
copy_from_stock(model.head, head)

trained, characters = load_checkpoint(SHAKESPEARE_MODEL)
ids = torch.tensor([characters.encode("First Citizen:\nBefore we proceed")])
expected = head(blocks(tok_emb(ids) + pos_emb(torch.arange(32)), mask=~causal_mask(32)))
chance, favourite = model(ids)[0, -1].softmax(dim=-1).max(dim=-1)
print("all the logits agree:", torch.allclose(model(ids), expected, atol=1e-5))
print(f"favourite: {characters.decode([favourite])!r} at {chance:.3f}")

# %% [markdown] slide="< It is the same model | # With the trained weights | > A right guess"
r"""
It is the same model. And since your parts have the reference's names, the trained weights fit as
well. A right guess can be a cheap one, so we also show it each prompt's last character alone.
"""

# %%
model.load_state_dict(trained.state_dict(), strict=False)  # yours may keep buffers too
for prompt in ["Good morrow, my lo", "KING RICHAR", "To be or not to b"]:
    guesses = []
    for shown in (prompt, prompt[-1]):
        logits = model(torch.tensor([characters.encode(shown)]))
        chance, favourite = logits[0, -1].softmax(dim=-1).max(dim=-1)
        guesses.append(f"{shown!r} -> {characters.decode([favourite])!r} at {chance:.2f}")
    print(f"{guesses[0]:>35}      {guesses[1]}")

# %% [markdown] slide="< Two of the three + What the rest | Every block adds | This is known + It shows what"
r"""
Two of the three favourites need no more than the last character. What the rest of the prompt buys
there is confidence: the `D` rises from 0.09 to 0.96. Where in the model does that happen?

### Reading the prediction off each layer

Every block adds to the same stream, so nothing stops us from handing it to the final norm and the
head early: straight after the embedding, or after any block. This is known as the **logit lens**.
It shows what your model would guess if it had to stop there.
"""

# %%
ask("lens_before_blocks")

# %%
explore_layers(model, characters)

# %% tags=["claim"]
from utils.course.full_model.widgets import guesses_by_layer

line = characters.encode("Good morrow, my noble lord")
climb = guesses_by_layer(model, line)[:, -2, line[-1]].tolist()
assert climb == sorted(climb) and climb[0] < 0.02 and climb[-1] > 0.95
name = characters.encode("KING RICHARD")
assert guesses_by_layer(model, name)[1, 5:-1].argmax(dim=-1).tolist() == name[6:]

# %% [markdown] slide="< Before the first block | The token table has + So has the head | One says what | Weight tying uses | For us that saves"
r"""
Before the first block, no position has heard from any other, so a guess rests on one character and
its position. In the framed column, the embedding has only the `r` to go on, and gives the `d` of
`lord` less than 0.02. Each block then raises it, until it is above 0.95.

Move `position` to a space, where a new word must be chosen, and even the last block is
unsure. Then type `KING RICHARD`, and follow the underlines in the row of block 0: given the `R`,
one block is enough to finish a name that the plays use so often.

Read the early rows with care. The head was trained on the last block's output alone, so an earlier
layer may know things that the head cannot read.

## One table at both ends

The token table has a row of 64 numbers for each character. So has the head. One says what a
character means when it is read, and the other what to point at in order to write it. **Weight
tying** uses the same matrix for both. For us that saves little, but a vocabulary of tens of
thousands makes this matrix the largest in a small model. Tying also changes how the table learns.
On its own, it gets a gradient only in the rows of the tokens that were read. As a head it scores
every token at every position, so every row gets one.

Tying takes one line, and hides a trap. We measure it by the loss of 6.4, the average surprise at
the true next character, which `F.cross_entropy` computes. In a model that knows nothing, it should
be near $\ln 65$. We try two sizes of starting weights: `nn.Embedding`'s own, and much smaller ones.
"""

# %%
ask("tied_head_at_first")

# %%
print(f"ln 65 = {math.log(65):.2f}")
for spread in (1.0, 0.02):
    torch.manual_seed(0)
    tied = fresh_decoder()
    for table in tied.embedding.parameters():
        nn.init.normal_(table, std=spread)
    tied.head.weight = tied.embedding.tokens.weight  # one tensor with two names

    logits = tied(ids)[0]
    loss = F.cross_entropy(logits[:-1], ids[0, 1:])
    echoes = (logits.argmax(dim=-1) == ids[0]).float().mean()
    print(
        f"entries of size {spread}: loss {loss:.2f}, repeats its input at {echoes:.0%} of positions"
    )

# %% tags=["claim"]
assert abs(loss - math.log(65)) < 0.1
assert torch.autograd.grad(loss, tied.head.weight)[0].any(dim=1).all()

# %% [markdown] slide="< It predicts the token + The skips carry + With entries of size | A linear layer from | That is all you need"
r"""
It predicts the token that it has just read, with enormous confidence. The skips carry that token's
row up to the head, where it meets itself. A row's dot product with itself is about 64, and a logit
of that order crushes everything else. Training would begin by undoing this. With entries of size
0.02, as in GPT-2, the logits start near zero and the loss where it should. Our own model keeps its
two matrices separate.

## Counting on paper

A linear layer from $m$ to $n$ features has $mn + n$ parameters, and a norm of width $d$ has $2d$.
That is all you need to size any Transformer without building it.

### Exercise 3: the parameter formula

Write `parameter_formula(vocab_size, context, d_model, n_layers, tied)`, in plain arithmetic, for
the model that you have just built: learned positions, `n_layers` blocks whose hidden width is
`4 * d_model`, a final norm and a head. Every linear layer has a bias. If `tied` is True the head
borrows its matrix from the token table, and keeps its own bias. Return an integer. For our model it
should give 162,561.
"""


# %%
def parameter_formula(vocab_size, context, d_model, n_layers, tied):
    """Return the number of parameters of a decoder-only model."""
    ### BEGIN SOLUTION
    d = d_model
    attention = 4 * (d * d + d)
    feed_forward = (d * 4 * d + 4 * d) + (4 * d * d + d)
    block = attention + feed_forward + 2 * (2 * d)
    head = vocab_size if tied else vocab_size * d + vocab_size
    return vocab_size * d + context * d + n_layers * block + 2 * d + head
    ### END SOLUTION


# %%
check("parameter_formula", parameter_formula)

# %%
size_of = my.use("parameter_formula")

print(f"ours   {size_of(65, 64, 64, 3, False):>15,}")
print(f"GPT-2  {size_of(50_257, 1_024, 768, 12, True) - 50_257:>15,}")  # its head has no bias
print(f"GPT-3  {size_of(50_257, 2_048, 12_288, 96, True) - 50_257:>15,}")

# %% [markdown] facts="124 175" slide="< Those are the 124 + In a large model | The first Transformer was | The source is all | The target is being"
r"""
Those are the 124 million of the smallest GPT-2, and the 175 billion of GPT-3. In a large model
nearly everything is in the blocks' matrices, $12d^2$ for each block, so doubling the width
quadruples the size. The number of attention heads appears nowhere.

## The 2017 encoder-decoder

The first Transformer was built to translate. Translation involves two texts with different roles.
The **source** is all there from the start, so each of its tokens may as well see all the others.
The **target** is being written, so it needs the causal mask. Each gets a stack of its own.
"""

# %%
diagrams.encoder_decoder()

# %% [markdown] facts="512" slide="An encoder layer is | The encoder's final | A decoder layer has | For each word that | In training we have | The decoder must predict"
r"""
The paper's base model has six layers on each side, a width of 512 and eight heads, with post-norm,
ReLU and sinusoidal positions. It calls its blocks layers. An **encoder layer** is the post-norm
block of 6.4: self-attention and feed-forward, each followed by "add and norm", which is the skip
and then LayerNorm. The encoder's final output, one vector for each source token, is the **memory**.

A **decoder layer** has three steps: masked self-attention, then cross-attention into the memory,
then feed-forward, each again followed by add and norm. Every decoder layer reads the same memory,
and **projects** it, which means passing it through linear layers, into keys and values of its own.

Cross-attention is how the source *conditions* what is written. The first recurrent translators
squeezed the whole source into one state vector and handed that to the decoder, and many of them did
badly on long sentences. Here nothing is squeezed. For each word that it writes, the decoder looks
up the part of the source that it needs.

### One sentence pair

In training we have both texts, and all the predictions can be made in one pass. Each text finishes
with the end token of 6.2. The decoder must predict each target token from those before it, so its
input is the target **shifted right** by one place: the start token goes in front, and the last
token falls off.

| Position | 0 | 1 | 2 | 3 |
| --- | --- | --- | --- | --- |
| The encoder reads | A | dog | runs | `<end>` |
| The decoder reads | `<start>` | Un | chien | court |
| and must predict | Un | chien | court | `<end>` |

At position 2 the decoder sees `<start> Un chien` and the whole of the English, and is asked for
`court`.

### Exercise 4: find the bug

`shift_right(target, start_id)` should turn targets `(batch, time)` into the decoder's input, of the
same shape, as in the table. A translator trained with the version below would reach a very low
loss, and be unable to translate. Mend it.
"""


# %%
def shift_right(target, start_id):
    """Return the decoder's input: the start token, then the target without its last token."""
    start = torch.full_like(target[:, :1], start_id)
    ### BEGIN SOLUTION
    ### BUG: return torch.cat([start, target[:, 1:]], dim=1)
    return torch.cat([start, target[:, :-1]], dim=1)
    ### END SOLUTION


# %%
check("shift_right", shift_right)

# %% [markdown]
r"""
### The masks

Sentences differ in length, so in a batch both the sources and the targets are padded, and no query
should read the padding.

### Exercise 5: the padding mask

Write `padding_mask(ids, pad_id)`. For `ids` of shape `(batch, keys)`, return a boolean tensor of
shape `(batch, 1, 1, keys)` that is True for real tokens and False wherever the id is `pad_id`. The
two axes of length 1 let it broadcast over the heads and the queries of the scores.
"""


# %%
def padding_mask(ids, pad_id):
    """Return the (batch, 1, 1, keys) mask that hides padding."""
    ### BEGIN SOLUTION
    return (ids != pad_id)[:, None, None, :]
    ### END SOLUTION


# %%
check("padding_mask", padding_mask)

# %% [markdown] slide="There are three attentions | The rule for padding"
r"""
There are three attentions, and each needs a mask. The rule for padding is simple: it belongs to
whichever text supplies the *keys*. Let us draw all three for the pair above, with some padding on
each side.
"""

# %%
ask("cross_mask_squares")

# %%
hide_padding = my.use("padding_mask")

english = ["A", "dog", "runs", "<end>", "<pad>", "<pad>"]
french = ["<start>", "Un", "chien", "court", "<pad>"]
source_mask = hide_padding(torch.tensor([[5, 6, 7, 2, 0, 0]]), 0)
target_mask = hide_padding(torch.tensor([[1, 8, 9, 4, 0]]), 0) & causal_mask(5)
grids = {
    "encoder self-attention": (source_mask[0, 0], english, english),
    "decoder self-attention": (target_mask[0, 0], french, french),
    "cross-attention": (source_mask[0, 0], french, english),
}
plots.mask_grids(grids, "The source's padding mask is used twice. Only the middle grid is causal.")

# %% [markdown] slide="< Cross-attention has a row | Write forward for + Its three steps"
r"""
A blue square is a True. Cross-attention has a row for each French token and a column for each
English one, and it has no triangle. Even the first French word may depend on the last English one,
so every query sees every real source token. Even a padded query does: its result is never used, so
there is no need to hide anything more from it.

### Exercise 6: the decoder block

Write `forward` for a decoder layer of 2017, as drawn in the right-hand tower of the diagram. Its
three steps are **post-norm** ones, and come in this order:

| Sublayer | Its mask | Its norm |
| --- | --- | --- |
| `self.attention`, on the stream itself | `mask` | `self.norm1` |
| `self.cross_attention`, from the stream into `memory` | `memory_mask` | `self.cross_norm` |
| `self.feed_forward` | | `self.norm2` |

Both attentions are multi-head modules as in 6.3, and return one tensor. Each takes its own mask as
`mask=...`, and only cross-attention takes `memory=...`.
"""


# %%
class DecoderBlock(nn.Module):
    def __init__(self, attention, feed_forward, norm1, norm2, cross_attention, cross_norm):
        super().__init__()
        self.attention, self.feed_forward = attention, feed_forward
        self.norm1, self.norm2 = norm1, norm2
        self.cross_attention, self.cross_norm = cross_attention, cross_norm

    def forward(self, x, mask=None, memory=None, memory_mask=None):
        ### BEGIN SOLUTION
        x = self.norm1(x + self.attention(x, mask=mask))
        x = self.cross_norm(x + self.cross_attention(x, mask=memory_mask, memory=memory))
        return self.norm2(x + self.feed_forward(x))
        ### END SOLUTION


# %%
check("decoder_block", DecoderBlock)

# %% [markdown]
r"""
### Exercise 7: the encoder-decoder

Write `forward`. `source` holds ids `(batch, source time)`, and `target` holds ids
`(batch, target time)` that are shifted right already. Both are padded with `self.config.pad_id`,
and both go through `self.embedding`, because the two languages share one vocabulary. Return logits
`(batch, target time, vocabulary)`.

The stacks are called as `self.encoder(x, mask=...)` and
`self.decoder(x, mask=..., memory=..., memory_mask=...)`. Use the three masks of the picture above,
made with your `padding_mask` and `causal_mask`, and move the causal one to `target.device`.
"""


# %%
class EncoderDecoder(nn.Module):
    def __init__(self, config, embedding, encoder, decoder):
        super().__init__()
        self.config, self.embedding = config, embedding
        self.encoder, self.decoder = encoder, decoder
        self.head = nn.Linear(config.d_model, config.vocab_size)

    def forward(self, source, target):
        ### BEGIN SOLUTION
        source_mask = padding_mask(source, self.config.pad_id)
        causal = causal_mask(target.shape[1]).to(target.device)
        target_mask = padding_mask(target, self.config.pad_id) & causal
        memory = self.encoder(self.embedding(source), mask=source_mask)
        x = self.embedding(target)
        return self.head(self.decoder(x, mask=target_mask, memory=memory, memory_mask=source_mask))
        ### END SOLUTION


# %%
check("encoder_decoder", EncoderDecoder)

# %% [markdown] slide=""
r"""
PyTorch's `nn.Transformer` is the two stacks of 2017, without the embedding and the head. It also
ends each stack with a norm, so ours will too. We build the same from your parts, at our own small
width, and compare the two on a padded batch. The encoder's layers are your `post_norm_block` of
6.4, and `WiredBlock` holds their parts, as it did there.
"""

# %%
post, YourDecoderBlock, YourTranslator = my.use(
    "post_norm_block", "decoder_block", "encoder_decoder"
)

encoder = [WiredBlock(post, *layer_parts(F.relu)) for _ in range(2)]
decoder = [
    YourDecoderBlock(*layer_parts(F.relu), MultiHeadAttention(64, 4), norm()) for _ in range(2)
]
stacks = YourStack(encoder, norm()), YourStack(decoder, norm())
yours = YourTranslator(replace(config, pad_id=0), InputEmbedding(65, 64, 64), *stacks)
stock = randomise(nn.Transformer(64, 4, 2, 2, 256, dropout=0.0, batch_first=True), std=0.1)
copy_from_stock(yours, stock)

source = torch.tensor([[5, 6, 7, 2, 0, 0], [9, 8, 7, 6, 5, 2]])
target = torch.tensor([[1, 8, 9, 4, 0], [1, 3, 4, 5, 6]])
blocked = {  # the stock layers read True as "blocked"
    "tgt_mask": ~causal_mask(5),
    "src_key_padding_mask": source == 0,
    "tgt_key_padding_mask": target == 0,
    "memory_key_padding_mask": source == 0,
}
expected = yours.head(stock(yours.embedding(source), yours.embedding(target), **blocked))
print("the logits agree:", torch.allclose(yours(source, target), expected, atol=1e-5))

# %% [markdown] slide="# How large was the real one? | > On PyTorch's meta"
r"""
How large was the real one? On PyTorch's `meta` device, tensors have shapes and no contents, so we
can build it for nothing.
"""

# %%
paper = Config(d_model=512, n_heads=8, n_layers=6, d_hidden=2048, pre_norm=False)
with torch.device("meta"):
    ours = nn.ModuleList([reference.make_stack(paper), reference.make_stack(paper, cross=True)])
    pytorchs = nn.Transformer(batch_first=True)

in_stacks = sum(p.numel() for p in ours.parameters())
print(f"the two stacks                      {in_stacks:,}")
print(f"with a tied table of 37,000 tokens  {in_stacks + 37_000 * 512:,}")
print(f"nn.Transformer()                    {sum(p.numel() for p in pytorchs.parameters()):,}")

# %% [markdown] slide="< One matrix served | > The course comes with + First we tokenize + Then we embed + That happens once"
r"""
The stacks hold 44,138,496 parameters. One matrix served as the token table of both languages and as
the head, and with the paper's vocabulary of about 37,000 it brings the total to 63,082,496. (The
paper says 65 million.) PyTorch's has 44,140,544, because it ends each stack with a final norm,
which post-norm does not need.

## A translation, step by step

The course comes with a small trained encoder-decoder. It learned English to French from the
captions of photographs, and the [translation lab](labs/translation.ipynb) shows how. It has three
layers on each side, a width of 160, pre-norm and rotary positions, but its outline is the one that
you have just built. It offers the two halves of your `forward` separately, as `encode` and
`decode`. (These run the two stacks. The tokenizer's methods only share their names.)

First we **tokenize** the sentence with BPE and add the end token, both of which `source_ids` does.
Then we **embed** the tokens, and **encode** them. That happens once.
"""

# %%
translator, bpe = load_checkpoint(TRANSLATOR_MODEL)
translator.requires_grad_(False)

source = torch.tensor([source_ids(bpe, "A black dog runs on the beach.")])
source_pieces = [bpe.decode([i]) for i in source[0]]
memory, memory_mask = translator.encode(source)
print("tokens  ", source_pieces)
print("embedded", tuple(translator.embedding(source).shape))
print("memory  ", tuple(memory.shape))

# %% [markdown] slide="Now there is no target + It begins with | We decode | We pick a token | Always picking"
r"""
Now there is no target to shift, so the decoder must supply its own. It begins with the **start
token** alone. We **decode**, and the head **un-embeds** the last position's vector into logits. We
**pick** a token, add it to the target, and go round again until we pick the **end token**. Always
picking the likeliest is called **greedy** decoding.
"""

# %%
diagrams.translation_steps()

# %% [markdown]
r"""
### Exercise 8: the translation loop

Write `greedy_translate(model, source, start_id, end_id, max_tokens)`, which does what the diagram
shows for one sentence, `source`, of shape `(1, time)`. `model.encode(source)` returns the memory
and its mask. `model.decode(target, memory, memory_mask)` takes ids `(1, n)` and returns logits
`(1, n, vocabulary)`. A model may never pick `end_id`, so stop after `max_tokens` picks at most.
Return the translation as a list of integers, without the start and end tokens.
"""


# %%
def greedy_translate(model, source, start_id, end_id, max_tokens):
    """Return the ids of the translation."""
    ### BEGIN SOLUTION
    memory, memory_mask = model.encode(source)
    written = [start_id]
    for _ in range(max_tokens):
        logits = model.decode(torch.tensor([written]), memory, memory_mask)
        best = logits[0, -1].argmax().item()
        if best == end_id:
            break
        written.append(best)
    return written[1:]
    ### END SOLUTION


# %%
check("greedy_translate", greedy_translate)

# %%
ask("second_word_looks_at")

# %%
translate, shift = my.use("greedy_translate", "shift_right")

written = translate(translator, source, bpe.start_id, bpe.end_id, 20)
print(bpe.decode(written))

# %% [markdown] slide="> What did the decoder + Now that the target"
r"""
What did the decoder consider on the way? Your loop kept only the winners, but we need not run it
again. Now that the target is known, we can shift it right and make one pass, as in training. Thanks
to the causal mask, each position sees just what one step of the loop saw. The pass is made by your
own `EncoderDecoder`, with the trained parts inside it.
"""

# %%
own = YourTranslator(
    translator.config, translator.embedding, translator.encoder, translator.decoder
)
own.head.load_state_dict(translator.head.state_dict())

target = torch.tensor([[*written, bpe.end_id]])
reads = shift(target, bpe.start_id)
chances, candidates = own(source, reads)[0].softmax(dim=-1).topk(2)
for step in range(target.shape[1]):
    best, runner_up = (repr(bpe.decode([i])) for i in candidates[step])
    so_far = bpe.decode(reads[0, : step + 1].tolist())
    print(f"{so_far:<45} next {best:<9} {chances[step, 0]:.2f}, or {runner_up}")
print("one pass picks what the loop picked:", torch.equal(candidates[:, 0], target[0]))

# %% [markdown] slide=""
r"""
To see where it looked, we make that pass once more. A *hook* is a function that PyTorch calls
whenever a module runs, and ours asks each cross-attention for its weights. The map has a row for
each step of the loop, labelled with the token that the step picked.
"""

# %%
seen = []


def record(attention, args, named):
    seen.append(attention.weights(*args, **named)[0])  # (heads, target, source)


layers = [block.cross_attention for block in translator.decoder.blocks]
hooks = [layer.register_forward_pre_hook(record, with_kwargs=True) for layer in layers]
own(source, reads)
for hook in hooks:
    hook.remove()

looks = seen[-1].mean(dim=0)
chosen = [bpe.decode([i]) for i in target[0]]
caption = "The last layer's cross-attention, averaged over heads. One row for each step."
plots.attention_maps({"": looks}, chosen, source_pieces, caption)

# %% tags=["claim"]
strongest = [source_pieces[i].strip() for i in looks.argmax(dim=1)]
the, beach = (looks[chosen.index(" la"), source_pieces.index(w)] for w in (" the", " beach"))
assert beach > 0.25 and abs(the - beach) < 0.1
assert [piece.strip() for piece in chosen[1:3]] == ["chien", "noir"]
assert strongest[1:3] == ["dog", "black"]

# %% [markdown] slide="< The decoder reads dog"
r"""
Mostly the weight runs down the diagonal, which proves little: a decoder that simply took the words
in order would do the same. What tells is the place where it crosses over. The decoder reads `dog`
in order to write `chien`, and then goes back to `black` for `noir`. For `la` it reads `beach` about
as much as `the`, which makes sense: the French for *the* is `le` or `la`, depending on the noun. It
was never told which words correspond. It had only pairs of whole sentences.

Here is your loop at work on any sentence, one step at a time. The query comes from the last token
written. Above it are that query's cross-attention weights, head by head, and below it are the
tokens that could come next. Move `step` along the sentence. Then type a caption of your own.
"""

# %%
explore_translation(translator, bpe, translate)

# %% tags=["claim"]
from utils.course.full_model.widgets import follow_translation

found = follow_translation(translator, bpe, translate, "A woman in a red dress is eating an apple.")
assert bpe.decode(found.target[4:6]) == " robe rouge"
assert bpe.decode(found.source[i] for i in found.looks[2].mean(0).argmax(-1)[3:5]) == " dress red"
sharpness = found.looks.mean(dim=1)[:, 3:5, 4:6].sum(dim=(1, 2))
assert sharpness[2] > sharpness[0]
for someone, article in {"man": " Un", "woman": " Une"}.items():
    found = follow_translation(
        translator, bpe, translate, f"A {someone} in a red dress is eating an apple."
    )
    assert bpe.decode(found.target[1:2]) == article

# %% [markdown]
r"""
At steps 4 and 5 the order crosses over again: layer 2, the last, reads `dress` for `robe`, and then
`red` for `rouge`. Set `layer` to 0, and the weights are vaguer. Now change `woman` to `man`, and look
at the first step. The English begins with the same `A`, yet the first French word changes,
because the decoder has the whole source from the start.
"""

# %%
ask("apple_the_company")

# %%
sentences = [
    "Two children are playing in the snow.",
    "A woman in a red dress is eating an apple.",
    "Apple company designed a great smartphone.",
]
translations = []
for sentence in sentences:
    source = torch.tensor([source_ids(bpe, sentence)])
    translations.append(translate(translator, source, bpe.start_id, bpe.end_id, 40))
    print(f"{sentence}\n  ->{bpe.decode(translations[-1])}")
print("as tokens:", [bpe.decode([i]) for i in source[0]])

# %% [markdown] slide="< The first two are + The third is nonsense | Apple, company and | So the model falls | What a model can do | > Take the decoder-only + There is no new part"
r"""
The first two are right, `pomme` and all, and neither is among the captions that it was trained on.
The third is nonsense: roughly, "A man of ordinary *ordinture* overtakes a big smart", with a word
that does not exist. It is neither the company nor the fruit, because the model never got as far as
that question.

The tokens show why. `Apple`, `company` and `smartphone` are so rare in the captions that each falls
into fragments, and the model has had almost no examples from which to learn what those fragments
mean together. The first fragment of `Apple` is even the ordinary word `A`. So the model falls back
on what it does know, which is how a French caption sounds, and starts with a man. Nothing in that
sentence warns the reader. The architecture could translate this sentence, and does when it is
trained on millions of varied ones. What a model can do is set by its data.

## The encoder alone

Take the decoder-only model and remove its causal mask, and you have the remaining family,
**encoder-only**. There is no new part to write. The reference calls it `EncoderOnly`, and it is
just the embedding, stack and head that you have already.
"""

# %%


def encoder_only(ids):
    return model.head(model.stack(model.embedding(ids), mask=None))


pair = torch.tensor([characters.encode(line) for line in ("the king is dead", "the king is deaf")])
for name, family in {"decoder-only": model, "encoder-only": encoder_only}.items():
    dead, deaf = family(pair)
    reached = ((dead - deaf).abs().amax(dim=-1) > 0).sum()
    print(f"{name}: the last letter reaches {reached} of 16 positions")

# %% [markdown] slide="< It would need training | Your loop asks + We can also hand | In the empty cell, write"
r"""
It would need training for its own task, of course: hide some tokens, and predict each from both
sides. Afterwards the head is usually thrown away, and the vectors are used to classify or to
search.

## Challenge: judge a translation

Your loop asks the translator to write. We can also hand it a translation, and ask how surprised it
is. That is the number that training lowers, and it lets us test what the model knows: give it a
right and a wrong translation, and see which it prefers.

In the empty cell, write `translation_surprise(model, sources, targets, start_id, end_id)`.

- **What it is given.** `sources` and `targets` are two lists of the same length, which pair up in
  order. Each sentence is a list of ids, of any length, even zero, and holds no start, end or
  padding token. Leave these lists as they are.
- **What it returns.** A tensor with one number for each pair: the sum, over the target's tokens and
  then its end token, of $-\ln p$. Here $p$ is the probability that the model gives that token, when
  it has the source and the target's earlier tokens.
- **How it runs.** Call `model(source, target)` once, for all the pairs together. The model is like
  your `EncoderDecoder`, and reads each pair as in training: the encoder gets the source and then the
  end token, and the decoder gets the target shifted right. Padding goes last, and its id is
  `model.config.pad_id`. A pair's number must not depend on the other pairs.
"""


# %%
### BEGIN SOLUTION
def translation_surprise(model, sources, targets, start_id, end_id):
    pad_id = model.config.pad_id

    def as_batch(sentences):
        longest = max(len(ids) for ids in sentences)
        rows = [ids + [end_id] + [pad_id] * (longest - len(ids)) for ids in sentences]
        return torch.tensor(rows)

    source, target = as_batch(sources), as_batch(targets)
    logits = model(source, shift_right(target, start_id))
    log_chances = logits.log_softmax(dim=-1)
    surprise = -log_chances.gather(-1, target[..., None])[..., 0]
    return (surprise * (target != pad_id)).sum(dim=1)


### END SOLUTION

# %%
check("translation_surprise")

# %% [markdown] slide=""
r"""
Does our translator know who does what to whom? Here are four sentences, and we try each with all
four translations. A model that ignored its source would give four equal rows. One that only noticed
*which* words are there, and not their order, could not tell the first row from the second, or the
third from the fourth.
"""

# %%
surprise_at = my.use("translation_surprise")

meanings = {
    "A dog follows a man.": "Un chien suit un homme.",
    "A man follows a dog.": "Un homme suit un chien.",
    "A dog follows a woman.": "Un chien suit une femme.",
    "A woman follows a dog.": "Une femme suit un chien.",
}


def ids_of(sentence):
    return source_ids(bpe, sentence)[:-1]  # without the end token


sources = [ids_of(english) for english in meanings for _ in range(4)]
targets = [ids_of(french) for french in meanings.values()] * 4
grid = surprise_at(translator, sources, targets, bpe.start_id, bpe.end_id).reshape(4, 4)
pictures.surprise_grid(grid, list(meanings), list(meanings.values()))

# %% tags=["claim"]
assert grid.diagonal().max() < 1.5 and grid[~torch.eye(4, dtype=torch.bool)].min() > 9
assert (grid[[0, 1, 2, 3], [1, 0, 3, 2]] - grid.diagonal()).min() > 10

# %% [markdown] slide="< The right translation + The same words in | > Now let the model + A longer sentence"
r"""
The right translation wins in every row. The same words in the wrong order cost over 10 nats more,
which makes them tens of thousands of times less likely.

Now let the model judge its own three translations from before. A longer sentence gathers more
surprise, so we divide by the number of tokens.
"""

# %%
sources = [ids_of(sentence) for sentence in sentences]
totals = surprise_at(translator, sources, translations, bpe.start_id, bpe.end_id)
for total, ids in zip(totals, translations, strict=True):
    print(f"{total / (len(ids) + 1):.2f} nats a token:{bpe.decode(ids)}")

# %% tags=["claim"]
each = totals / torch.tensor([len(ids) + 1 for ids in translations])
assert each[2] > 4 * each[:2].max()

# %% [markdown]
r"""
So there was a warning after all. The model was several times as surprised by its own nonsense, and
greedy decoding threw that knowledge away. Three sentences do not make this a reliable alarm, since
a model can also be confidently wrong. But it is a cheap one.

## Key terms

| Term | Meaning |
| --- | --- |
| Stack | Blocks in a row, and a final norm |
| Head | The linear classifier from a vector to logits (not to be confused with an attention head) |
| Logit lens | Applying the final norm and the head to an earlier layer's stream |
| Weight tying | One matrix as both the token table and the head |
| Source, target | The text that is given, and the text that is written |
| Memory | The encoder's output, from which cross-attention makes its keys and values |
| Shifting right | Putting the start token in front of the target, to make the decoder's input |
| Greedy decoding | Always picking the likeliest next token |

## Recap

There is one stack. With a causal mask it is a decoder, and without one an encoder. An
encoder-decoder has both, and a third sublayer through which the target consults the source. In
training it predicts a whole shifted target in one pass, and in use it encodes once and then decodes
a token at a time.
"""

# %%
ask("cross_weights_shape")

# %%
ask("blocks_run_to_translate")

# %%
ask("worse_in_a_batch")

# %%
ask("translating_without_encoder")

# %% [markdown]
r"""
## Further reading

- Vaswani and others, [Attention Is All You Need](https://arxiv.org/abs/1706.03762) (2017). You can now read all of its section 3, where cross-attention is called "encoder-decoder attention".
- Sutskever, Vinyals and Le, [Sequence to Sequence Learning with Neural Networks](https://arxiv.org/abs/1409.3215) (2014): translation through a single state.
- Press and Wolf, [Using the Output Embedding to Improve Language Models](https://arxiv.org/abs/1608.05859) (2016): weight tying.

Save this notebook. Your model is complete, and has only ever run on borrowed weights. In
[6.6 Training and generation](6.6_training_and_generation.ipynb), it learns its own.
"""
