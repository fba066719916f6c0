"""Looks up rows in a run's tables, and samples its held-out predictions. It must not import torch."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from placelens.query.label_history import LabelHistory, resolve_label_column
from placelens.store import Store
from placelens.store.runs import StoredRun
from placelens.training.metrics import parse_stored_predictions
from placelens.training.run_record import RunRecord
from placelens.utils.arrays import Column, IndexArray, find_indices, rank_within_groups, take_or_null

# The values of the column NAME_kind.
NEW = "new"  # not one of the run's rows
HELD_OUT = "held_out"  # predicted by a head that was not trained on it
IN_SAMPLE = "in_sample"  # predicted by a head that was trained on it
UNKNOWN_KIND = "unknown"  # predicted by a copied run that may have been trained on it
FOLD_SCORE_PREFIX = "_fold_score_"  # starts the suffixes of hidden prediction columns
VECTOR_SCORE_PREFIX = "vector_score_"  # followed by a class index, in a run's table of predictions

_MAX_FILTER_KEYS = 10_000
_MAX_SAMPLE_SCORES = 8_000_000
_MAX_UNITS_PER_CLASS = 50_000
_MIN_UNITS_PER_CLASS = 20


@dataclass(frozen=True)
class RowKeys:
    """For rows of `table`, the values that identify them in `column` of a run's `rows` table."""

    table: str
    column: str  # "id", or "unit" for the names of bags
    values: Column

    @classmethod
    def from_rows(cls, table: str, rows: pa.Table, record: RunRecord, bag_column: str | None) -> "RowKeys":
        """Identifies `rows` by bag if `bag_column` is the run's, since a bag's new rows share its label."""
        if bag_column and bag_column.casefold() == (record.task.bag or "").casefold():
            return cls(table, "unit", rows[bag_column])
        return cls(table, "id", rows["id"])


@dataclass(frozen=True)
class HeldOutSample:
    """Held-out predictions without their ids. Large classes are subsampled."""

    targets: IndexArray  # class indices; zeros in regression
    scores: NDArray[np.float32]  # (units, classes); in regression one column, the label minus the prediction
    groups: IndexArray  # units of one group may have correlated errors
    folds: IndexArray
    # (units, classes): `scores` with every covariate at its training mean. Empty if the run stored none.
    vector_scores: NDArray[np.float32] = field(default_factory=lambda: np.empty(0, np.float32))


def look_up_run_rows(
    run: StoredRun, part: str, key_column: str, keys: Column, columns: list[str]
) -> pa.Table:
    """Returns `columns` of the first row of the run's table `part` for each of `keys`, or nulls."""
    keys = keys.cast(pa.string())
    rows = pq.read_table(
        f"{run.directory}/{part}.parquet",
        filesystem=run.filesystem,
        columns=list(dict.fromkeys([key_column, *columns])),
        filters=pc.field(key_column).isin(keys) if len(keys) <= _MAX_FILTER_KEYS else None,
    )
    row_indices = find_indices(keys, rows[key_column])
    return take_or_null(rows.select(columns), row_indices)


def has_training_rows(run: StoredRun, record: RunRecord, table: str) -> bool:
    """Returns whether `run` lists its rows of `table`. A copy from another store lists none."""
    return table == record.task.table and "rows" in run.list_tables()


def list_uncertain_ids(store: Store, record: RunRecord) -> pa.Array:
    """Returns the ids that `review` selected for low confidence and that gave the run a label.

    They are harder than the other rows of their class, so they do not measure the run's error.
    """
    task = record.task
    ids = pa.array([], pa.string())
    if task.table in store.list_table_names():
        column = resolve_label_column(store, task.table, task.label)
        if column.casefold() != task.label.casefold():  # the run was trained on reviewed labels
            events = LabelHistory.from_store(store, task.table, column).events
            ids = events.filter(pc.field("queue") == "uncertain")["id"].unique()
    return ids


def read_held_out_sample(store: Store, run: StoredRun, record: RunRecord) -> HeldOutSample:
    """Samples the held-out predictions of a run that has its tables."""
    table = run.read_table("predictions")
    predictions = parse_stored_predictions(table, record.classes)
    if predictions.scores is None:
        targets = np.zeros(len(table), np.int64)
        scores = (predictions.targets - predictions.predicted)[:, None]
    else:
        targets = predictions.targets.astype(np.int64)
        scores = predictions.scores

    class_count = scores.shape[1]
    is_representative = find_indices(table["id"], list_uncertain_ids(store, record)) < 0
    # A class with too few other units uses its uncertain ones too.
    representative_counts = np.bincount(targets[is_representative], minlength=class_count)
    candidates = np.flatnonzero(is_representative | (representative_counts < _MIN_UNITS_PER_CLASS)[targets])
    max_units = np.clip(_MAX_SAMPLE_SCORES // class_count**2, _MIN_UNITS_PER_CLASS, _MAX_UNITS_PER_CLASS)
    order = np.random.default_rng(0).permutation(len(candidates))  # also unlinks the sample from the ids
    selected = candidates[order[rank_within_groups(targets[candidates], order)[order] < max_units]]
    groups: NDArray[Any] = table["group"].to_numpy()[selected]
    vector_columns = [name for name in table.column_names if name.startswith(VECTOR_SCORE_PREFIX)]
    return HeldOutSample(
        targets=targets[selected],
        scores=scores[selected].astype(np.float32),
        groups=np.unique(groups, return_inverse=True)[1],
        folds=table["fold"].to_numpy()[selected].astype(np.int64),
        vector_scores=np.array([table[name].to_numpy()[selected] for name in vector_columns], np.float32).T,
    )
