"""A CSV file in which some cells can be changed, while every other byte stays as it was.

The `csv` module would write the other cells back in its own way, with other quotes and line ends.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice

from utils.classroom.grading.names import folded

MAX_GRADEBOOK_BYTES, MAX_ROWS, MAX_COLUMNS = 10_000_000, 20_000, 5_000
AGAIN = "Export it again, and give it as it comes."
_ONE_CELL = "as it does when a spreadsheet has split it at the wrong separator"


@dataclass
class Line:
    """A row. Each of its `fields` is as the file has it, quotes and all."""

    number: int
    fields: list[str]
    end: str

    def __getitem__(self, column: int) -> str:
        text = self.fields[column].strip() if column < len(self.fields) else ""
        text = text[1:-1].replace('""', '"').strip() if text.startswith('"') else text
        return text.encode(errors="surrogateescape").decode(errors="replace")


class Sheet:
    def __init__(self, content: bytes) -> None:
        if len(content) > MAX_GRADEBOOK_BYTES:
            raise ValueError(
                "it is over the limit of 10 MB. Export one section or group at a time."
            )
        if b"\0" in content:
            raise ValueError("it is a workbook, or text in UTF-16. Save it as CSV UTF-8.")
        # Bytes that are not UTF-8, as in Excel's plain CSV, are carried through untouched.
        text = content.decode(errors="surrogateescape")
        self.is_utf8 = not re.search("[\udc80-\udcff]", text)
        self.mark, text = "\ufeff" * text.startswith("\ufeff"), text.removeprefix("\ufeff")
        start, self.separator = _header_in(text)
        self.above = text[:start]
        self.lines = list(islice(self._split(text, start), MAX_ROWS + 1))
        if len(self.lines) > MAX_ROWS:
            raise ValueError(f"it is over the limit of {MAX_ROWS:,} rows. {AGAIN}")
        self.header, *rest = self.lines
        self.titles = [self.header[column] for column in range(len(self.header.fields))]
        self.rows = [line for line in rest if "".join(line.fields).strip(' "')]
        for row in self.rows:
            if row[0].count(self.separator) > 3 and not "".join(row.fields[1:]):
                raise ValueError(f"line {row.number} lies in one cell, {_ONE_CELL}. {AGAIN}")
        self.narrowest = min((len(row.fields) for row in self.rows), default=0)
        filled = ((c for c, field in enumerate(row.fields, 1) if field) for row in self.rows)
        self.used = min(max(map(max, filled), default=0), len(self.titles))

    def column(self, *titles: str) -> int | None:
        """Return the column that has one of these titles, in any case."""
        wanted = set(map(folded, titles))
        found = [column for column, title in enumerate(self.titles) if folded(title) in wanted]
        if len(found) > 1:
            raise ValueError(f"it has {len(found)} columns called {titles[0]!r}. {AGAIN}")
        return found[0] if found else None

    def require_whole(self, row: Line) -> None:
        """A row with a cell too many or too few may have its mark under another title."""
        if not self.used <= len(row.fields) <= max(len(self.titles), self.narrowest):
            raise ValueError(
                f"line {row.number} has {len(row.fields)} cells under {len(self.titles)} titles, "
                f"so its columns may have slipped. {AGAIN}"
            )
        # Excel may leave out the empty cells at the end of a row, which an importer needs.
        row.fields += [""] * (len(self.titles) - len(row.fields))

    def put(self, row: Line, column: int, number: str) -> None:
        is_quoted = self.separator in number or row.fields[column].startswith('"')
        row.fields[column] = f'"{number}"' if is_quoted else number

    def content(self) -> bytes:
        text = "".join(self.separator.join(line.fields) + line.end for line in self.lines)
        return (self.mark + self.above + text).encode(errors="surrogateescape")

    def _split(self, text: str, position: int) -> Iterator[Line]:
        sep, number = self.separator, text.count("\n", 0, position) + 1
        cell = re.compile(rf'( *"(?:[^"]++|"")*+" *|(?! *")[^{sep}\r\n]*)({sep}|\r\n?|\n|\Z)')
        while position < len(text):
            line, start = Line(number, [], sep), position
            while line.end == sep:
                if not (found := cell.match(text, position)):
                    raise ValueError(f"line {number} has a quote that is not closed. {AGAIN}")
                if len(line.fields) == MAX_COLUMNS:
                    raise ValueError(f"it is over the limit of {MAX_COLUMNS:,} columns. {AGAIN}")
                line.fields.append(found[1])
                line.end, position = found[2], found.end()
            number += max(text.count("\n", start, position), 1)
            yield line


def number_in(text: str) -> Decimal | None:
    """Read 7.5, 7,50 or 1.000,00, whose last point or comma comes before the decimals."""
    digits = re.sub(r"(?<=\d)[\s'’](?=\d{3})", "", text)
    if not re.fullmatch(r"\d{1,9}([.,]\d{3})?([.,]\d{1,9})?", digits):
        return None
    return Decimal(re.sub(r"[.,](?=.*[.,])", "", digits).replace(",", "."))


def maximum_in(row: Line, column: int) -> Decimal:
    text = row[column]
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text):
        raise ValueError(
            f"the maximum on line {row.number}, {text}, may have decimals or thousands. Write it "
            "with two decimals."
        )
    if not (maximum := number_in(text)):
        raise ValueError(
            f"the maximum on line {row.number} is {text!r}, and marks can be scaled only to a "
            "number above 0. Give the assignment a maximum in points, and export it again."
        )
    return maximum


def _header_in(text: str) -> tuple[int, str]:
    """Return where the first line with three filled cells begins, and what separates them."""
    for line in islice(re.finditer(r"[^\r\n]+", text), 20):
        bare = re.sub(r'"[^"]*"', "text", line[0])
        separator = max(",;\t", key=bare.count)
        if sum(map(bool, bare.split(separator))) >= 3:
            return line.start(), separator
    raise ValueError(
        "it has no row of titles separated by commas, semicolons or tabs. It may be empty, or each "
        f"row may lie in one cell, {_ONE_CELL}. {AGAIN}"
    )
