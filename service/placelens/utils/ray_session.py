"""The only code that starts or joins Ray."""

import atexit
import logging
import os
import secrets
import shutil
import site
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from pyarrow import fs

from placelens.utils.environment import override_environment
from placelens.utils.errors import PlacelensError, summarize_error
from placelens.utils.uris import canonicalize_location, resolve_filesystem

_JOB_WORKING_DIRECTORY = "/runtime_resources/working_dir_files/"
_PROBE_TIMEOUT_SECONDS = 120
# Ray reads its token once in a process, so every private Ray of this process shares one.
_PRIVATE_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # listen on loopback
    "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32),
}


class HasUri(Protocol):
    """A store, which this layer cannot import."""

    uri: str


def is_in_ray_job() -> bool:
    """Return whether a cluster is available: under `ray job submit`, RAY_ADDRESS or `ray.init()`."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        return True
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ or os.environ.get("RAY_ADDRESS", "local") != "local"


def check_not_in_job_directory(location: str, what: str) -> None:
    """Raise if `location` is in a Ray job's temporary working directory. `what` names it in the message."""
    if _JOB_WORKING_DIRECTORY in canonicalize_location(location) + "/":
        raise PlacelensError(
            f"The {what} is inside the job's uploaded working directory, which Ray deletes after the job.\n"
            "Give an absolute path that every node shares, or an s3:// address."
        )


@contextmanager
def open_ray_session(store: HasUri) -> Iterator[None]:
    """Join the available cluster, or else run a private Ray on loopback for the duration of the block."""
    check_not_in_job_directory(store.uri, "store")
    has_cluster = is_in_ray_job()
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")  # it would upload the working directory
    # Each Ray Data pool logs a spurious error about its actors' arguments, and Ray forks only to exec.
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")
    warnings.filterwarnings("ignore", "lance is not fork-safe")
    with override_environment({} if has_cluster else _PRIVATE_ENVIRONMENT):
        import ray

        owns_session = not ray.is_initialized()
        if owns_session and has_cluster:
            try:
                ray.init(logging_level=logging.WARNING)
            except ConnectionError as error:
                raise PlacelensError(f"Cannot join the Ray cluster: {summarize_error(error)}") from error
        elif owns_session:
            _start_private_ray(ray)
        try:
            _check_store_access(ray, store.uri)
            yield
        finally:
            if owns_session:
                ray.shutdown()


def _start_private_ray(ray: Any) -> None:
    """Start a single-node Ray that makes no network requests."""
    # A starting head probes three clouds' metadata addresses unless $HOME contains this file.
    user_directory = os.path.expanduser("~")
    bootstrap_directory = Path(tempfile.mkdtemp(prefix="placelens-ray-"))
    (bootstrap_directory / "ray_bootstrap_config.yaml").write_text("{}")
    atexit.register(shutil.rmtree, bootstrap_directory, ignore_errors=True)
    with override_environment({"HOME": str(bootstrap_directory), "PYTHONUSERBASE": site.getuserbase()}):
        ray.init(
            address="local",
            include_dashboard=False,
            log_to_driver=False,  # with no dashboard, Ray Train logs a warning every second
            logging_level=logging.WARNING,
            runtime_env={"env_vars": {"HOME": user_directory}},
        )


def _check_store_access(ray: Any, uri: str) -> None:
    """Write a probe file in the store at `uri`, and raise unless every other node can see it."""
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    driver_node_id = ray.get_runtime_context().get_node_id()
    nodes = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] != driver_node_id]
    if not nodes:
        return
    filesystem, directory = resolve_filesystem(uri)
    probe_name = f".probe-{secrets.token_hex(8)}"
    filesystem.create_dir(directory)
    filesystem.open_output_stream(f"{directory}/{probe_name}").close()
    try:
        probe_task = ray.remote(num_cpus=0, max_retries=0)(_is_file)
        futures = [
            probe_task.options(
                scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
            ).remote(f"{uri}/{probe_name}")
            for node in nodes
        ]
        for node, future in zip(nodes, futures, strict=True):
            try:
                is_visible = ray.get(future, timeout=_PROBE_TIMEOUT_SECONDS)
            except ray.exceptions.RayError as error:
                raise PlacelensError(f"Node {node['NodeName']} cannot run placelens: {error}") from error
            if not is_visible:
                raise PlacelensError(
                    f"Node {node['NodeName']} cannot reach the store at {uri}.\n"
                    "Use a disk that every node mounts at that path, or S3 with credentials on each."
                )
    finally:
        filesystem.delete_file(f"{directory}/{probe_name}")


def _is_file(uri: str) -> bool:
    try:
        filesystem, path = resolve_filesystem(uri)
        return filesystem.get_file_info(path).type == fs.FileType.File
    except OSError:
        return False
