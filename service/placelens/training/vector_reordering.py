"""Copies scattered vectors to a temporary file in a requested order, without a seek per vector."""

import tempfile
import threading

import numpy as np
from numpy.typing import NDArray

from placelens.store.snapshot import VectorSnapshot
from placelens.utils.arrays import IndexArray

WINDOW_BYTES = 64 << 20
_MAX_SKIPPED_BYTES = 8 << 10  # reading this much between two rows is cheaper than a separate read


class ReorderedVectors:
    """Row i is the vector at `vector_indices[i]`. Adjacent rows, as in a bag, take one read.

    One scan of the store distributes the vectors to windows of consecutive rows in the file. Each window is
    then sorted in memory. The file is not memory-mapped, so it never counts as resident memory.
    """

    def __init__(self, vectors: VectorSnapshot, vector_indices: IndexArray) -> None:
        self.dimensions = vectors.dimensions
        self._row_bytes = self.dimensions * np.dtype(np.float16).itemsize
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  (it lives as long as this object)
        self._file_lock = threading.Lock()
        rows_per_window = max(1, WINDOW_BYTES // self._row_bytes)

        # At first, the rows within a window are in scan order.
        scan_order = np.argsort(vector_indices, kind="stable")
        file_order = scan_order[np.argsort(scan_order // rows_per_window, kind="stable")]
        file_indices = np.empty(len(vector_indices), np.int64)
        file_indices[file_order] = np.arange(len(vector_indices))

        start = 0
        for block in vectors.iterate_blocks(vector_indices[scan_order], rows_per_window):
            block_indices = file_indices[scan_order[start : start + len(block)]]
            order = np.argsort(block_indices)
            for contiguous_rows in np.split(order, np.flatnonzero(np.diff(block_indices[order]) != 1) + 1):
                self._write_rows(int(block_indices[contiguous_rows[0]]), block[contiguous_rows])
            start += len(block)
        for start in range(0, len(file_indices), rows_per_window):
            self._write_rows(start, self.take_vectors(file_indices[start : start + rows_per_window]))

    def take_vectors(self, rows: IndexArray) -> NDArray[np.float16]:
        """Returns the vectors of `rows`. Several threads can call it."""
        if not len(rows):
            return np.empty((0, self.dimensions), np.float16)
        sorted_rows = np.sort(rows)
        is_gap = (np.diff(sorted_rows) - 1) * self._row_bytes > _MAX_SKIPPED_BYTES
        range_starts = sorted_rows[np.append(True, is_gap)]
        range_sizes = sorted_rows[np.append(is_gap, True)] + 1 - range_starts
        buffer_starts = np.cumsum(range_sizes) - range_sizes
        buffer = np.empty((range_sizes.sum(), self.dimensions), np.float16)
        with self._file_lock:
            for row, start, size in np.column_stack([range_starts, buffer_starts, range_sizes]).tolist():
                self._file.seek(row * self._row_bytes)
                self._file.readinto(buffer[start : start + size].data)
        ranges = np.searchsorted(range_starts, rows, "right") - 1
        return buffer[buffer_starts[ranges] + rows - range_starts[ranges]]

    def _write_rows(self, first_row: int, vectors: NDArray[np.float16]) -> None:
        self._file.seek(first_row * self._row_bytes)
        self._file.write(vectors.data)
