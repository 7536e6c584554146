"""DistilBERT as a classifier: a short BERT, whose head gives a label to the whole text."""

from jaxtyping import Float
from torch import Tensor, nn

from utils.attention import Stream
from utils.block import LayerNorm
from utils.model import Config, EncoderOnly, Ids, Stack
from utils.positions import InputEmbedding
from utils.pretrained.settings import ACTIVATIONS, PublishedConfig, Settings
from utils.pretrained.weights import Plan

_ARCHITECTURE = "DistilBertForSequenceClassification"
_EPS = 1e-12  # which its config cannot change
_MODULES = {
    "embedding.tokens": "embeddings.word_embeddings",
    "embedding.positions": "embeddings.position_embeddings",
    "embedding.norm": "embeddings.LayerNorm",
    "stack.blocks.{}.attention.query": "transformer.layer.{}.attention.q_lin",
    "stack.blocks.{}.attention.key": "transformer.layer.{}.attention.k_lin",
    "stack.blocks.{}.attention.value": "transformer.layer.{}.attention.v_lin",
    "stack.blocks.{}.attention.output": "transformer.layer.{}.attention.out_lin",
    "stack.blocks.{}.norm1": "transformer.layer.{}.sa_layer_norm",
    "stack.blocks.{}.feed_forward.expand": "transformer.layer.{}.ffn.lin1",
    "stack.blocks.{}.feed_forward.contract": "transformer.layer.{}.ffn.lin2",
    "stack.blocks.{}.norm2": "transformer.layer.{}.output_layer_norm",
    "head.transform": "pre_classifier",
    "head.scores": "classifier",
}


class NormedEmbedding(InputEmbedding):
    """Tokens and positions, normed. Unlike BERT's, it marks no segments."""

    def __init__(self, config: Config) -> None:
        super().__init__(config.vocab_size, config.context, config.d_model)
        self.norm = LayerNorm(config.d_model, _EPS)

    def forward(self, ids: Ids, start: int = 0) -> Stream:
        return self.norm(super().forward(ids, start))


class LabelHead(nn.Module):
    """A score for each of `labels`, read from the first token, [CLS], which has seen the rest."""

    def __init__(self, d_model: int, labels: tuple[str, ...]) -> None:
        super().__init__()
        self.labels = labels
        self.transform = nn.Linear(d_model, d_model)
        self.scores = nn.Linear(d_model, len(labels))

    def forward(self, x: Stream) -> Float[Tensor, "batch labels"]:
        return self.scores(self.transform(x[:, 0]).relu())


def plan(settings: Settings) -> Plan:
    settings.choice("architectures", [_ARCHITECTURE])
    settings.choice("is_causal", False)
    settings.choice("sinusoidal_pos_embds", False)
    d = settings.size("dim", 768)
    config = PublishedConfig(
        vocab_size=settings.size("vocab_size", 30522),
        context=settings.size("max_position_embeddings", 512),
        d_model=d,
        n_heads=settings.size("n_heads", 12, divides=d),
        n_layers=settings.blocks("n_layers", 6),
        d_hidden=settings.size("hidden_dim", 3072),
        activation=settings.choice("activation", "gelu", *ACTIVATIONS),
        pre_norm=False,
        pad_id=next(iter(settings.tokens("pad_token_id", 0)), None),
        published_as="distilbert",
    )
    # transformers lets these names overrule the ones above.
    settings.choice("hidden_size", d)
    settings.choice("num_attention_heads", config.n_heads)
    settings.choice("num_hidden_layers", config.n_layers)

    blocks = [config.plain_block(_EPS) for _ in range(config.n_layers)]
    model = EncoderOnly(config, NormedEmbedding(config), Stack(blocks, nn.Identity()))
    model.add_module("head", LabelHead(d, _labels(settings)))
    return Plan(
        model,
        _MODULES,
        architecture=_ARCHITECTURE,
        body="distilbert.",
        unused=r"embeddings\.position_ids$",
        rename=lambda name: name.removeprefix("distilbert."),
    )


def _labels(settings: Settings) -> tuple[str, ...]:
    names = settings.options.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}
    if not isinstance(names, dict) or names.keys() != {str(i) for i in range(len(names))}:
        raise settings.refuse("id2label", "a name for each label, numbered from 0")
    return tuple(names[str(i)] for i in range(len(names)))
