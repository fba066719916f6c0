"""Reads precomputed vectors from a `vector` column of a Parquet file or of an in-memory table."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import ArrayLike, NDArray

from placelens.formats.column_types import PANDAS_INDEX_PREFIX, clean_table, infer_column_types
from placelens.formats.memory_tables import MemoryTable
from placelens.formats.options import ReadOptions
from placelens.formats.tables import translate_read_errors
from placelens.store.names import find_column, require_column
from placelens.store.vectors import to_column
from placelens.utils.arrays import FLOAT16_INFINITY_BITS, compute_max_magnitude_bits
from placelens.utils.errors import PlacelensError, summarize_error
from placelens.utils.uris import canonicalize_location, resolve_filesystem

_MAX_VALUES_PER_BATCH = 1 << 25
_ROW_INDEX_COLUMN = "row number in the file"


class VectorSource(ABC):
    """A table with a `vector` column. `dimensions` is the length of its first non-null vector."""

    def __init__(self, source: str, schema: pa.Schema, row_count: int) -> None:
        self.source = source
        self._row_count = row_count
        self._column = require_column("vector", schema.names, source)
        value_type = getattr(schema.field(self._column).type, "value_type", pa.null())
        if not (pa.types.is_floating(value_type) or pa.types.is_integer(value_type)):
            raise PlacelensError(f"Column {self._column!r} of {source} must hold lists of numbers.")
        batches = map(pc.drop_null, self._iterate_vector_column(256))
        self.dimensions: int = next((len(vectors[0]) for vectors in batches if len(vectors)), 0)
        if not self.dimensions:
            raise PlacelensError(f"{source} holds no vectors.")

    @abstractmethod
    def _iterate_vector_column(self, batch_size: int) -> Iterator[pa.Array]:
        """Yields the `vector` column in arrays of at most `batch_size` rows."""

    @abstractmethod
    def _read_other_columns(self, options: ReadOptions) -> pa.Table:
        """Returns the other columns, with any geometry in WGS 84."""

    def read_rows(self, options: ReadOptions, text_columns: Sequence[str], notes: list[str]) -> pa.Table:
        """Returns every column except `vector`, with exactly one row for each row of the source."""
        table = self._read_other_columns(options)
        # The index column keeps `clean_table` from dropping a row as empty, which would shift the vectors.
        row_indices = pa.array(np.arange(self._row_count))
        table = pa.table([*table.columns, row_indices], [*table.column_names, _ROW_INDEX_COLUMN])
        table = infer_column_types(
            clean_table(table, notes), options, text_columns, notes, infer="dates" if options.dates else False
        )
        return table.drop_columns(_ROW_INDEX_COLUMN)

    def iterate_batches(self) -> Generator[tuple[NDArray[np.int64], NDArray[Any]], None, None]:
        """Yields row indices and their validated float16 vectors. Skips rows whose vector is null."""
        batch_size = max(1, _MAX_VALUES_PER_BATCH // self.dimensions)
        first_index = 0
        for batch in self._iterate_vector_column(batch_size):
            row_indices = first_index + np.flatnonzero(batch.is_valid().to_numpy(zero_copy_only=False))
            first_index += len(batch)
            vectors = pc.drop_null(batch)
            has_wrong_length = pc.list_value_length(vectors).to_numpy() != self.dimensions
            self._reject_rows(
                row_indices, has_wrong_length, f"does not have {self.dimensions} numbers like the first"
            )
            values = vectors.flatten().to_numpy(zero_copy_only=False).reshape(-1, self.dimensions)
            with np.errstate(over="ignore"):
                matrix = values.astype(np.float16, copy=False)
            magnitude_bits = compute_max_magnitude_bits(matrix)
            is_out_of_range = magnitude_bits >= FLOAT16_INFINITY_BITS
            self._reject_rows(row_indices, is_out_of_range, "has a missing value, or one beyond ±65,504")
            zero_indices = np.flatnonzero(magnitude_bits == 0)
            has_underflow = values[zero_indices].any(axis=1)
            self._reject_rows(
                row_indices[zero_indices], has_underflow, "underflows to zero in float16: scale it up"
            )
            yield row_indices, matrix

    def _reject_rows(self, row_indices: NDArray[np.int64], is_invalid: NDArray[Any], problem: str) -> None:
        """Raises for the first row where `is_invalid` is true, if there is one."""
        if is_invalid.any():
            row_number = row_indices[is_invalid.argmax()] + 1
            raise PlacelensError(f"The vector in row {row_number} of {self.source} {problem}.")


class VectorFile(VectorSource):
    """A Parquet file of vectors, which are read in bounded memory."""

    def __init__(self, source: str) -> None:
        try:
            filesystem, path = resolve_filesystem(canonicalize_location(source))
            # Without `buffer_size`, an entire row group would be read at once.
            self._file = pq.ParquetFile(
                filesystem.open_input_file(path), buffer_size=8 << 20, pre_buffer=False
            )
        except (OSError, pa.ArrowException) as error:
            raise PlacelensError(
                f"--vectors needs a Parquet file. {source}: {summarize_error(error)}"
            ) from error
        super().__init__(source, self._file.schema_arrow, self._file.metadata.num_rows)

    def _iterate_vector_column(self, batch_size: int) -> Iterator[pa.Array]:
        return (batch[0] for batch in self._file.iter_batches(batch_size, columns=[self._column]))

    def _read_other_columns(self, options: ReadOptions) -> pa.Table:
        names = self._file.schema_arrow.names
        table = self._file.read(
            [name for name in names if name != self._column and not name.startswith(PANDAS_INDEX_PREFIX)]
        )
        if b"geo" not in (table.schema.metadata or {}):
            return table
        from placelens.formats.geodata import from_geoparquet

        with translate_read_errors(self.source, options):
            return from_geoparquet(table, options)


class MemoryVectors(VectorSource):
    """An in-memory table with the vectors in `matrix`, or if that is None in its `vector` column."""

    def __init__(self, table: MemoryTable, matrix: ArrayLike | None) -> None:
        self._rows = table.rows
        if matrix is not None:
            if find_column("vector", self._rows.column_names):
                raise PlacelensError(
                    "The table has a column 'vector'. Drop it, or give its set a name in --vectors."
                )
            column = _convert_matrix(matrix, len(self._rows))
            self._rows = pa.table([*self._rows.columns, column], [*self._rows.column_names, "vector"])
        super().__init__(table.source, self._rows.schema, len(self._rows))

    def _iterate_vector_column(self, batch_size: int) -> Iterator[pa.Array]:
        return (batch[0] for batch in self._rows.select([self._column]).to_batches(batch_size))

    def _read_other_columns(self, options: ReadOptions) -> pa.Table:
        return self._rows.drop_columns(self._column)


def _convert_matrix(values: ArrayLike, row_count: int) -> pa.Array:
    """Returns a list column of `values`. A contiguous array, even a memory-mapped one, is not copied."""
    expected = f"--vectors must be a name, or an array of numbers with shape ({row_count}, dimensions)"
    try:
        matrix = np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise PlacelensError(f"{expected}. {summarize_error(error)}") from error
    if matrix.ndim != 2 or len(matrix) != row_count or not matrix.shape[1] or matrix.dtype.kind not in "fiu":
        raise PlacelensError(f"{expected}, not of {matrix.dtype} with shape {matrix.shape}.")
    if np.ma.is_masked(values):
        raise PlacelensError(f"{expected}, without masked values.")
    return to_column(matrix.astype(matrix.dtype.newbyteorder("="), copy=False))
