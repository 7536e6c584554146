"""Answers to the lab on fine-tuning, written apart from its references."""

from collections import Counter

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from tests.helpers.answers import breaks_later, right, wrong

# An example and its mask


@right("chat_example")
def example_by_index(tokenizer, question, answer, gap="", space=" ", end=1):
    ids = tokenizer.encode("User: " + question + "\nAssistant:" + gap)
    start = len(ids)
    ids += tokenizer.encode(space + answer) + [tokenizer.end_id] * end
    return ids, [i >= start for i in range(len(ids))]


@right("chat_example")
def example_as_one_text(tokenizer, question, answer):
    prompt = f"User: {question}\nAssistant:"
    ids = tokenizer.encode(f"{prompt} {answer}<|endoftext|>")
    mask = [False for _ in tokenizer.encode(prompt)]
    return [ids, mask + [True] * (len(ids) - len(mask))]


wrong("chat_example", "never_ends")(lambda *given: example_by_index(*given, end=0))
wrong("chat_example", "space_astray")(lambda *given: example_by_index(*given, " ", ""))


@breaks_later("chat_example", "not_boolean")
def example_with_a_mask_of_numbers(tokenizer, question, answer):
    ids, mask = example_by_index(tokenizer, question, answer)
    return ids, [int(counts) for counts in mask]


# The score


@right("task_scores")
def scores_by_counting(examples, texts, agrees=str.__eq__):
    asked, correct = Counter(example[0] for example in examples), Counter()
    for i, text in enumerate(texts):
        lines = [line.strip() for line in text.splitlines() if line.strip()]
        correct[examples[i][0]] += bool(lines) and agrees(lines[0], examples[i][2])
    return {task: correct[task] / asked[task] for task in asked}


@right("task_scores")
def scores_a_task_at_a_time(examples, texts):
    scores = {}
    for task in sorted({example[0] for example in examples}):
        own = [(e[2], text) for e, text in zip(examples, texts, strict=True) if e[0] == task]
        marks = [text.lstrip().partition("\n")[0].rstrip() == answer for answer, text in own]
        scores[task] = marks.count(True) / len(marks)
    return scores


wrong("task_scores", "answer_anywhere")(lambda *given: scores_by_counting(*given, str.startswith))
wrong("task_scores", None)(
    lambda *given: scores_by_counting(*given, lambda a, b: a.lower() == b.lower())
)

# Padding


@right("pad_examples")
def pad_with_pytorch(examples, pad_id, counted=slice(1, None)):
    ids = pad_sequence([torch.tensor(e[0]) for e in examples], True, pad_id)
    mask = pad_sequence([torch.tensor(e[1]) for e in examples], True, False)
    return ids[:, :-1], ids[:, 1:], mask[:, counted]


@right("pad_examples")
def pad_by_filling(examples, pad_id):
    ids = torch.full((len(examples), max(len(e[0]) for e in examples)), pad_id)
    mask = torch.zeros_like(ids, dtype=torch.bool)
    for row, (tokens, counts) in enumerate(examples):
        ids[row, : len(tokens)] = torch.tensor(tokens)
        mask[row, : len(tokens) - 1] = torch.tensor(counts[1:])
    return ids[:, :-1], ids[:, 1:], mask[:, :-1]


wrong("pad_examples", "not_started")(lambda *given: pad_with_pytorch(*given, slice(-1)))


@breaks_later("pad_examples", None)
def pad_hides_the_end_token(examples, pad_id):
    inputs, targets, mask = pad_with_pytorch(examples, pad_id)
    return inputs, targets, mask & (targets != pad_id)


# The masked loss


def surprises(logits, targets):
    return -logits.log_softmax(-1).gather(-1, targets[..., None])[..., 0]


@right("masked_loss")
def loss_by_ignoring(logits, targets, mask):
    return F.cross_entropy(logits.transpose(1, 2), targets.masked_fill(~mask, -100))


@right("masked_loss")
def loss_by_weighing(logits, targets, mask):
    return (surprises(logits, targets) * mask).sum() / mask.sum()


@wrong("masked_loss", "mean_over_all")
def loss_over_all(logits, targets, mask):
    return (surprises(logits, targets) * mask).mean()


@wrong("masked_loss", "mean_of_rows")
def loss_by_rows(logits, targets, mask):
    return ((surprises(logits, targets) * mask).sum(1) / mask.sum(1)).mean()


# Sparing the head


def stream_of(model, ids):
    places = torch.arange(ids.shape[1])
    return model.stack(model.embedding(ids), mask=places[:, None] >= places)


@right("answer_loss")
def head_on_each_position(model, inputs, targets, mask):
    return F.cross_entropy(model.head(stream_of(model, inputs)[mask]), targets[mask])


@right("answer_loss")
def head_on_listed_columns(model, inputs, targets, mask):
    columns = [t for t in range(mask.shape[1]) if mask[:, t].any()]
    logits = model.head(stream_of(model, inputs)[:, columns])
    return loss_by_weighing(logits, targets[:, columns], mask[:, columns])


@wrong("answer_loss", "head_everywhere")
def head_on_everything(model, inputs, targets, mask):
    return loss_by_weighing(model(inputs), targets, mask)


@wrong("answer_loss", "reads_the_answer")
def stack_with_no_mask(model, inputs, targets, mask):
    return F.cross_entropy(model.head(model.stack(model.embedding(inputs))[mask]), targets[mask])


@wrong("answer_loss", "gradient_cut")
def loss_with_no_gradient(model, inputs, targets, mask):
    return head_on_each_position(model, inputs, targets, mask).detach()


@wrong("answer_loss", None)
def only_the_head_learns(model, inputs, targets, mask):
    return F.cross_entropy(model.head(stream_of(model, inputs)[mask].detach()), targets[mask])


# The bytes


@right("training_bytes")
def bytes_in_one_sum(model):
    return sum(p.nbytes * (1 + 3 * p.requires_grad) for p in model.parameters())


@right("training_bytes")
def bytes_in_two_sums(model):
    sizes = {p: p.numel() * torch.finfo(p.dtype).bits // 8 for p in model.parameters()}
    return sum(sizes.values()) + 3 * sum(n for p, n in sizes.items() if p.requires_grad)


wrong("training_bytes", None)(lambda model: sum(4 * p.nbytes for p in model.parameters()))

# The adapter


@right("lora")
class Adapter(nn.Module):
    def __init__(self, base, rank, scale):
        super().__init__()
        d_out, d_in = base.weight.shape
        self.b = nn.Parameter(torch.zeros(d_out, rank))
        self.a = nn.Parameter(torch.empty(rank, d_in).normal_(std=d_in**-0.5))
        self.base, self.scale = base, scale

    def correction(self, x):
        return torch.einsum("bti,ri,or->bto", x, self.a, self.b)

    def forward(self, x):
        return self.correction(x) * self.scale + self.base(x)


@right("lora")
class FreezingAdapter(Adapter):
    def __init__(self, base, rank, scale):
        super().__init__(base.requires_grad_(False), rank, scale)

    def forward(self, x):
        return F.linear(x, self.base.weight + self.scale * self.b @ self.a, self.base.bias)


@wrong("lora", "scales_everything")
class ScaledWhole(Adapter):
    def forward(self, x):
        return (self.base(x) + self.correction(x)) * self.scale


@wrong("lora", "noisy_start")
class BothRandom(Adapter):
    def __init__(self, *given):
        super().__init__(*given)
        nn.init.normal_(self.b, std=0.01)


@wrong("lora", "wrong_start")
class BothZero(Adapter):
    def __init__(self, *given):
        super().__init__(*given)
        nn.init.zeros_(self.a)


@breaks_later("lora", "scale_fixed")
class ScaleCopied(Adapter):
    def __init__(self, base, rank, scale):
        super().__init__(base, rank, scale)
        self.factor = scale

    def forward(self, x):
        return self.base(x) + self.factor * self.correction(x)


# Putting adapters in


@right("add_adapters")
def adapt_by_walking(model, names, rank, scale, path=""):
    for weight in model.parameters(recurse=False):
        weight.requires_grad = False
    for name, child in list(model.named_children()):
        adapt_by_walking(child, names, rank, scale, f"{path}.{name}")
        if type(child) is nn.Linear and any(f"{path}.{name}".endswith(n) for n in names):
            setattr(model, name, Adapter(child, rank, scale))


def wrap(model, names, rank, scale):
    linear = {path: m for path, m in model.named_modules() if isinstance(m, nn.Linear)}
    for path in (path for path in linear if path.endswith(names)):
        owner, _, name = path.rpartition(".")
        setattr(model.get_submodule(owner), name, Adapter(linear[path], rank, scale))


@right("add_adapters")
def adapt_and_then_freeze(model, names, rank, scale):
    wrap(model, names, rank, scale)
    for name, weight in model.named_parameters():
        weight.requires_grad_(name.endswith((".a", ".b")))
    return model


wrong("add_adapters", "model_not_frozen")(wrap)


@wrong("add_adapters", "adapters_frozen")
def freeze_last(model, names, rank, scale):
    wrap(model, names, rank, scale)
    model.requires_grad_(False)


@wrong("add_adapters", "layer_lost")
def wrap_twice(model, names, rank, scale):
    adapt_by_walking(model, names, rank, scale)
    adapt_by_walking(model, ("base",), rank, scale)


# The loop


@right("tuning_run")
def tune_with_a_scheduler(model, batches, peak, last=0.0, clear=True):
    optimizer = torch.optim.Adam(model.parameters(), peak)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, last, len(batches))
    for batch in batches:
        loss = head_on_each_position(model, *batch)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        schedule.step()
        if clear:
            model.zero_grad()
        yield float(loss.detach())


@right("tuning_run")
def tune_by_hand(model, batches, peak):
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    means, squares = [0] * len(weights), [0] * len(weights)
    rates = torch.linspace(peak, 0, len(batches) + 1).tolist()
    for t, batch in enumerate(batches, 1):
        loss = head_on_listed_columns(model, *batch)
        gradients = torch.autograd.grad(loss, weights)
        length = max(1, sum(g.square().sum() for g in gradients).sqrt())
        for i, (weight, gradient) in enumerate(zip(weights, gradients, strict=True)):
            means[i] = 0.9 * means[i] + 0.1 * gradient / length
            squares[i] = 0.999 * squares[i] + 0.001 * (gradient / length) ** 2
            move = means[i] / (1 - 0.9**t) / ((squares[i] / (1 - 0.999**t)).sqrt() + 1e-8)
            weight.data -= rates[t - 1] * move
        yield loss.detach()


wrong("tuning_run", "rate_constant")(lambda *given: tune_with_a_scheduler(*given, last=1.0))
wrong("tuning_run", "gradients_pile_up")(lambda *given: tune_with_a_scheduler(*given, clear=False))
wrong("tuning_run", "not_a_generator")(lambda *given: list(tune_with_a_scheduler(*given)))


@wrong("tuning_run", "optimizer_forgets")
def tune_with_a_new_optimizer(model, batches, peak):
    for left, batch in zip(range(len(batches), 0, -1), batches, strict=True):
        yield from tune_with_a_scheduler(model, [batch], peak * left / len(batches))


# A vector for each text


@right("last_vectors")
def vectors_one_by_one(model, texts):
    return torch.cat([stream_of(model, torch.tensor([ids]))[:, -1] for ids in texts])


@right("last_vectors")
def vectors_from_a_batch(model, texts):
    with torch.no_grad():
        stream = stream_of(model, pad_sequence([*map(torch.tensor, texts)], True, 1))
    return torch.stack([row[len(ids) - 1] for row, ids in zip(stream, texts, strict=True)])


@wrong("last_vectors", "reads_the_padding")
def vectors_of_the_last_column(model, texts):
    return stream_of(model, pad_sequence([*map(torch.tensor, texts)], True))[:, -1]


# Merging


@right("merge_lora")
def merge_in_one_call(weight, a, b, scale):
    return torch.addmm(weight, b, a, alpha=scale)


@right("merge_lora")
def merge_a_rank_at_a_time(weight, a, b, scale):
    return weight + sum(scale * torch.outer(b[:, r], a[r]) for r in range(len(a)))


@wrong("merge_lora", "changes_argument")
def merge_in_place(weight, a, b, scale):
    return weight.add_(b @ a, alpha=scale)


wrong("merge_lora", None)(lambda weight, a, b, scale: weight + b @ a)
