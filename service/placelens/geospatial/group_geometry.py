"""The geometry of groups of rows: H3 hexagons, the shapes that have a group's key, or a mean position."""

from itertools import chain, repeat
from typing import Any

import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import NDArray

from placelens.formats.antimeridian import split_at_antimeridian
from placelens.formats.geometry import decode_geometries, encode_wkb_points
from placelens.geospatial.geodesy import FloatArray, IndexArray
from placelens.geospatial.join_keys import normalize_keys
from placelens.utils.arrays import Column, find_indices

MAX_HEXAGON_RESOLUTION = 15
_POLAR_LATITUDE = 75
_MAX_EDGE_DEGREES = 45
_ROWS_PER_BATCH = 262_144  # converted to Python objects at a time


def find_hexagons(lon: FloatArray, lat: FloatArray, resolution: int) -> pa.Array:
    """Returns the H3 cell of each position as an integer, or null where the position is unknown."""
    from h3.api.memview_int import latlng_to_cell

    is_located = np.isfinite(lon + lat)
    located_rows = np.flatnonzero(is_located)
    cells = np.zeros(len(lon), np.int64)
    for start in range(0, len(located_rows), _ROWS_PER_BATCH):
        rows = located_rows[start : start + _ROWS_PER_BATCH]
        batch_cells = map(latlng_to_cell, lat[rows].data, lon[rows].data, repeat(resolution))
        cells[rows] = np.fromiter(batch_cells, np.int64, len(rows))
    return pa.array(cells, mask=~is_located)


def format_hexagon_ids(cells: pa.Array) -> pa.Array:
    """Returns integer H3 `cells` in H3's usual hexadecimal form."""
    return pa.array([f"{cell:x}" for cell in cells.to_pylist()], pa.string())


def build_hexagon_geometry(cells: pa.Array) -> pa.Array:
    """Returns the WKB outline of each integer H3 cell. One that crosses the antimeridian has two parts."""
    from h3.api.memview_int import cell_to_boundary

    batches = [pa.array([], pa.binary())]
    for start in range(0, len(cells), _ROWS_PER_BATCH):
        vertex_counts = []
        coordinates: list[float] = []
        for cell in cells[start : start + _ROWS_PER_BATCH].to_pylist():
            boundary = cell_to_boundary(cell)
            vertex_counts.append(len(boundary))
            coordinates.extend(chain.from_iterable(boundary))
        ring_indices = np.repeat(np.arange(len(vertex_counts)), vertex_counts)
        rings = shapely.linearrings(np.reshape(coordinates, (-1, 2))[:, ::-1], indices=ring_indices)
        _, south, _, north = shapely.bounds(rings).T
        for index in np.flatnonzero(np.maximum(-south, north) > _POLAR_LATITUDE):
            rings[index] = _subdivide_long_edges(rings[index])
        polygons = split_at_antimeridian(shapely.polygons(rings), None, lambda geometries: geometries)
        batches.append(pa.array(shapely.to_wkb(polygons), pa.binary()))
    return pa.concat_arrays(batches)


def _subdivide_long_edges(ring: shapely.LinearRing) -> shapely.LinearRing:
    """Shortens the edges of a ring near a pole, so that only an antimeridian crossing jumps in longitude."""
    lon, lat = shapely.get_coordinates(ring).T
    if np.ptp(lon) <= 180:
        return ring
    path = shapely.segmentize(shapely.linestrings(np.unwrap(lon, period=360), lat), _MAX_EDGE_DEGREES)
    lon, lat = shapely.get_coordinates(path)[:-1].T
    return shapely.linearrings((lon + 180) % 360 - 180, lat)


def dissolve_geometry(keys: Column, shape_keys: Column, geometry: Column) -> pa.Array:
    """Returns for each of `keys` the WKB union of the `geometry` that has it in `shape_keys`, or null."""
    keys, shape_keys = normalize_keys(keys, shape_keys)
    first_rows = find_indices(keys, shape_keys)
    shape_groups = find_indices(shape_keys, shape_keys)  # the first row with each row's key
    is_used = (shape_groups >= 0) & np.isin(shape_groups, first_rows)
    is_repeat = is_used & (shape_groups != np.arange(len(shape_groups)))
    merged_rows = np.flatnonzero(is_used & np.isin(shape_groups, shape_groups[is_repeat]))
    merged_rows = merged_rows[np.argsort(shape_groups[merged_rows], kind="stable")]
    merged_groups, starts = np.unique(shape_groups[merged_rows], return_index=True)

    shapes = shapely.make_valid(decode_geometries(geometry.take(merged_rows)), method="structure")
    wkb = geometry.to_numpy(zero_copy_only=False)
    for group, parts in zip(merged_groups, np.split(shapes, starts)[1:], strict=True):
        wkb[group] = shapely.to_wkb(_merge_shapes(parts))
    return pa.array(np.append(wkb, np.array([None]))[first_rows], pa.binary())


def _merge_shapes(shapes: NDArray[Any]) -> shapely.Geometry:
    union = shapely.union_all(shapes)
    return shapely.line_merge(union) if isinstance(union, shapely.MultiLineString) else union


def compute_mean_positions(
    lon: FloatArray, lat: FloatArray, groups: IndexArray, group_count: int
) -> pa.Array:
    """Returns each group's mean position on the sphere as a WKB point, or null if it has no position."""
    is_located = np.isfinite(lon + lat)
    groups = groups[is_located]
    lon_radians = np.radians(lon[is_located])
    lat_radians = np.radians(lat[is_located])
    axis_distance = np.cos(lat_radians)
    x = np.bincount(groups, axis_distance * np.cos(lon_radians), group_count)
    y = np.bincount(groups, axis_distance * np.sin(lon_radians), group_count)
    z = np.bincount(groups, np.sin(lat_radians), group_count)
    has_position = np.bincount(groups, minlength=group_count) > 0
    mean_lon = np.where(has_position, np.degrees(np.arctan2(y, x)), np.nan)
    return encode_wkb_points(mean_lon, np.degrees(np.arctan2(z, np.hypot(x, y))))
