"""The public `aggregate_columns` function."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from placelens.analysis.aggregate_tables import (
    HEXAGON_COLUMN,
    AggregateDefinition,
    Aggregates,
    compute_aggregates,
    resolve_region_source,
)
from placelens.analysis.clustered_means import MeanIntervals
from placelens.geospatial.group_geometry import MAX_HEXAGON_RESOLUTION
from placelens.operations.declaration import Inputs, declare_inputs, guard_writes
from placelens.query.computed_columns import DependencyReader, remove_computed_columns
from placelens.query.dependency_graph import find_dependents
from placelens.store import ComputedColumns, Store
from placelens.store.computed import WHOLE_TABLE_GROUP
from placelens.store.names import check_table_name, require_column
from placelens.store.sql import find_referenced_columns
from placelens.utils.errors import PlacelensError, format_list
from placelens.utils.iteration import as_list


@dataclass(frozen=True)
class AggregateResult:
    """The result of `aggregate_columns`. After a drop, only `table` is set.

    Attributes
    ----------
    table : str
        The name of the aggregate table.
    groups : int
        The number of its rows.
    rows : int
        The number of source rows in those groups.
    columns : list of str
        The columns of the aggregate table.
    cluster_by : list of str
        The columns by which rows were clustered. If it is empty, each row counts as independent.
    geometry : str or None
        The source of the geometry: "hexagons", "mean positions" or TABLE.COLUMN. None without geometry.
    map : str or None
        The path or URI of the choropleth, if `out` was given.
    notes : list of str
        Non-fatal messages, such as rows that were left out and groups without an interval.
    """

    table: str
    groups: int = 0
    rows: int = 0
    columns: list[str] = field(default_factory=list)
    cluster_by: list[str] = field(default_factory=list)
    geometry: str | None = None
    map: str | None = None
    notes: list[str] = field(default_factory=list)


@declare_inputs(Inputs(tracking="self"))
@guard_writes
def aggregate_columns(
    store: Store,
    columns: str | Sequence[str] = (),
    *,
    name: str,
    by: str | None = None,
    hexagons: int | None = None,
    table: str = "photos",
    where: str | None = None,
    cluster_by: str | Sequence[str] | None = None,
    regions: str | None = None,
    out: str | os.PathLike[str] | None = None,
    drop: bool = False,
) -> AggregateResult:
    """Average columns by region, road or hexagon, with 95% intervals, into a table with geometry.

    Give exactly one of `by` and `hexagons`. The table has the key, `count`, `clusters`, `geometry`, and
    A_mean, A_low and A_high for each column A. It is recomputed when its inputs change. Aggregating again
    under the same `name` replaces its definition.

    Parameters
    ----------
    store : Store
        The store that holds `table`.
    columns : str or sequence of str
        The numeric or boolean columns to average. Missing values are left out.
    name : str
        The aggregate table to write.
    by : str, optional
        The column whose values are the groups, such as a tract's id or `road_id`.
    hexagons : int, optional
        Group by H3 cell at this resolution, from 0 to 15. At 9, a cell is about 350 m wide.
    table : str, default "photos"
        The table that has the rows.
    where : str, optional
        A SQL predicate that limits the rows.
    cluster_by : str or sequence of str, optional
        Rows that share a value of any of these columns are one observation for the intervals. By default,
        those of `site`, `sequence` and `post_id` that the table has. "id" makes all rows independent.
    regions : str, optional
        With `by`, TABLE or TABLE.COLUMN with the groups' shapes. By default, the table that `by` was joined
        from, or one with a geometry and a column of that name. Without one, each group gets a point.
    out : str or path-like, optional
        A .png, .pdf or .svg file for a choropleth of the means.
    drop : bool, default False
        Remove the aggregate table `name` instead.

    Returns
    -------
    AggregateResult
        The table's name, size and columns.

    Examples
    --------
    >>> result = placelens.aggregate_columns(store, ["greenery", "sky"], by="GEOID", name="tract_means")
    >>> result = placelens.aggregate_columns(store, "greenery", hexagons=9, name="cells", out="map.png")
    """
    if drop:
        remove_computed_columns(store, name, WHOLE_TABLE_GROUP, "definition from aggregate-columns")
        return AggregateResult(name)
    if (by is None) == (hexagons is None) or (regions and by is None):
        raise PlacelensError("Choose one grouping: --by COLUMN, which may take --regions, or --hexagons.")
    if hexagons is not None and hexagons not in range(MAX_HEXAGON_RESOLUTION + 1):
        raise PlacelensError(
            f"--hexagons is an H3 resolution from 0 to {MAX_HEXAGON_RESOLUTION}, not {hexagons!r}."
        )
    if out is not None:
        from placelens.reporting import choropleth  # late: it needs Matplotlib

        map_uri = choropleth.validate_map_location(out)
    available = store.list_columns(table)
    previous = _find_replaceable_table(store, name, table)

    def resolve_names(names: object) -> list[str]:
        matches = (require_column(column, available, f"Table {table!r}") for column in as_list(names))
        return list(dict.fromkeys(matches))

    by = None if by is None else require_column(by, available, f"Table {table!r}")
    definition = AggregateDefinition(
        table=table,
        columns=resolve_names(columns),
        by=by,
        hexagons=hexagons,
        where=where,
        cluster_by=resolve_names(cluster_by) or None,
        regions=resolve_region_source(store, regions, by) if regions and by else None,
    )
    _check_output_names(name, definition)
    reader = DependencyReader(store, previous)
    aggregates = compute_aggregates(reader, name, definition)
    rows = aggregates.rows
    _check_aggregates(aggregates, definition, requires_geometry=bool(out or regions))
    if previous is not None:
        _check_dependents(store, previous, rows.column_names)

    # The shapes' source is stored, so that a table which is added later does not replace it.
    stored_definition = definition.model_copy(update={"regions": aggregates.regions}).model_dump(mode="json")
    if previous is None:
        store.create_computed_table(name, stored_definition, reader.table_versions)
    reader.save_columns(name, WHOLE_TABLE_GROUP, rows, stored_definition)
    notes = list(aggregates.notes)
    if out is not None:
        notes += choropleth.write_choropleth(rows, definition.columns, map_uri)
    return AggregateResult(
        table=name,
        groups=len(rows),
        rows=int(rows["count"].to_numpy().sum()),
        columns=rows.column_names,
        cluster_by=aggregates.cluster_columns,
        geometry=_describe_geometry(aggregates, definition),
        map=None if out is None else map_uri,
        notes=notes,
    )


def _find_replaceable_table(store: Store, name: str, source_table: str) -> ComputedColumns | None:
    """Return the existing aggregate table `name`, or None. Raise if `name` is another table."""
    if check_table_name(name) == source_table:
        raise PlacelensError(f"Table {name!r} cannot be an aggregate of itself. Choose another --name.")
    if store.is_computed_table(name):
        return store.get_computed_columns(name, WHOLE_TABLE_GROUP)
    # An interrupted call can leave a table without rows or columns.
    if name in store.list_table_names() and (
        store.table(name).count_rows() or store.list_columns(name) != ["id"]
    ):
        raise PlacelensError(f"The store already has a table {name!r}. Choose another --name.")
    return None


def _check_output_names(name: str, definition: AggregateDefinition) -> None:
    """Raise if there is no column to average, or if two columns of the table would have one name."""
    if not definition.columns:
        raise PlacelensError("Name at least one column to average.")
    names = [definition.by or HEXAGON_COLUMN, "count", "clusters", "geometry"]
    names += [f"{column}_{suffix}" for column in definition.columns for suffix in MeanIntervals._fields]
    repeated = [column for column, count in Counter(map(str.casefold, names)).items() if count > 1]
    if repeated:
        raise PlacelensError(
            f"Table {name!r} would have two columns {repeated[0]!r}. Derive a copy of the --by column under "
            "another name."
        )


def _check_aggregates(
    aggregates: Aggregates, definition: AggregateDefinition, *, requires_geometry: bool
) -> None:
    """Raise if there is no group, or if no group has the geometry that `requires_geometry` asks for."""
    rows = aggregates.rows
    if not len(rows):
        condition = f" that passes {definition.where!r}" if definition.where else ""
        raise PlacelensError(
            f"No row of {definition.table!r}{condition} has a {definition.by or 'position'}."
        )
    if requires_geometry and (
        "geometry" not in rows.column_names or rows["geometry"].null_count == len(rows)
    ):
        raise PlacelensError(
            f"No value of {definition.by} has a shape or a position. Add a map with that key, and name it "
            "with --regions TABLE.COLUMN."
        )


def _check_dependents(store: Store, previous: ComputedColumns, columns: list[str]) -> None:
    """Raise if a column that another is computed from would disappear from the aggregate table."""
    removed_columns = [column for column in previous.columns if column not in columns]
    for dependent in find_dependents(store, previous):
        used_columns = find_referenced_columns(
            json.dumps(dependent.definition, ensure_ascii=False), removed_columns
        )
        if used_columns and previous.rows.name in dependent.inputs:
            raise PlacelensError(
                f"{dependent.table}.{dependent.columns[0]} is computed from {format_list(used_columns)} of "
                f"{previous.table!r}, which would no longer exist. Drop it first, or choose another --name."
            )


def _describe_geometry(aggregates: Aggregates, definition: AggregateDefinition) -> str | None:
    if aggregates.regions:
        return ".".join(aggregates.regions)
    if definition.by is None:
        return "hexagons"
    return "mean positions" if "geometry" in aggregates.rows.column_names else None
