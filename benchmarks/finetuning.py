"""Examples a second from `course finetune`'s step, beside transformers with peft, and peak memory.

    python benchmarks/finetuning.py [--model NAME] [--steps 6]
    python benchmarks/finetuning.py --whole [--model NAME]

Each contender has a process of its own, and they take turns, a step at a time, on the same batches
and from the same adapter, in float32. The peer pads a batch to its longest text, and uses PyTorch's
fused attention and AdamW.

--whole runs the command itself, with its defaults on 200 examples, and then on the longest examples
that it allows. The examples are made here, and the model is a 269 MB download.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import memory
import torch
from torch.nn.utils.rnn import pad_sequence

from utils.pretrained.hub import Source
from utils.pretrained.loading import load_pretrained, prepare
from utils.training import learning_rate
from utils.tuning.examples import read_examples
from utils.tuning.peft_format import write_adapter
from utils.tuning.runs import RECORD, Run
from utils.tuning.trainer import PEAK_RATE, Trainer, batches
from utils.tuning.turns import Encoder, Turn

ITEMS = ["lamps", "chairs", "kettles", "ladders", "notebooks", "candles", "blankets", "hammers"]
COLOURS = ["red", "green", "blue", "yellow", "black", "white", "grey", "orange"]
TOWNS = ["Oslo", "Lima", "Cairo", "Perth", "Kyoto", "Dublin", "Quito", "Accra", "Turin"]
WORDINGS = (
    "Send {count} {colour} {item} to {town}.",
    "Our shop in {town} has run out of {colour} {item}, and needs {count} more.",
    "{count} {item} for {town}, in {colour}",
    "Could you deliver {count} {item} to {town} this week? They should all be {colour}.",
)


def order(draw: random.Random) -> dict[str, Any]:
    """An order in words, to be put as JSON."""
    facts = {"item": draw.choice(ITEMS), "count": draw.randint(2, 99), "town": draw.choice(TOWNS)}
    prompt = draw.choice(WORDINGS).format(colour=draw.choice(COLOURS), **facts)
    return {"prompt": prompt, "completion": json.dumps(facts)}


def passage(draw: random.Random) -> dict[str, Any]:
    """One to six orders, and a short answer about the first."""
    orders = [order(draw) for _ in range(draw.randint(1, 6))]
    prompt = "\n".join(["Where does the first order go?", *(o["prompt"] for o in orders)])
    return {"prompt": prompt, "completion": json.loads(orders[0]["completion"])["town"]}


def essay(draw: random.Random) -> dict[str, Any]:
    """Little to save: texts of about one length, which are nearly all answer."""
    sentences = [order(draw)["prompt"] for _ in range(5)]
    return {"prompt": draw.choice(TOWNS), "completion": " ".join(sentences)}


def write_examples(path: Path, records: list[dict[str, Any]]) -> Path:
    path.write_text("".join(json.dumps(record) + "\n" for record in records), "utf-8")
    return path


class Ours:
    def __init__(self, name: str, steps: int, folder: Path) -> None:
        model, _ = load_pretrained(name)
        self.trainer = Trainer(model, Run(name, 8, 0, steps, None), folder, torch.device("cpu"))
        write_adapter(folder / "adapter", model, name)

    def step(self, turns: list[Turn]) -> float:
        loss = self.trainer.gradients(turns)
        self.trainer.update(seconds=0)
        return loss


class Peer:
    def __init__(self, name: str, steps: int, folder: Path) -> None:
        import peft
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        base = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        # Left in eval mode, since GPT-2's dropout would slow it and ours has none.
        self.model = peft.PeftModel.from_pretrained(
            base, folder / "adapter", is_trainable=True
        ).eval()
        for path, b in self.model.named_parameters():
            if "c_attn.lora_B" in path:  # GPT-2's joined adapter, whose zeros must stay zeros
                d, rank = len(b) // 3, b.shape[1] // 2
                own = torch.ones(d, rank)
                b.register_hook(torch.block_diag(own, torch.ones(d, 0), own).mul)
        self.weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        self.optimizer = torch.optim.AdamW(
            self.weights, betas=(0.9, 0.99), weight_decay=0, fused=True
        )
        self.rates = (learning_rate((i + 0.5) / steps, PEAK_RATE, 0.1, 1) for i in range(steps))

    def step(self, turns: list[Turn]) -> float:
        def padded(rows: list[list[int]], filler: int) -> torch.Tensor:
            return pad_sequence([torch.tensor(row) for row in rows], True, filler)

        labels = padded([[-100] * turn.start + turn.answer for turn in turns], -100)
        self.optimizer.zero_grad()
        # Padding on the right needs no attention mask, which allows the faster causal kernel.
        loss = self.model(
            input_ids=padded([turn.ids for turn in turns], 0),
            labels=labels,
            use_cache=False,
        ).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.weights, 1.0)
        self.optimizer.param_groups[0]["lr"] = next(self.rates)
        self.optimizer.step()
        return loss.item()


_contender: Any = None  # each process's own


def start(kind: type, *arguments: Any) -> None:
    global _contender
    _contender = kind(*arguments)


def timed_step(turns: list[Turn], cpu_time: bool) -> tuple[float, float, int]:
    """Return the step's seconds, its loss, and the most bytes that this process has ever held."""
    clock = time.process_time if cpu_time else time.perf_counter
    began = clock()
    loss = _contender.step(turns)
    return clock() - began, loss, memory.peak()


def race(name: str, steps: int, cpu_time: bool, folder: Path) -> None:
    plan, tokenizer = prepare(Source(name))
    encoder, draw = Encoder(tokenizer, plan.model.config), random.Random(0)
    cases = {"Orders as JSON": order, "A question on a passage": passage, "Long answers": essay}
    print("| Examples | Tokens in one | Ours, a second | peft | Ratio | Largest gap in the loss |")
    print("| --- | --- | --- | --- | --- | --- |")
    totals = [0.0, 0.0]
    with ExitStack() as stack:
        pools = [stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for _ in "ab"]
        for pool, kind in zip(pools, (Ours, Peer), strict=True):
            pool.submit(start, kind, name, 1 + steps * len(cases), folder).result()
        for title, make in cases.items():
            data = write_examples(folder / "data.jsonl", [make(draw) for _ in range(200)])
            batch = batches(read_examples(data), seed=0)
            work = [[encoder.turns(e)[0] for e in batch(step)] for step in range(steps)]
            warm_up = work[:1] if make is order else []
            results = [
                [pool.submit(timed_step, turns, cpu_time).result() for pool in pools]
                for turns in warm_up + work
            ][-steps:]
            lengths = [len(turn.ids) for turns in work for turn in turns]
            seconds = [sum(result[i][0] for result in results) for i in (0, 1)]
            totals = [total + more for total, more in zip(totals, seconds, strict=True)]
            ours, theirs = (len(lengths) / taken for taken in seconds)
            gap = max(abs(one[1] - other[1]) for one, other in results)
            print(
                f"| {title} | {min(lengths)} to {max(lengths)} | {ours:.2f} | {theirs:.2f} "
                f"| {ours / theirs:.2f}× | {gap:.1g} |",
                flush=True,
            )
    ours, theirs = (peak / 1e9 for *_, peak in results[-1])
    print(f"\nOver all three: {totals[1] / totals[0]:.2f}×, against a target of 1.5×.")
    print(f"Peak memory: ours {ours:.2f} GB, and peft's {theirs:.2f} GB.")


def whole(name: str, folder: Path) -> None:
    plan, tokenizer = prepare(Source(name))
    encoder, draw = Encoder(tokenizer, plan.model.config), random.Random(1)
    orders = write_examples(folder / "orders.jsonl", [order(draw) for _ in range(200)])
    # A word is a token, and nearly all are the answer's. One is trained on, and one held out.
    words = encoder.limit - len(tokenizer.encode(tokenizer.chat("a"))) - 1
    records = [{"prompt": prompt, "completion": "a" + " a" * (words - 1)} for prompt in "ab"]
    longest = write_examples(folder / "longest.jsonl", records)
    print("| Examples | Steps | Seconds | Processor's | Peak GB | Exactly right, before | After |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for title, data, options in (
        ("200 orders", orders, []),
        (f"Of {encoder.limit:,} tokens", longest, ["--steps", "2", "--rank", "64"]),
    ):
        out, began = folder / data.stem, time.perf_counter()
        options += ["--model", name, "--data", str(data), "--out", str(out)]
        command = [sys.executable, "-m", "utils.cli", "finetune", *options]
        with subprocess.Popen(command, stdout=sys.stderr) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit("The command failed.")
        run = json.loads((out / RECORD).read_bytes())
        print(
            f"| {title} | {run['step']} | {time.perf_counter() - began:.0f} "
            f"| {usage.ru_utime + usage.ru_stime:.0f} | {memory.peak(usage) / 1e9:.2f} | "
            + " | ".join(f"{run[k]['exact']} of {run[k]['answers']}" for k in ("before", "after"))
            + " |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--steps", type=int, default=6, help="for each kind of example")
    parser.add_argument("--whole", action="store_true")
    parser.add_argument(
        "--cpu-time", action="store_true", help="for a busy machine, with OMP_NUM_THREADS=1"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.whole:
            whole(options.model, Path(folder))
        else:
            race(options.model, options.steps, options.cpu_time, Path(folder))
    print(f"Model: {options.model}; threads: {torch.get_num_threads()}")


if __name__ == "__main__":
    main()
