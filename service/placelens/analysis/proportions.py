"""Class proportions in groups of photos, with 95% intervals that treat the post as the sampling unit."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import betaincinv, ndtri

IndexArray = NDArray[np.int64]
FloatArray = NDArray[np.float64]

MIN_AUDITED_POSTS = 20
Z_SCORE = ndtri(0.975)


class PhotoGroups:
    """Each photo's post and group (such as one region in one month), both as indices from 0."""

    def __init__(self, post_indices: IndexArray, group_indices: IndexArray, group_count: int) -> None:
        self.post_indices = post_indices
        self.group_indices = group_indices
        self.group_count = group_count
        # For each photo, the number of photos that share its post and its group.
        self.post_sizes = _count_by_post(post_indices, group_indices, group_count)[
            post_indices, group_indices
        ]
        self.photo_counts = np.bincount(group_indices, minlength=group_count)
        self.post_counts = self.sum_by_group(1 / self.post_sizes).round().astype(np.int64)
        # For each group, the sum of its posts' squared sizes.
        self.squared_post_sizes = self.sum_by_group(self.post_sizes)

    @property
    def has_clusters(self) -> bool:
        """Whether any two photos share both their post and their group."""
        return bool(self.post_counts.sum() < len(self.group_indices))

    @cached_property
    def cluster_indices(self) -> IndexArray:
        """For each photo, the index of its pair of post and group."""
        keys = self.post_indices * self.group_count + self.group_indices
        return np.unique(keys, return_inverse=True)[1]

    @cached_property
    def cluster_groups(self) -> IndexArray:
        """The group of each of the pairs that `cluster_indices` numbers."""
        groups = np.zeros(self.post_counts.sum(), np.int64)
        groups[self.cluster_indices] = self.group_indices
        return groups

    def sum_by_group(self, values: NDArray[Any]) -> Any:
        """Sums `values`, one per photo, within each group."""
        return np.bincount(self.group_indices, values, self.group_count)


class ClassProportions:
    """Counts and proportions of classes, as arrays of shape (groups, classes).

    `photo_indices` and `class_indices` are parallel arrays that pair each photo with each of its classes.
    """

    def __init__(
        self, groups: PhotoGroups, photo_indices: IndexArray, class_indices: IndexArray, class_count: int
    ) -> None:
        self.groups = groups
        self.shape = (groups.group_count, class_count)
        cell_count = groups.group_count * class_count
        cell_indices = groups.group_indices[photo_indices] * class_count + class_indices
        post_indices = groups.post_indices[photo_indices]
        post_sizes = groups.post_sizes[photo_indices]
        self._counts_by_post = _count_by_post(
            post_indices, cell_indices, cell_count, post_count=int(groups.post_indices.max()) + 1
        )
        # For each pair, the number of photos that share its post, group and class.
        class_sizes = self._counts_by_post[post_indices, cell_indices] if len(cell_indices) else np.ones(0)

        def sum_by_cell(values: NDArray[Any] | None) -> Any:
            return np.bincount(cell_indices, values, cell_count).reshape(self.shape)

        self.counts = sum_by_cell(None)
        self.post_counts = sum_by_cell(1 / class_sizes).round().astype(np.int64)
        single_class_post_counts = sum_by_cell((class_sizes == post_sizes) / class_sizes).round()
        # Posts with a photo that is not of the class.
        self.complement_post_counts = groups.post_counts[:, None] - single_class_post_counts
        self.totals = np.maximum(groups.photo_counts, 1)[:, None]
        self.proportion = self.counts / self.totals
        # The sum over posts of (photos of the class - proportion * photos) squared, expanded.
        self._squared_residuals = (
            sum_by_cell(class_sizes)
            - 2 * self.proportion * sum_by_cell(post_sizes)
            + self.proportion**2 * groups.squared_post_sizes[:, None]
        )

    def compute_intervals(self) -> tuple[FloatArray, FloatArray]:
        """Returns the lower and upper Wilson limits, at a sample size adjusted for clustering by post."""
        design_effect = compute_design_effect(
            clustered_variance=self._squared_residuals,
            independent_variance=self.counts * (1 - self.proportion),
            photo_variance=1,
            mean_post_size=self.groups.squared_post_sizes[:, None] / self.totals,
        )
        shrinkage = Z_SCORE**2 * design_effect / self.totals
        centre = self.proportion + shrinkage / 2
        half_width = np.sqrt(shrinkage * self.proportion * (1 - self.proportion) + shrinkage**2 / 4)
        low = (centre - half_width) / (1 + shrinkage)
        high = (centre + half_width) / (1 + shrinkage)
        return low.clip(0, self.proportion), high.clip(self.proportion, 1)

    def estimate_corrected(
        self, audited_indices: IndexArray, predicted_classes: IndexArray, true_classes: IndexArray
    ) -> FloatArray:
        """Estimates the true proportions and their lower and upper limits, as shape (3, groups, classes).

        `audited_indices` are photos sampled at random, singly or by whole posts. `predicted_classes` and
        `true_classes` are parallel to it. Groups with fewer than `MIN_AUDITED_POSTS` audited posts get NaN.

        The estimate is p a + (1 - p) b, where p is the proportion predicted as the class, and a and b are
        the class's true rates among audited photos that were and were not predicted as it. For a binary
        prediction, that is prediction-powered inference with its optimal weight (PPI++, Angelopoulos et al.
        2023). Its usual normal interval collapses when the audit contains few errors, as it will for a rare
        class. So p, a and b each get Jeffreys limits, and these are combined (MOVER, Zou et al. 2009).
        """
        result = np.full((3, *self.shape), np.nan)
        post_indices = self.groups.post_indices[audited_indices]
        group_indices = self.groups.group_indices[audited_indices]
        sample = PhotoGroups(post_indices, group_indices, self.groups.group_count)
        is_estimable = sample.post_counts >= MIN_AUDITED_POSTS
        if not is_estimable.any():
            return result
        cluster_indices = sample.cluster_indices
        totals = self.totals[:, 0]
        sample_sizes = np.maximum(sample.photo_counts, 1)
        mean_post_size = sample.squared_post_sizes / sample_sizes
        for class_index in range(self.shape[1]):
            p = self.proportion[:, class_index]
            is_predicted = predicted_classes == class_index
            is_true = true_classes == class_index
            strata = (is_predicted, ~is_predicted)
            stratum_sizes = np.stack([sample.sum_by_group(stratum) for stratum in strata])
            true_counts = np.stack([sample.sum_by_group(stratum & is_true) for stratum in strata])
            # A stratum with no audited photo takes the predictions as correct, with limits of 0 and 1.
            rates = np.where(stratum_sizes > 0, true_counts / np.maximum(stratum_sizes, 1), [[1], [0]])
            a, b = rates
            weights = np.stack([p, 1 - p]) / np.maximum(stratum_sizes, 1)

            # The error that each audited photo, and each post's predictions, contribute to the estimate.
            stratum_indices = (~is_predicted).astype(np.int64)
            error = weights[stratum_indices, group_indices] * (
                is_true - rates[stratum_indices, group_indices]
            )
            predicted_counts = self._counts_by_post[post_indices, group_indices * self.shape[1] + class_index]
            residuals = predicted_counts - p[group_indices] * self.groups.post_sizes[audited_indices]
            slope = (a - b) / totals
            independent_variance = slope**2 * totals * p * (1 - p) + sample.sum_by_group(error**2)
            clustered_variance = (
                slope**2 * self._squared_residuals[:, class_index]
                + 2 * slope * sample.sum_by_group(error * residuals)
                + sample.sum_by_group(error * np.bincount(cluster_indices, error)[cluster_indices])
            )
            design_effect = compute_design_effect(
                clustered_variance, independent_variance, sample_sizes**-2.0, mean_post_size
            )

            result[:, is_estimable, class_index] = _combine_intervals(
                estimate=(p * a + (1 - p) * b)[is_estimable],
                rates=np.vstack([p, rates])[:, is_estimable],
                sample_sizes=(np.vstack([totals, stratum_sizes]) / design_effect)[:, is_estimable],
                gradient=np.stack([a - b, p, 1 - p])[:, is_estimable],
            )
        return result


def _count_by_post(
    post_indices: IndexArray, keys: IndexArray, key_count: int, post_count: int | None = None
) -> csr_array:
    """Counts the occurrences of each (post, key) pair, as a sparse matrix of shape (posts, keys)."""
    if post_count is None:
        post_count = int(post_indices.max(initial=0)) + 1
    return csr_array((np.ones(len(post_indices), np.int32), (post_indices, keys)), (post_count, key_count))


def compute_design_effect(
    clustered_variance: FloatArray,
    independent_variance: FloatArray,
    photo_variance: FloatArray | float,
    mean_post_size: FloatArray,
) -> FloatArray:
    """Returns the variance with posts as the sampling unit, divided by that with photos as the unit.

    A rare class may have too few posts to estimate the ratio. So half of a pseudo-post is added, whose photos
    all have one class. Sampled independently, each of those photos would add `photo_variance`.
    """
    prior = photo_variance * np.maximum(mean_post_size, 1) / 2
    return np.maximum((clustered_variance + prior * mean_post_size) / (independent_variance + prior), 1)


def _combine_intervals(
    estimate: FloatArray, rates: FloatArray, sample_sizes: FloatArray, gradient: FloatArray
) -> FloatArray:
    """Stacks `estimate` and its MOVER limits. `gradient` is its derivative with respect to `rates`."""
    successes = rates * sample_sizes
    failures = (1 - rates) * sample_sizes
    low = np.where(successes > 0, betaincinv(successes + 0.5, failures + 0.5, 0.025), 0)
    high = np.where(failures > 0, betaincinv(successes + 0.5, failures + 0.5, 0.975), 1)
    shifts = gradient * (np.stack([low, high]) - rates)
    lower_margin = np.sqrt((shifts.min(0) ** 2).sum(0))
    upper_margin = np.sqrt((shifts.max(0) ** 2).sum(0))
    return np.stack([estimate, estimate - lower_margin, estimate + upper_margin]).clip(0, 1)
