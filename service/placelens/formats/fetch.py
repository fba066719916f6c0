"""Reads a photo's bytes from a local disk, a bucket, a tar shard or a web server.

Loader processes import this module, so Arrow and aiohttp are imported lazily.
"""

import hashlib
import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from placelens.encoders.decode import UnreadablePhotoError, check_size
from placelens.utils.errors import summarize_error
from placelens.utils.uris import WEB_SCHEMES, is_local, resolve_filesystem, to_local_path

SHARD_SEPARATOR = "::"
MAX_CONNECTIONS = 32


def split_shard_uri(uri: str) -> tuple[str, str | None]:
    """Returns the URI of the containing file, and the member name if that file is a tar shard."""
    suffix_index = uri.lower().find(".tar" + SHARD_SEPARATOR)
    if suffix_index < 0:
        return uri, None
    shard_end = suffix_index + len(".tar")
    return uri[:shard_end], uri[shard_end + len(SHARD_SEPARATOR) :]


def compute_checksum(data: bytes) -> int:
    """Returns the first 8 bytes of the SHA-256 digest of `data` as a signed integer."""
    return int.from_bytes(hashlib.sha256(data).digest()[:8], signed=True)


class _RangeReader(io.RawIOBase):
    """Reads a bucket object with range requests. It tracks the offset, as Arrow's seek may send a request."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self._size = file.size()
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if (byte_count := min(len(buffer), self._size - self._position)) <= 0:
            return 0
        data = self._file.read_at(byte_count, self._position)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


@contextmanager
def open_file(uri: str, request_bytes: int = 1) -> Iterator[IO[bytes]]:
    """Opens a local file or a bucket object as a seekable stream, or raises `UnreadablePhotoError`.

    `request_bytes` is the minimum size of each range request to a bucket.
    """
    try:
        if is_local(uri):
            path = to_local_path(uri)
            _require_regular_file(path)
            with open(path, "rb") as stream:
                yield stream
        else:
            filesystem, path = resolve_filesystem(uri)
            with filesystem.open_input_file(path) as remote_file:
                yield io.BufferedReader(_RangeReader(remote_file), request_bytes)
    except (OSError, ValueError) as error:
        raise _convert_read_error(error) from error


def _require_regular_file(path: str) -> os.stat_result:
    """Returns `os.stat(path)`, or raises if `path` is not a regular file."""
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):  # opening a pipe would block for ever
        raise UnreadablePhotoError("not a file")
    return status


def _convert_read_error(error: Exception) -> UnreadablePhotoError:
    if isinstance(error, FileNotFoundError):
        return UnreadablePhotoError("missing file")
    return UnreadablePhotoError(
        f"cannot be read: {getattr(error, 'strerror', None) or summarize_error(error)}"
    )


def _read_local_file(path: str) -> bytes:
    """Fast path for local files, without the buffering and seeks of `open_file`."""
    try:
        check_size(_require_regular_file(path).st_size)
        with io.FileIO(path) as file:
            return file.readall()
    except (OSError, ValueError) as error:
        raise _convert_read_error(error) from error


def read_photo(uri: str | None, offset: int | None = None, length: int | None = None) -> bytes:
    """Returns a file's bytes, or raises `UnreadablePhotoError` with the reason.

    `offset` and `length` locate a member in its tar shard.
    """
    return fetch_photo(uri, offset, length)[0]


def fetch_photo(uri: str | None, offset: int | None, length: int | None) -> tuple[bytes, str | None]:
    """Like `read_photo`, but also returns the response's signature for a URL, and otherwise None."""
    if uri is None:
        raise UnreadablePhotoError("the row names no photo")
    if uri.startswith(WEB_SCHEMES):
        from placelens.formats import web_photos

        return web_photos.download_photo(uri)
    file_uri, member = split_shard_uri(uri)
    if member and offset is None:
        raise UnreadablePhotoError("missing from its tar shard")
    if not member and uri.lower().endswith(".tar"):  # listed only when it could not be read to its end
        raise UnreadablePhotoError("damaged or truncated tar shard")
    if not member and is_local(uri):
        return _read_local_file(to_local_path(uri)), None
    with open_file(file_uri) as stream:
        size = stream.seek(0, os.SEEK_END) if length is None else length
        check_size(size)
        stream.seek(offset or 0)
        return stream.read(size), None


def fetch_web_signature(url: str) -> str | None:
    """Returns the current ETag or Last-Modified header of `url`, or None if it is unavailable."""
    from placelens.formats import web_photos

    return web_photos.fetch_signature(url)
