"""Turns what a function returns into one record for each photo, and records into typed values."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from placelens.encoders.base import Record
from placelens.utils.errors import PlacelensError, format_list, summarize_error

_TYPE_ALIASES = {"int": "int64", "float": "float64", "text": "string", "timestamp": "timestamp[us]"}
_COLUMN_PATTERN = re.compile(r"[^\W_][^.`]*")
# Every value of these Python types fits that Arrow type.
_EXACT_TYPES = {float: pa.float64(), bool: pa.bool_()}
_CONVERSION_ERRORS = (pa.ArrowException, OverflowError, TypeError, ValueError)


class InvalidOutputError(Exception):
    """The function returned something that cannot be stored. The message is the row's reason."""


def split_output(output: Any, photo_count: int, default_column: str) -> list[Record | Exception]:
    """Returns each photo's record, or the exception that the function returned in its place.

    `output` is a table or a mapping of columns, or else has an item for each photo. An item that is not a
    mapping is the value of `default_column`.
    """
    if isinstance(output, pa.Table | pa.RecordBatch):
        output = output.to_pydict()
    elif hasattr(output, "columns") and hasattr(output, "to_dict"):  # a DataFrame
        output = pa.table(output).select(list(map(str, output.columns))).to_pydict()
    if isinstance(output, Mapping):
        columns = {name: _to_items(values, photo_count, f" in {name!r}") for name, values in output.items()}
        items = [{name: values[index] for name, values in columns.items()} for index in range(photo_count)]
    else:
        items = _to_items(output, photo_count, "")
    return [_to_record(item, default_column) for item in items]


def _to_items(values: Any, photo_count: int, location: str) -> list[Any]:
    values = _to_plain_value(values)
    if isinstance(values, str | bytes | Mapping | set) or not isinstance(values, Iterable):
        raise InvalidOutputError(
            f"the function returned {type(values).__name__}{location}, not a list with an item for each photo"
        )
    if len(items := list(values)) != photo_count:
        raise InvalidOutputError(
            f"the function returned {len(items)} items{location} for {photo_count} photos"
        )
    return items


def _to_record(item: Any, default_column: str) -> Record | Exception:
    if isinstance(item, Exception):
        return item
    if item is None:
        return {}
    values = item if isinstance(item, Mapping) else {default_column: item}
    record = {str(name): _to_plain_value(value) for name, value in values.items()}
    # In a filter, NaN would be greater than every number.
    record |= {name: None for name, value in record.items() if isinstance(value, float) and math.isnan(value)}
    return next((value for value in record.values() if isinstance(value, Exception)), record)


def _to_plain_value(value: Any) -> Any:
    """Copies NumPy, torch and Arrow values to Python's types, so that the function may reuse its buffers."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "Mm":
        return value.astype(f"{value.dtype.kind}8[us]").tolist()  # in nanoseconds they would become integers
    if isinstance(value, list | tuple):
        return list(map(_to_plain_value, value))
    for method in ("to_pylist", "as_py", "tolist"):
        if hasattr(value, method):
            return getattr(value, method)()
    return value


def parse_column_types(columns: Mapping[str, str | pa.DataType]) -> pa.Schema:
    """Returns the schema for types such as "float32", "string" or "list<int>"."""
    schema = pa.schema({name: _parse_type(name, data_type) for name, data_type in columns.items()})
    check_schema(schema)
    return schema


def _parse_type(column: str, data_type: str | pa.DataType) -> pa.DataType:
    if isinstance(data_type, pa.DataType):
        return data_type
    text = str(getattr(data_type, "__name__", data_type)).strip().lower()  # also float, or numpy.int32
    if match := re.fullmatch(r"list<(.+)>", text):
        return pa.list_(_parse_type(column, match[1]))
    try:
        return pa.type_for_alias(_TYPE_ALIASES.get(text, text))
    except ValueError:
        raise PlacelensError(
            f"--columns gives {column!r} the unknown type {data_type!r}. "
            "Use int, float, bool, string, timestamp, another Arrow type such as float32, or list<TYPE>."
        ) from None


def infer_schema(records: Sequence[Record]) -> pa.Schema:
    """Returns each column's type, from all its values. Where they conflict, the earlier values decide."""
    schemas: dict[str, pa.Schema] = {}
    for record in records:
        for name, value in record.items():
            previous = schemas.setdefault(name, pa.schema({name: pa.null()}))
            with suppress(*_CONVERSION_ERRORS):  # `convert_record` fails that row
                current = pa.schema({name: pa.array([value]).type})
                schemas[name] = pa.unify_schemas([previous, current], promote_options="permissive")
    return pa.schema([schema.field(0) for schema in schemas.values()])


def list_untyped_columns(schema: pa.Schema) -> list[str]:
    """Returns the columns that had only nulls or empty lists."""

    def is_untyped(data_type: pa.DataType) -> bool:
        children = (data_type.field(index).type for index in range(data_type.num_fields))
        return pa.types.is_null(data_type) or any(map(is_untyped, children))

    return [field.name for field in schema if is_untyped(field.type)]


def check_schema(schema: pa.Schema) -> None:
    """Raises PlacelensError unless a table can have these columns."""
    if invalid := [repr(name) for name in schema.names if not _COLUMN_PATTERN.fullmatch(name)]:
        raise PlacelensError(
            f"A column's name must start with a letter or digit and have no dot or backtick: "
            f"{format_list(invalid)}."
        )
    if len({name.casefold() for name in schema.names}) < len(schema):
        raise PlacelensError(f"Column names must differ in more than case: {format_list(schema.names)}.")


def convert_record(record: Record, schema: pa.Schema) -> Record:
    """Returns the values of `record` in the types of `schema`. Raises InvalidOutputError for any loss."""
    if unknown := [repr(name) for name in record if schema.get_field_index(name) < 0]:
        raise InvalidOutputError(
            f"the function returned {format_list(unknown, 5)}, but the columns are "
            f"{format_list(schema.names)}; declare all of them with --columns"
        )
    return {name: _convert_value(value, schema.field(name)) for name, value in record.items()}


def _convert_value(value: Any, field: pa.Field) -> Any:
    if value is None or _EXACT_TYPES.get(type(value)) == field.type:
        return value
    try:
        values = pa.array([value])
        if not _is_same_kind(values.type, field.type):
            raise TypeError(f"it is {values.type}")
        return values.cast(field.type)[0].as_py()
    except _CONVERSION_ERRORS as error:
        raise InvalidOutputError(
            f"the value of {field.name!r} does not fit the column's type {field.type} "
            f"({summarize_error(error)}); declare another with --columns"
        ) from error


def _is_same_kind(actual: pa.DataType, expected: pa.DataType) -> bool:
    """Arrow would also cast 0.3 to true, a number to text, and a struct to one without some of its fields."""
    if pa.types.is_null(actual):
        return True
    if pa.types.is_list(actual):
        return hasattr(expected, "value_field") and _is_same_kind(actual.value_type, expected.value_type)
    if pa.types.is_struct(actual):
        return pa.types.is_struct(expected) and all(
            field.name in expected.names and _is_same_kind(field.type, expected.field(field.name).type)
            for field in actual
        )
    return _get_kind(actual) == _get_kind(expected)


def _get_kind(data_type: pa.DataType) -> str:
    if pa.types.is_integer(data_type) or pa.types.is_floating(data_type):
        return "number"
    return re.split(r"[\d\[(]", str(data_type).removeprefix("large_"))[0]
