"""Searches one version of a vector set: through the index for indexed rows, and exactly for the rest."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NotRequired, TypedDict, cast

import numpy as np
import pyarrow as pa

from placelens.retrieval.format_1_scanner import Format1Scanner
from placelens.retrieval.inverted_lists import IndexSubset, InvertedListScanner, SearchSettings
from placelens.retrieval.kernels import (
    Float16Array,
    Float32Array,
    SearchHits,
    get_block_row_count,
    limit_faiss_threads,
    map_in_parallel,
    merge_top_k,
    search_brute_force,
)
from placelens.retrieval.quantizer import Quantizer
from placelens.retrieval.vector_files import CorruptIndexError, IndexSegments, compute_file_crc32
from placelens.store import VectorSet
from placelens.store.indexes import IndexFiles
from placelens.store.table_snapshot import TableSnapshot
from placelens.store.vectors import to_matrix
from placelens.utils import arrays
from placelens.utils.arrays import IndexArray

INDEX_FORMAT_VERSION = 2
_SCANNER_TYPES = {1: Format1Scanner, INDEX_FORMAT_VERSION: InvertedListScanner}
# Exact search is faster if a filter leaves at most this many rows, or at most one row in 250.
MAX_ROWS_FOR_EXACT_SUBSET = 4096
_MAX_CACHED_VECTOR_BYTES = 512 << 20


class IndexEntry(TypedDict):
    """An index's catalog entry. The keys are part of the store format."""

    format: int
    fingerprint: str  # of the vector set
    trained_on: int  # the row count when the quantizer was trained
    parts: list[str]  # each segment's file stem, oldest first
    files: dict[str, list[int | None]]  # each file's size and CRC-32, by name
    # Calibration adds the remaining keys before the entry is published.
    probe_margin: NotRequired[float]  # see `SearchSettings`
    rerank_factor: NotRequired[float]
    reach: NotRequired[float]  # in format 1, instead of those two
    target: NotRequired[float]  # the requested recall@10
    recall: NotRequired[float]  # the measured recall@10
    rows: NotRequired[int]


class VectorIndex:
    """An index whose files have been verified and opened."""

    def __init__(self, directory: Path, entry: IndexEntry, vector_set: VectorSet) -> None:
        if entry["format"] not in _SCANNER_TYPES or entry["fingerprint"] != vector_set.fingerprint:
            raise CorruptIndexError("it was built from other vectors, or by another version of placelens")
        for name, (size, crc) in entry["files"].items():
            if (directory / name).stat().st_size != size or (
                crc is not None and crc != compute_file_crc32(directory / name)
            ):
                raise CorruptIndexError(f"{name} has changed")
        self.entry = entry
        self.segments = IndexSegments(directory, entry["parts"], vector_set.dimensions)
        self.codes_path = directory / f"{entry['parts'][-1]}.faiss"
        self.scanner = _SCANNER_TYPES[entry["format"]](
            Quantizer.read_file(directory / f"{entry['parts'][0]}.npz"), self.codes_path
        )

    @cached_property
    def settings(self) -> SearchSettings:
        """The calibrated settings."""
        if "reach" in self.entry:
            return SearchSettings(self.entry["reach"], rerank_factor=0)
        return SearchSettings(self.entry["probe_margin"], self.entry["rerank_factor"])

    @classmethod
    def open_published(cls, files: IndexFiles, vector_set: VectorSet) -> "VectorIndex | None":
        """Opens the index that the catalog names, or returns None if there is none."""
        while True:
            entry = files.get_entry()
            try:
                files.fetch_files(entry["files"] if entry else ())
                return cls(files.local_directory, cast(IndexEntry, entry), vector_set) if entry else None
            except (OSError, RuntimeError) as error:  # FAISS raises RuntimeError for a missing file
                if files.get_entry() == entry:  # otherwise it was replaced while being opened, so retry
                    raise CorruptIndexError("one of its files cannot be read") from error


@dataclass(frozen=True)
class RowSelection:
    """The rows that a search may return. It can be reused with the same searcher and filter."""

    index_subset: IndexSubset | None
    exact_rows: IndexArray  # the selected rows that are not in `index_subset`, ascending


class Searcher:
    """Nearest-neighbour search over one snapshot. Rows are identified by their index in `snapshot`."""

    def __init__(self, vector_set: VectorSet, snapshot: TableSnapshot, index: VectorIndex | None) -> None:
        self.vector_set = vector_set
        self.snapshot = snapshot
        self.index = index
        serials = snapshot.read_column("serial").to_numpy()
        self.row_count = len(serials)
        # Each row's index id, or -1. Every write assigns a new serial, so a replaced vector is unindexed.
        self.index_ids = _match_serials(serials, index.segments.serials if index else serials[:0])
        self.unindexed_rows = np.flatnonzero(self.index_ids < 0)
        self._row_by_index_id = np.full(len(index.segments) if index else 0, -1)
        self._row_by_index_id[self.index_ids[self.index_ids >= 0]] = np.flatnonzero(self.index_ids >= 0)

    @cached_property
    def full_selection(self) -> RowSelection:
        """The selection of all rows."""
        return self.select_rows(np.arange(self.row_count))

    def select_rows(self, row_indices: IndexArray) -> RowSelection:
        """Divides the ascending `row_indices` between indexed and exact search."""
        if self.index is None or len(row_indices) <= max(MAX_ROWS_FOR_EXACT_SUBSET, self.row_count // 250):
            return RowSelection(None, row_indices)
        index_ids = self.index_ids[row_indices]
        subset = IndexSubset(
            index_ids[index_ids >= 0], self.index.segments.list_ids, len(self.index.scanner.quantizer.centres)
        )
        return RowSelection(subset if subset.row_count else None, row_indices[index_ids < 0])

    def search_vectors(
        self, queries: Float32Array, k: int, selection: RowSelection, settings: SearchSettings | None = None
    ) -> list[SearchHits]:
        """Returns the `k` best rows for each unit-length query.

        `settings` defaults to the index's calibrated values.
        """
        index = self.index
        subset = selection.index_subset
        k = max(1, min(k, self.row_count))
        if index is None or subset is None:
            return search_brute_force(self.iter_blocks(selection.exact_rows), queries, k)
        effective_settings = settings or index.settings

        def search_index(batch: Float32Array) -> list[SearchHits]:
            batch_hits = []
            with limit_faiss_threads():
                for query in batch:
                    index_ids = index.scanner.find_candidates(query, k, effective_settings, subset)
                    index_ids, scores = index.segments.rerank_candidates(index_ids, query, k)
                    batch_hits.append((self._row_by_index_id[index_ids], scores))
            return batch_hits

        if len(queries) < 64:
            batch_hits = search_index(queries)
        else:
            batches = np.array_split(queries, len(queries) // 16)
            batch_hits = [hits for batch in map_in_parallel(search_index, batches) for hits in batch]
        if not len(selection.exact_rows):
            return batch_hits
        exact_hits = search_brute_force(self.iter_blocks(selection.exact_rows), queries, k)
        return [merge_top_k(list(query_hits), k) for query_hits in zip(batch_hits, exact_hits, strict=True)]

    def take_vectors(self, positions: IndexArray) -> Float16Array:
        """Returns the vectors of the rows at `positions`, from the index, the cache or the store."""
        index_ids = self.index_ids[positions]
        is_indexed = index_ids >= 0
        if self.index is None or not is_indexed.any():
            return self._take_unindexed(positions)
        if is_indexed.all():
            return self.index.segments.take_vectors(index_ids)
        vectors = np.empty((len(positions), self.vector_set.dimensions), np.float16)
        vectors[is_indexed] = self.index.segments.take_vectors(index_ids[is_indexed])
        vectors[~is_indexed] = self._take_unindexed(positions[~is_indexed])
        return vectors

    def iter_blocks(self, row_indices: IndexArray) -> Iterator[tuple[IndexArray, Float16Array]]:
        """Yields the ascending `row_indices` and their vectors, in blocks of bounded size."""
        block_size = get_block_row_count(self.vector_set.dimensions)
        if len(row_indices) == len(self.unindexed_rows) and np.array_equal(row_indices, self.unindexed_rows):
            if (cached := self._unindexed_vectors) is not None:
                yield from (
                    (row_indices[start : start + block_size], cached[start : start + block_size])
                    for start in range(0, len(cached), block_size)
                )
                return
            if len(row_indices) == self.row_count:
                yield from self.stream_vectors()
                return
        for start in range(0, len(row_indices), block_size):
            yield (
                row_indices[start : start + block_size],
                self.take_vectors(row_indices[start : start + block_size]),
            )

    def stream_vectors(self) -> Iterator[tuple[IndexArray, Float16Array]]:
        """Yields all row indices and vectors in blocks, read sequentially from the store."""
        start = 0
        for column in self.snapshot.iterate_batches(
            "vector", get_block_row_count(self.vector_set.dimensions)
        ):
            yield np.arange(start, start + len(column)), to_matrix(column)
            start += len(column)

    def _take_unindexed(self, row_indices: IndexArray) -> Float16Array:
        if (cached := self._unindexed_vectors) is None:
            return to_matrix(self.snapshot.take_rows(row_indices, ["vector"])["vector"])
        return cached.take(np.searchsorted(self.unindexed_rows, row_indices), axis=0)

    @cached_property
    def _unindexed_vectors(self) -> Float16Array | None:
        """The vectors of `unindexed_rows`, or None if they exceed `_MAX_CACHED_VECTOR_BYTES`."""
        if 2 * len(self.unindexed_rows) * self.vector_set.dimensions > _MAX_CACHED_VECTOR_BYTES:
            return None
        cached = np.empty((len(self.unindexed_rows), self.vector_set.dimensions), np.float16)
        if len(cached) == self.row_count:
            for row_indices, block in self.stream_vectors():
                cached[row_indices] = block
        else:
            for start in range(0, len(cached), 16_384):
                rows = self.snapshot.take_rows(self.unindexed_rows[start : start + 16_384], ["vector"])
                cached[start : start + 16_384] = to_matrix(rows["vector"])
        return cached


def _match_serials(serials: IndexArray, indexed_serials: IndexArray) -> IndexArray:
    """Returns each serial's position in `indexed_serials`, or -1."""
    # rows were only appended, so no join is needed
    if np.array_equal(serials[: len(indexed_serials)], indexed_serials):
        return np.concatenate(
            [np.arange(len(indexed_serials)), np.full(len(serials) - len(indexed_serials), -1)]
        )
    return arrays.find_indices(pa.array(serials), pa.array(indexed_serials))
