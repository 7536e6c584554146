"""The challenge of lesson 6.4: a post-norm block whose sublayers start silent."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from utils.attention import MultiHeadAttention, causal_mask
from utils.checker.editing import Edit
from utils.checker.exercise import Answer, Case, Exercise, Fault, Mistake
from utils.checker.modules import forward_with, random_weights
from utils.course.block.references import QuietBlock

RATE = 0.4
# A token of three features can be dropped from in 64 ways, and this many draws meet them all.
DRAWS = 4000


def _made(block: Answer, d_model: int, d_hidden: int, p: float) -> Any:
    return block(MultiHeadAttention(d_model, 1), d_model, d_hidden, p)


def _case(about: str, d_hidden: int, p: float, x: Tensor, **mask: Any) -> Case:
    weights = random_weights(_made(QuietBlock, x.shape[-1], d_hidden, p))
    return Case(about, d_hidden=d_hidden, p=p, x=x, **mask, weights=weights)


def _run(answer: Answer, d_hidden: int, p: float, x: Tensor, weights: Any, **mask: Any) -> Any:
    """Return the output in eval mode, and each feature's least and greatest value in training."""
    steady = _made(answer, x.shape[-1], d_hidden, 0.0)
    if type(getattr(steady, "volume1", None)) is Tensor:
        raise Fault(
            "volume_not_learned",
            "`volume1` is a plain tensor, which training never changes, so the block would stay "
            "silent for ever. What made the gain of `LayerNorm` a parameter?",
        )
    output = forward_with(steady, weights, x, **mask)
    if steady.volume1.any() or steady.volume2.any():
        raise Fault(
            "not_silent_at_first",
            "In a block that has just been made, a volume is not zero, so its sublayer writes "
            "from the first step. What should the volumes start at?",
        )
    if not isinstance(output, Tensor) or output.shape != x.shape:
        raise Fault(
            "wrong_shape", "`forward` does not return a tensor shaped like `x`. What is returned?"
        )
    trained = output
    if p:
        block = _made(answer, x.shape[-1], d_hidden, p).eval()
        output = functional_call(block, weights, x.clone())
        if not torch.allclose(output, functional_call(steady, weights, x.clone()), atol=1e-5):
            raise Fault(
                "dropout_in_eval_mode",
                "In eval mode your result depends on `p`, though dropout should do nothing there. "
                "How does a module know which mode it is in?",
            )
        # Answers draw their random numbers in different ways, but reach the same extremes.
        trained = functional_call(block.train(), weights, x.repeat(DRAWS, 1, 1))
    return output, torch.stack(trained.detach().flatten(0, 1).aminmax(dim=0))


QUIET_BLOCK = Exercise(
    id="quiet_block",
    name="QuietBlock",
    reference=QuietBlock,
    challenge=True,
    run=_run,
    results=("output in eval mode", "range of each feature over many runs in training"),
    cases=lambda: [
        _case("one token and no dropout", 4, 0.0, torch.randn(1, 1, 3)),
        _case("a batch", 7, 0.0, torch.randn(2, 3, 5)),
        _case("as many tokens as features", 9, 0.0, torch.randn(4, 4, 4)),
        _case("a causal mask", 128, 0.0, torch.randn(3, 8, 32), mask=causal_mask(8)),
        _case("one token and dropout", 5, RATE, torch.randn(1, 1, 3)),
    ],
    gradients=True,
    shortcuts=[nn.TransformerEncoderLayer],
    hints=(
        "Start from a post-norm block as a module, with `Block` and `LayerNorm` above as patterns. "
        "Then add the volumes, and last the dropout.",
        "A tensor is learned if it is wrapped in `nn.Parameter`. A module knows its mode as "
        "`self.training`. Only what a sublayer returns is dropped from and scaled, never the skip.",
        "`self.volume1 = nn.Parameter(torch.zeros(d_model))`. The first step is "
        "`heard = dropout(self.attention(x, mask=mask), self.p, self.training)`, and then "
        "`x = self.norm1(x + self.volume1 * heard)`.",
    ),
    mistakes=[
        Mistake(
            "volume_on_the_stream",
            "A volume scales the skip too, so a fresh block would pass on nothing of its input. "
            "Which term of the sum should start silent?",
            Edit("x + self.volume1 * heard", "self.volume1 * (x + heard)")
            + Edit("x + self.volume2 * worked", "self.volume2 * (x + worked)"),
        ),
        Mistake(
            "norms_come_first",
            "This is a pre-norm block, which trains without any volumes, so it would test nothing. "
            "Where does a post-norm block have its norms?",
            Edit("self.attention(x,", "self.attention(self.norm1(x),")
            + Edit("self.norm1(x + self.volume1 * heard)", "x + self.volume1 * heard")
            + Edit("self.feed_forward(x)", "self.feed_forward(self.norm2(x))")
            + Edit("self.norm2(x + self.volume2 * worked)", "x + self.volume2 * worked"),
        ),
        Mistake(
            "dropout_never_on",
            "Your block does the same in training as in eval mode: it never drops anything. Does "
            "`p` reach both sublayers, and how does a module know which mode it is in?",
            Edit("self.p = p", "self.p = 0.0"),
        ),
    ],
)
