"""Leaves the units near a test fold out of its training data, so that no label can be interpolated."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from placelens.training.label_range import estimate_label_range
from placelens.training.spatial_blocks import compute_positions
from placelens.training.splits import Split
from placelens.training.task import Dataset
from placelens.utils.arrays import IndexArray
from placelens.utils.errors import PlacelensError

# Photos this close show the same scene, whatever the label is. Small blocks get a tenth of their side.
_MIN_BUFFER_METRES = 100
_MIN_BUFFER_BLOCKS = 0.1
_MAX_REMOVED_FRACTION = 0.5
_MAX_REMOVED_CLASS_FRACTION = 0.75  # of each of the two largest classes
_MIN_REMAINING_UNITS = 20
_MAX_UNITS_FOR_EXACT_DISTANCES = 50_000
_CELLS_PER_BUFFER = 64
_GRID_SHAPE = (2**20,) * 3


class _Locations(NamedTuple):
    """The distinct locations of units."""

    points: NDArray[np.float64]
    unit_indices: IndexArray  # each unit's index into `points`, or -1
    error_metres: float  # the most by which a distance between points exceeds that between their units


class _NearUnits(NamedTuple):
    """The training units of one fold that are near its test units."""

    units: IndexArray
    distances_metres: NDArray[np.float32]


def apply_spatial_buffer(dataset: Dataset, split: Split, buffer_metres: float | None) -> Split:
    """Returns `split` with a buffer of `buffer_metres`. A bag is located at the mean of its rows.

    If `buffer_metres` is None, a split by spatial blocks gets the range of the label's spatial
    autocorrelation, reduced until every fold keeps enough to train on. Other splits get no buffer.
    """
    block_metres = split.block_metres
    if buffer_metres == 0 or (buffer_metres is None and block_metres is None):
        return replace(split, buffer_metres=buffer_metres)
    positions = compute_positions(dataset.rows, dataset.examples.offsets)
    if positions is None:
        if buffer_metres is None:
            return split
        raise PlacelensError(f"--buffer-metres needs lat and lon values, which {dataset.task.table!r} lacks.")

    folds = range(len(split.fold_names))
    if buffer_metres is None:
        assert block_metres is not None
        min_metres = min(_MIN_BUFFER_METRES, _MIN_BUFFER_BLOCKS * block_metres)
        max_metres = max(min_metres, estimate_label_range(dataset, positions, block_metres))
        near_units = _find_near_units(split, positions, max_metres)
        limits = [_get_max_affordable_metres(dataset, split, fold, near_units[fold]) for fold in folds]
        buffer_metres = _round_down(min(max_metres, *limits))
    else:
        near_units = _find_near_units(split, positions, buffer_metres)
    buffered_units = [near.units[near.distances_metres < buffer_metres] for near in near_units]
    fractions = [len(buffered_units[fold]) / max(len(split.get_training_units(fold)), 1) for fold in folds]
    return replace(
        split.exclude_from_training(buffered_units),
        description=f"{split.description}, with a buffer of {buffer_metres:,.0f} m"
        if buffer_metres
        else split.description,
        buffer_metres=buffer_metres,
        buffered_count=sum(map(len, buffered_units)),
        buffered_fraction=float(np.mean(fractions)),
    )


def find_units_near_rows(dataset: Dataset, rows: pa.Table, buffer_metres: float) -> NDArray[np.bool_]:
    """Returns the mask of units within `buffer_metres` of any of `rows`."""
    is_near = np.zeros(dataset.examples.unit_count, bool)
    positions = compute_positions(dataset.rows, dataset.examples.offsets)
    row_positions = compute_positions(rows)
    if not buffer_metres or positions is None or row_positions is None:
        return is_near
    from scipy.spatial import KDTree  # imported late: it takes 0.3 s

    tree = KDTree(np.unique(row_positions[np.isfinite(row_positions[:, 0])], axis=0))
    is_located = np.isfinite(positions[:, 0])
    is_near[is_located] = np.isfinite(
        tree.query(positions[is_located], distance_upper_bound=buffer_metres)[0]
    )
    return is_near


def _find_near_units(split: Split, positions: NDArray[np.float64], max_metres: float) -> list[_NearUnits]:
    """Returns, for each fold, the training units within `max_metres` of a test unit."""
    from scipy.spatial import KDTree  # imported late: it takes 0.3 s

    locations = _merge_locations(positions, max_metres)

    def find_occupied_locations(units: IndexArray) -> IndexArray:
        return np.flatnonzero(np.bincount(locations.unit_indices[units] + 1)[1:])

    near_units = []
    for fold in range(len(split.fold_names)):
        training_units = split.get_training_units(fold)
        tree = KDTree(
            locations.points[find_occupied_locations(split.get_test_units(fold))], balanced_tree=False
        )
        queried = find_occupied_locations(training_units)
        distances = np.full(len(locations.points) + 1, np.inf)  # the last is for units without a position
        distances[queried] = tree.query(
            locations.points[queried], distance_upper_bound=max_metres + locations.error_metres, workers=-1
        )[0]
        distances = distances[locations.unit_indices[training_units]] - locations.error_metres
        is_near = np.isfinite(distances)
        near_units.append(_NearUnits(training_units[is_near], distances[is_near].clip(0).astype(np.float32)))
    return near_units


def _merge_locations(positions: NDArray[np.float64], max_metres: float) -> _Locations:
    """Returns the distinct positions. Among many units, these are rounded to a fine grid.

    A search for neighbours is slow where the points are dense in relation to `max_metres`.
    """
    is_located = np.isfinite(positions[:, 0])
    points = positions[is_located]
    unit_indices = np.full(len(positions), -1)
    if len(points) <= _MAX_UNITS_FOR_EXACT_DISTANCES:
        points, unit_indices[is_located] = np.unique(points, axis=0, return_inverse=True)
        return _Locations(points, unit_indices, error_metres=0)
    points -= points.min(axis=0)
    cell_metres = max(max_metres / _CELLS_PER_BUFFER, points.max() / (_GRID_SHAPE[0] - 1))
    cells = np.ravel_multi_index(
        tuple((axis / cell_metres).astype(np.int64) for axis in points.T), _GRID_SHAPE
    )
    cells, unit_indices[is_located] = np.unique(cells, return_inverse=True)
    points = np.stack(np.unravel_index(cells, _GRID_SHAPE), 1) * cell_metres
    return _Locations(points, unit_indices, error_metres=math.sqrt(3) * cell_metres)


def _get_max_affordable_metres(dataset: Dataset, split: Split, fold: int, near: _NearUnits) -> float:
    """Returns the widest buffer that leaves `fold` enough units, and enough of the two largest classes."""

    def get_distance_at(distances: NDArray[np.float32], removable_count: float) -> float:
        index = max(int(removable_count), 0)
        return float(np.partition(distances, index)[index]) if index < len(distances) else math.inf

    training_units = split.get_training_units(fold)
    removable_count = min(
        _MAX_REMOVED_FRACTION * len(training_units), len(training_units) - _MIN_REMAINING_UNITS
    )
    limits = [get_distance_at(near.distances_metres, removable_count)]
    if dataset.classes:
        targets = dataset.examples.targets
        class_sizes = np.bincount(targets[training_units], minlength=len(dataset.classes))
        for class_index in np.argsort(-class_sizes, kind="stable")[:2]:
            distances = near.distances_metres[targets[near.units] == class_index]
            limits.append(get_distance_at(distances, _MAX_REMOVED_CLASS_FRACTION * class_sizes[class_index]))
    return min(limits)


def _round_down(metres: float) -> float:
    """Rounds down to whole metres with two significant digits."""
    step = 10 ** max(len(str(int(metres))) - 2, 0)
    return float(int(metres) // step * step)
