"""The challenge of lesson 6.3: a head that continues a repeated text, built by hand."""

import torch
import torch.nn.functional as F

from utils.checker.editing import Edit
from utils.checker.exercise import Case, Exercise, Mistake
from utils.course.attention.references import copying_head


def _cases() -> list[Case]:
    def case(about: str, ids: object, vocab_size: int, span: int, sharpness: float) -> Case:
        ids, usual = torch.as_tensor(ids), vocab_size == 65
        return Case(
            about, familiar=usual, ids=ids, vocab_size=vocab_size, span=span, sharpness=sharpness
        )

    return [
        case("a token that comes again", [[0, 1, 0]], 2, 1, 2.0),
        case("a pair that comes again", [[1, 2, 1, 2]], 3, 2, 1.0),
        case("a run of one token", [[0, 0, 0, 1]], 2, 2, 1.5),
        case("a span longer than the text", [[2, 2, 1]], 4, 5, 0.5),
        case("a batch", torch.randint(3, (2, 9)), 5, 3, 0.7),
        case("a batch of single tokens", [[3], [0], [4]], 6, 2, 1.0),
        case("a very sharp head", torch.randint(4, (3, 7)), 4, 2, 100.0),
        case("the lesson's sizes", torch.randint(65, (2, 16)).repeat(1, 2), 65, 3, 5.0),
    ]


def _delayed_ids(ids: torch.Tensor, steps: int, vocab_size: int) -> torch.Tensor:
    return F.one_hot(F.pad(ids, (steps, 0))[:, : ids.shape[1]], vocab_size).float()


COPYING_HEAD = Exercise(
    id="copying_head",
    reference=copying_head,
    cases=_cases,
    results=("output", "weights"),
    challenge=True,
    hints=(
        "Begin with a span of 1. The dot product of two one-hot vectors is 1 if they are the same "
        "token, and 0 if not. Which token should position i's query hold, and which position j's "
        "key?",
        "Write a helper that delays a sequence of vectors by some steps, with zeros in front. A "
        "dot product of vectors laid end to end adds up their separate dot products, so join "
        "delays 0 to span - 1 for the queries, and 1 to span for the keys.",
        "`F.pad(x, (0, 0, steps, 0))[:, :time]` delays. Your `attention` divides by the root of "
        "the queries' length, so multiply them by that, and by `sharpness`, first.",
    ),
    mistakes=[
        Mistake(
            "keys_not_delayed",
            "Each position finds the places where its own token stands, so it copies that token "
            "again. To find what came next, what must a position's key describe?",
            Edit("delays[1:]", "delays[:-1]"),
        ),
        Mistake(
            "scaling_left_in",
            "Your weights favour the right positions, but too gently: the scores are smaller than "
            "the task's, by a square root. What does `attention` do to every dot product?",
            Edit(" * math.sqrt(q.shape[-1])", ""),
        ),
        Mistake(
            "reads_the_future",
            "Your positions read later ones too. The very next position always matches, and "
            "holds the answer, so this head would be cheating. What prevents that?",
            Edit("causal_mask(ids.shape[1])", "None"),
        ),
        Mistake(
            "delay_wraps_round",
            "Your first positions take the end of the text for their past. What should a place "
            "before the start match?",
            Edit(delayed=lambda x, steps: x.roll(steps, dims=1)),
        ),
        Mistake(
            "delay_fills_with_a_token",
            "Your places before the start match each other, as they would if they held a token. "
            "Which vector has a dot product of 0 with everything, itself included?",
            Edit(delayed=lambda x, steps: _delayed_ids(x.argmax(-1), steps, x.shape[-1])),
        ),
    ],
)
