"""The diagrams of the lab on fine-tuning."""

from utils.viz.canvas import CELL, Box, Canvas, made_up, shades
from utils.viz.style import ATTENTION, HEAD, MUTED, Picture, styled, tint


@styled
def answer_only() -> Picture:
    """An example's inputs above its targets, with the predictions that count picked out."""
    c = Canvas(8.8, 2.15)
    tokens = ["User", ":", " Peru", "?", "\n", "Ass", "istant", ":", " Lima", "end", "pad"]
    answer = (8, 9)
    c.note(0.75, 0.45, "reads", ha="right")
    c.note(0.75, 1.3, "predicts", ha="right")
    for i in range(len(tokens) - 1):
        x, counts = 1.25 + 0.78 * i, i + 1 in answer
        read = c.token(x, 0.45, tokens[i], ATTENTION if i in answer else None, 0.7)
        target = c.token(x, 1.3, tokens[i + 1], ATTENTION if counts else None, 0.7)
        c.arrow(read.bottom, target.top, colour=HEAD if counts else MUTED, width=1 + 1.2 * counts)
    c.span(0.9, 6.28, 1.65, "the prompt: read, and never marked")
    c.span(6.36, 7.84, 1.65, "these two count")
    c.span(7.92, 8.62, 1.65, "padding")
    return c.picture(
        "One row of a batch, with the answer's tokens in blue. Every position makes a prediction, "
        "and the loss takes notice of two.",
        "Two rows of tokens. The upper reads User, colon, Peru, question mark, newline, Ass, "
        "istant, colon, Lima, end. The lower holds the token after each. Only the arrows from the "
        "last colon to Lima, and from Lima to the end token, are picked out.",
    )


@styled
def low_rank_adapter() -> Picture:
    """A frozen matrix, and beside it the two thin ones that learn a correction."""
    c = Canvas(7.6, 3.75)
    side, cell, upper, lower = 12, 0.1, 1.05, 2.75

    def matrix(x: float, y: float, rows: int, columns: int, colour: str) -> Box:
        return c.grid(x, y, shades(made_up(rows, columns), colour), colour, cell)

    x, y = matrix(0.5, upper, side, 1, MUTED), matrix(7.1, upper, side, 1, MUTED)
    base = matrix(3.3, upper, side, side, MUTED)
    a, narrow = matrix(2.2, lower, 2, side, ATTENTION), matrix(3.5, lower, 2, 1, MUTED)
    b = c.grid(4.4, lower, [[tint(ATTENTION, 0.3)] * 2] * side, ATTENTION, cell)
    scale, add = c.box(5.4, lower, 0.8, CELL, "× scale"), c.operator(6.3, upper)
    c.chain(x, base, add, y)
    c.dot(1.1, upper)
    c.arrow((1.1, upper), (1.1, lower), a.left)
    c.chain(a, narrow, b, scale)
    c.arrow(scale.right, (add.x, lower), add.bottom)
    for box, label in ((x, "in"), (base, "base: frozen"), (y, "out")):
        c.text(box.x, 0.27, label)
    c.text(a.x, lower + 0.35, "a: starts at random")
    c.note(narrow.x, lower - 0.27, "rank numbers")
    c.text(b.x, lower + 0.8, "b: starts at zero")
    return c.picture(
        "An adapter of rank 2, beside a layer of 12 features. Only the 48 blue weights are "
        "trained, and the layer's 144 stay as they are.",
        "An input vector takes two routes. One goes through a large square matrix, base, which is "
        "frozen. The other goes through a matrix of two rows, a, becomes a vector of two numbers, "
        "goes through a matrix of two columns, b, and is multiplied by a scale. The results of "
        "the two routes are added to give the output.",
    )
