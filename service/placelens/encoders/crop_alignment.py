"""Tests whether one photo is a crop of another, perhaps mirrored: from pixel hashes, then from pixels."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from placelens.encoders.decode import decode_upright
from placelens.encoders.pixel_hash import FREQUENCY_COUNT, MIRROR_MASK, compute_pixel_hashes

_STEPS_PER_AXIS = 24
_MAX_REMOVED_STEPS = 8  # of each of the width and the height
_DECODED_SIZE = 256
_HASHED_SIZE = 112
_REFINEMENT_SIZES = (24, 24, 48, 48, 96, 96)
_COMPARED_SIZE = 128
_MIN_PHOTO_SIZE = 48  # smaller photos have too little detail to compare


class Alignment(NamedTuple):
    """The best match of two pixel hashes, where one photo is a window of the other."""

    score: float  # in standard deviations of the score of one window in unrelated hashes; at most 16
    is_first_cropped: bool
    is_mirrored: bool
    window: NDArray[np.float64]  # left, top, right and bottom, as fractions of the uncropped photo


@cache
def _build_crop_transforms() -> tuple[NDArray[np.float64], NDArray[np.float32]]:
    """Returns intervals of a side, and the matrices that map DCT coefficients to those of each interval."""
    steps = [
        (start, _STEPS_PER_AXIS - removed + start)
        for removed in range(_MAX_REMOVED_STEPS + 1)
        for start in range(removed + 1)
    ]
    intervals = np.array(steps) / _STEPS_PER_AXIS
    samples = (np.arange(256) + 0.5) / 256
    frequencies = np.arange(1, 4 * FREQUENCY_COUNT + 1)
    cropped_basis = np.cos(np.pi * np.outer(frequencies[:FREQUENCY_COUNT], samples))
    transforms = []
    for start, end in intervals:
        whole_basis = np.cos(np.pi * np.outer(start + (end - start) * samples, frequencies))
        transform = cropped_basis @ whole_basis / np.sqrt(frequencies)  # amplitudes fall with frequency
        # A coefficient that depends on frequencies beyond the hash gets a lower weight.
        transform = (transform / np.linalg.norm(transform, axis=1, keepdims=True))[:, :FREQUENCY_COUNT]
        transforms.append(transform / np.linalg.norm(transform))
    return intervals, np.array(transforms, np.float32)


def score_windows(first: NDArray[np.uint8], second: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Returns scores of shape (pairs, cropped photo, mirrored, horizontal interval, vertical interval).

    `first` and `second` are aligned pixel hashes. Cropping is linear in DCT coefficients, so the signs of the
    whole photo's predict those of a window's.
    """
    transforms = _build_crop_transforms()[1]
    size = FREQUENCY_COUNT
    hashes = np.stack([second, first], axis=1)
    whole = np.unpackbits(hashes, axis=-1).reshape(-1, 2, 1, size, size) * np.float32(2) - 1
    cropped = np.stack([hashes[:, ::-1], hashes[:, ::-1] ^ MIRROR_MASK], axis=2)
    cropped = np.unpackbits(cropped, axis=-1).reshape(-1, 2, 2, size, size) * np.float32(2) - 1
    # <V A H', B> = <A H', V' B>, so each direction's transforms are applied once, not once for each window.
    horizontal = transforms.reshape(-1, size) @ whole.swapaxes(-1, -2)
    vertical = cropped.swapaxes(-1, -2) @ transforms.transpose(1, 2, 0).reshape(size, -1)
    return horizontal.reshape(-1, 2, 1, len(transforms), size * size) @ vertical.reshape(
        -1, 2, 2, size * size, len(transforms)
    )


def align_hashes(first: NDArray[np.uint8], second: NDArray[np.uint8]) -> Alignment:
    """Returns the best alignment of two pixel hashes."""
    scores = score_windows(first[None], second[None])[0]
    cropped_index, is_mirrored, horizontal, vertical = np.unravel_index(scores.argmax(), scores.shape)
    window = _build_crop_transforms()[0][[horizontal, vertical]].T.ravel()
    return Alignment(float(scores.max()), bool(cropped_index == 0), bool(is_mirrored), window)


def decode_thumbnail(data: bytes) -> Image.Image:
    """Returns a small upright copy of a photo's green channel. Raises UnreadablePhotoError."""
    image = decode_upright(data, _DECODED_SIZE).getchannel("G")
    size = min(image.width, _DECODED_SIZE), min(image.height, _DECODED_SIZE)
    return image.resize(size, Image.Resampling.BICUBIC)


def compute_crop_correlation(first: Image.Image, second: Image.Image) -> float:
    """Returns the correlation of two thumbnails' gradients, with one aligned to a window of the other."""
    if min(*first.size, *second.size) < _MIN_PHOTO_SIZE:
        return 0
    pixels = np.stack(
        [np.asarray(image.resize((_HASHED_SIZE, _HASHED_SIZE)).convert("RGB")) for image in (first, second)]
    )
    alignment = align_hashes(*compute_pixel_hashes(pixels))
    cropped, whole = (first, second) if alignment.is_first_cropped else (second, first)
    if alignment.is_mirrored:
        cropped = ImageOps.mirror(cropped)
    window = alignment.window
    for size in _REFINEMENT_SIZES:
        window = _refine_window(window, _sample_window(whole, size, window), _sample_window(cropped, size))
    size = min(_COMPARED_SIZE, min(*first.size, *second.size) * 2 // 3)
    actual, expected = (
        np.ravel(np.gradient(values))
        for values in (_sample_window(whole, size, window), _sample_window(cropped, size))
    )
    return float(actual @ expected / max(np.linalg.norm(actual) * np.linalg.norm(expected), 1e-6))


def _sample_window(
    image: Image.Image, size: int, window: NDArray[np.float64] | None = None
) -> NDArray[np.float32]:
    """Returns `window` of `image`, or all of it, as `size` by `size` values."""
    box = None if window is None else tuple(window * np.tile(image.size, 2))
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR, box), np.float32)


def _refine_window(
    window: NDArray[np.float64], actual: NDArray[np.float32], expected: NDArray[np.float32]
) -> NDArray[np.float64]:
    """Returns `window` after a Gauss-Newton step that moves its pixels `actual` towards `expected`."""
    size = len(actual)
    down, right = np.gradient(actual)
    x = (np.arange(size, dtype=np.float32) + 0.5) / size
    y = x[:, None]
    # The effect of moving each edge by a pixel, then of changing the contrast and the brightness.
    jacobian = np.reshape(
        [right * (1 - x), down * (1 - y), right * x, down * y, actual - actual.mean(), np.ones_like(actual)],
        (6, -1),
    )
    step = np.linalg.lstsq(jacobian @ jacobian.T, jacobian @ (expected - actual).ravel(), rcond=1e-9)[0]
    extent = np.tile(window[2:] - window[:2], 2)
    return (window + step[:4].clip(-1.5, 1.5) / size * extent).clip(0, 1)
