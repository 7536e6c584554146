"""The challenge of lesson 6.5: judging a batch of given translations."""

from dataclasses import replace
from typing import Any

from utils.checker.editing import Edit
from utils.checker.exercise import Answer, Case, Exercise, Fault, Mistake
from utils.checker.modules import random_weights
from utils.course.full_model.exercises import TINY
from utils.course.full_model.references import translation_surprise
from utils.model import EncoderDecoder

Sentences = list[list[int]]
_SIZES = replace(TINY, context=40)


def _case(about: str, sources: Sentences, targets: Sentences, *special: int) -> Case:
    ids: dict[str, Any] = dict(zip(("start_id", "end_id", "pad_id"), special, strict=True))
    weights = random_weights(EncoderDecoder(_SIZES))
    return Case(about, sources=sources, targets=targets, **ids, weights=weights)


def _run(answer: Answer, pad_id: int, weights: Any, **given: Any) -> Any:
    model = EncoderDecoder(replace(_SIZES, pad_id=pad_id)).eval().requires_grad_(False)
    model.load_state_dict(weights)
    passes: list[None] = []
    model.decoder.register_forward_pre_hook(lambda *_: passes.append(None))
    result = answer(model, *given.values())
    if len(passes) > 1:
        raise Fault(
            "more_than_one_pass",
            "The model runs more than once. Every target is known in advance, as in training: what "
            "lets sentences of different lengths share one pass?",
        )
    return result


_PADDING_SCORED = Edit(" * (target != pad_id)", "")

TRANSLATION_SURPRISE = Exercise(
    id="translation_surprise",
    reference=translation_surprise,
    challenge=True,
    run=_run,
    cases=lambda: [
        _case("one pair of one token each", [[5]], [[7]], 1, 2, 0),
        _case("two pairs that need no padding", [[5, 6], [7, 4]], [[8, 9], [3, 3]], 1, 2, 0),
        _case("sources of different lengths", [[5], [6, 7, 8, 4]], [[9, 3], [4, 5]], 1, 2, 0),
        _case("targets of different lengths", [[5, 6], [7, 8]], [[9, 3, 4, 6], [5]], 1, 2, 0),
        _case("other special ids", [[0, 1, 2], [4], [5, 6]], [[2], [0, 3, 1, 7], [6, 0]], 9, 10, 8),
        _case(
            "empty sentences", [[4, 5, 9], [6], [], [3, 8]], [[], [7, 3, 5], [4], [9, 6]], 1, 2, 0
        ),
        _case("a long sentence", [[3, 4, 5] * 6, [6]], [[7], [8, 9, 10] * 9], 1, 2, 0),
    ],
    hints=(
        "There are three jobs: make a padded tensor of each side, run the model as in training, "
        "and add up the surprise at the tokens that are real.",
        "Add the end token before padding. The model reads `shift_right` of the target, and is "
        "scored on the target itself. `log_softmax` gives every token's log-probability, and "
        "`gather` picks one at each position.",
        "`surprise = -logits.log_softmax(-1).gather(-1, target[..., None])[..., 0]` has the shape "
        "of `target`. Multiply it by `target != pad_id`, and sum over time.",
    ),
    mistakes=[
        Mistake(
            "padding_scored",
            "A pair's surprise grows when a longer target shares its batch. The model's masks stop "
            "it from reading padding, but it still predicts there: which positions should count?",
            _PADDING_SCORED,
            # A decoder's input that is padded on its own has padding where this one has the end.
            _PADDING_SCORED
            + Edit("right(target,", "right(target.where(target != end_id, pad_id),"),
        ),
        Mistake(
            "target_not_shifted",
            "The decoder reads, at each position, the very token that it is scored on. What is its "
            "input in training?",
            Edit("shift_right(target, start_id)", "target"),
        ),
        Mistake(
            "source_not_as_in_training",
            "Your encoder does not read what it read in training: a source's own tokens, and then "
            "one more. Which special token is that, and is it the only one?",
            Edit("model(source,", "model(source.where(source != end_id, pad_id),"),
            Edit("as_batch(sources)", "as_batch([[start_id, *ids] for ids in sources])"),
        ),
        Mistake(
            "end_not_scored",
            "The end token's surprise is left out, so a translation that breaks off halfway would "
            "beat the whole one. Which tokens must the decoder predict?",
            Edit("(target != pad_id)", "(target != pad_id) * (target != end_id)"),
        ),
    ],
)
