"""Reads selected tags from an EXIF block. Pillow takes twenty times as long, which would limit a GPU."""

import struct
from collections.abc import Collection
from typing import Any

_BYTE_ORDERS = {b"II": "<", b"MM": ">"}
_ENTRY_BYTES = 12
_TEXT_TYPES = (2, 7)  # ASCII and UNDEFINED
# TIFF field type: (struct code, numbers in one value). A rational is a numerator and a denominator.
_NUMBER_TYPES = {
    1: ("B", 1),
    3: ("H", 1),
    4: ("L", 1),
    5: ("L", 2),
    6: ("b", 1),
    8: ("h", 1),
    9: ("l", 1),
    10: ("l", 2),
    11: ("f", 1),
    12: ("d", 1),
    13: ("L", 1),
}
_MAX_VALUE_COUNT = 64


def read_tags(exif: bytes, tags: Collection[int], directory_offset: int | None = None) -> dict[int, Any]:
    """Returns those of `tags` that one directory (IFD) holds, skipping any that are damaged.

    `exif` starts with the TIFF header. `directory_offset` None selects the first directory. As in Pillow, a
    value is a string, a number, or a tuple of several numbers. A rational with denominator 0 is NaN.
    """
    try:
        order = _BYTE_ORDERS[exif[:2]]
        if directory_offset is None:
            (directory_offset,) = struct.unpack_from(order + "L", exif, 4)
        if directory_offset < 0:  # struct would count from the end
            return {}
        (entry_count,) = struct.unpack_from(order + "H", exif, directory_offset)
    except (KeyError, TypeError, struct.error):
        return {}
    start = directory_offset + 2
    entry_count = min(entry_count, (len(exif) - start) // _ENTRY_BYTES)
    stored_tags = struct.unpack_from(order + "H10x" * entry_count, exif, start)
    values = {}
    for tag in tags:
        if tag in stored_tags:
            try:
                values[tag] = _read_value(exif, order, start + stored_tags.index(tag) * _ENTRY_BYTES)
            except (KeyError, ValueError, struct.error):
                continue
    return values


def _read_value(exif: bytes, order: str, entry_offset: int) -> Any:
    field_type, count, value_offset = struct.unpack_from(order + "2xHLL", exif, entry_offset)
    if field_type in _TEXT_TYPES:
        start = entry_offset + 8 if count <= 4 else value_offset
        return exif[start : start + count].rstrip(b"\0").decode("latin-1")
    if not 0 < count <= _MAX_VALUE_COUNT:
        raise ValueError(f"An EXIF entry has {count} values.")
    code, numbers_per_value = _NUMBER_TYPES[field_type]
    layout = f"{order}{count * numbers_per_value}{code}"
    is_inline = struct.calcsize(layout) <= 4
    values = struct.unpack_from(layout, exif, entry_offset + 8 if is_inline else value_offset)
    if numbers_per_value == 2:
        fractions = zip(values[::2], values[1::2], strict=True)
        values = tuple([top / bottom if bottom else float("nan") for top, bottom in fractions])
    return values[0] if count == 1 else values
