"""Measuring resident memory, mapped files included, in bytes."""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, wait
from multiprocessing import get_context
from typing import Any, TypeVar

import psutil

Result = TypeVar("Result")


def resident() -> int:
    return psutil.Process().memory_info().rss


def peak(usage: Any = None) -> int:
    """Return the most that this process, or the one of `usage`, has held. Not on Windows."""
    import resource

    usage = usage or resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def watched(work: Callable[..., Result], *arguments: Any) -> tuple[Result, int]:
    """Do `work` in a fresh process, and return its result and the most that it was seen to hold."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        worker = psutil.Process(pool.submit(os.getpid).result())
        running, most = pool.submit(work, *arguments), 0
        while wait([running], timeout=0.05).not_done:
            most = max(most, worker.memory_info().rss)
        return running.result(), most
