"""Keeps the columns of a snapshot in memory once they are read often."""

from collections import Counter
from collections.abc import Sequence
from threading import Lock

import numpy as np
import pyarrow as pa

from placelens.store.table_snapshot import TableSnapshot
from placelens.utils.arrays import IndexArray, take_or_null

MAX_CACHED_BYTES = 1 << 30
# Reading a few rows of a column from the disk takes as long as scanning this many.
_ROWS_PER_TAKE = 50_000
_MIN_TAKES_BEFORE_CACHING = 4
_SIZE_SAMPLE_ROWS = 64


class ColumnCache:
    """Takes rows of a snapshot. A column is loaded when its takes have cost as much as loading it does."""

    def __init__(self, snapshot: TableSnapshot) -> None:
        self._snapshot = snapshot
        self._columns: dict[str, pa.Array] = {}
        self._take_counts: Counter[str] = Counter()
        self._lock = Lock()

    def take_rows(self, row_indices: IndexArray, names: Sequence[str]) -> pa.Table:
        """Returns the columns `names` of the rows at `row_indices`. Index -1 gives a row of nulls."""
        if uncached_names := [name for name in names if name not in self._columns]:
            self._count_takes(uncached_names)
            return self._snapshot.take_rows(row_indices, names)
        rows = pa.Table.from_arrays([self._columns[name] for name in names], list(names))
        return take_or_null(rows, row_indices)

    def _count_takes(self, names: list[str]) -> None:
        """Counts one take of the uncached columns `names`, and loads them if one reaches its threshold."""
        row_count = self._snapshot.row_count
        threshold = max(_MIN_TAKES_BEFORE_CACHING, row_count // _ROWS_PER_TAKE)
        with self._lock:
            self._take_counts.update(names)
            if not row_count or all(self._take_counts[name] != threshold for name in names):
                return
        sample = self._snapshot.take_rows(np.linspace(0, row_count - 1, _SIZE_SAMPLE_ROWS, dtype=int), names)
        cached_bytes = sum(column.nbytes for column in self._columns.values())
        if cached_bytes + sample.nbytes / _SIZE_SAMPLE_ROWS * row_count <= MAX_CACHED_BYTES:
            self._columns = self._columns | {name: self._snapshot.read_column(name) for name in names}
