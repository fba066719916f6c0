"""Times placelens's Python call alone, on a store too large for a peer's copy of the vectors.

    python -m benchmarks.search.latency DIRECTORY

DIRECTORY is made by mixtures.py, and indexed. Recall is measured against `search(exact=True)`.
"""

import statistics
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

import placelens
from benchmarks.search.workload import ROUND_COUNT, Workload, time_searches


def search_vector(workload: Workload, columns: list[str] | None, query: np.ndarray) -> pa.Table:
    return placelens.search(workload.store, vector=query, columns=columns)


def main() -> None:
    workload = Workload(Path(sys.argv[1]))
    for query_set, queries in workload.queries.items():
        exact_ids = placelens.search(workload.store, vector=queries, exact=True, columns=[])["id"]
        expected = exact_ids.to_numpy().reshape(len(queries), -1)
        for description, columns in {"ids and scores": [], "all columns": None}.items():
            search = partial(search_vector, workload, columns)
            rounds = [time_searches(search, queries) for _ in range(ROUND_COUNT)]
            pairs = zip(expected, rounds[0][0], strict=True)
            recall = np.mean([np.isin(ids, hits["id"].to_numpy()) for ids, hits in pairs])
            milliseconds = statistics.median(timing for _, timing in rounds)
            print(f"{query_set}, {description}: {milliseconds:.2f} ms, recall {recall:.3f}", flush=True)


if __name__ == "__main__":
    main()
