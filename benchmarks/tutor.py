"""How often the checker points at the faulty line, and how long that takes.

Run `python benchmarks/tutor.py [development|fresh|labs]` on an otherwise idle machine. The answers
in benchmarks/answers were written, and their faulty lines labelled, by a language model that had
only the notebooks' text.
"""

import argparse
import json
import re
import statistics
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path

from utils.checker.answers import Answers
from utils.checker.catalogue import find_exercise
from utils.checker.exercise import Exercise
from utils.checker.judging import judge
from utils.checker.manifest import manifest_of
from utils.checker.replay import Replay
from utils.classroom.notebooks import read_source

ANSWERS = Path(__file__).parent / "answers"
FAULT = re.compile(r"\s*# FAULT\s*$", re.M)


@dataclass
class Written:
    number: int
    lesson: str
    exercise: str
    kind: str
    about: str
    code: str
    faulty: list[str]


def read_set(name: str) -> Iterator[Written]:
    number = 0
    for path in sorted((ANSWERS / name).glob("*.txt")):
        for entry in re.split(r"^#### ", path.read_text("utf-8"), flags=re.M)[1:]:
            header, _, code = entry.partition("\n")
            id, kind, about = (part.strip() for part in header.split("|", 2))
            faulty = [
                FAULT.sub("", line).strip() for line in code.splitlines() if FAULT.search(line)
            ]
            bare = "\n".join(FAULT.sub("", line) for line in code.splitlines())
            yield Written(number := number + 1, path.stem, id, kind, about, bare, faulty)


@cache
def solved_cells(lesson: str) -> list[str]:
    cells = read_source(manifest_of(lesson).source)
    return [cell.source for cell in cells if cell.cell_type == "code"]


def loaded(written: Written, exercise: Exercise) -> object:
    """Return the answer as it stands in a notebook whose earlier answers are right."""
    cells = solved_cells(written.lesson)
    checked = next(n for n, cell in enumerate(cells) if cell.startswith(f'check("{exercise.id}"'))
    saved = Replay([*cells[: checked - 1], written.code, cells[checked]], written.lesson)
    answers = Answers(lambda lesson: saved if lesson == written.lesson else Replay([], lesson))
    return answers.link(exercise, next(saved.versions(exercise)).answer)[0]


def measure(written: Written, listed: bool) -> dict:
    exercise = find_exercise(written.exercise)
    answer = loaded(written, exercise)
    began = time.perf_counter()
    verdict = judge(exercise if listed else unlisted(exercise), answer, 10)
    message = verdict.message
    return asdict(written) | {
        "seconds": time.perf_counter() - began,
        "is_module": isinstance(exercise.reference, type),
        "passed": verdict.passed,
        "named": any(mistake.id == verdict.mistake for mistake in exercise.mistakes),
        "lines": verdict.lines,
        "source": verdict.tutor().source,
        "mended": verdict.tutor().mended,
        "message": message,
    }


@cache
def unlisted(exercise: Exercise) -> Exercise:
    return replace(exercise, mistakes=())


def report(results: list[dict]) -> None:
    wrong = [r for r in results if r["kind"] != "right"]
    right = [r for r in results if r["kind"] == "right"]

    def share(label: str, count: int, among: list[dict]) -> None:
        print(f"{label:<44}{count:>4} of {len(among):<4}{count / max(len(among), 1):>7.1%}")

    def located(result: dict, first: int = 2) -> bool:
        return any(line in result["faulty"] for line in result["lines"][:first])

    share("The first line given is a faulty one", sum(located(r, 1) for r in wrong), wrong)
    for kind in sorted({r["kind"] for r in wrong}):
        some = [r for r in wrong if r["kind"] == kind]
        share(f"  {kind}", sum(located(r, 1) for r in some), some)
    long = [r for r in wrong if len(re.findall(r"^ +[^\s#\"]", r["code"], re.M)) > 3]
    share("  answers of four lines or more", sum(located(r, 1) for r in long), long)
    share(
        "Lines are given, and none is faulty",
        sum(bool(r["lines"]) and not located(r) for r in wrong),
        wrong,
    )
    share("A known mistake is named", sum(r["named"] for r in wrong), wrong)
    share("Named or located", sum(r["named"] or located(r) for r in wrong), wrong)
    share("Wrong answers passed", sum(r["passed"] for r in wrong), wrong)
    share("Right answers failed", sum(not r["passed"] for r in right), right)
    print(
        f"Median seconds for a wrong answer: {statistics.median(r['seconds'] for r in wrong):.2f}"
    )
    for is_module, kind in enumerate(("function", "module")):
        if times := [(r["seconds"], r["exercise"]) for r in wrong if r["is_module"] == is_module]:
            print("Slowest {}: {:.1f} s ({})".format(kind, *max(times)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", nargs="?", default="fresh")
    parser.add_argument("--no-list", action="store_true", help="switch the known mistakes off")
    parser.add_argument("--only", type=int, nargs="+", help="the numbers of some answers")
    parser.add_argument("--out", type=Path, help="write each verdict to this JSON file")
    options = parser.parse_args()
    chosen = [w for w in read_set(options.set) if not options.only or w.number in options.only]
    results = [measure(written, not options.no_list) for written in chosen]
    if options.out:
        options.out.write_text(json.dumps(results, indent=1), "utf-8")
    report(results)


if __name__ == "__main__":
    main()
