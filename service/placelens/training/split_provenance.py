"""Records the split that an encoder was tuned on, and finds the units of a later task that overlap it.

The record contains only hashes, like the store's record of forgotten rows: of row ids, and of *leakage keys*,
which identify a row's content, groups and spatial block. Groups are also looked up again for the later task,
so a column that is joined after tuning is taken into account.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from placelens.query.scan import scan
from placelens.store import Store
from placelens.store.database import align_rows, hash_forgotten_keys
from placelens.store.encoders import get_tuned_encoder_name, read_tuning_split
from placelens.store.pair_tables import PAIR_ID_COLUMNS
from placelens.training.features import to_numeric_feature
from placelens.training.inputs import ModelInputs
from placelens.training.leakage import LEAKAGE_COLUMNS, filter_existing_columns, to_string_keys
from placelens.training.spatial_blocks import compute_spatial_block_ids, has_coordinate_columns
from placelens.training.splits import Split, SplitRule, TuningOverlap
from placelens.training.task import Dataset
from placelens.utils.arrays import IndexArray

ROLE_TRAINED = "trained"
ROLE_VALIDATED = "validated"
ROLE_HELD_OUT = "held out"
_IDENTITY_COLUMNS = ("uri", *LEAKAGE_COLUMNS)

# By table, the columns in which equal values put rows in one group.
GroupColumnsByTable = dict[str, list[str]]


def build_split_provenance(
    store: Store, dataset: Dataset, inputs: ModelInputs, rule: SplitRule, split: Split, validation: IndexArray
) -> pa.Table:
    """Returns `key`, `role` and `group` for the first fold's rows, and for rows seen in earlier tunings.

    `validation` contains the validation units. The schema metadata has the group columns (`grouping`)
    and the spatial block sizes (`blocks`) from which keys were made.
    """
    unit_roles = np.full(dataset.examples.unit_count, None)
    unit_roles[split.get_training_units(0)] = ROLE_TRAINED
    unit_roles[validation] = ROLE_VALIDATED
    unit_roles[split.get_test_units(0)] = ROLE_HELD_OUT
    row_units = dataset.row_unit_indices
    row_attributes = {
        "role": pa.array(unit_roles[row_units], pa.string()),
        "group": split.groups[row_units].astype(np.int64),
    }

    def stack_key_columns(key_columns: Iterable[pa.Array]) -> pa.Table:
        tables = [pa.table({"key": keys} | row_attributes) for keys in key_columns]
        if not tables:
            tables = [pa.table({"key": pa.nulls(len(row_units), pa.string())} | row_attributes)]
        return pa.concat_tables(tables).drop_null()

    table = dataset.task.table
    vector_table = inputs.vector_sets[0].table
    tables_by_id_column = {"id": table}
    if inputs.is_paired:
        tables_by_id_column |= dict.fromkeys(PAIR_ID_COLUMNS, vector_table)
    id_entries = stack_key_columns(
        _hash_values(id_table, to_string_keys(dataset.rows[column]))
        for column, id_table in tables_by_id_column.items()
    )

    group_columns = _find_group_columns(store, table, vector_table, [dataset.task.bag, rule.group_column])
    block_sizes = [split.block_metres] if split.block_metres else []
    group_rows = scan(store, table, ["id", *group_columns[table]])
    key_entries = stack_key_columns(_iter_leakage_keys(dataset, inputs, group_rows, block_sizes))

    inherited = _read_provenance_tables(inputs)
    parts = [id_entries, _drop_straddling_keys(key_entries)]
    for provenance in inherited:
        parts.append(provenance.filter(pc.field("role") != ROLE_HELD_OUT).replace_schema_metadata())
    metadata = {
        "grouping": json.dumps(_merge_group_columns([group_columns, *_read_metadata(inherited, "grouping")])),
        "blocks": json.dumps(block_sizes + _read_block_sizes(inherited)),
    }
    return pa.concat_tables(parts).replace_schema_metadata(metadata)


def compute_tuning_overlap(
    store: Store, dataset: Dataset, inputs: ModelInputs, rule: SplitRule
) -> TuningOverlap | None:
    """Relates each unit to the split of the tuned encoder that made `inputs`. Returns None without one."""
    provenance_tables = _read_provenance_tables(inputs)
    if not provenance_tables:
        return None
    provenance = pa.concat_tables(provenance_tables)
    table = dataset.task.table
    vector_table = inputs.vector_sets[0].table
    stored_columns = _merge_group_columns(_read_metadata(provenance_tables, "grouping"))
    group_names = [dataset.task.bag, rule.group_column]
    group_names += [name for names in stored_columns.values() for name in names]
    # The encoder may have been tuned on another table: one of pairs, or that of their photos.
    tuning_tables = stored_columns.keys() - {vector_table} or {vector_table}
    group_columns = _merge_group_columns(
        _find_group_columns(store, name, vector_table, group_names) for name in {table, *tuning_tables}
    )
    group_rows = {name: scan(store, name, ["id", *columns]) for name, columns in group_columns.items()}
    id_hashes = {name: hash_forgotten_keys(name, rows["id"]) for name, rows in group_rows.items()}
    block_sizes = _read_block_sizes(provenance_tables)
    leakage_keys = list(_iter_leakage_keys(dataset, inputs, group_rows[table], block_sizes))
    tables_by_id_column = {"id": table} | dict.fromkeys(inputs.id_columns, vector_table)

    def find_related_units(*roles: str) -> NDArray[np.bool_]:
        """Returns the mask of units that share an id, a group or a leakage key with a row in `roles`."""
        role_keys = provenance.filter(pc.field("role").isin(roles))["key"].combine_chunks()
        role_masks = {name: pc.is_in(hashes, role_keys) for name, hashes in id_hashes.items()}
        related_ids = _expand_to_groups(group_rows, role_masks)
        row_masks = [
            pc.is_in(to_string_keys(dataset.rows[column]), related_ids[id_table])
            for column, id_table in tables_by_id_column.items()
        ]
        row_masks += [pc.is_in(keys, role_keys) for keys in leakage_keys]
        return np.logical_or.reduceat(np.any(row_masks, 0), dataset.examples.offsets[:-1])

    held_out = provenance_tables[0].filter(pc.field("role") == ROLE_HELD_OUT)
    return TuningOverlap(
        encoder_name=next(filter(None, map(get_tuned_encoder_name, inputs.vector_sets))),
        trained_or_validated_mask=find_related_units(ROLE_TRAINED, ROLE_VALIDATED),
        trained_mask=find_related_units(ROLE_TRAINED),
        held_out_mask=find_related_units(ROLE_HELD_OUT),
        held_out_groups=align_rows(held_out, hash_forgotten_keys(table, dataset.rows["id"]), "key")["group"],
        block_metres=next(iter(_read_metadata(provenance_tables, "blocks")[0]), None),
    )


def _hash_values(namespace: str, values: pa.ChunkedArray | pa.Array) -> pa.Array:
    """Hashes each distinct value once, within `namespace`. Nulls stay null."""
    distinct_values = values.unique().drop_null()
    return hash_forgotten_keys(namespace, distinct_values).take(pc.index_in(values, distinct_values))


def _iter_leakage_keys(
    dataset: Dataset, inputs: ModelInputs, group_rows: pa.Table, block_sizes: list[float]
) -> Iterator[pa.Array]:
    """Yields a hash or null per row for each group column, block size, file checksum and pixel hash."""
    rows = dataset.rows
    group_rows = align_rows(group_rows, rows["id"])
    for name in group_rows.column_names[1:]:
        yield _hash_values(f"column {name}", to_string_keys(group_rows[name]))
    if has_coordinate_columns(rows):
        for block_metres in block_sizes:
            lat = to_numeric_feature(rows["lat"])
            lon = to_numeric_feature(rows["lon"])
            block_ids = compute_spatial_block_ids(np.nan_to_num(lat), np.nan_to_num(lon), block_metres)
            yield _hash_values(f"block {block_metres}", pa.array(block_ids, mask=np.isnan(lat + lon)))
    vector_set = inputs.primary_set
    if not vector_set.text_column:
        for column in inputs.id_columns:
            ids = to_string_keys(rows[column])
            yield _hash_values("file", align_rows(vector_set.rows.read(["id", "checksum"]), ids)["checksum"])
            pixel_hashes = [
                pixel_hash.tobytes() if pixel_hash.any() else None
                for pixel_hash in vector_set.read_pixel_hashes(ids)
            ]
            yield _hash_values("pixels", pa.array(pixel_hashes, pa.binary()))


def _drop_straddling_keys(entries: pa.Table) -> pa.Table:
    """Drops keys of both held-out and other rows, such as a placeholder image's: the split ignored them."""
    is_held_out = pc.equal(entries["role"], ROLE_HELD_OUT)
    held_out_keys = entries["key"].filter(is_held_out)
    other_keys = entries["key"].filter(pc.invert(is_held_out)).combine_chunks()
    straddling_keys = held_out_keys.filter(pc.is_in(held_out_keys, other_keys)).combine_chunks()
    return entries.filter(pc.invert(pc.is_in(entries["key"], straddling_keys)))


def _expand_to_groups(tables: dict[str, pa.Table], masks: dict[str, pa.Array]) -> dict[str, pa.Array]:
    """Returns, by table, the ids of the rows in `masks` and of rows that share a group value with one."""
    expanded_masks = dict(masks)
    for column in {column for rows in tables.values() for column in rows.column_names[1:]}:
        keys_by_table = {
            name: to_string_keys(rows[column]) for name, rows in tables.items() if column in rows.column_names
        }
        selected_keys = pa.concat_arrays(
            [keys.filter(masks[name]).combine_chunks() for name, keys in keys_by_table.items()]
        ).drop_null()
        for name, keys in keys_by_table.items():
            expanded_masks[name] = pc.or_(expanded_masks[name], pc.is_in(keys, selected_keys))
    return {name: rows["id"].filter(expanded_masks[name]).combine_chunks() for name, rows in tables.items()}


def _read_provenance_tables(inputs: ModelInputs) -> list[pa.Table]:
    """Returns the stored result of `build_split_provenance` for each tuned encoder in `inputs`."""
    return [read_tuning_split(vectors) for vectors in inputs.vector_sets if get_tuned_encoder_name(vectors)]


def _find_group_columns(
    store: Store, table: str, vector_table: str, group_names: Sequence[str | None]
) -> GroupColumnsByTable:
    """Returns the identity and group columns of `table` and `vector_table`.

    A group column of a pair table takes precedence over the column of that name in its photo table.
    """
    requested = {name.casefold() for name in group_names if name} - {"id"}
    columns = filter_existing_columns(store, table, sorted({*_IDENTITY_COLUMNS, *requested}))
    remaining = sorted({*_IDENTITY_COLUMNS, *(requested - set(columns))})
    return {vector_table: filter_existing_columns(store, vector_table, remaining)} | {table: columns}


def _read_metadata(provenance_tables: list[pa.Table], key: str) -> list[Any]:
    """Returns the JSON value of `key` in each table's schema metadata."""
    return [json.loads(table.schema.metadata[key.encode()]) for table in provenance_tables]


def _read_block_sizes(provenance_tables: list[pa.Table]) -> list[float]:
    """Returns the distinct spatial block sizes, in metres, of the recorded splits."""
    return sorted({size for sizes in _read_metadata(provenance_tables, "blocks") for size in sizes})


def _merge_group_columns(groupings: Iterable[GroupColumnsByTable]) -> GroupColumnsByTable:
    """Returns the union of the group columns of each table."""
    merged: GroupColumnsByTable = {}
    for grouping in groupings:
        for table, columns in grouping.items():
            merged[table] = sorted({*merged.get(table, []), *columns})
    return merged
