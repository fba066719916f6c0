"""Finds photos that show the same view at two dates."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from placelens.geospatial.geodesy import FloatArray, IndexArray, compute_heading_difference, compute_norms
from placelens.utils.arrays import find_connected_components, get_unique_values, rank_within_groups

Mask = NDArray[np.bool_]

_NEIGHBOR_COUNTS = (6, 48, 384)  # tried in order while no neighbour of a photo can pair with it
_NEIGHBORS_PER_BATCH = 1 << 20
_MAX_ROUNDS = 8
# Approximate search and jitter keep the tree fast where thousands of photos share a location.
_SEARCH_EPSILON = 0.05
_JITTER = 1e-3
_MAX_SITE_METRES = 100


@dataclass(frozen=True)
class PairingPhotos:
    """Photos that have a location and a date, and the limits within which two form a pair."""

    ecef: FloatArray  # (rows, 3), in metres
    heading: FloatArray  # NaN only where headings are not compared
    epoch_day: FloatArray  # days since 1970
    max_distance_metres: float
    max_heading_difference: float
    min_gap_days: float

    def can_pair(self, before: IndexArray, after: IndexArray) -> Mask:
        """Returns for each pair of photo indices whether it is within every limit."""
        gap_days = self.epoch_day[after] - self.epoch_day[before]
        is_near = compute_norms(self.ecef[after] - self.ecef[before]) <= self.max_distance_metres
        # Negated, so that a NaN heading passes.
        is_aligned = ~(self._compute_heading_difference(before, after) > self.max_heading_difference)
        return (gap_days > 0) & (gap_days >= self.min_gap_days) & is_near & is_aligned

    def compute_dissimilarity(self, before: IndexArray, after: IndexArray) -> FloatArray:
        """Returns the squared distance plus the squared heading difference, each relative to its limit."""
        distance = compute_norms(self.ecef[after] - self.ecef[before]) / self.max_distance_metres
        rotation = self._compute_heading_difference(before, after) / self.max_heading_difference
        return distance**2 + np.nan_to_num(rotation) ** 2

    def _compute_heading_difference(self, before: IndexArray, after: IndexArray) -> FloatArray:
        return compute_heading_difference(self.heading[before], self.heading[after])

    def compute_search_coordinates(self, rows: IndexArray, rng: np.random.Generator) -> FloatArray:
        """Maps the photos `rows` to a space in which any two that can pair are within sqrt(2)."""
        points = self.ecef[rows] / self.max_distance_metres
        if self.max_heading_difference < 180:
            angle = np.radians(self.heading[rows])
            chord = 2 * np.sin(np.radians(self.max_heading_difference) / 2)
            points = np.column_stack([points, np.cos(angle) / chord, np.sin(angle) / chord])
        return points + rng.uniform(-_JITTER, _JITTER, points.shape)


def find_candidate_pairs(
    photos: PairingPhotos, earlier: IndexArray, later: IndexArray, rng: np.random.Generator
) -> tuple[IndexArray, IndexArray]:
    """Returns (before, after) indices: for each of `earlier`, its most similar valid partners in `later`."""
    before_batches, after_batches = [earlier[:0]], [later[:0]]
    tree = KDTree(photos.compute_search_coordinates(later, rng), balanced_tree=False)
    queries = photos.compute_search_coordinates(earlier, rng)
    radius = (np.sqrt(2) + 6 * _JITTER) * (1 + _SEARCH_EPSILON)
    # In k-d tree order, consecutive queries are neighbours, so the search stays in the CPU cache.
    pending = KDTree(queries, balanced_tree=False, compact_nodes=False, leafsize=64).indices
    for k in _NEIGHBOR_COUNTS if len(later) else ():
        unresolved = []
        for batch in np.array_split(pending, len(pending) * k // _NEIGHBORS_PER_BATCH + 1):
            _, neighbors = tree.query(
                queries[batch], k, _SEARCH_EPSILON, distance_upper_bound=radius, workers=-1
            )
            row, rank = np.nonzero(neighbors < len(later))
            before = earlier[batch[row]]
            after = later[neighbors[row, rank]]
            valid = np.flatnonzero(photos.can_pair(before, after))
            valid_rank = np.arange(len(valid)) - np.searchsorted(row[valid], row[valid])
            selected = valid[valid_rank < _NEIGHBOR_COUNTS[0]]
            before_batches.append(before[selected])
            after_batches.append(after[selected])
            may_have_more_neighbors = neighbors[:, -1] < len(later)
            has_no_candidate = np.bincount(row[selected], minlength=len(batch)) == 0
            unresolved.append(batch[may_have_more_neighbors & has_no_candidate])
        pending = np.concatenate(unresolved)
    return np.concatenate(before_batches), np.concatenate(after_batches)


def match_greedily(first: IndexArray, second: IndexArray, cost: FloatArray) -> IndexArray:
    """Returns the indices of a greedy matching: edges in order of `cost`, unless an end is already matched.

    Edge i connects the nodes `first[i]` and `second[i]`.
    """
    node_count = max(first.max(initial=0), second.max(initial=0)) + 1
    edges = np.argsort(cost, kind="stable")
    is_matched = np.zeros(node_count, bool)
    matching = [first[:0]]
    while len(edges):
        # An edge that is the cheapest at both its nodes is in the matching, so select all such at once.
        ranks = np.arange(len(edges))
        min_ranks = np.full(node_count, len(edges))
        np.minimum.at(min_ranks, first[edges], ranks)
        np.minimum.at(min_ranks, second[edges], ranks)
        selected = edges[(min_ranks[first[edges]] == ranks) & (min_ranks[second[edges]] == ranks)]
        if len(selected) * 50 < len(edges):  # a path of increasing costs would yield one edge per round
            selected = _match_sequentially(first, second, edges)
        matching.append(selected)
        is_matched[first[selected]] = True
        is_matched[second[selected]] = True
        edges = edges[~(is_matched[first[edges]] | is_matched[second[edges]])]
    return np.concatenate(matching)


def _match_sequentially(first: IndexArray, second: IndexArray, edges: IndexArray) -> IndexArray:
    """Returns the greedy matching of `edges`, which are sorted by cost, in one Python loop."""
    matched_nodes: set[int] = set()
    selected = []
    for edge, left, right in zip(edges.tolist(), first[edges].tolist(), second[edges].tolist(), strict=True):
        if left not in matched_nodes and right not in matched_nodes:
            matched_nodes.update((left, right))
            selected.append(edge)
    return np.array(selected)


def find_closest_pairs(
    photos: PairingPhotos, can_be_before: Mask, can_be_after: Mask, rng: np.random.Generator
) -> tuple[IndexArray, IndexArray]:
    """Returns (before, after) indices of pairs that use no photo twice, most similar first."""
    days = photos.epoch_day
    if can_be_before.any() and can_be_after.any():
        # Exclude photos that no date allows to pair, such as those of one capture session, however many.
        can_be_before = can_be_before & (days <= days[can_be_after].max() - photos.min_gap_days)
        can_be_after = can_be_after & (days >= days[can_be_before].min(initial=np.inf) + photos.min_gap_days)
    is_unpaired = np.ones(len(can_be_before), bool)
    pending = np.flatnonzero(can_be_before)
    before_batches, after_batches = [pending[:0]], [pending[:0]]
    for _ in range(_MAX_ROUNDS):
        if not len(pending):
            break
        before, after = find_candidate_pairs(photos, pending, np.flatnonzero(can_be_after & is_unpaired), rng)
        # Of equally similar pairs, prefer the longer interval, which can show more change.
        cost = photos.compute_dissimilarity(before, after) - 1e-9 * (days[after] - days[before])
        selected = match_greedily(before, after, cost)
        before_batches.append(before[selected])
        after_batches.append(after[selected])
        is_unpaired[before[selected]] = False
        is_unpaired[after[selected]] = False
        pending = get_unique_values(before[is_unpaired[before]])  # all their candidates were matched
    return np.concatenate(before_batches), np.concatenate(after_batches)


def assign_sites(ecef: FloatArray, radius_metres: float) -> IndexArray:
    """Returns a site number for each location, shared by locations within `radius_metres` of each other.

    Densely photographed roads would connect a whole city, so large components are split by a grid.
    """
    if not len(ecef):
        return np.zeros(0, np.int64)
    fine_cells = _assign_grid_cells(ecef, radius_metres / 8)
    _, representatives, point_indices = np.unique(fine_cells, return_index=True, return_inverse=True)
    points = ecef[representatives]
    tree = KDTree(points, balanced_tree=False)
    _, neighbors = tree.query(points, 12, distance_upper_bound=radius_metres, workers=-1)
    row, rank = np.nonzero(neighbors < len(points))
    component = find_connected_components(len(points), row, neighbors[row, rank])
    max_extent = max(_MAX_SITE_METRES, 4 * radius_metres)
    first_point = np.unique(component, return_index=True)[1][component]
    is_large = np.bincount(component, compute_norms(points - points[first_point]) > max_extent) > 0
    cell = np.where(is_large[component], _assign_grid_cells(points, max_extent), 0)
    return np.unique(component + 1j * cell, return_inverse=True)[1][point_indices]


def merge_overlapping_sites(site: IndexArray, before: IndexArray, after: IndexArray) -> IndexArray:
    """Merges the sites of pairs that share a photo, so that no split puts the photo in two folds."""
    site_count = site.max(initial=0) + 1
    photo_nodes = site_count + np.concatenate([before, after])
    node_count = photo_nodes.max(initial=site_count) + 1
    return find_connected_components(node_count, np.tile(site, 2), photo_nodes)[site]


def _assign_grid_cells(ecef: FloatArray, cell_metres: float) -> IndexArray:
    """Returns a number for each location, shared by all in one cube with edges of `cell_metres`."""
    cell_coordinates = np.floor(ecef / cell_metres)
    xy_cells = np.unique(cell_coordinates[:, 0] + 1j * cell_coordinates[:, 1], return_inverse=True)[1]
    return np.unique(xy_cells + 1j * cell_coordinates[:, 2], return_inverse=True)[1]


def limit_pairs_per_tract(tract: IndexArray, site: IndexArray, cap: int, rng: np.random.Generator) -> Mask:
    """Selects at most `cap` random pairs of each tract, taking one from every site before a second."""
    shuffled = rng.permutation(len(tract))
    round_robin_order = shuffled[np.argsort(rank_within_groups(site, shuffled)[shuffled], kind="stable")]
    return rank_within_groups(tract, round_robin_order) < cap
