"""`add` with in-memory tables and arrays. The reference is `add` of the same rows as a Parquet file."""

from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import shapely

import placelens
from placelens import PlacelensError
from tests.photos import write_photo


def read_sorted_rows(store, table="photos"):
    return placelens.scan(store, table).sort_by("id")


@pytest.mark.parametrize("convert", [pd.DataFrame.copy, pa.Table.from_pandas])
@pytest.mark.parametrize("id_column", [None, "code"])
def test_table_gets_the_types_and_ids_of_a_file(store, tmp_path, convert, id_column):
    frame = pd.DataFrame(
        {
            "code": ["007", "08", "9"],
            "GEOID": [8031000102, 8031000201, 8031000202],
            "a.b": pd.array([1, None, 2**60 + 1], "Int64"),
            "kind": pd.Categorical(["x", None, "y"]),
            "at": pd.to_datetime(["2020-01-02", None, "2021-03-04"]),
            "Latitude": np.array([1.5, np.nan, 2.5], np.float32),
            "lng": [36.0, np.nan, 37.0],
        },
        index=[5, 3, 4],
    )
    frame.to_parquet(tmp_path / "rows.parquet")
    placelens.add(store, tmp_path / "rows.parquet", table="expected", id=id_column)
    assert placelens.add(store, convert(frame), table="actual", id=id_column).added == 3
    assert read_sorted_rows(store, "actual").equals(read_sorted_rows(store, "expected"))
    assert placelens.add(store, convert(frame), table="actual", id=id_column).skipped == 3


@pytest.mark.parametrize("encoding", [None, "WKB", "geoarrow"])
def test_projected_geometry_is_stored_in_wgs84(store, tracts, encoding):
    source = tracts.to_crs(3857).rename_geometry("outline")
    if encoding:
        source = source.to_arrow(geometry_encoding=encoding)
    placelens.add(store, source, table="tracts", id="GEOID")
    stored = placelens.read_dataframe(store, "tracts").sort_values("id")
    assert list(stored["id"]) == list(tracts["GEOID"])
    assert shapely.hausdorff_distance(list(stored.geometry), list(tracts.geometry)).max() < 1e-9


def test_geometry_without_a_crs_requires_one(store):
    for frame_type in (geopandas.GeoDataFrame, pd.DataFrame):
        frame = frame_type({"id": ["a", "b"], "geometry": [None, shapely.Point(111_319.490793, 0)]})
        with pytest.raises(PlacelensError, match="no coordinate system"):
            placelens.add(store, frame, table="points")
        placelens.add(store, frame, table="points", crs="EPSG:3857")
        assert read_sorted_rows(store, "points")["lon"].to_pylist() == [None, pytest.approx(1)]


def test_pandas_index_labels_and_objects_are_converted(store):
    frame = pd.DataFrame({"id": ["a", "b"], "size": [1, 9]}).groupby("id").agg(["min"])
    frame["bin", ""] = pd.cut([1, 9], [0, 5, 10])
    frame["month", ""] = pd.period_range("2020-01", periods=2, freq="M")
    placelens.add(store, frame, table="groups")
    expected = {"id": "a", "size_min": 1, "bin": "(0, 5]", "month": "2020-01"}
    assert read_sorted_rows(store, "groups").to_pylist()[0] == expected
    result = placelens.add(store, pd.DataFrame({0: [1]}, index=["label"]), table="unnamed")
    assert "index has no name" in result.notes[0]


def test_relative_paths_start_from_the_working_directory(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = [Path(f"photos/{index}.jpg") for index in range(2)]
    for index, path in enumerate(paths):
        write_photo(path, index)
    placelens.add(store, pd.DataFrame({"file": paths, "rating": [1, 2]}))
    assert placelens.add(store, "photos").added == 0
    rows = placelens.scan(store, columns=["uri", "rating"]).sort_by("rating")
    assert rows["uri"].to_pylist() == [str(path.resolve()) for path in paths]


def test_table_without_ids_removes_rows_only_with_replace(store, tmp_path):
    path = tmp_path / "rows.parquet"
    placelens.add(store, pd.DataFrame({"number": [1, 2]}), table="data")
    assert "Kept 1 rows" in placelens.add(store, pd.DataFrame({"number": [2, 3]}), table="data").notes[0]
    for numbers in ([1, 4], [4]):
        pd.DataFrame({"number": numbers}).to_parquet(path)
        placelens.add(store, path, table="data")
    assert sorted(placelens.scan(store, "data")["number"].to_pylist()) == [1, 2, 3, 4]
    placelens.add(store, pd.DataFrame({"number": [9]}), table="data", replace=True)
    assert placelens.scan(store, "data")["number"].to_pylist() == [9]


@pytest.mark.parametrize("dtype", [np.float16, np.float64, ">f4", np.int8])
def test_array_rows_follow_the_order_of_the_table(store, dtype):
    frame = pd.DataFrame({"id": ["c", "a", "b"], "number": [3, 1, 2]}, index=[2, 0, 1])
    placelens.add(store, frame, vectors=np.array([[3, 1, 2], [30, 10, 20]], dtype).T, name="mine")
    stored = placelens.read_dataframe(store, encoder="mine")
    assert np.stack(stored["vector"]).tolist() == [[number, 10 * number] for number in stored["number"]]

    placelens.add(store, stored, table="copy", vectors="again")
    copy = placelens.read_dataframe(store, "copy", encoder="again")
    assert dict(zip(copy["id"], map(sum, copy["vector"]), strict=True)) == {"a": 11, "b": 22, "c": 33}


def test_geoparquet_with_vectors_is_reprojected(store, tracts, tmp_path):
    tracts.assign(vector=[[1.0, 2.0]] * len(tracts)).to_crs(3857).to_parquet(tmp_path / "tracts.parquet")
    placelens.add(store, tmp_path / "tracts.parquet", table="tracts", id="GEOID", vectors="mine")
    np.testing.assert_allclose(
        placelens.read_dataframe(store, "tracts").total_bounds, tracts.total_bounds, atol=1e-9
    )


def test_forgotten_row_is_not_added_again(store):
    frame = pd.DataFrame({"id": ["a", "b"]})
    placelens.add(store, frame, vectors=np.eye(2))
    placelens.forget(store, where="id = 'a'")
    placelens.add(store, frame, vectors=np.eye(2))
    ids, matrix = store.get_vector_set("photos", "imported").read()
    assert (ids.to_pylist(), matrix.tolist()) == (["b"], [[0, 1]])


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (pd.DataFrame({"id": ["b", "c"], "mixed": [1, "x"]}), {}, "'mixed' has mixed"),
        (pd.DataFrame({"id": ["b", "b"], "number": [1, 2]}), {}, "same id"),
        (pd.DataFrame({"id": ["b", None], "number": [1, 2]}), {}, "Row 2 .* has no id"),
        (pd.DataFrame({"id": ["b", "c"], "number": ["2", "many"]}), {}, "many"),
        (pd.DataFrame({"id": []}), {}, "no rows"),
        (pd.DataFrame(), {}, "empty"),
        (pd.Series(["b"]), {}, "Series is not a table"),
        ({"id": ["b"]}, {}, "not dict"),
        ([pd.DataFrame({"id": ["b"]})], {}, "not DataFrame"),
        (pd.DataFrame({"id": ["b"]}), {"sheet": "first"}, "only to files"),
        (pd.DataFrame({"id": ["b"]}), {"name": "tracts"}, "To name a table"),
        (pd.DataFrame({"id": ["b"]}), {"vectors": np.ones((2, 2))}, r"\(1, dimensions\), not .* \(2, 2\)"),
        (pd.DataFrame({"id": ["b", "c"]}), {"vectors": np.array([[1, 1], [1, np.nan]])}, "row 2"),
        (pd.DataFrame({"id": ["b"]}), {"vectors": np.ones((1, 3))}, "other dimensions"),
        (pd.DataFrame({"number": [2]}), {"vectors": np.ones((1, 2))}, "needs an id"),
        ("rows.csv", {"vectors": np.ones((1, 2))}, "needs a DataFrame"),
    ],
)
def test_invalid_input_changes_nothing(store, source, options, message):
    placelens.add(store, pd.DataFrame({"id": ["a"], "number": [1]}), table="data", vectors=np.ones((1, 2)))
    with pytest.raises(PlacelensError, match=message):
        placelens.add(store, source, table="data", **options)
    assert placelens.scan(store, "data").to_pylist() == [{"id": "a", "number": 1}]
    assert store.get_vector_set("data").rows.count_rows() == 1
