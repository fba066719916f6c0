"""Times the pipeline on a GPU beside a DataLoader and DALI, and checks its fidelity on every pass.

    python benchmarks/embedding/gpu.py PHOTO_DIRECTORY --encoder resnet18

It runs the engine that `embed` runs: reading, checksums, EXIF, decoding, batching and the model. It leaves
out listing and the store, so it needs neither Lance nor Ray. Every rate excludes start-up.
"""

import argparse
import importlib.util
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from joblib import cpu_count
from PIL import Image
from torchvision import transforms

from placelens.encoders.backends.cuda.encoder import BATCH_SIZE, load_cuda_encoder
from placelens.encoders.backends.cuda.graph import GraphRunner
from placelens.encoders.fidelity import Fidelity, measure_fidelity
from placelens.encoders.models import PhotoModel, load_photo_model
from placelens.encoders.registry import resolve_checkpoint
from placelens.pipeline.inference import InferenceEngine, OutputSpec

TASK_ROWS = 8192


def write_resized_photos(files: list[Path], directory: Path, edge_length: int) -> list[Path]:
    """Square copies with the same EXIF, at quality 85."""

    def write_photo(index: int) -> Path:
        image = Image.open(files[index])
        path = directory / f"{edge_length}-{index}.jpg"
        image.convert("RGB").resize((edge_length, edge_length)).save(
            path, quality=85, exif=image.info.get("exif", b"")
        )
        return path

    with ThreadPoolExecutor(cpu_count()) as pool:
        return list(pool.map(write_photo, range(len(files))))


def load_with_torchvision(model: PhotoModel, paths: list[Path]) -> torch.Tensor:
    """Pillow and torchvision's transforms. The pixels stay uint8, which makes a DataLoader faster."""
    settings = model.preprocessing
    size = settings.resize if isinstance(settings.resize, int) else settings.resize[::-1]
    resize = transforms.Resize(size, transforms.InterpolationMode(settings.interpolation))
    crop = transforms.CenterCrop(settings.crop[::-1])
    return torch.from_numpy(np.stack([crop(resize(Image.open(path).convert("RGB"))) for path in paths]))


@torch.inference_mode()
def compute_reference(model: PhotoModel, files: list[Path]) -> np.ndarray:
    batches = [files[start : start + 16] for start in range(0, len(files), 16)]
    with ThreadPoolExecutor(cpu_count()) as pool, torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        pixel_batches = pool.map(partial(load_with_torchvision, model), batches)
        return torch.cat([model(pixels.cuda()) for pixels in pixel_batches]).cpu().numpy()


def measure_worst_pass(vectors: np.ndarray, reference: np.ndarray) -> Fidelity:
    """A race between streams would corrupt only some passes over the photos."""
    passes = vectors[: len(vectors) // len(reference) * len(reference)].reshape(-1, *reference.shape)
    return measure_fidelity(passes[np.square(passes - reference).sum(axis=(1, 2)).argmax()], reference)


def measure_model_rate(graph: GraphRunner, model: PhotoModel) -> float:
    pixels = torch.randint(256, (BATCH_SIZE, *model.preprocessing.crop[::-1], 3), device="cuda").byte()
    torch.cuda.synchronize()
    start_time = time.perf_counter()
    for _ in range(50):
        graph(pixels)
    torch.cuda.synchronize()
    return 50 * BATCH_SIZE / (time.perf_counter() - start_time)


def run_engine(engine: InferenceEngine, paths: list[Path], use_gpu_decoder: bool) -> tuple[float, np.ndarray]:
    nulls = pa.nulls(len(paths), pa.int64())
    rows = pa.table({"uri": list(map(str, paths)), "_offset": nulls, "_length": nulls, "_given": nulls})
    process_rows = partial(engine.process_rows, use_gpu_decoder=use_gpu_decoder)
    process_rows(rows[:4096])
    start_time = time.perf_counter()
    with ThreadPoolExecutor(2) as pool:
        results = list(
            pool.map(process_rows, (rows[i : i + TASK_ROWS] for i in range(0, len(rows), TASK_ROWS)))
        )
    rate = len(paths) / (time.perf_counter() - start_time)
    return rate, np.concatenate([result.outputs for result in results])


@torch.inference_mode()
def run_dataloader(model: PhotoModel, paths: list[Path]) -> tuple[float, np.ndarray]:
    worker_count = min(16, cpu_count())
    collate = partial(load_with_torchvision, model)
    loader = torch.utils.data.DataLoader(
        paths, 64, num_workers=worker_count, collate_fn=collate, pin_memory=True
    )
    outputs = []
    with torch.autocast("cuda"):
        for pixels in loader:
            outputs.append(model(pixels.cuda(non_blocking=True)).float().cpu().numpy())
            if len(outputs) == 3 * worker_count:  # past the batches that were prefetched during start-up
                start_time = time.perf_counter()
    rate = sum(map(len, outputs[3 * worker_count :])) / (time.perf_counter() - start_time)
    return rate, np.concatenate(outputs)


def run_dali(
    model: PhotoModel, graph: GraphRunner, hardware_load: float, pipeline_count: int, paths: list[Path]
) -> tuple[float, np.ndarray]:
    """DALI feeds the same CUDA graph. `hardware_load` is the fraction of photos for the JPEG engines."""
    from nvidia.dali import fn, pipeline_def, types

    settings = model.preprocessing
    size = (
        {"resize_shorter": settings.resize}
        if isinstance(settings.resize, int)
        else {"size": settings.resize[::-1]}
    )
    interpolation = types.INTERP_CUBIC if settings.interpolation == "bicubic" else types.INTERP_LINEAR

    @pipeline_def(
        batch_size=BATCH_SIZE, device_id=0, num_threads=cpu_count() // pipeline_count, prefetch_queue_depth=3
    )
    def create_pipeline() -> Any:
        files = list(map(str, paths))
        data, _ = fn.readers.file(
            files=files, labels=[0] * len(files), prefetch_queue_depth=3, dont_use_mmap=True
        )
        images = fn.decoders.image(
            data, device="mixed", hw_decoder_load=hardware_load, jpeg_fancy_upsampling=True
        )
        return fn.crop(fn.resize(images, interp_type=interpolation, **size), crop=settings.crop[::-1])

    def run_batches(batch_count: int, pipeline: Any) -> np.ndarray:
        with torch.cuda.stream(torch.cuda.Stream()):
            batches = (torch.from_dlpack(pipeline.run()[0].as_tensor()) for _ in range(batch_count))
            return np.concatenate([graph(pixels).cpu().numpy() for pixels in batches])

    pipelines = [create_pipeline() for _ in range(pipeline_count)]
    warm_up_vectors = [run_batches(16, pipeline) for pipeline in pipelines]
    start_time = time.perf_counter()
    with ThreadPoolExecutor(pipeline_count) as pool:
        outputs = list(pool.map(partial(run_batches, len(paths) // BATCH_SIZE // pipeline_count), pipelines))
    return sum(map(len, outputs)) / (time.perf_counter() - start_time), warm_up_vectors[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo_directory", type=Path)
    parser.add_argument("--encoder", default="resnet18")
    parser.add_argument("--photos", type=int, default=100_000, help="photos in a timed run at their own size")
    parser.add_argument("--compiled", action="store_true")
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    originals = sorted(options.photo_directory.rglob("*.jpg"))[:1000]
    model = load_photo_model(resolve_checkpoint(options.encoder)).cuda()
    graph = GraphRunner(model, BATCH_SIZE, compiled=options.compiled)
    spec = OutputSpec(compute_reference(model, originals[:1]).shape[1], np.float16, gigaflops=0)
    load_encoder = partial(load_cuda_encoder, model, spec.dimensions, compiled=options.compiled)
    engine = InferenceEngine(load_encoder, spec, device="cuda", cores=cpu_count(), job_size=options.photos)
    print(f"{torch.cuda.get_device_name()}, {cpu_count()} cores, {options.encoder}")
    print(f"The model alone: {measure_model_rate(graph, model):,.0f} photos/s")

    # Each contender, and the divisor of its photo count. Slower ones get fewer photos.
    contenders: dict[str, tuple[Callable[[list[Path]], tuple[float, np.ndarray]], int]] = {
        "placelens": (partial(run_engine, engine, use_gpu_decoder=True), 1)
    }
    if not options.no_peers:
        contenders["placelens, CPU decoding only"] = (partial(run_engine, engine, use_gpu_decoder=False), 4)
        contenders["DataLoader"] = (partial(run_dataloader, model), 5)
        if importlib.util.find_spec("nvidia.dali"):
            for load, count in ((0.65, 1), (0.65, 2), (0.9, 2)):
                contenders[f"DALI, load {load}, {count} pipelines"] = (
                    partial(run_dali, model, graph, load, count),
                    2,
                )

    with closing(engine), tempfile.TemporaryDirectory() as directory:
        enlarged = write_resized_photos(originals, Path(directory), 1080)
        for label, files, photo_count in (
            ("own size", originals, options.photos),
            ("1,080 px", enlarged, options.photos // 2),
        ):
            reference = compute_reference(model, files)
            for name, (run_contender, divisor) in contenders.items():
                rate, vectors = run_contender(
                    [files[index % len(files)] for index in range(photo_count // divisor)]
                )
                worst = measure_worst_pass(vectors, reference)
                print(
                    f"| {label} | {name} | {rate:,.0f} | {worst.mean_cosine:.5f} | {worst.min_cosine:.4f} "
                    f"| {worst.neighbours_kept:.1%} |",
                    flush=True,
                )
    print(engine.encoder.backend, *engine.encoder.notes, sep="\n")


if __name__ == "__main__":
    main()
