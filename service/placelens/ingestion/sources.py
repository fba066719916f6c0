"""Adds the user's sources to a table, all or nothing, and checks stored photos against their files."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from placelens.formats import batches
from placelens.formats.files import read_file_signatures
from placelens.formats.memory_tables import ArrowStream, MemoryTable
from placelens.formats.photos import FileLister
from placelens.formats.vectors import VectorSource
from placelens.ingestion.file_changes import (
    CHECKED_COLUMNS,
    commit_file_changes,
    iterate_stored_listings,
    update_store_file_uris,
)
from placelens.ingestion.geotags import populate_geotags_from_exif
from placelens.ingestion.listing import ListedBatch
from placelens.ingestion.rows import Mask
from placelens.ingestion.staging import IngestionSettings, Transaction
from placelens.ingestion.writer import RowWriter
from placelens.store import Table, VectorSet, schemas
from placelens.store.removal import purge_concurrently_forgotten_rows
from placelens.store.row_ids import RowIds, read_live_rows
from placelens.store.vector_import import VectorImporter
from placelens.utils.arrays import to_mask
from placelens.utils.errors import PlacelensError
from placelens.utils.iteration import as_list, prefetch_items

Source = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
ListingCallback = Callable[[pa.Array, dict[str, pa.DataType]], None]


def list_source_names(source: Source) -> list[str]:
    """Returns `source`, which is one path or a sequence of paths, as a list of strings."""
    paths = [source] if isinstance(source, str | ArrowStream) else as_list(source)
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise PlacelensError(
                f"A source must be a path, not {type(path).__name__}. "
                "`add` also takes one DataFrame or Arrow table."
            )
    return [os.fspath(path) for path in paths]


@dataclass
class Ingestion(IngestionSettings):
    """Adds sources to one table, and accumulates the counts of added, updated and moved rows.

    A call that raises `PlacelensError` about a source has written nothing, except for `stream_source`.
    """

    added: int = 0
    updated: int = 0
    moved: int = 0
    source_row_count: int = 0  # of the last call, with repeated and forgotten rows
    notes: list[str] = field(default_factory=list)
    _committed: Transaction | None = None
    _refused: Transaction | None = None

    def add_files(self, source: Source, on_listed: ListingCallback | None = None) -> None:
        """Adds `source`. `on_listed` gets the ids of `add_source` and the column types before any write."""
        with closing(Transaction(self)) as transaction:
            self._add_batches(transaction, transaction.stage_sources(list_source_names(source)), on_listed)

    def add_memory_table(self, table: MemoryTable, on_listed: ListingCallback | None = None) -> None:
        """Adds a user's in-memory table as `add_files` adds a file."""
        with closing(Transaction(self)) as transaction:
            self._add_batches(transaction, transaction.stage_memory_table(table), on_listed)

    def add_source(self, source: Source) -> pa.Array:
        """Returns an id for each row of the input: repeated for a repeat, and null for a forgotten one."""
        results = []
        self.add_files(source, lambda ids, _: results.append(ids))
        return results[0]

    def add_table(self, rows: pa.Table, source: str) -> None:
        """Adds in-memory `rows`. `source` names their origin."""
        with closing(Transaction(self)) as transaction:
            self._add_batches(transaction, transaction.stage_table(rows, source), None)

    def _add_batches(
        self, transaction: Transaction, listed: Iterable[ListedBatch], on_listed: ListingCallback | None
    ) -> None:
        self._accept_batches(transaction, listed, on_listed)
        self._commit_transaction(transaction)

    def _accept_batches(
        self, transaction: Transaction, listed: Iterable[ListedBatch], on_listed: ListingCallback | None
    ) -> None:
        """Stages the batches, and raises if a check or `on_listed` refuses them."""
        ids = pa.chunked_array([], pa.string())
        for batch in listed:
            self.source_row_count = batch.first_index + len(batch.ids)
            if on_listed:
                ids = pa.chunked_array([*ids[: batch.first_index].chunks, *batch.ids.chunks], pa.string())
        transaction.check_sources()
        if on_listed:
            on_listed(ids.combine_chunks(), transaction.column_types)

    def _commit_transaction(self, transaction: Transaction) -> None:
        transaction.commit_sources()
        self._committed = transaction
        self.added += transaction.stats.added
        self.updated += transaction.stats.updated
        self.moved += transaction.stats.moved
        self.notes += transaction.notes

    def stream_source(self, source: Source) -> Iterator[RowIds]:
        """Adds `source`, and yields the row ids of its photos, some twice, as soon as they can be read.

        The new rows of a large source are appended while it is listed. Stored rows change only at the end.
        After an error, `remove_refused_rows` removes the appended rows.
        """
        with closing(Transaction(self)) as transaction:
            try:
                unchanged_row_ids = []
                for batch in transaction.stage_sources(list_source_names(source)):
                    self.source_row_count = batch.first_index + len(batch.ids)
                    unchanged_row_ids.append(batch.unchanged_row_ids)
                    if not batch.is_last or self.source_row_count > batches.BATCH_ROWS:
                        yield np.concatenate([*unchanged_row_ids, transaction.writer.publish_new_rows()])
                        unchanged_row_ids.clear()
                transaction.check_sources()
            except PlacelensError:
                self._refused = transaction
                raise
            self._commit_transaction(transaction)
        yield from transaction.iterate_listed_row_ids()

    def remove_refused_rows(self) -> None:
        """Removes what `stream_source` appended of a refused source. Call it once nothing writes results."""
        if self._refused:
            self._refused.writer.remove_published_rows()

    def populate_geotags(self) -> None:
        """Reads the EXIF of the photos that the last source listed."""
        table = self.store.table(self.table)
        if self._committed and table.has_photos:
            populate_geotags_from_exif(table, self._committed.iterate_listed_row_ids(), self.progress)

    def add_with_vectors(
        self, source: VectorSource, name: str, on_listed: ListingCallback | None = None
    ) -> None:
        """Adds the rows of `source`, and its vectors as the vector set `name`."""
        forgotten_version = self.store.forgotten.version
        for _ in source.iterate_batches():  # validates every vector before anything is written
            pass
        if any(existing.name == name for existing in self.store.list_vector_sets(self.table)):
            self._open_vector_set(name, source.dimensions)  # raises if the existing set is incompatible
        with closing(Transaction(self)) as transaction:
            rows = source.read_rows(self.options, self.get_verbatim_columns(), self.notes)
            listed = list(transaction.stage_table(rows, source.source, has_vectors=True))
            ids = listed[-1].ids.combine_chunks()  # a single batch, which a restart repeats
            is_counted = transaction.table.has_new_values(transaction.table.find_row_ids("id", ids))
            self._accept_batches(transaction, listed, on_listed)
            transaction.writer.create_table()
            vector_set = self._open_vector_set(name, source.dimensions)
            with closing(VectorImporter(self.store, vector_set, ids, forgotten_version)) as importer:
                is_written = self._write_vectors(source, importer, ids)
                self._commit_transaction(transaction)  # first, so that no vector lacks its row
                importer.commit_batches()
        self.updated += int((is_written & ~is_counted).sum())
        purge_concurrently_forgotten_rows(self.store, self.table, ids.drop_null(), forgotten_version)

    def _write_vectors(self, source: VectorSource, importer: VectorImporter, ids: pa.Array) -> Mask:
        """Returns which of `ids` get a new vector. A null id is a row that is left out."""
        is_written = np.zeros(len(ids), bool)
        with closing(prefetch_items(source.iterate_batches())) as vector_batches:
            for row_indices, matrix in vector_batches:
                has_id = to_mask(ids.take(row_indices).is_valid())
                id_indices = row_indices[has_id]
                is_written[id_indices] = importer.write_batch(
                    id_indices, matrix if has_id.all() else matrix[has_id]
                )
                self.progress("Adding vectors", int(row_indices.max(initial=0)) + 1, len(ids))
        return is_written

    def _open_vector_set(self, name: str, dimensions: int) -> VectorSet:
        fingerprint = f"imported:{name}:{dimensions}"
        return self.store.create_vector_set(
            self.table, name, dimensions=dimensions, fingerprint=fingerprint, encoder=None
        )

    def _open_writer(self) -> RowWriter:
        return RowWriter(self.store, Table(self.store.uri, self.table, schemas.PHOTOS_SCHEMA))

    def recheck_ids(self, *, ids: pa.Array) -> None:
        """Checks the files of the stored photos with these ids for edits."""
        for _ in self.recheck_files(ids=ids):
            pass

    def recheck_rows(self, row_ids: RowIds) -> None:
        """Checks the files of these rows for edits."""
        writer = self._open_writer()
        stored = read_live_rows(writer.table, row_ids, CHECKED_COLUMNS)
        if len(stored := stored.filter(stored["uri"].is_valid())):
            commit_file_changes(writer, stored, FileLister().list_uris(stored["uri"]))

    def recheck_files(self, *, ids: pa.Array | None = None) -> Iterator[pa.Table]:
        """Checks stored files for edits. Yields `_rowid` and `CHECKED_COLUMNS` of each up-to-date batch.

        Rows without a file, and the rows of damaged shards, are not yielded.
        """
        if not self.store.table(self.table).has_photos:
            return
        writer = self._open_writer()
        update_store_file_uris(writer)
        damaged_shards: list[str] = []
        with closing(prefetch_items(iterate_stored_listings(writer, ids, damaged_shards))) as listings:
            for stored, listing in listings:
                yield commit_file_changes(writer, stored, listing)
        if damaged_shards:
            shards = list(zip(damaged_shards, read_file_signatures(damaged_shards), strict=True))
            with closing(Transaction(self)) as transaction:
                self._add_batches(transaction, transaction.stage_shards(shards, "."), None)

    def relocate_store_files(self) -> None:
        """Updates the URIs of collected and uploaded photos, if the store has moved."""
        update_store_file_uris(self._open_writer(), trusts_last_check=True)
