"""Identifies and stages the rows of a table that names no files."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from placelens.formats.batches import split_table
from placelens.ingestion.forgotten import ForgottenPhotos
from placelens.ingestion.forgotten_values import check_edited_rows, has_forgotten_values
from placelens.ingestion.listing import IngestionStats
from placelens.ingestion.rows import (
    check_one_vector_per_row,
    filter_rows,
    find_first_occurrences,
    generate_content_ids,
    is_forgotten,
    put_column,
)
from placelens.ingestion.source_membership import SourceMembership
from placelens.ingestion.staged_table import StagedTable
from placelens.ingestion.value_keys import compute_value_keys, find_equal_rows
from placelens.ingestion.writer import find_changes
from placelens.store.row_ids import RowFlags, get_row_ids, read_optional_rows
from placelens.store.table import ROW_ID
from placelens.utils.arrays import find_differences, find_indices, to_mask
from placelens.utils.errors import PlacelensError

_LISTED = 1


def add_content_ids(table: StagedTable, rows: pa.Table, inferred_rows: pa.Table) -> pa.Table:
    """Returns `rows` with ids that are hashes of their values.

    `inferred_rows` are the same rows with the types that the file alone implies. They are hashed, so that an
    id does not depend on the table's types, unless that id belongs to another spelling, as 1.5 is of 1.50.
    """
    ids = generate_content_ids(inferred_rows)
    stored_names = {name.casefold(): name for name in table.schema.names}
    text_names = [name for name in rows.column_names if rows[name].type != inferred_rows[name].type]
    if text_names:
        row_ids = table.find_row_ids("id", ids)
        stored = read_optional_rows(table, row_ids, [stored_names[name.casefold()] for name in text_names])
        differences = [
            find_differences(rows[name], stored[stored_names[name.casefold()]]) for name in text_names
        ]
        if (is_taken := (row_ids >= 0) & np.logical_or.reduce(differences)).any():
            ids = pc.replace_with_mask(ids, is_taken, generate_content_ids(rows.filter(is_taken), "verbatim"))
    return rows.add_column(0, "id", ids)


def match_content_ids(table: StagedTable, rows: pa.Table, source: str, *, replace: bool) -> pa.Table:
    """Gives each new row of `add_content_ids` the id of an equal row, stored or forgotten, if there is one.

    With `replace` the stored rows are about to be removed, so their ids are not reused.
    """
    row_ids = table.find_row_ids("id", rows["id"])
    is_new = row_ids < 0
    has_forgotten_rows = bool(table.store.forgotten.count_rows())
    if not (is_new.any() and (table.first_new_row_id or table.batches or has_forgotten_rows)):
        return rows
    coerced_rows = table.schema.preview_rows(rows, source)
    new_rows = filter_rows(coerced_rows, is_new)
    equal_ids = find_equal_rows(table, new_rows, row_ids[~is_new])
    ids = new_rows["id"].combine_chunks()
    if has_forgotten_rows:  # `forget` records a row's value key as one of its ids
        keys = compute_value_keys(new_rows)
        ids = pc.if_else(pc.and_(equal_ids.is_null(), table.store.is_forgotten(table.name, keys)), keys, ids)
    if not replace:
        ids = pc.coalesce(equal_ids, ids)
    rows = put_column(rows, "id", pc.replace_with_mask(rows["id"].combine_chunks(), is_new, ids))
    if has_forgotten_rows:
        is_excluded = np.zeros(len(rows), bool)
        is_excluded[is_new] = to_mask(table.store.is_forgotten(table.name, ids))
        is_new[is_new] = to_mask(equal_ids.is_null())
        check_edited_rows(table.store, table.name, coerced_rows, is_new, is_excluded, source)
    return rows


def match_forgotten_values(table: StagedTable, rows: pa.Table, source: str) -> pa.Table:
    """Gives each of `rows` that equals a forgotten row without an id that row's value key as its id."""
    if not has_forgotten_values(table.store, table.name):
        return rows
    keys = compute_value_keys(table.schema.preview_rows(rows, source))
    is_match = to_mask(table.store.is_forgotten(table.name, keys))
    is_match[is_match] = table.find_row_ids("id", rows["id"].filter(is_match)) < 0
    return put_column(rows, "id", pc.if_else(is_match, keys, rows["id"]))


def restore_feature_ids(table: StagedTable, rows: pa.Table) -> pa.Table:
    """Renames `feature_id` to `id` if it has the table's ids: the first release stored row numbers there."""
    if "feature_id" not in rows.column_names or "feature_id" in table.schema.names:
        return rows
    feature_ids = rows["feature_id"]
    if feature_ids.type != pa.string() or (table.find_row_ids("id", feature_ids) < 0).any():
        return rows
    return rows.rename_columns({"feature_id": "id"})


def map_to_stored_ids(
    table: StagedTable, rows: pa.Table, source: str, forgotten: ForgottenPhotos
) -> pa.Table:
    """Replaces each id of `rows` that is a photo's `source_id` with its stored id. Raises for unknown ids."""
    row_ids = table.find_row_ids("id", rows["id"])
    if not (row_ids < 0).any() or "uri" not in table.schema.names:
        return rows
    has_files = False
    for photos in table.iterate_rows([name for name in ("uri", "source_id") if name in table.schema.names]):
        has_files |= photos["uri"].null_count < len(photos)
        if "source_id" in photos.column_names:
            indices = find_indices(rows["id"], photos["source_id"].cast(pa.string()))
            is_match = (row_ids < 0) & (indices >= 0)
            row_ids[is_match] = get_row_ids(photos)[indices[is_match]]
    if not has_files:
        return rows
    rows = put_column(rows, "id", pc.coalesce(read_optional_rows(table, row_ids, ["id"])["id"], rows["id"]))
    is_unknown = (row_ids < 0) & ~forgotten.has_keys("", rows["id"])
    is_former_source_id = is_unknown & forgotten.has_keys("source_id", rows["id"])
    if (is_unknown := is_unknown & ~is_former_source_id).any():
        raise PlacelensError(
            f"{source} has no column of paths, and {is_unknown.sum():,} of its ids match no stored photo, "
            f"such as {rows['id'][int(is_unknown.argmax())]}.\n"
            "Add those photos first, or add this file with --table and `join` it."
        )
    return filter_rows(rows, ~is_former_source_id)


class DataRowIngestion:
    """Stages the rows of one table without photos. With `replace`, they become the table's only rows."""

    def __init__(
        self, table: StagedTable, source: str, membership: SourceMembership | None, *, replace: bool
    ) -> None:
        self.stats = IngestionStats()
        self.notes: list[str] = []
        self._table = table
        self._source = source
        self._membership = membership
        self._replace = replace

    def stage_rows(self, rows: pa.Table, *, rejects_duplicates: bool) -> pa.ChunkedArray:
        """Returns the id of each of `rows`, or null if it was forgotten."""
        table = self._table
        first_occurrences = find_first_occurrences(rows, "id")
        if rejects_duplicates:
            check_one_vector_per_row(rows["id"], first_occurrences)
        is_excluded = is_forgotten(table.store, table.name, rows["id"])
        ids = pc.if_else(is_excluded, None, rows["id"])
        table.schema.start_source()
        rows = filter_rows(rows, (first_occurrences == np.arange(len(rows))) & ~is_excluded)
        listed = RowFlags()
        for batch in split_table(table.schema.coerce_rows(rows, self._source)):
            batch_rows = batch.rows
            row_ids = table.find_row_ids("id", batch_rows["id"])
            listed.set_bits(row_ids[row_ids >= 0], _LISTED)
            if self._membership:
                batch_rows = self._membership.mark_rows(batch_rows, row_ids, is_only_source=self._replace)
            changes = find_changes(table, batch_rows, pa.table({ROW_ID: row_ids}))
            table.stage_changes(changes)
            self.stats.count_changes(changes)
        if self._replace:
            batches = table.iterate_stored_rows([], lambda row_ids: listed.has_bits(row_ids, _LISTED))
            other_row_ids = list(map(get_row_ids, batches))
            table.removed_row_ids += other_row_ids
            if removed_count := sum(map(len, other_row_ids)):
                self.notes.append(f"Removed {removed_count:,} rows that {self._source} does not have.")
        return ids
