"""Diagrams of whole models."""

from utils.viz.diagrams.canvas import CELL, THICK, Box, Canvas, made_up, shades
from utils.viz.diagrams.tokens import character_ids
from utils.viz.labels import visible
from utils.viz.style import ATTENTION, EMBEDDING, FEED_FORWARD, HEAD, NORM, Picture, styled


@styled
def pipeline() -> Picture:
    """The decoder-only model from text to prediction, with the shape at each stage."""
    c = Canvas(9, 3.35)
    text, middle, tall = "First", 1.55, 1.74
    rows = [middle + 0.36 * (i - 2) for i in range(len(text))]
    c.frame(3.17, 0.2, 5.13, 2.55)
    c.text(4.15, 0.42, "block × 3", weight="bold")
    embedding = c.box(1.8, middle, 0.95, tall, "token +\nposition\nembeddings", EMBEDDING)
    attention = c.box(3.7, middle, 0.8, tall, "attention", ATTENTION)
    feed_forward = c.box(4.66, middle, 0.7, tall, "feed-\nforward", FEED_FORWARD)
    norm = c.box(5.58, middle, 0.5, tall, "final\nnorm", NORM)
    head = c.box(6.28, middle, 0.5, tall, "head", HEAD)
    for i, (y, token, number) in enumerate(zip(rows, text, character_ids(text), strict=True)):
        vector = c.grid(2.74, y, shades(made_up(1, 4, i), EMBEDDING), EMBEDDING, 0.13)
        logits = c.grid(7.06, y, shades(made_up(1, 5, 9 + i), HEAD), HEAD, 0.13)
        a, b, d, e, f = (
            Box(part.x, y, part.width, CELL)
            for part in (embedding, attention, feed_forward, norm, head)
        )
        cells = c.token(0.3, y, token), c.token(0.9, y, str(number))
        c.chain(*cells, a, vector, b, d, e, f, logits)
    for x, name in ((0.3, "text"), (0.9, "ids"), (2.74, "vectors"), (7.06, "logits")):
        c.text(x, 0.42, name)

    chances = {" ": 0.72, ",": 0.36, ".": 0.2, "l": 0.1, "…": 0}
    chart = c.frame(7.98, 1.2, 8.9, middle + tall / 2, HEAD)
    c.text(chart.x, 0.97, "next\ncharacter")
    c.bars(chart.x, 2.12, list(chances.values()), 0.16)
    for i, token in enumerate(chances):
        c.text(chart.x + 0.16 * (i - 2), 2.25, visible(token), family="monospace")
    c.arrow(logits.right, (7.98, logits.y))
    c.note(7.67, logits.y - 0.14, "softmax")
    c.note(8.44, 2.9, "bars and shades\nare schematic", style="italic")

    c.span(0.6, 1.2, 2.76, "(batch, time)")
    c.span(2.48, 5.83, 2.76, "(batch, time, 64)\nthe same shape into and out of every block")
    c.span(6.73, 7.39, 2.76, "(batch, time, 65)")
    return Picture(
        c.figure,
        "The whole model. Each character becomes a vector of 64 numbers, three blocks rework the "
        "vectors, and the head turns each into 65 scores for the character that comes next.",
        "A flow chart from left to right, with a row for each letter of 'First'. The letters "
        "become the ids 18, 47, 56, 57 and 58, of shape (batch, time). Token and position "
        "embeddings make vectors of shape (batch, time, 64), which pass through three blocks of "
        "attention and feed-forward, a final norm and the head. Out come logits of shape "
        "(batch, time, 65). Softmax turns the last row into a bar chart of next characters.",
    )


@styled
def module_map() -> Picture:
    """The model, with the lesson that builds each part."""
    c = Canvas(9, 3.75)
    y = 2.1

    def lesson(frame: Box, name: str) -> None:
        c.text(frame.left[0] + 0.1, frame.top[1] + 0.1, name, ha="left", va="top", weight="bold")

    lesson(c.frame(0.08, 0.08, 8.92, 3.67), "6.1 Architecture: a tour of it all")
    lesson(c.frame(0.92, 0.48, 7.7, 2.85), "6.5 The full architecture: the parts put together")
    lesson(c.frame(1.05, 0.88, 3.27, 2.72, EMBEDDING), "6.2 Tokens, embeddings\nand positions")
    lesson(c.frame(3.4, 0.88, 6.05, 2.72, FEED_FORWARD), "6.4 The Transformer block")
    lesson(c.frame(3.53, 1.35, 4.8, 2.59, ATTENTION), "6.3 Attention")
    c.text(5.95, 0.98, "× 3", ha="right", va="top")
    text = c.box(0.5, y, 0.55, 0.6, "text")
    prediction = c.box(8.36, y, 0.85, 0.6, "next\ncharacter")
    c.chain(
        text,
        c.box(1.5, y, 0.6, 0.6, "token\nids"),
        c.box(2.58, y, 1.1, 0.6, "embeddings\n+ positions", EMBEDDING),
        c.box(4.165, y, 0.95, 0.6, "attention", ATTENTION),
        c.box(5.45, y, 0.9, 0.6, "feed-\nforward", FEED_FORWARD),
        c.box(6.53, y, 0.55, 0.6, "final\nnorm", NORM),
        c.box(7.29, y, 0.55, 0.6, "head", HEAD),
        prediction,
    )
    c.arrow(prediction.bottom, (prediction.x, 3.12), (text.x, 3.12), text.bottom)
    c.text(
        4.43,
        3.36,
        "6.6 Training and generation: learn to predict, then feed each prediction back",
        weight="bold",
    )
    return Picture(
        c.figure,
        "Where each lesson fits. You meet the model whole in 6.1, build its parts in 6.2 to 6.4, "
        "assemble them in 6.5, and train the result in 6.6.",
        "The model as a row of boxes inside nested frames, one for each lesson. Lesson 6.1 "
        "surrounds everything. Lesson 6.2 holds token ids, embeddings and positions. Lesson 6.3 "
        "holds attention and lies inside 6.4, the block, which adds the feed-forward network. "
        "Lesson 6.5 encloses these with the final norm and the head. Lesson 6.6 is an arrow from "
        "the predicted character back to the text.",
    )


_WIDE = 1.7  # a sublayer of the 2017 model


def _sublayer(c: Canvas, below: Box, y: float, name: str, colour: str, side: int) -> list[Box]:
    """Draw a sublayer and its add and norm, with the residual path on the left (-1) or right."""
    x = below.x
    part = c.box(x, y, _WIDE, CELL, name, colour)
    norm = c.box(x, y - 0.46, _WIDE, 0.26, "add, then norm", NORM)
    c.chain(below, part, norm)
    fork, outside = y + 0.33, x + side * (_WIDE / 2 + 0.2)
    c.dot(x, fork)
    c.arrow((x, fork), (outside, fork), (outside, norm.y), (x + side * _WIDE / 2, norm.y))
    return [part, norm]


@styled
def encoder_decoder() -> Picture:
    """The 2017 model, with its three masks and the memory."""
    c = Canvas(9, 6.1)
    left, right = 2.75, 6.2
    inputs = []
    for x, top, name, words in (
        (left, 2.45, "encoder layer", "source:  A dog runs"),
        (right, 1.25, "decoder layer", "target, shifted right:  ⟨start⟩ Un chien court"),
    ):
        for offset in (0.1, 0.05, 0):
            c.frame(x - 1.2 + offset, top - offset, x + 1.2 + offset, 4.98 - offset)
        inputs.append(c.box(x, 5.35, 2.1, CELL, "embeddings + sinusoids", EMBEDDING))
        c.chain(Box(x, 5.87, 1, 0.26), inputs[-1])
        c.text(x, 5.87, words)
        beside = 0.8 if x == left else 8.22
        c.text(beside, top + 0.15, f"{name}\n× 6", weight="bold")

    reading, norm = _sublayer(c, inputs[0], 4.45, "self-attention", ATTENTION, 1)
    _, encoded = _sublayer(c, norm, 3.25, "feed-forward", FEED_FORWARD, 1)
    writing, norm = _sublayer(c, inputs[1], 4.45, "self-attention", ATTENTION, -1)
    consulting, norm = _sublayer(c, norm, 3.25, "cross-attention", ATTENTION, -1)
    _, decoded = _sublayer(c, norm, 2.05, "feed-forward", FEED_FORWARD, -1)

    memory = c.box(left, 1.75, _WIDE, 0.46, "memory: a vector for\neach source token")
    c.chain(encoded, memory)
    turns = (4.25, memory.y), (4.25, consulting.y)
    c.arrow(memory.right, *turns, consulting.left, colour=ATTENTION, width=THICK)
    c.note(4.62, consulting.y + 0.22, "keys and\nvalues")
    c.note(right + 0.1, consulting.y + 0.31, "queries", ha="left")
    c.note(left, 1.25, "every decoder layer projects its own\nkeys and values from this one memory")

    c.chain(decoded, c.box(right, 0.75, _WIDE, CELL, "head", HEAD), Box(right, 0.2, 1, 0.3))
    c.text(right, 0.2, "next tokens:  Un chien court ⟨end⟩")
    for part, side, mask in (
        (reading, -1, "source\npadding mask"),
        (consulting, 1, "source\npadding mask"),
        (writing, 1, "causal mask\nand target\npadding mask"),
    ):
        x = 0.75 if side < 0 else 8.28
        c.frame(x - 0.55, part.y - 0.29, x + 0.55, part.y + 0.29, ATTENTION)
        c.text(x, part.y, mask)
        end = part.left if side < 0 else part.right
        c.arrow((x - side * 0.55, part.y), end, colour=ATTENTION)
    return Picture(
        c.figure,
        "The 2017 encoder-decoder, read from the bottom up. The encoder runs once and leaves a "
        "memory, which each of the six decoder layers consults through cross-attention.",
        "Two towers. On the left, 'A dog runs' is embedded and passes through six encoder layers "
        "of self-attention, under the source padding mask, and feed-forward. The result is the "
        "memory. On the right, the French target, shifted right, passes through six decoder "
        "layers: self-attention under the causal and target padding masks, cross-attention with "
        "keys and values from the memory under the source padding mask, and feed-forward. Every "
        "sublayer is followed by add and norm. A head predicts the next tokens.",
    )
