"""Loads labelled rows in the encoding of a stored run: its classes, its covariates and its bags."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from placelens.query.scan import scan
from placelens.store import Store
from placelens.training.features import compute_unit_means, encode_categories
from placelens.training.inference import build_unlabelled_examples
from placelens.training.inputs import ModelInputs
from placelens.training.leakage import filter_existing_columns
from placelens.training.preparation_record import PreparationRecord
from placelens.training.run_record import RunRecord
from placelens.training.task import Dataset, Task, find_mixed_units, read_labels, read_weights
from placelens.utils.class_names import normalize_class_name
from placelens.utils.errors import PlacelensError, format_list


def load_evaluation_dataset(store: Store, record: RunRecord, task: Task, inputs: ModelInputs) -> Dataset:
    """Returns the rows of `task` that the run can be scored on, and notes each exclusion."""
    coordinates = filter_existing_columns(store, task.table, ["lat", "lon"])
    rows = scan(store, task.table, ["id", *inputs.id_columns, *task.columns, *coordinates], task.where)
    selected_row_count = len(rows)
    rows = rows.filter(read_labels(rows, task.label).is_valid())
    notes: list[str] = []
    if len(rows):
        rows = rows.filter(np.isfinite(_encode_labels(rows, task.label, record.classes, notes)))
    if task.weight:
        has_weight = read_weights(rows, task.weight) > 0
        if not has_weight.all():
            notes.append(f"Left out {(~has_weight).sum():,} rows with no {task.weight} above 0.")
        rows = rows.filter(has_weight)
    if task.bag and len(rows):
        rows = _drop_mixed_bags(rows, task.label, task.bag, notes)

    examples, order = build_unlabelled_examples(
        rows, inputs, bag_column=task.bag, covariates=record.covariates, difference=task.difference
    )
    if skipped_count := len(rows) - len(order):
        notes.append(
            f"Left out {skipped_count:,} rows with no vector{f' or no {task.bag}' if task.bag else ''}."
        )
    if not len(order):
        selection = f"that match --where {task.where!r}" if task.where else f"of table {task.table!r}"
        raise PlacelensError(
            f"None of the {selected_row_count:,} rows {selection} has a usable label in {task.label}. "
            f"{' '.join(notes)}".rstrip()
        )
    rows = rows.take(order)
    targets = _encode_labels(rows, task.label, record.classes, notes=[])[examples.offsets[:-1]]
    examples = replace(
        examples,
        targets=targets.astype(np.int64) if record.classes else targets,
        class_count=len(record.classes),
        weights=compute_unit_means(read_weights(rows, task.weight), examples.offsets)
        if task.weight
        else None,
    )
    return Dataset(
        task=task,
        rows=rows,
        examples=examples,
        classes=record.classes,
        covariates=record.covariates,
        label_unit_indices=np.arange(examples.unit_count),
        record=PreparationRecord(selected_row_count=selected_row_count),
        notes=notes,
    )


def _encode_labels(rows: pa.Table, column: str, classes: list[Any], notes: list[str]) -> NDArray[np.float64]:
    """Returns each label's value, or its index in `classes`, which is NaN for any other class."""
    if not classes:
        try:
            return read_labels(rows, column).cast(pa.float64(), safe=False).to_numpy()
        except pa.ArrowInvalid:
            raise PlacelensError(
                f"The run predicts a number, but {column} holds {rows[column].type}."
            ) from None
    codes, labels = encode_categories(read_labels(rows, column))
    class_indices = {normalize_class_name(str(name)): index for index, name in enumerate(classes)}
    class_indices |= {name: index for index, name in enumerate(classes)}
    label_indices = np.array(
        [
            class_indices.get(label, class_indices.get(normalize_class_name(str(label)), np.nan))
            for label in labels.to_pylist()
        ],
        np.float64,
    )
    if (is_unknown := np.isnan(label_indices)).any():
        notes.append(
            f"Left out {is_unknown[codes].sum():,} rows of classes that the run cannot predict: "
            f"{format_list(labels.filter(is_unknown).to_pylist(), 5)}."
        )
    return label_indices[codes]


def _drop_mixed_bags(rows: pa.Table, label_column: str, bag_column: str, notes: list[str]) -> pa.Table:
    """Returns the rows of the bags whose rows all have one label."""
    bags = encode_categories(rows[bag_column])[0] + 1  # 0 for no bag
    bag_codes, sizes = np.unique(bags, return_counts=True)
    labels = encode_categories(read_labels(rows, label_column))[0]
    is_mixed = find_mixed_units(labels[np.argsort(bags, kind="stable")], np.r_[0, sizes.cumsum()])
    mixed_bags = bag_codes[is_mixed & (bag_codes > 0)]
    if len(mixed_bags):
        notes.append(f"Left out {len(mixed_bags):,} bags within which the label {label_column} varies.")
    return rows.filter(~np.isin(bags, mixed_bags))
