"""The folder that students get in place of a sealed notebook's own. See docs/sealed.md."""

import hashlib
import json
from pathlib import Path

from utils.checker.manifest import CASES, HANDOUT_FORMAT, MANIFEST, Manifest
from utils.checker.sealing.checksums import Files, checked_files, checksum
from utils.files import write_whole


def handout_folder(manifest: Manifest) -> Path:
    """Its name is the private folder's, so that its modules are imported under the same names."""
    return manifest.folder / "handout" / manifest.folder.name


def public_modules(manifest: Manifest) -> list[Path]:
    paths = [manifest.folder / f"{name}.py" for name in manifest.public]
    for path in paths:
        if not path.is_file():
            raise FileNotFoundError(f"There is no {path}: write it, or correct the manifest.")
    return [*dict.fromkeys([*paths, *manifest.folder.glob("questions.py")])]


def make_handout(manifest: Manifest, notebook: bytes = b"", afresh: bool = True) -> Files:
    """Return a handout, with its cases made `afresh` or as they were built.

    The grader's workers need no `notebook`.
    """
    if not afresh:
        return _assembled(manifest, _as_built(manifest)[Path(CASES)], notebook)
    # Here, because these load PyTorch.
    from utils.checker.catalogue import exercises_of
    from utils.checker.sealing.handout import write_cases

    cases = write_cases(manifest, exercises_of(manifest.name, challenges=True))
    return _assembled(manifest, cases, notebook)


def has_current_cases(manifest: Manifest) -> bool:
    return bool(_as_built(manifest))


def built_handout(manifest: Manifest) -> Files:
    """Return what `course build` made, given the private folder or a copy of the handout."""
    if files := checked_files(manifest) if manifest.handout else _as_built(manifest):
        return files
    raise ValueError(
        f"The handout of {manifest.folder} is missing or out of date: "
        "run `course build --notebooks` on that folder."
    )


def files_in(folder: Path) -> Files:
    paths = (p for p in folder.rglob("*") if p.is_file() and "__pycache__" not in p.parts)
    return {path.relative_to(folder): path.read_bytes() for path in paths}


def mirror(files: Files, folder: Path) -> bool:
    """Make a folder hold these files and no others, and say whether that changed it.

    It may have the private modules, and their bytecode, from before the notebook was sealed.
    """
    if folder.is_symlink() or (folder / "source.py").exists():
        raise FileExistsError(
            f"{folder} is a link or a notebook's own folder, and a handout would replace all that "
            "is in it: move it away."
        )
    held = files_in(folder)
    for path in [*folder.rglob("*.pyc"), *(folder / name for name in held.keys() - files.keys())]:
        path.unlink(missing_ok=True)
    # The manifest goes last, since it vouches for the rest.
    for name in sorted(files, key=lambda name: name.name == MANIFEST):
        if held.get(name) != files[name]:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            write_whole(folder / name, files[name])
    return held != files


def _as_built(manifest: Manifest) -> Files:
    """Return a private folder's handout, or nothing if that is out of date.

    Go by the modules and not by the results, which differ a little between machines.
    """
    held = files_in(handout_folder(manifest))
    made = (held.get(name, b"") for name in (Path(CASES), Path("lessons", manifest.path)))
    return files if (files := _assembled(manifest, *made)).items() <= held.items() else {}


def _assembled(manifest: Manifest, cases: bytes, notebook: bytes) -> Files:
    """The manifest loses its lines of comment. Its checksums come last, so a cut loses them."""
    files = {Path(path.name): path.read_bytes() for path in public_modules(manifest)}
    files |= {Path(CASES): cases} | ({Path("lessons", manifest.path): notebook} if notebook else {})
    modules = sorted(set(manifest.folder.glob("[!.]*.py")) - {manifest.source})
    code = b"\0".join(path.read_bytes().replace(b"\r\n", b"\n") for path in modules)
    origin = f"{manifest.folder.name} {hashlib.sha256(code).hexdigest()[:16]}"
    own = (manifest.folder / MANIFEST).read_text("utf-8-sig").splitlines()
    lines = [
        f"handout = {HANDOUT_FORMAT}",
        f"built_from = {json.dumps(origin, ensure_ascii=False)}",
        *(line for line in own if not line.lstrip().startswith("#")),
        "checksums = [",
        *(f'    "{checksum(content)} {name.as_posix()}",' for name, content in files.items()),
        "]",
    ]
    return files | {Path(MANIFEST): "".join(f"{line}\n" for line in lines).encode()}
