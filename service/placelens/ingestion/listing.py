"""Reconciles a source's listing with the table's photos, and stages it batch by batch."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from placelens.formats.batches import BatchReader, RestartRequiredError, SourceBatch
from placelens.formats.signatures import has_prefix
from placelens.ingestion.forgotten import ForgottenPhotos
from placelens.ingestion.geotags import clear_retracted_geotags, has_provided_geotags
from placelens.ingestion.matching import PhotoMatcher
from placelens.ingestion.missing_files import MissingFiles
from placelens.ingestion.photos import (
    add_web_signatures,
    build_photo_rows,
    fill_nulls,
    has_unfetched_web_photos,
    read_stored_photos,
)
from placelens.ingestion.repeated_rows import SourceRowTracker
from placelens.ingestion.rows import (
    Mask,
    check_one_vector_per_row,
    filter_rows,
    find_first_occurrences,
    generate_content_ids,
    put_column,
)
from placelens.ingestion.source_membership import SourceMembership
from placelens.ingestion.staged_table import StagedTable
from placelens.ingestion.writer import RowChanges, find_changes
from placelens.store.row_ids import RowIds, get_row_ids, read_optional_rows
from placelens.utils.arrays import hash_to_ids, release_memory, to_mask
from placelens.utils.errors import PlacelensError
from placelens.utils.iteration import prefetch_items
from placelens.utils.uris import WEB_SCHEMES

_FILE_COLUMNS = ("uri", "_revision", "_offset", "_length")


@dataclass(frozen=True)
class ListedBatch:
    """Consecutive rows of a source. After a restart, `first_index` goes back and batches are repeated."""

    first_index: int
    ids: pa.ChunkedArray  # for each source row: repeated for a repeat, and null for a row that is left out
    # The stored photos whose file is unchanged, so that they can be read before the commit.
    unchanged_row_ids: RowIds = field(default_factory=lambda: np.empty(0, np.int64))
    is_last: bool = True


@dataclass
class IngestionStats:
    added: int = 0
    updated: int = 0
    moved: int = 0

    def count_changes(self, changes: RowChanges) -> None:
        self.added += int(changes.is_new.sum())
        self.updated += int(changes.has_new_values.sum())


@dataclass(frozen=True)
class ListingSource:
    """A source of photos, and the checks that apply to it."""

    name: str  # for messages
    reader: BatchReader
    moved_directories: tuple[str, str] | None = None  # canonical: where the photos were, and where they are
    rejects_duplicates: bool = False  # whether a repeat within a batch is an error
    membership: SourceMembership | None = None
    missing_files: MissingFiles | None = None


class ListingIngestion:
    """Stages one source of photos."""

    def __init__(self, table: StagedTable, source: ListingSource, forgotten: ForgottenPhotos) -> None:
        self.stats = IngestionStats()
        self.notes: list[str] = []
        self.column_types: dict[str, pa.DataType] = {}
        self._table = table
        self._store = table.store
        self._source = source
        self._forgotten = forgotten
        self._text_names = set[str]()  # of the columns of integers that the source widens to text
        self._has_source_ids = False
        self._has_matches = False
        self._has_unfetched_photos: bool | None = None

    def stage_batches(self) -> Iterator[ListedBatch]:
        """Yields each batch once it is staged."""
        savepoint = self._table.create_savepoint()
        while True:
            self._start_pass()
            try:
                with closing(self.tracker), closing(self._read_ahead(self.notes)) as batches:
                    for batch in batches:
                        yield self._stage_batch(batch)
                        release_memory()
                if self._source.missing_files:
                    self._source.missing_files.finish_pass()
                break
            except RestartRequiredError as error:
                self._table.restore_savepoint(savepoint)
                self._source.reader.prepare_restart(error)
        if self._source.moved_directories and self.tracker.source_row_count and not self._has_matches:
            raise self._build_moved_from_error()
        if self._renamed_count:
            self.notes.append(
                f"{self._renamed_count:,} photos keep their stored ids. The source's ids are in source_id."
            )

    def _start_pass(self) -> None:
        """Resets the state that belongs to one pass over the source."""
        self.stats = IngestionStats()
        self.notes = []
        self.tracker = SourceRowTracker(self._table)
        self._matcher = PhotoMatcher(self._table, self.tracker.is_tracked, self._source.moved_directories)
        self._digest_counts: dict[bytes, int] = {}
        self._renamed_count = 0
        self._table.schema.start_source(self._text_names)
        for observer in (self._source.membership, self._source.missing_files):
            if observer:
                observer.start_pass()

    def _read_ahead(self, notes: list[str]) -> Generator[SourceBatch, None, None]:
        return prefetch_items(batch for batch in self._source.reader.iterate_batches(notes))

    def _stage_batch(self, batch: SourceBatch) -> ListedBatch:
        """Drops duplicates and forgotten photos, matches the rest with the table's rows, and stages them."""
        first_index = self.tracker.source_row_count
        self._table.schema.add_photo_columns()
        self.column_types |= {column.name: column.type for column in batch.rows.schema}
        first_occurrences = self._find_first_occurrences(batch)
        indices, row_ids = self._match_rows(batch, first_occurrences == np.arange(len(batch.rows)))
        listing = batch.rows if len(indices) == len(batch.rows) else batch.rows.take(indices)

        is_repeat = self.tracker.is_tracked(row_ids)
        if is_repeat.any() and batch.path_column is not None:
            self.tracker.check_duplicates(
                self._coerce_rows(listing.filter(is_repeat)),
                row_ids[is_repeat],
                source_indices=first_index + indices[is_repeat],
                ignored_columns=_get_ignored_columns(batch),
                has_source_ids=self._has_source_ids,
            )
        listing = filter_rows(listing, ~is_repeat)
        changes = self._find_changes(batch, listing, row_ids[~is_repeat])
        row_ids[~is_repeat] = self._table.stage_changes(changes)
        self.tracker.add_rows(listing, row_ids[~is_repeat], has_source_ids=self._has_source_ids)
        self.stats.count_changes(changes)

        source_row_ids = np.full(len(batch.rows), -1)
        source_row_ids[indices] = row_ids
        source_row_ids = source_row_ids[first_occurrences]
        self.tracker.log_source_rows(source_row_ids)
        ids = changes.rows["id"]
        if len(ids) != len(batch.rows):
            ids = read_optional_rows(self._table, source_row_ids, ["id"])["id"]
        is_unchanged = self._table.is_stored(changes.row_ids)
        for name in changes.changed_cells.keys() & _FILE_COLUMNS:
            is_unchanged &= ~changes.changed_cells[name]
        return ListedBatch(first_index, ids, changes.row_ids[is_unchanged], batch.is_last)

    def _find_first_occurrences(self, batch: SourceBatch) -> RowIds:
        """Returns the index of the first row in `batch` with each row's id or URI."""
        keys = [name for name in ("id", "uri") if name in batch.rows.column_names]
        first_occurrences = np.minimum.reduce(
            [
                find_first_occurrences(
                    batch.rows,
                    key,
                    ignored_columns=_get_ignored_columns(batch),
                    first_index=self.tracker.source_row_count,
                )
                for key in keys
            ]
        )
        if self._source.rejects_duplicates:
            check_one_vector_per_row(batch.rows[keys[0]], first_occurrences)
        return first_occurrences

    def _match_rows(self, batch: SourceBatch, is_first: Mask) -> tuple[RowIds, RowIds]:
        """Returns the indices of the rows of `batch` to stage, and the row id of each, or -1."""
        listing = filter_rows(batch.rows, is_first)
        row_ids = self._table.find_row_ids("uri", listing["uri"])
        is_included = ~self._find_forgotten_keys(listing, row_ids)
        indices = np.flatnonzero(is_first)[is_included]
        listing = filter_rows(listing, is_included)
        row_ids = row_ids[is_included]

        if self._has_source_ids:
            repeated_row_ids = self.tracker.find_by_source_id(listing["id"])
            row_ids[repeated_row_ids >= 0] = repeated_row_ids[repeated_row_ids >= 0]
        self._matcher.match_rows(listing, row_ids)
        is_included = ~self._find_forgotten_files(listing, row_ids)
        self._has_matches |= bool((row_ids >= 0).any()) or not is_included.all()
        self._check_moved_from(batch)
        if self._source.missing_files:
            included_row_ids = row_ids[is_included]
            is_included[is_included] = self._source.missing_files.select_rows(
                filter_rows(listing, is_included), included_row_ids, self.tracker.is_tracked(included_row_ids)
            )
        return indices[is_included], row_ids[is_included]

    def _find_forgotten_keys(self, listing: pa.Table, row_ids: RowIds) -> Mask:
        """Returns which ids or URIs were forgotten. Hashing is slow, so stored rows are skipped if possible.

        They are checked only while a `forget` is unfinished.
        """
        result = np.zeros(len(listing), bool)
        if not self._forgotten.has_records():
            return result
        is_unknown = (row_ids < 0) | bool(self._store.catalog.get_entry(f"forgetting/{self._table.name}"))
        if "id" in listing.column_names:
            stored_ids = read_optional_rows(self._table, row_ids, ["id"])["id"]
            is_unknown |= to_mask(pc.not_equal(stored_ids, listing["id"]))
        for key in {"id", "uri"}.intersection(listing.column_names):
            result[is_unknown] |= self._forgotten.has_keys("", listing[key].filter(is_unknown))
        return result

    def _find_forgotten_files(self, listing: pa.Table, row_ids: RowIds) -> Mask:
        """Returns which of the photos that match no row were forgotten under another path."""
        result = (row_ids < 0) & to_mask(listing["uri"].is_valid())
        if not (result.any() and self._forgotten.has_records()):
            return np.zeros(len(listing), bool)
        files = filter_rows(listing, result)
        result[result] = self._forgotten.find_files(
            files,
            former_uris=self._matcher.list_former_uris(files["uri"]),
            possible_former_uris=self._matcher.list_inferred_former_uris(files["uri"]),
        )
        return result

    def _check_moved_from(self, batch: SourceBatch) -> None:
        """Raises at the first batch if `moved_directories` can match no stored photo."""
        directories = self._source.moved_directories
        if not directories or self._has_matches or self.tracker.source_row_count:
            return
        stored = self._table.iterate_stored_rows(["uri"])
        if batch.is_last or not any(has_prefix(rows["uri"], directories).any() for rows in stored):
            raise self._build_moved_from_error()

    def _build_moved_from_error(self) -> PlacelensError:
        assert self._source.moved_directories
        old_directory = self._source.moved_directories[0]
        return PlacelensError(
            f"No stored photo was in {old_directory} under any of these names. Check --moved-from."
        )

    def _find_changes(self, batch: SourceBatch, listing: pa.Table, row_ids: RowIds) -> RowChanges:
        """Compares the photos that earlier batches did not have with their rows."""
        stored = read_stored_photos(self._table, row_ids)
        if "id" in listing.column_names:
            rows = self._apply_stored_ids(listing, stored)
        else:
            rows, stored = self._generate_ids(listing, stored)
        rows = self._refresh_web_signatures(batch, rows, stored)
        membership = self._source.membership
        retained = clear_retracted_geotags(rows, stored, membership.is_only_source) if membership else stored
        rows, _ = build_photo_rows(self._store, self._table.name, rows, retained)
        if membership:
            rows = membership.mark_rows(
                rows, get_row_ids(stored), has_source_values=has_provided_geotags(stored)
            )
        changes = find_changes(self._table, self._coerce_rows(rows), stored)
        if "uri" in changes.changed_cells:
            self.stats.moved += int((changes.changed_cells["uri"] & to_mask(stored["uri"].is_valid())).sum())
        return changes

    def _apply_stored_ids(self, listing: pa.Table, stored: pa.Table) -> pa.Table:
        """Replaces the source's ids with stored ids. If any differs, every row also gets `source_id`."""
        renamed_count = int(to_mask(pc.not_equal(stored["id"], listing["id"])).sum())
        self._renamed_count += renamed_count
        if renamed_count and not self._has_source_ids:
            self._has_source_ids = True
            if self.tracker.source_row_count:
                raise RestartRequiredError
        if not self._has_source_ids:
            return listing
        rows = put_column(listing, "source_id", listing["id"])
        return put_column(rows, "id", fill_nulls(stored["id"], listing["id"]))

    def _generate_ids(self, listing: pa.Table, stored: pa.Table) -> tuple[pa.Table, pa.Table]:
        """A new photo's id is a hash of its URI. A row with no URI is identified by its content."""
        ids = stored["id"].combine_chunks()
        if (has_no_uri := to_mask(listing["uri"].is_null())).any():
            generated = generate_content_ids(listing.filter(has_no_uri), digest_counts=self._digest_counts)
            ids = pc.replace_with_mask(ids, has_no_uri, generated)
            row_ids = get_row_ids(stored)
            row_ids[has_no_uri] = self._table.find_row_ids("id", generated)
            stored = read_stored_photos(self._table, row_ids)
        salt = ""
        while (is_new := to_mask(ids.is_null())).any():
            uris = listing["uri"].filter(is_new)
            hashes = hash_to_ids(salt + uri for uri in uris.to_pylist())
            # Another photo got this id here, and then moved away.
            is_taken = (self._table.find_row_ids("id", hashes) >= 0) | self._forgotten.has_keys("", hashes)
            ids = pc.replace_with_mask(ids, is_new, pc.if_else(is_taken, None, hashes))
            salt += "+"
        return listing.add_column(0, "id", ids), stored

    def _refresh_web_signatures(self, batch: SourceBatch, listing: pa.Table, stored: pa.Table) -> pa.Table:
        """Checks web photos that were fetched before, unless this resumes a job: that could take hours."""
        is_web = has_prefix(listing["uri"], WEB_SCHEMES)
        is_fetched = is_web & to_mask(stored["_stamp"].is_valid())
        if not is_fetched.any():
            return listing
        if self._has_unfetched_photos is None:
            if batch.is_last and not self.tracker.source_row_count:
                candidates: Iterator[pa.Table] = iter([stored.filter(is_web)])
            else:
                candidates = self._table.iterate_stored_rows(["id", "uri", "_stamp"])
            self._has_unfetched_photos = has_unfetched_web_photos(self._store, candidates)
        return listing if self._has_unfetched_photos else add_web_signatures(listing, is_fetched)

    def _coerce_rows(self, rows: pa.Table) -> pa.Table:
        """Parses `rows` by the table's types. Requires a restart if earlier batches must become text."""
        rows = self._table.schema.coerce_rows(rows, self._source.name)
        widened_names = set(self._table.schema.list_widened_text_columns()) - self._text_names
        self._text_names |= widened_names
        if widened_names and self.tracker.source_row_count:
            raise RestartRequiredError
        return rows


def _get_ignored_columns(batch: SourceBatch) -> list[str]:
    """Returns the columns in which duplicates may differ: two spellings of a path are the same photo."""
    return [batch.path_column] if batch.path_column and batch.path_column != "uri" else []
