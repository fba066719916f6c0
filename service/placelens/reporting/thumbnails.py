"""Thumbnails of photos. They are made on demand and never stored, so `forget` has none to delete."""

from PIL import Image

from placelens.encoders.decode import decode_upright
from placelens.formats.fetch import read_photo
from placelens.utils.errors import PlacelensError

# A photo's bytes, or its `uri`, `_offset` and `_length`.
PhotoSource = bytes | tuple[str, int | None, int | None]


def make_thumbnail(photo: PhotoSource | None, max_size: int) -> Image.Image | None:
    """Scales `photo` to fit a square of `max_size` pixels. Returns None if it is None or unreadable."""
    if photo is None:
        return None
    try:
        image = decode_upright(photo if isinstance(photo, bytes) else read_photo(*photo), min_side=max_size)
    except (PlacelensError, OSError):
        return None
    image.thumbnail((max_size, max_size), Image.Resampling.LANCZOS)
    return image
