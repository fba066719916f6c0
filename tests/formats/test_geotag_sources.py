"""Geotags in damaged or unusual EXIF, in XMP and in sidecar files."""

import io
import json
import subprocess
import sys
from datetime import datetime

import pytest
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base
from PIL.PngImagePlugin import PngInfo

import placelens
from placelens.formats.exif import read_geotag
from placelens.formats.sidecars import SidecarFilter
from tests.photos import encode_image, make_picture, read_rows_by_name, write_photo

SEATTLE_TAGS = {1: "N", 2: (47, 36, 18), 3: "W", 4: (122, 19, 48)}
SEATTLE = {"lat": pytest.approx(47.605), "lon": pytest.approx(-122.33)}
TIME_TEXT = "2019:03:22 10:15:00"
TIME = datetime(2019, 3, 22, 10, 15)
NAMESPACES = (
    'xmlns:e="http://ns.adobe.com/exif/1.0/" xmlns:GPano="http://ns.google.com/photos/1.0/panorama/" '
    'xmlns:photoshop="http://ns.adobe.com/photoshop/1.0/"'
)


def build_exif(gps_tags=None, time_tags=None, first_tags=None):
    exif = Image.Exif()
    exif.update(first_tags or {})
    for directory, tags in ((IFD.GPSInfo, gps_tags), (IFD.Exif, time_tags)):
        if tags:
            exif[directory] = tags
    return exif


def build_xmp(attributes="", elements=""):
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        f"<rdf:Description {NAMESPACES} {attributes}>{elements}</rdf:Description></rdf:RDF></x:xmpmeta>"
    ).encode()


def read_encoded(image_format="JPEG", **options):
    return read_geotag(io.BytesIO(encode_image(make_picture(0), image_format, **options)))


def read_file(path):
    with path.open("rb") as stream:
        return read_geotag(stream)


@pytest.mark.parametrize("image_format", ["JPEG", "WEBP"])
@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({1: None, 3: None}, {}),
        ({3: None}, {}),
        ({1: "W", 3: "N"}, {}),
        ({GPS.GPSStatus: "V"}, {}),
        ({GPS.GPSStatus: "A"}, SEATTLE),
        ({2: (47, 99, 0)}, {}),
        ({1: "North", 3: "East"}, {"lat": pytest.approx(47.605), "lon": pytest.approx(122.33)}),
    ],
)
def test_position_requires_references_and_a_fix(image_format, changes, expected):
    tags = {tag: value for tag, value in (SEATTLE_TAGS | changes).items() if value is not None}
    assert read_encoded(image_format, exif=build_exif(tags)) == expected


@pytest.mark.parametrize(
    ("references", "expected"), [({}, SEATTLE), ({1: "N", 3: "W"}, SEATTLE), ({1: "N", 3: "E"}, {})]
)
def test_signed_rationals_keep_their_sign(references, expected):
    exif = build_exif({2: SEATTLE_TAGS[2], 4: SEATTLE_TAGS[4], **references})
    exif.endian = ">"
    block = exif.tobytes().replace(b"\0\4\0\5\0\0\0\3", b"\0\4\0\x0a\0\0\0\3")  # SRATIONAL
    block = block.replace((122).to_bytes(4), (-122).to_bytes(4, signed=True))
    assert read_encoded(exif=block) == expected


def test_magnetic_heading_is_converted_or_null():
    direction = {GPS.GPSImgDirectionRef: "M", GPS.GPSImgDirection: 350}
    time_tags = {Base.DateTimeOriginal: TIME_TEXT}
    heading = read_encoded(exif=build_exif(SEATTLE_TAGS | direction, time_tags))["heading"]
    assert heading == pytest.approx(350 + 15.6 - 360, abs=0.5)  # Seattle's declination is 15.6 degrees east
    assert "heading" not in read_encoded(exif=build_exif(direction, time_tags))
    assert "heading" not in read_encoded(exif=build_exif(SEATTLE_TAGS | direction))


@pytest.mark.parametrize("image_format", ["JPEG", "WEBP"])
@pytest.mark.parametrize(
    ("directories", "expected"),
    [
        ({"time_tags": {Base.DateTimeOriginal: TIME_TEXT, Base.OffsetTimeOriginal: "-03:30"}}, (TIME, -210)),
        ({"time_tags": {Base.DateTimeOriginal: "2019-03-22T10:15:00+02:00"}}, (TIME, 120)),
        (
            {"time_tags": {Base.DateTimeOriginal: "0000:00:00 00:00:00", Base.DateTimeDigitized: TIME_TEXT}},
            (TIME, None),
        ),
        ({"gps_tags": {GPS.GPSDateStamp: "2019:03:22", GPS.GPSTimeStamp: (10, 15, 0)}}, (TIME, 0)),
        ({"first_tags": {Base.DateTimeOriginal: TIME_TEXT}}, (TIME, None)),
        ({"first_tags": {Base.DateTime: TIME_TEXT}}, (TIME, None)),
        ({"first_tags": {Base.DateTime: TIME_TEXT, Base.Software: "GIMP"}}, (None, None)),
    ],
)
def test_capture_time_is_read_from_every_date_tag(image_format, directories, expected):
    geotag = read_encoded(image_format, exif=build_exif(**directories))
    assert (geotag.get("taken_at"), geotag.get("utc_offset_minutes")) == expected


@pytest.mark.parametrize("image_format", ["JPEG", "WEBP", "PNG"])
def test_embedded_xmp_is_read(image_format):
    xmp = build_xmp(
        'e:GPSLatitude="47,36.3N" e:GPSImgDirection="181/2"',
        "<e:GPSLongitude>122,19,48W</e:GPSLongitude>"
        "<photoshop:DateCreated>2019-03-22T10:15:00.25-07:00</photoshop:DateCreated>",
    )
    png_info = PngInfo()
    png_info.add_itxt("XML:com.adobe.xmp", xmp.decode())
    expected = SEATTLE | {"heading": 90.5, "taken_at": TIME, "utc_offset_minutes": -420}
    assert read_encoded(image_format, xmp=xmp, pnginfo=png_info) == expected
    assert read_encoded(xmp=xmp[:-30]) == {}


def test_panorama_heading_is_that_of_the_cropped_centre():
    pose = 'GPano:PoseHeadingDegrees="135.0"'
    pose_and_width = f'{pose} GPano:FullPanoWidthPixels="100"'
    crop = 'GPano:CroppedAreaLeftPixels="0" GPano:CroppedAreaImageWidthPixels="50"'
    assert read_encoded(xmp=build_xmp(pose)) == {"heading": 135}
    assert read_encoded(xmp=build_xmp(f"{pose_and_width} {crop}")) == {"heading": 45}


@pytest.mark.parametrize("sidecar_name", ["a.xmp", "a.jpg.xmp"])
def test_xmp_sidecar_overrides_exif(tmp_path, sidecar_name):
    exif = build_exif(SEATTLE_TAGS, {Base.DateTimeOriginal: TIME_TEXT})
    path = write_photo(tmp_path / "a.jpg", 0, exif=exif)
    (tmp_path / sidecar_name).write_bytes(build_xmp('e:GPSLatitude="1,30S" e:GPSLongitude="36,45E"'))
    assert read_file(path) == {"lat": -1.5, "lon": 36.75, "taken_at": TIME}


def write_takeout_sidecar(path, title, position=(47.605, -122.33)):
    record = {
        "title": title,
        "photoTakenTime": {"timestamp": "1553249700"},
        "geoData": {"latitude": position[0], "longitude": position[1]},
    }
    path.write_text(json.dumps(record))


@pytest.mark.parametrize(
    ("photo_name", "sidecar_name", "title"),
    [
        ("a.jpg", "a.jpg.json", "a.jpg"),
        ("a-edited.jpg", "a.jpg.supplemental-metadata.json", "a.jpg"),
        ("a(1).jpg", "a.jpg.supplemental-metadata(1).json", "a.jpg"),
        ("x" * 36 + ".jpg", "x" * 36 + ".jpg.suppl.json", "x" * 36 + ".jpg"),
        ("x" * 47 + ".jpg", "x" * 46 + ".json", "x" * 60 + ".jpg"),
    ],
)
def test_takeout_sidecar_is_found_under_each_name(tmp_path, photo_name, sidecar_name, title):
    write_takeout_sidecar(tmp_path / sidecar_name, title)
    expected = SEATTLE | {"taken_at": TIME, "utc_offset_minutes": 0}
    assert read_file(write_photo(tmp_path / photo_name, 0)) == expected


def test_takeout_sidecar_of_another_photo_and_zero_position_are_ignored(tmp_path):
    write_takeout_sidecar(tmp_path / "a.jpg.json", "a.jpg")
    write_takeout_sidecar(tmp_path / f"{'x' * 46}.json", "x" * 46 + "1.jpg")
    assert read_file(write_photo(tmp_path / "a(1).jpg", 0)) == {}
    assert read_file(write_photo(tmp_path / f"{'x' * 46}2.jpg", 0)) == {}
    write_takeout_sidecar(tmp_path / "b.jpg.json", "b.jpg", position=(0, 0))
    exif = build_exif(SEATTLE_TAGS, {Base.DateTimeOriginal: "2019:03:22 03:15:00"})
    assert read_file(write_photo(tmp_path / "b.jpg", 0, exif=exif)) == SEATTLE | {
        "taken_at": TIME.replace(hour=3)
    }


@pytest.mark.parametrize("operation", ["add", "embed"])
def test_sidecars_and_utc_offsets_are_stored(store, tmp_path, request, operation):
    exif = build_exif(time_tags={Base.DateTimeOriginal: TIME_TEXT, Base.OffsetTimeOriginal: "+05:45"})
    for seed, name in enumerate(("a.jpg", "b.jpg")):
        write_photo(tmp_path / name, seed, exif=exif)
    write_takeout_sidecar(tmp_path / "a.jpg.json", "a.jpg")
    manifest = tmp_path / "photos.csv"
    manifest.write_text("file,taken_at\na.jpg,\nb.jpg,2020-01-01\n")
    options = {"encoder": request.getfixturevalue("tiny_encoder")} if operation == "embed" else {}
    getattr(placelens, operation)(store, manifest, **options)
    rows = read_rows_by_name(store)
    assert [rows["a.jpg"][name] for name in ("lat", "taken_at", "utc_offset_minutes")] == [47.605, TIME, 345]
    assert rows["b.jpg"]["utc_offset_minutes"] is None
    manifest.write_text("file,taken_at\na.jpg,2021-01-01\n")
    placelens.add(store, manifest)
    assert read_rows_by_name(store)["a.jpg"]["utc_offset_minutes"] is None


def test_importing_and_decoding_leave_pillow_settings_unchanged(tmp_path):
    script = """
import sys, warnings, numpy
from PIL import Image
Image.MAX_IMAGE_PIXELS = 10
filters = list(warnings.filters)
from placelens.encoders.decode import decode_upright
from placelens.formats import exif
assert decode_upright(open(sys.argv[1], "rb").read()).size == (96, 72)
assert Image.MAX_IMAGE_PIXELS == 10 and warnings.filters == filters
"""
    subprocess.run([sys.executable, "-c", script, write_photo(tmp_path / "a.jpg", 0)], check=True)


@pytest.mark.parametrize("has_sidecar", [False, True])
def test_sidecar_filter_skips_only_directories_without_sidecars(tmp_path, has_sidecar):
    paths = [tmp_path / f"{index}.jpg" for index in range(300)]
    for path in [*paths, tmp_path / "299.jpg.json"] if has_sidecar else paths:
        path.touch()
    sidecar_filter = SidecarFilter()
    results = [sidecar_filter.may_have_sidecars(str(path)) for path in paths]
    assert all(results) if has_sidecar else not any(results[100:])


def test_new_and_corrected_sidecars_update_stored_photos(store, tmp_path):
    for index, name in enumerate("abc"):
        write_photo(tmp_path / "photos" / f"{name}.jpg", index)
    write_takeout_sidecar(tmp_path / "photos/a.jpg.json", "a.jpg")
    placelens.add(store, tmp_path / "photos")
    (tmp_path / "c.csv").write_text("file,lat,lon\nphotos/c.jpg,5,6\n")
    placelens.add(store, tmp_path / "c.csv")
    for name in "abc":
        write_takeout_sidecar(tmp_path / f"photos/{name}.jpg.json", f"{name}.jpg", position=(1.5, 2.5))
    placelens.add(store, tmp_path / "photos")
    rows = placelens.scan(store).sort_by("uri")
    assert rows["lat"].to_pylist() == [1.5, 1.5, 5] and rows["taken_at"].to_pylist() == [TIME] * 3
    version = store.table("photos").version
    placelens.add(store, tmp_path / "photos")
    assert store.table("photos").version == version
