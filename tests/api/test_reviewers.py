"""Several reviewers on one store, class keys and spellings, lists of labelled rows, and audit integrity."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import placelens
from placelens import PlacelensError
from placelens.api.class_keys import assign_class_keys
from placelens.cli import app
from placelens.operations import _label_events
from placelens.operations.label import list_label_events
from placelens.operations.review import renew_reservations
from placelens.store import reservations
from placelens.store.runs import read_run_table
from placelens.utils.class_names import normalize_class_name
from tests.api.sample_store import copy_store
from tests.api.test_labels import get_queued_ids, read_non_null_values, sort_by_hash
from tests.training.synthetic_stores import (
    FAST_HYPERPARAMETERS,
    make_blobs,
    make_ids,
    put_embedded_rows,
    put_rows,
)

IDS = make_ids(60)
CLASS_INDICES, VECTORS = make_blobs(60, gap=0.5, feature_dim=48)  # a head overfits so few, noisy rows
LABELS = np.array(["guinea_pig", "owl"])[CLASS_INDICES].tolist()


@pytest.fixture(scope="module")
def trained_store(tmp_path_factory):
    store = placelens.open(tmp_path_factory.mktemp("pets") / "store")
    put_embedded_rows(store, VECTORS, animal=LABELS)
    options = FAST_HYPERPARAMETERS | {"epochs": 100}
    placelens.train(store, label="animal", name="pets", folds=2, hidden=32, **options)
    return store


@pytest.fixture
def store(trained_store, tmp_path):
    return copy_store(trained_store, tmp_path)


def run_concurrently(store, action, names):
    """Calls `action(store, name)` at once for each name. As between replicas, only files are shared."""
    barrier = Barrier(len(names))

    def run_action(name):
        replica = placelens.open(store.uri)
        barrier.wait()
        return action(replica, name)

    with ThreadPoolExecutor(len(names)) as pool:
        return list(pool.map(run_action, names))


def put_table(store, table, ids, vectors, **columns):
    put_rows(store, ids, table=table, **columns)
    vector_set = store.create_vector_set(table, "toy", dimensions=48, fingerprint="toy", encoder=None)
    vector_set.write(ids, vectors)


@pytest.mark.parametrize("queue", ["uncertain", "errors", "random"])
def test_concurrent_reviewers_divide_the_front_of_the_queue(store, queue):
    expected_ids = sort_by_hash(IDS)[:15] if queue == "random" else get_queued_ids(store, queue=queue, k=15)
    batches = run_concurrently(
        store, lambda replica, name: get_queued_ids(replica, queue=queue, k=5, by=name), "abc"
    )
    assert list(map(len, batches)) == [5, 5, 5]
    assert sorted(id for batch in batches for id in batch) == sorted(expected_ids)
    assert get_queued_ids(store, queue=queue, k=5, by="b") == batches[1]
    assert not {*get_queued_ids(store, queue=queue, k=60)} & {*expected_ids}


def test_reservations_are_renewed_released_and_expire(store, monkeypatch):
    def renew(by, minutes):
        return renew_reservations(store, "animal", ids, table="photos", by=by, minutes=minutes)

    ids = get_queued_ids(store, k=3, by="a", reserve_minutes=10)
    assert renew("b", 10) == renew("b", 0) == ids
    assert renew("a", 0) == []
    assert get_queued_ids(store, k=3, by="b", reserve_minutes=10) == ids

    now = time.time()
    monkeypatch.setattr(reservations, "time", type("Clock", (), {"time": staticmethod(lambda: now)}))
    now -= 60  # a release that was requested before the reservation, and is written after it
    renew("b", 0)
    now += 5 * 60
    assert renew("a", 10) == ids
    now += 10 * 60
    assert get_queued_ids(store, k=3, by="a") == ids


def test_only_one_of_concurrent_conflicting_labels_is_saved(store):
    results = run_concurrently(
        store,
        lambda replica, name: placelens.label(replica, "new", {IDS[0]: name}, by=name, expected={}),
        "abcd",
    )
    (event,) = list_label_events(store, "new").to_pylist()
    assert read_non_null_values(store, "new_reviewed") == {IDS[0]: event["by"]}
    for name, result in zip("abcd", results, strict=True):
        conflicts = [
            (conflict.earlier_label, conflict.earlier_by, conflict.saved) for conflict in result.conflicts
        ]
        expected = (1, []) if name == event["by"] else (0, [(event["label"], event["by"], False)])
        assert (result.training, conflicts) == expected


def test_concurrent_unconditional_labels_are_all_saved_and_report_what_they_replace(store):
    results = run_concurrently(
        store, lambda replica, name: placelens.label(replica, "a/b", {IDS[0]: name}), "abc"
    )
    labels = list_label_events(store, "a/b")["label"].to_pylist()
    assert sorted(labels) == [*"abc"]
    replacements = {
        (conflict.earlier_label, conflict.label) for result in results for conflict in result.conflicts
    }
    assert replacements == {(labels[0], labels[1]), (labels[1], labels[2])}


def test_expected_label_decides_whether_a_contradiction_is_saved(store):
    first, second = IDS[:2]
    placelens.label(store, "animal", {first: None}, by="a")
    result = placelens.label(store, "animal", {first: "owl", second: "owl"}, expected={first: "guinea_pig"})
    assert (result.training, [conflict.id for conflict in result.conflicts]) == (1, [first])
    assert "were not saved" in result.notes[0] and "cannot tell by a" in result.notes[0]
    assert not placelens.label(store, "animal", {first: "owl"}, expected={first: None}).conflicts
    assert not placelens.label(store, "animal", {first: "OWL"}, expected={}).conflicts

    command = ["label", "animal", "--set", f"{first}=cat", "--store", store.uri]
    assert "were not saved" in CliRunner().invoke(app, [*command, "--keep-earlier"]).stderr
    assert read_non_null_values(store, "animal_reviewed")[first] == "owl"
    assert "replaced it" in CliRunner().invoke(app, command).stderr
    assert read_non_null_values(store, "animal_reviewed")[first] == "cat"


def test_reviewed_queue_pages_and_corrects_labelled_rows(store):
    def list_labels(queue, **options):
        result = placelens.review(store, "pets", queue=queue, **options)
        return result.total, [(row["id"], row["label"]) for row in result.rows.to_pylist()]

    (row,) = placelens.review(store, "pets", k=1).rows.to_pylist()
    assert row["label"] == LABELS[IDS.index(row["id"])]
    drawn_id, *_, second, third = sort_by_hash(IDS)
    for id, label in [(drawn_id, "owl"), (second, "Guinea pig"), (third, None)]:
        placelens.label(store, "animal", {id: label}, by="a")
    assert get_queued_ids(store, queue="random", k=1) == [drawn_id]
    placelens.label(store, "animal", {drawn_id: "owl"})
    placelens.label(store, "animal", {drawn_id: "guinea_pig"}, queue="correction", by="b")

    expected = [(third, None), (second, "guinea_pig"), (drawn_id, "guinea_pig")]
    assert list_labels("reviewed") == (3, expected)
    assert list_labels("reviewed", k=1, offset=1) == (3, expected[1:2])
    assert list_labels("reviewed", label="guinea pig") == (2, expected[1:])
    assert list_labels("reviewed", where=f"id = '{third}'") == (1, expected[:1])
    assert list_labels("audited") == (1, [(drawn_id, "owl")])
    command = ["review", "pets", "--queue", "reviewed", "--offset", "2", "--json", "--store", store.uri]
    (row,) = json.loads(CliRunner().invoke(app, command).stdout)["rows"]
    assert (row["by"], row["replaced"], row["earlier_label"], row["earlier_by"]) == ("b", True, "owl", "a")
    with pytest.raises(PlacelensError, match="has none"):
        placelens.label(store, "animal", {sort_by_hash(IDS)[1]: "owl"}, queue="correction")
    with pytest.raises(PlacelensError, match="apply only to"):
        get_queued_ids(store, queue="random", offset=5)


def test_other_spellings_join_the_existing_class(store):
    labels = dict(zip(IDS, ["guinea pig", "Guinea-Pig", "sea lion"], strict=False))
    result = placelens.label(store, "animal", labels, run="pets")
    assert result.spellings == {"guinea pig": "guinea_pig", "Guinea-Pig": "guinea_pig"}
    assert placelens.label(store, "animal", {IDS[3]: "sea_lion"}).spellings == {"sea_lion": "sea lion"}
    placelens.label(store, "animal", {IDS[4]: "GUINEA PIG"})
    classes = ["guinea_pig", "owl", "sea lion"]
    assert placelens.review(store, "pets", k=0).classes == classes
    assert sorted({*read_non_null_values(store, "animal_reviewed").values()}) == classes


def test_signs_and_ranges_keep_classes_apart():
    names = ["A", "A-", "1", "-1", "t1", "t-1", "12", "1-2", "1_2", "_", "-", "x", "_x"]
    assert len({*map(normalize_class_name, names)}) == len(names)


@settings(max_examples=5)
@given(st.lists(st.sets(st.sampled_from([*"012ab", *(f"class {n}" for n in range(40))])), max_size=4))
def test_class_keys_are_distinct_and_never_change(tmp_path_factory, class_sets):
    store = placelens.open(tmp_path_factory.mktemp("keys"))
    assigned = {}
    for names in class_sets:
        keys = assign_class_keys(store, "photos", "dish", sorted(names))
        assert all(assigned.setdefault(name, key) == key for name, key in keys.items())
        assert keys.keys() == names or len(assigned) == 36
    assert len({*assigned.values()}) == len(assigned)


def test_replicas_agree_on_class_keys(store):
    assert assign_class_keys(store, "photos", "size", ["0", "1", "10"]) == {"0": "0", "1": "1", "10": "2"}
    results = run_concurrently(
        store, lambda replica, name: assign_class_keys(replica, "photos", "size", [name]), ["xs", "xl"]
    )
    keys = assign_class_keys(store, "photos", "size", ["xl", "xs"])
    assert keys == results[0] | results[1] and sorted(keys.values()) == ["3", "4"]


def test_forget_erases_reservations_and_no_class_key_holds_a_label(store):
    put_embedded_rows(store, VECTORS[:1] + 1, prefix="private-")
    assert get_queued_ids(store, where="id LIKE 'private%'", by="a") == ["private-000000"]
    placelens.label(store, "animal", {"private-000000": "private-label"})
    assign_class_keys(store, "photos", "animal", ["private-label"])
    placelens.forget(store, where="id LIKE 'private%'")
    files = [path for path in Path(store.uri).rglob("*") if path.is_file()]
    assert not [path for path in files if b"private-" in path.read_bytes()]


def test_failed_audit_changes_nothing(store, monkeypatch):
    def raise_disk_error(*arguments):
        raise PlacelensError("The disk is full.")

    put_rows(store, make_ids(5, "n"), table="unembedded")
    files = sorted(Path(store.uri).rglob("*"))
    with pytest.raises(PlacelensError, match="vector"):
        get_queued_ids(store, queue="random", table="unembedded", by="a")
    assert sorted(Path(store.uri).rglob("*")) == files

    monkeypatch.setattr(_label_events, "_insert_events", raise_disk_error)
    with pytest.raises(PlacelensError, match="disk is full"):
        get_queued_ids(store, queue="random", by="a")
    assert store.list_columns("photos") == ["id", "animal"]
    monkeypatch.undo()
    assert get_queued_ids(store, queue="random", k=5, by="b") == sort_by_hash(IDS)[:5]


@pytest.mark.parametrize("table", ["photos", "copies"])
def test_audit_of_training_rows_equals_held_out_accuracy(store, table):
    ids = IDS
    if table == "copies":
        put_table(store, table, ids := make_ids(60, "copy"), VECTORS)
    assert len(get_queued_ids(store, queue="random", table=table, k=60)) == 60
    placelens.label(store, "animal", dict(zip(ids, LABELS, strict=True)), table=table)
    held_out = read_run_table(store, "pets/predictions").to_pandas()
    audit = placelens.review(store, "pets", queue="random", table=table, k=0).audit
    assert (audit.agreed, audit.compared, audit.trained_on) == (
        (held_out.label == held_out.prediction).sum(),
        60,
        60,
    )
    if table == "copies":  # the saved head's in-sample accuracy, which the audit must not report
        placelens.predict(store, "pets", table=table)
        assert len(placelens.scan(store, table, ["id"], "animal_audit = pets_prediction")) > audit.agreed + 5


def test_audit_of_an_imported_run_is_marked_unverified(store, tmp_path):
    placelens.export_run(store, "pets", tmp_path / "pets.zip")
    placelens.import_run(store, tmp_path / "pets.zip", name="imported")
    placelens.label(store, "animal", dict.fromkeys(get_queued_ids(store, queue="random", k=5), "owl"))
    assert placelens.review(store, "imported", k=0).audit.unverified == 5
    assert "Unverified audit" in CliRunner().invoke(app, ["review", "imported", "--store", store.uri]).stdout
