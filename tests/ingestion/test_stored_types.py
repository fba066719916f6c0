"""A later file is parsed by the stored column's type, and never changes what a value means."""

from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import placelens
from placelens import PlacelensError
from tests.batches import set_batch_rows
from tests.ingestion.test_batches import write_manifest
from tests.ingestion.test_transactions import add_text, read_columns, read_store_files

LARGE = 2**53 + 1


def add_values(store, path, values):
    """Adds the column `value`: a list as CSV text, and an Arrow array as Parquet."""
    ids = [f"{path.name}{index}" for index in range(len(values))]
    if isinstance(values, pa.Array):
        pq.write_table(pa.table({"id": ids, "value": values}), path.with_suffix(".parquet"))
        return placelens.add(store, path.with_suffix(".parquet"), table="t")
    lines = [f"{row_id},{value}" for row_id, value in zip(ids, values, strict=True)]
    return placelens.add(store, write_manifest(path.with_suffix(".csv"), "id,value", lines), table="t")


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (["2016-03-22"], ["20190322"], [datetime(2016, 3, 22), datetime(2019, 3, 22)]),
        (["2016-03-22"], pa.array([20190322]), [datetime(2016, 3, 22), datetime(2019, 3, 22)]),
        (["2016-03-22"], ["NA"], [datetime(2016, 3, 22), None]),
        (
            ["2016-03-22"],
            pa.array(["2019-03-22T10:00+02:00"]),
            [datetime(2016, 3, 22), datetime(2019, 3, 22, 8)],
        ),
        (["A1"], ["1.50", "1e5", " 12 "], ["A1", "1.50", "1e5", "12"]),
        (["A1"], ["TRUE"], ["A1", "TRUE"]),
        (["A1"], ["01/02/03"], ["A1", "01/02/03"]),
        (["A1"], pa.array([datetime(2019, 3, 22)]), ["A1", "2019-03-22"]),
        (["007"], ["10"], ["007", "10"]),
        (["10"], ["007", "12B"], ["10", "007", "12B"]),
        (["true"], ["0", "1"], [True, False, True]),
        (["true"], ["N", "yes", "NA"], [True, False, True, None]),
        (["0", "1"], ["true"], [0, 1, 1]),
        (["1"], ["2.5"], [1.0, 2.5]),
        (["2.5"], ["1"], [2.5, 1.0]),
        (["1"], pa.array([str(LARGE), "n/a"]), [1, LARGE, None]),
        ([LARGE], pa.array([3.0]), [LARGE, 3]),
        ([""], ["5"], [None, 5]),
        (["NULL"], ["word"], [None, "word"]),
        ([LARGE, "1.5"], ["2"], [str(LARGE), "1.5", "2"]),
    ],
)
def test_later_values_keep_their_meaning(store, tmp_path, first, second, expected):
    add_values(store, tmp_path / "a", first)
    add_values(store, tmp_path / "b", second)
    assert repr(read_columns(store)["value"]) == repr(expected)
    assert add_values(store, tmp_path / "b", second).updated == 0


@pytest.mark.parametrize(
    ("first", "second", "quoted_value"),
    [
        (["20190322"], ["2016-03-22"], "2016-03-22"),
        (["20190322"], pa.array(["2016-03-22"]), "2016-03-22"),
        (["2016-03-22"], ["soon"], "soon"),
        (["2016-03-22"], ["true"], "true"),
        (["5"], ["6", "unknown"], "unknown"),
        (["5"], ["true"], "true"),
        (["1.50"], ["1.5a"], "1.5a"),
        (["true"], ["2"], "2"),
        (["0.5"], [LARGE], LARGE),
        ([LARGE], ["0.5"], LARGE),
        (["5"], pa.array([[1]]), "list"),
    ],
)
def test_value_that_the_stored_type_cannot_hold_is_refused(store, tmp_path, first, second, quoted_value):
    add_values(store, tmp_path / "a", first)
    before = read_store_files(store)
    with pytest.raises(PlacelensError, match=f"(?s)'value'.*{quoted_value}.*replace_columns"):
        add_values(store, tmp_path / "b", second)
    assert read_store_files(store) == before


def test_rows_without_ids_keep_their_identity_in_a_text_column(store, tmp_path):
    add_text(store, tmp_path / "a.csv", "code,count\n15,1\n")
    add_text(store, tmp_path / "b.csv", "code,count\nA1,1\n")
    assert placelens.add(store, tmp_path / "a.csv", table="t").skipped == 1
    for _ in range(2):
        add_text(store, tmp_path / "c.csv", "code,count\n1.5,1\n")
        add_text(store, tmp_path / "d.csv", "code,count\n1.50,1\n")
        assert read_columns(store, key="code")["code"] == ["1.5", "1.50", "15", "A1"]


def test_code_in_a_late_batch_keeps_the_spelling_of_earlier_ones(store, tmp_path, monkeypatch):
    set_batch_rows(monkeypatch, 3)
    add_text(store, tmp_path / "a.csv", "file,code\n0.jpg,5\n", "photos")
    codes = ["1.50"] * 8 + ["007"]
    lines = [f"{index}.jpg,{code}" for index, code in enumerate(codes, 1)]
    placelens.add(store, write_manifest(tmp_path / "b.csv", "file,code", lines))
    assert read_columns(store, "photos", "uri")["code"] == ["5", *codes]
