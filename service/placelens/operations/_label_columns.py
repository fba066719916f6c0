"""The computed columns COLUMN_reviewed and COLUMN_audit, which show the label history."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pyarrow as pa
import pyarrow.compute as pc

from placelens.query.label_history import LabelHistory
from placelens.query.scan import refresh_computed_columns
from placelens.retrieval.read_cache import get_table_columns
from placelens.store import ComputedColumns, Store
from placelens.store.labels import get_label_history_table
from placelens.store.names import find_column, sanitize_column_name
from placelens.utils.class_names import unify_class_names
from placelens.utils.errors import PlacelensError, format_list

_COLUMN_SUFFIXES = ("reviewed", "audit")


@contextmanager
def create_review_columns(store: Store, table: str, column: str) -> Iterator[None]:
    """Create COLUMN_reviewed and COLUMN_audit if they do not exist, for a body that writes to the history.

    They start empty and stale, so recording a label is fast for a table of any size. After an error, the new
    columns are removed again, unless the history has an event for them to show.
    """
    entries = store.catalog.list_entries(f"columns/{table}/")
    suffixes = [suffix for suffix in _COLUMN_SUFFIXES if _get_computed_name(column, suffix) not in entries]
    own_names = {_get_computed_name(column, suffix) for suffix in _COLUMN_SUFFIXES}
    # In this order, so that columns which a concurrent reviewer creates do not count as conflicts.
    existing_columns = store.list_columns(table) if suffixes else []
    for computed in store.list_computed_columns(table) if suffixes else []:
        if computed.name in own_names:
            existing_columns = [name for name in existing_columns if name not in computed.columns]
    matches = (find_column(f"{column}_{suffix}", existing_columns) for suffix in suffixes)
    if conflicts := list(filter(None, matches)):
        raise PlacelensError(
            f"Review keeps its labels in {format_list(conflicts)}, which table {table!r} already has."
        )
    try:
        for suffix in suffixes:
            _save_empty_column(store, table, column, suffix)
        yield
    except BaseException:
        with suppress(PlacelensError, OSError):  # the original error is the one to report
            if suffixes and not len(LabelHistory.from_store(store, table, column).events):
                for suffix in suffixes:
                    store.drop_computed_columns(table, _get_computed_name(column, suffix))
        raise


def _save_empty_column(store: Store, table: str, column: str, suffix: str) -> None:
    schema = pa.schema({"id": pa.string(), f"{column}_{suffix}": get_label_type(store, table, column)})
    store.save_computed_columns(
        table,
        _get_computed_name(column, suffix),
        schema.empty_table(),
        definition={"verb": "label", "column": column, "part": suffix},
        inputs=dict.fromkeys(_get_input_versions(store, table, column), -1),  # -1 is always stale
    )


def recompute(store: Store, computed: ComputedColumns) -> None:
    """Refresh COLUMN_audit, or COLUMN_reviewed, in which reviewed labels override the original column."""
    table = computed.table
    column = computed.definition["column"]
    has_original = bool(find_column(column, store.list_columns(table)))
    if has_original:
        refresh_computed_columns(store, table, [column])
    input_versions = _get_input_versions(store, table, column)
    history = LabelHistory.from_store(store, table, column)
    is_audit = computed.definition["part"] == "audit"
    if is_audit:
        labels = history.get_audit_sample(get_table_columns(store, table, []).snapshot)
    else:
        labels = history.training_labels

    output_column = computed.columns[0]
    ids = pa.array(labels, pa.string())
    values = pa.array(labels.values(), pa.string())
    with suppress(pa.ArrowInvalid):  # the column's type has changed since; strings can represent both types
        values = values.cast(get_label_type(store, table, column))
    rows = pa.table([ids, values], ["id", output_column])
    original_rows = rows.slice(0, 0)
    if has_original:
        original_rows = store.scan_table(table, ["id", column]).rename_columns(rows.column_names)
    # A reviewer's "Apple Pie" is the table's class "apple pie".
    classes = unify_class_names(original_rows[output_column]).unique().to_pylist()
    rows = rows.set_column(1, output_column, unify_class_names(values, classes))
    if not is_audit:
        unreviewed_rows = original_rows.filter(pc.field(output_column).is_valid() & ~pc.field("id").isin(ids))
        rows = pa.concat_tables([unreviewed_rows.cast(rows.schema), rows])
    store.save_computed_columns(
        table, computed.name, rows, definition=computed.definition, inputs=input_versions
    )


def _get_computed_name(column: str, suffix: str) -> str:
    """Return the catalog name of the computed column COLUMN_SUFFIX."""
    return f"label-{column.casefold()}-{suffix}"


def _get_input_versions(store: Store, table: str, column: str) -> dict[str, int]:
    """Return the versions of the label history and of the tables behind the original `column`."""
    history_table = get_label_history_table(store, table)
    stored_name = find_column(column, store.list_columns(table))
    versions = store.get_table_versions(table, [stored_name] if stored_name else [])
    return versions | {history_table.name: history_table.version}


def get_label_type(store: Store, table: str, column: str) -> pa.DataType:
    """Return the type of `column` if it is numeric or boolean, and otherwise string."""
    source_tables = store.get_column_source_tables(table)
    if column != sanitize_column_name(column.strip()) or column == "id":
        raise PlacelensError(f"A label column cannot be called {column!r}.")
    stored_name = find_column(column, source_tables)
    if stored_name is None:
        return pa.string()
    data_type = source_tables[stored_name].schema.field(stored_name).type
    if pa.types.is_nested(data_type) or pa.types.is_binary(data_type) or pa.types.is_temporal(data_type):
        raise PlacelensError(
            f"Column {column!r} holds {data_type}. Labels are text, numbers, or true and false."
        )
    if pa.types.is_integer(data_type) or pa.types.is_floating(data_type) or pa.types.is_boolean(data_type):
        return data_type
    return pa.string()
