"""Conversions between Arrow columns, coordinate arrays and WKB geometry."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from placelens.formats.column_types import as_numbers
from placelens.utils.arrays import Column
from placelens.utils.errors import PlacelensError


def to_float_array(name: str, column: Column) -> NDArray[np.float64]:
    """Converts a numeric column to NumPy, with NaN for null. `name` is for error messages."""
    return as_numbers(name, column).to_numpy(zero_copy_only=False)


def has_geometry_column(table: pa.Table) -> bool:
    """Whether `table` has a WKB column named `geometry`."""
    return "geometry" in table.column_names and table["geometry"].type == pa.binary()


def decode_geometries(geometry: Column) -> NDArray[Any]:
    """Converts a WKB column to Shapely geometries."""
    import shapely

    if geometry.type != pa.binary():
        raise PlacelensError(
            f"Column 'geometry' holds {geometry.type}, not shapes (WKB). Add it from a geospatial file."
        )
    return shapely.from_wkb(geometry.to_numpy(zero_copy_only=False))


def encode_wkb_points(lon: NDArray[np.float64], lat: NDArray[np.float64]) -> pa.Array:
    """Encodes points as WKB directly, which is a hundred times faster than a GEOS object for each."""
    records = np.empty(len(lon), [("byte_order", "u1"), ("geometry_type", "<u4"), ("x", "<f8"), ("y", "<f8")])
    records["byte_order"] = 1  # little-endian
    records["geometry_type"] = 1  # Point
    records["x"] = lon
    records["y"] = lat
    validity = pa.array(np.isfinite(lon + lat)).buffers()[1]
    buffers = [validity, pa.py_buffer(records.tobytes())]
    return pa.Array.from_buffers(pa.binary(records.itemsize), len(lon), buffers).cast(pa.binary())


def has_coordinates(table: pa.Table) -> bool:
    """Whether `table` has `lat` and `lon` values, and no `geometry` column."""
    names = {name.casefold() for name in table.column_names}
    if "geometry" in names or not {"lat", "lon"} <= set(table.column_names):
        return False
    is_numeric = table["lat"].type == table["lon"].type == pa.float64()
    return is_numeric and table["lat"].null_count < (len(table) or 1)  # an empty selection keeps its geometry


def append_point_geometry(table: pa.Table) -> pa.Table:
    """Appends a WKB column `geometry` with the points at `lon` and `lat`."""
    return table.append_column(
        "geometry",
        encode_wkb_points(to_float_array("lon", table["lon"]), to_float_array("lat", table["lat"])),
    )
