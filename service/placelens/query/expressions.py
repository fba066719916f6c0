"""Builds and runs the SQL of a derived column, in a sandbox that can read only the given tables."""

from collections.abc import Mapping
from typing import Any

import duckdb
import pyarrow as pa

from placelens.formats.column_types import normalize_column_type
from placelens.store.sql_syntax import (
    format_sql,
    get_function_name,
    is_aggregate,
    iterate_nodes,
    parse_expression,
    parse_sql,
    quote_identifier,
)
from placelens.utils.arrays import has_duplicates
from placelens.utils.duckdb_sandbox import open_sandboxed_connection
from placelens.utils.errors import PlacelensError, summarize_error


def find_referenced_tables(queries: list[str]) -> set[str]:
    """Returns the lower-case names of the tables that `queries` read, except common table expressions."""
    trees = [parse_sql(query) for query in queries]
    table_names: set[str] = set()
    cte_names: set[str] = set()
    for node in iterate_nodes(trees):
        if node.get("type") == "BASE_TABLE":
            table_names.add(node["table_name"].lower())
        cte_names.update(entry["key"].lower() for entry in node.get("cte_map", {}).get("map", ()))
    return table_names - cte_names


def build_expression_query(expression: str, table: str) -> str:
    """Returns a query for the id and the value of `expression` in each row of `table`.

    SQL rejects `income < median(income)`, so each bare aggregate becomes a subquery over the table. A
    division by zero becomes null, because DuckDB's infinity would pass every threshold.
    """

    def rewrite_node(node: Any, in_subquery: bool) -> Any:
        if isinstance(node, list):
            return [rewrite_node(item, in_subquery) for item in node]
        if not isinstance(node, dict):
            return node
        node = {key: rewrite_node(item, in_subquery or key == "subquery") for key, item in node.items()}
        if get_function_name(node) == "/":
            divisor = parse_expression("nullif(1, 0)")
            divisor["arguments"][0] = node["arguments"][1]
            node["arguments"][1] = {"name": "", "expression": divisor}
        if is_aggregate(node) and not in_subquery:
            subquery = parse_expression(f"(SELECT 1 FROM {quote_identifier(table)})")
            subquery["subquery"]["node"]["select_list"] = [node]
            return subquery
        return node

    try:
        duckdb.SQLExpression(expression)  # raises unless it is exactly one expression
        tree = parse_sql(f"SELECT id, ({expression}\n) FROM {quote_identifier(table)}")
        if tree["error"]:
            raise duckdb.ParserException(tree["error_message"])
        return format_sql(rewrite_node(tree, in_subquery=False))
    except duckdb.Error as error:
        raise PlacelensError(
            f"{expression!r} is not one SQL expression: {summarize_error(error)}\n"
            "Put text in 'single quotes' and a column's name that has spaces in \"double quotes\"."
        ) from error


def run_queries(queries: list[str], tables: Mapping[str, pa.Table]) -> list[pa.Table]:
    """Runs each of `queries` over `tables` in one sandboxed connection, and returns the results."""
    with open_sandboxed_connection() as connection:
        for name, rows in tables.items():
            connection.register(name, rows)
        results = []
        for query in queries:
            if (relation := connection.sql(query)) is None:
                raise PlacelensError("A rule's SQL must be a SELECT.")
            results.append(relation.to_arrow_table())
        return results


def to_derived_column(result: pa.Table, name: str) -> pa.Table:
    """Validates a query's `result`, and returns it as `id` and a column `name` of a storable type."""
    if result.num_columns != 2 or result[0].type != pa.string() or has_duplicates(result[0]):
        raise PlacelensError("The SQL must give one value for each row: its id, then the value.")
    values = result[1]
    if pa.types.is_interval(values.type):
        raise PlacelensError(
            "An interval cannot be stored. Count its days with date_diff('day', start, end)."
        )
    if pa.types.is_decimal(values.type):  # such as sums of integers, and constants like 1.5
        values = values.cast(pa.float64()) if values.type.scale else values.cast(pa.int64())
    return pa.table({"id": result[0], name: normalize_column_type(values)})
