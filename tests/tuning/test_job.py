"""`course finetune` as its user meets it: what it leaves, what it refuses, and being stopped."""

import errno
import io
import json
import math
import os
import shutil
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch

from tests.helpers.pretend_gpu import PretendGPU
from tests.helpers.pretrained import change_json, change_weights, real
from tests.helpers.tuning import END, conversation, write_lines
from utils import load_pretrained
from utils.pretrained import folder as folders_module
from utils.tuning import job, runs, trainer
from utils.tuning.examples import read_examples

RECORDS = [{"prompt": f"Is {i} fine?", "completion": "ok"} for i in range(20)]
FINISHED = {
    *("config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"),
    *("model.safetensors", "finetune.json"),
    *("adapter/adapter_config.json", "adapter/adapter_model.safetensors"),
}


@pytest.fixture
def tune(bases, command, tmp_path, monkeypatch):
    """Run the command in a folder of its own, which holds `data.jsonl`."""
    monkeypatch.chdir(tmp_path)
    write_lines(Path("data.jsonl"), RECORDS)

    def run(*options, model=bases / "llama", out="out"):
        return command("finetune", "--model", model, "--data", "data.jsonl", "--out", out, *options)

    return run


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def record(folder):
    return json.loads(Path(folder, runs.RECORD).read_bytes())


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_the_folder_and_its_adapter_open_everywhere_as_one_model(tune, bases, command, family):
    import peft
    import transformers

    status, out, notices = tune("--steps", 6, "--rank", 2, model=bases / family, out="a/my módel")
    assert status == 0 and "18 to train on, and 2 held out" in notices and "100%" in notices
    assert contents("a/my módel").keys() == FINISHED
    found = record("a/my módel")
    assert found["after"]["loss"] < found["before"]["loss"]
    assert f"{found['before']['loss']:.3f}" in out and f"{found['after']['loss']:.3f}" in out
    assert "course chat --model 'a/my módel'" in out

    ours, tokenizer = load_pretrained("a/my módel")
    theirs = transformers.AutoModelForCausalLM.from_pretrained("a/my módel")
    their_tokenizer = transformers.AutoTokenizer.from_pretrained("a/my módel")
    question = RECORDS[found["held_out_lines"][0] - 1]["prompt"]
    ids = their_tokenizer.apply_chat_template(conversation(question), add_generation_prompt=True)
    assert (ids := ids["input_ids"]) == tokenizer.encode(tokenizer.chat(question))
    assert theirs.generation_config.eos_token_id == their_tokenizer.eos_token_id == END
    ids = torch.tensor([ids])
    original = load_pretrained(bases / family)[0](ids)
    adapted = peft.AutoPeftModelForCausalLM.from_pretrained("a/my módel/adapter")
    for other in (theirs, adapted):
        torch.testing.assert_close(other(ids).logits, ours(ids), atol=1e-4, rtol=1e-4)
    assert (original - ours(ids)).abs().max() > 0.05


def test_it_learns_an_answer_and_where_to_stop(tune, command, monkeypatch):
    monkeypatch.setattr(trainer, "PEAK_RATE", 0.02)  # a random model has further to go
    status, out, _ = tune("--steps", 60)
    assert status == 0 and "0 of 2      2 of 2" in out and "  after   'ok'\n" in out
    asked = ("--model", "out", "--chat", "--temperature", 0, "--prompt", "Is 77 fine?")
    assert command("generate", *asked)[1].lstrip() == "ok\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"Is 77 fine?\n")))
    assert command("chat", "--model", "out", "--temperature", 0)[:2] == (0, "ok\n")


def test_a_model_keeps_its_own_format_and_a_run_may_go_by_the_clock(tune, bases):
    template = "{% for m in messages %}{{ m.content + eos_token }}{% endfor %}"
    base = shutil.copytree(bases / "llama", "base")
    Path(base, "chat_template.jinja").write_text(template)
    chats = [conversation("hi", "yo", str(i), "ok", system="s") for i in range(2)]
    write_lines(Path("data.jsonl"), [{"messages": chat} for chat in chats])
    assert tune("--seconds", 0.05, model=base)[0] == 0
    assert load_pretrained("out")[1].chat_template == template
    found = record("out")
    assert found["elapsed"] >= 0.05 and found["after"]["answers"] == 1
    assert tune("--seconds", 1e-9, model=base, out="brief")[0] == 0
    found = record("brief")
    assert found["step"] == 1 and found["after"]["loss"] != pytest.approx(found["before"]["loss"])


@pytest.fixture(scope="module")
def unbroken(bases, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    data = write_lines(folder / "data.jsonl", RECORDS)
    job.finetune(str(bases / "llama"), data, folder / "out", steps=4, seed=3)
    return folder / "out"


class Killed(BaseException):
    """Nothing catches it, so nothing is saved on the way out."""


def press_ctrl_c():
    signal.raise_signal(signal.SIGINT)


def kill():
    raise Killed


def fill_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def on_call(patch, owner, name, nth, action):
    original, calls = getattr(owner, name), iter(range(1, 10**6))

    def wrapped(*arguments, **options):
        if next(calls) == nth:
            action()
        return original(*arguments, **options)

    patch.setattr(owner, name, wrapped)


@pytest.mark.parametrize(
    ("owner", "name", "nth", "action", "message"),
    [
        (trainer, "backpropagate", 1, press_ctrl_c, "Stopped at step 0: add --resume"),
        (trainer, "backpropagate", 3, press_ctrl_c, "Stopped at step 2: add --resume"),
        (torch.optim.AdamW, "step", 3, press_ctrl_c, "Stopped at step 3: add --resume"),
        (job.report, "measure", 2, press_ctrl_c, "Stopped at step 4: add --resume"),
        (folders_module, "save_file", 1, press_ctrl_c, "Stopped at step 4: add --resume"),
        (trainer, "backpropagate", 4, kill, None),
        (runs, "save_pretrained", 1, kill, None),
        (os, "fsync", 7, fill_disk, "No space left on device): put that right, then add --resume"),
        (folders_module, "save_file", 1, fill_disk, "No space left on device): put that right"),
    ],
    ids=lambda value: getattr(value, "__name__", str(value))[:16],
)
def test_a_stopped_run_resumes_to_what_an_unbroken_one_reaches(
    tune, unbroken, monkeypatch, owner, name, nth, action, message
):
    monkeypatch.setattr(trainer, "SAVE_EVERY", 0)
    with monkeypatch.context() as patch:
        on_call(patch, owner, name, nth, action)
        if message:
            status, out, notices = tune("--steps", 4, "--seed", 3)
            assert status and not out and message in f"{status}{notices}"
        else:
            with pytest.raises(Killed):
                tune("--steps", 4, "--seed", 3)
            Path("out/.model.partial/new").mkdir(parents=True)  # as a kill among the last renames
            Path("out/model.safetensors").write_text("with no config.json beside it")
    assert "holds an unfinished run: add --resume" in tune("--steps", 4)[0]
    Path("out/notes.txt").write_text("mine")
    assert tune("--resume")[0] == 0
    assert record("out") | {"elapsed": 0} == record(unbroken) | {"elapsed": 0}
    same = {runs.RECORD: None, "notes.txt": b"mine"}
    assert contents("out") | {runs.RECORD: None} == contents(unbroken) | same
    assert not list(Path("out").glob(".*"))


def test_resuming_needs_the_same_run_and_leaves_a_finished_one_alone(tune, bases, monkeypatch):
    assert "holds no run to resume" in tune("--resume")[0]
    with monkeypatch.context() as patch:
        on_call(patch, trainer, "backpropagate", 2, press_ctrl_c)
        assert tune("--steps", 2)[0] == 130
    stopped = contents("out")
    for unfinished in ("out", "out/adapter"):
        with pytest.raises(FileNotFoundError, match="holds an adapter, and no model.*--resume"):
            load_pretrained(unfinished)
    assert "was started with --rank 8" in tune("--resume", "--rank", 4)[0]
    assert "was started without --seconds" in tune("--resume", "--seconds", 4)[0]
    moved = shutil.copytree(bases / "llama", Path("moved"))
    other = shutil.copytree(bases / "llama", Path("other"))
    change_weights(other, lambda weights: {name: w * 1.01 for name, w in weights.items()})
    assert "started from another model" in tune("--resume", model=other)[0]
    write_lines(Path("data.jsonl"), RECORDS[1:])
    assert "started on other examples" in tune("--resume")[0]
    write_lines(Path("data.jsonl"), RECORDS)
    assert contents("out") == stopped

    state = Path("out", runs.STATE)
    state.write_bytes(stopped[runs.STATE][:-9])
    assert "truncated or damaged" in tune("--resume")[0]
    state.write_bytes(stopped[runs.STATE])
    status, out, _ = tune("--resume", model=moved)
    finished = contents("out")
    assert status == 0 and tune("--resume")[:2] == (0, out) and contents("out") == finished
    assert "already exists" in tune()[0]
    change_json(Path("out", runs.RECORD), version=runs.VERSION + 1)
    assert "newer format" in tune("--resume")[0]


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_good_state(tune, monkeypatch):
    monkeypatch.setattr(trainer, "SAVE_EVERY", 0)
    monkeypatch.setattr(
        trainer, "learning_rate", lambda done, *_, **__: math.nan if done > 0.4 else 1e-3
    )
    assert "loss became nan at step 3, so training stopped; out holds" in tune("--steps", 5)[0]
    run, tensors = runs.read_run(Path("out"))
    assert run.step == 2 and all(tensor.isfinite().all() for tensor in tensors.values())
    assert "held-out loss became nan" in tune("--steps", 1, out="short")[0]
    assert not Path("short/model.safetensors").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--rank 0", "between 1 and 64"),
        ("--rank 65", "between 1 and 64"),
        ("--steps 0", "must be above 0"),
        ("--seconds nan", "must be above 0"),
        ("--steps 1 --seconds 1", "not both"),
        ("--seed -1", "between 0 and"),
        ("--data absent.csv", "no text file at absent.csv"),
        ("--data long.jsonl", "Line 21 of long.jsonl has 220 tokens in the chat format"),
        ("--model absent", "neither a model's folder nor a name"),
        ("--out .", "already exists"),
        ("--out data.jsonl", "already exists"),
        ("--out data.jsonl/in", "is a file or is read-only"),
    ],
)
def test_what_is_refused_leaves_everything_as_it_was(tune, options, message):
    write_lines(Path("long.jsonl"), [*RECORDS, {"prompt": "a" * 200, "completion": "b"}])
    before = contents(".")
    status, out, notices = tune(*options.split())
    assert message in status and not out and not notices
    assert contents(".") == before and not Path("out").exists()


def test_an_encoder_and_a_disk_or_memory_with_no_room_are_refused_before_training(
    tune, bases, originals, monkeypatch
):
    assert "writes no text" in tune(model=originals[0] / "bert")[0]
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    assert "has 0 MB free" in tune()[0] and not Path("out").exists()
    once = (bases / "llama/model.safetensors").stat().st_size  # enough to load it, not to save it
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=once))
    assert load_pretrained(bases / "llama") and "GB of memory" in tune()[0]


def test_the_files_of_a_killed_save_count_as_room(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10))
    (tmp_path / ".model.partial").mkdir()
    (tmp_path / ".model.partial/weights").write_bytes(bytes(90))
    runs.require_room(tmp_path, 100)
    with pytest.raises(OSError, match="make room"):
        runs.require_room(tmp_path, 101)


def test_no_tensor_is_left_on_the_wrong_device(tune):
    with PretendGPU():
        assert tune("--steps", 2, "--device", "mps")[0] == 0


def test_each_reading_takes_every_example_once_in_a_new_order(tmp_path):
    examples = read_examples(write_lines(tmp_path / "a.jsonl", RECORDS))
    lines = [example.line for step in range(5) for example in trainer.batches(examples, 0)(step)]
    assert sorted(lines[:20]) == sorted(lines[20:]) == list(range(1, 21))
    assert lines[:20] != lines[20:]


@pytest.mark.extra
def test_a_real_model_learns_to_answer_and_peft_finds_it_by_its_name_on_the_hub(tune):
    import peft
    import transformers

    real(name := "distilbert/distilgpt2")
    assert tune("--steps", 12, model=name)[0] == 0
    found = record("out")
    assert (found["before"]["exact"], found["after"]["exact"]) == (0, 2)
    assert found["after"]["written"] == [{"text": "ok", "stopped": True}] * 2
    named = peft.PeftConfig.from_pretrained("out/adapter").base_model_name_or_path
    base = transformers.AutoModelForCausalLM.from_pretrained(named, local_files_only=True)
    merged, tokenizer = load_pretrained("out")
    ids = torch.tensor([tokenizer.encode(tokenizer.chat("Is it fine?"))])
    logits = peft.PeftModel.from_pretrained(base, "out/adapter")(ids).logits
    assert named == name and (logits - merged(ids)).abs().max() < 5e-3
