"""Writes the changes of a `StagedTable`, once every source has been accepted."""

from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from placelens.ingestion.rows import Mask, filter_rows, is_forgotten
from placelens.ingestion.staged_table import StagedBatch, StagedTable
from placelens.ingestion.writer import RowChanges, find_changes
from placelens.store import schemas
from placelens.store.column_statistics import has_values
from placelens.store.removal import (
    drop_vector_set,
    purge_concurrently_forgotten_rows,
    remove_row_results,
    remove_rows,
)
from placelens.store.row_ids import RowFlags, RowIds, get_row_ids, iterate_selected_rows
from placelens.store.table import ROW_ID
from placelens.store.table_draft import Dataset, TableDraft
from placelens.utils.arrays import find_indices, release_memory, to_mask

NEW_ROW = 1  # in `row_flags`: the real row id of a staged new row
_PUBLISHED = 2  # appended before the commit
_OWN_ROW = 4  # published, and not by another process first


@dataclass
class _InsertedRows:
    """The staged new rows that the table has before the commit: published, or inserted by another process."""

    final_row_ids: RowIds = field(default_factory=lambda: np.empty(0, np.int64))  # which need no update
    row_ids: RowIds = field(default_factory=lambda: np.empty(0, np.int64))  # of the others
    staged_row_ids: RowIds = field(default_factory=lambda: np.empty(0, np.int64))  # for each of `row_ids`
    columns: list[str] = field(default_factory=list)  # that they have


class StagedCommit:
    """Create it before any row is checked against the forgotten ones.

    `publish_new_rows` appends new rows early, so that they can be embedded while a source is still read.
    """

    def __init__(self, table: StagedTable) -> None:
        self.row_flags = RowFlags()
        self._table = table
        self._store = table.store
        self._writer = table.writer
        self._forgotten_version = table.store.forgotten.version
        self._is_new_table = table.name not in table.store.list_table_names()
        self._published_batches: list[StagedBatch] = []
        self._published_types = set[tuple[str, pa.DataType | None]]()  # None for a column that was left out
        self._created_names = set[str]()
        self._draft: TableDraft | None = None
        # The version of `forgotten` and the concurrently inserted rows, for which the draft is valid.
        self._draft_changes = (0, b"")
        self._inserted_rows = _InsertedRows()
        self._outdating_changes: list[RowChanges] = []  # of their rows, only the ids

    def publish_new_rows(self) -> RowIds:
        """Appends the staged new rows that are not stored yet, and returns their real row ids."""
        parts = [np.empty(0, np.int64)]
        for batch in self._table.batches:
            if batch.is_new and not batch.is_published:
                parts.append(self._publish_batch(batch))
        return np.concatenate(parts)

    def _publish_batch(self, batch: StagedBatch) -> RowIds:
        """Leaves out the columns whose stored type must change first."""
        self.create_table()
        rows, _ = self._read_new_rows(batch)
        if self._has_discarded_batches():  # an earlier pass may have published these rows
            rows = rows.filter(self._writer.ids.find_row_ids(rows["id"]) < 0)
        current_types = {column.name: column.type for column in self._table.stored.schema}
        names = []
        for column in rows.schema:
            is_writable = current_types.get(column.name, column.type) == column.type
            self._published_types.add((column.name, column.type if is_writable else None))
            names += [column.name] if is_writable else []
        self._created_names |= set(names) - current_types.keys()
        batch.is_published = True
        self._published_batches.append(batch)
        row_ids = self._writer.write_changes(RowChanges(rows.select(names), np.full(len(rows), -1), {}))
        self._purge_forgotten_rows(rows)
        self.row_flags.set_bits(row_ids, _PUBLISHED)
        self.row_flags.set_bits(row_ids[~self._writer.is_inserted_concurrently(rows["id"])], _OWN_ROW)
        return row_ids

    def _has_discarded_batches(self) -> bool:
        return len(self._published_batches) > sum(batch.is_published for batch in self._table.batches)

    def commit_changes(self) -> None:
        """Changes the table's columns, cells and rows in one commit."""
        self.create_table()
        try:
            self.row_flags.set_bits(self._table.stored.retry_write(self._try_commit), NEW_ROW)
        finally:
            if self._draft:
                self._draft.close()
        if self._store.forgotten.version != self._forgotten_version:
            for batch in self._table.batches:
                self._purge_forgotten_rows(self._table.read_new_rows(batch, ["id"])[0])
        self._table.stored.compact_fragments()

    def _try_commit(self) -> RowIds:
        """Returns the real row ids of the staged new rows. A retry rewrites only what others have changed."""
        table = self._table
        dataset = table.stored.create_dataset()
        concurrent_changes = self._store.forgotten.version, self._find_concurrent_rows(dataset).tobytes()
        if not (
            self._draft and concurrent_changes == self._draft_changes and self._draft.rebase_onto(dataset)
        ):
            if self._draft:
                self._draft.close()
            self._draft = table.schema.create_draft(dataset, self._created_names)
            self._draft_changes = concurrent_changes
            self._outdating_changes.clear()
            self._write_new_rows(self._draft, dataset)
        inserted_row_ids = self._inserted_rows.row_ids
        self._draft.update_rows(
            np.concatenate([table.list_updated_row_ids(), inserted_row_ids]),
            list(dict.fromkeys(["id", *table.list_updated_columns(), *self._inserted_rows.columns])),
            self._update_cells,
        )
        listed_row_ids = np.concatenate([inserted_row_ids, self._inserted_rows.final_row_ids])
        removed_row_ids = self._list_removed_row_ids(listed_row_ids)
        self._delete_outdated_results(removed_row_ids)  # after the files, which may not fit on the disk
        return np.concatenate([listed_row_ids, self._draft.commit_version(removed_row_ids)])

    def _find_concurrent_rows(self, dataset: Dataset) -> RowIds:
        """Returns the rows that another process has inserted with the id of a staged new row."""
        parts = [np.empty(0, np.int64)]
        for batch in self._table.batches:
            if batch.is_new:
                ids = self._table.read_new_rows(batch, ["id"])[0]["id"].combine_chunks()
                row_ids = self._writer.appender.find_concurrent_rows(dataset, ids)
                parts.append(row_ids[row_ids >= 0])
        return np.concatenate(parts)

    def _write_new_rows(self, draft: TableDraft, dataset: Dataset) -> None:
        """Appends the new rows to `draft`, and records those that the table has already."""
        table = self._table
        has_updates = any(map(table.has_updated_rows, self._published_batches))
        is_published_final = not (self._has_discarded_batches() or has_updates) and all(
            table.schema.types.get(name) == data_type and name not in table.schema.cleared_names
            for name, data_type in self._published_types
        )
        inserted = self._inserted_rows = _InsertedRows()
        if is_published_final:
            inserted.final_row_ids = self.row_flags.list_row_ids(_PUBLISHED)
        for batch in table.batches:
            if not batch.is_new or (batch.is_published and is_published_final):
                continue
            rows, staged_row_ids = self._read_new_rows(batch)
            row_ids = self._writer.appender.find_concurrent_rows(dataset, rows["id"].combine_chunks())
            if self._published_batches and not is_published_final:
                row_ids = np.maximum(row_ids, self._writer.ids.find_row_ids(rows["id"]))
            draft.append_rows(filter_rows(rows, row_ids < 0))
            if (is_inserted := row_ids >= 0).any():
                inserted.row_ids = np.concatenate([inserted.row_ids, row_ids[is_inserted]])
                inserted.staged_row_ids = np.concatenate(
                    [inserted.staged_row_ids, staged_row_ids[is_inserted]]
                )
                inserted.columns += rows.column_names
            release_memory()

    def _update_cells(self, current: pa.Table) -> tuple[pa.Table, dict[str, Mask]]:
        """Returns `current` with the staged cells. Other cells keep what other writers have put there."""
        row_ids = get_row_ids(current)
        staged_row_ids = np.where(self._table.is_stored(row_ids), row_ids, -1)
        indices = find_indices(pa.array(row_ids), pa.array(self._inserted_rows.row_ids))
        is_inserted = indices >= 0
        staged_row_ids[is_inserted] = self._inserted_rows.staged_row_ids[indices[is_inserted]]
        names = [name for name in current.column_names if name != ROW_ID]
        values = self._table.overlay_cells({name: current[name] for name in names}, staged_row_ids)
        for name in values.keys() & schemas.PHOTOS_SCHEMA.names:  # keeps the geotags that were read since
            values[name] = pc.if_else(
                is_inserted & to_mask(values[name].is_null()), current[name], values[name]
            )
        changes = find_changes(self._table.stored, pa.table(values), current)
        self._outdating_changes.append(
            replace(changes, rows=changes.rows.select(["id"])).select_rows(changes.has_new_values)
        )
        release_memory()
        return changes.rows, changes.changed_cells

    def _list_removed_row_ids(self, listed_row_ids: RowIds) -> RowIds:
        """Includes the rows that only an earlier pass has listed and published."""
        own_row_ids = self.row_flags.list_row_ids(_OWN_ROW)
        return np.concatenate(
            [own_row_ids[~np.isin(own_row_ids, listed_row_ids)], *self._table.removed_row_ids]
        )

    def _delete_outdated_results(self, removed_row_ids: RowIds) -> None:
        self._table.schema.delete_outdated_vectors()
        for changes in self._outdating_changes:
            self._writer.delete_outdated_results(changes)
        for rows in iterate_selected_rows(self._table.stored, removed_row_ids, ["id"]):
            remove_row_results(self._store, self._table.name, rows["id"].combine_chunks())

    def _read_new_rows(self, batch: StagedBatch) -> tuple[pa.Table, RowIds]:
        """Leaves out the rows that were forgotten after they had been staged."""
        rows, row_ids = self._table.read_new_rows(batch)
        if self._store.forgotten.version == self._forgotten_version:
            return rows, row_ids
        is_included = ~is_forgotten(self._store, self._table.name, rows["id"])
        return filter_rows(rows, is_included), row_ids[is_included]

    def _purge_forgotten_rows(self, rows: pa.Table) -> None:
        ids = rows["id"].combine_chunks()
        purge_concurrently_forgotten_rows(self._store, self._table.name, ids, self._forgotten_version)

    def create_table(self) -> None:
        schema = schemas.PHOTOS_SCHEMA if self._table.schema.has_photos else schemas.BASE_SCHEMA
        self._store.table(self._table.name, create=schema).create_if_missing()

    def remove_published_rows(self) -> None:
        """Undoes `publish_new_rows`, and removes what was computed for those rows."""
        if not self._published_batches:
            return
        table = self._table.stored
        for rows in iterate_selected_rows(table, self.row_flags.list_row_ids(_OWN_ROW), ["id"]):
            remove_rows(self._store, table.name, rows["id"].combine_chunks())
        table.drop_columns([name for name in self._created_names if not has_values(table, name)])
        if self._is_new_table and not table.count_rows():
            for vector_set in self._store.list_vector_sets(table.name):
                drop_vector_set(self._store, vector_set)
            self._store.catalog.delete_entry(f"tables/{table.name}")
