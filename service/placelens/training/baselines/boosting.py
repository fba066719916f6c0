"""Gradient-boosted regression trees on histograms, with one output per class."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from placelens.training.baselines.sample import BaselineSample, FoldOutputs
from placelens.utils.arrays import IndexArray

_BIN_COUNT = 64
_DEPTH = 4
_LEARNING_RATE = 0.25
_LEAF_PENALTY = 10.0  # shrinks the value of a leaf with few units
_MAX_ROUNDS = 100
_EARLY_STOPPING_ROUNDS = 3
_MIN_RELATIVE_IMPROVEMENT = 1e-3
_MAX_COLUMNS_PER_TREE = 12
_MAX_SPLIT_OUTPUTS = 3  # splits are searched on random projections of more outputs (as in SketchBoost)


def boost_residuals(sample: BaselineSample, outputs: FoldOutputs, columns: NDArray[Any]) -> FoldOutputs:
    """Adds trees on `columns` to `outputs` for as long as they lower the held-out squared error."""
    rng = np.random.default_rng(0)
    bins = np.stack([_assign_bins(column) for column in columns.T])
    weights = np.where(sample.training_masks, sample.weights, 0).astype(np.float64)
    output_count = outputs.shape[2]
    best_outputs = outputs
    best_error = sample.compute_error(sample.select_held_out(outputs))
    best_round = -1
    for round_index in range(_MAX_ROUNDS):
        # (outputs, folds, units)
        gradients = np.moveaxis(sample.targets - outputs, 2, 0) * weights
        split_gradients = gradients
        if output_count > _MAX_SPLIT_OUTPUTS:
            split_gradients = np.tensordot(rng.normal(size=(_MAX_SPLIT_OUTPUTS, output_count)), gradients, 1)
        tree_bins = bins[rng.permutation(len(bins))[:_MAX_COLUMNS_PER_TREE]]
        leaves = _grow_trees(tree_bins, split_gradients, weights)
        sums = np.stack([np.bincount(leaves.ravel(), gradient.ravel()) for gradient in gradients], 1)
        values = sums / (np.bincount(leaves.ravel(), weights.ravel())[:, None] + _LEAF_PENALTY)
        outputs = outputs + (_LEARNING_RATE * values).astype(np.float32)[leaves]

        error = sample.compute_error(sample.select_held_out(outputs))
        if error < best_error * (1 - _MIN_RELATIVE_IMPROVEMENT):
            best_outputs = outputs
            best_error = error
            best_round = round_index
        elif round_index - best_round >= _EARLY_STOPPING_ROUNDS:
            break
    return best_outputs


def _assign_bins(values: NDArray[Any]) -> IndexArray:
    """Returns each value's bin: its rank among few distinct values, and otherwise its quantile."""
    edges = np.unique(values)[1:]
    if len(edges) >= _BIN_COUNT:
        edges = np.quantile(values, np.arange(1, _BIN_COUNT) / _BIN_COUNT)
    return np.searchsorted(edges, values, "right")


def _grow_trees(bins: IndexArray, gradients: NDArray[np.float64], weights: NDArray[np.float64]) -> IndexArray:
    """Grows one tree per fold, level by level, and returns the leaves, of shape (folds, units).

    `bins` has the shape (columns, units). Leaves are numbered across all the trees.
    """
    fold_count, unit_count = weights.shape
    nodes = np.repeat(np.arange(fold_count)[:, None], unit_count, 1)
    for level in range(_DEPTH):
        node_count = fold_count << level
        node_offsets = nodes * _BIN_COUNT
        gains = np.empty((node_count, len(bins), _BIN_COUNT))
        for column, column_bins in enumerate(bins):
            cells = (node_offsets + column_bins).ravel()
            histograms = [
                np.bincount(cells, values.ravel(), node_count * _BIN_COUNT)
                for values in (weights, *gradients)
            ]
            left_sums = np.reshape(histograms, (-1, node_count, _BIN_COUNT)).cumsum(2)
            gains[:, column] = _score_leaves(left_sums) + _score_leaves(left_sums[:, :, -1:] - left_sums)
        split_columns, thresholds = np.divmod(gains.reshape(node_count, -1).argmax(1), _BIN_COUNT)
        nodes = 2 * nodes + (np.take_along_axis(bins, split_columns[nodes], 0) > thresholds[nodes])
    return nodes


def _score_leaves(sums: NDArray[np.float64]) -> NDArray[np.float64]:
    """Returns the reduction in squared error, from a leaf's total weight followed by its gradient sums."""
    return np.square(sums[1:]).sum(0) / (sums[0] + _LEAF_PENALTY)
