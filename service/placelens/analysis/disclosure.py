"""Decides which of the statistics of `trends` are withheld, so that together they narrow no small cell."""

from dataclasses import dataclass

import numpy as np

from placelens.analysis.hypercubes import UNBOUNDED, CountLimits, Counts, Mask
from placelens.analysis.suppression import (
    Contributions,
    compute_subset_suppression_mask,
    compute_suppression_mask,
)

# An estimate is published beside a withheld small count only if it is at least this many times `min_count`.
# The classifier then misses most of the class, so that the estimate does not stand in for the count.
_ESTIMATE_MARGIN = 2


@dataclass(frozen=True)
class CellCounts:
    """Arrays of shape (regions, periods, columns), with totals at index 0 of each axis.

    The columns are the total, `class_count` classes that partition it, and then objects, which are subsets.
    """

    class_count: int
    photos: Counts
    contributors: Counts
    complement_contributors: Counts  # those with a photo in the total that is not in the cell
    contributions: Contributions | None  # of the total and the classes
    audited: Counts | None  # shape (regions, periods, 1)
    # The estimated true numbers, if the proportions are not the counts' own.
    estimated_photos: Counts | None
    estimated_contributors: Counts | None


@dataclass(frozen=True)
class DisclosureMasks:
    """True where a statistic is withheld."""

    counts: Mask
    proportions: Mask
    audited: Mask  # shape (regions, periods, 1)


def compute_disclosure_masks(
    cells: CellCounts, is_ranked: Mask, is_top: Mask, min_count: int
) -> DisclosureMasks:
    """Returns the masks. `is_top` marks each region's largest cells among those that are `is_ranked`."""
    shape = cells.photos.shape
    mask = np.zeros(shape, bool)
    if min_count <= 1:
        return DisclosureMasks(mask, mask, mask[..., :1])
    classes = slice(cells.class_count + 1)
    is_small = cells.contributors < min_count
    estimate_mask = None
    if cells.estimated_photos is not None and cells.estimated_contributors is not None:
        is_near_small = is_small & (cells.estimated_contributors < _ESTIMATE_MARGIN * min_count)
        contributors = np.where(
            is_near_small, np.minimum(cells.estimated_contributors, 1), cells.estimated_contributors
        )
        is_small = contributors < min_count
        estimates = _sum_innermost_cells(cells.estimated_photos[..., classes])
        # A lower limit makes the top classes the last complements to be selected.
        estimate_limits = CountLimits.create_unbounded(estimates.shape)
        estimate_limits.lower[(is_top & ~is_small)[..., classes]] = 1
        estimate_mask = compute_suppression_mask(
            estimates, contributors[..., classes], min_count, limits=estimate_limits
        )

    limits = _compute_ranking_limits(cells.photos, is_ranked, is_top, is_small)
    class_limits = _select_columns(limits, list(range(cells.class_count + 1)))
    mask[..., classes] = compute_suppression_mask(
        cells.photos[..., classes],
        cells.contributors[..., classes],
        min_count,
        withheld=estimate_mask,
        limits=class_limits,
        contributions=cells.contributions,
    )
    limits.is_passed[..., classes] = class_limits.is_passed
    audited_mask = _suppress_subsets(cells, mask, limits, min_count)

    proportion_mask = mask.copy()
    if estimate_mask is not None:
        proportion_mask[..., classes] = estimate_mask
    # Beside published cells, a missing top class would disclose that a small cell is the largest.
    is_ranking_disclosive = (limits.is_passed | (is_top & is_small)).any(2, keepdims=True) & is_ranked
    mask |= is_ranking_disclosive
    # A proportion with its count or its interval would disclose a suppressed total.
    proportion_mask |= is_ranking_disclosive | mask[..., :1]
    return DisclosureMasks(mask, proportion_mask, audited_mask | mask[..., :1])


def _sum_innermost_cells(counts: Counts) -> Counts:
    """Returns `counts` with each total replaced by the sum of its cells. Estimates need not add up."""
    counts = counts.copy()
    for axis in range(counts.ndim):
        if counts.shape[axis] > 1:
            lines = np.moveaxis(counts, axis, 0)
            lines[0] = lines[1:].sum(0)
    return counts


def _compute_ranking_limits(counts: Counts, is_ranked: Mask, is_top: Mask, is_small: Mask) -> CountLimits:
    """Returns the limits within which a region's top class stays the same, whether or not it is published."""
    is_top = is_top & ~(is_top & is_small).any(2, keepdims=True)
    top_counts = np.where(is_top, counts, 0).max(2, keepdims=True)
    is_other = is_ranked & ~is_top & is_top.any(2, keepdims=True)
    other_counts = np.where(is_other & ~is_small, counts, 0).max(2, keepdims=True)
    return CountLimits(
        lower=np.where(is_top, np.minimum(other_counts + 1, counts), 0),
        upper=np.where(
            is_other | (is_top & (is_top.sum(2, keepdims=True) > 1)),
            np.maximum(top_counts, counts),
            UNBOUNDED,
        ),
        is_passed=np.zeros(counts.shape, bool),
    )


def _select_columns(limits: CountLimits, columns: list[int]) -> CountLimits:
    return CountLimits(
        lower=limits.lower.take(columns, 2),
        upper=limits.upper.take(columns, 2),
        is_passed=limits.is_passed.take(columns, 2),
    )


def _suppress_subsets(cells: CellCounts, mask: Mask, limits: CountLimits, min_count: int) -> Mask:
    """Adds the objects to `mask`, with any further totals, and returns the mask of the audited counts."""
    totals = cells.photos[..., 0]
    total_contributors = cells.contributors[..., 0]

    def suppress_subset(
        counts: Counts,
        contributors: Counts,
        complement_contributors: Counts,
        subset_limits: CountLimits | None,
    ) -> Mask:
        subset_mask = compute_subset_suppression_mask(
            np.stack([totals, counts, totals - counts], 2),
            np.stack([total_contributors, contributors, complement_contributors], 2),
            min_count,
            mask[..., 0],
            subset_limits,
        )
        mask[..., 0] |= subset_mask[..., 0]
        return subset_mask[..., 1]

    audited_mask = mask[..., 0]
    if cells.audited is not None:  # a small audited count is not private, but it bounds its total
        audited_mask = suppress_subset(cells.audited[..., 0], total_contributors, total_contributors, None)
    object_columns = range(cells.class_count + 1, mask.shape[2])
    for column in object_columns:
        object_limits = _select_columns(limits, [0, column, 0])
        mask[..., column] = suppress_subset(
            cells.photos[..., column],
            cells.contributors[..., column],
            cells.complement_contributors[..., column],
            object_limits,
        )
        limits.is_passed[..., column] = object_limits.is_passed[..., 1]
    if object_columns:  # the photos that one table moves between totals must be able to move in the others
        mask |= mask[..., :1]
    return audited_mask[..., None]
