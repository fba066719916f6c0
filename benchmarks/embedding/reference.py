"""Reference vectors from each model's published transform in plain torch and fp32, without placelens code."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

REFERENCE_MODELS = {
    "resnet18": "resnet18.a1_in1k",
    "resnet50": "resnet50.a1_in1k",
    "resnet101": "resnet101.a1_in1k",
    "resnext101": "resnext101_32x8d.tv_in1k",
    "inception-v3": "inception_v3.tv_in1k",
    "inception-v4": "inception_v4.tf_in1k",
    "densenet161": "densenet161.tv_in1k",
    "dinov2-small": "facebook/dinov2-small",
    "vit-b16": "google/vit-base-patch16-224",
    "siglip2": "google/siglip2-base-patch16-224",
}


@cache
def _load_reference_model(encoder: str) -> Callable[[list[Image.Image]], Any]:
    name = REFERENCE_MODELS[encoder]
    if "/" not in name:
        import timm

        model = (
            timm.create_model(name, pretrained=True, num_classes=0)
            .eval()
            .to(memory_format=torch.channels_last)
        )
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        return lambda images: model(torch.stack([transform(image) for image in images]))
    from transformers import AutoImageProcessor, AutoModel

    processor = AutoImageProcessor.from_pretrained(name)
    model = AutoModel.from_pretrained(name).eval()
    if encoder == "siglip2":
        return lambda images: model.get_image_features(**processor(images, return_tensors="pt")).pooler_output
    return lambda images: model(**processor(images, return_tensors="pt")).last_hidden_state[:, 0]


@torch.inference_mode()
def compute_reference_vectors(encoder: str, photos: Sequence[str | Path | Image.Image]) -> np.ndarray:
    def open_as_rgb(photo: str | Path | Image.Image) -> Image.Image:
        return (photo if isinstance(photo, Image.Image) else Image.open(photo)).convert("RGB")

    batches = (
        [open_as_rgb(photo) for photo in photos[start : start + 4]] for start in range(0, len(photos), 4)
    )
    return torch.cat([_load_reference_model(encoder)(batch) for batch in batches]).numpy()
