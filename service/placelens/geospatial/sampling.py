"""Samples points evenly or at random along roads, or on a grid."""

from collections.abc import Callable

import numpy as np
import shapely
from scipy.spatial import KDTree

from placelens.formats.geometry import decode_geometries
from placelens.geospatial.geodesy import FloatArray, IndexArray, concatenate_ranges, to_ecef
from placelens.geospatial.roads import RoadNetwork
from placelens.utils.arrays import Column, get_unique_values
from placelens.utils.errors import PlacelensError

MAX_POINTS = 20_000_000
# Candidates per minimum spacing of road length. More would rarely add another point.
_DRAWS_PER_SPACING = 20


def _check_point_count(point_count: float, hint: str) -> None:
    if point_count > MAX_POINTS:
        raise PlacelensError(
            f"That makes {point_count:,.0f} points, over the limit of {MAX_POINTS:,}. {hint}"
        )


def sample_evenly(roads: RoadNetwork, interval_metres: float, rng: np.random.Generator) -> FloatArray:
    """Returns offsets `interval_metres` apart. Each stroke starts at a random phase, to be unbiased by
    length.
    """
    _check_point_count(roads.length_metres / interval_metres, "Give a larger --every.")
    lengths = np.diff(roads.stroke_offsets)
    offset = rng.uniform(0, interval_metres, len(lengths))
    counts = np.ceil((lengths - offset) / interval_metres).astype(np.int64)
    first_offsets = np.repeat(roads.stroke_offsets[:-1] + offset, counts)
    return first_offsets + concatenate_ranges(counts) * interval_metres


def sample_randomly(
    roads: RoadNetwork,
    count: int,
    *,
    min_spacing_metres: float,
    max_per_group: int | None,
    find_groups: Callable[[FloatArray, FloatArray], IndexArray],
    rng: np.random.Generator,
) -> FloatArray:
    """Returns up to `count` offsets, uniform by length and at least `min_spacing_metres` apart.

    `find_groups` maps longitudes and latitudes to group numbers. A point in group -1 is never selected.
    """
    _check_point_count(count, "Give a smaller --count.")
    saturating_draws = round(_DRAWS_PER_SPACING * roads.length_metres / max(min_spacing_metres, 10))
    max_draws = min(max(saturating_draws, 2 * count), MAX_POINTS)
    offsets = np.empty(0)
    while True:
        draw_count = min(max(2 * count, 4 * len(offsets)), max_draws)
        offsets = np.append(offsets, rng.uniform(0, roads.length_metres, draw_count - len(offsets)))
        lon, lat, _ = roads.interpolate_points(offsets)
        selected = _select_spaced_points(
            to_ecef(lon, lat),
            find_groups(lon, lat),
            count=count,
            min_spacing_metres=min_spacing_metres,
            max_per_group=max_per_group or count,
        )
        if len(selected) == count or draw_count == max_draws:
            return offsets[selected]


def _select_spaced_points(
    ecef: FloatArray, groups: IndexArray, *, count: int, min_spacing_metres: float, max_per_group: int
) -> list[int]:
    """Selects up to `count` points in order, skipping those near a selected one or in a full group."""
    tree = KDTree(ecef, balanced_tree=False)
    is_blocked = groups < 0
    remaining_capacity = [max_per_group] * (groups.max() + 1)
    selected: list[int] = []
    for index in np.flatnonzero(~is_blocked).tolist():
        if not is_blocked[index] and remaining_capacity[groups[index]]:
            remaining_capacity[groups[index]] -= 1
            selected.append(index)
            if len(selected) == count:
                break
            if min_spacing_metres:
                is_blocked[tree.query_ball_point(ecef[index], min_spacing_metres)] = True
    return selected


def sample_grid(geometry: Column, cell_degrees: float) -> tuple[FloatArray, FloatArray]:
    """Returns the cell centres (lon, lat) in the polygons. Cell edges are multiples of `cell_degrees`."""
    hint = "--grid is in degrees: give a larger one."
    parts = shapely.get_parts(decode_geometries(geometry))
    polygons = parts[(shapely.get_dimensions(parts) == 2) & ~shapely.is_empty(parts)]
    _check_point_count(shapely.area(polygons).sum() / cell_degrees**2, hint)
    cell_bounds = np.floor(shapely.bounds(polygons) / cell_degrees).astype(np.int64)
    cells = [np.empty(0, complex)]  # column + 1j * row
    for polygon, (west, south, east, north) in zip(polygons, cell_bounds, strict=True):
        shapely.prepare(polygon)
        columns = np.arange(west, east + 1)
        _check_point_count(len(columns) * (north - south + 1) / 20, hint)
        lon = _get_cell_centers(columns, cell_degrees)
        for row in range(south, north + 1):
            is_inside = shapely.intersects_xy(polygon, lon, _get_cell_centers(np.array(row), cell_degrees))
            cells.append(columns[is_inside] + 1j * row)
    distinct = get_unique_values(np.concatenate(cells))
    return _get_cell_centers(distinct.real, cell_degrees), _get_cell_centers(distinct.imag, cell_degrees)


def _get_cell_centers(cell: IndexArray | FloatArray, cell_degrees: float) -> FloatArray:
    return ((cell + 0.5) * cell_degrees).round(9)
