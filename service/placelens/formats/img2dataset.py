"""Reads img2dataset's output. It strips each photo's EXIF, and keeps the tags in a JSON field `exif`."""

import json
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from PIL.ExifTags import GPS, Base

from placelens.formats.exif import EMPTY_GEOTAG, GEOTAG_COLUMNS, UTC_OFFSET_COLUMN
from placelens.formats.geotag_fields import GPS_TAGS, GPS_TIME_TAGS, TIME_TAGS, GeotagValues, parse_tags
from placelens.formats.xmp import parse_rational
from placelens.utils.arrays import Column

SIDECAR_PATTERN = r"/\d{5,}/\d{6,}\.json$"  # of the output format `files`: the shard, and the sample's key
# The names that ExifRead gives the tags.
_GPS_TAGS_BY_NAME = {f"GPS {GPS(tag).name}": tag for tag in (*GPS_TAGS, *GPS_TIME_TAGS)} | {
    "GPS GPSDate": int(GPS.GPSDateStamp)
}
_TIME_TAGS_BY_NAME = {f"{group} {Base(tag).name}": tag for tag in TIME_TAGS for group in ("Image", "EXIF")}
_NUMERIC_TAGS = (GPS.GPSLatitude, GPS.GPSLongitude, GPS.GPSImgDirection, GPS.GPSTimeStamp)
_GEOTAG_TYPES = (pa.float64(), pa.float64(), pa.float64(), pa.timestamp("us"), pa.int64())


def read_exif_column(table: pa.Table) -> dict[str, Column]:
    """Returns the geotag columns for which the `exif` column has a value."""
    if "exif" not in table.column_names or table["exif"].type != pa.string():
        return {}
    is_relevant = pc.match_substring_regex(table["exif"], r'"(?:GPS GPS|(?:EXIF|Image) DateTime)')
    if not pc.any(is_relevant).as_py():
        return {}
    geotags = map(_parse_exif_json, pc.if_else(is_relevant, table["exif"], None).to_pylist())
    names = (*GEOTAG_COLUMNS, UTC_OFFSET_COLUMN)
    columns = map(pa.array, zip(*geotags, strict=True), _GEOTAG_TYPES)
    return {
        name: column for name, column in zip(names, columns, strict=True) if column.null_count < len(column)
    }


def _parse_exif_json(text: str | None) -> GeotagValues:
    try:
        tags = json.loads(text or "{}")
    except ValueError:
        return EMPTY_GEOTAG
    if not tags or not isinstance(tags, dict):
        return EMPTY_GEOTAG
    gps_tags: dict[int, Any] = {
        tag: str(tags[name]) for name, tag in _GPS_TAGS_BY_NAME.items() if name in tags
    }
    for tag in gps_tags.keys() & _NUMERIC_TAGS:  # as "181/2" or "[47, 36, 1801/100]"
        numbers = tuple(map(parse_rational, gps_tags[tag].strip("[]").split(",")))
        gps_tags[tag] = numbers if len(numbers) > 1 else numbers[0]
    time_tags = {tag: tags[name] for name, tag in _TIME_TAGS_BY_NAME.items() if name in tags}
    return parse_tags(gps_tags, time_tags).to_values()
