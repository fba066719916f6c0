"""A loader process: reads photos, takes their checksum and EXIF, and decodes them into shared memory.

It does all per-photo Python work, outside the model's interpreter, and imports neither Arrow nor a model.
"""

import mmap
import os
import struct
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from placelens.encoders.decode import UnreadablePhotoError
from placelens.encoders.jpeg import JpegHeader, parse_header
from placelens.encoders.preprocess import Preprocessor, Size
from placelens.formats.exif import EMPTY_GEOTAG, parse_geotag
from placelens.formats.fetch import MAX_CONNECTIONS, compute_checksum, fetch_photo
from placelens.formats.sidecars import SidecarFilter
from placelens.pipeline.processes import Channel
from placelens.utils.iteration import map_in_order
from placelens.utils.uris import is_local, to_local_path

# The shared buffer holds the index of the photo being decoded, then pixels, then compressed JPEGs.
# Only the pages that a batch touches take memory.
CURRENT_INDEX = struct.Struct("q")
PIXELS_START = mmap.PAGESIZE
JPEGS_START = 192 << 20
BUFFER_BYTES = 256 << 20
# What one batch's JPEGs may expand to in the GPU's memory, at three bytes a pixel.
_MAX_GPU_PIXELS_PER_BATCH = 160_000_000
_MAX_GPU_PIXELS_PER_PHOTO = 32_000_000
_READ_AHEAD = 2 * MAX_CONNECTIONS

# Row index, URI, offset and length within a tar shard, and whether to read EXIF. A plain tuple pickles
# several times faster than a named one.
PhotoRequest = tuple[int, str | None, int | None, int | None, bool]


class LoadRequest(NamedTuple):
    photos: list[PhotoRequest]
    preprocessor: Preprocessor
    batch_size: int
    allow_compressed: bool


@dataclass
class LoadedBatch:
    """Describes the shared buffer's content, for the next `photo_count` photos of a request."""

    photo_count: int = 0
    errors: dict[int, str] = field(default_factory=dict)  # by row index
    # (row index, checksum, web signature, lat, lon, heading, taken_at, UTC offset) of each photo read.
    details: list[tuple[Any, ...]] = field(default_factory=list)
    decoded: list[tuple[int, tuple[int, ...], Size]] = field(default_factory=list)  # row index, shape, size
    compressed: list[tuple[int, int, JpegHeader]] = field(default_factory=list)  # row index, byte count
    read_seconds: float = 0
    decode_seconds: float = 0


class _BatchWriter:
    """Fills the shared buffer, and hands it to the parent whenever it is full."""

    def __init__(
        self, channel: Channel, buffer: mmap.mmap, request: LoadRequest, sidecar_filter: SidecarFilter
    ) -> None:
        self._sidecar_filter = sidecar_filter
        self._channel = channel
        self._buffer = buffer
        self._request = request
        self._start_batch()

    def _start_batch(self) -> None:
        self._batch = LoadedBatch()
        self._pixels_end = PIXELS_START
        self._jpegs_end = JPEGS_START
        self._gpu_pixel_count = 0
        self._start_time = time.perf_counter()

    def send_batch(self) -> None:
        """Returns once the parent has finished with the buffer."""
        CURRENT_INDEX.pack_into(self._buffer, 0, -1)
        self._batch.read_seconds = time.perf_counter() - self._start_time - self._batch.decode_seconds
        self._channel.send_message(self._batch)
        self._channel.receive_message()
        self._start_batch()

    def add_photo(self, photo: PhotoRequest, file: tuple[bytes, str | None] | str) -> None:
        """`file` is the photo's bytes and web signature, or why it cannot be read."""
        row_index, _, _, _, needs_exif = photo
        if len(self._batch.decoded) + len(self._batch.compressed) == self._request.batch_size:
            self.send_batch()
        if isinstance(file, str):
            self._batch.errors[row_index] = file
        else:
            data, signature = file
            CURRENT_INDEX.pack_into(self._buffer, 0, row_index)
            header = parse_header(data)
            position = (
                parse_geotag(data, header, self._get_sidecar_base(photo)) if needs_exif else EMPTY_GEOTAG
            )
            try:
                if header and self._request.allow_compressed and _can_decode_on_gpu(data, header):
                    self._add_compressed(row_index, data, header)
                else:
                    self._add_decoded(row_index, data, header)
            except UnreadablePhotoError as error:
                self._batch.errors[row_index] = str(error)
            self._batch.details.append((row_index, compute_checksum(data), signature, *position))
            CURRENT_INDEX.pack_into(self._buffer, 0, -1)
        self._batch.photo_count += 1

    def _get_sidecar_base(self, photo: PhotoRequest) -> str | None:
        """Returns the photo's local path, or None if it cannot have sidecars."""
        _, uri, shard_offset, _, _ = photo
        if not uri or shard_offset is not None or not is_local(uri):
            return None
        path = to_local_path(uri)
        return path if self._sidecar_filter.may_have_sidecars(path) else None

    def _add_compressed(self, row_index: int, data: bytes, header: JpegHeader) -> None:
        pixel_count = header.width * header.height
        if (
            self._jpegs_end + len(data) > BUFFER_BYTES
            or self._gpu_pixel_count + pixel_count > _MAX_GPU_PIXELS_PER_BATCH
        ):
            self.send_batch()
        self._buffer[self._jpegs_end : self._jpegs_end + len(data)] = data
        self._jpegs_end += len(data)
        self._gpu_pixel_count += pixel_count
        self._batch.compressed.append((row_index, len(data), header._replace(exif=b"", xmp=b"")))

    def _add_decoded(self, row_index: int, data: bytes, header: JpegHeader | None) -> None:
        start_time = time.perf_counter()
        pixels, size = self._request.preprocessor(data, header)
        self._batch.decode_seconds += time.perf_counter() - start_time
        if pixels.nbytes > JPEGS_START - PIXELS_START:
            raise UnreadablePhotoError(f"too large: the model's input would be {pixels.nbytes / 1e6:,.0f} MB")
        if self._pixels_end + pixels.nbytes > JPEGS_START:
            self.send_batch()
        self._buffer[self._pixels_end : self._pixels_end + pixels.nbytes] = np.ascontiguousarray(pixels).data
        self._pixels_end += pixels.nbytes
        self._batch.decoded.append((row_index, pixels.shape, size))


def _can_decode_on_gpu(data: bytes, header: JpegHeader) -> bool:
    is_small = header.width * header.height <= _MAX_GPU_PIXELS_PER_PHOTO
    return header.is_gpu_decodable and is_small and len(data) <= BUFFER_BYTES - JPEGS_START


@cache
def _get_download_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MAX_CONNECTIONS)


def _read_file(photo: PhotoRequest) -> tuple[bytes, str | None] | str:
    _, uri, offset, length, _ = photo
    try:
        return fetch_photo(uri, offset, length)
    except UnreadablePhotoError as error:
        return str(error)


def _read_files(photos: list[PhotoRequest]) -> Iterator[tuple[bytes, str | None] | str]:
    """Threads hide a network's latency, also while the parent runs the model. A disk needs none."""
    if all(is_local(uri or "") for _, uri, *_ in photos):
        return map(_read_file, photos)
    return map_in_order(_get_download_pool(), _read_file, photos, _READ_AHEAD)


def serve_requests(channel: Channel) -> None:
    """The child process's entry point."""
    buffer_location, niceness = channel.receive_message()
    if niceness and hasattr(os, "nice"):
        os.nice(niceness)
    with open(buffer_location, "r+b") as file:
        buffer = mmap.mmap(file.fileno(), BUFFER_BYTES)
    sidecar_filter = SidecarFilter()
    while True:
        request: LoadRequest = channel.receive_message()
        writer = _BatchWriter(channel, buffer, request, sidecar_filter)
        for photo, content in zip(request.photos, _read_files(request.photos), strict=True):
            writer.add_photo(photo, content)
        writer.send_batch()
