"""What a table offers to Explore: its columns, regions, projections and extent."""

import numpy as np
import pyarrow as pa

from placelens.api.explore.areas import POSITION_COLUMNS, has_positions
from placelens.api.explore.cache import CachedTable, ExploreCache
from placelens.api.explore.columns import get_numbers, is_numeric_type
from placelens.api.explore.projection import get_projection_columns
from placelens.api.explore.regions import get_region_shapes, get_region_sources
from placelens.api.explore.schemas import ExploreColumn, ExploreOptions
from placelens.geospatial.geodesy import FloatArray

_HIDDEN_COLUMNS = ("id", "uri")


def get_explore_options(cache: ExploreCache, table_name: str) -> ExploreOptions:
    table = cache.open_table(table_name)
    regions = list(get_region_sources(table))
    extent = None
    if has_positions(table):
        table = cache.open_table(table_name, POSITION_COLUMNS)
        lon, lat = (get_numbers(table, name) for name in POSITION_COLUMNS)
        extent = table.get_or_compute("extent", POSITION_COLUMNS, lambda: _compute_extent(lon, lat))
    is_located = extent is not None
    if regions and not is_located:
        shapes, _ = get_region_shapes(cache.open_table(table_name, regions[:1]), regions[0])
        extent = _compute_extent(shapes.bounds[:, ::2].ravel(), shapes.bounds[:, 1::2].ravel())
    return ExploreOptions(
        columns=list_columns(table),
        regions=regions,
        projections=list_projections(table),
        has_positions=is_located,
        extent=extent,
    )


def list_columns(table: CachedTable) -> list[ExploreColumn]:
    """Returns the numeric and class columns of `table`."""
    columns = []
    for name in table.reader.visible_names:
        data_type = table.reader.get_column_type(name)
        if name in _HIDDEN_COLUMNS:
            continue
        if pa.types.is_integer(data_type):
            is_cluster = name.rpartition("_")[2] == "cluster"
            columns.append(
                ExploreColumn(
                    name=name, kinds=["classes", "numbers"] if is_cluster else ["numbers", "classes"]
                )
            )
        elif is_numeric_type(data_type):
            columns.append(ExploreColumn(name=name, kinds=["numbers"]))
        elif data_type in (pa.string(), pa.large_string(), pa.bool_()) or pa.types.is_dictionary(data_type):
            columns.append(ExploreColumn(name=name, kinds=["classes"]))
    return columns


def list_projections(table: CachedTable) -> list[str]:
    """Returns the name of each pair of columns that `cluster-photos` adds, without `_x` and `_y`."""
    reader = table.reader
    numeric_names = [name for name in reader.visible_names if is_numeric_type(reader.get_column_type(name))]
    candidates = [name.removesuffix("_x") for name in numeric_names if name.endswith("projection_x")]
    return [name for name in candidates if set(get_projection_columns(name)) <= set(numeric_names)]


def _compute_extent(lon: FloatArray, lat: FloatArray) -> list[float] | None:
    """Returns the narrower bounding box of the positions: the usual one, or one across the antimeridian."""
    is_located = (np.abs(lon) <= 180) & (np.abs(lat) <= 90)
    if not is_located.any():
        return None
    lon = lon[is_located]
    lat = lat[is_located]
    west, east = lon.min(), lon.max()
    if east - west > 180 and (lon[lon >= 0].min() - lon[lon < 0].max()) > 360 - (east - west):
        west, east = lon[lon >= 0].min(), lon[lon < 0].max()
    return [west, lat.min(), east, lat.max()]
