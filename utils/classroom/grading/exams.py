"""What the grader works out from a sealed notebook's private modules, once for the class."""

import threading
from functools import cache
from typing import NamedTuple

from utils.checker.catalogue import exercises_of
from utils.checker.manifest import Manifest
from utils.checker.sealing.checksums import Files
from utils.checker.sealing.exam import Exam
from utils.classroom.handouts import make_handout

_lock = threading.Lock()  # running a reference sets the whole process's seeds


class Opened(NamedTuple):
    handout: Files  # for the workers
    exams: dict[str, Exam]  # by exercise, for the grader alone


def opened(manifest: Manifest) -> Opened:
    if manifest.handout:
        raise ValueError(
            f"{manifest.folder} is only the handout of {manifest.name}, and has no hidden cases: "
            "give --notebooks the private folder that it was built from."
        )
    with _lock:
        return _opened(manifest)


@cache
def _opened(manifest: Manifest) -> Opened:
    exams = {e.id: Exam(e) for e in exercises_of(manifest.name, challenges=True)}
    return Opened(make_handout(manifest), exams)
