from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics as sklearn_metrics

from placelens.training.autocorrelation import compute_residual_autocorrelation
from placelens.training.metrics import (
    GroupBootstrap,
    Predictions,
    compute_metric_intervals,
    compute_point_metrics,
    get_point_estimates,
)


def make_predictions(class_count, unit_count, seed, decimals=6):
    rng = np.random.default_rng(seed)
    targets = rng.permutation(
        np.r_[np.arange(class_count), rng.integers(0, class_count, unit_count - class_count)]
    )
    scores = (rng.random((unit_count, class_count)) + 0.4 * np.eye(class_count)[targets]).round(
        decimals
    ) + 0.01
    scores /= scores.sum(1, keepdims=True)
    return Predictions(targets, scores.argmax(1), scores)


@given(st.integers(2, 7), st.integers(20, 400), st.integers(0, 99), st.sampled_from([1, 6]))
def test_classification_metrics_match_scikit_learn(class_count, unit_count, seed, decimals):
    predictions = make_predictions(class_count, unit_count, seed, decimals)
    targets = predictions.targets
    predicted = predictions.predicted
    scores = predictions.scores
    samples = GroupBootstrap(np.arange(unit_count) // 3, resamples=2).score_predictions(
        predictions, 1 if class_count == 2 else None
    )
    expected = {
        "accuracy": sklearn_metrics.accuracy_score(targets, predicted),
        "balanced_accuracy": sklearn_metrics.balanced_accuracy_score(targets, predicted),
        "macro_f1": sklearn_metrics.f1_score(targets, predicted, average="macro"),
        "recall": sklearn_metrics.recall_score(
            targets, predicted, average="binary" if class_count == 2 else "macro"
        ),
        "auroc": sklearn_metrics.roc_auc_score(
            targets, scores[:, 1] if class_count == 2 else scores, multi_class="ovr"
        ),
    }
    if class_count > 3 and decimals == 6:
        expected["top3"] = sklearn_metrics.top_k_accuracy_score(targets, scores, k=3)
    assert {name: samples[name][0] for name in expected} == pytest.approx(expected)
    assert samples["class_f1"][0] == pytest.approx(sklearn_metrics.f1_score(targets, predicted, average=None))
    assert (
        predictions.compute_confusion_matrix()
        == sklearn_metrics.confusion_matrix(targets, predicted).tolist()
    )


def test_regression_metrics_match_scikit_learn():
    rng = np.random.default_rng(0)
    targets = 1e6 + rng.normal(size=200)
    predicted = targets + rng.normal(size=200) / 2
    assert get_point_estimates(
        GroupBootstrap(np.arange(200)).score_predictions(Predictions(targets, predicted))
    ) == pytest.approx(
        {
            "r2": sklearn_metrics.r2_score(targets, predicted),
            "mae": sklearn_metrics.mean_absolute_error(targets, predicted),
            "rmse": sklearn_metrics.root_mean_squared_error(targets, predicted),
            "correlation": np.corrcoef(targets, predicted)[0, 1],
        }
    )


def test_bootstrap_samples_match_weighted_scikit_learn_metrics():
    predictions = make_predictions(2, 900, 0)
    bootstrap = GroupBootstrap(np.arange(900) // 9, resamples=20)
    samples = bootstrap.score_predictions(predictions)
    for resample, weights in enumerate(bootstrap.resample_counts[:, bootstrap.group_indices]):
        exact = sklearn_metrics.roc_auc_score(
            predictions.targets, predictions.scores[:, 1], sample_weight=weights
        )
        assert samples["auroc"][resample] == pytest.approx(exact, abs=2e-3)
        assert samples["macro_f1"][resample] == pytest.approx(
            sklearn_metrics.f1_score(
                predictions.targets, predictions.predicted, average="macro", sample_weight=weights
            )
        )


@pytest.mark.parametrize("group_count", [8, 40])
def test_intervals_have_nominal_coverage_with_clustered_errors(group_count):
    rng = np.random.default_rng(0)
    groups = np.arange(group_count * 20) // 20
    covered = []
    for seed in range(300):
        error = rng.beta(2, 3, group_count)[groups] + rng.uniform(-0.01, 0.01, len(groups))
        bootstrap = GroupBootstrap(groups, seed, resamples=400)
        low, high = bootstrap.compute_interval(
            bootstrap.score_predictions(Predictions(groups + error, groups * 1.0))["mae"]
        )
        covered.append(low <= 0.4 <= high)
    assert 0.9 <= np.mean(covered) <= 0.98


def test_auroc_of_one_class_is_undefined():
    predictions = Predictions(np.zeros(4, int), np.zeros(4, int), np.full((4, 2), 0.5))
    assert get_point_estimates(GroupBootstrap(np.arange(4)).score_predictions(predictions))["auroc"] is None


def test_perfect_score_gets_the_clopper_pearson_interval():
    targets = (np.arange(64) < 16).astype(int)  # in 8 of 32 groups
    bootstrap = GroupBootstrap(np.arange(64) // 2)
    intervals = compute_metric_intervals(
        bootstrap.score_predictions(Predictions(targets, targets, np.eye(2)[targets])), bootstrap
    )
    assert intervals["accuracy"] == pytest.approx(binomtest(32, 32).proportion_ci())
    assert intervals["auroc"] == pytest.approx(binomtest(8, 8).proportion_ci())


@given(st.sampled_from([0, 2, 5]), st.integers(0, 99))
def test_integer_weights_equal_repeated_units_in_every_resample(class_count, seed):
    rng = np.random.default_rng(seed)
    if class_count:
        predictions = make_predictions(class_count, 60, seed, decimals=1)
    else:
        predictions = Predictions(*rng.normal(size=(2, 60)))
    counts = rng.integers(1, 6, 60)
    repeats = np.repeat(np.arange(60), counts)
    groups = np.arange(60) // 3
    actual = GroupBootstrap(groups, resamples=5).score_predictions(replace(predictions, weights=counts / 7))
    expected = GroupBootstrap(groups[repeats], resamples=5).score_predictions(predictions.take_units(repeats))
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], atol=0.01 if name == "auroc" else 1e-9)
    if class_count == 2:
        assert actual["auroc"][0] == pytest.approx(
            sklearn_metrics.roc_auc_score(predictions.targets, predictions.scores[:, 1], sample_weight=counts)
        )


def test_metrics_of_constant_values_are_undefined():
    varying = np.arange(30.0)
    assert compute_point_metrics(Predictions(varying, np.full(30, 0.1)))["correlation"] is None
    assert compute_point_metrics(Predictions(np.full(30, 0.1), varying))["r2"] is None


@pytest.mark.parametrize("class_count", [0, 2, 3])
def test_morans_i_matches_esda(class_count):
    import esda
    import libpysal

    rng = np.random.default_rng(class_count)
    positions = rng.random((200, 3)) * [1_000, 1_000, 0]
    if class_count:
        predictions = make_predictions(class_count, 200, seed=0)
        own_scores = predictions.scores[np.arange(200), predictions.targets]
        residuals = predictions.targets - predictions.scores[:, 1] if class_count == 2 else 1 - own_scores
    else:
        predictions = Predictions(positions[:, 0] / 900 + rng.normal(size=200), rng.normal(size=200))
        residuals = predictions.targets - predictions.predicted
    positions[:10] = np.nan
    weights = libpysal.weights.KNN.from_array(positions[10:], k=8)
    expected = esda.Moran(residuals[10:], weights, permutations=0)
    actual = compute_residual_autocorrelation(predictions, positions, 1 if class_count == 2 else None)
    assert [actual[key] for key in ("morans_i", "expected", "z_score", "p_value")] == pytest.approx(
        [expected.I, expected.EI, expected.z_norm, expected.p_norm]
    )
