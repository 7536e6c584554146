"""The DistilBERT classifier against transformers: a tiny random one, and the published weights."""

import shutil

import pytest
import torch

from tests.helpers.pretrained import change_json, real
from tests.helpers.reference import assert_close
from utils import generate, load_pretrained, save_pretrained
from utils.block import Block
from utils.pretrained import MODELS, download_size
from utils.pretrained.hub import WEIGHTS, Source

SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "good", "cafe", "film", "##s", "!"]
TEXTS = ["A good film!", "Good Cafés, a 劇場 and films!", ""]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A classifier whose every parameter is random, with a bare list of word pieces."""
    import transformers

    folder = tmp_path_factory.mktemp("distilbert")
    sizes = {"dim": 24, "n_heads": 4, "n_layers": 2, "hidden_dim": 28}
    config = transformers.DistilBertConfig(
        vocab_size=len(PIECES), id2label=dict(enumerate(["low", "fair", "high"])), **sizes
    )
    torch.manual_seed(0)
    model = transformers.DistilBertForSequenceClassification(config).eval()
    for weight in model.parameters():
        weight.data = torch.randn_like(weight) * (0.4 if weight.ndim == 2 else 1)
    model.save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(PIECES) + "\n")
    return folder, model


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original[0], tmp_path / "a classifier")


def agree(model, tokenizer, theirs, folder, texts):
    import transformers

    their_tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    batch = their_tokenizer(texts, padding=True, return_tensors="pt")
    for text, row in zip(texts, batch.input_ids, strict=True):
        assert tokenizer.encode(text) == row[row != tokenizer.pad_id].tolist()
    logits = model(batch.input_ids)
    assert_close(logits, theirs(batch.input_ids, batch.attention_mask).logits, 1e-4)
    return logits


@pytest.mark.parametrize("options", [{}, {"do_lower_case": False}, {"strip_accents": False}])
def test_it_has_the_ids_and_logits_of_transformers_in_a_padded_batch(original, folder, options):
    change_json(folder / "tokenizer_config.json", **options)
    model, tokenizer = load_pretrained(folder, "encoder-only")
    assert agree(model, tokenizer, original[1], folder, TEXTS).shape == (3, 3)
    assert model.head.labels == ("low", "fair", "high")
    assert {type(block) for block in model.stack.blocks} == {Block}
    assert sum(weight.numel() for weight in model.parameters()) == original[1].num_parameters()


def test_once_changed_and_saved_it_opens_in_both(folder, tmp_path):
    import transformers

    model, tokenizer = load_pretrained(folder)
    model.head.scores.bias.data += 1
    save_pretrained(saved := tmp_path / "saved", model, tokenizer)
    theirs = transformers.AutoModelForSequenceClassification.from_pretrained(saved)
    before = agree(model, tokenizer, theirs, saved, TEXTS)
    assert agree(*load_pretrained(saved), theirs, saved, TEXTS).equal(before)


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("architectures", ["DistilBertForMaskedLM"]),
        ("sinusoidal_pos_embds", True),
        ("id2label", {"1": "low", "2": "high"}),
        ("num_hidden_layers", 1),
    ],
)
def test_an_option_that_would_change_the_result_is_refused_by_name(folder, option, value):
    change_json(folder / "config.json", **{option: value})
    with pytest.raises(ValueError, match=f"has {option} = "):
        load_pretrained(folder)


def test_it_cannot_write(folder):
    with pytest.raises(ValueError, match="it is encoder-only"):
        load_pretrained(folder, "decoder-only")
    with pytest.raises(ValueError, match="Only a decoder-only model"):
        generate(load_pretrained(folder)[0], [[2]])


def test_a_damaged_or_missing_vocabulary_is_named(folder):
    for spoilt in (b"", b"\xff\xfe"):
        (folder / "vocab.txt").write_bytes(spoilt)
        with pytest.raises(ValueError, match=r"vocab\.txt is truncated or damaged"):
            load_pretrained(folder)
    change_json(folder / "tokenizer_config.json", tokenizer_class="BertJapaneseTokenizer")
    with pytest.raises(FileNotFoundError, match=r"has no tokenizer\.json"):  # it cuts otherwise
        load_pretrained(folder)
    (folder / "tokenizer_config.json").unlink()
    (folder / "vocab.txt").unlink()
    with pytest.raises(FileNotFoundError, match=r"has no tokenizer\.json"):
        load_pretrained(folder)


@pytest.mark.extra
@torch.no_grad()
def test_the_sentiment_classifier_agrees_with_transformers_and_needs_no_network():
    import transformers

    model, tokenizer = real(SENTIMENT)
    weights = Source(SENTIMENT).required(WEIGHTS)
    assert round(weights.stat().st_size / 1e6) == MODELS[SENTIMENT]
    assert download_size(SENTIMENT) == 0
    theirs = transformers.AutoModelForSequenceClassification.from_pretrained(weights.parent)
    texts = ["A wonderful film.", "The café’s “best” dish was cold, and the 劇場 🎭 was worse."]
    logits = agree(model, tokenizer, theirs, weights.parent, texts)
    assert [model.head.labels[i] for i in logits.argmax(dim=1)] == ["POSITIVE", "NEGATIVE"]
