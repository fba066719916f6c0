"""Cell suppression: selects the counts to withhold so that the published ones do not narrow a small count.

A table has its totals at index 0 of each axis. A small cell is one that has photos, from fewer than
`min_count` contributors. The published counts must allow it every value from 0 to `min_count`.
"""

from itertools import product
from typing import Any, NamedTuple

import numpy as np

from placelens.analysis.hypercubes import LEVEL_COST_FACTOR, Costs, CountLimits, Counts, HypercubeSearch, Mask
from placelens.analysis.witness_tables import find_unconstrained_cells
from placelens.utils.arrays import get_unique_values

_MIN_CELLS_FOR_WITNESSES = 100
_MIN_TABLE_SIZE_FOR_SHORTCUT = 20_000  # cells; the witness tables of a smaller table take seconds
_NEGLIGIBLE_TOTAL_FRACTION = 0.01
_TOP_CLASS_COST_FACTOR = 100
_PERIOD_COST_FACTOR = 0.1  # of a single period's cell, relative to another cell of its level


class Contributions(NamedTuple):
    """The distinct pairs of a small cell, as an index on each axis, and one of its contributors."""

    cells: Counts  # (axes, pairs)
    contributors: Counts


def compute_suppression_mask(
    counts: Counts,
    contributor_counts: Counts,
    min_count: int,
    *,
    withheld: Mask | None = None,
    limits: CountLimits | None = None,
    contributions: Contributions | None = None,
) -> Mask:
    """Masks the cells with `contributor_counts` below `min_count`, empty ones too, and their complements.

    `withheld` masks cells that are not published in any case. Without `contributions`, no contributor is
    assumed to be in two cells.
    """
    is_small = contributor_counts < min_count
    # A cell's cost is the information that is lost with it. Its level is the number of axes that it sums.
    axis_indices: Any = np.indices(counts.shape, sparse=True)
    levels: Any = sum((index == 0) & (index.size > 1) for index in axis_indices)
    costs = np.ascontiguousarray(np.sqrt(counts) * ~is_small * LEVEL_COST_FACTOR**levels)
    if withheld is not None:
        costs[withheld] = 0
    limits = limits or CountLimits.create_unbounded(counts.shape)
    is_top = limits.lower > 0  # only a region's top class has a lower limit
    costs[is_top] *= _TOP_CLASS_COST_FACTOR
    is_three_way = counts.ndim == 3 and min(counts.shape) > 1
    if is_three_way:
        # The many small cells of single periods must not cost a region its top class or its total.
        costs[is_top] *= LEVEL_COST_FACTOR
        costs[:, 0, 0] *= LEVEL_COST_FACTOR
        costs[:, 1:] *= _PERIOD_COST_FACTOR
    search = HypercubeSearch(counts, costs, limits)
    is_protected = is_small & (counts > 0)
    # Totals come first, since what is suppressed for them frees most of the cells below.
    for level, target in product(reversed(range(counts.ndim + 1)), (min_count, 0)):
        shifts = (np.maximum(target - counts, 0) if target else -counts) * (is_protected & (levels == level))
        if is_three_way and np.count_nonzero(shifts) >= _MIN_CELLS_FOR_WITNESSES:
            is_large = counts.size >= _MIN_TABLE_SIZE_FOR_SHORTCUT
            if is_large and _protect_cells_if_cheap(search, shifts, costs, limits, levels):
                continue
            shifts[find_unconstrained_cells(counts, costs == 0, shifts != 0, limits, target)] = 0
        search.protect_cells(shifts)
    while (shifts := _compute_remainder_shifts(contributor_counts, min_count, costs, contributions)).any():
        search.protect_cells(shifts)
        costs[shifts > 0] = 0
    return costs == 0


def _protect_cells_if_cheap(
    search: HypercubeSearch, shifts: Counts, costs: Costs, limits: CountLimits, levels: Counts
) -> bool:
    """Protects the cells by hypercubes alone, if that withholds few totals. Returns whether it did.

    Witness tables would save some of those totals, but take ten times as long.
    """
    previous_costs = costs.copy()
    previous_is_passed = limits.is_passed.copy()
    search.protect_cells(shifts)
    previous_counts, counts = (
        np.bincount(levels[values > 0], minlength=costs.ndim + 1)[1:] for values in (previous_costs, costs)
    )
    if (counts >= (1 - _NEGLIGIBLE_TOTAL_FRACTION) * previous_counts).all():
        return True
    costs[:] = previous_costs
    limits.is_passed[:] = previous_is_passed
    return False


def compute_subset_suppression_mask(
    counts: Counts,
    contributor_counts: Counts,
    min_count: int,
    is_total_suppressed: Mask,
    limits: CountLimits | None = None,
) -> Mask:
    """Masks a table whose last axis is a total, a subset of it, and the rest, which is never published.

    A subset's count is a lower bound on its total, so it is withheld where `is_total_suppressed`. The result
    may suppress further totals.
    """
    withheld = is_total_suppressed[..., None] | np.array([False, False, True])
    return compute_suppression_mask(counts, contributor_counts, min_count, withheld=withheld, limits=limits)


def _compute_remainder_shifts(
    contributor_counts: Counts, min_count: int, costs: Costs, contributions: Contributions | None
) -> Counts:
    """Returns the shift that each cell needs so that no total minus its published cells has few contributors.

    Where a remainder has fewer than `min_count`, the cheapest published cell of that sum gets the shift.
    """
    shifts = np.zeros_like(contributor_counts)
    for axis in range(costs.ndim):
        if costs.shape[axis] <= 1:
            continue
        axis_costs = np.moveaxis(costs, axis, 0)
        axis_shifts = np.moveaxis(shifts, axis, 0)
        suppressed_counts = np.moveaxis(contributor_counts, axis, 0)[1:] * (axis_costs[1:] == 0)
        remainder = suppressed_counts.sum(0)
        if contributions:
            distinct_counts = _count_line_contributors(contributions, costs.shape, axis)
            remainder = np.minimum(remainder, np.maximum(suppressed_counts.max(0), distinct_counts))
        is_disclosed = (axis_costs[0] > 0) & (remainder > 0) & (remainder < min_count)
        cheapest_index = np.where(axis_costs > 0, axis_costs, np.inf).argmin(0)
        is_cheapest = np.equal.outer(range(len(axis_shifts)), cheapest_index)
        np.maximum(axis_shifts, is_cheapest * is_disclosed * (min_count - remainder), out=axis_shifts)
    return shifts


def _count_line_contributors(contributions: Contributions, shape: tuple[int, ...], axis: int) -> Counts:
    """Counts the distinct contributors to the small cells of each line along `axis`, except its total."""
    is_inner = contributions.cells[axis] > 0
    line_shape = tuple(np.delete(shape, axis))
    line_count = int(np.prod(line_shape))
    lines = np.ravel_multi_index(np.delete(contributions.cells[:, is_inner], axis, 0), line_shape)
    pairs = get_unique_values(contributions.contributors[is_inner] * line_count + lines)
    return np.bincount(pairs % line_count, minlength=line_count).reshape(line_shape)
