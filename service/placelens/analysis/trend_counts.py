"""Counts photos by class, region and period, with marginal totals and suppression of small cells."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from placelens.analysis.disclosure import CellCounts, compute_disclosure_masks
from placelens.analysis.hypercubes import Mask
from placelens.analysis.proportions import ClassProportions, IndexArray, PhotoGroups
from placelens.analysis.quantification import ShareEstimator
from placelens.analysis.suppression import Contributions
from placelens.utils.arrays import get_unique_values
from placelens.utils.errors import PlacelensError

UNKNOWN = "(unknown)"  # the region or period of a photo that has none
NO_CLASS = "(no class)"  # where the classifier abstained
PERIOD_FORMATS = {"day": "%Y-%m-%d", "week": "%Y-%m-%d", "month": "%Y-%m", "quarter": "%Y-Q", "year": "%Y"}
PROPORTION_COLUMNS = ("share", "low", "high")
CORRECTED_COLUMNS = ("corrected", "corrected_low", "corrected_high")
_MAX_CELLS = 10_000_000

# Arrays of shape (regions, periods, classes and then objects), with the totals at index 0 of each axis.
_Statistics = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class CategoricalColumn:
    """A dictionary-encoded column: `codes` are indices into `names`."""

    codes: IndexArray
    names: list[str]


class DetectedObjects(NamedTuple):
    """Distinct pairs of a photo and an object that it shows."""

    photo_indices: IndexArray
    objects: CategoricalColumn


class AuditSample(NamedTuple):
    """Audited photos, with each one's true class as an index into the predicted classes, or -1."""

    photo_indices: IndexArray
    true_classes: IndexArray


@dataclass(frozen=True)
class TrendInputs:
    """The encoded columns of the photos to count."""

    post_indices: IndexArray
    region: CategoricalColumn | None
    period: CategoricalColumn | None
    predicted: CategoricalColumn | None
    detected: DetectedObjects | None
    audit: AuditSample | None
    author_indices: IndexArray | None = None  # suppression counts authors as well as posts
    # Estimates the true proportions of the first classes of `predicted`, and of any `NO_CLASS` after them.
    estimator: ShareEstimator | None = None
    bag_indices: IndexArray | None = None  # the estimator's sampling units, if they are not the posts

    @property
    def class_names(self) -> list[str]:
        """The predicted classes, if any."""
        return self.predicted.names if self.predicted else []

    @property
    def object_names(self) -> list[str]:
        """The detected objects, if any."""
        return self.detected.objects.names if self.detected else []


@dataclass(frozen=True)
class TrendsResult:
    """The result of `trends`.

    Attributes
    ----------
    cells : pyarrow.Table
        One row per class, region and period, with `count`, `total`, `share`, `low`, `high` and `suppressed`.
        For a run's predictions, `count` is the photos predicted as the class, and `share` estimates its true
        proportion. An audit adds `audited`, `corrected`, `corrected_low` and `corrected_high`. A null
        `region` or `period` means all of them. Suppressed values are null.
    top : pyarrow.Table
        Each region's most frequent class or object, with several rows for a tie.
    options : dict
        The options used, with defaults resolved, and the versions of the tables read.
    page : str or None
        The path of the HTML report, if `out` was given.
    notes : list of str
        Warnings about the result.
    """

    cells: pa.Table
    top: pa.Table
    options: dict[str, Any]
    page: str | None
    notes: list[str]


def format_periods(starts: pa.Array, period: str) -> list[str]:
    """Formats start dates as period names, such as 2019-03 or 2019-Q1. A week is named by its Monday."""
    names = pc.strftime(starts, PERIOD_FORMATS[period])
    if period == "quarter":
        names = pc.binary_join_element_wise(names, pc.quarter(starts).cast(pa.string()), "")
    return names.to_pylist()


def parse_period_start(name: str) -> np.datetime64:
    """Returns the first day of a period named by `format_periods`."""
    year, _, quarter = name.partition("-Q")
    return np.datetime64(f"{year}-{3 * int(quarter) - 2:02}" if quarter else name).astype("datetime64[D]")


def tabulate_counts(inputs: TrendInputs, min_count: int) -> tuple[pa.Table, pa.Table]:
    """Returns the `cells` and `top` of a `TrendsResult`, suppressing cells of under `min_count` posts."""
    classes = inputs.class_names
    objects = inputs.object_names
    regions = [None, *(inputs.region.names if inputs.region else ())]
    periods = [None, *(inputs.period.names if inputs.period else ())]
    cell_count = len(regions) * len(periods) * (len(classes) + len(objects))
    if cell_count > _MAX_CELLS:
        raise PlacelensError(
            f"The table would have {cell_count:,} cells; the maximum is {_MAX_CELLS:,}. "
            "Choose a coarser --region, a longer --period or fewer --objects."
        )
    statistics, cell_counts = _compute_statistics(inputs, len(regions), len(periods), min_count)
    sources = ["", *["predicted"] * len(classes), *["detected"] * len(objects)]
    class_names = ["", *classes, *objects]

    # Only single regions, over all periods, have a top class.
    is_ranked = np.zeros(cell_counts.photos.shape, bool)
    is_ranked[1:, 0] = [name not in ("", NO_CLASS) for name in class_names]
    ranked_shares = statistics["share"] * is_ranked
    is_top = (ranked_shares == ranked_shares.max(2, keepdims=True)) & (ranked_shares > 0)
    masks = compute_disclosure_masks(cell_counts, is_ranked, is_top, min_count)
    is_total_suppressed = np.broadcast_to(masks.counts[..., :1], is_top.shape)
    masks_by_column = {
        "count": masks.counts,
        "total": is_total_suppressed,
        "audited": np.broadcast_to(masks.audited, is_top.shape),
    }

    def build_table(is_selected: Mask) -> pa.Table:
        region_indices, period_indices, class_indices = np.nonzero(is_selected)
        columns = {
            "region": pa.array(regions, pa.string()).take(region_indices),
            "period": pa.array(periods, pa.string()).take(period_indices),
            "source": pa.array(sources).take(class_indices),
            "class": pa.array(class_names).take(class_indices),
        }
        for name, values in statistics.items():
            mask = masks_by_column.get(name, masks.proportions)[is_selected]
            values = np.broadcast_to(values, is_selected.shape)[is_selected]
            columns[name] = pa.array(values, mask=mask | np.isnan(values))
        return pa.table(columns | {"suppressed": masks.counts[is_selected]})

    # A fully suppressed region or class is omitted, since its name alone would disclose that it occurs.
    is_published = ~(masks.counts & masks.proportions)
    is_included: Any = (is_published & (statistics["total"] > 0)).any(2, keepdims=True) & is_published.any(
        (0, 1)
    )
    is_included[..., 0] = False
    top = build_table(is_included & is_published & is_top)
    return build_table(is_included), top.select(
        ["region", "source", "class", "count", "total", *PROPORTION_COLUMNS]
    )


def _compute_statistics(
    inputs: TrendInputs, region_count: int, period_count: int, min_count: int
) -> tuple[_Statistics, CellCounts]:
    """Computes each cell's published statistics, and the counts that decide their suppression.

    `region_count` and `period_count` include the axis's total.
    """
    class_count = len(inputs.class_names)
    memberships = []
    if inputs.predicted:
        memberships.append((np.arange(len(inputs.post_indices)), inputs.predicted.codes + 1))
    if inputs.detected:
        memberships.append((inputs.detected.photo_indices, inputs.detected.objects.codes + 1 + class_count))
    photo_indices, class_indices = (np.concatenate(arrays) for arrays in zip(*memberships, strict=True))

    statistics: _Statistics = {}
    contributions: list[Contributions] = []
    # None stands for the total over that axis.
    region_groupings = [None, inputs.region] if inputs.region else [None]
    period_groupings = [None, inputs.period] if inputs.period else [None]
    for region, period in product(region_groupings, period_groupings):
        block = tuple(slice(1, None) if axis else slice(1) for axis in (region, period))
        row_count = region_count - 1 if region else 1
        column_count = period_count - 1 if period else 1
        group_indices = np.zeros(len(inputs.post_indices), np.int64)
        if region:
            group_indices += region.codes * column_count
        if period:
            group_indices += period.codes
        group_statistics = _compute_group_statistics(
            inputs, group_indices, row_count * column_count, photo_indices, class_indices
        )
        for name, values in group_statistics.items():
            values = values.reshape(row_count, column_count, -1)
            if name not in statistics:
                statistics[name] = np.zeros((region_count, period_count, values.shape[2]), values.dtype)
            statistics[name][block] = values
        if inputs.predicted and min_count > 1:
            is_small = statistics["contributors"] < min_count
            contributions.extend(_list_contributions(inputs, region, period, is_small))

    cell_counts = CellCounts(
        class_count=class_count,
        photos=statistics["count"],
        contributors=statistics.pop("contributors"),
        complement_contributors=statistics.pop("complement_contributors"),
        contributions=Contributions(*map(np.hstack, zip(*contributions, strict=True)))
        if contributions
        else None,
        audited=statistics.get("audited"),
        estimated_photos=statistics.pop("estimated_photos", None),
        estimated_contributors=statistics.pop("estimated_contributors", None),
    )
    return statistics, cell_counts


def _list_contributions(
    inputs: TrendInputs, region: CategoricalColumn | None, period: CategoricalColumn | None, is_small: Mask
) -> Iterator[Contributions]:
    """Yields the contributors to the small totals, and to the small classes, of one grouping."""
    contributors = inputs.post_indices if inputs.author_indices is None else inputs.author_indices
    for classes in (None, inputs.predicted):
        indices = [
            axis.codes + 1 if axis else np.zeros_like(contributors) for axis in (region, period, classes)
        ]
        cells = np.ravel_multi_index(indices, is_small.shape)
        is_selected = is_small.ravel()[cells]
        pairs = get_unique_values(contributors[is_selected] * is_small.size + cells[is_selected])
        pair_contributors, pair_cells = np.divmod(pairs, is_small.size)
        yield Contributions(np.array(np.unravel_index(pair_cells, is_small.shape)), pair_contributors)


def _compute_group_statistics(
    inputs: TrendInputs,
    group_indices: IndexArray,
    group_count: int,
    photo_indices: IndexArray,
    class_indices: IndexArray,
) -> dict[str, NDArray[Any]]:
    """Returns the statistics of one grouping, with a row per group. Class index 0 is the group's total."""

    def count_classes(unit_indices: IndexArray) -> ClassProportions:
        groups = PhotoGroups(unit_indices, group_indices, group_count)
        column_count = 1 + len(inputs.class_names) + len(inputs.object_names)
        result = ClassProportions(groups, photo_indices, class_indices, column_count)
        result.counts[:, 0] = groups.photo_counts
        result.post_counts[:, 0] = groups.post_counts
        return result

    proportions = count_classes(inputs.post_indices)
    groups = proportions.groups
    by_contributor = [proportions]
    if inputs.author_indices is not None:
        by_contributor.append(count_classes(inputs.author_indices))
    contributors = np.min([counts.post_counts for counts in by_contributor], 0)
    shares = np.stack([proportions.proportion, *proportions.compute_intervals()])
    statistics = {
        "count": proportions.counts,
        "total": groups.photo_counts,
        "contributors": contributors,
        "complement_contributors": np.min(
            [counts.complement_post_counts for counts in by_contributor], 0
        ).astype(np.int64),
    }
    if estimator := inputs.estimator:
        class_count = len(inputs.class_names)
        classes = slice(1, class_count + 1)
        units = (
            groups
            if inputs.bag_indices is None
            else PhotoGroups(inputs.bag_indices, group_indices, group_count)
        )
        shares[..., classes] = estimator.estimate_proportions(units)[..., :class_count]
        photos = proportions.counts.astype(np.float64)
        photos[:, classes] = shares[0, :, classes] * proportions.totals
        ratios = np.min([estimator.compute_posts_per_photo(counts.groups) for counts in by_contributor], 0)
        estimated_contributors = contributors.copy()
        estimated_contributors[:, classes] = np.minimum(
            (photos[:, classes] * ratios[:, :class_count]).round(), contributors[:, :1]
        )
        statistics["estimated_photos"] = photos.round().astype(np.int64)
        statistics["estimated_contributors"] = estimated_contributors
    statistics |= dict(zip(PROPORTION_COLUMNS, shares, strict=True))
    if inputs.audit and inputs.predicted:
        audited_indices, true_classes = inputs.audit
        corrected = proportions.estimate_corrected(
            audited_indices, inputs.predicted.codes[audited_indices] + 1, true_classes + 1
        )
        # The audit says nothing about abstentions or detected objects.
        is_abstention = [name == NO_CLASS for name in inputs.class_names]
        corrected[..., [False, *is_abstention, *[True] * len(inputs.object_names)]] = np.nan
        statistics["audited"] = np.bincount(group_indices[audited_indices], minlength=group_count)
        statistics |= dict(zip(CORRECTED_COLUMNS, corrected, strict=True))
    return statistics
