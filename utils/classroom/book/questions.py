"""A question as a form on the page. assets/answers.js gives the replies that it carries."""

import html
import json

from utils.checker.question import FORMS, Posed
from utils.checker.verdict import with_code_tags


def question_markup(posed: Posed, replies: bool) -> str:
    """Without `replies`, it is only posed, and holds nothing that tells one option from another."""
    question = posed.question
    lead = "Predict" if question.prediction else "Question"
    body = f'<p class="lead-in">{lead}</p><p id="ask-{question.id}">{in_html(posed.text)}</p>'
    choices = {
        letter: f"<b>{letter}</b><span>{in_html(words)}</span>"
        for letter, words in posed.choices.items()
    }
    start = f'class="question {lead.lower()}" id="question-{question.id}"'
    if not replies:
        listed = "".join(f'<div class="choice">{words}</div>' for words in choices.values())
        return f"<div {start}>{body}{listed}</div>"
    body += "".join(
        f'<button class="choice" name="answer" value="{letter}">{words}</button>'
        for letter, words in choices.items()
    )
    if not choices:
        body += (
            f'<div class="typed"><input name="answer" placeholder="{FORMS[posed.kind]}" '
            f'aria-labelledby="ask-{question.id}" autocomplete="off" maxlength="300" required>'
            f"<button>{'Predict' if question.prediction else 'Check'}</button></div>"
        )
    body += '<div class="reply" role="status"></div>'
    body += '<button type="button" class="tell">Show the answer</button>'
    return f'<form {start} data-question="{html.escape(json.dumps(_key(posed)))}">{body}</form>'


def in_html(text: str) -> str:
    """Escape plain words, in which `backticks` mark code."""
    return with_code_tags(html.escape(" ".join(text.split())))


def _key(posed: Posed) -> dict[str, object]:
    return {
        "text": posed.text,
        "kind": posed.kind,
        "prediction": posed.question.prediction,
        "within": posed.question.within,
        "answer": posed.answer,
        "options": [
            {
                "value": value,
                "right": option is posed.right,
                "reply": in_html(posed.reply_to(option)),
            }
            for option, value in posed.values.items()
        ],
    }
