"""Builds stores of synthetic vectors with a known relation to their labels."""

import numpy as np
import pyarrow as pa

from placelens.store.schemas import BASE_SCHEMA


def make_ids(count, prefix="p"):
    return [f"{prefix}{index:06}" for index in range(count)]


def put_rows(store, ids, table="photos", **columns):
    store.table(table, create=BASE_SCHEMA).upsert_rows(pa.table({"id": ids, **columns}))


def put_vectors(store, ids, vectors, name="toy", fingerprint=None, text=None):
    encoder = {"text": text} if text else None
    vector_set = store.create_vector_set(
        "photos", name, dimensions=vectors.shape[1], fingerprint=fingerprint or name, encoder=encoder
    )
    vector_set.write(pa.array(ids), vectors)


def put_embedded_rows(store, vectors, prefix="p", **columns):
    """Writes a row and a vector for each of `vectors`, and returns the ids."""
    ids = make_ids(len(vectors), prefix)
    put_rows(store, ids, **columns)
    put_vectors(store, ids, vectors)
    return ids


def make_blobs(count=300, classes=2, gap=2.0, feature_dim=16, seed=0):
    """Returns labels, and unit Gaussian vectors whose mean is `gap` along one axis per class."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(count) % classes
    return labels, rng.normal(size=(count, feature_dim)) + gap * np.eye(feature_dim)[labels]


def make_witness_bags(bag_count=200, feature_dim=16, seed=0, sizes=None):
    """Returns each row's bag, label and vector, and the witness row that makes each odd bag positive."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers(4, 20, bag_count) if sizes is None else np.asarray(sizes)
    row_bags = np.repeat(np.arange(len(sizes)), sizes)
    vectors = rng.normal(size=(len(row_bags), feature_dim))
    witnesses = (np.cumsum(sizes) - 1 - rng.integers(0, sizes))[1::2]
    vectors[witnesses, :4] += 2.5
    return [f"t{index:04}" for index in row_bags], row_bags % 2, vectors, witnesses


def get_column(table, name):
    return table[name].to_numpy()


def get_folds(rows, ids):
    """Returns the fold of each of `ids` in a run's `rows` table."""
    folds_by_id = dict(zip(rows["id"].to_pylist(), rows["fold"].to_pylist(), strict=True))
    return np.array([folds_by_id[row_id] for row_id in ids])


def has_one_fold_per_key(keys, folds):
    return len(set(zip(keys, folds, strict=True))) == len(set(keys))


# Enough to fill a run's tables, for tests that are not about its accuracy.
FAST_HYPERPARAMETERS = {"epochs": 2, "members": 1}
