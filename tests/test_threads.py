"""PyTorch's threads follow the cores that other programs leave free."""

import queue
import threading
import time
from itertools import count
from types import SimpleNamespace

import pytest
import torch

from utils import generate, threads
from utils.model import Config, DecoderOnly
from utils.threads import sharing_cores
from utils.training.presets import train


@pytest.fixture
def leave_free(monkeypatch):
    """Give PyTorch 4 threads, and return a function that reports free cores to a new governor."""
    reports, before = queue.Queue(), torch.get_num_threads()

    def free_cores():
        while (free := reports.get()) is not None:
            yield free
            reports.task_done()

    def report(*counts):
        for free in counts:
            reports.put(free)
        reports.join()
        while threads._governor.waiting:  # as a learner's loop, which knows nothing of it
            time.sleep(0.001)
        return torch.get_num_threads()

    monkeypatch.delenv("OMP_DYNAMIC")
    monkeypatch.setattr(threads, "free_cores", free_cores)
    monkeypatch.setattr(threads, "_governor", threads._Governor())
    torch.set_num_threads(4)
    yield report
    reports.put(None)
    torch.set_num_threads(before)


def test_threads_go_when_cores_stay_busy_and_come_back_at_once(leave_free):
    with sharing_cores():
        assert leave_free(8, 2) == 4  # one busy moment
        assert leave_free(2) == 2
        assert leave_free(0, -1) == 1 and threads.most_threads() == 4
        assert leave_free(3) == 3
        assert leave_free(8) == 4


def test_the_count_is_given_back_by_the_outermost_block_even_after_an_error(leave_free):
    with pytest.raises(KeyboardInterrupt), sharing_cores():
        with sharing_cores():
            assert leave_free(1, 1) == 1
        assert torch.get_num_threads() == 1
        raise KeyboardInterrupt
    assert leave_free(1, 1) == 4
    with sharing_cores():  # what is known already is used at once
        assert torch.get_num_threads() == 1


def test_a_count_that_the_user_sets_is_the_new_limit(leave_free):
    with sharing_cores():
        torch.set_num_threads(3)
        assert threads.most_threads() == 3
        assert leave_free(1, 1) == 1
        assert leave_free(8) == 3
    assert torch.get_num_threads() == 3


def test_it_can_be_switched_off_and_leaves_other_threads_alone(leave_free, monkeypatch):
    other = threading.Thread(target=threads.share_cores)
    other.start()
    other.join()
    monkeypatch.setenv("OMP_DYNAMIC", "FALSE")
    with sharing_cores():
        assert threads._governor.watcher is None


def test_training_and_generation_use_only_the_free_cores(leave_free, tmp_path):
    with sharing_cores():
        leave_free(1, 1)
    seen = set()
    (tmp_path / "text.txt").write_text("to be or not to be " * 50)
    with torch.nn.modules.module.register_module_forward_hook(
        lambda *_: seen.add(torch.get_num_threads())
    ):
        train(tmp_path / "model", text=tmp_path / "text.txt", preset="lesson", steps=1)
        generate(DecoderOnly(Config(5)), [[1]], 2, use_cache=False)
    assert seen == {1} and torch.get_num_threads() == 4


@pytest.mark.parametrize(
    ("busy", "ours", "free"),
    [([1, 1, 1], 2.0, 2), ([1, 1, 0], 1.3, 1), ([1, 0, 0], 0.0, 1), ([1, 0.3, 1], 1.0, 2)],
)
def test_only_others_work_on_our_own_cores_counts(monkeypatch, busy, ours, free):
    ticks, clock = count(), SimpleNamespace(sleep=lambda _: None)

    def cpu_times(percpu):
        now = next(ticks)
        clock.perf_counter, clock.process_time = lambda: now, lambda: ours * now
        return [SimpleNamespace(user=0.7 * b * now, system=0.3 * b * now) for b in busy]

    monkeypatch.setattr(threads.os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    monkeypatch.setattr(threads.psutil, "cpu_times", cpu_times)
    monkeypatch.setattr(threads, "time", clock)
    assert next(threads.free_cores()) == free
