"""Map and table formats, archives, feature ids, the antimeridian and GeoJSON export."""

import json
import shutil
import zipfile
from datetime import datetime

import geopandas
import numpy as np
import pandas as pd
import pyarrow as pa
import pyproj
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

import placelens
from placelens import PlacelensError
from placelens.formats import archives
from placelens.formats.geodata import normalize_geometry_column
from placelens.formats.tables import ReadOptions, read_table
from tests.photos import encode_image, make_picture

POINTS = [shapely.Point(-122.33, 47.605), shapely.Point(36.75, -1.5)]
SITES = geopandas.GeoDataFrame({"name": ["Peña", "Kibera"]}, geometry=POINTS, crs=4326)


def assert_has_sites(table):
    name_column = next(name for name in table.column_names if name.lower() == "name")
    assert table[name_column].to_pylist() == ["Peña", "Kibera"]
    assert shapely.equals_exact(shapely.from_wkb(table["geometry"].to_pylist()), POINTS, 1e-7).all()


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def write_features(path, ids, **properties):
    features = [
        {"type": "Feature", "id": feature_id, "properties": {"n": index, **properties}, "geometry": None}
        for index, feature_id in enumerate(ids)
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return str(path)


@pytest.mark.parametrize(
    ("suffix", "driver"),
    [("kml", "LIBKML"), ("gpx", "GPX"), ("gml", "GML"), ("gdb", "OpenFileGDB"), ("geojsonl", "GeoJSONSeq")],
)
def test_gdal_formats_are_read_plain_and_zipped(tmp_path, suffix, driver):
    (tmp_path / "in").mkdir()
    SITES.to_file(path := tmp_path / f"in/sites.{suffix}", driver=driver)
    files = sorted(tmp_path.rglob("*"))
    assert_has_sites(read_table(str(path)))
    assert sorted(tmp_path.rglob("*")) == files
    archive = shutil.make_archive(tmp_path / "sites", "zip", path.parent)
    assert_has_sites(read_table(shutil.move(archive, f"{archive[:-3]}kmz") if suffix == "kml" else archive))


@pytest.mark.parametrize(
    "suffix", ["kml", "gpx", "gml", "topojson", "geojsonl", "dbf", "dta", "xpt", "feather"]
)
def test_virtual_data_source_under_another_extension_is_refused(tmp_path, suffix):
    SITES.to_file(tmp_path / "other.gpkg", layer="a")
    (path := tmp_path / f"map.{suffix}").write_text(
        f'<OGRVRTDataSource><OGRVRTLayer name="a"><SrcDataSource>{tmp_path}/other.gpkg</SrcDataSource>'
        "</OGRVRTLayer></OGRVRTDataSource>"
    )
    with pytest.raises(PlacelensError, match="Cannot read"):
        read_table(str(path))


def test_topojson_and_esri_json_are_detected_by_content(tmp_path):
    geometries = [
        {"type": "Point", "coordinates": [point.x, point.y], "id": code, "properties": {"name": name}}
        for point, code, name in zip(POINTS, ["01001", "53033"], SITES["name"], strict=True)
    ]
    layers = {"sites": {"type": "GeometryCollection", "geometries": geometries}}
    (path := tmp_path / "map.json").write_text(
        json.dumps({"type": "Topology", "objects": layers, "arcs": []})
    )
    assert_has_sites(table := read_table(str(path)))
    assert table["id"].to_pylist() == ["01001", "53033"]
    document = {
        "geometryType": "esriGeometryPoint",
        "spatialReference": {"wkid": 4326},
        "fields": [{"name": "name", "type": "esriFieldTypeString"}],
        "features": [
            {"attributes": {"name": name}, "geometry": {"x": point.x, "y": point.y}}
            for point, name in zip(POINTS, SITES["name"], strict=True)
        ],
    }
    path.write_text(json.dumps(document))
    assert_has_sites(read_table(str(path)))


@pytest.mark.parametrize(
    ("ids", "column"),
    [
        ([53033, 7], "id"),
        (["a", "b"], "id"),
        ([1, 2], "feature_id"),
        (["a", "a"], "feature_id"),
        ([7, None], "feature_id"),
    ],
)
def test_geojson_feature_ids_are_preserved(tmp_path, ids, column):
    table = read_table(write_features(tmp_path / "map.geojson", ids))
    assert table.drop_columns("geometry").to_pydict() == {column: ids, "n": [0, 1]}


def test_feature_id_is_preserved_beside_an_id_property_and_in_a_geopackage(tmp_path):
    (row,) = read_table(write_features(tmp_path / "map.geojson", ["way/5"], id="x")).to_pylist()
    assert (row["id"], row["feature_id"]) == ("x", "way/5")
    SITES.assign(fid=[40, 70]).to_file(tmp_path / "map.gpkg")
    assert read_table(str(tmp_path / "map.gpkg"))["fid"].to_pylist() == [40, 70]


@pytest.mark.parametrize("writer", ["to_stata", "to_feather", "to_orc"])
def test_typed_tables_keep_their_values(tmp_path, writer):
    columns = {"zip": ["02134", "98101"], "income": [1.5, None], "issued": [datetime(2016, 3, 22)] * 2}
    path = tmp_path / f"table.{writer.removeprefix('to_').replace('stata', 'dta')}"
    getattr(pd.DataFrame(columns), writer)(path, **({"write_index": False} if writer == "to_stata" else {}))
    assert read_table(str(path)).to_pydict() == columns


def test_stata_labels_replace_only_fully_labelled_columns(tmp_path):
    labels = {"tenure": {1: "owner", 2: "renter"}, "age": {99: "refused"}}
    frame = pd.DataFrame({"tenure": [2, 1], "age": [30, 99]})
    frame.to_stata(tmp_path / "a.dta", write_index=False, value_labels=labels)
    assert read_table(str(tmp_path / "a.dta")).to_pydict() == {"tenure": ["renter", "owner"], "age": [30, 99]}


def test_nested_zips_are_read_within_the_limits(tmp_path, monkeypatch):
    inner = write_zip(tmp_path / "inner.zip", {"a.csv": "n\n" + "1\n" * 500}).read_bytes()
    path = str(write_zip(tmp_path / "outer.zip", {"shape/inner.zip": inner, "codebook.txt": "text"}))
    assert len(read_table(path)) == 500
    several = str(write_zip(tmp_path / "several.zip", {"x.zip": inner, "y.zip": inner}))
    with pytest.raises(PlacelensError, match=r"--sheet from: x\.zip, y\.zip"):
        read_table(several)
    assert len(read_table(several, ReadOptions(sheet="y"))) == 500
    for _ in range(3):
        inner = write_zip(tmp_path / "deep.zip", {"a.zip": inner}).read_bytes()
    with pytest.raises(PlacelensError, match="more than 3 deep"):
        read_table(str(tmp_path / "deep.zip"))
    monkeypatch.setattr(archives, "MAX_EXTRACTED_BYTES", 1010)  # either level alone would fit
    with pytest.raises(PlacelensError, match="unpacks to more than"):
        read_table(path)


def test_add_refuses_unknown_files_and_accepts_photos_by_content(store, tmp_path):
    (tmp_path / "survey.sav").write_bytes(b"$FL2@(#) SPSS DATA FILE")
    with pytest.raises(PlacelensError, match=r"survey\.sav is neither a photo nor a table"):
        placelens.add(store, tmp_path / "survey.sav", table="survey")
    assert store.list_table_names() == []
    (tmp_path / "download").write_bytes(encode_image(make_picture(0)))
    assert placelens.add(store, tmp_path / "download").added == 1
    SITES.to_file(tmp_path / "sites.gdb", driver="OpenFileGDB")
    placelens.add(store, f"{tmp_path}/sites.gdb/", table="sites")
    assert sorted(placelens.scan(store, "sites")["OBJECTID"].to_pylist()) == [1, 2]


def normalize_shape(shape, crs=4326):
    table = normalize_geometry_column(pa.table({"shape": [shape.wkb]}), "shape", crs)
    return shapely.from_wkb(table["geometry"][0].as_py())


def wrap_longitudes(lon):
    return (lon + 180) % 360 - 180


@settings(max_examples=40, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from(["wrapped", "continuous", "projected"]), st.booleans())
def test_polygons_across_the_antimeridian_contain_the_same_points(seed, notation, is_clockwise):
    random = np.random.default_rng(seed)
    centre = np.array([random.uniform(176, 184), random.uniform(-60, 60)])
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    shell = centre + random.uniform(2, 6, (12, 1)) * np.column_stack([np.cos(angles), np.sin(angles)])
    polygon = shapely.Polygon(shell, [shapely.box(*(centre - 1), *(centre + 1)).exterior])
    polygon = shapely.segmentize(polygon.reverse() if is_clockwise else polygon, 0.5)
    if notation == "projected":
        transformer = pyproj.Transformer.from_crs(4326, 3832, always_xy=True)
        actual = normalize_shape(shapely.transform(polygon, transformer.transform, interleaved=False), 3832)
    elif notation == "wrapped":
        actual = normalize_shape(
            shapely.transform(polygon, lambda x, y: (wrap_longitudes(x), y), interleaved=False)
        )
    else:
        actual = normalize_shape(polygon)
    lon, lat = (centre + random.uniform(-7, 7, (300, 2))).T
    is_clear = ~shapely.dwithin(polygon.boundary, shapely.points(lon, lat), 0.01)
    is_inside = shapely.contains_xy(actual, wrap_longitudes(lon), lat)
    assert (is_inside == shapely.contains_xy(polygon, lon, lat))[is_clear].all()
    assert actual.is_valid and actual.area == pytest.approx(polygon.area, rel=1e-3)


def test_lines_points_and_polar_caps_are_split_but_wide_shapes_are_not():
    line = normalize_shape(shapely.LineString([(179, 10), (-179, 12)]))
    assert line.wkt == "MULTILINESTRING ((179 10, 180 11), (-180 11, -179 12))"
    assert normalize_shape(shapely.Point(200, 5)).wkt == "POINT (-160 5)"
    assert normalize_shape(shapely.box(179, 0, -180, 1)).area == 1
    for shape in (shapely.box(-180, -90, 180, 90), shapely.box(-125, 20, 100, 60)):
        assert normalize_shape(shape) == shape
    assert normalize_shape(shapely.box(-1.9e7, 0, 1.9e7, 1e6), 3857).contains(shapely.Point(0, 1))
    for crs, sign in ((3413, 1), (3031, -1)):
        cap = normalize_shape(shapely.Point(0, 0).buffer(1e6), crs)
        assert shapely.contains_xy(cap, [0, 179, -100, 0], sign * np.array([85, 85, 89, 70])).tolist() == [
            1,
            1,
            1,
            0,
        ]


def test_geojson_export_round_trips(store, tmp_path):
    (tmp_path / "in.jsonl").write_text(
        '{"id": "a", "lat": 47.123456789012, "lon": -122.33, "tags": ["x", "é"], "issued": "2016-03-22"}\n'
        '{"id": "b", "tags": []}\n'
    )
    placelens.add(store, tmp_path / "in.jsonl", table="permits")
    placelens.export(store, "permits", path := tmp_path / "out.geojson")
    first, second = json.loads(path.read_bytes())["features"]
    assert first["geometry"] == {"type": "Point", "coordinates": [-122.33, 47.123456789012]}
    assert (first["id"], first["properties"]["tags"], second["geometry"]) == ("a", ["x", "é"], None)
    assert geopandas.read_file(path)["issued"][0] == datetime(2016, 3, 22)
    placelens.add(store, path, table="copy")
    assert placelens.scan(store, "copy", ["id", "lat"]) == placelens.scan(store, "permits", ["id", "lat"])
    placelens.export(store, "permits", path, where="false")
    assert json.loads(path.read_bytes())["features"] == []
