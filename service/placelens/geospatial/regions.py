"""Finds the polygons for a column of region keys, such as tract ids or county names."""

import numpy as np
import pyarrow as pa

from placelens.geospatial.geodesy import IndexArray
from placelens.geospatial.join_columns import JoinDefinition
from placelens.geospatial.join_keys import normalize_keys
from placelens.query.scan import scan
from placelens.store import Store
from placelens.store.names import find_column, require_column
from placelens.utils.arrays import Column, find_indices, has_duplicates
from placelens.utils.errors import PlacelensError


def find_regions(
    store: Store,
    table: str,
    column: str,
    keys: Column,
    regions: str | None = None,
    *,
    requires_unique_keys: bool = False,
) -> tuple[pa.ChunkedArray, IndexArray] | None:
    """Returns a table's WKB geometries, and the index among them of each of `keys` of `column`, or -1.

    `regions` is "TABLE" or "TABLE.COLUMN". By default, the table that `column` was joined from is tried
    first, and then each table with a geometry and a column of that name. Returns None if no key matches.
    `requires_unique_keys` skips a table that repeats one of `keys`, such as the photos of each region.
    """
    candidates = list_region_key_columns(store, table, column)
    if regions:
        region_table, _, key_column = regions.partition(".")
        available = store.list_columns(region_table)
        require_column("geometry", available, f"Table {region_table!r}")
        if key_column:
            candidates = [(region_table, require_column(key_column, available, f"Table {region_table!r}"))]
        else:
            candidates = [(name, key) for name, key in candidates if name == region_table]
    for region_table, key_column in candidates:
        if find_column(key_column, store.list_columns(region_table)):
            rows = scan(store, region_table, [key_column, "geometry"])
            requested_keys, region_keys = normalize_keys(keys, rows[key_column])
            row_indices = find_indices(requested_keys, region_keys)
            if requires_unique_keys:
                matched_keys = region_keys.filter(find_indices(region_keys, requested_keys) >= 0)
                if has_duplicates(matched_keys):
                    continue
            if np.any(row_indices >= 0):
                return rows["geometry"], row_indices
    if regions and len(keys):
        raise PlacelensError(
            f"No {column} of {table!r} is found in {regions!r}. Name its key: --regions TABLE.COLUMN."
        )
    return None


def list_region_key_columns(store: Store, table: str, column: str) -> list[tuple[str, str]]:
    """Returns each (table with a geometry, column) that may hold the keys of `column`, likeliest first."""
    return map_region_key_columns(store, table, [column])[column]


def map_region_key_columns(store: Store, table: str, columns: list[str]) -> dict[str, list[tuple[str, str]]]:
    """Returns the result of `list_region_key_columns` for each of `columns`."""
    geometry_tables = [name for name in store.list_table_names() if "geometry" in store.list_columns(name)]
    # A table from `aggregate-columns` copies only some shapes of another table, so it comes last.
    geometry_tables.sort(key=store.is_computed_table)
    joins = [
        JoinDefinition.from_json(computed.definition)
        for computed in store.list_computed_columns(table)
        if computed.definition["verb"] == "join"
    ]
    candidates = {}
    for column in columns:
        join_sources = [
            (join.right_table, source_column)
            for join in joins
            if join.right_table in geometry_tables
            for source_column, output_column in join.output_names.items()
            if find_column(column, [output_column])
        ]
        # Every table has an `id`, but the ids of different tables are unrelated.
        namesakes = [(name, column) for name in geometry_tables if column != "id" or name == table]
        candidates[column] = join_sources + namesakes
    return candidates
