"""A real `ray start --head` on loopback, for tests of the jobs."""

import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from huggingface_hub.constants import HF_HOME

from placelens.utils.cache_directory import get_cache_directory
from tests.servers import find_free_port, is_listening, run_background_process, wait_until

REPOSITORY = Path(__file__).parents[1]
# `ray start` joins no second node to a cluster that stays on loopback, so this starts one directly.
WORKER_NODE_SCRIPT = """
import sys, time
from ray._private.node import Node
from ray._private.parameter import RayParams
local = {"node_ip_address": "127.0.0.1", "dashboard_agent_listen_port": 0}
node = Node(RayParams(gcs_address=sys.argv[1], num_cpus=int(sys.argv[2]), **local), head=False)
print("joined", flush=True)
time.sleep(900)
"""


def build_agent_port_options():
    names = ["dashboard-agent-listen-port", "dashboard-agent-grpc-port", "metrics-export-port"]
    return [*(f"--{name}={find_free_port()}" for name in names), "--min-worker-port=0", "--max-worker-port=0"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A head with two cores and two logical GPUs."""
    with start_head_node(tmp_path_factory.mktemp("cluster"), cores=2, gpus=2) as head:
        yield head


@contextmanager
def start_head_node(directory, *, cores, gpus):
    """Runs a head node with `cores` CPUs and `gpus` logical GPUs, and its log and $HOME in `directory`."""
    (directory / "ray_bootstrap_config.yaml").write_text("{}")  # keeps the head from probing cloud metadata
    port = find_free_port()
    dashboard_port = find_free_port()
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(directory),
        "HF_HOME": HF_HOME,
        "PLACELENS_CACHE": str(get_cache_directory()),
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{dashboard_port}",
    }
    job_environment = {
        "PLACELENS_SOURCE": str(directory / "photos"),
        "PLACELENS_STORE": str(directory / "store"),
    }
    start_command = [
        "ray",
        "start",
        "--head",
        "--block",
        f"--num-cpus={cores}",
        f"--num-gpus={gpus}",
        f"--port={port}",
        *build_agent_port_options(),
        f"--dashboard-port={dashboard_port}",
        f"--ray-client-server-port={find_free_port()}",
    ]

    def submit_job(*arguments):
        command = ["ray", "job", "submit", *map(str, arguments)]
        return subprocess.run(
            command, cwd=REPOSITORY, env=environment, capture_output=True, text=True, timeout=600
        )

    def run_command(*command):
        """Runs `command` outside Ray, with the directory and the variables that a job would have."""
        return subprocess.run(
            command,
            cwd=REPOSITORY,
            env=environment | job_environment,
            capture_output=True,
            text=True,
            timeout=600,
        )

    # Ray's sockets need a short path.
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as ray_directory,
        (directory / "log").open("w") as log,
    ):
        environment["RAY_TMPDIR"] = ray_directory
        with run_background_process(
            start_command,
            cwd=REPOSITORY,
            env=environment | job_environment | {"PYTHONUNBUFFERED": "1"},
            stdout=log,
            stderr=log,
        ):
            wait_until(
                lambda: (
                    "Ray runtime started" in (directory / "log").read_text() and is_listening(dashboard_port)
                )
            )
            yield SimpleNamespace(
                folder=directory,
                submit=submit_job,
                run=run_command,
                environment=environment | {"RAY_ADDRESS": f"127.0.0.1:{port}"},
            )


@contextmanager
def start_worker_nodes(head, *, node_count, cores):
    """Joins `node_count` nodes with `cores` CPUs each to `head`, and yields their processes."""
    command = [sys.executable, "-c", WORKER_NODE_SCRIPT, head.environment["RAY_ADDRESS"], cores]
    with ExitStack() as stack:
        nodes = []
        for _ in range(node_count):  # one at a time, or they pick the same socket
            node = run_background_process(command, env=head.environment, stdout=subprocess.PIPE, text=True)
            nodes.append(stack.enter_context(node))
            assert "joined\n" in nodes[-1].stdout
        yield nodes
