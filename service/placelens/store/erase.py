"""Removes deleted rows from a table's files. Lance only marks them as deleted, and keeps old versions."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from datetime import timedelta

import lance
import pyarrow as pa
from lance.file import LanceFileReader

from placelens.store.names import to_slug
from placelens.store.table import FRAGMENT_ROWS, Table, get_storage_options
from placelens.utils.cache_directory import get_cache_directory
from placelens.utils.errors import PlacelensError, format_list
from placelens.utils.uris import resolve_filesystem

# The columns that can hold a photo's id.
_ID_COLUMNS = ("id", "before_id", "after_id", "photo_id")
# A running writer commits or modifies its files well within this interval.
_WRITER_SECONDS = 5
_DELETION_MESSAGE = "Uncommitted files are about to be deleted"


def lock_erasure(root: str) -> AbstractContextManager[object]:
    """Returns a reentrant lock on erasing from the store at `root`, for the processes of this machine."""
    from filelock import FileLock

    return FileLock(get_cache_directory() / "locks" / f"forget-{to_slug(root)}", is_singleton=True)


def check_purgeable(table: Table) -> None:
    """Raises if a Lance tag or branch would keep deleted rows of `table` on disk."""
    if (dataset := table.open_dataset()) is None:
        return
    if references := [*dataset.tags.list(), *dataset.branches.list()]:
        raise PlacelensError(
            f"{table.uri} keeps old versions under the tags or branches {format_list(references)}, "
            "which would retain the rows. Delete those first."
        )


def purge_deleted_rows(table: Table, has_forgotten_id: Callable[[pa.Array], bool]) -> None:
    """Rewrites the fragments that have deleted rows, and removes every older version.

    `has_forgotten_id` receives the ids in an uncommitted data file, and returns whether to delete the file.
    """
    if table.open_dataset() is None:
        return
    table.retry_write(
        lambda: table.create_dataset().optimize.compact_files(
            target_rows_per_fragment=FRAGMENT_ROWS, materialize_deletions_threshold=0.0, num_threads=1
        )
    )
    table.create_dataset().cleanup_old_versions(timedelta(0))
    if any(fragment.num_deletions for fragment in table.create_dataset().get_fragments()):
        raise PlacelensError(f"Something else is writing to {table.uri}. Run `forget` again when it is done.")
    table.rebuild_indexes()  # after the cleanup, from which an overlapping index build learns of the erasure
    _remove_uncommitted_files(table, has_forgotten_id)


def wait_for_running_writers(modified_time: float) -> None:
    """Sleeps until a writer that modified a file at `modified_time` would have modified or committed it."""
    time.sleep(max(0, min(_WRITER_SECONDS, modified_time + _WRITER_SECONDS - time.time())))


def _remove_uncommitted_files(table: Table, has_forgotten_id: Callable[[pa.Array], bool]) -> None:
    """Deletes the uncommitted files of killed writers that may hold a forgotten id.

    A running writer also has uncommitted files, so only files that stay unmodified are deleted.
    """
    if not (modified_times := _list_uncommitted_files(table)):
        return
    wait_for_running_writers(max(modified_times.values()))
    paths = {
        path
        for path, modified in _list_uncommitted_files(table).items()
        if modified_times.get(path) == modified
        and _can_contain_forgotten_id(f"{table.uri}/{path}", has_forgotten_id)
    }
    if not paths:
        return
    table.retry_write(lambda: _commit_unchanged_fragments(table))
    filesystem, directory = resolve_filesystem(table.uri)
    for path in paths.intersection(_list_uncommitted_files(table)):
        with suppress(FileNotFoundError):  # its writer has discarded it too
            filesystem.delete_file(f"{directory}/{path}")


def _commit_unchanged_fragments(table: Table) -> None:
    """Conflicts with every pending insert, update and compaction, which then writes its files again.

    An empty append would not conflict with an update of columns, whose commit would reference a deleted file.
    """
    dataset = table.create_dataset()
    fragments = [fragment.metadata for fragment in dataset.get_fragments()]
    lance.LanceDataset.commit(
        dataset,
        lance.LanceOperation.Merge(fragments, dataset.lance_schema),
        read_version=dataset.version,
        storage_options=get_storage_options(table.uri),
        commit_message=_DELETION_MESSAGE,
    )


def may_have_deleted_files(dataset: lance.LanceDataset, since_version: int) -> bool:
    """Returns whether a purge after `since_version` has deleted uncommitted files, or is about to."""
    try:
        transactions = [*map(dataset.read_transaction, range(since_version + 1, dataset.version + 1))]
    except (OSError, ValueError):  # it has erased one of the versions
        return True
    return any(
        transaction is None or _DELETION_MESSAGE in (transaction.transaction_properties or {}).values()
        for transaction in transactions
    )


def _list_uncommitted_files(table: Table) -> dict[str, float]:
    """Maps the relative path of each data file that no version references to its modification time."""
    all_files = table.create_dataset().all_files().read_all().to_pylist()
    tracked_paths = set(table.create_dataset().tracked_files().read_all()["path"].to_pylist())
    return {
        file["path"]: file["last_modified"].timestamp()
        for file in all_files
        if file["path"].startswith("data/") and file["path"] not in tracked_paths
    }


def _can_contain_forgotten_id(uri: str, has_forgotten_id: Callable[[pa.Array], bool]) -> bool:
    try:
        options = get_storage_options(uri)
        stored_columns = LanceFileReader(uri, storage_options=options).metadata().schema.names
        if not (columns := [name for name in _ID_COLUMNS if name in stored_columns]):
            return True
        rows = LanceFileReader(uri, storage_options=options, columns=columns).read_all().to_table()
    except (OSError, ValueError):  # partially written
        return True
    return any(has_forgotten_id(column.combine_chunks()) for column in rows.columns)
