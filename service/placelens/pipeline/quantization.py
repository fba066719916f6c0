"""Creates int8 models, calibrated and evaluated on separate samples of the user's photos, and stores them.

A vector set always uses one calibration. Two would shift their photos' vectors differently, and a head could
learn the calibration instead of the label.
"""

import hashlib
import importlib.util
import json
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pyarrow as pa

from placelens.encoders import fidelity
from placelens.encoders.cache import (
    ensure_cached_directory,
    prepare_model_directory,
    read_model_metadata,
    run_in_subprocess,
)
from placelens.encoders.model_metadata import Preprocessing
from placelens.encoders.preprocess import Pixels, create_preprocessor
from placelens.encoders.registry import Checkpoint
from placelens.pipeline.inference import build_photo_requests
from placelens.pipeline.loader import PhotoLoader
from placelens.pipeline.loader_process import LoadRequest
from placelens.pipeline.model_files import upload_directory
from placelens.pipeline.row_queue import RowQueue
from placelens.store import Store, VectorSet
from placelens.utils.errors import PlacelensError, require_extra

_SAMPLE_SIZE = 256  # half for calibration, and half for measuring fidelity


def ensure_quantized_model(
    store: Store, vectors: VectorSet, checkpoint: Checkpoint, pending: RowQueue, cores: int
) -> tuple[str, fidelity.Fidelity]:
    """Returns the URI of the set's int8 model and its measured fidelity, calibrating it on first use."""
    key = f"quantized/{vectors.table}/{vectors.name}"
    entry = store.catalog.get_entry(key)
    if not entry:
        directory = _calibrate_model(checkpoint, pending, cores)
        upload_directory(directory, f"{store.uri}/encoders/{directory.name}")
        measured_fidelity = json.loads((directory / "fidelity.json").read_text())
        entry = store.catalog.put_if_absent(key, {"folder": directory.name, "fidelity": measured_fidelity})
    return f"{store.uri}/encoders/{entry['folder']}", fidelity.Fidelity(**entry["fidelity"])


def _decode_sample(rows: pa.Table, preprocessing: Preprocessing) -> list[Pixels]:
    """Returns the first readable photos of `rows`."""
    photos = build_photo_requests(rows, range(len(rows)))
    request = LoadRequest(photos, create_preprocessor(preprocessing), _SAMPLE_SIZE, allow_compressed=False)
    sample: list[Pixels] = []
    with closing(PhotoLoader()) as loader:
        for _, batch in loader.load_batches(request):
            sample += [pixels.copy() for pixels in batch.pixels]
            if len(sample) >= _SAMPLE_SIZE:
                break
    return sample[:_SAMPLE_SIZE]


def _calibrate_model(checkpoint: Checkpoint, pending: RowQueue, cores: int) -> Path:
    """Returns a cache directory with model.xml and fidelity.json, made from a sample of `pending`."""
    if not importlib.util.find_spec("nncf"):  # the import takes seconds, so only the subprocess does it
        with require_extra("int8"):
            importlib.import_module("nncf")
    source = prepare_model_directory(checkpoint, "photo", convert=True)
    preprocessing = read_model_metadata(source).preprocessing
    if not (source / "model.xml").exists() or preprocessing is None:
        raise PlacelensError(f"{checkpoint.name} does not convert to OpenVINO, which int8 needs.")

    # Sample the entire job: the first photos are often all of one street or one class.
    sample = _decode_sample(pending.sample_rows(8 * _SAMPLE_SIZE), preprocessing)
    if len(sample) < 2:
        raise PlacelensError(
            "--precision int8 needs at least two readable photos, to calibrate and to measure."
        )
    pixels = np.stack(sample)

    def write_quantized_model(directory: Path) -> None:
        from placelens.encoders.backends.openvino_runner import OpenVinoRunner, Precision

        np.save(directory / "calibration.npy", pixels[::2])
        run_in_subprocess("quantize", directory, source=str(source / "model.xml"))
        quantized = OpenVinoRunner(directory / "model.xml", cores=cores, bulk=False)(pixels[1::2])
        reference = OpenVinoRunner(source / "model.xml", cores=cores, bulk=False, precision=Precision("f32"))(
            pixels[1::2]
        )
        measured_fidelity = fidelity.measure_fidelity(quantized, reference)
        (directory / "fidelity.json").write_text(json.dumps(asdict(measured_fidelity)))

    return ensure_cached_directory(
        "int8-" + hashlib.sha256(source.name.encode() + pixels.tobytes()).hexdigest()[:24],
        write_quantized_model,
    )
