"""Streams the photos that have no result for their current revision. The store is the checkpoint."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from placelens.ingestion.rows import filter_rows
from placelens.ingestion.sources import Ingestion, Source
from placelens.store import Table
from placelens.store.key_index import KeyLookup
from placelens.store.row_ids import (
    RowFlags,
    RowIds,
    get_row_ids,
    iterate_rows,
    iterate_selected_rows,
    read_live_rows,
)
from placelens.utils.arrays import find_differences, to_mask
from placelens.utils.errors import PlacelensError

RESULT_COLUMNS = ["id", "uri", "_revision"]
_EXAMINED = 1
# With more pending rows than this, reading every row is a small part of the job.
_MAX_COUNTED_ROWS = 65_536


@dataclass(frozen=True)
class CompletedRows:
    """The stored results of a per-photo function."""

    rows: Table  # keyed by id, with a row for each finished photo
    revision_column: str  # the revision of the photo that the result was computed from
    delete_rows: Callable[[pa.Array], None]  # removes outdated results


class PendingPhotoSearch:
    """Yields the stable row ids of pending photos, each at most once, committed and sorted by URI in a batch.

    With `source`, iterating adds it and yields its pending rows. Older pending rows follow, unless
    `only_source` is set. With neither `source` nor `ids`, every stored file is checked
    for edits. `ids` limits the search to those rows. `completed` None means that no photo has a result.

    A batch with nothing pending yields an empty array, so that the consumer can stop between batches.
    A row may be deleted after it was yielded. The counts are final once the iterator is exhausted.
    """

    def __init__(
        self,
        ingestion: Ingestion,
        completed: CompletedRows | None,
        *,
        source: Source | None = None,
        ids: pa.Array | None = None,
        only_source: bool = False,
    ) -> None:
        self.total_count = 0  # the source's rows and older pending rows; with no source, all rows searched
        self.distinct_count = 0  # the same, without repeated and forgotten rows
        self._intake = ingestion
        self._completed = completed
        self._source = source
        self._only_source = only_source and bool(source)
        self._ids = None if self._only_source else ids

    def __iter__(self) -> Iterator[NDArray[np.int64]]:
        self.total_count = 0
        self.distinct_count = 0
        finder = _PendingRowFinder(self._completed)
        return self._search_source(finder, self._source) if self._source else self._search_table(finder)

    def _search_source(self, finder: "_PendingRowFinder", source: Source) -> Iterator[RowIds]:
        for listed_row_ids in self._intake.stream_source(source):
            row_ids = listed_row_ids[~finder.is_examined(listed_row_ids)]
            if not len(row_ids):
                yield row_ids
                continue
            photos = finder.take_unexamined(read_live_rows(self._get_photo_table(), row_ids, RESULT_COLUMNS))
            self.distinct_count += len(photos)
            if self._ids is not None:
                photos = photos.filter(pc.is_in(photos["id"], self._ids))
            yield finder.find_pending(photos)
        self.total_count = self._intake.source_row_count
        table = self._get_photo_table()
        if self._only_source:
            return
        if self._ids is None:
            self._intake.relocate_store_files()
        for row_ids in self._search_older_rows(finder, table):
            self._intake.recheck_rows(row_ids)  # they are about to be read, and may have changed since `add`
            self.total_count += len(row_ids)
            self.distinct_count += len(row_ids)
            yield row_ids

    def _search_older_rows(self, finder: "_PendingRowFinder", table: Table) -> Iterator[RowIds]:
        """Yields the pending rows outside the source. Reads all rows only if the counts require it."""
        if self._ids is None and not finder.has_found_all(table):
            failures = self._intake.store.failures.read(["table", "id"]).filter(
                pc.field("table") == table.name
            )
            row_ids = KeyLookup(table, "id").find_row_ids(failures["id"].unique())
            for photos in iterate_selected_rows(table, row_ids, RESULT_COLUMNS):
                yield finder.find_pending(finder.take_unexamined(photos))
        if self._ids is not None or not finder.has_found_all(table):
            yield from self._search_remaining_rows(finder, table)

    def _search_table(self, finder: "_PendingRowFinder") -> Iterator[RowIds]:
        table = self._get_photo_table()
        self.total_count = table.count_rows() if self._ids is None else len(self._ids)
        if self._ids is None:
            for photos in self._intake.recheck_files():
                yield finder.find_pending(finder.take_unexamined(photos))
            self.total_count = table.count_rows()  # a repaired shard adds rows
        self.distinct_count = self.total_count
        yield from self._search_remaining_rows(finder, table)

    def _search_remaining_rows(self, finder: "_PendingRowFinder", table: Table) -> Iterator[RowIds]:
        if self._ids is None:
            batches = iterate_rows(table, RESULT_COLUMNS, finder.is_examined)
        else:
            row_ids = KeyLookup(table, "id").find_row_ids(self._ids.cast(pa.string()))
            batches = iterate_selected_rows(table, row_ids, RESULT_COLUMNS)
        for photos in batches:
            yield finder.find_pending(finder.take_unexamined(photos))

    def _get_photo_table(self) -> Table:
        table = self._intake.store.table(self._intake.table)
        if not table.has_photos:
            raise PlacelensError(
                f"Table {table.name!r} has no photos. To embed one of its columns, add --text COLUMN."
            )
        return table


class _PendingRowFinder:
    """Anti-joins batches of photos, which have `_rowid` and `RESULT_COLUMNS`, with the completed rows."""

    def __init__(self, completed: CompletedRows | None) -> None:
        self._completed = completed
        self._results = None if completed is None else KeyLookup(completed.rows, "id")
        self._flags = RowFlags()
        self._pending_count = 0
        self._pending_ids: list[pa.Array] = []  # complete up to `_MAX_COUNTED_ROWS`

    def has_found_all(self, table: Table) -> bool:
        """Whether the row counts show that every row of `table` has a result or was found pending.

        It relies on results being deleted before their row is edited or removed.
        """
        if self._completed is None or self._pending_count > _MAX_COUNTED_ROWS:
            return False
        # In this order, a result that is committed in between makes the answer False.
        missing_count = table.count_rows() - self._completed.rows.count_rows()
        pending_ids = pa.chunked_array(self._pending_ids, pa.string()).combine_chunks()
        return missing_count == len(pending_ids) - len(self._completed.rows.find_rows("id", pending_ids))

    def is_examined(self, row_ids: RowIds) -> NDArray[np.bool_]:
        return self._flags.has_bits(row_ids, _EXAMINED)

    def take_unexamined(self, photos: pa.Table) -> pa.Table:
        """Returns the photos that no earlier call has returned."""
        row_ids = get_row_ids(photos)
        is_new = ~self.is_examined(row_ids)
        self._flags.set_bits(row_ids, _EXAMINED)
        return filter_rows(photos, is_new)

    def find_pending(self, photos: pa.Table) -> RowIds:
        """Deletes the photos' outdated results, and returns the row ids of those without a current one."""
        if self._completed is not None and self._results is not None and len(photos):
            revision_column = self._completed.revision_column
            results = self._results.find_rows(photos["id"], (revision_column,))
            has_result = to_mask(results["id"].is_valid())
            is_outdated = has_result & find_differences(photos["_revision"], results[revision_column])
            if is_outdated.any():  # the new content may fail, and the old result must not stand for it
                self._completed.delete_rows(photos["id"].filter(is_outdated).combine_chunks())
            photos = filter_rows(photos, is_outdated | ~has_result)
        self._pending_count += len(photos)
        if self._pending_count <= _MAX_COUNTED_ROWS:
            self._pending_ids += photos["id"].chunks
        return get_row_ids(photos)[pc.sort_indices(photos["uri"]).to_numpy()]
