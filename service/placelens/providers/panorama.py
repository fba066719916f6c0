"""Perspective views from an equirectangular panorama."""

import io
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image

from placelens.encoders.decode import decode_upright

VIEW_PIXELS = 640  # Street View's maximum, so that both services' views have the same size
_MESH_SIZE = 20  # mesh cells along each side; the projection is linear within a cell


def render_perspective_views(
    panorama: bytes, centre_heading: float, headings: Sequence[float], fov: float
) -> list[bytes]:
    """Returns a level, square JPEG of `fov` degrees for each of `headings`.

    `centre_heading` is the compass heading of the panorama's middle column.
    """
    image = decode_upright(panorama, min_side=round(VIEW_PIXELS * 180 / fov))
    width, height = image.size
    views = []
    for heading in headings:
        # Crop the 180 degrees around the heading, wrapping across the seam.
        left = (((heading - centre_heading) / 360 + 0.25) % 1) * width
        half_panorama = Image.new("RGB", (width // 2, height))
        for shift in (0, width):
            half_panorama.paste(image, (shift - round(left), 0))
        mesh = _build_mesh(width, height, fov)
        view = half_panorama.transform(
            (VIEW_PIXELS,) * 2, Image.Transform.MESH, mesh, Image.Resampling.BILINEAR
        )
        file = io.BytesIO()
        view.save(file, "JPEG", quality=92)
        views.append(file.getvalue())
    return views


@lru_cache(16)
def _build_mesh(width: int, height: int, fov: float) -> list[Any]:
    """Returns Pillow's mesh: each cell of the view, with its source corners in the half panorama."""
    plane = np.linspace(-1, 1, _MESH_SIZE + 1) * np.tan(np.radians(fov) / 2)
    right, down = np.meshgrid(plane, plane, indexing="ij")
    angles = np.stack([np.arctan(right), np.arctan2(down, np.hypot(1, right))], -1)
    source_points = (angles * width / (2 * np.pi) + (width / 4, height / 2)).tolist()
    cell_pixels = VIEW_PIXELS // _MESH_SIZE
    return [
        (
            (x * cell_pixels, y * cell_pixels, (x + 1) * cell_pixels, (y + 1) * cell_pixels),
            (
                *source_points[x][y],
                *source_points[x][y + 1],
                *source_points[x + 1][y + 1],
                *source_points[x + 1][y],
            ),
        )
        for x in range(_MESH_SIZE)
        for y in range(_MESH_SIZE)
    ]
