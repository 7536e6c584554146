"""`course finetune`, from its options to a folder. Whatever can be refused is, before training."""

import hashlib
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from utils.devices import gpu_failures_explained, pick_device
from utils.model import DecoderOnly
from utils.pretrained.hub import Source
from utils.pretrained.loading import filled, prepare, require_memory
from utils.threads import sharing_cores
from utils.training.presets import check_options, require_same_options
from utils.training.trainer import deferred_interrupt
from utils.tuning import report, runs
from utils.tuning.adapters import merge_adapters
from utils.tuning.examples import Example, by_line, hold_out, read_examples
from utils.tuning.runs import Run
from utils.tuning.trainer import Trainer, batches, usual_steps
from utils.tuning.turns import Encoder

USUAL_RANK, MAX_RANK = 8, 64


@sharing_cores()
def finetune(
    name: str,
    data: Path,
    out: Path,
    *,
    rank: int | None = None,
    steps: int | None = None,
    seconds: float | None = None,
    seed: int | None = None,
    device: str | None = None,
    resume: bool = False,
) -> Run:
    """Tune the model `name` on the examples in `data`, save it in `out`, and return the record."""
    if resume:
        run, saved = runs.read_run(out)
        asked = {"rank": rank, "steps": steps, "seconds": seconds, "seed": seed}
        require_same_options(out, run, asked)
    else:
        run, saved = Run(name, USUAL_RANK if rank is None else rank, seed or 0, steps, seconds), {}
        check_options(steps, seconds, run.seed)
        if not 1 <= run.rank <= MAX_RANK:
            raise ValueError(f"--rank must lie between 1 and {MAX_RANK}, not {rank}.")
        runs.require_free(out)
    where, examples = pick_device(device), read_examples(data)
    training, held_out = hold_out(examples, run.seed)
    model, encoder = _open(run, name, data, examples, out)
    if run.after:
        (out / runs.STATE).unlink(missing_ok=True)  # which a kill at the very end leaves
        _notice(f"The run in {out} has finished already.")
        return run
    run.steps = None if run.seconds else run.steps or usual_steps(len(training))
    run.trained_on, run.held_out_lines = len(training), [example.line for example in held_out]
    repeats = len(examples) - len(training) - len(held_out)
    _notice(
        f"Examples: {len(training):,} to train on, and {len(held_out):,} held out"
        + f" (with {repeats:,} more that repeat those)" * (repeats > 0)
        + "."
    )
    with gpu_failures_explained():
        if not resume:
            _notice("Trying the model as it is.")
            run.shown, run.before = (
                report.shown(held_out),
                report.measure(model.to(where), encoder, held_out),
            )
            run.before["written"] = report.written(model, encoder, held_out)
            runs.require_free(out)  # again, since a download may have taken minutes
        trainer = Trainer(model, run, out, where)
        if resume:
            trainer.restore(saved)
        _train(trainer, encoder, training, held_out)
    if run.after["loss"] > run.before["loss"]:
        _notice(
            "The held-out loss has risen, as when examples are learned by heart: "
            "give more of them, or fewer --steps."
        )
    return run


def _open(
    run: Run, name: str, data: Path, examples: Sequence[Example], out: Path
) -> tuple[Any, Encoder]:
    """Return a model that can learn every example, and note in `run` which model and examples."""
    source = Source(name)
    plan, tokenizer = prepare(source)
    if not isinstance(plan.model, DecoderOnly):
        raise ValueError(f"{name} writes no text: choose a model of GPT-2's or Llama's family.")
    if not run.after:
        require_memory(plan, source, 8)  # the last save holds each weight twice
        runs.require_room(out, sum(weight.nbytes for weight in plan.model.parameters()))
    encoder = Encoder(tokenizer, plan.model.config)
    by_line(data, ((example.line, example) for example in examples), encoder.check)
    model = filled(plan, source)

    # A row of each weight tells two models apart, wherever their files have moved to.
    rows = (weight[:1].tolist() for weight in model.parameters())
    model_sha256 = _digest([tokenizer.chat_template, *rows])
    data_sha256 = _digest([example.messages for example in examples])
    if run.model_sha256 not in ("", model_sha256):
        raise ValueError(f"{out} was started from another model: give --model {run.model}.")
    if run.data_sha256 not in ("", data_sha256):
        raise ValueError(f"{out} was started on other examples: give the same --data as before.")
    run.model_sha256, run.data_sha256 = model_sha256, data_sha256
    run.model = str(source.folder.resolve()) if source.folder else name
    return model, encoder


def _train(
    trainer: Trainer, encoder: Encoder, training: Sequence[Example], held_out: Sequence[Example]
) -> None:
    """Train to the end, try the result and save it. Ctrl-C leaves a run that can be resumed."""
    model, run = trainer.model, trainer.run
    batch, merged = batches(training, run.seed), False
    try:
        trainer.train(lambda step: [t for example in batch(step) for t in encoder.turns(example)])
        _notice("Trying the tuned model, and saving it.")
        after = report.measure(model, encoder, held_out)
        trainer.require_finite("held-out loss", after["loss"])
        trainer.save()
        merged = True
        merge_adapters(model)
        run.after = after | {"written": report.written(model, encoder, held_out)}
        runs.save_finished(trainer.out, run, model, encoder.tokenizer)
    except KeyboardInterrupt:
        if not merged:
            with deferred_interrupt():  # an impatient second press must not spoil it
                trainer.save()
        raise KeyboardInterrupt(f"Stopped at step {run.step:,}: add --resume to go on.") from None


def _digest(things: Any) -> str:
    return hashlib.sha256(json.dumps(things).encode()).hexdigest()


def _notice(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
