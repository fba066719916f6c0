"""Parses CSV and other delimited formats into text columns."""

import codecs
import csv
import io
import re
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from placelens.formats.batches import NotStreamableError
from placelens.formats.cell_grid import (
    MAX_HEADER_SEARCH_ROWS,
    build_table_from_rows,
    find_header,
    find_nonempty_cells,
    is_comment,
)
from placelens.utils.errors import PlacelensError

# Text that a spreadsheet evaluates as a formula. `export` escapes it with a leading apostrophe.
FORMULA_PATTERN = r"'*[=+\-@\t\r]"

Quoting = Literal[0, 3]  # csv.QUOTE_MINIMAL or csv.QUOTE_NONE

_DELIMITERS = ",\t;|"
_SAMPLE_BYTES = 1 << 20
_CHUNK_BYTES = 4 << 20
_MAX_RECORD_BYTES = 16 << 20
_LEADING_PHOTO_PATTERN = re.compile(
    r"(?i)[^#,;|\t\r\n]+\.(jpe?g|png|webp|hei[cf]|avif|tiff?)\"?([,;|\t\r\n]|\Z)"
)
_EXCEL_HINT_PATTERN = re.compile(r"sep=.\r?\n")

_MAX_FIELD_SIZE = 2**31 - 1  # a county's boundary, as WKT, is one field
_FIELD_SIZE_LOCK = threading.Lock()


@contextmanager
def _allow_large_fields() -> Iterator[None]:
    """Raises the `csv` module's field size limit, which is process-wide, and restores it on exit."""
    with _FIELD_SIZE_LOCK:
        previous_limit = csv.field_size_limit(_MAX_FIELD_SIZE)
        try:
            yield
        finally:
            csv.field_size_limit(previous_limit)


class _Header(NamedTuple):
    names: list[str]
    byte_count: int  # before the first row of data


def read_delimited(
    data: bytes, default_delimiter: str = ",", header: str | None = None
) -> tuple[pa.Table, str]:
    """Parses UTF-8 `data`, and returns the table and its delimiter.

    `default_delimiter` is the delimiter that the file's extension suggests. `header` is the
    comma-separated column names, if `data` has none.
    """
    if header:
        data = _prepend_header(data, [name.strip() for name in header.split(",")], default_delimiter)
    data, sample, delimiter = _detect_delimiter(data, default_delimiter)
    is_well_quoted = _is_well_quoted(data, delimiter)
    # Tab-separated files are mostly written with no quoting at all.
    quoting: Quoting = csv.QUOTE_MINIMAL if is_well_quoted or delimiter != "\t" else csv.QUOTE_NONE
    table = _read_regular(data, sample, delimiter, quoting) if is_well_quoted or delimiter == "\t" else None
    if table is None:
        table = _read_irregular(data, delimiter, quoting)
    return _unescape_formulas(table, data), delimiter


def _prepend_header(data: bytes, names: list[str], default_delimiter: str) -> bytes:
    """Joins `names` with the first delimiter that splits the first row into as many values."""
    data = data.lstrip(b"\r\n")
    sample = codecs.utf_8_decode(data[:_SAMPLE_BYTES])[0]
    widths = {}
    with _allow_large_fields():
        for delimiter in default_delimiter + _DELIMITERS:
            widths[delimiter] = len(next(csv.reader(_open_text(sample), delimiter=delimiter), []))
            if widths[delimiter] == len(names):
                return f"sep={delimiter}\n{delimiter.join(names)}\n".encode() + data
    raise PlacelensError(
        f"--header names {len(names)} columns, but its first row has {max(widths.values())} values."
    )


def _detect_delimiter(data: bytes, default_delimiter: str) -> tuple[bytes, str, str]:
    """Returns `data` with a header and without Excel's `sep=` line, its start as text, and its delimiter."""
    sample = codecs.utf_8_decode(data[:_SAMPLE_BYTES])[0]  # the sample may end inside a character
    if hint := _EXCEL_HINT_PATTERN.match(sample):
        default_delimiter = sample[4]
        data = data[hint.end() :]
        sample = sample[hint.end() :]
    if _LEADING_PHOTO_PATTERN.match(sample):
        if any(delimiter in sample.splitlines()[0] for delimiter in _DELIMITERS):
            raise PlacelensError(
                "it has no header. Put the column names in its first line, or in --header file,label."
            )
        data = b"file\n" + data
        sample = "file\n" + sample
    scores = {candidate: _score_delimiter(sample, candidate) for candidate in default_delimiter + _DELIMITERS}
    candidates = [candidate for candidate, (row_count, _) in scores.items() if row_count]
    # With the wrong delimiter, the lines of a quoted address look like rows.
    well_quoted = [candidate for candidate in candidates if _is_well_quoted(data[:_SAMPLE_BYTES], candidate)]
    return data, sample, max(well_quoted or candidates, key=scores.__getitem__, default=default_delimiter)


class DelimitedStream:
    """Reads a regular UTF-8 file in chunks, whose concatenation is the table of `read_delimited`."""

    def __init__(self, path: Path, default_delimiter: str) -> None:
        self._path = path
        with path.open("rb") as file:
            head = file.read(len(codecs.BOM_UTF8) + _SAMPLE_BYTES)
        data, sample, self.delimiter = _detect_delimiter(
            head.removeprefix(codecs.BOM_UTF8), default_delimiter
        )
        header = _parse_header(sample, self.delimiter, csv.QUOTE_MINIMAL)
        if header is None or not _is_well_quoted(data[: header.byte_count], self.delimiter):
            raise NotStreamableError
        self._names = header.names
        self._data_offset = len(head) - len(data) + header.byte_count

    def iterate_chunks(self) -> Iterator[pa.Table]:
        """Raises `NotStreamableError` at a stray quote, or at a row that is not as wide as the header."""
        with self._path.open("rb") as file:
            file.seek(self._data_offset)
            while data := _read_records(file):
                if data.startswith(codecs.BOM_UTF8) or not _is_well_quoted(data, self.delimiter):
                    raise NotStreamableError
                table = _parse_rows(data, 0, self._names, self.delimiter, csv.QUOTE_MINIMAL)
                if table is None:
                    raise NotStreamableError
                yield _unescape_formulas(table, data)


def _read_records(file: BinaryIO) -> bytes:
    """Reads `_CHUNK_BYTES`, and then up to the next line break that is outside quotes."""
    parts = [file.read(_CHUNK_BYTES), file.readline(_MAX_RECORD_BYTES)]
    quote_count = sum(part.count(b'"') for part in parts)
    extra_byte_count = len(parts[-1])
    while quote_count % 2 and parts[-1] and extra_byte_count < _MAX_RECORD_BYTES:
        parts.append(file.readline(_MAX_RECORD_BYTES))
        quote_count += parts[-1].count(b'"')
        extra_byte_count += len(parts[-1])
    if extra_byte_count >= _MAX_RECORD_BYTES:
        raise NotStreamableError
    return b"".join(parts)


def _open_text(text: str) -> io.StringIO:
    return io.StringIO(text, newline="")


def _score_delimiter(sample: str, delimiter: str) -> tuple[int, int]:
    """Returns how many rows `delimiter` splits into the most common width, and that width.

    Both are zero if `delimiter` does not occur in the header.
    """
    reader = csv.reader(_open_text(sample), delimiter=delimiter, skipinitialspace=True)
    with _allow_large_fields():
        rows = list(islice(reader, MAX_HEADER_SEARCH_ROWS))
    rows = [row for row in rows if find_nonempty_cells(row) and not (is_comment(row) and len(row) == 1)]
    width_counts = Counter(len(row) for row in rows if len(row) > 1)
    if not width_counts:
        return 0, 0
    width, row_count = width_counts.most_common(1)[0]
    first_split_row = next(row for row in rows if len(row) > 1)
    has_common_width = len(first_split_row) == width
    # In a one-column list of files or numbers, the first value that contains a comma is not a header.
    if first_split_row is not rows[0]:
        is_rarely_split = width_counts.total() * 2 < len(rows)
        if is_rarely_split or (has_common_width and re.search(r"\.\w+$|^\d+$", first_split_row[-1])):
            return 0, 0
    # Decimal commas occur in every data row but not in the header, so the header breaks the tie.
    return row_count + int(has_common_width), width


def _is_well_quoted(data: bytes, delimiter: str) -> bool:
    """Whether every quote opens, closes or escapes correctly.

    Arrow's parser accepts a stray quote without an error, and merges the following rows into one cell.
    """
    if b'"' not in data:
        return True
    characters = np.frombuffer(data, np.uint8)
    is_boundary = np.isin(np.arange(256), list(f'{delimiter}"\r\n'.encode()))
    quote_count = 0
    for start in range(0, len(characters), _SAMPLE_BYTES):
        quote_offsets = start + np.flatnonzero(characters[start : start + _SAMPLE_BYTES] == ord('"'))
        # Opening and closing quotes alternate. A doubled quote closes and immediately reopens.
        before_opening = quote_offsets[quote_count % 2 :: 2] - 1
        after_closing = quote_offsets[1 - quote_count % 2 :: 2] + 1
        for offsets in (before_opening, after_closing):
            if not is_boundary[characters.take(offsets, mode="clip")].all():
                return False
        quote_count += len(quote_offsets)
    return quote_count % 2 == 0


def _read_regular(data: bytes, sample: str, delimiter: str, quoting: Quoting) -> pa.Table | None:
    """Parses `data` with Arrow. Returns None unless every row is as wide as the header."""
    header = _parse_header(sample, delimiter, quoting)
    return header and _parse_rows(data, header.byte_count, header.names, delimiter, quoting)


def _parse_header(sample: str, delimiter: str, quoting: Quoting) -> _Header | None:
    """Locates the header in `sample`. Returns None if Arrow's parser cannot read the rows under it."""
    lines = _open_text(sample)
    rows = []
    end_offsets = []
    with _allow_large_fields():
        for row in islice(csv.reader(lines, delimiter=delimiter, quoting=quoting), MAX_HEADER_SEARCH_ROWS):
            rows.append(row)
            end_offsets.append(lines.tell())
    header_index, first_data_index = find_header(rows)
    first_row = rows[first_data_index] if first_data_index < len(rows) else []
    if len(first_row) > 1 and first_row[-1] and all(cell[:1] in " " for cell in first_row[1:]):
        return None  # a space follows each delimiter
    return _Header(rows[header_index], len(sample[: end_offsets[first_data_index - 1]].encode()))


def _parse_rows(
    data: bytes, offset: int, names: list[str], delimiter: str, quoting: Quoting
) -> pa.Table | None:
    """Parses `data[offset:]`. Returns None unless every row has a value for each of `names`."""
    indices = [str(index) for index in range(len(names))]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(data)[offset:]),
            pyarrow.csv.ReadOptions(column_names=indices, block_size=16 << 20),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                quote_char=False if quoting == csv.QUOTE_NONE else '"',
                newlines_in_values=b'"' in data,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(indices, pa.string()), null_values=[""], strings_can_be_null=True
            ),
        )
    except pa.ArrowInvalid:
        return None
    return table.rename_columns(names)


def _read_irregular(data: bytes, delimiter: str, quoting: Quoting) -> pa.Table:
    """Parses `data` with the `csv` module, and pads short rows.

    A long row or a stray quote is an error, because values would be shifted or lost.
    """
    reader = csv.reader(
        (
            line.rstrip(" \r\n") + "\n" if line.rstrip().endswith('"') else line
            for line in _open_text(data.decode())
        ),
        delimiter=delimiter,
        skipinitialspace=True,
        strict=True,
        quoting=quoting,
    )
    rows: list[list[str]] = []
    line_numbers = [1]
    try:
        with _allow_large_fields():
            for row in reader:
                rows.append(row)
                line_numbers.append(reader.line_num + 1)
    except csv.Error as error:
        raise PlacelensError(
            f"line {line_numbers[-1]} has a stray quote ({error}). "
            'Inside a quoted value, write a quote as "".'
        ) from error
    header_index, first_data_index = find_header(rows)
    width = len(rows[header_index])
    for row_index in range(first_data_index, len(rows)):
        if len(rows[row_index]) != width and is_comment(rows[row_index]):
            rows[row_index] = []
        elif find_nonempty_cells(rows[row_index][width:]):
            raise PlacelensError(
                f"line {line_numbers[row_index]} has {len(rows[row_index])} values, "
                f"but the header has {width}. Quote any value that contains {delimiter!r}."
            )
    return build_table_from_rows(rows)


def _unescape_formulas(table: pa.Table, data: bytes) -> pa.Table:
    """Removes the apostrophes that `export` adds. `data` is the text that `table` was parsed from."""
    names = _unescape_column(pa.chunked_array([table.column_names], pa.string())).to_pylist()
    columns = map(_unescape_column, table.columns) if b"'" in data else table.columns
    return pa.table(list(columns), names=names)


def _unescape_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if column.type != pa.string() or not pc.any(pc.starts_with(column, "'")).as_py():
        return column
    return pc.replace_substring_regex(column, f"^'({FORMULA_PATTERN})", r"\1")
