"""Assigns millions of positions to H3 cells with NumPy, since the library takes a microsecond for each.

H3 projects a position gnomonically onto the nearest face of an icosahedron, and rounds it to a hexagonal
lattice on that face. Here the projection is done once, and the rounding for each resolution. Positions that
round to one lattice point are in one cell, so the library is asked about only one of them.
"""

from collections.abc import Sequence
from functools import cache
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from h3.api import basic_int as h3
from numpy.typing import NDArray

from placelens.geospatial.geodesy import FloatArray, IndexArray
from placelens.geospatial.group_geometry import find_hexagons
from placelens.utils.arrays import to_mask

_BASE_SPACING = (3 - np.sqrt(5)) / 2  # between lattice points at resolution 0, on a face of the unit sphere
_ODD_RESOLUTION_ROTATION = np.arcsin(np.sqrt(3 / 28))  # radians
_AXIS_RANGE = 2.0**24  # exceeds the span of lattice coordinates up to MAX_LATTICE_RESOLUTION
_ROWS_PER_BATCH = 32_768  # so that temporary arrays stay in the CPU's cache
_DEGREES_PER_KILOMETRE = 1 / 111.2
MAX_LATTICE_RESOLUTION = 13


def _to_unit_vectors(lon: FloatArray, lat: FloatArray) -> FloatArray:
    lon_radians = np.radians(lon)
    lat_radians = np.radians(lat)
    radius = np.cos(lat_radians)
    return np.stack([radius * np.cos(lon_radians), radius * np.sin(lon_radians), np.sin(lat_radians)], -1)


@cache
def _get_face_axes() -> FloatArray:
    """Returns each face's x axis, which points to a vertex, its y axis and its normal: shape (20, 3, 3)."""
    lat, lon = np.array([h3.cell_to_latlng(cell) for cell in h3.get_pentagons(0)]).T
    faces = []
    for first, second, third in combinations(_to_unit_vectors(lon, lat), 3):
        if min(first @ second, second @ third, first @ third) > 0:  # only adjacent vertices are this close
            normal = (first + second + third) / np.linalg.norm(first + second + third)
            y_axis = np.cross(normal, first) / np.linalg.norm(np.cross(normal, first))
            faces.append([np.cross(y_axis, normal), y_axis, normal])
    return np.array(faces)


def _project_to_faces(vectors: FloatArray) -> tuple[NDArray[np.uint8], FloatArray, FloatArray]:
    """Returns the nearest face of each of `vectors`, and its x and y on that face."""
    axes = _get_face_axes()
    faces = np.argmax(vectors @ axes[:, 2].T, axis=1)
    x, y, height = np.einsum("nij,nj->in", axes[faces], vectors)
    return faces.astype(np.uint8), x / height, y / height


def _round_to_lattice(faces: NDArray[np.uint8], x: FloatArray, y: FloatArray, resolution: int) -> IndexArray:
    """Returns a key for the face and the nearest lattice point of each position."""
    scale = np.sqrt(7) ** resolution / _BASE_SPACING
    angle = _ODD_RESOLUTION_ROTATION * (resolution % 2)
    cosine = scale * np.cos(angle)
    sine = scale * np.sin(angle)
    # In these units, the lattice is the integer grid and a copy of it that is shifted by (0.5, 0.5).
    column = cosine * x + sine * y
    row = cosine / np.sqrt(3) * y - sine / np.sqrt(3) * x
    column_offset = column - np.rint(column)
    row_offset = row - np.rint(row)
    is_shifted = np.abs(column_offset) + 3 * np.abs(row_offset) > 1
    doubled_column = 2 * np.rint(column) + np.copysign(is_shifted, column_offset)
    doubled_row = 2 * np.rint(row) + np.copysign(is_shifted, row_offset)
    return ((faces * _AXIS_RANGE + doubled_column) * _AXIS_RANGE + doubled_row).astype(np.int64)


def get_max_cell_degrees(resolution: int) -> float:
    """Returns an upper bound of a cell's diameter, in degrees of latitude."""
    return 3 * h3.average_hexagon_edge_length(resolution, "km") * _DEGREES_PER_KILOMETRE


class HexagonLattice:
    """Positions on H3's icosahedron. A row whose `lon` or `lat` is NaN is in no cell."""

    def __init__(self, lon: FloatArray, lat: FloatArray) -> None:
        self.lon = lon
        self.lat = lat if np.isfinite(lon).all() else np.where(np.isfinite(lon), lat, np.nan)
        self._faces = np.empty(len(lon), np.uint8)
        self._x = np.empty(len(lon))
        self._y = np.empty(len(lon))
        for start in range(0, len(lon), _ROWS_PER_BATCH):
            batch = slice(start, start + _ROWS_PER_BATCH)
            vectors = _to_unit_vectors(self.lon[batch], self.lat[batch])
            self._faces[batch], self._x[batch], self._y[batch] = _project_to_faces(vectors)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (self.lon, self.lat, self._faces, self._x, self._y))

    def group_by_cell(self, rows: IndexArray, resolution: int) -> tuple[IndexArray, IndexArray]:
        """Returns the sorted cells of the located `rows`, and each row's index among them."""
        keys = pa.array(self._compute_keys(rows, resolution)).dictionary_encode()
        key_indices = keys.indices.to_numpy()
        sample_rows = np.empty(len(keys.dictionary), np.int64)
        sample_rows[key_indices] = rows
        key_cells = find_hexagons(self.lon[sample_rows], self.lat[sample_rows], resolution).to_numpy()
        cells, cell_indices = np.unique(key_cells, return_inverse=True)  # a cell may lie on several faces
        return cells, cell_indices.take(key_indices)

    def find_rows_in_cells(self, cells: Sequence[int]) -> NDArray[np.bool_]:
        """Returns for each row whether it is in one of `cells`, which may differ in resolution."""
        is_inside = np.zeros(len(self.lat), bool)
        for resolution in set(map(h3.get_resolution, cells)):
            level_cells = [cell for cell in cells if h3.get_resolution(cell) == resolution]
            latitudes = [h3.cell_to_latlng(cell)[0] for cell in level_cells]
            margin = get_max_cell_degrees(resolution)
            is_near = (self.lat >= min(latitudes) - margin) & (self.lat <= max(latitudes) + margin)
            rows = np.flatnonzero(is_near)
            vectors = np.concatenate([_sample_cell_border(cell) for cell in level_cells])
            cell_keys = pa.array(_round_to_lattice(*_project_to_faces(vectors), resolution))
            row_keys = pa.array(self._compute_keys(rows, resolution))
            is_inside[rows[to_mask(pc.is_in(row_keys, cell_keys))]] = True
        return is_inside

    def _compute_keys(self, rows: IndexArray, resolution: int) -> IndexArray:
        keys = np.empty(len(rows), np.int64)
        for start in range(0, len(rows), _ROWS_PER_BATCH):
            batch = rows[start : start + _ROWS_PER_BATCH]
            keys[start : start + _ROWS_PER_BATCH] = _round_to_lattice(
                self._faces.take(batch), self._x.take(batch), self._y.take(batch), resolution
            )
        return keys


def _sample_cell_border(cell: int) -> FloatArray:
    """Returns points just inside each corner and edge of `cell`. Each face that it lies on has one."""
    lat, lon = np.array([h3.cell_to_latlng(cell), *h3.cell_to_boundary(cell)]).T
    vectors = _to_unit_vectors(lon, lat)
    corners = vectors[1:]
    midpoints = (corners + np.roll(corners, 1, axis=0)) / 2
    return 0.99 * np.vstack([corners, midpoints]) + 0.01 * vectors[0]
