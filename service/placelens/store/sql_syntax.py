"""DuckDB's syntax trees, as JSON values, and what can be read from them without running the SQL."""

import json
import re
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from placelens.utils.errors import PlacelensError

if TYPE_CHECKING:
    import duckdb

_AGGREGATE_MACROS = {
    *("geomean", "geometric_mean", "wavg", "weighted_avg"),
    *("json_group_array", "json_group_object", "json_group_structure"),
}


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def quote_literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


@cache
def _get_parser_connection() -> "duckdb.DuckDBPyConnection":
    """Returns a shared connection that never runs users' SQL. Opening one takes far longer than parsing."""
    import duckdb

    return duckdb.connect(config={"enable_external_access": False})


def _fetch_column(sql: str, *parameters: str) -> list[Any]:
    with _get_parser_connection().cursor() as connection:
        return [value for (value,) in connection.execute(sql, parameters).fetchall()]


def parse_sql(sql: str) -> Any:
    """Returns the syntax tree of `sql`. After a syntax error, its "error" is true."""
    return json.loads(_fetch_column("SELECT json_serialize_sql(?)", sql)[0])


def format_sql(tree: Any) -> str:
    """Returns the SQL of a `tree` from `parse_sql`."""
    return _fetch_column("SELECT json_deserialize_sql(?)", json.dumps(tree))[0]


def parse_expression(expression: str) -> Any:
    """Returns the syntax tree of `expression`, or {} after a syntax error."""
    try:
        tree = parse_sql(f"SELECT {expression}\n")
    except RecursionError:
        raise PlacelensError(f"The SQL expression {expression[:60]!r}... is nested too deeply.") from None
    return {} if tree["error"] else next(iter(tree["statements"][0]["node"].get("select_list", ())), {})


def iterate_nodes(tree: Any, *, include_subqueries: bool = True) -> Iterator[dict[str, Any]]:
    """Yields every JSON object in `tree`, parents first."""
    stack = [tree]
    while stack:
        node = stack.pop()
        if isinstance(node, dict):
            yield node
            children = [child for key, child in node.items() if include_subqueries or key != "subquery"]
            stack.extend(reversed(children))
        elif isinstance(node, list):
            stack.extend(reversed(node))


def get_function_name(node: dict[str, Any]) -> str | None:
    """Returns the lower-case name of the function that `node` calls, with or without a window, or None."""
    return node["function_name"].lower() if node.get("class") in ("FUNCTION", "WINDOW") else None


def get_column_name(node: dict[str, Any]) -> str | None:
    """Returns the case-folded name of the column that `node` refers to, or None."""
    return node["column_names"][-1].casefold() if node.get("class") == "COLUMN_REF" else None


def get_string_literal(node: dict[str, Any]) -> str | None:
    is_string = node.get("class") == "CONSTANT" and node.get("literal", {}).get("kind") == "STRING"
    return node["literal"].get("text", "") if is_string else None


def get_arguments(node: dict[str, Any]) -> list[dict[str, Any]]:
    return [argument["expression"] for argument in node.get("arguments", ())]


def is_aggregate(node: dict[str, Any]) -> bool:
    """Returns whether `node` calls an aggregate function without a window."""
    return node.get("class") == "FUNCTION" and get_function_name(node) in _list_aggregate_functions()


@cache
def _list_aggregate_functions() -> set[str]:
    query = "SELECT function_name FROM duckdb_functions() WHERE function_type = 'aggregate'"
    return {*_fetch_column(query), *_AGGREGATE_MACROS}


def find_required_ids(where: str) -> pa.Array | None:
    """Returns the only ids that can satisfy `where`, if it lists them with `id = ...` or `id IN (...)`."""
    ids = _find_id_literals(parse_expression(where)) if re.search(r"\bid\b", where, re.IGNORECASE) else None
    return None if ids is None else pa.array(ids, pa.string())


def _find_id_literals(node: dict[str, Any]) -> list[str] | None:
    node_type = node.get("type")
    if node_type in ("CONJUNCTION_AND", "CONJUNCTION_OR"):
        lists = [ids for ids in map(_find_id_literals, node["children"]) if ids is not None]
        if node_type == "CONJUNCTION_AND":
            return min(lists, key=len, default=None)
        return [row_id for ids in lists for row_id in ids] if len(lists) == len(node["children"]) else None
    if node_type == "COMPARE_IN":
        column, *constants = node["children"]
    elif node_type == "COMPARE_EQUAL":
        column, *constants = sorted(
            (node["left"], node["right"]), key=lambda operand: get_column_name(operand) is None
        )
    else:
        return None
    literals = [literal for literal in map(get_string_literal, constants) if literal is not None]
    is_id = get_column_name(column) == "id" and len(column["column_names"]) == 1
    return literals if is_id and len(literals) == len(constants) else None
