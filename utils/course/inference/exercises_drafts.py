"""The exercises on speculative decoding: the rule, the loop, and a drafter."""

from typing import Any

import torch
from torch import Tensor

from utils.checker.editing import Edit
from utils.checker.exercise import Case, Exercise, Fault, Mistake
from utils.course.inference import references
from utils.course.inference.drafting import Chances, Dice, TableReader


class _LoadedDice(Dice):
    """Always the same luck, so that it makes no difference when or how often an answer asks."""

    def __init__(self, coin: float) -> None:
        self._coin, self.chances = coin, torch.zeros(0)

    def coin(self) -> float:
        return self._coin

    def draw(self, weights: Chances) -> int:
        if (weights < 0).any() or not weights.sum() > 0:
            raise Fault(
                "impossible_weights",
                "`dice.draw` was given a negative weight, or none above 0. What chance should a "
                "token have, if the drafter has already offered it too often?",
            )
        self.chances = weights / weights.sum()
        return int((self.chances.cumsum(dim=0) < 0.437).sum())


def _run_rule(answer: Any, token: int, p: Chances, q: Chances, coin: float) -> Any:
    dice = _LoadedDice(coin)
    written = answer(token, p, q, dice)
    if written is None:
        return None
    if not isinstance(written, int):
        raise Fault("wrong_type", "Return the token to write, as an int.")
    return written, dice.chances if written != token else torch.zeros(0)


def _offer(about: str, token: int, p: list[float], q: list[float], coin: float) -> Case:
    return Case(about, token=token, p=torch.tensor(p), q=torch.tensor(q), coin=coin)


_P, _Q = [0.5, 0.3, 0.2], [0.3, 0.6, 0.1]

ACCEPT_DRAFT = Exercise(
    id="accept_draft",
    reference=references.accept_draft,
    run=_run_rule,
    results=("token", "chances of the replacement"),
    cases=lambda: [
        _offer("a token that is offered too seldom", 0, _P, _Q, 0.99),
        _offer("a token that is offered too often, and a low coin", 1, _P, _Q, 0.45),
        _offer("a token that is offered too often, and a high coin", 1, _P, _Q, 0.55),
        _offer("a greedy model that disagrees", 0, [0.0, 0, 1], [1.0, 0, 0], 0.0),
        _offer("a drafter with no doubts", 2, [0.1, 0.2, 0.3, 0.4], [0.0, 0, 1, 0], 0.35),
        _offer("two tokens in excess", 3, [0.1, 0.4, 0.3, 0.05, 0.15], [0.2] * 5, 0.3),
    ],
    hints=(
        "In the table, how does the share of B's drafts that are kept follow from B's two chances?",
        "Keeping never gives a token more than the lesser of its two chances. The replacement "
        "must make up what each token is still short of, and nothing for the others.",
        "`(p - q).clamp(min=0)` is the table's last column.",
    ),
    mistakes=[
        Mistake(
            "redrawn_from_the_model",
            "Your replacement can be a token that has had its full share already, from the "
            "drafts that were kept. Which tokens are still short, and by how much?",
            Edit("(p - q).clamp(min=0)", "p"),
            Edit("clamp(min=0)", "abs()"),
            Edit("(p - q).clamp(min=0)", "p * (torch.arange(len(p)) != token)"),
        ),
        Mistake(
            "drafter_ignored",
            "You keep a token with the model's chance of it, so even a perfect drafter would be "
            "turned down. The token has been through one draw already: with what chance?",
            Edit("p[token] / q[token]", "p[token]"),
        ),
    ],
)


class _WatchedReader(TableReader):
    """Holds each pass to the text that the latest draft was for."""

    text: list[int] | None = None

    def read(self, tokens: list[int]) -> Tensor:
        if self.text is not None and self.fed != self.text[: self.length]:
            raise Fault(
                "not_rewound",
                "At the start of a pass, the reader still holds a drafted token that is not in "
                "the text. Does a round end at the first replacement, and what must the reader "
                "then forget?",
            )
        if self.text is not None and self.passes and self.length < len(self.text) - 1:
            raise Fault(
                "reads_again",
                "The reader has forgotten tokens that were kept, and must read them again. After "
                "a round, which is the only token of the text that it has never seen?",
            )
        return super().read(tokens)


def _run_loop(
    answer: Any,
    prompt: list[int],
    n_tokens: int,
    already_read: int,
    draft_lengths: list[int],
    coin: float,
    tables: dict[str, Tensor],
) -> Any:
    reader, dice = _WatchedReader(tables["model"]), _LoadedDice(coin)
    reader.fed = prompt[:already_read]

    def propose(text: list[int]) -> tuple[list[int], list[Chances]]:
        reader.text, ahead, guesses = list(text), [0, *text], []
        for _ in range(draft_lengths[reader.passes % len(draft_lengths)]):
            guesses.append(tables["drafter"][ahead[-2], ahead[-1]])
            ahead.append(dice.draw(guesses[-1]))
        return ahead[len(text) + 1 :], guesses

    text = answer(reader, propose, prompt, n_tokens, dice)
    return None if text is None else (text, reader.passes)


def _writing(about: str, prompt: list[int], n_tokens: int, lengths: list[int], off: float) -> Case:
    """Return a case whose drafter's logits differ from the model's by about `off`."""
    logits = 2 * torch.randn(6, 6, 6)
    tables = {"model": logits, "drafter": logits + off * torch.randn_like(logits)}
    return Case(
        about,
        prompt=prompt,
        n_tokens=n_tokens,
        already_read=len(prompt) // 2,
        draft_lengths=lengths,
        coin=0.6,
        tables={name: table.softmax(dim=-1) for name, table in tables.items()},
    )


SPECULATE = Exercise(
    id="speculate",
    reference=references.speculate,
    run=_run_loop,
    results=("text", "number of passes"),
    cases=lambda: [
        _writing("no drafts", [1], 3, [0], 0),
        _writing("a perfect drafter", [2, 5], 6, [2], 0),
        _writing("a draft that runs past the end", [4, 1, 3], 2, [4], 0),
        _writing("a poor drafter", [3, 1, 4, 1, 5], 8, [3], 4),
        _writing("a fair drafter, whose drafts differ in length", [5, 0, 2], 20, [3, 0, 1, 4], 1),
    ],
    hints=(
        "In each round, the reader needs the tokens of the text that it has not seen, and then "
        "the draft. Which row of its result is about the draft's first token?",
        "You need the last `len(draft) + 1` rows: one to judge each drafted token, and one to "
        "draw from if all were kept. A token was kept if `accept_draft` returned it.",
        "Read `text[reader.length :] + draft`. A round's last token is one that the reader has "
        "not seen, so the round ends with `reader.truncate(len(text) - 1)`.",
    ),
    mistakes=[
        Mistake(
            "no_extra_token",
            "When a whole draft is kept, your round ends there, and the next pass reads its last "
            "token again. What is the last row of the reader's result about?",
            Edit(
                "text.append(dice.draw(chances[-1]))",
                "text += [dice.draw(chances[-1])] * (not draft)",
            ),
        ),
    ],
)

LOOK_UP = Exercise(
    id="look_up",
    reference=references.look_up,
    planted=Edit("len(text) - 3", "len(text) - 2"),
    cases=lambda: [
        Case("a text of one token", text=[7], count=2),
        Case("one token over and over", text=[7, 7, 7, 7], count=2),
        Case("no repeat", text=[1, 2, 3, 4, 2, 3], count=2),
        Case("a repeat of the opening", text=[1, 2, 3, 4, 5, 6, 1, 2, 3], count=2),
        Case("less to copy than is asked for", text=[9, 1, 2, 3, 4, 1, 2, 3], count=8),
        Case("two earlier copies", text=[1, 2, 3, 4, 1, 2, 3, 5, 6, 1, 2, 3], count=3),
        Case("the same tokens in another order", text=[5, 2, 8, 6, 8, 2, 5, 1, 5, 2, 8], count=2),
    ],
    hints=(
        "Print `start` just before the function returns. Which copy has it found?",
        "The last three tokens are a copy of themselves, and nothing follows them.",
        "The latest *earlier* copy can start at `len(text) - 4`, and no later.",
    ),
    mistakes=[
        Mistake(
            "earliest_copy",
            "You find a true copy, but the first in the text. Which one does the task ask for?",
            Edit("reversed(range(len(text) - 3))", "range(len(text) - 3)"),
        ),
    ],
)
