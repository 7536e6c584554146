"""The exercises of the second sitting: adapters, the loop that trains them, and a new head."""

from typing import Any

import torch
from torch import Tensor, nn

from utils.checker.editing import Edit
from utils.checker.exercise import Case, Exercise, Fault, Mistake
from utils.checker.modules import forward_with, random_weights
from utils.course.fine_tuning import references
from utils.course.fine_tuning.exercises import small_batch, small_model
from utils.course.from_scratch.exercises_training import run_training
from utils.tuning.adapters import LoRA, add_adapters, merge_lora


def _layers(frozen: int, dtype: torch.dtype = torch.float32, tied: bool = False) -> nn.Module:
    model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 3), nn.Linear(3, 5, bias=False))
    if tied:
        model[2].weight = model[0].weight
    model[:frozen].requires_grad_(False)
    return model.to(dtype)


TRAINING_BYTES = Exercise(
    id="training_bytes",
    reference=references.training_bytes,
    cases=lambda: [
        Case("6 weights, all trained", model=nn.Linear(2, 3, bias=False)),
        Case("42 weights, all frozen", model=_layers(3)),
        Case("42 weights, 15 of them frozen", model=_layers(1)),
        Case("the same in 16 bits", model=_layers(1, torch.bfloat16)),
        Case("a head that shares the table", model=_layers(0, tied=True)),
    ],
    hints=(
        "Add up over `model.parameters()`, which gives a shared tensor only once.",
        "A frozen weight is one number. A trained one brings three more with it.",
        "`weight.numel() * weight.element_size()`, times 4 if `weight.requires_grad`.",
    ),
)


def _adapted(about: str, d_in: int, d_out: int, rank: int, scale: float, *batch: int) -> Case:
    base = nn.Linear(d_in, d_out, bias=rank > 1)
    weights, x = random_weights(LoRA(base, rank, scale)), torch.randn(*batch, d_in)
    return Case(about, base=base, rank=rank, scale=scale, weights=weights, x=x)


def _run_lora(
    answer: Any, base: nn.Linear, rank: int, scale: float, weights: dict[str, Tensor], x: Tensor
) -> Any:
    adapter = answer(base, rank, scale)
    base.requires_grad_(True)  # an answer may freeze it, and need not
    result = forward_with(adapter, weights, x)
    _require_a_quiet_start(answer)
    kept, adapter.scale = getattr(adapter, "scale", None), 0.0
    without = torch.func.functional_call(adapter, weights, x)
    if kept != scale or torch.equal(without, result):
        raise Fault(
            "scale_fixed",
            "Setting `scale` on your module afterwards does not turn its correction up or down, "
            "as a later cell needs. Is it kept as `self.scale`, and read in `forward`?",
        )
    return result


def _require_a_quiet_start(answer: Any) -> None:
    base = nn.Linear(200, 20)  # large enough to show how `a` was drawn
    weight = base.weight.detach().clone()
    adapter = answer(base, 5, 3.0)
    if adapter.b.any() or not torch.equal(adapter.base.weight, weight):
        raise Fault(
            "noisy_start",
            "A new adapter of yours changes what its layer does, so tuning would start from a "
            "damaged model. Does it keep the layer that it is given, and which factor starts at 0?",
        )
    if not 0.8 < adapter.a.square().mean().sqrt() * 200**0.5 < 1.25:
        raise Fault(
            "wrong_start",
            "The numbers of `a` do not start with the spread that the task gives. At 0 nothing "
            "could learn, and much wider would overshoot. By what do you divide the random draw?",
        )


LORA = Exercise(
    id="lora",
    name="LoRA",
    reference=LoRA,
    run=_run_lora,
    cases=lambda: [
        _adapted("a rank of 1, and no bias", 3, 2, 1, 1.0, 1, 1),
        _adapted("equal sizes", 3, 3, 3, 2.0, 3, 3),
        _adapted("a layer that narrows", 7, 5, 2, 0.5, 3, 4),
        _adapted("a layer that widens", 4, 6, 3, 1.5, 2, 5),
    ],
    gradients=True,
    hints=(
        "The constructor keeps two things and makes two. `base.in_features` and "
        "`base.out_features` give the sizes.",
        "Like a layer's weight, each factor is stored as (outputs, inputs), so `x` meets its "
        "transpose. `a` comes first.",
        "`self.base(x) + self.scale * (x @ self.a.T @ self.b.T)`",
    ),
    mistakes=[
        Mistake(
            "scales_everything",
            "Your scale multiplies the layer's own result too, so a scale of 0 would silence the "
            "layer. Which of the two branches should it act on?",
            Edit("self.base(x) + self.scale * (", "self.scale * (self.base(x) + "),
        ),
    ],
)


def _run_adding(answer: Any, model: nn.Module, names: tuple, rank: int, scale: float) -> Any:
    layers = dict(model.named_modules())
    answer(model, names, rank, scale)
    now: dict[str, Any] = {path: model.get_submodule(path) for path in layers}
    adapters = {path: new for path, new in now.items() if new is not layers[path]}
    if any(getattr(new, "base", None) is not layers[path] for path, new in adapters.items()):
        raise Fault(
            "layer_lost",
            "A layer has been replaced by something that does not hold it as its `base`. Is each "
            "adapter given the very layer whose place it takes, and is it wrapped only once?",
        )
    trained = sorted(name for name, weight in model.named_parameters() if weight.requires_grad)
    return sorted(adapters), trained, [[len(new.a), float(new.scale)] for new in adapters.values()]


def _adding(about: str, model: nn.Module, *names: str, rank: int = 2, scale: float = 0.5) -> Case:
    return Case(about, model=model, names=names, rank=rank, scale=scale)


def _grouped() -> nn.Module:
    """As in Llama's family, `value` is no linear layer, and holds one."""
    model: Any = small_model()
    attention = model.stack.blocks[0].attention
    attention.value = nn.ModuleDict({"shared": attention.value})
    return model


ADD_ADAPTERS = Exercise(
    id="add_adapters",
    reference=add_adapters,
    run=_run_adding,
    results=("paths of the adapters", "weights that train", "rank and scale of each adapter"),
    cases=lambda: [
        _adding("one layer", small_model(), "attention.query"),
        _adding("a layer at the top", small_model(), "head", rank=1, scale=1.0),
        _adding("two names, in two blocks", small_model(2), "query", "output", rank=3, scale=2.0),
        _adding("a name in the middle of a path", small_model(), "attention", "expand"),
        _adding("a name that is no linear layer's", _grouped(), "value", "value.shared", "norm1"),
    ],
    hints=(
        "There are two jobs, and their order matters: a new parameter is trainable until "
        "something freezes it.",
        "`model.requires_grad_(False)` freezes all that is there. Make a list of "
        "`model.named_modules()` before you change any of them.",
        "`if isinstance(layer, nn.Linear) and path.endswith(names):`, then "
        "`model.set_submodule(path, LoRA(layer, rank, scale))`.",
    ),
    mistakes=[
        Mistake(
            "adapters_frozen",
            "Your adapters are in place, and frozen with everything else, so nothing could learn. "
            "When do you freeze?",
            Edit("rank, scale))", "rank, scale).requires_grad_(False))"),
        ),
        Mistake(
            "model_not_frozen",
            "Your adapters are in place, but the model's own weights still train, at their full "
            "cost in memory. Which weights should be frozen: only those that get an adapter?",
            Edit("model.requires_grad_(False)", "pass"),
            Edit("model.requires_grad_(False)", "pass")
            + Edit("LoRA(layer,", "LoRA(layer.requires_grad_(False),"),
        ),
    ],
)


def _tuning(about: str, steps: int, peak: float, sharpness: float) -> Case:
    """Sharp logits give gradients longer than 1, and flat ones shorter, so that clipping shows."""
    model = small_model()
    model.head.weight.data *= sharpness
    add_adapters(model, ["attention.output", "contract"], 2, 1.0)
    batches = [small_batch((3, 1 + step % 3), (4, 2)) for step in range(steps)]
    return Case(about, model=model, batches=batches, peak=peak)


TUNING_RUN = Exercise(
    id="tuning_run",
    reference=references.tuning_run,
    run=run_training,
    results=("losses", "weights, with a row for each step,"),
    cases=lambda: [
        _tuning("one step", 1, 0.1, 1),
        _tuning("three steps", 3, 0.05, 1),
        _tuning("long gradients", 4, 0.1, 6),
        _tuning("seven steps", 7, 0.02, 2),
    ],
    hints=(
        "Gather the weights that train, and make the optimizer once. The step is that of 6.6, "
        "with your `answer_loss`.",
        'Set `optimizer.param_groups[0]["lr"]` before each step. At the last step the rate is '
        "small, and not yet 0.",
        "The rate is `peak * (1 - step / len(batches))`. Then loss, `zero_grad`, `backward`, "
        "clip, `step`, and `yield loss.item()`.",
    ),
    mistakes=[
        Mistake(
            "gradients_pile_up",
            "Your first step is right, and each later one still feels the batches before it. "
            "What does `backward()` do with the gradients that are already there?",
            Edit("optimizer.zero_grad()", "pass"),
        ),
        Mistake(
            "rate_constant",
            "Your rate stays at its peak, so the last few examples move the model as far as the "
            "first did. Where does the optimizer read its rate from?",
            Edit(" * (1 - step / len(batches))", ""),
        ),
        Mistake(
            "optimizer_forgets",
            "Your first step is right, and each later one is taken as if it were the first. Adam "
            "keeps running averages of the gradients: how many optimizers do you make?",
            Edit("optimizer.zero_grad()", "optimizer.zero_grad(); optimizer.state.clear()"),
        ),
    ],
)


LAST_VECTORS = Exercise(
    id="last_vectors",
    reference=references.last_vectors,
    cases=lambda: [
        Case("one text", model=small_model(), texts=[[3, 1]]),
        Case("two texts of one length", model=small_model(), texts=[[3, 1, 4], [2, 7, 1]]),
        Case("three lengths", model=small_model(2), texts=[[5, 2], [1, 6, 1, 8, 3], [4]]),
        Case("texts that hold token 0", model=small_model(), texts=[[0, 2, 0], [6, 0, 5, 7]]),
    ],
    hints=(
        "Pad the texts on the right, with any id, and run the embedding and the stack as in "
        "`answer_loss`.",
        "No token sees the padding, which comes after it. But each row's last real token stands "
        "in a column of its own.",
        "`stream[torch.arange(len(texts)), lengths - 1]` takes one vector from each row.",
    ),
    mistakes=[
        Mistake(
            "reads_the_padding",
            "Only the longest text is right. For the others you return the vector of a padding "
            "token. In which column does each text end?",
            Edit("lengths - 1]", "-1]"),
        ),
    ],
)


def _merging(about: str, d_in: int, d_out: int, rank: int, scale: float) -> Case:
    weight = torch.randn(d_in, d_out).T  # as a loaded model may keep it
    a, b = torch.randn(rank, d_in), torch.randn(d_out, rank)
    return Case(about, weight=weight, a=a, b=b, scale=scale)


MERGE_LORA = Exercise(
    id="merge_lora",
    reference=merge_lora,
    cases=lambda: [
        Case(
            "small whole numbers",
            weight=torch.eye(2),
            a=torch.tensor([[1.0, 2.0]]),
            b=torch.tensor([[3.0], [0.0]]),
            scale=2.0,
        ),
        _merging("equal sizes", 3, 3, 3, 1.0),
        _merging("a layer that narrows", 7, 4, 2, 0.5),
        _merging("a layer with one output", 5, 1, 3, 3.0),
    ],
    hints=(
        "Write out what your adapter computes for one vector `x`, and take `x` outside a bracket.",
        "Two matrices in a row are one matrix. Only one order of `a` and `b` always has the "
        "shape of `weight`.",
        "The correction is `b @ a`, and it still needs its scale.",
    ),
)
