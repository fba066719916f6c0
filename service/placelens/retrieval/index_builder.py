"""Builds or extends an index by streaming the vectors, then calibrates it against exact search."""

import math
from contextlib import closing
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from placelens.retrieval.calibration import QUERY_COUNT, calibrate_settings, shuffle_rows
from placelens.retrieval.inverted_lists import InvertedListWriter
from placelens.retrieval.kernels import (
    Float16Array,
    get_block_row_count,
    map_in_parallel,
    normalize_rows,
    to_float32,
)
from placelens.retrieval.quantizer import Quantizer
from placelens.retrieval.searcher import INDEX_FORMAT_VERSION, IndexEntry, Searcher, VectorIndex
from placelens.retrieval.vector_files import INDEX_ROW_DTYPE, IndexFileWriter, compute_row_checksums
from placelens.store import Store
from placelens.store.table_snapshot import TableSnapshot
from placelens.store.vectors import to_matrix
from placelens.utils.arrays import IndexArray
from placelens.utils.progress import ProgressCallback
from placelens.utils.task_map import map_tasks

# Below this, exact search takes a few milliseconds, and an index would only lower recall.
MIN_ROWS_FOR_INDEX = 50_000
_MAX_SEGMENTS = 32
_SAMPLE_ROWS_PER_LIST = 128  # with 32, a search scans a sixth more rows
_MAX_TRAINING_VALUES = 1 << 27  # 512 MB
_TASK_BLOCK_COUNT = 16


class _EncodedBlock(NamedTuple):
    vectors: Float16Array
    checksums: NDArray[np.uint16]
    list_ids: IndexArray
    codes: NDArray[np.uint8]


def should_extend_index(searcher: Searcher) -> bool:
    """Returns whether the searcher's index should be extended rather than rebuilt.

    It is rebuilt once the set has tripled since training, a quarter of the indexed rows are stale, or it has
    `_MAX_SEGMENTS` segments or an earlier format.
    """
    if (index := searcher.index) is None or index.entry["format"] != INDEX_FORMAT_VERSION:
        return False
    live_count = searcher.row_count - len(searcher.unindexed_rows)
    return (
        searcher.row_count <= 3 * index.entry["trained_on"]
        and live_count >= 0.75 * len(index.segments)
        and len(index.entry["parts"]) < _MAX_SEGMENTS
    )


def write_index(
    store: Store, searcher: Searcher, files: IndexFileWriter, progress: ProgressCallback
) -> IndexEntry:
    """Writes a segment of the unindexed rows, training a new index if needed. Returns its entry."""
    previous = searcher.index
    if previous is None:
        progress("Choosing cells", 0, None)
        quantizer = _train_quantizer(searcher)
        with files.write_file("npz") as path:
            quantizer.write_file(path)
        entry = IndexEntry(
            trained_on=searcher.row_count,
            parts=[],
            files={},
            format=INDEX_FORMAT_VERSION,
            fingerprint=searcher.vector_set.fingerprint,
        )
    elif not len(searcher.unindexed_rows):
        return previous.entry
    else:
        quantizer = previous.scanner.quantizer
        entry = previous.entry

    rows = np.empty(len(searcher.unindexed_rows), INDEX_ROW_DTYPE)
    rows["serial"] = searcher.snapshot.read_column("serial").to_numpy()[searcher.unindexed_rows]
    writer = InvertedListWriter(quantizer)
    first_index_id = len(previous.segments) if previous else 0
    written_count = 0
    task_rows = _TASK_BLOCK_COUNT * get_block_row_count(searcher.vector_set.dimensions)
    tasks = _split_rows(searcher.unindexed_rows, task_rows)
    results = map_tasks(store, _encode_rows, (searcher.snapshot, quantizer), tasks)
    with files.write_file("vectors") as path, path.open("wb") as vector_file, closing(results):
        for block in chain.from_iterable(results):
            positions = written_count + np.arange(len(block.vectors))
            vector_file.write(block.vectors.data)
            writer.add_codes(block.list_ids, block.codes, first_index_id + positions)
            rows["check"][positions] = block.checksums
            rows["cell"][positions] = block.list_ids
            written_count += len(positions)
            progress("Indexing", written_count, len(rows))
    with files.write_file("rows") as path:
        rows.tofile(path)
    with files.write_file("faiss") as path:
        writer.save_codes(path, previous.codes_path if previous else None)
    retained_files = {name: record for name, record in entry["files"].items() if not name.endswith(".faiss")}
    return entry | {
        "parts": [*entry["parts"], files.stem],
        "files": retained_files | files.written_files,
    }


def _encode_rows(shared: tuple[TableSnapshot, Quantizer], row_indices: IndexArray) -> list[_EncodedBlock]:
    """Reads and encodes the vectors at `row_indices`. It runs on any node of a cluster."""
    snapshot, quantizer = shared

    def encode_block(block_rows: IndexArray) -> _EncodedBlock:
        vectors = to_matrix(snapshot.take_rows(block_rows, ["vector"])["vector"])
        list_ids, codes = quantizer.encode_vectors(normalize_rows(to_float32(vectors)))
        return _EncodedBlock(vectors, compute_row_checksums(vectors), list_ids, codes)

    return list(
        map_in_parallel(encode_block, _split_rows(row_indices, get_block_row_count(quantizer.axes.shape[1])))
    )


def _split_rows(row_indices: IndexArray, max_rows: int) -> list[IndexArray]:
    return np.array_split(row_indices, math.ceil(len(row_indices) / max_rows))


def _train_quantizer(searcher: Searcher) -> Quantizer:
    """Trains a quantizer with sqrt(row count) inverted lists on a random sample of the rows."""
    list_count = math.isqrt(searcher.row_count)
    sample_size = min(
        searcher.row_count,
        _SAMPLE_ROWS_PER_LIST * list_count,
        _MAX_TRAINING_VALUES // searcher.vector_set.dimensions,
    )
    # The rows that calibration uses as queries are held out.
    sample_rows = shuffle_rows(searcher.row_count)[QUERY_COUNT:][:sample_size]
    sample = normalize_rows(to_float32(searcher.take_vectors(sample_rows)))
    return Quantizer.from_sample(sample, min(list_count, len(sample)))


def build_index_entry(
    store: Store, searcher: Searcher, files: IndexFileWriter, target: float, progress: ProgressCallback
) -> IndexEntry:
    """Updates the searcher's index in new files, calibrates it, and returns the entry to publish."""
    entry = write_index(store, searcher, files, progress)
    updated_searcher = Searcher(
        searcher.vector_set, searcher.snapshot, VectorIndex(files.directory, entry, searcher.vector_set)
    )
    progress("Tuning", 0, None)
    settings, recall = calibrate_settings(updated_searcher, target)
    return entry | {
        "probe_margin": settings.probe_margin,
        "rerank_factor": settings.rerank_factor,
        "target": target,
        "recall": recall,
        "rows": searcher.row_count,
    }
