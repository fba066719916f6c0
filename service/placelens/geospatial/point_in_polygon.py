"""Finds the polygon that contains each point.

A plain spatial join creates a GEOS object for every point and traverses a tree once for each. Here the points
are sorted once into east-west strips, so that the points in a polygon's bounding box are a few ranges of one
array, and GEOS tests them as bare coordinates.
"""

from concurrent.futures import ThreadPoolExecutor
from threading import Lock

import numpy as np
import pyarrow as pa
import shapely

from placelens.formats.geometry import decode_geometries
from placelens.geospatial.geodesy import FloatArray, IndexArray, concatenate_ranges
from placelens.utils.arrays import Column

_POLYGONS_PER_TASK = 256
_TESTS_PER_BATCH = 1 << 20
# Exceeds any longitude range, so that one sort key orders by strip and then by longitude.
_STRIP_SPACING = 1024.0


class _StripIndex:
    """Finite points sorted by strip and longitude. Strips hold equally many points, so are thin in cities."""

    def __init__(self, lon: FloatArray, lat: FloatArray) -> None:
        sample = np.sort(lat[:: max(1, len(lat) // 100_000)])
        self.edges = np.unique(sample[:: max(1, int(len(sample) / np.sqrt(len(lat))))])
        keys = self.find_strips(lat) * _STRIP_SPACING + lon
        self.order = np.argsort(keys)
        self.keys = keys[self.order]
        self.lon = lon[self.order]
        self.lat = lat[self.order]

    def find_strips(self, lat: FloatArray) -> IndexArray:
        return np.searchsorted(self.edges, lat)

    def find_ranges(self, boxes: FloatArray) -> tuple[IndexArray, IndexArray, IndexArray]:
        """Returns (box index, first point, point count) for each strip that each of `boxes` crosses."""
        west, south, east, north = boxes.T
        first_strip = self.find_strips(south)
        strip_counts = self.find_strips(north) - first_strip + 1
        box = np.repeat(np.arange(len(boxes)), strip_counts)
        base = (first_strip[box] + concatenate_ranges(strip_counts)) * _STRIP_SPACING
        first = np.searchsorted(self.keys, base + west[box], "left")
        return box, first, np.searchsorted(self.keys, base + east[box], "right") - first


def find_containing_polygons(
    lon: FloatArray, lat: FloatArray, geometry: Column
) -> tuple[IndexArray, IndexArray]:
    """Returns for each point the first polygon that contains it, or -1, and the number that do.

    A point on a boundary counts as inside.
    """
    first_polygons = np.full(len(lon), len(geometry))
    polygon_counts = np.zeros(len(lon), np.int64)
    located = np.flatnonzero(np.isfinite(lon + lat))
    if not len(located):
        return np.full(len(lon), -1), polygon_counts
    strips = _StripIndex(lon[located], lat[located])
    rows = located[strips.order]
    lock = Lock()

    def match_polygons(offset: int) -> None:
        shapes = decode_geometries(geometry.slice(offset, _POLYGONS_PER_TASK))
        polygon_indices = np.flatnonzero((shapely.get_dimensions(shapes) == 2) & ~shapely.is_empty(shapes))
        shapes = shapes[polygon_indices]
        shapely.prepare(shapes)
        box, start, count = strips.find_ranges(shapely.bounds(shapes))
        batch_starts = np.flatnonzero(np.diff(np.cumsum(count) // _TESTS_PER_BATCH)) + 1
        for batch in np.split(np.arange(len(box)), batch_starts):
            polygon = np.repeat(box[batch], count[batch])
            point = np.repeat(start[batch], count[batch]) + concatenate_ranges(count[batch])
            is_inside = shapely.intersects_xy(shapes[polygon], strips.lon[point], strips.lat[point])
            contained_rows = rows[point[is_inside]]
            with lock:
                np.minimum.at(first_polygons, contained_rows, offset + polygon_indices[polygon[is_inside]])
                np.add.at(polygon_counts, contained_rows, 1)

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        list(pool.map(match_polygons, range(0, len(geometry), _POLYGONS_PER_TASK)))
    return np.where(polygon_counts > 0, first_polygons, -1), polygon_counts
