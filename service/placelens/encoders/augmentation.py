"""Random augmentations of photos for fine-tuning."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageEnhance

from placelens.encoders.decode import DRAFT_MARGIN, decode_upright
from placelens.encoders.model_metadata import Preprocessing

_CROP_MARGIN = 256 / 224
_MAX_SIZE_TO_CROP_RATIO = 2  # a longer photo, such as a panorama, is centre-cropped
_MAX_JITTER = 0.3  # relative change in brightness, contrast and saturation
_ENHANCERS = (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color)
# The distribution of torchvision's RandomResizedCrop.
_RESIZED_CROP_AREA_RANGE = (0.08, 1.0)
_RESIZED_CROP_MAX_ASPECT_RATIO = 4 / 3
_RESIZED_CROP_ATTEMPTS = 10
_MAX_DECODED_SIZE = 1024  # a JPEG may be decoded at a reduced scale, no smaller than this
_RGB_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])


@dataclass(frozen=True)
class Augmentation:
    """The random choices for one photo. The defaults leave it as `embed` preprocesses it."""

    crop_offset: tuple[float, ...] | None = None  # (x, y), as fractions of the margin around the crop
    resized_crop_seed: int | None = None  # for `sample_resized_crop_box`, which needs the photo's size
    flipped: bool = False
    rotation_degrees: float = 0
    color_jitter: tuple[float, ...] | None = None  # brightness, contrast and saturation, from -1 to 1
    jitter_order: tuple[int, ...] = (0, 1, 2)  # indices into `color_jitter`
    hue_turns: float = 0

    @property
    def is_cacheable(self) -> bool:
        """Whether it is at most a flip, and so recurs in later epochs."""
        return self == Augmentation(flipped=self.flipped)


def sample_augmentations(
    kinds: Collection[str],
    photo_count: int,
    rng: np.random.Generator,
    *,
    max_rotation_degrees: float,
    max_hue_turns: float,
) -> list[Augmentation]:
    """Draws an augmentation for each photo of one row.

    The photos share the flip and the rotation, but each has its own crop and colour jitter.
    """
    flipped = "flip" in kinds and rng.random() < 0.5
    degrees = rng.uniform(-max_rotation_degrees, max_rotation_degrees) if "rotate" in kinds else 0
    augmentations = []
    for _ in range(photo_count):
        augmentation = Augmentation(
            crop_offset=tuple(rng.random(2)) if "crop" in kinds else None,
            resized_crop_seed=int(rng.integers(2**63)) if "resized_crop" in kinds else None,
            flipped=flipped,
            rotation_degrees=degrees,
        )
        if "jitter" in kinds:
            augmentation = replace(
                augmentation,
                color_jitter=tuple(rng.uniform(-1, 1, 3)),
                jitter_order=tuple(rng.permutation(3)),
                hue_turns=rng.uniform(-max_hue_turns, max_hue_turns),
            )
        augmentations.append(augmentation)
    return augmentations


def sample_resized_crop_box(width: int, height: int, seed: int) -> tuple[int, int, int, int]:
    """Returns (left, top, right, bottom) of a random area and aspect ratio, or else the central crop.

    torchvision's function draws from the global generator, which loader threads would share.
    """
    rng = np.random.default_rng(seed)
    for _ in range(_RESIZED_CROP_ATTEMPTS):
        area = width * height * rng.uniform(*_RESIZED_CROP_AREA_RANGE)
        aspect_ratio = _RESIZED_CROP_MAX_ASPECT_RATIO ** rng.uniform(-1, 1)
        box_width = round((area * aspect_ratio) ** 0.5)
        box_height = round((area / aspect_ratio) ** 0.5)
        if 0 < box_width <= width and 0 < box_height <= height:
            left = int(rng.integers(width - box_width + 1))
            top = int(rng.integers(height - box_height + 1))
            return left, top, left + box_width, top + box_height
    box_width = min(width, round(height * _RESIZED_CROP_MAX_ASPECT_RATIO))
    box_height = min(height, round(width * _RESIZED_CROP_MAX_ASPECT_RATIO))
    left = (width - box_width) // 2
    top = (height - box_height) // 2
    return left, top, left + box_width, top + box_height


def decode_whole_photo(data: bytes, preprocessing: Preprocessing) -> NDArray[np.uint8]:
    """Decodes a photo without resizing or cropping it, for a resized crop."""
    return np.asarray(decode_upright(data, max(_MAX_DECODED_SIZE, *preprocessing.crop)))


def decode_with_crop_margin(data: bytes, preprocessing: Preprocessing) -> NDArray[np.uint8]:
    """Decodes and resizes a photo as `preprocessing` does, but leaves a margin for random crops."""
    image = decode_upright(data, DRAFT_MARGIN * int(np.max(preprocessing.resize)))
    crop = np.array(preprocessing.crop)
    resized = np.array(preprocessing.compute_resized_size(*image.size))
    scaled_size = np.round(resized * max(1, *(crop * _CROP_MARGIN / resized)))
    output_size = np.minimum(scaled_size, crop * _MAX_SIZE_TO_CROP_RATIO)
    corner = (1 - output_size / scaled_size) / 2 * image.size
    method = Image.Resampling[preprocessing.interpolation.upper()]
    return np.asarray(
        image.resize((int(output_size[0]), int(output_size[1])), method, (*corner, *(image.size - corner)))
    )


def apply_augmentation(
    pixels: NDArray[np.uint8], augmentation: Augmentation, crop: tuple[int, int]
) -> NDArray[np.uint8]:
    """Crops to `crop` (width, height), flips, rotates and colour-jitters `pixels`, as torchvision would."""
    image = Image.fromarray(pixels)
    if augmentation.crop_offset:
        left, top = np.floor((np.subtract(image.size, crop) + 1) * augmentation.crop_offset)
        image = image.crop((left, top, left + crop[0], top + crop[1]))
    if augmentation.resized_crop_seed is not None:
        box = sample_resized_crop_box(image.width, image.height, augmentation.resized_crop_seed)
        image = image.crop(box).resize(crop, Image.Resampling.BILINEAR)
    if augmentation.flipped:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    if augmentation.rotation_degrees:
        image = image.rotate(augmentation.rotation_degrees)
    if augmentation.color_jitter:
        for index in augmentation.jitter_order:
            image = _ENHANCERS[index](image).enhance(1 + _MAX_JITTER * augmentation.color_jitter[index])
    if augmentation.hue_turns:
        image = image.convert("RGB", _build_hue_matrix(augmentation.hue_turns))
    return np.asarray(image)


def _build_hue_matrix(turns: float) -> tuple[float, ...]:
    """Returns the 3x4 matrix that rotates the chroma plane, which is faster than converting to HSV."""
    cosine = np.cos(2 * np.pi * turns)
    sine = np.sin(2 * np.pi * turns)
    mixing = np.linalg.inv(_RGB_TO_YIQ) @ [[1, 0, 0], [0, cosine, -sine], [0, sine, cosine]] @ _RGB_TO_YIQ
    return tuple(np.column_stack([mixing, np.zeros(3)]).ravel())
