"""Runs user SQL in a sandbox that can read only the tables registered with it."""

import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from placelens.store.numeric_text import describe_numeric_text, reject_ordered_numeric_text
from placelens.store.sql_syntax import parse_expression
from placelens.utils.arrays import Column
from placelens.utils.duckdb_sandbox import open_sandboxed_connection
from placelens.utils.errors import PlacelensError, format_list, summarize_error

if TYPE_CHECKING:
    import duckdb


def find_referenced_columns(sql: str, columns: Iterable[str]) -> list[str]:
    """Returns the `columns` whose name occurs in `sql`, which may include one that is only in a literal."""
    text = sql.casefold().replace('""', '"')
    candidates = (name for name in columns if name.casefold() in text)  # compiling a pattern is slow
    return [name for name in candidates if re.search(rf"(?<!\w){re.escape(name.casefold())}(?!\w)", text)]


def find_matching_rows(
    rows: pa.Table, where: str, available: Iterable[str], read_column: Callable[[str], Column] | None = None
) -> pa.Array:
    """Returns the ascending indices of the `rows` for which the predicate `where` is true.

    If `rows` are a subset of a table, `read_column` returns a whole column, to tell whether it holds numbers.
    """
    read_values = read_column or rows.column
    reject_ordered_numeric_text(
        parse_expression(where), rows.schema, lambda name: describe_numeric_text(read_values(name))
    )
    indexed_rows = rows.append_column("_position", pa.array(np.arange(len(rows))))
    with open_sandboxed_connection() as connection:
        return pa.array(find_matching_indices(lambda: connection.from_arrow(indexed_rows), where, available))


def find_matching_indices(
    open_relation: Callable[[], "duckdb.DuckDBPyRelation"], where: str, available: Iterable[str]
) -> NDArray[np.int64]:
    """Returns the sorted `_position` values of the rows that match `where`.

    `open_relation` is called here so that its errors are translated too. `available` lists the columns for
    the error message.
    """
    import duckdb

    try:
        matches = open_relation().filter(duckdb.SQLExpression(where)).select("_position")
        return np.sort(matches.fetchnumpy()["_position"]).astype(np.int64, copy=False)
    except duckdb.Error as error:
        raise PlacelensError(
            f"Cannot filter by {where!r}: {summarize_error(error)}\n"
            f"Put text in 'single quotes'. The columns are: {format_list(available, 30)}."
        ) from error
