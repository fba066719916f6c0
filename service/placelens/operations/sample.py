"""The public `sample` function."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePath

import numpy as np
import pyarrow as pa
import shapely

from placelens.formats.tables import is_table
from placelens.geospatial.point_tables import (
    PointSampler,
    Region,
    assign_point_ids,
    build_region,
    has_only_sampled_points,
    save_points,
    select_lines,
    select_tracts,
)
from placelens.geospatial.sampled_roads import ROAD_TABLE, SampledRoads
from placelens.ingestion.table_inputs import TableSource, read_table_or_file
from placelens.operations.declaration import Inputs, declare_inputs, guard_writes
from placelens.providers import osm
from placelens.store import Store
from placelens.store.generated_tables import check_replaceable
from placelens.utils.errors import PlacelensError
from placelens.utils.iteration import as_list
from placelens.utils.progress import ProgressCallback, discard_progress

_DEFAULT_INTERVAL_METRES = 100
_DEFAULT_SPACING_METRES = 25


@dataclass(frozen=True)
class SampleResult:
    """The result of `sample`.

    Attributes
    ----------
    table : str
        The name of the table of points.
    points : int
        The number of points.
    road_km : float or None
        The length of the roads that intersect the regions, in kilometres. None for a grid.
    notes : list of str
        Non-fatal messages, such as the attribution of OpenStreetMap data.
    """

    table: str
    points: int
    road_km: float | None
    notes: list[str] = field(default_factory=list)


_INPUTS = Inputs(tracking="tables", table_options=(), whole_table_options=("region", "roads", "tracts"))


@declare_inputs(_INPUTS)
@guard_writes
def sample(
    store: Store,
    region: TableSource | Sequence[TableSource] | None = None,
    *,
    roads: TableSource | None = None,
    where: str | None = None,
    every: float | None = None,
    count: int | None = None,
    spacing: float | None = None,
    grid: float | None = None,
    tracts: TableSource | None = None,
    cap: int | None = None,
    name: str = "points",
    seed: int = 0,
    progress: ProgressCallback = discard_progress,
) -> SampleResult:
    """Write a table of points at which to collect photos, along roads or on a grid.

    Give at most one of `every`, `count` and `grid`. Tunnels are left out. The table replaces one that an
    earlier call wrote, unless the user has modified it. A point on a road has the road's `road_id` and
    `road_class`, and the road's line is added to the table `sampled_roads`.

    Parameters
    ----------
    store : Store
        The store that receives the table.
    region : str, path-like or sequence of those, optional
        Each is a place name to look up in OpenStreetMap, or a table or file of polygons or of roads.
        Required unless `roads` is given.
    roads : str or path-like, optional
        A table or file of lines. By default, the roads come from OpenStreetMap. Not with `grid`.
    where : str, optional
        A SQL predicate that limits the rows of each `region`, or of `roads` if there is no region.
    every : float, optional
        The distance in metres between points along the roads. The default is 100.
    count : int, optional
        Sample this many points in each region, at random along the roads.
    spacing : float, optional
        With `count`, the minimum distance in metres between points. The default is 25.
    grid : float, optional
        Sample the centres of grid cells of this many degrees.
    tracts : str or path-like, optional
        A table or file of polygons that gives each point a tract. With `cap`, the default is "tracts".
    cap : int, optional
        The maximum number of points in each tract. Points in no tract are left out.
    name : str, default "points"
        The table of points to write.
    seed : int, default 0
        A non-negative seed for random points and offsets.
    progress : callable, optional
        Called with a stage name, the number of regions done and their total.

    Returns
    -------
    SampleResult
        The number of points and the length of the roads.

    Examples
    --------
    >>> result = placelens.sample(store, "Austin, Texas", every=50)
    >>> result = placelens.sample(store, "tracts.gpkg", roads="roads.gpkg", count=1000)
    """
    sources = as_list(region)
    mode_count = sum(option is not None for option in (every, count, grid))
    if mode_count > 1 or (spacing is not None and count is None):
        raise PlacelensError("Choose one of --every, --count (with --spacing) and --grid.")
    if not all(0 < option < np.inf for option in (every, count, grid, cap) if option is not None):
        raise PlacelensError("--every, --count, --grid and --cap must be above 0.")
    if not (0 <= (spacing or 0) < np.inf and seed >= 0):
        raise PlacelensError("--spacing and --seed must not be negative.")
    if not (sources or roads) or (grid and roads):
        raise PlacelensError("Name a place, such as 'Austin, Texas', or a map. A --grid takes no --roads.")
    if name == ROAD_TABLE:
        raise PlacelensError(f"`sample` saves its roads in the table {name!r}. Choose another --name.")
    check_replaceable(store, name, "points", has_only_sampled_points)

    notes: list[str] = []
    tract_polygons = None
    if tracts or cap:
        tracts = tracts or "tracts"
        tract_polygons = select_tracts(read_table_or_file(store, tracts, None, notes), tracts)
    road_lines = None
    if roads:
        road_lines = select_lines(read_table_or_file(store, roads, None if sources else where, notes), roads)
    regions = [_load_region(store, source, where, notes) for source in sources]
    regions = regions or [Region(PurePath(roads or "").stem)]

    def fetch_roads(polygon: shapely.Geometry) -> pa.Table:
        lines = osm.fetch_roads(polygon)
        notes.append(osm.ATTRIBUTION)
        return lines

    sampler = PointSampler(
        interval_metres=every or _DEFAULT_INTERVAL_METRES,
        count=count,
        min_spacing_metres=_DEFAULT_SPACING_METRES if spacing is None else spacing,
        grid_degrees=grid,
        tracts=tract_polygons,
        max_per_tract=cap,
        roads=road_lines,
        fetch_roads=fetch_roads,
        sampled_roads=SampledRoads(store),
        rng=np.random.default_rng(seed),
    )
    points_by_region = []
    total_road_metres = 0.0
    for index, current_region in enumerate(regions):
        progress("Sampling", index, len(regions))
        points, road_metres = sampler.sample_region(current_region, notes)
        points_by_region.append(points)
        total_road_metres += road_metres

    points = assign_point_ids(store, name, pa.concat_tables(points_by_region))
    points = sampler.assign_tracts(points, notes)
    sampler.sampled_roads.save_roads()
    save_points(store, name, points)
    return SampleResult(
        table=name,
        points=len(points),
        road_km=None if grid else total_road_metres / 1000,
        notes=list(dict.fromkeys(notes)),
    )


def _load_region(store: Store, source: TableSource, where: str | None, notes: list[str]) -> Region:
    """Read the region `source` from a file or a table, or else look it up in OpenStreetMap."""
    source = os.fspath(source)
    if is_table(source) or source in store.list_table_names():
        return build_region(PurePath(source).stem, read_table_or_file(store, source, where, notes), source)
    if where:
        raise PlacelensError(f"--where filters a map or a table, and {source!r} is neither.")
    polygon, full_name = osm.fetch_boundary(source)
    notes += [f"{source} is {full_name}.", osm.ATTRIBUTION]
    return Region(source, polygons=pa.chunked_array([[shapely.to_wkb(polygon)]], pa.binary()))
