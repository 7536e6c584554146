"""Reading a user's examples from JSON lines or a CSV file, and holding some of them out."""

import csv
import hashlib
import io
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from utils.data.text import read_text
from utils.pretrained.templates import Message

MAX_BYTES = 20_000_000
MAX_EXAMPLES = 50_000
MAX_HELD_OUT = 100
_FEW_QUESTIONS = 10
_COLUMNS = {"system": "system", "prompt": "user", "completion": "assistant"}  # and their roles
_ABOVE_HEADER = 20  # how many lines of titles and notes a CSV file may open with
_BETWEEN = re.compile(r"[\s,]*")
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Example:
    """A conversation that ends in an answer, and the places in it of the answers that count."""

    line: int  # where it starts in the file
    messages: Sequence[Message]
    answers: Sequence[int]


def read_examples(path: Path) -> list[Example]:
    """Return the file's examples, or refuse it by the number of a line that is wrong."""
    text = read_text(path, MAX_BYTES)
    is_json = path.suffix.lower() in (".json", ".jsonl") or re.match(r"\s*(\[\s*)?\{", text)
    found = _json_records(path, text) if is_json else _csv_records(path, text)
    records = list(islice(found, MAX_EXAMPLES + 1))
    if not records:
        raise ValueError(f"{path} has no examples: give one on each line.")
    if len(records) > MAX_EXAMPLES:
        raise ValueError(f"{path} is over the limit of {MAX_EXAMPLES:,} examples: use fewer.")
    return [
        Example(line, messages, [i for i, m in enumerate(messages) if m["role"] == "assistant"])
        for (line, _), messages in zip(records, by_line(path, records, _messages), strict=True)
    ]


def by_line(
    path: Path, items: Iterable[tuple[int, _Item]], read: Callable[[_Item], _Result]
) -> list[_Result]:
    """Return `read` of each line's item, or explain the first that it refuses and list others."""
    results, faults = [], []
    for line, item in items:
        try:
            results.append(read(item))
        except ValueError as error:
            faults.append((line, str(error)))
            if len(faults) > 10:
                break
    if faults:
        others = ", ".join(str(line) for line, _ in faults[1:10]) + ", ..." * (len(faults) > 10)
        raise _refusal(path, *faults[0], f" (also wrong: line {others})" if others else "")
    return results


def hold_out(examples: Sequence[Example], seed: int) -> tuple[list[Example], list[Example]]:
    """Return examples to train on, and about a tenth whose questions are in none of those."""
    questions = [_questions(example, with_answers=False) for example in examples]
    if len({asked[-1] for asked in questions}) < _FEW_QUESTIONS:
        # As when "Write a poem" has many answers, and it is those that must be new.
        questions = [_questions(example, with_answers=True) for example in examples]
    copies = Counter(asked[-1] for asked in questions)
    # A conversation that another one carries on is trained on along with that one.
    distinct = copies.keys() - {question for asked in questions for question in asked[:-1]}
    if len(distinct) < 2:
        raise ValueError("No example can be held out: give at least two that differ.")

    def priority(question: bytes) -> tuple[bool, bytes]:
        """Go by chance, but keep for training a question that is a large part of the file."""
        is_common = copies[question] > len(examples) / 10
        return is_common, hashlib.sha256(b"%d" % seed + question).digest()

    chosen = set(sorted(distinct, key=priority)[: min(MAX_HELD_OUT, max(1, len(distinct) // 10))])
    pairs = list(zip(examples, questions, strict=True))
    seen = {question for _, asked in pairs if asked[-1] not in chosen for question in asked}
    training, held_out = [], []
    for example, asked in pairs:
        if asked[-1] not in chosen:
            training.append(example)
        elif asked[-1] not in seen:  # else it repeats an example that is held out already
            # Conversations may open alike, and an opening that was trained on must not count.
            unseen = [i for i, q in zip(example.answers, asked, strict=True) if q not in seen]
            held_out.append(Example(example.line, example.messages, unseen))
            seen.update(asked)
    return training, held_out


def _questions(example: Example, with_answers: bool) -> list[bytes]:
    """Identify what has been said up to each answer, whatever its case and spacing."""
    so_far, questions = hashlib.sha256(), []
    for message in example.messages:
        is_answer = message["role"] == "assistant"
        if with_answers or not is_answer:
            so_far.update(json.dumps(message["content"].casefold().split()).encode())
        if is_answer:
            questions.append(so_far.digest())
    return questions


def _refusal(path: Path, line: int, fault: str, more: str = "") -> ValueError:
    return ValueError(f"Line {line} of {path} {fault}{more}.")


def _json_records(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    """Yield each value and its first line. One may span lines, and all may stand in one list."""
    decoder = json.JSONDecoder(parse_int=str, parse_float=str)  # a number is learned as typed
    text, line, counted, end = text.rstrip(), 1, 0, 0
    if text.lstrip().startswith("[") and text.endswith("]"):
        text, end = text[:-1], text.index("[") + 1
    while (gap := _BETWEEN.match(text, end)) and (start := gap.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            record, end = decoder.raw_decode(text, start)
        except (json.JSONDecodeError, RecursionError) as error:
            cause = "nested too deeply"
            if isinstance(error, json.JSONDecodeError):
                what = error.msg.removesuffix(" at").lower()
                cause = f"{what} at line {error.lineno}, column {error.colno}"
            fault = f"is not valid JSON ({cause}): check its quotes, commas and brackets"
            raise _refusal(path, line, fault) from None
        yield line, record


def _csv_records(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    if not text.strip():
        return
    above, delimiter, names = _header(path, text)
    lines = islice(io.StringIO(text), above + 1, None)
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = above + 2
    try:
        for row in rows:
            if any(cell.strip() for cell in row[len(names) :]):
                fault = f"has more cells than the header: put a text with {delimiter!r} in quotes"
                raise _refusal(path, line, fault)
            if any(cell.strip() for cell in row) and _names(row) != names:
                yield line, dict.fromkeys(names, "") | dict(zip(names, row, strict=False))
            line = above + 2 + rows.line_num
    except csv.Error as error:
        fault = f"is not valid CSV ({error}): close each quote, and double any inside a cell"
        raise _refusal(path, line, fault) from None


def _header(path: Path, text: str) -> tuple[int, str, list[str]]:
    """Return how many lines lie above the header, the delimiter, and the columns' names."""
    for above, line in enumerate(islice(io.StringIO(text), _ABOVE_HEADER + 1)):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))
            if {"prompt", "completion"} <= set(names := _names(cells)):
                if twice := [name for name in _COLUMNS if names.count(name) > 1]:
                    raise _refusal(path, above + 1, f"has two columns `{twice[0]}`: keep one")
                return above, delimiter, names
    raise ValueError(
        f"{path} is neither JSON lines nor a CSV file with the columns `prompt` and `completion`: "
        "name those two in its first row."
    )


def _names(cells: list[str]) -> list[str]:
    names = [cell.strip().lower() for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


def _messages(record: Any) -> list[Message]:
    """Return a record as a conversation. An error's words follow "Line N of FILE"."""
    fields = _fields(record)
    if "messages" in fields and "completion" in fields:
        raise ValueError("has both `messages` and `completion`: keep one")
    if "messages" in fields:
        if not isinstance(fields["messages"], list):
            raise ValueError("has `messages` that are not a list: put them in [ ]")
        turns = [("system", "`system`", fields.get("system", ""))]
        turns += [_turn(i, _fields(message)) for i, message in enumerate(fields["messages"], 1)]
    elif "prompt" in fields and "completion" in fields:
        turns = [(role, f"`{name}`", fields.get(name, "")) for name, role in _COLUMNS.items()]
    else:
        raise ValueError("needs `messages`, or `prompt` and `completion`: add what it lacks")
    messages: list[Message] = []
    for role, name, content in turns:
        if not (text := _text(name, content)):
            if role == "system":
                continue
            raise ValueError(f"has no text in {name}: write some, or remove the example")
        due = "assistant" if messages and messages[-1]["role"] == "user" else "user"
        if role != due and (messages or role != "system"):
            raise ValueError(
                f"has the role {role} in {name}, where {due} is due: after one optional system "
                "message, let user and assistant take turns"
            )
        messages.append({"role": role, "content": text})
    if not messages or messages[-1]["role"] != "assistant":
        raise ValueError("does not end in an answer to learn: add the assistant's message")
    return messages


def _fields(record: Any) -> dict[str, Any]:
    # A table that was saved as JSON has null wherever a row had no value.
    items = record.items() if isinstance(record, dict) else ()
    return {name.strip().lower(): value for name, value in items if value is not None}


def _turn(number: int, fields: dict[str, Any]) -> tuple[str, str, Any]:
    role, name = str(fields.get("role")).strip().lower(), f"message {number}"
    if role not in _COLUMNS.values():
        raise ValueError(f"has no known `role` in {name}: use system, user or assistant")
    if fields.get("tool_calls") or fields.get("weight", "1") not in ("1", "1.0"):
        raise ValueError(f"has `tool_calls` or a `weight` in {name}: only plain text is learned")
    return role, name, fields.get("content", "")


def _text(name: str, content: Any) -> str:
    """Return a message as a typed one is read, since JSON's escapes can hide other forms."""
    if not isinstance(content, str):
        raise ValueError(f"has something other than text in {name}: write it as a string")
    if re.search("[\ud800-\udfff]", content):
        raise ValueError(f"has half of a character, such as a cut emoji, in {name}: remove it")
    text = unicodedata.normalize("NFC", re.sub("\r\n?", "\n", content).replace("\ufeff", ""))
    # The first of several lines keeps its indent, as code must.
    return re.sub(r"\A\s*\n", "", text).rstrip() if "\n" in text.strip() else text.strip()
