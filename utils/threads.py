"""Giving up threads while other programs use the processor.

PyTorch's threads wait for each other, spinning, after every operation. If one of them has to share
a core, the rest spin through its turn, and two threads become several times slower than one.
"""

import ctypes
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch

_INTERVAL = 0.15  # seconds between two looks at the processor


def free_cores() -> Iterator[int]:
    """Yield, after each interval, the number of this process's cores that others left alone."""
    own = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None

    def look() -> tuple[float, float, int]:
        cores = [c for n, c in enumerate(psutil.cpu_times(percpu=True)) if not own or n in own]
        others = sum(core.user + core.system for core in cores) - time.process_time()
        return time.perf_counter(), others, len(cores)

    then, before, _ = look()
    while True:
        time.sleep(_INTERVAL)
        now, others, count = look()
        yield round(count - (others - before) / (now - then))
        then, before = now, others


class _Governor:
    """Holds PyTorch to the free cores, and never above the number that it was otherwise given."""

    def __init__(self) -> None:
        self.users = 0
        self.free = self.most = self.given = 0  # 0 until known
        self.waiting = False  # for the main thread to make a change
        self.watcher: threading.Thread | None = None
        self.callback = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(self.apply)

    def start(self) -> None:
        self.users += 1
        if not (self.watcher and self.watcher.is_alive()):  # a forked process has none
            self.free = 0
            self.watcher = threading.Thread(target=self.watch, name="free cores", daemon=True)
            self.watcher.start()
        self.apply()

    def stop(self) -> None:
        self.users -= 1
        self.apply()

    def wanted(self) -> int:
        return min(self.most, self.free) if self.users and self.free else self.most

    def apply(self, _: object = None) -> int:
        self.waiting = False
        if (now := torch.get_num_threads()) != self.given:  # somebody else has set it
            self.most = now
        self.given = self.wanted()
        if self.given != now:
            torch.set_num_threads(self.given)
        return 0

    def watch(self) -> None:
        last = self.most
        for free in free_cores():
            self.free, last = max(1, free, last), free  # one busy moment changes nothing
            if self.wanted() != self.given and not self.waiting:
                # Only the thread that computes can change its count. Python makes this call there,
                # between two lines of whatever is running, so a learner's own loop is served too.
                self.waiting = True
                if ctypes.pythonapi.Py_AddPendingCall(self.callback, None):
                    self.waiting = False


_governor = _Governor()


def most_threads() -> int:
    """Return the number of threads that PyTorch has when no other program is busy."""
    now = torch.get_num_threads()
    return _governor.most if _governor.users and now == _governor.given else now


def share_cores() -> bool:
    """From now on, use only the free cores. Return whether that is allowed here."""
    allowed = (
        os.environ.get("OMP_DYNAMIC", "").lower() != "false"
        and threading.current_thread() is threading.main_thread()
        and max(torch.get_num_threads(), _governor.most) > 1
    )
    if allowed:
        _governor.start()
    return allowed


@contextmanager
def sharing_cores() -> Iterator[None]:
    """Use only the free cores within the block, and give PyTorch its threads back afterwards."""
    started = share_cores()
    try:
        yield
    finally:
        if started:
            _governor.stop()
