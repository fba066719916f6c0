"""Means of groups of rows, with 95% intervals that allow for correlation within clusters of rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import stdtrit

from placelens.geospatial.geodesy import FloatArray
from placelens.utils.arrays import IndexArray, find_connected_components

# The assumed correlation within a cluster. It sets only the small-sample corrections, so the variance is
# consistent whatever the true correlation is. docs/benchmarks/aggregation.md has the coverage.
_WORKING_CORRELATION = 0.2
# The other groups count as at most this many clusters, because their correlation may differ from a group's.
_MAX_POOLED_DEGREES = 50
_MIN_BINARY_DISPERSION = 1e-20  # anything less is the rounding error of 0


class Clusters(NamedTuple):
    """A partition of rows into clusters, each of which lies in one group."""

    row_clusters: IndexArray
    cluster_groups: IndexArray
    group_count: int


class MeanIntervals(NamedTuple):
    """One value for each group. All are NaN without a value, and the limits are NaN with one cluster."""

    mean: FloatArray
    low: FloatArray
    high: FloatArray


def find_clusters(row_groups: IndexArray, group_count: int, key_columns: Sequence[IndexArray]) -> Clusters:
    """Clusters the rows of each group that share a key of any of `key_columns`, directly or transitively.

    A negative key links no rows.
    """
    row_clusters = np.arange(len(row_groups))
    cluster_count = len(row_groups)
    for keys in key_columns:
        keyed_rows = np.flatnonzero(keys >= 0)
        links, distinct_links = pd.factorize(keys[keyed_rows] * group_count + row_groups[keyed_rows])
        representative_rows = np.empty(len(distinct_links), np.int64)
        representative_rows[links] = keyed_rows
        components = find_connected_components(
            cluster_count, row_clusters[keyed_rows], row_clusters[representative_rows[links]]
        )
        row_clusters = components[row_clusters]
        cluster_count = int(components.max(initial=-1)) + 1
    cluster_groups = np.empty(cluster_count, np.int64)
    cluster_groups[row_clusters] = row_groups
    return Clusters(row_clusters, cluster_groups, group_count)


def estimate_means(values: FloatArray, clusters: Clusters) -> MeanIntervals:
    """Returns each group's mean of the finite `values`, one for each row, and its interval.

    If no value is negative, the limits are those of a score test, which allow for skew and stay in range.
    """
    is_finite = np.isfinite(values)
    values = values[is_finite]
    row_clusters = clusters.row_clusters[is_finite]
    sizes = np.bincount(row_clusters, minlength=len(clusters.cluster_groups))
    sums = np.bincount(row_clusters, values, len(sizes)).astype(np.float64, copy=False)
    has_values = sizes > 0
    with np.errstate(divide="ignore", invalid="ignore"):  # groups with fewer than two clusters get NaN
        totals = _ClusterTotals(
            sums[has_values], sizes[has_values], clusters.cluster_groups[has_values], clusters.group_count
        )
        variance, degrees = totals.estimate_variance()
        if len(values) and values.min() >= 0:
            return _compute_score_limits(values, totals, variance, degrees)
    margin = _compute_critical_values(degrees) * np.sqrt(variance)
    return MeanIntervals(totals.mean, totals.mean - margin, totals.mean + margin)


class _ClusterTotals:
    """Each cluster's sum, size and group. The methods return one value for each group, unless they say so."""

    def __init__(self, sums: FloatArray, sizes: IndexArray, groups: IndexArray, group_count: int) -> None:
        self._sums = sums
        self._sizes = sizes
        self._groups = groups
        self._group_count = group_count
        row_counts = self._sum_by_group(sizes)
        self.mean = self._sum_by_group(sums) / row_counts
        self.cluster_counts = np.bincount(groups, minlength=group_count)
        self._weights = sizes / row_counts[groups]
        self._residuals = sums / sizes - self.mean[groups]

    def _sum_by_group(self, terms: FloatArray | IndexArray) -> FloatArray:
        return np.bincount(self._groups, terms, self._group_count).astype(np.float64, copy=False)

    def compute_model_variance(self, correlation: float) -> FloatArray:
        """Returns the mean's variance if a row's is 1, and the rows of a cluster have this `correlation`."""
        return self._sum_by_group(self._weights**2 * (correlation + (1 - correlation) / self._sizes))

    def estimate_variance(self) -> tuple[FloatArray, FloatArray]:
        """Returns the mean's bias-reduced cluster-robust variance, CR2, and its degrees of freedom.

        With clusters of equal size, they give the t interval of the clusters' means.
        """
        cluster_variances = _WORKING_CORRELATION + (1 - _WORKING_CORRELATION) / self._sizes
        model_variance = self.compute_model_variance(_WORKING_CORRELATION)
        # Two residuals have the covariance -shifts[i] - shifts[j], plus cluster_variances[i] if i equals j.
        shifts = self._weights * cluster_variances - model_variance[self._groups] / 2
        factors = self._weights**2 * cluster_variances / (cluster_variances - 2 * shifts)
        variance = self._sum_by_group(factors * self._residuals**2)

        squared_covariance_sum = (
            self._sum_by_group(factors**2 * cluster_variances * (cluster_variances - 4 * shifts))
            + 2 * self._sum_by_group(factors) * self._sum_by_group(factors * shifts**2)
            + 2 * self._sum_by_group(factors * shifts) ** 2
        )
        satterthwaite_degrees = model_variance**2 / squared_covariance_sum
        # With unequal clusters, Satterthwaite's degrees of freedom give intervals that are too wide, and
        # cluster_counts - 1 gives ones that are too narrow. Their geometric mean is used.
        degrees = np.sqrt(satterthwaite_degrees * (self.cluster_counts - 1))
        return variance, np.where(self.cluster_counts > 1, degrees, np.nan)

    def estimate_binary_correlation(self) -> float:
        """Returns the one-way ANOVA estimate of the correlation within clusters, pooled over all groups."""
        within_squares = np.sum(self._sums * (1 - self._sums / self._sizes))
        within_variance = within_squares / max(int(np.sum(self._sizes - 1)), 1)
        between_squares = np.sum(self._sizes * self._residuals**2)
        between_squares -= within_variance * np.maximum(self.cluster_counts - 1, 0).sum()
        between_variance = np.maximum(between_squares / np.sum(self._sizes * (1 - self._weights)), 0)
        return float(np.nan_to_num(between_variance / (between_variance + within_variance), nan=1))


def _compute_critical_values(degrees: FloatArray) -> FloatArray:
    distinct_degrees, indices = np.unique(degrees.round(3), return_inverse=True)  # stdtrit is slow
    return stdtrit(distinct_degrees, 0.975)[indices]


def _compute_score_limits(
    values: FloatArray, totals: _ClusterTotals, variance: FloatArray, degrees: FloatArray
) -> MeanIntervals:
    """Returns limits for a variance that is `dispersion * mean * (1 - curvature * mean)`.

    The curvature is 1 if all `values` are from 0 to 1, which gives Wilson's limits, and otherwise 0.
    """
    curvature = int(values.max() <= 1)
    mean = totals.mean
    dispersion = variance / (mean * (1 - curvature * mean))
    # A group whose values are all at a bound says nothing about the dispersion, so the column's is used.
    column_dispersion = np.nan_to_num(values.var() / (values.mean() * (1 - curvature * values.mean())), nan=1)
    model_dispersion = column_dispersion * totals.compute_model_variance(_WORKING_CORRELATION)
    is_informative = np.isfinite(dispersion) & np.isfinite(degrees)
    if ((values == 0) | (values == 1)).all():
        dispersion, degrees = _moderate_binary_dispersion(totals, dispersion, degrees, is_informative)
        is_informative = dispersion > _MIN_BINARY_DISPERSION
    dispersion = np.where(is_informative, dispersion, model_dispersion)

    shrinkage = _compute_critical_values(degrees) ** 2 * dispersion
    centre = mean + shrinkage / 2
    half_width = np.sqrt(shrinkage * mean * (1 - curvature * mean) + shrinkage**2 / 4)
    low = (centre - half_width) / (1 + curvature * shrinkage)
    high = (centre + half_width) / (1 + curvature * shrinkage)
    return MeanIntervals(mean, low.clip(0, mean), high.clip(mean, 1 if curvature else np.inf))


def _moderate_binary_dispersion(
    totals: _ClusterTotals, dispersion: FloatArray, degrees: FloatArray, is_informative: NDArray[np.bool_]
) -> tuple[FloatArray, FloatArray]:
    """Averages each group's `dispersion` with what the correlation in all groups implies, by their degrees.

    A few clusters of zeros and ones often have equal proportions by chance, and so no variance.
    """
    own_degrees = np.where(is_informative, degrees, 0)
    pooled_degrees = np.minimum(own_degrees.sum() - own_degrees, _MAX_POOLED_DEGREES)
    pooled_dispersion = totals.compute_model_variance(totals.estimate_binary_correlation())
    weighted_sum = own_degrees * np.where(is_informative, dispersion, 0) + pooled_degrees * pooled_dispersion
    return weighted_sum / (own_degrees + pooled_degrees), degrees + pooled_degrees
