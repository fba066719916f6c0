"""Metrics for each value of a column, such as the city."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from placelens.query.scan import scan
from placelens.store import Store
from placelens.store.database import align_rows
from placelens.training.features import encode_categories, replace_blanks_with_null
from placelens.training.metrics import MIN_GROUPS, GroupBootstrap, Predictions, summarize_metrics
from placelens.utils.arrays import IndexArray, get_unique_values
from placelens.utils.errors import PlacelensError

_MAX_SUBGROUPS = 200


@dataclass(frozen=True)
class Subgroups:
    """A partition of units by the values of `column`."""

    column: str
    codes: IndexArray  # each unit's index into `names`, or -1 if it has no value
    names: list[str]


def assign_subgroups(column: str, values: pa.ChunkedArray, row_units: IndexArray) -> Subgroups:
    """Gives each unit the most frequent of its rows' `values`. `row_units` has each row's unit index."""
    row_codes, names = encode_categories(replace_blanks_with_null(values))
    if len(names) > _MAX_SUBGROUPS:
        raise PlacelensError(
            f"--by {column} has {len(names):,} values; the maximum is {_MAX_SUBGROUPS}. "
            "Choose a coarser column, such as the city."
        )
    pairs, counts = np.unique((row_units * _MAX_SUBGROUPS + row_codes)[row_codes >= 0], return_counts=True)
    units, pair_codes = np.divmod(pairs[np.lexsort((counts, pairs // _MAX_SUBGROUPS))], _MAX_SUBGROUPS)
    is_most_frequent = np.diff(units, append=-1) != 0
    codes = np.full(row_units.max(initial=-1) + 1, -1)
    codes[units[is_most_frequent]] = pair_codes[is_most_frequent]
    return Subgroups(column, codes, [str(name) for name in names.to_pylist()])


def read_subgroups(
    store: Store, table: str, column: str | None, ids: pa.ChunkedArray, row_units: IndexArray
) -> Subgroups | None:
    """Reads `column` for the rows `ids` and calls `assign_subgroups`. Returns None without a column."""
    if column is None:
        return None
    rows = scan(store, table, list(dict.fromkeys(["id", column])))
    return assign_subgroups(column, align_rows(rows, ids)[rows.num_columns - 1], row_units)


def summarize_subgroups(
    subgroups: Subgroups,
    units: IndexArray,
    predictions: Predictions,
    positive_index: int | None,
    groups: IndexArray,
    fallback_groups: IndexArray | None,
) -> dict[str, Any]:
    """Returns the `column`, and under `values` the metrics of each subgroup that has any of `units`.

    `predictions` and both groupings are aligned with `units`. A subgroup that covers too few `groups`
    resamples `fallback_groups`, and has no intervals if those are too few or None.
    """
    codes = subgroups.codes[units]
    summaries = []
    for code, name in [*enumerate(subgroups.names), (-1, None)]:
        indices = np.flatnonzero(codes == code)
        if not len(indices):
            continue
        groupings = [grouping[indices] for grouping in (groups, fallback_groups) if grouping is not None]
        usable = (grouping for grouping in groupings if len(get_unique_values(grouping)) >= MIN_GROUPS)
        bootstrap = GroupBootstrap(next(usable, np.zeros_like(indices)))
        samples = bootstrap.score_predictions(predictions.take_units(indices), positive_index)
        summaries.append({"value": name, "tested": len(indices), **summarize_metrics(samples, bootstrap)})
    return {"column": subgroups.column, "values": summaries}
