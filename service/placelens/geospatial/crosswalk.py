"""Reallocates a table from one census's tracts to another's."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from placelens.formats.geometry import to_float_array
from placelens.geospatial.join_keys import (
    find_duplicate_keys,
    format_example_values,
    has_tract_ids,
    normalize_keys,
)
from placelens.utils.arrays import Column, find_indices
from placelens.utils.errors import PlacelensError, format_list

# A small overlap with a tract that has no data, such as a lake, does not make the result null.
_MAX_MISSING_FRACTION = 0.01
_WEIGHT_TOLERANCE = 0.02
_WEIGHT_NAME_PATTERN = re.compile(r"(?i)weight|^wt|afact|share|pct|fraction")


def infer_crosswalk_columns(crosswalk: pa.Table, sources: Column, targets: Column) -> list[str]:
    """Returns the FROM, TO and WEIGHT columns of a crosswalk with two tract columns and one weight.

    The direction is the one in which more of the `sources` and `targets` keys match.
    """
    names = [name for name in crosswalk.column_names if name != "id"]
    tract_columns = [name for name in names if has_tract_ids(crosswalk[name])]
    weight_columns = [
        name for name in names if _WEIGHT_NAME_PATTERN.search(name) and name not in tract_columns
    ]

    def count_matches(keys: Column, name: str) -> int:
        return int((find_indices(*normalize_keys(pc.unique(keys), crosswalk[name])) >= 0).sum())

    if len(tract_columns) == 2 and len(weight_columns) == 1:
        first, second = tract_columns
        forward = count_matches(sources, first) + count_matches(targets, second)
        backward = count_matches(sources, second) + count_matches(targets, first)
        if forward != backward:
            direction = [first, second] if forward > backward else [second, first]
            return direction + weight_columns
    raise PlacelensError(
        "Name the crosswalk's columns with --crosswalk-columns FROM,TO,WEIGHT. "
        f"It has: {format_list(names, 30)}."
    )


def reallocate_values(
    keys: Column,
    values: pa.Table,
    crosswalk: pa.Table,
    *,
    counts: Sequence[str],
    averages: Sequence[str],
    size: str | None,
    notes: list[str],
) -> tuple[pa.Array, pa.Table]:
    """Returns the target tracts and their reallocated `values`.

    `crosswalk` has the columns FROM, TO and the fraction of FROM that lies in TO. `counts` are split by
    fraction and summed. `averages` are weighted by fraction, times the `size` column if it is given.
    """
    keys, sources = normalize_keys(keys, crosswalk[0])
    targets, _ = normalize_keys(crosswalk[1], crosswalk[1])
    fractions = _parse_fractions(sources, crosswalk)
    source_indices = find_indices(sources, keys)
    if len(duplicates := find_duplicate_keys(keys, values)[0]):
        examples = format_example_values(keys.take(duplicates))
        raise PlacelensError(f"Tracts {examples} have several rows. Keep one for each with --where.")
    if not (source_indices >= 0).any():
        raise PlacelensError(
            f"The crosswalk's {crosswalk.column_names[0]!r} holds none of the table's tracts, such as "
            f"{format_example_values(keys)}. Is it for another state, or another pair of censuses?"
        )
    is_used = (source_indices >= 0) & targets.is_valid().to_numpy(zero_copy_only=False)
    allocated_fractions = np.bincount(source_indices[is_used], fractions[is_used], len(keys))
    if len(incomplete := np.flatnonzero(allocated_fractions < 1 - _WEIGHT_TOLERANCE)):
        notes.append(
            f"The crosswalk leaves out all or part of {len(incomplete):,} tracts "
            f"({format_example_values(keys.take(incomplete))}), whose counts are not allocated."
        )

    target_keys = pc.unique(targets).drop_null()
    target_indices = find_indices(targets, target_keys)
    links = np.flatnonzero(target_indices >= 0)
    source_indices = source_indices[links]
    target_indices = target_indices[links]
    fractions = fractions[links]

    def get_link_values(name: str) -> np.ndarray:
        return np.where(source_indices >= 0, to_float_array(name, values[name])[source_indices], np.nan)

    def sum_by_target(amounts: np.ndarray) -> np.ndarray:
        return np.bincount(target_indices, np.nan_to_num(amounts), len(target_keys))

    columns = {}
    for name in (*counts, *averages):
        link_values = get_link_values(name)
        weights = fractions * get_link_values(size) if size and name in averages else fractions
        # A tract with no households has no median income, but has zero weight in the average.
        is_unknown = np.isnan(link_values * weights) & (weights != 0)
        known_weights = sum_by_target(np.where(np.isnan(link_values), 0, weights))
        is_missing = sum_by_target(fractions * is_unknown) > _MAX_MISSING_FRACTION * sum_by_target(fractions)
        is_missing |= known_weights == 0
        divisor = np.where(is_missing, 1, known_weights) if name in averages else 1
        result = sum_by_target(link_values * weights) / divisor
        columns[name] = pa.array(result, mask=is_missing)
    return target_keys, pa.table(columns)


def _parse_fractions(sources: pa.Array, crosswalk: pa.Table) -> np.ndarray:
    """Returns the crosswalk's weights as fractions. Raises if a source tract's sum exceeds 1."""
    name = crosswalk.column_names[2]
    fractions = to_float_array(name, crosswalk[2])
    if not (fractions >= 0).all():
        raise PlacelensError(f"The crosswalk's {name!r} has a missing or negative weight. Correct it.")
    source_indices = find_indices(sources, sources)
    sums = np.bincount(
        source_indices[source_indices >= 0], fractions[source_indices >= 0], len(sources)
    ).astype(float)
    if sums.any() and abs(np.median(sums[sums > 0]) - 100) < 100 * _WEIGHT_TOLERANCE:  # percentages
        fractions, sums = fractions / 100, sums / 100
    if len(excess := np.flatnonzero(sums > 1 + _WEIGHT_TOLERANCE)):
        raise PlacelensError(
            f"The crosswalk's {name!r} adds up to {sums[excess[0]]:.3g} for tract {sources[int(excess[0])]}. "
            "A weight is the share of the old tract that lies in the new one, so the file may be for the "
            "other direction. Check --crosswalk-columns FROM,TO,WEIGHT."
        )
    return fractions
