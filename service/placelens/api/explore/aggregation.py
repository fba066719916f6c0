"""Aggregates a column over the selected rows of each area or bin."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from placelens.api.explore.cache import CachedTable
from placelens.api.explore.columns import Legend, get_categories, get_legend, get_numbers
from placelens.api.explore.schemas import ColumnRequest, Measure
from placelens.geospatial.geodesy import FloatArray
from placelens.utils.arrays import IndexArray, find_indices

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Grouping:
    """Each row's group. A row that is in none has the index `group_count`."""

    groups: NDArray[np.uint16]
    group_count: int


def find_rows_in_classes(table: CachedTable, column: str, classes: Sequence[str | None]) -> Mask:
    """Returns for each row whether its value, as text, is among `classes`. None is a missing value."""
    categories = get_categories(table, column)
    codes = find_indices(pa.array(classes, categories.labels.type), categories.labels)
    is_selected = np.zeros(len(categories.labels) + 1, bool)
    is_selected[codes[codes >= 0]] = True
    is_selected[-1] = None in classes
    return is_selected.take(categories.codes)


def aggregate_groups(
    table: CachedTable,
    grouping: Grouping,
    rows: IndexArray | slice,
    request: ColumnRequest,
    share_of: Sequence[str | None] | None = None,
) -> dict[str, Any]:
    """Returns the fields of `GroupValues` for the selected `rows`.

    The measure is the mean of numbers, the most frequent class, or the share of the classes `share_of` among
    the rows that have a value.
    """
    groups = grouping.groups[rows].astype(np.intp)
    counts = np.bincount(groups, minlength=grouping.group_count + 1)
    measure: Measure
    classes = []
    if request.column is None:
        measure = "count"
        values = np.where(counts > 0, counts, np.nan)
    elif request.kind == "numbers":
        measure = "mean"
        values = _compute_means(groups, counts, get_numbers(table, request.column)[rows])
    elif share_of:
        measure = "share"
        indicators = find_rows_in_classes(table, request.column, share_of)[rows].astype(np.float64)
        if None not in share_of:
            indicators[get_categories(table, request.column).codes[rows] < 0] = np.nan
        values = _compute_means(groups, counts, indicators)
    else:
        measure = "mode"
        legend = get_legend(table, request.column, "classes")
        classes = legend.classes
        values = _find_modes(groups, len(counts), legend, rows)
    return {
        "measure": measure,
        "counts": counts[:-1],
        "values": _shorten_digits(values[:-1]),
        "classes": classes,
    }


def _compute_means(groups: IndexArray, counts: IndexArray, values: FloatArray) -> FloatArray:
    is_missing = np.isnan(values)
    if is_missing.any():
        counts = counts - np.bincount(groups[is_missing], minlength=len(counts))
        values = np.where(is_missing, 0, values)
    return np.bincount(groups, values, len(counts)) / np.where(counts > 0, counts, np.nan)


def _find_modes(groups: IndexArray, group_count: int, legend: Legend, rows: IndexArray | slice) -> FloatArray:
    """Returns each group's most frequent entry of `legend`, the first in a tie, or NaN if it has no value."""
    entry_count = len(legend.totals)
    pairs = groups * entry_count
    pairs += legend.entries[rows]
    counts = np.bincount(pairs, minlength=group_count * entry_count).reshape(group_count, entry_count)
    counts = counts[:, : legend.missing_entry]
    return np.where(counts.any(axis=1), counts.argmax(axis=1), np.nan)


def _shorten_digits(values: FloatArray) -> pa.Array:
    """Rounds to single precision, which halves the length of the JSON."""
    return pa.array(values).cast(pa.float32(), safe=False).cast(pa.string()).cast(pa.float64())
