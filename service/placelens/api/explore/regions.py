"""Finds the columns whose values name polygons of another table, and loads those polygons."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from placelens.api.explore.cache import CachedTable
from placelens.api.explore.columns import get_categories
from placelens.formats.geometry import decode_geometries
from placelens.geospatial.geodesy import FloatArray
from placelens.geospatial.group_geometry import dissolve_geometry
from placelens.geospatial.regions import map_region_key_columns
from placelens.store.names import find_column
from placelens.store.table_snapshot import TableSnapshot
from placelens.utils.arrays import IndexArray
from placelens.utils.errors import PlacelensError, format_list

_SAMPLED_SHAPE_COUNT = 32
_SHAPES_PER_BATCH = 4_096  # decoded at a time


@dataclass(frozen=True)
class RegionSource:
    """The table that has a column's polygons, and its column of the same keys."""

    table: str
    key_column: str
    has_unique_keys: bool


@dataclass(frozen=True)
class RegionShapes:
    """The WKB and the bounds of each of a column's `Categories`. They are null and NaN without a polygon."""

    geometry: pa.Array
    bounds: FloatArray

    def find_codes(self, boxes: Iterable[tuple[float, float, float, float]]) -> IndexArray:
        """Returns the indices of the shapes whose bounds overlap one of `boxes`."""
        left, bottom, right, top = self.bounds.T
        overlaps = [
            (right >= west) & (left <= east) & (top >= south) & (bottom <= north)
            for west, south, east, north in boxes
        ]
        return np.flatnonzero(np.any(overlaps, axis=0))


def get_region_sources(table: CachedTable) -> dict[str, RegionSource]:
    """Returns the source of each region column of `table`, those with one polygon for each key first."""
    store = table.cache.store
    versions = tuple(store.get_latest_versions(store.list_table_names()).items())
    columns = [
        name
        for name in table.reader.visible_names
        if name != "id" and _is_key_type(table.reader.get_column_type(name))
    ]

    def find_sources() -> dict[str, RegionSource]:
        sources = {}
        for column, candidates in map_region_key_columns(store, table.name, columns).items():
            matches = (_inspect_candidate(table, *candidate) for candidate in candidates)
            if source := next(filter(None, matches), None):
                sources[column] = source
        return dict(sorted(sources.items(), key=lambda item: not item[1].has_unique_keys))

    return table.get_or_compute(("region sources", versions), columns, find_sources)


def _is_key_type(data_type: pa.DataType) -> bool:
    return pa.types.is_string(data_type) or pa.types.is_integer(data_type)


def _inspect_candidate(table: CachedTable, region_table: str, key_column: str) -> RegionSource | None:
    """Returns None unless `region_table` has polygons, and `key_column` is text or identifies them."""
    if region_table == table.name:
        return None
    name = find_column(key_column, table.cache.open_table(region_table).reader.visible_names)
    if name is None:
        return None
    reader = table.cache.open_table(region_table, [name, "geometry"]).reader
    keys = reader.read_column(name)
    if not len(keys) or reader.get_column_type("geometry") != pa.binary():
        return None
    sample_rows = np.linspace(0, len(keys) - 1, _SAMPLED_SHAPE_COUNT).astype(np.int64)
    shapes = decode_geometries(reader.take_by_index(sample_rows, ["geometry"])["geometry"])
    has_unique_keys = pc.count_distinct(keys).as_py() == len(keys) - keys.null_count
    # Integers that repeat are measurements or classes, such as a population or a label.
    if (shapely.get_dimensions(shapes) == 2).any() and (has_unique_keys or pa.types.is_string(keys.type)):
        return RegionSource(region_table, name, has_unique_keys)
    return None


def get_region_shapes(table: CachedTable, column: str) -> tuple[RegionShapes, list[TableSnapshot]]:
    """Returns the shapes of the values of `column`, and the snapshots that they were read from."""
    sources = get_region_sources(table)
    if column not in sources:
        alternatives = (
            f"These have: {format_list(sources)}." if sources else "Join a table of polygons first."
        )
        raise PlacelensError(f"The values of {column!r} have no polygons. {alternatives}")
    source = sources[column]
    source_columns = [source.key_column, "geometry"]
    region_table = table.cache.open_table(source.table, source_columns)

    def load_shapes() -> RegionShapes:
        keys = get_categories(table, column).keys
        geometry = dissolve_geometry(keys, *map(region_table.reader.read_column, source_columns))
        bounds = np.empty((len(geometry), 4))
        for start in range(0, len(geometry), _SHAPES_PER_BATCH):
            shapes = decode_geometries(geometry.slice(start, _SHAPES_PER_BATCH))
            bounds[start : start + _SHAPES_PER_BATCH] = shapely.bounds(shapes)
        return RegionShapes(geometry, bounds)

    snapshots = region_table.get_sources(source_columns)
    return table.get_or_compute(("shapes", source), [column], load_shapes, snapshots), snapshots
