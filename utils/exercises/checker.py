"""`check`: the learner's way to ask whether an answer is right."""

from typing import Any

from utils.exercises.answers import Answers
from utils.exercises.catalogue import all_exercises, find_exercise
from utils.exercises.judging import judge
from utils.exercises.loader import Saved
from utils.exercises.relinking import namespace_of
from utils.exercises.verdict import NOT_STARTED, Verdict

# `begin_lesson` leaves the lesson in its notebook's globals under this name.
LESSON_KEY = "__lesson__"
# Seconds for one tiny case: far more than any right answer needs, however it loops.
PATIENCE = 10.0


def check(exercise_id: str, answer: Any) -> Verdict:
    """Run `answer`, a function or a class, against the reference and say what is wrong with it.

    The result has `.passed`, `.mistake` and `.message`, and shows as a card in a notebook.
    """
    exercise, namespace = find_exercise(exercise_id), namespace_of(answer)
    if lesson := namespace.get(LESSON_KEY):
        return lesson.answers(PATIENCE).try_answer(exercise, answer).verdict
    # Outside a lesson, what an answer calls is its own helper, unless that is still a stub.
    verdict = judge(exercise, answer, PATIENCE)
    if verdict.status == NOT_STARTED:
        own_lesson = all_exercises()[exercise]
        beside = Answers(lambda name: Saved(namespace if name == own_lesson else {}), PATIENCE)
        return beside.try_answer(exercise, answer).verdict
    return verdict
