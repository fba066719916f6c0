"""The checkpoint of an encoder, a detector or a segmenter, as a model for the pipeline."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from placelens.encoders.cache import prepare_model_directory, read_model_metadata
from placelens.encoders.loading import load_encoder
from placelens.encoders.model_metadata import ModelMetadata
from placelens.encoders.registry import Checkpoint
from placelens.pipeline.encoder_config import EncoderConfig
from placelens.pipeline.inference import OutputSpec, RecordSpec
from placelens.pipeline.model_files import ensure_local_directory


@dataclass(frozen=True)
class CheckpointModel:
    """Each worker finds the checkpoint's files itself, and checks that they match `fingerprint`."""

    config: EncoderConfig
    fingerprint: str
    metadata: ModelMetadata
    quantized_uri: str | None = None  # the int8 model's directory in the store
    work_factor: float = 1  # the metadata counts the work for a text of one line

    @classmethod
    def from_checkpoint(cls, config: EncoderConfig, checkpoint: Checkpoint, *, for_cpu: bool) -> Self:
        """Describes the model, and converts it for the CPU, unless this machine has done so before."""
        metadata = read_model_metadata(prepare_model_directory(checkpoint, config.modality, convert=for_cpu))
        return cls(
            replace(config, revision=checkpoint.revision), config.compute_fingerprint(checkpoint), metadata
        )

    @property
    def output_spec(self) -> OutputSpec | RecordSpec:
        if self.config.modality not in ("photo", "text"):
            return RecordSpec(self.metadata.gigaflops)
        return OutputSpec(self.metadata.dimensions, np.float16, self.work_factor * self.metadata.gigaflops)

    @property
    def reads_photos(self) -> bool:
        return not self.config.text

    def load_encoder(self, device: str, cores: int, job_size: int) -> Any:
        return load_encoder(
            self.config.resolve_verified_checkpoint(self.fingerprint),
            self.config.modality,
            device=device,
            cores=cores,
            job_size=job_size,
            quantized=ensure_local_directory(self.quantized_uri) / "model.xml"
            if self.quantized_uri
            else None,
        )
