"""Groups units into square blocks on the Earth's surface, for spatial splits."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from placelens.training.features import compute_unit_means, to_numeric_feature
from placelens.training.label_range import estimate_label_range
from placelens.training.splits import SplitRule
from placelens.training.task import Dataset
from placelens.utils.arrays import IndexArray, get_unique_values

_METRES_PER_DEGREE = 111_195
_BLOCKS_PER_FOLD = 6
# Blocks grow while the label is correlated beyond their side. Fewer than this lose power to detect an effect.
_MIN_BLOCKS_PER_FOLD = 3
_CANDIDATE_BLOCK_METRES = 50 * 2.0 ** np.arange(15, -0.5, -0.5)  # from 1,638 km down to 50 m


@dataclass(frozen=True)
class SpatialBlocks:
    """The assignment of a dataset's units to blocks."""

    groups: IndexArray  # each unit's block; a leakage group without coordinates is a group of its own
    subgroups: IndexArray  # `groups`, with enlarged blocks divided by the grid of the usual size
    block_metres: float
    unlocated_unit_count: int


def has_coordinate_columns(rows: pa.Table) -> bool:
    """Returns whether `rows` has `lat` and `lon` columns that are not text."""
    return all(
        name in rows.schema.names and not pa.types.is_string(rows[name].type) for name in ("lat", "lon")
    )


def compute_positions(rows: pa.Table, offsets: IndexArray | None = None) -> NDArray[np.float64] | None:
    """Returns the position in metres of each row, or with `offsets` the mean position of each unit's rows.

    The result has the shape (count, 3), with NaN where unknown. It is None if no position is known.
    """
    if not has_coordinate_columns(rows):
        return None
    from placelens.geospatial.geodesy import to_ecef

    positions = to_ecef(to_numeric_feature(rows["lon"]), to_numeric_feature(rows["lat"]))
    positions[np.isnan(positions[:, 0])] = np.nan
    if offsets is not None and len(offsets) - 1 < len(rows):
        positions = np.stack([compute_unit_means(axis, offsets) for axis in positions.T], 1)
    return positions if np.isfinite(positions[:, 0]).any() else None


def compute_spatial_block_ids(
    lat: NDArray[np.float64], lon: NDArray[np.float64], block_metres: float
) -> IndexArray:
    """Returns the id of the block that contains each point. The grid depends only on `block_metres`."""
    grid_rows = np.floor(lat * _METRES_PER_DEGREE / block_metres)
    longitude_scale = np.cos(np.radians((grid_rows + 0.5) * block_metres / _METRES_PER_DEGREE)).clip(0.01)
    grid_columns = np.floor(lon * _METRES_PER_DEGREE * longitude_scale / block_metres)
    return grid_rows.astype(np.int64) * 2**32 + grid_columns.astype(np.int64)


def assign_spatial_blocks(
    dataset: Dataset, leakage_groups: IndexArray, rule: SplitRule
) -> SpatialBlocks | None:
    """Assigns units to blocks. Returns None if there are fewer than two distinct locations."""
    if not has_coordinate_columns(dataset.rows):
        return None
    offsets = dataset.examples.offsets
    unit_lat = compute_unit_means(np.radians(to_numeric_feature(dataset.rows["lat"])), offsets)
    row_lon = np.radians(to_numeric_feature(dataset.rows["lon"]))
    # A circular mean is correct across the antimeridian.
    unit_lon = np.arctan2(
        compute_unit_means(np.sin(row_lon), offsets), compute_unit_means(np.cos(row_lon), offsets)
    )

    # A leakage group takes the location of its first located unit. Merging the blocks of its units instead
    # could connect the whole map.
    located_units = np.flatnonzero(np.isfinite(unit_lat + unit_lon))
    group_anchors = np.full(leakage_groups.max() + 1, -1)
    group_anchors[leakage_groups[located_units[::-1]]] = located_units[::-1]
    unit_anchors = group_anchors[leakage_groups]
    is_located = unit_anchors >= 0
    lat = np.degrees(unit_lat[unit_anchors[is_located]])
    lon = np.degrees(unit_lon[unit_anchors[is_located]])
    _, location_indices, location_sizes = np.unique(lon + 1j * lat, return_inverse=True, return_counts=True)
    location_count = len(location_sizes)
    if location_count < 2:
        return None

    # The largest blocks that still give balanced folds keep test rows farthest from training rows.
    is_holdout = rule.kind == "spatial-holdout" or (rule.kind == "auto" and rule.once)
    fold_count = round(1 / rule.test_share) if is_holdout else rule.folds
    max_block_size = len(lat) / fold_count
    # No block size can divide a crowded location, so it must not force all blocks to be small.
    is_divisible = location_sizes[location_indices] <= max_block_size / 2

    def is_balanced(block_ids: IndexArray, blocks_per_fold: float) -> bool:
        if len(get_unique_values(block_ids)) < blocks_per_fold * fold_count:
            return False
        return bool(
            np.unique(block_ids[is_divisible], return_counts=True)[1].max(initial=0) <= max_block_size
        )

    for block_metres in [rule.block_metres] if rule.block_metres else _CANDIDATE_BLOCK_METRES:
        block_ids = compute_spatial_block_ids(lat, lon, block_metres)
        if is_balanced(block_ids, _BLOCKS_PER_FOLD) or len(get_unique_values(block_ids)) == location_count:
            break
    small_blocks = np.unique(block_ids, return_inverse=True)[1]

    # A buffer much wider than half a block would leave too little to train on.
    if not rule.block_metres and rule.kind not in ("kfold", "holdout"):
        positions = compute_positions(dataset.rows, offsets)
        assert positions is not None
        for larger_metres in _CANDIDATE_BLOCK_METRES[block_metres < _CANDIDATE_BLOCK_METRES][::-1]:
            if estimate_label_range(dataset, positions, block_metres) <= block_metres:
                break
            larger_ids = compute_spatial_block_ids(lat, lon, larger_metres)
            if not is_balanced(larger_ids, _MIN_BLOCKS_PER_FOLD):
                break
            block_metres = larger_metres
            block_ids = larger_ids

    def to_groups(located_ids: IndexArray) -> IndexArray:
        distinct_ids, indices = np.unique(located_ids, return_inverse=True)
        groups = len(distinct_ids) + leakage_groups
        groups[is_located] = indices
        return groups

    groups = to_groups(block_ids)
    return SpatialBlocks(
        groups=groups,
        subgroups=to_groups(groups[is_located] * (small_blocks.max() + 1) + small_blocks),
        block_metres=block_metres,
        unlocated_unit_count=int((~is_located).sum()),
    )
