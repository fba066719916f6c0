"""A photo's bytes to a model's input: decoded, resized and cropped uint8 pixels."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import simplejpeg
from cykooz_resizer import CropBox, FilterType, ImageData, PixelType, ResizeAlg, ResizeOptions, Resizer
from numpy.typing import NDArray

from placelens.encoders.decode import DRAFT_MARGIN, MAX_PIXELS, decode_image
from placelens.encoders.jpeg import JpegHeader, parse_header
from placelens.encoders.model_metadata import DetectorMetadata, Preprocessing

Pixels = NDArray[np.uint8]  # (height, width, 3)
Size = tuple[int, int]  # (width, height)
# A model's input is the same for every photo, and a detector's depends on the photo's size.
InputSpec = Preprocessing | DetectorMetadata
# Maps a file and its `parse_header` to a model's input and the upright photo's size. It runs in a loader
# process, so it must pickle. It raises UnreadablePhotoError.
Preprocessor = Callable[[bytes, JpegHeader | None], tuple[Pixels, Size]]

_FILTERS = {
    "bilinear": FilterType.bilinear,
    "bicubic": FilterType.catmull_rom,
    "lanczos": FilterType.lanczos3,
}
_JPEG_SCALES = (8, 4, 2)


class CompressedJpeg(NamedTuple):
    """A photo that is left for the GPU to decode."""

    data: NDArray[np.uint8]
    header: JpegHeader


@dataclass(frozen=True)
class PhotoBatch:
    """A model's inputs. Its outputs have a row for each of `pixels`, then one for each of `jpegs`."""

    pixels: Sequence[Pixels] | NDArray[np.uint8]  # one array of (photos, height, width, 3) if shapes agree
    sizes: Sequence[Size] = ()  # of the upright photos that `pixels` came from
    jpegs: Sequence[CompressedJpeg] = ()

    def __len__(self) -> int:
        return len(self.pixels) + len(self.jpegs)


def preprocess_photo(data: bytes, preprocessing: Preprocessing) -> Pixels:
    """Returns the photo, resized and cropped as its encoder was trained. Raises UnreadablePhotoError."""
    return _preprocess_file(preprocessing, data, parse_header(data))[0]


def create_preprocessor(spec: InputSpec) -> Preprocessor:
    return partial(_preprocess_file, spec)


def create_image_preprocessor(max_size: int | None) -> Preprocessor:
    """Returns a preprocessor that keeps the whole photo, and reduces its longer side to `max_size`."""
    return partial(_decode_whole_photo, max_size)


def limit_size(size: Size, max_size: int | None) -> Size:
    """Returns `size` scaled down, if necessary, so that neither side exceeds `max_size`."""
    if max_size is None or max(size) <= max_size:
        return size
    scale = max_size / max(size)
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def _decode_whole_photo(max_size: int | None, data: bytes, header: JpegHeader | None) -> tuple[Pixels, Size]:
    rgb, decoded_size, size = _decode_rgb(data, header, max_size or MAX_PIXELS)
    target_size = limit_size(size, max_size)
    if target_size == decoded_size:
        return np.frombuffer(rgb, np.uint8).reshape(decoded_size[1], decoded_size[0], 3), size
    preprocessing = Preprocessing(target_size, target_size, "lanczos", mean=(), std=())
    return resize_and_crop(rgb, decoded_size, size, preprocessing), size


def _preprocess_file(spec: InputSpec, data: bytes, header: JpegHeader | None) -> tuple[Pixels, Size]:
    min_size = DRAFT_MARGIN * (spec.resize if isinstance(spec.resize, int) else max(spec.resize))
    rgb, decoded_size, size = _decode_rgb(data, header, min_size)
    preprocessing = spec.get_preprocessing(*size) if isinstance(spec, DetectorMetadata) else spec
    return resize_and_crop(rgb, decoded_size, size, preprocessing), size


def _decode_rgb(data: bytes, header: JpegHeader | None, min_size: int) -> tuple[bytes, Size, Size]:
    """Returns the upright pixels, their size, and the photo's size at full scale."""
    if header and header.orientation == 1 and header.width * header.height <= MAX_PIXELS:
        # The same libjpeg-turbo pixels as Pillow's, without its parsing of the header in Python.
        width, height = header.upright_size
        scale = next((scale for scale in _JPEG_SCALES if min(width, height) >= scale * min_size), 1)
        reduced = {"min_width": -(-width // scale), "min_height": -(-height // scale)} if scale > 1 else {}
        with suppress(ValueError):  # Pillow tolerates some damage, and otherwise reports it
            pixels = simplejpeg.decode_jpeg(data, "RGB", strict=True, **reduced)
            return pixels.tobytes(), (pixels.shape[1], pixels.shape[0]), (width, height)
    image, size = decode_image(data, min_size)
    return image.tobytes(), image.size, size


def resize_and_crop(rgb: bytes, decoded_size: Size, size: Size, preprocessing: Preprocessing) -> Pixels:
    """Applies Pillow's filters with SIMD. `rgb` is a photo of `size`, perhaps decoded at a reduced scale."""
    horizontal, vertical = _plan_resize(decoded_size, size, preprocessing)
    width, height = preprocessing.crop
    # Horizontally and then vertically, as Pillow does: each pass rounds and clips, so the order matters.
    intermediate = ImageData(width, decoded_size[1], PixelType.U8x3)
    result = ImageData(width, height, PixelType.U8x3)
    resizer = Resizer()
    resizer.resize(ImageData(*decoded_size, PixelType.U8x3, rgb), intermediate, horizontal)
    resizer.resize(intermediate, result, vertical)
    return np.frombuffer(result.get_buffer(), np.uint8).reshape(height, width, 3)


@lru_cache(maxsize=1024)
def _plan_resize(
    decoded_size: Size, size: Size, preprocessing: Preprocessing
) -> tuple[ResizeOptions, ResizeOptions]:
    """Returns the horizontal and vertical passes. They cover only the crop, which bounds their cost."""
    resized = preprocessing.compute_resized_size(*size)
    left, top = preprocessing.compute_crop_offset(resized)
    width, height = preprocessing.crop
    decode_scale = 2 ** round(math.log2(size[0] / decoded_size[0]))
    x_scale = size[0] / decode_scale / resized[0]
    y_scale = size[1] / decode_scale / resized[1]
    right = min((left + width) * x_scale, decoded_size[0])
    bottom = min((top + height) * y_scale, decoded_size[1])
    algorithm = ResizeAlg.convolution(_FILTERS[preprocessing.interpolation])
    return (
        ResizeOptions(
            algorithm, crop_box=CropBox(left * x_scale, 0, right - left * x_scale, decoded_size[1])
        ),
        ResizeOptions(algorithm, crop_box=CropBox(0, top * y_scale, width, bottom - top * y_scale)),
    )
