"""Builds the rows to store from a listing and the stored rows that it matches."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from placelens.encoders.decode import UnreadablePhotoError
from placelens.formats.fetch import MAX_CONNECTIONS, compute_checksum, fetch_web_signature, read_photo
from placelens.formats.signatures import has_prefix
from placelens.ingestion.geotags import UTC_OFFSET_FIELD, merge_geotags
from placelens.ingestion.rows import Mask, put_column
from placelens.ingestion.staged_table import StagedTable
from placelens.store import Store, Table
from placelens.store.database import align_rows
from placelens.store.row_ids import RowIds, read_optional_rows
from placelens.store.schemas import PHOTOS_SCHEMA
from placelens.utils.arrays import Column, find_differences, to_mask
from placelens.utils.uris import WEB_SCHEMES

_REQUEST_BATCH_ROWS = 4096


def read_stored_photos(table: Table | StagedTable, row_ids: RowIds) -> pa.Table:
    """Returns `_rowid` and the columns of `PHOTOS_SCHEMA`, null for row id -1 and for absent columns.

    The UTC offset is included if the table has it.
    """
    schema = table.schema if isinstance(table, Table) else pa.schema(table.schema.types.items())
    names = [name for name in PHOTOS_SCHEMA.names if name in schema.names]
    if UTC_OFFSET_FIELD in list(schema):
        names.append(UTC_OFFSET_FIELD.name)
    rows = read_optional_rows(table, row_ids, names)
    for field in PHOTOS_SCHEMA:
        if field.name not in rows.column_names:
            rows = rows.append_column(field.name, pa.nulls(len(rows), field.type))
    return rows


def build_photo_rows(store: Store, table: str, listing: pa.Table, stored: pa.Table) -> tuple[pa.Table, Mask]:
    """Returns `listing` with revisions and geotags, and whether each photo is new or edited.

    `listing` has its final ids, and `stored` has the matching row of `read_stored_photos` for each photo.
    """
    signatures = listing["_stamp"]
    is_edited = to_mask(signatures.is_valid()) & find_differences(signatures, stored["_stamp"])
    # Compare content: a signature also changes on copying, restoring, or editing another photo in the shard.
    needs_comparison = is_edited & to_mask(stored["id"].is_valid())
    if needs_comparison.any():
        is_edited[needs_comparison] = ~_has_embedded_content(store, table, listing.filter(needs_comparison))

    rows = put_column(listing, "uri", fill_nulls(listing["uri"], stored["uri"]))
    rows = put_column(rows, "_stamp", fill_nulls(signatures, stored["_stamp"]))
    rows = merge_geotags(rows, stored, is_edited)
    if listing["uri"].null_count:  # a row of labels does not change its photo's location
        for name in ("_offset", "_length"):
            rows = put_column(rows, name, pc.if_else(listing["uri"].is_null(), stored[name], listing[name]))
    revisions = (
        pc.if_else(is_edited, signatures, stored["_revision"]) if is_edited.any() else stored["_revision"]
    )
    return rows.append_column("_revision", revisions), is_edited


def fill_nulls(values: Column, defaults: Column) -> Column:
    return pc.coalesce(values, defaults) if values.null_count else values  # Arrow would copy


def _has_embedded_content(store: Store, table: str, listing: pa.Table) -> Mask:
    """Whether each file has vectors, and all of them were computed from its current content.

    Vector sets can disagree: a row that is pending in one set is embedded without a check of its signature.
    """
    ids = listing["id"].combine_chunks()
    expected = pa.chunked_array([pa.nulls(len(ids), pa.int64())])
    is_consistent = np.ones(len(ids), bool)
    for vector_set in store.list_vector_sets(table):
        if vector_set.encoder and not vector_set.text_column:
            checksums = align_rows(vector_set.rows.read(["id", "checksum"], keys=ids), ids)["checksum"]
            is_consistent &= ~to_mask(pc.not_equal(expected, checksums))
            expected = pc.coalesce(expected, checksums)
    is_match = is_consistent & to_mask(expected.is_valid())
    rows = listing.select(["uri", "_offset", "_length"]).append_column("checksum", expected).filter(is_match)
    results: list[bool] = []
    with ThreadPoolExecutor(MAX_CONNECTIONS) as pool:
        for batch in rows.to_batches(_REQUEST_BATCH_ROWS):
            results += pool.map(_has_expected_checksum, batch.to_pylist())
    is_match[is_match] = results
    return is_match


def _has_expected_checksum(row: dict[str, Any]) -> bool:
    try:
        return compute_checksum(read_photo(row["uri"], row["_offset"], row["_length"])) == row["checksum"]
    except UnreadablePhotoError:
        return False


def has_unfetched_web_photos(store: Store, stored_batches: Iterable[pa.Table]) -> bool:
    """Whether any of these stored rows is a web photo that was neither fetched nor recorded as a failure."""
    failed_ids = store.failures.read(["id"])["id"].combine_chunks()
    for rows in stored_batches:
        is_unfetched = has_prefix(rows["uri"], WEB_SCHEMES) & to_mask(rows["_stamp"].is_null())
        if not to_mask(pc.is_in(rows["id"].filter(is_unfetched), failed_ids)).all():
            return True
    return False


def add_web_signatures(listing: pa.Table, mask: Mask) -> pa.Table:
    """Requests the current signature of each web photo in `mask` from its server."""
    signatures: list[str | None] = []
    with ThreadPoolExecutor(MAX_CONNECTIONS) as pool:
        for batch in listing.select(["uri"]).filter(mask).to_batches(_REQUEST_BATCH_ROWS):
            signatures += pool.map(fetch_web_signature, batch["uri"].to_pylist())
    column = pc.replace_with_mask(listing["_stamp"].combine_chunks(), mask, pa.array(signatures, pa.string()))
    return put_column(listing, "_stamp", column)
