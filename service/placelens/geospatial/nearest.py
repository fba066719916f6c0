"""Finds the nearest point, line or polygon to each point, in metres on the ground.

Outlines are subdivided into short segments, and a point is a segment of length zero. A k-d tree over the
midpoints returns k candidates, and k grows until no other segment can be closer than the best one.
"""

from dataclasses import dataclass

import numpy as np
import shapely
from scipy.spatial import KDTree

from placelens.formats.geometry import decode_geometries
from placelens.geospatial.geodesy import (
    FloatArray,
    IndexArray,
    compute_norms,
    concatenate_ranges,
    convert_chord_to_arc,
    to_ecef,
)
from placelens.geospatial.point_in_polygon import find_containing_polygons
from placelens.utils.arrays import Column

_MIN_SEGMENT_DEGREES = 0.0004  # about 40 m
_MAX_ADDED_SEGMENTS = 4_000_000
_DISTANCES_PER_BATCH = 1 << 20
_TOLERANCE_METRES = 1e-6


@dataclass(frozen=True)
class LineSegments:
    """Segments between ECEF points, each with the row of the geometry that it belongs to."""

    start: FloatArray
    end: FloatArray
    row: IndexArray


def find_nearest_point(
    lon: FloatArray, lat: FloatArray, targets: tuple[FloatArray, FloatArray], max_distance_metres: float
) -> tuple[IndexArray, FloatArray]:
    """Returns the index of each point's nearest target, or -1 if none is in range, and the distance.

    `targets` is (longitudes, latitudes). A tie goes to the first target.
    """
    # Many targets may share one location, and only the first of them can be returned.
    coordinates, rows = np.unique(targets[0] + 1j * targets[1], return_index=True)
    coordinates, rows = coordinates[np.isfinite(coordinates)], rows[np.isfinite(coordinates)]
    ecef = to_ecef(coordinates.real, coordinates.imag)
    return _find_nearest_segment(lon, lat, LineSegments(ecef, ecef, rows), max_distance_metres)


def find_nearest_geometry(
    lon: FloatArray, lat: FloatArray, geometry: Column, max_distance_metres: float
) -> tuple[IndexArray, FloatArray]:
    """Like `find_nearest_point`, for WKB `geometry`. A point inside a polygon is at distance 0."""
    containing_row, _ = find_containing_polygons(lon, lat, geometry)
    outside_lon = np.where(containing_row < 0, lon, np.nan)
    row, distance = _find_nearest_segment(
        outside_lon, lat, _subdivide_outlines(geometry), max_distance_metres
    )
    return np.where(containing_row < 0, row, containing_row), np.where(containing_row < 0, distance, 0.0)


def _subdivide_outlines(geometry: Column) -> LineSegments:
    """Returns the points, lines and polygon boundaries of `geometry` as short segments."""
    parts, part_rows = shapely.get_parts(decode_geometries(geometry), return_index=True)
    # A collection may hold multi-part geometries, so split twice.
    shapes, shape_parts = shapely.get_parts(parts, return_index=True)
    outlines = np.where(shapely.get_dimensions(shapes) == 2, shapely.boundary(shapes), shapes)
    lines, line_shapes = shapely.get_parts(outlines, return_index=True)
    vertices, vertex_lines = shapely.get_coordinates(lines, return_index=True)
    line_rows = part_rows[shape_parts[line_shapes]]

    # An edge connects a vertex to the next one of its line, or a point to itself.
    has_next = np.append(vertex_lines[1:] == vertex_lines[:-1], False)[: len(vertex_lines)]
    edge_vertices = np.flatnonzero(has_next | (shapely.get_dimensions(lines) == 0)[vertex_lines])
    edge_starts = vertices[edge_vertices]
    edge_vectors = vertices[edge_vertices + has_next[edge_vertices]] - edge_starts
    edge_lengths = compute_norms(edge_vectors)

    max_length = max(_MIN_SEGMENT_DEGREES, edge_lengths.sum() / _MAX_ADDED_SEGMENTS)
    segment_counts = np.maximum(np.ceil(edge_lengths / max_length), 1).astype(np.int64)
    segment_edges = np.repeat(np.arange(len(segment_counts)), segment_counts)
    strides = edge_vectors[segment_edges] / segment_counts[segment_edges, None]
    starts = edge_starts[segment_edges] + strides * concatenate_ranges(segment_counts)[:, None]
    return LineSegments(
        start=to_ecef(*starts.T),
        end=to_ecef(*(starts + strides).T),
        row=line_rows[vertex_lines[edge_vertices[segment_edges]]],
    )


def _find_nearest_segment(
    lon: FloatArray, lat: FloatArray, segments: LineSegments, max_distance_metres: float
) -> tuple[IndexArray, FloatArray]:
    """Returns the row of each point's nearest segment and its distance, or -1 and NaN if out of range."""
    rows = np.full(len(lon), -1)
    distances = np.full(len(lon), np.inf)
    segment_count = len(segments.row)
    segment_vectors = segments.end - segments.start
    # A segment is at most this much closer to a point than its midpoint is.
    half_length = compute_norms(segment_vectors).max(initial=0) / 2 + _TOLERANCE_METRES
    tree = KDTree((segments.start + segments.end) / 2, balanced_tree=False)
    # Consecutive points in this order visit the same tree nodes, which stay in the CPU cache. NaN sorts last.
    query_count = np.isfinite(lon + lat).sum() if segment_count else 0
    pending = np.argsort(np.floor(lat * 100) * 1024 + lon)[:query_count]
    k = 6 if segment_vectors.any() else 2
    while len(pending):
        unresolved = []
        for batch in np.array_split(pending, len(pending) * k // _DISTANCES_PER_BATCH + 1):
            points = to_ecef(lon[batch], lat[batch])
            midpoint_distances, candidates = tree.query(
                points, k, distance_upper_bound=max_distance_metres + half_length, workers=-1
            )
            is_candidate = candidates < segment_count
            candidates = np.where(is_candidate, candidates, 0)
            offsets = points[:, None] - segments.start[candidates]
            vectors = segment_vectors[candidates]
            squared_lengths = np.maximum(compute_norms(vectors) ** 2, 1e-18)
            fractions = (np.einsum("ijk,ijk->ij", offsets, vectors) / squared_lengths).clip(0, 1)
            exact = np.where(is_candidate, compute_norms(offsets - vectors * fractions[..., None]), np.inf)
            min_distances = exact.min(1)
            is_nearest = exact <= min_distances[:, None] + _TOLERANCE_METRES
            distances[batch] = min_distances
            rows[batch] = np.where(is_nearest, segments.row[candidates], np.iinfo(np.int64).max).min(1)
            may_have_closer = is_candidate[:, -1] & (midpoint_distances[:, -1] - half_length <= min_distances)
            unresolved.append(batch[may_have_closer])
        pending = np.concatenate(unresolved)
        k *= 4
    distances = convert_chord_to_arc(distances)
    is_in_range = (distances <= max_distance_metres) & (rows >= 0)
    return np.where(is_in_range, rows, -1), np.where(is_in_range, distances, np.nan)
