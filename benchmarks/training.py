"""The presets of `course train` beside nanoGPT's CPU recipe and a Kneser-Ney 7-gram.

Run `python benchmarks/training.py` with the real data, on an otherwise idle machine. Each run has
a fresh process, and each seed goes through all the models before the next, so that a change in
the machine's speed falls on all alike.

Choose recipes with `--development`. It cuts off the text's last tenth, which is the validation
split, so that each model trains on 81% of the text and is scored on the next 9%.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import torch
from baseline import CONTEXT, Baseline, train_baseline
from kneser_ney import KneserNey
from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter
from memory import watched

from utils.data.downloads import SHAKESPEARE, fetch
from utils.data.text import read_text
from utils.tokenizers import CharTokenizer
from utils.training import presets
from utils.training.steps import split_corpus, validation_loss
from utils.translation.corpus import load_captions
from utils.viz.style import ATTENTION, HEAD, MUTED, Picture, styled

# Name: the time allowed, as a share of the baseline's, and the loss to reach on Tiny Shakespeare's
# validation split. None means the 7-gram's loss, on whatever is being scored.
TARGETS = {
    "sprint": (1 / 15, 1.898),
    "plain": (1, 1.57),
    "standard": (1, None),
    "long": (1.5, 1.4697),
}
WITH_TABLES = ("sprint", "standard", "long")
ONE_SEED = ("7-gram", "long", "lesson")  # no randomness, a long wait, no target


class Result(NamedTuple):
    seconds: float
    loss: float
    memory: float = 0  # the peak resident size, in bytes


def train(name: str, text_file: Path, seed: int) -> Result:
    if name in presets.PRESETS:
        with tempfile.TemporaryDirectory() as scratch:
            out = Path(scratch, "model")
            run = presets.train(out, text=text_file, preset=name, seed=seed, device="cpu")
        assert run.validation_loss is not None
        return Result(run.elapsed, run.validation_loss)
    text = read_text(text_file)
    tokenizer = CharTokenizer(text)
    training, validation = split_corpus(torch.tensor(tokenizer.encode(text)), CONTEXT)
    torch.manual_seed(seed)
    model = Baseline(tokenizer.vocab_size)
    torch.optim.AdamW(model.parameters())  # its slow first import, which no preset is timed on
    began = time.perf_counter()
    if name == "7-gram":
        counts = KneserNey(text[: len(training)], 7, tokenizer.vocab_size)
        return Result(time.perf_counter() - began, counts.loss(text[len(training) :]))
    train_baseline(model, training)
    return Result(time.perf_counter() - began, validation_loss(model, validation, CONTEXT))


def measure(name: str, text_file: Path, seed: int) -> Result:
    result, peak = watched(train, name, text_file, seed)
    return result._replace(memory=peak)


def median(results: list[Result]) -> Result:
    return Result(*(statistics.median(column) for column in zip(*results, strict=True)))


def verdict(name: str, results: dict[str, list[Result]], usual_split: bool) -> str:
    """Say whether a preset met its target, if it has one that applies to what was scored."""
    if name not in TARGETS:
        return ""
    share, target = TARGETS[name]
    if target is None:
        target = median(results["7-gram"]).loss
    elif not usual_split:
        return ""
    seconds, loss, _ = median(results[name])
    met = seconds <= share * median(results["baseline"]).seconds and loss <= target
    return f"  ({target:.4f} in {share:.3g} T: {'met' if met else 'MISSED'})"


def report(results: dict[str, list[Result]], usual_split: bool) -> None:
    unit = median(results["baseline"]).seconds
    print(f"{'':<10}{'seconds':>8}{'in T':>8}{'loss':>8}{'peak MB':>9}  each seed's loss")
    for name, runs in results.items():
        seconds, loss, _ = median(runs)
        memory, losses = max(r.memory for r in runs), " ".join(f"{r.loss:.4f}" for r in runs)
        line = f"{name:<10}{seconds:>8.1f}{seconds / unit:>8.3f}{loss:>8.4f}{memory / 1e6:>9.0f}"
        print(f"{line}  {losses}{verdict(name, results, usual_split)}")


@styled
def loss_against_time(results: dict[str, list[Result]]) -> Picture:
    figure = Figure(figsize=(6.4, 3.6))
    ax = figure.subplots()
    tuned = [median(results[name]) for name in WITH_TABLES if name in results]
    ax.plot([r.seconds for r in tuned], [r.loss for r in tuned], color=ATTENTION, linewidth=1)
    for name, runs in results.items():
        colour = ATTENTION if name in WITH_TABLES else MUTED if name == "7-gram" else HEAD
        ax.scatter([r.seconds for r in runs], [r.loss for r in runs], s=22, color=colour)
        seconds, loss, _ = median(runs)
        label = f"{name} {loss:.3f}"
        ax.annotate(label, (seconds, loss), (7, 5), textcoords="offset points", color=colour)
    ax.set(xscale="log", xlabel="training time (seconds)")
    ax.set(ylabel="validation loss (nats a character)")
    ax.xaxis.set_major_formatter(ScalarFormatter())
    ax.margins(0.17, 0.12)
    return Picture(figure, "Each dot is one run.", "Loss against training time.")


def chosen_text(captions: bool, development: bool) -> str:
    text = "\n".join(load_captions("train")[1]) if captions else read_text(fetch(SHAKESPEARE))
    return text[: len(text) * 9 // 10] if development else text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=[*TARGETS, "lesson"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--captions", action="store_true", help="use Multi30k's French captions")
    parser.add_argument("--development", action="store_true", help="leave the validation split out")
    parser.add_argument("--plot", type=Path, help="write a PNG of loss against time")
    options = parser.parse_args()
    results = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        text_file = Path(scratch, "text.txt")
        text_file.write_text(chosen_text(options.captions, options.development), encoding="utf-8")
        for seed in range(options.seeds):
            for name in ["baseline", "7-gram", *options.presets]:
                if seed == 0 or name not in ONE_SEED:
                    results[name].append(measure(name, text_file, seed))
                    print(f"{name}, seed {seed}: {results[name][-1]}", file=sys.stderr)
    report(results, usual_split=not (options.captions or options.development))
    if options.plot:
        options.plot.write_bytes(loss_against_time(results).png())


if __name__ == "__main__":
    main()
