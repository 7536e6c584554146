"""Which notebooks there are. Each is a folder with a manifest, in the package or outside it."""

import re
import sys
import tomllib
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any

from utils.files import course_root

MANIFEST = "notebook.toml"
CASES = "cases.json"  # in the handout of a sealed notebook, what stands for its exercises
HANDOUT_FORMAT = 1  # of all a handout's files
HANDOUT_AGAIN = (
    "get the handout again from your instructor, and give it to `course start --notebooks`, "
    "which keeps your work"
)
KEPT = ".notebooks"  # in a workspace, the copies of an instructor's own folders
_COURSE = Path(__file__).resolve().parents[1] / "course"
# For each key: whether a manifest must have it, and its type.
_KEYS: dict[str, tuple[bool, Any]] = {
    **dict.fromkeys(["name", "title", "kind"], (True, str)),
    "order": (True, int | float),
    **dict.fromkeys(["file", "built_from"], (False, str)),
    **dict.fromkeys(["exercises", "data", "models", "public", "checksums"], (False, list)),
    "sealed": (False, bool),
    "seconds": (False, int | float),
    "handout": (False, int),
}


@dataclass(frozen=True)
class Manifest:
    """What `notebook.toml` says, and where the notebook's files are. See docs/authoring.md."""

    folder: Path
    name: str
    title: str
    kind: str
    order: float
    file: str
    exercises: tuple[str, ...] = ("exercises",)
    data: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    seconds: float = 45
    sealed: bool = False
    public: tuple[str, ...] = ()  # the modules of a sealed notebook that are handed out
    # `course build` sets these three, in the handout that stands for a sealed folder.
    handout: int = 0  # its format
    built_from: str = ""  # that folder's name, and a checksum of its modules
    checksums: tuple[str, ...] = ()  # each with the path of its file

    @property
    def is_lab(self) -> bool:
        return self.kind == "lab"

    @property
    def is_outside(self) -> bool:
        return self.folder.parent != _COURSE

    @property
    def label(self) -> str:
        return f"{self.name} lab" if self.is_lab else f"lesson {self.name}"

    @property
    def heading(self) -> str:
        """Its title, after its number if it is a lesson."""
        return self.title if self.is_lab else f"{self.name} {self.title}"

    @property
    def package(self) -> str:
        return "utils.course." + re.sub(r"\W", "_", self.folder.name)

    @property
    def path(self) -> Path:
        """The notebook's place in a workspace, in lessons/ and in solutions/."""
        return Path("labs" if self.is_lab else "", f"{self.file}.ipynb")

    @property
    def root(self) -> Path:
        return self.folder if self.is_outside else course_root()

    @property
    def source(self) -> Path:
        shipped = self.root / "solutions" / "source" / self.path.with_suffix(".py")
        return self.folder / "source.py" if self.is_outside else shipped

    @property
    def lesson(self) -> Path:
        return self.root / "lessons" / self.path

    @property
    def solution(self) -> Path:
        return self.root / "solutions" / self.path


def manifests() -> dict[str, Manifest]:
    """Return every notebook by its name, in the order of the course."""
    return {m.name: m for m in sorted(_known, key=lambda m: (m.order, m.name))}


def manifest_of(name: str) -> Manifest:
    if name not in manifests():
        raise ValueError(f"There is no lesson {name!r}: choose from {', '.join(manifests())}.")
    return manifests()[name]


def add_notebooks(folder: Path | None) -> list[Manifest]:
    """Make known an instructor's own notebooks: `folder` itself, or each folder in it."""
    if folder is None:
        return []
    if not (found := _read_all(folder.resolve())):
        raise FileNotFoundError(
            f"There is no {MANIFEST} in {folder}, or in a folder directly inside it: "
            "name a notebook's folder, or a folder of them."
        )
    return [_add(manifest) for manifest in found]


def add_notebooks_kept_in(workspace: Path) -> None:
    """Make known the instructor's notebooks that `course start` has put in a workspace."""
    for path in sorted(workspace.resolve().glob(f"{KEPT}/[!.]*/{MANIFEST}")):
        own = [m for m in _known if m.is_outside]
        # A copy that --notebooks is about to replace is not read, since it may be damaged.
        if path.parent.name in {m.folder.name for m in own}:
            continue
        if (manifest := _read(path)).name not in {m.name for m in own}:
            _add(manifest)


def _add(manifest: Manifest) -> Manifest:
    if manifest in _known:
        return manifest
    for key in ("name", "file", "package"):
        taken = {getattr(other, key).lower() for other in _known}
        taken |= {f"utils.course.{module.stem}" for module in _COURSE.glob("*.py")}
        if getattr(manifest, key).lower() in taken:
            what = "folder's name" if key == "package" else key
            raise ValueError(f"{manifest.folder} cannot be added: its {what} is taken. Change it.")
    # Its modules are then imported just as those of a folder inside the package are.
    spec = ModuleSpec(manifest.package, None, is_package=True)
    spec.submodule_search_locations = [str(manifest.folder)]
    sys.modules[manifest.package] = module_from_spec(spec)
    _known.append(manifest)
    return manifest


def _read_all(folder: Path) -> list[Manifest]:
    paths = [*folder.glob(MANIFEST)] or sorted(folder.glob(f"[!.]*/{MANIFEST}"))
    return [_read(path) for path in paths]


def _read(path: Path) -> Manifest:
    def refusal(cause: str) -> ValueError:
        if path.with_name(CASES).exists() and not path.with_name("source.py").exists():
            return ValueError(f"{path} has been cut short or changed: {HANDOUT_AGAIN}.")
        return ValueError(f"{path} cannot be used: {cause}. docs/authoring.md has an example.")

    try:
        given = tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise refusal(f"it is not TOML in UTF-8 ({error})") from None
    if isinstance(version := given.get("handout"), int) and version > HANDOUT_FORMAT:
        raise ValueError(
            f"{path.parent} is a handout of format {version}, and this version of the course reads "
            f"only up to {HANDOUT_FORMAT}: update the course, as with `git pull`."
        )
    if unknown := given.keys() - _KEYS.keys():
        raise refusal(f"`{min(unknown)}` is not one of {', '.join(_KEYS)}")
    for key, (needed, kind) in _KEYS.items():
        value = given.get(key)
        texts = value if isinstance(value, list) else []
        if (needed or key in given) and not (
            isinstance(value, kind) and {*map(type, texts)} <= {str}
        ):
            forms = {str: "text in quotes", list: "a list of texts", bool: "true or false"}
            raise refusal(f"it needs `{key}` to be {forms.get(kind, 'a number')}")
    given.setdefault("file", given["name"])
    if given["kind"] not in ("lesson", "lab"):
        raise refusal('`kind` must be "lesson" or "lab"')
    if not all(re.fullmatch(r"\w[\w.-]*", given[key]) for key in ("name", "file")):
        raise refusal("`name` and `file` may have only letters, digits, `_`, `.` and `-`")
    if given.keys() & {"public", "handout"} and not given.get("sealed"):
        raise refusal("`public` and `handout` are only for a notebook with `sealed = true`")
    if not all(name.isidentifier() for name in given.get("public", [])):
        raise refusal("`public` must list modules of this folder, with no `.py`")
    lists: dict[str, Any] = {
        key: tuple(value) for key, value in given.items() if isinstance(value, list)
    }
    return Manifest(path.parent, **given | lists)


_known = _read_all(_COURSE)
