"""Takes rows of photos or texts through a model on one device, using all the cores that it is given.

Each thread owns a loader process. While the process reads and decodes, its thread sleeps, and then the thread
runs the model on the shared buffer. So one copy of the model serves every core. Nothing here imports Lance.
"""

import math
import queue
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from placelens.encoders.base import EncodingResult, RecordResult
from placelens.encoders.pixel_hash import HASH_BYTES
from placelens.formats.exif import ALL_GEOTAG_BITS, UTC_OFFSET_COLUMN
from placelens.formats.fetch import compute_checksum
from placelens.pipeline.loader import PhotoLoader
from placelens.pipeline.loader_process import LoadRequest, PhotoRequest
from placelens.utils.arrays import take_or_null

DETAILS_SCHEMA = pa.schema(
    {
        "checksum": pa.int64(),
        "_stamp": pa.string(),
        "lat": pa.float64(),
        "lon": pa.float64(),
        "heading": pa.float64(),
        "taken_at": pa.timestamp("us"),
        UTC_OFFSET_COLUMN: pa.int64(),
    }
)
_MAX_CHUNK_ROWS = 256
_GIGAFLOPS_PER_CPU_CHUNK = 250  # about two seconds on one core
# A GPU's threads mostly wait for it, so it needs more threads than cores. Its interpreter limits the number.
_EXTRA_GPU_THREADS = 6
_MAX_GPU_THREADS = 48
_GPU_LOADER_NICENESS = 5  # the threads that feed a GPU get a core as soon as they need one


@dataclass(frozen=True)
class OutputSpec:
    """Describes a model that gives a vector for each row."""

    dimensions: int
    dtype: DTypeLike
    gigaflops: float  # the model's work for one row


@dataclass(frozen=True)
class RecordSpec:
    """Describes a model that gives a record for each row."""

    gigaflops: float = 0
    batch_size: int | None = None  # sizes the units of work if `gigaflops` is unknown


@dataclass(frozen=True)
class InferenceResult:
    """Has a row for each input row."""

    outputs: NDArray[Any]  # (rows, dimensions), or an array of records; undefined where the row has an error
    pixel_hashes: NDArray[np.uint8]
    details: pa.Table  # DETAILS, and `error`
    stage_seconds: dict[str, float]  # by stage, summed over threads


class _Collector:
    """Gathers the results of one call. Threads write to disjoint rows."""

    def __init__(self, row_count: int, spec: OutputSpec | RecordSpec) -> None:
        self.outputs: NDArray[Any]
        if isinstance(spec, RecordSpec):
            self.outputs = np.empty(row_count, object)
        else:
            self.outputs = np.zeros((row_count, spec.dimensions), spec.dtype)
        self.pixel_hashes = np.zeros((row_count, HASH_BYTES), np.uint8)
        self.errors: list[str | None] = [None] * row_count
        self.detail_batches: list[pa.RecordBatch] = []
        self.stage_seconds: list[dict[str, float]] = []

    def add_encoded(self, row_indices: list[int], encoded: EncodingResult | RecordResult) -> None:
        if isinstance(encoded, RecordResult):
            self.outputs[row_indices] = encoded.records
        else:
            self._add_vectors(row_indices, encoded)
        for index, reason in encoded.errors.items():
            self.errors[row_indices[index]] = reason
        self.stage_seconds.append(encoded.stage_seconds)

    def _add_vectors(self, row_indices: list[int], encoded: EncodingResult) -> None:
        with np.errstate(over="ignore"):
            outputs = encoded.vectors.astype(self.outputs.dtype)
        self.outputs[row_indices] = outputs
        self.pixel_hashes[row_indices] = encoded.pixel_hashes
        for index in np.flatnonzero(~np.isfinite(outputs).all(axis=1)).tolist():
            self.errors[row_indices[index]] = "the model gave a vector that is not finite in half precision"

    def add_details(self, details: list[tuple[Any, ...]]) -> None:
        """Each tuple is a row index, then the values of DETAILS."""
        if details:
            self.detail_batches.append(pa.record_batch(list(zip(*details, strict=True)), _INDEXED_DETAILS))

    def build_result(self) -> InferenceResult:
        details = pa.Table.from_batches(self.detail_batches, _INDEXED_DETAILS)
        order = np.full(len(self.errors), -1)
        order[details["row_index"].to_numpy()] = np.arange(len(details))
        details = take_or_null(details.drop_columns("row_index"), order)
        seconds = Counter[str]()
        for stages in self.stage_seconds:
            seconds.update(stages)
        details = details.append_column("error", pa.array(self.errors, pa.string()))
        return InferenceResult(self.outputs, self.pixel_hashes, details, dict(seconds))


_INDEXED_DETAILS = DETAILS_SCHEMA.insert(0, pa.field("row_index", pa.int64()))


def get_chunk_rows(spec: OutputSpec | RecordSpec, device: str) -> int:
    """Returns the most rows that one thread takes at a time: a whole number of the back end's batches."""
    if isinstance(spec, RecordSpec) and spec.batch_size:
        return spec.batch_size
    if device == "cuda":
        return 128 if spec.gigaflops < 100 else 16
    row_count = int(_GIGAFLOPS_PER_CPU_CHUNK / max(spec.gigaflops, 1e-3))
    return 4 if row_count < 3 else min(_MAX_CHUNK_ROWS, 16 * max(1, row_count // 16))


def get_thread_count(device: str, cores: int) -> int:
    if device == "cuda":
        return min(cores + _EXTRA_GPU_THREADS, _MAX_GPU_THREADS)
    # A spare thread fills the gaps in which work passes between a thread and its loader on another core.
    return cores + 1 if cores > 1 else 1


class InferenceEngine:
    """`load_encoder` returns an `Encoder` for texts, or a `BatchEncoder` for photos. Thread-safe."""

    def __init__(
        self,
        load_encoder: Callable[[], Any],
        spec: OutputSpec | RecordSpec,
        *,
        device: str,
        cores: int,
        job_size: int,
        reads_photos: bool = True,
    ) -> None:
        self._spec = spec
        self._chunk_rows = get_chunk_rows(spec, device)
        self._thread_count = min(get_thread_count(device, cores), job_size)
        self._pool = ThreadPoolExecutor(self._thread_count, "placelens-inference")
        self._loaders: list[PhotoLoader] = []
        self._idle_loaders = queue.SimpleQueue[PhotoLoader]()
        try:
            for _ in range(self._thread_count if reads_photos else 0):  # they start while the model loads
                self._loaders.append(PhotoLoader(niceness=_GPU_LOADER_NICENESS if device == "cuda" else 0))
                self._idle_loaders.put(self._loaders[-1])
            self.encoder = load_encoder()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Calls that are still running raise an error."""
        self._pool.shutdown(wait=False, cancel_futures=True)
        for loader in self._loaders:
            loader.close()

    def process_rows(self, rows: pa.Table, *, use_gpu_decoder: bool = True) -> InferenceResult:
        """`rows` has `text`, or else `uri`, `_offset`, `_length` and `_given`."""
        collector = _Collector(len(rows), self._spec)
        if self._loaders:
            process_chunk = partial(self._process_photos, rows, collector, use_gpu_decoder)
        else:
            process_chunk = partial(self._process_texts, rows, collector)
        list(self._pool.map(process_chunk, self._split_rows(len(rows))))
        return collector.build_result()

    def _split_rows(self, row_count: int) -> list[range]:
        """Few rows are spread over all threads, in whole batches."""
        batch_size = self.encoder.batch_size
        batches_per_thread = math.ceil(row_count / self._thread_count / batch_size)
        size = max(batch_size, min(self._chunk_rows, batches_per_thread * batch_size))
        return [range(start, min(start + size, row_count)) for start in range(0, row_count, size)]

    def _process_texts(self, rows: pa.Table, collector: _Collector, chunk: range) -> None:
        texts = rows["text"][chunk.start : chunk.stop].to_pylist()
        collector.add_encoded(list(chunk), self.encoder(texts))
        no_values = (None,) * (len(DETAILS_SCHEMA) - 1)
        checksums = (compute_checksum(text.encode()) for text in texts)
        collector.add_details(
            [(index, value, *no_values) for index, value in zip(chunk, checksums, strict=True)]
        )

    def _process_photos(
        self, rows: pa.Table, collector: _Collector, use_gpu_decoder: bool, chunk: range
    ) -> None:
        photos = build_photo_requests(rows[chunk.start : chunk.stop], chunk)
        loader = self._idle_loaders.get()
        try:
            with self.encoder.reserve_gpu_decoder() if use_gpu_decoder else nullcontext(False) as is_reserved:
                request = LoadRequest(photos, self.encoder.preprocessor, self.encoder.batch_size, is_reserved)
                for loaded, batch in loader.load_batches(request):
                    for row_index, reason in loaded.errors.items():
                        collector.errors[row_index] = reason
                    collector.add_details(loaded.details)
                    collector.stage_seconds.append(
                        {"read": loaded.read_seconds, "decode": loaded.decode_seconds}
                    )
                    if len(batch):
                        row_indices = [entry[0] for entry in (*loaded.decoded, *loaded.compressed)]
                        collector.add_encoded(row_indices, self.encoder.encode_batch(batch))
        finally:
            self._idle_loaders.put(loader)


def build_photo_requests(rows: pa.Table, row_indices: range) -> list[PhotoRequest]:
    uris, offsets, lengths, manifest_bits = (
        rows[name].to_pylist() for name in ("uri", "_offset", "_length", "_given")
    )
    needs_exif = [(bits or 0) & ALL_GEOTAG_BITS != ALL_GEOTAG_BITS for bits in manifest_bits]
    return list(zip(row_indices, uris, offsets, lengths, needs_exif, strict=True))
