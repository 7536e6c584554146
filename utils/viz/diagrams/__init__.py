"""The course's diagrams. Each function returns a `Picture`; `save_all` exports them for slides."""

from pathlib import Path

from utils.viz.diagrams.architecture import encoder_decoder, module_map, pipeline
from utils.viz.diagrams.blocks import block_orders, norm_axes, residual_stream
from utils.viz.diagrams.heads import attention_head, recurrence_and_attention, several_heads
from utils.viz.diagrams.tokens import cache, embedding_lookup, teacher_forcing
from utils.viz.style import course_style

ALL = (
    pipeline,
    recurrence_and_attention,
    residual_stream,
    module_map,
    embedding_lookup,
    attention_head,
    several_heads,
    norm_axes,
    block_orders,
    encoder_decoder,
    teacher_forcing,
    cache,
)


def save_all(folder: str | Path) -> list[Path]:
    """Write each diagram to `folder` as NAME.png, at 300 dots an inch, and return the paths."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    paths = [Path(folder, f"{draw.__name__}.png") for draw in ALL]
    with course_style():
        for draw, path in zip(ALL, paths, strict=True):
            draw().figure.savefig(path, dpi=300)
    return paths
