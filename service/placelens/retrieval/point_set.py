"""A set of vectors to compare with each other, in this process's threads or on a cluster."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import faiss
import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from placelens.retrieval.kernels import (
    Float16Array,
    Float32Array,
    limit_faiss_threads,
    map_in_parallel,
    normalize_rows,
    to_float32,
)
from placelens.retrieval.kmeans import COARSE_DIMENSIONS, compute_principal_axes
from placelens.retrieval.searcher import Searcher
from placelens.retrieval.vector_reader import VectorReader, VectorSource, split_into_chunks
from placelens.store.snapshot import VectorSnapshot
from placelens.utils import task_map
from placelens.utils.arrays import IndexArray
from placelens.utils.ray_session import HasUri

Shared = TypeVar("Shared")
Task = TypeVar("Task")
Result = TypeVar("Result")

_MIN_ROWS_FOR_CLUSTER = 30_000  # fewer are compared in less time than Ray's workers take to start
_PCA_SAMPLE_ROWS = 8192
_PCA_SAMPLE_RUNS = 512
# Bounds the rounding error of a float32 matrix product, relative to the squared norms of its rows.
_PRODUCT_TOLERANCE = 1e-5
_FLOAT16_TOLERANCE = 2**-10
# One pair alone costs about as much as this many in a matrix product.
_PAIR_COST = 6
_LEADING_AXIS_COUNT = 32
_LEADING_AXES_SAMPLE_ROWS = 16
_MIN_PAIRS_FOR_LEADING_AXES = 200_000  # in a smaller tile, two more products cost more than they save


class ClusterAccess(NamedTuple):
    """What a cluster's workers need to read the vectors."""

    store: HasUri
    snapshot: VectorSnapshot


@dataclass(frozen=True)
class Tile:
    """Two lists of points with their vectors, and the pairs between them that may be close."""

    rows: IndexArray
    columns: IndexArray
    row_vectors: Float32Array
    column_vectors: Float32Array
    is_candidate: NDArray[np.bool_]  # (rows, columns)
    cosine: bool

    def estimate_squared_distances(self) -> tuple[Float32Array, float]:
        """Returns a (rows, columns) matrix that is valid for the candidates, and its maximum error."""
        if np.count_nonzero(self.is_candidate) * _PAIR_COST < self.is_candidate.size:
            flat_indices = np.flatnonzero(self.is_candidate)
            distances = np.full(self.is_candidate.shape, np.inf, np.float32)
            distances.ravel()[flat_indices] = self.compute_squared_distances(flat_indices)
            return distances, 0
        if self.cosine:
            distances = (-2 * self.row_vectors) @ self.column_vectors.T
            distances += 2
            return distances, 2 * _PRODUCT_TOLERANCE
        # Centring on a nearby point keeps float32 rounding from erasing short distances.
        origin = self.row_vectors[0]
        distances, max_norm = multiply_distances(self.row_vectors - origin, self.column_vectors - origin)
        return distances, 2 * _PRODUCT_TOLERANCE * max_norm**2

    def compute_squared_distances(self, flat_indices: IndexArray) -> Float32Array:
        """Returns the squared distances of the pairs at `flat_indices`. They do not depend on the tile."""
        rows, columns = np.divmod(flat_indices, len(self.columns))
        distances = np.empty(len(flat_indices), np.float32)
        arrays = map(faiss.swig_ptr, (self.row_vectors, rows, self.column_vectors, columns, distances))
        with limit_faiss_threads():
            faiss.pairwise_indexed_L2sqr(self.row_vectors.shape[1], len(rows), *arrays)  # type: ignore[attr-defined]
        if self.cosine:  # every cosine of a zero vector is 0
            is_zero_row, is_zero_column = (
                np.vecdot(vectors, vectors) == 0 for vectors in (self.row_vectors, self.column_vectors)
            )
            distances[is_zero_row[rows] | is_zero_column[columns]] = 2
        return distances


class PointSet:
    """The rows of `source` at `row_indices`, renumbered from 0. `cosine` normalises their vectors."""

    def __init__(
        self,
        source: VectorSource,
        row_indices: IndexArray,
        *,
        cosine: bool,
        cluster: ClusterAccess | None = None,
    ) -> None:
        self.row_indices = row_indices
        self.cosine = cosine
        self._reader: VectorReader | None = VectorReader(source, row_indices)  # None in a cluster's worker
        self._cluster = cluster
        self._projection: Float16Array | None = None
        self._projection_scale = 1.0

    @classmethod
    def from_searcher(
        cls, store: HasUri, searcher: Searcher, row_indices: IndexArray, *, cosine: bool
    ) -> "PointSet":
        """Returns points that are compared on the available cluster, if there is one and they are many."""
        cluster = None
        if len(row_indices) > _MIN_ROWS_FOR_CLUSTER and task_map.should_use_cluster():
            snapshot = VectorSnapshot(searcher.vector_set)
            if searcher.snapshot.is_current():  # so both snapshots have the same version
                cluster = ClusterAccess(store, snapshot)
        return cls(searcher, row_indices, cosine=cosine, cluster=cluster)

    def __len__(self) -> int:
        return len(self.row_indices)

    def __getstate__(self) -> dict[str, Any]:
        cluster = self._cluster and self._cluster._replace(store=None)  # type: ignore[arg-type]
        return vars(self) | {"_reader": None, "_cluster": cluster}

    def join_cluster(self) -> AbstractContextManager[None]:
        """Stays connected for the block, so that its calls of `map_tasks` share workers."""
        return task_map.join_cluster(self._cluster.store) if self._cluster else nullcontext()

    def map_tasks(
        self, function: Callable[[Shared, Task], Result], shared: Shared, tasks: Iterable[Task]
    ) -> Iterator[Result]:
        """Yields `function(shared, task)` for each of `tasks` in order, from threads or from the cluster."""
        if self._cluster:
            return task_map.map_tasks(self._cluster.store, function, shared, tasks)
        return map_in_parallel(partial(function, shared), tasks)

    def _take_vectors(self, points: IndexArray) -> Float16Array:
        if self._reader:
            return self._reader.take_vectors(points)
        assert self._cluster
        return self._cluster.snapshot.take_vectors(self.row_indices[points])

    def load_vectors(self, points: IndexArray) -> Float32Array:
        """Returns the float32 vectors of `points`."""
        floats = to_float32(self._take_vectors(points))
        return normalize_rows(floats) if self.cosine else floats

    def project_points(self) -> Float16Array:
        """Returns all points on their leading principal axes, and makes `load_tile` filter with them."""
        if self._projection is None:
            # Runs of consecutive rows are read much faster than single ones.
            runs = np.array_split(np.arange(len(self)), min(_PCA_SAMPLE_RUNS, len(self)))
            sample_points = np.concatenate([run[: _PCA_SAMPLE_ROWS // _PCA_SAMPLE_RUNS] for run in runs])
            sample = self.load_vectors(sample_points)
            mean = sample.mean(axis=0)
            with threadpool_limits(1, "blas"):  # the axes must not depend on the number of cores
                axes, eigenvalues = compute_principal_axes(sample - mean)
            self._projection_scale = float(1 / np.sqrt(max(eigenvalues[0], 1e-12)))  # to fit float16
            axes = axes[:, :COARSE_DIMENSIONS] * self._projection_scale
            projection = np.empty((len(self), axes.shape[1]), np.float16)
            chunks = self.map_tasks(project_chunk, (self, mean, axes), split_into_chunks(len(self)))
            for chunk, points in zip(chunks, split_into_chunks(len(self)), strict=True):
                projection[points[0] : points[-1] + 1] = chunk
            self._projection = projection
        return self._projection

    def load_projections(self, points: IndexArray) -> Float32Array:
        """Returns the float32 projections of `points`."""
        return to_float32(self.project_points().take(points, axis=0))

    def scale_distance(self, distance: float) -> float:
        """Returns the greatest distance between the projections of two points that are `distance` apart."""
        return distance * self._projection_scale

    def approximate_squared_distances(self, rows: IndexArray, columns: IndexArray) -> Float32Array:
        """Returns a (rows, columns) matrix for ranking neighbours, from the projections if there are any."""
        load = self.load_vectors if self._projection is None else self.load_projections
        return multiply_distances(load(rows), load(columns))[0]

    def load_tile(
        self,
        rows: IndexArray,
        columns: IndexArray,
        labels: NDArray[np.int32],
        max_squared_distances: float | Float32Array,
    ) -> Tile | None:
        """Returns the part of the tile `rows` by `columns` where points with different `labels` may be close.

        `max_squared_distances` is a number or a (rows, columns) matrix. Projecting lengthens no distance,
        so a pair whose projections are too far apart is dropped without reading its vectors.
        """
        if self._projection is None:
            is_candidate = labels[rows][:, None] != labels[columns]
        else:
            close_indices, is_candidate = _find_close_projections(
                self.load_projections(rows),
                self.load_projections(columns),
                max_squared_distances * self._projection_scale**2,
                is_square=np.array_equal(rows, columns),
            )
            rows = rows[close_indices]
            is_candidate &= labels[rows][:, None] != labels[columns]
        has_candidate = is_candidate.any(axis=1)
        if not has_candidate.any():
            return None
        rows = rows[has_candidate]
        is_candidate = is_candidate[has_candidate]
        has_candidate = is_candidate.any(axis=0)
        columns = columns[has_candidate]
        return Tile(
            rows=rows,
            columns=columns,
            row_vectors=self.load_vectors(rows),
            column_vectors=self.load_vectors(columns),
            is_candidate=is_candidate.compress(has_candidate, axis=1),
            cosine=self.cosine,
        )

    def compute_distances(self, first: IndexArray, second: IndexArray) -> NDArray[np.float64]:
        """Returns the L2 or cosine distance of each pair (first[i], second[i]), in float64."""
        distances = np.empty(len(first))
        for pairs in split_into_chunks(len(first)):
            first_vectors, second_vectors = (
                self._take_vectors(points[pairs]).astype(np.float64) for points in (first, second)
            )
            if self.cosine:
                norm_products = np.sqrt(
                    np.vecdot(first_vectors, first_vectors) * np.vecdot(second_vectors, second_vectors)
                ).clip(1e-30)
                distances[pairs] = (1 - np.vecdot(first_vectors, second_vectors) / norm_products).clip(0, 2)
            else:
                distances[pairs] = np.linalg.norm(first_vectors - second_vectors, axis=1)
        return distances


def _find_close_projections(
    left: Float32Array, right: Float32Array, limits: float | Float32Array, *, is_square: bool
) -> tuple[IndexArray, NDArray[np.bool_]]:
    """Returns the rows of `left` that may be within the squared `limits` of a row of `right`, and their mask.

    If `is_square`, both are the same points, and a point is not paired with itself. Where the leading axes
    alone rule out most of a sample of the rows, the other axes are multiplied only for the rows that remain.
    """

    def mark_pairs(rows: IndexArray, axis_count: int | None) -> NDArray[np.bool_]:
        bounds, max_norm = multiply_distances(left[rows, :axis_count], right[:, :axis_count])
        row_limits = limits[rows] if isinstance(limits, np.ndarray) else limits
        error = _FLOAT16_TOLERANCE * (max_norm + 1)
        max_distance = np.sqrt(np.max(row_limits, initial=0))
        slack = error * (2 * max_distance + error) + 2 * _PRODUCT_TOLERANCE * max_norm**2
        is_close = bounds <= row_limits + np.float32(min(slack, 1e30))
        if is_square:
            is_close[np.arange(len(rows)), rows] = False
        return is_close

    rows = np.arange(len(left))
    if len(left) * len(right) >= _MIN_PAIRS_FOR_LEADING_AXES:
        sample = rows[:: len(rows) // _LEADING_AXES_SAMPLE_ROWS + 1]
        if mark_pairs(sample, _LEADING_AXIS_COUNT).any(axis=1).mean() < 0.5:
            rows = np.flatnonzero(mark_pairs(rows, _LEADING_AXIS_COUNT).any(axis=1))
    is_close = mark_pairs(rows, None)
    has_close_pair = is_close.any(axis=1)
    return rows[has_close_pair], is_close[has_close_pair]


def project_chunk(shared: tuple[PointSet, Float32Array, Float32Array], chunk: IndexArray) -> Float16Array:
    """Returns the points `chunk`, centred on the mean and projected on the axes in `shared`."""
    points, mean, axes = shared
    vectors = points.load_vectors(chunk)
    vectors -= mean
    return (vectors @ axes).clip(-1000, 1000).astype(np.float16)


def multiply_distances(left: Float32Array, right: Float32Array) -> tuple[Float32Array, float]:
    """Returns all squared distances, as |a|^2 - 2ab + |b|^2 in one matrix product, and the largest norm."""
    left_norms = np.vecdot(left, left)
    right_norms = np.vecdot(right, right)
    left = np.column_stack([left, left_norms, np.ones_like(left_norms)])
    right = np.column_stack([right, np.ones_like(right_norms), right_norms])
    (left if len(left) < len(right) else right)[:, :-2] *= -2
    return left @ right.T, float(np.sqrt(max(left_norms.max(initial=0), right_norms.max(initial=0))))
