"""Plans the fit jobs of `tune`, runs them locally, and manages their checkpoints."""

from contextlib import suppress
from dataclasses import fields, replace
from functools import partial
from typing import Any

import joblib
import torch
from pyarrow import fs

from placelens.store import Store
from placelens.store.names import to_slug
from placelens.training.checkpoints import CheckpointStore, CheckpointTimer
from placelens.training.experiment import (
    CAPTION_VARIANTS,
    FROZEN_VARIANT,
    HEAD_VARIANT,
    find_caption_sources,
    plan_variants,
)
from placelens.training.finetuning import TuningJob
from placelens.training.fit_job import FitJob
from placelens.training.preparation import PreparedTask
from placelens.training.trainable_encoders import EncoderDataset
from placelens.training.trainer import StateDict, WorkerGroup
from placelens.training.tuning_hyperparameters import (
    TuningHyperparameters,
    resolve_frozen_hyperparameters,
    resolve_warm_start_hyperparameters,
)
from placelens.utils.progress import ProgressCallback

_PROGRESS_STEPS_PER_JOB = 1000


def plan_tuning_variants(
    prepared: PreparedTask,
    grid_points: list[dict[str, Any]],
    candidates: list[TuningHyperparameters],
    datasets: list[EncoderDataset],
    *,
    precision: str,
    baselines: bool,
) -> dict[str, list[list[FitJob]]]:
    """Returns the jobs by variant, fold and candidate. `train`'s head on frozen vectors is a baseline.

    `grid_points` are the options that the user set, and `candidates` the same with defaults filled in.
    """
    frozen_variants = plan_variants(
        prepared.dataset,
        [resolve_frozen_hyperparameters(point, **prepared.task_size) for point in grid_points],
        prepared.split,
        baselines=baselines,
        seed=prepared.seed,
        memory=prepared.memory_budget_bytes,
        fitted=prepared.encoder_trained_mask,
        for_tuning=True,
        caption_sources=find_caption_sources(prepared.inputs),
    )
    frozen_folds = frozen_variants.pop(HEAD_VARIANT)
    warm_starts = {
        candidate: resolve_warm_start_hyperparameters(point, **prepared.task_size)
        for candidate, point in zip(candidates, grid_points, strict=True)
    }

    def make_tuning_jobs(
        folds: list[list[FitJob]], encoder_datasets: list[EncoderDataset], *, is_saved: bool
    ) -> list[list[FitJob]]:
        return [
            [
                TuningJob(
                    **_get_field_values(replace(frozen_jobs[0], settings=candidate)),
                    encoder_datasets=encoder_datasets,
                    warm_start_settings=warm_start,
                    precision=precision,
                    include_encoder_weights=is_saved and fold == 0,
                )
                for candidate, warm_start in warm_starts.items()
            ]
            for fold, frozen_jobs in enumerate(folds)
        ]

    variants = {HEAD_VARIANT: make_tuning_jobs(frozen_folds, datasets, is_saved=True)}
    if not baselines:
        return variants
    # The captions' baseline is tuned too, or the gain from tuning their encoder would count for the photos.
    text_datasets = [dataset for dataset in datasets if dataset.encoder_config.modality == "text"]
    for name in CAPTION_VARIANTS:
        if name in frozen_variants:
            variants[name] = make_tuning_jobs(frozen_variants.pop(name), text_datasets, is_saved=False)
    return variants | {FROZEN_VARIANT: frozen_folds, **frozen_variants}


def _get_field_values(job: FitJob) -> dict[str, Any]:
    """Unlike `vars`, it omits cached properties, which depend on the job's settings."""
    return {field.name: getattr(job, field.name) for field in fields(job)}


def open_tuning_checkpoints(
    store: Store, name: str, folds: list[list[FitJob]], datasets: list[EncoderDataset], precision: str
) -> CheckpointStore:
    """Opens a directory named by a hash of all inputs, so that only an identical call resumes from it."""
    jobs = [job for fold_jobs in folds for job in fold_jobs]
    inputs = [
        precision,
        replace(jobs[0].examples, sources=[]),
        [(job.settings, job.training_units, job.test_units, job.groups, job.seed) for job in jobs],
        [
            (dataset.fingerprint, dataset.content_indices, dataset.contents["revision"].to_pylist())
            for dataset in datasets
        ],
    ]
    return CheckpointStore(*store.resolve_path("runs", _get_checkpoint_prefix(name) + joblib.hash(inputs)))


def discard_tuning_checkpoints(store: Store, name: str) -> None:
    """Deletes the checkpoints of every call to `tune` with this `name`."""
    filesystem, runs_directory = store.resolve_path("runs")
    for info in filesystem.get_file_info(fs.FileSelector(runs_directory)):
        if info.base_name.startswith(_get_checkpoint_prefix(name)):
            with suppress(FileNotFoundError):
                filesystem.delete_dir(info.path)


def _get_checkpoint_prefix(name: str) -> str:
    return f".tuning-{to_slug(name)}."


def fit_jobs_locally(
    checkpoints: CheckpointStore, jobs: list[FitJob], device: torch.device, progress: ProgressCallback
) -> list[StateDict]:
    """Runs the unfinished `jobs` in this process, and returns the results of all."""

    timer = CheckpointTimer(checkpoints.interval_seconds)

    def save_checkpoint_if_due(job_index: int, state: StateDict, completed_fraction: float) -> None:
        completed = int(_PROGRESS_STEPS_PER_JOB * (job_index + completed_fraction))
        progress("Tuning", completed, _PROGRESS_STEPS_PER_JOB * len(jobs))
        if timer.is_due():
            with timer.time_save():
                checkpoints.write_state(job_index, state)

    progress("Tuning", 0, _PROGRESS_STEPS_PER_JOB * len(jobs))
    for index in sorted(set(range(len(jobs))) - checkpoints.list_finished_jobs()):
        worker_group = WorkerGroup(
            device=device,
            resume_state=checkpoints.read_state(index),
            checkpoint_callback=partial(save_checkpoint_if_due, index),
        )
        checkpoints.write_result(index, jobs[index].fit(worker_group))
    return [checkpoints.read_result(index) for index in range(len(jobs))]
