"""One fit: scales, trains and calibrates a head on the training units, and only then scores test units."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from placelens.training.direct_fitting import solve_head
from placelens.training.examples import Examples, append_differences
from placelens.training.fit_job import HEAD_KEY_PREFIX, FitJob
from placelens.training.initialisation import initialize_head
from placelens.training.linear_model import FeatureLoader, LinearFit, LinearModelFitter
from placelens.training.model import DropoutFunction, Head
from placelens.training.objective import Objective
from placelens.training.scaling import Scaling, sample_indices
from placelens.training.targets import Calibration, Targets
from placelens.training.trainer import ForwardFunction, StateDict, Trainer, TrainingHistory, WorkerGroup
from placelens.utils.arrays import IndexArray

_BATCH_ROWS = 2_048


class ScoredBatch(NamedTuple):
    """A model's outputs for a batch of units."""

    units: IndexArray
    outputs: Tensor  # (units, outputs): logits, or values in regression
    attention: Tensor | None  # each row's weight in its bag, with gated pooling


class FitSetup(NamedTuple):
    """What `set_up_fit` prepares for a trainer."""

    parameters: StateDict  # the trainable parameters, by name
    objective: Objective
    linear_fit: LinearFit | None  # the linear model that supplies the covariates' weights, or is blended


def fit_head(job: FitJob, worker_group: WorkerGroup) -> StateDict:
    """Fits a head on stored vectors. See `FitResult` for the keys of the result."""
    head = Head(job.shape, job.seed)
    if job.upstream_job is not None and head.earlier is not None:
        head.earlier.load_state_dict(job.upstream_job.weights)
        head.earlier.requires_grad_(False)
    if not job.uses_trainer:
        _fit_scalers(head, job, worker_group)
        weights = {name: values.numpy() for name, values in head.state_dict().items()}
        result = solve_head(job, _make_feature_loader(head, job.examples, worker_group), weights)
        return {key: torch.from_numpy(values) for key, values in result.items()}
    setup = set_up_fit(job, head, worker_group)
    trainer = build_trainer(job, head, setup, worker_group)
    return finalize_fit(job, head, trainer, trainer.run_training(), setup.linear_fit)


def set_up_fit(job: FitJob, head: Head, worker_group: WorkerGroup) -> FitSetup:
    """Fits the scalers of `head`, sets its initial weights and moves it to the worker's device.

    With the "auto" optimiser, the covariates' weights are solved jointly with a linear model of the vectors
    and then frozen: gradient descent would stop long before they converge.
    """
    targets = Targets(job.examples, job.training_units, job.settings)
    _fit_scalers(head, job, worker_group)
    linear_fit = None
    if _needs_linear_model(job):
        linear_fit = LinearModelFitter(
            job,
            targets,
            _make_feature_loader(head, job.examples, worker_group),
            vector_dim=len(head.bag_scaler.gain),
            covariate_scaling=Scaling(
                head.covariate_scaler.centre.numpy(), head.covariate_scaler.gain.numpy()
            ),
        ).fit_model()
        _, covariate_weights, _ = linear_fit.split_coefficients(linear_fit.member_coefficients)
        head.covariate_weight.requires_grad_(False)
        head.covariate_weight.copy_(torch.from_numpy(covariate_weights) / head.covariate_gain)
    if job.settings.optimiser == "auto" and not head.output_bias.any():  # a warm start keeps its bias
        head.output_bias.detach().copy_(torch.from_numpy(targets.constant_outputs))
    initialize_head(head, job.settings, job.seed)
    head.to(worker_group.device)
    parameters: StateDict = {
        name: parameter
        for name, parameter in head.named_parameters()
        if parameter.requires_grad and parameter.numel()
    }
    return FitSetup(parameters, Objective(targets), linear_fit)


def build_trainer(job: FitJob, head: Head, setup: FitSetup, worker_group: WorkerGroup) -> Trainer:
    """Returns the trainer that fits `head` on the job's stored vectors."""
    return Trainer(
        parameters=setup.parameters,
        forward=_make_forward_function(head, job, worker_group.select_owned_units(job.training_units)),
        objective=setup.objective,
        training=job.training_units,
        validator=job.validation_members,
        settings=job.settings,
        seed=job.seed,
        worker_group=worker_group,
    )


def finalize_fit(
    job: FitJob, head: Head, trainer: Trainer, history: TrainingHistory, linear_fit: LinearFit | None = None
) -> StateDict:
    """Blends and calibrates `head`, and on rank 0 scores the test units. See `FitResult` for the keys."""
    targets = trainer.objective.target_statistics
    result = {"curves": history.curves, "best_epoch": torch.tensor(history.best_epoch)}
    calibration = None
    if job.settings.calibrate:
        outputs = history.validation_outputs.numpy()
        calibration = targets.fit_calibration(outputs, trainer.validation_units)
        if linear_fit is not None and head.config.is_blended:
            outputs = _blend_head(head, outputs, calibration, linear_fit, trainer)
            calibration = targets.fit_calibration(outputs, trainer.validation_units)
            result["penalty"] = torch.tensor(linear_fit.penalties.vectors)
    for name, values in targets.build_output_buffers(calibration).items():
        head.get_buffer(name).copy_(torch.from_numpy(values))

    result |= {f"{HEAD_KEY_PREFIX}{name}": value.cpu() for name, value in head.state_dict().items()}
    if len(job.test_units) and trainer.worker_group.rank == 0:
        batches = list(apply_head(head, job.examples, job.test_units))
        result["outputs"] = torch.cat([batch.outputs for batch in batches])
        if attention := [batch.attention for batch in batches if batch.attention is not None]:
            result["attention"] = torch.cat(attention)
    return result


def _needs_linear_model(job: FitJob) -> bool:
    """Returns whether a job that uses the trainer also solves a linear model."""
    settings = job.settings
    solves_covariates = (
        settings.optimiser == "auto" and settings.loss == "softmax" and settings.validation_share > 0
    )
    return settings.solver == "blend" or (solves_covariates and job.examples.covariates.shape[1] > 0)


@torch.no_grad()
def _blend_head(
    head: Head,
    outputs: NDArray[np.float32],
    calibration: Calibration,
    linear_fit: LinearFit,
    trainer: Trainer,
) -> NDArray[np.float64]:
    """Makes `head` a weighted average of its network and `linear_fit`, and returns its validation outputs.

    `outputs` are the network's validation outputs, and `calibration` was fitted to them.
    """
    linear_outputs = linear_fit.validation_outputs
    fraction = trainer.objective.target_statistics.estimate_blend_fraction(
        calibration.apply_to_outputs(outputs),
        linear_fit.calibration.apply_to_outputs(linear_outputs),
        trainer.validation_units,
    )
    network_gain = (1 - fraction) * calibration.slope
    linear_gain = fraction * linear_fit.calibration.slope
    vector_weights, covariate_weights, biases = (
        torch.from_numpy(part).to(head.slope.device) * linear_gain
        for part in linear_fit.split_coefficients(linear_fit.coefficients)
    )
    head.linear_weight.copy_(vector_weights)
    head.output_weight.mul_(network_gain)
    head.covariate_weight.mul_(network_gain).add_(covariate_weights / head.covariate_gain)
    head.output_bias.mul_(network_gain).add_(biases)
    return outputs * network_gain + linear_outputs * linear_gain


def apply_head(head: Head, examples: Examples, units: IndexArray) -> Iterator[ScoredBatch]:
    """Yields the calibrated outputs of `head` for `units`, batch by batch, on the CPU."""
    device = head.slope.device
    for batch in examples.iter_unit_batches(units):
        features, sizes = _load_bags(examples, batch, device)
        covariates = torch.from_numpy(examples.covariates[batch]).to(device)
        with torch.no_grad():
            outputs, attention = head(features, sizes, covariates)
        yield ScoredBatch(batch, outputs.cpu(), None if attention is None else attention.cpu())


def combine_features(parts: list[Tensor], difference: str | None) -> Tensor:
    """Concatenates the sources' vectors, followed for pairs by the `difference` of after and before."""
    return parts[0] if len(parts) == 1 else torch.cat(append_differences(parts, difference), 1)


def _load_features(examples: Examples, rows: IndexArray, device: torch.device) -> Tensor:
    """Returns the head's input for `rows`, of shape (rows, feature_dim)."""
    parts = [torch.from_numpy(source.take_vectors(rows)).to(device).float() for source in examples.sources]
    return combine_features(parts, examples.difference) if parts else torch.zeros(len(rows), 0, device=device)


def _load_bags(examples: Examples, units: IndexArray, device: torch.device) -> tuple[Tensor, Tensor]:
    """Returns the packed row features of `units`, and each unit's row count."""
    features = _load_features(examples, examples.get_row_indices(units), device)
    return features, torch.from_numpy(examples.get_unit_sizes(units)).to(device)


@torch.no_grad()
def _load_bag_statistics(
    head: Head, examples: Examples, units: IndexArray, worker_group: WorkerGroup
) -> Tensor:
    """Returns `head.compute_bag_statistics` for `units`. Each worker reads only the units that it owns."""
    owned_indices = worker_group.find_owned_indices(units)
    statistics = torch.zeros(len(units), len(head.bag_scaler.gain), device=worker_group.device)
    if len(owned_indices):
        features, sizes = _load_bags(examples, units[owned_indices], head.slope.device)
        statistics[owned_indices] = head.compute_bag_statistics(head.scale_rows(features), sizes).to(
            worker_group.device
        )
    worker_group.all_reduce([statistics])
    return statistics.cpu()


def _make_feature_loader(head: Head, examples: Examples, worker_group: WorkerGroup) -> FeatureLoader:
    """Returns the loader of the features that the linear model of `head` uses."""
    return lambda units: head.scale_bags(_load_bag_statistics(head, examples, units, worker_group)).numpy()


@torch.no_grad()
def _fit_scalers(head: Head, job: FitJob, worker_group: WorkerGroup) -> None:
    """Fits the covariate, row and bag scalers on the training units, or on a sample of them."""
    examples = job.examples
    head.covariate_scaler.fit(torch.from_numpy(examples.covariates[job.training_units]))
    if not head.config.standardise:
        return
    sampled_rows = sample_indices(examples.get_row_indices(job.training_units), job.seed)
    head.row_scaler.fit(head.compute_row_features(_load_features(examples, sampled_rows, head.slope.device)))
    if head.config.pool in ("mean", "max") or (head.attention is not None and _needs_linear_model(job)):
        batches = examples.iter_unit_batches(sample_indices(job.training_units, job.seed), _BATCH_ROWS)
        statistics = [_load_bag_statistics(head, examples, batch, worker_group) for batch in batches]
        head.bag_scaler.fit(torch.cat(statistics))


def _make_forward_function(head: Head, job: FitJob, owned_units: IndexArray) -> ForwardFunction:
    """Returns the forward pass for training on any of `owned_units`.

    The stages without trainable parameters are computed once if their output fits the job's memory budget,
    and otherwise for every batch. Their output has one entry per row with attention, else one per unit.
    """
    examples = job.examples
    device = head.slope.device
    covariates = torch.tensor(examples.covariates, device=device)
    has_attention = head.attention is not None

    @torch.no_grad()
    def compute_frozen_features(units: IndexArray) -> Tensor:
        features, sizes = _load_bags(examples, units, device)
        scaled_rows = head.scale_rows(features)
        return scaled_rows if has_attention else head.pool_bags(scaled_rows, sizes)[0]

    def get_entry_indices(units: IndexArray) -> IndexArray:
        return examples.get_row_indices(units) if has_attention else units

    training_entries = get_entry_indices(owned_units)
    feature_dim = len(head.row_scaler.centre)
    entry_count = examples.row_count if has_attention else examples.unit_count
    cache_indices = torch.zeros(entry_count, dtype=torch.int64, device=device)
    cache_indices[torch.tensor(training_entries)] = torch.arange(len(training_entries), device=device)
    cache = None
    if len(training_entries) * feature_dim * torch.float32.itemsize <= job.memory_budget_bytes:
        cache = torch.empty(len(training_entries), feature_dim, device=device)
        start = 0
        for batch in examples.iter_unit_batches(owned_units, _BATCH_ROWS):
            batch_features = compute_frozen_features(batch)
            cache[start : start + len(batch_features)] = batch_features
            start += len(batch_features)

    def forward(units: IndexArray, dropout: DropoutFunction) -> Tensor:
        if cache is None:
            features = compute_frozen_features(units)
        else:
            features = cache.index_select(0, cache_indices[get_entry_indices(units)])
        if has_attention:
            sizes = torch.from_numpy(examples.get_unit_sizes(units)).to(device)
            features, _ = head.pool_bags(features, sizes)
        return head.compute_outputs(features, covariates[units], dropout)

    return forward
