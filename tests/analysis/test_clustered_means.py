import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

from placelens.analysis.clustered_means import estimate_means, find_clusters
from tests.analysis.simulated_clusters import measure_coverage


def estimate_one_group(values, cluster_keys):
    clusters = find_clusters(np.zeros(len(values), np.int64), 1, [np.asarray(cluster_keys)])
    return [float(estimate[0]) for estimate in estimate_means(np.asarray(values, float), clusters)]


def test_equal_clusters_give_t_interval_of_cluster_means():
    values = np.random.default_rng(0).normal(size=(6, 4))
    expected = stats.ttest_1samp(values.mean(1), 0).confidence_interval()
    assert estimate_one_group(values.ravel(), np.repeat(range(6), 4))[1:] == pytest.approx(expected)


def test_many_unequal_clusters_agree_with_statsmodels():
    rng = np.random.default_rng(0)
    keys = np.repeat(np.arange(500), rng.integers(1, 20, 500))
    values = rng.normal(size=500)[keys] + rng.normal(size=len(keys))
    fit = sm.OLS(values, np.ones(len(keys))).fit(cov_type="cluster", cov_kwds={"groups": keys}, use_t=True)
    mean, low, high = estimate_one_group(values, keys)
    assert mean == pytest.approx(fit.params[0])
    assert high - low == pytest.approx(np.ptp(fit.conf_int()), rel=0.005)


@pytest.mark.parametrize("success_count", [0, 90, 1000])
def test_independent_booleans_agree_with_wilson_interval(success_count):
    limits = estimate_one_group(np.arange(1000) < success_count, np.full(1000, -1))[1:]
    assert limits == pytest.approx(proportion_confint(success_count, 1000, method="wilson"), abs=1e-4)


def test_equal_proportions_in_all_clusters_keep_a_wide_interval():
    _, low, high = estimate_one_group([0, 1, 1, 0, 0, 1], [0, 0, 1, 1, 2, 2])
    assert low < 0.2 and high > 0.8


def test_counts_have_non_negative_limits_and_zeros_have_a_positive_upper_limit():
    clusters = find_clusters(np.repeat([0, 1], 3), 2, [])
    _, low, high = estimate_means(np.array([0.0, 0, 9, 0, 0, 0]), clusters)
    assert low[0] > 0 and low[1] == 0 and high[1] > 0
    assert (3 - low[0]) ** 2 / low[0] == pytest.approx(
        stats.t.ppf(0.975, 2) ** 2 * stats.sem([0, 0, 9]) ** 2 / 3
    )


def test_one_cluster_has_a_mean_and_no_interval():
    assert estimate_one_group([1, 3, np.nan], [0, 0, 1]) == pytest.approx([2, np.nan, np.nan], nan_ok=True)


def test_clusters_link_transitively_within_a_group_only():
    groups = np.array([0, 0, 0, 0, 0, 1, 1])
    sites = np.array([0, 0, 1, -1, -1, 0, 1])
    sequences = np.array([0, 1, 1, 2, -1, 0, 1])
    clusters = find_clusters(groups, 2, [sites, sequences])
    members = {tuple(np.flatnonzero(clusters.row_clusters == index)) for index in clusters.row_clusters}
    assert members == {(0, 1, 2), (3,), (4,), (5,), (6,)}


@pytest.mark.parametrize("cluster_count", [2, 3, 5, 10, 30])
@pytest.mark.parametrize(
    ("distribution", "size_design", "correlation"),
    [
        ("normal", "equal", 0.5),
        ("normal", "uniform", 0.0),
        ("normal", "lognormal", 0.3),
        ("normal", "dominant", 0.8),
        ("fraction", "lognormal", 0.5),
        ("binary", "lognormal", 0.3),
    ],
)
def test_intervals_cover_93_to_97_percent(distribution, size_design, correlation, cluster_count):
    assert 0.93 <= measure_coverage(distribution, size_design, cluster_count, correlation, 5000) <= 0.97


def test_simulation_detects_intervals_that_ignore_clusters():
    assert measure_coverage("normal", "uniform", 10, 0.5, 1000, clustered=False) < 0.7
