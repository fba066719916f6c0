"""Tests whether false positives border positive regions more often than chance and clustering explain.

The null distribution comes from Moran spectral randomisation (Wagner and Dray 2015). The map of false
positives is a sum of spatial patterns, from coarse to fine. Giving each pattern a random sign keeps the
map's mean, variance and spatial autocorrelation at every scale, and breaks its link to the positive regions.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

RANDOMISATION_COUNT = 9_999
_MAX_BLOCK_REGIONS = 1_000  # the decomposition takes cubic time
_NEIGHBOUR_COUNT = 8
_TOLERANCE_DEGREES = 1e-5  # about a metre, so that borders that were rounded separately still touch


@dataclass(frozen=True)
class SpilloverResult:
    """Counts of regions labelled negative, and the outcome of the test."""

    false_positives: int
    true_negatives: int
    observed: int  # false positives that border a positive region
    true_negatives_bordering: int
    null_distribution: NDArray[np.int64]  # the same count as `observed`, in each randomised map
    p_value: float  # one-sided


def is_adjacent(shapes: NDArray[Any], others: NDArray[Any]) -> NDArray[np.bool_]:
    """Returns whether each of `shapes` shares an edge or a corner with any of `others`."""
    matches = shapely.STRtree(others).query(shapes, predicate="dwithin", distance=_TOLERANCE_DEGREES)[0]
    return np.bincount(matches, minlength=len(shapes)) > 0


def run_spillover_test(
    is_false_positive: NDArray[np.bool_],
    is_bordering: NDArray[np.bool_],
    centroids: NDArray[np.float64],
    strata: NDArray[np.int64],
    seed: int,
) -> SpilloverResult:
    """Randomises `is_false_positive` within `strata`.

    Each array has one entry per region labelled negative. `centroids` are longitudes and latitudes.
    """
    rng = np.random.default_rng(seed)
    longitudes, latitudes = np.radians(centroids).T
    points = np.column_stack(
        [np.cos(latitudes) * np.cos(longitudes), np.cos(latitudes) * np.sin(longitudes), np.sin(latitudes)]
    )
    null_counts = np.zeros(RANDOMISATION_COUNT)
    for stratum in np.unique(strata):
        for block in _split_into_blocks(points, np.flatnonzero(strata == stratum)):
            errors = is_false_positive[block].astype(np.float64)
            borders = is_bordering[block].astype(np.float64)
            null_counts += errors.mean() * borders.sum()
            if errors.std() and borders.std():
                patterns = _compute_spatial_patterns(points[block])
                terms = ((errors - errors.mean()) @ patterns) * ((borders - borders.mean()) @ patterns)
                null_counts += (
                    rng.choice(np.array([-1, 1], np.int8), (RANDOMISATION_COUNT, len(terms))) @ terms
                )
    null_distribution = null_counts.round().astype(np.int64).clip(0, is_false_positive.sum())
    observed = int((is_false_positive & is_bordering).sum())
    return SpilloverResult(
        false_positives=int(is_false_positive.sum()),
        true_negatives=int((~is_false_positive).sum()),
        observed=observed,
        true_negatives_bordering=int((~is_false_positive & is_bordering).sum()),
        null_distribution=null_distribution,
        p_value=(1 + int((null_distribution >= observed).sum())) / (1 + RANDOMISATION_COUNT),
    )


def _split_into_blocks(
    points: NDArray[np.float64], indices: NDArray[np.int64]
) -> Iterator[NDArray[np.int64]]:
    """Halves `indices` along the widest axis of their `points` until each part is small enough."""
    if len(indices) <= _MAX_BLOCK_REGIONS:
        yield indices
        return
    order = points[indices, points[indices].std(0).argmax()].argsort(kind="stable")
    for half in np.array_split(indices[order], 2):
        yield from _split_into_blocks(points, half)


def _compute_spatial_patterns(points: NDArray[np.float64]) -> NDArray[np.float64]:
    """Returns Moran's eigenvector maps as columns: those of the doubly centred spatial weights.

    Weights decay exponentially with distance, in units of the local spacing of the regions.
    """
    from scipy.spatial.distance import cdist

    distances = cdist(points, points)
    spacing = np.sort(distances, 1)[:, min(_NEIGHBOUR_COUNT, len(points) - 1)] + 1e-12
    weights = np.exp(-distances / np.sqrt(np.outer(spacing, spacing)))
    weights -= weights.mean(0)
    weights -= weights.mean(1, keepdims=True)
    return np.linalg.eigh(weights)[1]
