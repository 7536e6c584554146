"""List every file of an export, and read those that are notebooks.

Nothing is ever unpacked under the name that an archive gives it, so no path can escape.
"""

import codecs
import hashlib
import io
import json
import os
import re
import shutil
import stat
import tempfile
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache, partial
from pathlib import Path
from typing import IO

from utils.checker.catalogue import exercises_of, questions_of
from utils.checker.loader import (
    MAX_NOTEBOOK_BYTES,
    cells_in,
    code_cells,
    is_scrap,
    lesson_of,
    work_digest,
)
from utils.checker.manifest import Manifest, manifests
from utils.classroom.editions import handed_out, is_old
from utils.files import is_full

GRADESCOPE_LIST = "submission_metadata.yml"
MAX_ZIP_BYTES = 500_000_000  # for a student's own zip, packed or unpacked, with any zips inside it
MAX_ZIP_FILES = 50_000
MAX_ZIP_DEPTH = 3
_UNREADABLE = (OSError, ValueError, RuntimeError, EOFError, zipfile.BadZipFile, zlib.error)
_LINK = "It is a link or a device, not a file: hand in the notebook itself."

Parts = tuple[str, ...]


@dataclass(frozen=True)
class Notebook:
    lesson: str
    cells: Path  # its code cells, as JSON, kept on disk so that a large class needs no more memory
    digest: str
    begun: bool  # it holds an answer that is not as it was handed out
    saved: float
    stubs: int
    is_scrap: bool
    has_markers: bool  # which only the published solutions carry
    lacking: frozenset[str] | None = None  # if its edition is old, the ids that came after it


@dataclass(frozen=True)
class File:
    """A file, or an empty folder, and either the lesson that it holds or why it holds none."""

    parts: Parts
    notebook: Notebook | None = None
    why_not: str = ""
    clutter: bool = False  # clearly not meant as an answer, so nobody need look at it
    text: str = ""  # of Gradescope's list, or the first line of what may be Blackboard's receipt

    @property
    def path(self) -> str:
        return "/".join(self.parts)


def list_files(export: Path, store: Path, skip: Path) -> list[File]:
    """Return all that a folder or zip holds, except for the folder `skip`."""
    reader = _Reader(store)
    if export.is_dir():
        return list(reader.folder(export, (), skip.resolve()))
    try:
        with zipfile.ZipFile(export) as archive:
            return list(reader.members(archive, (), depth=0))
    except _UNREADABLE as error:
        if is_full(error):
            raise
        raise ValueError(
            f"{export} is neither a folder nor a readable zip ({error}): "
            "download it again, or put it in a folder."
        ) from None


@cache
def _untouched(manifest: Manifest) -> set[str]:
    """Digest each cell on its own, so that deleting one does not pass for work."""
    cells = code_cells(manifest.lesson) if manifest.lesson.exists() else []
    return {work_digest([cell]) for cell in ["", *cells]}


def _lacking(lesson: str, cells: list[str], content: bytes) -> frozenset[str] | None:
    metadata = json.loads(content.decode("utf-8-sig")).get("metadata", {})
    if not is_old(lesson, cells, metadata):
        return None
    ids = [*(e.id for e in exercises_of(lesson, True)), *(q.id for q in questions_of(lesson))]
    return frozenset(ids) - handed_out(lesson, cells, metadata)


def is_hidden(parts: Parts) -> bool:
    return any(part.startswith(".") or part in ("__MACOSX", "__pycache__") for part in parts)


def escapes(parts: Parts) -> bool:
    return ".." in parts or not parts[0] or bool(re.fullmatch(r"[A-Za-z]:", parts[0]))


class _Reader:
    def __init__(self, store: Path) -> None:
        self.store = store
        self.bytes_left = self.files_left = 0  # of the student's zip that is being read

    def folder(self, folder: Path, parts: Parts, skip: Path) -> Iterator[File]:
        paths = [path for path in sorted(folder.iterdir()) if path.resolve() != skip]
        if parts and not paths:
            yield File((*parts, ""), why_not="It is an empty folder.", clutter=True)
        for path in paths:
            inner = (*parts, _decoded(os.fsencode(path.name)))
            try:
                info = path.lstat()
                if stat.S_ISDIR(info.st_mode):
                    yield from self.folder(path, inner, skip)
                elif stat.S_ISREG(info.st_mode):
                    opener = partial(io.FileIO, path)
                    yield from self.file(inner, opener, info.st_size, info.st_mtime, depth=0)
                else:
                    yield File(inner, why_not=_LINK, clutter=is_hidden(inner))
            except OSError as error:
                if is_full(error):
                    raise
                yield File(inner, why_not=f"It could not be read ({error.strerror}).")

    def members(self, archive: zipfile.ZipFile, parts: Parts, depth: int) -> Iterator[File]:
        named = [(_member_parts(info), info) for info in archive.infolist()]
        folders = {name[:end] for name, _ in named for end in range(1, len(name))}
        for name, info in named:
            inner = (*parts, *name)
            if not name:
                continue  # "./", the archive's own top
            if escapes(name):
                yield File(inner, why_not="Its path leads out of the archive, so it was not read.")
            elif info.filename.endswith(("/", "\\")):
                if name not in folders:
                    yield File((*inner, ""), why_not="It is an empty folder.", clutter=True)
            elif stat.S_ISLNK(info.external_attr >> 16):
                yield File(inner, why_not=_LINK, clutter=is_hidden(inner))
            # The other methods can unpack without bound, whatever size the archive declares.
            elif info.flag_bits & 1 or info.compress_type not in (0, zipfile.ZIP_DEFLATED):
                why = "It is encrypted, or packed in an unusual way: hand in a plain zip."
                yield File(inner, why_not=why)
            else:
                opener = partial(archive.open, info)
                yield from self.file(inner, opener, info.file_size, _zip_time(info), depth)

    def file(
        self, parts: Parts, opener: Callable[[], IO[bytes]], size: int, saved: float, depth: int
    ) -> Iterator[File]:
        if is_hidden(parts):
            why = "It is a hidden file, or an editor's own backup."
            yield File(parts, why_not=why, clutter=True)
            return
        try:
            with opener() as stream:
                if parts[-1].lower().endswith(".zip"):
                    yield from self.archive(parts, stream, size, depth + 1)
                else:
                    yield self.notebook(parts, stream, size, saved)
        except _UNREADABLE as error:
            if is_full(error):
                raise
            yield File(parts, why_not=f"It is damaged, or could not be read ({error}).")

    def archive(self, parts: Parts, stream: IO[bytes], size: int, depth: int) -> Iterator[File]:
        too_large = File(
            parts,
            why_not=f"It is over the limit of {MAX_ZIP_BYTES // 10**6} MB, {MAX_ZIP_FILES:,} files "
            f"or {MAX_ZIP_DEPTH} zips one inside another: hand in the notebooks alone.",
        )
        if size > MAX_ZIP_BYTES or depth > MAX_ZIP_DEPTH:
            yield too_large
            return
        if depth == 1:
            self.bytes_left, self.files_left = MAX_ZIP_BYTES, MAX_ZIP_FILES
        with tempfile.TemporaryFile(dir=self.store) as copy:  # seeking in a packed file is slow
            shutil.copyfileobj(stream, copy)
            with zipfile.ZipFile(copy) as archive:
                infos = archive.infolist()
                self.files_left -= len(infos)
                self.bytes_left -= sum(
                    info.file_size for info in infos if not is_hidden(_member_parts(info))
                )
                if min(self.bytes_left, self.files_left) < 0:
                    yield too_large
                else:
                    empty = File(parts, why_not="It is an empty zip.")
                    yield from list(self.members(archive, parts, depth)) or [empty]

    def notebook(self, parts: Parts, stream: IO[bytes], size: int, saved: float) -> File:
        name, start = parts[-1], stream.read(512)
        if name == GRADESCOPE_LIST:
            text = (start + stream.read(MAX_NOTEBOOK_BYTES)).decode("utf-8-sig", "replace")
            return File(parts, why_not="It is Gradescope's list of names.", clutter=True, text=text)
        line = _decoded(start.removeprefix(codecs.BOM_UTF8).partition(b"\n")[0])
        text = line if name.endswith(".txt") else ""
        other = File(parts, why_not="It is not a notebook or a zip.", clutter=True, text=text)
        named_so = name.lower().endswith(".ipynb")
        if not named_so and not start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
            return other
        if not size:
            return File(parts, why_not="It is empty: save the notebook and hand it in again.")
        try:
            cells = cells_in(whole := start + stream.read(min(size, MAX_NOTEBOOK_BYTES)), "It")
        except ValueError as error:
            return File(parts, why_not=str(error)) if named_so else other
        if not (lesson := lesson_of(cells)):
            why = "It is none of the lessons: it has neither a lesson's first cell nor most of "
            return File(parts, why_not=why + "its answers.")
        code, content = "\n".join(cells), json.dumps(cells).encode()
        digest = hashlib.sha256(content).hexdigest()
        (kept := self.store / f"{digest}.json").write_bytes(content)
        stubs = code.count("raise NotImplementedError")
        scrap, markers = is_scrap(lesson, cells), "### BEGIN SOLUTION" in code
        untouched = set().union(*map(_untouched, manifests().values()))
        begun = any(work_digest([cell]) not in untouched for cell in cells)
        lacking = _lacking(lesson, cells, whole)
        notebook = Notebook(lesson, kept, digest, begun, saved, stubs, scrap, markers, lacking)
        return File(parts, notebook)


def _member_parts(info: zipfile.ZipInfo) -> Parts:
    name = unicodedata.normalize("NFC", info.filename)
    if not info.flag_bits & 0x800:  # with no declared encoding, zipfile has assumed cp437
        with suppress(UnicodeEncodeError):
            name = _decoded(info.filename.encode("cp437"))
    parts = re.split(r"[/\\]", name)  # an empty first part stays, as the sign of an absolute path
    return tuple(part for i, part in enumerate(parts) if part != "." and (part or i == 0))


def _decoded(name: bytes) -> str:
    """Read a name as UTF-8 or else as western Windows writes it, with accents composed."""
    try:
        return unicodedata.normalize("NFC", name.decode("utf-8"))
    except UnicodeDecodeError:
        return name.decode("cp850")


def _zip_time(info: zipfile.ZipInfo) -> float:
    try:
        return datetime(*info.date_time).timestamp()
    except (ValueError, OSError):  # some programs write zeros
        return 0.0
