"""Recognises columns whose numbers are codes, such as ZIP codes or census tracts, and not quantities."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# A column whose name ends in one of these words, ignoring digits, holds codes.
_CODE_NAME = re.compile(
    r"(zip|zipcode|postcode|postal|fips|geoid|geoidfq|county|district)$"
    r"|(^|_)((census)?tract|code|cd|id|key|zcta|zctace|plz|cep|statefp|countyfp|placefp|tractce|blockce|blkgrp|blkgrpce"
    r"|blockgroup|block|group|bg|ct|puma|pumace|cbsa|cbsafp|csa|msa|nuts|lsoa|msoa|iris|insee|naics|sic|state"
    r"|province|region|division|city|town|municipality|commune|parish|boro|borough|borocode|ward|precinct|beat"
    r"|neighbou?rhood|community_area|zone|zoning|cluster|cell|site|type|category|class|landuse|land_use)$"
)
# These words mark a quantity that is measured in such an area, as in `income_tract` or `photos_per_zip`.
_QUANTITY_NAME = re.compile(
    r"(^|_)(n|num|count|total|sum|mean|median|avg|average|min|max|pct|percent|share|rate|per|by|in|to|from"
    r"|pop|population|households?|income|price|rent|value|age|size|density|dist|distance|rank|score)_"
    # So does a plural or a unit before the area, as in `stores_tract` or `km_town`.
    r"|(^|_)((?!sales)[a-z]+[^_isu]s|km|mi|m|ft|mpg)_(tract|county|district|block|zip|city|town|state|region)$"
)
# Under these names, the pattern of the values is no evidence: day numbers and Unix times resemble codes.
_MEASUREMENT_NAME = re.compile(
    r"(^|_)(day|days|date|time|timestamp|ts|epoch|seconds|at|posted|created|taken|elevation|altitude|pressure)"
    r"(_|$)"
)
_TRACT_NAMES = ("tract", "census_tract", "censustract", "tract_id", "tract_code", "tractce")
_MAX_TRACT_SUFFIX = 0.25  # of the median tract, whose suffixes count up from .01
_WORD_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")
# The digit counts of census tracts, block groups and blocks, with and without a leading zero.
_GEOID_DIGIT_COUNTS = (10, 11, 12, 14, 15)
_MIN_ROWS_PER_CODE = 2
_MIN_CLUSTERED_CODES = 5


def is_code_column(name: str, values: pa.ChunkedArray) -> bool:
    """Returns whether the whole numbers in `values` are codes, judging by `name` or by their pattern."""
    if not (
        pa.types.is_integer(values.type)
        or pa.types.is_floating(values.type)
        or pa.types.is_decimal(values.type)
    ):
        return False
    codes = np.sort(values.unique().drop_null().cast(pa.float64(), safe=False).to_numpy())
    if has_code_name(name):
        # Census tracts are also written with two decimals, as in 17.02, but so is a tract's poverty rate.
        words = _to_words(name)
        has_tract_suffixes = "tract" in words and (
            words in _TRACT_NAMES or (codes[0] >= 1 and np.median(codes % 1) < _MAX_TRACT_SUFFIX)
        )
        return bool(np.allclose(codes.round(2 if has_tract_suffixes else 0), codes, rtol=0, atol=1e-3))
    if _MEASUREMENT_NAME.search(_to_words(name)):
        return False
    is_repeated = len(values) - values.null_count >= _MIN_ROWS_PER_CODE * len(codes)
    if not is_repeated or codes[0] < 1 or (codes != codes.round()).any():
        return False
    digit_counts = {len(str(int(code))) for code in codes[[0, -1]]}
    gaps = np.diff(codes)
    if len(codes) < _MIN_CLUSTERED_CODES or max(digit_counts) - min(digit_counts) > 1:
        return False
    if digit_counts <= set(_GEOID_DIGIT_COUNTS):  # tracts of one county share their first five digits
        return bool(np.median(gaps) < 1e-5 * codes[0] and gaps.mean() > 3 * np.median(gaps))
    # Postal and county codes come in runs of nearly consecutive numbers, far from zero.
    is_narrow = codes[-1] < 1.02 * codes[0]
    return max(digit_counts) == 5 and bool(
        np.median(gaps) <= 20 and (is_narrow or gaps.mean() > 30 * np.median(gaps))
    )


def has_code_name(name: str) -> bool:
    """Returns whether a column called `name` is expected to hold codes."""
    words = _to_words(name)
    return bool(_CODE_NAME.search(words)) and not _QUANTITY_NAME.search(words)


def _to_words(name: str) -> str:
    """Returns the words of `name` in lower case, joined by underscores and without digits."""
    return "_".join(re.findall("[a-z]+", _WORD_BOUNDARY.sub("_", name).casefold()))


def format_codes(values: pa.Array) -> pa.Array:
    """Returns codes as trimmed text. Whole floats get neither a fraction nor an exponent."""
    if pa.types.is_floating(values.type) or pa.types.is_decimal(values.type):
        numbers = values.cast(pa.float64(), safe=False).to_pylist()
        return pa.array(
            [None if number is None else f"{number:.2f}".removesuffix(".00") for number in numbers],
            pa.string(),
        )
    return pc.utf8_trim_whitespace(values.cast(pa.string()))


def normalize_code(code: str) -> str:
    """Returns the key under which "02139", "2139" and "2139.0" are the same code."""
    return re.sub(r"^0+(?=\d+$)", "", re.sub(r"^(\d+)\.0+$", r"\1", code.strip()))
