"""Vectorised lookup, set operations and grouping on Arrow and NumPy arrays."""

import hashlib
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from placelens.utils.key_hashes import find_hash_matches, hash_keys

Column: TypeAlias = pa.Array | pa.ChunkedArray
IndexArray = NDArray[np.int64]
FLOAT16_INFINITY_BITS = 0x7C00
# With fewer rows, Arrow's hash table is as fast, and DuckDB need not be imported.
_MIN_SORTED_ROWS = 1 << 17
_COMPARED_ROWS = 1 << 18  # at a time, which bounds the memory for their copies


def to_mask(values: Column) -> NDArray[np.bool_]:
    """Convert a boolean column to a NumPy mask, in which null is False."""
    return pc.fill_null(values, False).to_numpy(zero_copy_only=False)


def find_indices(keys: Column, among: Column) -> NDArray[np.int64]:
    """Return the index of each key's first occurrence in `among`, or -1. A null key matches nothing."""
    if not len(among):  # its type may be one that Arrow cannot compare with `keys`
        return np.full(len(keys), -1)
    if keys.type != among.type:
        return _find_in_hash_table(keys, among)
    if _should_sort_hashes(keys) and _should_sort_hashes(among):
        return _find_by_sorted_hashes(keys, among)
    if 8 * len(keys) < len(among):
        return _find_few_keys(keys, among)
    return _find_in_hash_table(keys, among)


def _should_sort_hashes(keys: Column) -> bool:
    has_key_type = keys.type in (pa.string(), pa.large_string()) or pa.types.is_integer(keys.type)
    return has_key_type and len(keys) >= _MIN_SORTED_ROWS


def _find_in_hash_table(keys: Column, among: Column) -> NDArray[np.int64]:
    return pc.index_in(keys, among, skip_nulls=True).fill_null(-1).to_numpy().astype(np.int64)


def _find_few_keys(keys: Column, among: Column) -> NDArray[np.int64]:
    """Implement `find_indices` with a hash table of `keys` instead of `among`."""
    is_requested = to_mask(pc.is_in(among, keys))
    return np.append(np.flatnonzero(is_requested), -1)[_find_in_hash_table(keys, among.filter(is_requested))]


def _find_by_sorted_hashes(keys: Column, among: Column) -> NDArray[np.int64]:
    """Implement `find_indices` by matching hashes, and then resolving their collisions."""
    indices = find_hash_matches(keys, among)
    indices[to_mask(keys.is_null())] = -1
    is_collision = indices >= 0
    stored = among if isinstance(among, pa.Array) else among.combine_chunks()
    for start in range(0, len(keys), _COMPARED_ROWS):
        rows = slice(start, start + _COMPARED_ROWS)
        is_collision[rows] &= ~to_mask(pc.equal(keys[rows], stored.take(np.maximum(indices[rows], 0))))
    if is_collision.any():
        indices[is_collision] = _find_few_keys(keys.filter(is_collision), stored)
    return indices


def take_or_null(rows: pa.Table | Column, indices: NDArray[np.integer]) -> Any:
    """Return `rows` at `indices`, as the same type. A negative index gives null."""
    return rows.take(pa.array(indices, mask=indices < 0))


def has_duplicates(keys: Column) -> bool:
    """Return whether any two of `keys` are equal. Null equals null."""
    if _should_sort_hashes(keys):
        hashes = np.sort(hash_keys(keys))
        if (hashes[1:] != hashes[:-1]).all():
            return False
    return len(keys.unique()) < len(keys)


def compute_max_magnitude_bits(vectors: NDArray[np.float16]) -> NDArray[np.uint16]:
    """Return the bits of each row's largest absolute value, many times faster than float16 arithmetic.

    They are 0 for a row of zeros, and at least `FLOAT16_INFINITY_BITS` for a row with infinity or NaN.
    """
    bits = vectors.view(np.uint16)
    # As signed integers, the largest is the largest positive value. As unsigned, any negative value wins.
    positive_bits = bits.view(np.int16).max(axis=1, initial=0).view(np.uint16)
    magnitude_bits: NDArray[np.uint16] = np.maximum(positive_bits, bits.max(axis=1, initial=0) & 0x7FFF)
    return magnitude_bits


def release_memory() -> None:
    """Return Arrow's unused memory to the system.

    Call it between stages: Arrow and Lance have separate allocators, and neither can reuse the other's.
    """
    for pool in (pa.default_memory_pool(), pa.system_memory_pool()):
        pool.release_unused()


def get_unique_values(values: ArrayLike) -> NDArray[Any]:
    """Return the distinct values in sorted order."""
    # With return_counts NumPy sorts. Otherwise it hashes, which is 100 times slower on millions of values.
    return np.unique(values, return_counts=True)[0]


def exclude_values(values: Column, others: Column) -> pa.Array:
    """Return the elements of `values` that are not in `others`."""
    remaining = values.filter(find_indices(values, others) < 0)
    return remaining if isinstance(remaining, pa.Array) else remaining.combine_chunks()


def hash_to_ids(texts: Iterable[str]) -> pa.Array:
    """Return a 20-digit hexadecimal id for each text."""
    # Eighty bits: among a billion rows, the chance that any two collide is under one in a million.
    return pa.array((hashlib.sha256(text.encode()).hexdigest()[:20] for text in texts), pa.string())


def find_connected_components(size: int, first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.int64]:
    """Return the component index of each of `size` nodes, given the edges `first[i]` to `second[i]`."""
    if (first == second).all():
        return np.arange(size)
    from scipy.sparse import coo_array, csgraph  # imported late: it takes 0.3 s

    edges = coo_array((np.ones(len(first), bool), (first, second)), (size, size))
    return csgraph.connected_components(edges, directed=False)[1].astype(np.int64)


def rank_within_groups(group: NDArray[Any], order: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return each item's zero-based rank within its `group`. `order` lists all item indices in rank order."""
    order = order[np.argsort(group[order], kind="stable")]
    ranks = np.empty(len(group), np.int64)
    ranks[order] = np.arange(len(group)) - np.searchsorted(group[order], group[order])
    return ranks


def find_differences(left: Column, right: Column) -> NDArray[np.bool_]:
    """Return whether `left` and `right` differ in each row. Null equals null."""
    if type(left) is type(right) and left.equals(right):
        return np.zeros(len(left), bool)
    if pa.types.is_nested(left.type):
        return np.array([a != b for a, b in zip(left.to_pylist(), right.to_pylist(), strict=True)], bool)
    return to_mask(pc.not_equal(left, right)) | (to_mask(left.is_null()) != to_mask(right.is_null()))
