"""A transformers segmenter or a patch probe as one torch module, from pixels to scores or labels."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from placelens.encoders.model_metadata import Preprocessing, SegmenterMetadata
from placelens.encoders.models import PhotoModel, get_normalization, load_transformers_model
from placelens.encoders.patch_probe import PROBE_KEY, load_patch_probe
from placelens.encoders.registry import Checkpoint
from placelens.utils.errors import PlacelensError, summarize_error

# Scores on a grid with more points than this are reduced to labels on the device, as they are slow to copy.
_MAX_SCORE_GRID_POINTS = 256 * 256
_MASK_SIZE = (384, 384)  # at which transformers combines a mask classifier's masks


class _TransformersScores(nn.Module):
    """Normalised pixels to scores (rows, labels, height, width)."""

    def __init__(self, model: Any, *, expects_bgr: bool) -> None:
        super().__init__()
        self.model = model
        self.expects_bgr = expects_bgr

    def forward(self, pixels: Tensor) -> Tensor:
        outputs = self.model(pixel_values=pixels.flip(1) if self.expects_bgr else pixels)
        if getattr(outputs, "masks_queries_logits", None) is None:
            return outputs.logits
        # A mask classifier, such as Mask2Former. Its last class means "no object".
        class_probabilities = outputs.class_queries_logits.float().softmax(-1)[..., :-1]
        mask_logits = outputs.masks_queries_logits.float()
        masks = nn.functional.interpolate(mask_logits, _MASK_SIZE, mode="bilinear").sigmoid()
        scores = class_probabilities.transpose(1, 2) @ masks.flatten(2)
        return scores.unflatten(2, masks.shape[2:])


class _FlatOutput(nn.Module):
    """Gives one row for each photo, as the back ends expect."""

    def __init__(self, scores: nn.Module, *, outputs_labels: bool) -> None:
        super().__init__()
        self.scores = scores
        self.outputs_labels = outputs_labels

    def forward(self, pixels: Tensor) -> Tensor:
        scores = self.scores(pixels)
        if not self.outputs_labels:
            return scores.flatten(1)
        best_scores, labels = scores.max(1)
        return torch.where(best_scores.isfinite(), labels.float(), best_scores.float()).flatten(1)


def load_segmenter(checkpoint: Checkpoint) -> tuple[PhotoModel, SegmenterMetadata]:
    """Loads a segmenter, which sees the whole photo stretched to a fixed size."""
    config_path = Path(checkpoint.path, "config.json")
    if config_path.exists() and PROBE_KEY in json.loads(config_path.read_bytes()):
        scores, preprocessing, labels = load_patch_probe(Path(checkpoint.path))
    else:
        scores, preprocessing, labels = _load_transformers_segmenter(checkpoint)
    blank = torch.zeros((1, *preprocessing.crop[::-1], 3), dtype=torch.uint8)
    try:
        with torch.no_grad():
            _, _, height, width = PhotoModel(scores, preprocessing)(blank).shape
    except Exception as error:  # such as a model that also needs a prompt
        raise PlacelensError(
            f"{checkpoint.name} does not segment a photo from its pixels alone: {summarize_error(error)}"
        ) from error
    outputs_labels = height * width > _MAX_SCORE_GRID_POINTS
    model = PhotoModel(_FlatOutput(scores, outputs_labels=outputs_labels), preprocessing)
    return model, SegmenterMetadata(labels, (width, height), outputs_labels)


def _load_transformers_segmenter(checkpoint: Checkpoint) -> tuple[nn.Module, Preprocessing, tuple[str, ...]]:
    from transformers import AutoImageProcessor

    if not Path(checkpoint.path, "preprocessor_config.json").exists():
        raise PlacelensError(
            f"{checkpoint.name} is not a transformers segmenter: it has no preprocessor_config.json."
        )
    model, _ = load_transformers_model(checkpoint, "segments")
    processor = AutoImageProcessor.from_pretrained(
        checkpoint.path, trust_remote_code=False, local_files_only=True
    )
    # The size is the one that the processor gives a 4:3 photo. The colour shows its channel order and scale.
    photo = Image.new("RGB", (640, 480), (200, 120, 40))
    expected = processor(images=photo, return_tensors="pt")["pixel_values"]
    size = (expected.shape[-1], expected.shape[-2])
    interpolation = Image.Resampling(int(processor.resample)).name.lower()
    preprocessing = Preprocessing(size, size, interpolation, *get_normalization(processor))
    actual = PhotoModel(nn.Identity(), preprocessing)(torch.tensor(np.asarray(photo))[None, :1, :1])
    expects_bgr = bool(getattr(processor, "do_flip_channel_order", False))
    actual_colour = (actual.flip(1) if expects_bgr else actual).flatten()
    is_equivalent = torch.allclose(actual_colour, expected[0, :, size[1] // 2, size[0] // 2], atol=0.02)
    if not is_equivalent or interpolation not in ("bilinear", "bicubic", "lanczos"):
        raise PlacelensError(f"{checkpoint.name}'s preprocessing is not a plain resize and normalisation.")
    labels = tuple(model.config.id2label[index] for index in range(model.config.num_labels))
    return _TransformersScores(model, expects_bgr=expects_bgr), preprocessing, labels
