"""The `label` operation."""

import os
from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from placelens.formats.text_columns import as_text
from placelens.operations._label_columns import get_label_type
from placelens.operations._label_events import LabelConflict, record_labels
from placelens.operations.declaration import guard_writes
from placelens.query.label_history import LabelHistory, resolve_label_column
from placelens.retrieval.read_cache import get_table_columns
from placelens.store import Store
from placelens.store.names import find_column, require_column
from placelens.store.runs import list_run_names
from placelens.training.run_cache import get_cached_run
from placelens.utils.class_names import unify_class_names
from placelens.utils.errors import PlacelensError, format_list

LabelValue = str | bool | int | float | None
QUEUES = ("manual", "uncertain", "errors", "random", "correction")


@dataclass(frozen=True)
class Labelled:
    """The result of `label`.

    Attributes
    ----------
    column : str
        The label column.
    training : int
        The number of labels that went to COLUMN_reviewed.
    audit : int
        The number of labels that went to COLUMN_audit.
    notes : list of str
        Warnings about the labels.
    conflicts : list of LabelConflict
        The labels that differ from a reviewed label which the row already had, and which was not expected.
    spellings : dict
        Maps each label that was another spelling of an existing class to that class.
    """

    column: str
    training: int
    audit: int
    notes: list[str]
    conflicts: list[LabelConflict]
    spellings: dict[str, str]


@guard_writes
def label(
    store: Store,
    column: str,
    labels: Mapping[str, LabelValue] | str | os.PathLike[str],
    *,
    table: str = "photos",
    queue: str = "manual",
    run: str | None = None,
    by: str | None = None,
    expected: Mapping[str, LabelValue] | None = None,
) -> Labelled:
    """Record labels in the label history. They appear in the computed column COLUMN_reviewed.

    A row that `review` has drawn for the random sample gets an audit label instead. Audit labels appear
    in COLUMN_audit and are never trained on.

    Parameters
    ----------
    store : Store
        The store that has the table.
    column : str
        The label column. It is never changed, and need not exist.
    labels : mapping or path
        Labels by row id, with None for "cannot tell", or a table file with the columns `id` and `label`.
    table : str, default "photos"
        The table that has the rows.
    queue : {"manual", "uncertain", "errors", "random", "correction"}, default "manual"
        How the rows were selected, for the history. With "random", `review` must have drawn every row.
        "correction" replaces a row's existing training label, even if the row has been drawn since.
    run : str, optional
        The run under review, for the history.
    by : str, optional
        The reviewer's name, for the history.
    expected : mapping, optional
        The reviewed labels that you have seen and may replace, by row id. If it is given, even empty, a label
        that contradicts any other reviewed label is not saved. By default it is saved. Either way it is
        listed in `conflicts`.

    Returns
    -------
    Labelled
        The numbers of training labels and of audit labels, and the conflicts.

    Examples
    --------
    >>> store = placelens.open("my-store")
    >>> result = placelens.label(store, "dish", {"photo-1": "chai", "photo-2": None}, by="Ann")
    >>> result = placelens.label(store, "dish", "corrections.csv")
    """
    if queue not in QUEUES:
        raise PlacelensError(f"--queue is one of: {format_list(QUEUES)}.")
    column = resolve_label_column(store, table, column)
    notes: list[str] = []
    if not isinstance(labels, Mapping):
        labels = _read_label_file(os.fspath(labels), column, notes)
    ids = list(map(str, labels))
    if not ids:
        raise PlacelensError("There are no labels to record.")
    row_indices = get_table_columns(store, table, []).snapshot.find_row_indices(ids)
    unknown_ids = [repr(row_id) for row_id, index in zip(ids, row_indices, strict=True) if index < 0]
    if unknown_ids:
        raise PlacelensError(
            f"Table {table!r} has no row {format_list(unknown_ids, 3)}. Nothing was recorded."
        )
    label_type = get_label_type(store, table, column)
    history = LabelHistory.from_store(store, table, column)
    _check_queue_membership(history, ids, queue)
    label_texts = as_text(_cast_labels(list(labels.values()), label_type, column))
    spellings = _find_class_spellings(store, history, label_texts, run)
    expected_texts = None
    if expected is not None:
        texts = as_text(_cast_labels(list(expected.values()), label_type, column)).to_pylist()
        expected_texts = dict(zip(map(str, expected), texts, strict=True))

    recorded_queues, conflicts = record_labels(
        store,
        table,
        history,
        {
            row_id: spellings.get(text, text)
            for row_id, text in zip(ids, label_texts.to_pylist(), strict=True)
        },
        expected=expected_texts,
        queue=queue,
        run=run,
        by=by,
    )
    audit_count = list(recorded_queues.values()).count("random")
    if audit_count and queue != "random":
        notes.append(
            f"{audit_count:,} of these rows are in the random sample. Their labels audit, and never train."
        )
    if spellings:
        replacements = (f"{text!r} as {name!r}" for text, name in spellings.items())
        notes.append(f"Read other spellings as existing classes: {format_list(replacements, 3)}.")
    if conflicts:
        notes.append(_describe_conflicts(conflicts))
    return Labelled(
        column=column,
        training=len(recorded_queues) - audit_count,
        audit=audit_count,
        notes=notes,
        conflicts=conflicts,
        spellings=spellings,
    )


def _check_queue_membership(history: LabelHistory, ids: list[str], queue: str) -> None:
    """Raise if `queue` is "random" and a row was not drawn, or "correction" and a row has no label."""
    if queue == "random" and (missing := [repr(row_id) for row_id in ids if row_id not in history.drawn_ids]):
        raise PlacelensError(
            f"The random sample has no row {format_list(missing, 3)}. "
            "Draw with `placelens review --queue random`."
        )
    if queue == "correction" and (missing := sorted(map(repr, set(ids) - history.training_labels.keys()))):
        raise PlacelensError(
            f"--queue correction replaces training labels, and row {format_list(missing, 3)} has none."
        )


def _find_class_spellings(
    store: Store, history: LabelHistory, label_texts: pa.Array, run: str | None
) -> dict[str, str]:
    """Map those of `label_texts` that respell a class of `run`, or else an earlier label, to that class."""
    classes = []
    if run and run in list_run_names(store):
        classes = as_text(pa.array(get_cached_run(store, run).classes)).to_pylist()
    classes += unify_class_names(pa.array(history.list_used_labels(), pa.string()), classes).to_pylist()
    pairs = zip(label_texts.to_pylist(), unify_class_names(label_texts, classes).to_pylist(), strict=True)
    return {text: name for text, name in pairs if text != name and name in classes}


def _describe_conflicts(conflicts: list[LabelConflict]) -> str:
    def format_answer(label: str | None) -> str:
        return "cannot tell" if label is None else repr(label)

    examples = (
        f"{conflict.id} ({format_answer(conflict.label)}, after {format_answer(conflict.earlier_label)}"
        + (f" by {conflict.earlier_by})" if conflict.earlier_by else ")")
        for conflict in conflicts
    )
    outcome = "replaced it" if conflicts[0].saved else "were not saved"
    summary = f"{len(conflicts):,} labels contradict an earlier reviewed label, and {outcome}"
    return f"{summary}: {format_list(examples, 3)}."


def list_label_events(
    store: Store, column: str, *, table: str = "photos", id: str | None = None, latest: int | None = None
) -> pa.Table:
    """Return the draw and label events of `column`, oldest first.

    `id` restricts them to one row, and `latest` to that many of the newest events.
    """
    events = LabelHistory.from_store(store, table, resolve_label_column(store, table, column)).events
    if id is not None:
        events = events.filter(pc.field("id") == id)
    events = events.sort_by([(name, "ascending") for name in ("at", "place", "id")])
    return events[-latest:] if latest else events


def _cast_labels(values: list[LabelValue], data_type: pa.DataType, column: str) -> pa.Array:
    """Convert `values` to `data_type` through their text form. Blank labels become null."""

    def format_label(value: LabelValue) -> str | None:
        if value is None:
            return None
        if isinstance(value, bool | float):
            return as_text(pa.array([value]))[0].as_py()
        return str(value).strip() or None

    texts = pa.array(map(format_label, values), pa.string())
    try:
        return texts.cast(data_type)
    except pa.ArrowInvalid as error:
        raise PlacelensError(
            f"Column {column!r} holds {data_type}, and a label does not fit: {error}."
        ) from error


def _read_label_file(path: str, column: str, notes: list[str]) -> dict[str, LabelValue]:
    """Read labels by id from the file's column `label`, or else `column`. Blank labels are skipped."""
    from placelens.formats.tables import read_table

    rows = read_table(path, text_columns=["id", "label", column], notes=notes)
    names = rows.column_names
    ids = as_text(rows[require_column("id", names, path)]).to_pylist()
    label_column = (
        find_column("label", names) or find_column(column, names) or require_column("label", names, path)
    )
    labels: dict[str, LabelValue] = {}
    blank_count = 0
    for row_id, text in zip(ids, as_text(rows[label_column]).to_pylist(), strict=True):
        value = (text or "").strip()
        if not value:
            blank_count += 1
        elif labels.setdefault((row_id or "").strip(), value) != value:
            raise PlacelensError(f"{path} gives row {row_id!r} two labels. Keep one.")
    if blank_count:
        notes.append(f"Left out {blank_count:,} rows with no label.")
    return labels
