"""Network silence by default, and the environment variables that placelens sets."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from placelens.encoders.registry import resolve_checkpoint
from placelens.utils.cache_directory import get_cache_directory
from placelens.utils.environment import (
    TELEMETRY_OPT_OUT_ENVIRONMENT,
    disable_ec2_metadata,
    override_environment,
)
from tests.photos import write_photos

OPT_OUT_VARIABLES = re.compile(
    "RAY_|AWS_|TELEMETRY|ANALYTICS|DO_NOT_TRACK|METADATA|HF_HUB_OFFLINE|^CI$|TF_BUILD|JENKINS|GITHUB_"
)
LOOPBACK_ONLY = ["unshare", "-n", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
# Serves both as S3 and as the EC2 metadata service, and prints the paths that the latter was asked for.
S3_CLIENT_SCRIPT = """
import json, os, sys, threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

paths = []

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        paths.append(self.path)
        self.send_error(403)
    do_HEAD = do_PUT = do_GET

server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
for name in ("AWS_ENDPOINT_URL", "AWS_EC2_METADATA_SERVICE_ENDPOINT", "AWS_METADATA_ENDPOINT"):
    os.environ[name] = f"http://127.0.0.1:{server.server_port}"

import placelens

def read_with_arrow():
    from placelens.utils.uris import resolve_filesystem
    filesystem, path = resolve_filesystem("s3://bucket/photo.jpg")
    filesystem.get_file_info(path)

def read_with_lance():
    placelens.open("s3://bucket/store")

def read_in_ray_worker():
    import pyarrow, ray
    from placelens.store import Table
    from placelens.utils.ray_session import open_ray_session
    with open_ray_session(placelens.open("store")):
        table = Table("s3://bucket/store", "photos", pyarrow.schema({"id": pyarrow.string()}))
        assert "AWS_EC2_METADATA_DISABLED" not in os.environ, "the worker must set it itself"
        ray.get(ray.remote(num_cpus=0)(lambda: table.count_rows()).remote())

try:
    globals()[sys.argv[1]]()
except Exception as error:
    metadata_paths = [path for path in paths if path.startswith("/latest/")]
    print(json.dumps({"error": str(error), "metadata_paths": metadata_paths}))
"""


@pytest.fixture
def default_environment(tmp_path):
    """The environment of a user who has opted out of nothing and has no credentials."""
    (tmp_path / "home").mkdir()
    environment = {name: value for name, value in os.environ.items() if not OPT_OUT_VARIABLES.search(name)}
    return environment | {"HOME": str(tmp_path / "home")}


@pytest.fixture
def run_traced(tmp_path):
    """A function that runs a command and returns the process and the (port, address) of each connection.

    The network namespace has only loopback, so an attempt shows in the trace and reaches nothing.
    """
    has_programs = all(map(shutil.which, ("strace", "unshare", "taskset")))
    if not has_programs or subprocess.run([*LOOPBACK_ONLY, "true"]).returncode:
        pytest.skip("needs strace and permission to create a network namespace")
    trace_path = tmp_path / "trace"
    strace = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect", "-e", "signal=none"]
    one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]

    def run_command(command, environment):
        process = subprocess.run(
            [*LOOPBACK_ONLY, *one_core, *strace, "-o", trace_path, *command],
            env=environment,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=600,
        )
        return process, set(re.findall(r'sin6?_port=htons\((\d+)\).*?"([^"]+)"', trace_path.read_text()))

    return run_command


def list_external_connections(connections):
    """Returns the DNS queries and the connections to addresses other than loopback."""
    return [
        (port, address)
        for port, address in connections
        if port == "53" or not re.search(r"(^|:)127\.|^::1?$|^0\.0\.0\.0$", address)
    ]


def test_embed_with_cached_model_makes_no_external_connection(tmp_path, run_traced, default_environment):
    from huggingface_hub.constants import HF_HOME

    resolve_checkpoint("resnet18")
    environment = default_environment | {"HF_HOME": HF_HOME, "PLACELENS_CACHE": str(tmp_path / "cache")}
    shutil.copytree(get_cache_directory() / "downloads", tmp_path / "cache/downloads")
    arguments = ["embed", write_photos(tmp_path / "in", 5), "--encoder", "resnet18", "--ray"]
    process, connections = run_traced([sys.executable, "-m", "placelens", *arguments], environment)

    assert "5 embedded" in process.stdout, process.stderr
    assert connections, "the trace should at least show Ray's own connections"
    assert list_external_connections(connections) == []
    assert not (tmp_path / "home/.ray").exists()


@pytest.mark.parametrize(
    ("client", "is_opted_in"),
    [
        ("read_with_arrow", False),
        ("read_with_arrow", True),
        ("read_with_lance", False),
        ("read_with_lance", True),
        ("read_in_ray_worker", False),
    ],
)
def test_s3_clients_query_ec2_metadata_only_after_opt_in(
    run_traced, default_environment, client, is_opted_in
):
    if is_opted_in:
        default_environment["AWS_EC2_METADATA_DISABLED"] = "false"
    process, connections = run_traced([sys.executable, "-c", S3_CLIENT_SCRIPT, client], default_environment)

    assert process.stdout, process.stderr
    outcome = json.loads(process.stdout.splitlines()[-1])
    assert re.search("AWS|credential", outcome["error"]), "the call should have reached an S3 client"
    assert bool(outcome["metadata_paths"]) == is_opted_in
    assert list_external_connections(connections) == []


def test_import_and_local_store_set_only_the_opt_out_variables(tmp_path, default_environment):
    script = """
import json, os
original = dict(os.environ)
import placelens
placelens.status("store")
print(json.dumps([name for name, value in os.environ.items() if original.get(name) != value]))
"""
    output = subprocess.check_output([sys.executable, "-c", script], env=default_environment, cwd=tmp_path)
    changed_names = set(json.loads(output))
    assert "AWS_EC2_METADATA_DISABLED" not in changed_names
    assert "RAY_USAGE_STATS_ENABLED" in changed_names
    assert changed_names <= set(TELEMETRY_OPT_OUT_ENVIRONMENT)


def test_override_environment_restores_all_but_the_metadata_opt_out(monkeypatch):
    monkeypatch.setattr(os, "environ", {"OVERRIDDEN": "old", "DELETED": "old"})
    with pytest.raises(RuntimeError), override_environment({"OVERRIDDEN": "new", "ADDED": "new"}):
        assert os.environ == {"OVERRIDDEN": "new", "DELETED": "old", "ADDED": "new"}
        del os.environ["DELETED"]
        os.environ["SET_IN_BLOCK"] = "new"
        disable_ec2_metadata()
        raise RuntimeError
    assert os.environ == {"OVERRIDDEN": "old", "DELETED": "old", "AWS_EC2_METADATA_DISABLED": "true"}
