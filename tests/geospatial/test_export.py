import csv
from datetime import datetime

import geopandas
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pyogrio
import pytest
import shapely

import placelens
from placelens import PlacelensError
from placelens.formats import writers
from placelens.utils.uris import resolve_filesystem
from tests.training.synthetic_stores import make_blobs, put_embedded_rows

CAPTIONS = ["=1+1", "@home\n-two", "'=quoted"]


@pytest.fixture
def posts(project):
    times = [datetime(2019, 3, 4, 5, 6, 7), None, datetime(2020, 1, 1)]
    project.add_rows(
        "posts",
        id=["-a", "007", "c"],
        lat=[1.5, None, -1.25],
        lon=[36.0, None, 37.0],
        caption=CAPTIONS,
        fid=[1, 1, 2],
        at=times,
    )
    placelens.derive(project.store, "posts", "south", "lat < 0")
    return project


@pytest.mark.parametrize(
    ("extension", "read"), [("gpkg", geopandas.read_file), ("parquet", geopandas.read_parquet)]
)
def test_export_preserves_geometry_and_crs(posts, extension, read):
    path = posts.directory / f"new/posts.{extension}"
    placelens.export(posts.store, "posts", path)
    exported = read(path).set_index("id").sort_index()
    assert exported.crs.equals("EPSG:4326", ignore_axis_order=True)
    assert list(exported.geometry) == [shapely.Point(36, 1.5), None, shapely.Point(37, -1.25)]
    assert (list(exported.caption), list(exported.fid)) == (CAPTIONS, [1, 1, 2])

    shapes = [
        shapely.box(0, 0, 1, 1),
        shapely.MultiPolygon([shapely.box(2, 2, 3, 3), shapely.box(4, 4, 5, 5)]),
    ]
    posts.add_rows("tracts", 3857, id=["a", "b"], GEOID=[8031000102, 8031000201], geometry=shapes)
    placelens.export(posts.store, "tracts", path, where="GEOID LIKE '08%'")
    exported = read(path).sort_values("id")
    assert list(exported.GEOID) == ["08031000102", "08031000201"]
    assert shapely.hausdorff_distance(exported.geometry.values, shapes).max() < 1e-9
    assert extension != "gpkg" or pyogrio.read_info(path)["geometry_type"] == "MultiPolygon"


def test_csv_keeps_formulas_as_text(posts):
    path = posts.directory / "posts.csv"
    placelens.export(posts.store, "posts", path)
    with path.open(newline="") as file:
        rows = sorted(csv.DictReader(file), key=lambda row: row["id"])
    assert [row["caption"] for row in rows] == ["'" + caption for caption in CAPTIONS]
    assert rows[2]["lat"] == "-1.25"


@pytest.mark.parametrize("extension", ["csv", "gpkg", "parquet"])
def test_export_round_trips_through_add(posts, extension):
    path = posts.directory / f"posts.{extension}"
    placelens.export(posts.store, "posts", path)
    placelens.add(posts.store, path, table="again")
    for column in posts.store.list_columns("posts"):
        assert posts.read_column("again", column) == posts.read_column("posts", column), column


def test_vectors_round_trip_with_their_rows(project):
    ids = [f"{number:05}" for number in range(20_000)]  # more than one batch
    project.add_rows("photos", id=ids, n=range(20_000))
    vectors = project.store.create_vector_set("photos", "mine", dimensions=2, fingerprint="f", encoder=None)
    order = np.random.default_rng(0).permutation(19_000)
    vectors.write(pa.array(ids).take(order), np.column_stack([order // 100, order % 100]).astype(np.float32))
    path = project.directory / "v.parquet"
    result = placelens.export(project.store, "photos", path, encoder="mine", where="n >= 10")
    assert (result.rows, result.notes[0][:10]) == (18_990, "1,000 rows")
    rows = pyarrow.parquet.read_table(path).to_pylist()
    assert all(row["vector"] == [row["n"] // 100, row["n"] % 100] for row in rows)

    other_store = placelens.open(project.directory / "other")
    placelens.add(other_store, path, vectors="mine")
    imported_ids, matrix = other_store.get_vector_set("photos").read()
    assert (matrix.astype(int) @ [100, 1]).tolist() == [int(row_id) for row_id in imported_ids.to_pylist()]
    for extension in ("csv", "gpkg", "parquet"):
        for where, row_count in (("n = 205", 1), ("n < 0", 0)):
            output_path = project.directory / f"few.{extension}"
            assert (
                placelens.export(project.store, "photos", output_path, encoder="mine", where=where).rows
                == row_count
            )


def test_export_of_failures_omits_the_key(posts):
    row = {"key": "k", "table": "photos", "encoder": "e", "id": "a", "uri": "/a.jpg", "reason": "truncated"}
    posts.store.failures.upsert_rows(pa.Table.from_pylist([row]))
    path = posts.directory / "failures.parquet"
    placelens.export(posts.store, "failures", path)
    assert pyarrow.parquet.read_table(path).to_pylist() == [{key: row[key] for key in list(row)[1:]}]


def test_export_writes_run_predictions_and_attention(store, tmp_path):
    labels, vectors = make_blobs(40)
    put_embedded_rows(
        store, np.repeat(vectors, 3, 0), label=np.repeat(labels, 3), tract=np.repeat(np.arange(40), 3)
    )
    placelens.train(store, label="label", name="bags", bag="tract", pool="gated")
    path = tmp_path / "run.parquet"
    placelens.export(store, "runs/bags", path)
    assert {"id", "label", "prediction", "fold"} <= set(pyarrow.parquet.read_schema(path).names)
    path = tmp_path / "weights.gpkg"
    placelens.export(store, "runs/bags/attention", path, where="bag = '7'")
    assert pyogrio.read_dataframe(path).weight.agg(["count", "sum"]).tolist() == pytest.approx([3, 1])


def test_add_and_export_work_on_s3(s3, tmp_path):
    shapes = geopandas.GeoDataFrame({"name": ["a"]}, geometry=[shapely.box(0, 0, 1, 1)], crs=4326)
    shapes.to_crs(3857).to_file(tmp_path / "map.shp")
    filesystem, directory = resolve_filesystem(s3)
    for part in tmp_path.iterdir():
        with filesystem.open_output_stream(f"{directory}/{part.name}") as upload:
            upload.write(part.read_bytes())
    store = placelens.open(f"{s3}/store")
    placelens.add(store, f"{s3}/map.shp", table="areas")
    for column in ("kept", "dropped"):
        placelens.derive(store, "areas", column, "upper(name)")
    placelens.derive(store, "areas", "dropped", drop=True)
    placelens.export(store, "areas", f"{s3}/areas.gpkg")
    placelens.add(store, f"{s3}/areas.gpkg", table="again")
    assert placelens.scan(store, "again").drop_columns(["id", "geometry"]).to_pylist() == [
        {"name": "a", "kept": "A"}
    ]


def test_failed_export_preserves_the_existing_file(posts, monkeypatch):
    path = posts.directory / "out/posts.csv"
    path.parent.mkdir()
    path.write_text("earlier")

    def raise_disk_full(*arguments):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(writers, "_convert_csv_column", raise_disk_full)
    with pytest.raises(PlacelensError, match="No space left"):
        placelens.export(posts.store, "posts", path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["earlier"]
    with pytest.raises(PlacelensError, match=r"\.parquet, \.csv, \.gpkg or \.geojson"):
        placelens.export(posts.store, "posts", posts.directory / "posts.shp")
