"""Leakage groups: units so closely related that training on one would reveal the label of another."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from placelens.store import Store
from placelens.store.database import align_rows
from placelens.store.names import find_column
from placelens.store.pair_tables import PAIR_ID_COLUMNS
from placelens.training.copies import find_copies
from placelens.training.features import encode_categories, replace_blanks_with_null
from placelens.training.inputs import ModelInputs
from placelens.training.preparation_record import CopyDetectionRecord
from placelens.training.task import Dataset
from placelens.utils.arrays import IndexArray, find_connected_components, get_unique_values

LEAKAGE_COLUMNS = ("site", "post_id", "service_id", "duplicate_group")
_MAX_COPY_GROUP_FRACTION = 1 / 3  # of the units, exclusive, so that at least four groups remain
_MAX_COPY_CHAIN_FRACTION = 0.1  # the pieces into which a larger chain of different copies is cut
# Copies in more groups than this, too many to merge, are a placeholder: it says nothing about any group.
_MAX_COPY_SPREAD = 10


@dataclass(frozen=True)
class LeakageGroups:
    """The units that a split must keep together."""

    groups: IndexArray
    key_groups: IndexArray  # without the links between copies, and so the same for every encoder
    unmerged_copies: list[IndexArray]  # the units of each set of copies that `groups` divides
    group_columns: list[str]
    copy_detection: CopyDetectionRecord | None


class UnitKeys(NamedTuple):
    """Parallel arrays that give units keys. Units with a key in common belong to one group."""

    units: IndexArray
    keys: IndexArray  # negative for no key


def filter_existing_columns(store: Store, table: str, names: Iterable[str]) -> list[str]:
    """Returns those of `names` that are columns of `table`, ignoring case."""
    columns = store.list_columns(table)
    return [name for name in names if find_column(name, columns)]


def get_pair_column_names(column: str) -> list[str]:
    """Returns the names under which a pair's row carries `column` of its two photos."""
    return [f"_{id_column}_{column}" for id_column in PAIR_ID_COLUMNS]


def add_photo_leakage_columns(pairs: pa.Table, photos: pa.Table) -> pa.Table:
    """Appends to `pairs` the columns of `photos` after `id`, once for each photo of a pair."""
    columns = photos.schema.names[1:]
    if not columns:
        return pairs
    aligned_photos = [align_rows(photos, pairs[id_column].cast(pa.string())) for id_column in PAIR_ID_COLUMNS]
    for column in columns:
        for name, photo_rows in zip(get_pair_column_names(column), aligned_photos, strict=True):
            pairs = pairs.append_column(name, photo_rows[column])
    return pairs


def get_leakage_keys(rows: pa.Table, is_paired: bool) -> dict[str, list[pa.ChunkedArray]]:
    """Returns the key columns of `rows` for each kind of leakage, such as "site" or "photo"."""
    columns_by_kind = {column: [column, *get_pair_column_names(column)] for column in LEAKAGE_COLUMNS}
    if is_paired:
        columns_by_kind["photo"] = list(PAIR_ID_COLUMNS)
    keys_by_kind = {
        kind: [to_string_keys(rows[name]) for name in names if name in rows.schema.names]
        for kind, names in columns_by_kind.items()
    }
    return {kind: keys for kind, keys in keys_by_kind.items() if keys}


def to_string_keys(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Converts `values` to strings, with null for blank values."""
    return replace_blanks_with_null(values).cast(pa.string())


def build_unit_keys(dataset: Dataset, columns: Sequence[pa.ChunkedArray]) -> UnitKeys:
    """Gives each unit the values that its rows have in any of `columns` as keys."""
    values = pa.chunked_array([chunk for column in columns for chunk in column.chunks])
    return UnitKeys(np.tile(dataset.row_unit_indices, len(columns)), encode_categories(values)[0])


def group_connected_units(unit_count: int, links: Sequence[UnitKeys]) -> IndexArray:
    """Returns each unit's connected component, where any shared key in `links` connects two units."""
    edges = [np.zeros((2, 0), np.int64)]
    for units, keys in links:
        keyed_units = units[keys >= 0]
        _, first_indices, key_indices = np.unique(keys[keys >= 0], return_index=True, return_inverse=True)
        edges.append(np.stack([keyed_units, keyed_units[first_indices][key_indices]]))
    return find_connected_components(unit_count, *np.concatenate(edges, 1))


def merge_groups(groups: IndexArray, unit_keys: UnitKeys) -> IndexArray:
    """Returns `groups` with those merged whose units share a key in `unit_keys`."""
    return group_connected_units(len(groups), [UnitKeys(np.arange(len(groups)), groups), unit_keys])


def compute_leakage_groups(dataset: Dataset, inputs: ModelInputs, notes: list[str]) -> LeakageGroups:
    """Groups units by their label unit, by `LEAKAGE_COLUMNS`, by photos that pairs share, and by copies."""
    unit_count = dataset.examples.unit_count
    key_columns = get_leakage_keys(dataset.rows, inputs.is_paired)
    links = {kind: build_unit_keys(dataset, columns) for kind, columns in key_columns.items()}
    copy_links = [links.pop("duplicate_group")] if "duplicate_group" in links else []
    key_links = list(links.values())
    if dataset.record.label_unit:
        key_links.append(UnitKeys(np.arange(unit_count), dataset.label_unit_indices))
    key_groups = group_connected_units(unit_count, key_links)

    record = None
    if not inputs.primary_set.text_column:  # unrelated posts can have the same caption
        copies = find_copies(dataset, inputs)
        record = copies.record
        if record.copy_count:
            copy_links.append(
                UnitKeys(np.tile(dataset.row_unit_indices, len(inputs.id_columns)), copies.keys)
            )
    groups, unmerged_copies = _merge_copies(key_groups, copy_links)

    is_placeholder = [
        len(get_unique_values(key_groups[units])) > _MAX_COPY_SPREAD for units in unmerged_copies
    ]
    if placeholder_count := sum(is_placeholder):
        notes.append(
            f"Copies of the same photos recur in so many {dataset.unit_noun} that they cannot be kept in one "
            f"fold. {placeholder_count:,} count as placeholders; other copies are kept together."
        )
        record = record and record.model_copy(update={"placeholder_count": placeholder_count})
    return LeakageGroups(
        groups=groups,
        key_groups=key_groups,
        unmerged_copies=[
            units for units, skip in zip(unmerged_copies, is_placeholder, strict=True) if not skip
        ],
        group_columns=list(links),
        copy_detection=record,
    )


def _merge_copies(key_groups: IndexArray, copy_links: list[UnitKeys]) -> tuple[IndexArray, list[IndexArray]]:
    """Merges the groups that share a copy, unless the result would be oversized.

    Returns the merged groups, and the units of each set of copies that was not merged.
    """
    if not copy_links:
        return key_groups, []
    unit_count = len(key_groups)
    group_sizes = np.bincount(key_groups)
    max_size = max(group_sizes.max(), math.ceil(unit_count * _MAX_COPY_GROUP_FRACTION) - 1)
    groups = group_connected_units(unit_count, [UnitKeys(np.arange(unit_count), key_groups), *copy_links])
    is_oversized = np.bincount(groups)[groups] > max_size
    if not is_oversized.any():
        return groups, []

    from scipy.cluster.hierarchy import DisjointSet

    # Rebuild the oversized groups, from the smallest sets of copies to the largest.
    copy_sets = [units for links in copy_links for units in _list_shared_keys(links, is_oversized)]
    merged = DisjointSet(get_unique_values(key_groups[is_oversized]).tolist())
    merged_sizes = group_sizes.copy()
    unmerged_copies = []
    for units in sorted(copy_sets, key=lambda units: (len(units), units[0])):
        linked_groups = np.unique(key_groups[units])
        roots = list({merged[group] for group in linked_groups.tolist()})
        size = merged_sizes[roots].sum()
        max_chain_size = max(group_sizes[linked_groups].sum(), unit_count * _MAX_COPY_CHAIN_FRACTION)
        if len(roots) > 1 and size > min(max_size, max_chain_size):
            unmerged_copies.append(units)
            continue
        for root in roots[1:]:
            merged.merge(roots[0], root)
        merged_sizes[merged[roots[0]]] = size
    groups[is_oversized] = [unit_count + merged[group] for group in key_groups[is_oversized].tolist()]
    return np.unique(groups, return_inverse=True)[1], unmerged_copies


def _list_shared_keys(links: UnitKeys, is_selected: NDArray[np.bool_]) -> list[IndexArray]:
    """Returns the selected units of each key that occurs more than once."""
    is_shared = (
        (links.keys >= 0) & (np.bincount(links.keys + 1)[links.keys + 1] > 1) & is_selected[links.units]
    )
    keys = links.keys[is_shared]
    order = np.argsort(keys, kind="stable")
    return (
        np.split(links.units[is_shared][order], np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else []
    )
