"""Fills coordinates, heading and capture time from the manifest, and otherwise from the photo's EXIF.

The `_given` column has a bit for each of `GEOTAG_COLUMNS` that a manifest provided, and `_EXIF_READ_BIT`.
"""

import io
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from placelens.encoders.decode import UnreadablePhotoError
from placelens.formats.exif import ALL_GEOTAG_BITS, GEOTAG_COLUMNS, UTC_OFFSET_COLUMN, read_geotag
from placelens.formats.fetch import MAX_CONNECTIONS, open_file, read_photo
from placelens.formats.sidecars import SidecarFilter, read_sidecars
from placelens.formats.signatures import has_prefix
from placelens.ingestion.rows import Mask, put_column
from placelens.store import Table
from placelens.store.fragments import update_columns
from placelens.store.names import find_column
from placelens.store.row_ids import RowIds, get_row_ids, read_live_rows
from placelens.store.schemas import PHOTOS_SCHEMA
from placelens.store.table import ROW_ID
from placelens.utils.arrays import Column, find_differences, to_mask
from placelens.utils.progress import ProgressCallback
from placelens.utils.uris import BUCKET_SCHEMES, WEB_SCHEMES, is_local, to_local_path

GEOTAG_SCHEMA = pa.schema([PHOTOS_SCHEMA.field(name).remove_metadata() for name in GEOTAG_COLUMNS])
UTC_OFFSET_FIELD = pa.field(UTC_OFFSET_COLUMN, pa.int64())  # a table gains it with its first value
_EXIF_READ_BIT = ALL_GEOTAG_BITS + 1
_ROWS_PER_PROGRESS_REPORT = 4096


def merge_geotags(rows: pa.Table, stored: pa.Table, is_edited: Mask) -> pa.Table:
    """Fills the null geotags of `rows` from `stored`, except those from an edited photo's previous EXIF."""
    retained_bits = np.where(is_edited, ALL_GEOTAG_BITS, -1).astype(
        np.int8
    )  # an edit clears `_EXIF_READ_BIT`
    flags = pc.fill_null(stored["_given"], 0).to_numpy() & retained_bits
    for bit, name in enumerate(GEOTAG_COLUMNS):
        is_from_exif = (flags >> bit) & 1 == 0
        values = pc.if_else(is_edited & is_from_exif, None, stored[name])
        if name in rows.column_names:
            flags |= to_mask(rows[name].is_valid()).astype(np.int8) << bit
            values = pc.coalesce(rows[name], values)
        rows = put_column(rows, name, values)
    if UTC_OFFSET_COLUMN in stored.column_names and not find_column(UTC_OFFSET_COLUMN, rows.column_names):
        rows = rows.append_column(UTC_OFFSET_COLUMN, _select_utc_offsets(rows["taken_at"], stored))
    return put_column(rows, "_given", pa.array(flags, pa.int8()))


def has_provided_geotags(stored: pa.Table) -> Mask:
    """Returns which of the `stored` rows have a geotag that is not from EXIF."""
    return pc.fill_null(stored["_given"], 0).to_numpy() & ALL_GEOTAG_BITS > 0


def clear_retracted_geotags(
    listing: pa.Table, stored: pa.Table, is_only_source: Callable[[RowIds], Mask]
) -> pa.Table:
    """Returns `stored` without the geotags that a row's only manifest provided before, and leaves empty now.

    The EXIF of those photos is read again.
    """
    flags = pc.fill_null(stored["_given"], 0).to_numpy().copy()
    for bit, name in enumerate(GEOTAG_COLUMNS):
        if name not in listing.column_names:
            continue
        is_retracted = to_mask(listing[name].is_null()) & ((flags >> bit) & 1 == 1)
        if is_retracted.any():
            is_retracted[is_retracted] = is_only_source(get_row_ids(stored)[is_retracted])
            flags[is_retracted] &= ALL_GEOTAG_BITS - (1 << bit)
            stored = put_column(stored, name, pc.if_else(is_retracted, None, stored[name]))
    return put_column(stored, "_given", pa.array(flags, pa.int8()))


def _select_utc_offsets(times: Column, geotags: pa.Table) -> Column:
    """Returns the UTC offsets of `geotags` where their `taken_at` equals `times`, and otherwise null."""
    return pc.if_else(pc.equal(times, geotags["taken_at"]), geotags[UTC_OFFSET_COLUMN], None)


def save_exif_values(table: Table, row_ids: RowIds, revisions: Column, values: pa.Table) -> None:
    """Fills null cells with `values`, in the rows that still exist and still have `revisions`.

    A UTC offset is stored only with its own `taken_at`. The bits of a `_given` column are added.
    """
    names = [name for name in values.column_names if values[name].null_count < len(values)]
    if UTC_OFFSET_COLUMN in names:
        stored_name = find_column(UTC_OFFSET_COLUMN, table.schema.names)
        if stored_name and UTC_OFFSET_FIELD not in list(table.schema):  # the user's own column has that name
            names.remove(UTC_OFFSET_COLUMN)
        else:
            table.add_columns(pa.schema([UTC_OFFSET_FIELD]))
    if not names:
        return
    has_value = np.logical_or.reduce([to_mask(values[name].is_valid()) for name in names])
    values = values.filter(has_value)
    revisions = revisions.filter(has_value)

    def fill_nulls(stored: pa.Table) -> pa.Table:
        columns = {name: pc.coalesce(stored[name], values[name]) for name in names}
        if "_given" in names:
            columns["_given"] = pc.bit_wise_or(columns["_given"], values["_given"])
        if UTC_OFFSET_COLUMN in names:
            offsets = _select_utc_offsets(pc.coalesce(stored["taken_at"], values["taken_at"]), values)
            columns[UTC_OFFSET_COLUMN] = pc.coalesce(stored[UTC_OFFSET_COLUMN], offsets)
        is_current = to_mask(stored[ROW_ID].is_valid()) & ~find_differences(stored["_revision"], revisions)
        is_filled = {name: is_current & find_differences(columns[name], stored[name]) for name in names}
        changes = {name: columns[name] for name in names if is_filled[name].any()}
        return pa.table({ROW_ID: stored[ROW_ID], **changes}).filter(
            np.logical_or.reduce([*is_filled.values()])
        )

    update_columns(table, row_ids[has_value], list({"_revision", "taken_at", *names}), fill_nulls)


def populate_geotags_from_exif(
    table: Table, row_id_batches: Iterable[RowIds], progress: ProgressCallback
) -> None:
    """Fills these rows' null geotags from EXIF, once for each revision. Web photos are left to `embed`."""
    sidecar_filter = SidecarFilter()
    unread_row_ids = []
    for row_ids in row_id_batches:
        _clear_outdated_geotags(table, row_ids, sidecar_filter)
        unread_row_ids.append(_find_unread_photos(table, row_ids))
    total_count = sum(map(len, unread_row_ids))
    done_count = 0
    with ThreadPoolExecutor(MAX_CONNECTIONS) as pool:
        for row_ids in filter(len, unread_row_ids):
            batch = read_live_rows(table, row_ids, ["uri", "_offset", "_length", "_revision"])
            uris, offsets, lengths = (batch[name].to_pylist() for name in ("uri", "_offset", "_length"))
            # Threads hide a bucket's latency. For local files they would only contend for the GIL.
            map_function = map if all(map(is_local, uris[:1])) else pool.map
            geotags: list[dict[str, Any] | None] = []
            for geotag in map_function(_read_photo_geotag, uris, offsets, lengths):
                geotags.append(geotag)
                if not (done_count := done_count + 1) % _ROWS_PER_PROGRESS_REPORT:
                    progress("Reading EXIF", done_count, total_count)
            values = pa.Table.from_pylist(
                [{} if geotag is None else geotag | {"_given": _EXIF_READ_BIT} for geotag in geotags],
                pa.schema([*GEOTAG_SCHEMA, UTC_OFFSET_FIELD, PHOTOS_SCHEMA.field("_given")]),
            )
            save_exif_values(table, get_row_ids(batch), batch["_revision"], values)
            progress("Reading EXIF", done_count, total_count)


def _clear_outdated_geotags(table: Table, row_ids: RowIds, sidecar_filter: SidecarFilter) -> None:
    """Clears the geotags that a new or corrected sidecar contradicts, so that they are read again."""
    rows = read_live_rows(table, row_ids, ["uri", "_offset", "_given", *GEOTAG_COLUMNS])
    flags = pc.fill_null(rows["_given"], 0).to_numpy()
    has_value = np.logical_or.reduce([to_mask(rows[name].is_valid()) for name in GEOTAG_COLUMNS])
    was_read = (has_value | (flags & _EXIF_READ_BIT > 0)) & (flags & ALL_GEOTAG_BITS < ALL_GEOTAG_BITS)
    rows = rows.filter(was_read & to_mask(rows["_offset"].is_null()) & to_mask(rows["uri"].is_valid()))
    paths = (to_local_path(uri) if is_local(uri) else None for uri in rows["uri"].to_pylist())
    has_sidecar = [
        bool(path and sidecar_filter.may_have_sidecars(path) and read_sidecars(path)) for path in paths
    ]
    outdated_row_ids = [
        row[ROW_ID] for row in rows.filter(pa.array(has_sidecar, pa.bool_())).to_pylist() if _is_outdated(row)
    ]
    if not outdated_row_ids:
        return
    offset_columns = [UTC_OFFSET_COLUMN] if UTC_OFFSET_FIELD in list(table.schema) else []

    def clear_values(stored: pa.Table) -> pa.Table:
        stored = stored.filter(stored[ROW_ID].is_valid())
        return merge_geotags(stored.select([ROW_ID]), stored, is_edited=np.ones(len(stored), bool))

    update_columns(
        table,
        np.array(outdated_row_ids, np.int64),
        ["_given", *GEOTAG_COLUMNS, *offset_columns],
        clear_values,
    )


def _is_outdated(row: dict[str, Any]) -> bool:
    """Returns whether the photo's files now give another value for a geotag that no manifest provided."""
    geotag = _read_photo_geotag(row["uri"], None, None)
    return geotag is not None and any(
        geotag.get(name) != row[name]
        for bit, name in enumerate(GEOTAG_COLUMNS)
        if not (row["_given"] or 0) >> bit & 1
    )


def _find_unread_photos(table: Table, row_ids: RowIds) -> RowIds:
    """Returns the rows whose EXIF may add a geotag, except web photos and missing local files."""
    rows = read_live_rows(table, row_ids, ["_given"])
    row_ids = get_row_ids(rows)[pc.fill_null(rows["_given"], 0).to_numpy() < ALL_GEOTAG_BITS]
    rows = read_live_rows(table, row_ids, ["uri", "_stamp"])
    is_file = to_mask(rows["_stamp"].is_valid()) & ~has_prefix(rows["uri"], WEB_SCHEMES)
    return get_row_ids(rows)[is_file | has_prefix(rows["uri"], BUCKET_SCHEMES)]


def _read_photo_geotag(uri: str, offset: int | None, length: int | None) -> dict[str, Any] | None:
    """Returns the result of `read_geotag`, or None if the file is currently unreadable."""
    with suppress(UnreadablePhotoError):
        if offset is not None:
            return read_geotag(io.BytesIO(read_photo(uri, offset, length)))
        with open_file(uri, request_bytes=1 << 17) as stream:
            return read_geotag(stream)
    return None
