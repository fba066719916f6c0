"""Measures of a photo's technical quality, computed from its luma."""

import numpy as np
from PIL import Image

# Photos are reduced to this longer side first, so that their sharpness is comparable.
MEASURED_SIZE = 512
VERSION = "1"  # raise it when the same photo would get different values
COLUMN_TYPES = {
    "sharpness": "float64",
    "brightness": "float64",
    "contrast": "float64",
    "width": "int32",
    "height": "int32",
}


def measure_images(images: list[Image.Image]) -> list[dict[str, float]]:
    """A batch function for `apply_function`, which gives the columns of `COLUMN_TYPES`."""
    return list(map(_measure_image, images))


def _measure_image(image: Image.Image) -> dict[str, float]:
    luma = np.asarray(image.convert("L"), np.float32)
    contrast = float(luma.std())
    laplacian = luma[:-2, 1:-1] + luma[2:, 1:-1] + luma[1:-1, :-2] + luma[1:-1, 2:] - 4 * luma[1:-1, 1:-1]
    width, height = image.info["original_size"]
    return {
        # Relative to the contrast, or a dark photo would count as blurred. One level is the least contrast.
        "sharpness": float(laplacian.std()) / max(contrast, 1) if laplacian.size else 0.0,
        "brightness": float(luma.mean()) / 255,
        "contrast": contrast / 255,
        "width": width,
        "height": height,
    }
