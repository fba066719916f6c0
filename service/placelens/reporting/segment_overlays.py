"""A contact sheet of photos beside their segmentation."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from placelens.encoders.segmenter import LabelMap
from placelens.reporting.contact_sheets import Card, CardGroup, save_contact_sheet

# The street classes always have the same colours. Other classes take the remaining ones first.
_COLOURS = {
    "greenery": "#1fa637",
    "sky": "#56b4e9",
    "building": "#e69f00",
    "road": "#7a3fa0",
    "pavement": "#f58fd0",
    "vehicles": "#1238d6",
    "people": "#e8112d",
}
_COLOUR_ALIASES = {"tree": "greenery", "vegetation": "greenery", "sidewalk": "pavement", "car": "vehicles"}
_OTHER_COLOURS = ("#f0e442", "#00c2b0", "#8c510a", "#ffffff", "#111111", "#b2df8a", "#800026", "#969696")
_GOLDEN_RATIO = 0.618
_OPACITY = 0.6
_LEGEND_SIZE = (480, 360)
_LEGEND_ROWS = 7

Colour = tuple[int, ...]


@dataclass(frozen=True)
class SegmentedPhoto:
    id: str
    image: Image.Image
    label_map: LabelMap


def save_overlay_sheet(
    out: str | os.PathLike[str],
    title: str,
    photos: Sequence[SegmentedPhoto],
    classes: Mapping[str, list[int]],
) -> None:
    """`classes` has the label indices of each class. Pixels of no class keep their colour."""
    fractions = [
        {name: float(np.isin(photo.label_map, indices).mean()) for name, indices in classes.items()}
        for photo in photos
    ]
    totals = {name: sum(by_class[name] for by_class in fractions) for name in classes}
    colours = _assign_colours([name for name in _rank_classes(totals) if totals[name]])
    cards = []
    for photo, by_class in zip(photos, fractions, strict=True):
        detail = ", ".join(f"{name} {by_class[name]:.0%}" for name in _rank_classes(by_class)[:4])
        cards.append(Card(photo.image, photo.id, detail, [_draw_overlay(photo, classes, colours)]))
    entries = list(colours.items())
    legends = [
        Card(_draw_legend(entries[start : start + _LEGEND_ROWS]), "", "")
        for start in range(0, len(entries), _LEGEND_ROWS)
    ]
    save_contact_sheet(out, title, [CardGroup("", cards), CardGroup("Classes", legends)])


def _rank_classes(fractions: Mapping[str, float]) -> list[str]:
    return sorted(fractions, key=lambda name: -fractions[name])


def _assign_colours(names: Sequence[str]) -> dict[str, Colour]:
    unused = dict(_COLOURS)
    fixed = {name: unused.pop(_COLOUR_ALIASES.get(name, name), None) for name in names}
    hues = (round(360 * (index * _GOLDEN_RATIO % 1)) for index in range(len(names)))
    spare = iter([*_OTHER_COLOURS, *unused.values(), *(f"hsv({hue},70%,85%)" for hue in hues)])
    return {name: ImageColor.getrgb(colour or next(spare)) for name, colour in fixed.items()}


def _draw_overlay(
    photo: SegmentedPhoto, classes: Mapping[str, list[int]], colours: Mapping[str, Colour]
) -> Image.Image:
    image = photo.image.resize(photo.label_map.shape[::-1])
    painted = np.array(image)
    for name, colour in colours.items():
        painted[np.isin(photo.label_map, classes[name])] = colour
    return Image.blend(image, Image.fromarray(painted), _OPACITY)


def _draw_legend(entries: Sequence[tuple[str, Colour]]) -> Image.Image:
    legend = Image.new("RGB", _LEGEND_SIZE, "white")
    draw = ImageDraw.Draw(legend)
    row_height = _LEGEND_SIZE[1] // _LEGEND_ROWS
    for row, (name, colour) in enumerate(entries):
        top = row * row_height + 6
        draw.rectangle((8, top, 56, top + row_height - 10), colour, outline="black")
        draw.text((70, top), name, "black", ImageFont.load_default(30))
    return legend
