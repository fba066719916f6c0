"""An index from a string column's values to stable row ids, in eight bytes a row.

Large indexes are kept in temporary files, so that resident memory does not grow with the table.
"""

import mmap
import tempfile
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from placelens.store.row_ids import RowReader, get_row_ids
from placelens.store.scalar_indexes import MAX_INDEXED_LOOKUP_VALUES
from placelens.store.table import ROW_ID, Table, retry_on_missing_version
from placelens.utils.arrays import Column, find_indices, take_or_null, to_mask
from placelens.utils.key_hashes import build_sorted_entries, hash_keys

# A segment of this size is spilled and not merged again: a merge briefly takes three times its memory.
_MIN_SPILLED_ROWS = 3_000_000
_MAX_SCANNED_KEYS = 16_384
_MAX_SCANS = 2


@dataclass(frozen=True)
class _Segment:
    """Sorted entries: the low `row_id_bits` bits hold a row id, and the others a prefix of its key's hash."""

    entries: NDArray[np.uint64]
    row_id_bits: int
    mapping: mmap.mmap | None = None  # of the temporary file that holds `entries`, if they were spilled

    @classmethod
    def from_hashes(cls, hashes: NDArray[np.uint64], row_ids: NDArray[np.uint64]) -> Self:
        row_id_bits = int(row_ids.max()).bit_length()
        return cls(build_sorted_entries(hashes, row_ids, np.uint64((1 << row_id_bits) - 1)), row_id_bits)

    @property
    def row_id_mask(self) -> np.uint64:
        return np.uint64((1 << self.row_id_bits) - 1)

    def merge_with(self, other: Self) -> Self:
        row_id_bits = max(self.row_id_bits, other.row_id_bits)
        entries = np.concatenate([self._widen_row_ids(row_id_bits), other._widen_row_ids(row_id_bits)])
        entries.sort(kind="stable")  # linear for two sorted runs
        return type(self)(entries, row_id_bits)

    def _widen_row_ids(self, row_id_bits: int) -> NDArray[np.uint64]:
        """Returns the entries with a shorter hash prefix, which leaves them nearly sorted."""
        if row_id_bits == self.row_id_bits:
            return self.entries
        return self.entries & ~(np.uint64((1 << row_id_bits) - 1) ^ self.row_id_mask)

    def move_to_disk(self) -> Self:
        """Returns this segment backed by a temporary file, or unchanged if none can be written."""
        try:
            with tempfile.TemporaryFile(prefix="placelens-") as file:
                file.write(self.entries.data)
                file.flush()
                mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError:
            return self
        return type(self)(np.frombuffer(mapping, np.uint64), self.row_id_bits, mapping)

    def find_candidates(self, hashes: NDArray[np.uint64]) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
        """Returns (index into `hashes`, row id) for every entry whose hash prefix matches."""
        starts = np.searchsorted(self.entries, hashes & ~self.row_id_mask, side="left")
        is_present = (self.entries.take(starts, mode="clip") ^ hashes) <= self.row_id_mask
        present = np.flatnonzero(is_present)
        starts = starts[present]
        counts = np.searchsorted(self.entries, hashes[present] | self.row_id_mask, side="right") - starts
        repeated = np.repeat(np.arange(len(present)), counts)
        offsets = np.arange(len(repeated)) - (np.cumsum(counts) - counts)[repeated]
        row_ids = self.entries[starts[repeated] + offsets] & self.row_id_mask
        if self.mapping is not None:
            self.mapping.madvise(mmap.MADV_DONTNEED)  # unmaps the pages, which stay in the page cache
        return present[repeated], row_ids.astype(np.int64)


class HashIndex:
    """A multimap from strings to row ids that stores only hash prefixes, so it returns false positives."""

    def __init__(self) -> None:
        self._segments: list[_Segment] = []

    @property
    def is_empty(self) -> bool:
        return not self._segments

    def add_keys(self, keys: Column, row_ids: NDArray[np.integer]) -> None:
        """Indexes `row_ids` under `keys`. Null keys are ignored."""
        if keys.null_count:
            row_ids = row_ids[to_mask(keys.is_valid())]
            keys = keys.drop_null()
        if not len(keys):
            return
        segment = _Segment.from_hashes(hash_keys(keys), row_ids.astype(np.uint64))
        while self._segments and self._should_merge(self._segments[-1], segment):
            segment = self._segments.pop().merge_with(segment)
        self._segments.append(
            segment.move_to_disk() if len(segment.entries) >= _MIN_SPILLED_ROWS else segment
        )

    @staticmethod
    def _should_merge(older: _Segment, newer: _Segment) -> bool:
        older_count = len(older.entries)
        newer_count = len(newer.entries)
        return older_count <= 2 * newer_count and older_count < _MIN_SPILLED_ROWS

    def find_candidates(self, keys: Column) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
        """Returns (index into `keys`, row id) for every possible match, sorted by index."""
        if not (self._segments and len(keys)):
            return np.empty(0, np.intp), np.empty(0, np.int64)
        hashes = hash_keys(keys)
        order = np.argsort(hashes)  # sorted queries make the binary searches cache-friendly
        sorted_hashes = hashes[order]
        candidates = [segment.find_candidates(sorted_hashes) for segment in self._segments]
        hash_indices, row_ids = zip(*candidates, strict=True)
        key_indices = order[np.concatenate(hash_indices)]
        key_order = np.argsort(key_indices)
        return key_indices[key_order], np.concatenate(row_ids)[key_order]


class KeyIndex(HashIndex):
    """Finds rows of `table` by `column`, among the rows that were added to the index.

    Every match is verified against the latest version of the table, so hash collisions, deleted rows and
    changed keys never produce a wrong result. Not thread-safe.
    """

    def __init__(self, table: RowReader, column: str) -> None:
        super().__init__()
        self._table = table
        self._column = column

    @classmethod
    def from_table(cls, table: Table, column: str) -> Self:
        """Indexes every row of the table's latest version, in one streaming scan."""
        index = cls(table, column)
        for batch in table.iterate_batches([column]):
            index.add_keys(batch[column], batch[ROW_ID].to_numpy())
        return index

    def find_rows(self, keys: Column, columns: tuple[str, ...] = ()) -> pa.Table:
        """Returns `_rowid`, the key column and `columns` for each key, all null where no row has the key."""
        names = list(dict.fromkeys([self._column, *columns]))
        key_indices, row_ids = self.find_candidates(keys)
        candidates = self._table.read_rows(row_ids, names)
        is_one_to_one = np.array_equal(key_indices, np.arange(len(keys)))
        candidate_keys = keys if is_one_to_one else keys.take(key_indices)
        is_match = to_mask(pc.equal(candidates[self._column], candidate_keys))
        if is_one_to_one and is_match.all():
            return candidates
        matches = np.full(len(keys), -1)
        matches[key_indices[is_match]] = np.flatnonzero(is_match)
        return take_or_null(candidates, matches)

    def find_row_ids(self, keys: Column) -> NDArray[np.int64]:
        """Returns the row id of each key, or -1."""
        return get_row_ids(self.find_rows(keys)) if self._segments else np.full(len(keys), -1)


class KeyLookup:
    """Finds rows among all rows of `table` by `column`. Not thread-safe.

    It asks the table, which has its own index for a few keys, until a `KeyIndex` is cheaper. Rows that are
    inserted after that index was built are found only if they are passed to `add_keys`.
    """

    def __init__(self, table: Table, column: str) -> None:
        self._table = table
        self._column = column
        self._index: KeyIndex | None = None
        self._scan_count = 0

    def add_keys(self, keys: Column, row_ids: NDArray[np.integer]) -> None:
        """Registers committed rows that are new, or whose key has changed."""
        if self._index is not None:
            self._index.add_keys(keys, row_ids)

    def find_rows(self, keys: Column, columns: tuple[str, ...] = ()) -> pa.Table:
        """Like `KeyIndex.find_rows`."""
        if self._index is None:
            is_scan = len(keys) > MAX_INDEXED_LOOKUP_VALUES
            if should_scan(self._table, key_count=len(keys), scan_count=self._scan_count if is_scan else 0):
                self._scan_count += is_scan
                return self._query_table(keys, columns)
            self._index = retry_on_missing_version(KeyIndex.from_table)(self._table, self._column)
        return self._index.find_rows(keys, columns)

    def find_row_ids(self, keys: Column) -> NDArray[np.int64]:
        """Returns the row id of each key, or -1. A table that lacks the column has no matches."""
        if keys.null_count == len(keys) or self._column not in self._table.schema.names:
            return np.full(len(keys), -1)
        return get_row_ids(self.find_rows(keys))

    def _query_table(self, keys: Column, columns: tuple[str, ...]) -> pa.Table:
        rows = self._table.find_rows(self._column, keys.unique().drop_null(), columns)
        indices = find_indices(keys, rows[self._column])
        return take_or_null(pa.table(rows.columns, rows.column_names), indices)


def should_scan(table: Table, *, key_count: int, scan_count: int) -> bool:
    """Whether to look up `key_count` keys by scanning `table`, after `scan_count` earlier scans."""
    is_small_lookup = key_count <= _MAX_SCANNED_KEYS and scan_count < _MAX_SCANS
    return is_small_lookup or table.count_rows() <= _MAX_SCANNED_KEYS
