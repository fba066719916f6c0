import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import placelens
from tests.retrieval.reference_model import ReferenceModel, make_clustered_vectors


def list_index_files(store):
    return sorted(Path(store.uri).glob("indexes/*/*/*"))


def measure_mean_recall(model, store=None, count=30):
    queries = make_clustered_vectors(count, model.dimensions, seed=777).astype(float)
    return np.mean(
        [
            model.measure_recall(placelens.search(store or model.store, vector=query), query)
            for query in queries
        ]
    )


def test_small_set_gets_no_index(model):
    model.add_rows(100)
    report = placelens.index(model.store)
    assert (report.exact, report.recall, list_index_files(model.store)) == (True, 1, [])


@pytest.mark.parametrize("dimensions", [2, 7, 200])
def test_recall_target_holds_for_new_queries(store, dimensions):
    model = ReferenceModel(store, dimensions)
    model.add_rows(3000)
    assert placelens.index(store).recall >= 0.95
    assert measure_mean_recall(model) >= 0.93
    assert placelens.index(store, recall=0.995).recall >= 0.995
    assert measure_mean_recall(model) >= 0.98


def make_decaying_vectors(count, seed, dimensions=256):
    """Synthetic vectors with a common offset and a decaying spectrum, as photo embeddings have."""
    deviations = np.arange(1, dimensions + 1) ** -0.7
    return 0.15 + np.random.default_rng(seed).standard_normal((count, dimensions)) * deviations


def test_recall_target_holds_for_other_queries_k_and_filters(store):
    vectors = make_decaying_vectors(30_000, seed=0).astype(np.float16)
    model = ReferenceModel(store, vectors.shape[1])
    model.add_rows(len(vectors), vectors, kind=np.where(vectors[:, 0] > 1, "a", "b"))
    placelens.index(store)
    photo_queries = make_decaying_vectors(100, seed=1)
    # Text queries share little with any row.
    text_queries = np.random.default_rng(2).standard_normal(photo_queries.shape)
    numbers = np.arange(len(vectors))
    filters = {None: numbers >= 0, "number % 20 = 0": numbers % 20 == 0, "kind = 'a'": vectors[:, 0] > 1}
    for queries in (photo_queries, text_queries):
        distances = cdist(queries, vectors, "cosine")
        for (where, is_selected), k in itertools.product(filters.items(), (1, 10, 100)):
            expected = np.where(is_selected, distances, np.inf).argsort(axis=1)[:, :k]
            hits = placelens.search(store, vector=queries, k=k, where=where, columns="number")
            actual = hits["number"].to_numpy().reshape(len(queries), k)
            assert np.mean(list(map(np.isin, expected, actual))) >= 0.94, (where, k)


def test_row_among_many_near_duplicates_finds_itself(store):
    vectors = make_decaying_vectors(5000, seed=0)
    vectors[:1000] = vectors[0] + 0.004 * np.random.default_rng(1).standard_normal((1000, vectors.shape[1]))
    model = ReferenceModel(store, vectors.shape[1])
    ids = model.add_rows(len(vectors), vectors.astype(np.float16))[:1000:20]
    placelens.index(store)
    assert placelens.search(store, id=ids, k=1)["id"].to_pylist() == ids


def test_index_handles_duplicate_and_zero_vectors(model):
    vectors = make_clustered_vectors(2000)
    vectors[:1500] = vectors[0]
    vectors[1500:1510] = 0
    model.add_rows(2000, vectors)
    assert placelens.index(model.store).recall >= 0.95
    assert placelens.search(model.store, id="row-3", k=50)["score"].to_pylist() == pytest.approx([1] * 50)
    assert placelens.search(model.store, id="row-1999")["id"][0].as_py() == "row-1999"


def test_extension_writes_only_new_vectors(model):
    model.add_rows(2000)
    placelens.index(model.store)
    (first,) = [path for path in list_index_files(model.store) if path.suffix == ".vectors"]
    new_ids = model.add_rows(150)
    model.put_rows(["row-0"], make_clustered_vectors(1, seed=9))
    assert placelens.index(model.store).added == 151
    sizes = {path: path.stat().st_size for path in list_index_files(model.store) if path.suffix == ".vectors"}
    assert (sizes.pop(first), *sizes.values()) == (2000 * 48, 151 * 48)
    assert placelens.search(model.store, id=new_ids, k=1)["id"].to_pylist() == new_ids
    files = list_index_files(model.store)
    assert placelens.index(model.store).added == 0 and list_index_files(model.store) == files
    model.add_rows(5000)
    assert placelens.index(model.store).added == 7150  # the set has tripled, so the index is rebuilt


@pytest.mark.parametrize("stage", ["Indexing", "Tuning"])
def test_killed_build_preserves_previous_index(model, stage, recwarn):
    model.add_rows(2000)
    placelens.index(model.store)
    entry = model.store.catalog.get_entry("indexes/photos/v")
    model.add_rows(100)
    script = f"""
import os, placelens, placelens.retrieval.index_builder
placelens.retrieval.index_builder.MIN_ROWS_FOR_INDEX = 1000
store = placelens.open({model.store.uri!r})
placelens.index(store, rebuild=True, progress=lambda stage, *_: stage == {stage!r} and os._exit(9))"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    assert model.store.catalog.get_entry("indexes/photos/v") == entry
    assert measure_mean_recall(model) >= 0.93 and not recwarn
    assert placelens.index(model.store).added == 100


def invert_bits(path):
    data = bytearray(path.read_bytes())
    data[100::48] = bytes(byte ^ 1 for byte in data[100::48])
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("suffix", "corrupt"),
    [
        *((suffix, invert_bits) for suffix in (".faiss", ".npz", ".rows", ".vectors")),
        (".vectors", lambda path: path.write_bytes(path.read_bytes()[:-48])),
        (".faiss", Path.unlink),
        (None, {"fingerprint": "g"}),
        (None, {"format": 3}),
    ],
)
def test_corrupt_or_mismatched_index_is_detected_and_rebuilt(model, suffix, corrupt):
    model.add_rows(1500)
    placelens.index(model.store)
    if suffix:
        corrupt(next(path for path in list_index_files(model.store) if path.suffix == suffix))
    else:
        model.store.catalog.put_entry(
            "indexes/photos/v", model.store.catalog.get_entry("indexes/photos/v") | corrupt
        )
    with pytest.warns(UserWarning, match="Run `placelens index`"):
        assert measure_mean_recall(model, count=3) == 1
    report = placelens.index(model.store)
    assert report.added == 1500 and "built again" in report.notes[0]
    assert len(list_index_files(model.store)) == 4


@pytest.mark.filterwarnings("error::placelens.PlacelensWarning")
def test_index_of_format_1_is_searched_until_it_is_rebuilt(store):
    model = ReferenceModel(store)
    model.add_rows(20_000)
    placelens.index(store)
    entry = store.catalog.get_entry("indexes/photos/v")
    del entry["probe_margin"], entry["rerank_factor"]  # the formats' files have the same layout
    store.catalog.put_entry("indexes/photos/v", entry | {"format": 1, "reach": 3})
    assert measure_mean_recall(model, count=10) >= 0.95
    assert placelens.index(store).added == 20_000
    assert store.catalog.get_entry("indexes/photos/v")["format"] == 2


def test_s3_index_cache_drops_forgotten_vectors(s3, tmp_path, monkeypatch):
    monkeypatch.setenv("PLACELENS_CACHE", str(tmp_path / "builder"))
    model = ReferenceModel(placelens.open(s3))
    model.add_rows(1500)
    assert not placelens.index(model.store).exact
    monkeypatch.setenv("PLACELENS_CACHE", str(tmp_path / "reader"))
    reader = placelens.open(s3)
    assert measure_mean_recall(model, reader, 5) >= 0.9
    forgotten_bytes = model.rows["row-7"]["vector"].astype(np.float16).tobytes()
    assert any(forgotten_bytes in path.read_bytes() for path in tmp_path.glob("reader/**/*.vectors"))

    monkeypatch.setenv("PLACELENS_CACHE", str(tmp_path / "builder"))
    model.forget_rows("number = 7", lambda row: row["number"] == 7)
    monkeypatch.setenv("PLACELENS_CACHE", str(tmp_path / "reader"))
    assert measure_mean_recall(model, reader, 5) >= 0.9
    cached = list(tmp_path.glob("**/*.vectors"))
    assert len(cached) == 2 and not any(forgotten_bytes in path.read_bytes() for path in cached)


def test_index_job_runs_on_cluster(cluster, store):
    model = ReferenceModel(store, 8)
    model.add_rows(50_000)
    result = cluster.submit("--", "jobs/index.py", "--store", store.uri)
    assert result.returncode == 0, result.stdout
    assert model.store.catalog.get_entry("indexes/photos/v")["recall"] >= 0.95
