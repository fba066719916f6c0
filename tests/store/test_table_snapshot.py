"""A snapshot's check for later commits, and the cache of its columns."""

import numpy as np
import pyarrow as pa
import pytest

from placelens.store import column_cache, schemas, table_snapshot
from placelens.store.column_cache import ColumnCache
from placelens.store.table_snapshot import TableSnapshot


@pytest.fixture
def table(store):
    table = store.table("photos", create=schemas.PHOTOS_SCHEMA)
    ids = [f"row-{number}" for number in range(200)]
    table.upsert_rows(pa.table({"id": ids, "number": range(200), "note": [None, "text"] * 100}))
    return table


@pytest.mark.parametrize("resolution_seconds", [0, 3600])
def test_commit_makes_a_snapshot_stale(table, monkeypatch, resolution_seconds):
    monkeypatch.setattr(table_snapshot, "_MTIME_RESOLUTION_SECONDS", resolution_seconds)
    snapshot = TableSnapshot(table)
    assert snapshot.is_current() and snapshot.is_current()
    table.upsert_rows(pa.table({"id": ["new"]}))
    assert not snapshot.is_current()


def test_commit_within_the_mtime_resolution_is_detected(table, monkeypatch):
    monkeypatch.setattr(TableSnapshot, "_get_directory_mtime", lambda _: 1)
    snapshot = TableSnapshot(table)
    assert snapshot.is_current()
    table.upsert_rows(pa.table({"id": ["new"]}))
    assert not snapshot.is_current()


@pytest.mark.parametrize("max_bytes", [0, 1 << 20])
def test_column_cache_returns_the_stored_rows_within_its_limit(table, monkeypatch, max_bytes):
    monkeypatch.setattr(column_cache, "MAX_CACHED_BYTES", max_bytes)
    snapshot = TableSnapshot(table)
    cache = ColumnCache(snapshot)
    numbers = snapshot.read_column("number").to_pylist()
    for row_indices in np.random.default_rng(0).integers(-1, 200, (60, 30)):
        assert cache.take_rows(row_indices, ["note", "number"]).to_pylist() == [
            {"note": None, "number": None}
            if index < 0
            else {"note": "text" if numbers[index] % 2 else None, "number": numbers[index]}
            for index in row_indices
        ]
    monkeypatch.delattr(TableSnapshot, "take_rows")
    if max_bytes:
        assert cache.take_rows(np.array([7]), ["number"])["number"].to_pylist() == [numbers[7]]
    else:
        with pytest.raises(AttributeError, match="take_rows"):
            cache.take_rows(np.array([7]), ["number"])
