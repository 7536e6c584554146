import json
import re
import signal
from dataclasses import replace

import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.optim.optimizer import register_optimizer_step_post_hook

from tests.helpers.reference import assert_close
from utils.attention import split_heads
from utils.checkpoints import FORMAT, read_checkpoint
from utils.data.practice import PRACTICE_TEXT
from utils.data.text import read_text
from utils.positions import rope
from utils.tokenizers import CharTokenizer
from utils.training import corpus, presets, trainer
from utils.training.corpus import encode_corpus
from utils.training.recipes import RECIPES, quick_rope
from utils.training.trainer import Run, run_job

TEXT = read_text(PRACTICE_TEXT)[:6000]
CPU = torch.device("cpu")


def small_job(name="long"):
    """Return a preset's job, with its rates and dropout but a smaller model."""
    recipe = RECIPES[name]
    config = replace(recipe.config, context=16, d_model=16, n_heads=2, d_hidden=32, ngram_rows=64)
    torch.manual_seed(0)
    return replace(recipe, config=config, batch_size=8).job(TEXT, CPU)


@pytest.mark.parametrize("name", RECIPES)
def test_every_weight_has_one_optimizer(name):
    job = RECIPES[name].job(TEXT, CPU)
    held = [p for o in job.optimizers for group in o.param_groups for p in group["params"]]
    assert sorted(map(id, held)) == sorted(map(id, job.model.parameters()))


@pytest.mark.parametrize("symbols", [3, 256, 257, 6000])
def test_a_corpus_has_the_ids_that_its_tokenizer_gives(monkeypatch, symbols):
    monkeypatch.setattr(corpus, "PIECE", 7)
    text = "🎭\n" + "".join(chr(0x9000 - i) for i in range(symbols - 2)) * 2
    tokenizer = CharTokenizer(text)
    assert encode_corpus(text, tokenizer).tolist() == tokenizer.encode(text)


def test_quick_rope_has_the_values_and_gradients_of_rope():
    x = torch.randn(2, 5, 24, requires_grad=True)
    with torch.inference_mode():  # what it keeps from this call must serve for training too
        quick_rope(split_heads(x, 3), torch.arange(4, 9))
    quick, plain = (f(split_heads(x, 3), torch.arange(4, 9)) for f in (quick_rope, rope))
    assert_close(quick, plain)
    direction = torch.randn_like(plain)
    assert_close(*(torch.autograd.grad(y, x, direction) for y in (quick, plain)))


@given(st.integers(9 * 64, 3000), st.integers(0, 2**64 - 1))
def test_each_pass_predicts_nearly_every_token_once(length, seed):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        batch = replace(RECIPES["sprint"], batch_size=3).batches(torch.arange(length))
    per_pass = length // 64 - 1
    windows = torch.cat([batch(step) for step in range(per_pass)])
    assert (windows.diff() == 1).all()
    for one_pass in windows.split(per_pass):
        assert len(one_pass[:, 1:].unique()) == 64 * per_pass > length - 2 * 64


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
def test_a_tuned_recipe_learns_in_either_precision(tmp_path, monkeypatch, precision):
    on = precision == torch.bfloat16
    monkeypatch.setattr(trainer, "mixed_precision", lambda _: torch.autocast("cpu", enabled=on))
    job, run, seen = small_job("sprint"), Run("test", 0, 25, None), []
    job.model.head.register_forward_hook(lambda _, __, logits: seen.append(logits.dtype))
    before = job.validate()
    run_job(job, run, tmp_path / "m")
    assert run.validation_loss < before - 0.7
    assert seen[-10] == precision and seen[-1] == torch.float32  # training, then validation


def test_a_tuned_run_resumes_to_the_weights_of_an_unbroken_one(tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "SAVE_EVERY", 0)
    run_job(unbroken := small_job(), Run("test", 0, 5, None), tmp_path / "unbroken")
    job = small_job()
    whole = job.batch_loss
    job.batch_loss = lambda step: whole(step) if step < 4 else 1 / 0
    with pytest.raises(ZeroDivisionError):
        run_job(job, Run("test", 0, 5, None), tmp_path / "broken")
    saved = read_checkpoint(tmp_path / "broken")
    run_job(resumed := small_job(), Run(**saved.run), tmp_path / "broken", saved)
    assert_close(resumed.model.state_dict(), unbroken.model.state_dict(), tolerance=0)


def test_learning_by_heart_is_reported_with_a_number_of_steps_that_does_better(tmp_path, capsys):
    def train(text, steps):
        (tmp_path / "text").write_text(text, encoding="utf-8")
        (tmp_path / "m").unlink(missing_ok=True)
        run = presets.train(tmp_path / "m", text=tmp_path / "text", preset="sprint", steps=steps)
        return run.validation_loss, re.findall(r"by heart.*--steps (\d+)", capsys.readouterr().err)

    too_long, [advised] = train(TEXT[:700], 25)
    better, notes = train(TEXT[:700], int(advised))
    assert better < too_long - 0.3 and not notes
    assert not train("ab" * 350, 21)[1]  # the part kept back is learned as well
    assert not train("ab" * 315 + "xyzzy" * 14, int(advised))[1]  # that part is merely different


def test_the_default_preset_is_standard(tmp_path):
    (tmp_path / "text").write_text(TEXT[:641], encoding="utf-8")
    run = presets.train(tmp_path / "m", text=tmp_path / "text", steps=1)
    assert (run.preset, run.recipe_version) == ("standard", 2)
    assert read_checkpoint(tmp_path / "m").model.config == replace(
        RECIPES["standard"].config, vocab_size=len(set(TEXT[:641]))
    )


def test_the_plain_preset_has_only_one_table_and_a_row_of_it_for_each_token():
    model = RECIPES["plain"].job(TEXT, CPU).model
    assert model.config.context == 64
    assert [p.shape for p in model.embedding.parameters()] == [(len(set(TEXT)), 96)]


def test_cutting_windows_in_four_leaves_the_same_tokens_to_predict():
    tokens, recipe = torch.arange(9000), RECIPES["long"]
    cut, whole = recipe.batches(tokens), replace(recipe, whole_every=1).batches(tokens)
    assert [cut(step).shape[1] for step in range(8)] == [65, 65, 65, 257] * 2
    for step in range(8):
        assert (cut(step).diff() == 1).all()
        assert torch.equal(cut(step)[:, 1:].flatten(), whole(step)[:, 1:].flatten())


def interrupt(out, **options):
    """Leave a run of `course train` unfinished, after its first step."""
    stop = register_optimizer_step_post_hook(lambda *_: signal.raise_signal(signal.SIGINT))
    with stop, pytest.raises(KeyboardInterrupt, match="step 1:"):
        presets.train(out, **options)


def record_version(path, version):
    """Rewrite the recipe's version in a checkpoint. Older ones, for which None stands, had none."""
    with safetensors.safe_open(path, "pt") as file:
        header = json.loads(file.metadata()[FORMAT])
    del header["run"]["recipe_version"]
    header["run"] |= {"recipe_version": version} if version else {}
    tensors = safetensors.torch.load(path.read_bytes())
    safetensors.torch.save_file(tensors, path, {FORMAT: json.dumps(header)})


@pytest.fixture
def options(tmp_path):
    (tmp_path / "text").write_text(TEXT, encoding="utf-8")
    return {"text": tmp_path / "text", "steps": 3, "device": "cpu"}


# The losses are what release 0.1.0 gave, with the same text and options.
@pytest.mark.parametrize(("name", "released"), [("standard", 2.78502), ("long", 2.59404)])
def test_a_run_from_before_a_preset_changed_ends_as_it_would_have(
    tmp_path, options, name, released
):
    now = presets.PRESETS[name]
    then = {name: presets.Preset(now.steps, now.earlier[0])}
    interrupt(tmp_path / "broken", preset=name, presets=then, **options)
    record_version(tmp_path / "broken", None)
    run = presets.train(tmp_path / "broken", resume=True, **options)
    assert run.recipe_version == 1 and run.validation_loss == pytest.approx(released, abs=5e-4)


def test_a_new_run_resumes_with_the_newest_recipe_and_a_later_one_is_refused(tmp_path, options):
    changed = presets.Preset(3, lambda *_: small_job(), earlier=(None,))
    options["presets"] = {"standard": changed}
    interrupt(out := tmp_path / "m", **options)
    assert read_checkpoint(out).run["recipe_version"] == 2
    record_version(out, 3)
    before = out.read_bytes()
    with pytest.raises(ValueError, match=r"version 3 of the standard preset.*update the course"):
        presets.train(out, resume=True, **options)
    assert out.read_bytes() == before
    record_version(out, 2)
    assert presets.train(out, resume=True, **options).step == 3


@pytest.mark.parametrize(("vocab", "tables"), [(None, 5), (270, 1)])
def test_standard_looks_up_only_pairs_of_byte_pair_tokens(vocab, tables):
    job = RECIPES["standard"].job(
        "to be, or not to be: that is it. " * 200, torch.device("cpu"), vocab
    )
    assert len(job.model.embedding.ngrams) == tables
