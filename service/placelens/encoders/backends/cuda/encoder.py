"""The fast path for photos on a GPU, and the checks that make it safe on any GPU.

Each calling thread takes its batch through on a stream of its own, so copies, decoding and the model overlap.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from placelens.encoders.backends.cuda.transfers import copy_to_device, copy_to_host
from placelens.encoders.backends.torch_runner import TorchRunner
from placelens.encoders.base import BatchEncoder, EncodingResult
from placelens.encoders.decode import UnreadablePhotoError, decode_upright
from placelens.encoders.fidelity import is_within_tolerance
from placelens.encoders.model_metadata import Preprocessing
from placelens.encoders.models import PhotoModel
from placelens.encoders.pixel_hash import compute_low_frequencies, hash_frequencies
from placelens.encoders.preprocess import (
    CompressedJpeg,
    PhotoBatch,
    Preprocessor,
    create_preprocessor,
    preprocess_photo,
    resize_and_crop,
)
from placelens.utils.errors import summarize_error

BATCH_SIZE = 128
# Threads that may pass compressed JPEGs at one time. The others have their loaders decode on the CPU.
GPU_DECODING_THREADS = 6
_VERIFIED_PHOTO_COUNT = 32


class JpegDecoder(Protocol):
    def decode_jpegs(self, jpegs: Sequence[CompressedJpeg], output: Tensor) -> bool:
        """Fills `output` with the resized photos. Returns False if any of them cannot be decoded."""


def load_cuda_encoder(model: PhotoModel, dimensions: int, *, compiled: bool) -> "CudaEncoder":
    """Builds each part of the fast path that this GPU and installation support."""
    from placelens.encoders.backends.cuda.graph import GraphRunner

    def create_decoder() -> JpegDecoder:
        from placelens.encoders.backends.cuda.jpeg_decoder import GpuJpegDecoder

        return GpuJpegDecoder(model.preprocessing)

    def create_graph() -> GraphRunner:
        if compiled:
            with suppress(Exception):  # as on a node without a C compiler
                return GraphRunner(model, BATCH_SIZE, compiled=True)
        return GraphRunner(model, BATCH_SIZE)

    torch.set_num_threads(1)  # the calling threads are the parallelism
    return CudaEncoder(model, dimensions, create_graph=create_graph, create_decoder=create_decoder)


class CudaEncoder(BatchEncoder):
    """Runs a CUDA graph and a GPU JPEG decoder while they agree with plain torch in fp32 and with Pillow.

    Either one is dropped for good if it fails, or disagrees on the first photos, and `notes` says why. Plain
    autocast then replaces the graph, and the loader processes replace the decoder.
    """

    def __init__(
        self,
        model: PhotoModel,
        dimensions: int,
        *,
        create_graph: Callable[[], Callable[[Tensor], Tensor]],
        create_decoder: Callable[[], JpegDecoder],
        device: str = "cuda",
    ) -> None:
        self.notes: list[str] = []
        self._preprocessing = model.preprocessing
        self._dimensions = dimensions
        self._device = torch.device(device)
        self._plain = TorchRunner(model, device, half_precision=True)
        self._graph: Callable[[Tensor], Tensor] | None = None
        self._decoder: JpegDecoder | None = None
        try:
            self._graph = create_graph()
        except Exception as error:  # a model can prevent a capture in many ways
            self._disable_graph(summarize_error(error))
        try:
            self._decoder = create_decoder()
        except Exception as error:
            self._disable_decoder(summarize_error(error))
        self._decoder_slots = threading.Semaphore(GPU_DECODING_THREADS)
        self._verification_lock = threading.Lock()
        self._verified_photo_count = self._verified_jpeg_count = 0
        self._per_thread = threading.local()

    @property
    def backend(self) -> str:
        model = "cuda graph f16" if self._graph else self._plain.backend
        return f"{model} with nvJPEG" if self._decoder else model

    @property
    def batch_size(self) -> int:
        return BATCH_SIZE

    @property
    def preprocessor(self) -> Preprocessor:
        return create_preprocessor(self._preprocessing)

    @contextmanager
    def reserve_gpu_decoder(self) -> Iterator[bool]:
        is_reserved = self._decoder is not None and self._decoder_slots.acquire(blocking=False)
        try:
            yield is_reserved
        finally:
            if is_reserved:
                self._decoder_slots.release()

    def _disable_graph(self, reason: str) -> None:
        self._graph = None
        self.notes.append(f"The model ran on plain torch, which is slower than a CUDA graph: {reason}")

    def _disable_decoder(self, reason: str) -> None:
        self._decoder = None
        self.notes.append(f"JPEGs were decoded on the CPU only, which is slower: {reason}")

    @torch.no_grad()
    def encode_batch(self, batch: PhotoBatch) -> EncodingResult:
        result = EncodingResult(np.zeros((len(batch), self._dimensions), np.float32))
        with self._select_thread_stream():
            self._verify_fast_path(batch)
            with result.time_stage("decode"):
                pixels = self._assemble_pixels(batch, result.errors)
                frequencies = compute_low_frequencies(pixels, self._convert_to_float)
            with result.time_stage("model"):
                result.vectors = self._run_model(pixels)
            result.pixel_hashes = hash_frequencies(copy_to_host(frequencies))
        return result

    def _select_thread_stream(self) -> AbstractContextManager[object]:
        if self._device.type != "cuda":
            return nullcontext()
        if not hasattr(self._per_thread, "stream"):
            self._per_thread.stream = torch.cuda.Stream()
        return torch.cuda.stream(self._per_thread.stream)

    def _convert_to_float(self, values: Tensor | NDArray[Any]) -> Tensor:
        return (values if isinstance(values, Tensor) else copy_to_device(values, self._device)).float()

    def _allocate_pixels(self, photo_count: int) -> Tensor:
        width, height = self._preprocessing.crop
        return torch.empty(photo_count, height, width, 3, dtype=torch.uint8, device=self._device)

    def _assemble_pixels(self, batch: PhotoBatch, errors: dict[int, str]) -> Tensor:
        if not batch.jpegs:
            return copy_to_device(np.asarray(batch.pixels), self._device)
        pixels = self._allocate_pixels(len(batch))
        if decoded_count := len(batch.pixels):
            pixels[:decoded_count] = copy_to_device(np.asarray(batch.pixels), self._device)
        for index in self._decode_on_gpu(batch.jpegs, pixels[decoded_count:]):
            try:
                photo = preprocess_photo(batch.jpegs[index].data.tobytes(), self._preprocessing)
                pixels[decoded_count + index] = torch.tensor(photo)
            except UnreadablePhotoError as error:
                errors[decoded_count + index] = str(error)
        return pixels

    def _decode_on_gpu(self, jpegs: Sequence[CompressedJpeg], output: Tensor) -> list[int]:
        """Returns the indices that are left for the CPU. A batch that fails is halved, to isolate them."""
        try:
            if self._decoder is None:
                return list(range(len(jpegs)))
            if self._decoder.decode_jpegs(jpegs, output):
                return []
        except torch.OutOfMemoryError:
            pass
        except Exception as error:
            self._disable_decoder(summarize_error(error))
        if not (half := len(jpegs) // 2):
            return [0]
        first_indices = self._decode_on_gpu(jpegs[:half], output[:half])
        return first_indices + [half + index for index in self._decode_on_gpu(jpegs[half:], output[half:])]

    def _run_model(self, pixels: Tensor) -> NDArray[np.float32]:
        if graph := self._graph:
            try:
                vectors = copy_to_host(graph(pixels))
            except RuntimeError as error:
                self._disable_graph(summarize_error(error))
            else:
                return self._plain.repair_overflows(vectors, pixels)
        return self._plain(pixels)

    def _should_verify(self, batch: PhotoBatch) -> bool:
        if batch.jpegs and self._decoder and self._verified_jpeg_count < _VERIFIED_PHOTO_COUNT:
            return True
        return self._graph is not None and self._verified_photo_count < _VERIFIED_PHOTO_COUNT

    def _verify_fast_path(self, batch: PhotoBatch) -> None:
        """No batch is encoded until it, or `_VERIFIED_PHOTO_COUNT` photos before it, have been checked."""
        if not self._should_verify(batch):
            return
        with self._verification_lock:
            if not self._should_verify(batch):
                return
            jpegs, expected_pixels = _decode_at_full_scale(batch.jpegs, self._preprocessing)
            expected_pixels += list(batch.pixels[:_VERIFIED_PHOTO_COUNT])
            if not expected_pixels:
                return
            pixels = copy_to_device(np.stack(expected_pixels), self._device)
            reference = self._plain.run_in_fp32(pixels)
            if self._graph and not is_within_tolerance(self._run_model(pixels), reference):
                self._disable_graph("its vectors in half precision differ from those in fp32.")
            if jpegs and self._decoder:
                self._verify_decoder(jpegs, pixels[: len(jpegs)], reference[: len(jpegs)])
            self._verified_photo_count += len(expected_pixels)
            self._verified_jpeg_count += len(jpegs)

    def _verify_decoder(
        self, jpegs: list[CompressedJpeg], pixels: Tensor, reference: NDArray[np.float32]
    ) -> None:
        """Overwrites `pixels`, which has a row for each of `jpegs`."""
        rejected = self._decode_on_gpu(jpegs, pixels.zero_())
        if self._decoder is None:
            return
        if len(rejected) == len(jpegs):
            self._disable_decoder("the GPU's decoder rejects the first photos.")
            return
        vectors = np.delete(self._run_model(pixels), rejected, axis=0)
        if not is_within_tolerance(vectors, np.delete(reference, rejected, axis=0)):
            self._disable_decoder("the GPU's decoder gives other vectors than Pillow.")


def _decode_at_full_scale(
    jpegs: Sequence[CompressedJpeg], preprocessing: Preprocessing
) -> tuple[list[CompressedJpeg], list[NDArray[np.uint8]]]:
    """Returns the first JPEGs that Pillow can decode, and their pixels."""
    readable, pixels = [], []
    for jpeg in jpegs[:_VERIFIED_PHOTO_COUNT]:
        with suppress(UnreadablePhotoError):
            image = decode_upright(jpeg.data.tobytes())
            pixels.append(resize_and_crop(image.tobytes(), image.size, image.size, preprocessing))
            readable.append(jpeg)
    return readable, pixels
