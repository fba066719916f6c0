import json

import pytest

import placelens
from placelens.training.local_fitting import fit_locally
from tests.training.synthetic_stores import make_blobs, put_embedded_rows


def test_train_job_runs_on_a_cluster_with_an_s3_store(cluster, s3, s3_server):
    store = placelens.open(s3)
    labels, vectors = make_blobs(120)
    put_embedded_rows(store, vectors, y=labels)
    options = ["--store", s3, "--label", "y", "--name", "job", "--folds", "2", "--device", "cpu"]
    environment = json.dumps({"env_vars": s3_server})
    process = cluster.submit("--runtime-env-json", environment, "--", "jobs/train.py", *options, "--ray")
    assert process.returncode == 0, process.stdout + process.stderr
    placelens.train(store, label="y", name="local", folds=2)
    assert placelens.compare(store, "local", "job").runs[1]["difference"]["auroc"] == pytest.approx(
        0, abs=1e-3
    )
    assert placelens.predict(store, "job").predicted == 120


@pytest.mark.parametrize(
    ("max_values", "options", "expects_ray"),
    [
        (1_000_000, {}, False),
        (1_000, {}, True),
        (1_000_000, {"epochs": 2}, False),
        (1_000_000, {"epochs": 1_000}, True),
    ],
)
def test_job_uses_ray_train_only_for_a_large_task(store, monkeypatch, max_values, options, expects_ray):
    def record_fits(jobs, progress, **options):
        ray_jobs.extend(jobs)
        return fit_locally(jobs, progress=progress)

    ray_jobs = []
    labels, vectors = make_blobs(120)
    put_embedded_rows(store, vectors, y=labels)
    monkeypatch.setattr("placelens.training.ray_fitting.is_in_ray_job", lambda: True)
    monkeypatch.setattr("placelens.training.ray_fitting._MAX_VALUES_IN_DRIVER", max_values)
    monkeypatch.setattr("placelens.operations.train.fit_with_ray", record_fits)
    placelens.train(store, label="y", name="job", folds=2, **options)
    assert bool(ray_jobs) == expects_ray
