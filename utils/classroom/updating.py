"""`course update`: find a workspace's lessons, and replace each old one without risking it."""

import itertools
import json
import os
import re
import shlex
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from utils.checker.manifest import Manifest, manifests
from utils.classroom.editions import (
    Notebook,
    as_bytes,
    current,
    edition_of,
    handout,
    id_of,
    original,
    stamped,
    starting_point,
    text_of,
)
from utils.classroom.wording import count
from utils.classroom.workspace import (
    GRADED,
    find_workspace,
    keep_for_kernels,
    notebooks_under,
    places_of,
    require_handouts,
)
from utils.files import MAX_NOTEBOOK_BYTES, notebooks_in, write_whole

# Hidden, and each copy ends in .bak, so that nothing which looks for notebooks finds one here.
BACKUPS = ".backups"
_TRY_AGAIN = "put that right, and update again."
_IF_OPEN = (
    "If one of these notebooks is open, choose File > Reload Notebook from Disk, and restart its "
    "kernel. If it has changes that you have not saved, save it instead, choose Overwrite, and "
    "update again."
)


@dataclass
class Outcome:
    """What an update did. As text it leaves out the `failures`, which are errors."""

    lines: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    changed: bool = False
    backup: Path | None = None

    def __str__(self) -> str:
        if self.backup and self.changed:
            ending = ["", f"Your notebooks as they were are in {self.backup}.", _IF_OPEN]
        elif self.changed:
            ending = []
        else:
            ending = ["Nothing has changed." if self.failures else "It is up to date."]
        return "\n".join([*self.lines, *ending])


@dataclass
class _Copy:
    """A saved lesson, or a solved copy of one."""

    path: Path
    content: bytes
    notebook: Notebook
    manifest: Manifest
    solved: bool

    @cached_property
    def is_old(self) -> bool:
        began_as = starting_point(self.manifest, self.notebook, self.solved)
        return not current(self.manifest, self.solved).is_like(began_as)


def update_notice(workspace: Path) -> str:
    """Say which lessons have an update, if any has. It must not delay a start, so it reads few."""
    old = set()
    for path in notebooks_in(workspace):
        with suppress(ValueError, OSError):
            if (copy := _read(path, workspace)) and copy.is_old:
                old.add(copy.manifest.name)
    if not old:
        return ""
    is_meant = find_workspace().resolve() == workspace.resolve()
    command = "course update" + ("" if is_meant else f" {shlex.quote(workspace.as_posix())}")
    names = ", ".join(name for name in manifests() if name in old)
    return f"There is an update to {names}. `{command}` brings it in, and keeps your work."


def update_workspace(workspace: Path) -> Outcome:
    """Update every lesson in a workspace, and add those that it lacks, as far as it can."""
    require_handouts(workspace)
    outcome, found = Outcome(), set[tuple[str, bool]]()
    places = {
        path: (manifest, solved)
        for manifest in manifests().values()
        for solved, path in places_of(manifest, workspace).items()
    }
    copies: list[_Copy] = []
    for path in notebooks_under(workspace):
        try:
            copies += filter(None, [_read(path, workspace)])
        except (ValueError, OSError) as error:
            told = f"{_name(path, workspace)} cannot be read ({_why(error)}), and is left as it is"
            if path in places:
                outcome.failures.append(f"{told}: `course progress` says how to get it back.")
            else:
                outcome.lines.append(f"{told}.")
    homes = {path.parent for path in places}
    if not outcome.failures and not any(copy.path.parent in homes for copy in copies):
        raise FileNotFoundError(
            f"There are no lessons in {workspace}: name your workspace (from inside it, "
            "`course update .`), or make one with `course start`."
        )
    for manifest in manifests().values():
        if keep_for_kernels(manifest, workspace):
            outcome.lines.append(f"{manifest.path.as_posix()} has new files to run with.")
            outcome.changed = True
    graded, n_solved = (workspace / GRADED).exists(), 0
    for copy in copies:
        found.add((copy.manifest.name, copy.solved))
        if copy.is_old:
            n_solved += _update(copy, workspace, graded, outcome)
    if n_solved:
        outcome.lines.append(f"solutions: {count(n_solved, 'solved notebook')} brought up to date.")
    for path, (manifest, solved) in places.items():
        if (manifest.name, solved) not in found and not os.path.lexists(path):
            _add(path, as_bytes(handout(manifest, solved, graded)), workspace, outcome)
    return outcome


def _read(path: Path, workspace: Path) -> _Copy | None:
    """Return a notebook if it is a copy of one of the course's, whatever it is called."""
    if path.stat().st_size > MAX_NOTEBOOK_BYTES:
        raise ValueError("it is over the limit of 50 MB, so clear its outputs")
    content = path.read_bytes()
    try:
        notebook = {"metadata": {}} | json.loads(content.decode("utf-8-sig"))
        cells, metadata = notebook["cells"], {**notebook["metadata"]}
        for cell in cells:  # to fail now on whatever would fail later
            id_of(cell), text_of(cell), [*(cell.get("metadata", {}).get("tags") or [])]
        code = "\n".join(text_of(cell) for cell in cells if cell["cell_type"] == "code")
    except (ValueError, AttributeError, KeyError, TypeError, RecursionError):
        raise ValueError("it is not a notebook, or is damaged") from None
    # A solved copy that lies among the lessons must not have its solutions taken for old stubs.
    solved = "solutions" in {*path.relative_to(workspace).parts, *map(id_of, cells[:1])}
    opened = re.findall(r"""begin_lesson\(\s*["']([\w.-]+)""", code)
    for name, manifest in manifests().items():
        if (
            (name in opened or stamped(metadata, name) or path.name == manifest.path.name)
            # A graded workspace and a sealed notebook must not be given solutions this way.
            and solved in places_of(manifest, workspace)
            and original(manifest, solved).exists()
            and edition_of(manifest, cells, metadata, solved).is_seen_in(cells)
        ):
            return _Copy(path, content, notebook, manifest, solved)
    return None


def _update(copy: _Copy, workspace: Path, graded: bool, outcome: Outcome) -> bool:
    """Update one notebook. Return True if it is a solved copy that needs no line of its own."""
    from utils.classroom.merging import NOTE, merge  # here, so that a start need not load IPython

    manifest, solved, name = copy.manifest, copy.solved, _name(copy.path, workspace)
    old, new = starting_point(manifest, copy.notebook, solved), current(manifest, solved)
    merged = merge(copy.notebook, old, handout(manifest, solved, graded), new)
    try:
        outcome.backup = outcome.backup or _new_backup(workspace)
        backup = outcome.backup / f"{name}.bak"
        backup.parent.mkdir(parents=True, exist_ok=True)
        write_whole(backup, copy.content)
        shutil.copymode(copy.path, backup)
        replaced = _replace(copy.path.resolve(), copy.content, as_bytes(merged.notebook))
    except OSError as error:
        outcome.failures.append(f"{name} is not updated ({_why(error)}): {_TRY_AGAIN}")
        return False
    if not replaced:
        outcome.failures.append(f"{name} was saved meanwhile, and is left as it is: update again.")
        return False
    outcome.changed = True
    if solved and not merged.kept:
        return True
    kept = f", {merged.kept} of yours kept" * bool(merged.kept)
    outcome.lines.append(f"{name}: {count(merged.changes, 'cell')} updated{kept}.")
    outcome.lines += [f"  {remark}" for remark in merged.remarks]
    if merged.remarks:
        outcome.lines.append(f'  To find the places, search the notebook for "{NOTE}".')
    return False


def _replace(path: Path, old: bytes, new: bytes) -> bool:
    """Put `new` in place in one step, unless an editor has saved something else than `old`."""
    staged = path.with_name(f".{path.name}.updated")
    try:
        write_whole(staged, new)
        # The time is kept because, of two copies of a lesson, the one saved last is what counts.
        shutil.copystat(path, staged)
        if path.read_bytes() != old:
            return False
        staged.replace(path)
        return True
    finally:
        with suppress(OSError):
            staged.unlink()


def _add(path: Path, content: bytes, workspace: Path, outcome: Outcome) -> None:
    name = _name(path, workspace)
    if (path.parent / ".ipynb_checkpoints" / f"{path.stem}-checkpoint.ipynb").exists():
        # The first save of a fresh lesson would overwrite that checkpoint.
        outcome.lines.append(f"{name} is missing: `course progress` says how to get it back.")
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, content)
    except OSError as error:  # told with the rest, so that what has been updated is still listed
        outcome.failures.append(f"{name} is not added ({_why(error)}): {_TRY_AGAIN}")
        return
    outcome.lines.append(f"{name} is added.")
    outcome.changed = True


def _new_backup(workspace: Path) -> Path:
    now = time.strftime("%Y-%m-%d_%H%M")
    (workspace / BACKUPS).mkdir(exist_ok=True)
    for number in itertools.count(1):
        with suppress(FileExistsError):
            (folder := workspace / BACKUPS / f"{now}_{number}").mkdir()
            break
    return folder


def _why(error: Exception) -> str:
    return getattr(error.__cause__ or error, "strerror", None) or str(error)


def _name(path: Path, workspace: Path) -> str:
    return path.relative_to(workspace).as_posix()
