"""How tokens and numbers are spelt in a picture."""

from matplotlib.font_manager import FontProperties, findfont, get_font


def signed(number: float, places: int = 2) -> str:
    """Write a number with a true minus sign, and zero without one."""
    return f"{number:z,.{places}f}".replace("-", "−").replace("inf", "∞")


def shortened(words: str, room: int) -> str:
    """Cut a label to `room` characters, and mark the cut."""
    return words if len(words) <= room else words[: room - 1] + "…"


def visible(token: str) -> str:
    """Spell a token so that its white space can be seen on an axis."""
    return token.replace(" ", "␣").replace("\n", "↵").replace("\t", "⇥")


def lacking(words: str, font: FontProperties) -> str:
    """Return the characters for which the font has no letter."""
    face = get_font(findfont(font))
    return "".join(c for c in words if c != "\n" and not face.get_char_index(ord(c)))


def apology(lacked: str) -> str:
    """Return what a caption adds about these characters, which the browser can usually show."""
    names = [repr(character) for character in dict.fromkeys(lacked)]
    listed = ", ".join(names[:20]) + (" and more" if names[20:] else "")
    return f" A box stands for each letter that the font lacks: {listed}." if lacked else ""
