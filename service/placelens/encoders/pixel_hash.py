"""A 256-bit perceptual hash: the signs of a photo's lowest DCT frequencies.

Resizing and recompression barely change it. Vectors cannot replace it for finding copies, because some
encoders place a low-quality copy as far from its original as a different photo.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

HASH_BYTES = 32
FREQUENCY_COUNT = 16
_MAX_SAMPLED_SIZE = 120  # BLAS runs matrix products this small on the calling thread
_ROUNDING_NOISE = 0.1
# The bits that mirroring a photo left to right inverts: those of the odd horizontal frequencies.
MIRROR_MASK = np.full(HASH_BYTES, 0b10101010, np.uint8)


@cache
def _build_cosine_basis(length: int) -> NDArray[np.float32]:
    angles = np.outer(np.arange(1, FREQUENCY_COUNT + 1), np.arange(length) + 0.5) * np.pi / length
    return (np.cos(angles) * np.sqrt(2 / length)).astype(np.float32)


def compute_low_frequencies(pixels: Any, as_floats: Callable[[Any], Any]) -> Any:
    """Returns the low DCT coefficients of the green channel of (photos, height, width, 3) `pixels`.

    `as_floats` converts an array to float32 on the device of `pixels`.
    """
    step = -(-max(pixels.shape[1:3]) // _MAX_SAMPLED_SIZE)
    green = as_floats(pixels[:, ::step, ::step, 1])
    return (
        as_floats(_build_cosine_basis(green.shape[1]))
        @ green
        @ as_floats(_build_cosine_basis(green.shape[2])).T
    )


def hash_frequencies(frequencies: NDArray[np.float32]) -> NDArray[np.uint8]:
    """Returns (photos, HASH_BYTES) hashes. A photo with too little detail gets all zeros."""
    flat = frequencies.reshape(len(frequencies), -1)
    has_detail = np.median(np.abs(flat), axis=1, keepdims=True) > _ROUNDING_NOISE
    return np.packbits((flat > 0) & has_detail, axis=1)


def compute_pixel_hashes(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return hash_frequencies(compute_low_frequencies(pixels, lambda values: values.astype(np.float32)))
