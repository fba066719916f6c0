import shutil
from datetime import datetime

import geopandas
import pyarrow as pa
import pytest
import shapely

from placelens import PlacelensError
from placelens.formats.coordinates import add_geotag_columns
from placelens.formats.tables import ReadOptions, read_table

BLOCK = shapely.box(-122.34, 47.60, -122.33, 47.61)
STATE_PLANE_CRS = "EPSG:2285"


def make_block_frame(crs=STATE_PLANE_CRS):
    return geopandas.GeoDataFrame(
        {"GEOID": [8031000102], "name": ["Peña"]}, geometry=[BLOCK], crs=4326
    ).to_crs(crs)


def assert_is_block(table):
    assert table.drop_columns(["geometry"]).to_pydict() == {"GEOID": ["08031000102"], "name": ["Peña"]}
    assert shapely.hausdorff_distance(shapely.from_wkb(table["geometry"][0].as_py()), BLOCK) < 1e-7


@pytest.mark.parametrize("crs", [STATE_PLANE_CRS, "EPSG:4269", "EPSG:3857"])
@pytest.mark.parametrize("extension", ["geojson", "gpkg", "shp", "parquet", "zip"])
def test_declared_crs_is_transformed_to_wgs84(tmp_path, extension, crs):
    path = tmp_path / f"map.{extension}"
    if extension == "zip":
        directory = tmp_path / "packed/inner"
        directory.mkdir(parents=True)
        make_block_frame(crs).to_file(directory / "tracts.shp")
        shutil.make_archive(tmp_path / "map", "zip", directory.parent)
    elif extension == "parquet":
        make_block_frame(crs).to_parquet(path)
    else:
        make_block_frame(crs).to_file(path)
    assert_is_block(read_table(str(path)))


def test_undeclared_crs_requires_crs_option(tmp_path):
    make_block_frame().to_file(tmp_path / "map.shp")
    (tmp_path / "map.prj").unlink()
    (tmp_path / "map.geojson").write_text(
        make_block_frame().set_crs(None, allow_override=True).to_json(drop_id=True)
    )
    make_block_frame().to_csv(tmp_path / "map.csv", index=False)
    for name in ("map.shp", "map.geojson", "map.csv"):
        with pytest.raises(PlacelensError, match="--crs"):
            read_table(str(tmp_path / name))
        assert_is_block(read_table(str(tmp_path / name), ReadOptions(crs=STATE_PLANE_CRS)))


def test_sheet_option_selects_layer(tmp_path):
    path = tmp_path / "map.gpkg"
    make_block_frame().to_file(path, layer="tracts")
    make_block_frame().assign(name="other").to_file(path, layer="counties")
    with pytest.raises(PlacelensError, match="--sheet from"):
        read_table(str(path))
    assert_is_block(read_table(str(path), ReadOptions(sheet="Tracts")))


def extract_geotags(crs=None, **columns):
    return add_geotag_columns(pa.table(columns), ReadOptions(crs=crs)).to_pydict()


def test_geotag_columns_are_detected_by_common_names():
    geotags = extract_geotags(
        LATITUDE=[47.6, 0.0], Lng=["237.7", "0"], compass_angle=[360, -1], captured_at=[1561111200000, 0]
    )
    assert geotags["lat"] == [47.6, None]
    assert geotags["lon"] == [pytest.approx(-122.3), None]
    assert geotags["heading"] == [0, None]
    assert geotags["taken_at"] == [datetime(2019, 6, 21, 10), None]
    assert geotags["LATITUDE"] == [47.6, 0]
    assert list(extract_geotags(LAT=[1], Lon=[2], Heading=["NE"]).items()) == [
        ("lat", [1]),
        ("lon", [2]),
        ("heading", [45]),
    ]


@pytest.mark.parametrize("value", [2019, "2019-01", 20190101, 43466, 1546300800, "Jan 2019"])
def test_date_column_accepts_partial_and_numeric_dates(value):
    assert extract_geotags(date=[value])["taken_at"] == [datetime(2019, 1, 1)]


def test_coordinates_from_points_and_projected_columns():
    point = geopandas.GeoSeries([shapely.Point(-122.3, 47.6)], crs=4326)
    projected = point.to_crs(STATE_PLANE_CRS)
    for geotags in (
        extract_geotags(geometry=list(point.to_wkb())),
        extract_geotags(STATE_PLANE_CRS, X=list(projected.x), Y=list(projected.y)),
    ):
        assert (geotags["lon"], geotags["lat"]) == (pytest.approx([-122.3]), pytest.approx([47.6]))
    assert "lat" not in extract_geotags(x=[1.0], y=[2.0])


def test_out_of_range_coordinates_raise_with_hint():
    with pytest.raises(PlacelensError, match="swapped"):
        extract_geotags(lat=[-122.3], lon=[47.6])
    with pytest.raises(PlacelensError, match=r"row 2 .* --crs"):
        extract_geotags(lat=[47.6, 223_000], lon=[-122.3, 1_270_000])
