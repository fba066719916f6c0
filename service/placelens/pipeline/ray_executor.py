"""Runs a job's tasks on Ray Data, while the driver is still finding rows.

A dataset's input must be fixed in advance and repeatable, so it is only the task numbers 0, 1, 2 and so on.
The tasks themselves wait in a small actor beside the driver. Workers write their vectors to the store.
"""

import asyncio
import logging
import pickle
import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import ray
import ray.data

from placelens.encoders.backends.cuda.device import exit_if_context_is_lost
from placelens.encoders.loading import choose_device
from placelens.pipeline.executors import UnfinishedTasks, make_picklable_error
from placelens.pipeline.worker import TASKS_PER_WORKER, Job, Task, TaskResult, Worker
from placelens.utils.errors import PlacelensError

_MAX_ATTEMPTS_PER_TASK = 10
_SHUTDOWN_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Placement:
    actors: int
    cores: int  # for each actor
    gpus: int  # for each actor


def plan_placement(nodes: list[dict[str, float]], device: str, workers: int | None) -> Placement:
    """One actor for each GPU, with an even part of its node's cores to decode on, or one for each core."""
    gpu_nodes = [node for node in nodes if node.get("GPU", 0) >= 1]
    if device == "cpu" or (device == "auto" and not gpu_nodes):
        return Placement(workers or max(1, sum(int(node.get("CPU", 0)) for node in nodes)), 1, 0)
    if not (gpu_nodes or workers):
        raise PlacelensError("The Ray cluster has no GPU. If it adds them on demand, ask with --workers N.")
    cores = min((int(node.get("CPU", 0) // node["GPU"]) for node in gpu_nodes), default=4)
    return Placement(workers or sum(int(node["GPU"]) for node in gpu_nodes), cores, 1)


def get_cluster_placement(device: str, workers: int | None) -> Placement:
    return plan_placement([node["Resources"] for node in ray.nodes() if node["Alive"]], device, workers)


class TaskBroker:
    """An asyncio actor that holds the unfinished tasks."""

    def __init__(self) -> None:
        self._tasks: dict[int, Task] = {}
        self._attempt_counts = Counter[int]()
        self._worker_locations: set[str] = set()
        self._task_count = 0
        self._is_closed = False
        self._changed = asyncio.Event()

    async def register_worker(self, location: str) -> bool:
        """Returns whether a worker has started at `location` before. On a GPU, that one has died."""
        is_replacement = location in self._worker_locations
        self._worker_locations.add(location)
        return is_replacement

    async def add_task(self, task: Task) -> None:
        self._tasks[task.number] = task
        while self._task_count in self._tasks:
            self._task_count += 1
        self._changed.set()

    async def remove_task(self, number: int) -> None:
        self._tasks.pop(number, None)
        self._attempt_counts.pop(number, None)

    async def close(self) -> None:
        self._is_closed = True
        self._tasks.clear()
        self._changed.set()

    async def wait_for_tasks(self, known_count: int) -> int | None:
        """Returns the number of tasks ever added once it exceeds `known_count`, or None after `close`."""
        while self._task_count <= known_count and not self._is_closed:
            self._changed.clear()
            await self._changed.wait()
        return None if self._is_closed else self._task_count

    async def start_attempt(self, number: int) -> tuple[Task | None, int]:
        """Returns the task, or None if it is finished, and the number of earlier attempts."""
        if number not in self._tasks:
            return None, 0
        self._attempt_counts[number] += 1
        return self._tasks[number], self._attempt_counts[number] - 1


def _generate_task_numbers(_: pa.Table, broker: Any) -> Iterator[pa.Table]:
    known_count = 0
    while task_count := ray.get(broker.wait_for_tasks.remote(known_count)):
        yield from (pa.table({"number": [number]}) for number in range(known_count, task_count))
        known_count = task_count


class WorkerActor:
    """Maps a task's number to its pickled result or error. Ray would report an error only as a dead actor."""

    def __init__(self, job: Job, placement: Placement, device: str, broker: Any) -> None:
        self._broker = broker
        self._startup_error: Exception | None = None
        context = ray.get_runtime_context()
        gpus = "".join(f", GPU {gpu}" for gpu in context.get_accelerator_ids().get("GPU", []))
        self._location = f"node {context.get_node_id()[:8]}{gpus}"
        self._is_replacement = ray.get(broker.register_worker.remote(self._location))
        try:
            device = choose_device(device) if placement.gpus else "cpu"
            self._worker = Worker(job, device, max(1, placement.cores), self._location)
        except Exception as error:
            self._startup_error = error

    def __call__(self, batch: pa.Table) -> pa.Table:
        number = batch["number"][0].as_py()
        outcome: TaskResult | Exception | None
        try:
            outcome = self._process_task(number)
        except PlacelensError as error:
            outcome = PlacelensError(f"On the worker at {self._location}: {error}")
        except Exception as error:
            exit_if_context_is_lost()
            outcome = make_picklable_error(error)
        return pa.table({"number": [number], "outcome": [pickle.dumps(outcome)]})

    def _process_task(self, number: int) -> TaskResult | None:
        if self._startup_error:
            raise self._startup_error
        task, earlier_attempts = ray.get(self._broker.start_attempt.remote(number))
        if earlier_attempts >= _MAX_ATTEMPTS_PER_TASK:
            raise PlacelensError(f"{earlier_attempts} workers died on the same rows. See Ray's logs.")
        use_gpu_decoder = not (earlier_attempts or self._is_replacement)
        return task and self._worker.process_task(replace(task, use_gpu_decoder=use_gpu_decoder))


class RayExecutor:
    """Create it inside `cluster.ray_session`. Task numbers must count up from 0."""

    def __init__(self, job: Job, placement: Placement, device: str) -> None:
        driver_node = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        self._broker = ray.remote(TaskBroker).options(num_cpus=0, label_selector=driver_node).remote()
        self._unfinished = UnfinishedTasks()

        logging.getLogger("ray.data").setLevel(logging.ERROR)
        dataset = ray.data.from_blocks([pa.table({"number": [0]})])
        context: Any = dataset.context
        context.enable_progress_bars = False
        context.execution_options.preserve_order = False
        context.target_max_block_size = 1  # Ray would hold rows back until it has 128 MB of them
        context.execution_no_progress_timeout_s = -1  # a long listing may find nothing pending
        # By default, Ray stops idle actors, and starts one only at a utilisation of 1.75. Here it is at
        # most 1, so the pool would shrink to one actor.
        context.autoscaling_config.actor_pool_util_downscaling_threshold = -1
        context.autoscaling_config.actor_pool_util_upscaling_threshold = 0.5
        # With no CPU of its own, this task is not starved by actors that hold every core.
        numbers = dataset.map_batches(
            _generate_task_numbers,
            fn_args=(self._broker,),
            batch_size=1,
            batch_format="pyarrow",
            num_cpus=0,
            label_selector=driver_node,
        )
        results = numbers.map_batches(
            WorkerActor,
            fn_constructor_args=(job, placement, device, self._broker),
            batch_size=1,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(
                min_size=1,
                initial_size=placement.actors,
                max_size=placement.actors,
                max_tasks_in_flight_per_actor=TASKS_PER_WORKER,
                max_concurrent_calls_per_actor=TASKS_PER_WORKER,
                enable_true_multi_threading=True,
            ),
            num_cpus=placement.cores,
            num_gpus=placement.gpus,
        )
        self._receiver = threading.Thread(target=self._receive_results, args=(results,), daemon=True)
        self._receiver.start()

    def submit_task(self, task: Task) -> Future[TaskResult]:
        future = self._unfinished.add_task(task)
        self._broker.add_task.remote(task)
        return future

    def close(self) -> None:
        """Ends the dataset, which releases its actors. One that is busy is left to end with its task."""
        self._broker.close.remote()
        self._receiver.join(0 if self._unfinished.list_tasks() else _SHUTDOWN_TIMEOUT_SECONDS)

    def _receive_results(self, results: ray.data.Dataset) -> None:
        try:
            for bundle in results.iter_internal_ref_bundles():
                for row in pa.concat_tables(ray.get(list(bundle.block_refs))).to_pylist():
                    if isinstance(outcome := pickle.loads(row["outcome"]), Exception):
                        raise outcome
                    if outcome:
                        self._unfinished.complete_task(row["number"], outcome)
                        self._broker.remove_task.remote(row["number"])
        except BaseException as error:
            self._unfinished.fail_tasks(error)
