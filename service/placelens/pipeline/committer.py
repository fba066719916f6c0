"""Commits the workers' fragments on a clock, so that a kill loses only seconds. It never reads a vector."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from types import TracebackType
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from placelens.formats.exif import GEOTAG_COLUMNS, UTC_OFFSET_COLUMN
from placelens.ingestion.geotags import save_exif_values
from placelens.pipeline.sinks import OutputTable, Sink
from placelens.pipeline.worker import TaskResult
from placelens.store import Store
from placelens.store.fragments import UniqueAppender
from placelens.store.removal import purge_concurrently_forgotten_rows
from placelens.store.row_ids import get_row_ids
from placelens.store.table import ROW_ID
from placelens.store.vectors import build_failure_keys
from placelens.utils.arrays import to_mask

COMMIT_SECONDS = 10.0
# The workers wait for a commit once this many rows are uncommitted, which bounds the driver's memory.
_MAX_BUFFERED_ROWS = 500_000


class Committer:
    """Use it as a context manager: on the way out, even by Ctrl-C, what has arrived is committed.

    `requeue_rows` receives the row ids whose uncommitted files a concurrent `forget` has deleted.
    """

    def __init__(self, store: Store, sink: Sink, requeue_rows: Callable[[NDArray[np.int64]], None]) -> None:
        self.stage_seconds = Counter[str]()
        self.succeeded_count = self.failed_count = 0
        self.first_failure: str | None = None
        self._store = store
        self._sink = sink
        self._requeue_rows = requeue_rows
        self._source = store.table(sink.source_table)
        self._appenders = [UniqueAppender(out.table, since_version=out.since_version) for out in sink.outputs]
        self._buffer: list[TaskResult] = []
        self._buffered_row_count = 0
        self._buffer_lock = threading.Lock()
        self._commit_lock = threading.Lock()
        self._stop = threading.Event()
        self._error: BaseException | None = None
        self._clock = threading.Thread(target=self._commit_periodically, daemon=True)

    def __enter__(self) -> Self:
        self._clock.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._stop.set()
        self._clock.join()
        self.commit_results()

    def add_result(self, result: TaskResult) -> None:
        with self._buffer_lock:
            self._buffer.append(result)
            self._buffered_row_count += len(result.details)
        if self._error or self._buffered_row_count > _MAX_BUFFERED_ROWS:
            self.commit_results()

    def _commit_periodically(self) -> None:
        try:
            # The first results are committed sooner, so that a store that cannot be written fails early.
            while not self._stop.wait(COMMIT_SECONDS if self.stage_seconds else COMMIT_SECONDS / 10):
                self.commit_results()
        except BaseException as error:
            self._error = error

    def commit_results(self) -> None:
        """Raises the error of an earlier commit that failed."""
        with self._commit_lock:
            if self._error:
                raise self._error
            with self._buffer_lock:
                results = self._buffer
                self._buffer = []
                self._buffered_row_count = 0
            if results:
                start_time = time.perf_counter()
                self._write_results(results)
                self.stage_seconds.update({"commit": time.perf_counter() - start_time})

    def _write_results(self, results: list[TaskResult]) -> None:
        forgotten_version = self._store.forgotten.version
        for result in results:
            self.stage_seconds.update(result.stage_seconds)
        details = pa.concat_tables(result.details for result in results).combine_chunks()
        ids = details["id"].combine_chunks()
        details = details.filter(~self._is_forgotten(ids))
        is_failure = to_mask(details["error"].is_valid())
        succeeded = details.filter(~is_failure)

        # The fragments go last: they are what marks a row as done.
        self._record_failures(succeeded, details.filter(is_failure))
        exif_values = succeeded.select([*GEOTAG_COLUMNS, UTC_OFFSET_COLUMN, "_stamp"])  # a web photo's stamp
        save_exif_values(self._source, get_row_ids(succeeded), succeeded["revision"], exif_values)
        lost_ids = pa.array([], pa.string())
        for index, (output, appender) in enumerate(zip(self._sink.outputs, self._appenders, strict=True)):
            fragments = [fragment for result in results for fragment in result.fragments[index]]
            lost_keys = appender.commit_fragments(fragments, partial(self._is_excluded, output, lost_ids))
            lost_ids = pa.concat_arrays([lost_ids, output.get_source_ids(lost_keys)])
        purge_concurrently_forgotten_rows(self._store, self._sink.source_table, ids, forgotten_version)

        if len(lost_ids):  # the repeated rows may already be in the earlier tables, from this very commit
            self._appenders[:-1] = [
                UniqueAppender(output.table, since_version=0) for output in self._sink.outputs[:-1]
            ]
        lost = succeeded.filter(pc.is_in(succeeded["id"], lost_ids))
        self._requeue_rows(lost[ROW_ID].to_numpy())
        self.succeeded_count += len(succeeded) - len(lost)
        for output in self._sink.outputs:
            output.table.compact_fragments()

    def _is_forgotten(self, ids: pa.Array) -> NDArray[np.bool_]:
        return to_mask(self._store.is_forgotten(self._sink.source_table, ids))

    def _is_excluded(self, output: OutputTable, lost_ids: pa.Array, keys: pa.Array) -> NDArray[np.bool_]:
        output.check_definition()  # within the commit, which conflicts with any later redefinition
        ids = output.get_source_ids(keys)
        return self._is_forgotten(ids) | to_mask(pc.is_in(ids, lost_ids))

    def _record_failures(self, succeeded: pa.Table, failed: pa.Table) -> None:
        failures = self._store.failures
        build_keys = partial(build_failure_keys, self._sink.source_table, self._sink.name)
        if failures.count_rows():
            failures.delete_rows(build_keys(succeeded["id"].combine_chunks()))
        if not len(failed):
            return
        rows = {
            "key": build_keys(failed["id"].combine_chunks()),
            "table": pa.repeat(self._sink.source_table, len(failed)),
            "encoder": pa.repeat(self._sink.name, len(failed)),
            "id": failed["id"],
            "uri": failed["uri"],
            "reason": failed["error"],
        }
        failures.upsert_rows(pa.table(rows))
        failures.compact_fragments()
        self.failed_count += len(failed)
        first = failed.slice(0, 1).to_pylist()[0]
        self.first_failure = self.first_failure or f"{first['uri'] or first['id']}: {first['error']}"
