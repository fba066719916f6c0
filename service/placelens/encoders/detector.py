"""Runs an object detector, and returns a record of each photo's candidates."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from placelens.encoders.base import Backend, BatchEncoder, RecordResult
from placelens.encoders.model_metadata import DetectorMetadata
from placelens.encoders.preprocess import PhotoBatch, Preprocessor, create_preprocessor

_VALUES_PER_CANDIDATE = 6
_MAX_SCORE_ERROR = 0.02


@dataclass(frozen=True)
class Detector(BatchEncoder):
    """A record has the arrays `scores`, `labels` and `boxes` (in pixels), in descending order of score."""

    run: Backend
    detection: DetectorMetadata

    @property
    def backend(self) -> str:
        return self.run.backend

    @property
    def batch_size(self) -> int:
        return 1  # photos differ in shape, and padding would change the detections

    @property
    def preprocessor(self) -> Preprocessor:
        return create_preprocessor(self.detection)

    def encode_batch(self, batch: PhotoBatch) -> RecordResult:
        result = RecordResult()
        labels = np.array(self.detection.labels, object)
        for index, (pixels, size) in enumerate(zip(batch.pixels, batch.sizes, strict=True)):
            with result.time_stage("model"):
                candidates = self.run(np.array(pixels[None])).reshape(-1, _VALUES_PER_CANDIDATE)
            if not np.isfinite(candidates).all():
                result.errors[index] = "the detector's output is not finite"
                result.records.append({})
                continue
            candidates = candidates[np.argsort(-candidates[:, 0], kind="stable")]
            result.records.append(
                {
                    "scores": candidates[:, 0],
                    "labels": labels[np.rint(candidates[:, 1] * len(labels)).astype(int)],
                    "boxes": (candidates[:, 2:] * [*size, *size]).astype(np.float32),
                }
            )
        return result


def has_close_scores(candidates: NDArray[np.float32], reference: NDArray[np.float32]) -> bool:
    """Compares two runs of a detector. Labels and boxes of improbable candidates are arbitrary."""
    actual, expected = (np.sort(rows[:, ::_VALUES_PER_CANDIDATE]) for rows in (candidates, reference))
    return bool(np.abs(actual - expected).mean() <= _MAX_SCORE_ERROR)
