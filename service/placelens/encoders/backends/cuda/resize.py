"""Pillow's antialiased resize and a centre crop, for a batch of photos of mixed sizes, as a Triton kernel."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import triton
import triton.language as tl
from torch import Tensor

from placelens.encoders.backends.cuda.transfers import copy_to_device
from placelens.encoders.model_metadata import Preprocessing

_FILTER_RADII = {"bilinear": 1, "bicubic": 2, "lanczos": 3}
_TILE_ROWS = 16
_TILE_BYTES = 128


class DeviceImage(NamedTuple):
    """Interleaved uint8 RGB pixels in device memory, without padding between rows."""

    address: int
    width: int
    height: int
    orientation: int  # the EXIF value that turns them upright


class _Pass(NamedTuple):
    """One photo's arguments for one launch. The kernel reads these fields by index."""

    source_offset: int  # bytes to the pixel at x = 0, y = 0
    x_stride: int  # bytes
    y_stride: int
    source_length: int  # of the axis that is resampled
    resized_length: int
    crop_offset: int  # along that axis, in resized pixels
    output_row_count: int


@triton.jit  # type: ignore[untyped-decorator]
def _compute_weight(distance: tl.tensor, radius: tl.constexpr) -> tl.tensor:
    if radius == 1:
        weight = 1 - distance
    elif radius == 2:  # Catmull-Rom
        inner = (1.5 * distance - 2.5) * distance * distance + 1
        outer = -0.5 * (((distance - 5) * distance + 8) * distance - 4)
        weight = tl.where(distance < 1, inner, outer)
    else:
        angle = tl.maximum(distance, 1e-4) * 3.141592653589793
        weight = 3 * tl.sin(angle) * tl.sin(angle / 3) / (angle * angle)
    return tl.where(distance < radius, weight, 0.0)


@triton.jit  # type: ignore[untyped-decorator]
def _resample_axis(
    table: tl.tensor,
    row_bytes: tl.constexpr,
    is_horizontal: tl.constexpr,
    radius: tl.constexpr,
    tile_rows: tl.constexpr,
    tile_bytes: tl.constexpr,
) -> None:
    """Writes one tile of one photo. A row of `table` is the fields of `_Pass`, then the output's address."""
    arguments = table + tl.program_id(2) * 8
    output_row_count = tl.load(arguments + 6).to(tl.int32)
    if tl.program_id(0) * tile_rows < output_row_count:
        source = tl.load(arguments).to(tl.pointer_type(tl.uint8))
        x_stride = tl.load(arguments + 1).to(tl.int32)
        y_stride = tl.load(arguments + 2).to(tl.int32)
        source_length = tl.load(arguments + 3).to(tl.int32)
        scale = source_length.to(tl.float32) / tl.load(arguments + 4).to(tl.float32)
        crop_offset = tl.load(arguments + 5).to(tl.int32)
        output = tl.load(arguments + 7).to(tl.pointer_type(tl.uint8))

        y = (tl.program_id(0) * tile_rows + tl.arange(0, tile_rows))[:, None]
        column = (tl.program_id(1) * tile_bytes + tl.arange(0, tile_bytes))[None, :]
        in_output = (y < output_row_count) & (column < row_bytes)
        if is_horizontal:
            center = (column // 3 + crop_offset + 0.5) * scale
            fixed_offset = y * y_stride + column % 3
            tap_stride = x_stride
        else:
            center = (y + crop_offset + 0.5) * scale
            fixed_offset = column
            tap_stride = y_stride
        filter_scale = tl.maximum(scale, 1.0)
        support = filter_scale * radius
        first_index = tl.maximum((center - support + 0.5).to(tl.int32), 0)
        end_index = tl.minimum((center + support + 0.5).to(tl.int32), source_length)

        weighted_sum = tl.zeros([tile_rows, tile_bytes], tl.float32)
        weight_sum = tl.zeros_like(center)
        tap = 0
        while tap < 2 * support + 1:
            index = first_index + tap
            in_window = index < end_index
            weight = _compute_weight(tl.abs(index + 0.5 - center) / filter_scale, radius)
            weight = tl.where(in_window, weight, 0.0)
            values = tl.load(source + (fixed_offset + index * tap_stride), in_output & in_window, 0)
            weighted_sum += weight * values.to(tl.float32)
            weight_sum += weight
            tap += 1
        levels = tl.minimum(tl.maximum(weighted_sum / tl.maximum(weight_sum, 1e-6) + 0.5, 0.0), 255.0)
        tl.store(output + (y * row_bytes + column), levels.to(tl.uint8), in_output)


@lru_cache(maxsize=4096)
def _plan_passes(
    width: int, height: int, orientation: int, preprocessing: Preprocessing
) -> tuple[_Pass, _Pass]:
    """The horizontal pass reads the photo upright through its strides, and only the rows of the crop."""
    origin, x_stride, y_stride = 0, 3, 3 * width
    if orientation in (2, 3, 7, 8):
        origin += (width - 1) * x_stride
        x_stride = -x_stride
    if orientation in (3, 4, 6, 7):
        origin += (height - 1) * y_stride
        y_stride = -y_stride
    if orientation >= 5:
        width, height = height, width
        x_stride, y_stride = y_stride, x_stride
    resized_width, resized_height = resized = preprocessing.compute_resized_size(width, height)
    left, top = preprocessing.compute_crop_offset(resized)
    crop_width, crop_height = preprocessing.crop
    scale = height / resized_height
    margin = max(scale, 1) * _FILTER_RADII[preprocessing.interpolation] + 1
    first_row = max(0, math.floor(top * scale - margin))
    end_row = min(height, math.ceil((top + crop_height) * scale + margin))
    row_bytes = 3 * crop_width
    horizontal = _Pass(
        source_offset=origin + first_row * y_stride,
        x_stride=x_stride,
        y_stride=y_stride,
        source_length=width,
        resized_length=resized_width,
        crop_offset=left,
        output_row_count=end_row - first_row,
    )
    vertical = _Pass(
        source_offset=-first_row * row_bytes,
        x_stride=3,
        y_stride=row_bytes,
        source_length=height,
        resized_length=resized_height,
        crop_offset=top,
        output_row_count=crop_height,
    )
    return horizontal, vertical


def resize_images(images: Sequence[DeviceImage], preprocessing: Preprocessing, output: Tensor) -> None:
    """Fills `output`, a contiguous uint8 (photos, height, width, 3), with one launch for each axis.

    Each pass rounds to uint8, as Pillow's do. `images` must stay allocated until the current stream is done.
    """
    plans = [_plan_passes(image.width, image.height, image.orientation, preprocessing) for image in images]
    distinct_plans = {plan: index for index, plan in enumerate(dict.fromkeys(plans))}
    table = np.zeros((2, len(images), 8), np.int64)
    table[..., :7] = np.array(list(distinct_plans))[[distinct_plans[plan] for plan in plans]].swapaxes(0, 1)

    row_bytes = 3 * preprocessing.crop[0]
    row_counts = table[..., 6]
    intermediate = output.new_empty(int(row_counts[0].sum()) * row_bytes)
    for axis, target in enumerate((intermediate, output)):
        table[axis, :, 7] = target.data_ptr() + (row_counts[axis].cumsum() - row_counts[axis]) * row_bytes
    table[0, :, 0] += [image.address for image in images]
    table[1, :, 0] += table[0, :, 7]

    device_table = copy_to_device(table, output.device)
    for axis in range(2):
        grid = (
            math.ceil(row_counts[axis].max() / _TILE_ROWS),
            math.ceil(row_bytes / _TILE_BYTES),
            len(images),
        )
        _resample_axis[grid](
            device_table[axis],
            row_bytes=row_bytes,
            is_horizontal=axis == 0,
            radius=_FILTER_RADII[preprocessing.interpolation],
            tile_rows=_TILE_ROWS,
            tile_bytes=_TILE_BYTES,
        )
