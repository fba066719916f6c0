"""Simulates groups of clustered rows with a known mean, and measures the coverage of their intervals."""

import numpy as np
from scipy.integrate import quad
from scipy.special import expit
from scipy.stats import norm, poisson

from placelens.analysis.clustered_means import estimate_means, find_clusters

_COUNT_THRESHOLDS = norm.ppf(poisson.cdf(np.arange(15), 1))
# Each maps a generator and the shape (groups, clusters) to the clusters' sizes.
SIZE_DESIGNS = {
    "equal": lambda rng, shape: np.full(shape, 4),
    "uniform": lambda rng, shape: rng.integers(1, 21, shape),
    "lognormal": lambda rng, shape: np.ceil(rng.lognormal(1.5, 1, shape)).astype(int),
    "dominant": lambda rng, shape: np.where(np.arange(shape[1]), np.full(shape, 4), 4 * (shape[1] - 1)),
}
# Each maps a standard normal variable to a row's value, and has that value's mean.
DISTRIBUTIONS = {
    "normal": (lambda latent: latent, 0.0),
    "positive": (lambda latent: 10 + latent, 10.0),
    "fraction": (lambda latent: expit(latent - 1.5), quad(lambda z: expit(z - 1.5) * norm.pdf(z), -9, 9)[0]),
    "binary": (lambda latent: (latent < norm.ppf(0.3)).astype(float), 0.3),
    "rare": (lambda latent: (latent < norm.ppf(0.05)).astype(float), 0.05),
    "count": (lambda latent: np.searchsorted(_COUNT_THRESHOLDS, latent).astype(float), 1.0),
    "lognormal": (np.exp, np.exp(0.5)),
}


def measure_coverage(distribution, size_design, cluster_count, correlation, group_count, *, clustered=True):
    """Returns the fraction of `group_count` groups whose interval has the true mean."""
    rng = np.random.default_rng(cluster_count)
    sizes = SIZE_DESIGNS[size_design](rng, (group_count, cluster_count)).ravel()
    row_clusters = np.repeat(np.arange(len(sizes)), sizes)
    latent = np.sqrt(correlation) * rng.normal(size=len(sizes))[row_clusters]
    latent += np.sqrt(1 - correlation) * rng.normal(size=len(row_clusters))
    transform, true_mean = DISTRIBUTIONS[distribution]
    clusters = find_clusters(row_clusters // cluster_count, group_count, [row_clusters] if clustered else [])
    _, low, high = estimate_means(transform(latent), clusters)
    return np.mean((low <= true_mean) & (true_mean <= high))
