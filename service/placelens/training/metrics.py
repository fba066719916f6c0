"""Metrics, with confidence intervals from a bootstrap over whole groups.

Every metric is computed from sums per group, so a thousand resamples cost one matrix product.
"""

import warnings
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from placelens.utils.arrays import IndexArray, get_unique_values

# A metric's value on the original data, followed by its value on each resample.
BootstrapSamples = NDArray[np.float64]

MIN_GROUPS = 5  # fewer groups are too few to validate on or to resample
RESAMPLE_COUNT = 1_000
CONFIDENCE_LEVEL = 0.95

_MAX_GROUPS = 1_000
_ROC_THRESHOLD_COUNT = 64
_TAIL_PROBABILITY = (1 - CONFIDENCE_LEVEL) / 2
_MIN_GROUPS_WITHOUT_WIDENING = 100
_PERFECT_SCORE = 1 - 1e-12  # allows for rounding in weighted sums
_MIN_RELATIVE_VARIANCE = 1e-12  # a smaller variance is the rounding error of a constant


@dataclass(frozen=True)
class Predictions:
    """The targets of some units, and a model's predictions for them."""

    targets: NDArray[Any]  # class indices, or values in regression
    predicted: NDArray[Any]
    scores: NDArray[np.float64] | None = None  # (units, classes); None in regression
    weights: NDArray[np.float64] | None = None  # sample weights, which every metric applies

    def take_units(self, indices: NDArray[Any]) -> "Predictions":
        """Returns the units at `indices`, which may also be a boolean mask."""
        scores = None if self.scores is None else self.scores[indices]
        weights = None if self.weights is None else self.weights[indices]
        return Predictions(self.targets[indices], self.predicted[indices], scores, weights)

    @property
    def primary_metric(self) -> str:
        """The metric on which a run's verdict is based."""
        return "r2" if self.scores is None else "auroc"

    def compute_confusion_matrix(self) -> list[list[int]]:
        """Returns counts with true classes as rows and predicted classes as columns."""
        class_count = 0 if self.scores is None else self.scores.shape[1]
        counts = np.bincount(self.targets * class_count + self.predicted, minlength=class_count**2)
        return counts.reshape(class_count, class_count).tolist()


def parse_stored_predictions(table: pa.Table, classes: list[Any]) -> Predictions:
    """Converts a run's table of held-out predictions. `classes` is empty in regression."""
    weights = table["sample_weight"].to_numpy() if "sample_weight" in table.column_names else None
    if not classes:
        return Predictions(table["label"].to_numpy(), table["prediction"].to_numpy(), weights=weights)
    return Predictions(
        targets=pc.index_in(table["label"], pa.array(classes)).to_numpy(),
        predicted=pc.index_in(table["prediction"], pa.array(classes)).to_numpy(),
        scores=np.stack([table[f"score_{name}"].to_numpy() for name in classes], 1),
        weights=weights,
    )


class GroupBootstrap:
    """Scores every set of predictions on the same resamples of groups, so that differences are paired."""

    def __init__(self, groups: IndexArray, seed: int = 0, resamples: int = RESAMPLE_COUNT) -> None:
        rng = np.random.default_rng(seed)
        distinct_groups, unit_groups = np.unique(groups, return_inverse=True)
        # Random unions of independent groups are independent too, so excess groups can be merged.
        self.group_count = min(len(distinct_groups), _MAX_GROUPS)
        self.group_indices = (rng.permutation(len(distinct_groups)) % self.group_count)[unit_groups]
        counts = rng.multinomial(self.group_count, np.full(self.group_count, 1 / self.group_count), resamples)
        self.resample_counts = np.vstack([np.ones(self.group_count), counts])
        # The number of groups that contain each class. Scoring a classifier sets it.
        self.groups_per_class = np.empty(0, np.int64)

    def score_predictions(
        self, predictions: Predictions, positive: int | None = None
    ) -> dict[str, BootstrapSamples]:
        """Returns the bootstrap samples of each metric.

        `recall` is that of the class with index `positive`, or else the macro average. Keys that start
        with `class_` have one column per class.
        """
        with np.errstate(invalid="ignore", divide="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # a resample may lack a class
            if predictions.scores is None:
                return self._score_regression(predictions)
            return self._score_classification(predictions, predictions.scores, positive)

    def compute_interval(self, samples: BootstrapSamples) -> list[float | None]:
        """Returns the 95% percentile interval, widened like a t interval when there are few groups."""
        finite_samples = samples[1:][np.isfinite(samples[1:])]
        if self.group_count < 2 or not len(finite_samples):
            return [None, None]
        tail = _TAIL_PROBABILITY
        if self.group_count < _MIN_GROUPS_WITHOUT_WIDENING:
            from scipy.special import stdtrit

            t_quantile = stdtrit(self.group_count - 1, tail)
            tail = NormalDist().cdf(t_quantile * (self.group_count / (self.group_count - 1)) ** 0.5)
        return np.quantile(finite_samples, [tail, 1 - tail]).tolist()

    def _sum_by_bin(
        self, bins: IndexArray | int, bin_count: int, values: NDArray[Any] | None
    ) -> BootstrapSamples:
        """Sums the units' `values` (None for 1) in each bin. The shape is (1 + resamples, bin_count)."""
        group_sums = np.bincount(self.group_indices * bin_count + bins, values, self.group_count * bin_count)
        return self.resample_counts @ group_sums.reshape(self.group_count, bin_count).astype(np.float64)

    def _compute_mean(self, values: NDArray[Any], weights: NDArray[np.float64] | None) -> BootstrapSamples:
        """Returns the weighted mean of the units' `values` in each resample."""
        weighted_values = values if weights is None else values * weights
        return (self._sum_by_bin(0, 1, weighted_values) / self._sum_by_bin(0, 1, weights))[:, 0]

    def _compute_variance(
        self, values: NDArray[Any], weights: NDArray[np.float64] | None
    ) -> BootstrapSamples:
        """Returns the weighted variance in each resample, or NaN where `values` are constant."""
        mean_squares = self._compute_mean(values**2, weights)
        variances = mean_squares - self._compute_mean(values, weights) ** 2
        return np.where(variances > _MIN_RELATIVE_VARIANCE * mean_squares, variances, np.nan)

    def _score_regression(self, predictions: Predictions) -> dict[str, BootstrapSamples]:
        weights = predictions.weights
        centre = predictions.targets.mean(dtype=np.float64)
        targets = predictions.targets - centre
        predicted = predictions.predicted.astype(np.float64) - centre
        squared_error = self._compute_mean((targets - predicted) ** 2, weights)
        target_variance = self._compute_variance(targets, weights)
        product_of_means = self._compute_mean(targets, weights) * self._compute_mean(predicted, weights)
        covariance = self._compute_mean(targets * predicted, weights) - product_of_means
        return {
            "r2": 1 - squared_error / target_variance,
            "mae": self._compute_mean(abs(targets - predicted), weights),
            "rmse": np.sqrt(squared_error),
            "correlation": covariance / np.sqrt(target_variance * self._compute_variance(predicted, weights)),
        }

    def _score_classification(
        self, predictions: Predictions, scores: NDArray[np.float64], positive_index: int | None
    ) -> dict[str, BootstrapSamples]:
        targets = predictions.targets
        weights = predictions.weights
        class_count = scores.shape[1]
        group_class_pairs = get_unique_values(self.group_indices * class_count + targets)
        self.groups_per_class = np.bincount(group_class_pairs % class_count, minlength=class_count)

        is_correct = targets == predictions.predicted
        actual_counts = self._sum_by_bin(targets, class_count, weights)
        predicted_counts = self._sum_by_bin(predictions.predicted, class_count, weights)
        correct_counts = self._sum_by_bin(
            targets, class_count, is_correct if weights is None else is_correct * weights
        )
        recall = correct_counts / actual_counts
        f1 = 2 * correct_counts / (actual_counts + predicted_counts)

        # Equal scores are ranked by class index.
        target_scores = scores[np.arange(len(targets)), targets, None]
        has_lower_index = np.arange(class_count) < targets[:, None]
        outranks_target = (scores > target_scores) | ((scores == target_scores) & has_lower_index)
        auroc_classes = [1] if class_count == 2 else range(class_count)
        aurocs = [self._compute_auroc(targets == index, scores[:, index], weights) for index in auroc_classes]
        return {
            "accuracy": correct_counts.sum(1) / actual_counts.sum(1),
            "balanced_accuracy": np.nanmean(recall, 1),
            "macro_f1": np.nanmean(f1, 1),
            "recall": np.nanmean(recall, 1) if positive_index is None else recall[:, positive_index],
            "auroc": np.nanmean(aurocs, 0),
            "top3": self._compute_mean(outranks_target.sum(1) < 3, weights),
            "class_precision": correct_counts / predicted_counts,
            "class_recall": recall,
            "class_f1": f1,
        }

    def _compute_auroc(
        self, is_positive: NDArray[np.bool_], scores: NDArray[np.float64], weights: NDArray[np.float64] | None
    ) -> BootstrapSamples:
        """Returns the exact AUROC, shifted for each resample by the change in a binned approximation."""
        if is_positive.all() or not is_positive.any():
            return np.full(len(self.resample_counts), np.nan)
        exact = _compute_exact_auroc(is_positive, scores, weights)
        if len(self.resample_counts) == 1:
            return np.array([exact])

        positive_scores = np.sort(scores[is_positive])
        threshold_indices = np.linspace(0, len(positive_scores) - 1, _ROC_THRESHOLD_COUNT).round().astype(int)
        thresholds = np.unique(positive_scores[threshold_indices])
        # Each threshold has a bin of its own, between the bins of the scores below and above it.
        bin_count = 2 * len(thresholds) + 1
        ranks = np.searchsorted(thresholds, scores)
        bins = 2 * ranks + (thresholds.take(ranks, mode="clip") == scores) + bin_count * is_positive
        negatives, positives = np.split(self._sum_by_bin(bins, 2 * bin_count, weights), 2, axis=1)
        concordant_pairs = (positives * (negatives.cumsum(1) - negatives / 2)).sum(1)
        binned = concordant_pairs / (positives.sum(1) * negatives.sum(1))
        return (binned - binned[0] + exact).clip(0, 1)


def _compute_exact_auroc(
    is_positive: NDArray[np.bool_], scores: NDArray[np.float64], weights: NDArray[np.float64] | None
) -> float:
    """Returns the weighted fraction of positive-negative pairs that are ranked correctly. A tie is half."""

    def sort_scores(mask: NDArray[np.bool_]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        if weights is None:  # sorting values is several times faster than sorting indices
            return np.sort(scores[mask]), np.ones(mask.sum())
        order = np.argsort(scores[mask])
        return scores[mask][order], weights[mask][order]

    positive_scores, positive_weights = sort_scores(is_positive)
    negative_scores, negative_weights = sort_scores(~is_positive)
    cumulative_weights = np.r_[0, negative_weights.cumsum()]
    below = cumulative_weights[np.searchsorted(negative_scores, positive_scores, "left")]
    below_or_equal = cumulative_weights[np.searchsorted(negative_scores, positive_scores, "right")]
    return float(np.average(below + below_or_equal, weights=positive_weights) / (2 * cumulative_weights[-1]))


def to_finite_float(value: Any) -> float | None:
    """Returns None where a metric is undefined, as AUROC is on a single class."""
    return float(value) if np.isfinite(value) else None


def select_overall_metrics(samples: dict[str, BootstrapSamples]) -> dict[str, BootstrapSamples]:
    """Drops the per-class metrics."""
    return {name: values for name, values in samples.items() if values.ndim == 1}


def get_point_estimates(samples: dict[str, BootstrapSamples]) -> dict[str, Any]:
    """Returns each overall metric's value on the original data."""
    return {name: to_finite_float(values[0]) for name, values in select_overall_metrics(samples).items()}


def compute_point_metrics(predictions: Predictions, positive_index: int | None = None) -> dict[str, Any]:
    """Returns the overall metrics without intervals."""
    bootstrap = GroupBootstrap(np.zeros(len(predictions.targets), np.int64), resamples=0)
    return get_point_estimates(bootstrap.score_predictions(predictions, positive_index))


def compute_metric_intervals(
    samples: dict[str, BootstrapSamples], bootstrap: GroupBootstrap, class_index: int | None = None
) -> dict[str, list[float | None]]:
    """Returns each overall metric's interval. Pass `class_index` if `samples` describe one class.

    No resample of a perfect score contains an error, so its lower bound is the Clopper-Pearson bound.
    """
    intervals = {
        name: bootstrap.compute_interval(values) for name, values in select_overall_metrics(samples).items()
    }
    counts = bootstrap.groups_per_class
    if len(counts):
        class_group_count = counts[counts > 0].min() if class_index is None else max(counts[class_index], 1)
        for name, interval in intervals.items():
            if interval[0] is not None and interval[0] > _PERFECT_SCORE:
                trial_count = (
                    bootstrap.group_count if name in ("accuracy", "top3") else int(class_group_count)
                )
                interval[0] = _TAIL_PROBABILITY ** (1 / trial_count)
    return intervals


def summarize_metrics(
    samples: dict[str, BootstrapSamples], bootstrap: GroupBootstrap, class_index: int | None = None
) -> dict[str, Any]:
    """Returns each overall metric by name, and their intervals under the key `intervals`."""
    intervals = compute_metric_intervals(samples, bootstrap, class_index)
    return get_point_estimates(samples) | {"intervals": intervals}
