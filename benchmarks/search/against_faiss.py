"""Compares placelens's Python call with bare FAISS indexes on the same vectors.

    python -m benchmarks.search.against_faiss DIRECTORY build
    python -m benchmarks.search.against_faiss DIRECTORY tune
    python -m benchmarks.search.against_faiss DIRECTORY time

DIRECTORY is made by mixtures.py. placelens runs with its defaults. Each FAISS index reranks with
`Refine(SQfp16)`, and gets the fastest `nprobe` and `k_factor` that reach the recall on the timed queries.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import faiss
import numpy as np

import placelens
from benchmarks.search.workload import TARGET_RECALL, Clock, Search, Workload, time_searches
from placelens.retrieval.inverted_lists import SearchSettings
from placelens.retrieval.read_cache import run_with_search_context

FACTORIES = [
    "PCAR256,IVF1024,RaBitQfs",
    "PCAR256,IVF4096,RaBitQfs",
    "PCAR128,IVF1024,PQ128x4fsr",
    "IVF1024,PQ256x4fsr",
]
NPROBES = sorted({round(1.15**step) for step in range(10, 41)})  # 4 to 268
PROBE_MARGINS = [0.5, 0.8, 1, 1.2, 1.35, 1.5, 1.7, 2]
RERANK_FACTORS = [0.7, 1, 1.5]
K_FACTORS = [2, 3, 4, 6, 8, 11, 15, 20, 28, 40, 56, 80, 110, 160, 220, 320]


def build_indexes(workload: Workload, factories: list[str]) -> None:
    vectors = workload.read_vectors()
    for factory in factories:
        start = time.perf_counter()
        index = faiss.index_factory(vectors.shape[1], factory)
        coarse_index = faiss.extract_index_ivf(index)
        coarse_index.cp.min_points_per_centroid = 1
        index.train(vectors[: 32 * coarse_index.nlist])
        for block in np.array_split(vectors, len(vectors) // 65_536 + 1):
            index.add(block)
        print(f"{factory}: built in {time.perf_counter() - start:.1f} s", flush=True)
        faiss.write_index(index, str(workload.directory / f"{factory}.faiss"))


def tune_indexes(workload: Workload, factories: list[str]) -> None:
    for factory in factories:
        index = faiss.read_index(str(workload.directory / f"{factory}.faiss"))
        settings = {name: list_sufficient_settings(workload, index, name) for name in workload.queries}
        print(f"{factory}: {settings}", flush=True)
        workload.save_json(factory, settings)


def list_sufficient_settings(workload: Workload, index: Any, query_set: str) -> list[tuple[int, int]]:
    """Returns the pairs of `nprobe` and `k_factor` that reach the recall, and that no other dominates."""
    settings: list[tuple[int, int]] = []
    expected = workload.neighbours[f"{query_set}/all"]
    for nprobe in NPROBES:
        faiss.extract_index_ivf(index).nprobe = nprobe
        max_k_factor = settings[-1][1] if settings else K_FACTORS[-1]
        candidates = index.search(workload.queries[query_set], 10 * max_k_factor)[1]
        is_neighbour = (candidates[:, :, None] == expected[:, None, :]).any(axis=2)
        recalls = is_neighbour.mean(axis=0).cumsum()[9::10] / 10
        k_factors = [k for k in K_FACTORS if k <= max_k_factor and recalls[k - 1] >= TARGET_RECALL]
        if k_factors and (not settings or k_factors[0] < max_k_factor):
            settings.append((nprobe, k_factors[0]))
        if settings and nprobe > 2 * settings[0][0]:
            break
    return settings


def make_search(base_index: Any, exact_index: Any, nprobe: int, k_factor: int) -> Search:
    faiss.extract_index_ivf(base_index).nprobe = nprobe
    index = faiss.IndexRefine(base_index, exact_index)
    index.k_factor = k_factor
    return lambda query: index.search(query[None], 10)[1][0]


def make_tuned_search(workload: Workload, query_set: str, clock: Clock) -> Search:
    """Returns placelens's index without the Python call, with its fastest settings that reach the recall."""
    searcher = run_with_search_context(workload.store, "photos", None, lambda context: context.searcher)
    queries = workload.queries[query_set]

    def search_index(settings: SearchSettings, query: np.ndarray) -> np.ndarray:
        return searcher.search_vectors(query[None], 10, searcher.full_selection, settings)[0][0]

    milliseconds: dict[Search, float] = {}
    for rerank_factor in RERANK_FACTORS:
        for probe_margin in PROBE_MARGINS:
            search = partial(search_index, SearchSettings(probe_margin, rerank_factor))
            results, mean_milliseconds = time_searches(search, queries, clock)
            if workload.measure_recall(results, query_set) >= TARGET_RECALL:
                milliseconds[search] = mean_milliseconds
                break
    return min(milliseconds, key=milliseconds.__getitem__)


def compare_indexes(workload: Workload, factories: list[str], clock: Clock) -> None:
    exact_index = faiss.index_factory(workload.queries["photos"].shape[1], "SQfp16")
    exact_index.add(workload.read_vectors())
    faiss.omp_set_num_threads(1)  # for one query, a second thread only adds its wake-up time
    indexes = {name: faiss.read_index(str(workload.directory / f"{name}.faiss")) for name in factories}
    for query_set, queries in workload.queries.items():
        searches = {"placelens": lambda query: placelens.search(workload.store, vector=query, columns=[])}
        searches["placelens's index alone, tuned"] = make_tuned_search(workload, query_set, clock)
        for factory, index in indexes.items():
            configure = partial(make_search, index, exact_index)
            milliseconds = {
                (nprobe, k_factor): time_searches(configure(nprobe, k_factor), queries, clock)[1]
                for nprobe, k_factor in workload.load_json(factory)[query_set]
            }
            if not milliseconds:
                print(f"{query_set}: {factory} does not reach {TARGET_RECALL}")
                continue
            nprobe, k_factor = min(milliseconds, key=milliseconds.__getitem__)
            searches[f"{factory}, nprobe {nprobe}, k_factor {k_factor}"] = configure(nprobe, k_factor)
        workload.compare_searches(searches, query_set, clock=clock)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("step", choices=["build", "tune", "time"])
    parser.add_argument("factories", nargs="*", default=FACTORIES)
    parser.add_argument("--cpu-time", action="store_true", help="time this thread, not the wall clock")
    arguments = parser.parse_args()
    timer = time.thread_time if arguments.cpu_time else time.perf_counter
    steps: dict[str, Callable[[Workload, list[str]], None]] = {
        "build": build_indexes,
        "tune": tune_indexes,
        "time": partial(compare_indexes, clock=timer),
    }
    steps[arguments.step](Workload(arguments.directory), arguments.factories)
