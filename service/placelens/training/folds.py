"""Stratified assignment of whole groups to folds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from placelens.utils.arrays import IndexArray

_MAX_GREEDY_GROUPS = 2_000


def compute_strata(targets: NDArray[Any], class_count: int) -> IndexArray:
    """Returns each unit's stratum: its class, or in regression the quintile of its target."""
    if class_count:
        return targets
    return np.searchsorted(np.quantile(targets, [0.2, 0.4, 0.6, 0.8]), targets)


def assign_folds(
    groups: IndexArray, strata: IndexArray, fold_weights: Sequence[float], rng: np.random.Generator
) -> IndexArray:
    """Returns each unit's fold. Each stratum is divided in proportion to `fold_weights`, and no group is."""
    _, first_units, unit_groups, group_sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    fractions = np.asarray(fold_weights) / np.sum(fold_weights)
    tiebreakers = rng.permutation(len(group_sizes))
    if group_sizes.max() == 1 or len(group_sizes) > _MAX_GREEDY_GROUPS:
        order = np.lexsort((tiebreakers, -group_sizes, strata[first_units]))
        group_folds = _assign_round_robin(order, fractions)
    else:
        stratum_counts = np.zeros((len(group_sizes), strata.max() + 1))
        np.add.at(stratum_counts, (unit_groups, strata), 1)
        group_folds = _assign_greedily(np.lexsort((tiebreakers, -group_sizes)), stratum_counts, fractions)

    # With few groups a fold can stay empty. It takes the smallest group of any fold that has more than one.
    for empty_fold in np.setdiff1d(np.arange(len(fractions)), group_folds):
        movable_groups = np.flatnonzero(np.bincount(group_folds)[group_folds] > 1)
        if len(movable_groups):
            group_folds[movable_groups[group_sizes[movable_groups].argmin()]] = empty_fold
    return group_folds[unit_groups]


def assign_anchored_folds(
    groups: IndexArray, anchors: IndexArray, strata: IndexArray, fold_weights: Sequence[float], seed: int
) -> IndexArray:
    """Assigns `groups` to folds, and then moves each unit to the fold of its unit in `anchors`.

    A change of a few anchors therefore moves only their units. If the moves halve a fold, the anchors' groups
    are assigned instead.
    """
    folds = assign_folds(groups, strata, fold_weights, np.random.default_rng(seed))
    sizes = np.bincount(folds, minlength=len(fold_weights))
    moved_sizes = np.bincount(folds[anchors], minlength=len(fold_weights))
    if (2 * moved_sizes > sizes).all():
        return folds[anchors]
    return assign_folds(groups[anchors], strata, fold_weights, np.random.default_rng(seed))


def _assign_round_robin(order: IndexArray, fractions: NDArray[np.float64]) -> IndexArray:
    """Assigns the groups in `order` by weighted round robin: a fold's frequency is its fraction."""
    group_count = len(order)
    turn_times = [(np.arange(int(group_count * fraction) + 2) + 0.5) / fraction for fraction in fractions]
    turn_folds = np.repeat(np.arange(len(fractions)), [len(times) for times in turn_times])
    group_folds = np.empty(group_count, np.int64)
    group_folds[order] = turn_folds[np.argsort(np.concatenate(turn_times), kind="stable")][:group_count]
    return group_folds


def _assign_greedily(
    order: IndexArray, stratum_counts: NDArray[np.float64], fractions: NDArray[np.float64]
) -> IndexArray:
    """Assigns each group in `order` to the fold where it adds least to the squared imbalance.

    `stratum_counts` has the shape (groups, strata).
    """
    group_loads = stratum_counts / np.maximum(stratum_counts.sum(0), 1)
    fold_loads = np.zeros((len(fractions), group_loads.shape[1]))
    group_folds = np.empty(len(order), np.int64)
    for group in order:
        load = group_loads[group]
        costs = ((fold_loads + load / 2) @ load + 1e-3 * load.sum() * fold_loads.sum(1)) / fractions
        group_folds[group] = costs.argmin()
        fold_loads[group_folds[group]] += load
    return group_folds
