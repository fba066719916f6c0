"""Ridge regression, kernel ridge regression (kriging), and interpolation of residuals between neighbours."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from placelens.training.autocorrelation import separate_coincident_points
from placelens.training.baselines.sample import BaselineSample, FoldOutputs

_PENALTIES = np.r_[np.logspace(-3, 4, 15), 1e9]  # the last one gives a constant model
_MAX_JOINT_PENALTY = 1e3  # a block that is useless alone may help once the others explain their share
# The first three are always tried, and each later one only if its predecessor was the best so far.
_LANDMARK_COUNTS = (16, 48, 128, 320, 640)
_ALWAYS_TRIED_COUNT = 3
_MAX_LANDMARK_CANDIDATES = 4_000
_BANDWIDTH_PER_SPACING = 2.0
_MIN_KERNEL_EIGENVALUE = 1e-5
_NEIGHBOUR_COUNT = 16
_NEIGHBOUR_PRIOR_WEIGHTS = (0.01, 0.3, 3.0)  # of a zero residual, beside a weight of 1 at distance 0


@dataclass(frozen=True)
class RidgeFit:
    """A ridge regression with the penalty that has the lowest held-out `error`."""

    features: NDArray[np.float32]
    penalty: float
    outputs: FoldOutputs
    error: float

    def scale_features(self) -> NDArray[np.float32]:
        """Returns the features, scaled so that a penalty of 1 suits them in a model with other blocks."""
        return self.features / np.float32(min(self.penalty, _MAX_JOINT_PENALTY) ** 0.5)


def fit_ridge(sample: BaselineSample, features: NDArray[np.float32]) -> RidgeFit:
    """Fits weighted ridge regression with a free intercept, for every fold and penalty."""
    root_weights = np.sqrt(sample.weights, dtype=np.float64)[:, None]
    design = np.column_stack([np.ones(len(features)), features]) * root_weights
    targets = sample.targets * root_weights
    total_gram = design.T @ design
    total_products = design.T @ targets

    # With the eigendecomposition of a fold's centred Gram matrix, each penalty costs one product.
    solutions = []
    for is_training in sample.training_masks:
        excluded = design[~is_training]
        gram = total_gram - excluded.T @ excluded
        products = total_products - excluded.T @ targets[~is_training]
        total_weight = max(gram[0, 0], 1e-9)
        feature_means = gram[0, 1:] / total_weight
        eigenvalues, eigenvectors = np.linalg.eigh(gram[1:, 1:] - np.outer(gram[0, 1:], feature_means))
        rotated_products = eigenvectors.T @ (products[1:] - np.outer(feature_means, products[0]))
        target_means = products[0] / total_weight
        solutions.append((eigenvalues.clip(0), eigenvectors, rotated_products, feature_means, target_means))

    def predict_fold(fold: int, inputs: NDArray[np.float32], penalty: float) -> NDArray[np.float32]:
        eigenvalues, eigenvectors, rotated_products, feature_means, target_means = solutions[fold]
        coefficients = eigenvectors @ (rotated_products / (eigenvalues[:, None] + penalty))
        intercept = target_means - feature_means @ coefficients
        return inputs @ coefficients.astype(np.float32) + intercept.astype(np.float32)

    test_features = [features[indices] for indices in sample.test_indices]
    errors = [
        sample.compute_error(
            np.concatenate([predict_fold(fold, inputs, penalty) for fold, inputs in enumerate(test_features)])
        )
        for penalty in _PENALTIES
    ]
    penalty = float(_PENALTIES[np.argmin(errors)])
    outputs = np.stack([predict_fold(fold, features, penalty) for fold in range(len(solutions))])
    return RidgeFit(features, penalty, outputs, min(errors))


def fit_kernel_ridge(
    sample: BaselineSample, trend_features: NDArray[np.float32], points: NDArray[np.float64]
) -> RidgeFit:
    """Fits a linear trend plus a Gaussian kernel on `points`, approximated on landmarks (Nyström).

    More landmarks get a narrower kernel, so trying several counts selects the bandwidth.
    """
    landmark_stream = _iterate_landmarks(points)
    landmarks: list[NDArray[np.float64]] = []
    best_fit = None
    for level, count in enumerate(_LANDMARK_COUNTS, 1):
        landmarks += islice(landmark_stream, count - len(landmarks))
        kernel_features = _compute_kernel_features(points, np.array(landmarks))
        fit = fit_ridge(sample, np.hstack([trend_features, kernel_features]))
        if best_fit is None or fit.error < best_fit.error:
            best_fit = fit
        is_improving = best_fit is fit and fit.penalty <= _MAX_JOINT_PENALTY
        if len(landmarks) < count or (level >= _ALWAYS_TRIED_COUNT and not is_improving):
            break
    assert best_fit is not None
    return best_fit


def _iterate_landmarks(points: NDArray[np.float64]) -> Iterator[NDArray[np.float64]]:
    """Yields distinct points by k-means++ seeding, so that every prefix covers `points`."""
    rng = np.random.default_rng(0)
    columns = np.ascontiguousarray(points[rng.permutation(len(points))[:_MAX_LANDMARK_CANDIDATES]].T)
    squared_distances = np.full(columns.shape[1], np.inf)
    index = 0
    while index < columns.shape[1]:  # the search passes the end once every distance is 0
        yield columns[:, index]
        squared_distances = np.minimum(squared_distances, np.square(columns - columns[:, index, None]).sum(0))
        cumulative = squared_distances.cumsum()
        index = int(np.searchsorted(cumulative, rng.random() * cumulative[-1], "right"))


def _compute_squared_distances(left: NDArray[np.float64], right: NDArray[np.float64]) -> NDArray[np.float64]:
    distances = left @ (-2 * right.T)
    distances += np.square(left).sum(1)[:, None]
    distances += np.square(right).sum(1)
    return distances.clip(0, out=distances)


def _compute_kernel_features(
    points: NDArray[np.float64], landmarks: NDArray[np.float64]
) -> NDArray[np.float32]:
    """Returns features whose inner products approximate a Gaussian kernel."""
    landmark_distances = _compute_squared_distances(landmarks, landmarks)
    squared_spacing = np.median(np.sort(landmark_distances, 1)[:, min(1, len(landmarks) - 1)]) or 1.0
    factor = -0.5 / (_BANDWIDTH_PER_SPACING**2 * squared_spacing)
    eigenvalues, eigenvectors = np.linalg.eigh(np.exp(factor * landmark_distances))
    is_retained = eigenvalues > _MIN_KERNEL_EIGENVALUE
    whitening = eigenvectors[:, is_retained] / np.sqrt(eigenvalues[is_retained])
    exponents = (factor * _compute_squared_distances(points, landmarks)).astype(np.float32)
    # Clipping avoids denormal numbers, which are slow.
    return np.exp(exponents.clip(-30)) @ whitening.astype(np.float32)


def interpolate_residuals(
    sample: BaselineSample, outputs: FoldOutputs, points: NDArray[np.float64]
) -> NDArray[np.float32]:
    """Returns the held-out `outputs` plus a weighted mean of the nearest training units' residuals.

    It resolves what is finer than the landmarks. The outputs are unchanged if it does not lower the error.
    """
    from scipy.spatial import KDTree

    best_outputs = held_out_outputs = sample.select_held_out(outputs)
    neighbour_count = min(_NEIGHBOUR_COUNT, int(sample.training_masks.sum(1).min()))
    if not neighbour_count:
        return held_out_outputs
    points = separate_coincident_points(points)
    fold_distances = []
    fold_residuals = []
    for is_training, indices, fold_outputs in zip(
        sample.training_masks, sample.test_indices, outputs, strict=True
    ):
        training = np.flatnonzero(is_training)
        tree = KDTree(points[training], balanced_tree=False)
        distances, neighbours = tree.query(points[indices], range(1, neighbour_count + 1), workers=-1)
        fold_distances.append(distances)
        fold_residuals.append((sample.targets - fold_outputs)[training[neighbours]])
    distances = np.concatenate(fold_distances)
    residuals = np.concatenate(fold_residuals)

    best_error = sample.compute_error(best_outputs)
    bandwidths = np.quantile(distances, [0.02, 0.1, 0.3, 0.7]).clip(1e-9)
    for bandwidth in bandwidths:
        weights = np.exp(-np.square(distances / bandwidth).clip(0, 30), dtype=np.float32)
        weighted_sums = np.einsum("un,uno->uo", weights, residuals)
        for prior_weight in _NEIGHBOUR_PRIOR_WEIGHTS:
            candidate = held_out_outputs + weighted_sums / (weights.sum(1, keepdims=True) + prior_weight)
            if (error := sample.compute_error(candidate)) < best_error:
                best_outputs = candidate
                best_error = error
    return best_outputs
