import warnings
from datetime import datetime, timedelta

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.linear_model import Ridge
from sklearn.metrics import accuracy_score, r2_score

import placelens
from benchmarks.training import null_designs
from benchmarks.training.null_designs import draw_fourier_features, standardise, to_coordinates
from placelens.store.runs import read_run_table
from placelens.training.baselines import sample as sample_module
from placelens.training.baselines.boosting import boost_residuals
from placelens.training.baselines.sample import draw_sample
from placelens.training.baselines.smoothers import fit_ridge
from placelens.training.examples import Examples
from tests.training.synthetic_stores import get_column, make_blobs, put_embedded_rows, put_vectors


def make_sample(targets, weights=None):
    """Returns a sample whose two folds are the even and the odd units."""
    units = np.arange(len(targets))
    examples = Examples([], None, np.arange(len(units) + 1), np.empty((len(units), 0)), targets, 0, weights)
    return draw_sample(examples, [units[1::2], units[::2]], [units[::2], units[1::2]], seed=0)


def predict_out_of_fold(model, features, targets, folds):
    predicted = np.empty(len(targets))
    for fold in np.unique(folds):
        is_test = folds == fold
        predicted[is_test] = model.fit(features[~is_test], targets[~is_test]).predict(features[is_test])
    return predicted


def test_ridge_matches_scikit_learn():
    rng = np.random.default_rng(0)
    features = rng.normal(3, 1, (200, 20)).astype(np.float32)
    sample = make_sample(features[:, 0] + rng.normal(size=200), weights=rng.random(200))
    fit = fit_ridge(sample, features)
    expected = Ridge(fit.penalty).fit(features[1::2], sample.targets[1::2, 0], sample.weights[1::2])
    assert fit.outputs[0, :, 0] == pytest.approx(expected.predict(features), abs=1e-4)


def test_boosting_is_as_accurate_as_scikit_learn():
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(3_000, 6))
    targets = np.sign(columns[:, 0] - 0.5) * (columns[:, 1] > -0.3) + abs(columns[:, 2])
    targets += 0.3 * rng.normal(size=3_000)
    sample = make_sample(targets)
    outputs = sample.select_held_out(boost_residuals(sample, np.zeros((2, 3_000, 1), np.float32), columns))
    expected = predict_out_of_fold(HistGradientBoostingRegressor(), columns, targets, np.arange(3_000) % 2)
    assert r2_score(sample.targets[sample.held_out_indices], outputs) > r2_score(targets, expected) - 0.01


@pytest.mark.parametrize(("length", "longitude_shift"), [(0.5, 0), (2, 0), (2, 302.25)])
def test_location_baseline_is_close_to_kriging_with_the_true_kernel(store, length, longitude_shift):
    rng = np.random.default_rng(0)
    kilometres = rng.uniform(0, 10, (900, 2))
    labels = standardise(draw_fourier_features(rng, kilometres, length, 300) @ rng.normal(size=300))
    labels += 0.5 * rng.normal(size=900)
    coordinates = to_coordinates(kilometres)
    coordinates["lon"] = (coordinates["lon"] + longitude_shift + 180) % 360 - 180  # across the antimeridian
    put_embedded_rows(store, rng.normal(size=(900, 4)), y=labels, **coordinates)
    report = placelens.train(store, label="y", name="run", split="kfold")
    folds = get_column(read_run_table(store, "run"), "fold")
    kriging = GaussianProcessRegressor(RBF(length), alpha=0.25, optimizer=None)
    expected = r2_score(labels, predict_out_of_fold(kriging, kilometres, labels, folds))
    assert report.baselines["location_only"]["r2"] == pytest.approx(expected, abs=0.03)
    assert report.residual_autocorrelation["morans_i"] > 0.4


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("design", null_designs.DESIGNS)
def test_verdict_tells_planted_effects_from_null_designs(tmp_path, design, seed):
    for is_planted in (False, True):
        directory = tmp_path / str(is_planted)
        directory.mkdir()
        report = null_designs.train_design(design, seed, is_planted=is_planted, directory=directory)
        assert report.photos_help is is_planted


@pytest.mark.parametrize("max_sample_units", [50_000, 500])
def test_photos_that_only_combine_other_sources_do_not_help(store, monkeypatch, max_sample_units):
    monkeypatch.setattr(sample_module, "_MIN_UNITS", 1)
    monkeypatch.setattr(sample_module, "_MAX_UNITS", max_sample_units)
    rng = np.random.default_rng(0)
    kilometres = rng.uniform(0, 10, (800, 2))
    days = rng.integers(0, 3_000, 800)
    captions = rng.normal(size=(800, 8))
    income = rng.normal(size=800)
    field = np.sin(kilometres[:, 0])
    season = np.cos(2 * np.pi * days / 365.25)
    causes = standardise(np.column_stack([field, season, captions[:, 0], income]))
    ids = put_embedded_rows(
        store,
        causes[:, :2] + 0.3 * rng.normal(size=(800, 2)),
        y=causes.sum(1) + 0.5 * rng.normal(size=800),
        income=income,
        taken_at=[datetime(2015, 1, 1) + timedelta(int(day)) for day in days],
        **to_coordinates(kilometres),
    )
    put_vectors(store, ids, captions, "words", text="caption")
    options = {"encoder": ["words", "toy"], "covariates": "income", "split": "kfold"}
    report = placelens.train(store, label="y", name="run", **options)
    for source in ("captions", "covariates", "location", "dates"):
        assert report.baselines[f"{source}_only"]["r2"] == pytest.approx(1 / 4.25, abs=0.08)
    combined = report.baselines["all_except_photos"]
    assert combined["r2"] == pytest.approx(4 / 4.25, abs=0.03)
    assert combined["tested"] == min(800, max_sample_units)
    assert report.photos_help is False
    assert "everything except the photos" in report.verdict


def test_baseline_separates_many_classes_along_one_covariate(store):
    rng = np.random.default_rng(0)
    income = rng.uniform(0, 6, 600)
    put_embedded_rows(store, rng.normal(size=(600, 4)), y=income.astype(int) * 5 % 6, income=income)
    report = placelens.train(store, label="y", name="run", covariates="income")
    assert report.baselines["covariates_only"]["accuracy"] > 0.93


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"encoder": "words"}, "only text vectors"),
        ({"baselines": False}, "baselines were skipped"),
        ({"split": "test:id < 'p000005'"}, "only 5 rows were tested"),
        ({"split": "leave-out:city"}, "only 3 groups"),
        ({"split": "group:owner"}, "dominate"),
        ({"split": "test:y = 0 AND id < 'p000100' OR id < 'p000004'"}, "fewer than two classes"),
    ],
)
def test_verdict_is_withheld_when_the_test_cannot_support_one(store, options, reason):
    labels, vectors = make_blobs(300, gap=5)
    ids = put_embedded_rows(store, vectors, y=labels, city=np.arange(300) % 3, owner=np.arange(300).clip(200))
    put_vectors(store, ids, vectors, "words", text="caption")
    report = placelens.train(store, label="y", name="run", **({"encoder": "toy"} | options))
    assert report.metrics["accuracy"] > 0.95
    assert report.photos_help is None
    assert reason in report.verdict


def test_weights_and_subgroups_apply_to_the_held_out_metrics(store):
    labels, vectors = make_blobs(300, gap=1)
    weights = np.where(labels == 1, 4.0, 1.0) * np.random.default_rng(0).uniform(0.5, 1.5, 300)
    cities = np.array(["Austin", "Boston", None])[np.arange(300) % 3]
    put_embedded_rows(store, vectors, y=labels, population=weights, city=cities)
    report = placelens.train(store, label="y", name="run", weight="population", by="city")
    predicted = get_column(read_run_table(store, "run"), "prediction")
    assert report.metrics["accuracy"] == pytest.approx(
        accuracy_score(labels, predicted, sample_weight=weights)
    )
    assert report.baselines["majority"]["accuracy"] == pytest.approx(np.average(labels, weights=weights))
    assert [subgroup["value"] for subgroup in report.subgroups["values"]] == ["Austin", "Boston", None]
    for subgroup in report.subgroups["values"]:
        rows = cities == subgroup["value"]
        expected = accuracy_score(labels[rows], predicted[rows], sample_weight=weights[rows])
        low, high = subgroup["intervals"]["accuracy"]
        assert low < expected < high
        assert subgroup["accuracy"] == pytest.approx(expected)

    placelens.train(store, label="y", name="unweighted")
    comparison = placelens.compare(store, "run", "unweighted")
    unweighted_predicted = get_column(read_run_table(store, "unweighted"), "prediction")
    assert [run["accuracy"] for run in comparison.runs] == pytest.approx(
        [report.metrics["accuracy"], accuracy_score(labels, unweighted_predicted, sample_weight=weights)]
    )


@pytest.mark.parametrize("class_count", [0, 2, 5])
def test_baselines_accept_missing_constant_and_repeated_values(store, class_count):
    labels, vectors = make_blobs(200, classes=class_count or 5, gap=4)
    is_known = np.arange(200) % 7 > 0
    ids = put_embedded_rows(
        store,
        vectors,
        y=labels if class_count else vectors[:, 0],
        lat=np.where(is_known, 47 + np.arange(200) % 2, np.nan),
        lon=np.full(200, 8.0),
        taken_at=[datetime(2020 + index % 3, 1, 1) if index % 5 else None for index in range(200)],
        constant=np.full(200, 2.5),
        sparse=np.where(np.arange(200) == 0, 1.5, np.nan),
        zone=[f"zone {index % 4}" for index in range(200)],
    )
    put_vectors(store, ids[:3], vectors[:3], "words", text="caption")
    options = {"encoder": ["toy", "words"], "covariates": ["constant", "sparse", "zone"], "split": "kfold"}
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        report = placelens.train(store, label="y", name="run", **options)
    assert len(report.baselines) == 6
    for baseline in report.baselines.values():
        assert baseline["auroc"] < 0.65 if class_count else baseline["r2"] < 0.1
    assert report.photos_help


def test_retrain_keeps_a_decision_rule_that_differs_from_the_class_weights(store):
    labels, vectors = make_blobs(100)
    ids = put_embedded_rows(store, vectors, y=labels, population=np.arange(100) + 1, city=np.arange(100) % 2)
    options = {
        "class_weight": "balanced",
        "decision_rule": "most_probable",
        "weight": "population",
        "by": "city",
    }
    report = placelens.train(store, label="y", name="run", **options)
    placelens.label(store, "y", {ids[0]: int(1 - labels[0])})
    retrained = placelens.retrain(store, "run")
    assert retrained.settings == report.settings
    assert (retrained.task["weight"], retrained.subgroups["column"]) == ("population", "city")


def test_retrain_keeps_the_validation_share_of_a_direct_solver(store):
    labels, vectors = make_blobs(100)
    ids = put_embedded_rows(store, vectors, y=labels)
    report = placelens.train(store, label="y", name="run", validation_share=0.3)
    placelens.label(store, "y", {ids[0]: int(1 - labels[0])})
    assert placelens.retrain(store, "run").settings == report.settings
