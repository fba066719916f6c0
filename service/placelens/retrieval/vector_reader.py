"""Reads scattered vectors, from a temporary copy once their source has proved slow at it."""

import tempfile
import threading
import time
from collections.abc import Iterator
from typing import Protocol

import numpy as np

from placelens.retrieval.kernels import Float16Array, map_in_parallel
from placelens.utils.arrays import IndexArray

_CHUNK_ROWS = 8192
_MAX_BYTES_IN_MEMORY = 512 << 20
# The time to copy a vector. Lance takes ten times as long to read a scattered one, and an index half as long.
_COPY_SECONDS_PER_ROW = 3e-6


class VectorSource(Protocol):
    """A searcher, a snapshot, or the photos of a training task."""

    def take_vectors(self, row_indices: IndexArray, /) -> Float16Array: ...


def split_into_chunks(row_count: int) -> Iterator[IndexArray]:
    """Yields consecutive ranges that cover 0 to `row_count`, each long enough for a fast sequential read."""
    for start in range(0, row_count, _CHUNK_ROWS):
        yield np.arange(start, min(start + _CHUNK_ROWS, row_count))


class VectorReader:
    """The vectors of `source` at `row_indices`, renumbered from 0. Thread-safe."""

    def __init__(self, source: VectorSource, row_indices: IndexArray) -> None:
        self._source = source
        self._row_indices = row_indices
        self._copy: Float16Array | None = None
        self._copy_lock = threading.Lock()
        self._can_copy = True
        self._excess_seconds = 0.0

    def take_vectors(self, points: IndexArray) -> Float16Array:
        """Returns the vectors of `points`. Copies all once slow reads have cost as much as copying does."""
        if self._can_copy and self._excess_seconds > _COPY_SECONDS_PER_ROW * len(self._row_indices):
            with self._copy_lock:
                if self._can_copy:
                    self._copy = self._copy_vectors()
                    self._can_copy = False
        if self._copy is not None:
            return self._copy.take(points, axis=0)
        start = time.perf_counter()
        vectors = self._take_from_source(points)
        if len(points) and np.ptp(points) >= len(points):  # a range is read sequentially
            self._excess_seconds += time.perf_counter() - start - _COPY_SECONDS_PER_ROW * len(points)
        return vectors

    def _take_from_source(self, points: IndexArray) -> Float16Array:
        return self._source.take_vectors(self._row_indices[points])

    def _copy_vectors(self) -> Float16Array | None:
        """Returns all vectors, in memory or in an unnamed temporary file, or None if the disk is full."""
        shape = len(self._row_indices), self._take_from_source(np.arange(1)).shape[1]
        chunks = map_in_parallel(self._take_from_source, split_into_chunks(shape[0]))
        if 2 * shape[0] * shape[1] <= _MAX_BYTES_IN_MEMORY:
            vectors = np.empty(shape, np.float16)
            for points, chunk in zip(split_into_chunks(shape[0]), chunks, strict=True):
                vectors[points] = chunk
            return vectors
        try:
            with tempfile.TemporaryFile() as file:
                file.writelines(np.ascontiguousarray(chunk).data for chunk in chunks)
                file.flush()
                return np.asarray(np.memmap(file, np.float16, "r", shape=shape))
        except OSError:
            return None
