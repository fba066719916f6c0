"""Canonical forms of local paths, bucket URIs and URLs, and their Arrow file systems."""

import os
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

from placelens.utils.atomic_files import replace_atomically
from placelens.utils.environment import disable_ec2_metadata
from placelens.utils.errors import PlacelensError

if TYPE_CHECKING:  # loader processes read local files without importing Arrow
    from pyarrow import fs

BUCKET_SCHEMES = ("s3://", "gs://")
WEB_SCHEMES = ("http://", "https://")
_GCS_RETRY_TIMEOUT = timedelta(seconds=30)  # the client would retry for 15 minutes


def is_local(uri: str) -> bool:
    """Return whether `uri` is neither a bucket URI nor a URL."""
    return not uri.startswith(BUCKET_SCHEMES + WEB_SCHEMES)


def to_local_path(uri: str) -> str:
    """Decode a file:// URI to a path. Any other `uri` is returned unchanged."""
    if uri.startswith("file://"):
        return unquote(uri.removeprefix("file://"), errors="surrogateescape")
    return uri


def to_local_uri(real_path: str) -> str:
    """Return `real_path`, or a file:// URI if it is not valid UTF-8, which Arrow cannot hold."""
    try:
        real_path.encode()
    except UnicodeEncodeError:
        return "file://" + quote(real_path, errors="surrogateescape")
    return real_path


def canonicalize_location(location: str | os.PathLike[str]) -> str:
    """Return the canonical form of `location`. A local path becomes absolute, with symlinks resolved."""
    text = os.fspath(location)
    if text.startswith(BUCKET_SCHEMES):
        if text.startswith("s3://"):
            disable_ec2_metadata()  # a store's URI goes to Lance without passing `resolve_filesystem`
        return text.rstrip("/")
    if text.startswith(WEB_SCHEMES):
        return text
    if "://" in text and not text.startswith("file://"):
        raise PlacelensError(f"Cannot open {text}: use a path, or an s3://, gs:// or https:// address.")
    return to_local_uri(os.path.realpath(os.path.expanduser(to_local_path(text))))


def get_s3_endpoint() -> str | None:
    """Return the URL of the S3-compatible server that the environment names, or None for AWS."""
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")


def resolve_filesystem(uri: str) -> tuple["fs.FileSystem", str]:
    """Return the Arrow file system for a canonical path or bucket URI, and the path within it."""
    from pyarrow import fs

    if not uri.startswith(BUCKET_SCHEMES):
        return fs.LocalFileSystem(), to_local_path(uri)
    scheme, path = uri.split("://", 1)
    if scheme == "s3":
        return _get_s3_filesystem(path.split("/")[0], get_s3_endpoint()), path
    return _get_gcs_filesystem(), path


def write_atomically(files: "fs.FileSystem", path: str, data: bytes) -> None:
    """Write `data` to `path`, creating its directory. The file appears complete or not at all."""
    from pyarrow import fs

    files.create_dir(path.rpartition("/")[0])
    if isinstance(files, fs.LocalFileSystem):
        with replace_atomically(path) as temporary_path:
            temporary_path.write_bytes(data)
    else:  # a bucket publishes an object only when its upload completes
        with files.open_output_stream(path, compression=None) as stream:
            stream.write(data)


@cache
def _get_s3_filesystem(bucket: str, endpoint: str | None) -> "fs.FileSystem":
    from pyarrow import fs

    disable_ec2_metadata()
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    if endpoint:
        return fs.S3FileSystem(endpoint_override=endpoint, region=region or "us-east-1")
    return fs.S3FileSystem(region=fs.resolve_s3_region(bucket))


@cache
def _get_gcs_filesystem() -> "fs.FileSystem":
    from pyarrow import fs

    # Without credentials the client would probe the metadata server, so read anonymously.
    has_credentials = (
        "GOOGLE_APPLICATION_CREDENTIALS" in os.environ
        or "GCE_METADATA_ROOT" in os.environ
        or (Path.home() / ".config/gcloud/application_default_credentials.json").exists()
    )
    return fs.GcsFileSystem(anonymous=not has_credentials, retry_time_limit=_GCS_RETRY_TIMEOUT)
