"""Interprets the EXIF tags for position, heading and capture time, whichever format stores them."""

import math
import re
from collections.abc import Mapping
from datetime import datetime, timedelta
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from PIL.ExifTags import GPS, Base

if TYPE_CHECKING:
    from pygeomag import GeoMag

Tags = Mapping[int, Any]
Position = tuple[float, float]  # latitude, longitude
CaptureTime = tuple[datetime, int | None]  # local time, and its UTC offset in minutes
GeotagValues = tuple[float | None, float | None, float | None, datetime | None, int | None]

_LATITUDE = int(GPS.GPSLatitude)
_LATITUDE_REFERENCE = int(GPS.GPSLatitudeRef)
_LONGITUDE = int(GPS.GPSLongitude)
_LONGITUDE_REFERENCE = int(GPS.GPSLongitudeRef)
_STATUS = int(GPS.GPSStatus)
_DIRECTION = int(GPS.GPSImgDirection)
_DIRECTION_REFERENCE = int(GPS.GPSImgDirectionRef)
GPS_TAGS = (
    *(_LATITUDE, _LATITUDE_REFERENCE, _LONGITUDE, _LONGITUDE_REFERENCE),
    *(_STATUS, _DIRECTION, _DIRECTION_REFERENCE),
)
GPS_TIME_TAGS = (int(GPS.GPSDateStamp), int(GPS.GPSTimeStamp))
# Each pair is the tag of a time and the tag of its UTC offset.
ORIGINAL_TIME_TAGS = (int(Base.DateTimeOriginal), int(Base.OffsetTimeOriginal))
_DIGITIZED_TIME_TAGS = (int(Base.DateTimeDigitized), int(Base.OffsetTimeDigitized))
_MODIFIED_TIME_TAGS = (int(Base.DateTime), int(Base.OffsetTime))
_SOFTWARE = int(Base.Software)
TIME_TAGS = (*ORIGINAL_TIME_TAGS, *_DIGITIZED_TIME_TAGS, *_MODIFIED_TIME_TAGS, _SOFTWARE)

_TIME_PATTERN = re.compile(
    r"[\0 ]*(\d{4})[-:/.](\d\d?)[-:/.](\d\d?)"
    r"(?:[ T]+(\d\d?)[-:.](\d\d?)(?:[-:.](\d\d?))?(?:[.,]\d+)? ?(Z|[-+]\d\d:?\d\d)?)?"
)
_OFFSET_PATTERN = re.compile(r"([-+])(0\d|1[0-4]):?([0-5]\d)")
_TAG_ERRORS = (KeyError, TypeError, ValueError, OverflowError)
_MAGNETIC_MODEL_YEARS = range(2010, 2030)  # the World Magnetic Model's editions in pygeomag


class GeotagFields(NamedTuple):
    """What one source, such as EXIF, XMP or a sidecar file, states about a photo."""

    position: Position | None = None
    true_heading: float | None = None
    magnetic_heading: float | None = None
    capture_time: CaptureTime | None = None
    fallback_time: CaptureTime | None = None  # used only if no source has `capture_time`

    def fill_missing(self, other: "GeotagFields") -> "GeotagFields":
        """Returns these fields, with the value of `other` for each that is None."""
        pairs = zip(self, other, strict=True)
        return GeotagFields._make(fallback if value is None else value for value, fallback in pairs)

    def to_values(self) -> GeotagValues:
        """Returns latitude, longitude, heading from true north, local time and UTC offset in minutes."""
        lat, lon = self.position or (None, None)
        taken_at, offset_minutes = self.capture_time or self.fallback_time or (None, None)
        heading = self.true_heading
        if heading is None and self.magnetic_heading is not None and self.position and taken_at:
            heading = convert_magnetic_heading(self.magnetic_heading, self.position, taken_at.year)
        return lat, lon, heading, taken_at, offset_minutes


def parse_tags(gps_tags: Tags, time_tags: Tags) -> GeotagFields:
    """Parses each field independently, so that one damaged tag does not discard the others."""
    heading = parse_heading(gps_tags.get(_DIRECTION))
    is_magnetic = _get_letter(gps_tags, _DIRECTION_REFERENCE) == "M"
    capture_time = _parse_time(time_tags, *ORIGINAL_TIME_TAGS)
    capture_time = capture_time or _parse_time(time_tags, *_DIGITIZED_TIME_TAGS)
    return GeotagFields(
        _parse_position(gps_tags),
        None if is_magnetic else heading,
        heading if is_magnetic else None,
        capture_time,
        None if capture_time else _parse_fallback_time(gps_tags, time_tags),
    )


def _get_letter(tags: Tags, tag: int) -> str:
    """Returns the first letter of a text tag in upper case, or "" if the tag is absent."""
    value = tags.get(tag, "")
    text = value.decode("latin-1") if isinstance(value, bytes) else str(value)
    return text.strip("\0 ")[:1].upper()


def _parse_position(tags: Tags) -> Position | None:
    if _get_letter(tags, _STATUS) == "V":  # void: the receiver repeats its previous position
        return None
    try:
        lat = _parse_degrees(tags[_LATITUDE])
        lon = _parse_degrees(tags[_LONGITUDE])
    except _TAG_ERRORS:
        return None
    is_signed = lat < 0 or lon < 0
    return validate_position(
        _apply_reference(lat, _get_letter(tags, _LATITUDE_REFERENCE), "NS", is_signed),
        _apply_reference(lon, _get_letter(tags, _LONGITUDE_REFERENCE), "EW", is_signed),
    )


def validate_position(lat: float, lon: float) -> Position | None:
    """Returns None for NaN, values out of range, and the zeros that a receiver with no fix writes."""
    return (lat, lon) if abs(lat) <= 90 and abs(lon) <= 180 and (lat or lon) else None


def _parse_degrees(value: Any) -> float:
    """Sums degrees, minutes and seconds. The result is negative if any of them is."""
    degrees, minutes, seconds, *_ = (*map(float, value if isinstance(value, tuple) else (value,)), 0.0, 0.0)
    # Some cameras write 0/0, which reads as NaN, for the subdivisions that they do not use.
    minutes = 0.0 if math.isnan(minutes) else minutes
    seconds = 0.0 if math.isnan(seconds) else seconds
    if abs(minutes) > 60 or abs(seconds) > 60:
        return math.nan
    magnitude = abs(degrees) + (abs(minutes) / 60 + abs(seconds) / 3600)
    return -magnitude if degrees < 0 or minutes < 0 or seconds < 0 else magnitude


def _apply_reference(degrees: float, reference: str, hemispheres: str, is_signed: bool) -> float:
    """Returns signed degrees, or NaN if the hemisphere is unknown or contradicts the sign.

    `hemispheres` is "NS" or "EW". `is_signed` is whether the file is known to store signed coordinates.
    """
    if reference == hemispheres[1]:
        return -abs(degrees)
    if reference == hemispheres[0]:
        return degrees if degrees >= 0 else math.nan
    return degrees if is_signed and not reference else math.nan


def parse_heading(value: Any) -> float | None:
    """Returns degrees in [0, 360), or None if `value` is not an angle or is -1, which means unknown."""
    if value is None:
        return None
    try:
        heading = float(value)
    except _TAG_ERRORS:
        return None
    return heading % 360 if abs(heading) <= 720 and heading != -1 else None


def convert_magnetic_heading(heading: float, position: Position, year: int) -> float | None:
    """Returns the heading from true north, or None where the magnetic declination is unknown."""
    lat, lon = position
    declination = _compute_declination(round(lat, 1), round(lon, 1), year)
    return None if declination is None else round(heading + declination, 1) % 360


@lru_cache(maxsize=65_536)
def _compute_declination(lat: float, lon: float, year: int) -> float | None:
    if year not in _MAGNETIC_MODEL_YEARS:
        return None
    field = _load_magnetic_model(year).calculate(lat, lon, alt=0, time=year + 0.5)
    return None if field.in_blackout_zone else float(field.d)


@cache
def _load_magnetic_model(year: int) -> "GeoMag":
    from pygeomag import GeoMag

    return GeoMag(base_year=year)


def _parse_time(tags: Tags, time_tag: int, offset_tag: int | None = None) -> CaptureTime | None:
    """Parses the time in `time_tag`, with its own UTC offset or else the one in `offset_tag`."""
    try:
        match = _TIME_PATTERN.match(tags[time_tag])
        if match is None:
            return None
        year, month, day, hour, minute, second, offset = match.groups("")
        time = datetime(int(year), int(month), int(day), int(hour or 0), int(minute or 0), int(second or 0))
    except _TAG_ERRORS:
        return None
    if not offset and offset_tag is not None:
        offset = tags.get(offset_tag, "")
    return time, parse_utc_offset(offset) if offset and isinstance(offset, str) else None


@lru_cache(maxsize=256)
def parse_utc_offset(text: str) -> int | None:
    """Converts "Z" or "-07:00" to minutes. Returns None for anything else."""
    if text == "Z":
        return 0
    if match := _OFFSET_PATTERN.match(text.strip()):
        minutes = int(match[2]) * 60 + int(match[3])
        return -minutes if match[1] == "-" else minutes
    return None


def _parse_fallback_time(gps_tags: Tags, time_tags: Tags) -> CaptureTime | None:
    """Returns the UTC time of the GPS fix, or else `DateTime`, unless an editor may have rewritten that."""
    date = _parse_time(gps_tags, GPS_TIME_TAGS[0])
    if date and _get_letter(gps_tags, _STATUS) != "V":
        try:
            hours, minutes, seconds = map(float, gps_tags[GPS_TIME_TAGS[1]])
            return date[0] + timedelta(hours=hours, minutes=minutes, seconds=int(seconds)), 0
        except _TAG_ERRORS:
            return date[0], None
    return None if _SOFTWARE in time_tags else _parse_time(time_tags, *_MODIFIED_TIME_TAGS)
