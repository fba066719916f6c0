"""Trained runs. Each is a directory of safetensors, JSON and Parquet files, published by a catalog entry."""

import json
import re
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from placelens.store.database import Store
from placelens.store.entries import RunEntry
from placelens.store.erase import lock_erasure, wait_for_running_writers
from placelens.store.names import to_slug
from placelens.store.schemas import BASE_SCHEMA
from placelens.store.table import Table
from placelens.utils.errors import PlacelensError, format_list

RECORD_FILE = "run.json"
WEIGHTS_FILE = "weights.safetensors"


@dataclass(frozen=True)
class StoredRun:
    """The files of one published run."""

    name: str
    filesystem: fs.FileSystem
    directory: str

    def read_record(self) -> dict[str, Any]:
        return json.loads(self._read_file(RECORD_FILE))

    def read_weights(self) -> bytes:
        return self._read_file(WEIGHTS_FILE)

    def list_tables(self) -> list[str]:
        file_infos = self.filesystem.get_file_info(fs.FileSelector(self.directory))
        return sorted(
            info.base_name.removesuffix(".parquet") for info in file_infos if info.extension == "parquet"
        )

    def read_table(self, part: str, columns: Sequence[str] | None = None) -> pa.Table:
        if part not in (parts := self.list_tables()):
            raise PlacelensError(f"Run {self.name!r} has no table {part!r}. It has: {format_list(parts)}.")
        if columns is None:
            return pq.ParquetFile(pa.BufferReader(self._read_file(f"{part}.parquet"))).read()
        with self.filesystem.open_input_file(f"{self.directory}/{part}.parquet") as file:
            return pq.ParquetFile(file, pre_buffer=True).read(columns)

    def _read_file(self, file_name: str) -> bytes:
        with self.filesystem.open_input_stream(f"{self.directory}/{file_name}") as stream:
            return stream.read()


def list_run_names(store: Store) -> list[str]:
    return list(store.catalog.list_entries("runs/"))


def open_run(store: Store, name: str) -> StoredRun:
    entries = store.catalog.list_entries("runs/")
    if name not in entries:
        raise PlacelensError(f"The store has no run {name!r}. It has: {format_list(entries)}.")
    entry = RunEntry.from_json(entries[name])
    return StoredRun(name, *store.resolve_path("runs", entry.directory_name))


def read_run_table(store: Store, path: str) -> pa.Table:
    """Reads `NAME` (held-out predictions), `NAME/attention`, `NAME/rows` or `NAME/curves` of a run."""
    name, _, part = path.partition("/")
    return open_run(store, name).read_table(part or "predictions")


def get_run_version_table(store: Store, name: str) -> Table:
    """Returns a table whose version changes with the run's weights, which makes predicted columns stale."""
    return Table(store.uri, f"runs.{to_slug(name)}", BASE_SCHEMA)


def check_run_name(store: Store, name: str, *, overwrite: bool) -> None:
    """Raises if `name` is not a valid run name, or if the run exists and `overwrite` is false."""
    if not re.fullmatch(r"\w[\w.@+=-]{0,99}", name):
        raise PlacelensError(f"Run name {name!r} must be letters, digits or _ . @ + = -, at most 100.")
    if not overwrite and name in list_run_names(store):
        raise _make_name_conflict_error(name)


def save_run(
    store: Store,
    name: str,
    record: Mapping[str, Any],
    weights: bytes,
    tables: Mapping[str, pa.Table],
    *,
    overwrite: bool,
    other_files: Mapping[str, bytes] | None = None,
) -> None:
    """Writes and publishes a run atomically: readers see the old or the new run, even after a kill."""
    entry = RunEntry(f"{to_slug(name)}.{uuid.uuid4().hex[:12]}")
    filesystem, directory = store.resolve_path("runs", entry.directory_name)

    def write_files() -> None:
        filesystem.create_dir(directory)
        for file_name, content in {
            RECORD_FILE: json.dumps(record, indent=1).encode(),
            WEIGHTS_FILE: weights,
            **(other_files or {}),
        }.items():
            with filesystem.open_output_stream(f"{directory}/{file_name}") as stream:
                stream.write(content)
        for part, rows in tables.items():
            pq.write_table(rows, f"{directory}/{part}.parquet", filesystem=filesystem)

    with lock_erasure(store.uri):  # `forget` would otherwise replace this run with a copy of the previous one
        write_files()
        previous = RunEntry.from_json(store.catalog.put_if_absent(f"runs/{name}", entry.to_json()))
        if previous != entry:
            if not overwrite:
                filesystem.delete_dir(directory)
                raise _make_name_conflict_error(name)
            _switch_run(store, name, entry)
        # A `forget` on another machine may have taken the unpublished files for those of a killed writer.
        if filesystem.get_file_info(f"{directory}/{RECORD_FILE}").type == fs.FileType.NotFound:
            write_files()
        if previous != entry:
            with suppress(FileNotFoundError):
                filesystem.delete_dir(store.resolve_path("runs", previous.directory_name)[1])


def _switch_run(store: Store, name: str, entry: RunEntry) -> None:
    # The version changes before the switch, in case of a kill, and after it, for a reader in between.
    version_table = get_run_version_table(store, name)
    version_table.replace_rows(BASE_SCHEMA.empty_table())
    store.catalog.put_entry(f"runs/{name}", entry.to_json())
    version_table.replace_rows(BASE_SCHEMA.empty_table())


def delete_unpublished_runs(store: Store) -> None:
    """Deletes the run directories that killed writers left. A running writer's directory is kept."""
    if not (modified_times := _list_unpublished_directories(store)):
        return
    wait_for_running_writers(max(modified_times.values()))
    filesystem, _ = store.resolve_path("runs")
    for directory, modified_time in _list_unpublished_directories(store).items():
        if modified_times.get(directory) == modified_time:
            with suppress(FileNotFoundError):  # the writer that replaced the run has deleted it too
                filesystem.delete_dir(directory)


def _list_unpublished_directories(store: Store) -> dict[str, float]:
    """Maps each run directory without a catalog entry to the time at which its newest file was modified."""
    filesystem, root = store.resolve_path("runs")
    file_infos = filesystem.get_file_info(fs.FileSelector(root, allow_not_found=True, recursive=True))
    entries = map(RunEntry.from_json, store.catalog.list_entries("runs/").values())
    published = {entry.directory_name for entry in entries}
    modified_times: dict[str, float] = {}
    for info in file_infos:
        name = info.path.removeprefix(f"{root}/").partition("/")[0]
        is_checkpoint = name.startswith(".")  # it holds weights only
        if info.is_file and name not in published and not is_checkpoint:
            directory = f"{root}/{name}"
            modified_times[directory] = max(modified_times.get(directory, 0), info.mtime_ns / 1e9)
    return modified_times


def _make_name_conflict_error(name: str) -> PlacelensError:
    return PlacelensError(f"There is already a run {name!r}. Choose another --name, or add --overwrite.")
