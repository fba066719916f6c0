"""A transformers object detector as one torch module, from pixels to scores, labels and boxes."""

from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from placelens.encoders.model_metadata import DetectorMetadata
from placelens.encoders.models import (
    PROBE_SIZE,
    PhotoModel,
    get_normalization,
    is_equivalent_preprocessing,
    load_transformers_model,
)
from placelens.encoders.registry import Checkpoint
from placelens.utils.errors import PlacelensError


class _CandidateExtractor(nn.Module):
    """Outputs one row per photo: each candidate's score, label and box, all scaled to [0, 1]."""

    def __init__(self, model: Any, processor: Any) -> None:
        super().__init__()
        self.model = model
        self.processor = processor

    def forward(self, pixels: Tensor) -> Tensor:
        outputs = self.model(pixel_values=pixels)
        outputs.logits = outputs.logits.float()  # the model may run in half precision
        outputs.pred_boxes = outputs.pred_boxes.float()
        (candidates,) = self.processor.post_process_object_detection(outputs, threshold=-1)
        labels = candidates["labels"].float() / self.model.config.num_labels
        return torch.cat([candidates["scores"][:, None], labels[:, None], candidates["boxes"]], 1).reshape(
            1, -1
        )


def load_detector(checkpoint: Checkpoint) -> tuple[PhotoModel, DetectorMetadata]:
    """Loads a transformers object detector and the metadata of its preprocessing and labels."""
    from transformers import AutoImageProcessor

    if not Path(checkpoint.path, "preprocessor_config.json").exists():
        raise PlacelensError(
            f"{checkpoint.name} is not a transformers detector. Pass one such as facebook/detr-resnet-50."
        )
    model, _ = load_transformers_model(checkpoint, "objects")
    processor = AutoImageProcessor.from_pretrained(
        checkpoint.path, trust_remote_code=False, local_files_only=True
    )
    size = processor.size or {}
    resize: Any = size.get("shortest_edge") or (size.get("width"), size.get("height"))
    mean, std = get_normalization(processor)
    detection = DetectorMetadata(
        resize=resize,
        longest=size.get("longest_edge"),
        interpolation=Image.Resampling(int(processor.resample)).name.lower(),
        mean=mean,
        std=std,
        labels=tuple(model.config.id2label[index] for index in range(model.config.num_labels)),
    )
    if resize == (None, None) or not is_equivalent_preprocessing(
        detection.get_preprocessing(*PROBE_SIZE), processor
    ):
        raise PlacelensError(f"{checkpoint.name}'s preprocessing is unsupported: it must be a plain resize.")
    return PhotoModel(_CandidateExtractor(model, processor), detection.get_preprocessing(1, 1)), detection
