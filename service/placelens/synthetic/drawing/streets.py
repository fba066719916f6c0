"""Draws street scenes of three lots behind a pavement, with the subject in the middle, and landscapes."""

from collections.abc import Callable
from functools import partial
from random import Random

from placelens.synthetic.drawing.canvas import Canvas, darken_colour, interpolate_colour, lighten_colour

_GROUND_Y = 180
_WALL_COLOURS = (
    "#e07a5f",
    "#f2cc8f",
    "#81b29a",
    "#c8553d",
    "#e9d8c4",
    "#8fa6c4",
    "#b5838d",
    "#d9a066",
    "#a9746e",
)
_ROOF_COLOURS = ("#5c4a52", "#7a4b3a", "#46536b", "#8c3f36")
_PAINT_COLOURS = ("#d1495b", "#edae49", "#00798c", "#30638e", "#f4f1de", "#6d597a")
_SKY_GRADIENTS = (
    ("#6db3e8", "#dff1fb"),
    ("#8ec5e6", "#fdf0d5"),
    ("#9fb1c4", "#e6ebef"),
    ("#7f9bd1", "#fbd9b8"),
)
_LEAF_COLOURS = ("#4f9d69", "#6aa84f", "#3f8560", "#86b04b", "#d98e3c")
_PRODUCE_COLOURS = ("#e63946", "#f77f00", "#fcbf49", "#70b02c", "#7b2d8e", "#c1121f")
_GLASS_COLOUR = "#bfe0ee"
_TRIM_COLOUR = "#fbf7ee"
_DARK_COLOUR = "#2f3142"
BACKGROUND_LOT_TYPES = ("house", "terrace", "shop", "park", "vacant")


def draw_street(subject: str, site_seed: str, visit_seed: str) -> Canvas:
    """Draws a street whose middle lot is of the type `subject`.

    `site_seed` determines what is constant over the years, and `visit_seed` the weather, traffic and framing.
    """
    site_rng = Random(site_seed)
    visit_rng = Random(visit_seed)
    canvas = Canvas(320, 240, _TRIM_COLOUR)
    sky_colour, horizon_colour = visit_rng.choice(_SKY_GRADIENTS)
    shift = visit_rng.uniform(-7, 7)
    leaf_colour = visit_rng.choice(_LEAF_COLOURS)
    canvas.draw_gradient(sky_colour, horizon_colour, _GROUND_Y)
    for _ in range(visit_rng.randint(1, 4)):
        _draw_cloud(canvas, visit_rng.uniform(0, 320), visit_rng.uniform(12, 70), visit_rng.uniform(7, 13))
    for left in range(-20, 340, 26):
        height = site_rng.uniform(25, 85)
        canvas.draw_rectangle(
            left + shift / 2,
            _GROUND_Y - height,
            site_rng.uniform(18, 30),
            height,
            interpolate_colour(horizon_colour, sky_colour, 0.55),
        )
    canvas.draw_rectangle(0, _GROUND_Y - 9, 320, 9, interpolate_colour(leaf_colour, "#8fbf6f", 0.7))

    for x in (48, 272):
        _LOT_RENDERERS[site_rng.choice(BACKGROUND_LOT_TYPES[:4])](
            canvas, x + shift, Random(site_rng.random()), leaf_colour
        )
    _LOT_RENDERERS[subject](canvas, 160 + shift, Random(site_seed + subject), leaf_colour)

    canvas.draw_rectangle(0, _GROUND_Y, 320, 15, "#d9d2c5")
    canvas.draw_rectangle(0, _GROUND_Y + 13, 320, 3, "#aaa396")
    canvas.draw_rectangle(0, _GROUND_Y + 16, 320, 44, "#5b5f6e")
    for left in range(-30, 340, 46):
        canvas.draw_rectangle(left + shift, 220, 22, 2, "#efe6cf")
    roadside_x = site_rng.choice((78, 242)) + shift
    if site_rng.random() < 0.5:
        _draw_tree(canvas, roadside_x, _GROUND_Y + 8, site_rng.uniform(12, 16), leaf_colour)
    else:
        canvas.draw_line(
            [(roadside_x, _GROUND_Y + 9), (roadside_x, 122), (roadside_x + 9, 118)], _DARK_COLOUR, 2
        )
        canvas.draw_ellipse(roadside_x + 11, 120, 5, 2.5, "#ffe9a8")
    if visit_rng.random() < 0.5:
        _draw_car(
            canvas, visit_rng.uniform(0, 260), visit_rng.choice((212, 232)), visit_rng.choice(_PAINT_COLOURS)
        )
    return canvas


def _draw_cloud(canvas: Canvas, x: float, y: float, size: float) -> None:
    canvas.draw_rectangle(x - 2.2 * size, y, 4.4 * size, size * 0.9, "#ffffff", 3)
    canvas.draw_circle(x - 0.6 * size, y - size * 0.1, size, "#ffffff")
    canvas.draw_circle(x + 0.8 * size, y + size * 0.15, size * 0.7, "#ffffff")


def _draw_tree(canvas: Canvas, x: float, base_y: float, size: float, leaf_colour: str) -> None:
    canvas.draw_rectangle(x - 2, base_y - 2 * size, 4, 2 * size, "#6b4a36")
    canvas.draw_circle(x + size * 0.5, base_y - 2.2 * size, size * 0.8, darken_colour(leaf_colour, 0.15))
    canvas.draw_circle(x - size * 0.5, base_y - 2.2 * size, size * 0.8, leaf_colour)
    canvas.draw_circle(x, base_y - 2.9 * size, size * 0.9, lighten_colour(leaf_colour, 0.1))


def _draw_car(canvas: Canvas, x: float, y: float, paint_colour: str) -> None:
    canvas.draw_rectangle(x + 11, y - 25, 34, 16, paint_colour, 6)
    canvas.draw_rectangle(x, y - 15, 60, 12, paint_colour, 4)
    for window in (14, 29):
        canvas.draw_rectangle(x + window, y - 22, 13, 7, _GLASS_COLOUR, 2)
    for wheel in (13, 47):
        canvas.draw_circle(x + wheel, y - 3, 5.5, _DARK_COLOUR)
        canvas.draw_circle(x + wheel, y - 3, 2.3, "#c9ccd6")


def _draw_windows(canvas: Canvas, left: float, width: float, y: float, count: int) -> None:
    for window in range(count):
        x = left + (window + 0.5) * width / count
        canvas.draw_rectangle(x - 7, y, 14, 18, _TRIM_COLOUR)
        canvas.draw_rectangle(x - 5, y + 2, 10, 6, _GLASS_COLOUR)
        canvas.draw_rectangle(x - 5, y + 10, 10, 6, darken_colour(_GLASS_COLOUR, 0.1))


def _draw_building(canvas: Canvas, x: float, width: float, floor_count: int, wall_colour: str) -> float:
    """Draws a wall with windows above its ground floor, and returns the y coordinate of its top."""
    top = _GROUND_Y - 12 - 28 * floor_count
    canvas.draw_rectangle(x - width / 2, top, width, _GROUND_Y - top, wall_colour)
    canvas.draw_rectangle(x + width / 2 - 5, top, 5, _GROUND_Y - top, darken_colour(wall_colour, 0.12))
    for floor in range(floor_count - 1):
        _draw_windows(canvas, x - width / 2, width - 4, top + 8 + 28 * floor, int(width // 25))
    return top


def _draw_house(canvas: Canvas, x: float, rng: Random, leaf_colour: str) -> None:
    width = rng.uniform(72, 92)
    roof_colour = rng.choice(_ROOF_COLOURS)
    top = _draw_building(canvas, x, width, rng.randint(1, 2), rng.choice(_WALL_COLOURS))
    canvas.draw_rectangle(x + width / 5, top - 30, 9, 24, darken_colour(roof_colour))
    ridge = rng.choice((0, width / 4))
    peak = top - rng.uniform(26, 36)
    canvas.draw_polygon(
        [(x - width / 2 - 7, top), (x - ridge, peak), (x + ridge, peak), (x + width / 2 + 7, top)],
        roof_colour,
    )
    canvas.draw_rectangle(x - width / 3, _GROUND_Y - 28, 15, 28, rng.choice(_PAINT_COLOURS), 2)
    _draw_windows(canvas, x - 4, width / 2, _GROUND_Y - 30, 2)
    canvas.draw_ellipse(x + width / 2 - 6, _GROUND_Y - 4, 13, 8, leaf_colour)


def _draw_terrace(canvas: Canvas, x: float, rng: Random, leaf_colour: str) -> None:
    width = rng.uniform(80, 100)
    wall_colour = rng.choice(_WALL_COLOURS)
    top = _draw_building(canvas, x, width, rng.randint(2, 4), wall_colour)
    canvas.draw_rectangle(x - width / 2 - 3, top - 5, width + 6, 6, darken_colour(wall_colour, 0.35))
    _draw_windows(canvas, x - width / 2, width - 4, _GROUND_Y - 32, 3)
    canvas.draw_rectangle(x - 10, _GROUND_Y - 33, 17, 33, rng.choice(_ROOF_COLOURS), 2)


def _draw_shop(canvas: Canvas, x: float, rng: Random, leaf_colour: str, sign: str | None = None) -> None:
    width = rng.uniform(84, 100)
    wall_colour = rng.choice(_WALL_COLOURS)
    top = _draw_building(canvas, x, width, rng.randint(2, 3), wall_colour)
    canvas.draw_rectangle(x - width / 2 - 2, top - 4, width + 4, 5, darken_colour(wall_colour, 0.35))
    canvas.draw_rectangle(
        x - width / 2 + 4, _GROUND_Y - 42, width - 10, 42, darken_colour(rng.choice(_PAINT_COLOURS), 0.3)
    )
    canvas.draw_text(
        x, _GROUND_Y - 35, sign or rng.choice(("PHONES", "BARBER", "KEYS", "TAILOR")), 10, _TRIM_COLOUR
    )
    canvas.draw_rectangle(x - width / 2 + 8, _GROUND_Y - 27, width - 40, 21, _GLASS_COLOUR)
    canvas.draw_rectangle(x + width / 2 - 27, _GROUND_Y - 27, 16, 27, darken_colour(_GLASS_COLOUR, 0.15))


def _draw_park(canvas: Canvas, x: float, rng: Random, leaf_colour: str) -> None:
    canvas.draw_ellipse(x, _GROUND_Y, 56, 19, lighten_colour(leaf_colour, 0.25))
    for offset in (-30, 28, 0):
        _draw_tree(canvas, x + offset + rng.uniform(-7, 7), _GROUND_Y - 4, rng.uniform(15, 26), leaf_colour)
    canvas.draw_rectangle(x - 14, _GROUND_Y - 14, 28, 7, "#a0663f")
    for leg in (-12, 10):
        canvas.draw_rectangle(x + leg, _GROUND_Y - 7, 2, 7, _DARK_COLOUR)


def _draw_vacant_lot(canvas: Canvas, x: float, rng: Random, leaf_colour: str) -> None:
    canvas.draw_ellipse(x + rng.uniform(-20, 20), _GROUND_Y - 14, 30, 24, darken_colour(leaf_colour, 0.1))
    for plank in range(-52, 52, 8):
        height = rng.uniform(24, 31)
        canvas.draw_rectangle(
            x + plank, _GROUND_Y - height, 6, height, rng.choice(("#b99b77", "#a98a68", "#c4a985"))
        )


def _draw_market(
    canvas: Canvas,
    x: float,
    rng: Random,
    leaf_colour: str,
    produce_colours: tuple[str, ...] = _PRODUCE_COLOURS,
) -> None:
    """Draws a market, with its shutters closed if `produce_colours` is empty."""
    paint_colour = rng.choice(("#2d8a4e", "#1f7a5a", "#3c9445"))
    left = x - 64
    canvas.draw_rectangle(left, 72, 128, _GROUND_Y - 72, "#fbf1d9")
    canvas.draw_rectangle(left - 4, 68, 136, 28, paint_colour, 4)
    canvas.draw_text(x, 82, "MARKET", 19, _TRIM_COLOUR)
    canvas.draw_rectangle(left + 6, 112, 116, 68, "#4a3b33")
    shelves = (138, 159, 180) if produce_colours else ()
    for shelf in shelves:
        for crate in range(3):
            fruit_colour = rng.choice(produce_colours)
            start = left + 8 + 38 * crate
            for fruit_index in range(3):
                canvas.draw_circle(start + 7 + 11 * fruit_index, shelf - 11, 6, fruit_colour)
                canvas.draw_circle(
                    start + 5 + 11 * fruit_index, shelf - 14, 1.6, lighten_colour(fruit_colour, 0.6)
                )
            canvas.draw_rectangle(start, shelf - 7, 36, 7, "#c8935a")
    if not produce_colours:
        for slat in range(112, 180, 7):
            canvas.draw_rectangle(left + 6, slat, 116, 5.5, "#aab0b8")
    for stripe in range(9):
        colour = _TRIM_COLOUR if stripe % 2 else paint_colour
        start = left - 8 + 16 * stripe
        canvas.draw_rectangle(start, 97, 16, 14, colour)
        canvas.draw_circle(start + 8, 111, 8, colour)


def _draw_modern_building(canvas: Canvas, x: float, rng: Random, leaf_colour: str) -> None:
    floor_count = rng.randint(5, 6)
    frame = rng.choice(("#f4f5f7", "#3b4252", "#d8dee6"))
    left = x - 70
    top = _GROUND_Y - 34 - 23 * floor_count
    accent = rng.choice(("#f08a4b", "#d9a441", "#2a9d8f"))
    canvas.draw_rectangle(left, top, 140, _GROUND_Y - top, frame)
    for floor in range(floor_count):
        for pane in range(6):
            glass = rng.choice(("#5fa8d3", "#7fc0e3", "#4a90bf", "#a9d8ee", "#5fa8d3", accent))
            canvas.draw_rectangle(left + 5 + 22 * pane, top + 5 + 23 * floor, 20, 19, glass)
    canvas.draw_rectangle(left + 5, _GROUND_Y - 30, 130, 30, "#ffe2a8")
    canvas.draw_rectangle(left - 4, _GROUND_Y - 34, 148, 12, _DARK_COLOUR)
    canvas.draw_text(x, _GROUND_Y - 28, rng.choice(("COFFEE", "GALLERY", "STUDIO")), 9, _TRIM_COLOUR)
    for mullion in range(1, 5):
        canvas.draw_rectangle(left + 4 + 26 * mullion, _GROUND_Y - 22, 2, 22, _DARK_COLOUR)


_LOT_RENDERERS: dict[str, Callable[[Canvas, float, Random, str], None]] = {
    "house": _draw_house,
    "terrace": _draw_terrace,
    "shop": _draw_shop,
    "laundry": partial(_draw_shop, sign="LAUNDRY"),
    "park": _draw_park,
    "vacant": _draw_vacant_lot,
    "market": _draw_market,
    "closed market": partial(_draw_market, produce_colours=()),
    "modern": _draw_modern_building,
}


def draw_savanna(seed: str) -> Canvas:
    """Draws a landscape, for posts that show neither food nor a street."""
    rng = Random(seed)
    sky_colour, horizon_colour = rng.choice(
        (("#5b4b8a", "#f9b572"), ("#e76f51", "#ffd98a"), ("#5aa9e6", "#fdf0d5"))
    )
    canvas = Canvas(256, 256, horizon_colour)
    canvas.draw_gradient(sky_colour, horizon_colour, 190)
    canvas.draw_circle(rng.uniform(40, 216), rng.uniform(70, 150), rng.uniform(16, 34), "#fff3c9")
    for depth in (0.25, 0.5, 0.75):
        height = 190 + 110 * depth + rng.uniform(-10, 10)
        canvas.draw_ellipse(
            rng.uniform(40, 216),
            height,
            250,
            66,
            darken_colour(interpolate_colour(horizon_colour, sky_colour, 0.4), depth),
        )
    for _ in range(rng.randint(1, 3)):
        x = rng.uniform(30, 226)
        size = rng.uniform(22, 48)
        for lean in (-0.5, 0.1, 0.5):
            canvas.draw_line(
                [(x, 225), (x, 225 - size), (x + lean * size, 225 - 2 * size)], _DARK_COLOUR, size / 12
            )
            canvas.draw_ellipse(
                x + lean * size, 225 - 2 * size - 4 * lean, size * 0.65, size * 0.17, _DARK_COLOUR
            )
    return canvas
