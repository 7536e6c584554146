"""`translate` and `course translate` with the shipped model, as a user meets them."""

import io
import math
import sys
import unicodedata

import pytest
import sacrebleu
import torch
from hypothesis import given
from hypothesis import strategies as st

from utils import cli, load_checkpoint, save_checkpoint
from utils.checkpoints import read_checkpoint
from utils.model import Config, DecoderOnly, EncoderDecoder
from utils.tokenizers import BPETokenizer, CharTokenizer
from utils.translation import TRANSLATOR_MODEL, load_captions, source_ids, translate
from utils.translation.job import PRESETS, SHIPPED

DOG = "A black dog is running in the snow."
CHIEN = "Un chien noir court dans la neige."
CAFE = 'A man\'s dog sits by a "café" sign.'
BYTES = BPETokenizer([])


@pytest.fixture(scope="module")
def shipped():
    return load_checkpoint(TRANSLATOR_MODEL, "encoder-decoder")


@pytest.fixture
def course(monkeypatch, capsys):
    """Run `course translate`, and return its exit status or message, and its output."""
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)  # typer replaces it

    def run(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["course", "translate", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin), encoding="ascii"))
        with pytest.raises(SystemExit) as ending:
            cli.main()
        return ending.value.code, capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    "typed",
    [
        CAFE.upper(),
        CAFE.lower(),
        unicodedata.normalize("NFD", CAFE),
        "A man’s dog sits by a “café” sign.",
        "A man´s dog sits by a „café“ sign.",
        '\ufeff  A man\'s\tdog\u00a0sits  by a\u200b "café" sign. \r',
    ],
)
def test_ways_of_typing_a_sentence_give_the_same_ids(shipped, typed):
    _, tokenizer = shipped
    assert source_ids(tokenizer, typed) == [*tokenizer.encode(" " + CAFE), tokenizer.end_id]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_lines_stay_aligned(course, end):
    text = end.join(["\ufeff", DOG, "", " \t", "Two\fmen.", DOG, ""])
    expected = f"\n{CHIEN}\n\n\nDeux hommes.\n{CHIEN}\n"
    assert course(stdin=text.encode()) == course(text) == (0, expected)


def test_no_input_gives_no_output(course):
    assert course() == (0, "")


def test_the_help_says_what_the_model_is_poor_at(course):
    assert "picture captions" in " ".join(course("--help")[1].split())


@pytest.mark.parametrize(
    ("arguments", "stdin", "phrase"),
    [
        (
            [],
            b"A dog.\n" + b"dog " * 500,
            "Line 2 is 501 tokens long, and the model's limit is 128",
        ),
        ([], CAFE.encode("latin-1"), "not UTF-8"),
        ([], DOG.encode("utf-16-le"), "not UTF-8"),
        (["--beam", 0, DOG], b"", "between 1 and 256"),
        (["--beam", 10**9, DOG], b"", "between 1 and 256"),
        (["--model", "absent", DOG], b"", "no checkpoint file"),
    ],
    ids=["long", "latin-1", "utf-16", "no beam", "huge beam", "no model"],
)
def test_bad_input_gets_one_sentence(course, arguments, stdin, phrase):
    message, output = course(*arguments, stdin=stdin)
    assert phrase in message and "\n" not in message and not output


def test_input_has_the_limit_of_any_other_text(course):
    message, output = course(stdin=b"\n" * 100_000_001)
    assert "over the limit of 100 MB" in message and not output


@pytest.mark.parametrize(
    ("model", "tokenizer", "phrase"),
    [
        (DecoderOnly(Config(259)), BYTES, "wrong kind"),
        (EncoderDecoder(Config(2)), CharTokenizer("ab"), "start, end and padding"),
        (EncoderDecoder(Config(259)), BYTES, "start, end and padding"),
    ],
)
def test_a_model_that_is_no_translator_is_refused(course, tmp_path, model, tokenizer, phrase):
    save_checkpoint(tmp_path / "m", model, tokenizer)
    assert phrase in course("--model", tmp_path / "m", DOG)[0]


def test_a_bare_string_is_not_taken_for_a_list_of_letters(shipped):
    with pytest.raises(ValueError, match="list of sentences"):
        translate(*shipped, DOG)


def test_an_open_file_serves_as_the_sentences(shipped):
    assert translate(*shipped, io.StringIO(f"\n{DOG}\n"), beam=2.0) == ["", CHIEN]


@pytest.mark.parametrize(
    "setting", [{"beam": 2.5}, {"alpha": -1}, {"alpha": 1000.0}, {"alpha": math.nan}]
)
def test_settings_out_of_range_are_refused(shipped, setting):
    with pytest.raises(ValueError, match=f"{next(iter(setting))} must .* between"):
        translate(*shipped, [DOG], **setting)


@pytest.mark.parametrize("beam", [1, 3])
def test_in_python_a_model_that_cannot_translate_is_told_why(beam):
    config = Config(BYTES.vocab_size, n_layers=1, pad_id=BYTES.pad_id)
    diverged = EncoderDecoder(config)
    diverged.head.bias.data[7] = math.nan
    for model, phrase in [
        (DecoderOnly(config), "needs an EncoderDecoder"),
        (diverged, "NaN.*train"),
    ]:
        with pytest.raises(ValueError, match=phrase):
            translate(model, BYTES, ["a"], beam)


@pytest.mark.parametrize("beam", [1, 3])
def test_a_model_with_a_learners_own_attention_translates_as_the_reference_does(beam):
    class Own(torch.nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def forward(self, x, mask=None):
            return self.inner(x, mask)

    torch.manual_seed(0)
    model = EncoderDecoder(Config(BYTES.vocab_size, n_layers=1, pad_id=BYTES.pad_id)).double()
    expected, block = translate(model, BYTES, ["a", "bcd"], beam), model.decoder.blocks[0]
    block.attention = Own(block.attention)
    assert all(expected) and translate(model, BYTES, ["a", "bcd"], beam) == expected


@pytest.mark.parametrize("beam", [1, 3])
def test_a_model_that_wants_newlines_and_special_tokens_gets_none(beam):
    model = EncoderDecoder(Config(BYTES.vocab_size, context=16, pad_id=BYTES.pad_id))
    with torch.no_grad():
        model.head.bias[[BYTES.pad_id, BYTES.start_id, *b"\n\r\0\x1b"]] = 60
        model.head.bias[ord("x")] = 30
        model.head.bias[BYTES.end_id] = -1000
    longest = "a" * 14  # with its space and end token, the whole context
    assert translate(model, BYTES, ["a", longest], beam, alpha=3) == ["x" * 15] * 2
    assert model.training


@given(st.lists(st.text(max_size=8), max_size=3))
def test_any_text_gives_one_line_each(sentences):
    torch.manual_seed(0)
    babbler = EncoderDecoder(Config(BYTES.vocab_size, 512, 8, 2, 1, 8, pad_id=BYTES.pad_id))
    french = translate(babbler, BYTES, sentences, beam=2)
    assert len(french) == len(sentences)
    assert all(len(f"{line}.".splitlines()) == 1 for line in french)


def test_the_shipped_model_is_a_finished_run_of_the_preset():
    checkpoint = read_checkpoint(TRANSLATOR_MODEL)
    assert checkpoint.run["step"] == PRESETS["translation"].steps
    assert vars(checkpoint.model.config) | {"pad_id": None} == vars(SHIPPED.config)
    assert TRANSLATOR_MODEL.stat().st_size < 10_500_000


@pytest.mark.extra
def test_the_shipped_model_scores_57_and_batching_changes_nothing(shipped, real_data):
    english, french = load_captions("test")
    found = translate(*shipped, english)
    assert sacrebleu.corpus_bleu(found, [french]).score >= 57
    assert [translate(*shipped, [sentence])[0] for sentence in english[:10]] == found[:10]
