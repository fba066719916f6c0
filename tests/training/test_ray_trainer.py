import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest

import placelens
from placelens.store.runs import read_run_table
from placelens.training.checkpoints import CheckpointStore
from placelens.training.examples import Examples, VectorSource
from placelens.training.fit_job import FitJob
from placelens.training.fitting import fit_head
from placelens.training.hyperparameters import resolve_hyperparameters
from placelens.training.trainer import WorkerGroup
from placelens.utils.ray_session import open_ray_session
from tests.training.synthetic_stores import get_column, make_witness_bags, put_embedded_rows

TOLERANCE = 1e-3  # on probabilities and attention weights; sums in another order round differently


@pytest.fixture(scope="module")
def private_ray(tmp_path_factory):
    with open_ray_session(placelens.open(tmp_path_factory.mktemp("ray"))):
        yield


# test_job.py has groups of one worker, and the crash test below reads vectors without a cache.
@pytest.mark.parametrize(("workers", "memory_gb"), [(2, 4), pytest.param(1, 0, marks=pytest.mark.slow)])
def test_ray_workers_match_local_training(store, request, workers, memory_gb):
    bag, labels, vectors, _ = make_witness_bags(101)  # odd, so that shards are uneven
    put_embedded_rows(store, vectors, y=labels, tract=bag, income=vectors[:, 5])
    options = {"label": "y", "bag": "tract", "covariates": "income", "folds": 2, "epochs": 12}
    options["baselines"] = False
    placelens.train(store, name="local", **options)
    request.getfixturevalue("private_ray")
    placelens.train(store, name="distributed", workers=workers, memory_gb=memory_gb, **options)
    for suffix, column in {"": "score_1", "/attention": "weight"}.items():
        expected = read_run_table(store, f"local{suffix}").sort_by("id")
        actual = read_run_table(store, f"distributed{suffix}").sort_by("id")
        assert expected["id"] == actual["id"]
        assert get_column(actual, column) == pytest.approx(get_column(expected, column), abs=TOLERANCE)
    assert not list(Path(store.uri, "runs").glob(".fitting*"))


def test_fit_resumes_from_the_checkpoint_after_a_worker_crash(store, tmp_path, private_ray):
    from placelens.training.ray_trainer import fit_on_ray

    read_log = tmp_path / "reads"
    crash_marker = tmp_path / "crashed"

    class CrashingSource(VectorSource):
        """Counts the second worker's reads, and kills that worker once, in the third of four epochs."""

        def take_vectors(self, rows):
            import ray.train

            if ray.train.get_context().get_world_rank() == 1:
                with read_log.open("a") as log:
                    log.write(".")
                np.save(tmp_path / f"rows-{read_log.stat().st_size}.npy", rows)
                if read_log.stat().st_size == 50 and not crash_marker.exists():
                    crash_marker.touch()
                    os._exit(1)
            return super().take_vectors(rows)

    _, labels, vectors, _ = make_witness_bags(sizes=[3] * 50)
    overrides = {"epochs": 4, "batch_size": 2}  # 41 bags: 21 steps an epoch, one of them with a single bag
    settings = resolve_hyperparameters(
        overrides, row_count=150, unit_count=50, feature_dim=16, is_bagged=True, is_paired=False
    )

    def make_job(source_class):
        units = np.arange(50)
        examples = Examples(
            sources=[source_class(vectors.astype(np.float16), np.arange(150))],
            difference=None,
            offsets=np.arange(51) * 3,
            covariates=np.zeros((50, 0), np.float32),
            targets=labels[::3],
            class_count=2,
        )
        return FitJob(
            examples,
            settings,
            training_units=units[:41],
            test_units=units[41:],
            groups=units,
            seed=0,
            memory_budget_bytes=0,
        )

    (resumed,) = fit_on_ray(
        CheckpointStore(*store.resolve_path("fits"), interval_seconds=0),
        [make_job(CrashingSource)],
        workers=2,
    )
    assert crash_marker.exists()
    # The first read samples rows for the scaler. After it, the second worker reads only the odd bags.
    read_rows = np.concatenate([np.load(tmp_path / f"rows-{number}.npy") for number in range(2, 50)])
    assert set(read_rows // 3) == set(range(1, 41, 2))
    (checkpoint_index,) = Path(store.uri, "fits").glob("*/checkpoint_manager_snapshot.json")
    reported = json.loads(checkpoint_index.read_text())["latest_checkpoint_result"]["metrics"]
    assert reported["epoch"] == 4
    assert reported["training_loss"] == pytest.approx(float(resumed["curves"][-1, 0]))
    assert read_log.stat().st_size < 50 + 4 * 21, "training restarted from the first epoch"
    np.testing.assert_allclose(
        resumed["outputs"], fit_head(make_job(VectorSource), WorkerGroup())["outputs"], atol=TOLERANCE
    )


def test_jobs_for_workers_refer_to_the_store_instead_of_holding_vectors(store, monkeypatch):
    from placelens.training.ray_trainer import _detach_vectors

    vectors = np.random.default_rng(0).normal(size=(400, 2_048)).astype(np.float16)
    put_embedded_rows(store, vectors, y=np.arange(400) % 2 == 0)
    jobs = []

    def capture_job(job, worker_group):
        jobs.append(job)
        raise InterruptedError

    monkeypatch.setattr(FitJob, "fit", capture_job)
    with pytest.raises(InterruptedError):
        placelens.train(store, label="y", name="run", split="holdout", epochs=1, baselines=False, ray=False)
    payload = pickle.dumps(_detach_vectors(jobs[0]))
    assert len(payload) < vectors.nbytes / 20 < len(pickle.dumps(jobs[0]))
    (source,) = pickle.loads(payload).examples.sources
    rows = np.array([399, 0, 7])
    np.testing.assert_array_equal(source.take_vectors(rows), jobs[0].examples.sources[0].take_vectors(rows))
