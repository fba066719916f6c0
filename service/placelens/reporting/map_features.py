"""The regions or points of a map, and their grouping into extents. Distant clusters get separate extents."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import NDArray

from placelens.formats.geometry import decode_geometries, encode_wkb_points
from placelens.geospatial.geodesy import FloatArray, IndexArray
from placelens.reporting.document import join_phrases
from placelens.utils.arrays import find_connected_components

_CLUSTER_GRID_DEGREES = 0.2
_MAX_TITLE_NAMES = 3


@dataclass(frozen=True)
class MapFeatures:
    """The regions or points to map. `background` holds the other shapes of their source table."""

    boxes: FloatArray  # west, south, east and north; NaN where unknown
    shapes: NDArray[Any] | None = None  # None for points
    background: NDArray[Any] = field(default_factory=lambda: np.empty(0, object))
    # For each background shape, whether it has rows that the run excluded, as opposed to none.
    is_excluded: NDArray[np.bool_] = field(default_factory=lambda: np.empty(0, bool))

    @classmethod
    def from_points(cls, lon: FloatArray, lat: FloatArray) -> "MapFeatures":
        """Creates point features from longitudes and latitudes."""
        return cls(np.column_stack([lon, lat, lon, lat]))

    @classmethod
    def from_regions(
        cls, geometry: pa.ChunkedArray, indices: IndexArray, excluded_indices: IndexArray | None = None
    ) -> "MapFeatures":
        """Creates features from `geometry` at `indices`, or points if none is a polygon. -1 is missing.

        `excluded_indices` are the other shapes that have rows.
        """
        all_shapes = decode_geometries(geometry)
        shapes = np.append(all_shapes, np.array([None]))[indices]
        if not (shapely.get_dimensions(shapes) == 2).any():
            return cls(shapely.bounds(shapely.point_on_surface(shapes)))
        background_indices = np.setdiff1d(np.arange(len(all_shapes)), indices)
        is_excluded = np.isin(background_indices, [] if excluded_indices is None else excluded_indices)
        return cls(shapely.bounds(shapes), shapes, all_shapes[background_indices], is_excluded)

    @cached_property
    def has_location(self) -> Any:
        """A mask of the features whose location is known."""
        return np.isfinite(self.boxes).all(1)

    @cached_property
    def cluster_ids(self) -> IndexArray:
        """Each feature's spatial cluster, numbered from 0, or -1 if its location is unknown."""
        cluster_ids = np.full(len(self.boxes), -1)
        cells = np.floor(self.boxes[self.has_location] / _CLUSTER_GRID_DEGREES).astype(np.int16)
        unique_cells, cell_indices = np.unique(cells.view(np.int64).ravel(), return_inverse=True)
        boxes = unique_cells.view(np.int16).reshape(-1, 4) + np.array([0, 0, 1, 1])
        squares = shapely.box(*boxes.T)
        components = find_connected_components(len(boxes), *shapely.STRtree(squares).query(squares))
        component_count = components.max(initial=-1) + 1
        cluster_ids[self.has_location] = 0
        # Compact, distant clusters such as cities are separated. A sparse scatter stays one cluster.
        if 1 < component_count <= min(len(cell_indices) / 5, 100):
            located_boxes = self.boxes[self.has_location]
            components = components[cell_indices]
            covered_area = sum(
                _compute_size(located_boxes[components == component]).prod()
                for component in range(component_count)
            )
            if covered_area < 0.15 * _compute_size(located_boxes).max() ** 2:
                cluster_ids[self.has_location] = components
        return cluster_ids

    def to_wkb(self) -> pa.Array:
        """Returns each feature's geometry as WKB."""
        if self.shapes is None:
            return encode_wkb_points(self.boxes[:, 0], self.boxes[:, 1])
        return pa.array(shapely.to_wkb(self.shapes), pa.binary())

    def compute_extents(
        self, is_selected: NDArray[np.bool_], names: NDArray[Any] | None = None
    ) -> list["MapExtent"]:
        """Returns an extent for each cluster with a selected feature, in descending order of their count.

        An extent shows its whole cluster. Its title lists the most frequent `names` of all the features in
        it, or else its coordinates.
        """
        counts = np.bincount(self.cluster_ids[is_selected & self.has_location])
        extents = []
        for cluster_id in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]:
            is_member = self.cluster_ids == cluster_id
            bounds = _compute_bounds(self.boxes[is_member])
            west, south, east, north = bounds
            name_counts = Counter(filter(None, () if names is None else names[is_member]))
            if name_counts:
                phrases = sorted(str(name) for name, _ in name_counts.most_common(_MAX_TITLE_NAMES))
                if other_count := len(name_counts) - len(phrases):
                    phrases.append(f"{other_count:,} more")
                title = join_phrases(phrases)
            else:
                title = _format_coordinates(lat=(south + north) / 2, lon=(west + east) / 2)
            requires_title = bool(name_counts) or len(counts) > 1
            extents.append(MapExtent(title, _add_margin(bounds), requires_title=requires_title))
        return extents

    def compute_overall_extent(self) -> "MapExtent":
        """Returns one extent that has every feature with a location."""
        return MapExtent(
            "", _add_margin(_compute_bounds(self.boxes[self.has_location])), requires_title=False
        )


@dataclass(frozen=True)
class MapExtent:
    """The area that one map panel shows. `box` is west, south, east and north."""

    title: str
    box: FloatArray
    requires_title: bool  # whether a panel needs the title even when it is alone

    @property
    def latitude_scale(self) -> float:
        """The length of a degree of latitude divided by that of a degree of longitude."""
        return 1 / max(np.cos(np.radians(self.box[1::2].mean())), 0.05)

    @property
    def aspect(self) -> float:
        """The height on the ground divided by the width."""
        return self.latitude_scale * (self.box[3] - self.box[1]) / (self.box[2] - self.box[0])

    def is_visible(self, boxes: FloatArray) -> Any:
        """Returns a mask of the `boxes` that intersect the extent."""
        return (boxes[:, :2] <= self.box[2:]).all(1) & (boxes[:, 2:] >= self.box[:2]).all(1)


def unwrap_longitudes(shapes: NDArray[Any]) -> NDArray[Any]:
    """Moves the western parts of `shapes` 360 degrees east, if that makes their extent much narrower.

    Shapes on both sides of the antimeridian are then adjacent on a map.
    """
    west, _, east, _ = shapely.bounds(shapely.get_parts(shapes)).T
    order = np.argsort(west)
    covered_east = np.fmax.accumulate(east[order])
    gaps = np.nan_to_num(west[order][1:] - covered_east[:-1])
    if not len(gaps) or gaps.max() < max(180, np.nanmin(west) + 360 - covered_east[-1]):
        return shapes
    cut_longitude = covered_east[gaps.argmax()]
    return shapely.transform(shapes, lambda points: points + (points[:, :1] <= cut_longitude) * [360, 0])


def _format_coordinates(lat: float, lon: float) -> str:
    lon = (lon + 180) % 360 - 180
    return f"{abs(lat):.1f}°{'S' if lat < 0 else 'N'} {abs(lon):.1f}°{'W' if lon < 0 else 'E'}"


def _add_margin(bounds: FloatArray) -> FloatArray:
    """Widens `bounds` on each side, and most in the south, where the scale bar is."""
    west, south, east, north = bounds
    return bounds + 0.03 * max(east - west, north - south, 0.02) * np.array([-1, -1.5, 1, 0.3])


def _compute_bounds(boxes: FloatArray) -> FloatArray:
    """Returns the west, south, east and north limits of all `boxes`."""
    return np.hstack([boxes[:, :2].min(0), boxes[:, 2:].max(0)])


def _compute_size(boxes: FloatArray) -> FloatArray:
    """Returns the width and height, in degrees, of the bounds of all `boxes`."""
    return boxes[:, 2:].max(0) - boxes[:, :2].min(0)
