"""A table as it will be after an `add`: the stored rows, overlaid with changes that are not written yet."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from placelens.formats.options import ReadOptions
from placelens.ingestion.row_spool import RowSpool, SpooledChunk
from placelens.ingestion.rows import Mask, cast_column, filter_rows, put_column
from placelens.ingestion.staged_schema import StagedSchema
from placelens.ingestion.writer import RowChanges, RowWriter
from placelens.store import Store, Table, schemas
from placelens.store.key_index import KeyIndex, KeyLookup
from placelens.store.row_ids import (
    BATCH_ROWS,
    RowFlags,
    RowIds,
    find_row_id_limit,
    get_row_ids,
    iterate_rows,
    read_live_rows,
    read_optional_rows,
)
from placelens.store.table import ROW_ID
from placelens.utils.arrays import Column, to_mask

_KEY_COLUMNS = ("id", "uri")
_MASK_PREFIX = "."  # of the column that tells which cells of another changed. No stored name has a dot
_UPDATED = 1
_HAS_NEW_VALUES = 2


@dataclass
class StagedBatch:
    """New rows, or the changed cells of existing rows."""

    chunks: list[SpooledChunk]
    is_new: bool
    is_published: bool = False  # whether its rows were appended before the commit


@dataclass(frozen=True)
class Savepoint:
    batch_count: int
    next_row_id: int
    schema: StagedSchema


class StagedTable:
    """Reads see the rows that were stored when it was created, and the staged changes. It writes nothing.

    Row ids from `first_new_row_id` on are provisional ids of new rows. Rows that are inserted into the real
    table meanwhile are invisible. `StagedCommit` writes the changes. Call `close` when done.
    """

    def __init__(
        self, store: Store, name: str, options: ReadOptions, replaced_columns: Iterable[str] = ()
    ) -> None:
        self.store = store
        self.name = name
        self.stored = Table(store.uri, name, schemas.BASE_SCHEMA)
        self.writer = RowWriter(store, self.stored)  # first: it detects the rows that are inserted from now
        self.first_new_row_id = find_row_id_limit(self.stored)
        self.schema = StagedSchema(store, self.stored, options, replaced_columns)
        self.batches: list[StagedBatch] = []
        self.removed_row_ids: list[RowIds] = []
        self._next_row_id = self.first_new_row_id
        self._spool = RowSpool()
        self._flags = RowFlags()
        self._stored_keys = {column: KeyLookup(self.stored, column) for column in _KEY_COLUMNS}
        self._staged_keys = {column: KeyIndex(self, column) for column in _KEY_COLUMNS}

    def close(self) -> None:
        self._spool.close()

    def create_savepoint(self) -> Savepoint:
        return Savepoint(len(self.batches), self._next_row_id, self.schema.copy_state())

    def restore_savepoint(self, savepoint: Savepoint) -> None:
        """Discards the later changes. The key indexes keep their entries, since every match is verified."""
        del self.batches[savepoint.batch_count :]
        self._next_row_id = savepoint.next_row_id
        self.schema = savepoint.schema.copy_state()

    def is_stored(self, row_ids: RowIds) -> Mask:
        return (row_ids >= 0) & (row_ids < self.first_new_row_id)

    def is_updated(self, row_ids: RowIds) -> Mask:
        """Whether each row, stored or new, may have a staged change to its cells."""
        return self._flags.has_bits(row_ids, _UPDATED)

    def has_new_values(self, row_ids: RowIds) -> Mask:
        """Whether each row is new, or has a staged change that counts as an update."""
        return (row_ids >= self.first_new_row_id) | self._flags.has_bits(row_ids, _HAS_NEW_VALUES)

    def find_row_ids(self, column: str, keys: Column) -> RowIds:
        """Returns the row id of each value of `id` or `uri`, or -1."""
        if self.schema.types.get(column) != pa.string() or keys.null_count == len(keys):
            return np.full(len(keys), -1)
        row_ids = self._staged_keys[column].find_row_ids(keys)
        if not (self.first_new_row_id and column in self.schema.stored_types):
            return row_ids
        stored_row_ids = self._stored_keys[column].find_row_ids(keys)
        is_match = self.is_stored(stored_row_ids)
        if column != "id" and (is_updated := self.is_updated(stored_row_ids)).any():
            current_keys = self.read_rows(stored_row_ids[is_updated], [column])[column]
            is_match[is_updated] = to_mask(pc.equal(current_keys, keys.filter(is_updated)))
        return np.where((row_ids < 0) & is_match, stored_row_ids, row_ids)

    def iterate_stored_rows(
        self, columns: Sequence[str], is_excluded: Callable[[RowIds], Mask] | None = None
    ) -> Iterator[pa.Table]:
        """Yields `_rowid` and `columns` of the visible stored rows, without the staged changes."""

        def is_skipped(row_ids: RowIds) -> Mask:
            is_hidden = ~self.is_stored(row_ids)
            return is_hidden | is_excluded(row_ids) if is_excluded else is_hidden

        if self.first_new_row_id and set(columns) <= self.schema.stored_types.keys():
            yield from iterate_rows(self.stored, columns, is_skipped)

    def iterate_rows(
        self, columns: Sequence[str], is_excluded: Callable[[RowIds], Mask] | None = None
    ) -> Iterator[pa.Table]:
        """Yields `_rowid` and `columns` of the stored and the new rows, with the staged changes."""
        for start in range(0, self._next_row_id, BATCH_ROWS):
            row_ids = np.arange(start, min(start + BATCH_ROWS, self._next_row_id))
            yield read_live_rows(self, row_ids[~is_excluded(row_ids)] if is_excluded else row_ids, columns)

    def read_rows(self, row_ids: NDArray[np.integer], columns: Sequence[str]) -> pa.Table:
        """Like `Table.read_rows`, with the staged changes."""
        row_ids = row_ids.astype(np.int64)
        types = {ROW_ID: pa.uint64()} | {name: self.schema.types[name] for name in columns}
        retained_names = self.schema.stored_types.keys() - self.schema.cleared_names
        is_stored = self.is_stored(row_ids)
        stored = pa.table({})
        if is_stored.any():
            stored_names = [name for name in columns if name in retained_names]
            stored = read_optional_rows(self.stored, np.where(is_stored, row_ids, -1), stored_names)
        values = {
            name: cast_column(stored[name], data_type)
            if name in stored.column_names
            else pa.chunked_array([pa.nulls(len(row_ids), data_type)])
            for name, data_type in types.items()
        }
        return pa.table(self.overlay_cells(values, row_ids))

    def overlay_cells(
        self, values: dict[str, pa.ChunkedArray], row_ids: RowIds
    ) -> dict[str, pa.ChunkedArray]:
        """Returns `values`, which has an element for each of `row_ids`, with the latest staged cells."""
        order = np.flatnonzero((row_ids >= self.first_new_row_id) | self.is_updated(row_ids))
        if not len(order):
            return values
        order = order[np.argsort(row_ids[order])]
        sorted_row_ids = row_ids[order]
        parts = {name: list(column.chunks) for name, column in values.items()}
        part_lengths = dict.fromkeys(values, len(row_ids))
        take_indices = {name: np.arange(len(row_ids)) for name in values}
        read_names = {ROW_ID, *values, *(_MASK_PREFIX + name for name in values)}
        for batch in self.batches:
            for chunk in batch.chunks:
                start, end = np.searchsorted(sorted_row_ids, [chunk.min_row_id, chunk.max_row_id + 1])
                if start == end:
                    continue
                rows = self._spool.read_chunk(chunk, list(read_names))
                chunk_indices = pc.index_in(sorted_row_ids[start:end], pa.array(get_row_ids(rows)))
                indices = order[start:end][to_mask(chunk_indices.is_valid())]
                rows = rows.take(chunk_indices.drop_null())
                for name in values.keys() & rows.column_names:
                    is_changed = np.full(len(rows), batch.is_new)
                    if _MASK_PREFIX + name in rows.column_names:
                        is_changed = to_mask(rows[_MASK_PREFIX + name])
                    take_indices[name][indices[is_changed]] = part_lengths[name] + np.flatnonzero(is_changed)
                    parts[name] += cast_column(rows[name], values[name].type).chunks
                    part_lengths[name] += len(rows)
        return {
            name: pa.chunked_array(parts[name], values[name].type).take(take_indices[name]) for name in values
        }

    def stage_changes(self, changes: RowChanges) -> RowIds:
        """Returns the row id of every row of `changes`."""
        row_ids = changes.row_ids.copy()
        if changes.changed_cells:
            self._stage_updates(changes)
        if changes.is_new.any():
            rows = filter_rows(changes.rows, changes.is_new)
            new_row_ids = self._next_row_id + np.arange(len(rows))
            self._next_row_id += len(rows)
            self._append_batch(rows, new_row_ids, is_new=True)
            row_ids[changes.is_new] = new_row_ids
        return row_ids

    def _stage_updates(self, changes: RowChanges) -> None:
        rows = changes.rows.select(list(dict.fromkeys(["id", *changes.changed_cells])))
        for name, is_changed in changes.changed_cells.items():
            rows = rows.append_column(_MASK_PREFIX + name, pa.array(is_changed))
        is_updated = changes.is_updated
        self._flags.set_bits(changes.row_ids[is_updated], _UPDATED)
        self._flags.set_bits(changes.row_ids[changes.has_new_values], _HAS_NEW_VALUES)
        self._append_batch(filter_rows(rows, is_updated), changes.row_ids[is_updated], is_new=False)

    def _append_batch(self, rows: pa.Table, row_ids: RowIds, *, is_new: bool) -> None:
        for column in _KEY_COLUMNS if is_new else ("uri",):
            if column in rows.column_names and rows[column].type == pa.string():
                self._staged_keys[column].add_keys(rows[column], row_ids)
        chunks = self._spool.write_rows(put_column(rows, ROW_ID, pa.array(row_ids, pa.uint64())))
        self.batches.append(StagedBatch(chunks, is_new))

    def read_new_rows(
        self, batch: StagedBatch, columns: Sequence[str] | None = None
    ) -> tuple[pa.Table, RowIds]:
        """Returns the rows of a batch of new rows, with the later changes, and their provisional row ids."""
        read_names = columns and [*columns, ROW_ID]
        rows = pa.concat_tables(self._spool.read_chunk(chunk, read_names) for chunk in batch.chunks)
        row_ids = get_row_ids(rows)
        types = self.schema.types
        names = [name for name in rows.column_names if name in types]
        if columns is None and self.has_updated_rows(batch):
            names = list(dict.fromkeys([*names, *self.list_updated_columns()]))
            return self.read_rows(row_ids, names).drop_columns(ROW_ID), row_ids
        return pa.table({name: cast_column(rows[name], types[name]) for name in names}), row_ids

    def has_updated_rows(self, batch: StagedBatch) -> bool:
        """Whether a later batch changes any of the new rows of `batch`."""
        row_ids = np.arange(batch.chunks[0].min_row_id, batch.chunks[-1].max_row_id + 1)
        return bool(self.is_updated(row_ids).any())

    def list_updated_columns(self) -> list[str]:
        """Returns the columns that have a staged change to a cell."""
        names = {name for batch in self.batches for chunk in batch.chunks for name in chunk.schema.names}
        return [name for name in self.schema.types if _MASK_PREFIX + name in names]

    def list_updated_row_ids(self) -> RowIds:
        """Returns the stored rows that may have a staged change."""
        row_ids = self._flags.list_row_ids(_UPDATED)
        return row_ids[self.is_stored(row_ids)]
