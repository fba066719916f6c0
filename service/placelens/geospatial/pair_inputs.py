"""Reads and validates the inputs of `pair`: photos, events and lists of pairs."""

import os

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from placelens.formats.dates import as_timestamps
from placelens.formats.geometry import to_float_array
from placelens.formats.tables import is_table, read_table
from placelens.geospatial import join_keys
from placelens.geospatial.events import Events
from placelens.geospatial.geodesy import FloatArray, IndexArray, find_coordinate_columns, to_ecef
from placelens.geospatial.pair_tables import (
    build_events,
    build_pairs_table,
    resolve_photo_references,
    to_epoch_days,
)
from placelens.geospatial.pairing import PairingPhotos, assign_sites, merge_overlapping_sites
from placelens.query.scan import scan
from placelens.store import Store
from placelens.store.names import find_column, require_column
from placelens.utils.arrays import find_indices
from placelens.utils.errors import PlacelensError, format_list

_PHOTO_COLUMN_TYPES = {
    "lat": pa.float64(),
    "lon": pa.float64(),
    "heading": pa.float64(),
    "taken_at": pa.timestamp("us"),
}
_PAIR_LIST_SITE_METRES = 10
_PAIR_LIST_COLUMNS = (
    ("before_id", "after_id"),
    ("before", "after"),
    ("before_file", "after_file"),
    ("earlier", "later"),
)


def read_photos(
    store: Store, table: str, *, where: str | None, tract_column: str | None, with_uri: bool
) -> tuple[pa.Table, str | None]:
    """Returns the photos and their tract column, which is inferred if `tract_column` is None.

    The photos are sorted by id, so that stored order cannot change the result.
    """
    available = store.list_columns(table)
    if tract_column:
        tract_candidates = [require_column(tract_column, available, f"Table {table!r}")]
    else:
        tract_candidates = join_keys.find_tract_columns(available)
    requested = [*_PHOTO_COLUMN_TYPES, "uri"] if with_uri else list(_PHOTO_COLUMN_TYPES)
    present = [name for name in requested if find_column(name, available)]
    photos = scan(store, table, ["id", *present, *tract_candidates], where)
    for name, data_type in _PHOTO_COLUMN_TYPES.items():
        if name not in present:
            photos = photos.append_column(name, pa.nulls(len(photos), data_type))
    taken_at = as_timestamps("taken_at", photos["taken_at"])
    photos = photos.set_column(photos.column_names.index("taken_at"), "taken_at", taken_at)
    tract_columns = (
        name for name in tract_candidates if tract_column or join_keys.has_tract_ids(photos[name])
    )
    resolved_column = next(tract_columns, None)
    return photos.sort_by("id").combine_chunks(), resolved_column


def prepare_pairing_photos(
    photos: pa.Table,
    *,
    max_distance_metres: float,
    max_heading_difference: float,
    min_gap_days: float,
    notes: list[str],
) -> tuple[pa.Table, PairingPhotos]:
    """Drops the photos that lack a required value, and returns the others as a table and as arrays."""
    if photos["heading"].null_count == len(photos) and max_heading_difference < 180:
        max_heading_difference = 180
        notes.append("No photo has a heading, so a pair's photos may face different ways.")
    required_columns = {"position": ["lat", "lon"], "date": ["taken_at"]}
    if max_heading_difference < 180:
        required_columns["heading"] = ["heading"]
    for attribute, columns in required_columns.items():
        has_value = pc.and_(photos[columns[0]].is_valid(), photos[columns[-1]].is_valid())
        if not pc.any(has_value).as_py():
            raise PlacelensError(
                f"No photo has a {attribute}. Add a manifest with {' and '.join(columns)}, or check --where."
            )
        if missing_count := len(photos) - pc.sum(has_value).as_py():
            hint = " --degrees 180 includes them." if attribute == "heading" else ""
            notes.append(f"{missing_count:,} photos have no {attribute} and were left out.{hint}")
            photos = photos.filter(has_value)
    lon, lat, heading = (to_float_array(name, photos[name]) for name in ("lon", "lat", "heading"))
    return photos, PairingPhotos(
        ecef=to_ecef(lon, lat),
        heading=heading,
        epoch_day=to_epoch_days("taken_at", photos["taken_at"]),
        max_distance_metres=max_distance_metres,
        max_heading_difference=max_heading_difference,
        min_gap_days=min_gap_days,
    )


def read_events(
    store: Store,
    table: str,
    *,
    where: str | None,
    date_column: str | None,
    photo_days: FloatArray,
    margin_days: float,
    notes: list[str],
) -> Events:
    """Reads the events of `table`. A row for which `where` is null is an unconfirmed event."""
    available = store.list_columns(table)
    if date_column is None:
        date_column = _infer_date_column(available, table)
    location_columns = find_coordinate_columns(available, table)
    # A row for which the filter is null, such as a permit without a cost, may have been an event.
    possible_where = where and f"({where}\n) IS NOT FALSE"
    rows = scan(store, table, ["id", date_column, *location_columns], possible_where).sort_by("id")
    is_confirmed = find_indices(rows["id"], scan(store, table, ["id"], where)["id"]) >= 0
    events = build_events(
        rows.select(["id", *location_columns]),
        date_column=date_column,
        dates=rows[date_column],
        is_confirmed=is_confirmed,
        photo_days=photo_days,
        margin_days=margin_days,
    )
    if unusable_count := int(is_confirmed.sum() - (events.is_confirmed & np.isfinite(events.start)).sum()):
        notes.append(f"{unusable_count:,} events have no position or no date.")
    return events


def _infer_date_column(available: list[str], table: str) -> str:
    """Returns the only column named like a date, or else like a year. Raises unless there is exactly one."""
    candidates = [name for name in available if "date" in name.lower() or name.lower().endswith("_at")]
    candidates = candidates or [name for name in available if "year" in name.lower()]
    if len(candidates) != 1:
        raise PlacelensError(
            "Name the events' date with --event-date. "
            f"{table!r} has: {format_list(candidates or available, 30)}."
        )
    return candidates[0]


def read_pair_list(
    store: Store, source: str, photos: pa.Table, tract_column: str | None, notes: list[str]
) -> pa.Table:
    """Returns the table of the distinct pairs that the file or table `source` lists, with its columns."""
    if is_table(source):
        text_columns = ["site", *(name for names in _PAIR_LIST_COLUMNS for name in names)]
        pair_list = read_table(source, text_columns=text_columns, notes=notes)
    else:
        pair_list = scan(store, source)
    candidates = (
        [find_column(name, pair_list.column_names) for name in names] for names in _PAIR_LIST_COLUMNS
    )
    photo_columns = next(filter(all, candidates), None)
    if photo_columns is None or not len(pair_list):
        raise PlacelensError(
            f"{source} needs rows with columns before and after. "
            f"It has: {format_list(pair_list.column_names)}."
        )
    directory = os.path.dirname(source)
    before, after = (resolve_photo_references(pair_list[name], photos, directory) for name in photo_columns)
    days = to_epoch_days("taken_at", photos["taken_at"])
    is_invalid = (before == after) | (days[before] > days[after])
    if is_invalid.any():
        raise PlacelensError(
            f"In {is_invalid.sum():,} pairs the after photo is the same as the before photo, or is older. "
            f"The first is row {is_invalid.argmax() + 1}: exchange its two photos."
        )

    site = _assign_pair_list_sites(photos, before, after)
    pairs = build_pairs_table(photos, before, after, site=site, tract_column=tract_column)
    for name in pair_list.column_names:
        # Of the generated columns, the list may override only the site and the tract.
        generated_column = find_column(name, pairs.column_names)
        if name in photo_columns or generated_column not in (None, "site", tract_column):
            continue
        if generated_column:
            pairs = pairs.drop_columns([generated_column])
        pairs = pairs.append_column(generated_column or find_column(name, ["label"]) or name, pair_list[name])

    duplicates, conflicts = join_keys.find_duplicate_keys(pairs["id"].combine_chunks(), pairs)
    if len(conflicts):
        raise PlacelensError(
            f"Row {conflicts[0] + 1} of {source} repeats a pair with other values. Keep one."
        )
    if len(duplicates):
        notes.append(f"{len(duplicates):,} pairs were listed twice, and are kept once.")
    return pairs.take(np.delete(np.arange(len(pairs)), duplicates))


def _assign_pair_list_sites(photos: pa.Table, before: IndexArray, after: IndexArray) -> IndexArray:
    """Returns a site number for each pair. A pair without coordinates starts in a site of its own."""
    lon, lat = (to_float_array(name, photos[name])[before] for name in ("lon", "lat"))
    ecef = to_ecef(lon, lat)
    site = np.arange(len(before)) + len(before)
    is_located = np.isfinite(ecef).all(1)
    site[is_located] = assign_sites(ecef[is_located], _PAIR_LIST_SITE_METRES)
    return merge_overlapping_sites(site, before, after)
