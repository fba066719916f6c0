"""Runs a provider's searches and downloads each photo that is not in the table exactly once.

A file is written as soon as it arrives, and its row is committed a few seconds later. After a kill,
unfinished searches are repeated, and photos that already have a file get their rows without a download.
"""

import asyncio
import hashlib
import itertools
import pickle
import tempfile
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import IO, Any, TypeVar

from placelens.ingestion.downloaded_files import VIEW_SEPARATOR
from placelens.providers.base import PhotoProvider, RemotePhoto, SearchQuery
from placelens.providers.download_state import CompactHashSet, DownloadFailure, DownloadState, FinishedSearch
from placelens.providers.http_client import (
    BilledResponseError,
    FatalProviderError,
    LostBilledResponseError,
    RequestFailedError,
    TransientError,
)
from placelens.utils.errors import PlacelensError, summarize_error
from placelens.utils.progress import ProgressCallback

Result = TypeVar("Result")
Item = TypeVar("Item")
PhotoStream = AsyncGenerator[RemotePhoto, None]

_COMMIT_INTERVAL_SECONDS = 3


@dataclass
class DownloadStats:
    """Counters of one job."""

    searches: int = 0  # searches completed by this job
    empty: int = 0  # completed searches with no result
    finished_earlier: int = 0  # searches skipped because an earlier job completed them
    added: int = 0
    skipped: int = 0
    failed: int = 0
    first_failure: str | None = None


class DownloadJob:
    """One `collect` call's searches and downloads, on an event loop in a background thread."""

    def __init__(
        self,
        provider: PhotoProvider,
        state: DownloadState,
        *,
        connections: int,
        refresh: bool,
        progress: ProgressCallback,
    ) -> None:
        self.provider = provider
        self.state = state
        self.progress = progress
        self.counts = DownloadStats()
        self._connections = connections
        self._download_semaphore = asyncio.Semaphore(connections)
        skips_nothing = provider.caches_searches and refresh
        self._search_keys = CompactHashSet() if skips_nothing else state.load_finished_searches()
        self._claimed_hashes = state.load_stored_hashes()
        self._search_count = sum(1 for _ in provider.iter_searches())
        self._completed_count = 0
        self._last_commit_time = time.monotonic()

    def run_job(self, approve: Callable[[int], None]) -> None:
        """Runs all pending searches and downloads their photos.

        For a paid service, the searches run first and `approve` is called with the number of billable photos.
        It raises an exception to cancel the downloads.
        """
        with self.state.track_job(self.provider.compute_job_key(), is_free=not self.provider.price_per_photo):
            if not self.provider.price_per_photo:
                search_results = (
                    (search, self._find_photos(search)) for search in self._iter_pending_searches()
                )
                return self._run_stage("Collecting", search_results, self._download_search_results)
            with tempfile.TemporaryFile() as plan_file:  # on disk, so that memory does not grow with the job
                approve(self._write_plan(plan_file))
                self._completed_count = 0
                self._search_count = self.counts.searches
                return self._run_stage("Downloading", _read_plan(plan_file), self._download_search_results)

    def _iter_pending_searches(self) -> Iterator[SearchQuery]:
        """Yields the searches that no earlier job finished, and counts the others."""
        if not self.provider.caches_searches:  # a job that keeps being stopped still reaches every search
            yield from sorted(self.provider.iter_searches(), key=self._count_earlier_starts)
            return
        for search in self.provider.iter_searches():
            if self.provider.compute_search_key(search) in self._search_keys:
                self.counts.finished_earlier += 1
                self._completed_count += 1
            else:
                yield search

    def _count_earlier_starts(self, search: SearchQuery) -> int:
        """Returns the number of earlier jobs in which `search` returned a photo or finished."""
        return next(
            count
            for count in itertools.count()
            if self._compute_start_key(search, count) not in self._search_keys
        )

    def _compute_start_key(self, search: SearchQuery, earlier_start_count: int) -> str:
        text = f"{self.provider.compute_search_key(search)}/{earlier_start_count}"
        return hashlib.sha256(text.encode()).hexdigest()[:32]

    def _record_search(self, search: SearchQuery) -> None:
        """Queues the key that marks `search` as finished or, if every job repeats it, as started."""
        if self.provider.caches_searches:
            key = self.provider.compute_search_key(search)
        else:
            key = self._compute_start_key(search, self._count_earlier_starts(search))
        self.state.pending_entries.append(FinishedSearch(key, self.provider.describe_search(search)))

    def _run_stage(
        self, stage: str, items: Iterator[Item], process_item: Callable[[Item], Awaitable[None]]
    ) -> None:
        """Calls `process_item` concurrently on `items`, with periodic commits. Raises if stopped."""
        http_client = self.provider.http_client

        async def run_worker() -> None:
            try:
                while not http_client.stop_reason and (item := next(items, None)) is not None:
                    await process_item(item)
                    self._completed_count += 1
            except BaseException:
                http_client.stop_requests("interrupted")
                raise

        async def run_workers() -> None:
            workers = [run_worker() for _ in range(self.provider.get_search_concurrency(self._connections))]
            # One worker's error cancels no other worker, whose download may already have been billed.
            for error in filter(None, await asyncio.gather(*workers, return_exceptions=True)):
                raise error

        def report_and_commit() -> None:
            if self._search_count > 16:
                self.progress(stage, self._completed_count, self._search_count)
            else:  # with few searches, the photo count shows progress better
                self.progress("Photos", self.counts.added + self.counts.skipped, None)
            if time.monotonic() - self._last_commit_time > _COMMIT_INTERVAL_SECONDS:
                self.state.commit_entries()
                self._last_commit_time = time.monotonic()

        http_client.run_session(run_workers, report_and_commit)
        if http_client.stop_reason:
            added_count = self.counts.added
            saved_note = f" The {added_count:,} photos downloaded so far are saved." if added_count else ""
            raise PlacelensError(f"{http_client.stop_reason}{saved_note} Rerun the command to resume.")

    async def _find_photos(self, search: SearchQuery) -> PhotoStream:
        """Yields the results of `search`, up to `criteria.limit` distinct photos."""
        limit = self.provider.criteria.limit
        distinct_ids = set()
        is_empty = True
        async with aclosing(self.provider.find_photos(search)) as photos:
            async for photo in photos:
                is_empty = False
                yield photo
                if limit:
                    distinct_ids.add(photo.id)
                    if len(distinct_ids) >= limit:
                        break
        self.counts.searches += 1
        self.counts.empty += is_empty

    def _write_plan(self, plan_file: IO[bytes]) -> int:
        """Writes every search's results to `plan_file`, and returns the number of files to download."""
        claimed_hashes = self.state.load_stored_hashes()
        download_count = 0

        async def plan_search(search: SearchQuery) -> None:
            nonlocal download_count
            try:
                photos = [photo async for photo in self._find_photos(search)]
            except (RequestFailedError, FatalProviderError) as error:
                return self._record_failure(self.provider.describe_search(search), None, error)
            pickle.dump((search, photos), plan_file)
            for photo in photos:
                missing_views = await self._find_missing_views(self._claim_views(photo, claimed_hashes))
                download_count += len(missing_views)
            return None

        self._run_stage("Counting", self._iter_pending_searches(), plan_search)
        return download_count

    async def _download_search_results(self, item: tuple[SearchQuery, PhotoStream]) -> None:
        """Downloads one search's new photos, and marks it finished if none needs a retry."""
        search, photos = item
        save_tasks: set[asyncio.Task[None]] = set()
        errors: list[BaseException] = []

        def handle_task_done(task: asyncio.Task[None]) -> None:
            save_tasks.remove(task)
            self._download_semaphore.release()
            error = task.exception()
            # One expected error is enough to leave the search unfinished. Unexpected ones are re-raised.
            if error and (not errors or not isinstance(error, PlacelensError)):
                errors.append(error)

        try:
            needs_start_record = not self.provider.caches_searches
            async for photo in photos:
                if self.provider.http_client.stop_reason:
                    return
                if needs_start_record:
                    self._record_search(search)
                    needs_start_record = False
                views = self._claim_views(photo, self._claimed_hashes)
                self.counts.skipped += (len(photo.views) or 1) - len(views)
                if views:
                    await self._download_semaphore.acquire()
                    task = asyncio.create_task(self._save_photo(photo, views))
                    save_tasks.add(task)
                    task.add_done_callback(handle_task_done)
        except (RequestFailedError, FatalProviderError) as error:
            self._record_failure(self.provider.describe_search(search), None, error)
            errors.append(error)
        finally:
            await asyncio.gather(*save_tasks, return_exceptions=True)
        for recorded_error in errors:
            if not isinstance(recorded_error, PlacelensError):
                raise recorded_error
        if not errors:
            self._record_search(search)

    def _format_row_id(self, photo: RemotePhoto, heading: int | None = None) -> str:
        """Returns the row id of `photo`, or of its view at `heading`."""
        photo_id = f"{self.provider.name}-{photo.id}"
        if heading is None:
            return photo_id
        fov = self.provider.criteria.fov
        fov_suffix = "" if fov == 90 else f"x{fov}"
        return f"{photo_id}{VIEW_SEPARATOR}{heading:03}{fov_suffix}"

    def _claim_views(self, photo: RemotePhoto, claimed_hashes: CompactHashSet) -> dict[str, int | None]:
        """Adds the photo's new rows to `claimed_hashes`, and returns each one's heading by row id.

        The heading is None unless the row is a view of a panorama.
        """
        views: dict[str, int | None] = {}
        if self.state.is_forgotten(self._format_row_id(photo)):
            return views
        # Points on one street differ slightly in heading, so views within `tolerance` degrees count as one.
        tolerance = self.provider.criteria.fov // 18 if photo.views else 0
        headings: list[int | None] = [*photo.views]
        for heading in headings or [None]:
            similar_headings = (
                heading if heading is None else (heading + offset) % 360
                for offset in range(-tolerance, tolerance + 1)
            )
            if not any(
                self.state.hash_id(self._format_row_id(photo, similar)) in claimed_hashes
                for similar in similar_headings
            ):
                row_id = self._format_row_id(photo, heading)
                claimed_hashes.add_hash(self.state.hash_id(row_id))
                views[row_id] = heading
        return views

    async def _save_photo(self, photo: RemotePhoto, views: dict[str, int | None]) -> None:
        """Downloads and writes those of `views` that have no file, then queues a row for each view."""
        has_failed_before = self.state.previously_failed_ids >= set(views)
        try:
            if missing_views := await self._find_missing_views(views):
                headings = [heading for heading in missing_views.values() if heading is not None]
                files = await self.provider.download_photo(
                    replace(photo, views=headings, has_failed_before=has_failed_before)
                )
                for id, data in zip(missing_views, files, strict=True):
                    await self._run_file_operation(self.state.files.write_photo, id, data)
        except (RequestFailedError, FatalProviderError) as error:
            for id in views:
                self._record_failure(id, photo.columns.get("page"), error)
            # Raising leaves the search unfinished, so that the next job retries it. A retry is pointless
            # after a billed response or a second permanent failure.
            is_permanent = not isinstance(
                error, TransientError | LostBilledResponseError | FatalProviderError
            )
            if isinstance(error, BilledResponseError) or (is_permanent and has_failed_before):
                return
            raise
        for id, heading in views.items():
            identity_columns = {"id": id, "service": self.provider.name, "service_id": photo.id}
            self.state.pending_entries.append(
                photo.columns | identity_columns | ({} if heading is None else {"heading": heading})
            )
            self.counts.added += 1

    async def _find_missing_views(self, views: dict[str, int | None]) -> dict[str, int | None]:
        """Returns those of `views` that have no stored file."""
        return {
            id: view
            for id, view in views.items()
            if not await self._run_file_operation(self.state.files.has_photo, id)
        }

    async def _run_file_operation(self, operation: Callable[..., Result], *arguments: Any) -> Result:
        """Calls `operation`, and stops the job if it raises OSError.

        A thread hides the latency of an object store. On a local disk it would only contend for the GIL.
        """
        try:
            return (
                operation(*arguments)
                if self.state.files.is_local
                else await asyncio.to_thread(operation, *arguments)
            )
        except OSError as error:
            self.provider.http_client.stop_requests(
                f"photos cannot be saved in {self.state.files.directory_uri}: {summarize_error(error)}"
            )
            raise FatalProviderError(self.provider.http_client.stop_reason) from None

    def _record_failure(self, id: str, page: str | None, error: PlacelensError) -> None:
        """Queues a failure record. A fatal error gets none, because the request was never completed."""
        if isinstance(error, RequestFailedError):
            self.counts.failed += 1
            self.counts.first_failure = self.counts.first_failure or f"{id}: {error}"
            self.state.pending_entries.append(DownloadFailure(id, page, str(error)))


def _read_plan(plan_file: IO[bytes]) -> Iterator[tuple[SearchQuery, PhotoStream]]:
    """Yields the searches and results that `DownloadJob._write_plan` wrote."""

    async def stream_photos(photos: list[RemotePhoto]) -> PhotoStream:
        for photo in photos:
            yield photo

    end_offset = plan_file.tell()
    plan_file.seek(0)
    while plan_file.tell() < end_offset:
        search, photos = pickle.load(plan_file)
        yield search, stream_photos(photos)
