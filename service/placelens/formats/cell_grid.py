"""Locates the table in a grid of cells, such as a worksheet, and converts it to Arrow."""

import datetime
import json
import re
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import pyarrow as pa

from placelens.utils.errors import PlacelensError

Row = Sequence[Any]

MAX_HEADER_SEARCH_ROWS = 200
_NUMBER_PATTERN = re.compile(r"[-+$]?[\d.,]*\d")
# Census and NHGIS downloads have a row of labels under the header: a column's name, and its label.
_LABEL_PATTERNS = {r"geo.?id": r"geography|id", r"gisjoin|gjoin\d{4}": r"gis join match code.*"}


def find_nonempty_cells(row: Row) -> list[int]:
    """Returns the indices of the cells that are neither None nor whitespace."""
    return [index for index, cell in enumerate(row) if cell is not None and str(cell).strip()]


def is_comment(row: Row) -> bool:
    return bool(row) and str(row[0]).startswith(("# ", "##"))


def find_header(rows: Sequence[Row]) -> tuple[int, int]:
    """Returns the index of the header, skipping titles and comments, and the index of the first data row."""
    cell_indices = {
        row_index: indices
        for row_index, row in enumerate(rows[:MAX_HEADER_SEARCH_ROWS])
        if (indices := find_nonempty_cells(row))
    }
    if not cell_indices:
        raise PlacelensError("it is empty.")
    candidates = _find_header_candidates(rows, cell_indices) or list(cell_indices)
    uncommented = [index for index in candidates if not is_comment(rows[index])] or candidates
    header_index = candidates[0] if _has_numbers(rows[uncommented[0]]) else uncommented[0]
    names = (str(rows[header_index][index]).strip() for index in cell_indices[header_index])
    if all(map(_NUMBER_PATTERN.fullmatch, names)):
        header_index = min(cell_indices)  # a row of numbers is data, even if it has a header's shape
        if any(re.fullmatch(r"-?\d+\.\d+", str(cell)) for cell in rows[header_index]):
            raise PlacelensError("it has no header. Put the column names in its first row.")
    next_index = next((index for index in cell_indices if index > header_index), None)
    if next_index is not None and _is_census_label_row(rows[next_index], header=rows[header_index]):
        return header_index, next_index + 1
    return header_index, header_index + 1


def _find_header_candidates(rows: Sequence[Row], cell_indices: dict[int, list[int]]) -> list[int]:
    """Returns the indices of the rows that have the shape of a header.

    `cell_indices` maps the index of each non-empty row to the indices of its non-empty cells.
    """
    width = Counter(map(len, cell_indices.values())).most_common(1)[0][0]
    last_column_index = Counter(indices[-1] for indices in cell_indices.values()).most_common(1)[0][0]

    def is_candidate(row_index: int) -> bool:
        indices = cell_indices[row_index]
        later_indices = [index for index in cell_indices if index > row_index]
        is_followed_by_gap = len(later_indices) > 1 and later_indices[0] > row_index + 1
        if width == 1:
            is_title = len(indices) == 1 and is_followed_by_gap and later_indices[1] == later_indices[0] + 1
            return not (is_title and " " in str(rows[row_index][indices[0]]).strip())
        # A title that contains commas can be as wide as the table. An empty row, names and numbers follow it.
        if (
            is_followed_by_gap
            and not _has_numbers(rows[later_indices[0]])
            and len(cell_indices[later_indices[0]]) >= width
            and _has_numbers(rows[later_indices[1]])
        ):
            return False
        # A title or a `key, value` line is narrower than the table. A header may leave an index unnamed.
        spans_table = indices[-1] >= last_column_index or len(indices) >= max(width - 1, 3)
        return len(indices) > width / 2 and spans_table

    return [row_index for row_index in cell_indices if is_candidate(row_index)]


def _is_census_label_row(row: Row, *, header: Row) -> bool:
    return any(
        re.fullmatch(name_pattern, str(name).strip(), re.IGNORECASE)
        and re.fullmatch(label_pattern, " ".join(str(label).split()), re.IGNORECASE)
        for name, label in zip(header, row, strict=False)
        for name_pattern, label_pattern in _LABEL_PATTERNS.items()
    )


def _has_numbers(row: Row) -> bool:
    return any(_NUMBER_PATTERN.fullmatch(str(cell).strip()) for cell in row)


def build_table_from_rows(rows: Sequence[Row], decimal: str | None = None) -> pa.Table:
    """Returns the rows under the header as a table. `decimal` is as in `format_cell`."""
    header_index, first_data_index = find_header(rows)
    columns = list(zip_longest(rows[header_index], *rows[first_data_index:]))
    return pa.table(
        [build_column_from_cells(column[1:], decimal) for column in columns],
        names=[format_cell(column[0]) or "" for column in columns],
    )


def build_column_from_cells(cells: Sequence[Any], decimal: str | None = None) -> pa.Array:
    """Converts cells to an array. Mixed types become text, whose type is inferred later as for a CSV."""
    cells = [None if cell == "" else cell for cell in cells]
    cell_types = set(map(type, cells)) - {type(None)}
    if cell_types and cell_types <= {int, float}:
        cells = [int(cell) if type(cell) is float and cell.is_integer() else cell for cell in cells]
    if cell_types in ({str}, {bool}, {list}) or cell_types <= {int, float}:
        try:
            return pa.array(cells)
        except (OverflowError, pa.ArrowInvalid, pa.ArrowTypeError):
            pass  # an integer overflows int64, or a list has mixed types
    return pa.array([format_cell(cell, decimal) for cell in cells], pa.string())


def format_cell(cell: Any, decimal: str | None = None) -> str | None:
    """Formats a cell as text. `decimal` is the decimal mark for floats, "." by default."""
    if cell is None or isinstance(cell, str):
        return cell
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() else repr(cell).replace(".", decimal or ".")
    if isinstance(cell, datetime.date | datetime.time | datetime.timedelta):
        return str(cell)
    return json.dumps(cell, ensure_ascii=False)
