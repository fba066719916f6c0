import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from placelens.store import Table, erase, key_index, schemas
from placelens.store.fragments import FragmentWriter, UniqueAppender, delete_fragments, update_columns
from placelens.store.key_index import KeyIndex
from placelens.store.table import ROW_ID
from placelens.utils.arrays import to_mask

SCHEMA = pa.schema([schemas.ID_FIELD, ("value", pa.int64())])


def make_rows(keys, value=0):
    return pa.table([[str(key) for key in keys], [value] * len(keys)], schema=SCHEMA)


def read_values(table):
    rows = table.read()
    values = dict(zip(rows["id"].to_pylist(), rows["value"].to_pylist(), strict=True))
    assert len(values) == len(rows), "a key is stored twice"
    return values


def exclude_nothing(keys):
    return np.zeros(len(keys), bool)


def list_data_files(table):
    return {path.name for path in Path(table.uri, "data").iterdir()}


@pytest.fixture
def table(tmp_path):
    return Table(str(tmp_path), "rows", SCHEMA)


@given(st.lists(st.lists(st.integers(0, 60), unique=True), max_size=5), st.sampled_from([0, 62]))
def test_key_index_matches_a_dict_even_when_hashes_collide(tmp_path_factory, batches, discarded_bits):
    table = Table(str(tmp_path_factory.mktemp("store")), "rows", SCHEMA)
    hash_keys = key_index.hash_keys
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(key_index, "hash_keys", lambda keys: hash_keys(keys) << discarded_bits)
        index = KeyIndex(table, "id")
        expected = {}
        for value, keys in enumerate(batches):
            rows = make_rows([key for key in keys if str(key) not in expected], value)
            index.add_keys(rows["id"], UniqueAppender(table).append_rows(rows))
            expected |= dict.fromkeys(rows["id"].to_pylist(), value)
        table.delete_rows(pa.array(["0", "7"]))
        queries = [None, *map(str, range(62)), "3"]
        for searched in (index, KeyIndex.from_table(table, "id")):
            actual = searched.find_rows(pa.array(queries), ("value",))["value"].to_pylist()
            assert actual == [None if key in ("0", "7") else expected.get(key) for key in queries]


def test_append_rows_keeps_rows_that_another_writer_inserted(table):
    table.upsert_rows(make_rows("a"))
    appender = UniqueAppender(table)
    table.upsert_rows(make_rows("bc", 1))
    table._merge_fragments(100)
    row_ids = appender.append_rows(make_rows("dcx", 2).append_column("extra", [[True] * 3]))
    assert read_values(table) == {"a": 0, "b": 1, "c": 1, "d": 2, "x": 2}
    assert table.read_rows(row_ids, ["id"])["id"].to_pylist() == ["d", "c", "x"]


def test_commit_fragments_replaces_rows_inserted_at_any_time_since_the_snapshot(table):
    appender = UniqueAppender(table)
    writer = FragmentWriter(table)
    table.upsert_rows(make_rows("abc", 1))
    table.upsert_rows(make_rows("e", 1))
    appender.commit_fragments(writer.write_fragments(make_rows("ad", 2)), exclude_nothing)
    appender.commit_fragments(writer.write_fragments(make_rows("be", 3)), exclude_nothing)
    assert read_values(table) == {"a": 2, "b": 3, "c": 1, "d": 2, "e": 3}
    table.open_dataset().validate()


@pytest.mark.parametrize("other_writer", ["upsert", "appender", "overwrite"])
def test_commit_fragments_detects_a_write_between_its_check_and_its_commit(table, other_writer, monkeypatch):
    table.upsert_rows(make_rows("z"))
    appender = UniqueAppender(table)
    fragments = FragmentWriter(table).write_fragments(make_rows("ab", 2))
    commit = lance.LanceDataset.commit

    def commit_after_other_writer(*arguments, **options):
        monkeypatch.undo()
        writers = {
            "upsert": table.upsert_rows,
            "appender": UniqueAppender(table).append_rows,
            "overwrite": table.replace_rows,
        }
        writers[other_writer](make_rows("bcz" if other_writer == "overwrite" else "bc"))
        return commit(*arguments, **options)

    monkeypatch.setattr(lance.LanceDataset, "commit", commit_after_other_writer)
    appender.commit_fragments(fragments, exclude_nothing)
    assert read_values(table) == {"a": 2, "b": 2, "c": 0, "z": 0}


def test_concurrent_appenders_and_upserts_store_unique_keys(table):
    table.upsert_rows(make_rows("a"))
    appenders = [UniqueAppender(table) for _ in range(3)]

    def write_keys(seed):
        for keys in np.random.default_rng(seed).permutation(120).reshape(8, -1):
            rows = make_rows(keys, seed)
            if seed == 0:
                appenders[0].append_rows(rows)
            elif seed == 3:
                table.upsert_rows(rows)
            else:
                appenders[seed].commit_fragments(FragmentWriter(table).write_fragments(rows), exclude_nothing)
            table.compact_fragments()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_keys, range(4)))
    assert set(read_values(table)) == {"a", *map(str, range(120))}


def test_excluded_keys_reach_no_file_and_deleted_files_are_reported(table):
    writer = FragmentWriter(table)
    fragments = [writer.write_fragments(make_rows(keys))[0] for keys in ("ab", "cd", "e", "fg")]
    delete_fragments(table, fragments[3:])
    missing = UniqueAppender(table).commit_fragments(
        fragments, lambda keys: to_mask(pc.is_in(keys, pa.array(["c", "e", "g"])))
    )
    assert missing.to_pylist() == ["f"]
    assert set(read_values(table)) == set("abd")
    assert list_data_files(table) == {
        part.data_files()[0].path for part in table.open_dataset().get_fragments()
    }


def test_erasing_a_file_that_is_about_to_be_committed_leaves_the_table_readable(table, monkeypatch):
    monkeypatch.setattr(erase, "_WRITER_SECONDS", 0)
    table.upsert_rows(make_rows("z"))
    appender = UniqueAppender(table)
    forgotten = []
    fragments = FragmentWriter(table).write_fragments(make_rows("ab"))
    commit = lance.LanceDataset.commit

    def commit_after_forget(*arguments, **options):
        monkeypatch.setattr(lance.LanceDataset, "commit", commit)
        forgotten.append("b")
        erase.purge_deleted_rows(table, lambda keys: "b" in keys.to_pylist())
        return commit(*arguments, **options)

    monkeypatch.setattr(lance.LanceDataset, "commit", commit_after_forget)
    missing = appender.commit_fragments(fragments, lambda keys: np.isin(keys.to_pylist(), forgotten))
    assert (missing.to_pylist(), read_values(table)) == (["a"], {"z": 0})


@pytest.mark.parametrize(
    ("step", "purge_count"), [("commit", 1), ("update_columns", 1), ("update_columns", 2)]
)
def test_erasure_during_a_slow_column_update_keeps_the_update(table, monkeypatch, step, purge_count):
    monkeypatch.setattr(erase, "_WRITER_SECONDS", 0)
    row_ids = UniqueAppender(table).append_rows(make_rows("ab"))
    owner = lance.LanceDataset if step == "commit" else lance.LanceFragment
    run_step = getattr(owner, step)

    def run_step_with_purge(*arguments, **options):
        monkeypatch.undo()
        monkeypatch.setattr(erase, "_WRITER_SECONDS", 0)
        result = None if step == "commit" else run_step(*arguments, **options)
        for _ in range(purge_count):
            erase.purge_deleted_rows(table, lambda keys: False)
            table.upsert_rows(make_rows("c"))
        return result or run_step(*arguments, **options)

    monkeypatch.setattr(owner, step, run_step_with_purge)
    update_columns(table, row_ids[:1], ["value"], lambda rows: rows.set_column(1, "value", pa.array([7])))
    assert read_values(table) == {"a": 7, "b": 0, "c": 0}


@pytest.mark.parametrize("keys", ["", "ab"])
def test_erasing_an_orphan_file_keeps_rows_row_ids_and_metadata(table, monkeypatch, keys):
    monkeypatch.setattr(erase, "_WRITER_SECONDS", 0)
    table.replace_rows(make_rows(keys).replace_schema_metadata({"definition": "kept"}))
    columns = ["id", "value", ROW_ID, "_row_created_at_version"]
    expected_rows = table.open_dataset().to_table(columns=columns)
    expected_schema = table.schema
    (orphan,) = FragmentWriter(table).write_fragments(make_rows("z"))
    erase.purge_deleted_rows(table, lambda ids: True)
    assert orphan.file_name not in list_data_files(table)
    assert table.open_dataset().to_table(columns=columns) == expected_rows
    assert table.schema.equals(expected_schema, check_metadata=True)


def test_orphan_files_are_removed_after_a_week(table):
    table.upsert_rows(make_rows("a"))
    committed = list_data_files(table)
    recent, old = (FragmentWriter(table).write_fragments(make_rows(key))[0] for key in "bc")
    partly_written = Path(table.uri, "data", ".tmpAbC123")
    partly_written.write_bytes(b"partial")
    for path in (partly_written, Path(table.uri, "data", old.file_name)):
        os.utime(path, (time.time() - 8 * 86_400,) * 2)
    table.drop_old_versions()
    assert list_data_files(table) == committed | {recent.file_name}


def test_update_columns_keeps_row_order_and_a_concurrent_change(table):
    row_ids = np.concatenate([UniqueAppender(table).append_rows(make_rows(keys)) for keys in ("abc", "de")])
    table.delete_rows(pa.array(["e"]))
    concurrent_writes = [
        lambda: table.upsert_rows(make_rows("d", 10)),
        lambda: table.delete_rows(pa.array(["b"])),
    ]

    def increment_values(rows):
        if concurrent_writes:
            concurrent_writes.pop()()
        return pa.table({ROW_ID: rows[ROW_ID], "value": pc.add(rows["value"], 1)}).drop_null()

    update_columns(table, row_ids[[4, 3, 0]], ["value"], increment_values)
    assert list(read_values(table).items()) == [("a", 1), ("c", 0), ("d", 11)]


def test_read_rows_scans_dense_fragments_and_takes_the_other_rows(tmp_path):
    table = Table(str(tmp_path), "rows", schemas.BASE_SCHEMA)
    UniqueAppender(table).append_rows(pa.table({"id": pa.array(np.arange(70_000)).cast(pa.string())}))
    table.delete_rows(pa.array(["5"]))
    for row_ids in (np.arange(100, 40_000), np.r_[69_999, 20_000:0:-1, 7]):
        expected = [None if row_id == 5 else str(row_id) for row_id in row_ids]
        assert table.read_rows(row_ids, ["id"])["id"].to_pylist() == expected
