"""Detects labels that have changed since a run was trained. This module must not import torch."""

import pyarrow as pa
import pyarrow.compute as pc

from placelens.formats.text_columns import as_text
from placelens.query.scan import refresh_computed_columns
from placelens.store import Store
from placelens.store.names import find_column
from placelens.store.runs import open_run
from placelens.utils.arrays import find_indices, to_mask
from placelens.utils.class_names import unify_class_names
from placelens.utils.errors import PlacelensError


def describe_label_changes(store: Store, run_name: str) -> list[str]:
    """Returns a note if any row of run `run_name` now has another label or none, and otherwise no note."""
    run = open_run(store, run_name)
    record = run.read_record()
    table = record["task"]["table"]
    label = record["task"]["label"]
    if "rows" not in run.list_tables():  # a copy from another store
        return []
    if table not in store.list_table_names() or not find_column(label, store.list_columns(table)):
        return [f"The labels of run {run_name} have changed: table {table} no longer has the column {label}."]
    try:
        refresh_computed_columns(store, table, [label])
    except PlacelensError as error:
        return [f"The labels of run {run_name} may have changed: {label} cannot be recomputed. {error}"]

    run_rows = run.read_table("rows", ["id", "label"])
    rows = store.scan_table(table, ["id", label])
    row_indices = find_indices(run_rows["id"], rows["id"])
    is_stored = row_indices >= 0
    current_labels = unify_class_names(rows[label].take(row_indices[is_stored]), record["classes"])
    is_equal = _compare_labels(run_rows["label"].filter(is_stored), current_labels)
    changed_count = int((~to_mask(is_equal)).sum())
    if not changed_count:
        return []
    return [
        f"The labels of run {run_name} have changed since it was trained: {label} differs in "
        f"{changed_count:,} of its {len(run_rows):,} rows. Its predictions and metrics describe the old "
        "labels. Train it again."
    ]


def _compare_labels(trained: pa.ChunkedArray, current: pa.Array | pa.ChunkedArray) -> pa.ChunkedArray:
    """Returns whether the labels are equal, as values of the type of `trained` or else as text."""
    if pa.types.is_nested(current.type):
        return pc.is_null(trained)
    try:
        return pc.equal(trained, current.cast(trained.type))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return pc.equal(as_text(trained), as_text(current))
