"""Initialises a head as `torch.nn.Linear` would, for `initialisation="pytorch"`."""

import numpy as np
import torch

from placelens.training.hyperparameters import Hyperparameters
from placelens.training.model import Head

_INITIALISATION_STREAM = 4  # keeps these draws independent of those in `Head.__init__`


@torch.no_grad()
def initialize_head(head: Head, settings: Hyperparameters, seed: int) -> None:
    """Draws the parameters that `Head` sets to zero from U(-1/sqrt(fan_in), 1/sqrt(fan_in)), if requested."""
    if settings.initialisation == "zeros":
        return
    output_parameters = [head.output_weight, head.covariate_weight, head.output_bias]
    output_fan_in = head.output_weight.shape[1] + head.covariate_weight.shape[1]
    parameters_with_fan_in = [(parameter, output_fan_in) for parameter in output_parameters]
    if head.config.hidden_dim:
        parameters_with_fan_in.append((head.hidden_bias, head.hidden_weight.shape[1]))
    if head.attention is not None:
        parameters_with_fan_in.append((head.attention.w, head.config.attention_dim))

    rng = np.random.default_rng([seed, _INITIALISATION_STREAM])
    for parameter, fan_in in parameters_with_fan_in:
        parameter.copy_(torch.from_numpy(rng.uniform(-1, 1, tuple(parameter.shape)) / fan_in**0.5))
    if settings.loss == "sigmoid":  # the first class's logit is the constant 0
        for parameter in output_parameters:
            parameter[..., 0] = 0
