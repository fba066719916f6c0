"""Stores a clustering's model, and computes its columns.

The model is a hidden group of computed columns: the cluster and the position of each sampled row, by id. It
holds no vector, centroid or principal axis. Those are derived from the vector set whenever rows are assigned,
so deleting a row deletes everything that the model has of it.
"""

import uuid
import zlib
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from placelens.analysis.clustering import ClusterLayout, LayoutExtender, fit_layout
from placelens.analysis.vector_column_names import ClusterNames
from placelens.analysis.vector_columns import (
    BlockFunction,
    ModelUnavailableError,
    VectorColumns,
    find_vector_indices,
    get_defining_vector_set,
    refresh_or_clear_columns,
)
from placelens.query.computed_columns import DependencyReader, find_computed_columns
from placelens.retrieval.kernels import Float16Array, Float32Array, normalize_rows, to_float32
from placelens.store import ComputedColumns, Store, VectorSet
from placelens.store.snapshot import VectorSnapshot
from placelens.store.table import retry_on_missing_version
from placelens.utils.arrays import find_indices
from placelens.utils.errors import PlacelensError

MAX_SAMPLE_ROWS = 10_000
_COLUMN_TYPES = (pa.int64(), pa.float32(), pa.float32())


@dataclass(frozen=True)
class FittedSample:
    """The sampled rows that still have the vector that was fitted, and their layout."""

    ids: pa.Array
    unit_vectors: Float32Array
    layout: ClusterLayout


@retry_on_missing_version
def fit_model(store: Store, vector_set: VectorSet, options: dict[str, Any]) -> None:
    """Fits a random sample of the rows, and saves the model. `options` become part of its definition."""
    table = vector_set.table
    names = ClusterNames(options["name"])
    snapshot = VectorSnapshot(vector_set)
    selected_ids = None
    if options["where"]:
        reader = DependencyReader(store, find_computed_columns(store, table, names.group))
        selected_ids = reader.read_columns(table, ["id"], options["where"])["id"]
    row_indices = find_vector_indices(snapshot, selected_ids)
    if len(row_indices) < options["k"]:
        condition = " and pass --where" if options["where"] else ""
        raise PlacelensError(
            f"-k is {options['k']}, but only {len(row_indices):,} rows have a vector{condition}."
        )
    # Sorted by id, so that the result does not depend on the order in which workers stored the vectors.
    row_indices = row_indices[pc.sort_indices(snapshot.ids.take(row_indices)).to_numpy()]
    rng = np.random.default_rng(options["seed"])
    sample_indices = rng.choice(row_indices, min(MAX_SAMPLE_ROWS, len(row_indices)), replace=False)
    vectors = snapshot.take_vectors(sample_indices)
    layout = fit_layout(normalize_rows(to_float32(vectors)), options["k"], options["seed"])
    rows = pa.table(
        [
            snapshot.ids.take(sample_indices),
            layout.clusters,
            *layout.positions.T,
            _compute_checksums(vectors),
        ],
        ["id", *(f"_{names.model_group}_{suffix}" for suffix in ("cluster", "x", "y", "checksum"))],
    )
    definition = options | {"fit_id": uuid.uuid4().hex, "fitted_rows": len(row_indices)}
    store.save_computed_columns(table, names.model_group, rows, definition=definition, inputs={})


def load_fitted_sample(vector_set: VectorSet, model: ComputedColumns) -> FittedSample:
    """Joins the rows of `model` with their vectors. The result may be empty."""
    rows = model.rows.read().rename_columns(["id", "cluster", "x", "y", "checksum"]).sort_by("id")
    vector_ids, vectors = vector_set.read(rows["id"].combine_chunks())
    vector_indices = find_indices(rows["id"], vector_ids)
    rows = rows.filter(vector_indices >= 0)
    vectors = vectors[vector_indices[vector_indices >= 0]]
    is_unchanged = _compute_checksums(vectors) == rows["checksum"].to_numpy()
    rows = rows.filter(is_unchanged)
    positions = np.column_stack([rows["x"].to_numpy(), rows["y"].to_numpy()])
    return FittedSample(
        rows["id"].combine_chunks(),
        normalize_rows(to_float32(vectors[is_unchanged])),
        ClusterLayout(rows["cluster"].to_numpy(), positions),
    )


def _compute_checksums(vectors: Float16Array) -> NDArray[np.int64]:
    """Returns each vector's CRC-32. Unlike its `serial`, it is the same if the photo is embedded again."""
    return np.array([zlib.crc32(vector.tobytes()) for vector in vectors], np.int64)


def bind_cluster_columns(store: Store, table: str, names: ClusterNames) -> VectorColumns:
    """Returns the columns that the stored model defines."""
    model = find_computed_columns(store, table, names.model_group)
    if model is None:
        raise ModelUnavailableError("its fitted sample is missing")
    vector_set = get_defining_vector_set(store, table, model.definition)
    return VectorColumns(
        store=store,
        vector_set=vector_set,
        name=names.group,
        schema=pa.schema(zip(names.columns, _COLUMN_TYPES, strict=True)),
        definition=model.definition,
        create_function=partial(_create_assignment_function, vector_set, model),
        where=model.definition["where"],
        other_inputs={model.rows.name: model.rows.version},
    )


def recompute_cluster_columns(store: Store, computed: ComputedColumns) -> None:
    """Assigns and projects the rows that are new or changed, without fitting again."""
    names = ClusterNames(computed.definition["name"])
    refresh_or_clear_columns(store, computed, partial(bind_cluster_columns, store, computed.table, names))


def _create_assignment_function(vector_set: VectorSet, model: ComputedColumns) -> BlockFunction:
    sample = load_fitted_sample(vector_set, model)
    if not len(sample.ids):
        raise ModelUnavailableError("every row of its fitted sample was removed or changed")
    extender = LayoutExtender(sample.unit_vectors, sample.layout)

    def assign_block(ids: pa.Array, unit_vectors: Float32Array) -> list[NDArray[Any]]:
        layout = extender.assign_vectors(unit_vectors)
        sample_indices = find_indices(ids, sample.ids)
        is_sampled = sample_indices >= 0
        layout.clusters[is_sampled] = sample.layout.clusters[sample_indices[is_sampled]]
        layout.positions[is_sampled] = sample.layout.positions[sample_indices[is_sampled]]
        return [layout.clusters, *layout.positions.T]

    return assign_block
