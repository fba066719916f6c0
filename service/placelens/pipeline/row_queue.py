"""Pending rows, between the search that finds them and the tasks that process them."""

import os
import tempfile
import threading
from collections.abc import Callable, Iterable
from types import TracebackType
from typing import Self

import numpy as np
import pyarrow as pa

from placelens.store import Store
from placelens.store.row_ids import RowIds

_ROW_ID_BYTES = np.dtype(np.int64).itemsize
_MAX_BYTES_IN_MEMORY = 16 << 20
# The choice of back end and driver needs to know whether the job is large, but not its exact size.
_LARGE_JOB_ROWS = 100_000
_UNFINISHED_SEARCH_FACTOR = 4


class RowQueue:
    """Consumes `search` on its own thread, ahead of the tasks, so that a kill rarely interrupts listing.

    It keeps only row ids, in a temporary file, and `read_rows` turns them into rows when they are needed.
    Use it as a context manager.
    """

    def __init__(self, search: Iterable[RowIds], read_rows: Callable[[RowIds], pa.Table]) -> None:
        self.read_rows = read_rows
        self.discovered_count = 0
        self.is_search_finished = False
        self._search = search
        self._is_throttled = False
        self._file = tempfile.SpooledTemporaryFile(_MAX_BYTES_IN_MEMORY)  # noqa: SIM115
        self._written_count = self._taken_count = 0
        self._error: BaseException | None = None
        self._changed = threading.Condition()

    def __enter__(self) -> Self:
        threading.Thread(target=self._run_search, name="placelens-search").start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        with self._changed:
            self._file.close()  # the search stops after its current batch
            self._changed.notify_all()

    def __len__(self) -> int:
        return self._written_count - self._taken_count

    def _run_search(self) -> None:
        try:
            for row_ids in self._search:
                with self._changed:
                    self._changed.wait_for(self._can_search_continue)
                    if self._file.closed:
                        return
                    self.put_row_ids(row_ids)
                    self.discovered_count += len(row_ids)
        except BaseException as error:
            self._error = error
        with self._changed:
            self.is_search_finished = True
            self._changed.notify_all()

    def _can_search_continue(self) -> bool:
        return self._file.closed or not self._is_throttled or len(self) < _LARGE_JOB_ROWS

    def set_throttled(self, is_throttled: bool) -> None:
        """While throttled, the search pauses once many rows are queued, and leaves its cores to others."""
        with self._changed:
            self._is_throttled = is_throttled
            self._changed.notify_all()

    def put_row_ids(self, row_ids: RowIds) -> None:
        with self._changed:
            self._file.seek(0, os.SEEK_END)
            self._file.write(row_ids.astype(np.int64).tobytes())
            self._written_count += len(row_ids)
            self._changed.notify_all()

    def take_row_ids(self, max_count: int) -> RowIds:
        """Does not wait for the search."""
        with self._changed:
            self._file.seek(self._taken_count * _ROW_ID_BYTES)
            row_ids = np.frombuffer(self._file.read(max_count * _ROW_ID_BYTES), np.int64)
            self._taken_count += len(row_ids)
            self._changed.notify_all()
        return row_ids

    def wait_for_rows(self, min_count: float, timeout: float | None = None) -> None:
        """Returns once `min_count` rows are queued or the search has ended. Raises the search's error."""
        with self._changed:
            self._changed.wait_for(lambda: self.is_search_finished or len(self) >= min_count, timeout)
        if self._error:
            raise self._error

    def estimate_job_size(self) -> int:
        """Returns 0 only if nothing is pending. Waits a few seconds at most beyond the first pending row."""
        self.wait_for_rows(1)
        self.wait_for_rows(_LARGE_JOB_ROWS, timeout=5)
        with self._changed:
            if self.is_search_finished:
                return self.discovered_count
            return max(_LARGE_JOB_ROWS, _UNFINISHED_SEARCH_FACTOR * self.discovered_count)

    def sample_rows(self, count: int) -> pa.Table:
        """Waits for the whole search, and returns a seeded random sample of it, in random order."""
        self.wait_for_rows(float("inf"))
        chunks = []
        with self._changed:
            for index in np.random.default_rng(0).choice(
                self.discovered_count, min(count, self.discovered_count), False
            ):
                self._file.seek(int(index) * _ROW_ID_BYTES)
                chunks.append(self._file.read(_ROW_ID_BYTES))
        return self.read_rows(np.frombuffer(b"".join(chunks), np.int64))


def read_photo_rows(store: Store, table: str, row_ids: RowIds) -> pa.Table:
    """Returns a task's rows, without those that have been removed since the search."""
    rows = store.table(table).read_rows(row_ids, ["id", "_revision", "uri", "_offset", "_length", "_given"])
    return rows.filter(rows["id"].is_valid()).rename_columns({"_revision": "revision"})
