"""What the two sittings stand on: the prompts, the policy, the questions and their teachers."""

import pytest
import torch

from tests.course.rewards.uses import policy, texts
from tests.helpers.pretrained import real
from tests.helpers.reference import assert_close
from utils import generate
from utils.checker.manifest import manifest_of
from utils.course.rewards import references, reviews, sums
from utils.inference.cache import CachedDecoder

WRITER, RATER = manifest_of("rewards").models


def test_a_policy_starts_as_its_reference_and_training_it_changes_nothing_else():
    torch.manual_seed(0)
    tuned, ids = policy(), texts(4)
    reference, sibling = tuned.lower.model, reviews.Policy(tuned.lower)
    before = reference(ids)
    assert_close(tuned(ids), before)
    trained = [weight for weight in tuned.parameters() if weight.requires_grad]
    assert [*map(id, trained)] == [*map(id, tuned.top_block.parameters())]
    for weight in trained:
        weight.data += torch.randn_like(weight)
    assert reference(ids).equal(before) and not tuned(ids).allclose(before, atol=0.1)
    assert_close(sibling(ids), before)

    decoder = CachedDecoder(tuned, 17)  # what it samples from is what is scored
    assert_close(torch.cat([decoder(part) for part in ids.split([5, 1, 11], 1)], 1), tuned(ids))
    assert decoder.cache.usable


def test_the_lower_blocks_read_each_text_once_in_any_order_or_company():
    torch.manual_seed(0)
    tuned, ids, read = policy(), texts(5), []
    reference = tuned.lower.model
    expected = reference(ids)
    reference.embedding.register_forward_pre_hook(lambda _, given: read.append(len(given[0])))
    for rows in ([0, 1, 2], [4, 2, 3, 0], [1, 1]):
        assert_close(tuned(ids[rows]), expected[rows])
    assert read == [3, 2]


def test_no_held_out_question_is_ever_drawn_for_training():
    torch.manual_seed(0)
    for held_out in (True, False):
        asked = sums.questions(3000, held_out)
        spelt = [sums.spell(row) for row in asked]
        assert {int(text.removesuffix("=")) % 97 == 0 for text in spelt} == {held_out}
        answers = sums.answer_alone(asked)[:, -1].bincount() / len(asked)
        assert len(answers) == 10 and (answers - 0.1).abs().max() < 0.02


def test_the_teachers_against_the_verifiers():
    torch.manual_seed(0)
    asked = sums.questions(4000)
    for teacher in (sums.answer_alone, sums.dots, sums.working):
        assert sums.marks(teacher(asked[:50])[:, None], references.verify_answer).all()
    assert sums.marks(sums.working(asked[:50])[:, None], references.no_false_step).all()
    tried = sums.careless(asked)[:, None]
    # Seven slips of a random size: a walk on ten digits, whose memory of 0 fades at each step.
    right = 0.98**8 * (0.1 + 0.9 * (1 - 0.15 * 10 / 9) ** 7)
    assert sums.marks(tried, references.verify_answer).mean() == pytest.approx(right, abs=0.02)
    assert (tried[..., -1] == sums.DOT).float().mean() == pytest.approx(1 - 0.98**8, abs=0.02)


def test_attempts_are_grouped_by_question_and_hold_only_digits_and_dots():
    torch.manual_seed(0)
    asked = sums.questions(5)
    tried = sums.attempts(sums.new_model(8), asked, 3)
    assert tried.shape == (5, 3, 17) and (tried[..., : sums.N_PROMPT] == asked[:, None]).all()
    assert {*"".join(text for _, group in sums.read(tried) for text in group)} == {*"0123456789."}


def test_the_real_writer_its_prompts_and_its_rater():
    model, tokenizer = real(WRITER)
    parts = [reviews.prompts(tokenizer, part) for part in ("training", "development", "test")]
    assert all(part.shape[1] == 5 and part.max() < reviews.VOCABULARY for part in parts)
    for which in (0, 1):  # the openings, and the subjects
        lists = [part[which].split() if which else part[which] for part in reviews._PARTS.values()]
        assert len(set().union(*lists)) == sum(map(len, lists))

    with torch.no_grad():
        whole = model(parts[2][:2])[..., : reviews.VOCABULARY]
    writer = reviews.abridge(model, tokenizer)
    allowed = writer.head.bias == 0
    assert 0.95 < allowed.float().mean() < 1
    assert_close(writer(parts[2][:2])[..., allowed], whole[..., allowed], 1e-3)
    written = [tokenizer.decode(row) for row in generate(writer, parts[2][:4], 12, seed=0)]
    assert all(text.isascii() and text.isprintable() for text in written)

    good, bad = reviews.sentiment(*real(RATER), ["A joy.", "It was a long and dreary evening."])
    assert good > 0 > bad
