"""Decodes a photo's bytes to upright RGB pixels."""

import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import IO, cast

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from placelens.utils.errors import PlacelensError, summarize_error

MAX_PIXELS = 256_000_000
MAX_BYTES = 512_000_000
# Only photo formats: some others that Pillow knows, such as EPS, run an external program.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "GIF", "BMP", "JPEG2000", "PPM")
# A JPEG decodes far faster at 1/2, 1/4 or 1/8 scale, but vectors drift as that nears the target size.
# At twice the target, ResNet-50's mean cosine on street photos is 0.9993, below the documented 0.9995.
DRAFT_MARGIN = 3
_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class _PillowSettings:
    """Overrides Pillow's process-wide settings only while at least one thread is reading a photo."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reader_count = 0
        self._restore = ExitStack()

    @contextmanager
    def apply_settings(self) -> Iterator[None]:
        with self._lock:
            if not self._reader_count:
                self._override_settings()
            self._reader_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._reader_count -= 1
                if not self._reader_count:
                    self._restore.close()

    def _override_settings(self) -> None:
        self._restore.callback(setattr, Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)
        Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit would refuse a large panorama
        # Pillow warns about damaged EXIF, which is common. `catch_warnings` is not thread-safe.
        warnings.filterwarnings("ignore", module=r"PIL\.(?:Tiff|Jpeg)ImagePlugin")
        self._restore.enter_context(suppress(ValueError))  # another thread may have reset the filters
        self._restore.callback(cast(list[object], warnings.filters).remove, warnings.filters[0])


configure_pillow = _PillowSettings().apply_settings


class UnreadablePhotoError(PlacelensError):
    """One photo cannot be read. The message is recorded as the reason, and the job continues."""


def check_size(length: int) -> None:
    """Raises UnreadablePhotoError if a file of `length` bytes exceeds `MAX_BYTES`."""
    if length > MAX_BYTES:
        raise UnreadablePhotoError(
            f"too large: {length / 1e6:,.0f} MB, over the limit of {MAX_BYTES // 10**6} MB"
        )


@cache
def _register_heif() -> None:
    from pillow_heif import register_heif_opener

    register_heif_opener(thumbnails=False, decode_threads=1)


@configure_pillow()
def open_header(stream: IO[bytes]) -> Image.Image:
    """Identifies a photo by its content, whatever its name. Decodes no pixels."""
    try:
        return Image.open(stream, formats=_FORMATS)
    except UnidentifiedImageError:
        _register_heif()
        return Image.open(stream, formats=["HEIF"])


def decode_upright(data: bytes, min_side: int | None = None) -> Image.Image:
    """Returns the first frame in RGB, upright, with transparency composited on white.

    With `min_side`, a JPEG may be decoded at a reduced scale that keeps at least that many pixels in width
    and height.
    """
    return decode_image(data, min_side)[0]


@configure_pillow()
def decode_image(data: bytes, min_side: int | None) -> tuple[Image.Image, tuple[int, int]]:
    """Returns the image of `decode_upright`, and its upright (width, height) at full scale."""
    if not data:
        raise UnreadablePhotoError("empty file")
    check_size(len(data))
    too_many_pixels_message = f"too large: over the limit of {MAX_PIXELS // 10**6} megapixels"
    try:
        image = open_header(io.BytesIO(data))
        width, height = image.size
        if width * height > MAX_PIXELS:
            raise UnreadablePhotoError(too_many_pixels_message)
        if min_side:
            image.draft(None, (min_side, min_side))
        image.load()
        if image.format == "TIFF":
            width, height = image.size  # Pillow turns a TIFF upright as it loads
        orientation = read_orientation(image)
        image = _to_rgb(image)
    except UnreadablePhotoError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise UnreadablePhotoError(too_many_pixels_message) from error
    except UnidentifiedImageError as error:
        raise UnreadablePhotoError("not an image, or one with a damaged header") from error
    except Exception as error:  # each codec raises its own exception types
        raise UnreadablePhotoError(f"damaged or truncated image: {summarize_error(error)}") from error
    if orientation in _TRANSPOSE_BY_ORIENTATION:
        image = image.transpose(_TRANSPOSE_BY_ORIENTATION[orientation])
    return image, (height, width) if orientation in (5, 6, 7, 8) else (width, height)


def read_orientation(image: Image.Image) -> int:
    """Returns the EXIF orientation, or 1 if it is missing or damaged."""
    with suppress(Exception):  # as in image viewers, damaged EXIF does not make a photo unreadable
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    return 1


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    elif image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        from PIL import ImageCms

        with suppress(ImageCms.PyCMSError, OSError):  # without a usable profile, `convert` below applies
            image = (
                ImageCms.profileToProfile(
                    image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB"
                )
                or image
            )
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Rescales 16-bit and 32-bit greyscale. Pillow's conversion would clip nearly every value at 255."""
    values = np.asarray(image)
    if image.mode.startswith("I;16"):
        white_level = 65535
    else:  # 32-bit files do not declare their white level
        white_level = next((level for level in (1, 255, 65535) if values.max() <= level), values.max())
    grey = np.clip(values * np.float32(255 / white_level) + 0.5, 0, 255).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)
