"""Matrices in 8 and 4 bits, and the models made of them."""

import io

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.pretrained import change_json, change_weights, publish, real
from utils import generate, load_pretrained, save_pretrained
from utils.inference.cache import CachedDecoder
from utils.pretrained import low_bits
from utils.pretrained.low_bits import Bagged8, Matrix, Packed4, Packed8, Plain4, Plain8

EIGHT, FOUR = [Plain8, Packed8, Bagged8], [Plain4, Packed4]
IDS = torch.tensor([[4, 9, 7, 18, 5, 5, 11, 6], [8, 1, 6, 12, 3, 17, 4, 10]])
WIDE = {  # widths that the kernels fit
    "gpt2": {"n_embd": 96},
    "llama": {"hidden_size": 96, "intermediate_size": 160},
}
MODELS = [
    ("gpt2", {}),
    ("llama", {}),
    ("llama", {"tie_word_embeddings": False, "attention_bias": True, "mlp_bias": True}),
]


def error(got, expected):
    return ((got - expected).norm() / expected.norm()).item()


def weights_of(matrix):
    """Read a matrix back, by multiplying by each axis in turn."""
    return torch.cat([matrix(axis[None]) for axis in torch.eye(matrix.width)]).t()


@pytest.mark.parametrize("kind", EIGHT + FOUR)
@given(st.sampled_from([1, 63, 64, 96, 1700]), st.integers(1, 70), st.sampled_from([1, 2, 30]))
def test_a_product_is_near_the_true_one_and_the_same_for_any_number_of_tokens(
    kind, height, width, tokens
):
    torch.manual_seed(width)
    width += -width % kind.width_step
    weight, x = torch.randn(height, width), torch.randn(2, tokens, width)
    matrix = kind(weight)
    rounded = weights_of(matrix)
    # No weight moves by more than about a step of its grid.
    assert (rounded - weight).abs().max() <= weight.abs().max() / (100 if kind in EIGHT else 6)
    assert torch.allclose(matrix(x), F.linear(x, rounded), atol=0.03 * width**0.5, rtol=0.01)
    assert torch.allclose(matrix(x)[1, 0], matrix(x[1, 0]), atol=0.03 * width**0.5, rtol=0.01)


@pytest.mark.parametrize("kind", EIGHT)
def test_a_table_gives_the_rows_that_the_head_multiplies_by(kind):
    matrix, ids = kind(torch.randn(1700, 32)), torch.tensor([[0, 95, 96], [1699, 1536, 63]])
    assert error(matrix.look_up(ids), weights_of(matrix)[ids]) < 0.004


def test_four_bits_lose_less_than_a_grid_set_by_the_largest_weight():
    torch.manual_seed(0)
    groups = torch.randn(256, 4, 32)
    step = groups.gather(-1, groups.abs().argmax(-1, keepdim=True)) / -8
    simple = (groups / step).round().clamp(-8, 7) * step
    weight = groups.flatten(1)
    assert error(weights_of(Plain4(weight)), weight) < 0.9 * error(simple, groups)
    assert error(weights_of(Packed4(weight)), weights_of(Plain4(weight))) < 0.004


@pytest.mark.parametrize("kind", FOUR)
def test_four_bits_spare_the_columns_whose_inputs_are_large(kind):
    torch.manual_seed(0)
    weight, x = torch.randn(128, 64), torch.randn(50, 64)
    x[:, [5, 40]] *= 30
    exact = F.linear(x, weight)
    told = kind(weight, x.square().mean(dim=0))
    assert error(told(x), exact) < 0.4 * error(kind(weight)(x), exact)


@pytest.mark.parametrize("kind", EIGHT + FOUR)
@pytest.mark.parametrize("value", [0.0, 0.75, -3e4])
def test_equal_weights_survive(kind, value):
    weight = torch.full((64, 32), value)
    assert torch.allclose(weights_of(kind(weight)), weight, rtol=0.01, atol=1e-6)


@pytest.fixture(params=["AVX2", "AVX512"])
def processor(request, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: request.param)


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize(("family", "options"), MODELS)
def test_a_model_is_what_transformers_makes_of_its_rounded_weights(
    tmp_path, processor, capsys, family, options, bits
):
    theirs = publish(tmp_path, family, **WIDE[family] | options)
    for weight in theirs.parameters():
        weight.data *= 0.25 if weight.ndim == 2 else 1  # or attention would magnify any rounding
    theirs.save_pretrained(tmp_path)
    capsys.readouterr()
    model, _ = load_pretrained(tmp_path, bits=bits)
    assert not capsys.readouterr().err
    exact, logits = theirs(IDS).logits, model(IDS)
    assert 1e-4 < error(logits, exact) < (0.04 if bits == 8 else 0.3)

    plain, tokenizer = load_pretrained(tmp_path)
    for path, layer in plain.named_modules():
        if isinstance(layer, torch.nn.Linear):
            ours = model.get_submodule(path)
            layer.weight.data = weights_of(ours.matrix)[ours.start : ours.stop]
    save_pretrained(tmp_path / "rounded", plain, tokenizer)
    assert error(logits, type(theirs).from_pretrained(tmp_path / "rounded")(IDS).logits) < 0.02

    cached = CachedDecoder(model, 8)
    pieces = [cached(piece) for piece in IDS.split([3, 1, 4], dim=1)]
    assert cached.cache.usable and error(torch.cat(pieces, dim=1), logits) < 0.02
    assert error(CachedDecoder(model, 8)(IDS[:1, :1]), logits[:1, :1]) < 0.02


def test_a_model_shrinks_with_its_bits_and_a_tied_table_is_held_once(tmp_path):
    publish(tmp_path, "llama", **WIDE["llama"])
    sizes = []
    for bits in (None, 8, 4):
        model, _ = load_pretrained(tmp_path, bits=bits)
        sizes.append(sum(t.nbytes for t in (*model.parameters(), *model.buffers())))
    assert sizes[1] < 0.4 * sizes[0] and sizes[2] < 0.7 * sizes[1]
    assert model.head.matrix is model.embedding.tokens.matrix
    state = torch.get_rng_state()
    assert model.float()(IDS).equal(load_pretrained(tmp_path, bits=4)[0](IDS))
    assert torch.get_rng_state().equal(state)


def test_a_cached_block_makes_four_products_and_honours_a_hook(tmp_path, monkeypatch):
    publish(tmp_path, "llama", **WIDE["llama"])
    model, _ = load_pretrained(tmp_path, bits=8)
    made, used, product = [], [], Matrix.product

    def counting(matrix, scratch):
        made.append(multiply := product(matrix, scratch))
        return lambda x: used.append(matrix) or multiply(x)

    monkeypatch.setattr(Matrix, "product", counting)
    decoder = CachedDecoder(model, 9)
    before = decoder(IDS)
    assert len(used) == 2 * 4 + 1
    decoder(IDS[:, :1])
    assert len(used) == 2 * len(made)  # nothing is set up again for the next token
    model.stack.blocks[0].attention.value.shared.register_forward_hook(lambda *hook: -hook[2])
    model.stack.blocks[1].feed_forward.gate.register_forward_hook(lambda *hook: -hook[2])
    after = CachedDecoder(model, 8)(IDS)
    assert error(after, model(IDS)) < 0.02 < error(after, before)


@pytest.mark.parametrize("bits", [8, 4])
def test_a_missing_kernel_is_announced_and_a_plain_one_used(tmp_path, monkeypatch, capsys, bits):
    publish(tmp_path, "llama", **WIDE["llama"])
    monkeypatch.delattr(torch, "_weight_int8pack_mm")
    monkeypatch.setattr(torch, "_weight_int4pack_mm_for_cpu", lambda x, *_: torch.zeros(2, 1600))
    monkeypatch.setattr(Bagged8, "kernel", None)
    model, _ = load_pretrained(tmp_path, bits=bits)
    assert capsys.readouterr().err.count(f"no {bits}-bit kernel") == 1
    assert type(model.stack.blocks[0].attention.output.matrix) is low_bits.PLAIN[bits]
    assert generate(model, IDS, 3, end_ids=()).shape == (2, 11)


def test_the_bags_are_passed_over_if_only_their_kernel_for_many_tokens_is_gone(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    assert low_bits.quickest(8) is Bagged8
    unpack = torch.ops.quantized.embedding_bag_byte_unpack
    monkeypatch.setattr(unpack, "default", None)
    assert low_bits.quickest(8) is Packed8


def test_a_width_that_the_kernel_does_not_fit_is_announced_once(folders, capsys):
    model, _ = load_pretrained(folders / "llama", bits=4)
    assert capsys.readouterr().err.count("does not fit a width of 24") == 1
    assert model(IDS).shape == (2, 8, 19)


def test_refusals(folders):
    for bits in (16, 0, "8", True):
        with pytest.raises(ValueError, match="bits must be 8 or 4"):
            load_pretrained("nobody/never-fetched", bits=bits)
    with pytest.raises(ValueError, match="is an encoder"):
        load_pretrained(folders / "bert", bits=8)
    model, tokenizer = load_pretrained(folders / "llama", bits=8)
    with pytest.raises(ValueError, match="quantised model cannot be saved"):
        save_pretrained(folders / "saved", model, tokenizer)
    with pytest.raises(IndexError, match="from 0 to 18"):
        model(torch.tensor([[19]]))
    change_weights(folders / "llama", lambda weights: {k: w / 0 for k, w in weights.items()})
    with pytest.raises(ValueError, match="damaged"):
        load_pretrained(folders / "llama", bits=8)


@pytest.mark.parametrize("bits", [8, 4])
def test_the_commands_take_bits_and_drafts(folders, command, monkeypatch, bits):
    folder = folders / "llama"
    model, tokenizer = load_pretrained(folder, bits=bits)
    (ids,) = generate(model, [tokenizer.encode("a b c a b c")], 6, temperature=0)
    options = "--model", folder, "--bits", bits, "--drafts", "--temperature", 0, "--tokens", 6
    status, out, _ = command("generate", "--prompt", "a b c a b c", *options)
    assert not status and out == tokenizer.decode([i for i in ids if i != 2]) + "\n"

    template = "{% for m in messages %}ask {{ m.content }} answer{% endfor %}"
    change_json(folder / "tokenizer_config.json", chat_template=template)
    monkeypatch.setattr("sys.stdin", io.StringIO("a b c a b\n"))
    status, out, _ = command("chat", *options)
    assert not status
    assert out == command("generate", "--chat", "--prompt", "a b c a b", *options)[1]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--bits", 5], "must be 8 or 4"),
        (["--bits", 8], "not for a checkpoint"),
        (["--bits", 8, "--device", "cuda"], "CPU only"),
    ],
)
def test_the_command_refuses_bits_that_it_cannot_use(command, options, said):
    assert said in command("generate", "--prompt", "A", *options)[0]


@pytest.mark.extra
@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"])
@pytest.mark.parametrize(
    ("bits", "processor"), [(8, "AVX2"), (8, "AVX512"), (4, "AVX2")], indirect=["processor"]
)
def test_rounding_costs_a_real_model_little(name, bits, processor):
    model, tokenizer = real(name)
    text = "The river rose in the night, and by morning the lower road was under water. " * 2
    ids = torch.tensor([tokenizer.encode(text)])
    with torch.no_grad():
        exact = model(ids).log_softmax(-1)
    rounded = load_pretrained(name, bits=bits)[0](ids).log_softmax(-1)
    assert (exact.exp() * (exact - rounded)).sum(-1).mean() < (0.03 if bits == 8 else 0.12)
