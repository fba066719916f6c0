"""Resolves the vector sets that are a model's input for the rows of a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from placelens.store import Store, VectorSet
from placelens.store.encoders import TUNED_PREFIX, list_tuned_encoders
from placelens.store.pair_tables import PAIR_ID_COLUMNS, find_photo_table
from placelens.store.snapshot import VectorSnapshot
from placelens.training.examples import VectorSource
from placelens.utils.arrays import IndexArray, find_indices
from placelens.utils.errors import PlacelensError, format_list


class VectorSetRecord(BaseModel):
    """A vector set as `run.json` describes it."""

    model_config = ConfigDict(frozen=True, from_attributes=True, defer_build=True)

    name: str
    fingerprint: str
    dimensions: int
    encoder: dict[str, Any] | None  # None for imported vectors


class InputsRecord(BaseModel):
    """`ModelInputs` as `run.json` describes it."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    paired: bool
    sets: list[VectorSetRecord]


@dataclass(frozen=True)
class ModelInputs:
    """The vector sets that are concatenated into a model's input."""

    vector_sets: list[VectorSet]
    is_paired: bool  # the rows are pairs, and the sets contain the vectors of their photos

    @property
    def id_columns(self) -> tuple[str, ...]:
        """The columns that contain the ids of a row's vectors."""
        return PAIR_ID_COLUMNS if self.is_paired else ("id",)

    @property
    def primary_index(self) -> int:
        """The index of the set in which every row needs a vector: the first non-text set, or else 0."""
        return next((index for index, vectors in enumerate(self.vector_sets) if not vectors.text_column), 0)

    @property
    def primary_set(self) -> VectorSet:
        return self.vector_sets[self.primary_index]

    def to_record(self) -> dict[str, Any]:
        """Returns the value of `inputs` in `run.json`."""
        sets = [VectorSetRecord.model_validate(vector_set) for vector_set in self.vector_sets]
        return InputsRecord(paired=self.is_paired, sets=sets).model_dump()

    def open_sources(self, rows: pa.Table) -> tuple[list[VectorSource], NDArray[np.bool_]]:
        """Returns a lazy source for each id column and vector set, and the mask of usable `rows`."""
        snapshots = [VectorSnapshot(vector_set) for vector_set in self.vector_sets]
        sources = [
            VectorSource(snapshot, _find_vector_indices(rows[column], snapshot))
            for column in self.id_columns
            for snapshot in snapshots
        ]
        return sources, self.find_usable_rows(sources)

    def find_usable_rows(self, sources: list[VectorSource]) -> NDArray[np.bool_]:
        """Returns the mask of rows that have a vector in the primary set, for both photos of a pair."""
        primary_sources = sources[self.primary_index :: len(self.vector_sets)]
        return np.all([source.vector_indices >= 0 for source in primary_sources], 0)


def _find_vector_indices(id_column: pa.ChunkedArray, snapshot: VectorSnapshot) -> IndexArray:
    """Returns the index in `snapshot` of each id, or -1."""
    ids = id_column.cast(pa.string()).combine_chunks()
    stored_ids = snapshot.read_ids()
    if ids.equals(stored_ids):
        return np.arange(len(ids))  # avoids hashing millions of strings
    return find_indices(ids, stored_ids)


def resolve_vector_table(store: Store, table: str) -> str:
    """Returns the table that has the vectors for `table`: its photo table for pairs, else `table` itself."""
    photo_table = find_photo_table(store, table)
    return photo_table if photo_table and not store.list_vector_sets(table) else table


def resolve_inputs_by_name(store: Store, table: str, names: Sequence[str]) -> ModelInputs:
    """Returns the vector sets called `names`. Empty `names` selects the only applicable set."""
    vector_table = resolve_vector_table(store, table)
    set_names: list[str | None] = [*dict.fromkeys(names)] or [None]
    vector_sets = [store.get_vector_set(vector_table, name) for name in set_names]
    return ModelInputs(vector_sets, is_paired=vector_table != table)


def resolve_inputs_by_fingerprint(
    store: Store, table: str, record: InputsRecord | dict[str, Any], names: Sequence[str] = ()
) -> ModelInputs:
    """Returns the vector sets with the fingerprints in `record`, whatever their names in `store` are.

    Non-empty `names` restricts the search to those sets.
    """
    expected = InputsRecord.model_validate(record)
    vector_table = resolve_vector_table(store, table)
    is_paired = vector_table != table
    if is_paired != expected.paired:
        expected_rows = "a table of pairs" if expected.paired else "single rows, not pairs"
        raise PlacelensError(f"The run takes {expected_rows}. Choose another --table than {table!r}.")
    if names:
        available_sets = resolve_inputs_by_name(store, table, names).vector_sets
    else:
        available_sets = store.list_vector_sets(vector_table)
    vector_sets = [_match_vector_set(store, required, available_sets) for required in expected.sets]
    return ModelInputs(vector_sets, is_paired)


def _match_vector_set(store: Store, required: VectorSetRecord, available_sets: list[VectorSet]) -> VectorSet:
    """Returns a set with the fingerprint of `required`, preferring one with the same name."""
    matches = [vectors for vectors in available_sets if vectors.fingerprint == required.fingerprint]
    if matches:
        return min(matches, key=lambda vectors: vectors.name != required.name)
    encoder_config = required.encoder or {}
    if encoder_config.get("name", "").startswith(TUNED_PREFIX):
        raise PlacelensError(_describe_missing_tuned_vectors(store, encoder_config))
    available_names = format_list(vectors.name for vectors in available_sets)
    raise PlacelensError(
        f"The run was trained on {required.name!r} vectors, and no set here has their fingerprint "
        f"(found: {available_names}). Embed with the same encoder and settings."
    )


def _describe_missing_tuned_vectors(store: Store, encoder_config: dict[str, Any]) -> str:
    """Returns the error message for a run whose tuned encoder has no vectors in `store`."""
    name = encoder_config["name"].removeprefix(TUNED_PREFIX)
    entries = list_tuned_encoders(store).get(name, {}).values()
    if not any(entry["encoder"]["revision"] == encoder_config["revision"] for entry in entries):
        return (
            f"The run needs a tuned encoder {name!r} that was replaced, or is in another store. Train again."
        )
    text_option = f" --text {encoder_config['text']}" if encoder_config["text"] else ""
    return f"The run needs its tuned encoder's vectors. Run `placelens embed --encoder {name}{text_option}`."
