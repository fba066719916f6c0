"""Detects captions that state their own class, which a model would read instead of learning the task."""

import shlex

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from placelens.store import Store, VectorSet
from placelens.store.names import find_column
from placelens.training.inputs import ModelInputs
from placelens.training.label_lineage import read_aligned_columns
from placelens.training.task import Dataset
from placelens.utils.arrays import IndexArray, rank_within_groups
from placelens.utils.errors import PlacelensError

_SAMPLE_SIZE = 3_000
_MIN_Z_SCORE = 3
_MIN_LEAKING_FRACTION = 0.005
_MASK_FILE = "class-names.txt"


def reject_class_names_in_captions(store: Store, dataset: Dataset, inputs: ModelInputs) -> None:
    """Raises if the captions of a text vector set, after its mask, name their class more than by chance."""
    if not dataset.classes or not isinstance(dataset.classes[0], str):
        return
    for vector_set in inputs.vector_sets:
        column = vector_set.text_column
        if not column or not find_column(column, store.list_columns(vector_set.table)):
            continue
        row_classes = dataset.examples.targets[dataset.row_unit_indices]
        rows = _sample_classes_equally(row_classes)
        class_indices = row_classes[rows].tolist()
        for id_column in inputs.id_columns:
            ids = dataset.rows[id_column].take(rows).cast(pa.string())
            captions = read_aligned_columns(store, vector_set.table, [column], ids)[column].cast(pa.string())
            names = [dataset.classes[index] for index in class_indices]
            if fraction := _measure_leak(captions.fill_null("").to_pylist(), names, _get_mask(vector_set)):
                raise PlacelensError(_describe_leak(store, dataset, vector_set, fraction))


def _sample_classes_equally(row_classes: IndexArray) -> IndexArray:
    """Returns rows in random order, with as many of a rare class as of a common one if it has them."""
    rng = np.random.default_rng(0)
    ranks = rank_within_groups(row_classes, rng.permutation(len(row_classes)))
    return rng.permutation(np.argsort(ranks, kind="stable")[:_SAMPLE_SIZE])


def _get_mask(vector_set: VectorSet) -> list[str]:
    return list((vector_set.encoder or {}).get("mask") or [])


def _measure_leak(captions: list[str], class_names: list[str], mask: list[str]) -> float:
    """Returns the fraction of `captions` that name their class, or 0 if chance explains it.

    The rows are in random order. A class name can be a common word, such as "other", so each caption is also
    searched for the class of the preceding row, and the two counts are compared by McNemar's test.
    """
    from placelens.encoders.text import create_text_masker

    apply_mask = create_text_masker(mask)
    embedded_texts = [apply_mask(caption) for caption in captions]
    maskers = {name: create_text_masker([name]) for name in set(class_names)}

    def find_mentions(names: list[str]) -> NDArray[np.bool_]:
        return np.array(
            [maskers[name](text) != text for name, text in zip(names, embedded_texts, strict=True)]
        )

    names_own_class = find_mentions(class_names)
    names_other_class = find_mentions(class_names[-1:] + class_names[:-1])
    excess = names_own_class.astype(np.int64) - names_other_class
    _, class_indices, class_sizes = np.unique(class_names, return_inverse=True, return_counts=True)
    mean_class_excess = np.mean(np.bincount(class_indices, excess) / class_sizes)
    standard_error = np.sqrt(np.count_nonzero(names_own_class != names_other_class))
    is_leaking = excess.sum() > _MIN_Z_SCORE * standard_error and mean_class_excess > _MIN_LEAKING_FRACTION
    return float(names_own_class.mean()) if is_leaking else 0


def _describe_leak(store: Store, dataset: Dataset, vector_set: VectorSet, fraction: float) -> str:
    """Returns the error message, with the shell command that embeds the captions without the class names."""
    phrases = shlex.join(dict.fromkeys([*_get_mask(vector_set), *dataset.classes]))
    masked_name = f"{vector_set.name}-masked"
    options = {
        "--store": store.uri,
        "--table": vector_set.table,
        "--text": vector_set.text_column,
        "--encoder": vector_set.name,
        "--mask": _MASK_FILE,
        "--as": masked_name,
    }
    arguments = " ".join(f"{option} {shlex.quote(str(value))}" for option, value in options.items())
    return (
        f"In {fraction:.0%} of the rows checked, {vector_set.text_column} contains the name of the row's "
        f"class, so {vector_set.name!r} would leak {dataset.task.label}. Mask the names with\n"
        f"`printf '%s\\n' {phrases} > {_MASK_FILE} && placelens embed {arguments}`\n"
        f"and use {masked_name!r} as --encoder. In a study file, give the embed step "
        f'mask = ["column:{dataset.task.table}.{dataset.task.label}"].'
    )
