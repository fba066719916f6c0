import json
from pathlib import Path

import pytest
import torch

import placelens
from placelens.training.checkpoints import CheckpointStore
from placelens.utils.ray_session import open_ray_session
from tests.training.finetuning.synthetic_inputs import (
    load_tuned_weights,
    read_held_out_predictions,
    save_tiny_detr,
)


@pytest.mark.slow
def test_interrupted_tuning_resumes_from_its_ray_checkpoint(store, monkeypatch):
    """It comes before the tests that share a Ray session, because each call must start and stop its own."""
    options = {
        "label": "marked",
        "epochs": 4,
        "baselines": False,
        "precision": "fp32",
        "encoder_mode": "train",
    }
    options |= {"optimiser": "sgd", "learning_rate": 0.01}
    monkeypatch.setattr(CheckpointStore.__init__, "__defaults__", (0,))
    percentages = []

    def record_progress(stage, completed, total):
        if stage == "Fitting" and completed:
            percentages.append(completed)

    def interrupt_halfway(stage, completed, total):
        if stage == "Fitting" and completed >= 50:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        placelens.tune(store, name="parts", workers=1, progress=interrupt_halfway, **options)
    (checkpoint_index,) = Path(store.uri, "runs").glob(".tuning*/*/checkpoint_manager_snapshot.json")
    assert json.loads(checkpoint_index.read_text())["latest_checkpoint_result"]["metrics"]["epoch"] >= 1
    placelens.tune(store, name="parts", workers=1, progress=record_progress, **options)
    assert 50 <= min(percentages) < 100
    placelens.tune(store, name="whole", ray=False, **options)
    torch.testing.assert_close(
        load_tuned_weights(store, "parts"), load_tuned_weights(store, "whole"), atol=1e-3, rtol=0
    )


@pytest.fixture(scope="module")
def private_ray(sample_data):
    with open_ray_session(sample_data.store):
        yield


# In training mode, each bag of six photos takes two passes, whose statistics the workers must merge.
@pytest.mark.parametrize(
    "mode_options",
    [{}, pytest.param({"encoder_mode": "train", "photos_per_pass": 4}, marks=pytest.mark.slow)],
)
def test_two_ray_workers_match_one_process(store, private_ray, mode_options):
    options = {"label": "busy", "bag": "tract", "augment": "crop,flip", "epochs": 2, "baselines": False}
    options |= {
        "batch_size": 3,  # so that the workers' shards are uneven
        "optimiser": "sgd",
        "learning_rate": 0.01,
        "precision": "fp32",
        **mode_options,
    }
    placelens.tune(store, name="local", ray=False, **options)
    placelens.tune(store, name="distributed", workers=2, **options)
    local_weights, distributed_weights = (
        load_tuned_weights(store, "local"),
        load_tuned_weights(store, "distributed"),
    )
    torch.testing.assert_close(local_weights, distributed_weights, atol=1e-3, rtol=0)
    scores = [
        [row["score_True"] for row in read_held_out_predictions(store, run).values()]
        for run in ("local", "distributed")
    ]
    assert scores[1] == pytest.approx(scores[0], abs=0.01)


def test_detect_on_ray_data_matches_local_scores(store, private_ray, tmp_path):
    options = {"model": save_tiny_detr(tmp_path / "detr"), "where": "id < 'p006'", "min_score": 0}
    scores = []
    for name, ray in {"local": False, "distributed": True}.items():
        assert placelens.detect(store, name=name, ray=ray, **options).detected == 6
        scores.append(placelens.scan(store, name).sort_by("id")["score"].to_pylist())
    assert scores[1] == pytest.approx(scores[0], abs=1e-4)
