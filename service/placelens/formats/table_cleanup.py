"""Removes the rows of a table that are not data: repeated headers, units, totals and footnotes.

A row is removed only on evidence that a row of data would not give. In doubt, it stays.
"""

import math
import re

import pyarrow as pa
import pyarrow.compute as pc

from placelens.formats.batches import NotStreamableError
from placelens.formats.column_types import as_numbers
from placelens.formats.files import is_photo
from placelens.formats.text_columns import as_text
from placelens.store.names import sanitize_column_name
from placelens.utils.errors import PlacelensError, format_list

_UNIT = (
    r"(?:sq\.? ?|square |decimal |thousand |million )?"
    r"(?:[-$€£¥%#°]|°[cf]|us\$|usd|eur|gbp|kes|ksh|cad|aud|chf|jpy|cny|inr|dollars?|euros?|percent|pct|ratio"
    r"|[kcmµu]?m|met(?:er|re)s?|kilomet(?:er|re)s?|mi|miles?|ft|feet|in|inch(?:es)?|ha|hectares?|acres?|px|pixels"
    r"|[kmµu]?g|lbs?|t|tonnes|tons|m?l|kcal|[km]?wh?|ppm|ppb|db|mph|[kmg]b|bytes|deg(?:rees?)?(?:[ _]\w+)?"
    r"|m?s|sec(?:onds)?|min(?:utes)?|h|hrs?|hours?|days?|months?|yrs?|years?|date|utc|[dmy]{2,4}(?:[-./][dmy]{2,4})+"
    r"|count|number|index|score|units?|people|persons?|households?|thousands|millions)[²³23]?"
)
_UNIT_PATTERN = re.compile(rf"(?i){_UNIT}(?:(?:/| per ){_UNIT})*|\[\D{{1,16}}\]|\({_UNIT}(?:/{_UNIT})*\)")
_QUANTITY_PATTERN = re.compile(r"[-$]?\d[-\d.,/: TZ+]*")
_TOTAL_PATTERN = re.compile(r"(?i)(grand )?totals?:?")
_FOOTNOTE_START_PATTERN = re.compile(r"(?i)(sources?|notes?|generated|exported)\b|[*`]")
_FOOTNOTE_PATTERN = re.compile(
    r"(?i)(sources?|notes?|generated|exported) ?:|(generated|exported) (on|at|by|from|\d)|\*+ ?\S+ \S+ \S|```"
)
_CONTEXT_ROWS = 16  # above a footer; fewer than the last block of a streamed file has
_SUM_TOLERANCE = 1e-3  # relative; the summands of a published total are rounded


def drop_non_data_rows(table: pa.Table, notes: list[str]) -> pa.Table:
    """Drops repeated headers, a leading row of units, and trailing totals and footnotes."""
    return drop_footer_rows(drop_units_row(drop_repeated_headers(table), notes), notes)


def drop_repeated_headers(table: pa.Table) -> pa.Table:
    """Drops rows that repeat the header, as concatenated files have."""
    is_header = pc.equal(table[0], table.column_names[0]) if table[0].type == pa.string() else None
    if is_header is None or table.num_columns == 1 or not pc.any(is_header).as_py():
        return table
    indices = pc.indices_nonzero(is_header.combine_chunks())
    matches = [
        all(_is_column_name(cell, name) for name, cell in row.items())
        for row in table.take(indices).to_pylist()
    ]
    is_header = is_header.fill_null(False).combine_chunks()
    return table.filter(pc.invert(pc.replace_with_mask(is_header, is_header, pa.array(matches))))


def _is_column_name(cell: object, name: str) -> bool:
    """Whether `clean_table` could have derived `name` from the header cell `cell`."""
    text = "" if cell is None else " ".join(str(cell).split())
    return bool(re.fullmatch(rf"{re.escape(sanitize_column_name(text))}(_\d+)?", name))


def drop_units_row(table: pa.Table, notes: list[str]) -> pa.Table:
    """Drops the first row if it has only units of measurement, above numeric values."""
    if len(table) > 2 and table.num_columns > 1 and (units := _get_nonempty_cells(table, 0)):
        next_values = _get_nonempty_cells(table, 1) | _get_nonempty_cells(table, 2)
        has_only_first_cell = list(units) == table.column_names[:1]
        if not has_only_first_cell and all(
            _UNIT_PATTERN.fullmatch(unit) and _QUANTITY_PATTERN.fullmatch(next_values.get(name, ""))
            for name, unit in units.items()
        ):
            notes.append(f"The first row ({format_list(units.values(), 4)}) holds units, and was skipped.")
            return table.slice(1)
    return table


def drop_footer_rows(table: pa.Table, notes: list[str], *, is_whole_table: bool = True) -> pa.Table:
    """Drops trailing rows that are totals or footnotes.

    Raises `NotStreamableError` if a total must be verified, and `table` is only the last rows of a file.
    """
    while len(table) > 1 and table.num_columns > 1:
        cells = _get_nonempty_cells(table, len(table) - 1)
        label_column, label = next(iter(cells.items()))
        rows_above = table.slice(0, len(table) - 1)
        if _TOTAL_PATTERN.fullmatch(label):
            is_footer = _excludes_labels(rows_above[label_column])
            if not is_footer and not is_whole_table:
                raise NotStreamableError
            is_footer = is_footer or _is_total_row(table, label_column)
            if not is_footer:
                notes.append(f"The last row ({label}) is not the sum of the rows above it, and was kept.")
        elif list(cells) == table.column_names[:1] and _FOOTNOTE_START_PATTERN.match(label):
            is_path = is_photo(label) and ":" not in label  # such as generated/9.png, with no label yet
            is_footer = not is_path and (
                bool(_FOOTNOTE_PATTERN.match(label)) or _excludes_labels(rows_above[label_column])
            )
        else:
            is_footer = False
        if not is_footer:
            break
        notes.append(f"The last row ({label:.40}) is not data, and was skipped.")
        table = rows_above
    return table


def _excludes_labels(column: pa.ChunkedArray) -> bool:
    """Whether the last values of `column`, apart from other footers, are all numbers, dates or photos."""
    values = [
        value.strip()
        for value in as_text(column[-_CONTEXT_ROWS:]).drop_null().to_pylist()
        if not (_TOTAL_PATTERN.fullmatch(value.strip()) or _FOOTNOTE_START_PATTERN.match(value))
    ]
    return bool(values) and all(_QUANTITY_PATTERN.fullmatch(value) or is_photo(value) for value in values)


def _is_total_row(table: pa.Table, label_column: str) -> bool:
    """Whether the last row has the sum of some column, and otherwise only sums and averages."""
    has_sum = False
    for name in _get_nonempty_cells(table, len(table) - 1).keys() - {label_column}:
        try:
            values = as_numbers(name, table[name], decimal=".")
        except PlacelensError:
            continue
        total = values[-1].as_py()
        summands = values[:-1].drop_null()
        if total is None or not len(summands):
            continue
        is_integral = pc.all(pc.equal(pc.trunc(values), values)).as_py()
        tolerance = 0 if is_integral else _SUM_TOLERANCE
        if len(summands) > 1 and total and math.isclose(total, pc.sum(summands).as_py(), rel_tol=tolerance):
            has_sum = True
        elif not pc.min(summands).as_py() <= total <= pc.max(summands).as_py():
            return False
    return has_sum


def _get_nonempty_cells(table: pa.Table, row_index: int) -> dict[str, str]:
    (cells,) = table.slice(row_index, 1).to_pylist()
    return {name: text for name, cell in cells.items() if cell is not None and (text := str(cell).strip())}
