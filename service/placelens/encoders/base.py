"""The encoder and back end protocols, and the photo encoder that runs on decoded pixels."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from placelens.encoders.decode import UnreadablePhotoError
from placelens.encoders.model_metadata import Preprocessing
from placelens.encoders.pixel_hash import HASH_BYTES, compute_pixel_hashes
from placelens.encoders.preprocess import PhotoBatch, Preprocessor, create_preprocessor, preprocess_photo

Record = dict[str, Any]  # one photo's values, by name


class Backend(Protocol):
    """A model on its device: arrays with one row for each input, to (rows, dimensions). Thread-safe."""

    @property
    def backend(self) -> str:
        """Such as "openvino bf16". It changes if the back end falls back to a safer precision."""

    def __call__(self, *arrays: NDArray[Any]) -> NDArray[np.float32]: ...


@dataclass(kw_only=True)
class BatchResult:
    """The errors and timings of one call to a model."""

    errors: dict[int, str] = field(default_factory=dict)  # the reason, by index
    stage_seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # by stage

    @contextmanager
    def time_stage(self, stage: str) -> Iterator[None]:
        """Adds the block's duration to `stage_seconds[stage]`."""
        start = time.perf_counter()
        try:
            yield
        finally:
            self.stage_seconds[stage] += time.perf_counter() - start


@dataclass
class EncodingResult(BatchResult):
    """The result of an encoder."""

    vectors: NDArray[np.float32]  # (inputs, dimensions); zeros where an input failed

    def __post_init__(self) -> None:
        self.pixel_hashes = np.zeros((len(self.vectors), HASH_BYTES), np.uint8)  # zeros for texts


@dataclass
class RecordResult(BatchResult):
    """The result of a detector, a segmenter or a user's function."""

    records: list[Record] = field(default_factory=list)  # one for each input; empty where it failed


class Encoder(Protocol):
    """Maps photos' bytes, or texts, to vectors. A failing input does not affect others. Thread-safe."""

    @property
    def backend(self) -> str:
        """Such as "openvino bf16"."""

    @property
    def batch_size(self) -> int:
        """The preferred number of inputs per call."""

    def __call__(self, inputs: Sequence[Any]) -> EncodingResult: ...


class BatchEncoder(Protocol):
    """A model for photos that loader processes have prepared. Safe to call from threads."""

    @property
    def backend(self) -> str:
        """Such as "openvino bf16"."""

    @property
    def batch_size(self) -> int:
        """The preferred number of photos per batch."""

    @property
    def preprocessor(self) -> Preprocessor:
        """The function that loader processes apply to each file."""

    def encode_batch(self, batch: PhotoBatch) -> EncodingResult | RecordResult:
        """Keeps no reference to `batch`, whose memory is reused."""

    def reserve_gpu_decoder(self) -> AbstractContextManager[bool]:
        """Yields True if, within the block, batches may include compressed JPEGs."""
        return nullcontext(False)


@dataclass(frozen=True)
class PhotoEncoder(BatchEncoder):
    """Encodes photos that are decoded and resized on the CPU."""

    run: Backend
    preprocessing: Preprocessing
    dimensions: int
    preferred_batch_size: int

    @property
    def backend(self) -> str:
        return self.run.backend

    @property
    def batch_size(self) -> int:
        return self.preferred_batch_size

    @property
    def preprocessor(self) -> Preprocessor:
        return create_preprocessor(self.preprocessing)

    def encode_batch(self, batch: PhotoBatch) -> EncodingResult:
        pixels = np.asarray(batch.pixels)
        result = EncodingResult(np.zeros((len(pixels), self.dimensions), np.float32))
        with result.time_stage("decode"):
            result.pixel_hashes = compute_pixel_hashes(pixels)
        with result.time_stage("model"):
            result.vectors = self.run(pixels)
        return result

    def __call__(self, inputs: Sequence[bytes]) -> EncodingResult:
        """Decodes on the calling thread, for queries."""
        result = EncodingResult(np.zeros((len(inputs), self.dimensions), np.float32))
        pixels = {}
        for index, data in enumerate(inputs):
            try:
                pixels[index] = preprocess_photo(data, self.preprocessing)
            except UnreadablePhotoError as error:
                result.errors[index] = str(error)
        if pixels:
            result.vectors[list(pixels)] = self.run(np.stack(list(pixels.values())))
        return result
