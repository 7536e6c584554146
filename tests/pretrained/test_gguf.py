"""`course export MODEL --out FILE.gguf`, with the real llama.cpp as the oracle."""

import json
import sys
from dataclasses import replace

import gguf
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers.llama_cpp import llama_cpp
from tests.helpers.pretrained import change_json, real
from tests.helpers.reference import tiny
from tests.helpers.talkers import AWKWARD, END, TEMPLATE, merges, saved_llama, tiny_llama
from utils import generate, generate_text, load_pretrained, save_checkpoint, save_pretrained
from utils.pretrained import byte_level_tokenizer
from utils.pretrained.byte_level import publishable
from utils.pretrained.gguf_file import export_gguf
from utils.pretrained.templates import default_template
from utils.tokenizers import BPETokenizer, CharTokenizer

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TURNS = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "I live in France."},
    {"role": "assistant", "content": "Très bien!"},
    {"role": "user", "content": "What is its capital?"},
]
START_FIRST = {
    "type": "TemplateProcessing",
    "single": [
        {"SpecialToken": {"id": END, "type_id": 0}},
        {"Sequence": {"id": "A", "type_id": 0}},
    ],
    "pair": [],
    "special_tokens": {END: {"id": END, "ids": [256 + len(merges())], "tokens": [END]}},
}


@pytest.fixture
def mine(tmp_path):
    return saved_llama(tmp_path / "mon modèle")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "mon modèle.gguf"


def change_tokenizer(folder, change):
    described = json.loads((folder / "tokenizer.json").read_bytes())
    change(described)
    (folder / "tokenizer.json").write_text(json.dumps(described))


def assert_same_ids(post, tokenizer):
    @settings(max_examples=100)
    @given(st.text(sorted(set("".join(AWKWARD))), max_size=12))
    def agree(text):
        assert post("tokenize", content=text, add_special=True)["tokens"] == tokenizer.encode(text)

    for text in AWKWARD:
        agree.hypothesis.inner_test(text)
    agree()


def assert_same_greedy_text(post, model, tokenizer, prompt):
    ours = generate_text(model, tokenizer, prompt, 50, temperature=0)
    theirs = post("completion", prompt=prompt, n_predict=50, temperature=0, return_tokens=True)
    assert prompt + theirs["content"] == ours and len(set(theirs["tokens"])) > 5


@torch.no_grad()
def assert_same_chances(post, model, tokenizer, prompt):
    """Compare the 20 likeliest next tokens, which a small slip changes sooner than the text."""
    ids = tokenizer.encode(prompt)
    ours = model(torch.tensor([ids]))[0, -1, : tokenizer.vocab_size].log_softmax(-1)
    # A token that is part of a character would be held back, with its report.
    letter = [[tokenizer.encode("a")[-1], 1000]]
    reply = post("completion", prompt=ids, n_predict=1, n_probs=20, logit_bias=letter)
    theirs = reply["completion_probabilities"][0]["top_logprobs"]
    gap = max(abs(token["logprob"] - ours[token["id"]].item()) for token in theirs)
    print(f"The largest difference in a log-probability is {gap:.1e}")
    assert len(theirs) == 20 and gap < 2e-3


@pytest.mark.extra
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"tie_word_embeddings": False, "num_key_value_heads": 6, "spare_rows": 700},
        {"attention_bias": True, "mlp_bias": True, "num_key_value_heads": 1},
        {"tokenizer": byte_level_tokenizer([]), "spare_rows": 63},
    ],
    ids=["as in the lab", "untied and padded", "biases", "no merges"],
)
def test_llama_cpp_runs_a_model_made_from_nothing(tmp_path, out, options):
    model, tokenizer = tiny_llama(**options)
    # The server will not return part of a character, so let no such token win.
    parts = [i for i in range(tokenizer.vocab_size) if "\ufffd" in tokenizer.decode([i])]
    model.head.weight.data[parts] *= 0.01
    save_pretrained(tmp_path / "mine", model, tokenizer)
    export_gguf(str(tmp_path / "mine"), out)
    with llama_cpp(out) as post:
        assert_same_ids(post, tokenizer)
        assert_same_chances(post, model, tokenizer, AWKWARD[0])
        assert_same_greedy_text(post, model, tokenizer, AWKWARD[2])


@pytest.mark.extra
@pytest.mark.parametrize("template", [TEMPLATE, default_template("", END)], ids=["own", "course's"])
def test_llama_cpp_has_the_chat_format(tmp_path, out, template):
    model, tokenizer = tiny_llama(template=template)
    save_pretrained(tmp_path / "tuned", model, tokenizer)
    export_gguf(str(tmp_path / "tuned"), out)
    with llama_cpp(out) as post:
        for turns in (TURNS, [turn | {"content": " " + turn["content"]} for turn in TURNS[1:]]):
            assert post("apply-template", messages=turns)["prompt"] == tokenizer.render(turns)


@pytest.mark.extra
def test_llama_cpp_stops_at_each_end_token(tmp_path, out):
    model, tokenizer = tiny_llama()
    ends = (*b"xy", tokenizer.end_id)
    model.config = replace(model.config, end_ids=ends)
    save_pretrained(tmp_path / "mine", model, tokenizer)
    export_gguf(str(tmp_path / "mine"), out)
    with llama_cpp(out) as post:
        for token in (*ends, ord("z"), 11):
            reply = post("completion", prompt="a", n_predict=3, logit_bias=[[token, 1000]])
            assert reply["stop_type"] == ("eos" if token in ends else "limit")


@pytest.mark.extra
def test_llama_cpp_adds_a_start_token_and_knows_an_added_word(mine, out):
    def change(described):
        described["post_processor"] = START_FIRST
        (end,) = described["added_tokens"]
        described["added_tokens"] += [
            end | {"id": end["id"] + 1, "content": "é ", "special": False}
        ]

    save_pretrained(mine, *tiny_llama(spare_rows=1), overwrite=True)
    change_tokenizer(mine, change)
    _, tokenizer = load_pretrained(mine)
    assert tokenizer.encode("é ") == [tokenizer.end_id, tokenizer.end_id + 1]
    export_gguf(str(mine), out)
    with llama_cpp(out) as post:
        assert_same_ids(post, tokenizer)


@pytest.mark.extra
def test_llama_cpp_runs_smollm2(command, out):
    model, tokenizer = real(SMOL)
    status, said, _ = command("export", SMOL, "--out", out)
    assert status == 0 and "llama-cli -m" in said
    with llama_cpp(out) as post:
        assert_same_ids(post, tokenizer)
        assert_same_chances(post, model, tokenizer, AWKWARD[0])
        prompt = tokenizer.encode_chat(TURNS)
        (ids,) = generate(model, [prompt], 100, temperature=0)
        (reply,) = post("v1/chat/completions", messages=TURNS, temperature=0)["choices"]
        assert reply["message"]["content"] + "<|im_end|>" == tokenizer.decode(ids[len(prompt) :])
        assert_same_greedy_text(post, model, tokenizer, "The history of the steam engine begins")
    out.unlink()  # pytest keeps the folders of its last runs


def test_the_command_writes_every_weight_once_and_says_what_to_run(command, mine, out):
    status, said, _ = command("export", mine, "--out", out)
    assert status == 0 and f"llama-completion -m '{out.as_posix()}'" in said
    assert set(out.parent.iterdir()) == {mine, out}
    file, (model, _) = gguf.GGUFReader(out), load_pretrained(mine)
    assert file.fields["general.name"].contents() == mine.name
    numbers = torch.cat([torch.tensor(tensor.data).flatten() for tensor in file.tensors])
    expected = torch.cat([weight.flatten() for weight in model.parameters()])
    assert numbers.sort().values.equal(expected.sort().values)


def assert_refused(command, out, *arguments, saying):
    before = set(out.parent.iterdir())
    status, said, _ = command("export", *arguments, "--out", out)
    assert saying in status and "\n" not in status and not said
    assert set(out.parent.iterdir()) == before


@pytest.mark.parametrize(
    ("family", "saying"),
    [("gpt2", "is gpt2, and only Llama's"), ("bert", "is bert"), ("llama", "is WordLevel")],
)
def test_other_families_are_refused_before_their_weights_are_read(
    command, folders, out, family, saying
):
    (folders / family / "model.safetensors").unlink()
    assert_refused(command, out, folders / family, saying=saying)


@pytest.mark.parametrize(
    ("options", "saying"),
    [
        ({"hidden_act": "gelu"}, "hidden_act is gelu"),
        ({"eos_token_id": None}, "0 end tokens"),
        ({"eos_token_id": -1}, "0 end tokens"),
        ({"eos_token_id": [1, 2, 3, 4]}, "4 end tokens"),
        ({"tokenizer": publishable(BPETokenizer([(97, 98)]))}, "BPETokenizer"),
    ],
)
def test_a_llama_that_would_run_differently_is_refused(command, tmp_path, out, options, saying):
    assert_refused(command, out, saved_llama(tmp_path / "mine", **options), saying=saying)


@pytest.mark.parametrize(
    ("change", "saying"),
    [
        (lambda t: t.update(normalizer={"type": "Lowercase"}), "normalizer (Lowercase)"),
        (lambda t: t["pre_tokenizer"].update(add_prefix_space=True), "neither GPT-2's rule"),
        (lambda t: t["model"].update(ignore_merges=True), "ignore_merges"),
        (lambda t: t["added_tokens"][0].update(lstrip=True), "lstrip"),
        (lambda t: t["model"]["vocab"].pop("þ"), "a gap in its ids"),
        (
            lambda t: t.update(pre_tokenizer=None, model=t["model"] | {"byte_fallback": True}),
            "SentencePiece",
        ),
        (
            lambda t: t.update(
                post_processor=START_FIRST | {"single": START_FIRST["single"][::-1]}
            ),
            "adds tokens",
        ),
    ],
)
def test_a_tokenizer_that_would_give_other_ids_is_refused(command, mine, out, change, saying):
    change_tokenizer(mine, change)
    assert_refused(command, out, mine, saying=saying)


def test_other_refusals(command, mine, out, monkeypatch):
    monkeypatch.chdir(out.parent)
    save_checkpoint("lesson.safetensors", tiny(), CharTokenizer("abcdefghijk"))
    assert_refused(command, out, "lesson.safetensors", saying="not of Llama's family")
    assert_refused(command, out, saying="Name the model")
    assert_refused(command, out, "nobody/nothing", saying="nobody/nothing is not cached")
    assert_refused(command, out, "./nobody/nothing", saying="neither a model's folder nor a name")
    change_json(mine / "config.json", num_hidden_layers=3)
    assert_refused(command, out, mine, saying="lacks the weight")
    monkeypatch.setitem(sys.modules, "gguf", None)
    assert_refused(command, out, mine, saying="transformer-course[gguf]")
    out.write_text("mine")
    assert_refused(command, out, mine, saying="already exists")


@pytest.mark.extra  # Windows has no limit on a file's size
@pytest.mark.parametrize("share", [0.001, 0.5, 0.9999])
def test_a_disk_that_fills_up_leaves_no_file(command, mine, out, share):
    import resource

    export_gguf(str(mine), out)
    size, before = out.stat().st_size, resource.getrlimit(resource.RLIMIT_FSIZE)
    out.unlink()
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(share * size), before[1]))
    try:
        assert_refused(command, out, mine, saying="cannot be written (File too large)")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_ctrl_c_leaves_no_file(command, mine, out, monkeypatch):
    def interrupted(*_):
        assert len(list(out.parent.iterdir())) == 2 and not out.exists()
        raise KeyboardInterrupt

    monkeypatch.setattr(gguf.GGUFWriter, "write_padding", interrupted)
    assert command("export", mine, "--out", out)[0] == 130
    assert list(out.parent.iterdir()) == [mine]
