"""Saved folders against transformers and `load_pretrained`, and what is refused or left alone."""

import errno
import os
import shutil
import stat
from dataclasses import replace
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch import nn

from tests.helpers.pretrained import TINY, WORDS, change_json, publish, real
from tests.helpers.reference import assert_close, tiny
from utils import load_pretrained, save_pretrained
from utils.pretrained import MODELS, byte_level_tokenizer, gpt2_words
from utils.pretrained.byte_level import publishable
from utils.tokenizers import BPETokenizer, CharTokenizer

IDS = torch.randint(1, len(WORDS), (3, 16), generator=torch.Generator().manual_seed(0))
TEMPLATE = "ask {{ messages[0].content }}{{ eos_token }}{{ ' answer' if add_generation_prompt }}"
TEXT = "In 1843, Ada wrote: “it's  woven”.\n Café 劇場 🎭"
MERGES = [(116, 104), (256, 101), (32, 257), (195, 169)]  # th, the, " the", é


def reopened(folder):
    """Return the model and tokenizer as transformers opens them, with no weight amiss."""
    import transformers

    is_bert = transformers.AutoConfig.from_pretrained(folder).model_type == "bert"
    auto = transformers.AutoModelForMaskedLM if is_bert else transformers.AutoModelForCausalLM
    model, report = auto.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    assert model.config.architectures == [type(model).__name__] and model.dtype == torch.float32
    return model, transformers.AutoTokenizer.from_pretrained(folder)


@torch.no_grad()
def changed(model, by=0.1):
    for weight in model.parameters():
        weight += by * torch.randn(weight.shape)
    return model


def assert_both_reopen(folder, model):
    assert_close(load_pretrained(folder)[0](IDS), model(IDS))
    assert_close(reopened(folder)[0](IDS).logits, model(IDS), 1e-4)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def llama(originals):
    return load_pretrained(originals[0] / "llama")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "mes modèles" / "tuned"


@pytest.mark.parametrize(
    ("family", "options"),
    [
        *((family, {}) for family in TINY),
        ("gpt2", {"tie_word_embeddings": False, "n_inner": 20}),
        ("llama", {"tie_word_embeddings": False, "attention_bias": True, "mlp_bias": True}),
    ],
)
def test_changed_weights_reopen_in_both_programs(tmp_path, out, family, options):
    publish(tmp_path / "first", family, **options)
    change_json(tmp_path / "first" / "config.json", dtype="bfloat16")  # too coarse for the change
    model, tokenizer = load_pretrained(tmp_path / "first")
    changed(model).train()
    state = torch.get_rng_state()
    save_pretrained(out, model, tokenizer)
    assert model.training and torch.get_rng_state().equal(state)
    assert_both_reopen(out, model)
    assert load_pretrained(out)[0].config == model.config
    assert len({stat.S_IMODE(path.stat().st_mode) for path in out.iterdir()}) == 1
    assert list(out.parent.iterdir()) == [out]


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_a_head_may_be_untied_and_a_block_dropped(originals, out, family):
    model, tokenizer = load_pretrained(originals[0] / family)
    model.head.weight = nn.Parameter(torch.randn_like(model.head.weight))
    del model.stack.blocks[0]
    model.config = replace(model.config, n_layers=1)
    save_pretrained(out, model, tokenizer)
    assert_both_reopen(out, model)


def test_a_new_chat_format_and_new_end_tokens_are_kept(folders):
    folder = folders / "llama"
    options = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "</s>"}
    change_json(folder / "tokenizer_config.json", **options)
    change_json(folder / "generation_config.json", repetition_penalty=1.5)
    (folder / "chat_template.jinja").write_text("the old format")
    model, tokenizer = load_pretrained(folder)
    model.config, tokenizer.chat_template = replace(model.config, end_ids=(3, 5)), TEMPLATE
    save_pretrained(folder, model, tokenizer, overwrite=True)

    (ours, our_tokenizer), (theirs, their_tokenizer) = load_pretrained(folder), reopened(folder)
    assert list(ours.config.end_ids) == theirs.generation_config.eos_token_id == [3, 5]
    assert our_tokenizer.end_id == their_tokenizer.eos_token_id == 3
    assert theirs.generation_config.repetition_penalty == 1.5
    asked = [{"role": "user", "content": "a b c d"}]
    expected = their_tokenizer.apply_chat_template(asked, add_generation_prompt=True)["input_ids"]
    assert our_tokenizer.chat("a b c d") == "ask a b c d[MASK] answer"
    assert our_tokenizer.encode(our_tokenizer.chat("a b c d")) == expected


class OwnLlama(nn.Module):
    """A class that the course does not know, with the hub's names, and random weights."""

    def __init__(self, tied, n_special=1):
        import transformers

        super().__init__()
        sizes = TINY["llama"] | {"vocab_size": 260 + n_special, "tie_word_embeddings": tied}
        inner = changed(transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes)), 0.4)
        self.config, self.model, self.lm_head = SimpleNamespace(**sizes), inner.model, inner.lm_head

    def forward(self, ids):
        return self.lm_head(self.model(ids).last_hidden_state)


@pytest.mark.parametrize("tied", [True, False])
def test_a_llama_made_from_nothing_is_a_standard_folder(out, tied):
    model, tokenizer = OwnLlama(tied), byte_level_tokenizer(MERGES)
    save_pretrained(out, model, tokenizer)
    (ours, our_tokenizer), (theirs, their_tokenizer) = load_pretrained(out), reopened(out)
    assert_close(ours(IDS), model(IDS), 1e-4)
    assert_close(theirs(IDS).logits, model(IDS))
    assert ours.config.tie_weights == theirs.config.tie_word_embeddings == tied
    assert ours.config.end_ids == (260,) == (theirs.generation_config.eos_token_id,)
    assert their_tokenizer.eos_token_id == theirs.config.bos_token_id == 260
    assert our_tokenizer.encode("the thé the") == [257, 32, 256, 259, 258]
    assert their_tokenizer.encode(TEXT) == our_tokenizer.encode(TEXT) == tokenizer.encode(TEXT)
    assert their_tokenizer.decode(tokenizer.encode(TEXT)) == TEXT


def test_the_courses_own_tokenizer_is_saved_with_its_ids(out):
    tokenizer = BPETokenizer(MERGES)
    save_pretrained(out, OwnLlama(True, n_special=3), tokenizer)
    (model, ours), (_, theirs) = load_pretrained(out), reopened(out)
    assert theirs.encode(TEXT) == ours.encode(TEXT) == tokenizer.encode(TEXT)
    special = tokenizer.pad_id, tokenizer.start_id, tokenizer.end_id
    assert (theirs.pad_token_id, theirs.bos_token_id, theirs.eos_token_id) == special
    assert (ours.pad_id, ours.start_id, *model.config.end_ids) == special


AWKWARD = "a_1' \n\t\x1c\x85\xa0\u2028,\u0301\u093f½²‿Ⓐ劇🎭"  # on which kinds of regex differ


@given(st.text(AWKWARD, max_size=40))
@example(AWKWARD + "".join(f"a{c} {c},{c}{c}" for c in AWKWARD))
@example("a" * 150 + " " * 150 + "," * 150)
def test_a_saved_tokenizer_cuts_words_where_the_courses_does(text):
    tokenizer = BPETokenizer.train(text, 1000)  # so that each word is one token
    assert publishable(tokenizer).encode(text) == tokenizer.encode(text)


def test_gpt2s_rule():
    words = ["We", "'ll", " pay", " 25", "€!", " ", " Café", "\n", "劇場", " 🎭"]
    assert gpt2_words("".join(words)) == words


def test_every_byte_has_the_spelling_that_gpt2_gives_it():
    text = "".join(map(chr, [*range(0x800), *range(0x800, 0xD800, 0x400), 0xE000, 0xF000]))
    text += "".join(map(chr, range(0x10000, 0x110000, 0x10000)))
    tokenizer = byte_level_tokenizer([])
    assert tokenizer.encode(text) == list(text.encode()) and tokenizer.decode(text.encode()) == text


@pytest.mark.parametrize(
    ("merges", "message"),
    [([(256, 97)], "does not exist yet"), ([(97, 97), (256, 97), (97, 256)], "257 and 258")],
)
def test_merges_that_the_format_cannot_hold(merges, message):
    with pytest.raises(ValueError, match=message):
        byte_level_tokenizer(merges)


def first(model):
    return model.stack.blocks[0]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda m: first(m).add_module("lora", nn.Linear(2, 2)), "blocks.0.lora.weight.*Merge"),
        (lambda m: m.stack.blocks.pop(1), "lacks the weight stack.blocks.1"),
        (lambda m: setattr(m, "head", nn.Linear(24, 2, False)), r"head.weight .*\(2, 24\)"),
        (lambda m: first(m).norm1.weight.data.fill_(torch.nan), "norm1.weight holds NaN"),
        (lambda m: setattr(first(m).feed_forward, "activation", torch.relu), "logits would differ"),
        (lambda m: setattr(first(m).norm2, "eps", 1.0), "logits would differ"),
        (lambda m: first(m).register_forward_hook(lambda *args: -args[2]), "logits would differ"),
        (lambda m: m.register_forward_hook(lambda *args: args[2][:, -1]), "ids into logits"),
    ],
)
def test_a_model_that_a_folder_cannot_hold_is_refused(llama, out, spoil, message):
    spoil(llama[0])
    with pytest.raises(ValueError, match=message):
        save_pretrained(out, *llama)
    assert not out.parent.exists()


def test_other_refusals(originals, llama, out):
    (model, tokenizer), own = llama, OwnLlama(True)

    def refused(message, *arguments):
        with pytest.raises(ValueError, match=message):
            save_pretrained(*arguments)

    refused("Name the folder first", model, tokenizer, out)
    refused("not a module with a `config`", out, tokenizer, model)
    refused("use save_checkpoint", out, tiny(), tokenizer)
    refused("cannot read a CharTokenizer", out, model, CharTokenizer("abc"))
    refused("257 tokens and the model only 19", out, model, byte_level_tokenizer([]))
    own.config.rope_theta = 10_000  # not what its code uses
    refused("logits would differ", out, own, tokenizer)
    del own.config.rope_theta
    refused("config lacks rope_theta", out, own, tokenizer)
    bert, _ = load_pretrained(originals[0] / "bert")
    bert.head.scores.weight = nn.Parameter(bert.head.scores.weight.clone())
    refused("as BERT's must", out, bert, tokenizer)
    assert not out.parent.exists()


def test_a_model_in_half_precision_is_saved_exactly(llama, out):
    model, tokenizer = llama
    save_pretrained(out, model.bfloat16(), tokenizer)
    assert_close(load_pretrained(out)[0].state_dict(), model.float().state_dict(), 0)


@pytest.mark.parametrize("earlier", [None, "gpt2", "llama"])
def test_a_folder_keeps_its_other_files(originals, llama, tmp_path, earlier):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "config.json").write_text("mine")
    (tmp_path / "README.md").write_text("mine too")
    before = contents(tmp_path)
    if earlier:
        save_pretrained(tmp_path, *load_pretrained(originals[0] / earlier))
        saved = contents(tmp_path)
        with pytest.raises(FileExistsError, match="holds a model already"):
            save_pretrained(tmp_path, *llama)
        assert contents(tmp_path) == saved
    save_pretrained(tmp_path, changed(llama[0]), llama[1], overwrite=bool(earlier))
    assert_close(load_pretrained(tmp_path)[0](IDS), llama[0](IDS))
    assert before.items() <= contents(tmp_path).items() and len(contents(tmp_path)) == 3 + 5


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_file_that_only_has_the_name_of_a_models_is_not_replaced(llama, tmp_path, name):
    (tmp_path / name).write_text('{"theme": "dark"}')
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match=f"{name} that is not part of a model"):
        save_pretrained(tmp_path, *llama, overwrite=True)
    with pytest.raises(OSError, match="is a file"):
        save_pretrained(tmp_path / name, *llama)
    with pytest.raises(OSError, match="cannot be written"):
        save_pretrained(tmp_path / name / "inside", *llama)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["new", "gpt2"])
def test_a_full_disk_leaves_things_as_they_were(llama, folders, monkeypatch, name):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = contents(folders)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"cannot be written \(No space"):
        save_pretrained(folders / name, *llama, overwrite=True)
    assert contents(folders) == before


@pytest.mark.parametrize(
    ("name", "left"), [("new", ".new.partial"), ("gpt2", "gpt2/.model.partial")]
)
def test_what_a_killed_save_left_goes_with_the_next(llama, folders, monkeypatch, name, left):
    def killed(_):
        patch.setattr(shutil, "rmtree", lambda *_, **__: None)
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(os, "fsync", killed)
        save_pretrained(folders / name, *llama, overwrite=True)
    assert [*folders.rglob(".*")] == [folders / left]
    save_pretrained(folders / name, *llama, overwrite=True)
    assert not [*folders.rglob(".*")]


def test_ctrl_c_after_any_move_brings_the_earlier_model_back(llama, folders, monkeypatch):
    folder, move = folders / "gpt2", Path.replace
    before = contents(folder)
    for moves in range(9):  # four files leave, and five arrive
        done = count()

        def interrupted(source, target, done=done, moves=moves):
            move(source, target)
            if next(done) == moves:
                assert moves == 8 or not (folder / "config.json").exists()
                raise KeyboardInterrupt

        monkeypatch.setattr(Path, "replace", interrupted)
        with pytest.raises(KeyboardInterrupt):
            save_pretrained(folder, *llama, overwrite=True)
        assert contents(folder) == before


@pytest.mark.extra
@pytest.mark.parametrize("name", list(MODELS)[1:4])
@torch.no_grad()
def test_a_real_model_with_changed_weights(name, tmp_path):
    model, tokenizer = real(name)
    changed(model.stack.blocks[-1], 0.01)
    save_pretrained(tmp_path, model, tokenizer)
    ids = torch.tensor([tokenizer.encode(TEXT)])
    expected, ends = model(ids), model.config.end_ids
    model, again = load_pretrained(tmp_path)
    assert model(ids).equal(expected) and model.config.end_ids == ends
    theirs, their_tokenizer = reopened(tmp_path)
    assert (theirs(ids).logits - expected).abs().max() < 1e-3
    assert their_tokenizer.encode(TEXT) == again.encode(TEXT) == ids[0].tolist()
    assert their_tokenizer.chat_template == again.chat_template == tokenizer.chat_template
    (tmp_path / "model.safetensors").unlink()  # pytest keeps the folders of its last runs
