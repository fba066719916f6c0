import shutil
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pytest

import placelens
from placelens.formats.fetch import compute_checksum, read_photo
from placelens.ingestion.sources import Ingestion
from placelens.pipeline import pending
from placelens.pipeline.pending import PendingPhotoSearch
from placelens.store import Store, Table, VectorSet
from placelens.store.fragments import update_columns
from tests.batches import set_batch_rows
from tests.ingestion.test_batches import write_files, write_manifest
from tests.ingestion.test_sources import write_shard

NAMES = [f"{number}.jpg" for number in range(10)]


@dataclass
class CompletedVectors:
    store: Store
    vector_set: VectorSet
    revision_column = "revision"

    @property
    def rows(self):
        return self.vector_set.rows

    def delete_rows(self, ids):
        self.rows.delete_rows(ids)

    def write_results(self, row_ids):
        """Stores a vector for each live row, and returns the rows' file names."""
        columns = ["id", "uri", "_revision", "_offset", "_length"]
        photos = self.store.table("photos").read_rows(row_ids, columns)
        photos = photos.filter(photos["id"].is_valid())
        checksums = [
            compute_checksum(read_photo(row["uri"], row["_offset"], row["_length"]))
            for row in photos.to_pylist()
        ]
        vectors = np.ones((len(photos), 2))
        self.vector_set.write(photos["id"], vectors, photos["_revision"], pa.array(checksums, pa.int64()))
        return [uri.rpartition("/")[2] for uri in photos["uri"].to_pylist()]


def open_results(store, name="first"):
    vector_set = store.create_vector_set(
        "photos", name, dimensions=2, fingerprint=name, encoder={"name": name}
    )
    return CompletedVectors(store, vector_set)


def create_search(results, **options):
    return PendingPhotoSearch(Ingestion(results.store, "photos", expects_photos=True), results, **options)


def run_search(results, **options):
    """Returns the names of the pending photos, which it completes, and the search's counts."""
    search = create_search(results, **options)
    names = []
    for row_ids in search:
        assert row_ids.dtype == np.int64
        names += results.write_results(row_ids)
    return names, search.total_count, search.distinct_count


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    set_batch_rows(monkeypatch, 3)


@pytest.fixture
def directory(tmp_path):
    return write_files(tmp_path / "in", NAMES)


def test_first_batch_is_committed_before_listing_ends_and_a_rerun_resumes(store, directory):
    results = open_results(store)
    batches = iter(create_search(results, source=directory))
    assert results.write_results(next(batches)) == NAMES[:3]
    assert store.table("photos").count_rows() == 3
    batches.close()
    assert run_search(results, source=directory) == (NAMES[3:], 10, 10)
    assert run_search(results, source=directory) == run_search(results) == ([], 10, 10)


def test_rows_are_yielded_once_despite_repeats_and_a_restart(store, directory):
    lines = [f"{name},1" for name in [*reversed(NAMES[1:]), "9.jpg"]]
    manifest = write_manifest(directory / "m.csv", "file,size", [*lines, "0.jpg,word"])
    search = PendingPhotoSearch(Ingestion(store, "photos"), None, source=manifest)
    batches = [store.table("photos").read_rows(row_ids, ["uri"])["uri"].to_pylist() for row_ids in search]
    assert all(uris == sorted(uris) for uris in batches)
    assert sorted(uri for uris in batches for uri in uris) == [str(directory / name) for name in NAMES]
    assert (search.total_count, search.distinct_count) == (11, 10)


def test_source_limits_file_checks_and_older_pending_rows_follow(store, tmp_path, directory):
    results = open_results(store)
    run_search(results, source=directory)
    Ingestion(store, "photos").add_source(write_files(tmp_path / "older", ["older.jpg"]))
    (directory / "4.jpg").write_bytes(b"edited")
    new = write_files(tmp_path / "new", ["a.jpg", "b.jpg"])
    assert run_search(results, source=new / "a.jpg", only_source=True) == (["a.jpg"], 1, 1)
    assert run_search(results, source=new) == (["b.jpg", "older.jpg"], 3, 3)
    assert run_search(results) == (["4.jpg"], 13, 13)


def test_new_photo_is_found_without_reading_all_rows(store, tmp_path, directory, monkeypatch):
    results = open_results(store)
    run_search(results, source=directory)
    failed_ids = store.table("photos").read(["id"])["id"][4:5].combine_chunks()
    results.delete_rows(failed_ids)
    store.failures.upsert_rows(pa.table({"key": ["key"], "table": ["photos"], "id": failed_ids}))
    iterate_batches = Table.iterate_batches

    def iterate_only_row_ids(table, columns):
        assert not columns
        return iterate_batches(table, columns)

    monkeypatch.setattr(Table, "iterate_batches", iterate_only_row_ids)
    monkeypatch.setattr(pending, "iterate_rows", None)
    assert run_search(results, source=write_files(tmp_path / "new", ["a.jpg"]))[0] == ["a.jpg", "4.jpg"]


def test_ids_limit_the_search_and_outdated_results_are_deleted_first(store, directory):
    results = open_results(store)
    ids = Ingestion(store, "photos").add_source(directory)
    results.vector_set.write(ids, np.ones((10, 2)), pa.array(["outdated"] * 10))
    shutil.rmtree(directory)
    search = create_search(results, ids=pa.array([ids[7].as_py(), ids[2].as_py(), "unknown"]))
    assert np.concatenate(list(search)).tolist() == [2, 7]
    assert (search.total_count, results.rows.count_rows()) == (3, 8)


def test_pending_row_that_was_edited_unnoticed_leaves_no_wrong_vector(store, tmp_path, directory):
    first = open_results(store, "first")
    second = open_results(store, "second")
    run_search(second, source=directory)
    (directory / "4.jpg").write_bytes(b"edited")
    run_search(first, source=write_files(tmp_path / "new", ["a.jpg"]))
    assert run_search(second)[0] == ["4.jpg", "a.jpg"]


@pytest.mark.parametrize("has_source", [True, False])
def test_forget_and_column_updates_during_a_search(store, directory, has_source):
    results = open_results(store)
    Ingestion(store, "photos").add_source(directory)
    batches = iter(create_search(results, source=directory if has_source else None))
    row_ids = next(batches)
    names = results.write_results(row_ids)
    update_columns(
        store.table("photos"), row_ids, ["lat"], lambda rows: rows.set_column(1, "lat", [[1.0] * len(rows)])
    )
    placelens.forget(store, where="uri like '%/4.jpg' or uri like '%/8.jpg'")
    for row_ids in batches:
        names += results.write_results(row_ids)
    assert names == [name for name in NAMES if name not in ("4.jpg", "8.jpg")]
    assert store.table("photos").count_rows() == 8
    assert store.table("photos").read()["lat"].null_count == 5


def test_concurrent_add_stores_each_photo_once_and_keeps_the_manifest_columns(store, directory):
    manifest = write_manifest(directory / "m.csv", "file,dish", [f"{name},ugali" for name in NAMES])
    batches = iter(create_search(open_results(store), source=manifest))
    row_ids = [next(batches), next(batches)]
    Ingestion(store, "photos").add_source(directory)
    assert sorted(np.concatenate([*row_ids, *batches])) == list(range(10))
    assert store.table("photos").read()["dish"].to_pylist() == ["ugali"] * 10


def test_members_of_unchanged_shards_are_still_pending(store, tmp_path):
    shard = write_shard(tmp_path / "s.tar", dict.fromkeys(NAMES, b"x"))
    Ingestion(store, "photos").add_source(shard)
    expected = ([f"s.tar::{name}" for name in NAMES], 10, 10)
    assert run_search(open_results(store, "first"), source=shard) == expected
    assert run_search(open_results(store, "second")) == expected


def test_uploaded_photos_of_a_moved_store_are_found_with_a_source(store, tmp_path):
    uploads = write_files(tmp_path / "store/uploads/photos", NAMES)
    manifest = write_manifest(tmp_path / "m.csv", "uri", [str(uploads / name) for name in NAMES])
    Ingestion(store, "photos").add_source(manifest)
    moved = placelens.open(shutil.move(store.uri, tmp_path / "moved"))
    names, _, _ = run_search(open_results(moved), source=write_files(tmp_path / "new", ["a.jpg"]))
    assert names == ["a.jpg", *NAMES]
