"""Embeds query photos and texts with a vector set's encoder, so that they are comparable with its vectors.

Encoders stay loaded, and calls from several threads share batches.
"""

import math
import os
from collections.abc import Sequence
from functools import lru_cache
from threading import Lock

import numpy as np
from joblib import cpu_count
from numpy.typing import NDArray

from placelens.encoders import registry
from placelens.encoders.base import Encoder
from placelens.encoders.decode import UnreadablePhotoError
from placelens.encoders.loading import choose_device, load_encoder
from placelens.encoders.registry import Checkpoint, Modality
from placelens.encoders.text import create_text_masker
from placelens.formats.fetch import read_photo
from placelens.pipeline.batching import DynamicBatcher
from placelens.pipeline.encoder_config import EncoderConfig
from placelens.store import VectorSet
from placelens.utils.errors import PlacelensError
from placelens.utils.uris import canonicalize_location

_READ_BATCH_SIZE = 64
_HIGH_LOAD_JOB_SIZE = 1_000  # large enough for `load_encoder` to create one stream per core
_batcher_lock = Lock()
# For a handful of inputs the CPU answers before torch could be imported for a GPU.
_device = "cpu"


def set_query_device(device: str) -> None:
    """Sets the device on which this process embeds queries from now on."""
    global _device
    _device = choose_device(device)


@lru_cache(maxsize=16)
def _resolve_checkpoint(config: EncoderConfig, fingerprint: str) -> Checkpoint:
    return config.resolve_verified_checkpoint(fingerprint)


@lru_cache(maxsize=6)
def _create_batcher(checkpoint: Checkpoint, modality: Modality, device: str) -> DynamicBatcher:
    cores = cpu_count()
    # Small enough that a dozen clients keep every core busy, and no batch is padded.
    batch_size = 4 if cores <= 4 else 1

    def load_query_encoder(is_high_load: bool) -> Encoder:
        job_size = _HIGH_LOAD_JOB_SIZE if is_high_load else 1
        return load_encoder(
            checkpoint, modality, device=device, cores=cores, job_size=job_size, batch_size=batch_size
        )

    queue_threshold = math.inf
    if modality == "photo" and device == "cpu":  # other back ends accept batches of any size
        queue_threshold = max(2, cores * batch_size * 0.75)
    return DynamicBatcher(load_query_encoder, cores=cores, queue_threshold=queue_threshold)


def get_batcher(vectors: VectorSet, modality: Modality) -> DynamicBatcher:
    """Returns the shared batcher for the set's encoder and `modality`."""
    if modality == "text" and not has_text_encoder(vectors):
        EncoderConfig.from_vector_set(vectors)  # raises a more specific error for an imported set
        raise PlacelensError(
            f"Vector set {vectors.name!r} has no text side. siglip2, bert and minilm have one."
        )
    with _batcher_lock:
        return _create_batcher(
            _resolve_checkpoint(EncoderConfig.from_vector_set(vectors), vectors.fingerprint),
            modality,
            _device,
        )


def has_text_encoder(vectors: VectorSet) -> bool:
    """Returns whether the set's encoder can embed text queries."""
    name = (vectors.encoder or {}).get("name")
    if not name or registry.BUILT_IN_ENCODERS.get(name, name).startswith("timm:"):
        return False
    return (
        bool(vectors.text_column)
        or _resolve_checkpoint(EncoderConfig.from_vector_set(vectors), vectors.fingerprint).supports_text
    )


def embed_photos(vectors: VectorSet, photos: Sequence[str | os.PathLike[str] | bytes]) -> NDArray[np.float32]:
    """Returns (photos, dimensions) vectors. Each photo is a path, a URL or a file's bytes."""
    batcher = get_batcher(vectors, "photo")
    result = np.empty((len(photos), vectors.dimensions), np.float32)
    for start in range(0, len(photos), _READ_BATCH_SIZE):
        indices = range(start, min(start + _READ_BATCH_SIZE, len(photos)))
        files = []
        try:
            for index in indices:
                photo = photos[index]
                files.append(photo if isinstance(photo, bytes) else read_photo(canonicalize_location(photo)))
            for index, future in zip(indices, batcher.submit_inputs(files), strict=True):
                result[index] = future.result()
        except UnreadablePhotoError as error:
            photo = photos[index]
            name = f"photo {index + 1}" if isinstance(photo, bytes) else os.fspath(photo)
            raise PlacelensError(f"Cannot use {name}: {error}.") from error
    return result


def mask_texts(vectors: VectorSet, texts: Sequence[str]) -> Sequence[str]:
    """Removes the set's masked words. Returns `texts` itself if the set has no mask."""
    phrases = EncoderConfig.from_vector_set(vectors).mask
    return list(map(create_text_masker(phrases), texts)) if phrases else texts


def embed_texts(vectors: VectorSet, texts: Sequence[str]) -> NDArray[np.float32]:
    """Returns (texts, dimensions) vectors, after applying the set's mask."""
    masked_texts = mask_texts(vectors, texts)
    if not all(text.strip() for text in masked_texts):
        raise PlacelensError(
            "The text is empty"
            + ("." if masked_texts is texts else " once this set's masked words are removed.")
        )
    embeddings = [future.result() for future in get_batcher(vectors, "text").submit_inputs(masked_texts)]
    return np.array(embeddings, np.float32).reshape(len(texts), vectors.dimensions)
