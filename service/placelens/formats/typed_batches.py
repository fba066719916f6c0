"""Infers types block by block, with the result that inference over the whole table has."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from placelens.formats.batches import NotStreamableError, RestartRequiredError, SourceBatch, split_table
from placelens.formats.type_context import TypeContext
from placelens.utils.errors import PlacelensError


class TypedBatchReader(ABC):
    """A `BatchReader` that tries up to three strategies, and moves to the next at each restart.

    1. Convert each block together with the `TypeContext` of the blocks so far. The batches are provisional:
       a block that changes how the context is converted may also change earlier blocks.
    2. Collect the context of the whole source first, and convert each block together with that.
    3. Read the entire source at once.
    """

    def __init__(self) -> None:
        self.is_streamable = True
        self._final_context: TypeContext | None = None

    @abstractmethod
    def iterate_blocks(self, notes: list[str]) -> Iterator[SourceBatch]:
        """Yields untyped rows, the first `HEAD_ROWS` in one block. May raise `NotStreamableError`."""

    @abstractmethod
    def convert_rows(self, rows: pa.Table, row_indices: NDArray[np.int64], notes: list[str]) -> pa.Table:
        """Infers the types of `rows`, whose indices in the source are `row_indices`."""

    @abstractmethod
    def read_all_rows(self, notes: list[str]) -> pa.Table:
        """Returns all rows, converted."""

    def prepare_restart(self, error: RestartRequiredError) -> None:
        if isinstance(error, NotStreamableError):
            self.is_streamable = False
        if not self.is_streamable or self._final_context is not None:
            return
        self._final_context = TypeContext()
        try:
            for block in self.iterate_blocks([]):
                self._final_context.add_block(block.rows)
        except NotStreamableError:
            self.is_streamable = False

    def iterate_batches(self, notes: list[str]) -> Iterator[SourceBatch]:
        if not self.is_streamable:
            yield from split_table(self.read_all_rows(notes))
            return
        is_provisional = self._final_context is None
        context = self._final_context or TypeContext()
        previous_sample = pa.table({})
        first_index = 0
        for block in self.iterate_blocks(notes):
            row_indices = np.arange(first_index, first_index + len(block.rows))
            if block.is_last and not first_index:
                yield from split_table(self.convert_rows(block.rows, row_indices, notes))
                return
            if is_provisional:
                context.add_block(block.rows)
            try:
                block_notes = [] if first_index else notes
                rows, sample = self._convert_with_context(block.rows, row_indices, context, block_notes)
            except PlacelensError as error:
                if is_provisional:  # later rows may resolve an ambiguous decimal mark or date order
                    raise RestartRequiredError from error
                raise
            if first_index and not _has_leading_rows(sample, previous_sample):
                raise RestartRequiredError if is_provisional else NotStreamableError
            previous_sample = sample
            first_index += len(rows)
            yield from split_table(
                rows, is_last=block.is_last, is_provisional=is_provisional and not block.is_last
            )

    def _convert_with_context(
        self, block: pa.Table, row_indices: NDArray[np.int64], context: TypeContext, notes: list[str]
    ) -> tuple[pa.Table, pa.Table]:
        """Returns the converted block and the converted context."""
        start = context.head_row_count
        end = start + len(block)
        rows = pa.concat_tables(
            [context.rows[:start], block, context.rows[start:]], promote_options="default"
        )
        indices = np.concatenate([context.row_indices[:start], row_indices, context.row_indices[start:]])
        converted = self.convert_rows(rows, indices, notes)
        return converted[start:end], converted.take(np.r_[0:start, end : len(converted)])


def _has_leading_rows(rows: pa.Table, prefix: pa.Table) -> bool:
    """Whether `rows` has the columns, types and values of `prefix` in its first rows."""
    return all(
        name in rows.column_names and rows[name][: len(prefix)].equals(prefix[name])
        for name in prefix.column_names
    )
