"""Estimates true class proportions from a classifier's probabilities and its held-out error.

The mean probabilities in a group of photos are a mixture of each true class's mean probabilities, which the
held-out predictions measure. Solving for the mixture gives the proportions, whatever they were in training
(probabilistic adjusted count, Bella et al. 2010; black box shift estimation, Lipton et al. 2018).
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import stdtrit

from placelens.analysis.proportions import Z_SCORE, FloatArray, IndexArray, PhotoGroups, compute_design_effect
from placelens.training.training_rows import HeldOutSample

_UNIFORM_VARIANCE = 1 / 12  # of a proportion about which nothing is known
_PSEUDO_ERROR_COUNT = 0.5  # keeps an interval wide when the held-out rows contain no error


class ClassifierError:
    """The linear map from a photo's features to unbiased indicators of its class, and their variances.

    The features are the probabilities times `compute_row_weights`. The last of the estimated classes is
    "none of the run's classes", to which only abstentions beyond those of the held-out rows contribute.

    `is_other_head` means that the photos were not scored by the heads that scored `sample`.
    """

    def __init__(self, sample: HeldOutSample, min_confidence: float, *, is_other_head: bool = False) -> None:
        self.class_count = class_count = sample.scores.shape[1]
        self._min_confidence = min_confidence
        sample_counts = np.bincount(sample.targets, minlength=class_count)
        # Halfway to equal class frequencies, so that the features also suit other frequencies.
        self.class_weights = (sample_counts + 1.0) ** -0.5
        features = sample.scores * self.compute_row_weights(list(sample.scores.T))[:, None]
        features = features * self.class_weights

        self.class_means = np.eye(class_count)  # (feature, true class)
        for class_index in np.flatnonzero(sample_counts).tolist():
            self.class_means[:, class_index] = features[sample.targets == class_index].mean(0)
        self._inverse = np.linalg.pinv(self.class_means, rcond=1e-7)
        # The held-out rows do not separate the other classes from every mixture of the rest.
        is_identified = np.isclose(np.diag(self._inverse @ self.class_means), 1) & (sample_counts > 1)
        self.is_identified = np.append(is_identified, is_identified.all())

        # By estimated class and true class: the indicator's variance, and that of its held-out mean.
        self.row_variances = np.zeros((class_count + 1, class_count + 1))
        self.mean_variances = np.zeros((class_count + 1, class_count + 1))
        for class_index in range(class_count):
            is_class = sample.targets == class_index
            indicators = self.to_indicators(features[is_class], 1)
            row_variances, mean_variances = _estimate_variances(
                indicators, sample.groups[is_class], class_index
            )
            if min_confidence and len(indicators) > 1:
                # A class that nearly always abstains may have no confident held-out row, which varies most.
                confident = self.to_indicators(np.eye(class_count)[[class_index]], 1)[0]
                pseudo_variances = (
                    _PSEUDO_ERROR_COUNT * (confident - indicators.mean(0)) ** 2 / len(indicators)
                )
                mean_variances += pseudo_variances / len(indicators)
            if is_other_head:
                mean_variances += _estimate_head_variances(indicators, sample.folds[is_class], row_variances)
            self.row_variances[:, class_index] = row_variances
            self.mean_variances[:, class_index] = mean_variances

    def compute_row_weights(self, scores: Sequence[NDArray[Any]]) -> FloatArray:
        """Returns the factor that normalises each row's reweighted `scores`, or 0 for an abstention."""
        totals = np.zeros(len(scores[0]))
        confidence = np.zeros(len(totals), np.float32)
        for class_scores, weight in zip(scores, self.class_weights, strict=True):
            totals += class_scores * weight
            np.maximum(confidence, class_scores, out=confidence)
        return (confidence >= self._min_confidence) / totals

    def to_indicators(self, feature_sums: FloatArray, photo_counts: FloatArray | int) -> FloatArray:
        """Converts sums of features, (groups, classes), to unbiased class counts, (groups, classes + 1)."""
        counts = feature_sums @ self._inverse.T
        return np.column_stack([counts, photo_counts - counts.sum(1)])


def _estimate_variances(indicators: FloatArray, groups: IndexArray, class_index: int) -> FloatArray:
    """Returns the variance of one row of `indicators` and that of their mean, with clustering by `groups`."""
    row_count, column_count = indicators.shape
    pseudo_errors = np.full(column_count, _PSEUDO_ERROR_COUNT / (column_count - 2))
    pseudo_errors[class_index] = _PSEUDO_ERROR_COUNT
    if row_count < 2:
        return np.ones((2, column_count))
    residuals = indicators - indicators.mean(0)
    row_variances = ((residuals**2).sum(0) + pseudo_errors) / (row_count - 1)
    group_indices = np.unique(groups, return_inverse=True)[1]
    group_count = int(group_indices.max()) + 1
    mean_variances = row_variances / row_count * _get_t_inflation(row_count)
    if 1 < group_count < row_count:
        group_sums = csr_array((np.ones(row_count), (group_indices, np.arange(row_count)))) @ residuals
        clustered = (group_sums**2).sum(0) * group_count / (group_count - 1) / row_count**2
        mean_variances = np.maximum(mean_variances, clustered * _get_t_inflation(group_count))
    return np.stack([row_variances, mean_variances])


def _estimate_head_variances(indicators: FloatArray, folds: IndexArray, row_variances: FloatArray) -> Any:
    """Returns the variance of the mean of `indicators` between heads, beyond that of sampling their rows."""
    fold_values, fold_sizes = np.unique(folds, return_counts=True)
    if len(fold_values) < 2:
        return 0
    fold_means = np.array([indicators[folds == fold].mean(0) for fold in fold_values])
    excess = fold_means.var(0, ddof=1) - row_variances * np.mean(1 / fold_sizes)
    return np.maximum(excess, 0) * (1 + 1 / len(fold_values))


def _get_t_inflation(sample_size: int) -> float:
    """Returns the factor on a variance that turns its normal interval into Student's."""
    return float(stdtrit(sample_size - 1, 0.975) / Z_SCORE) ** 2


class ShareEstimator:
    """Estimates class proportions in groups of one set of photos.

    `scores` has each class's probabilities. A photo whose entry in `labels` is a class index counts as that
    class without error, and one with -1 counts by its probabilities.
    """

    def __init__(self, error: ClassifierError, scores: Sequence[NDArray[Any]], labels: IndexArray) -> None:
        self.error = error
        self._scores = scores
        self._labels = labels
        self._row_weights = error.compute_row_weights(scores)

    def estimate_proportions(self, groups: PhotoGroups) -> FloatArray:
        """Returns the proportions and their 95% limits, as shape (3, groups, classes + 1).

        `groups` has the sampling units as its posts. The limits invert a score test, as Wilson's and
        Fieller's do, whose variance adds the sampling of photos, their misclassification, and the sampling
        of the held-out rows.
        """
        error = self.error
        totals = np.maximum(groups.photo_counts, 1)[:, None]
        is_labelled = self._labels >= 0
        label_cells = groups.group_indices[is_labelled] * (error.class_count + 1) + self._labels[is_labelled]
        label_counts = np.bincount(label_cells, minlength=groups.group_count * (error.class_count + 1))
        labelled = label_counts.reshape(groups.group_count, -1) / totals
        unlabelled_fraction = groups.sum_by_group(~is_labelled)[:, None] / totals
        feature_sums, design_effect = self._sum_features(groups)
        unbiased = error.to_indicators(feature_sums / totals, unlabelled_fraction[:, 0])
        # Each class's part of the group's photos that have no label.
        unlabelled = unbiased.clip(0, unlabelled_fraction)
        centre = labelled + unlabelled
        compute_error_variance = self._make_variance_function(
            unlabelled, unlabelled_fraction, design_effect / totals
        )

        def compute_variance(shift: float) -> FloatArray:
            sampling_variance = (centre + shift) * (1 - centre - shift) * design_effect / totals
            return sampling_variance + compute_error_variance(shift)

        low, high = _invert_score_test(centre, compute_variance)
        is_unknown = ~error.is_identified & (unlabelled_fraction > 0)
        low = np.where(is_unknown, np.minimum(low, labelled), low)
        high = np.where(is_unknown, np.maximum(high, labelled + unlabelled_fraction), high)

        # Where the classifier says little, the estimate approaches the mean probability.
        variance = np.where(is_unknown, 1, compute_error_variance(0)) + 1e-12
        mean_scores = [groups.sum_by_group(scores * ~is_labelled) for scores in self._scores]
        prior = np.column_stack([*mean_scores, np.zeros(groups.group_count)]) / totals
        shrinkage = variance / (variance + _UNIFORM_VARIANCE * unlabelled_fraction**2)
        estimate = unbiased + shrinkage * (prior - unbiased)
        estimate = labelled + _project_to_simplex(estimate, variance * (1 - shrinkage), unlabelled_fraction)
        return np.stack([estimate, np.minimum(low, estimate), np.maximum(high, estimate)]).clip(0, 1)

    def compute_posts_per_photo(self, groups: PhotoGroups) -> FloatArray:
        """Returns the approximate number of posts with each class, divided by that of its photos.

        The shape is (groups, classes + 1). It is 1 where every post has one photo.
        """
        ratios = np.ones((groups.group_count, self.error.class_count + 1))
        if groups.has_clusters:
            ratios[:, -1] = groups.post_counts / np.maximum(groups.photo_counts, 1)
            for class_index in range(self.error.class_count):
                features = self._get_features(class_index)
                values = np.where(self._labels < 0, features, self._labels == class_index)
                maxima = np.zeros(len(groups.cluster_groups))
                np.maximum.at(maxima, groups.cluster_indices, values)
                unit_counts = np.bincount(groups.cluster_groups, maxima, groups.group_count)
                ratios[:, class_index] = unit_counts / np.maximum(groups.sum_by_group(values), 1e-12)
        return ratios

    def _get_features(self, class_index: int) -> FloatArray:
        return self._scores[class_index] * self._row_weights * self.error.class_weights[class_index]

    def _sum_features(self, groups: PhotoGroups) -> tuple[FloatArray, FloatArray]:
        """Returns the features' sums over each group's unlabelled photos, and their design effects."""
        class_count = self.error.class_count
        totals = np.maximum(groups.photo_counts, 1)
        mean_post_size = groups.squared_post_sizes / totals
        sums = np.zeros((groups.group_count, class_count))
        design_effect = np.repeat(np.maximum(mean_post_size, 1)[:, None], class_count + 1, 1)
        is_labelled = self._labels >= 0
        for class_index in range(class_count):
            features = self._get_features(class_index)
            sums[:, class_index] = groups.sum_by_group(features * ~is_labelled)
            if groups.has_clusters:
                class_means = self.error.class_means[class_index]
                features[is_labelled] = class_means[self._labels[is_labelled]]
                features -= (groups.sum_by_group(features) / totals)[groups.group_indices]
                cluster_sums = np.bincount(groups.cluster_indices, features)
                clustered_variance: Any = np.bincount(
                    groups.cluster_groups, cluster_sums**2, groups.group_count
                )
                design_effect[:, class_index] = compute_design_effect(
                    clustered_variance=clustered_variance,
                    independent_variance=groups.sum_by_group(features**2),
                    photo_variance=np.ptp(class_means) ** 2 + 1e-12,
                    mean_post_size=mean_post_size,
                )
        return sums, design_effect

    def _make_variance_function(
        self, unlabelled: FloatArray, unlabelled_fraction: FloatArray, row_factor: FloatArray
    ) -> Callable[[float], FloatArray]:
        """Returns the variance due to the classifier, as a function of a shift of each class's proportion.

        The other classes make up the rest, in their estimated ratios. `row_factor` is the inverse of the
        effective number of photos.
        """
        error = self.error
        parts = unlabelled + 1e-6
        rest = parts.sum(1, keepdims=True) - parts
        own_row_variances = np.diag(error.row_variances)
        own_mean_variances = np.diag(error.mean_variances)
        rest_row_variances = parts @ (error.row_variances - np.diag(own_row_variances)).T / rest
        rest_mean_variances = parts**2 @ (error.mean_variances - np.diag(own_mean_variances)).T / rest**2

        def compute_variance(shift: float) -> FloatArray:
            own = unlabelled + shift * unlabelled_fraction
            others = unlabelled_fraction - own
            misclassification = (own * own_row_variances + others * rest_row_variances) * row_factor
            return misclassification + own**2 * own_mean_variances + others**2 * rest_mean_variances

        return compute_variance


def _invert_score_test(
    centre: FloatArray, compute_variance: Callable[[float], FloatArray]
) -> tuple[FloatArray, FloatArray]:
    """Returns the limits of `centre` + d for d² <= z² V(d), where V is the quadratic `compute_variance`."""
    below, middle, above = (Z_SCORE**2 * compute_variance(shift) for shift in (-1, 0, 1))
    quadratic = 1 - ((above + below) / 2 - middle)
    linear = (above - below) / 2
    constant = np.maximum(middle, 1e-13)
    discriminant = linear**2 + 4 * quadratic * constant
    root = np.sqrt(np.maximum(discriminant, 0))
    # On a side without a root, the margin is so large that the limit is clipped.
    lower_margin, upper_margin = (
        2 * constant / np.maximum((root + sign * linear) * (discriminant >= 0), 1e-30) for sign in (1, -1)
    )
    return np.maximum(centre - lower_margin, 0), np.minimum(centre + upper_margin, 1)


def _project_to_simplex(values: FloatArray, variances: FloatArray, totals: FloatArray) -> FloatArray:
    """Returns the non-negative rows that sum to `totals` and are nearest to `values`, given `variances`."""
    scales = variances + 1e-15
    is_active = np.ones(values.shape, bool)
    while True:
        excess = (values * is_active).sum(1, keepdims=True) - totals
        active_scales = scales * is_active
        projected = values * is_active - excess * active_scales / (
            active_scales.sum(1, keepdims=True) + 1e-300
        )
        if (projected >= 0).all():
            return projected
        is_active &= projected >= 0
