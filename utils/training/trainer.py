"""Running a training job to its end: progress, checkpoints, interruption and resuming.

Each step draws its batch and dropout from a seed made of the run's seed and the step's number,
so a resumed run needs no random state to do exactly what an unbroken one would.
"""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NoReturn

import torch
from torch import Tensor, nn
from tqdm import tqdm

from utils.checkpoints import Checkpoint, write_checkpoint
from utils.devices import mixed_precision
from utils.tokenizers import Tokenizer
from utils.training.team import ALONE, BatchLoss, Team

SAVE_EVERY = 10.0  # seconds


@dataclass
class Job:
    """What a preset hands to the trainer."""

    model: nn.Module
    tokenizer: Tokenizer
    optimizers: list[torch.optim.Optimizer]
    batch_loss: BatchLoss  # the loss of this step's batch or, in a team, of a `Share` of it
    schedule: Callable[[float], float]  # share of the run done -> share of the peak rate
    validate: Callable[[], float]
    data_sha256: str
    clip: bool = True  # whether to hold the gradient's length to 1
    enough_steps: int | None = None  # about where learning the data by heart sets in, if known
    usual_steps: int | None = None  # the length of a run on this data, if not the preset's
    bytes_per_token: float | None = None  # of the text that `validate` scores, if it is one text
    characters_per_token: float = 1.0


@dataclass
class Run:
    """A run's settings and how far it has come. It lasts for `steps` or for `seconds`."""

    preset: str
    seed: int
    steps: int | None
    seconds: float | None
    data_sha256: str = ""
    step: int = 0
    elapsed: float = 0.0
    validation_loss: float | None = None  # set when the run has finished
    vocab: int | None = None  # the byte-pair tokens asked for, or None for the preset's own
    bits_per_byte: float | None = None  # the validation loss, in a unit that ignores the tokens
    recipe_version: int = 1  # which of the preset's recipes: 1 in a record that does not say

    def progress(self, ahead: float = 0.0) -> float:
        """Return the share of the run that is done, `ahead` steps from now."""
        if self.seconds is not None:
            return self.elapsed / self.seconds
        return (self.step + ahead) / (self.steps or 1)


def run_job(
    job: Job, run: Run, out: Path, resumed: Checkpoint | None = None, team: Team = ALONE
) -> None:
    """Train from `run.step` to the end, keeping a whole checkpoint at `out` throughout.

    In a team, only the writer needs `resumed`, and every choice rests on numbers that all share.
    """
    if resumed:
        job.model.load_state_dict(resumed.model.state_dict())
    if state := team.writers_tensors(resumed.optimizer if resumed else {}):
        restore_optimizers(job.optimizers, state)
    batch_loss = team.share_out(job.model, job.batch_loss)
    # Only now, because restoring an optimizer replaces its groups.
    groups = [group for optimizer in job.optimizers for group in optimizer.param_groups]
    peaks = [group["lr"] for group in groups]
    job.model.train()
    device = next(job.model.parameters()).device
    next_save = run.elapsed  # saving at once shows whether `out` can be written
    bar = progress_bar(run.progress()) if team.writes else tqdm(disable=True)
    with bar, deferred_interrupt() as interrupted:
        while run.progress() < 1:
            began = time.perf_counter()
            torch.manual_seed(run.seed * 2_654_435_761 + run.step)
            with mixed_precision(device):
                loss = batch_loss(run.step)
            mean_loss, stop = team.mean(loss.item(), interrupted.is_set() or team.told_to_stop())
            _require_finite(mean_loss, run, out, team)
            # Saved before the update, so only weights that have given a finite loss are kept.
            if stop:
                _save_and_stop(job, run, out, team)
            if saving := run.elapsed >= next_save:
                _save(job, run, out, team)
            # The rate at the middle of the step, so that even a run of one step learns.
            for group, peak in zip(groups, peaks, strict=True):
                group["lr"] = peak * job.schedule(run.progress(ahead=0.5))
            _update(job, loss)
            run.step += 1
            run.elapsed += team.mean(time.perf_counter() - began)[0]
            if saving:  # counted from now, or a slow disk would be written to at every step
                next_save = run.elapsed + SAVE_EVERY
            bar.set_postfix_str(f"step {run.step:,}, loss {mean_loss:.3f}", refresh=False)
            bar.update(min(run.progress(), 1) - bar.n)
    job.model.eval()
    try:
        score = team.writers(job.validate() if team.writes else None)
        run.validation_loss = _require_finite(score, run, out, team)
        if job.bytes_per_token:
            run.bits_per_byte = run.validation_loss / math.log(2) / job.bytes_per_token
        _save(job, run, out, team)
    except KeyboardInterrupt:  # validating on a long text takes a while
        _save_and_stop(job, run, out, team)


def progress_bar(done: float) -> tqdm:
    """Return a bar that runs from `done` to 1."""
    layout = "{desc}{percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
    return tqdm(total=1.0, initial=min(done, 1), bar_format=layout, mininterval=1)


@contextmanager
def resumable(out: Path, last_save: Path) -> Iterator[None]:
    """If writing fails once there is a save to go on from, say so."""
    try:
        yield
    except OSError as error:
        if not last_save.exists():
            raise
        cause = error.__cause__ or error
        raise type(error)(
            f"{out} can no longer be written ({getattr(cause, 'strerror', None) or cause}): "
            "put that right, then add --resume to go on from the last save."
        ) from None


def _save(job: Job, run: Run, out: Path, team: Team) -> None:
    with team.together(), resumable(out, out):
        if team.writes:
            state = optimizer_state(job.optimizers) if run.validation_loss is None else {}
            write_checkpoint(out, Checkpoint(job.model, job.tokenizer, asdict(run), state))


def _save_and_stop(job: Job, run: Run, out: Path, team: Team) -> NoReturn:
    _save(job, run, out, team)
    raise KeyboardInterrupt(f"Stopped at step {run.step:,}: add --resume to go on.")


def _update(job: Job, loss: Tensor) -> None:
    job.model.zero_grad()
    loss.backward()
    if job.clip:
        nn.utils.clip_grad_norm_(job.model.parameters(), 1.0, foreach=loss.device.type != "mps")
    for optimizer in job.optimizers:
        optimizer.step()


def _require_finite(loss: float, run: Run, out: Path, team: Team) -> float:
    if not math.isfinite(loss):
        kept = f"; {out} holds the last good checkpoint" if out.exists() else ""
        with team.together():
            raise FloatingPointError(
                f"The loss became {loss} at step {run.step:,}, so training stopped{kept}. "
                "Start again with another --seed and --out."
            )
    return loss


def optimizer_state(optimizers: list[torch.optim.Optimizer]) -> dict[str, Tensor]:
    return {
        f"{i}.{parameter}.{name}": value
        for i, optimizer in enumerate(optimizers)
        for parameter, state in optimizer.state_dict()["state"].items()
        for name, value in state.items()
    }


def restore_optimizers(optimizers: list[torch.optim.Optimizer], flat: dict[str, Tensor]) -> None:
    saved = [optimizer.state_dict() for optimizer in optimizers]
    for key, value in flat.items():
        i, parameter, name = key.split(".")
        saved[int(i)]["state"].setdefault(int(parameter), {})[name] = value
    for optimizer, state in zip(optimizers, saved, strict=True):
        optimizer.load_state_dict(state)


@contextmanager
def deferred_interrupt() -> Iterator[threading.Event]:
    """Turn Ctrl-C into a flag, so that it never lands in the middle of an update."""
    pressed = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield pressed
        return
    previous = signal.signal(signal.SIGINT, lambda *_: pressed.set())
    try:
        yield pressed
    finally:
        signal.signal(signal.SIGINT, previous)
