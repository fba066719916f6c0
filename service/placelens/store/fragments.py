"""Writes whose cost does not depend on the table's size: unique appends and in-place column updates."""

import json
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import lance
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from lance.fragment import FragmentMetadata, write_fragments
from numpy.typing import NDArray
from pyarrow import fs

from placelens.store.key_index import KeyIndex
from placelens.store.schemas import LANCE_FILE_FORMAT
from placelens.store.table import FRAGMENT_ROWS, ROW_ID, Table, get_storage_options
from placelens.utils.arrays import to_mask
from placelens.utils.errors import PlacelensError, summarize_error
from placelens.utils.uris import resolve_filesystem

KeyPredicate = Callable[[pa.Array], NDArray[np.bool_]]


@dataclass(frozen=True)
class Fragment:
    """A data file that is in a table's directory but in none of its versions. It can be pickled."""

    metadata: str  # Lance's FragmentMetadata, as JSON
    keys: pa.Array  # in row order

    @property
    def file_name(self) -> str:
        return json.loads(self.metadata)["files"][0]["path"]


class FragmentWriter:
    """Writes uncommitted fragments of one table, from any process. Thread-safe."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._dataset = table.create_dataset()

    def write_fragments(self, rows: pa.Table, max_rows_per_file: int = 1 << 20) -> list[Fragment]:
        """Writes `rows`, with nulls in the table's other columns."""
        if not len(rows):
            return []
        schema = self._dataset.schema
        columns = [
            rows[field.name] if field.name in rows.column_names else pa.nulls(len(rows), field.type)
            for field in schema
        ]
        try:
            written = write_fragments(
                pa.table(columns, schema=schema),
                self._dataset,
                max_rows_per_file=max_rows_per_file,
                storage_options=get_storage_options(self._table.uri),
            )
        except OSError as error:
            raise PlacelensError(f"Cannot write to {self._table.uri}: {summarize_error(error)}") from error
        keys = rows[self._table.key].combine_chunks()
        starts = np.cumsum([0, *(metadata.physical_rows for metadata in written)])
        return [
            Fragment(json.dumps(metadata.to_json()), keys[starts[index] : starts[index + 1]])
            for index, metadata in enumerate(written)
        ]


def delete_fragments(table: Table, fragments: Sequence[Fragment]) -> None:
    """Deletes the data files of uncommitted fragments."""
    filesystem, directory = resolve_filesystem(table.uri)
    for info in filesystem.get_file_info(
        [f"{directory}/data/{fragment.file_name}" for fragment in fragments]
    ):
        if info.type == fs.FileType.File:
            filesystem.delete_file(info.path)


class UniqueAppender:
    """Appends rows so that each key is stored once, whatever other processes write meanwhile.

    Create it before looking up which keys the table lacks, and append each of those at most once. It then
    only has to check them against rows that other writers have inserted since. `since_version` is the
    table's version from before that lookup, if the appender is created later; 0 checks every row. Not
    thread-safe.
    """

    def __init__(self, table: Table, *, since_version: int | None = None) -> None:
        self.table = table
        self._concurrent_keys = KeyIndex(table, table.key)
        self._checked_version = since_version or 0
        self._checked_fragment_ids: set[int] = set()
        if (dataset := table.open_dataset()) is not None and since_version in (None, dataset.version):
            self._mark_checked(dataset)

    def append_rows(self, rows: pa.Table) -> NDArray[np.int64]:
        """Appends the rows whose key no other writer has inserted, and returns every key's stable row id."""
        if not len(rows):
            return np.empty(0, np.int64)
        keys = rows[self.table.key].combine_chunks()

        def try_append() -> NDArray[np.int64]:
            dataset = self.table.add_missing_columns(rows.schema)
            row_ids = self.find_concurrent_rows(dataset, keys)
            if not (is_new := row_ids < 0).any():
                return row_ids
            new_rows = rows if is_new.all() else rows.filter(is_new)
            fragments = FragmentWriter(self.table).write_fragments(new_rows, FRAGMENT_ROWS)
            committed = self._commit_version(dataset, fragments, replaced_row_ids=row_ids[:0])
            appended = committed.get_fragments()[-len(fragments) :]
            scanner = committed.scanner(columns=[], with_row_id=True, fragments=appended)
            row_ids[is_new] = scanner.to_table()[ROW_ID].to_numpy()
            return row_ids

        return self.table.retry_write(try_append)

    def is_inserted_concurrently(self, keys: pa.Array) -> NDArray[np.bool_]:
        """For keys passed to `append_rows`: whether another writer's row was kept instead of the new one."""
        return self._concurrent_keys.find_row_ids(keys) >= 0

    def commit_fragments(self, fragments: Sequence[Fragment], is_excluded: KeyPredicate) -> pa.Array:
        """Commits fragments in one version. They replace other writers' rows that have the same keys.

        Keys for which `is_excluded` is true at the time of the commit are left out. Returns the keys that
        were not excluded but are missing, because another process deleted their uncommitted file.
        """
        remaining = list(fragments)
        missing_keys: list[pa.Array] = []

        def try_commit() -> None:
            # The version is read first: `forget` records its ids, then commits, and only then deletes files.
            dataset = self.table.create_dataset()
            present, missing = self._split_by_existence(remaining)
            missing_keys.extend(fragment.keys.filter(~is_excluded(fragment.keys)) for fragment in missing)
            remaining[:] = present
            remaining[:] = self._drop_excluded_rows(present, is_excluded)
            if remaining:
                row_ids = self.find_concurrent_rows(dataset, _concatenate_keys(remaining))
                self._commit_version(dataset, remaining, replaced_row_ids=row_ids[row_ids >= 0])

        self.table.retry_write(try_commit)
        return pa.chunked_array(missing_keys, pa.string()).combine_chunks()

    def _split_by_existence(self, fragments: list[Fragment]) -> tuple[list[Fragment], list[Fragment]]:
        filesystem, directory = resolve_filesystem(self.table.uri)
        infos = filesystem.get_file_info([f"{directory}/data/{fragment.file_name}" for fragment in fragments])
        present: list[Fragment] = []
        missing: list[Fragment] = []
        for fragment, info in zip(fragments, infos, strict=True):
            (present if info.type == fs.FileType.File else missing).append(fragment)
        return present, missing

    def _drop_excluded_rows(self, fragments: list[Fragment], is_excluded: KeyPredicate) -> list[Fragment]:
        """Rewrites each fragment that has excluded keys, so that no committed file ever holds them."""
        from lance.file import LanceFileReader

        excluded = is_excluded(_concatenate_keys(fragments))
        boundaries = np.cumsum([len(fragment.keys) for fragment in fragments], dtype=np.int64)
        result, rewritten = [], []
        for fragment, mask in zip(fragments, np.split(excluded, boundaries), strict=False):
            if not mask.any():
                result.append(fragment)
                continue
            uri = f"{self.table.uri}/data/{fragment.file_name}"
            rows = LanceFileReader(uri, storage_options=get_storage_options(uri)).read_all().to_table()
            result += FragmentWriter(self.table).write_fragments(rows.filter(~mask))
            rewritten.append(fragment)
        delete_fragments(self.table, rewritten)
        return result

    def find_concurrent_rows(self, dataset: lance.LanceDataset, keys: pa.Array) -> NDArray[np.int64]:
        """Returns the row id of each key that another writer has inserted, and -1 for the others."""
        if dataset.version != self._checked_version:
            unchecked_ids = set(dataset.fragment_ids()) - self._checked_fragment_ids
            if fragments := [dataset.get_fragment(fragment_id) for fragment_id in sorted(unchecked_ids)]:
                # Compaction moves old rows into new fragments, but keeps the version that created them.
                scanner = dataset.scanner(
                    columns=[self.table.key, "_row_created_at_version"], with_row_id=True, fragments=fragments
                )
                for batch in scanner.to_batches():
                    inserted = batch.filter(pc.field("_row_created_at_version") > self._checked_version)
                    self._concurrent_keys.add_keys(inserted[self.table.key], inserted[ROW_ID].to_numpy())
            self._mark_checked(dataset)
        return self._concurrent_keys.find_row_ids(keys)

    def _mark_checked(self, dataset: lance.LanceDataset) -> None:
        self._checked_version = dataset.version
        self._checked_fragment_ids = set(dataset.fragment_ids())

    def _commit_version(
        self, dataset: lance.LanceDataset, fragments: list[Fragment], replaced_row_ids: NDArray[np.int64]
    ) -> lance.LanceDataset:
        """Raises a conflict error if any version after `dataset` may have inserted one of the keys."""
        updated_fragments, removed_fragment_ids = [], []
        for fragment_id, (offsets, _) in group_by_fragment(dataset, replaced_row_ids).items():
            if metadata := dataset.get_fragment(fragment_id).delete_rows(offsets.tolist()):
                updated_fragments.append(metadata)
            else:
                removed_fragment_ids.append(fragment_id)
        operation = lance.LanceOperation.Update(
            removed_fragment_ids=removed_fragment_ids,
            updated_fragments=updated_fragments,
            new_fragments=[FragmentMetadata.from_json(fragment.metadata) for fragment in fragments],
            inserted_rows_filter=_build_key_filter(dataset.schema.field(0), _concatenate_keys(fragments)),
        )
        committed = lance.LanceDataset.commit(
            dataset,
            operation,
            read_version=dataset.version,
            storage_options=get_storage_options(self.table.uri),
        )
        if committed.version == dataset.version + 1:
            self._mark_checked(committed)
        return committed


def _concatenate_keys(fragments: Sequence[Fragment]) -> pa.Array:
    return pa.chunked_array([fragment.keys for fragment in fragments], pa.string()).combine_chunks()


def _build_key_filter(key_field: pa.Field, keys: pa.Array) -> Any:
    """Returns the Bloom filter by which Lance detects two transactions that insert the same primary key.

    A plain Append conflicts with nothing. Only `merge_insert` builds this filter, and it scans its table, so
    it runs on an empty one in memory.
    """
    schema = pa.schema([key_field])
    empty = lance.write_dataset(
        schema.empty_table(), f"memory://{uuid.uuid4().hex}", data_storage_version=LANCE_FILE_FORMAT
    )
    builder = empty.merge_insert(key_field.name).when_not_matched_insert_all()
    transaction, _ = builder.execute_uncommitted(pa.table([keys], schema=schema))
    return transaction.operation.inserted_rows_filter


def group_by_fragment(
    dataset: lance.LanceDataset, row_ids: NDArray[np.int64]
) -> dict[int, tuple[NDArray[np.uint64], NDArray[np.intp]]]:
    """Maps a fragment's id to the offsets of these rows in it, and to their indices in `row_ids`."""
    if not len(row_ids):
        return {}
    addresses = dataset.get_row_addresses(pa.array(row_ids))
    indices = np.flatnonzero(to_mask(addresses.is_valid()))
    fragment_ids, offsets = np.divmod(addresses.drop_null().to_numpy(), np.uint64(1 << 32))
    return {
        fragment_id: (offsets[fragment_ids == fragment_id], indices[fragment_ids == fragment_id])
        for fragment_id in np.unique(fragment_ids).tolist()
    }


def check_version_exists(table: Table, dataset: lance.LanceDataset) -> None:
    """Raises a conflict error if `forget` erased `dataset`: Lance cannot check against erased commits."""
    if dataset.version not in table.list_versions():
        raise OSError(f"Version {dataset.version} was erased by a concurrent writer.")


def update_columns(
    table: Table, row_ids: NDArray[np.int64], columns: Sequence[str], update: Callable[[pa.Table], pa.Table]
) -> None:
    """Rewrites columns of the fragments that hold `row_ids`. Rows keep their order.

    `update` receives `_rowid` and `columns` for each of `row_ids` (all null for a deleted row), and returns
    `_rowid` and the new values of the rows and columns that change. It is called again after a conflict.
    """
    table.retry_write(partial(_try_update_columns, table, row_ids, columns, update))


def _try_update_columns(
    table: Table, row_ids: NDArray[np.int64], columns: Sequence[str], update: Callable[[pa.Table], pa.Table]
) -> None:
    dataset = table.create_dataset()
    changes = update(table.read_rows(row_ids, columns, dataset=dataset))
    updated_fragments, field_ids = [], []
    for fragment_id, (_, indices) in group_by_fragment(dataset, changes[ROW_ID].to_numpy()).items():
        metadata, field_ids = dataset.get_fragment(fragment_id).update_columns(changes.take(indices))
        updated_fragments.append(metadata)
    if updated_fragments:
        check_version_exists(table, dataset)
        operation = lance.LanceOperation.Update(
            updated_fragments=updated_fragments, fields_modified=field_ids, update_mode="rewrite_columns"
        )
        lance.LanceDataset.commit(
            dataset, operation, read_version=dataset.version, storage_options=get_storage_options(table.uri)
        )
