"""Finds the fastest search settings at which an index meets a recall target."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence

import numpy as np

from placelens.retrieval.inverted_lists import SearchSettings
from placelens.retrieval.kernels import (
    Float32Array,
    SearchHits,
    normalize_rows,
    search_brute_force,
    to_float32,
)
from placelens.retrieval.searcher import Searcher
from placelens.utils.arrays import IndexArray

QUERY_COUNT = 256  # for each of the two kinds of query
_QUERIES_BY_KIND = np.arange(2 * QUERY_COUNT).reshape(2, -1)
_BATCH_ENDS = [32, 64, 128]
_COVARIANCE_SAMPLE_ROWS = 2048
_NEIGHBOUR_COUNT = 10
_PROBE_MARGINS = [round(0.5 * 1.07**step, 3) for step in range(72)]  # 0.5 to 61
_MIN_RERANK_FACTOR = 1.0  # which text queries need for a recall of 0.95
_PROBE_ERROR_FRACTION = 0.6  # of the misses that the target allows; reranking may cause the rest
_AMPLE_RERANK_MULTIPLE = 4


def shuffle_rows(row_count: int) -> IndexArray:
    """Returns a fixed permutation. Its first `QUERY_COUNT` rows are queries, and training must omit them."""
    return np.random.default_rng(0).permutation(row_count)


class RecallEstimator:
    """Compares an index with exact search, on two kinds of query.

    Held-out rows, excluded from their own results, model a stored photo. Random vectors with the rows' mean
    and covariance model a photo of something new.
    """

    def __init__(self, searcher: Searcher) -> None:
        self._searcher = searcher
        sample_rows = shuffle_rows(searcher.row_count)[:_COVARIANCE_SAMPLE_ROWS]
        sample = normalize_rows(to_float32(searcher.take_vectors(sample_rows)))
        weights = np.random.default_rng(0).standard_normal((QUERY_COUNT, len(sample)), np.float32)
        synthetic = sample.mean(axis=0) + weights @ (sample - sample.mean(axis=0)) / math.sqrt(len(sample))
        self._queries = np.vstack([sample[:QUERY_COUNT], normalize_rows(synthetic)])
        self._excluded_rows = np.concatenate([sample_rows[:QUERY_COUNT], np.full(QUERY_COUNT, -1)])
        blocks = searcher.iter_blocks(np.arange(searcher.row_count))  # which verifies every checksum
        exact_hits = search_brute_force(blocks, self._queries, _NEIGHBOUR_COUNT + 1)
        exact_scores = _extract_scores(exact_hits, self._excluded_rows)
        self._min_scores = exact_scores[:, -1:] - 1e-6  # a row that ties with the tenth is a hit

    def measure_recall(self, settings: SearchSettings) -> float:
        """Returns recall@10 for the harder kind of query."""
        return min(float(self._measure_queries(settings, queries).mean()) for queries in _QUERIES_BY_KIND)

    def meets_target(self, settings: SearchSettings, target: float) -> bool:
        """Returns whether each kind's recall@10 is two standard errors above `target`.

        It runs no more queries once the answer is clear.
        """
        for queries in reversed(_QUERIES_BY_KIND):  # the random vectors usually fail first
            recalls = np.empty(0)
            for batch in np.split(queries, _BATCH_ENDS):
                recalls = np.concatenate([recalls, self._measure_queries(settings, batch)])
                excess = recalls.mean() - 2 * recalls.std() / math.sqrt(QUERY_COUNT) - target
                # The second term covers a batch that happens to have no misses.
                if abs(excess) > 3 * recalls.std() / math.sqrt(len(recalls)) + 1 / len(recalls):
                    break
            if excess < 0:
                return False
        return True

    def _measure_queries(self, settings: SearchSettings, queries: IndexArray) -> Float32Array:
        """Returns the recall@10 of each of the queries with these indices."""
        searcher = self._searcher
        hits = searcher.search_vectors(
            self._queries[queries], _NEIGHBOUR_COUNT + 1, searcher.full_selection, settings
        )
        scores = _extract_scores(hits, self._excluded_rows[queries])
        return (scores >= self._min_scores[queries]).mean(axis=1)


def _extract_scores(hits: list[SearchHits], excluded_rows: IndexArray) -> Float32Array:
    """Returns each query's ten best scores, without that of its excluded row."""
    pairs = zip(hits, excluded_rows, strict=True)
    return np.array([scores[rows != excluded][:_NEIGHBOUR_COUNT] for (rows, scores), excluded in pairs])


def calibrate_settings(searcher: Searcher, target: float) -> tuple[SearchSettings, float]:
    """Returns the least settings with recall@10 two standard errors above `target`, and their recall."""
    estimator = RecallEstimator(searcher)

    def find_probe_margin(rerank_factor: float, min_recall: float) -> float:
        return _find_first(
            _PROBE_MARGINS,
            lambda margin: estimator.meets_target(SearchSettings(margin, rerank_factor), min_recall),
        )

    def find_rerank_factor(probe_margin: float) -> float:
        return _find_first(
            factors, lambda factor: estimator.meets_target(SearchSettings(probe_margin, factor), target)
        )

    min_factor = _MIN_RERANK_FACTOR * math.sqrt(0.05 / min(1 - target, 0.05))
    factors = [round(min_factor * 1.25**step, 3) for step in range(22)]
    # Each setting is minimised while the other is ample, and then the margin takes up any slack.
    ample_margin = find_probe_margin(
        _AMPLE_RERANK_MULTIPLE * min_factor, 1 - _PROBE_ERROR_FRACTION * (1 - target)
    )
    rerank_factor = find_rerank_factor(ample_margin)
    settings = SearchSettings(find_probe_margin(rerank_factor, target), rerank_factor)
    return settings, round(estimator.measure_recall(settings), 4)


def _find_first(values: Sequence[float], is_sufficient: Callable[[float], bool]) -> float:
    """Returns the first of the ascending `values` that is sufficient, or else the last.

    It steps upwards before it bisects, since a large value takes far longer to measure than a small one.
    """
    stride = 8
    if is_sufficient(values[0]):
        return values[0]
    for start in range(1, len(values), stride):
        end = min(start + stride, len(values)) - 1
        if is_sufficient(values[end]):
            return values[bisect_left(values, True, start, end, key=is_sufficient)]
    return values[-1]
