"""The stored definition of an aggregate table, and the computation of its rows."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, ConfigDict

from placelens.analysis.clustered_means import estimate_means, find_clusters
from placelens.formats.coordinates import is_point_geometry
from placelens.formats.geometry import to_float_array
from placelens.formats.text_columns import as_text
from placelens.geospatial import group_geometry
from placelens.geospatial.geodesy import FloatArray, extract_coordinates, find_coordinate_columns
from placelens.geospatial.join_keys import normalize_keys
from placelens.geospatial.regions import list_region_key_columns
from placelens.query.computed_columns import DependencyReader
from placelens.query.dependency_graph import iterate_upstream_nodes
from placelens.store import ComputedColumns, Store
from placelens.store.names import find_column, require_column
from placelens.store.table import VersionNotFoundError
from placelens.utils.arrays import Column, IndexArray, find_indices, to_mask
from placelens.utils.errors import PlacelensError, format_list

HEXAGON_COLUMN = "h3"
DEFAULT_CLUSTER_COLUMNS = ("site", "sequence", "post_id")


class AggregateDefinition(BaseModel):
    """How to compute an aggregate table. The field names are part of the store format."""

    model_config = ConfigDict(frozen=True)

    verb: Literal["aggregate"] = "aggregate"
    table: str
    columns: list[str]
    by: str | None  # None for hexagons
    hexagons: int | None
    where: str | None
    cluster_by: list[str] | None  # None for those of `DEFAULT_CLUSTER_COLUMNS` that the table has
    regions: tuple[str, str] | None  # the table with the shapes, and its key; None to search for them


@dataclass(frozen=True)
class Aggregates:
    """The rows of an aggregate table, and how they were computed."""

    rows: pa.Table
    cluster_columns: list[str]
    regions: tuple[str, str] | None  # None for hexagons and mean positions
    notes: list[str]


def recompute_aggregate_table(store: Store, computed: ComputedColumns) -> None:
    """Recomputes a stale aggregate table. Unlike a new one, it may have no rows."""
    reader = DependencyReader(store, computed)
    definition = AggregateDefinition.model_validate(computed.definition)
    try:
        aggregates = compute_aggregates(reader, computed.table, definition)
    except VersionNotFoundError:
        raise
    except PlacelensError as error:
        raise PlacelensError(
            f"Table {computed.table!r} cannot be brought up to date. Aggregate again, or remove it with "
            f"`placelens aggregate-columns --name {computed.table} --drop`.\n{error}"
        ) from error
    reader.save_columns(computed.table, computed.name, aggregates.rows, computed.definition)


def compute_aggregates(reader: DependencyReader, name: str, definition: AggregateDefinition) -> Aggregates:
    """Computes the rows of the aggregate table `name`, sorted by their key."""
    notes: list[str] = []
    available = reader.list_readable_columns(definition.table)
    cluster_columns = definition.cluster_by
    if cluster_columns is None:
        matches = (find_column(column, available) for column in DEFAULT_CLUSTER_COLUMNS)
        cluster_columns = [column for column in matches if column and column != definition.by]
    has_positions = definition.by is None or _has_positions(available)
    position_columns = find_coordinate_columns(available, definition.table) if has_positions else []
    source_columns = [
        *definition.columns,
        *filter(None, [definition.by]),
        *cluster_columns,
        *position_columns,
    ]
    rows = reader.read_columns(definition.table, source_columns, definition.where)

    with ThreadPoolExecutor(1) as pool:  # Arrow hashes without the GIL, which H3 holds
        encoded_clusters = pool.map(encode_keys, cluster_columns, rows.select(cluster_columns).columns)
        if definition.hexagons is not None:
            lon, lat = extract_coordinates(rows.select(position_columns))
            row_keys = group_geometry.find_hexagons(lon, lat, definition.hexagons)
        else:
            row_keys = rows[definition.by]
        row_groups, keys = encode_keys(definition.by or HEXAGON_COLUMN, row_keys)
        cluster_keys = {
            column: indices[row_groups >= 0]
            for column, (indices, _) in zip(cluster_columns, encoded_clusters, strict=True)
        }
    if ungrouped_count := int((row_groups < 0).sum()):
        notes.append(f"{ungrouped_count:,} rows have no {definition.by or 'position'}, and were left out.")
        rows = rows.filter(row_groups >= 0)
        row_groups = row_groups[row_groups >= 0]

    statistics = _compute_statistics(rows, row_groups, len(keys), definition.columns, cluster_keys, notes)
    regions = None
    geometry = None
    if definition.by is None:
        geometry = group_geometry.build_hexagon_geometry(keys)
        keys = group_geometry.format_hexagon_ids(keys)
    elif regions := definition.regions or _find_region_source(reader, definition.table, definition.by, keys):
        region_table, key_column = regions
        shapes = reader.read_columns(region_table, [key_column, "geometry"])
        geometry = group_geometry.dissolve_geometry(keys, shapes[key_column], shapes["geometry"])
        if geometry.null_count:
            notes.append(
                f"{geometry.null_count:,} values of {definition.by} have no shape in {region_table}."
            )
    elif position_columns:
        lon, lat = extract_coordinates(rows.select(position_columns))
        geometry = group_geometry.compute_mean_positions(lon, lat, row_groups, len(keys))

    ids = as_text(keys)
    key_columns = {} if definition.by == "id" else {definition.by or HEXAGON_COLUMN: keys}
    geometry_columns = {} if geometry is None else {"geometry": geometry}
    table = pa.table({"id": ids, **key_columns, **statistics, **geometry_columns})
    order = pc.sort_indices(keys)
    is_forgotten = to_mask(reader.store.is_forgotten(name, ids).take(order))
    return Aggregates(table.take(order.filter(~is_forgotten)), cluster_columns, regions, notes)


def resolve_region_source(store: Store, regions: str, by: str) -> tuple[str, str]:
    """Returns the table and the key column that `regions`, TABLE or TABLE.COLUMN, names."""
    table, _, key_column = regions.partition(".")
    available = store.list_columns(table)
    require_column("geometry", available, f"Table {table!r}")
    return table, require_column(key_column or by, available, f"Table {table!r}")


def _find_region_source(
    reader: DependencyReader, table: str, by: str, keys: pa.Array
) -> tuple[str, str] | None:
    """Returns the likeliest table with shapes for some of `keys` of the column `by`, and its key column."""
    read_tables = {node.rows.name for node in iterate_upstream_nodes(reader.store, reader.table_versions)}
    for region_table, key_column in list_region_key_columns(reader.store, table, by):
        if reader.store.is_computed_table(region_table) and region_table not in read_tables:
            continue  # it only copies shapes, and has them only for its own groups
        available = reader.list_readable_columns(region_table)
        if "geometry" not in available or not (column := find_column(key_column, available)):
            continue
        if region_table == table and is_point_geometry(reader.read_columns(table, ["geometry"])[0]):
            continue  # the rows' own points are no regions
        shape_keys = reader.read_columns(region_table, [column])[0]
        if (find_indices(*normalize_keys(keys, shape_keys)) >= 0).any():
            return region_table, column
    return None


def _has_positions(columns: list[str]) -> bool:
    has_coordinates = find_column("lon", columns) and find_column("lat", columns)
    return bool(has_coordinates or find_column("geometry", columns))


def encode_keys(name: str, values: Column) -> tuple[IndexArray, pa.Array]:
    """Returns each row's index among the distinct `values`, and those. Null, NaN and blank text get -1."""
    if pa.types.is_nested(values.type) or values.type == pa.binary():
        raise PlacelensError(f"Column {name!r} holds {values.type}. A key is text, a number or a date.")
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    if pa.types.is_floating(values.type):
        values = pc.add(values, pa.scalar(0, values.type))  # turns -0.0 into 0.0
    encoded = (values if isinstance(values, pa.Array) else values.combine_chunks()).dictionary_encode()
    is_valid = to_mask(pc.not_equal(pc.utf8_trim_whitespace(as_text(encoded.dictionary)), ""))
    key_indices = np.append(np.where(is_valid, np.cumsum(is_valid) - 1, -1), -1)
    return key_indices[encoded.indices.fill_null(-1).to_numpy()], encoded.dictionary.filter(is_valid)


def _compute_statistics(
    rows: pa.Table,
    row_groups: IndexArray,
    group_count: int,
    columns: list[str],
    cluster_keys: dict[str, IndexArray],
    notes: list[str],
) -> dict[str, pa.Array]:
    """Returns `count`, `clusters`, and the mean and limits of each of `columns`, for each group."""
    clusters = find_clusters(row_groups, group_count, list(cluster_keys.values()))
    cluster_counts = np.bincount(clusters.cluster_groups, minlength=group_count)
    statistics = {
        "count": pa.array(np.bincount(row_groups, minlength=group_count)),
        "clusters": pa.array(cluster_counts),
    }
    for name in columns:
        values = _read_numbers(name, rows[name])
        if missing_count := int((~np.isfinite(values)).sum()):
            notes.append(f"{missing_count:,} rows have no finite {name}, and are left out of its means.")
        for suffix, estimates in estimate_means(values, clusters)._asdict().items():
            statistics[f"{name}_{suffix}"] = pa.array(estimates, from_pandas=True)
    if single_count := int((cluster_counts == 1).sum()):
        unit = f"cluster, by {format_list(cluster_keys)}" if cluster_keys else "row"
        notes.append(f"{single_count:,} of {group_count:,} groups have no interval: each has one {unit}.")
    return statistics


def _read_numbers(name: str, values: Column) -> FloatArray:
    try:
        return to_float_array(name, values)
    except PlacelensError as error:
        raise PlacelensError(
            f"Cannot average {name!r}: {error}\n"
            "For the proportion of a class, first derive a column that is true for it."
        ) from error
