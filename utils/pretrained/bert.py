"""BERT: a post-norm encoder, with a norm on its embeddings and a small network for a head."""

from torch import nn

from utils.attention import Stream
from utils.block import LayerNorm
from utils.model import Config, EncoderOnly, Ids, Logits, Stack
from utils.positions import InputEmbedding
from utils.pretrained.settings import ACTIVATIONS, PublishedConfig, Settings
from utils.pretrained.weights import Plan

_MODULES = {
    "embedding.tokens": "embeddings.word_embeddings",
    "embedding.positions": "embeddings.position_embeddings",
    "embedding.segments": "embeddings.token_type_embeddings",
    "embedding.norm": "embeddings.LayerNorm",
    "stack.blocks.{}.attention.query": "encoder.layer.{}.attention.self.query",
    "stack.blocks.{}.attention.key": "encoder.layer.{}.attention.self.key",
    "stack.blocks.{}.attention.value": "encoder.layer.{}.attention.self.value",
    "stack.blocks.{}.attention.output": "encoder.layer.{}.attention.output.dense",
    "stack.blocks.{}.norm1": "encoder.layer.{}.attention.output.LayerNorm",
    "stack.blocks.{}.feed_forward.expand": "encoder.layer.{}.intermediate.dense",
    "stack.blocks.{}.feed_forward.contract": "encoder.layer.{}.output.dense",
    "stack.blocks.{}.norm2": "encoder.layer.{}.output.LayerNorm",
    "head.transform": "cls.predictions.transform.dense",
    "head.norm": "cls.predictions.transform.LayerNorm",
    "head.scores": "cls.predictions",
}


class BertEmbedding(InputEmbedding):
    """Tokens and positions, plus the vector that marks a text as the first of a pair, normed."""

    def __init__(self, config: Config, n_segments: int, eps: float) -> None:
        super().__init__(config.vocab_size, config.context, config.d_model)
        self.segments = nn.Embedding(n_segments, config.d_model)
        self.norm = LayerNorm(config.d_model, eps)

    def forward(self, ids: Ids, start: int = 0) -> Stream:
        return self.norm(super().forward(ids, start) + self.segments.weight[0])


class BertHead(nn.Module):
    """One more layer and a norm, and then a score for every token."""

    def __init__(self, config: Config, scores: nn.Linear, eps: float) -> None:
        super().__init__()
        self.transform = nn.Linear(config.d_model, config.d_model)
        self.activation = ACTIVATIONS[config.activation]
        self.norm = LayerNorm(config.d_model, eps)
        self.scores = scores

    def forward(self, x: Stream) -> Logits:
        return self.scores(self.norm(self.activation(self.transform(x))))


def plan(settings: Settings) -> Plan:
    settings.choice("architectures", None, ["BertForMaskedLM"], ["BertForPreTraining"])
    settings.choice("is_causal", False)
    settings.choice("is_decoder", False)
    settings.choice("position_embedding_type", "absolute")
    d, eps = settings.size("hidden_size", 768), settings.number("layer_norm_eps", 1e-12)
    config = PublishedConfig(
        vocab_size=settings.size("vocab_size", 30522),
        context=settings.size("max_position_embeddings", 512),
        d_model=d,
        n_heads=settings.size("num_attention_heads", 12, divides=d),
        n_layers=settings.blocks("num_hidden_layers", 12),
        d_hidden=settings.size("intermediate_size", 3072),
        activation=settings.choice("hidden_act", "gelu", *ACTIVATIONS),
        pre_norm=False,
        tie_weights=settings.choice("tie_word_embeddings", True),
        pad_id=next(iter(settings.tokens("pad_token_id", 0)), None),
        published_as="bert",
    )
    blocks = [config.plain_block(eps) for _ in range(config.n_layers)]
    embedding = BertEmbedding(config, settings.size("type_vocab_size", 2), eps)
    model = EncoderOnly(config, embedding, Stack(blocks, nn.Identity()))
    model.add_module("head", BertHead(config, model.head, eps))
    return Plan(
        model,
        _MODULES,
        architecture="BertForMaskedLM",
        body="bert.",
        # The head that guesses whether one sentence follows another, and a stored 0, 1, 2, ...
        unused=r"^(bert\.)?(pooler\.dense\.|cls\.seq_relationship\.|embeddings\.position_ids$)",
        rename=_rename,
        copies={
            "cls.predictions.decoder.weight": "embedding.tokens.weight",
            "cls.predictions.decoder.bias": "head.scores.bias",
        },
    )


def _rename(name: str) -> str:
    return name.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias")
