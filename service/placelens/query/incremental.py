"""Refreshes computed columns for only the rows whose inputs changed."""

from collections.abc import Callable, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from placelens.store import ComputedColumns, Store, VectorSet
from placelens.store.changes import find_changed_keys
from placelens.store.computed import replace_computed_rows
from placelens.store.names import require_column
from placelens.store.sql import find_referenced_columns

# Beyond both limits, a full recomputation is faster.
_MAX_CHANGED_FRACTION = 0.1
_MAX_CHANGED_ROWS = 1_024


def update_changed_rows(
    store: Store,
    computed: ComputedColumns,
    compute_rows: Callable[[pa.Array], pa.Table],
    *,
    columns: Sequence[str],
    where: str | None = None,
    vector_sets: Sequence[VectorSet] = (),
) -> bool:
    """Recomputes the rows of `computed` whose `columns`, `where` inputs or vectors changed.

    Each row's values must depend only on that row and on the group's other input tables, which must be
    unchanged. The upstream computed columns must be current.

    `compute_rows` receives the changed ids, if there are any, including those of deleted rows. It returns
    `id` and the group's columns for the rows that have values.

    Returns False if the caller must recompute all rows instead.
    """
    row_inputs = _group_columns_by_table(store, computed.table, columns, where)
    row_inputs |= {vectors.rows.name: ["serial"] for vectors in vector_sets}
    if computed.rows.is_read_only or not row_inputs.keys() <= computed.inputs.keys():
        return False
    versions = store.get_latest_versions(computed.inputs)
    ids = _find_changed_ids(store, row_inputs, computed.inputs, versions)
    row_count = store.table(computed.table).count_rows()
    if ids is None or len(ids) > max(_MAX_CHANGED_ROWS, _MAX_CHANGED_FRACTION * row_count):
        return False
    rows = compute_rows(ids) if len(ids) else None
    # A row that changed again meanwhile may not have the value of `versions`, where the next update starts.
    later_ids = _find_changed_ids(store, row_inputs, versions, store.get_latest_versions(versions))
    if later_ids is None or pc.any(pc.is_in(later_ids, ids)).as_py():
        return False
    return replace_computed_rows(computed, ids, rows, versions)


def _group_columns_by_table(
    store: Store, table: str, columns: Sequence[str], where: str | None
) -> dict[str, list[str]]:
    """Maps the name of each Lance table that `columns` or `where` reads to the columns read from it."""
    source_tables = store.get_column_source_tables(table)
    names = [require_column(name, source_tables, f"Table {table!r}") for name in ("id", *columns)]
    grouped: dict[str, list[str]] = {}
    for name in dict.fromkeys(names + find_referenced_columns(where or "", source_tables)):
        grouped.setdefault(source_tables[name].name, []).append(name)
    return grouped


def _find_changed_ids(
    store: Store,
    row_inputs: Mapping[str, list[str]],
    old_versions: Mapping[str, int],
    new_versions: Mapping[str, int],
) -> pa.Array | None:
    """Returns the ids that changed in `row_inputs`, or None if unknown or if any other input changed."""
    changed_ids = []
    for name, version in new_versions.items():
        ids = find_changed_keys(
            store.open_lance_table(name),
            row_inputs.get(name),
            old_version=old_versions[name],
            new_version=version,
        )
        if ids is None or (len(ids) and name not in row_inputs):
            return None
        changed_ids.append(ids)
    return pc.unique(pa.concat_arrays(changed_ids))
