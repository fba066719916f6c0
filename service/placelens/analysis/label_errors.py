"""Ranks a run's rows by how strongly their held-out predictions contradict their current labels."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from placelens.formats.geometry import to_float_array
from placelens.formats.text_columns import as_text
from placelens.geospatial.geodesy import FloatArray
from placelens.query.label_history import LabelHistory, resolve_label_column
from placelens.query.scan import scan
from placelens.store import Store
from placelens.store.database import align_rows
from placelens.store.runs import StoredRun, open_run
from placelens.training.run_record import RunRecord, read_run_record
from placelens.utils.arrays import Column, IndexArray, find_indices, to_mask
from placelens.utils.class_names import unify_class_names
from placelens.utils.errors import PlacelensError

_SCORES_PER_BATCH = 1 << 22


@dataclass(frozen=True)
class LabelErrorRanking:
    """The most suspect rows, and counts over all rows that were ranked."""

    rows: pa.Table
    ranked_count: int
    disagreement_count: int | None  # None in regression
    notes: list[str]


def rank_label_errors(store: Store, run_name: str, row_count: int, where: str | None) -> LabelErrorRanking:
    """Returns the first `row_count` rows or bags of the run that pass `where`, most suspect first.

    Rows with a reviewed label are left out. So are those of the audit's sample, whose labels must be given
    without seeing a prediction.
    """
    run = open_run(store, run_name)
    record = read_run_record(run)
    if "predictions" not in run.list_tables():
        raise PlacelensError(
            f"Run {run_name!r} was trained in another store, so it has no held-out predictions. "
            "Train a run on these labels."
        )
    notes: list[str] = []
    if record.counts.test_unit_count < record.counts.unit_count:
        notes.append(
            f"Only {record.counts.test_unit_count:,} of the run's {record.counts.unit_count:,} labels have a "
            "held-out prediction and are ranked. To rank all, train with folds, as --split auto does."
        )
    with run.filesystem.open_input_file(f"{run.directory}/predictions.parquet") as stream:
        file = pq.ParquetFile(stream)
        rows = file.read(["id", "label", "prediction", *(["confidence"] if record.classes else [])])
        labels = _read_current_labels(store, run, record, rows, where)
        if record.classes:
            class_indices = _find_class_indices(labels, record, notes)
            is_ranked = class_indices >= 0
            probabilities, sort_keys = _compute_label_odds(file, record, class_indices)
            labels = pa.array(record.classes).take(pa.array(class_indices, mask=~is_ranked))
            rows = rows.append_column("label_probability", pa.array(probabilities))
        else:
            labels = pa.array(to_float_array(record.task.label, labels))
            residuals = labels.to_numpy() - rows["prediction"].to_numpy()
            is_ranked = np.isfinite(residuals)
            sort_keys = -np.abs(residuals)
            rows = rows.append_column("residual", pa.array(residuals))

    rows = rows.set_column(1, "label", labels).filter(is_ranked)
    disagreement_count = None
    if record.classes:
        disagreement_count = int(to_mask(pc.not_equal(rows["label"], rows["prediction"])).sum())
    order = np.argsort(sort_keys[is_ranked], kind="stable")[:row_count]
    return LabelErrorRanking(rows.take(order).replace_schema_metadata(), len(rows), disagreement_count, notes)


def _read_current_labels(
    store: Store, run: StoredRun, record: RunRecord, predictions: pa.Table, where: str | None
) -> Column:
    """Returns the label of each row of `predictions`, or null for one that is not to be ranked."""
    task = record.task
    if task.bag:
        if where:
            raise PlacelensError(f"Run {run.name!r} labels whole bags of {task.bag}. Leave out --where.")
        return predictions["label"]
    history = LabelHistory.from_store(store, task.table, resolve_label_column(store, task.table, task.label))
    excluded_ids = pa.array([*history.training_labels, *history.drawn_ids], pa.string())
    rows = scan(store, task.table, ["id", task.label], where).filter(~pc.field("id").isin(excluded_ids))
    return align_rows(rows, predictions["id"])[task.label]


def _find_class_indices(labels: Column, record: RunRecord, notes: list[str]) -> IndexArray:
    """Returns the index of each label among the run's classes, or -1."""
    class_names = as_text(pa.array(record.classes))
    names = unify_class_names(as_text(labels), class_names.to_pylist())
    class_indices = find_indices(names, class_names)
    if unknown_count := int((class_indices < 0).sum()) - names.null_count:
        notes.append(f"{unknown_count:,} rows now have a class that the run lacks, and are not ranked.")
    return class_indices


def _compute_label_odds(
    file: pq.ParquetFile, record: RunRecord, class_indices: IndexArray
) -> tuple[FloatArray, FloatArray]:
    """Returns each label's probability, and that divided by the highest probability of another class.

    The ratio ranks a label with one clear alternative above that of a photo which fits no class.
    """
    probabilities = np.empty(len(class_indices))
    alternatives = np.empty(len(class_indices))
    columns = [f"score_{name}" for name in record.classes]
    start = 0
    for batch in file.iter_batches(max(1, _SCORES_PER_BATCH // len(columns)), columns=columns):
        rows = slice(start, start + len(batch))
        scores = np.stack([batch[name].to_numpy() for name in columns], 1)
        label_cells = (np.arange(len(batch)), class_indices[rows])
        probabilities[rows] = scores[label_cells]
        scores[label_cells] = 0
        alternatives[rows] = scores.max(1)
        start = rows.stop
    return probabilities, probabilities / np.maximum(alternatives, np.finfo(np.float64).tiny)
