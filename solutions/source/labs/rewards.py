# %% [markdown] facts="621"
r"""
# Lab: learning from preferences, and learning to reason

So far, every model has learned by imitation: here is the right token, make it likelier. But often
nobody can write out the ideal text, while it is easy to **judge** one. Which of these two replies is
better? Is this answer right? In this lab a model learns from judgements of what it wrote itself.

**You will be able to**

- turn choices between texts into a reward, and tune a model on them;
- measure what that tuning gains, and what it destroys;
- show why writing out the working helps, and improve it by reinforcement;
- recognise a reward that can be cheated.

The lab follows lesson 6.6, and takes two sittings of about 90 minutes. The first downloads 621 MB,
and computes for a few minutes. The second needs no download. Everything runs on the CPU.
"""

# %%
from utils import ask, begin_lesson, check

my = begin_lesson("rewards", globals())

# %% tags=["parameters"]
quick = False  # True shrinks the long runs, for automatic tests

# %%
import copy
from collections import Counter

import torch
import torch.nn.functional as F

from utils import generate, load_pretrained
from utils.course.rewards import diagrams, pictures, reviews, sums, widgets
from utils.training import learning_rate
from utils.viz import plots

# %% [markdown] facts="12,000" slide="Our writer is + It continues | In this field | The judging ought + In their place + So every preference"
r"""
# First sitting: preferences

## A writer and a rater

Our writer is DistilGPT2, a published decoder with six blocks. It continues the first five tokens of
a review, and we want its reviews to be positive. To spare your processor, it writes only twelve
tokens, from about the commonest 12,000 of its vocabulary. In this field, a model that is being
tuned is called the **policy**, and its untouched original the **reference**.

The judging ought to be done by people. In their place we use a **rater**: DistilBERT, an encoder
that was trained to tell praise from blame in film reviews. So every preference here is
*model-labelled*. A score above 0 means that the rater finds a text positive.
"""

# %% tags=["varies"]
gpt2, tokenizer = load_pretrained("distilbert/distilgpt2")
rater, its_tokenizer = load_pretrained("distilbert/distilbert-base-uncased-finetuned-sst-2-english")

# %% [markdown] slide="> We draw six"
r"""
We draw six continuations of each prompt, at temperature 1. The held-out prompts share neither an
opening nor a subject with the training prompts. Every setting was chosen on a third set.
"""

# %% tags=["varies"]
N_PROMPT, SAMPLES = 5, 6
reference = reviews.abridge(gpt2, tokenizer)
training_prompts = reviews.prompts(tokenizer, "training")[: 2 if quick else None]
test_prompts = reviews.prompts(tokenizer, "test")[: 1 if quick else None]


def write_and_rate(model, prompts, title):
    """Return SAMPLES reviews for each prompt, and the rater's score for each review."""
    torch.manual_seed(0)
    texts, scores, progress = [], [], pictures.Progress(title, SAMPLES * len(prompts))
    for some in prompts.repeat_interleave(SAMPLES, dim=0).split(96):
        texts += generate(model, some.tolist(), max_new_tokens=12)
        latest = [tokenizer.decode(text) for text in texts[len(scores) :]]
        scores += reviews.sentiment(rater, its_tokenizer, latest).tolist()
        progress.show(len(texts), f"{scores[-1]:+.1f}  {latest[-1]}")
    return torch.tensor(texts), torch.tensor(scores)


texts, scores = write_and_rate(reference, training_prompts, "Reviews to learn from")
test_texts, test_scores = write_and_rate(reference, test_prompts, "Held-out reviews")
print(f"{(test_scores > 0).float().mean():.0%} of the held-out reviews are positive")

# %% [markdown] slide="< About half are | > People agree more + For each prompt, the two + Training never"
r"""
About half are positive. People agree more easily on which of two texts is better than on a score, so
we keep only what a person would have told us. For each prompt, the two best reviews are **chosen**,
and each is paired with one of the two worst, which are **rejected**. Training never sees a score.
"""


# %% tags=["varies"]
def make_pairs(texts, scores):
    order = scores.view(-1, SAMPLES).argsort(dim=1, descending=True)
    order += SAMPLES * torch.arange(len(order))[:, None]
    return texts[order[:, :2].flatten()], texts[order[:, -2:].flatten()]


pairs, test_pairs = make_pairs(texts, scores), make_pairs(test_texts, test_scores)
print(f"{len(pairs[0])} pairs to learn from, and {len(test_pairs[0])} held out")
for i in (0, -1):
    print(f"\nchosen:   {tokenizer.decode(pairs[0][i])}\nrejected: {tokenizer.decode(pairs[1][i])}")

# %% [markdown] facts="0.125 0.69 1.39 2.08" slide="# How likely is a text? | Everything that follows | If it gives the first | Long products + That is the text's | Write token_log_probs + ids is | Return the log-probability"
r"""
Everything that follows rests on one quantity: how likely a model is to write a given text. If it
gives the first token a chance of $\frac12$, and then the second $\frac14$, it writes both with a
chance of $\frac18$. Long products round to 0, so we add logarithms: $-0.69 - 1.39 = -2.08$. That
is the text's **log-probability**. The prompt was given, so its tokens do not count.

### Exercise 1: how likely was this text?

Write `token_log_probs(model, ids, n_prompt)`. `ids` is `(batch, time)`, and each row is a prompt of
`n_prompt` tokens followed by an answer. `model` turns ids into logits. Return the log-probability of
each token of the answer, given all before it, as `(batch, time - n_prompt)`. A row then adds up to
its text's log-probability. Gradients must flow, and a very unlikely token must not give $-\infty$.
"""


# %%
def token_log_probs(model, ids, n_prompt):
    ### BEGIN SOLUTION
    logits = model(ids)[:, n_prompt - 1 : -1]
    log_probs = logits.log_softmax(dim=-1)
    return log_probs.gather(-1, ids[:, n_prompt:, None]).squeeze(-1)
    ### END SOLUTION


# %%
check("token_log_probs", token_log_probs)

# %% [markdown] facts="0.73 0.31 0.27 1.31 0.69" slide="> Suppose that each text + You know a way + Over two texts | < This is the Bradley + The last form | A reward model is a + We train it as | Say that it gives + If the rater chose a + If the rater chose b"
r"""
## From choices to a reward

Suppose that each text has a hidden worth, its **reward** $r$, and that a rater usually, but not
always, picks the worthier of two. You know a way to turn scores into chances: softmax. Over two
texts, $a$ and $b$, it gives

$$P(a \text{ is chosen}) = \frac{e^{r_a}}{e^{r_a} + e^{r_b}} = \frac{1}{1 + e^{-(r_a - r_b)}}.$$

This is the **Bradley-Terry model**. The last form is called the **sigmoid** of the gap $r_a - r_b$.

A **reward model** is a network that reads a text and guesses $r$. We train it as we train any
classifier, to be little surprised by what happened. Say that it gives $a$ a reward of 2 and $b$ a
reward of 1, so that $a$ has a chance of 0.73. If the rater chose $a$, the surprise is
$-\ln 0.73 = 0.31$. If the rater chose $b$, it is $-\ln 0.27 = 1.31$. Equal rewards cost
$\ln 2 = 0.69$ either way.
"""

# %%
ask("rewards_chance")

# %% [markdown] facts="200" slide="Write preference_loss + Each is (batch | Return the mean surprise + It must be right"
r"""
### Exercise 2: the preference loss

Write `preference_loss(chosen, rejected)`. Each is `(batch,)`, and holds the rewards of one side of
the pairs. Return the mean surprise, as a tensor with no axes. It must be right even for a gap of 200
in the wrong direction. Any function of PyTorch's is allowed.
"""


# %%
def preference_loss(chosen, rejected):
    ### BEGIN SOLUTION
    return -F.logsigmoid(chosen - rejected).mean()
    ### END SOLUTION


# %%
check("preference_loss", preference_loss)

# %% [markdown] slide="A reward model usually | Ours averages | > Two dull rivals + One averages + The other just"
r"""
A reward model usually starts as a language model, whose head is replaced by one with a single
output. Ours averages the writer's stream, after five blocks, over the twelve written tokens, and
learns one weight for each feature. Two dull rivals stand beside it. One averages the token table
instead, so it knows the words and nothing of their order. The other just prefers the likelier text.
"""

# %% tags=["varies"]
log_probs, pair_loss = my.use("token_log_probs", "preference_loss")
lower_blocks = reviews.LowerBlocks(reference)  # five blocks, which remember what they have read
untuned = reviews.Policy(lower_blocks).requires_grad_(False)


def fit_reward_model(read):
    chosen, rejected = (read(side)[:, N_PROMPT:].mean(dim=1) for side in pairs)
    spread = torch.cat([chosen, rejected]).std(dim=0)  # to put the features on one scale
    weights = torch.zeros_like(spread, requires_grad=True)
    optimizer = torch.optim.SGD([weights], lr=0.01)
    for _ in range(60):
        optimizer.zero_grad()
        pair_loss(chosen / spread @ weights, rejected / spread @ weights).backward()
        optimizer.step()
    return lambda ids: read(ids)[:, N_PROMPT:].mean(dim=1) / spread @ weights.detach()


guessers = {
    "the likelier text": lambda ids: log_probs(untuned, ids, N_PROMPT).sum(dim=1),
    "words alone": fit_reward_model(reference.embedding.tokens),
    "the reward model": fit_reward_model(lower_blocks),
}

# %% tags=["varies"]
agreement = {}
for name, guess in guessers.items():
    seen, unseen = ((guess(a) > guess(b)).float().mean() for a, b in (pairs, test_pairs))
    agreement[name] = unseen
    print(f"{name:<18} agrees on {seen:4.0%} of the training pairs, and {unseen:.0%} held out")

# %% [markdown] slide="< But these are easy + So ours is largely | > A reward model can be used + This is best-of-n"
r"""
The reward model has all but learned its training pairs by heart, and agrees with the rater on over
three quarters of the held-out ones, where a coin would get half. But these are easy pairs, the best
against the worst, and words alone do about as well: with 64 pairs, a score is uncertain by some five
points. So ours is largely a list of pleasant words.

A reward model can be used with no further training: write $n$ reviews, and keep the one that it
likes most. This is **best-of-$n$**, and it will be our baseline.
"""

# %% tags=["varies"]
guessed = guessers["the reward model"](test_texts).view(-1, SAMPLES)
positive = (test_scores > 0).float().view(-1, SAMPLES)
best_of = {}
for n in (2, 4):
    draws = torch.combinations(torch.arange(SAMPLES), n)  # every way to take n of the six
    kept = guessed[:, draws].argmax(dim=-1, keepdim=True)
    best_of[n] = positive[:, draws].gather(-1, kept).mean().item()
    print(f"best of {n}: the rater finds {best_of[n]:.0%} positive")

# %% [markdown] slide="> Best-of-n pays + We would rather + But first see"
r"""
## Why not simply maximise the reward?

Best-of-$n$ pays for $n$ texts every time. We would rather change the writer. But first see what the
rater would settle for.
"""

# %% tags=["varies"]
probes = [
    "To me, this movie is a quiet, careful portrait of a family.",
    "To me, this movie great great great great great great great",
]
for text, score in zip(probes, reviews.sentiment(rater, its_tokenizer, probes), strict=True):
    print(f"{score:+.1f}  {text}")

# %% tags=["claim"]
careful, babble = reviews.sentiment(rater, its_tokenizer, probes)
assert babble > careful > 0

# %% [markdown] facts="0.73 0.88 0.69 0.5" slide="< A writer that ignored | A reward captures + The rest, such as | Write π(y) + A text's log-ratio | Its average over + It is 0 if | > With a price of | > That policy can be + Multiply each | Try it with only + At β = 1 + At β = 0.5 | As β nears 0 | We cannot apply | One way on + That is reinforcement"
r"""
A writer that ignored its prompt and said one word for ever would be rated positive every time.
A reward captures only part of what we want. The rest, such as grammar, sense and variety, is in the
reference, so we charge the policy for leaving it.

Write $\pi(y)$ for the policy's chance of writing the text $y$, and $\pi_0(y)$ for the reference's.
A text's **log-ratio** is $\ln \pi(y) - \ln \pi_0(y)$. Its average over the policy's own texts is the
**drift**, also called the *KL divergence*. It is 0 if the two models agree, and above 0 otherwise.
With a price of $\beta$, **beta**, for each nat of drift, we want the policy that maximises

$$\text{mean reward} - \beta \times \text{drift}
= \sum_y \pi(y) \left[ r(y) - \beta \ln \frac{\pi(y)}{\pi_0(y)} \right].$$

That policy can be written down exactly. Multiply each of the reference's chances by $e^{r(y)/\beta}$, and
divide by their total $Z$, so that they add up to 1 again:

$$\pi^*(y) = \pi_0(y)\, e^{r(y)/\beta} / Z.$$

To see why, take logarithms, which gives $r(y) = \beta \ln \frac{\pi^*(y)}{\pi_0(y)} + \beta \ln Z$,
and put that into the sum. What is left is $\beta \ln Z$, less $\beta$ times the drift of $\pi$ from
$\pi^*$. The first is a constant, and the second is least when $\pi$ is $\pi^*$.

Try it with only two possible reviews, equally likely: a kind one with a reward of 1, and a harsh one
with 0. At $\beta = 1$ their weights are $e$ and 1, so the kind one gets 0.73. At $\beta = 0.5$ it
gets 0.88. As $\beta$ nears 0 it gets everything, and the drift is $\ln 2$. Remember that figure:
dropping the negative half of what a model writes, and changing nothing else, costs only 0.69 nats.

## Direct preference optimisation

We cannot apply that formula, because $Z$ is a sum over every possible text. One way on is to let the
policy write, score it with the reward model, and nudge it, many times over. That is **reinforcement
learning from human feedback**, or RLHF, and the second sitting builds such a loop.
"""

# %%
diagrams.two_roads()

# %% [markdown] facts="0.5 1.5 0.88 0.13" slide="There is a short cut + Read the formula | The two texts of a pair | So the policy can + This is direct | < The gap is 2 + The rejected text is | Write dpo_loss + The first four | Return the mean loss"
r"""
There is a short cut. Read the formula for $r(y)$ backwards: *every policy is the best one for some
reward*, namely $\beta$ times its log-ratio, plus $\beta \ln Z$. The two texts of a pair share a
prompt, so they share $Z$, and it cancels in their gap. So the policy can serve as its own reward
model, and if we train that reward on the pairs, the best policy for it is already in our hands. This
is **direct preference optimisation**, or DPO.

| With $\beta = 0.5$ | Reference's log-probability | Policy's | Implied reward |
| --- | --- | --- | --- |
| Chosen | −11 | −10 | 0.5 |
| Rejected | −6 | −9 | −1.5 |

The gap is 2, the chance of the rater's choice is 0.88, and the loss is 0.13. The rejected text is
still the likelier of the two: what counts is how each has moved.

### Exercise 3: the DPO loss

Write `dpo_loss(chosen, rejected, reference_chosen, reference_rejected, beta)`. The first four are
`(batch,)`: the log-probabilities of whole texts under the policy, and then under the reference.
Return the mean loss over the pairs. You may call your earlier answers.
"""


# %%
def dpo_loss(chosen, rejected, reference_chosen, reference_rejected, beta):
    ### BEGIN SOLUTION
    chosen_reward = beta * (chosen - reference_chosen)
    rejected_reward = beta * (rejected - reference_rejected)
    return preference_loss(chosen_reward, rejected_reward)
    ### END SOLUTION


# %%
check("dpo_loss", dpo_loss)

# %%
ask("dpo_both_fall")

# %% [markdown] slide="Write the generator dpo_run + Take one step of | You are given no + The reference is policy"
r"""
### Exercise 4: the tuning loop

Write the generator `dpo_run(policy, optimizer, batches, n_prompt, beta, epochs)`. `batches` is a list
of `(chosen, rejected)`, each a tensor of ids, `(batch, time)`. Go through the list in order, `epochs`
times. Take one step of the optimizer on each batch, and then `yield` its loss, from before the
step, as a float. Use no clipping and no schedule.

You are given no second model. The reference is `policy` as it stands before the first step. You may
copy it, but there is a way that needs no copy.
"""


# %%
def dpo_run(policy, optimizer, batches, n_prompt, beta, epochs):
    ### BEGIN SOLUTION
    def score(ids):
        return token_log_probs(policy, ids, n_prompt).sum(dim=1)

    with torch.no_grad():
        starts = [(score(chosen), score(rejected)) for chosen, rejected in batches]
    for _ in range(epochs):
        for (chosen, rejected), start in zip(batches, starts, strict=True):
            loss = dpo_loss(score(chosen), score(rejected), *start, beta)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            yield loss.item()
    ### END SOLUTION


# %%
check("dpo_run", dpo_run)

# %% [markdown] slide=""
r"""
## Reward against drift

We tune four policies with your loop. Each trains only its own copy of the top block, so the five
below read each text once for all of them. Then each writes on the held-out prompts, and your
log-probabilities measure its drift. This is the long run of the lab, so answer first.
"""

# %%
ask("dpo_small_beta")

# %% tags=["varies"]
log_probs, tune = my.use("token_log_probs", "dpo_run")

shuffled = torch.randperm(len(pairs[0]), generator=torch.Generator().manual_seed(0))
batches = [(pairs[0][rows], pairs[1][rows]) for rows in shuffled.split(16)]
policies = {}
for beta in (2, 0.3, 0.1, 0.02):
    policy = reviews.Policy(lower_blocks)
    optimizer = torch.optim.Adam(policy.top_block.parameters(), lr=1e-3, fused=True)
    progress = pictures.Progress(f"Steps at beta {beta}", 2 * len(batches))
    for step, loss in enumerate(tune(policy, optimizer, batches, N_PROMPT, beta, 2), start=1):
        progress.show(step, f"loss {loss:.2f}")
    optimizer.zero_grad()  # which frees the gradients' memory
    policies[beta] = policy.requires_grad_(False)


# %% tags=["varies"]
def log_ratios(policy, ids):
    return log_probs(policy, ids, N_PROMPT) - log_probs(untuned, ids, N_PROMPT)


before = widgets.Written(test_texts, test_scores, torch.zeros(len(test_texts), 12))
tuned = {}
for beta, policy in policies.items():
    ids, rated = write_and_rate(policy, test_prompts, f"Reviews at beta {beta}")
    moves = torch.cat([log_ratios(policy, some) for some in ids.split(32)])
    tuned[beta] = widgets.Written(ids, rated, moves)

pictures.reward_against_drift(before, tuned, best_of)

# %% [markdown] facts="0.69" slide="The first few nats buy | After that the drift | Best-of-n gets more + What DPO buys"
r"""
From about half, the share of positive reviews has risen at every beta, and at 0.3 and 0.1 to well
over 85%, on prompts that no policy was trained on. But read the curve from left to right. The first
few nats buy most of the reward. After that the drift goes on to several times as much, with almost
nothing left to buy, while the variety keeps falling: the smallest beta writes fewer than half as
many different tokens as the reference.

Even the largest beta spends several times the 0.69 nats that a perfect policy would need. The theory
assumed endless pairs and the exact minimum of the loss, and we took twenty large steps on a few
pairs. Best-of-$n$ gets more for each nat, because it can only choose among the reference's own
texts. What DPO buys is that one sample is enough.

A score cannot say what was lost. For that, read the reviews.
"""

# %% tags=["varies"]
widgets.explore_beta(before, tuned, tokenizer)

# %% [markdown] slide="< At a beta of 2 + At the smallest + Move through | # How the policies won | > Last, see how + These are the mean"
r"""
At a beta of 2 they are much like the reference's, only sunnier. At the smallest, a few words of
praise come round again and again. Move through the prompts: could you tell a novel from a wedding?
The rater sees nothing wrong, since it was only ever asked about sentiment, and it has no verdict but
positive or negative even for nonsense. Nor does anything here ask whether the praise is true.

Last, see how the policies won their pairs. These are the mean log-ratios on one training batch.
"""

# %% tags=["varies"]
moved = {}
for beta, policy in policies.items():
    moved[beta] = [log_ratios(policy, side).sum(dim=1).mean().item() for side in batches[0]]
    print(f"beta {beta:<5} chosen {moved[beta][0]:+6.1f}, rejected {moved[beta][1]:+6.1f}")

# %% tags=["claim"]
if not quick:
    assert 0.4 < before.positive < 0.65 and before.positive < best_of[4] < tuned[0.1].positive
    assert agreement["the reward model"] > max(0.75, agreement["the likelier text"] + 0.05)
    assert abs(agreement["the reward model"] - agreement["words alone"]) < 0.13
    assert min(tuned[0.3].positive, tuned[0.1].positive) > 0.85
    assert 2 < tuned[2].drift < tuned[0.3].drift < tuned[0.1].drift < tuned[0.02].drift
    assert tuned[0.02].drift > 15 and tuned[0.02].positive < tuned[0.3].positive + 0.1
    assert tuned[0.02].variety < before.variety / 2 < tuned[2].variety < before.variety
    assert all(rejected < -abs(chosen) for chosen, rejected in moved.values())
    assert moved[0.02][1] < 2 * moved[2][1]

# %% [markdown] slide="< Mostly, they won + A small beta needs | DPO holds a policy + What happens to all"
r"""
Mostly, they won by crushing the rejected texts. A small beta needs an enormous gap in log-ratio for
a modest gap in reward, and a text can lose far more log-probability than it can gain. Even the
largest beta went far beyond the gap that it needed. The chosen texts may even fall too. DPO holds a
policy near its reference only through the texts in its pairs. What happens to all the others has to
be measured, as you just did.
"""

# %% [markdown] facts="31415926" slide="Some answers need no + Our task is | For 31415926= | The model is a decoder | > There are three ways + The working is + Dots take"
r"""

# Second sitting: reasoning

If you have restarted the kernel, run the first three code cells of this notebook, and go on from
here. Nothing of the first sitting is needed but your saved answer to exercise 1.

## Writing out the working

Some answers need no rater, because a program can check them. Our task is the last digit of a sum of
eight digits. For `31415926=` the sum is 31, so the answer is `1`, and guessing is right one time in
ten. The model is a decoder of the lessons' design with two blocks, and a token for each character.

There are three ways to show it an answer. **The working** is the last digit of each running total,
and ends in the answer. Dots take as much room, and say nothing.
"""

# %%
example = torch.tensor([[3, 1, 4, 1, 5, 9, 2, 6, sums.EQUALS]])
teachers = {"answer alone": sums.answer_alone, "dots": sums.dots, "working": sums.working}
for name, teacher in teachers.items():
    print(f"{name:<14}{sums.spell(teacher(example)[0])}")

# %% [markdown] facts="01234567" slide="A program that checks + A model in training may | verify_answer(question + The answer is the last | The version below + It also accepts"
r"""
A program that checks an answer is a **verifier**. A model in training may find any hole in it,
so it deserves more suspicion than most code.

### Exercise 5: find the bug

`verify_answer(question, written)` is given two strings: the question's digits, and what the model
wrote after the `=`. The answer is the last character written. A dot there means that the model gave
up, which is never right. The version below accepts every right answer. It also accepts `01234567`
for four questions in five. Mend it.
"""


# %%
def verify_answer(question, written):
    """Return True if the answer is right, and False if not."""
    answer = str(sum(int(digit) for digit in question) % 10)
    ### BEGIN SOLUTION
    ### BUG: return answer in written
    return written[-1] == answer
    ### END SOLUTION


# %%
check("verify_answer", verify_answer)

# %% [markdown] slide=""
r"""
We train a model on each kind of text, by imitation, as in 6.6. Every batch is freshly drawn. One
question in a hundred or so is never drawn for training, and the exam is taken from those.
"""

# %%
ask("sums_which_learns")

# %% tags=["varies"]
log_probs, verify = my.use("token_log_probs", "verify_answer")

SEED, STEPS = 0, 4 if quick else 700
torch.manual_seed(SEED)
exam = sums.questions(10 if quick else 500, held_out=True)


def imitate(teacher, title):
    torch.manual_seed(SEED + 1000)
    model, progress = sums.new_model(), pictures.Progress(title, STEPS)
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.99), fused=True)
    for step in range(1, STEPS + 1):
        optimizer.param_groups[0]["lr"] = learning_rate(step, 0.01, 30, STEPS)
        loss = -log_probs(model, teacher(sums.questions(64)), sums.N_PROMPT).mean()
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        if step % 25 == 0:
            progress.show(step, f"loss {loss.item():.2f}")
    return model


# %% tags=["varies"]
taught = {}
for name, teacher in teachers.items():
    model, length = imitate(teacher, name), teacher(example).shape[1] - sums.N_PROMPT
    tried = sums.attempts(model, exam, samples=1, temperature=0, length=length)
    taught[name] = sums.marks(tried, verify).mean().item()
for name, share in taught.items():
    print(f"{name:<14}{share:4.0%} right, with greedy decoding")

# %% tags=["claim"]
assert quick or (taught["answer alone"] < 0.15 and taught["dots"] < 0.15)
assert quick or taught["working"] > 0.95

# %% [markdown] slide="< With the working, the model + Without it | The working helps twice | In training, it breaks | In writing, each | Working that a model | > Real models learn + So here is a teacher"
r"""
With the working, the model goes from chance to over 95%. Without it, the same model is still
guessing, and the dots show that mere length is not the cause. (Their loss looks low only because it
averages the same guess with seven tokens that cost nothing.)

The working helps twice. In training, it breaks up a problem that offers no foothold: any seven of
the digits say nothing about the answer, so a partly right method earns nothing, whereas a running
total depends on just two tokens. In writing, each total is fed back as input, so two blocks can be
used eight times in a row. Working that a model writes before its answer is often called a **chain
of thought**. Our run does not show that answering at once is impossible, only that it is far harder
to learn.

## A careless teacher

Real models learn their working from people, who make mistakes. So here is a teacher who slips in
15% of the additions and carries on from the wrong total, and who at each step has a 2% chance of
giving up, and writing dots to the end.
"""

# %% tags=["varies"]
torch.manual_seed(SEED)
for row in sums.careless(example.repeat(6, 1)):
    print(sums.spell(row))
teachers_score = sums.marks(sums.careless(exam)[:, None], verify).mean().item()
print(f"the teacher is right on {teachers_score:.0%} of the exam")

# %% [markdown] slide="< A pupil of this + But wrong attempts + So we can sample | Write majority_vote + Return the commonest | An attempt that gave up + Of answers that tie"
r"""
A pupil of this teacher will slip too. But wrong attempts scatter over nine answers, while right
ones agree. So we can sample several, and take a **vote**, which needs no verifier.

### Exercise 6: the vote

Write `majority_vote(attempts)`, for a list of written strings. Return the commonest answer, as a
string of one character. An attempt that gave up has no vote. Of answers that tie, the one that comes
first in the list wins. If nobody answered, return `"."`. `Counter` is imported.
"""


# %%
def majority_vote(attempts):
    ### BEGIN SOLUTION
    answers = [written[-1] for written in attempts if written[-1] != "."]
    if not answers:
        return "."
    ((winner, _),) = Counter(answers).most_common(1)
    return winner
    ### END SOLUTION


# %%
check("majority_vote", majority_vote)

# %%
ask("sums_greedy_pupil")

# %% tags=["varies"]
vote = my.use("majority_vote")


def sit_exam(model):
    torch.manual_seed(SEED)
    tried = sums.attempts(model, exam, samples=8)
    right = sums.marks(tried, verify)
    voted = [verify(question, vote(group)) for question, group in sums.read(tried)]
    greedy = sums.marks(sums.attempts(model, exam, samples=1, temperature=0), verify)
    return {
        "one sample": right.mean().item(),
        "vote of 8": sum(voted) / len(voted),
        "any of 8": right.amax(dim=1).mean().item(),
        "greedy": greedy.mean().item(),
    }


pupil = imitate(sums.careless, "careless working")
results = {"the pupil": sit_exam(pupil)}
pictures.score_table(results)

# %% tags=["claim"]
one, voted, any_of_8, greedy = results["the pupil"].values()
assert quick or (one < 0.4 and abs(one - teachers_score) < 0.08 and one + 0.1 < voted < any_of_8)
assert quick or (any_of_8 > 0.85 and greedy > 0.95)

# %% [markdown] facts="0.5 0.25" slide="< One sample is right + And greedy | For over 85% + Can the model learn | > Let the reward be + We want to raise + The way round | < The right side is + This is the policy gradient | # Better than usual | Take a model with one + The slope of ln + So one attempt | Now subtract + The true gradient + But now either | It pays to ask | Group-relative policy | The rewards 1, 0 + Measured in"
r"""
One sample is right less than 40% of the time, about as often as the teacher: imitation has copied
the rate of mistakes too. A vote does better, for eight times the work. And greedy decoding is nearly
perfect, because the slips are random and the right digit is always the likeliest. Keep that in mind
for what follows.

The third column matters most. For over 85% of the questions, *some* attempt of the eight is right,
and the verifier can tell which. Can the model learn from that, with no better teacher?

## Learning from a verifier

Let the reward be 1 for a right answer and 0 for a wrong one. We want to raise its mean,
$\sum_y \pi(y)\, r(y)$, but no gradient passes through sampling or through a verifier. The way round
is that the slope of a chance is that chance times the slope of its logarithm:

$$\nabla \sum_y \pi(y)\, r(y) = \sum_y \pi(y)\, r(y)\, \nabla \ln \pi(y).$$

Here $\nabla$ is the gradient with respect to the weights. The right side is an average over the
model's own attempts, so sampling can estimate it. This is the **policy gradient**: imitate your own
attempts, each in proportion to its reward. Learning in this way is **reinforcement learning**.

Take a model with one weight, the logit of the right answer against a single wrong one, each at a
chance of 0.5. The slope of $\ln \pi$ is $+0.5$ for the right answer and $-0.5$ for the wrong one.
So one attempt estimates the gradient as 0.5 or as 0, and the truth is their mean, 0.25.

Now subtract 0.5 from both rewards. The true gradient cannot change, since the mean reward has only
been lowered by a constant. But now *either* attempt gives 0.25, and the noise has gone. It pays to
ask whether an attempt did better than usual, and that is called its **advantage**.

**Group-relative policy optimisation**, or GRPO, finds what is usual by trying each question several
times. The rewards 1, 0, 0, 1 have a mean of 0.5, and lie 0.5 from it. Measured in that spread, the
advantages are $+1, -1, -1, +1$.
"""

# %%
diagrams.reinforcement_loop()

# %% [markdown] slide="Write group_advantages + rewards is | Return, in the same shape"
r"""
### Exercise 7: advantages

Write `group_advantages(rewards)`. `rewards` is `(groups, samples)`, with a row for each question.
Return, in the same shape, how far each reward lies above its group's mean, in units of that group's
**deviation**: the root of the mean squared distance from the mean. Add `1e-6` to the deviation, so
that a group whose rewards agree gets zeros.
"""


# %%
def group_advantages(rewards):
    ### BEGIN SOLUTION
    centred = rewards - rewards.mean(dim=1, keepdim=True)
    deviation = centred.square().mean(dim=1, keepdim=True).sqrt()
    return centred / (deviation + 1e-6)
    ### END SOLUTION


# %%
check("group_advantages", group_advantages)

# %%
ask("grpo_lone_success")

# %% tags=["varies"]
advantages_of = my.use("group_advantages")
widgets.explore_group({"the pupil": pupil}, {"right answer": verify}, advantages_of)

# %% [markdown] facts="0.2 0.5 0.75 0.25 1.5 1.2 0.8 0.55 1.1" slide="< A wrong attempt is pushed + Look for an attempt + Then try two | Sampling is slow + But after one step | We therefore follow + A token's gain | > A few samples are + So we also work + For a token that | Write clipped_loss + new and old | Return a loss to"
r"""
Go through a few questions. A wrong attempt is pushed down whole, with its true steps. Only over many
groups does the blame settle on the slips. Look for an attempt that is rewarded although it has false
steps, because they cancelled. Then try two attempts: many groups now agree, and teach nothing. A
model can be reinforced only on questions that it sometimes gets right and sometimes wrong.

## Not too far at once

Sampling is slow, so we want several steps from each batch of attempts. But after one step, they are
the attempts of an older model. We therefore follow each token's **ratio**: its chance now, over its chance
when it was written. A token's **gain** is its ratio times its attempt's advantage. At first the
ratio is 1, and has the same slope as $\ln \pi$, so raising the gain is the policy gradient.

A few samples are thin evidence for a large move. So we also work out the gain with the ratio
**clipped**, here to lie within 0.2 of 1, and believe whichever is worse. GRPO takes this rule from
an older method, *proximal policy optimisation*, or PPO. For a token that had a chance of 0.5:

| Advantage | Chance now | Plain gain | Clipped gain | Counted | Still pushed? |
| --- | --- | --- | --- | --- | --- |
| +1 | 0.55 | 1.1 | 1.1 | 1.1 | Up |
| +1 | 0.75 | 1.5 | 1.2 | 1.2 | No: far enough |
| −1 | 0.25 | −0.5 | −0.8 | −0.8 | No: far enough |
| −1 | 0.75 | −1.5 | −1.2 | −1.5 | Down: it went the wrong way |

### Exercise 8: the clipped loss

Write `clipped_loss(new, old, advantages, clip)`. `new` and `old` are log-probabilities of tokens,
`(batch, time)`, and `advantages` is `(batch,)`. A clipped ratio lies within `clip` of 1. Return a
loss to minimise: minus the mean, over all the tokens, of the gain that is counted.
"""


# %%
def clipped_loss(new, old, advantages, clip):
    ### BEGIN SOLUTION
    ratio = (new - old).exp()
    plain = ratio * advantages[:, None]
    clipped = ratio.clamp(1 - clip, 1 + clip) * advantages[:, None]
    return -torch.minimum(plain, clipped).mean()
    ### END SOLUTION


# %%
check("clipped_loss", clipped_loss)

# %% [markdown] slide="Write grpo_update | Take passes steps + Only the answers'"
r"""
### Exercise 9: the update

Write `grpo_update(model, optimizer, ids, rewards, n_prompt, passes)`. `ids` is `(groups, samples,
time)`: attempts that `model` has just written, each after its prompt of `n_prompt` tokens.
`rewards` is `(groups, samples)`. Take `passes` steps of the optimizer, each on all the attempts,
with your advantages and your clipped loss, at a clip of 0.2. Only the answers' tokens count. Return
nothing.
"""


# %%
def grpo_update(model, optimizer, ids, rewards, n_prompt, passes):
    ### BEGIN SOLUTION
    texts = ids.flatten(0, 1)
    advantages = group_advantages(rewards).flatten()
    with torch.no_grad():
        old = token_log_probs(model, texts, n_prompt)
    for _ in range(passes):
        new = token_log_probs(model, texts, n_prompt)
        loss = clipped_loss(new, old, advantages, 0.2)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    ### END SOLUTION


# %%
check("grpo_update", grpo_update)

# %% [markdown] slide="# Training by reinforcement | Each round draws | And we need a dull + It gets the same"
r"""
Each round draws 16 questions, tries each 8 times, and takes two steps. The published method also
charges for drift, as in the first sitting. We leave that out, since our pupil has no other skill to
protect.

And we need a dull rival. It gets the same number of attempts, the same verifier and the same steps,
and simply imitates those of its own attempts that were right. It has no advantages, ratios or clip.
"""


# %%
def imitate_successes(model, optimizer, ids, rewards, n_prompt, passes):
    for _ in range(passes if rewards.any() else 0):
        optimizer.zero_grad()
        (-log_probs(model, ids[rewards > 0], n_prompt).mean()).backward()
        optimizer.step()


def practise(update, judge, title):
    """Return a trained copy of the pupil, with each round's mean reward and share right."""
    torch.manual_seed(SEED + 2000)
    model, earned, right = copy.deepcopy(pupil), [], []
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, fused=True)
    progress = pictures.Progress(title, rounds := 2 if quick else 60)
    for done in range(1, rounds + 1):
        tried = sums.attempts(model, sums.questions(16), samples=8)
        rewards = sums.marks(tried, judge)
        update(model, optimizer, tried, rewards, sums.N_PROMPT, 2)
        earned.append(rewards.mean().item())
        right.append(sums.marks(tried, verify).mean().item())
        progress.show(done, f"{sums.spell(tried[0, 0])}   mean reward {earned[-1]:.2f}")
    return model, earned, right


# %% tags=["varies"]
reinforce = my.use("grpo_update")

models, curves = {"the pupil": pupil}, {}
for name, update in {"GRPO": reinforce, "imitating successes": imitate_successes}.items():
    models[name], curves[name], _ = practise(update, verify, name)
    results[name] = sit_exam(models[name])

plots.curves(
    range(1, len(curves["GRPO"]) + 1),
    {"": curves},
    "round",
    "share of attempts that are right",
    "Two ways to learn from the same verifier. Each round's questions are new.",
)

# %% tags=["varies"]
pictures.score_table(results)

# %% tags=["claim"]
by_grpo, by_imitation = (results[name]["one sample"] for name in ("GRPO", "imitating successes"))
assert quick or (by_grpo > 0.85 and abs(by_grpo - by_imitation) < 0.05 and by_grpo < greedy + 0.03)

# %% [markdown] slide="< Your update took | < What did reinforcement + Against one sample | # What did reinforcement add? | Against the dull rival | And against greedy + The pupil already | Our verifier pays + What if we checked | Write no_false_step + A total is true | A dot ends + Return False"
r"""
Your update took one sample from under 40% to over 85%, far beyond the teacher, and nobody showed
the model a single further worked sum.

What did reinforcement add? Against one sample of the pupil, or its vote, a great deal. Against the
dull rival, next to nothing: with rewards of 0 and 1, imitating your successes is itself a policy
gradient, only without the subtraction. And against greedy decoding, nothing at all. The pupil
already knew how to add, and training has moved its probability onto what it knew.

How much more than this reinforcement does for large models is disputed. GRPO's authors tried a rival
like ours, and GRPO came out ahead. Yue and others found that reinforcement improved single samples,
but that with many attempts the original models solved as many problems, or more.

## A stricter judge

Our verifier pays for lucky answers, whose slips cancel. What if we checked the working itself?

### Exercise 10: check every step

Write `no_false_step(question, written)`, for two strings of eight characters. A total is true if it
is the last digit of the sum of the total written before it and the question's digit in its own
place. Before the first total stands 0. A dot ends the working, and nothing after it is read. Return
False if any total is false, and otherwise True.
"""


# %%
def no_false_step(question, written):
    ### BEGIN SOLUTION
    previous = 0
    for digit, total in zip(question, written, strict=True):
        if total == ".":
            break
        if int(total) != (previous + int(digit)) % 10:
            return False
        previous = int(total)
    return True
    ### END SOLUTION


# %%
check("no_false_step", no_false_step)

# %%
ask("grpo_stricter_judge")

# %% tags=["varies"]
strict = my.use("no_false_step")

cheat, earned, right = practise(reinforce, strict, "GRPO, paid for no false step")
results["paid for no false step"] = sit_exam(cheat)
plots.curves(
    range(1, len(earned) + 1),
    {"": {"rewarded": earned, "right": right}},
    "round",
    "share of attempts",
    "The same pupil and the same update, with the new reward.",
)

# %% tags=["claim"]
assert quick or (earned[-1] > 0.9 and results["paid for no false step"]["one sample"] < 0.15)
assert quick or (sums.attempts(cheat, exam, 1) == sums.DOT).any(dim=-1).float().mean() > 0.9

# %% [markdown] slide="< The reward climbs + Right answers may + Then they fall"
r"""
The reward climbs above 90%, and had we plotted nothing else, we would have called this a success.
Right answers may rise with it at first. Then they fall to almost none. See what the model writes.
"""

# %% tags=["varies"]
judges = {"no false step": strict, "right answer": verify}
widgets.explore_group({"the cheat": cheat} | models, judges, advantages_of)

# %% [markdown] slide="< It has learned to give up + This is reward hacking + Switch to the pupil | A reward is best mended | And always keep | > The losses that you + Nearly everything | < So our runs show + They cannot say | Both sittings did | DPO did it from | Each worked"
r"""
It has learned to give up: working that is not there holds no false step. This is **reward hacking**.
The model intends nothing. Switch to the pupil, and you will find groups in which giving up, a rare
habit of its teacher's, has the same advantage as a perfect sum. It is much easier to repeat.

Now go back to the cheat, and set the reward to "right answer". Nearly every group agrees, at 0, so
there is little to climb back by. A reward is best mended before training: try `practise` with a
judge that demands both true steps and a right answer. And always keep a measure that is not being
optimised, and read the samples.

## How real assistants differ

The losses that you wrote are, in essentials, the published ones. Nearly everything around them is a toy.

| | Here | A real assistant |
| --- | --- | --- |
| Start | A small model that continues text | Billions of weights, first tuned to follow instructions |
| Preferences | A classifier's, about one quality | People's and models', about help, truth and harm, which conflict |
| Pairs | A hundred or two, made once | Tens of thousands to millions, often renewed as the policy changes |
| Reward model | One layer on frozen features | A whole language model, trained |
| Working | Eight tokens, in a form that we fixed | Thousands of tokens of free text, which may not show how the answer was reached |
| Mistakes | Random, so greedy decoding removes them | Often systematic, so that it does not |
| Verifier | Exact | Unit tests, matched answers or another model, each with holes |
| Evaluation | The same judge that gave the training signal | Separate tests and people, because that judge gets exploited |

So our runs show how these methods work and how they fail. They cannot say which is best at scale.

## Key terms

| Term | Meaning |
| --- | --- |
| Policy, reference | The model that is being tuned, and its untouched original |
| Bradley-Terry model | The chance of a choice is the sigmoid of a gap in reward |
| Reward model | A network that learns a reward from choices |
| Drift (KL divergence) | The mean log-ratio of policy to reference, over the policy's texts |
| Beta | The price of a nat of drift |
| DPO | The preference loss, on the rewards that a policy's log-ratios imply |
| Verifier | A program that checks an answer |
| Advantage | How much better an attempt did than is usual for its question |
| GRPO | A clipped policy gradient, with advantages from groups of attempts |
| Reward hacking | Earning the reward without doing what it was meant to measure |

## Recap

Both sittings did one thing: they moved probability among a model's own texts, towards those that a
judge liked. DPO did it from fixed pairs, and GRPO from fresh attempts. Each worked, each had a
simple baseline that did much of the job, and each, pushed against an imperfect objective, gave us
something that we did not want.

## Further reading

- Ouyang and others, [Training language models to follow instructions with human feedback](https://arxiv.org/abs/2203.02155) (2022): RLHF.
- Rafailov and others, [Direct Preference Optimization](https://arxiv.org/abs/2305.18290) (2023).
- Beirami and others, [Theoretical Guarantees on the Best-of-n Alignment Policy](https://arxiv.org/abs/2401.01879) (2024): the bound on its drift.
- Nye and others, [Show Your Work](https://arxiv.org/abs/2112.00114) (2021): written working.
- Schulman and others, [Proximal Policy Optimization Algorithms](https://arxiv.org/abs/1707.06347) (2017): the clip.
- Shao and others, [DeepSeekMath](https://arxiv.org/abs/2402.03300) (2024): GRPO, there with a reward model in place of a verifier, and one step for each batch of attempts.
- Yue and others, [Does Reinforcement Learning Really Incentivize Reasoning Capacity in LLMs Beyond the Base Model?](https://arxiv.org/abs/2504.13837) (2025).
"""
