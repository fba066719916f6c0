"""Estimated shares and their intervals, in simulation and through `trends`."""

import numpy as np
import pytest
from scipy import stats

import placelens
from placelens.analysis.proportions import PhotoGroups
from placelens.analysis.quantification import ClassifierError, ShareEstimator
from placelens.store.runs import open_run
from tests.analysis.simulated_shares import ShareSimulation, measure_set_coverage, measure_share_coverage
from tests.training.synthetic_stores import make_blobs, make_ids, put_embedded_rows, put_rows


@pytest.mark.parametrize(
    "options",
    [{}, {"min_confidence": 0.7}, {"temperature": 0.4}, {"photos_per_post": 4, "region_size": 200}],
)
def test_share_intervals_cover_a_rare_class_in_regions_unlike_training(options):
    simulation = ShareSimulation(region_proportions=((0.97, 0.03), (0.7, 0.3)), **options)
    coverage, width, estimate = measure_share_coverage(simulation, 500)
    assert coverage == pytest.approx(0.95, abs=0.03)
    assert estimate == pytest.approx(np.array(simulation.region_proportions), abs=0.01)
    assert width.max() < 0.25


def test_conformal_sets_cover_every_class():
    simulation = ShareSimulation(training_proportions=(0.8, 0.17, 0.03), held_out_count=1_000)
    assert measure_set_coverage(simulation, 200) == pytest.approx(0.9, abs=0.03)


def estimate_one_group(simulation, scores, labels):
    error = ClassifierError(
        simulation.generate_held_out_sample(np.random.default_rng(0)), simulation.min_confidence
    )
    groups = PhotoGroups(np.arange(len(labels)), np.zeros(len(labels), int), 1)
    return ShareEstimator(error, list(scores.T), labels).estimate_proportions(groups)[:, 0]


def test_labelled_photos_get_the_wilson_interval():
    labels = np.repeat([0, 1], [47, 3])
    estimate, low, high = estimate_one_group(ShareSimulation(), np.full((50, 2), 0.5), labels)[:, 1]
    assert [estimate, low, high] == pytest.approx(
        [0.06, *stats.binomtest(3, 50).proportion_ci(method="wilson")]
    )


def test_classifier_without_skill_gives_no_bound():
    simulation = ShareSimulation(separation=0)
    _, scores = simulation.generate_scores(np.random.default_rng(1), (0.5, 0.5), 1_000)
    assert estimate_one_group(simulation, scores, np.full(1_000, -1))[1:, 1].tolist() == [0, 1]


def test_abstentions_beyond_the_held_out_rate_belong_to_no_class():
    simulation = ShareSimulation(training_proportions=(0.5, 0.5), separation=3, min_confidence=0.8)
    _, scores = simulation.generate_scores(np.random.default_rng(1), (0.75, 0.25), 8_000)
    scores = np.vstack([scores, np.full((2_000, 2), 0.5)])
    estimates = estimate_one_group(simulation, scores, np.full(10_000, -1))[0]
    assert estimates == pytest.approx([0.6, 0.2, 0.2], abs=0.02)


@pytest.mark.parametrize(
    ("train_options", "min_confidence"),
    [({}, 0), ({}, 0.6), ({"split": "holdout", "class_weight": "balanced"}, 0)],
)
def test_trends_estimates_each_regions_share_of_a_rare_class(store, train_options, min_confidence):
    rng = np.random.default_rng(0)
    proportions = {"labelled": 0.05, "low": 0.02, "high": 0.3}
    regions = np.repeat(list(proportions), 3_000)
    is_rare = rng.random(9_000) < np.repeat(list(proportions.values()), 3_000)
    vectors = rng.normal(size=(9_000, 8)) + 1.5 * np.outer(is_rare, np.eye(8)[0])
    labels = np.where(is_rare, "rare", "common").tolist()[:3_000] + [None] * 6_000
    put_embedded_rows(store, vectors, label=labels, region=regions)
    placelens.train(store, label="label", name="run", baselines=False, **train_options)
    placelens.predict(store, "run", min_confidence=min_confidence)

    result = placelens.trends(store, "run", region="region", min_count=0)
    cells = result.cells.to_pandas().dropna(subset="region")
    assert np.allclose(cells.groupby("region")["share"].sum(), 1)
    rare = cells[cells["class"] == "rare"].set_index("region")
    assert rare["share"]["labelled"] == pytest.approx(is_rare[:3_000].mean())
    for region, proportion in proportions.items():
        assert rare["low"][region] <= proportion <= rare["high"][region] < rare["low"][region] + 0.25
    assert rare["count"].sum() == len(placelens.scan(store, where="run_prediction = 'rare'"))
    assert any("Decision rule" in note for note in result.notes)


def test_share_of_a_class_that_is_rarely_predicted_is_published(store):
    rng = np.random.default_rng(0)
    is_rare = rng.random(2_000) < 0.04
    vectors = rng.normal(size=(2_000, 4)) + 0.8 * np.outer(is_rare, np.eye(4)[0])
    put_embedded_rows(store, vectors, label=np.where(is_rare, "rare", "common"))
    placelens.train(store, label="label", name="run", baselines=False)
    assert placelens.predict(store, "run").counts["rare"] < 10
    rare = placelens.trends(store, "run").cells.to_pandas().set_index("class").loc["rare"]
    assert rare["suppressed"] and rare["share"] == pytest.approx(is_rare.mean())


@pytest.mark.parametrize("options", [{}, {"split": "holdout"}, {"split": "group:county", "folds": 3}])
def test_covariate_that_differs_between_regions_does_not_bias_their_shares(store, options):
    rng = np.random.default_rng(0)
    proportions = np.array([0.1, 0.3, 0.6])
    counties = np.arange(6_000) % 3
    is_positive = rng.random(6_000) < proportions[counties]
    vectors = rng.normal(size=(6_000, 4)) + 1.5 * np.outer(is_positive, np.eye(4)[0])
    labels = np.where(is_positive, "yes", "no").tolist()[:2_000] + [None] * 4_000
    put_embedded_rows(store, vectors, label=labels, county=counties)
    placelens.train(store, label="label", name="run", covariates="county", baselines=False, **options)
    placelens.predict(store, "run")

    cells = placelens.trends(store, "run", region="county").cells.to_pandas()
    shares = cells[cells["region"].notna() & (cells["class"] == "yes")]
    assert shares["share"].tolist() == pytest.approx(proportions, abs=0.06)


@pytest.mark.parametrize("options", [{}, {"hidden": 4, "solver": "blend", "epochs": 2}])
def test_stored_vector_scores_equal_the_fold_heads_scores_without_covariates(store, options):
    labels, vectors = make_blobs(90, classes=3, gap=1)
    put_embedded_rows(store, vectors, label=labels, size=labels + np.linspace(0, 2, 90))
    placelens.train(store, label="label", name="run", covariates="size", baselines=False, folds=2, **options)
    placelens.predict(store, "run")
    stored = open_run(store, "run").read_table("predictions")
    predicted = placelens.scan(store, columns=["id", "_run__fold_score_1"]).sort_by("id")
    assert np.allclose(stored["vector_score_1"], predicted["_run__fold_score_1"], atol=2e-3)
    assert not np.allclose(stored["vector_score_1"], stored["score_1"], atol=0.1)


def test_trends_accepts_a_run_name_that_is_not_a_column_prefix(store):
    labels, vectors = make_blobs(60)
    put_embedded_rows(store, vectors, label=labels)
    placelens.train(store, label="label", name="dish-r2", baselines=False)
    placelens.predict(store, "dish-r2")
    assert placelens.trends(store, "dish-r2").cells["share"].to_pylist() == pytest.approx([0.5, 0.5])


def test_trends_counts_spellings_of_one_label_together(store):
    put_rows(store, make_ids(50), dish=["pie"] * 27 + ["PIE", "pie ", " Pie"] + ["cake"] * 20)
    cells = placelens.trends(store, "dish").cells
    assert cells.select(["class", "count"]).to_pydict() == {"class": ["cake", "pie"], "count": [20, 30]}


@pytest.mark.parametrize(("seed", "gap"), [(1, 0), (0, 0.7)])
def test_sets_of_a_weak_run_cover_new_rows(store, seed, gap):
    rng = np.random.default_rng(seed)
    rng.random(4_800)  # these draws give a refitted head that is much sharper or flatter than the fold heads
    labels = rng.random(2_400) < 0.15
    vectors = rng.normal(size=(2_400, 32)) + gap * np.outer(labels, np.eye(32)[0])
    put_embedded_rows(store, vectors, label=labels.tolist()[:600] + [None] * 1_800)
    placelens.train(store, label="label", name="run", baselines=False)
    placelens.predict(store, "run")
    sets = placelens.scan(store).sort_by("id")["run_set"].to_pylist()
    is_covered = [label in classes for label, classes in zip(labels, sets, strict=True)]
    assert np.mean(is_covered[600:]) == pytest.approx(0.9, abs=0.04)
