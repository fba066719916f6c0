"""Clustering for the coarse quantizer: principal axes, then k-means on the leading ones."""

import numpy as np

from placelens.retrieval.kernels import Float32Array
from placelens.utils.arrays import IndexArray

# This many principal axes almost always determine a vector's nearest centroid.
COARSE_DIMENSIONS = 96
_KMEANS_ITERATIONS = 8


def compute_principal_axes(sample: Float32Array) -> tuple[Float32Array, Float32Array]:
    """Returns the axes as columns, and the sample's mean square along each, in descending order.

    The sample is not centred, so that the projection preserves inner products.
    """
    sample = sample[:16_384]
    eigenvalues, axes = np.linalg.eigh(sample.T @ sample / len(sample))
    return np.ascontiguousarray(axes[:, ::-1]), eigenvalues[::-1]


def score_centroids(points: Float32Array, centroids: Float32Array) -> Float32Array:
    """Returns scores of shape (points, centroids): -|p - c|^2 / 2, plus a constant for each point."""
    scores = points @ centroids.T
    scores -= 0.5 * np.vecdot(centroids, centroids)
    return scores


def find_nearest_centroids(points: Float32Array, centroids: Float32Array) -> IndexArray:
    """Returns the index of each point's nearest centroid."""
    chunks = np.array_split(points, len(points) // 1024 + 1)  # so that the scores stay in the CPU cache
    return np.concatenate([score_centroids(chunk, centroids).argmax(axis=1) for chunk in chunks])


def compute_centroids(points: Float32Array, assignments: IndexArray, cluster_count: int) -> Float32Array:
    """Returns each cluster's mean. An empty cluster gets the first point, to stay near the data."""
    from scipy.sparse import csr_array

    cluster_sizes = np.bincount(assignments, minlength=cluster_count)
    weights = (1 / cluster_sizes[assignments]).astype(np.float32)
    means = (
        csr_array((weights, (assignments, np.arange(len(points)))), shape=(cluster_count, len(points)))
        @ points
    )
    means[cluster_sizes == 0] = points[0]
    return means


def fit_kmeans(points: Float32Array, cluster_count: int) -> Float32Array:
    """Runs Lloyd's algorithm on `points`, which must be shuffled, and returns the centroids.

    FAISS's implementation would run a second thread pool that competes with NumPy's.
    """
    centroids = points[:cluster_count].copy()
    for _ in range(_KMEANS_ITERATIONS):
        centroids = compute_centroids(points, find_nearest_centroids(points, centroids), len(centroids))
    return centroids
