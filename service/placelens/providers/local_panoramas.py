"""Writes perspective views of a user's equirectangular panoramas to a directory."""

import io
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from placelens.encoders.decode import UnreadablePhotoError, open_header
from placelens.formats.fetch import read_photo, split_shard_uri
from placelens.providers.panorama import render_perspective_views
from placelens.store.names import to_slug
from placelens.utils.atomic_files import replace_atomically
from placelens.utils.uris import is_local, to_local_path

_MAX_ASPECT_RATIO_ERROR = 0.02


@dataclass(frozen=True)
class ViewWriter:
    """A view's file gets its panorama's modification time, by which a later call knows that it is current."""

    output_directory: Path
    fov: float

    def get_view_path(self, panorama_id: str, offset: float) -> Path:
        return self.output_directory / f"{to_slug(panorama_id)}_{offset:g}_{self.fov:g}.jpg"

    def write_views(self, panorama: dict[str, Any], offsets: Sequence[float]) -> str | None:
        """Writes the missing views of a row with `id`, `uri`, `_offset` and `_length`.

        `offsets` are degrees clockwise from the panorama's middle column. Returns the reason for a failure.
        """
        modified_time = _get_modified_time(panorama["uri"])
        paths = {offset: self.get_view_path(panorama["id"], offset) for offset in offsets}
        pending = {offset: path for offset, path in paths.items() if not _is_current(path, modified_time)}
        if not pending:
            return None
        try:
            data = read_photo(panorama["uri"], panorama["_offset"], panorama["_length"])
            _check_proportions(data)
            views = render_perspective_views(data, 0, list(pending), self.fov)
        except UnreadablePhotoError as error:
            return str(error)
        for path, view in zip(pending.values(), views, strict=True):
            with replace_atomically(path) as temporary_path:
                temporary_path.write_bytes(view)
                if modified_time is not None:
                    os.utime(temporary_path, ns=(modified_time, modified_time))
        return None


def _get_modified_time(uri: str | None) -> int | None:
    """Returns nanoseconds, or None unless `uri` is in an existing local file."""
    if not uri or not is_local(uri):
        return None
    path = Path(to_local_path(split_shard_uri(uri)[0]))
    return path.stat().st_mtime_ns if path.is_file() else None


def _is_current(view_path: Path, modified_time: int | None) -> bool:
    return view_path.exists() and view_path.stat().st_mtime_ns == modified_time


def _check_proportions(data: bytes) -> None:
    try:
        width, height = open_header(io.BytesIO(data)).size
    except Exception as error:  # each codec raises its own exception types
        raise UnreadablePhotoError("not an image, or one with a damaged header") from error
    if abs(width / (2 * height) - 1) > _MAX_ASPECT_RATIO_ERROR:
        raise UnreadablePhotoError(f"{width} x {height} pixels, but a full panorama is twice as wide as high")
