"""Steps that `train` and `tune` share: loading and splitting a task, fitting on Ray, and reporting."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from placelens.query.label_history import reject_audit_columns
from placelens.query.scan import scan
from placelens.store import Store
from placelens.store.pair_tables import PAIR_ID_COLUMNS
from placelens.store.runs import open_run, read_run_table
from placelens.store.sql import find_referenced_columns
from placelens.training.aggregate_leakage import reject_aggregated_label
from placelens.training.caption_leakage import reject_class_names_in_captions
from placelens.training.features import DATE_COLUMNS
from placelens.training.hyperparameters import TaskSize
from placelens.training.inputs import ModelInputs
from placelens.training.label_units import find_label_unit
from placelens.training.leakage import (
    LEAKAGE_COLUMNS,
    add_photo_leakage_columns,
    compute_leakage_groups,
    filter_existing_columns,
)
from placelens.training.preparation_record import PreparationRecord
from placelens.training.run_record import read_run_record
from placelens.training.spatial_blocks import has_coordinate_columns
from placelens.training.spatial_buffer import apply_spatial_buffer
from placelens.training.split_builder import (
    check_training_units,
    collect_split_warnings,
    exclude_unmerged_copies,
    make_split,
    read_column_folds,
)
from placelens.training.split_provenance import compute_tuning_overlap
from placelens.training.splits import Split, SplitRule
from placelens.training.task import (
    Dataset,
    Task,
    build_dataset,
    infer_is_regression,
    read_labels,
    read_weights,
)
from placelens.utils.arrays import find_indices
from placelens.utils.class_names import normalize_class_name
from placelens.utils.errors import PlacelensError, format_list

_MAX_LISTED_VALUES = 13  # one more than `format_list` shows, so that it marks the truncation

_OPTIONAL_COLUMNS = ("lat", "lon", *LEAKAGE_COLUMNS, *DATE_COLUMNS)
IMPLICIT_COLUMNS = (*PAIR_ID_COLUMNS, *_OPTIONAL_COLUMNS)  # read whenever the table has them


def validate_training_options(seed: int, workers: int | None, memory_gb: float) -> None:
    """Raises `PlacelensError` if an option is out of range."""
    if not 0 <= seed < 2**32 or (workers is not None and workers < 1) or not memory_gb >= 0:
        raise PlacelensError(
            "--workers must be 1 or more, --seed from 0 to 2^32 - 1, and --memory-gb 0 or more."
        )


def check_task_settings(store: Store, task: Task, rule: SplitRule) -> None:
    """Raises `PlacelensError` if the table's columns cannot support `task` and `rule`. Reads no vectors.

    The run that a `same:` split names is not looked up, because it may not be trained yet.
    """
    columns = ["id", *task.columns, *filter(None, [rule.column])]
    columns += filter_existing_columns(store, task.table, ["lat", "lon"])
    reject_audit_columns(store, task.table, columns, task.where)
    reject_aggregated_label(store, task)
    rows = _scan_task_rows(store, task, columns)
    labels = read_labels(rows, task.label)
    rows = rows.filter(labels.is_valid())
    if not len(rows):
        raise PlacelensError(f"No row of table {task.table!r} has a value in the label {task.label}.")
    infer_is_regression(task, labels.drop_null())
    if task.weight:
        read_weights(rows, task.weight)
    if rule.kind == "test":
        _read_test_rows(store, task, rule, rows["id"])
    elif rule.kind in ("column", "leave-out"):
        read_column_folds(rows, rule, notes=[])
    elif rule.kind.startswith("spatial") and not has_coordinate_columns(rows):
        raise PlacelensError(f"--split {rule.kind} needs lat and lon columns, which {task.table!r} lacks.")


def _scan_task_rows(store: Store, task: Task, columns: list[str]) -> pa.Table:
    """Returns `columns` of the rows that match the task's filter. Raises if the filter matches none."""
    rows = scan(store, task.table, columns, task.where)
    if task.where and not len(rows):
        values = _describe_predicate_values(store, task.table, task.where)
        raise PlacelensError(f"--where {task.where!r} matches no rows{values}.")
    return rows


def _read_test_rows(store: Store, task: Task, rule: SplitRule, ids: pa.ChunkedArray) -> pa.Table:
    """Returns the `id` of each row that matches a `test:` predicate, which must select part of `ids`."""
    test_rows = scan(store, task.table, ["id"], rule.argument)
    is_tested = find_indices(ids, test_rows["id"]) >= 0
    if is_tested.any() and not is_tested.all():
        return test_rows
    problem = "every row, which leaves nothing to train on" if is_tested.any() else "no rows"
    if len(test_rows) and not is_tested.any():
        problem = f"{len(test_rows):,} rows, but none that passes --where and has a label and a vector"
    values = _describe_predicate_values(store, task.table, rule.argument)
    raise PlacelensError(f'--split "test:{rule.argument}" matches {problem}{values}.')


def _describe_predicate_values(store: Store, table: str, predicate: str) -> str:
    """Returns a clause with the values of each column that `predicate` reads."""
    columns = find_referenced_columns(predicate, store.list_columns(table))
    rows = scan(store, table, columns or ["id"])
    return "".join(
        f"; {name} has the values {format_list(rows[name].unique().drop_null().sort()[:_MAX_LISTED_VALUES])}"
        for name in columns
        if not pa.types.is_nested(rows[name].type) and not pa.types.is_binary(rows[name].type)
    )


def load_dataset(
    store: Store,
    task: Task,
    inputs: ModelInputs,
    extra_columns: Sequence[str | None],
    memory_budget_bytes: float,
) -> tuple[Dataset, float]:
    """Returns the task's dataset, with its vectors in memory if they fit, and the remaining budget."""
    columns = ["id", *inputs.id_columns, *task.columns, *filter(None, extra_columns)]
    columns += filter_existing_columns(store, task.table, _OPTIONAL_COLUMNS)
    reject_audit_columns(store, task.table, columns, task.where)
    reject_aggregated_label(store, task)
    rows = _scan_task_rows(store, task, columns)
    if inputs.is_paired:
        photo_table = inputs.vector_sets[0].table
        photo_columns = ["id", *filter_existing_columns(store, photo_table, LEAKAGE_COLUMNS)]
        rows = add_photo_leakage_columns(rows, scan(store, photo_table, photo_columns))
    # Updates change the storage order, which must not affect results.
    id_order = pc.sort_indices(rows["id"]).to_numpy().astype(np.int64)
    label_unit = find_label_unit(store, task, inputs, rows, id_order)
    dataset = build_dataset(task, rows, inputs, id_order, label_unit)
    del rows, label_unit  # frees their memory before the vectors are loaded
    stored_dim = sum(source.feature_dim for source in dataset.examples.sources)
    vector_bytes = dataset.examples.row_count * stored_dim * np.dtype(np.float16).itemsize
    if vector_bytes <= memory_budget_bytes:
        return dataset.load_into_memory(), memory_budget_bytes - vector_bytes
    return dataset, memory_budget_bytes


@dataclass(frozen=True)
class PreparedTask:
    """A task that has been loaded and split."""

    dataset: Dataset
    inputs: ModelInputs
    split_rule: SplitRule
    split: Split
    seed: int
    memory_budget_bytes: float  # what remains after loading the vectors
    positive_class_index: int | None
    table_versions: dict[str, int]
    # The units on which the tuned encoder that made the vectors was trained.
    encoder_trained_mask: NDArray[np.bool_] | None
    record: PreparationRecord

    @property
    def task_size(self) -> TaskSize:
        """The keyword arguments of `resolve_hyperparameters`."""
        examples = self.dataset.examples
        return TaskSize(
            row_count=examples.row_count,
            unit_count=examples.unit_count,
            feature_dim=examples.feature_dim,
            is_bagged=bool(self.dataset.task.bag),
            is_paired=self.inputs.is_paired,
        )


def prepare_task(
    store: Store, task: Task, inputs: ModelInputs, rule: SplitRule, positive: Any, seed: int, memory_gb: float
) -> PreparedTask:
    """Loads the rows of `task` and splits them by `rule`. Warnings are appended to the dataset's notes."""
    dataset, memory_budget_bytes = load_dataset(store, task, inputs, [rule.column], memory_gb * 1e9)
    used_columns = [*task.columns, *filter(None, [rule.column])]
    table_versions = store.get_table_versions(task.table, used_columns, task.where)
    table_versions |= {vectors.rows.name: vectors.rows.version for vectors in inputs.vector_sets}
    positive_class_index = _resolve_positive_class(dataset, positive)
    reject_class_names_in_captions(store, dataset, inputs)
    leakage = compute_leakage_groups(dataset, inputs, dataset.notes)
    overlap = compute_tuning_overlap(store, dataset, inputs, rule)
    split = make_split(
        dataset,
        rule,
        leakage.groups,
        seed=seed,
        notes=dataset.notes,
        reference_rows=_read_split_reference(store, dataset, rule),
        overlap=overlap,
        key_groups=leakage.key_groups,
    )
    split = exclude_unmerged_copies(split, leakage.unmerged_copies, dataset.notes)
    split = apply_spatial_buffer(dataset, split, _get_requested_buffer(store, rule))
    check_training_units(dataset, split)
    dataset.notes.extend(collect_split_warnings(dataset, split))
    split_fields = {
        "group_columns": leakage.group_columns,
        "copy_detection": leakage.copy_detection,
        "block_metres": split.block_metres and float(split.block_metres),
        "buffer_metres": split.buffer_metres,
        "buffered_fraction": split.buffered_fraction,
    }
    return PreparedTask(
        dataset=dataset,
        inputs=inputs,
        split_rule=rule,
        split=split,
        seed=seed,
        memory_budget_bytes=memory_budget_bytes,
        positive_class_index=positive_class_index,
        table_versions=table_versions,
        encoder_trained_mask=overlap.trained_mask if overlap else None,
        record=dataset.record.model_copy(update=split_fields),
    )


def _get_requested_buffer(store: Store, rule: SplitRule) -> float | None:
    """Returns `rule.buffer_metres`, which for a `same:` split defaults to the buffer of that run."""
    if rule.buffer_metres is None and rule.kind == "same":
        return (open_run(store, rule.argument).read_record().get("preparation") or {}).get("buffer_metres")
    return rule.buffer_metres


def _resolve_positive_class(dataset: Dataset, positive: Any) -> int | None:
    """Returns the index of `positive`. With two classes it defaults to true, the larger or the rarer one."""
    classes = dataset.classes
    if positive is not None:
        names = [normalize_class_name(str(name)) for name in classes]
        if len(classes) != 2 or normalize_class_name(str(positive)) not in names:
            raise PlacelensError(
                f"--positive must name one of exactly two classes. The classes are: {format_list(classes)}."
            )
        return names.index(normalize_class_name(str(positive)))
    if len(classes) != 2:
        return None
    return int(np.mean(dataset.examples.targets) <= 0.5) if isinstance(classes[0], str) else 1


def _read_split_reference(store: Store, dataset: Dataset, rule: SplitRule) -> pa.Table | None:
    """Returns the `reference_rows` of `make_split` for a `same:` or `test:` split, and otherwise None."""
    task = dataset.task
    if rule.kind == "same":
        table = read_run_record(open_run(store, rule.argument)).task.table
        if table != task.table:
            raise PlacelensError(f"Run {rule.argument!r} split table {table!r}, not {task.table!r}.")
        return read_run_table(store, f"{rule.argument}/rows")
    return _read_test_rows(store, task, rule, dataset.rows["id"]) if rule.kind == "test" else None
