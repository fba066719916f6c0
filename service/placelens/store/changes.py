"""Finds the rows that differ between two versions of a table, reading only the fragments that differ."""

from collections.abc import Sequence

import lance
import pyarrow as pa

from placelens.store.draft_schema import list_field_ids
from placelens.store.table import Table
from placelens.utils.arrays import exclude_values, find_differences, find_indices

# Both versions of the differing fragments are held in memory.
_MAX_COMPARED_ROWS = 1 << 20


def find_changed_keys(
    table: Table, columns: Sequence[str] | None, *, old_version: int, new_version: int
) -> pa.Array | None:
    """Returns the keys of the rows that were inserted or deleted, or whose `columns` (None: any) changed.

    Returns None if that is unknown: a version is gone, a column was dropped or changed its type, or too many
    rows were rewritten.
    """
    if old_version == new_version:
        return pa.array([], pa.string())
    if (latest := table.open_dataset()) is None or min(old_version, new_version) < 1:
        return None
    try:
        old = latest.checkout_version(old_version)
        new = latest.checkout_version(new_version)
        old_types, new_types = (_get_column_types(dataset, table.key, columns) for dataset in (old, new))
        has_dropped_column = not set(old.schema.names) <= set(new.schema.names)
        if has_dropped_column or old_types != new_types or None in new_types.values():
            return None
        old_rows = _read_differing_fragments(old, new, list(new_types))
        new_rows = _read_differing_fragments(new, old, list(new_types))
    except (OSError, ValueError):  # the version has expired, or `forget` has erased it
        return None
    if old_rows is None or new_rows is None:
        return None
    return _compare_rows(old_rows, new_rows, table.key)


def _get_column_types(
    dataset: lance.LanceDataset, key: str, columns: Sequence[str] | None
) -> dict[str, pa.DataType | None]:
    types = {field.name: field.type for field in dataset.schema}
    return types if columns is None else {name: types.get(name) for name in (key, *columns)}


def _read_differing_fragments(
    dataset: lance.LanceDataset, other: lance.LanceDataset, columns: list[str]
) -> pa.Table | None:
    """Returns `columns` of the fragments of `dataset` that `other` lacks or stores in other files."""
    shared_signatures = set(_get_fragment_signatures(other, columns).values())
    fragments = [
        dataset.get_fragment(fragment_id)
        for fragment_id, signature in _get_fragment_signatures(dataset, columns).items()
        if signature not in shared_signatures
    ]
    if sum(fragment.physical_rows for fragment in fragments) > _MAX_COMPARED_ROWS:
        return None
    if not fragments:
        return dataset.schema.empty_table().select(columns)
    return dataset.scanner(columns=columns, fragments=fragments).to_table()


def _get_fragment_signatures(dataset: lance.LanceDataset, columns: list[str]) -> dict[int, str]:
    """Maps each fragment's id to a text that is equal only if its rows have equal values in `columns`.

    Lance never modifies a file, and never gives a new column the id of one that a file still holds.
    """
    names = set(columns)
    fields = [field for field in dataset.lance_schema.fields() if field.name() in names]
    field_ids = [(field.name(), field.id()) for field in fields]
    all_field_ids = set(list_field_ids(fields))  # a file lists a nested column under the ids of its children
    signatures = {}
    for fragment in dataset.get_fragments():
        metadata = fragment.metadata
        files = [
            (file.path, sorted(all_field_ids.intersection(file.fields)))
            for file in metadata.files
            if not all_field_ids.isdisjoint(file.fields)
        ]
        signatures[metadata.id] = repr((field_ids, files, metadata.overlays, metadata.deletion_file))
    return signatures


def _compare_rows(old_rows: pa.Table, new_rows: pa.Table, key: str) -> pa.Array:
    old_indices = find_indices(new_rows[key], old_rows[key])
    is_changed = old_indices < 0
    previous_rows = old_rows.take(pa.array(old_indices, mask=is_changed))
    for name in new_rows.column_names:
        is_changed = is_changed | find_differences(previous_rows[name], new_rows[name])
    deleted_keys = exclude_values(old_rows[key], new_rows[key])
    return pa.concat_arrays([new_rows[key].filter(is_changed).combine_chunks(), deleted_keys])
