"""The stored definition of a join, and the computation of its columns."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from placelens.geospatial import join_keys
from placelens.geospatial.crosswalk import infer_crosswalk_columns, reallocate_values
from placelens.geospatial.geodesy import find_coordinate_columns
from placelens.geospatial.joins import JoinMatches, match_by_key, match_by_location
from placelens.query.computed_columns import DependencyReader
from placelens.query.incremental import update_changed_rows
from placelens.query.result_tables import is_run_table
from placelens.store import ComputedColumns, Store
from placelens.store.names import sanitize_column_name, to_prediction_column_name
from placelens.utils.arrays import take_or_null, to_mask
from placelens.utils.errors import PlacelensError, format_list

_BYTES_PER_BATCH = 32 << 20


class JoinKeys(NamedTuple):
    """The key column of each table."""

    left: str
    right: str


@dataclass(frozen=True, kw_only=True)
class JoinDefinition:
    """How to compute a join. The left table receives columns from the right table."""

    right_table: str
    keys: JoinKeys | None  # None for a spatial join
    max_distance_metres: float | None  # set for a nearest-neighbour join
    where: str | None  # filters the right table
    crosswalk_table: str | None = None
    crosswalk_columns: list[str] = field(default_factory=list)
    average_columns: list[str] = field(default_factory=list)  # the other copied columns are counts
    size_column: str | None = None
    output_names: dict[str, str] = field(default_factory=dict)  # name in the right table -> in the left
    distance_column: str | None = None

    @classmethod
    def from_json(cls, value: Mapping[str, Any]) -> Self:
        return cls(
            right_table=value["other"],
            keys=None if value["on"] is None else JoinKeys(*value["on"]),
            max_distance_metres=value["nearest"],
            where=value["where"],
            crosswalk_table=value["crosswalk"],
            crosswalk_columns=value["crosswalk_columns"],
            average_columns=value["averages"],
            size_column=value["size"],
            output_names=value["copied"],
            distance_column=value["distance"],
        )

    def to_json(self) -> dict[str, Any]:
        """Returns the stored form, whose keys are part of the store format."""
        return {
            "other": self.right_table,
            "on": None if self.keys is None else list(self.keys),
            "nearest": self.max_distance_metres,
            "where": self.where,
            "crosswalk": self.crosswalk_table,
            "crosswalk_columns": self.crosswalk_columns,
            "averages": self.average_columns,
            "size": self.size_column,
            "copied": self.output_names,
            "distance": self.distance_column,
            "verb": "join",
        }

    @property
    def output_columns(self) -> list[str]:
        """The columns that the left table receives."""
        return [*self.output_names.values(), *filter(None, [self.distance_column])]


@dataclass(frozen=True)
class MatchedJoin:
    """A join whose rows are matched, and whose columns are not saved yet."""

    definition: JoinDefinition  # with inferred crosswalk columns filled in
    left_ids: pa.ChunkedArray
    left_keys: pa.ChunkedArray | None  # None for a spatial join
    right_labels: pa.ChunkedArray  # the keys, or for a spatial join a column that identifies each row
    right_values: pa.Table
    matches: JoinMatches

    def iterate_batches(self) -> Iterator[pa.Table]:
        """Yields `id` and the output columns in batches: a wide table on millions of rows exceeds memory."""
        values = self.right_values
        batch_rows = max(1, _BYTES_PER_BATCH // (values.nbytes // max(len(values), 1) + 64))
        for start in range(0, len(self.left_ids) or 1, batch_rows):
            batch = slice(start, start + batch_rows)
            right_indices = self.matches.right_indices[batch]
            columns = take_or_null(values, right_indices).columns
            if self.matches.distances_metres is not None:
                columns.append(pa.array(self.matches.distances_metres[batch], from_pandas=True))
            yield pa.table([self.left_ids[batch], *columns], names=["id", *self.definition.output_columns])

    def find_unmatched_right_labels(self) -> pa.ChunkedArray:
        """Returns the labels of the right rows that no left row matches."""
        right_indices = self.matches.right_indices
        is_used = np.bincount(right_indices[right_indices >= 0], minlength=len(self.right_values)) > 0
        if self.left_keys is not None:  # a row that repeats a matched key counts as matched
            is_used |= to_mask(pc.is_in(self.right_labels, self.right_labels.filter(is_used)))
        return self.right_labels.filter(~is_used)

    def get_unmatched_left_examples(self, store: Store, table: str) -> list[str]:
        """Returns a few unmatched keys, or for a spatial join the URIs or ids of a few unmatched rows."""
        is_unmatched = self.matches.right_indices < 0
        if self.left_keys is not None:
            return join_keys.get_example_values(self.left_keys.filter(is_unmatched))
        ids = self.left_ids.filter(is_unmatched)[:3].combine_chunks()
        if not len(ids) or "uri" not in (rows := store.table(table)).schema.names:
            return ids.to_pylist()
        return [row["uri"] or row["id"] for row in rows.read(["id", "uri"], keys=ids).to_pylist()]


def get_join_table_name(other: str, prefix: str) -> str:
    """Returns the name of the computed column group for a join with `other` and `prefix`."""
    return f"join-{other}.{prefix}" if prefix else f"join-{other}"


def list_default_columns(definition: JoinDefinition, right_columns: list[str]) -> list[str]:
    """Returns the columns to copy by default: all except the key or the coordinates."""
    if definition.keys is None:  # `id` is the least useful, so it comes last
        return [name for name in right_columns if name not in ("id", "lat", "lon", "geometry")] + ["id"]
    return [name for name in right_columns if name not in ("id", "geometry", definition.keys.right)]


def merge_previous_definition(
    definition: JoinDefinition, previous: JoinDefinition, source_columns: list[str], notes: list[str]
) -> JoinDefinition:
    """Keeps the output columns of the `previous` join, because other columns may depend on them."""
    if bool(previous.crosswalk_table) != bool(definition.crosswalk_table):
        raise PlacelensError("These tables are already joined another way. Use --prefix, or --drop it first.")
    if (
        previous.keys != definition.keys
        or previous.max_distance_metres != definition.max_distance_metres
        or previous.where != definition.where
    ):
        notes.append("This replaces the earlier join of these tables. With --prefix, both are kept.")
    previous_averages = [name for name in previous.average_columns if name not in source_columns]
    return replace(
        definition,
        average_columns=definition.average_columns + previous_averages,
        output_names=previous.output_names,
        distance_column=previous.distance_column,
    )


def assign_output_names(
    definition: JoinDefinition,
    source_columns: list[str],
    *,
    prefix: str,
    existing_columns: list[str],
    notes: list[str],
) -> JoinDefinition:
    """Adds an output name that is not in `existing_columns` for each source column and the distance."""
    output_names = dict(definition.output_names)
    taken_names = {name.casefold() for name in (*existing_columns, *output_names.values())}

    qualifier = definition.right_table
    if is_run_table(qualifier):
        qualifier = to_prediction_column_name(qualifier)

    def make_unique_name(preferred_name: str) -> str:
        name = sanitize_column_name(prefix + preferred_name)
        while name.casefold() in taken_names:
            name = f"{qualifier}_{name}"
        taken_names.add(name.casefold())
        return name

    renamed = []
    for source in source_columns:
        if source not in output_names:
            output_names[source] = make_unique_name(source)
            if output_names[source] != sanitize_column_name(prefix + source) and source != "id":
                renamed.append(f"{source} is {output_names[source]}")
    if renamed:
        notes.append(f"Some names were taken, so {format_list(renamed)}.")
    distance_column = None
    if definition.max_distance_metres is not None:
        distance_column = definition.distance_column or make_unique_name(f"{definition.right_table}_metres")
    return replace(definition, output_names=output_names, distance_column=distance_column)


def match_rows(
    reader: DependencyReader, table: str, definition: JoinDefinition, notes: list[str]
) -> MatchedJoin:
    """Reads both tables, and finds the right row of each row of `table`."""
    if definition.keys is None:
        return _match_rows_by_location(reader, table, definition)
    return _match_rows_by_key(reader, table, definition, definition.keys, notes)


def recompute_joined_columns(store: Store, computed: ComputedColumns) -> None:
    """Recomputes a stale join. Unlike a new join, it may match no row."""
    definition = JoinDefinition.from_json(computed.definition)
    try:
        if _update_changed_rows(store, computed, definition):
            return
        reader = DependencyReader(store, computed)
        if is_run_table(definition.right_table):
            definition = _drop_former_classes(
                definition, reader.list_readable_columns(definition.right_table)
            )
        joined = match_rows(reader, computed.table, definition, notes=[])
        reader.save_columns(
            computed.table, computed.name, joined.iterate_batches, joined.definition.to_json()
        )
    except PlacelensError as error:
        raise PlacelensError(
            f"The join of {computed.table!r} with {definition.right_table!r} cannot be brought up to date. "
            f"Join again, or remove it with join --drop.\n{error}"
        ) from error


def _drop_former_classes(definition: JoinDefinition, run_columns: list[str]) -> JoinDefinition:
    """Removes the probability of each class that a retrained run lacks, or that `forget` has redacted."""
    output_names = {
        source: output
        for source, output in definition.output_names.items()
        if source in run_columns or not source.startswith("score_")
    }
    return replace(definition, output_names=output_names or definition.output_names)


def _update_changed_rows(store: Store, computed: ComputedColumns, definition: JoinDefinition) -> bool:
    """Matches only the left rows that changed. Returns False if all rows must be matched again."""
    table = computed.table
    if table in (definition.right_table, definition.crosswalk_table):
        return False
    if is_run_table(definition.right_table):  # its version table has no rows that would show a change
        return False
    if definition.keys is None:
        columns = _find_left_location(DependencyReader(store, computed), table)
        if store.has_text_column(table, columns):  # its number format is inferred from the whole column
            return False
    else:
        columns = [definition.keys.left]

    def compute_rows(ids: pa.Array) -> pa.Table:
        joined = match_rows(DependencyReader(store, computed, ids), table, definition, notes=[])
        return pa.concat_tables(joined.iterate_batches())

    return update_changed_rows(store, computed, compute_rows, columns=columns)


def _find_left_location(reader: DependencyReader, table: str) -> list[str]:
    """Returns the coordinate columns of `table`. A stored geometry precedes a joined lat and lon."""
    columns = reader.store.table(table).schema.names
    return find_coordinate_columns(
        columns if "geometry" in columns else reader.list_readable_columns(table), table
    )


def _match_rows_by_location(reader: DependencyReader, table: str, definition: JoinDefinition) -> MatchedJoin:
    right_table = definition.right_table
    left_location = _find_left_location(reader, table)
    right_columns = reader.list_readable_columns(right_table)
    if "geometry" in right_columns:
        right_location = ["geometry"]
    elif definition.max_distance_metres is not None:
        right_location = find_coordinate_columns(right_columns, right_table)
    else:
        raise PlacelensError(
            f"Table {right_table!r} has no polygons. Add it from a map file, or use --on or --nearest."
        )

    # Ties are broken by the lowest tract id, or else the first text column, and never by stored order.
    text_columns = [
        column.name
        for column in reader.store.table(right_table).schema
        if column.type == pa.string() and not column.name.startswith("_") and column.name != "id"
    ]
    label_candidates = [*join_keys.find_tract_columns(text_columns)[:3], *text_columns[:1], "id"]
    right_rows = reader.read_columns(
        right_table, [*label_candidates, *right_location, *definition.output_names], definition.where
    )
    tract_columns = (name for name in label_candidates if join_keys.has_tract_ids(right_rows[name]))
    label_column = next(tract_columns, text_columns[0] if text_columns else "id")
    right_rows = right_rows.sort_by([(name, "ascending") for name in dict.fromkeys([label_column, "id"])])

    left_rows = reader.read_columns(table, ["id", *left_location])
    matches = match_by_location(
        left_rows.select(left_location),
        right_rows.select(right_location),
        definition.max_distance_metres,
        right_table,
    )
    return MatchedJoin(
        definition=definition,
        left_ids=left_rows["id"],
        left_keys=None,
        right_labels=right_rows[label_column],
        right_values=right_rows.select(list(definition.output_names)).combine_chunks(),
        matches=matches,
    )


def _match_rows_by_key(
    reader: DependencyReader, table: str, definition: JoinDefinition, keys: JoinKeys, notes: list[str]
) -> MatchedJoin:
    left_rows = reader.read_columns(table, ["id", keys.left])
    left_keys = left_rows[keys.left]
    source_columns = list(definition.output_names)
    right_columns = [keys.right, *source_columns, *filter(None, [definition.size_column])]
    right_rows = reader.read_columns(definition.right_table, right_columns, definition.where)
    right_keys = right_rows[keys.right]

    if (crosswalk_table := definition.crosswalk_table) is not None:
        if len(definition.crosswalk_columns) != 3:
            crosswalk = reader.read_columns(crosswalk_table, reader.list_readable_columns(crosswalk_table))
            inferred = infer_crosswalk_columns(crosswalk, right_keys, left_keys)
            notes.append("The crosswalk is read as going from {} to {}, weighted by {}.".format(*inferred))
            definition = replace(definition, crosswalk_columns=inferred)
        target_keys, right_rows = reallocate_values(
            right_keys,
            right_rows,
            reader.read_columns(crosswalk_table, definition.crosswalk_columns),
            counts=[name for name in source_columns if name not in definition.average_columns],
            averages=definition.average_columns,
            size=definition.size_column,
            notes=notes,
        )
        right_keys = pa.chunked_array([target_keys])

    right_values = right_rows.select(source_columns)
    matches = match_by_key(left_keys, right_keys, right_values, definition.right_table)
    return MatchedJoin(
        definition=definition,
        left_ids=left_rows["id"],
        left_keys=left_keys,
        right_labels=right_keys,
        right_values=right_values.combine_chunks(),
        matches=matches,
    )
