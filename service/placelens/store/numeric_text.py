"""Rejects SQL that would order a column of numbers alphabetically, because it is stored as text."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from placelens.store.sql_syntax import (
    get_arguments,
    get_column_name,
    get_function_name,
    get_string_literal,
    iterate_nodes,
    quote_identifier,
)
from placelens.utils.arrays import Column
from placelens.utils.errors import PlacelensError

Node = dict[str, Any]

_NUMBER_PATTERN = (
    r"^\s*[-+\x{2212}(]?[$€£]?\s?-?(\d+([ ,.']\d{3})*([.,]\d*)?|\.\d+)([eE][-+]?\d+)?\s?[%)€]?\s*$"
)
_ORDER_COMPARISON_PATTERN = re.compile(r"COMPARE_(LESSTHAN|GREATERTHAN)")
# Those that would order text, and those that DuckDB rejects for text without naming the value.
_NUMERIC_FUNCTION_PATTERN = re.compile(
    r"min|max|median|mad|greatest|least|(approx_|reservoir_)?quantile.*|sum|avg|mean|stddev.*|var_.*|[-+*/]"
)
_ORDERS_BY_SECOND_ARGUMENT_PATTERN = re.compile(r"arg_?(min|max).*|(min|max)_by")
_LIST_FUNCTION_PATTERN = re.compile(r"(list|array)_(min|max|median|sort|reverse_sort|grade_up)")
# Functions that return the text of their first argument, or of any argument.
_PASS_THROUGH_FUNCTIONS = {
    *("nullif", "trim", "ltrim", "rtrim", "replace", "regexp_replace", "lower", "upper", "ifnull", "if"),
    *("first", "last", "any_value", "mode", "first_value", "last_value", "nth_value", "lag", "lead"),
    *("list", "array_agg", "list_value"),
}
_RETURNS_ANY_ARGUMENT = {"if", "ifnull", "list_value"}


class NumericTextError(PlacelensError):
    """SQL orders a text column that holds numbers."""


@dataclass(frozen=True)
class NumericText:
    """What a text column holds, most of whose distinct values are numbers."""

    number: str  # an example
    non_number: str | None
    digit_count: int | None  # set if every value is that many digits, as codes are


def describe_numeric_text(values: Column) -> NumericText | None:
    """Returns None unless at least half of the distinct `values` are numbers."""
    distinct = pc.unique(values).drop_null()
    is_number = pc.match_substring_regex(distinct, _NUMBER_PATTERN)
    numbers = distinct.filter(is_number)
    others = distinct.filter(pc.invert(is_number))
    if not len(numbers) or len(numbers) < len(others):
        return None
    lengths = pc.unique(pc.utf8_length(distinct))
    is_code = len(lengths) == 1 and pc.all(pc.ascii_is_decimal(distinct)).as_py()
    return NumericText(
        number=numbers[0].as_py(),
        non_number=others[0].as_py() if len(others) else None,
        digit_count=lengths[0].as_py() if is_code else None,
    )


def reject_ordered_numeric_text(
    tree: Any, schema: pa.Schema, describe_column: Callable[[str], NumericText | None]
) -> None:
    """Raises if the SQL of `tree` compares, sorts or aggregates a text column of `schema` that holds numbers.

    `describe_column` applies `describe_numeric_text` to all rows of a column. Digit strings of one length,
    such as tract ids, are accepted, because they sort in numeric order.
    """
    for names, literals in iterate_ordered_text(tree, schema):
        columns = {name: text for name in names if (text := describe_column(name)) is not None}
        digit_counts = {text.digit_count for text in columns.values()}
        digit_counts |= {len(literal) if literal.isdecimal() else None for literal in literals}
        if columns and (len(digit_counts) > 1 or None in digit_counts):
            name = max(columns, key=lambda name: columns[name].non_number is not None)
            raise _make_error(name, columns[name])


def _make_error(name: str, text: NumericText) -> NumericTextError:
    if text.non_number is None:
        cause = f"holds numbers such as {text.number!r} as text"
    else:
        cause = f"is stored as text because of {text.non_number!r}, which is not a number"
    identifier = quote_identifier(name)
    return NumericTextError(
        f"Column {name!r} {cause}. Text is ordered alphabetically, with '120000' before '45000'. Correct the "
        f"values and add all of the column's files again with --replace-columns {name}, or write "
        f"TRY_CAST({identifier} AS DOUBLE), which is null for a value that is not a plain number. "
        f"For alphabetical order, write CAST({identifier} AS TEXT)."
    )


def iterate_ordered_text(tree: Any, schema: pa.Schema) -> Iterator[tuple[list[str], list[str]]]:
    """Yields the text columns, except `id`, and the string literals that each ordering in `tree` receives."""
    text_columns = {field.name.casefold(): field.name for field in schema if field.type == pa.string()}
    text_columns.pop("id", None)
    nodes = list(iterate_nodes(tree))
    aliases = {node["alias"].casefold(): node for node in nodes if "class" in node and node.get("alias")}
    for node in nodes:
        operands = _get_ordered_operands(node)
        sources = [source for operand in operands for source in _trace_sources(operand, aliases)]
        if names := [text_columns[name] for name in map(get_column_name, sources) if name in text_columns]:
            yield names, [literal for literal in map(get_string_literal, sources) if literal is not None]


def _get_ordered_operands(node: Node) -> list[Node]:
    """Returns the expressions whose order or numeric value `node` uses."""
    function_name = get_function_name(node) or ""
    if node.get("class") == "COMPARISON" and _ORDER_COMPARISON_PATTERN.match(node["type"]):
        return [node["left"], node["right"]]
    if node.get("class") == "SUBQUERY" and _ORDER_COMPARISON_PATTERN.match(node["comparison_type"]):
        return [node["child"], node]
    if node.get("class") == "BETWEEN":
        return [node["input"], node["lower"], node["upper"]]
    if "null_order" in node:  # a term of ORDER BY
        return [node["expression"]]
    if _NUMERIC_FUNCTION_PATTERN.fullmatch(function_name) or _LIST_FUNCTION_PATTERN.fullmatch(function_name):
        return get_arguments(node)
    if _ORDERS_BY_SECOND_ARGUMENT_PATTERN.fullmatch(function_name):
        return get_arguments(node)[1:2]
    return []


def _trace_sources(node: Node, aliases: dict[str, Node]) -> Iterator[Node]:
    """Yields the columns and constants whose text the expression `node` can return."""
    function_name = get_function_name(node)
    column_name = get_column_name(node)
    children = []
    if column_name in aliases:
        children = [aliases[column_name]]
        aliases = {name: expression for name, expression in aliases.items() if name != column_name}
    elif function_name in _PASS_THROUGH_FUNCTIONS or function_name in ("min", "max", "median"):
        children = get_arguments(node)[: None if function_name in _RETURNS_ANY_ARGUMENT else 1]
    elif node.get("type") == "OPERATOR_COALESCE":
        children = node["children"]
    elif node.get("class") == "CASE":
        children = [*(check["then_expr"] for check in node["case_checks"]), node["else_expr"]]
    elif node.get("class") == "SUBQUERY":
        children = node["subquery"]["node"].get("select_list", [])
    else:
        yield node
    for child in children:
        yield from _trace_sources(child, aliases)
