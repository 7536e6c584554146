"""Read an assignment's file: what earns points, what lateness costs, and who has other terms."""

import re
import tomllib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, fields
from decimal import Decimal
from pathlib import Path
from typing import Any

from utils.checker.catalogue import all_exercises, exercises_of, questions_of
from utils.checker.manifest import add_notebooks, manifests
from utils.classroom.wording import nearest

MAX_ASSIGNMENT_BYTES = 1_000_000
ZERO, HUNDRED, ENDLESS_EXTENSION = Decimal(0), Decimal(100), Decimal("Infinity")
_KEYS = ("title", "notebooks", "lessons", "points", "late", "students")
_LARGEST = Decimal(100_000)
# What people type that TOML refuses, and what to do about it.
_SLIPS = {
    r"=\s*\d+,\d+\s*(#.*)?$": "Write a decimal with a point, not a comma, as in 2.5",
    r"=\s*[\d.]+\s*%": "Leave out the % sign",
    r"[“”„‘’«»]": 'Type plain quotes ("), not curly ones',
    r"[\u00a0\u202f\u200b\u3000]": "It holds a space of a special kind: type the line again",
    r'"[^"]*\\': "Write a path with / in place of \\",
    r"^\s*\[[^\"']*(\w \w|[^\x00-\x7f])": 'Put the name in quotes, as in [students."A B"]',
    r"^\s*\w+\s*[:;,\t][^=]*$": "Put = between a key and its value",
}


@dataclass(frozen=True)
class Late:
    """What late work loses, in per cent of the points that it earned."""

    percent: Decimal = ZERO
    percent_a_day: Decimal = ZERO
    at_most: Decimal = HUNDRED


@dataclass(frozen=True)
class Terms:
    """What the instructor has decided about one student."""

    days_late: Decimal | None = None  # in place of what the course system says
    extension: Decimal = ZERO  # days
    mark: Decimal | None = None
    note: str = ""


@dataclass(frozen=True)
class Assignment:
    points: dict[str, Decimal]  # by the id of an exercise, a challenge or a question
    path: Path | None = None
    title: str = ""
    late: Late | None = None
    students: dict[str, Terms] = field(default_factory=dict)  # by name or id, as typed

    @classmethod
    def of_lessons(cls, lessons: Sequence[str]) -> "Assignment":
        """Return what is marked when no file says otherwise: a point for each exercise."""
        return cls({e.id: Decimal(1) for lesson in lessons for e in exercises_of(lesson)})

    @property
    def lessons(self) -> list[str]:
        homes = _homes()
        return [name for name in manifests() if name in map(homes.get, self.points)]

    def covers(self, id: str) -> bool:
        """Say whether the pages dwell on this. With no file, they show all that a lesson has."""
        return id in self.points or not self.path

    @property
    def maximum(self) -> Decimal:
        return sum(self.points.values(), ZERO)


def read_assignment(path: Path) -> Assignment:
    """Return the assignment, having made known the instructor's notebooks that it names."""
    try:
        return _assignment(_parsed(path), path)
    except ValueError as error:
        raise ValueError(f"{path} cannot be used: {error}") from None


def _parsed(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_ASSIGNMENT_BYTES:
        raise ValueError("it is over the limit of 1 MB. Is it the assignment's file?")
    try:
        text = path.read_text("utf-8-sig")
        return tomllib.loads(text, parse_float=Decimal)
    except UnicodeDecodeError:
        raise ValueError("it is not text in UTF-8. Save it with that encoding.") from None
    except tomllib.TOMLDecodeError as error:
        lines, place = text.split("\n"), re.search(r"line (\d+)", str(error))
        number = int(place[1]) if place else len(lines)
        line = lines[number - 1].strip(" \t\r")
        remedies = (remedy for slip, remedy in _SLIPS.items() if re.search(slip, line))
        remedy = next(remedies, str(error).rpartition(" (at ")[0])
        if remedy.startswith(("Cannot overwrite", "Cannot declare")):
            remedy = "It is given twice: remove one"
        raise ValueError(f"line {number}, {line[:60]!r}, is not TOML. {remedy}.") from None


def _assignment(given: dict[str, Any], path: Path) -> Assignment:
    _table(given, "the file", _KEYS)
    if folder := _text(given.get("notebooks", ""), "notebooks"):
        add_notebooks(path.parent / Path(folder).expanduser())
    points = Assignment.of_lessons(_lessons(given.get("lessons", []))).points
    points |= _points(_table(given.get("points", {}), "[points]"))
    if not any(points.values()):
        raise ValueError("it gives no points. Under [points], put a line `id = 2` for each id.")
    late = _table(given.get("late", {}), "[late]", [key.name for key in fields(Late)])
    percents = {key: _number(value, key, HUNDRED) for key, value in late.items()}
    students = {
        who: _terms(terms, f'[students."{who}"]', sum(points.values(), ZERO))
        for who, terms in _table(given.get("students", {}), "[students]").items()
    }
    title = _text(given.get("title", ""), "title")
    return Assignment(points, path, title, Late(**percents) if late else None, students)


def _points(given: dict[str, Any]) -> dict[str, Decimal]:
    homes = _homes()
    for id in given:
        if id not in homes:
            _refuse_if_misplaced(id, "[points]")
            if any(id in (name, name.partition(".")[0]) for name in manifests()):
                raise ValueError(
                    "[points] names a whole lesson. Give its exercises' ids, or put it in a list "
                    "`lessons` above the first heading, for a point an exercise."
                )
            names = {e.name: e.id for e in all_exercises()} | {id: id for id in homes}
            raise ValueError(
                f"there is no exercise, challenge or question {id!r}. Did you mean "
                f"{names[nearest(id, names)]!r}? For one of your own, name its folder in "
                "`notebooks`."
            )
    return {id: _number(value, id) for id, value in given.items()}


def _lessons(given: Any) -> list[str]:
    names = [str(name) for name in (given if isinstance(given, list) else [given])]
    if unknown := [name for name in names if name not in manifests()]:
        raise ValueError(
            f"there is no lesson {unknown[0]!r}. Did you mean {nearest(unknown[0], manifests())!r}?"
        )
    return names


def _terms(given: Any, where: str, maximum: Decimal) -> Terms:
    terms: dict[str, Any] = {}
    for key, value in _table(given, where, [key.name for key in fields(Terms)]).items():
        if key == "note":
            terms[key] = _text(value, f"{key} in {where}")
        elif key == "extension" and isinstance(value, bool):
            terms[key] = ENDLESS_EXTENSION if value else ZERO
        else:
            terms[key] = _number(value, f"{key} in {where}", maximum if key == "mark" else _LARGEST)
    return Terms(**terms)


def _homes() -> dict[str, str]:
    """Return the lesson of everything that can earn points."""
    questions = {q.id: lesson for lesson in manifests() for q in questions_of(lesson)}
    return questions | {exercise.id: lesson for exercise, lesson in all_exercises().items()}


def _table(given: Any, where: str, keys: Collection[str] = ()) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise ValueError(f"{where} must be a heading, with lines of `key = value` under it.")
    for key in given:
        if keys and key not in keys:
            _refuse_if_misplaced(key, where)
            if keys is _KEYS and key in _homes():
                raise ValueError(f"{key!r} needs the heading [points] above it.")
            raise ValueError(
                f"{where} has an unknown key, {key!r}. Did you mean {nearest(key, keys)!r}? "
                f"The keys are {', '.join(keys)}."
            )
    return given


def _refuse_if_misplaced(key: str, where: str) -> None:
    if key in ("title", "notebooks", "lessons"):
        raise ValueError(f"{key!r} stands under {where}. Move it above the first heading.")


def _text(value: Any, what: str) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{what} must be text in quotes.")
    return value.strip()


def _number(value: Any, what: str, most: Decimal = _LARGEST) -> Decimal:
    number = Decimal(value) if type(value) in (int, Decimal) else Decimal("NaN")
    if not number.is_finite() or not 0 <= number <= most:
        shown = repr(value) if isinstance(value, str) else value
        raise ValueError(
            f"{what} is {shown}, but must be a number from 0 to {most:,}, with no quotes, and "
            "with a point before any decimals."
        )
    return abs(number)  # TOML has a -0.0
