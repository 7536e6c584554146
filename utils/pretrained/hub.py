"""Where a model's files are: in a folder, in the hub's cache, or still on the hub."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import constants
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, OfflineModeIsEnabled
from huggingface_hub.utils import validate_repo_id

from utils.data.downloads import DataUnavailable, offline
from utils.files import typed_path

MODELS = {  # the megabytes of each one's weights
    "openai-community/gpt2": 548,
    "distilbert/distilgpt2": 353,
    "google-bert/bert-base-uncased": 440,
    "HuggingFaceTB/SmolLM2-135M-Instruct": 269,
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": 268,
    "HuggingFaceTB/SmolLM2-135M": 269,
}
CONFIG, TOKENIZER, WEIGHTS = "config.json", "tokenizer.json", "model.safetensors"
ADVICE = (
    "run `course data --models` on a machine with a network and set HF_HOME to a copy of its "
    "cache, or give the path of a folder that holds the model."
)
GENERATION, TOKENIZER_CONFIG = "generation_config.json", "tokenizer_config.json"
CHAT_TEMPLATE, VOCABULARY = "chat_template.jinja", "vocab.txt"
_ADAPTERS = ("adapter_config.json", "adapter/adapter_config.json")
_CHECKPOINT_SUFFIXES = (".safetensors", ".pt", ".pth", ".ckpt", ".bin")


class ModelUnavailable(DataUnavailable):
    """A model is not on this machine and cannot be downloaded."""


class ModelRefused(ModelUnavailable):
    """The hub answered, and does not have the file or will not hand it over."""


def is_hub_name(name: str) -> bool:
    """Say whether `name` reads as owner/model, and not as a path on this machine."""
    try:
        validate_repo_id(name)
    except HFValidationError:
        return False
    # A folder that happens to be named after an owner must not hide the course's own models.
    return name in MODELS or not (name.endswith(_CHECKPOINT_SUFFIXES) or Path(name).parent.exists())


class Source:
    """The files of one model. A model whose weights are cached never needs the network."""

    def __init__(self, name: str | os.PathLike[str]) -> None:
        self.name = os.fspath(name)
        folder = typed_path(name)
        self.folder = folder if self.name and folder.is_dir() else None
        if not (self.folder or is_hub_name(self.name)):
            raise FileNotFoundError(
                f"{self.name} is neither a model's folder nor a name on the hub: check the path, "
                f"or give a full name, such as {', '.join(MODELS)}."
            )
        tokens = self._local(TOKENIZER) or self._local(VOCABULARY)
        self.at_hand = bool(self.folder or (tokens and all(map(self._local, (CONFIG, WEIGHTS)))))

    def required(self, file: str) -> Path:
        """Return the path of a file, downloading it if need be."""
        if path := self._local(file):
            return path
        if self.folder and any(map(self._local, _ADAPTERS)) and not self._local(WEIGHTS):
            raise FileNotFoundError(
                f"{self.name} holds an adapter, and no model: give the folder of a finished run, "
                "or finish this one with `course finetune --resume`."
            )
        if self.folder:
            raise FileNotFoundError(
                f"{self.name} has no {file}: a model's folder needs {CONFIG}, {TOKENIZER} and "
                f"its weights in one {WEIGHTS}, as transformers' save_pretrained writes them."
            )
        size = self.remote_size(file)  # fails at once where a download would go on retrying
        if file == WEIGHTS:
            print(f"Downloading {self.name}: {size / 1e6:,.0f} MB.", file=sys.stderr, flush=True)
        with self._asking_for(file):
            return Path(hub.hf_hub_download(self.name, file))

    def optional(self, file: str) -> Path | None:
        """Return the path of a file that only some models have."""
        try:
            return self._local(file) if self.at_hand else self.required(file)
        except ModelRefused:
            return None

    def remote_size(self, file: str) -> int:
        with self._asking_for(file):
            url = hub.hf_hub_url(self.name, file)
            return hub.get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT).size or 0

    def _local(self, file: str) -> Path | None:
        if self.folder:
            return self.folder / file if (self.folder / file).is_file() else None
        cached = hub.try_to_load_from_cache(self.name, file)
        return Path(cached) if isinstance(cached, str) else None

    @contextmanager
    def _asking_for(self, file: str) -> Iterator[None]:
        if offline():
            raise ModelUnavailable(
                f"{self.name} is not cached and COURSE_OFFLINE forbids downloads: {ADVICE}"
            )
        try:
            yield
        except Exception as error:  # the hub's HTTP library raises types of its own
            status = error.response.status_code if isinstance(error, HfHubHTTPError) else None
            if status in (401, 403, 404):
                raise ModelRefused(
                    f"The hub refuses {self.name} (HTTP {status} for {file}): check the name or "
                    f"path, and that the model is public and has a {file}."
                ) from None
            cause = f"the hub is out of reach ({f'HTTP {status}' if status else _reason(error)})"
            if isinstance(error, OfflineModeIsEnabled):
                cause = "HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE is set"
            elif isinstance(error, OSError) and error.errno:  # the HTTP library's are wrapped
                cause = f"the cache folder cannot be written ({error.strerror})"
            raise ModelUnavailable(
                f"{self.name} could not be downloaded, as {cause}: try again, {ADVICE}"
            ) from None


def _reason(error: Exception) -> str:
    """Return what tells a time-out from a refused certificate, a proxy's fault or a short file."""
    return str(error).partition("\n")[0].partition(". ")[0].rstrip(".") or type(error).__name__


def download_size(name: str | os.PathLike[str]) -> int:
    """Return the bytes of weights that `load_pretrained` would download: 0 if it has them."""
    source = Source(name)
    return 0 if source.at_hand else source.remote_size(WEIGHTS)
