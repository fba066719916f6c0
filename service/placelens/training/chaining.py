"""Chained runs (`--from-run`): refits the upstream run in each fold, so that it never sees test rows."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from placelens.store import Store
from placelens.store.names import find_column
from placelens.training.experiment import UpstreamJobFactory
from placelens.training.fit_job import FitJob
from placelens.training.hyperparameters import Hyperparameters
from placelens.training.inputs import resolve_inputs_by_fingerprint
from placelens.training.label_units import read_shared_unit_keys
from placelens.training.leakage import compute_leakage_groups, get_leakage_keys, to_string_keys
from placelens.training.preparation import PreparedTask, load_dataset
from placelens.training.run_record import RunRecord
from placelens.training.spatial_buffer import find_units_near_rows
from placelens.training.splits import NEVER_TESTED, Split
from placelens.training.task import Dataset
from placelens.training.tuning_hyperparameters import resolve_frozen_hyperparameters
from placelens.utils.arrays import IndexArray
from placelens.utils.errors import PlacelensError, format_list


def make_upstream_job_factory(
    store: Store, upstream_run: RunRecord, downstream: PreparedTask
) -> UpstreamJobFactory | None:
    """Returns a function from the test units of `downstream` to the job that refits `upstream_run`.

    That job excludes every row that shares an id, a leakage key, a bag, a label unit or a group with a test
    row, or lies within the split's buffer around one.
    Returns None for a tuned run without a hidden layer, which contributes only its encoder's vectors.
    """
    has_hidden_layer = bool(upstream_run.settings["hidden"])
    if upstream_run.tuning and not has_hidden_layer:
        return None
    task = upstream_run.task
    if task.bag or upstream_run.from_run or not has_hidden_layer:
        raise PlacelensError(
            f"Run {upstream_run.name!r} has no per-row hidden layer to use as input. "
            "Train it with --hidden 128, and without --bag or --from-run."
        )
    group_columns = list(filter(None, [downstream.dataset.task.bag, downstream.split_rule.group_column]))
    missing_columns = [
        name for name in group_columns if not find_column(name, store.list_columns(task.table))
    ]
    if missing_columns:
        raise PlacelensError(
            f"Table {task.table!r} needs {format_list(missing_columns)} too, so that the groups of the test "
            "rows can be excluded when --from-run is refitted. Add it with `placelens join`."
        )

    inputs = resolve_inputs_by_fingerprint(store, task.table, upstream_run.inputs)
    dataset, memory_budget_bytes = load_dataset(
        store, task, inputs, group_columns, downstream.memory_budget_bytes
    )
    overrides: dict[str, Any] = upstream_run.settings | {"members": 1}
    if upstream_run.tuning:
        settings = resolve_frozen_hyperparameters(overrides, **replace(downstream, dataset=dataset).task_size)
    else:
        settings = Hyperparameters(**overrides)
    leakage_groups = compute_leakage_groups(dataset, inputs, notes=[]).groups

    key_columns = [*group_columns, "id"] if downstream.dataset.task.table == task.table else group_columns
    is_paired = downstream.inputs.is_paired
    downstream_keys = _collect_keys(downstream.dataset, key_columns, is_paired)
    upstream_keys = _collect_keys(dataset, key_columns, is_paired)

    unit_keys = read_shared_unit_keys(store, downstream.dataset, dataset, downstream.inputs)
    split = downstream.split

    def make_upstream_job(test_units: IndexArray) -> FitJob:
        examples = downstream.dataset.examples
        test_rows = examples.get_row_indices(test_units)
        is_excluded = np.zeros(len(dataset.rows), bool)
        if (fold := _find_fold(split, test_units)) is not None:
            if split.buffer_metres:
                buffered_rows = downstream.dataset.rows.take(test_rows)
                is_excluded |= find_units_near_rows(dataset, buffered_rows, split.buffer_metres)
            all_units = np.arange(examples.unit_count)
            untrained_units = np.setdiff1d(all_units, split.get_training_units(fold), assume_unique=True)
            test_rows = examples.get_row_indices(untrained_units)
        if unit_keys is not None:
            upstream_unit_keys = unit_keys[examples.row_count :]
            is_excluded |= (upstream_unit_keys >= 0) & np.isin(upstream_unit_keys, unit_keys[test_rows])
        for kind in downstream_keys.keys() & upstream_keys.keys():
            test_keys = pa.concat_arrays(
                [keys.take(test_rows).combine_chunks() for keys in downstream_keys[kind]]
            )
            for keys in upstream_keys[kind]:
                is_excluded |= pc.is_in(keys, test_keys.drop_null()).to_numpy()
        training_units = np.flatnonzero(~np.isin(leakage_groups, leakage_groups[is_excluded]))
        if len(np.unique(dataset.examples.targets[training_units])) < 2:
            raise PlacelensError(
                "Without the rows that share a group with a test fold, the task of --from-run has fewer "
                "than two distinct labels. Label rows in more groups, or change --split."
            )
        return FitJob(
            examples=dataset.examples,
            settings=settings,
            training_units=training_units,
            test_units=np.arange(0),
            groups=leakage_groups,
            seed=downstream.seed,
            memory_budget_bytes=memory_budget_bytes,
        )

    return make_upstream_job


def _find_fold(split: Split, test_units: IndexArray) -> int | None:
    """Returns the fold of `split` that tests exactly `test_units`, if there is one."""
    fold = int(split.fold_indices[test_units[0]]) if len(test_units) else NEVER_TESTED
    if fold == NEVER_TESTED or not np.array_equal(split.get_test_units(fold), test_units):
        return None
    return fold


def _collect_keys(dataset: Dataset, columns: list[str], is_paired: bool) -> dict[str, list[pa.ChunkedArray]]:
    """Returns the leakage keys of `dataset` by kind, with one more kind for each of `columns`."""
    column_keys = {f"column {name}": [to_string_keys(dataset.rows[name])] for name in columns}
    return get_leakage_keys(dataset.rows, is_paired) | column_keys
