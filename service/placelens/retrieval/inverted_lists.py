"""Stores an index's codes in FAISS inverted lists, and scans as many lists as each query needs."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import faiss
import numpy as np
from numpy.typing import NDArray

from placelens.retrieval.kernels import Float32Array
from placelens.retrieval.quantizer import Quantizer
from placelens.utils.arrays import IndexArray

_PER_QUERY_RESERVOIR_SCAN = 11  # FAISS's default first sorts a batch's queries by list
_REFERENCE_LIST_COUNT = 8  # for k = 10 without a filter
_LIST_OPTIMISM = 3  # a list's best rows score about this many standard deviations above its centroid
# Calibration has no filter, and gives well-separated clusters a margin that is too small with one.
_MIN_FILTERED_MARGIN = 2.5
# A list within this many standard deviations of the k-th score is always scanned.
_KTH_SCORE_MARGIN = 0.75
_FILTERED_KTH_SCORE_MARGIN = 1.5
# For k = 10, a search needs about 28 * exp(11 * r**2) more candidates, where r is the ratio of the scores'
# error to their spread.
_EXTRA_CANDIDATES = 28
_NOISE_EXPONENT = 11
_MAX_NOISE_RATIO = 0.65
_EMPTY_LIST_SCORE = -1e9
_GROWTH_FACTOR = 8  # of the lists or the candidates, when a scan is repeated


class SearchSettings(NamedTuple):
    """The two parameters that trade time for recall."""

    probe_margin: float  # how many standard deviations below the best lists a list may score and be scanned
    rerank_factor: float  # multiplies the candidates that are reranked beyond the k best


class InvertedListWriter:
    """Collects codes in a FAISS product quantizer whose 16 codewords are the 4-bit patterns."""

    def __init__(self, quantizer: Quantizer) -> None:
        bit_count = len(quantizer.bit_axes)
        # Every call supplies its own list ids, but merging reads these centroids.
        dummy_quantizer = faiss.IndexFlatIP(bit_count)
        dummy_quantizer.add(np.zeros((len(quantizer.centres), bit_count), np.float32))
        self._ivfpq_index: Any = faiss.IndexIVFPQ(
            dummy_quantizer, bit_count, len(quantizer.centres), bit_count // 4, 4, faiss.METRIC_INNER_PRODUCT
        )
        codewords = (np.arange(16)[:, None] >> np.arange(4) & 1) - 0.5
        faiss.copy_array_to_vector(
            np.tile(codewords.ravel(), bit_count // 4).astype(np.float32), self._ivfpq_index.pq.centroids
        )
        self._ivfpq_index.is_trained = True

    def add_codes(self, list_ids: IndexArray, codes: NDArray[np.uint8], index_ids: IndexArray) -> None:
        """Appends each code, with its index id, to the inverted list that `list_ids` names."""
        prefixes = list_ids.astype("<u4")[:, None].view(np.uint8)[:, : self._ivfpq_index.coarse_code_size()]
        self._ivfpq_index.add_sa_codes(np.hstack([prefixes, codes]), index_ids)

    def save_codes(self, path: Path, previous_path: Path | None) -> None:
        """Writes the codes in FAISS's fast-scan layout, after those in `previous_path`."""
        fast_scan_index: Any = faiss.IndexIVFPQFastScan(self._ivfpq_index)
        if previous_path is not None:
            new_codes = fast_scan_index
            fast_scan_index = faiss.read_index(str(previous_path))
            fast_scan_index.merge_from(new_codes, 0)
        faiss.write_index(fast_scan_index, str(path))


class IndexSubset:
    """The index ids that a search may return, as list sizes and a FAISS selector."""

    def __init__(self, index_ids: IndexArray, list_ids: NDArray[Any], list_count: int) -> None:
        self.row_count = len(index_ids)
        self.list_sizes = np.bincount(list_ids[index_ids], minlength=list_count)
        # With a filter that keeps 1 row in n, this many rows span sqrt(n) times as many lists.
        self.reference_rows = _REFERENCE_LIST_COUNT * math.sqrt(len(index_ids) * len(list_ids)) / list_count
        self.empty_lists = np.flatnonzero(self.list_sizes == 0)
        self.is_filtered = len(index_ids) < 0.99 * len(list_ids)  # a few deleted rows change no score
        self._parameters_by_nprobe: dict[int, faiss.SearchParametersIVF] = {}
        self._selector = None
        if len(index_ids) < len(list_ids):
            is_allowed = np.zeros(len(list_ids), np.bool_)
            is_allowed[index_ids] = True
            bitmap = np.packbits(is_allowed, bitorder="little")
            self._selector = faiss.IDSelectorBitmap(bitmap)  # type: ignore[call-arg, arg-type]

    def get_parameters(self, nprobe: int) -> faiss.SearchParametersIVF:
        """Returns FAISS's parameters for a scan of `nprobe` lists. They are slow to create."""
        if (parameters := self._parameters_by_nprobe.get(nprobe)) is None:
            parameters = faiss.SearchParametersIVF()
            parameters.nprobe = nprobe
            parameters.sel = self._selector
            self._parameters_by_nprobe[nprobe] = parameters
        return parameters


class InvertedListScanner:
    """Finds candidate neighbours from an index's codes."""

    def __init__(self, quantizer: Quantizer, path: Path) -> None:
        self.quantizer = quantizer
        faiss_index: Any = faiss.read_index(str(path))
        faiss_index.implem = _PER_QUERY_RESERVOIR_SCAN
        self._faiss_index = faiss_index

    def find_candidates(
        self, query: Float32Array, k: int, settings: SearchSettings, subset: IndexSubset
    ) -> IndexArray:
        """Returns at least min(k, subset size) index ids, which probably include the `k` nearest.

        Both settings scale with deviations that depend on `query`, so one calibration suits stored photos,
        unfamiliar photos and texts.
        """
        projected_query = self.quantizer.axes @ query
        centroid_scores = self.quantizer.centres @ projected_query
        spread, noise = self.quantizer.estimate_deviations(projected_query, centroid_scores)
        list_scores = centroid_scores + (_LIST_OPTIMISM * spread) * self.quantizer.widths
        list_scores[subset.empty_lists] = _EMPTY_LIST_SCORE
        list_order = _rank_lists(list_scores)[: len(list_scores) - len(subset.empty_lists)]
        list_scores = list_scores[list_order]
        nprobe = _choose_nprobe(list_scores, list_order, k, settings.probe_margin, spread, subset)
        weights = projected_query[self.quantizer.bit_axes] * self.quantizer.bit_steps
        candidate_count = _choose_candidate_count(k, settings.rerank_factor, noise / spread)
        score_margin = spread * (_FILTERED_KTH_SCORE_MARGIN if subset.is_filtered else _KTH_SCORE_MARGIN)
        max_count = 4096 + 64 * k
        while True:
            index_ids, scores = self._scan_lists(
                weights, list_order[:nprobe], centroid_scores, candidate_count, subset
            )
            if len(index_ids) < k:
                return index_ids
            # The k-th score is lower than the lists suggest if the query is unlike any row, or if a filter
            # keeps only the worst rows of the best lists.
            min_list_score = scores[: max(k, 10)][-1] - score_margin
            plausible_count = int(np.count_nonzero(list_scores >= min_list_score))
            if plausible_count > nprobe:
                nprobe = min(plausible_count, _GROWTH_FACTOR * nprobe)
                continue
            # Codes cannot rank many near-duplicates, so the last candidate must be clearly below the k-th.
            is_complete = len(index_ids) < candidate_count or scores[-1] < scores[k - 1] - noise
            if is_complete or candidate_count >= max_count:
                return index_ids
            candidate_count = min(max_count, _GROWTH_FACTOR * candidate_count)

    def _scan_lists(
        self,
        weights: Float32Array,
        list_ids: IndexArray,
        centroid_scores: Float32Array,
        max_candidates: int,
        subset: IndexSubset,
    ) -> tuple[IndexArray, Float32Array]:
        """Returns the ids and estimated scores of the best `max_candidates` rows in `list_ids`."""
        parameters = subset.get_parameters(len(list_ids))
        index_ids = np.empty(max_candidates, np.int64)
        scores = np.empty(max_candidates, np.float32)
        offsets = centroid_scores[list_ids]
        arrays: list[Any] = [list_ids, offsets, scores, index_ids]
        pointers = map(faiss.swig_ptr, arrays)
        # The Python wrapper of this method does not accept a selector.
        self._faiss_index.search_preassigned_c(
            1, faiss.swig_ptr(weights), max_candidates, *pointers, False, parameters
        )
        return (
            (index_ids, scores) if index_ids[-1] >= 0 else (index_ids[index_ids >= 0], scores[index_ids >= 0])
        )


def _rank_lists(list_scores: Float32Array) -> IndexArray:
    """Returns the lists by descending score. Sorting keys that hold their index is faster than `argsort`."""
    keys = np.negative(list_scores, dtype=np.float64)
    bits = keys.view(np.int64)
    bits |= np.arange(len(keys))  # a widened float32 has 29 low bits that are zero
    keys.sort()
    return bits & (1 << 29) - 1


def _choose_nprobe(
    list_scores: Float32Array,
    list_ids: IndexArray,
    k: int,
    probe_margin: float,
    spread: float,
    subset: IndexSubset,
) -> int:
    """Counts the descending `list_scores` that are within `probe_margin` spreads of the best ones' mean.

    A larger `k` or a narrower `subset` averages more lists, which lowers the threshold.
    """
    row_counts = subset.list_sizes[list_ids].cumsum()
    reference_rows = subset.reference_rows * math.sqrt(max(k / 10, 1))
    reference_count = min(
        max(int(row_counts.searchsorted(reference_rows)) + 1, _REFERENCE_LIST_COUNT), len(list_ids)
    )
    if subset.is_filtered:
        # If the filter excludes the query's neighbourhood, the nearest rows are outliers of distant lists.
        expected_rows = reference_count * subset.row_count / len(subset.list_sizes)
        depletion = max(expected_rows / row_counts[reference_count - 1], 1)
        probe_margin = max(probe_margin, _MIN_FILTERED_MARGIN) * math.sqrt(depletion)
    min_score = list_scores[:reference_count].sum() / reference_count - probe_margin * spread
    return int(max(np.count_nonzero(list_scores >= min_score), row_counts.searchsorted(4 * k) + 1))


def _choose_candidate_count(k: int, rerank_factor: float, noise_ratio: float) -> int:
    """Returns `k`, plus the rows that estimation errors may lift above the k-th, which grow more slowly."""
    noise_factor = math.exp(_NOISE_EXPONENT * min(noise_ratio, _MAX_NOISE_RATIO) ** 2)
    return k + math.ceil(_EXTRA_CANDIDATES * rerank_factor * noise_factor * max(k / 10, 0.5) ** 0.75)
