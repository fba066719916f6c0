"""The persistent state of downloads: stored ids, finished searches and failures."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from placelens.formats.photos import refresh_listing
from placelens.ingestion.downloaded_files import CollectedFiles
from placelens.ingestion.geotags import merge_geotags
from placelens.ingestion.rows import coerce_to_table_schema
from placelens.store import Store, Table, schemas
from placelens.store.database import align_rows, hash_forgotten_key
from placelens.store.table_snapshot import TableSnapshot
from placelens.utils.arrays import to_mask
from placelens.utils.errors import PlacelensError, summarize_error

_TEXT_COLUMNS = (
    *("service", "service_id", "author", "licence", "page", "caption", "tags", "keyword", "post_id"),
    *("point_id", "region", "road_id", "road_class", "site", "sequence", "camera"),
)
_ROW_SCHEMA = pa.schema(
    [
        *(schemas.PHOTOS_SCHEMA.field(name) for name in ("id", "lat", "lon", "heading", "taken_at")),
        *((name, pa.string()) for name in _TEXT_COLUMNS),
        ("slide", pa.int64()),
        ("position_accuracy", pa.int64()),
        ("approximate_lat", pa.float64()),
        ("approximate_lon", pa.float64()),
    ]
)


_MAX_UNSORTED_HASHES = 16_384


class CompactHashSet:
    """A set of hexadecimal hashes that stores only the first eight bytes of each, to bound memory."""

    def __init__(self, hashes: Iterable[str] = ()) -> None:
        self._sorted = np.sort(np.fromiter((int(digest[:16], 16) for digest in hashes), np.uint64))
        self._recent: set[int] = set()

    def __contains__(self, digest: str) -> bool:
        number = int(digest[:16], 16)
        index = self._sorted.searchsorted(np.uint64(number))
        return number in self._recent or bool(index < len(self._sorted) and self._sorted[index] == number)

    def add_hash(self, digest: str) -> None:
        """Adds `digest`. Recent additions are merged into the sorted array in batches."""
        self._recent.add(int(digest[:16], 16))
        if len(self._recent) > _MAX_UNSORTED_HASHES:
            added = np.sort(np.fromiter(self._recent, np.uint64))
            self._sorted = np.insert(self._sorted, self._sorted.searchsorted(added), added)
            self._recent = set()


@dataclass(frozen=True)
class DownloadFailure:
    """A failed download or search, to be recorded in the `failures` table."""

    id: str  # the photo's row id, or the search's label
    page: str | None
    reason: str


@dataclass(frozen=True)
class FinishedSearch:
    """A search with no photos left to download."""

    key: str
    label: str


class DownloadState:
    """Reads what a table already contains, and commits a job's results to it.

    The job's thread appends rows, failures and finished searches to `pending_entries`.
    """

    def __init__(self, store: Store, table: str, service: str, notes: list[str]) -> None:
        self.store = store
        self.table = table
        self.service = service
        self.notes = notes
        self.files = CollectedFiles(store, table)
        self.pending_entries = deque[dict[str, Any] | DownloadFailure | FinishedSearch]()
        self._stage = f"collect {service}"
        self._failure_key_prefix = f"{table}/{self._stage}/"
        self._forgotten_hashes = CompactHashSet(_iter_column_values(store.forgotten, "key"))
        failures = (
            key
            for key in _iter_column_values(store.failures, "key")
            if key.startswith(self._failure_key_prefix)
        )
        self.previously_failed_ids = {key.removeprefix(self._failure_key_prefix) for key in failures}

    @contextmanager
    def track_job(self, job_key: str, *, is_free: bool) -> Iterator[None]:
        """Marks a job as running, commits pending entries on exit, and cleans up after a killed run.

        A file from the killed run that no search returned again has no row. It is deleted,
        unless it was paid for or another killed job may still need it.
        """
        job_name = f"{self.service}-{job_key}"
        try:
            killed_jobs = self.files.list_unfinished_jobs(self.service)
            self.files.mark_running(job_name)
        except OSError as error:
            raise PlacelensError(
                f"Photos cannot be saved in {self.files.directory_uri}: {summarize_error(error)}"
            ) from error
        try:
            yield
        finally:
            self.commit_entries()
            if job_name not in killed_jobs:
                self.files.clear_running_marker(job_name)
        if job_name in killed_jobs:
            if is_free and killed_jobs == [job_name]:
                self.files.delete_unlisted_files(self._iter_stored_ids, f"{self.service}-")
            self.files.clear_running_marker(job_name)

    def load_stored_hashes(self) -> CompactHashSet:
        """Returns the hashes of the table's row ids."""
        return CompactHashSet(map(self.hash_id, self._iter_stored_ids()))

    def _iter_stored_ids(self) -> Iterable[str]:
        return (
            _iter_column_values(self.store.table(self.table), "id")
            if self.table in self.store.list_table_names()
            else ()
        )

    def load_finished_searches(self) -> CompactHashSet:
        """Returns the keys of the searches that earlier jobs finished."""
        return CompactHashSet(_iter_column_values(self.files.searches, "key"))

    def hash_id(self, id: str) -> str:
        """Returns the hash of a row id, as the `forgotten` table stores it."""
        return hash_forgotten_key(self.table, id)

    def is_forgotten(self, id: str) -> bool:
        """Returns whether `forget` removed the row `id`."""
        return self.hash_id(id) in self._forgotten_hashes

    def commit_entries(self) -> None:
        """Writes `pending_entries` to the store.

        Searches are written last, so a finished search has all its rows in the table. Entries are dequeued
        only after they are written, so an interrupted commit can be repeated.
        """
        entries = list(self.pending_entries.copy())
        if rows := [entry for entry in entries if isinstance(entry, dict)]:
            self._write_rows(pa.Table.from_pylist(rows, _ROW_SCHEMA))
        failures = {entry.id: entry for entry in entries if isinstance(entry, DownloadFailure)}
        shared_fields = {"table": self.table, "encoder": self._stage}
        records = [
            shared_fields
            | {"key": self._failure_key_prefix + id, "id": id, "uri": failure.page, "reason": failure.reason}
            for id, failure in failures.items()
        ]
        self.store.failures.upsert_rows(pa.Table.from_pylist(records, schemas.FAILURES_SCHEMA))
        finished_searches = [entry for entry in entries if isinstance(entry, FinishedSearch)]
        succeeded_ids = [*(row["id"] for row in rows), *(search.label for search in finished_searches)]
        if resolved_ids := self.previously_failed_ids.intersection(succeeded_ids) - failures.keys():
            self.store.failures.delete_rows(pa.array(self._failure_key_prefix + id for id in resolved_ids))
        if keys := {search.key for search in finished_searches}:
            self.files.searches.upsert_rows(pa.table({"key": list(keys)}), keep_existing=True)
            self.files.searches.compact_fragments()
        for _ in entries:
            self.pending_entries.popleft()

    def _write_rows(self, rows: pa.Table) -> None:
        """Inserts `rows` with their files' URIs and signatures. Existing rows are not changed."""
        rows = rows.select([name for name in rows.column_names if rows[name].null_count < len(rows)])
        listing = refresh_listing(
            pa.chunked_array([map(self.files.get_photo_uri, rows["id"].to_pylist())], pa.string())
        )
        null_rows = align_rows(schemas.PHOTOS_SCHEMA.empty_table(), rows["id"])
        rows = merge_geotags(rows, null_rows, to_mask(rows["id"].is_null()))
        for name, values in {"uri": "uri", "_stamp": "_stamp", "_revision": "_stamp"}.items():
            rows = rows.append_column(name, listing[values])
        table = self.store.table(self.table, create=schemas.PHOTOS_SCHEMA)
        table.upsert_rows(coerce_to_table_schema(self.store, table, rows, self.notes), keep_existing=True)
        table.compact_fragments()


def _iter_column_values(table: Table, column: str) -> Iterable[str]:
    return (
        value for batch in TableSnapshot(table).iterate_batches(column, 16_384) for value in batch.to_pylist()
    )
