"""`course train`, `generate` and `data`, as a user meets them. test_data.py has the downloads."""

import math
import os
import shlex
import signal
import subprocess
import sys
import unicodedata
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import typer
from torch.distributed.run import parse_args

from tests.helpers.reference import assert_close, tiny
from utils import cli
from utils.checkpoints import load_checkpoint, read_checkpoint, save_checkpoint, write_checkpoint
from utils.data.downloads import SHA256
from utils.inference.generation import generate_text
from utils.model import EncoderDecoder
from utils.tokenizers import CharTokenizer
from utils.training import trainer

TEXT = "Le café du théâtre, 劇場 🎭\nis shut on Sundays.\n" * 20
LETTERS = CharTokenizer("\n abcdefgé🎭")
TRAIN = "train --preset lesson --text text.txt --out m"


@pytest.fixture
def course(tmp_path, monkeypatch, capsys):
    """Run a command in this process, in a folder that has a text and a model but no data."""
    folder = tmp_path / "my wörk"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("COURSE_DATA_DIR", str(folder / "data"))
    monkeypatch.setenv("COURSE_OFFLINE", "1")
    monkeypatch.setenv("COURSE_DEVICE", "cpu")
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)  # typer replaces it
    Path("text.txt").write_bytes(TEXT.encode())
    save_checkpoint("tiny", tiny(), LETTERS)

    def run(command):
        monkeypatch.setattr(sys, "argv", ["course", *shlex.split(command)])
        with pytest.raises(SystemExit) as ending:
            cli.main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=ending.value.code, out=out, err=err)

    return run


def assert_refused(course, command, *phrases):
    """The command ends in one line that has these phrases, and touches no file."""
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    result = course(command)
    assert isinstance(result.status, str) and "\n" not in result.status and result.out == ""
    assert all(phrase in result.status for phrase in phrases), result.status
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


def weights(path):
    return load_checkpoint(path)[0].state_dict()


def after_each_update(monkeypatch, action):
    update = trainer._update
    monkeypatch.setattr(trainer, "_update", lambda job, loss: (update(job, loss), action(job)))


def test_train_then_generate(course):
    trained = course(f"{TRAIN} --steps 4")
    run = read_checkpoint(Path("m")).run
    assert trained.status == 0 and "100%" in trained.err
    assert trained.out.startswith(f"Saved m: validation loss {run['validation_loss']:.4f} after 4 ")
    assert run["validation_loss"] < math.log(len(set(TEXT))) - 0.5
    written = course("generate --model m --prompt 劇場 --tokens 70")
    assert written.status == 0 and written.out.startswith("劇場") and len(written.out) == 73


def test_without_a_text_it_trains_on_the_real_corpus(real_data, tmp_path, capsys):
    out = tmp_path / "m"
    arguments = ["train", "--preset", "lesson", "--steps", "1", "--out", str(out)]
    cli.app(arguments, standalone_mode=False)
    model, tokenizer = load_checkpoint(out)
    assert tokenizer.vocab_size == 65
    assert sum(weight.numel() for weight in model.parameters()) == 162_561


def test_a_timed_run_stops_after_the_step_that_uses_its_time_up(course):
    assert course(f"{TRAIN} --seconds 1e-9").status == 0
    assert read_checkpoint(Path("m")).run["step"] == 1


def test_ctrl_c_then_resume_equals_an_unbroken_run(course, monkeypatch):
    course(f"{TRAIN}-unbroken --steps 3 --seed 7")
    with monkeypatch.context() as patch:
        after_each_update(patch, lambda _: signal.raise_signal(signal.SIGINT))
        stopped = course(f"{TRAIN} --steps 3 --seed 7")
    assert stopped.status == 130 and stopped.err.endswith("step 1: add --resume to go on.\n")
    assert course("generate --model m --prompt Le --tokens 1").status == 0

    Path("other.txt").write_bytes(TEXT[::-1].encode())
    assert_refused(course, "train --out m --resume --text other.txt", "another text")
    assert_refused(course, f"{TRAIN} --resume --steps 9", "started with --steps 3")
    assert_refused(course, f"{TRAIN} --resume --seconds 9", "started without --seconds")
    assert_refused(course, f"{TRAIN} --resume --seed 0", "started with --seed 7")
    assert_refused(course, "train --out m --resume --preset long", "started with --preset lesson")
    assert course(f"{TRAIN} --resume").status == 0
    assert_close(weights("m"), weights("m-unbroken"), tolerance=0)

    finished = Path("m").read_bytes()
    assert course(f"{TRAIN} --resume").status == 0 and Path("m").read_bytes() == finished


@pytest.mark.parametrize("preset", ["lesson", "sprint"])
def test_byte_pairs_train_resume_and_write(course, monkeypatch, preset):
    Path("text.txt").write_bytes(TEXT.encode() * 3)
    train = f"train --preset {preset} --text text.txt --out m"
    unbroken = course(f"{train}-unbroken --steps 3 --vocab 270")
    run = read_checkpoint(Path("m-unbroken")).run
    assert unbroken.out.endswith(f"That is {run['bits_per_byte']:.3f} bits a byte.\n")
    with monkeypatch.context() as patch:
        after_each_update(patch, lambda _: signal.raise_signal(signal.SIGINT))
        assert course(f"{train} --steps 3 --vocab 270").status == 130
    assert_refused(course, f"{train} --resume --vocab 280", "started with --vocab 270")
    assert course(f"{train} --resume").status == 0
    assert_close(weights("m"), weights("m-unbroken"), tolerance=0)

    model, tokenizer = load_checkpoint("m")
    assert model.config.vocab_size == tokenizer.vocab_size == 270
    chances = model(torch.tensor([tokenizer.encode("Le café")])).softmax(dim=-1)
    assert chances[..., tokenizer.pad_id :].max() < 1e-9  # so it never writes "<end>"
    written = course("generate --model m --prompt Ωmega --tokens 5")  # a letter that it never saw
    assert written.status == 0 and written.out.startswith("Ωmega") and len(written.out) > 6


def test_what_vocab_refuses(course):
    for size in (-1, 0, 259, 16_385):
        assert_refused(course, f"{TRAIN} --vocab {size}", "between 260 and 16,384")
    assert_refused(course, f"{TRAIN} --vocab 300", "too short for --vocab 300", "65 are needed")
    assert_refused(course, "train --preset translation --vocab 300 --out m", "leave --vocab out")
    Path("empty.txt").touch()
    assert_refused(course, "train --text empty.txt --vocab 300 --out m", "too short")


def test_a_text_with_too_few_pairs_gets_a_smaller_vocabulary(course):
    Path("text.txt").write_text(" ab" * 700)
    assert "only 261 tokens, not 500" in course(f"{TRAIN} --steps 1 --vocab 500").err


def test_a_run_from_before_there_was_a_vocab_resumes(course, monkeypatch):
    with monkeypatch.context() as patch:
        after_each_update(patch, lambda _: signal.raise_signal(signal.SIGINT))
        course(f"{TRAIN} --steps 2")
    saved = read_checkpoint(Path("m"))
    del saved.run["vocab"], saved.run["bits_per_byte"]
    write_checkpoint(Path("m"), saved)
    assert_refused(course, f"{TRAIN} --resume --vocab 300", "started without --vocab")
    assert "after 2 steps" in course(f"{TRAIN} --resume").out


DIES_IN_ITS_THIRD_SAVE = """
import os
from utils import cli
from utils.training import trainer
trainer.SAVE_EVERY, saves = 0, iter([True, True, False])
os.fsync = lambda _: next(saves) or os._exit(9)
cli.main()
"""


def test_a_run_killed_under_another_locale_on_a_windows_file_resumes_here(course):
    saved = "\ufeff" + unicodedata.normalize("NFD", TEXT).replace("\n", "\r\n")
    Path("windows.txt").write_bytes(saved.encode())
    command = ["train", "--preset", "lesson", "--text", "windows.txt", "--out", "m", "--steps", "3"]
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    killed = subprocess.run(
        [sys.executable, "-c", DIES_IN_ITS_THIRD_SAVE, *command],
        env=os.environ | ascii_only | {"OMP_NUM_THREADS": str(torch.get_num_threads())},
        capture_output=True,
        timeout=120,
    )
    assert killed.returncode == 9, killed.stderr
    assert read_checkpoint(Path("m")).run["step"] == 1
    assert course(f"{TRAIN} --resume").status == 0
    course(f"{TRAIN}-unbroken --steps 3")
    assert_close(weights("m"), weights("m-unbroken"), tolerance=0)
    assert not list(Path().glob(".*"))


def test_a_nan_is_one_sentence_and_the_checkpoint_opens(course, monkeypatch):
    after_each_update(monkeypatch, lambda job: job.model.head.bias.data.fill_(math.nan))
    assert "m holds the last good checkpoint" in course(f"{TRAIN} --steps 3").status
    assert all(weight.isfinite().all() for weight in weights("m").values())


@pytest.mark.parametrize(
    ("failure", "said"),
    [
        (torch.OutOfMemoryError, "CUDA out of memory"),
        (torch.AcceleratorError, "CUDA error"),
        (RuntimeError, "MPS backend out of memory (MPS allocated: 5.50 GB)"),
    ],
)
@pytest.mark.parametrize("command", [TRAIN, "generate --model tiny --prompt a", "translate Hello"])
def test_a_gpu_that_gives_out_is_one_sentence(course, monkeypatch, command, failure, said):
    def fail(*_):
        raise failure(f"{said}\nand a page of detail")

    monkeypatch.setattr(torch.nn.Embedding, "forward", fail)
    assert course(command).status.startswith(f"The GPU failed ({said}): use --device cpu")


@pytest.mark.parametrize(
    ("content", "phrases"),
    [
        (b"", ["has 0 characters", "641"]),
        ("é".encode() * 640, ["too short", "641"]),
        (TEXT.encode("utf-16"), ["not UTF-8"]),
    ],
    ids=["empty", "short", "utf-16"],
)
def test_a_text_that_cannot_be_used(course, content, phrases):
    Path("text.txt").write_bytes(content)
    assert_refused(course, TRAIN, *phrases)


def test_the_shortest_and_dullest_text_allowed_trains(course):
    Path("text.txt").write_text("a" * 641)
    assert course(f"{TRAIN} --steps 1").status == 0
    assert course("generate --model m --prompt '' --tokens 3").out == "aaa\n"


@pytest.mark.parametrize(
    ("command", "phrase"),
    [
        ("train --out tiny --text text.txt", "already exists"),
        ("train --out text.txt --text text.txt", "already exists"),
        ("train --out . --text text.txt", "is a folder"),
        ("train --out absent/m --text text.txt", "cannot be written"),
        ("train --out text.txt/m --text text.txt", "cannot be written"),
        ("train --out m --text absent.txt", "no text file"),
        ("train --out m --text .", "no text file"),
        ("train --out m", "course data"),
        ("train --out m --preset absent", "choose from"),
        ("train --out tiny --resume", "no run to resume"),
        ("train --out text.txt --resume", "not a checkpoint"),
        (f"{TRAIN} --resume", "no checkpoint file"),
        (f"{TRAIN} --steps 1 --seconds 1", "not both"),
        (f"{TRAIN} --steps 0", "above 0"),
        (f"{TRAIN} --seconds nan", "above 0"),
        (f"{TRAIN} --seconds inf", "at most 1,000,000,000"),
        pytest.param(f"{TRAIN} --steps {10**400}", "at most", id="more steps than a float holds"),
        pytest.param(TRAIN + "m" * 300, "cannot be", id="too long a name"),
        (f"{TRAIN} --seed -1", "between 0 and"),
        (f"{TRAIN} --device cuda:99", "does not work"),
        ("generate --model absent --prompt a", "no checkpoint file"),
        ("generate --model text.txt --prompt a", "not a checkpoint"),
        ("generate --model tiny --prompt 'Act 1’'", "'1', 'A', 't', '’'"),
        ("generate --model tiny --prompt a --temperature -1", "0 or more"),
        ("generate --model tiny --prompt a --top-k 0", "1 or more"),
        ("generate --model tiny --prompt a --top-p 1.5", "(0, 1]"),
        ("generate --model tiny --prompt a --tokens -1", "0 or more"),
        ("generate --model runs/m.safetensors --prompt a", "m.safetensors: check the path."),
        ("generate --model ./runs/m --prompt a", "no checkpoint file at runs/m: check the path."),
        ("generate --model runs/m --prompt a", "no checkpoint file at runs/m"),
        ("generate --model . --prompt a", "has no config.json"),
        ("generate --model tiny --prompt a --chat", "no chat format"),
        ("generate --model tiny --prompt a --device cuda:99", "does not work"),
        ("translate --device cuda:99 Hello", "does not work"),
    ],
)
def test_a_mistake_gets_one_sentence_and_loses_nothing(course, command, phrase):
    assert_refused(course, command, phrase)


def test_data_names_every_absent_file_and_gives_its_advice_once(course):
    status = course("data").status
    assert all(f"{name} is absent and COURSE_OFFLINE" in status for name in SHA256)
    assert status.count("COURSE_DATA_DIR") == 1


@pytest.mark.parametrize("command", ["generate --prompt a --tokens 1", "translate ''"])
def test_the_device_option_overrules_the_environment(course, monkeypatch, command):
    monkeypatch.setenv("COURSE_DEVICE", "cuda:99")
    assert_refused(course, command, "cuda:99")
    assert course(f"{command} --device cpu").status == 0


def test_a_translator_cannot_continue_a_text(course):
    save_checkpoint("translator", tiny(EncoderDecoder), LETTERS)
    assert_refused(course, "generate --model translator --prompt a", "wrong kind")


def test_generate_prints_what_python_would_and_nothing_else(course):
    prompt = "a café bag 🎭"  # longer than the context
    options = "--tokens 30 --temperature 2 --top-k 6 --top-p 0.7 --seed 5"
    result = course(f"generate --model tiny --prompt '{prompt}' {options}")
    expected = generate_text(tiny(), LETTERS, prompt, 30, temperature=2, top_k=6, top_p=0.7, seed=5)
    assert (result.status, result.out, result.err) == (0, expected + "\n", "")


def test_on_windows_a_prompt_is_not_taken_for_file_names(course, monkeypatch):
    monkeypatch.setattr(typer.core, "os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    assert course("generate --prompt t?ny --tokens 0").out == "t?ny\n"


def test_a_path_may_start_from_the_home_folder(course, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(Path.cwd()))
    save_checkpoint("tiny", tiny(), CharTokenizer("\n abcdefg~/"))
    assert course("generate --model ~/tiny --prompt ~/a --tokens 0").out == "~/a\n"
    assert_refused(course, "train --out ~/tiny", str(Path.cwd() / "tiny"))


def test_a_hub_model_without_its_owner_is_suggested_in_full(course):
    assert_refused(course, "generate --model gpt2 --prompt a", "openai-community/gpt2")


def test_translate_with_nothing_to_read(course, monkeypatch):
    monkeypatch.setattr(sys, "stdin", None)
    assert_refused(course, "translate", "give the English as TEXT")


def test_without_a_seed_each_text_is_new(course):
    assert len({course("generate --model tiny --prompt a --tokens 40").out for _ in range(2)}) == 2


def test_the_shipped_model_writes_with_no_data(course):
    result = course("generate --prompt ROMEO: --tokens 40 --temperature 0")
    assert result.out.startswith("ROMEO:\n") and len(result.out.split()) > 5


def test_torchrun_leaves_each_of_our_options_alone():
    # It refuses any, even after `-m utils`, that begins two options of its own.
    options = [o for p in typer.main.get_command(cli.app).commands["train"].params for o in p.opts]
    assert parse_args(["-m", "utils", "train", *options]).training_script_args[1:] == options


def test_the_package_is_the_command():
    command = [sys.executable, "-m", "utils", "generate", "--help"]
    assert "Continue a prompt" in subprocess.run(command, capture_output=True, text=True).stdout
