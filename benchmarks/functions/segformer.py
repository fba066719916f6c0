"""Compares `segment-photos` with the transformers pipeline, on a SegFormer-B0 with random weights."""

import argparse
import tempfile
import time
from pathlib import Path

import joblib
import numpy as np
import torch
import transformers
from PIL import Image

import placelens
from placelens.encoders.jpeg import parse_header
from placelens.encoders.loading import load_encoder
from placelens.encoders.preprocess import PhotoBatch
from placelens.encoders.registry import resolve_checkpoint


def save_random_segformer(directory: Path, label_count: int) -> None:
    torch.manual_seed(0)
    labels = {index: str(index) for index in range(label_count)}
    model = transformers.SegformerForSemanticSegmentation(transformers.SegformerConfig(id2label=labels))
    model.save_pretrained(directory)
    transformers.SegformerImageProcessor().save_pretrained(directory)


def segment_with_pipeline(model: str, paths: list[str]) -> tuple[float, list[np.ndarray]]:
    """Returns the seconds after loading and one warm-up call, and the label maps."""
    torch.set_num_threads(joblib.cpu_count())
    pipeline = transformers.pipeline("image-segmentation", model)
    pipeline(paths[0])
    start_time = time.perf_counter()
    outputs = pipeline(paths)
    seconds = time.perf_counter() - start_time
    return seconds, [
        sum(int(segment["label"]) * (np.asarray(segment["mask"]) > 0) for segment in segments)
        for segments in outputs
    ]


def measure_agreement(model: str, paths: list[str], expected_maps: list[np.ndarray]) -> list[float]:
    """Returns each photo's fraction of pixels with the pipeline's label."""
    encoder = load_encoder(resolve_checkpoint(model), "segments", device="cpu", cores=2, job_size=1)
    fractions = []
    for path, expected in zip(paths, expected_maps, strict=True):
        data = Path(path).read_bytes()
        pixels, size = encoder.preprocessor(data, parse_header(data))
        (actual,) = encoder.compute_label_maps(PhotoBatch([pixels], [size]))
        resized = Image.fromarray(actual).resize(size, Image.Resampling.NEAREST)
        fractions.append((np.asarray(resized) == expected).mean())
    return fractions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="+")
    parser.add_argument("--labels", type=int, default=19, help="19 as in Cityscapes, or 150 as in ADE20K")
    options = parser.parse_args()
    paths = options.photos
    with tempfile.TemporaryDirectory() as directory:
        model = str(Path(directory, "model"))
        save_random_segformer(Path(model), options.labels)
        peer_seconds, expected_maps = segment_with_pipeline(model, paths)
        agreement = measure_agreement(model, paths[:10], expected_maps[:10])  # it also converts the model
        store = placelens.open(Path(directory, "store"))
        placelens.add(store, paths)
        result = placelens.segment_photos(store, model=model)
    seconds = result.seconds - result.stage_seconds["load"]
    label_count = np.mean([len(np.unique(label_map)) for label_map in expected_maps])
    print(f"{len(paths)} photos with {label_count:.1f} labels each, on {result.workers}")
    print(f"equal pixels in the first 10: mean {np.mean(agreement):.4f}, min {min(agreement):.4f}")
    print(f"after loading: {seconds:.1f} s against {peer_seconds:.1f} s: {peer_seconds / seconds:.2f}x")
    print(f"with placelens's loading: {result.seconds:.1f} s: {peer_seconds / result.seconds:.2f}x")


if __name__ == "__main__":
    main()
