import json

import numpy as np
import pytest
from sklearn import metrics as sklearn_metrics

import placelens
from placelens import PlacelensError
from placelens.cli import main
from placelens.store.runs import open_run, read_run_table, save_run
from tests.training.synthetic_stores import (
    FAST_HYPERPARAMETERS,
    get_column,
    make_blobs,
    make_ids,
    put_embedded_rows,
    put_rows,
)

IS_NEW = np.arange(300) >= 200
CITIES = np.where(IS_NEW, "Boston", "Austin")
TRAINING_OPTIONS = {"label": "y", "name": "run", "where": "city = 'Austin'", "baselines": False}


def read_predicted_column(store, suffix):
    placelens.predict(store, "run")
    return get_column(placelens.scan(store, "photos", ["id", f"run_{suffix}"]).sort_by("id"), f"run_{suffix}")


def test_evaluate_run_scores_only_new_rows_of_known_classes(store):
    labels, vectors = make_blobs(300, classes=3, gap=1.5)
    names = np.array(["pie", "soup", "stew"], object)[labels]
    stored_names = names.copy()
    stored_names[200] = f" {names[200].upper()}"
    stored_names[-2:] = ["cake", None]
    put_embedded_rows(store, vectors, y=stored_names, city=CITIES)
    placelens.train(store, **TRAINING_OPTIONS)
    result = placelens.evaluate_run(store, "run")
    predicted = read_predicted_column(store, "prediction")[200:-2]
    assert (result.source, result.tested) == ("saved_head", 98)
    assert result.excluded == {"trained": 200, "related": 0, "near": 0}
    assert result.confusion == sklearn_metrics.confusion_matrix(names[200:-2], predicted).tolist()
    assert any("cannot predict: cake" in note for note in result.notes)


def test_evaluate_run_command_weights_a_regression_by_subgroup(store, capsys):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(300, 8))
    income = rng.normal(size=300)
    labels = vectors[:, 0] + income + rng.normal(size=300)
    weights = rng.random(300)
    years = 2020 + np.arange(300) % 2
    put_embedded_rows(store, vectors, y=labels, city=CITIES, income=income, population=weights, year=years)
    placelens.train(store, covariates="income", **TRAINING_OPTIONS)
    predicted = read_predicted_column(store, "prediction")
    arguments = [
        "evaluate-run",
        "run",
        "--where",
        "city = 'Boston'",
        "--weight",
        "population",
        "--by",
        "year",
    ]
    outputs = []
    for options in (["--json"], []):
        with pytest.raises(SystemExit, match="0"):
            main([*arguments, "--store", store.uri, *options])
        outputs.append(capsys.readouterr().out)
    result = json.loads(outputs[0])
    for summary, rows in [
        (result["metrics"], IS_NEW),
        (result["subgroups"]["values"][1], IS_NEW & (years == 2021)),
    ]:
        expected = sklearn_metrics.root_mean_squared_error(
            labels[rows], predicted[rows], sample_weight=weights[rows]
        )
        assert summary["rmse"] == pytest.approx(expected, rel=1e-4)
        assert f"{expected:.3f}" in outputs[1]


@pytest.mark.parametrize("leak", ["site", "copy", "tract", "owner", "bag"])
def test_evaluate_run_excludes_rows_related_to_training_rows(store, leak):
    # Each pair of rows forms a group, and the first 20 new rows belong to groups of training rows.
    groups = np.arange(300) // 2
    groups[200:220] = np.arange(20)
    labels = make_blobs(150)[0][groups]
    vectors = np.random.default_rng(0).normal(size=(300, 8))
    if leak == "copy":
        vectors[200:220] = vectors[:40:2]
    put_embedded_rows(store, vectors, y=labels, city=CITIES, **({} if leak == "copy" else {leak: groups}))
    options = {"owner": {"split": "group:owner"}, "bag": {"bag": "bag", "pool": "mean", "hidden": 0}}
    placelens.train(store, **TRAINING_OPTIONS, **options.get(leak, {}))
    result = placelens.evaluate_run(store, "run", where="city = 'Boston'")
    assert result.excluded == {"trained": 0, "related": 20, "near": 0}
    assert result.tested == (40 if leak == "bag" else 80)
    with pytest.raises(PlacelensError, match=r"No selected row is held out.*20 \w+ that share"):
        placelens.evaluate_run(store, "run", where="id BETWEEN 'p000200' AND 'p000219'")


def test_evaluate_run_applies_the_runs_buffer(store):
    labels, vectors = make_blobs(300)
    latitudes = np.arange(300) * 0.001  # 110.6 m apart
    put_embedded_rows(store, vectors, y=labels, city=CITIES, lat=latitudes, lon=np.zeros(300))
    placelens.train(store, buffer_metres=500, **TRAINING_OPTIONS)
    assert placelens.evaluate_run(store, "run").excluded["near"] == 4
    assert placelens.evaluate_run(store, "run", buffer_metres=0).tested == 100


def test_evaluate_run_excludes_the_rows_of_an_upstream_run(store):
    labels, vectors = make_blobs(300)
    put_embedded_rows(store, vectors, y=labels, city=CITIES)
    options = {"baselines": False, "split": "holdout", **FAST_HYPERPARAMETERS}
    placelens.train(store, label="y", name="first", where="id < 'p000250'", hidden=8, **options)
    report = placelens.train(store, from_run="first", **(TRAINING_OPTIONS | options))
    result = placelens.evaluate_run(store, "run")
    assert result.excluded["related"] == 50
    assert result.tested == 50 + report.counts["tested"]


@pytest.mark.parametrize("split", ["kfold", "holdout"])
def test_evaluate_run_reproduces_held_out_metrics_on_the_runs_own_rows(store, split):
    labels, vectors = make_blobs(200, gap=0.3, feature_dim=128)
    put_embedded_rows(store, vectors, y=labels)
    report = placelens.train(store, label="y", name="run", split=split)
    result = placelens.evaluate_run(store, "run")
    assert result.source == ("held_out_predictions" if split == "kfold" else "saved_head")
    assert result.tested == len(read_run_table(store, "run"))
    assert result.metrics == pytest.approx(report.metrics)

    put_rows(store, make_ids(200), opposite=1 - labels)
    opposite = placelens.evaluate_run(store, "run", label="opposite")
    assert opposite.metrics["auroc"] == pytest.approx(1 - report.metrics["auroc"])


@pytest.mark.parametrize("split", ["kfold", "holdout"])
def test_evaluate_run_rejects_a_released_run_whose_split_divided_tracts(store, split):
    tracts = np.arange(900) // 45
    put_embedded_rows(store, make_blobs(900)[1], y=tracts % 2, tract=tracts)
    placelens.train(store, label="y", name="run", split=split, label_unit="id", baselines=False)
    run = open_run(store, "run")
    record = run.read_record()
    del record["preparation"], record["evaluation"], record["task"]["label_unit"]
    tables = {part: run.read_table(part) for part in run.list_tables()}
    save_run(store, "run", record, run.read_weights(), tables, overwrite=True)
    with pytest.raises(PlacelensError, match="No selected row is held out"):
        placelens.evaluate_run(store, "run")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "city = 'Denver'"}, "None of the 0 rows"),
        ({"label": "city"}, "cannot predict: Austin, Boston"),
        ({"by": "id"}, "has 300 values"),
        ({"by": "missing"}, "missing"),
        ({"weight": "city"}, "not numbers"),
        ({"buffer_metres": -1}, "0 or more"),
    ],
)
def test_evaluate_run_raises_on_invalid_options(store, options, message):
    labels, vectors = make_blobs(300)
    put_embedded_rows(store, vectors, y=labels, city=CITIES)
    placelens.train(store, **TRAINING_OPTIONS)
    with pytest.raises(PlacelensError, match=message):
        placelens.evaluate_run(store, "run", **options)
