"""Times a commit of 10,000 vectors and their EXIF positions, into synthetic stores of several sizes.

python benchmarks/embedding/commit.py WORK_DIRECTORY [ROW_COUNT ...]
"""

import statistics
import sys
import tempfile
import time

import numpy as np
import pyarrow as pa

import placelens
from placelens.pipeline.committer import Committer
from placelens.pipeline.inference import DETAILS_SCHEMA
from placelens.pipeline.sinks import create_vector_sink
from placelens.pipeline.worker import TaskResult
from placelens.store import Table, VectorSet, schemas
from placelens.store.fragments import FragmentWriter, UniqueAppender
from placelens.store.table import FRAGMENT_ROWS
from placelens.store.vectors import build_vector_rows
from placelens.utils.arrays import hash_to_ids

DIMENSIONS = 512
COMMIT_ROWS = 10_000
COMMIT_COUNT = 9
NOISE = np.random.default_rng(0).standard_normal((FRAGMENT_ROWS, DIMENSIONS), np.float32).astype(np.float16)


def add_photos(photos: Table, row_count: int) -> pa.Table:
    uris = [f"/photos/{number}.jpg" for number in range(photos.count_rows(), photos.count_rows() + row_count)]
    rows = pa.table({"id": hash_to_ids(uris), "uri": uris, "_revision": pa.repeat("1", row_count)})
    row_ids = UniqueAppender(photos).append_rows(rows)
    return rows.rename_columns({"_revision": "revision"}).append_column("_rowid", [row_ids])


def write_result(vectors: VectorSet, rows: pa.Table) -> TaskResult:
    """Does what a worker does with a task's vectors."""
    vector_rows = build_vector_rows(rows["id"], NOISE[: len(rows)], rows["revision"], None, None)
    for field in DETAILS_SCHEMA.append(pa.field("error", pa.string())):
        is_position = field.type == pa.float64()
        values = pa.array(np.random.default_rng(0).random(len(rows))) if is_position else None
        rows = rows.append_column(field, values if is_position else pa.nulls(len(rows), field.type))
    return TaskResult([FragmentWriter(vectors.rows).write_fragments(vector_rows)], rows, {}, 1, "", "", [])


def measure_commits(directory: str, row_count: int) -> list[float]:
    store = placelens.open(directory)
    photos = store.table("photos", create=schemas.PHOTOS_SCHEMA)
    vectors = store.create_vector_set(
        "photos", "synthetic", dimensions=DIMENSIONS, fingerprint="", encoder=None
    )
    appender = UniqueAppender(vectors.rows)
    while (missing_count := min(FRAGMENT_ROWS, row_count - photos.count_rows())) > 0:
        rows = add_photos(photos, missing_count)
        appender.append_rows(
            build_vector_rows(rows["id"], NOISE[:missing_count], rows["revision"], None, None)
        )
    pending = add_photos(photos, COMMIT_COUNT * COMMIT_ROWS)
    committer = Committer(store, create_vector_sink(vectors, vectors.rows.version), lambda row_ids: None)
    seconds = []
    for start in range(0, len(pending), COMMIT_ROWS):
        committer.add_result(write_result(vectors, pending[start : start + COMMIT_ROWS]))
        start_time = time.perf_counter()
        committer.commit_results()
        seconds.append(time.perf_counter() - start_time)
    assert vectors.rows.count_rows() == row_count + len(pending)
    return seconds


if __name__ == "__main__":
    for stored_count in map(int, sys.argv[2:] or (100_000, 10_000_000)):
        with tempfile.TemporaryDirectory(dir=sys.argv[1]) as store_directory:
            timings = measure_commits(store_directory, stored_count)
        print(f"| {stored_count:,} | {statistics.median(timings):.3f} | {max(timings):.3f} |")
