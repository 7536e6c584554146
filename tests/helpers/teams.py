"""Running `course train` as several processes, which meet on this machine's loopback.

`run_team` stands in for torchrun. To save time, all is forked from a process that has PyTorch.
A twist is a function of a `MonkeyPatch`, which a process calls before it runs its command.
"""

import errno
import gc
import itertools
import math
import multiprocessing
import os
import shlex
import socket
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.distributed import TCPStore
from torch.distributed import run as torchrun

from tests.helpers.captions import use_toy_preset
from utils import cli
from utils.training import trainer

PATIENCE = 200  # seconds, after which a process is taken to have hung


def run_team(folders, command, twists=None, save_every=math.inf):
    """Run a process in each folder, and return how each ended. A folder stands for a machine.

    `command` is a string, or a list with one for each process. `twists` maps ranks to twists.
    """
    commands = [command] * len(folders) if isinstance(command, str) else command
    listener = socket.create_server(("127.0.0.1", 0))
    address = listener.getsockname()
    store = TCPStore(*address, is_master=True, master_listen_fd=listener.detach())
    shared = {"MASTER_ADDR": store.host, "MASTER_PORT": store.port, "WORLD_SIZE": len(folders)}
    shared |= {"TORCHELASTIC_RUN_ID": "none", "TORCHELASTIC_USE_AGENT_STORE": True}
    programs = []
    for rank, folder in enumerate(folders):
        own = {"RANK": rank, "LOCAL_RANK": folders[:rank].count(folder)}
        variables = shared | own | {"LOCAL_WORLD_SIZE": folders.count(folder)}
        twist = (twists or {}).get(rank)
        programs.append(partial(_course, commands[rank], variables, save_every, twist))
    with _forked(folders, programs) as (_, endings):
        return endings()


def torchruns(folders, command, each=1):
    """Run the real torchrun in each folder: give the launchers, and a function to wait for them."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        free = listener.getsockname()[1]
    meeting = f"--nnodes {len(folders)} --master-addr 127.0.0.1 --master-port {free}"
    rest = f"--nproc-per-node {each} -m utils {command}"
    lines = [f"{meeting} --node-rank {rank} {rest}" for rank in range(len(folders))]
    return _forked(folders, [partial(_torchrun, line) for line in lines])


@contextmanager
def _forked(folders, programs):
    forks = multiprocessing.get_context("forkserver")
    forks.set_forkserver_preload(["torch._dynamo", "torch.distributed.run", __name__])
    logs = [[f.parent / f"{i}.{name}" for name in ("out", "err")] for i, f in enumerate(folders)]
    parts = zip(folders, logs, programs, strict=True)
    processes = [forks.Process(target=_run_in, args=part) for part in parts]

    def ending(process, log):
        process.join(PATIENCE)
        assert not process.is_alive()
        out, err = (file.read_text("utf-8") for file in log)
        return SimpleNamespace(status=process.exitcode, out=out, err=err)

    try:
        for process in processes:
            process.start()
        yield processes, lambda: list(map(ending, processes, logs))
    finally:
        for process in processes:
            if process.is_alive():
                process.kill()  # a launcher's own processes then stop by themselves


def _run_in(folder, log, program):
    gc.freeze()  # or a collection would have every page of the libraries copied
    os.chdir(folder)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    for descriptor, file in enumerate(log, 1):
        os.dup2(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
    program()


def _torchrun(line):
    torchrun.main(line.split())


def _course(command, variables, save_every, twist):
    os.environ.update({name: str(value) for name, value in variables.items()})
    use_toy_preset(patch := pytest.MonkeyPatch())
    patch.setattr(trainer, "SAVE_EVERY", save_every)
    if twist:
        twist(patch)
    sys.argv = ["course", *shlex.split(command)]
    cli.main()


def after_updates(count, action, patch):
    update, counter = trainer._update, itertools.count(1)

    def twisted(job, loss):
        update(job, loss)
        if next(counter) == count:
            action(job)

    patch.setattr(trainer, "_update", twisted)


def send_itself(signal, _):
    os.kill(os.getpid(), signal)


def lose_the_launcher(_):
    os.getppid = lambda: 1


def spoil_a_weight(job):
    job.model.head.bias.data.fill_(math.nan)


def fill_the_disk(_):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    os.fsync = full


def run_out_of_memory(_):
    raise torch.OutOfMemoryError("CUDA out of memory")


def seconds_a_step(seconds, patch):
    clock = SimpleNamespace(perf_counter=itertools.count(step=seconds).__next__)
    patch.setattr(trainer, "time", clock)


def no_such_interface(patch):
    patch.setenv("GLOO_SOCKET_IFNAME", "absent")


def another_torch(patch):
    patch.setattr(torch, "__version__", "2.0.1+cpu")


def edited_code(patch):
    read = Path.read_text
    patch.setattr(Path, "read_text", lambda f, **how: read(f, **how) + "#" * (f.stem == "muon"))
