"""Converts between the store's Arrow tables and pandas."""

from typing import TYPE_CHECKING

import pyarrow as pa

from placelens.formats.geometry import (
    append_point_geometry,
    decode_geometries,
    has_coordinates,
    has_geometry_column,
)

if TYPE_CHECKING:
    import pandas


def convert_to_dataframe(rows: pa.Table, *, with_geometry: bool) -> "pandas.DataFrame":
    """Returns a GeoDataFrame if `with_geometry` and `rows` has shapes or coordinates, else a DataFrame."""
    import pandas

    if with_geometry and has_coordinates(rows):
        rows = append_point_geometry(rows)
    attributes = rows.drop_columns("geometry") if has_geometry_column(rows) else rows
    frame = attributes.to_pandas()
    for name, column in zip(attributes.column_names, attributes.columns, strict=True):
        # The default conversion gives floats, which round large integers, or objects.
        if column.null_count and (pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)):
            dtype = pandas.BooleanDtype() if pa.types.is_boolean(column.type) else pandas.Int64Dtype()
            frame[name] = dtype.__from_arrow__(column)
    if not (with_geometry and has_geometry_column(rows)):
        return frame
    import geopandas

    return geopandas.GeoDataFrame(frame, geometry=decode_geometries(rows["geometry"]), crs="EPSG:4326")
