"""Writes only the rows and cells that differ from the stored ones, so that repeating a write is a no-op."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from placelens.ingestion.rows import Mask, cast_column, filter_rows
from placelens.store import Store, Table
from placelens.store.detections import delete_photo_results
from placelens.store.fragments import UniqueAppender, update_columns
from placelens.store.key_index import KeyLookup
from placelens.store.names import find_column
from placelens.store.row_ids import RowIds, RowReader, get_row_ids, read_optional_rows
from placelens.store.schemas import PHOTOS_SCHEMA
from placelens.store.table import ROW_ID
from placelens.utils.arrays import find_differences, to_mask

SOURCE_COLUMN = "_source"  # see `SourceMembership`


@dataclass(frozen=True)
class RowChanges:
    """The difference between `rows` and the table."""

    rows: pa.Table
    row_ids: RowIds  # -1 for a new row
    changed_cells: dict[str, Mask]  # of stored rows; only the columns that have any

    @property
    def is_new(self) -> Mask:
        return self.row_ids < 0

    @property
    def is_updated(self) -> Mask:
        return np.logical_or.reduce([np.zeros(len(self.rows), bool), *self.changed_cells.values()])

    @property
    def has_new_values(self) -> Mask:
        """Like `is_updated`, and False for a row that has only joined or left a source."""
        masks = (mask for name, mask in self.changed_cells.items() if name != SOURCE_COLUMN)
        return np.logical_or.reduce([np.zeros(len(self.rows), bool), *masks])

    def select_rows(self, mask: Mask) -> "RowChanges":
        changed_cells = {name: is_changed[mask] for name, is_changed in self.changed_cells.items()}
        return RowChanges(filter_rows(self.rows, mask), self.row_ids[mask], changed_cells)


def find_changes(table: RowReader, rows: pa.Table, stored: pa.Table) -> RowChanges:
    """`rows` have the types of `table`. `stored` has each one's `_rowid`, and any columns read already."""
    row_ids = get_row_ids(stored)
    is_stored = row_ids >= 0
    if not is_stored.any():
        return RowChanges(rows, row_ids, {})
    stored_columns = dict(zip(stored.column_names, stored.columns, strict=True))
    if unread_names := [name for name in rows.column_names if name not in stored_columns]:
        unread = read_optional_rows(table, row_ids, unread_names)
        stored_columns |= {name: unread[name] for name in unread_names}
    changed_cells = {}
    for name, values in zip(rows.column_names, rows.columns, strict=True):
        is_changed = is_stored & find_differences(values, cast_column(stored_columns[name], values.type))
        if is_changed.any():
            changed_cells[name] = is_changed
    return RowChanges(rows, row_ids, changed_cells)


class RowWriter:
    """Writes batches to one table, and keeps the lookups by `id` and `uri` current. Not thread-safe."""

    def __init__(self, store: Store, table: Table) -> None:
        self.store = store
        self.table = table
        self.appender = UniqueAppender(table)  # before any lookup
        self.ids = KeyLookup(table, "id")
        self.uris = KeyLookup(table, "uri")

    def _find_changes_to_new_rows(self, rows: pa.Table, row_ids: RowIds) -> RowChanges:
        """For new `rows`, some of which were inserted meanwhile at `row_ids`. Keeps geotags read since."""
        changes = find_changes(self.table, rows, pa.table({ROW_ID: row_ids}))
        changed_cells = {
            name: is_changed & to_mask(rows[name].is_valid()) if name in PHOTOS_SCHEMA.names else is_changed
            for name, is_changed in changes.changed_cells.items()
        }
        return RowChanges(rows, row_ids, changed_cells)

    def is_inserted_concurrently(self, ids: pa.ChunkedArray) -> Mask:
        """For the ids of written new rows: whether another process had inserted each one first."""
        return self.appender.is_inserted_concurrently(ids.combine_chunks())

    def write_changes(self, changes: RowChanges) -> RowIds:
        """Commits the changes, and returns the row id of every row."""
        row_ids = changes.row_ids.copy()
        if changes.changed_cells:
            self._update_rows(changes)
        if changes.is_new.any():
            row_ids[changes.is_new] = self._append_rows(filter_rows(changes.rows, changes.is_new))
        return row_ids

    def _append_rows(self, rows: pa.Table) -> RowIds:
        row_ids = self.appender.append_rows(rows)
        self.ids.add_keys(rows["id"], row_ids)
        if "uri" in rows.column_names and rows["uri"].type == pa.string():
            self.uris.add_keys(rows["uri"], row_ids)
        if (is_concurrent := self.is_inserted_concurrently(rows["id"])).any():
            self._update_rows(
                self._find_changes_to_new_rows(rows.filter(is_concurrent), row_ids[is_concurrent])
            )
        return row_ids

    def _update_rows(self, changes: RowChanges) -> None:
        is_updated = changes.is_updated
        if not is_updated.any():
            return
        self.delete_outdated_results(changes)
        self.table.add_columns(changes.rows.schema)
        changed_cells = {name: is_changed[is_updated] for name, is_changed in changes.changed_cells.items()}
        rows = filter_rows(changes.rows.select(list(changed_cells)), is_updated)
        row_ids = changes.row_ids[is_updated]
        update_columns(self.table, row_ids, rows.column_names, partial(_replace_cells, rows, changed_cells))
        if "uri" in changed_cells and rows["uri"].type == pa.string():
            self.uris.add_keys(rows["uri"].filter(changed_cells["uri"]), row_ids[changed_cells["uri"]])

    def delete_outdated_results(self, changes: RowChanges) -> None:
        """Deletes the vectors, detections and per-photo columns that `changes` invalidate.

        Call it before the update, so that a kill in between leaves no row with a stale vector.
        """
        cells = changes.changed_cells
        ids = changes.rows["id"]
        for vector_set in self.store.list_vector_sets(self.table.name):
            column = find_column(vector_set.text_column, cells) if vector_set.text_column else "_revision"
            if vector_set.encoder and column in cells:
                vector_set.rows.delete_rows(ids.filter(cells[column]).combine_chunks())
        if "_revision" in cells:
            delete_photo_results(self.store, self.table.name, ids.filter(cells["_revision"]).combine_chunks())


def _replace_cells(rows: pa.Table, changed_cells: dict[str, Mask], current: pa.Table) -> pa.Table:
    """Returns `current` with the changed cells of `rows`. Other cells keep what other writers put there."""
    columns = {ROW_ID: current[ROW_ID]}
    for name, is_changed in changed_cells.items():
        values = rows[name].cast(current[name].type)
        columns[name] = values if is_changed.all() else pc.if_else(is_changed, values, current[name])
    return filter_rows(pa.table(columns), to_mask(current[ROW_ID].is_valid()))
