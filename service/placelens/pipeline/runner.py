"""Takes pending rows through a model and into the store, in process or on Ray Data."""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from itertools import count

from joblib import cpu_count

from placelens.encoders.backends.cuda.device import count_usable_gpus
from placelens.encoders.loading import DEVICES, MIN_CUDA_GRAPH_JOB_SIZE, choose_device
from placelens.pipeline.committer import Committer
from placelens.pipeline.executors import InProcessExecutor, SubprocessExecutor, TaskExecutor
from placelens.pipeline.inference import get_chunk_rows, get_thread_count
from placelens.pipeline.row_queue import RowQueue
from placelens.pipeline.sinks import Sink
from placelens.pipeline.worker import TASKS_PER_WORKER, Job, Model, Task, TaskResult
from placelens.store import Store
from placelens.utils import ray_session
from placelens.utils.errors import PlacelensError, format_list

# Ray takes about ten seconds to start. On one machine it repays that only where one worker cannot use the
# hardware: several GPUs, or more cores than one copy of the model can serve.
_MIN_ROWS_FOR_ALL_GPUS = 50_000
_MAX_CORES_PER_WORKER = 16
_MIN_ROWS_PER_CORE_FOR_RAY = 5_000
# A task becomes one fragment. Longer tasks make fewer of them, and shorter ones lose less to a kill.
TASK_SECONDS = 5.0
_MAX_TASK_ROWS = 65_536
_MAX_TASK_GROWTH = 4
_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class ExecutionPlan:
    use_ray: bool
    device: str  # on Ray it may still be "auto", which each worker resolves
    workers: int | None
    job_size: int
    start_time: float = field(default_factory=time.perf_counter)  # of loading the model

    @property
    def driver(self) -> str:
        return "ray" if self.use_ray else "process"

    @property
    def expects_cpu(self) -> bool:
        return self.device == "cpu" or (self.device == "auto" and not count_usable_gpus())


@dataclass
class PipelineStats:
    succeeded: int = 0
    failed: int = 0
    first_failure: str | None = None
    workers: list[str] = field(default_factory=list)
    stage_seconds: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def check_placement(store: Store, device: str, workers: int | None) -> None:
    if device not in DEVICES or (workers is not None and workers < 1):
        raise PlacelensError(f"--device is one of {format_list(DEVICES)}, and --workers is at least 1.")
    ray_session.check_not_in_job_directory(store.uri, "store")


def plan_execution(job_size: int, *, ray: bool | None, device: str, workers: int | None) -> ExecutionPlan:
    """`ray` None uses a cluster if there is one, or a private Ray where that is faster."""
    if ray is None:
        ray = ray_session.is_in_ray_job() or _is_ray_faster(job_size, device)
    if ray and device in ("mps", "xpu"):
        raise PlacelensError(f"--device {device} runs in process. Add --no-ray.")
    return ExecutionPlan(ray, device if ray else choose_device(device), workers, job_size)


def _is_ray_faster(job_size: int, device: str) -> bool:
    if device in ("auto", "cuda") and (gpu_count := count_usable_gpus()):
        return gpu_count > 1 and job_size >= _MIN_ROWS_FOR_ALL_GPUS
    has_many_cores = device in ("auto", "cpu") and cpu_count() > _MAX_CORES_PER_WORKER
    return has_many_cores and job_size >= _MIN_ROWS_PER_CORE_FOR_RAY * cpu_count()


class TaskSizer:
    """Adapts the rows of a task to the measured rate, which depends on the device, files and network."""

    def __init__(self, model: Model, device: str, cores: int, worker_count: int) -> None:
        self.max_running_tasks = TASKS_PER_WORKER * worker_count
        self._chunk_rows = get_chunk_rows(model.output_spec, device)
        self._batch_rows = self._chunk_rows if device == "cuda" else min(16, self._chunk_rows)
        self._min_rows = self._chunk_rows * math.ceil(get_thread_count(device, cores) / TASKS_PER_WORKER)
        self._rows = self._min_rows

    def record_result(self, result: TaskResult) -> None:
        row_count = len(result.details) * TASK_SECONDS / result.elapsed_seconds
        row_count = min(row_count, _MAX_TASK_GROWTH * self._rows, _MAX_TASK_ROWS)
        self._rows = max(self._min_rows, int(row_count) // self._chunk_rows * self._chunk_rows)

    def get_task_rows(self, rows: RowQueue) -> int:
        """Tasks shrink near the end of the job, so that all cores finish together."""
        if not rows.is_search_finished:
            return self._rows
        batch_count = math.ceil(len(rows) / self.max_running_tasks / self._batch_rows)
        return min(self._rows, batch_count * self._batch_rows)


def run_job(
    store: Store,
    plan: ExecutionPlan,
    model: Model,
    rows: RowQueue,
    sink: Sink,
    report_progress: Callable[[int, int], None],
    initial_results: Sequence[TaskResult] = (),
) -> PipelineStats:
    """Returns when the search has ended and every row that it found is committed or listed as a failure.

    `initial_results` are those of the rows that the caller has already taken from `rows`.
    """
    rows.set_throttled(True)  # until the workers have started, which a large listing would delay
    with ExitStack() as stack:
        if plan.use_ray:
            stack.enter_context(ray_session.open_ray_session(store))
        committer = stack.enter_context(Committer(store, sink, rows.put_row_ids))
        for result in initial_results:
            committer.add_result(result)
        executor, sizer = _start_executor(plan, model, sink)
        stack.enter_context(closing(executor))
        load_seconds = time.perf_counter() - plan.start_time
        running: set[Future[TaskResult]] = set()
        task_numbers = count()
        backends: dict[str, str] = {}  # by location
        notes: dict[str, None] = {}
        done_count = sum(len(result.details) for result in initial_results)
        report_progress(0, rows.discovered_count)
        while running or _has_more_rows(rows, committer):
            while len(rows) and len(running) < sizer.max_running_tasks:
                if len(task_rows := rows.read_rows(rows.take_row_ids(sizer.get_task_rows(rows)))):
                    running.add(executor.submit_task(Task(next(task_numbers), task_rows)))
            finished, running = wait(running, _POLL_SECONDS, FIRST_COMPLETED)
            for future in finished:
                result = future.result()
                rows.set_throttled(False)
                committer.add_result(result)
                sizer.record_result(result)
                backends[result.location] = result.backend
                notes |= dict.fromkeys(result.notes)
                done_count += len(result.details)
                report_progress(min(done_count, rows.discovered_count), rows.discovered_count)
            rows.wait_for_rows(0)  # raises an error of the search

    return PipelineStats(
        succeeded=committer.succeeded_count,
        failed=committer.failed_count,
        first_failure=committer.first_failure,
        workers=sorted(f"{backend} on {location}" for location, backend in backends.items()),
        stage_seconds={"load": load_seconds, **committer.stage_seconds},
        notes=[*notes, *_describe_slow_backends(backends)],
    )


def _has_more_rows(rows: RowQueue, committer: Committer) -> bool:
    rows.wait_for_rows(1)
    if not len(rows):
        committer.commit_results()  # which may put rows back
    return len(rows) > 0


def _start_executor(plan: ExecutionPlan, model: Model, sink: Sink) -> tuple[TaskExecutor, TaskSizer]:
    tables = [output.table for output in sink.outputs]
    for table in tables:
        table.create_if_missing()  # here, because workers would race to create it
    if not plan.use_ray:
        job = Job(model, tables, sink.build_rows, plan.job_size)
        cores = plan.workers or cpu_count()
        needs_process = plan.device == "cuda" and plan.job_size >= MIN_CUDA_GRAPH_JOB_SIZE
        executor = (SubprocessExecutor if needs_process else InProcessExecutor)(job, plan.device, cores)
        return executor, TaskSizer(model, plan.device, cores, worker_count=1)
    from placelens.pipeline.ray_executor import RayExecutor, get_cluster_placement

    placement = get_cluster_placement(plan.device, plan.workers)
    device = "cuda" if placement.gpus else "cpu"
    chunk_count = math.ceil(plan.job_size / get_chunk_rows(model.output_spec, device))
    placement = replace(placement, actors=min(placement.actors, chunk_count))
    job = Job(model, tables, sink.build_rows, math.ceil(plan.job_size / placement.actors))
    return RayExecutor(job, placement, plan.device), TaskSizer(
        model, device, placement.cores, placement.actors
    )


def _describe_slow_backends(backends: dict[str, str]) -> list[str]:
    notes = []
    if any("GPU" in location and "cuda" not in backend for location, backend in backends.items()):
        notes.append("Workers were given GPUs that torch cannot use, and ran on the CPU. See `doctor`.")
    if "torch cpu" in backends.values():
        notes.append("The model does not convert to OpenVINO, so it ran on plain torch, more slowly.")
    return notes
