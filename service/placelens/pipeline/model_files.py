"""Copies model directories to and from the store. They are named by content hash, and immutable."""

from functools import partial
from pathlib import Path

from pyarrow import fs

from placelens.encoders.cache import ensure_cached_directory
from placelens.utils.uris import is_local, resolve_filesystem, to_local_path, write_atomically


def upload_directory(directory: Path, uri: str) -> None:
    """Copies every file under `directory` to `uri`, each atomically."""
    filesystem, path = resolve_filesystem(uri)
    for file in filter(Path.is_file, directory.rglob("*")):
        write_atomically(filesystem, f"{path}/{file.relative_to(directory).as_posix()}", file.read_bytes())


def ensure_local_directory(uri: str) -> Path:
    """Returns the directory at `uri`, or a cached copy of it if `uri` is in a bucket."""
    if is_local(uri):
        return Path(to_local_path(uri))
    return ensure_cached_directory(f"copy-{uri.rpartition('/')[2]}", partial(_download_directory, uri))


def _download_directory(uri: str, directory: Path) -> None:
    filesystem, path = resolve_filesystem(uri)
    fs.copy_files(path, str(directory), source_filesystem=filesystem)
