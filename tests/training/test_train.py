import inspect
import json
from dataclasses import asdict, fields
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from sklearn import metrics as sklearn_metrics

import placelens
from placelens import PlacelensError
from placelens.cli import main
from placelens.store.run_redaction import remove_rows_from_runs
from placelens.store.runs import delete_unpublished_runs, list_run_names, open_run, read_run_table
from placelens.training import fitting
from placelens.training.hyperparameters import Hyperparameters
from placelens.training.run_record import read_run_record
from tests.training.synthetic_stores import (
    FAST_HYPERPARAMETERS,
    get_column,
    make_blobs,
    make_ids,
    make_witness_bags,
    put_embedded_rows,
    put_rows,
    put_vectors,
)


def test_metrics_match_the_stored_predictions(store):
    labels, vectors = make_blobs(400, classes=5, gap=3)
    put_embedded_rows(
        store, vectors, dish=np.array(["chai", "ugali", "pilau", "nyama choma", "Mandazi"])[labels]
    )
    report = placelens.train(store, label="dish", name="run")
    rows = read_run_table(store, "run")
    targets = get_column(rows, "label")
    predicted = get_column(rows, "prediction")
    scores = np.stack([get_column(rows, f"score_{name}") for name in report.classes], 1)
    assert len(rows) == 400
    assert report.metrics["accuracy"] == pytest.approx(sklearn_metrics.accuracy_score(targets, predicted))
    assert report.metrics["auroc"] == pytest.approx(
        sklearn_metrics.roc_auc_score(targets, scores, multi_class="ovr")
    )
    assert report.intervals["accuracy"][0] < report.metrics["accuracy"] < report.intervals["accuracy"][1]
    assert report.metrics["accuracy"] > 0.88
    assert report.baselines["majority"]["accuracy"] == pytest.approx(0.2)
    assert report.photos_help
    files = {path.suffix for path in Path(store.uri, "runs").rglob("*") if path.is_file()}
    assert files == {".json", ".safetensors", ".parquet"}


def test_probabilities_are_calibrated_and_balanced_rule_recalls_a_rare_class(store):
    rng = np.random.default_rng(0)
    is_rare = rng.random(4_000) < 0.1
    vectors = rng.normal(size=(4_000, 8)) + is_rare[:, None] * np.eye(8)[0] * 1.5
    ids = put_embedded_rows(store, vectors, y=is_rare)
    report = placelens.train(store, label="y", name="run", folds=2, decision_rule="balanced")
    true_probability = 1 / (1 + 9 * np.exp(1.125 - 1.5 * vectors[:, 0]))
    rows = read_run_table(store, "run")
    assert rows["id"].to_pylist() == ids
    assert np.abs(get_column(rows, "score_True") - true_probability).mean() < 0.025
    assert report.positive is True
    assert report.metrics["recall"] > 0.7


def test_train_regresses_a_numeric_label(store):
    _, vectors = make_blobs(500, gap=0)
    put_embedded_rows(
        store, vectors, income=60_000 + 9_000 * vectors[:, 0] + np.random.default_rng(1).normal(0, 1_000, 500)
    )
    report = placelens.train(store, label="income", name="run", split="holdout")
    assert report.metrics["r2"] > 0.96
    assert report.metrics["mae"] < 1_400
    assert report.baselines["majority"]["r2"] <= 0


def test_attention_is_highest_on_the_witness_row(store):
    bag, labels, vectors, witnesses = make_witness_bags(400)
    ids = put_embedded_rows(store, vectors, y=labels, tract=bag)
    report = placelens.train(store, label="y", name="run", bag="tract", split="holdout", test_share=0.3)
    assert report.baselines["mean_pooling"]["gain"]["intervals"]["auroc"][0] > 0
    attention = read_run_table(store, "run/attention").to_pandas()
    assert attention.groupby("bag").weight.sum().to_numpy() == pytest.approx(1, abs=1e-5)
    top_rows = attention.loc[attention.groupby("bag").weight.idxmax()]
    assert top_rows[top_rows.bag.str[1:].astype(int) % 2 == 1].id.isin(np.array(ids)[witnesses]).mean() >= 0.9


def test_train_handles_bag_sizes_from_1_to_10000(store):
    bag, labels, vectors, _ = make_witness_bags(sizes=[10_000] + [1] * 79, feature_dim=8)
    put_embedded_rows(store, vectors, y=labels, tract=bag)
    report = placelens.train(store, label="y", name="run", bag="tract", folds=2, members=1, attention_width=8)
    assert report.metrics["auroc"] > 0.9
    assert len(read_run_table(store, "run/attention")) == 10_079


@pytest.mark.parametrize("informative_baseline", ["covariates_only", "bag_size_only", "dates_only"])
def test_verdict_is_negative_when_only_metadata_predicts_the_label(store, informative_baseline):
    rng = np.random.default_rng(0)
    label = np.arange(300) % 2
    signals = {name: np.zeros_like(label) for name in ("covariates_only", "bag_size_only", "dates_only")}
    signals[informative_baseline] = label
    bag = np.repeat(np.arange(300), rng.integers(1, 4, 300) + 3 * signals["bag_size_only"])
    income = (rng.normal(size=300) + 3 * signals["covariates_only"])[bag]
    days = rng.integers(0, 999, len(bag)) + 999 * signals["dates_only"][bag]
    dates = [datetime(2015, 1, 1) + timedelta(int(day)) for day in days]
    put_embedded_rows(
        store, rng.normal(size=(len(bag), 32)), y=label[bag], tract=bag, income=income, taken_at=dates
    )
    report = placelens.train(
        store, label="y", name="run", bag="tract", pool="mean", covariates="income", folds=2
    )
    assert set(report.baselines) == {"majority", "all_except_photos", *signals}
    assert report.baselines[informative_baseline]["auroc"] > 0.95
    if informative_baseline == "covariates_only":
        assert report.metrics["auroc"] > 0.93
    assert "add nothing" in report.verdict


def test_concatenated_vector_sets_beat_single_sets_and_allow_missing_captions(store):
    labels, image = make_blobs(900, gap=1.3)
    caption = 50 + np.random.default_rng(5).normal(size=(900, 8)) + 1.3 * np.eye(8)[labels]
    ids = put_embedded_rows(store, image, y=labels)
    put_vectors(store, ids[:800], caption[:800], "words", text="caption")
    for name, encoder in {"both": ["words", "toy"], "image": "toy", "caption": "words"}.items():
        report = placelens.train(store, label="y", name=name, encoder=encoder, folds=3, members=1)
        assert report.counts["tested"] == (800 if name == "caption" else 900)
    result = placelens.compare(store, ["both", "image", "caption"])
    assert result.tested == 800
    assert all(run["difference"]["intervals"]["auroc"][1] < 0 for run in result.runs[1:])


def test_compare_reports_paired_differences(store):
    labels, vectors = make_blobs(300, gap=1)
    put_embedded_rows(store, vectors, y=labels, other=1 - labels)
    report = placelens.train(store, label="y", name="a", **FAST_HYPERPARAMETERS)
    placelens.train(store, label="y", name="b", **FAST_HYPERPARAMETERS)
    first_run, second_run = placelens.compare(store, "a", "b").runs
    assert {name: first_run[name] for name in report.metrics} == pytest.approx(report.metrics)
    assert second_run["difference"]["intervals"]["accuracy"] == [0, 0]
    placelens.train(store, label="other", name="c", **FAST_HYPERPARAMETERS)
    with pytest.raises(PlacelensError, match="different labels"):
        placelens.compare(store, "a", "c")


def test_from_run_refits_the_upstream_run_without_the_test_bags(store, monkeypatch):
    rng = np.random.default_rng(0)
    tract = np.arange(900) // 6
    changed = (tract % 2 == 1) & (rng.random(900) < 0.6)
    before = rng.normal(size=(900, 12))
    after = before + rng.normal(size=(900, 12)) * np.where(changed[:, None], 1, 0.2)
    ids = put_embedded_rows(store, np.vstack([before, after]))
    pairs = {"before_id": ids[:900], "after_id": ids[900:], "tract": tract}
    put_rows(store, make_ids(900, "event"), "events", label=changed, **pairs)
    put_rows(store, make_ids(900, "pair"), "pairs", rising=tract % 2, **pairs)
    upstream_report = placelens.train(store, table="events", label="label", name="change", split="holdout")
    assert upstream_report.metrics["auroc"] > 0.97

    jobs = []
    build_trainer = fitting.build_trainer

    def record_job(job, *arguments):
        jobs.append(job)
        return build_trainer(job, *arguments)

    monkeypatch.setattr(fitting, "build_trainer", record_job)
    options = {"table": "pairs", "label": "rising", "bag": "tract", "from_run": "change"}
    assert placelens.train(store, name="tracts", folds=2, members=1, **options).metrics["auroc"] > 0.95
    chained_jobs = [job for job in jobs if job.upstream_job]
    assert len(chained_jobs) == 5
    for job in chained_jobs:
        assert set(tract[job.upstream_job.training_units]) == set(range(150)) - set(job.test_units)
    assert placelens.predict(store, "tracts").predicted == 900


def test_result_depends_on_seed_but_not_on_streaming_or_storage_order(store):
    bag, labels, vectors, _ = make_witness_bags(60)
    ids = put_embedded_rows(store, vectors, y=labels, tract=bag)

    def train_and_read_outputs(**options):
        placelens.train(
            store,
            label="y",
            name="run",
            bag="tract",
            folds=2,
            overwrite=True,
            **FAST_HYPERPARAMETERS,
            **options,
        )
        return open_run(store, "run").read_weights(), read_run_table(store, "run")

    expected = train_and_read_outputs()
    put_rows(store, ids[:99], y=labels[:99])
    put_vectors(store, ids[50:200:3], vectors[50:200:3])
    assert train_and_read_outputs() == expected
    assert train_and_read_outputs(memory_gb=0) == expected
    assert train_and_read_outputs(seed=1)[0] != expected[0]
    assert len(list(Path(store.uri, "runs").iterdir())) == 1
    with pytest.raises(PlacelensError, match="`overwrite=True`"):
        placelens.train(store, label="y", name="run")


def test_grid_candidate_is_selected_by_validation_loss(store):
    vectors = np.random.default_rng(0).normal(size=(600, 2))
    put_embedded_rows(store, vectors, y=vectors.prod(1) > 0)
    report = placelens.train(store, label="y", name="run", folds=2, grid={"hidden": ["0", "64"]}, dropout=0)
    assert [row["chosen_in_folds"] for row in report.grid] == [0, 2]
    assert report.settings["hidden"] == 64
    assert report.metrics["accuracy"] > 0.9


def test_every_hyperparameter_is_a_parameter_of_train_and_is_stored(store):
    bag, labels, vectors, _ = make_witness_bags(20)
    put_embedded_rows(store, vectors, y=labels, tract=bag)
    settings = {
        "pool": "max",
        "hidden": 3,
        "attention_width": 4,
        "members": 2,
        "dropout": 0.25,
        "weight_decay": 0.5,
        "label_smoothing": 0.125,
        "class_weight": "none",
        "learning_rate": 0.002,
        "batch_size": 7,
        "epochs": 1,
        "patience": 9,
        "validation_share": 0.3,
        "decision_rule": "balanced",
        "solver": "gradient",
        "optimiser": "sgd",
        "momentum": 0.5,
        "decay_epochs": 3,
        "weight_averaging": False,
        "select_epoch": "last",
        "standardise": False,
        "initialisation": "pytorch",
        "loss": "sigmoid",
        "calibrate": False,
    }
    assert list(settings) == [field.name for field in fields(Hyperparameters)]
    assert settings.keys() <= inspect.signature(placelens.train).parameters.keys()
    placelens.train(store, label="y", name="run", bag="tract", split="holdout", baselines=False, **settings)
    run = open_run(store, "run")
    assert read_run_record(run).settings == settings
    assert run.read_record()["shape"] == {
        "width": 16,
        "covariates": 0,
        "outputs": 2,
        "pool": "max",
        "hidden": 3,
        "attention_width": 4,
        "members": 2,
        "earlier": None,
        "standardise": False,
        "blended": False,
    }


def test_unusable_rows_are_reported(store):
    _, vectors = make_blobs(90)
    labels = [None, " ", "b", "a", "b", "b"] + ["a", "a", "a", "b", "b", "b"] * 14
    ids = make_ids(90)
    put_rows(store, ids, y=labels, tract=[*(np.arange(89) // 3), None])
    put_vectors(store, ids[:-4] + ids[-1:], vectors[:87])
    report = placelens.train(store, label="y", name="run", bag="tract", **FAST_HYPERPARAMETERS)
    assert report.notes[:4] == [
        "Left out 2 of 90 rows with no y.",
        "Left out 3 of 90 rows with no vector (run `placelens embed`).",
        "Left out 1 of 90 rows with no tract.",
        "Left out 1 bags within which the label y varies: 1.",
    ]
    assert report.counts == {"rows": 81, "units": 28, "tested": 28}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "nope"}, "no column 'nope'"),
        ({"label": "id"}, "40 classes in 40"),
        ({"where": "y = 1"}, "always 1"),
        ({"where": "y = 9"}, "matches no rows"),
        ({"where": "id < 'p000006'"}, "at least 8"),
        ({"covariates": ["Y"]}, "cannot be a covariate"),
        ({"pool": "gated"}, "needs `bag[`=]"),
        ({"pool": "sum"}, "`pool` must be one of none, mean, max, gated"),
        ({"hidden": 1.5}, "`hidden` must be a whole number"),
        ({"dropout": 1.5}, "`dropout` must be"),
        ({"grid": {"droput": [0]}}, "no setting 'droput'"),
        ({"split": "sideways"}, "no split 'sideways'"),
        ({"split": "spatial"}, "needs lat and lon"),
        ({"split": "test:y >= 0"}, "nothing to train on"),
        ({"split": "test:y = 9"}, "matches no rows; y has the values 0, 1"),
        ({"from_run": "nope"}, "no run 'nope'"),
        ({"name": "../up"}, "must be letters"),
    ],
)
def test_invalid_options_raise_and_store_no_run(store, options, message):
    labels, vectors = make_blobs(40)
    put_embedded_rows(store, vectors, y=labels)
    with pytest.raises(PlacelensError, match=message):
        placelens.train(store, **{"label": "y", "name": "run"} | options)
    assert list_run_names(store) == []


def test_forgotten_rows_are_removed_from_runs_and_abandoned_directories(store):
    bag, labels, vectors, _ = make_witness_bags(sizes=[3] * 30)
    ids = put_embedded_rows(store, vectors, y=labels, tract=bag)
    placelens.train(store, label="y", name="run", bag="tract", **FAST_HYPERPARAMETERS)
    run_directory = Path(open_run(store, "run").directory)
    abandoned_directory = Path(store.uri, "runs", "killed")
    abandoned_directory.mkdir()
    (abandoned_directory / "rows.parquet").write_bytes((run_directory / "rows.parquet").read_bytes())
    assert remove_rows_from_runs(store, "photos", pa.array(ids[:4])) == ["run"]
    delete_unpublished_runs(store)
    assert sorted(read_run_table(store, "run/attention")["id"].to_pylist()) == ids[4:]
    assert read_run_table(store, "run")["id"].to_pylist() == sorted(set(bag[4:]))
    assert open_run(store, "run").read_record()["forgotten_rows"] == 4
    assert not run_directory.exists() and not abandoned_directory.exists()


def test_train_compare_and_predict_commands(store, capsys):
    def run_command(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main([*arguments, "--store", store.uri])
        assert exit_info.value.code == 0
        return capsys.readouterr().out

    labels, vectors = make_blobs(100)
    put_embedded_rows(store, vectors, y=labels, region=["north", "south", None, "west"] * 25)
    train_arguments = ["train", "--label", "y", "--epochs", "3", "--covariates", "region"]
    printed_report = json.loads(run_command(*train_arguments, "--name", "a", "--json"))
    assert printed_report == open_run(store, "a").read_record()
    assert (
        printed_report["metrics"]
        == asdict(placelens.train(store, label="y", name="c", epochs=3, covariates="region"))["metrics"]
    )
    assert "chosen_in_folds" in run_command(*train_arguments, "--name", "b", "--grid", "weight-decay=0,1")
    assert "minus a" in run_command("compare", "a", "b")
    assert "a_prediction" in run_command("predict", "a")


def test_accuracy_on_real_photos_matches_logistic_regression(food_store):
    report = placelens.train(
        food_store("resnet18"), label="dish", name="run", encoder="resnet18", split="split"
    )
    assert report.counts["tested"] == 250
    assert report.metrics["accuracy"] >= 0.70  # tuned logistic regression has 0.724 on these 250
