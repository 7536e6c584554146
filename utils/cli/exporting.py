"""The command that takes something out of the course: export."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument

from utils.cli.options import File, require_extra
from utils.files import typed_path, write_whole


def export(
    out: Annotated[Path, File(help="A new file, such as my_gpt.py or my_model.gguf.")],
    source: Annotated[
        str | None,  # as typed, since a name on the hub is no path
        Argument(
            metavar="[WORKSPACE_OR_MODEL]",
            help="For .py, your copy of the lessons. Left out: the one that you are in, or else "
            "my-work. For .gguf, a model's folder or its name on the hub.",
        ),
    ] = None,
) -> None:
    """Write your answers as one program, or a model as a file for llama.cpp.

    FILE.py gets your own tokenizer, model, training and sampling. FILE.gguf gets a model of
    Llama's family.
    """
    if not (write := _BY_SUFFIX.get(out.suffix.lower())):
        raise ValueError(f"--out must end in {' or '.join(_BY_SUFFIX)}, and {out} does not.")
    if out.exists() or out.is_symlink():
        raise FileExistsError(f"{out} already exists: move it, or choose another --out.")
    if not out.parent.is_dir():
        raise FileNotFoundError(
            f"There is no folder {out.parent}: make it, or choose another --out."
        )
    write(source, out)


def _program(source: str | None, out: Path) -> None:
    from utils.classroom.workspace import GRADED, find_workspace
    from utils.course.exporting import export

    if out.stem in {*sys.stdlib_module_names, "torch", "utils"}:
        raise ValueError(
            f"A file called {out.name} would hide Python's `{out.stem}`: choose another --out."
        )
    workspace = find_workspace(None if source is None else typed_path(source))
    program = export(workspace)
    if program.unfinished and (workspace / GRADED).exists():
        names = ", ".join(f"`{exercise.name}`" for exercise in program.unfinished)
        raise ValueError(
            f"{workspace} is for a graded class, so no solution is written out for it: "
            f"finish {names} first."
        )
    write_whole(out, program.text.encode())
    print(f"Wrote {out} ({len(program.text.splitlines())} lines), from {workspace}.")
    print(program.summary)
    print(f"Next: python {shlex.quote(out.as_posix())} my_text.txt")


def _gguf(source: str | None, out: Path) -> None:
    if source is None:
        raise ValueError(f"Name the model to write, as in `course export my_llama --out {out}`.")
    if typed_path(source).is_file():
        raise ValueError(
            f"{source} is a file: give a model's folder, or its name on the hub. A checkpoint of "
            "this course is not of Llama's family, and cannot be written as GGUF."
        )
    require_extra("gguf", "gguf")
    from utils.pretrained.gguf_file import export_gguf

    vocabulary, file = export_gguf(source, out), shlex.quote(out.as_posix())
    print(f"Wrote {out} ({out.stat().st_size / 1e6:,.1f} MB, in float32), from {source}.")
    if vocabulary.chat_template:
        print(f"Next, with llama.cpp installed: llama-cli -m {file}")
    else:
        print(f'Next, with llama.cpp installed: llama-completion -m {file} -p "The" -n 50')


_BY_SUFFIX = {".py": _program, ".gguf": _gguf}
COMMANDS = (export,)
