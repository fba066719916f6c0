"""Holds tables in an anonymous temporary file, which disappears even if the process is killed."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from placelens.store.table import ROW_ID
from placelens.utils.errors import PlacelensError

_MAX_BYTES_IN_MEMORY = 32 << 20
_CHUNK_ROWS = 16_384  # looking up one row reads its whole chunk


@dataclass(frozen=True)
class SpooledChunk:
    """The location of an Arrow IPC stream in the spool, and the range of its `_rowid` column."""

    offset: int
    byte_count: int
    min_row_id: int
    max_row_id: int
    schema: pa.Schema


class RowSpool:
    """Call `close` when done. Not thread-safe."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MAX_BYTES_IN_MEMORY, prefix="placelens-")  # noqa: SIM115

    def close(self) -> None:
        self._file.close()

    def write_rows(self, rows: pa.Table) -> list[SpooledChunk]:
        """`rows` must have a `_rowid` column."""
        options = pa.ipc.IpcWriteOptions(compression="lz4")
        schema = rows.schema
        chunks = []
        for start in range(0, len(rows), _CHUNK_ROWS):
            chunk = rows[start : start + _CHUNK_ROWS]
            stream = pa.BufferOutputStream()
            with pa.ipc.new_stream(stream, schema, options=options) as writer:
                writer.write_table(chunk)
            try:
                offset = self._file.seek(0, os.SEEK_END)
                byte_count = self._file.write(stream.getvalue())
                self._file.flush()
            except OSError as error:
                raise PlacelensError(
                    f"Cannot write to {tempfile.gettempdir()}: {error.strerror}. "
                    "Set TMPDIR to another directory."
                ) from error
            bounds = pc.min_max(chunk[ROW_ID]).as_py()
            chunks.append(SpooledChunk(offset, byte_count, bounds["min"], bounds["max"], schema))
        return chunks

    def read_chunk(self, chunk: SpooledChunk, columns: Sequence[str] | None = None) -> pa.Table:
        """Returns the chunk's rows. With `columns`, only those among them that it has are decompressed."""
        indices = [
            index for index, name in enumerate(chunk.schema.names) if columns is None or name in columns
        ]
        self._file.seek(chunk.offset)
        data = self._file.read(chunk.byte_count)
        return pa.ipc.open_stream(data, options=pa.ipc.IpcReadOptions(included_fields=indices)).read_all()
