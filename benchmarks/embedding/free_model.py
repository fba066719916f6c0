"""The command line with a model and a decoder that cost nothing, so that only the pipeline is timed.

    python -m benchmarks.embedding.free_model embed ...

With FREE_READER=1 no file is opened either. The vectors are constant.
"""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from placelens.encoders.base import BatchEncoder, EncodingResult
from placelens.encoders.jpeg import JpegHeader
from placelens.encoders.model_metadata import ModelMetadata
from placelens.encoders.preprocess import PhotoBatch, Pixels, Preprocessor, Size
from placelens.pipeline import loader_process

PIXELS = np.zeros((1, 1, 3), np.uint8)

if os.environ.get("FREE_READER"):  # loader processes import this module to unpickle `skip_decoding`
    loader_process.fetch_photo = lambda uri, offset, length: (b"", None)
    loader_process.parse_geotag = lambda data, header, path: loader_process.EMPTY_GEOTAG


def skip_decoding(data: bytes, header: JpegHeader | None) -> tuple[Pixels, Size]:
    return PIXELS, (1, 1)


@dataclass(frozen=True)
class FreeEncoder(BatchEncoder):
    dimensions: int
    backend = "free"
    batch_size = 256

    @property
    def preprocessor(self) -> Preprocessor:
        return skip_decoding

    def encode_batch(self, batch: PhotoBatch) -> EncodingResult:
        return EncodingResult(np.ones((len(batch), self.dimensions), np.float32))


@dataclass(frozen=True)
class FreeModel:
    output_spec: Any
    metadata: ModelMetadata
    reads_photos = True

    def load_encoder(self, device: str, cores: int, job_size: int) -> FreeEncoder:
        return FreeEncoder(self.metadata.dimensions)


def install_free_model(dimensions: int) -> None:
    """Makes `embed` run the free model in place of any encoder."""
    from placelens.pipeline.inference import OutputSpec
    from placelens.pipeline.models import CheckpointModel

    model = FreeModel(OutputSpec(dimensions, np.float16, gigaflops=0), ModelMetadata(dimensions, gigaflops=0))
    CheckpointModel.from_checkpoint = lambda *arguments, **options: model


if __name__ == "__main__":
    from benchmarks.embedding import free_model
    from placelens.cli import main

    free_model.install_free_model(dimensions=512)
    main()
