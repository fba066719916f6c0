"""The training function of one Ray Train worker."""

import math
import tempfile
import time
from dataclasses import replace
from functools import partial
from typing import Any

import ray
import ray.train
import ray.train.torch
import torch
from pyarrow import fs
from torch import Tensor, distributed, nn

from placelens.encoders.decode import UnreadablePhotoError
from placelens.training.checkpoints import CheckpointStore, CheckpointTimer
from placelens.training.fit_job import FitJob
from placelens.training.trainer import CURVE_COLUMNS, StateDict, WorkerGroup
from placelens.utils.errors import PlacelensError

# Ray's controller takes one report every two seconds, and more frequent ones block the workers.
_REPORT_INTERVAL_SECONDS = 5.0


class RayWorkerGroup(WorkerGroup):
    """The workers of one Ray Train run."""

    def prepare_model(self, model: nn.Module) -> nn.Module:
        """Wraps `model` in DistributedDataParallel if there are several workers."""
        return ray.train.torch.prepare_model(model)

    def all_reduce(self, tensors: list[Tensor]) -> None:
        if self.world_size > 1:
            for tensor in tensors:
                distributed.all_reduce(tensor)


class _Reporter:
    """Calls `ray.train.report` every few seconds, with a checkpoint whenever one is due."""

    def __init__(self, worker_group: WorkerGroup, checkpoint_interval_seconds: float) -> None:
        self._worker_group = worker_group
        self._report_interval_seconds = min(_REPORT_INTERVAL_SECONDS, checkpoint_interval_seconds)
        self._next_report_time = time.monotonic()
        self._checkpoint_timer = CheckpointTimer(checkpoint_interval_seconds)

    def report_if_due(self, job_index: int, state: StateDict, completed_fraction: float) -> None:
        # A report is a barrier, so the workers must agree on it although their clocks differ.
        due_count = torch.tensor(
            int(time.monotonic() >= self._next_report_time), device=self._worker_group.device
        )
        self._worker_group.all_reduce([due_count])
        if not due_count:
            return
        metrics = {"job": job_index, "epoch": len(state["curves"]), "completed_fraction": completed_fraction}
        for values in state["curves"][-1:].tolist():
            metrics |= {
                name: value
                for name, value in zip(CURVE_COLUMNS, values, strict=True)
                if not math.isnan(value)
            }
        if self._worker_group.rank == 0 and self._checkpoint_timer.is_due():
            with self._checkpoint_timer.time_save(), tempfile.TemporaryDirectory() as directory:
                CheckpointStore(fs.LocalFileSystem(), directory).write_state(job_index, state)
                ray.train.report(metrics, checkpoint=ray.train.Checkpoint.from_directory(directory))
        else:
            ray.train.report(metrics)
        self._next_report_time = time.monotonic() + self._report_interval_seconds


def run_worker(config: dict[str, Any]) -> None:
    """Runs the unfinished jobs of this worker's group, and resumes from the run's latest checkpoint."""
    checkpoints: CheckpointStore = config["checkpoints"]
    jobs = ray.get(config["jobs"])
    context = ray.train.get_context()
    group = RayWorkerGroup(context.get_world_rank(), context.get_world_size(), ray.train.torch.get_device())
    reporter = _Reporter(group, checkpoints.interval_seconds)
    checkpoint = ray.train.get_checkpoint()
    # Without a checkpoint of this run, there may be one of a call that did not use Ray.
    resume_store = CheckpointStore(checkpoint.filesystem, checkpoint.path) if checkpoint else checkpoints
    pending_indices = sorted(set(config["job_indices"]) - checkpoints.list_finished_jobs())
    if group.world_size > 1:  # every worker must have listed the results before the first one adds any
        distributed.barrier()
    for job_index in pending_indices:
        if not jobs[
            job_index
        ].uses_trainer:  # a direct solver has no batches to divide, so one worker runs it
            if job_index // config["job_indices"].step % group.world_size == group.rank:
                _run_job(checkpoints, job_index, jobs[job_index], WorkerGroup())
            continue
        job_group = replace(
            group,
            resume_state=resume_store.read_state(job_index),
            checkpoint_callback=partial(reporter.report_if_due, job_index),
        )
        _run_job(checkpoints, job_index, jobs[job_index], job_group)


def _run_job(checkpoints: CheckpointStore, job_index: int, job: FitJob, group: WorkerGroup) -> None:
    """Fits `job`. The first worker stores its result or its error."""
    try:
        result = job.fit(group)
    except UnreadablePhotoError:
        raise  # only this worker has the error, and the others would block waiting for it
    except PlacelensError as error:  # a restart would fail in the same way
        if group.rank == 0:
            checkpoints.record_failure(job_index, error)
    else:
        if group.rank == 0:
            checkpoints.write_result(job_index, result)
