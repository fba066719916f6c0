"""Draws a dish on a plate, seen from above."""

import math
from collections.abc import Callable, Iterator
from random import Random

from placelens.synthetic.drawing.canvas import Canvas, Point, darken_colour, lighten_colour

_CLOTH_COLOURS = ("#c8553d", "#2a9d8f", "#e9c46a", "#457b9d", "#8a5a44", "#b5838d", "#6b8f71")
_PLATE_COLOURS = ("#fbf7ee", "#e8eef2", "#f4e4c9", "#34384a")
_VEGETABLE_COLOURS = ("#2d6a3e", "#3f8548", "#1f5130", "#5c9e4a")


def draw_plate(dish: str, seed: str, second_dish: str | None = None) -> Canvas:
    """Draws `dish` on a tablecloth. `seed` determines the colours and the layout.

    `second_dish` gets an equal part of the plate, so the picture does not show which is the main one.
    """
    rng = Random(seed)
    cloth_colour = rng.choice(_CLOTH_COLOURS)
    plate_colour = rng.choice(_PLATE_COLOURS)
    canvas = Canvas(256, 256, cloth_colour)
    step = rng.randint(26, 48)
    is_checked = rng.random() < 0.5
    for start in range(-rng.randrange(step), 256, step):
        canvas.draw_rectangle(
            start, 0, step / 2 if is_checked else 2, 256, lighten_colour(cloth_colour, 0.18)
        )
        if is_checked:
            canvas.draw_rectangle(0, start, 256, step / 2, lighten_colour(cloth_colour, 0.3))
    x = rng.uniform(116, 140)
    y = rng.uniform(116, 140)
    size = rng.uniform(94, 112)
    if rng.random() < 0.6:
        cup = rng.choice((20, 236)), rng.choice((22, 234))
        canvas.draw_circle(*cup, 30, "#fbf7ee")
        canvas.draw_circle(*cup, 23, "#b9814f")
    canvas.draw_circle(x + 4, y + 6, size, darken_colour(cloth_colour, 0.3))
    canvas.draw_circle(x, y, size, plate_colour)
    canvas.draw_circle(x, y, size * 0.92, rng.choice(_CLOTH_COLOURS))
    canvas.draw_circle(x, y, size * 0.9, plate_colour)
    canvas.draw_circle(x, y, size * 0.78, darken_colour(plate_colour, 0.06))
    if second_dish is None:
        _DISH_RENDERERS[dish](canvas, x, y, size * 0.72, rng)
        return canvas
    rotation = rng.uniform(0, math.tau)
    for direction, name in zip((-1, 1), sorted((dish, second_dish)), strict=True):
        centre = _translate_point(x, y, direction * size * 0.38, rotation)
        _DISH_RENDERERS[name](canvas, *centre, size * 0.46, rng)
    return canvas


def _sample_points_in_disc(x: float, y: float, radius: float, count: int, rng: Random) -> Iterator[Point]:
    """Yields `count` uniform points within `radius` of (`x`, `y`), drawing from `rng` lazily."""
    for _ in range(count):
        yield _translate_point(x, y, radius * math.sqrt(rng.random()), rng.uniform(0, math.tau))


def _translate_point(x: float, y: float, distance: float, angle: float) -> Point:
    """Returns the point at `distance` from (`x`, `y`) in the direction `angle`, in radians."""
    return x + distance * math.cos(angle), y + distance * math.sin(angle)


def _draw_strands(
    canvas: Canvas, points: Iterator[Point], colours: tuple[str, ...], length: float, rng: Random
) -> None:
    """Draws a short line in a random direction from each of `points`."""
    for point in points:
        canvas.draw_line(
            [point, _translate_point(*point, length, rng.uniform(0, math.tau))],
            rng.choice(colours),
            length / 4,
        )


def _draw_ugali(canvas: Canvas, x: float, y: float, size: float, rng: Random) -> None:
    rotation = rng.uniform(0, math.tau)
    greens = _translate_point(x, y, size * 0.45, rotation)
    mound = _translate_point(x, y, -size * 0.3, rotation)
    canvas.draw_circle(*greens, size * 0.48, _VEGETABLE_COLOURS[2])
    _draw_strands(canvas, _sample_points_in_disc(*greens, size * 0.48, 130, rng), _VEGETABLE_COLOURS, 11, rng)
    canvas.draw_circle(mound[0] + 2, mound[1] + 3, size * 0.62, "#cfc6ae")
    canvas.draw_circle(*mound, size * 0.6, "#f3ecd9")
    canvas.draw_circle(mound[0] - 5, mound[1] - 6, size * 0.42, "#fffcf0")


def _draw_chapati(canvas: Canvas, x: float, y: float, size: float, rng: Random) -> None:
    for centre in _sample_points_in_disc(x, y, size * 0.2, 3, rng):
        canvas.draw_circle(*centre, size * 0.88, "#c8934d")
        canvas.draw_circle(*centre, size * 0.85, "#ebc47f")
        for spot in _sample_points_in_disc(*centre, size * 0.72, 22, rng):
            canvas.draw_ellipse(
                *spot, rng.uniform(2, 7), rng.uniform(2, 5), rng.choice(("#b0733a", "#d29c55"))
            )


def _draw_pilau(canvas: Canvas, x: float, y: float, size: float, rng: Random) -> None:
    canvas.draw_circle(x, y, size * 0.88, "#a9733d")
    _draw_strands(
        canvas, _sample_points_in_disc(x, y, size * 0.9, 420, rng), ("#d9ab68", "#e8c58a", "#8a5a2b"), 8, rng
    )
    for piece in _sample_points_in_disc(x, y, size * 0.6, 6, rng):
        canvas.draw_rectangle(*piece, 13, 11, "#5a321f", 4)
    _draw_strands(canvas, _sample_points_in_disc(x, y, size * 0.3, 9, rng), _VEGETABLE_COLOURS, 9, rng)


def _draw_grill(canvas: Canvas, x: float, y: float, size: float, rng: Random) -> None:
    for left, top in _sample_points_in_disc(x - 18, y - 14, size * 0.65, 11, rng):
        meat_colour = rng.choice(("#7a3b22", "#8f4a27", "#a65c2c"))
        canvas.draw_rectangle(left - 1, top + 2, 38, 28, darken_colour(meat_colour, 0.5), 9)
        canvas.draw_rectangle(left, top, 36, 26, meat_colour, 9)
        for mark in (7, 16, 25):
            canvas.draw_line(
                [(left + mark, top + 4), (left + mark + 5, top + 22)], darken_colour(meat_colour, 0.55), 2
            )
    for tomato_slice in _sample_points_in_disc(
        *_translate_point(x, y, size * 0.75, rng.uniform(0, math.tau)), 16, 4, rng
    ):
        canvas.draw_circle(*tomato_slice, 10, "#d62f2f")
        canvas.draw_circle(*tomato_slice, 6.5, "#f2765f")


def _draw_mandazi(canvas: Canvas, x: float, y: float, size: float, rng: Random) -> None:
    count = rng.randint(4, 6)
    rotation = rng.uniform(0, math.tau)
    for piece in range(count):
        centre = _translate_point(x, y, size * 0.55, rotation + piece * math.tau / count)
        angle = rng.uniform(0, math.tau)
        for scale, crust_colour in ((0.56, "#a8611f"), (0.5, "#d68c34"), (0.3, "#e9ac55")):
            canvas.draw_polygon(
                [
                    _translate_point(*centre, size * scale, angle + vertex * math.tau / 3)
                    for vertex in range(3)
                ],
                crust_colour,
            )
    for grain in _sample_points_in_disc(x, y, size * 0.9, 60, rng):
        canvas.draw_circle(*grain, 1, "#fffdf5")


def _draw_githeri(canvas: Canvas, x: float, y: float, size: float, rng: Random) -> None:
    canvas.draw_circle(x, y, size * 0.92, "#b5652e")
    for bean in _sample_points_in_disc(x, y, size * 0.86, 260, rng):
        canvas.draw_ellipse(*bean, 5, 3.6, rng.choice(("#7c2320", "#f6d55c", "#fbe9a7", "#93302a")))


def _draw_cake(canvas: Canvas, x: float, y: float, size: float, rng: Random) -> None:
    icing_colour = rng.choice(("#f6bdd0", "#6b3f2e", "#fdf3d8"))
    canvas.draw_circle(x, y, size, darken_colour(icing_colour, 0.12))
    canvas.draw_circle(x, y, size * 0.9, icing_colour)
    for swirl in range(12):
        centre = _translate_point(x, y, size * 0.76, swirl * math.tau / 12)
        canvas.draw_circle(*centre, 11, "#fffdf5")
        canvas.draw_circle(*centre, 5, "#c1121f")
    _draw_strands(canvas, _sample_points_in_disc(x, y, size * 0.45, 40, rng), _CLOTH_COLOURS, 7, rng)


def _draw_crumbs(canvas: Canvas, x: float, y: float, size: float, rng: Random) -> None:
    for crumb in _sample_points_in_disc(x, y, size * 0.8, rng.randint(3, 14), rng):
        canvas.draw_circle(*crumb, rng.uniform(1, 3), "#b0733a")


def _draw_leftovers(canvas: Canvas, x: float, y: float, size: float, rng: Random) -> None:
    _draw_crumbs(canvas, x, y, size, rng)
    _draw_strands(canvas, _sample_points_in_disc(x, y, size * 0.4, 6, rng), _VEGETABLE_COLOURS, 9, rng)


# The two grilled meats are drawn alike on purpose: only a caption distinguishes them.
_DISH_RENDERERS: dict[str, Callable[[Canvas, float, float, float, Random], None]] = {
    "ugali": _draw_ugali,
    "chapati": _draw_chapati,
    "pilau": _draw_pilau,
    "nyama choma": _draw_grill,
    "kuku choma": _draw_grill,
    "mandazi": _draw_mandazi,
    "githeri": _draw_githeri,
    "cake": _draw_cake,
    "empty plate": _draw_crumbs,
    "leftovers": _draw_leftovers,
}
