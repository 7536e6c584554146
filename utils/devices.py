"""Choosing where to train."""

import os
import sys

import torch


def pick_device(name: str | None = None) -> torch.device:
    """Return the device named here or in COURSE_DEVICE; otherwise a GPU that works, or the CPU."""
    if name := name or os.environ.get("COURSE_DEVICE"):
        if problem := _problem_with(name):
            raise ValueError(f"The device {name!r} does not work ({problem}): use 'cpu'.")
        return torch.device(name)
    for gpu, advertised in (("cuda", torch.cuda.is_available), ("mps", torch.mps.is_available)):
        if advertised():
            if not (problem := _problem_with(gpu)):
                return torch.device(gpu)
            print(f"The {gpu} device does not work ({problem}); using the CPU.", file=sys.stderr)
    return torch.device("cpu")


def _problem_with(name: str) -> str | None:
    try:
        ones = torch.ones(2, 2, device=name)
        (ones @ ones).sum().item()
    except Exception as error:  # each backend fails with a type of its own
        return str(error).strip().partition("\n")[0][:200] or type(error).__name__
    return None
