"""Held-out predictions, conformal sets and intervals, novelty, and changed labels."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import placelens
from placelens import PlacelensError
from placelens.store.runs import open_run, read_run_table, save_run
from placelens.training.conformal import compute_conformal_quantile
from placelens.training.fold_heads import deserialize_run_weights, serialize_run_weights
from placelens.training.label_changes import describe_label_changes
from placelens.training.run_predictor import RunPredictor
from tests.training.synthetic_stores import (
    make_blobs,
    make_ids,
    make_witness_bags,
    put_embedded_rows,
    put_rows,
    put_vectors,
)


def train_run(store, **options):
    return placelens.train(store, label="y", name="run", baselines=False, **options)


def read_rows(store):
    return placelens.scan(store).to_pandas().set_index("id").sort_index()


def remove_fold_heads(store):
    run = open_run(store, "run")
    weights = serialize_run_weights(deserialize_run_weights(run.read_weights())[0])
    tables = {part: run.read_table(part) for part in run.list_tables()}
    save_run(store, "run", run.read_record(), weights, tables, overwrite=True)


@pytest.mark.parametrize("has_fold_heads", [True, False])
def test_training_rows_get_their_held_out_predictions(store, has_fold_heads):
    labels, vectors = make_blobs(220, gap=0, feature_dim=256)
    ids = put_embedded_rows(store, vectors, y=[*labels[:200].tolist(), *[None] * 20])
    train_run(store)
    if not has_fold_heads:
        remove_fold_heads(store)
    assert placelens.predict(store, "run").decision_rule == "most_probable"
    rows = read_rows(store)
    held_out = read_run_table(store, "run").to_pandas()
    assert rows["run_kind"].tolist() == ["held_out"] * 200 + ["new"] * 20
    assert rows["run_score_1"][:200].to_numpy() == pytest.approx(held_out["score_1"].to_numpy(), abs=1e-4)
    assert rows["run_prediction"][:200].tolist() == held_out["prediction"].tolist()
    assert rows["run_novel"].mean() < 0.03
    predictions = placelens.predict_photos(store, "run", ids=[ids[0], ids[-1]]).predictions
    assert [prediction.kind for prediction in predictions] == ["held_out", "new"]
    assert predictions[0].scores["1"] == pytest.approx(held_out["score_1"][0], abs=1e-4)


def test_held_out_prediction_follows_an_edited_row(store):
    labels, vectors = make_blobs(200, gap=6)
    ids = put_embedded_rows(store, vectors, y=labels)
    train_run(store)
    placelens.predict(store, "run")
    put_vectors(store, ids[:1], vectors[labels != labels[0]][:1])
    assert read_rows(store).iloc[0][["run_prediction", "run_kind"]].tolist() == [1 - labels[0], "held_out"]


@pytest.mark.parametrize("split", ["holdout", "kfold"])
def test_audit_does_not_show_in_sample_accuracy(store, split):
    labels, vectors = make_blobs(200, gap=0, feature_dim=512)
    ids = put_embedded_rows(store, vectors, y=labels)
    train_run(store, split=split)
    drawn_ids = placelens.review(store, "run", queue="random", k=200).rows["id"].to_pylist()
    placelens.label(
        store, "y", {row_id: int(labels[ids.index(row_id)]) for row_id in drawn_ids}, queue="random"
    )
    audit = placelens.review(store, "run", k=0).audit
    held_out = read_run_table(store, "run").to_pandas()
    assert (audit.compared, audit.in_sample) == (len(held_out), 200 - len(held_out))
    assert audit.agreed == (held_out["label"] == held_out["prediction"]).sum()


def test_conformal_quantile_is_the_finite_sample_order_statistic():
    errors = np.arange(1.0, 20)
    assert compute_conformal_quantile(errors, 0.9) == 18
    assert compute_conformal_quantile(errors[:9], 0.9) == 9
    assert compute_conformal_quantile(errors[:8], 0.9) == np.inf


@pytest.mark.parametrize("coverage", [0.9, 0.6])
def test_intervals_cover_new_rows_and_keep_existing_columns(store, coverage):
    _, vectors = make_blobs(5_000, gap=0, feature_dim=8)
    values = vectors[:, 0] + np.random.default_rng(1).standard_t(3, 5_000)
    put_embedded_rows(store, vectors, y=[*values[:2_000], *[None] * 3_000], run_low=np.zeros(5_000))
    train_run(store)
    placelens.predict(store, "run", coverage=coverage)
    rows = read_rows(store)[2_000:]
    is_covered = (rows["run_low_"] <= values[2_000:]) & (values[2_000:] <= rows["run_high"])
    assert is_covered.mean() == pytest.approx(coverage, abs=0.03)
    with pytest.raises(PlacelensError, match=r"between 0 and 1, such as 0\.9, not 90"):
        placelens.predict(store, "run", coverage=90)


def test_copied_run_has_sets_and_flags_novel_rows_without_copying_ids(store, tmp_path):
    rng = np.random.default_rng(0)
    labels = np.concatenate([rng.choice(3, 4_000, p=[0.75, 0.2, 0.05]), np.arange(3_000) % 3])
    vectors = rng.normal(size=(7_000, 16)) + 1.5 * np.eye(16)[labels]
    put_embedded_rows(store, vectors[:4_000], prefix="private", y=labels[:4_000])
    train_run(store)
    other_store = placelens.open(tmp_path / "other")
    put_embedded_rows(other_store, vectors[4_000:])
    placelens.predict(other_store, "run", run_store=store)
    shutil.rmtree(store.uri)
    put_embedded_rows(other_store, rng.normal(size=(50, 16)) + 3 * rng.choice([-1, 1], 16), prefix="unlike")

    rows = read_rows(other_store)
    is_covered = np.array(
        [label in classes for label, classes in zip(labels[4_000:], rows["run_set"], strict=False)]
    )
    assert np.bincount(labels[4_000:], is_covered) / 1_000 == pytest.approx(0.9, abs=0.04)
    assert rows["run_novel"][:3_000].mean() < 0.04 and rows["run_novel"][3_000:].all()
    assert set(rows["run_kind"]) == {"new"}
    assert not any(
        b"private0" in path.read_bytes() for path in Path(other_store.uri).rglob("*") if path.is_file()
    )
    cells = placelens.trends(other_store, "run", where="id LIKE 'p%'").cells.to_pandas()
    assert ((cells["low"] < 1 / 3) & (cells["high"] > 1 / 3) & (cells["high"] - cells["low"] < 0.25)).all()


@pytest.mark.parametrize("bag", [None, "tract"])
def test_new_row_is_predicted_alone_or_with_its_bag(store, monkeypatch, bag):
    bags, labels, vectors, _ = make_witness_bags(40)
    put_embedded_rows(store, vectors, y=labels, tract=bags)
    train_run(store, bag=bag, epochs=2)
    placelens.predict(store, "run")
    row_counts = []
    predict_examples = RunPredictor.predict_examples

    def count_rows(self, examples, *arguments, **options):
        row_counts.append(examples.row_count)
        return predict_examples(self, examples, *arguments, **options)

    monkeypatch.setattr(RunPredictor, "predict_examples", count_rows)
    put_embedded_rows(store, vectors[:1] + 1, prefix="new", tract=bags[:1])
    updated = read_rows(store)
    assert row_counts == [bags.count(bags[0]) + 1 if bag else 1]
    placelens.predict(store, "run")
    expected = read_rows(store)
    assert updated["run_score_1"].to_numpy() == pytest.approx(expected["run_score_1"].to_numpy(), abs=1e-5)
    assert updated["run_kind"].tolist() == expected["run_kind"].tolist()

    # A row that leaves a bag changes that bag's prediction.
    put_rows(store, make_ids(1), tract=bags[-1:])
    read_rows(store)
    placelens.forget(store, where="id = 'new000000'")
    updated = read_rows(store)
    placelens.predict(store, "run")
    assert updated["run_score_1"].to_numpy() == pytest.approx(
        read_rows(store)["run_score_1"].to_numpy(), abs=1e-5
    )


def test_changed_labels_are_reported_but_new_spellings_are_not(store, tmp_path):
    labels, vectors = make_blobs(100)
    names = np.array(["chai", "nyama choma"])
    put_embedded_rows(store, vectors, y=names[labels])
    train_run(store, split="holdout")
    put_rows(store, make_ids(100), y=np.char.upper(names[labels]))
    assert describe_label_changes(store, "run") == []
    put_rows(store, make_ids(3), y=[names[1 - labels[0]], None, "pilau"])
    for notes in (
        placelens.predict(store, "run").notes,
        placelens.trends(store, "run").notes,
        placelens.review(store, "run", k=0).notes,
        placelens.report(store, out=tmp_path / "report.html", gradcam=0).notes,
    ):
        assert any("y differs in 3 of its 100 rows" in note for note in notes)
    assert "y differs in 3 of its 100 rows" in (tmp_path / "report.html").read_text()
