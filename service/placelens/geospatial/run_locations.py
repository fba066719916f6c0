"""Locates the rows of a run's tables, which store no coordinates, through its training table."""

import numpy as np
import pyarrow as pa

from placelens.geospatial.geodesy import extract_coordinates
from placelens.geospatial.regions import find_regions
from placelens.query.result_tables import get_run_name
from placelens.query.scan import scan
from placelens.store import Store
from placelens.store.database import align_rows
from placelens.store.names import find_column
from placelens.store.runs import open_run
from placelens.utils.arrays import find_indices, take_or_null


def list_location_columns(store: Store, table: str) -> list[str]:
    """Returns `geometry` if `table` has shapes, else `lon` and `lat` if it has both, and else no column."""
    types = {
        name: source_table.schema.field(name).type
        for name, source_table in store.get_column_source_tables(table).items()
        if name in ("geometry", "lon", "lat")
    }
    if types.get("geometry") == pa.binary():
        return ["geometry"]
    return ["lon", "lat"] if types.get("lon") == types.get("lat") == pa.float64() else []


def append_run_locations(store: Store, table: str, rows: pa.Table) -> pa.Table:
    """Returns the `rows` of the run table `table` with `geometry`, or `lon` and `lat`, where they are known.

    A bag has the geometry of the region that it names, or else the mean position of its rows.
    """
    run = open_run(store, get_run_name(table))
    task = run.read_record()["task"]
    source_table = task["table"]
    if "id" not in rows.column_names or source_table not in store.list_table_names():
        return rows
    has_bag_ids = task["bag"] and "prediction" in rows.column_names
    if has_bag_ids and find_column(task["bag"], store.list_columns(source_table)):
        regions = find_regions(store, source_table, task["bag"], rows["id"], requires_unique_keys=True)
        if regions is not None:
            geometry, indices = regions
            return rows.append_column("geometry", take_or_null(geometry, indices))
    if not (location_columns := list_location_columns(store, source_table)):
        return rows
    locations = scan(store, source_table, ["id", *location_columns])
    if has_bag_ids:
        members = run.read_table("rows")
        member_locations = align_rows(locations, members["id"]).drop_columns("id")
        locations = _compute_mean_positions(member_locations, members["unit"], rows["id"])
    else:
        locations = align_rows(locations, rows["id"]).drop_columns("id")
    for name, column in zip(locations.column_names, locations.columns, strict=True):
        if column.null_count < len(column):
            rows = rows.append_column(name, column)
    return rows


def _compute_mean_positions(
    locations: pa.Table, row_bags: pa.ChunkedArray, bags: pa.ChunkedArray
) -> pa.Table:
    """Returns `lon` and `lat` of each of `bags`. Longitudes are averaged as angles, for the antimeridian."""
    lon, lat = extract_coordinates(locations)
    bag_indices = find_indices(row_bags, bags)
    is_used = (bag_indices >= 0) & np.isfinite(lon + lat)
    lon_radians = np.radians(lon)
    counts, sin_sums, cos_sums, lat_sums = (
        np.bincount(bag_indices[is_used], values[is_used], len(bags))
        for values in (np.ones(len(lat)), np.sin(lon_radians), np.cos(lon_radians), lat)
    )
    return pa.table(
        {
            "lon": pa.array(np.degrees(np.arctan2(sin_sums, cos_sums)), mask=counts == 0),
            "lat": pa.array(lat_sums / np.maximum(counts, 1), mask=counts == 0),
        }
    )
