"""Chooses which points to compare: all pairs, or only likely near neighbours."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from placelens.retrieval.kernels import Float32Array, map_in_parallel
from placelens.retrieval.kmeans import score_centroids
from placelens.retrieval.point_clusters import PointClusters, ProbeBudget, fit_centroids, group_values
from placelens.retrieval.point_set import PointSet
from placelens.utils.arrays import IndexArray
from placelens.utils.progress import ProgressCallback

# Two arrays of points. Each point of the first is compared with each point of the second.
PairBlock = tuple[IndexArray, IndexArray]

# Up to this many rows, comparing all pairs takes seconds.
MAX_ROWS_FOR_EXACT_PAIRS = 30_000
# With fewer rows than this, comparing all pairs is faster than finding principal axes to filter them with.
MIN_ROWS_FOR_PROJECTION = 6000
_TILE_SIZE = 1536
_COMPARISONS_PER_TASK = 30_000_000
_COMPARISONS_PER_LOADED_POINT = 50  # equal in time
_MAX_BOUNDARY_CENTROIDS = 4096
_BOUNDARY_COMPARISONS_PER_ROW = 6000


def batch_tiles(blocks: Iterable[PairBlock]) -> Iterator[list[PairBlock]]:
    """Cuts `blocks` into tiles that fit the CPU cache, and yields them in lists of about equal work."""
    tiles = []
    comparison_count = 0
    for first, second in blocks:
        for row in range(0, len(first), _TILE_SIZE):
            for column in range(0, len(second), _TILE_SIZE):
                rows = first[row : row + _TILE_SIZE]
                columns = second[column : column + _TILE_SIZE]
                tiles.append((rows, columns))
                comparison_count += (len(rows) + _COMPARISONS_PER_LOADED_POINT) * (
                    len(columns) + _COMPARISONS_PER_LOADED_POINT
                )
                if comparison_count >= _COMPARISONS_PER_TASK:
                    yield tiles
                    tiles = []
                    comparison_count = 0
    if tiles:
        yield tiles


def iter_all_pair_blocks(points: IndexArray, progress: ProgressCallback) -> Iterator[PairBlock]:
    """Yields blocks that cover all pairs of `points`, including some twice, and self-pairs."""
    total = len(points) ** 2
    for start in range(0, len(points), _TILE_SIZE):
        progress("Comparing", total - (len(points) - start) ** 2, total)
        yield points[start : start + _TILE_SIZE], points[start:]


def track_blocks(blocks: list[PairBlock], stage: str, progress: ProgressCallback) -> Iterator[PairBlock]:
    """Yields `blocks`, and reports how many were taken."""
    for index, block in enumerate(blocks):
        progress(stage, index, len(blocks))
        yield block


def find_neighbour_blocks(
    clusters: PointClusters, classes: NDArray[np.int32], budget: ProbeBudget, max_distance: float = np.inf
) -> list[PairBlock]:
    """Returns blocks that pair each point with other classes' points in the clusters nearest to its own.

    Pairs that are more than `max_distance` apart may be left out.
    """
    cluster_classes = clusters.count_classes(classes)
    probing_points = clusters.find_probing_points(classes, cluster_classes, budget, max_distance)
    blocks = []
    for cluster, (members, queries) in enumerate(zip(clusters.members, probing_points, strict=True)):
        if cluster_classes.minority_counts[cluster] > len(members) // 2:
            blocks.append((queries, members))
        else:  # skip pairs within the majority class
            majority_class = cluster_classes.majority_class[cluster]
            is_majority = classes[queries] == majority_class
            blocks.append((queries[~is_majority], members))
            blocks.append((queries[is_majority], members[classes[members] != majority_class]))
    return blocks


def iter_class_boundary_blocks(
    points: PointSet, classes: NDArray[np.int32], min_points: int, progress: ProgressCallback
) -> Iterator[PairBlock]:
    """Yields, for each pair of classes, the points of each that are nearest to the other.

    Each class contributes at least `min_points` points, if it has them, however far apart they are.
    """
    members = group_values(np.arange(len(points)), classes, classes.max() + 1)
    class_count = len(members)
    boundary_size = max(min_points, int(np.sqrt(_BOUNDARY_COMPARISONS_PER_ROW * len(points)) / class_count))
    points.project_points()
    centroid_count = min(256, _MAX_BOUNDARY_CENTROIDS // class_count)
    centroids = list(
        map_in_parallel(lambda rows: fit_centroids(points, rows, min(centroid_count, len(rows))), members)
    )
    starts = np.cumsum([0, *map(len, centroids[:-1])])
    all_centroids = np.vstack(centroids)

    def compute_class_distances(rows: IndexArray) -> Float32Array:
        """Returns half the squared distance from each of `rows` to each class's nearest centroid."""
        projection = points.load_projections(rows)
        nearest = np.maximum.reduceat(score_centroids(projection, all_centroids), starts, axis=1)
        return 0.5 * np.vecdot(projection, projection)[:, None] - nearest

    boundaries = []
    for class_index, rows in enumerate(members):
        progress("Finding frontiers", class_index, class_count)
        candidates = np.empty((0, class_count), np.int32)
        distances = np.empty((0, class_count), np.float32)
        for batch in np.array_split(rows, len(rows) // max(4 * boundary_size, 8192) + 1):
            distances = np.vstack(
                [
                    distances,
                    *map_in_parallel(compute_class_distances, np.array_split(batch, len(batch) // 256 + 1)),
                ]
            )
            candidates = np.vstack(
                [candidates, np.repeat(batch.astype(np.int32)[:, None], class_count, axis=1)]
            )
            best = np.argpartition(distances, min(boundary_size, len(distances)) - 1, axis=0)[:boundary_size]
            candidates = np.take_along_axis(candidates, best, 0)
            distances = np.take_along_axis(distances, best, 0)
        boundaries.append(candidates)
    for first_class in range(class_count):
        progress("Comparing frontiers", first_class, class_count)
        for second_class in range(first_class):
            yield (
                np.sort(boundaries[first_class][:, second_class]),
                np.sort(boundaries[second_class][:, first_class]),
            )
