"""From a model to a folder in the hub's layout. Whatever can be refused is, before any writing."""

import json
import os
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from utils.files import typed_path
from utils.model import Config
from utils.modes import evaluating
from utils.pretrained.byte_level import publishable
from utils.pretrained.folder import write_folder
from utils.pretrained.hub import CONFIG, GENERATION, TOKENIZER, TOKENIZER_CONFIG
from utils.pretrained.loading import empty_plan
from utils.pretrained.quantising import is_quantised
from utils.pretrained.settings import PublishedConfig
from utils.pretrained.tokenizer import PublishedTokenizer
from utils.pretrained.weights import Plan, as_published, first_of, their_name
from utils.tokenizers import BPETokenizer

# What the `config` of a Llama of one's own must say, and what it may.
_LLAMA_NEEDS = (
    *("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers"),
    *("num_attention_heads", "num_key_value_heads", "max_position_embeddings"),
    *("rms_norm_eps", "rope_theta"),
)
_LLAMA_DEFAULTS = {"hidden_act": "silu", "attention_bias": False, "mlp_bias": False}
# The sizes that a loaded model may be cut or grown in, with their names in config.json.
_SIZES = {
    "vocab_size": "vocab_size",
    "context": "max_position_embeddings",
    "n_layers": "num_hidden_layers",
}
_GPT2_SIZES = _SIZES | {"context": "n_positions", "n_layers": "n_layer"}
_TRIAL_TOKENS = 64


def save_pretrained(
    folder: str | os.PathLike[str], model: nn.Module, tokenizer: Any, *, overwrite: bool = False
) -> None:
    """Write a model and its tokenizer as a folder that `load_pretrained` and transformers open.

    The model is one from `load_pretrained`, with any weights, or a Llama of your own whose
    parameters and `config` have the hub's names. A model that is in the folder already is
    replaced only with `overwrite`, and other files are always left alone.
    """
    if not isinstance(folder, str | os.PathLike) or not os.fspath(folder):
        raise ValueError("Name the folder first, as in save_pretrained(folder, model, tokenizer).")
    model = getattr(model, "_orig_mod", model)  # unwrap torch.compile
    if is_quantised(model):
        raise ValueError(
            "A quantised model cannot be saved: load it without `bits`, and save that."
        )
    tokenizer = publishable(tokenizer) if isinstance(tokenizer, BPETokenizer) else tokenizer
    options, generation = _options(model, tokenizer)
    named = model.named_parameters(remove_duplicate=False)
    own: dict[str, Tensor] = {name.replace("_orig_mod.", ""): weight for name, weight in named}
    options["tie_word_embeddings"] = _is_tied(own)
    if options["model_type"] == "bert" and not options["tie_word_embeddings"]:
        raise _unfit("its head no longer shares the token table, as BERT's must")
    plan = empty_plan("The model", options)
    config = plan.model.config
    if tokenizer.vocab_size > config.vocab_size:
        raise ValueError(
            f"The tokenizer has {tokenizer.vocab_size} tokens and the model only "
            f"{config.vocab_size}: save the tokenizer that the model was trained with."
        )
    weights = _matched(plan, own, hub_names=not isinstance(model.config, PublishedConfig))
    _require_same_logits(plan, weights, model)

    # transformers would otherwise round the weights to whatever type they were published in.
    options |= {"architectures": [plan.architecture], "dtype": "float32", "torch_dtype": "float32"}
    vocabulary, tokenizer_options = tokenizer.as_published(config.end_ids)
    files = {CONFIG: options, GENERATION: generation, TOKENIZER_CONFIG: tokenizer_options}
    texts = {
        name: json.dumps(file, indent=2, sort_keys=True) + "\n" for name, file in files.items()
    }
    texts[TOKENIZER] = vocabulary
    write_folder(typed_path(folder), texts, as_published(plan, weights), overwrite)


def _unfit(finding: str) -> ValueError:
    return ValueError(f"The model cannot be saved in the hub's layout: {finding}.")


def _options(model: Any, tokenizer: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return what config.json and generation_config.json are to say."""
    config = getattr(model, "config", None)
    if not isinstance(model, nn.Module) or config is None:
        raise _unfit(f"this {type(model).__name__} is not a module with a `config`")
    if isinstance(config, Config) and not isinstance(config, PublishedConfig):
        raise _unfit("no published family has the lessons' design, so use save_checkpoint")
    if not isinstance(tokenizer, PublishedTokenizer):
        raise ValueError(
            f"Other programs cannot read a {type(tokenizer).__name__}: save a BPETokenizer, or "
            "a tokenizer from load_pretrained or from utils.pretrained.byte_level_tokenizer."
        )
    if isinstance(config, PublishedConfig):
        sizes = _GPT2_SIZES if config.published_as == "gpt2" else _SIZES
        options = config.options | {key: getattr(config, ours) for ours, key in sizes.items()}
        generation, ends = config.generation, config.end_ids
    else:
        generation = {"bos_token_id": tokenizer.start_id}
        options = _llama_options(config) | generation
        ends = () if tokenizer.end_id is None else (tokenizer.end_id,)
    stop = {"eos_token_id": ends[0] if len(ends) == 1 else list(ends) or None}
    return options | stop, generation | stop


def _llama_options(config: Any) -> dict[str, Any]:
    def read(key: str, default: Any = None) -> Any:
        if isinstance(config, Mapping):
            return config.get(key, default)
        return getattr(config, key, default)

    options = {key: read(key) for key in _LLAMA_NEEDS}
    if missing := [key for key, value in options.items() if value is None]:
        raise _unfit(f"its config lacks {', '.join(missing)}, which a Llama's must give")
    options |= {key: read(key, default) for key, default in _LLAMA_DEFAULTS.items()}
    return options | {"model_type": "llama"}


def _is_tied(own: dict[str, Tensor]) -> bool:
    """Go by the weights and not by the config, since fine-tuning may give a head its own."""
    heads = [own[n] for n in ("head.weight", "head.scores.weight", "lm_head.weight") if n in own]
    tables = [weight for name, weight in own.items() if name.endswith("tokens.weight")]
    return all(head is table for head in heads for table in tables)


def _matched(plan: Plan, own: dict[str, Tensor], hub_names: bool) -> dict[str, Tensor]:
    """Return the model's weight for each of the plan's, and require that it has no others."""
    if hub_names:
        own = {plan.rename(name): weight for name, weight in own.items()}
    needed = dict(plan.model.named_parameters())
    names = {ours: their_name(ours, plan) if hub_names else ours for ours in needed}
    used = {id(own[name]) for name in names.values() if name in own}
    if extra := [name for name, weight in own.items() if id(weight) not in used]:
        raise _unfit(
            f"its family has no place for the weight {first_of(extra)}. Merge an adapter into "
            "the weights, and take off whatever else was added"
        )
    if missing := [name for name in names.values() if name not in own]:
        raise _unfit(f"it lacks the weight {first_of(missing)}, which its config calls for")
    for ours, name in names.items():
        found, shape = own[name], tuple(needed[ours].shape)
        if found.shape != shape:
            raise _unfit(f"{name} has the shape {tuple(found.shape)}, and its config says {shape}")
        if found.is_meta or not found.is_floating_point():
            raise _unfit(f"{name} holds no floating-point numbers")
        if not found.isfinite().all():
            raise _unfit(f"{name} holds NaN or infinity, as after training that diverged")
    return {ours: own[name] for ours, name in names.items()}


@torch.no_grad()
def _require_same_logits(plan: Plan, weights: dict[str, Tensor], model: nn.Module) -> None:
    """Run the weights as they will be run once reopened. A folder holds none of a model's code."""
    config, table = plan.model.config, weights["embedding.tokens.weight"]
    shape, random = (1, min(config.context, _TRIAL_TOKENS)), torch.Generator().manual_seed(0)
    ids = torch.randint(config.vocab_size, shape, generator=random).to(table.device)
    reopened = torch.func.functional_call(plan.model, weights, ids)
    with evaluating(model):
        logits = model(ids)
    if not isinstance(logits, Tensor) or logits.shape != reopened.shape:
        raise _unfit("it does not turn ids into logits of the shape (batch, time, vocabulary)")
    gap = (logits - reopened).abs().max().item()
    rounding = max(1e-3, 8 * torch.finfo(table.dtype).eps) * reopened.abs().max().item()
    if not gap <= rounding:
        raise _unfit(
            f"once reopened, its logits would differ by up to {gap:.2g}. A folder holds weights "
            "and a config, so look for a hook, a changed part, or code that departs from the config"
        )
