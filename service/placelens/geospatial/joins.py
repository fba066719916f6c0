"""Matches each row of a left table to at most one row of a right table, and explains failures to match."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from placelens.formats.coordinates import is_point_geometry
from placelens.formats.geometry import decode_geometries
from placelens.geospatial.geodesy import (
    FloatArray,
    IndexArray,
    compute_norms,
    convert_chord_to_arc,
    extract_coordinates,
    to_ecef,
)
from placelens.geospatial.join_keys import (
    describe_vintage_mismatch,
    explain_key_mismatch,
    find_duplicate_keys,
    format_example_values,
    normalize_keys,
)
from placelens.utils.arrays import find_indices
from placelens.utils.errors import PlacelensError

_MAX_DIAGNOSED_ROWS = 2000


@dataclass(frozen=True)
class JoinMatches:
    """The outcome of matching, for each left row."""

    right_indices: IndexArray  # -1 where there is no match
    notes: list[str] = field(default_factory=list)
    no_match_reason: str = ""  # set if no row matches
    distances_metres: FloatArray | None = None  # set for a nearest-neighbour join


class _SpatialMatches(NamedTuple):
    right_indices: IndexArray
    distances_metres: FloatArray | None = None
    ambiguous_count: int = 0  # points in more than one polygon


def match_by_key(
    left_keys: pa.ChunkedArray, right_keys: pa.ChunkedArray, right_values: pa.Table, right_table: str
) -> JoinMatches:
    """Matches normalized keys. Raises if a matched right key repeats with different `right_values`."""
    left, right = normalize_keys(left_keys, right_keys)
    right_indices = find_indices(left, right)
    notes = []
    duplicates, conflicts = find_duplicate_keys(right, right_values)
    if len(conflicts):
        conflicting_keys = right.take(conflicts)
        ambiguous_keys = conflicting_keys.filter(pc.is_in(conflicting_keys, left))
        if len(ambiguous_keys):
            raise PlacelensError(
                f"Table {right_table!r} repeats {len(ambiguous_keys.unique()):,} keys with different values "
                f"({format_example_values(ambiguous_keys)}), so a row would have several matches. "
                "Keep one row for each with --where, or copy only the columns that agree with --columns."
            )
    if len(duplicates):
        duplicate_keys = right.take(duplicates)
        notes.append(
            f"Table {right_table!r} repeats {len(duplicate_keys.unique()):,} keys "
            f"({format_example_values(duplicate_keys)}). No value copied depends on which row is used."
        )
    if (right_indices < 0).all():
        return JoinMatches(right_indices, notes, no_match_reason=explain_key_mismatch(left, right))
    if left.null_count:
        notes.append(f"{left.null_count:,} rows have no key.")
    if (right_indices < 0).sum() > left.null_count and (mismatch := describe_vintage_mismatch(left, right)):
        notes.append(mismatch)
    return JoinMatches(right_indices, notes)


def match_by_location(
    left_locations: pa.Table, right_locations: pa.Table, max_distance_metres: float | None, right_table: str
) -> JoinMatches:
    """Matches the containing polygon, or the nearest row within `max_distance_metres` if that is given.

    Each table has the columns of `find_coordinate_columns`. A tie goes to the first right row.
    """
    lon, lat = extract_coordinates(left_locations)
    right_indices, distances, ambiguous_count = _match_points(lon, lat, right_locations, max_distance_metres)
    if (right_indices < 0).all():
        reason = _explain_location_mismatch(lon, lat, right_locations, max_distance_metres, right_table)
        return JoinMatches(right_indices, no_match_reason=reason, distances_metres=distances)
    notes = []
    if missing_count := int(np.isnan(lon + lat).sum()):
        notes.append(f"{missing_count:,} rows have no position.")
    if ambiguous_count:
        notes.append(
            f"{ambiguous_count:,} rows lie on a border or where polygons overlap. Each got the first of them."
        )
    return JoinMatches(right_indices, notes, distances_metres=distances)


def _match_points(
    lon: FloatArray, lat: FloatArray, right_locations: pa.Table, max_distance_metres: float | None
) -> _SpatialMatches:
    if max_distance_metres is None:
        from placelens.geospatial.point_in_polygon import find_containing_polygons

        right_indices, polygon_counts = find_containing_polygons(lon, lat, right_locations[0])
        return _SpatialMatches(right_indices, ambiguous_count=int((polygon_counts > 1).sum()))
    from placelens.geospatial.nearest import find_nearest_geometry, find_nearest_point

    if right_locations.num_columns == 2 or is_point_geometry(right_locations[0]):
        targets = extract_coordinates(right_locations)
        return _SpatialMatches(*find_nearest_point(lon, lat, targets, max_distance_metres))
    return _SpatialMatches(*find_nearest_geometry(lon, lat, right_locations[0], max_distance_metres))


def _explain_location_mismatch(
    lon: FloatArray,
    lat: FloatArray,
    right_locations: pa.Table,
    max_distance_metres: float | None,
    right_table: str,
) -> str:
    """Returns the likely reason why no point matches, found by retrying with common mistakes undone."""
    import shapely

    located = np.flatnonzero(np.isfinite(lon + lat))
    if not len(located):
        return "No row has a position. Add a manifest with lat and lon columns, or photos with GPS tags."
    right_lon, right_lat = extract_coordinates(right_locations)
    is_right_located = np.isfinite(right_lon + right_lat)
    if not is_right_located.any():
        return f"No row of {right_table!r} has a position."
    is_containment = max_distance_metres is None
    if is_containment and shapely.get_dimensions(decode_geometries(right_locations[0])).max() < 2:
        return f"Table {right_table!r} has no polygons. Use --nearest METRES."

    sample = located[:: len(located) // _MAX_DIAGNOSED_ROWS + 1]
    lon, lat = lon[sample], lat[sample]
    corrections = {
        "Latitude and longitude look swapped: rows match with the two exchanged.": (lat, lon),
        "Longitudes seem to have the wrong sign (west is negative): rows match with it reversed.": (
            -lon,
            lat,
        ),
        "Latitudes seem to have the wrong sign (south is negative): rows match with it reversed.": (
            lon,
            -lat,
        ),
    }
    for cause, coordinates in corrections.items():
        if (_match_points(*coordinates, right_locations, max_distance_metres).right_indices >= 0).any():
            return f"{cause} Correct the file and add it again."

    median_lat = np.median(lat)
    # Longitudes relative to the first row's, so that rows on both sides of the antimeridian stay together.
    median_lon = (lon[0] + np.median((lon - lon[0] + 180) % 360)) % 360 - 180
    right_lon, right_lat = right_lon[is_right_located], right_lat[is_right_located]
    center = to_ecef(np.array([median_lon]), np.array([median_lat]))
    distances = convert_chord_to_arc(compute_norms(to_ecef(right_lon, right_lat) - center))
    closest = distances.argmin()
    hint = "" if is_containment else ", or --nearest too small"
    return (
        f"The rows lie around latitude {median_lat:.3f}, longitude {median_lon:.3f}, and the closest of "
        f"{right_table!r} is {distances[closest] / 1000:,.1f} km from there, at {right_lat[closest]:.3f}, "
        f"{right_lon[closest]:.3f}. Is it for another county, or is its coordinate system wrong "
        f"(add --crs){hint}?"
    )
