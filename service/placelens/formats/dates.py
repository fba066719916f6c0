"""Parses dates in common formats. A time with a UTC offset is converted to UTC; others are unchanged."""

import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from placelens.formats.text_columns import (
    as_text,
    find_first_mismatch,
    is_all_matching,
    mask_values,
    match_pattern,
    normalize_missing_values,
)
from placelens.utils.arrays import Column
from placelens.utils.errors import PlacelensError

TIMESTAMP_TYPE = pa.timestamp("us")

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]{{0,6}}"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? )?"
_TIME = (
    r"(?:(?:t|,? +| at )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r"\s*(?P<meridiem>[ap])?(?:\.?m\.?)? ?(?:z|utc|gmt)?"
    r"(?:(?P<sign>[-+])(?P<offset_hour>\d\d):?(?P<offset_minute>\d\d)?)?)?"
)
_YEAR = r"(?P<year>\d{4}|\d\d)"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_AMBIGUOUS_ORDER_FORMAT = rf"(?P<day>\d\d?)[-/.] ?(?P<month>\d\d?)[-/.] ?{_YEAR}"
_DATE_FORMATS = (
    rf"(?P<year>\d{{4}})[-/.: ](?P<month>\d\d?|{_MONTH})[-/.: ](?P<day>\d\d?)",
    _AMBIGUOUS_ORDER_FORMAT,
    rf"{_WEEKDAY}{_DAY}\.?[-/ ]?(?P<month>{_MONTH})\.?,?[-/ ]?{_YEAR}",
    rf"{_WEEKDAY}(?P<month>{_MONTH})\.?[-/ ]{_DAY},?[-/ ]{_YEAR}",
)
# Accepted only in a column that must contain dates, because elsewhere such values may be codes.
_PARTIAL_DATE_FORMATS = (
    r"(?P<year>\d{4})(?:[-/](?P<month>\d\d?))?(?P<day>)",
    r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",
    rf"(?P<day>)(?P<month>{_MONTH}|\d\d?)[-/ ](?P<year>\d{{4}})",
)
# 201903221015, with optional minutes and seconds. As Unix time it would be in the 1970s or after 2030.
_COMPACT_TIME_PATTERN = (
    r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])(?:(?:[01]\d|2[0-3])(?:[0-5]\d){0,2})?"
)
_FIELDS = (
    "year",
    "month",
    "day",
    "hour",
    "minute",
    "second",
    "fraction",
    "meridiem",
    "sign",
    "offset_hour",
    "offset_minute",
)


def _build_date_pattern(date_formats: tuple[str, ...]) -> str:
    """Combines `date_formats` into one regular expression, without group names, which would repeat."""
    pattern = f"(?i)(?:{'|'.join(date_formats)}){_TIME}"
    for field in _FIELDS:
        pattern = pattern.replace(f"?P<{field}>", "?:")
    return pattern


def is_date_column(text: Column) -> bool:
    """Whether every value is a complete date, with or without a time."""
    # 1.2.10 is far more often a version or a section number than a date.
    return (
        is_all_matching(text, _build_date_pattern(_DATE_FORMATS))
        and not pc.any(match_pattern(text, r"\d\.\d\d?\.\d\d|\d\d\.\d\.\d\d")).as_py()
    )


def parse_dates(name: str, text: Column, order: str | None) -> Column:
    """Parses trimmed text as timestamps. `order` is "dmy", "mdy", or None to infer it from the values."""
    for timestamp_type in (TIMESTAMP_TYPE, pa.timestamp("us", "UTC")):
        try:
            return text.cast(timestamp_type).cast(TIMESTAMP_TYPE)
        except pa.ArrowInvalid:
            continue
    text = mask_values(pc.starts_with(text, "0000"), text)  # a camera whose clock was never set
    unique_values = pc.unique(text).drop_null()
    lowercase_values = pc.utf8_lower(pc.replace_substring_regex(unique_values, r"[\x{a0}\x{202f}]", " "))
    date_formats = _DATE_FORMATS + _PARTIAL_DATE_FORMATS
    if (value := find_first_mismatch(lowercase_values, _build_date_pattern(date_formats))) is not None:
        raise PlacelensError(
            f"column {name!r} holds {value!r}, which is not a date. Write dates as 2024-12-31."
        )
    fields_by_format = []
    for date_format in date_formats:
        groups = pc.extract_regex(lowercase_values, rf"\A{date_format}{_TIME}\z")
        fields = {field: pc.struct_field(groups, field) for field in _FIELDS}
        if (
            date_format == _AMBIGUOUS_ORDER_FORMAT
            and (order or _infer_date_order(name, unique_values, fields)) == "mdy"
        ):
            fields["day"], fields["month"] = fields["month"], fields["day"]
        fields_by_format.append(fields)
    fields = {field: pc.coalesce(*(parsed[field] for parsed in fields_by_format)) for field in _FIELDS}
    return _assemble_timestamps(name, unique_values, fields).take(pc.index_in(text, unique_values))


def _infer_date_order(name: str, unique_values: pa.Array, fields: dict[str, pa.Array]) -> str:
    """Returns "dmy" or "mdy". Raises if the values are ambiguous or inconsistent."""
    first_numbers = fields["day"].cast(pa.int64())
    second_numbers = fields["month"].cast(pa.int64())
    day_first = unique_values.filter(pc.greater(first_numbers, 12))
    month_first = unique_values.filter(pc.greater(second_numbers, 12))
    if len(day_first) and len(month_first):
        raise PlacelensError(
            f"column {name!r} mixes day first ({day_first[0]}) with month first ({month_first[0]}). "
            "Write its dates as 2024-12-31."
        )
    if not (len(day_first) or len(month_first)):
        ambiguous = unique_values.filter(pc.not_equal(first_numbers, second_numbers))
        if len(ambiguous):
            raise PlacelensError(
                f"column {name!r} holds {ambiguous[0]}, which may be day first or month first. "
                "Specify the order with --dates dmy or --dates mdy."
            )
    return "dmy" if len(day_first) else "mdy"


def _assemble_timestamps(name: str, unique_values: pa.Array, fields: dict[str, pa.Array]) -> pa.Array:
    """Builds timestamps from the text of each of `_FIELDS`. Raises if a date does not exist."""

    def parse_integers(text: pa.Array, default: str = "0") -> np.ndarray:
        return pc.if_else(pc.equal(text, ""), default, text).cast(pa.int64()).to_numpy()

    def has_value(field: str, value: str) -> np.ndarray:
        return pc.equal(fields[field], value).to_numpy(zero_copy_only=False)

    numbers_from_names = pc.index_in(
        pc.utf8_slice_codeunits(fields["month"], 0, 3), pa.array(("?", *_MONTHS))
    )
    year = parse_integers(fields["year"])
    month = parse_integers(pc.coalesce(numbers_from_names.cast(pa.string()), fields["month"]), default="1")
    day = parse_integers(fields["day"], default="1")
    hour = parse_integers(fields["hour"])
    minute = parse_integers(fields["minute"])
    second = parse_integers(fields["second"])
    # A two-digit year is the latest such year that is at most ten years ahead.
    max_year = datetime.date.today().year + 10
    year = np.where(year < 100, max_year - (max_year - year) % 100, year)
    hour = np.where(has_value("meridiem", ""), hour, hour % 12 + 12 * has_value("meridiem", "p"))
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + day - 1
    is_valid = (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months)
    is_valid &= (hour <= 24) & (minute < 60) & (second <= 60)
    if not is_valid.all():
        raise PlacelensError(
            f"column {name!r} holds {unique_values[int(is_valid.argmin())]}, and there is no such date. "
            "Correct it, or check --dates."
        )
    offset_minutes = parse_integers(fields["offset_hour"]) * 60 + parse_integers(fields["offset_minute"])
    offset_minutes *= np.where(has_value("sign", "-"), -1, 1)
    seconds = (hour * 60 + minute - offset_minutes) * 60 + second
    microseconds = parse_integers(pc.utf8_rpad(pc.utf8_slice_codeunits(fields["fraction"], 0, 6), 6, "0"))
    return pa.array(days.astype("datetime64[us]") + seconds * 10**6 + microseconds)


def as_timestamps(name: str, values: Column, order: str | None = None) -> Column:
    """Converts a column that must contain dates: text, years, 20160322, spreadsheet days or Unix time."""
    if (
        pa.types.is_timestamp(values.type)
        or pa.types.is_date(values.type)
        or values.null_count == len(values)
    ):
        return values.cast(TIMESTAMP_TYPE, safe=False)
    text = normalize_missing_values(as_text(values)) if pa.types.is_string(values.type) else as_text(values)
    if is_all_matching(text, r"\d{4}|(?:18|19|20)\d{6}") or not is_all_matching(text, r"\d+(?:\.\d+)?"):
        return parse_dates(name, text, order)
    if is_all_matching(text, _COMPACT_TIME_PATTERN):
        groups = r"(\d{4})(\d\d)(\d\d)(\d\d)(\d\d)(\d\d)"
        padded = pc.utf8_rpad(text, 14, "0")
        return parse_dates(name, pc.replace_substring_regex(padded, groups, r"\1-\2-\3 \4:\5:\6"), order)
    numbers = text.cast(pa.float64())
    numbers = mask_values(pc.equal(numbers, 0), numbers)
    minimum, maximum = (bound.as_py() for bound in pc.min_max(numbers).values())
    if minimum is None:
        return numbers.cast(pa.int64()).cast(TIMESTAMP_TYPE)
    if minimum >= 10_000 and maximum < 80_000:  # spreadsheet days since 1899-12-30, for 1927 to 2119
        microseconds = pc.multiply(pc.round(pc.multiply(pc.subtract(numbers, 25_569), 86_400)), 1e6)
        return microseconds.cast(pa.int64(), safe=False).cast(TIMESTAMP_TYPE)
    for units_per_second in (1, 1e3, 1e6, 1e9):
        if minimum >= 1e8 * units_per_second and maximum < 5e9 * units_per_second:
            return (
                pc.round(pc.multiply(numbers, 1e6 / units_per_second))
                .cast(pa.int64(), safe=False)
                .cast(TIMESTAMP_TYPE)
            )
    raise PlacelensError(
        f"column {name!r} holds numbers from {minimum:g} to {maximum:g}, which are not dates. "
        "Write dates as 2024-12-31."
    )
