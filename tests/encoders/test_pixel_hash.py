import numpy as np
import torch
from scipy.fft import dctn

from placelens.encoders.pixel_hash import (
    MIRROR_MASK,
    compute_low_frequencies,
    compute_pixel_hashes,
    hash_frequencies,
)

PIXELS = np.random.default_rng(0).integers(0, 256, (3, 100, 80, 3), np.uint8)


def test_hash_bits_match_the_signs_of_scipy_dct():
    expected = dctn(PIXELS[..., 1].astype(float), axes=(1, 2))[:, 1:17, 1:17] > 0
    assert np.array_equal(np.unpackbits(compute_pixel_hashes(PIXELS), axis=1), expected.reshape(3, -1))


def test_torch_and_numpy_hashes_are_equal():
    frequencies = compute_low_frequencies(
        torch.from_numpy(PIXELS), lambda values: torch.as_tensor(values).float()
    )
    assert np.array_equal(hash_frequencies(frequencies.numpy()), compute_pixel_hashes(PIXELS))


def test_featureless_photos_hash_to_zero():
    blank = np.full((224, 224, 3), 200, np.uint8)
    horizon = np.where(np.arange(224)[:, None, None] < 90, blank, 30)
    assert not compute_pixel_hashes(np.stack([blank, horizon])).any()


def test_mirroring_inverts_the_bits_of_the_mirror_mask():
    assert np.array_equal(
        compute_pixel_hashes(PIXELS[:, :, ::-1]), compute_pixel_hashes(PIXELS) ^ MIRROR_MASK
    )
