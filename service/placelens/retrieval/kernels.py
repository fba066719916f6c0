"""Numeric kernels shared by exact and indexed search."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import faiss
import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from placelens.utils.arrays import IndexArray
from placelens.utils.iteration import map_in_order

Float16Array = NDArray[np.float16]
Float32Array = NDArray[np.float32]
# One query's row indices and their cosine similarities, in descending order of similarity.
SearchHits = tuple[IndexArray, Float32Array]
Item = TypeVar("Item")
Result = TypeVar("Result")

_get_threadpool_controller = cache(ThreadpoolController)  # finding the loaded libraries takes milliseconds
_QUERY_BATCH_SIZE = 1024
_CACHE_BLOCK_VALUES = 1 << 17  # this many floats fit in one core's cache


def get_block_row_count(dimensions: int) -> int:
    """Returns the rows in a block of about 8 MB of float32, which is enough to saturate BLAS."""
    return min(8192, max(256, (1 << 21) // dimensions))


@cache
def _get_worker_count() -> int:
    """Returns the number of worker threads.

    It is cached because limiting BLAS also lowers OpenMP's thread count, and `map_in_parallel` may be nested
    through its `items`.
    """
    return min(faiss.omp_get_max_threads(), 16)


def map_in_parallel(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Maps `function` over `items` in a thread pool, in order and with bounded prefetching.

    One item for each core is faster than BLAS's own threads, which idle between matrix products.
    """
    worker_count = _get_worker_count()
    with (
        _get_threadpool_controller().limit(limits=1, user_api="blas"),
        ThreadPoolExecutor(worker_count) as pool,
    ):
        yield from map_in_order(pool, function, items, 2 * worker_count + 1)


def to_float32(half_vectors: Float16Array) -> Float32Array:
    """Converts float16 to float32, ten times as fast as NumPy's cast."""
    if faiss.omp_get_max_threads() > 1:  # beside BLAS's threads, OpenMP's make it several times slower
        with limit_faiss_threads():
            return to_float32(half_vectors)
    half_vectors = np.ascontiguousarray(half_vectors)
    floats = np.empty(half_vectors.shape, np.float32)
    source, target = faiss.swig_ptr(half_vectors.view(np.uint16)), faiss.swig_ptr(floats)
    faiss.fp16_to_fp32(half_vectors.size, source, target)  # type: ignore[attr-defined]
    return floats


def normalize_rows(floats: Float32Array) -> Float32Array:
    """Scales the rows to unit length in place. A zero row stays zero, so all its cosines are 0."""
    floats *= compute_inverse_norms(floats)[:, None]
    return floats


def compute_inverse_norms(floats: Float32Array) -> Float32Array:
    return 1 / np.sqrt(np.maximum(np.vecdot(floats, floats), 1e-30))


def compute_cosines(half_vectors: Float16Array, query: Float32Array) -> Float32Array:
    """Returns each row's cosine similarity with the unit-length `query`."""
    block_size = max(1, _CACHE_BLOCK_VALUES // len(query))
    scores = np.empty(len(half_vectors), np.float32)
    for start in range(0, len(half_vectors), block_size):
        floats = to_float32(half_vectors[start : start + block_size])
        scores[start : start + block_size] = np.vecdot(floats, query) * compute_inverse_norms(floats)
    return scores


def find_top_k(scores: NDArray[Any], k: int) -> IndexArray:
    """Returns the indices of the `k` largest scores, in descending order of score."""
    if len(scores) <= 256 + k:
        return np.argsort(-scores, kind="stable")[:k]
    top_indices = np.sort(np.argpartition(scores, -k)[-k:])
    return top_indices[np.argsort(-scores[top_indices], kind="stable")]


def merge_top_k(partial_hits: list[SearchHits], k: int) -> SearchHits:
    """Returns the `k` best of one query's `partial_hits`."""
    if len(partial_hits) == 1:
        row_indices, scores = partial_hits[0]
    else:
        row_indices = np.concatenate([np.empty(0, np.int64), *(hits[0] for hits in partial_hits)])
        scores = np.concatenate([np.empty(0, np.float32), *(hits[1] for hits in partial_hits)])
    best = find_top_k(scores, k)
    return row_indices[best], scores[best]


def search_brute_force(
    blocks: Iterable[tuple[IndexArray, Float16Array]], queries: Float32Array, k: int
) -> list[SearchHits]:
    """Returns the exact top `k` of each unit-length query. `blocks` yields (row indices, vectors)."""
    if len(queries) == 1:
        block_hits = [merge_top_k([(rows, compute_cosines(block, queries[0]))], k) for rows, block in blocks]
        return [merge_top_k(block_hits, k)]
    heap = faiss.ResultHeap(len(queries), k, keep_max=True)

    def score_block(
        task: tuple[IndexArray, Float16Array, int],
    ) -> tuple[IndexArray, Float32Array, IndexArray]:
        rows, block, start = task
        scores = queries[start : start + _QUERY_BATCH_SIZE] @ normalize_rows(to_float32(block)).T
        # After the first blocks, few queries find a row that beats their k-th score, which is the root of
        # their heap.
        improved_queries = np.flatnonzero(
            scores.max(axis=1, initial=-2) > heap.D[start : start + _QUERY_BATCH_SIZE, 0]
        )
        return start + improved_queries, scores[improved_queries], rows

    tasks = (
        (rows, block, start) for rows, block in blocks for start in range(0, len(queries), _QUERY_BATCH_SIZE)
    )
    for improved_queries, scores, rows in map_in_parallel(score_block, tasks):
        with limit_faiss_threads():
            heap.add_result_subset(improved_queries, scores, rows)
    heap.finalize()
    return [(rows[rows >= 0], scores[rows >= 0]) for rows, scores in zip(heap.I, heap.D, strict=True)]


@contextmanager
def limit_faiss_threads() -> Iterator[None]:
    """Limits FAISS to one thread, for calls from this thread only.

    For small calls, waking OpenMP's threads takes longer than the work.
    """
    thread_count = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(thread_count)
