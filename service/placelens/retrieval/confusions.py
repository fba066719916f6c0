"""The closest pairs of points whose classes differ."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from placelens.retrieval import pairs
from placelens.retrieval.kernels import Float32Array
from placelens.retrieval.pairs import PairBlock
from placelens.retrieval.point_clusters import PointClusters, ProbeBudget
from placelens.retrieval.point_set import PointSet
from placelens.utils.arrays import IndexArray
from placelens.utils.progress import ProgressCallback

# The smallest classes, up to this many rows in total, are compared with every row.
_MAX_RARE_CLASS_ROWS = 2048
_PROBE_BUDGET = ProbeBudget(comparison_count=4000, shortlist_size=4608, boundary_comparison_count=9000)
# The closest pairs of two distant classes can lie anywhere, so every point gets the same budget.
_PER_PAIR_PROBE_BUDGET = ProbeBudget(comparison_count=6000, shortlist_size=4608)


class _Problem(NamedTuple):
    points: PointSet
    classes: NDArray[np.int32]
    k: int
    per_pair: bool


def find_cross_class_pairs(
    points: PointSet,
    classes: NDArray[np.int32],
    k: int,
    *,
    per_pair: bool,
    exact: bool,
    progress: ProgressCallback,
) -> tuple[IndexArray, IndexArray]:
    """Returns the `k` closest pairs overall, or for each pair of classes if `per_pair`.

    `classes` holds consecutive class numbers from 0. The result is two aligned arrays of points.
    """
    problem = _Problem(points, classes, k, per_pair)
    closest = _ClosestPairs(problem)
    class_sizes = np.bincount(classes)
    if len(class_sizes) < 2:
        return closest.get_pairs()
    is_approximate = not exact and len(points) > pairs.MAX_ROWS_FOR_EXACT_PAIRS
    with points.join_cluster():
        if is_approximate or len(points) >= pairs.MIN_ROWS_FOR_PROJECTION:
            progress("Projecting", 0, None)
            points.project_points()
        if is_approximate:
            _add_likely_pairs(closest, problem, progress)
            cross_class_pair_count = (len(points) ** 2 - int(class_sizes @ class_sizes)) // 2
            if per_pair or len(closest.get_pairs()[0]) >= min(k, cross_class_pair_count):
                return closest.get_pairs()
        # Shuffle, so that the first tiles set a threshold for every class pair and later tiles add few
        # candidates.
        closest.add_blocks(
            pairs.iter_all_pair_blocks(np.random.default_rng(0).permutation(len(points)), progress)
        )
    return closest.get_pairs()


def _add_likely_pairs(closest: "_ClosestPairs", problem: _Problem, progress: ProgressCallback) -> None:
    """Runs the approximate search, which is exact for rare classes."""
    points = problem.points
    classes = problem.classes
    class_sizes = np.bincount(classes)
    smallest_first = np.argsort(class_sizes, kind="stable")
    is_rare_class = np.zeros(len(class_sizes), bool)
    is_rare_class[smallest_first] = class_sizes[smallest_first].cumsum() <= _MAX_RARE_CLASS_ROWS
    if np.count_nonzero(~is_rare_class) > 1:
        if problem.per_pair:
            closest.add_blocks(list(pairs.iter_class_boundary_blocks(points, classes, problem.k, progress)))
        progress("Clustering", 0, None)
        clusters = PointClusters.fit(points)
        # The pairs within clusters come first, because they lower the thresholds most.
        blocks = [(members, members) for members in clusters.members if np.ptp(classes[members])]
        closest.add_blocks(pairs.track_blocks(blocks, "Comparing", progress))
        progress("Finding neighbours", 0, None)
        budget = _PER_PAIR_PROBE_BUDGET if problem.per_pair else _PROBE_BUDGET
        blocks = pairs.find_neighbour_blocks(clusters, classes, budget, closest.get_max_distance())
        closest.add_blocks(pairs.track_blocks(blocks, "Comparing neighbours", progress))
    progress("Comparing small classes", 0, None)
    closest.add_blocks([(np.flatnonzero(is_rare_class[classes]), np.arange(len(points)))])


def find_closest_in_tiles(
    problem: _Problem, task: tuple[list[PairBlock], Float32Array]
) -> tuple[IndexArray, Float32Array]:
    """Returns the keys and squared distances of the closest pairs in a task's tiles, below its thresholds."""
    tiles, thresholds = task
    closest = _ClosestPairs(problem, thresholds)
    for rows, columns in tiles:
        closest.add_tile(rows, columns)
    return closest.prune_pairs()


class _ClosestPairs:
    """The `k` closest pairs so far in each group.

    There is one group for each pair of classes if `per_pair`, and otherwise a single group. Of equally close
    pairs, the first added wins. The result therefore does not depend on how recent a task's thresholds are.
    """

    def __init__(self, problem: _Problem, thresholds: Float32Array | None = None) -> None:
        self._problem = problem
        if thresholds is None:
            group_dimension = problem.classes.max(initial=0) + 1 if problem.per_pair else 1
            thresholds = np.full((group_dimension, group_dimension), np.inf, np.float32)
            if problem.per_pair:
                np.fill_diagonal(thresholds, 0)
        # A candidate's squared distance must be below the threshold of its two classes.
        self._thresholds = thresholds.copy()
        # A pair's key is lower_point * len(points) + higher_point.
        self._keys = [np.empty(0, np.int64)]
        self._squared_distances = [np.empty(0, np.float32)]
        self._pending_count = 0

    def add_blocks(self, blocks: Iterable[PairBlock]) -> None:
        """Compares the points of `blocks` in parallel, and retains the closest pairs."""
        tasks = ((tiles, self._thresholds.copy()) for tiles in pairs.batch_tiles(blocks))
        for result in self._problem.points.map_tasks(find_closest_in_tiles, self._problem, tasks):
            self._add_pairs(*result)
        self.prune_pairs()

    def add_tile(self, rows: IndexArray, columns: IndexArray) -> None:
        """Compares `rows` with `columns` in this thread, and retains the closest pairs."""
        points, classes, k, _ = self._problem
        thresholds = self._get_thresholds(rows, columns)
        if not np.any(thresholds):  # no pair can be closer than an exact copy
            return
        tile = points.load_tile(rows, columns, classes, thresholds)
        if tile is None:
            return
        thresholds = self._get_thresholds(tile.rows, tile.columns)
        estimates, max_error = tile.estimate_squared_distances()
        flat_indices = np.flatnonzero(tile.is_candidate & (estimates < thresholds + max_error))
        max_candidates = 2 * k  # a tile may contain a pair in both orders
        # The limit applies to each group, so only a tile that is within one group can be truncated.
        if len(flat_indices) > max_candidates and isinstance(thresholds, float):
            estimates = estimates.ravel()[flat_indices]
            cutoff = np.partition(estimates, max_candidates)[max_candidates] + 2 * max_error
            flat_indices = flat_indices[estimates <= cutoff]
        first = tile.rows[flat_indices // len(tile.columns)].astype(np.int64)
        second = tile.columns[flat_indices % len(tile.columns)]
        keys = np.minimum(first, second) * len(points) + np.maximum(first, second)
        self._add_pairs(keys, tile.compute_squared_distances(flat_indices))

    def _get_thresholds(self, rows: IndexArray, columns: IndexArray) -> float | Float32Array:
        """Returns the threshold of each pair of `rows` and `columns`, or a number if all are in one group."""
        if not self._problem.per_pair:
            return float(self._thresholds[0, 0])
        row_classes = self._problem.classes[rows]
        column_classes = self._problem.classes[columns]
        if np.ptp(row_classes) or np.ptp(column_classes):
            return self._thresholds[row_classes].take(column_classes, axis=1)
        return float(self._thresholds[row_classes[0], column_classes[0]])

    def _add_pairs(self, keys: IndexArray, squared_distances: Float32Array) -> None:
        if len(keys):
            self._keys.append(keys)
            self._squared_distances.append(squared_distances)
            self._pending_count += len(keys)
            if self._pending_count > len(self._keys[0]):
                self.prune_pairs()

    def get_max_distance(self) -> float:
        """Returns the distance beyond which no pair can be retained. It is inf until every group is full."""
        return float(np.sqrt(self._thresholds.max()))

    def get_pairs(self) -> tuple[IndexArray, IndexArray]:
        """Returns the lower and the higher point of each retained pair."""
        return np.divmod(self.prune_pairs()[0], max(1, len(self._problem.points)))

    def prune_pairs(self) -> tuple[IndexArray, Float32Array]:
        """Retains each group's `k` closest pairs and lowers the thresholds. Returns keys and distances."""
        points, classes, k, _ = self._problem
        keys, first_indices = np.unique(np.concatenate(self._keys), return_index=True)
        squared_distances = np.concatenate(self._squared_distances)[first_indices]
        group_dimension = len(self._thresholds)
        low_class, high_class = np.sort(
            classes[np.array(np.divmod(keys, max(1, len(points))))] % group_dimension, axis=0
        )
        groups = low_class * group_dimension + high_class
        order = np.lexsort((first_indices, squared_distances, groups))
        ranks = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
        retained = order[ranks < k]
        kth_pairs = order[ranks == k - 1]
        low_class = low_class[kth_pairs]
        high_class = high_class[kth_pairs]
        thresholds = np.minimum(squared_distances[kth_pairs], self._thresholds[low_class, high_class])
        self._thresholds[low_class, high_class] = thresholds
        self._thresholds[high_class, low_class] = thresholds
        self._keys = [keys[retained]]
        self._squared_distances = [squared_distances[retained]]
        self._pending_count = 0
        return self._keys[0], self._squared_distances[0]
