"""Finds the classes that have too few examples to be learned and tested."""

from typing import NamedTuple

import numpy as np

from placelens.utils.arrays import IndexArray, get_unique_values

_MIN_SIZE = 2  # one example to train on and one to test
_USUAL_MIN_SIZE = 5  # one for each of the default folds
_LARGE_TASK_MIN_SIZE = 10
_LARGE_TASK_FRACTION = 0.01


class ClassSizes(NamedTuple):
    """The number of label units in each class, and the number that a class needs."""

    sizes: IndexArray
    min_size: int


def compute_class_sizes(targets: IndexArray, label_unit_indices: IndexArray) -> ClassSizes:
    """Counts the label units of each class in `targets`, which has two or more classes.

    The minimum is relative to the size of the median example's class, so a task with few examples of every
    class keeps them. It exceeds the size of the second largest class only if that has a single example.
    """
    class_count = targets.max() + 1
    sizes = np.bincount(get_unique_values(label_unit_indices * class_count + targets) % class_count)
    ordered_sizes = np.sort(sizes)
    typical_size = ordered_sizes[np.searchsorted(ordered_sizes.cumsum(), sizes.sum() / 2)]
    min_size = max(
        min(_USUAL_MIN_SIZE, np.ceil(typical_size / 2)),
        min(_LARGE_TASK_MIN_SIZE, typical_size * _LARGE_TASK_FRACTION),
    )
    return ClassSizes(sizes, max(_MIN_SIZE, int(min(min_size, ordered_sizes[-2]))))
