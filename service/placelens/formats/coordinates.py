"""Detects coordinate, heading and capture time columns under their common names."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from placelens.formats.capture_columns import read_capture_times, read_headings
from placelens.formats.column_names import find_conventional_column
from placelens.formats.coordinate_text import (
    parse_coordinate_columns,
    parse_geojson_points,
    parse_location_column,
)
from placelens.formats.exif import UTC_OFFSET_COLUMN
from placelens.formats.geometry import decode_geometries, has_geometry_column
from placelens.formats.img2dataset import read_exif_column
from placelens.formats.options import ReadOptions
from placelens.formats.text_columns import as_text, match_pattern
from placelens.utils.arrays import Column, to_mask
from placelens.utils.errors import PlacelensError

# Keys of `get_name_key`, in order of preference.
_LATITUDE_NAMES = (
    "lat",
    "latitude",
    "gpslatitude",
    "gpslat",
    "decimallatitude",
    "locationlat",
    "locationlatitude",
    "maplatitude",
)
_LONGITUDE_NAMES = (
    "lon",
    "longitude",
    "lng",
    "long",
    "gpslongitude",
    "gpslon",
    "gpslng",
    "decimallongitude",
    "locationlng",
    "locationlon",
    "locationlongitude",
    "maplongitude",
)
_X_NAMES = ("x", "easting", "xcoord", "xcoordinate", "pointx")
_Y_NAMES = ("y", "northing", "ycoord", "ycoordinate", "pointy")


def add_geotag_columns(
    table: pa.Table,
    options: ReadOptions,
    *,
    coordinates_only: bool = False,
    row_indices: NDArray[np.int64] | None = None,
) -> pa.Table:
    """Adds whichever of `lat`, `lon`, `heading` and `taken_at` the table has under any usual name.

    `coordinates_only` omits the last two, for tables that are not photos. If `table` is part of a file,
    `row_indices` gives each row's index in that file, for error messages.
    """
    try:
        geotag_columns = _read_coordinates(table, options, row_indices)
        if not coordinates_only:
            geotag_columns |= read_capture_times(table, options)
            geotag_columns |= read_headings(table, geotag_columns, options)
            _merge_exif_values(geotag_columns, read_exif_column(table))
    except PlacelensError as error:
        raise PlacelensError(
            f"The table's {error} If the column has a different meaning, rename it."
        ) from error
    for name, values in geotag_columns.items():
        existing_indices = [
            index
            for index, existing_name in enumerate(table.column_names)
            if existing_name.casefold() == name
        ]
        if existing_indices:
            table = table.set_column(existing_indices[0], name, values)
        else:
            table = table.append_column(name, values)
    return table


def _merge_exif_values(geotag_columns: dict[str, Column], exif_columns: dict[str, Column]) -> None:
    """Fills the nulls of `geotag_columns`. An offset applies only to the time that it came with."""
    offsets = exif_columns.pop(UTC_OFFSET_COLUMN, None)
    for name, values in exif_columns.items():
        geotag_columns[name] = pc.coalesce(geotag_columns.get(name, values), values)
    if offsets is not None:
        is_same_time = pc.equal(geotag_columns["taken_at"], exif_columns["taken_at"])
        geotag_columns.setdefault(UTC_OFFSET_COLUMN, pc.if_else(is_same_time, offsets, None))


def _read_coordinates(
    table: pa.Table, options: ReadOptions, row_indices: NDArray[np.int64] | None
) -> dict[str, Column]:
    """Returns `lat` and `lon` in WGS 84, or an empty dict if `table` has no coordinates."""
    has_geometry = has_geometry_column(table)
    if has_geometry and (coordinates := _read_point_coordinates(table["geometry"])):
        return coordinates
    x_name = find_conventional_column(table, _LONGITUDE_NAMES)
    y_name = find_conventional_column(table, _LATITUDE_NAMES)
    crs = None if has_geometry else options.crs
    if crs:
        projected_names = (
            find_conventional_column(table, _X_NAMES),
            find_conventional_column(table, _Y_NAMES),
        )
        if all(projected_names):
            x_name, y_name = projected_names
    is_void = np.zeros(len(table), bool)
    if status_name := find_conventional_column(table, ["gpsstatus"]):
        is_void = to_mask(match_pattern(as_text(table[status_name]), r"(?i)v|(?:measurement )?void"))
    is_inferred = x_name is None or y_name is None
    if x_name is None or y_name is None:
        points = None if has_geometry else parse_location_column(table) or parse_geojson_points(table)
        if points is None:
            if crs:
                raise PlacelensError("coordinates were not found. With --crs, name their columns x and y.")
            return {}
        table, x_name, y_name = points, "lon", "lat"
    x, y = parse_coordinate_columns(table, x_name, y_name, options.decimal)
    # Exporters write 0, 0 for a row that has no coordinates.
    is_missing = is_void | np.isnan(x) | np.isnan(y) | ((x == 0) & (y == 0))
    x = np.where(is_missing, np.nan, x)
    y = np.where(is_missing, np.nan, y)
    lon, lat = _to_degrees(x, y, crs) if crs else (x, y)
    is_out_of_range = (np.abs(lat) > 90) | (lon < -180) | (lon > 360)
    if is_out_of_range.any():
        if is_inferred and not crs:  # the column holds something else, such as projected coordinates
            return {}
        index = int(is_out_of_range.argmax())
        row_number = 1 + (index if row_indices is None else row_indices[index])
        if not crs and np.nanmax(np.abs(lon)) <= 90 and np.nanmax(np.abs(lat)) <= 180:
            hint = "The columns appear to be swapped: exchange their names."
        else:
            hint = "If these are metres or feet, specify their system with --crs; otherwise correct the row."
        raise PlacelensError(
            f"row {row_number} has {y_name} {y[index]:.10g} and {x_name} {x[index]:.10g}, "
            f"which is out of range for latitude and longitude. {hint}"
        )
    lon = np.where(lon > 180, lon - 360, lon)
    return {"lat": pa.array(lat, mask=is_missing), "lon": pa.array(lon, mask=is_missing)}


def _to_degrees(x: np.ndarray, y: np.ndarray, crs: str) -> tuple[np.ndarray, np.ndarray]:
    from pyproj import Transformer

    from placelens.formats.geodata import WGS84, parse_crs

    return Transformer.from_crs(parse_crs(crs), WGS84, always_xy=True).transform(x, y)


def is_point_geometry(geometry: Column) -> bool:
    """Whether every WKB value is a point or a multipoint of one point: only those fit in 30 bytes."""
    return 0 < (pc.max(pc.binary_length(geometry)).as_py() or 0) <= 30


def _read_point_coordinates(geometry: Column) -> dict[str, Column]:
    """Returns `lat` and `lon` if every geometry is a point, and otherwise an empty dict."""
    import shapely

    if not is_point_geometry(geometry):
        return {}
    points = shapely.centroid(decode_geometries(geometry))
    lon, lat = shapely.bounds(points)[:, :2].T
    return {"lat": pa.array(lat, from_pandas=True), "lon": pa.array(lon, from_pandas=True)}
