"""Indexed lookups return what a scan returns, and indexes never outlive a forgotten id."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import placelens
from placelens.store import scalar_indexes, schemas
from placelens.store.erase import purge_deleted_rows
from placelens.store.fragments import UniqueAppender, update_columns

SPECIAL_IDS = ["it's", "a\\", 'x"y', "é", "", " ", "a`b", "%", "\n", "''", "\\'"]


@pytest.fixture(autouse=True)
def index_small_tables(monkeypatch):
    monkeypatch.setattr(scalar_indexes, "MIN_INDEXED_ROWS", 8)


def create_photos(store, ids):
    table = store.table("photos", create=schemas.PHOTOS_SCHEMA)
    UniqueAppender(table).append_rows(pa.table({"id": ids, "uri": [f"/{row_id}.jpg" for row_id in ids]}))
    table.compact_fragments()
    assert sorted(scalar_indexes.list_indexed_columns(table.open_dataset())) == ["id", "uri"]
    return table


@pytest.mark.parametrize("seed", range(3))
def test_indexed_lookups_match_a_dict_after_any_writes(store, seed):
    random = np.random.default_rng(seed)
    all_ids = SPECIAL_IDS + [str(number) for number in range(60)]
    table = create_photos(store, all_ids[:30])
    expected = {row_id: f"/{row_id}.jpg" for row_id in all_ids[:30]}
    all_uris = set(expected.values())
    for step in range(20):
        uris = {all_ids[index]: f"/{step}/{index}" for index in random.choice(len(all_ids), 9)}
        all_uris.update(uris.values())
        operation = random.choice(["upsert", "append", "update", "delete", "purge"])
        if operation in ("upsert", "append"):
            uris = {key: uri for key, uri in uris.items() if operation == "upsert" or key not in expected}
            write = table.upsert_rows if operation == "upsert" else UniqueAppender(table).append_rows
            write(pa.table({"id": list(uris), "uri": list(uris.values())}))
            expected |= uris
        elif operation == "update":
            rows = table.find_rows("id", pa.array(list(uris)))
            moved = {row_id: uris[row_id] for row_id in rows["id"].to_pylist()}
            changes = pa.table({"_rowid": rows["_rowid"], "uri": pa.array(moved.values(), pa.string())})
            update_columns(table, rows["_rowid"].to_numpy(), ["uri"], lambda _, changes=changes: changes)
            expected |= moved
        else:
            table.delete_rows(pa.array(list(uris)))
            expected = {row_id: uri for row_id, uri in expected.items() if row_id not in uris}
            if operation == "purge":
                purge_deleted_rows(table, lambda ids: False)
        table.compact_fragments()
        by_id = table.read(["id", "uri"], keys=pa.array([*all_ids, None]))
        assert by_id.equals(table.read(["id", "uri"]))
        assert sorted(zip(*by_id.to_pydict().values(), strict=True)) == sorted(expected.items())
        by_uri = table.find_rows("uri", pa.array(sorted(all_uris)), ["id"])
        assert sorted(by_uri["id"].to_pylist()) == sorted(expected)


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("id = '3'", ["3"]),
        ("'it''s' = ID", ["it's"]),
        ("id IN ('4', '3', 'absent') AND uri != '/4.jpg'", ["3"]),
        ("id = '1' OR (id = '2' AND true)", ["1", "2"]),
    ],
)
def test_filter_on_id_does_not_scan(store, monkeypatch, where, expected):
    create_photos(store, SPECIAL_IDS + list("0123456789"))
    placelens.derive(store, "photos", "size", "length(id)")
    monkeypatch.delattr(scalar_indexes, "_find_row_indices")
    read_keys = []
    find_rows = scalar_indexes.find_rows
    monkeypatch.setattr(scalar_indexes, "find_rows", lambda *args: read_keys.append(args) or find_rows(*args))
    rows = placelens.scan(store, "photos", ["id", "size"], where).to_pylist()
    assert rows == [{"id": row_id, "size": len(row_id)} for row_id in expected]
    assert len(read_keys) == 2


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("id = '1' OR uri = '/2.jpg'", "12"),
        ("NOT id IN ('0', '1')", "23456789"),
        ("id IN ('1', 1 + 1)", "12"),
    ],
)
def test_filter_that_does_not_list_all_ids_reads_every_row(store, where, expected):
    create_photos(store, list("0123456789"))
    assert placelens.scan(store, "photos", "id", where)["id"].to_pylist() == list(expected)


def test_table_works_after_its_index_files_are_lost(store):
    table = create_photos(store, list("0123456789"))
    shutil.rmtree(Path(table.uri, "_indices"))
    assert table.read(["uri"], keys=pa.array(["3"]))["uri"].to_pylist() == ["/3.jpg"]
    table.upsert_rows(pa.table({"id": ["3"], "uri": ["/moved.jpg"]}))
    assert table.find_rows("uri", pa.array(["/3.jpg", "/moved.jpg"]), ["id"])["id"].to_pylist() == ["3"]


def find_files_containing(store, text):
    paths = (path for path in Path(store.uri).rglob("*") if path.is_file())
    return [path for path in paths if text.encode() in path.read_bytes()]


@pytest.mark.parametrize("overlaps_index_build", [False, True])
def test_forget_erases_ids_from_index_files(store, monkeypatch, overlaps_index_build):
    secret = "zz-secret-owner"
    table = create_photos(store, [secret, *"0123456789"])
    placelens.derive(store, "photos", "size", "length(id)")
    assert any("_indices" in path.parts for path in find_files_containing(store, secret))

    def build_index_after_forget(dataset, column):
        monkeypatch.setattr(scalar_indexes, "update_index", update_index)
        index = dataset.create_index_uncommitted(column, "BTREE", name="late", fragment_ids=[0])
        directory = Path(table.uri, "_indices", index.uuid)
        contents = {path: path.read_bytes() for path in directory.iterdir()}
        placelens.forget(store, where=f"id = '{secret}'")
        directory.mkdir(parents=True, exist_ok=True)
        for path, content in contents.items():  # as if the files had been written after `forget` finished
            path.write_bytes(content)
        return True

    if overlaps_index_build:
        update_index = scalar_indexes.update_index
        monkeypatch.setattr(scalar_indexes, "update_index", build_index_after_forget)
        table.update_indexes()
    else:
        placelens.forget(store, where=f"id = '{secret}'")
        assert "id" in scalar_indexes.list_indexed_columns(table.open_dataset())
    assert find_files_containing(store, secret) == []
    assert table.read(["id"], keys=pa.array([secret, "3"]))["id"].to_pylist() == ["3"]
