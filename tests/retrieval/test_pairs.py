"""Confusions and duplicates."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

import placelens
from placelens import PlacelensError
from placelens.retrieval import confusions, duplicates, pairs, point_clusters, point_set
from placelens.retrieval.duplicates import MAX_HAMMING_DISTANCE, merge_groups_by_pixel_hash
from tests.photos import run_cli_json
from tests.retrieval.reference_model import make_clustered_vectors


@pytest.fixture
def approximate_search(monkeypatch):
    """Compares each row with about 5% of the others, and disables the exhaustive fallback."""
    monkeypatch.setattr(pairs, "MAX_ROWS_FOR_EXACT_PAIRS", 100)
    monkeypatch.setattr(pairs, "_BOUNDARY_COMPARISONS_PER_ROW", 300)
    monkeypatch.setattr(point_set, "COARSE_DIMENSIONS", 16)
    monkeypatch.setattr(point_clusters, "_ROWS_PER_CLUSTER", 64)
    monkeypatch.setattr(point_clusters, "_MIN_PARTITIONS", 40)
    monkeypatch.setattr(confusions, "_PROBE_BUDGET", point_clusters.ProbeBudget(100, 60, 400))
    monkeypatch.setattr(confusions, "_PER_PAIR_PROBE_BUDGET", point_clusters.ProbeBudget(240, 60))
    monkeypatch.setattr(duplicates, "_PROBE_BUDGET", point_clusters.ProbeBudget(75, 40))
    monkeypatch.setattr(confusions, "_MAX_RARE_CLASS_ROWS", 50)
    monkeypatch.delattr(pairs, "iter_all_pair_blocks")


@pytest.mark.parametrize("metric", ["l2", "cosine"])
@pytest.mark.parametrize("are_separated", [False, True])
def test_approximate_confusions_have_high_recall_and_are_exact_for_rare_class(
    model, approximate_search, metric, are_separated
):
    vectors = make_clustered_vectors(6000)
    kinds = np.array(list("abc"))[vectors[:, :3].argmax(axis=1) if are_separated else np.arange(6000) % 3]
    kinds[[5, 50, 500]] = "z"
    model.add_rows(6000, vectors, kind=kinds)
    placelens.index(model.store)
    for per_pair in (False, True):
        result = placelens.confusions(model.store, label="kind", k=40, metric=metric, per_pair=per_pair)
        distances = model.check_pairs(result, metric)
        expected = model.compute_closest_distances(40, metric, per_pair)
        assert len(distances) == len(expected)
        assert np.isin(distances.round(8), expected.round(8)).mean() >= 0.95
    rare = [row["distance"] for row in result.to_pylist() if row["other_label"] == "z"]
    assert len(rare) == 120 and np.isin(np.round(rare, 8), expected.round(8)).all()


def test_per_pair_finds_pairs_of_distant_classes(model, approximate_search):
    kinds = np.arange(3000) % 3
    model.add_rows(
        3000,
        make_clustered_vectors(3000) + np.eye(24)[kinds] * np.array([0, 0, 60])[kinds, None],
        kind=kinds.astype(str),
    )
    result = placelens.confusions(model.store, label="kind", k=1, per_pair=True)
    assert model.check_pairs(result) == pytest.approx(
        model.compute_closest_distances(1, per_pair=True), rel=0.01
    )


def test_confusions_handle_equal_distances_large_norms_and_missing_labels(model):
    vectors = make_clustered_vectors(1500) + 500
    vectors[100:] = vectors[100]
    model.add_rows(1500, vectors, share=np.where(np.arange(1500) % 2, np.nan, 1.0))
    assert model.check_pairs(placelens.confusions(model.store, label="kind", k=20)).tolist() == [0] * 20
    result = placelens.confusions(model.store, label="kind", where="number < 100")
    model.rows = dict(list(model.rows.items())[:100])
    assert model.check_pairs(result) == pytest.approx(model.compute_closest_distances(10))
    assert placelens.confusions(model.store, label="share").num_rows == 0
    assert placelens.confusions(model.store, label="id", k=3).num_rows == 3
    with pytest.raises(PlacelensError, match="1,500 classes"):
        placelens.confusions(model.store, label="id", per_pair=True)


def test_cli_confusions_prints_pairs_and_writes_gallery(model, tmp_path):
    model.add_rows(30)
    rows = run_cli_json(
        "confusions", "--store", model.store.uri, "--label", "kind", "-k", 3, "--out", tmp_path / "g.html"
    )
    assert [row["distance"] for row in rows] == pytest.approx(model.compute_closest_distances(3))
    assert all(row["other_id"] in (tmp_path / "g.html").read_text() for row in rows)


def read_stored_groups(store):
    rows = placelens.scan(store, columns=["id", "duplicate_group", "duplicate_count"])
    groups = rows.group_by(["duplicate_group", "duplicate_count"]).aggregate([("id", "list")]).to_pylist()
    assert all(len(group["id_list"]) == group["duplicate_count"] for group in groups)
    return {frozenset(group["id_list"]) for group in groups}


def compute_expected_groups(model, threshold):
    matrix = model.stack_vectors(model.rows.values())
    ids = np.array(list(model.rows))
    count, groups = connected_components(cdist(matrix, matrix, "cosine") <= 1 - threshold)
    return {frozenset(ids[groups == group]) for group in range(count)}


def test_duplicate_groups_merge_on_insert_and_split_on_forget(model):
    arc = np.zeros((3, 24))
    arc[:, 0], arc[:, 1] = np.cos([0, 0.12, 0.24]), np.sin([0, 0.12, 0.24])
    model.add_rows(200)
    ends = model.add_rows(2, arc[[0, 2]])
    assert placelens.duplicates(model.store, threshold=0.99).groups == 0
    middle = model.add_rows(1, arc[[1]])
    assert placelens.search(model.store, id=middle[0], k=1)["duplicate_count"].to_pylist() == [3]
    assert frozenset(ends + middle) in read_stored_groups(model.store) == compute_expected_groups(model, 0.99)
    model.forget_rows(f"id = '{middle[0]}'", lambda row: row["id"] == middle[0])
    assert (
        read_stored_groups(model.store)
        == compute_expected_groups(model, 0.99)
        == {frozenset([id]) for id in model.rows}
    )


def test_approximate_duplicates_find_small_and_large_groups(model, approximate_search):
    vectors = make_clustered_vectors(2000)
    noise = np.random.default_rng(1).normal(0, 0.02, (1700, 24))
    model.add_rows(3700, np.vstack([vectors, vectors[:200] + noise[:200], vectors[200] + noise[200:]]))
    report = placelens.duplicates(model.store, threshold=0.995)
    assert (report.groups, report.duplicates) == (201, 1700)
    assert read_stored_groups(model.store) == compute_expected_groups(model, 0.995)


def test_identical_files_share_group_and_unembedded_rows_are_unique(model):
    ids = model.add_rows(4)
    model.vector_set.write(pa.array(ids[:2]), make_clustered_vectors(2, seed=5), checksums=pa.array([7, 7]))
    model.put_rows(["bare", "plain"], number=[8, 9])
    report = placelens.duplicates(model.store)
    assert report.rows["id"].to_pylist() == ids[:2] and len(read_stored_groups(model.store)) == 5
    assert len(report.notes) == 2


def test_default_threshold_finds_real_copies_with_few_false_positives(food_store, tmp_path):
    encoder = "resnet18"
    store = food_store(encoder)
    before = placelens.duplicates(store, encoder=encoder)
    assert before.duplicates <= 2 and not before.notes
    directory = tmp_path / "copies"
    directory.mkdir()
    originals = sorted(placelens.scan(store, columns=["uri"])["uri"].to_pylist())[150::100]
    for number, uri in enumerate(originals):
        image = Image.open(uri)
        image.resize((image.width // 3, image.height // 3)).save(directory / f"{number}.jpg", quality=40)
    placelens.embed(store, directory, encoder=encoder)
    result = placelens.scan(store, columns=["uri"], where="duplicate_count > 1")["uri"].to_pylist()
    assert set(originals) <= set(result) and len(result) <= 2 * len(originals) + 4
    # These copies are too degraded to be found from the vectors alone.
    assert placelens.duplicates(store, encoder=encoder, threshold=0.96).duplicates < len(originals)


@given(st.integers(0, 2**32 - 1), st.sampled_from([2, 50, 3000]))
def test_pixel_hash_groups_match_brute_force(seed, count):
    rng = np.random.default_rng(seed)
    bits = rng.random((count, 256)) < 0.5
    copies = rng.integers(0, count, count // 2)
    bits[: len(copies)] = bits[copies] ^ (rng.random((len(copies), 256)) < 0.03)
    mirrored_signs = np.tile([-1, 1], 128)
    bits[rng.random(count) < 0.3] ^= mirrored_signs < 0
    bits[rng.random(count) < 0.05] = False  # plain photos, which are not copies of each other
    signs = 2 * bits.astype(np.float32) - 1
    agreement = np.maximum(signs @ signs.T, signs @ (signs * mirrored_signs.astype(np.float32)).T)
    close = ((256 - agreement) / 2 <= MAX_HAMMING_DISTANCE) & bits.any(axis=1)
    expected = connected_components(close, directed=False)[1]
    result = merge_groups_by_pixel_hash(np.arange(count), np.packbits(bits, axis=1))
    assert len(set(zip(result, expected, strict=True))) == len(set(result)) == len(set(expected))
