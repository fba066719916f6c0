"""Dispatches each of the user's sources to its reader, and stages the rows."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow as pa

from placelens.formats.batches import BatchReader
from placelens.formats.coordinates import add_geotag_columns
from placelens.formats.directories import DirectoryReader
from placelens.formats.files import UriWithSignature
from placelens.formats.instagram import resolve_export_directory
from placelens.formats.manifests import ManifestReader, NoPhotoColumnError
from placelens.formats.memory_tables import MEMORY_SOURCE, MemoryTable
from placelens.formats.options import ReadOptions
from placelens.formats.photos import ShardReader, detect_photo_column
from placelens.formats.source_types import partition_sources
from placelens.formats.tables import TableFile, open_table_file
from placelens.ingestion.data_rows import (
    DataRowIngestion,
    add_content_ids,
    map_to_stored_ids,
    match_content_ids,
    match_forgotten_values,
    restore_feature_ids,
)
from placelens.ingestion.forgotten import ForgottenPhotos
from placelens.ingestion.listing import IngestionStats, ListedBatch, ListingIngestion, ListingSource
from placelens.ingestion.manifests import ManifestListingReader, TableBatchReader
from placelens.ingestion.missing_files import MissingFiles
from placelens.ingestion.numbered_ids import check_numbered_ids
from placelens.ingestion.rows import assign_user_ids
from placelens.ingestion.shards import MEMBER_FLAG, StoredShards
from placelens.ingestion.source_membership import MemoryMembership, SourceMembership
from placelens.ingestion.staged_commit import NEW_ROW, StagedCommit
from placelens.ingestion.staged_table import StagedTable
from placelens.store import Store, Table, schemas
from placelens.store.names import check_table_name, require_column
from placelens.store.row_ids import RowFlags, RowIds, get_row_ids, read_live_rows
from placelens.utils.errors import PlacelensError, format_list
from placelens.utils.progress import ProgressCallback, discard_progress
from placelens.utils.uris import canonicalize_location

_LISTED = 1


@dataclass
class IngestionSettings:
    """The options of `add`."""

    store: Store
    table: str
    id_column: str | None = None
    photo_column: str | None = None
    options: ReadOptions = field(default_factory=ReadOptions)
    moved_from: str | None = None
    text_columns: Sequence[str] = ()
    expects_photos: bool = False
    progress: ProgressCallback = discard_progress
    replace: bool = False
    replace_columns: Sequence[str] = ()

    def get_verbatim_columns(self) -> list[str]:
        """Returns the columns that are read without type inference."""
        return [name for name in ("id", self.id_column, self.photo_column, *self.text_columns) if name]


class Transaction:
    """Stages sources, and writes them together once all are accepted. Call `close` when done."""

    def __init__(self, settings: IngestionSettings) -> None:
        check_table_name(settings.table)
        replaced_names = settings.replace_columns
        if settings.replace:
            stored = Table(settings.store.uri, settings.table, schemas.BASE_SCHEMA)
            replaced_names = stored.schema.names
            if stored.has_photos:
                raise _build_replace_error()
        self.table = StagedTable(settings.store, settings.table, settings.options, replaced_names)
        self.writer = StagedCommit(self.table)
        self.stats = IngestionStats()
        self.notes: list[str] = []
        self.column_types: dict[str, pa.DataType] = {}  # as the sources have them
        self._settings = settings
        self._forgotten = ForgottenPhotos(settings.store, settings.table)
        self._memberships: list[SourceMembership] = []
        self._final_checks: list[Callable[[], None]] = []
        self._listed = RowFlags()  # of the photos that were stored already

    def close(self) -> None:
        self.table.close()

    def stage_sources(self, names: list[str]) -> Iterator[ListedBatch]:
        """Stages files and directories in bounded batches, and yields each."""
        table_names, other_names = partition_sources([resolve_export_directory(name) for name in names])
        if other_names and self._settings.id_column:
            raise PlacelensError("--id names a column of a manifest. A directory has no columns.")
        parts = [self._stage_table_file(name) for name in table_names]
        if len(names) > 1:
            parts = list(map(_name_source_in_errors, parts, table_names))
        if other_names:
            parts.append(self._stage_directories(other_names))
        for batch in _concatenate_batches(parts):
            self._settings.progress("Listing", batch.first_index + len(batch.ids), None)
            yield batch

    def stage_memory_table(self, table: MemoryTable) -> Iterator[ListedBatch]:
        """Stages an in-memory table as `stage_sources` stages a file."""
        for batch in self._stage_open_table(replace(table, options=self.table.schema.build_read_options())):
            self._settings.progress("Listing", batch.first_index + len(batch.ids), len(table.rows))
            yield batch

    def check_sources(self) -> None:
        """Runs the checks that need every source. No input is refused after this."""
        for check in self._final_checks:
            check()
        for membership in () if self._settings.replace else self._memberships:
            membership.finish_source(self.notes)
        self.notes += self.table.schema.drop_replaced_columns()

    def commit_sources(self) -> None:
        self.writer.commit_changes()
        self._forgotten.commit_moves()
        for membership in self._memberships:
            membership.commit_location()

    def iterate_listed_row_ids(self) -> Iterator[RowIds]:
        """After the commit, yields the row id of each photo that a source listed."""
        yield from self._listed.iterate_row_ids(_LISTED)
        yield from self.writer.row_flags.iterate_row_ids(NEW_ROW)

    def _stage_table_file(self, source: str) -> Iterator[ListedBatch]:
        with open_table_file(source, self.table.schema.build_read_options()) as file:
            yield from self._stage_open_table(file)

    def _stage_open_table(self, file: TableFile) -> Iterator[ListedBatch]:
        """Stages a manifest in batches, or any other table all at once."""
        source = file.source
        verbatim_columns = self._settings.get_verbatim_columns()
        reader = ManifestReader(file, verbatim_columns, partial(self._find_photo_column, source=source))
        if not (self._settings.photo_column or self._should_have_photos(has_vectors=False)):
            reader.is_streamable = False  # most likely a data table, which would be parsed twice
        try:
            listings = ManifestListingReader(reader, source, self._settings.id_column)
            yield from self._stage_manifest(listings, self._create_membership(source))
            return
        except NoPhotoColumnError as error:
            self.notes += error.notes
            rows = file.read_table(verbatim_columns, self.notes) if error.rows is None else error.rows
        yield from self.stage_table(rows, source, file=file)

    def _create_membership(self, source: str, *, has_content_ids: bool = False) -> SourceMembership:
        if source == MEMORY_SOURCE:
            return MemoryMembership(self.table, has_content_ids=has_content_ids)
        sheet = self._settings.options.sheet
        return SourceMembership(self.table, source, sheet=sheet, has_content_ids=has_content_ids)

    def _stage_manifest(
        self, reader: ManifestListingReader, membership: SourceMembership | None, *, has_vectors: bool = False
    ) -> Iterator[ListedBatch]:
        missing_files = None if has_vectors else MissingFiles(reader.source)  # imported vectors need no file
        source = self._describe_source(reader.source, reader, os.path.dirname(reader.source) or ".")
        yield from self._stage_listings(
            replace(
                source, rejects_duplicates=has_vectors, membership=membership, missing_files=missing_files
            )
        )
        self._memberships += [membership] if membership else []

    def _stage_directories(self, sources: list[str]) -> Iterator[ListedBatch]:
        """Stages the photos in directories, patterns and prefixes, and then those in their tar shards."""
        reader = DirectoryReader(sources, store_uri=self.table.store.uri)

        def iterate_parts() -> Iterator[Iterator[ListedBatch]]:
            yield self._stage_listings(self._describe_source(sources[0], reader, sources[0]))
            if reader.shards:
                yield self.stage_shards(reader.shards, sources[0])

        return _concatenate_batches(iterate_parts())

    def stage_shards(self, shards: list[UriWithSignature], directory: str) -> Iterator[ListedBatch]:
        """Stages new and changed shards. For unchanged shards, yields the stored rows instead."""
        stored_shards = StoredShards(self.table.store, self.table.name)
        unchanged = stored_shards.find_unchanged(shards)
        if unchanged:
            self.column_types |= self.table.schema.stored_types
            self.table.schema.keep_replaced_columns()  # their fields are not read again
        first_index = 0
        for row_ids in stored_shards.mark_members(unchanged).iterate_row_ids(MEMBER_FLAG):
            photos = read_live_rows(self.table.stored, row_ids, ["id"])
            self._listed.set_bits(row_ids, _LISTED)
            yield ListedBatch(first_index, photos["id"], get_row_ids(photos))
            first_index += len(photos)
        if not (unread := [shard for shard in shards if shard[0] not in unchanged]):
            return
        # A damaged shard has a row of its own, which carries the failure until the shard is repaired.
        shard_row_ids = self.table.find_row_ids("uri", pa.array([uri for uri, _ in unread], pa.string()))
        reader = ShardReader(unread, self.table.schema.build_read_options())
        for batch in self._stage_listings(self._describe_source(directory, reader, directory)):
            yield replace(batch, first_index=first_index + batch.first_index)
        is_repaired = self.table.is_stored(shard_row_ids) & ~self._listed.has_bits(shard_row_ids, _LISTED)
        self.table.removed_row_ids.append(shard_row_ids[is_repaired])

    def _describe_source(self, name: str, reader: BatchReader, directory: str) -> ListingSource:
        """`directory` is the current location of `moved_from`."""
        if not (moved_from := self._settings.moved_from):
            return ListingSource(name, reader)
        return ListingSource(
            name, reader, (canonicalize_location(moved_from), canonicalize_location(directory))
        )

    def _stage_listings(self, source: ListingSource) -> Iterator[ListedBatch]:
        ingestion = ListingIngestion(self.table, source, self._forgotten)
        for batch in ingestion.stage_batches():
            if self._settings.replace:
                raise _build_replace_error()
            yield batch
        for row_ids in ingestion.tracker.iterate_row_ids():
            self._listed.set_bits(row_ids[self.table.is_stored(row_ids)], _LISTED)
        if source.missing_files:
            is_listed = ingestion.tracker.is_tracked
            self._final_checks.append(
                partial(source.missing_files.finish_source, self.table, is_listed, self.notes)
            )
        self._record_outcome(ingestion.stats, ingestion.notes, ingestion.column_types)

    def _record_outcome(self, stats: IngestionStats, notes: list[str], types: dict[str, pa.DataType]) -> None:
        self.stats.added += stats.added
        self.stats.updated += stats.updated
        self.stats.moved += stats.moved
        self.notes += notes
        self.column_types |= types

    def _should_have_photos(self, *, has_vectors: bool) -> bool:
        return (self._settings.expects_photos or self.table.name == "photos") and not has_vectors

    def _find_photo_column(self, rows: pa.Table, *, source: str, has_vectors: bool = False) -> str | None:
        if self._settings.photo_column:
            return require_column(self._settings.photo_column, rows.column_names, source)
        expected = self._should_have_photos(has_vectors=has_vectors)
        return detect_photo_column(rows, expected=expected, source=source)

    def stage_table(
        self, rows: pa.Table, source: str, *, file: TableFile | None = None, has_vectors: bool = False
    ) -> Iterator[ListedBatch]:
        """Stages a table that is in memory. `file` is where it was read from, if it can be read again."""
        settings = self._settings
        column = self._find_photo_column(rows, source=source, has_vectors=has_vectors)
        if not len(rows) and not has_vectors:
            raise PlacelensError(f"{source} has no rows.")
        has_photos = bool(column) or self.table.name == "photos"
        add_geotags = partial(add_geotag_columns, options=settings.options, coordinates_only=not has_photos)
        if rows.num_columns:
            rows = add_geotags(rows)
        membership = self._create_membership(source) if file or has_vectors else None
        if not column:
            rows = assign_user_ids(rows, settings.id_column, source)
            if "id" not in rows.column_names and not settings.replace:
                rows = restore_feature_ids(self.table, rows)
            if "id" not in rows.column_names:
                self._check_content_ids_allowed(rows, source, has_vectors=has_vectors)
                inferred_rows = self._read_inferred_rows(file, rows) if file else None
                rows = add_content_ids(
                    self.table, rows, add_geotags(inferred_rows) if inferred_rows else rows
                )
                rows = match_content_ids(self.table, rows, source, replace=settings.replace)
                membership = self._create_membership(source, has_content_ids=True)
            elif has_photos and not (has_vectors or settings.text_columns):  # labels for stored photos
                rows = map_to_stored_ids(self.table, rows, source, self._forgotten)
            elif not has_photos:
                rows = match_forgotten_values(self.table, rows, source)
            if membership and not settings.replace:
                check_numbered_ids(self.table, rows, source, membership, settings.replace_columns)
        if has_photos:
            batches = TableBatchReader(rows, column or "", is_single_batch=has_vectors)
            id_column = settings.id_column if column else None
            reader = ManifestListingReader(batches, source, id_column, allows_no_rows=True)
            yield from self._stage_manifest(reader, membership, has_vectors=has_vectors)
            return
        ingestion = DataRowIngestion(self.table, source, membership, replace=settings.replace)
        ids = ingestion.stage_rows(rows, rejects_duplicates=has_vectors)
        self._memberships += [membership] if membership else []
        self._record_outcome(ingestion.stats, ingestion.notes, {part.name: part.type for part in rows.schema})
        yield ListedBatch(0, ids)

    def _check_content_ids_allowed(self, rows: pa.Table, source: str, *, has_vectors: bool) -> None:
        if has_vectors:
            raise PlacelensError(f"{source} needs an id or a photo's path for each vector. Choose --id.")
        if self._should_have_photos(has_vectors=False) and not self._settings.text_columns:
            raise PlacelensError(
                f"No column of {source} names photos; it has {format_list(rows.column_names)}.\n"
                "Choose one with --photo-column, or add other data under its own name with --table."
            )

    def _read_inferred_rows(self, file: TableFile, rows: pa.Table) -> pa.Table | None:
        """Reads `file` again without the table's types. Returns None if those have not affected `rows`."""
        if any(map(self.table.schema.is_text_column, rows.column_names)):
            with suppress(PlacelensError):  # codes that resemble ambiguous dates or numbers
                options = replace(self._settings.options, sheet=file.options.sheet)
                return replace(file, options=options).read_table(self._settings.get_verbatim_columns(), [])
        return None


def _build_replace_error() -> PlacelensError:
    return PlacelensError("--replace applies only to tables without photos. To remove photos, use `forget`.")


def _name_source_in_errors(batches: Iterator[ListedBatch], source: str) -> Iterator[ListedBatch]:
    try:
        yield from batches
    except PlacelensError as error:
        if source in str(error):
            raise
        raise PlacelensError(f"Cannot add {source}. {error}") from error


def _concatenate_batches(parts: Iterable[Iterator[ListedBatch]]) -> Iterator[ListedBatch]:
    """Numbers the rows of several sources consecutively."""
    row_count = 0
    for part in parts:
        offset = row_count
        for batch in part:
            row_count = offset + batch.first_index + len(batch.ids)
            yield replace(batch, first_index=offset + batch.first_index)
