"""Finds the rows that a stored run has seen, directly or through rows that would leak their labels."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from placelens.query.scan import scan
from placelens.store import Store
from placelens.store.runs import StoredRun, open_run
from placelens.training.copies import find_copies
from placelens.training.examples import Examples
from placelens.training.features import encode_categories
from placelens.training.inputs import ModelInputs
from placelens.training.label_lineage import read_aligned_columns
from placelens.training.label_units import find_label_unit
from placelens.training.leakage import (
    LEAKAGE_COLUMNS,
    UnitKeys,
    add_photo_leakage_columns,
    filter_existing_columns,
    get_leakage_keys,
    group_connected_units,
    to_string_keys,
)
from placelens.training.run_record import RunRecord, read_run_record
from placelens.training.spatial_buffer import find_units_near_rows
from placelens.training.split_provenance import compute_tuning_overlap
from placelens.training.splits import SplitRule
from placelens.training.task import Dataset
from placelens.utils.arrays import IndexArray, find_indices, get_unique_values

_MAX_BAGS_PER_COPY = 10  # a photo in more bags is a placeholder, which says nothing about any of them


@dataclass(frozen=True)
class RunOverlap:
    """How each unit of a dataset relates to the rows that a run's saved head was trained on."""

    is_trained: NDArray[np.bool_]  # it has such a row
    is_related: NDArray[np.bool_]  # it shares a group, a label unit or a copy with one
    is_near: NDArray[np.bool_]  # it lies within the buffer around them
    groups: IndexArray  # units that are related to each other


def find_run_overlap(
    store: Store,
    run: StoredRun,
    record: RunRecord,
    inputs: ModelInputs,
    dataset: Dataset,
    buffer_metres: float,
) -> RunOverlap:
    """Relates the units of `dataset`, which come from the run's table, to the run's training rows."""
    ids = dataset.rows["id"]
    trained_ids, tested_ids = _read_run_ids(run, record)
    rule = SplitRule(record.split.kind, record.split.argument)
    label_unit = record.preparation.label_unit if record.preparation else None
    label_unit_name = label_unit.name if label_unit else None
    group_columns = list(filter(None, [record.task.bag, rule.group_column, label_unit_name]))

    # The dataset's rows come first, and the other training rows follow.
    is_trained = find_indices(ids, trained_ids) >= 0
    other_ids = trained_ids.filter(find_indices(trained_ids, ids) < 0)
    all_ids = pa.chunked_array([*ids.chunks, *other_ids.chunks], pa.string())
    is_training_row = np.r_[is_trained, np.ones(len(other_ids), bool)]
    rows = _read_key_rows(store, record.task.table, inputs, all_ids, [*group_columns, *dataset.task.columns])
    keys_by_kind = _get_keys_by_kind(rows, inputs, group_columns)
    if record.from_run:
        _append_upstream_keys(store, record, inputs, group_columns, keys_by_kind)
    links = [_link_rows(columns) for columns in keys_by_kind.values()]
    id_order = pc.sort_indices(rows["id"]).to_numpy().astype(np.int64)
    if found_unit := find_label_unit(store, dataset.task, inputs, rows, id_order):
        links.append(UnitKeys(np.arange(len(rows)), found_unit.row_keys))
    if not inputs.primary_set.text_column:
        links.append(_link_copies(dataset, inputs, rows))

    # An index beyond the dataset's rows is that of a training row, of this run or of its upstream run.
    is_related = np.zeros(len(ids), bool)
    unit_links = []
    row_units = dataset.row_unit_indices
    for row_indices, keys in links:
        is_own = row_indices < len(ids)
        training_keys = keys[~is_own | is_trained.take(row_indices, mode="clip")]
        is_shared = is_own & (keys >= 0) & np.isin(keys, training_keys)
        is_related[row_indices[is_shared]] = True
        unit_links.append(UnitKeys(row_units[row_indices[is_own]], keys[is_own]))

    def reduce_to_units(row_mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return np.logical_or.reduceat(row_mask, dataset.examples.offsets[:-1])

    is_unit_related = reduce_to_units(is_related)
    if tuning_overlap := compute_tuning_overlap(store, dataset, inputs, rule):
        is_unit_related |= tuning_overlap.trained_or_validated_mask
    # The run's split has separated its own test rows from its training rows, if it recorded its controls.
    is_untested = reduce_to_units(find_indices(ids, tested_ids) < 0) | (record.preparation is None)
    return RunOverlap(
        is_trained=reduce_to_units(is_trained),
        is_related=is_unit_related & is_untested,
        is_near=find_units_near_rows(dataset, rows.filter(is_training_row), buffer_metres) & is_untested,
        groups=group_connected_units(dataset.examples.unit_count, unit_links),
    )


def _read_run_ids(run: StoredRun, record: RunRecord) -> tuple[pa.ChunkedArray, pa.ChunkedArray]:
    """Returns the ids that the saved head may have been trained on, and the ids that it was tested on."""
    if "rows" not in run.list_tables():
        no_ids = pa.chunked_array([], pa.string())
        return no_ids, no_ids
    rows = run.read_table("rows")
    is_tested = (rows["fold"].to_numpy() == 0) & (not record.was_refitted)
    return rows["id"].filter(~is_tested), rows["id"].filter(is_tested)


def _read_key_rows(
    store: Store, table: str, inputs: ModelInputs, ids: pa.ChunkedArray, columns: list[str]
) -> pa.Table:
    """Returns, for each of `ids`, its position, its leakage keys and those of `columns` that `table` has."""
    names = dict.fromkeys([*inputs.id_columns, *columns, "lat", "lon", *LEAKAGE_COLUMNS])
    existing_names = filter_existing_columns(store, table, [name for name in names if name != "id"])
    rows = read_aligned_columns(store, table, existing_names, ids).set_column(0, "id", ids)
    if not inputs.is_paired:
        return rows
    photo_table = inputs.primary_set.table
    photo_columns = ["id", *filter_existing_columns(store, photo_table, LEAKAGE_COLUMNS)]
    return add_photo_leakage_columns(rows, scan(store, photo_table, photo_columns))


def _get_keys_by_kind(
    rows: pa.Table, inputs: ModelInputs, group_columns: list[str]
) -> dict[str, list[pa.ChunkedArray]]:
    """Returns the columns in which equal values relate two rows."""
    names = [name for name in ["id", *group_columns] if name in rows.column_names]
    return get_leakage_keys(rows, inputs.is_paired) | {name: [to_string_keys(rows[name])] for name in names}


def _append_upstream_keys(
    store: Store,
    record: RunRecord,
    inputs: ModelInputs,
    group_columns: list[str],
    keys_by_kind: dict[str, list[pa.ChunkedArray]],
) -> None:
    """Extends each column in `keys_by_kind` with the keys of the rows of the run's upstream run."""
    upstream_run = open_run(store, record.from_run or "")
    upstream_record = read_run_record(upstream_run)
    if upstream_record.tuning and not record.head_config.upstream:  # only its encoder is used
        return
    table = upstream_record.task.table
    ids = pa.chunked_array(
        [chunk for part in _read_run_ids(upstream_run, upstream_record) for chunk in part.chunks], pa.string()
    )
    upstream_keys = _get_keys_by_kind(
        _read_key_rows(store, table, inputs, ids, group_columns), inputs, group_columns
    )
    if table != record.task.table:
        del upstream_keys["id"]
    for kind in keys_by_kind.keys() & upstream_keys.keys():
        extension = [chunk for column in upstream_keys[kind] for chunk in column.chunks]
        first, *others = keys_by_kind[kind]
        keys_by_kind[kind] = [pa.chunked_array([*first.chunks, *extension], pa.string()), *others]


def _link_rows(columns: list[pa.ChunkedArray]) -> UnitKeys:
    """Gives each row its values in `columns` as keys."""
    values = pa.chunked_array([chunk for column in columns for chunk in column.chunks], pa.string())
    return UnitKeys(
        np.concatenate([np.arange(len(column)) for column in columns]), find_indices(values, values)
    )


def _link_copies(dataset: Dataset, inputs: ModelInputs, rows: pa.Table) -> UnitKeys:
    """Gives the `rows` that have copies of one photo a key in common."""
    sources, has_vector = inputs.open_sources(rows)
    row_indices = np.flatnonzero(has_vector)
    examples = Examples.from_unlabelled(
        [source.select_rows(row_indices) for source in sources],
        difference=None,
        offsets=np.arange(len(row_indices) + 1),
        covariates=np.empty((len(row_indices), 0), np.float32),
    )
    keys = find_copies(replace(dataset, rows=rows.take(row_indices), examples=examples), inputs).keys
    row_indices = np.tile(row_indices, len(inputs.id_columns))
    if dataset.task.bag:
        bags = encode_categories(to_string_keys(rows[dataset.task.bag]))[0][row_indices] + 1
        bag_counts = np.bincount(get_unique_values(keys * (bags.max() + 1) + bags) // (bags.max() + 1))
        keys = np.where(bag_counts[keys] > _MAX_BAGS_PER_COPY, -1, keys)
    return UnitKeys(row_indices, keys)
