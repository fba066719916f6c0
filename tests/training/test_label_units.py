"""Tests that folds respect the unit at which a label was assigned, on a synthetic 6 x 6 grid of tracts."""

import numpy as np
import pyarrow as pa
import pytest
import shapely

import placelens
from placelens import PlacelensError
from placelens.store.runs import open_run
from placelens.training.chaining import make_upstream_job_factory
from placelens.training.run_record import read_run_record
from tests.training.prepared_tasks import prepare
from tests.training.synthetic_stores import has_one_fold_per_key, make_ids, put_embedded_rows, put_rows

RNG = np.random.default_rng(0)
TRACT = RNG.permutation(np.arange(360) % 36)
COUNTY = np.arange(36) // 3
VECTORS = RNG.normal(size=(360, 4))
FLAGS = RNG.permutation(36) % 2
COORDINATES = {
    "lat": (TRACT // 6 + RNG.uniform(0.05, 0.95, 360)) / 100,
    "lon": (TRACT % 6 + RNG.uniform(0.05, 0.95, 360)) / 100,
}
DISH = np.array(["pie", "cake", "ribs", "stew", "soup", "tart"])[np.arange(360) % 6]


def assert_split_by(prepared, keys, name, source):
    unit = prepared.record.label_unit
    assert (unit.name, unit.source, unit.count) == (name, source, len(set(keys)))
    assert has_one_fold_per_key(keys, prepared.split.fold_indices)
    assert has_one_fold_per_key(keys, prepared.split.groups)  # which validation and intervals use
    assert has_one_fold_per_key(keys, prepared.split.leakage_groups)


@pytest.fixture
def joined_store(store):
    put_embedded_rows(
        store, VECTORS, key=TRACT, noise=np.random.default_rng(1).normal(size=360), **COORDINATES
    )
    put_rows(
        store, make_ids(36), "atlas", key=np.arange(36), flag=FLAGS, income=FLAGS * 9 + np.arange(36) / 7
    )
    placelens.join(store, "photos", "atlas", on="key")
    return store


@pytest.mark.parametrize("split", ["auto", "kfold", "holdout"])
def test_joined_label_is_split_by_the_join_key(joined_store, split):
    assert_split_by(prepare(joined_store, "flag", split=split), TRACT, "key", "join")


@pytest.mark.parametrize("expression", ["income > 6", "income + noise"])
def test_derived_label_is_split_by_the_join_key_of_its_input(joined_store, expression):
    placelens.derive(joined_store, "photos", "y", expression)
    assert_split_by(prepare(joined_store, split="kfold"), TRACT, "key", "join")


def test_label_that_barely_depends_on_a_joined_column_has_no_unit(joined_store):
    placelens.derive(joined_store, "photos", "y", "CASE WHEN income >= 0 THEN noise > 0 END")
    assert prepare(joined_store).record.label_unit is None


def test_reviewed_label_is_split_by_the_join_key_of_the_original(store):
    names = [f"{first}{second}" for first in "abcdef" for second in "abcdef"]
    ids = put_embedded_rows(store, VECTORS, key=[names[tract] for tract in TRACT])
    put_rows(store, make_ids(36), "atlas", key=names, flag=FLAGS)
    placelens.join(store, "photos", "atlas", on="key")
    placelens.label(store, "flag", {ids[0]: int(1 - FLAGS[TRACT[0]])})
    assert_split_by(prepare(store, "flag_reviewed"), TRACT, "key", "join")


def list_upstream_training_rows(store, prepared):
    """Returns, for each fold, the row numbers on which the run "upstream" is refitted, and the test rows."""
    upstream_run = read_run_record(open_run(store, "upstream"))
    make_job = make_upstream_job_factory(store, upstream_run, prepared)
    folds = [prepared.split.get_test_units(fold) for fold in range(len(prepared.split.fold_names))]
    return [(2 * make_job(units).training_units, 2 * units + 1) for units in folds]


@pytest.fixture
def chained_store(joined_store):
    """Has a run "upstream" on the even rows."""
    put_rows(joined_store, make_ids(360), is_odd=np.arange(360) % 2 == 1, tract=TRACT, y=FLAGS[TRACT])
    options = {"hidden": 2, "epochs": 1, "members": 1, "split": "holdout", "baselines": False}
    placelens.train(joined_store, label="flag", name="upstream", where="NOT is_odd", **options)
    return joined_store


@pytest.mark.parametrize("label", ["flag", "y"])
def test_upstream_run_is_refitted_without_the_label_units_of_the_test_rows(chained_store, label):
    prepared = prepare(chained_store, label, where="is_odd", split="kfold")
    for training_rows, test_rows in list_upstream_training_rows(chained_store, prepared):
        expected = [row for row in range(0, 360, 2) if TRACT[row] not in TRACT[test_rows]]
        assert training_rows.tolist() == expected


def test_upstream_run_is_refitted_without_the_rows_in_the_buffer(chained_store):
    prepared = prepare(chained_store, "noise", where="is_odd", buffer_metres=300)
    points = np.column_stack(list(COORDINATES.values())) * 111_195
    for training_rows, test_rows in list_upstream_training_rows(chained_store, prepared):
        assert np.linalg.norm(points[training_rows, None] - points[test_rows], axis=2).min() > 295


def test_rounded_measurement_in_several_cities_has_no_unit(store):
    city = np.arange(360) % 3
    price = np.round(300 * city + np.random.default_rng(0).normal(500, 20, 360))
    put_embedded_rows(store, VECTORS, y=price, lat=COORDINATES["lat"] + 5 * city, lon=COORDINATES["lon"])
    assert prepare(store).record.label_unit is None


def test_label_unit_option_overrides_the_join(joined_store):
    assert prepare(joined_store, "flag", label_unit="id").record.label_unit is None
    assert_split_by(prepare(joined_store, "noise", label_unit="key"), TRACT, "key", "option")


def test_predefined_split_through_every_label_unit_raises(joined_store):
    with pytest.raises(PlacelensError, match=r"every key group.*--label-unit id"):
        prepare(joined_store, "flag", split="test:noise > -1")


@pytest.mark.parametrize("columns", [(), ["y"]])
@pytest.mark.parametrize("bag", [None, "cluster"])
def test_chain_of_joins_is_split_by_the_last_key(store, columns, bag):
    put_embedded_rows(store, VECTORS, cluster=TRACT, **COORDINATES)
    rows, grid_columns = np.divmod(np.arange(36), 6)
    boxes = shapely.box(grid_columns / 100, rows / 100, (grid_columns + 1) / 100, (rows + 1) / 100)
    put_rows(
        store, make_ids(36), "tracts", parent=COUNTY, geometry=pa.array(shapely.to_wkb(boxes), pa.binary())
    )
    put_rows(store, make_ids(12), "counties", parent=np.arange(12), y=np.arange(12) % 2)
    placelens.join(store, "tracts", "counties", on="parent")
    placelens.join(store, "photos", "tracts", within=True, columns=columns)
    keys = COUNTY if bag else COUNTY[TRACT]
    assert_split_by(prepare(store, split="kfold", bag=bag), keys, "parent", "join")


@pytest.mark.parametrize(
    ("name", "values", "coordinates"),
    [
        ("CensusTract", 53033000100.0 + TRACT, {}),
        ("neighbourhood", np.array([chr(97 + index // 6) + chr(97 + index % 6) for index in TRACT]), {}),
        ("house", TRACT, {}),
        ("patch", np.array([chr(97 + index // 6) + chr(97 + index % 6) for index in TRACT]), COORDINATES),
    ],
)
@pytest.mark.parametrize("tract_labels", [FLAGS, np.random.default_rng(2).normal(size=36)])
def test_label_that_is_constant_within_a_stored_column_is_split_by_it(
    store, name, values, coordinates, tract_labels
):
    labels = tract_labels[TRACT]
    labels[0] = 1 - labels[0]  # one corrected row
    put_embedded_rows(store, VECTORS, y=labels, **{name: values}, **coordinates)
    prepared = prepare(store, split="kfold")
    assert has_one_fold_per_key(TRACT[1:], prepared.split.fold_indices[1:])
    assert prepared.record.label_unit.source == "detected"


def test_regional_value_without_a_region_column_is_split_by_value(store):
    put_embedded_rows(store, VECTORS, y=np.sqrt(TRACT + 2), **COORDINATES)
    assert_split_by(prepare(store), TRACT, "y", "detected")


@pytest.mark.parametrize("label", ["dish", "is_sweet", "course", "age", "is_old"])
def test_classes_copies_and_measurements_are_not_label_units(store, label):
    age = np.random.default_rng(3).integers(20, 60, 360)
    put_embedded_rows(
        store,
        VECTORS,
        dish=DISH,
        sweet_zone=np.isin(DISH, ["pie", "cake", "tart"]).astype(int),
        dish_id=np.arange(360) % 6,
        is_sweet=np.isin(DISH, ["pie", "cake", "tart"]),
        age=age,
        birth_year=2020 - age,
        is_old=age > 40,
        tract=TRACT,
        **COORDINATES,
    )
    put_rows(store, make_ids(6), "menu", dish=DISH[:6], course=["a", "a", "b", "b", "c", "c"])
    placelens.join(store, "photos", "menu", on="dish")
    assert prepare(store, label).record.label_unit is None


def test_pairs_are_split_by_a_region_of_their_photos(store):
    ids = np.array(put_embedded_rows(store, VECTORS, GEOID=np.arange(360) // 10))
    put_rows(store, make_ids(180), "pairs", before_id=ids[::2], after_id=ids[1::2], y=FLAGS.repeat(5))
    assert_split_by(prepare(store, table="pairs"), np.arange(180) // 5, "photos.GEOID", "detected")


def test_class_size_counts_label_units(store):
    names = np.array(["low", "high", "hihg"])[np.where(np.arange(36) == 7, 2, FLAGS)]
    put_embedded_rows(store, VECTORS, y=names[TRACT], tract=TRACT)
    prepared = prepare(store)
    assert prepared.dataset.classes == ["high", "low"]
    assert prepared.record.excluded_rows == {"small_class": 10}
