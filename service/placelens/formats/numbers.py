"""Parses formatted numbers, such as $20,000.00, 1.234,5, (12) and 250,000+."""

import pyarrow as pa
import pyarrow.compute as pc

from placelens.formats.text_columns import find_first_mismatch, is_all_matching, match_pattern
from placelens.utils.arrays import Column
from placelens.utils.errors import PlacelensError

_CURRENCY = r"(?:US\$|[$€£¥]|KSh|Ksh)"
_SPACE = r"[ '’\x{a0}\x{202f}\x{2009}]"  # noqa: RUF001
_PLAIN_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?"
# Identifiers that resemble numbers: 007, a phone number, or more digits than float64 represents.
_IDENTIFIER = r"0\d+(?:\.0+)?|\+\d{7,}|-?\d{19,}"
# The Census caps medians as 250,000+ and 2,500-. They are parsed as in its API: 250001 and 2499.
_CENSUS_CAP = r"\d{1,3}(?:,\d{3})+\+|(?:2,500|10,000|100)-"
# Its capped years, rooms and percentages are read as the bound itself.
_CENSUS_BOUND = r"1939-|10\.0-|\d+\.0\+|20\d\d\+"


def _build_number_pattern(decimal_mark: str, thousands_mark: str) -> str:
    integer_part = rf"(?:\d+|[1-9]\d{{0,2}}(?:(?:[{thousands_mark}]\d{{3}})+|(?:{_SPACE}\d{{3}})+))"
    digits = rf"(?:{integer_part}(?:[{decimal_mark}]\d*)?|[{decimal_mark}]\d+)(?:[eE][-+]?\d{{1,3}})?"
    amount = rf"(?:{_CURRENCY} ?)?-?{digits}(?:{_SPACE}?(?:{_CURRENCY}|%|°))?"
    census_forms = f"|{_CENSUS_CAP}|{_CENSUS_BOUND}" if decimal_mark == "." else ""
    return rf"[-+]?{amount}|{amount}-|\({amount}\){census_forms}"


_PATTERNS_BY_DECIMAL_MARK = {".": _build_number_pattern(".", ","), ",": _build_number_pattern(",", ".")}


def find_valid_decimal_marks(text: Column) -> set[str]:
    """Returns the decimal marks with which every value is a number: both if the column is ambiguous."""
    text = _normalize_signs(text)
    valid_marks = {
        mark for mark, pattern in _PATTERNS_BY_DECIMAL_MARK.items() if is_all_matching(text, pattern)
    }
    if len(valid_marks) == 2 and pc.any(match_pattern(text, r".*\$.*[.,].*")).as_py():
        return {"."}
    return valid_marks


def is_identifier_column(text: Column) -> bool:
    """Whether any value would lose information if it were parsed as a number."""
    is_identifier = match_pattern(text, _IDENTIFIER)
    if not pc.any(is_identifier).as_py():
        return False
    identifiers = text.filter(is_identifier)
    if not is_all_matching(identifiers, r"-?[1-9]\d{18}"):
        return True
    try:
        identifiers.cast(pa.int64())  # 19 digits may still fit
    except pa.ArrowInvalid:
        return True
    return False


def find_rounded_integer(text: Column) -> str | None:
    """Returns the first value that is an integer which float64 cannot represent, or None."""
    long_integers = text.filter(match_pattern(text, r"\s*[-+]?\d{16,300}\s*")).unique()
    return next((digits for digits in long_integers.to_pylist() if int(digits) != float(digits)), None)


def compute_numeric_fraction(text: Column) -> tuple[float, str | None]:
    """Returns the fraction of the values that are numbers, and the first value that is not."""
    pattern = "|".join(_PATTERNS_BY_DECIMAL_MARK.values())
    text = _normalize_signs(text)
    return pc.mean(match_pattern(text, pattern)).as_py() or 0.0, find_first_mismatch(text, pattern)


def parse_numbers(text: Column, decimal: str) -> Column:
    """Parses values that are all valid with the mark `decimal`.

    Returns int64 if no value has a fraction or an exponent, and otherwise float64.
    """
    if decimal == "." and is_all_matching(text, _PLAIN_NUMBER):
        return _cast_to_numbers(pc.utf8_ltrim(text, "+"))
    text = _normalize_signs(text)
    is_capped = pc.and_(match_pattern(text, _CENSUS_CAP), decimal == ".")
    is_negative = pc.and_not(
        match_pattern(text, r"[^\d]*[-(].*|.*-"), pc.or_(is_capped, match_pattern(text, _CENSUS_BOUND))
    )
    digits = pc.replace_substring_regex(text, rf"^[^\d{decimal}]+|[^\d]+$|[^\deE+\-{decimal}]", "")
    values = _cast_to_numbers(pc.replace_substring(digits, ",", "."))
    cap_offsets = pc.if_else(is_capped, pc.if_else(pc.ends_with(text, "+"), 1, -1), 0)
    return pc.add(pc.if_else(is_negative, pc.negate(values), values), cap_offsets)


def resolve_decimal_mark(name: str, text: Column, table_marks: set[str], delimiter: str | None) -> str:
    """Chooses the decimal mark of an ambiguous column, or raises.

    `table_marks` are the decimal marks of the table's unambiguous columns.
    """
    if (value := find_first_mismatch(text, r"[^.,]*")) is None:
        return "."
    if table_marks == {"."} or (table_marks == {","} and (delimiter == ";" or "," in value)):
        return next(iter(table_marks))
    if "," not in value and "," not in table_marks and delimiter != ";":
        return "."
    raise PlacelensError(
        f"column {name!r} holds {value}, whose separator may be a decimal mark or a thousands separator. "
        "Specify the decimal mark: --decimal . or --decimal ,"
    )


def _normalize_signs(text: Column) -> Column:
    """Applies NFKC, and replaces Unicode minus signs and en dashes with hyphens."""
    if pc.all(pc.string_is_ascii(text)).as_py():
        return text
    return pc.replace_substring_regex(pc.utf8_normalize(text, "NFKC"), r"[\x{2212}\x{2013}]", "-")


def _cast_to_numbers(text: Column) -> Column:
    return text.cast(pa.int64() if is_all_matching(text, r"-?\d+") else pa.float64())
