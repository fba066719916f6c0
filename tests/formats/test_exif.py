import io
import struct
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import IFDRational

from placelens.encoders.jpeg import parse_header
from placelens.formats.exif import EMPTY_GEOTAG, parse_geotag, read_geotag
from tests.photos import encode_image, make_exif, make_picture


@given(
    st.tuples(st.integers(0, 89), st.integers(0, 59), st.integers(1, 5999)),
    st.tuples(st.integers(0, 179), st.integers(0, 59), st.integers(1, 5999)),
    st.sampled_from(["NE", "NW", "SE", "SW"]),
    st.datetimes(datetime(1990, 1, 1), datetime(2040, 1, 1)),
    st.sampled_from("<>"),
    st.sampled_from(["JPEG", "WEBP", "PNG"]),
)
def test_geotag_round_trips(lat, lon, hemispheres, time, byte_order, image_format):
    tags = make_exif(
        lat=(*lat[:2], IFDRational(lat[2], 100)),
        lat_ref=hemispheres[0],
        lon=(*lon[:2], IFDRational(lon[2], 100)),
        lon_ref=hemispheres[1],
        heading=370.25,
        time=f"{time:%Y:%m:%d %H:%M:%S}",
    )
    tags.endian = byte_order
    geotag = read_geotag(io.BytesIO(encode_image(make_picture(0), image_format, exif=tags)))
    assert geotag == {
        "lat": pytest.approx((lat[0] + lat[1] / 60 + lat[2] / 360_000) * (-1 if "S" in hemispheres else 1)),
        "lon": pytest.approx((lon[0] + lon[1] / 60 + lon[2] / 360_000) * (-1 if "W" in hemispheres else 1)),
        "heading": 10.25,
        "taken_at": time.replace(microsecond=0),
    }


def test_nan_seconds_and_blank_time_preserve_other_tags():
    tags = make_exif(lat=(1, 30, IFDRational(0, 0)), time="    :  :     :  :  ")
    data = encode_image(make_picture(0), exif=tags)
    assert parse_geotag(data, parse_header(data)) == (-1.5, 36.75, 90.5, None, None)


def test_real_jpegs_give_the_same_values_as_pillow(real_data):
    geotags = []
    for path in sorted(real_data.rglob("*.jpg")):
        if header := parse_header(data := path.read_bytes()):
            image = Image.open(path)
            assert (header.width, header.height) == image.size
            assert header.orientation == (image.getexif().get(ExifTags.Base.Orientation) or 1)
            geotags.append(parse_geotag(data, header))
            assert geotags[-1] == parse_geotag(data, None), path
    assert sum(geotag != EMPTY_GEOTAG for geotag in geotags) >= 3


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(2, 400), st.sampled_from([0, 1, 2, 5, 7, 10, 12, 255])), max_size=6))
def test_damaged_header_never_raises_or_gives_impossible_values(changes):
    data = bytearray(encode_image(make_picture(0), exif=make_exif()))
    for offset, value in changes:
        struct.pack_into("B", data, offset, value)
    lat, lon, heading, *_ = parse_geotag(bytes(data), parse_header(bytes(data)))
    assert abs(lat or 0) <= 90 and abs(lon or 0) <= 180 and 0 <= (heading or 0) <= 360


def test_negative_directory_offset_is_ignored():
    block = struct.pack("<2sHLHHHLlL", b"II", 42, 8, 1, ExifTags.IFD.GPSInfo, 9, 1, -10, 0)
    data = encode_image(make_picture(0), exif=b"Exif\0\0" + block)
    assert parse_geotag(data, parse_header(data)) == EMPTY_GEOTAG
