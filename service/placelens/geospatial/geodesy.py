"""Geodesy on the WGS 84 ellipsoid. Distances are measured in 3D, so no projection distorts them."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from placelens.formats.geometry import decode_geometries, to_float_array
from placelens.store.names import find_column
from placelens.utils.errors import PlacelensError

FloatArray = NDArray[np.float64]
IndexArray = NDArray[np.int64]

_EQUATOR_RADIUS = 6_378_137.0
_ECCENTRICITY_SQUARED = 6.69437999014e-3
_MEAN_RADIUS = 6_371_008.8


def to_ecef(lon: FloatArray, lat: FloatArray) -> FloatArray:
    """Returns Earth-centred, Earth-fixed coordinates in metres, with shape (rows, 3).

    Over 10 km, the straight line between two points is 1 mm shorter than the distance on the ground.
    """
    lon_radians, lat_radians = np.radians(lon), np.radians(lat)
    sin_lat = np.sin(lat_radians)
    prime_vertical_radius = _EQUATOR_RADIUS / np.sqrt(1 - _ECCENTRICITY_SQUARED * sin_lat**2)
    axis_distance = prime_vertical_radius * np.cos(lat_radians)
    z = prime_vertical_radius * (1 - _ECCENTRICITY_SQUARED) * sin_lat
    return np.stack([axis_distance * np.cos(lon_radians), axis_distance * np.sin(lon_radians), z], 1)


def convert_chord_to_arc(chord_metres: FloatArray) -> FloatArray:
    """Converts straight-line distances to great-circle distances, in metres."""
    return 2 * _MEAN_RADIUS * np.arcsin(np.minimum(chord_metres / (2 * _MEAN_RADIUS), 1))


def compute_norms(vectors: FloatArray) -> FloatArray:
    """Returns the Euclidean norms along the last axis."""
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors))


def compute_heading_difference(first: FloatArray, second: FloatArray) -> FloatArray:
    """Returns the angle between two headings, from 0 to 180 degrees."""
    return np.abs((first - second + 180) % 360 - 180)


def find_coordinate_columns(available: list[str], table: str) -> list[str]:
    """Returns the location columns among `available`: `lon` and `lat`, or else `geometry`."""
    lon, lat, geometry = (find_column(name, available) for name in ("lon", "lat", "geometry"))
    if lon and lat:
        return [lon, lat]
    if geometry:
        return [geometry]
    raise PlacelensError(
        f"Table {table!r} has no positions. Add it with latitude and longitude columns "
        "(x and y need --crs), or from a map file."
    )


def extract_coordinates(locations: pa.Table) -> tuple[FloatArray, FloatArray]:
    """Returns longitudes and latitudes, NaN where unknown. A line or polygon gives a point on it."""
    if locations.num_columns == 2:
        lon, lat = (to_float_array(name, locations[name]) for name in locations.column_names)
        return lon, lat
    import shapely

    lon, lat = shapely.bounds(shapely.point_on_surface(decode_geometries(locations[0])))[:, :2].T
    return lon, lat


def concatenate_ranges(counts: IndexArray) -> IndexArray:
    """Concatenates `range(n)` for each n in `counts`: [2, 3] gives [0, 1, 0, 1, 2]."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
