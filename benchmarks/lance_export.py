"""Times `export TABLE OUT.lance` on synthetic vectors, and measures plain LanceDB's filtered search on it.

python benchmarks/lance_export.py prepare DIRECTORY [ROWS]
python benchmarks/lance_export.py run DIRECTORY
"""

import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

import placelens

DIMENSIONS = 512
LATENT_DIMENSIONS = 32
BLOCK_ROWS = 100_000
QUERY_COUNT = 30
K = 10


def generate_vectors(count: int, seed: int) -> np.ndarray:
    """Returns vectors from 200 overlapping clusters in a 32-dimensional subspace."""
    shared_rng = np.random.default_rng(0)
    centres = shared_rng.standard_normal((200, LATENT_DIMENSIONS), np.float32)
    basis = shared_rng.standard_normal((LATENT_DIMENSIONS, DIMENSIONS), np.float32)
    rng = np.random.default_rng(seed + 1)
    latent = centres[rng.integers(0, 200, count)] + rng.standard_normal(
        (count, LATENT_DIMENSIONS), np.float32
    )
    return (latent @ basis).astype(np.float16)


def prepare_store(directory: Path, row_count: int) -> None:
    for start in range(0, row_count, BLOCK_ROWS):
        numbers = np.arange(start, min(start + BLOCK_ROWS, row_count))
        rows = pa.table({"id": numbers, "number": numbers, "year": 2010 + numbers % 10})
        placelens.add(directory / "store", rows, table="rows", vectors=generate_vectors(len(rows), start))


def run_benchmark(directory: Path) -> None:
    command = ["export", "rows", directory / "rows.lance", "--encoder", "imported"]
    start_time = time.perf_counter()
    subprocess.run([sys.executable, "-m", "placelens", *command, "--store", directory / "store"], check=True)
    peak_gib = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
    print(f"export: {time.perf_counter() - start_time:.1f} s, {peak_gib:.2f} GiB")

    import lancedb

    table = lancedb.connect(directory).open_table("rows")
    queries = generate_vectors(QUERY_COUNT, seed=10**9).astype(np.float32)
    options = {"table": "rows", "where": "year = 2019", "k": K, "columns": [], "exact": True}
    expected_ids = placelens.search(directory / "store", vector=queries, **options)["id"].to_pylist()
    seconds = []
    recalls = []
    for index, query in enumerate(queries):
        start_time = time.perf_counter()
        hits = table.search(query).where("year = 2019").select(["id", "_distance"]).limit(K).to_arrow()
        seconds.append(time.perf_counter() - start_time)
        recalls.append(len(set(hits["id"].to_pylist()) & set(expected_ids[index * K : (index + 1) * K])) / K)
    print(f"filtered search: median {1000 * np.median(seconds):.0f} ms, recall@{K} {np.mean(recalls):.3f}")


if __name__ == "__main__":
    if sys.argv[1] == "prepare":
        prepare_store(Path(sys.argv[2]), int(sys.argv[3]) if len(sys.argv) > 3 else 3_560_000)
    else:
        run_benchmark(Path(sys.argv[2]))
