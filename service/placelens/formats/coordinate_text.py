"""Parses coordinates that are not plain signed numbers: with hemispheres, minutes, or two in one cell."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from placelens.formats import column_types
from placelens.formats.column_names import find_conventional_column, get_name_key
from placelens.formats.column_types import as_numbers
from placelens.formats.text_columns import (
    as_text,
    find_first_mismatch,
    is_all_matching,
    match_pattern,
    normalize_missing_values,
)
from placelens.utils.arrays import Column, to_mask
from placelens.utils.errors import PlacelensError

Degrees = NDArray[np.float64]

_WORDS = {"N": "north", "S": "south", "E": "east", "W": "west"}
_HEMISPHERE_SUFFIXES = ("ref", "reference", "hemisphere", "hem", "hemi", "dir", "direction")
_HEMISPHERE_KEYS = {"NS": ("ns", "northsouth"), "EW": ("ew", "eastwest")}
_AXIS_KEYS = {"NS": ("lat", "latitude"), "EW": ("lon", "longitude", "lng", "long")}
_NUMBER = r"\d+(?:[.,]\d+)?"
_DECIMAL = r"[-+]?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?"
_POINT_PATTERN = rf"(?i)^\s*POINT ?Z? ?\( ?(?P<x>{_DECIMAL}) +(?P<y>{_DECIMAL})(?: +{_DECIMAL})? ?\)\s*$"
# Socrata writes an optional address, and then the latitude and the longitude in parentheses.
_SOCRATA_PATTERN = r"\( ?(?P<y>-?\d+\.\d+)°?,\pZ?(?P<x>-?\d+\.\d+)°? ?\)\s*$"
_LOCATION_KEY_PATTERN = re.compile(r"\w*location\d*|\w*geo(?:coded|referenced?)(?:column)?\d*")
_PAIR_KEYS = ("latlon", "latlng", "latlong", "latitudelongitude", "gpsposition")
_PAIR_PATTERN = r"^\(?\s*(?P<y>[^,;]+?)\s*(?:[,;]\s*|\s+)(?P<x>[-+\d][^,;]*?)\s*\)?$"
_DELIMITED_PAIR_PATTERN = r"^\(?\s*(?P<y>[^,;]+?)\s*[,;]\s*(?P<x>[^,;]+?)\s*\)?$"


def _build_angle_pattern(hemispheres: str) -> str:
    """Returns the pattern of 47.6N, N47 36.3, 47°36'18"N and ExifTool's 47 deg 36' 18.00" N."""
    letter = "|".join(f"{_WORDS[letter]}|{letter}" for letter in hemispheres)
    return (
        rf"(?i)(?P<prefix>{letter})? ?(?P<sign>[-+])?(?P<degrees>{_NUMBER})"
        rf"(?:(?:\s*(?:°|º|deg)\s*|[ :,])(?P<minutes>{_NUMBER})"
        rf"(?:(?:\s*['\x{{2032}}\x{{2019}}]\s*|[ :])(?P<seconds>{_NUMBER}))?)?"
        rf"(?:\s*(?:[°º'\"\x{{2032}}\x{{2033}}\x{{2019}}\x{{201d}}]+|deg))?\s*(?P<suffix>{letter})?"
    )


def parse_coordinate_columns(
    table: pa.Table, lon_name: str, lat_name: str, decimal: str | None
) -> tuple[Degrees, Degrees]:
    """Returns signed longitudes and latitudes, NaN where the hemisphere is unknown or contradictory."""
    lon, is_lon_unsigned = _parse_axis(table, lon_name, "EW", decimal)
    lat, is_lat_unsigned = _parse_axis(table, lat_name, "NS", decimal)
    # A negative value without a hemisphere shows that the row's coordinates are signed.
    is_signed = (is_lon_unsigned & (lon < 0)) | (is_lat_unsigned & (lat < 0))
    return np.where((is_lon_unsigned | is_lat_unsigned) & ~is_signed, np.nan, lon), lat


def _parse_axis(
    table: pa.Table, name: str, hemispheres: str, decimal: str | None
) -> tuple[Degrees, NDArray[np.bool_]]:
    """Returns degrees, and whether each lacks a hemisphere although the table states hemispheres."""
    degrees, letters = _parse_angles(name, table[name], hemispheres, decimal)
    if (references := _read_hemispheres(table, name, hemispheres)) is not None:
        letters = references if letters is None else pc.coalesce(letters, references)
    if letters is None:
        return degrees, np.zeros(len(degrees), bool)
    degrees = np.where(to_mask(pc.equal(letters, hemispheres[0])) & (degrees < 0), np.nan, degrees)
    degrees = np.where(to_mask(pc.equal(letters, hemispheres[1])), -np.abs(degrees), degrees)
    return degrees, to_mask(letters.is_null())


def _parse_angles(
    name: str, values: Column, hemispheres: str, decimal: str | None
) -> tuple[Degrees, Column | None]:
    """Returns degrees, and each value's hemisphere letter if the column's notation has them."""
    try:
        return as_numbers(name, values, decimal).to_numpy(zero_copy_only=False), None
    except PlacelensError:
        if values.type != pa.string() or not pc.any(match_pattern(values, r"(?i).*[NSEW°º:'d ].*")).as_py():
            raise
    text = normalize_missing_values(values)
    pattern = _build_angle_pattern(hemispheres)
    if (value := find_first_mismatch(text, pattern)) is not None:
        raise PlacelensError(
            f"column {name!r} holds {value!r}, which is not a number. Correct it, or leave the cell empty."
        )
    groups = pc.extract_regex(text, rf"\A(?:{pattern})\z")
    degrees, minutes, seconds = (
        _extract_numbers(groups, field) for field in ("degrees", "minutes", "seconds")
    )
    if (is_invalid := (minutes > 60) | (seconds > 60)).any():
        raise PlacelensError(
            f"column {name!r} holds {text[int(is_invalid.argmax())]}, with over 60 minutes or seconds."
        )
    degrees = degrees + (np.nan_to_num(minutes) / 60 + np.nan_to_num(seconds) / 3600)
    degrees = np.where(to_mask(pc.equal(pc.struct_field(groups, "sign"), "-")), -degrees, degrees)
    letters = get_initials(
        pc.binary_join_element_wise(pc.struct_field(groups, "prefix"), pc.struct_field(groups, "suffix"), "")
    )
    # ExifTool's notation has no sign, so there a value without a letter is ambiguous.
    has_letters = letters.null_count < len(letters) or pc.any(pc.match_substring(text, " deg ")).as_py()
    return degrees, letters if has_letters else None


def _extract_numbers(groups: Column, field: str) -> Degrees:
    text = pc.replace_substring(pc.struct_field(groups, field), ",", ".")
    return pc.if_else(pc.equal(text, ""), None, text).cast(pa.float64()).to_numpy(zero_copy_only=False)


def get_initials(values: Column) -> Column:
    """Returns the first letter of each value in upper case, or null for an empty one."""
    initials = pc.utf8_upper(pc.utf8_slice_codeunits(pc.utf8_trim_whitespace(as_text(values)), 0, 1))
    return pc.if_else(pc.equal(initials, ""), None, initials)


def _read_hemispheres(table: pa.Table, name: str, hemispheres: str) -> Column | None:
    """Returns the letters in the hemisphere column of column `name`, or in a name such as `Long (°W)`."""
    stems = [get_name_key(name)]
    if stems[0] in _AXIS_KEYS[hemispheres]:
        stems += _AXIS_KEYS[hemispheres]
        gps_key = f"gps{_AXIS_KEYS[hemispheres][1]}"
        stems += [] if find_conventional_column(table, [gps_key]) else [gps_key]
    keys = [stem + suffix for stem in stems for suffix in (*_HEMISPHERE_SUFFIXES, hemispheres.lower())]
    # Alone, a column such as `east_west` is more likely to name a region.
    if all(find_conventional_column(table, axis_keys) for axis_keys in _HEMISPHERE_KEYS.values()):
        keys += _HEMISPHERE_KEYS[hemispheres]
    reference_name = find_conventional_column(table, keys)
    if reference_name and table[reference_name].type == pa.string():
        words = "|".join(f"{_WORDS[letter]}|{letter}" for letter in hemispheres)
        references = table[reference_name]
        is_valid = match_pattern(references, rf"(?i)\s*(?:{words})\s*")
        is_exif_reference = get_name_key(reference_name).endswith("ref")
        if is_exif_reference or pc.any(is_valid).as_py():
            return get_initials(pc.if_else(is_valid, references, None))
    negative = hemispheres[1]
    if re.search(rf"(?i)[(\[]\s*(?:°|deg(?:rees)?)?[ _]*(?:{negative}|{_WORDS[negative]})\s*[)\]]", name):
        return pa.repeat(negative, len(table))
    return None


def parse_location_column(table: pa.Table) -> pa.Table | None:
    """Returns `lon` and `lat` from a column that has both in each cell, or None if there is none."""
    names = [field.name for field in table.schema if field.type == pa.string()]
    if pair_name := find_conventional_column(table.select(names), _PAIR_KEYS):
        text = normalize_missing_values(table[pair_name])
        groups = pc.coalesce(
            *(pc.extract_regex(text, pattern) for pattern in (_DELIMITED_PAIR_PATTERN, _PAIR_PATTERN))
        )
        return pa.table({"lon": pc.struct_field(groups, "x"), "lat": pc.struct_field(groups, "y")})
    location_names = [name for name in names if _LOCATION_KEY_PATTERN.fullmatch(get_name_key(name))]
    candidates = {name: points for name in location_names if (points := _extract_points(table[name], True))}
    if not candidates:
        point_names = [name for name in names if _starts_with_points(table[name])]
        candidates = {name: points for name in point_names if (points := _extract_points(table[name], False))}
    # Several, such as a trip's start and end, give no single position.
    name = next(iter(candidates)) if len(candidates) == 1 else find_conventional_column(table, ["location"])
    return candidates.get(name) if name else None


def _starts_with_points(text: Column) -> bool:
    sample = text[: column_types.HEAD_ROWS].drop_null()
    return len(sample) > 0 and is_all_matching(sample, _POINT_PATTERN)


def _extract_points(text: Column, allows_pairs: bool) -> pa.Table | None:
    patterns = (_POINT_PATTERN, _SOCRATA_PATTERN) if allows_pairs else (_POINT_PATTERN,)
    matches = [pc.extract_regex(text, pattern) for pattern in patterns]
    lon, lat = (pc.coalesce(*(pc.struct_field(groups, axis) for groups in matches)) for axis in "xy")
    if lon.null_count == len(lon):
        return None
    return pa.table({"lon": lon.cast(pa.float64()), "lat": lat.cast(pa.float64())})


def parse_geojson_points(table: pa.Table) -> pa.Table | None:
    """Returns `lon` and `lat` from a GeoJSON point that is nested in JSON records, as web APIs return."""
    prefixes = [
        name.removesuffix("coordinates")
        for name, data_type in zip(table.column_names, table.schema.types, strict=True)
        if name.endswith("_coordinates") and data_type in (pa.list_(pa.float64()), pa.list_(pa.int64()))
    ]
    prefix = "geometry_" if "geometry_" in prefixes else prefixes[0] if len(prefixes) == 1 else None
    if prefix is None or f"{prefix}type" not in table.column_names:
        return None
    coordinates = table[f"{prefix}coordinates"]
    is_point = pc.and_(
        pc.equal(as_text(table[f"{prefix}type"]), "Point"), pc.greater(pc.list_value_length(coordinates), 1)
    )
    coordinates = pc.if_else(is_point, coordinates, None)
    return pa.table({"lon": pc.list_element(coordinates, 0), "lat": pc.list_element(coordinates, 1)})
