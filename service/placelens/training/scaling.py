"""Estimates the standardisation of a head's inputs. This module must not import torch."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from placelens.utils.arrays import IndexArray

# In standard deviations. Without clipping, a column that is nearly always zero would identify its few rows.
CLIP_LIMIT = 3.0
COVARIATE_GAIN = 4.0  # multiplies the standardised covariates of a head that standardises its vectors
_MAX_SAMPLE_SIZE = 8_192


class Scaling(NamedTuple):
    """Each column's mean and inverse standard deviation. The field names are keys in stored weights."""

    centre: NDArray[np.float32]
    gain: NDArray[np.float32]

    def scale_values(self, values: NDArray[np.float32], limit: float = np.inf) -> NDArray[np.float32]:
        """Standardises `values` in place, as `model.Scaler` does for tensors, and returns them."""
        values -= self.centre
        values *= self.gain
        if (is_missing := np.isnan(values)).any():
            values[is_missing] = 0
        return values.clip(-limit, limit, out=values)


def estimate_scaling(sample: NDArray[np.float32]) -> Scaling:
    """Returns the scaling of the columns of `sample`, ignoring values that are not finite."""
    is_finite = np.isfinite(sample)
    is_complete = is_finite.all()
    counts = len(sample) if is_complete else is_finite.sum(0).clip(min=1)
    sums = (sample if is_complete else np.where(is_finite, sample, 0)).sum(0, dtype=np.float64)
    centre = (sums / counts).astype(np.float32)
    deviations = sample - centre if is_complete else np.where(is_finite, sample - centre, 0)
    std = np.sqrt(np.einsum("ij,ij->j", deviations, deviations, dtype=np.float64) / counts)
    # A column that was constant in training has untrained weights, so its output must stay zero.
    gain = np.divide(1, std, out=np.zeros_like(std), where=std > 1e-6 * np.abs(centre) + 1e-12)
    return Scaling(centre, gain.astype(np.float32))


def sample_indices(indices: IndexArray, seed: int, max_count: int = _MAX_SAMPLE_SIZE) -> IndexArray:
    """Returns `indices`, or a sorted random sample of `max_count` of them."""
    if len(indices) <= max_count:
        return indices
    return np.sort(np.random.default_rng(seed).choice(indices, max_count, replace=False))
