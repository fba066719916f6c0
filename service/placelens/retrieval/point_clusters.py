"""Two-level k-means of projected points, in which a point's cost does not grow with the cluster count."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from placelens.retrieval.kernels import Float32Array, map_in_parallel, to_float32
from placelens.retrieval.kmeans import find_nearest_centroids, fit_kmeans
from placelens.retrieval.point_set import PointSet, multiply_distances
from placelens.retrieval.vector_reader import split_into_chunks
from placelens.utils.arrays import IndexArray

# Clusters have this many points on average, and up to four times as many in sets of millions.
_ROWS_PER_CLUSTER = 256
_MAX_SMALL_CLUSTERS = 4096
_MAX_RELATIVE_CLUSTER_SIZE = 12
# With few partitions, they cut through the natural clusters, and a shortlist misses many points' neighbours.
_MIN_PARTITIONS = 1280
_MAX_CLUSTERS_PER_PARTITION = 16
_SAMPLE_ROWS_PER_CENTROID = 32
_SHORTLIST_SAMPLE_ROWS = 32
# The points farthest from their centroid. Their partition's shortlist often lacks their nearest clusters.
_OUTLIER_FRACTION = 0.25
_BOUNDARY_FRACTION = 0.3  # of the points
_QUANTILE_SAMPLE_ROWS = 2048
_MIN_PROBES = 2  # a neighbour may be just outside even the largest cluster
_PROBE_MARGIN = 1.6  # a budget's probes, relative to the number of average clusters that it covers
_ROUNDING_DISTANCE = 0.01  # exceeds the rounding error of a distance between projections
_CHUNK_ROWS = 384  # their distances stay in the CPU cache
_TASK_ROWS = 16_384


class ProbeBudget(NamedTuple):
    """How far a point searches beyond its own cluster."""

    comparison_count: int
    shortlist_size: int  # a partition's points are scored against the centroids nearest to a sample of them
    # For the points nearest to a cluster whose majority is of another class. They form most close pairs.
    boundary_comparison_count: int | None = None
    min_comparison_count: int = 0  # made even with clusters that are too far for the pairs that are sought


class ClusterClasses(NamedTuple):
    """The classes in each cluster."""

    majority_class: NDArray[np.int32]
    minority_counts: IndexArray  # of the points in other classes than `majority_class`
    sizes: IndexArray


class _ProbePlan(NamedTuple):
    """What the tasks of `choose_probes` share."""

    centroids: Float32Array
    cluster_classes: ClusterClasses
    budget: ProbeBudget
    max_probes: int
    boundary_distance: float  # the squared distance below which `boundary_comparison_count` applies
    outlier_distance: float  # the squared distance to its centroid above which a point uses no shortlist
    max_distance: float  # between the projections of a pair that is sought


class _Partition(NamedTuple):
    """The points of one partition."""

    projections: NDArray[np.float16]
    classes: NDArray[np.int32]
    own_clusters: NDArray[np.int32]


@dataclass(frozen=True)
class PointClusters:
    """The clusters of a point set, none of them empty."""

    points: PointSet
    partitions: list[IndexArray]  # the points of each top-level cluster
    members: list[IndexArray]
    centroids: Float32Array

    @classmethod
    def fit(cls, points: PointSet) -> "PointClusters":
        """Partitions `points`, and then clusters each partition."""
        projection = points.project_points()
        small_count = len(points) // _ROWS_PER_CLUSTER + 1
        cluster_count = max(min(small_count, _MAX_SMALL_CLUSTERS), small_count // 4)
        all_points = np.arange(len(points))
        partition_count = max(
            min(cluster_count, _MIN_PARTITIONS), cluster_count // _MAX_CLUSTERS_PER_PARTITION
        )
        with threadpool_limits(1, "blas"):  # the centroids must not depend on the number of cores
            top_centroids = fit_centroids(points, all_points, partition_count)
        tasks = (projection[chunk[0] : chunk[-1] + 1] for chunk in split_into_chunks(len(points)))
        assignments = np.concatenate(list(points.map_tasks(assign_projections, top_centroids, tasks)))
        max_size = _MAX_RELATIVE_CLUSTER_SIZE * len(points) // cluster_count
        partitions = group_values(all_points, assignments, partition_count)
        partitions = _limit_sizes(partitions, max_size * cluster_count // partition_count)

        def split_partition(rows: IndexArray) -> tuple[list[IndexArray], list[Float32Array]]:
            groups = [rows]
            if (count := round(cluster_count * len(rows) / len(points))) > 1:
                nearest = find_nearest_centroids(
                    points.load_projections(rows), fit_centroids(points, rows, count)
                )
                groups = group_values(rows, nearest, count)
            groups = _limit_sizes(groups, max_size)
            return groups, [points.load_projections(group).mean(axis=0) for group in groups]

        members = []
        means = []
        for groups, group_means in map_in_parallel(split_partition, partitions):
            members += groups
            means += group_means
        return cls(points, partitions, members, np.stack(means))

    def count_classes(self, classes: NDArray[np.int32]) -> ClusterClasses:
        """Summarises the `classes` of each cluster's points."""
        class_counts = (np.unique(classes[rows], return_counts=True) for rows in self.members)
        majorities = np.array([(values[counts.argmax()], counts.max()) for values, counts in class_counts])
        sizes = np.array([len(rows) for rows in self.members])
        return ClusterClasses(majorities[:, 0].astype(np.int32), sizes - majorities[:, 1], sizes)

    def find_probing_points(
        self,
        classes: NDArray[np.int32],
        cluster_classes: ClusterClasses,
        budget: ProbeBudget,
        max_distance: float = np.inf,
    ) -> Iterator[IndexArray]:
        """Yields, for each cluster, the points of other clusters that are to be compared with it.

        A point skips the clusters that contain only its own class, so distant classes are still reached.
        It also skips those that are not needed to find the pairs within `max_distance`.
        """
        own_clusters = np.empty(len(classes), np.int32)
        for cluster, rows in enumerate(self.members):
            own_clusters[rows] = cluster
        boundary_distance = -np.inf
        if budget.boundary_comparison_count:
            boundary_distance = self._estimate_boundary_distance(classes, cluster_classes)
        max_comparisons = budget.boundary_comparison_count or budget.comparison_count
        max_probes = _MIN_PROBES + math.ceil(_PROBE_MARGIN * max_comparisons / cluster_classes.sizes.mean())
        plan = _ProbePlan(
            centroids=self.centroids,
            cluster_classes=cluster_classes,
            budget=budget,
            max_probes=max_probes,
            boundary_distance=boundary_distance,
            outlier_distance=self._estimate_outlier_distance(own_clusters),
            max_distance=self.points.scale_distance(max_distance),
        )
        projection = self.points.project_points()
        # Within a partition, sorting by class gives most chunks a single class, which is faster to mask.
        batches = _batch_partitions([rows[classes[rows].argsort(kind="stable")] for rows in self.partitions])
        tasks = (
            [_Partition(projection.take(rows, axis=0), classes[rows], own_clusters[rows]) for rows in batch]
            for batch in batches
        )
        results = self.points.map_tasks(choose_probes, plan, tasks)
        parts: list[list[NDArray[Any]]] = [[np.empty(0, np.int32)] for _ in self.members]
        for (indices, ends), batch in zip(results, batches, strict=True):
            probing_points = np.concatenate(batch, dtype=np.int32)[indices]
            starts = np.append(0, ends[:-1])
            for cluster in np.flatnonzero(ends > starts).tolist():
                parts[cluster].append(probing_points[starts[cluster] : ends[cluster]])
        parts.reverse()
        while parts:  # frees the parts as they are joined
            yield np.concatenate(parts.pop())

    def _estimate_outlier_distance(self, own_clusters: NDArray[np.int32]) -> float:
        """Returns the squared distance to their centroid that `_OUTLIER_FRACTION` of the points exceed."""
        sample = np.random.default_rng(0).integers(0, len(own_clusters), _QUANTILE_SAMPLE_ROWS)
        projections = self.points.load_projections(sample)
        distances = _compute_row_distances(projections, self.centroids[own_clusters[sample]])
        return float(np.quantile(distances, 1 - _OUTLIER_FRACTION))

    def _estimate_boundary_distance(
        self, classes: NDArray[np.int32], cluster_classes: ClusterClasses
    ) -> float:
        """Returns the squared distance to another class's cluster that `_BOUNDARY_FRACTION` are within."""
        sample = np.random.default_rng(0).integers(0, len(classes), _QUANTILE_SAMPLE_ROWS)
        projections = self.points.load_projections(sample)
        with threadpool_limits(1, "blas"):  # the result must not depend on the number of cores
            distances = multiply_distances(projections, self.centroids)[0]
        _mask_own_classes(distances, classes[sample], cluster_classes.majority_class)
        return float(np.sort(distances.min(axis=1))[int(_BOUNDARY_FRACTION * len(sample))])


def fit_centroids(points: PointSet, rows: IndexArray, count: int) -> Float32Array:
    """Returns `count` k-means centroids of the projections of a sample of `rows`."""
    sample_size = min(len(rows), _SAMPLE_ROWS_PER_CENTROID * count)
    sample = np.random.default_rng(0).choice(rows, sample_size, replace=False)
    return fit_kmeans(points.load_projections(sample), count)


def assign_projections(centroids: Float32Array, half_projections: NDArray[np.float16]) -> IndexArray:
    """Returns the nearest of `centroids` to each point of a task."""
    return find_nearest_centroids(to_float32(half_projections), centroids)


def _mask_own_classes(
    distances: Float32Array, row_classes: NDArray[np.int32], column_classes: NDArray[np.int32]
) -> None:
    """Sets `distances` to inf where the row's and the column's classes are equal."""
    for shared_class in np.intersect1d(row_classes, column_classes[column_classes >= 0]):
        rows = np.flatnonzero(row_classes == shared_class)
        span = slice(rows[0], rows[-1] + 1)
        offsets = np.where(column_classes == shared_class, np.float32(np.inf), np.float32(0))
        distances[span if span.stop - span.start == len(rows) else rows] += offsets


def choose_probes(plan: _ProbePlan, partitions: list[_Partition]) -> tuple[NDArray[np.int32], IndexArray]:
    """Returns the indices of the points of `partitions` that probe each cluster, and where each part ends."""
    clusters = np.vstack([_choose_partition_probes(plan, partition) for partition in partitions])
    is_probed = clusters >= 0
    return _sort_by_group(np.nonzero(is_probed)[0].astype(np.int32), clusters[is_probed], len(plan.centroids))


def _choose_partition_probes(plan: _ProbePlan, partition: _Partition) -> NDArray[np.int32]:
    """Returns the clusters that each point of `partition` probes, as (points, probes) padded with -1."""
    projections = to_float32(partition.projections)
    majority_class, minority_counts, _ = plan.cluster_classes
    sole_class = np.where(minority_counts == 0, majority_class, -1)
    own_clusters, own_indices = np.unique(partition.own_clusters, return_inverse=True)
    max_margins = _compute_max_margins(plan.centroids[own_clusters], plan.centroids, plan.max_distance)
    own_distances = _compute_row_distances(projections, plan.centroids[partition.own_clusters])
    probes = np.full((len(projections), plan.max_probes + 1), -1, np.int32)

    def fill_probes(all_rows: IndexArray, candidates: IndexArray) -> None:
        centroids = plan.centroids[candidates]
        for start in range(0, len(all_rows), _CHUNK_ROWS):
            rows = all_rows[start : start + _CHUNK_ROWS]
            distances = multiply_distances(projections[rows], centroids)[0]
            _mask_own_classes(distances, partition.classes[rows], sole_class[candidates])
            distances, columns = _find_smallest(distances, plan.max_probes + 1)
            clusters = candidates[columns]
            margins = distances - own_distances[rows, None]
            is_probed = _apply_budget(
                plan,
                distances,
                clusters,
                classes=partition.classes[rows],
                own_clusters=partition.own_clusters[rows],
                is_within_margin=margins <= max_margins[own_indices[rows, None], clusters],
            )
            probes[rows, : clusters.shape[1]] = np.where(is_probed, clusters, -1)

    is_shortlisted = (own_distances <= plan.outlier_distance) & (
        plan.budget.shortlist_size < len(plan.centroids)
    )
    fill_probes(np.flatnonzero(~is_shortlisted), np.arange(len(plan.centroids)))
    if len(rows := np.flatnonzero(is_shortlisted)):
        sample = rows[:: len(rows) // _SHORTLIST_SAMPLE_ROWS + 1]
        distances = multiply_distances(projections[sample], plan.centroids)[0]
        shortlist = _make_shortlist(distances, plan.budget.shortlist_size // 2)
        _mask_own_classes(distances, partition.classes[sample], sole_class)
        fill_probes(rows, np.union1d(shortlist, _make_shortlist(distances, plan.budget.shortlist_size)))
    return probes


def _compute_row_distances(first: Float32Array, second: Float32Array) -> Float32Array:
    """Returns the squared distance between each row of `first` and the same row of `second`."""
    offsets = first - second
    return np.vecdot(offsets, offsets)


def _find_smallest(distances: Float32Array, count: int) -> tuple[Float32Array, IndexArray]:
    """Returns each row's `count` smallest values, rounded down, and their columns. Overwrites `distances`.

    Non-negative floats sort as their bits do, so the lowest bits can carry the column. This is several times
    faster than `argpartition`.
    """
    column_mask = (1 << distances.shape[1].bit_length()) - 1
    keys = distances.view(np.int32)
    keys &= ~column_mask
    keys |= np.arange(keys.shape[1], dtype=np.int32)
    keys.partition(min(count, keys.shape[1]) - 1, axis=1)
    keys = np.sort(keys[:, :count], axis=1)
    return (keys & ~column_mask).view(np.float32), (keys & column_mask).astype(np.int64)


def _compute_max_margins(
    own_centroids: Float32Array, other_centroids: Float32Array, max_distance: float
) -> Float32Array:
    """Returns, for each two centroids, the margin above which a point of the first need not probe the second.

    Let p be in the cluster with centroid a, and q in the one with centroid b. The margin of p is
    |p - b|^2 - |p - a|^2, and that of q is |q - a|^2 - |q - b|^2. Their sum is 2 (q - p) . (b - a), so at
    least one of them is at most |q - p| |b - a|. That point's probe finds the pair.
    """
    distances = np.sqrt(multiply_distances(own_centroids, other_centroids)[0].clip(0))
    return (distances + _ROUNDING_DISTANCE) * (max_distance + _ROUNDING_DISTANCE)


def _apply_budget(
    plan: _ProbePlan,
    distances: Float32Array,
    clusters: IndexArray,
    *,
    classes: NDArray[np.int32],
    own_clusters: NDArray[np.int32],
    is_within_margin: NDArray[np.bool_],
) -> NDArray[np.bool_]:
    """Returns which of each point's nearest `clusters`, at the squared `distances`, it probes."""
    majority_class, minority_counts, sizes = plan.cluster_classes
    is_majority = majority_class[clusters] == classes[:, None]
    costs = np.where(is_majority, minority_counts[clusters], sizes[clusters])
    costs *= clusters != own_clusters[:, None]
    costs *= is_within_margin | (costs.cumsum(axis=1) - costs < plan.budget.min_comparison_count)
    is_boundary = (~is_majority & (distances < plan.boundary_distance)).any(axis=1, keepdims=True)
    limits = np.where(is_boundary, plan.budget.boundary_comparison_count or 0, plan.budget.comparison_count)
    has_budget = (costs.cumsum(axis=1) - costs < limits) | ((costs > 0).cumsum(axis=1) <= _MIN_PROBES)
    is_probed: NDArray[np.bool_] = has_budget & (costs > 0)
    return is_probed


def _batch_partitions(partitions: list[IndexArray]) -> list[list[IndexArray]]:
    """Groups consecutive `partitions` into tasks of about `_TASK_ROWS` points."""
    task_numbers = np.cumsum([len(rows) for rows in partitions]) // _TASK_ROWS
    bounds = [0, *np.flatnonzero(np.diff(task_numbers)) + 1, len(partitions)]
    return [partitions[start:stop] for start, stop in pairwise(bounds) if stop > start]


def _make_shortlist(distances: Float32Array, size: int) -> IndexArray:
    """Returns the `size` columns that come nearest to the lowest distance of some row."""
    lowest = distances.min(axis=1, keepdims=True, initial=np.finfo(np.float32).max)
    return (distances - lowest).min(axis=0).argpartition(size)[:size]


def _limit_sizes(groups: list[IndexArray], max_size: int) -> list[IndexArray]:
    """Drops the empty `groups`, and splits those above `max_size`, which equal vectors produce."""
    return [part for rows in groups if len(rows) for part in np.array_split(rows, -(-len(rows) // max_size))]


def group_values(values: NDArray[Any], groups: NDArray[np.integer], group_count: int) -> list[IndexArray]:
    """Splits `values` into one array for each group number."""
    sorted_values, ends = _sort_by_group(values, groups, group_count)
    return np.split(sorted_values, ends[:-1])


def _sort_by_group(
    values: NDArray[Any], groups: NDArray[np.integer], group_count: int
) -> tuple[NDArray[Any], IndexArray]:
    """Returns `values` in the order of their `groups`, and the index at which each group ends."""
    keys = groups.astype(np.min_scalar_type(group_count))  # up to 16 bits are sorted in linear time
    return values[np.argsort(keys, kind="stable")], np.bincount(groups, minlength=group_count).cumsum()
