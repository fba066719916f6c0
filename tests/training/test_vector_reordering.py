import numpy as np
import pyarrow as pa
import pytest

from placelens.store import schemas
from placelens.store.snapshot import VectorSnapshot
from placelens.training import vector_reordering
from placelens.training.examples import VectorSource


@pytest.mark.parametrize("window_rows", [1, 7, 64])
def test_reordering_preserves_scattered_repeated_and_missing_rows(store, monkeypatch, window_rows):
    monkeypatch.setattr(vector_reordering, "WINDOW_BYTES", window_rows * 2 * 3)
    monkeypatch.setattr(vector_reordering, "_MAX_SKIPPED_BYTES", 12)
    store.table("photos", create=schemas.PHOTOS_SCHEMA)
    vectors = store.create_vector_set("photos", "v", dimensions=3, fingerprint="", encoder=None)
    vectors.write(pa.array(map(str, range(200))), np.arange(600.0).reshape(200, 3))
    vector_indices = np.random.default_rng(0).integers(-1, 200, 900)
    source = VectorSource(VectorSnapshot(vectors), vector_indices).prepare_sequential_read()
    assert isinstance(source.vectors, vector_reordering.ReorderedVectors)
    expected = np.where(vector_indices[:, None] < 0, np.nan, vectors.read()[1][vector_indices])
    actual = np.concatenate([source.take_vectors(rows) for rows in np.array_split(np.arange(900), 13)])
    np.testing.assert_array_equal(actual, expected)
    random_rows = np.random.default_rng(1).integers(0, 900, 200)
    np.testing.assert_array_equal(source.take_vectors(random_rows), expected[random_rows])
