"""Removes rows or a vector set, in an order that leaves the store consistent if the process is killed."""

import pyarrow as pa
import pyarrow.compute as pc

from placelens.store.database import Store
from placelens.store.detections import delete_photo_results, list_detection_tables
from placelens.store.erase import purge_deleted_rows
from placelens.store.indexes import IndexFiles
from placelens.store.photo_columns import list_photo_columns
from placelens.store.vectors import VectorSet


def remove_rows(store: Store, table: str, ids: pa.Array) -> None:
    """Deletes the rows `ids`. Unlike `forget`, it keeps old versions, and the rows may be added again."""
    remove_row_results(store, table, ids)
    store.table(table).delete_rows(ids)


def remove_row_results(store: Store, table: str, ids: pa.Array) -> None:
    """Deletes the vectors, failures and per-photo results of the rows `ids`, before the rows."""
    for vectors in store.list_vector_sets(table):
        vectors.rows.delete_rows(ids)
        store.failures.delete_rows(vectors.get_failure_keys(ids))
    delete_photo_results(store, table, ids)


def purge_concurrently_forgotten_rows(store: Store, table: str, ids: pa.Array, since_version: int) -> None:
    """Purges those of the just-written rows `ids` that a concurrent `forget` may have missed.

    `since_version` is the version of `store.forgotten` from before the rows were written.
    """
    if store.forgotten.version == since_version:
        return
    forgotten_ids = ids.filter(store.is_forgotten(table, ids))
    if not len(forgotten_ids):
        return
    remove_rows(store, table, forgotten_ids)
    result_tables = [vectors.rows for vectors in store.list_vector_sets(table)]
    result_tables += [columns.rows for columns in list_photo_columns(store, table)]
    for detections in list_detection_tables(store, table):
        result_tables += [detections.objects_table, detections.rows]
    for lance_table in (store.table(table), store.failures, *result_tables):
        purge_deleted_rows(lance_table, lambda values: pc.any(pc.is_in(values, forgotten_ids)).as_py())


def drop_vector_set(store: Store, vectors: VectorSet) -> None:
    """Removes a vector set. Its Lance table remains, empty, so that columns computed from it are stale."""
    IndexFiles(store, vectors).drop_index()
    vectors.rows.replace_rows(vectors.rows.schema.empty_table())
    purge_deleted_rows(vectors.rows, lambda ids: True)  # `forget` will no longer find this table
    failures = store.failures.read(["key", "table", "encoder"])
    failures = failures.filter((pc.field("table") == vectors.table) & (pc.field("encoder") == vectors.name))
    store.failures.delete_rows(failures["key"].combine_chunks())
    for key_prefix in ("quantized", "vectors"):
        store.catalog.delete_entry(f"{key_prefix}/{vectors.table}/{vectors.name}")
