"""Measures how closely an optimised back end's vectors match the reference vectors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

NEIGHBOUR_COUNT = 10
# The docs promise a mean of 0.9995 and a minimum of 0.995. Photos outside a sample may deviate more.
_MIN_MEAN_COSINE = 0.9997
_MIN_COSINE = 0.997


@dataclass(frozen=True)
class Fidelity:
    """The agreement between vectors and their reference, on a sample of photos.

    Attributes
    ----------
    photos : int
        The size of the sample.
    mean_cosine, min_cosine : float
        The mean and the minimum cosine similarity of a vector to its reference.
    neighbours_kept : float or None
        The fraction of each photo's ten nearest neighbours that are unchanged, which is more sensitive than
        cosine similarity. None for fewer than 12 photos.
    """

    photos: int
    mean_cosine: float
    min_cosine: float
    neighbours_kept: float | None


def _normalize_rows(vectors: NDArray[Any]) -> NDArray[np.float64]:
    values = vectors.astype(np.float64)
    return values / np.maximum(np.linalg.norm(values, axis=1, keepdims=True), 1e-30)


def compute_cosine_similarities(vectors: NDArray[Any], reference: NDArray[Any]) -> NDArray[np.float64]:
    """Returns the cosine similarity of each row of `vectors` to the same row of `reference`."""
    return (_normalize_rows(vectors) * _normalize_rows(reference)).sum(axis=1)


def is_within_tolerance(vectors: NDArray[Any], reference: NDArray[Any]) -> bool:
    """Whether a fast path's vectors for a sample are close enough to the reference's to use that path."""
    with np.errstate(invalid="ignore"):  # an overflow gives NaN, which fails both comparisons
        similarity = compute_cosine_similarities(vectors, reference)
    return bool(similarity.mean() >= _MIN_MEAN_COSINE and similarity.min() >= _MIN_COSINE)


def _find_neighbours(vectors: NDArray[Any]) -> NDArray[np.intp]:
    """Returns the indices of each row's `NEIGHBOUR_COUNT` most similar other rows, in no order."""
    similarity = _normalize_rows(vectors) @ _normalize_rows(vectors).T
    np.fill_diagonal(similarity, -np.inf)
    return np.argpartition(-similarity, NEIGHBOUR_COUNT, axis=1)[:, :NEIGHBOUR_COUNT]


def measure_fidelity(vectors: NDArray[Any], reference: NDArray[Any]) -> Fidelity:
    """Compares two (photos, dimensions) arrays row by row. Its cost is quadratic, so pass a sample."""
    similarities = compute_cosine_similarities(vectors, reference)
    neighbour_recall = None
    if len(vectors) > NEIGHBOUR_COUNT + 1:
        matches = _find_neighbours(vectors)[:, :, None] == _find_neighbours(reference)[:, None]
        neighbour_recall = float(matches.any(axis=2).mean())
    return Fidelity(len(vectors), float(similarities.mean()), float(similarities.min()), neighbour_recall)
