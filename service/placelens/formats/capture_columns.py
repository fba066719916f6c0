"""Finds a photo's heading and capture time in a manifest, under the names that common tools give them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from placelens.formats.column_names import find_conventional_column, get_name_key
from placelens.formats.column_types import as_numbers
from placelens.formats.coordinate_text import get_initials
from placelens.formats.dates import as_timestamps
from placelens.formats.exif import UTC_OFFSET_COLUMN
from placelens.formats.geotag_fields import convert_magnetic_heading, parse_utc_offset
from placelens.formats.options import ReadOptions
from placelens.formats.text_columns import (
    as_text,
    is_all_matching,
    mask_values,
    match_pattern,
    normalize_missing_values,
)
from placelens.utils.arrays import Column, to_mask
from placelens.utils.errors import PlacelensError

# Keys of `get_name_key`, in order of preference.
_HEADING_KEYS = (
    *("heading", "compassangle", "computedcompassangle", "bearing", "azimuth", "gpsimgdirection"),
    *("trueheading", "mapcompassheadingtrueheading", "poseheadingdegrees"),
)
_MAGNETIC_HEADING_KEYS = ("magneticheading", "mapcompassheadingmagneticheading")
_CAPTURE_TIME_KEYS = (
    *("takenat", "capturedat", "datetaken", "datetimeoriginal", "capturedate", "capturetime", "takenon"),
    *("mapcapturetime", "shotdate", "datetime", "timestamp", "date"),
)
_PANORAMA_ID_KEYS = ("panoid", "pano", "panoramaid")
_COMPASS_POINTS = [
    "N",
    "NNE",
    "NE",
    "ENE",
    "E",
    "ESE",
    "SE",
    "SSE",
    "S",
    "SSW",
    "SW",
    "WSW",
    "W",
    "WNW",
    "NW",
    "NNW",
]
_MAPILLARY_TIME_PATTERN = r"^(\d{4})_(\d\d)_(\d\d)_(\d\d)_(\d\d)_(\d\d)_(\d+)$"


def read_capture_times(table: pa.Table, options: ReadOptions) -> dict[str, Column]:
    """Returns `taken_at` and its UTC offset, or those of them that `table` has."""
    name = find_conventional_column(table, _CAPTURE_TIME_KEYS)
    names = [name] if name else []
    if find_conventional_column(table, ["sourcefile"]):  # elsewhere, CreateDate is that of a record
        names += filter(None, [find_conventional_column(table, ["createdate"])])
    if not names:
        return _read_date_parts(table)
    times = [_parse_times(name, table[name], options) for name in names]
    columns = {"taken_at": pc.coalesce(*times)}
    offset_name = find_conventional_column(table, ["offsettimeoriginal"])
    if offset_name and get_name_key(names[0]) == "datetimeoriginal":
        text = pc.if_else(times[0].is_valid(), as_text(table[offset_name]), None)
        distinct = pc.unique(text).drop_null()
        offsets = pa.array(map(parse_utc_offset, distinct.to_pylist()), pa.int64())
        columns[UTC_OFFSET_COLUMN] = offsets.take(pc.index_in(text, distinct))
    return columns


def _parse_times(name: str, values: Column, options: ReadOptions) -> Column:
    if values.type == pa.string():
        values = mask_values(match_pattern(values, r"[ :]*"), values)  # EXIF's notation for an unknown time
        values = pc.replace_substring_regex(values, _MAPILLARY_TIME_PATTERN, r"\1-\2-\3 \4:\5:\6.\7")
    return as_timestamps(name, values, options.dates)


def _read_date_parts(table: pa.Table) -> dict[str, Column]:
    """Combines `year` and `month` with `day`, or without it for Street View, which publishes no day."""
    year, month, day = (find_conventional_column(table, [key]) for key in ("year", "month", "day"))
    if not (year and month and (day or find_conventional_column(table, _PANORAMA_ID_KEYS))):
        return {}
    parts = [as_text(table[year]), as_text(table[month]), as_text(table[day]) if day else "1"]
    dates = pc.binary_join_element_wise(*parts, "-")
    if not is_all_matching(dates, r"\d{4}-\d\d?-\d\d?"):
        return {}
    return {"taken_at": as_timestamps(f"{year}, {month}", dates)}


def read_headings(table: pa.Table, geotags: dict[str, Column], options: ReadOptions) -> dict[str, Column]:
    """Returns `heading` from true north, if `table` has one. `geotags` has the positions and times."""
    name = find_conventional_column(table, _HEADING_KEYS)
    magnetic_name = find_conventional_column(table, _MAGNETIC_HEADING_KEYS)
    if not (name or magnetic_name):
        return {}
    unknown = np.full(len(table), np.nan)
    headings = _parse_headings(name, table[name], options) if name else unknown
    is_magnetic = np.zeros(len(table), bool)
    if name and (reference := find_conventional_column(table, [f"{get_name_key(name)}ref"])):
        is_magnetic = to_mask(pc.equal(get_initials(table[reference]), "M"))
    if magnetic_name:
        is_magnetic = is_magnetic | np.isnan(headings)
        magnetic_headings = _parse_headings(magnetic_name, table[magnetic_name], options)
        headings = np.where(np.isnan(headings), magnetic_headings, headings)
    true_headings = np.where(is_magnetic, np.nan, headings)
    if {"lat", "lon", "taken_at"} <= geotags.keys():
        indices = np.flatnonzero(is_magnetic & ~np.isnan(headings))
        columns = (geotags["lat"], geotags["lon"], pc.year(geotags["taken_at"]))
        for index, lat, lon, year in zip(
            indices, *(column.take(indices).to_pylist() for column in columns), strict=True
        ):
            if lat is not None and year is not None:
                true_headings[index] = convert_magnetic_heading(float(headings[index]), (lat, lon), year)
    return {"heading": pa.array(true_headings, from_pandas=True)}


def _parse_headings(name: str, values: Column, options: ReadOptions) -> np.ndarray:
    """Converts degrees or compass points, such as NE, to degrees in [0, 360), with NaN for null."""
    if values.type == pa.string() and values.null_count < len(values):
        compass_points = pc.utf8_upper(pc.utf8_trim_whitespace(values))
        if is_all_matching(compass_points, "|".join(_COMPASS_POINTS)):
            return (
                pc.index_in(compass_points, pa.array(_COMPASS_POINTS)).to_numpy(zero_copy_only=False) * 22.5
            )
        values = normalize_missing_values(values)
    degrees = as_numbers(name, values, options.decimal)
    # Mapillary writes -1 where the camera had no compass. Other negative angles count anticlockwise.
    if pc.min(degrees).as_py() == -1:
        degrees = mask_values(pc.equal(degrees, -1), degrees)
    angles = degrees.to_numpy(zero_copy_only=False)
    if (is_out_of_range := np.abs(angles) > 720).any():
        raise PlacelensError(
            f"column {name!r} holds {angles[is_out_of_range][0]:g}, which is not an angle in degrees."
        )
    return angles % 360
