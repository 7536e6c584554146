"""The lessons' plots. A cell computes the numbers; these functions only lay them out."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator, NullFormatter, NullLocator, StrMethodFormatter

from utils.viz.labels import shortened, visible
from utils.viz.style import (
    ATTENTION,
    EMBEDDING,
    HEAD,
    INK,
    MUTED,
    PART_COLOURS,
    RULE,
    SERIES,
    SIGNED,
    WEIGHTS,
    Picture,
    styled,
)

_DASHES = ("-", "--", "-.", ":")  # so that colour is never the only difference


def _array(values: Any) -> np.ndarray:
    return torch.as_tensor(values).detach().cpu().double().numpy()


def _panels(count: int, width: float, height: float, per_row: int = 4, **shared: Any) -> Any:
    columns = min(count, per_row)
    rows = -(-count // columns)
    figure = Figure(figsize=(min(width * columns + 0.8, 9), height * rows + 0.3))
    return figure, figure.subplots(rows, columns, squeeze=False, **shared).flatten()


@styled
def curves(
    x: Any,
    panels: Mapping[str, Mapping[str, Any]],
    x_label: str,
    y_label: str,
    caption: str,
    *,
    log: str = "",
    levels: Mapping[str, float] | None = None,
) -> Picture:
    """Plot {title: {label: y}}. A y of several rows is several runs of one kind.

    `log` names the logarithmic axes ("x", "y" or "xy"), and `levels` are lines to compare with.
    """
    figure, axes = _panels(len(panels), 5.6 if len(panels) == 1 else 4.1, 2.9, sharey=True)
    xs = _array(x)
    for ax, (title, series) in zip(axes, panels.items(), strict=True):
        for i, (label, y) in enumerate(series.items()):
            runs = np.atleast_2d(_array(y))
            style = {"color": SERIES[i % len(SERIES)], "linestyle": _DASHES[i % len(_DASHES)]}
            lines = ax.plot(xs, runs.T, marker="o" if len(xs) < 14 else "", markersize=4, **style)
            lines[0].set_label(label)
        for label, level in (levels or {}).items():
            ax.axhline(level, color=MUTED, linewidth=0.8, linestyle=":")
            if ax is axes[-1]:
                where: Any = {"transform": ax.get_yaxis_transform(), "ha": "right", "va": "bottom"}
                ax.text(0.995, level, label, color=MUTED, fontsize=8.5, **where)
        ax.set(title=title, xlabel=x_label, yscale="log" if "y" in log else "linear")
        if "x" in log:
            ax.set_xscale("log")
            ax.set_xticks(xs)
            ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
            ax.xaxis.set_minor_locator(NullLocator())
        elif np.all(xs == xs.round()):
            ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
        if "y" in log:
            ax.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
            ax.yaxis.set_minor_formatter(NullFormatter())
    axes[0].set_ylabel(y_label)
    labels = list(next(iter(panels.values())))
    if len(labels) > 1:
        axes[0].legend()
    return Picture(figure, caption, f"Line plot of {y_label} by {x_label}: {', '.join(labels)}.")


# `token_bars`, `parameter_bars` and `token_strips` are called only by learners' older notebooks.
@styled
def token_bars(
    panels: Mapping[str, Any], tokens: Sequence[str], caption: str, top: int = 10
) -> Picture:
    """Plot the likeliest tokens of each {title: probabilities}, on one scale."""
    figure, axes = _panels(len(panels), 3.4, 2.3, per_row=3, sharey=True)
    for ax, (title, probabilities) in zip(axes, panels.items(), strict=False):
        heights = _array(probabilities)
        best = np.argsort(-heights, kind="stable")[:top]
        best = best[heights[best] > 0]
        ax.bar(range(len(best)), heights[best], color=HEAD)
        ax.set_xticks(range(len(best)), [visible(tokens[i]) for i in best], family="monospace")
        ax.set(title=title, xlabel="next token", xlim=(-0.7, top - 0.3))
        if ax.get_subplotspec().is_first_col():
            ax.set_ylabel("probability")
    alt = f"Bar charts of the likeliest next tokens: {'; '.join(panels)}."
    return Picture(figure, caption, alt)


@styled
def parameter_bars(counts: Mapping[str, int], caption: str) -> Picture:
    """Plot the parameters of each part of a model, in that part's colour."""
    figure, (ax,) = _panels(1, 5.6, 2.0)
    total = sum(counts.values())
    bars = ax.barh(list(counts), list(counts.values()), color=[PART_COLOURS[p] for p in counts])
    ax.bar_label(bars, [f"{n:,} ({n / total:.1%})" for n in counts.values()], padding=4)
    ax.set(xlabel="parameters", xlim=(0, 1.3 * max(counts.values())))
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    ax.invert_yaxis()
    listed = ", ".join(f"{part} {count:,}" for part, count in counts.items())
    return Picture(figure, caption, f"Bar chart of parameters: {listed}.")


@styled
def attention_maps(
    panels: Mapping[str, Any], queries: Sequence[str], keys: Sequence[str], caption: str
) -> Picture:
    """Plot each {title: (queries, keys) weights}. A small map has its numbers written in."""
    longest = max(len(keys), len(queries))
    side = min(1.2 + 0.42 * longest, 5.0 if len(panels) == 1 else 4.0)
    side = min(side, 8.2 / min(len(panels), 4))
    height = min(max(side * len(queries) / len(keys), 1.4), 8) + 0.25
    figure, axes = _panels(len(panels), side, height)
    roomy = min(side / len(keys), height / len(queries)) > 0.38
    for ax, (title, weights) in zip(axes, panels.items(), strict=False):
        values = _array(weights)
        image = ax.imshow(values, cmap=WEIGHTS, vmin=0, vmax=1)
        _label_grid(ax, title, queries, keys, 10 if roomy else min(8, 50 * side / longest))
        for (row, column), value in np.ndenumerate(values) if roomy else ():
            colour = "white" if value > 0.65 else INK
            ax.text(column, row, f"{value:.2f}", ha="center", va="center", color=colour, size=8.5)
    if not roomy:
        figure.colorbar(image, ax=list(axes), label="attention weight", shrink=0.6, aspect=25)
    alt = "Attention weights, a row for each query and a column for each key"
    return Picture(figure, caption, ": ".join(filter(None, [alt, "; ".join(panels)])) + ".")


@styled
def mask_grids(
    panels: Mapping[str, tuple[Any, Sequence[str], Sequence[str]]], caption: str
) -> Picture:
    """Plot each {title: (mask, queries, keys)}, filled where the query may see the key."""
    figure, axes = _panels(len(panels), 2.7, 2.7, per_row=3)
    figure.set_layout_engine("compressed")  # or a grid of another shape runs off the edge
    for ax, (title, (mask, queries, keys)) in zip(axes, panels.items(), strict=False):
        allowed = np.broadcast_to(_array(mask), (len(queries), len(keys)))
        for (row, column), value in np.ndenumerate(allowed):
            colour = ATTENTION if value else "#ececec"
            ax.add_patch(Rectangle((column - 0.45, row - 0.45), 0.9, 0.9, color=colour, lw=0))
        ax.set(xlim=(-0.5, len(keys) - 0.5), ylim=(len(queries) - 0.5, -0.5), aspect="equal")
        _label_grid(ax, title, queries, keys, min(9, 120 / max(allowed.shape)))
        ax.spines[:].set_visible(False)
    alt = f"Grids, filled where the row's token may see the column's: {'; '.join(panels)}."
    return Picture(figure, caption, alt)


def _label_grid(
    ax: Axes, title: str, queries: Sequence[str], keys: Sequence[str], size: float
) -> None:
    slant: Any = {}
    if max(map(len, keys)) > 3:
        slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    down, across = ([visible(shortened(token, 16)) for token in side] for side in (queries, keys))
    ax.set_xticks(range(len(keys)), across, size=size, **slant)
    ax.set_yticks(range(len(queries)), down, size=size)
    ax.tick_params(length=0)
    ax.spines[:].set(visible=True, color=RULE)
    ax.set_title(title)
    place = ax.get_subplotspec()
    if place and place.is_last_row():
        ax.set_xlabel("looked at (key)")
    if place and place.is_first_col():
        ax.set_ylabel("looks (query)")


@styled
def heat_map(values: Any, x_label: str, y_label: str, value_label: str, caption: str) -> Picture:
    """Plot a matrix of signed numbers, white at zero."""
    figure, (ax,) = _panels(1, 5.6, 3.3)
    matrix = _array(values)
    limit = np.abs(matrix).max()
    image = ax.imshow(
        matrix, cmap=SIGNED, vmin=-limit, vmax=limit, aspect="auto", interpolation="none"
    )
    ax.set(xlabel=x_label, ylabel=y_label)
    figure.colorbar(image, label=value_label)
    return Picture(figure, caption, f"Heat map of {value_label} by {y_label} and {x_label}.")


@styled
def token_scatter(points: Any, tokens: Sequence[str], caption: str) -> Picture:
    """Place each character at its (x, y), coloured by kind."""
    figure, (ax,) = _panels(1, 6.2, 4.2)
    kinds = {
        "vowel": lambda token: token in "aeiou",
        "consonant": str.islower,
        "capital": str.isupper,
        "other": lambda token: True,
    }
    kind_of = [next(kind for kind, test in kinds.items() if test(token)) for token in tokens]
    xy = _array(points)
    for (kind, colour), marker in zip(zip(kinds, SERIES, strict=False), "os^D", strict=True):
        chosen = xy[[k == kind for k in kind_of]]
        ax.scatter(*chosen.T, s=14, color=colour, marker=marker, label=kind)
    spread = (xy - xy.min(axis=0)) / np.ptp(xy, axis=0) * (390, 270)  # roughly in points
    taken = list(spread)
    around = [7.5 * np.array([np.cos(a), np.sin(a)]) for a in np.arange(0.8, 7, np.pi / 4)]
    for token, place, at in zip(tokens, xy, spread, strict=True):
        # Each label goes on the side of its marker where there is most room.
        room = [
            np.linalg.norm(taken - (at + offset), axis=1).clip(max=11).sum() for offset in around
        ]
        offset = around[int(np.argmax(np.round(room)))]
        taken.append(at + offset)
        centred: Any = {"textcoords": "offset points", "ha": "center", "va": "center"}
        ax.annotate(visible(token), place, offset, family="monospace", size=9, **centred)
    ax.set(xlabel="first principal direction", ylabel="second principal direction")
    figure.legend(loc="outside right upper")
    alt = "Scatter plot of the characters, marked as vowels, consonants, capitals and others."
    return Picture(figure, caption, alt)


@styled
def token_strips(rows: Mapping[str, Sequence[str]], caption: str) -> Picture:
    """Show one short text cut into tokens in several ways, a row for each."""
    figure, (ax,) = _panels(1, 8.2, 0.5 * len(rows))
    width = max(len("".join(tokens)) for tokens in rows.values())
    for row, tokens in enumerate(rows.values()):
        left = 0
        for i, token in enumerate(tokens):
            fill = to_rgba(EMBEDDING, 0.4 if i % 2 else 0.15)
            ax.add_patch(Rectangle((left, row - 0.33), len(token), 0.66, fc=fill, ec="white"))
            for offset, character in enumerate(visible(token)):
                ax.text(
                    left + offset + 0.5,
                    row,
                    character,
                    ha="center",
                    va="center_baseline",
                    family="monospace",
                )
            left += len(token)
    labels = [f"{name}: {len(tokens)}" for name, tokens in rows.items()]
    ax.set_yticks(range(len(rows)), labels)
    ax.set(xlim=(0, width), ylim=(len(rows) - 0.5, -0.5), xticks=[])
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return Picture(figure, caption, f"One line cut into tokens. {', '.join(labels)}.")


@styled
def image_patches(image: Any, patches: Any, caption: str) -> Picture:
    """Show a square image, and beside it its (patches, pixels) as a sequence."""
    figure = Figure(figsize=(8.4, 2.3))
    whole, row = figure.subplots(1, 2, width_ratios=[1, 3.4])
    pixels, pieces = _array(image), _array(patches)
    size = round(pieces.shape[1] ** 0.5)
    whole.imshow(pixels, cmap="gray_r", vmin=0, vmax=1)
    for edge in np.arange(0, len(pixels) + 1, size) - 0.5:
        whole.axhline(edge, color=EMBEDDING, linewidth=1)
        whole.axvline(edge, color=EMBEDDING, linewidth=1)
    whole.set(title="the image", xticks=[], yticks=[])
    per_line = -(-len(pieces) // 2)
    for i, piece in enumerate(pieces):
        left, top = i % per_line * 1.15, -(i // per_line) * 1.5
        extent = (left, left + 1, top - 1, top)
        row.imshow(piece.reshape(size, size), cmap="gray_r", vmin=0, vmax=1, extent=extent)
        row.add_patch(Rectangle((left, top - 1), 1, 1, fill=False, ec=EMBEDDING))
        row.text(left + 0.5, top - 1.06, str(i), ha="center", va="top", size=8.5)
    row.set(title="its patches, by position", xlim=(-0.1, per_line * 1.15), ylim=(-2.9, 0.1))
    row.axis("off")
    alt = f"A picture cut by a grid into {len(pieces)} patches, which are then laid in a row."
    return Picture(figure, caption, alt)
