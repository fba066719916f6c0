"""Hashes keys with DuckDB, and matches two columns by sorting their hashes.

Arrow's hash table misses the CPU cache on every probe of millions of keys. Sorting reads memory in order.
"""

from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from placelens.utils.duckdb_sandbox import open_sandboxed_connection

if TYPE_CHECKING:
    import duckdb

    from placelens.utils.arrays import Column


@cache
def _get_database() -> "duckdb.DuckDBPyConnection":
    """Returns a shared connection. Opening one costs as much as hashing 500,000 keys; a cursor is cheap."""
    return open_sandboxed_connection()


def hash_keys(keys: "Column") -> NDArray[np.uint64]:
    """Returns a 64-bit hash of each key. The values may change between DuckDB versions."""
    with _get_database().cursor() as connection:
        relation = connection.from_arrow(pa.table({"key": keys}))
        return np.asarray(relation.select("hash(key) AS hash").fetchnumpy()["hash"])


def find_hash_matches(keys: "Column", among: "Column") -> NDArray[np.int64]:
    """Returns the index of the first row of `among` that has each key's hash prefix, or -1.

    That row may hold another key, so the caller must compare them. `among` must not be empty.
    """
    index_mask = np.uint64((1 << max(len(keys), len(among)).bit_length()) - 1)
    key_entries, entries = (
        build_sorted_entries(hash_keys(column), np.arange(len(column), dtype=np.uint64), index_mask)
        for column in (keys, among)
    )
    entries = entries.take(np.searchsorted(entries, key_entries & ~index_mask), mode="clip")
    sorted_matches = (entries & index_mask).view(np.int64)
    sorted_matches[(entries ^ key_entries) > index_mask] = -1
    matches = np.empty(len(keys), np.int64)
    matches[(key_entries & index_mask).view(np.int64)] = sorted_matches
    return matches


def build_sorted_entries(
    hashes: NDArray[np.uint64], indices: NDArray[np.uint64], index_mask: np.uint64
) -> NDArray[np.uint64]:
    """Returns `hashes` in sorted order, each with its element of `indices` in the bits of `index_mask`."""
    entries = hashes & ~index_mask
    entries |= indices
    entries.sort()
    return entries
