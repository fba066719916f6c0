"""Reads by stable row id, which hold no version of a table between calls."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from placelens.store.table import ROW_ID, Table, retry_on_missing_version
from placelens.utils.arrays import get_unique_values

BATCH_ROWS = 262_144

RowIds = NDArray[np.int64]


class RowReader(Protocol):
    """A `Table`, or a view of one."""

    def read_rows(self, row_ids: NDArray[np.integer], columns: Sequence[str]) -> pa.Table:
        """Returns `_rowid` and `columns` for each row id, in order. A deleted row is all null."""


class RowFlags:
    """Eight flag bits for each stable row id, all initially zero."""

    def __init__(self) -> None:
        self._bits = np.zeros(1, np.uint8)  # the last element stays zero, for row ids outside the array

    def __len__(self) -> int:
        """An upper bound on the row ids that have a flag."""
        return len(self._bits) - 1

    def get_bits(self, row_ids: RowIds) -> NDArray[np.uint8]:
        """Row id -1 has no flags."""
        return self._bits[np.minimum(row_ids, len(self))]

    def has_bits(self, row_ids: RowIds, bits: int) -> NDArray[np.bool_]:
        """Whether each row has any of `bits`."""
        return (self.get_bits(row_ids) & bits).astype(bool)

    def set_bits(self, row_ids: RowIds, bits: int | NDArray[np.uint8]) -> None:
        if (max_row_id := int(row_ids.max(initial=-1))) >= len(self):
            resized = np.zeros(2 * max_row_id + 2, np.uint8)  # untouched pages take no memory
            resized[: len(self._bits)] = self._bits
            self._bits = resized
        self._bits[row_ids] |= bits

    def list_row_ids(self, bits: int) -> RowIds:
        """Returns the rows that have any of `bits`, ascending."""
        return np.flatnonzero(self._bits & bits)

    def iterate_row_ids(self, bits: int) -> Iterator[RowIds]:
        """Yields the rows that have any of `bits`, ascending, in non-empty batches."""
        for start in range(0, len(self), BATCH_ROWS):
            offsets = np.flatnonzero(self._bits[start : start + BATCH_ROWS] & bits)
            if len(offsets):
                yield start + offsets


def get_row_ids(rows: pa.Table) -> RowIds:
    """Returns the `_rowid` column, with -1 for null."""
    return rows[ROW_ID].cast(pa.int64()).fill_null(-1).to_numpy().copy()


def read_optional_rows(table: RowReader, row_ids: RowIds, columns: Sequence[str]) -> pa.Table:
    """Like `Table.read_rows`, and row id -1 gives a row of nulls."""
    is_stored = row_ids >= 0
    rows = table.read_rows(row_ids[is_stored], columns)
    return rows if is_stored.all() else rows.take(pa.array(np.cumsum(is_stored) - 1, mask=~is_stored))


def read_live_rows(table: RowReader, row_ids: RowIds, columns: Sequence[str]) -> pa.Table:
    """Like `Table.read_rows`, without the rows that were deleted."""
    rows = table.read_rows(row_ids, columns)
    return rows.filter(rows[ROW_ID].is_valid()) if rows[ROW_ID].null_count else rows


def iterate_rows(
    table: Table, columns: Sequence[str], is_excluded: Callable[[RowIds], NDArray[np.bool_]] | None = None
) -> Iterator[pa.Table]:
    """Yields `_rowid` and `columns` of the rows that exist now, each batch from the latest version."""
    for row_ids in _mark_live_rows(table).iterate_row_ids(1):
        selected = row_ids if is_excluded is None else row_ids[~is_excluded(row_ids)]
        if len(selected):
            yield read_live_rows(table, selected, columns)


def iterate_selected_rows(table: RowReader, row_ids: RowIds, columns: Sequence[str]) -> Iterator[pa.Table]:
    """Yields `_rowid` and `columns` of each live row among `row_ids`, once and in row id order."""
    selected = get_unique_values(row_ids[row_ids >= 0])
    for start in range(0, len(selected), BATCH_ROWS):
        yield read_live_rows(table, selected[start : start + BATCH_ROWS], columns)


@retry_on_missing_version
def find_row_id_limit(table: Table) -> int:
    """Returns a row id that is above those of all live rows, and at most that of the next inserted row."""
    return (
        max((int(get_row_ids(batch).max(initial=-1)) for batch in table.iterate_batches([])), default=-1) + 1
    )


@retry_on_missing_version
def _mark_live_rows(table: Table) -> RowFlags:
    live_rows = RowFlags()
    for batch in table.iterate_batches([]):
        live_rows.set_bits(get_row_ids(batch), 1)
    return live_rows
