"""Decides from its SQL whether a derived value depends on other rows of its table."""

import re
from collections.abc import Iterator
from typing import Any

from placelens.store.sql_syntax import (
    get_arguments,
    get_column_name,
    get_function_name,
    is_aggregate,
    iterate_nodes,
    parse_expression,
    parse_sql,
)

_VOLATILE_PATTERN = re.compile(
    r"random|.*uuid.*|now|today|age|ago|(get_)?current_.*|localtime.*|transaction_timestamp"
)
# Repeating a value does not change their result, or they count the rows on purpose.
_UNWEIGHTED_FUNCTIONS = {
    *("min", "max", "count", "count_if", "countif", "any_value", "first", "last", "bool_and", "bool_or"),
    *("first_value", "last_value", "lag", "lead", "dense_rank", "row_number", "approx_count_distinct"),
}
_RANKING_FUNCTIONS = {"rank", "percent_rank", "cume_dist", "ntile"}


def is_row_wise(query: str, table: str, where: str | None) -> bool:
    """Returns whether `query` gives each row's id with a value that no other row of `table` affects."""
    tree = parse_sql(query)
    if tree["error"] or len(tree["statements"]) != 1:
        return False
    select = tree["statements"][0]["node"]
    clauses = ("modifiers", "group_expressions", "having", "qualify", "sample")
    if select["type"] != "SELECT_NODE" or select["cte_map"]["map"] or any(map(select.get, clauses)):
        return False
    trees: list[Any] = [select, parse_expression(where) if where else {}]
    references = [node for node in iterate_nodes(trees) if node.get("table_name", "").lower() == table]
    return (
        references == [select["from_table"]]
        and not select["from_table"].get("sample")
        and get_column_name(select["select_list"][0]) == "id"
        and not any(map(_is_volatile, iterate_nodes(trees)))
        and not any(map(_is_aggregate_or_window, iterate_nodes(trees, include_subqueries=False)))
    )


def _is_volatile(node: dict[str, Any]) -> bool:
    column_name = get_column_name(node) or ""  # `current_date` is parsed as a column
    name = column_name if column_name.startswith(("current_time", "current_date", "localtime")) else ""
    return node.get("type") == "TABLE_FUNCTION" or bool(
        _VOLATILE_PATTERN.fullmatch(get_function_name(node) or name)
    )


def _is_aggregate_or_window(node: dict[str, Any]) -> bool:
    return node.get("class") == "WINDOW" or is_aggregate(node)


def iterate_weighted_aggregates(expression: str) -> Iterator[tuple[str, set[str]]]:
    """Yields each aggregate or rank that counts every row, with its case-folded columns."""
    for node in iterate_nodes(parse_expression(expression), include_subqueries=False):
        function_name = get_function_name(node) or ""
        if (
            not _is_aggregate_or_window(node)
            or node.get("distinct")
            or function_name in _UNWEIGHTED_FUNCTIONS
        ):
            continue
        operands = [get_arguments(node), node.get("order_bys")]
        if function_name in _RANKING_FUNCTIONS:
            operands.append(node["orders"])
        yield function_name, set(filter(None, map(get_column_name, iterate_nodes(operands))))
