"""Selects the rows of the review queues, and reserves them for a reviewer."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from placelens.operations._label_events import is_same_label
from placelens.query.label_history import LabelHistory
from placelens.retrieval.read_cache import get_table_columns
from placelens.store import Store
from placelens.store.reservations import Reservations
from placelens.store.sql import find_referenced_columns
from placelens.training.run_cache import CachedRun
from placelens.utils.arrays import exclude_values
from placelens.utils.class_names import unify_class_names
from placelens.utils.progress import ProgressCallback

_PREDICTION_BATCH_ROWS = 32_768
_LABELLED_ROW_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "label": pa.string(),
        "by": pa.string(),
        "at": pa.timestamp("us", "UTC"),
        "replaced": pa.bool_(),
        "earlier_label": pa.string(),
        "earlier_by": pa.string(),
    }
)


def select_random_rows(store: Store, run: CachedRun, history: LabelHistory, row_count: int) -> pa.Table:
    """Return the `id` and `rank` of the next unlabelled rows in the random order."""
    ranks = history.get_next_audit_rows(get_table_columns(store, run.table, []).snapshot, row_count)
    return pa.table({"id": pa.array(ranks, pa.string()), "rank": pa.array(ranks.values(), pa.int64())})


def select_uncertain_rows(
    store: Store,
    run: CachedRun,
    history: LabelHistory,
    *,
    row_count: int,
    where: str | None,
    pool_size: int,
    notes: list[str],
    progress: ProgressCallback,
) -> pa.Table:
    """Return the rows with the lowest confidence, among those that are neither reviewed nor drawn."""
    task = run.parsed_record.task
    # Rows outside the run's filter would never be trained on, unless the filter depends on their label.
    filters_by_label = find_referenced_columns(task.where or "", [task.label, history.column])
    predicates = list(filter(None, [where, None if filters_by_label else task.where]))
    columns = get_table_columns(store, run.table, [], predicates)
    row_indices = columns.filter_rows(predicates) if row_count else np.empty(0, np.int64)
    if 0 < pool_size < len(row_indices):
        notes.append(f"Looked at {pool_size:,} of {len(row_indices):,} rows, taken at random.")
        rng = np.random.default_rng(len(history.events))  # so each round of labels gets a different pool
        row_indices = np.sort(rng.choice(row_indices, pool_size, replace=False))
    excluded_ids = pa.array([*history.training_labels, *history.drawn_ids], pa.string())
    ids = exclude_values(columns.snapshot.ids.take(row_indices), excluded_ids)

    candidates = []
    for start in range(0, max(len(ids), 1), _PREDICTION_BATCH_ROWS):  # at least one batch, for the schema
        progress("Predicting", start, len(ids))
        scored = run.predict_stored_rows(store, ids[start : start + _PREDICTION_BATCH_ROWS].to_pylist())
        candidates.append(
            scored.select(["id", "prediction", "confidence", "kind"]).sort_by("confidence")[:row_count]
        )
    rows = pa.concat_tables(candidates, promote_options="default").sort_by("confidence")[:row_count]
    if not columns.has_column(history.column):
        return rows
    columns = get_table_columns(store, run.table, [history.column])
    labels = columns.take_by_id(rows["id"].to_pylist(), [history.column])[history.column]
    return rows.append_column("label", unify_class_names(labels, run.classes))


def list_labelled_rows(
    store: Store,
    table: str,
    history: LabelHistory,
    class_names: list[str],
    *,
    is_audit: bool,
    where: str | None,
    label: str | None,
) -> pa.Table:
    """Return the rows with a reviewed label, newest first. A correction does not change a row's position."""
    events = history.get_label_events(is_audit=is_audit)
    events = events.set_column(
        events.column_names.index("label"), "label", unify_class_names(events["label"], class_names)
    )
    if where:
        columns = get_table_columns(store, table, [], [where])
        events = events.filter(pc.field("id").isin(columns.snapshot.ids.take(columns.filter_rows([where]))))
    rows: dict[str, dict[str, Any]] = {}
    for event in events.select(["id", "label", "by", "at"]).to_pylist():
        row = rows.setdefault(event["id"], event | {"replaced": False})
        if row["label"] != event["label"]:
            row |= {"replaced": True, "earlier_label": row["label"], "earlier_by": row["by"]}
        row |= event
    matches = [row for row in reversed(rows.values()) if label is None or is_same_label(row["label"], label)]
    return pa.Table.from_pylist(matches, _LABELLED_ROW_SCHEMA)


def take_available_rows(
    candidates: pa.Table, row_count: int, reservations: Reservations, reviewer: str | None, seconds: float
) -> pa.Table:
    """Return the first `row_count` candidates that no other reviewer holds, reserved for any `reviewer`."""
    candidate_ids = candidates["id"].to_pylist()
    requested_ids: set[str] = set()
    while True:  # repeats if a concurrent reviewer won some of the rows
        holders = reservations.read_holders()
        ids = [row_id for row_id in candidate_ids if holders.get(row_id, reviewer) == reviewer][:row_count]
        if reviewer is None or requested_ids.issuperset(ids):
            return candidates.filter(pc.field("id").isin(pa.array(ids, pa.string())))
        reservations.reserve_rows(ids, reviewer, seconds)
        requested_ids.update(ids)
