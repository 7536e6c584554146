# %% [markdown] facts="269"
r"""
# Lab: a modern model from a blank page

In the lessons, every exercise came with its first lines written. Here the cells are empty. You get
a specification, and from it you write a model of **Llama's family**, the design of many open models
since 2023, with its sampler, its tokenizer and its training loop. You may use Python and PyTorch,
and nothing of the course's.

How will you know that it is right? Each part is checked alone. Then the whole meets two tests from
outside: somebody else's weights must run in your code, and your weights in somebody else's.

**You will be able to**

- turn a specification into a working model, one milestone at a time;
- prove it by running a published chat model through your own classes;
- train it on any text, and compare models whose tokens differ;
- save it in the form that other programs open.

The lab follows lesson 6.6, and takes two sittings of about 90 minutes. The first downloads 269 MB,
unless the lab on pretrained models has done so. The second trains for a minute or two. Everything
runs on the CPU.
"""

# %%
from utils import ask, begin_lesson, check

my = begin_lesson("from_scratch", globals())

# %% tags=["parameters"]
quick = False  # True shrinks the long runs, for automatic tests

# %%
import math
from collections import Counter
from itertools import pairwise
from types import SimpleNamespace

import torch
import torch.nn.functional as F
from torch import nn

from utils import load_pretrained, save_pretrained
from utils.course.from_scratch import baselines, diagrams, files, pictures, widgets
from utils.model import Config, DecoderOnly
from utils.pretrained import byte_level_tokenizer, fetch_model, gpt2_words
from utils.tokenizers import CharTokenizer
from utils.training import get_batch, validation_loss

# %% [markdown] slide="You know the outline | Llama has no biases | We follow its + That library"
r"""
# First sitting: the model

## The specification

You know the outline: a token table, a stack of pre-norm blocks, a final norm and a head. Llama has
no biases anywhere, and no table of positions. We follow its version in Hugging Face's library,
transformers, for which most such models are published. That library calls a block a **layer**, and
its feed-forward network an **MLP**, for multi-layer perceptron.
"""

# %%
diagrams.llama_plan()

# %% [markdown] slide="Weights are published | Use the picture's names | Every class that you"
r"""
The names matter. Weights are published as a dictionary of tensors, with keys such as
`layers.0.mlp.up_proj.weight`, and PyTorch makes the same keys from the names of a module's
attributes. Use the picture's names, and published weights will drop into place.

Every class that you write is an `nn.Module` whose constructor takes one argument, `config`. It has
the nine attributes below, again under their published names, so the width is `config.hidden_size`.
These are the sizes that we shall train. The checks use others.
"""

# %%
sizes = {
    "vocab_size": 1024,
    "hidden_size": 64,  # the width of the stream
    "intermediate_size": 192,  # the width inside the MLP
    "num_hidden_layers": 3,
    "num_attention_heads": 4,  # heads of queries
    "num_key_value_heads": 2,  # heads of keys, and of values
    "max_position_embeddings": 64,  # the context
    "rms_norm_eps": 1e-5,
    "rope_theta": 10_000,  # the base of the rotation
}

# %% [markdown] slide="RMSNorm keeps + It subtracts | The vector (1, 7) + A learned gain | Write the class LlamaNorm + Its one parameter | Add rms_norm_eps"
r"""
Try each milestone before you look back at the lessons: finding what you cannot yet recall is half
the use of a blank page. A later answer may call an earlier one by its name. If that one does not
pass yet, the check lends you the reference, so you can go on.

## Two parts that treat each token alone

**RMSNorm** keeps the half of LayerNorm that controls a vector's size. It subtracts no mean and adds
no bias. The vector $(1, 7)$ has the squares 1 and 49, whose mean is 25, so its *root mean square*
is 5, and it becomes $(\frac15, \frac75)$. A learned gain then scales each feature.

### Exercise 1: the norm

Write the class `LlamaNorm`. Its one parameter, `weight`, is the gain: `hidden_size` numbers that
start at 1. It is called on `x` of shape `(batch, time, hidden_size)`, and treats each token as
above. Add `rms_norm_eps` to the mean square before taking the root, so that a vector of zeros
survives. Do not use PyTorch's RMSNorm.
"""


# %%
### BEGIN SOLUTION
class LlamaNorm(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(config.hidden_size))
        self.eps = config.rms_norm_eps

    def forward(self, x):
        return x / torch.sqrt(x.square().mean(dim=-1, keepdim=True) + self.eps) * self.weight


### END SOLUTION

# %%
check("llama_norm")

# %% [markdown] slide="The MLP is gated + It widens | One result, the gate | So one matrix | Write the class LlamaMLP + gate_proj, up_proj | The first two go"
r"""
The MLP is **gated**. It widens a token's vector twice, with two matrices. One result, the gate,
goes through **SiLU**, a smooth relative of ReLU, and then multiplies the other, feature by feature.
So one matrix decides whether a unit speaks, and the other what it says. To pay for most of the third
matrix, we widen to 192 features, where the lessons had 256.

### Exercise 2: the gated network

Write the class `LlamaMLP`, as in the picture. `gate_proj`, `up_proj` and `down_proj` are
`nn.Linear` layers with no bias. The first two go from `hidden_size` to `intermediate_size`, and the
third comes back. SiLU is `F.silu`.
"""


# %%
### BEGIN SOLUTION
class LlamaMLP(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.gate_proj = nn.Linear(config.hidden_size, config.intermediate_size, bias=False)
        self.up_proj = nn.Linear(config.hidden_size, config.intermediate_size, bias=False)
        self.down_proj = nn.Linear(config.intermediate_size, config.hidden_size, bias=False)

    def forward(self, x):
        return self.down_proj(F.silu(self.gate_proj(x)) * self.up_proj(x))


### END SOLUTION

# %%
check("llama_mlp")

# %% [markdown] slide="With rotary positions + Queries and keys are both | A dot product does not | The cache of 6.6 + With grouped"
r"""
## Attention, with two changes

The first change supplies order. With **rotary positions**, each head takes its features in pairs,
treats a pair as a point in the plane, and turns it through an angle that grows with the token's
position. Queries and keys are both turned. A dot product does not change when both vectors turn
together, so a score is left depending on how far apart the two tokens are. Some pairs turn quickly,
and tell near neighbours apart. Others turn slowly, and serve for long distances.

The second change saves memory. The cache of 6.6 holds keys and values, and never queries. With
**grouped keys and values**, several query heads put their different questions to one shared head
of keys and values, and the cache shrinks by the size of the group.

Each change needs a convention. If you did the rotation of 6.3, notice that the features are paired
differently here. Llama's original code pairs neighbours, as you did, and its weights have to be
reordered for transformers.
"""

# %%
diagrams.llama_conventions()

# %% [markdown] slide="Write the function llama_rotate | Pair i, counting + It turns by | A turn through"
r"""
### Exercise 3: the rotation

Write the function `llama_rotate(x, theta)`. `x` is `(batch, heads, time, d)`, with `d` even, and
its tokens stand at positions 0, 1, 2 and so on. Pair $i$, counting from 0, is feature $i$, called
$a$, with feature $i + d/2$, called $b$. It turns by $\text{theta}^{-2i/d}$ radians for each step of
position. A turn through $\phi$ takes $(a, b)$ to
$(a\cos\phi - b\sin\phi,\; a\sin\phi + b\cos\phi)$. Return a new tensor of the same shape, with
each new $a$ and $b$ in the place of the old one. It will run in every step of training, so do not
loop over the tokens.
"""


# %%
### BEGIN SOLUTION
def llama_rotate(x, theta):
    _, _, time, d = x.shape
    angles = torch.outer(torch.arange(time), theta ** -(torch.arange(0, d, 2) / d))
    cos, sin = angles.cos(), angles.sin()
    a, b = x.chunk(2, dim=-1)
    return torch.cat([a * cos - b * sin, a * sin + b * cos], dim=-1)


### END SOLUTION

# %%
check("llama_rotate")

# %% [markdown] slide="A head has hidden_size"
r"""
A head has `hidden_size // num_attention_heads` features, whether it holds queries, keys or values.
Settle one shape before you write the layers.
"""

# %%
ask("llama_key_matrix")

# %% [markdown] slide="Write the class LlamaAttention | Queries and keys are rotated + There are num_key | Scores are divided"
r"""
### Exercise 4: attention

Write the class `LlamaAttention`, with four `nn.Linear` layers and no biases: `q_proj`, `k_proj`,
`v_proj` and `o_proj`. It is called on `x` alone, `(batch, time, hidden_size)`, and returns the same
shape. `time` is anything from 1 to the context.

Each head is a contiguous run of its projection's features, as in 6.3. Queries and keys are rotated
with the base `rope_theta`. There are `num_key_value_heads` shared heads, each serving an equal run
of neighbouring query heads. Scores are divided by the root of a head's size, and a token sees
itself and those before it. The heads' results are laid side by side for `o_proj`.

You built attention itself in 6.3, so here you may call
`F.scaled_dot_product_attention(q, k, v, is_causal=True)`. It takes three tensors of shape
`(batch, heads, time, d)`, and does the scaling, the mask, the softmax and the average. All three need
the same number of heads, so first copy each shared head for every query head of its group. With two
shared heads and six query heads, the order is 0, 0, 0, 1, 1, 1.
"""


# %%
### BEGIN SOLUTION
class LlamaAttention(nn.Module):
    def __init__(self, config):
        super().__init__()
        d, self.theta = config.hidden_size, config.rope_theta
        self.d_head = d // config.num_attention_heads
        self.group = config.num_attention_heads // config.num_key_value_heads
        self.q_proj = nn.Linear(d, d, bias=False)
        self.k_proj = nn.Linear(d, d // self.group, bias=False)
        self.v_proj = nn.Linear(d, d // self.group, bias=False)
        self.o_proj = nn.Linear(d, d, bias=False)

    def forward(self, x):
        q, k, v = (
            project(x).unflatten(-1, (-1, self.d_head)).transpose(1, 2)
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        q, k = llama_rotate(q, self.theta), llama_rotate(k, self.theta)
        k, v = k.repeat_interleave(self.group, dim=1), v.repeat_interleave(self.group, dim=1)
        heads = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.o_proj(heads.transpose(1, 2).flatten(2))


### END SOLUTION

# %%
check("llama_attention")

# %% [markdown] slide="Write the class LlamaLayer + Its four parts | It takes the stream | Trust the picture"
r"""
## The layer, and the whole

### Exercise 5: the layer

Write the class `LlamaLayer`, from the second column of the first picture. Its four parts are your
own classes. It takes the stream, `(batch, time, hidden_size)`, and returns the new stream. Trust
the picture over the names: `post_attention_layernorm` is an RMSNorm, in a pre-norm layer.
"""


# %%
### BEGIN SOLUTION
class LlamaLayer(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.input_layernorm = LlamaNorm(config)
        self.self_attn = LlamaAttention(config)
        self.post_attention_layernorm = LlamaNorm(config)
        self.mlp = LlamaMLP(config)

    def forward(self, x):
        x = x + self.self_attn(self.input_layernorm(x))
        return x + self.mlp(self.post_attention_layernorm(x))


### END SOLUTION

# %%
check("llama_layer")

# %% [markdown] facts="0.02" slide="Many small models + The head has no | Write the class Llama. + It has an | It turns ids | Every matrix, the table"
r"""
Many small models of this family tie their weights, as in 6.5, and so will yours. The head has no
matrix of its own: a token's logit is the dot product of the final vector with that token's row of
the table.

### Exercise 6: the model

Write the class `Llama`. It has an `nn.Embedding` called `embed_tokens`, `num_hidden_layers` layers
in `layers`, and a final `norm`. It keeps its config as `self.config`. It turns ids `(batch, time)`
into logits `(batch, time, vocab_size)`.

Every matrix, the table included, must start as normal random numbers with a mean of 0 and a spread
(standard deviation) of 0.02. `nn.init.normal_(weight, std=...)` fills one in place. The gains stay
at 1.
"""


# %%
### BEGIN SOLUTION
class Llama(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config = config
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = nn.ModuleList(LlamaLayer(config) for _ in range(config.num_hidden_layers))
        self.norm = LlamaNorm(config)
        for weight in self.parameters():
            if weight.ndim == 2:
                nn.init.normal_(weight, std=0.02)

    def forward(self, ids):
        x = self.embed_tokens(ids)
        for layer in self.layers:
            x = layer(x)
        return self.norm(x) @ self.embed_tokens.weight.T


### END SOLUTION

# %%
check("llama")

# %% [markdown] slide="# Before training | The first thing to try"
r"""
The first thing to try with any new model is its loss before training, which should be near that of
blind guessing. We try it as specified, and as it would be had you left the table alone. You met
a tied head in 6.5: see whether you remember what it did.
"""

# %%
ask("llama_wide_start")

# %% tags=["varies"]
MyLlama = my.use("llama")

torch.manual_seed(0)
fresh, noise = MyLlama(SimpleNamespace(**sizes)), torch.randint(1024, (8, 65))
print(f"{sum(weight.numel() for weight in fresh.parameters()):,} parameters")
print(f"blind guessing: loss {math.log(1024):.1f}")
starts = {}
for spread in (0.02, 1):
    nn.init.normal_(fresh.embed_tokens.weight, std=spread)
    logits = fresh(noise[:, :-1]).detach()
    starts[spread] = F.cross_entropy(logits.flatten(0, 1), noise[:, 1:].flatten())
    own = logits.softmax(dim=-1).gather(-1, noise[:, :-1, None]).mean()
    print(f"spread {spread}: loss {starts[spread]:.1f}, and {own:.1%} on the token just read")

# %% tags=["claim"]
assert abs(starts[0.02] - math.log(1024)) < 0.1 and starts[1] > 55 and own > 0.999

# %% [markdown] slide="< With the wide table + The stream starts | Top-p, in 6.6 + Min-p adapts | At a fraction of a tenth | A chat model also + It says that | Write write_tokens + Return a list | Keep the next tokens + If it is end_id"
r"""
With the wide table, the model is certain that every token will be repeated. The stream starts as
the token's own row, the layers add little, and a row of 64 numbers of size 1 has a dot product of
about 64 with itself. Training would have to begin by undoing that. No shape would have told you.

## A sampler

Top-p, in 6.6, needed a sort. **Min-p** adapts to the model's confidence without one: keep every
token that is at least a given fraction as likely as the best. At a fraction of a tenth, a best
token of 80% keeps only rivals of 8% or more, whereas a best token of 5% keeps a great many. At a
fraction of 1, sampling is greedy.

A chat model also has to stop. It says that it has finished by writing an **end token**.

### Exercise 7: the sampler

Write `write_tokens(model, prompt, limit, min_p, end_id)`. `prompt` is a list of one or more ids,
which you must leave unchanged. Return a list of the new ids alone, as Python integers, at most
`limit` of them.

At each step, show the model the most recent `model.config.max_position_embeddings` tokens, or all
if there are fewer. Keep the next tokens whose probability is at least `min_p` times the largest,
where `min_p` is above 0 and at most 1, and draw one in proportion to its probability. If it is
`end_id`, stop, and leave it out.

So that the check can follow your draws, make exactly one a step, with
`torch.multinomial(chances, 1)`. `chances` has an entry for each token of the vocabulary, in order,
and is 0 for those left out. Do not set a seed.
"""


# %%
### BEGIN SOLUTION
@torch.no_grad()
def write_tokens(model, prompt, limit, min_p, end_id):
    written = []
    for _ in range(limit):
        window = (prompt + written)[-model.config.max_position_embeddings :]
        chances = model(torch.tensor([window]))[0, -1].softmax(dim=-1)
        token = torch.multinomial(chances * (chances >= min_p * chances.max()), 1).item()
        if token == end_id:
            break
        written.append(token)
    return written


### END SOLUTION

# %%
check("write_tokens")

# %% [markdown] slide="> SmolLM2 is a chat + We fetch its"
r"""
## Somebody else's weights

So far you have agreed with our reference, and we might both be wrong. SmolLM2 is a chat model of
this family, which Hugging Face trained and published in 2024. We fetch its files, and read its nine
sizes into your class. We shorten only the context, in case your attention keeps a mask of that
size.

If the download is out of reach, skip to the second sitting, which does not need it.
"""

# %% tags=["varies"]
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
smol_files = fetch_model(SMOL)

# %%
import json

published = json.loads((smol_files / "config.json").read_bytes())
smol_sizes = {name: published[name] for name in sizes} | {"max_position_embeddings": 128}
for name, size in smol_sizes.items():
    print(f"{name:<24}{size:>8}")

# %% [markdown] slide="> We try your model on one"
r"""
We need logits to compare with. `load_pretrained` runs the same weights in the course's own blocks,
which the course's tests hold to the publisher's library, transformers. We try your model on one
sentence, first as it was made and then with the weights loaded.
"""

# %%
from safetensors.torch import load_file

MyLlama, write = my.use("llama", "write_tokens")

smol, smol_tokenizer = load_pretrained(SMOL)
sentence = torch.tensor([smol_tokenizer.encode("The river rose all night, and by morning it was")])
expected = smol.requires_grad_(False)(sentence)
del smol  # one model of this size in memory is enough

smol = MyLlama(SimpleNamespace(**smol_sizes)).requires_grad_(False)
print("the same logits before loading:", torch.allclose(smol(sentence), expected, atol=1e-3))

weights = load_file(smol_files / "model.safetensors")
weights = {name.removeprefix("model."): weight for name, weight in weights.items()}
report = smol.load_state_dict(weights, strict=False)  # your classes may keep buffers too
print(f"{len(weights)} tensors, of which {len(report.unexpected_keys)} found no place")
print(f"{sum(weight.numel() for weight in smol.parameters()):,} parameters")
print("the same logits after loading:", torch.allclose(smol(sentence), expected, atol=1e-3))
del weights

# %% tags=["claim"]
assert torch.allclose(smol(sentence), expected, atol=1e-3) and not report.missing_keys

# %% [markdown] slide="< All 134,515,008 | > Now ask it + The tokenizer's chat"
r"""
All 134,515,008 numbers have found their places, and after 30 layers every logit agrees. Now ask
it something. The tokenizer's `chat` wraps a question in the layout that the model was trained to
answer, and your sampler does the rest.
"""

# %%
question = "What is the capital of France?"
prompt = smol_tokenizer.encode(smol_tokenizer.chat(question))
reply = write(smol, prompt, 1 if quick else 30, 1.0, smol_tokenizer.end_id)
print(smol_tokenizer.decode(reply))
print(f"({len(reply)} tokens, where 30 were allowed)")

# %% tags=["claim"]
assert quick or smol_tokenizer.decode(reply) == "The capital of France is Paris."

# %% [markdown] slide="< It answered, and"
r"""
It answered, and it stopped by itself. If every part in the table above is yours, then from the
prompt's ids to the reply's, no line of the course's ran. Try questions of your own. It is slow,
because your sampler has no cache and reads the whole text again for each token.

# Second sitting: weights of your own

If you have restarted the kernel, run the cells from the top down to `sizes`, and go on from here.
Your saved answers still count.

To train on a text of your own, put its path in the next cell. It must be plain UTF-8, in any
language. About a megabyte is ideal, which is a novel or two, and a much shorter text will be learned
by heart. The results that we describe are Shakespeare's. As always, the last tenth is held out.
"""

# %%
MY_TEXT = None  # or a path, such as "my_text.txt"

text = files.own_text(MY_TEXT) if MY_TEXT else my.shakespeare()
text = text[: 20_000 if quick else None]
cut = len(text) * 9 // 10
known, unseen = text[:cut], text[cut:]
print(f"{len(known):,} characters to learn from, and {len(unseen):,} held out")

# %% [markdown] slide="Another program will + So you must agree | We adopt GPT-2's + It cuts a text + We call all | > A word is merged + We learn from"
r"""
## A tokenizer that others can read

Another program will be given your merges, and none of your code. So you must agree with it on where
a merge may not cross. We adopt **GPT-2's rule**, which is widely understood. It cuts a text into
runs of letters, of digits and of punctuation, each with the space before it, and keeps apart other
white space and a few English endings. We call all those pieces words.

The rule also saves work. A word is merged in the same way wherever it stands, so we need only one
copy of it, with its count. We learn from the commonest words of the training part. The held-out
text must have no say, even in the merges.
"""

# %%
print(gpt2_words("We'll pay 25 crowns, my lord!\n"))

words = Counter(word for word in gpt2_words(known) if len(word) <= 30)
common = dict(words.most_common(100 if quick else 4000))
print(f"{len(common):,} of {len(words):,} different words", end=" ")
print(f"make up {sum(common.values()) / words.total():.0%} of the {words.total():,} in the text")

# %% [markdown] facts="255" slide="Write merges_from_words + counts maps | A word starts as + Each merge takes | Replace it everywhere"
r"""
### Exercise 8: learn the merges

Write `merges_from_words(counts, n_merges)`. `counts` maps each word, a string, to how often it
occurs. Return the list of merges in the order learned, each a pair of ids.

A word starts as its UTF-8 bytes, which are ids 0 to 255. Each merge takes the pair of neighbours
that is commonest, with each word counted as often as it occurs. Pairs lie within words, and every
place counts, so `aaa` holds its pair twice. On a tie, take the smallest pair, as Python compares
tuples. Replace it everywhere, from the left, with the next free id: 256 comes first. Stop early if
no pair is left. `Counter` and `pairwise` are imported.
"""


# %%
### BEGIN SOLUTION
def merges_from_words(counts, n_merges):
    words = [(list(word.encode()), count) for word, count in counts.items()]
    merges = []
    for new_id in range(256, 256 + n_merges):
        pairs = Counter()
        for ids, count in words:
            for pair in pairwise(ids):
                pairs[pair] += count
        if not pairs:
            break
        merges.append(best := min(pairs, key=lambda pair: (-pairs[pair], pair)))
        for ids, _ in words:
            i = 0
            while i < len(ids) - 1:
                if (ids[i], ids[i + 1]) == best:
                    ids[i : i + 2] = [new_id]
                i += 1
    return merges


### END SOLUTION

# %%
check("merges_from_words")

# %% [markdown] facts="767" slide="> The 256 bytes and"
r"""
The 256 bytes and an end token leave room for 767 merges, which take a few seconds to learn.
`byte_level_tokenizer` packs them in the standard form. It encodes as you did in 6.2, a word at a
time.
"""

# %%
learn_merges = my.use("merges_from_words")

tokenizer = byte_level_tokenizer(learn_merges(common, sizes["vocab_size"] - 257))
characters = CharTokenizer(text)

line = max(unseen[:200].splitlines(), key=len)[:60]
print("|".join(tokenizer.decode([i]) for i in tokenizer.encode(line)))
length = len(unseen.encode()) / len(tokenizer.encode(unseen))
print(f"{tokenizer.vocab_size:,} tokens, of {length:.2f} bytes on average in the held-out text")

# %% [markdown] slide="A loss in nats a token + Its tokens are longer | What the two share + So add up | It is usual to count | The result, bits a byte + A plain file"
r"""
## One scale for every tokenizer

A loss in nats a token cannot compare this model with the lessons'. Its tokens are longer, so each
is harder to guess, and there are fewer of them. What the two share is the text. So add up a model's
surprise over the whole text, and divide by the text's size as a file.

It is usual to count in **bits**, which use the logarithm to base 2, so that a fair coin's toss is
one bit. The result, **bits a byte**, has a concrete meaning: a compressor that used the model's
predictions could store the text in that many bits for each of its bytes. A plain file takes 8.
"""

# %%
ask("llama_bits")

# %% [markdown] slide="bits_per_byte(loss | The version below + But consider + This function gives"
r"""
### Exercise 9: find the bug

`bits_per_byte(loss, n_tokens, text)` is given a mean loss in nats over the `n_tokens` tokens that
spell `text`. The version below is right for all of Shakespeare. But consider a model that guesses
blindly among the 256 bytes: it compresses nothing, and should score 8 on any text. This function
gives it 8 on `word`, and 16 on the Greek `λόγος`. Mend it.
"""


# %%
def bits_per_byte(loss, n_tokens, text):
    """Return the bits that a model spends on each byte of `text`."""
    ### BEGIN SOLUTION
    ### BUG: return loss * n_tokens / math.log(2) / len(text)
    return loss * n_tokens / math.log(2) / len(text.encode())
    ### END SOLUTION


# %%
check("bits_per_byte")

# %% [markdown] slide="> Before training anything + Zip is the + The n-gram models"
r"""
Before training anything, we see what can be had without a network. Zip is the compressor that
everyone has, and it gets no training. The n-gram models are the smoothed counts of 6.6, on either
kind of token. The first of them ignores the context, so it shows what your tokenizer achieves
alone.
"""

# %%
import zlib

in_bits = my.use("bits_per_byte")

encoded = {t: (t.encode(known), t.encode(unseen)) for t in (characters, tokenizer)}


def score(loss, tokens):
    """Turn a held-out loss into bits a byte. The first token is given, and not predicted."""
    predicted = encoded[tokens][1][1:]
    return in_bits(loss, len(predicted), tokens.decode(predicted))


dull = {"zip": 8 * len(zlib.compress(unseen.encode(), 9)) / len(unseen.encode())}
for name, tokens, n in [
    ("byte pairs by frequency", tokenizer, 1),
    ("bigram of byte pairs", tokenizer, 2),
    ("5-gram of characters", characters, 5),
]:
    dull[name] = score(baselines.ngram_loss(*encoded[tokens], n, tokens.vocab_size), tokens)
for name, bits in dull.items():
    print(f"{name:<26}{bits:.1f} bits a byte")

# %% [markdown] facts="0.1 0.6 0.8 0.99 0.5" slide="< The 5-gram is again | Two main things | Weight decay spares | And the rate is held | Write the generator training_run + batches is a list | Take one step on"
r"""
The 5-gram is again the one to beat.

## The training loop

Two main things differ from the loop of 6.6, and both are common practice. Weight decay spares the
gains and biases, because it pulls towards 0, and a gain of 0 silences its feature. And the rate is held
at its peak for half of the run, where a cosine starts to fall at once.

### Exercise 10: the training loop

Write the generator `training_run(model, batches, peak)`. `batches` is a list of tensors of windows,
each `(batch, time + 1)`. Take one step on each in order, and after each step `yield` its loss, from
before the update, as a float. It must serve any model that turns ids into logits.

| Part | Specification |
| --- | --- |
| Loss | The mean cross-entropy of each next token |
| Optimizer | `torch.optim.AdamW`, with `betas=(0.8, 0.99)` |
| Weight decay | 0.1 for parameters with two axes, and none for the rest |
| Clipping | All the gradients together, to a length of 1 |
| Rate | Let `done` be `(step + 0.5) / len(batches)`, with steps counted from 0. The rate rises in a line from 0 to `peak` as `done` goes from 0 to 0.1, stays there until 0.6, and falls in a line to reach 0 at 1. |

In place of parameters, an optimizer takes a list of groups, each a dictionary such as
`{"params": [...], "weight_decay": 0.1}`. A group that names no decay gets AdamW's default, which is
not 0.
"""


# %%
### BEGIN SOLUTION
def training_run(model, batches, peak):
    matrices = [weight for weight in model.parameters() if weight.ndim == 2]
    others = [weight for weight in model.parameters() if weight.ndim != 2]
    groups = [{"params": matrices, "weight_decay": 0.1}, {"params": others, "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, betas=(0.8, 0.99))
    for step, batch in enumerate(batches):
        done = (step + 0.5) / len(batches)
        for group in optimizer.param_groups:
            group["lr"] = peak * min(done / 0.1, 1, (1 - done) / 0.4)
        loss = F.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        yield loss.item()


### END SOLUTION

# %%
check("training_run")

# %% [markdown] slide="Is your model better + It differs in two | They must also get + Equal steps + Equal seconds | > So we count + For each token, a weight"
r"""
## A fair race

Is your model better than the lessons'? It differs in two ways, its tokens and its design, so we add
a third runner that has only the new tokens. All three are trained by your loop, with about a quarter
of the arithmetic of 6.6, so do not expect them to match the model that you trained there.

They must also get the same budget. Equal steps would favour the byte pairs, whose head scores 1,024
candidates where the characters' scores 65. Equal seconds would depend on your machine. So we count
arithmetic. For each token, a weight in a matrix costs a multiplication and an addition on the way
forward, and twice that on the way back: six operations in all. That leaves out the norms and
attention's scores, which are much the same for all three.
"""

# %%
MyLlama, train = my.use("llama", "training_run")

SEED, BUDGET = 0, 4e9 if quick else 6e11
config = SimpleNamespace(**sizes | {"vocab_size": tokenizer.vocab_size})
torch.manual_seed(SEED)
runners = {  # a model, its tokens and its peak rate
    "lessons' model, characters": (DecoderOnly(Config(characters.vocab_size)), characters, 0.015),
    "lessons' model, byte pairs": (DecoderOnly(Config(tokenizer.vocab_size)), tokenizer, 0.015),
    "your Llama, byte pairs": (MyLlama(config), tokenizer, 0.01),
}
first_weights, steps = {}, {}
for name, (model, _, _) in runners.items():
    first_weights[name] = {key: weight.clone() for key, weight in model.state_dict().items()}
    is_llama = not isinstance(model, DecoderOnly)
    blocks, head = (model.layers, model.embed_tokens) if is_llama else (model.stack, model.head)
    in_blocks = sum(weight.numel() for weight in blocks.parameters() if weight.ndim == 2)
    in_head = head.weight.numel()
    steps[name] = math.ceil(BUDGET / (6 * (in_blocks + in_head) * 16 * 64))  # 16 windows of 64
    print(f"{name:<28}{in_blocks:,} in the blocks, {in_head:>6,} in the head: {steps[name]} steps")

# %% [markdown] slide="< The blocks hold exactly"
r"""
The blocks hold exactly as many weights in both designs: what Llama saves on keys and values, it
spends in the MLP. The first runner keeps the peak rate of 6.6. For each of the others we tried two
rates, on a slice of the training text, and kept the better.
"""

# %%
ask("llama_what_helps")

# %% tags=["varies"]
curves, results = {}, {}
for name, (model, tokens, peak) in runners.items():
    model.load_state_dict(first_weights[name])  # so that a second run of this cell starts afresh
    torch.manual_seed(SEED)
    train_ids, held_out = map(torch.tensor, encoded[tokens])
    batches = [get_batch(train_ids, 16, 64) for _ in range(steps[name])]
    losses = [float(loss) for loss in train(model, batches, peak)]

    a_nat = in_bits(1.0, len(train_ids), known)  # what one nat a token comes to, in bits a byte
    curves[name] = [a_nat * loss for loss in losses]
    results[name] = score(loss := validation_loss(model, held_out, 64), tokens)
    readings = steps[name] * 16 * 64 / len(train_ids)
    print(f"{name:<28}{readings:.1f} readings of the text", end=", then held out: ")
    print(f"{loss:.2f} nats a token, {results[name]:.2f} bits a byte")

pictures.training_curves(curves)

# %% tags=["varies"]
pictures.scores(dull, results)

# %% tags=["claim"]
on_characters, on_pairs, yours = results.values()
if not quick:
    assert on_characters - on_pairs > max(0.1, on_pairs - yours) and yours < on_pairs
    assert dull["5-gram of characters"] < yours < dull["bigram of byte pairs"]

# %% [markdown] facts="2.2" slide="< Your Llama is the best + Judged by | < But most of its lead | < And the 5-gram still + Your Llama passes | This race shows"
r"""
Your Llama is the best of the three. Judged by nats a token, it would have seemed far worse than the
model of characters.

But most of its lead comes from the tokenizer. The curves show a head start: the merges already know
how to spell common words, which the model of characters must spend its steps on. With byte pairs,
the same arithmetic also gets through more of the text, and a window of 64 tokens sees over twice as
far back. The design adds much less, and that gap is the sum of many changes, from the rotation to
the starting weights. It is small enough to doubt. When we changed `SEED`, both scores moved by about
half of it, and the order held. Try one of your own. At so small a budget, a poor choice of starting
weights or rate can also cost as much as the tokenizer gains.

And the 5-gram still wins. Go by the bars and not by the curves, which are scores on the training
text: the held-out plays are harder, and your merges fit them less well. Your Llama passes the
bigram, so it does use its context, but about one reading of the text is too little to beat
counting. Unlike the counts, the networks have far to go: with five times our budget,
`course train --preset lesson --vocab 1024` reaches 2.2 bits a byte. This race shows which model
gets furthest on a tiny budget, and cannot say which would on SmolLM2's.

## Where the bits go

A score is a sum over tokens, so we can ask for the bill item by item. The text below comes from
the held-out part.
"""

# %% tags=["varies"]
readers = {name: (model, tokens) for name, (model, tokens, _) in runners.items()}
widgets.explore_bits(readers, line, context=64)

# %% [markdown] slide="< On characters, most + A common word + Type your own + Then type | # Your model writes"
r"""
On characters, most of a word's cost usually lies in its first letters, and the rest is spelling
that the model must learn and then pay a little for. A common word as one token is a single
decision. Type your own name, and see it fall into small and costly pieces. Then type `café`: the
model of characters cannot read it at all, whereas bytes can spell anything, at a price.

And here is your model writing, through your sampler.
"""

# %% tags=["varies"]
mine, write = runners["your Llama, byte pairs"][0], my.use("write_tokens")
widgets.explore_writing(mine, tokenizer, write, line.split(" ")[0])

# %% [markdown] slide="< Move min-p + Near 0 | > A published model is + We then open"
r"""
Move min-p to 1, and the seed stops mattering, because only the best token is left, and the text
soon goes round in circles. Near 0, rare tokens get through, and join into more words that never
were. The model never stops by itself, as SmolLM2 did: your text is one long document, so it has
never seen the end token.

## Your weights in somebody else's code

A published model is a folder of ordinary files, and `save_pretrained` writes yours in the same
layout. The cell never replaces an earlier model: a second one gets a numbered name. We then open
the folder just as we opened SmolLM2, with code that has never seen your classes.
"""

# %%
folder = files.unused_folder("my_llama")
save_pretrained(folder, mine, tokenizer)
print(f"{folder}:", *sorted(file.name for file in folder.iterdir()))

reopened, its_tokenizer = load_pretrained(folder)
ids = torch.tensor([its_tokenizer.encode(unseen[:2000])[:64]])
print("the same ids:", its_tokenizer.encode(unseen) == tokenizer.encode(unseen))
print("the same logits:", torch.allclose(reopened(ids), mine(ids), atol=1e-3))

# %% tags=["claim"]
assert torch.allclose(reopened(ids), mine(ids), atol=1e-3)

# %% [markdown] slide=""
r"""
Open `config.json` in the file browser, and you will find your nine sizes, and the word `llama`,
which tells a program which of its own classes to put the weights in. From a terminal in this
notebook's folder, `course generate --model my_llama --prompt "ROMEO:"` writes with it.

The usual reader of such folders is the transformers library. The course does not install it, so
the next cell compares only if it is there. To get it, run `%pip install transformers` in a new
cell. The course's tests make this same comparison.
"""

# %% tags=["varies"]
from importlib.util import find_spec

if quick or not find_spec("transformers"):
    print("Nothing was compared: this cell needs transformers.")
else:
    import transformers

    transformers.logging.disable_progress_bar()
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder)
    their_ids = transformers.AutoTokenizer.from_pretrained(folder).encode(unseen)
    print(f"{type(theirs).__name__} gives the same ids:", their_ids == tokenizer.encode(unseen))
    print("and the same logits:", torch.allclose(theirs(ids).logits, mine(ids), atol=1e-3))

# %%
ask("llama_folder")

# %% [markdown] slide="Your model can leave + course export my_llama + It has its own | A modern language model, with | The same classes hold + What separates | Names and shapes + Matching logits | And a comparison"
r"""
Your model can leave Python altogether. `course export my_llama --out my_llama.gguf` packs the
folder into one file for [llama.cpp](https://github.com/ggml-org/llama.cpp), a program in C++ that
runs language models on laptops and phones. It has its own version of every part that you wrote
here, and from your weights it writes the same greedy text.

## Key terms

| Term | Meaning |
| --- | --- |
| RMSNorm | Dividing a vector by its root mean square, and then applying a gain |
| Gated MLP | A feed-forward network in which one widened vector multiplies another |
| Rotary positions | Turning queries and keys by their positions, so that scores depend on distance |
| Grouped keys and values | One head of keys and values for several query heads |
| Min-p | Sampling from the tokens that are at least a given fraction as likely as the best |
| End token | What a model writes to say that it has finished |
| Bits a byte | A model's whole surprise at a text, over the text's size: a score that ignores the tokens |

## Recap

A modern language model, with all that trains it and makes it write, is about a hundred lines, and
you have written them. The same classes hold your small model and SmolLM2. What separates the two
is a config, a tokenizer, and a vast amount of text and arithmetic.

Names and shapes show only that weights fit. Matching logits show that the code is right. And a
comparison of models means something only on a common scale, at a common budget, with one change at
a time and a baseline beside them.

To go further, train on your own text, raise `BUDGET`, or try another `vocab_size`. Is the best
vocabulary the same for a short text as for a long one?

## Further reading

- Touvron and others, [LLaMA](https://arxiv.org/abs/2302.13971) (2023): this design, but with no
  grouping and no tying, which later Llamas added.
- Ainslie and others, [GQA](https://arxiv.org/abs/2305.13245) (2023): grouped keys and values.
- Ben Allal and others, [SmolLM2](https://arxiv.org/abs/2502.02737) (2025).
- Shazeer, [GLU Variants Improve Transformer](https://arxiv.org/abs/2002.05202) (2020): gating.
- Nguyen and others, [Turning Up the Heat](https://arxiv.org/abs/2407.01082) (2024): min-p.
- Delétang and others, [Language Modeling Is Compression](https://arxiv.org/abs/2309.10668) (2023).
"""
