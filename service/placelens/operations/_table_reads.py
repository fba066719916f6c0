"""Reads any table that `export` and `read_dataframe` accept."""

from collections.abc import Sequence

import pyarrow as pa

from placelens.formats.geometry import append_point_geometry, has_coordinates
from placelens.geospatial.run_locations import append_run_locations, list_location_columns
from placelens.query.result_tables import (
    get_run_name,
    is_result_table,
    is_run_table,
    read_result_table,
    select_rows,
)
from placelens.query.scan import scan
from placelens.store import Store, VectorSet
from placelens.store.names import find_column
from placelens.utils.errors import PlacelensError
from placelens.utils.iteration import as_list


def read_rows(
    store: Store, table: str, columns: Sequence[str] | None, where: str | None, *, keeps_location: bool
) -> pa.Table:
    """Returns `columns` of a user table, with `id` first, or of a result table. None means all columns.

    With `keeps_location`, a selection without the table's location columns gets a `geometry` column.
    """
    names = as_list(columns)
    if is_result_table(table):
        rows = read_result_table(store, table)
        if is_run_table(table):
            rows = append_run_locations(store, table, rows)
        location_columns = [name for name in ("geometry", "lon", "lat") if name in rows.column_names]
    else:
        location_columns = list_location_columns(store, table)
        if names:
            names = ["id", *(name for name in names if name.lower() != "id")]
    added_columns = []
    if names and keeps_location:
        added_columns = [name for name in location_columns if name not in map(str.lower, names)]
        names = [name.lower() if name.lower() in location_columns else name for name in names]
    if is_result_table(table):
        rows = select_rows(rows, table, names + added_columns, where)
    else:
        rows = scan(store, table, names + added_columns or None, where)
    if added_columns and added_columns != ["geometry"]:
        rows = (append_point_geometry(rows) if has_coordinates(rows) else rows).drop_columns(added_columns)
    return rows


def open_appended_vector_set(store: Store, table: str, encoder: str, rows: pa.Table) -> VectorSet:
    """Returns the vector set `encoder`, or raises if it cannot be the `vector` column of `rows`."""
    if is_result_table(table):
        raise PlacelensError(f"{table} has no vectors. Leave out --encoder.")
    if find_column("vector", rows.column_names):
        raise PlacelensError(
            f"Table {table!r} has a column 'vector' of its own. Leave it out with --columns."
        )
    return store.get_vector_set(table, encoder)


def describe_read(store: Store, table: str, encoder: str | None, omitted_count: int) -> list[str]:
    """Returns notes on `omitted_count` rows without a vector, and on a run whose labels have changed."""
    notes = [f"{omitted_count:,} rows have no {encoder} vector and were left out."] if omitted_count else []
    if is_run_table(table):
        from placelens.training.label_changes import describe_label_changes

        notes += describe_label_changes(store, get_run_name(table))
    return notes
