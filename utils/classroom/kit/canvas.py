"""A bank of questions as a QTI package for Canvas, by way of text2qti's own plain format."""

import re
from collections.abc import Iterator
from pathlib import Path

from text2qti.config import Config
from text2qti.qti import QTI
from text2qti.quiz import Quiz

from utils.classroom.delivery import scratch_folder
from utils.classroom.kit.banks import Bank, Item, Variant


def canvas_zip(bank: Bank) -> bytes:
    """Return one quiz, in which each question's variants are a group that one is picked from."""
    lines = [f"Quiz title: {bank.title}", "Shuffle answers: true"]
    with scratch_folder("kit") as scratch:
        for item in bank.items:
            context = _context(item, scratch)
            asked = [line for variant in item.variants for line in _question(variant, context)]
            lines += ["GROUP", "pick: 1", *asked, "END_GROUP"] if item.variants[1:] else asked
        package = QTI(Quiz("\n".join(lines), config=Config()))
    _hold_to_the_specification(package)
    return package.zip_bytes()


def _hold_to_the_specification(package: QTI) -> None:
    """text2qti strays from IMS's schemas as Canvas's exports do. Canvas reads either form."""
    # This namespace is Common Cartridge's, though the schema named for it is Content Packaging's.
    manifest = package.imsmanifest_xml.replace("imsccv1p1/imscp_v1p1", "imscp_v1p1")
    package.imsmanifest_xml = _without("imsmd:lom", manifest)  # boilerplate, which says "Private"
    # It holds only a group's points, and Canvas then takes those of its questions.
    package.assessment = _without("selection_extension", package.assessment)


def _without(tag: str, xml: str) -> str:
    return re.sub(rf"\s*<{tag}>.*?</{tag}>", "", xml, flags=re.S)


def _context(item: Item, scratch: Path) -> str:
    """text2qti packs only the pictures that it reads from files, so write them there."""
    paragraphs = []
    for n, part in enumerate(item.context):
        if isinstance(part, str):
            paragraphs.append(part)
        else:
            (path := scratch / f"{item.id}_{n}.png").write_bytes(part.png)
            alt = part.alt.translate(str.maketrans("", "", "[]$\\`*_<>\n"))
            width = round(part.inches * 96)
            paragraphs.append(f"![{alt}](<{path.as_posix()}>){{width={width}px}}")
    return "\n\n    ".join(paragraphs)


def _question(variant: Variant, context: str) -> Iterator[str]:
    yield f"Title: {variant.name}"
    yield f"1.  <p>{variant.text}</p>"
    if context:
        yield f"... {context}"
    if not variant.is_typed:
        for answer in variant.answers:
            yield f"{'*' if answer.is_right else ''}a) <p>{answer.words}</p>"
            yield f"... <p>{answer.reply}</p>"
        return
    # Canvas gives full marks to every number that a question lists, so wrong ones share a reply.
    (right,) = (answer for answer in variant.answers if answer.is_right)
    wrong = (f"<li>{a.words}: {a.reply}</li>" for a in variant.answers if not a.is_right)
    yield f"+   <p>{right.reply}</p>"
    yield f"-   <p>Is your answer among these?</p><ul>{''.join(wrong)}</ul>"
    yield f"=   {right.number!r} +- {right.margin!r}"
