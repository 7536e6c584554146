"""Finding students and their notebooks in what instructors bring. No worker is started."""

import csv
import errno
import io
import json
import os
import shutil
import tempfile
import unicodedata
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from utils.checker import loader
from utils.checker.manifest import manifests
from utils.classroom.grading import files, grade_class
from utils.classroom.grading.layouts import read_layout
from utils.classroom.grading.memory import free_memory
from utils.classroom.grading.names import Student
from utils.classroom.grading.reports import page_names
from utils.classroom.grading.submissions import share_out
from utils.classroom.workspace import course_root


def notebook(lesson="6.3", *cells):
    sources = [f'my = begin_lesson("{lesson}", globals())', *cells]
    return json.dumps({"cells": [{"cell_type": "code", "source": s} for s in sources]}).encode()


def zipped(content, times=None, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in content.items():
            info = zipfile.ZipInfo(date_time=(2026, 3, 1, 12, 0, (times or {}).get(name, 0)))
            info.filename = name  # as it is, whatever this platform's separator
            archive.writestr(info, data, method)
    return buffer.getvalue()


def as_folder(folder, content, times=None):
    for name, data in content.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith("/"):
            path.mkdir()
        else:
            path.write_bytes(data)
            os.utime(path, (10**9 + (times or {}).get(name, 0),) * 2)
    return folder


def as_zip(folder, content, times=None):
    (path := folder.with_suffix(".zip")).write_bytes(zipped(content, times))
    return path


def find(export):
    (store := export.parent / "store").mkdir()
    listed = files.list_files(export, store, store)
    students, strays = share_out(read_layout(listed, export.name), list(manifests()))
    fates = [*strays, *(fate for student in students for fate in student.fates)]
    assert sorted(fate.path for fate in fates) == sorted(file.path for file in listed)
    return students, {fate.path: fate for fate in fates}


def who(students):
    return {f"{s.student.name}#{s.student.id}".strip("#"): sorted(s.notebooks) for s in students}


A, B = notebook("6.3"), notebook("6.4")
SOLUTION = notebook("6.5", "### BEGIN SOLUTION")
MOODLE = "{}_assignsubmission_file/{}".format
LAYOUTS = {
    "Moodle": (
        {
            MOODLE("Zoë Ünal, Jr_12", "x.ipynb"): A,
            MOODLE("Zoë Ünal, Jr_12", "6.3_attention.ipynb"): B,
            MOODLE("Same Name_3", "a.ipynb"): A,
            MOODLE("Same Name_4", "work.zip"): zipped({"my-work/a.ipynb": B}),
            "Old Style_5_assignsubmission_file_/a.ipynb": A,
            "No Folders_6_assignsubmission_file_a.ipynb": A,
            "Text Only_7_assignsubmission_onlinetext/onlinetext.html": b"<p>",
            MOODLE("Nothing_8", ""): b"",
        },
        {
            "Zoë Ünal, Jr#12": ["6.3", "6.4"],
            "Same Name#3": ["6.3"],
            "Same Name#4": ["6.4"],
            "Old Style#5": ["6.3"],
            "No Folders#6": ["6.3"],
            "Text Only#7": [],
            "Nothing#8": [],
        },
    ),
    "Canvas": (
        {
            "one_LATE_123_456_6.3_attention-1.ipynb": A,
            "one_123_400_6_4_block.ipynb": B,
            "two_parts_124_457_all.zip": zipped({"a.ipynb": A, "in.zip": zipped({"b.ipynb": B})}),
            "three_125_458_essay.pdf": b"%PDF",
            "four_126_link.html": b"<a>",
        },
        {
            "one#123": ["6.3", "6.4"],
            "two_parts#124": ["6.3", "6.4"],
            "three#125": [],
            "four#126": [],
        },
    ),
    "a folder or a zip each": (
        {"s1/a.ipynb": A, "s1/deep/er/b.IPYNB": B, "s2.zip": zipped({"a.ipynb.txt": A}), "s3/a": B},
        {"s1": ["6.3", "6.4"], "s2": ["6.3"], "s3": ["6.4"]},
    ),
    "flat": (
        {
            "s1.ipynb": A,
            "s2.ipynb": A,
            "s3_6.3_attention.ipynb": A,
            "6.4 - s3.ipynb": B,
            "s4_6_3_attention.ipynb": A,
            "6.3_attention.ipynb": A,
            "s5.ipynb": b"{",
            "marks.xlsx": b"PK",
        },
        {name: ["6.3"] for name in ("s1", "s2", "s4", "6.3_attention")}
        | {"s3": ["6.3", "6.4"], "s5": []},
    ),
    "one student": ({"s1/first.ipynb": A, "s1/second.ipynb": B}, {"s1": ["6.3", "6.4"]}),
    "one student's workspace": (
        {"s1/my-work/6.3_attention.ipynb": A, "s1/my-work/solutions/a.ipynb": SOLUTION},
        {"s1": ["6.3"]},
    ),
    "workspaces and clones": (
        {
            "s1/6.3_attention.ipynb": A,
            "s1/solutions/6.5.ipynb": SOLUTION,
            "s1/.ipynb_checkpoints/6.4-checkpoint.ipynb": B,
            "s1/tests/fixtures/solved.ipynb": B,
            "s2/all.zip": zipped({"Solutions/labs/a.ipynb": SOLUTION}),
            "s3/solutions/mine.ipynb": A,
            "solutions/a.ipynb": SOLUTION,
        },
        {"s1": ["6.3"], "s2": [], "s3": ["6.3"]},
    ),
    "decomposed accents": (
        {
            unicodedata.normalize("NFD", "Zoë/a.ipynb"): A,
            "Zoë.zip": zipped({"b.ipynb": B}),
            "s/a": A,
        },
        {"Zoë": ["6.3", "6.4"], "s": ["6.3"]},
    ),
}


@pytest.mark.parametrize("pack", [as_folder, as_zip])
@pytest.mark.parametrize("wrapper", ["", "Week 3/export/"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_students_however_it_is_packed(tmp_path, layout, wrapper, pack):
    content, expected = LAYOUTS[layout]
    content = {wrapper + name: data for name, data in content.items()}
    content |= {"__MACOSX/s1/._a.ipynb": b"\0\5", ".DS_Store": b"\0", "README.txt": b"hello"}
    students, fates = find(pack(tmp_path / "export", content))
    assert who(students) == expected
    assert all(
        any(path.startswith(unicodedata.normalize("NFC", n)) for path in fates) for n in content
    )


def test_a_workspace_on_its_own_is_one_student(tmp_path):
    content = {"6.3_attention.ipynb": A, "6.4.ipynb": B, "solutions/a.ipynb": SOLUTION}
    assert who(find(as_folder(tmp_path / "mine", content))[0]) == {"mine": ["6.3", "6.4"]}


def test_canvas_says_who_was_late(tmp_path):
    students, _ = find(as_zip(tmp_path / "export", LAYOUTS["Canvas"][0]))
    assert [s.student.name for s in students if s.late] == ["one"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp850"])
def test_a_zip_with_windows_separators_and_undeclared_names_is_read(tmp_path, encoding):
    name = "Søren Ü".encode(encoding)
    raw = zipped({"#" * len(name) + "\\work\\a.ipynb": A, ".\\s2\\a.ipynb": A})
    (export := tmp_path / "export.zip").write_bytes(raw.replace(b"#" * len(name), name))
    assert who(find(export)[0]) == {"Søren Ü": ["6.3"], "s2": ["6.3"]}


OLD, NEW = (notebook("6.3", f"def softmax(x): {b}") for b in ("raise NotImplementedError", "pass"))
BLANK = (course_root() / "lessons/6.3_attention.ipynb").read_bytes()
SOLVED = (Path(__file__).parents[2] / "fixtures/solved_0.1.0.ipynb").read_bytes()


@pytest.mark.parametrize("pack", [as_folder, as_zip])
@pytest.mark.parametrize(
    ("winner", "loser", "lead", "why"),
    [
        (("s/a.ipynb", OLD), ("s/b-1.ipynb", NEW), 30, "saved later"),
        (("s/a (2).ipynb", OLD), ("s/b.ipynb", NEW), -2, "its name marks it"),
        (("s/a-Copy1.ipynb", OLD), ("s/a.ipynb", NEW), 0, "its name marks it"),
        (("s/a.ipynb", NEW), ("s/b.ipynb", OLD), 0, "fewer exercises left"),
        (("s/b.ipynb", NEW), ("s/a.ipynb", NEW.replace(b"pass", b"x")), 0, "nothing tells"),
        (("s/a.ipynb", OLD), ("s/lessons/b.ipynb", BLANK), -20, "worked on"),
        (("s/a.ipynb", SOLVED), ("s/Untitled.ipynb", NEW), -20, "most of the exercises"),
        (("s_1_100_a.ipynb", OLD), ("s_1_99_b-1.ipynb", NEW), -20, "uploaded later"),
        (("s_LATE_1_9_a-1.ipynb", OLD), ("s_1_9_a.ipynb", NEW), -20, "numbered as the later"),
        (("s_6.3 (1).ipynb", OLD), ("s_6.3.ipynb", NEW), 0, "its name marks it"),
        (("s_6.3-Copy1.ipynb", OLD), ("s_6.3.ipynb", NEW), 0, "its name marks it"),
        (("s_6.3_attention_v2.ipynb", OLD), ("s_6.3.ipynb", NEW), 0, "its name marks it"),
        (("s - Copy.ipynb", OLD), ("s.ipynb", NEW), 0, "its name marks it"),
        (("s (1).zip/a.ipynb", OLD), ("s.zip/a.ipynb", NEW), 0, "its name marks it"),
        (("s.ipynb", OLD), ("S.zip/a.ipynb", NEW), 30, "saved later"),
        (
            ("A_s_attempt_2026-03-02-09-00-00_a.ipynb", OLD),
            ("A_s_attempt_2026-03-01-23-00-00_a-1.ipynb", NEW),
            -20,
            "uploaded later",
        ),
        (("s/b.ipynb", A), ("s/a.ipynb", A), 0, "same code"),
        (("s/a.ipynb", OLD), ("s/b.ipynb", NEW[:-9]), -20, "not a readable notebook"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_of_two_versions_one_counts_and_the_other_is_told_why(
    tmp_path, pack, winner, loser, lead, why
):
    content = dict([winner, loser, ("t/a.ipynb", A)])
    times = {winner[0]: 20 + lead, loser[0]: 20}
    (student, _), fates = find(pack(tmp_path / "export", content, times))
    assert json.loads(student.notebooks["6.3"].read_text()) == loader.cells_in(winner[1], "")
    assert fates[winner[0]].counted and why in fates[loser[0]].what


@pytest.mark.parametrize(
    ("name", "content", "why"),
    [
        ("a.ipynb", b"", "empty"),
        ("a.ipynb", A[:20], "not a readable notebook"),
        ("a.ipynb", b"[" * 5000, "not a readable notebook"),
        ("a.ipynb", b'{"cells": []}', "none of the lessons"),
        ("a.ipynb", A + b" " * 6000, "over the limit"),
        ("a.py", b"def softmax(x): ...", "not a notebook"),
        ("a.zip", zipped({"a.ipynb": A})[:-30], "damaged"),
        ("a.zip", zipped({}), "empty zip"),
        ("a.zip", zipped({"a.ipynb": A}, method=0).replace(b"begin", b"Begin"), "damaged"),
        ("a.zip", zipped({"a.ipynb": A}, method=zipfile.ZIP_BZIP2), "plain zip"),
        ("a.zip", zipped({"a.ipynb": A, "bomb": bytes(20_000)}), "over the limit"),
        ("a.zip", zipped({"b.zip": zipped({"c.zip": zipped({"d.zip": b""})})}), "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_marked_has_a_reason(tmp_path, monkeypatch, name, content, why):
    monkeypatch.setattr(loader, "MAX_NOTEBOOK_BYTES", 6000)
    monkeypatch.setattr(files, "MAX_ZIP_BYTES", 10_000)
    students, _ = find(as_zip(tmp_path / "export", {f"s/{name}": content, "t/a.ipynb": A}))
    assert who(students) == {"s": [], "t": ["6.3"]}
    (fate,) = students[0].fates
    assert why in fate.what and fate.look


def test_no_path_in_an_archive_escapes_or_reaches_another_student(tmp_path):
    bad = ["../a.ipynb", f"{tmp_path.as_posix()}/b.ipynb", "C:\\c.ipynb", "s/../t/d.ipynb"]
    content = dict.fromkeys(bad, B) | {"s/in.zip": zipped({"../../e.ipynb": B}), "t/a.ipynb": A}
    (tmp_path / "inner").mkdir()
    students, fates = find(as_zip(tmp_path / "inner" / "export", content))
    assert who(students) == {"s": [], "t": ["6.3"]}
    assert sum("leads out" in fate.what for fate in fates.values()) == 5
    assert not list(tmp_path.rglob("*.ipynb"))


def test_a_link_is_not_followed(tmp_path):
    export = as_folder(tmp_path / "export", {"s/": b"", "t/a.ipynb": A})
    if os.name == "nt":  # where making a link takes a privilege, so an archive's must do
        with zipfile.ZipFile(export := as_zip(export, {"t/a.ipynb": A}), "a") as archive:
            (info := zipfile.ZipInfo("s/a.ipynb")).external_attr = 0o120777 << 16
            archive.writestr(info, "../t/a.ipynb")
    else:
        (export / "s/a.ipynb").symlink_to(export / "t/a.ipynb")
    students, fates = find(export)
    assert who(students) == {"s": [], "t": ["6.3"]} and "link" in fates["s/a.ipynb"].what


@given(st.lists(st.text(max_size=300) | st.sampled_from(["CON", "a", "A", "a-2", "..", "𝒜" * 200])))
def test_pages_get_names_that_are_safe_and_distinct(names):
    pages = page_names([Student(name, name[1:]) for name in names])
    assert len({page.casefold() for page in pages}) == len(names)
    for page in pages:
        assert not set(page) & set('/\\:*?"<>|\0') and page[0] != "." and page != "CON.html"
        assert len(page.encode()) <= 255


@pytest.mark.parametrize("name", ["प्रिया", "முருகன்", "สมศักดิ์", "مُحَمَّد", "שָׂרָה", "Ọ̀ṣun", "علی‌رضا"])
def test_a_pages_name_keeps_the_marks_of_every_script(name):
    assert page_names([Student(f"{name} {name}", "7")]) == [f"{name}-{name}-7.html"]


def test_the_spreadsheet_keeps_accents_and_runs_no_formula(tmp_path):
    names = ["=1+1", "+1", "-1", "@SUM(1)", " =2", 'Zoë "Z", Ünal', "a\n=3", "b;=4", "李"]
    content = {MOODLE(f"{name}_{n}", "a.pdf"): b"" for n, name in enumerate(names)}
    summary = grade_class(as_zip(tmp_path / "export", content), tmp_path / "out", [])
    assert "Nothing could be marked for 9 students" in summary
    raw = (tmp_path / "out/grades.csv").read_bytes()
    assert raw.startswith(b"\xef\xbb\xbfstudent,id,encode,") and raw.count(b"\r\n") == 10
    rows = list(csv.DictReader(io.StringIO(raw.decode("utf-8-sig"))))
    assert [row["student"] for row in sorted(rows, key=lambda row: row["id"])] == [
        *["'=1+1", "'+1", "'-1", "'@SUM(1)", "'=2"],
        *['Zoë "Z", Ünal', "a =3", "b;=4", "李"],
    ]
    assert "cached_attention" in rows[0] and "beam_search" not in rows[0]
    assert {row["total"] for row in rows} == {"0"}


def edited_lab(edit):
    cells = loader.code_cells(course_root() / "lessons/labs/translation.ipynb")
    stub = next(cell for cell in cells if "raise NotImplementedError" in cell)
    return notebook("translation", *(edit(cell) if cell is stub else cell for cell in cells))


def test_only_real_work_adds_a_lab_and_it_is_said_whose(tmp_path, marked_by_comment):
    content = {
        "blank/a.ipynb": edited_lab(lambda cell: cell.replace("    raise", "\n    raise")),
        "comment/a.ipynb": edited_lab(lambda cell: f"{cell}  # later"),
        "deleted/a.ipynb": edited_lab(lambda cell: ""),
        "scratch/a.ipynb": notebook("translation", "quick = True"),
        "scratch/solutions/a.ipynb": edited_lab(lambda cell: "### BEGIN SOLUTION"),
    }
    summary = grade_class(as_zip(tmp_path / "idle", content), tmp_path / "first", [])
    assert "0 of 45." in summary and "lab" not in summary.partition("Marks:")[0]
    content["Ada/a.ipynb"] = edited_lab(lambda cell: cell.replace("raise Not", "return Not"))
    export = as_zip(tmp_path / "busy", content)
    summary = grade_class(export, tmp_path / "second", [])
    said = "The translation lab adds 6 exercises for everyone, because Ada worked on it."
    assert "0 of 51." in summary and said in summary
    assert said in (tmp_path / "second/class.html").read_text(encoding="utf-8")
    assert "lab adds" not in grade_class(export, tmp_path / "third", ["translation"])


def test_the_summary_and_the_class_page_state_the_layout_and_the_doubts(
    tmp_path, marked_by_comment
):
    content = {f"in/s{n}{end}.ipynb": A for n in range(7) for end in ("", "_b")}
    summary = grade_class(as_zip(tmp_path / "b", content), tmp_path / "out", [])
    page = (tmp_path / "out/class.html").read_text(encoding="utf-8").replace("<wbr>", "")
    for text in (summary, page):
        assert "Read b.zip, inside in, as notebooks named after their students: s0, s0_b" in text
        assert "s0 and s0_b each have a row, but may be one student" in text
    assert page.count("Check:") == 7 and summary.count("Check:") == 5 and "2 more doubts" in summary


def full(*_, **__):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("last", ["s.html", "grades.csv"])
def test_a_copy_that_is_broken_off_leaves_no_result_in_the_way(
    tmp_path, monkeypatch, marked_by_comment, last
):
    def copy(source, target):
        target.write_text("half")
        if target.name == last:
            shutil.copytree(
                out, killed, copy_function=os.link
            )  # as a kill at this moment would leave it
            full()

    export = as_zip(tmp_path / "export", {"s/a": A, "t/a": A})
    out, killed = tmp_path / "out", tmp_path / "killed"
    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"written in .*out \(No sp"):
        patch.setattr(shutil, "copyfile", copy)
        grade_class(export, out, ["6.3"])
    assert not out.exists()
    assert "Marked 2 students" in grade_class(export, killed, ["6.3"])
    assert not list(killed.glob(".*"))


@pytest.mark.parametrize("pack", [as_folder, as_zip])
@pytest.mark.parametrize(
    "broken",
    [
        (tempfile, "mkdtemp", full),
        (shutil, "copyfileobj", full),
        (Path, "write_bytes", full),
        (shutil, "disk_usage", lambda _: SimpleNamespace(free=4096)),
    ],
    ids=lambda broken: broken[1],
)
def test_a_full_temporary_folder_is_named_and_costs_nobody_marks(
    tmp_path, monkeypatch, marked_by_comment, pack, broken
):
    export = pack(tmp_path / "export", {"s.zip": zipped({"a": A}), "t/a": A})
    monkeypatch.setattr(*broken)
    with pytest.raises(OSError) as raised:
        grade_class(export, tmp_path / "out", [])
    assert f"The temporary folder {tempfile.gettempdir()} is full" in str(raised.value)
    assert not (tmp_path / "out").exists()


def group(folder, limit, version):
    names = {2: ("max", "current", ""), 1: ("limit_in_bytes", "usage_in_bytes", "total_")}[version]
    return {
        f"sys/fs/cgroup/{folder}memory.{names[0]}": f"{limit}\n".encode(),
        f"sys/fs/cgroup/{folder}memory.{names[1]}": b"300\n",
        f"sys/fs/cgroup/{folder}memory.stat": f"anon 9\n{names[2]}inactive_file 100\n".encode(),
    }


@pytest.mark.parametrize(
    ("listing", "groups", "free"),
    [
        ("0::/", group("", 1000, 2), 800),
        ("0::/job/step", group("job/", 1000, 2) | group("job/step/", "max", 2), 800),
        ("0::/job", group("job/", "max", 2), 5000),
        ("5:cpu:/\n4:memory:/docker/abc\n0::/", group("memory/", 1000, 1), 800),
        ("4:memory:/job", group("memory/", 2**63, 1) | group("memory/job/", 700, 1), 500),
        ("4:memory:/", group("memory/", 2**63, 1), 5000),
        (None, {}, 5000),
    ],
)
def test_free_memory_keeps_to_a_containers_limit(tmp_path, monkeypatch, listing, groups, free):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=5000))
    as_folder(tmp_path, groups | ({"proc/self/cgroup": listing.encode()} if listing else {}))
    assert free_memory(tmp_path) == free


def test_bad_requests_are_refused_and_nothing_is_lost(tmp_path):
    export, out = as_folder(tmp_path / "export", {"s/a.pdf": b"", "t/": b""}), tmp_path / "out"
    with pytest.raises(ValueError, match="no lesson '6.9': choose from 6.1, 6.2"):
        grade_class(export, out, ["6.3", "6.9"])
    with pytest.raises(FileNotFoundError, match="name the exported folder"):
        grade_class(tmp_path / "missing", out, [])
    assert not out.exists()
    with pytest.raises(OSError, match="results cannot be written"):
        grade_class(export, export / "s/a.pdf/out", [])
    with pytest.raises(ValueError, match="neither a folder nor a readable zip"):
        grade_class(export / "s/a.pdf", out, [])
    with pytest.raises(ValueError, match="no submissions"):
        grade_class(export / "t", out, [])
    assert not out.exists()
    as_folder(out, {"grades.csv": b"adjusted by hand"})
    with pytest.raises(FileExistsError, match="already holds results"):
        grade_class(export, out, [])
    assert [path.read_text() for path in out.iterdir()] == ["adjusted by hand"]


@pytest.mark.parametrize("out", [".", "marks"])
def test_results_kept_among_the_submissions_are_no_student(tmp_path, monkeypatch, out):
    monkeypatch.chdir(as_folder(tmp_path, {"s/a.pdf": b"", "t/": b""}))
    assert "Marked 2 students" in grade_class(Path(), Path(out), ["6.1"])
