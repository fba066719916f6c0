"""A read-only store returns current computed columns, and changes no file."""

import gc
import tempfile

import pyarrow as pa
import pytest
from pyarrow import fs

import placelens
from placelens import PlacelensError
from placelens.retrieval.read_cache import get_table_columns
from placelens.store import schemas
from placelens.store.read_only import ReadOnlyStore

READERS = {
    "scan": lambda store, column: placelens.scan(store, "t", column)[0],
    "cache": lambda store, column: get_table_columns(store, "t", [column]).read_column(column),
}


def list_files(store):
    filesystem, directory = store.resolve_path()
    files = filesystem.get_file_info(fs.FileSelector(directory, recursive=True))
    return {file.path: (file.size, file.mtime_ns) for file in files}


def set_value(store, row_id, n):
    store.table("t", create=schemas.BASE_SCHEMA).upsert_rows(pa.table({"id": [row_id], "n": [n]}))


def populate_store(store):
    set_value(store, "a", 1)
    placelens.derive(store, "t", "scaled", "2 * n")
    placelens.derive(store, "t", "shifted", "scaled + 1")


@pytest.mark.parametrize(
    ("location", "reader"),
    [("local", "scan"), ("local", "cache"), pytest.param("s3", "cache", marks=pytest.mark.slow)],
)
def test_stale_columns_are_refreshed_without_a_write(store, request, monkeypatch, location, reader):
    if location == "s3":
        store = placelens.open(f"{request.getfixturevalue('s3')}/store")
    populate_store(store)
    read_only_store = ReadOnlyStore(store.uri)

    def check_values(expected):
        files = list_files(store)
        with monkeypatch.context() as patch:
            patch.setenv("PLACELENS_RETENTION_HOURS", "0")
            assert sorted(READERS[reader](read_only_store, "shifted").to_pylist()) == expected
        assert list_files(store) == files

    check_values([3])
    set_value(store, "b", 2)
    check_values([3, 5])
    set_value(store, "a", 10)
    check_values([5, 21])
    placelens.derive(store, "t", "scaled", "3 * n")
    check_values([7, 31])
    placelens.derive(store, "t", "shifted", "scaled - 1")
    check_values([5, 29])
    set_value(store, "c", 0)
    check_values([-1, 5, 29])
    placelens.forget(store, table="t", where="id = 'a'")
    check_values([-1, 5])


def test_private_copies_are_deleted_once_superseded(store, tmp_path, monkeypatch):
    populate_store(store)
    set_value(store, "b", 2)
    directory = tmp_path / "temporary"
    directory.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    read_only_store = ReadOnlyStore(store.uri)
    placelens.scan(read_only_store, "t")
    assert [path.stat().st_mode & 0o777 for path in directory.iterdir()] == [0o700, 0o700]
    placelens.forget(store, table="t", where="id = 'b'")
    assert placelens.scan(read_only_store, "t")["shifted"].to_pylist() == [3]
    gc.collect()
    assert not list(directory.iterdir())


def test_writes_are_rejected(store):
    populate_store(store)
    files = list_files(store)
    read_only_store = ReadOnlyStore(store.uri)
    for write in (
        lambda: set_value(read_only_store, "b", 2),
        lambda: placelens.derive(read_only_store, "t", "scaled", "n"),
        lambda: placelens.derive(read_only_store, "t", "shifted", drop=True),
    ):
        with pytest.raises(PlacelensError, match="Cannot write"):
            write()
    assert list_files(store) == files
