"""`course chat` at work: turns from standard input, replies to standard output."""

import io
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

from utils.data.text import decode_text
from utils.files import typed_path
from utils.inference.conversation import MAX_CHARACTERS, Conversation
from utils.inference.generation import without_leading_space
from utils.model import DecoderOnly
from utils.pretrained.hub import Source
from utils.pretrained.loading import filled, prepare

END = "Ctrl-Z and then Enter" if sys.platform == "win32" else "Ctrl-D"


def open_talker(name: str, bits: int | None = None) -> tuple[Any, Any]:
    """Open a model that has a chat format. Any other is refused before its weights are fetched."""
    if typed_path(name).is_file():
        raise ValueError(
            f"{name} is a file, and --model takes a folder or a name on the hub. A checkpoint of "
            "this course has no chat format: use `course generate`."
        )
    source = Source(name)
    plan, tokenizer = prepare(source)
    if not isinstance(plan.model, DecoderOnly):
        raise ValueError(f"{name} is an encoder, and writes no text: leave --model out.")
    if tokenizer.chat_template is None:
        raise ValueError(
            f"{name} has no chat format, and can only continue a text: use `course generate`, or "
            "teach it to reply with `course finetune`."
        )
    return filled(plan, source, bits), tokenizer


def as_text(typed: str, name: str) -> str:
    """Return a line or an option in the one form that the course gives every text."""
    try:
        return decode_text(typed.encode("utf-8", "surrogateescape"), name).strip()
    except ValueError:
        raise ValueError(
            f"{name} is not plain text in UTF-8: set the terminal, or save the file, to that."
        ) from None


def talk(conversation: Conversation) -> int:
    """Answer each line until the input ends, and return the command's exit status."""
    if isinstance(sys.stdin, io.TextIOWrapper):
        # Any kind of line end. A byte that is not UTF-8 spoils only its own line.
        sys.stdin.reconfigure(encoding="utf-8", errors="surrogateescape", newline=None)
    return _at_terminal(conversation) if sys.stdin.isatty() else _piped(conversation)


def _at_terminal(conversation: Conversation) -> int:
    with suppress(ImportError):  # Windows has none, and its console edits lines itself
        import readline  # noqa: F401 (gives `input` the arrow keys, and lines of any length)
    _say(f"Type a turn and press Enter. Ctrl-C stops a reply, and {END} ends.")
    # readline must know the prompt to redraw a line, but a file of replies should not get it.
    known, shown = ("> ", "\n") if sys.stdout.isatty() else ("", "\n> ")
    while True:
        try:
            _say(shown, end="")
            if _take_turn(conversation, input(known)) == "stopped":
                _say("[Stopped.]")
        except KeyboardInterrupt:  # which gives up the line, as in a shell
            _say(f"\n[{END} ends the conversation.]")
        except EOFError:
            _say("")
            return 0


def _piped(conversation: Conversation) -> int:
    status, last = 0, None
    for number, line in enumerate(_lines(), 1):
        outcome = _take_turn(conversation, line, f"Line {number:,} gets no reply. ")
        if outcome == "refused":
            status = 1
        elif outcome == last == "stopped":  # or a long file could never be left
            raise KeyboardInterrupt
        elif outcome == "stopped":
            _say("[Stopped. Ctrl-C in the next reply too ends the conversation.]")
        last = outcome or last
    return status


def _lines() -> Iterator[str]:
    """Yield each line, or of an outsize one only enough for it to be refused."""
    while line := sys.stdin.readline(MAX_CHARACTERS + 1):
        yield line
        while line and not line.endswith("\n"):
            line = sys.stdin.readline(MAX_CHARACTERS)


def _take_turn(
    conversation: Conversation, line: str, where: str = ""
) -> Literal["answered", "stopped", "refused"] | None:
    """Show the reply to a line as it is written, and return what came of it: None if blank."""
    try:
        question = line if len(line) > MAX_CHARACTERS else as_text(line, "This turn")
        if not question:
            return None
        dropped = conversation.ask(question)
    except ValueError as error:
        _say(f"[{where}{error}]")
        return "refused"
    if dropped:
        oldest = "turn and its reply" if dropped == 1 else f"{dropped} turns and their replies"
        _say(f"[The context is full: dropped the oldest {oldest}.]")
    try:
        for text in without_leading_space(conversation.reply()):
            print(text, end="", flush=True)
    except KeyboardInterrupt:
        return "stopped"
    finally:
        print(flush=True)
    if conversation.cut_at == conversation.max_new_tokens:
        _say(f"[The reply was cut at --tokens {conversation.cut_at}.]")
    elif conversation.cut_at:
        _say("[The reply was cut at the end of the model's context.]")
    return "answered"


def _say(notice: str, end: str = "\n") -> None:
    print(notice, end=end, file=sys.stderr, flush=True)
