"""Disk use follows live data, and a damaged store or an unsuitable disk is an error."""

import errno
import os
import pickle
import shutil
import time
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import placelens
from placelens import PlacelensError
from placelens.query.repair import find_missing_tables
from placelens.store import retention, schemas, table_files
from placelens.store.fragments import FragmentWriter, UniqueAppender
from placelens.store.table_snapshot import TableSnapshot
from placelens.store.vectors import to_column

DAY_SECONDS = 86_400


def get_size(directory):
    return sum(path.stat().st_size for path in Path(directory).rglob("*") if path.is_file())


def advance_time(store, seconds):
    """Makes every file of `store` older, as a new process would find it after `seconds`."""
    for path in Path(store.uri).rglob("*"):
        os.utime(path, (time.time(), path.stat().st_mtime - seconds))
    retention._last_cleanup_times.clear()


def write_other_table(store):
    store.table("other", create=schemas.BASE_SCHEMA).upsert_rows(pa.table({"id": ["x"]}))


def populate_store(store):
    ids = pa.array(list("abc"))
    store.table("t", create=schemas.BASE_SCHEMA).upsert_rows(pa.table({"id": ids, "n": [1, 2, 3]}))
    store.create_vector_set("t", "v", dimensions=2, fingerprint="f", encoder=None).write(ids, np.ones((3, 2)))
    placelens.derive(store, "t", "twice", "2 * n")


@pytest.mark.parametrize(
    ("append_count", "import_count"), [(20, 4), pytest.param(500, 20, marks=pytest.mark.slow)]
)
def test_store_is_under_twice_its_live_size_after_retention(store, tmp_path, append_count, import_count):
    random = np.random.default_rng(0)
    file = tmp_path / "rows.parquet"
    for number in range(append_count):
        pq.write_table(pa.table({"id": [f"new-{number}"], "n": [number]}), file)
        placelens.add(store, file, table="t")
    expected = random.standard_normal((3_000, 512)).astype(np.float16)
    for number in range(import_count):
        is_changed = random.random(len(expected)) < random.choice([0.05, 0.5, 1])
        expected[is_changed] = random.standard_normal((is_changed.sum(), 512))
        ids = [f"{index:04}" for index in range(len(expected))]
        pq.write_table(pa.table({"id": ids, "vector": to_column(expected)}), file)
        placelens.add(store, file, table="t", vectors="v")
        placelens.derive(store, "t", "hash", f"md5(id || {number})")
    assert get_size(store.uri) > 2 * expected.nbytes
    advance_time(store, DAY_SECONDS + 1)
    write_other_table(store)
    assert get_size(store.uri) < 2 * expected.nbytes
    rows = store.get_vector_set("t").rows.read().sort_by("id")
    assert rows["vector"].combine_chunks().equals(to_column(expected))
    assert store.table("t").count_rows() == len(expected) + append_count


def test_writing_equal_vectors_commits_nothing(store):
    populate_store(store)
    vectors = store.get_vector_set("t")
    version = vectors.rows.version
    assert vectors.write(pa.array(list("ca")), np.ones((2, 2))).to_pylist() == []
    assert vectors.rows.version == version
    assert vectors.write(pa.array(list("cad")), np.array([[1, 1], [1, 2], [1, 1]])).to_pylist() == ["a", "d"]
    assert vectors.write(pa.array(["b"]), np.ones((1, 2)), pa.array(["revision"])).to_pylist() == ["b"]


def test_repeated_derive_keeps_only_two_copies(store):
    populate_store(store)
    for factor in range(5):
        placelens.derive(store, "t", "twice", f"{factor} * n")
    (computed,) = store.list_computed_columns("t")
    assert len(list(Path(computed.rows.uri, "data").iterdir())) == 2


def test_retention_counts_from_when_a_version_was_superseded(store):
    table = store.table("t", create=schemas.BASE_SCHEMA)
    table.upsert_rows(pa.table({"id": ["old"]}))
    advance_time(store, 30 * DAY_SECONDS)
    reader = TableSnapshot(table)
    table.replace_rows(pa.table({"id": ["new"]}).cast(schemas.BASE_SCHEMA))
    appender = UniqueAppender(table)
    uncommitted = FragmentWriter(table).write_fragments(pa.table({"id": ["pending"]}))

    advance_time(store, DAY_SECONDS - 60)
    write_other_table(store)
    assert reader.read_column("id").to_pylist() == ["old"]
    advance_time(store, 120)
    write_other_table(store)
    assert table.list_versions() == [table.version]
    appender.commit_fragments(uncommitted, lambda keys: np.zeros(len(keys), bool))
    assert table.read()["id"].to_pylist() == ["new", "pending"]


def test_cleanup_covers_unmarked_tables_but_not_a_users_own(store):
    populate_store(store)
    shutil.rmtree(Path(store.uri, "tables"))  # as the first release left it
    own_uri = f"{store.uri}/mine.lance"
    for value in (1, 2):
        lance.write_dataset(pa.table({"value": [value]}), own_uri, mode="overwrite")
    advance_time(store, 2 * DAY_SECONDS)
    write_other_table(store)
    assert len(store.table("t").list_versions()) == 1
    assert len(store.get_vector_set("t", "v").rows.list_versions()) == 1
    assert lance.dataset(own_uri, version=1).to_table().to_pydict() == {"value": [1]}
    shutil.rmtree(own_uri)
    assert not find_missing_tables(store)


def test_retention_is_read_from_the_environment(store, monkeypatch):
    monkeypatch.setenv("PLACELENS_RETENTION_HOURS", "0")
    populate_store(store)
    assert len(store.table("t").list_versions()) == 1
    monkeypatch.setenv("PLACELENS_RETENTION_HOURS", "soon")
    with pytest.raises(PlacelensError, match=r"PLACELENS_RETENTION_HOURS.*'soon'"):
        store.table("t").delete_rows(pa.array(["a"]))
    assert store.table("t").count_rows() == 3


def get_failed_checks(store, **options):
    return {check.name: check.detail for check in placelens.doctor(store, **options).checks if not check.ok}


@pytest.mark.parametrize(
    ("directory", "has_markers"),
    [
        ("t.lance", True),
        ("t.lance", False),
        ("t.lance/_versions", True),
        ("vectors.t.v.lance", True),
        ("columns.t.derive-twice.lance", True),
        ("columns.t.derive-twice.lance", False),
    ],
)
def test_missing_table_is_an_error_until_it_is_reset(store, directory, has_markers):
    populate_store(store)
    shutil.rmtree(Path(store.uri, directory))
    if not has_markers:  # as in a store that an older release wrote
        shutil.rmtree(Path(store.uri, "tables"))
    store = placelens.open(store.uri)
    name = directory.partition("/")[0]
    for operation in (placelens.status, populate_store):
        with pytest.raises(PlacelensError, match=f"{name} are missing") as raised:
            operation(store)
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)
    assert name in get_failed_checks(store)["store"]

    assert "store" not in get_failed_checks(store, reset_missing=True)
    populate_store(store)
    assert placelens.scan(store, "t", "twice")["twice"].to_pylist() == [2, 4, 6]
    assert not get_failed_checks(store)


def test_missing_catalog_is_an_error(store):
    populate_store(store)
    shutil.rmtree(store.catalog.table.uri)
    with pytest.raises(PlacelensError, match=r"placelens\.lance are missing"):
        placelens.open(store.uri)


def test_kill_before_a_first_write_completes_is_no_error(store, monkeypatch):
    table = store.table("t", create=schemas.BASE_SCHEMA)
    store.create_vector_set("t", "v", dimensions=2, fingerprint="f", encoder=None)
    assert placelens.status(store.uri).tables[0].rows == 0

    def interrupt(root, name):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(table_files, "write_marker", interrupt)
        table.upsert_rows(pa.table({"id": ["a"]}))
    assert placelens.status(store.uri).tables[0].rows == 0
    advance_time(store, 0)
    write_other_table(store)
    assert table_files.has_marker(store.uri, "t")


def test_file_system_without_hard_links_is_named(store, monkeypatch, tmp_path):
    def refuse_link(source, destination):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse_link)
    assert "hard links" in get_failed_checks(store)["store"]
    with pytest.raises(PlacelensError, match="does not support hard links"):
        write_other_table(store)
    assert not list(tmp_path.iterdir())
