"""The data of each of Explore's linked views. Every result is small, for a table of any size."""

import json
import math
from typing import Any

import numpy as np
import pyarrow as pa

from placelens.api.explore import schemas
from placelens.api.explore.aggregation import aggregate_groups
from placelens.api.explore.areas import MapView, build_hexagon_shapes, get_area_layout, parse_hexagon_ids
from placelens.api.explore.cache import ExploreCache
from placelens.api.explore.columns import get_legend
from placelens.api.explore.outlines import encode_outlines
from placelens.api.explore.projection import BINS_PER_AXIS, get_projection_columns, get_projection_grid
from placelens.api.explore.selection import find_selected_rows, open_selected_table
from placelens.utils.errors import PlacelensError

_GOLDEN_FRACTION = (math.sqrt(5) - 1) / 2


def aggregate_areas(cache: ExploreCache, request: schemas.AreasRequest) -> dict[str, Any]:
    """Returns the fields of `schemas.Areas`."""
    outlined_shapes = build_hexagon_shapes(parse_hexagon_ids(request.outlined_hexagons))
    table = open_selected_table(cache, request, [request.column, request.regions])
    layout = get_area_layout(table, request)
    rows = find_selected_rows(table, request.selection)
    is_known = request.known_layout == layout.digest
    return {
        **aggregate_groups(table, layout.grouping, rows, request, request.share_of),
        **({"ids": None, "outlines": None} if is_known else json.loads(layout.encoded_areas)),
        "layout": layout.digest,
        "resolution": layout.resolution,
        "omitted_region_count": layout.omitted_region_count,
        "outlined_hexagons": encode_outlines(outlined_shapes, MapView(request.bbox).grid_step),
    }


def aggregate_projection(cache: ExploreCache, request: schemas.ProjectionRequest) -> dict[str, Any]:
    """Returns the fields of `schemas.ProjectionBins`."""
    table = open_selected_table(cache, request, [request.column, *get_projection_columns(request.projection)])
    grid = get_projection_grid(table, request.projection)
    values = aggregate_groups(table, grid.grouping, find_selected_rows(table, request.selection), request)
    return values | {"extent": grid.extent, "bins_per_axis": BINS_PER_AXIS, "bins": grid.bins}


def count_distribution(cache: ExploreCache, request: schemas.ColumnRequest) -> dict[str, Any]:
    """Returns the fields of `schemas.Distribution`."""
    if request.column is None:
        raise PlacelensError("Give the `column` whose values to count.")
    table = open_selected_table(cache, request, [request.column])
    legend = get_legend(table, request.column, request.kind)
    rows = find_selected_rows(table, request.selection)
    counts = legend.totals
    if not isinstance(rows, slice):
        counts = np.bincount(legend.entries[rows], minlength=len(legend.totals))
    return {"classes": legend.classes, "edges": legend.edges, "totals": legend.totals, "counts": counts}


def list_selected_rows(cache: ExploreCache, request: schemas.SelectedRowsRequest) -> dict[str, Any]:
    """Returns a page of the selected rows, in a fixed order that spreads each page over all of them.

    In stored order, a page would show a single street.
    """
    table = open_selected_table(cache, request, request.columns)
    rows = find_selected_rows(table, request.selection)
    total = table.row_count if isinstance(rows, slice) else len(rows)
    stride = int(total * _GOLDEN_FRACTION) or 1
    while math.gcd(stride, total) > 1:
        stride += 1
    indices = np.arange(request.offset, min(total, request.offset + request.k)) * stride % max(total, 1)
    names = list(dict.fromkeys(["id", *request.columns]))
    page = table.reader.take_by_index(indices if isinstance(rows, slice) else rows[indices], names)
    return {"total": total, "rows": pa.table(page)}
