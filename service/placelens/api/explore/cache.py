"""A bounded cache of what Explore computes from whole columns."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from dataclasses import fields, is_dataclass
from threading import Lock
from typing import Any, TypeVar

from placelens.retrieval.read_cache import ColumnReader, get_table_columns
from placelens.store import Store
from placelens.store.table_snapshot import TableSnapshot

Result = TypeVar("Result")
CacheKey = tuple[Hashable, tuple[TableSnapshot, ...]]

MAX_COLUMN_BYTES = 672 << 20
_MAX_TRANSIENT_BYTES = 96 << 20
_MAX_ENTRIES = 256


class ResultCache:
    """Values by the table versions that they were computed from, least recently used first.

    A write therefore invalidates only what depends on the tables that it changed.
    """

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._entries: OrderedDict[CacheKey, Future[Any]] = OrderedDict()
        self._sizes: dict[CacheKey, int] = {}  # of the entries that are computed
        self._lock = Lock()

    @property
    def nbytes(self) -> int:
        return sum(self._sizes.values())

    def get_or_compute(self, key: CacheKey, compute: Callable[[], Result]) -> Result:
        """Returns the value of `key`. Concurrent callers wait for a single call of `compute`."""
        with self._lock:
            is_new = key not in self._entries
            future = self._entries.setdefault(key, Future())
            self._entries.move_to_end(key)
        if not is_new:
            return future.result()
        try:
            value = compute()
        except BaseException as error:
            future.set_exception(error)
            with self._lock:
                del self._entries[key]
            raise
        future.set_result(value)
        with self._lock:
            self._sizes[key] = _count_bytes(value)
            for old_key in [old_key for old_key in self._entries if old_key in self._sizes]:
                if old_key != key and (self.nbytes > self._max_bytes or len(self._sizes) > _MAX_ENTRIES):
                    del self._entries[old_key], self._sizes[old_key]
        return value

    def evict_outdated_entries(self) -> None:
        with self._lock:
            snapshots = {snapshot for _, sources in self._sizes for snapshot in sources}
        outdated = {snapshot for snapshot in snapshots if not snapshot.is_current()}
        with self._lock:
            for key in [key for key in self._sizes if outdated.intersection(key[1])]:
                del self._entries[key], self._sizes[key]


class ExploreCache:
    """Opens a store's tables, and holds the values that are computed from them.

    Each pan or selection adds a transient value. These have their own limit, so that they never evict a value
    of whole columns, which can take seconds to compute.
    """

    def __init__(self, store: Store) -> None:
        self.store = store
        self.column_results = ResultCache(MAX_COLUMN_BYTES)
        self.transient_results = ResultCache(_MAX_TRANSIENT_BYTES)
        self._readers: dict[str, ColumnReader] = {}
        self._reader_lock = Lock()

    def open_table(self, table: str, names: Sequence[str] = ()) -> "CachedTable":
        """Returns the latest version of `table`, in which the columns `names` are up to date."""
        with self._reader_lock:  # so that concurrent requests after a write share their snapshots
            reader = get_table_columns(self.store, table, [])
        if names:
            reader = get_table_columns(self.store, table, names)
        if self._readers.get(table) is not reader:
            self._readers[table] = reader
            self.column_results.evict_outdated_entries()
            self.transient_results.evict_outdated_entries()
        return CachedTable(self, table, reader)


class CachedTable:
    """One version of a table, and the cache of values that are computed from its columns."""

    def __init__(self, cache: ExploreCache, name: str, reader: ColumnReader) -> None:
        self.cache = cache
        self.name = name
        self.reader = reader

    @property
    def row_count(self) -> int:
        return len(self.reader.snapshot.ids)

    def get_or_compute(
        self,
        key: Hashable,
        columns: Sequence[str],
        compute: Callable[[], Result],
        other_sources: Sequence[TableSnapshot] = (),
        *,
        is_transient: bool = False,
    ) -> Result:
        """Returns `compute()`, cached under `key` until `columns`, the rows or `other_sources` change."""
        sources = (*self.get_sources(columns), *other_sources)
        results = self.cache.transient_results if is_transient else self.cache.column_results
        return results.get_or_compute(((key, tuple(columns)), sources), compute)

    def get_sources(self, columns: Sequence[str]) -> list[TableSnapshot]:
        """Returns the snapshots that hold the rows and `columns`."""
        return [self.reader.get_source_snapshot(name) for name in ("id", *columns)]


def _count_bytes(value: Any) -> int:
    """Returns the size of the arrays in `value`."""
    if is_dataclass(value):
        return sum(_count_bytes(getattr(value, field.name)) for field in fields(value))
    return len(value) if isinstance(value, bytes) else getattr(value, "nbytes", 0)
