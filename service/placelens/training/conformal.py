"""Split conformal prediction from held-out predictions (Vovk 2012 for the class-conditional sets)."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from placelens.utils.arrays import IndexArray

DEFAULT_COVERAGE = 0.9


def compute_conformal_quantile(errors: NDArray[Any], coverage: float) -> float:
    """Returns the bound on a new error that holds with probability `coverage`, given exchangeable `errors`.

    It is infinite if `errors` has fewer than coverage / (1 - coverage) entries.
    """
    rank = math.ceil(round((len(errors) + 1) * coverage, 9))
    return float(np.partition(errors, rank - 1)[rank - 1]) if 0 < rank <= len(errors) else math.inf


def compute_class_thresholds(targets: IndexArray, scores: NDArray[Any], coverage: float) -> NDArray[Any]:
    """Returns the minimum probability at which each class enters a set. `scores` is (units, classes)."""
    return np.array(
        [
            -compute_conformal_quantile(-scores[targets == class_index, class_index], coverage)
            for class_index in range(scores.shape[1])
        ]
    )


def find_set_members(scores: NDArray[Any], thresholds: NDArray[Any]) -> NDArray[np.bool_]:
    """Returns where `scores`, of shape (units, classes), reach their class's entry in `thresholds`."""
    return scores >= thresholds.astype(scores.dtype)


def build_prediction_sets(is_member: NDArray[np.bool_], classes: Sequence[Any]) -> pa.Array:
    """Returns each unit's list of the `classes` that `is_member`, of shape (units, classes), selects."""
    offsets = np.concatenate([[0], np.cumsum(is_member.sum(1))])
    class_indices = np.broadcast_to(np.arange(len(classes), dtype=np.int16), is_member.shape)[is_member]
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), pa.array(classes).take(class_indices))
