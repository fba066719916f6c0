"""The parent's side of a loader process. It restarts the process, and isolates a photo that crashes it."""

import math
import mmap
import os
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress

import numpy as np

from placelens.encoders.preprocess import CompressedJpeg, PhotoBatch
from placelens.pipeline.loader_process import (
    BUFFER_BYTES,
    CURRENT_INDEX,
    JPEGS_START,
    PIXELS_START,
    LoadedBatch,
    LoadRequest,
    serve_requests,
)
from placelens.pipeline.processes import ChannelClosedError, ChildProcess
from placelens.utils.errors import PlacelensError

_MAX_CRASHES_PER_PHOTO = 2  # one crash may have another cause, such as a kill
_MAX_UNEXPLAINED_CRASHES = 5
_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


class PhotoLoader:
    """For one thread at a time, except that any thread may call `close`."""

    def __init__(self, *, niceness: int = 0) -> None:
        self._niceness = niceness
        self._resources = ExitStack()
        self._buffer_location = self._create_buffer_file()
        with open(self._buffer_location, "r+b", closefd=isinstance(self._buffer_location, str)) as file:
            file.truncate(BUFFER_BYTES)
            self._buffer = mmap.mmap(file.fileno(), BUFFER_BYTES)
        self._lock = threading.Lock()
        self._is_closed = self._is_mid_request = False
        self._start_process()

    def _create_buffer_file(self) -> int | str:
        """Returns a descriptor or a path. A memfd is not limited by /dev/shm, which Docker keeps to 64 MB."""
        if hasattr(os, "memfd_create"):
            descriptor = os.memfd_create("placelens-pixels")
            self._resources.callback(os.close, descriptor)
            return descriptor
        directory = tempfile.TemporaryDirectory(prefix="placelens-", ignore_cleanup_errors=True)
        path = os.path.join(self._resources.enter_context(directory), "pixels")
        open(path, "wb").close()
        return path

    def _start_process(self) -> None:
        with self._lock:
            if self._is_closed:
                raise ChannelClosedError
            CURRENT_INDEX.pack_into(self._buffer, 0, -1)
            descriptors = [self._buffer_location] if isinstance(self._buffer_location, int) else []
            self._process = ChildProcess(serve_requests, environment=_ENVIRONMENT, inherited_fds=descriptors)
        with suppress(ChannelClosedError):  # the first request reports it
            self._process.send_message((self._buffer_location, self._niceness))

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._process.terminate()
            self._resources.close()

    def load_batches(self, request: LoadRequest) -> Iterator[tuple[LoadedBatch, PhotoBatch]]:
        """Yields every photo of the request once. A PhotoBatch is valid until the next one is requested."""
        if self._is_mid_request:  # the last caller abandoned its iterator
            self._process.terminate()
            self._start_process()
        self._is_mid_request = True
        remaining = request.photos
        crash_counts = Counter[int]()
        while remaining:
            try:
                self._process.send_message(request._replace(photos=remaining))
                while remaining:
                    loaded: LoadedBatch = self._process.receive_message()
                    yield loaded, self._get_buffer_views(loaded)
                    remaining = remaining[loaded.photo_count :]
                    self._process.send_message(None)
            except ChannelClosedError:
                cause = self._process.terminate()
                (row_index,) = CURRENT_INDEX.unpack_from(self._buffer)
                self._start_process()
                crash_counts[row_index] += 1
                if row_index < 0 and crash_counts[row_index] == _MAX_UNEXPLAINED_CRASHES:
                    raise PlacelensError(f"A process that reads photos keeps ending with {cause}.") from None
                if row_index >= 0 and crash_counts[row_index] == _MAX_CRASHES_PER_PHOTO:
                    remaining = [photo for photo in remaining if photo[0] != row_index]
                    yield LoadedBatch(1, {row_index: f"crashes the decoder ({cause})"}), PhotoBatch([])
        self._is_mid_request = False

    def _get_buffer_views(self, loaded: LoadedBatch) -> PhotoBatch:
        buffer = np.frombuffer(self._buffer, np.uint8)
        jpegs, offset = [], JPEGS_START
        for _, byte_count, header in loaded.compressed:
            jpegs.append(CompressedJpeg(buffer[offset : offset + byte_count], header))
            offset += byte_count
        shapes = [shape for _, shape, _ in loaded.decoded]
        sizes = [size for _, _, size in loaded.decoded]
        if len(set(shapes)) == 1:
            stacked = np.ndarray((len(shapes), *shapes[0]), np.uint8, buffer, PIXELS_START)
            return PhotoBatch(stacked, sizes, jpegs)
        pixels, offset = [], PIXELS_START
        for shape in shapes:
            pixels.append(np.ndarray(shape, np.uint8, buffer, offset))
            offset += math.prod(shape)
        return PhotoBatch(pixels, sizes, jpegs)
