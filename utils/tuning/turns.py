"""From examples to tokens: each answer, after the very prompt that a conversation would give it."""

from dataclasses import dataclass
from typing import Any

from utils.pretrained.tokenizer import NO_END, PublishedTokenizer
from utils.tuning.examples import Example

MAX_TOKENS = 2048
_WIDEST_TOKEN = 100  # characters. A text too long even at this rate is refused unread.


@dataclass(frozen=True)
class Turn:
    """A prompt and its answer, which starts at `start` and closes with an end token."""

    ids: list[int]
    start: int

    @property
    def answer(self) -> list[int]:
        return self.ids[self.start :]


class Encoder:
    """Lays examples out in a model's chat format, or in the course's if it has none."""

    def __init__(self, tokenizer: PublishedTokenizer, config: Any) -> None:
        self.tokenizer, self.limit = tokenizer, min(MAX_TOKENS, config.context)
        ends = [i for i in config.end_ids if 0 <= i < tokenizer.vocab_size]
        if not ends:
            raise ValueError(NO_END)
        self.ends, self.usual_end = {tokenizer.decode([i]): i for i in ends}, ends[0]
        tokenizer.use_default_chat_format()

    def turns(self, example: Example) -> list[Turn]:
        """Return a turn for each answer that counts, as a format may rewrite the earlier ones."""
        return [self._turn(example, answer) for answer in example.answers]

    def check(self, example: Example) -> None:
        """Refuse an example that cannot be learned, in words that follow "Line N of FILE"."""
        contents = [message["content"] for message in example.messages]
        advice = f"and the limit is {self.limit:,} tokens: shorten, split or remove it"
        if (characters := sum(map(len, contents))) > _WIDEST_TOKEN * self.limit:
            raise ValueError(f"has {characters:,} characters, {advice}")
        if name := self.tokenizer.special_names.search("\n".join(contents)):
            raise ValueError(
                f"holds {name[0]}, which is a special token of this model: remove it, "
                "since the chat format and the end token are added for you"
            )
        try:
            length = len(self._turn(example, example.answers[-1]).ids)
        except ValueError as error:
            raise ValueError(f"cannot be laid out. {str(error).removesuffix('.')}") from None
        if length > self.limit:
            raise ValueError(f"has {length:,} tokens in the chat format, {advice}")

    def _turn(self, example: Example, place: int) -> Turn:
        tokenizer, content = self.tokenizer, example.messages[place]["content"].strip()
        prompt = tokenizer.render(example.messages[:place])
        whole = tokenizer.render(example.messages[: place + 1], reply=False)
        lead, found, tail = whole.removeprefix(prompt).partition(content)
        if not (found and whole.startswith(prompt)):
            raise ValueError(
                "This model's chat format does not put the answer after its own prompt for one: "
                "choose another model."
            )
        # The format's closing token is learned if the model stops at it, and else one that it does.
        gap, *closing = tokenizer.special_names.split(tail)
        end = self.ends.get(closing[0], self.usual_end) if closing else self.usual_end
        answer = lead + content + (gap if closing else "")
        asked, ids = tokenizer.encode(prompt), tokenizer.encode(prompt + answer)
        if ids[: len(asked)] != asked:  # one token spans the join, which no reply could write
            ids = asked + tokenizer.encode(answer)[len(tokenizer.encode("")) :]
        return Turn([*ids, end], len(asked))
