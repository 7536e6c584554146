"""The decks, as read back from their files."""

import io
import re
from functools import cache
from itertools import combinations

import numpy as np
import pytest
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import TextToPath
from PIL import Image
from pptx import Presentation
from pptx.util import Inches

from tests.helpers.notebooks import cells
from utils.checker.catalogue import exercises_of, questions_of
from utils.checker.manifest import manifest_of, manifests
from utils.classroom.kit import pictures
from utils.classroom.kit.decks import deck_bytes
from utils.classroom.kit.outline import outline
from utils.classroom.kit.picking import picks_in
from utils.classroom.kit.reading import Equation, Figure, Heading, Paragraph, Printout, Table, read
from utils.classroom.kit.words import from_markdown, plain
from utils.course.diagrams import all_diagrams
from utils.viz.style import course_style

FURNITURE = {"footer", "number"}


def deck_of(*blocks):
    slides = outline(manifest_of("6.1"), [Heading(1, plain("A title")), *blocks])
    return Presentation(io.BytesIO(deck_bytes(slides)))


def prose(text, wanted=None):
    return Paragraph(from_markdown(text), text, wanted)


def shown(slide):
    texts = [
        s.text_frame.text for s in slide.shapes if s.has_text_frame and s.name not in FURNITURE
    ]
    return " ".join(texts).replace("\u00a0", " ")


def notes(slide):
    return slide.notes_slide.notes_text_frame.text if slide.has_notes_slide else ""


def bare(text):
    return re.sub("`([^`]+)`", r"\1", text)


# One test a deck, so that no two of xdist's workers make the same one.
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[] if n == "6.3" else pytest.mark.extra) for n in manifests()]
)
@pytest.mark.filterwarnings("ignore:Glyph")
def test_a_deck_is_whole_and_legible(name, capsys):
    manifest = manifest_of(name)
    planned = outline(manifest, read(manifest))
    deck = Presentation(io.BytesIO(deck_bytes(planned)))
    assert_nothing_is_missing(manifest, list(deck.slides))
    for slide in deck.slides:
        assert slide.shapes.title.text
        assert {s.name for s in slide.shapes} != {"title", *FURNITURE}, shown(slide)
        assert len({shape.shape_id for shape in slide.shapes}) == len(slide.shapes)
        assert all(shape.is_placeholder for shape in slide.shapes)
        assert all(shape.text_frame.text for shape in slide.shapes if shape.has_text_frame)
    assert not capsys.readouterr().err  # so each named sentence was found, and each equation set
    assert deck.slides[1].shapes.title.text == "You will be able to"
    layouts = [slide.slide_layout.name for slide in deck.slides]
    assert layouts.count("Equation") == manifest.source.read_text("utf-8").count("$$") / 2
    for plan, slide in zip(planned, deck.slides, strict=True):
        assert_nothing_overlaps(deck, slide)
        assert_text_is_large_brief_and_in_its_box(slide)
        if art := plan.parts.get("picture"):
            assert_picture_is_whole_and_large(slide, art.dpi)


def assert_nothing_is_missing(manifest, slides):
    said = [(slide, notes(slide)) for slide in slides]
    for question in questions_of(manifest.name):
        posed = question.posed()
        ((slide, note),) = (pair for pair in said if f"this is {question.id}." in pair[1])
        assert all(bare(words) in shown(slide) for words in [posed.text, *posed.choices.values()])
        assert f"Answer: {posed.answer}." in note and "Answer:" not in shown(slide)
        assert all(bare(posed.reply_to(option)) in note for option in question.options)
    tasks = [note for slide, note in said if slide.slide_layout.name == "Exercise"]
    assert len(tasks) == len(exercises := exercises_of(manifest.name, challenges=True))
    assert all(any(bare(e.hints[2]) in note for note in tasks) for e in exercises)
    alts = {alt for slide in slides for alt in slide.element.xpath(".//p:pic//@descr")}
    outputs = [
        out.get("data", {}) for cell in cells(manifest.solution, "code") for out in cell.outputs
    ]
    assert alts >= {data["text/plain"] for data in outputs if "image/png" in data}
    everything = "\n".join(note for _, note in said)
    assert all(str(b.words) in everything for b in read(manifest) if isinstance(b, Paragraph))


def assert_nothing_overlaps(deck, slide):
    boxes = [(s.left, s.top, s.left + s.width, s.top + s.height) for s in slide.shapes]
    for left, top, right, bottom in boxes:
        assert 0 <= left < right <= deck.slide_width and 0 <= top < bottom <= deck.slide_height
    for a, b in combinations(boxes, 2):
        across, down = min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])
        assert min(across, down) <= 2, shown(slide)


def assert_text_is_large_brief_and_in_its_box(slide):
    words = 0
    for shape in (shape for shape in slide.shapes if shape.name not in FURNITURE):
        if shape.has_text_frame:
            model = slide.slide_layout.placeholders.get(shape.placeholder_format.idx).element
            margin, indent, spacing, usual = (
                int(model.xpath(f".//{path}")[0])
                for path in ("@lIns", "@marL", "a:spcAft//@val", "a:defRPr/@sz")
            )
            paragraphs, is_code = shape.text_frame.paragraphs, shape.name == "code"
            (size,) = {run.font.size or usual * 127 for p in paragraphs for run in p.runs}
            ems = (shape.width - 2 * margin - indent) / size
            lines = sum(lines_of(p, ems, is_code, shape.name == "title") for p in paragraphs)
            assert not is_code or lines == len(paragraphs), shown(slide)
            lines += spacing / 100_000 * (len(paragraphs) - 1)
            assert lines * 1.2 * size + 2 * margin <= shape.height + 100, shown(slide)
            assert size / 12_700 >= (16 if is_code else 18), shown(slide)
            words += 0 if is_code or shape.name == "title" else len(shape.text_frame.text.split())
        elif shape.name == "table":
            for row in shape.table.rows:
                for cell, column in zip(row.cells, shape.table.columns, strict=True):
                    (paragraph,) = cell.text_frame.paragraphs
                    size = paragraph.runs[0].font.size
                    lines = lines_of(paragraph, (column.width - Inches(0.2)) / size)
                    assert size.pt >= 18 and lines * 1.2 * size <= row.height, cell.text
    assert words <= 90, shown(slide)


def assert_picture_is_whole_and_large(slide, dpi):
    (picture,) = (shape for shape in slide.shapes if shape.name == "picture")
    width, height = Image.open(io.BytesIO(picture.image.blob)).size
    assert picture.width / picture.height == pytest.approx(width / height, rel=0.001)
    assert not slide.element.xpath(".//a:srcRect/@*[. != 0]")
    scale = picture.width.inches / (width / dpi)
    if slide.slide_layout.name == "Equation":
        assert scale * pictures.EQUATION_POINTS >= 32, shown(slide)
    else:
        assert scale >= (1.35 if shown(slide).startswith("Try it") else 1.1), shown(slide)


@cache
def em_width(letter, family, weight):
    font = FontProperties(family=family, weight=weight, size=100)
    measure = TextToPath().get_text_width_height_descent
    return (measure(f"|{letter}|", font, False)[0] - measure("||", font, False)[0]) / 100


def lines_of(paragraph, ems, is_code=False, is_bold=False):
    """Wrap a paragraph in DejaVu, the widest font that a system is likely to put in its place."""
    words = [0]
    for run in paragraph.runs:
        family = "DejaVu Sans Mono" if is_code or run.font.name else "DejaVu Sans"
        for letter in run.text:
            words += [0] if letter in " -" else []
            words[-1] += em_width(letter, family, "bold" if is_bold or run.font.bold else "normal")
    lines = [0]
    for word in words:
        assert word <= ems, f"a word of {paragraph.text!r} is broken"
        lines += [0] if lines[-1] + word > ems * 1.02 else []
        lines[-1] += word
    return len(lines)


def test_a_diagrams_labels_grow_but_stay_in_the_figure_and_apart():
    grown = 0
    for draw in all_diagrams()[:3]:
        with course_style():
            figure = draw().figure
            labels = [text for text in figure.axes[0].texts if text.get_text().strip()]
            before = [label.get_fontsize() for label in labels]
            pictures.enlarge_labels(figure)
            boxes = {label: label.get_window_extent() for label in labels}
        for label, size in zip(labels, before, strict=True):
            assert size <= label.get_fontsize()
            if size < label.get_fontsize():
                grown += 1
                assert all(figure.bbox.contains(*corner) for corner in boxes[label].corners())
                assert boxes[label].count_overlaps(list(boxes.values())) == 1, label
    assert grown >= 20


def test_a_still_loses_only_its_gutters_and_is_cut_only_where_it_is_blank():
    def panels_of(*boxes):
        image = Image.new("RGB", (900, max(box[3] for box in boxes)), "white")
        for box in boxes:
            image.paste("black", box)
        parts = pictures.panels(pictures.Art(image, 100, ""))
        ink = [(np.asarray(each) == 0).sum() for each in (image, *(part.image for part in parts))]
        assert ink[0] == sum(ink[1:])
        return [part.image.size for part in parts]

    assert panels_of((0, 0, 300, 20), (600, 180, 900, 200)) == [(616, 200)]
    assert len(panels_of((0, 0, 440, 500), (460, 0, 900, 500))) == 2
    assert len(panels_of((0, 0, 900, 300), (0, 320, 900, 600))) == 2
    assert panels_of((0, 0, 900, 600)) == [(900, 600)]


def test_a_table_takes_the_sentences_round_it_and_points_fill_the_fewest_slides():
    points = [
        " ".join([start, *["word"] * (n - 1)]) + "."
        for start, n in [("A", 37), ("B", 52), ("C", 25)]
    ]
    deck = deck_of(
        Heading(2, plain("On")),
        prose(" ".join([*points, "Look."]), "A | B | C | > Look"),
        Table([[plain("x")], [plain("1")]]),
        prose("$x$ is 1.", "< $x$ is"),
    )
    assert [shown(slide) for slide in deck.slides][1:] == [
        f"On {points[0]}",
        f"On {points[1]}\n{points[2]}",
        "On Look. x is 1.",
    ]


def test_a_cell_says_which_sentences_go_where():
    text = "It went up. We do not say why. One point. And its end. Another. Now a picture."
    Image.new("RGB", (60, 30), "red").save(png := io.BytesIO(), "png")
    deck = deck_of(
        Heading(2, plain("A heading")),
        Printout("loss 1.5"),
        prose(text, "< It went | # A new title | One point + And its | Another | > Now a"),
        Figure(png.getvalue(), 6, "A red square", "Its caption."),
    )
    assert [shown(slide) for slide in deck.slides][1:] == [
        "A heading loss 1.5 It went up.",
        "A new title One point. And its end.\nAnother.",
        "A new title Now a picture.",
    ]


def test_with_no_sentence_named_a_slide_has_the_opening_and_the_definitions():
    texts = (
        "Why cut a text?",
        "We may try. Each piece gets a number. That is its **id** in the list.",
    )
    blocks = [Heading(2, plain("Tokens")), *map(prose, texts)]
    assert [[str(p.words) for p in picks] for picks in picks_in(blocks, "").values()] == [
        ["Why cut a text?"],
        ["Each piece gets a number. That is its id in the list."],
    ]


def test_a_sentence_that_is_gone_or_unknown_latex_is_reported_and_stops_nothing(capsys):
    deck = deck_of(
        Heading(2, plain("A heading")),
        prose("A **token** is a piece of text.", "A word is"),
        Equation(r"\begin{nothing} x"),
    )
    complaints = capsys.readouterr().err
    assert "'A word is'" in complaints and r"\begin{nothing}" in complaints
    assert "A token is a piece" in shown(deck.slides[1]) and r"\begin" in shown(deck.slides[2])


def test_markup_stays_text():
    odd = '<b>&amp; "$5" {x}'
    deck = deck_of(Heading(2, plain(odd)), Printout(odd + "\x1b"), prose("See?", "< See"))
    assert shown(deck.slides[1]).count(odd) == 2


@pytest.mark.parametrize(
    ("markdown", "spoken"),
    [
        (r"$\sqrt{d_k}$", "√d_k"),
        (r"$-\ln p$", "−ln p"),
        ("$1 + f'(x)$", "1 + f′(x)"),
        (r"$p / 10000^{2i/d}$", "p/10000^(2i/d)"),
        (r"$\frac{a + b}{2} - \frac12$", "(a + b)/2 − 1/2"),
        (r"$(-2, -1)$ and $x_i^2$", "(−2, −1) and x_i^2"),
        ("`$` and `<end>`, in [a lab](labs/a.ipynb)", "$ and <end>, in a lab"),
    ],
)
def test_inline_mathematics_becomes_text(markdown, spoken):
    assert str(from_markdown(markdown)) == spoken


def test_a_stop_in_code_or_a_number_ends_no_sentence():
    sentences = from_markdown("See `a. B` in 6.3. `x` is 0.5! (So is $y$.) Why?").sentences()
    assert [*map(str, sentences)] == ["See a. B in 6.3.", "x is 0.5!", "(So is y.)", "Why?"]
