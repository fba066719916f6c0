"""`ray job submit` against a real `ray start --head`."""

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import placelens
from placelens import PlacelensError
from placelens.encoders.backends.cuda.device import has_nvidia_device
from placelens.pipeline.ray_executor import Placement, plan_placement
from tests.photos import read_vectors_by_id, run_cli, run_cli_json, write_photos
from tests.ray_cluster import REPOSITORY, WORKER_NODE_SCRIPT
from tests.servers import run_background_process

# The driver pauses once, which leaves every worker idle. Then each call waits for one on the other GPU.
PAUSED_DRIVER_SCRIPT = """
import os, pathlib, sys, time
import placelens

directory = pathlib.Path(sys.argv[2])
deadline = time.time() + 120

def get_gpu(images):
    gpu = os.environ["CUDA_VISIBLE_DEVICES"]
    if not (directory / "resumed").exists():
        return ["before the pause"] * len(images)
    (directory / f"gpu-{gpu}").touch()
    while len(list(directory.glob("gpu-*"))) < 2 and time.time() < deadline:
        time.sleep(0.05)
    return [gpu] * len(images)

def pause_once(stage, done, total):
    if stage == "Computing gpu" and done and not (directory / "resumed").exists():
        time.sleep(5)
        (directory / "resumed").touch()

options = {"columns": {"gpu": "string"}, "version": 1, "device": "auto", "progress": pause_once}
placelens.apply_function(sys.argv[1], get_gpu, name="gpu", **options)
"""


def test_job_on_gpu_workers_gives_the_vectors_of_one_process(cluster, store, tiny_encoder):
    shared = placelens.open(cluster.folder / "store")
    placelens.embed(shared, write_photos(cluster.folder / "photos", 1), encoder=tiny_encoder)
    placelens.embed(store, write_photos(cluster.folder / "photos", 3000), encoder=tiny_encoder)
    done = cluster.submit("jobs/embed.py")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "GPU 0" in done.stdout and "GPU 1" in done.stdout
    actual, local = read_vectors_by_id(shared), read_vectors_by_id(store)
    assert set(actual) == set(local)
    np.testing.assert_allclose([actual[id] for id in local], list(local.values()), atol=2e-3)


def test_every_gpu_receives_photos_after_the_workers_were_idle(cluster, store, tmp_path):
    placelens.add(store, write_photos(tmp_path / "in", 300))
    command = [sys.executable, "-c", PAUSED_DRIVER_SCRIPT, store.uri, tmp_path]
    subprocess.run(command, env=cluster.environment, check=True)
    assert set(placelens.scan(store)["gpu"].to_pylist()) == {"before the pause", "0", "1"}


def test_options_follow_two_dashes_and_the_store_may_be_on_s3(cluster, s3, s3_server, tmp_path, tiny_encoder):
    (write_photos(tmp_path, 20) / "empty.jpg").touch()
    options = [tmp_path, "--encoder", tiny_encoder, "--store", s3, "--device", "cpu", "--as", "mine"]
    done = cluster.submit(
        "--runtime-env-json", json.dumps({"env_vars": s3_server}), "--", "jobs/embed.py", *options
    )
    assert "mine: 20 embedded, 0 skipped, 1 failed" in done.stdout, done.stdout + done.stderr
    assert "GPU" not in done.stdout
    assert len(read_vectors_by_id(placelens.open(s3))) == 20


def test_device_cuda_fails_before_any_photo_on_workers_without_a_usable_gpu(
    cluster, store, tmp_path, tiny_encoder
):
    if has_nvidia_device():
        pytest.skip("needs a machine without a GPU")
    options = [write_photos(tmp_path / "in", 5), "--encoder", tiny_encoder, "--store", store.uri]
    refused = run_cli("embed", *options, "--device", "cuda", env=cluster.environment)
    assert refused.returncode == 1
    assert re.search(
        r"Error: On the worker at node \w+, GPU \d: --device cuda: .* no usable GPU", refused.stderr
    )
    assert read_vectors_by_id(store) == {}


def test_store_in_the_uploaded_directory_is_refused(cluster, tmp_path):
    shutil.copytree(REPOSITORY / "jobs", tmp_path / "jobs")
    done = cluster.submit("--working-dir", tmp_path, "--", "jobs/embed.py", "--store", "my-store")
    assert done.returncode
    assert "uploaded working directory" in done.stdout


def test_a_store_that_another_node_cannot_reach_is_refused(cluster, tmp_path, tiny_encoder):
    if subprocess.run(["sh", "-c", "unshare -m true"]).returncode:
        pytest.skip("needs the right to make a mount namespace")
    (private := tmp_path / "private").mkdir()
    join = [sys.executable, "-c", WORKER_NODE_SCRIPT, cluster.environment["RAY_ADDRESS"], 2]
    hiding = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', private, *join]
    options = [
        "embed",
        write_photos(tmp_path / "in", 3),
        "--encoder",
        tiny_encoder,
        "--device",
        "cpu",
        "--store",
    ]
    with run_background_process(hiding, env=cluster.environment, stdout=subprocess.PIPE, text=True) as node:
        assert "joined\n" in node.stdout
        refused = run_cli(*options, private / "store", env=cluster.environment)
        accepted = run_cli_json(*options, tmp_path / "shared", env=cluster.environment)
    assert refused.returncode == 1
    assert "cannot reach the store" in refused.stderr
    assert (accepted["embedded"], accepted["driver"]) == (3, "ray")


def test_placement_uses_gpus_or_else_cores():
    nodes = [{"CPU": 2}, {"CPU": 32, "GPU": 4}, {"CPU": 12, "GPU": 1}]
    assert plan_placement(nodes, "auto", None) == Placement(actors=5, cores=8, gpus=1)
    assert plan_placement(nodes, "cpu", None) == Placement(actors=46, cores=1, gpus=0)
    assert plan_placement([{"CPU": 1}], "auto", None) == Placement(actors=1, cores=1, gpus=0)
    assert plan_placement([{}], "cuda", 8) == Placement(actors=8, cores=4, gpus=1)
    with pytest.raises(PlacelensError, match="no GPU"):
        plan_placement([{"CPU": 4}], "cuda", None)
