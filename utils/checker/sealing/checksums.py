"""Whether a handout is as it was built. This needs no PyTorch, so `course start` can ask too."""

import codecs
import hashlib
import re
from pathlib import Path

from utils.checker.manifest import CASES, HANDOUT_AGAIN, MANIFEST, Manifest

MAX_FILE_BYTES = 50_000_000
Files = dict[Path, bytes]  # by their places in the handout
_LISTED = re.compile(
    r"(\w+) (\w[\w.-]*(?:/\w[\w.-]*)*)"
)  # a checksum, and a path that stays inside


def checksum(content: bytes) -> str:
    """Leave out what git or an editor may change unasked: the line ends and the layout."""
    bare = content.removeprefix(codecs.BOM_UTF8).translate(None, b" \t\r\n")
    return hashlib.sha256(bare).hexdigest()[:16]


def checked_files(manifest: Manifest) -> Files:
    """Return a handout's manifest and the files that it lists, and nothing else in its folder."""
    folder = manifest.folder
    listed = {found[2]: found[1] for found in map(_LISTED.fullmatch, manifest.checksums) if found}
    if CASES not in listed:
        raise refusal(folder / MANIFEST, "is cut short")
    # Its modules are imported, and a workspace keeps it, under the folder's name.
    if (name := manifest.built_from.rpartition(" ")[0]) != folder.name:
        raise ValueError(f"The handout's folder {folder} has been renamed: call it {name} again.")
    files = {}
    for name, expected in listed.items():
        if not (path := folder / name).is_file():
            raise refusal(path, "is missing")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise refusal(path, f"is over the limit of {MAX_FILE_BYTES / 1e6:g} MB")
        files[Path(name)] = content = path.read_bytes()
        if checksum(content) != expected:
            raise refusal(path, "has been cut short or changed since it was built")
    return files | {Path(MANIFEST): (folder / MANIFEST).read_bytes()}


def refusal(path: Path, cause: str) -> ValueError:
    return ValueError(f"{path} {cause}: {HANDOUT_AGAIN}.")
