"""Selects the layers of a photo model that can run in bf16 and still match its reference vectors.

Some networks lose most of their accuracy in one early layer, where large terms cancel. ResNet-50's mean
cosine similarity is 0.9990 in bf16, and 0.9999 with its first block in fp32.
"""

import json
from pathlib import Path

import numpy as np
import openvino
from numpy.typing import NDArray
from PIL import Image

from placelens.encoders.backends.openvino_runner import OpenVinoRunner, Precision, has_bf16
from placelens.encoders.backends.stages import iter_cut_nodes
from placelens.encoders.cache import ensure_cached_directory
from placelens.encoders.fidelity import is_within_tolerance


def select_precision(model_directory: Path, cores: int) -> Precision:
    """Returns the fastest precision within tolerance for a converted model. The measurement is cached."""
    if not has_bf16():
        return Precision("f32")

    def write_precision(directory: Path) -> None:
        precision = _measure_precision(model_directory / "model.xml", cores)
        (directory / "precision.json").write_text(json.dumps(precision))

    cached_directory = ensure_cached_directory(f"{model_directory.name}-bf16", write_precision)
    return Precision(*json.loads((cached_directory / "precision.json").read_text()))


def _measure_precision(path: Path, cores: int) -> Precision:
    """Returns bf16 with the shortest fp32 prefix that is within tolerance, or else fp32."""
    model = openvino.Core().read_model(path)
    height, width = (dimension.get_length() for dimension in list(model.input(0).partial_shape)[1:3])
    photos = _load_sample_photos(width, height)

    def encode_photos(precision: Precision) -> NDArray[np.float32]:
        return OpenVinoRunner(path, cores=cores, bulk=False, precision=precision)(photos)

    reference = encode_photos(Precision("f32"))
    names = [node.friendly_name for node in iter_cut_nodes(model)]
    # A later cut would leave too few layers in bf16 for a speed-up.
    for precision in [Precision("bf16", name) for name in (None, *names[: len(names) // 2])]:
        if is_within_tolerance(encode_photos(precision), reference):
            return precision
    return Precision("f32")


def _load_sample_photos(width: int, height: int) -> NDArray[np.uint8]:
    """Returns crops of scikit-learn's two sample photos. Drawings and noise give unrepresentative errors."""
    from sklearn.datasets import load_sample_images

    boxes = [(106, 0, 533, 427), (0, 0, 320, 320), (320, 107, 640, 427), (200, 180, 440, 420)]
    photos = map(Image.fromarray, load_sample_images().images)
    return np.stack([np.asarray(photo.resize((width, height), box=box)) for photo in photos for box in boxes])
