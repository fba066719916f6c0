"""Attaches post metadata to listed photos, from Instagram exports, instaloader and img2dataset."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from placelens.formats import img2dataset, instagram, instaloader
from placelens.formats.photos import attach_sample_fields
from placelens.formats.text_columns import match_pattern
from placelens.store.database import align_rows
from placelens.utils.arrays import to_mask

_SIDECAR_PATTERN = re.compile(
    f"{instagram.POST_LIST_PATTERN}|{instaloader.SIDECAR_PATTERN}|{img2dataset.SIDECAR_PATTERN}"
)
# What follows a post's name in the names of instaloader's files.
_POST_FILE_SUFFIX = r"(?:_location|_[0-9]{1,2})?(?:\.json\.xz|\.[0-9A-Za-z]+)?"
_POST_SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in ("uri", "post_id")),
        ("slide", pa.int64()),
        ("taken_at", pa.timestamp("us")),
        *((name, pa.float64()) for name in ("lat", "lon")),
        *((name, pa.string()) for name in ("caption", "place", "author", "page", "_skip_reason")),
    ]
)


def is_post_sidecar(name: str) -> bool:
    """Whether `name` is that of a file with posts' metadata."""
    return bool(_SIDECAR_PATTERN.search(name))


def find_batch_end(uris: pa.Array) -> int:
    """Returns how many of `uris` `attach_post_metadata` can process without the files that follow them."""
    last_uri = uris[-1].as_py()
    root = instagram.find_export_root(last_uri)
    group_prefix = f"{root}/" if root else re.sub(f"{_POST_FILE_SUFFIX}$", "", last_uri, count=1)
    candidates = np.flatnonzero(to_mask(pc.starts_with(uris, group_prefix)))
    if root:
        return int(candidates[0])
    suffixes = pc.utf8_slice_codeunits(uris.take(candidates), len(group_prefix))
    return int(candidates[to_mask(match_pattern(suffixes, _POST_FILE_SUFFIX))][0])


def attach_post_metadata(listing: pa.Table, notes: list[str]) -> list[pa.Table]:
    """Splits a listing of photos and sidecars into posts' photos, with their metadata, and other photos.

    Returns a single table if there are no posts.
    """
    is_sidecar = pc.match_substring_regex(listing["uri"], _SIDECAR_PATTERN.pattern)
    has_dated_name = pc.match_substring_regex(listing["uri"], instaloader.DATED_NAME_PATTERN)
    if not pc.any(pc.or_(is_sidecar, has_dated_name)).as_py():
        return [listing]
    samples, other_files = attach_sample_fields(listing, notes)
    if len(other_files) < len(listing):
        return [samples, *attach_post_metadata(other_files, notes)]
    photos = listing.filter(pc.invert(is_sidecar))
    sidecars = listing["uri"].filter(is_sidecar)

    def iterate_post_rows() -> Iterator[dict[str, Any]]:
        yield from instagram.read_exports(sidecars, photos["uri"], notes)
        yield from instaloader.read_post_directories(sidecars, photos["uri"], notes)

    parts = [_POST_SCHEMA.empty_table()]
    rows = iterate_post_rows()
    while chunk := list(islice(rows, 16_384)):
        parts.append(pa.Table.from_pylist(chunk, _POST_SCHEMA))
    if len(parts) == 1:
        return [photos]
    posts = align_rows(pa.concat_tables(parts), photos["uri"], on="uri")
    other_photos = photos.filter(posts["uri"].is_null())
    for reason, count in Counter(posts["_skip_reason"].drop_null().to_pylist()).items():
        notes.append(f"Left out {count:,} {reason}.")
    is_post_photo = pc.and_(posts["uri"].is_valid(), posts["_skip_reason"].is_null())
    photos = photos.filter(is_post_photo)
    posts = posts.filter(is_post_photo).drop_columns(["uri", "_skip_reason"])
    for name in posts.column_names:
        if posts[name].null_count < len(posts):
            photos = photos.append_column(name, posts[name])
    return [photos, other_photos]
