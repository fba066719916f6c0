"""Winograd's convolution with its backward pass, for fine-tuning in fp32 on a CPU.

Feature maps are laid out as (width, height, photos x channels), so that every transform is a matrix product.
The interpolation points are processed one row at a time, so that the transformed filters fit the CPU cache.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from placelens.encoders import winograd_matrices

_MAX_MAP_SIZE = 64  # the transforms are dense, so their cost per pixel grows with the map size
_MIN_PIXEL_COUNT = 256  # per batch; fewer do not amortise the filter transform


def apply_convolution(layer: nn.Conv2d, maps: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Applies a zero-padded `layer` with `weight` and `bias`, by Winograd's method where that is faster."""
    photo_count, _, height, width = maps.shape
    geometry = (layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.groups)
    if (
        geometry != ((3, 3), (1, 1), (1, 1), (1, 1), 1)
        or min(weight.shape[:2]) < winograd_matrices.MIN_CHANNELS
        or not height == width <= _MAX_MAP_SIZE
        or photo_count * height * width < _MIN_PIXEL_COUNT
        or torch.is_autocast_enabled("cpu")
    ):
        return nn.functional.conv2d(
            maps, weight, bias, layer.stride, layer.padding, layer.dilation, layer.groups
        )
    result = _WinogradConvolution.apply(maps, weight)
    return result if bias is None else result.add_(bias[:, None, None])


@cache
def _build_transforms(map_size: int) -> tuple[Tensor, ...]:
    """Returns the input, output and filter transforms.

    The first two have the shape (points, tiles, map_size), and the third (points, points, 9).
    """
    tile_size = 7 if map_size % 7 == 0 and map_size > 7 else 4  # the smallest maps have the largest filters
    filter_transform = winograd_matrices.build_winograd_matrices(tile_size)[1]
    transforms = [
        winograd_matrices.build_input_transform(map_size, tile_size).swapaxes(0, 1),
        winograd_matrices.build_output_transform(map_size, tile_size).swapaxes(0, 1),
        np.kron(filter_transform, filter_transform).reshape(tile_size + 2, tile_size + 2, 9),
    ]
    return tuple(torch.from_numpy(np.ascontiguousarray(matrix, np.float32)) for matrix in transforms)


def _transform_maps(transform: Tensor, maps: Tensor) -> Iterator[Tensor]:
    """Transforms both axes. Yields, for each row of points, (points, tiles x photos, channels)."""
    _, channels, map_size, _ = maps.shape
    point_count = len(transform)
    flat = transform.flatten(0, 1)
    columns = maps.permute(3, 2, 0, 1).contiguous().view(map_size, map_size, -1)
    intermediate = torch.bmm(flat.expand(map_size, -1, -1), columns).view(map_size, point_count, -1)
    return ((flat @ row).view(point_count, -1, channels) for row in intermediate.unbind(1))


def _reconstruct_maps(transform: Tensor, rows: Iterable[Tensor], photo_count: int, channels: int) -> Tensor:
    """Applies the transpose of `_transform_maps`, and returns channels-last feature maps."""
    point_count, tile_count, map_size = transform.shape
    flat = transform.flatten(0, 1).T
    intermediate = torch.empty(map_size, point_count, tile_count * photo_count * channels)
    for row, target in zip(rows, intermediate.unbind(1), strict=True):
        torch.mm(flat, row.view(point_count * tile_count, -1), out=target)
    columns = torch.bmm(
        flat.expand(map_size, -1, -1), intermediate.view(map_size, point_count * tile_count, -1)
    )
    maps = columns.view(map_size, map_size, photo_count, channels).permute(2, 3, 1, 0)
    return maps.clone(memory_format=torch.channels_last)


class _WinogradConvolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, maps: Tensor, weight: Tensor) -> Tensor:
        input_transform, output_transform, filter_transform = _build_transforms(maps.shape[2])
        kernel_weights = weight.flatten(0, 1).flatten(1).T.contiguous()
        patches = list(_transform_maps(input_transform, maps))
        context.save_for_backward(kernel_weights, *patches)
        products = (
            torch.bmm(row, (transform @ kernel_weights).view(-1, *weight.shape[:2]).mT)
            for row, transform in zip(patches, filter_transform, strict=True)
        )
        return _reconstruct_maps(output_transform, products, len(maps), len(weight))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor]:
        (gradient,) = gradients
        kernel_weights, *patches = context.saved_tensors
        input_transform, output_transform, filter_transform = _build_transforms(gradient.shape[2])
        channels = (gradient.shape[1], patches[0].shape[2])
        weight_gradient = torch.zeros_like(kernel_weights)
        patch_gradients = []
        for row, patch, transform in zip(
            _transform_maps(output_transform, gradient), patches, filter_transform, strict=True
        ):
            weight_gradient.addmm_(transform.T, torch.bmm(row.mT, patch).flatten(1))
            if context.needs_input_grad[0]:
                patch_gradients.append(torch.bmm(row, (transform @ kernel_weights).view(-1, *channels)))
        input_gradient = (
            _reconstruct_maps(input_transform, patch_gradients, len(gradient), channels[1])
            if patch_gradients
            else None
        )
        return input_gradient, weight_gradient.T.reshape(*channels, 3, 3)
