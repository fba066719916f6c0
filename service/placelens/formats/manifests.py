"""Reads a manifest of photos in batches. Large CSV and Parquet files are streamed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from placelens.formats import batches, column_types
from placelens.formats.batches import NotStreamableError, SourceBatch, rebatch_chunks
from placelens.formats.column_types import (
    InferenceMode,
    clean_table,
    has_unnormalized_labels,
    infer_column_types,
)
from placelens.formats.coordinates import add_geotag_columns
from placelens.formats.delimited import DelimitedStream
from placelens.formats.table_cleanup import drop_footer_rows, drop_repeated_headers, drop_units_row
from placelens.formats.table_suffixes import DELIMITERS_BY_SUFFIX, PARQUET_SUFFIXES
from placelens.formats.tables import (
    GEOMETRY_NAMES,
    TableFile,
    translate_read_errors,
)
from placelens.formats.typed_batches import TypedBatchReader
from placelens.formats.typed_tables import drop_pandas_index
from placelens.utils.errors import PlacelensError

_MIN_LAST_BLOCK_ROWS = 64  # so that the last block has the whole footer
_PARQUET_CHUNK_ROWS = 65_536


class NoPhotoColumnError(Exception):
    """The table is not a manifest. `rows` is the table if it was read whole, with `notes` from reading it."""

    def __init__(self, rows: pa.Table | None = None, notes: Sequence[str] = ()) -> None:
        super().__init__()
        self.rows = rows
        self.notes = notes


class ManifestReader(TypedBatchReader):
    """Yields the rows of `read_table` and `add_geotag_columns`, or raises `NoPhotoColumnError`."""

    def __init__(
        self,
        file: TableFile,
        text_columns: Sequence[str],
        find_photo_column: Callable[[pa.Table], str | None],
    ) -> None:
        super().__init__()
        self._photo_column = ""  # set before the first batch is yielded
        self._file = file
        self._text_columns = text_columns
        self._find_photo_column = find_photo_column
        self._is_delimited = file.suffix in DELIMITERS_BY_SUFFIX
        self._delimiter: str | None = None
        self.is_streamable = self._is_worth_streaming()

    def _is_worth_streaming(self) -> bool:
        try:
            if self._is_delimited:  # a row takes at least two bytes
                return (
                    not (self._file.options.encoding or self._file.options.header)
                    and self._file.path.stat().st_size > 2 * batches.BATCH_ROWS
                )
            if self._file.suffix not in PARQUET_SUFFIXES:
                return False
            import pyarrow.parquet

            metadata = pyarrow.parquet.read_metadata(self._file.path)
        except (OSError, pa.ArrowException):
            return False  # the whole-file reader reports it
        return metadata.num_rows > batches.BATCH_ROWS and b"geo" not in (metadata.metadata or {})

    def iterate_batches(self, notes: list[str]) -> Iterator[SourceBatch]:
        for batch in super().iterate_batches(notes):
            yield replace(batch, path_column=self._photo_column)

    def read_all_rows(self, notes: list[str]) -> pa.Table:
        rows = self._file.read_table(self._text_columns, notes)
        if not (photo_column := self._find_photo_column(rows)):
            raise NoPhotoColumnError(rows, notes)
        self._photo_column = photo_column
        return add_geotag_columns(rows, self._file.options) if len(rows) else rows

    def convert_rows(self, rows: pa.Table, row_indices: NDArray[np.int64], notes: list[str]) -> pa.Table:
        options = self._file.options
        infer: InferenceMode = "all"
        if not self._is_delimited:
            infer = "dates" if options.dates else False
        with translate_read_errors(self._file.source, options):
            rows = infer_column_types(
                rows, options, self._text_columns, notes, infer=infer, delimiter=self._delimiter
            )
        if not (photo_column := self._find_photo_column(rows)):
            raise NoPhotoColumnError
        self._photo_column = photo_column
        return add_geotag_columns(rows, options, row_indices=row_indices)

    def iterate_blocks(self, notes: list[str]) -> Iterator[SourceBatch]:
        chunks = self._iterate_clean_chunks(notes)
        blocks = rebatch_chunks(
            chunks, min_rows=column_types.HEAD_ROWS + 1, min_last_rows=_MIN_LAST_BLOCK_ROWS
        )
        block_count = 0
        for block_count, block in enumerate(blocks, 1):
            rows = block.rows
            if self._is_delimited and block_count == 1:
                rows = drop_units_row(rows, notes)
            if self._is_delimited and block.is_last:
                rows = drop_footer_rows(rows, notes, is_whole_table=block_count == 1)
            if len(rows) <= 1:  # the footer may start in the previous block
                raise NotStreamableError
            yield replace(block, rows=rows)
        if not block_count:
            raise NotStreamableError

    def _iterate_clean_chunks(self, notes: list[str]) -> Iterator[pa.Table]:
        schema = None
        try:
            for chunk in self._iterate_file_chunks():
                rows = clean_table(chunk, notes if schema is None else [])
                schema = schema or rows.schema
                if rows.schema != schema or any(name.casefold() in GEOMETRY_NAMES for name in schema.names):
                    raise NotStreamableError
                if self._is_delimited and any(map(has_unnormalized_labels, schema.names, rows.columns)):
                    raise NotStreamableError
                yield drop_repeated_headers(rows) if self._is_delimited else rows
        except (PlacelensError, UnicodeError, OSError, pa.ArrowException) as error:
            raise NotStreamableError from error

    def _iterate_file_chunks(self) -> Iterator[pa.Table]:
        if self._is_delimited:
            stream = DelimitedStream(self._file.path, DELIMITERS_BY_SUFFIX[self._file.suffix])
            self._delimiter = stream.delimiter
            yield from stream.iterate_chunks()
            return
        import pyarrow.parquet

        with pyarrow.parquet.ParquetFile(self._file.path, buffer_size=1 << 20, pre_buffer=False) as file:
            for batch in file.iter_batches(_PARQUET_CHUNK_ROWS, use_threads=False):
                yield drop_pandas_index(pa.Table.from_batches([batch]))
