"""The diagrams of the lab on inference: attention in tiles, and one round of drafting."""

from utils.viz.canvas import Canvas
from utils.viz.style import ATTENTION, EMBEDDING, FAINT, HEAD, Picture, styled, tint


@styled
def attention_in_tiles() -> Picture:
    """A causal grid of scores in tiles, and the state that passes along a row of them."""
    c, tile, cell = Canvas(8.6, 3.2), 3, 0.2

    def fill(query: int, key: int) -> str:
        if key > query:
            return FAINT
        place = query // tile, key // tile
        return tint(HEAD, 0.7) if place == (2, 1) else tint(ATTENTION, 0.45 * (place < (2, 1)))

    fills = [[fill(query, key) for key in range(12)] for query in range(12)]
    grid = c.grid(1.85, 1.75, fills, ATTENTION, cell)
    left, top = grid.corner
    for at in (tile * cell * n for n in (1, 2, 3)):
        c.line((left + at, top), (left + at, top + grid.height), colour=ATTENTION)
        c.line((left, top + at), (left + grid.width, top + at), colour=ATTENTION)
    c.text(grid.x, 0.33, "keys", 10)
    c.text(0.4, grid.y, "queries", 10, rotation=90, va="center")
    key = {
        "done, and thrown away": tint(ATTENTION, 0.45),
        "the only scores that exist now": tint(HEAD, 0.7),
        "still to come": "white",
        "masked: whole tiles of these are skipped": FAINT,
    }
    for row, (words, colour) in enumerate(key.items()):
        c.grid(3.7, 0.45 + 0.27 * row, [[colour]], ATTENTION, cell)
        c.text(3.9, 0.45 + 0.27 * row, words, 10, ha="left")
    steps = [c.box(4.0, 2.15, 0.85, 0.55, "tile 1", ATTENTION)]
    steps += [c.box(5.3, 2.15, 0.85, 0.55, "tile 2", HEAD)]
    steps += [c.frame(6.175, 1.875, 7.025, 2.425, ATTENTION)]
    c.text(6.6, 2.15, "tile 3")
    c.chain(*steps, c.box(7.9, 2.15, 0.85, 0.55, "divide", EMBEDDING))
    c.text(5.95, 2.8, "along a row of tiles, each hands on: top, total, weighted", 10)
    return c.picture(
        "Twelve tokens in tiles of three. Each row of tiles is one running softmax.",
        "A square grid of queries against keys, ruled into sixteen tiles, with its upper triangle "
        "masked. The first two rows of tiles and one more tile are done, and the next is "
        "highlighted. Beside it, three tiles in a chain hand on a state, and end in a division.",
    )


@styled
def drafting_round() -> Picture:
    """A draft of four tokens, of which two are kept."""
    c = Canvas(8.6, 2.95)
    xs = [2.3 + 1.35 * i for i in range(5)]
    read = ("cat", "sat", "on", "a", "hat")
    written = ("sat", "on", "the")
    verdicts = ("kept", "kept", "replaces “a”", "unused", "unused")
    for y, words in ((0.7, "written"), (1.5, "one pass"), (2.3, "read")):
        c.text(1.35, y, words, 10, ha="right")
    model = c.box(xs[2], 1.5, 6.6, 0.45, "the model gives the chances after each token", ATTENTION)
    for i, (x, token, verdict) in enumerate(zip(xs, read, verdicts, strict=True)):
        c.arrow(c.token(x, 2.3, token, ATTENTION if i else None, 0.8).top, (x, model.bottom[1]))
        if i < len(written):
            above = c.token(x, 0.7, written[i], ATTENTION if verdict == "kept" else HEAD, 0.8)
            c.arrow((x, model.top[1]), above.bottom)
        c.text(x, 0.35 if i < len(written) else 0.7, verdict, 10)
    c.text(xs[0], 2.7, "the text's last token", 10)
    c.line((xs[1] - 0.4, 2.5), (xs[1] - 0.4, 2.56), (xs[4] + 0.4, 2.56), (xs[4] + 0.4, 2.5))
    c.text((xs[1] + xs[4]) / 2, 2.72, "the draft", 10)
    return c.picture(
        "One pass, three tokens. The chances after each token judge the next one in the draft.",
        "The token cat and the draft sat, on, a, hat go through the model in one pass. Sat and on "
        "are kept, the replaces a, and the chances after a and after hat go unused.",
    )
