"""A snapshot of a vector set's table that returns vectors as matrices."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from placelens.store.table_snapshot import TableSnapshot
from placelens.store.vectors import VectorSet, to_matrix
from placelens.utils.arrays import IndexArray
from placelens.utils.errors import PlacelensError


class VectorSnapshot(TableSnapshot):
    """One version of a non-empty vector set. It can be pickled and sent to another process."""

    def __init__(self, vectors: VectorSet) -> None:
        super().__init__(vectors.rows)
        if not self._version:
            raise PlacelensError(f"Vector set {vectors.name!r} is empty. Run `placelens embed`.")
        self.dimensions = vectors.dimensions

    def read_ids(self) -> pa.Array:
        """Returns all ids without caching them: `ids` would be pickled and sent to every worker."""
        return self.read_column("id")

    def take_vectors(self, row_indices: IndexArray) -> NDArray[np.float16]:
        """Returns the vectors at `row_indices`, in that order."""
        return to_matrix(self.take_rows(row_indices, ["vector"])["vector"])

    def iterate_blocks(
        self, row_indices: IndexArray, block_rows: int = 16_384
    ) -> Iterator[NDArray[np.float16]]:
        """Yields the vectors at `row_indices` in matrices of at most `block_rows` rows."""
        for start in range(0, len(row_indices), block_rows):
            yield self.take_vectors(row_indices[start : start + block_rows])
