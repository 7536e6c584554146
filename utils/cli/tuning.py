"""The command that teaches a pretrained model from examples: finetune."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from utils.classroom.wording import count
from utils.cli.options import Device, File


def finetune(
    model: Annotated[
        str,
        Option(
            metavar="NAME_OR_DIR",
            help="A model of GPT-2's or Llama's family, such as HuggingFaceTB/SmolLM2-135M.",
        ),
    ],
    data: Annotated[
        Path,
        File(
            help="JSON lines with `messages`, or JSON lines or CSV with `prompt` and `completion`. "
            "Up to 20 MB, 50,000 examples and 2,048 tokens in each."
        ),
    ],
    out: Annotated[Path, File(metavar="DIR", help="A new folder for the tuned model.")],
    rank: Annotated[
        int | None, Option(metavar="N", help="The adapters' rank, from 1 to 64. Left out: 8.")
    ] = None,
    seconds: Annotated[float | None, Option(metavar="N", help="Train for this long.")] = None,
    steps: Annotated[
        int | None,
        Option(metavar="N", help="Train for this many steps of 8 examples. Left out: one reading."),
    ] = None,
    seed: Annotated[
        int | None, Option(metavar="N", help="Decides the held-out examples and the batches.")
    ] = None,
    device: Device = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the run saved at --out.")] = False,
) -> None:
    """Teach a pretrained model your own examples. Ctrl-C saves it, and --resume goes on."""
    try:
        from utils.tuning import job, report

        run = job.finetune(
            model,
            data,
            out,
            rank=rank,
            steps=steps,
            seconds=seconds,
            seed=seed,
            device=device,
            resume=resume,
        )
    except KeyboardInterrupt as stop:
        print(str(stop) or "Stopped before training began.", file=sys.stderr)
        raise typer.Exit(130) from None
    print(report.report(run))
    print(f"\nSaved {out}, after {count(run.step, 'step')} in {run.elapsed:.0f} s.")
    print(f"Next: course chat --model {shlex.quote(out.as_posix())}")


COMMANDS = (finetune,)
