"""Diagrams that follow characters: into vectors, through training, and out in generation."""

import string

import numpy as np

from utils.viz.diagrams.canvas import CELL, Box, Canvas, made_up, shades
from utils.viz.style import ATTENTION, EMBEDDING, HEAD, MUTED, Picture, styled, tint

# Tiny Shakespeare's symbols in sorted order, so that a diagram needs no data.
_SYMBOLS = "\n !$&',-.3:;?" + string.ascii_uppercase + string.ascii_lowercase


def character_ids(text: str) -> list[int]:
    """Return the ids that the lessons give these characters."""
    return [_SYMBOLS.index(character) for character in text]


def _lookup(
    c: Canvas, top: float, name: str, table: np.ndarray, shown: list[int | None], picks: list[int]
) -> tuple[list[Box], Box]:
    """Draw indices, the table that they index (None skips rows), and the rows that they pick."""
    pitch, cell = 0.2, 0.16
    c.text(3.1, top - 0.25, name)
    rows = {}
    for i, index in enumerate(shown):
        y = top + pitch * i
        if index is None:
            c.note(3.1, y, "⋮")
            continue
        used = index in picks
        fills = shades(table[[index]], EMBEDDING) if used else [[tint(MUTED)] * table.shape[1]]
        rows[index] = c.grid(3.1, y, fills, EMBEDDING if used else tint(MUTED, 0.5), cell)
        c.note(2.3, y, str(index))
    middle = top + pitch * (len(shown) - 1) / 2
    picked = c.grid(5.3, middle, shades(table[picks], EMBEDDING), EMBEDDING, cell)
    cells = []
    for i, index in enumerate(picks):
        offset = i - (len(picks) - 1) / 2
        cells.append(c.token(1.1, middle + 0.35 * offset, str(index)))
        y, end = rows[index].y, (picked.left[0], middle + cell * offset)
        c.arrow(cells[-1].right, (1.95, y), (2.18, y))
        c.arrow(rows[index].right, (end[0] - 0.2, end[1]), end, colour=EMBEDDING)
    return cells, picked


@styled
def embedding_lookup() -> Picture:
    """Ids and positions pick rows of two tables, and the rows are added."""
    c = Canvas(8.6, 4.3)
    text = "else"
    ids, positions = character_ids(text), list(range(len(text)))
    tokens, places = made_up(65, 8, seed=1), made_up(64, 8, seed=2)
    shown = [0, None, 43, None, 50, None, 57, None, 64]
    cells, what = _lookup(c, 0.5, "token table (65, 64)", tokens, shown, ids)
    for cell, character in zip(cells, text, strict=True):
        c.chain(c.token(0.4, cell.y, character), cell)
    shown = [*positions, None, 63]
    _, where = _lookup(c, 2.95, "position table (64, 64)", places, shown, positions)
    for x, y, words in (
        (0.4, 0.45, "text"),
        (1.1, 0.45, "ids"),
        (1.1, 2.6, "positions"),
        (what.x, what.top[1] - 0.16, "what each token is"),
        (where.x, where.top[1] - 0.16, "where it stands"),
    ):
        c.text(x, y, words)

    add = c.operator(6.35, (what.y + where.y) / 2)
    c.arrow(what.right, (add.x, what.y), add.top)
    c.arrow(where.right, (add.x, where.y), add.bottom)
    fills = shades((tokens[ids] + places[positions]) / 2, EMBEDDING)
    total = c.grid(7.55, add.y, fills, EMBEDDING, 0.16)
    c.chain(add, total)
    c.text(total.x, total.top[1] - 0.16, "the first block's input")
    for i, character in enumerate(text):
        c.note(8.32, total.top[1] + 0.16 * (i + 0.5), character, family="monospace")
    for box in (what, where, total):
        c.note(box.x, box.bottom[1] + 0.14, "(time, 64)")
    c.note(8.5, 4.12, "shades are schematic", ha="right", style="italic")
    return Picture(
        c.figure,
        "An embedding is two lookups and a sum. The first and last letters of 'else' both pick "
        "row 43 of the token table, and only their positions tell them apart.",
        "The letters of 'else' become the ids 43, 50, 57 and 43, with arrows to those rows of a "
        "token table of 65 rows. Below, positions 0 to 3 point to the first four rows of a "
        "position table of 64 rows. The two sets of four rows are added, giving one vector of 64 "
        "numbers for each letter.",
    )


@styled
def teacher_forcing() -> Picture:
    """One window of text as inputs and as targets, with a prediction at every position."""
    c = Canvas(9, 3.85)
    window = "First Cit"
    time = len(window) - 1
    columns = [2.15 + 0.68 * i for i in range(len(window))]
    centre = (columns[0] + columns[time - 1]) / 2
    model = c.box(centre, 1.75, 0.68 * time, 0.4, "the model, in one pass under the causal mask")
    for x, character in zip(columns, window, strict=True):
        c.token(x, 0.35, character)
    for i, x in enumerate(columns[:time]):
        given = c.token(x, 1.1, window[i], EMBEDDING)
        c.arrow((x, 0.35 + CELL / 2), given.top)
        c.arrow(given.bottom, (x, model.top[1]))
        c.arrow((x, model.bottom[1]), (x, 2.22))
        c.bars(x, 2.56, np.roll([0.3, 0.12, 0.04, 0.07, 0.03], 2 * i).tolist(), 0.085)
        target = c.token(x, 3.05, window[i + 1], HEAD)
        c.arrow(target.top, (x, 2.6))
    c.arrow((columns[-1], 0.35 + CELL / 2), (columns[-1], 3.05), target.right)
    c.note(columns[-1] + 0.1, 1.75, "the last character\nis only a target", ha="left")
    for y, name, detail in (
        (0.35, "window", "tokens"),
        (1.1, "inputs", "tokens[:, :-1]"),
        (2.4, "predictions", "(schematic)"),
        (3.05, "targets", "tokens[:, 1:]"),
    ):
        c.text(1.55, y - 0.08, name, ha="right", weight="bold")
        c.note(1.55, y + 0.1, detail, ha="right", family="monospace")
    loss = f"loss: the mean of −log(probability given to the target) over all {time} positions"
    c.span(model.left[0], model.right[0], 3.4, loss)
    return Picture(
        c.figure,
        "Teacher forcing. The targets are the inputs shifted by one, so nine characters give eight "
        "predictions in a single pass, each made from the true text so far.",
        "A window of nine characters, 'First Cit'. Its first eight are the inputs, and enter the "
        "model together. Under each input is a small bar chart, its prediction, and under that "
        "its target, the next character of the window: i under F, r under i, and so on. The loss "
        "is averaged over all eight positions.",
    )


@styled
def cache() -> Picture:
    """Four steps of generation, without and with the key-value cache."""
    c = Canvas(9, 3.5)
    text, prompt, pitch = "First C", 3, 0.36
    for left, name, cached in ((0.95, "Without the cache", False), (5.5, "With the cache", True)):
        c.title(left + 1.2, 0.22, name)
        c.note(left + 3.05, 0.55, "tokens run")
        total = 0
        for step, length in enumerate(range(prompt, len(text))):
            y, seen = 0.85 + 0.44 * step, length - 1 if step else 0
            run, before = (length - seen, None) if cached else (length, MUTED)
            c.note(left - 0.27, y, f"step {step + 1}", ha="right")
            for i in range(length):
                last = c.token(left + pitch * i, y, text[i], before if i < seen else ATTENTION)
            c.chain(last, c.token(last.x + 0.56, y, text[length], HEAD))
            c.text(left + 3.05, y, str(run))
            total += run
        c.line((left + 2.85, 2.4), (left + 3.25, 2.4))
        c.text(left + 3.05, 2.57, str(total), weight="bold")
    for x, colour, meaning in (
        (0.5, ATTENTION, "keys and values\ncomputed for the first time"),
        (2.85, MUTED, "the same keys and values\ncomputed all over again"),
        (5.15, None, "keys and values read\nback from the cache"),
        (7.2, HEAD, "the new token, picked\nfrom the last logits"),
    ):
        c.token(x, 3.12, "", colour)
        c.note(x + 0.25, 3.12, meaning, ha="left")
    return Picture(
        c.figure,
        "Under the causal mask a token's keys and values never change, so each layer can keep "
        "them. After the prompt, a step with the cache runs one token instead of them all.",
        "Two staircases of characters show four steps of generation from the prompt 'Fir'. "
        "Without the cache, the steps run 3, 4, 5 and 6 tokens through the model, 18 in all. "
        "With the cache, the first step runs the 3 tokens of the prompt, and each later step runs "
        "1 and reads the other keys and values back, 6 in all. Both write the same characters.",
    )
