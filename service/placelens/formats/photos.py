"""Builds listings: each photo's `uri`, file signature and location in a shard, then the user's columns."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from placelens.encoders.decode import UnreadablePhotoError
from placelens.formats import column_types, img2dataset
from placelens.formats.batches import NotStreamableError, SourceBatch, rebatch_chunks
from placelens.formats.column_types import clean_table, has_unnormalized_labels, infer_column_types
from placelens.formats.coordinates import add_geotag_columns
from placelens.formats.fetch import MAX_CONNECTIONS, SHARD_SEPARATOR, read_photo, split_shard_uri
from placelens.formats.files import PathResolver, UriWithSignature, is_photo, read_file_signatures
from placelens.formats.options import ReadOptions
from placelens.formats.shards import LISTING_SCHEMA, SampleFields, parse_sidecar, read_shard
from placelens.formats.signatures import SignatureReader, read_local_signatures
from placelens.formats.typed_batches import TypedBatchReader
from placelens.store.database import align_rows
from placelens.utils.arrays import Column, to_mask
from placelens.utils.errors import PlacelensError, format_list
from placelens.utils.iteration import map_in_order
from placelens.utils.uris import is_local

# In order of preference, without case, spaces or underscores.
_PHOTO_COLUMNS = (
    *("uri", "path", "filepath", "imagepath", "photopath", "imgpath", "sourcefile", "file", "filename"),
    *("imagefile", "image", "photo", "img", "imageurl", "photourl", "imgurl", "url", "fileurlproc"),
)
_LOCATION_COLUMNS = ["_stamp", "_offset", "_length"]


def build_listing(uris: Column, signatures: Column) -> pa.Table:
    """Returns the listing of files that are not in shards."""
    nulls = pa.nulls(len(uris), pa.int64())
    return pa.table([uris, signatures, nulls, nulls], schema=LISTING_SCHEMA)


class ShardReader(TypedBatchReader):
    """A `BatchReader` of the photos in tar shards, with their samples' fields as columns."""

    def __init__(self, shards: Sequence[UriWithSignature], options: ReadOptions) -> None:
        super().__init__()
        self._shards = shards
        self._options = options

    def iterate_blocks(self, notes: list[str]) -> Iterator[SourceBatch]:
        for block in rebatch_chunks(
            self._iterate_shards(notes), min_rows=column_types.HEAD_ROWS, min_last_rows=1
        ):
            rows = self._clean_fields(block.rows, notes)
            field_names = set(rows.column_names) - {"uri", "key", *_LOCATION_COLUMNS}
            if any(has_unnormalized_labels(name, rows[name]) for name in field_names):
                raise NotStreamableError
            yield SourceBatch(rows, block.is_last)

    def convert_rows(self, rows: pa.Table, row_indices: NDArray[np.int64], notes: list[str]) -> pa.Table:
        fields = rows.drop_columns(_LOCATION_COLUMNS)
        fields = infer_column_types(fields, self._options, ["key", "caption", "uri"], notes, infer="all")
        fields = add_geotag_columns(fields, self._options, row_indices=row_indices)
        return _append_user_columns(rows.select(LISTING_SCHEMA.names), fields)

    def read_all_rows(self, notes: list[str]) -> pa.Table:
        rows = pa.concat_tables(self._iterate_shards(notes), promote_options="default")
        return self.convert_rows(self._clean_fields(rows, notes), np.arange(len(rows)), notes)

    def _iterate_shards(self, notes: list[str]) -> Iterator[pa.Table]:
        """Yields each shard's listing, followed by its fields with a dot before each name."""

        def read_rows(shard: UriWithSignature) -> pa.Table:
            listing, samples = read_shard(*shard, notes)
            for name in dict.fromkeys(["key", *(name for sample in samples for name in sample)]):
                values = pa.array([sample.get(name) for sample in samples], pa.string())
                listing = listing.append_column(f".{name}", values)
            return listing

        with ThreadPoolExecutor(MAX_CONNECTIONS) as pool:
            yield from map_in_order(pool, read_rows, self._shards, MAX_CONNECTIONS)

    @staticmethod
    def _clean_fields(rows: pa.Table, notes: list[str]) -> pa.Table:
        """Applies `clean_table` to the samples' fields, and appends `uri` and the location columns."""
        fields = rows.drop_columns(LISTING_SCHEMA.names)
        fields = fields.rename_columns([name.removeprefix(".") for name in fields.column_names])
        block_notes: list[str] = []
        # The URI keeps `clean_table` from dropping a row as empty.
        fields = clean_table(fields.append_column("uri", rows["uri"]), block_notes)
        notes += [note for note in block_notes if note not in notes]
        for name in _LOCATION_COLUMNS:
            fields = fields.append_column(name, rows[name])
        return fields


def attach_sample_fields(listing: pa.Table, notes: list[str]) -> tuple[pa.Table, pa.Table]:
    """Returns the photos of img2dataset's `files` format with their JSON fields, and the other files."""
    is_sidecar = pc.match_substring_regex(listing["uri"], img2dataset.SIDECAR_PATTERN)
    if not pc.any(is_sidecar).as_py():
        return listing[:0], listing
    files = listing.filter(pc.invert(is_sidecar))
    sidecar_uris = pc.replace_substring_regex(files["uri"], r"\.\w+$", ".json")
    has_sidecar = to_mask(pc.is_in(sidecar_uris, listing["uri"].filter(is_sidecar).combine_chunks()))
    with ThreadPoolExecutor(MAX_CONNECTIONS) as pool:
        uris = sidecar_uris.filter(has_sidecar).to_pylist()
        samples = list(map_in_order(pool, _read_sample, uris, 2 * MAX_CONNECTIONS))
    is_sample = has_sidecar.copy()
    is_sample[has_sidecar] = [bool(sample) for sample in samples]
    if not is_sample.any():
        return listing[:0], files
    samples = list(filter(None, samples))
    names = dict.fromkeys(name for sample in samples for name in sample)
    fields = pa.table(
        {name: pa.array([sample.get(name) for sample in samples], pa.string()) for name in names}
    )
    fields = infer_column_types(
        clean_table(fields, notes), ReadOptions(), ["key", "caption"], notes, infer="all"
    )
    photos = _append_user_columns(files.filter(is_sample), add_geotag_columns(fields, ReadOptions()))
    return photos, files.filter(~is_sample)


def _read_sample(uri: str) -> SampleFields:
    """Returns no fields if the file at `uri` is unreadable, or is not img2dataset's."""
    try:
        fields = parse_sidecar("json", read_photo(uri))
    except (UnreadablePhotoError, ValueError):
        return {}
    return fields if fields.get("key") else {}


def _append_user_columns(listing: pa.Table, rows: pa.Table) -> pa.Table:
    for name in rows.column_names:
        if name.casefold() != "uri":
            listing = listing.append_column(name, rows[name])
    return listing


def detect_photo_column(table: pa.Table, *, expected: bool, source: str | None = None) -> str | None:
    """Returns the name of the manifest's column of paths, or None.

    Unless photos are `expected`, the column needs both a conventional name and values with image extensions.
    Among several such columns, one whose files exist relative to the manifest `source` is preferred.
    """

    def has_photo_names(name: str) -> bool:
        values = pc.drop_null(table[name][:1000]).to_pylist()
        return 2 * sum(is_photo(value.strip().split("?")[0]) for value in values) > len(values)

    text_names = [field.name for field in table.schema if field.type == pa.string()]
    names_by_key = {"".join(filter(str.isalnum, name.casefold())): name for name in text_names}
    conventional_names = [names_by_key[key] for key in _PHOTO_COLUMNS if key in names_by_key]
    if matches := list(filter(has_photo_names, conventional_names)):
        if len(matches) > 1 and source and is_local(source):
            return next((name for name in matches if _may_exist(table[name], source)), matches[0])
        return matches[0]
    if not expected:
        return None
    candidates = list(filter(has_photo_names, text_names))
    if len(candidates) > 1:
        raise PlacelensError(
            f"Columns {format_list(candidates)} all contain photo paths. Choose one with --photo-column."
        )
    return next(iter(candidates + conventional_names), None)


def _may_exist(paths: pa.ChunkedArray, source: str) -> bool:
    """Whether any of the first `paths` is a remote URI or an existing local file."""
    uris, signatures = PathResolver(source).resolve_entries(paths[:100].combine_chunks())
    return signatures.null_count < len(signatures) or not all(map(is_local, uris.drop_null().to_pylist()))


class FileLister:
    """Builds listings from the current state of files, for consecutive batches of one source."""

    def __init__(self) -> None:
        self._signatures = SignatureReader()

    def list_manifest(self, rows: pa.Table, column: str | None, resolver: PathResolver) -> pa.Table:
        """Lists the files that `column` names, with the columns of `rows`. With None, no row has a file."""
        if column is None:
            nulls = pa.nulls(len(rows), pa.string())
            return _append_user_columns(build_listing(nulls, nulls), rows)
        uris, local_signatures = resolver.resolve_entries(rows[column].combine_chunks())
        return _append_user_columns(self._build_complete_listing(uris, local_signatures), rows)

    def list_uris(self, uris: pa.ChunkedArray) -> pa.Table:
        """Lists canonical URIs, in the same order."""
        uri_array = uris.combine_chunks()
        return self._build_complete_listing(uri_array, read_local_signatures(uri_array)[0])

    def _build_complete_listing(self, uris: pa.Array, local_signatures: pa.Array) -> pa.Table:
        """Adds the signatures of objects in buckets, and the locations of shards' members."""
        in_shard = to_mask(pc.match_substring_regex(uris, SHARD_SEPARATOR))
        if in_shard.any():
            in_shard = to_mask(pc.match_substring(uris, ".tar" + SHARD_SEPARATOR, ignore_case=True))
        if not in_shard.any():
            return build_listing(uris, self._signatures.fill_object_signatures(uris, local_signatures))
        signatures = self._signatures.fill_object_signatures(
            pc.if_else(in_shard, None, uris), local_signatures
        )
        listing = build_listing(uris, signatures)
        shards = list({split_shard_uri(uri)[0] for uri in uris.filter(in_shard).to_pylist()})
        with ThreadPoolExecutor(MAX_CONNECTIONS) as pool:
            shard_listings = pool.map(_list_members, shards, read_file_signatures(shards))
            members = align_rows(pa.concat_tables(shard_listings), uris, on="uri")
        return pa.table({name: pc.coalesce(listing[name], members[name]) for name in listing.column_names})


def _list_members(shard_uri: str, signature: str | None) -> pa.Table:
    return read_shard(shard_uri, signature, [], with_fields=False)[0]


def refresh_listing(uris: pa.ChunkedArray) -> pa.Table:
    """Returns the listing of `uris`, in the same order, from the current state of their files."""
    return FileLister().list_uris(uris)
