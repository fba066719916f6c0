import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyproj import Geod

import placelens
from placelens import PlacelensError
from placelens.store.runs import open_run, read_run_table
from placelens.training.folds import assign_folds
from tests.training.prepared_tasks import prepare
from tests.training.synthetic_stores import (
    FAST_HYPERPARAMETERS,
    get_folds,
    has_one_fold_per_key,
    make_blobs,
    make_ids,
    put_embedded_rows,
    put_rows,
    put_vectors,
)


def train_and_get_folds(store, ids, **options):
    """Returns the report of a quick run with `options`, and the fold of each of `ids`."""
    report = placelens.train(store, label="y", name="run", overwrite=True, **FAST_HYPERPARAMETERS | options)
    return report, get_folds(read_run_table(store, "run/rows"), ids)


@given(st.lists(st.integers(0, 30), min_size=5, max_size=200), st.integers(2, 6), st.integers(0, 99))
def test_assign_folds_keeps_groups_whole_and_fills_every_possible_fold(groups, folds, seed):
    rng = np.random.default_rng(seed)
    fold = assign_folds(np.array(groups), rng.integers(0, 3, len(groups)), [1] * folds, rng)
    assert has_one_fold_per_key(groups, fold)
    assert len(set(fold)) == min(folds, len(set(groups)))


@pytest.mark.parametrize("group_size", [1, 3])
@pytest.mark.parametrize("fractions", [[0.2] * 5, [0.3, 0.7]])
def test_assign_folds_stratifies_by_class(group_size, fractions):
    rng = np.random.default_rng(0)
    labels = (rng.random(900) < 0.1).astype(int)
    fold = assign_folds(np.arange(900) // group_size, labels, fractions, rng)
    for label in (0, 1):
        assert np.bincount(fold[labels == label]) / (labels == label).sum() == pytest.approx(
            fractions, abs=0.025
        )


@pytest.mark.parametrize("split", ["auto", "holdout", "group:city"])
def test_leakage_groups_stay_in_one_fold(store, split):
    labels, vectors = make_blobs(240)
    indices = np.arange(240)
    vectors[180:] = vectors[180:210].repeat(2, 0)
    masks = {
        "site": indices < 60,
        "post_id": (indices >= 50) & (indices < 120),
        "duplicate_group": indices // 60 == 2,
    }
    keys = {name: (indices + offset) // 3 for offset, name in enumerate(masks)}
    columns = {
        name: [int(key) if mask else None for key, mask in zip(keys[name], masks[name], strict=True)]
        for name in masks
    }
    ids = put_embedded_rows(store, vectors, y=labels, city=indices // 20, **columns)
    _, fold = train_and_get_folds(store, ids, split=split)
    for name, mask in masks.items():
        assert has_one_fold_per_key(keys[name][mask], fold[mask])
    assert has_one_fold_per_key(indices[180:] // 2, fold[180:])
    if split == "group:city":
        assert has_one_fold_per_key(indices // 20, fold)


def test_near_duplicates_are_detected_and_stay_in_one_fold(store):
    labels, vectors = make_blobs(100, feature_dim=64)
    ids = make_ids(200)
    original_indices = np.arange(200) % 100
    put_rows(store, ids, y=labels[original_indices])
    vector_set = store.create_vector_set(
        "photos", "toy", dimensions=64, fingerprint="toy", encoder={"name": "toy"}
    )
    vector_set.write(
        pa.array(ids), vectors[original_indices] + np.random.default_rng(1).normal(0, 0.01, (200, 64))
    )
    assert has_one_fold_per_key(original_indices, train_and_get_folds(store, ids)[1])


def test_auto_split_is_spatial_and_reports_the_optimistic_random_split(store):
    rng = np.random.default_rng(0)
    cluster = np.arange(600) // 10
    lat, lon = (rng.uniform(low, low + 5, 60)[cluster] + rng.normal(0, 1e-5, 600) for low in (40, -100))
    vectors = rng.normal(size=(60, 96))[cluster] + rng.normal(size=(600, 96)) / 5
    ids = put_embedded_rows(store, vectors, y=rng.permutation(60)[cluster] % 2, lat=lat, lon=lon)
    report, fold = train_and_get_folds(store, ids, epochs=10)
    assert report.split["kind"] == "spatial"
    assert has_one_fold_per_key(cluster, fold)
    assert report.metrics["auroc"] < 0.68 < 0.85 < report.random_split["auroc"]
    assert not report.photos_help
    assert "coordinates" in " ".join(train_and_get_folds(store, ids, split="holdout")[0].notes)


def test_leave_out_split_reports_a_missing_class(store):
    labels, vectors = make_blobs(120)
    city = np.array(["Austin", "Boston", "Chicago"])[np.arange(120) % 3]
    ids = put_embedded_rows(store, vectors, y=np.where(city == "Boston", 0, labels), city=city)
    report, fold = train_and_get_folds(store, ids, split="leave-out:city")
    assert [summary["name"] for summary in report.folds] == ["Austin", "Boston", "Chicago"]
    assert (fold == np.arange(120) % 3).all()
    assert report.folds[1]["auroc"] is None
    assert "fold Boston lacks 1" in " ".join(report.notes)


@pytest.mark.parametrize("split", ["part", "column:part", "test:part = 'Test'"])
def test_predefined_split_excludes_leaking_rows_from_training(store, split):
    labels, vectors = make_blobs(100)
    part = ["train"] * 60 + ["val"] * 15 + ["Test"] * 25
    ids = put_embedded_rows(store, vectors, y=labels, part=part, post_id=["shared", *[None] * 98, "shared"])
    report, _ = train_and_get_folds(store, ids, split=split)
    assert read_run_table(store, "run")["id"].to_pylist() == ids[75:]
    assert report.folds[0]["training"] == 74
    assert "Kept 1 rows out of training" in " ".join(report.notes)


def test_same_split_reuses_folds_and_does_not_test_new_rows(store):
    labels, vectors = make_blobs(110)
    ids = put_embedded_rows(store, vectors[:100], y=labels[:100])
    placelens.train(store, label="y", name="first", seed=7, **FAST_HYPERPARAMETERS)
    new_ids = put_embedded_rows(store, vectors[100:], prefix="new", y=labels[100:])
    _, fold = train_and_get_folds(store, ids + new_ids, split="same:first")
    assert fold.tolist() == [*get_folds(read_run_table(store, "first/rows"), ids), *[-1] * 10]


def test_split_that_divides_a_bag_raises(store):
    _, vectors = make_blobs(60)
    ids = put_embedded_rows(
        store, vectors, y=np.arange(60) // 3 % 2, tract=np.arange(60) // 3, part=np.arange(60) % 2
    )
    with pytest.raises(PlacelensError, match="divides 20 bags"):
        train_and_get_folds(store, ids, bag="tract", split="column:part")


def test_test_rows_do_not_affect_the_weights(store, tmp_path):
    """Scaling, early stopping, grid selection and calibration all affect the stored weights."""
    labels, vectors = make_blobs(200)
    tested = np.arange(200) >= 150
    other_store = placelens.open(tmp_path / "other")
    for target_store, should_perturb in ((store, False), (other_store, True)):
        changed = tested & should_perturb
        ids = put_embedded_rows(
            target_store,
            np.where(changed[:, None], vectors * 9 + 4, vectors),
            y=np.where(changed, 1 - labels, labels),
        )
        put_rows(target_store, ids, tested=tested, income=np.where(changed, 1e6, np.arange(200.0)))
        train_and_get_folds(
            target_store,
            ids,
            split="test:tested",
            covariates="income",
            grid={"dropout": [0, 0.5]},
            epochs=8,
            members=3,
        )
    assert open_run(store, "run").read_weights() == open_run(other_store, "run").read_weights()


def put_encoded_vectors(store, ids, vectors):
    """Writes vectors as if `resnet18` had made them, so that its near-duplicate threshold of 0.96 applies."""
    vector_set = store.create_vector_set(
        "photos", "toy", dimensions=vectors.shape[1], fingerprint="toy", encoder={"name": "resnet18"}
    )
    vector_set.write(pa.array(ids), vectors)


def put_located_rows(store, make_labels, count=500, longitude=10):
    """Writes rows in a square of about 11 km, and returns the geodesic distances between them."""
    rng = np.random.default_rng(0)
    north, east = rng.uniform(-0.05, 0.05, (2, count))
    lon = (longitude + east + 180) % 360 - 180
    put_embedded_rows(store, rng.normal(size=(count, 4)), y=make_labels(north, east), lat=north, lon=lon)
    first, second = np.indices((count, count))
    return Geod(ellps="WGS84").inv(lon[first], north[first], lon[second], north[second])[2]


@pytest.mark.parametrize(("split", "longitude"), [("spatial", 10), ("spatial-holdout", 180), ("kfold", 10)])
def test_buffer_removes_exactly_the_rows_near_the_test_rows(store, split, longitude):
    distances = put_located_rows(store, lambda north, east: north > east, longitude=longitude)
    folds = prepare(store, split=split, buffer_metres=400).split
    for fold in range(len(folds.fold_names)):
        expected = np.flatnonzero(distances[:, folds.get_test_units(fold)].min(axis=1) >= 400)
        assert folds.get_training_units(fold).tolist() == expected.tolist()


@pytest.mark.parametrize("is_smooth", [True, False])
def test_default_buffer_follows_the_autocorrelation_and_keeps_half_of_the_rows(store, is_smooth):
    frequency = 80 if is_smooth else 1e6
    distances = put_located_rows(
        store, lambda north, east: np.sin(frequency * north) + np.sin(frequency * east)
    )
    prepared = prepare(store)
    buffer_metres = prepared.record.buffer_metres
    assert buffer_metres > 500 if is_smooth else buffer_metres == 100
    for fold in range(5):
        training, test = prepared.split.get_training_units(fold), prepared.split.get_test_units(fold)
        assert distances[np.ix_(training, test)].min() >= buffer_metres
        assert len(training) >= (500 - len(test)) / 2
    assert prepare(store, buffer_metres=0).record.buffered_fraction == 0
    with pytest.raises(PlacelensError, match="Reduce --buffer-metres from 50,000"):
        prepare(store, buffer_metres=50_000)


def test_same_split_reuses_the_buffer(store):
    put_located_rows(store, lambda north, east: north > east, count=200)
    report = placelens.train(store, label="y", name="first", baselines=False, **FAST_HYPERPARAMETERS)
    split = prepare(store, split="same:first").split
    assert split.buffered_fraction > 0
    assert [len(split.get_training_units(fold)) for fold in range(5)] == [
        fold["training"] for fold in report.folds
    ]


def test_crowded_location_does_not_shrink_the_blocks(store):
    rng = np.random.default_rng(0)
    lat, lon = rng.uniform(0, 0.1, (2, 500)) * (np.arange(500) >= 200)
    put_embedded_rows(store, rng.normal(size=(500, 4)), y=np.arange(500) % 2, lat=lat, lon=lon)
    assert prepare(store).record.block_metres > 1_500


@pytest.mark.parametrize("split", ["kfold", "holdout", "spatial"])
def test_only_rows_with_a_copy_change_fold_with_the_encoder(store, split):
    labels, vectors = make_blobs(300)
    lat, lon = np.random.default_rng(1).uniform(0, 0.1, (2, 300))
    ids = put_embedded_rows(store, vectors, y=labels, lat=lat, lon=lon)
    vectors[[5, 150, 299]] = vectors[[0, 1, 2]]
    put_vectors(store, ids, vectors, "copied")
    folds, copied_folds = (
        prepare(store, split=split, encoder=name).split.fold_indices for name in ("toy", "copied")
    )
    assert set(np.flatnonzero(folds != copied_folds)) <= {5, 150, 299}
    assert copied_folds[[5, 150, 299]].tolist() == copied_folds[:3].tolist()


@pytest.mark.parametrize("memory_gb", [0, 1])
def test_near_copies_link_pairs(store, memory_gb):
    vectors = np.random.default_rng(0).normal(size=(200, 64))
    vectors[101::2] = vectors[:100:2] + np.random.default_rng(1).normal(0, 0.1, (50, 64))
    ids = make_ids(200)
    put_rows(store, ids)
    put_encoded_vectors(store, ids, vectors)
    put_rows(store, make_ids(100), "pairs", before_id=ids[::2], after_id=ids[1::2], y=np.arange(100) % 2)
    prepared = prepare(store, table="pairs", memory_gb=memory_gb)
    assert has_one_fold_per_key(np.arange(100) % 50, prepared.split.fold_indices)
    assert prepared.record.copy_detection.copy_count == 50


def test_copies_are_detected_among_streamed_vectors_in_any_storage_order(store):
    labels, vectors = make_blobs(50)
    order = np.random.default_rng(0).permutation(100)
    ids = np.array(make_ids(100))
    put_rows(store, ids, y=np.tile(labels, 2))
    put_vectors(store, ids[order], vectors[order % 50])
    assert prepare(store, memory_gb=0).split.leakage_groups.tolist() == list(range(50)) * 2


def test_placeholder_does_not_switch_off_other_copies(store):
    vectors = np.random.default_rng(0).normal(size=(60, 3, 16))
    vectors[:, 0] = vectors[0, 0]
    vectors[30:, 1] = vectors[:30, 1]
    put_embedded_rows(store, vectors.reshape(180, 16), y=np.arange(180) // 3 % 2, post=np.arange(180) // 3)
    prepared = prepare(store, bag="post")
    assert prepared.split.leakage_groups.tolist() == list(range(30)) * 2
    assert prepared.record.copy_detection.placeholder_count == 1


def test_chain_of_copies_is_never_in_both_training_and_test(store):
    vectors = np.random.default_rng(0).normal(size=(60, 2, 16))
    vectors[1:, 0] = vectors[:-1, 1]  # each bag shares a photo with the next
    put_embedded_rows(store, vectors.reshape(120, 16), y=np.arange(120) // 2 % 2, post=np.arange(120) // 2)
    split = prepare(store, bag="post").split
    assert len(split.fold_names) > 1
    for fold in range(len(split.fold_names)):
        assert np.abs(np.subtract.outer(split.get_training_units(fold), split.get_test_units(fold))).min() > 1


def test_distant_photos_are_copies_only_if_nearly_identical(store):
    vectors = np.random.default_rng(0).normal(size=(20, 512))
    noise = np.random.default_rng(1).normal(size=(3, 512))
    vectors[10:13] = vectors[:3] + [[0.2], [0.2], [0.01]] * noise  # cosines of 0.98, 0.98 and 1.00
    lat = np.arange(20) * 0.017
    lat[10] = lat[0] + 1e-4
    ids = make_ids(20)
    put_rows(store, ids, y=np.arange(20) % 2, lat=lat, lon=np.zeros(20))
    put_encoded_vectors(store, ids, vectors)
    groups = prepare(store).split.leakage_groups
    assert (groups[:3] == groups[10:13]).tolist() == [True, False, True]
    assert sorted(placelens.duplicates(store).rows["id"].to_pylist()) == [
        ids[index] for index in (0, 2, 10, 12)
    ]

    put_rows(store, ids[10:12], lat=[5.0, lat[1]])
    copies = placelens.scan(store, columns=["id"], where="duplicate_count > 1")
    assert sorted(copies["id"].to_pylist()) == [ids[index] for index in (1, 2, 11, 12)]


def test_approximate_buffer_of_a_large_task_is_never_too_narrow(store, monkeypatch):
    monkeypatch.setattr("placelens.training.spatial_buffer._MAX_UNITS_FOR_EXACT_DISTANCES", 0)
    distances = put_located_rows(store, lambda north, east: north > east)
    split = prepare(store, buffer_metres=800).split
    for fold in range(5):
        nearest = distances[:, split.get_test_units(fold)].min(axis=1)
        assert nearest[split.get_training_units(fold)].min() >= 800
        assert set(np.flatnonzero(nearest > 850)) <= set(split.get_training_units(fold))


def test_blocks_grow_for_a_label_that_is_correlated_beyond_them(store):
    put_located_rows(store, lambda north, east: np.sin(40 * north) + np.sin(40 * east))
    put_rows(store, make_ids(500), noise=np.random.default_rng(1).normal(size=500))
    split = prepare(store).split
    assert split.block_metres > prepare(store, "noise").split.block_metres
    assert len(set(split.groups)) >= 30
    assert has_one_fold_per_key(split.groups, split.fold_indices)
