"""Maps tasks over the nodes of the available Ray cluster, or in this process if there is none."""

import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import chain, islice
from typing import Any, TypeVar

from placelens.utils.errors import PlacelensError, summarize_error
from placelens.utils.ray_session import HasUri, is_in_ray_job, open_ray_session

Shared = TypeVar("Shared")
Task = TypeVar("Task")
Result = TypeVar("Result")

_TASKS_IN_FLIGHT_PER_CORE = 2

# In a worker: the latest `shared` argument by its object id, so that it is deserialised once.
_shared_cache: dict[str, Any] = {}


def should_use_cluster() -> bool:
    """Return whether a cluster is available and this process is not one of its workers.

    A worker, such as a Ray Serve replica, may hold the cores that its own tasks would wait for.
    """
    ray = sys.modules.get("ray")
    if ray and ray.is_initialized():
        return bool(ray.get_runtime_context().worker.mode != ray.WORKER_MODE)
    return is_in_ray_job()


def join_cluster(store: HasUri) -> AbstractContextManager[None]:
    """Stay connected to any cluster for the block, so that several calls of `map_tasks` share its workers."""
    return open_ray_session(store) if should_use_cluster() else nullcontext()


def map_tasks(
    store: HasUri, function: Callable[[Shared, Task], Result], shared: Shared, tasks: Iterable[Task]
) -> Generator[Result, None, None]:
    """Yield `function(shared, task)` for each of `tasks`, in order.

    Without a cluster, or if there is only one task, they run one at a time in the calling thread, and Ray is
    not imported. On a cluster each task gets one core, at most two tasks per core are in flight, and the
    tasks of a lost node run again.

    `function` must be an idempotent module-level function, and the other values picklable. `shared` is sent
    once to each node. On a cluster, the arrays in `shared`, in a task and in a result are read-only. Tasks
    should name rows, such as indices into a `VectorSnapshot` in `shared`, and leave reading them to
    `function`: every node is first checked for access to `store`.
    """
    tasks = iter(tasks)
    first_tasks = list(islice(tasks, 2)) if should_use_cluster() else []
    tasks = chain(first_tasks, tasks)
    if len(first_tasks) < 2:
        yield from (function(shared, task) for task in tasks)
        return
    with open_ray_session(store):
        yield from _map_on_ray(function, shared, tasks)


def _map_on_ray(
    function: Callable[[Shared, Task], Result], shared: Shared, tasks: Iterator[Task]
) -> Iterator[Result]:
    import ray

    remote_function: Any = ray.remote(num_cpus=1, scheduling_strategy="SPREAD")(_run_task)
    remote_function = remote_function.options(name=function.__name__)  # shown in Ray's dashboard
    shared_references = [ray.put(shared)]  # Ray does not resolve a reference inside a list
    futures: deque[Any] = deque()
    try:
        while True:
            core_count = max(int(ray.cluster_resources().get("CPU", 0)), 1)  # it changes with autoscaling
            for task in islice(tasks, max(_TASKS_IN_FLIGHT_PER_CORE * core_count - len(futures), 0)):
                futures.append(remote_function.remote(function, shared_references, task))
            if not futures:
                return
            yield ray.get(futures[0])
            futures.popleft()
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
    except ray.exceptions.RayError as error:
        raise PlacelensError(f"A Ray task failed after its retries: {summarize_error(error)}") from error
    finally:
        for future in futures:
            ray.cancel(future)


def _run_task(function: Callable[[Any, Task], Result], shared_references: list[Any], task: Task) -> Result:
    import ray

    (reference,) = shared_references
    if reference.hex() not in _shared_cache:
        _shared_cache.clear()
        _shared_cache[reference.hex()] = ray.get(reference)
    return function(_shared_cache[reference.hex()], task)
