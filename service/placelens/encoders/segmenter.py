"""Runs a semantic segmenter, and counts each photo's pixels by class."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from placelens.encoders.base import Backend, BatchEncoder, RecordResult
from placelens.encoders.model_metadata import Preprocessing, SegmenterMetadata
from placelens.encoders.preprocess import PhotoBatch, Preprocessor, Size, create_preprocessor, limit_size

LabelMap = NDArray[np.int32]  # (height, width): each pixel's index in the model's labels

# The longer side of a label map. A finer one would cost more than a small model, and give the same fractions.
_MAX_MAP_SIZE = 640
# Of more labels than this, only those that are the best at some point of the model's grid are interpolated.
_MAX_INTERPOLATED_LABELS = 32


@dataclass(frozen=True)
class Segmenter(BatchEncoder):
    """A record has `fractions`, an array with each label's fraction of the pixels."""

    run: Backend
    preprocessing: Preprocessing
    segmentation: SegmenterMetadata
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

    def encode_batch(self, batch: PhotoBatch) -> RecordResult:
        result = RecordResult()
        with result.time_stage("model"):
            for index, label_map in enumerate(self.compute_label_maps(batch)):
                if label_map is None:
                    result.errors[index] = "the segmenter's output is not finite"
                    result.records.append({})
                else:
                    counts = np.bincount(label_map.ravel(), minlength=len(self.segmentation.labels))
                    result.records.append({"fractions": counts / label_map.size})
        return result

    def compute_label_maps(self, batch: PhotoBatch) -> list[LabelMap | None]:
        """Returns a map in each photo's proportions, or None where the model's output is not finite."""
        outputs = self.run(np.array(batch.pixels))
        return [
            self._to_label_map(output, limit_size(size, _MAX_MAP_SIZE)) if np.isfinite(output).all() else None
            for output, size in zip(outputs, batch.sizes, strict=True)
        ]

    def _to_label_map(self, output: NDArray[np.float32], size: Size) -> LabelMap:
        width, height = self.segmentation.output_size
        if self.segmentation.outputs_labels:
            labels = Image.fromarray(np.rint(output).astype(np.int32).reshape(height, width))
            return np.asarray(labels.resize(size, Image.Resampling.NEAREST))
        return interpolate_best_labels(output.reshape(-1, height, width), size)


def interpolate_best_labels(scores: NDArray[np.float32], size: Size) -> LabelMap:
    """Resizes `scores` (labels, height, width) bilinearly to `size`, and returns each pixel's best label."""
    has_many_labels = len(scores) > _MAX_INTERPOLATED_LABELS
    label_map = np.zeros(size[::-1], np.int32)
    best_scores = np.full(size[::-1], -np.inf, np.float32)
    for label in np.unique(scores.argmax(0)) if has_many_labels else np.arange(len(scores)):
        resized = np.asarray(Image.fromarray(scores[label]).resize(size, Image.Resampling.BILINEAR))
        np.putmask(label_map, resized > best_scores, label)
        np.maximum(best_scores, resized, out=best_scores)
    return label_map
