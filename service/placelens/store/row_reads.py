"""Reads from one version of a Lance table, in the way that is fastest for the rows and columns requested."""

from collections.abc import Sequence

import lance
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from placelens.utils.arrays import get_unique_values

_ROW_ID = "_rowid"
# From this many rows, scanning the fragments that hold most of them is faster than taking each row.
_MIN_SCANNED_ROWS = 16_384
_SAMPLE_STEP = 64
# The time in which Lance plans a projection is quadratic in its columns.
_MAX_PROJECTED_COLUMNS = 256


def read_columns(dataset: lance.LanceDataset, columns: Sequence[str] | None) -> pa.Table:
    """Returns `columns` (None means all) of every row."""
    if columns is None:
        return dataset.to_table()
    if len(columns) > max(_MAX_PROJECTED_COLUMNS, len(dataset.schema) // 2):
        return dataset.to_table().select(columns)
    return dataset.to_table(columns=list(columns))


def take_rows(dataset: lance.LanceDataset, row_ids: NDArray[np.integer], columns: Sequence[str]) -> pa.Table:
    """Returns at least the live rows among `row_ids`, in any order."""
    parts = []
    if fragments := _find_dense_fragments(dataset, row_ids):
        scanned = dataset.scanner(columns=list(columns), with_row_id=True, fragments=fragments).to_table()
        parts.append(pa.table({name: scanned[name] for name in (_ROW_ID, *columns)}))
        scanned_row_ids = scanned[_ROW_ID].to_numpy().astype(np.int64)
        row_ids = row_ids[~np.isin(row_ids.astype(np.int64), scanned_row_ids)]
    if len(row_ids):
        taken = dataset._take_rows(pa.array(get_unique_values(row_ids), pa.uint64()), [_ROW_ID, *columns])
        parts.append(pa.table({name: taken[name] for name in (_ROW_ID, *columns)}))
    return pa.concat_tables(parts)


def _find_dense_fragments(
    dataset: lance.LanceDataset, row_ids: NDArray[np.integer]
) -> list[lance.LanceFragment]:
    """Returns the fragments of which `row_ids` cover a large part, estimated from a sample of them."""
    if len(row_ids) < _MIN_SCANNED_ROWS:
        return []
    addresses = dataset.get_row_addresses(pa.array(row_ids[::_SAMPLE_STEP].astype(np.int64))).drop_null()
    fragment_ids, counts = np.unique(addresses.to_numpy() >> 32, return_counts=True)
    fragments = map(dataset.get_fragment, fragment_ids.tolist())
    return [
        fragment
        for fragment, count in zip(fragments, counts, strict=True)
        if 4 * _SAMPLE_STEP * count >= fragment.physical_rows
    ]
