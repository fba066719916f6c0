"""Synthetic maps in which labels and false positives are clustered, with or without spillover."""

from dataclasses import dataclass

import numpy as np
import shapely
from scipy import stats
from scipy.spatial.distance import cdist

from placelens.analysis.spillover import is_adjacent, run_spillover_test


@dataclass(frozen=True)
class SpilloverSimulation:
    region_count: int = 300
    correlation_length: float = 2.0  # in mean region widths
    false_positive_rate: float = 0.2
    spillover: float = 0.0  # added to the latent error of a bordering region, in standard deviations
    is_uniform: bool = True  # otherwise regions are smaller near the centre, as a city's tracts are

    def generate_regions(self, rng):
        """Returns Voronoi polygons about 0.01 degrees wide, and their seeds."""
        points = rng.uniform(-1, 1, (self.region_count, 2))
        if not self.is_uniform:
            points *= np.abs(points).max(1, keepdims=True)
        points *= np.sqrt(self.region_count) / 200
        cells = shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(points), ordered=True))
        return shapely.intersection(cells, shapely.multipoints(points).envelope), points


def measure_rejection_rate(simulation, map_count, seed=0):
    """Returns the fractions of maps with p <= 0.05 in the spillover test, and in Fisher's exact test."""
    rng = np.random.default_rng(seed)
    shapes, points = simulation.generate_regions(rng)
    distances = cdist(points, points) * 100 / max(simulation.correlation_length, 1e-6)
    factor = np.linalg.cholesky(np.exp(-(distances**1.5)) + 1e-6 * np.eye(len(points)))
    p_values = []
    for _ in range(map_count):
        label_field, error_field = rng.normal(size=(2, len(points))) @ factor.T
        is_positive = label_field > np.quantile(label_field, 0.8)
        is_bordering = is_adjacent(shapes[~is_positive], shapes[is_positive])
        errors = error_field[~is_positive] + simulation.spillover * is_bordering
        is_false_positive = errors > np.quantile(errors, 1 - simulation.false_positive_rate)
        test = run_spillover_test(
            is_false_positive, is_bordering, points[~is_positive], np.zeros(len(errors)), 0
        )
        table = stats.contingency.crosstab(is_false_positive, is_bordering).count
        p_values.append([test.p_value, stats.fisher_exact(table, "greater").pvalue])
    return np.mean(np.array(p_values) <= 0.05, 0)
