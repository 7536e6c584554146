"""English sentences in, French sentences out."""

import unicodedata
from collections.abc import Iterable
from functools import partial
from typing import BinaryIO

from utils.checkpoints import ASSETS
from utils.data.text import MAX_TEXT_BYTES, decode_text, require_size
from utils.model import EncoderDecoder
from utils.modes import evaluating
from utils.threads import sharing_cores
from utils.tokenizers import BPETokenizer
from utils.translation.corpus import pad, source_ids, tidy
from utils.translation.search import ALPHA, beam_search, greedy_search

TRANSLATOR_MODEL = ASSETS / "translator.safetensors"
ROWS = 256  # hypotheses decoded at once, which bounds the memory; also the widest beam
MAX_ALPHA = 10  # far past any that is useful, and well short of overflow


def translate(
    model: EncoderDecoder,
    tokenizer: BPETokenizer,
    sentences: Iterable[str],
    beam: int = 4,
    alpha: float = ALPHA,
) -> list[str]:
    """Return one line of French for each sentence, and an empty one for a blank sentence.

    A beam of 1 is greedy search. A larger `alpha` favours longer translations.
    """
    if isinstance(sentences, str):
        raise ValueError("translate takes a list of sentences: put this one in square brackets.")
    if not (
        isinstance(model, EncoderDecoder)
        and isinstance(tokenizer, BPETokenizer)
        and model.config.pad_id == tokenizer.pad_id
    ):
        raise ValueError(
            "Translation needs an EncoderDecoder and its own tokenizer, with start, end and "
            "padding tokens: load a checkpoint from `course train --preset translation`."
        )
    if beam not in range(1, ROWS + 1):
        raise ValueError(f"The beam must be a whole number between 1 and {ROWS}, not {beam}.")
    if not 0 <= alpha <= MAX_ALPHA:
        raise ValueError(f"alpha must lie between 0 and {MAX_ALPHA}, not {alpha}.")
    sentences, beam = list(sentences), int(beam)
    context = model.config.context
    sources = {i: source_ids(tokenizer, s) for i, s in enumerate(sentences) if tidy(s)}
    for i, ids in sources.items():
        if len(ids) > context:
            raise ValueError(
                f"Line {i + 1} is {len(ids):,} tokens long, and the model's limit is {context}: "
                "split it into shorter sentences, one a line."
            )
    search = greedy_search if beam == 1 else partial(beam_search, beam=beam, alpha=alpha)
    banned, device = banned_ids(tokenizer), model.head.weight.device
    order = sorted(sources, key=lambda i: len(sources[i]))
    french = [""] * len(sentences)
    with evaluating(model), sharing_cores():
        for first in range(0, len(order), ROWS // beam):
            chosen = order[first : first + ROWS // beam]
            source = pad([sources[i] for i in chosen], tokenizer.pad_id).to(device)
            limits = [min(2 * len(sources[i]) + 10, context - 1) for i in chosen]
            found = search(model, source, tokenizer.start_id, tokenizer.end_id, limits, banned)
            for i, ids in zip(chosen, found, strict=True):
                french[i] = " ".join(tokenizer.decode(ids).split())
    return french


def read_lines(stream: BinaryIO) -> list[str]:
    """Return the lines of UTF-8 text, whichever system's line ends it has."""
    raw = stream.read(MAX_TEXT_BYTES + 1)
    require_size("The input", len(raw), MAX_TEXT_BYTES)
    text = decode_text(raw, "The input")
    # Not splitlines, which also breaks at form feeds and the like, and would shift the lines.
    return text.removesuffix("\n").split("\n") if text else []


def banned_ids(tokenizer: BPETokenizer) -> list[int]:
    """Return the tokens that no translation may hold: padding, start, and control characters."""
    return [tokenizer.pad_id, tokenizer.start_id] + [
        i
        for i in range(tokenizer.vocab_size)
        if any(unicodedata.category(symbol) == "Cc" for symbol in tokenizer.decode([i]))
    ]
