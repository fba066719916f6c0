"""Writes vectors to a set in one commit, at a cost per batch that does not grow with the set."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from placelens.store.database import Store
from placelens.store.fragments import Fragment, FragmentWriter, UniqueAppender, delete_fragments
from placelens.store.table import FRAGMENT_ROWS
from placelens.store.vectors import VectorSet, build_vector_rows
from placelens.utils.arrays import IndexArray, find_indices, to_mask
from placelens.utils.errors import PlacelensError


class VectorImporter:
    """Adds the vectors of new ids, and replaces those of stored ids. Call `close` when done.

    `ids` are distinct or null. They were checked against version `forgotten_version` of `store.forgotten`.
    """

    def __init__(self, store: Store, vector_set: VectorSet, ids: pa.Array, forgotten_version: int) -> None:
        self._store = store
        self._vector_set = vector_set
        self._ids = ids
        self._forgotten_version = forgotten_version
        self._writer = vector_set.rows.retry_write(lambda: FragmentWriter(vector_set.rows))
        self._appender = UniqueAppender(vector_set.rows)
        self._is_stored = find_indices(ids, vector_set.rows.read(["id"])["id"]) >= 0
        self._replaces_rows = False
        self._fragments: list[Fragment] = []

    def write_batch(self, id_indices: IndexArray, vectors: NDArray[np.float16]) -> NDArray[np.bool_]:
        """Writes the vectors of `id_indices` that differ from the stored ones, and returns which do."""
        rows = build_vector_rows(self._ids.take(id_indices), vectors, None, None, None)
        is_written = np.ones(len(rows), bool)
        if (is_stored := self._is_stored[id_indices]).any():
            is_written[is_stored] = ~self._vector_set.find_equal_rows(rows.filter(is_stored))
            self._replaces_rows |= bool(is_written[is_stored].any())
            rows = rows.filter(is_written)
        self._fragments += self._writer.write_fragments(rows, FRAGMENT_ROWS)
        return is_written

    def commit_batches(self) -> None:
        """Makes the written vectors visible, except those of rows that were forgotten meanwhile."""
        rows = self._vector_set.rows
        appender = UniqueAppender(rows, since_version=0) if self._replaces_rows else self._appender
        fragments = self._fragments
        self._fragments = []  # a commit that raises may have succeeded
        if fragments and len(appender.commit_fragments(fragments, self._is_forgotten)):
            raise PlacelensError(
                "`forget` deleted some of the vectors while they were added. Add them again."
            )
        rows.compact_fragments()

    def _is_forgotten(self, ids: pa.Array) -> NDArray[np.bool_]:
        if self._store.forgotten.version == self._forgotten_version:
            return np.zeros(len(ids), bool)
        return to_mask(self._store.is_forgotten(self._vector_set.table, ids))

    def close(self) -> None:
        """Deletes the files of an import that was not committed."""
        delete_fragments(self._vector_set.rows, self._fragments)
