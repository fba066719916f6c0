"""Linear referencing over roads: maps an offset in metres to a point and a heading.

Maps split a street wherever a tag changes, often at every block. So segments are first joined into strokes,
each continuing as straight as possible through junctions, and offsets are continuous along a stroke.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely
from numpy.typing import NDArray
from pyproj import Geod

from placelens.formats.text_columns import as_text
from placelens.geospatial.geodesy import FloatArray, IndexArray, compute_heading_difference

_GEOD = Geod(ellps="WGS84")
_MAX_TURN_DEGREES = 45  # at a junction; where only two segments meet, they join at any angle
_MAX_JUNCTION_DEGREE = 12
_NON_TUNNEL_VALUES = ("", "no", "n", "false", "f", "0", "nan", "none", "null")


def is_tunnel(tags: pa.ChunkedArray) -> NDArray[np.bool_]:
    """Parses `tunnel` tags: OpenStreetMap has yes, building_passage and others; extracts have T or 1."""
    text = pc.utf8_lower(pc.utf8_trim_whitespace(as_text(tags))).fill_null("")
    return ~pc.is_in(text, pa.array(_NON_TUNNEL_VALUES)).to_numpy(zero_copy_only=False)


class RoadNetwork:
    """Straight segments concatenated stroke by stroke. A location is an offset in metres along them all."""

    def __init__(self, lines: NDArray[Any]) -> None:
        parts, part_lines = shapely.get_parts(lines, return_index=True)
        vertices, part = shapely.get_coordinates(parts, return_index=True)
        # Vertices within a centimetre become one node. Nodes are sorted, so row order has no effect.
        coordinates, node = np.unique(vertices.round(7).view(np.complex128).ravel(), return_inverse=True)
        is_segment = (part[:-1] == part[1:]) & (node[:-1] != node[1:])
        end_nodes = np.stack([node[:-1], node[1:]], 1)[is_segment]
        by_start_node = np.argsort(end_nodes[:, 0], kind="stable")
        # A two-way street may be drawn once in each direction.
        undirected_keys = end_nodes.min(1) * len(coordinates) + end_nodes.max(1)
        distinct_segments = by_start_node[np.unique(undirected_keys[by_start_node], return_index=True)[1]]
        end_nodes = end_nodes[distinct_segments]
        start, end = coordinates[end_nodes[:, 0]], coordinates[end_nodes[:, 1]]
        azimuths, back_azimuths, lengths = _GEOD.inv(start.real, start.imag, end.real, end.imag)

        linked_ends = _link_segment_ends(end_nodes.ravel(), np.stack([azimuths, back_azimuths], 1).ravel())
        entry_ends, stroke_starts = _trace_strokes(linked_ends)
        order = entry_ends // 2
        self._is_reversed = entry_ends % 2 == 1
        self._line_indices = part_lines[part[:-1][is_segment]][distinct_segments][order]
        self._start = start[order]
        self._azimuth = azimuths[order]
        self._lengths = lengths[order]
        self._segment_offsets = np.concatenate([[0], np.cumsum(self._lengths)])
        self.length_metres = float(self._segment_offsets[-1])
        # The offset at which each stroke starts, followed by the total length.
        self.stroke_offsets: FloatArray = self._segment_offsets[np.append(stroke_starts, len(order))]

    def interpolate_points(self, offsets: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Returns the longitude, latitude and heading (of the line as drawn) at each of `offsets`."""
        segment = self._find_segments(offsets)
        distances = offsets - self._segment_offsets[segment]
        distances = np.where(self._is_reversed[segment], self._lengths[segment] - distances, distances)
        start = self._start[segment]
        lon, lat, back_azimuth = _GEOD.fwd(start.real, start.imag, self._azimuth[segment], distances)
        return lon, lat, (back_azimuth + 180) % 360

    def find_lines(self, offsets: FloatArray) -> IndexArray:
        """Returns for each of `offsets` the index of its line. Of coinciding lines, one has all offsets."""
        return self._line_indices[self._find_segments(offsets)]

    def _find_segments(self, offsets: FloatArray) -> IndexArray:
        return (np.searchsorted(self._segment_offsets, offsets, "right") - 1).clip(0, len(self._lengths) - 1)


def _link_segment_ends(node: IndexArray, azimuths: FloatArray) -> list[int]:
    """Returns for each segment end the end with which its stroke continues, or -1.

    Segment n has the ends 2n and 2n + 1. `node` is each end's node, and `azimuths` the segment's direction
    from it.
    """
    order = np.argsort(node, kind="stable")
    pairs_by_gap = [
        np.stack([order[:-gap], order[gap:]], 1)[node[order[:-gap]] == node[order[gap:]]]
        for gap in range(1, _MAX_JUNCTION_DEGREE)
    ]
    pairs = np.concatenate(pairs_by_gap)
    turn_degrees = 180 - compute_heading_difference(azimuths[pairs[:, 0]], azimuths[pairs[:, 1]])
    is_allowed = (turn_degrees <= _MAX_TURN_DEGREES) | (np.bincount(node)[node[pairs[:, 0]]] == 2)
    linked_ends = [-1] * len(node)
    straightest_first = pairs[is_allowed][np.argsort(turn_degrees[is_allowed], kind="stable")]
    for end, other_end in zip(*straightest_first.T.tolist(), strict=True):
        if linked_ends[end] < 0 and linked_ends[other_end] < 0:
            linked_ends[end], linked_ends[other_end] = other_end, end
    return linked_ends


def _trace_strokes(linked_ends: list[int]) -> tuple[IndexArray, IndexArray]:
    """Returns the entry end of each segment, stroke by stroke, and the index at which each stroke starts."""
    entries: list[int] = []
    starts = []
    is_visited = bytearray(len(linked_ends) // 2)
    unlinked_ends = np.flatnonzero(np.array(linked_ends) < 0).tolist()
    for end in (*unlinked_ends, *range(0, len(linked_ends), 2)):  # any remaining segments form rings
        if not is_visited[end // 2]:
            starts.append(len(entries))
        while end >= 0 and not is_visited[end // 2]:
            is_visited[end // 2] = True
            entries.append(end)
            end = linked_ends[end ^ 1]
    return np.array(entries, np.int64), np.array(starts, np.int64)
