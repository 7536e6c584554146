"""Published models, run on the course's own blocks. docs/pretrained.md gives the interface."""

from utils.pretrained.hub import MODELS, ModelUnavailable, download_size
from utils.pretrained.loading import fetch_model, load_pretrained

__all__ = ["MODELS", "ModelUnavailable", "download_size", "fetch_model", "load_pretrained"]
