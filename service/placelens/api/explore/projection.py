"""Bins the 2-D projection of `cluster-photos`, and finds the rows inside a lasso."""

from dataclasses import dataclass

import numpy as np
import shapely

from placelens.api.explore.aggregation import Grouping, Mask
from placelens.api.explore.cache import CachedTable
from placelens.api.explore.columns import get_numbers
from placelens.api.explore.schemas import Lasso
from placelens.utils.arrays import IndexArray

BINS_PER_AXIS = 128
_MARGIN_FRACTION = 0.03


@dataclass(frozen=True)
class ProjectionGrid:
    """A square grid over the projection. Only the bins that have a row are groups."""

    extent: list[float]
    bins: IndexArray  # y * BINS_PER_AXIS + x
    grouping: Grouping


def get_projection_columns(projection: str) -> list[str]:
    return [f"{projection}_x", f"{projection}_y"]


def get_projection_grid(table: CachedTable, projection: str) -> ProjectionGrid:
    columns = get_projection_columns(projection)

    def build_grid() -> ProjectionGrid:
        x, y = (get_numbers(table, name) for name in columns)
        rows = np.flatnonzero(np.isfinite(x + y))
        x = x[rows]
        y = y[rows]
        low = np.array([x.min(), y.min()] if len(rows) else [0.0, 0.0])
        high = np.array([x.max(), y.max()] if len(rows) else [0.0, 0.0])
        width = (1 + 2 * _MARGIN_FRACTION) * (high - low).max() or 1.0
        left, bottom = (low + high - width) / 2
        scale = BINS_PER_AXIS / width
        row_bins = ((y - bottom) * scale).astype(np.intp) * BINS_PER_AXIS + ((x - left) * scale).astype(
            np.intp
        )
        is_occupied = np.bincount(row_bins, minlength=BINS_PER_AXIS**2) > 0
        bins = np.flatnonzero(is_occupied)
        groups = np.full(table.row_count, len(bins), np.uint16)
        groups[rows] = (np.cumsum(is_occupied) - 1).take(row_bins)
        return ProjectionGrid([left, bottom, left + width, bottom + width], bins, Grouping(groups, len(bins)))

    return table.get_or_compute("projection", columns, build_grid)


def find_rows_in_lasso(table: CachedTable, lasso: Lasso) -> Mask:
    """Returns for each row whether it is inside `lasso`, by the even-odd rule.

    Rows are tested one by one only in the bins that the outline passes through.
    """
    grid = get_projection_grid(table, lasso.projection)
    left, bottom, right, _ = grid.extent
    bin_width = (right - left) / BINS_PER_AXIS
    centre_x = left + (grid.bins % BINS_PER_AXIS + 0.5) * bin_width
    centre_y = bottom + (grid.bins // BINS_PER_AXIS + 0.5) * bin_width
    radius = 0.501 * bin_width  # the excess covers rounding in the assignment of rows to bins
    boxes = shapely.box(centre_x - radius, centre_y - radius, centre_x + radius, centre_y + radius)
    outline = shapely.linestrings([*lasso.points, lasso.points[0]])
    polygon = shapely.polygons(shapely.get_coordinates(outline))
    shapely.prepare([outline, polygon])
    groups = grid.grouping.groups
    is_inside = np.append(shapely.contains_xy(polygon, centre_x, centre_y), False).take(groups)
    rows = np.flatnonzero(np.append(shapely.intersects(outline, boxes), False).take(groups))
    x, y = (get_numbers(table, name)[rows] for name in get_projection_columns(lasso.projection))
    is_inside[rows] = shapely.contains_xy(polygon, x, y)
    return is_inside
