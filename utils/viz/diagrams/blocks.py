"""Diagrams of the block: its residual stream and its norms."""

import numpy as np

from utils.viz.diagrams.canvas import CELL, Box, Canvas, made_up, shades
from utils.viz.style import ATTENTION, EMBEDDING, FEED_FORWARD, MUTED, NORM, Picture, styled, tint


@styled
def residual_stream() -> Picture:
    """A lane for each token, which attention and the feed-forward network read and add to."""
    c = Canvas(9, 4.2)
    text = "king"
    lanes = [1.35 + 0.76 * i for i in range(len(text))]
    for i, (y, token) in enumerate(zip(lanes, text, strict=True)):
        vector = c.grid(1.05, y, shades(made_up(1, 4, i), EMBEDDING), EMBEDDING)
        c.chain(c.token(0.3, y, token), vector)
        c.stream((vector.right[0] + 0.01, y), (8.2, y))
        c.arrow(vector.right, (8.15, y))
        c.text(8.45, y, "⋯")
    for i, y in enumerate(lanes):
        attention = c.box(3.75, y - 0.38, 0.95, CELL, "attention", ATTENTION)
        for j, source in enumerate(lanes[: i + 1]):
            entry = attention.left[0], attention.y + 0.075 * (j - i / 2)
            c.arrow((1.75, source), (entry[0] - 0.25, entry[1]), entry, colour=ATTENTION)
        c.dot(1.75, y, ATTENTION)
        feed_forward = c.box(6.25, y - 0.38, 1.15, CELL, "feed-forward", FEED_FORWARD)
        c.arrow((5.3, y), (5.3, feed_forward.y), feed_forward.left, colour=FEED_FORWARD)
        c.dot(5.3, y, FEED_FORWARD)
        for part, x, colour in ((attention, 4.6, ATTENTION), (feed_forward, 7.2, FEED_FORWARD)):
            c.arrow(part.right, (x, part.y), c.operator(x, y).top, colour=colour)
    for x, name, remark in (
        (3.2, "Attention", "reads this lane and earlier ones, then adds"),
        (6.25, "Feed-forward", "reads this lane alone, then adds"),
    ):
        c.title(x, 0.25, name)
        c.note(x, 0.5, remark)
    c.note(1.05, 1.05, "embedding")
    c.note(8.35, 0.98, "on to the\nnext block")
    c.span(1.65, 7.35, 3.9, "one block")
    c.note(8.9, 4.04, "schematic: norms left out", ha="right", style="italic")
    return Picture(
        c.figure,
        "A schematic of the residual stream. Each token keeps its own lane, and a block only adds "
        "to it; attention is the one place where information crosses between lanes.",
        "Four horizontal lanes, one for each letter of 'king', each starting from an embedding. "
        "Beside each lane an attention box takes arrows from that lane and all earlier ones, and "
        "its result is added to the lane. Then a feed-forward box reads that lane only, and its "
        "result is added too. The lanes run on unbroken to the next block.",
    )


@styled
def norm_axes() -> Picture:
    """The numbers that share a mean and a variance, in LayerNorm and in BatchNorm."""
    c = Canvas(9, 2.85)
    for x, name, chosen, remark in (
        (2.4, "LayerNorm", np.s_[0, 1, :], "all the features of one token,\nand no other token"),
        (6.85, "BatchNorm", np.s_[:, :, 2], "one feature of every token,\nin every sequence"),
    ):
        c.title(x, 0.25, name)
        tensor = np.full((3, 4, 6), tint(MUTED))
        tensor[chosen] = NORM
        for i, fills in enumerate(tensor.tolist()):
            sheet = c.grid(x + 1.28 * (i - 1), 1.3, fills, MUTED, 0.19)
            c.note(sheet.x, 0.78, "features →")
        c.note(x - 2, 1.3, "← time", rotation=90, va="center")
        c.span(x - 1.85, x + 1.85, 1.85, "batch: three sequences")
        c.text(x, 2.45, f"averages over {remark}")
    return Picture(
        c.figure,
        "The coloured numbers share one mean and one variance. LayerNorm needs only the token "
        "itself, whereas BatchNorm, in training, mixes in later tokens and other sequences.",
        "A tensor of shape (batch, time, features), drawn twice as three grids with a row for "
        "each token and a column for each feature. Under LayerNorm one row of one grid is "
        "coloured. Under BatchNorm the same column is coloured in all three grids.",
    )


@styled
def block_orders() -> Picture:
    """A pre-norm block beside a post-norm block."""
    c = Canvas(7, 5.3)
    for x, pre_norm, name, formula, remark in (
        (1.0, True, "Pre-norm", "x + sublayer(norm(x))", "The stream runs through unbroken."),
        (4.6, False, "Post-norm", "norm(x + sublayer(x))", "Each norm rewrites the stream."),
    ):
        branch, centre = x + 1.3, x + 0.65
        c.title(centre, 0.22, name)
        c.text(centre, 0.48, formula, family="monospace")
        c.text(centre, 5.08, remark)
        if pre_norm:
            c.stream((x, 4.62), (x, 0.98))
            c.note(x - 0.22, 3.85, "residual stream", rotation=90, va="center")
        else:
            c.stream((x, 4.62), (x, 3.14))
            c.stream((x, 3.14), (x, 0.98), NORM)
        c.note(x, 4.75, "in")
        c.note(x, 0.85, "out")
        stops = [Box(x, 4.62, 0, 0)]
        for fork, label, colour, norm in (
            (4.42, "attention", ATTENTION, "norm1"),
            (2.72, "feed-forward", FEED_FORWARD, "norm2"),
        ):
            if pre_norm:
                first = c.box(branch, fork - 0.38, 1.2, CELL, norm, NORM)
                part = c.box(branch, fork - 0.93, 1.2, CELL, label, colour)
                c.chain(first, part)
                stops.append(add := c.operator(x, fork - 1.33))
            else:
                first = part = c.box(branch, fork - 0.38, 1.2, CELL, label, colour)
                add = c.operator(x, fork - 0.78)
                stops += [add, c.box(x, fork - 1.28, 1.2, CELL, norm, NORM)]
            c.dot(x, fork)
            c.arrow((x, fork), (branch, fork), first.bottom)
            c.arrow(part.top, (branch, add.y), add.right)
        c.chain(*stops, Box(x, 1.0, 0, 0))
    return Picture(
        c.figure,
        "The same parts in two orders, read from the bottom up. Only with pre-norm does a path "
        "lead from input to output through nothing but additions.",
        "Two blocks side by side, each with a broad vertical band for the residual stream. In "
        "the pre-norm block each side branch holds a norm and then attention or feed-forward, and "
        "the band meets only two plus signs. In the post-norm block the branches hold attention "
        "and feed-forward alone, and a norm sits across the band after each plus sign.",
    )
