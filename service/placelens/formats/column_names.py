"""Finds a column under any of its conventional names."""

import re
from collections.abc import Sequence

import pyarrow as pa

# The groups that `exiftool -G` puts before a tag's name.
_GROUP_PATTERN = re.compile(r"^(?:exif|exififd|gps|composite|xmp|xmp-\w+):")


def get_name_key(name: str) -> str:
    """Returns `name` without case, spaces, punctuation, a unit in brackets or an ExifTool group."""
    return re.sub(r"[(\[].*|[\W_]", "", _GROUP_PATTERN.sub("", name.casefold()))


def find_conventional_column(table: pa.Table, keys: Sequence[str]) -> str | None:
    """Returns the name of the column whose `get_name_key` is the earliest of `keys`, or None."""
    # ExifTool's composite tags combine the values of its other groups.
    names = sorted(table.column_names, key=lambda name: not name.startswith("Composite:"))
    names_by_key = {get_name_key(name): name for name in reversed(names)}
    return next((names_by_key[key] for key in keys if key in names_by_key), None)
