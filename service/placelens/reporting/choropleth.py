"""Draws the means of an aggregate table on its polygons, lines or points, with a continuous colour scale."""

import os
import warnings
from collections.abc import Sequence
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import NDArray

from placelens.reporting import style  # imported first: it explains how to install a missing Matplotlib

# isort: split
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize, to_hex

from placelens.formats.geometry import decode_geometries, to_float_array
from placelens.formats.writers import ExportData, write_export
from placelens.geospatial.geodesy import FloatArray
from placelens.reporting.document import truncate_middle
from placelens.reporting.map_features import MapExtent, MapFeatures, unwrap_longitudes
from placelens.reporting.maps import draw_polygons, draw_scale_bar
from placelens.utils.errors import PlacelensError
from placelens.utils.uris import WEB_SCHEMES, canonicalize_location

_SUFFIXES = (".png", ".pdf", ".svg")
_COLOUR_MAP = colormaps["viridis"].resampled(64).with_extremes(bad=style.LIGHT_GREY)
_MAX_EXTENTS = 12  # with more, all are drawn in one
_PANELS_PER_ROW = 3
_MIN_GROUPS_TO_CLIP = 50
_CLIPPED_PERCENTILES = (2, 98)
_MIN_SHAPE_INCHES = 0.012  # a smaller shape would be invisible, and is drawn as a point
_MAX_VECTOR_SHAPES = 20_000  # more are rasterized in a PDF or SVG


def validate_map_location(out: str | os.PathLike[str]) -> str:
    """Returns `out` as an absolute path or URI, or raises unless it names an image format."""
    location = os.fspath(out)
    if location.startswith(WEB_SCHEMES) or Path(location).suffix.lower() not in _SUFFIXES:
        raise PlacelensError(
            f"--out is a map, and must end in .png, .pdf or .svg, not {location!r}. "
            "`placelens export` writes the table."
        )
    return canonicalize_location(out)


def write_choropleth(rows: pa.Table, columns: Sequence[str], uri: str) -> list[str]:
    """Writes a map of COLUMN_mean of `rows` for each of `columns` to `uri`. Returns warnings as notes."""

    def save_figure(_: ExportData, path: Path) -> None:
        draw_choropleth(rows, columns).savefig(path)

    with style.apply_report_style(), warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always", UserWarning)
        write_export(ExportData("map", rows, [rows]), uri, save_figure)
    return sorted({str(warning.message) for warning in caught_warnings if warning.category is UserWarning})


def draw_choropleth(rows: pa.Table, columns: Sequence[str]) -> style.Figure:
    """Returns a figure with a colour bar for each of `columns`, and under it a panel for each extent."""
    shapes = unwrap_longitudes(decode_geometries(rows["geometry"]))
    features = MapFeatures(shapely.bounds(shapes), shapes)
    extents = features.compute_extents(features.has_location)
    if len(extents) > _MAX_EXTENTS:
        extents = [features.compute_overall_extent()]
    column_count = min(len(extents), _PANELS_PER_ROW)
    row_count = ceil(len(extents) / column_count)
    aspect = float(np.clip(max(extent.aspect for extent in extents), 0.35, 1.4))
    panel_width = min((style.FIGURE_WIDTH_INCHES - 1) / column_count, 5.6 / aspect)
    panel_height = panel_width * aspect
    size = (panel_width * column_count + 1, len(columns) * (row_count * (panel_height + 0.2) + 0.3))
    figure = style.Figure(size, layout="constrained")

    for name, subfigure in zip(columns, figure.subfigures(len(columns), 1, squeeze=False).flat, strict=True):
        values = to_float_array(name, rows[f"{name}_mean"])
        scale, clipped_ends = _build_colour_scale(values)
        panels = [subfigure.add_subplot(row_count, column_count, index + 1) for index in range(len(extents))]
        for axes, extent in zip(panels, extents, strict=True):
            _draw_panel(axes, features, extent, scale(values), min(panel_width, panel_height / extent.aspect))
            if len(extents) > 1:
                axes.set_title(extent.title)
        missing_text = " (grey: no value)" if np.isnan(values[features.has_location]).any() else ""
        subfigure.suptitle(f"Mean of {truncate_middle(name, 50)}{missing_text}", x=0.01, ha="left")
        colour_bar = subfigure.colorbar(
            ScalarMappable(scale, _COLOUR_MAP), ax=panels, extend=clipped_ends, shrink=0.7, aspect=25
        )
        colour_bar.outline.set_visible(False)
    return figure


def _build_colour_scale(values: FloatArray) -> tuple[Normalize, str]:
    """Returns a scale that a few outliers do not compress, and the ends at which it clips `values`."""
    values = values[np.isfinite(values)]
    if not len(values):
        return Normalize(0, 1), "neither"
    low, high = np.percentile(values, _CLIPPED_PERCENTILES)
    if len(values) < _MIN_GROUPS_TO_CLIP or low == high:
        low, high = values.min(), values.max()
    if low == high:
        return Normalize(low - 0.5, high + 0.5), "neither"
    end_index = int(values.min() < low) + 2 * int(values.max() > high)
    return Normalize(low, high), ("neither", "min", "max", "both")[end_index]


def _draw_panel(
    axes: style.Axes, features: MapFeatures, extent: MapExtent, levels: FloatArray, width_inches: float
) -> None:
    """Draws the features in `extent`. `levels` are their positions on the colour scale, from 0 to 1."""
    west, south, east, north = extent.box
    axes.set(xlim=(west, east), ylim=(south, north), aspect=extent.latitude_scale, anchor="N")
    axes.set_axis_off()
    indices = np.flatnonzero(extent.is_visible(features.boxes))
    indices = np.random.default_rng(0).permutation(indices)  # so that no colour lies on top of the others
    shapes = np.asarray(features.shapes)[indices]
    boxes = features.boxes[indices]
    colours = _COLOUR_MAP(levels[indices])
    degrees_per_inch = (east - west) / width_inches
    is_small = (boxes[:, 2:] - boxes[:, :2]).max(1) < _MIN_SHAPE_INCHES * degrees_per_inch
    dimensions = shapely.get_dimensions(shapes)
    rasterized = len(shapes) > _MAX_VECTOR_SHAPES

    is_polygon = (dimensions == 2) & ~is_small
    distinct_colours, colour_indices = np.unique(colours[is_polygon], axis=0, return_inverse=True)
    for index, colour in enumerate(map(to_hex, distinct_colours)):
        draw_polygons(
            axes,
            shapes[is_polygon][colour_indices == index],
            degrees_per_inch / 500,
            facecolor=colour,
            edgecolor="white" if len(shapes) < 1_000 else colour,
            linewidth=0.25,
            rasterized=rasterized,
        )
    is_line = (dimensions == 1) & ~is_small
    _draw_lines(axes, shapes[is_line], colours[is_line], rasterized=rasterized)

    is_point = ~(is_polygon | is_line)
    points, owners = shapely.get_coordinates(
        np.where(dimensions[is_point] == 0, shapes[is_point], shapely.centroid(shapes[is_point])),
        return_index=True,
    )
    max_size = 2 if is_polygon.any() or is_line.any() else 36
    size = np.clip(250 * width_inches**2 / max(len(shapes), 1), 0.8, max_size)
    axes.scatter(
        points[:, 0],
        points[:, 1],
        s=size,
        c=colours[is_point][owners],
        linewidths=0,
        rasterized=rasterized,
        zorder=2,
    )
    draw_scale_bar(axes, extent)


def _draw_lines(axes: style.Axes, shapes: NDArray[Any], colours: FloatArray, *, rasterized: bool) -> None:
    parts, owners = shapely.get_parts(shapes, return_index=True)
    paths = np.split(shapely.get_coordinates(parts), np.cumsum(shapely.get_num_coordinates(parts)))[:-1]
    width = float(np.clip(40 / np.sqrt(len(shapes) + 1), 0.3, 2.5))
    lines = LineCollection(
        paths, colors=colours[owners], linewidths=width, capstyle="round", rasterized=rasterized
    )
    axes.add_collection(lines, autolim=False)
