"""The Transformer block and its other two ingredients (lesson 6.4)."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from utils.attention import Mask, Stream


def layer_norm(
    x: Float[Tensor, "... d_model"],
    gain: Float[Tensor, " d_model"],
    bias: Float[Tensor, " d_model"],
    eps: float = 1e-5,
) -> Float[Tensor, "... d_model"]:
    """Bring each token's features to mean 0 and variance 1, then rescale and shift them."""
    centred = x - x.mean(dim=-1, keepdim=True)
    variance = centred.square().mean(dim=-1, keepdim=True)
    return centred / torch.sqrt(variance + eps) * gain + bias


class LayerNorm(nn.Module):
    """`layer_norm` with a learned gain and bias, through PyTorch's fused kernel."""

    def __init__(self, d_model: int, eps: float = 1e-5) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.ones(d_model))
        self.bias = nn.Parameter(torch.zeros(d_model))
        self.eps = eps

    def forward(self, x: Stream) -> Stream:
        return F.layer_norm(x, self.gain.shape, self.gain, self.bias, self.eps)


class FeedForward(nn.Module):
    """Widen each token's vector, apply a nonlinearity, and narrow it again."""

    def __init__(
        self, d_model: int, d_hidden: int, activation: Callable[[Tensor], Tensor] = F.gelu
    ) -> None:
        super().__init__()
        self.activation = activation
        self.expand = nn.Linear(d_model, d_hidden)
        self.contract = nn.Linear(d_hidden, d_model)

    def forward(self, x: Stream) -> Stream:
        return self.contract(self.activation(self.expand(x)))


class Block(nn.Module):
    """Self-attention, cross-attention if there is any, then the feed-forward network.

    The block is handed its parts, so any module with the same call can stand in for one.
    """

    def __init__(
        self,
        attention: nn.Module,
        feed_forward: nn.Module,
        norm1: nn.Module,
        norm2: nn.Module,
        cross_attention: nn.Module | None = None,
        cross_norm: nn.Module | None = None,
        *,
        pre_norm: bool = True,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.attention = attention
        self.feed_forward = feed_forward
        self.norm1 = norm1
        self.norm2 = norm2
        self.cross_attention = cross_attention
        self.cross_norm = cross_norm
        self.pre_norm = pre_norm
        self.dropout = nn.Dropout(dropout)

    def forward(
        self,
        x: Stream,
        mask: Mask | None = None,
        memory: Stream | None = None,
        memory_mask: Mask | None = None,
    ) -> Stream:
        """Update `x`. `mask` governs who sees whom in `x`, `memory_mask` what is seen of memory."""
        x = self._residual(x, lambda h: self.attention(h, mask=mask), self.norm1)
        if (cross := self.cross_attention) is not None:
            if memory is None or self.cross_norm is None:
                raise ValueError("A block with cross-attention needs a cross_norm and a memory.")
            x = self._residual(
                x, lambda h: cross(h, mask=memory_mask, memory=memory), self.cross_norm
            )
        return self._residual(x, self.feed_forward, self.norm2)

    def _residual(self, x: Stream, sublayer: Callable[[Stream], Stream], norm: nn.Module) -> Stream:
        if self.pre_norm:
            return x + self.dropout(sublayer(norm(x)))
        return norm(x + self.dropout(sublayer(x)))
