"""Compares stored photos with their files."""

from collections.abc import Generator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import fs

from placelens.formats.photos import FileLister
from placelens.ingestion.photos import build_photo_rows, read_stored_photos
from placelens.ingestion.rows import filter_rows, put_column
from placelens.ingestion.shards import MEMBER_FLAG, StoredShards
from placelens.ingestion.writer import RowWriter, find_changes
from placelens.store.key_index import KeyLookup
from placelens.store.row_ids import RowIds, get_row_ids, iterate_rows, iterate_selected_rows
from placelens.store.table import ROW_ID
from placelens.utils.arrays import find_differences, to_mask

CHECKED_COLUMNS = ["id", "uri", "_revision", "_stamp", "_offset", "_length"]


def iterate_stored_listings(
    writer: RowWriter, ids: pa.Array | None, damaged_shards: list[str]
) -> Generator[tuple[pa.Table, pa.Table], None, None]:
    """Yields batches of the stored rows with `ids` (None means all), each with its files' current listing.

    The URIs of damaged shards are appended to `damaged_shards` instead.
    """
    unchanged_members = StoredShards(writer.store, writer.table.name).mark_unchanged_members()
    if ids is None:
        batches = iterate_rows(writer.table, CHECKED_COLUMNS)
    else:
        row_ids = KeyLookup(writer.table, "id").find_row_ids(ids.cast(pa.string()))
        batches = iterate_selected_rows(writer.table, row_ids, CHECKED_COLUMNS)
    lister = FileLister()
    for rows in batches:
        is_unchanged = unchanged_members.has_bits(get_row_ids(rows), MEMBER_FLAG)
        if is_unchanged.any():
            members = filter_rows(rows, is_unchanged)
            yield members, members
        is_damaged = to_mask(pc.ends_with(pc.ascii_lower(rows["uri"]), ".tar"))
        damaged_shards += rows["uri"].filter(is_damaged).to_pylist()
        stored = filter_rows(rows, to_mask(rows["uri"].is_valid()) & ~is_unchanged & ~is_damaged)
        if len(stored):
            yield stored, lister.list_uris(stored["uri"])


def commit_file_changes(writer: RowWriter, stored: pa.Table, listing: pa.Table) -> pa.Table:
    """Updates the rows whose file has changed, and returns `stored` with its current revisions.

    `stored` has `_rowid` and `CHECKED_COLUMNS`, and `listing` has the current state of each one's file.
    """
    is_changed = to_mask(listing["_stamp"].is_valid()) & find_differences(listing["_stamp"], stored["_stamp"])
    is_changed |= find_differences(listing["_offset"], stored["_offset"])
    if not is_changed.any():
        return stored
    revisions = _update_photos(writer, get_row_ids(stored)[is_changed], listing.filter(is_changed))
    column = pc.replace_with_mask(stored["_revision"].combine_chunks(), is_changed, revisions)
    return put_column(stored, "_revision", column)


def update_store_file_uris(writer: RowWriter, *, trusts_last_check: bool = False) -> None:
    """Updates the URIs of collected and uploaded photos, which are inside the store, after it has moved.

    With `trusts_last_check`, no URI is read if the store is where the last call found it.
    """
    store = writer.store
    table = writer.table
    for subdirectory in ("collected", "uploads"):
        filesystem, path = store.resolve_path(subdirectory, table.name)
        if filesystem.get_file_info(path).type != fs.FileType.Directory:
            continue
        directory = f"{store.uri}/{subdirectory}/{table.name}"
        location_key = f"locations/{table.name}/{subdirectory}"
        is_same_location = store.catalog.get_entry(location_key) == store.uri
        if is_same_location and trusts_last_check:
            continue
        lister = FileLister()
        for rows in iterate_rows(table, ["uri"]):
            rows = rows.filter(pc.invert(pc.starts_with(rows["uri"], directory + "/")))
            parts = pc.extract_regex(rows["uri"], f"^.*/{subdirectory}/{table.name}(?P<file>/.*)")
            rows = rows.filter(parts.is_valid())
            if not len(rows):
                continue
            (relative_paths,) = parts.drop_null().flatten()
            listing = lister.list_uris(pc.binary_join_element_wise(directory, relative_paths, ""))
            is_relocated = to_mask(listing["_stamp"].is_valid()) & (
                writer.uris.find_row_ids(listing["uri"]) < 0
            )
            if is_relocated.any():
                _update_photos(writer, get_row_ids(rows)[is_relocated], listing.filter(is_relocated))
        if not is_same_location:
            store.catalog.put_entry(location_key, store.uri)


def _update_photos(writer: RowWriter, row_ids: RowIds, listing: pa.Table) -> pa.Array:
    """Stores each row's new listing, and returns its revision. Null for a row that was deleted."""
    stored = read_stored_photos(writer.table, row_ids)
    is_live = to_mask(stored[ROW_ID].is_valid())
    stored = filter_rows(stored, is_live)
    listing = filter_rows(listing, is_live).append_column("id", stored["id"])
    rows, _ = build_photo_rows(writer.store, writer.table.name, listing, stored)
    writer.write_changes(find_changes(writer.table, rows, stored))
    return rows["_revision"].take(pa.array(np.cumsum(is_live) - 1, mask=~is_live)).combine_chunks()
