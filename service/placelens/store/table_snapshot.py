"""One version of a table, held open for many fast reads."""

import os
import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from placelens.store.table import Table, stream_batches, translate_missing_version_errors
from placelens.utils.arrays import find_indices

# Hashing every id costs about as much as this many scans of them.
_SCANS_BEFORE_HASHING = 8
# A commit within this many seconds of the previous one may leave the directory's mtime unchanged.
_MTIME_RESOLUTION_SECONDS = 2


class TableSnapshot:
    """Reads one version of `table` by row index. Indices count rows in stored order and never change."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self._directory_mtime = self._get_directory_mtime()
        self._mtime_settles_at = time.monotonic() + _MTIME_RESOLUTION_SECONDS
        self._is_mtime_conclusive = False
        self._dataset = table.open_dataset()
        self._version = table.version if self._dataset is None else self._dataset.version
        self._lookup_count = 0

    def is_current(self) -> bool:
        """Returns whether this is still the latest version. It takes microseconds on a local disk."""
        if self.table.is_superseded():
            return False
        if self._dataset is None:
            return self.table.version == 0
        mtime = self._get_directory_mtime()
        if mtime != self._directory_mtime:
            return False
        if self._is_mtime_conclusive:
            return True
        is_settled = mtime is not None and time.monotonic() > self._mtime_settles_at
        is_latest = bool(self._dataset.latest_version == self._version)
        self._is_mtime_conclusive = is_settled and is_latest
        return is_latest

    def _get_directory_mtime(self) -> int | None:
        """Returns the time of the latest commit, or None if the table is not on a file system.

        It also distinguishes a deleted and recreated table at the same version number.
        """
        try:
            descriptor = os.open(f"{self.table.uri}/_versions", os.O_RDONLY)  # makes NFS refresh its cache
        except OSError:
            return None
        try:
            return os.fstat(descriptor).st_mtime_ns
        finally:
            os.close(descriptor)

    def read_column(self, name: str) -> pa.Array:
        with translate_missing_version_errors(self.table.uri):
            rows = (
                self._make_empty_table() if self._dataset is None else self._dataset.to_table(columns=[name])
            )
        return rows[name].combine_chunks()

    def take_rows(self, row_indices: NDArray[np.int64], columns: Sequence[str]) -> pa.Table:
        """Returns `columns` of the rows at `row_indices`, in that order. Index -1 gives a row of nulls."""
        is_present = row_indices >= 0
        if self._dataset is None or not is_present.any():
            return self._make_empty_table().select(columns).take(pa.nulls(len(row_indices), pa.int64()))
        requested = row_indices[is_present]
        output_order = np.zeros(len(row_indices), np.int64)
        first = int(requested.min())
        span = int(np.ptp(requested)) + 1
        with translate_missing_version_errors(self.table.uri):
            if 64 < span <= 2 * len(requested):  # a range scan that discards half is faster than seeking
                output_order[is_present] = requested - first
                rows = self._dataset.to_table(columns=list(columns), offset=first, limit=span)
            else:
                requested, output_order[is_present] = np.unique(requested, return_inverse=True)
                rows = self._dataset.take(requested, columns=list(columns))
        return rows.take(pa.array(output_order, mask=~is_present))

    def iterate_batches(self, column: str, batch_rows: int) -> Iterator[pa.Array]:
        """Streams one column in bounded memory."""
        return (batch[column] for batch in stream_batches(self._dataset, [column], batch_rows))

    @cached_property
    def schema(self) -> pa.Schema:
        return (self.table if self._dataset is None else self._dataset).schema

    @cached_property
    def row_count(self) -> int:
        with translate_missing_version_errors(self.table.uri):
            return 0 if self._dataset is None else int(self._dataset.count_rows())

    @cached_property
    def ids(self) -> pa.Array:
        return self.read_column(self.table.key)

    def take_ids(self, row_indices: NDArray[np.int64]) -> pa.Array:
        """Returns the ids of the rows at `row_indices`."""
        if not 0 < len(row_indices) <= 32:
            return self.ids.take(row_indices)
        # For a few rows, this is faster than starting an Arrow kernel.
        return pa.concat_arrays([self.ids.slice(index, 1) for index in row_indices.tolist()])

    def get_ids_at(self, row_indices: NDArray[np.int64]) -> list[str]:
        """Like `take_ids`, as a list."""
        return self.take_ids(row_indices).to_pylist()

    def find_row_indices(self, ids: Sequence[str]) -> NDArray[np.int64]:
        """Returns the row index of each id, or -1. The first calls scan; later ones use a hash index."""
        self._lookup_count += 1
        if self._lookup_count <= _SCANS_BEFORE_HASHING or not len(self.ids):
            return find_indices(pa.array(ids, pa.string()), self.ids)
        hashes, order = self._id_hash_index
        requested_hashes = [hash(row_id) for row_id in ids]
        candidates = order[np.searchsorted(hashes, requested_hashes).clip(max=len(order) - 1)]
        stored_ids = self.get_ids_at(candidates)
        is_match = [stored_id == row_id for stored_id, row_id in zip(stored_ids, ids, strict=True)]
        return np.where(is_match, candidates, -1)

    def build_id_index(self) -> None:
        """Builds the hash index now, so that no later call of `find_row_indices` scans or waits."""
        if len(self.ids):
            _ = self._id_hash_index
            self._lookup_count += _SCANS_BEFORE_HASHING

    @cached_property
    def _id_hash_index(self) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """The sorted hashes of the ids, and the row index of each."""
        batches = (
            self.ids[start : start + 65_536].to_numpy(zero_copy_only=False)
            for start in range(0, len(self.ids), 65_536)
        )
        hashes = np.concatenate([np.fromiter(map(hash, batch), np.int64) for batch in batches])
        order = np.argsort(hashes)
        return hashes[order], order

    def _make_empty_table(self) -> pa.Table:
        return self.schema.empty_table()
