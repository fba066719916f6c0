"""The definition of a learning task, and the dataset that is built for it from a table's rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from placelens.training.class_sizes import ClassSizes, compute_class_sizes
from placelens.training.examples import Examples
from placelens.training.features import (
    Covariate,
    compute_category_mask,
    compute_unit_means,
    describe_covariates,
    encode_categories,
    encode_covariates,
    replace_blanks_with_null,
)
from placelens.training.inputs import ModelInputs
from placelens.training.preparation_record import (
    ExcludedClass,
    ExclusionReason,
    LabelUnitRecord,
    PreparationRecord,
)
from placelens.utils.arrays import IndexArray, get_unique_values
from placelens.utils.class_names import unify_class_names
from placelens.utils.errors import PlacelensError, format_list

_MAX_INFERRED_INTEGER_CLASSES = 20
_MAX_CLASSES = 1_000
_MIN_UNITS = 8
_MAX_BAG_ROWS = 250_000


@dataclass(frozen=True)
class Task:
    """The options that define what is predicted from what. The field names are keys in `run.json`."""

    table: str
    label: str
    where: str | None = None
    bag: str | None = None
    covariates: Sequence[str] = ()
    kind: str | None = None  # "classes" or "number"; None infers it from the label's values
    difference: str = "absolute"
    weight: str | None = None  # a column of sample weights; a bag has the mean of its rows' weights
    label_unit: str | None = None  # the column by whose values the label was assigned; None infers it

    def __post_init__(self) -> None:
        if self.kind not in (None, "classes", "number"):
            raise PlacelensError(f"--kind must be classes or number, not {self.kind!r}.")
        if self.difference not in ("absolute", "signed"):
            raise PlacelensError(f"--difference must be absolute or signed, not {self.difference!r}.")
        if self.label.casefold() in [name.casefold() for name in self.covariates]:
            raise PlacelensError(f"{self.label!r} is the label, so it cannot be a covariate too.")

    @property
    def columns(self) -> list[str]:
        """The columns that the options name."""
        return [self.label, *self.covariates, *filter(None, [self.bag, self.weight, self.label_unit])]


class LabelUnit(NamedTuple):
    """The unit at which a label was assigned."""

    record: LabelUnitRecord
    row_keys: IndexArray  # -1 for a row that belongs to no unit


@dataclass(frozen=True)
class Dataset:
    """A task's usable rows, ordered by unit, both as a table and as arrays."""

    task: Task
    rows: pa.Table
    examples: Examples
    classes: list[Any]  # sorted; empty in regression
    covariates: list[Covariate]
    label_unit_indices: IndexArray  # for each unit; units with one index were given their label together
    record: PreparationRecord  # without the fields that depend on the split
    notes: list[str] = field(default_factory=list)

    @property
    def unit_noun(self) -> str:
        """What messages call the units."""
        return "bags" if self.task.bag else "rows"

    @property
    def row_unit_indices(self) -> IndexArray:
        """The index of each row's unit."""
        return self.examples.row_unit_indices

    @property
    def unit_ids(self) -> pa.Array:
        """Each unit's bag value, or its row id in a task without bags."""
        first_rows = self.examples.offsets[:-1]
        return self.rows[self.task.bag or "id"].take(first_rows).combine_chunks().cast(pa.string())

    def load_into_memory(self) -> "Dataset":
        """Returns the dataset with its vectors read from the store."""
        sources = [source.load_into_memory() for source in self.examples.sources]
        return replace(self, examples=replace(self.examples, sources=sources))


def pack_bags(
    bags: pa.ChunkedArray | None, rows: IndexArray, *, sort_by_name: bool = True
) -> tuple[IndexArray, IndexArray]:
    """Returns `rows` ordered by bag, and the bags' offsets. If `bags` is None, every row is a unit.

    Bags are ordered by name if `sort_by_name`, and otherwise by their first rows.
    """
    if bags is None:
        return rows, np.arange(len(rows) + 1)
    values = bags.take(rows).combine_chunks()
    codes = encode_categories(values)[0] if sort_by_name else values.dictionary_encode().indices.to_numpy()
    sizes = np.bincount(codes)
    if len(sizes) and sizes.max() > _MAX_BAG_ROWS:
        raise PlacelensError(
            f"A bag has {sizes.max():,} rows; the maximum is {_MAX_BAG_ROWS:,}. Choose a finer --bag."
        )
    return rows[np.argsort(codes, kind="stable")], np.concatenate([[0], np.cumsum(sizes)])


@dataclass
class _RowSelection:
    """The rows that remain, ordered by unit, and an account of the others."""

    bags: pa.ChunkedArray | None
    order: IndexArray
    offsets: IndexArray
    excluded_rows: dict[ExclusionReason, int]
    notes: list[str]

    @property
    def first_rows(self) -> IndexArray:
        """The first row of each unit."""
        return self.order[self.offsets[:-1]]

    def exclude_units(self, is_excluded: NDArray[np.bool_], reason: ExclusionReason) -> None:
        is_row_excluded = np.repeat(is_excluded, np.diff(self.offsets))
        self.excluded_rows[reason] = int(is_row_excluded.sum())
        self.order, self.offsets = pack_bags(self.bags, self.order[~is_row_excluded])

    def check_unit_count(self) -> None:
        if (unit_count := len(self.offsets) - 1) < _MIN_UNITS:
            hint = " ".join(self.notes) or "Check --table, --where and --bag."
            raise PlacelensError(
                f"Training needs at least {_MIN_UNITS} {'rows' if self.bags is None else 'bags'} to learn "
                f"from, and there are {unit_count}. {hint}"
            )


def build_dataset(
    task: Task, rows: pa.Table, inputs: ModelInputs, id_order: IndexArray, label_unit: LabelUnit | None
) -> Dataset:
    """Builds the dataset from the rows that can be learned from, in `id_order`, and notes each exclusion."""
    selected_row_count = len(rows)
    rows = rows.take(id_order)
    row_keys = None if label_unit is None else label_unit.row_keys[id_order]
    labels = read_labels(rows, task.label)
    row_weights = read_weights(rows, task.weight) if task.weight else None
    sources, has_vector = inputs.open_sources(rows)
    selection = _select_rows(task, rows, labels, has_vector, row_weights)
    selection.check_unit_count()
    notes = selection.notes
    merged_classes = _list_merged_classes(rows[task.label], labels, notes)

    targets, classes = _encode_targets(task, labels.take(selection.first_rows))
    excluded_classes: list[ExcludedClass] = []
    min_class_size = None
    if classes:
        class_sizes = compute_class_sizes(targets, _index_label_units(row_keys, selection.first_rows))
        min_class_size = class_sizes.min_size
        excluded_classes = _list_small_classes(task, classes, class_sizes, label_unit, notes)
        if excluded_classes:
            selection.exclude_units(class_sizes.sizes[targets] < min_class_size, "small_class")
            selection.check_unit_count()
            targets, classes = _encode_targets(task, labels.take(selection.first_rows))
    elif task.kind is None and (targets == targets.round()).all():
        notes.append(f"{task.label} is treated as a number. If its values name classes, add --kind classes.")

    label_unit_indices = _index_label_units(row_keys, selection.first_rows)
    label_unit_record = None
    if label_unit and (label_unit_count := len(get_unique_values(label_unit_indices))) < len(targets):
        label_unit_record = label_unit.record.model_copy(update={"count": label_unit_count})
        notes.append(_describe_label_unit(task, label_unit_record))

    order = selection.order
    rows = rows.take(order)
    sources = [source.select_rows(order) for source in sources]
    for vector_set, source in zip(inputs.vector_sets, sources, strict=False):
        if missing_count := int((source.vector_indices < 0).sum()):
            notes.append(
                f"{missing_count:,} rows have no {vector_set.name} vector. The training mean stands in."
            )
    covariates = describe_covariates(rows, task.covariates)
    examples = Examples(
        sources=sources,
        difference=task.difference if inputs.is_paired else None,
        offsets=selection.offsets,
        covariates=encode_covariates(rows, covariates, selection.offsets),
        category_mask=compute_category_mask(covariates),
        targets=targets,
        class_count=len(classes),
        weights=None if row_weights is None else compute_unit_means(row_weights[order], selection.offsets),
    )
    record = PreparationRecord(
        selected_row_count=selected_row_count,
        excluded_rows=selection.excluded_rows,
        merged_classes=merged_classes,
        excluded_classes=excluded_classes,
        min_class_size=min_class_size,
        label_unit=label_unit_record,
    )
    return Dataset(
        task=task,
        rows=rows,
        examples=examples,
        classes=classes,
        covariates=covariates,
        label_unit_indices=label_unit_indices,
        record=record,
        notes=notes,
    )


def _select_rows(
    task: Task,
    rows: pa.Table,
    labels: pa.ChunkedArray,
    has_vector: NDArray[np.bool_],
    row_weights: NDArray[np.float64] | None,
) -> _RowSelection:
    """Leaves out rows without a label, vector, bag or weight, and bags within which the label varies."""
    bags = replace_blanks_with_null(rows[task.bag]) if task.bag else None
    requirements: list[tuple[ExclusionReason, str, NDArray[np.bool_]]] = [
        ("no_label", task.label, labels.is_valid().to_numpy()),
        ("no_vector", "vector (run `placelens embed`)", has_vector),
    ]
    if bags is not None:
        requirements.append(("no_bag", f"{task.bag}", bags.is_valid().to_numpy()))
    if row_weights is not None:
        requirements.append(("no_weight", f"{task.weight} above 0", row_weights > 0))
    excluded_rows: dict[ExclusionReason, int] = {}
    notes = []
    is_usable = np.ones(len(rows), bool)
    for reason, description, is_present in requirements:
        if excluded_count := int((is_usable & ~is_present).sum()):
            excluded_rows[reason] = excluded_count
            notes.append(f"Left out {excluded_count:,} of {len(rows):,} rows with no {description}.")
        is_usable &= is_present

    order, offsets = pack_bags(bags, np.flatnonzero(is_usable))
    selection = _RowSelection(bags, order, offsets, excluded_rows, notes)
    if bags is not None and len(order):
        is_mixed = find_mixed_units(encode_categories(labels.take(order))[0], offsets)
        if is_mixed.any():
            bag_names = format_list(bags.take(selection.first_rows[is_mixed]).to_pylist(), 5)
            notes.append(
                f"Left out {is_mixed.sum():,} bags within which the label {task.label} varies: {bag_names}."
            )
            selection.exclude_units(is_mixed, "mixed_bag")
    return selection


def _index_label_units(row_keys: IndexArray | None, first_rows: IndexArray) -> IndexArray:
    """Returns each unit's label unit, which is that of its first row. A unit without one is its own."""
    if row_keys is None:
        return np.arange(len(first_rows))
    keys = row_keys[first_rows]
    return np.where(keys < 0, keys.max() + 1 + np.arange(len(keys)), keys)


def _describe_label_unit(task: Task, unit: LabelUnitRecord) -> str:
    if unit.name == task.label:
        return (
            f"Rows with one value of {task.label} appear to be one region, so the split keeps each of "
            f"these {unit.count:,} groups whole."
        )
    origin = "is constant within" if unit.source == "detected" else "was assigned by"
    return f"{task.label} {origin} {unit.name}, so the split keeps each of its {unit.count:,} groups whole."


def _list_merged_classes(
    stored_labels: pa.ChunkedArray, labels: pa.ChunkedArray, notes: list[str]
) -> dict[str, list[str]]:
    """Returns the other spellings of each class that has any, and notes them."""
    if not pa.types.is_string(labels.type):
        return {}
    spellings = pa.table({"stored": stored_labels.cast(pa.string()), "name": labels})
    spellings = spellings.filter(pc.field("stored") != pc.field("name"))
    merged_classes: dict[str, list[str]] = {}
    for row in spellings.group_by(["name", "stored"]).aggregate([]).sort_by("stored").to_pylist():
        merged_classes.setdefault(row["name"], []).append(row["stored"])
    if merged_classes:
        changes = (f"{stored!r} as {name!r}" for name, others in merged_classes.items() for stored in others)
        notes.append(
            f"Labels that differ in case, spaces or Unicode form are merged: {format_list(changes, 5)}."
        )
    return merged_classes


def _list_small_classes(
    task: Task, classes: list[Any], class_sizes: ClassSizes, label_unit: LabelUnit | None, notes: list[str]
) -> list[ExcludedClass]:
    """Returns the classes that are too small to learn, and notes them. Raises unless two others remain."""
    small_classes = [
        ExcludedClass(name=name, example_count=size)
        for name, size in zip(classes, class_sizes.sizes.tolist(), strict=True)
        if size < class_sizes.min_size
    ]
    if not small_classes:
        return []
    noun = f"{label_unit.record.name} groups" if label_unit else "bags" if task.bag else "rows"
    names = format_list((f"{small.name!r} ({small.example_count})" for small in small_classes), 8)
    if len(classes) - len(small_classes) < 2:
        hint = " If each row was labelled individually, add --label-unit id." if label_unit else ""
        raise PlacelensError(
            f"{task.label} needs two classes with at least {class_sizes.min_size} {noun} each. "
            f"These have fewer: {names}.{hint}"
        )
    notes.append(
        f"Left out classes with fewer than {class_sizes.min_size} {noun}, too few to learn: {names}."
    )
    return small_classes


def read_weights(rows: pa.Table, column: str) -> NDArray[np.float64]:
    """Returns the sample weight of each row, with NaN where it is missing."""
    values = rows[column]
    if not any(
        test(values.type) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    ):
        raise PlacelensError(f"--weight {column} holds {values.type}, not numbers.")
    weights = values.cast(pa.float64(), safe=False).to_numpy()
    is_invalid = (weights < 0) | np.isinf(weights)
    if is_invalid.any():
        index = int(is_invalid.argmax())
        raise PlacelensError(
            f"--weight {column} must be finite and 0 or more, but is {weights[index]:g} in row "
            f"{rows['id'][index]}."
        )
    return weights


def find_mixed_units(values: IndexArray, offsets: IndexArray) -> NDArray[np.bool_]:
    """Returns the mask of units whose rows differ in `values`."""
    return np.minimum.reduceat(values, offsets[:-1]) != np.maximum.reduceat(values, offsets[:-1])


def read_labels(rows: pa.Table, column: str) -> pa.ChunkedArray:
    """Returns the labels as numbers, booleans or text, with one spelling per class and null for blanks."""
    labels = replace_blanks_with_null(rows[column])
    if pa.types.is_decimal(labels.type):
        return labels.cast(pa.float64())
    if _is_numeric(labels) or pa.types.is_boolean(labels.type):
        return labels
    return unify_class_names(labels.cast(pa.string()))


def infer_is_regression(task: Task, labels: pa.ChunkedArray) -> bool:
    """Returns whether `labels`, which has no nulls, are numbers. Raises if they cannot be learned."""
    if task.kind == "number" and not (_is_numeric(labels) or pa.types.is_boolean(labels.type)):
        raise PlacelensError(f"{task.label} holds {labels.type}, not numbers. Leave out --kind number.")
    values = labels.unique()
    if len(values) < 2:
        raise PlacelensError(f"{task.label} is always {values[0].as_py()!r}, so there is nothing to learn.")
    if task.kind is not None or not _is_numeric(labels):
        return task.kind == "number"
    return len(values) > _MAX_INFERRED_INTEGER_CLASSES or not values.equals(pc.round(values))


def _is_numeric(values: pa.ChunkedArray) -> bool:
    return pa.types.is_integer(values.type) or pa.types.is_floating(values.type)


def _encode_targets(task: Task, labels: pa.ChunkedArray) -> tuple[NDArray[Any], list[Any]]:
    """Returns class indices and the sorted classes, or in regression float values and no classes."""
    if infer_is_regression(task, labels):
        return labels.to_numpy().astype(np.float64), []
    targets, classes = encode_categories(labels)
    if len(classes) > min(_MAX_CLASSES, len(targets) // 2):
        raise PlacelensError(
            f"{task.label} has {len(classes):,} classes in {len(targets):,} examples. There can be at most "
            f"{_MAX_CLASSES:,}, with two examples each on average: merge or filter them."
        )
    return targets, classes.to_pylist()
