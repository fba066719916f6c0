"""Validates filters from network clients, so that their cost for each row is bounded.

Every filter already runs without file or network access. A subquery or `repeat` could still exhaust a
server's time and memory, so these filters may use only the constructs listed here.
"""

from functools import lru_cache
from typing import Any

from placelens.store.sql_syntax import iterate_nodes, parse_sql
from placelens.utils.errors import PlacelensError

_ALLOWED_NODE_CLASSES = {"COLUMN_REF", "CONSTANT", "COMPARISON", "CONJUNCTION", "BETWEEN", "CASE", "CAST"}
_ALLOWED_OPERATORS = {
    "COMPARE_IN",
    "COMPARE_NOT_IN",
    *(f"OPERATOR_{name}" for name in ("NOT", "IS_NULL", "IS_NOT_NULL", "COALESCE")),
}
_ALLOWED_CAST_TYPES = {
    "boolean",
    "int",
    "integer",
    "bigint",
    "float",
    "double",
    "varchar",
    "text",
    "date",
    "timestamp",
}
_LIKE_OPERATORS = {"~~", "!~~", "~~*", "!~~*"}
ALLOWED_FUNCTIONS = (
    *("abs", "round", "floor", "ceil", "sqrt", "least", "greatest", "isnan", "lower", "upper", "trim"),
    *("length", "contains", "starts_with", "ends_with", "regexp_matches", "list_contains", "date_part"),
    *("date_trunc", "year", "month", "day", "hour", "dayofweek"),
)
_ALLOWED_FUNCTIONS_AND_OPERATORS = {"+", "-", "*", "/", "//", "%", *_LIKE_OPERATORS, *ALLOWED_FUNCTIONS}
_MAX_WILDCARDS = 3  # LIKE backtracks at each


@lru_cache(maxsize=256)
def validate_untrusted_filter(where: str) -> None:
    """Raises PlacelensError unless `where` is one expression that uses only allowed constructs."""
    try:
        tree = parse_sql(f"SELECT 1 WHERE {where}")
        if tree["error"]:
            raise _make_filter_error(f"{tree['error_message'].splitlines()[0]}. Put text in 'single quotes'")
        statements = tree["statements"]
        if len(statements) != 1 or not statements[0]["node"].get("where_clause"):
            raise _make_filter_error("it must be one condition")
        for node in iterate_nodes(statements):
            if "class" in node:
                _validate_node(node)
    except RecursionError:
        raise _make_filter_error("it is nested too deeply") from None


def _validate_node(node: dict[str, Any]) -> None:
    if node["class"] == "FUNCTION":
        if (name := node["function_name"].lower()) not in _ALLOWED_FUNCTIONS_AND_OPERATORS:
            raise _make_filter_error(
                f"{name} is not allowed here. The functions are: {', '.join(ALLOWED_FUNCTIONS)}"
            )
        if name in _LIKE_OPERATORS:
            pattern = node["arguments"][-1]["expression"].get("literal", {}).get("text")
            if pattern is None or pattern.count("%") > _MAX_WILDCARDS:
                raise _make_filter_error(f"LIKE takes a quoted pattern with at most {_MAX_WILDCARDS} of %")
    elif node["class"] == "TYPE":
        if node["type_name"].lower() not in _ALLOWED_CAST_TYPES:
            raise _make_filter_error(f"a cast may be to {', '.join(sorted(_ALLOWED_CAST_TYPES))}")
    elif node["class"] not in _ALLOWED_NODE_CLASSES and node["type"] not in _ALLOWED_OPERATORS:
        raise _make_filter_error(f"a {node['type'].lower().replace('_', ' ')} is not allowed here")


def _make_filter_error(reason: str) -> PlacelensError:
    return PlacelensError(f"Cannot use this filter: {reason}.")
