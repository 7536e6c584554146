"""Chat templates: the Jinja programs that lay a conversation out as one text."""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NoReturn

from jinja2 import Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

Message = Mapping[str, str]  # a "role", which is system, user or assistant, and a "content"


def default_template(opening: str, end: str) -> str:
    """Return the course's format, for a model that begins its texts and ends them like this.

    A turn is "System:", "User:" or "Assistant:", a space and its content. The space is left for
    the model to write, because a word and the space before it are one token, and a word without
    its space falls into rarer pieces, of which the model knows much less.

    An answer closes with the token that closed each document in pre-training. A base model's spare
    chat tokens would not do: it has never seen them, and an adapter cannot change their vectors.
    """

    def literal(text: str) -> str:
        return "{{ " + json.dumps(text, ensure_ascii=False) + " }}" if text else ""

    return (
        literal(opening)
        + "{% for message in messages %}"
        + '{{ message["role"] | capitalize }}:'
        + '{% if not message["content"].startswith(" ") %}{{ " " }}{% endif %}'
        + '{{ message["content"] }}'
        + '{% if message["role"] == "assistant" %}'
        + literal(end)
        + '{% endif %}{{ "\\n" }}{% endfor %}'
        + '{% if add_generation_prompt %}{{ "Assistant:" }}{% endif %}'
    )


def render(
    template: str, messages: Sequence[Message], reply: bool, special: Mapping[str, Any]
) -> str:
    """Run a template as transformers does. `special` spells tokens such as `eos_token`."""
    try:
        text = _compiled(template).render(special, messages=messages, add_generation_prompt=reply)
        if messages and not text:
            raise TemplateError("it writes nothing")
    except (TemplateError, ArithmeticError, LookupError, RecursionError, TypeError) as error:
        raise ValueError(
            f"This model's chat format cannot be used ({error}): write the prompt out in full, "
            "for `course generate`."
        ) from None
    return text


@lru_cache(4)
def _compiled(template: str) -> Template:
    def refuse(reason: str) -> NoReturn:
        raise ValueError(f"This model's chat format refuses the conversation ({reason}).")

    # The template comes with the model, so it gets no access to Python.
    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    return sandbox.from_string(template, {"raise_exception": refuse})
