"""A draft's changes appear in one version, and survive what other writers commit meanwhile."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from placelens.store import erase, schemas
from placelens.store.erase import purge_deleted_rows
from placelens.store.table_draft import TableDraft

NO_ROWS = np.empty(0, np.int64)


def get_types(table):
    return {field.name: field.type for field in table.schema}


def widen_column(table, name, data_type):
    def try_commit():
        types = get_types(table) | {name: data_type}
        with closing(TableDraft(table, table.create_dataset(), types)) as draft:
            draft.commit_version(NO_ROWS)

    table.retry_write(try_commit)


def list_files(table):
    return {path for path in Path(table.uri).rglob("*") if path.is_file()}


@pytest.fixture
def table(store):
    """Two fragments, with the row ids 0 and 1, and 2 and 3."""
    table = store.table("t", create=schemas.BASE_SCHEMA)
    table.upsert_rows(pa.table({"id": ["a", "b"], "n": [1, 2], "old": ["w", "x"]}))
    table.upsert_rows(pa.table({"id": ["c", "d"], "n": [3, 4], "old": ["y", "z"]}))
    return table


def find_row_ids(table, *ids):
    return table.find_rows("id", pa.array(ids))["_rowid"].to_numpy().astype(np.int64)


def negate_numbers(current):
    return pa.table({"n": -current["n"].to_numpy()}), {"n": np.ones(len(current), bool)}


@pytest.mark.parametrize("removed_ids", [["c"], ["c", "d"], ["a", "b", "c", "d"]])
def test_columns_cells_and_rows_change_in_one_version(table, removed_ids):
    version = table.version
    types = {"id": pa.string(), "n": pa.float64(), "tags": pa.list_(pa.string())}
    with closing(TableDraft(table, table.create_dataset(), types)) as draft:
        draft.append_rows(pa.table({"id": ["e"], "tags": [["new"]]}))
        draft.append_rows(pa.table({"id": ["f"], "n": [0.5]}))
        draft.update_rows(find_row_ids(table, "a", "d"), ["n"], negate_numbers)
        assert table.version == version
        row_ids = draft.commit_version(find_row_ids(table, *removed_ids))
    numbers = {"a": -1.0, "b": -2.0, "c": -3.0, "d": -4.0, "e": None, "f": 0.5}
    expected = [
        {"id": key, "n": number, "tags": ["new"] if key == "e" else None}
        for key, number in numbers.items()
        if key not in removed_ids
    ]
    assert table.version == version + 1 and table.read().sort_by("id").to_pylist() == expected
    assert table.read_rows(row_ids, ["id"])["id"].to_pylist() == ["e", "f"]
    table.open_dataset().validate()
    widen_column(table, "n", pa.string())  # also rewrites a fragment that has no row left
    widen_column(table, "n", pa.float64())
    purge_deleted_rows(table, lambda ids: True)
    assert table.read().sort_by("id").to_pylist() == expected
    assert not list(Path(table.uri).glob("_versions/d*"))


def test_uncommitted_draft_leaves_no_file(table):
    files = list_files(table)
    with closing(TableDraft(table, table.create_dataset(), get_types(table) | {"n": pa.float64()})) as draft:
        draft.append_rows(pa.table({"id": ["e"]}))
        draft.update_rows(find_row_ids(table, "a"), ["n"], negate_numbers)
    assert list_files(table) == files


def test_rebase_rewrites_only_the_fragment_that_another_writer_changed(table):
    updated_ids = []

    def record_and_negate(current):
        updated_ids.append(sorted(current["id"].to_pylist()))
        return negate_numbers(current)

    row_ids = find_row_ids(table, "a", "c")
    with closing(TableDraft(table, table.create_dataset(), get_types(table) | {"new": pa.int64()})) as draft:
        draft.update_rows(row_ids, ["id", "n"], record_and_negate)
        table.delete_rows(pa.array(["d"]))
        with pytest.raises(OSError, match=r"(?i)conflict"):
            draft.commit_version(NO_ROWS)
        assert draft.rebase_onto(table.create_dataset())
        draft.update_rows(row_ids, ["id", "n"], record_and_negate)
        draft.commit_version(NO_ROWS)
    assert updated_ids == [["a", "b", "c", "d"], ["c"]]
    assert table.read().sort_by("id")["n"].to_pylist() == [-1, -2, -3]
    assert len(list(Path(table.uri).glob("data/*"))) == 4


def test_rebase_fails_after_another_writer_adds_a_column(table):
    with closing(TableDraft(table, table.create_dataset(), get_types(table) | {"new": pa.int64()})) as draft:
        table.add_columns(pa.schema({"other": pa.string()}))
        assert not draft.rebase_onto(table.create_dataset())


def test_rebase_fails_after_a_purge_has_deleted_its_files(table, monkeypatch):
    monkeypatch.setattr(erase, "_WRITER_SECONDS", 0)
    with closing(TableDraft(table, table.create_dataset(), get_types(table))) as draft:
        draft.update_rows(find_row_ids(table, "a"), ["n"], negate_numbers)
        erase._remove_uncommitted_files(table, lambda ids: False)
        assert not draft.rebase_onto(table.create_dataset())
