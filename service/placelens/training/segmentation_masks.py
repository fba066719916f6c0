"""Reads a user's images and their masks of class indices."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from placelens.encoders.decode import UnreadablePhotoError, open_header
from placelens.encoders.jpeg import parse_header
from placelens.encoders.preprocess import Pixels, Preprocessor, Size
from placelens.utils.errors import PlacelensError, format_list, summarize_error

UNLABELLED_VALUE = 255
_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".avif", ".heic", ".tif", ".tiff", ".bmp")
_MASK_SUFFIXES = (".png", ".tif", ".tiff", ".bmp")  # lossless
_MAX_ASPECT_RATIO_ERROR = 0.02


@dataclass(frozen=True)
class MaskedImage:
    image_path: Path
    mask_path: Path

    def read_mask(self) -> NDArray[np.integer]:
        """Returns each pixel's value, as (height, width)."""
        try:
            with self.mask_path.open("rb") as stream:
                values = np.asarray(ImageOps.exif_transpose(open_header(stream)))
        except Exception as error:  # each codec raises its own exception types
            raise PlacelensError(
                f"Cannot read the mask {self.mask_path}: {summarize_error(error)}"
            ) from error
        if values.ndim == 3:
            if values.shape[2] > 2 and (values[..., :3] != values[..., :1]).any():
                raise PlacelensError(
                    f"The mask {self.mask_path} has colours. Each pixel must be a class's index, from 0, "
                    "in a greyscale or palette image."
                )
            values = values[..., 0]
        return values.astype(np.int32)

    def read_pixels(self, preprocessor: Preprocessor, mask_size: Size) -> Pixels:
        """Returns the model's input. Raises unless the upright image has the proportions of its mask."""
        try:
            data = self.image_path.read_bytes()
            pixels, (width, height) = preprocessor(data, parse_header(data))
        except (OSError, UnreadablePhotoError) as error:
            raise PlacelensError(f"Cannot read {self.image_path}: {summarize_error(error)}") from error
        if abs(width * mask_size[1] / (height * mask_size[0]) - 1) > _MAX_ASPECT_RATIO_ERROR:
            raise PlacelensError(
                f"{self.image_path} is {width} x {height} pixels when upright, but its mask is "
                f"{mask_size[0]} x {mask_size[1]}."
            )
        return pixels


def pair_images_with_masks(
    images: str | os.PathLike[str], masks: str | os.PathLike[str], notes: list[str]
) -> list[MaskedImage]:
    """Matches the files of two directories by their relative paths without suffixes, in sorted order."""
    if Path(images).expanduser().resolve() == Path(masks).expanduser().resolve():
        raise PlacelensError(f"The images and the masks must be in different directories, not both {images}.")
    image_paths = _list_files(images, _IMAGE_SUFFIXES)
    mask_paths = _list_files(masks, _MASK_SUFFIXES)
    pairs = [MaskedImage(path, mask_paths[key]) for key, path in image_paths.items() if key in mask_paths]
    if not pairs:
        raise PlacelensError(
            f"No image in {images} has a mask of the same name in {masks}, such as "
            f"{next(iter(image_paths))}.png."
        )
    if unmatched := sorted(image_paths.keys() ^ mask_paths.keys()):
        notes.append(f"Left out {len(unmatched):,} without an image or a mask: {format_list(unmatched, 3)}.")
    return pairs


def _list_files(location: str | os.PathLike[str], suffixes: tuple[str, ...]) -> dict[str, Path]:
    directory = Path(location).expanduser()
    if not directory.is_dir():
        raise PlacelensError(f"There is no directory {directory}.")
    paths: dict[str, Path] = {}
    for path in sorted(directory.rglob("*")):
        if path.suffix.lower() in suffixes and not path.name.startswith(".") and path.is_file():
            key = path.relative_to(directory).with_suffix("").as_posix()
            if paths.setdefault(key, path) != path:
                raise PlacelensError(f"{paths[key]} and {path.name} differ only in their suffix. Keep one.")
    if not paths:
        raise PlacelensError(f"{directory} has no file that ends in {format_list(suffixes)}.")
    return paths


def compute_patch_coverage(
    mask: NDArray[np.integer], class_values: Sequence[Sequence[int]], grid_size: Size
) -> NDArray[np.float32]:
    """Returns the fraction of each patch that each class covers, as (patches, classes) in row-major order."""
    layers = [
        Image.fromarray(np.isin(mask, values).astype(np.float32)).resize(grid_size, Image.Resampling.BOX)
        for values in class_values
    ]
    return np.stack(list(map(np.asarray, layers)), -1).reshape(-1, len(class_values))
