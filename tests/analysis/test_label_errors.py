import json
import shutil

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import placelens
from placelens import PlacelensError
from placelens.cli import app
from placelens.store.runs import read_run_table
from tests.training.synthetic_stores import (
    FAST_HYPERPARAMETERS,
    make_blobs,
    make_ids,
    put_embedded_rows,
    put_rows,
)

CLASSES = np.array(["apple", "bread", "chai"])
FLIPPED_IDS = make_ids(10)


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory):
    """A store of 300 rows in three separable classes. The first ten have a wrong class and a wrong number."""
    store = placelens.open(tmp_path_factory.mktemp("label-errors") / "store")
    labels, vectors = make_blobs(classes=3, gap=6)
    is_flipped = np.arange(300) < 10
    put_embedded_rows(
        store,
        vectors,
        dish=CLASSES[(labels + is_flipped) % 3],
        price=vectors[:, 0] + 9 * is_flipped,
        menu=labels + 3 * (np.arange(300) % 10),
        menu_dish=CLASSES[labels],
    )
    placelens.train(store, label="dish", name="dish", baselines=False)
    return store.uri


@pytest.fixture
def store(trained_directory, tmp_path):
    return placelens.open(shutil.copytree(trained_directory, tmp_path / "store"))


def find_ids(store, run="dish", **options):
    return placelens.find_label_errors(store, run, **options).rows["id"].to_pylist()


def test_ranking_equals_pandas_and_starts_with_flipped_labels(store, tmp_path, monkeypatch):
    monkeypatch.setattr("placelens.analysis.label_errors._SCORES_PER_BATCH", 200)
    predictions = read_run_table(store, "dish").to_pandas().set_index("id")
    scores = predictions.filter(like="score_").astype(float)
    is_label = pd.get_dummies(predictions.label, prefix="score")
    odds = scores[is_label].max(axis=1) / scores[~is_label].max(axis=1)

    arguments = ["dish", "-k", "40", "--out", str(tmp_path / "errors.csv"), "--store", store.uri, "--json"]
    result = json.loads(CliRunner().invoke(app, ["find-label-errors", *arguments]).stdout)
    rows = pd.DataFrame(result["rows"])
    assert list(rows.id) == list(odds.nsmallest(40).index) == list(pd.read_csv(tmp_path / "errors.csv").id)
    assert sorted(rows.id[:10]) == FLIPPED_IDS
    assert list(rows.label_probability) == pytest.approx(list(scores[is_label].max(axis=1)[rows.id]))
    assert result["disagreements"] == (predictions.label != predictions.prediction).sum()


def test_ranking_follows_edited_labels_filters_and_forget(store):
    labels = placelens.scan(store, "photos", ["menu_dish"])[0].to_pylist()
    wrong_label = next(name for name in CLASSES if name != labels[20])
    put_rows(store, ["p000000", "p000001", "p000020"], dish=[labels[0], "soup", wrong_label.upper()])
    placelens.forget(store, where="id = 'p000002'")
    result = placelens.find_label_errors(store, "dish", k=8)
    assert sorted(result.rows["id"].to_pylist()) == [*FLIPPED_IDS[3:], "p000020"]
    assert result.ranked == 298 and result.notes[0].startswith("1 rows now have a class that the run lacks")
    assert find_ids(store, k=1, where="id > 'p000010'") == ["p000020"]
    assert find_ids(store, where="false") == []


def test_errors_queue_skips_reviewed_and_audited_rows(store):
    queue = placelens.review(store, "dish", queue="errors", k=10).rows
    assert queue["id"].to_pylist() == find_ids(store, k=10)
    first, second = queue.to_pylist()[:2]
    labels = {first["id"]: first["prediction"], second["id"]: second["label"]}
    assert placelens.label(store, "dish", labels, queue="errors").training == 2
    drawn_ids = placelens.review(store, "dish", queue="random", k=100).rows["id"].to_pylist()
    remaining_ids = placelens.review(store, "dish", queue="errors", k=300).rows["id"].to_pylist()
    assert set(remaining_ids) == set(make_ids(300)) - {*labels, *drawn_ids}


def test_regression_ranks_by_absolute_residual(store):
    placelens.train(store, label="price", name="price", baselines=False)
    rows = placelens.find_label_errors(store, "price", k=10).rows.to_pandas()
    assert sorted(rows.id) == FLIPPED_IDS
    assert list(rows.residual) == pytest.approx(list(rows.label - rows.prediction))


def test_holdout_of_bags_ranks_only_tested_bags(store):
    options = {"bag": "menu", "split": "holdout", "baselines": False, **FAST_HYPERPARAMETERS}
    placelens.train(store, label="menu_dish", name="menus", **options)
    result = placelens.find_label_errors(store, "menus")
    assert sorted(result.rows["id"].to_pylist()) == read_run_table(store, "menus")["id"].to_pylist()
    assert result.notes[0].startswith(f"Only {result.ranked} of the run's 30 labels")
    with pytest.raises(PlacelensError, match="whole bags"):
        placelens.find_label_errors(store, "menus", where="price > 0")


@pytest.mark.parametrize(
    ("options", "message"), [({"k": 0}, "at least 1, not 0"), ({"run": "other"}, "no run 'other'")]
)
def test_invalid_options_raise(store, options, message):
    with pytest.raises(PlacelensError, match=message):
        find_ids(store, **options)
