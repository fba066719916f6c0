"""Reads the inputs of computed columns at recorded versions, and saves or removes the columns."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from placelens.query.dependency_graph import find_dependents
from placelens.query.result_tables import get_run_table_versions, is_run_table, read_result_table, select_rows
from placelens.query.scan import refresh_computed_columns
from placelens.store import ComputedColumns, Store
from placelens.utils.errors import PlacelensError, format_list


class DependencyReader:
    """Reads tables and records their versions, which become the `inputs` of the columns that it saves.

    `replacing` is the existing group that will be overwritten. Reading it or a dependent would form a cycle.
    With `ids`, only those rows of the table of `replacing` are read.
    """

    def __init__(self, store: Store, replacing: ComputedColumns | None, ids: pa.Array | None = None) -> None:
        self.store = store
        self._ids_by_table = {} if replacing is None else {replacing.table: ids}
        self.table_versions: dict[str, int] = {}
        downstream = [] if replacing is None else [replacing, *find_dependents(store, replacing)]
        self._downstream = {computed.rows.name: computed for computed in downstream}

    def list_readable_columns(self, table: str) -> list[str]:
        """Returns the visible columns of `table` that can be read without forming a cycle."""
        if is_run_table(table):
            return read_result_table(self.store, table).column_names
        return [
            name
            for name, source_table in self.store.get_column_source_tables(table).items()
            if not name.startswith("_") and source_table.name not in self._downstream
        ]

    def read_columns(self, table: str, columns: Sequence[str], where: str | None = None) -> pa.Table:
        """Refreshes and reads `columns`. Of several reads of a table, the first version is recorded."""
        if is_run_table(table):
            self.table_versions = get_run_table_versions(self.store, table) | self.table_versions
            return select_rows(read_result_table(self.store, table), table, columns, where)
        for name in self.store.get_table_versions(table, columns, where).keys() & self._downstream.keys():
            column = self._downstream[name].columns[0]
            raise PlacelensError(f"Column {column!r} would be computed from itself. Use other columns.")
        refresh_computed_columns(self.store, table, columns, where)
        self.table_versions = self.store.get_table_versions(table, columns, where) | self.table_versions
        return self.store.scan_table(table, columns, where, ids=self._ids_by_table.get(table))

    def save_columns(
        self,
        table: str,
        name: str,
        rows: pa.Table | Callable[[], Iterator[pa.Table]],
        definition: dict[str, Any],
    ) -> None:
        """Saves `rows` as the computed column group `name`, dependent on every table read so far."""
        self.store.save_computed_columns(table, name, rows, definition=definition, inputs=self.table_versions)


def find_computed_columns(store: Store, table: str, name: str) -> ComputedColumns | None:
    """Returns the computed column group `name`, or None. Raises if `table` does not exist."""
    store.table(table)
    return next((computed for computed in store.list_computed_columns(table) if computed.name == name), None)


def remove_computed_columns(store: Store, table: str, name: str, description: str) -> list[str]:
    """Removes the group `name` and returns its columns. `description` names it in the error message."""
    if (computed := find_computed_columns(store, table, name)) is None:
        raise PlacelensError(f"Table {table!r} has no {description} to drop.")
    if dependents := find_dependents(store, computed):
        names = format_list(f"{dependent.table}.{dependent.columns[0]}" for dependent in dependents)
        raise PlacelensError(f"Other columns are computed from it: {names}. Drop those first.")
    store.drop_computed_columns(table, name)
    return computed.columns
