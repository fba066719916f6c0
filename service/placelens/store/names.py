"""Validation and case-insensitive lookup of table and column names."""

import hashlib
import re
from collections.abc import Collection, Iterable

from placelens.utils.errors import PlacelensError, format_list

_SAFE_NAME_PATTERN = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
_RESERVED_TABLES = ("placelens", "failures", "forgotten", "runs", "indexes")


def check_table_name(name: str) -> str:
    """Returns `name`, or raises if it is reserved or not a valid table name."""
    if name in _RESERVED_TABLES:
        raise PlacelensError(f"The table name {name!r} is reserved by the store. Choose another --table.")
    if not _SAFE_NAME_PATTERN.fullmatch(name):
        raise PlacelensError(f"Table name {name!r} must be lower-case letters, digits, _ or -, at most 64.")
    return name


def to_slug(name: str) -> str:
    """Returns a file name for `name` that is unique even on a case-insensitive file system."""
    if _SAFE_NAME_PATTERN.fullmatch(name):
        return name
    readable = re.sub(r"[^a-z0-9_-]+", "-", name.lower()).strip("-")[:48]
    return f"{readable}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def sanitize_column_name(name: str) -> str:
    """Replaces dots and backticks, which Lance rejects, and strips the _ prefix of internal columns."""
    return re.sub(r"[.`]", "_", name).lstrip("_") or "column"


def to_prediction_column_name(text: str) -> str:
    """Converts a run's name, with or without a suffix, to a column name that SQL accepts without quotes."""
    name = re.sub(r"\W", "_", text).lstrip("_")
    return name if name[:1].isalpha() else f"run_{name}"


def find_column(name: str, available: Iterable[str]) -> str | None:
    """Returns the column of `available` that matches `name` case-insensitively, as in SQL, or None."""
    spellings = get_spellings(name)
    return next((column for column in available if column.casefold() in spellings), None)


def get_spellings(name: str) -> set[str]:
    """Returns the case-folded column names that `name` matches, to look up many names in one set."""
    return {name.casefold(), sanitize_column_name(name).casefold()}


def require_column(name: str, available: Collection[str], owner: str) -> str:
    """Like `find_column`, but raises if there is no match. `owner` names the table in the message.

    An exact match takes constant time if `available` is a dict.
    """
    if match := name if name in available else find_column(name, available):
        return match
    visible_columns = format_list((column for column in available if not column.startswith("_")), 30)
    raise PlacelensError(f"{owner} has no column {name!r}. It has: {visible_columns}.")
