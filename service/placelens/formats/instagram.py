"""Reads the data export that Instagram provides to an account's owner."""

import codecs
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import product
from pathlib import PurePosixPath
from typing import Annotated, Any

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import AfterValidator, AliasPath, BaseModel, Field, TypeAdapter, ValidationError

from placelens.formats.fetch import read_photo
from placelens.formats.files import is_photo, read_file_signatures
from placelens.utils.errors import PlacelensError
from placelens.utils.uris import canonicalize_location

POST_LIST_PATTERN = r"(?:^|/)(?:posts_\d+\.(?:json|html)|media\.json)$"
_NOT_POSTED_REASON = (
    "pictures of the export that are in no post, such as those of private messages and stories"
)
_POST_LIST_SUFFIX_PATTERN = re.compile(r"(/your_instagram_activity)?(/(content|media)(?=/posts_))?/[^/]+$")
_POST_LIST_PATHS = [
    "".join(parts)
    for parts in product(
        ("", "your_instagram_activity/"), ("", "content/", "media/"), ("posts_1.json", "posts_1.html")
    )
] + ["media.json"]
_MAX_POST_LIST_DEPTH = 3  # directory levels from an export's root to its post list


def _repair_encoding(text: str) -> str:
    """Decodes the export's text, in which each UTF-8 byte is a separate character."""
    with suppress(UnicodeError):
        return text.encode("latin-1").decode()
    return text


def to_naive_utc(time: datetime) -> datetime:
    """Converts a timezone-aware `time` to naive UTC. A naive one is unchanged."""
    return time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time


RepairedText = Annotated[str, AfterValidator(_repair_encoding)]
UtcDatetime = Annotated[datetime, AfterValidator(to_naive_utc)]


class Coordinates(BaseModel):
    latitude: float | None = None
    longitude: float | None = None

    def to_columns(self) -> dict[str, float]:
        """Returns `lat` and `lon`, or an empty dict if they are missing, out of range or both zero."""
        lat = self.latitude
        lon = self.longitude
        if lat is None or lon is None or not (abs(lat) <= 90 and abs(lon) <= 180 and (lat or lon)):
            return {}
        return {"lat": lat, "lon": lon}


class _Media(BaseModel):
    uri: str
    title: RepairedText | None = None
    creation_timestamp: UtcDatetime | None = None
    place: RepairedText | None = None
    exif: list[Coordinates] = Field(
        default=[], validation_alias=AliasPath("media_metadata", "photo_metadata", "exif_data")
    )


class _Post(BaseModel):
    """A carousel's caption and time are on the post. A single photo's are on its `_Media`."""

    media: list[_Media]
    title: RepairedText | None = None
    creation_timestamp: UtcDatetime | None = None


class _LegacyPhoto(BaseModel):
    path: str
    taken_at: UtcDatetime
    caption: RepairedText | None = None
    location: RepairedText | None = None


class _LegacyExport(BaseModel):
    """The format of `media.json`, which exports used before December 2020."""

    photos: list[_LegacyPhoto]


_POST_LIST_ADAPTER = TypeAdapter(list[_Post] | _Post)  # a single post is not wrapped in a list


def read_exports(
    sidecars: pa.ChunkedArray, photos: pa.ChunkedArray, notes: list[str]
) -> Iterator[dict[str, Any]]:
    """Yields a row for each posted photo, and then one with `_skip_reason` for every photo in the export.

    The first row for a URI takes precedence, so only photos that are in no post are skipped.
    """
    roots = set()
    for uri in sidecars.filter(pc.match_substring_regex(sidecars, POST_LIST_PATTERN)).to_pylist():
        if not (posts := _read_post_list(uri)):
            continue
        rows = [row for post in posts for row in _iterate_post_rows(post)]
        root, existing_count = _infer_export_root(uri, [row["uri"] for row in rows])
        if existing_count < len(rows):
            notes.append(
                f"{len(rows) - existing_count:,} photos of {uri} are missing. Unpack all export archives."
            )
        roots.add(root)
        yield from (row | {"uri": f"{root}/{row['uri']}"} for row in rows)
    for root in roots:
        for uri in photos.filter(pc.starts_with(photos, root + "/")).to_pylist():
            yield {"uri": uri, "_skip_reason": _NOT_POSTED_REASON}


def resolve_export_directory(source: str) -> str:
    """Returns the export's root directory if `source` is a post list, and otherwise `source`."""
    if source.lower().endswith(".zip") and zipfile.is_zipfile(source):
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(source) as archive:
            if any("media/posts/" in name or name.endswith("/posts_1.json") for name in archive.namelist()):
                raise PlacelensError(f"{source} is an Instagram export. Unpack it, and add the directory.")
    if not re.search(POST_LIST_PATTERN, source):
        return source
    uri = canonicalize_location(source)
    posts = _read_post_list(uri)
    if not posts:
        return source
    root, existing_count = _infer_export_root(uri, [media.uri for post in posts for media in post.media])
    if not existing_count:
        raise PlacelensError(f"None of the photos of {source} exists. Add the export's root directory.")
    return root


def find_export_root(uri: str) -> str | None:
    """Returns the outermost ancestor of `uri` that has a list of posts where exports keep one."""
    parts = uri.split("/")
    first_depth = 3 if "://" in uri else 1
    for depth in range(first_depth, len(parts)):
        root = "/".join(parts[:depth])
        candidates = [f"{root}/{path}" for path in _POST_LIST_PATHS]
        if any(read_file_signatures(candidates)):
            return root
    return None


def _infer_export_root(post_list_uri: str, media_paths: list[str]) -> tuple[str, int]:
    """Returns the ancestor of `post_list_uri` under which most `media_paths` exist, and their count."""
    ancestors = [post_list_uri.rsplit("/", depth)[0] for depth in range(1, _MAX_POST_LIST_DEPTH + 1)]
    default_root = _POST_LIST_SUFFIX_PATTERN.sub("", post_list_uri)  # first, so that it wins ties
    existing_counts = {
        root: sum(map(bool, read_file_signatures([f"{root}/{path}" for path in media_paths])))
        for root in (default_root, *ancestors)
    }
    return max(existing_counts.items(), key=lambda item: item[1])


def _read_post_list(uri: str) -> list[_Post]:
    """Parses a post list. Returns no posts for a missing file, or another program's file of that name."""
    if not read_file_signatures([uri])[0]:
        return []
    data = read_photo(uri).removeprefix(codecs.BOM_UTF8)
    if uri.endswith(".html"):
        if b"media/posts/" in data:
            raise PlacelensError(f"{uri} is from an HTML export. Request an export in the JSON format.")
        return []
    is_legacy = uri.endswith("media.json")
    try:
        posts = _parse_legacy_posts(data) if is_legacy else _POST_LIST_ADAPTER.validate_json(data)
    except ValidationError as error:
        first_error = error.errors()[0]
        is_damaged = first_error["type"] == "json_invalid" and not is_legacy
        has_export_keys = b'"creation_timestamp"' in data or (b'"taken_at"' in data and b'"photos"' in data)
        if not (is_damaged or has_export_keys):
            return []
        raise PlacelensError(f"Cannot read {uri}: {first_error['msg']}. Unpack the export again.") from error
    return posts if isinstance(posts, list) else [posts]


def _parse_legacy_posts(data: bytes) -> list[_Post]:
    """Groups photos into posts by timestamp, which is all that a legacy carousel's photos share."""
    media_by_time: dict[datetime, list[_Media]] = {}
    for photo in _LegacyExport.model_validate_json(data).photos:
        media = _Media(
            uri=photo.path, title=photo.caption, creation_timestamp=photo.taken_at, place=photo.location
        )
        media_by_time.setdefault(photo.taken_at, []).append(media)
    return [_Post(media=media) for media in media_by_time.values()]


def _iterate_post_rows(post: _Post) -> Iterator[dict[str, Any]]:
    """Yields a row for each photo. Exports have no ids, so `post_id` is the name of the first file."""
    caption = post.title or next((media.title for media in post.media if media.title), None)
    media_coordinates = [
        next(filter(None, (tags.to_columns() for tags in media.exif)), {}) for media in post.media
    ]
    post_coordinates: dict[str, float] = next(filter(None, media_coordinates), {})
    for slide, (media, coordinates) in enumerate(zip(post.media, media_coordinates, strict=True), 1):
        if is_photo(media.uri) and "://" not in media.uri:
            yield (coordinates or post_coordinates) | {
                "uri": media.uri,
                "post_id": PurePosixPath(post.media[0].uri).stem,
                "slide": slide,
                "taken_at": post.creation_timestamp or media.creation_timestamp,
                "caption": caption,
                "place": media.place,
            }
