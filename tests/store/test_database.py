import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lancedb
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import placelens
from placelens import PlacelensError
from placelens.store import schemas
from placelens.store.removal import drop_vector_set
from tests.store.test_table_draft import widen_column


def populate_store(store):
    table = store.table("photos", create=schemas.PHOTOS_SCHEMA)
    table.upsert_rows(pa.table({"id": ["007", "7", "x"], "Dish name": ["it's", "ugali", None]}))
    vectors = store.create_vector_set("photos", "a:b/c@d", dimensions=2, fingerprint="f", encoder=None)
    vectors.write(pa.array(["007", "7"]), np.array([[1, 2], [3, 4]], np.float32))
    return vectors


@given(
    st.lists(
        st.tuples(st.booleans(), st.dictionaries(st.text("ab'`é 0", max_size=2), st.integers(0, 9))),
        max_size=6,
    )
)
def test_table_upserts_and_deletes_match_a_dict(steps):
    with tempfile.TemporaryDirectory() as directory:
        table = placelens.open(directory).table("t", create=schemas.BASE_SCHEMA)
        expected = {}
        for delete, entries in steps:
            keys = pa.array(list(entries), pa.string())
            if delete:
                table.delete_rows(keys)
                expected = {key: value for key, value in expected.items() if key not in entries}
            else:
                table.upsert_rows(pa.table({"id": keys, "n": pa.array(entries.values(), pa.int64())}))
                expected |= entries
        assert sorted((row["id"], row["n"]) for row in table.read().to_pylist()) == sorted(expected.items())


def test_concurrent_upserts_store_unique_ids(store):
    def write_rows(number):
        table = placelens.open(store.uri).table("t", create=schemas.BASE_SCHEMA)
        for start in range(0, 50, 10):
            table.upsert_rows(
                pa.table({"id": [str(n) for n in range(start, start + 20)], f"by{number}": [1] * 20})
            )

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_rows, range(4)))
    rows = store.scan_table("t")
    assert sorted(map(int, rows["id"].to_pylist())) == list(range(60))
    assert [rows[f"by{number}"].null_count for number in range(4)] == [0] * 4


def test_compaction_keeps_rows_and_bounds_fragments(store):
    table = store.table("t", create=schemas.BASE_SCHEMA)
    for number in range(70):
        table.upsert_rows(pa.table({"id": [str(number)]}))
        table.compact_fragments()
    assert table.count_rows() == 70
    assert len(table.open_dataset().get_fragments()) <= 33


def test_moved_store_opens_in_placelens_and_lancedb(store, tmp_path):
    name = populate_store(store).rows.name
    moved = placelens.open(shutil.move(store.uri, tmp_path / "a new home é"))
    assert moved.get_vector_set("photos").read()[1].tolist() == [[1, 2], [3, 4]]
    assert lancedb.connect(moved.uri).open_table(name).search([3, 4]).limit(1).to_list()[0]["id"] == "7"


def test_open_raises_on_newer_format_version(store):
    populate_store(store)
    assert placelens.status(store).format_version == 1
    dataset = store.table("photos").open_dataset()
    assert (dataset.data_storage_version, dataset.has_stable_row_ids) == ("2.2", True)
    store.catalog.put_entry("format", 2)
    with pytest.raises(PlacelensError, match="Upgrade placelens"):
        placelens.open(store.uri)


def test_reading_a_missing_store_creates_no_files(store, tmp_path):
    assert placelens.status(store).tables == []
    with pytest.raises(PlacelensError, match="no store at"):
        placelens.scan(store)
    assert not list(tmp_path.iterdir())


def test_filters_match_columns_in_any_case_and_keep_ids_as_text(store):
    populate_store(store)
    assert placelens.scan(store, where="\"dish NAME\" = 'it''s'")["id"].to_pylist() == ["007"]
    assert placelens.scan(store, where="id = '7'")["id"].to_pylist() == ["7"]


@pytest.mark.parametrize("where", ["true; drop table photos", "id in (from read_text('{file}'))", "nope = 1"])
def test_scan_raises_on_invalid_filter(store, tmp_path, where):
    populate_store(store)
    file = tmp_path / "file.txt"
    file.write_text("7")
    with pytest.raises(PlacelensError, match="Cannot filter"):
        placelens.scan(store, where=where.format(file=file))


@pytest.mark.parametrize("value", [np.nan, np.inf, 70_000])
@pytest.mark.filterwarnings("ignore:overflow")
def test_write_rejects_non_finite_vectors(store, value):
    vectors = populate_store(store)
    with pytest.raises(ValueError, match="finite"):
        vectors.write(pa.array(["x"]), np.array([[1, value]], np.float32))
    assert vectors.rows.count_rows() == 2


def test_recreated_vector_set_has_a_higher_version(store):
    store.table("photos", create=schemas.PHOTOS_SCHEMA).upsert_rows(pa.table({"id": ["x"]}))
    old = store.create_vector_set("photos", "v", dimensions=2, fingerprint="a", encoder=None)
    old.write(pa.array(["x"]), np.ones((1, 2)))
    version = old.rows.version
    drop_vector_set(store, old)
    assert not store.list_vector_sets("photos") and not list(Path(old.rows.uri).glob("data/*"))
    new = store.create_vector_set("photos", "v", dimensions=3, fingerprint="b", encoder=None)
    new.write(pa.array(["x"]), np.ones((1, 3)))
    assert new.read()[1].shape == (1, 3) and new.rows.version > version


@pytest.mark.parametrize(("data_type", "expected"), [(pa.string(), ["1", "3"]), (pa.float64(), [1.0, 3.0])])
def test_widen_column_is_one_commit_that_keeps_the_other_columns(store, data_type, expected):
    table = store.table("t", create=schemas.BASE_SCHEMA)
    nested = {
        "dropped": [0, 0],
        "tags": [["x"], []],
        "point": [{"x": 1, "y": [2]}, None],
        "n": [1, 2],
        "pair": pa.array([[1, 2], [3, 4]], pa.list_(pa.float32(), 2)),
        "labels": pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int64())),
    }
    table.upsert_rows(pa.table({"id": ["a", "b"], **nested}))
    table.upsert_rows(pa.table({"id": ["c"], "n": [3], "late": [True]}))
    table.delete_rows(pa.array(["b"]))
    table.drop_columns(["dropped"])
    before = table.read()
    version = table.version
    widen_column(table, "n", data_type)
    after = table.read()
    assert table.version == version + 1
    assert after["n"].to_pylist() == expected and after.column_names == before.column_names
    assert after.drop_columns("n").equals(before.drop_columns("n"), check_metadata=True)
    table.upsert_rows(after)
    assert table.read().sort_by("id").equals(after)


def test_widen_column_keeps_a_concurrently_inserted_row(store, monkeypatch):
    table = store.table("t", create=schemas.BASE_SCHEMA)
    table.upsert_rows(pa.table({"id": ["a"], "n": [1]}))
    stale_datasets = [table.open_dataset()]
    table.upsert_rows(pa.table({"id": ["b"], "n": [2]}))
    monkeypatch.setattr(
        table, "create_dataset", lambda: stale_datasets.pop() if stale_datasets else table.open_dataset()
    )
    widen_column(table, "n", pa.string())
    assert table.read().to_pydict() == {"id": ["a", "b"], "n": ["1", "2"]}
