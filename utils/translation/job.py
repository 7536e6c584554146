"""The recipe that trains a translator: what `course train --preset translation` runs."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from utils.attention import causal_mask, padding_mask
from utils.block import Block
from utils.model import Config, EncoderDecoder, Ids
from utils.modes import evaluating
from utils.tokenizers import BPETokenizer
from utils.training.muon import Muon
from utils.training.presets import Preset
from utils.training.shares import WHOLE, Share
from utils.training.trainer import Job
from utils.translation.corpus import Batches, joint_tokenizer, load_captions
from utils.translation.speed import PooledDropout, head_loss

NEVER = -30.0  # the head's bias for a token that no French sentence holds


@dataclass(frozen=True)
class Recipe:
    """A model and how to train it. The vocabulary may come out smaller than the config asks."""

    config: Config
    batch_tokens: int
    matrix_rate: float  # Muon's, for the matrices inside the blocks
    table_rate: float  # AdamW's, for the token table, gains and biases
    weight_decay: float = 0.0
    dropout: float = 0.0
    smoothing: float = 0.1


_CONFIG = Config(context=128, activation="relu", positions="rotary", tie_weights=True)
SHIPPED = Recipe(
    replace(_CONFIG, vocab_size=5000, d_model=160, n_layers=3, d_hidden=320),
    batch_tokens=2000,
    matrix_rate=0.015,
    table_rate=0.015,
    weight_decay=0.05,
    dropout=0.2,
)
Pairs = tuple[list[str], list[str]]


def translation_job(
    recipe: Recipe,
    device: torch.device,
    training: Pairs | None = None,
    validation: Pairs | None = None,
) -> Job:
    """Return a fresh model with all that trains it, on Multi30k unless given other pairs.

    PyTorch's seed decides the first weights, the batches and the dropout.
    """
    english, french = training or load_captions("train")
    tokenizer = joint_tokenizer(english, french, recipe.config.vocab_size)
    batches = Batches(tokenizer, english, french, recipe.batch_tokens, torch.initial_seed())
    held_out = Batches(tokenizer, *(validation or load_captions("validation")), 1000)
    # Only the tokens that French uses are scored, so the head does less work.
    shares = _token_shares(batches.targets, tokenizer.vocab_size)
    used = shares.nonzero()[:, 0].to(device)
    aims = shares + recipe.smoothing / shares.count_nonzero() * (shares > 0)
    model = _fresh_model(recipe, tokenizer, aims).to(device)

    def batch_loss(step: int, share: Share = WHOLE) -> Tensor:
        source, target = (ids.to(device) for ids in batches[step])
        scored = (target[:, 1:] != tokenizer.pad_id).sum(dim=1)
        return share.loss(model, mean_loss, source, target, targets=scored)

    def mean_loss(source: Ids, target: Ids) -> Tensor:
        inputs, answers = target[:, :-1], target[:, 1:]
        memory, memory_mask = model.encode(source)
        mask = causal_mask(inputs.shape[1]).to(device) & padding_mask(inputs, tokenizer.pad_id)
        x = model.decoder(
            model.embedding(inputs), mask=mask, memory=memory, memory_mask=memory_mask
        )
        real = answers != tokenizer.pad_id
        weight, bias = model.head.weight[used], model.head.bias[used]
        places = torch.searchsorted(used, answers[real])
        return head_loss(x[real], weight, bias, places, recipe.smoothing)

    return Job(
        model,
        tokenizer,
        optimizers_for(model, recipe),
        batch_loss,
        schedule=share_of_peak,
        validate=lambda: translation_loss(model, held_out),
        data_sha256=hashlib.sha256("\n".join(english + french).encode()).hexdigest(),
    )


@torch.no_grad()
def translation_loss(model: EncoderDecoder, batches: Batches) -> float:
    """Return the cross-entropy of all the pairs, in nats a target token, with no smoothing."""
    total = 0.0
    with evaluating(model):
        for step in range(batches.per_epoch):
            source, target = (ids.to(model.head.weight.device) for ids in batches[step])
            logits, answers = model(source, target[:, :-1]), target[:, 1:]
            real = answers != batches.pad_id
            total += F.cross_entropy(logits[real], answers[real], reduction="sum").item()
    return total / sum(len(target) - 1 for target in batches.targets)


def share_of_peak(done: float) -> float:
    """Return the share of its peak that a rate has, when this share of the run is done."""
    return min(done / 0.02, 1, (1 - done) / 0.7)


def fresh_translator(
    recipe: Recipe, tokenizer: BPETokenizer, targets: Sequence[Sequence[int]]
) -> EncoderDecoder:
    """Return a model that is ready to learn `targets`, by a loss over the whole vocabulary."""
    size = tokenizer.vocab_size
    return _fresh_model(recipe, tokenizer, _token_shares(targets, size) + recipe.smoothing / size)


def _token_shares(targets: Sequence[Sequence[int]], size: int) -> Tensor:
    counts = torch.tensor([i for target in targets for i in target[1:]]).bincount(minlength=size)
    return counts / counts.sum()


@torch.no_grad()
def _fresh_model(recipe: Recipe, tokenizer: BPETokenizer, aims: Tensor) -> EncoderDecoder:
    config = replace(recipe.config, vocab_size=tokenizer.vocab_size, pad_id=tokenizer.pad_id)
    model = EncoderDecoder(config)
    # Tokens enter the stream large, and a low final gain keeps the tied head's logits small.
    nn.init.normal_(model.head.weight, std=0.15)
    model.decoder.get_parameter("final_norm.gain").fill_(0.5)
    for name, weight in model.named_parameters():
        if ".output." in name or ".contract." in name:  # so each block starts as the identity
            weight.zero_()
    # The head starts out knowing how much the loss wants of each token, which saves some steps.
    model.head.bias.copy_(aims.log().clamp(min=NEVER))
    if recipe.dropout:
        dropout = PooledDropout(recipe.dropout)
        for module in [model.embedding, *(m for m in model.modules() if isinstance(m, Block))]:
            module.add_module("dropout", dropout)
    return model


def optimizers_for(model: EncoderDecoder, recipe: Recipe) -> list[torch.optim.Optimizer]:
    """Return Muon for the blocks' matrices and AdamW for the rest, each at its peak rate."""
    stacks = [*model.encoder.parameters(), *model.decoder.parameters()]
    matrices = [p for p in stacks if p.ndim == 2]
    others: list[dict[str, Any]] = [
        {"params": model.embedding.parameters(), "weight_decay": recipe.weight_decay},
        {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0.0},
    ]
    return [
        # The usual five steps of orthogonalising would take a quarter of the time.
        Muon(matrices, recipe.matrix_rate, 0.9, recipe.weight_decay, steps=3),
        torch.optim.AdamW(others, recipe.table_rate, betas=(0.9, 0.98), fused=True),
    ]


def _shipped_job(text_file: Path | None, device: torch.device) -> Job:
    if text_file:
        raise ValueError(
            "The translation preset learns from Multi30k's sentence pairs: leave --text out."
        )
    return translation_job(SHIPPED, device)


PRESETS = {"translation": Preset(5000, _shipped_job)}
