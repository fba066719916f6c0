"""Assigns ids to a user's rows, and detects duplicates."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from placelens.formats.options import ReadOptions
from placelens.ingestion.staged_schema import StagedSchema
from placelens.store import Store, Table
from placelens.store.names import find_column, require_column
from placelens.utils.arrays import find_differences, find_indices, has_duplicates, hash_to_ids, to_mask
from placelens.utils.errors import PlacelensError

Mask = NDArray[np.bool_]


def put_column(rows: pa.Table, name: str, values: Any) -> pa.Table:
    """Replaces the column `name`, or appends it if `rows` has none."""
    if name in rows.column_names:
        return rows.set_column(rows.column_names.index(name), name, values)
    return rows.append_column(name, values)


def generate_content_ids(
    rows: pa.Table, salt: str = "", *, digest_counts: dict[bytes, int] | None = None
) -> pa.Array:
    """Returns an id for each row from a hash of its values. Identical rows are numbered to get distinct ids.

    Passing the same `digest_counts` for consecutive batches continues the numbering.
    """
    counts = {} if digest_counts is None else digest_counts

    def iterate_row_keys() -> Iterable[str]:
        names = sorted((name for name in rows.column_names if not name.startswith("_")), key=str.casefold)
        for start in range(0, len(rows), 65_536):
            batch = rows[start : start + 65_536]
            for values in zip([salt] * len(batch), *(batch[name].to_pylist() for name in names), strict=True):
                digest = hashlib.sha256(repr(values).encode()).digest()
                counts[digest] = counts.get(digest, 0) + 1
                yield f"{digest.hex()}{counts[digest]}"

    return hash_to_ids(iterate_row_keys())


def assign_user_ids(rows: pa.Table, column: str | None, source: str, *, first_index: int = 0) -> pa.Table:
    """Makes `column`, or by default a column named id in any case, the `id` column.

    Returns `rows` unchanged if there is neither. `source` and `first_index` are for error messages.
    """
    existing_id_column = find_column("id", rows.column_names)
    id_column = require_column(column, rows.column_names, source) if column else existing_id_column
    if id_column is None:
        return rows
    ids = pc.utf8_trim_whitespace(rows[id_column].cast(pa.string()))
    is_blank = ~to_mask(pc.not_equal(ids, ""))
    if is_blank.any():
        row_number = first_index + is_blank.argmax() + 1
        raise PlacelensError(f"Row {row_number} of {source} has no {id_column}. Fill it in, or choose --id.")
    if existing_id_column == id_column:
        rows = rows.drop_columns(existing_id_column)
    elif existing_id_column:
        rows = rows.rename_columns({existing_id_column: "source_id"})
    return rows.add_column(0, "id", ids)


def find_first_occurrences(
    rows: pa.Table, key: str, *, ignored_columns: Sequence[str] = (), first_index: int = 0
) -> NDArray[np.intp]:
    """Returns the index of the first row with each row's key. Raises if rows with one key disagree.

    `first_index` is the index of the first row in its source, for error messages.
    """
    indices = np.arange(len(rows))
    if not has_duplicates(rows[key]):
        return indices
    first_indices = np.where(to_mask(rows[key].is_null()), indices, find_indices(rows[key], rows[key]))
    repeat_indices = np.flatnonzero(first_indices != indices)
    for name in get_compared_columns(rows, ignored_columns):
        is_different = find_differences(
            rows[name].take(repeat_indices), rows[name].take(first_indices[repeat_indices])
        )
        if is_different.any():
            index = int(repeat_indices[is_different.argmax()])
            source_indices = (first_index + int(first_indices[index]), first_index + index)
            raise build_duplicate_error(source_indices, key=key, value=rows[key][index].as_py(), column=name)
    return first_indices


def check_one_vector_per_row(keys: pa.ChunkedArray, first_occurrences: NDArray[np.intp]) -> None:
    """Raises if any of `keys` is repeated."""
    if (is_repeat := first_occurrences != np.arange(len(keys))).any():
        raise PlacelensError(f"{keys[int(is_repeat.argmax())]} has two vectors. Remove one.")


def get_compared_columns(rows: pa.Table, ignored_columns: Sequence[str]) -> list[str]:
    """Returns the columns in which rows with the same key must agree."""
    return [name for name in rows.column_names if name not in ignored_columns and not name.startswith("_")]


def build_duplicate_error(indices: tuple[int, int], *, key: str, value: str, column: str) -> PlacelensError:
    hint = "Remove one, or choose another column with --id." if key == "id" else "Remove one."
    return PlacelensError(
        f"Rows {indices[0] + 1} and {indices[1] + 1} have the same {key} ({value}) "
        f"but differ in {column}. {hint}"
    )


def is_forgotten(store: Store, table: str, keys: pa.ChunkedArray) -> Mask:
    """Whether `forget` removed each id or URI. False for null."""
    return to_mask(store.is_forgotten(table, keys.combine_chunks())) & to_mask(keys.is_valid())


def filter_rows(rows: pa.Table, mask: Mask) -> pa.Table:
    """Like `rows.filter`, without a copy if every row is selected."""
    return rows if mask.all() else rows.filter(mask)


def cast_column(values: pa.ChunkedArray, data_type: pa.DataType) -> pa.ChunkedArray:
    """Casts `values` to a type that they were widened to. Without any value, they cast to every type."""
    if values.type != data_type and values.null_count == len(values):
        return pa.chunked_array([pa.nulls(len(values), data_type)])
    return values.cast(data_type)


def coerce_to_table_schema(store: Store, table: Table, rows: pa.Table, notes: list[str]) -> pa.Table:
    """Returns `rows` with the column names and types of `table`, whose columns are extended to hold them."""
    schema = StagedSchema(store, table, ReadOptions())
    rows = schema.coerce_rows(rows, "the new rows")
    notes += schema.drop_replaced_columns()
    schema.commit_columns()
    return rows
