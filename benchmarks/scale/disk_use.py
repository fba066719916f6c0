"""Measures a store's size after small appends and repeated imports of synthetic vectors.

python -m benchmarks.scale.disk_use WORK
"""

import argparse
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import placelens
from placelens.store import Store
from placelens.store.vectors import to_column

APPEND_COUNT = 500
IMPORT_COUNT = 20
VECTOR_SHAPE = (3_000, 512)


def print_size(description: str, store: Store) -> None:
    size = sum(path.stat().st_size for path in Path(store.uri).rglob("*") if path.is_file())
    print(f"{description}: {size / 1e6:.2f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    work = parser.parse_args().work
    work.mkdir(parents=True)
    store = placelens.open(work / "store")
    random = np.random.default_rng(0)

    def append_row(number: int) -> None:
        pq.write_table(pa.table({"id": [f"new-{number}"], "n": [number]}), work / "row.parquet")
        placelens.add(store, work / "row.parquet", table="t")

    for number in range(APPEND_COUNT):
        append_row(number)
    ids = [str(index) for index in range(VECTOR_SHAPE[0])]
    for _ in range(IMPORT_COUNT):
        vectors = random.standard_normal(VECTOR_SHAPE).astype(np.float16)
        pq.write_table(pa.table({"id": ids, "vector": to_column(vectors)}), work / "vectors.parquet")
        placelens.add(store, work / "vectors.parquet", table="t", vectors="v")
    print(f"Live vectors: {vectors.nbytes / 1e6:.2f} MB")
    print_size("Within the retention period", store)
    os.environ["PLACELENS_RETENTION_HOURS"] = "0"
    append_row(APPEND_COUNT)
    print_size("After it, and one more append", store)


if __name__ == "__main__":
    main()
