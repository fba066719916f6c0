"""The storage steps of `forget`: finding, recording and deleting everything that refers to some rows."""

import uuid
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from placelens.store import labels, uploads
from placelens.store.database import Store, hash_forgotten_keys
from placelens.store.detections import find_object_ids_by_table, list_detection_tables
from placelens.store.entries import ForgetEntry, IndexRebuild
from placelens.store.indexes import IndexFiles
from placelens.store.pair_tables import PAIR_ID_COLUMNS, list_pair_tables
from placelens.store.run_redaction import iterate_table_runs, remove_rows_from_runs
from placelens.store.table import Table
from placelens.utils.arrays import exclude_values

_TOKEN_PREFIX = "erased/"


def read_erasure_tokens(store: Store) -> dict[str, str]:
    """Maps each table that had rows forgotten to a token, which every `forget` on it changes."""
    return store.catalog.list_entries(_TOKEN_PREFIX)


def change_erasure_token(store: Store, table: str) -> None:
    """Tells the writers that are running that rows of `table` were deleted since they began."""
    store.catalog.put_entry(_TOKEN_PREFIX + table, uuid.uuid4().hex)


def find_related_ids(store: Store, table: str, ids: pa.Array) -> dict[str, pa.Array]:
    """Maps `table` to `ids`, and each table of its pairs or objects to the rows that refer to one of them.

    A table without such a row is included, because its old versions may have one. `table` is last, so that
    after a kill the others can still be found through it.
    """
    pair_ids = {}
    for name in list_pair_tables(store, table):
        rows = store.scan_table(name, ["id", *PAIR_ID_COLUMNS])
        masks = [pc.is_in(rows[column].cast(pa.string()), ids) for column in PAIR_ID_COLUMNS]
        pair_ids[name] = rows["id"].filter(pc.or_(*masks)).combine_chunks()
    return pair_ids | find_object_ids_by_table(store, table, ids) | {table: ids}


def find_forgotten_ids(store: Store, table: str) -> pa.Array:
    """Returns the ids of `table` that were forgotten and that some current data still has."""
    stored_column = store.table(table).read(["id"])["id"]
    stored_ids = stored_column.combine_chunks()
    # Most columns equal the table's own, and one lookup for the others hashes the stored ids once.
    columns = (ids.cast(pa.string()) for ids in _iterate_referenced_ids(store, table))
    chunks = [chunk for ids in columns if not ids.equals(stored_column) for chunk in ids.chunks]
    dangling_ids = pa.array([], pa.string())
    if chunks:
        dangling_ids = exclude_values(pa.chunked_array(chunks), stored_ids).unique().drop_null()
    ids = pa.concat_arrays([stored_ids, dangling_ids])
    related_ids = dangling_ids.filter(store.is_forgotten(_get_related_namespace(table), dangling_ids))
    return pa.concat_arrays([ids.filter(store.is_forgotten(table, ids)), related_ids]).unique()


def _iterate_referenced_ids(store: Store, table: str) -> Iterator[pa.ChunkedArray]:
    """Yields every column outside `table` that holds its ids."""
    for lance_table in (
        *(vectors.rows for vectors in store.list_vector_sets(table)),
        *(computed.rows for computed in store.list_computed_columns(table)),
        *labels.list_review_tables(store, table),
    ):
        yield lance_table.read(["id"])["id"]
    yield store.failures.read(["table", "id"]).filter(pc.field("table") == table)["id"]
    for run in iterate_table_runs(store, table):
        yield run.read_table("rows", ["id"])["id"]
    for name in list_pair_tables(store, table):
        yield from store.table(name).read(PAIR_ID_COLUMNS).columns
    for detections in list_detection_tables(store, table):
        yield detections.objects_table.read(["photo_id"])["photo_id"]


def plan_purge(store: Store, tables: list[str], interrupted_plan: ForgetEntry | None) -> ForgetEntry:
    """Returns the tables to purge and the indexes to rebuild, including those of `interrupted_plan`."""
    previous = interrupted_plan or ForgetEntry(tables=[], indexes=[])
    indexes = [
        IndexRebuild(table, vector_set, entry["target"])
        for table in tables
        for vector_set, entry in store.catalog.list_entries(f"indexes/{table}/").items()
    ]
    return ForgetEntry(tables=sorted({*tables, *previous.tables}), indexes=previous.indexes + indexes)


def list_source_tables(store: Store, tables: Iterable[str]) -> list[Table]:
    """Returns the Lance tables with the rows, vectors, review records and failures of `tables`."""
    names = list(tables)
    vector_tables = [vectors.rows for name in names for vectors in store.list_vector_sets(name)]
    review_tables = [table for name in names for table in labels.list_review_tables(store, name)]
    return [*map(store.table, names), *vector_tables, *review_tables, store.failures]


def record_forgotten_rows(store: Store, table: str, ids: pa.Array) -> None:
    """Stores hashes of the ids and URIs of these rows, so that they are not added again."""
    identifiers = [ids]
    if "uri" in store.table(table).schema.names:
        uris = store.scan_table(table, ["uri"], ids=ids)["uri"]
        identifiers.append(uris.drop_null().cast(pa.string()).combine_chunks())
    store_hashes(store, (table, pa.concat_arrays(identifiers)))


def record_related_rows(store: Store, table: str, ids: pa.Array) -> None:
    """Stores hashes of the ids of pairs or objects that are erased with a photo. The ids can be reused."""
    store_hashes(store, (_get_related_namespace(table), ids))


def _get_related_namespace(table: str) -> str:
    return f"{table}#related"


def store_hashes(store: Store, *groups: tuple[str, pa.Array]) -> None:
    """Records each namespace's values in one commit, so that `store.is_forgotten` finds them."""
    keys = pa.concat_arrays([hash_forgotten_keys(namespace, values) for namespace, values in groups])
    store.forgotten.upsert_rows(pa.table({"key": keys.unique()}), keep_existing=True)
    store.forgotten.compact_fragments()


def drop_indexes(store: Store, tables: Iterable[str]) -> None:
    """Drops whole indexes, because a centroid may equal the vector of a forgotten photo."""
    for table in tables:
        for vectors in store.list_vector_sets(table):
            IndexFiles(store, vectors).drop_index()


def delete_rows_and_dependents(store: Store, table: str, ids: pa.Array, where: str = "") -> list[str]:
    """Deletes the rows `ids`, with their vectors, run rows, failures, labels, uploads and computed values.

    `where` is the predicate that selected them. Returns the names of the runs that contained any of them.
    """
    for vectors in store.list_vector_sets(table):
        vectors.rows.delete_rows(ids)
    affected_runs = remove_rows_from_runs(store, table, ids, where)
    failures = store.failures.read(["key", "table", "id"])
    failures = failures.filter((pc.field("table") == table) & pc.field("id").isin(ids))
    store.failures.delete_rows(failures["key"].combine_chunks())
    labels.forget_labels(store, table, ids)
    uploads.forget_uploads(store, table, ids)
    store.table(table).delete_rows(ids)
    # Last, or after a kill the rows would show nulls that count as current. `find_forgotten_ids` finds these.
    for computed in store.list_computed_columns(table):
        computed.rows.delete_rows(ids)
    return affected_runs
