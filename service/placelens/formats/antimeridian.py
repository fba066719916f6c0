"""Brings geometries into longitudes from -180 to 180, and splits those that cross the antimeridian."""

from collections.abc import Callable
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

Geometries = NDArray[Any]

# RFC 7946 makes every edge a straight line in longitude. Yet 179 to -179 is meant as the short way round.
_MIN_CROSSING_JUMP = 270.0
_MAX_EDGE_DEGREES = 90.0
_PROJECTED_SEGMENTS = 256  # along a geometry's extent
_TOLERANCE_DEGREES = 1e-7


def split_at_antimeridian(
    geometries: Geometries, projected: Geometries | None, to_wgs84: Callable[[Geometries], Geometries]
) -> Geometries:
    """Returns `geometries`, which are in WGS 84, with each crossing line or polygon in several parts.

    `projected` has the same geometries in the file's coordinate system, if that is not geographic. There
    the edges are unambiguous. `to_wgs84` transforms from that system.
    """
    west, _, east, _ = shapely.bounds(geometries).T
    is_out_of_range = np.maximum(-west, east) > 180 + _TOLERANCE_DEGREES
    indices = np.flatnonzero((east - west > 180) | is_out_of_range)
    result = geometries.copy()
    is_point = shapely.get_dimensions(geometries[indices]) == 0
    result[indices[is_point]] = shapely.transform(geometries[indices[is_point]], _wrap_coordinates)
    for index in indices[~is_point]:
        geometry = geometries[index]
        if projected is not None:
            extent = np.ptp(shapely.bounds(projected[index]).reshape(2, 2), axis=0).max()
            (geometry,) = to_wgs84(
                shapely.segmentize(projected[index : index + 1], extent / _PROJECTED_SEGMENTS)
            )
        min_jump = _MIN_CROSSING_JUMP if projected is None else 180.0
        parts = shapely.get_parts(shapely.get_parts(shapely.force_2d(geometry)))
        split_parts = [_split_part(part, min_jump) for part in parts]
        if any(split_part is not part for split_part, part in zip(split_parts, parts, strict=True)):
            result[index] = _collect_parts(shapely.get_parts(split_parts))
    return result


def _wrap_coordinates(coordinates: NDArray[np.float64]) -> NDArray[np.float64]:
    lon, lat = coordinates.T
    return np.column_stack([np.where(np.abs(lon) > 180, lon - 360 * np.sign(lon), lon), lat])


def _split_part(part: shapely.Geometry, min_jump: float) -> shapely.Geometry:
    """Returns `part` itself if it needs no change. Longitudes wrap where they jump by over `min_jump`."""
    import antimeridian

    is_polygon = isinstance(part, shapely.Polygon)
    paths = [shapely.get_coordinates(path) for path in (shapely.get_rings(part) if is_polygon else [part])]
    if part.is_empty or not any(_is_crossing(path[:, 0], min_jump) for path in paths):
        return part
    if isinstance(part, shapely.Point):
        return shapely.transform(part, _wrap_coordinates)
    paths = [_unwrap_path(path, min_jump) for path in paths]
    if not is_polygon:
        return antimeridian.fix_line_string(shapely.LineString(_rewrap_path(paths[0])), great_circle=False)
    shell, *holes = map(_fill_ring, paths)
    return shapely.difference(shell, shapely.union_all(holes)) if holes else shell


def _is_crossing(lon: NDArray[np.float64], min_jump: float) -> bool:
    """An edge from -180 to 180 is no crossing: it bounds the whole world, or Antarctica."""
    jumps = np.abs(np.diff(lon))
    has_jump = ((jumps > min_jump) & (jumps < 360 - _TOLERANCE_DEGREES)).any()
    return bool(has_jump or np.abs(lon).max() > 180 + _TOLERANCE_DEGREES)


def _unwrap_path(path: NDArray[np.float64], min_jump: float) -> NDArray[np.float64]:
    """Makes the longitudes continuous. A path from 0 to 360 degrees bounds the whole world."""
    lon, lat = path.T
    jumps = np.diff(lon, prepend=lon[0])
    is_wrap = np.abs(jumps) > min_jump
    if np.abs(lon).max() > 180 + _TOLERANCE_DEGREES:
        is_wrap &= np.abs(jumps) < 360
    return np.column_stack([lon - 360 * np.cumsum(np.sign(jumps) * is_wrap), lat])


def _rewrap_path(path: NDArray[np.float64]) -> NDArray[np.float64]:
    """Wraps a continuous path, with edges so short that only a crossing has a large jump."""
    coordinates = shapely.get_coordinates(shapely.segmentize(shapely.LineString(path), _MAX_EDGE_DEGREES))
    return _wrap_coordinates(coordinates)


def _fill_ring(path: NDArray[np.float64]) -> shapely.Geometry:
    """Returns the area inside a continuous ring. One that circles the Earth encloses the nearer pole."""
    import antimeridian

    lon_change = path[-1, 0] - path[0, 0]
    if abs(lon_change) > 180:
        is_counterclockwise = (lon_change > 0) == (path[:, 1].mean() > 0)
    else:
        is_counterclockwise = shapely.is_ccw(shapely.LinearRing(path))
    ring = _rewrap_path(path if is_counterclockwise else path[::-1])
    ring[-1] = ring[0]  # around a pole, adding and subtracting 360 has left a rounding error
    polygon = antimeridian.fix_polygon(shapely.Polygon(ring), fix_winding=False, great_circle=False)
    return shapely.make_valid(polygon, method="structure", keep_collapsed=False)


def _collect_parts(parts: Geometries) -> shapely.Geometry:
    dimensions = set(shapely.get_dimensions(parts).tolist())
    if len(parts) == 1:
        return parts[0]
    if dimensions == {2}:
        return shapely.multipolygons(parts)
    return shapely.multilinestrings(parts) if dimensions == {1} else shapely.geometrycollections(parts)
