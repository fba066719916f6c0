"""The public `forget` function."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import pyarrow as pa

from placelens.ingestion.downloaded_files import (
    CollectedFiles,
    CollectRunningError,
    forget_collected,
    lock_collected_files,
)
from placelens.ingestion.forgotten import record_forgotten_files
from placelens.operations.index import index
from placelens.query.dependency_graph import list_all_computed_columns
from placelens.query.erasure import erase_forgotten_rows
from placelens.query.scan import scan
from placelens.retrieval.read_cache import clear_read_cache
from placelens.store import Store, forgetting
from placelens.store.entries import ForgetEntry
from placelens.store.erase import check_purgeable, lock_erasure
from placelens.utils.errors import PlacelensError
from placelens.utils.progress import ProgressCallback, discard_progress


@dataclass(frozen=True)
class ForgetResult:
    """The result of `forget`.

    Attributes
    ----------
    forgotten : int
        The number of rows removed from the table.
    related : int
        The number of pairs and detected objects that were removed because they refer to those rows.
    runs : list of str
        The runs that were trained on some of the rows. Their records say so; their weights are unchanged.
    notes : list of str
        Non-fatal messages, such as columns that could not be recomputed.
    """

    forgotten: int
    related: int
    runs: list[str]
    notes: list[str] = field(default_factory=list)


def forget(
    store: Store,
    *,
    where: str,
    table: str = "photos",
    confirm: Callable[[dict[str, int]], bool] | None = None,
    progress: ProgressCallback = discard_progress,
) -> ForgetResult:
    """Remove rows permanently from every file of the store.

    Photos that were collected or uploaded into the store are deleted; the user's own files are not. The
    rows cannot be added again. Every call also erases whatever remains of rows that were forgotten earlier,
    so it finishes an interrupted call.

    Parameters
    ----------
    store : Store
        The store to remove the rows from.
    where : str
        A SQL predicate that selects the rows. "true" selects all.
    table : str, default "photos"
        The table that holds the rows.
    confirm : callable, optional
        Called first with the number of rows to remove, by table. If it returns False, nothing is removed
        and `PlacelensError` is raised.
    progress : callable, optional
        Called with a stage name, the number of items done and their total, or None if it is unknown.

    Returns
    -------
    ForgetResult
        The number of rows removed, and the runs that were trained on them.

    Examples
    --------
    >>> result = placelens.forget(store, where="id IN ('a1', 'b2')")
    """
    if not where.strip():
        raise PlacelensError("Say which rows to forget with --where. For all of them, give --where true.")
    plan_key = f"forgetting/{table}"
    stored_plan = store.catalog.get_entry(plan_key)
    interrupted_plan = ForgetEntry.from_json(stored_plan) if stored_plan else None
    ids = scan(store, table, ["id"], where)["id"].combine_chunks()
    if not (len(ids) or interrupted_plan or store.forgotten.count_rows()):
        return ForgetResult(forgotten=0, related=0, runs=[])
    ids_by_table = forgetting.find_related_ids(store, table, ids)
    row_counts = {name: len(row_ids) for name, row_ids in reversed(ids_by_table.items()) if len(row_ids)}
    if len(ids) and confirm and not confirm(row_counts):
        raise PlacelensError("Nothing was forgotten.")
    plan = forgetting.plan_purge(store, list(ids_by_table), interrupted_plan)
    for source_table in forgetting.list_source_tables(store, plan.tables):
        check_purgeable(source_table)
    for computed in list_all_computed_columns(store):
        check_purgeable(computed.rows)

    store.catalog.put_entry(plan_key, plan.to_json())
    record_forgotten_files(store, table, ids)
    forgetting.record_forgotten_rows(store, table, ids)
    if interrupted_plan:
        ids = pa.concat_arrays([ids, forgetting.find_forgotten_ids(store, table)]).unique()
    clear_read_cache(store)
    affected_runs = _delete_rows(store, table, ids, where)
    forgetting.change_erasure_token(store, table)
    progress("Erasing", 0, None)
    forgetting.drop_indexes(store, plan.tables)
    notes = erase_forgotten_rows(store, table)
    _delete_unlisted_downloads(store, table)
    for rebuild in plan.indexes:
        index(
            store,
            table=rebuild.table,
            encoder=rebuild.vector_set,
            recall=rebuild.target_recall,
            progress=progress,
        )
    store.catalog.delete_entry(plan_key)
    if affected_runs:
        notes.append(
            f"The weights of {', '.join(affected_runs)} were learned from these rows. "
            "Train again to undo that."
        )
    related_count = sum(count for name, count in row_counts.items() if name != table)
    return ForgetResult(forgotten=len(ids), related=related_count, runs=affected_runs, notes=notes)


def _delete_rows(store: Store, table: str, ids: pa.Array, where: str) -> list[str]:
    """Delete the rows `ids` and their data from the latest versions, and return the affected runs."""
    affected_runs = []
    with lock_erasure(store.uri):
        forget_collected(store, table, ids)
        for name, row_ids in forgetting.find_related_ids(store, table, ids).items():
            if name != table:
                forgetting.record_related_rows(store, name, row_ids)
            affected_runs += forgetting.delete_rows_and_dependents(store, name, row_ids, where)
    return affected_runs


def _delete_unlisted_downloads(store: Store, table: str) -> None:
    """Delete the photos that a killed `collect` saved without a row, which no predicate can select."""
    files = CollectedFiles(store, table)
    if not files.list_unfinished_jobs(service=""):
        return
    with suppress(CollectRunningError), lock_collected_files(store, table):  # a running job adds their rows
        files.delete_unlisted_files(lambda: store.table(table).read(["id"])["id"].to_pylist())
