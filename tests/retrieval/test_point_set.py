"""The projection filter, the clusters and the vector reader under `confusions` and `duplicates`."""

import tempfile
import time
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from placelens.retrieval import pairs, point_set, vector_reader
from placelens.retrieval.confusions import find_cross_class_pairs
from placelens.retrieval.duplicates import find_duplicate_groups
from placelens.retrieval.point_clusters import PointClusters, ProbeBudget
from placelens.retrieval.point_set import PointSet
from placelens.utils.progress import discard_progress
from tests.retrieval.reference_model import make_clustered_vectors


def make_points(vectors, cosine=False):
    source = SimpleNamespace(take_vectors=vectors.__getitem__)
    return PointSet(source, np.arange(len(vectors)), cosine=cosine)


@contextmanager
def use_small_tiles():
    """Makes a few hundred points use the projection and its leading axes, several tiles and several tasks."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pairs, "MIN_ROWS_FOR_PROJECTION", 0)
        patch.setattr(pairs, "_TILE_SIZE", 100)
        patch.setattr(pairs, "_COMPARISONS_PER_TASK", 40_000)
        patch.setattr(point_set, "COARSE_DIMENSIONS", 20)
        patch.setattr(point_set, "_LEADING_AXIS_COUNT", 12)
        patch.setattr(point_set, "_MIN_PAIRS_FOR_LEADING_AXES", 1)
        yield


@settings(max_examples=25)
@given(
    seed=st.integers(0, 2**16),
    dimensions=st.sampled_from([3, 24]),
    scale=st.sampled_from([1e-3, 1, 100]),
    offset=st.sampled_from([0, 30]),
    k=st.sampled_from([1, 40]),
)
@use_small_tiles()
def test_filtered_confusions_equal_brute_force(seed, dimensions, scale, offset, k):
    rng = np.random.default_rng(seed)
    vectors = (make_clustered_vectors(300, dimensions, seed) + offset) * scale
    vectors[:10] = vectors[10:20] * (1 + rng.integers(0, 3, (10, 1)) / 512)
    vectors[20] = 60_000 * (seed % 2)  # an outlier
    classes = rng.integers(0, 3, 300).astype(np.int32)
    distances = cdist(vectors, vectors)
    for per_pair in (False, True):
        first, second = find_cross_class_pairs(
            make_points(vectors), classes, k, per_pair=per_pair, exact=True, progress=discard_progress
        )
        groups = [
            distances[classes == low][:, classes == high].ravel() for low, high in [(0, 1), (0, 2), (1, 2)]
        ]
        expected = [np.sort(group)[:k] for group in (groups if per_pair else [np.concatenate(groups)])]
        assert (classes[first] != classes[second]).all()
        assert np.sort(distances[first, second]) == pytest.approx(np.sort(np.concatenate(expected)), rel=1e-5)


@settings(max_examples=25)
@given(st.integers(0, 2**16), st.sampled_from([0.3, 0.8, 0.9, 0.9999]), st.booleans())
@use_small_tiles()
def test_filtered_duplicates_equal_brute_force(seed, threshold, has_positions):
    rng = np.random.default_rng(seed)
    vectors = make_clustered_vectors(300, seed=seed, clusters=3)
    vectors[:10] = vectors[10:20] * 2
    vectors[[20, 21]] = 0
    positions = 6e6 + rng.uniform(0, 400, (300, 3))
    positions[rng.random(300) < 0.02] = np.nan
    cosines = np.nan_to_num(1 - cdist(vectors, vectors, "cosine"))
    is_distant = (cdist(positions, positions) > 100) & has_positions
    is_linked = (cosines >= threshold - 2e-6) & ((cosines >= 0.995) | ~is_distant)
    expected = connected_components(is_linked, directed=False)[1]
    groups = find_duplicate_groups(
        make_points(vectors, cosine=True),
        threshold,
        np.full(300, -1),
        None,
        exact=True,
        progress=discard_progress,
        positions=positions if has_positions else None,
    )
    assert np.array_equal(groups[:, None] == groups, expected[:, None] == expected)


@pytest.mark.parametrize("are_equal", [False, True])
def test_comparisons_grow_linearly_with_the_rows(are_equal):
    comparison_counts = []
    for row_count in (10_000, 50_000):
        vectors = np.ones((row_count, 24), np.float16) if are_equal else make_clustered_vectors(row_count)
        clusters = PointClusters.fit(make_points(vectors))
        assert np.array_equal(np.sort(np.concatenate(clusters.members)), np.arange(row_count))
        blocks = pairs.find_neighbour_blocks(
            clusters, np.arange(row_count, dtype=np.int32), ProbeBudget(1600, 384)
        )
        blocks += [(members, members) for members in clusters.members]
        comparison_counts.append(sum(len(first) * len(second) for first, second in blocks))
    assert comparison_counts[1] < 1.3 * 5 * comparison_counts[0]


def test_probes_are_the_nearest_clusters_and_boundary_points_get_more():
    vectors = make_clustered_vectors(8000)
    classes = (vectors[:, 0] > 0).astype(np.int32)
    clusters = PointClusters.fit(make_points(vectors))
    cluster_classes = clusters.count_classes(classes)
    is_probed = np.zeros((8000, len(clusters.members)), bool)
    distances = cdist(clusters.points.load_projections(np.arange(8000)), clusters.centroids)
    is_majority = cluster_classes.majority_class == classes[:, None]
    boundary_ranks = np.where(is_majority, np.inf, distances).min(axis=1).argsort().argsort() / 8000
    costs = np.where(is_majority, cluster_classes.minority_counts, cluster_classes.sizes)
    budget = ProbeBudget(comparison_count=300, shortlist_size=100, boundary_comparison_count=1500)
    for cluster, rows in enumerate(clusters.find_probing_points(classes, cluster_classes, budget)):
        is_probed[rows, cluster] = True
        costs[clusters.members[cluster], cluster] = 0
    assert costs[is_probed].all()
    nearest_skipped = np.where(~is_probed & (costs > 0), distances, np.inf).min(axis=1)
    assert ((distances * is_probed).max(axis=1) <= 1.001 * nearest_skipped).all()
    comparison_counts = (costs * is_probed).sum(axis=1)
    assert np.median(comparison_counts[boundary_ranks < 0.25]) >= 1500
    assert 300 <= np.median(comparison_counts[boundary_ranks > 0.35]) < 1000


@pytest.mark.parametrize("dimensions", [2, 3, 24])
@pytest.mark.parametrize("scale", [0.01, 1, 100])
def test_max_distance_skips_probes_and_loses_no_closer_pair(dimensions, scale):
    vectors = (scale * make_clustered_vectors(5000)[:, :dimensions].astype(float)).astype(np.float16)
    distances = cdist(vectors, vectors)
    max_distance = np.quantile(np.partition(distances, 1, axis=1)[:, 1], 0.9)
    clusters = PointClusters.fit(make_points(vectors))
    unlimited_budget = ProbeBudget(comparison_count=5000, shortlist_size=5000)
    blocks = pairs.find_neighbour_blocks(
        clusters, np.arange(5000, dtype=np.int32), unlimited_budget, max_distance
    )
    is_compared = np.zeros(distances.shape, bool)
    for rows, columns in [*blocks, *zip(clusters.members, clusters.members, strict=True)]:
        is_compared[np.ix_(rows, columns)] = True
    assert (is_compared | is_compared.T)[distances <= max_distance].all()
    assert is_compared.mean() < 0.5


def test_points_far_from_their_centroid_probe_beyond_the_shortlist():
    clusters = PointClusters.fit(make_points(make_clustered_vectors(8000)))
    distances = cdist(clusters.points.load_projections(np.arange(8000)), clusters.centroids)
    own_distances = np.empty(8000)
    for cluster, rows in enumerate(clusters.members):
        own_distances[rows] = distances[rows, cluster]
        distances[rows, cluster] = np.inf
    classes = np.arange(8000, dtype=np.int32)
    budget = ProbeBudget(comparison_count=1500, shortlist_size=2)
    probing_points = clusters.find_probing_points(classes, clusters.count_classes(classes), budget)
    is_probed = np.zeros(distances.shape, bool)
    for cluster, rows in enumerate(probing_points):
        is_probed[rows, cluster] = True
    probes_two_nearest = np.take_along_axis(is_probed, distances.argsort(axis=1)[:, :2], axis=1).all(axis=1)
    assert probes_two_nearest[own_distances > np.quantile(own_distances, 0.8)].all()
    assert not probes_two_nearest[own_distances < np.quantile(own_distances, 0.7)].all()


@pytest.mark.parametrize("min_count", [0, 1, 1000])
def test_min_comparison_count_overrides_max_distance(min_count):
    clusters = PointClusters.fit(make_points(make_clustered_vectors(8000)))
    budget = ProbeBudget(comparison_count=3000, shortlist_size=100, min_comparison_count=min_count)
    blocks = pairs.find_neighbour_blocks(clusters, np.arange(8000, dtype=np.int32), budget, max_distance=0)
    comparison_counts = np.zeros(8000, int)
    for rows, columns in blocks:
        comparison_counts[rows] += len(columns)
    assert np.quantile(comparison_counts, 0.05) >= min_count
    assert np.median(comparison_counts) <= min_count + (500 if min_count else 0)


@pytest.mark.parametrize("is_square", [False, True])
@pytest.mark.parametrize("quantile", [0, 0.05, 0.3, 0.9])
@pytest.mark.parametrize("has_limit_matrix", [False, True])
def test_large_tile_keeps_every_close_pair(is_square, quantile, has_limit_matrix):
    rng = np.random.default_rng(0)
    vectors = (rng.standard_normal((1200, 128)) * 0.9 ** np.arange(128)).astype(np.float16)
    rows = np.arange(600)
    columns = rows if is_square else rows + 600
    expected = cdist(vectors[rows], vectors[columns], "sqeuclidean")
    expected[rows[:, None] == columns] = np.inf
    limits = float(np.quantile(expected.min(axis=1), quantile))
    if has_limit_matrix:
        limits = (limits * rng.choice([1.001, 1.2], expected.shape)).astype(np.float32)
    points = make_points(vectors)
    points.project_points()
    tile = points.load_tile(rows, columns, np.arange(1200, dtype=np.int32), limits)
    is_candidate = np.zeros(expected.shape, bool)
    is_candidate[np.ix_(tile.rows, tile.columns - columns[0])] = tile.is_candidate
    assert is_candidate[expected <= limits].all()
    assert not is_candidate[expected > 1.1 * limits].any()


@pytest.mark.parametrize("location", ["memory", "file", "full disk"])
def test_slow_source_is_copied_once_if_there_is_space(monkeypatch, tmp_path, location):
    monkeypatch.setattr(vector_reader, "_MAX_BYTES_IN_MEMORY", 2**30 if location == "memory" else 0)
    if location == "full disk":
        monkeypatch.setattr(tempfile, "TemporaryFile", lambda: open("/dev/full", "w+b"))  # noqa: SIM115
    vectors = make_clustered_vectors(200)
    requests = []

    def take_slowly(rows):
        requests.append(len(rows))
        time.sleep(0.002)
        return vectors[rows]

    reader = vector_reader.VectorReader(SimpleNamespace(take_vectors=take_slowly), np.arange(0, 200, 2))
    for points in np.array([[90, 3, 50], [7, 99, 0], [20, 60, 5], [1, 40, 80]]):
        assert np.array_equal(reader.take_vectors(points), vectors[2 * points])
    assert requests.count(100) == 1
    assert requests.count(3) == (4 if location == "full disk" else 1)
