"""Fits a linear head without gradient descent. This module must not import torch, which takes seconds."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from numpy.typing import NDArray

from placelens.training.fit_job import HEAD_KEY_PREFIX, FitJob, FitResult
from placelens.training.fitted_head import load_features
from placelens.training.linear_model import FeatureLoader, LinearModelFitter
from placelens.training.scaling import CLIP_LIMIT, COVARIATE_GAIN, Scaling, estimate_scaling, sample_indices
from placelens.training.targets import Targets


def needs_torch(job: FitJob) -> bool:
    """Returns whether `job` needs `model.Head`: to train it, to pool bags or to apply an upstream head."""
    return job.uses_trainer or job.settings.pool != "none" or job.upstream_job is not None


def fit_without_torch(job: FitJob) -> FitResult:
    """Fits a linear head on single rows. `needs_torch(job)` must be false."""
    examples = job.examples
    load_rows = partial(load_features, examples)
    row_scaling = estimate_scaling(load_rows(sample_indices(job.training_units, job.seed)))
    scalings = {
        "row_scaler": row_scaling,
        "bag_scaler": Scaling(np.zeros_like(row_scaling.centre), np.ones_like(row_scaling.gain)),
        "covariate_scaler": estimate_scaling(examples.covariates[job.training_units]),
    }
    scaler_weights = {
        f"{scaler}.{name}": values
        for scaler, scaling in scalings.items()
        for name, values in scaling._asdict().items()
    }
    return solve_head(job, lambda rows: row_scaling.scale_values(load_rows(rows), CLIP_LIMIT), scaler_weights)


def solve_head(
    job: FitJob, feature_loader: FeatureLoader, scaler_weights: Mapping[str, NDArray[np.float32]]
) -> FitResult:
    """Solves the output layer of a linear head, calibrates it and scores the test units.

    `scaler_weights` is a state dict with at least the fitted scalers and any upstream head.
    """
    targets = Targets(job.examples, job.training_units, job.settings)
    fitter = LinearModelFitter(
        job,
        targets,
        feature_loader,
        vector_dim=len(scaler_weights["row_scaler.gain"]),
        covariate_scaling=Scaling(*(scaler_weights[f"covariate_scaler.{name}"] for name in Scaling._fields)),
    )
    fit = fitter.fit_model()
    vector_weights, covariate_weights, biases = fit.split_coefficients(fit.coefficients[None])
    buffers = targets.build_output_buffers(fit.calibration)
    weights: FitResult = {
        **scaler_weights,
        **buffers,
        "output_weight": vector_weights,
        "covariate_weight": covariate_weights / np.float32(COVARIATE_GAIN),
        "output_bias": biases,
    }
    training_loss, training_accuracy = fit.training_metrics
    calibrated_outputs = fit.calibration.apply_to_outputs(fit.validation_outputs)
    validation_accuracy = targets.compute_accuracy(calibrated_outputs, fitter.validation_units)

    result: FitResult = {f"{HEAD_KEY_PREFIX}{name}": values for name, values in weights.items()}
    result["curves"] = np.array(
        [[training_loss, fit.calibration.loss, validation_accuracy, training_accuracy]], np.float32
    )
    result["best_epoch"] = np.array(1)
    result["penalty"] = np.array(fit.penalties.vectors)
    if len(job.test_units):
        coefficients = fit.coefficients.T.astype(np.float32)
        batches = job.examples.iter_unit_batches(job.test_units)
        outputs = np.concatenate([fitter.build_design(batch) @ coefficients for batch in batches])
        result["outputs"] = outputs * buffers["slope"] + buffers["offset"]
    return result
