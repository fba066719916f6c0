"""The conventions of agencies' and tools' files, and the values that only resemble them."""

import json
import tarfile
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import placelens
from placelens import PlacelensError
from placelens.formats.coordinates import add_geotag_columns
from placelens.formats.tables import ReadOptions, read_table
from placelens.geospatial.join_keys import describe_vintage_mismatch, normalize_keys
from tests.photos import read_rows_by_name, write_photo

TIME = datetime(2019, 3, 22, 10, 15)


@pytest.fixture
def read_text(tmp_path):
    def read_columns(text, suffix="csv", **options):
        (path := tmp_path / f"table.{suffix}").write_text(text)
        read_options = ReadOptions(**options)
        return add_geotag_columns(read_table(str(path), read_options), read_options).to_pydict()

    return read_columns


@pytest.mark.parametrize(
    ("text", "row_count"),
    [
        ("brand,stations\nShell,4\nBP,3\nTotal,9\n", 3),
        ("brand,stations\nShell,4\nBP,3\nTotal,7\n", 2),
        ("brand,stations\nShell,4\nTotal,4\n", 2),
        ("brand,stations,staff\nShell,4,10\nBP,3,20\nTotal,7,90\n", 3),
        ('area,people,rate\nA,"1,000",0.2\nB,500,0.4\nTotal,"1,500",0.27\nSource: a survey,,\n', 2),
        ("brand,country\nShell,UK\nTotal,France\n", 2),
        ("year,count\n2018,4\n2019,3\nTotal,9\n", 2),
        ("shop,staff\nAldi,4\nSource Bulk Foods,\n", 2),
        ("shop,remark\nAldi,open\n,Note: closed\n", 2),
        ("income,rent\nnone,refused\n5,6\n7,8\n", 3),
        ("area,speed\n-,-\n5,6\n7,8\n", 2),
        ("area,speed\nkm2,[knots]\n5,6\n7,8\n", 2),
        ("word,count,lemma\nword,5,lemma\nword,count,lemma\n", 1),
        ('GJOIN2010,AV0AA2010\n"GIS Join Match Code, 2010",Persons: Total\nG5300330,5\n', 1),
    ],
)
def test_rows_are_dropped_only_on_evidence(read_text, text, row_count):
    assert len(next(iter(read_text(text).values()))) == row_count


@pytest.mark.parametrize(
    ("key", "name", "code", "is_missing"),
    [
        ("account", "balance", -999_999_999, False),
        ("GEOID", "income", -666_666_666, True),
        ("NAME", "B19013_001E", -999_999_999, True),
        ("FIPS", "E_PCI", -999, True),
        ("place", "RPL_THEMES", -999, True),
        ("FIPS", "net_migration", -999, False),
        ("account", "e_balance", -999, False),
    ],
)
def test_missing_value_codes_apply_only_to_their_sources(tmp_path, read_text, key, name, code, is_missing):
    expected = [None if is_missing else code, 5]
    pq.write_table(pa.table({key: ["a", "b"], name: [code, 5]}), tmp_path / "table.parquet")
    assert read_table(str(tmp_path / "table.parquet"))[name].to_pylist() == expected
    assert read_text(f"{key},{name}\na,{code}\nb,5\n")[name] == expected


@pytest.mark.parametrize(
    "text",
    [
        "GPSLatitude,GPSLatitudeRef,GPSLongitude,GPSLongitudeRef\n47.605,North,122.33,West",
        "GPSLatitude,GPSLatitudeRef,GPSLongitude,GPSLongitudeRef\n47.605,N,-122.33,W",
        "EXIF:GPSLatitude,EXIF:GPSLongitude,Composite:GPSLatitude,Composite:GPSLongitude\n47.605,122.33,47.605,-122.33",
        'GPSLatitude,GPSLongitude\n"47 deg 36\' 18.00"" N","122 deg 19\' 48.00"" W"',
        'GPSPosition\n"47 deg 36\' 18.00"" N, 122 deg 19\' 48.00"" W"',
        "name,GPSPosition\na,47.605 -122.33",
        "lat,N/S,lon,E/W\n47.605,n,122.33,w",
        "lat,lon\nN47 36.3,122.33W",
        "lat,lon\n47°36′18″,-122°19′48″",
        "Latitude (°N),Longitude (°W)\n47.605,122.33",
        'name,Location 1\na,"1 MAIN ST\nSEATTLE, WA\n(47.605, -122.33)"',
        'name;Location\na;"1 MAIN ST\nSEATTLE, WA\nKING, US\n(47.605, -122.33)"',
        "name,Any Name\na,POINT (-122.33 47.605)",
    ],
)
def test_position_notations_are_parsed(read_text, text):
    columns = read_text(text + "\n")
    assert columns["lat"] + columns["lon"] == pytest.approx([47.605, -122.33])


def test_uncertain_positions_are_null(read_text):
    columns = read_text(
        "GPSLatitude,GPSLatitudeRef,GPSLongitude,GPSLongitudeRef,GPSStatus\n"
        "1,S,2,E,A\n1,,2,,\n-1,N,2,E,\n1,S,2,E,Measurement Void\n-1,,2,,\n"
    )
    assert (columns["lat"], columns["lon"]) == ([-1, None, None, None, -1], [2, None, None, None, 2])
    assert read_text('n,Location\n1,"(1.5, 2.5)"\n2,1 MAIN ST\n')["lat"] == [1.5, None]
    assert read_text("lat,lon,east_west\n50.9,6.9,West\n")["lon"] == [6.9]
    assert "lat" not in read_text("start,end\nPOINT (1 2),POINT (3 4)\n")
    assert "lat" not in read_text('size,Location\n"(3, 4)",POINT (1270000 224000)\n')


def test_exiftool_headings_and_times(read_text):
    columns = read_text(
        "SourceFile,lat,lon,GPSImgDirection,GPSImgDirectionRef,DateTimeOriginal,OffsetTimeOriginal,CreateDate\n"
        "a.jpg,47.6,-122.3,90,Magnetic North,2019:03:22 10:15:00,-07:00,\n"
        "b.jpg,47.6,-122.3,90,True North,,,2019:03:22 10:15:00\n"
        "c.jpg,,,90,Magnetic North,0000:00:00 00:00:00,,\n"
    )
    assert columns["heading"] == [pytest.approx(105.6, abs=0.5), 90, None]
    assert (columns["taken_at"], columns["utc_offset_minutes"]) == ([TIME, TIME, None], [-420, None, None])


@pytest.mark.parametrize(
    "document",
    [
        [
            {
                "MAPLatitude": 47.605,
                "MAPLongitude": -122.33,
                "MAPCaptureTime": "2019_03_22_10_15_00_000",
                "MAPCompassHeading": {"TrueHeading": 90, "MagneticHeading": 75},
            },
            {"filename": "b.jpg", "error": {"type": "MapillaryGeoTaggingError"}},
        ],
        {
            "result": {
                "data": [
                    {
                        "lat": "47.605",
                        "lng": "-122.33",
                        "heading": "90.00",
                        "shotDate": "2019-03-22 10:15:00.000",
                    }
                ]
            }
        },
        {
            "data": [
                {
                    "geometry": {"type": "Point", "coordinates": [-122.33, 47.605]},
                    "compass_angle": 90,
                    "captured_at": 1553249700000,
                }
            ]
        },
    ],
)
def test_street_imagery_records_are_parsed(read_text, document):
    columns = read_text(json.dumps(document), "json")
    assert [columns[name][0] for name in ("lat", "lon", "heading", "taken_at")] == [47.605, -122.33, 90, TIME]


def test_street_view_year_and_month_are_the_capture_time(read_text):
    assert read_text("panoid,year,month\na,2018.0,7.0\nb,,\n")["taken_at"] == [datetime(2018, 7, 1), None]


def test_photo_column_is_the_one_whose_files_exist(store, tmp_path):
    path = write_photo(tmp_path / "img/a.jpg", 0)
    (tmp_path / "photos.csv").write_text("filename,image\na.jpg,img/a.jpg\n")
    placelens.add(store, tmp_path / "photos.csv")
    assert read_rows_by_name(store)["a.jpg"]["uri"] == str(path)


@pytest.mark.parametrize("output_format", ["files", "webdataset"])
def test_img2dataset_samples_have_captions_and_geotags(store, tmp_path, output_format):
    directory = tmp_path / "out/00000"
    write_photo(directory / "000000001.jpg", 0)
    exif = {
        "GPS GPSLatitude": "[1, 30, 0]",
        "GPS GPSLatitudeRef": "S",
        "GPS GPSLongitude": "[36, 90/2, 0]",
        "GPS GPSLongitudeRef": "E",
        "EXIF DateTimeOriginal": "2019:03:22 10:15:00",
    }
    sample = {
        "key": "000000001",
        "caption": "ugali",
        "url": "http://127.0.0.1/a.jpg",
        "exif": json.dumps(exif),
    }
    (directory / "000000001.json").write_text(json.dumps(sample))
    pq.write_table(pa.Table.from_pylist([sample]), directory.with_suffix(".parquet"))
    source = directory
    if output_format == "webdataset":
        with tarfile.open(source := directory.with_suffix(".tar"), "w") as archive:
            archive.add(directory, ".")
    placelens.add(store, [directory.with_suffix(".parquet"), source])
    (row,) = placelens.scan(store).to_pylist()
    assert [row[name] for name in ("key", "caption", "lat", "lon", "taken_at")] == [
        "000000001",
        "ugali",
        -1.5,
        36.75,
        TIME,
    ]


def test_gisjoin_keys_match_geoids():
    gisjoins = pa.array(["G0800310000102", "G5300330", "G53003300001001"])
    for geoids in (["08031000102", "53033", "530330001001"], [8031000102, 53033, 530330001001]):
        left, right = normalize_keys(pa.array(geoids), gisjoins)
        assert left == right


@pytest.mark.parametrize(
    ("left_only", "right_only", "is_mismatch"),
    [
        (["980000", "990100"], ["050000"], False),
        (["060000"], ["050000"], False),
        (["050001", "050002"], ["050000"], True),
        ([f"06{index:02}00" for index in range(20)], ["050000"], True),
    ],
)
def test_different_censuses_require_evidence(left_only, right_only, is_mismatch):
    shared = [f"{index:04}00" for index in range(1, 100)]
    left, right = (pa.array([f"53033{code}" for code in shared + codes]) for codes in (left_only, right_only))
    assert bool(describe_vintage_mismatch(left, right)) == is_mismatch


def test_column_names_that_resemble_formulas_survive_csv(store, tmp_path):
    (tmp_path / "in.csv").write_text("id,+65,-5,=a,@b\nx,1,2,3,4\n")
    placelens.add(store, tmp_path / "in.csv", table="ages")
    placelens.export(store, "ages", tmp_path / "out.csv")
    assert '"\'+65"' in (tmp_path / "out.csv").read_text()
    placelens.add(store, tmp_path / "out.csv", table="copy")
    assert placelens.scan(store, "copy") == placelens.scan(store, "ages")


def test_header_option_names_the_columns(read_text):
    expected = {"file": ["a.jpg", "b.jpg"], "caption": ["rice, beans", "tea"]}
    assert read_text('a.jpg,"rice, beans"\nb.jpg,tea\n', header="file,caption") == expected
    assert read_text("a.jpg;rice, beans, no\nb.jpg;tea\n", header="file,caption")["file"] == expected["file"]
    with pytest.raises(PlacelensError, match="3 columns, but its first row has 2"):
        read_text("1,tea\n", header="a,b,c")
