"""Generates a table of pairs from the arguments of `pair`, and saves it."""

import os

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from placelens.formats.text_columns import as_text
from placelens.geospatial.events import Events, find_event_pairs
from placelens.geospatial.pair_inputs import prepare_pairing_photos, read_events, read_pair_list, read_photos
from placelens.geospatial.pair_tables import build_pairs_table, parse_period
from placelens.geospatial.pairing import (
    PairingPhotos,
    assign_sites,
    find_closest_pairs,
    limit_pairs_per_tract,
)
from placelens.store import Store, Table
from placelens.store.entries import PairsEntry
from placelens.store.generated_tables import build_generated_schema
from placelens.store.names import find_column
from placelens.utils.arrays import exclude_values, find_indices
from placelens.utils.errors import PlacelensError, format_list


def generate_pairs(store: Store, options: PairsEntry, notes: list[str]) -> pa.Table:
    """Returns the pairs from a list, around events or between dates, limited to `options.cap` per tract."""
    rng = np.random.default_rng(options.seed)
    photos, tract_column = read_photos(
        store,
        options.table,
        where=options.where,
        tract_column=options.tract,
        with_uri=bool(options.pair_list),
    )
    if options.cap is not None and tract_column is None:
        raise PlacelensError(
            "--cap needs each photo's tract. Join a map with --within, or name a column with --tract."
        )
    if options.pair_list:
        pairs = read_pair_list(store, os.fspath(options.pair_list), photos, tract_column, notes)
    else:
        pairs = _find_pairs(store, options, photos, tract_column=tract_column, rng=rng, notes=notes)
    if options.cap is not None and tract_column is not None:
        pairs = _apply_tract_cap(pairs, tract_column, options.cap, rng, notes)
    return pairs


def _find_pairs(
    store: Store,
    options: PairsEntry,
    photos: pa.Table,
    *,
    tract_column: str | None,
    rng: np.random.Generator,
    notes: list[str],
) -> pa.Table:
    """Searches `photos` for pairs around events or between dates. Raises if there is none."""
    min_gap_days = _get_min_gap_days(options)
    photos, pairing_photos = prepare_pairing_photos(
        photos,
        max_distance_metres=options.metres,
        max_heading_difference=options.degrees,
        min_gap_days=min_gap_days,
        notes=notes,
    )
    if options.events:
        events = _read_all_events(store, options, pairing_photos, notes)
        event_pairs = find_event_pairs(
            pairing_photos,
            events,
            max_distance_metres=options.reach,
            field_of_view=options.view,
            negatives=options.negatives,
            rng=rng,
        )
        pairs = build_pairs_table(
            photos, event_pairs.before, event_pairs.after, site=event_pairs.site, tract_column=tract_column
        )
        pairs = pairs.append_column("label", pa.array(event_pairs.label))
        pairs = pairs.append_column("event_id", events.ids.take(event_pairs.event))
        notes.extend(event_pairs.notes)
    else:
        max_before_day = parse_period("--before", options.before)[1] if options.before else np.inf
        min_after_day = parse_period("--after", options.after)[0] if options.after else -np.inf
        days = pairing_photos.epoch_day
        before, after = find_closest_pairs(pairing_photos, days <= max_before_day, days >= min_after_day, rng)
        site = assign_sites(pairing_photos.ecef[before], options.metres)
        pairs = build_pairs_table(photos, before, after, site=site, tract_column=tract_column)
    if not len(pairs):
        first_date, last_date = (bound.as_py().date() for bound in pc.min_max(photos["taken_at"]).values())
        raise PlacelensError(
            f"No pair meets the limits. The photos date from {first_date} to {last_date}, and a pair must be "
            f"within --metres {options.metres:g} and --degrees {options.degrees:g}, and "
            f"--days {min_gap_days:g} apart. {' '.join(notes)}"
        )
    return pairs


def _get_min_gap_days(options: PairsEntry) -> float:
    """Returns `options.days`, which defaults to a year unless events or two dates separate the photos."""
    if options.days is not None:
        return options.days
    return 1 if options.events or (options.before and options.after) else 365


def _read_all_events(store: Store, options: PairsEntry, photos: PairingPhotos, notes: list[str]) -> Events:
    """Reads the events of every table in `options.events`. Raises if none is confirmed."""
    if isinstance(options.events, str):
        tables = [table.strip() for table in options.events.split(",")]
    else:
        tables = list(options.events or ())
    events_by_table = [
        read_events(
            store,
            table,
            where=options.events_where,
            date_column=options.event_date,
            photo_days=photos.epoch_day,
            margin_days=options.margin,
            notes=notes,
        )
        for table in tables
    ]
    events = Events.from_parts(events_by_table)
    if not events.is_confirmed.any():
        condition = f" where {options.events_where}" if options.events_where else ""
        raise PlacelensError(f"Table {format_list(map(repr, tables))} has no events{condition}.")
    return events


def _apply_tract_cap(
    pairs: pa.Table, tract_column: str, cap: int, rng: np.random.Generator, notes: list[str]
) -> pa.Table:
    """Returns at most `cap` pairs of each tract, and none that has no tract."""
    if missing_count := pairs[tract_column].null_count:
        notes.append(f"{missing_count:,} pairs have no {tract_column} and were left out.")
        pairs = pairs.filter(pairs[tract_column].is_valid())
    tract = find_indices(pairs[tract_column], pairs[tract_column])
    site = find_indices(pairs["site"], pairs["site"])
    selected = pairs.filter(limit_pairs_per_tract(tract, site, cap, rng))
    if dropped_count := len(pairs) - len(selected):
        notes.append(f"The cap of {cap} for each {tract_column} left out {dropped_count:,} pairs.")
    return selected


def save_pairs(store: Store, name: str, pairs: pa.Table, options: PairsEntry) -> None:
    """Replaces the table `name` with `pairs`, and deletes the vectors of pairs that it no longer has."""
    # A copy of the labels, by which `has_unmodified_pairs` detects an added row or an edited label.
    pairs = pairs.append_column("_made", _get_labels_as_text(pairs))
    schema = build_generated_schema(pairs, "pairs")
    table = store.table(name, create=schema)
    computed_columns = [
        column for computed in store.list_computed_columns(name) for column in computed.columns
    ]
    if conflicts := [column for column in computed_columns if find_column(column, schema.names)]:
        raise PlacelensError(
            f"Table {name!r} already has {format_list(conflicts)} from a join. Drop it, or choose --name."
        )
    for vectors in store.list_vector_sets(name):
        vectors.rows.delete_rows(exclude_values(vectors.rows.read(["id"])["id"], pairs["id"]))
    store.catalog.put_entry(f"pairs/{name}", options.to_json())
    table.replace_rows(pairs.cast(schema))


def has_unmodified_pairs(table: Table) -> bool:
    """Returns whether `table` has only rows and labels that `save_pairs` wrote."""
    pairs = table.read([name for name in ("label", "_made") if name in table.schema.names])
    return _get_labels_as_text(pairs).equals(pairs["_made"])


def _get_labels_as_text(pairs: pa.Table) -> pa.ChunkedArray:
    """Returns the `label` column as text, with "" where it is null or absent."""
    if "label" not in pairs.column_names:
        return pa.chunked_array([pa.repeat("", len(pairs))])
    return as_text(pairs["label"]).fill_null("")
