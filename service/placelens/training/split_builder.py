"""Applies a `SplitRule` to a dataset."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from placelens.store.database import align_rows
from placelens.training.features import encode_categories, replace_blanks_with_null
from placelens.training.folds import assign_anchored_folds, compute_strata
from placelens.training.leakage import UnitKeys, build_unit_keys, merge_groups, to_string_keys
from placelens.training.spatial_blocks import assign_spatial_blocks
from placelens.training.splits import MAX_FOLDS, NEVER_TESTED, Split, SplitRule, TuningOverlap
from placelens.training.task import Dataset, find_mixed_units
from placelens.utils.arrays import IndexArray, find_indices, get_unique_values
from placelens.utils.errors import PlacelensError, format_list

_PREDEFINED_KINDS = ("column", "leave-out", "test", "same")
# The values of a `column:` split that mark rows as never tested.
_UNTESTED_VALUES = ("train", "training", "val", "valid", "validation", "dev", "-1")
_MIN_TEST_UNITS = 4
_MIN_UNITS_WITHOUT_COPIES = 8
_MIN_FRACTION_WITHOUT_COPIES = 0.1


@dataclass(frozen=True)
class _RowFolds:
    """Folds that the user's data defines, by row."""

    fold_indices: IndexArray
    fold_names: list[str]
    description: str


def make_split(
    dataset: Dataset,
    rule: SplitRule,
    leakage_groups: IndexArray,
    *,
    seed: int,
    notes: list[str],
    reference_rows: pa.Table | None = None,
    overlap: TuningOverlap | None = None,
    key_groups: IndexArray | None = None,
) -> Split:
    """Assigns the units of `dataset` to folds, and appends warnings to `notes`.

    `reference_rows` has the `id` of each row that matches a `test:` predicate, or is the `rows` table of the
    run in `same:`. With `overlap`, units that the tuned encoder has seen are never tested. With
    `key_groups`, the leakage groups without copies, only units that have a copy depend on the encoder.
    """
    split = None
    if overlap and rule.kind == "auto":
        split = _make_encoder_holdout_split(dataset, rule, leakage_groups, overlap)
    if split is None:
        if rule.kind in _PREDEFINED_KINDS:
            split = _make_predefined_split(dataset, rule, leakage_groups, reference_rows, notes)
        else:
            key_groups = leakage_groups if key_groups is None else key_groups
            split = _make_stratified_split(dataset, rule, leakage_groups, key_groups, seed, notes)
    if overlap:
        split = _exclude_seen_groups(dataset, rule, split, overlap, notes)
    return split


def exclude_unmerged_copies(split: Split, unmerged_copies: list[IndexArray], notes: list[str]) -> Split:
    """Leaves out of each fold's training data the units that have a copy among its test units.

    A fold that would have too little left keeps them, with a note.
    """
    if not unmerged_copies:
        return split
    units = np.concatenate(unmerged_copies)
    copy_indices = np.repeat(np.arange(len(unmerged_copies)), [len(copies) for copies in unmerged_copies])
    excluded_units = []
    leaking_folds = []
    for fold, name in enumerate(split.fold_names):
        training_units = split.get_training_units(fold)
        is_tested = np.isin(copy_indices, copy_indices[split.fold_indices[units] == fold])
        copied_units = np.intersect1d(units[is_tested], training_units)
        min_count = max(_MIN_UNITS_WITHOUT_COPIES, _MIN_FRACTION_WITHOUT_COPIES * len(training_units))
        if len(copied_units) and len(training_units) - len(copied_units) < min_count:
            leaking_folds.append(name)
            copied_units = copied_units[:0]
        excluded_units.append(copied_units)
    if leaking_folds:
        notes.append(
            f"Copies of test photos are in most training rows of fold {format_list(leaking_folds)}. "
            "Unless they are placeholders, the metrics are optimistic. See `placelens duplicates`."
        )
    return split.exclude_from_training(excluded_units)


def check_training_units(dataset: Dataset, split: Split) -> None:
    """Raises `PlacelensError` if a fold has nothing to train on."""
    for fold, name in enumerate(split.fold_names):
        if len(split.get_training_units(fold)):
            continue
        hint = "Change --split or --where."
        if split.buffered_fraction:
            hint = f"Reduce --buffer-metres from {split.buffer_metres:,.0f}."
        elif (label_unit := dataset.record.label_unit) and (split.fold_indices != fold).any():
            hint = (
                f"It tests rows of every {label_unit.name} group, and a group shares one label. Use --split "
                "auto, or --label-unit id if each row was labelled individually."
            )
        raise PlacelensError(f"Fold {name} leaves nothing to train on. {hint}")


def collect_split_warnings(dataset: Dataset, split: Split) -> list[str]:
    """Returns notes on missing classes, on units excluded from training and on oversized leakage groups."""
    unit_count = dataset.examples.unit_count
    class_indices = np.arange(len(dataset.classes))
    excluded_count = 0
    missing_by_subset: dict[str, list[str]] = {"training": [], "test": []}
    for fold, name in enumerate(split.fold_names):
        subsets = {"training": split.get_training_units(fold), "test": split.get_test_units(fold)}
        excluded_count += unit_count - sum(map(len, subsets.values()))
        if not dataset.classes:
            continue
        for subset, units in subsets.items():
            missing_indices = np.setdiff1d(class_indices, dataset.examples.targets[units])
            if len(missing_indices):
                class_names = format_list((dataset.classes[index] for index in missing_indices), 4)
                missing_by_subset[subset].append(f"fold {name} lacks {class_names}")

    notes = [
        f"A class is missing from {subset} rows: {'; '.join(descriptions[:5])}."
        for subset, descriptions in missing_by_subset.items()
        if descriptions
    ]
    excluded_count -= split.buffered_count
    if excluded_count:
        label_unit = dataset.record.label_unit
        shared = f"{label_unit.name} group, site" if label_unit else "site"
        notes.append(
            f"Kept {excluded_count:,} {dataset.unit_noun} out of training because they share a {shared}, "
            "post or photo with a test row."
        )
    max_group_size = np.bincount(split.leakage_groups).max()
    if max_group_size > max(unit_count / 3, np.bincount(dataset.label_unit_indices).max()):
        notes.append(
            f"Sites, posts or duplicates tie {max_group_size:,} of {unit_count:,} {dataset.unit_noun} "
            "into one group."
        )
    return notes


def _make_encoder_holdout_split(
    dataset: Dataset, rule: SplitRule, leakage_groups: IndexArray, overlap: TuningOverlap
) -> Split | None:
    """Returns the tuned encoder's own hold-out, or None if it covers too little of this task.

    In that case it is better to split all the units that the encoder has not seen.
    """
    is_testable = overlap.held_out_mask & ~overlap.trained_or_validated_mask
    if is_testable.sum() < max(_MIN_TEST_UNITS, rule.test_share * len(leakage_groups) / 10):
        return None
    groups = merge_groups(leakage_groups, build_unit_keys(dataset, [overlap.held_out_groups]))
    return Split(
        kind="holdout",
        description=f"the hold-out of encoder {overlap.encoder_name}",
        fold_indices=np.where(np.isin(groups, groups[is_testable]), 0, NEVER_TESTED),
        fold_names=["0"],
        groups=groups,
        leakage_groups=leakage_groups,
        block_metres=overlap.block_metres,
    )


def _exclude_seen_groups(
    dataset: Dataset, rule: SplitRule, split: Split, overlap: TuningOverlap, notes: list[str]
) -> Split:
    """Marks as never tested every group of which the tuned encoder has seen any unit."""
    is_in_fold = split.fold_indices >= 0
    is_seen = np.isin(split.groups, split.groups[overlap.trained_or_validated_mask]) & is_in_fold
    if not is_seen.any():
        return split
    is_tested = is_in_fold & ~is_seen
    if is_tested.sum() < _MIN_TEST_UNITS:
        column = dataset.task.bag or rule.group_column
        hint = f"--split group-holdout:{column}" if column else "the same --split as this run"
        raise PlacelensError(
            f"Encoder {overlap.encoder_name} was tuned on these {dataset.unit_noun} or their groups, which "
            f"leaves {is_tested.sum()} to test on. Tune it again with {hint}."
        )
    notes.append(
        f"{is_seen.sum():,} {dataset.unit_noun} are not tested, since encoder {overlap.encoder_name} was "
        "tuned on them or on their groups."
    )
    remaining_folds = np.unique(split.fold_indices[is_tested])
    return replace(
        split,
        fold_indices=np.where(is_tested, np.searchsorted(remaining_folds, split.fold_indices), NEVER_TESTED),
        fold_names=[split.fold_names[fold] for fold in remaining_folds],
    )


def _make_stratified_split(
    dataset: Dataset,
    rule: SplitRule,
    leakage_groups: IndexArray,
    key_groups: IndexArray,
    seed: int,
    notes: list[str],
) -> Split:
    """Randomly assigns whole groups to folds: leakage groups, a column's values or spatial blocks."""
    blocks = None if rule.column else assign_spatial_blocks(dataset, key_groups, rule)
    kind = rule.kind
    if kind == "auto" and blocks is None:
        kind = "holdout" if rule.once else "kfold"
    elif kind == "auto":
        kind = "spatial-holdout" if rule.once else "spatial"

    groups = movable_groups = key_groups
    subgroups = None
    label_unit = dataset.record.label_unit
    grouping = f"by {label_unit.name}" if label_unit else "stratified"
    block_metres = None
    if rule.column:
        column_keys = build_unit_keys(dataset, [to_string_keys(dataset.rows[rule.column])])
        if missing_count := int((column_keys.keys < 0).sum()):
            notes.append(
                f"{missing_count:,} rows have no {rule.column}, and are dealt to folds on their own."
            )
        groups = movable_groups = merge_groups(key_groups, column_keys)
        grouping = f"by {rule.column}"
    elif kind.startswith("spatial"):
        if blocks is None:
            raise PlacelensError(
                "A spatial split needs lat and lon columns with at least two distinct locations."
            )
        groups = blocks.groups
        subgroups = blocks.subgroups
        block_metres = blocks.block_metres
        grouping = f"by spatial blocks of {block_metres:,.0f} m"
        if blocks.unlocated_unit_count:
            notes.append(
                f"{blocks.unlocated_unit_count:,} {dataset.unit_noun} have no coordinates, and are dealt to "
                "folds on their own."
            )
    elif blocks is not None:
        notes.append(
            "These rows have coordinates, and a split that ignores them flatters. Try --split spatial."
        )

    anchors = _find_anchor_units(movable_groups, leakage_groups)
    group_count = len(get_unique_values(groups[anchors]))
    if group_count < 2:
        raise PlacelensError(
            f"All {dataset.unit_noun} fall in one group ({grouping}, with sites, posts and duplicates)."
        )
    strata = compute_strata(dataset.examples.targets, dataset.examples.class_count)
    if kind.endswith("holdout"):
        fold_count = 1
        subsets = assign_anchored_folds(groups, anchors, strata, [rule.test_share, 1 - rule.test_share], seed)
        fold_indices = np.where(subsets == 0, 0, NEVER_TESTED)
        description = f"{rule.test_share:.0%} held out, {grouping}"
    else:
        fold_count = min(rule.folds, group_count)
        if fold_count < rule.folds:
            notes.append(f"There are only {group_count} groups, so there are {group_count} folds.")
        fold_indices = assign_anchored_folds(groups, anchors, strata, [1] * fold_count, seed)
        description = f"{fold_count} folds, {grouping}"
    return Split(
        kind=kind,
        description=description,
        fold_indices=fold_indices,
        fold_names=[str(fold) for fold in range(fold_count)],
        groups=(groups if subgroups is None else subgroups)[anchors],
        leakage_groups=leakage_groups,
        block_metres=block_metres,
    )


def _find_anchor_units(groups: IndexArray, leakage_groups: IndexArray) -> IndexArray:
    """Returns, for each unit, the first unit of the largest of the `groups` that its leakage group links."""
    units = np.arange(len(groups))
    if np.array_equal(groups, leakage_groups):
        return units
    linked_groups = merge_groups(groups, UnitKeys(units, leakage_groups))
    order = np.argsort(-np.bincount(groups)[groups], kind="stable")
    return order[np.unique(linked_groups[order], return_index=True)[1]][linked_groups]


def _make_predefined_split(
    dataset: Dataset,
    rule: SplitRule,
    leakage_groups: IndexArray,
    reference_rows: pa.Table | None,
    notes: list[str],
) -> Split:
    """Takes the folds from a column, a predicate or another run."""
    groups = leakage_groups
    if reference_rows is None:
        row_folds = read_column_folds(dataset.rows, rule, notes)
    elif rule.kind == "test":
        is_tested = find_indices(dataset.rows["id"], reference_rows["id"]) >= 0
        row_folds = _RowFolds(np.where(is_tested, 0, NEVER_TESTED), ["0"], f"tested where {rule.argument}")
    else:
        run_rows = align_rows(reference_rows.select(["id", "fold", "group"]), dataset.rows["id"])
        row_folds = _read_run_folds(run_rows, rule.argument, notes)
        groups = merge_groups(leakage_groups, build_unit_keys(dataset, [run_rows["group"]]))

    offsets = dataset.examples.offsets
    is_divided = find_mixed_units(row_folds.fold_indices, offsets)
    if is_divided.any():
        example_bag = dataset.unit_ids[int(is_divided.argmax())]
        raise PlacelensError(
            f"The split divides {is_divided.sum():,} bags, such as {example_bag}. "
            "Give all rows of a bag the same fold."
        )
    fold_indices = row_folds.fold_indices[offsets[:-1]]
    fold_count = len(row_folds.fold_names) if (fold_indices >= 0).any() else 0
    if not 1 <= fold_count <= MAX_FOLDS:
        raise PlacelensError(
            f"--split '{rule.kind}:{rule.argument}' gives {fold_count} folds with test rows; "
            f"it must give from 1 to {MAX_FOLDS}."
        )
    if rule.kind == "leave-out":
        groups = np.where(fold_indices >= 0, fold_indices, fold_count + leakage_groups)
    return Split(
        kind=rule.kind,
        description=row_folds.description,
        fold_indices=fold_indices,
        fold_names=row_folds.fold_names,
        groups=groups,
        leakage_groups=leakage_groups,
    )


def read_column_folds(rows: pa.Table, rule: SplitRule, notes: list[str]) -> _RowFolds:
    """Makes a fold of each value of the rule's column. A `column:` split skips `_UNTESTED_VALUES`."""
    column = rule.argument
    values = replace_blanks_with_null(rows[column])
    if values.null_count:
        notes.append(f"{values.null_count:,} rows have no {column}. They are trained on and never tested.")
    codes, categories = encode_categories(values)
    names = [str(category) for category in categories.to_pylist()]
    is_tested = [name.strip().lower() not in _UNTESTED_VALUES for name in names]
    fold_count = sum(is_tested) if rule.kind == "column" else len(names)
    if not 1 <= fold_count <= MAX_FOLDS:
        raise PlacelensError(
            f"--split {rule.kind}:{column} gives {fold_count:,} folds with test rows, but must give 1 to "
            f"{MAX_FOLDS}; {column} has the values {format_list(names)}."
        )
    if len(names) == 1 and not values.null_count:
        raise PlacelensError(
            f"--split {rule.kind}:{column} leaves nothing to train on, because {column} is always {names[0]}."
        )
    if rule.kind != "column" or all(is_tested):
        return _RowFolds(codes, names, f"each {column} left out in turn")
    test_names = [name for name, is_test_name in zip(names, is_tested, strict=True) if is_test_name]
    is_tested.append(False)  # the code of null, -1, selects this last entry
    folds_by_code = np.where(is_tested, np.cumsum(is_tested) - 1, NEVER_TESTED)
    return _RowFolds(folds_by_code[codes], test_names, f"tested where {column} is {format_list(test_names)}")


def _read_run_folds(run_rows: pa.Table, run_name: str, notes: list[str]) -> _RowFolds:
    """Takes the folds from another run's `rows` table, aligned with the dataset. New rows are null in it."""
    if new_count := run_rows["id"].null_count:
        notes.append(f"{new_count:,} rows are new since run {run_name}, and never tested.")
    stored_folds = run_rows["fold"]
    codes, folds = encode_categories(pc.if_else(pc.equal(stored_folds, NEVER_TESTED), None, stored_folds))
    return _RowFolds(codes, [str(fold) for fold in folds.to_pylist()], f"the folds of run {run_name}")
