"""Names, describes and stores the encoders that `tune` produces."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from placelens.encoders import registry
from placelens.encoders.saving import save_tuned_model
from placelens.pipeline.model_files import upload_directory
from placelens.store import Store, VectorSet
from placelens.store.encoders import SPLIT_FILE, TUNED_PREFIX, get_tuned_encoder_name, get_tuned_encoder_uri
from placelens.training.inputs import ModelInputs
from placelens.training.trainable_encoders import TrainableEncoders
from placelens.training.tuning_hyperparameters import TuningHyperparameters
from placelens.utils.errors import PlacelensError, format_list


def check_encoder_name(store: Store, name: str) -> None:
    """Raises PlacelensError if `name` has an @, or belongs to a built-in encoder or another vector set."""
    reserved_names = {
        vector_set.name.partition("@")[0]
        for table in store.list_table_names()
        for vector_set in store.list_vector_sets(table)
        if get_tuned_encoder_name(vector_set) != name
    }
    if name in registry.BUILT_IN_ENCODERS or name in reserved_names or "@" in name:
        raise PlacelensError(
            f"The new encoder cannot be called {name!r}: the name is in use or contains @. "
            "Choose another --name."
        )


def describe_trainable_layers(encoders: TrainableEncoders, settings: TuningHyperparameters) -> dict[str, Any]:
    """Returns the run record's description of the layers that `settings` train, by modality."""
    encoders.set_text_pooling(settings.text_pooling)
    descriptions: dict[str, Any] = {}
    for encoder in encoders.encoders:
        layers = encoder.unfreeze_layers(settings.unfreeze)
        descriptions[encoder.dataset.encoder_config.modality] = {
            "from_layer": layers.first_layer.name if layers.first_layer else "all",
            "weights": sum(weight.numel() for weight in layers.weights.values()),
            "usual_learning_rate": layers.default_learning_rate,
        }
    return descriptions


def save_tuned_encoders(
    store: Store, name: str, encoders: TrainableEncoders, inputs: ModelInputs, split_provenance: pa.Table
) -> list[VectorSet]:
    """Uploads each encoder's directory, and returns the vector sets that `embed` will fill with them."""
    vector_sets = []
    for encoder, frozen_set in zip(encoders.encoders, inputs.vector_sets, strict=True):
        base_config = encoder.dataset.encoder_config
        with tempfile.TemporaryDirectory() as directory:
            save_tuned_model(encoder.model, base_config.resolve_checkpoint(), Path(directory))
            pq.write_table(split_provenance, Path(directory, SPLIT_FILE))
            digest = registry.compute_checkpoint_digest(Path(directory))
            upload_directory(Path(directory), get_tuned_encoder_uri(store.uri, digest))
        config = replace(base_config, name=TUNED_PREFIX + name, revision=digest, precision="faithful")
        fingerprint = config.compute_fingerprint(registry.Checkpoint(config.name, directory, digest))
        vector_sets.append(
            replace(
                frozen_set, name=config.default_set_name, fingerprint=fingerprint, encoder=config.to_entry()
            )
        )
    return vector_sets


def build_encoder_notes(fold_count: int, removed_sets: list[VectorSet]) -> list[str]:
    """Returns the run's notes on which encoder was kept, and on the vector sets that it made obsolete."""
    notes = []
    if fold_count > 1:
        notes.append("The encoder and head that are kept are those of the first fold.")
    if removed_sets:
        notes.append(
            f"Removed {format_list(vector_set.name for vector_set in removed_sets)}, "
            "made by the encoder that this one replaces. "
            "Embed again, and train again any other run that used those vectors."
        )
    return notes
