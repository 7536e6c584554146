"""Controls and checks for widgets that take a typed text."""

from collections.abc import Callable, Sized
from typing import Any

from ipywidgets import IntSlider, Text, Textarea

from utils.viz.explorer import Refusal


def token_slider(
    description: str, value: int, *texts: Text | Textarea, split: Callable[[str], Sized] = list
) -> IntSlider:
    """Return a slider over the tokens of the longest text. Left at the end, it stays there."""

    def last() -> int:
        return max(1, *(len(split(text.value)) for text in texts)) - 1

    slider = IntSlider(value, max=last(), description=description)

    def refit(_change: Any) -> None:
        at_end = slider.value == slider.max
        slider.max = last()
        if at_end:
            slider.value = slider.max

    for text in texts:
        text.observe(refit, names="value")
    return slider


def require_length(things: Sized, most: int, unit: str = "characters") -> None:
    """Refuse a text that is empty, or longer than the model or the picture can take."""
    if not 1 <= len(things) <= most:
        raise Refusal(f"Type between 1 and {most} {unit}: this text has {len(things):,}.")


def require_known(text: str, symbols: str) -> None:
    """Refuse a text with characters that the model has never seen."""
    if unknown := sorted(set(text) - set(symbols)):
        listed = ", ".join(map(repr, unknown[:20]))
        raise Refusal(f"The model's vocabulary has no {listed}: remove or replace them.")


def words_of(text: str, most: int) -> list[str]:
    """Cut a text at its spaces, refusing what a picture has no room for."""
    require_length(words := text.split(), most, "words")
    if max(map(len, words)) > 12:
        raise Refusal("There is room for 12 letters in a word: shorten the longest.")
    return words
