"""English to French with the encoder-decoder: the corpus, training, search, and `translate`."""

from utils.translation.corpus import load_captions, source_ids, target_ids
from utils.translation.sentences import TRANSLATOR_MODEL, read_lines, translate

__all__ = [
    "TRANSLATOR_MODEL",
    "load_captions",
    "read_lines",
    "source_ids",
    "target_ids",
    "translate",
]
