"""Reads a photo's position, heading and capture time from an XMP packet, including GPano's properties."""

import re
from typing import Any
from xml.etree import ElementTree

from PIL.ExifTags import GPS, Base

from placelens.formats.geotag_fields import GeotagFields, parse_heading, parse_tags

_EXIF = "{http://ns.adobe.com/exif/1.0/}"
_PANORAMA = "{http://ns.google.com/photos/1.0/panorama/}"
_PHOTOSHOP_DATE = "{http://ns.adobe.com/photoshop/1.0/}DateCreated"
_XMP_DATE = "{http://ns.adobe.com/xap/1.0/}CreateDate"
_DESCRIPTION = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}Description"
_RELEVANT_NAMES = (b"GPSLatitude", b"GPSImgDirection", b"PoseHeadingDegrees", b"Date")
# The root element, without the padding, byte order mark and identifiers that surround it in a file.
_ROOT_PATTERN = re.compile(rb"(?s)<(\w+:(?:xmpmeta|xapmeta|RDF))\b.*</\1>")
_COORDINATE_PATTERN = re.compile(r"([-+]?[\d.]+(?:, ?[\d.]+){0,2}) ?([NSEW])?")


def parse_xmp(packet: bytes) -> GeotagFields:
    """Returns empty fields for a damaged packet."""
    properties = _read_properties(packet)
    if not properties:
        return GeotagFields()
    gps_tags: dict[int, Any] = {
        tag: properties[_EXIF + tag.name]
        for tag in (GPS.GPSStatus, GPS.GPSImgDirectionRef, GPS.GPSLatitudeRef, GPS.GPSLongitudeRef)
        if _EXIF + tag.name in properties
    }
    gps_tags[GPS.GPSImgDirection] = parse_rational(properties.get(_EXIF + "GPSImgDirection", ""))
    for tag in (GPS.GPSLatitude, GPS.GPSLongitude):
        if match := _COORDINATE_PATTERN.fullmatch(properties.get(_EXIF + tag.name, "")):
            gps_tags[tag] = tuple(match[1].split(","))
            if match[2]:
                gps_tags[GPS[tag.name + "Ref"]] = match[2]
    time_tags: dict[int, Any] = {
        Base.DateTimeOriginal: properties.get(_EXIF + "DateTimeOriginal") or properties.get(_PHOTOSHOP_DATE),
        Base.DateTimeDigitized: properties.get(_EXIF + "DateTimeDigitized"),
        Base.DateTime: properties.get(_XMP_DATE),
    }
    fields = parse_tags(gps_tags, time_tags)
    return fields.fill_missing(GeotagFields(true_heading=_parse_panorama_heading(properties)))


def _read_properties(packet: bytes) -> dict[str, str]:
    """Returns the simple properties by qualified name. XMP allows each as an attribute or an element."""
    if not any(name in packet for name in _RELEVANT_NAMES) or not (match := _ROOT_PATTERN.search(packet)):
        return {}
    try:
        root = ElementTree.fromstring(match[0])  # the match excludes any entity declarations
    except ElementTree.ParseError:
        return {}
    properties: dict[str, str] = {}
    # Only top-level descriptions: nested ones describe other things, such as the location shown.
    for description in (*root.findall(_DESCRIPTION), *root.findall(f"*/{_DESCRIPTION}")):
        properties |= description.attrib
        properties |= {child.tag: child.text.strip() for child in description if child.text}
    return properties


def parse_rational(text: str) -> float:
    """Parses "90.5" or "181/2". Returns NaN for anything else."""
    numerator, _, denominator = text.partition("/")
    try:
        return float(numerator) / float(denominator or 1)
    except (ValueError, ZeroDivisionError):
        return float("nan")


def _parse_panorama_heading(properties: dict[str, str]) -> float | None:
    """Returns the heading of the image's centre. `PoseHeadingDegrees` is that of the full sphere's centre."""
    heading = parse_heading(properties.get(_PANORAMA + "PoseHeadingDegrees"))
    left, width, full_width = (
        parse_rational(properties.get(_PANORAMA + name, ""))
        for name in ("CroppedAreaLeftPixels", "CroppedAreaImageWidthPixels", "FullPanoWidthPixels")
    )
    if heading is None or not (left + width >= 0 and full_width > 0):  # false for NaN
        return heading
    return (heading + ((left + width / 2) / full_width - 0.5) * 360) % 360
