"""The directly solved head, its blend with a network, calibration and sample weights."""

import subprocess
import sys
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression, Ridge

import placelens
from placelens import PlacelensError
from placelens.store.runs import open_run, read_run_table
from placelens.training import linear_model
from placelens.training.decision_rule import get_decision_rule
from placelens.training.examples import Examples, VectorSource
from placelens.training.fit_job import FitJob, extract_head_weights
from placelens.training.hyperparameters import resolve_hyperparameters, select_effective_settings
from placelens.training.local_fitting import fit_locally
from placelens.training.scaling import COVARIATE_GAIN
from placelens.training.targets import Targets
from placelens.utils.progress import discard_progress
from tests.training.synthetic_stores import get_column, make_blobs, put_embedded_rows

TEST_UNIT_COUNT = 100


def resolve_settings(unit_count=500, feature_dim=8, *, is_bagged=False, **overrides):
    return resolve_hyperparameters(
        overrides,
        row_count=unit_count,
        unit_count=unit_count,
        feature_dim=feature_dim,
        is_bagged=is_bagged,
        is_paired=False,
    )


def make_job(
    vectors, targets, class_count, *, weights=None, memory_bytes=np.inf, difference=None, **overrides
):
    """Returns a job that tests on the last `TEST_UNIT_COUNT` rows. With `difference`, rows are pairs."""
    units = np.arange(len(vectors))
    parts = np.split(vectors.astype(np.float16), 2 if difference else 1, 1)
    examples = Examples(
        sources=[VectorSource(part, units) for part in parts],
        difference=difference,
        offsets=np.arange(len(units) + 1),
        covariates=np.zeros((len(units), 0), np.float32),
        targets=targets,
        class_count=class_count,
        weights=weights,
    )
    return FitJob(
        examples=examples,
        settings=resolve_settings(*vectors.shape, **overrides),
        training_units=units[:-TEST_UNIT_COUNT],
        test_units=units[-TEST_UNIT_COUNT:],
        groups=units,
        seed=0,
        memory_budget_bytes=memory_bytes,
    )


def fit_job(job):
    return fit_locally([job], progress=discard_progress)[0]


def make_correlated_task(class_count, unit_count=500, feature_dim=20):
    """Returns ill-conditioned vectors, and noisy targets that are linear in them."""
    rng = np.random.default_rng(class_count)
    factors = rng.normal(size=(unit_count, feature_dim)) / np.arange(1, feature_dim + 1)
    vectors = (factors @ rng.normal(size=(feature_dim, feature_dim))).astype(np.float16)
    outputs = 2 * factors @ rng.normal(size=(feature_dim, class_count or 1))
    outputs += rng.gumbel(size=outputs.shape)
    return vectors, outputs.argmax(1) if class_count else outputs[:, 0]


def standardize_vectors(vectors):
    training = vectors[:-TEST_UNIT_COUNT].astype(np.float64)
    return ((vectors - training.mean(0)) / training.std(0)).clip(-3, 3)


@pytest.mark.parametrize("feature_dim", [20, 300])  # a full and a sketched preconditioner
@pytest.mark.parametrize("class_count", [0, 2, 4])
def test_weighted_solution_matches_scikit_learn_at_the_selected_penalty(class_count, feature_dim):
    vectors, targets = make_correlated_task(class_count, feature_dim=feature_dim)
    weights = np.random.default_rng(0).exponential(50, len(targets))
    result = fit_job(make_job(vectors, targets, class_count, weights=weights))
    scaled = standardize_vectors(vectors)
    training = slice(-TEST_UNIT_COUNT)
    penalty = float(result["penalty"]) * weights[training].sum()
    if class_count:  # scikit-learn's binary model has one logit, which is the difference of two
        reference = LogisticRegression(C=(2 if class_count == 2 else 1) / penalty, tol=1e-8, max_iter=5_000)
    else:
        reference = Ridge(penalty)
    reference.fit(scaled[training], targets[training], weights[training])
    if class_count:
        logits = (result["outputs"] - result["head.offset"]) / result["head.slope"]
        expected = reference.predict_proba(scaled[-TEST_UNIT_COUNT:])
        assert softmax(logits, 1) == pytest.approx(expected, abs=0.01)
    else:
        assert result["outputs"][:, 0] == pytest.approx(
            reference.predict(scaled[-TEST_UNIT_COUNT:]), abs=0.02
        )


@pytest.mark.parametrize("difference", [None, "absolute", "signed"])
def test_head_reproduces_the_outputs_that_were_computed_without_torch(difference):
    import torch

    from placelens.training.fitting import apply_head
    from placelens.training.model import Head

    vectors, targets = make_correlated_task(3)
    vectors[::7, 3] = np.nan
    job = make_job(vectors, targets, 3, difference=difference)
    result = fit_job(job)
    head = Head(job.shape)
    head.load_state_dict(
        {name: torch.tensor(values) for name, values in extract_head_weights(result).items()}
    )
    (batch,) = apply_head(head, job.examples, job.test_units)
    assert batch.outputs.numpy() == pytest.approx(result["outputs"], abs=1e-4)


def test_design_that_exceeds_memory_is_fitted_on_every_block(monkeypatch):
    monkeypatch.setattr(linear_model, "MAX_DESIGN_VALUES", 1)
    vectors, targets = make_correlated_task(0, unit_count=12_000)
    job = make_job(vectors, targets, 0, validation_share=0.01)
    result = fit_job(job)
    streamed = fit_job(make_job(vectors, targets, 0, validation_share=0.01, memory_bytes=0))
    assert streamed["outputs"] == pytest.approx(result["outputs"], abs=1e-6)
    # The scaler of this many rows is estimated from a sample.
    scaled = ((vectors - result["head.row_scaler.centre"]) * result["head.row_scaler.gain"]).clip(-3, 3)
    units = job.training_units[job.validation_members < 0]
    reference = Ridge(float(result["penalty"]) * len(units)).fit(scaled[units], targets[units])
    assert result["outputs"][:, 0] == pytest.approx(reference.predict(scaled[job.test_units]), abs=0.01)


@pytest.mark.parametrize("class_count", [2, 3])
def test_steps_on_a_sample_reach_the_optimum_of_all_units(monkeypatch, class_count):
    monkeypatch.setattr(linear_model, "MAX_DESIGN_VALUES", 2_000 * 17)
    rng = np.random.default_rng(class_count)
    vectors = rng.normal(size=(24_000, 16)).astype(np.float16)
    logits = vectors @ rng.normal(size=(16, class_count)) + rng.gumbel(size=(24_000, class_count))
    job = make_job(vectors, logits.argmax(1), class_count, validation_share=0.02)
    solve = Mock(side_effect=linear_model.LinearProblem.solve_with_sample)
    monkeypatch.setattr(linear_model.LinearProblem, "solve_with_sample", lambda *values: solve(*values))
    result = fit_job(job)
    scaled = ((vectors - result["head.row_scaler.centre"]) * result["head.row_scaler.gain"]).clip(-3, 3)
    units = job.training_units[job.validation_members < 0]
    # With two classes, scikit-learn penalises the difference of the two outputs.
    strength = (2 if class_count == 2 else 1) / (float(result["penalty"]) * len(units))
    reference = LogisticRegression(C=strength, tol=1e-8).fit(scaled[units], logits.argmax(1)[units])
    outputs = (result["outputs"] - result["head.offset"]) / result["head.slope"]
    assert solve.call_count == 1
    assert softmax(outputs, 1) == pytest.approx(reference.predict_proba(scaled[job.test_units]), abs=0.01)


def test_collinear_covariates_converge_to_least_squares():
    rng = np.random.default_rng(0)
    covariates = (rng.normal(size=(6_000, 1)) + 0.1 * rng.normal(size=(6_000, 3))).astype(np.float32)
    targets = covariates @ [2, -1, 0.5] + rng.normal(size=6_000)
    job = make_job(rng.normal(size=(6_000, 64)), targets, 0)
    result = fit_job(replace(job, examples=replace(job.examples, covariates=covariates)))
    gain = result["head.covariate_scaler.gain"] * result["head.slope"] * COVARIATE_GAIN
    expected = Ridge(0).fit(covariates[job.training_units], targets[job.training_units]).coef_
    assert result["head.covariate_weight"].ravel() * gain == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("true_slope", [0.2, 1, 8])
def test_calibration_matches_platt_scaling(true_slope):
    rng = np.random.default_rng(0)
    logits = rng.normal(-3, 1.5, 20_000)
    labels = (rng.random(len(logits)) < expit(logits)).astype(np.int64)
    outputs = np.column_stack([np.zeros_like(logits), logits / true_slope + 4])
    job = make_job(outputs, labels, 2)
    units = np.arange(len(labels))
    calibration = Targets(job.examples, units, job.settings).fit_calibration(outputs, units)
    expected = LogisticRegression(C=1e9, tol=1e-8).fit(outputs[:, 1:], labels).predict_proba(outputs[:, 1:])
    assert softmax(calibration.apply_to_outputs(outputs), 1) == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("overrides", [{}, {"hidden": 8}, {"epochs": 5}, {"class_weight": "balanced"}])
def test_mean_probability_is_the_weighted_class_frequency(overrides):
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.repeat([0, 1, 2], [500, 80, 20]))
    weights = np.array([1.0, 5.0, 1.0])[labels]
    result = fit_job(make_job(rng.normal(size=(600, 4)), labels, 3, weights=weights, **overrides))
    totals = np.bincount(labels[:-TEST_UNIT_COUNT], weights[:-TEST_UNIT_COUNT])
    assert softmax(result["outputs"], 1).mean(0) == pytest.approx(totals / totals.sum(), abs=0.02)


@pytest.mark.parametrize("overrides", [{}, {"hidden": 8}, {"epochs": 10}])
def test_rows_with_zero_weight_do_not_affect_the_fit(overrides):
    labels, vectors = make_blobs(600, gap=4, feature_dim=4)
    is_mislabelled = np.arange(600) < 350
    targets = np.where(is_mislabelled, 1 - labels, labels)
    result = fit_job(make_job(vectors, targets, 2, weights=1.0 - is_mislabelled, **overrides))
    assert np.mean(result["outputs"].argmax(1) == labels[-TEST_UNIT_COUNT:]) > 0.95


def test_class_without_training_units_gets_no_probability():
    labels, vectors = make_blobs(300)
    labels[-5:] = 2
    assert softmax(fit_job(make_job(vectors, labels, 3))["outputs"], 1)[:, 2].max() < 1e-6


@pytest.mark.parametrize(
    ("overrides", "solver"),
    [
        ({}, "direct"),
        ({"validation_share": 0.3}, "direct"),
        ({"class_weight": "balanced", "calibrate": True}, "direct"),
        ({"is_bagged": True, "pool": "max", "hidden": 0}, "direct"),
        ({"is_bagged": True, "hidden": 0}, "blend"),
        ({"hidden": 8}, "blend"),
        ({"hidden": 8, "dropout": 0.1}, "gradient"),
        ({"weight_decay": 0.0}, "gradient"),
        ({"standardise": False}, "gradient"),
    ],
)
def test_default_solver_lets_every_given_setting_take_effect(overrides, solver):
    settings = resolve_settings(**overrides)
    assert settings.solver == solver
    assert overrides.keys() - {"is_bagged"} <= select_effective_settings(vars(settings)).keys()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"solver": "direct", "hidden": 4}, "needs a linear head"),
        ({"solver": "direct", "epochs": 4}, "--epochs 4 needs --solver gradient"),
        ({"solver": "blend", "calibrate": False}, "--calibrate False needs --solver gradient"),
        ({"validation_share": 0}, "leaves no validation rows"),
    ],
)
def test_settings_that_a_solver_cannot_apply_raise(overrides, message):
    with pytest.raises(PlacelensError, match=message):
        resolve_settings(**overrides)


@pytest.mark.parametrize(
    ("options", "rule"),
    [
        ({}, "most_probable"),
        ({"decision_rule": "balanced"}, "balanced"),
        ({"class_weight": "balanced"}, "balanced"),
    ],
)
def test_decision_rule_is_applied_and_recorded(store, options, rule):
    rng = np.random.default_rng(0)
    is_rare = rng.random(1_000) < 0.1
    put_embedded_rows(store, rng.normal(size=(1_000, 4)) + is_rare[:, None], y=is_rare)
    placelens.train(store, label="y", name="run", split="holdout", test_share=0.5, **options)
    assert get_decision_rule(open_run(store, "run").read_record()["settings"]) == rule
    rows = read_run_table(store, "run")
    scores = get_column(rows, "score_True")
    threshold = 0.5 if rule == "most_probable" else is_rare.mean()
    is_clear = np.abs(scores - threshold) > 0.005
    assert (rows["prediction"].to_numpy() == (scores > threshold))[is_clear].all()


def test_stored_run_without_a_decision_rule_follows_its_class_weights():
    assert get_decision_rule({"class_weight": "balanced"}) == "balanced"
    assert get_decision_rule({"class_weight": "none"}) == "most_probable"


def test_default_linear_head_is_trained_without_importing_torch(store):
    labels, vectors = make_blobs(100)
    put_embedded_rows(store, vectors, y=labels)
    script = (
        "import sys, placelens;"
        "placelens.train(placelens.open(sys.argv[1]), label='y', name='run');"
        "print(sorted({'torch', 'sklearn'} & sys.modules.keys()))"
    )
    output = subprocess.run(
        [sys.executable, "-c", script, store.uri], capture_output=True, text=True, check=True
    )
    assert output.stdout.strip() == "[]"
