"""Stand-in data, so that a blocked network does not stop a class.

`python -m utils.practice CHECKPOINT` remakes the shipped model and the practice text.
"""

import sys
from pathlib import Path

import torch
from jaxtyping import Float
from torch import Tensor

from utils.checkpoints import ASSETS, SHAKESPEARE_MODEL, read_checkpoint, write_checkpoint
from utils.files import write_whole
from utils.generation import generate

PRACTICE_TEXT = ASSETS / "practice.txt"


def practice_picture() -> Float[Tensor, "28 28"]:
    """Draw a boot, the size of a Fashion-MNIST picture."""
    picture = torch.zeros(28, 28)
    picture[6:21, 16:25] = 0.7  # the leg
    for row in range(13, 21):  # the foot, which lengthens towards the sole
        picture[row, max(2, 16 - 3 * (row - 12)) : 16] = 0.55
    picture[21:23, 2:25] = 1.0  # the sole
    picture[23:25, 19:25] = 1.0  # the heel
    return picture


def freeze(trained: Path) -> None:
    """Ship a trained checkpoint in half precision, and sample the practice text from that."""
    write_checkpoint(SHAKESPEARE_MODEL, read_checkpoint(trained, "decoder-only"), half=True)
    shipped = read_checkpoint(SHAKESPEARE_MODEL)
    prompts = torch.tensor([shipped.tokenizer.encode("\n")] * 100)
    rows = generate(shipped.model, prompts, 2_100, temperature=0.9, seed=0).tolist()
    text = "\n".join(shipped.tokenizer.decode(row).rpartition("\n")[0] for row in rows).strip()
    # The rarest symbols do not come by chance, and ids must be those of the real corpus.
    symbols = shipped.tokenizer.decode(range(shipped.tokenizer.vocab_size))
    absent = sorted(set(symbols) - set(text))
    write_whole(PRACTICE_TEXT, f"{text}\n\n{' '.join(absent)}\n".encode())


if __name__ == "__main__":
    freeze(Path(sys.argv[1]))
