"""Vectorised pattern matching and conversions for Arrow text columns."""

import pyarrow as pa
import pyarrow.compute as pc

from placelens.utils.arrays import Column

_SAMPLE_ROWS = 256

# These denote a missing value in a numeric or date column. In a text column they are ordinary values.
_MISSING_VALUE_MARKERS = pa.array(
    [
        *("", "-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "?", "\\N"),
        *("NULL", "null", "Null", "None", "none", "NA", "na", "N/A", "n/a", "N/a", "n.a.", "<NA>"),
        "undef",  # ExifTool's
        *("NaN", "nan", "NAN", "NaT", "inf", "-inf", "Inf", "-Inf", "Infinity", "-Infinity"),
        *("N", "(X)", "*", "**", "***", "*****"),  # the Census Bureau's
        *("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"),
    ]
)


def match_pattern(text: Column, pattern: str) -> Column:
    """Returns whether each value matches `pattern` in full."""
    return pc.match_substring_regex(text, rf"\A(?:{pattern})\z")


def is_all_matching(text: Column, pattern: str) -> bool:
    """Whether every non-null value matches `pattern`. Tests a sample first, to avoid most full passes."""
    return all(
        pc.all(match_pattern(part, pattern), min_count=0).as_py() for part in (text[:_SAMPLE_ROWS], text)
    )


def find_first_mismatch(text: Column, pattern: str) -> str | None:
    """Returns the first non-null value that does not match `pattern`, or None."""
    mismatches = text.filter(pc.invert(match_pattern(text, pattern)))
    return mismatches[0].as_py() if len(mismatches) else None


def mask_values(mask: Column, values: Column) -> Column:
    """Returns `values` with null where `mask` is true."""
    return pc.if_else(mask, pa.scalar(None, values.type), values) if pc.any(mask).as_py() else values


def normalize_missing_values(text: Column) -> Column:
    """Trims whitespace, and replaces missing-value markers with null."""
    trimmed = pc.utf8_trim_whitespace(text)
    return mask_values(pc.is_in(trimmed, _MISSING_VALUE_MARKERS), trimmed)


def as_text(values: Column) -> Column:
    """Casts `values` to text. An integral float is formatted without `.0` or an exponent."""
    if not pa.types.is_floating(values.type):
        return values.cast(pa.string())
    values = values.cast(pa.float64())
    is_integral = pc.and_(pc.equal(pc.trunc(values), values), pc.less(pc.abs(values), 2.0**63))
    digits = pc.if_else(is_integral, values, 0.0).cast(pa.int64(), safe=False).cast(pa.string())
    return pc.if_else(is_integral, digits, mask_values(pc.is_nan(values), values).cast(pa.string()))
