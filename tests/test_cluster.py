"""Operations on a loopback cluster of a head without cores and two worker nodes, against local results.

To add a command, call `run_on_cluster` with a store that is large enough for several tasks.
"""

import json
import re
import subprocess
import sys

import numpy as np
import pytest

import placelens
from tests.ray_cluster import start_head_node, start_worker_nodes
from tests.retrieval.reference_model import make_clustered_vectors
from tests.servers import wait_until
from tests.training.synthetic_stores import make_blobs, make_ids, put_embedded_rows, put_rows, put_vectors

MAP_SCRIPT = """
import json, sys
from itertools import count
import numpy as np, placelens, ray
from placelens.utils.task_map import join_cluster, map_tasks

def read_value(values, index):
    if index == len(values):
        raise placelens.PlacelensError(f"index={index} is out of range.")
    return int(values[index]), ray.get_runtime_context().get_node_id()

store = placelens.open(sys.argv[1])
tasks = count()
values, node_ids = [], set()
with join_cluster(store):
    try:
        for value, node_id in map_tasks(store, read_value, np.arange(40) ** 2, tasks):
            values.append(value)
            node_ids.add(node_id)
    except placelens.PlacelensError as error:
        print(json.dumps([values, len(node_ids), str(error), next(tasks)]))
"""


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    with (
        start_head_node(tmp_path_factory.mktemp("cluster"), cores=0, gpus=0) as head,
        start_worker_nodes(head, node_count=2, cores=1),
    ):
        yield head


def run_on_cluster(head, *arguments, task_name, environment=None):
    """Submits a command as a job, checks that both nodes ran tasks of `task_name`, and returns its JSON."""
    job = head.submit(
        "--runtime-env-json",
        json.dumps({"env_vars": environment or {}}),
        "--",
        sys.executable,
        "-m",
        "placelens",
        *arguments,
        "--json",
    )
    assert job.returncode == 0, job.stdout + job.stderr
    command = ["ray", "list", "tasks", "--format=json", "--limit=10000", f"--filter=name={task_name}"]

    def count_nodes():
        output = subprocess.check_output(command, env=head.environment, text=True)
        tasks = json.loads(output) if output.startswith("[") else []
        return len({task["node_id"] for task in tasks if task["state"] == "FINISHED"})

    wait_until(lambda: count_nodes() == 2, 60)  # workers report their tasks asynchronously
    start = re.search(r"^[\[{]$", job.stdout, re.MULTILINE).start()
    return json.JSONDecoder().raw_decode(job.stdout, start)[0]


def test_map_is_ordered_and_bounded_and_raises_the_error_of_a_task(head, store):
    output = subprocess.check_output([sys.executable, "-c", MAP_SCRIPT, store.uri], env=head.environment)
    values, node_count, message, submitted_count = json.loads(output.splitlines()[-1])
    assert values == [index**2 for index in range(40)]
    assert (node_count, message) == (2, "index=40 is out of range.")
    assert submitted_count == 40 + 4


def test_predict_on_s3_equals_the_local_result(head, s3, s3_server):
    labels, vectors = make_blobs(270_000, classes=3, feature_dim=8)
    ids = np.array(make_ids(len(labels)))
    store = placelens.open(s3)
    put_rows(store, ids, y=labels, number=np.arange(len(ids)))
    order = np.random.default_rng(0).permutation(len(ids))
    put_vectors(store, ids[order], vectors[order])
    placelens.train(store, label="y", where="number < 300", name="run", baselines=False)
    expected = placelens.predict(store, "run", name="local")
    arguments = ["predict", "run", "--name", "remote", "--store", s3]
    actual = run_on_cluster(head, *arguments, task_name="score_unit_range", environment=s3_server)
    assert (actual["predicted"], actual["counts"]) == (len(ids), expected.counts)
    rows = placelens.scan(store)
    for local_name, remote_name in zip(expected.columns, actual["columns"], strict=True):
        assert rows[local_name].equals(rows[remote_name]), local_name


def test_index_equals_the_local_result(head, store):
    _, vectors = make_blobs(270_000, classes=3, feature_dim=8)
    ids = np.array(make_ids(len(vectors)))
    put_rows(store, ids, number=np.arange(len(ids)))
    put_vectors(store, ids, vectors)
    actual = run_on_cluster(head, "index", "--store", store.uri, task_name="_encode_rows")
    hits = placelens.search(store, vector=vectors[:20])
    expected = placelens.index(store, rebuild=True)
    assert (actual["added"], actual["recall"]) == (len(ids), pytest.approx(expected.recall, abs=0.01))
    assert actual["recall"] >= 0.95
    assert hits.equals(placelens.search(store, vector=vectors[:20]))


@pytest.fixture
def large_store(store):
    """Has just enough rows for the approximate search, with exact copies whose distances tie."""
    vectors = make_clustered_vectors(32_000, dimensions=128, clusters=300)
    vectors[:50] = vectors[-50:]
    put_embedded_rows(store, vectors, kind=np.random.default_rng(0).integers(0, 3, len(vectors)))
    return store


def test_confusions_equal_the_local_result(head, large_store):
    expected = placelens.confusions(large_store, label="kind", k=12, per_pair=True)
    arguments = ["confusions", "--store", large_store.uri, "--label", "kind", "-k", 12, "--per-pair"]
    actual = run_on_cluster(head, *arguments, task_name="find_closest_in_tiles")
    assert actual == expected.to_pylist()
    assert actual[0]["distance"] == 0 < actual[-1]["distance"]


def test_duplicates_equal_the_local_result(head, large_store):
    arguments = ["duplicates", "--store", large_store.uri, "--threshold", 0.89]
    actual = run_on_cluster(head, *arguments, task_name="find_links_in_tiles")
    actual_rows = placelens.scan(large_store, columns=["id", "duplicate_group"])
    placelens.duplicates(large_store, threshold=1)  # so that the next call reuses no groups
    expected = placelens.duplicates(large_store, threshold=0.89)
    assert actual["groups"] == expected.groups > 100
    assert actual_rows.equals(placelens.scan(large_store, columns=["id", "duplicate_group"]))
