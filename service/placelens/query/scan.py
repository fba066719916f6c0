"""Reads a table after recomputing its stale computed columns."""

from collections.abc import Iterable, Sequence

import pyarrow as pa

from placelens.query.dependency_graph import iterate_in_dependency_order
from placelens.query.registry import RECOMPUTE_FUNCTIONS
from placelens.store import ComputedColumns, Store
from placelens.store.computed import WHOLE_TABLE_GROUP
from placelens.store.names import get_spellings
from placelens.store.sql import find_referenced_columns
from placelens.utils.iteration import as_list


def scan(
    store: Store,
    table: str = "photos",
    columns: Sequence[str] | None = None,
    where: str | None = None,
    *,
    ids: pa.Array | None = None,
) -> pa.Table:
    """Read a table's rows, with its joined, derived and predicted columns up to date.

    Parameters
    ----------
    store : Store
        The store to read.
    table : str, default "photos"
        The name of the table.
    columns : str or sequence of str, optional
        The columns to return, matched case-insensitively. By default, all columns.
    where : str, optional
        A SQL predicate. Only the rows for which it is true are returned.
    ids : pyarrow.Array, optional
        Return only the rows with these ids.

    Returns
    -------
    pyarrow.Table
        The rows, in stored order.

    Examples
    --------
    >>> rows = placelens.scan(store, "photos", ["id", "lat", "lon"], where="year(taken_at) = 2019")
    >>> frame = rows.to_pandas()
    """
    if isinstance(columns, str):
        columns = as_list(columns)
    refresh_computed_columns(store, table, columns, where)
    return store.scan_table(table, columns, where, ids=ids)


def refresh_computed_columns(
    store: Store, table: str, columns: Iterable[str] | None = None, where: str | None = None
) -> None:
    """Recompute the stale computed columns that `columns` (None means all) and `where` depend on."""
    spellings = None if columns is None else {text for name in columns for text in get_spellings(name)}
    for computed in store.list_computed_columns(table):
        is_requested = spellings is None or any(name.casefold() in spellings for name in computed.columns)
        defines_rows = computed.name == WHOLE_TABLE_GROUP
        if defines_rows or is_requested or find_referenced_columns(where or "", computed.columns):
            for node in iterate_in_dependency_order(store, computed):
                if store.is_stale(node):
                    _recompute_once(store, node)


def _recompute_once(store: Store, computed: ComputedColumns) -> None:
    """Recomputes `computed`, unless another thread does so first."""
    with store.lock_computed_columns(computed.table, computed.name):
        latest = store.get_computed_columns(computed.table, computed.name)
        if store.is_stale(latest):
            RECOMPUTE_FUNCTIONS[latest.definition["verb"]](store, latest)
