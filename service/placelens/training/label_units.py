"""Finds the unit at which a label was assigned, such as the tract whose photos all carry one value.

Rows of one unit resemble each other and share the label, so a model that is tested on a unit that it was
trained on scores well by recognising the unit.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from placelens.query.label_history import resolve_label_column
from placelens.store import Store
from placelens.store.names import find_column
from placelens.store.pair_tables import PAIR_ID_COLUMNS
from placelens.training.features import encode_categories
from placelens.training.inputs import ModelInputs
from placelens.training.label_lineage import (
    UnitCandidate,
    build_column_candidate,
    list_key_columns,
    read_aligned_columns,
    read_region_candidates,
    trace_join_keys,
)
from placelens.training.leakage import LEAKAGE_COLUMNS, to_string_keys
from placelens.training.preparation_record import LabelUnitRecord, LabelUnitSource
from placelens.training.spatial_blocks import compute_positions
from placelens.training.task import Dataset, LabelUnit, Task, infer_is_regression, read_labels
from placelens.utils.arrays import IndexArray, get_unique_values, to_mask
from placelens.utils.errors import PlacelensError

_SAMPLE_SIZE = 30_000
_IGNORED_COLUMNS = ("uri", "lat", "lon", *PAIR_ID_COLUMNS, *LEAKAGE_COLUMNS)
# A variation ratio compares two rows with one key to two random rows. It is 0 for a constant.
_MAX_CONSTANT_RATIO = 0.1  # above 0, so that a few corrected or mistyped labels do not hide the unit
_MAX_JOINED_RATIO = 0.8  # a derived label may depend on the row as well as on the joined value
_MAX_COMPACT_RATIO = 0.2  # of squared distances
# The rows that are as near to a row as another with its key, relative to the key's rows. A square gives 1.
_MAX_AREA_RATIO = 4
_AREA_PAIR_COUNT = 300
_MIN_EXPECTED_DISAGREEMENTS = 10  # with fewer, a label can be constant by chance
_MIN_KEYS_PER_CLASS = 1.5  # with fewer, the column is a copy or a renaming of the label
_MIN_KEYS = 3
_MIN_IDENTIFIER_KEYS = 20
_MIN_WORD_IDENTIFIER_KEYS = 200  # fewer distinct words are more likely a finer classification
_MAX_IDENTIFIER_KEY_FRACTION = 0.2  # a more frequent value is a default, such as a count of 0
_MIN_COPY_CORRELATION = 0.99
_CATEGORY_NAME = re.compile(r"class|label|categor|type|kind|species|dish", re.IGNORECASE)
_IDENTIFIER_NAME = re.compile(r"(_id|_ID|Id|[a-z]ID)$")


class _Evidence(IntEnum):
    """Why a candidate is a label unit. A lower value takes precedence."""

    JOIN_OR_REGION_NAME = 0
    SPATIALLY_COMPACT = 1
    IDENTIFIER = 2
    PARTLY_JOINED = 3


class _Rank(NamedTuple):
    """The sort key of an accepted candidate: the best evidence, then the coarsest grouping."""

    evidence: _Evidence
    variation_ratio: float  # 0 for every join or region within which the label counts as constant
    key_count: int


@dataclass(frozen=True)
class _Sample:
    """Labelled rows in random order, with at most one from each bag."""

    row_indices: IndexArray
    label_codes: IndexArray  # the index of each label among the sorted distinct labels
    is_regression: bool
    positions: NDArray[np.float64] | None


def find_label_unit(
    store: Store, task: Task, inputs: ModelInputs, rows: pa.Table, id_order: IndexArray
) -> LabelUnit | None:
    """Returns the label unit of `rows`, or None if each row or bag was labelled individually.

    `id_order` sorts `rows` by id, so that the result does not depend on the storage order.
    """
    if task.label_unit:
        if task.label_unit.casefold() == "id":
            return None
        return _to_label_unit(build_column_candidate(task.label_unit, rows[task.label_unit]), "option")
    labels = read_labels(rows, task.label)
    sample = _draw_sample(task, rows, labels, id_order)
    if sample is None:
        return None

    candidates = _trace_label_keys(store, task, rows["id"])
    if inputs.is_paired:
        candidates += read_region_candidates(
            store, inputs.primary_set.table, rows["before_id"].cast(pa.string())
        )
    if sample.is_regression and sample.positions is not None:  # a region's value also identifies the region
        candidates.append(replace(build_column_candidate(task.label, labels), values=None))
    ranks = [_rank_candidate(candidate.take_rows(sample.row_indices), sample) for candidate in candidates]
    column_candidates = _read_column_candidates(store, task, rows["id"].take(sample.row_indices))
    ranks += [_rank_candidate(candidate, sample) for candidate in column_candidates]
    accepted = [(rank, index) for index, rank in enumerate(ranks) if rank is not None]
    if not accepted:
        return None
    index = min(accepted)[1]
    if index < len(candidates):
        return _to_label_unit(candidates[index], "join" if candidates[index].is_joined else "detected")
    name = column_candidates[index - len(candidates)].name
    values = read_aligned_columns(store, task.table, [name], rows["id"])[name]
    return _to_label_unit(build_column_candidate(name, values), "detected")


def read_shared_unit_keys(
    store: Store, dataset: Dataset, other: Dataset, inputs: ModelInputs
) -> IndexArray | None:
    """Returns the keys of the label unit of `dataset`, for its rows and then for those of `other`.

    The result is None if `dataset` has no label unit, or if the table of `other` does not identify it.
    """
    if dataset.record.label_unit is None:
        return None
    name = dataset.record.label_unit.name
    task = dataset.task

    def concatenate_ids(column: str) -> pa.ChunkedArray:
        columns = [part.rows[column].cast(pa.string()) for part in (dataset, other)]
        return pa.chunked_array([chunk for ids in columns for chunk in ids.chunks], pa.string())

    candidates = []
    if other.task.table == task.table:
        candidates += _trace_label_keys(store, task, concatenate_ids("id"))
    if inputs.is_paired:
        candidates += read_region_candidates(store, inputs.primary_set.table, concatenate_ids("before_id"))
    for candidate in candidates:
        if candidate.name == name:
            return candidate.keys
    chunks = []
    for part in (dataset, other):
        if not find_column(name, store.list_columns(part.task.table)):
            return None
        chunks += to_string_keys(
            read_aligned_columns(store, part.task.table, [name], part.rows["id"])[name]
        ).chunks
    return build_column_candidate(name, pa.chunked_array(chunks, pa.string())).keys


def _trace_label_keys(store: Store, task: Task, ids: pa.ChunkedArray) -> list[UnitCandidate]:
    """Returns the join keys of the label. A reviewed label has those of the column that it corrects."""
    return trace_join_keys(store, task.table, resolve_label_column(store, task.table, task.label), ids)


def _to_label_unit(candidate: UnitCandidate, source: LabelUnitSource) -> LabelUnit:
    key_count = int(candidate.keys.max(initial=-1)) + 1
    return LabelUnit(LabelUnitRecord(name=candidate.name, source=source, count=key_count), candidate.keys)


def _draw_sample(task: Task, rows: pa.Table, labels: pa.ChunkedArray, id_order: IndexArray) -> _Sample | None:
    """Returns a sample of the labelled rows, or None if the label does not vary in it."""
    indices = id_order[to_mask(labels.is_valid())[id_order]]
    if task.bag:
        bag_keys = build_column_candidate(task.bag, rows[task.bag]).keys[indices]
        indices = indices[np.sort(np.unique(bag_keys, return_index=True)[1])]
    indices = np.random.default_rng(0).choice(indices, min(len(indices), _SAMPLE_SIZE), replace=False)
    label_codes, distinct_labels = encode_categories(labels.take(indices))
    if len(distinct_labels) < 2:
        return None
    return _Sample(
        row_indices=indices,
        label_codes=label_codes,
        is_regression=infer_is_regression(task, labels.drop_null()),
        positions=compute_positions(rows.take(indices)),
    )


def _read_column_candidates(store: Store, task: Task, ids: pa.ChunkedArray) -> list[UnitCandidate]:
    """Returns a candidate for each other column of the task's table, for the rows with `ids`."""
    ignored = {*_IGNORED_COLUMNS, task.label.casefold()}
    source_tables = store.get_column_source_tables(task.table)
    columns_by_source: dict[str, list[str]] = {}
    for name in list_key_columns(store, task.table):
        if name.casefold() not in ignored:
            columns_by_source.setdefault(source_tables[name].name, []).append(name)
    candidates = []
    for columns in columns_by_source.values():
        with suppress(PlacelensError):  # the task does not use these columns, so they may fail to recompute
            rows = read_aligned_columns(store, task.table, columns, ids)
            candidates += [build_column_candidate(name, rows[name]) for name in columns]
    return candidates


def _rank_candidate(candidate: UnitCandidate, sample: _Sample) -> _Rank | None:
    """Returns the rank of `candidate`, whose keys are those of the sample, or None if it is no label unit."""
    keys = candidate.keys
    order = np.argsort(keys, kind="stable")
    order = order[keys[order] >= 0]
    is_same_key = keys[order[1:]] == keys[order[:-1]]
    pairs = np.stack([order[:-1][is_same_key], order[1:][is_same_key]])
    key_count = len(order) - pairs.shape[1]
    labels = sample.label_codes
    class_count = 0 if sample.is_regression else len(get_unique_values(labels[order]))
    if not pairs.size or key_count < max(_MIN_KEYS, _MIN_KEYS_PER_CLASS * class_count):
        return None

    # Chance is measured among the paired rows: a column that only one class has says nothing about the unit.
    chance = 1 - np.square(np.bincount(labels[pairs.ravel()]) / pairs.size).sum()
    ratio = np.mean(labels[pairs[0]] != labels[pairs[1]]) / max(chance, 1e-9)
    is_constant = ratio <= _MAX_CONSTANT_RATIO
    if not candidate.is_joined and not (
        is_constant and chance * pairs.shape[1] >= _MIN_EXPECTED_DISAGREEMENTS
    ):
        return None
    is_compact = (
        sample.positions is not None
        and _compute_variance_ratio(sample.positions, pairs) <= _MAX_COMPACT_RATIO
    )

    if candidate.is_joined:
        # A join on a few words, such as from a dish to its cuisine, only renames classes.
        if not (
            candidate.is_region or is_compact or key_count >= _MIN_IDENTIFIER_KEYS or _has_codes(candidate)
        ):
            return None
        if is_constant:
            return _Rank(_Evidence.JOIN_OR_REGION_NAME, 0, key_count)
        if sample.is_regression:
            ratio = min(ratio, _compute_variance_ratio(labels[:, None].astype(np.float64), pairs))
        return _Rank(_Evidence.PARTLY_JOINED, ratio, key_count) if ratio <= _MAX_JOINED_RATIO else None
    if candidate.is_region:
        return _Rank(_Evidence.JOIN_OR_REGION_NAME, 0, key_count)
    if is_compact and _fills_own_area(sample, keys, pairs):
        return _Rank(_Evidence.SPATIALLY_COMPACT, ratio, key_count)
    if _is_identifier(candidate, sample, pairs, key_count):
        return _Rank(_Evidence.IDENTIFIER, ratio, key_count)
    return None


def _compute_variance_ratio(points: NDArray[np.float64], pairs: IndexArray) -> float:
    """Returns the mean squared distance within `pairs`, relative to that between any two of their points."""
    pairs = pairs[:, np.isfinite(points[pairs]).all(axis=(0, 2))]
    variance = points[pairs.ravel()].var(axis=0).sum() if pairs.size else 0
    if variance < 1e-6:
        return 1
    return float(np.square(points[pairs[0]] - points[pairs[1]]).sum(axis=1).mean() / (2 * variance))


def _fills_own_area(sample: _Sample, keys: IndexArray, pairs: IndexArray) -> bool:
    """Returns whether few rows with other keys lie between two rows with one key.

    Among several cities, a rounded price looks compact only because each city has its own range of prices.
    """
    from scipy.spatial import KDTree  # imported late: it takes 0.3 s

    positions = sample.positions
    assert positions is not None
    is_located = np.isfinite(positions[:, 0])
    pairs = pairs[:, is_located[pairs].all(axis=0)]
    first, second = pairs[:, :: max(pairs.shape[1] // _AREA_PAIR_COUNT, 1)]
    distances = np.linalg.norm(positions[first] - positions[second], axis=1)
    tree = KDTree(positions[is_located])
    nearer_counts = tree.query_ball_point(positions[first], distances, return_length=True)
    key_sizes = np.bincount(keys[keys >= 0])[keys[first]]
    return bool(np.median(nearer_counts / key_sizes) <= _MAX_AREA_RATIO)


def _has_codes(candidate: UnitCandidate) -> bool:
    """Returns whether the candidate's values are whole numbers or contain digits, unlike class names."""
    values = candidate.values
    if values is None:
        return False
    if pa.types.is_floating(values.type):
        return bool(values.equals(pc.round(values)))
    return bool(to_mask(pc.match_substring_regex(values.cast(pa.string()), r"\d")).mean() > 0.5)


def _is_identifier(candidate: UnitCandidate, sample: _Sample, pairs: IndexArray, key_count: int) -> bool:
    """Returns whether a column names entities, such as houses, rather than classes or a measurement."""
    values = candidate.values
    min_key_count = _MIN_IDENTIFIER_KEYS if _has_codes(candidate) else _MIN_WORD_IDENTIFIER_KEYS
    if values is None or key_count < min_key_count or _CATEGORY_NAME.search(candidate.name):
        return False
    if np.bincount(candidate.keys[pairs[0]]).max() > _MAX_IDENTIFIER_KEY_FRACTION * pairs.shape[1]:
        return False
    if _IDENTIFIER_NAME.search(candidate.name):
        return True

    # A column that the label is a monotonic function of is a copy of it, or its source measurement.
    value_ranks = encode_categories(values)[0][candidate.keys[pairs[0]]]
    labels = sample.label_codes[pairs[0]]
    if sample.is_regression:
        return bool(abs(np.corrcoef(value_ranks, labels)[0, 1]) < _MIN_COPY_CORRELATION)
    is_text = pa.types.is_string(values.type) or pa.types.is_large_string(values.type)
    change_count = np.count_nonzero(np.diff(labels[np.argsort(value_ranks, kind="stable")]))
    return bool(is_text or change_count > 2 * labels.max())
