"""Writes draws and labels to the label history, and detects labels that conflict with earlier ones."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import quote

import pyarrow as pa
import pyarrow.compute as pc

from placelens.operations._label_columns import create_review_columns
from placelens.query.label_history import LabelHistory
from placelens.store import Store
from placelens.store.labels import LABEL_HISTORY_SCHEMA, get_label_history_table
from placelens.utils.class_names import normalize_class_name

LabelsById = Mapping[str, str | None]  # None means "cannot tell"


@dataclass(frozen=True)
class LabelConflict:
    """A new label that differs from the one that a reviewer gave the row before.

    Attributes
    ----------
    id : str
        The row.
    label : str or None
        The new label, as text. None means "cannot tell".
    earlier_label : str or None
        The label that the row had.
    earlier_by : str or None
        The name of the reviewer who gave the earlier label.
    earlier_at : datetime
        When the earlier label was given.
    saved : bool
        Whether the new label replaced the earlier one.
    """

    id: str
    label: str | None
    earlier_label: str | None
    earlier_by: str | None
    earlier_at: datetime
    saved: bool


def record_draws(
    store: Store, table: str, history: LabelHistory, ranks: Mapping[str, int], *, run: str, population: int
) -> None:
    """Record the rows in `ranks`, which maps ids to their rank in the random order, unless already drawn."""
    common_fields = {"event": "drawn", "queue": "random", "run": run, "population": population}
    events = [
        {"key": f"drawn/{history.column}/{row_id}", "id": row_id, "place": rank, **common_fields}
        for row_id, rank in ranks.items()
        if row_id not in history.drawn_ids
    ]
    if events:
        with create_review_columns(store, table, history.column):
            _insert_events(store, table, history, events)


def record_labels(
    store: Store,
    table: str,
    history: LabelHistory,
    labels: LabelsById,
    *,
    expected: LabelsById | None,
    queue: str,
    run: str | None,
    by: str | None,
) -> tuple[dict[str, str], list[LabelConflict]]:
    """Record `labels`. Return the queue under which each row was recorded, and the conflicts.

    An event's key counts the row's labels, so of concurrent writers that read the same history only one
    inserts it. The others read the history again, and compare their label with the winner's.
    """
    column = history.column
    key_prefix = f"labelled/{quote(pc.utf8_lower(column).as_py(), safe='')}"
    recorded_queues: dict[str, str] = {}
    conflicts: dict[str, LabelConflict] = {}
    pending = dict(labels)
    with create_review_columns(store, table, column):
        while pending:
            audit_ids = set() if queue == "correction" else history.drawn_ids
            earlier_events = _get_latest_events(history, list(pending), audit_ids)
            events: list[dict[str, Any]] = []
            for row_id, label in pending.items():
                if conflict := _find_conflict(label, earlier_events.get(row_id), expected):
                    conflicts[row_id] = conflict
                    if not conflict.saved:
                        continue
                else:
                    conflicts.pop(row_id, None)
                events.append(
                    {
                        "key": f"{key_prefix}/{row_id}/{history.label_counts[row_id] + 1}",
                        "id": row_id,
                        "event": "labelled",
                        "queue": "random" if row_id in audit_ids else queue,
                        "label": label,
                        "run": run,
                        "by": by,
                    }
                )
            inserted_ids = _insert_events(store, table, history, events)
            recorded_queues |= {
                event["id"]: event["queue"] for event in events if event["id"] in inserted_ids
            }
            pending = {event["id"]: event["label"] for event in events if event["id"] not in inserted_ids}
            if pending:
                history = LabelHistory.from_store(store, table, column)
    return recorded_queues, list(conflicts.values())


def is_same_label(left: str | None, right: str | None) -> bool:
    """Return whether two labels denote one class, or are both "cannot tell"."""
    if left is None or right is None:
        return left == right
    return normalize_class_name(left) == normalize_class_name(right)


def _get_latest_events(
    history: LabelHistory, ids: list[str], audit_ids: set[str]
) -> dict[str, dict[str, Any]]:
    """Return the latest label event by id: an audit label for `audit_ids`, and a training label otherwise."""
    latest_events: dict[str, dict[str, Any]] = {}
    for is_audit in (False, True):
        selected_ids = pa.array([row_id for row_id in ids if (row_id in audit_ids) == is_audit], pa.string())
        events = history.get_label_events(is_audit=is_audit).filter(pc.field("id").isin(selected_ids))
        latest_events |= {event["id"]: event for event in events.to_pylist()}
    return latest_events


def _find_conflict(
    label: str | None, earlier: dict[str, Any] | None, expected: LabelsById | None
) -> LabelConflict | None:
    """Return the conflict of `label` with the row's `earlier` event, unless the caller expected that one."""
    if earlier is None or is_same_label(label, earlier["label"]):
        return None
    row_id = earlier["id"]
    if expected is not None and row_id in expected and is_same_label(expected[row_id], earlier["label"]):
        return None
    return LabelConflict(
        id=row_id,
        label=label,
        earlier_label=earlier["label"],
        earlier_by=earlier["by"],
        earlier_at=earlier["at"],
        saved=expected is None,
    )


def _insert_events(store: Store, table: str, history: LabelHistory, events: list[dict[str, Any]]) -> set[str]:
    """Insert those of `events` whose key is new, in one commit, and return their ids.

    Their timestamp is later than any in `history`, so a slow clock cannot reorder labels.
    """
    latest_time = pc.max(history.events["at"]).as_py() or datetime.min.replace(tzinfo=UTC)
    common_fields = {
        "column": history.column,
        "at": max(datetime.now(UTC), latest_time + timedelta(microseconds=1)),
    }
    rows = pa.Table.from_pylist([event | common_fields for event in events], LABEL_HISTORY_SCHEMA)
    history_table = get_label_history_table(store, table)
    history_table.upsert_rows(rows, keep_existing=True)
    history_table.compact_fragments()
    compared_columns = ["key", "id", "label", "by", "at"]
    stored_rows = history_table.read(compared_columns, keys=rows["key"].combine_chunks()).to_pylist()
    stored_by_key = {row["key"]: row for row in stored_rows}
    # A missing key was erased by a concurrent `forget`, and must not be written again.
    return {
        row["id"]
        for row in rows.select(compared_columns).to_pylist()
        if stored_by_key.get(row["key"], row) == row
    }
