"""Applies a stored head with NumPy, as `model.Head` does with torch, whose import takes seconds."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from placelens.retrieval.kernels import to_float32
from placelens.training.examples import Examples, append_differences
from placelens.training.fold_heads import HeadWeights
from placelens.training.scaling import CLIP_LIMIT, COVARIATE_GAIN, Scaling
from placelens.utils.arrays import IndexArray, get_unique_values

FloatArray = NDArray[np.float32]

CHUNK_ROWS = 512  # keeps the intermediate values in the CPU cache
_UPSTREAM_PREFIX = "earlier."


class ScoredUnits(NamedTuple):
    """A model's outputs for some units."""

    units: IndexArray
    outputs: NDArray[Any]  # (units, outputs): logits, or values in regression
    attention: FloatArray | None  # each row's weight in its bag, with gated pooling


def load_features(examples: Examples, rows: IndexArray) -> FloatArray:
    """Returns a head's input for `rows`, of shape (rows, feature_dim)."""
    parts = [to_float32(source.take_vectors(rows)) for source in examples.sources]
    if len(parts) == 1:
        return parts[0]
    return np.hstack([np.empty((len(rows), 0), np.float32), *append_differences(parts, examples.difference)])


class FittedHead:
    """A head's weights. See `model.Head` for their meaning and their shapes."""

    def __init__(self, weights: HeadWeights) -> None:
        self.config = config = weights.config
        self._state = state = {name: np.asarray(values) for name, values in weights.state.items()}
        self.preference = state["preference"]
        self._clip_limit = CLIP_LIMIT if config.standardise else np.inf
        self._upstream = None
        if config.upstream is not None:
            upstream_state = {
                name.removeprefix(_UPSTREAM_PREFIX): values
                for name, values in state.items()
                if name.startswith(_UPSTREAM_PREFIX)
            }
            self._upstream = FittedHead(HeadWeights(config.upstream, upstream_state))

    def score_units(self, examples: Examples, units: IndexArray) -> Iterator[ScoredUnits]:
        """Yields the calibrated outputs for `units` in chunks. The vectors should be in memory."""
        for chunk in examples.iter_unit_batches(units, CHUNK_ROWS):
            features = load_features(examples, examples.get_row_indices(chunk))
            sizes = examples.get_unit_sizes(chunk)
            yield ScoredUnits(chunk, *self.compute_outputs(features, sizes, examples.covariates[chunk]))

    def compute_outputs(
        self, features: FloatArray, sizes: IndexArray, covariates: FloatArray
    ) -> tuple[NDArray[np.float64], FloatArray | None]:
        """Returns what `Head.forward` does. It overwrites `features` and `covariates`."""
        config = self.config
        state = self._state
        rows = self._scale_rows(features)
        attention = None
        if config.pool == "gated":
            pooled, attention = self._pool_with_attention(rows, sizes)
        else:
            pooled = self._compute_bag_statistics(rows, sizes)
        hidden = self._apply_hidden_layer(pooled) if config.hidden_dim else pooled
        member_outputs = hidden @ state["output_weight"] + state["output_bias"]
        if config.covariate_count:
            gain = COVARIATE_GAIN if config.standardise else 1.0
            scaled_covariates = self._get_scaling("covariate_scaler").scale_values(covariates) * gain
            member_outputs += scaled_covariates @ state["covariate_weight"]
        outputs = member_outputs.mean(0)
        if config.is_blended:
            statistics = pooled if attention is None else self._compute_bag_statistics(rows, sizes)
            outputs += statistics @ state["linear_weight"]
        return outputs.astype(np.float64) * state["slope"] + state["offset"], attention

    def _get_scaling(self, name: str) -> Scaling:
        return Scaling(*(self._state[f"{name}.{field}"] for field in Scaling._fields))

    def _scale_rows(self, features: FloatArray) -> FloatArray:
        if self._upstream is not None:
            features = self._upstream._apply_hidden_layer(self._upstream._scale_rows(features))[0]
        return self._get_scaling("row_scaler").scale_values(features, self._clip_limit)

    def _apply_hidden_layer(self, pooled: FloatArray) -> FloatArray:
        hidden: FloatArray = pooled @ self._state["hidden_weight"]
        hidden += self._state["hidden_bias"]
        return np.maximum(hidden, 0, out=hidden)

    def _compute_bag_statistics(self, rows: FloatArray, sizes: IndexArray) -> FloatArray:
        """Returns each bag's standardised mean, its maximum or both. Without bags it returns `rows`."""
        if self.config.pool == "none":
            return rows
        modes = self.config.pooling_modes
        statistics = np.empty((len(sizes), len(modes) * rows.shape[1]), np.float32)
        for bags, (bag_rows,) in _group_bags_by_size(sizes, [rows]):
            statistics[bags] = np.hstack([getattr(bag_rows, mode)(1) for mode in modes])
        return self._get_scaling("bag_scaler").scale_values(statistics, self._clip_limit)

    def _pool_with_attention(self, rows: FloatArray, sizes: IndexArray) -> tuple[FloatArray, FloatArray]:
        """Returns the weighted sums, (members, bags, feature_dim), and each row's mean weight."""
        chunks = np.split(rows, range(2 * CHUNK_ROWS, len(rows), 2 * CHUNK_ROWS))
        logits = np.concatenate([self._compute_attention_logits(chunk) for chunk in chunks])
        starts = np.cumsum(sizes) - sizes
        weights = np.exp(logits - np.maximum.reduceat(logits, starts).repeat(sizes, 0))
        weights /= np.add.reduceat(weights, starts, dtype=np.float64).repeat(sizes, 0)
        pooled = np.empty((weights.shape[1], len(sizes), rows.shape[1]), np.float32)
        for bags, (bag_weights, bag_rows) in _group_bags_by_size(sizes, [weights, rows]):
            pooled[:, bags] = (bag_weights.swapaxes(1, 2) @ bag_rows).swapaxes(0, 1)
        return pooled, weights.mean(1)

    def _compute_attention_logits(self, rows: FloatArray) -> FloatArray:
        """Returns w . (tanh(V h) * sigmoid(U h)), of shape (rows, members)."""
        gated = np.tanh(rows @ self._state["attention.v"])
        gated *= np.tanh(rows @ self._state["attention.u"] / 2) + 1  # twice the sigmoid, without overflow
        member_weights = self._state["attention.w"] / 2
        logits: FloatArray = np.vecdot(gated.reshape(len(rows), *member_weights.shape), member_weights)
        return logits


def _group_bags_by_size(
    sizes: IndexArray, matrices: Sequence[FloatArray]
) -> Iterator[tuple[IndexArray, list[FloatArray]]]:
    """Yields the bags of each size, and their rows of each of `matrices` as (bags, size, columns).

    This is several times faster than `reduceat` over the rows of a wide matrix.
    """
    starts = np.cumsum(sizes) - sizes
    for size in get_unique_values(sizes):
        bags = np.flatnonzero(sizes == size)
        rows = np.s_[None, starts[bags[0]] : starts[bags[0]] + size]  # a view, since one bag can be large
        indices = rows if len(bags) == 1 else starts[bags, None] + np.arange(size)
        yield bags, [matrix[indices] for matrix in matrices]
