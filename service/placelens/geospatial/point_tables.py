"""Builds and saves the table of points that `sample` writes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from placelens.formats.geometry import decode_geometries
from placelens.geospatial import join_keys, sampling
from placelens.geospatial.geodesy import FloatArray, IndexArray
from placelens.geospatial.pairing import limit_pairs_per_tract
from placelens.geospatial.point_in_polygon import find_containing_polygons
from placelens.geospatial.roads import RoadNetwork, is_tunnel
from placelens.geospatial.sampled_roads import SampledRoads, identify_roads
from placelens.store import Store, Table
from placelens.store.generated_tables import build_generated_schema
from placelens.store.names import find_column
from placelens.utils.arrays import find_indices, hash_to_ids, take_or_null, to_mask
from placelens.utils.errors import PlacelensError

_LINE_DIMENSION = 1
_POLYGON_DIMENSION = 2


@dataclass(frozen=True)
class Region:
    """An area to sample."""

    name: str
    polygons: pa.ChunkedArray | None = None  # WKB; None means the extent of the roads
    roads: pa.Table | None = None  # None means the roads that all regions share


@dataclass(frozen=True, kw_only=True)
class PointSampler:
    """Samples regions on a grid if `grid_degrees` is set, at random if `count` is, and otherwise evenly."""

    interval_metres: float
    count: int | None
    min_spacing_metres: float
    grid_degrees: float | None
    tracts: pa.Table | None  # from `select_tracts`
    max_per_tract: int | None
    roads: pa.Table | None  # for regions that have none of their own
    fetch_roads: Callable[[shapely.Geometry], pa.Table]  # downloads a polygon's roads if `roads` is None
    sampled_roads: SampledRoads  # receives the roads that have points
    rng: np.random.Generator

    def sample_region(self, region: Region, notes: list[str]) -> tuple[pa.Table, float]:
        """Returns the points in `region`, and the length of its roads in metres (0 for a grid)."""
        find_groups = partial(_find_groups, region.polygons, self.tracts if self.max_per_tract else None)
        if self.grid_degrees:
            if region.polygons is None:
                raise PlacelensError(f"A grid covers polygons, and {region.name} holds lines.")
            lon, lat = sampling.sample_grid(region.polygons, self.grid_degrees)
            columns = {"cell_degrees": np.full(len(lon), self.grid_degrees)}
            road_metres = 0.0
        else:
            roads, network_rows = self._select_roads(region, notes)
            network = RoadNetwork(decode_geometries(roads["geometry"].take(network_rows)))
            if self.count:
                offsets = sampling.sample_randomly(
                    network,
                    self.count,
                    min_spacing_metres=self.min_spacing_metres,
                    max_per_group=self.max_per_tract,
                    find_groups=find_groups,
                    rng=self.rng,
                )
                if len(offsets) < self.count:
                    notes.append(
                        f"{region.name} has room for only {len(offsets):,} points "
                        f"{self.min_spacing_metres:g} m apart."
                    )
            else:
                offsets = sampling.sample_evenly(network, self.interval_metres, self.rng)
            lon, lat, heading = network.interpolate_points(offsets)
            columns = {"heading": heading}
            road_metres = network.length_metres
        points = pa.table({"lat": lat, "lon": lon, **columns, "region": pa.repeat(region.name, len(lon))})
        is_inside = find_groups(lon, lat) >= 0
        points = points.filter(is_inside)
        if not len(points):
            condition = " and in a tract" if self.max_per_tract else ""
            raise PlacelensError(
                f"No point fell in {region.name}{condition}. Check the maps, or sample closer."
            )
        if not self.grid_degrees:
            point_roads = roads.take(network_rows[network.find_lines(offsets[is_inside])])
            points = points.append_column("road_id", self.sampled_roads.assign_ids(point_roads, roads, notes))
            points = points.append_column("road_class", point_roads["road_class"])
        return points, road_metres

    def _select_roads(self, region: Region, notes: list[str]) -> tuple[pa.Table, IndexArray]:
        """Returns the roads without tunnels, as in `identify_roads`, and the rows that intersect `region`."""
        polygons = None
        if region.polygons is not None:
            polygons = shapely.make_valid(decode_geometries(region.polygons), method="structure")
        roads = self.roads if region.roads is None else region.roads
        if roads is None:
            roads = self.fetch_roads(shapely.union_all(polygons))
        if tunnel_column := find_column("tunnel", roads.column_names):
            roads = roads.filter(~is_tunnel(roads[tunnel_column]))
        else:
            notes.append("The roads have no column `tunnel`, so points may lie in tunnels.")
        lines = decode_geometries(roads["geometry"])
        row_indices = np.arange(len(lines))
        if polygons is not None:
            row_indices = np.unique(shapely.STRtree(lines).query(polygons, "intersects")[1])
        if not shapely.length(lines[row_indices]).sum() > 0:
            raise PlacelensError(
                f"No road above ground lies in {region.name}. Check that the maps cover the same area."
            )
        return identify_roads(roads), row_indices

    def assign_tracts(self, points: pa.Table, notes: list[str]) -> pa.Table:
        """Adds the tract column, if there are `tracts`, and applies `max_per_tract`."""
        if self.tracts is None:
            return points
        tract = _find_groups(None, self.tracts, points["lon"].to_numpy(), points["lat"].to_numpy())
        tract_ids = take_or_null(self.tracts[0], tract)
        points = points.append_column(self.tracts.column_names[0], tract_ids)
        if cap := self.max_per_tract:
            is_selected = limit_pairs_per_tract(tract, np.arange(len(points)), cap, self.rng)
            if not is_selected.all():
                notes.append(f"The cap of {cap} for each tract left out {(~is_selected).sum():,} points.")
                return points.filter(is_selected)
        if outside_count := int((tract < 0).sum()):
            notes.append(f"{outside_count:,} points are in no tract.")
        return points


def build_region(name: str, rows: pa.Table, source: object) -> Region:
    """Returns the region of the polygons in `rows`, or else of its lines. `source` is for errors."""
    polygons = _filter_by_dimension(rows, _POLYGON_DIMENSION)
    if len(polygons):
        return Region(name, polygons=polygons["geometry"])
    return Region(name, roads=select_lines(rows, source))


def select_lines(rows: pa.Table, source: object) -> pa.Table:
    """Returns the rows whose geometry is a line. Raises, naming `source`, if there is none."""
    lines = _filter_by_dimension(rows, _LINE_DIMENSION)
    if not len(lines):
        raise PlacelensError(f"{source} has no lines or polygons to sample. Give a map, and check --where.")
    return lines


def select_tracts(rows: pa.Table, source: object) -> pa.Table:
    """Returns the polygons' tract id and geometry, sorted: on a border the lowest wins, as in `join`."""
    polygons = _filter_by_dimension(rows, _POLYGON_DIMENSION)
    if not len(polygons):
        raise PlacelensError(f"{source} has no polygons. Give --tracts a map of tracts.")
    for name in join_keys.find_tract_columns(polygons.column_names):
        if join_keys.has_tract_ids(polygons[name]):
            return polygons.select([name, "geometry"]).sort_by(name)
    return polygons.select(["id", "geometry"]).rename_columns(["tract", "geometry"]).sort_by("tract")


def _filter_by_dimension(rows: pa.Table, dimension: int) -> pa.Table:
    if "geometry" not in rows.column_names:
        return rows[:0]
    return rows.filter(shapely.get_dimensions(decode_geometries(rows["geometry"])) == dimension)


def _find_groups(
    polygons: pa.ChunkedArray | None, tracts: pa.Table | None, lon: FloatArray, lat: FloatArray
) -> IndexArray:
    """Returns the first row of each point's tract (0 without `tracts`), or -1 outside them or `polygons`."""
    groups = np.zeros(len(lon), np.int64)
    if tracts is not None:
        tract_rows, _ = find_containing_polygons(lon, lat, tracts["geometry"])
        groups = np.where(tract_rows < 0, -1, find_indices(tracts[0], tracts[0])[tract_rows])
    if polygons is None:
        return groups
    polygon_rows, _ = find_containing_polygons(lon, lat, polygons)
    return np.where(polygon_rows < 0, -1, groups)


def assign_point_ids(store: Store, table: str, points: pa.Table) -> pa.Table:
    """Adds an `id` that hashes the coordinates, and drops duplicate and forgotten points."""
    coordinates = zip(points["lon"].to_numpy(), points["lat"].to_numpy(), strict=True)
    ids = hash_to_ids(f"{lon:.8f},{lat:.8f}" for lon, lat in coordinates)
    is_first = find_indices(ids, ids) == np.arange(len(ids))  # regions may overlap
    return points.add_column(0, "id", ids).filter(is_first & ~to_mask(store.is_forgotten(table, ids)))


def save_points(store: Store, name: str, points: pa.Table) -> None:
    """Replaces the table `name` with `points`."""
    points = points.append_column("_sampled", pc.is_valid(points["id"]))  # null in rows that a user adds
    schema = build_generated_schema(points, "points")
    store.table(name, create=schema).replace_rows(points.cast(schema))


def has_only_sampled_points(table: Table) -> bool:
    """Returns whether `save_points` wrote every row of `table`."""
    return not table.read(["_sampled"])[0].null_count
