"""Draws categorical maps of regions or points, without a base map, with one panel per extent."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from placelens.reporting import style  # imported first: it explains how to install a missing Matplotlib

# isort: split
from matplotlib.artist import Artist
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path

from placelens.geospatial.geodesy import FloatArray, IndexArray
from placelens.reporting.document import Figure as FigureBlock
from placelens.reporting.document import truncate_middle
from placelens.reporting.map_features import MapExtent, MapFeatures
from placelens.reporting.style import (
    FIGURE_WIDTH_INCHES,
    LIGHT_GREY,
    NEAR_BLACK,
    OFF_WHITE,
    PALETTE,
    Axes,
    Figure,
    create_subplots,
)

_MAX_EXTENTS_PER_FIGURE = 3
_KILOMETRES_PER_DEGREE = 111.2
MAX_POINTS = 60_000
_MAX_NUMBERED_REGIONS = 80
_MAX_HEIGHT_INCHES = 7.5
_UNCATEGORIZED_POINT_COLOUR = "#E2E2E2"
_BACKGROUND_STYLE: dict[str, Any] = {"facecolor": "white", "edgecolor": "#D8D8D8"}
_EXCLUDED_STYLE: dict[str, Any] = _BACKGROUND_STYLE | {"hatch": "/////", "hatchcolor": "#C0C0C0"}


@dataclass(frozen=True)
class MapLegend:
    """The names and colours of a map's categories. A feature's category is an index into them, or -1."""

    names: Sequence[str]
    colours: Sequence[str]
    numbers: Sequence[str] = ()  # written on the regions, if there are more categories than colours
    title: str = ""


def build_class_legend(names: Sequence[str], categories: IndexArray, *, numbered: bool) -> MapLegend:
    """Assigns the palette to the most frequent classes in `categories`, and grey to the rest.

    If the colours run out and `numbered` is set, a map of few regions also numbers the classes.
    """
    colour_count = len(PALETTE) - 1
    if len(names) <= colour_count:
        return MapLegend(names, PALETTE[: len(names)])
    counts = np.bincount(categories[categories >= 0], minlength=len(names))
    ranks = np.argsort(np.argsort(-counts, kind="stable"))
    colours = [PALETTE[rank] if rank < colour_count else LIGHT_GREY for rank in ranks]
    if numbered and counts.sum() <= _MAX_NUMBERED_REGIONS:
        numbers = [str(rank + 1) for rank in ranks]
        labels = [f"{number}  {name}" for number, name in zip(numbers, names, strict=True)]
        return MapLegend(labels, colours, numbers)
    labels = [
        name if colour != LIGHT_GREY else "Another class" for name, colour in zip(names, colours, strict=True)
    ]
    return MapLegend(labels, colours)


def build_map_figures(
    name: str, caption: str, features: MapFeatures, extents: Sequence[MapExtent], **options: Any
) -> list[FigureBlock]:
    """Splits `extents` over as many figures as they need. `options` are passed to `_draw_map`."""
    starts = range(0, len(extents), _MAX_EXTENTS_PER_FIGURE)
    blocks = []
    for number, start in enumerate(starts, 1):
        suffix = f" Part {number} of {len(starts)}." if len(starts) > 1 else ""
        draw = partial(_draw_map, features, extents[start : start + _MAX_EXTENTS_PER_FIGURE], **options)
        blocks.append(FigureBlock(name, caption + suffix, draw))
    return blocks


def _draw_map(
    features: MapFeatures,
    extents: Sequence[MapExtent],
    *,
    layers: Mapping[str, IndexArray],
    legend: MapLegend,
    uncategorized_label: str,
    markers: Mapping[str, int] | None = None,
    feature_names: Mapping[int, str] | None = None,
    point_boxes: FloatArray | None = None,
    row_noun: str = "photos",
) -> Figure:
    """Draws a panel for each layer in each extent.

    `layers` maps a title to each feature's category, and `uncategorized_label` is the legend entry for -1.
    `markers` maps letters to the feature indices that they label. `point_boxes` are drawn over the regions.
    `row_noun` names those points, and what a background region lacks. `feature_names` are written on the
    features with those indices.
    """
    panel_count = len(extents) * len(layers)
    column_count = len(extents) if len(extents) > 1 else len(layers)
    panel_width = FIGURE_WIDTH_INCHES / column_count if column_count > 1 else 5.8
    aspect = np.clip(max(extent.aspect for extent in extents), 0.35, 1.6)
    panel_height = min(panel_width * aspect, _MAX_HEIGHT_INCHES * column_count / panel_count, 5.6)
    figure, panels = create_subplots(
        panel_count,
        column_count,
        panel_height + 0.2,
        extra_height=0.1,
        width=max(panel_width * column_count, 5.8),
    )
    contents = ((title, categories, extent) for title, categories in layers.items() for extent in extents)
    for axes, (title, categories, extent) in zip(panels, contents, strict=True):
        width_inches = min(panel_width, panel_height / extent.aspect)
        _draw_panel(axes, features, extent, categories=categories, legend=legend, width_inches=width_inches)
        titles = [title, extent.title] if len(extents) > 1 or extent.requires_title else [title]
        line_length = int(panel_width * 14)
        axes.set_title(
            textwrap.fill(truncate_middle(": ".join(filter(None, titles)), 2 * line_length), line_length)
        )
        if point_boxes is not None:
            _draw_points(
                axes, point_boxes[extent.is_visible(point_boxes)], NEAR_BLACK, width_inches, max_size=5
            )
        for letter, index in (markers or {}).items():
            if extent.is_visible(features.boxes[[index]])[0]:
                _annotate_feature(axes, features, index, letter, as_callout=True)
        for index, name in (feature_names or {}).items():
            if extent.is_visible(features.boxes[[index]])[0]:
                _annotate_feature(axes, features, index, truncate_middle(name), as_callout=False)
    entries = _build_legend_entries(features, extents, layers, legend, uncategorized_label)
    if point_boxes is not None:
        point = Line2D([], [], color=NEAR_BLACK, marker="o", markersize=2.5, linestyle="none")
        entries = {f"Location of {row_noun}": point} | entries
    for label, is_excluded in ((f"No {row_noun}", False), ("Excluded from the analysis", True)):
        if any(len(_select_background(features, extent, is_excluded=is_excluded)) for extent in extents):
            entries[label] = Patch(**(_EXCLUDED_STYLE if is_excluded else _BACKGROUND_STYLE), linewidth=0.5)
    if entries:
        style.add_legend(figure, entries, below=True, title=truncate_middle(legend.title, 80))
    return figure


def _build_legend_entries(
    features: MapFeatures,
    extents: Sequence[MapExtent],
    layers: Mapping[str, IndexArray],
    legend: MapLegend,
    uncategorized_label: str,
) -> dict[str, Artist]:
    """Returns a patch for each category that is visible in `extents`: by number, or else with grey last."""
    is_visible = np.any([extent.is_visible(features.boxes) for extent in extents], 0)
    visible_categories = np.unique([categories[is_visible] for categories in layers.values()])
    order = sorted(
        visible_categories[visible_categories >= 0],
        key=lambda index: (
            int(legend.numbers[index]) if legend.numbers else legend.colours[index] == LIGHT_GREY
        ),
    )
    labels = _shorten_labels([legend.names[index] for index in order], 80 if len(order) < 7 else 25)
    entries: dict[str, Artist] = {
        label: Patch(color=legend.colours[index], linewidth=0)
        for label, index in zip(labels, order, strict=True)
    }
    if visible_categories[0] < 0 and uncategorized_label:
        if features.shapes is None:
            entries[uncategorized_label] = Patch(color=_UNCATEGORIZED_POINT_COLOUR, linewidth=0)
        else:
            entries[uncategorized_label] = Patch(facecolor=OFF_WHITE, edgecolor=LIGHT_GREY, linewidth=0.5)
    return entries


def _shorten_labels(names: Sequence[str], max_length: int) -> Sequence[str]:
    """Truncates `names`, unless two different ones would then be equal."""
    labels = [truncate_middle(name, max_length) for name in names]
    return labels if len(set(labels)) == len(set(names)) else names


def _select_background(features: MapFeatures, extent: MapExtent, *, is_excluded: bool) -> NDArray[Any]:
    """Returns the background shapes of one kind that are visible in `extent`."""
    shapes = features.background[features.is_excluded == is_excluded]
    return shapes[extent.is_visible(shapely.bounds(shapes))]


def _draw_panel(
    axes: Axes,
    features: MapFeatures,
    extent: MapExtent,
    *,
    categories: IndexArray,
    legend: MapLegend,
    width_inches: float,
) -> None:
    """Draws the features in `extent`, coloured by category, with a scale bar."""
    west, south, east, north = extent.box
    axes.set(xlim=(west, east), ylim=(south, north), aspect=extent.latitude_scale, anchor="N")
    axes.set_axis_off()
    is_visible = extent.is_visible(features.boxes)
    uncategorized_colour = _UNCATEGORIZED_POINT_COLOUR if features.shapes is None else OFF_WHITE
    colours = np.array([*legend.colours, uncategorized_colour])[categories]
    if features.shapes is None:
        _draw_points(axes, features.boxes[is_visible], colours[is_visible], width_inches, max_size=28)
    else:
        tolerance = (east - west) / width_inches / 500
        # Smaller regions get thinner borders, which would otherwise hide the fill colours.
        border_width = float(np.clip(4 * width_inches / np.sqrt(is_visible.sum()) / 3, 0.04, 0.5))
        for is_excluded, patch_style in ((False, _BACKGROUND_STYLE), (True, _EXCLUDED_STYLE)):
            background = _select_background(features, extent, is_excluded=is_excluded)
            draw_polygons(axes, background, tolerance, **patch_style, linewidth=min(border_width, 0.3))
        for colour in sorted(set(colours[is_visible]), key=lambda colour: (colour != OFF_WHITE, colour)):
            edge_colour = LIGHT_GREY if colour == OFF_WHITE else "white"
            shapes = features.shapes[is_visible & (colours == colour)]
            draw_polygons(
                axes, shapes, tolerance, facecolor=colour, edgecolor=edge_colour, linewidth=border_width
            )
    if legend.numbers:
        for index in np.flatnonzero(is_visible & (categories >= 0)).tolist():
            _annotate_feature(axes, features, index, legend.numbers[categories[index]], as_callout=False)
    draw_scale_bar(axes, extent)


def draw_polygons(axes: Axes, shapes: NDArray[Any], tolerance: float, **patch_options: Any) -> None:
    """Draws `shapes`, simplified to `tolerance`, as one path: many times faster than a patch per shape."""
    parts = shapely.get_parts(shapely.simplify(shapes, tolerance, preserve_topology=False))
    # Holes are wound in the opposite direction, so they are not filled.
    rings = shapely.get_rings(shapely.orient_polygons(parts))
    points, ring_indices = shapely.get_coordinates(rings, return_index=True)
    if len(points):
        path_codes = np.where(np.diff(ring_indices, prepend=-1), Path.MOVETO, Path.LINETO)
        path_codes[np.diff(ring_indices, append=-1) != 0] = Path.CLOSEPOLY
        axes.add_artist(
            PathPatch(Path(points, path_codes), joinstyle="round", in_layout=False, **patch_options)
        )


def _draw_points(axes: Axes, boxes: FloatArray, colours: Any, width_inches: float, max_size: float) -> None:
    """Draws a sample of at most `MAX_POINTS` points, smaller as they get denser."""
    # Shuffled, so that no colour lies on top of the others.
    indices = np.random.default_rng(0).permutation(len(boxes))[:MAX_POINTS]
    size = np.clip(250 * width_inches**2 / max(len(indices), 1), 0.4, max_size)
    colours = colours if isinstance(colours, str) else colours[indices]
    axes.scatter(
        boxes[indices, 0],
        boxes[indices, 1],
        s=size,
        c=colours,
        linewidths=0,
        rasterized=len(indices) > 3_000,
        zorder=2,
    )


def _annotate_feature(axes: Axes, features: MapFeatures, index: int, text: str, *, as_callout: bool) -> None:
    """Writes `text` on the feature `index`, or beside it with a leader line if `as_callout`."""
    if features.shapes is None:
        x, y = features.boxes[index, :2]
    else:
        x, y = shapely.point_on_surface(features.shapes[index]).bounds[:2]
    edge_colour = NEAR_BLACK if as_callout else "none"
    options: dict[str, Any] = {
        "ha": "center",
        "va": "center",
        "size": 5.5 if text.isdecimal() else 7,
        "annotation_clip": False,
        "bbox": {
            "boxstyle": "circle,pad=0.15" if len(text) <= 2 else "round,pad=0.2",
            "fc": "white",
            "ec": edge_colour,
            "lw": 0.5,
        },
    }
    if as_callout:  # the feature may be smaller than its letter
        options |= {"xytext": (11, 11), "textcoords": "offset points"}
        options["arrowprops"] = {
            "arrowstyle": "-",
            "lw": 0.7,
            "color": NEAR_BLACK,
            "shrinkA": 0,
            "shrinkB": 0,
        }
        axes.scatter([x], [y], s=9, c=NEAR_BLACK, edgecolors="white", linewidths=0.5, zorder=4)
    axes.annotate(text, (x, y), **options).set_in_layout(False)


def draw_scale_bar(axes: Axes, extent: MapExtent) -> None:
    """Draws a scale bar of a round length, at most a quarter of the extent's width."""
    width_km = (extent.box[2] - extent.box[0]) * _KILOMETRES_PER_DEGREE / extent.latitude_scale
    magnitude = 10 ** np.floor(np.log10(width_km / 4))
    length_km = max(step * magnitude for step in (1, 2, 5) if step * magnitude <= width_km / 4)
    end = 0.03 + length_km / width_km
    axes.plot([0.03, end], [0, 0], color=NEAR_BLACK, linewidth=1.2, transform=axes.transAxes, clip_on=False)
    axes.text(end + 0.02, 0, f"{length_km:,g} km", size=6.5, va="center", transform=axes.transAxes)
