"""The protocol by which a source is read in bounded batches."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

BATCH_ROWS = 262_144


class RestartRequiredError(Exception):
    """Earlier batches may be wrong, so the source must be read again from its first row."""


class NotStreamableError(RestartRequiredError):
    """Only reading the entire source at once gives the exact result, or the exact error message."""


@dataclass(frozen=True)
class SourceBatch:
    """Consecutive rows of a source."""

    rows: pa.Table
    is_last: bool
    is_provisional: bool = False  # whether later rows may still change the types or values of `rows`
    path_column: str | None = None  # of a manifest: "" if it has none. None for any other source


class BatchReader(Protocol):
    """A source that can be read in batches, and read again after a restart."""

    def iterate_batches(self, notes: list[str]) -> Iterator[SourceBatch]:
        """Reads the source from its first row. May raise `RestartRequiredError`."""

    def prepare_restart(self, error: RestartRequiredError) -> None:
        """Makes the next iteration one without provisional batches."""


def split_table(
    rows: pa.Table, *, is_last: bool = True, is_provisional: bool = False
) -> Iterator[SourceBatch]:
    """Yields at least one batch, each of at most `BATCH_ROWS` rows."""
    for start in range(0, max(len(rows), 1), BATCH_ROWS):
        end = start + BATCH_ROWS
        yield SourceBatch(rows[start:end], is_last and end >= len(rows), is_provisional)


def rebatch_chunks(chunks: Iterable[pa.Table], *, min_rows: int, min_last_rows: int) -> Iterator[SourceBatch]:
    """Concatenates and splits `chunks` into blocks of `BATCH_ROWS` rows, or `min_rows` if that is more.

    The last block is the remainder. It has at least `min_last_rows` rows, if the chunks do.
    """
    block_rows = max(BATCH_ROWS, min_rows)
    buffered: list[pa.Table] = []
    row_count = 0
    for chunk in chunks:
        buffered.append(chunk)
        row_count += len(chunk)
        while row_count >= block_rows + min_last_rows:
            rows = pa.concat_tables(buffered, promote_options="default")
            buffered = [rows[block_rows:]]
            row_count -= block_rows
            yield SourceBatch(rows[:block_rows], is_last=False)
    if buffered:
        yield SourceBatch(pa.concat_tables(buffered, promote_options="default"), is_last=True)
