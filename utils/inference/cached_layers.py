"""What stands in for PyTorch's own layers in the cache: the same results, sooner for one token."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from utils.threads import most_threads

Layer = Callable[..., Tensor]
Joined = tuple[Layer, list[int]]  # several layers as one, and the width of each one's result
_NARROW = 256  # up to this width, a copy of a layer's weights costs next to nothing
FEW = 32  # up to this many new tokens, the number of operations costs more than their size
_LARGE = 100_000  # weights, from which a product is worth sharing among threads


def linear(part: nn.Linear, _: Any) -> Layer:
    layer: Any = _product(part.weight, part.bias)
    layer.linear, layer.join = part, _join
    return layer


def rms_norm(part: nn.RMSNorm, _: Any) -> Layer:
    gain, eps = part.weight, part.eps
    if gain is None or not eps or not gain.is_cpu:
        return part
    width, zero = gain.numel(), gain.new_zeros(())

    def norm(x: Tensor) -> Tensor:
        if x.numel() > width:
            return torch.rms_norm(x, gain.shape, gain, eps)
        # One token's scale is one number, which Python works out sooner than PyTorch.
        length = torch.linalg.vector_norm(x).item()
        return torch.addcmul(zero, x, gain, value=(length * length / width + eps) ** -0.5)

    return norm


def _product(weight: Tensor, bias: Tensor | None) -> Layer:
    """MKL may leave a few tokens' product to one thread, so hand it a batch of slices."""
    is_mkl = weight.is_cpu and weight.dtype == torch.float32 and torch.backends.mkl.is_available()
    most = most_threads() if is_mkl and weight.numel() >= _LARGE else 1
    by_columns = weight.stride(0) == 1
    length = weight.shape[1] if by_columns else len(weight)  # so that a slice is one run of memory
    if (slices := max(n for n in range(1, most + 1) if not length % n)) == 1:
        return lambda x: F.linear(x, weight, bias)
    matrices = (
        weight.t().unflatten(0, (slices, -1))
        if by_columns
        else weight.unflatten(0, (slices, -1)).transpose(1, 2)
    )

    def product(x: Tensor) -> Tensor:
        if x.ndim != 3 or len(x) > 1 or (tokens := x.shape[1]) > FEW:
            return F.linear(x, weight, bias)
        if by_columns:
            parts = x.reshape(tokens, slices, -1).transpose(0, 1)
            result = torch.bmm(parts, matrices).sum(0, keepdim=True)
        else:
            result = torch.bmm(x.expand(slices, -1, -1), matrices)
            result = result.transpose(0, 1).reshape(1, tokens, -1)
        return result if bias is None else result.add_(bias)

    return product


def _join(stand_ins: Sequence[Any]) -> Joined | None:
    """Join layers that are small enough to copy, or that already adjoin in memory."""
    layers: list[Any] = [getattr(stand_in, "linear", None) for stand_in in stand_ins]
    if not all(layer and layer.bias is not None for layer in layers):
        return None
    weights, bias = [p.weight for p in layers], torch.cat([p.bias for p in layers])
    first, widths = weights[0], [len(weight) for weight in weights]
    if first.shape[1] <= _NARROW:
        return _product(torch.cat(weights), bias), widths
    found = [(w.untyped_storage().data_ptr(), w.stride(), w.storage_offset()) for w in weights]
    starts = (first.storage_offset() + row * first.stride(0) for row in accumulate([0, *widths]))
    if found != [(*found[0][:2], start) for start in starts][:-1]:
        return None
    return _product(first.as_strided((sum(widths), first.shape[1]), first.stride()), bias), widths
