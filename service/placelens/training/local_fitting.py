"""Runs fits in this process. It imports torch only for jobs that need it."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from threadpoolctl import ThreadpoolController

from placelens.training.direct_fitting import fit_without_torch, needs_torch
from placelens.training.fit_job import FitJob, FitResult
from placelens.utils.arrays import release_memory
from placelens.utils.progress import ProgressCallback

# The vector values of all concurrent jobs. Each job holds its own scaled copy in 32 bits.
_MAX_CONCURRENT_VALUES = 128_000_000
# A smaller job spends its time in the interpreter, so threads would only contend for the GIL.
_MIN_CONCURRENT_JOB_VALUES = 100_000
# More logits in one fold are kept in 32 bits, because evaluation holds several copies of them.
_MAX_DOUBLE_PRECISION_LOGITS = 1_000_000


def fit_locally(jobs: list[FitJob], *, progress: ProgressCallback) -> list[FitResult]:
    """Runs `jobs` in this process, and returns their results in order.

    A head's matrices are small, so one job per core is faster than several cores per job.
    """
    uses_torch = any(map(needs_torch, jobs))
    blas = ThreadpoolController().select(user_api="blas")
    core_count = min((library["num_threads"] for library in blas.info()), default=1)
    job_values = max((job.examples.row_count * job.examples.feature_dim for job in jobs), default=0)
    thread_count = 1
    if job_values >= _MIN_CONCURRENT_JOB_VALUES:
        thread_count = max(min(core_count, len(jobs), _MAX_CONCURRENT_VALUES // job_values), 1)
    cores_per_job = core_count // thread_count if job_values >= _MIN_CONCURRENT_JOB_VALUES else 1

    # Jobs share their sources, so each is prepared once.
    sources = {id(source): source for job in jobs for source in job.examples.sources}
    prepared_sources = {key: source.prepare_random_read() for key, source in sources.items()}

    def run_job(job: FitJob) -> FitResult:
        examples = replace(
            job.examples, sources=[prepared_sources[id(source)] for source in job.examples.sources]
        )
        job = replace(job, examples=examples, memory_budget_bytes=job.memory_budget_bytes / thread_count)
        return _fit_job(job)

    results: list[FitResult] = []
    with _limit_torch_threads(cores_per_job if uses_torch else None), blas.limit(limits=cores_per_job):
        pool = ThreadPoolExecutor(thread_count)  # it starts no thread until it is used
        try:
            progress("Fitting", 0, len(jobs))
            for result in (pool.map if thread_count > 1 else map)(run_job, jobs):
                results.append(result)
                progress("Fitting", len(results), len(jobs))
        finally:
            pool.shutdown(cancel_futures=True)
    return results


def _fit_job(job: FitJob) -> FitResult:
    if needs_torch(job):
        from placelens.training.trainer import WorkerGroup

        result = {key: values.numpy() for key, values in job.fit(WorkerGroup()).items()}
    else:
        result = fit_without_torch(job)
    if len(job.test_units) * job.examples.class_count > _MAX_DOUBLE_PRECISION_LOGITS:
        result["outputs"] = result["outputs"].astype(np.float32)
        release_memory()
    return result


@contextmanager
def _limit_torch_threads(thread_count: int | None) -> Iterator[None]:
    """Sets torch's thread count for this thread and for new threads. None does not import torch."""
    if thread_count is None:
        yield
        return
    import torch

    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)
