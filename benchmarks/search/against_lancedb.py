"""Builds and searches the same vectors with placelens and with LanceDB, through each one's Python call.

    python -m benchmarks.search.against_lancedb DIRECTORY prepare
    python -m benchmarks.search.against_lancedb DIRECTORY build placelens ivf_rq
    python -m benchmarks.search.against_lancedb DIRECTORY tune ivf_rq
    python -m benchmarks.search.against_lancedb DIRECTORY time ivf_rq

DIRECTORY is made by mixtures.py. placelens runs with its defaults. LanceDB gets a scalar index on the
filtered column, and its fastest settings that reach the recall on the timed queries.
"""

import argparse
import itertools
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import lancedb
import numpy as np
import pyarrow as pa
from lancedb.index import BTree, HnswSq, IvfPq, IvfRq, IvfSq

import placelens
from benchmarks.search.workload import FILTERS, TARGET_RECALL, Search, Workload, time_searches
from placelens.store.vectors import to_column

CONFIGS = {
    "ivf_rq": IvfRq(num_partitions=1000, sample_rate=32, max_iterations=10),
    "ivf_sq": IvfSq(num_partitions=1000, sample_rate=32, max_iterations=10),
    "ivf_pq": IvfPq(num_sub_vectors=64),
    "hnsw_sq": HnswSq(ef_construction=100),
}
EFFORTS = [4, 6, 8, 11, 16, 20, 25, 32, 40, 50, 64, 90, 128, 180, 256, 1000]  # probes, or HNSW's beam width
NEW_FILTER_COUNT = 50
FilteredSearch = Callable[[np.ndarray, str | None], pa.Table]


def bind_filter(search: FilteredSearch, filter_name: str) -> Search:
    where = None if filter_name == "all" else f"bucket < {FILTERS[filter_name]}"
    return lambda query: search(query, where)


def bind_changing_filter(search: FilteredSearch, filter_name: str) -> Search:
    """Returns a search whose filter is as wide as `filter_name`, but differs in every call."""
    starts = itertools.count(1)

    def search_next_range(query: np.ndarray) -> pa.Table:
        start = next(starts)
        return search(query, f"bucket >= {start} AND bucket < {start + FILTERS[filter_name]}")

    return search_next_range


def search_lancedb(
    table: Any, name: str, effort: int, refine_factor: int, query: np.ndarray, where: str | None
) -> pa.Table:
    request = table.search(query).select(["id", "_distance"]).limit(10)
    if not effort:  # exact, which may be fastest under a narrow filter
        request = request.bypass_vector_index()
    elif "hnsw" in name:
        request = request.ef(10 * max(1, refine_factor) + 8 * effort)
    else:
        request = request.nprobes(effort)
    request = request.refine_factor(refine_factor) if refine_factor else request
    return (request.where(where) if where else request).to_arrow()


class Benchmark:
    def __init__(self, directory: Path, filter_names: list[str]) -> None:
        self.workload = Workload(directory)
        self.queries = self.workload.queries["photos"]
        self.filter_names = filter_names
        self.database = lancedb.connect(directory / "lancedb")

    def prepare_table(self, _names: list[str]) -> None:
        workload = self.workload
        columns = {
            "id": workload.ids,
            "bucket": workload.buckets,
            "vector": to_column(workload.read_vectors()),
        }
        self.database.create_table("photos", pa.table(columns)).create_index("bucket", config=BTree())

    def build_indexes(self, names: list[str]) -> None:
        for name in names:
            wall_start = time.perf_counter()
            cpu_start = time.process_time()
            if name == "placelens":
                placelens.index(self.workload.store, rebuild=True)
            else:
                table = self.database.open_table("photos")
                table.create_index("vector", config=CONFIGS[name])
                self.workload.save_json(f"{name}.version", table.version)
            wall_seconds = time.perf_counter() - wall_start
            cpu_seconds = time.process_time() - cpu_start
            print(f"{name}: built in {wall_seconds:.1f} s, {cpu_seconds:.1f} s of CPU", flush=True)

    def open_search(self, name: str) -> Callable[..., pa.Table]:
        """Returns `search_lancedb`, bound to the version of the table that has the index `name`."""
        table = self.database.open_table("photos")
        table.checkout(self.workload.load_json(f"{name}.version"))
        return partial(search_lancedb, table, name)

    def meets_target(self, search: FilteredSearch, filter_name: str) -> bool:
        """Returns whether `search` reaches the recall. It stops as soon as that is out of reach."""
        results: list[pa.Table] = []
        for batch in np.array_split(self.queries, 15):
            results.extend(map(bind_filter(search, filter_name), batch))
            recall = self.workload.measure_recall(results, "photos", filter_name)
            if recall + 0.4 / np.sqrt(len(results)) < TARGET_RECALL:
                break
        return recall >= TARGET_RECALL

    def tune_indexes(self, names: list[str]) -> None:
        """Saves the least effort that reaches the recall, for each filter and refine factor."""
        for name in names:
            search = self.open_search(name)
            for filter_name in self.filter_names:
                settings = [(0, 0)] if filter_name == "0.01%" else []
                for refine_factor in [8, 32] if name == "ivf_pq" else [0, 2]:
                    efforts = (
                        effort
                        for effort in EFFORTS
                        if self.meets_target(partial(search, effort, refine_factor), filter_name)
                    )
                    settings.extend((effort, refine_factor) for effort in itertools.islice(efforts, 1))
                print(f"{name}, {filter_name}: {settings}", flush=True)
                self.workload.save_json(f"{name}.{filter_name}", settings)

    def find_fastest_search(self, name: str, filter_name: str) -> FilteredSearch:
        search = self.open_search(name)
        candidates = [
            partial(search, *setting) for setting in self.workload.load_json(f"{name}.{filter_name}")
        ]
        time_searches(bind_filter(candidates[0], filter_name), self.queries)  # fills the index cache
        return min(
            candidates,
            key=lambda candidate: time_searches(bind_filter(candidate, filter_name), self.queries[:100])[1],
        )

    def time_indexes(self, names: list[str]) -> None:
        def search_placelens(query: np.ndarray, where: str | None) -> pa.Table:
            return placelens.search(self.workload.store, vector=query, where=where, columns=[])

        for filter_name in self.filter_names:
            searches: dict[str, FilteredSearch] = {"placelens": search_placelens}
            searches |= {name: self.find_fastest_search(name, filter_name) for name in names}
            bound_searches = {name: bind_filter(search, filter_name) for name, search in searches.items()}
            self.workload.compare_searches(bound_searches, "photos", filter_name)
            for name, search in searches.items() if filter_name != "all" else ():
                changing_search = bind_changing_filter(search, filter_name)
                milliseconds = time_searches(changing_search, self.queries[:NEW_FILTER_COUNT])[1]
                print(f"photos, {filter_name}: {name}: {milliseconds:.2f} ms with new filters", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("step", choices=["prepare", "build", "tune", "time"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--filters", nargs="+", choices=FILTERS, default=list(FILTERS))
    arguments = parser.parse_args()
    benchmark = Benchmark(arguments.directory, arguments.filters)
    steps = {
        "prepare": benchmark.prepare_table,
        "build": benchmark.build_indexes,
        "tune": benchmark.tune_indexes,
        "time": benchmark.time_indexes,
    }
    steps[arguments.step](arguments.names)
