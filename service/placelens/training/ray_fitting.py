"""Decides whether fits run on Ray, and opens the session for them. Ray is imported only if they do."""

import uuid
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from placelens.store import Store
from placelens.training.fit_job import FitJob
from placelens.utils.progress import ProgressCallback
from placelens.utils.ray_session import is_in_ray_job, open_ray_session

if TYPE_CHECKING:  # these import torch, which a linear head in one process does not need
    from placelens.training.checkpoints import CheckpointStore
    from placelens.training.trainer import StateDict

# The driver reads this many vector values, summed over the fits and epochs, while Ray Train's workers start.
_MAX_VALUES_IN_DRIVER = 2_000_000_000
_DIRECT_SOLVER_EPOCHS = 5  # the number of epochs that take as long as the direct solver


def is_small_workload(jobs: Iterable[FitJob]) -> bool:
    """Returns whether `jobs` take less time in one process than Ray Train takes to start."""
    return sum(map(_count_read_values, jobs)) <= _MAX_VALUES_IN_DRIVER


def _count_read_values(job: FitJob) -> int:
    epoch_count = job.settings.epochs if job.uses_trainer else _DIRECT_SOLVER_EPOCHS
    sources = job.examples.sources
    return epoch_count * sum(len(source.vector_indices) * source.feature_dim for source in sources)


def should_use_ray(ray: bool | None, workers: int | None, *, is_small: bool = False) -> bool:
    """Returns `ray`. If it is None, Ray is used when `workers` is set, or in a Ray job unless `is_small`."""
    if ray is not None:
        return ray
    return workers is not None or (is_in_ray_job() and not is_small)


def fit_in_ray_session(
    store: Store,
    checkpoints: "CheckpointStore",
    jobs: list[FitJob],
    workers: int | None,
    device: str,
    progress: ProgressCallback,
    *,
    use_all_cores: bool = False,
) -> list["StateDict"]:
    """Opens a Ray session and runs `jobs` with `fit_on_ray`."""
    is_on_cluster = is_in_ray_job()
    with open_ray_session(store):
        from placelens.training.ray_trainer import check_capacity, fit_on_ray

        if not is_on_cluster:  # a cluster may still scale up
            check_capacity(workers or 1, device)
        return fit_on_ray(
            checkpoints, jobs, workers or 1, progress, device=device, use_all_cores=use_all_cores
        )


def fit_with_ray(
    jobs: list[FitJob], *, store: Store, workers: int | None, device: str, progress: ProgressCallback
) -> list["StateDict"]:
    """Runs `jobs` on Ray Train, with checkpoints in a temporary directory of `store`."""
    from placelens.training.checkpoints import CheckpointStore

    checkpoints = CheckpointStore(*store.resolve_path("runs", f".fitting-{uuid.uuid4().hex[:12]}"))
    try:
        return fit_in_ray_session(store, checkpoints, jobs, workers=workers, device=device, progress=progress)
    finally:
        with suppress(FileNotFoundError):
            checkpoints.filesystem.delete_dir(checkpoints.directory)
