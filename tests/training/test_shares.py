"""However a batch is shared, its shares add up to the step that one process takes."""

import re
from dataclasses import replace
from functools import cache

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.helpers.captions import ENGLISH, FRENCH, TOY
from tests.helpers.reference import assert_close
from utils.course.stock import randomise
from utils.data.practice import PRACTICE_TEXT
from utils.data.text import read_text
from utils.training import team
from utils.training.recipes import RECIPES
from utils.training.shares import Share
from utils.translation.job import translation_job

CPU = torch.device("cpu")


@cache
def small_job(name):
    """Return a preset's job with a small model, whose weights all matter, and more dropout."""
    torch.manual_seed(0)
    if name == "translation":  # its batches mix long sentences with short, padded ones
        pairs = ENGLISH, FRENCH
        job = translation_job(replace(TOY, dropout=0.3, batch_tokens=100), CPU, pairs, pairs)
    else:
        recipe = RECIPES[name]
        sizes = {"context": 8, "d_model": 8, "n_heads": 2, "n_layers": 1, "d_hidden": 8}
        if hasattr(recipe.config, "ngram_rows"):
            sizes |= {"ngram_rows": 64, "ngram_dropout": 0.3}
        config = replace(recipe.config, **sizes, dropout=0.2)
        job = replace(recipe, config=config, batch_size=5).job(read_text(PRACTICE_TEXT)[:900], CPU)
    randomise(job.model).train()
    return job


def loss_and_gradients(job, step, shares):
    job.model.zero_grad()
    total = 0
    for share in shares:
        torch.manual_seed(step)
        (loss := job.batch_loss(step, share) / len(shares)).backward()
        total += loss.detach()
    return [total, *(weight.grad for weight in job.model.parameters())]


@pytest.mark.parametrize("name", [*RECIPES, "translation"])
@settings(max_examples=5)
@given(size=st.integers(2, 7), step=st.integers(0, 50))
@example(size=15, step=1)  # more processes than rows
def test_shares_have_the_loss_and_gradients_of_the_whole_batch(name, size, step):
    job = small_job(name)
    shared = loss_and_gradients(job, step, [Share(rank, size) for rank in range(size)])
    assert_close(shared, loss_and_gradients(job, step, [Share()]))


@given(st.integers(1, 40), st.integers(1, 12))
def test_no_process_reads_more_than_its_share_of_the_rows(rows, size):
    read = []
    for rank in range(size):
        Share(rank, size).loss(torch.nn.Identity(), lambda x: read.append(x) or 0, range(rows))
    assert {row for part in read for row in part} == set(range(rows))
    assert max(map(len, read)) == -(-rows // size)


@pytest.mark.parametrize(
    ("name", "processes", "outcome"),
    [
        ("cuda", 2, "^cuda:1$"),
        ("cuda:1", 1, "^cuda:1$"),
        ("cuda", 3, "no GPU for each"),
        ("cuda:1", 2, "no GPU for each"),
        ("mps", 1, "add --device cpu"),
    ],
)
def test_each_process_needs_a_gpu_of_its_own(monkeypatch, name, processes, outcome):
    said = []
    monkeypatch.setattr(team, "pick_device", torch.device)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", lambda index: said.append(f"cuda:{index}"))
    try:
        last = team.Team(Share(3, 4), Share(processes - 1, processes))
        assert [str(last.pick_device(name))] == said
    except ValueError as error:
        said.append(str(error))
    assert len(said) == 1 and re.search(outcome, said[0])
