"""Identifies rows without ids by their values, whatever types the files gave those values.

A generated id hashes the values with their types, so 200 has another id in a file that also holds 12.5.
"""

from collections import defaultdict, deque

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from placelens.formats.text_columns import as_text, match_pattern
from placelens.ingestion.rows import Mask
from placelens.ingestion.staged_table import StagedTable
from placelens.store.row_ids import RowIds
from placelens.utils.arrays import Column, hash_to_ids, to_mask

_GENERATED_ID_PATTERN = "[0-9a-f]{20}"
_BATCH_ROWS = 65_536


def is_generated_id(ids: Column) -> Mask:
    """Returns whether each of `ids` has the form that `hash_to_ids` gives."""
    return to_mask(match_pattern(ids, _GENERATED_ID_PATTERN))


def list_value_columns(names: list[str]) -> list[str]:
    return [name for name in names if name != "id" and not name.startswith("_")]


def compute_value_keys(rows: pa.Table) -> pa.Array:
    """Returns a hash of each row's non-null values as text, and of their columns' names."""
    names = sorted(list_value_columns(rows.column_names), key=str.casefold)
    keys = [pa.array([], pa.string())]
    for start in range(0, len(rows), _BATCH_ROWS):
        batch = rows[start : start + _BATCH_ROWS]
        columns = {name.casefold(): _format_values(batch[name]).to_pylist() for name in names}
        cells_by_row = (
            [(name, values[index]) for name, values in columns.items() if values[index] is not None]
            for index in range(len(batch))
        )
        keys.append(hash_to_ids(map(repr, cells_by_row)))
    return pa.concat_arrays(keys)


def _format_values(values: Column) -> Column:
    """Returns scalars as text, in which 200 and 200.0 are equal. Lists and binary values are unchanged."""
    return as_text(values) if is_scalar_column(values) else values


def is_scalar_column(values: Column) -> bool:
    return pa.types.is_primitive(values.type) or values.type == pa.string()


def find_equal_rows(table: StagedTable, rows: pa.Table, excluded_row_ids: RowIds) -> pa.Array:
    """Returns for each of `rows` the generated id of a row of `table` that has equal values, or null.

    Each row of `table` matches at most once, and those of `excluded_row_ids` never.
    """
    names = list_value_columns(table.schema.names)
    distinct_values = {
        name: as_text(rows[name]).unique()
        for name in names
        if name in rows.column_names and is_scalar_column(rows[name])
    }
    ids_by_key: dict[str, deque[str]] = defaultdict(deque)
    for stored in table.iterate_rows(["id", *names], lambda row_ids: np.isin(row_ids, excluded_row_ids)):
        for name, values in distinct_values.items():  # hashing is slow, so most rows are ruled out first
            if is_scalar_column(stored[name]):
                stored = stored.filter(pc.is_in(as_text(stored[name]), values))
        stored = stored.filter(is_generated_id(stored["id"]))
        for key, row_id in zip(compute_value_keys(stored).to_pylist(), stored["id"].to_pylist(), strict=True):
            ids_by_key[key].append(row_id)
    if not ids_by_key:
        return pa.nulls(len(rows), pa.string())
    matches = (ids_by_key.get(key) for key in compute_value_keys(rows).to_pylist())
    return pa.array([ids.popleft() if ids else None for ids in matches], pa.string())
