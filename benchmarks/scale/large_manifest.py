"""Embeds a manifest of 35.6M synthetic rows with a free reader, decoder and model, and watches the driver.

    python -m benchmarks.scale.large_manifest WORK_DIRECTORY [--rows N] [--format csv] [--ray]

The files do not exist. The vectors are short, so that the store fits on a small disk.
"""

import argparse
import os
import resource
import shutil
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

import placelens
from benchmarks.embedding.free_model import install_free_model
from placelens.pipeline.committer import Committer

BATCH_ROWS = 250_000
DIMENSIONS = 8


def write_manifest(path: Path, row_count: int) -> None:
    schema = pa.schema({"id": pa.string(), "file": pa.string(), "lat": pa.float64(), "lon": pa.float64()})
    writer_class = pyarrow.csv.CSVWriter if path.suffix == ".csv" else pyarrow.parquet.ParquetWriter
    random = np.random.default_rng(0)
    with writer_class(str(path), schema) as writer:
        for start in range(0, row_count, BATCH_ROWS):
            numbers = np.arange(start, min(start + BATCH_ROWS, row_count))
            ids = pa.array(numbers).cast(pa.string())
            directories = pa.array(numbers // 10_000).cast(pa.string())
            files = pc.binary_join_element_wise("missing/", directories, "/", ids, ".jpg", "")
            writer.write_table(
                pa.table([ids, files, *random.random((2, len(numbers))).round(6)], schema=schema)
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work_directory", type=Path)
    parser.add_argument("--rows", type=int, default=35_600_000)
    parser.add_argument("--format", choices=["csv", "parquet"], default="csv")
    parser.add_argument("--ray", action="store_true")
    options = parser.parse_args()
    manifest = options.work_directory / f"manifest-{options.rows}.{options.format}"
    if not manifest.exists():
        write_manifest(manifest, options.rows)
    shutil.rmtree(store_directory := options.work_directory / "large-store", ignore_errors=True)

    os.environ["FREE_READER"] = "1"
    write_results = Committer._write_results
    commits: list[tuple[float, int]] = []  # seconds since the start, and rows committed by then

    def record_commit(committer: Committer, results: list) -> None:
        write_results(committer, results)
        commits.append((time.perf_counter() - start_time, committer.succeeded_count))

    install_free_model(DIMENSIONS)
    Committer._write_results = record_commit
    start_time = time.perf_counter()
    result = placelens.embed(placelens.open(store_directory), manifest, encoder="resnet18", ray=options.ray)

    assert result.embedded == options.rows, result
    seconds, counts = np.array(commits).T
    tenths = np.linspace(counts[0], counts[-1], 11)
    print(f"{result.embedded:,} embedded in {result.seconds:.0f} s; first commit after {seconds[0]:.1f} s")
    print(
        "Photos a second, by tenth:", (np.diff(tenths) / np.diff(np.interp(tenths, counts, seconds))).round()
    )
    print(f"Peak resident memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
