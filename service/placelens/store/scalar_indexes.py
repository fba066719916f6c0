"""B-tree indexes on a table's key and `uri` columns, and lookups by those columns.

An index only accelerates lookups: Lance scans the fragments that it does not cover yet.
"""

from collections.abc import Sequence
from contextlib import suppress

import lance
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from placelens.store.sql_syntax import quote_literal
from placelens.utils.arrays import to_mask
from placelens.utils.uris import resolve_filesystem

# Scanning this many rows takes as long as an index lookup.
MIN_INDEXED_ROWS = 65_536
# For more values than this, a lookup reads most of the index.
MAX_INDEXED_LOOKUP_VALUES = 4_096
_MAX_SEGMENTS = 24
_MIN_COMPARED_ROWS = 1 << 21
_ROW_ADDRESS = "_rowaddr"


def list_indexed_columns(dataset: lance.LanceDataset) -> list[str]:
    return [index.field_names[0] for index in _list_indexes(dataset)]


def _list_indexes(dataset: lance.LanceDataset) -> list["lance.indices.IndexDescription"]:
    """Returns the indexes that this module created. Users may add their own with `lancedb`."""
    return [index for index in dataset.describe_indices() if index.name.startswith("placelens_")]


def update_index(dataset: lance.LanceDataset, column: str) -> bool:
    """Indexes the rows that the index of `column` lacks, if they are many. Returns whether it did.

    Each new segment covers at least a quarter of the rows before it, so segments stay few and the cost for
    each appended row is constant.
    """
    if (row_count := dataset.count_rows()) < MIN_INDEXED_ROWS:
        return False
    name = f"placelens_{column}"
    index = next((index for index in _list_indexes(dataset) if index.name == name), None)
    indexed_count = 0 if index is None else index.num_rows_indexed
    unindexed_count = row_count - indexed_count
    if unindexed_count < max(MIN_INDEXED_ROWS, indexed_count // 4):
        return False
    if index is None or unindexed_count > indexed_count or len(index.segments) >= _MAX_SEGMENTS:
        dataset.create_scalar_index(column, "BTREE", name=name, replace=True)
    else:
        dataset.optimize.optimize_indices(index_names=[name], num_indices_to_merge=0)
    return True


def delete_indexes(dataset: lance.LanceDataset) -> None:
    """Drops every index, and deletes all index files, including those of old versions and killed writers."""
    for index in dataset.describe_indices():
        dataset.drop_index(index.name)
    filesystem, directory = resolve_filesystem(dataset.uri)
    with suppress(FileNotFoundError):
        filesystem.delete_dir(f"{directory}/_indices")


def find_rows(dataset: lance.LanceDataset, column: str, values: pa.Array, columns: Sequence[str]) -> pa.Table:
    """Returns `columns` of the rows whose string `column` is among `values`, in stored order."""
    values = values.cast(pa.string())
    if len(values) <= MAX_INDEXED_LOOKUP_VALUES and _has_index(dataset, column):
        with suppress(OSError, ValueError):  # `delete_indexes` may have deleted this version's index files
            return _find_indexed_rows(dataset, column, values, columns)
    row_indices = _find_row_indices(dataset, column, values)
    if not len(row_indices):
        return _make_empty_rows(dataset, columns)
    return dataset.take(row_indices, columns=list(columns)).select(columns)


def _has_index(dataset: lance.LanceDataset, column: str) -> bool:
    return dataset.count_rows() >= MIN_INDEXED_ROWS and column in list_indexed_columns(dataset)


def _make_empty_rows(dataset: lance.LanceDataset, columns: Sequence[str]) -> pa.Table:
    return dataset.schema.append(pa.field("_rowid", pa.uint64())).empty_table().select(columns)


def _find_indexed_rows(
    dataset: lance.LanceDataset, column: str, values: pa.Array, columns: Sequence[str]
) -> pa.Table:
    if values.null_count == len(values):
        return _make_empty_rows(dataset, columns)
    literals = ", ".join(map(quote_literal, values.drop_null().to_pylist()))
    matches = dataset.to_table(
        columns=[column], filter=f"`{column}` IN ({literals})", with_row_id=True, with_row_address=True
    )
    row_ids = matches.filter(pc.is_in(matches[column], values)).sort_by(_ROW_ADDRESS)["_rowid"]
    if not len(row_ids):
        return _make_empty_rows(dataset, columns)
    return dataset._take_rows(row_ids.combine_chunks(), list(columns)).select(columns)


def _find_row_indices(dataset: lance.LanceDataset, column: str, values: pa.Array) -> NDArray[np.int64]:
    """Returns the indices of the rows whose `column` is among `values`, reading it in bounded batches."""
    step = max(_MIN_COMPARED_ROWS, len(values))  # each batch hashes `values` again
    parts = [np.empty(0, np.int64)]
    for offset in range(0, dataset.count_rows() if len(values) else 0, step):
        stored = dataset.to_table(columns=[column], offset=offset, limit=step)[column]
        parts.append(offset + np.flatnonzero(to_mask(pc.is_in(stored, values, skip_nulls=True))))
    return np.concatenate(parts)
