"""From a name to a working model. Whatever can be refused is, before the weights are fetched."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil
import torch
from torch.overrides import TorchFunctionMode

from utils.model import EncoderOnly
from utils.pretrained import bert, distilbert, gpt2, llama
from utils.pretrained.hub import CONFIG, GENERATION, WEIGHTS, Source
from utils.pretrained.quantising import check_bits, fill_quantised
from utils.pretrained.settings import Settings, read_json
from utils.pretrained.tokenizer import PublishedTokenizer, read_tokenizer
from utils.pretrained.weights import Plan, Stored, fill
from utils.threads import sharing_cores

FAMILIES = {
    "gpt2": gpt2.plan,
    "bert": bert.plan,
    "llama": llama.plan,
    "distilbert": distilbert.plan,
}


def load_pretrained(
    name: str | os.PathLike[str], family: str | None = None, *, bits: int | None = None
) -> tuple[Any, Any]:
    """Return a model from the hub or a folder, on the CPU and in eval mode, and its tokenizer.

    With a `family`, "decoder-only" or "encoder-only", a model of the other is refused. With
    `bits`, 8 or 4, a decoder's matrices are rounded to that many, and it cannot be trained.
    """
    check_bits(bits)
    source = Source(name)
    plan, tokenizer = prepare(source)
    found = "encoder-only" if isinstance(plan.model, EncoderOnly) else "decoder-only"
    if family not in (None, found):
        raise ValueError(
            f"{source.name} is the wrong kind of model: it is {found}, "
            f"and this needs one that is {family}."
        )
    if bits and found == "encoder-only":
        raise ValueError(f"{source.name} is an encoder, and bits is for decoders: leave it out.")
    return filled(plan, source, bits), tokenizer


@sharing_cores()
def filled(plan: Plan, source: Source, bits: int | None = None) -> Any:
    """Return a plan's model with its weights, which are fetched if need be."""
    require_memory(plan, source, (bits or 32) / 8)
    path = source.required(WEIGHTS)
    if bits:
        fill_quantised(plan, Stored(plan, path, source.name), bits)
    else:
        fill(plan, path, source.name)
    return plan.model.eval()


def require_memory(plan: Plan, source: Source, bytes_a_weight: float) -> None:
    """Refuse a model for which the system would end the process, with no message."""
    needed = bytes_a_weight * sum(weight.numel() for weight in plan.model.parameters())
    if needed > (total := psutil.virtual_memory().total):
        raise ValueError(
            f"{source.name} would take {needed / 1e9:,.1f} GB of memory, and this machine has "
            f"{total / 1e9:,.1f} GB: choose a smaller model."
        )


def fetch_model(name: str) -> Path:
    """Download whatever `load_pretrained` will need, and return the folder that holds it."""
    source = Source(name)
    prepare(source)
    return source.required(WEIGHTS).parent


class _NoDraws(TorchFunctionMode):
    """Skips a token table's random start, for which the meta device imports PyTorch's compiler."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return None if func is torch.nn.init.normal_ else func(*args, **kwargs or {})


def empty_plan(name: str, options: dict[str, Any]) -> Plan:
    """Return the model that a config.json describes, with shapes alone, which take no memory."""
    settings = Settings(name, {"model_type": None} | options)
    make_plan = FAMILIES[settings.choice("model_type", *FAMILIES)]
    settings.refuse_variants()
    with torch.device("meta"), _NoDraws():
        return make_plan(settings)


def prepare(source: Source) -> tuple[Plan, PublishedTokenizer]:
    """Return an empty model and its tokenizer, which need none of the weights."""
    options = read_json(source.required(CONFIG))
    plan = empty_plan(source.name, options)
    generation = read_json(source.optional(GENERATION))
    if (ends := generation.get("eos_token_id")) and ends != options.get("eos_token_id"):
        plan = empty_plan(source.name, options | {"eos_token_id": ends})
    plan.model.config = replace(plan.model.config, options=options, generation=generation)
    tokenizer = read_tokenizer(source, plan.model.config.end_ids)
    if tokenizer.vocab_size > plan.model.config.vocab_size:
        raise ValueError(
            f"{source.name} has {tokenizer.vocab_size} tokens in its tokenizer and only "
            f"{plan.model.config.vocab_size} in its model: use the files of one model."
        )
    return plan, tokenizer
