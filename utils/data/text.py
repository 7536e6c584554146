"""Reading a user's text file."""

import os
import unicodedata
from pathlib import Path

MAX_TEXT_BYTES = 100_000_000


def read_text(path: str | os.PathLike[str], limit: int = MAX_TEXT_BYTES) -> str:
    """Return a file's text, as `decode_text` reads it."""
    path = Path(path)
    if not path.is_file():
        raise FileNotFoundError(f"There is no text file at {path}: check the path.")
    require_size(str(path), path.stat().st_size, limit)
    return decode_text(path.read_bytes(), str(path))


def require_size(name: str, size: int, limit: int) -> None:
    if size > limit:
        raise ValueError(f"{name} is over the limit of {limit // 10**6} MB: use a part of it.")


def decode_text(raw: bytes, name: str) -> str:
    """Return UTF-8 text in one form: "\\n" for line ends, accents composed, no byte-order marks.

    Anything else is refused in a sentence that starts with `name`.
    """

    def refusal(cause: str) -> ValueError:
        return ValueError(
            f"{name} is not UTF-8 text ({cause}): save it again as plain text in UTF-8."
        )

    if raw.startswith((b"{\\rtf", b"%PDF-")):  # whose markup would pass for text
        raise refusal("it is an RTF or PDF document")
    if b"\0" in raw:
        raise refusal("it has NUL bytes, as UTF-16 and Word documents do")
    raw = raw.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    try:
        text = raw.decode()
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise refusal(f"see line {line:,}") from None
    # A text joined from several files has a byte-order mark for each.
    return unicodedata.normalize("NFC", text.replace("\ufeff", ""))
