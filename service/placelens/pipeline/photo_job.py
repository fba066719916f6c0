"""Runs a per-photo function over the stored photos that lack its result."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import pyarrow as pa

from placelens.ingestion.sources import Ingestion
from placelens.pipeline.pending import CompletedRows, PendingPhotoSearch
from placelens.pipeline.row_queue import RowQueue, read_photo_rows
from placelens.pipeline.runner import ExecutionPlan, PipelineStats, check_placement, plan_execution, run_job
from placelens.pipeline.sinks import Sink
from placelens.pipeline.worker import Model, TaskResult
from placelens.query.scan import scan
from placelens.store import Store
from placelens.utils.errors import PlacelensError
from placelens.utils.progress import ProgressCallback, SwitchableProgress


@dataclass(frozen=True, kw_only=True)
class PhotoJobResult:
    """The result of `apply_function` and `measure_quality`.

    Attributes
    ----------
    columns : list of str
        The names of the columns that hold the results.
    computed : int
        Number of photos that this call processed.
    skipped : int
        Number of selected photos that already had results.
    failed : int
        Number of photos that could not be read, or on which the function failed. The table `failures` has
        the reasons, and the next call tries them again.
    all_failed : bool
        Whether there were photos and every one failed.
    first_failure : str or None
        A description of the first failure.
    seconds : float
        Elapsed time.
    stage_seconds : dict of str to float
        Time by stage, as in `EmbedResult`.
    workers : list of str
        Descriptions of the workers.
    notes : list of str
        Remarks about the job.
    """

    columns: list[str] = field(default_factory=list)
    computed: int = 0
    skipped: int = 0
    failed: int = 0
    all_failed: bool = False
    first_failure: str | None = None
    seconds: float = 0
    stage_seconds: dict[str, float] = field(default_factory=dict)
    workers: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class PreparedJob:
    model: Model
    sink: Sink
    initial_results: Sequence[TaskResult] = ()  # of the rows that the preparation has processed


class PhotoJob:
    """A validated selection of photos, and where to process them."""

    def __init__(
        self,
        store: Store,
        table: str,
        *,
        where: str | None,
        ray: bool | None,
        device: str,
        workers: int | None,
        progress: ProgressCallback,
    ) -> None:
        self._start_time = time.perf_counter()
        check_placement(store, device, workers)
        if not store.table(table).has_photos:
            raise PlacelensError(f"Table {table!r} has no photos to look at. Choose another --table.")
        self.store = store
        self.table = table
        # None selects every photo.
        self.ids: pa.Array | None = (
            scan(store, table, ["id"], where)["id"].combine_chunks() if where else None
        )
        self._plan_execution = partial(plan_execution, ray=ray, device=device, workers=workers)
        self._progress = progress

    def process_pending_photos(
        self,
        stage: str,
        completed: CompletedRows | None,
        prepare_job: Callable[[ExecutionPlan, RowQueue], PreparedJob],
    ) -> PhotoJobResult:
        """Checks the files for edits, and processes the photos without a current row in `completed`.

        `prepare_job` is called only if there is such a photo. `stage` labels the progress.
        """
        listing_progress = SwitchableProgress(self._progress)
        ingestion = Ingestion(self.store, self.table, progress=listing_progress)
        if self.ids is not None:
            ingestion.recheck_ids(ids=self.ids)
        search = PendingPhotoSearch(ingestion, completed, ids=self.ids)
        stats = PipelineStats()
        with RowQueue(search, partial(read_photo_rows, self.store, self.table)) as rows:
            if job_size := rows.estimate_job_size():
                plan = self._plan_execution(job_size)
                job = prepare_job(plan, rows)
                listing_progress.disable_reporting()
                report_progress = partial(self._progress, stage)
                stats = run_job(
                    self.store, plan, job.model, rows, job.sink, report_progress, job.initial_results
                )
            elif completed is None:
                raise PlacelensError("There is no photo to look at. Check --table and --where.")
        return PhotoJobResult(
            computed=stats.succeeded,
            skipped=search.total_count - stats.succeeded - stats.failed,
            failed=stats.failed,
            all_failed=0 < stats.failed == search.total_count,
            first_failure=stats.first_failure,
            seconds=time.perf_counter() - self._start_time,
            stage_seconds=stats.stage_seconds,
            workers=stats.workers,
            notes=stats.notes,
        )
