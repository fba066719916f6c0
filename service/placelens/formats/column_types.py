"""Normalises the column names of a parsed table, and infers its column types."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from placelens.formats import numbers
from placelens.formats.census import as_tract_ids, mask_missing_codes
from placelens.formats.dates import TIMESTAMP_TYPE, is_date_column, parse_dates
from placelens.formats.options import ReadOptions
from placelens.formats.text_columns import (
    as_text,
    is_all_matching,
    mask_values,
    match_pattern,
    normalize_missing_values,
)
from placelens.store.names import sanitize_column_name
from placelens.utils.arrays import Column
from placelens.utils.errors import PlacelensError

_FREE_TEXT_NAME_PATTERN = re.compile(r"(?i)caption|text|title|description|comment|hashtags")
_BOOLEAN_PATTERN = "(?i)true|false"
PANDAS_INDEX_PREFIX = "__index_level_"  # of the Parquet columns in which pandas saves an unnamed index
HEAD_ROWS = 1024  # the number of leading rows that determine how a column is parsed

# The types that a text column may be converted to: numbers, dates and booleans, dates only, or none.
InferenceMode = Literal["all", "dates", False]


@dataclass(frozen=True)
class TargetReadOptions(ReadOptions):
    """Options for reading a file into an existing table. The table's text columns are not converted."""

    is_stored_as_text: Callable[[str], bool] = field(kw_only=True)


@dataclass(frozen=True)
class _ParsedColumn:
    """A converted column, or a numeric column that is still text because its decimal mark is undecided."""

    values: Column
    decimal_marks: set[str] = field(default_factory=set)  # those consistent with every value
    note: str | None = None


def clean_table(table: pa.Table, notes: list[str]) -> pa.Table:
    """Normalises column types and names, and drops blank rows and blank unnamed columns."""
    columns: dict[str, Column] = {}
    for column_number, (raw_name, column) in enumerate(
        zip(table.column_names, table.columns, strict=True), 1
    ):
        column = normalize_column_type(column)
        name = " ".join(raw_name.replace("\ufeff", "").split())
        if not name and pc.all(_is_blank(column), min_count=0).as_py():
            continue
        base_name = sanitize_column_name(name) if name else f"column_{column_number}"
        name = base_name
        occurrence = 1
        while name.casefold() in map(str.casefold, columns):
            occurrence += 1
            name = f"{base_name}_{occurrence}"
        if occurrence > 1:
            notes.append(f"Two columns are named {base_name!r}. The later one was renamed to {name!r}.")
        columns[name] = column
    if not columns:
        raise PlacelensError("it is empty.")
    return _drop_blank_rows(pa.table(columns))


def _drop_blank_rows(table: pa.Table) -> pa.Table:
    is_blank = _is_blank(table[0])
    for column in table.columns[1:]:
        if not pc.any(is_blank).as_py():
            break
        is_blank = pc.and_(is_blank, _is_blank(column))
    return table.filter(pc.invert(is_blank)) if pc.any(is_blank).as_py() else table


def _is_blank(column: Column) -> Column:
    return pc.utf8_is_space(column).fill_null(True) if column.type == pa.string() else column.is_null()


def normalize_column_type(column: Column) -> Column:
    """Casts `column` to the type that the store uses for its values. NaN and infinity become null."""
    data_type = column.type
    if pa.types.is_dictionary(data_type):
        return normalize_column_type(column.cast(data_type.value_type))
    if isinstance(data_type, pa.BaseExtensionType):
        return normalize_column_type(
            pa.chunked_array([chunk.storage for chunk in column.chunks], data_type.storage_type)
        )
    if data_type in (pa.null(), pa.large_string(), pa.string_view()):
        return column.cast(pa.string())
    if data_type in (pa.large_binary(), pa.binary_view()):
        return column.cast(pa.binary())
    if pa.types.is_timestamp(data_type) or pa.types.is_date(data_type):
        return column.cast(TIMESTAMP_TYPE, safe=False)
    if pa.types.is_decimal(data_type):
        if data_type.scale:
            return column.cast(pa.float64())
        return column.cast(pa.int64() if data_type.precision < 19 else pa.string())
    if pa.types.is_integer(data_type):
        fits_int64 = data_type != pa.uint64() or (pc.max(column).as_py() or 0) < 2**63
        return column.cast(pa.int64() if fits_int64 else pa.string())
    if pa.types.is_floating(data_type):
        column = column.cast(pa.float64())
        return mask_values(pc.invert(pc.is_finite(column)), column)
    return column


def infer_column_types(
    table: pa.Table,
    options: ReadOptions,
    text_columns: Sequence[str],
    notes: list[str],
    *,
    infer: InferenceMode,
    delimiter: str | None = None,
) -> pa.Table:
    """Converts text columns to the types that `infer` allows. `text_columns` are returned as text.

    `delimiter` is the file's field delimiter, which helps to resolve an ambiguous decimal mark.
    """
    verbatim_names = {sanitize_column_name(name.strip()).casefold() for name in text_columns}

    def parse_column(name: str, column: Column) -> _ParsedColumn:
        if (tract_ids := as_tract_ids(name, column)) is not None:
            return _ParsedColumn(tract_ids)
        if name.casefold() in verbatim_names:
            return _ParsedColumn(column if pa.types.is_nested(column.type) else as_text(column))
        if column.type != pa.string() or _FREE_TEXT_NAME_PATTERN.fullmatch(name) or not infer:
            return _ParsedColumn(column)
        if isinstance(options, TargetReadOptions) and options.is_stored_as_text(name):
            is_verbatim = infer != "all" or _FREE_TEXT_NAME_PATTERN.search(name)
            return _ParsedColumn(column if is_verbatim else _normalize_labels(column))
        if infer == "all":
            parsed = _parse_canonical_values(column) or _parse_text_column(name, column, options)
            return _keep_rounded_integers(name, column, parsed)
        text = normalize_missing_values(column)
        has_dates = text.null_count < len(text) and is_date_column(text)
        return _ParsedColumn(parse_dates(name, text, options.dates) if has_dates else column)

    def finalize_column(name: str, parsed: _ParsedColumn) -> Column:
        if not parsed.decimal_marks or parsed.values.type != pa.string():
            return parsed.values
        if len(parsed.decimal_marks) == 1:
            (decimal,) = parsed.decimal_marks
        else:
            decimal = options.decimal or numbers.resolve_decimal_mark(
                name, parsed.values, table_marks, delimiter
            )
        return numbers.parse_numbers(parsed.values, decimal)

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        parsed_columns = list(pool.map(parse_column, table.column_names, table.columns))
        table_marks = {
            mark
            for parsed in parsed_columns
            if len(parsed.decimal_marks) == 1
            for mark in parsed.decimal_marks
        }
        notes += [parsed.note for parsed in parsed_columns if parsed.note]
        columns = list(pool.map(finalize_column, table.column_names, parsed_columns))
    return mask_missing_codes(pa.table(columns, names=table.column_names), notes)


def _keep_rounded_integers(name: str, text: Column, parsed: _ParsedColumn) -> _ParsedColumn:
    """Returns `parsed`, or the text if fractions in it would make float64 round a long integer."""
    is_exact = parsed.values.type == pa.float64() and (pc.max(pc.abs(parsed.values)).as_py() or 0) < 2**53
    if not parsed.decimal_marks or is_exact:
        return parsed
    value = numbers.find_rounded_integer(text)
    if value is None or not pc.any(pc.match_substring_regex(text, r"[.,]\d|\d[eE]")).as_py():
        return parsed
    note = f"Column {name!r} is kept as text, because its fractions would make {value} be rounded."
    return _ParsedColumn(_normalize_labels(text), note=note)


def _parse_canonical_values(column: Column) -> _ParsedColumn | None:
    """Fast path: casts ISO dates and plain numbers without matching every value. None for other columns."""
    sample = column[:HEAD_ROWS].drop_null()
    try:
        if len(sample) and is_all_matching(sample, r"\d{4}-\d\d-\d\d.*"):
            return _ParsedColumn(column.cast(TIMESTAMP_TYPE))
        if pc.any(match_pattern(sample, r"-?\d+\.(?:\d?[1-9]|\d{4,})")).as_py():  # 1.234 could be thousands
            return _ParsedColumn(normalize_column_type(column.cast(pa.float64())), {"."})
        if len(sample) and is_all_matching(sample, r"-?\d+"):
            integers = column.cast(pa.int64())
            if integers.cast(pa.string()).equals(column):  # rules out codes such as 007
                return _ParsedColumn(integers)
    except pa.ArrowInvalid:
        pass
    return None


def _parse_text_column(name: str, column: Column, options: ReadOptions) -> _ParsedColumn:
    """Infers the type of a text column by pattern matching, and converts it."""
    sample = normalize_missing_values(column[:HEAD_ROWS]).drop_null()
    is_mostly_text = len(sample) and numbers.compute_numeric_fraction(sample)[0] < 0.5
    if is_mostly_text and not is_date_column(sample) and not is_all_matching(sample, _BOOLEAN_PATTERN):
        return _ParsedColumn(column if _FREE_TEXT_NAME_PATTERN.search(name) else _normalize_labels(column))
    text = normalize_missing_values(column)
    if text.null_count == len(text):
        # A column of only NULL or (X) is numeric data that this extract lacks. N or NA may be a label.
        is_missing_numeric = column.null_count < len(column) and is_all_matching(
            column, r"\s*(?:NULL|-|\(X\)|\*{2,})\s*"
        )
        return _ParsedColumn(pa.nulls(len(text), pa.float64()) if is_missing_numeric else column)
    if parsed := _parse_canonical_values(text):
        return parsed
    if is_all_matching(text, _BOOLEAN_PATTERN):
        return _ParsedColumn(pc.equal(pc.utf8_lower(text), "true"))
    if is_date_column(text):
        return _ParsedColumn(parse_dates(name, text, options.dates))
    if numbers.is_identifier_column(text):
        return _ParsedColumn(_normalize_labels(column))
    if decimal_marks := numbers.find_valid_decimal_marks(text):
        return _ParsedColumn(text, decimal_marks)
    numeric_fraction, non_number = numbers.compute_numeric_fraction(text)
    cause = (
        f"of values such as {non_number!r}" if non_number else "it mixes decimal points with decimal commas"
    )
    note = f"Column {name!r} is kept as text because {cause}. Its other values are numbers."
    return _ParsedColumn(_normalize_labels(column), note=note if numeric_fraction >= 0.75 else None)


def _normalize_labels(column: Column) -> Column:
    """Trims whitespace, replaces empty strings with null, and unifies equivalent Unicode forms."""
    trimmed = pc.utf8_trim_whitespace(column)
    if not pc.all(pc.string_is_ascii(trimmed), min_count=0).as_py():
        # A label in both NFC and NFD would be two classes. File names must not be normalised.
        # Arrow's NFC only decomposes characters, so `unicodedata` composes them.
        labels = pc.unique(trimmed)
        has_equivalent_labels = len(pc.unique(pc.utf8_normalize(labels, "NFD"))) < len(labels)
        if has_equivalent_labels and not is_all_matching(labels, r".*\.\w+"):
            composed = [label and unicodedata.normalize("NFC", label) for label in labels.to_pylist()]
            trimmed = pa.array(composed).take(pc.index_in(trimmed, labels))
    return mask_values(pc.equal(trimmed, ""), trimmed)


def has_unnormalized_labels(name: str, column: Column) -> bool:
    """Whether this part of a column has labels that would become NFC if another part had them in NFC."""
    if column.type != pa.string() or _FREE_TEXT_NAME_PATTERN.search(name):
        return False
    labels = pc.unique(column.filter(pc.invert(pc.string_is_ascii(column)))).to_pylist()
    if all(unicodedata.is_normalized("NFC", label) for label in labels):
        return False
    return not is_all_matching(column, r".*\.\w+\s*")


def as_numbers(name: str, values: Column, decimal: str | None = None) -> Column:
    """Converts a column that must be numeric to float64. `decimal` resolves an ambiguous decimal mark."""
    if values.type == pa.string():
        text = normalize_missing_values(values)
        decimal_marks = numbers.find_valid_decimal_marks(text)
        if not decimal_marks:
            _, non_number = numbers.compute_numeric_fraction(text)
            cause = (
                f"{non_number!r}, which is not a number"
                if non_number
                else "both decimal points and decimal commas"
            )
            raise PlacelensError(f"column {name!r} holds {cause}. Correct it, or leave the cell empty.")
        if len(decimal_marks) == 1:
            (mark,) = decimal_marks
        else:
            mark = decimal or numbers.resolve_decimal_mark(name, text, table_marks=set(), delimiter=None)
        values = numbers.parse_numbers(text, mark)
    try:
        return values.cast(pa.float64(), safe=False)
    except pa.ArrowNotImplementedError as error:
        raise PlacelensError(f"column {name!r} has type {values.type}, but numbers are required.") from error
