"""Clusters a sample of vectors, projects it to two dimensions, and extends both to other vectors."""

import warnings
from dataclasses import dataclass

import faiss
import numpy as np
from joblib import cpu_count

from placelens.retrieval.kernels import Float32Array, limit_faiss_threads, normalize_rows
from placelens.retrieval.kmeans import compute_principal_axes
from placelens.utils.arrays import IndexArray

_REDUCED_DIMENSIONS = 64
_SMOOTHING_NEIGHBOURS = 15
_VOTING_NEIGHBOURS = 10
_MAX_KMEANS_RESTARTS = 30
_MAX_PERPLEXITY = 30
_MIN_TSNE_ROWS = 8
# A larger sample is searched through inverted lists.
_MAX_EXACT_SEARCH_ROWS = 2_048
_ROWS_PER_INVERTED_LIST = 64
_PROBED_LIST_COUNT = 4


@dataclass(frozen=True)
class ClusterLayout:
    """Each row's cluster number, and its position in the projection as a (rows, 2) matrix."""

    clusters: IndexArray
    positions: Float32Array


class _DimensionReducer:
    """Maps unit vectors to unit vectors on the leading principal axes of `sample`."""

    def __init__(self, sample: Float32Array) -> None:
        mean = sample.mean(axis=0)
        axes, _ = compute_principal_axes(sample - mean)
        self._axes = np.ascontiguousarray(axes[:, :_REDUCED_DIMENSIONS])
        self._offset = mean @ self._axes

    def reduce_vectors(self, vectors: Float32Array) -> Float32Array:
        return normalize_rows(vectors @ self._axes - self._offset)


def fit_layout(sample: Float32Array, cluster_count: int, seed: int) -> ClusterLayout:
    """Clusters and projects the unit vectors `sample`. Clusters are numbered by descending size.

    There are fewer than `cluster_count` clusters if the sample has too few distinct vectors.
    """
    points = _DimensionReducer(sample).reduce_vectors(sample)
    return ClusterLayout(_fit_clusters(points, cluster_count, seed), _fit_positions(points, seed))


def _fit_clusters(points: Float32Array, cluster_count: int, seed: int) -> IndexArray:
    """Runs k-means after replacing each point by the mean of its nearest neighbours, itself included.

    Averaging removes variation that neighbours do not share, so the result depends less on `seed`.
    """
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    # A neighbourhood must be much smaller than a cluster, or averaging would merge clusters.
    neighbour_count = int(np.clip(len(points) // (4 * cluster_count), 1, _SMOOTHING_NEIGHBOURS))
    _, neighbours = faiss.knn(points, points, neighbour_count)
    smoothed_points = normalize_rows(points[neighbours].mean(axis=1))
    restart_count = int(np.clip(600 // cluster_count, 2, _MAX_KMEANS_RESTARTS))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # too few distinct points
        labels = KMeans(cluster_count, n_init=restart_count, random_state=seed).fit_predict(smoothed_points)
    labels_by_size = np.argsort(-np.bincount(labels), kind="stable")
    return np.argsort(labels_by_size)[labels]


def _fit_positions(points: Float32Array, seed: int) -> Float32Array:
    """Returns the t-SNE positions of `points`, or their first two coordinates if there are too few."""
    if len(points) < _MIN_TSNE_ROWS or points.shape[1] < 2 or not np.ptp(points, axis=0).any():
        return np.pad(points, ((0, 0), (0, 1)))[:, :2]
    from openTSNE import TSNE

    tsne = TSNE(
        perplexity=min(_MAX_PERPLEXITY, (len(points) - 1) // 3),
        neighbors="exact",
        negative_gradient_method="bh",  # at 10,000 points, the FFT grid costs more than Barnes-Hut
        n_jobs=cpu_count(),
        random_state=seed,
    )
    return np.array(tsne.fit(points.astype(np.float64)), np.float32)


class LayoutExtender:
    """Assigns clusters and positions to unit vectors, from their nearest neighbours in a fitted sample."""

    def __init__(self, sample: Float32Array, layout: ClusterLayout) -> None:
        self._layout = layout
        self._reducer = _DimensionReducer(sample)
        self._points = self._reducer.reduce_vectors(sample)
        self._neighbour_count = min(_VOTING_NEIGHBOURS, len(sample))
        if len(sample) <= _MAX_EXACT_SEARCH_ROWS:
            self._index: faiss.Index = faiss.IndexFlatL2(self._points.shape[1])
        else:
            list_count = len(sample) // _ROWS_PER_INVERTED_LIST
            self._index = faiss.index_factory(self._points.shape[1], f"IVF{list_count},Flat")
            self._index.train(self._points)
            faiss.extract_index_ivf(self._index).nprobe = _PROBED_LIST_COUNT
        self._index.add(self._points)

    def assign_vectors(self, vectors: Float32Array) -> ClusterLayout:
        """Returns the layout of `vectors`. It uses one thread, and can be called from several.

        Neighbours are weighted by inverse squared distance, so a copy of a sampled vector gets its values.
        """
        squared_distances, neighbours = self._find_neighbours(self._reducer.reduce_vectors(vectors))
        weights = 1 / (np.maximum(squared_distances, 0) + 1e-6)
        clusters = self._layout.clusters[neighbours]
        votes = np.einsum("ijk,ik->ij", clusters[:, :, None] == clusters[:, None, :], weights)
        # The anchor is the nearest neighbour in the cluster with the most votes.
        anchor_indices = (np.arange(len(vectors)), votes.argmax(axis=1))
        positions = self._layout.positions[neighbours]
        offsets = positions - positions[anchor_indices][:, None]
        # Neighbours can lie in separate regions of the projection, and a plain mean would fall between them.
        weights /= 1 + np.einsum("ijk,ijk->ij", offsets, offsets)
        weights /= weights.sum(axis=1, keepdims=True)
        return ClusterLayout(clusters[anchor_indices], np.einsum("ij,ijk->ik", weights, positions))

    def _find_neighbours(self, points: Float32Array) -> tuple[Float32Array, IndexArray]:
        """Returns the squared distances and indices of each point's neighbours, nearest first."""
        with limit_faiss_threads():
            distances, neighbours = self._index.search(points, self._neighbour_count)
            is_incomplete = neighbours[:, -1] < 0  # the probed lists had too few rows
            if is_incomplete.any():
                distances[is_incomplete], neighbours[is_incomplete] = faiss.knn(
                    points[is_incomplete], self._points, self._neighbour_count
                )
        return distances, neighbours
