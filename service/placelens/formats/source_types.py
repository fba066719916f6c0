"""Decides which of the user's sources are tables, and refuses a file of an unknown type."""

import os
from collections.abc import Sequence

from placelens.encoders.decode import UnreadablePhotoError, open_header
from placelens.formats.fetch import open_file
from placelens.formats.files import is_photo
from placelens.formats.posts import is_post_sidecar
from placelens.formats.shards import is_shard
from placelens.formats.table_suffixes import GEODATABASE_SUFFIX, PRIMARY_SUFFIXES, TABLE_SUFFIXES
from placelens.formats.tables import is_table
from placelens.utils.errors import PlacelensError
from placelens.utils.uris import WEB_SCHEMES, canonicalize_location

# Beside photos, as from `photos/*`, these are a README, sidecars, a GPS track and the like.
_INCIDENTAL_SUFFIXES = (
    *(".txt", ".json", ".zip"),
    *(suffix for suffix in TABLE_SUFFIXES if suffix not in PRIMARY_SUFFIXES),
)
_COMPRESSED_SHARD_SUFFIXES = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")


def partition_sources(names: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns the sources that are tables, and the others: photos, shards, directories and patterns."""
    table_names = [name for name in names if _is_table_source(name)]
    if len(table_names) < len(names):
        # img2dataset writes 00000.parquet, which repeats the samples of 00000.tar or of 00000/.
        shard_stems = {name.rstrip("/").removesuffix(".tar") for name in names} - set(table_names)
        table_names = [
            name
            for name in table_names
            if not name.lower().endswith(_INCIDENTAL_SUFFIXES)
            and not (name.removesuffix(".parquet") in shard_stems and name[-9:-8].isdigit())
        ]
    table_name_set = set(table_names)
    other_names = [name for name in names if name not in table_name_set]
    if len(other_names) == 1:  # among several, files that are not named as photos are left out with a note
        _check_photo_source(other_names[0])
    return table_names, other_names


def _is_table_source(name: str) -> bool:
    return is_table(name) and (
        not os.path.isdir(name) or name.lower().rstrip("/").endswith(GEODATABASE_SUFFIX)
    )


def _check_photo_source(name: str) -> None:
    """Raises if `name` is an existing file that is not a photo by its name or by its content."""
    is_known = is_photo(name) or is_shard(name) or is_post_sidecar(name)
    if is_known or name.startswith(WEB_SCHEMES) or name.lower().endswith(_COMPRESSED_SHARD_SUFFIXES):
        return
    try:
        with open_file(canonicalize_location(name), request_bytes=1 << 16) as stream:
            try:
                open_header(stream)
                return
            except Exception:  # each format's parser has its own errors
                pass
    except UnreadablePhotoError:
        return  # a directory, a pattern or a missing file, which the listing handles
    raise PlacelensError(
        f"{name} is neither a photo nor a table in a known format. "
        f"Convert a table or a map to one of: {' '.join(TABLE_SUFFIXES)}."
    )
