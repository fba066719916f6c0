"""Normalizes join keys that two files format differently, and explains why keys do not match."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from placelens.formats.census import is_tract_name, pad_tract_ids
from placelens.formats.text_columns import as_text, is_all_matching, mask_values, match_pattern
from placelens.geospatial.geodesy import IndexArray
from placelens.utils.arrays import Column, exclude_values, find_indices
from placelens.utils.errors import PlacelensError, format_list

# NHGIS pads the state and the county with a zero each. A subdivision, tract, block group or block may follow.
_GISJOIN_PATTERN = r"^G(\d\d)0(\d{3})0(\d{5,7}|\d{10}|)$"
# Codes from 9800 are parks, airports and water. Tables of residents, such as the Atlas, omit them.
_SPECIAL_USE_TRACT_PATTERN = r"\d{5}9[89]\d{4}"
_MIN_UNKNOWN_TRACT_FRACTION = 0.05
_MIN_UNKNOWN_TRACT_COUNT = 3


def normalize_keys(left: Column, right: Column) -> tuple[pa.Array, pa.Array]:
    """Returns both columns as text in which 8031000102, 8031000102.0 and 1400000US08031000102 are equal."""
    # A numeric column has lost its leading zeros, so they are dropped from the other column too.
    is_numeric = any(
        pa.types.is_integer(column.type) or pa.types.is_floating(column.type) for column in (left, right)
    )
    return _normalize_column(left, drop_zeros=is_numeric), _normalize_column(right, drop_zeros=is_numeric)


def _normalize_column(values: Column, *, drop_zeros: bool) -> pa.Array:
    if pa.types.is_nested(values.type) or values.type == pa.binary():
        raise PlacelensError(
            "A key is text, a number or a date. To join by position, use --within or --nearest."
        )
    encoded = pc.dictionary_encode(values if isinstance(values, pa.Array) else values.combine_chunks())
    text = pc.utf8_trim_whitespace(as_text(encoded.dictionary))
    if not pc.all(pc.string_is_ascii(text)).as_py():
        text = pc.utf8_normalize(text, "NFD")
    text = pc.replace_substring_regex(text, r"^(-?\d+)\.0$", r"\1")
    text = pc.replace_substring_regex(text, _GISJOIN_PATTERN, r"\1\2\3")
    if drop_zeros:
        text = pc.replace_substring_regex(text, r"^0+(\d+)$", r"\1")
    return mask_values(pc.equal(text, ""), pad_tract_ids(text)).take(encoded.indices)


def find_duplicate_keys(keys: pa.Array, values: pa.Table) -> tuple[IndexArray, IndexArray]:
    """Returns the rows that repeat an earlier row's key, and those of them whose `values` differ from it."""
    first_indices = find_indices(keys, keys)
    duplicates = np.flatnonzero((first_indices >= 0) & (first_indices != np.arange(len(keys))))
    differs = np.zeros(len(duplicates), bool)
    for column in values.columns if len(duplicates) else ():
        later, earlier = (column.take(rows).to_pylist() for rows in (duplicates, first_indices[duplicates]))
        differs |= [value != first_value for value, first_value in zip(later, earlier, strict=True)]
    return duplicates, duplicates[differs]


def has_tract_ids(values: Column) -> bool:
    """Returns whether the first 1,000 non-null `values` are all 11-digit strings."""
    sample = values.drop_null()[:1000]
    return values.type == pa.string() and len(sample) > 0 and is_all_matching(sample, r"\d{11}")


def find_tract_columns(columns: Iterable[str]) -> list[str]:
    """Returns the `columns` whose names suggest tract ids, shortest name first."""
    return sorted(filter(is_tract_name, columns), key=len)


def get_example_values(values: Column, limit: int = 3) -> list[str]:
    """Returns up to `limit` distinct non-null `values`, as text."""
    return as_text(pc.unique(values.drop_null()[:1000])[:limit]).to_pylist()


def format_example_values(values: Column) -> str:
    """Returns a few distinct `values`, separated by commas, for a message."""
    return format_list(get_example_values(values))


def _get_county_codes(tracts: Column) -> Column:
    return pc.utf8_slice_codeunits(tracts, 0, 5)


def _get_residential_tracts(tracts: Column) -> pa.Array:
    distinct = pc.unique(tracts).drop_null()
    return distinct.filter(pc.invert(match_pattern(distinct, _SPECIAL_USE_TRACT_PATTERN)))


def _has_subdivided_tract(tracts: Column, other_tracts: Column) -> bool:
    """Whether a tract such as 17.00 is in `tracts`, and a part of it such as 17.01 in `other_tracts`."""
    parents = pc.utf8_replace_slice(other_tracts, 9, 11, "00")
    return bool(pc.any(pc.is_in(parents, tracts)).as_py())


def describe_vintage_mismatch(left: pa.Array, right: pa.Array) -> str | None:
    """Returns a warning if the tables appear to have different censuses' tracts.

    The evidence is a tract that one table has whole and the other subdivided, or many tracts of a shared
    county that each lacks. A few missing tracts are normal, since tables omit those without residents.
    """
    if not (has_tract_ids(left) and has_tract_ids(right)):
        return None
    left = _get_residential_tracts(left)
    right = _get_residential_tracts(right)
    left_only = exclude_values(left, right)
    right_only = exclude_values(right, left)
    unknown = left_only.filter(pc.is_in(_get_county_codes(left_only), _get_county_codes(right_only)))
    covered_count = pc.sum(pc.is_in(_get_county_codes(left), _get_county_codes(right)), min_count=0).as_py()
    min_count = min(max(_MIN_UNKNOWN_TRACT_COUNT, _MIN_UNKNOWN_TRACT_FRACTION * covered_count), covered_count)
    is_subdivided = _has_subdivided_tract(left_only, right_only) or _has_subdivided_tract(
        right_only, left_only
    )
    if not len(unknown) or not (is_subdivided or len(unknown) >= min_count):
        return None
    return (
        f"{len(unknown):,} tracts ({format_example_values(unknown)}) are unknown to the other table, which "
        "covers their county. The two probably use different censuses' tracts, such as 2010 against 2020, "
        "and then even an id that matches may have other borders. Use files of one census, or --crosswalk."
    )


def explain_key_mismatch(left: pa.Array, right: pa.Array) -> str:
    """Returns the likely reason why no normalized key of `left` is in `right`, and how to fix it."""
    left, right = pc.unique(left).drop_null(), pc.unique(right).drop_null()
    if not (len(left) and len(right)):
        return f"The key is empty in every row of the {'second' if len(left) else 'first'} table."
    if has_tract_ids(left) and has_tract_ids(right):
        return describe_vintage_mismatch(left, right) or (
            f"The first has tracts of county {format_example_values(_get_county_codes(left))} and the second "
            f"of {format_example_values(_get_county_codes(right))} (state and county code). "
            "Is the file for another county?"
        )
    return (
        f"The first has keys like {format_example_values(left)} and the second like "
        f"{format_example_values(right)}. {_get_key_format_hint(left, right)}"
    )


def _get_key_format_hint(left: pa.Array, right: pa.Array) -> str:
    if pc.any(pc.is_in(pc.utf8_upper(left), pc.utf8_upper(right))).as_py():
        return "They differ in case: derive a column with upper(...) on each side, and join on those."
    for keys, other_keys in ((left, right), (right, left)):
        if has_tract_ids(keys) and is_all_matching(other_keys, r"\d{1,6}(?:\.\d+)?"):
            return "A whole tract id has 11 digits: derive it from state (2), county (3) and tract (6)."
        if has_tract_ids(keys) and is_all_matching(other_keys, r"(?:1[05]\d{5}US)?\d{12,15}"):
            return "The longer ids are block groups or blocks, whose first 11 digits are the tract."
    return "Name the two columns with --on COLUMN=COLUMN."
