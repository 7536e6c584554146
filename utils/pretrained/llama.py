"""Llama's family, which includes SmolLM2: the course's block with four modern parts."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, nn

from utils.attention import MultiHeadAttention, Stream
from utils.block import Block
from utils.model import DecoderOnly, Stack
from utils.positions import split_half_rope
from utils.pretrained.settings import ACTIVATIONS, PublishedConfig, Settings
from utils.pretrained.weights import Plan

_MODULES = {
    "embedding.tokens": "embed_tokens",
    "stack.blocks.{}.norm1": "layers.{}.input_layernorm",
    "stack.blocks.{}.attention.query": "layers.{}.self_attn.q_proj",
    "stack.blocks.{}.attention.key.shared": "layers.{}.self_attn.k_proj",
    "stack.blocks.{}.attention.value.shared": "layers.{}.self_attn.v_proj",
    "stack.blocks.{}.attention.output": "layers.{}.self_attn.o_proj",
    "stack.blocks.{}.norm2": "layers.{}.post_attention_layernorm",
    "stack.blocks.{}.feed_forward.gate": "layers.{}.mlp.gate_proj",
    "stack.blocks.{}.feed_forward.expand": "layers.{}.mlp.up_proj",
    "stack.blocks.{}.feed_forward.contract": "layers.{}.mlp.down_proj",
    "stack.final_norm": "norm",
    "head": "lm_head",
}
_PLAIN = (None, "default")  # the kinds of rotation that stretch no position


class GroupedProjection(nn.Module):
    """Keys or values for a few groups, each repeated for all the heads of its group."""

    def __init__(self, d_model: int, n_heads: int, n_groups: int, bias: bool) -> None:
        super().__init__()
        self.n_groups, self.heads_in_group = n_groups, n_heads // n_groups
        self.shared = nn.Linear(d_model, d_model // self.heads_in_group, bias)

    def forward(self, x: Stream) -> Stream:
        groups = self.shared(x).unflatten(-1, (self.n_groups, -1))
        return groups.repeat_interleave(self.heads_in_group, dim=-2).flatten(-2)

    def with_cache(self, cache: Any) -> Callable[[Stream], Stream]:
        """Leave the groups unrepeated: a smaller cache is what grouping is for."""
        return cache.stand_in(self.shared)


class GatedFeedForward(nn.Module):
    """A feed-forward network in which one widened vector scales another, feature by feature."""

    def __init__(
        self, d_model: int, d_hidden: int, activation: Callable[[Tensor], Tensor], bias: bool
    ) -> None:
        super().__init__()
        self.activation = activation
        self.gate = nn.Linear(d_model, d_hidden, bias)
        self.expand = nn.Linear(d_model, d_hidden, bias)
        self.contract = nn.Linear(d_hidden, d_model, bias)

    def forward(self, x: Stream) -> Stream:
        return self.contract(self.activation(self.gate(x)) * self.expand(x))

    def with_cache(self, cache: Any) -> Callable[[Stream], Stream]:
        """Widen with one product, where the two layers allow it."""
        twin = cache.rewired(self)
        if not (joined := cache.joined([twin.gate, twin.expand])):
            return twin.forward

        def forward(x: Stream) -> Stream:
            gate, expanded = joined[0](x).split_with_sizes(joined[1], -1)
            return twin.contract(twin.activation(gate) * expanded)

        return forward


def plan(settings: Settings) -> Plan:
    settings.choice("architectures", None, ["LlamaForCausalLM"])
    settings.choice("is_causal", True)
    d, eps = settings.size("hidden_size", 4096), settings.number("rms_norm_eps", 1e-6)
    config = PublishedConfig(
        vocab_size=settings.size("vocab_size", 32000),
        context=settings.size("max_position_embeddings", 2048),
        d_model=d,
        n_heads=settings.size("num_attention_heads", 32, divides=d),
        n_layers=settings.blocks("num_hidden_layers", 32),
        d_hidden=settings.size("intermediate_size", 11008),
        activation=settings.choice("hidden_act", "silu", *ACTIVATIONS),
        positions="rotary",
        tie_weights=settings.choice("tie_word_embeddings", False, True),
        # No pad_id: SmolLM2 pads with its end token, which also closes each turn of a chat.
        published_as="llama",
        end_ids=settings.tokens("eos_token_id", 2),
    )
    if d // config.n_heads % 2:
        raise settings.refuse("num_attention_heads", "an even number of features in each head")
    settings.choice("head_dim", None, d // config.n_heads)
    n_groups = settings.size("num_key_value_heads", config.n_heads, divides=config.n_heads)
    rotate = partial(split_half_rope, base=_rotary_base(settings))
    attention_bias = settings.choice("attention_bias", False, True)
    mlp_bias = settings.choice("mlp_bias", False, True)

    def block() -> Block:
        attention = MultiHeadAttention(d, config.n_heads, rotate)
        attention.query, attention.output = (nn.Linear(d, d, attention_bias) for _ in range(2))
        for name in ("key", "value"):
            setattr(attention, name, GroupedProjection(d, config.n_heads, n_groups, attention_bias))
        gated = GatedFeedForward(d, config.d_hidden, ACTIVATIONS[config.activation], mlp_bias)
        return Block(attention, gated, nn.RMSNorm(d, eps), nn.RMSNorm(d, eps))

    stack = Stack([block() for _ in range(config.n_layers)], nn.RMSNorm(d, eps))
    model = DecoderOnly(config, stack=stack)
    model.head.register_parameter("bias", None)
    return Plan(
        model,
        _MODULES,
        architecture="LlamaForCausalLM",
        body="model.",
        unused=r"\.rotary_emb\.inv_freq$",  # the rotation's speeds, which older files store
        rename=lambda name: name.removeprefix("model."),
        copies={"lm_head.weight": "embedding.tokens.weight"} if config.tie_weights else {},
    )


def _rotary_base(settings: Settings) -> float:
    """Return the base of a plain rotation, from options that newer files nest."""
    key = "rope_scaling" if settings.options.get("rope_scaling") else "rope_parameters"
    nested = settings.options.get(key) or {}
    if not isinstance(nested, dict) or nested.get("rope_type", nested.get("type")) not in _PLAIN:
        raise settings.refuse(key, "plain rotary positions")
    rotation = Settings(settings.name, settings.options | nested)
    rotation.choice("partial_rotary_factor", None, 1)
    rotation.choice("rope_interleaved", False)
    return rotation.number("rope_theta", 10_000)
