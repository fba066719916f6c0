"""Fine-tuned encoders. A catalog entry has each modality's config, which locates its weights."""

from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from placelens.store.database import Store
from placelens.store.removal import drop_vector_set
from placelens.store.vectors import VectorSet
from placelens.utils.uris import resolve_filesystem

TUNED_PREFIX = "tuned:"  # of the model name in an encoder config
SPLIT_FILE = "split.parquet"


def list_tuned_encoders(store: Store) -> dict[str, dict[str, Any]]:
    """Returns the `encoder` config and `dimensions`, by name and then by modality ("photo" or "text")."""
    return store.catalog.list_entries("encoders/")


def get_tuned_encoder_uri(root: str, digest: str) -> str:
    """Returns the URI of the directory that holds the weights with hash `digest`."""
    return f"{root}/encoders/tuned-{digest[:24]}"


def get_tuned_encoder_name(vectors: VectorSet) -> str | None:
    """Returns the name of the tuned encoder that produced `vectors`, or None."""
    name = (vectors.encoder or {}).get("name", "")
    return name.removeprefix(TUNED_PREFIX) if name.startswith(TUNED_PREFIX) else None


def read_tuning_split(vectors: VectorSet) -> pa.Table:
    """Returns the split provenance saved with the tuned encoder that produced `vectors`."""
    filesystem, directory = resolve_filesystem(
        get_tuned_encoder_uri(vectors.root, (vectors.encoder or {})["revision"])
    )
    return pq.read_table(f"{directory}/{SPLIT_FILE}", filesystem=filesystem)


def publish_encoder(store: Store, name: str, modalities: dict[str, Any]) -> list[VectorSet]:
    """Registers the encoder `name`, whose weights are already written, and deletes unreferenced weights.

    Returns the vector sets that were dropped because a previous encoder of that name had produced them.
    """
    previous_uris = _list_weight_uris(store)
    store.catalog.put_entry(f"encoders/{name}", modalities)
    dropped_sets = drop_outdated_vector_sets(store)
    for uri in previous_uris - _list_weight_uris(store):
        filesystem, directory = resolve_filesystem(uri)
        filesystem.delete_dir(directory)
    return dropped_sets


def _list_weight_uris(store: Store) -> set[str]:
    return {
        get_tuned_encoder_uri(store.uri, entry["encoder"]["revision"])
        for modalities in list_tuned_encoders(store).values()
        for entry in modalities.values()
    }


def drop_outdated_vector_sets(store: Store) -> list[VectorSet]:
    """Drops and returns the vector sets whose encoder was tuned again, so that `embed` recomputes them."""
    if not (encoders := list_tuned_encoders(store)):
        return []
    dropped_sets = []
    vector_sets = [vectors for table in store.list_table_names() for vectors in store.list_vector_sets(table)]
    for vectors in vector_sets:
        name = get_tuned_encoder_name(vectors)
        if not name or not vectors.encoder:
            continue
        entry = encoders[name].get("text" if vectors.text_column else "photo")
        if entry and entry["encoder"]["revision"] == vectors.encoder["revision"]:
            continue
        drop_vector_set(store, vectors)
        dropped_sets.append(vectors)
    return dropped_sets
