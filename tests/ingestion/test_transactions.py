"""A refused source changes nothing, and a corrected one replaces exactly what it added."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import placelens
from placelens import PlacelensError
from tests.batches import set_batch_rows
from tests.ingestion.test_batches import write_files, write_manifest
from tests.photos import read_vectors_by_id, write_photos


def read_store_files(store):
    return {path: path.read_bytes() for path in Path(store.uri).rglob("*") if path.is_file()}


def add_text(store, path, text, table="t", **options):
    path.write_text(text)
    return placelens.add(store, path, table=table, **options)


def read_columns(store, table="t", key="id"):
    return placelens.scan(store, table).sort_by(key).to_pydict()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,x\nq,1\nq,2\n", "second.csv. Rows 1 and 2"),
        ("id,x\nq,unknown\n", "'unknown'"),
        ("id,doubled\nq,1\n", "computes doubled"),
        ('id,x\nq,"1\n', "stray quote"),
    ],
)
def test_refused_second_file_writes_no_byte(store, tmp_path, text, message):
    add_text(store, tmp_path / "base.csv", "id,x\na,1\nb,2\n")
    placelens.derive(store, "t", "doubled", "x * 2")
    (tmp_path / "first.csv").write_text("id,x,extra\na,100.5,new\nc,3,new\n")
    (tmp_path / "second.csv").write_text(text)
    before = read_store_files(store)
    with pytest.raises(PlacelensError, match=message):
        placelens.add(store, [tmp_path / "first.csv", tmp_path / "second.csv"], table="t")
    assert read_store_files(store) == before


def test_later_file_of_one_call_sees_the_earlier_ones(store, tmp_path):
    write_files(tmp_path, ["a.jpg", "b.jpg"])
    paths = [
        write_manifest(tmp_path / "1.csv", "id,file,size", ["a,a.jpg,1", "b,b.jpg,2"]),
        write_manifest(tmp_path / "2.csv", "id,size,dish", ["b,2.5,pilau"]),
        write_manifest(tmp_path / "3.csv", "file,dish", ["a.jpg,ugali"]),
    ]
    placelens.add(store, [*paths, tmp_path / "a.jpg"])
    rows = read_columns(store, "photos")
    assert (rows["id"], rows["size"], rows["dish"]) == (["a", "b"], [1, 2.5], ["ugali", "pilau"])


def write_refused_manifest(directory, first_index):
    """Changes the stored photos' labels, adds a column, and contradicts itself in its last row."""
    lines = [f"{index:04}.jpg,changed,1" for index in range(first_index, 12)]
    return write_manifest(directory / "refused.csv", "file,dish,extra", [*lines, "0003.jpg,other,1"])


def test_error_in_last_batch_writes_no_byte(store, tmp_path, monkeypatch):
    set_batch_rows(monkeypatch, 3)
    write_photos(tmp_path, 12)
    placelens.add(store, write_manifest(tmp_path / "m.csv", "file,dish", ["0000.jpg,a", "0001.jpg,b"]))
    before = read_store_files(store)
    with pytest.raises(PlacelensError, match="Rows 4 and 13"):
        placelens.add(store, write_refused_manifest(tmp_path, 0))
    assert read_store_files(store) == before


def test_embed_removes_the_rows_of_a_refused_source(store, tmp_path, monkeypatch, tiny_encoder):
    set_batch_rows(monkeypatch, 3)
    write_photos(tmp_path, 12)
    with pytest.raises(PlacelensError, match="differ in dish"):
        placelens.embed(store, write_refused_manifest(tmp_path, 0), encoder=tiny_encoder)
    assert store.list_table_names() == []

    manifest = write_manifest(tmp_path / "m.csv", "file,dish", ["0000.jpg,a", "0001.jpg,b"])
    placelens.embed(store, manifest, encoder=tiny_encoder)
    rows = placelens.scan(store)
    vectors = read_vectors_by_id(store)
    with pytest.raises(PlacelensError, match="differ in dish"):
        placelens.embed(store, write_refused_manifest(tmp_path, 0))
    assert placelens.scan(store) == rows
    np.testing.assert_equal(read_vectors_by_id(store), vectors)


def test_exception_in_on_listed_cancels_the_call(store, tmp_path):
    def reject_ids(ids, column_types):
        raise PlacelensError(f"{ids.to_pylist()} {column_types['x']}")

    with pytest.raises(PlacelensError, match=r"\['a'\] int64"):
        add_text(store, tmp_path / "t.csv", "id,x\na,1\n", on_listed=reject_ids)
    assert read_store_files(store) == {}


def test_replace_replaces_rows_columns_and_types(store, tmp_path):
    add_text(store, tmp_path / "t.csv", "id,label,cost,code\na,x,1,1\nb,y,n.d.,2\nc,z,3,3\n")
    result = add_text(store, tmp_path / "t.csv", "id,cost,code\na,1,one\nb,2,two\n", replace=True)
    assert read_columns(store) == {"id": ["a", "b"], "cost": [1, 2], "code": ["one", "two"]}
    assert "label" in " ".join(result.notes)
    before = read_store_files(store)
    assert placelens.add(store, tmp_path / "t.csv", table="t", replace=True).skipped == 2
    assert read_store_files(store) == before


def test_replace_columns_retypes_and_removes_columns_of_photos(store, tmp_path):
    write_files(tmp_path, ["a.jpg"])
    add_text(store, tmp_path / "m.csv", "id,file,size,old,kept\na,a.jpg,n.d.,1,2\n", "photos")
    add_text(store, tmp_path / "m.csv", "id,size\na,5\n", "photos", replace_columns=["SIZE", "old", "uri"])
    (row,) = placelens.scan(store).to_pylist()
    assert (row["size"], row["kept"], row["uri"], "old" in row) == (5, 2, str(tmp_path / "a.jpg"), False)


@pytest.mark.parametrize("table", ["t", "photos"])
def test_rows_that_an_edited_file_lost_are_reported(store, tmp_path, table):
    write_files(tmp_path, ["a.jpg", "b.jpg", "c.jpg"])
    suffix = ".jpg" if table == "photos" else ""
    assert not add_text(store, tmp_path / "other.csv", f"id,file\nc,c{suffix}\n", table).notes
    assert not add_text(store, tmp_path / "t.csv", f"id,file\na,a{suffix}\nb,b{suffix}\n", table).notes
    (note,) = add_text(store, tmp_path / "t.csv", f"id,file\na,a{suffix}\n", table).notes
    assert "no longer has 1 rows" in note and "id b" in note
    assert read_columns(store, table)["id"] == ["a", "b", "c"]


@pytest.mark.parametrize("names", [("1.csv", "2.csv"), ("2.csv", "1.csv")])
def test_shared_row_leaves_with_its_last_file(store, tmp_path, names):
    for name in ("1.csv", "2.csv"):
        add_text(store, tmp_path / name, f"shop,kind\nAldi,grocer\nonly {name},cafe\n")
    for name, shared_shops in zip(names, (["Aldi"], []), strict=True):
        add_text(store, tmp_path / name, f"shop,kind\nonly {name},cafe\n")
        assert read_columns(store, key="shop")["shop"] == [*shared_shops, "only 1.csv", "only 2.csv"]


@pytest.mark.parametrize(("is_copy", "expected"), [(False, ["Aldi"]), (True, ["Aldi", "Boots"])])
def test_renamed_file_keeps_its_rows_and_a_copy_shares_them(store, tmp_path, is_copy, expected):
    text = "shop,kind\nAldi,grocer\nBoots,chemist\n"
    add_text(store, tmp_path / "old.csv", text)
    if not is_copy:
        (tmp_path / "old.csv").unlink()
    add_text(store, tmp_path / "new.csv", text)
    add_text(store, tmp_path / "new.csv", "shop,kind\nAldi,grocer\n")
    assert read_columns(store, key="shop")["shop"] == expected


def test_only_changed_vectors_are_written_and_count_as_updated(store, tmp_path):
    def import_vectors(ids, vectors):
        pq.write_table(pa.table({"id": list(ids), "vector": vectors}), tmp_path / "v.parquet")
        result = placelens.add(store, tmp_path / "v.parquet", vectors="v")
        return result.added, result.updated, result.skipped

    assert import_vectors("ab", [[1.0], [2.0]]) == (2, 0, 0)
    before = read_store_files(store)
    assert import_vectors("ab", [[1.0], [2.0]]) == (0, 0, 2)
    assert read_store_files(store) == before
    assert import_vectors("abc", [[1.0], [5.0], [3.0]]) == (1, 1, 1)
    values = {row_id: vector[0] for row_id, vector in read_vectors_by_id(store).items()}
    assert values == {"a": 1, "b": 5, "c": 3}
