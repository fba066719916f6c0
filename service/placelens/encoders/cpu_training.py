"""Optimisations of a convolutional network's training step on a CPU that preserve its result."""

from functools import partial
from itertools import pairwise
from typing import Any

from torch import Tensor, nn

from placelens.encoders.layers import trace_layers
from placelens.encoders.winograd_autograd import apply_convolution


def optimize_convolutions(model: nn.Module, example: Tensor) -> None:
    """Patches `model` to use Winograd convolutions, and folds batch normalisation into convolutions.

    It folds only where scaling the filters is cheaper than scaling the feature maps. In training mode the
    layers run unchanged.
    """
    root = trace_layers(model, [example])
    leaves = [layer for layer in root.list_layers() if not layer.children]
    convolutions = [
        layer.module
        for layer in leaves
        if type(layer.module) is nn.Conv2d and layer.module.padding_mode == "zeros"
    ]
    folded_norms = {
        first.module: second.module
        for first, second in pairwise(leaves)
        if type(first.module) is nn.Conv2d
        and first.module in convolutions
        and type(second.module) is nn.BatchNorm2d
        and second.module.affine
        and first.output.shape == second.output.shape
        and 4 * first.output.numel() > first.module.weight.numel()
    }
    _patch_layers(convolutions, folded_norms)
    is_equivalent = (model(example) - root.output).norm() <= 1e-3 * root.output.norm()
    if not is_equivalent:  # a normalisation runs after a convolution, but not on its output
        for norm in folded_norms.values():
            del norm.forward
        _patch_layers(convolutions, {})


def _patch_layers(convolutions: list[nn.Conv2d], folded_norms: dict[nn.Conv2d, nn.BatchNorm2d]) -> None:
    for layer in convolutions:
        layer.forward = partial(_apply_folded_convolution, layer, folded_norms.get(layer))  # type: ignore[method-assign]
    for norm in folded_norms.values():
        norm.forward = partial(_apply_unfolded_norm, norm)  # type: ignore[method-assign]


def _apply_unfolded_norm(norm: nn.BatchNorm2d, feature_maps: Tensor) -> Tensor:
    """Applies `norm` only in training mode. Otherwise the preceding convolution already has."""
    return nn.BatchNorm2d.forward(norm, feature_maps) if norm.training else feature_maps


def _apply_folded_convolution(layer: nn.Conv2d, norm: Any, feature_maps: Tensor) -> Tensor:
    """Computes `norm(layer(feature_maps))` as one convolution. `norm` is a BatchNorm2d or None."""
    if layer.training:
        return nn.Conv2d.forward(layer, feature_maps)
    if norm is None:
        return apply_convolution(layer, feature_maps, layer.weight, layer.bias)
    gain = norm.weight * (norm.running_var + norm.eps).rsqrt()
    centre = norm.running_mean if layer.bias is None else norm.running_mean - layer.bias
    return apply_convolution(
        layer, feature_maps, layer.weight * gain[:, None, None, None], norm.bias - centre * gain
    )
