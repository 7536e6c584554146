"""GPT-2: the decoder of lesson 6.5, with a head that has no bias."""

from utils.block import LayerNorm
from utils.model import DecoderOnly, Stack
from utils.pretrained.settings import ACTIVATIONS, PublishedConfig, Settings
from utils.pretrained.weights import Plan

_MODULES = {
    "embedding.tokens": "wte",
    "embedding.positions": "wpe",
    "stack.blocks.{}.norm1": "h.{}.ln_1",
    "stack.blocks.{}.attention.query": "h.{}.attn.c_attn",
    "stack.blocks.{}.attention.key": "h.{}.attn.c_attn",
    "stack.blocks.{}.attention.value": "h.{}.attn.c_attn",
    "stack.blocks.{}.attention.output": "h.{}.attn.c_proj",
    "stack.blocks.{}.norm2": "h.{}.ln_2",
    "stack.blocks.{}.feed_forward.expand": "h.{}.mlp.c_fc",
    "stack.blocks.{}.feed_forward.contract": "h.{}.mlp.c_proj",
    "stack.final_norm": "ln_f",
    "head": "lm_head",
}


def plan(settings: Settings) -> Plan:
    settings.choice("architectures", None, ["GPT2LMHeadModel"], ["GPT2Model"])
    settings.choice("is_causal", True)
    settings.choice("scale_attn_weights", True)
    settings.choice("scale_attn_by_inverse_layer_idx", False)
    d, eps = settings.size("n_embd", 768), settings.number("layer_norm_epsilon", 1e-5)
    config = PublishedConfig(
        vocab_size=settings.size("vocab_size", 50257),
        context=settings.size("n_positions", 1024),
        d_model=d,
        n_heads=settings.size("n_head", 12, divides=d),
        n_layers=settings.blocks("n_layer", 12),
        d_hidden=settings.size("n_inner", 4 * d),
        activation=settings.choice("activation_function", "gelu_new", *ACTIVATIONS),
        tie_weights=settings.choice("tie_word_embeddings", True, False),
        published_as="gpt2",
        end_ids=settings.tokens("eos_token_id", 50256),
    )
    # transformers lets these names overrule the ones above.
    settings.choice("hidden_size", d)
    settings.choice("max_position_embeddings", config.context)
    settings.choice("num_attention_heads", config.n_heads)
    settings.choice("num_hidden_layers", config.n_layers)

    blocks = [config.plain_block(eps) for _ in range(config.n_layers)]
    model = DecoderOnly(config, stack=Stack(blocks, LayerNorm(d, eps)))
    model.head.register_parameter("bias", None)
    return Plan(
        model,
        _MODULES,
        architecture="GPT2LMHeadModel",
        body="transformer.",
        unused=r"\.attn\.(masked_)?bias$",  # the causal mask, which older files store
        rename=lambda name: name.removeprefix("transformer."),
        transposed=("c_attn.weight", "c_proj.weight", "c_fc.weight"),
        copies={"lm_head.weight": "embedding.tokens.weight"} if config.tie_weights else {},
    )
