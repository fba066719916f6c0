"""Reads instaloader's output directories: each post's photos, and its JSON or text sidecar files."""

import lzma
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import AliasChoices, AliasPath, BaseModel, ConfigDict, Field

from placelens.formats.fetch import read_photo
from placelens.formats.instagram import Coordinates, UtcDatetime
from placelens.utils.errors import PlacelensError

SIDECAR_PATTERN = r"(?:\.json\.xz|_UTC\.json|_UTC\.txt|_UTC_location\.txt)$"
DATED_NAME_PATTERN = r"\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d_UTC"  # instaloader's default file name
_SIDECAR_SUFFIXES = (".json.xz", ".json", ".txt", "_location.txt")
_MAX_JSON_BYTES = 64 << 20


def _build_alias(*paths: str) -> AliasChoices:
    """Returns a validation alias that tries each dotted path in order. Numbers are list indices."""
    key_paths = ([int(key) if key.isdigit() else key for key in path.split(".")] for path in paths)
    return AliasChoices(*(AliasPath(str(first), *rest) for first, *rest in key_paths))


class _Slide(BaseModel):
    is_video: bool = Field(default=False, validation_alias=_build_alias("node.is_video"))


class _Node(Coordinates):
    """A post's metadata. The field paths vary with instaloader's version and with how the post was found."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    id: str | None = None
    shortcode: str | None = Field(default=None, validation_alias=_build_alias("shortcode", "code"))
    time: UtcDatetime | None = Field(
        default=None, validation_alias=_build_alias("date", "taken_at_timestamp")
    )
    caption: str | None = Field(
        default=None, validation_alias=_build_alias("edge_media_to_caption.edges.0.node.text", "caption")
    )
    author: str | None = Field(
        default=None, validation_alias=_build_alias("owner.username", "iphone_struct.user.username")
    )
    place: str | None = Field(
        default=None, validation_alias=_build_alias("location.name", "iphone_struct.location.name")
    )
    latitude: float | None = Field(
        default=None, validation_alias=_build_alias("location.lat", "iphone_struct.location.lat")
    )
    longitude: float | None = Field(
        default=None, validation_alias=_build_alias("location.lng", "iphone_struct.location.lng")
    )
    is_video: bool = False
    slides: list[_Slide] = Field(default=[], validation_alias=_build_alias("edge_sidecar_to_children.edges"))


class _MetadataFile(BaseModel):
    node_type: str = Field(validation_alias=_build_alias("instaloader.node_type"))
    node: _Node


def read_post_directories(
    sidecars: pa.ChunkedArray, photos: pa.ChunkedArray, notes: list[str]
) -> Iterator[dict[str, Any]]:
    """Yields a row for each photo that has instaloader's sidecar files or its default file name."""
    sidecars = sidecars.filter(pc.match_substring_regex(sidecars, SIDECAR_PATTERN))
    sidecar_stems = pc.unique(pc.replace_substring_regex(sidecars, SIDECAR_PATTERN, ""))
    stems = pc.replace_substring_regex(photos, r"\.\w+$", "")
    has_own_sidecar = pc.is_in(stems, sidecar_stems)
    post_stems = pc.if_else(has_own_sidecar, stems, pc.replace_substring_regex(stems, r"_\d{1,2}$", ""))
    columns = {"uri": photos, "stem": stems, "post_stem": post_stems}
    for suffix in _SIDECAR_SUFFIXES:
        columns[suffix] = pc.is_in(
            pc.binary_join_element_wise(post_stems, suffix, ""), sidecars.combine_chunks()
        )
    has_dated_name = pc.match_substring_regex(post_stems, rf"{DATED_NAME_PATTERN}(_profile_pic)?$")
    files = pa.table(columns).filter(pc.or_(pc.is_in(post_stems, sidecar_stems), has_dated_name))
    unreadable_uris: list[str] = []

    @lru_cache(1)  # a carousel's photos are listed consecutively
    def read_cached_post(stem: str, suffixes: tuple[str, ...]) -> tuple[dict[str, Any], _Node]:
        return _read_post(stem, suffixes, unreadable_uris)

    for file in (file for batch in files.to_batches(4096) for file in batch.to_pylist()):
        suffixes = tuple(suffix for suffix in _SIDECAR_SUFFIXES if file[suffix])
        row, node = read_cached_post(file["post_stem"], suffixes)
        slide_number = int(file["stem"][len(file["post_stem"]) + 1 :] or 1)
        if node.is_video or any(slide.is_video for slide in node.slides[slide_number - 1 : slide_number]):
            row = {"_skip_reason": "thumbnails of videos"}
        yield row | {"uri": file["uri"], "slide": slide_number}
    if unreadable_uris:
        notes.append(
            f"{len(unreadable_uris):,} of instaloader's files cannot be read, such as {unreadable_uris[0]}."
        )


def _read_post(
    stem: str, suffixes: tuple[str, ...], unreadable_uris: list[str]
) -> tuple[dict[str, Any], _Node]:
    """Returns a post's column values and metadata, from the sidecar `stem + suffix` for each of `suffixes`.

    Sidecars that cannot be parsed are appended to `unreadable_uris`.
    """
    node = _Node()
    node_type = "Profile" if stem.endswith("_profile_pic") else "Post"
    caption = None
    location_lines = [""]  # the place name, and then a map link
    for suffix in suffixes:
        uri = stem + suffix
        try:
            if suffix == "_location.txt":
                location_lines = read_photo(uri).decode("utf-8-sig").splitlines() or location_lines
            elif suffix != ".txt":
                data = read_photo(uri)
                if suffix == ".json.xz":
                    data = lzma.LZMADecompressor().decompress(data, _MAX_JSON_BYTES)
                metadata = _MetadataFile.model_validate_json(data)
                node = metadata.node
                node_type = metadata.node_type
            elif not node.id:  # with JSON, the text is redundant or is the output of --post-metadata-txt
                caption = read_photo(uri).decode("utf-8-sig").strip()
        except (PlacelensError, ValueError, lzma.LZMAError):
            unreadable_uris.append(uri)
    if node_type != "Post":
        return {"_skip_reason": "pictures of profiles and stories"}, node
    name = stem.rpartition("/")[2]
    row = (node.to_columns() or _parse_map_link(location_lines[-1])) | {
        "post_id": node.id or name,
        "taken_at": node.time or _parse_dated_name(name),
        "caption": node.caption or caption or None,
        "place": node.place or location_lines[0] or None,
        "author": node.author,
        "page": node.shortcode and f"https://www.instagram.com/p/{node.shortcode}/",
    }
    return row, node


def _parse_dated_name(name: str) -> datetime | None:
    if match := re.search(DATED_NAME_PATTERN, name):
        with suppress(ValueError):
            return datetime.strptime(match[0], "%Y-%m-%d_%H-%M-%S_UTC")
    return None


def _parse_map_link(text: str) -> dict[str, float]:
    """Returns `lat` and `lon` from a Google Maps URL in `text`, or an empty dict."""
    match = re.search(r"\?q=(-?\d+\.?\d*),(-?\d+\.?\d*)&", text)
    return Coordinates(latitude=float(match[1]), longitude=float(match[2])).to_columns() if match else {}
