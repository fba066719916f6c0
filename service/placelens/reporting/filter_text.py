"""Translates a SQL filter into English, for a report's captions and methods."""

import re
from typing import Any

from placelens.reporting.display_names import ColumnNames, DisplayNames
from placelens.store.sql_syntax import parse_expression

_Node = dict[str, Any]

# By node type: the words for a number or text, and the words for a date.
_COMPARISONS = {
    "COMPARE_EQUAL": ("is", "is"),
    "COMPARE_NOTEQUAL": ("is not", "is not"),
    "COMPARE_LESSTHAN": ("is below", "is before"),
    "COMPARE_GREATERTHAN": ("is above", "is after"),
    "COMPARE_LESSTHANOREQUALTO": ("is at most", "is on or before"),
    "COMPARE_GREATERTHANOREQUALTO": ("is at least", "is on or after"),
}
_CONJUNCTIONS = {"CONJUNCTION_AND": " and ", "CONJUNCTION_OR": " or "}
_NULL_TESTS = {"OPERATOR_IS_NULL": "is missing", "OPERATOR_IS_NOT_NULL": "is known"}
_DATE_PATTERN = re.compile(r"\d{4}-\d\d-\d\d")
_MAX_LENGTH = 240


class _UntranslatableError(Exception):
    """The filter has a function, a subquery or another construct that has no English form here."""


def describe_filter(where: str, table: str, display: DisplayNames) -> str:
    """Returns a phrase to follow a plural noun, such as "where the city is Austin"."""
    try:
        condition = _FilterTranslator(table, display).translate_condition(parse_expression(where))
    except _UntranslatableError:
        condition = ""
    return f"where {condition}" if 0 < len(condition) <= _MAX_LENGTH else "selected by a filter"


class _FilterTranslator:
    """Translates comparisons of a column with constants, and their conjunctions."""

    def __init__(self, table: str, display: DisplayNames) -> None:
        self._table = table
        self._display = display

    def translate_condition(self, node: _Node, *, is_nested: bool = False) -> str:
        node_type = node.get("type", "")
        if node_type in _CONJUNCTIONS:
            parts = [self.translate_condition(child, is_nested=True) for child in node["children"]]
            text = _CONJUNCTIONS[node_type].join(parts)
            return f"({text})" if is_nested else text
        if node_type in _COMPARISONS:
            column = self._get_column(node["left"])
            value = _format_constant(node["right"], column)
            is_date = bool(_DATE_PATTERN.match(value))
            return f"{_format_subject(column)} {_COMPARISONS[node_type][is_date]} {value}"
        if node_type == "COMPARE_BETWEEN":
            column = self._get_column(node["input"])
            low, high = (_format_constant(node[key], column) for key in ("lower", "upper"))
            return f"{_format_subject(column)} is from {low} to {high}"
        if node_type in ("COMPARE_IN", "COMPARE_NOT_IN"):
            column = self._get_column(node["children"][0])
            values = ", ".join(_format_constant(child, column) for child in node["children"][1:])
            return (
                f"{_format_subject(column)} is {'one' if node_type == 'COMPARE_IN' else 'none'} of {values}"
            )
        if node_type in _NULL_TESTS:
            return f"{_format_subject(self._get_column(node['children'][0]))} {_NULL_TESTS[node_type]}"
        is_negated = node_type == "OPERATOR_NOT"
        column = self._get_column(node["children"][0] if is_negated else node)
        value = "false" if is_negated else "true"
        return f"{_format_subject(column)} is {column.find_class_name(value) or value}"

    def _get_column(self, node: _Node) -> ColumnNames:
        if node.get("class") != "COLUMN_REF":
            raise _UntranslatableError
        return self._display.get_column(self._table, node["column_names"][-1])


def _format_subject(column: ColumnNames) -> str:
    return f"the {column.name}" if column.is_named else f"“{column.name}”"


def _format_constant(node: _Node, column: ColumnNames) -> str:
    """Formats a literal that is compared with `column`: as its class's name, or with the column's unit."""
    if node.get("class") == "CAST" and node["type_expr"].get("type_name", "").upper() in (
        "DATE",
        "TIMESTAMP",
    ):
        node = node["child"]
    literal = node.get("literal", {})
    if node.get("class") != "CONSTANT" or not literal.get("text"):
        raise _UntranslatableError
    text: str = literal["text"]
    if class_name := column.find_class_name(text):
        return class_name
    if literal["kind"] == "STRING" and not _DATE_PATTERN.match(text):
        return f"“{text}”"
    return f"{text} {column.unit}" if column.unit else text
