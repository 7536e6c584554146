"""`course kit`: slides, quizzes and Colab notebooks. docs/kit.md says what is in them."""

import sys
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

from utils.checker.manifest import Manifest, manifests
from utils.classroom.delivery import deliver
from utils.classroom.editions import as_bytes
from utils.classroom.kit.colab import colab_notebook
from utils.classroom.kit.source import for_pip, own_remote
from utils.files import course_root


def make_kit(out: Path, source: str | None = None) -> str:
    """Write the kit in `out`, and return a summary. `out` changes only if all goes well."""
    address = own_remote(course_root()) if source is None else for_pip(source)
    notebooks, left_out = [*manifests().values()], list[str]()

    def make(scratch: Path) -> Path:
        for manifest in tqdm(notebooks, unit="notebook", file=sys.stderr):
            for name, content in _files(manifest, address, left_out):
                (path := scratch / "kit" / name).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
        return scratch / "kit"

    deliver(make, out, "kit")
    installs = f"which install {address}"
    if not address:
        installs = (
            "whose COURSE_SOURCE is BLANK, as no remote is known: fill it in, or give --source"
        )
    return "\n".join(
        [
            f"Wrote the kit for {len(notebooks)} notebooks in {out}.",
            "  slides/   a deck for each, with the answers in its notes",
            "  quizzes/  their questions, for Moodle and for Canvas",
            f"  colab/    the learner's notebooks, {installs}",
            f"In no quiz, as they need their notebook open: {', '.join(left_out) or 'none'}.",
        ]
    )


def _files(manifest: Manifest, address: str, left_out: list[str]) -> Iterator[tuple[str, bytes]]:
    """Yield one notebook's part of the kit, and add to `left_out` the questions in no quiz."""
    # Here, because these load PyTorch and the extra's libraries.
    from utils.classroom.kit import banks, canvas, decks, moodle, outline, reading

    blocks = reading.read(manifest)
    slides = outline.outline(manifest, blocks)
    yield f"slides/{manifest.path.with_suffix('.pptx')}", decks.deck_bytes(slides)
    quizzes, unasked = banks.banks_of(manifest, blocks)
    left_out += unasked
    if quizzes:
        yield f"quizzes/moodle/{manifest.file}.xml", moodle.moodle_xml(quizzes)
    for bank in quizzes:
        yield f"quizzes/canvas/{bank.file}.zip", canvas.canvas_zip(bank)
    yield f"colab/{manifest.path}", as_bytes(colab_notebook(manifest, address))
