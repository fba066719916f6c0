"""Finds the small cells of a three-way table that the published counts already leave free.

Hypercubes find only simple alternatives to the true table, and in a large sparse table they would suppress
many totals needlessly. Iterative proportional fitting finds others: it moves a batch of small cells to a
target, and rescales the suppressed cells until every published total holds again. The result is a witness for
the cells that stayed at the target.
"""

from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from placelens.analysis.hypercubes import CountLimits, Counts, Mask
from placelens.utils.arrays import IndexArray, rank_within_groups

_MOVING_STEPS = 40
_MAX_FITTING_STEPS = 600
_TOLERANCE = 0.02  # in photos, on every total
_OVERRELAXATION = 1.25  # an exponent on small corrections, which speeds up convergence
_NEAR_ZERO = 1e-4  # a cell that is exactly 0 could not be rescaled
_MAX_ATTEMPTS = 3  # for each cell
_MAX_WITNESSES = 100
_MAX_CONSECUTIVE_FAILURES = 5
_LOWERED_PHOTOS = 3  # the typical shift of a small cell to 0

Values = NDArray[np.float64]


class _Margin:
    """The totals over some `axes`, as bounds on the sums of their suppressed innermost `cells`."""

    def __init__(
        self, counts: Counts, is_suppressed: Mask, limits: CountLimits, cells: Any, axes: tuple[int, ...]
    ) -> None:
        self.plane = tuple(slice(1) if axis in axes else slice(1, None) for axis in range(counts.ndim))
        self.shape = counts[self.plane].shape
        totals = counts[self.plane].ravel()
        indices = [(index - 1) * (axis not in axes) for axis, index in enumerate(cells)]
        self.indices = np.ravel_multi_index(indices, self.shape)
        self._size = totals.size
        remainders = self.sum_cells(counts[cells])
        is_free = is_suppressed[self.plane].ravel()
        self.lower = remainders - is_free * np.maximum(totals - limits.lower[self.plane].ravel(), 0)
        self.upper = remainders + is_free * np.maximum(limits.upper[self.plane].ravel() - totals, 0)

    def sum_cells(self, values: NDArray[Any]) -> Any:
        return np.bincount(self.indices, values, self._size)

    def rescale_cells(self, values: Values) -> float:
        """Scales `values` in place so that their sums approach the bounds. Returns the largest violation."""
        sums = self.sum_cells(values) + 1e-200
        bounded = sums.clip(self.lower, self.upper)
        factors = bounded / sums
        values *= (factors * factors.clip(0.7, 1.4) ** (_OVERRELAXATION - 1))[self.indices]
        return float(np.abs(bounded - sums).max())

    def move_totals(self, values: Values, totals: IndexArray, target: int) -> None:
        """Scales `values` in place so that `totals` are at least a little over `target`, or else near 0."""
        sums = self.sum_cells(values)[totals] + 1e-200
        factors = np.ones(self._size)
        factors[totals] = np.maximum((target + 0.5) / sums, 1) if target else np.minimum(_NEAR_ZERO / sums, 1)
        values *= factors[self.indices]


def find_unconstrained_cells(
    counts: Counts, is_suppressed: Mask, is_candidate: Mask, limits: CountLimits, target: int
) -> Mask:
    """Returns the cells among `is_candidate` that a witness moves to `target` or more, or to 0."""
    cells = tuple(index + 1 for index in np.nonzero(is_suppressed[1:, 1:, 1:]))
    margins = [
        _Margin(counts, is_suppressed, limits, cells, axes)
        for axis_count in (3, 2, 1, 0)
        for axes in combinations(range(3), axis_count)
    ]
    constraints = margins[:-1]  # the last margin is the cells themselves
    # Where the published counts force a cell to be 0, fitting approaches that slowly. So it is done once.
    start_values = counts[cells].astype(np.float64) + 0.1
    for _ in range(_MAX_FITTING_STEPS):
        if _rescale_cells(start_values, constraints) < _TOLERANCE / 10:
            break

    rng = np.random.default_rng(0)
    is_unconstrained = np.zeros(counts.shape, bool)
    for margin in margins:
        attempt_counts = np.where(is_candidate[margin.plane].ravel(), 0, _MAX_ATTEMPTS)
        failure_count = 0
        for _ in range(_MAX_WITNESSES):
            is_pending = (attempt_counts < _MAX_ATTEMPTS) & ~is_unconstrained[margin.plane].ravel()
            if not is_pending.any() or failure_count == _MAX_CONSECUTIVE_FAILURES:
                break
            pending = rng.permutation(np.flatnonzero(is_pending))
            batch = _select_batch(pending, margin, constraints, max(target, _LOWERED_PHOTOS))
            attempt_counts[batch] += 1
            failure_count += 1
            if (values := _fit_witness(start_values, constraints, margin, batch, target)) is not None:
                sums = margin.sum_cells(values).reshape(margin.shape)
                is_unconstrained[margin.plane] |= sums >= target if target else sums < _TOLERANCE
                failure_count = 0
    return is_unconstrained & is_candidate


def _fit_witness(
    start_values: Values, constraints: list[_Margin], margin: _Margin, totals: IndexArray, target: int
) -> Values | None:
    """Moves `totals` of `margin` towards `target`. Returns None if the published totals are not restored."""
    values = start_values.copy()
    for step in range(_MAX_FITTING_STEPS):
        if step < _MOVING_STEPS:
            margin.move_totals(values, totals, target)
        if _rescale_cells(values, constraints) < _TOLERANCE:
            return values
    return None


def _rescale_cells(values: Values, constraints: list[_Margin]) -> float:
    """Takes one step of iterative proportional fitting, and returns a bound on any total's violation."""
    return sum(constraint.rescale_cells(values) for constraint in constraints)


def _select_batch(totals: IndexArray, margin: _Margin, constraints: list[_Margin], shift: int) -> IndexArray:
    """Returns the first `totals` of `margin`, whose shifts take up to a third of each total above them."""
    cell_indices = np.zeros(len(margin.lower), np.int64)  # any one cell of each total
    cell_indices[margin.indices] = np.arange(len(margin.indices))
    for constraint in reversed(constraints):
        if all(size in (1, own_size) for size, own_size in zip(constraint.shape, margin.shape, strict=True)):
            parents = constraint.indices[cell_indices[totals]]
            ranks = rank_within_groups(parents, np.arange(len(totals)))
            totals = totals[ranks < np.maximum(constraint.upper[parents] // (3 * shift), 1)]
    return totals
