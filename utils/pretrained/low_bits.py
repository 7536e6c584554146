"""Matrices kept in 8 or 4 bits a weight, and the kernels of PyTorch's that multiply by them.

Each takes and gives float32. A kernel wants its own layout, so there is a class for each.
"""

import ctypes
import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Product = Callable[[Tensor], Tensor]
Scratch = dict[object, Tensor]
GROUP = 32  # neighbours in a row that share a scale and an offset, at 4 bits
_FEW = 4  # tokens, past which the bags' kernel is slower than widening the weights once
_PIECE = 1536  # rows that are widened at a time: a whole number of any kind's blocks


class Matrix(nn.Module):
    """`matrix(x)` is `F.linear(x, weight)`, but for rounding.

    `importance` says how much an error in each column matters, which 4 bits need to know.
    """

    codes: Tensor
    scales: Tensor
    block = 64  # rows that the kernel works on together. A matrix is padded to a multiple of it.
    width_step = 1  # what the kernel needs the width to be a multiple of

    def __init__(self, weight: Tensor, importance: Tensor | None = None) -> None:
        super().__init__()
        self.height, self.width = weight.shape
        importance = torch.ones(self.width) if importance is None else importance
        blocks = weight.split(self.block)  # one at a time, so that little is ever held in float32
        for number, block in enumerate(blocks):
            rows = F.pad(block.float(), (0, 0, 0, self.block - len(block)))
            rounded = self.round(rows, importance)
            if not number:
                codes, scales = (part.new_empty(len(blocks), *part.shape) for part in rounded)
            codes[number], scales[number] = rounded
        self.register_buffer("codes", codes.flatten(0, 1))
        self.register_buffer("scales", scales.flatten(0, 1))

    def round(self, rows: Tensor, importance: Tensor) -> tuple[Tensor, Tensor]:
        """Return the codes and the scales of one block of rows."""
        raise NotImplementedError

    def widen(self, start: int, stop: int) -> Tensor:
        """Return in float32 the rows of one piece."""
        raise NotImplementedError

    def kernel(self, scratch: Scratch) -> Product:
        """Return the product with the padded matrix."""
        return self._plain

    def forward(self, x: Tensor) -> Tensor:
        return self.product({})(x.detach())

    def product(self, scratch: Scratch) -> Product:
        """Return `forward` with its setting up done. Products called in turn may share scratch."""
        kernel, height = self.kernel(scratch), self.height
        return (lambda x: kernel(x)[..., :height]) if height % self.block else kernel

    def _plain(self, x: Tensor) -> Tensor:
        starts = range(0, self.height, _PIECE)
        return torch.cat([F.linear(x, self.widen(at, at + _PIECE)) for at in starts], dim=-1)


class Plain8(Matrix):
    """Codes from -127 to 127, and a scale for each row."""

    def round(self, rows: Tensor, importance: Tensor) -> tuple[Tensor, Tensor]:
        scales = _storable(rows.abs().amax(dim=1, keepdim=True) / 127)
        return (rows / scales).round_().clamp_(-127, 127).to(torch.int8), scales

    def widen(self, start: int, stop: int) -> Tensor:
        return self.codes[start:stop] * self.scales[start:stop]

    def look_up(self, ids: Tensor) -> Tensor:
        return self.codes[ids] * self.scales[ids]


class Packed8(Plain8):
    """The same, for a kernel that is quick with AVX-512. It reads and writes bfloat16."""

    width_step = 32

    def kernel(self, scratch: Scratch) -> Product:
        scales, most = self.scales.flatten().bfloat16(), 24 * self.width
        quick = _in_bfloat16(torch._weight_int8pack_mm, self.codes, scales)
        return lambda x: quick(x) if x.numel() <= most else self._plain(x)


class Bagged8(Matrix):
    """8 bits for processors with AVX2 alone, on which `Packed8` is little quicker than float32.

    A product is a weighted sum of the matrix's columns, and PyTorch has a quick kernel for a
    weighted sum of the rows of an 8-bit table, an "embedding bag". So each block's stretch of each
    column is one row of such a table: its codes, then its own scale and offset in 8 bytes.

    fbgemm's integer kernel is quicker for a draft, but slower for one token, and deprecated.
    """

    block = 96  # sums, which just fit in AVX2's registers

    def round(self, rows: Tensor, importance: Tensor) -> tuple[Tensor, Tensor]:
        stretches = rows.unflatten(0, (-1, self.block)).transpose(1, 2).contiguous()
        table = torch.ops.quantized.embedding_bag_byte_prepack(stretches.flatten(0, 1))
        return table.unflatten(0, (-1, self.width)), torch.empty(0)

    def look_up(self, ids: Tensor) -> Tensor:
        blocks, places = ids // self.block, ids % self.block
        scale, offset = self.codes[..., self.block :].view(torch.float32)[blocks].unbind(-1)
        return torch.addcmul(offset, self.codes[blocks, :, places].float(), scale)

    def kernel(self, scratch: Scratch) -> Product:
        _keep_freed_memory()
        bags = torch.ops.quantized.embedding_bag_byte_rowwise_offsets.default
        unpack = torch.ops.quantized.embedding_bag_byte_unpack.default
        table, (blocks, width, _) = self.codes.flatten(0, 1), self.codes.shape
        pieces, single = self.codes.split(_PIECE // self.block), (1, 1, width)
        with torch.inference_mode(False):  # so that it may be written to in either mode
            # A token's vector, once for each block. Shared, it stays in the processor's cache.
            copies = scratch.setdefault((blocks, width), torch.empty(1, blocks, width))
            one_token = table, *_bags(blocks, width, 1), False, 0, False, copies.view(-1)

        def by_blocks(piece: Tensor, x: Tensor) -> Tensor:
            each = x.expand(len(piece), -1, -1)
            if len(x) > _FEW:
                return torch.bmm(each, unpack(piece))
            # Every token takes its turn at a block while that is still in the processor's cache.
            rows, starts = _bags(len(piece), width, len(x))
            weights = each.contiguous().view(-1)  # the kernel ignores strides
            sums = bags(piece.flatten(0, 1), rows, starts, False, 0, False, weights)
            return sums.view(len(piece), -1, self.block)

        def product(x: Tensor) -> Tensor:
            if x.shape == single:
                copies.copy_(x)
                return bags(*one_token).view(1, 1, -1)
            rows = x.reshape(-1, width).contiguous()
            results = [by_blocks(piece, rows).transpose(0, 1) for piece in pieces]
            return torch.cat(results, dim=1).view(*x.shape[:-1], -1)

        return product


class Plain4(Matrix):
    """Codes from 0 to 15, two to a byte. A weight is `(code - 8) * scale + offset`."""

    def round(self, rows: Tensor, importance: Tensor) -> tuple[Tensor, Tensor]:
        codes, scales = _round_groups(rows, importance)
        return (codes[:, 0::2] + 16 * codes[:, 1::2]).to(torch.uint8), scales

    def widen(self, start: int, stop: int) -> Tensor:
        pairs, (scale, offset) = self.codes[start:stop], self.scales[start:stop].split(1, dim=-1)
        codes = torch.stack([pairs % 16, pairs // 16], dim=-1).view(len(pairs), -1, GROUP)
        return ((codes.float() - 8) * scale + offset).flatten(1)[:, : self.width]


class Packed4(Matrix):
    """The same codes, in an order that only the kernel knows. It reads and writes bfloat16."""

    width_step = GROUP

    def __init__(self, weight: Tensor, importance: Tensor | None = None) -> None:
        super().__init__(weight, importance)
        # As integers, or `model.float()` would change their type.
        self.scales = self.scales.transpose(0, 1).contiguous().view(torch.int16)

    def round(self, rows: Tensor, importance: Tensor) -> tuple[Tensor, Tensor]:
        codes, scales = _round_groups(rows, importance)
        return torch._convert_weight_to_int4pack_for_cpu(codes.int(), 1), scales

    def kernel(self, scratch: Scratch) -> Product:
        scales = self.scales.view(torch.bfloat16)
        return _in_bfloat16(torch._weight_int4pack_mm_for_cpu, self.codes, GROUP, scales)


def quickest(bits: int) -> type[Matrix]:
    """Return the best kind that works here. If that is the plain one, say so."""
    kinds = [Packed8, Bagged8] if bits == 8 else [Packed4]
    if torch.backends.cpu.get_cpu_capability() == "AVX2":
        kinds.reverse()
    if kind := next(filter(_works, kinds), None):
        return kind
    print(
        f"PyTorch {torch.__version__} has no {bits}-bit kernel for this machine, so a plain one is "
        "used, which saves memory but is slower than float32.",
        file=sys.stderr,
    )
    return PLAIN[bits]


def _works(kind: type[Matrix]) -> bool:
    """Try a kernel. They are private to PyTorch, and so may be changed or gone in any version."""
    weight = (
        torch.arange((_PIECE + kind.block) * 2 * GROUP).remainder(101).cos().view(-1, 2 * GROUP)
    )
    try:
        matrix = kind(weight)
        texts = (weight[None, :tokens] for tokens in (1, 2, _FEW + 1))  # each may take its own path
        return all(torch.allclose(matrix(x), x @ weight.t(), atol=2) for x in texts)
    except (AttributeError, RuntimeError, TypeError):
        return False


def _in_bfloat16(multiply: Callable[..., Tensor], *matrix: Any) -> Product:
    """Wrap a kernel that takes and gives a row of bfloat16 for each token."""

    def product(x: Tensor) -> Tensor:
        rows = multiply(x.bfloat16().reshape(-1, x.shape[-1]).contiguous(), *matrix)
        return rows.float().view(*x.shape[:-1], -1)

    return product


def _round_groups(rows: Tensor, importance: Tensor) -> tuple[Tensor, Tensor]:
    """Return 4-bit codes, and each group's scale and offset."""
    padding = 0, -rows.shape[1] % GROUP
    groups = F.pad(rows, padding).unflatten(1, (-1, GROUP))
    shares = F.normalize(F.pad(importance, padding).view(-1, GROUP), p=1, eps=1e-38)
    least, most = groups.amin(dim=-1, keepdim=True), groups.amax(dim=-1, keepdim=True)
    codes = (groups - least).div_(_storable((most - least) / 15)).round_()

    def average(values: Tensor) -> Tensor:
        return torch.linalg.vecdot(values, shares)[..., None]

    # The extremes choose the codes. A straight line through those, fitted by weighted least
    # squares, then passes nearest to the weights that matter most.
    mean_code, mean = average(codes), average(groups)
    codes -= mean_code
    scale = _storable(average(codes * (groups - mean)) / average(codes * codes).clamp_(min=1e-6))
    offset = (mean + (8 - mean_code) * scale).bfloat16().float()
    codes = (groups - offset).div_(scale).round_().add_(8).clamp_(0, 15)
    return codes.flatten(1), torch.cat([scale, offset], dim=-1).bfloat16()


def _storable(scales: Tensor) -> Tensor:
    """Round scales as the kernels will, before any code is chosen, and keep them above 0."""
    return scales.clamp(min=1e-30).bfloat16().float()


@lru_cache
def _keep_freed_memory() -> None:
    """Or Linux takes each widened piece's memory back, which doubles the time of a draft's pass."""
    if sys.platform == "linux":
        set_option, trim_threshold, mmap_threshold = ctypes.CDLL(None).mallopt, -1, -3
        set_option(trim_threshold, 256 << 20)
        set_option(mmap_threshold, 32 << 20)


@lru_cache
def _bags(blocks: int, width: int, tokens: int) -> tuple[Tensor, Tensor]:
    """Return each block's rows of a table, once for each token, and where each bag begins."""
    rows = torch.arange(blocks * width, dtype=torch.int32).view(blocks, 1, width)
    starts = torch.arange(0, rows.numel() * tokens, width, dtype=torch.int32)
    return rows.repeat(1, tokens, 1).flatten(), starts


PLAIN: dict[int, type[Matrix]] = {8: Plain8, 4: Plain4}
