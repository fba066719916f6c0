"""Runs fits under Ray Train.

The workers of one group share each batch. As many groups as the cluster can hold share the jobs.
"""

from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from typing import Any

import numpy as np
import ray
import ray.train
from ray.train.torch import TorchTrainer
from ray.util.queue import Queue

from placelens.training.checkpoints import CheckpointStore
from placelens.training.fit_job import FitJob
from placelens.training.ray_worker import run_worker
from placelens.training.trainer import StateDict
from placelens.utils.errors import PlacelensError, summarize_error
from placelens.utils.progress import ProgressCallback, discard_progress

_MAX_RESTARTS = 3
_MAX_WORKER_GROUPS = 16  # each has a controller process on the driver's node


class _MetricsForwarder(ray.train.UserCallback):
    """Runs in Ray Train's controller, and passes the first worker's reports to the driver."""

    def __init__(self, queue: Queue) -> None:
        self.queue = queue

    def after_report(self, run_context: Any, metrics: list[dict[str, Any]], checkpoint: Any) -> None:
        self.queue.put(metrics[0])


def check_capacity(workers: int, device: str) -> None:
    """Raises if this machine cannot schedule `workers`, since Ray would wait for them indefinitely."""
    resources = ray.cluster_resources()
    core_count = int(resources["CPU"])
    if workers > core_count:
        raise PlacelensError(
            f"This machine has {core_count} cores for Ray. Lower --workers, or use a cluster."
        )
    gpu_count = int(resources.get("GPU", 0))
    if device == "cuda" and workers > gpu_count:
        raise PlacelensError(f"This machine has {gpu_count} GPUs. Lower --workers, or leave out --device.")


def fit_on_ray(
    checkpoints: CheckpointStore,
    jobs: list[FitJob],
    workers: int,
    progress: ProgressCallback = discard_progress,
    *,
    device: str = "auto",
    use_all_cores: bool = False,
) -> list[StateDict]:
    """Runs each of `jobs` on `workers` processes in the open Ray session, and returns the results in order.

    `use_all_cores` is for long jobs: CPU workers divide the free cores among them, and each job is a Ray
    Train run of its own, which a later call resumes on a cluster of any size. Otherwise each worker reserves
    one core, and each group runs several jobs, since a group takes seconds to start.
    """
    resources = ray.cluster_resources()
    gpu_count = int(resources.get("GPU", 0))
    use_gpu = device == "cuda" or (device == "auto" and gpu_count >= workers)
    if use_all_cores and device == "auto" and 0 < gpu_count < workers:
        raise PlacelensError(
            f"The cluster has {gpu_count} GPUs. Lower --workers, or add --device cuda to wait for more."
        )
    worker_capacity = gpu_count if use_gpu else int(resources.get("CPU", 0))
    group_count = min(max(worker_capacity // workers, 1), len(jobs), _MAX_WORKER_GROUPS)
    if use_gpu:
        worker_resources = {"GPU": 1}
    else:
        worker_resources = {"CPU": _compute_cores_per_worker(workers * group_count) if use_all_cores else 1}
    checkpoints.filesystem.create_dir(checkpoints.directory)
    shared_config = {"jobs": ray.put(list(map(_detach_vectors, jobs))), "checkpoints": checkpoints}
    reports = Queue(actor_options={"num_cpus": 0})

    def run_worker_group(job_indices: range) -> None:
        if checkpoints.list_finished_jobs().issuperset(job_indices):
            return
        TorchTrainer(
            run_worker,
            train_loop_config=shared_config | {"job_indices": job_indices},
            scaling_config=ray.train.ScalingConfig(
                num_workers=workers, use_gpu=use_gpu, resources_per_worker=worker_resources
            ),
            run_config=ray.train.RunConfig(
                # A run resumes the earlier one of its name, but cannot read another Ray version's.
                name=f"fit-{job_indices[0]}-ray-{ray.__version__}",
                storage_path=checkpoints.directory,
                storage_filesystem=checkpoints.filesystem,
                failure_config=ray.train.FailureConfig(max_failures=_MAX_RESTARTS),
                checkpoint_config=ray.train.CheckpointConfig(num_to_keep=1),
                callbacks=[_MetricsForwarder(reports)],
            ),
        ).fit()

    run_count = len(jobs) if use_all_cores else group_count
    pool = ThreadPoolExecutor(group_count)
    try:
        futures = [
            pool.submit(run_worker_group, range(first, len(jobs), run_count)) for first in range(run_count)
        ]
        completed_fractions: dict[int, float] = {}
        while wait(futures, timeout=1).not_done:
            for report in reports.get_nowait_batch(reports.size()):
                completed_fractions[report["job"]] = report["completed_fraction"]
            completed_fractions |= dict.fromkeys(checkpoints.list_finished_jobs(), 1.0)
            progress("Fitting", int(100 * sum(completed_fractions.values())), 100 * len(jobs))
        for future in futures:
            future.result()
        return [checkpoints.read_result(job_index) for job_index in range(len(jobs))]
    except ray.train.TrainingFailedError as error:
        worker_errors = getattr(error, "worker_failures", {}).values()
        cause = summarize_error(next(iter(worker_errors), error))
        raise PlacelensError(f"Ray Train failed after {_MAX_RESTARTS} restarts: {cause}") from error
    finally:
        # On Ctrl-C, closing the Ray session stops the worker groups.
        pool.shutdown(wait=False, cancel_futures=True)


def _detach_vectors(job: FitJob) -> FitJob:
    """Returns `job` with handles to the store in place of vectors, so that workers read their own shards."""
    sources = [source.stored or source for source in job.examples.sources]
    released_bytes = sum(
        source.vectors.nbytes
        for source in job.examples.sources
        if source.stored and isinstance(source.vectors, np.ndarray)
    )
    return replace(
        job,
        examples=replace(job.examples, sources=sources),
        memory_budget_bytes=job.memory_budget_bytes + released_bytes,
        upstream_job=job.upstream_job and _detach_vectors(job.upstream_job),
    )


def _compute_cores_per_worker(worker_count: int) -> int:
    """Returns the largest number of free cores per worker with which every worker fits on some node."""
    node_cores = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
    max_cores = int(ray.available_resources().get("CPU", 0)) // worker_count
    for cores_per_worker in range(max_cores, 1, -1):
        if sum(core_count // cores_per_worker for core_count in node_cores) >= worker_count:
            return cores_per_worker
    return 1
