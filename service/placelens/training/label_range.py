"""Estimates the distance over which a label is spatially autocorrelated."""

import numpy as np
from numpy.typing import NDArray

from placelens.training.task import Dataset

_CORRELOGRAM_EDGES_BLOCKS = np.array([1 / 32, 1 / 16, 1 / 8, 1 / 4, 3 / 8, 1 / 2, 3 / 4, 1, 1.5, 2])
_CORRELOGRAM_SAMPLE_SIZE = 1_500
_MIN_CORRELATION = 0.05
_MIN_Z_SCORE = 2.5


def estimate_label_range(dataset: Dataset, positions: NDArray[np.float64], block_metres: float) -> float:
    """Returns the greatest distance at which labels are correlated, from a correlogram of sampled units.

    The result is 0 without autocorrelation, and at most twice `block_metres`.
    """
    from scipy.spatial.distance import pdist

    # Units of one label unit agree by construction, so each is sampled once. The sample ignores copies and
    # the seed, so that the buffer does not depend on the encoder.
    rng = np.random.default_rng(0)
    units = np.flatnonzero(np.isfinite(positions[:, 0]))
    units = rng.choice(units, min(len(units), 20 * _CORRELOGRAM_SAMPLE_SIZE), replace=False)
    first_indices = np.unique(dataset.label_unit_indices[units], return_index=True)[1]
    units = units[np.sort(first_indices)[:_CORRELOGRAM_SAMPLE_SIZE]]
    targets = dataset.examples.targets[units]
    if len(np.unique(targets)) < 2:
        return 0

    if dataset.classes:
        scores = np.equal.outer(targets, np.unique(targets)).astype(np.float32)
    else:  # ranks, so that outliers do not dominate
        scores = np.searchsorted(np.sort(targets), targets)[:, None].astype(np.float32)
    scores -= scores.mean(axis=0)
    scores /= np.sqrt(scores.var(axis=0).sum())
    products = (scores @ scores.T)[~np.tri(len(units), dtype=bool)]  # in the order of `pdist`
    edges = block_metres * _CORRELOGRAM_EDGES_BLOCKS
    bins = np.searchsorted(edges, pdist(positions[units]))
    counts = np.bincount(bins, minlength=len(edges) + 1)[:-1]
    sums = np.bincount(bins, products, minlength=len(edges) + 1)[:-1]
    is_significant = sums.cumsum() > _MIN_Z_SCORE * products.std() * np.sqrt(counts.cumsum())
    is_correlated = is_significant & (sums > _MIN_CORRELATION * counts)
    return float(edges[is_correlated].max(initial=0))
