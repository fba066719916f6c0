"""`search` by a filter or a sort column alone, on a table that has no vectors."""

import json
import re

import numpy as np
import pytest

import placelens
from placelens import PlacelensError
from placelens.cli import main
from tests.photos import write_photo
from tests.training.synthetic_stores import make_ids, put_rows


@pytest.fixture
def rows(store, tmp_path):
    values = [np.nan, None, *np.random.default_rng(0).integers(0, 20, 58).astype(float)]
    put_rows(
        store,
        make_ids(60),
        uri=[str(write_photo(tmp_path / "photo.jpg", 0))] * 60,
        score=values,
        kind=["<b>", "b"] * 30,
        price=[str(5 * index) for index in range(60)],
        tags=[["a"]] * 60,
        lat=np.arange(60.0),
        lon=np.zeros(60),
    )
    return placelens.scan(store).to_pandas()


def test_filter_returns_a_reproducible_sample_of_its_rows(store, rows):
    expected_ids = rows["id"][(rows["kind"] == "b") & (rows["lat"] <= 40)].tolist()
    options = {"where": "kind = 'b'", "bbox": (-1, 0, 1, 40)}
    sample = placelens.search(store, **options)
    assert sample.column_names == list(rows) and len(set(sample["id"].to_pylist()) & set(expected_ids)) == 10
    assert sample["id"].to_pylist() != expected_ids[:10]
    assert placelens.search(store, columns=[], **options) == sample.select(["id"])
    assert sorted(placelens.search(store, k=100, **options)["id"].to_pylist()) == expected_ids


@pytest.mark.parametrize("descending", [False, True])
def test_order_by_matches_pandas_with_missing_values_last(store, rows, descending):
    placelens.derive(store, "photos", "negated", "-score")
    put_rows(store, ["p000030"], score=[100.0])  # the derived column is now stale
    actual = placelens.search(store, order_by="NEGATED", descending=descending, k=60, columns="score")
    rows.loc[30, "score"] = 100
    np.testing.assert_array_equal(actual["score"], rows["score"].sort_values(ascending=descending))


def test_command_writes_the_contact_sheet(store, rows, tmp_path, capsys):
    sheet = tmp_path / "sheet.html"
    arguments = ["search", "--where", "kind = '<b>'", "--order-by", "lat", "--descending", "-k", "3"]
    with pytest.raises(SystemExit):
        main([*arguments, "--out", str(sheet), "--store", store.uri, "--json"])
    assert [row["lat"] for row in json.loads(capsys.readouterr().out)] == [58, 56, 54]
    page = sheet.read_text()
    assert re.findall(r"\d\.  (\d+)<small>", page) == ["58", "56", "54"]
    assert page.count("<img") == 3 and "(3 of 30 shown)" in page and "<b>" not in page
    assert len(placelens.search(store, where="false", order_by="lat", out=tmp_path / "empty.png")) == 0
    assert len(placelens.search(store, where="false", out=sheet)) == 0 and "none found" in sheet.read_text()


def test_invalid_options_raise(store, rows):
    for options, message in [
        ({"order_by": "colour"}, "no column 'colour'"),
        ({"order_by": "price"}, "alphabetically"),
        ({"order_by": "tags"}, "holds list"),
        ({"order_by": "lat", "id": "p000000"}, "orders its rows by score"),
        ({"where": "true", "descending": True}, "needs `order_by`"),
    ]:
        with pytest.raises(PlacelensError, match=message):
            placelens.search(store, **options)
