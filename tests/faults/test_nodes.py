"""Three Ray nodes on one machine, with the store on MinIO. A node dies during each job."""

import json
import subprocess
import sys
from contextlib import suppress

import numpy as np
import psutil
import pytest
from pyarrow.fs import FileSelector

import placelens
from placelens.encoders.fidelity import compute_cosine_similarities
from tests.photos import read_vectors_by_id, write_photos
from tests.ray_cluster import start_head_node, start_worker_nodes
from tests.servers import run_background_process, wait_until
from tests.training.synthetic_stores import make_witness_bags, put_embedded_rows

pytestmark = pytest.mark.slow


@pytest.fixture
def three_nodes(s3, tmp_path_factory):
    """The environment that reaches the cluster, and its two worker nodes. The head does no work."""
    with (
        start_head_node(tmp_path_factory.mktemp("cluster"), cores=0, gpus=0) as cluster,
        start_worker_nodes(cluster, node_count=2, cores=2) as nodes,
    ):
        yield cluster.environment, nodes


def has_worker(node, title):
    with suppress(psutil.Error):
        return any(title in " ".join(child.cmdline()) for child in psutil.Process(node.pid).children(True))


def run_and_kill_node(three_nodes, arguments, title, has_started):
    environment, nodes = three_nodes
    command = [sys.executable, "-m", "placelens", *arguments, "--json"]
    with run_background_process(command, env=environment, stdout=subprocess.PIPE) as driver:
        wait_until(lambda: has_started() or driver.poll() is not None, 600)
        killed_node = next(node for node in nodes if has_worker(node, title))
        for process in [*psutil.Process(killed_node.pid).children(recursive=True), killed_node]:
            with suppress(psutil.Error):
                process.kill()
        assert driver.poll() is None
        output = driver.communicate(timeout=800)[0]
    assert driver.returncode == 0
    return json.loads(output)


def test_embed_survives_a_lost_node(three_nodes, s3, store, tmp_path, tiny_encoder):
    directory, remote = write_photos(tmp_path / "in", 10_000), placelens.open(s3)
    placelens.embed(store, directory, encoder=tiny_encoder, ray=False)
    result = run_and_kill_node(
        three_nodes,
        ["embed", directory, "--encoder", tiny_encoder, "--store", s3],
        "MapWorker",
        lambda: any(vectors.rows.count_rows() for vectors in remote.list_vector_sets("photos")),
    )
    assert (result["embedded"], result["skipped"], result["failed"]) == (10_000, 0, 0)
    actual, expected = read_vectors_by_id(remote), read_vectors_by_id(store)
    assert set(actual) == set(expected)
    assert (
        compute_cosine_similarities(
            np.array([actual[id] for id in expected]), np.array([*expected.values()])
        ).min()
        > 0.9999
    )


def test_train_survives_a_lost_node(three_nodes, s3, store):
    bag, labels, vectors, _ = make_witness_bags(1000)
    for target_store in (store, remote := placelens.open(s3)):
        put_embedded_rows(target_store, vectors, y=labels, tract=bag)
    expected = placelens.train(store, label="y", bag="tract", name="run", epochs=12)
    files, runs = remote.resolve_path("runs")
    selector = FileSelector(runs, allow_not_found=True, recursive=True)
    options = ["--label", "y", "--bag", "tract", "--name", "run", "--epochs", 12, "--workers", 2]
    result = run_and_kill_node(
        three_nodes,
        ["train", *options, "--store", s3],
        "RayTrainWorker",
        lambda: any(info.extension == "result" for info in files.get_file_info(selector)),
    )
    assert result["metrics"] == pytest.approx(expected.metrics, abs=0.005)
