"""What a longer text costs `course train`: time to the end of the first step, and peak memory.

    python benchmarks/long_text.py

Tiny Shakespeare is repeated to make each text, the longest near the limit of 100 MB. Each run has
a process of its own, on one thread. Its processor time and resident memory are counted from when
PyTorch has been imported. It needs Linux or macOS, and the real data.
"""

import contextlib
import io
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import memory
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from utils.data.downloads import SHAKESPEARE, fetch
from utils.training import presets

COPIES = (1, 10, 80)


class Stepped(Exception):
    """An optimizer has made its first update."""


def stop(*_: object) -> None:
    raise Stepped


def first_step(text: Path) -> tuple[float, int]:
    """Return the seconds and the peak bytes."""
    torch.set_num_threads(1)
    torch.optim.AdamW([torch.zeros(1)])  # its slow first import
    register_optimizer_step_post_hook(stop)
    before, began = memory.resident(), time.process_time()
    with contextlib.suppress(Stepped), contextlib.redirect_stderr(io.StringIO()):
        presets.train(text.with_suffix(".safetensors"), text=text, device="cpu")
    peak = memory.peak() - before
    return time.process_time() - began, peak


def main() -> None:
    corpus, results = fetch(SHAKESPEARE).read_bytes(), []
    print("| Text | Size | Seconds | Against ×1 | Peak | Against ×1 |")
    print("| --- | --- | --- | --- | --- | --- |")
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        for copies in COPIES:
            text = Path(scratch, f"{copies}.txt")
            with text.open("wb") as file:
                file.writelines([corpus] * copies)
            results.append(pool.submit(first_step, text).result())
            (seconds, peak), (first_seconds, first_peak) = results[-1], results[0]
            print(
                f"| ×{copies} | {text.stat().st_size / 1e6:.0f} MB "
                f"| {seconds:.2f} | {seconds / first_seconds:.1f} "
                f"| {peak / 1e6:.0f} MB | {peak / first_peak:.1f} |"
            )


if __name__ == "__main__":
    main()
