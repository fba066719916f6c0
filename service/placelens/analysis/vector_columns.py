"""Computed columns whose value in each row is a function of that row's vector."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from placelens.query.computed_columns import DependencyReader, find_computed_columns
from placelens.query.incremental import update_changed_rows
from placelens.retrieval.kernels import (
    Float16Array,
    Float32Array,
    get_block_row_count,
    map_in_parallel,
    normalize_rows,
    to_float32,
)
from placelens.store import ComputedColumns, Store, VectorSet
from placelens.store.names import find_column
from placelens.store.snapshot import VectorSnapshot
from placelens.store.table import retry_on_missing_version
from placelens.utils.arrays import IndexArray, find_indices, release_memory
from placelens.utils.errors import PlacelensError, PlacelensWarning, format_list
from placelens.utils.progress import ProgressCallback, discard_progress

# Maps ids and their unit vectors to one array for each column. It is called from several threads.
BlockFunction = Callable[[pa.Array, Float32Array], Sequence[NDArray[Any]]]


class ModelUnavailableError(PlacelensError):
    """The vectors that define some columns no longer exist."""


@dataclass(frozen=True, kw_only=True)
class VectorColumns:
    """Computes and saves the computed column group `name`, which has the columns of `schema`.

    A stored value is kept for as long as `definition` and the row's vector are unchanged.
    """

    store: Store
    vector_set: VectorSet
    name: str
    schema: pa.Schema
    definition: dict[str, Any]
    create_function: Callable[[], BlockFunction]  # called only if some row needs a value
    where: str | None = None
    other_inputs: dict[str, int] = field(default_factory=dict)  # versions of the tables behind the function

    @retry_on_missing_version
    def save_columns(self, progress: ProgressCallback = discard_progress) -> None:
        """Creates, replaces or refreshes the group."""
        table = self.vector_set.table
        stored = find_computed_columns(self.store, table, self.name)
        is_reusable = stored and stored.definition == self.definition and stored.rows.count_rows()
        reusable = stored if is_reusable else None
        if reusable and update_changed_rows(
            self.store,
            reusable,
            lambda ids: self._compute_rows(DependencyReader(self.store, reusable, ids), ids=ids),
            columns=[],
            where=self.where,
            vector_sets=[self.vector_set],
        ):
            return
        reader = DependencyReader(self.store, stored)
        versions = self.other_inputs | {self.vector_set.rows.name: self.vector_set.rows.version}
        versions |= self.store.get_table_versions(table)
        rows = self._compute_rows(reader, reusable=reusable, progress=progress)
        release_memory()
        self.store.save_computed_columns(
            table, self.name, rows, definition=self.definition, inputs=reader.table_versions | versions
        )

    @property
    def _serial_column(self) -> str:
        """A hidden column that identifies the vector from which a row was computed."""
        return f"_{self.name}_serial"

    @cached_property
    def _block_function(self) -> BlockFunction:
        return self.create_function()

    def _compute_rows(
        self,
        reader: DependencyReader,
        *,
        ids: pa.Array | None = None,
        reusable: ComputedColumns | None = None,
        progress: ProgressCallback = discard_progress,
    ) -> pa.Table:
        """Returns the rows that have a vector and pass `where`, of all rows or of `ids`."""
        snapshot = VectorSnapshot(self.vector_set)
        if self.where:
            ids = reader.read_columns(self.vector_set.table, ["id"], self.where)["id"]
        row_indices = find_vector_indices(snapshot, ids)
        serials = snapshot.take_rows(row_indices, ["serial"])["serial"]
        if reusable is None:
            return self._map_vectors(snapshot, row_indices, serials, progress)
        stored_rows = reusable.rows.read()
        stored_indices = find_indices(serials, stored_rows[self._serial_column])
        is_new = stored_indices < 0
        new_rows = self._map_vectors(snapshot, row_indices[is_new], serials.filter(is_new), progress)
        return pa.concat_tables([stored_rows.take(stored_indices[~is_new]).cast(new_rows.schema), new_rows])

    def _map_vectors(
        self,
        snapshot: VectorSnapshot,
        row_indices: IndexArray,
        serials: pa.ChunkedArray,
        progress: ProgressCallback,
    ) -> pa.Table:
        """Applies the block function to the vectors at the ascending `row_indices`, in bounded memory."""
        ids = snapshot.ids if len(row_indices) == len(snapshot.ids) else snapshot.ids.take(row_indices)
        block_rows = get_block_row_count(snapshot.dimensions)
        batches = []
        if len(row_indices):
            compute_block = self._block_function

            def compute_batch(task: tuple[pa.Array, Float16Array]) -> pa.RecordBatch:
                block_ids, vectors = task
                columns = compute_block(block_ids, normalize_rows(to_float32(vectors)))
                return pa.record_batch(list(columns), schema=self.schema)

            id_blocks = (ids[start : start + block_rows] for start in range(0, len(ids), block_rows))
            tasks = zip(id_blocks, snapshot.iterate_blocks(row_indices, block_rows), strict=True)
            for batch in map_in_parallel(compute_batch, tasks):
                batches.append(batch)
                progress("Computing columns", min(len(batches) * block_rows, len(ids)), len(ids))
        values = pa.Table.from_batches(batches, self.schema)
        return pa.table([ids, *values.columns, serials], ["id", *values.column_names, self._serial_column])


def find_vector_indices(snapshot: VectorSnapshot, ids: pa.Array | pa.ChunkedArray | None) -> IndexArray:
    """Returns the ascending row indices in `snapshot` of `ids`, or of all rows if `ids` is None."""
    if ids is None:
        return np.arange(len(snapshot.ids))
    return np.flatnonzero(find_indices(snapshot.ids, ids) >= 0)


def get_defining_vector_set(store: Store, table: str, definition: dict[str, Any]) -> VectorSet:
    """Returns the vector set that has the `encoder` name and the `fingerprint` of `definition`."""
    for vector_set in store.list_vector_sets(table):
        if (vector_set.name, vector_set.fingerprint) == (definition["encoder"], definition["fingerprint"]):
            return vector_set
    raise ModelUnavailableError(f"vector set {definition['encoder']!r} was dropped or replaced")


def refresh_or_clear_columns(
    store: Store, computed: ComputedColumns, bind_definition: Callable[[], VectorColumns]
) -> None:
    """Refreshes `computed`. If its model is unavailable, warns and makes every value null."""
    versions = store.get_latest_versions(computed.inputs)
    try:
        bind_definition().save_columns()
    except ModelUnavailableError as error:
        no_rows = computed.rows.schema.empty_table()
        store.save_computed_columns(
            computed.table, computed.name, no_rows, definition=computed.definition, inputs=versions
        )
        command = computed.definition["verb"].replace("_", "-")
        message = f"Column {computed.columns[0]!r} is null, because {error}. Run `placelens {command}` again."
        warnings.warn(message, PlacelensWarning, stacklevel=2)


def check_columns_are_unused(store: Store, table: str, group_name: str, columns: Sequence[str]) -> None:
    """Raises if `table` has any of `columns` outside the computed column group `group_name`."""
    stored = find_computed_columns(store, table, group_name)
    other_columns = [name for name in store.list_columns(table) if not (stored and name in stored.columns)]
    if conflicts := [name for name in columns if find_column(name, other_columns)]:
        raise PlacelensError(f"Table {table!r} already has {format_list(conflicts)}. Choose another --name.")


def describe_unembedded_rows(store: Store, vector_set: VectorSet) -> list[str]:
    """Returns a note if some rows of the table have no vector in `vector_set`."""
    row_count = store.table(vector_set.table).count_rows() - vector_set.rows.count_rows()
    if row_count <= 0:
        return []
    return [
        f"{row_count:,} rows have no vector in {vector_set.name!r}, and are null until they are embedded."
    ]
