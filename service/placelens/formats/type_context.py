"""A small sample of a table from which type inference reaches the same decisions as from all of its rows.

Inference depends on a column's first rows, on whether any or all of its values match certain patterns, and
on its extremes. So the sample has the first rows, one row for each distinct format of a column's values, and
the rows with each block's minimum and maximum.
"""

import re
from collections import defaultdict
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from placelens.formats import column_types
from placelens.formats.text_columns import normalize_missing_values

# A column with more formats is free text, which no later row can change.
_MAX_FORMATS = 2048
_NUMERIC_DATE_FORMAT = re.compile(rb"[09]9?[-/.] ?99?[-/.]")
_ABOVE_TWELVE = r"(?:1[3-9]|[2-9]\d)"
# Dates that show the day first, and the month first.
_DATE_ORDER_PATTERNS = (rf"^{_ABOVE_TWELVE}[-/.]", rf"^\d\d?[-/.] ?{_ABOVE_TWELVE}[-/.]")
# The heading that means "unknown", and any that is smaller.
_NEGATIVE_PATTERNS = (r"^-1(?:[.,]0*)?(?:$|[^\d.,])", r"^-(?:[2-9]|[1-9]\d|1[.,]\d*[1-9])")


class TypeContext:
    """Collects the sample from consecutive blocks of a table whose types have not been inferred yet."""

    def __init__(self) -> None:
        self.rows = pa.table({})  # the table's first rows, and then the others in table order
        self.row_indices = np.empty(0, np.int64)
        self.head_row_count = 0
        self._row_count = 0
        self._formats = defaultdict[str, set[bytes]](set)

    def add_block(self, block: pa.Table) -> None:
        """The first block must have at least `HEAD_ROWS` rows, or be the whole table."""
        indices: set[int] = set()
        if not self._row_count:
            self.head_row_count = min(len(block), column_types.HEAD_ROWS)
            indices.update(range(self.head_row_count))
        for name in block.column_names:
            indices.update(self._select_rows(name, block[name]))
        selected = np.array(sorted(indices - {-1}), np.int64)
        parts = [self.rows, block.take(selected)]
        self.rows = pa.concat_tables(parts, promote_options="default").combine_chunks()
        self.row_indices = np.concatenate([self.row_indices, self._row_count + selected])
        self._row_count += len(block)

    def _select_rows(self, name: str, column: pa.ChunkedArray) -> list[int]:
        """Returns the indices of rows that may affect the column's type, and -1 for any that is absent."""
        if column.null_count == len(column):
            return []
        if column.type in (pa.int64(), pa.float64()):
            return _find_extremes(column)
        known_formats = self._formats[name]
        if column.type != pa.string() or len(known_formats) >= _MAX_FORMATS:
            return []
        text = pc.utf8_trim_whitespace(column).combine_chunks()
        encoded = _mask_digits(text).dictionary_encode()
        formats = encoded.dictionary[: 2 * _MAX_FORMATS].to_pylist()
        new_codes = [code for code, value in enumerate(formats) if value not in known_formats]
        known_formats.update(formats)
        indices = (
            pc.index_in(pa.array(new_codes, pa.int32()), encoded.indices).to_pylist() if new_codes else []
        )
        if any(map(_NUMERIC_DATE_FORMAT.match, formats)):
            indices += _find_first_matches(text, _DATE_ORDER_PATTERNS)
        with suppress(pa.ArrowInvalid):
            text[:16].cast(pa.float64())  # a cast that fails is slow on a whole column
            return indices + _find_extremes(text.cast(pa.float64()))
        if any(value.startswith(b"-9") for value in formats):
            indices += _find_first_matches(text, _NEGATIVE_PATTERNS)
        with suppress(pa.ArrowInvalid):
            normalize_missing_values(text[:16]).cast(pa.float64())
            indices += _find_extremes(normalize_missing_values(text).cast(pa.float64()))
        return indices


def _mask_digits(text: pa.Array) -> pa.Array:
    """Returns each value's format: every digit becomes 9, except for a leading zero."""
    validity, offset_buffer, data_buffer = text.buffers()
    data = np.frombuffer(data_buffer, np.uint8)
    masked: NDArray[np.uint8] = np.where(data - np.uint8(ord("0")) <= 9, np.uint8(ord("9")), data)
    starts = np.frombuffer(offset_buffer, np.int32)[text.offset : text.offset + len(text)]
    starts = starts[starts < len(data)]
    masked[starts[data[starts] == ord("0")]] = ord("0")
    buffers = [validity, offset_buffer, pa.py_buffer(masked)]
    return pa.Array.from_buffers(pa.binary(), len(text), buffers, offset=text.offset)


def _find_extremes(numbers: pa.Array | pa.ChunkedArray) -> list[int]:
    return [pc.index(numbers, extreme).as_py() for extreme in pc.min_max(numbers).values()]


def _find_first_matches(text: pa.Array, patterns: tuple[str, ...]) -> list[int]:
    return [pc.index(pc.match_substring_regex(text, pattern), True).as_py() for pattern in patterns]
