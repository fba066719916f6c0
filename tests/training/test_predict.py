import shutil

import numpy as np
import pytest

import placelens
from placelens import PlacelensError
from placelens.store.runs import read_run_table
from tests.training.synthetic_stores import (
    FAST_HYPERPARAMETERS,
    get_column,
    make_blobs,
    make_ids,
    make_witness_bags,
    put_embedded_rows,
    put_rows,
    put_vectors,
)


def test_predict_reproduces_the_held_out_predictions(store):
    bag, labels, vectors, _ = make_witness_bags(80)
    shuffled = np.random.default_rng(0).permutation(len(bag))
    bag = np.array(bag)[shuffled]
    income = np.where(labels[shuffled] * np.arange(len(bag)) % 5 == 1, np.nan, 3.0)
    put_embedded_rows(
        store, vectors[shuffled], y=labels[shuffled], tract=bag, income=income * np.arange(len(bag))
    )
    placelens.train(
        store, label="y", name="my-run", bag="tract", covariates="income", split="holdout", epochs=5
    )
    result = placelens.predict(store, "my-run")
    assert "was trained on" in result.notes[0]
    rows = placelens.scan(store).to_pandas().set_index("id")
    held_out = read_run_table(store, "my-run").to_pandas()
    attention = read_run_table(store, "my-run/attention").to_pandas()
    by_bag = rows.groupby("tract").first().loc[held_out.id]
    assert by_bag.my_run_score_1.to_numpy() == pytest.approx(held_out.score_1.to_numpy(), abs=1e-5)
    assert by_bag.my_run_prediction.tolist() == held_out.prediction.tolist()
    assert rows.my_run_attention[attention.id].to_numpy() == pytest.approx(
        attention.weight.to_numpy(), abs=1e-5
    )


def test_predict_abstains_and_its_columns_are_filterable_and_refreshed(store):
    labels, vectors = make_blobs(330, classes=3)
    names = np.array(["chai", "ugali", "nyama choma"])
    put_embedded_rows(store, vectors[:300], y=names[labels[:300]], other=names[labels[:300] - 1])
    placelens.train(store, label="y", name="dish", split="holdout")
    result = placelens.predict(store, "dish", min_confidence=0.7)
    abstained_rows = placelens.scan(store, columns=["dish_confidence"], where="dish_prediction IS NULL")
    assert 0 < result.abstained == len(abstained_rows) < 200
    assert get_column(abstained_rows, "dish_confidence").max() < 0.7
    assert len(placelens.scan(store, where="dish_prediction = y")) / (300 - result.abstained) > 0.88
    assert len(placelens.confusions(store, label="dish_prediction", k=3)) == 3

    put_embedded_rows(store, vectors[300:], prefix="new")
    assert len(placelens.scan(store, where="dish_score_nyama_choma >= 0")) == 330
    placelens.train(store, label="other", name="dish", split="holdout", overwrite=True)
    assert len(placelens.scan(store, where="dish_prediction = y")) < 30
    with pytest.raises(PlacelensError, match="their own columns"):
        placelens.predict(store, "dish", where="dish_confidence > 0.5")


def test_run_from_another_store_requires_the_same_fingerprint_and_is_copied(store, tmp_path):
    _, vectors = make_blobs(300, gap=0)
    put_embedded_rows(store, vectors[:200], y=5 + vectors[:200, 0])
    placelens.train(store, label="y", name="run", split="holdout")
    other_store = placelens.open(tmp_path / "other")
    ids = make_ids(100)
    put_rows(other_store, ids)
    put_vectors(other_store, ids, vectors[200:], fingerprint="other weights")
    with pytest.raises(PlacelensError, match="fingerprint"):
        placelens.predict(other_store, "run", run_store=store)
    put_vectors(other_store, ids[:90], vectors[200:290], "renamed", fingerprint="toy")
    with pytest.raises(PlacelensError, match="fingerprint"):
        placelens.predict(other_store, "run", run_store=store, encoder="toy")
    assert placelens.predict(other_store, "run", run_store=store.uri).skipped == 10

    shutil.rmtree(store.uri)
    put_vectors(other_store, ids[90:], vectors[290:], "renamed", fingerprint="toy")
    assert get_column(placelens.scan(other_store).sort_by("id"), "run_prediction") == pytest.approx(
        5 + vectors[200:, 0], abs=0.6
    )


def test_table_stays_readable_when_refresh_has_no_row_to_predict(store):
    bag, labels, vectors, _ = make_witness_bags(20)
    ids = put_embedded_rows(
        store, vectors, y=labels, tract=bag, selected=np.ones(len(bag), bool), income=vectors[:, 0]
    )
    placelens.train(store, label="y", name="run", bag="tract", covariates="income", **FAST_HYPERPARAMETERS)
    placelens.predict(store, "run", where="selected")
    put_rows(store, ids, selected=np.zeros(len(bag), bool))
    assert placelens.scan(store)["run_prediction"].null_count == len(ids)
    with pytest.raises(PlacelensError, match="no row to predict"):
        placelens.predict(store, "run", where="selected")


def test_zero_shot_prediction_classifies_real_photos(food_store):
    store = food_store("siglip2")
    dishes = sorted({dish.replace("_", " ") for dish in placelens.scan(store)["dish"].to_pylist()})
    placelens.predict(store, classes=dishes, encoder="siglip2")
    assert len(placelens.scan(store, where="words_prediction = replace(dish, '_', ' ')")) >= 45  # of 50


def test_later_rows_of_a_trained_tract_are_predicted_by_a_head_that_never_saw_it(store):
    rng = np.random.default_rng(0)
    tracts = np.arange(800) % 80
    vectors = 2 * rng.normal(size=(80, 128))[tracts] + rng.normal(size=(800, 128))
    labels = rng.permutation(80)[tracts] % 2
    put_embedded_rows(
        store, vectors, y=labels, GEOID=[f"t{tract}" for tract in tracts], wave=np.arange(800) // 400
    )
    placelens.train(store, label="y", name="run", where="wave = 0 AND GEOID <> 't0'", baselines=False)
    placelens.predict(store, "run")
    rows = placelens.scan(store, where="wave = 1").to_pandas()
    assert (rows["run_kind"] == np.where(rows["GEOID"] == "t0", "new", "held_out")).all()
    assert (rows["run_prediction"] == rows["y"]).mean() < 0.65  # the labels are random
