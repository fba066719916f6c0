"""Turns the rows of a manifest into listings."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from placelens.formats.batches import BatchReader, RestartRequiredError, SourceBatch, split_table
from placelens.formats.files import PathResolver
from placelens.formats.photos import FileLister
from placelens.formats.shards import LISTING_SCHEMA
from placelens.ingestion.rows import assign_user_ids, put_column
from placelens.ingestion.unicode_paths import iterate_unicode_variants
from placelens.utils.arrays import to_mask
from placelens.utils.errors import PlacelensError


@dataclass(frozen=True)
class TableBatchReader:
    """A `BatchReader` of rows that are in memory. `path_column` is "" if they have no files."""

    rows: pa.Table
    path_column: str
    is_single_batch: bool = False

    def iterate_batches(self, notes: list[str]) -> Iterator[SourceBatch]:
        batches = [SourceBatch(self.rows, is_last=True)] if self.is_single_batch else split_table(self.rows)
        return (replace(batch, path_column=self.path_column) for batch in batches)

    def prepare_restart(self, error: RestartRequiredError) -> None:
        pass


@dataclass(frozen=True)
class ManifestListingReader:
    """A `BatchReader` that adds `id`, `uri` and `_stamp` to the rows of another."""

    reader: BatchReader
    source: str
    id_column: str | None
    allows_no_rows: bool = False

    def iterate_batches(self, notes: list[str]) -> Iterator[SourceBatch]:
        resolver = PathResolver(self.source)
        lister = FileLister()
        first_index = 0
        for batch in self.reader.iterate_batches(notes):
            if not (len(batch.rows) or first_index or self.allows_no_rows):
                raise PlacelensError(f"{self.source} has no rows.")
            rows = assign_user_ids(batch.rows, self.id_column, self.source, first_index=first_index)
            first_index += len(rows)
            column = batch.path_column or None
            if column and column not in rows.column_names:  # it was renamed
                column = "id"
            listing = lister.list_manifest(rows, column, resolver)
            if column:
                listing = _find_respelled_files(listing, rows[column], lister, resolver)
            yield replace(batch, rows=listing)

    def prepare_restart(self, error: RestartRequiredError) -> None:
        self.reader.prepare_restart(error)


def _find_respelled_files(
    listing: pa.Table, entries: pa.ChunkedArray, lister: FileLister, resolver: PathResolver
) -> pa.Table:
    """Replaces each missing file of `listing` with one whose path is its entry in another Unicode form."""
    if not listing["_stamp"].null_count:
        return listing
    for variants in iterate_unicode_variants(pc.if_else(listing["_stamp"].is_null(), entries, None)):
        candidates = lister.list_manifest(pa.table({"uri": variants}), "uri", resolver)
        is_found = to_mask(listing["_stamp"].is_null()) & to_mask(candidates["_stamp"].is_valid())
        for name in LISTING_SCHEMA.names:
            listing = put_column(listing, name, pc.if_else(is_found, candidates[name], listing[name]))
    return listing
