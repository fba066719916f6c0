"""Recognises a forgotten photo under another path, from hashes of its name, signature and content."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from placelens.encoders.decode import UnreadablePhotoError
from placelens.formats.fetch import MAX_CONNECTIONS, compute_checksum, read_photo
from placelens.formats.photos import FileLister
from placelens.formats.signatures import has_prefix
from placelens.ingestion.forgotten_values import record_forgotten_values
from placelens.ingestion.matching import build_move_keys
from placelens.ingestion.rows import Mask, is_forgotten
from placelens.ingestion.unicode_paths import iterate_unicode_variants
from placelens.ingestion.value_keys import is_generated_id
from placelens.store import Store
from placelens.store.forgetting import store_hashes
from placelens.store.key_index import KeyLookup
from placelens.store.row_ids import iterate_selected_rows
from placelens.utils.arrays import Column, find_differences, hash_to_ids, to_mask
from placelens.utils.uris import WEB_SCHEMES

_FILE_COLUMNS = ["uri", "_stamp", "_offset", "_length"]
_READ_BATCH_ROWS = 4096


def record_forgotten_files(store: Store, table: str, ids: pa.Array) -> None:
    """Stores hashes by which `add` recognises the rows `ids` or their files. Call it before deleting them."""
    photos = store.table(table)
    if not photos.has_photos:
        record_forgotten_values(store, table, ids.filter(is_generated_id(ids)))
        return
    columns = ["id", *_FILE_COLUMNS, *({"source_id"} & set(photos.schema.names))]
    checksum_tables = [
        KeyLookup(vector_set.rows, "id")
        for vector_set in store.list_vector_sets(table)
        if vector_set.encoder and not vector_set.text_column
    ]
    for rows in iterate_selected_rows(photos, KeyLookup(photos, "id").find_row_ids(ids), columns):
        checksums = [lookup.find_rows(rows["id"], ("checksum",))["checksum"] for lookup in checksum_tables]
        listing = FileLister().list_uris(rows["uri"])
        needs_read = find_differences(listing["_stamp"], rows["_stamp"])
        needs_read |= ~np.logical_or.reduce([needs_read, *(to_mask(part.is_valid()) for part in checksums)])
        keys = _describe_files(rows) + _describe_files(listing)
        keys += [("content", part) for part in [*checksums, _read_checksums(listing, needs_read)]]
        # These mark the id and the URI as those of a photo that the other hashes describe.
        described = rows.filter(rows["_stamp"].is_valid())
        keys += [("described", described["id"]), ("described", described["uri"])]
        if "source_id" in columns:
            keys.append(("source_id", rows["source_id"]))
        _record_keys(store, table, keys)


def _describe_files(files: pa.Table) -> list[tuple[str, Column]]:
    return [("size", _get_sizes(files)), ("name", build_move_keys(files))]


def _record_keys(store: Store, table: str, keys: list[tuple[str, Column]]) -> None:
    """`keys` has pairs of a key type and its values. The type "" is that of ids and URIs."""
    groups = [
        (_get_namespace(table, key_type), values.drop_null().cast(pa.string()).unique())
        for key_type, values in keys
    ]
    store_hashes(store, *groups)


def _get_namespace(table: str, key_type: str) -> str:
    return f"{table}#{key_type}" if key_type else table


def _get_sizes(files: pa.Table) -> Column:
    """Returns each file's size in bytes as text. Null for a missing file and for a web address."""
    signatures = pc.if_else(has_prefix(files["uri"], WEB_SCHEMES), None, files["_stamp"])
    sizes = pc.struct_field(pc.extract_regex(signatures, r"^(?P<size>\d+)-"), "size")
    return pc.coalesce(files["_length"].cast(pa.string()), sizes)


def _read_checksums(files: pa.Table, mask: Mask) -> pa.Array:
    """Returns the checksum of each file in `mask`, and null for the others and for unreadable ones."""
    mask = mask & to_mask(files["_stamp"].is_valid())
    checksums: list[int | None] = []
    with ThreadPoolExecutor(MAX_CONNECTIONS) as pool:
        for batch in files.select(_FILE_COLUMNS).filter(mask).to_batches(_READ_BATCH_ROWS):
            checksums += pool.map(_read_checksum, batch.to_pylist())
    return pc.replace_with_mask(pa.nulls(len(files), pa.int64()), mask, pa.array(checksums, pa.int64()))


def _read_checksum(row: dict[str, Any]) -> int | None:
    try:
        return compute_checksum(read_photo(row["uri"], row["_offset"], row["_length"]))
    except UnreadablePhotoError:
        return None


class ForgottenPhotos:
    """Checks the photos that match no stored row."""

    def __init__(self, store: Store, table: str) -> None:
        self._store = store
        self._table = table
        self._moved_files: list[pa.Table] = []

    def has_records(self) -> bool:
        return bool(self._store.forgotten.count_rows())

    def has_keys(self, key_type: str, values: Column) -> Mask:
        """Whether each value was recorded as a key of `key_type`. The type "" is that of ids and URIs."""
        keys = values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])
        return is_forgotten(self._store, _get_namespace(self._table, key_type), keys.cast(pa.string()))

    def find_files(
        self, listing: pa.Table, *, former_uris: list[Column], possible_former_uris: list[Column]
    ) -> Mask:
        """Returns which photos of `listing` were forgotten under another path.

        `former_uris` has columns of the photos' previous locations. `possible_former_uris` are inferred from
        other photos' moves, and so count only for the records of the first release, which describe no file.
        """
        uris = listing["uri"]
        result = self._has_forgotten_file(listing)
        is_moved = np.zeros(len(listing), bool)
        for variants in iterate_unicode_variants(uris):
            is_moved |= self.has_keys("", variants)
        for candidates in former_uris:
            for variants in (candidates, *iterate_unicode_variants(candidates)):
                is_moved |= self.has_keys("", variants)
        # The photo may have been here when it got its id, and elsewhere when it was forgotten.
        original_ids = hash_to_ids(uri or "" for uri in uris.to_pylist())
        for candidates in (original_ids, *possible_former_uris):
            is_match = self.has_keys("", candidates)
            is_match[is_match] = ~self.has_keys("described", candidates.filter(is_match))
            is_moved |= is_match
        if (is_moved := is_moved & ~result).any():
            self._moved_files.append(listing.select(_FILE_COLUMNS).filter(is_moved))
        return result | is_moved

    def _has_forgotten_file(self, listing: pa.Table) -> Mask:
        """Reads only the files that have the size of a forgotten one, and another name or signature."""
        sizes = _get_sizes(listing)
        distinct_sizes = sizes.unique().drop_null()
        result = to_mask(pc.is_in(sizes, distinct_sizes.filter(self.has_keys("size", distinct_sizes))))
        if result.any():
            files = listing.filter(result)
            is_match = self.has_keys("name", build_move_keys(files))
            result[result] = is_match | self.has_keys("content", _read_checksums(files, ~is_match))
        return result

    def commit_moves(self) -> None:
        """Records the files that only their former paths identified, so that they can move again."""
        for files in self._moved_files:
            checksums = _read_checksums(files, np.ones(len(files), bool))
            keys = [("", files["uri"]), ("content", checksums), *_describe_files(files)]
            _record_keys(self._store, self._table, keys)
