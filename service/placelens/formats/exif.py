"""Reads a photo's coordinates, heading and capture time from its EXIF tags, its XMP and its sidecars."""

import io
from contextlib import suppress
from typing import IO, Any

from PIL.ExifTags import IFD

from placelens.encoders.decode import configure_pillow, open_header
from placelens.encoders.exif_tags import read_tags
from placelens.encoders.jpeg import JpegHeader, parse_header
from placelens.formats.geotag_fields import (
    GPS_TAGS,
    GPS_TIME_TAGS,
    ORIGINAL_TIME_TAGS,
    TIME_TAGS,
    GeotagFields,
    GeotagValues,
    Tags,
    parse_tags,
)
from placelens.formats.sidecars import read_sidecars
from placelens.formats.xmp import parse_xmp

GEOTAG_COLUMNS = ("lat", "lon", "heading", "taken_at")
UTC_OFFSET_COLUMN = "utc_offset_minutes"  # of `taken_at`; the last of `GeotagValues`
ALL_GEOTAG_BITS = 2 ** len(GEOTAG_COLUMNS) - 1  # in the `_given` column
EMPTY_GEOTAG: GeotagValues = (None, None, None, None, None)

_HEADER_BYTES = 1 << 17
_GPS_DIRECTORY, _EXIF_DIRECTORY = int(IFD.GPSInfo), int(IFD.Exif)
_NO_FIELDS = GeotagFields()


def read_geotag(stream: IO[bytes]) -> dict[str, Any]:
    """Returns those of `GEOTAG_COLUMNS` and `UTC_OFFSET_COLUMN` that the photo has.

    Reads little more than the header. If `stream` is a local file, its sidecars are read too.
    """
    header = parse_header(stream.read(_HEADER_BYTES))
    stream.seek(0)
    fields, xmp = (_parse_exif(header.exif), header.xmp) if header else _read_with_pillow(stream)
    values = _merge_sources(fields, xmp, getattr(stream, "name", None))
    names = (*GEOTAG_COLUMNS, UTC_OFFSET_COLUMN)
    return {name: value for name, value in zip(names, values, strict=True) if value is not None}


def parse_geotag(data: bytes, header: JpegHeader | None, path: str | None = None) -> GeotagValues:
    """Returns the geotag of a whole file. `header` is `parse_header(data)`, and `path` its local path."""
    fields, xmp = (_parse_exif(header.exif), header.xmp) if header else _read_with_pillow(io.BytesIO(data))
    return _merge_sources(fields, xmp, path)


def _merge_sources(fields: GeotagFields, xmp: bytes, path: str | None) -> GeotagValues:
    """Sidecars hold later corrections, so they take precedence over EXIF, and EXIF over embedded XMP."""
    if xmp and _may_add_fields(xmp, fields):
        fields = fields.fill_missing(parse_xmp(xmp))
    if isinstance(path, str) and (sidecar_fields := read_sidecars(path)):
        fields = sidecar_fields.fill_missing(fields)
    return fields.to_values()


def _may_add_fields(xmp: bytes, fields: GeotagFields) -> bool:
    """Whether to parse `xmp`. Most phones write a packet that adds nothing to their EXIF."""
    return (
        (fields.position is None and b"GPSLatitude" in xmp)
        or (fields.true_heading is None and (b"PoseHeadingDegrees" in xmp or b"GPSImgDirection" in xmp))
        or (fields.capture_time is None and b"Date" in xmp)
    )


def _parse_exif(exif: bytes) -> GeotagFields:
    if not exif:
        return _NO_FIELDS
    offsets = read_tags(exif, (_GPS_DIRECTORY, _EXIF_DIRECTORY))

    def read_directory(directory: int, tags: tuple[int, ...]) -> dict[int, Any]:
        return read_tags(exif, tags, offsets[directory]) if directory in offsets else {}

    gps_tags = read_directory(_GPS_DIRECTORY, GPS_TAGS)
    fields = parse_tags(gps_tags, read_directory(_EXIF_DIRECTORY, ORIGINAL_TIME_TAGS))
    if fields.capture_time:  # most photos need none of the other time tags
        return fields
    gps_tags |= read_directory(_GPS_DIRECTORY, GPS_TIME_TAGS)
    return parse_tags(gps_tags, read_tags(exif, TIME_TAGS) | read_directory(_EXIF_DIRECTORY, TIME_TAGS))


def _read_with_pillow(stream: IO[bytes]) -> tuple[GeotagFields, bytes]:
    """Returns the fields in EXIF, and the XMP packet."""
    directories: dict[int, Tags] = {_GPS_DIRECTORY: {}, _EXIF_DIRECTORY: {}}
    first_directory = {}
    xmp = b""
    with configure_pillow(), suppress(Exception):  # each format's parser has its own errors
        image = open_header(stream)
        packet = image.info.get("xmp") or b""
        xmp = packet.encode() if isinstance(packet, str) else bytes(packet)
        # For a PNG without EXIF in its header, `getexif` would decode every pixel.
        if image.format != "PNG" or "exif" in image.info:
            exif = image.getexif()
            for tag in directories:
                with suppress(Exception):
                    directories[tag] = exif.get_ifd(tag)
            first_directory = {tag: exif[tag] for tag in TIME_TAGS if tag in exif}
    return parse_tags(directories[_GPS_DIRECTORY], {**first_directory, **directories[_EXIF_DIRECTORY]}), xmp
