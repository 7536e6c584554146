"""The small notebook of docs/authoring.md, in a folder outside the checkout, from end to end."""

import csv
import re
import shutil

import pytest

from tests.helpers.notebooks import ROOT, add_cells, papermill, run

FILES = re.findall(
    r"^`([\w.]+)`\n\n```\w+\n(.*?)^```",
    (ROOT / "docs" / "authoring.md").read_text("utf-8"),
    re.S | re.M,
)
ANSWERS = {
    "ada": "def mean_square(x):\n    return (x**2).sum(-1) / x.shape[-1]",
    "ben": "def mean_square(x):\n    return (x**2).sum(-1)",
}


def the_checkout():
    folders = (ROOT / name for name in ("utils", "lessons", "solutions"))
    files = (path for folder in folders for path in folder.rglob("*.*") if path.suffix != ".pyc")
    return {path: path.stat().st_mtime_ns for path in files if "__pycache__" not in path.parts}


@pytest.mark.extra
@pytest.mark.notebook
def test_an_instructors_notebook_is_built_checked_and_graded(tmp_path):
    def course(*arguments):
        done = run(tmp_path, "utils.cli", *arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    before, own = the_checkout(), ("--notebooks", "mes TP")
    (folder := tmp_path / "mes TP" / "7.1 énergie").mkdir(parents=True)
    for name, text in FILES:
        (folder / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert "has not been built" in run(tmp_path, "utils.cli", "start", "ada", *own).stderr
    assert course("build", *own) == "Built energy.\n"
    assert "are current" in course("build", "--check", *own)
    assert "Passed: mean_square" in (folder / "solutions/labs/energy.ipynb").read_text("utf-8")

    for student, answer in ANSWERS.items():
        course("start", f"export/{student}", "--no-open", "--no-solutions", *own)
        lab = tmp_path / "export" / student / "labs" / "energy.ipynb"
        add_cells(lab, answer, 'check("mean_square", mean_square)')
        add_cells(lab, f'ask("energy_scaled", "{9 if student == "ada" else 3}")')
    handed_out = [path for path in lab.parents[1].rglob("*") if path.is_file()]
    assert not any(b"(x * x)" in path.read_bytes() for path in handed_out)

    # A learner has the workspace alone.
    shutil.move(folder, tmp_path / "elsewhere")
    done, shown = papermill(lab)
    assert done.returncode == 0, done.failure
    assert "What turns a total into a mean?" in shown and "tensor(12.5000)" in shown
    assert "Not started: energy_scaled" in shown and "That is how its length grows." in shown
    progress = course("progress", "export/ben")
    assert re.search(r"mean_square +wrong \(summed\)", progress)
    assert re.search(r"0 of 1 question right\n +energy_scaled +wrong \(length\)", progress)
    shutil.move(tmp_path / "elsewhere", folder)

    (kept,) = lab.parents[1].glob(".notebooks/*/exercises.py")
    kept.write_text(kept.read_text("utf-8").replace("square().mean(", "square().sum("), "utf-8")
    course("grade", "export", "--out", "marks", "--lesson", "energy", *own)
    with (tmp_path / "marks" / "grades.csv").open(encoding="utf-8-sig") as file:
        marks = {row["student"]: row["mean_square"] for row in csv.DictReader(file)}
    assert marks == {"ada": "1", "ben": "0"}
    page = (tmp_path / "marks" / "class.html").read_text("utf-8")
    assert "answered by 2 of 2" in page and re.search("<td>3 <small>length.*>1</td></tr>", page)
    assert the_checkout() == before
