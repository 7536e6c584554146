"""The key-value cache: run a decoder on new tokens only (lesson 6.6).

The model is left as it is, and its own `forward` runs, with a stand-in for each part. A part says
what stands in for it with a method `with_cache(cache)`; `_WAYS` says so for the reference. Any
other part is simply called on the new tokens. If it stands where it may look at the older ones,
the model is run on the whole text, which is slower and always right.
"""

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from inspect import getmembers, isfunction
from itertools import takewhile
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from utils.attention import Mask, MultiHeadAttention, Stream
from utils.block import Block, FeedForward, LayerNorm
from utils.inference.cached_attention import CachedAttention
from utils.inference.cached_layers import Joined, Layer, linear, rms_norm
from utils.model import DecoderOnly, EncoderDecoder, Ids, Logits, Stack
from utils.positions import InputEmbedding

Way = Callable[[Any, "Cache"], Layer]  # from a part to its stand-in
# The places in a model where a part may look at other tokens, or at its own position.
_LOOKING = {"model", "embedding", "stack", "decoder", "blocks", "attention", "cross_attention"}
_PIECE = 256  # tokens fed at a time: a whole text's mask would grow with the square of its length


class CachedDecoder:
    """Feed a decoder its text a piece at a time, for inference, up to `capacity` tokens in all.

    An encoder-decoder also needs the two results of its `encode`. Change the model, or hook it,
    before making its cache.
    """

    def __init__(
        self,
        model: Any,
        capacity: int,
        memory: Stream | None = None,
        memory_mask: Mask | None = None,
    ) -> None:
        self.model, self.cache = model, Cache(capacity)
        self._source = [memory, memory_mask] if hasattr(model, "encoder") else []
        self._run = self.cache.stand_in(model, "model")

    @property
    def length(self) -> int:
        """The number of tokens fed so far."""
        return self.cache.length

    def __call__(self, new_ids: Ids) -> Logits:
        """Return the logits at the new positions, given everything fed so far."""
        logits = self._read(new_ids, last_only=False)
        return logits if torch.is_inference_mode_enabled() else logits.clone()

    def last(self, new_ids: Ids) -> Float[Tensor, "batch vocabulary"]:
        """Return the logits at the last new position, and spare the head the others."""
        return self._read(new_ids, last_only=new_ids.shape[1] > 1)[:, -1]

    def after(self, text: Sequence[int], count: int = 1) -> Float[Tensor, "count vocabulary"]:
        """Return the logits at the last `count` tokens of one text, feeding only what is new.

        Whatever was fed before is kept as far as it agrees with `text`.
        """
        if not 1 <= count <= len(text):
            raise ValueError(f"A text of {len(text)} tokens has no logits at its last {count}.")
        device = next(self.model.parameters()).device
        fed = self.cache.ids[0, : self.length].tolist() if self.length else []
        # The cache keeps no logits, so the tokens whose logits are wanted are always fed.
        agree = map(operator.eq, fed, text[:-count])
        self.truncate(sum(takewhile(bool, agree)))
        piece = _PIECE if self.cache.usable else len(text)
        lead = text[:-count] if count > 1 else text  # `last` is enough for a single token's logits
        for start in range(self.length, len(lead), piece):
            logits = self.last(torch.tensor([lead[start : start + piece]], device=device))
        return self(torch.tensor([text[-count:]], device=device))[0] if count > 1 else logits

    def truncate(self, length: int) -> None:
        """Forget every token after the first `length`, as when a draft is turned down."""
        if length not in range(self.length + 1):
            raise ValueError(f"A cache of {self.length} tokens cannot be cut back to {length}.")
        self.cache.length = int(length)

    def select(self, rows: Int[Tensor, " batch"]) -> None:
        """Keep these rows of the batch, in this order and with repeats, as beam search must."""
        # index_select copies whole rows, which is several times faster than `kept[rows]`.
        self._source = [t if t is None else t.index_select(0, rows) for t in self._source]
        if self.length:
            self.cache.ids = self.cache.ids.index_select(0, rows)
            for name, kept in self.cache.kept.items():
                self.cache.kept[name] = kept.index_select(0, rows)

    def _read(self, new_ids: Ids, last_only: bool) -> Logits:
        cache = self.cache
        start, end = cache.length, cache.length + new_ids.shape[1]
        if end > cache.capacity:
            raise ValueError(f"{end} tokens exceed the cache's capacity of {cache.capacity}.")
        if start and cache.ids.shape[1] > start:
            cache.ids = cache.ids[:, :start]
        cache.ids = torch.cat([cache.ids, new_ids] if start else [new_ids], dim=1)
        if cache.usable:
            cache.turns.clear()
            cache.last_only, one_dnn = last_only, torch.backends.mkldnn.enabled
            # Setting oneDNN up takes longer than the work on a single token.
            torch.backends.mkldnn.enabled = one_dnn and new_ids.numel() > 1  # type: ignore[assignment]
            try:
                with torch.inference_mode():
                    logits = self._run(new_ids, *self._source)
            finally:
                torch.backends.mkldnn.enabled = one_dnn
        else:
            with torch.no_grad():
                whole = self.model.decode if self._source else self.model
                logits = whole(cache.ids, *self._source)[:, start:]
        cache.length = end
        return logits


class Cache:
    """What a part's `with_cache` is handed: the text's past, and stand-ins for its own parts."""

    ids: Ids  # during a call, the whole text, of which the first `length` tokens are not new

    def __init__(self, capacity: int) -> None:
        self.capacity, self.length, self.usable, self.last_only = capacity, 0, True, False
        self.kept: dict[object, Tensor] = {}  # each with the batch as its first axis
        self.turns: dict[object, Tensor] = {}  # the new positions' rotations, during one call
        self.scratch: dict[object, Tensor] = {}  # room to work in, which stand-ins use in turn

    def keep(self, name: object, new: Float[Tensor, "batch ... new d"]) -> Tensor:
        """Store the new tokens' vectors under `name`, and return those of the whole text."""
        if not self.length:
            self.kept[name] = new.new_empty(*new.shape[:-2], self.capacity, new.shape[-1])
        kept, count = self.kept[name], new.shape[-2]
        kept.narrow(-2, self.length, count).copy_(new)
        return kept.narrow(-2, 0, self.length + count)

    def stand_in(self, part: Any, place: str = "") -> Any:
        """Return a function that does the work of `part` for the new tokens."""
        if type(part) is nn.ModuleList:
            return [self.stand_in(member, place) for member in part]
        way = None if place == "encoder" else _way(part)
        self.usable &= bool(way) or place not in _LOOKING
        run = way(part, self) if way else part
        return (lambda x: run(x[:, -1:] if self.last_only else x)) if place == "head" else run

    def joined(self, stand_ins: Sequence[Any]) -> Joined | None:
        """Return one function for layers that read the same input, if their stand-ins allow it."""
        join = getattr(stand_ins[0], "join", None)
        return join(stand_ins) if join else None

    def rewired(self, part: Any) -> Any:
        """Return a copy of `part` that shares its weights, and calls stand-ins for its parts."""
        twin = object.__new__(type(part))
        parts = {name: self.stand_in(p, name) for name, p in part._modules.items()}
        # As plain attributes: nn.Module's look-ups take longer than a small model's arithmetic.
        vars(twin).update(vars(part) | part._parameters | part._buffers | parts)
        if hasattr(type(part), "_causal"):
            twin._causal = partial(self._mask, part)
        return twin

    def _mask(self, model: Any, new_ids: Ids) -> Mask | None:
        """Return the new tokens' rows of the whole text's causal mask."""
        padding, new = model._padding(self.ids), new_ids.shape[1]
        if new == 1:  # a single new token may see all that went before
            return padding
        mask = new_ids.new_ones(new, self.length + new, dtype=torch.bool).tril(self.length)
        return mask if padding is None else mask & padding


def _own_forward(part: nn.Module, cache: Cache) -> Layer:
    twin = cache.rewired(part)
    forward = partial(twin.forward)
    vars(forward).update(vars(twin))  # its owner may read its weights and settings too
    return forward


def _embedding(part: nn.Module, cache: Cache) -> Layer:
    forward = cache.rewired(part).forward
    return lambda ids: forward(ids, cache.length)


def _kernel(function: Layer, *arguments: Any) -> Layer:
    return lambda x: function(x, *arguments)


_WAYS: dict[type, Way] = {
    **dict.fromkeys((DecoderOnly, Stack, Block, FeedForward, nn.Embedding), _own_forward),
    EncoderDecoder: lambda part, cache: cache.rewired(part).decode,
    InputEmbedding: _embedding,
    MultiHeadAttention: CachedAttention,
    LayerNorm: lambda p, _: _kernel(torch.layer_norm, p.gain.shape, p.gain, p.bias, p.eps),
    nn.RMSNorm: rms_norm,
    nn.Linear: linear,
    nn.Dropout: lambda *_: lambda x: x,
}


def _way(part: Any) -> Way | None:
    """Return how `part` runs with a cache, unless it has been hooked or patched."""
    way, methods = _way_of_class(part.__class__)
    hooked = way and (part._forward_hooks or part._forward_pre_hooks)
    return way if way and not hooked and methods.isdisjoint(vars(part)) else None


@lru_cache
def _way_of_class(kind: type) -> tuple[Way | None, set[str]]:
    """A subclass inherits a way only if it overrides none of the methods that the way is for."""
    base = next((c for c in kind.__mro__ if c in _WAYS or "with_cache" in vars(c)), nn.Module)
    methods = {name for name, _ in getmembers(base, isfunction)} - set(dir(nn.Module))
    methods |= {"forward", "__call__"}
    same = all(getattr(kind, name, None) is getattr(base, name) for name in methods)
    return vars(base).get("with_cache", _WAYS.get(base)) if same else None, methods
