"""US Census Bureau conventions: tract ids, and the sentinel numbers that denote missing values."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from placelens.formats.text_columns import (
    as_text,
    is_all_matching,
    mask_values,
    match_pattern,
    normalize_missing_values,
)
from placelens.utils.arrays import Column
from placelens.utils.errors import PlacelensError

_SENTINELS = [-111_111_111 * digit for digit in (2, 3, 5, 6, 8, 9)]
# The API's variables and geographies, and the identifiers of TIGER and NHGIS.
_CENSUS_NAME_PATTERN = re.compile(
    r"(?i)(?:[BC]\d{5}[A-Z]{0,2}|S\d{4}_C\d\d|[DC]P\d\d)_\d{3,4}P?[EM]?|gisjoin|ucgid|zcta\w*|puma\w*|cbsa\w*"
    r"|(?:state|county)fp\d*|county|block.?group|zip code tabulation area|public use microdata area"
)
# The CDC's Social Vulnerability Index: estimates, margins, percentages, percentiles, sums, ranks and flags.
_SVI_CODE = -999
_SVI_NAME_PATTERN = re.compile(r"(?i)(?:[EM]P?|[ESR]_?PL|F)[_ ]")
_SVI_RANK_PATTERN = re.compile(r"(?i)[ESR]_?PL[_ ]")
_TRACT_NAME_PATTERN = re.compile(
    r"(?i)(?<!con)(?<!abs)(?<!ex)(?<!sub)tract|geo.?id|fips|^trt?_?(id|\d)|^ct_?\d*$"
)
_GEOID_PREFIX_PATTERN = r"14000(?:00)?US"
# The ids of seven states lose a leading zero when stored as numbers. The range of their county codes
# distinguishes such an id from a county subdivision's, which also has ten digits.
_UNPADDED_ID_PATTERN = r"(?:[1568](?:0\d\d|1[0-4]\d)|2[0-2]\d\d|40[0-2]\d|9[01]\d\d)\d{6}"
_TRACT_ID_PATTERN = rf"(?:{_GEOID_PREFIX_PATTERN}\d{{11}}|[0-7]\d{{10}}|{_UNPADDED_ID_PATTERN})(?:\.0+)?"


def mask_missing_codes(table: pa.Table, notes: list[str]) -> pa.Table:
    """Replaces the Census API's and the SVI's codes for missing values with null.

    Elsewhere such a number may be real, so the column names must show that `table` is from those sources.
    """
    is_census_table = any(map(is_tract_name, table.column_names)) or any(
        map(_CENSUS_NAME_PATTERN.fullmatch, table.column_names)
    )
    is_svi_table = is_census_table or any(map(_SVI_RANK_PATTERN.match, table.column_names))
    for index, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        if column.type not in (pa.int64(), pa.float64()) or (pc.min(column).as_py() or 0) > _SVI_CODE:
            continue
        if is_svi_table and _SVI_NAME_PATTERN.match(name):
            column = mask_values(pc.equal(column, _SVI_CODE), column)
        is_code = pc.is_in(column, pa.array(_SENTINELS).cast(column.type))
        if is_census_table:
            column = mask_values(is_code, column)
        elif pc.any(is_code).as_py():
            notes.append(
                f"Column {name!r} holds {column.filter(is_code)[0].as_py():.0f}, which was kept as a number. "
                "It means a missing value only in a table with Census ids or variables, such as GEOID."
            )
        table = table.set_column(index, name, column)
    return table


def is_tract_name(name: str) -> bool:
    """Whether the column name `name` suggests tract ids."""
    return bool(_TRACT_NAME_PATTERN.search(name))


def pad_tract_ids(text: Column) -> Column:
    """Normalises each tract id to 11 digits. Other values are unchanged."""
    digits = pc.replace_substring_regex(text, rf"^{_GEOID_PREFIX_PATTERN}|\.0+$", "")
    return pc.if_else(match_pattern(text, _TRACT_ID_PATTERN), pc.utf8_lpad(digits, 11, "0"), text)


def as_tract_ids(name: str, values: Column) -> Column | None:
    """Returns `values` as 11-digit ids if `name` or a GEOID prefix indicates tracts, and otherwise None."""
    is_text = pa.types.is_string(values.type)
    if not is_tract_name(name):
        if not (is_text and pc.any(match_pattern(values[:256], rf"{_GEOID_PREFIX_PATTERN}\d{{11}}")).as_py()):
            return None
    elif not (is_text or pa.types.is_integer(values.type) or pa.types.is_floating(values.type)):
        return None
    text = normalize_missing_values(as_text(values))
    is_rounded = match_pattern(text, r"\d[.,]\d{1,5}[eE]\+?(?:09|10)")
    if pc.any(is_rounded).as_py():
        raise PlacelensError(
            f"column {name!r} contains {text.filter(is_rounded)[0]}: "
            "a spreadsheet has rounded the tract ids. Add the original download instead."
        )
    # Not every value must match: a download may also have rows for the county or the state.
    if (pc.mean(match_pattern(text, _TRACT_ID_PATTERN)).as_py() or 0) < 0.5:
        return None
    return text if is_all_matching(text, r"\d{11}") else pad_tract_ids(text)
