"""Encodes what is known about a unit besides its photos: captions, location, dates, size and covariates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from placelens.training.examples import Examples
from placelens.training.features import build_date_features
from placelens.training.task import Dataset
from placelens.utils.arrays import IndexArray

CAPTIONS = "captions"
COVARIATES = "covariates"

_CAPTION_COMPONENT_COUNT = 12
_MAX_LINEAR_INDICATORS = 256
_MAX_NONLINEAR_INDICATORS = 16


@dataclass(frozen=True)
class Source:
    """One kind of information, encoded for each family of models. Each array has one row per unit."""

    linear_features: NDArray[np.float32]
    tree_columns: NDArray[Any]
    points: NDArray[np.float64] | None  # for kernels and neighbours, which use Euclidean distances


def build_sources(
    dataset: Dataset, caption_sources: Sequence[int], positions: NDArray[np.float64] | None, units: IndexArray
) -> dict[str, Source]:
    """Returns, by name, each source that varies among `units`. `positions` has every unit of `dataset`."""
    examples = dataset.examples
    dates = build_date_features(dataset.rows, examples.offsets)
    sources = {
        CAPTIONS: _encode_captions(examples, caption_sources, units) if caption_sources else None,
        COVARIATES: _encode_columns(examples.covariates[units]),
        "location": None if positions is None else _encode_positions(positions[units]),
        "dates": None if dates is None else _encode_columns(dates[units]),
        "bag_size": _encode_columns(examples.get_unit_sizes(units)[:, None]),
    }
    return {name: source for name, source in sources.items() if source is not None}


def _centre_columns(values: NDArray[Any]) -> NDArray[np.float64]:
    """Subtracts each column's mean, which also replaces its NaN."""
    is_present = ~np.isnan(values)
    means = np.nansum(values, 0, dtype=np.float64) / is_present.sum(0).clip(1)
    return np.where(is_present, values - means, 0)


def _standardise_columns(values: NDArray[Any]) -> NDArray[np.float64]:
    centred = _centre_columns(values)
    return centred / centred.std(0).clip(1e-9)


def _compute_normal_scores(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Maps the ranks of `values` to normal quantiles, which removes skew and outliers."""
    from scipy.special import ndtri

    _, value_indices, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ndtri((counts.cumsum() - counts / 2) / len(values))[value_indices]


def _encode_columns(values: NDArray[Any]) -> Source | None:
    """Encodes numeric and indicator columns. Returns None if none varies."""
    is_indicator = ((values == 0) | (values == 1)).all(0)
    numbers = _centre_columns(values[:, ~is_indicator])
    numbers = numbers[:, np.ptp(numbers, 0) > 1e-9]
    normal_scores = np.empty_like(numbers)
    for index, column in enumerate(numbers.T):
        normal_scores[:, index] = _compute_normal_scores(column)
    frequencies = values.mean(0, dtype=np.float64)
    variances = np.where(is_indicator, frequencies * (1 - frequencies), 0)
    indicator_count = min(np.count_nonzero(variances), _MAX_LINEAR_INDICATORS)
    indicators = _centre_columns(values[:, np.argsort(-variances, kind="stable")[:indicator_count]])
    if not numbers.size and not indicators.size:
        return None
    linear_features = [_standardise_columns(numbers), normal_scores, indicators]
    points = np.hstack([normal_scores, indicators[:, :_MAX_NONLINEAR_INDICATORS]])
    return Source(np.hstack(linear_features).astype(np.float32), tree_columns=points, points=points)


def _encode_positions(positions: NDArray[np.float64]) -> Source | None:
    """Encodes Cartesian `positions`, which are NaN where unknown. Returns None if they are all equal."""
    points = _centre_columns(positions)
    is_unknown = np.isnan(positions[:, :1])
    if np.ptp(points, 0).max() < 1e-3 and is_unknown.all() == is_unknown.any():
        return None
    # Districts and street grids tend to follow parallels and meridians, so trees split along those.
    filled = np.nan_to_num(positions)
    angles = [filled[:, 2], np.arctan2(filled[:, 1], filled[:, 0])]
    axes = np.linalg.eigh(points.T @ points)[1]
    linear_features = np.hstack([_standardise_columns(points @ axes), is_unknown])
    return Source(linear_features.astype(np.float32), tree_columns=np.column_stack(angles), points=points)


def _encode_captions(examples: Examples, caption_sources: Sequence[int], units: IndexArray) -> Source:
    """Encodes each unit's mean text vector. Trees get its principal components."""
    batches = []
    for batch in examples.iter_unit_batches(units):
        rows = examples.get_row_indices(batch)
        vectors = np.hstack([examples.sources[index].take_vectors(rows) for index in caption_sources])
        sizes = examples.get_unit_sizes(batch)
        starts = sizes.cumsum() - sizes
        sums = np.add.reduceat(np.nan_to_num(vectors), starts, dtype=np.float32)
        with np.errstate(invalid="ignore"):
            batches.append(sums / np.add.reduceat(~np.isnan(vectors), starts, dtype=np.float32))
    means = np.concatenate(batches)
    features = (_standardise_columns(means) / means.shape[1] ** 0.5).astype(np.float32)
    components = np.linalg.eigh(features.T @ features)[1][:, -_CAPTION_COMPONENT_COUNT:]
    tree_columns = np.column_stack([features @ components, np.isnan(means[:, 0])])
    return Source(features, tree_columns=tree_columns, points=None)
