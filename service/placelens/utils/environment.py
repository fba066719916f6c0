"""Turns off the dependencies' telemetry and cloud metadata probes. A variable that the user has set wins."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

# Most of these libraries read their variable when they are imported, so it cannot be set any later.
TELEMETRY_OPT_OUT_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "OPENVINO_TELEMETRY_OPTOUT": "1",  # NNCF reports through the same package
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DISABLE_SAFETENSORS_CONVERSION": "1",  # transformers would ask a hosted service to convert weights
    "LANCE_LOG": "error",  # Lance warns about routine events, such as creating a table
}
_EC2_METADATA_VARIABLE = "AWS_EC2_METADATA_DISABLED"


def disable_telemetry() -> None:
    """Set the telemetry opt-outs. In a process that Ray started, also call `disable_ec2_metadata`."""
    for name, value in TELEMETRY_OPT_OUT_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    # A worker unpickles tables and file systems, so it can reach S3 without ever parsing an s3:// URI.
    if "RAY_RAYLET_PID" in os.environ:
        disable_ec2_metadata()


def disable_ec2_metadata() -> None:
    """Stop Arrow's and Lance's S3 clients from probing the EC2 metadata address.

    The variable also cuts boto3 off from instance roles, so it is set only once an s3:// URI is used. It
    must then stay set, because Lance resolves credentials lazily.
    """
    os.environ.setdefault(_EC2_METADATA_VARIABLE, "true")


@contextmanager
def override_environment(overrides: Mapping[str, str]) -> Iterator[None]:
    """Set `overrides` for the block, then undo them and the block's own changes to the environment.

    A call of `disable_ec2_metadata` is not undone, because the S3 clients outlive the block.
    """
    original = dict(os.environ)
    os.environ.update(overrides)
    try:
        yield
    finally:
        for name in os.environ.keys() - original.keys() - {_EC2_METADATA_VARIABLE}:
            del os.environ[name]
        os.environ.update({name: value for name, value in original.items() if os.environ.get(name) != value})
