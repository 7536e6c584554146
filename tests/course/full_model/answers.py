"""Answers to the exercises of lesson 6.5."""

import torch
from torch import nn

from tests.helpers.answers import breaks_later, right, wrong
from utils import attention as reference_attention
from utils import model as reference
from utils.attention import causal_mask

# stack


def stack(compute, keep=nn.ModuleList):
    class Stack(nn.Module):
        def __init__(self, blocks, final_norm):
            super().__init__()
            self.blocks = keep(blocks)
            self.final_norm = final_norm

        forward = compute

    return Stack


def through(blocks, x, **shared):
    for block in blocks:
        x = block(x, **shared)
    return x


def in_order(self, x, **shared):
    return self.final_norm(through(self.blocks, x, **shared))


def by_index(self, x, **shared):
    stream = [x]
    for i in range(len(self.blocks)):
        stream.append(self.blocks[i].forward(stream[i], **shared))
    return self.final_norm(stream[-1])


def norm_in_the_loop(self, x, **shared):
    for block in self.blocks:
        x = self.final_norm(block(x, **shared))
    return x


def with_skips(self, x, **shared):
    for block in self.blocks:
        x = x + block(x, **shared)
    return self.final_norm(x)


right("stack")(stack(in_order))
right("stack")(stack(by_index, lambda blocks: nn.Sequential(*blocks)))
wrong("stack", "plain_list")(stack(in_order, list))
wrong("stack", "calls_builtin")(reference.Stack)
for mistake, compute in [
    ("no_final_norm", lambda s, x, **kw: through(s.blocks, x, **kw)),
    ("norm_after_every_block", norm_in_the_loop),
    ("blocks_not_chained", lambda s, x, **kw: s.final_norm([b(x, **kw) for b in s.blocks][-1])),
    ("block_result_dropped", lambda s, x, **kw: s.final_norm(x)),
    ("skip_added_twice", with_skips),
    ("first_block_only", lambda s, x, **kw: s.final_norm(s.blocks[0](x, **kw))),
    ("mask_not_passed", lambda s, x, **kw: in_order(s, x)),
    ("returns_nothing", lambda s, x, **kw: None),
    ("gradient_cut", lambda s, x, **kw: in_order(s, x.detach(), **kw)),
    (None, lambda s, x, **kw: in_order(s, x, mask=kw.get("mask"))),
    (None, lambda s, x, **kw: s.final_norm(through(s.blocks[:3], x, **kw))),
    (None, lambda s, x, **kw: s.final_norm(through(s.blocks[::-1], x, **kw))),
]:
    wrong("stack", mistake)(stack(compute))

# decoder_only


def decoder(compute, head=lambda config: nn.Linear(config.d_model, config.vocab_size)):
    class DecoderOnly(nn.Module):
        def __init__(self, config, embedding, stack):
            super().__init__()
            self.config, self.embedding, self.stack = config, embedding, stack
            self.head = head(config)

        forward = compute

    return DecoderOnly


def stream(self, ids, mask):
    return self.stack(self.embedding(ids), mask=mask)


def logits(self, ids):
    return self.head(stream(self, ids, causal_mask(ids.shape[1]).to(ids.device)))


def logits_by_einsum(self, ids):
    time = ids.size(-1)
    x = stream(self, ids, causal_mask(self.config.context)[None, None, :time, :time])
    return torch.einsum("btd,vd->btv", x, self.head.weight) + self.head.bias


right("decoder_only")(decoder(logits))
right("decoder_only")(decoder(logits_by_einsum))
wrong("decoder_only", "hard_coded_size")(decoder(logits, lambda config: nn.Linear(64, 65)))
wrong("decoder_only", "wrong_parameters")(
    decoder(logits, lambda config: nn.Linear(config.d_model, config.vocab_size, bias=False))
)
for mistake, compute in [
    ("no_causal_mask", lambda s, ids: s.head(s.stack(s.embedding(ids)))),
    ("mask_inverted", lambda s, ids: s.head(stream(s, ids, ~causal_mask(ids.shape[1])))),
    ("mask_wrong_size", lambda s, ids: s.head(stream(s, ids, causal_mask(s.config.context)))),
    ("mask_wrong_size", lambda s, ids: s.head(stream(s, ids, causal_mask(len(ids))))),
    ("hard_coded_size", lambda s, ids: s.head(stream(s, ids, causal_mask(64)))),
    ("softmax_in_model", lambda s, ids: logits(s, ids).softmax(-1)),
    ("softmax_in_model", lambda s, ids: logits(s, ids).log_softmax(-1)),
    ("last_position_only", lambda s, ids: logits(s, ids)[:, -1]),
    ("last_position_only", lambda s, ids: logits(s, ids)[:, -1:]),
    ("head_unused", lambda s, ids: stream(s, ids, causal_mask(ids.shape[1]))),
    ("gradient_cut", lambda s, ids: logits(s, ids).detach()),
    ("wrong_shape", lambda s, ids: logits(s, ids).squeeze()),
    (None, lambda s, ids: s.head(s.embedding(ids))),
    (None, lambda s, ids: s.head(stream(s, ids, causal_mask(ids.shape[1]).T))),
]:
    wrong("decoder_only", mistake)(decoder(compute))

# parameter_formula


def formula(bias=1, norms=2, final_norm=1, positions=1, projections=4, head_bias=1, tie=bool):
    def parameter_formula(vocab_size, context, d_model, n_layers, tied):
        def linear(m, n):
            return m * n + bias * n

        d = d_model
        block = projections * linear(d, d) + linear(d, 4 * d) + linear(4 * d, d) + norms * 2 * d
        head = (0 if tie(tied) else d * vocab_size) + bias * head_bias * vocab_size
        return (vocab_size + positions * context) * d + n_layers * block + final_norm * 2 * d + head

    return parameter_formula


count = right("parameter_formula")(formula())
right("parameter_formula")(
    lambda v, c, d, n, tied: (2 - tied) * v * d + c * d + n * (12 * d**2 + 13 * d) + 2 * d + v
)
for mistake, answer in [
    ("biases_not_counted", formula(bias=0)),
    ("feed_forward_biases_miscounted", lambda v, c, d, n, t: count(v, c, d, n, t) - n * 3 * d),
    ("too_many_outside_blocks", lambda v, c, d, n, t: count(v, c, d, n, t) + d + d),
    ("final_norm_not_counted", formula(final_norm=0)),
    ("block_norms_miscounted", formula(norms=1)),
    ("block_norms_miscounted", formula(norms=0)),
    ("positions_not_counted", formula(positions=0)),
    ("output_projection_not_counted", formula(projections=3)),
    ("head_bias_not_counted", formula(head_bias=0)),
    ("head_bias_not_counted", lambda v, c, d, n, tied: count(v, c, d, n, tied) - tied * v),
    ("tying_ignored", formula(tie=lambda tied: False)),
    ("tying_ignored", formula(tie=lambda tied: not tied)),
    ("wrong_type", lambda *sizes: f"{count(*sizes):,}"),
    ("returns_nothing", lambda *sizes: print(count(*sizes))),
    (None, formula(final_norm=0, positions=0)),
    (None, lambda *sizes: 162_561),
    (None, lambda *sizes: count(*sizes) + 1),
]:
    wrong("parameter_formula", mistake)(answer)


@breaks_later("parameter_formula", None)
def count_in_32_bits(vocab_size, context, d, n_layers, tied):
    rows = torch.tensor([vocab_size * (2 - tied), context, n_layers * (12 * d + 13), 2])
    return int((rows.int() * d).sum()) + vocab_size


# shift_right


def starts(target, start_id):
    return torch.full_like(target[:, :1], start_id)


right("shift_right")(lambda t, start_id: torch.cat([starts(t, start_id), t[:, :-1]], dim=1))
right("shift_right")(lambda t, start_id: nn.functional.pad(t, (1, -1), value=start_id))


@right("shift_right")
def rolled(target, start_id):
    shifted = target.roll(1, dims=1)
    shifted[:, 0] = start_id
    return shifted


for mistake, answer in [
    ("not_started", lambda t, start_id: torch.cat([starts(t, start_id), t[:, 1:]], dim=1)),
    ("last_token_kept", lambda t, start_id: torch.cat([starts(t, start_id), t], dim=1)),
    ("not_shifted", lambda t, start_id: t.clone()),
    ("end_token_wraps_round", lambda t, start_id: t.roll(1, 1)),
    ("changes_argument", lambda t, start_id: t.copy_(rolled(t, start_id))),
    ("wrong_dtype", lambda t, s: torch.cat([torch.ones(len(t), 1) * s, t[:, :-1]], dim=1)),
    (None, lambda t, start_id: rolled(t, 1)),
    ("start_token_last", lambda t, s: torch.cat([t[:, :-1], starts(t, s)], dim=1)),
    ("start_token_last", lambda t, start_id: torch.cat([t[:, 1:], starts(t, start_id)], dim=1)),
]:
    wrong("shift_right", mistake)(answer)

# padding_mask


@right("padding_mask")
def padding_mask(ids, pad_id):
    return (ids != pad_id)[:, None, None, :]


right("padding_mask")(
    lambda ids, pad_id: torch.tensor([[[[i != pad_id for i in row]]] for row in ids.tolist()])
)
for mistake, answer in [
    ("mask_inverted", lambda ids, pad_id: ids.eq(pad_id).unsqueeze(1).unsqueeze(2)),
    ("queries_masked", lambda ids, pad_id: ids.ne(pad_id)[:, None, :, None]),
    ("mask_wrong_axis", lambda ids, pad_id: ids != pad_id),
    ("mask_wrong_axis", lambda ids, pad_id: ids.ne(pad_id).unsqueeze(1)),
    ("mask_wrong_axis", lambda ids, pad_id: ids.ne(pad_id)[None, None]),
    ("pad_id_ignored", lambda ids, pad_id: ids.bool()[:, None, None]),
    ("not_boolean", lambda ids, pad_id: padding_mask(ids, pad_id).float()),
    ("not_boolean", lambda ids, pad_id: padding_mask(ids, pad_id).long()),
    ("calls_builtin", lambda ids, pad_id: reference_attention.padding_mask(ids, pad_id)),
    (None, lambda ids, pad_id: (ids > pad_id)[:, None, None]),
    (None, lambda ids, pad_id: padding_mask(ids, pad_id).cummin(-1).values),
]:
    wrong("padding_mask", mistake)(answer)

# decoder_block


class DecoderParts(nn.Module):
    def __init__(self, attention, feed_forward, norm1, norm2, cross_attention, cross_norm):
        super().__init__()
        self.attention, self.feed_forward = attention, feed_forward
        self.norm1, self.norm2 = norm1, norm2
        self.cross_attention, self.cross_norm = cross_attention, cross_norm


@right("decoder_block")
class DecoderBlock(DecoderParts):
    def forward(self, x, mask=None, memory=None, memory_mask=None):
        x = self.norm1(x + self.attention(x, mask=mask))
        x = self.cross_norm(x + self.cross_attention(x, mask=memory_mask, memory=memory))
        return self.norm2(x + self.feed_forward(x))


def decoder_block(bug=None):
    class DecoderBlock(DecoderParts):
        def forward(self, x, mask=None, memory=None, memory_mask=None):
            given = x
            if bug == "masks swapped":
                mask, memory_mask = memory_mask, mask
            if bug == "triangle":
                triangle = torch.ones(x.shape[1], memory.shape[1]).tril().bool()
                memory_mask = triangle if memory_mask is None else triangle & memory_mask

            def consult(h):
                if bug == "backwards":
                    return self.cross_attention(memory, memory_mask, h)
                attention = self.attention if bug == "one attention" else self.cross_attention
                return attention(
                    given if bug == "old queries" else h,
                    {"no memory mask": None, "own mask": mask, "self": mask}.get(bug, memory_mask),
                    None if bug in ("no memory", "self") else memory,
                )

            own = None if bug == "no mask" else mask, memory if bug == "memory twice" else None
            steps = [
                (lambda h: self.attention(h, *own), self.norm1),
                (consult, self.cross_norm),
                (self.feed_forward, self.norm2),
            ]
            sublayers = {"cross last": (0, 2, 1), "cross first": (1, 0, 2), "two steps": (0, 2)}
            norms = {"norm1 twice": (0, 0, 2), "norm2 twice": (0, 2, 2), "by number": (0, 2, 1)}
            order = sublayers.get(bug, (0, 1, 2))
            for i, j in zip(order, norms.get(bug, order), strict=True):
                f, norm = steps[i][0], steps[j][1]
                if bug == "pre-norm":
                    x = x + f(norm(x))
                elif bug == "norm on the branch" or (bug == "one bracket" and i == 2):
                    x = x + norm(f(x))
                elif bug == "indexed" and i == 0:
                    x = norm(x + f(x)[0])
                elif bug == "no skips" or (bug == "no middle skip" and i == 1):
                    x = norm(f(x))
                else:
                    x = norm(f(x) + (given if bug == "old skips" else x))
            return x

    return DecoderBlock


right("decoder_block")(decoder_block())
for mistake, bugs in {
    "encoder_unused": ["two steps", "no memory", "self"],
    "masks_swapped": ["masks swapped"],
    "causal_mask_on_source": ["triangle", "own mask"],
    "source_padding_seen": ["no memory mask"],
    "no_causal_mask": ["no mask"],
    "queries_from_memory": ["backwards"],
    "second_sublayer_fed_input": ["old queries"],
    "second_skip_from_input": ["old skips"],
    "self_attention_given_memory": ["memory twice"],
    "one_attention_used_twice": ["one attention"],
    "norm_order_confused": ["pre-norm", "norm on the branch", "one bracket"],
    "attention_result_indexed": ["indexed"],
    "one_norm_used_twice": ["norm1 twice", "norm2 twice"],
    "norms_swapped": ["by number"],
    "sublayers_swapped": ["cross last", "cross first"],
    "skip_left_out": ["no skips", "no middle skip"],
}.items():
    for bug in bugs:
        wrong("decoder_block", mistake)(decoder_block(bug))

# encoder_decoder


class TranslatorParts(nn.Module):
    def __init__(self, config, embedding, encoder, decoder):
        super().__init__()
        self.config, self.embedding = config, embedding
        self.encoder, self.decoder = encoder, decoder
        self.head = nn.Linear(config.d_model, config.vocab_size)


@right("encoder_decoder")
class EncoderDecoder(TranslatorParts):
    def forward(self, source, target):
        real = padding_mask(source, self.config.pad_id)
        past = padding_mask(target, self.config.pad_id) & causal_mask(target.shape[1])
        memory = self.encoder(self.embedding(source), mask=real)
        x = self.decoder(self.embedding(target), mask=past, memory=memory, memory_mask=real)
        return self.head(x)


def translator(bug=None):
    class EncoderDecoder(TranslatorParts):
        def forward(self, source, target):
            if bug == "texts swapped":
                source, target = target, source
            if bug == "shifted again":
                target = rolled(target, 1)
            pad_id = 0 if bug == "pad is 0" else self.config.pad_id
            real, written = (reference_attention.padding_mask(t, pad_id) for t in (source, target))
            n, m = target.shape[1], source.shape[1]
            own = {
                "or": causal_mask(n) | written,
                "triangle only": causal_mask(n),
                "padding only": written,
            }.get(bug, causal_mask(n) * written)
            inner = {"open encoder": None, "open source": None, "causal": real & causal_mask(m)}
            across = {"open cross": None, "open source": None, "target's padding": written}
            across["causal cross"] = real & torch.ones(n, m).tril().bool()
            memory = self.embedding(source)
            if bug != "no encoder":
                memory = self.encoder(memory, mask=inner.get(bug, real))
            memory = {"detached": memory.detach(), "no memory": None}.get(bug, memory)
            masks = {"mask": own, "memory_mask": across.get(bug, real)}
            if bug == "masks swapped":
                masks = {"mask": real, "memory_mask": own}
            x = self.decoder(self.embedding(target), memory=memory, **masks)
            return {"no head": x, "softmax": self.head(x).softmax(-1)}.get(bug, self.head(x))

    return EncoderDecoder


right("encoder_decoder")(translator())
for mistake, bugs in {
    "encoder_unused": ["no encoder", "no memory"],
    "source_padding_seen": ["open encoder", "open cross", "open source"],
    "causal_mask_on_source": ["causal", "causal cross"],
    "no_causal_mask": ["padding only"],
    "masks_joined_with_or": ["or"],
    "target_padding_seen": ["triangle only"],
    "masks_swapped": ["masks swapped", "target's padding"],
    "source_and_target_swapped": ["texts swapped"],
    "softmax_in_model": ["softmax"],
    "head_unused": ["no head"],
    "gradient_cut": ["detached"],
    "pad_id_ignored": ["pad is 0"],
    None: ["shifted again"],
}.items():
    for bug in bugs:
        wrong("encoder_decoder", mistake)(translator(bug))

# greedy_translate


@right("greedy_translate")
@torch.no_grad()
def greedy_translate(model, source, start_id, end_id, max_tokens):
    memory, memory_mask = model.encode(source)
    target = torch.tensor([[start_id]])
    while target.shape[1] <= max_tokens:
        best = model.decode(target, memory, memory_mask)[:, -1].softmax(-1).argmax(-1, True)
        if best == end_id:
            break
        target = torch.cat([target, best], dim=1)
    return target[0, 1:].tolist()


def translation_loop(bug=None):
    def greedy_translate(model, source, start_id, end_id, max_tokens):
        encoded, ids = model.encode(source), [start_id]
        for _ in range(max_tokens + {"one more": 1, "one fewer": -1}.get(bug, 0)):
            if bug == "encodes again":
                encoded = model.encode(source)
            shown = ids[-1:] if bug == "last token" else ids
            scores = model.decode(torch.tensor([shown]), *encoded)[0, 0 if bug == "first" else -1]
            ids.append(int(scores.argmax()))
            if ids[-1] == end_id and bug not in ("never stops", "filtered"):
                break
        if bug == "always trims":
            return ids[1:-1]
        ids = ids if bug == "start kept" else ids[1:]
        return ids if bug in ("end kept", "never stops") else [i for i in ids if i != end_id]

    return greedy_translate


right("greedy_translate")(translation_loop())
for mistake, bugs in {
    "past_end_token": ["never stops", "filtered"],
    "special_tokens_kept": ["start kept", "end kept"],
    "first_position_read": ["first"],
    "past_not_fed": ["last token"],
    "limit_off_by_one": ["one more", "one fewer", "always trims"],
    "source_encoded_each_step": ["encodes again"],
}.items():
    for bug in bugs:
        wrong("greedy_translate", mistake)(translation_loop(bug))

wrong("greedy_translate", "wrong_type")(lambda *given: torch.tensor(greedy_translate(*given)))
wrong("greedy_translate", None)(lambda *given: greedy_translate(*given[:-1], 20))


# Modules that compute the right thing, and differ in what they keep.


@breaks_later("stack", None)
class StackThatAlwaysPassesAMemory(stack(None)):
    def forward(self, x, mask=None, memory=None, memory_mask=None):
        shared = {"mask": mask, "memory": memory, "memory_mask": memory_mask}
        return self.final_norm(through(self.blocks, x, **shared))


@right("decoder_only")
class DecoderWithItsMaskInABuffer(nn.Module):
    def __init__(self, config, embedding, stack):
        super().__init__()
        self.config, self.embedding, self.stack = config, embedding, stack
        self.head = nn.Linear(config.d_model, config.vocab_size)
        self.register_buffer("mask", causal_mask(config.context))

    def forward(self, ids):
        time = ids.shape[1]
        return self.head(self.stack(self.embedding(ids), mask=self.mask[:time, :time]))


@breaks_later("decoder_only", "wrong_parameters")
class DecoderWithoutItsConfig(DecoderWithItsMaskInABuffer):
    def __init__(self, *parts):
        super().__init__(*parts)
        del self.config


@breaks_later("decoder_only", "wrong_parameters")
class DecoderThatCallsItsStackAnEncoder(DecoderWithItsMaskInABuffer):
    def __init__(self, *parts):
        super().__init__(*parts)
        self.encoder = self.stack


@breaks_later("decoder_only", "wrong_parameters")
class DecoderWhoseHeadIsNoLayer(DecoderWithItsMaskInABuffer):
    def __init__(self, *parts):
        super().__init__(*parts)
        self.head = nn.ParameterDict(dict(self.head.named_parameters()))

    def forward(self, ids):
        x = self.stack(self.embedding(ids), mask=causal_mask(ids.shape[1]))
        return x @ self.head["weight"].T + self.head["bias"]


@breaks_later("decoder_only", None)
class DecoderThatKeepsItsFirstMask(DecoderWithItsMaskInABuffer):
    def forward(self, ids):
        mask = vars(self).setdefault("first", causal_mask(ids.shape[1]))
        return self.head(self.stack(self.embedding(ids), mask=mask))


# translation_surprise


def judge_of_translations(bug=None):
    def translation_surprise(model, sources, targets, start_id, end_id):
        def padded(rows):
            rows = [torch.tensor(row) for row in rows]
            return nn.utils.rnn.pad_sequence(rows, True, pad_id)

        pad_id = 0 if bug == "pads with 0" else model.config.pad_id
        source = padded(ids if bug == "source has no end" else [*ids, end_id] for ids in sources)
        wanted = padded([*ids, end_id] for ids in targets)
        read = wanted if bug == "unshifted" else padded([start_id, *ids] for ids in targets)
        ignored = -100 if bug == "scores padding" else pad_id
        losses = nn.functional.cross_entropy(
            model(source, read).transpose(1, 2), wanted, ignore_index=ignored, reduction="none"
        )
        if bug == "skips the end":
            losses[wanted == end_id] = 0
        if bug == "averages":
            return losses.sum(1) / (wanted != pad_id).sum(1)
        return losses.sum(1)

    return translation_surprise


@right("translation_surprise")
def surprise_token_by_token(model, sources, targets, start_id, end_id):
    source = torch.full((len(sources), max(map(len, sources)) + 1), model.config.pad_id)
    read = torch.full((len(targets), max(map(len, targets)) + 1), model.config.pad_id)
    for row, (english, french) in enumerate(zip(sources, targets, strict=True)):
        source[row, : len(english) + 1] = torch.tensor(english + [end_id])
        read[row, : len(french) + 1] = torch.tensor([start_id] + french)
    chances = model.decode(read, *model.encode(source)).softmax(-1)
    totals = torch.zeros(len(targets))
    for row, french in enumerate(targets):
        for position, token in enumerate(french + [end_id]):
            totals[row] -= chances[row, position, token].log()
    return totals


@wrong("translation_surprise", "more_than_one_pass")
def surprise_pair_by_pair(model, sources, targets, *special):
    pairs = zip(sources, targets, strict=True)
    return torch.cat([surprise_token_by_token(model, [s], [t], *special) for s, t in pairs])


@wrong("translation_surprise", "changes_argument")
def surprise_that_appends_to_its_sentences(model, sources, targets, start_id, end_id):
    result = surprise_token_by_token(model, sources, targets, start_id, end_id)
    for ids in targets:
        ids.append(end_id)
    return result


right("translation_surprise")(judge_of_translations())
for mistake, bug in [
    ("padding_scored", "scores padding"),
    ("target_not_shifted", "unshifted"),
    ("end_not_scored", "skips the end"),
    (None, "pads with 0"),
    ("source_not_as_in_training", "source has no end"),
    (None, "averages"),
]:
    wrong("translation_surprise", mistake)(judge_of_translations(bug))
