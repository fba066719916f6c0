"""Erases forgotten rows from every file of a store, including what an overlapping writer has written back.

A writer may read a row, and save something derived from it after `forget` has finished. So `forget` first
deletes the rows, then changes the table's erasure token, and only then searches for what remains. Every
writer compares the tokens before its first read with those after its last write. Either `forget` finds the
write, or the writer finds a changed token and erases the rows itself.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.compute as pc

from placelens.query.dependency_graph import list_all_computed_columns
from placelens.query.scan import refresh_computed_columns
from placelens.store import Store, forgetting
from placelens.store.computed import clear_computed_columns
from placelens.store.erase import lock_erasure, purge_deleted_rows
from placelens.store.runs import delete_unpublished_runs
from placelens.store.table import retry_on_missing_version
from placelens.utils.errors import PlacelensError


@contextmanager
def erase_after_concurrent_forget(store: Store) -> Iterator[None]:
    """Erases whatever the body has written about rows that were forgotten while it ran, even if it fails."""
    tokens = forgetting.read_erasure_tokens(store)
    try:
        yield
    finally:
        for table, token in forgetting.read_erasure_tokens(store).items():
            if tokens.get(table) != token and not store.is_read_only:
                erase_forgotten_rows(store, table)


@retry_on_missing_version
def erase_forgotten_rows(store: Store, table: str) -> list[str]:
    """Deletes the forgotten rows of `table` wherever they are, and removes old versions. Returns notes."""
    with lock_erasure(store.uri):
        ids_by_table = forgetting.find_related_ids(store, table, forgetting.find_forgotten_ids(store, table))
        for name, ids in ids_by_table.items():
            if name != table:
                forgetting.record_related_rows(store, name, ids)
                ids = pa.concat_arrays([ids, forgetting.find_forgotten_ids(store, name)]).unique()
            forgetting.delete_rows_and_dependents(store, name, ids)
        delete_unpublished_runs(store)

        def has_forgotten_id(values: pa.Array) -> bool:
            return bool(pc.any(store.is_forgotten(table, values)).as_py())

        for source_table in forgetting.list_source_tables(store, ids_by_table):
            purge_deleted_rows(source_table, has_forgotten_id)
        notes = _recompute_columns(store)  # after the purge, which also makes the columns stale
        for computed in list_all_computed_columns(store):
            purge_deleted_rows(computed.rows, has_forgotten_id)
        return notes


def _recompute_columns(store: Store) -> list[str]:
    """Refreshes all computed columns, which may hold values of forgotten rows. Returns notes on failures."""
    notes = []
    for computed in list_all_computed_columns(store):
        try:
            refresh_computed_columns(store, computed.table, computed.columns)
        except PlacelensError as error:  # stale values are never returned, so deleting them loses nothing
            clear_computed_columns(computed)
            notes.append(
                f"Column {computed.columns[0]!r} of {computed.table!r} cannot be computed again: {error}"
            )
    return notes
