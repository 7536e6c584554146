"""A conversation of many turns with an instruction-tuned model, which keeps its cache."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from utils.inference.cache import CachedDecoder
from utils.inference.drafts import Drafting
from utils.inference.generation import Spelling, check_sampling, chooser
from utils.threads import sharing_cores

MAX_CHARACTERS = 1_000_000  # a longer turn is refused without the wait for its tokens
MAX_CONTEXT = 32_768  # tokens. The cache sets room aside for all of them at the first turn.


@dataclass
class Exchange:
    question: str
    reply: str | None = None  # None until some of it has been handed out, or it has ended


class Conversation:
    """`ask` a question, and then read the `reply`. The model must be in eval mode.

    The exchanges, as text, are the only record. Each turn spells them all out in the model's chat
    format, and the cache is kept as far as its tokens agree. So a reply may be broken off anywhere.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        system: str | None,
        max_new_tokens: int,
        temperature: float,
        seed: int | None = None,
        drafts: bool = False,
    ) -> None:
        check_sampling(temperature, None, None)
        self.tokenizer, self.system, self.max_new_tokens = tokenizer, system, max_new_tokens
        self.context, self.end_ids = min(model.config.context, MAX_CONTEXT), model.config.end_ids
        # The most tokens that a prompt may have. The rest of the context is kept for the reply.
        self.limit = self.context - min(max_new_tokens, max(self.context // 4, 1))
        self.exchanges: list[Exchange] = []
        self.cut_at: int | None = None  # the length of the last reply, if it ran out of room
        decoder = CachedDecoder(model, self.context)
        self._decoder = Drafting(decoder) if drafts else decoder
        self._choose = chooser(temperature, None, None, seed, tokenizer.vocab_size)
        self._require_usable_format()

    def ask(self, question: str) -> int:
        """Add a turn, and return how many of the oldest exchanges were dropped to make room.

        A turn that is too long by itself is refused, and changes nothing.
        """
        if len(question) > MAX_CHARACTERS:
            raise ValueError(f"This turn is over {MAX_CHARACTERS:,} characters long: shorten it.")
        earlier = [exchange for exchange in self.exchanges if exchange.reply is not None]
        exchanges, dropped = [*earlier, Exchange(question)], 0

        def length_without(oldest: int) -> int:
            return len(self._prompt(exchanges[oldest:]))

        if length_without(0) > self.limit:
            if (alone := length_without(len(earlier))) > self.limit:
                raise ValueError(
                    f"This turn comes to {alone:,} tokens in the model's chat format, and there "
                    f"is room for {self.limit:,}: shorten it."
                )
            # What stays must all be read again, so free half the room and seldom have to.
            # The latest exchange goes only if it must.
            some = range(len(earlier) - 1)
            dropped = bisect_left(some, True, key=lambda n: length_without(n) <= self.limit // 2)
            if length_without(dropped) > self.limit:
                dropped = len(earlier)
        self.exchanges = exchanges[dropped:]
        return dropped

    def reply(self) -> Iterator[str]:
        """Yield the reply to the last question as it is written, in whole characters."""
        ids, exchange = self._prompt(self.exchanges), self.exchanges[-1]
        room = min(self.max_new_tokens, self.context - len(ids))
        spelling, self.cut_at = Spelling(self.tokenizer), None
        for _ in range(room):
            with sharing_cores():
                (token,) = self._choose(self._decoder.after(ids).float())
            if token in self.end_ids:
                rest = spelling.held
                break
            ids.append(token)
            if text := spelling.add(token):
                exchange.reply = (exchange.reply or "") + text
                yield text
        else:  # the cut may fall inside a character
            rest, self.cut_at = spelling.held.rstrip("\ufffd"), room
        exchange.reply = (exchange.reply or "") + rest
        if rest:
            yield rest

    def _prompt(self, exchanges: list[Exchange], system: str | None = None) -> list[int]:
        turns = [("system", system or self.system)]
        for exchange in exchanges:
            turns += [("user", exchange.question), ("assistant", exchange.reply)]
        messages = [{"role": role, "content": text} for role, text in turns if text is not None]
        return self.tokenizer.encode_chat(messages)

    def _require_usable_format(self) -> None:
        shortest = self._prompt([Exchange("a")])
        if self.system and shortest == self._prompt([Exchange("a")], self.system + " b"):
            raise ValueError("This model's chat format ignores a system message: leave it out.")
        if len(shortest) > self.limit:
            cause, remedy = ("system message", "shorten it")
            if self.system is None:
                cause, remedy = ("chat format", "use a model with a longer context")
            raise ValueError(
                f"The {cause} leaves no room to talk: with a turn of one letter it comes to "
                f"{len(shortest):,} tokens, and there is room for {self.limit:,}, so {remedy}."
            )
