"""Each family's mapping against transformers, on tiny random models, and what is refused."""

import json
import math
import os
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.pretrained import (
    TINY,
    WORDS,
    change_json,
    change_weights,
    publish,
)
from tests.helpers.reference import assert_close
from utils import generate, generate_text, load_pretrained, save_checkpoint
from utils.attention import MultiHeadAttention, causal_mask
from utils.block import Block
from utils.inference.cache import CachedDecoder

IDS = torch.randint(1, len(WORDS), (3, 16), generator=torch.Generator().manual_seed(0))
DECODERS = ["gpt2", "llama"]
TEMPLATE = "ask {{ messages[0].content }}{{ eos_token }}{{ ' answer' if add_generation_prompt }}"


def assert_same_logits(folder, theirs):
    assert_close(load_pretrained(folder)[0](IDS), theirs(IDS).logits, 1e-4)


@pytest.mark.parametrize("family", TINY)
def test_a_model_is_made_of_the_courses_blocks_and_agrees_with_transformers(originals, family):
    state = torch.get_rng_state()
    model, _ = load_pretrained(originals[0] / family)
    assert_close(model(IDS), originals[1][family](IDS).logits, 1e-4)
    assert not model.training and model.config.context == 16 and torch.get_rng_state().equal(state)
    parts = {(type(block), type(block.attention)) for block in model.stack.blocks}
    assert parts == {(Block, MultiHeadAttention)}
    assert sum(w.numel() for w in model.parameters()) == originals[1][family].num_parameters()
    with pytest.raises(ValueError, match="17 tokens do not fit"):
        model(torch.ones(1, 17, dtype=torch.long))


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("gpt2", {"n_inner": 28, "activation_function": "relu", "tie_word_embeddings": False}),
        ("gpt2", {"activation_function": "gelu", "reorder_and_upcast_attn": True}),
        ("gpt2", {"activation_function": "gelu_pytorch_tanh", "dtype": torch.float16}),
        ("bert", {"hidden_act": "gelu_new", "type_vocab_size": 5}),
        ("llama", {"attention_bias": True, "num_key_value_heads": 6, "hidden_act": "gelu"}),
        ("llama", {"mlp_bias": True, "num_key_value_heads": 1, "tie_word_embeddings": False}),
        ("llama", {"dtype": torch.bfloat16, "pretraining_tp": 2}),
    ],
)
def test_the_options_that_are_supported(tmp_path, family, options):
    assert_same_logits(tmp_path, publish(tmp_path, family, **options))


def test_bert_hides_its_padding(originals):
    ids = IDS * (torch.arange(16) < torch.tensor([[16], [9], [1]]))
    model, _ = load_pretrained(originals[0] / "bert")
    assert_close(model(ids), originals[1]["bert"](ids, attention_mask=ids != 0).logits, 1e-4)
    model(0 * ids).square().sum().backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


@pytest.mark.parametrize("family", DECODERS)
def test_attention_weights_are_those_of_transformers(tmp_path, family):
    theirs = publish(tmp_path, family, attn_implementation="eager")
    model, _ = load_pretrained(tmp_path)
    block = model.stack.blocks[0]
    weights = block.attention.weights(block.norm1(model.embedding(IDS)), causal_mask(16))
    assert_close(weights, theirs(IDS, output_attentions=True).attentions[0])


@pytest.mark.parametrize("family", DECODERS)
@torch.no_grad()
def test_the_cache_serves_a_decoder_and_greedy_text_is_that_of_transformers(originals, family):
    (model, _), theirs = load_pretrained(originals[0] / family), originals[1][family]
    decoder = CachedDecoder(model, 16)
    pieces = [decoder(chunk) for chunk in IDS.split([5, 1, 10], dim=1)]
    assert decoder.cache.usable
    assert_close(torch.cat(pieces, dim=1), theirs(IDS).logits, 1e-4)
    prompts = IDS[:, :4]
    expected = theirs.generate(
        prompts, attention_mask=torch.ones_like(prompts), max_new_tokens=12, pad_token_id=2
    )
    assert generate(model, prompts, 12, temperature=0).equal(expected)


@pytest.mark.parametrize("family", DECODERS)
@torch.no_grad()
def test_a_draft_that_is_cut_off_leaves_no_trace(originals, family):
    model, expected = load_pretrained(originals[0] / family)[0], originals[1][family](IDS).logits

    @given(st.integers(1, 15), st.integers(1, 15))
    def holds(kept, drafted):
        decoder = CachedDecoder(model, 16)
        decoder(IDS[:, :kept])
        decoder(IDS.flip(1)[:, kept : kept + drafted])
        decoder.truncate(kept)
        assert_close(decoder(IDS[:, kept:]), expected[:, kept:], 1e-4)

    holds()


@pytest.mark.parametrize("family", DECODERS)
def test_past_the_context_a_decoder_reads_the_most_recent_tokens(originals, family):
    (model, _), theirs, expected = load_pretrained(originals[0] / family), originals[1][family], IDS
    for _ in range(4):
        expected = torch.cat([expected, theirs(expected[:, -16:]).logits[:, -1:].argmax(-1)], dim=1)
    for n in (16, 18):
        assert generate(model, expected[:, :n], 20 - n, 0, end_ids=()).equal(expected)


@pytest.mark.parametrize(("hooked", "heads_kept"), [(False, 2 + 2), (True, 2 + 6)])
@torch.no_grad()
def test_the_cache_keeps_a_groups_keys_and_values_once(originals, hooked, heads_kept):
    model, _ = load_pretrained(originals[0] / "llama")
    if hooked:  # which must see, and may change, every head's copy
        model.stack.blocks[0].attention.value.register_forward_hook(lambda _, __, v: v.flip(-1))
    decoder = CachedDecoder(model, 16)
    assert_close(torch.cat([decoder(part) for part in IDS.split([15, 1], 1)], 1), model(IDS), 1e-4)
    assert next(iter(decoder.cache.kept.values())).shape == (3, heads_kept, 16, 4)


@torch.no_grad()
def test_the_cache_follows_edits_to_projections_that_share_one_matrix(originals, monkeypatch):
    monkeypatch.setattr(
        "utils.inference.cached_layers._NARROW", 0
    )  # as for a model of GPT-2's width
    model, _ = load_pretrained(originals[0] / "gpt2")
    first, second = (block.attention for block in model.stack.blocks)
    for edit in (
        lambda: first.value.weight[:6].zero_(),
        lambda: setattr(first, "key", second.key),
        lambda: setattr(second, "value", second.query),
    ):
        edit()
        assert_close(CachedDecoder(model, 16)(IDS), model(IDS), 1e-4)


def test_files_in_the_older_styles(originals, folders):
    def older_gpt2(weights):
        extras = {"h.0.attn.bias": torch.ones(1, 1, 16, 16), "h.0.attn.masked_bias": torch.ones(())}
        extras["lm_head.weight"] = weights["transformer.wte.weight"]
        return {k.removeprefix("transformer."): w for k, w in weights.items()} | extras

    def older_bert(weights):
        extras = {"bert.pooler.dense.bias": torch.ones(24), "cls.seq_relationship.bias": IDS}
        return extras | {
            k.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): w
            for k, w in weights.items()
        }

    change_weights(folders / "gpt2", older_gpt2)
    change_weights(folders / "bert", older_bert)
    change_json(folders / "llama/config.json", rope_parameters=None, rope_theta=30)
    for family in TINY:
        assert_same_logits(folders / family, originals[1][family])


@pytest.mark.parametrize(
    ("family", "option", "value"),
    [
        ("gpt2", "model_type", "t5"),
        ("gpt2", "model_type", None),
        ("gpt2", "architectures", ["GPT2ForSequenceClassification"]),
        ("gpt2", "activation_function", "quick_gelu"),
        ("gpt2", "scale_attn_weights", False),
        ("gpt2", "scale_attn_by_inverse_layer_idx", True),
        ("gpt2", "add_cross_attention", True),
        ("gpt2", "pruned_heads", {"0": [1]}),
        ("gpt2", "num_attention_heads", 2),
        ("gpt2", "n_head", 5),
        ("gpt2", "n_layer", "two"),
        ("gpt2", "n_layer", 257),
        ("gpt2", "vocab_size", 2**24 + 1),
        ("gpt2", "layer_norm_epsilon", -1),
        ("gpt2", "layer_norm_epsilon", 1e300),
        ("gpt2", "is_causal", False),
        ("bert", "architectures", ["BertModel"]),
        ("bert", "is_decoder", True),
        ("bert", "position_embedding_type", "relative_key"),
        ("bert", "tie_word_embeddings", False),
        ("bert", "auto_map", {"AutoModel": "own.Model"}),
        ("bert", "pad_token_id", "[PAD]"),
        ("llama", "rope_scaling", {"type": "linear", "factor": 2.0}),
        ("llama", "rope_parameters", {"rope_type": "llama3", "rope_theta": 30.0}),
        ("llama", "rope_interleaved", True),
        ("llama", "partial_rotary_factor", 0.5),
        ("llama", "head_dim", 8),
        ("llama", "num_attention_heads", 8),
        ("llama", "num_key_value_heads", 4),
        ("llama", "sliding_window", 4),
        ("llama", "quantization_config", {"bits": 4}),
    ],
)
def test_an_unsupported_option_is_named_before_the_weights_are_read(folders, family, option, value):
    change_json(folders / family / "config.json", **{option: value})
    (folders / family / "model.safetensors").unlink()
    with pytest.raises(ValueError, match="does not support: choose a model with") as refusal:
        load_pretrained(folders / family)
    assert f"{option} = {json.dumps(value)}" in str(refusal.value)


@pytest.mark.parametrize("family", TINY)
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda key, weight: {}, "lacks the weight"),
        (lambda key, weight: {key: weight, "adapter.weight": weight}, "left-over weight, adapter"),
        (lambda key, weight: {key: weight[:1]}, "wrong shape"),
        (lambda key, weight: {key: weight[None]}, "wrong shape"),
        (lambda key, weight: {key: weight.to(torch.int8)}, "int8"),
        (lambda key, weight: {key: weight * math.nan}, "damaged"),
    ],
    ids=["missing", "left over", "short", "extra axis", "quantised", "NaN"],
)
def test_weights_that_do_not_fit_are_refused(folders, family, spoil, message):
    def change(weights):
        key = min(key for key in weights if ".1." in key)
        return spoil(key, weights.pop(key)) | weights

    change_weights(folders / family, change)
    with pytest.raises(ValueError, match=message):
        load_pretrained(folders / family)


def test_a_config_with_fewer_layers_than_the_file_is_refused(folders):
    change_json(folders / "llama/config.json", num_hidden_layers=1)
    with pytest.raises(ValueError, match=r"left-over weight, model.layers.1.* \(and 8 more\)"):
        load_pretrained(folders / "llama")


def test_a_head_that_should_be_tied_and_is_not_is_refused(folders):
    change_weights(folders / "gpt2", lambda w: w | {"lm_head.weight": -w["transformer.wte.weight"]})
    with pytest.raises(ValueError, match="lm_head.weight that is not tied"):
        load_pretrained(folders / "gpt2")


def test_a_tokenizer_from_a_larger_model_is_refused(folders):
    change_json(folders / "gpt2/config.json", vocab_size=7)
    with pytest.raises(ValueError, match="19 tokens in its tokenizer and only 7"):
        load_pretrained(folders / "gpt2")


@pytest.mark.parametrize("file", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_damaged_or_absent_file_is_named(folders, file):
    path = folders / "gpt2" / file
    for content in (path.read_bytes()[:-9], b"", b"\xff[]", b"[]", b"[" * 100_000):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=f"{file} is truncated or damaged"):
            load_pretrained(path.parent)
    path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    with pytest.raises(ValueError, match=f"{file} only points .* `git lfs pull`"):
        load_pretrained(path.parent)
    path.unlink()
    with pytest.raises(FileNotFoundError, match=f"has no {file}"):
        load_pretrained(path.parent)


@pytest.mark.parametrize(
    "file", ["config.json", "generation_config.json", "tokenizer.json", "chat_template.jinja"]
)
def test_a_file_may_come_from_notepad_but_not_be_over_the_limit(originals, folders, file):
    (folders / "llama/chat_template.jinja").write_text("ask\na")
    path = folders / "llama" / file
    path.write_bytes(path.read_text("utf-8").replace("\n", "\r\n").encode("utf-8-sig"))
    assert_same_logits(path.parent, originals[1]["llama"])
    assert load_pretrained(path.parent)[1].chat("b") == "ask\na"
    os.truncate(path, 100_000_001)
    with pytest.raises(ValueError, match=f"{file} .*over the limit of 100 MB"):
        load_pretrained(path.parent)
    path.unlink()  # pytest keeps the folders of its last runs


def test_a_slip_in_an_edited_config_is_found_by_its_line(folders):
    (folders / "gpt2/config.json").write_text('{\n"model_type": "gpt2"\n"n_layer": 2}')
    with pytest.raises(ValueError, match=r"at line 3\): mend that"):
        load_pretrained(folders / "gpt2")


def test_a_model_that_the_memory_cannot_hold_is_refused_before_its_weights_are_read(folders):
    change_json(folders / "llama/config.json", vocab_size=10**7, hidden_size=240_000, head_dim=None)
    (folders / "llama/model.safetensors").unlink()
    for bits, gigabytes in [(None, "10,829"), (8, "2,707")]:
        with pytest.raises(ValueError, match=f"would take {gigabytes}.. GB of memory"):
            load_pretrained(folders / "llama", bits=bits)


def test_a_tokenizer_with_a_stray_id_or_no_token_for_the_unknown(folders):
    path = folders / "gpt2/tokenizer.json"
    words = json.loads(path.read_bytes())["model"]
    change_json(path, model=words | {"unk_token": "absent"})
    with pytest.raises(ValueError, match="tokenizer cannot read the text"):
        load_pretrained(path.parent)[1].encode("z")
    change_json(path, model=words | {"vocab": words["vocab"] | {"▁a": 99}})
    with pytest.raises(ValueError, match="100 tokens in its tokenizer and only 19"):
        load_pretrained(path.parent)


def test_the_tokenizer(originals):
    _, tokenizer = load_pretrained(originals[0] / "bert")
    assert tokenizer.encode("a b[MASK] c d") == [6, 7, tokenizer.mask_id, 8, 9]
    assert tokenizer.decode(torch.tensor([6, 7, 3])) == "a b[MASK]"
    assert (tokenizer.pad_id, tokenizer.start_id, tokenizer.spell(3)) == (0, None, "[MASK]")
    for bad, message in [
        (lambda: tokenizer.decode([19]), "no token 19"),
        (lambda: tokenizer.spell(-1), "no token -1"),
        (lambda: tokenizer.encode("\udcff"), "not UTF-8"),
        (lambda: tokenizer.chat("a"), "no chat format"),
    ]:
        with pytest.raises(ValueError, match=message):
            bad()


def test_a_chat_format_is_read_from_either_file_and_the_question_stays_text(folders):
    folder = folders / "llama"
    change_json(folder / "tokenizer_config.json", chat_template=TEMPLATE, eos_token="</s>")
    assert load_pretrained(folder)[1].chat("{{ 1 + 1 }}") == "ask {{ 1 + 1 }}</s> answer"
    listed = [{"name": "tool_use", "template": "b"}, {"name": "default", "template": "c"}]
    change_json(folder / "tokenizer_config.json", chat_template=listed)
    assert load_pretrained(folder)[1].chat("a") == "c"
    (folder / "chat_template.jinja").write_text("{{ messages[0].role }}")
    assert load_pretrained(folder)[1].chat("a") == "user"
    for faulty in ("{{ messages.clear() }}", "{{ messages[0].role + 1 }}", "{% if", "{{ '' }}"):
        (folder / "chat_template.jinja").write_text(faulty)
        with pytest.raises(ValueError, match="chat format cannot be used"):
            load_pretrained(folder)[1].chat("a")


def test_the_command_answers_in_the_chat_format_and_stops_at_an_end_token(folders, command):
    folder = folders / "llama"
    change_json(folder / "tokenizer_config.json", chat_template=TEMPLATE, eos_token="</s>")
    model, tokenizer = load_pretrained(folder)
    prompt = tokenizer.encode("ask a</s> answer")
    new = generate(model, [prompt], 10, temperature=9, seed=1, end_ids=())[0][len(prompt) :]
    end = next(i for i in range(3, 10) if new[i] not in new[:i])
    change_json(folder / "generation_config.json", eos_token_id=[99, new[end]])
    answer = "".join(WORDS[i] for i in new[:end]).replace("▁", " ")
    options = ["generate", "--model", folder, "--temperature", 9, "--seed", 1, "--prompt"]
    assert command(*options, "a", "--chat") == (0, answer.lstrip() + "\n", "")
    status, out, notice = command(*options, "ask a</s> answer")
    assert (status, out) == (0, f"ask a</s> answer{answer}\n") and "--chat" in notice


def test_the_command_prints_markup_as_it_was_typed(originals, command):
    prompt = "<b>$x$</b> [bold]{0} %s \\n \x1b[1m"
    options = ["--model", originals[0] / "gpt2", "--tokens", 0, "--prompt", prompt]
    assert command("generate", *options) == (0, prompt + "\n", "")


def test_an_encoder_cannot_continue_a_text(folders, command):
    with pytest.raises(ValueError, match="decoder-only"):
        generate_text(*load_pretrained(folders / "bert"), "a")
    (folders / "bert/model.safetensors").unlink()  # it is refused before the weights are wanted
    status, out, _ = command("generate", "--model", folders / "bert", "--prompt", "a")
    assert "it is encoder-only" in status and not out


@pytest.mark.parametrize("family", TINY)
def test_a_pretrained_model_is_not_saved_as_a_checkpoint(originals, tmp_path, family):
    with pytest.raises(ValueError, match="pretrained model"):
        save_checkpoint(tmp_path / "m", *load_pretrained(originals[0] / family))
    assert not list(tmp_path.iterdir())


@pytest.mark.extra
def test_neither_transformers_nor_the_compiler_is_imported(originals):
    script = (
        "import sys, utils\n"
        "for folder in sys.argv[1:]: model, tokenizer = utils.load_pretrained(folder)\n"
        "utils.generate_text(model, tokenizer, 'a', 2)\n"
        "sys.exit(' '.join({'transformers', 'torch._dynamo'} & sys.modules.keys()) or 0)"
    )
    every = [originals[0] / family for family in TINY]
    subprocess.run([sys.executable, "-c", script, *every], check=True, timeout=120)
