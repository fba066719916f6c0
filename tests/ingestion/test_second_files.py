"""A second or corrected file neither doubles, loses nor restores a row."""

import json
import zipfile
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import placelens
from placelens import PlacelensError
from placelens.store import schemas
from tests.ingestion.test_batches import write_files
from tests.ingestion.test_transactions import add_text, read_columns
from tests.photos import make_exif, read_rows_by_name, write_photo


def read_shops(store):
    return read_columns(store, key="shop")["shop"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("A,100\nB,200\n", "B,200\nC,12.5\n"),
        ("A,12.5\nB,200\n", "B,200\nC,100\n"),
        ("A,2019-03-22\nB,2019-03-23\n", "B,20190323\nC,20190324\n"),
        ("A,false\nB,true\n", "B,yes\nC,no\n"),
        ("A,100\nB,200\n", "B,200\nC,12B\n"),
    ],
)
@pytest.mark.parametrize("is_one_call", [False, True])
def test_row_without_id_is_shared_by_files_of_different_types(store, tmp_path, first, second, is_one_call):
    paths = [tmp_path / "1.csv", tmp_path / "2.csv"]
    for path, text in zip(paths, (first, second), strict=True):
        path.write_text("shop,value\n" + text)
    for source in [paths] if is_one_call else paths:
        placelens.add(store, source, table="t")
    assert read_shops(store) == ["A", "B", "C"]
    result = placelens.add(store, paths, table="t")
    assert (result.added, result.updated, result.notes) == (0, 0, [])


def test_correction_that_widens_a_column_replaces_only_its_row(store, tmp_path):
    add_text(store, tmp_path / "t.csv", "shop,cost\nA,1\nA,1\nB,3\n")
    result = add_text(store, tmp_path / "t.csv", "shop,cost\nA,1\nA,1\nA,1\nB,3.5\n")
    assert (result.added, read_columns(store, key="shop")["cost"]) == (2, [1, 1, 1, 3.5])


@pytest.mark.parametrize(("first", "second"), [("3", "3.5"), ("suppressed", "3")])
@pytest.mark.parametrize("replace", [False, True])
def test_forgotten_row_without_id_stays_out_after_a_type_change(store, tmp_path, first, second, replace):
    add_text(store, tmp_path / "t.csv", f"shop,cost\nA,100\nB,200\nC,{first}\n")
    placelens.forget(store, table="t", where="shop = 'B'")
    add_text(store, tmp_path / "t.csv", f"shop,cost\nA,100\nB,200\nC,{second}\n", replace=replace)
    assert read_shops(store) == ["A", "C"]


def test_file_that_gains_ids_is_refused_until_it_replaces_its_rows(store, tmp_path):
    add_text(store, tmp_path / "t.csv", "shop,cost\nA,1\nB,2\n")
    with pytest.raises(PlacelensError, match="none of their ids"):
        placelens.add(store, tmp_path / "t.csv", table="t", id="shop")
    placelens.add(store, tmp_path / "t.csv", table="t", id="shop", replace=True)
    assert read_columns(store)["id"] == ["A", "B"]


def add_sheet(store, path, name, shops):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"{name}.csv", "shop,kind\n" + "".join(f"{shop},cafe\n" for shop in shops))
    placelens.add(store, path, table="t", sheet=name)


def test_each_sheet_keeps_its_own_rows(store, tmp_path):
    add_sheet(store, tmp_path / "t.zip", "2019", "ABD")
    add_sheet(store, tmp_path / "t.zip", "2020", "BC")
    assert read_shops(store) == ["A", "B", "C", "D"]
    add_sheet(store, tmp_path / "t.zip", "2019", "A")
    assert read_shops(store) == ["A", "B", "C"]


def test_sheet_from_the_first_release_is_still_corrected(store, tmp_path):
    add_sheet(store, tmp_path / "t.zip", "2019", "ABC")
    placelens.add(store, tmp_path / "t.zip", table="t", replace=True)  # a key without the sheet
    for key in store.catalog.list_entries("sources/"):
        store.catalog.delete_entry(f"sources/{key}")
    for shops in ("AB", "A"):
        add_sheet(store, tmp_path / "t.zip", "2019", shops)
        assert read_shops(store) == list(shops)


def write_numbered_map(path, shops, id_format):
    if path.suffix == ".kml":
        placemarks = "".join(
            f'<Placemark id="{id_format.format(index)}"><name>{shop}</name>'
            "<Point><coordinates>1,2</coordinates></Point></Placemark>"
            for index, shop in enumerate(shops)
        )
        path.write_text(
            f'<kml xmlns="http://www.opengis.net/kml/2.2"><Document>{placemarks}</Document></kml>'
        )
    else:
        features = [
            {"type": "Feature", "id": id_format.format(index), "properties": {"Name": shop}, "geometry": None}
            for index, shop in enumerate(shops)
        ]
        path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


@pytest.mark.parametrize(
    ("suffix", "id_format"), [("geojson", "{}"), ("kml", "shops.{}"), ("kml", "ID_{:05}")]
)
def test_maps_that_number_their_features_do_not_overwrite_each_other(store, tmp_path, suffix, id_format):
    for shops in ("AB", "CD"):
        placelens.add(store, write_numbered_map(tmp_path / f"{shops}.{suffix}", shops, id_format), table="t")
    rows = read_columns(store, key="Name")
    assert rows["Name"] == ["A", "B", "C", "D"]
    assert rows["feature_id"] == [id_format.format(index) for index in (0, 1, 0, 1)]


def test_feature_numbers_that_the_first_release_stored_as_ids_still_match(store, tmp_path):
    stored_rows = pa.table({"id": ["0", "1"], "Name": ["A", "B"]})
    store.table("t", create=schemas.BASE_SCHEMA).upsert_rows(stored_rows)
    placelens.add(store, write_numbered_map(tmp_path / "t.geojson", "AC", "{}"), table="t")
    rows = read_columns(store)
    assert (rows["id"], rows["Name"]) == (["0", "1"], ["A", "C"])


def test_unlabelled_photo_that_is_named_like_a_footnote_is_preserved(store, tmp_path):
    write_files(tmp_path, ["real/1.jpg", "generated/2.jpg", "source.jpg"])
    text = "file,label\nreal/1.jpg,a\ngenerated/2.jpg,\nsource.jpg,\nSource: archive.jpg,\n"
    add_text(store, tmp_path / "photos.csv", text, "photos")
    assert set(read_rows_by_name(store)) == {"1.jpg", "2.jpg", "source.jpg"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2019032210", datetime(2019, 3, 22, 10)),
        ("201903221015", datetime(2019, 3, 22, 10, 15)),
        ("20190322101530", datetime(2019, 3, 22, 10, 15, 30)),
        ("1553249730", datetime(2019, 3, 22, 10, 15, 30)),
    ],
)
def test_time_without_separators_is_not_taken_for_unix_time(store, tmp_path, text, expected):
    add_text(store, tmp_path / "1.csv", "id,seen\na,2019-01-01\n")
    add_text(store, tmp_path / "2.csv", f"id,seen\nb,{text}\n")
    assert read_columns(store)["seen"][1] == expected


def read_latitudes(store):
    return {name: row["lat"] for name, row in read_rows_by_name(store).items()}


def test_position_that_its_manifest_empties_is_removed(store, tmp_path):
    write_photo(tmp_path / "tagged.jpg", 0, exif=make_exif())
    write_photo(tmp_path / "plain.jpg", 1)
    add_text(store, tmp_path / "m.csv", "file,lat,lon\ntagged.jpg,10,20\nplain.jpg,11,21\n", "photos")
    add_text(store, tmp_path / "m.csv", "file,lat,lon\ntagged.jpg,,\nplain.jpg,,\n", "photos")
    assert read_latitudes(store) == {"tagged.jpg": -1.5, "plain.jpg": None}
    assert not placelens.add(store, tmp_path / "m.csv").updated


@pytest.mark.parametrize("is_source_recorded", [True, False])
def test_empty_position_keeps_the_one_from_another_source(store, tmp_path, is_source_recorded):
    write_files(tmp_path, ["a.jpg"])
    add_text(store, tmp_path / "m.csv", "file,lat,lon\na.jpg,10,20\n", "photos")
    if not is_source_recorded:  # as after `collect`
        store.table("photos").drop_columns(["_source"])
    for _ in range(2):
        add_text(store, tmp_path / "labels.csv", "file,lat,lon,dish\na.jpg,,,pilau\n", "photos")
        assert read_latitudes(store) == {"a.jpg": 10}


def test_hint_for_numbers_stored_as_text_works_on_photos(store, tmp_path):
    write_files(tmp_path, ["a.jpg", "b.jpg"])
    add_text(store, tmp_path / "m.csv", "file,income\na.jpg,70\nb.jpg,unknown\n", "photos")
    with pytest.raises(PlacelensError, match=r"replace.columns\W+income"):
        placelens.scan(store, where="income > 8")
    add_text(
        store, tmp_path / "m.csv", "file,income\na.jpg,70\nb.jpg,5\n", "photos", replace_columns="income"
    )
    assert placelens.scan(store, where="income > 8")["income"].to_pylist() == [70]


def make_permits(seed, first_id=1):
    """Returns synthetic permits that are sorted by district, as an export may be."""
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "id": first_id + np.arange(60),
            "state": "WA",
            "district": np.sort(random.integers(1, 5, 60)),
            "kind": random.choice(["new", "repair", "demolition"], 60),
            "owner": [f"owner {number}" for number in random.choice(10**6, 60, replace=False)],
            "cost": random.integers(1, 10**5, 60),
        }
    )


def add_frame(store, path, frame, **options):
    return add_text(store, path, frame.to_csv(index=False), **options)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("interface", ["two calls", "one call", "memory"])
def test_unrelated_tables_that_number_their_rows_do_not_overwrite_each_other(
    store, tmp_path, seed, interface
):
    sources = [make_permits(seed, first_id=seed % 2), make_permits(10 + seed)[seed::2]]
    if interface != "memory":
        for name, frame in zip("ab", sources, strict=True):
            frame.to_csv(tmp_path / f"{name}.csv", index=False)
        sources = [tmp_path / "a.csv", tmp_path / "b.csv"]
    placelens.add(
        store, make_permits(20, first_id=1000) if interface == "one call" else sources[0], table="t"
    )
    before = read_columns(store)
    with pytest.raises(PlacelensError, match="numbers its rows"):
        placelens.add(store, sources if interface == "one call" else sources[1], table="t")
    assert read_columns(store) == before


@pytest.mark.parametrize(
    ("name", "edit", "options"),
    [
        ("b.csv", lambda frame: frame.assign(cost=frame["cost"] + 1, kind="other"), {}),
        ("b.csv", lambda frame: frame[["id", "cost"]][30:33].assign(cost=5), {}),
        ("b.csv", lambda frame: frame[["id", "cost"]].assign(cost=5), {"replace_columns": "cost"}),
        ("b.csv", lambda frame: make_permits(1), {"replace": True}),
        ("a.csv", lambda frame: make_permits(1), {}),
    ],
)
def test_corrected_table_that_numbers_its_rows_updates_them(store, tmp_path, name, edit, options):
    add_frame(store, tmp_path / "a.csv", make_permits(0))
    corrected = edit(make_permits(0))
    result = add_frame(store, tmp_path / name, corrected, **options)
    stored = read_columns(store)
    costs = dict(zip(stored["id"], stored["cost"], strict=True))
    assert result.updated == len(corrected)
    assert [costs[str(number)] for number in corrected["id"]] == corrected["cost"].tolist()


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize(
    "edit",
    [
        lambda frame: frame.assign(cost=frame["cost"].mask(frame.index == 7, 1)),
        lambda frame: frame.assign(owner=frame["owner"].mask(frame.index == 7, "corrected")),
        lambda frame: frame.assign(cost=frame["cost"] + 1, kind="other", inspected=True),
        lambda frame: frame.drop(columns="owner").rename(columns=str.upper),
    ],
)
def test_edited_forgotten_row_without_id_is_refused(store, tmp_path, edit, replace):
    permits = make_permits(0).drop(columns="id")
    add_frame(store, tmp_path / "t.csv", permits)
    placelens.forget(store, table="t", where=f"owner = '{permits['owner'][7]}'")
    with pytest.raises(PlacelensError, match="of a forgotten row, such as row 8"):
        add_frame(store, tmp_path / "t.csv", edit(permits), replace=replace)
    add_frame(store, tmp_path / "t.csv", edit(permits).drop(index=7), replace=True)
    assert len(read_columns(store)["id"]) == 59


def test_forgotten_row_without_id_excludes_no_other_row(store, tmp_path):
    permits = make_permits(0).drop(columns="id")
    add_frame(store, tmp_path / "t.csv", permits)
    placelens.forget(store, table="t", where=f"owner = '{permits['owner'][7]}'")
    assert add_frame(store, tmp_path / "other.csv", make_permits(1).drop(columns="id")).added == 60
    similar = pd.concat([permits, permits[7:8].assign(cost=1)])  # the forgotten row is still in the file
    assert add_frame(store, tmp_path / "t.csv", similar).added == 1


def test_forgotten_row_without_id_stays_out_when_its_file_gains_ids(store, tmp_path):
    permits = make_permits(0)
    add_frame(store, tmp_path / "t.csv", permits.drop(columns="id"))
    placelens.forget(store, table="t", where=f"owner = '{permits['owner'][7]}'")
    add_frame(store, tmp_path / "t.csv", permits, replace=True)
    assert set(read_columns(store)["owner"]) == set(permits["owner"].drop(index=7))
