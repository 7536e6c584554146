"""SmolLM2 in float32, 8 bits and 4 bits, beside llama.cpp and transformers: speed, loss, memory.

    pip install --no-binary llama-cpp-python llama-cpp-python    # compiles it for this machine
    python benchmarks/inference.py [--repeats 5] [--only memory|speed|drafts|prompt|loss]

llama.cpp reads the file that `course export` writes, and its own Q8_0 and Q4_0 of that. Writing is
greedy, and is timed from the first new token to the last. The contenders take turns, after a round
to warm up, and each time is a median. It needs Linux or macOS, and the real data.
"""

import argparse
import ctypes
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import memory
import numpy as np
import torch
import torch.nn.functional as F

from utils import generate, load_pretrained
from utils.data.downloads import SHAKESPEARE, fetch
from utils.inference.cache import CachedDecoder
from utils.inference.drafts import Drafting
from utils.translation.corpus import load_captions

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = {None: "F32", 8: "Q8_0", 4: "Q4_0"}
TOKENS, WINDOW, WINDOWS = 64, 512, 2
QUESTION = "Explain how a steam engine works."
PASSAGE = (
    "Rewrite this passage with its spelling corrected, and change nothing else.\n\n"
    "The ferry leaves the harbour at seven each morning and reaches the iland a little after nine. "
    "Most of the passengers are workers, who sleep through the crossing, but in summer there are "
    "also walkers with heavy packs. When the wind is strong the captain takes a longer route, "
    "close to the cliffs, and the cafe stays shut untill the water is calm again."
)
Writer = Callable[[list[int]], Iterator[int]]


def ours(model: Any, prompt: list[int], drafts: bool = False) -> Iterator[int]:
    decoder, text = CachedDecoder(model, len(prompt) + TOKENS + 1), [*prompt]
    after = Drafting(decoder).after if drafts else decoder.after
    while True:
        text.append(int(after(text).argmax()))
        yield text[-1]


def with_transformers(model: Any, prompt: list[int]) -> Iterator[int]:
    new, past = prompt, None
    while True:
        with torch.inference_mode():
            result = model(torch.tensor([new]), cache=past, logits_to_keep=1)
        new, past = [int(result.logits.argmax())], result.cache
        yield new[0]


def with_llama_cpp(model: Any, prompt: list[int]) -> Iterator[int]:
    import llama_cpp

    model.reset()
    new = prompt
    while True:
        model.eval(new)
        logits = llama_cpp.llama_get_logits_ith(model.ctx, -1)
        new = [int(np.ctypeslib.as_array(logits, (model.n_vocab(),)).argmax())]
        yield new[0]


def open_llama_cpp(folder: Path, kind: str, **options: Any) -> Any:
    import llama_cpp

    from utils.pretrained.gguf_file import export_gguf

    whole, path = folder / "F32.gguf", folder / f"{kind}.gguf"
    if not whole.exists():
        export_gguf(NAME, whole)
    if not path.exists():
        settings = llama_cpp.llama_model_quantize_default_params()
        settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
        if llama_cpp.llama_model_quantize(bytes(whole), bytes(path), ctypes.byref(settings)):
            raise SystemExit(f"llama.cpp could not make {kind}.")
    threads = torch.get_num_threads()
    options |= {"n_ctx": 1024, "n_threads": threads, "n_threads_batch": threads}
    return llama_cpp.Llama(str(path), verbose=False, **options)


def race(
    writers: dict[str, Writer], prompt: list[int], count: int, repeats: int
) -> dict[str, tuple[float, float, list[int]]]:
    """Return each writer's seconds to its first token, its later tokens a second, and its text."""
    firsts: dict[str, list[float]] = {name: [] for name in writers}
    rates: dict[str, list[float]] = {name: [] for name in writers}
    texts = {}
    for _ in range(1 + repeats):
        for name, write in writers.items():
            began, tokens = time.perf_counter(), write(prompt)
            opening, first = next(tokens), time.perf_counter()
            texts[name] = [opening, *islice(tokens, count)]
            rates[name].append(count / (time.perf_counter() - first))
            firsts[name].append(first - began)
    median = statistics.median
    return {
        name: (median(firsts[name][1:]), median(rates[name][1:]), texts[name]) for name in texts
    }


def held_out(tokenizer: Any) -> dict[str, torch.Tensor]:
    """Return windows of two texts that played no part in the choice of a rounding."""
    plays = fetch(SHAKESPEARE).read_text("utf-8")
    texts = {"Shakespeare": plays[-20_000:], "captions": " ".join(load_captions("test")[0])}
    ids = {name: tokenizer.encode(text)[: WINDOWS * WINDOW] for name, text in texts.items()}
    return {name: torch.tensor(some).view(WINDOWS, WINDOW) for name, some in ids.items()}


def losses(logits_of: Callable[[torch.Tensor], Any], windows: torch.Tensor) -> torch.Tensor:
    with torch.no_grad():
        each = [F.cross_entropy(logits_of(w)[:-1], w[1:], reduction="none") for w in windows]
    return torch.cat(each)


def llama_cpp_logits(model: Any, ids: torch.Tensor) -> torch.Tensor:
    model.reset()
    model.eval(ids.tolist())
    return torch.tensor(model.scores[: len(ids)])


def our_logits(model: Any, ids: torch.Tensor) -> torch.Tensor:
    """Feed a few tokens at a time, so that the loss is that of the kernels which write."""
    decoder = CachedDecoder(model, len(ids))
    return torch.cat([decoder(piece[None])[0] for piece in ids.split(8)])


def peak(bits: int | None) -> float:
    """Return the megabytes that loading and writing add to a process that has imported torch."""
    before = memory.resident()
    model, tokenizer = load_pretrained(NAME, bits=bits)
    generate(model, [tokenizer.encode(tokenizer.chat(QUESTION))], 16, end_ids=())
    return (memory.peak() - before) / 1e6


def report_loss(models: dict[int | None, Any], tokenizer: Any, folder: Path) -> None:
    for title, windows in held_out(tokenizer).items():
        exact = losses(lambda ids: models[None](ids[None])[0], windows)
        print(f"Loss on {title}: {exact.mean():.3f} in float32. Its rise, with a standard error:")
        for bits in (8, 4):
            peer = open_llama_cpp(folder, FILES[bits], logits_all=True)
            readers = {"ours": partial(our_logits, models[bits])}
            for name, read in (readers | {FILES[bits]: partial(llama_cpp_logits, peer)}).items():
                rise = losses(read, windows) - exact
                error = rise.std() / len(rise) ** 0.5
                print(f"  {bits} bits, {name}: {rise.mean():+.4f} ± {error:.4f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parts = ["memory", "speed", "drafts", "prompt", "loss"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    if "memory" in options.only:  # first, since a process inherits its parent's peak
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
            for bits, megabytes in zip(FILES, pool.map(peak, FILES), strict=True):
                print(f"Peak memory at {bits or 32} bits: {megabytes:.0f} MB")
    with tempfile.TemporaryDirectory() as scratch:
        compare(Path(scratch), options.only, options.repeats)


def compare(folder: Path, parts: list[str], repeats: int) -> None:
    import transformers

    models, writers = {}, dict[str, Writer]()
    for bits, kind in FILES.items():
        models[bits], tokenizer = load_pretrained(NAME, bits=bits)
        writers[f"{bits or 32} bits"] = partial(ours, models[bits])
        writers[kind] = partial(with_llama_cpp, open_llama_cpp(folder, kind))
    stock = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    writers["transformers"] = partial(with_transformers, stock)
    drafting: dict[str, Writer] = {"8 bits, drafts": partial(ours, models[8], drafts=True)}
    print(f"{torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}")

    if "speed" in parts:
        prompt = tokenizer.encode(tokenizer.chat(QUESTION))
        found = race(writers | drafting, prompt, TOKENS, repeats)
        for name, (_, rate, _) in found.items():
            print(f"Writing, {name}: {rate:.1f} tokens a second")
        for bits, kind in FILES.items():
            rate = found[f"{bits or 32} bits"][1]
            ratios = (f"{rate / found[peer][1]:.2f} of {peer}" for peer in (kind, "transformers"))
            print(f"{bits or 32} bits: {', '.join(ratios)}")
    if "drafts" in parts:
        some = drafting | {name: writers[name] for name in ("8 bits", "Q8_0")}
        found = race(some, tokenizer.encode(tokenizer.chat(PASSAGE)), TOKENS, repeats)
        for name, (_, rate, text) in found.items():
            ratio = rate / found["Q8_0"][1]
            print(f"Rewriting, {name}: {rate:.1f}, {ratio:.2f} of Q8_0: {tokenizer.decode(text)!r}")
    if "prompt" in parts:
        prompt = held_out(tokenizer)["captions"][0, :500].tolist()
        for name, (seconds, *_) in race(writers, prompt, 1, min(repeats, 2)).items():
            print(f"The first token after 500, {name}: {seconds:.2f} s")
    if "loss" in parts:
        report_loss(models, tokenizer, folder)


if __name__ == "__main__":
    main()
