"""Reads an input that is either a table in the store or a file."""

import os

import pyarrow as pa

from placelens.formats.tables import is_table, read_table
from placelens.ingestion.rows import assign_user_ids, generate_content_ids
from placelens.query.scan import scan
from placelens.store import Store
from placelens.store.sql import find_matching_rows
from placelens.utils.errors import PlacelensError, format_list

TableSource = str | os.PathLike[str]


def read_table_or_file(store: Store, source: TableSource, where: str | None, notes: list[str]) -> pa.Table:
    """Returns the rows of `source` that match the SQL filter `where`. They always have an `id` column."""
    source = os.fspath(source)
    if is_table(source):
        rows = assign_user_ids(read_table(source, text_columns=["id"], notes=notes), None, source)
        if "id" not in rows.column_names:
            rows = rows.add_column(0, "id", generate_content_ids(rows))
        return rows.take(find_matching_rows(rows, where, rows.column_names)) if where else rows
    table_names = store.list_table_names()
    if source not in table_names:
        raise PlacelensError(
            f"{source!r} is no file, and no table of the store, which has: {format_list(table_names)}."
        )
    return scan(store, source, None, where)
