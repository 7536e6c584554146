"""BLEU, time and peak memory of the shipped translator beside t5-small under transformers.

    python benchmarks/translation.py [--split validation]

Each system runs on the CPU in a process of its own. The time covers text in to text out, with
the model already loaded; the memory is that of the whole process. t5-small is a 240 MB download.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import sacrebleu
import torch
from memory import watched

from utils import load_checkpoint
from utils.translation import TRANSLATOR_MODEL, load_captions, translate

System = tuple[torch.nn.Module, Callable[[list[str]], list[str]]]
T5 = "google-t5/t5-small"


def course(beam: int) -> System:
    model, tokenizer = load_checkpoint(TRANSLATOR_MODEL)
    return model, partial(translate, model, tokenizer, beam=beam)


def t5_small() -> System:
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    model, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(T5), AutoTokenizer.from_pretrained(T5)

    def run(english: list[str]) -> list[str]:
        french: dict[str, str] = {}
        by_length = sorted(english, key=len)  # as little padding as the course's own batches
        for first in range(0, len(english), 64):
            batch = by_length[first : first + 64]
            prompts = [f"translate English to French: {sentence}" for sentence in batch]
            inputs = tokenizer(prompts, padding=True, return_tensors="pt")
            ids = model.generate(**inputs, max_new_tokens=128, num_beams=1, do_sample=False)
            texts = tokenizer.batch_decode(ids, skip_special_tokens=True)
            french.update(zip(batch, texts, strict=True))
        return [french[sentence] for sentence in english]

    return model, run


SYSTEMS: dict[str, Callable[[], System]] = {
    "t5-small, greedy": t5_small,
    "Shipped model, greedy": partial(course, 1),
    "Shipped model, beam of 4": partial(course, 4),
}


def timed(name: str, english: list[str]) -> tuple[list[str], float, int]:
    model, run = SYSTEMS[name]()
    began = time.perf_counter()
    return run(english), time.perf_counter() - began, sum(p.numel() for p in model.parameters())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=["test", "validation"], default="test")
    english, french = load_captions(parser.parse_args().split)
    metric = sacrebleu.BLEU()
    results = {name: watched(timed, name, english) for name in SYSTEMS}
    print("| System | Parameters | BLEU | Seconds | Speed against t5-small | Peak memory |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name, ((found, seconds, parameters), peak) in results.items():
        bleu = metric.corpus_score(found, [french]).score
        speed = results["t5-small, greedy"][0][1] / seconds
        print(
            f"| {name} | {parameters / 1e6:.1f}M | {bleu:.1f} | {seconds:.1f} | {speed:.1f}× "
            f"| {peak / 1e6:,.0f} MB |"
        )
    print(f"\n{len(english):,} sentences; threads: {torch.get_num_threads()}")
    print(metric.get_signature())


if __name__ == "__main__":
    main()
