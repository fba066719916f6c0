"""Finds pairs of photos that straddle an event, such as a building permit, and pairs that straddle none."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from scipy.spatial import KDTree

from placelens.geospatial.geodesy import FloatArray, IndexArray, compute_heading_difference, compute_norms
from placelens.geospatial.pairing import (
    Mask,
    PairingPhotos,
    assign_sites,
    find_candidate_pairs,
    match_greedily,
    merge_overlapping_sites,
)
from placelens.utils.arrays import rank_within_groups

_MAX_PHOTOS_PER_EVENT = 128
_SEASON_DAYS = 92
# Limits how far a matched negative is from its positive: far from every event, the table may lack coverage.
_MAX_MATCH_METRES = 2000
_MATCH_CANDIDATE_COUNT = 32


@dataclass(frozen=True)
class Events:
    """Events that each occurred between `start` and `end`, in days since 1970; unbounded if undated."""

    ids: pa.ChunkedArray
    ecef: FloatArray
    start: FloatArray
    end: FloatArray
    is_confirmed: Mask  # an unconfirmed event gets no positive pair, but still excludes negative pairs

    @classmethod
    def from_parts(cls, parts: Sequence[Self]) -> Self:
        """Concatenates the events of several tables."""
        return cls(
            ids=pa.chunked_array([chunk for part in parts for chunk in part.ids.chunks], pa.string()),
            ecef=np.concatenate([part.ecef for part in parts]),
            start=np.concatenate([part.start for part in parts]),
            end=np.concatenate([part.end for part in parts]),
            is_confirmed=np.concatenate([part.is_confirmed for part in parts]),
        )


@dataclass(frozen=True)
class EventPairs:
    """For each pair: the indices of its photos and its event, its label (1 or 0) and its site number."""

    before: IndexArray
    after: IndexArray
    event: IndexArray
    label: IndexArray
    site: IndexArray
    notes: list[str]


class _MergedEvent(NamedTuple):
    """The events at one location in one year."""

    event_index: int  # of the earliest
    start: float
    end: float


def find_event_pairs(
    photos: PairingPhotos,
    events: Events,
    *,
    max_distance_metres: float,
    field_of_view: float,
    negatives: str,
    rng: np.random.Generator,
) -> EventPairs:
    """Finds a positive pair for each event, and a negative pair for each positive one.

    A photo must be within `max_distance_metres` of the event and have it in `field_of_view` degrees.
    `negatives` is "before" (same location, earlier), "matched" (nearby, on the same dates) or "none".
    """
    photo_tree = KDTree(photos.ecef, balanced_tree=False)
    event_tree = KDTree(events.ecef)
    pairs: dict[tuple[int, int], tuple[int, int]] = {}  # (before, after) -> (event, label)
    merged_events = _merge_events(events)
    for event_index, start, end in merged_events:
        location = events.ecef[event_index]
        facing = _find_facing_photos(photos, photo_tree, location, max_distance_metres, field_of_view)
        earlier = facing[photos.epoch_day[facing] < start]
        later = facing[photos.epoch_day[facing] > end]
        positive = _choose_positive_pair(photos, earlier, later, location, max_distance_metres)
        if positive is None or positive in pairs:
            continue
        pairs[positive] = (event_index, 1)
        if negatives == "before":
            nearby_events = np.array(event_tree.query_ball_point(location, 2 * max_distance_metres))
            before, after = _list_valid_pairs(photos, earlier, earlier)
            is_event_free = _is_event_free(
                photos, before, after, events=events, nearby_events=nearby_events, radius=max_distance_metres
            )
            if is_event_free.any():
                negative = _choose_negative_pair(
                    photos, before[is_event_free], after[is_event_free], positive
                )
                pairs.setdefault(negative, (event_index, 0))

    # Columns: before, after, event, label.
    rows = np.array([[*pair, *values] for pair, values in pairs.items()], np.int64).reshape(-1, 4)
    if negatives == "matched" and len(rows):
        distances, _ = event_tree.query(photos.ecef, distance_upper_bound=max_distance_metres, workers=-1)
        event_free_photos = np.flatnonzero(np.isinf(distances))
        matched, before, after = _match_negatives(photos, rows[:, 0], rows[:, 1], event_free_photos, rng)
        rows = np.vstack([rows, np.column_stack([before, after, rows[matched, 2], np.zeros_like(before)])])
    before, after, event, label = rows.T
    is_at_event = (label == 1) | (negatives == "before")
    locations = np.where(is_at_event[:, None], events.ecef[event], photos.ecef[before])
    site = merge_overlapping_sites(assign_sites(locations, photos.max_distance_metres), before, after)

    notes = []
    if unpaired_count := len(merged_events) - label.sum():
        notes.append(
            f"{unpaired_count:,} of {len(merged_events):,} events (one for each place and year) have no pair "
            f"of their own from before and after, within --reach {max_distance_metres:g} metres and "
            f"--view {field_of_view:g} degrees."
        )
    unmatched_count = 2 * label.sum() - len(label)
    if negatives != "none" and unmatched_count:
        note = f"{unmatched_count:,} positive pairs have no negative one."
        if negatives == "matched":
            note += " Add photos from the same dates away from the events, or use --negatives before."
        notes.append(note)
    return EventPairs(before=before, after=after, event=event, label=label, site=site, notes=notes)


def _merge_events(events: Events) -> list[_MergedEvent]:
    """Merges the confirmed, dated events of each location and year, because a building has many permits."""
    indices = np.flatnonzero(events.is_confirmed & np.isfinite(events.start))
    indices = indices[np.argsort(events.start[indices], kind="stable")]
    dates = events.start[indices].astype(np.int64).astype("datetime64[D]")
    years = dates.astype("datetime64[Y]").astype(np.int64)
    keys = map(tuple, np.column_stack([events.ecef[indices].round(), years]).tolist())
    merged: dict[tuple[float, ...], _MergedEvent] = {}
    for index, key in zip(indices.tolist(), keys, strict=True):
        first_index, start, end = merged.get(key, (index, events.start[index], -np.inf))
        merged[key] = _MergedEvent(first_index, start, max(end, events.end[index]))
    return list(merged.values())


def _find_facing_photos(
    photos: PairingPhotos, tree: KDTree, location: FloatArray, radius: float, field_of_view: float
) -> IndexArray:
    """Returns the photos within `radius` metres of the ECEF `location` that have it in `field_of_view`."""
    indices = np.array(tree.query_ball_point(location, radius, return_sorted=True), np.int64)
    if not len(indices):
        return indices
    offsets = location - photos.ecef[indices]
    distances = compute_norms(offsets)
    x, y, z = location / compute_norms(location)
    east = np.array([-y, x, 0])
    north = np.array([-x * z, -y * z, x * x + y * y])
    bearings = np.degrees(np.arctan2(offsets @ east, offsets @ north))
    is_out_of_view = compute_heading_difference(bearings, photos.heading[indices]) > field_of_view / 2
    # At distances below the accuracy of the coordinates, the bearing is meaningless.
    is_facing = (distances <= photos.max_distance_metres) | ~is_out_of_view
    indices = indices[is_facing]
    distances = distances[is_facing]
    if len(indices) > _MAX_PHOTOS_PER_EVENT:
        # Keep the closest photos of each month, so that one densely photographed day displaces no other.
        months = (photos.epoch_day[indices] // 30).astype(np.int64)
        ranks = rank_within_groups(months, np.argsort(distances, kind="stable"))
        indices = indices[np.lexsort((distances, ranks))[:_MAX_PHOTOS_PER_EVENT]]
    return indices


def _list_valid_pairs(
    photos: PairingPhotos, earlier: IndexArray, later: IndexArray
) -> tuple[IndexArray, IndexArray]:
    """Returns every combination of a photo of `earlier` and one of `later` that can pair."""
    before = np.repeat(earlier, len(later))
    after = np.tile(later, len(earlier))
    is_valid = photos.can_pair(before, after)
    return before[is_valid], after[is_valid]


def _choose_positive_pair(
    photos: PairingPhotos, earlier: IndexArray, later: IndexArray, location: FloatArray, radius: float
) -> tuple[int, int] | None:
    """Returns the valid pair with the shortest interval, which is least likely to include other changes.

    Among intervals within a season of the shortest, the most similar pair closest to `location` wins.
    """
    if not (len(earlier) and len(later)):
        return None
    before, after = _list_valid_pairs(photos, earlier, later)
    if not len(before):
        return None
    intervals = photos.epoch_day[after] - photos.epoch_day[before]
    relative_distances = compute_norms(photos.ecef[before] - location) / radius
    costs = photos.compute_dissimilarity(before, after) + relative_distances**2
    best = np.lexsort((costs, (intervals - intervals.min()) // _SEASON_DAYS))[0]
    return int(before[best]), int(after[best])


def _choose_negative_pair(
    photos: PairingPhotos, before: IndexArray, after: IndexArray, positive: tuple[int, int]
) -> tuple[int, int]:
    """Returns the candidate that ends where `positive` starts, then by closest interval and similarity."""
    positive_before, positive_after = positive
    positive_interval = photos.epoch_day[positive_after] - photos.epoch_day[positive_before]
    years_of_difference = (
        np.abs(photos.epoch_day[after] - photos.epoch_day[before] - positive_interval) // 365
    )
    costs = photos.compute_dissimilarity(before, after)
    best = np.lexsort((costs, years_of_difference, after != positive_before))[0]
    return int(before[best]), int(after[best])


def _is_event_free(
    photos: PairingPhotos,
    before: IndexArray,
    after: IndexArray,
    *,
    events: Events,
    nearby_events: IndexArray,
    radius: float,
) -> Mask:
    """Returns for each pair whether it straddles none of `nearby_events` within `radius` of either photo."""
    ends_after_first_photo = events.end[nearby_events] >= photos.epoch_day[before, None]
    starts_before_second_photo = events.start[nearby_events] <= photos.epoch_day[after, None]
    pair, event = np.nonzero(ends_after_first_photo & starts_before_second_photo)
    locations = events.ecef[nearby_events[event]]
    distances = [compute_norms(photos.ecef[indices[pair]] - locations) for indices in (before, after)]
    return np.bincount(pair[np.minimum(*distances) <= radius], minlength=len(before)) == 0


def _match_negatives(
    photos: PairingPhotos,
    before: IndexArray,
    after: IndexArray,
    event_free_photos: IndexArray,
    rng: np.random.Generator,
) -> tuple[IndexArray, IndexArray, IndexArray]:
    """Matches positive pairs to nearby pairs of `event_free_photos` with the same dates.

    Returns the index of each matched positive pair, and the before and after photos of its negative pair.
    """

    def to_match_space(earlier: IndexArray, later: IndexArray) -> FloatArray:
        """Returns each pair's two dates and location, scaled so that every matching limit is 1."""
        dates = np.column_stack([photos.epoch_day[earlier], photos.epoch_day[later]]) / _SEASON_DAYS
        return np.column_stack([dates, photos.ecef[earlier] / _MAX_MATCH_METRES])

    # Pairing season by season gives a photo candidates from every later visit, not only the most similar.
    seasons = photos.epoch_day // _SEASON_DAYS
    event_free_seasons = seasons[event_free_photos]
    candidates = [(event_free_photos[:0], event_free_photos[:0])]
    for season in np.unique(seasons[after]):
        before_seasons = np.add.outer(seasons[before[seasons[after] == season]], [-1, 0, 1])
        earlier = event_free_photos[np.isin(event_free_seasons, before_seasons)]
        later = event_free_photos[np.abs(event_free_seasons - season) <= 1]
        candidates.append(find_candidate_pairs(photos, earlier, later, rng))
    candidate_before, candidate_after = np.unique(np.hstack([np.stack(part) for part in candidates]), axis=1)

    positive_points = to_match_space(before, after)
    candidate_points = to_match_space(candidate_before, candidate_after)
    distances, neighbors = KDTree(candidate_points).query(
        positive_points, _MATCH_CANDIDATE_COUNT, p=np.inf, distance_upper_bound=1
    )
    positive, rank = np.nonzero(neighbors < len(candidate_points))
    negative = neighbors[positive, rank]
    date_differences = np.abs(candidate_points[negative, :2] - positive_points[positive, :2]).sum(1)
    costs = date_differences + 0.01 * distances[positive, rank]
    matches = match_greedily(positive, len(before) + negative, costs)
    return positive[matches], candidate_before[negative[matches]], candidate_after[negative[matches]]
