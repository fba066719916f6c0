"""A named set of vectors, one for each embedded row of a table."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from placelens.store.names import to_slug
from placelens.store.schemas import PIXEL_HASH_TYPE, build_vectors_schema
from placelens.store.table import Table, stream_batches
from placelens.utils.arrays import (
    FLOAT16_INFINITY_BITS,
    compute_max_magnitude_bits,
    find_differences,
    find_indices,
)


def to_matrix(column: pa.Array | pa.ChunkedArray) -> NDArray[Any]:
    """Returns a fixed-size list column as a (rows, dimensions) array, without a copy where possible."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column.flatten().to_numpy(zero_copy_only=False).reshape(-1, column.type.list_size)


def to_column(matrix: NDArray[Any]) -> pa.FixedSizeListArray:
    """Returns a (rows, dimensions) array as a fixed-size list column."""
    return pa.FixedSizeListArray.from_arrays(pa.array(np.ascontiguousarray(matrix).ravel()), matrix.shape[1])


def make_zero_hashes(row_count: int) -> pa.FixedSizeListArray:
    return to_column(np.zeros((row_count, PIXEL_HASH_TYPE.list_size), np.uint8))


def build_failure_keys(table: str, name: str, ids: pa.Array) -> pa.Array:
    """Returns the keys, in the store's table of failures, of rows that failed in the job `name`."""
    return pc.binary_join_element_wise(table, name, ids, "/")


def build_vector_rows(
    ids: pa.Array,
    vectors: NDArray[np.floating[Any]],
    revisions: pa.Array | None,
    checksums: pa.Array | None,
    pixel_hashes: pa.Array | None,
) -> pa.Table:
    """Returns rows of a vector set's table. Raises ValueError unless `vectors` are finite in fp16."""
    fp16_vectors = vectors.astype(np.float16, copy=False)
    if (compute_max_magnitude_bits(fp16_vectors) >= FLOAT16_INFINITY_BITS).any():
        raise ValueError("Vectors must be finite in half precision")
    return pa.table(
        {
            "id": ids,
            "revision": pa.nulls(len(ids), pa.string()) if revisions is None else revisions,
            "checksum": pa.nulls(len(ids), pa.int64()) if checksums is None else checksums,
            "pixel_hash": make_zero_hashes(len(ids)) if pixel_hashes is None else pixel_hashes,
            "serial": np.random.default_rng().integers(0, 2**63, len(ids)),
            "vector": to_column(fp16_vectors),
        }
    )


@dataclass(frozen=True)
class VectorSet:
    """The vectors of one encoder for `table`. Code that edits or removes a row deletes its vector first."""

    root: str
    table: str
    name: str
    dimensions: int
    # Equal fingerprints mean comparable vectors, in any store.
    fingerprint: str
    # The encoder config: name, precision, text column and mask. None for imported vectors.
    encoder: dict[str, Any] | None

    @cached_property
    def rows(self) -> Table:
        return Table(
            self.root, f"vectors.{self.table}.{to_slug(self.name)}", build_vectors_schema(self.dimensions)
        )

    @property
    def text_column(self) -> str | None:
        return (self.encoder or {}).get("text")

    def get_failure_keys(self, ids: pa.Array) -> pa.Array:
        """Returns the keys of the rows `ids` in the store's table of failures."""
        return build_failure_keys(self.table, self.name, ids)

    def write(
        self,
        ids: pa.Array,
        vectors: NDArray[np.floating[Any]],
        revisions: pa.Array | None = None,
        checksums: pa.Array | None = None,
        pixel_hashes: pa.Array | None = None,
    ) -> pa.Array:
        """Commits vectors of shape (rows, dimensions), replacing any that these ids had.

        A row that is already stored with equal values is not written again. Returns the written ids.
        """
        rows = build_vector_rows(ids, vectors, revisions, checksums, pixel_hashes)
        rows = rows.filter(~self.find_equal_rows(rows))
        self.rows.upsert_rows(rows)
        return rows["id"].combine_chunks()

    def find_equal_rows(self, rows: pa.Table) -> NDArray[np.bool_]:
        """Returns whether each of `rows` is stored with equal values, apart from `serial`."""
        stored = self.rows.read(keys=rows["id"].combine_chunks())
        stored_indices = find_indices(rows["id"], stored["id"])
        is_stored = stored_indices >= 0
        if not is_stored.any():
            return is_stored
        old = stored.take(stored_indices[is_stored])
        new = rows.filter(is_stored)
        differences = [find_differences(old[name], new[name]) for name in ("revision", "checksum")]
        for name in ("vector", "pixel_hash"):  # as bytes, which is faster than in half precision
            old_bytes, new_bytes = (to_matrix(table[name]).view(np.uint8) for table in (old, new))
            differences.append((old_bytes != new_bytes).any(axis=1))
        is_stored[is_stored] = ~np.any(differences, axis=0)
        return is_stored

    def read(self, ids: pa.Array | None = None) -> tuple[pa.Array, NDArray[np.float16]]:
        """Returns ids and vectors in stored order, of all rows or of those of `ids` that have a vector."""
        rows = self.rows.read(["id", "vector"], keys=ids)
        return rows["id"].combine_chunks(), to_matrix(rows["vector"])

    def read_pixel_hashes(self, ids: pa.ChunkedArray) -> NDArray[np.uint8]:
        """Returns the pixel hash of each of `ids`, with zeros for a row that has none."""
        rows = self.rows.read(["id", "pixel_hash"])
        row_indices = find_indices(ids, rows["id"])
        return np.vstack([to_matrix(rows["pixel_hash"]), to_matrix(make_zero_hashes(1))])[row_indices]

    def iterate_batches(self, batch_rows: int = 16_384) -> Iterator[tuple[pa.Array, NDArray[np.float16]]]:
        for batch in stream_batches(self.rows.open_dataset(), ["id", "vector"], batch_rows):
            yield batch["id"], to_matrix(batch["vector"])
