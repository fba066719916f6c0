"""A Lance table with a primary key. Every write is one atomic commit, and takes no lock."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypeVar

import lance
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from tenacity import (
    RetryCallState,
    Retrying,
    retry,
    retry_if_exception,
    retry_if_exception_type,
    stop_after_attempt,
    wait_random_exponential,
)

from placelens.store import retention, row_reads, scalar_indexes, table_files
from placelens.store.schemas import LANCE_FILE_FORMAT
from placelens.utils.arrays import has_duplicates
from placelens.utils.errors import PlacelensError, summarize_error
from placelens.utils.uris import get_s3_endpoint

Result = TypeVar("Result")

ROW_ID = "_rowid"  # Lance's stable row id, which survives updates and compaction
# Updating a column of one row rewrites that column of its fragment, and every commit lists all fragments.
FRAGMENT_ROWS = 32_768
# (target rows per fragment, number of smaller fragments above which they are merged)
_COMPACTION_TIERS = ((4_096, 16), (FRAGMENT_ROWS, 48))
# Above this fraction of deleted rows, a fragment is rewritten without them.
_MAX_DELETED_FRACTION = 0.25


class VersionNotFoundError(PlacelensError):
    """The version being read has been erased. The latest one can be read."""


retry_on_missing_version = retry(
    retry=retry_if_exception_type(VersionNotFoundError), stop=stop_after_attempt(4), reraise=True
)


@contextmanager
def translate_missing_version_errors(uri: str) -> Iterator[None]:
    """Converts Lance's errors about a missing file of the table at `uri` to `VersionNotFoundError`."""
    try:
        yield
    except (OSError, ValueError) as error:
        if "not found: " not in str(error).lower():
            raise
        raise VersionNotFoundError(
            f"A file of {uri} is missing. If `forget` is running, try again. Otherwise restore the file from "
            f"a backup. {summarize_error(error)}"
        ) from error


def _is_conflict(error: BaseException) -> bool:
    text = str(error).lower()
    return any(marker in text for marker in ("conflict", "concurrent", "already exists", "not found: "))


def get_storage_options(uri: str) -> dict[str, str] | None:
    """Returns Lance's options for a custom S3 endpoint, or None if `uri` needs none."""
    endpoint = get_s3_endpoint()
    if not (endpoint and uri.startswith("s3://")):
        return None
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
    return {"endpoint": endpoint, "region": region, "allow_http": str(endpoint.startswith("http:")).lower()}


def stream_batches(
    dataset: lance.LanceDataset | None, columns: Sequence[str], batch_rows: int, *, with_row_id: bool = False
) -> Iterator[pa.RecordBatch]:
    """Yields `columns` of `dataset` in stored order, in bounded memory."""
    if dataset is None:
        return
    with translate_missing_version_errors(dataset.uri):
        yield from dataset.to_batches(
            columns=list(columns),
            with_row_id=with_row_id,
            batch_size=batch_rows,
            batch_readahead=2,
            fragment_readahead=1,
            io_buffer_size=128 << 20,
        )


class Table:
    """Reads see the latest commit. Until its first write the table reads as empty, with `schema`.

    The first field of `schema` is the key. A table that was written and has no files raises
    `MissingTableError`. `must_exist` says that it was written, even if it has no marker.
    """

    is_read_only = False

    def __init__(self, root: str, name: str, schema: pa.Schema, *, must_exist: bool = False) -> None:
        self.root = root
        self.name = name
        self.uri = f"{root}/{name}.lance"
        self.key: str = schema.names[0]
        self._initial_schema = schema
        self._must_exist = must_exist

    def open_dataset(self) -> lance.LanceDataset | None:
        """Returns the latest version, or None if the table does not exist. For use inside this package."""
        dataset = self._open_existing_dataset()
        if dataset is None and (self._must_exist or table_files.has_marker(self.root, self.name)):
            dataset = self._open_existing_dataset()  # another process may have just created it
            if dataset is None:
                raise table_files.MissingTableError(self.uri)
        return dataset

    def is_superseded(self) -> bool:
        """Returns whether the store now reads this table from another directory. See `ReadOnlyStore`."""
        return False

    def has_files(self) -> bool:
        return self._open_existing_dataset() is not None

    def _open_existing_dataset(self) -> lance.LanceDataset | None:
        try:
            return lance.dataset(self.uri, storage_options=get_storage_options(self.uri))
        except (ValueError, OSError) as error:
            if "was not found" in str(error):
                return None
            raise PlacelensError(f"Cannot read {self.uri}: {summarize_error(error)}") from error

    @property
    def version(self) -> int:
        return 0 if (dataset := self.open_dataset()) is None else dataset.version

    @property
    def schema(self) -> pa.Schema:
        return self._initial_schema if (dataset := self.open_dataset()) is None else dataset.schema

    @property
    def has_photos(self) -> bool:
        """Whether the table has the columns of `PHOTOS_SCHEMA`, which are always added together."""
        return "_revision" in self.schema.names

    def count_rows(self) -> int:
        return 0 if (dataset := self.open_dataset()) is None else dataset.count_rows()

    @retry_on_missing_version
    def read(self, columns: Sequence[str] | None = None, *, keys: pa.Array | None = None) -> pa.Table:
        """Returns rows in stored order. With `keys`, only those rows are read from disk."""
        if (dataset := self.open_dataset()) is None:
            return self._initial_schema.empty_table().select(columns or self._initial_schema.names)
        with translate_missing_version_errors(self.uri):
            if keys is None:
                return row_reads.read_columns(dataset, columns)
            return scalar_indexes.find_rows(dataset, self.key, keys, columns or dataset.schema.names)

    @retry_on_missing_version
    def find_rows(self, column: str, values: pa.Array, columns: Sequence[str] = ()) -> pa.Table:
        """Returns `_rowid`, `column` and `columns` of the rows whose string `column` is in `values`.

        Up to `MAX_INDEXED_LOOKUP_VALUES` values of the key or of a photo's `uri` are found through an index.
        """
        columns = list(dict.fromkeys([column, *columns]))
        if (dataset := self.open_dataset()) is None:
            return self.read_rows(np.empty(0, np.int64), columns)
        with translate_missing_version_errors(self.uri):
            return scalar_indexes.find_rows(dataset, column, values, [ROW_ID, *columns])

    def iterate_batches(self, columns: Sequence[str], batch_rows: int = 262_144) -> Iterator[pa.Table]:
        """Streams `columns` and `_rowid` of the latest version, in tables of about `batch_rows` rows."""
        batches: list[pa.RecordBatch] = []
        for batch in stream_batches(self.open_dataset(), columns, batch_rows, with_row_id=True):
            batches.append(batch)
            if sum(map(len, batches)) >= batch_rows:
                yield pa.Table.from_batches(batches)
                batches = []
        if batches:
            yield pa.Table.from_batches(batches)

    @retry_on_missing_version
    def read_rows(
        self,
        row_ids: NDArray[np.integer],
        columns: Sequence[str],
        *,
        dataset: lance.LanceDataset | None = None,
    ) -> pa.Table:
        """Returns `_rowid` and `columns` for each stable row id, in order. A deleted row is all null."""
        dataset = self.open_dataset() if dataset is None else dataset
        requested = pa.array(row_ids, pa.uint64())
        if dataset is None or not len(row_ids):
            schema = self._initial_schema if dataset is None else dataset.schema
            rows = schema.append(pa.field(ROW_ID, pa.uint64())).empty_table().select([ROW_ID, *columns])
        else:
            with translate_missing_version_errors(self.uri):
                rows = row_reads.take_rows(dataset, row_ids, columns)
        rows = pa.table({name: rows[name] for name in (ROW_ID, *columns)})  # makes the key nullable
        if rows[ROW_ID].equals(pa.chunked_array([requested])):
            return rows
        indices = pc.index_in(requested, rows[ROW_ID])
        if not indices.null_count and len(indices) and (np.diff(indices.to_numpy()) == 1).all():
            return rows.slice(indices[0].as_py(), len(indices))
        return rows.take(indices)

    def add_missing_columns(self, schema: pa.Schema) -> lance.LanceDataset:
        """Adds the fields of `schema` that the table lacks, as nulls. Returns the latest version."""
        dataset = self.create_dataset()
        if missing := [field for field in schema if field.name not in dataset.schema.names]:
            dataset.add_columns(pa.schema([field.with_nullable(True) for field in missing]))
        return dataset

    def add_columns(self, schema: pa.Schema) -> None:
        """Like `add_missing_columns`, and retries after a conflict."""
        self.retry_write(partial(self.add_missing_columns, schema))

    def upsert_rows(self, rows: pa.Table, *, keep_existing: bool = False) -> None:
        """Inserts new keys and, unless `keep_existing`, updates existing ones. Missing columns are added."""
        if not len(rows):
            return
        if rows[self.key].null_count or has_duplicates(rows[self.key]):
            raise ValueError(f"Repeated or null {self.key} in a write to {self.name}")

        def merge_rows() -> None:
            dataset = self.add_missing_columns(rows.schema)
            fields = [field for field in dataset.schema if field.name in rows.schema.names]
            builder = dataset.merge_insert(self.key).when_not_matched_insert_all()
            if not keep_existing:
                builder = builder.when_matched_update_all()
            builder.execute(rows.select([field.name for field in fields]).cast(pa.schema(fields)))

        self.retry_write(merge_rows)

    def drop_columns(self, names: Sequence[str]) -> None:
        def drop_present_columns() -> None:
            if present := [name for name in names if name in self.schema.names]:
                self.create_dataset().drop_columns(present)

        self.retry_write(drop_present_columns)

    def replace_rows(
        self, rows: pa.Table | Callable[[], pa.RecordBatchReader], *, build_indexes: bool = True
    ) -> None:
        """Replaces all rows, the schema and its metadata. For tables that can be recomputed."""
        self.retry_write(lambda: self._write_dataset(rows() if callable(rows) else rows, "overwrite"))
        if build_indexes:
            self.update_indexes()

    def delete_rows(self, keys: pa.Array) -> None:
        if (existing_rows := self.read([self.key], keys=keys)).num_rows:
            self.retry_write(
                lambda: (
                    self.create_dataset().merge_insert(self.key).when_matched_delete().execute(existing_rows)
                )
            )

    def compact_fragments(self) -> None:
        """Merges small fragments, removes deleted rows and updates the indexes, each when it is due.

        Fragments are merged once a size tier has too many, so that each row is rewritten only a few times.
        """
        for target_rows, max_small_fragments in _COMPACTION_TIERS:
            if (dataset := self.open_dataset()) is None:
                return
            row_counts = [fragment.physical_rows for fragment in dataset.get_fragments()]
            has_many_small = sum(count < target_rows for count in row_counts) > max_small_fragments
            has_many_deleted = dataset.count_rows() < (1 - _MAX_DELETED_FRACTION) * sum(row_counts)
            if has_many_small or (has_many_deleted and target_rows == FRAGMENT_ROWS):
                self.retry_write(partial(self._merge_fragments, target_rows))
        self.update_indexes()

    def _merge_fragments(self, target_rows: int) -> None:
        self.create_dataset().optimize.compact_files(target_rows_per_fragment=target_rows, num_threads=1)

    def update_indexes(self) -> None:
        """Indexes the key, and the `uri` of photos, once enough rows are not indexed."""
        if self.count_rows() >= scalar_indexes.MIN_INDEXED_ROWS:
            for column in [self.key, "uri"] if self.has_photos else [self.key]:
                self.retry_write(partial(self._update_index, column))

    def _update_index(self, column: str) -> None:
        dataset = self.create_dataset()
        read_version = dataset.version
        is_attempted = True
        try:
            is_attempted = scalar_indexes.update_index(dataset, column)
        finally:
            # `forget` erases all old versions. If it overlapped, the new files may hold the ids it removed.
            if is_attempted and read_version not in self.list_versions():
                self._delete_indexes()

    def rebuild_indexes(self) -> None:
        """Replaces all index files, which keep the ids and URIs of deleted rows. Erase old versions first."""
        self._delete_indexes()
        self.update_indexes()

    def _delete_indexes(self) -> None:
        self.retry_write(lambda: scalar_indexes.delete_indexes(self.create_dataset()))

    def list_versions(self) -> list[int]:
        return [reference["version"] for reference in self.create_dataset().version_refs()]

    def drop_old_versions(self) -> None:
        """Deletes this table's expired versions, and uncommitted files older than seven days."""
        retention.clean_up_table(self.root, self.name, get_storage_options(self.uri), include_orphans=True)
        self.clean_up_store_if_due()

    def clean_up_store_if_due(self) -> None:
        """Deletes the expired versions of all the store's tables, unless this process recently did."""
        retention.clean_up_store_if_due(self.root, get_storage_options(self.root))

    def create_if_missing(self) -> None:
        """Creates the empty table, unless it exists or another process creates it first."""
        self.retry_write(self.create_dataset)

    def create_dataset(self) -> lance.LanceDataset:
        """Returns the latest version, creating the table if needed. For use inside this package."""
        if (dataset := self.open_dataset()) is None:
            return self._write_dataset(self._initial_schema.empty_table(), "create")
        return dataset

    def _write_dataset(self, rows: pa.Table, mode: str) -> lance.LanceDataset:
        is_new = not table_files.has_marker(self.root, self.name)
        if is_new:
            table_files.check_hard_links(self.root)
        dataset = lance.write_dataset(
            rows,
            self.uri,
            mode=mode,
            enable_stable_row_ids=True,
            data_storage_version=LANCE_FILE_FORMAT,
            storage_options=get_storage_options(self.uri),
        )
        if is_new:
            table_files.write_marker(self.root, self.name)
        return dataset

    def _drop_damaged_indexes(self, attempt: RetryCallState) -> None:
        if attempt.outcome and "/_indices/" in str(attempt.outcome.exception()):
            with suppress(OSError):  # the retry reports it
                scalar_indexes.delete_indexes(self.create_dataset())

    def retry_write(self, write: Callable[[], Result]) -> Result:
        """Runs the idempotent `write`, and retries it after a conflict. For use inside this package."""
        retrying = Retrying(
            retry=retry_if_exception(_is_conflict),
            wait=wait_random_exponential(0.05, max=5),
            stop=stop_after_attempt(20),
            before_sleep=self._drop_damaged_indexes,
            reraise=True,
        )
        retention.get_retention_seconds()  # an invalid value must raise before the write
        try:
            result = retrying(write)
        except OSError as error:
            table_files.check_hard_links(self.root)
            raise PlacelensError(f"Cannot write to {self.uri}: {summarize_error(error)}") from error
        self.clean_up_store_if_due()
        return result
