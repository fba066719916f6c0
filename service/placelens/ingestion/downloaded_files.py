"""Manages the photo files that `collect` downloads into the store. A photo's id determines its path."""

import hashlib
import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pyarrow as pa
import pyarrow.compute as pc
from filelock import FileLock, Timeout
from pyarrow import fs

from placelens.formats.fetch import MAX_CONNECTIONS
from placelens.store import Store, Table
from placelens.store.database import hash_forgotten_keys
from placelens.store.erase import wait_for_running_writers
from placelens.store.names import to_slug
from placelens.store.schemas import SEARCHES_SCHEMA
from placelens.utils.cache_directory import get_cache_directory
from placelens.utils.errors import PlacelensError
from placelens.utils.uris import is_local, resolve_filesystem, to_local_path

VIEW_SEPARATOR = "@"  # a view's id is its panorama's id, this separator and its heading
_COLLECTED_ID_PATTERN = r"^(mapillary|streetview|flickr|instagram)-"
_PARTIAL_SUFFIX = ".part"
_RUNNING_MARKER_SUFFIX = ".running"


class CollectRunningError(PlacelensError):
    """Another process on this machine is collecting photos into the table."""


@contextmanager
def lock_collected_files(store: Store, table: str) -> Iterator[None]:
    """Locks the downloads of `table`, since concurrent jobs would download and pay for the same photos.

    The lock is released when its process exits.
    """
    name = hashlib.sha256(f"{store.uri}/{table}".encode()).hexdigest()[:32]
    try:
        lock = FileLock(get_cache_directory() / "locks" / f"collect-{name}").acquire(blocking=False)
    except Timeout:
        raise CollectRunningError(
            f"Another `collect` is filling table {table!r}. Wait until it is done."
        ) from None
    with lock:
        yield


class CollectedFiles:
    """The downloaded photos of one table, its completed searches, and the markers of running jobs."""

    def __init__(self, store: Store, table: str) -> None:
        self.directory_uri = f"{store.uri}/collected/{table}"
        self.searches = Table(store.uri, f"searches.{table}", SEARCHES_SCHEMA)
        self.is_local = is_local(self.directory_uri)
        self._filesystem, self._path = resolve_filesystem(self.directory_uri)
        self._created_directories = set[str]()

    def get_photo_uri(self, photo_id: str) -> str:
        return self.directory_uri + _get_relative_path(photo_id)

    def has_directory(self) -> bool:
        return self._filesystem.get_file_info(self._path).type == fs.FileType.Directory

    def has_photo(self, photo_id: str) -> bool:
        """Whether the photo's file exists and is not empty."""
        return bool(self._filesystem.get_file_info(self._path + _get_relative_path(photo_id)).size)

    def write_photo(self, photo_id: str, data: bytes) -> None:
        """Writes a photo atomically, so that an existing file never needs to be downloaded again."""
        if not self.is_local:
            with self._filesystem.open_output_stream(self._path + _get_relative_path(photo_id)) as stream:
                stream.write(data)
            return
        path = to_local_path(self.get_photo_uri(photo_id))
        directory = os.path.dirname(path)
        if directory not in self._created_directories:
            os.makedirs(directory, exist_ok=True)
            self._created_directories.add(directory)
        # Not `replace_atomically`: `delete_photo` must find a killed job's partial file by name.
        with open(path + _PARTIAL_SUFFIX, "wb") as file:
            file.write(data)
        os.replace(path + _PARTIAL_SUFFIX, path)

    def delete_photo(self, photo_id: str) -> None:
        """Deletes the photo's file and any partial download of it."""
        suffixes = ("", _PARTIAL_SUFFIX) if self.is_local else ("",)
        for suffix in suffixes:
            with suppress(FileNotFoundError):
                self._filesystem.delete_file(self._path + _get_relative_path(photo_id) + suffix)

    def mark_running(self, job: str) -> None:
        self._filesystem.create_dir(self._path)
        self._filesystem.open_output_stream(f"{self._path}/{job}{_RUNNING_MARKER_SUFFIX}").close()

    def clear_running_marker(self, job: str) -> None:
        self._filesystem.delete_file(f"{self._path}/{job}{_RUNNING_MARKER_SUFFIX}")

    def list_unfinished_jobs(self, service: str) -> list[str]:
        """Returns the jobs of `service` that are running, or were killed and may have left orphaned files."""
        names = (
            info.base_name
            for info in self._list_directory(self._path)
            if info.base_name.endswith(_RUNNING_MARKER_SUFFIX)
        )
        return [name.removesuffix(_RUNNING_MARKER_SUFFIX) for name in names if name.startswith(service)]

    def delete_unlisted_files(self, list_row_ids: Callable[[], Iterable[str]], prefix: str = "") -> None:
        """Deletes the files that start with `prefix` and have no row. Hold `lock_collected_files`."""
        files = [file for file in self._iterate_files() if file.base_name.startswith(prefix)]
        if not self.is_local:  # the lock does not exclude a job on another machine
            wait_for_running_writers(time.time())
        listed_names = set(map(get_file_name, list_row_ids()))
        for file in files:
            if file.base_name not in listed_names:
                with suppress(FileNotFoundError):
                    self._filesystem.delete_file(file.path)

    def _iterate_files(self) -> Iterator[fs.FileInfo]:
        for directory in self._list_directory(self._path):
            if directory.type == fs.FileType.Directory:
                yield from self._list_directory(directory.path)

    def _list_directory(self, path: str) -> list[fs.FileInfo]:
        return self._filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True))


def get_file_name(photo_id: str) -> str:
    return f"{to_slug(photo_id)}.jpg"


def _get_relative_path(photo_id: str) -> str:
    return f"/{hashlib.sha256(photo_id.encode()).hexdigest()[:2]}/{get_file_name(photo_id)}"


def forget_collected(store: Store, table: str, ids: pa.Array) -> None:
    """Deletes the downloaded files of `ids`, and records their panoramas so that no new view is collected."""
    files = CollectedFiles(store, table)
    ids = ids.filter(pc.match_substring_regex(ids, _COLLECTED_ID_PATTERN))
    if not len(ids) or not files.has_directory():
        return
    panorama_ids = pc.unique(pc.replace_substring_regex(ids, f"{VIEW_SEPARATOR}.*", ""))
    store.forgotten.upsert_rows(pa.table({"key": hash_forgotten_keys(table, panorama_ids)}))
    with ThreadPoolExecutor(MAX_CONNECTIONS) as pool:
        for start in range(0, len(ids), 4096):
            list(pool.map(files.delete_photo, ids[start : start + 4096].to_pylist()))
