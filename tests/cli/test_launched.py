"""`torchrun ... -m utils train`: several processes do what one does, and stop together."""

import os
import signal
import time
from functools import partial

import psutil
import pytest
import torch

from tests.helpers import teams
from tests.helpers.reference import assert_close
from tests.helpers.teams import after_updates, run_team, torchruns
from utils.checkpoints import read_checkpoint
from utils.data.practice import PRACTICE_TEXT
from utils.data.text import read_text
from utils.training.recipes import RECIPES

pytestmark = [
    pytest.mark.extra,  # they start over a hundred processes
    pytest.mark.skipif(os.name == "nt", reason="These tests fork, and send signals."),
]

TEXT = read_text(PRACTICE_TEXT)[:4000]
TRAIN = "train --preset sprint --text text --out m"
FIVE_STEPS = f"{TRAIN} --steps 5"


def machine(folder):
    folder.mkdir()
    (folder / "text").write_text(TEXT, encoding="utf-8")
    return folder


@pytest.fixture
def a(tmp_path):
    return machine(tmp_path / "a")


@pytest.fixture
def b(tmp_path):
    return machine(tmp_path / "b")


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = machine(tmp_path_factory.mktemp("unbroken") / "a")
    run_team([folder], FIVE_STEPS)
    return read_checkpoint(folder / "m")


def assert_same_model(actual, expected):
    """The models agree, but for rounding. Their weights may not: some do not affect the logits."""
    assert actual.run["step"] == expected.run["step"]
    assert actual.run["validation_loss"] == pytest.approx(expected.run["validation_loss"], abs=1e-4)
    ids = torch.tensor([expected.tokenizer.encode(TEXT[:40])])
    inputs = [ids] * (1 + hasattr(expected.model, "encoder"))
    assert_close(actual.model(*inputs), expected.model(*inputs), 2e-3)


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def last_line(ending):
    assert "Traceback" not in ending.err and ending.out == ""
    return ending.err.splitlines()[-1]


def at_step(step, action, *arguments):
    return partial(after_updates, step, partial(action, *arguments))


@pytest.mark.parametrize("preset", [*RECIPES, "translation", "sprint --vocab 270"])
def test_two_processes_train_the_model_that_one_does(a, b, preset):
    command = f"train --preset {preset} --out m --steps 2" + " --text text" * (preset[0] != "t")
    run_team([b], command)
    writer, other = run_team([a, a], command)
    assert writer.status == 0 and writer.out.startswith("Saved m") and "100%" in writer.err
    assert (other.status, other.out, other.err) == (0, "", "")
    assert_same_model(read_checkpoint(a / "m"), read_checkpoint(b / "m"))


def test_a_run_goes_on_with_any_number_and_one_copy_of_the_checkpoint(a, b, unbroken):
    stop = at_step(1, teams.send_itself, signal.SIGINT)
    for folders, option in [([a], ""), ([a, b], "--resume"), ([a, b, b], "--resume")]:
        endings = run_team(folders, f"{FIVE_STEPS} {option}", {0: stop})
        assert {ending.status for ending in endings} == {130}
    assert read_checkpoint(a / "m").run["step"] == 3
    assert run_team([a], "train --text text --out m --resume")[0].status == 0
    assert_same_model(read_checkpoint(a / "m"), unbroken)
    finished = files(a)
    writer, other = run_team([a, b], f"{TRAIN} --resume")
    assert "after 5 steps" in writer.out and (writer.status, other.status) == (0, 0)
    assert files(a) == finished and files(b).keys() == {"text"}


def test_machines_with_different_clocks_keep_one_schedule(a, b):
    slow, usual, quick = (partial(teams.seconds_a_step, seconds) for seconds in (5, 3, 1))
    endings = run_team([a, b], f"{TRAIN} --seconds 10", {0: quick, 1: slow})
    assert [ending.status for ending in endings] == [0, 0]
    run_team([b], f"{TRAIN} --seconds 10", {0: usual})
    assert read_checkpoint(a / "m").run["step"] == 4
    assert_same_model(read_checkpoint(a / "m"), read_checkpoint(b / "m"))


@pytest.mark.parametrize(
    ("rank", "twist", "status", "phrase", "kept"),
    [
        (1, at_step(2, teams.send_itself, signal.SIGINT), 130, "Stopped at step 2", 2),
        (2, at_step(2, teams.send_itself, signal.SIGTERM), 130, "Stopped at step 2", 2),
        (2, at_step(2, teams.lose_the_launcher), 130, "Stopped at step 2", 2),
        (1, at_step(2, teams.spoil_a_weight), 1, "became nan at step 2", 1),
        (0, at_step(2, teams.fill_the_disk), 1, "No space left on device): put that right", 1),
        (0, at_step(5, teams.fill_the_disk), 1, "No space left on device): put that right", 4),
    ],
    ids=["ctrl-c", "sigterm", "launcher killed", "nan", "full disk", "full disk at the end"],
)
def test_what_stops_one_stops_all_with_a_message_on_each_machine(
    a, b, rank, twist, status, phrase, kept
):
    writer, beside, remote = endings = run_team([a, a, b], FIVE_STEPS, {rank: twist}, save_every=0)
    assert {ending.status for ending in endings} == {status}
    assert phrase in last_line(writer) and phrase in last_line(remote)
    assert beside.err == "" and "%" not in remote.err
    assert read_checkpoint(a / "m").run["step"] == kept


@pytest.mark.parametrize("victim", [0, 1])
def test_the_others_end_when_one_is_killed(a, b, unbroken, victim):
    kill = at_step(3, teams.send_itself, signal.SIGKILL)
    endings = run_team([a, a, b], FIVE_STEPS, {victim: kill}, save_every=0)
    assert endings.pop(victim).status == -9
    assert all(ending.status == 1 and "add --resume" in last_line(ending) for ending in endings)
    assert read_checkpoint(a / "m").run["step"] == 2
    run_team([a, b], f"{TRAIN} --resume")
    assert_same_model(read_checkpoint(a / "m"), unbroken)


def test_a_process_that_fails_by_itself_says_why(a):
    writer, other = run_team([a, a], FIVE_STEPS, {1: at_step(1, teams.run_out_of_memory)})
    assert (writer.status, other.status) == (1, 1)
    assert "Another process has ended" in last_line(writer) and "GPU failed" in last_line(other)


@pytest.mark.parametrize(
    ("command", "phrase"),
    [
        ("train --text text --out text", "text already exists"),
        (f"{TRAIN} --steps 0", "above 0"),
        (f"{TRAIN} --resume", "no checkpoint file"),
        (f"{TRAIN} --device cuda:99", "does not work"),
        (f"{TRAIN} --stepz 3", "No such option"),
    ],
)
def test_a_mistake_is_told_once(a, command, phrase):
    before = files(a)
    writer, other = run_team([a, a], command)
    assert phrase in last_line(writer) and other.err == ""
    assert writer.status == other.status != 0 and files(a) == before


@pytest.mark.parametrize(
    ("options", "twist", "phrase"),
    [
        ("--seed 1", None, "differ in --seed (None in process 0, and 1 in process 1)"),
        ("--resume", None, "differ in --resume"),
        ("--text other", None, "differ in their text"),
        ("--text absent", None, "no text file"),
        ("", teams.another_torch, "and 2.0.1 in process 1"),
        ("", teams.edited_code, "differ in the course's training code"),
    ],
)
def test_machines_that_differ_are_refused(a, b, options, twist, phrase):
    (b / "other").write_text(TEXT[::-1], encoding="utf-8")
    for ending in run_team([a, b], [TRAIN, f"{TRAIN} {options}"], {1: twist}):
        assert ending.status == 1 and phrase in last_line(ending) and ending.err.count("\n") == 1
    assert files(a).keys() == {"text"}


def test_a_mistyped_option_on_one_machine_ends_the_other(a, b):
    writer, remote = run_team([a, b], [TRAIN, f"{TRAIN} --stepz 3"])
    assert writer.status == 1 and "Another process has ended" in last_line(writer)
    assert remote.status == 2 and "No such option" in last_line(remote)


def test_a_copy_of_the_text_may_have_another_name_and_other_line_ends(a, b, unbroken):
    (b / "copy").write_bytes(TEXT.replace("\n", "\r\n").encode("utf-8-sig"))
    run_team([a, b], [FIVE_STEPS, f"{FIVE_STEPS} --text copy --out absent/m"])
    assert_same_model(read_checkpoint(a / "m"), unbroken)


def test_processes_that_cannot_connect_say_what_to_check(a, b):
    for ending in run_team([a, b], TRAIN, dict.fromkeys([0, 1], teams.no_such_interface)):
        assert ending.status == 1 and "set GLOO_SOCKET_IFNAME" in last_line(ending)


def test_only_train_runs_on_several_processes(a):
    for ending in run_team([a, a], "finetune --model x --data text --out tuned"):
        assert ending.status == 1 and "leave torchrun out" in last_line(ending)


def wait_for_a_checkpoint(folder, launchers):
    deadline = time.monotonic() + teams.PATIENCE
    while not (folder / "m").exists():
        assert all(launcher.is_alive() for launcher in launchers) and time.monotonic() < deadline
        time.sleep(0.05)


def test_two_launchers_finish_what_one_process_began(a, b, unbroken):
    run_team([a], FIVE_STEPS, {0: at_step(1, teams.send_itself, signal.SIGINT)})
    with torchruns([a, b], f"{TRAIN} --resume") as (_, endings):
        first, second = endings()
    assert (first.status, second.status, second.out) == (0, 0, "") and "Saved m" in first.out
    assert_same_model(read_checkpoint(a / "m"), unbroken)


@pytest.mark.parametrize("victim", [0, 1])
def test_both_launchers_end_when_the_process_of_either_is_killed(a, b, victim):
    with torchruns([a, b], f"{TRAIN} --steps 1000000") as (launchers, endings):
        wait_for_a_checkpoint(a, launchers)
        psutil.Process(launchers[victim].pid).children()[0].kill()
        ended = endings()
    assert [ending.status for ending in ended] == [1, 1]
    assert ended[1 - victim].err.count("Another process has ended") == 1
    assert read_checkpoint(a / "m").run["steps"] == 1_000_000


def test_ctrl_c_at_the_launcher_saves_the_step_that_was_reached(a):
    with torchruns([a], f"{TRAIN} --steps 1000000", each=2) as (launchers, endings):
        wait_for_a_checkpoint(a, launchers)
        os.kill(launchers[0].pid, signal.SIGINT)
        [ending] = endings()
    step = read_checkpoint(a / "m").run["step"]
    assert ending.status != 0 and step > 0 and ending.err.count(f"Stopped at step {step:,}:") == 1
