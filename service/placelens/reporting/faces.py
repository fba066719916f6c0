"""Blurs the faces in a thumbnail, which OpenCV's cascade classifiers find without a download."""

import cmath
import math
import threading
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from placelens.utils.errors import require_extra

_SCALE_STEP = 1.15
# Lower than OpenCV's default of 3: a needless blur costs less than a missed face.
_MIN_NEIGHBOURS = 2
_BLUR_RADIUS_RATIO = 0.75  # of the blurred disc to the detected square's side, to cover the hair and chin
_BLUR_SIGMA_RATIO = 0.25
_classifier_lock = threading.Lock()  # a classifier is not thread-safe, and uses every core itself


class _DetectionPass(NamedTuple):
    """A cascade finds only upright faces of 20 pixels or more, and its profiles all face one way."""

    cascade: str
    zoom: float = 1
    degrees: float = 0
    is_mirrored: bool = False


_PASSES = (
    _DetectionPass("frontalface_alt2", zoom=1.5),
    _DetectionPass("frontalface_alt2", degrees=30),
    _DetectionPass("frontalface_alt2", degrees=-30),
    _DetectionPass("profileface"),
    _DetectionPass("profileface", is_mirrored=True),
)


def blur_faces(image: Image.Image) -> Image.Image:
    """Returns `image` with a blurred disc over each face."""
    grey = image.convert("L")
    for detection_pass in _PASSES:
        for x, y, side in _find_faces(grey, detection_pass):
            radius = _BLUR_RADIUS_RATIO * side
            mask = Image.new("1", image.size)
            ImageDraw.Draw(mask).circle((x, y), radius, fill=1)
            blurred = image.filter(ImageFilter.GaussianBlur(_BLUR_SIGMA_RATIO * side))
            image = Image.composite(blurred, image, mask)
    return image


def _find_faces(grey: Image.Image, detection_pass: _DetectionPass) -> Iterator[tuple[float, float, float]]:
    """Yields the centre and the side of each face's square, in the pixels of `grey`."""
    cascade, zoom, degrees, is_mirrored = detection_pass
    view = grey.resize((round(grey.width * zoom), round(grey.height * zoom)))
    if is_mirrored:
        view = view.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    view = view.rotate(degrees, Image.Resampling.BILINEAR, expand=True)
    with _classifier_lock:
        squares = _load_cascade(cascade).detectMultiScale(np.asarray(view), _SCALE_STEP, _MIN_NEIGHBOURS)
    for left, top, side, _ in np.asarray(squares).tolist():
        view_offset = complex(left + (side - view.width) / 2, top + (side - view.height) / 2)
        offset = view_offset * cmath.rect(1 / zoom, math.radians(degrees))
        x_offset = -offset.real if is_mirrored else offset.real
        yield grey.width / 2 + x_offset, grey.height / 2 + offset.imag, side / zoom


@cache
def _load_cascade(name: str) -> Any:
    with require_extra("report"):
        import cv2
        from cv2.data import haarcascades

    return cv2.CascadeClassifier(f"{haarcascades}haarcascade_{name}.xml")
