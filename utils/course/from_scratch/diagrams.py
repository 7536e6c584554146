"""The diagrams of the lab from a blank page: its specification, drawn."""

from utils.viz.canvas import CELL, Box, Canvas
from utils.viz.style import (
    ATTENTION,
    EMBEDDING,
    FEED_FORWARD,
    HEAD,
    MUTED,
    NORM,
    Picture,
    styled,
    tint,
)


@styled
def llama_plan() -> Picture:
    """The whole model, a layer and its two sublayers, under the names of the published weights."""
    c = Canvas(9, 4.75)
    _model(c, 0.95)
    _layer(c, 2.15)
    _attention(c, 5.9)
    _mlp(c, 8.15)
    return c.picture(
        "All that there is to write, read from the bottom up. The boxes that hold weights carry "
        "the names that your code must give them.",
        "Four columns. Llama: embed_tokens, layers, norm, and a product with the same token "
        "table. LlamaLayer: a residual stream with two branches, input_layernorm then self_attn, "
        "and post_attention_layernorm then mlp. LlamaAttention: q_proj, k_proj and v_proj side by "
        "side, of which queries and keys are rotated and keys and values copied, then causal "
        "attention and o_proj. LlamaMLP: gate_proj through SiLU, times up_proj, then down_proj.",
    )


def _ends(c: Canvas, x: float, first: str, last: str) -> tuple[Box, Box]:
    c.note(x, 4.58, first)
    c.note(x, 0.58, last)
    return Box(x, 4.45, 0, 0), Box(x, 0.72, 0, 0)


def _model(c: Canvas, x: float) -> None:
    c.title(x, 0.22, "Llama")
    start, end = _ends(c, x, "ids", "logits")
    table = c.box(x, 3.85, 1.15, CELL, "embed_tokens", EMBEDDING)
    layers = c.box(x, 2.9, 1.15, 0.8, "layers\n0, 1, 2, …")
    norm = c.box(x, 1.95, 1.15, CELL, "norm", NORM)
    head = c.box(x, 1.3, 1.15, CELL, "score each row", HEAD)
    c.chain(start, table, layers, norm, head, end)
    c.arrow(table.left, (0.25, table.y), (0.25, head.y), head.left, colour=EMBEDDING)
    c.note(0.13, 2.6, "the same table", rotation=90, va="center")


def _layer(c: Canvas, x: float) -> None:
    branch = x + 1.15
    c.title(x + 0.9, 0.22, "LlamaLayer")
    start, end = _ends(c, x, "in", "out")
    c.stream((x, start.y), (x, end.y))
    sums = []
    for fork, norm, label, colour in (
        (4.25, "input_layernorm", "self_attn", ATTENTION),
        (2.5, "post_attention_layernorm", "mlp", FEED_FORWARD),
    ):
        first = c.box(branch, fork - 0.4, 1.8, CELL, norm, NORM)
        part = c.box(branch, fork - 0.95, 1.8, CELL, label, colour)
        sums.append(add := c.operator(x, fork - 1.35))
        c.dot(x, fork)
        c.arrow((x, fork), (branch, fork), first.bottom)
        c.chain(first, part)
        c.arrow(part.top, (branch, add.y), add.right)
    c.chain(start, *sums, end)


def _attention(c: Canvas, x: float) -> None:
    c.title(x, 0.22, "LlamaAttention")
    start, end = _ends(c, x, "in", "out")
    attend = c.box(x, 2.0, 2.4, CELL, "causal attention, head by head")
    for at, name, steps in (
        (x - 0.85, "q_proj", {3.25: "rotate"}),
        (x, "k_proj", {3.25: "rotate", 2.65: "copy"}),
        (x + 0.85, "v_proj", {2.65: "copy"}),
    ):
        projection = c.box(at, 3.85, 0.7, CELL, name, ATTENTION)
        c.arrow(start.top, (x, 4.25), (at, 4.25), projection.bottom)
        later = [c.box(at, y, 0.7, CELL, label) for y, label in steps.items()]
        c.chain(projection, *later, Box(at, attend.bottom[1], 0, 0))
    c.dot(x, 4.25)
    c.chain(attend, c.box(x, 1.3, 0.9, CELL, "o_proj", ATTENTION), end)


def _mlp(c: Canvas, x: float) -> None:
    c.title(x, 0.22, "LlamaMLP")
    start, end = _ends(c, x, "in", "out")
    gate = c.box(x - 0.41, 3.85, 0.76, CELL, "gate_proj", FEED_FORWARD)
    up = c.box(x + 0.41, 3.85, 0.72, CELL, "up_proj", FEED_FORWARD)
    for part in (gate, up):
        c.arrow(start.top, (x, 4.25), (part.x, 4.25), part.bottom)
    c.dot(x, 4.25)
    silu, product = c.box(gate.x, 2.95, 0.6, CELL, "SiLU"), c.operator(x, 2.0, "×")
    c.chain(gate, silu)
    c.arrow(silu.top, (silu.x, product.y), product.left)
    c.arrow(up.top, (up.x, product.y), product.right)
    c.chain(product, c.box(x, 1.3, 0.9, CELL, "down_proj", FEED_FORWARD), end)


@styled
def llama_conventions() -> Picture:
    """Which features turn together, and which query heads share their keys and values."""
    c = Canvas(8.4, 2.35)
    c.title(1.9, 0.22, "Features that turn together")
    colours = (ATTENTION, HEAD, EMBEDDING, NORM)
    features = [c.token(0.5 + 0.4 * i, 1.5, str(i), colours[i % 4]) for i in range(8)]
    for a, b, colour in zip(features[:4], features[4:], colours, strict=True):
        c.arc(a.top, b.top, 0.55, colour, width=1.5, style="-")
    c.span(0.35, 1.85, 1.85, "first half: a")
    c.span(1.95, 3.45, 1.85, "second half: b")

    c.title(6.3, 0.22, "Heads that share keys and values")
    for group, colour in enumerate(colours[:2]):
        shared = c.token(5.85 + 1.5 * group, 1.75, str(group), colour)
        for i in range(3 * group, 3 * group + 3):
            query = c.token(5.35 + 0.5 * i, 0.85, str(i), colour)
            c.line(query.bottom, shared.top, colour=tint(colour, 0.8), width=1.5)
    c.note(5.05, 0.85, "query heads", MUTED, ha="right")
    c.note(5.05, 1.75, "shared heads", MUTED, ha="right")
    return c.picture(
        "Two conventions that no shape gives away. Other choices would train as well, but "
        "published weights need these.",
        "On the left, the eight features of a head in a row, with arcs that join 0 to 4, 1 to 5, "
        "2 to 6 and 3 to 7. On the right, six query heads: 0, 1 and 2 are joined to shared head "
        "0, and 3, 4 and 5 to shared head 1.",
    )
