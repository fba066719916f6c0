"""Draws the map that accompanies a result in a notebook."""

import io

import numpy as np
import pyarrow as pa

from placelens.formats.geometry import append_point_geometry, has_geometry_column
from placelens.reporting import style
from placelens.reporting.choropleth import draw_choropleth
from placelens.reporting.document import truncate_middle
from placelens.reporting.map_features import MapFeatures
from placelens.reporting.maps import build_class_legend, build_map_figures
from placelens.utils.arrays import find_indices

_DPI = 100
_MAX_INTEGER_CLASSES = len(style.PALETTE) - 1  # more distinct integers get a colour scale


def draw_preview_map(rows: pa.Table, column: str | None, *, allows_points: bool) -> bytes | None:
    """Returns a JPEG map of `rows`, coloured by `column`, or None if there is nothing to draw."""
    geometry = (rows if has_geometry_column(rows) else append_point_geometry(rows))["geometry"]
    features = MapFeatures.from_regions(geometry, np.arange(len(rows)))
    values = rows[column] if column else pa.chunked_array([pa.repeat("Row", len(rows))])
    if pa.types.is_nested(values.type) or (features.shapes is None and not allows_points):
        return None
    classes = values.unique().drop_null().sort()
    categories = find_indices(values, classes)
    if not (extents := features.compute_extents(categories >= 0)):
        return None
    is_continuous = pa.types.is_floating(values.type) or (
        pa.types.is_integer(values.type) and len(classes) > _MAX_INTEGER_CLASSES
    )
    buffer = io.BytesIO()
    with style.apply_report_style():
        if is_continuous:
            figure = draw_choropleth(pa.table({"value_mean": values, "geometry": geometry}), ["value"])
            title = truncate_middle(str(column), 50) + (" (grey: no value)" if values.null_count else "")
            figure.subfigs[0].suptitle(title, x=0.01, ha="left")
        else:
            legend = build_class_legend(list(map(str, classes.to_pylist())), categories, numbered=False)
            options = {"layers": {"": categories}, "legend": legend, "uncategorized_label": "No value"}
            figure = build_map_figures("map", "", features, extents, **options)[0].draw()
        figure.savefig(buffer, format="jpeg", dpi=_DPI, pil_kwargs={"quality": 90})
    return buffer.getvalue()
