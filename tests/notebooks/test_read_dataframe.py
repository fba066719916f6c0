"""`read_dataframe`, and the locations and joins of a run's held-out predictions."""

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely

import placelens
from placelens import PlacelensError, PlacelensWarning
from placelens.store.runs import read_run_table
from tests.training.synthetic_stores import FAST_HYPERPARAMETERS, put_rows, put_vectors

SCORE_COLUMNS = ["score_park", "score_shop", "score_st. house"]


@pytest.mark.filterwarnings("error::placelens.PlacelensWarning")
def test_read_dataframe_preserves_values_and_builds_points(store):
    put_rows(store, ["a", "b"], lon=[36.0, None], lat=[1.5, None], count=[2**60 + 1, None], notes=["x", "y"])
    placelens.derive(store, "photos", "north", "lat > 0")
    frame = placelens.read_dataframe(store).sort_values("id")
    assert frame.crs == "EPSG:4326"
    assert list(frame.geometry) == [shapely.Point(36, 1.5), None]
    assert list(frame["count"]) == [2**60 + 1, pd.NA]
    assert frame["north"].dtype == "boolean"

    selection = placelens.read_dataframe(store, columns="notes", where="north")
    assert selection.to_dict("list") == {"id": ["a"], "notes": ["x"], "geometry": [shapely.Point(36, 1.5)]}
    assert isinstance(placelens.read_dataframe(store, where="false"), geopandas.GeoDataFrame)
    assert type(placelens.read_dataframe(store, geometry=False)) is pd.DataFrame
    assert placelens.read_dataframe(store, "failures").empty


def test_read_dataframe_aligns_vectors_with_their_rows(store):
    put_rows(store, ["a", "b", "c"], number=[1, 2, 3])
    put_vectors(store, ["c", "a"], np.array([[3.0, 0.5], [1.0, 0.5]]))
    with pytest.warns(PlacelensWarning, match="1 rows have no toy vector") as caught:
        frame = placelens.read_dataframe(store, encoder="toy").sort_values("id")
    assert caught[0].filename == __file__
    assert np.stack(frame["vector"]).tolist() == [[1, 0.5], [3, 0.5]]
    assert list(frame["number"]) == [1, 3]


def test_run_rows_have_the_positions_of_their_photos(trained_store):
    photos = placelens.scan(trained_store).to_pandas().set_index("id")
    for table in ("runs/rows", "runs/bags/attention"):
        frame = placelens.read_dataframe(trained_store, table)
        assert len(frame) == len(photos)
        assert list(frame.geometry.x) == list(photos["lon"][frame["id"]])
    assert "geometry" not in placelens.read_dataframe(trained_store, "runs/bags/curves")

    blocks = placelens.read_dataframe(trained_store, "runs/blocks")
    expected = photos.groupby("block")[["lon", "lat"]].mean().loc[blocks["id"]]
    np.testing.assert_allclose(blocks.get_coordinates(), expected, atol=1e-8)


@pytest.mark.parametrize("suffix", ["gpkg", "geojson", "parquet"])
def test_exported_bag_predictions_have_tract_polygons(trained_store, tracts, tmp_path, suffix):
    path = tmp_path / f"run.{suffix}"
    placelens.export(trained_store, "runs/bags", path)
    exported = (geopandas.read_parquet if suffix == "parquet" else geopandas.read_file)(path)
    assert list(exported["id"]) == list(tracts["GEOID"])
    assert shapely.equals(list(exported.geometry), list(tracts.geometry)).all()
    np.testing.assert_allclose(exported[SCORE_COLUMNS].sum(axis=1), 1, atol=1e-5)


def test_map_export_keeps_geometry_or_reports_its_absence(trained_store, tmp_path):
    path = tmp_path / "out.gpkg"
    for table, column in (("runs/rows", "prediction"), ("photos", "kind"), ("tracts", "GEOID")):
        assert not placelens.export(trained_store, table, path, columns=column).notes
        assert geopandas.read_file(path).geometry.notna().all()
    assert "no geometry" in placelens.export(trained_store, "runs/bags/curves", path).notes[0]


def test_joined_predictions_follow_retraining_and_forget(trained_store):
    def assert_join_equals_run():
        columns = ["GEOID", "prediction", "score_park"]
        actual = placelens.scan(trained_store, "tracts", columns, "prediction IS NOT NULL").sort_by("GEOID")
        expected = read_run_table(trained_store, "bags").select(["id", *columns[1:]])
        assert actual.rename_columns(expected.column_names).to_pylist() == expected.to_pylist()

    result = placelens.join(trained_store, "tracts", "runs/bags", on="GEOID")
    assert (result.matched, result.columns[-3:]) == (30, ["score_park", "score_shop", "score_st_ house"])
    assert_join_equals_run()
    options = {"label": "kind", "bag": "GEOID", "split": "random", "folds": 2, "baselines": False}
    placelens.train(
        trained_store, name="bags", overwrite=True, where="kind != 'shop'", **options, **FAST_HYPERPARAMETERS
    )
    assert_join_equals_run()
    assert "score_shop" not in trained_store.list_columns("tracts")

    forgotten_key = read_run_table(trained_store, "bags")["id"][0].as_py()
    placelens.forget(trained_store, where=f"GEOID = '{forgotten_key}'")
    stored = trained_store.scan_table("tracts", ["prediction"], f"GEOID = '{forgotten_key}'")
    assert stored["prediction"].to_pylist() == [None]
    assert_join_equals_run()


def test_prediction_joined_by_tract_is_a_label_of_that_unit(trained_store):
    placelens.join(trained_store, "photos", "runs/bags", on="GEOID", prefix="tract_")
    report = placelens.train(
        trained_store, label="tract_score_park", name="second", split="holdout", baselines=False
    )
    assert report.preparation["label_unit"] == {"name": "GEOID", "source": "join", "count": 30}


def test_join_with_a_run_renames_conflicts_and_requires_a_key(trained_store):
    placelens.derive(trained_store, "photos", "label", "kind")
    result = placelens.join(trained_store, "photos", "runs/rows", on="id", columns="label")
    assert result.columns == ["runs_rows_label"]
    assert len(placelens.scan(trained_store, where="runs_rows_label = kind")) == 120
    with pytest.raises(PlacelensError, match="matched by key"):
        placelens.join(trained_store, "tracts", "runs/rows", within=True)
    with pytest.raises(PlacelensError, match="no run 'missing'"):
        placelens.join(trained_store, "tracts", "runs/missing", on="GEOID")
