"""The vectorised assignment of H3 cells, against the H3 library."""

import numpy as np
import pytest
from h3.api import basic_int as h3

from placelens.geospatial.hexagon_lattice import MAX_LATTICE_RESOLUTION, HexagonLattice, get_max_cell_degrees

RESOLUTIONS = range(MAX_LATTICE_RESOLUTION + 1)


def generate_positions(resolution):
    """Returns dense clouds on the icosahedron's vertices and edges, at the poles and at random places."""
    rng = np.random.default_rng(resolution)
    lat, lon = np.radians([h3.cell_to_latlng(cell) for cell in h3.get_pentagons(0)]).T
    vertices = np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
    first, second = np.nonzero(np.triu(vertices @ vertices.T > 0, 1))
    weights = rng.random((len(first), 1))
    on_edges = weights * vertices[first] + (1 - weights) * vertices[second]
    centres = np.vstack([vertices, on_edges, [[0, 0, 1], [0, 0, -1], [-1, 0, 0]], rng.normal(size=(20, 3))])
    centres /= np.linalg.norm(centres, axis=1, keepdims=True)
    spread = np.radians(get_max_cell_degrees(resolution)) / 2
    x, y, z = (np.repeat(centres, 150, axis=0) + rng.normal(0, spread, (150 * len(centres), 3))).T
    return np.degrees(np.arctan2(y, x)), np.degrees(np.arctan2(z, np.hypot(x, y)))


def find_expected_cells(lon, lat, resolution):
    return np.array([h3.latlng_to_cell(*position, resolution) for position in zip(lat, lon, strict=True)])


@pytest.mark.parametrize("resolution", RESOLUTIONS)
def test_cells_equal_those_of_the_library(resolution):
    lon, lat = generate_positions(resolution)
    expected_cells = find_expected_cells(lon, lat, resolution)
    lattice = HexagonLattice(lon, lat)

    cells, cell_indices = lattice.group_by_cell(np.arange(len(lon)), resolution)
    assert np.array_equal(cells[cell_indices], expected_cells)
    assert len(set(cells)) == len(cells)
    selected_cells = [*h3.get_pentagons(resolution), *cells[::3].tolist()]
    assert np.array_equal(lattice.find_rows_in_cells(selected_cells), np.isin(expected_cells, selected_cells))
    for cell in selected_cells[::10]:
        boundary = h3.cell_to_boundary(cell)
        diameter = max(h3.great_circle_distance(boundary[0], vertex, "rads") for vertex in boundary)
        assert np.degrees(diameter) < get_max_cell_degrees(resolution)


def test_rows_without_a_position_are_in_no_cell_and_resolutions_can_be_mixed():
    lon = np.array([10, np.nan, 10, -70, 100])
    lat = np.array([50, 50, np.nan, -30, 0])
    cells = [h3.latlng_to_cell(50, 10, 9), h3.latlng_to_cell(-30, -70, 2)]
    assert HexagonLattice(lon, lat).find_rows_in_cells(cells).tolist() == [True, False, False, True, False]
