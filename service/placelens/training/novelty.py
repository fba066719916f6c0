"""Flags vectors that are unlike a run's training vectors.

Standardised vectors are split into their principal components and a residual. A vector is novel if its
Mahalanobis distance in the components, or the length of its residual, is extreme for training vectors.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from placelens.retrieval.kernels import to_float32
from placelens.training.conformal import compute_conformal_quantile
from placelens.utils.arrays import IndexArray

FALSE_POSITIVE_RATE = 0.01
MIN_ROWS = 8
_MAX_COMPONENTS = 32
_CHUNK_ROWS = 256  # keeps the standardised vectors in the CPU cache

FloatArray = NDArray[np.float32]


@dataclass(frozen=True)
class NoveltyDetector:
    """The training vectors' mean, scale and principal components, and a limit for each of two distances."""

    mean: FloatArray
    gain: FloatArray  # the inverse standard deviation of each dimension
    components: FloatArray  # (dimensions, components), orthonormal
    variances: FloatArray  # along each component
    limits: FloatArray

    def flag_vectors(self, parts: Sequence[NDArray[Any]]) -> NDArray[np.bool_]:
        """Returns the mask of novel rows. `parts` has each source's vectors, with NaN for a missing one."""
        return np.asarray((self.compute_distances(parts) > self.limits).any(1))

    def compute_distances(self, parts: Sequence[NDArray[Any]]) -> FloatArray:
        """Returns each row's squared Mahalanobis distance and squared residual, as shape (rows, 2)."""
        vectors = _concatenate_parts(parts)
        distances = np.empty((len(vectors), 2), np.float32)
        for start in range(0, len(vectors), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            scaled = to_float32(vectors[rows])
            scaled -= self.mean
            scaled *= self.gain
            if len(parts) > 1:
                scaled[np.isnan(scaled)] = 0
            projections = np.square(scaled @ self.components)
            distances[rows, 0] = projections @ (1 / self.variances)
            distances[rows, 1] = np.vecdot(scaled, scaled) - projections.sum(1)
        return distances


def fit_novelty_detector(parts: Sequence[NDArray[Any]], groups: IndexArray) -> NoveltyDetector:
    """Fits a detector to at least `MIN_ROWS` training rows, given as for `flag_vectors`.

    Half of the rows give the components, and the others the limits. The halves share at most one of
    `groups`, since near copies of fitted rows would make the limits too tight.
    """
    rng = np.random.default_rng(0)
    group_indices = np.unique(groups, return_inverse=True)[1]
    order = np.argsort(rng.permutation(len(groups))[group_indices], kind="stable")
    fitted_rows, calibration_rows = np.array_split(order, 2)

    vectors = to_float32(_concatenate_parts([part[fitted_rows] for part in parts]))
    counts = np.isfinite(vectors).sum(0).clip(min=1)
    mean = (np.nansum(vectors, 0, np.float64) / counts).astype(np.float32)
    centred = np.nan_to_num(vectors - mean)
    variance = np.square(centred).mean(0)
    # Without the floor, a dimension that is nearly always zero would dominate the distances.
    gain = 1 / np.sqrt(variance + np.median(variance) / 10 + 1e-12)
    scaled = centred * gain
    component_count = max(min(_MAX_COMPONENTS, scaled.shape[1] // 2, len(scaled) // 4), 1)
    # A randomized range finder with two power iterations (Halko et al. 2011).
    basis = rng.standard_normal((scaled.shape[1], 2 * component_count), np.float32)
    for _ in range(3):
        basis = np.linalg.qr(scaled.T @ (scaled @ basis))[0]
    _, singular_values, rotation = np.linalg.svd(scaled @ basis, full_matrices=False)
    detector = NoveltyDetector(
        mean=mean,
        gain=gain,
        components=basis @ rotation[:component_count].T,
        variances=singular_values[:component_count] ** 2 / len(scaled) + 1e-6,
        limits=np.zeros(2, np.float32),
    )

    # Fitted rows lie further along the components than others do, and have smaller residuals.
    limits = [
        [_compute_limit(values) for values in detector.compute_distances([part[rows] for part in parts]).T]
        for rows in (fitted_rows, calibration_rows)
    ]
    return replace(detector, limits=np.max(limits, 0).astype(np.float32))


def _compute_limit(distances: FloatArray) -> float:
    """Returns the distance that half of `FALSE_POSITIVE_RATE` of similar rows exceed."""
    limit = compute_conformal_quantile(distances, 1 - FALSE_POSITIVE_RATE / 2)
    if np.isinf(limit):  # too few rows for this quantile: extrapolate a normal tail
        limit = max(distances.max(), distances.mean() + 4 * distances.std())
    return float(limit) * 1.001 + 1e-3  # the margin exceeds the rounding error


def _concatenate_parts(parts: Sequence[NDArray[Any]]) -> NDArray[np.float16]:
    return (parts[0] if len(parts) == 1 else np.hstack(parts)).astype(np.float16, copy=False)
