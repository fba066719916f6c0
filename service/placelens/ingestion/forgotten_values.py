"""Recognises a forgotten row that has no id, by all of its values or by those that identified it."""

import json
from collections.abc import Iterator
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from placelens.formats.text_columns import as_text
from placelens.ingestion.rows import Mask
from placelens.ingestion.value_keys import compute_value_keys, is_scalar_column, list_value_columns
from placelens.store import Store
from placelens.store.forgetting import store_hashes
from placelens.store.key_index import KeyLookup
from placelens.store.row_ids import iterate_selected_rows
from placelens.utils.arrays import to_mask
from placelens.utils.errors import PlacelensError

_MAX_KEY_COLUMNS = 4
_MIN_DISTINCT_FRACTION = 0.9  # of a candidate key's values
_SAMPLE_ROWS = 100_000


def record_forgotten_values(store: Store, table: str, ids: pa.Array) -> None:
    """Stores hashes of the rows `ids`: a generated id changes with its file's types, and with any edit."""
    if not len(ids):
        return
    stored = store.table(table)
    names = list_value_columns(stored.schema.names)
    candidate_keys = list(
        _find_candidate_keys(next(stored.iterate_batches(names, _SAMPLE_ROWS)).select(names))
    )
    store_hashes(store, (f"{table}#columns", pa.array(["", *_list_markers(candidate_keys)])))
    for rows in iterate_selected_rows(stored, KeyLookup(stored, "id").find_row_ids(ids), names):
        key_groups = [
            (f"{table}#values", compute_value_keys(rows.select(key).drop_null()).unique())
            for key in candidate_keys
        ]
        store_hashes(store, (table, compute_value_keys(rows).unique()), *key_groups)


def _find_candidate_keys(sample: pa.Table) -> Iterator[tuple[str, ...]]:
    """Yields the text columns, and the pairs of other columns, whose values almost identify a row."""
    texts = pa.table(
        {name: as_text(sample[name]) for name in sample.column_names if is_scalar_column(sample[name])}
    )

    def is_candidate_key(key: tuple[str, ...]) -> bool:
        values = texts.select(key).drop_null()
        return len(values.group_by(key).aggregate([])) >= _MIN_DISTINCT_FRACTION * len(values) > 0

    names = sorted(texts.column_names, key=lambda name: -pc.count_distinct(texts[name]).as_py())
    # One number or date recurs by chance.
    single_names = [name for name in names if sample[name].type == pa.string() and is_candidate_key((name,))]
    yield from ((name,) for name in single_names[:_MAX_KEY_COLUMNS])
    other_names = [
        name for name in names if name not in single_names and pc.count_distinct(texts[name]).as_py() > 1
    ]
    yield from filter(is_candidate_key, combinations(other_names[:_MAX_KEY_COLUMNS], 2))


def _list_markers(keys: list[tuple[str, ...]]) -> list[str]:
    """Returns the texts that record `keys`, and their columns."""
    return [*map(_format_key, keys), *{name.casefold() for key in keys for name in key}]


def _format_key(key: tuple[str, ...]) -> str:
    return json.dumps(sorted(name.casefold() for name in key))


def has_forgotten_values(store: Store, table: str) -> bool:
    """Returns whether a row of `table` without an id of its own was forgotten."""
    return store.is_forgotten(f"{table}#columns", pa.array([""]))[0].as_py()


def check_edited_rows(
    store: Store, table: str, rows: pa.Table, is_new: Mask, is_forgotten: Mask, source: str
) -> None:
    """Raises if a new row shares a candidate key with a forgotten row, unless `rows` has that row too."""
    names = [name for name in list_value_columns(rows.column_names) if is_scalar_column(rows[name])]
    is_recorded = store.is_forgotten(f"{table}#columns", pa.array(map(str.casefold, names), pa.string()))
    names = pa.array(names, pa.string()).filter(is_recorded).to_pylist()
    for key in (*combinations(names, 1), *combinations(names, 2)):
        if not store.is_forgotten(f"{table}#columns", pa.array([_format_key(key)]))[0].as_py():
            continue
        indices = np.flatnonzero(is_new & ~is_forgotten)
        values = compute_value_keys(rows.select(key).take(indices))
        is_match = to_mask(store.is_forgotten(f"{table}#values", values))
        is_match &= ~to_mask(pc.is_in(values, compute_value_keys(rows.select(key).filter(is_forgotten))))
        if is_match.any():
            raise PlacelensError(
                f"{is_match.sum():,} new rows of {source} have the {' and '.join(key)} of a forgotten row, "
                f"such as row {indices[is_match.argmax()] + 1}. They may be that row, edited.\n"
                "Remove them from the file. If they are other rows, give the table ids with --id."
            )
