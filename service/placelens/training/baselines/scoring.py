"""Scores a run's baselines, and its paired gain over each."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from placelens.training.baselines.candidates import LINEAR_MODEL, convert_to_probabilities, fit_candidates
from placelens.training.baselines.sample import BaselineSample, draw_sample
from placelens.training.baselines.sources import build_sources
from placelens.training.experiment import HEAD_VARIANT, Variant
from placelens.training.features import compute_unit_means
from placelens.training.metrics import (
    GroupBootstrap,
    Predictions,
    compute_point_metrics,
    select_overall_metrics,
    summarize_metrics,
)
from placelens.training.task import Dataset
from placelens.utils.arrays import IndexArray

_REGION_COUNT = 32


class PairedScorer:
    """Scores models on the units and resamples of the run's `predictions`, which belong to `groups`."""

    def __init__(self, predictions: Predictions, groups: IndexArray, positive_index: int | None) -> None:
        self.predictions = predictions
        self.groups = groups
        self.positive_index = positive_index
        self.bootstrap = GroupBootstrap(groups)
        self.samples = self.bootstrap.score_predictions(predictions, positive_index)

    def summarize_baseline(self, predictions: Predictions) -> dict[str, Any]:
        """Returns the metrics of a baseline's `predictions`, and under `gain` the run's minus those."""
        samples = select_overall_metrics(self.bootstrap.score_predictions(predictions, self.positive_index))
        gain = {metric: self.samples[metric] - values for metric, values in samples.items()}
        return summarize_metrics(samples, self.bootstrap) | {
            "gain": summarize_metrics(gain, self.bootstrap),
            "tested": len(predictions.targets),
        }


def merge_groups_into_regions(groups: IndexArray, positions: NDArray[np.float64]) -> IndexArray:
    """Merges neighbouring `groups` into a few regions. A group without a position stays on its own.

    Errors are correlated between neighbours, so resampling scattered groups understates their variance.
    """
    from scipy.spatial import KDTree

    _, group_indices, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    offsets = np.r_[0, sizes.cumsum()]
    ordered_positions = positions[np.argsort(group_indices, kind="stable")]
    centres = np.stack([compute_unit_means(axis, offsets) for axis in ordered_positions.T], 1)
    located = np.flatnonzero(np.isfinite(centres[:, 0]))
    if len(located) <= _REGION_COUNT:
        return groups
    # A k-d tree splits at medians, so equal parts of its ordering are compact cells.
    tree_order = KDTree(centres[located], leafsize=max(len(located) // _REGION_COUNT, 1)).indices
    regions = _REGION_COUNT + np.arange(len(centres))
    regions[located[tree_order]] = np.arange(len(located)) * _REGION_COUNT // len(located)
    return regions[group_indices]


def score_photo_free_baselines(
    dataset: Dataset,
    variants: Mapping[str, Variant],
    scorer: PairedScorer,
    caption_sources: Sequence[int],
    positions: NDArray[np.float64] | None,
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields the name and summary of each baseline that applies, which is its strongest candidate model.

    A variant with a baseline's name is one more candidate: the run's own head without the photos.
    """
    head = variants[HEAD_VARIANT]
    jobs = [fold_jobs[0] for fold_jobs in head.jobs]
    sample = draw_sample(
        dataset.examples, [job.training_units for job in jobs], [job.test_units for job in jobs], jobs[0].seed
    )
    sources = build_sources(dataset, caption_sources, positions, sample.units)
    is_sampled = np.isin(head.test_units, sample.units)
    if sources and not is_sampled.all():
        sampled_predictions = scorer.predictions.take_units(is_sampled)
        scorer = PairedScorer(sampled_predictions, scorer.groups[is_sampled], scorer.positive_index)

    for name, source_names, outputs_by_model in fit_candidates(sample, sources):
        predictions_by_model = {
            model: _convert_outputs(outputs, sample, scorer.predictions, head)
            for model, outputs in outputs_by_model.items()
            if model == LINEAR_MODEL
            or _is_better(outputs, outputs_by_model[LINEAR_MODEL], sample, scorer.groups)
        }
        candidates = list(outputs_by_model)
        if name in variants:
            candidates.append("head")
            predictions_by_model["head"] = variants[name].get_predictions().take_units(is_sampled)
        model = _select_strongest_model(predictions_by_model)
        description = {"sources": source_names, "model": model, "candidates": candidates}
        yield name, scorer.summarize_baseline(predictions_by_model[model]) | description


def _is_better(
    outputs: NDArray[np.float32], reference: NDArray[np.float32], sample: BaselineSample, groups: IndexArray
) -> bool:
    """Returns whether `outputs` lower the error of `reference` by more than one standard error.

    A flexible model that is selected on few groups would otherwise win by chance, and hide a real effect.
    """
    differences = sample.compute_unit_errors(reference) - sample.compute_unit_errors(outputs)
    group_sums = np.bincount(np.unique(groups, return_inverse=True)[1], differences)
    return bool(group_sums.sum() > group_sums.std() * len(group_sums) ** 0.5)


def _convert_outputs(
    outputs: NDArray[np.float32], sample: BaselineSample, run_predictions: Predictions, head: Variant
) -> Predictions:
    """Converts a candidate's held-out `outputs` to predictions, by the decision rule of `head`."""
    if run_predictions.scores is None:
        values = outputs[:, 0].astype(np.float64) * sample.target_scale + sample.target_mean
        return Predictions(run_predictions.targets, values, weights=run_predictions.weights)
    scores = convert_to_probabilities(outputs)
    class_biases = np.stack([result["head.preference"] for result in head.get_selected_results()])
    predicted = (np.log(scores) + class_biases[sample.held_out_folds]).argmax(1)
    return Predictions(run_predictions.targets, predicted, scores, run_predictions.weights)


def _select_strongest_model(predictions_by_model: Mapping[str, Predictions]) -> str:
    """Returns the model with the highest primary metric, and the first of equals."""

    def compute_primary_metric(model: str) -> float:
        predictions = predictions_by_model[model]
        value = compute_point_metrics(predictions)[predictions.primary_metric]
        return -np.inf if value is None else value

    return max(predictions_by_model, key=compute_primary_metric)
