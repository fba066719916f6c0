"""Drawing primitives, antialiased by rendering at twice the output size."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from PIL import Image, ImageColor, ImageDraw, ImageFont

Point = tuple[float, float]
_SUPERSAMPLING = 2


@cache
def interpolate_colour(colour: str, other: str, fraction: float) -> str:
    """Returns the colour that is `fraction` of the way from `colour` to `other`."""
    channels = zip(ImageColor.getrgb(colour), ImageColor.getrgb(other), strict=True)
    return "#" + "".join(f"{round(start + fraction * (end - start)):02x}" for start, end in channels)


def darken_colour(colour: str, fraction: float = 0.2) -> str:
    return interpolate_colour(colour, "#1d1a2b", fraction)


def lighten_colour(colour: str, fraction: float = 0.3) -> str:
    return interpolate_colour(colour, "#fffdf5", fraction)


@cache
def _load_font(size: int) -> Any:
    return ImageFont.load_default(size * _SUPERSAMPLING)


class Canvas:
    """An RGB image with coordinates in output pixels, from the top left."""

    def __init__(self, width: int, height: int, colour: str) -> None:
        self.width = width
        self.height = height
        self._image = Image.new("RGB", (width * _SUPERSAMPLING, height * _SUPERSAMPLING), colour)
        self._draw = ImageDraw.Draw(self._image)

    def draw_rectangle(
        self, x: float, y: float, width: float, height: float, colour: str, radius: int = 0
    ) -> None:
        """Draws a rectangle with its top left corner at (`x`, `y`), and corners rounded by `radius`."""
        corners = [round(value * _SUPERSAMPLING) for value in (x, y, x + width, y + height)]
        self._draw.rounded_rectangle(corners, radius * _SUPERSAMPLING, colour)

    def draw_ellipse(self, x: float, y: float, x_radius: float, y_radius: float, colour: str) -> None:
        """Draws an ellipse centred on (`x`, `y`)."""
        self._draw.ellipse(
            _scale_points([(x - x_radius, y - y_radius), (x + x_radius, y + y_radius)]), colour
        )

    def draw_circle(self, x: float, y: float, radius: float, colour: str) -> None:
        self.draw_ellipse(x, y, radius, radius, colour)

    def draw_polygon(self, points: Iterable[Point], colour: str) -> None:
        self._draw.polygon(_scale_points(points), colour)

    def draw_line(self, points: Iterable[Point], colour: str, width: float = 1) -> None:
        self._draw.line(_scale_points(points), colour, round(width * _SUPERSAMPLING))

    def draw_text(self, x: float, y: float, text: str, size: int, colour: str) -> None:
        """Draws `text` centred on (`x`, `y`)."""
        self._draw.text((x * _SUPERSAMPLING, y * _SUPERSAMPLING), text, colour, _load_font(size), anchor="mm")

    def draw_gradient(self, top_colour: str, bottom_colour: str, height: float) -> None:
        """Fills the first `height` pixel rows with a vertical gradient."""
        band_count = 30
        for band in range(band_count):
            self.draw_rectangle(
                0,
                band * height / band_count,
                self.width,
                height / band_count,
                interpolate_colour(top_colour, bottom_colour, band / band_count),
            )

    def save_image(self, path: Path) -> None:
        self._image.reduce(_SUPERSAMPLING).save(path, quality=88)


def _scale_points(points: Iterable[Point]) -> list[Point]:
    return [(x * _SUPERSAMPLING, y * _SUPERSAMPLING) for x, y in points]
