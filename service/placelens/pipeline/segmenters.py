"""Finds a segmenter by its name, and keeps trained ones in the store."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from placelens.encoders import registry
from placelens.encoders.base import Record
from placelens.encoders.registry import Modality
from placelens.pipeline.encoder_config import EncoderConfig
from placelens.pipeline.model_files import upload_directory
from placelens.store import Store
from placelens.store.encoders import TUNED_PREFIX, get_tuned_encoder_uri

_CATALOG_PREFIX = "segmenters/"


class SegmenterConfig(EncoderConfig):
    """The configuration of a semantic segmenter."""

    @property
    def modality(self) -> Modality:
        return "segments"


def has_trained_segmenter(store: Store, name: str) -> bool:
    return store.catalog.get_entry(_CATALOG_PREFIX + name) is not None


def publish_segmenter(store: Store, name: str, directory: Path) -> None:
    """Copies the probe in `directory` to the store, as `name`. A running job keeps the probe that it has."""
    digest = registry.compute_checkpoint_digest(directory)
    upload_directory(directory, get_tuned_encoder_uri(store.uri, digest))
    store.catalog.put_entry(_CATALOG_PREFIX + name, {"digest": digest})


def resolve_segmenter_config(store: Store, model: str) -> SegmenterConfig:
    """`model` is the name of a segmenter in `store`, a hub name or a directory."""
    name = model.removeprefix(TUNED_PREFIX)
    if entry := store.catalog.get_entry(_CATALOG_PREFIX + name):
        return SegmenterConfig(TUNED_PREFIX + name, revision=entry["digest"], root=store.uri)
    return SegmenterConfig(registry.canonicalize_transformers_name(model))


def sum_fractions(label_indices: Mapping[str, Sequence[int]], record: Record) -> Record:
    """A `RecordConverter`, given the indices of each column's labels."""
    fractions = record["fractions"]
    return {column: min(1.0, fractions[indices].sum()) for column, indices in label_indices.items()}
