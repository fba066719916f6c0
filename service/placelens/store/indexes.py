"""Storage of a vector set's search index: immutable files, and one catalog entry that lists them."""

import shutil
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any

from pyarrow import fs

from placelens.store.database import Store
from placelens.store.names import to_slug
from placelens.store.vectors import VectorSet
from placelens.utils.atomic_files import TEMPORARY_SUFFIX, replace_atomically
from placelens.utils.cache_directory import get_cache_directory
from placelens.utils.uris import is_local

# A file that no entry lists may belong to a build that is still running.
_ORPHAN_RETENTION_SECONDS = 6 * 3600


class IndexFiles:
    """The files of one index, which are memory-mapped from `local_directory`.

    That is the store's own directory, or a local cache of it if the store is on S3.
    """

    def __init__(self, store: Store, vectors: VectorSet) -> None:
        self._catalog = store.catalog
        self._key = f"indexes/{vectors.table}/{vectors.name}"
        path_parts = ("indexes", vectors.table, to_slug(vectors.name))
        self._filesystem, self._directory = store.resolve_path(*path_parts)
        self._is_remote = not is_local(store.uri)
        cache_directory = get_cache_directory() / "stores" / to_slug(store.uri)
        self.local_directory = (
            cache_directory.joinpath(*path_parts) if self._is_remote else Path(self._directory)
        )

    def get_entry(self) -> dict[str, Any] | None:
        """Returns the published index's entry. Its `files` maps each file name to a size and a CRC-32."""
        return self._catalog.get_entry(self._key)

    def fetch_files(self, names: Collection[str]) -> None:
        """Downloads the files `names` into the cache, and evicts files that were replaced or forgotten."""
        if not self._is_remote:
            return
        for path in self.local_directory.glob("*"):
            if path.name not in names and path.suffix != TEMPORARY_SUFFIX:
                path.unlink(missing_ok=True)
        for name in names:
            if not (self.local_directory / name).exists():
                self.local_directory.mkdir(parents=True, exist_ok=True)
                source = f"{self._directory}/{name}"
                with replace_atomically(self.local_directory / name) as temporary_path:
                    fs.copy_files(source, str(temporary_path), source_filesystem=self._filesystem)

    def publish_entry(self, entry: dict[str, Any]) -> None:
        """Uploads the files of `entry` and commits it. Until that commit, readers use the previous index."""
        stored = {info.base_name: info for info in self._list_stored_files()}
        for name, (size, _) in entry["files"].items():
            if self._is_remote and not (name in stored and stored[name].size == size):
                target = f"{self._directory}/{name}"
                fs.copy_files(
                    str(self.local_directory / name), target, destination_filesystem=self._filesystem
                )
        replaced = (self.get_entry() or {}).get("files", {})
        self._catalog.put_entry(self._key, entry)
        for name, info in stored.items():
            is_expired = time.time() - info.mtime.timestamp() > _ORPHAN_RETENTION_SECONDS
            if name not in entry["files"] and (name in replaced or is_expired):
                self._filesystem.delete_file(info.path)
        self.fetch_files(entry["files"])

    def drop_index(self) -> None:
        """Removes the index, including the files of any interrupted build."""
        self._catalog.delete_entry(self._key)
        for info in self._list_stored_files():
            self._filesystem.delete_file(info.path)
        shutil.rmtree(self.local_directory, ignore_errors=True)

    def _list_stored_files(self) -> list[fs.FileInfo]:
        return self._filesystem.get_file_info(fs.FileSelector(self._directory, allow_not_found=True))
