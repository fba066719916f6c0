"""The points, grid cells and panorama ids at which providers search for photos."""

import math
import re
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from placelens.formats.coordinates import add_geotag_columns
from placelens.formats.geometry import to_float_array
from placelens.formats.options import ReadOptions
from placelens.formats.text_columns import as_text, normalize_missing_values
from placelens.geospatial.geodesy import (
    FloatArray,
    IndexArray,
    extract_coordinates,
    find_coordinate_columns,
    to_ecef,
)
from placelens.ingestion.table_inputs import TableSource, read_table_or_file
from placelens.store import Store
from placelens.store.names import find_column
from placelens.utils.arrays import get_unique_values
from placelens.utils.errors import PlacelensError

BoundingBox = tuple[float, float, float, float]  # west, south, east, north

PANORAMA_COLUMNS = ("pano_id", "panoid", "pano")
_INHERITED_COLUMNS = ("region", "road_id", "road_class")
_METRES_PER_DEGREE = 110_574  # the minimum for a degree of latitude


class QueryPoints:
    """Rows with a position or a panorama id, and optionally a heading or a cell size."""

    def __init__(self, rows: pa.Table, name: str, *, with_panoramas: bool) -> None:
        def get_column(*names: str) -> pa.Array:
            """Returns the first of the columns `names` that exists, or nulls."""
            column_name = next(
                filter(None, (find_column(candidate, rows.column_names) for candidate in names)), None
            )
            return rows[column_name].combine_chunks() if column_name else pa.nulls(len(rows), pa.string())

        self.ids = as_text(get_column("id"))
        self._inherited_columns = {name: as_text(get_column(name)) for name in _INHERITED_COLUMNS}
        panorama_columns = PANORAMA_COLUMNS if with_panoramas else ()
        self.panoramas = normalize_missing_values(as_text(get_column(*panorama_columns)))
        self.heading = to_float_array("heading", get_column("heading"))
        self.cell_degrees = to_float_array("cell_degrees", get_column("cell_degrees"))
        has_panorama_id = self.panoramas.is_valid().to_numpy(zero_copy_only=False)
        self.lon = self.lat = np.full(len(rows), np.nan)
        if not has_panorama_id.all() or find_column("lon", rows.column_names):
            self.lon, self.lat = extract_coordinates(
                rows.select(find_coordinate_columns(rows.column_names, name))
            )
        self._located_rows = np.flatnonzero(np.isfinite(self.lon + self.lat) & ~has_panorama_id)
        self.valid_rows = get_unique_values(np.r_[self._located_rows, np.flatnonzero(has_panorama_id)])
        if not len(self.valid_rows):
            raise PlacelensError(f"{name} has no row with a position. Check --where, or run `sample`.")

    def is_cell(self, row: int) -> bool:
        """Returns whether `row` is a grid cell rather than a point."""
        return bool(self.cell_degrees[row] > 0)

    def get_search_parameters(self, row: int) -> list[Any]:
        """Returns every value of `row` that a search depends on, for its stored key."""
        numeric_columns = (self.lon, self.lat, self.heading, self.cell_degrees)
        return [*(float(values[row]) for values in numeric_columns), self.panoramas[row].as_py()]

    def get_photo_columns(self, row: int) -> dict[str, Any]:
        """Returns the columns that a photo inherits from point `row`. Splits never divide a `site`."""
        columns = {name: values[row].as_py() for name, values in self._inherited_columns.items()}
        columns["point_id"] = self.ids[row].as_py()
        if self.is_cell(row) or math.isnan(self.lon[row] + self.lat[row]):
            return columns
        return columns | {"site": f"{self.lat[row]:.5f},{self.lon[row]:.5f}"}

    def get_bounding_box(self, row: int, radius: float) -> BoundingBox:
        """Returns the cell of `row`, or the box that encloses `radius` metres around the point."""
        lon, lat = float(self.lon[row]), float(self.lat[row])
        if self.is_cell(row):
            half_width = half_height = float(self.cell_degrees[row]) / 2
        else:
            half_height = radius / _METRES_PER_DEGREE
            half_width = half_height / float(np.cos(np.radians(lat)))
        return (
            max(lon - half_width, -180),
            max(lat - half_height, -90),
            min(lon + half_width, 180),
            min(lat + half_height, 90),
        )

    def get_headings(self, row: int, offsets: tuple[float, ...]) -> list[int]:
        """Returns the compass headings at `offsets` from the point's heading, or from north without one."""
        return apply_heading_offsets(float(self.heading[row]), offsets)

    def find_nearest(self, row: int, lon: FloatArray, lat: FloatArray) -> tuple[IndexArray, FloatArray]:
        """Returns each position's nearest point, with ties going to `row`, and its metres from `row`."""
        positions = to_ecef(lon, lat)
        distances = np.linalg.norm(positions - to_ecef(self.lon[[row]], self.lat[[row]]), axis=1)
        min_distances, nearest_indices = self._kd_tree.query(positions)
        return np.where(
            distances <= min_distances + 1e-6, row, self._located_rows[nearest_indices]
        ), distances

    @cached_property
    def _kd_tree(self) -> Any:
        from scipy.spatial import KDTree  # slow to import, and not needed for cells

        return KDTree(
            to_ecef(self.lon[self._located_rows], self.lat[self._located_rows]), balanced_tree=False
        )


def apply_heading_offsets(heading: float, offsets: tuple[float, ...]) -> list[int]:
    """Returns the distinct whole headings at `offsets` from `heading`. NaN means north."""
    heading = 0 if math.isnan(heading) else heading
    return list(dict.fromkeys(round(heading + offset) % 360 for offset in offsets or (0,)))


def format_bounding_box(box: BoundingBox) -> str:
    """Formats `box` as "west,south,east,north"."""
    return ",".join(f"{edge:.7f}" for edge in box)


def subdivide_box(box: BoundingBox, count: int) -> list[BoundingBox]:
    """Divides `box` into a grid of `count` by `count` boxes."""
    lon, lat = (np.linspace(box[axis], box[axis + 2], count + 1).tolist() for axis in (0, 1))
    return [(lon[x], lat[y], lon[x + 1], lat[y + 1]) for x in range(count) for y in range(count)]


def load_query_points(
    store: Store,
    source: TableSource | None,
    where: str | None,
    notes: list[str],
    *,
    with_panoramas: bool,
) -> QueryPoints:
    """Reads the rows of `source` that pass `where`, and notes how many have no position."""
    if source is None and "points" not in store.list_table_names():
        raise PlacelensError("The store has no points yet. Run `placelens sample PLACE`, or give --points.")
    rows = read_table_or_file(store, source or "points", where, notes)
    # A point's date is not copied to its photos, so an unparseable one must not be an error.
    non_date_columns = [name for name in rows.column_names if not re.search("(?i)date|time", name)]
    rows = add_geotag_columns(rows.select(non_date_columns), ReadOptions())
    points = QueryPoints(rows, str(source or "points"), with_panoramas=with_panoramas)
    if invalid_count := len(rows) - len(points.valid_rows):
        notes.append(f"{invalid_count:,} points have no position and were left out.")
    return points
