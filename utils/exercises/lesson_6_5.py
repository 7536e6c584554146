"""Exercises of lesson 6.5: whole models."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

import utils.model as reference
from utils.attention import causal_mask, padding_mask
from utils.block import Block, LayerNorm
from utils.exercises.exercise import Answer, Case, Exercise, Fault, Mistake
from utils.exercises.modules import forward_with, random_weights, with_forward
from utils.model import Config, Stack, make_block, make_embedding, make_stack

_CONFIG = Config(vocab_size=11, context=9, d_model=6, n_heads=2, n_layers=1, d_hidden=8)
_PADDED = Config(**vars(_CONFIG) | {"pad_id": 3, "pre_norm": False})


def _stack_parts(n_blocks: int, cross: bool) -> tuple[list[Block], LayerNorm]:
    return [make_block(_CONFIG, cross) for _ in range(n_blocks)], LayerNorm(_CONFIG.d_model)


def _stack_case(about: str, n_blocks: int, batch: int, time: int, **shared: Tensor) -> Case:
    weights = random_weights(Stack(*_stack_parts(n_blocks, "memory" in shared)))
    return Case(about, n_blocks=n_blocks, x=torch.randn(batch, time, 6), **shared, weights=weights)


def _run_stack(answer: Answer, n_blocks: int, x: Tensor, weights: Any, **shared: Tensor) -> Any:
    return forward_with(answer(*_stack_parts(n_blocks, "memory" in shared)), weights, x, **shared)


def _stack(flaw: str) -> type[nn.Module]:
    def forward(m: Any, x: Tensor, **shared: Tensor) -> Tensor:
        blocks = m.blocks[:1] if flaw == "first only" else m.blocks
        shared = {n: t for n, t in shared.items() if flaw != "no mask" or n == "memory"}
        result = x
        for block in blocks:
            result = block(x if flaw == "not chained" else result, **shared)
            result = m.final_norm(result) if flaw == "norm in loop" else result
        return result if flaw in ("no norm", "norm in loop") else m.final_norm(result)

    return with_forward(Stack, forward)


STACK = Exercise(
    id="stack",
    name="Stack",
    reference=Stack,
    run=_run_stack,
    cases=lambda: [
        _stack_case("one block and one token", 1, 1, 1),
        _stack_case("three blocks and a causal mask", 3, 2, 4, mask=causal_mask(4)),
        _stack_case("two blocks that also need a memory", 2, 3, 4, memory=torch.randn(3, 5, 6)),
    ],
    gradients=True,
    shortcuts=[nn.TransformerEncoder],
    hints=(
        "PyTorch finds parameters only inside modules. Is a Python list a module?",
        "Keep the blocks in an `nn.ModuleList`. In `forward`, each block takes the result of the "
        "one before, and the norm comes once, at the end.",
        "`for block in self.blocks: x = block(x, **shared)`, then `self.final_norm`.",
    ),
    mistakes=[
        Mistake(
            "no_final_norm",
            "The stream leaves your stack as the last block left it, and pre-norm blocks never "
            "normalise the stream itself. What should happen to it before the head reads it?",
            _stack("no norm"),
        ),
        Mistake(
            "norm_after_every_block",
            "The final norm runs after every block. Is it inside your loop?",
            _stack("norm in loop"),
        ),
        Mistake(
            "blocks_not_chained",
            "Every block reads the stack's input, and only the last one's work is kept. What "
            "should the second block be given?",
            _stack("not chained"),
        ),
        Mistake(
            "first_block_only",
            "Only the first block runs. Is your `return` inside the loop?",
            _stack("first only"),
        ),
        Mistake(
            "mask_not_passed",
            "The blocks never get the mask, so a decoder would see its future. Where does "
            "`shared` go?",
            _stack("no mask"),
        ),
    ],
)


class DecoderOnly(nn.Module):
    """The reference's decoder, written so that it runs the learner's `causal_mask`."""

    def __init__(self, config: Config, embedding: nn.Module, stack: nn.Module) -> None:
        super().__init__()
        self.config, self.embedding, self.stack = config, embedding, stack
        self.head = nn.Linear(config.d_model, config.vocab_size)

    def forward(self, ids: Tensor) -> Tensor:
        mask = causal_mask(ids.shape[1]).to(ids.device)
        return self.head(self.stack(self.embedding(ids), mask=mask))


def _decoder_case(about: str, config: Config, batch: int, time: int) -> Case:
    ids = torch.randint(config.vocab_size, (batch, time))
    weights = random_weights(reference.DecoderOnly(config))
    return Case(about, familiar=config.d_model == 64, config=config, ids=ids, weights=weights)


def _decoder(mask: Answer = causal_mask, finish: Answer = lambda m, x: m.head(x)) -> Answer:
    def forward(m: Any, ids: Tensor) -> Tensor:
        return finish(m, m.stack(m.embedding(ids), mask=mask(ids.shape[1])))

    return with_forward(DecoderOnly, forward)


_NO_CAUSAL_MASK = (
    "Each position can see the tokens after it, including the one that it must predict. The loss "
    "would look wonderful and the model would learn nothing. Which mask is missing?"
)
_INVERTED = (
    "Your mask lets a position see exactly what it should not. PyTorch's stock layers need "
    "`~mask`: do the course's own blocks?"
)
_SOFTMAX_IN_MODEL = (
    "Your model returns probabilities, or their logs. The loss and the sampler each apply a "
    "softmax of their own: what should they be given?"
)
_HEAD_UNUSED = (
    "Your model returns the stream, `d_model` numbers for each token. What turns those into a "
    "score for each token of the vocabulary?"
)

DECODER_ONLY = Exercise(
    id="decoder_only",
    name="DecoderOnly",
    reference=DecoderOnly,
    run=lambda answer, config, ids, weights: forward_with(
        answer(config, make_embedding(config), make_stack(config)), weights, ids
    ),
    cases=lambda: [
        _decoder_case("one token", _CONFIG, 1, 1),
        _decoder_case("a batch of short texts", _CONFIG, 3, 4),
        _decoder_case("as many texts as tokens", _CONFIG, 3, 3),
        _decoder_case("texts that fill the context", _CONFIG, 2, 9),
        _decoder_case("the lesson's sizes", Config(n_layers=1), 2, 5),
    ],
    gradients=True,
    shortcuts=[reference.DecoderOnly],
    hints=(
        "It is the pipeline of 6.1: embed, run the stack, apply the head.",
        "The mask must fit this text, whose length is `ids.shape[1]`. The stack takes it by name.",
        "`mask = causal_mask(ids.shape[1]).to(ids.device)`; return "
        "`self.head(self.stack(self.embedding(ids), mask=mask))`.",
    ),
    mistakes=[
        Mistake("no_causal_mask", _NO_CAUSAL_MASK, _decoder(mask=lambda n: None)),
        Mistake("mask_inverted", _INVERTED, _decoder(mask=lambda n: ~causal_mask(n))),
        Mistake(
            "mask_wrong_size",
            "Your mask has the size of the context, or of the batch, and fits only when the text "
            "happens to be that long. Which axis of `ids` is time?",
            *(
                with_forward(
                    DecoderOnly,
                    lambda m, ids, size=size: m.head(
                        m.stack(m.embedding(ids), mask=causal_mask(size(m, ids)))
                    ),
                )
                for size in (lambda m, ids: m.config.context, lambda m, ids: len(ids))
            ),
        ),
        Mistake(
            "softmax_in_model",
            _SOFTMAX_IN_MODEL,
            _decoder(finish=lambda m, x: m.head(x).softmax(-1)),
            _decoder(finish=lambda m, x: m.head(x).log_softmax(-1)),
        ),
        Mistake(
            "last_position_only",
            "You return the last position's logits only. Generation needs no more, but how many "
            "predictions does training want from one pass?",
            _decoder(finish=lambda m, x: m.head(x[:, -1])),
            _decoder(finish=lambda m, x: m.head(x[:, -1:])),
        ),
        Mistake("head_unused", _HEAD_UNUSED, _decoder(finish=lambda m, x: x)),
    ],
)


def _formula(vocab_size: int, context: int, d: int, n_layers: int, tied: bool, **off: int) -> int:
    """Count the parameters. Each keyword says how many times a term is counted, if not rightly."""
    matrices, norms = off.get("projections", 4), off.get("norms", 2)
    biases = off.get("biases", 1)
    block = matrices * (d * d + biases * d) + 8 * d * d + biases * 5 * d + norms * 2 * d
    table = vocab_size * d
    head = (0 if tied else table) + vocab_size * biases * off.get("head_bias", 1)
    ends = table + off.get("positions", 1) * context * d + off.get("final", 1) * 2 * d + head
    return n_layers * block + ends


PARAMETER_FORMULA = Exercise(
    id="parameter_formula",
    reference=lambda *sizes: _formula(*sizes),
    cases=lambda: [
        Case(about, vocab_size=v, context=c, d_model=d, n_layers=n, tied=tied)
        for about, v, c, d, n, tied in [
            ("no blocks at all", 5, 3, 2, 0, False),
            ("one block", 7, 5, 4, 1, False),
            ("tied weights", 11, 7, 6, 2, True),
            ("a larger model", 1000, 128, 96, 5, False),
        ]
    ],
    hints=(
        "Go through the model from the ids to the logits. A linear layer from m to n has "
        "m * n + n parameters, and a norm has 2 * d.",
        "Outside the blocks: two tables, the final norm and the head. In each block: four "
        "attention layers, two feed-forward layers and two norms.",
        "A block has `(4 * d * d + 4 * d) + (8 * d * d + 5 * d) + 4 * d`. Tying removes the head's "
        "`vocab_size * d`, and leaves its bias.",
    ),
    mistakes=[
        Mistake(
            "biases_not_counted",
            "You count the matrices of the linear layers only. What else does each one learn?",
            partial(_formula, biases=0),
        ),
        Mistake(
            "final_norm_not_counted",
            "You are short by 2 * d_model, however many blocks there are. What stands between the "
            "last block and the head?",
            partial(_formula, final=0),
        ),
        Mistake(
            "block_norms_miscounted",
            "Each block is short by one or two norms' worth. How many norms has a block, and how "
            "many vectors has a norm?",
            *(partial(_formula, norms=n, final=f) for n, f in ((1, 1), (0, 1), (0, 0))),
        ),
        Mistake(
            "positions_not_counted",
            "Your count does not depend on `context`. Which table has that many rows?",
            partial(_formula, positions=0),
        ),
        Mistake(
            "output_projection_not_counted",
            "Each block is short by one d × d layer. Attention makes queries, keys and values: "
            "what does it do after merging the heads?",
            partial(_formula, projections=3),
        ),
        Mistake(
            "head_bias_not_counted",
            "You are short by `vocab_size`. The head's matrix can be shared, but what does it "
            "always keep for itself?",
            partial(_formula, head_bias=0),
            lambda *sizes: _formula(*sizes, head_bias=not sizes[-1]),
        ),
        Mistake(
            "tying_ignored",
            "Your count is the same whether or not the weights are tied, or has the two the wrong "
            "way round. Which matrix is no longer the head's own when they are?",
            lambda *sizes: _formula(*sizes[:-1], False),
            lambda *sizes: _formula(*sizes[:-1], True),
            lambda *sizes: _formula(*sizes[:-1], not sizes[-1]),
        ),
    ],
)


def _shift(target: Tensor, start_id: int, keep: slice = slice(None, -1)) -> Tensor:
    return torch.cat([torch.full_like(target[:, :1], start_id), target[:, keep]], dim=1)


SHIFT_RIGHT = Exercise(
    id="shift_right",
    reference=lambda target, start_id: _shift(target, start_id),
    planted=partial(_shift, keep=slice(1, None)),
    cases=lambda: [
        Case("one sentence", target=torch.tensor([[11, 12, 13]]), start_id=1),
        Case("one token", target=torch.tensor([[5], [6]]), start_id=9),
        Case("a batch", target=torch.randint(10, 99, (3, 5)), start_id=7),
    ],
    hints=(
        "Write the result above the target. What can position 1 see, and what must it predict?",
        "The start token should push the others one place along. Which token then falls off?",
        "Only the slice is wrong: keep all but the last token.",
    ),
    mistakes=[
        Mistake(
            "last_token_kept",
            "Your input is one token longer than the target, so its last position has nothing to "
            "predict. Which token is never needed as an input?",
            partial(_shift, keep=slice(None)),
        ),
        Mistake(
            "not_shifted",
            "Each position is given the very token that it must predict. What should the first "
            "position get, and where do the others go?",
            lambda target, start_id: target,
        ),
        Mistake(
            "end_token_wraps_round",
            "The last token has come round to the front. What should the decoder start from?",
            lambda target, start_id: target.roll(1, dims=1),
        ),
    ],
)

PADDING_MASK = Exercise(
    id="padding_mask",
    reference=padding_mask,
    cases=lambda: [
        Case("one padded sentence", ids=torch.tensor([[5, 6, 0]]), pad_id=0),
        Case("one real token", ids=torch.tensor([[4]]), pad_id=0),
        Case("padding that is not id 0", ids=torch.tensor([[0, 8, 3, 3], [3, 1, 9, 2]]), pad_id=3),
    ],
    hints=(
        "The scores have the shape (batch, heads, queries, keys). On which of those axes does it "
        "depend whether a key is padding?",
        "Compare the ids with `pad_id`, then insert two axes of length 1 in the middle.",
        "Indexing with `None` inserts an axis, as in `[:, None, None, :]`.",
    ),
    mistakes=[
        Mistake(
            "mask_inverted",
            "Your mask is True on the padding, as PyTorch's stock layers want it. What does True "
            "mean in this course?",
            lambda ids, pad_id: ~padding_mask(ids, pad_id),
        ),
        Mistake(
            "queries_masked",
            "Your mask runs along the queries, so it stops padding from looking, and real tokens "
            "can still look at padding. Which axis of the scores holds the keys?",
            lambda ids, pad_id: padding_mask(ids, pad_id).mT,
            lambda ids, pad_id: padding_mask(ids, pad_id).mT & padding_mask(ids, pad_id),
        ),
        Mistake(
            "mask_wrong_axis",
            "The values are right, but broadcasting lines axes up from the right, so your batch "
            "axis would meet the heads or the queries. How many axes do the scores have?",
            lambda ids, pad_id: ids != pad_id,
            lambda ids, pad_id: (ids != pad_id)[:, None],
            lambda ids, pad_id: (ids != pad_id)[None, None],
            lambda ids, pad_id: (ids != pad_id)[:, :, None, None],
        ),
        Mistake(
            "pad_id_ignored",
            "You hide id 0, whichever id the padding has. Where is `pad_id` used?",
            lambda ids, pad_id: padding_mask(ids, 0),
        ),
    ],
)


def _decoder_parts() -> list[Any]:
    block = make_block(_PADDED, cross=True)
    names = "attention", "feed_forward", "norm1", "norm2", "cross_attention", "cross_norm"
    return [getattr(block, name) for name in names]


def _decoder_block(flaw: str = "") -> type[nn.Module]:
    def forward(
        m: Any, x: Tensor, mask: Any = None, memory: Any = None, memory_mask: Any = None
    ) -> Any:
        def cross(h: Tensor) -> Tensor:
            if flaw == "memory asks":
                return m.cross_attention(memory, mask=memory_mask, memory=h)
            layer = m.attention if flaw == "one attention" else m.cross_attention
            return layer(x if flaw == "stale queries" else h, mask=memory_mask, memory=memory)

        mask, memory, memory_mask = {
            "masks swapped": (memory_mask, memory, mask),
            "causal source": (mask, memory, mask),
            "no source mask": (mask, memory, None),
            "no mask": (None, memory, memory_mask),
            "no memory": (mask, None, None),
            "no memory, own mask": (mask, None, mask),
            "no memory, its mask": (mask, None, memory_mask),
        }.get(flaw, (mask, memory, memory_mask))
        steps = [partial(m.attention, mask=mask), cross, m.feed_forward]
        norms = {
            "norm1 twice": [m.norm1, m.norm1, m.norm2],
            "norm2 twice": [m.norm1, m.norm2, m.norm2],
            "norms swapped": [m.norm1, m.norm2, m.cross_norm],
        }.get(flaw, [m.norm1, m.cross_norm, m.norm2])
        order = {"no cross": [0, 2], "cross first": [1, 0, 2], "cross last": [0, 2, 1]}
        h = x
        for i in order.get(flaw, [0, 1, 2]):
            skip = 0 if flaw in (f"no skip {i}", "no skips") else h
            h = h + steps[i](norms[i](h)) if flaw == "pre-norm" else norms[i](skip + steps[i](h))
        return h

    return with_forward(Block, forward)


def _decoder_block_case(about: str, batch: int, time: int, source: int, masked: bool) -> Case:
    real = torch.arange(source) < torch.randint(1, max(source, 2), (batch, 1, 1, 1))
    return Case(
        about,
        x=torch.randn(batch, time, 6),
        mask=causal_mask(time) if masked else None,
        memory=torch.randn(batch, source, 6),
        memory_mask=real if masked else None,
        weights=random_weights(Block(*_decoder_parts())),
    )


class _DecoderBlock(Block):
    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts, pre_norm=False)


_ENCODER_UNUSED = (
    "The source changes nothing, so this decoder could write French but not translate. Where does "
    "the memory come in?"
)
_NO_SOURCE_MASK = (
    "The source's padding is being read, so a sentence would translate differently in a batch. "
    "Does every attention that looks at the source get the source's mask?"
)
_CAUSAL_SOURCE = (
    "A causal mask is applied to the source, but the whole source is known from the start. What is "
    "the only thing to hide there?"
)
_MASKS_SWAPPED = (
    "The two masks have changed places. Which one is about the target's own past, and which about "
    "the source's padding?"
)

DECODER_BLOCK = Exercise(
    id="decoder_block",
    name="DecoderBlock",
    reference=_DecoderBlock,
    run=lambda answer, x, weights, **shared: forward_with(
        answer(*_decoder_parts()), weights, x, **shared
    ),
    cases=lambda: [
        _decoder_block_case("one token on each side", 1, 1, 1, False),
        _decoder_block_case("no masks", 2, 3, 3, False),
        _decoder_block_case("both masks, and equal lengths", 3, 4, 4, True),
        _decoder_block_case("both masks, and a longer source", 2, 4, 7, True),
    ],
    gradients=True,
    shortcuts=[Block, nn.TransformerDecoderLayer],
    hints=(
        "It is the post-norm block of 6.4, with one more add-and-norm step in the middle.",
        "Self-attention takes `mask`. Cross-attention takes its queries from the stream, and is "
        "given `memory` and `memory_mask`. Each step has its own norm.",
        "The middle step is "
        "`x = self.cross_norm(x + self.cross_attention(x, mask=memory_mask, memory=memory))`.",
    ),
    mistakes=[
        Mistake(id, message, *map(_decoder_block, flaws))
        for id, message, *flaws in [
            (
                "encoder_unused",
                _ENCODER_UNUSED,
                "no cross",
                "no memory",
                "no memory, own mask",
                "no memory, its mask",
            ),
            ("masks_swapped", _MASKS_SWAPPED, "masks swapped"),
            ("causal_mask_on_source", _CAUSAL_SOURCE, "causal source"),
            ("source_padding_seen", _NO_SOURCE_MASK, "no source mask"),
            ("no_causal_mask", _NO_CAUSAL_MASK, "no mask"),
            (
                "queries_from_memory",
                "In cross-attention your queries come from the memory. The result has a row for "
                "each query: which sequence is being updated?",
                "memory asks",
            ),
            (
                "second_sublayer_fed_input",
                "Cross-attention takes its queries from the block's input, so it misses what "
                "self-attention found. What should `x` be by then?",
                "stale queries",
            ),
            (
                "one_attention_used_twice",
                "`self.attention` does both jobs, with the same weights. Which part is meant for "
                "the memory?",
                "one attention",
            ),
            (
                "norm_order_confused",
                "This is a pre-norm block. The 2017 decoder adds first: what is each norm applied "
                "to?",
                "pre-norm",
            ),
            (
                "one_norm_used_twice",
                "One norm serves two steps, and `self.cross_norm` none. Which step is its own?",
                "norm1 twice",
                "norm2 twice",
            ),
            (
                "norms_swapped",
                "Two norms have changed places. Which step does the task give `self.norm2`?",
                "norms swapped",
            ),
            (
                "sublayers_swapped",
                "The three steps are right, in another order. Where does the diagram put "
                "cross-attention?",
                "cross first",
                "cross last",
            ),
            (
                "skip_left_out",
                "A sublayer's result replaces the stream, where it should be added to it. Does "
                "each of the three steps have its skip?",
                "no skip 0",
                "no skip 1",
                "no skip 2",
                "no skips",
            ),
        ]
    ],
)


class EncoderDecoder(reference.EncoderDecoder):
    """The reference's translator, written so that it runs the learner's masks."""

    def encode(self, source: Tensor) -> tuple[Tensor, Tensor]:
        mask = padding_mask(source, self.config.pad_id)  # type: ignore[arg-type]
        return self.encoder(self.embedding(source), mask=mask), mask

    def decode(self, target: Tensor, memory: Tensor, memory_mask: Tensor | None) -> Tensor:
        mask = padding_mask(target, self.config.pad_id)  # type: ignore[arg-type]
        mask = mask & causal_mask(target.shape[1]).to(target.device)
        x = self.decoder(self.embedding(target), mask=mask, memory=memory, memory_mask=memory_mask)
        return self.head(x)


def _translator(flaw: str) -> type[nn.Module]:
    def forward(m: Any, source: Tensor, target: Tensor) -> Tensor:
        if flaw == "sides swapped":
            source, target = target, source
        real = padding_mask(source, m.config.pad_id)
        causal, target_real = causal_mask(target.shape[1]), padding_mask(target, m.config.pad_id)
        own, square = causal & target_real, causal_mask(source.shape[1])
        encoder_mask, mask, memory_mask = {
            "encoder sees padding": (None, own, real),
            "decoder sees padding": (real, own, None),
            "both see padding": (None, own, None),
            "causal encoder": (real & square, own, real),
            "only causal encoder": (square, own, real),
            "causal cross": (real, own, own),
            "only causal cross": (real, own, causal),
            "no causal": (real, target_real, real),
            "no target mask": (real, None, real),
            "target padding seen": (real, causal, real),
            "either mask": (real, causal | target_real, real),
            "masks swapped": (real, real, own),
        }.get(flaw, (real, own, real))
        memory = m.embedding(target if flaw == "own memory" else source)
        if flaw not in ("no encoder", "own memory"):
            memory = m.encoder(memory, mask=encoder_mask)
        x = m.decoder(m.embedding(target), mask=mask, memory=memory, memory_mask=memory_mask)
        if flaw == "no head":
            return x
        return m.head(x).softmax(-1) if flaw == "softmax" else m.head(x)

    return with_forward(reference.EncoderDecoder, forward)


def _run_translator(answer: Answer, source: Tensor, target: Tensor, weights: Any, **_: int) -> Any:
    parts = make_embedding(_PADDED), make_stack(_PADDED), make_stack(_PADDED, cross=True)
    return forward_with(answer(_PADDED, *parts), weights, source, target)


def _pair(about: str, source: list[list[int]], target: list[list[int]]) -> Case:
    weights = random_weights(reference.EncoderDecoder(_PADDED))
    sides = {"source": torch.tensor(source), "target": torch.tensor(target)}
    return Case(about, **sides, pad_id=_PADDED.pad_id, weights=weights)


ENCODER_DECODER = Exercise(
    id="encoder_decoder",
    name="EncoderDecoder",
    reference=EncoderDecoder,
    run=_run_translator,
    cases=lambda: [
        _pair("one token on each side", [[5]], [[1]]),
        _pair("no padding", [[5, 0, 7]], [[1, 9, 4]]),
        _pair("padding on both sides", [[5, 6, 3, 3], [0, 8, 9, 3]], [[1, 4, 7, 3], [1, 0, 3, 3]]),
        _pair("a longer source", [[5, 6, 7, 8, 3], [9, 4, 3, 3, 3]], [[1, 2, 3], [1, 8, 10]]),
    ],
    gradients=True,
    shortcuts=[nn.Transformer, reference.EncoderDecoder.decode, reference.EncoderDecoder.encode],
    hints=(
        "There are three attentions, and two masks between them. Which mask is used twice?",
        "The source's padding mask goes to the encoder as `mask`, and to the decoder as "
        "`memory_mask`. The decoder's own `mask` is causal and hides the target's padding too.",
        "`memory = self.encoder(self.embedding(source), mask=source_mask)`; the target's mask is "
        "`causal_mask(target.shape[1]) & padding_mask(target, self.config.pad_id)`.",
    ),
    mistakes=[
        Mistake(id, message, *map(_translator, flaws))
        for id, message, *flaws in [
            (
                "encoder_unused",
                "The decoder's memory has not been through the encoder, so its tokens know nothing "
                "of each other. What should `memory` be?",
                "no encoder",
                "own memory",
            ),
            (
                "source_padding_seen",
                _NO_SOURCE_MASK,
                "encoder sees padding",
                "decoder sees padding",
                "both see padding",
            ),
            (
                "causal_mask_on_source",
                _CAUSAL_SOURCE,
                "causal encoder",
                "only causal encoder",
                "causal cross",
                "only causal cross",
            ),
            ("no_causal_mask", _NO_CAUSAL_MASK, "no causal", "no target mask"),
            (
                "masks_joined_with_or",
                "A key is visible if either of the target's masks allows it, so the future shows "
                "through. How many of the two must agree?",
                "either mask",
            ),
            (
                "target_padding_seen",
                "You are right at every real token, and differ only where the target is padding. "
                "That is harmless while padding comes last, but the task hides it too: what should "
                "the causal mask be combined with?",
                "target padding seen",
            ),
            ("masks_swapped", _MASKS_SWAPPED, "masks swapped"),
            (
                "source_and_target_swapped",
                "You encode the target and decode the source. Which one is being written?",
                "sides swapped",
            ),
            ("softmax_in_model", _SOFTMAX_IN_MODEL, "softmax"),
            ("head_unused", _HEAD_UNUSED, "no head"),
        ]
    ],
)


class _Reverser(nn.Module):
    """A stand-in translator. It writes its source backwards, if it is shown its own past."""

    def __init__(self, start_id: int, end_id: int) -> None:
        super().__init__()
        self.start_id, self.end_id, self.encodings = start_id, end_id, 0

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        return self.decode(target, *self.encode(source))

    def encode(self, source: Tensor) -> tuple[Tensor, Tensor]:
        self.encodings += 1
        return source[..., None].float(), padding_mask(source, -1)

    def decode(self, target: Tensor, memory: Tensor, memory_mask: Tensor) -> Tensor:
        if target.ndim != 2 or target.is_floating_point():
            raise ValueError("`decode` needs integer ids of shape (1, time).")
        wanted = [self.start_id, *memory.flatten().flip(0).long().tolist(), self.end_id]
        written = target[0].tolist()
        best = [
            wanted[n] if written[:n] == wanted[:n] and n < len(wanted) else 19
            for n in range(1, len(written) + 1)
        ]
        return torch.nn.functional.one_hot(torch.tensor([best]), 20) * 0.5


def _greedy(
    model: Any, source: Tensor, start_id: int, end_id: int, max_tokens: int, flaw: str = ""
) -> list[int]:
    encoded, written = model.encode(source), [start_id]
    for _ in range(max_tokens + {"one more": 1, "one fewer": -1}.get(flaw, 0)):
        target = torch.tensor([written[-1:] if flaw == "forgets" else written])
        best = int(model.decode(target, *encoded)[0, 0 if flaw == "first" else -1].argmax())
        if best == end_id and flaw != "never stops":
            written += [best] if flaw in ("keeps end", "keeps both") else []
            break
        written.append(best)
    return written if flaw in ("keeps start", "keeps both") else written[1:]


def _run_greedy(answer: Answer, source: Tensor, start_id: int, end_id: int, max_tokens: int) -> Any:
    model = _Reverser(start_id, end_id)
    result = answer(model, source, start_id, end_id, max_tokens)
    if model.encodings > 1:
        raise Fault(
            "source_encoded_each_step",
            "The encoder runs again for every token, though the source never changes. What can "
            "move out of your loop?",
        )
    return result


GREEDY_TRANSLATE = Exercise(
    id="greedy_translate",
    reference=lambda *inputs: _greedy(*inputs),
    run=_run_greedy,
    cases=lambda: [
        Case(
            f"a toy model that should write its source backwards{about}",
            source=torch.tensor([source]),
            start_id=start,
            end_id=end,
            max_tokens=limit,
        )
        for about, source, start, end, limit in [
            ("", [5, 6], 1, 2, 4),
            (", and other special ids", [2, 0, 1, 9], 17, 18, 9),
            (", and too little room", [4, 5, 6, 7, 8], 1, 2, 3),
            (", and room for one token", [4, 5, 6, 7, 8, 9], 1, 2, 1),
        ]
    ],
    hints=(
        "It is the writing loop of 6.1 with three changes: an encoding before it, `argmax` for "
        "sampling, and a way to stop early.",
        "Keep a list that begins with `start_id`. At each step, decode the whole list and read the "
        "last position's logits.",
        "`best = model.decode(torch.tensor([written]), memory, memory_mask)[0, -1].argmax().item()`"
        "; `break` if it is `end_id`, and append it if not. Return `written[1:]`.",
    ),
    mistakes=[
        Mistake(id, message, *(partial(_greedy, flaw=flaw) for flaw in flaws))
        for id, message, *flaws in [
            (
                "past_end_token",
                "You go on writing after the end token. What should happen when it is chosen?",
                "never stops",
            ),
            (
                "special_tokens_kept",
                "The translation is right, but the start or the end token is still in it. Which "
                "ids does the task ask for?",
                "keeps start",
                "keeps end",
                "keeps both",
            ),
            (
                "first_position_read",
                "You choose the same token at every step. `decode` predicts at every position: "
                "which one knows all that has been written?",
                "first",
            ),
            (
                "past_not_fed",
                "The first token is right, and then the decoder loses the thread. It keeps no "
                "state between calls: how much of the target must it be given?",
                "forgets",
            ),
            (
                "limit_off_by_one",
                "When the limit is reached, you have one token too many or too few. Does the start "
                "token count?",
                "one more",
                "one fewer",
            ),
        ]
    ],
)
