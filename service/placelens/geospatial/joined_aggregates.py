"""Rejects an aggregate that would count a joined row, such as a tract, once for each row that matches it."""

import shlex

import pyarrow as pa

from placelens.geospatial.join_columns import JoinDefinition
from placelens.geospatial.join_keys import find_tract_columns, has_tract_ids
from placelens.query.computed_columns import DependencyReader
from placelens.query.row_dependence import iterate_weighted_aggregates
from placelens.query.scan import scan
from placelens.store import ComputedColumns, Store
from placelens.store.sql import find_referenced_columns
from placelens.store.sql_syntax import quote_identifier
from placelens.utils.arrays import has_duplicates
from placelens.utils.errors import PlacelensError


def reject_weighted_aggregates(reader: DependencyReader, table: str, column: str, expression: str) -> None:
    """Raises if an aggregate in `expression` reads only values that many rows of `table` have from one row.

    That row is one of a joined table, or a census tract whose values the photos' manifest repeats.
    """
    store = reader.store
    for function_name, names in iterate_weighted_aggregates(expression):
        readable_columns = reader.list_readable_columns(table)
        if not (columns := [name for name in readable_columns if name.casefold() in names]):
            continue
        if joins := _find_source_joins(store, table, columns):
            if not any(_repeats_right_rows(store, table, join) for join in joins):
                continue
            unit = f"row of {joins[0].right_table!r}"
            hint = _format_join_commands(table, column, expression, joins[0])
        elif tract_column := _find_constant_tract_column(store, table, columns, readable_columns):
            unit = f"tract of {tract_column!r}"
            selected = ", ".join(map(quote_identifier, dict.fromkeys([tract_column, *columns])))
            hint = f"write the aggregate as (SELECT ... FROM (SELECT DISTINCT {selected} FROM {table}))."
        else:
            continue
        raise PlacelensError(
            f"{function_name}({columns[0]}) would count each {unit} once for every row of {table!r} that has "
            f"it. To count it once, {hint}\n"
            f"To weight by the rows of {table!r}, write the aggregate as (SELECT ... FROM {table})."
        )


def _format_join_commands(table: str, column: str, expression: str, join: JoinDefinition) -> str:
    other = join.right_table
    return (
        "derive the column there, with that table's column names, and join it:\n"
        f"  placelens derive {other} {shlex.quote(column)} {shlex.quote(expression)}\n"
        f"  placelens join {table} {other} {_format_match_option(join)} --columns {shlex.quote(column)}"
    )


def _find_constant_tract_column(
    store: Store, table: str, columns: list[str], readable_columns: list[str]
) -> str | None:
    """Returns a column of repeated tract ids in a table of photos, if `columns` are constant within each."""
    if not store.table(table).has_photos:
        return None
    for tract_column in find_tract_columns(readable_columns):
        rows = scan(store, table, [tract_column, *columns]).drop_null()
        if not has_tract_ids(rows[tract_column]) or any(map(pa.types.is_nested, rows.schema.types)):
            continue
        tract_count = len(rows[tract_column].unique())
        if 1 < tract_count < len(rows) and len(rows.group_by(rows.column_names).aggregate([])) == tract_count:
            return tract_column
    return None


def _find_source_joins(store: Store, table: str, columns: list[str]) -> list[JoinDefinition]:
    """Returns the joins that determine `columns`, or [] if a column also depends on the row itself."""
    groups = {name: computed for computed in store.list_computed_columns(table) for name in computed.columns}
    joins = []
    queue = list(columns)
    for name in queue:
        if (computed := groups.get(name)) is None:
            return []
        if computed.definition["verb"] == "derive":
            queue.extend(source for source in _list_input_columns(store, computed) if source not in queue)
        elif computed.definition["verb"] == "join":
            definition = JoinDefinition.from_json(computed.definition)
            if name == definition.distance_column:
                return []
            joins.append(definition)
        else:
            return []
    return joins


def _list_input_columns(store: Store, derived: ComputedColumns) -> list[str]:
    names = find_referenced_columns(derived.definition["query"], store.list_columns(derived.table))
    return [name for name in names if name != "id"]


def _repeats_right_rows(store: Store, table: str, join: JoinDefinition) -> bool:
    if join.keys is None or store.table(table).has_photos:
        return True
    keys = scan(store, table, [join.keys.left])[0].drop_null()
    return has_duplicates(keys)


def _format_match_option(join: JoinDefinition) -> str:
    if join.keys is not None:
        return "--on " + shlex.quote(f"{join.keys.left}={join.keys.right}")
    return "--within" if join.max_distance_metres is None else f"--nearest {join.max_distance_metres:g}"
