"""Parses a column by the type that a table already has for it, so that no value changes its meaning."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from placelens.formats import numbers
from placelens.formats.column_types import as_numbers
from placelens.formats.dates import TIMESTAMP_TYPE, as_timestamps, is_date_column
from placelens.formats.options import ReadOptions
from placelens.formats.text_columns import (
    as_text,
    find_first_mismatch,
    is_all_matching,
    match_pattern,
    normalize_missing_values,
)
from placelens.utils.arrays import Column
from placelens.utils.errors import PlacelensError

_MAX_EXACT_INTEGER = 2**53  # in float64
_TRUE_PATTERN = "(?i:true|t|yes|y|1)"
_FALSE_PATTERN = "(?i:false|f|no|n|0)"
# Letters and digits with at least one digit, such as 007, 12B or K1A 0B1. Not `unknown` or `<5`.
_CODE_PATTERN = r"[-+]?(?:\pL[\pL ./_-]*)?\d[\pL\d ./_-]*"
_TYPE_NAMES = {
    pa.string(): "text",
    pa.int64(): "integers",
    pa.float64(): "numbers",
    pa.bool_(): "booleans",
    TIMESTAMP_TYPE: "dates",
}


def describe_type(data_type: pa.DataType) -> str:
    """Returns the name of `data_type` for a message, in the plural."""
    return _TYPE_NAMES.get(data_type, str(data_type))


def is_code_column(values: Column) -> bool:
    """Whether `values` are codes that only text represents, such as 007 or 12B, and not numbers or dates."""
    if values.type != pa.string():
        return False
    text = normalize_missing_values(values)
    if text.null_count == len(text) or is_date_column(text) or not is_all_matching(text, _CODE_PATTERN):
        return False
    return numbers.is_identifier_column(text) or not numbers.find_valid_decimal_marks(text)


def parse_as_stored_type(
    name: str,
    values: Column,
    stored_type: pa.DataType,
    options: ReadOptions,
    read_extremes: Callable[[], Sequence[int]],
) -> Column:
    """Returns `values` as `stored_type`, or as float64 if they are fractions for a column of integers.

    `read_extremes` returns stored integers that include the minimum and the maximum. Raises if a new or a
    stored value would change.
    """
    if values.type == stored_type:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), stored_type)
    if values.type not in _TYPE_NAMES or stored_type not in _TYPE_NAMES:
        return _cast_other_type(name, values, stored_type)
    if stored_type == pa.string():
        return _format_values(values)
    if stored_type == pa.bool_():
        return _parse_booleans(name, values)
    if values.type == pa.string():
        values = normalize_missing_values(values)
    if stored_type == TIMESTAMP_TYPE:
        return as_timestamps(name, values, options.dates)
    if values.type == pa.bool_() and stored_type == pa.int64() and set(read_extremes()) <= {0, 1}:
        return values.cast(stored_type)
    return _convert_numbers(name, _parse_numbers(name, values, options), stored_type, read_extremes)


def _format_values(values: Column) -> Column:
    text = as_text(values)
    if values.type == TIMESTAMP_TYPE:
        return pc.replace_substring_regex(text, r"(?: 00:00:00)?\.0+$", "")
    return text


def _parse_booleans(name: str, values: Column) -> Column:
    text = pc.utf8_trim_whitespace(as_text(values))
    pattern = f"{_TRUE_PATTERN}|{_FALSE_PATTERN}"
    text = pc.if_else(match_pattern(text, pattern), text, normalize_missing_values(text))  # N is a marker too
    if (value := find_first_mismatch(text, pattern)) is not None:
        raise PlacelensError(f"column {name!r} holds {value!r}, which is neither true nor false.")
    return match_pattern(text, _TRUE_PATTERN)


def _parse_numbers(name: str, values: Column, options: ReadOptions) -> Column:
    """Returns int64 or float64."""
    if values.type in (pa.int64(), pa.float64()):
        return values
    if values.type != pa.string():
        example = _format_values(values.drop_null()[:1])[0].as_py()
        raise PlacelensError(f"column {name!r} holds {example!r}, which is not a number.")
    if is_all_matching(values, r"-?\d+"):
        with suppress(pa.ArrowInvalid):
            return values.cast(pa.int64())
    if (value := numbers.find_rounded_integer(values)) is not None:
        raise _build_rounding_error(name, value)
    return as_numbers(name, values, options.decimal)


def _convert_numbers(
    name: str, values: Column, stored_type: pa.DataType, read_extremes: Callable[[], Sequence[int]]
) -> Column:
    if values.type == stored_type:
        return values
    bounds = [bound for bound in pc.min_max(values).as_py().values() if bound is not None]
    max_magnitude = max(bounds, key=abs, default=0)
    if stored_type == pa.float64():
        if abs(max_magnitude) > _MAX_EXACT_INTEGER:
            raise _build_rounding_error(name, max_magnitude)
        return values.cast(stored_type)
    if abs(max_magnitude) <= _MAX_EXACT_INTEGER:
        with suppress(pa.ArrowInvalid):  # a fraction
            return values.cast(stored_type)
    if abs(stored_value := max(read_extremes(), key=abs, default=0)) > _MAX_EXACT_INTEGER:
        raise PlacelensError(
            f"column {name!r} holds floating-point numbers, which would round the stored {stored_value}."
        )
    return values


def _build_rounding_error(name: str, value: object) -> PlacelensError:
    return PlacelensError(f"column {name!r} holds {value}, which a floating-point number would round.")


def _cast_other_type(name: str, values: Column, stored_type: pa.DataType) -> Column:
    """Casts a list, time or binary value, if that loses nothing."""
    is_list_cast = pa.types.is_nested(values.type) and pa.types.is_nested(stored_type)
    is_same_family = is_list_cast or (pa.types.is_temporal(values.type) and pa.types.is_temporal(stored_type))
    if is_same_family or (stored_type == pa.string() and pa.types.is_time(values.type)):
        with suppress(pa.ArrowException):
            converted = values.cast(stored_type)
            if stored_type == pa.string() or converted.cast(values.type).equals(values):
                return converted
    raise PlacelensError(f"column {name!r} holds {describe_type(values.type)}.")
