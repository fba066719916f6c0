"""Divides the map's view into hexagons or regions, and assigns the rows to them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import shapely
from h3.api import basic_int as h3
from numpy.typing import NDArray

from placelens.api.explore.aggregation import Grouping
from placelens.api.explore.cache import CachedTable
from placelens.api.explore.columns import get_categories, get_numbers
from placelens.api.explore.outlines import encode_outlines
from placelens.api.explore.regions import RegionShapes, get_region_shapes
from placelens.api.explore.schemas import MAX_AREAS, AreasRequest
from placelens.formats.geometry import decode_geometries
from placelens.geospatial.group_geometry import build_hexagon_geometry, format_hexagon_ids
from placelens.geospatial.hexagon_lattice import MAX_LATTICE_RESOLUTION, HexagonLattice, get_max_cell_degrees
from placelens.query.filters import validate_bbox
from placelens.utils.arrays import IndexArray
from placelens.utils.errors import PlacelensError
from placelens.utils.serialization import to_json

POSITION_COLUMNS = ("lon", "lat")
_EARTH_RADIUS_KILOMETRES = 6371
_GRID_STEPS_PER_VIEW = 2_500
_MIN_HEXAGON_BUDGET = 150  # of a view with few rows, in which larger hexagons each hold several


@dataclass(frozen=True)
class AreaLayout:
    """The areas in a view that have a row."""

    grouping: Grouping
    encoded_areas: bytes  # `ids` and `outlines` as JSON, which is smaller than their objects
    digest: str
    resolution: int | None
    omitted_region_count: int = 0


class MapView:
    """A bounding box, which may cross the antimeridian."""

    def __init__(self, bbox: Sequence[float]) -> None:
        validate_bbox(bbox)
        self.west, self.south, self.east, self.north = self.bbox = tuple(bbox)
        self.width = self.east - self.west + (360 if self.west > self.east else 0)
        self.grid_step = max(self.width, self.north - self.south, 1e-4) / _GRID_STEPS_PER_VIEW

    def find_rows(self, lattice: HexagonLattice, margin: float = 0) -> NDArray[np.bool_]:
        """Returns for each row whether it is in the view, or within `margin` degrees of latitude of it."""
        is_inside = (lattice.lat >= self.south - margin) & (lattice.lat <= self.north + margin)
        max_lat = max(-self.south, self.north) + margin
        lon_margin = margin / np.cos(np.radians(max_lat)) if max_lat < 90 else 180
        if self.width + 2 * lon_margin >= 360:
            return is_inside
        west = (self.west - lon_margin + 180) % 360 - 180
        east = west + self.width + 2 * lon_margin
        if east < 180:
            return is_inside & (lattice.lon >= west) & (lattice.lon <= east)
        return is_inside & ((lattice.lon >= west) | (lattice.lon <= east - 360))

    def list_boxes(self) -> list[tuple[float, float, float, float]]:
        if self.west <= self.east:
            return [(self.west, self.south, self.east, self.north)]
        return [(self.west, self.south, 180, self.north), (-180, self.south, self.east, self.north)]

    def choose_resolution(self, max_hexagons: int) -> int:
        """Returns the finest resolution at which `max_hexagons` cover the view."""
        height = np.sin(np.radians(self.north)) - np.sin(np.radians(self.south))
        # The second term bounds the hexagons along a view that is only a thin strip.
        width = np.radians(self.width)
        length = max(np.radians(self.north - self.south), width * np.cos(np.radians(self._get_min_lat())))
        area = max(height * width, length**2 / 16) * _EARTH_RADIUS_KILOMETRES**2
        resolutions = range(MAX_LATTICE_RESOLUTION + 1)
        return max(
            (level for level in resolutions if area <= max_hexagons * h3.average_hexagon_area(level)),
            default=0,
        )

    def _get_min_lat(self) -> float:
        """Returns the distance from the equator to the view, in degrees."""
        return max(self.south, -self.north, 0)


def has_positions(table: CachedTable) -> bool:
    return all(map(table.reader.has_column, POSITION_COLUMNS))


def get_lattice(table: CachedTable) -> HexagonLattice:
    if not has_positions(table):
        raise PlacelensError(f"Table {table.name!r} has no columns lat and lon, which hexagons need.")
    return table.get_or_compute(
        "lattice",
        POSITION_COLUMNS,
        lambda: HexagonLattice(get_numbers(table, "lon"), get_numbers(table, "lat")),
    )


def parse_hexagon_ids(ids: Sequence[str]) -> list[int]:
    """Returns the H3 cells of `ids`, or raises if one is not a cell that Explore can draw."""
    cells = []
    for id in ids:
        cell = int(id, 16) if len(id) == 15 and set(id) <= set("0123456789abcdef") else 0
        if not h3.is_valid_cell(cell) or h3.get_resolution(cell) > MAX_LATTICE_RESOLUTION:
            raise PlacelensError(f"{id!r} is not an H3 cell of resolution 0 to {MAX_LATTICE_RESOLUTION}.")
        cells.append(cell)
    return cells


def build_hexagon_shapes(cells: Sequence[int] | IndexArray) -> NDArray[Any]:
    return decode_geometries(build_hexagon_geometry(pa.array(cells, pa.int64())))


def get_area_layout(table: CachedTable, request: AreasRequest) -> AreaLayout:
    """Returns the regions in the view, or hexagons if none are requested or they are too many to draw."""
    view = MapView(request.bbox)
    if request.regions is None:
        return _get_hexagon_layout(table, view, request.max_areas)
    column = request.regions
    shapes, sources = get_region_shapes(table, column)
    codes = shapes.find_codes(view.list_boxes())
    if len(codes) <= MAX_AREAS:
        return table.get_or_compute(
            ("regions", view.bbox),
            [column],
            lambda: _build_region_layout(table, view, column, shapes, codes),
            sources,
            is_transient=True,
        )
    if has_positions(table):
        layout = _get_hexagon_layout(table, view, request.max_areas)
    else:
        layout = _build_region_layout(table, view, column, shapes, codes[:0])
    return replace(layout, omitted_region_count=len(codes))


def _build_region_layout(
    table: CachedTable, view: MapView, column: str, shapes: RegionShapes, codes: IndexArray
) -> AreaLayout:
    categories = get_categories(table, column)
    group_by_code = np.full(len(categories.keys) + 1, len(codes), np.uint16)
    group_by_code[codes] = np.arange(len(codes))
    grouping = Grouping(group_by_code.take(categories.codes), len(codes))
    geometries = decode_geometries(shapes.geometry.take(codes))
    return _build_layout(grouping, categories.labels.take(codes), geometries, view, None)


def _get_hexagon_layout(table: CachedTable, view: MapView, max_areas: int) -> AreaLayout:
    lattice = get_lattice(table)

    def build_layout() -> AreaLayout:
        visible_count = int(np.count_nonzero(view.find_rows(lattice)))
        resolution = view.choose_resolution(min(max_areas, max(visible_count, _MIN_HEXAGON_BUDGET)))
        # The margin includes every row of a hexagon that is partly in the view.
        rows = np.flatnonzero(view.find_rows(lattice, get_max_cell_degrees(resolution)))
        cells, cell_indices = lattice.group_by_cell(rows, resolution)
        geometries = build_hexagon_shapes(cells)
        is_visible = np.any(
            [shapely.intersects(shapely.box(*box), geometries) for box in view.list_boxes()], 0
        )
        group_count = int(is_visible.sum())
        group_by_cell = np.where(is_visible, np.cumsum(is_visible) - 1, group_count).astype(np.uint16)
        groups = np.full(table.row_count, group_count, np.uint16)
        groups[rows] = group_by_cell.take(cell_indices)
        ids = format_hexagon_ids(pa.array(cells[is_visible]))
        return _build_layout(Grouping(groups, group_count), ids, geometries[is_visible], view, resolution)

    return table.get_or_compute(
        ("hexagons", view.bbox, max_areas), POSITION_COLUMNS, build_layout, is_transient=True
    )


def _build_layout(
    grouping: Grouping, ids: pa.Array, geometries: NDArray[Any], view: MapView, resolution: int | None
) -> AreaLayout:
    encoded_areas = to_json({"ids": ids, "outlines": encode_outlines(geometries, view.grid_step)})
    return AreaLayout(grouping, encoded_areas, hashlib.sha256(encoded_areas).hexdigest()[:20], resolution)
