import copy
import dataclasses
import inspect
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import placelens
from placelens import PlacelensError
from placelens.cli import main
from placelens.encoders.augmentation import Augmentation
from placelens.store.runs import read_run_table
from placelens.training import checkpoints, finetuning
from placelens.training.trainer import WorkerGroup
from placelens.training.tuning_hyperparameters import TuningHyperparameters
from tests.training.finetuning.synthetic_inputs import (
    add_rows,
    load_tuned_weights,
    read_held_out_predictions,
    save_tiny_bert,
    save_tiny_vit,
    write_synthetic_photo,
)

FAST_OPTIONS = {"encoder": "net", "epochs": 2, "baselines": False}
BAG_OPTIONS = {"label": "busy", "bag": "tract", "split": "holdout", "test_share": 0.3}


def assert_embedding_reproduces(store, run, table="photos", unit="id"):
    placelens.predict(store, run)
    rows = placelens.scan(store, table, [unit, f"{run}_score_True"]).to_pydict()
    predicted = dict(zip(*rows.values(), strict=True))
    tested = read_held_out_predictions(store, run)
    assert [predicted[id] for id in tested] == pytest.approx(
        [r["score_True"] for r in tested.values()], abs=0.02
    )


def assert_weights_close(actual, expected, tolerance=1e-4):
    assert actual.keys() == expected.keys()
    for name in actual:
        torch.testing.assert_close(actual[name], expected[name], atol=tolerance, rtol=0, msg=name)


def test_tune_command_stores_a_self_contained_encoder(store, sample_data, tmp_path, capsys):
    base = shutil.copytree(sample_data.directory / "net", tmp_path / "base")  # not embedded yet
    command = (
        f"tune --label marked --name mine --encoder {base} --unfreeze layer3 --epochs 4 --store {store.uri}"
    )
    with pytest.raises(SystemExit, match="0"):
        main(command.split())
    text = capsys.readouterr().out
    assert all(part in text for part in ("from layer3 on", "over the frozen encoder", "predicted True"))
    before, after = load_file(base / "model.safetensors"), load_tuned_weights(store, "mine")
    changed = {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])}
    assert changed == {"layer3", "layer4"}
    with pytest.raises(PlacelensError, match="embed --encoder mine"):
        placelens.predict(store, "mine")

    shutil.rmtree(base)
    moved = placelens.open(shutil.move(store.uri, tmp_path / "moved"))
    result = placelens.embed(moved, encoder="mine")
    assert (result.encoder, result.embedded) == ("mine", 120)
    assert result.workers[0].startswith("openvino")
    assert_embedding_reproduces(moved, "mine")
    placelens.train(moved, label="marked", name="frozen", encoder="net", split="same:mine")
    assert placelens.compare(moved, "frozen", "mine").runs[1]["accuracy"] >= 0.9
    assert placelens.export(moved, "runs/mine", tmp_path / "mine.csv").rows == 24
    assert (
        placelens.search(moved, photo=sample_data.directory / "p007.png", encoder="mine")["id"][0].as_py()
        == "p007"
    )

    placelens.tune(moved, label="marked", name="mine", overwrite=True, seed=1, **FAST_OPTIONS)
    old_files = filter(Path.is_file, Path(moved.uri, "vectors.photos.mine.lance").rglob("*"))
    assert not [path for path in old_files if b"p007" in path.read_bytes()]  # `forget` could not find them
    assert placelens.embed(moved, encoder="mine").embedded == 120
    assert_embedding_reproduces(moved, "mine")
    assert len(list(Path(moved.uri, "encoders").iterdir())) == 1


def test_tune_trains_photo_and_text_encoders_jointly(store, tmp_path):
    placelens.embed(
        store, encoder=save_tiny_bert(tmp_path / "bert"), text="caption", mask=["secret"], name="words"
    )
    encoders = [save_tiny_vit(tmp_path / "vit"), "words"]
    report = placelens.tune(store, label="shop", name="both", encoder=encoders, epochs=2, learning_rate=1e-3)
    assert set(report.tuning["layers"]) == {"photo", "text"}
    assert report.metrics["auroc"] >= 0.8  # only captions carry the label, and a seventh are missing
    assert "head" in report.baselines["captions_only"]["candidates"]
    assert not report.photos_help
    assert placelens.embed(store, encoder="both").encoder == "both"
    assert placelens.embed(store, encoder="both", text="caption").encoder == "both@caption"
    assert store.get_vector_set("photos", "both@caption").encoder["mask"] == ["secret"]
    for old, new in {"vit": "both", "words": "both@caption"}.items():
        assert (
            np.abs(
                np.subtract(*(store.get_vector_set("photos", n).read()[1].sum(0) for n in (old, new)))
            ).max()
            > 0.1
        )
    assert_embedding_reproduces(store, "both")


@pytest.mark.parametrize("optimiser", ["sgd", "adam", "adamw"])
def test_chunked_steps_on_bags_of_pairs_match_plain_torch(store, monkeypatch, optimiser):
    class ComparisonFinishedError(Exception):
        pass

    def compare_with_torch(job, worker_group):
        trainer = finetuning.TuningTrainer(job, WorkerGroup())
        trainer.rows_per_chunk = 2  # so that every bag has several chunks
        encoder = trainer.trainable_encoders.encoders[0]
        head = copy.deepcopy(trainer.head)
        model = copy.deepcopy(encoder.model)
        units = trainer.training_units
        reference_parameters = dict(head.named_parameters()) | {
            f"encoder.photo.{name}": weight for name, weight in model.named_parameters()
        }
        optimizer_class = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[
            optimiser
        ]
        reference_optimizer = optimizer_class(
            [reference_parameters[name] for name in trainer.parameters],
            weight_decay=0.1,
            **({"momentum": 0.9} if optimiser == "sgd" else {}),
        )
        content_indices = encoder.dataset.content_indices[job.examples.get_row_indices(units)].T
        photos = [
            np.stack([encoder._load_pixels(index, Augmentation(), False) for index in column])
            for column in content_indices
        ]
        start = {name: weight.detach().clone() for name, weight in trainer.parameters.items()}
        for step in (1, 2, 3):
            trainer.train_epoch()
            trainer.state["curves"] = torch.zeros(step, 4)
            before, after = (model(torch.from_numpy(column)) for column in photos)
            rows = head.scale_rows(torch.cat([before, after, (after - before).abs()], 1))
            outputs = head.compute_outputs(
                head.pool_bags(rows, torch.full((len(units),), 3))[0], torch.empty(0)
            )
            trainer.objective.compute_losses(outputs, units).mean().backward()
            reference_optimizer.param_groups[0]["lr"] = 1e-3 * step / 10
            reference_optimizer.step()
            reference_optimizer.zero_grad()
        actual, expected = (
            torch.cat([(parameters[name] - start[name]).flatten() for name in trainer.encoder_learning_rates])
            for parameters in (trainer.parameters, reference_parameters)
        )
        torch.testing.assert_close(trainer.head.output_bias, head.output_bias, atol=1e-5, rtol=0)
        assert expected.norm() > 0
        assert (actual - expected).norm() < 0.02 * expected.norm()
        raise ComparisonFinishedError

    monkeypatch.setattr(finetuning.TuningJob, "fit", compare_with_torch)
    options = {"augment": "none", "dropout": 0, "batch_size": 99, "learning_rate": 1e-3, "weight_decay": 0.1}
    options["precision"] = "fp32"  # as the reference is
    with pytest.raises(ComparisonFinishedError):
        placelens.tune(
            store, table="pairs", name="bags", optimiser=optimiser, **BAG_OPTIONS | FAST_OPTIONS | options
        )


def test_tune_resumes_within_an_epoch_and_selects_the_best_epoch(store, monkeypatch):
    options = {
        "label": "size",
        "unfreeze": "all",
        "augment": "crop,flip,rotate,jitter",
        **FAST_OPTIONS,
        "epochs": 3,
    }
    uninterrupted = placelens.tune(store, name="whole", **options)
    losses = read_run_table(store, "whole/curves")["validation_loss"].to_numpy()
    assert uninterrupted.folds[0]["best_epoch"] == losses.argmin() + 1

    reported_steps = []

    def interrupt_halfway(stage, step, total):
        if stage.startswith("Tuning") and step > total / 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints.CheckpointStore.__init__, "__defaults__", (0,))
    with pytest.raises(KeyboardInterrupt):
        placelens.tune(store, name="parts", progress=interrupt_halfway, **options)
    placelens.tune(
        store, name="parts", progress=lambda stage, step, total: reported_steps.append(step), **options
    )
    assert min(filter(None, reported_steps)) > 500
    assert_weights_close(load_tuned_weights(store, "parts"), load_tuned_weights(store, "whole"), 0)
    assert not list(Path(store.uri, "runs").glob(".tuning*"))


def test_caching_and_threads_do_not_change_the_result(store, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    for name, memory_gb, threads in [("cached", 4, 2), ("streamed", 0, 1)]:
        torch.set_num_threads(threads)
        options = {"memory_gb": memory_gb, "bag_sample": 4, "optimiser": "sgd", "precision": "fp32"}
        placelens.tune(store, name=name, **BAG_OPTIONS | FAST_OPTIONS | options)
        assert torch.get_num_threads() == threads
    assert_weights_close(load_tuned_weights(store, "cached"), load_tuned_weights(store, "streamed"))


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_matches_fp32(store, precision, monkeypatch):
    # In fp16 every step overflows, and is skipped.
    monkeypatch.setattr(finetuning, "_INITIAL_LOSS_SCALE", 2.0**40)
    options = {"label": "marked", "where": "id < 'p048'", **FAST_OPTIONS, "epochs": 1, "learning_rate": 1e-5}
    losses = []
    for run_precision in ("fp32", precision):
        placelens.tune(store, name=run_precision, precision=run_precision, **options)
        losses.append(read_run_table(store, f"{run_precision}/curves")["training_loss"][0].as_py())
    assert losses[0] != losses[1] == pytest.approx(losses[0], rel=0.1)
    assert_weights_close(
        *(
            {name: weight for name, weight in load_tuned_weights(store, run).items() if "layer" in name}
            for run in ("fp32", precision)
        )
    )


def test_later_runs_exclude_tuning_rows_from_test_sets(store, sample_data, tmp_path):
    placelens.tune(store, label="marked", name="mine", where="id < 'p100' AND id != 'p001'", **FAST_OPTIONS)
    placelens.embed(store, encoder="mine")
    tested = set(read_held_out_predictions(store, "mine"))
    tuning_sites = {
        sample_data.photos[id]["site"]
        for id in read_run_table(store, "mine/rows")["id"].to_pylist()
        if id not in tested
    }
    independent_ids = {id for id, photo in sample_data.photos.items() if photo["site"] not in tuning_sites}
    later = {"encoder": "mine", "epochs": 1, "baselines": False}

    assert (
        "hold-out of encoder mine"
        in placelens.train(store, label="shop", name="auto", **later).split["description"]
    )
    assert set(read_held_out_predictions(store, "auto")) - {"p001"} == tested
    placelens.train(store, label="shop", name="folds", split="kfold", folds=2, **later)
    assert set(read_held_out_predictions(store, "folds")) == independent_ids
    placelens.train(store, table="pairs", label="marked", name="pairs", split="kfold", folds=2, **later)
    assert set(read_held_out_predictions(store, "pairs")) == {
        f"q{int(id[1:]) // 2}" for id in independent_ids
    }
    with pytest.raises(PlacelensError, match="group-holdout:tract"):
        placelens.train(store, name="tracts", where="id < 'p100'", **BAG_OPTIONS | later)

    # An encoder inherits the split provenance of the encoder that it was tuned from.
    placelens.tune(
        store, label="shop", name="child", where="id >= 'p060'", split="holdout", test_share=0.5, **later
    )
    placelens.embed(store, encoder="child")
    placelens.train(store, label="shop", name="last", split="kfold", folds=2, **later | {"encoder": "child"})
    assert (
        set(read_held_out_predictions(store, "child"))
        <= set(read_held_out_predictions(store, "last"))
        < independent_ids
    )


def test_later_runs_exclude_copies_and_neighbours_in_other_tables(store, sample_data, tmp_path):
    def make_rows(prefix, numbers):
        return [
            {
                "id": f"{prefix}{n}",
                "path": f"{prefix}{n}.png",
                "y": n % 2 == 0,
                "lat": n // 4 + 0.5,
                "lon": 0.001,
            }
            for n in numbers
        ]

    for number in range(60):
        write_synthetic_photo(tmp_path / f"new{number}.png", 1000 + number, False)
    for number in range(40):
        shutil.copy(sample_data.directory / f"p{number:03}.png", tmp_path / f"old{number}.png")
        shutil.copy(sample_data.directory / f"p{number:03}.png", tmp_path / f"copy{number}.png")
    add_rows(store, tmp_path, "first", make_rows("old", range(40)))
    add_rows(
        store,
        tmp_path,
        "later",
        make_rows("new", range(60)) + [row | {"lat": None} for row in make_rows("copy", range(40))],
    )
    options = {
        **FAST_OPTIONS,
        "encoder": str(sample_data.directory / "net"),
        "epochs": 1,
        "block_metres": 1000,
    }
    placelens.tune(store, table="first", label="y", name="mine", **options)
    placelens.embed(store, table="later", encoder="mine")
    placelens.train(store, table="later", label="y", name="later", split="kfold", folds=2, epochs=1)
    held_out_numbers = [id.removeprefix("old") for id in read_held_out_predictions(store, "mine")]
    expected = {f"{prefix}{n}" for prefix in ("new", "copy") for n in held_out_numbers} | {
        f"new{n}" for n in range(40, 60)
    }
    assert set(read_held_out_predictions(store, "later")) == expected


@pytest.mark.parametrize("hidden", [0, 16])
def test_from_run_tests_the_tracts_that_siamese_tuning_held_out(store, sample_data, tmp_path, hidden):
    events = placelens.scan(store, "pairs", where="site NOT LIKE '%0'").to_pylist()
    add_rows(store, tmp_path, "events", [row | {"id": f"event-{row['id']}"} for row in events])
    first = {"split": "group-holdout:tract", "test_share": 0.3, "hidden": hidden, **FAST_OPTIONS, "epochs": 1}
    placelens.tune(store, table="events", label="marked", name="change", **first)
    placelens.embed(store, encoder="change")
    assert_embedding_reproduces(store, "change", "events")
    placelens.train(
        store, table="pairs", label="busy", bag="tract", name="tracts", from_run="change", epochs=2
    )
    tested = read_held_out_predictions(store, "change")
    assert set(read_held_out_predictions(store, "tracts")) == {
        row["tract"] for row in events if f"event-{row['id']}" in tested
    }


def test_tune_forwards_every_hyperparameter(store):
    parameters = inspect.signature(placelens.tune).parameters
    with pytest.raises(PlacelensError, match="solver"):
        placelens.tune(store, label="marked", name="invalid", grid={"solver": ["direct"]})
    for field in dataclasses.fields(TuningHyperparameters):
        if field.name == "solver":  # not an option: an encoder is always trained by gradient descent
            continue
        assert parameters[field.name].default is None
        if field.name != "unfreeze":  # validated later, against the encoder's layers
            with pytest.raises(PlacelensError, match=field.name.replace("_", ".")):
                placelens.tune(store, label="marked", name="invalid", **{field.name: "invalid"})


def test_tune_with_folds_and_grid_stores_the_first_fold(store):
    options = {
        "split": "kfold",
        "folds": 2,
        "grid": {"warm_start": [False, True]},
        **FAST_OPTIONS,
        "epochs": 1,
    }
    report = placelens.tune(store, label="marked", name="mine", **options)
    assert (report.counts["tested"], len(report.grid)) == (120, 2)
    placelens.embed(store, encoder="mine")
    placelens.train(store, label="marked", name="later", encoder="mine", epochs=1)
    assert set(read_held_out_predictions(store, "later")) == {
        id for id, row in read_held_out_predictions(store, "mine").items() if row["fold"] == 0
    }
    assert {heatmap.id for heatmap in placelens.explain(store, "mine").maps} <= set(
        read_held_out_predictions(store, "later")
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"unfreeze": "layer9"}, "This encoder has: conv1.*layer4.0"),
        ({"augment": "crop,blur"}, "`augment` takes"),
        ({"encoder_learning_rate": 0}, "`encoder_learning_rate` must"),
        ({"members": 5}, "Use one"),
        ({"name": "net"}, "cannot be called"),
        ({"name": "resnet18"}, "cannot be called"),
        ({"precision": "int8"}, "`precision[`=]"),
        ({"where": "false"}, "No row has"),
        ({"encoder": "nothing"}, "There is no encoder"),
    ],
)
def test_tune_raises_on_invalid_options_and_stores_nothing(store, options, message):
    with pytest.raises(PlacelensError, match=message):
        placelens.tune(store, **{"label": "marked", "name": "mine", **FAST_OPTIONS} | options)
    assert not [key for key in store.catalog.list_entries() if key.startswith(("runs/", "encoders/"))]
