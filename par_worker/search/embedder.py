"""The embedding model: fetched and loaded in the background, once per worker, on first need.

An agent that uses it lists `fastembed` among its own dependencies.
"""

import hashlib
import logging
import os
import threading
import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import BeforeValidator

if TYPE_CHECKING:
    from fastembed import TextEmbedding

MODEL_FILES = ("onnx/model.onnx", "model.onnx")
NEEDED_FILES = ("tokenizer.json", "tokenizer_config.json")
RETRY_SECONDS = 300.0
DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
_BATCH = 8  # A batch of long texts takes over 100 MB, so batches are small and run one at a time.

# The type of a setting that names a model or an agent. YAML reads a bare `off` as false.
NameOrOff = Annotated[
    str,
    BeforeValidator(lambda it: "off" if str(it).lower() in ("", "off", "false", "none") else it),
]

logger = logging.getLogger(__name__)


class Embedder:
    """`source` is a folder, a name on the Hugging Face hub, or "off"."""

    def __init__(self, source: str, workspace: Path) -> None:
        self.source = source
        # Once loaded, the source and a digest of the weights, since a folder's model can change.
        self.name = source
        self.unavailable_reason = "embeddings are turned off"
        self._workspace = workspace
        self._hub = os.environ.get("HF_ENDPOINT")
        self._model: TextEmbedding | None = None
        self._next_attempt = 0.0
        self._lock = threading.Lock()
        self._one_batch = threading.Lock()
        self._stop_waiting = threading.Event()

    def prepare(self, wait_seconds: float) -> bool:
        """Starts loading; returns whether it is ready. Waits for a load, but not a download."""
        if self.source == "off":
            return False
        with self._lock:
            if time.monotonic() >= self._next_attempt:
                self._next_attempt = float("inf")
                self.unavailable_reason = "the embedding model is still loading"
                self._stop_waiting.clear()
                threading.Thread(target=self._load, name="embedding-model", daemon=True).start()
        self._stop_waiting.wait(wait_seconds)
        return self._model is not None

    def embed(self, texts: Sequence[str]) -> list[bytes]:
        """One unit vector of float32 for each text, as bytes."""
        assert self._model is not None
        vectors: list[bytes] = []
        for start in range(0, len(texts), _BATCH):
            with self._one_batch:
                found = self._model.embed(texts[start : start + _BATCH])
                vectors += [vector.astype("float32").tobytes() for vector in found]
        return vectors

    def _load(self) -> None:
        try:
            folder = self._folder()
            if (model_file := _model_file(folder)) is None:
                needed = " and ".join(NEEDED_FILES)
                raise FileNotFoundError(f"its folder needs model.onnx, {needed}")
            with open(folder / model_file, "rb") as weights:
                digest = hashlib.file_digest(weights, "sha256").hexdigest()
            self.name = f"{self.source}@{digest[:8]}"
            self._model = _open(folder, model_file)
        except Exception as error:  # The hub, the tokenizer and ONNX each raise their own kinds.
            logger.warning("The embedding model %s is unavailable: %s", self.source, error)
            cause = str(error).strip().partition("\n")[0][:200]
            self.unavailable_reason = f"the embedding model {self.source} is unavailable ({cause})"
            self._next_attempt = time.monotonic() + RETRY_SECONDS
        finally:
            self._stop_waiting.set()

    def _folder(self) -> Path:
        local = self._workspace / self.source
        if local.is_dir() or self.source.startswith(("/", ".")):
            return local
        folder = self._workspace / "models" / self.source.replace("/", "--")
        if _model_file(folder) is None:
            self.unavailable_reason = "the embedding model is still being downloaded"
            self._stop_waiting.set()
            from huggingface_hub import snapshot_download
            from huggingface_hub.utils.tqdm import disable_progress_bars

            disable_progress_bars()
            wanted = [*MODEL_FILES, *NEEDED_FILES, "config.json", "special_tokens_map.json"]
            snapshot_download(
                self.source, local_dir=folder, allow_patterns=wanted, endpoint=self._hub
            )
        return folder


# One for the whole worker, so that the model is loaded once.
shared_embedder = cache(Embedder)


def _model_file(folder: Path) -> str | None:
    """The model's file, if the folder is complete."""
    if not all((folder / name).is_file() for name in NEEDED_FILES):
        return None
    return next((name for name in MODEL_FILES if (folder / name).is_file()), None)


def _open(folder: Path, model_file: str) -> "TextEmbedding":
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    # The name only selects the pooling and the file; the folder decides the rest.
    name = f"par/{model_file}"
    if all(known["model"] != name for known in TextEmbedding.list_supported_models()):
        TextEmbedding.add_custom_model(
            name,
            pooling=PoolingType.MEAN,
            normalization=True,
            sources=ModelSource(hf=name),
            dim=0,
            model_file=model_file,
        )
    return TextEmbedding(name, cache_dir=str(folder), specific_model_path=str(folder), threads=1)
