"""The units on which the baselines are fitted and tested, with their folds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from placelens.training.examples import Examples
from placelens.utils.arrays import IndexArray

# Each fold's outputs for every unit of a sample, of shape (folds, units, outputs).
FoldOutputs = NDArray[np.float32]

_MIN_UNITS = 2_000
_MAX_UNITS = 50_000
_MAX_OUTPUT_VALUES = 10_000_000  # limits the size of a `FoldOutputs`


@dataclass(frozen=True)
class BaselineSample:
    """All units of a task, or a random sample of a large one. Indices refer to `units`."""

    units: IndexArray
    # (units, outputs): standardised values, an indicator of the second of two classes, or one-hot classes.
    targets: NDArray[np.float32]
    weights: NDArray[np.float32]  # with a mean of 1
    training_masks: NDArray[np.bool_]  # (folds, units)
    test_indices: list[IndexArray]  # by fold
    target_mean: float = 0
    target_scale: float = 1

    @cached_property
    def held_out_indices(self) -> IndexArray:
        """The test units' indices, fold after fold."""
        return np.concatenate(self.test_indices)

    @cached_property
    def held_out_folds(self) -> IndexArray:
        """The fold of each of `held_out_indices`."""
        return np.repeat(np.arange(len(self.test_indices)), [len(indices) for indices in self.test_indices])

    def select_held_out(self, outputs: FoldOutputs) -> NDArray[np.float32]:
        """Returns each test unit's outputs from the fold that tests it."""
        return outputs[self.held_out_folds, self.held_out_indices]

    def compute_unit_errors(self, held_out_outputs: NDArray[Any]) -> NDArray[np.float32]:
        """Returns each test unit's weighted squared error, which for classes is the Brier score."""
        errors = held_out_outputs - self.targets[self.held_out_indices]
        return self.weights[self.held_out_indices] * np.einsum("uo,uo->u", errors, errors)

    def compute_error(self, held_out_outputs: NDArray[Any]) -> float:
        """Returns the sum of `compute_unit_errors`."""
        return float(self.compute_unit_errors(held_out_outputs).sum(dtype=np.float64))


def draw_sample(
    examples: Examples, training_units: Sequence[IndexArray], test_units: Sequence[IndexArray], seed: int
) -> BaselineSample:
    """Samples the units of a split, which `training_units` and `test_units` give by fold."""
    output_count = examples.class_count if examples.class_count > 2 else 1
    max_units = int(np.clip(_MAX_OUTPUT_VALUES // (output_count * len(test_units)), _MIN_UNITS, _MAX_UNITS))
    rng = np.random.default_rng(seed)
    is_tested = np.zeros(examples.unit_count, bool)
    is_tested[np.concatenate(test_units)] = True
    # The two are sampled separately, so that a small test set in a large table stays whole.
    strata = [np.flatnonzero(is_tested), np.flatnonzero(~is_tested)]
    units = np.sort(np.concatenate([rng.permutation(stratum)[:max_units] for stratum in strata]))
    sample_indices = np.full(examples.unit_count, -1)
    sample_indices[units] = np.arange(len(units))

    def find_sample_indices(fold_units: IndexArray) -> IndexArray:
        indices = sample_indices[fold_units]
        return indices[indices >= 0]

    training_masks = np.zeros((len(training_units), len(units)), bool)
    for mask, fold_units in zip(training_masks, training_units, strict=True):
        mask[find_sample_indices(fold_units)] = True

    targets = examples.targets[units, None]
    mean = 0.0
    scale = 1.0
    if not examples.class_count:
        mean = float(targets.mean())
        scale = float(targets.std()) or 1.0
    elif examples.class_count > 2:
        targets = targets == np.arange(examples.class_count)
    weights = examples.get_unit_weights(units)
    return BaselineSample(
        units=units,
        targets=((targets - mean) / scale).astype(np.float32),
        weights=(weights / weights.mean()).astype(np.float32),
        training_masks=training_masks,
        test_indices=[find_sample_indices(fold_units) for fold_units in test_units],
        target_mean=mean,
        target_scale=scale,
    )
