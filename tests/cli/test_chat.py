"""`course chat`, piped and at a terminal. tests/inference/test_conversation.py has the cache."""

import errno
import io
import os
import sys

import pytest

from tests.helpers.pretrained import command, folders, originals, real  # noqa: F401
from tests.helpers.reference import tiny
from tests.helpers.talkers import TEMPLATE, saved_llama
from utils import load_pretrained, save_checkpoint
from utils.inference.conversation import Conversation
from utils.tokenizers import CharTokenizer

CLEAN = "Café?\n劇場 🎭\nwhy\n"


@pytest.fixture(scope="module")
def talker(tmp_path_factory):
    return saved_llama(tmp_path_factory.mktemp("chat") / "mon modèle", template=TEMPLATE)


@pytest.fixture
def chat(command, talker, monkeypatch):  # noqa: F811
    def run(piped, *options, model=talker):
        piped = piped.encode() if isinstance(piped, str) else piped
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(piped), "ascii"))
        chosen = ["--model", model, "--tokens", 5] if model else []
        return command("chat", *chosen, "--temperature", 0, *options)

    return run


def replies(talker, questions, system=None):
    conversation, said = Conversation(*load_pretrained(talker), system, 5, 0), ""
    for question in questions.splitlines():
        conversation.ask(question)
        said += "".join(conversation.reply()).lstrip() + "\n"
    return said


def test_standard_output_has_the_replies_and_nothing_else(chat, talker):
    status, out, err = chat(CLEAN, "--system", "Be brief.")
    assert status == 0 and out == replies(talker, CLEAN, "Be brief.") != replies(talker, CLEAN)
    assert set(err.splitlines()) == {"[The reply was cut at --tokens 5.]"}
    assert chat("") == (0, "", "")


@pytest.mark.parametrize(
    "piped",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("é", "e\u0301").rstrip(),
        "\n" + CLEAN.replace("\n", " \n\t\n"),
    ],
)
def test_a_file_as_people_save_it(chat, talker, piped):
    assert chat(piped)[:2] == (0, replies(talker, CLEAN))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("Café".encode("cp1252"), "UTF-8"),
        (b"x" * 500, "room for 123"),
        (b"a" + b" " * 2_500_000 + b"b", "over 1,000,000 characters"),
    ],
    ids=["cp1252", "long", "huge"],
)
def test_a_bad_line_is_refused_and_the_rest_are_answered(chat, talker, line, cause):
    status, out, err = chat(b"one\n" + line + b"\ntwo\n")
    assert (status, out) == (1, replies(talker, "one\ntwo"))
    assert "Line 2 gets no reply" in err and cause in err


def test_it_says_when_turns_are_dropped_or_a_reply_meets_the_end_of_the_context(chat):
    status, _, err = chat("one\ntwo\n", "--tokens", 500)
    assert status == 0 and err.splitlines()[:2] == [
        "[The reply was cut at the end of the model's context.]",
        "[The context is full: dropped the oldest turn and its reply.]",
    ]


def test_a_huge_context_is_used_only_up_to_a_limit(chat, tmp_path):
    model = saved_llama(tmp_path / "long", template=TEMPLATE, max_position_embeddings=2**24)
    assert "room for 32,763" in chat("x" * 40_000, model=model)[2]


def test_a_full_disk_under_the_replies_is_one_sentence(chat, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("builtins.print", full)
    assert chat("one\n")[0] == "The disk is full: make room, and run the command again."


def test_a_seed_repeats_a_conversation(chat):
    def said(*seed):
        return chat(CLEAN, "--temperature", 5, *seed)[1]

    assert said("--seed", 1) == said("--seed", 1) != said("--seed", 2) and said() != said()


def test_piped_ctrl_c_stops_one_reply_and_two_in_a_row_end_it(chat, monkeypatch):
    def reply(conversation):
        yield conversation.exchanges[-1].question
        if conversation.exchanges[-1].question == "stop":
            raise KeyboardInterrupt
        yield "!"

    monkeypatch.setattr(Conversation, "reply", reply)
    assert chat("stop\ngo\nstop\ngo\n")[:2] == (0, "stop\ngo!\nstop\ngo!\n")
    assert chat("stop\nstop\ngo\n")[:2] == (130, "stop\nstop\n")


def test_white_space_before_a_reply_is_not_shown(chat, monkeypatch):
    monkeypatch.setattr(Conversation, "reply", lambda _: iter(["\n", " ", " a", " b", "\n", "c"]))
    assert chat("one\n")[1] == "a b\nc\n"


def test_refusals(chat, talker, folders):  # noqa: F811
    def refused(saying, *options, model=talker):
        status, out, _ = chat("one\n", *options, model=model)
        assert saying in status and "\n" not in status and not out

    for family in ("gpt2", "bert"):  # before their weights are wanted
        (folders / family / "model.safetensors").unlink()
    refused("has no chat format", model=folders / "gpt2")
    refused("is an encoder", model=folders / "bert")
    save_checkpoint(folders / "mine", tiny(), CharTokenizer("abcdefghijk"))
    refused("use `course generate`", model=folders / "mine")
    refused("neither a model's folder nor a name", model=folders / "nothing")
    refused("temperature must be 0 or more", "--temperature", -1)
    refused("system message is not plain text in UTF-8", "--system", "caf\udce9")
    refused("system message leaves no room", "--system", "x" * 500)


@pytest.mark.extra
def test_the_default_model_remembers_an_earlier_turn(chat):
    real("HuggingFaceTB/SmolLM2-135M-Instruct")
    status, out, _ = chat("My dog is called Biscuit.\nWhat is my dog called?\n", model=None)
    assert status == 0 and "Biscuit" in out.splitlines()[-1]


@pytest.mark.extra  # Windows has no pseudo-terminals of this kind
def test_at_a_terminal(tmp_path):
    import pexpect

    # It has no end token, so each reply goes on until it is stopped.
    options = {"max_position_embeddings": 20_000, "eos_token_id": None}
    endless = saved_llama(tmp_path / "endless", template=TEMPLATE, **options)
    arguments = ["-m", "utils.cli", "chat", "--model", str(endless), "--tokens", "9999"]
    variables = os.environ | {"LC_ALL": "C"}  # under UTF-8, readline itself passes over bad bytes
    with pexpect.spawn(sys.executable, arguments, timeout=120, env=variables) as terminal:
        terminal.expect_exact("\n> ")
        for line in ("Café?", "and again"):
            terminal.sendline(line)
            terminal.expect(rb"(?s)\n.{200}")  # streamed, long before the reply could end
            terminal.sendintr()
            terminal.expect_exact("[Stopped.]\r\n\r\n")
            terminal.expect_exact("> ")
        terminal.send(b"caf\xe9 \n")
        terminal.expect_exact("not plain text in UTF-8")
        terminal.expect_exact("> ")
        terminal.send("half a line")
        terminal.expect_exact("half a line")
        terminal.sendintr()
        terminal.expect_exact("Ctrl-D ends the conversation.")
        terminal.expect_exact("> ")
        terminal.sendeof()
        terminal.expect(pexpect.EOF)
        assert terminal.wait() == 0 and not terminal.before.strip()
