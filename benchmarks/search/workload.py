"""The queries of a directory made by mixtures.py, their exact neighbours, and the timing of a search."""

import json
import statistics
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import placelens
from placelens.store.database import align_rows

QUERY_COUNT = 375
ROUND_COUNT = 5
TARGET_RECALL = 0.95
# How many of the 10,000 values of `bucket` each filter selects.
FILTERS = {"all": 10_000, "10%": 1000, "1%": 100, "0.01%": 1}

Search = Callable[[np.ndarray], Any]
Clock = Callable[[], float]


class Workload:
    """A store of mixed vectors, and its sets of queries by name."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.store = placelens.open(directory / "store")
        files = {"photos": directory / "queries.npy", "texts": directory / "texts.npy"}
        self.queries = {name: np.load(file)[:QUERY_COUNT] for name, file in files.items() if file.exists()}

    @cached_property
    def ids(self) -> pa.Array:
        return self.store.get_vector_set("photos").read()[0]

    @cached_property
    def buckets(self) -> np.ndarray:
        return align_rows(self.store.scan_table("photos", ["id", "bucket"]), self.ids)["bucket"].to_numpy()

    def read_vectors(self) -> np.ndarray:
        """Returns the stored vectors as float32 of unit length."""
        matrix = self.store.get_vector_set("photos").read()[1].astype(np.float32)
        matrix /= np.sqrt(np.vecdot(matrix, matrix))[:, None]
        return matrix

    @cached_property
    def neighbours(self) -> dict[str, np.ndarray]:
        """The row indices of each query's ten nearest rows by NumPy, keyed by `QUERIES/FILTER`."""
        file = self.directory / "neighbours.npz"
        if not file.exists():
            matrix = self.read_vectors()
            selections = {name: np.flatnonzero(self.buckets < limit) for name, limit in FILTERS.items()}
            neighbours: dict[str, Any] = {}
            for query_set, queries in self.queries.items():
                for batch in np.array_split(queries, 5):
                    for scores in batch @ matrix.T:
                        for name, rows in selections.items():
                            nearest = rows[np.argpartition(scores[rows], -10)[-10:]]
                            neighbours.setdefault(f"{query_set}/{name}", []).append(nearest)
            np.savez(file, **neighbours)
        return dict(np.load(file))

    def save_json(self, name: str, value: Any) -> None:
        (self.directory / f"{name}.json").write_text(json.dumps(value))

    def load_json(self, name: str) -> Any:
        return json.loads((self.directory / f"{name}.json").read_text())

    def compare_searches(
        self,
        searches: dict[str, Search],
        query_set: str,
        filter_name: str = "all",
        clock: Clock = time.perf_counter,
    ) -> None:
        """Times `searches` in alternating rounds, and prints each one's median time and its recall."""
        rounds = [
            {name: time_searches(search, self.queries[query_set], clock) for name, search in searches.items()}
            for _ in range(ROUND_COUNT)
        ]
        for name in searches:
            milliseconds = statistics.median(timings[name][1] for timings in rounds)
            recall = self.measure_recall(rounds[0][name][0], query_set, filter_name)
            print(
                f"{query_set}, {filter_name}: {name}: {milliseconds:.2f} ms, recall {recall:.3f}", flush=True
            )

    def measure_recall(self, results: Sequence[Any], query_set: str, filter_name: str = "all") -> float:
        """Returns the mean recall@10 of `results`, each a table with `id` or an array of row indices."""
        recalls = []
        for result, expected in zip(results, self.neighbours[f"{query_set}/{filter_name}"], strict=False):
            if isinstance(result, pa.Table):
                recalls.append(len({*result["id"].to_pylist()} & {*self.ids.take(expected).to_pylist()}) / 10)
            else:
                recalls.append(np.isin(expected, result).mean())
        return float(np.mean(recalls))


def time_searches(
    search: Search, queries: np.ndarray, clock: Clock = time.perf_counter
) -> tuple[list[Any], float]:
    """Returns the result of each query, searched one at a time, and the mean milliseconds."""
    start = clock()
    results = [search(query) for query in queries]
    return results, (clock() - start) * 1e3 / len(queries)
