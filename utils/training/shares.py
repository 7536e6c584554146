"""One process's share of a batch.

Every process draws the whole batch and the whole of each dropout mask, from the same seed, and
keeps its own rows. So a step is the same step, however many processes take it. For that, any
random draw in a model must go through an `nn.Dropout`, with the batch as its first axis.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from jaxtyping import Int
from torch import Tensor, nn


@dataclass(frozen=True)
class Share:
    """The part of a batch that falls to process `rank` of `size`."""

    rank: int = 0
    size: int = 1

    def loss(
        self,
        model: nn.Module,
        mean_loss: Callable[..., Tensor],
        *batch: Tensor,
        targets: Int[Tensor, " batch"] | None = None,
    ) -> Tensor:
        """Return the loss of these rows, weighted so that the shares' mean is `mean_loss(*batch)`.

        `targets` counts the tokens that are scored in each row, if rows differ in that.
        """
        if self.size == 1:
            return mean_loss(*batch)
        n = len(batch[0])
        first, end = n * self.rank // self.size, n * (self.rank + 1) // self.size
        weight = (end - first) / n if targets is None else targets[first:end].sum() / targets.sum()
        # A process with no row borrows one, at no weight, since the others wait for its gradient.
        rows = slice(first, max(end, first + 1))
        with _masks_of_the_whole_batch(model, n, rows):
            return mean_loss(*(part[rows] for part in batch)) * (weight * self.size)


WHOLE = Share()


@contextmanager
def _masks_of_the_whole_batch(model: nn.Module, n: int, rows: slice) -> Iterator[None]:
    def drop(dropout: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        return x * dropout(x.new_ones(n, *x.shape[1:]))[rows]

    dropouts = [part for part in model.modules() if isinstance(part, nn.Dropout) and part.p]
    for part in dropouts:
        vars(part)["forward"] = partial(drop, part.forward)
    try:
        yield
    finally:
        for part in dropouts:
            del vars(part)["forward"]
