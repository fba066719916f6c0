"""The public `join` function."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath

from placelens.geospatial.join_columns import (
    JoinDefinition,
    JoinKeys,
    assign_output_names,
    get_join_table_name,
    list_default_columns,
    match_rows,
    merge_previous_definition,
)
from placelens.geospatial.join_keys import get_example_values
from placelens.operations.declaration import Inputs, declare_inputs, guard_writes
from placelens.query.computed_columns import DependencyReader, find_computed_columns, remove_computed_columns
from placelens.query.result_tables import is_run_table
from placelens.store import Store
from placelens.store.names import find_column, require_column
from placelens.utils.errors import PlacelensError
from placelens.utils.iteration import as_list

_MAX_DISTANCE_METRES = 1_000_000


@dataclass(frozen=True)
class JoinResult:
    """The result of `join`. After a drop, only `columns` is set.

    Attributes
    ----------
    matched : int
        The number of rows of `table` that have a match.
    unmatched : int
        The number of rows of `table` that have none.
    unmatched_examples : list of str
        Up to three unmatched keys, or for a spatial join the URIs or ids of unmatched rows.
    other_unmatched : int
        The number of rows of `other` that no row matches.
    other_unmatched_examples : list of str
        Up to three keys or names of those rows.
    columns : list of str
        The columns that `table` received, or that were dropped.
    notes : list of str
        Non-fatal messages, such as renamed columns or repeated keys.
    """

    matched: int = 0
    unmatched: int = 0
    unmatched_examples: list[str] = field(default_factory=list)
    other_unmatched: int = 0
    other_unmatched_examples: list[str] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@declare_inputs(Inputs(tracking="self"))
@guard_writes
def join(
    store: Store,
    table: str,
    other: str,
    *,
    on: str | None = None,
    within: bool = False,
    nearest: float | None = None,
    columns: Sequence[str] | None = None,
    prefix: str = "",
    where: str | None = None,
    crosswalk: str | os.PathLike[str] | None = None,
    crosswalk_columns: Sequence[str] = (),
    counts: Sequence[str] = (),
    averages: Sequence[str] = (),
    size: str | None = None,
    drop: bool = False,
) -> JoinResult:
    """Copy columns from another table, by key, containing polygon or distance.

    Give exactly one of `on`, `within` and `nearest`. Rows are never dropped or repeated, and the columns
    are recomputed when either table changes. A second join with the same tables and `prefix` replaces the
    first, and keeps its columns.

    Parameters
    ----------
    store : Store
        The store that holds both tables.
    table : str
        The table that receives the columns.
    other : str
        The table that has them, or "runs/NAME" for a run's held-out predictions, which are matched by `on`.
    on : str, optional
        Match by key: "KEY", or "KEY=OTHER_KEY" if the two tables name it differently. A run's key
        is its `id`, which is a row's id or a bag's value.
    within : bool, default False
        Match the polygon of `other` that contains the row.
    nearest : float, optional
        Match the nearest row of `other` within this many metres, from 0 to 1,000,000. The distance is
        stored in the column `OTHER_metres`.
    columns : str or sequence of str, optional
        The columns to copy. By default, all except the key or the coordinates. Not with `crosswalk`.
    prefix : str, default ""
        Text to put before the name of each copied column.
    where : str, optional
        A SQL predicate that limits the rows of `other`.
    crosswalk : str or path-like, optional
        A table or file that first reallocates `other` to another census's tracts. Requires `on`, and
        `counts` or `averages`.
    crosswalk_columns : sequence of str, optional
        The crosswalk's FROM, TO and WEIGHT columns. By default they are inferred.
    counts : str or sequence of str, optional
        Columns that the crosswalk splits by weight and sums, such as populations.
    averages : str or sequence of str, optional
        Columns that the crosswalk averages by weight, such as medians and shares.
    size : str, optional
        A column of `other`, such as households, that also weights `averages`.
    drop : bool, default False
        Remove the join with `other` and `prefix` instead.

    Returns
    -------
    JoinResult
        The new columns, and the matched and unmatched rows of each table.

    Examples
    --------
    >>> result = placelens.join(store, "photos", "tracts", within=True, columns="GEOID")
    >>> result = placelens.join(store, "photos", "atlas", on="GEOID=CensusTract")
    >>> result = placelens.join(store, "tracts", "runs/access", on="GEOID", prefix="held_out_")
    """
    group_name = get_join_table_name(other, prefix)
    if drop:
        description = f"join with {other!r} and that --prefix"
        return JoinResult(columns=remove_computed_columns(store, table, group_name, description))
    if [on is not None, bool(within), nearest is not None].count(True) != 1:
        raise PlacelensError("Choose one way to match rows: --on KEY, --within or --nearest METRES.")
    if is_run_table(other) and on is None:
        raise PlacelensError(f"{other} is matched by key. Give --on id, or --on with the column of its bags.")
    if nearest is not None and not 0 <= nearest <= _MAX_DISTANCE_METRES:
        raise PlacelensError(f"--nearest is in metres, from 0 to {_MAX_DISTANCE_METRES:,}.")
    has_crosswalk_option = crosswalk or counts or averages or size
    if has_crosswalk_option and not (crosswalk and on and (counts or averages) and not columns):
        raise PlacelensError(
            "A crosswalk takes --crosswalk, --on and, in place of --columns, --counts (such as people, to be "
            "split and summed) or --averages (such as medians and shares)."
        )
    previous = find_computed_columns(store, table, group_name)
    reader = DependencyReader(store, previous)
    left_columns = reader.list_readable_columns(table)
    right_columns = dict.fromkeys(reader.list_readable_columns(other))

    def require_right_column(name: str) -> str:
        return require_column(name, right_columns, f"Table {other!r}")

    keys = None
    if on is not None:
        left_key, _, right_key = (part.strip() for part in on.partition("="))
        if is_run_table(other) and not right_key and not find_column(left_key, right_columns):
            right_key = "id"
        keys = JoinKeys(
            left=require_column(left_key, left_columns, f"Table {table!r}"),
            right=require_right_column(right_key or left_key),
        )
    definition = JoinDefinition(right_table=other, keys=keys, max_distance_metres=nearest, where=where)
    if crosswalk:
        definition = replace(
            definition,
            crosswalk_table=_import_crosswalk(store, os.fspath(crosswalk)),
            crosswalk_columns=as_list(crosswalk_columns),
            average_columns=[require_right_column(name) for name in as_list(averages)],
            size_column=size and require_right_column(size),
        )
    requested_columns = as_list(columns) or as_list(counts) + as_list(averages)
    source_columns = [require_right_column(name) for name in requested_columns]
    source_columns = source_columns or list_default_columns(definition, list(right_columns))
    notes: list[str] = []
    if previous is not None:
        previous_definition = JoinDefinition.from_json(previous.definition)
        definition = merge_previous_definition(definition, previous_definition, source_columns, notes)
    definition = assign_output_names(
        definition, source_columns, prefix=prefix, existing_columns=store.list_columns(table), notes=notes
    )
    if not definition.output_columns:
        raise PlacelensError(f"Table {other!r} has no column to copy but its key.")

    joined = match_rows(reader, table, definition, notes)
    matched_count = int((joined.matches.right_indices >= 0).sum())
    if not matched_count:
        raise PlacelensError(
            f"No row of {table!r} matches a row of {other!r}. {joined.matches.no_match_reason}"
        )
    reader.save_columns(table, group_name, joined.iterate_batches, joined.definition.to_json())
    unmatched_right_labels = joined.find_unmatched_right_labels()
    return JoinResult(
        matched=matched_count,
        unmatched=len(joined.left_ids) - matched_count,
        unmatched_examples=joined.get_unmatched_left_examples(store, table),
        other_unmatched=len(unmatched_right_labels),
        other_unmatched_examples=get_example_values(unmatched_right_labels),
        columns=definition.output_columns,
        notes=notes + joined.matches.notes,
    )


def _import_crosswalk(store: Store, source: str) -> str:
    """Return the name of the crosswalk's table, adding `source` to the store first if it is a file."""
    from placelens.formats.tables import is_table
    from placelens.operations.add import add

    if not is_table(source):
        return source
    name = "crosswalk-" + re.sub(r"[^a-z0-9_-]+", "-", PurePath(source).stem.lower())[:50]
    add(store, source, table=name, replace=True)
    return name
