"""Duplicate groups: connected components of points linked by cosine similarity or by pixel hash."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from placelens.encoders.pixel_hash import MIRROR_MASK
from placelens.retrieval import pairs
from placelens.retrieval.crops import PhotoFiles, find_crop_links
from placelens.retrieval.kernels import map_in_parallel
from placelens.retrieval.pairs import PairBlock
from placelens.retrieval.point_clusters import PointClusters, ProbeBudget
from placelens.retrieval.point_set import PointSet
from placelens.retrieval.vector_reader import split_into_chunks
from placelens.utils.arrays import IndexArray, find_connected_components
from placelens.utils.progress import ProgressCallback

# Measured by benchmarks/search/duplicate_thresholds.py.
DUPLICATE_THRESHOLDS = {"siglip2": 0.985, "dinov2-small": 0.94, "resnet18": 0.96, "resnet50": 0.96}
# For an unmeasured encoder. It is high because missing a copy is better than merging different photos.
DEFAULT_DUPLICATE_THRESHOLD = 0.995
# The maximum number of a pixel hash's 256 bits in which two copies differ.
MAX_HAMMING_DISTANCE = 32
# Photos that are farther apart are copies only on stronger evidence: different streets can look alike, but a
# repost can have another geotag.
MAX_SIMILAR_PHOTO_METRES = 100
_MIN_DISTANT_COSINE = 0.995
_MAX_DISTANT_HAMMING_DISTANCE = 16
_HASH_ROUNDS = 48
_MAX_PENDING_LINKS = 1_000_000  # bounds memory, since links grow quadratically with a group's size
# Beyond its nearest cluster, a point probes only those that a copy within `_MAX_PROBE_DISTANCE` needs.
_PROBE_BUDGET = ProbeBudget(comparison_count=7000, shortlist_size=512, min_comparison_count=1)
_MAX_PROBE_DISTANCE = 0.07
# A pair is rarely aligned with its two centroids, so those probes find nearly all pairs above this cosine.
_MIN_PROBED_COSINE = 0.995
_MIN_COMPARISONS_FOR_FARTHER_COPIES = 1800
_MIN_NEW_ROWS_FOR_PROJECTION = 256  # fewer are compared with every point in less time than projecting takes


class _Problem(NamedTuple):
    points: PointSet
    groups: NDArray[np.int32]
    threshold: float
    positions: NDArray[np.float64] | None


def find_duplicate_groups(
    points: PointSet,
    threshold: float,
    settled: IndexArray,
    hashes: NDArray[np.uint8] | None,
    *,
    exact: bool,
    progress: ProgressCallback,
    positions: NDArray[np.float64] | None = None,
    files: PhotoFiles | None = None,
) -> IndexArray:
    """Returns a group number for each point.

    Points are linked if their cosine is at least `threshold`, or if their pixel `hashes` nearly agree.
    `settled` holds each point's group from an earlier call, or -1. Points in different settled groups are
    known not to be linked, so only the other points need to be compared. `positions` holds each point's
    Cartesian position in metres, or NaN. Distant points must agree more closely to be linked. With
    `files`, a photo is also linked to its crops.
    """
    all_points = np.arange(len(points))
    is_new = settled < 0
    groups = np.where(is_new, all_points + settled.max(initial=0) + 1, settled)
    groups = np.unique(groups, return_inverse=True)[1]
    if hashes is not None:
        groups = merge_groups_by_pixel_hash(groups, hashes, positions)
    new_points = all_points[is_new]
    is_incremental = len(new_points) < min(len(points) // 2, pairs.MAX_ROWS_FOR_EXACT_PAIRS // 4)

    def merge_blocks(groups: IndexArray, blocks: Iterable[PairBlock]) -> IndexArray:
        problem = _Problem(points, groups.astype(np.int32), threshold, positions)
        return _merge_links(groups, points.map_tasks(find_links_in_tiles, problem, pairs.batch_tiles(blocks)))

    with points.join_cluster():
        if len(points) >= pairs.MIN_ROWS_FOR_PROJECTION and len(new_points) >= _MIN_NEW_ROWS_FOR_PROJECTION:
            progress("Projecting", 0, None)
            points.project_points()
        if is_incremental:
            searched_blocks = [(new_points, all_points)]
            groups = merge_blocks(groups, searched_blocks)
        elif exact or len(points) <= pairs.MAX_ROWS_FOR_EXACT_PAIRS:
            searched_blocks = [(all_points, all_points)]
            groups = merge_blocks(groups, pairs.iter_all_pair_blocks(all_points, progress))
        else:
            progress("Clustering", 0, None)
            clusters = PointClusters.fit(points)
            searched_blocks = [(members, members) for members in clusters.members]
            groups = merge_blocks(groups, pairs.track_blocks(searched_blocks, "Comparing", progress))
            progress("Finding neighbours", 0, None)
            budget = _PROBE_BUDGET
            if threshold < _MIN_PROBED_COSINE or files is not None:
                budget = budget._replace(min_comparison_count=_MIN_COMPARISONS_FOR_FARTHER_COPIES)
            max_distance = min(np.sqrt(2 * (1 - threshold)), _MAX_PROBE_DISTANCE)
            # Most links are now known, and points in one group need not be compared.
            blocks = pairs.find_neighbour_blocks(clusters, groups.astype(np.int32), budget, max_distance)
            groups = merge_blocks(groups, pairs.track_blocks(blocks, "Comparing neighbours", progress))
            searched_blocks += blocks
        if files is None or hashes is None or not hashes.any():
            return groups
        links = find_crop_links(
            points, groups, searched_blocks, hashes, files, exact=exact, progress=progress
        )
    return _merge_links(groups, [links])


def find_links_in_tiles(problem: _Problem, tiles: list[PairBlock]) -> IndexArray:
    """Returns enough linked pairs of points, of shape (2, links), to connect all that `tiles` connect."""
    points, groups, threshold, positions = problem
    max_squared_distance = 2 * (1 - threshold) + 4e-6  # so that rounding does not separate equal vectors
    links = [np.empty((2, 0), np.int64)]
    for rows, columns in tiles:
        tile = points.load_tile(rows, columns, groups, max_squared_distance)
        if tile is None:
            continue
        squared_distances = tile.estimate_squared_distances()[0]
        is_linked = tile.is_candidate & (squared_distances <= max_squared_distance)
        if positions is not None and is_linked.any():
            is_nearly_identical = squared_distances <= 2 * (1 - _MIN_DISTANT_COSINE)
            is_linked &= is_nearly_identical | ~_find_distant_pairs(
                positions[tile.rows], positions[tile.columns]
            )
        row_indices, column_indices = _select_spanning_links(is_linked)
        links.append(np.stack([tile.rows[row_indices], tile.columns[column_indices]]))
    return np.hstack(links)


def _select_spanning_links(is_linked: NDArray[np.bool_]) -> tuple[IndexArray, IndexArray]:
    """Returns the rows and columns of some true elements, with the same connected components."""
    row_count, column_count = is_linked.shape
    rows = columns = np.empty(0, np.int64)
    if np.count_nonzero(is_linked) > 8 * (row_count + column_count):
        # The first link of each row and each column makes most others redundant.
        rows = np.concatenate([np.arange(row_count), is_linked.argmax(axis=0)])
        columns = np.concatenate([is_linked.argmax(axis=1), np.arange(column_count)])
        is_valid = is_linked[rows, columns]
        rows = rows[is_valid]
        columns = columns[is_valid]
        components = find_connected_components(row_count + column_count, rows, row_count + columns)
        components = components.astype(np.int16)
        is_linked = is_linked & (components[:row_count, None] != components[row_count:])
    other_rows, other_columns = np.divmod(np.flatnonzero(is_linked), column_count)
    return np.concatenate([rows, other_rows]), np.concatenate([columns, other_columns])


def merge_groups_by_pixel_hash(
    groups: IndexArray, hashes: NDArray[np.uint8], positions: NDArray[np.float64] | None = None
) -> IndexArray:
    """Merges groups whose pixel hashes are within `MAX_HAMMING_DISTANCE`, as they are or mirrored.

    Each round sorts the hashes by a random subset of the bits that mirroring preserves, and compares adjacent
    ones. A copy matches its original on all those bits in some round, and a different photo rarely does. Zero
    hashes are ignored.
    """
    hashed_points = np.flatnonzero(hashes.any(axis=1))
    words = hashes[hashed_points].view(np.uint64)
    number_bits = len(hashed_points).bit_length()
    mirror_mask = MIRROR_MASK.view(np.uint64)
    invariant_bits = np.flatnonzero(np.unpackbits(~MIRROR_MASK))

    def find_links(seed: int) -> IndexArray:
        rng = np.random.default_rng(seed)
        key_bits = np.isin(np.arange(256), rng.permutation(invariant_bits)[: number_bits + 4])
        bit_mask = np.packbits(key_bits).view(np.uint64)
        factors = rng.integers(0, 2**64, 4, np.uint64) | 1
        keys = np.empty(len(words), np.uint64)
        for chunk in split_into_chunks(len(words)):
            rows = slice(chunk[0], chunk[-1] + 1)
            masked = words[rows] & bit_mask
            mixed = (masked ^ masked >> 32) @ factors
            keys[rows] = mixed >> 32 << 32 | chunk.view(np.uint64)
        keys.sort()
        collisions = np.flatnonzero(keys[1:] ^ keys[:-1] < 2**32)
        endpoints = (keys[np.stack([collisions, collisions + 1])] & 0xFFFFFFFF).astype(np.int64)
        differences = words[endpoints[0]] ^ words[endpoints[1]]
        bit_counts = np.minimum(
            np.bitwise_count(differences).sum(axis=1), np.bitwise_count(differences ^ mirror_mask).sum(axis=1)
        )
        endpoints = hashed_points[endpoints[:, bit_counts <= MAX_HAMMING_DISTANCE]]
        is_nearly_identical = bit_counts[bit_counts <= MAX_HAMMING_DISTANCE] <= _MAX_DISTANT_HAMMING_DISTANCE
        return endpoints[:, is_nearly_identical | ~_are_distant(endpoints, positions)]

    return _merge_links(groups, map_in_parallel(find_links, range(_HASH_ROUNDS if len(words) else 0)))


def _are_distant(endpoints: IndexArray, positions: NDArray[np.float64] | None) -> NDArray[np.bool_]:
    """Returns the mask of pairs of points that are known to be more than `MAX_SIMILAR_PHOTO_METRES` apart."""
    if positions is None:
        return np.zeros(endpoints.shape[1], bool)
    return (
        np.linalg.norm(positions[endpoints[0]] - positions[endpoints[1]], axis=1) > MAX_SIMILAR_PHOTO_METRES
    )


def _find_distant_pairs(first: NDArray[np.float64], second: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Like `_are_distant`, for each position in `first` with each in `second`."""
    squared_distances = (-2 * first) @ second.T
    squared_distances += np.vecdot(second, second)
    return squared_distances > MAX_SIMILAR_PHOTO_METRES**2 - np.vecdot(first, first)[:, None]


def _merge_links(groups: IndexArray, links: Iterable[IndexArray]) -> IndexArray:
    """Returns `groups` after merging those of the pairs of points in `links`, each of shape (2, pairs)."""
    pending = [np.empty((2, 0), np.int64)]
    pending_count = 0
    for endpoints in links:
        linked_groups = groups[endpoints]
        pending.append(linked_groups[:, linked_groups[0] != linked_groups[1]])
        pending_count += pending[-1].shape[1]
        if pending_count > max(_MAX_PENDING_LINKS, len(groups)):
            groups = find_connected_components(len(groups), *np.hstack(pending))[groups]
            pending = pending[:1]
            pending_count = 0
    return find_connected_components(len(groups), *np.hstack(pending))[groups]
