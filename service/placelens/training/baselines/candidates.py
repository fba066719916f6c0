"""Fits every candidate model of each baseline: on one source at a time, and on all of them together."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from placelens.training.baselines.boosting import boost_residuals
from placelens.training.baselines.sample import BaselineSample
from placelens.training.baselines.smoothers import (
    RidgeFit,
    fit_kernel_ridge,
    fit_ridge,
    interpolate_residuals,
)
from placelens.training.baselines.sources import Source

COMBINED_BASELINE = "all_except_photos"
LINEAR_MODEL = "linear"
_MAX_NEIGHBOUR_DIMENSIONS = 4  # beyond this, a k-d tree is slow and its neighbours are not close
_PROBABILITY_FLOOR_WIDTH = 0.02


class BaselineCandidates(NamedTuple):
    """The models that compete for one baseline."""

    name: str
    source_names: list[str]
    outputs_by_model: dict[str, NDArray[np.float32]]  # for the sample's held-out units


def to_baseline_name(source_name: str) -> str:
    """Returns the name of the baseline that has only the source `source_name`."""
    return f"{source_name}_only"


def fit_candidates(sample: BaselineSample, sources: Mapping[str, Source]) -> Iterator[BaselineCandidates]:
    """Yields the candidates for each of `sources` and, if there are several, for their combination."""
    linear_blocks = []
    kernel_blocks = []
    for name, source in sources.items():
        linear_fit = fit_ridge(sample, source.linear_features)
        kernel_fit = None
        if source.points is not None:
            kernel_fit = fit_kernel_ridge(sample, source.linear_features, source.points)
        outputs = _compute_candidate_outputs(
            sample, source.tree_columns, source.points, linear_fit, kernel_fit
        )
        yield BaselineCandidates(to_baseline_name(name), [name], outputs)
        linear_blocks.append(linear_fit.scale_features())
        kernel_blocks.append(
            min(linear_fit, kernel_fit or linear_fit, key=lambda fit: fit.error).scale_features()
        )
    if len(sources) > 1:
        outputs = _compute_candidate_outputs(
            sample,
            tree_columns=np.hstack([source.tree_columns for source in sources.values()]),
            points=sources["location"].points if "location" in sources else None,
            linear_fit=fit_ridge(sample, np.hstack(linear_blocks)),
            kernel_fit=fit_ridge(sample, np.hstack(kernel_blocks)),
        )
        yield BaselineCandidates(COMBINED_BASELINE, list(sources), outputs)


def _compute_candidate_outputs(
    sample: BaselineSample,
    tree_columns: NDArray[np.float64],
    points: NDArray[np.float64] | None,
    linear_fit: RidgeFit,
    kernel_fit: RidgeFit | None,
) -> dict[str, NDArray[np.float32]]:
    """Returns the held-out outputs by model name. Boosting starts from each ridge regression in turn."""
    outputs = {
        LINEAR_MODEL: sample.select_held_out(linear_fit.outputs),
        "boosted": sample.select_held_out(boost_residuals(sample, linear_fit.outputs, tree_columns)),
    }
    if kernel_fit is not None:
        boosted = boost_residuals(sample, kernel_fit.outputs, tree_columns)
        if points is not None and points.shape[1] <= _MAX_NEIGHBOUR_DIMENSIONS:
            outputs["kernel"] = interpolate_residuals(sample, boosted, points)
        else:
            outputs["kernel"] = sample.select_held_out(boosted)
    return outputs


def convert_to_probabilities(outputs: NDArray[np.float32]) -> NDArray[np.float64]:
    """Converts least-squares estimates of class indicators. Unlike clipping, softplus keeps their order."""
    estimates = outputs.astype(np.float64)
    if estimates.shape[1] == 1:
        estimates = np.hstack([1 - estimates, estimates])
    positive_estimates = np.logaddexp(0, estimates / _PROBABILITY_FLOOR_WIDTH) + 1e-300
    return positive_estimates / positive_estimates.sum(1, keepdims=True)
