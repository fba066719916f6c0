"""Reads workbooks and JSON, whose cells are typed."""

import io
import json
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from placelens.formats.cell_grid import build_column_from_cells, build_table_from_rows
from placelens.formats.options import ReadOptions, select_by_name
from placelens.utils.errors import PlacelensError, summarize_error

# The members in which web APIs, such as Mapillary's and KartaView's, wrap their records.
_ENVELOPE_KEYS = {"data", "result", "results", "records", "items", "currentPageItems"}


def read_workbook(data: bytes, options: ReadOptions, notes: list[str]) -> pa.Table:
    """Reads the sheet `options.sheet`, or by default one that is five times as large as any other.

    The smaller sheets are typically a README and lookup tables.
    """
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        names = (
            [select_by_name(workbook.sheet_names, options.sheet, "sheet")]
            if options.sheet
            else workbook.sheet_names
        )
        sheets = {name: workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names}
    except CalamineError as error:
        raise PlacelensError(f"it is damaged, or not a workbook ({summarize_error(error)}).") from error
    cell_counts = {name: sheet.height * sheet.width for name, sheet in sheets.items()}
    name = select_by_name(
        [name for name in names if cell_counts[name] * 5 > max(cell_counts.values())], None, "sheet"
    )
    if sum(map(bool, cell_counts.values())) > 1:
        notes.append(f"Read sheet {name!r}, by far the largest. Use --sheet to select another.")
    return build_table_from_rows(sheets[name].to_python(), options.decimal)


def read_json(data: bytes, options: ReadOptions) -> pa.Table:
    """Reads an array of objects, or an array of rows with a header, as the Census API returns."""
    rows = _parse_json(data, line_offset=0)
    while isinstance(rows, dict) and len(keys := rows.keys() & _ENVELOPE_KEYS) == 1:
        rows = rows[keys.pop()]
    if isinstance(rows, list) and rows and all(isinstance(row, list) for row in rows):
        return build_table_from_rows(rows, options.decimal)
    return _build_table_from_objects(rows if isinstance(rows, list) else [None], options)


def read_json_lines(data: bytes, options: ReadOptions) -> pa.Table:
    lines = enumerate(data.splitlines())
    return _build_table_from_objects(
        [_parse_json(line, line_index) for line_index, line in lines if line.strip()], options
    )


def _parse_json(data: bytes, line_offset: int) -> Any:
    try:
        return json.loads(data)
    except json.JSONDecodeError as error:
        raise PlacelensError(f"line {line_offset + error.lineno} is not valid JSON: {error.msg}.") from error


def _build_table_from_objects(rows: Sequence[Any], options: ReadOptions) -> pa.Table:
    if not all(isinstance(row, dict) for row in rows):
        raise PlacelensError('it is not a table. Provide one JSON object for each row, such as {"id": "a"}.')
    return pa.table(dict(_iterate_columns(rows, "", options.decimal)))


def _iterate_columns(
    rows: Sequence[dict[str, Any]], prefix: str, decimal: str | None
) -> Iterator[tuple[str, pa.Array]]:
    """Yields each column's name and values. Nested objects are flattened, as in `location.lat`."""
    for name in dict.fromkeys(name for row in rows for name in row):
        cells = [row.get(name) for row in rows]
        if set(map(type, cells)) - {type(None)} == {dict}:
            yield from _iterate_columns([cell or {} for cell in cells], f"{prefix}{name}.", decimal)
        else:
            yield prefix + name, build_column_from_cells(cells, decimal)
