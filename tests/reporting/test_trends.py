"""The `trends` operation: counts, audit correction, suppression and validation."""

import geopandas
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import placelens
from placelens import PlacelensError
from tests.photos import run_cli_json
from tests.reporting.sample_stores import build_post_store
from tests.training.synthetic_stores import make_ids, put_rows

KEY_COLUMNS = ["region", "period", "class"]


@pytest.fixture(scope="module")
def post_store(tmp_path_factory):
    directory = tmp_path_factory.mktemp("posts")
    store = placelens.open(directory / "store")
    return build_post_store(
        store, directory / "photos", ["ugali", "pilau", "chapati", "matoke"], vectors=False
    )


def get_indexed_cells(result):
    return result.cells.to_pandas().fillna({"region": "all", "period": "all"}).set_index(KEY_COLUMNS)


@pytest.mark.parametrize(
    ("period", "frequency"), [("month", "M"), ("quarter", "Q"), ("week", "W"), ("year", "Y")]
)
def test_counts_agree_with_pandas(post_store, period, frequency):
    rows = placelens.scan(post_store).to_pandas()
    periods = rows["taken_at"].dt.to_period(frequency)
    names = (
        periods.dt.start_time.dt.strftime("%Y-%m-%d")
        if frequency == "W"
        else periods.astype(str).str.replace("Q", "-Q")
    )
    rows = rows.assign(region=rows["county"], period=names, **{"class": rows["guess"].fillna("(no class)")})
    rows_with_totals = [
        rows,
        rows.assign(region="all"),
        rows.assign(period="all"),
        rows.assign(region="all", period="all"),
    ]
    expected = pd.concat(rows_with_totals).groupby(KEY_COLUMNS).size()
    cells = get_indexed_cells(
        placelens.trends(post_store, "guess", region="county", period=period, min_count=0)
    )
    assert cells["count"][cells["count"] > 0].to_dict() == expected.to_dict()
    assert np.allclose(cells["count"].groupby(KEY_COLUMNS[:2]).transform("sum"), cells["total"])
    assert np.allclose(cells["share"], cells["count"] / cells["total"])


def test_audit_correction_covers_true_proportions(post_store):
    truth = placelens.scan(post_store).to_pandas()["dish"].value_counts(normalize=True)
    cells = (
        get_indexed_cells(placelens.trends(post_store, "guess", audit="audit"))
        .loc["all", "all"]
        .loc[truth.index]
    )
    assert ((cells["corrected_low"] < truth) & (truth < cells["corrected_high"])).all()
    assert cells["high"].iloc[0] < truth.iloc[0]


@pytest.fixture
def single_post_store(store):
    """Counties A and B have 50 and 40 posts of one photo. Lamu has one post, with 12 photos of matoke."""
    dishes = ["ugali"] * 30 + ["pilau"] * 20 + ["ugali"] * 15 + ["pilau"] * 25 + ["matoke"] * 12
    counties = ["A"] * 50 + ["B"] * 40 + ["Lamu"] * 12
    post_ids = [*map(str, range(90)), *["x"] * 12]
    put_rows(store, make_ids(102), dish=dishes, county=counties, post_id=post_ids)
    return store


def test_suppression_counts_posts_and_hides_small_cell(single_post_store):
    result = placelens.trends(single_post_store, "dish", region="county")
    assert "Lamu" not in str(result.cells.to_pylist() + result.top.to_pylist())
    cells = result.cells.to_pandas()
    assert "matoke" not in set(cells["class"])
    assert cells[cells["suppressed"]][["count", "share", "low", "high"]].isna().all(axis=None)
    assert cells[cells["total"].isna()]["share"].isna().all()

    # The grand total is published, and subtracting published counts from it must not isolate the 12 photos.
    overall = cells[cells["region"].isna()]
    assert overall["total"].tolist() == [102, 102]
    assert overall["count"].notna().any()
    assert 102 - overall["count"].sum() >= 12 + 10
    county_totals = cells.dropna(subset=["region", "total"]).groupby("region")["total"].max()
    assert len(county_totals) > 0
    assert 102 - county_totals.sum() >= 12 + 10

    # With each photo as its own post, the cell is large enough to publish.
    by_photo = placelens.trends(single_post_store, "dish", region="county", post="id")
    assert 12 in by_photo.cells["count"].to_pylist()


def test_detections_count_once_per_photo_and_can_be_top_class(store):
    ids = make_ids(100)
    put_rows(store, ids, dish=["ugali"] * 30 + [None] * 70, county=["A"] * 100, objects_count=[1] * 100)
    detections = (
        [(id, "cake", 0.7) for id in ids[:40] * 2]
        + [(id, "cake", 0.6) for id in ids]
        + [("gone", "cake", 1.0)]
    )
    photo, label, score = zip(*detections, strict=True)
    scores = pa.array(score, pa.float32())
    put_rows(
        store,
        make_ids(len(detections), "d"),
        "objects",
        photo_id=list(photo),
        label=list(label),
        score=scores,
    )
    result = placelens.trends(store, "dish", detections="objects", region="county")
    assert [(row["class"], row["count"], row["total"]) for row in result.top.to_pylist()] == [
        ("cake", 40, 100)
    ]
    assert placelens.trends(store, detections="objects").cells["share"].to_pylist() == [0.4]
    put_rows(store, ["new"], dish=["ugali"])
    with pytest.raises(PlacelensError, match="has not processed 1 of"):
        placelens.trends(store, detections="objects")


def test_trends_excludes_unpredicted_photos_and_notes_unmatched_audit_labels(store):
    predictions = ["nyama choma"] * 30 + [None] * 70
    confidences = [0.9] * 30 + [0.5] * 30 + [None] * 40
    audit = ["Nyama_Choma"] * 30 + ["other"] * 29 + ["ugaly"] + [None] * 40
    put_rows(store, make_ids(100), dish_prediction=predictions, dish_confidence=confidences, audit=audit)
    result = placelens.trends(store, "dish", audit="audit")
    cell = get_indexed_cells(result).loc["all", "all", "nyama choma"]
    assert (cell["total"], cell["share"], cell["corrected"]) == (60, 0.5, 0.5)
    assert "has not seen" in result.notes[0] and "also has ugaly," in result.notes[1]


def test_fully_suppressed_result_writes_report_with_note(store, tmp_path):
    put_rows(
        store, make_ids(5), dish=list("aabbc"), county=list("xxyyz"), taken_at=["2020-01-02"] * 4 + [None]
    )
    result = placelens.trends(store, "dish", region="county", period="day", out=tmp_path / "r.html")
    assert not len(result.cells) and "Nothing can be shown" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Name what to count"),
        ({"predictions": "nope"}, "has no column 'nope'"),
        ({"predictions": "id"}, "Name a column of classes"),
        ({"predictions": "guess", "period": "decade"}, "`period` is one of"),
        ({"predictions": "guess", "period": "day", "date": "dish"}, "dish"),
        ({"predictions": "guess", "audit": "county"}, "is a predicted class"),
        ({"predictions": "guess", "where": "false"}, "no row to count"),
        ({"predictions": "guess", "out": "shares.csv"}, "`out` must be a directory"),
    ],
)
def test_trends_rejects_invalid_options(post_store, options, message):
    with pytest.raises(PlacelensError, match=message):
        placelens.trends(post_store, **options)


def test_trends_command_writes_top_class_map(post_store, tmp_path):
    options = ["--region", "county", "--period", "quarter", "--audit", "audit", "--no-pdf", "--out", tmp_path]
    result = run_cli_json("trends", "guess", "--store", post_store.uri, *options)
    rows = placelens.scan(post_store).to_pandas()
    layer = geopandas.read_file(tmp_path / "maps/guess-trends-top.gpkg")
    counties = geopandas.GeoSeries.from_wkb(
        placelens.scan(post_store, "counties").to_pandas().set_index("county").geometry
    )
    assert len(layer) == len(result["top"]) > 6
    for _, row in layer.iterrows():
        assert row["class"] in set(rows["guess"][rows["county"] == row["region"]].mode())
        assert row.geometry.equals(counties[row["region"]])
    assert len(pd.read_csv(tmp_path / "tables/guess-trends-cells.csv")) == len(result["cells"])
    figure_suffixes = {path.name.removeprefix("guess-trends") for path in (tmp_path / "figures").iterdir()}
    assert figure_suffixes == {".png", "-top-map.png", "-by-region.png", "-over-time.png"}
