"""Columns in the form that Explore aggregates: numbers, or classes, and their legend's entries."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from placelens.analysis.aggregate_tables import encode_keys
from placelens.api.explore.cache import CachedTable
from placelens.formats.text_columns import as_text
from placelens.geospatial.geodesy import FloatArray
from placelens.utils.errors import PlacelensError

MAX_LEGEND_CLASSES = 100
_MAX_RANGE_COUNT = 24
_SAMPLE_SIZE = 100_000


@dataclass(frozen=True)
class Categories:
    """A column's distinct values, and each row's index among them. A missing value has the index -1."""

    keys: pa.Array
    labels: pa.Array  # the keys as text
    codes: NDArray[np.int32]


@dataclass(frozen=True)
class Legend:
    """Each row's entry: its class or range, then one for all other classes, then one for missing values."""

    classes: list[str]
    edges: list[float]
    entries: NDArray[np.uint8]
    totals: NDArray[np.int64]

    @property
    def missing_entry(self) -> int:
        return len(self.totals) - 1


def is_numeric_type(data_type: pa.DataType) -> bool:
    return pa.types.is_integer(data_type) or pa.types.is_floating(data_type) or pa.types.is_decimal(data_type)


def get_numbers(table: CachedTable, name: str) -> FloatArray:
    """Returns the column `name`, with NaN for a missing or infinite value."""

    def read_numbers() -> FloatArray:
        column = table.reader.read_column(name)
        if not (is_numeric_type(column.type) or pa.types.is_boolean(column.type)):
            raise PlacelensError(f"Column {name!r} holds {column.type}, not numbers.")
        values = column.cast(pa.float64(), safe=False).to_numpy()
        return np.where(np.isinf(values), np.nan, values) if np.isinf(values).any() else values

    return table.get_or_compute("numbers", [name], read_numbers)


def get_categories(table: CachedTable, name: str) -> Categories:
    def encode_column() -> Categories:
        codes, keys = encode_keys(name, table.reader.read_column(name))
        return Categories(keys, as_text(keys), codes.astype(np.int32))

    return table.get_or_compute("categories", [name], encode_column)


def get_legend(table: CachedTable, name: str, kind: str) -> Legend:
    """Returns the legend of the column `name`. `kind` is "numbers" or "classes"."""

    def build_legend() -> Legend:
        if kind == "classes":
            return _build_class_legend(get_categories(table, name))
        return _build_range_legend(get_numbers(table, name))

    return table.get_or_compute(("legend", kind), [name], build_legend)


def _build_class_legend(categories: Categories) -> Legend:
    """Lists the most frequent classes in the order of their values."""
    counts = np.bincount(categories.codes + 1, minlength=len(categories.keys) + 1)
    frequent = np.argsort(-counts[1:], kind="stable")[:MAX_LEGEND_CLASSES]
    class_codes = frequent[pc.sort_indices(categories.keys.take(frequent)).to_numpy()]
    entry_by_code = np.full(len(counts), len(class_codes), np.uint8)
    entry_by_code[class_codes] = np.arange(len(class_codes))
    entry_by_code[-1] = len(class_codes) + 1
    class_counts = counts[1:][class_codes]
    totals = np.append(class_counts, [counts[1:].sum() - class_counts.sum(), counts[0]])
    classes = categories.labels.take(class_codes).to_pylist()
    return Legend(classes, [], entry_by_code.take(categories.codes), totals)


def _build_range_legend(values: FloatArray) -> Legend:
    edges = _choose_edges(values)
    is_missing = np.isnan(values)
    entries = np.zeros(len(values), np.uint8)
    counts_above = [len(values) - np.count_nonzero(is_missing)]
    for edge in edges:  # faster than a binary search for each row
        is_above = values >= edge
        entries += is_above.view(np.uint8)
        counts_above.append(np.count_nonzero(is_above))
    entries[is_missing] = len(edges) + 2
    totals = np.append(-np.diff([*counts_above, 0]), [0, len(values) - counts_above[0]])
    return Legend([], edges, entries, totals)


def _choose_edges(values: FloatArray) -> list[float]:
    """Returns round, evenly spaced limits. Outliers fall in the first and last range, which are open."""
    present = values[~np.isnan(values)]
    if not len(present):
        return []
    sample = present[:: max(1, len(present) // _SAMPLE_SIZE)]
    low, high = np.quantile(sample, [0.005, 0.995], method="nearest")
    if low == high:
        low, high = present.min(), present.max()
    min_step = high / _MAX_RANGE_COUNT - low / _MAX_RANGE_COUNT
    if not min_step > 1e-300:
        return []
    if (sample == np.rint(sample)).all():
        min_step = max(min_step, 1)
    exponent = int(np.floor(np.log10(min_step)))
    factor = next(factor for factor in (1, 2, 5, 10) if factor * 10.0**exponent >= min_step)
    step = factor * 10.0**exponent
    multiples = range(int(np.floor(low / step)) + 1, int(np.floor(high / step)) + 1)
    return sorted({float(f"{multiple * factor}e{exponent}") for multiple in multiples})
