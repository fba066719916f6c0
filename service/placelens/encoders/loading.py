"""Chooses the back end for a checkpoint and a device."""

import platform
from pathlib import Path
from typing import Any

from placelens.encoders.backends.cuda.device import count_usable_gpus, find_cuda_problem
from placelens.encoders.base import Backend, PhotoEncoder
from placelens.encoders.cache import prepare_model_directory, read_model_metadata
from placelens.encoders.detector import Detector, has_close_scores
from placelens.encoders.model_metadata import ModelMetadata
from placelens.encoders.registry import Checkpoint, Modality
from placelens.encoders.segmenter import Segmenter
from placelens.utils.errors import PlacelensError

DEVICES = ("auto", "cpu", "cuda", "mps", "xpu")
# Below this many inputs, one call at a time on all cores has a lower start-up cost and total time.
_MIN_BULK_JOB_SIZE = 48
# From this many photos, capturing a CUDA graph and starting the GPU's decoder save more time than they cost.
MIN_CUDA_GRAPH_JOB_SIZE = 2_000
# torch.compile takes up to a minute, so it needs a job that keeps the model busy for several.
_MIN_COMPILED_JOB_GIGAFLOPS = 3e7
# A CPU runs smaller models in larger batches, because the cost of a call would dominate.
_SMALL_MODEL_GIGAFLOPS = 0.05


def choose_device(device: str) -> str:
    """Resolves "auto", and raises PlacelensError if torch cannot use the requested device."""
    if device == "auto":
        if (platform.system(), platform.machine()) != ("Darwin", "arm64"):
            return "cuda" if count_usable_gpus() else "cpu"
        import torch

        return "mps" if torch.mps.is_available() else "cpu"
    if device == "cuda":
        if problem := find_cuda_problem():
            raise PlacelensError(f"--device cuda: torch finds no usable GPU here. {problem}")
    elif device != "cpu":
        import torch

        if not getattr(torch, device).is_available():
            raise PlacelensError(f"torch finds no {device} device here. Omit --device, or run `doctor`.")
    return device


def load_encoder(
    checkpoint: Checkpoint,
    modality: Modality,
    *,
    device: str,
    cores: int,
    job_size: int,
    quantized: Path | None = None,
    batch_size: int | None = None,
) -> Any:
    """Returns an encoder for `cores` calling threads: an `Encoder` for text, else a `BatchEncoder`.

    A photo encoder for fewer than `MIN_CUDA_GRAPH_JOB_SIZE` inputs is both. `quantized` is an int8 model to
    run instead. `batch_size` is for callers that cannot fill the batches that are fastest on a CPU.
    """
    directory = prepare_model_directory(checkpoint, modality, convert=device == "cpu")
    metadata = read_model_metadata(directory)
    backend: Backend
    converted_path = quantized or directory / "model.xml"
    if metadata.segmentation and metadata.preprocessing:
        backend = _load_segmenter_backend(checkpoint, converted_path, device, cores, job_size)
        return Segmenter(backend, metadata.preprocessing, metadata.segmentation, 1 if device == "cpu" else 4)
    if converted_path.exists():
        from placelens.encoders.backends.bf16 import select_precision
        from placelens.encoders.backends.openvino_runner import OpenVinoRunner

        is_small_model = metadata.gigaflops < _SMALL_MODEL_GIGAFLOPS
        backend = runner = OpenVinoRunner(
            converted_path,
            cores=cores,
            bulk=job_size >= (2 * cores if metadata.detection else _MIN_BULK_JOB_SIZE),
            quantized=bool(quantized),
            batch_size=batch_size or (64 if is_small_model else None),
            precision=select_precision(directory, cores)
            if metadata.preprocessing and not quantized
            else None,
        )
        batch_size = runner.batch_size or 32
    elif device == "cuda" and modality == "photo" and job_size >= MIN_CUDA_GRAPH_JOB_SIZE:
        from placelens.encoders.backends.cuda.encoder import load_cuda_encoder
        from placelens.encoders.models import load_photo_model

        compiled = job_size * metadata.gigaflops >= _MIN_COMPILED_JOB_GIGAFLOPS
        return load_cuda_encoder(load_photo_model(checkpoint), metadata.dimensions, compiled=compiled)
    else:
        backend = _load_torch_runner(checkpoint, modality, device, cores)
        batch_size = 4 if device == "cpu" else 32

    if metadata.detection:
        return Detector(backend, metadata.detection)
    if metadata.preprocessing:
        return PhotoEncoder(backend, metadata.preprocessing, metadata.dimensions, batch_size)
    return _load_text_encoder(backend, directory, metadata, device)


def _load_segmenter_backend(
    checkpoint: Checkpoint, converted_path: Path, device: str, cores: int, job_size: int
) -> Backend:
    if not converted_path.exists():
        return _load_torch_runner(checkpoint, "segments", device, cores)
    from placelens.encoders.backends.openvino_runner import OpenVinoRunner, Precision

    # No bf16: its error is checked on whole vectors, which says little about each pixel's best label.
    return OpenVinoRunner(
        converted_path, cores=cores, bulk=job_size >= 2 * cores, batch_size=1, precision=Precision("f32")
    )


def _load_torch_runner(checkpoint: Checkpoint, modality: Modality, device: str, cores: int) -> Backend:
    import torch

    from placelens.encoders.backends.torch_runner import TorchRunner
    from placelens.encoders.detector_model import load_detector
    from placelens.encoders.models import load_photo_model, load_text_model
    from placelens.encoders.segmenter_model import load_segmenter

    torch.set_num_threads(cores)
    half_precision = device == "cuda"
    if modality == "objects":
        detector, _ = load_detector(checkpoint)
        return TorchRunner(detector, device, half_precision=half_precision, is_close=has_close_scores)
    if modality == "segments":
        return TorchRunner(load_segmenter(checkpoint)[0], device, half_precision=half_precision)
    model = load_photo_model(checkpoint) if modality == "photo" else load_text_model(checkpoint).model
    return TorchRunner(model, device, half_precision=half_precision)


def _load_text_encoder(backend: Backend, directory: Path, metadata: ModelMetadata, device: str) -> Any:
    from tokenizers import Tokenizer

    from placelens.encoders.text import TextEncoder

    return TextEncoder(
        backend,
        Tokenizer.from_file(str(directory / "tokenizer.json")),
        metadata.dimensions,
        batch_size=512 if device == "cuda" else 32,
        max_characters_per_run=64_000 if device == "cuda" else 2_000,
    )
