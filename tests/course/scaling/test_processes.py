"""Pretended processes, and real ones on this machine. The notebook's runs use torchrun itself."""

import os
from pathlib import Path

import psutil
import pytest
import torch

from utils.course.scaling import processes

SUM = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.all_reduce(total := torch.tensor(dist.get_rank() + 1))
print("process", dist.get_rank(), "has", total.item())
dist.destroy_process_group()
"""


@pytest.fixture
def as_on_windows(monkeypatch):
    launches = processes.launches
    monkeypatch.setattr(processes, "launches", lambda path, n, _: launches(path, n, "win32"))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if psutil.MACOS else "lo")


def test_a_rehearsal_follows_sums_that_need_earlier_sums():
    def work(rank, all_reduce):
        value = torch.tensor(rank + 1.0)
        for _ in range(3):
            all_reduce(value)
            value = value + rank
        return value.item()

    assert processes.rehearse(work, 2) == [15, 16]  # the sums are 3, 7 and 15


def test_a_rehearsal_says_when_real_processes_would_hang():
    with pytest.raises(ValueError, match="wait for each other"):
        processes.rehearse(lambda rank, all_reduce: rank and all_reduce(torch.ones(1)), 2)


def test_processes_meet_without_torchrun(as_on_windows):
    assert processes.torchrun(SUM, 2) == "process 0 has 3\nprocess 1 has 3"


def test_one_failure_stops_the_rest_and_is_shown(as_on_windows):
    script = "import os, time\nassert os.environ['RANK'] == '0', 'café'\ntime.sleep(600)"
    before = psutil.Process(os.getpid()).children()
    with pytest.raises(ChildProcessError, match=r"(?s)A process failed.*AssertionError: café"):
        processes.torchrun(script, 2)
    assert psutil.Process(os.getpid()).children() == before


def test_processes_that_never_end_are_stopped(as_on_windows, monkeypatch):
    monkeypatch.setattr(processes, "PATIENCE", 0.2)
    with pytest.raises(ChildProcessError, match="waiting for another"):
        processes.torchrun("import time; time.sleep(600)", 2)
    with pytest.raises(ValueError, match="at least 1 process"):
        processes.torchrun("", 0)


@pytest.mark.parametrize(("platform", "loopback"), [("linux", "lo"), ("darwin", "lo0")])
def test_torchrun_meets_on_loopback(platform, loopback):
    ((command, settings),) = processes.launches(Path("a b.py"), 3, platform)
    assert {"--nproc-per-node=3", "--master-addr=127.0.0.1", "a b.py"} <= set(command)
    assert settings["GLOO_SOCKET_IFNAME"] == loopback
