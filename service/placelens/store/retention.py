"""Deletes the versions of a store's tables that no reader can still hold."""

import math
import os
import re
import time
from contextlib import suppress
from itertools import pairwise

import lance
from pyarrow import fs

from placelens.store import table_files
from placelens.utils.errors import PlacelensError
from placelens.utils.uris import resolve_filesystem

# A reader holds its version for one operation, and the longest takes less than a day.
_DEFAULT_RETENTION_HOURS = 24.0
_CLEANUPS_PER_RETENTION = 24
_RETENTION_VARIABLE = "PLACELENS_RETENTION_HOURS"
_MAX_VERSION = 2**64 - 1
_CATALOG_TABLE = "placelens"
_INTERNAL_TABLE_PATTERN = re.compile(
    rf"{_CATALOG_TABLE}|failures|forgotten|(vectors|columns|labels|reservations|searches|runs)\..+"
)

_last_cleanup_times: dict[str, float] = {}  # by store URI


def get_retention_seconds() -> float:
    """Returns how long a version is kept after the commit that superseded it."""
    text = os.environ.get(_RETENTION_VARIABLE) or str(_DEFAULT_RETENTION_HOURS)
    with suppress(ValueError):
        if (hours := float(text)) >= 0:
            return hours * 3600
    raise PlacelensError(f"{_RETENTION_VARIABLE} must be a number of hours, 0 or more, not {text!r}.")


def clean_up_store_if_due(root: str, storage_options: dict[str, str] | None) -> None:
    """Deletes the expired versions of every table, unless this process did so recently."""
    elapsed_seconds = time.time() - _last_cleanup_times.get(root, -math.inf)
    if abs(elapsed_seconds) < get_retention_seconds() / _CLEANUPS_PER_RETENTION:
        return
    _last_cleanup_times[root] = time.time()
    with suppress(OSError):
        for name in _list_own_tables(root, storage_options):
            clean_up_table(root, name, storage_options, include_orphans=False)


def _list_own_tables(root: str, storage_options: dict[str, str] | None) -> list[str]:
    """Returns the store's Lance tables, without those that a user has created beside them with `lancedb`."""
    names = set(table_files.list_lance_tables(root))
    own_names = {*table_files.list_marked_tables(root), *filter(_INTERNAL_TABLE_PATTERN.fullmatch, names)}
    if names - own_names:  # older releases wrote no markers
        with suppress(ValueError):  # the catalog does not exist yet
            catalog = lance.dataset(f"{root}/{_CATALOG_TABLE}.lance", storage_options=storage_options)
            keys = catalog.to_table(columns=["key"])["key"].to_pylist()
            own_names.update(key.removeprefix("tables/") for key in keys if key.startswith("tables/"))
    return sorted(names & own_names)


def clean_up_table(
    root: str, name: str, storage_options: dict[str, str] | None, *, include_orphans: bool
) -> None:
    """Deletes the expired versions of a table, and writes its marker if an older release created it.

    Finding old uncommitted files reads every version. Without `include_orphans`, that is done only if a
    version has expired.
    """
    uri = f"{root}/{name}.lance"
    # A read-only store keeps its versions, and another process may be deleting the same files.
    with suppress(OSError, ValueError):
        if not (commit_times := _list_commit_times(uri)):
            return
        if not table_files.has_marker(root, name):
            table_files.write_marker(root, name)
        versions = _find_expired_versions(commit_times, time.time() - get_retention_seconds())
        if versions or include_orphans:
            # No table has version 0, and Lance rejects an empty list.
            delete_versions(lance.dataset(uri, storage_options=storage_options), versions or [0])


def delete_versions(dataset: lance.LanceDataset, versions: list[int]) -> None:
    """Deletes `versions` and the files that only they use. Uncommitted files are kept for seven days."""
    dataset.cleanup_old_versions(versions=versions, error_if_tagged_old_versions=False)


def _find_expired_versions(commit_times: dict[int, float], cutoff_time: float) -> list[int]:
    """Returns the versions that were superseded before `cutoff_time`.

    Lance's own `older_than` counts from a version's commit, and so deletes one that a reader just opened.
    """
    return [
        version
        for version, next_version in pairwise(sorted(commit_times))
        if commit_times[next_version] <= cutoff_time
    ]


def _list_commit_times(uri: str) -> dict[int, float]:
    """Maps each version to its manifest's modification time. `LanceDataset.versions` reads every manifest."""
    filesystem, directory = resolve_filesystem(uri)
    commit_times = {}
    for file in filesystem.get_file_info(fs.FileSelector(f"{directory}/_versions", allow_not_found=True)):
        number, _, extension = file.base_name.partition(".")
        if extension == "manifest" and number.isdigit() and file.mtime_ns is not None:
            version = min(int(number), _MAX_VERSION - int(number))  # Lance counts down, to list newest first
            commit_times[version] = file.mtime_ns / 1e9
    return commit_times
