"""A published tokenizer behind the course's `encode` and `decode`, with its chat format."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import tokenizers

from utils.pretrained.hub import CHAT_TEMPLATE, TOKENIZER, TOKENIZER_CONFIG, VOCABULARY, Source
from utils.pretrained.settings import damaged, read_file, read_json
from utils.pretrained.templates import Message, default_template, render
from utils.tokenizers import known_ids

_BREAK = "\ufdd0"  # which Unicode keeps for a program's own use
_WORD_PIECES = re.compile("(Distil)?BertTokenizer(Fast)?")  # the classes that need only vocab.txt
NO_END = (
    "This model has no end token, so its answers could never stop: "
    "choose a model whose config.json gives an eos_token_id."
)


class PublishedTokenizer:
    """Text to ids and back. A special token's name in a text, such as [MASK], is that token."""

    def __init__(
        self, tokenizer: tokenizers.Tokenizer, options: dict[str, Any], end_ids: tuple[int, ...]
    ) -> None:
        self._tokenizer, self._options = tokenizer, options
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self.vocab_size = max(tokenizer.get_vocab().values(), default=-1) + 1  # ids may have gaps
        self._special = {
            role: token.get("content") if isinstance(token, dict) else token
            for role, token in options.items()
            if role.endswith("_token") and isinstance(token, str | dict)
        }
        self.start_id = self._id("bos_token", "[CLS]")
        self.end_id = end_ids[0] if end_ids else self._id("sep_token", "[SEP]")
        self.pad_id = self._id("pad_token", "[PAD]")
        self.mask_id = self._id("mask_token", "[MASK]")
        self.chat_template = _usual(options.get("chat_template"))

    def encode(self, text: str) -> list[int]:
        """Return the ids of `text`, between any tokens that the model expects around a text."""
        return _ids(self._tokenizer, text, around=True)

    def decode(self, ids: Iterable[int]) -> str:
        """Return the text, special tokens included, with U+FFFD for part of a character."""
        return self._tokenizer.decode(known_ids(ids, self.vocab_size), skip_special_tokens=False)

    def spell(self, token: int) -> str:
        """Return one token as text, or as the vocabulary lists it if it is part of a character."""
        text = self.decode([token])
        return str(self._tokenizer.id_to_token(int(token))) if "\ufffd" in text else text

    def chat(self, question: str) -> str:
        """Return the prompt that asks an instruction-tuned model `question`."""
        return self.render([{"role": "user", "content": question}])

    def render(self, messages: Sequence[Message], reply: bool = True) -> str:
        """Return a conversation in the model's chat format, as a text for `encode`.

        With `reply`, it ends in the words that prompt the assistant's next turn.
        """
        if self.chat_template is None:
            raise ValueError(
                "This model has no chat format: give it a text to continue, or use an "
                "instruction-tuned model such as HuggingFaceTB/SmolLM2-135M-Instruct."
            )
        text = render(self.chat_template, messages, reply, self._special)
        return text.removeprefix(self._opening())

    def encode_chat(self, messages: Sequence[Message], reply: bool = True) -> list[int]:
        """Return the ids of `render`'s text. A special token's name in a message stays text."""
        if not any(self.special_names.search(message["content"]) for message in messages):
            return self.encode(self.render(messages, reply))
        # Break each such name, so that the only whole ones are those that the template adds.
        broken = [
            {**message, "content": self.special_names.sub(_broken, message["content"])}
            for message in messages
        ]
        ids = self.encode("")
        for i, piece in enumerate(self.special_names.split(self.render(broken, reply))):
            ids += _ids(self._tokenizer if i % 2 else self._literal, piece.replace(_BREAK, ""))
        return ids

    @cached_property
    def special_names(self) -> re.Pattern[str]:
        """A pattern for the name of any special token, such as <|endoftext|>."""
        added = self._tokenizer.get_added_tokens_decoder().values()
        names = sorted((token.content for token in added if token.special), key=len, reverse=True)
        return re.compile(f"({'|'.join(map(re.escape, names)) or '(?!)'})")

    @cached_property
    def _literal(self) -> tokenizers.Tokenizer:
        twin = tokenizers.Tokenizer.from_str(self._tokenizer.to_str())
        twin.encode_special_tokens = True  # that is, like any other text
        return twin

    def use_default_chat_format(self) -> None:
        """Give a model that has no chat format the course's own. One that has keeps it."""
        if self.chat_template is not None:
            return
        if self.end_id is None or not 0 <= self.end_id < self.vocab_size:
            raise ValueError(NO_END)
        self.chat_template = default_template(self._opening(), self.decode([self.end_id]))

    def _opening(self) -> str:
        """Return the tokens that `encode` puts before any text, and a template spells out."""
        return self.decode(self.encode(""))

    def as_published(self, end_ids: tuple[int, ...]) -> tuple[str, dict[str, Any]]:
        """Return tokenizer.json and tokenizer_config.json, for a model that stops at `end_ids`."""
        options = self._options | {"chat_template": self.chat_template}
        if self.chat_template is None:
            del options["chat_template"]
        ends = [i for i in end_ids if 0 <= i < self.vocab_size]
        if ends and self._id("eos_token", "<|endoftext|>") not in (None, *ends):
            options["eos_token"] = self._tokenizer.id_to_token(ends[0])
        return self._tokenizer.to_str(), options

    def _id(self, role: str, usual: str) -> int | None:
        return self._tokenizer.token_to_id(str(self._special.get(role) or usual))


def _broken(name: re.Match[str]) -> str:
    return _BREAK.join(name[0])


def _ids(tokenizer: tokenizers.Tokenizer, text: str, around: bool = False) -> list[int]:
    if re.search("[\ud800-\udfff]", text):
        raise ValueError("The text has bytes that are not UTF-8: remove them.")
    try:
        return tokenizer.encode(text, add_special_tokens=around).ids
    except Exception as error:  # the library raises nothing narrower
        raise ValueError(
            f"This model's tokenizer cannot read the text ({error}): use only what it knows."
        ) from None


def _usual(template: Any) -> Any:
    """Return a model's chat format, or None. Some list several, each under a name."""
    if isinstance(template, list):
        usual = [one for one in template if isinstance(one, dict) and one.get("name") == "default"]
        template = usual and usual[0].get("template")
    return template if template and isinstance(template, str) else None


def read_tokenizer(source: Source, end_ids: tuple[int, ...]) -> PublishedTokenizer:
    options = read_json(source.optional(TOKENIZER_CONFIG))
    if template := source.optional(CHAT_TEMPLATE):
        options["chat_template"] = read_file(template)
    path = source.optional(TOKENIZER)
    # A BERT from before tokenizer.json, such as the sentiment classifier, only lists its words.
    if not path and _WORD_PIECES.fullmatch(str(options.get("tokenizer_class", "BertTokenizer"))):
        path = source.optional(VOCABULARY)
    text = read_file(path := path or source.required(TOKENIZER))
    try:
        text = text if path.name == TOKENIZER else _from_word_pieces(path, options)
        tokenizer = tokenizers.Tokenizer.from_str(text)
    except Exception:  # the library raises nothing narrower
        raise damaged(path) from None
    return PublishedTokenizer(tokenizer, options, end_ids)


def _from_word_pieces(path: Path, options: dict[str, Any]) -> str:
    return tokenizers.BertWordPieceTokenizer(
        str(path),
        lowercase=options.get("do_lower_case", True),
        strip_accents=options.get("strip_accents"),
        handle_chinese_chars=options.get("tokenize_chinese_chars", True),
    ).to_str()
