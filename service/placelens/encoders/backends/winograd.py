"""Rewrites an OpenVINO model's 3x3 convolutions to need a fifth of the multiplications.

In fp32, direct convolutions already reach a CPU's peak arithmetic rate, so only fewer operations make them
faster. `winograd_matrices` describes the method. Tiles of 7 divide the 56, 28, 14 and 7 pixel feature maps
of 224-pixel networks exactly.
"""

from typing import Any

import numpy as np
import openvino
from numpy.typing import NDArray
from openvino import opset13 as ops
from openvino.utils import replace_node

from placelens.encoders.backends.stages import (
    clone_with_batch_size,
    iter_cut_nodes,
    split_model,
    transpose_node,
)
from placelens.encoders.winograd_matrices import (
    MIN_CHANNELS,
    build_input_transform,
    build_winograd_matrices,
    get_patch_indices,
)

_TILE_SIZE = 7
_PATCH_SIZE = _TILE_SIZE + 2
_A, _G, _B = build_winograd_matrices(_TILE_SIZE)
# Larger feature maps fit the CPU cache only one photo at a time. Smaller ones have many channels, so their
# transformed filters, which are nine times larger, need a batch to amortise reading them from memory.
_MAX_BATCHED_MAP_SIZE = 28
BATCH_SIZE = 16


def build_stages(model: openvino.Model, batch_size: int) -> list[openvino.Model]:
    """Returns two rewritten stages: large feature maps for one photo, then small ones for a batch.

    The list is empty if the model has no convolution that would be faster.
    """
    large_map_nodes = [
        node for node in iter_cut_nodes(model) if node.output(0).shape[2] > _MAX_BATCHED_MAP_SIZE
    ]
    if not (large_map_nodes and _find_tileable_convolutions(clone_with_batch_size(model, 1))):
        return []
    stages = split_model(model, large_map_nodes[-1].friendly_name, batch_size)
    for stage in stages:
        for convolution in _find_tileable_convolutions(stage):
            _rewrite_convolution(convolution)
    return stages


def _find_3x3_convolutions(model: openvino.Model, min_channels: int) -> list[Any]:
    """Returns the 3x3 convolutions with stride 1, padding 1, constant weights and enough channels."""
    required_attributes = {"strides": [1, 1], "dilations": [1, 1], "pads_begin": [1, 1], "pads_end": [1, 1]}
    convolutions = []
    for node in model.get_ordered_ops():
        if (
            node.get_type_name() != "Convolution"
            or not required_attributes.items() <= node.get_attributes().items()
        ):
            continue
        weights = node.input_value(1)
        if weights.get_node().get_type_name() == "Constant":
            output_channels, input_channels, *kernel = weights.shape
            if kernel == [3, 3] and min(input_channels, output_channels) >= min_channels:
                convolutions.append(node)
    return convolutions


def _find_tileable_convolutions(model: openvino.Model) -> list[Any]:
    """Returns the 3x3 convolutions whose input is square and a whole number of tiles wide."""

    def is_tileable(shape: Any) -> bool:
        return shape.is_static and shape[2] == shape[3] and shape[2].get_length() % _TILE_SIZE == 0

    convolutions = _find_3x3_convolutions(model, MIN_CHANNELS)
    return [node for node in convolutions if is_tileable(node.input_value(0).partial_shape)]


def _reshape_node(node: Any, *shape: int) -> Any:
    return ops.reshape(node, np.array(shape), special_zero=False)


def _apply_matrix(matrix: NDArray[Any], node: Any) -> Any:
    """Adds the product `matrix @ node`."""
    return ops.matmul(ops.constant(np.ascontiguousarray(matrix, np.float32)), node, False, False)


def _transform_patches(node: Any, map_size: int) -> Any:
    """Pads the middle axis of (outer, map_size, inner), cuts it into overlapping patches and applies B."""
    if map_size <= _MAX_BATCHED_MAP_SIZE:  # one small matrix combines the three steps
        return _apply_matrix(build_input_transform(map_size, _TILE_SIZE).reshape(-1, map_size), node)
    rows = get_patch_indices(map_size, _TILE_SIZE)
    is_inside = (rows >= 0) & (rows < map_size)
    return _apply_matrix(_B * is_inside[:, None, :], ops.gather(node, rows.clip(0, map_size - 1), 1))


def _rewrite_convolution(convolution: Any) -> None:
    """Replaces a convolution on a static shape with its Winograd form."""
    source, weights = convolution.input_values()
    batch_size, channels, map_size, _ = source.shape
    output_channels = weights.shape[0]
    tile_count = map_size // _TILE_SIZE

    node = transpose_node(source, 0, 2, 3, 1)  # channels last
    node = _transform_patches(_reshape_node(node, batch_size, map_size, -1), map_size)
    node = _transform_patches(_reshape_node(node, -1, map_size, channels), map_size)
    node = transpose_node(
        _reshape_node(node, batch_size * tile_count, _PATCH_SIZE, tile_count, _PATCH_SIZE, channels),
        1,
        3,
        0,
        2,
        4,
    )
    node = _reshape_node(node, _PATCH_SIZE**2, -1, channels)  # (81, every tile of the batch, channels)
    node = _compute_output_tiles(node, weights)
    node = transpose_node(
        _reshape_node(node, _TILE_SIZE, _TILE_SIZE, batch_size * tile_count, tile_count, output_channels),
        2,
        0,
        3,
        1,
        4,
    )
    replace_node(
        convolution,
        transpose_node(_reshape_node(node, batch_size, map_size, map_size, output_channels), 0, 3, 1, 2),
    )


def _compute_output_tiles(node: Any, weights: Any) -> Any:
    """Maps transformed patches, (81, tiles, channels), to outputs, (7, 7 x tiles x output_channels)."""
    output_channels, channels = list(weights.shape)[:2]
    kernel_weights = weights.get_node().data.transpose(2, 3, 1, 0).reshape(9, -1)
    filters = (np.kron(_G, _G).astype(np.float32) @ kernel_weights).reshape(-1, channels, output_channels)
    node = _apply_matrix(
        _A, _reshape_node(ops.matmul(node, ops.constant(filters), False, False), _PATCH_SIZE, _PATCH_SIZE, -1)
    )
    return _apply_matrix(_A, _reshape_node(node, _PATCH_SIZE, -1))


def rewrite_for_any_shape(model: openvino.Model) -> bool:
    """Rewrites, in place, a model that takes one large photo of any size. Returns whether it changed.

    The graph computes the pixel indices of each tile at run time.
    """
    # Feature maps with fewer channels have too many pixels for the CPU cache.
    convolutions = _find_3x3_convolutions(model, 2 * MIN_CHANNELS)
    for convolution in convolutions:
        source, weights = convolution.input_values()
        output_channels, channels = list(weights.shape)[:2]
        height, width = (ops.gather(ops.shape_of(source), axis, 0) for axis in (2, 3))
        rows, tile_row_count = _tile_axis(height)
        columns, tile_column_count = _tile_axis(width)
        margin = [np.array([0, padding, padding, 0]) for padding in (1, _TILE_SIZE)]
        padded = ops.pad(transpose_node(source, 0, 2, 3, 1), *margin, "constant")
        indices = _reshape_node(rows, _PATCH_SIZE, 1, -1, 1) * (width + (_TILE_SIZE + 1)) + _reshape_node(
            columns, _PATCH_SIZE, 1, -1
        )
        node = _reshape_node(
            ops.gather(_reshape_node(padded, -1, channels), indices, 0), _PATCH_SIZE, _PATCH_SIZE, -1
        )
        node = _apply_matrix(_B, _reshape_node(_apply_matrix(_B, node), _PATCH_SIZE, -1))
        node = _compute_output_tiles(_reshape_node(node, _PATCH_SIZE**2, -1, channels), weights)

        y = _reshape_node(_create_range(height), 1, -1, 1)
        x = _create_range(width)
        tile = np.int64(_TILE_SIZE)
        index_in_tile = ops.floor_mod(y, tile) * tile + ops.floor_mod(x, tile)
        indices = (index_in_tile * tile_row_count + ops.divide(y, tile)) * tile_column_count + ops.divide(
            x, tile
        )
        replace_node(
            convolution,
            transpose_node(ops.gather(_reshape_node(node, -1, output_channels), indices, 0), 0, 3, 1, 2),
        )
    model.validate_nodes_and_infer_types()
    return bool(convolutions)


def _create_range(stop: Any, step: int = 1) -> Any:
    return ops.range(np.int64(0), stop, np.int64(step), "i64")


def _tile_axis(length: Any) -> tuple[Any, Any]:
    """Returns each patch's indices along a padded axis, as (9, tiles), and the number of tiles."""
    indices = ops.add(_create_range(length, _TILE_SIZE), np.arange(_PATCH_SIZE)[:, None])
    return indices, ops.divide(length + (_TILE_SIZE - 1), np.int64(_TILE_SIZE))
