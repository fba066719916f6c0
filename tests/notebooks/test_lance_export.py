"""`export` to a table that plain LanceDB searches."""

import lancedb
import numpy as np
import pytest

import placelens
from placelens import PlacelensError
from placelens.store import VectorSet, lancedb_export
from placelens.store.table import get_storage_options
from placelens.utils import atomic_files
from tests.training.synthetic_stores import make_blobs, put_embedded_rows, put_rows


@pytest.fixture
def vectors(store):
    """The vectors of the rows in `store`. Their lengths vary, so that cosine and L2 rank differently."""
    labels, matrix = make_blobs(2_000, classes=4)
    matrix = (matrix * np.random.default_rng(1).uniform(0.2, 5, (len(matrix), 1))).astype(np.float16)
    put_embedded_rows(store, matrix, label=labels, number=np.arange(len(matrix)))
    placelens.derive(store, "photos", "is_even", "number % 2 = 0")
    return matrix.astype(np.float32)


@pytest.mark.parametrize(("index_type", "min_overlap"), [("IvfFlat", 10), ("IvfSq", 9)])
def test_lancedb_runs_a_filtered_cosine_search(
    store, vectors, tmp_path, monkeypatch, index_type, min_overlap
):
    if index_type == "IvfSq":
        monkeypatch.setattr(lancedb_export, "_MAX_EXACT_INDEX_ROWS", 100)
        monkeypatch.setattr(lancedb_export, "_ROWS_PER_PARTITION", 500)
    put_rows(store, ["unembedded"])
    result = placelens.export(store, "photos", tmp_path / "shared/photos.lance", encoder="toy")
    assert (result.rows, result.notes) == (2_000, ["1 rows have no toy vector and were left out."])

    table = lancedb.connect(tmp_path / "shared").open_table("photos")
    indexes = {index.columns[0]: index.index_type for index in table.list_indices()}
    assert indexes == {"id": "BTree", "vector": index_type}
    query = table.search(vectors[1]).where("is_even AND number >= 100").limit(10)
    assert "ANN" in query.explain_plan()
    hits = query.to_pandas()
    candidates = np.arange(100, 2_000, 2)
    similarities = vectors[candidates] @ vectors[1] / np.linalg.norm(vectors[candidates], axis=1)
    assert len(set(hits["number"]) & set(candidates[np.argsort(-similarities)[:10]])) >= min_overlap
    np.testing.assert_array_equal(np.stack(hits["vector"]), vectors[hits["number"]])


@pytest.mark.parametrize("can_exchange", [True, False])
def test_export_replaces_a_table_only_when_complete(store, vectors, tmp_path, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(atomic_files, "_exchange_paths", lambda *paths: False)
    path = tmp_path / "shared/photos.lance"
    for row_count in (0, 1, 5):
        placelens.export(store, "photos", path, encoder="toy", where=f"number < {row_count}")
        assert lancedb.connect(path.parent).open_table("photos").count_rows() == row_count
    iterate_batches = VectorSet.iterate_batches

    def fail_after_one_batch(vector_set):
        yield next(iterate_batches(vector_set, 100))
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(VectorSet, "iterate_batches", fail_after_one_batch)
    with pytest.raises(PlacelensError, match="No space left"):
        placelens.export(store, "photos", path, encoder="toy")
    assert list(path.parent.iterdir()) == [path]
    assert lancedb.connect(path.parent).open_table("photos").count_rows() == 5


def test_export_never_replaces_other_data(store, vectors, tmp_path):
    lancedb.connect(tmp_path).create_table("mine", [{"id": "a"}])
    (tmp_path / "directory.lance").mkdir()
    for name, message in {
        "mine.lance": "did not write it",
        "directory.lance": "did not write it",
        "store/photos.lance": "inside the store",
        "my photos.lance": "LanceDB cannot open",
    }.items():
        with pytest.raises(PlacelensError, match=message):
            placelens.export(store, "photos", tmp_path / name, encoder="toy")
    assert lancedb.connect(tmp_path).open_table("mine").count_rows() == 1


def test_export_without_an_encoder_writes_the_columns(trained_store, tmp_path):
    assert "without vectors" in placelens.export(trained_store, "photos", tmp_path / "a.lance").notes[0]
    placelens.export(trained_store, "runs/bags", tmp_path / "run.lance")
    assert "score_st_ house" in lancedb.connect(tmp_path).open_table("run").schema.names


@pytest.mark.slow
def test_export_writes_to_s3(store, vectors, s3):
    placelens.export(store, "photos", f"{s3}/photos.lance", encoder="toy")
    table = lancedb.connect(s3, storage_options=get_storage_options(s3)).open_table("photos")
    assert len(table.list_indices()) == 2
    assert table.search(vectors[8]).where("is_even").limit(1).to_list()[0]["number"] == 8
    with pytest.raises(PlacelensError, match="cannot be replaced"):
        placelens.export(store, "photos", f"{s3}/photos.lance", encoder="toy")


def test_zero_vectors_are_exported(store, tmp_path):
    ids = put_embedded_rows(store, np.array([[0.0, 0.0], [1.0, 0.0], [0.0, 1.0]]))
    placelens.export(store, "photos", tmp_path / "photos.lance", encoder="toy")
    table = lancedb.connect(tmp_path).open_table("photos")
    assert table.count_rows() == 3
    assert table.search([0.1, 2.0]).limit(1).to_list()[0]["id"] == ids[2]
