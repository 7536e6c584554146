import pytest
import torch

from utils.devices import pick_device


@pytest.fixture
def gpus(monkeypatch):
    """Return a dict of the advertised GPUs, in which a test says whether each works."""
    works, ones = {}, torch.ones

    def allocate(*shape, device):
        if device in ("cuda", "mps") and not works.get(device):
            raise RuntimeError("no kernel image is available\nand a page of detail")
        return ones(*shape, device="cpu" if device in works else device)

    monkeypatch.delenv("COURSE_DEVICE", raising=False)
    monkeypatch.setattr(torch, "ones", allocate)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: "cuda" in works)
    monkeypatch.setattr(torch.mps, "is_available", lambda: "mps" in works)
    return works


@pytest.mark.parametrize("name", ["cpu", "cuda", "mps"])
def test_a_gpu_that_works_is_taken_and_otherwise_the_cpu(gpus, capsys, name):
    gpus[name] = True
    assert pick_device() == torch.device(name)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("name", ["cuda", "mps"])
def test_a_gpu_that_fails_gives_the_cpu_with_a_notice(gpus, capsys, name):
    gpus[name] = False
    assert pick_device() == torch.device("cpu")
    [notice] = capsys.readouterr().err.splitlines()
    assert name in notice and "no kernel image" in notice and "CPU" in notice


@pytest.mark.parametrize("name", ["cuda", "gpu", "meta"])
def test_a_device_that_was_asked_for_and_fails_is_an_error(gpus, monkeypatch, name):
    gpus["cuda"] = False
    with pytest.raises(ValueError, match=f"'{name}' does not work .*'cpu'"):
        pick_device(name)
    monkeypatch.setenv("COURSE_DEVICE", name)
    with pytest.raises(ValueError, match=f"'{name}' does not work"):
        pick_device()


def test_an_argument_beats_the_variable_which_beats_the_gpu(gpus, monkeypatch):
    gpus["cuda"] = True
    monkeypatch.setenv("COURSE_DEVICE", "cpu")
    assert (pick_device().type, pick_device("cuda").type) == ("cpu", "cuda")
