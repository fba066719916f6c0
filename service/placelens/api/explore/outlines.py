"""Encodes polygons compactly, at the precision of the view that shows them."""

from itertools import pairwise
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

_MAX_VERTICES = 50_000
_MIN_VERTICES_PER_RING = 12  # a coarser grid would not bring a ring below this


def encode_outlines(shapes: NDArray[Any], step: float) -> dict[str, Any]:
    """Returns the fields of `Outlines`, with vertices snapped to a grid of `step` degrees.

    The step grows until the vertices are few. Neighbours snap alike, so no gap opens between them.
    """
    polygons, polygon_shapes = shapely.get_parts(shapes, return_index=True)
    rings, ring_polygons = shapely.get_rings(polygons, return_index=True)
    coordinates, vertex_rings = shapely.get_coordinates(rings, return_index=True)
    is_first = np.diff(vertex_rings, prepend=-1) > 0
    while True:
        x, y = (np.rint(axis / step) for axis in coordinates.T)
        is_distinct = is_first.copy()
        is_distinct[1:] |= (x[1:] != x[:-1]) | (y[1:] != y[:-1])
        if np.count_nonzero(is_distinct) <= max(_MAX_VERTICES, _MIN_VERTICES_PER_RING * len(rings)):
            break
        step *= 1.5
    vertices = np.column_stack([x[is_distinct], y[is_distinct]]).astype(np.int64)
    starts = np.flatnonzero(is_first[is_distinct])
    differences = np.diff(vertices, axis=0, prepend=0)
    differences[starts] = vertices[starts]
    numbers = differences.ravel().tolist()
    shape_rings: list[list[list[int]]] = [[] for _ in shapes]
    ring_shapes = polygon_shapes[ring_polygons[vertex_rings[is_first]]].tolist()
    for shape, (start, end) in zip(ring_shapes, pairwise([*starts.tolist(), len(vertices)]), strict=True):
        shape_rings[shape].append(numbers[2 * start : 2 * end])
    return {"step": step, "rings": shape_rings}
