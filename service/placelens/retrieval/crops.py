"""Finds cropped copies among each photo's nearest neighbours, by aligning pixel hashes and then pixels."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from placelens.retrieval import pairs
from placelens.retrieval.kernels import Float32Array, map_in_parallel
from placelens.retrieval.pairs import PairBlock
from placelens.retrieval.point_set import PointSet
from placelens.store import Table
from placelens.store.database import align_rows
from placelens.utils.arrays import IndexArray
from placelens.utils.progress import ProgressCallback
from placelens.utils.uris import WEB_SCHEMES

_NEIGHBOUR_COUNT = 4
# Measured by benchmarks/search/edited_copies.py.
_MIN_HASH_SCORE = 6
MIN_CROP_CORRELATION = 0.97
# Effort is counted in alignments of two hashes, of about 0.1 ms each. Only a search that keeps finding copies
# may exceed the initial budget, so the time is linear in the rows and the copies.
_MIN_BUDGET = 25_000
_ROWS_PER_BUDGET_UNIT = 32
_PIXEL_COMPARISON_COST = 60
_BUDGET_PER_COPY = 500
_PAIRS_PER_BATCH = 1024
_PAIRS_PER_PRODUCT = 8  # their scores stay in the CPU cache


@dataclass(frozen=True)
class PhotoFiles:
    """The files of a point set's photos."""

    table: Table
    ids: pa.Array | pa.ChunkedArray  # of each point's row in `table`
    can_download: bool  # whether to read photos at web addresses

    def locate_photos(self, points: IndexArray) -> list[dict[str, Any]]:
        """Returns `uri` and, for a photo in a tar shard, `_offset` and `_length`, for each of `points`."""
        ids = pa.array(self.ids.take(points).to_pylist(), pa.string())
        names = [name for name in ("id", "uri", "_offset", "_length") if name in self.table.schema.names]
        return align_rows(self.table.read(names, keys=ids.unique()), ids).to_pylist()

    def is_crop(self, locations: tuple[dict[str, Any], dict[str, Any]]) -> bool:
        """Returns whether one of two photos is a crop of the other. An unreadable photo is not."""
        from placelens.encoders.crop_alignment import compute_crop_correlation, decode_thumbnail
        from placelens.encoders.decode import UnreadablePhotoError
        from placelens.formats.fetch import read_photo

        if not self.can_download and any((row.get("uri") or "").startswith(WEB_SCHEMES) for row in locations):
            return False
        try:
            first, second = (
                decode_thumbnail(read_photo(row.get("uri"), row.get("_offset"), row.get("_length")))
                for row in locations
            )
        except UnreadablePhotoError:
            return False
        return compute_crop_correlation(first, second) >= MIN_CROP_CORRELATION


def find_crop_links(
    points: PointSet,
    groups: IndexArray,
    blocks: Iterable[PairBlock],
    hashes: NDArray[np.uint8],
    files: PhotoFiles,
    *,
    exact: bool,
    progress: ProgressCallback,
) -> IndexArray:
    """Returns pairs of points in different `groups`, of shape (2, pairs), where one is a crop of the other.

    The first points of `blocks` seek their neighbours among the second. The likeliest pairs are checked
    first, until the budget is spent, or all of them if `exact`.
    """
    progress("Finding crops", 0, None)
    has_hash = np.asarray(hashes.any(axis=1))
    candidates = _rank_candidates(*_find_neighbours(points, groups, blocks), has_hash)
    budget = np.inf if exact else _MIN_BUDGET + len(points) // _ROWS_PER_BUDGET_UNIT
    links: list[NDArray[Any]] = [np.empty((2, 0), np.int64)]
    for start in range(0, candidates.shape[1], _PAIRS_PER_BATCH):
        if budget <= 0:
            break
        progress("Checking crops", start, candidates.shape[1])
        batch = candidates[:, start : start + _PAIRS_PER_BATCH]
        aligned = batch[:, _score_hashes(hashes[batch]) >= _MIN_HASH_SCORE]
        if aligned.size:
            locations = zip(*map(files.locate_photos, aligned), strict=True)
            links.append(aligned[:, list(map_in_parallel(files.is_crop, locations))])
            budget += _BUDGET_PER_COPY * links[-1].shape[1]
        budget -= batch.shape[1] + _PIXEL_COMPARISON_COST * aligned.shape[1]
    return np.hstack(links)


def _score_hashes(hash_pairs: NDArray[np.uint8]) -> Float32Array:
    """Returns the score of the best alignment of each pair in `hash_pairs`, of shape (2, pairs, bytes)."""
    from placelens.encoders.crop_alignment import score_windows

    def score_chunk(chunk: NDArray[np.uint8]) -> Float32Array:
        return score_windows(chunk[0], chunk[1]).reshape(chunk.shape[1], -1).max(axis=1)

    chunks = np.array_split(hash_pairs, -(-hash_pairs.shape[1] // _PAIRS_PER_PRODUCT), axis=1)
    return np.concatenate(list(map_in_parallel(score_chunk, chunks)))


def _find_neighbours(
    points: PointSet, groups: IndexArray, blocks: Iterable[PairBlock]
) -> tuple[NDArray[np.int32], Float32Array]:
    """Returns each point's nearest points in other groups, and their squared distances, which may be inf."""
    neighbours = np.zeros((len(points), _NEIGHBOUR_COUNT), np.int32)
    distances = np.full(neighbours.shape, np.inf, np.float32)
    shared = points, groups.astype(np.int32)
    for results in points.map_tasks(find_nearest_in_tiles, shared, pairs.batch_tiles(blocks)):
        for rows, tile_neighbours, tile_distances in results:
            is_improved = tile_distances[:, 0] < distances[rows, -1]
            improved = rows[is_improved]
            merged = np.hstack([distances[improved], tile_distances[is_improved]])
            order = merged.argsort(axis=1, kind="stable")[:, :_NEIGHBOUR_COUNT]
            distances[improved] = np.take_along_axis(merged, order, 1)
            merged = np.hstack([neighbours[improved], tile_neighbours[is_improved]])
            neighbours[improved] = np.take_along_axis(merged, order, 1)
    return neighbours, distances


def find_nearest_in_tiles(
    shared: tuple[PointSet, NDArray[np.int32]], tiles: list[PairBlock]
) -> list[tuple[IndexArray, IndexArray, Float32Array]]:
    """Returns each tile's rows, their nearest columns in other groups, and those squared distances."""
    points, groups = shared
    results = []
    for rows, columns in tiles:
        distances = points.approximate_squared_distances(rows, columns)
        np.putmask(distances, groups[rows][:, None] == groups[columns], np.inf)
        row_indices = np.arange(len(rows))
        nearest = np.empty((len(rows), _NEIGHBOUR_COUNT), np.int64)
        nearest_distances = np.empty(nearest.shape, np.float32)
        for rank in range(_NEIGHBOUR_COUNT):
            nearest[:, rank] = distances.argmin(axis=1)
            nearest_distances[:, rank] = distances[row_indices, nearest[:, rank]]
            distances[row_indices, nearest[:, rank]] = np.inf
        results.append((rows, columns[nearest], nearest_distances))
    return results


def _rank_candidates(
    neighbours: NDArray[np.int32], distances: Float32Array, has_hash: NDArray[np.bool_]
) -> NDArray[np.int32]:
    """Returns the distinct pairs of hashed neighbours, of shape (2, pairs), the likeliest copies first."""
    all_points = np.arange(len(neighbours), dtype=np.int32)
    last_distances = distances[:, -1].clip(1e-12)
    keys = []
    for rank in range(_NEIGHBOUR_COUNT):
        others = neighbours[:, rank]
        is_mutual = ((neighbours[others] == all_points[:, None]) & np.isfinite(distances[others])).any(axis=1)
        is_repeated = is_mutual & (others < all_points)
        rows = np.flatnonzero(np.isfinite(distances[:, rank]) & has_hash & has_hash[others] & ~is_repeated)
        # A copy is both near, and nearer than the photo's other neighbours.
        scores = distances[rows, rank] ** 2 / last_distances[rows]
        # Non-negative floats sort as their bits do, and this sort is several times faster than argsort.
        keys.append(scores.view(np.int32).astype(np.int64) << 32 | rows * _NEIGHBOUR_COUNT + rank)
    flat_indices = np.sort(np.concatenate(keys)) & 0xFFFFFFFF
    return np.stack([(flat_indices // _NEIGHBOUR_COUNT).astype(np.int32), neighbours.ravel()[flat_indices]])
