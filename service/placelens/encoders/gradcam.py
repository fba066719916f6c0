"""Grad-CAM (Selvaraju et al., 2017): a layer's maps, each weighted by its mean gradient, and summed."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from placelens.encoders.layers import Layer, list_blocks, trace_layers
from placelens.encoders.models import PhotoModel
from placelens.utils.errors import PlacelensError

_MAX_PREFIX_TOKENS = 16  # class tokens and registers, which come before the patches


def as_feature_maps(values: Any) -> Tensor | None:
    """Returns a layer's output as (photos, channels, height, width), or None if it is not spatial."""
    if not isinstance(values, Tensor):
        return None
    if values.ndim == 3:
        grid_size = math.isqrt(values.shape[1])
        if values.shape[1] - grid_size**2 > _MAX_PREFIX_TOKENS:
            return None
        values = values[:, -(grid_size**2) :].unflatten(1, (grid_size, grid_size))
    if values.ndim != 4:
        return None
    maps = values.permute(0, 3, 1, 2) if values.shape[1] == values.shape[2] != values.shape[3] else values
    return maps if min(maps.shape[2:]) > 1 else None


@contextmanager
def capture_layer_outputs(layer: nn.Module) -> Iterator[list[Tensor]]:
    """Yields a list that collects the layer's outputs, as leaf tensors that require gradients."""
    outputs: list[Tensor] = []

    def capture_output(_: nn.Module, __: Any, output: Tensor) -> Tensor:
        outputs.append(output.detach().requires_grad_())
        return outputs[-1].clone()

    with layer.register_forward_hook(capture_output):
        yield outputs


def find_last_spatial_layer(model: PhotoModel) -> Layer:
    """Returns the last layer with a spatial output that affects the model's vector.

    That is a block of a convolutional network, or a normalisation layer of a transformer. If the vector is
    the class token, it is the normalisation before the last attention layer.
    """
    size = (1, *model.preprocessing.crop[::-1], 3)
    device = model.mean.device
    noise = torch.randint(256, size, dtype=torch.uint8, generator=torch.Generator().manual_seed(0)).to(device)
    root = trace_layers(model, [noise])
    blocks = list_blocks(root)
    for layer in reversed(root.list_layers()):
        if as_feature_maps(layer.output) is None:
            continue
        if layer.output.ndim == 3:  # tokens
            is_candidate = "Norm" in type(layer.module).__name__
        else:
            is_candidate = any(layer is block for block in blocks)
        if is_candidate:
            with capture_layer_outputs(layer.module) as outputs:
                vector = model(noise)
            (gradient,) = torch.autograd.grad(vector.square().sum(), outputs[-1], materialize_grads=True)
            maps = as_feature_maps(gradient)
            if maps is not None and maps.any():
                return layer
    raise PlacelensError("This encoder has no layer with a spatial output, which Grad-CAM needs.")


def compute_grad_cam(score: Tensor, output: Tensor) -> Tensor:
    """Returns (photos, height, width) maps of where the captured `output` increases `score`."""
    maps = as_feature_maps(output.detach())
    gradients = as_feature_maps(torch.autograd.grad(score, output)[0])
    assert maps is not None and gradients is not None
    return (maps * gradients.mean((2, 3), keepdim=True)).sum(1).relu()
