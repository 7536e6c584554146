"""Assignments: their files, their points, lateness, and students with terms of their own."""

import csv
import json
import re
from decimal import Decimal
from html import unescape

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.classroom.grading.test_submissions import as_zip, notebook
from utils.checker.manifest import manifest_of
from utils.classroom.editions import STAMP, handout
from utils.classroom.grading import grade_class
from utils.classroom.grading.assignment import Assignment, Late, Terms, read_assignment
from utils.classroom.grading.confinement import confinement_note
from utils.classroom.grading.names import Student
from utils.classroom.grading.scoring import score
from utils.classroom.grading.submissions import Submission

WEEK = 'title = "Week 3"\n\n[points]\nattention = 4\nsplit_heads = 1\nmulti_head_attention = 5\n'
ALL = ("attention", "split_heads", "multi_head_attention")


def passing(*ids):
    return notebook("6.3", *(f"# passes {id}" for id in ids))


def graded(folder, content, assignment=WEEK, gradebook=None, lessons=()):
    """Grade a zip of `content`, and return the summary and the rows of grades.csv."""
    paths = []
    for name, given_as in {"week.toml": assignment, "gradebook.csv": gradebook}.items():
        paths.append(None if given_as is None else folder / name)
        if given_as is not None:
            paths[-1].write_bytes(given_as if isinstance(given_as, bytes) else given_as.encode())
    export = as_zip(folder / "export", content)
    return grade_class(export, folder / "out", [*lessons], None, *paths), rows_of(folder / "out")


def rows_of(out, name="grades.csv"):
    with (out / name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def text_of(path):
    return unescape(re.sub(r"<style>.*</style>|<[^>]+>", "", path.read_text("utf-8"), flags=re.S))


def test_each_id_has_a_column_of_points(tmp_path, marked_by_comment):
    content = {"Ada/a": passing(*ALL), "Ben/a": passing("attention", "rope"), "Cy/a.pdf": b""}
    summary, rows = graded(tmp_path, content, WEEK.replace("= 4", "= 4.50"))
    assert rows == [
        ["student", "id", *ALL, "total"],
        ["Ada", "", "4.5", "1", "5", "10.5"],
        ["Ben", "", "4.5", "0", "0", "4.5"],
        ["Cy", "", "0", "0", "0", "0"],
    ]
    assert "Marked 3 students on 6.3. The median is 4.5 of 10.5." in summary
    ben, whole = (text_of(tmp_path / "out" / name) for name in ("feedback/Ben.html", "class.html"))
    assert "Week 3: 4.5 of 10.5 points." in ben and "split_heads 0 of 1" in ben
    assert "1 more answer, outside the mark" in ben and "merge_heads" not in ben + whole
    assert "attention 4.5 points67%" in whole
    assert confinement_note() in summary and confinement_note().replace("`", "") in whole


def test_whole_lessons_earn_a_point_an_exercise(tmp_path):
    (path := tmp_path / "a.toml").write_text('lessons = [6.4, "6.3"]\n[points]\nrope = 3')
    assignment = read_assignment(path)
    assert assignment.lessons == ["6.3", "6.4"]
    assert assignment.points == Assignment.of_lessons(["6.3", "6.4"]).points | {"rope": 3}


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + WEEK.replace("\n", "\r\n").encode(),
        WEEK.replace("\n", "\r").encode(),
        WEEK.replace(" = ", "\t=").replace('"', "'").replace("\n", "  # a note\n").encode(),
        WEEK.replace("= 4", "= 4.0").replace("split_heads", '"split_heads"').rstrip().encode(),
    ],
)
def test_a_file_as_people_save_it_reads_as_a_clean_one(tmp_path, saved):
    (path := tmp_path / "week.toml").write_bytes(saved)
    assert read_assignment(path) == Assignment(
        dict(zip(ALL, (4, 1, 5), strict=True)), path, "Week 3"
    )


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (WEEK.replace("split_heads", "split_head"), "'split_head'. Did you mean 'split_heads'"),
        (WEEK + "FeedForward = 1", "Did you mean 'feed_forward'"),
        (WEEK.replace("points", "point"), "'point'. Did you mean 'points'"),
        (WEEK + "[late]\npercnt = 5", "Did you mean 'percent'"),
        (WEEK + "[students.Ada]\nextention = 2", "Did you mean 'extension'"),
        (WEEK + "[students.Adda]\nmark = 2", "Did you mean 'Ada'"),
        (WEEK + "[students.Ada]\nmark = 11", "from 0 to 10"),
        (WEEK + "[students.Ada]\nmark = 1\n[students.ada]\nmark = 2", "names Ada twice"),
        (WEEK + "[students.Ada B]\nmark = 1", "Put the name in quotes"),
        (WEEK + "[students]\nAda = 3", "must be a heading"),
        (WEEK + "[late]\npercent = 10%", "Leave out the % sign"),
        (WEEK + "[late]\npercent = 101", "from 0 to 100"),
        (WEEK + "rope = 2,5", "line 7, 'rope = 2,5', .* not a comma"),
        (WEEK + "rope: 2", "Put = between"),
        (WEEK + "attention = 2", "given twice"),
        (WEEK + 'notebooks = "mine"', "above the first heading"),
        (WEEK + "6.4 = 1", "names a whole lesson"),
        *((f"{WEEK}rope = {n}", "must be a number") for n in ("-1", "nan", "true", '"2"', "1e99")),
        (WEEK.replace('"Week 3"', "“Week 3”"), "plain quotes"),
        (WEEK.replace("[points]", ""), "needs the heading"),
        ('lessons = ["6.33"]', "Did you mean '6.3'"),
        ('notebooks = "C:\\labs"', "in place of"),
        ("", "gives no points"),
        (WEEK.encode("utf-16"), "not text in UTF-8"),
        (b"#" * 1_000_001, "limit of 1 MB"),
    ],
    ids=lambda value: value[-25:] if isinstance(value, str) else "bytes",
)
def test_a_faulty_file_is_refused_before_anybody_is_marked(tmp_path, marked_by_comment, text, said):
    with pytest.raises(ValueError, match=f"week.toml cannot be used: .*{said}"):
        graded(tmp_path, {"Ada/a": passing(), "Ben/a": passing()}, text)
    assert not marked_by_comment and not list(tmp_path.glob("out/*"))


def test_another_lesson_than_the_assignments_is_refused(tmp_path):
    with pytest.raises(ValueError, match="gives points in 6.3, .* leave out --lesson"):
        graded(tmp_path, {}, lessons=["6.4"])


CANVAS = {
    f"{name}_{number}_9{number}_a.ipynb": passing(*ALL)
    for number, name in enumerate(["ada", "ben_LATE", "cy_LATE", "dee_LATE", "eve_LATE"], 1)
}


def test_lateness_extensions_and_a_mark_set_by_hand(tmp_path, marked_by_comment):
    terms = """
        [late]
        percent = 5
        percent_a_day = 10
        at_most = 40
        [students]
        ben = { days_late = 1.5 }
        3 = { days_late = 9, extension = 1 }
        Dee = { extension = true }
        eve = { mark = 2.25, note = "As we agreed. <b>" }
    """
    _, rows = graded(tmp_path, CANVAS, WEEK + terms)
    assert [row[-2:] for row in rows] == [
        *(["adjustment", "total"], ["0", "10"], ["-2.5", "7.5"]),
        *(["-4", "6"], ["0", "10"], ["-7.75", "2.25"]),
    ]
    pages = {path.stem: text_of(path) for path in (tmp_path / "out").rglob("*.html")}
    assert "2 days late: 25% off. The answers earned 10." in pages["ben-2"]
    assert "8 days past the extension: 40% off" in pages["cy-3"] and "40% off" in pages["class"]
    assert "As we agreed. <b>" in pages["eve-5"]


def test_a_flat_penalty_needs_only_the_systems_word(tmp_path, marked_by_comment):
    summary, rows = graded(tmp_path, CANVAS, WEEK + "[late]\npercent = 20")
    assert [row[-1] for row in rows[1:]] == ["10", "8", "8", "8", "8"] and "Check" not in summary


def test_days_are_never_guessed(tmp_path, marked_by_comment):
    with pytest.raises(ValueError, match="how late ben, cy, dee and eve handed in"):
        graded(tmp_path, CANVAS, WEEK + "[late]\npercent_a_day = 20")
    assert not marked_by_comment
    content = {"Ada/a": passing(), "Ben/a": passing()}
    summary, _ = graded(tmp_path, content, WEEK + "[late]\npercent = 20")
    assert "Check: Nobody has lost points for being late" in summary


AMOUNTS = st.decimals(0, 100, places=3)


@given(
    st.lists(AMOUNTS, min_size=1, max_size=4), st.builds(Late, AMOUNTS, AMOUNTS, AMOUNTS), AMOUNTS
)
def test_being_later_never_earns_more_nor_less_than_nothing(points, late, days):
    assignment = Assignment({str(n): worth for n, worth in enumerate(points)}, late=late)
    on_time, sooner, later = (
        score(assignment, Submission(Student("Ada")), Terms(each), {"0", "1"}).total
        for each in (Decimal(0), days, days + 1)
    )
    assert sum(points[:2]) == on_time >= sooner >= later >= 0


def test_an_old_notebook_is_marked_on_what_it_came_with(tmp_path, marked_by_comment, monkeypatch):
    def with_cells(edition, *ids):
        added = [{"cell_type": "code", "source": f"# passes {id}"} for id in ids]
        return json.dumps(edition | {"cells": edition["cells"] + added}).encode()

    monkeypatch.setattr("utils.classroom.editions.unstamped", lambda _: [])
    new, old = handout(manifest_of("6.3")), handout(manifest_of("6.3"))
    stamp = old["metadata"][STAMP]
    stamp["ids"] = " ".join(id for id in stamp["ids"].split() if id != "multi_head_attention")
    content = {
        "new/a": with_cells(new, "attention"),
        "old/a": with_cells(old, "attention"),
        "old but keen/a": with_cells(old, "multi_head_attention"),
    }
    summary, rows = graded(tmp_path, content)
    assert [row[4:] for row in rows] == [
        *(["multi_head_attention", "total", "out_of"], ["0", "4", "10"]),
        *(["", "4", "5"], ["5", "5", "10"]),
    ]
    assert "names 2 students with an old notebook" in summary
    whole = text_of(tmp_path / "out/class.html")
    assert "old4 of 5Has an old edition of 6.3, so is marked without multi_head_attention." in whole
    assert "4 of 5 points" in text_of(tmp_path / "out/feedback/old.html")
    grade_class(tmp_path / "export.zip", tmp_path / "plain", ["6.3"])
    assert rows_of(tmp_path / "plain")[0][-2:] == ["rotary_attention", "total"]
