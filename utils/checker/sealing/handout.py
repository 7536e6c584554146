"""The file that stands, for a student, in place of a sealed notebook's exercises."""

import inspect
import json
import pkgutil
from collections.abc import Iterable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from utils.checker.exercise import Exercise, NotPassedYet, Sealed, call
from utils.checker.manifest import CASES, Manifest
from utils.checker.sealing.checksums import MAX_FILE_BYTES, checked_files, refusal
from utils.checker.sealing.records import case_in, record_in, references_records
from utils.checker.sealing.values import MALFORMED
from utils.checker.trials import size_of

_AS_THEY_ARE = ("id", "name", "hints", "results", "gradients", "tolerance", "challenge")


def write_cases(manifest: Manifest, exercises: Iterable[Exercise]) -> bytes:
    """Return the file's content. Only what is named here goes in, and no code does."""
    entries = [
        {
            **{key: getattr(exercise, key) for key in _AS_THEY_ARE},
            "module": isinstance(exercise.reference, type),
            "run": _name_of_run(manifest, exercise),
            "shortcuts": [*_names_of_shortcuts(manifest, exercise)],
            "cases": references_records(exercise, exercise.cases, seed=0),
        }
        for exercise in exercises
    ]
    if len(content := json.dumps(entries)) > MAX_FILE_BYTES:
        raise ValueError(
            f"The public cases of {manifest.name} take over {MAX_FILE_BYTES / 1e6:g} MB, which is "
            "the limit for a handout: make them fewer or smaller."
        )
    return content.encode()


def read_cases(manifest: Manifest) -> tuple[Sealed, ...]:
    content = checked_files(manifest)[Path(CASES)]
    try:
        return tuple(_exercise(manifest, entry) for entry in json.loads(content))
    except ImportError as error:
        raise ValueError(
            f"{manifest.folder} needs code that cannot be loaded ({error}): update the course, or "
            "ask your instructor what to install."
        ) from None
    except (AttributeError, SyntaxError, *MALFORMED):
        raise refusal(manifest.folder, "is damaged") from None


def _name_of_run(manifest: Manifest, exercise: Exercise) -> str | None:
    if exercise.run is call:
        return None
    for module in manifest.public:
        for name, value in vars(import_module(f"{manifest.package}.{module}")).items():
            if value is exercise.run:
                return f"{module}:{name}"
    raise ValueError(
        f"Students need the `run` of {exercise.id}: define it in a module that holds no secret, "
        f"and list that module under `public` in the manifest of {manifest.name}."
    )


def _names_of_shortcuts(manifest: Manifest, exercise: Exercise) -> Iterator[str]:
    """Yield an operation's name, or `module:name`, which starts with a dot if it is our module."""
    for shortcut in exercise.shortcuts:
        if isinstance(shortcut, str):
            yield shortcut
        # Only Python's functions can be watched for, and only one with a name can be found again.
        elif hasattr(inspect.unwrap(getattr(shortcut, "forward", shortcut)), "__code__"):
            module = shortcut.__module__.removeprefix(manifest.package)
            is_in_reach = module == shortcut.__module__ or module[1:] in manifest.public
            if is_in_reach and "<" not in shortcut.__qualname__:
                yield f"{module}:{shortcut.__qualname__}"


def _exercise(manifest: Manifest, entry: dict[str, Any]) -> Sealed:
    def found(name: str) -> Any:
        return pkgutil.resolve_name(manifest.package * name.startswith(".") + name)

    records = {case_in(case): record_in(case) for case in entry["cases"]}
    absent = partial(_absent, entry["id"])
    return Sealed(
        **{key: entry[key] for key in _AS_THEY_ARE},
        reference=type(entry["name"], (), {"__new__": absent}) if entry["module"] else absent,
        cases=lambda: sorted(records, key=size_of),
        run=found(f".{entry['run']}") if entry["run"] else call,
        shortcuts=[found(name) if ":" in name else name for name in entry["shortcuts"]],
        records=records,
    )


def _absent(id: str, /, *args: Any, **kwargs: Any) -> Any:
    raise NotPassedYet(id)
