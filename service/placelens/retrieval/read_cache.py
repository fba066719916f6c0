"""A thread-safe cache of searchers and columns for each open store, validated on every call."""

import re
import warnings
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache
from threading import RLock
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary, WeakValueDictionary, ref

import numpy as np
import pyarrow as pa

from placelens.query.filters import FilterTable
from placelens.query.scan import refresh_computed_columns
from placelens.retrieval.searcher import RowSelection, Searcher, VectorIndex
from placelens.retrieval.vector_files import CorruptIndexError
from placelens.store import Store, Table
from placelens.store.column_cache import ColumnCache
from placelens.store.indexes import IndexFiles
from placelens.store.names import require_column
from placelens.store.sql import find_referenced_columns
from placelens.store.table import VersionNotFoundError
from placelens.store.table_snapshot import TableSnapshot
from placelens.utils.arrays import IndexArray, find_indices, take_or_null
from placelens.utils.errors import PlacelensError, PlacelensWarning

Result = TypeVar("Result")

# Aligning two tables costs about as much as this many scans of their ids.
_TAKES_BEFORE_ALIGNING = 8
# Predicates that use the clock or random numbers are never cached.
_VOLATILE_PREDICATE = re.compile(
    r"\b(now|today|current_|localtime|random|uuid|age\s*\(|ago|get_current|transaction_t)", re.I
)


class NotFoundError(PlacelensError):
    """The store has no such row, run or bag."""


class _StoreCache:
    """The cached state of one store."""

    def __init__(self) -> None:
        self.contexts: dict[tuple[str, str | None], SearchContext] = {}
        self.tables: dict[str, ColumnReader] = {}
        self.catalog_results: tuple[TableSnapshot | None, dict[Hashable, Any]] = None, {}
        self._snapshots: WeakValueDictionary[str, TableSnapshot] = WeakValueDictionary()
        # After a commit, one thread reloads while the others wait. Refreshing may open a context.
        self.open_lock = RLock()
        self.refresh_lock = RLock()

    def get_snapshot(self, table: Table) -> TableSnapshot:
        """Returns the latest snapshot of `table`. It is shared, so that ids are read and hashed once."""
        snapshot = self._snapshots.get(table.name)
        if snapshot is None or not snapshot.is_current():
            snapshot = self._snapshots[table.name] = TableSnapshot(table)
        return snapshot


_cache_by_store: WeakKeyDictionary[Store, _StoreCache] = WeakKeyDictionary()


def _get_store_cache(store: Store) -> _StoreCache:
    return _cache_by_store.get(store) or _cache_by_store.setdefault(store, _StoreCache())


def run_with_search_context(
    store: Store, table: str, encoder: str | None, work: Callable[["SearchContext"], Result], tries: int = 3
) -> Result:
    """Calls `work` with the current context of a vector set, and returns its result.

    Retries up to `tries` times if a table version is deleted meanwhile. If the index is corrupt, warns and
    calls `work` again without it.
    """
    cache = _get_store_cache(store)
    try:
        context = cache.contexts.get((table, encoder))
        if context is None or not context.is_current():
            with cache.open_lock:
                context = cache.contexts.get((table, encoder))
                if context is None or not context.is_current():
                    context = cache.contexts[table, encoder] = SearchContext(store, table, encoder)
        return work(context)
    except VersionNotFoundError:
        if not tries:
            raise
        return run_with_search_context(store, table, encoder, work, tries - 1)
    except CorruptIndexError as error:
        message = f"Not using the index, because {error}. Run `placelens index`."
        warnings.warn(message, PlacelensWarning, stacklevel=4)
        with cache.open_lock:
            context = cache.contexts[table, encoder] = SearchContext(store, table, encoder, use_index=False)
        return work(context)


def get_table_columns(
    store: Store, table: str, names: Sequence[str] | None, predicates: Sequence[str] = ()
) -> "ColumnReader":
    """Like `SearchContext.get_columns`, but in the table's row order, and needing no vectors."""
    tables = _get_store_cache(store).tables
    columns = tables[table] = _refresh_column_reader(store, table, None, tables.get(table), names, predicates)
    return columns


def cache_by_catalog_version(store: Store, key: Hashable, read: Callable[[], Result]) -> Result:
    """Returns `read()`, cached under `key` until the catalog changes.

    Use it for values that depend only on the catalog, such as a vector set or a run's files.
    """
    cache = _get_store_cache(store)
    catalog, results = cache.catalog_results
    if catalog is None or not catalog.is_current():
        catalog = cache.get_snapshot(store.catalog.table)
        results = {}
    if key not in results:
        result = read()
        latest_catalog, latest_results = cache.catalog_results  # `read` may have added entries
        results = _take_newest((latest_results if latest_catalog is catalog else {}) | {key: result}, 32)
        cache.catalog_results = catalog, results
    return results[key]


def clear_read_cache(store: Store) -> None:
    """Drops the store's cache, which unmaps index files so that deleting them frees disk space."""
    _cache_by_store.pop(store, None)


class SearchContext:
    """A vector set's searcher, and a reader of its table's columns."""

    def __init__(self, store: Store, table: str, encoder: str | None, *, use_index: bool = True) -> None:
        cache = _get_store_cache(store)
        self._store = ref(store)  # weak, so that the cache does not keep the store alive
        self._catalog = cache.get_snapshot(store.catalog.table)
        self.vector_set = store.get_vector_set(table, encoder)
        files = IndexFiles(store, self.vector_set)
        rows = cache.get_snapshot(self.vector_set.rows)
        # One set may be cached twice: under its name, and as the default.
        same_set_contexts = [
            context for context in cache.contexts.values() if context.vector_set == self.vector_set
        ]
        previous = max(same_set_contexts, key=lambda context: context.searcher.snapshot is rows, default=None)
        index = previous.searcher.index if previous and use_index else None
        if use_index and (index is None or index.entry != files.get_entry()):
            index = VectorIndex.open_published(files, self.vector_set)
        is_unchanged = previous and previous.searcher.snapshot is rows and previous.searcher.index is index
        self.searcher: Searcher = (
            previous.searcher if previous and is_unchanged else Searcher(self.vector_set, rows, index)
        )
        self._columns: ColumnReader | None = previous._columns if previous and is_unchanged else None

    def is_current(self) -> bool:
        """Returns whether the catalog and the vectors are unchanged."""
        return self._catalog.is_current() and self.searcher.snapshot.is_current()

    def get_columns(self, names: Sequence[str] | None, predicates: Sequence[str] = ()) -> "ColumnReader":
        """Returns a reader in which `names` (None means all) and the predicates' columns are up to date."""
        store = cast(Store, self._store())
        table = self.vector_set.table
        columns = self._columns = _refresh_column_reader(
            store, table, self.searcher, self._columns, names, predicates
        )
        return columns


def _refresh_column_reader(
    store: Store,
    table: str,
    searcher: Searcher | None,
    columns: "ColumnReader | None",
    names: Sequence[str] | None,
    predicates: Sequence[str],
) -> "ColumnReader":
    """Returns `columns`, or a new reader if it is stale, after refreshing the computed columns in use."""
    if columns is None or not columns.is_current():
        columns = ColumnReader(store, table, searcher, columns)
    required_names = frozenset(columns.visible_names if names is None else columns.resolve_names(names))
    required_names = (
        required_names.union(["id"], *map(columns.find_predicate_columns, predicates))
        & columns.computed_names
    )
    if not required_names <= columns.refreshed_names:
        with _get_store_cache(store).refresh_lock:
            refresh_computed_columns(store, table, required_names)
        if not columns.is_current():  # an input may have changed meanwhile, so the next call checks again
            return ColumnReader(store, table, searcher, columns)
        columns.refreshed_names |= required_names
    return columns


class ColumnReader:
    """Reads one version of a table and its side tables.

    Rows are in the order of `snapshot`: the searcher's if there is one, and otherwise the table's.
    """

    def __init__(
        self, store: Store, table: str, searcher: Searcher | None, previous: "ColumnReader | None"
    ) -> None:
        self._searcher = searcher
        self._table = table
        get_snapshot = _get_store_cache(store).get_snapshot
        # Opened before the schemas are read, so that a write in between shows as a change.
        self._snapshots = {store.catalog.table.name: get_snapshot(store.catalog.table)}
        self._snapshots |= {
            dependency.name: get_snapshot(dependency) for dependency in _list_dependency_tables(store, table)
        }
        source_tables = store.get_column_source_tables(table)
        self._snapshot_by_column = {
            name: self._snapshots.get(source.name) or get_snapshot(source)
            for name, source in source_tables.items()
        }
        self.snapshot = searcher.snapshot if searcher else self._snapshot_by_column["id"]
        self.visible_names = [name for name in source_tables if not name.startswith("_")]
        is_computed_table = store.is_computed_table(table)
        self.computed_names = frozenset(
            name for name, source in source_tables.items() if is_computed_table or source.name != table
        )
        self.refreshed_names: frozenset[str] = frozenset()
        alignments = dict(previous._alignments) if previous and previous.snapshot is self.snapshot else {}
        self._alignments: dict[TableSnapshot, IndexArray | None] = {
            source: alignments[source] for source in self._snapshot_by_column.values() if source in alignments
        }
        self._column_caches: dict[TableSnapshot, ColumnCache] = {
            source: (previous and previous._column_caches.get(source)) or ColumnCache(source)
            for source in self._snapshot_by_column.values()
        }
        self._take_count = 0
        self._load_lock = RLock()  # makes concurrent callers read a column only once
        self._filter_tables: dict[tuple[str, ...], FilterTable] = {}
        self._selections: dict[tuple[str, ...], RowSelection] = {}

    def is_current(self) -> bool:
        """Returns whether the catalog, the table and all its dependencies are unchanged."""
        return all(snapshot.is_current() for snapshot in self._snapshots.values())

    def has_column(self, name: str) -> bool:
        """Returns whether the table or a side table has exactly this column name."""
        return name in self._snapshot_by_column

    def resolve_names(self, names: Sequence[str]) -> list[str]:
        """Returns the stored spelling of each of `names`. Raises if a column does not exist."""
        return [require_column(name, self._snapshot_by_column, f"Table {self._table!r}") for name in names]

    def find_predicate_columns(self, predicate: str) -> tuple[str, ...]:
        """Returns the columns that the SQL `predicate` references."""
        return _find_columns_cached(predicate, tuple(self.visible_names))

    def read_column(self, name: str) -> pa.ChunkedArray:
        """Returns the column `name`, aligned with the rows of `snapshot`."""
        source = self._snapshot_by_column[name]
        column = source.read_column(name)
        if (alignment := self._get_alignment(source)) is not None:
            column = take_or_null(column, alignment)
        return pa.chunked_array([column])

    def get_source_snapshot(self, name: str) -> TableSnapshot:
        """Returns the snapshot of the table or side table that holds the column `name`."""
        return self._snapshot_by_column[name]

    def get_column_type(self, name: str) -> pa.DataType:
        return self._snapshot_by_column[name].schema.field(name).type

    def prepare_lookups(self) -> None:
        """Indexes the ids and aligns the side tables now, instead of during a later read."""
        self.snapshot.build_id_index()
        for source in set(self._snapshot_by_column.values()):
            self._get_alignment(source)

    def _get_alignment(self, source: TableSnapshot) -> IndexArray | None:
        """Returns the index in `source` of each row of `snapshot`, or -1. None means the same order."""
        if source not in self._alignments:
            with self._load_lock:
                if source not in self._alignments:
                    known = _find_equal_ids(source, [self.snapshot, *self._alignments])
                    if known is None:
                        self._alignments[source] = find_indices(self.snapshot.ids, source.ids)
                    else:
                        self._alignments[source] = self._alignments.get(known)
        return self._alignments[source]

    def filter_rows(self, predicates: Sequence[str]) -> IndexArray:
        """Returns the ascending indices of the rows of `snapshot` that pass all `predicates`."""
        row_indices = None
        for predicate in predicates:
            names = self.find_predicate_columns(predicate) or ("id",)
            with self._load_lock:
                if (rows := self._filter_tables.get(names)) is None:
                    rows = FilterTable(pa.table({name: self.read_column(name) for name in names}))
                    self._filter_tables = _take_newest(self._filter_tables | {names: rows}, 4)
            matches = rows.filter_rows(predicate, self.visible_names)
            row_indices = (
                matches if row_indices is None else np.intersect1d(row_indices, matches, assume_unique=True)
            )
        return np.arange(len(self.snapshot.ids)) if row_indices is None else row_indices

    def get_selection(self, predicates: tuple[str, ...]) -> RowSelection:
        """Returns the searcher's selection for `predicates`, cached unless one is volatile."""
        if (selection := self._selections.get(predicates)) is None:
            selection = cast(Searcher, self._searcher).select_rows(self.filter_rows(predicates))
            if not any(map(_VOLATILE_PREDICATE.search, predicates)):
                self._selections = _take_newest(self._selections | {predicates: selection}, 16)
        return selection

    def take_by_id(self, ids: Sequence[str], names: Sequence[str]) -> dict[str, Any]:
        """Returns the columns `names` of the rows `ids`, in that order."""

        def find_rows(source: TableSnapshot) -> IndexArray:
            if source in self._alignments:  # which saves indexing the ids of `source` too
                positions = self.snapshot.find_row_indices(ids)
                if (positions >= 0).all():
                    return self._find_source_rows(source, positions)
            return source.find_row_indices(ids)

        return self._take_columns(names, find_rows)

    def take_by_index(self, positions: IndexArray, names: Sequence[str]) -> dict[str, Any]:
        """Like `take_by_id`, for row indices in `snapshot`."""
        self._take_count += 1
        scanned: dict[TableSnapshot, IndexArray] = {}

        def map_row_indices(source: TableSnapshot) -> IndexArray:
            is_known = source is self.snapshot or source in self._alignments
            if is_known or self._take_count > _TAKES_BEFORE_ALIGNING:
                return self._find_source_rows(source, positions)
            if known := _find_equal_ids(source, scanned):
                return scanned[known]
            scanned[source] = source.find_row_indices(self.snapshot.get_ids_at(positions))
            return scanned[source]

        return self._take_columns(names, map_row_indices)

    def _find_source_rows(self, source: TableSnapshot, positions: IndexArray) -> IndexArray:
        """Returns the index in `source` of the rows of `snapshot` at `positions`, or -1."""
        alignment = self._get_alignment(source)
        return positions if alignment is None else alignment[positions]

    def get_photo_locations(self, ids: Sequence[str]) -> dict[str, tuple[str, int | None, int | None]]:
        """Returns (`uri`, `_offset`, `_length`) by id, for those of `ids` that have a photo."""
        if not self.has_column("uri"):
            return {}
        locations = pa.table(
            self.take_by_id(ids, list(filter(self.has_column, ["uri", "_offset", "_length"])))
        ).to_pylist()
        return {
            id: (str(location["uri"]), location.get("_offset"), location.get("_length"))
            for id, location in zip(ids, locations, strict=True)
            if location["uri"]
        }

    def _take_columns(
        self, names: Sequence[str], get_row_indices: Callable[[TableSnapshot], IndexArray]
    ) -> dict[str, Any]:
        stored_names = self.resolve_names(names)
        values_by_name: dict[str, Any] = {}
        for source in dict.fromkeys(self._snapshot_by_column[name] for name in stored_names):
            source_names = [
                name for name in dict.fromkeys(stored_names) if self._snapshot_by_column[name] is source
            ]
            source_rows = self._column_caches[source].take_rows(get_row_indices(source), source_names)
            values_by_name |= dict(zip(source_names, source_rows.columns, strict=True))
        return {
            name: values_by_name[stored_name] for name, stored_name in zip(names, stored_names, strict=True)
        }


def _find_equal_ids(source: TableSnapshot, others: Iterable[TableSnapshot]) -> TableSnapshot | None:
    """Returns the first of `others` with the ids of `source` in the same order, as most side tables have."""
    return next((other for other in others if other is source or other.ids.equals(source.ids)), None)


@lru_cache(maxsize=64)
def _find_columns_cached(predicate: str, columns: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(find_referenced_columns(predicate, columns))


def _take_newest(entries: dict[Any, Any], max_count: int) -> dict[Any, Any]:
    """Returns the last `max_count` items of `entries`."""
    return dict(list(entries.items())[-max_count:])


def _list_dependency_tables(store: Store, table: str) -> list[Table]:
    """Returns the table, its side tables and, transitively, the tables they are computed from."""
    inputs = {
        computed.rows.name: computed.inputs
        for name in store.list_table_names()
        for computed in store.list_computed_columns(name)
    }
    names = [
        store.table(table).name,
        *(computed.rows.name for computed in store.list_computed_columns(table)),
    ]
    for name in names:
        names.extend(source for source in inputs.get(name, ()) if source not in names)
    return [store.open_lance_table(name) for name in names]
