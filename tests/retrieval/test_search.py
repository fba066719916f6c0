import re
import shutil

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from pyproj import Geod

import placelens
from placelens import PlacelensError
from placelens.retrieval import searcher
from tests.photos import run_cli, run_cli_json, write_photos
from tests.retrieval.reference_model import ReferenceModel, make_clustered_vectors


@pytest.mark.parametrize("indexed", [False, True])
def test_batch_results_match_single_queries(model, indexed):
    ids = model.add_rows(2000)
    if indexed:
        placelens.index(model.store)
    ids += model.add_rows(20)
    batch = placelens.search(model.store, id=ids[-100:], k=5)
    assert batch["query"].to_pylist() == np.repeat(np.arange(100), 5).tolist()
    assert batch["id"].to_pylist()[::5] == ids[-100:]
    for index in range(0, 100, 7):
        single_hits = placelens.search(model.store, id=ids[-100:][index], k=5)
        assert single_hits["id"] == batch["id"].slice(5 * index, 5)
        model.measure_recall(single_hits, model.rows[ids[-100:][index]]["vector"], k=5)
    assert placelens.search(model.store, id=[]).num_rows == 0


def test_search_streams_vectors_above_cache_limit(model, monkeypatch):
    monkeypatch.setattr(searcher, "_MAX_CACHED_VECTOR_BYTES", 0)
    model.add_rows(300)
    query = model.rows["row-5"]["vector"]
    assert model.measure_recall(placelens.search(model.store, id="row-5"), query) == 1
    hits = placelens.search(model.store, id="row-5", where="kind = 'a'")
    assert model.measure_recall(hits, query, predicate=lambda row: row["kind"] == "a") == 1


def test_filter_excluding_query_neighbourhood_returns_k_rows(model):
    vectors = make_clustered_vectors(4000)
    model.add_rows(4000, vectors, kind=np.where(vectors[:, :8].sum(axis=1) > 0, "a", "b"))
    placelens.index(model.store)
    queries = [row["vector"] for row in model.rows.values() if row["kind"] == "a"][:20]
    for k in (1, 10, 5000):
        hits = [placelens.search(model.store, vector=query, k=k, where="kind = 'b'") for query in queries]
        recalls = [
            model.measure_recall(*hits_and_query, k, lambda row: row["kind"] == "b")
            for hits_and_query in zip(hits, queries, strict=True)
        ]
        assert np.mean(recalls) >= 0.9


def test_bbox_and_radius_filters_match_pyproj(model):
    rng = np.random.default_rng(0)
    lat, lon = rng.uniform(-90, 90, 800), rng.uniform(-180, 180, 800)
    ids = np.array(model.add_rows(800, lat=lat, lon=lon))
    model.add_rows(3)  # with no position

    def search_ids(**region):
        return set(placelens.search(model.store, id="row-0", k=999, **region)["id"].to_pylist())

    assert search_ids(bbox=(-20, -10, 60, 40)) == set(
        ids[(lon >= -20) & (lon <= 60) & (lat >= -10) & (lat <= 40)]
    )
    assert search_ids(bbox=(170, -90, -170, 90)) == set(ids[abs(lon) >= 170])
    sphere = Geod(a=6_371_008.8, f=0)
    for near, radius in [((47.6, -122.3), 2e6), ((0, 179), 3e6), ((89, 0), 1e6), ((10, 10), 1e9)]:
        metres = sphere.inv(np.full(800, near[1]), np.full(800, near[0]), lon, lat)[2]
        assert search_ids(near=near, radius=radius) == set(ids[metres <= radius])
        assert search_ids(near=near, radius=radius, where="number < 400") == set(
            ids[:400][metres[:400] <= radius]
        )
    assert search_ids(near=(lat[5], lon[5]), radius=0) == {"row-5"}


def test_search_refreshes_computed_columns(model):
    model.add_rows(20)
    placelens.derive(model.store, "photos", "twice", "number * 2")
    for _ in range(12):  # enough for the ids to be hashed
        assert placelens.search(model.store, id="row-1", where="twice = 6")["id"].to_pylist() == ["row-3"]
    model.put_rows(["row-3", "row-9"], number=[50, 3])
    hits = placelens.search(model.store, id="row-1", where="twice = 6", columns=["Twice"])
    assert hits.drop_columns("score").to_pylist() == [{"id": "row-9", "Twice": 6}]


def test_side_tables_in_another_order_than_the_vectors_stay_aligned(model):
    model.add_rows(30)
    model.put_rows(["row-7", "row-2"], make_clustered_vectors(2, seed=5), kind=["a", "b"])
    model.table.upsert_rows(pa.table({"id": ["row-4"], "number": [4], "kind": ["b"]}))
    placelens.derive(model.store, "photos", "twice", "number * 2")
    placelens.derive(model.store, "photos", "thrice", "number * 3")
    assert model.table.read(["id"]) != model.vector_set.rows.read(["id"])
    for query_number in range(12):  # the first calls scan the ids, and later ones align the tables
        hits = placelens.search(model.store, id=f"row-{query_number}", k=20).to_pylist()
        numbers = [int(hit["id"].removeprefix("row-")) for hit in hits]
        actual = [(hit["number"], hit["twice"], hit["thrice"]) for hit in hits]
        assert actual == [(number, 2 * number, 3 * number) for number in numbers]


def test_single_string_is_accepted_as_list_of_names(model):
    model.add_rows(3)
    assert placelens.search(model.store, id="row-0", columns="kind").column_names == ["id", "score", "kind"]
    assert placelens.confusions(model.store, label="kind", ids="row-0").num_rows == 0


def test_user_score_column_is_prefixed(model):
    model.add_rows(1, score=[7])
    (row,) = placelens.search(model.store, id="row-0").to_pylist()
    assert (row["score"], row["row_score"]) == (pytest.approx(1), 7)


def test_search_detects_recreated_store(store):
    ReferenceModel(store).add_rows(5, make_clustered_vectors(5, seed=1))
    placelens.search(store, id="row-0")
    shutil.rmtree(store.uri)
    recreated = ReferenceModel(store)
    recreated.add_rows(5, make_clustered_vectors(5, seed=2))
    assert (
        recreated.measure_recall(placelens.search(store, id="row-0"), recreated.rows["row-0"]["vector"]) == 1
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "exactly one"),
        ({"id": "row-0", "text": "x"}, "exactly one"),
        ({"id": "nope"}, "no row 'nope'"),
        ({"id": "row-0", "k": 0}, "at least 1"),
        ({"vector": [1, 2]}, "24 numbers"),
        ({"vector": ["x"]}, "list of numbers"),
        ({"vector": [0] * 24}, "not all zeros"),
        ({"vector": [np.nan] * 24}, "finite"),
        ({"text": "a shop"}, "imported"),
        ({"id": "row-0", "where": "colour = 1"}, "The columns are"),
        ({"id": "row-0", "where": "id in (from read_text('x.txt'))"}, "Cannot filter"),
        ({"id": "row-0", "columns": ["colour"]}, "no column 'colour'"),
        ({"id": "row-0", "bbox": (47, -122, 48, -121)}, "WEST,SOUTH"),
        ({"id": "row-0", "radius": 5}, "`near[`=]"),
        ({"id": "row-0", "out": "sheet.doc"}, "must end in"),
    ],
)
def test_invalid_options_raise(model, options, message):
    model.add_rows(3)
    with pytest.raises(PlacelensError, match=message):
        placelens.search(model.store, **options)


def test_cli_search_finds_photo_and_writes_contact_sheets(store, tiny_encoder, tmp_path):
    directory = write_photos(tmp_path / "photos", 8)
    (directory / "0001.jpg").rename(directory / "<b onload=x>.jpg")
    placelens.embed(store, directory, encoder=tiny_encoder)
    (directory / "0002.jpg").unlink()
    page = tmp_path / "sheet.html"
    rows = run_cli_json("search", "--store", store.uri, "--photo", directory / "0003.jpg", "--out", page)
    assert rows[0]["uri"].endswith("0003.jpg") and rows[0]["score"] > 0.999 and len(rows) == 8
    text = page.read_text()
    assert (text.count("<img"), text.count("no photo")) == (8, 1)  # the query, and all but the lost one
    assert "&lt;b onload" in text and not re.search("<b ", text)
    placelens.search(store, id=rows[0]["id"], k=3, out=tmp_path / "sheet.png")
    assert len(Image.open(tmp_path / "sheet.png").getcolors(1 << 24)) > 10_000
    failed_run = run_cli("search", "--store", store.uri, "--id", "nope")
    assert failed_run.returncode == 1 and len(failed_run.stderr.splitlines()) == 1


def test_text_search_finds_dishes_by_name(food_store):
    store = food_store("siglip2")
    dishes = sorted(set(placelens.scan(store, columns=["dish"])["dish"].to_pylist()))
    texts = [dish.replace("_", " ") for dish in dishes]
    hits = placelens.search(store, text=texts, encoder="siglip2", k=3)  # of about five photos per dish
    is_correct = pa.array(dishes).take(hits["query"]).to_numpy() == hits["dish"].to_numpy()
    print("precision@3:", is_correct.mean())
    assert len(is_correct) == 30 and is_correct.mean() >= 0.9
