"""Checks the options of `tune`, and embeds its task's rows with the frozen encoders."""

from pathlib import Path
from typing import Any

import pyarrow as pa

from placelens.encoders import registry
from placelens.encoders.loading import DEVICES
from placelens.ingestion.sources import Ingestion
from placelens.query.scan import scan
from placelens.store import Store
from placelens.store.encoders import get_tuned_encoder_name
from placelens.store.pair_tables import PAIR_ID_COLUMNS
from placelens.training.finetuning import PRECISIONS
from placelens.training.inputs import ModelInputs, resolve_inputs_by_name, resolve_vector_table
from placelens.training.task import Task
from placelens.utils.errors import PlacelensError, format_list


def validate_device_options(device: str, precision: str, *, use_ray: bool) -> None:
    """Raise PlacelensError for an unknown `device` or `precision`."""
    devices = ("auto", "cpu", "cuda") if use_ray else DEVICES
    if device not in devices:
        raise PlacelensError(f"--device must be one of {format_list(devices)}, not {device!r}.")
    if precision not in ("auto", *PRECISIONS):
        raise PlacelensError(
            f"--precision must be one of auto, {format_list(PRECISIONS)}, not {precision!r}."
        )


def embed_frozen_inputs(
    store: Store, task: Task, encoder_names: list[str], new_name: str, embed_rows: Any
) -> ModelInputs:
    """Embed the task's labelled rows with the frozen encoders, and return their vector sets."""
    photo_table = resolve_vector_table(store, task.table)
    existing_sets = {vector_set.name: vector_set for vector_set in store.list_vector_sets(photo_table)}
    columns = ["id"] if photo_table == task.table else list(PAIR_ID_COLUMNS)
    rows = scan(store, task.table, [*columns, task.label], task.where).drop_null()
    ids = pa.concat_arrays([rows[column].cast(pa.string()).combine_chunks() for column in columns]).unique()
    if not len(ids):
        raise PlacelensError(f"No row has a {task.label} to train on. Check --label, --table and --where.")
    if "uri" in store.list_columns(photo_table):  # an edited photo would otherwise keep a stale frozen vector
        Ingestion(store, photo_table).recheck_ids(ids=ids)
    set_names = []
    if not encoder_names:
        encoder_names = [
            store.get_vector_set(photo_table).name if existing_sets else registry.DEFAULT_ENCODER
        ]
    for name in encoder_names:
        existing = existing_sets.get(name)
        if existing is not None and existing.encoder is None:
            raise PlacelensError(f"Vector set {name!r} was imported, so there is no encoder to tune.")
        model = name
        text = ""
        if existing is None and not Path(name).exists():
            model, _, text = name.partition("@")
        if new_name == model or (existing is not None and new_name == get_tuned_encoder_name(existing)):
            raise PlacelensError(
                "An encoder cannot replace the one that it starts from. Choose another --name."
            )
        set_names.append(
            embed_rows(store, table=photo_table, encoder=model, text=text or None, ids=ids).encoder
        )
    inputs = resolve_inputs_by_name(store, task.table, set_names)
    if len({bool(vector_set.text_column) for vector_set in inputs.vector_sets}) < len(inputs.vector_sets):
        raise PlacelensError("Tuning takes one --encoder for photos, one for captions, or one of each.")
    return inputs
