"""The head: standardises rows, pools them by bag, adds covariates and predicts.

Bags are packed, not padded: `rows` has the shape (rows, feature_dim) with each bag's rows adjacent, and
`sizes` has each bag's row count. Every weight has an axis of ensemble members, which share only the batch.

The attribute names of parameters, buffers and submodules are keys in stored safetensors files.
`fitted_head.FittedHead` computes the same outputs without torch.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, linear

from placelens.training.fold_heads import deserialize_run_weights
from placelens.training.run_record import HeadConfig, RunRecord
from placelens.training.scaling import CLIP_LIMIT, COVARIATE_GAIN, estimate_scaling

DropoutFunction = Callable[[Tensor], Tensor]
_ATTENTION_CHUNK_ROWS = 4_096  # keeps the attention layer's activations in the CPU cache for any bag size


def skip_dropout(values: Tensor) -> Tensor:
    """The `DropoutFunction` for evaluation: returns `values` unchanged."""
    return values


def _create_uniform_parameter(*size: int, fan_in: int, generator: torch.Generator) -> nn.Parameter:
    return nn.Parameter((torch.rand(size, generator=generator) * 2 - 1) / max(fan_in, 1) ** 0.5)


def _apply_member_weights(values: Tensor, weight: Tensor) -> Tensor:
    """Multiplies `values`, ([members,] units, inputs), by `weight`, (members, inputs, outputs)."""
    if len(weight) == 1:  # a batched product with a batch of one would use a single core
        return (values.flatten(0, -2) @ weight.squeeze(0)).unsqueeze(0)
    return torch.einsum("ui,mio->muo", values, weight) if values.ndim == 2 else values @ weight


def _reduce_bags(rows: Tensor, sizes: Tensor, mode: str) -> Tensor:
    """Returns each bag's "mean" or "max", as `mode` says."""
    if mode == "mean":
        indices = torch.arange(len(rows), device=rows.device)
        return embedding_bag(indices, rows, sizes.cumsum(0) - sizes, mode="mean")
    row_bags = torch.repeat_interleave(sizes, output_size=len(rows))[:, None].expand_as(rows)
    return rows.new_full((len(sizes), rows.shape[1]), -torch.inf).scatter_reduce(0, row_bags, rows, "amax")


class Scaler(nn.Module):
    """Standardises columns, imputes NaN with the mean, and clips at `limit` standard deviations."""

    centre: Tensor
    gain: Tensor
    cuts_gradient = True  # whether clipped values get a zero gradient

    def __init__(self, feature_dim: int, limit: float) -> None:
        super().__init__()
        self.limit = limit
        self.register_buffer("centre", torch.zeros(feature_dim))
        self.register_buffer("gain", torch.ones(feature_dim))

    def fit(self, sample: Tensor) -> None:
        """Estimates each column's mean and standard deviation from the rows of `sample`."""
        self.centre, self.gain = map(torch.from_numpy, estimate_scaling(sample.numpy()))

    def forward(self, values: Tensor) -> Tensor:
        scaled = (values - self.centre).mul_(self.gain).nan_to_num_(0.0)
        # Clamping a detached view changes the values in place without changing their gradient.
        (scaled if self.cuts_gradient else scaled.detach()).clamp_(-self.limit, self.limit)
        return scaled


class GatedAttention(nn.Module):
    """Ilse et al. 2018, equation 9: a = softmax over the bag of w . (tanh(V h) * sigmoid(U h))."""

    def __init__(
        self, feature_dim: int, attention_dim: int, member_count: int, generator: torch.Generator
    ) -> None:
        super().__init__()
        # The members' V matrices are concatenated, so that one product serves all of them. So are their U.
        shape = (feature_dim, member_count * attention_dim)
        self.v = _create_uniform_parameter(*shape, fan_in=feature_dim, generator=generator)
        self.u = _create_uniform_parameter(*shape, fan_in=feature_dim, generator=generator)
        self.w = nn.Parameter(torch.zeros(member_count, attention_dim))  # zeros start it as mean pooling

    def forward(self, rows: Tensor, sizes: Tensor) -> Tensor:
        """Returns weights of shape (rows, members) that sum to 1 in each bag."""
        scores = torch.cat([self._compute_scores(chunk) for chunk in rows.split(_ATTENTION_CHUNK_ROWS)])
        row_bags = torch.repeat_interleave(sizes, output_size=len(rows))
        max_scores = torch.segment_reduce(scores.detach(), "max", lengths=sizes, unsafe=True)
        exponentials = (scores - max_scores[row_bags]).exp()
        totals = torch.segment_reduce(exponentials, "sum", lengths=sizes, unsafe=True)
        return exponentials / totals.index_select(0, row_bags)

    def _compute_scores(self, rows: Tensor) -> Tensor:
        """Returns the attention logits, of shape (rows, members)."""
        # One product for both matrices, in the layout whose gradient is fastest on a CPU.
        projections, gates = linear(rows, torch.cat([self.v.T, self.u.T])).chunk(2, 1)
        gated = projections.contiguous().tanh() * gates.sigmoid()
        return gated @ torch.block_diag(*self.w).T


class Head(nn.Module):
    """An ensemble of small models on top of encoder vectors, with calibrated outputs."""

    # Calibration: the mean of the members' outputs, times `slope`, plus `offset`.
    slope: Tensor
    offset: Tensor
    # The decision rule: it is added to the calibrated logits to select the class. Zeros select the most
    # probable class.
    preference: Tensor
    # In a blended head, the weights of the linear model that is added to the members' mean.
    linear_weight: Tensor

    def __init__(self, config: HeadConfig, seed: int = 0) -> None:
        super().__init__()
        generator = torch.Generator().manual_seed(seed)
        self.config = config
        self.earlier = None if config.upstream is None else Head(config.upstream)  # the upstream head
        input_dim = config.feature_dim if config.upstream is None else config.upstream.hidden_dim
        member_count = config.member_count
        output_count = config.output_count

        clip_limit = CLIP_LIMIT if config.standardise else torch.inf
        self.row_scaler = Scaler(input_dim, clip_limit)
        self.pooling_modes = config.pooling_modes
        pooled_dim = input_dim * len(self.pooling_modes)
        self.bag_scaler = Scaler(pooled_dim, clip_limit)
        self.covariate_gain = COVARIATE_GAIN if config.standardise else 1.0
        self.covariate_scaler = Scaler(config.covariate_count, limit=torch.inf)
        self.attention = (
            GatedAttention(input_dim, config.attention_dim, member_count, generator)
            if config.pool == "gated"
            else None
        )
        if config.hidden_dim:
            self.hidden_weight = _create_uniform_parameter(
                member_count, input_dim, config.hidden_dim, fan_in=input_dim, generator=generator
            )
            self.hidden_bias = nn.Parameter(torch.zeros(member_count, 1, config.hidden_dim))
        self.output_weight = nn.Parameter(
            torch.zeros(member_count, config.hidden_dim or input_dim, output_count)
        )
        self.output_bias = nn.Parameter(torch.zeros(member_count, 1, output_count))
        self.covariate_weight = nn.Parameter(torch.zeros(member_count, config.covariate_count, output_count))
        self.register_buffer("slope", torch.ones((), dtype=torch.float64))
        self.register_buffer("offset", torch.zeros(output_count, dtype=torch.float64))
        self.register_buffer("preference", torch.zeros(output_count, dtype=torch.float64))
        if config.is_blended:
            self.register_buffer("linear_weight", torch.zeros(pooled_dim, output_count))

    def compute_row_features(self, vectors: Tensor) -> Tensor:
        """Returns the input of `row_scaler`: `vectors`, or the upstream head's hidden activations."""
        if self.earlier is None:
            return vectors
        return self.earlier.apply_hidden_layer(self.earlier.scale_rows(vectors))[0]

    def scale_rows(self, vectors: Tensor) -> Tensor:
        """Returns the standardised row features."""
        return self.row_scaler(self.compute_row_features(vectors))

    def compute_bag_statistics(self, rows: Tensor, sizes: Tensor) -> Tensor:
        """Returns each bag's mean, its maximum or both concatenated. Without bags it returns `rows`."""
        if self.config.pool == "none":
            return rows
        return torch.cat([_reduce_bags(rows, sizes, mode) for mode in self.pooling_modes], 1)

    def scale_bags(self, statistics: Tensor) -> Tensor:
        """Standardises the result of `compute_bag_statistics`."""
        return statistics if self.config.pool == "none" else self.bag_scaler(statistics)

    def pool_bags(self, rows: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor | None]:
        """Returns the bags' features, ([members,] bags, feature_dim), and any attention weights."""
        if self.attention is None:
            return self.scale_bags(self.compute_bag_statistics(rows, sizes)), None
        indices = torch.arange(len(rows), device=rows.device)
        offsets = sizes.cumsum(0) - sizes
        weights = self.attention(rows, sizes)
        weighted_sums = [
            embedding_bag(indices, rows, offsets, mode="sum", per_sample_weights=member_weights)
            for member_weights in weights.T
        ]
        return torch.stack(weighted_sums), weights

    def apply_hidden_layer(self, pooled: Tensor) -> Tensor:
        """Returns the hidden activations, of shape (members, bags, hidden_dim)."""
        return _apply_member_weights(pooled, self.hidden_weight).add_(self.hidden_bias).relu_()

    def compute_outputs(
        self, pooled: Tensor, covariates: Tensor, dropout: DropoutFunction = skip_dropout
    ) -> Tensor:
        """Returns uncalibrated outputs of shape (members, bags, outputs)."""
        features = dropout(pooled)
        if self.config.hidden_dim:
            features = dropout(self.apply_hidden_layer(features))
        outputs = _apply_member_weights(features, self.output_weight) + self.output_bias
        if self.config.covariate_count:
            scaled_covariates = self.covariate_scaler(covariates) * self.covariate_gain
            outputs = outputs + _apply_member_weights(scaled_covariates, self.covariate_weight)
        return outputs

    def forward(self, vectors: Tensor, sizes: Tensor, covariates: Tensor) -> tuple[Tensor, Tensor | None]:
        """Returns calibrated logits or values, (bags, outputs), and each row's attention weight, if any."""
        rows = self.scale_rows(vectors)
        pooled, weights = self.pool_bags(rows, sizes)
        outputs = self.compute_outputs(pooled, covariates).mean(0)
        if self.config.is_blended:
            outputs = outputs + self.scale_bags(self.compute_bag_statistics(rows, sizes)) @ self.linear_weight
        return outputs * self.slope.reshape(1) + self.offset, None if weights is None else weights.mean(1)


def load_head(record: RunRecord | dict[str, Any], weights: bytes) -> Head:
    """Builds a run's head from its `record` and its `weights` in safetensors format."""
    state, _ = deserialize_run_weights(weights)
    head = Head(RunRecord.model_validate(record).head_config)
    head.load_state_dict({name: torch.tensor(values) for name, values in state.items()})
    return head
