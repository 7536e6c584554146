"""The vision lab's data, pictures and widgets."""

import gzip
import struct
from unittest import mock

import numpy as np
import pytest
import torch

from tests.helpers.notebooks import papermill
from tests.helpers.widgets import check_result, try_the_ends
from utils import begin_lesson
from utils.classroom.workspace import make_workspace
from utils.course.vision import pictures as vision
from utils.course.vision import widgets
from utils.data.downloads import DataUnavailable, fetch
from utils.data.fashion import CLASSES, load_images, load_labels
from utils.viz.sheet import Sheet

IMAGES = torch.rand(6, 28, 28, generator=torch.Generator().manual_seed(0))
LABELS = torch.tensor([9, 0, 3, 1, 9, 9])


def by_its_header(name):
    """Read an IDX file as the format describes it."""
    with gzip.open(fetch(f"fashion-mnist/{name}")) as file:
        rank = file.read(4)[3]
        shape = struct.unpack(f">{rank}I", file.read(4 * rank))
        return np.frombuffer(file.read(), np.uint8).reshape(shape)


def test_the_data_is_what_its_files_describe(real_data):
    images, labels = load_images(), load_labels()
    assert (images.dtype, labels.dtype) == (torch.float32, torch.int64)
    assert np.array_equal((images * 255).round(), by_its_header("t10k-images-idx3-ubyte.gz"))
    assert np.array_equal(labels, by_its_header("t10k-labels-idx1-ubyte.gz"))
    assert labels.bincount().tolist() == [1000] * len(CLASSES)


def test_the_first_lessons_boot_is_the_first_picture(real_data):
    assert torch.equal(begin_lesson("6.1", {}).picture(), load_images()[0])
    assert CLASSES[load_labels()[0]] == "ankle boot"


@pytest.mark.parametrize("load", [load_images, load_labels])
def test_absent_data_is_refused_with_the_way_out(load, tmp_path, monkeypatch):
    monkeypatch.setenv("COURSE_DATA_DIR", str(tmp_path))
    with pytest.raises(DataUnavailable, match="run `course data`"):
        load()


@pytest.mark.notebook
def test_the_lab_stops_with_advice_and_not_on_practice_data(tmp_path):
    make_workspace(tmp_path / "work")
    lab = tmp_path / "work" / "labs" / "vision.ipynb"
    done, shown = papermill(lab, COURSE_DATA_DIR=str(tmp_path / "nothing"))
    assert done.returncode != 0
    assert "run `course data`" in shown and "practice data" not in shown


def test_a_weight_is_drawn_on_its_own_patch_and_by_area():
    weights = torch.zeros(1, 16)
    weights[0, 1], weights[0, 14] = 0.75, 0.25
    with (
        mock.patch.object(Sheet, "photograph") as photograph,
        mock.patch.object(Sheet, "dot") as dot,
    ):
        vision.patch_weights(IMAGES[:1], weights, ["bag"], "Weights.")
    left, top, side, *_ = photograph.call_args.args
    x, y, radii = np.transpose([(*call.args[:2], call.args[3]) for call in dot.call_args_list])
    assert (x[radii > 0] - left) / side == pytest.approx([3 / 8, 5 / 8])
    assert (y[radii > 0] - top) / side == pytest.approx([1 / 8, 7 / 8])
    assert radii[1] ** 2 == pytest.approx(3 * radii[14] ** 2)


def test_a_count_is_written_in_its_labels_row():
    (ax,) = vision.confusion(torch.tensor([[5, 2], [0, 7]]), ["a", "b"], "Counts.").figure.axes
    written = {text.get_position(): text.get_text() for text in ax.texts if text.get_text()}
    assert written == {(0, 0): "5", (1, 0): "2", (1, 1): "7"}


@pytest.fixture
def heads():
    # Head h of block b sends query q to token (q + b + h + 1) mod 17.
    rolled = [[torch.eye(17).roll(b + h + 1, dims=1) for h in range(4)] for b in range(3)]
    weights = torch.stack([torch.stack(block) for block in rolled])
    return widgets.heads(lambda images: weights[None], IMAGES, LABELS)


@pytest.fixture
def orders():
    return []


@pytest.fixture
def jigsaw(orders):
    def rearrange(images, order):
        orders.append(order.tolist())
        return images

    models = {
        "sure": lambda _: 50 * torch.eye(10)[8:9],
        "vague": lambda _: torch.arange(10.0)[None],
    }
    return widgets.jigsaw(models, rearrange, IMAGES, LABELS)


def test_the_heads_widget_shows_the_chosen_row_of_each_head(heads):
    with (
        mock.patch.object(Sheet, "photograph") as photographs,
        mock.patch.object(Sheet, "box") as outlines,
        mock.patch.object(Sheet, "dot") as dots,
    ):
        heads.draw(picture=2, block=1, query=7)
    left, top, side, shown, _ = photographs.call_args_list[0].args
    assert torch.equal(shown, IMAGES[2])
    outlined = outlines.call_args_list[0].args[:2]
    assert outlined == pytest.approx((left + side * 2 / 4, top + side / 4))  # token 7 is patch 6
    radii = np.reshape([call.args[3] for call in dots.call_args_list], (4, 16))
    assert (1 + radii.argmax(axis=1)).tolist() == [9, 10, 11, 12]
    assert radii.max() == pytest.approx(side / 8)


def test_each_swap_of_the_jigsaw_moves_two_more_patches(jigsaw, orders):
    orders.clear()
    captions = [jigsaw.draw(picture=3, swaps=swaps).caption for swaps in range(4)]
    assert orders[0] == sorted(orders[-1]) == list(range(16))
    assert np.count_nonzero(np.diff(orders, axis=0), axis=1).tolist() == [2, 2, 2]
    assert captions[0].endswith("sure, bag; vague, ankle boot.")


def test_every_picture_and_widget_draws_whole(heads, jigsaw):
    titles = ["label: ankle boot\nguess: ankle boot"] * 6
    check_result(vision.pictures(IMAGES, titles, "Errors."))
    check_result(vision.templates(torch.randn(10, 28, 28), CLASSES, "Weights."))
    check_result(vision.vision_transformer(IMAGES[0]))
    for explorer in (heads, jigsaw):
        try_the_ends(explorer)
