"""Moran's I of a run's residuals. It equals esda's, whose import takes longer than a linear fit."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from placelens.training.metrics import Predictions

_NEIGHBOUR_COUNT = 8
_MIN_UNITS = 2 * _NEIGHBOUR_COUNT
_MAX_UNITS = 100_000
_JITTER = 1e-6  # in metres or standard deviations


def compute_residual_autocorrelation(
    predictions: Predictions, positions: NDArray[np.float64] | None, positive_index: int | None
) -> dict[str, Any] | None:
    """Returns Moran's I over each unit's nearest neighbours, with a two-sided test that assumes normality.

    Units without a position are ignored, and many units are sampled. Returns None if I is undefined.
    """
    if positions is None:
        return None
    located = np.flatnonzero(np.isfinite(positions[:, 0]))
    if len(located) > _MAX_UNITS:
        located = np.sort(np.random.default_rng(0).choice(located, _MAX_UNITS, replace=False))
    unit_count = len(located)
    residuals = _compute_residuals(predictions.take_units(located), positive_index)
    if unit_count < _MIN_UNITS or not np.ptp(residuals) or not np.ptp(positions[located], 0).any():
        return None

    neighbours = _find_neighbours(positions[located])
    deviations = residuals - residuals.mean()
    morans_i = float(deviations @ deviations[neighbours].mean(1) / (deviations @ deviations))

    # The moments of Cliff and Ord (1981). Each row of the weight matrix sums to 1, so S0 is `unit_count`.
    mutual_count = (neighbours[neighbours] == np.arange(unit_count)[:, None, None]).sum()
    s1 = (neighbours.size + mutual_count) / _NEIGHBOUR_COUNT**2
    s2 = np.square(1 + np.bincount(neighbours.ravel(), minlength=unit_count) / _NEIGHBOUR_COUNT).sum()
    expected = -1 / (unit_count - 1)
    variance = (s1 - s2 / unit_count + 3) / (unit_count**2 - 1) - expected**2
    z_score = (morans_i - expected) / math.sqrt(variance)
    return {
        "morans_i": morans_i,
        "expected": expected,
        "z_score": z_score,
        "p_value": math.erfc(abs(z_score) / math.sqrt(2)),
        "neighbours": _NEIGHBOUR_COUNT,
        "units": unit_count,
    }


def _compute_residuals(predictions: Predictions, positive_index: int | None) -> NDArray[np.float64]:
    """Returns label minus prediction: for classes, of the positive class, or else of each unit's own."""
    targets = predictions.targets
    if predictions.scores is None:
        return targets.astype(np.float64) - predictions.predicted
    if positive_index is None:
        return 1 - predictions.scores[np.arange(len(targets)), targets].astype(np.float64)
    return (targets == positive_index) - predictions.scores[:, positive_index].astype(np.float64)


def _find_neighbours(positions: NDArray[np.float64]) -> NDArray[np.intp]:
    """Returns the indices of each point's nearest other points."""
    from scipy.spatial import KDTree

    points = separate_coincident_points(positions)
    return KDTree(points).query(points, range(2, _NEIGHBOUR_COUNT + 2))[1]  # the first is the point itself


def separate_coincident_points(points: NDArray[np.float64]) -> NDArray[np.float64]:
    """Adds negligible noise. A k-d tree cannot divide equal points, so queries would take quadratic time."""
    return points + np.random.default_rng(0).normal(scale=_JITTER, size=points.shape)
