"""Review queues, labels, audits and retraining."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import placelens
from placelens import PlacelensError
from placelens.api import browse
from placelens.cli import app
from placelens.operations.label import list_label_events
from placelens.retrieval import read_cache
from placelens.store.runs import read_run_table
from tests.training.synthetic_stores import (
    FAST_HYPERPARAMETERS,
    make_blobs,
    make_ids,
    put_embedded_rows,
    put_rows,
    put_vectors,
)

CLASS_NAMES = np.array(["cat", "dog", "owl"])


@pytest.fixture
def true_labels(store):
    """The true class of 150 stored rows. The first 45 have `animal` set, and trained the run `pets`."""
    classes, vectors = make_blobs(150, classes=3)
    ids = put_embedded_rows(
        store,
        vectors,
        animal=[name if index < 45 else None for index, name in enumerate(CLASS_NAMES[classes].tolist())],
    )
    placelens.train(store, label="animal", name="pets", folds=2, hidden=8, **FAST_HYPERPARAMETERS)
    return dict(zip(ids, CLASS_NAMES[classes].tolist(), strict=True))


def read_non_null_values(store, column, table="photos"):
    rows = placelens.scan(store, table, ["id", column], f'"{column}" IS NOT NULL').to_pydict()
    return dict(zip(rows["id"], rows[column], strict=True))


def get_queued_ids(store, **options):
    return placelens.review(store, "pets", **options).rows["id"].to_pylist()


def sort_by_hash(ids):
    return sorted(ids, key=lambda id: hashlib.md5(f"placelens/{id}".encode()).hexdigest())


def test_retraining_uses_uncertain_labels_and_never_the_random_sample(store, true_labels):
    placelens.predict(store, "pets")
    confidence = read_non_null_values(store, "pets_confidence")
    predicted = read_non_null_values(store, "pets_prediction")
    uncertain_ids = get_queued_ids(store, k=20)
    assert uncertain_ids == sorted(confidence, key=confidence.get)[:20]
    placelens.label(
        store, "animal", {id: true_labels[id] for id in uncertain_ids}, queue="uncertain", run="pets"
    )

    drawn = placelens.review(store, "pets", queue="random", k=40).rows
    assert drawn.column_names == ["id"]  # predictions are hidden
    sample = drawn["id"].to_pylist()
    assert sample == sort_by_hash(true_labels)[:40]
    assert {*sample} & {*uncertain_ids} and not {*get_queued_ids(store, k=150)} & {*uncertain_ids, *sample}
    # Sampled rows get audit labels for any queue and any spelling of the column.
    for queue, column in [("random", "animal"), ("uncertain", "ANIMAL"), ("manual", "animal_reviewed")]:
        result = placelens.label(store, column, dict.fromkeys(sample, "planted"), queue=queue)
        assert (result.training, result.audit) == (0, 40)
    report = placelens.retrain(store, "pets")
    assert (report.name, report.classes, report.settings["hidden"]) == ("pets-r2", CLASS_NAMES.tolist(), 8)
    training_rows = read_run_table(store, "pets-r2/rows").to_pydict()
    assert dict(zip(training_rows["id"], training_rows["label"], strict=True)) == {
        id: true_labels[id] for id in [*make_ids(45), *uncertain_ids]
    }
    assert placelens.retrain(store, "pets-r2").name == "pets-r3"

    placelens.label(store, "animal", {id: true_labels[id] for id in sample[1:]} | {sample[0]: None})
    assert read_non_null_values(store, "animal_audit") == {id: true_labels[id] for id in sample[1:]}
    audit = placelens.review(store, "pets", k=0).audit
    correct_count = sum(predicted[id] == true_labels[id] for id in sample[1:])
    assert (audit.sampled, audit.undecided, audit.compared, audit.agreed) == (40, 1, 39, correct_count)
    assert audit.trained_on == len({*sample} & {*make_ids(45)})
    z = 1.959964
    accuracy = correct_count / 40
    low = (accuracy + z**2 / 80 - z * (accuracy * (1 - accuracy) / 40 + z**2 / 6400) ** 0.5) / (1 + z**2 / 40)
    assert audit.interval[0] == pytest.approx(low) and audit.accuracy < audit.interval[1]

    draws = [event for event in list_label_events(store, "animal").to_pylist() if event["event"] == "drawn"]
    assert [(event["id"], event["place"], event["population"]) for event in draws] == [
        (id, rank, 150) for rank, id in enumerate(sample, 1)
    ]


def test_audit_labels_cannot_train_through_derived_columns(store, true_labels):
    placelens.label(
        store, "animal", {id: true_labels[id] for id in get_queued_ids(store, queue="random", k=30)}
    )
    placelens.derive(store, "photos", "merged", "coalesce(animal_audit, animal)")
    put_rows(store, list(true_labels), table="other")
    placelens.join(store, "other", "photos", on="id", columns=["merged"], prefix="far_")
    placelens.join(store, "photos", "other", on="id", columns=["far_merged"])
    placelens.label(store, "merged", {"p000001": "cat"})
    for task in [
        {"label": "animal_audit"},
        {"label": "merged"},
        {"label": "far_merged"},
        {"label": "merged_reviewed"},
        {"label": "animal", "covariates": "animal_audit"},
        {"label": "animal", "where": "animal_audit IS DISTINCT FROM 'cat'"},
    ]:
        with pytest.raises(PlacelensError, match="never train"):
            placelens.train(store, name="leak", **task)
    with pytest.raises(PlacelensError, match="No label of animal has been reviewed"):
        placelens.retrain(store, "pets")


def test_sample_stays_uniform_when_rows_are_skipped_or_added(store, true_labels):
    sample = get_queued_ids(store, queue="random", k=20)
    placelens.label(store, "animal", {id: true_labels[id] for id in sample if id != sample[5]})
    assert {*read_non_null_values(store, "animal_audit")} == {*sample[:5]}
    result = placelens.review(store, "pets", queue="random", k=2)
    assert (result.rows["id"].to_pylist(), result.audit.waiting) == (
        [sample[5], sort_by_hash(true_labels)[20]],
        14,
    )

    all_ids = [*true_labels, *put_embedded_rows(store, make_blobs(150, seed=1)[1], prefix="q")]
    placelens.label(store, "animal", dict.fromkeys(get_queued_ids(store, queue="random", k=40), "cat"))
    assert {*read_non_null_values(store, "animal_audit")} == {*sort_by_hash(all_ids)[:59]}

    with pytest.raises(PlacelensError, match="takes no filter"):
        get_queued_ids(store, queue="random", where="id > 'p'")
    with pytest.raises(PlacelensError, match="random sample has no row"):
        placelens.label(store, "animal", {sort_by_hash(all_ids)[-1]: "cat"}, queue="random")


def test_run_filter_narrows_the_queue_and_keeps_new_labels(store, true_labels):
    train_options = {"label": "animal", "name": "pets", "folds": 2, "overwrite": True, **FAST_HYPERPARAMETERS}
    placelens.train(store, where="id < 'p000060'", **train_options)
    assert sorted(get_queued_ids(store, k=150)) == make_ids(60)
    placelens.train(store, where="\"animal\" IS NOT NULL AND Animal <> 'animal'", **train_options)
    placelens.label(store, "animal", {id: true_labels[id] for id in make_ids(150)[100:110]})
    assert len(get_queued_ids(store, k=150)) == 140 and placelens.retrain(store, "pets").counts["rows"] == 55


def test_label_written_during_a_refresh_is_not_lost(store, monkeypatch):
    def refresh_then_label(*arguments):
        monkeypatch.undo()
        read_cache.refresh_computed_columns(*arguments)
        placelens.label(store, "note", {"p000001": "late"})

    put_embedded_rows(store, np.eye(2))
    placelens.label(store, "note", {"p000000": "early"})
    monkeypatch.setattr(read_cache, "refresh_computed_columns", refresh_then_label)
    results = [
        placelens.search(store, id="p000000", columns=[], where="note_reviewed IS NOT NULL") for _ in range(2)
    ]
    assert list(map(len, results)) == [1, 2]

    placelens.label(store, "note", {"p000001": "later"})
    monkeypatch.setattr(browse, "_MAX_ROWS_TO_RECOMPUTE", 1)
    assert browse.get_row(store, "p000001") == {"id": "p000001", "_stale": ["note_audit", "note_reviewed"]}
    assert browse.get_row(store, "p000001", names=["note_reviewed"])["note_reviewed"] == "later"


def test_run_is_audited_on_another_table(store, true_labels):
    classes, vectors = make_blobs(30, classes=3, gap=9)
    put_rows(store, ids := make_ids(30, "n"), table="posts")
    store.create_vector_set("posts", "toy", dimensions=16, fingerprint="toy", encoder=None).write(
        ids, vectors
    )
    sample = get_queued_ids(store, queue="random", table="posts", k=10)
    placelens.label(
        store, "animal", {id: str(CLASS_NAMES[classes[ids.index(id)]]) for id in sample}, table="posts"
    )
    placelens.predict(store, "pets", table="posts")
    correct_count = len(placelens.scan(store, "posts", ["id"], "animal_audit = pets_prediction"))
    audit = placelens.review(store, "pets", queue="random", table="posts", k=0).audit
    assert (audit.compared, audit.agreed, audit.trained_on) == (10, correct_count, 0)


@settings(max_examples=5)
@given(
    st.lists(
        st.dictionaries(st.sampled_from(make_ids(4)), st.none() | st.integers(0, 3), min_size=1),
        min_size=1,
        max_size=4,
    )
)
def test_latest_label_wins_and_history_keeps_all(tmp_path_factory, label_batches):
    store = placelens.open(tmp_path_factory.mktemp("labels"))
    put_rows(store, make_ids(4), size=[7, 8, None, None])
    expected = dict(zip(make_ids(2), [7, 8], strict=True))
    for labels in label_batches:
        placelens.label(store, "size", labels)
        expected |= labels
    assert read_non_null_values(store, "size_reviewed") == {
        id: size for id, size in expected.items() if size is not None
    }
    assert read_non_null_values(store, "size") == {"p000000": 7, "p000001": 8}
    assert list_label_events(store, "size")["id"].to_pylist() == [
        id for labels in label_batches for id in sorted(labels)
    ]


def test_concurrent_reviewers_lose_no_label(store):
    put_rows(store, ids := make_ids(6))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda id: placelens.label(store, "new", {id: id.upper()}), ids))
    assert read_non_null_values(store, "new_reviewed") == {id: id.upper() for id in ids}


def test_invalid_labels_record_nothing(store):
    put_rows(store, make_ids(3), size=[1, 2, 3], old=["a", "b", "c"], old_audit=[1, 2, 3])
    for column, labels, message in [
        ("size", {"p000000": 1, "nobody": 2}, "has no row 'nobody'"),
        ("size", {"p000000": "large"}, "does not fit"),
        ("old", {"p000000": "b"}, "already has"),
        ("a.b", {"p000000": "b"}, "cannot be called"),
        ("size", {}, "no labels"),
    ]:
        with pytest.raises(PlacelensError, match=message):
            placelens.label(store, column, labels)
    assert store.list_columns("photos") == ["id", "size", "old", "old_audit"]


def test_forget_erases_labels_and_sampling_events(store):
    put_rows(store, ids := ["kept-row", "private-row"])
    put_vectors(store, ids, np.eye(2))
    placelens.label(store, "note", {"kept-row": "stays", "private-row": "private-label"})
    assert len(read_non_null_values(store, "note_reviewed")) == 2
    placelens.forget(store, where="id = 'private-row'")
    assert read_non_null_values(store, "note_reviewed") == {"kept-row": "stays"}
    assert not [
        path for path in Path(store.uri).rglob("*") if path.is_file() and b"private-" in path.read_bytes()
    ]


def test_review_label_and_retrain_commands(store, true_labels, tmp_path):
    def run_command(*arguments):
        result = CliRunner().invoke(app, [*map(str, arguments), "--store", store.uri], catch_exceptions=False)
        return result.stdout

    first, second, third = [
        row["id"] for row in json.loads(run_command("review", "pets", "-k", 3, "--json"))["rows"]
    ]
    labels_file = tmp_path / "labels.csv"
    labels_file.write_text(f"ID;Label\r\n{first}; owl \r\n{second};\r\n", "utf-8-sig")
    assert (
        run_command("label", "animal", labels_file, "--by", "a test")
        == "1 labels in animal_reviewed, 0 in animal_audit\n"
    )
    run_command("label", "animal", "--set", f"{third}=cat")
    history = json.loads(run_command("label", "animal", "--history", "--json"))
    assert [(event["id"], event["label"], event["by"]) for event in history] == [
        (first, "owl", "a test"),
        (third, "cat", None),
    ]
    assert "2 rows have a reviewed label" in run_command("review", "pets", "--queue", "random")
    assert (
        json.loads(run_command("retrain", "pets", "--name", "again", "--json"))["task"]["label"]
        == "animal_reviewed"
    )
