import json

import geopandas
import h3
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import shapely
from scipy import stats
from typer.testing import CliRunner

import placelens
from placelens import PlacelensError
from placelens.cli import app
from placelens.geospatial.group_geometry import build_hexagon_geometry
from placelens.retrieval.read_cache import get_table_columns
from placelens.store.read_only import ReadOnlyStore
from tests.training.synthetic_stores import put_rows

TRACTS = ["08031000102", "08031000201", "08031000202"]
TRACT_SHAPES = [shapely.box(10 + index / 10, 50, 10 + (index + 1) / 10, 50.1) for index in range(3)]


@pytest.fixture
def photos(project):
    """Four photos at each of 30 sites in three tracts, as a DataFrame. The store has them joined."""
    rng = np.random.default_rng(0)
    sites = np.repeat(np.arange(30), 4)
    frame = pd.DataFrame(
        {
            "id": [f"p{index:03}" for index in range(120)],
            "site": [f"s{site}" for site in sites],
            "lon": (10.005 + np.arange(30) / 100)[sites],
            "lat": rng.uniform(50.01, 50.09, 30)[sites],
            "score": rng.normal(size=30)[sites] + rng.normal(size=120),
            "greenery": np.where(rng.random(120) < 0.1, np.nan, rng.random(120)),
            "has_tree": rng.random(120) < 0.3,
            "author": np.where(sites == 7, "secret-author", "public-author"),
        }
    )
    project.add_rows("photos", **frame)
    project.add_rows("tracts", GEOID=TRACTS, county=["west", "west", "east"], geometry=TRACT_SHAPES)
    placelens.join(project.store, "photos", "tracts", within=True, columns=["GEOID", "county"])
    return frame.assign(GEOID=np.array(TRACTS)[sites // 10])


def read_means(store, table="means"):
    return placelens.scan(store, table).to_pandas().set_index("id")


def test_tract_aggregates_equal_pandas_and_export_with_geometry(project, photos):
    columns = ["score", "greenery", "has_tree"]
    result = placelens.aggregate_columns(project.store, columns, by="geoid", name="means")
    assert (result.groups, result.rows, result.cluster_by) == (3, 120, ["site"])
    assert result.geometry == "tracts.GEOID"
    assert f"{photos.greenery.isna().sum()} rows have no finite greenery" in result.notes[0]

    placelens.export(project.store, "means", project.directory / "means.gpkg")
    means = geopandas.read_file(project.directory / "means.gpkg").set_index("GEOID")
    for column in columns:
        expected = photos.groupby("GEOID")[column].mean()
        assert means[f"{column}_mean"].to_dict() == pytest.approx(expected.to_dict(), rel=1e-12)
    assert list(means["count"]) == [40] * 3 and list(means.clusters) == [10] * 3
    assert shapely.equals(means.geometry.values, TRACT_SHAPES).all()
    for tract, rows in photos.groupby("GEOID"):
        expected = stats.ttest_1samp(rows.groupby("site").score.mean(), 0).confidence_interval()
        assert list(means.loc[tract, ["score_low", "score_high"]]) == pytest.approx(expected)


def test_cli_filters_rows_and_overrides_clusters(project, photos):
    arguments = ["score", "--by", "county", "--name", "means", "--cluster-by", "id", "--where", "has_tree"]
    output = CliRunner().invoke(
        app, ["aggregate-columns", *arguments, "--store", project.store.uri, "--json"]
    )
    assert json.loads(output.stdout)["rows"] == photos.has_tree.sum()
    west = read_means(project.store).loc["west"]
    scores = photos.score[photos.has_tree & (TRACTS[2] != photos.GEOID)]
    assert [west.score_low, west.score_high] == pytest.approx(
        stats.ttest_1samp(scores, 0).confidence_interval()
    )
    assert shapely.from_wkb(west.geometry).equals(shapely.union(*TRACT_SHAPES[:2]))


@pytest.mark.parametrize(("lon", "lat", "resolution"), [(10, 50, 6), (179.95, -17, 6)])
def test_hexagons_equal_h3_and_join_back_by_position(store, lon, lat, resolution):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"lon": (lon + rng.uniform(0, 0.1, 200) + 180) % 360 - 180})
    frame = frame.assign(lat=lat + rng.uniform(0, 0.1, 200), score=rng.normal(size=200))
    put_rows(store, [f"p{index:03}" for index in range(200)], **frame)
    put_rows(store, ["unlocated"], score=[1.0])
    result = placelens.aggregate_columns(store, "score", hexagons=resolution, name="means")
    assert result.notes[0] == "1 rows have no position, and were left out."

    cells = [h3.latlng_to_cell(row.lat, row.lon, resolution) for row in frame.itertuples()]
    means = read_means(store)
    assert means.score_mean.to_dict() == pytest.approx(frame.score.groupby(cells).mean().to_dict())
    assert shapely.area(shapely.from_wkb(means.geometry)).max() < 0.01
    placelens.join(store, "photos", "means", within=True, columns="h3")
    assert placelens.scan(store, "photos", ["id", "h3"]).sort_by("id")["h3"].to_pylist() == [*cells, None]


@pytest.mark.parametrize("resolution", [0, 1])
def test_hexagons_tile_the_world_including_the_poles(resolution):
    cells = [h3.str_to_int(cell) for cell in h3.uncompact_cells(h3.get_res0_cells(), resolution)]
    shapes = shapely.from_wkb(build_hexagon_geometry(pa.array(cells)))
    assert [shapely.area(shapes).sum(), shapely.union_all(shapes).area] == pytest.approx([360 * 180] * 2)


def test_groups_without_shapes_get_their_mean_position(store):
    put_rows(store, list("abcd"), lon=[179.0, -179.0, None, 0], lat=[0.0] * 4, score=[1, 2, 3, 4])
    put_rows(store, list("abcd"), owner=["x", "x", "y", " "])
    assert placelens.aggregate_columns(store, "score", by="owner", name="means").geometry == "mean positions"
    means = read_means(store)
    assert abs(shapely.from_wkb(means.geometry["x"]).x) == pytest.approx(180)
    assert list(means.index) == ["x", "y"] and means.loc["y", ["geometry", "score_low"]].isna().all()


def test_table_and_its_dependents_follow_new_and_changed_rows(project, photos):
    store = project.store
    placelens.aggregate_columns(store, "score", by="author", name="means")
    placelens.derive(store, "means", "doubled", "2 * score_mean")
    placelens.join(store, "photos", "means", on="author", columns="doubled")
    read_only_store = ReadOnlyStore(store.uri)
    assert len(get_table_columns(store, "means", []).snapshot.ids) == 2

    put_rows(store, ["new"], author=["third-author"], score=[21.0])
    version = store.table("means").version
    assert read_means(read_only_store).doubled["third-author"] == 42
    assert store.table("means").version == version
    assert placelens.scan(store, "photos", ["doubled"], "id = 'new'")[0].to_pylist() == [42]

    put_rows(store, ["new"], author=["fourth-author"])
    assert "fourth-author" in get_table_columns(store, "means", []).snapshot.ids.to_pylist()
    store.table("photos").delete_rows(pa.array(["new"]))
    assert project.read_column("means", "id") == ["public-author", "secret-author"]


def test_forget_erases_a_group_and_its_contribution_from_every_file(project, photos):
    store = project.store
    placelens.aggregate_columns(store, "score", by="author", name="authors")
    placelens.aggregate_columns(store, "score", by="GEOID", name="means")
    placelens.derive(store, "authors", "doubled", "2 * score_mean")
    placelens.forget(store, where="author = 'secret-author'")

    files = [path for path in (project.directory / "store").rglob("*") if path.is_file()]
    assert not [path for path in files if b"secret-author" in path.read_bytes()]
    assert len(store.table("means").list_versions()) == 1
    expected = photos[photos.author != "secret-author"].groupby("GEOID").score.mean()
    assert store.scan_table("means")["score_mean"].to_pylist() == pytest.approx(list(expected))

    placelens.forget(store, table="means", where=f"id = '{TRACTS[0]}'")
    placelens.forget(store, where="id = 'p119'")
    assert list(read_means(store).index) == TRACTS[1:]
    placelens.forget(store, where="true")
    assert read_means(store).empty


def test_invalid_requests_raise_and_change_no_table(project, photos):
    store = project.store
    placelens.aggregate_columns(store, "score", by="GEOID", name="means")
    placelens.join(store, "photos", "means", on="GEOID", columns="score_mean")
    expected = read_means(store)
    for options, message in [
        ({"by": None}, "Choose one grouping"),
        ({"by": None, "hexagons": 16}, "from 0 to 15, not 16"),
        ({"columns": []}, "at least one column"),
        ({"columns": "author"}, "Cannot average 'author'"),
        ({"columns": "greenery"}, "photos.score_mean is computed from score_mean"),
        ({"columns": ["score", "score_mean"]}, "computed from itself"),
        ({"name": "tracts"}, "already has a table 'tracts'"),
        ({"name": "other", "where": "score > 99"}, "No row of 'photos' that passes"),
        ({"name": "other", "regions": "tracts.county"}, "No value of GEOID has a shape"),
        ({"name": "other", "out": "map.csv"}, "must end in .png"),
        ({"drop": True}, "computed from it: photos.score_mean"),
        ({"name": "tracts", "drop": True}, "no definition from aggregate-columns"),
    ]:
        with pytest.raises(PlacelensError, match=message):
            placelens.aggregate_columns(
                store, **{"columns": "score", "by": "GEOID", "name": "means"} | options
            )
    with pytest.raises(PlacelensError, match="recomputed from other tables"):
        project.add_rows("means", id=TRACTS, income=[1, 2, 3])
    pd.testing.assert_frame_equal(read_means(store), expected)

    placelens.join(store, "photos", "means", drop=True)
    placelens.aggregate_columns(store, name="means", drop=True)
    assert store.list_table_names() == ["photos", "tracts"]
    project.add_rows("means", id=["a"], income=[1])
    assert store.list_columns("means") == ["id", "income"]


def test_study_redraws_the_map_only_after_a_change(project, photos):
    study = project.directory / "study.toml"
    study.write_text(
        'title = "Means"\n[steps.means]\nverb = "aggregate-columns"\n'
        'columns = ["score"]\nby = "GEOID"\nname = "means"\nout = "map.png"\n'
    )

    def run_study():
        return placelens.run(project.store, study).steps[0].status

    assert [run_study(), run_study()] == ["ran", "cached"]
    image = (project.directory / "map.png").read_bytes()
    put_rows(project.store, ["p000"], score=[99.0])
    read_means(project.store)
    assert run_study() == "ran" and (project.directory / "map.png").read_bytes() != image
