"""Computes in the background what would make the first use of a large table slow."""

import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from threading import Event

from placelens.api.explore.areas import POSITION_COLUMNS, get_lattice, has_positions
from placelens.api.explore.cache import MAX_COLUMN_BYTES, ExploreCache
from placelens.api.explore.columns import get_legend
from placelens.api.explore.options import get_explore_options
from placelens.api.explore.projection import get_projection_columns, get_projection_grid
from placelens.api.explore.regions import get_region_shapes, get_region_sources
from placelens.query.dependency_graph import iterate_in_dependency_order
from placelens.store import Store
from placelens.utils.arrays import release_memory
from placelens.utils.errors import PlacelensError

MIN_ROWS_TO_WARM = 100_000  # a smaller table needs milliseconds
_MAX_WARMED_BYTES = MAX_COLUMN_BYTES * 7 // 8  # the rest is for numeric columns, which load quickly
_logger = logging.getLogger("placelens")


class CacheWarmer:
    """Warms one table at a time on a thread of its own."""

    def __init__(self, cache: ExploreCache) -> None:
        self._cache = cache
        self._executor = ThreadPoolExecutor(1, "placelens-explore")
        self._pending_tables: set[str] = set()
        self._is_stopped = Event()

    def is_warming(self, table: str) -> bool:
        return table in self._pending_tables

    def schedule_table(self, table: str) -> None:
        """Starts to warm `table`, unless that is under way. What is still cached is not computed again."""
        if table not in self._pending_tables and not self._is_stopped.is_set():
            self._pending_tables.add(table)
            self._executor.submit(self._run_steps, table)

    def stop_warming(self) -> None:
        """Returns after the current step."""
        self._is_stopped.set()
        self._executor.shutdown(cancel_futures=True)

    def _run_steps(self, table: str) -> None:
        try:
            for _ in _iterate_warming_steps(self._cache, table):
                release_memory()
                if self._is_stopped.is_set() or self._cache.column_results.nbytes > _MAX_WARMED_BYTES:
                    break
        except PlacelensError as error:  # a request that needs the same step reports it
            _logger.info("Cannot prepare table %r for Explore: %s", table, error)
        except Exception:
            _logger.exception("Cannot prepare table %r for Explore.", table)
        finally:
            self._pending_tables.discard(table)


def _iterate_warming_steps(cache: ExploreCache, name: str) -> Iterator[None]:
    """Yields after each step, most useful first. It skips stale columns, which may take minutes."""
    store = cache.store
    if name not in store.list_table_names() or store.table(name).count_rows() < MIN_ROWS_TO_WARM:
        return
    stale_columns = _list_stale_columns(store, name)
    if stale_columns.intersection(POSITION_COLUMNS):
        return
    options = get_explore_options(cache, name)
    if not (options.extent or options.projections):
        return
    fresh_columns = [
        column for column in cache.open_table(name).reader.visible_names if column not in stale_columns
    ]
    table = cache.open_table(name, fresh_columns)
    if has_positions(table):
        get_lattice(table)
        yield
    for column, source in get_region_sources(table).items():
        if source.has_unique_keys and column not in stale_columns:
            get_region_shapes(table, column)
            yield
    for projection in options.projections:
        if stale_columns.isdisjoint(get_projection_columns(projection)):
            get_projection_grid(table, projection)
            yield
    table.reader.prepare_lookups()
    yield
    for option in options.columns:
        if option.kinds[0] == "classes" and option.name not in stale_columns:
            get_legend(table, option.name, "classes")
            yield
    for column in options.regions:
        if column not in stale_columns:
            get_region_shapes(table, column)  # merges the polygons that share a key
            yield


def _list_stale_columns(store: Store, table: str) -> set[str]:
    return {
        name
        for computed in store.list_computed_columns(table)
        if any(map(store.is_stale, iterate_in_dependency_order(store, computed)))
        for name in computed.columns
    }
