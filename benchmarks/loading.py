"""Peak memory of `load_pretrained`, against the size of the model that it returns.

    python benchmarks/loading.py

Each model loads in a process of its own. The peak is resident memory, mapped files included,
above that of an interpreter that has imported torch. It needs Linux or macOS, and 1.6 GB of models.
"""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import memory
import torch

import utils


def load(name: str) -> tuple[int, int, int]:
    """Return the model's parameters, its bytes and the peak bytes."""
    before = memory.resident()
    weights: list[torch.Tensor] = list(utils.load_pretrained(name)[0].parameters())
    peak = memory.peak() - before
    return sum(w.numel() for w in weights), sum(w.nbytes for w in weights), peak


def main() -> None:
    from utils.pretrained import MODELS  # here, so that each worker's import of it is counted

    print("| Model | Parameters | In float32 | Peak | Ratio (2.2 at most) |")
    print("| --- | --- | --- | --- | --- |")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for name, (count, size, peak) in zip(MODELS, pool.map(load, MODELS), strict=True):
            print(
                f"| {name} | {count / 1e6:.0f}M | {size / 1e6:.0f} MB | {peak / 1e6:.0f} MB "
                f"| {peak / size:.2f} |"
            )


if __name__ == "__main__":
    main()
