"""Intervals, the audit's correction, the spillover test and suppression, against independent references."""

from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pytest
import shapely
import statsmodels.api as sm
from scipy import optimize, stats

from placelens.analysis.proportions import ClassProportions, PhotoGroups
from placelens.analysis.spillover import is_adjacent, run_spillover_test
from placelens.analysis.suppression import compute_subset_suppression_mask, compute_suppression_mask
from tests.analysis.simulated_audits import AuditSimulation, measure_coverage
from tests.analysis.simulated_spillover import SpilloverSimulation, measure_rejection_rate

SMALL_SIMULATION = AuditSimulation(proportions=(0.55, 0.3, 0.15), post_count=600)


def compute_proportions(post_indices, predicted, class_count):
    return ClassProportions(
        PhotoGroups(post_indices, np.zeros_like(post_indices), 1),
        np.arange(len(post_indices)),
        predicted,
        class_count,
    )


@pytest.mark.parametrize("whole_posts", [False, True])
def test_corrected_intervals_cover_the_truth_in_2000_audits(whole_posts):
    coverage, _, uncorrected = measure_coverage(replace(SMALL_SIMULATION, whole_posts=whole_posts))
    assert ((coverage >= 0.93) & (coverage <= 0.97)).all(), coverage
    assert uncorrected.min() < 0.5


def test_coverage_drops_when_clustering_by_post_is_ignored():
    assert (
        measure_coverage(replace(SMALL_SIMULATION, whole_posts=True), 200, ignore_posts=True)[0].max() < 0.85
    )


def test_interval_equals_wilson_interval_without_clustering():
    low, high = compute_proportions(np.arange(50), np.repeat([0, 1], [47, 3]), 3).compute_intervals()
    expected = [stats.binomtest(count, 50).proportion_ci(method="wilson") for count in (47, 3, 0)]
    assert np.column_stack([low[0], high[0]]) == pytest.approx(np.array(expected))


def test_interval_width_matches_cluster_robust_interval():
    post_indices, _, predicted, _ = replace(SMALL_SIMULATION, post_count=5_000).generate_sample(
        np.random.default_rng(0)
    )
    low, high = compute_proportions(post_indices, predicted, 3).compute_intervals()
    for class_index in range(3):
        fit = sm.OLS(1.0 * (predicted == class_index), np.ones(len(post_indices))).fit(
            "pinv", "cluster", {"groups": post_indices}
        )
        assert high[0, class_index] - low[0, class_index] == pytest.approx(np.ptp(fit.conf_int()), rel=0.01)


def test_corrected_estimate_matches_regression_estimator():
    post_indices, true_classes, predicted, audited = SMALL_SIMULATION.generate_sample(
        np.random.default_rng(1)
    )
    estimates = compute_proportions(post_indices, predicted, 3).estimate_corrected(
        audited, predicted[audited], true_classes[audited]
    )[0, 0]
    for class_index in range(3):
        is_predicted = 1.0 * (predicted == class_index)
        is_true = 1.0 * (true_classes == class_index)
        slope = np.polyfit(is_predicted[audited], is_true[audited], 1)[0]
        assert estimates[class_index] == pytest.approx(
            slope * is_predicted.mean() + (is_true - slope * is_predicted)[audited].mean()
        )


def test_corrected_interval_stays_wide_when_audit_has_no_errors():
    predicted = (np.arange(100_000) % 50 == 0).astype(int)
    proportions = compute_proportions(np.arange(100_000), predicted, 2)
    audited = np.arange(1, 41)
    estimate, low, high = proportions.estimate_corrected(audited, predicted[audited], predicted[audited])[
        :, 0, 1
    ]
    assert estimate == pytest.approx(0.02) and low < 0.001 and high > 0.07
    assert np.isnan(proportions.estimate_corrected(audited[:19], predicted[:19], predicted[:19])).all()


def test_spillover_agrees_with_fishers_exact_test_without_autocorrelation():
    rng = np.random.default_rng(0)
    is_bordering = rng.random(200) < 0.4
    is_false_positive = rng.random(200) < 0.2 + 0.08 * is_bordering
    table = stats.contingency.crosstab(is_false_positive, is_bordering).count
    test = run_spillover_test(
        is_false_positive, is_bordering, rng.random((200, 2)), np.zeros(200, int), seed=0
    )
    assert test.p_value == pytest.approx(stats.fisher_exact(table, "greater").pvalue, abs=0.03)


def test_stratified_spillover_has_the_mean_of_exhaustive_permutation():
    is_bordering = np.array([1, 1, 1, 0, 0, 1, 0, 0, 0, 0])
    is_false_positive = np.array([1, 1, 0, 1, 0, 1, 0, 0, 0, 0])
    counts = [
        sum(first_city) + sum(second_city)
        for first_city in combinations(is_bordering[:5], 3)
        for second_city in combinations(is_bordering[5:], 1)
    ]
    centroids = np.random.default_rng(0).random((10, 2))
    test = run_spillover_test(
        is_false_positive > 0, is_bordering > 0, centroids, np.repeat([0, 1], 5), seed=0
    )
    assert test.null_distribution.mean() == pytest.approx(np.mean(counts), abs=0.05)


def test_spillover_keeps_its_level_under_autocorrelation_and_detects_a_planted_effect():
    simulation = SpilloverSimulation(region_count=150, correlation_length=3, is_uniform=False)
    rejection_rate, fisher_rejection_rate = measure_rejection_rate(simulation, 100)
    assert rejection_rate <= 0.07 < 0.12 < fisher_rejection_rate
    assert measure_rejection_rate(replace(simulation, correlation_length=1, spillover=1.5), 20)[0] >= 0.9


def test_is_adjacent_accepts_edges_corners_and_rounding_gaps():
    squares = [shapely.box(x, y, x + 1, y + 1) for x, y in [(1, 0), (1, 1), (1.000001, 0), (1.01, 0)]]
    adjacency = is_adjacent(np.array(squares), np.array([shapely.box(0, 0, 1, 1)]))
    assert adjacency.tolist() == [True, True, True, False]


def add_totals(inner):
    """Returns the table with totals at index 0, and the matrix that computes it from the `inner` cells."""
    sum_matrix = np.ones((1, 1))
    for size in inner.shape:
        sum_matrix = np.kron(sum_matrix, np.vstack([np.ones(size), np.eye(size)]))
    return (sum_matrix @ inner.ravel()).astype(int).reshape(np.array(inner.shape) + 1), sum_matrix


def compute_feasible_range(sum_matrix, table, is_suppressed, cell, max_counts=np.inf):
    """Returns the bounds on `cell` that the published counts imply, by integer programming."""
    is_published = ~is_suppressed.ravel()
    constraint = optimize.LinearConstraint(
        sum_matrix[is_published], table.ravel()[is_published], table.ravel()[is_published]
    )
    bounds = optimize.Bounds(0, np.minimum(max_counts, 10_000))
    lower_bound, upper_bound = (
        optimize.milp(sign * sum_matrix[cell], constraints=constraint, integrality=1, bounds=bounds).fun
        for sign in (1, -1)
    )
    return round(lower_bound), round(-upper_bound)


def mask_subset(counts, totals):
    stacked = np.stack([totals, counts, totals - counts], -1)
    return compute_subset_suppression_mask(stacked, stacked, 10, np.zeros(totals.shape, bool))[..., 1]


def generate_table(seed, shape):
    rng = np.random.default_rng(seed)
    return rng.poisson(rng.choice([0.3, 4, 40], shape, p=rng.dirichlet([2, 2, 3])))


@pytest.mark.parametrize(("seed", "shape"), list(product(range(4), [(5,), (1, 4), (4, 3), (5, 6)])))
def test_two_way_suppression_does_not_disclose_that_a_cell_is_small(seed, shape):
    table, sum_matrix = add_totals(generate_table(seed, shape))
    is_suppressed = compute_suppression_mask(table, table, 10)
    assert is_suppressed[table < 10].all()
    for cell in np.flatnonzero((table > 0) & (table < 10)):
        lower_bound, upper_bound = compute_feasible_range(sum_matrix, table, is_suppressed, cell)
        assert lower_bound == 0 and upper_bound >= 10


@pytest.mark.parametrize("seed", range(5))
def test_three_way_suppression_leaves_small_cells_undetermined(seed):
    table, sum_matrix = add_totals(generate_table(seed, (4, 3, 3)))
    is_suppressed = compute_suppression_mask(table, table, 10)
    assert is_suppressed[table < 10].all() and not is_suppressed[0, 0, 0]
    for cell in np.flatnonzero((table > 0) & (table < 10)):
        lower_bound, upper_bound = compute_feasible_range(sum_matrix, table, is_suppressed, cell)
        assert lower_bound == 0 and upper_bound >= 10


@pytest.mark.parametrize("seed", range(3))
def test_subset_suppression_leaves_small_cells_undetermined_despite_totals(seed):
    inner = generate_table(seed, (4, 4))
    photos = inner + generate_table(seed + 10, (4, 4)) + 10
    table, sum_matrix = add_totals(inner)
    totals, _ = add_totals(photos)
    is_suppressed = mask_subset(table, totals)
    for cell in np.flatnonzero((table > 0) & (table < 10)):
        lower_bound, upper_bound = compute_feasible_range(
            sum_matrix, table, is_suppressed, cell, photos.ravel()
        )
        assert lower_bound < upper_bound


@pytest.mark.parametrize(("seed", "shape"), list(product(range(8), [(3,), (4, 3), (4, 3, 3)])))
def test_total_minus_published_cells_is_never_small(seed, shape):
    table, _ = add_totals(generate_table(seed, shape) if seed else np.resize([99, 1, 0], shape))
    is_suppressed = compute_suppression_mask(table, table, 10)
    for axis in range(table.ndim):
        counts = np.moveaxis(table, axis, 0)
        axis_mask = np.moveaxis(is_suppressed, axis, 0)
        remainders = np.extract(~axis_mask[0], (counts * axis_mask)[1:].sum(0))
        assert ((remainders == 0) | (remainders >= 10)).all()


def test_subset_count_with_small_complement_is_suppressed():
    counts = np.array([89, 39, 20, 30])
    totals = np.array([160, 40, 60, 60])
    is_suppressed = mask_subset(counts, totals)
    assert is_suppressed.tolist() == [False, True, True, False]


@pytest.mark.slow
def test_witness_tables_free_only_cells_that_a_linear_program_does():
    rates = np.outer(1 / np.arange(1, 13), 1 / np.arange(1, 7))[:, None] * np.full((6, 1), 60)
    table, sum_matrix = add_totals(np.random.default_rng(0).poisson(rates))
    is_published = ~compute_suppression_mask(table, table, 10).ravel()
    published = table.ravel()[is_published]
    constraint = optimize.LinearConstraint(sum_matrix[is_published], published, published)
    for cell in np.flatnonzero((table > 0) & (table < 10))[::4]:
        low, high = (optimize.milp(sign * sum_matrix[cell], constraints=constraint).fun for sign in (1, -1))
        assert low < 0.05 and -high > 9.95


def test_sparse_table_retains_margins_and_large_cells():
    rng = np.random.default_rng(0)
    rates = np.einsum("r,c->rc", 1 / np.arange(1, 48), 1 / np.arange(1, 21))[:, None] * np.full((12, 1), 200)
    table = rng.poisson(rates)
    for axis in range(3):
        table = np.concatenate([table.sum(axis, keepdims=True), table], axis)
    is_suppressed = compute_suppression_mask(table, table, 10)
    assert not (is_suppressed[:, 0, 0].any() or is_suppressed[0, :, 0].any() or is_suppressed[0, 0].any())
    assert is_suppressed[table >= 10].mean() < 0.1
