"""Reads the tables that operations write as results: "failures", "runs/NAME" and "runs/NAME/PART"."""

from collections.abc import Sequence

import pyarrow as pa

from placelens.store import Store
from placelens.store.names import require_column
from placelens.store.sql import find_matching_rows

RUN_PREFIX = "runs/"


def is_run_table(table: str) -> bool:
    return table.startswith(RUN_PREFIX)


def is_result_table(table: str) -> bool:
    return table == "failures" or is_run_table(table)


def get_run_name(table: str) -> str:
    """Returns NAME of the table "runs/NAME" or "runs/NAME/PART"."""
    return table.split("/")[1]


def read_result_table(store: Store, table: str) -> pa.Table:
    """Returns every row and column of a result table."""
    if is_run_table(table):
        from placelens.store.runs import read_run_table  # late: most reads need no Parquet

        return read_run_table(store, table.removeprefix(RUN_PREFIX)).replace_schema_metadata()
    if not store.list_table_names():
        store.table("photos")  # raises the error for a missing store
    return store.failures.read().drop_columns(["key"]).replace_schema_metadata()


def get_run_table_versions(store: Store, table: str) -> dict[str, int]:
    """Returns the `inputs` of columns that are computed from the run table `table`."""
    from placelens.store.runs import get_run_version_table

    return store.get_latest_versions([get_run_version_table(store, get_run_name(table)).name])


def select_rows(rows: pa.Table, table: str, columns: Sequence[str] | None, where: str | None) -> pa.Table:
    """Returns `columns` (None means all) of the `rows` of `table` that match the SQL predicate `where`."""
    if where:
        rows = rows.take(find_matching_rows(rows, where, rows.column_names))
    names = (require_column(name, rows.column_names, table) for name in columns or rows.column_names)
    return rows.select(list(dict.fromkeys(names)))
