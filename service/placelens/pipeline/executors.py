"""Runs a job's tasks on this machine."""

import threading
import traceback
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Protocol

from placelens.encoders.backends.cuda.device import exit_if_context_is_lost
from placelens.pipeline.processes import Channel, ChannelClosedError, ChildProcess
from placelens.pipeline.worker import TASKS_PER_WORKER, Job, Task, TaskResult, Worker
from placelens.utils.errors import PlacelensError

_MAX_CONSECUTIVE_CRASHES = 3


class TaskExecutor(Protocol):
    def submit_task(self, task: Task) -> Future[TaskResult]: ...

    def close(self) -> None:
        """Abandons unfinished tasks."""


class UnfinishedTasks:
    """The tasks that have been sent to other processes, with their futures. Thread-safe."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[Task, Future[TaskResult]]] = {}
        self._error: BaseException | None = None
        self._lock = threading.Lock()

    def add_task(self, task: Task) -> Future[TaskResult]:
        future = Future[TaskResult]()
        with self._lock:
            if self._error:
                raise self._error
            self._entries[task.number] = (task, future)
        return future

    def list_tasks(self) -> list[Task]:
        with self._lock:
            return [task for task, _ in self._entries.values()]

    def complete_task(self, number: int, result: TaskResult) -> None:
        """Ignores every result but the first, so a replayed task's rows are committed once."""
        with self._lock:
            if entry := self._entries.pop(number, None):
                entry[1].set_result(result)

    def fail_tasks(self, error: BaseException) -> None:
        """Also fails those that are added later."""
        with self._lock:
            self._error = self._error or error
            for _, future in self._entries.values():
                future.set_exception(error)
            self._entries.clear()


class InProcessExecutor:
    """The model runs in the driver's process, which starts soonest."""

    def __init__(self, job: Job, device: str, cores: int) -> None:
        self._worker = Worker(job, device, cores, location=device)
        self._pool = ThreadPoolExecutor(TASKS_PER_WORKER, "placelens-task")

    def submit_task(self, task: Task) -> Future[TaskResult]:
        return self._pool.submit(self._worker.process_task, task)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        self._worker.close()


class SubprocessExecutor:
    """The model runs in a child process, which is restarted if it dies.

    A GPU needs this: listing would compete for its interpreter, and its JPEG decoder may crash the process.
    """

    def __init__(self, job: Job, device: str, cores: int) -> None:
        self._worker_arguments = (job, device, cores)
        self._unfinished = UnfinishedTasks()
        self._is_closed = self._has_crashed = False
        self._process_lock = threading.Lock()
        self._start_process()
        threading.Thread(target=self._receive_results, daemon=True).start()

    def submit_task(self, task: Task) -> Future[TaskResult]:
        with self._process_lock:
            future = self._unfinished.add_task(task)
            with suppress(ChannelClosedError):  # the restart sends it again
                self._process.send_message(replace(task, use_gpu_decoder=not self._has_crashed))
        return future

    def close(self) -> None:
        with self._process_lock:
            self._is_closed = True
            self._process.terminate()

    def _start_process(self) -> None:
        with self._process_lock, suppress(ChannelClosedError):
            if self._is_closed:
                raise PlacelensError("The job was stopped.")
            self._process = ChildProcess(_serve_tasks)
            self._process.send_message(self._worker_arguments)
            for task in self._unfinished.list_tasks():
                self._process.send_message(replace(task, use_gpu_decoder=False))

    def _receive_results(self) -> None:
        crash_count = 0
        try:
            while True:
                try:
                    number, outcome = self._process.receive_message()
                except ChannelClosedError:
                    cause = self._process.terminate()
                    self._has_crashed = True
                    if (crash_count := crash_count + 1) == _MAX_CONSECUTIVE_CRASHES:
                        raise PlacelensError(f"The model's process keeps ending with {cause}.") from None
                    self._start_process()
                    continue
                if isinstance(outcome, Exception):
                    raise outcome
                self._unfinished.complete_task(number, outcome)
                crash_count = 0
        except BaseException as error:
            self._unfinished.fail_tasks(error)


def _serve_tasks(channel: Channel) -> None:
    """The child's entry point. It answers each task with its number, and its result or error."""
    job, device, cores = channel.receive_message()
    pool = ThreadPoolExecutor(TASKS_PER_WORKER)
    worker = pool.submit(Worker, job, device, cores, location=device)  # tasks are received meanwhile

    def run_task(task: Task) -> None:
        try:
            channel.send_message((task.number, worker.result().process_task(task)))
        except Exception as error:
            exit_if_context_is_lost()
            channel.send_message((task.number, make_picklable_error(error)))

    while True:
        pool.submit(run_task, channel.receive_message())


def make_picklable_error(error: Exception) -> Exception:
    """Returns an exception that pickles, and that keeps the traceback of an unexpected error."""
    if isinstance(error, PlacelensError):
        return PlacelensError(str(error))
    return RuntimeError("A worker failed:\n" + "".join(traceback.format_exception(error)))
