"""Searches a stored index of format 1, whose calibrated `reach` is valid only for this choice of lists."""

import math

import numpy as np

from placelens.retrieval.inverted_lists import IndexSubset, InvertedListScanner, SearchSettings
from placelens.retrieval.kernels import Float32Array
from placelens.utils.arrays import IndexArray

_INITIAL_SCAN_ROWS = 6000  # rows scanned to estimate the k-th best score
_NOISE_MARGIN = 0.8  # per unit of `probe_factor`


class Format1Scanner(InvertedListScanner):
    """Takes the index's `reach` as `probe_margin`, and ignores `rerank_factor`."""

    def find_candidates(
        self, query: Float32Array, k: int, settings: SearchSettings, subset: IndexSubset
    ) -> IndexArray:
        """Returns at least min(k, subset size) index ids, which probably include the `k` nearest.

        A list's rows score near the query's inner product with its centroid, with a standard deviation that
        depends on the query. The best lists are scanned first, then every list within `probe_margin` standard
        deviations of the k-th score so far. An atypical or filtered query therefore probes more lists
        automatically.
        """
        quantizer = self.quantizer
        probe_factor = settings.probe_margin
        projected_query = quantizer.axes @ query
        weights = projected_query[quantizer.bit_axes] * quantizer.bit_steps
        squared_components = projected_query * projected_query
        dropped_variance = max(0.0, 1 - float(squared_components.sum())) * float(quantizer.dropped_variance)
        spread, noise = (
            math.sqrt(value + dropped_variance)
            for value in (quantizer.variances @ squared_components).tolist()
        )
        margin = probe_factor * _NOISE_MARGIN * noise
        centroid_scores = quantizer.centres @ projected_query
        optimistic_scores = centroid_scores + (probe_factor * spread) * quantizer.widths
        optimistic_scores[subset.empty_lists] = -np.inf
        order = np.argsort(-optimistic_scores)[: len(optimistic_scores) - len(subset.empty_lists)]
        # A filter shortens the initial scan, since the excluded rows in a list also take time to scan.
        initial_scan_rows = _INITIAL_SCAN_ROWS * math.sqrt(subset.row_count / self._faiss_index.ntotal)
        scanned_count = int(subset.list_sizes[order].cumsum().searchsorted(max(initial_scan_rows, 4 * k))) + 1

        max_candidates = 3 * k + 34
        index_ids, scores = self._scan_lists(
            weights, order[:scanned_count], centroid_scores, max_candidates, subset
        )
        if len(index_ids) < k:
            return index_ids
        while True:
            nprobe = min(int(np.count_nonzero(optimistic_scores >= scores[k - 1])), 10 * scanned_count)
            if nprobe <= scanned_count:
                break
            new_ids, new_scores = self._scan_lists(
                weights, order[scanned_count:nprobe], centroid_scores, max_candidates, subset
            )
            index_ids = np.concatenate([index_ids, new_ids])
            scores = np.concatenate([scores, new_scores])
            best = np.argsort(-scores)[:max_candidates]
            index_ids = index_ids[best]
            scores = scores[best]
            scanned_count = nprobe
        # Codes cannot rank many near-duplicates, so take more candidates until the last score is clearly
        # below the k-th.
        while (
            len(index_ids) == max_candidates
            and scores[-1] >= scores[k - 1] - margin / 2
            and max_candidates < 4096 + 64 * k
        ):
            max_candidates *= 8
            index_ids, scores = self._scan_lists(
                weights, order[:scanned_count], centroid_scores, max_candidates, subset
            )
        return index_ids[scores >= scores[k - 1] - margin]
