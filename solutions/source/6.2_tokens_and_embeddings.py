# %% [markdown]
r"""
# 6.2 Tokens, embeddings and positions

The blocks of a Transformer work on vectors. This lesson builds everything that comes before them,
which means answering three questions. Into what pieces should a text be cut? How does a piece
become a vector? And how does that vector say where in the text it stands?

**You will be able to**

- weigh characters, words and subwords against each other;
- train a byte-pair tokenizer from scratch, and encode any text with it;
- explain what an embedding table can and cannot know;
- supply positions in two ways, learned and sinusoidal.

It takes about 90 minutes, and the challenge 30 more. Exercise 6 is the first part of the model that
you will train in 6.6.
"""

# %%
from utils import ask, begin_lesson, check

my = begin_lesson("6.2", globals())

# %% tags=["parameters"]
quick = False  # True shrinks the long runs, for automatic tests

# %%
import math
import re
from collections import Counter

import torch
import torch.nn.functional as F
from torch import nn

from utils.checkpoints import SHAKESPEARE_MODEL, load_checkpoint
from utils.course.tokens import diagrams, widgets
from utils.tokenizers import BPETokenizer
from utils.viz import plots

text = my.shakespeare()

# %% [markdown] slide="A tokenizer cuts | In 6.1 we cut + The obvious alternative | To compare the two + This held-out"
r"""
## Characters or words?

A **tokenizer** cuts a text into tokens and numbers them. In 6.1 we cut at every character. The
obvious alternative is to cut at words, which carry more meaning each. To compare the two fairly, we
build each vocabulary from the first 90% of the corpus, and try it on the last 10%. This
**held-out** text stands for what the model will meet later.
"""

# %%
ask("unseen_words")

# %%
cut = len(text) * 9 // 10
known, held_out = text[:cut], text[cut:]


def words(text):
    """Cut a text into words, single punctuation marks and line ends."""
    return re.findall(r"\w+|[^\w ]", text)


print(f"{'':<11}{'vocabulary':>11}{'held-out tokens':>17}{'never seen':>12}")
for name, split in {"characters": list, "words": words}.items():
    vocabulary, tokens = set(split(known)), split(held_out)
    unseen = [token for token in tokens if token not in vocabulary]
    print(f"{name:<11}{len(vocabulary):>11,}{len(tokens):>17,}{len(unseen):>12,}")
print("commonest unseen words:", [word for word, _ in Counter(unseen).most_common(6)])

# %% [markdown] slide="< Each choice is bad + Characters need + But the held-out text is | # Between characters and words | Words make the text + Worse, 1,231 | What we want + Such pieces | The usual way + It needs no | # Byte-pair encoding by hand | Try it on banana | The pair a n | Now b an | Eleven tokens | # Bytes | > For the smallest + Unicode, the list"
r"""
Each choice is bad in its own way. Characters need a vocabulary of only 65, and nothing new turns
up. But the held-out text is 111,540 tokens long, and length is expensive: attention's cost grows
with its square, and a context of 64 characters holds barely a dozen words.

Words make the text between three and four times shorter. In return the vocabulary grows to 12,570,
each entry with a row of parameters to learn, most of them from a handful of examples. Worse, 1,231
of the held-out tokens have no id at all. A new play brings new names, and no list of words is ever
complete. Nor does the model get any hint that `king` and `kings` are related.

What we want lies in between: whole tokens for common words, and smaller pieces from which to spell
the rare ones. Such pieces are called **subwords**.

## Byte-pair encoding

The usual way to find them is **byte-pair encoding** (BPE). It needs no knowledge of the language.

1. Start with a vocabulary of the smallest possible pieces.
2. Find the pair of neighbouring tokens that is commonest in the corpus.
3. Add that pair to the vocabulary as one new token, and replace it everywhere. This is a **merge**.
4. Repeat from step 2 until the vocabulary is as large as you want.

Try it on `banana band`, writing `␣` for the space. The pair `a n` comes three times, more than any
other, so the first merge gives `b an an a ␣ b an d`. Now `b an` comes twice, and the second merge
gives `ban an a ␣ ban d`. Eleven tokens have become six, and a merged token has itself been merged.

For the smallest pieces we take **bytes**. Unicode, the list of the world's characters, has over a
hundred thousand, but the UTF-8 encoding spells each of them with one to four bytes, and there are
only 256 of those. In Python, a string's `encode` method gives a `bytes` object, written like
`b"ban"`. It can be added and joined as strings can, `list` shows its numbers, and its `decode`
method gives the string back.
"""

# %%
for sample in ["ban", "é", "王", "👑"]:
    print(sample, list(sample.encode("utf-8")))

# %% [markdown] facts="255"
r"""
So ids 0 to 255 are the bytes, no text in any script can contain an unknown token, and the merges
take the ids from 256 upwards. You will now write steps 2 and 3.

### Exercise 1: count the pairs

Write `pair_counts(ids)`. Given a list of ids, it returns a dictionary (a `Counter` is fine) from
each pair of neighbours, as a tuple, to the number of times that it occurs. Order matters, and
overlapping pairs all count: `[7, 7, 7]` gives `{(7, 7): 2}`. A list of fewer than two ids has no
pairs.
"""


# %%
def pair_counts(ids):
    """Return {(left, right): count} for the neighbouring pairs in `ids`."""
    ### BEGIN SOLUTION
    return Counter((ids[i], ids[i + 1]) for i in range(len(ids) - 1))
    ### END SOLUTION


# %%
check("pair_counts", pair_counts)

# %% [markdown]
r"""
### Exercise 2: merge a pair

Write `bpe_merge(ids, pair, new_id)`. It returns a new list in which every occurrence of the tuple
`pair` is replaced by `new_id`. Work from the left, and use no token twice: merging `(7, 7)` into 8
turns `[7, 7, 7]` into `[8, 7]`. Leave `ids` as it was.
"""


# %%
def bpe_merge(ids, pair, new_id):
    """Return `ids` with each occurrence of `pair` replaced by `new_id`."""
    ### BEGIN SOLUTION
    merged, i = [], 0
    while i < len(ids):
        if tuple(ids[i : i + 2]) == pair:
            merged.append(new_id)
            i += 2
        else:
            merged.append(ids[i])
            i += 1
    return merged
    ### END SOLUTION


# %%
check("bpe_merge", bpe_merge)

# %% [markdown] slide="# Training a tokenizer"
r"""
That is all that it takes to train a tokenizer. We keep two records as we go: `merges` maps each
pair to its new id, in the order of learning, and `pieces` maps each id to the bytes that it stands
for.
"""

# %%
ask("commonest_pair")

# %%
count_pairs, merge = my.use("pair_counts", "bpe_merge")

ids = list(text[:20_000].encode("utf-8"))
merges, pieces = {}, {byte: bytes([byte]) for byte in range(256)}
for new_id in range(256, 256 + 60):
    counts = count_pairs(ids)
    pair = max(sorted(counts), key=counts.get)  # on a tie, the smallest pair
    ids = merge(ids, pair, new_id)
    merges[pair], pieces[new_id] = new_id, pieces[pair[0]] + pieces[pair[1]]

learned = [pieces[i].decode() for i in merges.values()]
print("the first merges:", learned[:10])
print("the longest:     ", sorted(learned, key=len)[-6:])
print(f"20,000 bytes have become {len(ids):,} tokens")

# %% [markdown] slide="< The first merge is + Sixty merges | # Encoding a new text | It is tempting + But a model learns | Encoding therefore + It replays + A merge's place | The order matters + If b c"
r"""
The first merge is `e` followed by a space. Sixty merges are enough to find whole common words, and
to remove a third of the tokens from the text that they were learned on.

Now a new text arrives. How do we encode it? It is tempting to run the same loop, merging whatever
is commonest in the new text. But a model learns what each token means from the corpus, so a word
must always be cut as it was cut there. Encoding therefore counts nothing. It replays the merges,
earliest first. A merge's place in that order is its **rank**.

The order matters whenever two merges want the same token. If `b c` was learned before `a b`, then
`abc` becomes `a bc`, although `a b` comes first in the text.
"""

# %%
ask("cut_by_rank")

# %% [markdown]
r"""
### Exercise 3: encode by rank

Write `bpe_encode(text, merges)`. Start from the UTF-8 bytes of the string `text`, apply the merges
in the order in which they were learned, and return the list of ids. `merges` maps each pair to its
new id, and holds them in that order, so the ids rise. You may call your `bpe_merge`.
"""


# %%
def bpe_encode(text, merges):
    """Return the ids of `text`."""
    ### BEGIN SOLUTION
    ids = list(text.encode("utf-8"))
    for pair, new_id in merges.items():
        ids = bpe_merge(ids, pair, new_id)
    return ids
    ### END SOLUTION


# %%
check("bpe_encode", bpe_encode)

# %% [markdown]
r"""
### Exercise 4: find the bug

`bpe_decode(ids, pieces)` should turn ids back into a string, where `pieces[i]` holds the bytes of
token `i`. A model can write bytes that are not valid UTF-8, for instance by stopping in the middle
of a character, and those should become the replacement character `�`, as `errors="replace"`
arranges. The version below is perfect on all of Shakespeare, and ruins French. Mend it.
"""


# %%
def bpe_decode(ids, pieces):
    """Return the text that `ids` stands for."""
    ### BEGIN SOLUTION
    ### BUG: return "".join(pieces[i].decode("utf-8", errors="replace") for i in ids)
    return b"".join(pieces[i] for i in ids).decode("utf-8", errors="replace")
    ### END SOLUTION


# %%
check("bpe_decode", bpe_decode)

# %%
to_ids, to_text = my.use("bpe_encode", "bpe_decode")

for sample in ["and the people", "le café du roi 👑"]:
    encoded = to_ids(sample, merges)
    print(
        f"{len(sample)} characters, {len(encoded):2} tokens, back to {to_text(encoded, pieces)!r}"
    )

# %% [markdown] slide="< Both come back + Text that resembles | The course's BPETokenizer | It first cuts | And it recounts"
r"""
Both come back whole, though the tokenizer has never met an accent or an emoji. What differs is the
cost. Text that resembles the corpus shrinks, and foreign text can take more tokens than it has
characters. The same happens with large models, where a language that was rare in the tokenizer's
corpus fills the context faster.

### BPE at full size

Our loop recounts the whole text for each merge, which is slow. The course's `BPETokenizer` makes
two changes that real tokenizers make too. It first cuts the text into words, each with the space
before it, and never merges across them, so that `king,` and `king.` share the token for `king`. And
it recounts only the words that a merge has touched. How does the length of the held-out text fall
as the vocabulary grows?
"""

# %%
bpe = BPETokenizer.train(known, n_merges=4000)

sizes = [0, 100, 250, 500, 1000, 2000, 4000]
lengths = [len(BPETokenizer(list(bpe.merges)[:n]).encode(held_out)) for n in sizes]
print(f"with 4,000 merges the held-out text is {lengths[-1]:,} tokens")

threes = [[part[i : i + 3] for i in range(0, len(part), 3)] for part in (known, held_out)]
listed, tokens = set(threes[0]), threes[1]  # a baseline: cut after every third character
missing = sum(token not in listed for token in tokens)
print(f"cut in threes it is {len(tokens):,}, from a list of {len(listed):,} that lacks {missing}")

caption = "The first few hundred merges do most of the work. No held-out token is ever unknown."
levels = {"whole words": len(words(held_out))}
plots.curves(sizes, {"": {"BPE": lengths}}, "merges", "held-out tokens", caption, levels=levels)

# %% [markdown] slide="< Shortness alone + But that needs"
r"""
Shortness alone is no feat: chopping the text blindly into threes makes it as short. But that needs
a vocabulary twice as large, still meets 778 tokens that it has no id for, and cuts the same word
differently each time.

Here is one line cut into characters, subwords and words. The middle row comes from your
`bpe_encode`, given as many of the merges as you choose.
"""

# %%
widgets.three_ways(to_ids, bpe, words, known)

# %% tags=["claim"]
assert len(BPETokenizer(list(bpe.merges)[:12]).encode(" the")) == 1
assert [len(bpe.encode(s)) for s in ("king", " king", " KING", "1564")] == [1, 1, 1, 4]
spelt = [bpe.decode([i]) for i in bpe.encode(" kingdoms unthankful")]
assert spelt == [" kingdom", "s", " unt", "han", "k", "ful"]

# %% [markdown] facts="50,257" slide="< Drag the merges + Then type your own + With an accent | Most vocabularies | A start token | An end token | A padding token"
r"""
With a third of the word-level vocabulary, BPE gets within reach of the word-level length, and it
spells the unseen `Prospero` from pieces. Common words are single tokens. Rarer ones are cut where
frequency says, which may make sense (`␣kingdom` and `s`) or not (`␣unt`, `han`, `k` and `ful`).
GPT-2 does the same on a larger scale, with 50,257 tokens.

Drag the merges down to 0, where every token is a byte, and then slowly up. `␣the` is whole within a
dozen merges, long before `␣kingdom`, and a piece once joined never comes apart. Then type your own
text. `king`, `␣king` and `␣KING` are unrelated ids. A year falls into single digits, since the
corpus has no two digits in a row. With an accent or an emoji, the other two rows have no id to
give, while BPE falls back on bytes.

Our Shakespeare model will stay with characters. It is so small that a table of thousands of rows
would outweigh all of its blocks, and it is instructive to watch it learn to spell. The translator
of 6.5 uses BPE.

### Tokens that are not text

Most vocabularies also hold a few **special tokens**, which stand for no text. A **start token**
gives a decoder something to read before it has written anything. An **end token** lets it say that
it has finished. A **padding token** fills out the short texts of a batch, since a tensor must be
rectangular.
"""

# %%
rows = [[bpe.start_id, *bpe.encode(s), bpe.end_id] for s in ["Long live the king!", "Amen."]]
longest = max(map(len, rows))
batch = torch.tensor([row + [bpe.pad_id] * (longest - len(row)) for row in rows])
for row in batch.tolist():
    print([bpe.decode([i]) for i in row])

# %% [markdown] slide="< Padding means | An id is only | The neutral way"
r"""
Padding means nothing, so no real token should be influenced by it. In 6.3 a mask sees to that.

## From ids to vectors

An id is only a label, and feeding it to a network as a number would claim that token 48 lies
between tokens 47 and 49. The neutral way to say "id 2, in a vocabulary of 5" is a **one-hot**
vector, $(0, 0, 1, 0, 0)$, since any two such vectors are equally far apart. A linear layer without
a bias just multiplies its input by a matrix (`@` in Python). What does it make of this one?
"""

# %%
table = torch.arange(15.0).reshape(5, 3)  # a layer from 5 tokens to 3 features
one_hot = F.one_hot(torch.tensor(2), num_classes=5).float()
print(table)
print(one_hot, "@ table =", one_hot @ table)

# %% [markdown] slide="# The embedding table | That is all that an | Its rows are ordinary | The numbers in a token's"
r"""
It picks out row 2, since every other row is multiplied by zero. So we may skip the multiplication
and fetch the row. That is all that an **embedding table** is: a linear layer on one-hot inputs,
computed by looking up. Its rows are ordinary parameters, which start random and are moved by
training. The numbers in a token's vector are called its **features**.

### Exercise 5: look up

Write `lookup(table, ids)`. `table` has the shape `(vocabulary, d)`, and `ids` is a tensor of
integers of any shape, even a single id with no axes. Return each id's row, in a tensor with the
shape of `ids` and one more axis of length `d`: ids of shape `(2, 3)` give `(2, 3, d)`. Do not use
PyTorch's embedding layer or function.
"""


# %%
def lookup(table, ids):
    """Return the row of `table` for each id."""
    ### BEGIN SOLUTION
    return table[ids]
    ### END SOLUTION


# %%
check("lookup", lookup)

# %% [markdown] slide="# Which rows learn? | Training nudges | The loss of a language"
r"""
Training nudges each parameter along its **gradient**, the slope of the loss with respect to it. The
loss of a language model is its mean surprise at the next character, which `F.cross_entropy` works
out from the logits. Let us put your `lookup` in front of a head, and see which rows are nudged.
"""

# %%
ask("rows_that_learn")

# %%
find_rows = my.use("lookup")
trained, characters = load_checkpoint(SHAKESPEARE_MODEL)
line = torch.tensor(characters.encode("to be or not to be,"))  # the comma is only predicted

for name, tied in {"a separate head": False, "the table as the head": True}.items():
    table = (torch.randn(65, 64) / 8).requires_grad_()
    head = table if tied else torch.randn(65, 64) / 8
    F.cross_entropy(find_rows(table, line[:-1]) @ head.T, line[1:]).backward()
    print(f"with {name}, {table.grad.any(dim=1).sum()} rows get a gradient")

# %% [markdown] slide="< With a separate head + So a rare token | But a head also + That is called tying | Then every row | # What does training put in the rows?"
r"""
With a separate head, as in our model, only the seven fetched rows get a gradient. So a rare token
learns slowly, which is one cost of a large vocabulary. But a head also has a row for each token,
and many models let one table do both jobs. That is called **tying** the weights (6.5). Then
every row makes a logit, and so every row gets a gradient at every step.

What does training put in those rows? Here is the table of the trained model from 6.1. Its rows have
64 numbers, and a page has two dimensions, so we draw their shadow, from the angle at which it is
most spread out. The shadow's two axes are called the principal directions, and you can take on
trust the `svd` that finds them.
"""

# %%
ask("nearest_to_a_capital")

# %%
token_table = trained.embedding.tokens.weight.detach()

rows = F.normalize(token_table, dim=1)  # compare directions, not lengths
rows = rows - rows.mean(dim=0)
directions = torch.linalg.svd(rows, full_matrices=False).Vh[:2]
directions *= (directions @ rows[characters.encode("e")].T).sign()  # either sign would do: fix one
caption = "The trained model's 65 token vectors, flattened from 64 dimensions to two."
plots.token_scatter(rows @ directions.T, characters.symbols, caption)

# %% [markdown] slide="> So let us also"
r"""
The eye finds patterns in any scatter of points. So let us also ask which rows are nearest to each
other in all 64 numbers, and ask the same of a random table.
"""


# %%
def nearest(table, token, n=3):
    """Return the ids of the n rows that point most nearly the same way as this token's."""
    vector = find_rows(table, torch.tensor([token]))
    return F.cosine_similarity(vector, table).topk(n + 1).indices[1:].tolist()


def show_neighbours(table):
    near = {c: characters.decode(nearest(table, i)) for i, c in enumerate(characters.symbols)}
    paired = sum(near[c][0] == c.lower() for c in near if c.isupper())
    print("  nearest:", *(f"{c!r} -> {list(near[c])}" for c in "a.,T"), sep="\n    ")
    print(f"  {paired} of 26 capitals are nearest to their own small letter")


torch.manual_seed(0)
for name, table in {"untrained": torch.randn(65, 64), "trained": token_table}.items():
    print(name)
    show_neighbours(table)

# %% [markdown] slide="< Half of the capitals | Characters that are followed | Notice also + It has one row | An embedding knows + Bringing those | The blocks have a blind | As you will see"
r"""
Two dimensions keep little of the 64, and still punctuation has moved off to the right and the
vowels keep to the upper half. Capitals form no group of their own, and the nearest neighbours,
which use all 64 numbers, show why: `a` is closest to `A` and `T` to `t`. Half of the capitals have
found their own small letter, where in an untrained table none has. The full stop is next to the
other marks that end a sentence, and the comma next to the semicolon. Rare characters, such as `X`
and `3`, have had little training, so make nothing of where they turn up.

Characters that are followed by similar things get similar rows, because the rest of the model can
then treat them alike. That is the only sense in which an embedding has a meaning.

Notice also what a table cannot do. It has one row for `e`, whichever word the `e` is in. With word
tokens, `bank` would get one vector for rivers and for money. An embedding knows nothing of the
tokens around it. Bringing those in is the job of the blocks.

## Supplying order

The blocks have a blind spot of their own. As you will see in 6.3, attention gathers information by
taking a weighted average of the tokens' vectors, and an average does not depend on the order of its
terms. Here are two sentences that describe different events.
"""

# %%
sentences = ["Tim gives Sherry a book", "Sherry gives Tim a book"]
names = sorted(set(sentences[0].split()))
torch.manual_seed(0)
word_table, place_table = torch.randn(5, 8), torch.randn(5, 8)

first, second = (
    find_rows(word_table, torch.tensor([names.index(word) for word in sentence.split()]))
    for sentence in sentences
)
print("the same average embedding:", torch.allclose(first.mean(0), second.mean(0), atol=1e-6))

# %% [markdown] slide="# Learned positions | A Transformer reads everything | The simplest way + These are learned"
r"""
Nothing here says who has the book now. A recurrent network gets order for free, by reading in
order. A Transformer reads everything at once, so we write order into the vectors themselves.

The simplest way is a second table, with a row for each position, whose vector is added to the
token's. These are **learned positions**. "Tim at 0" is then a different vector from "Tim at 2".
"""

# %%
ask("averages_with_positions")

# %%
first_placed, second_placed = first + place_table, second + place_table
for name, step in {"as they are": lambda x: x, "after a nonlinear step": torch.relu}.items():
    same = torch.allclose(step(first_placed).mean(0), step(second_placed).mean(0), atol=1e-6)
    print(f"the same average {name}: {same}")

# %% [markdown] slide="< They are still + But the individual + Put each through"
r"""
They are still the same, which catches most people out: the same five words and the same five
positions go into both sums. But the individual vectors now differ. Put each through a nonlinear
step first, here a ReLU, and the averages differ too. A Transformer is full of such steps.

Does adding a position garble the token? In two dimensions it would. In 64 there is room for the two
tables to use nearly separate directions, and a linear layer can then read either without the other.
"""

# %%
diagrams.embedding_lookup()

# %% [markdown] slide="# Order from the mask | Is a model with no | An encoder is | A decoder has"
r"""
Is a model with no positions wholly blind to order, then? An encoder is, since each of its tokens
averages over the same words wherever it stands. A decoder has the causal mask, so each of its
tokens averages over its own past, and it does that once in every block.
"""

# %%
ask("order_from_the_mask")

# %%
pair = torch.stack([first, second])  # (sentence, word, feature), with no positions
for number in (1, 2):
    pair = pair.cumsum(dim=1) / torch.arange(1, 6)[:, None]  # the average of each word's past
    same = torch.allclose(pair[0, -1], pair[1, -1], atol=1e-6)
    print(f"after round {number}, the last vectors are the same: {same}")

# %% [markdown] slide="< The mask leaks + Tim is in all"
r"""
The mask leaks order. `Tim` is in all five pasts of the first sentence and in only three of the
second, so after two rounds he counts for more in one than in the other. Decoders that are trained
with no positions do make use of such clues, and large ones do surprisingly well. Positions save
them the trouble, and for an encoder there is no other way.
"""

# %% [markdown] slide="Complete the module, which + The constructor makes | forward takes ids + It returns each"
r"""
### Exercise 6: the input embedding

Complete the module, which will be the first layer of your own model. From here on, code calls the
model's width `d_model`. The constructor makes two tables of that width, each an
`nn.Embedding(rows, width)`: `self.tokens`, with `vocab_size` rows, and `self.positions`, with
`context` rows. Keep to those names, because weights will be copied in and out by name. Such a table
is a layer, so you look ids up by calling it on them, without square brackets.

`forward` takes `ids` of shape `(batch, time)`, where `time` is at most `context`. It returns each
token's vector plus its position's vector, counting positions from 0: `(batch, time, d_model)`. If
you make a new tensor, pass it `device=ids.device`, so that your module will work on a GPU too.
"""


# %%
class InputEmbedding(nn.Module):
    def __init__(self, vocab_size, context, d_model):
        super().__init__()
        ### BEGIN SOLUTION
        self.tokens = nn.Embedding(vocab_size, d_model)
        self.positions = nn.Embedding(context, d_model)
        ### END SOLUTION

    def forward(self, ids):
        ### BEGIN SOLUTION
        places = torch.arange(ids.shape[1], device=ids.device)
        return self.tokens(ids) + self.positions(places)
        ### END SOLUTION


# %%
check("input_embedding", InputEmbedding)

# %% [markdown] slide="# What learned positions learn | > Learned positions start + Does it find out"
r"""
Learned positions start as random rows, so the model is not even told that position 8 is next to
position 9. Does it find out? We compare every position's vector with every other's, in your module
as it starts and then with the trained weights loaded into it.
"""

# %%
Embedding = my.use("input_embedding")

torch.manual_seed(0)
embedding = Embedding(65, 64, 64)
for name in ("untrained", "trained"):
    if name == "trained":
        embedding.load_state_dict(trained.embedding.state_dict(), strict=False)
    places = F.normalize(embedding.positions.weight.detach(), dim=1)
    print(f"{name}: mean cosine with the next position {(places @ places.T).diag(1).mean():z.2f}")

caption = "How alike the trained model's position vectors are. They began as unrelated noise."
plots.heat_map(places @ places.T, "position", "position", "cosine", caption)

# %% [markdown] slide="< Partly + The model made these | A learned table has | Think of a clock + The minute hand | Sinusoidal positions for | > At position | < With d = 4 + The first has + The second divides"
r"""
Partly. The dark diagonal is only each position compared with itself. The pale blue beside it says
that neighbouring positions have become a little alike, with a cosine of 0.22 where they began near
0. The orange corners say that the two ends of the context have moved apart. Much of the starting
noise is still there. The model made these vectors just useful enough, and had no reason to make
them tidy.

## Sinusoidal positions

A learned table has a hard edge: there is no row 64, so there can be no 65th token. The 2017 paper
computed the rows from a formula, which has no parameters and works at any position.

Think of a clock. The minute hand tells nearby moments apart, and the hour hand distant ones.
Together they name a time exactly, with numbers that never grow large. **Sinusoidal positions** for
a width of $d$ are a clock with $d/2$ hands, numbered from 0. At position $p$, hand $i$ has turned
through the angle $p / 10000^{2i/d}$, and we record its sine and cosine in two neighbouring columns:

$$\text{table}[p,\, 2i] = \sin\frac{p}{10000^{2i/d}}, \qquad \text{table}[p,\, 2i+1] = \cos\frac{p}{10000^{2i/d}}$$

With $d = 4$ there are two hands. The first has $i = 0$ and turns one radian for each position. The
second divides the position by $10000^{2/4} = 100$, and so turns a hundred times more slowly. So
position 0 is $(0, 1, 0, 1)$, and position 1 is
$(\sin 1, \cos 1, \sin \frac{1}{100}, \cos \frac{1}{100})$.

### Exercise 7: sinusoids

Write `sinusoidal_positions(n_positions, d_model)`. It returns that table as a `float32` tensor of
shape `(n_positions, d_model)`. Positions count from 0, sines go in the even columns and cosines in
the odd ones, and `d_model` is even.
"""


# %%
def sinusoidal_positions(n_positions, d_model):
    """Return the (n_positions, d_model) table of sines and cosines."""
    ### BEGIN SOLUTION
    two_i = torch.arange(0, d_model, 2)
    angles = torch.arange(n_positions)[:, None] / 10_000 ** (two_i / d_model)
    table = torch.zeros(n_positions, d_model)
    table[:, 0::2], table[:, 1::2] = angles.sin(), angles.cos()
    return table
    ### END SOLUTION


# %%
check("sinusoidal_positions", sinusoidal_positions)

# %%
sinusoids = my.use("sinusoidal_positions")

waves = sinusoids(128, 64)
caption = (
    "Each row is one position. The hands on the left turn fast, and those on the right slowly."
)
plots.heat_map(waves, "feature", "position", "value", caption)

# %% [markdown] slide="Each row names | Do the rows also | We can measure"
r"""
Each row names an *absolute* position, a place counted from the start of the text. Do the rows also
say anything about *relative* position, how far apart two places are? We can measure how alike two
rows are by their **dot product**: multiply them column by column, and add up.
"""

# %%
ask("curve_from_elsewhere")

# %%
distances = torch.arange(61)
series = {f"from position {p}": waves[p + distances] @ waves[p] for p in (0, 50)}
print("the same curve:", torch.allclose(*series.values(), atol=1e-3))

# %% [markdown] slide="< It is the same + A hand that stands"
r"""
It is the same, and that is what pairing sine with cosine buys. A hand that stands at angle $a$ in
one row and $b$ in the other contributes $\sin a \sin b + \cos a \cos b = \cos(a - b)$, which
depends only on how far it has turned between them. The widget draws both curves, one on top of the
other, and above them two rows of your table as clocks.
"""

# %%
widgets.clocks(sinusoids)

# %% tags=["claim"]
assert F.cosine_similarity(*sinusoids(7, 4)[[0, 6]], dim=0) > 0.97

# %% [markdown] slide="< Drag the position + Every hand turns | < Similarity falls | # Scaling the token vectors | > The 2017 model multiplied + Compare the lengths"
r"""
Drag the position. Every hand turns, and yet no shaded angle changes, so neither does the sum of
their cosines. Drag the distance, and the angles open: the fast hands come full circle again and
again, while the slow ones have barely moved. Now cut the width to 4. With only two hands, positions
6 apart look almost the same. It takes many speeds to keep them all distinct.

Go back to a width of 64, and look at the curve. Similarity falls with distance, though with ripples
and not steadily, and it does so in the same way everywhere. The model is handed the notion of
"nearby" that the learned table had to discover. The paper reports nearly the same results for both
kinds of position. And although the formula goes on for ever, a model seldom does well at positions
beyond those that it was trained on.

One detail remains. The 2017 model multiplied its token vectors by $\sqrt{d}$ before adding the
positions. The paper does not say why, but here is the usual explanation. That model reused its
token table as its head, and a head needs small weights (6.5), say about $1/\sqrt{d}$ each.
Sinusoids always swing between −1 and 1. Compare the lengths of the two kinds of vector, measured as
arrows: the root of the sum of their squares.
"""

# %%
torch.manual_seed(0)
small_rows = torch.randn(1000, 64) / math.sqrt(64)
print(f"length of a position vector       {waves.norm(dim=1).mean():.1f}")
print(f"length of a token vector          {small_rows.norm(dim=1).mean():.1f}")
print(f"the same, multiplied by sqrt(64)  {(small_rows * math.sqrt(64)).norm(dim=1).mean():.1f}")

# %% [markdown]
r"""
Unscaled, a token of length 1.0 would be drowned by a position of length 5.7. Scaled, the two are
comparable. Our own model needs no such factor, because both of its tables are learned and start at
the same size.

## Key terms

| Term | Meaning |
| --- | --- |
| Tokenizer | What cuts a text into tokens and numbers them |
| Byte-pair encoding | Growing a vocabulary from bytes, by merging the commonest pair again and again |
| Rank | A merge's place in the order of learning, which is also the order of encoding |
| Special token | An id for start, end or padding, which no text produces |
| Embedding table | One learned row for each id |
| Tied weights | One table that serves as both the token table and the head |
| Learned positions | A second table, with a row for each position |
| Sinusoidal positions | A fixed table of sines and cosines, at many speeds |

## Recap

Tokenizing trades the size of the vocabulary against the length of the text, and BPE lets us choose
any point between bytes and words without ever meeting an unknown token. A table turns each id into
a vector that knows nothing of its neighbours or its place. Adding a position vector supplies the
place.
"""

# %%
ask("bpe_vocabulary_size")

# %%
ask("counting_letters")

# %%
ask("rows_when_tied")

# %%
ask("moved_along")

# %% [markdown] slide="Training gave similar + But company + Make an embedding | Write neighbour_vectors + Return a float32"
r"""
## Challenge: embeddings without training

Training gave similar rows to characters that keep similar company. But company can be counted. Make
an embedding table from nothing but the counts of pairs, and we will see what it knows about words.

Raw counts are swamped by the commonest tokens: nearly everything stands next to a comma. What tells
us more is a pair that comes *more often than chance*. Suppose that a text has $N$ pairs of
neighbours, that $n$ of them are token $a$ followed by token $b$, that $n_a$ of them begin with $a$,
and that $n_b$ end with $b$. If tokens took no notice of each other, we would expect the pair
$n_a n_b / N$ times. Call the pair's **affinity** $\ln(n / \text{expected})$ if $n$ is more than
expected, and 0 in every other case. (Its usual name is *positive pointwise mutual information*.)

For example, `[0, 1, 0, 1, 1]` has four pairs. Two begin with 0 and three end with 1, so we expect
`(0, 1)` one and a half times. It comes twice, and its affinity is $\ln \frac{4}{3}$. The pair
`(1, 1)` comes once, where we expect it one and a half times, so its affinity is 0.

Write `neighbour_vectors(ids, vocab_size)`. `ids` is a list of at least two ids, each less than
`vocab_size`. Return a `float32` tensor of shape `(vocab_size, 2 * vocab_size)`, a row for each
token.

- The first half of row `t` says what follows it: the affinities of `(t, 0)`, `(t, 1)` and so on.
- The second half says what comes before it: the affinities of `(0, t)`, `(1, t)` and so on.
- Each whole row is then divided by its length, the root of the sum of its squares. A row of zeros,
  such as that of a token which never occurs, stays as it is.

You may call your `pair_counts`. The cell after the check has over a thousand tokens, so work on
whole tensors where you can: a loop over every possible pair would be slow.
"""


# %%
### BEGIN SOLUTION
def affinities(ids, vocab_size):
    """Return a table with a row for the first token of a pair, and a column for the second."""
    counts = torch.zeros(vocab_size, vocab_size)
    for (first, second), n in pair_counts(ids).items():
        counts[first, second] = n
    expected = counts.sum(dim=1, keepdim=True) * counts.sum(dim=0) / counts.sum()
    return torch.where(counts > expected, (counts / expected).log(), 0.0)


def neighbour_vectors(ids, vocab_size):
    """Describe each token by what follows it, and then by what comes before it."""
    table = affinities(ids, vocab_size)
    vectors = torch.cat([table, table.T], dim=1)
    return F.normalize(vectors, dim=1)  # which leaves a row of zeros alone


### END SOLUTION

# %%
check("neighbour_vectors")

# %%
by_counting = my.use("neighbour_vectors")

subwords = BPETokenizer(list(bpe.merges)[:1000])
counted = by_counting(subwords.encode(known), subwords.vocab_size)
for word in [" king", " father", " my", " he", " shall", " speak"]:
    found = nearest(counted, subwords.encode(word)[0], n=4)
    print(f"{word:<8}->", "".join(subwords.decode([i]) for i in found))

print("\ncharacters, by counting")
show_neighbours(by_counting(characters.encode(known[:200_000]), 65))

# %% [markdown]
r"""
`king` finds `queen`, `father` finds `mother`, and the pronouns and the helping verbs each find
their own kind. Nothing was trained, and nobody explained any grammar. Try words of your own, each
with its space in front. (Of a word that takes several tokens, the cell uses the first.)

The last lines are a baseline for the trained table that we admired earlier. Counting groups the
punctuation too, so that needed no Transformer. It pairs hardly any capital with its small letter,
since the two come after different things. Either way, a table gives a token one vector for all of
its uses, and it will take attention to do better.

## Further reading

- Sennrich, Haddow and Birch, [Neural Machine Translation of Rare Words with Subword Units](https://arxiv.org/abs/1508.07909) (2015): BPE for text.
- Radford and others, [Language Models are Unsupervised Multitask Learners](https://cdn.openai.com/better-language-models/language_models_are_unsupervised_multitask_learners.pdf) (2019): GPT-2, and BPE on bytes.
- Haviv and others, [Transformer Language Models without Positional Encodings Still Learn Positional Information](https://arxiv.org/abs/2203.16634) (2022): order from the mask alone.
- Vaswani and others, [Attention Is All You Need](https://arxiv.org/abs/1706.03762) (2017), "Embeddings and Softmax" and "Positional Encoding".

Save this notebook. Each token now knows what it is and where it stands. In
[6.3 Attention](6.3_attention.ipynb), it learns about the others.
"""
