"""The course's visual language, and how a figure reaches a notebook."""

import html
import io
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from typing import Any, ParamSpec

import matplotlib.style
from IPython.display import display
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import LinearSegmentedColormap, to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.text import Text
from PIL import Image

from utils.viz.labels import apology, lacking

Point = tuple[float, float]

# Okabe and Ito's palette, whose colours stay distinct under colour blindness.
EMBEDDING = "#009E73"
ATTENTION = "#0072B2"
FEED_FORWARD = "#E69F00"
NORM = "#CC79A7"
HEAD = "#D55E00"
INK = "#222222"
SLATE = "#555555"  # quieter than INK, and still dark enough for small print
MUTED = "#767676"
RULE = "#cccccc"
FAINT = "#e4e4e4"
PART_COLOURS = {
    "embedding": EMBEDDING,
    "attention": ATTENTION,
    "feed-forward": FEED_FORWARD,
    "norm": NORM,
    "head": HEAD,
}
SERIES = (ATTENTION, HEAD, EMBEDDING, NORM, FEED_FORWARD, INK)
WEIGHTS = LinearSegmentedColormap.from_list("weights", ["white", ATTENTION], N=48)
SIGNED = LinearSegmentedColormap.from_list("signed", [HEAD, "white", ATTENTION], N=49)

_DPI = 150
_STYLE: Any = {
    "font.size": 10,
    "text.color": INK,
    "text.parse_math": False,  # `$` is one of Shakespeare's 65 characters
    "axes.titlesize": 10.5,
    "axes.edgecolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=SERIES),
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    # In a dark theme, a label at the edge of the white would look cut off.
    "figure.constrained_layout.w_pad": 0.09,
    "figure.constrained_layout.h_pad": 0.07,
}
_FOR_SCREEN_READERS = "position:absolute;width:1px;height:1px;overflow:hidden"
# Matplotlib's settings are global, and JupyterLab may redraw a widget in a thread of its own.
_DRAWING = threading.RLock()


@contextmanager
def course_style() -> Iterator[None]:
    """Put the course's matplotlib settings in force, and afterwards the learner's own again."""
    with _DRAWING, matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # The caption says which letters the font lacks.
        warnings.filterwarnings("ignore", "Glyph |Matplotlib currently does not support")
        yield


@dataclass
class Picture:
    """A figure with its caption and alternative text. As a cell's last value, it shows itself."""

    figure: Figure
    caption: str
    alt: str

    @property
    def width(self) -> int:
        """The width at which to show it, in CSS pixels."""
        return round(self.figure.get_figwidth() * 96)

    def png(self) -> bytes:
        """Render on white, which reads the same in a light and a dark theme."""
        raw, small = io.BytesIO(), io.BytesIO()
        with course_style():
            self.figure.savefig(raw, format="png", dpi=_DPI, facecolor="white")
        # A palette makes the file a third of the size, which keeps notebooks small.
        image = Image.open(raw).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
        image.save(small, "png", optimize=True)
        return small.getvalue()

    def quick_png(self) -> bytes:
        """Render in one pass and barely compress, for a picture that no notebook will store."""
        self.figure.set(dpi=_DPI, facecolor="white")
        canvas, file = FigureCanvasAgg(self.figure), io.BytesIO()
        with course_style():
            pixels, size = canvas.print_to_buffer()
        Image.frombytes("RGBA", size, pixels).convert("RGB").save(file, "png", compress_level=1)
        return file.getvalue()

    def show_image(self, show: Callable[..., Any]) -> None:
        """Pass the image alone to `display`, or to a function with the same arguments."""
        # With a stated height, the page keeps the picture's place while it loads.
        size = {"width": self.width, "height": round(self.figure.get_figheight() * 96)}
        metadata = {"image/png": size | {"alt": self.alt}}
        show({"image/png": self.png(), "text/plain": self.alt}, metadata=metadata, raw=True)

    def caption_html(self) -> str:
        """Return the caption. It carries the alternative text too, which JupyterLab drops."""
        return (
            f'<p class="tex2jax_ignore mathjax_ignore" style="max-width:48em">'
            f'<span style="{_FOR_SCREEN_READERS}">{html.escape(self.alt)} </span>'
            f"<em>{html.escape(self.caption)}</em></p>"
        )

    def _ipython_display_(self) -> None:
        self.show_image(display)
        display({"text/html": self.caption_html(), "text/plain": self.caption}, raw=True)


P = ParamSpec("P")


def styled(draw: Callable[P, Picture]) -> Callable[P, Picture]:
    """Draw in the course's style, and own up in the caption to letters that cannot be drawn."""

    @wraps(draw)
    def drawn(*args: P.args, **kwargs: P.kwargs) -> Picture:
        with course_style():
            picture = draw(*args, **kwargs)
            labels = picture.figure.findobj(Text)
            lacked = "".join(lacking(text.get_text(), text.get_fontproperties()) for text in labels)
        picture.caption += apology(lacked)
        return picture

    return drawn


def tint(colour: str, strength: float = 0.16) -> str:
    """Mix a colour with white: strength 0 is white, and 1 is the colour itself."""
    red, green, blue = (1 - strength * (1 - channel) for channel in to_rgb(colour))
    return to_hex((red, green, blue))
